"""Detect a spreadsheet's row of totals, at any position in the frame."""

import re
from collections.abc import Container, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.source import Reduction, Source
from frameclust.frames.decisions import Reason, make_decision
from frameclust.support.errors import format_list
from frameclust.support.typing import Bools, Floats, Ints

_TOLERANCE = 1e-4  # relative; a total may have been computed before its terms were rounded
_LABELED_TOLERANCE = 1e-2  # for a row whose own text says "total", which rules out chance
_MIN_PEAK_RATIO = 8  # of a total of gains and losses to the mean magnitude of its terms: over 6 normal deviations
_MIN_TERM_COUNT = 10  # in all columns that add up; fewer small numbers do so by chance
_FOOTER_ROW_COUNT = 3  # a note or a blank line may follow the totals
_TOTAL_LABEL = re.compile(r"\W*(?:(?:grand )?totals?|sum)\W*", re.IGNORECASE)


class _PeakStatistics(NamedTuple):
    """For each axis: its peak, which is the value of the largest magnitude, and the sums over all values."""

    peak_value: Floats
    peak_position: Ints
    is_labeled: Bools  # the peak's row has a text such as "Total"
    total: Floats
    absolute_sum: Floats
    nonzero_count: Ints

    @classmethod
    def from_rows(cls, axes: list[int], rows: Rows) -> _PeakStatistics:
        """Compute the statistics of `axes` in `rows`."""
        values = np.array([np.append(rows.get_axis(axis), 0) for axis in axes])  # the 0 serves a chunk without rows
        values[np.isnan(values)] = 0
        magnitudes = np.abs(values)
        peak_indices = magnitudes.argmax(axis=1)
        return cls(
            peak_value=values[range(len(axes)), peak_indices],
            peak_position=peak_indices + rows.first_row,
            is_labeled=np.array([_has_total_label(rows, index) for index in peak_indices.tolist()]),
            total=values.sum(axis=1),
            absolute_sum=magnitudes.sum(axis=1),
            nonzero_count=np.count_nonzero(values, axis=1),
        )

    def merge(self, other: _PeakStatistics) -> _PeakStatistics:
        """Return the statistics of both sets of rows together."""
        is_other_larger = np.abs(other.peak_value) > np.abs(self.peak_value)
        return _PeakStatistics(
            peak_value=np.where(is_other_larger, other.peak_value, self.peak_value),
            peak_position=np.where(is_other_larger, other.peak_position, self.peak_position),
            is_labeled=np.where(is_other_larger, other.is_labeled, self.is_labeled),
            total=self.total + other.total,
            absolute_sum=self.absolute_sum + other.absolute_sum,
            nonzero_count=self.nonzero_count + other.nonzero_count,
        )


def _has_total_label(rows: Rows, row_index: int) -> bool:
    """Return whether the row at `row_index` has a text such as "Total", which no other row of `rows` has."""
    for column in (*rows.features, *rows.roles.values()):
        if column.value_type != "text" or not column.is_coded:
            continue
        codes = column.values[row_index : row_index + 1]
        has_label = any(_TOTAL_LABEL.fullmatch(str(text)) for text in column.get_category_values(codes))
        if has_label and np.count_nonzero(column.values == codes[0]) == 1:
            return True
    return False


def find_totals_row(source: Source, declared_names: Container[Hashable]) -> tuple[list[Hashable], str] | None:
    """Find a row that is the sum of all others: in several columns, or in one if it is at an end or labeled "Total".

    Return the names of those columns and the error message. The columns in `declared_names` are skipped.
    """
    axes = _find_candidate_axes(source, declared_names)
    if not axes:
        return None
    peaks = source.reduce(Reduction(partial(_PeakStatistics.from_rows, axes), _PeakStatistics.merge))
    magnitudes = np.abs(peaks.peak_value)
    term_counts = peaks.nonzero_count - 1
    relative_errors = np.abs(peaks.total - 2 * peaks.peak_value) / magnitudes
    is_sum = relative_errors <= np.where(peaks.is_labeled, _LABELED_TOLERANCE, _TOLERANCE)
    max_term_sums = magnitudes * np.maximum(1 + _LABELED_TOLERANCE, term_counts / _MIN_PEAK_RATIO)
    is_total = is_sum & (peaks.absolute_sum - magnitudes <= max_term_sums) & (term_counts > 2)

    for position in np.unique(peaks.peak_position[is_total]).tolist():
        is_in_row = is_total & (peaks.peak_position == position)
        is_at_end = position == 0 or position >= source.row_count - _FOOTER_ROW_COUNT
        is_improbable = term_counts[is_in_row].sum() >= _MIN_TERM_COUNT and (is_at_end or is_in_row.sum() > 1)
        if is_improbable or peaks.is_labeled[is_in_row].any():
            names = [source.get_axis_name(axis) for axis in np.array(axes)[is_in_row].tolist()]
            return names, make_decision(Reason.TOTALS_ROW, position=position, names=format_list(names, 4)).message
    return None


def _find_candidate_axes(source: Source, declared_names: Container[Hashable]) -> list[int]:
    """Return the axes whose sum is about twice their peak. This needs no pass, and clears nearly all others."""
    extent = source.extent
    axes = []
    for axis, (minimum, maximum, total) in enumerate(
        zip(extent.minimum.tolist(), extent.maximum.tolist(), extent.total.tolist(), strict=True)
    ):
        peak = maximum if maximum >= -minimum else minimum
        if abs(total - 2 * peak) < _LABELED_TOLERANCE * abs(peak):
            column = source.axis_features[axis]
            if column.kind.has_totals and not column.origin and column.name not in declared_names:
                axes.append(axis)
    return axes
