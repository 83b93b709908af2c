"""Statistics of a column within each segment: the rows of one category of a feature. The member is a `Segment`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from frameclust.gate.findings import Segment
from frameclust.gate.history import Measurement
from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, Series
from frameclust.gate.statistics.base import (
    LOGARITHM,
    Measurements,
    define_batch_statistic,
    encode_mean,
    encode_proportion,
)
from frameclust.gate.statistics.numbers import MIN_LOG_UNIT, is_ratio_scale
from frameclust.reductions.dataset import cache_statistic
from frameclust.support.typing import Bools, Floats, Ints

_MAX_SEGMENTS_PER_COLUMN = 64
_MAX_MEASUREMENTS = 2000  # segments times columns, which bounds the size of a profile
_MIN_ROWS = 2


class _Segmentation(NamedTuple):
    """The segments of all categorical features of a batch."""

    segments: list[Segment]
    segment_ids: Ints  # (features, sampled rows): an index into `segments`, or their count for any other row

    def sum_terms(self, terms: Floats, is_selected: Bools | slice = slice(None)) -> Floats:
        """Return each segment's sum of the `terms` of its rows that are in `is_selected`."""
        segment_ids = self.segment_ids[:, is_selected]
        repeated_terms = np.tile(terms[is_selected], len(segment_ids))
        return np.bincount(segment_ids.ravel(), repeated_terms, len(self.segments) + 1)[:-1]


@cache_statistic
def _find_segments(batch: Batch) -> _Segmentation:
    """Return the largest segments of each categorical feature."""
    categorical = [item for item in batch.features if item.type == "category" and not item.key.name]
    largest_indices = [np.argsort(-item.counts, kind="stable")[:_MAX_SEGMENTS_PER_COLUMN] for item in categorical]
    proportions = [item.counts[indices] / item.size for item, indices in zip(categorical, largest_indices, strict=True)]
    all_proportions = np.sort(np.concatenate([[], *proportions]))[::-1]
    max_segment_count = _MAX_MEASUREMENTS // max(len(batch.series), 1)
    threshold = all_proportions[max_segment_count] if len(all_proportions) > max_segment_count else 0

    selected_indices = {
        series: indices[series_proportions > threshold]
        for series, indices, series_proportions in zip(categorical, largest_indices, proportions, strict=True)
        if len(series.values) > 1 and series_proportions[0] > threshold
    }
    segment_count = sum(map(len, selected_indices.values()))
    segments: list[Segment] = []
    segment_ids = np.empty((len(selected_indices), len(batch.summary.weights)), np.intp)
    for position, (series, indices) in enumerate(selected_indices.items()):
        id_by_code = np.full(len(series.values) + 1, segment_count)
        id_by_code[indices] = len(segments) + np.arange(len(indices))
        segment_ids[position] = id_by_code[series.sample]
        segments += [Segment(series.key.column, value) for value in series.values[indices]]
    return _Segmentation(segments, segment_ids)


@cache_statistic
def _compute_segment_sizes(batch: Batch) -> Floats:
    return _find_segments(batch).sum_terms(batch.summary.weights)


def _count_by_segment(batch: Batch, is_selected: Bools) -> Floats:
    """Return each segment's weight of the rows in `is_selected`. The time is short if those are few."""
    return _find_segments(batch).sum_terms(batch.summary.weights, is_selected)


def _iterate_segments(
    batch: Batch, series: Series, sizes: Floats, *sums: Floats
) -> Iterator[tuple[Segment, list[float]]]:
    """Yield each segment of another column than that of `series`, with its entries of `sizes` and `sums`."""
    for segment, row in zip(_find_segments(batch).segments, np.array([sizes, *sums]).T.tolist(), strict=True):
        if row[0] >= _MIN_ROWS and segment.column != series.key.column:
            yield segment, row


@define_batch_statistic(
    "segment_nulls",
    check="nulls",
    message="{observed} of the values where {member} are null",
    allowed_decrease=np.inf,
    select_rows=lambda batch, key, _: batch.series[key].is_null,
)
def measure_segment_nulls(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the proportion of missing values."""
    for series in batch.series.values():
        if series.null_count is not None:
            null_counts = _count_by_segment(batch, series.is_null)
            for segment, (size, count) in _iterate_segments(batch, series, _compute_segment_sizes(batch), null_counts):
                yield series.key, segment, encode_proportion(count, size)


@define_batch_statistic(
    "segment_zeros",
    check="zeros",
    message="{observed} of the values where {member} are 0",
    allowed_decrease=np.inf,
    select_rows=lambda batch, key, _: batch.series[key].sample == 0,
    depends_on_position=True,
)
def measure_segment_zeros(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the proportion of zeros."""
    for series in filter(is_ratio_scale, batch.features):
        sizes = _compute_segment_sizes(batch) - _count_by_segment(batch, series.is_null)
        zero_counts = _count_by_segment(batch, series.sample == 0)
        for segment, (size, count) in _iterate_segments(batch, series, sizes, zero_counts):
            yield series.key, segment, encode_proportion(count, size)


@define_batch_statistic(
    "segment_scale",
    check="scale",
    scale=LOGARITHM,
    message="the typical size of the values where {member} is {observed} times the median size",
    depends_on_position=True,
)
def measure_segment_scales(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the geometric mean of the absolute values other than 0, relative to their median in the whole batch."""
    segmentation = _find_segments(batch)
    for series in filter(is_ratio_scale, batch.features):
        is_used = np.abs(series.sample) > 0
        if not is_used.any() or not segmentation.segments:
            continue
        magnitudes = np.log(np.abs(np.where(is_used, series.sample, 1)))
        weights = series.weights * is_used
        order = magnitudes.argsort()
        cumulative_weights = weights[order].cumsum()
        # The mean of the central half is as robust as the median, and does not jump between discrete values.
        central_weights = np.diff(
            np.clip(cumulative_weights, *cumulative_weights[-1] * np.array([0.25, 0.75])),
            prepend=cumulative_weights[-1] / 4,
        )
        magnitudes -= central_weights @ magnitudes[order] / central_weights.sum()
        min_unit = encode_mean(magnitudes, weights, MIN_LOG_UNIT).unit
        sizes = _compute_segment_sizes(batch) - _count_by_segment(batch, ~is_used)
        totals = segmentation.sum_terms(weights * magnitudes)
        square_sums = segmentation.sum_terms(weights * magnitudes**2)
        for segment, (size, total, squares) in _iterate_segments(batch, series, sizes, totals, square_sums):
            deviation = max(squares / size - (total / size) ** 2, 0) ** 0.5
            yield series.key, segment, Measurement(total / size, max(deviation, min_unit), size)
