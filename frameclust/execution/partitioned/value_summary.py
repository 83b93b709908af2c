"""`ValueSummarizer`: the values from which a partitioned column's kind, reading and categories are inferred."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import UNREADABLE
from frameclust.data.segments import count_codes, find_first_occurrences
from frameclust.frames.adapters.base import Frame
from frameclust.frames.text_parsing import find_decisive_indices as find_decisive_texts
from frameclust.support.typing import Bools, Floats, Ints

# Numbers that are this distinct among so many rows have over 20,000 values. Sampled rows then replace the distinct
# values, which saves factorizing every partition.
_NUMBER_SAMPLE_ROWS = 4096
_MIN_DISTINCT_FRACTION = 0.9
_NESTED_SAMPLE_ROWS = 64  # of a column of lists or structs


class ValueSummary(NamedTuple):
    """A mergeable summary of one column over one or more partitions."""

    values: Any  # a native series without missing values; they are distinct unless they are sampled rows
    counts: Floats  # the number of occurrences of each value
    missing_count: int
    is_complete: bool  # whether `values` includes every distinct value


class ValueSummarizer(ABC):
    """Builds and merges `ValueSummary` objects. A subclass implements the operations on one library's series.

    `max_values` is the approximate limit on the values of a summary, or None to keep all distinct values.
    """

    def __init__(self, empty_frame: Frame) -> None:
        self.empty_frame = empty_frame  # decodes the series of summaries

    @abstractmethod
    def take_values(self, name: Hashable, series: Any, indices: Ints) -> Any:
        """Return the values of `series` at `indices`, in the dtype that the column `name` has in the source."""

    @abstractmethod
    def concatenate_series(self, name: Hashable, left: Any, right: Any) -> Any:
        """Concatenate two results of `take_values` for the column `name`."""

    @abstractmethod
    def get_non_null_mask(self, series: Any) -> Bools:
        """Return a mask of the values of `series` that are not null."""

    def summarize_column(self, partition: Frame, name: Hashable, max_values: int | None) -> ValueSummary:
        """Summarize the column `name` of the in-memory `partition`."""
        text_dictionary = partition.get_text_dictionary(name)
        if text_dictionary is None or (max_values is not None and len(text_dictionary[0]) > max_values):
            return self._summarize_series(partition, name, partition.get_series(name), None, max_values)
        dictionary, codes = text_dictionary
        counts = count_codes(codes, len(dictionary))
        used_codes = codes[np.sort(_find_first_indices(codes, counts > 0))]
        values = self.take_values(name, dictionary, used_codes)
        return ValueSummary(values, counts[used_codes].astype(float), len(codes) - int(counts.sum()), is_complete=True)

    def merge_summaries(
        self, name: Hashable, summaries: Sequence[ValueSummary], max_values: int | None
    ) -> ValueSummary:
        """Return the summary of the column `name` over the partitions of all `summaries`, in order."""
        if len(summaries) == 1:
            return summaries[0]
        values = reduce(partial(self.concatenate_series, name), (summary.values for summary in summaries))
        counts = np.concatenate([summary.counts for summary in summaries])
        merged = self._summarize_series(self.empty_frame, name, values, counts, max_values)
        return merged._replace(
            missing_count=merged.missing_count + sum(summary.missing_count for summary in summaries),
            is_complete=merged.is_complete and all(summary.is_complete for summary in summaries),
        )

    def _summarize_series(
        self, frame: Frame, name: Hashable, series: Any, counts: Floats | None, max_values: int | None
    ) -> ValueSummary:
        """Summarize `series`, which `frame` decodes. `counts` has the occurrences of each value; None means 1."""
        row_count = len(series) if counts is None else int(counts.sum())
        column = frame.decode_series(name, series, coded=max_values is None)
        if not column.is_coded:
            is_valid = self.get_non_null_mask(series) if column.kind == UNREADABLE else column.get_valid_mask()
            sample_indices = _sample_rows(column, is_valid)
            if sample_indices is not None:
                missing_count = int(np.count_nonzero(~is_valid) if counts is None else counts[~is_valid].sum())
                sample_counts = np.ones(len(sample_indices)) if counts is None else counts[sample_indices]
                sample = self.take_values(name, series, sample_indices)
                return ValueSummary(sample, sample_counts, missing_count, is_complete=not len(sample_indices))
        coded_column = column if column.is_coded else frame.decode_series(name, series, coded=True)

        category_count = len(coded_column.categories)
        code_counts = count_codes(coded_column.values, category_count, counts)
        indices = np.sort(_find_first_indices(coded_column.values, code_counts > 0))
        is_complete = max_values is None or len(indices) <= max_values
        if max_values is not None and not is_complete:
            decisive_indices = _find_decisive_indices(column.take(indices))[:max_values]
            indices = indices[np.union1d(np.arange(max_values), decisive_indices)]
        value_counts = code_counts[coded_column.values[indices]].astype(float)
        missing_count = row_count - int(code_counts.sum())
        return ValueSummary(self.take_values(name, series, indices), value_counts, missing_count, is_complete)


def _sample_rows(column: Column, is_valid: Bools) -> Ints | None:
    """Return the indices of valid rows that represent the uncoded `column`, or None if its distinct values must."""
    valid_indices = np.flatnonzero(is_valid[: 2 * _NUMBER_SAMPLE_ROWS])
    if len(valid_indices) <= _NUMBER_SAMPLE_ROWS:
        valid_indices = np.flatnonzero(is_valid)
    if column.kind == UNREADABLE or column.values.ndim > 1:
        return valid_indices[:_NESTED_SAMPLE_ROWS]
    if len(valid_indices) <= _NUMBER_SAMPLE_ROWS:
        return None
    prefix_indices = valid_indices[:_NUMBER_SAMPLE_ROWS]
    repeat_count = np.count_nonzero(np.diff(np.sort(column.values[prefix_indices])) == 0)
    if repeat_count > (1 - _MIN_DISTINCT_FRACTION) * _NUMBER_SAMPLE_ROWS:
        return None
    decisive_indices = np.unique(_find_decisive_indices(column))
    return np.append(prefix_indices, decisive_indices[decisive_indices > prefix_indices[-1]])


def _find_first_indices(codes: Ints, is_used: Bools) -> Ints:
    """Return the first index in `codes` of each code for which `is_used` is true."""
    first_indices = find_first_occurrences(codes[:_NUMBER_SAMPLE_ROWS], len(is_used))[is_used]
    if (first_indices == _NUMBER_SAMPLE_ROWS).any():
        return find_first_occurrences(codes, len(is_used))[is_used]
    return first_indices


def _find_decisive_indices(column: Column) -> Ints:
    """Return the indices of the values that inference depends on. A text `column` must have no missing values.

    For numbers, these are the minimum, the maximum and the first non-integer, or index 0 if there is none.
    """
    if column.value_type == "text":
        return find_decisive_texts(column.get_category_values(column.values))
    numbers = column.values
    first_fraction = 0 if numbers[0] % 1 > 0 else (numbers > np.floor(numbers)).argmax()
    # `argmin` would copy a read-only array, and would stop at NaN.
    extremes = [(numbers == extreme.reduce(numbers)).argmax() for extreme in (np.fmin, np.fmax)]
    return np.array([*extremes, first_fraction])
