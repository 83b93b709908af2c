"""`Summary`: the mergeable result of one pass over a batch. It has exact counts, sketches and a sample of rows.

Rows are sampled by the hash of their values, so the sample does not depend on their order. A row's priority is that
hash divided by its weight, and the lowest priorities are kept (priority sampling; Duffield, Lund and Thorup, 2007).
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.scalars import canonicalize_value
from frameclust.data.table import to_object_array
from frameclust.frames.adapters.base import Frame
from frameclust.gate.hashing import NULL_HASH, Sketch
from frameclust.gate.reading import ColumnKey, Schema
from frameclust.support.typing import Array, Floats, Ints

_MAX_SAMPLE_ROWS = 32_768  # the sampling error of a mean is then 0.006 standard deviations
_MIN_SAMPLE_ROWS = 1024
_MAX_SAMPLE_VALUES = 16_000_000  # 128 MB, for all batches and groups together
_MAX_MEAN_TIE_COUNT = 4  # rows of equal priority are sampled together, which divides the effective sample size

type BatchKey = tuple[Any, Any]  # the canonical group key, or (); and the canonical value of `batches=`, or None


class Dictionary(NamedTuple):
    """The canonical value of each of some ascending hashes."""

    hashes: Array
    values: Array

    def merge(self, other: Dictionary) -> Dictionary:
        """Return the entries of both dictionaries."""
        hashes, indices = np.unique(np.concatenate([self.hashes, other.hashes]), return_index=True)
        return Dictionary(hashes, np.concatenate([self.values, other.values])[indices])

    def select(self, hashes: Array) -> Dictionary:
        """Return the entries whose hash is in `hashes`."""
        is_selected = np.isin(self.hashes, hashes)
        return Dictionary(self.hashes[is_selected], self.values[is_selected])


class ColumnSummary(NamedTuple):
    """One column of a `Summary`. The sample of a column with a `sketch` holds hashes."""

    template: Column  # has the metadata, and no rows
    sample: Array
    null_count: float
    minimum: float = np.nan
    maximum: float = np.nan
    outside_count: float = 0.0  # the rows outside the user's range
    sketch: Sketch | None = None  # of a coded column or an identifier
    dictionary: Dictionary | None = None  # of a coded column: all values if the sketch is complete, else the sampled

    def merge(self, other: ColumnSummary, sample_indices: Ints) -> ColumnSummary:
        """Merge with `other`, and keep `sample_indices` of the concatenated samples."""
        sample = np.concatenate([self.sample, other.sample])[sample_indices]
        sketch = self.sketch and other.sketch and self.sketch.merge(other.sketch)
        dictionary = self.dictionary or other.dictionary  # the dtype of a partition of nulls may not be coded
        if self.dictionary and other.dictionary:
            dictionary = self.dictionary.merge(other.dictionary)
        if dictionary and sketch and not sketch.is_complete:
            dictionary = dictionary.select(sample)
        has_values = len(self.sketch.hashes) > 0 if self.sketch else not np.isnan(self.minimum)
        return ColumnSummary(
            self.template if has_values else other.template,
            sample,
            self.null_count + other.null_count,
            np.fmin(self.minimum, other.minimum),
            np.fmax(self.maximum, other.maximum),
            self.outside_count + other.outside_count,
            sketch,
            dictionary,
        )

    def to_column(self) -> Column:
        """Return the sample as a column. Its categories are canonical values."""
        if self.dictionary is None:
            return self.template.with_values(self.sample)
        codes = np.where(self.sample == NULL_HASH, -1, self.dictionary.hashes.searchsorted(self.sample))
        return replace(self.template, values=codes, categories=self.dictionary.values, dtype=None)


class Summary(NamedTuple):
    """One batch of one group. The sampled rows are in ascending order of priority, so any prefix is a sample too."""

    row_count: float  # the sum of the row weights
    observation_count: float  # the same for frequency weights; with fractional weights, the number of rows
    input_row_count: int  # the rows of positive weight, each counted once
    has_sampling_weights: bool
    content_hash: int  # of all rows, in any order
    undated_content_hash: int  # the same without the timestamp columns
    row_sketch: Sketch
    priorities: Floats
    positions: Ints  # of the sampled rows in their partition
    row_hashes: Array
    input_weights: Floats  # of the sampled rows; statistics use `weights`
    columns: dict[ColumnKey, ColumnSummary]

    @property
    def weights(self) -> Floats:
        """The weight of each sampled row in a statistic of the whole sample."""
        return self.compute_prefix_weights(len(self.priorities))

    def compute_prefix_weights(self, max_row_count: int) -> Floats:
        """Return the weights of the first `max_row_count` sampled rows, corrected for their sampling probabilities.

        A row that was certain to be sampled stands for its weight times the sampling rate, and any other for 1.
        """
        input_weights = self.input_weights[:max_row_count]
        if len(input_weights) == self.input_row_count:
            return input_weights
        sampling_rate = self.priorities[len(input_weights) - 1]  # per unit of weight
        weights = np.maximum(input_weights * sampling_rate, 1) / max(sampling_rate, 1)
        return weights if self.has_sampling_weights else weights.round()

    @property
    def sampled_proportion(self) -> float:
        """The proportion of the observations that the sample has."""
        sampled_count = len(self.priorities) if self.has_sampling_weights else float(self.weights.sum())
        return sampled_count / self.observation_count

    @property
    def has_correlated_sample(self) -> bool:
        """Whether the sample has few independent rows, because equal rows of many partitions have one priority."""
        if len(self.priorities) == self.input_row_count:
            return False
        _, tie_counts = np.unique(self.priorities, return_counts=True)
        return bool(tie_counts @ tie_counts > _MAX_MEAN_TIE_COUNT * len(self.priorities))

    def merge(self, other: Summary, sample_size: int | None = None) -> Summary:
        """Return the summary of the rows of both. A column that one of them could not read is dropped."""
        priorities = np.concatenate([self.priorities, other.priorities])
        indices = priorities.argsort(kind="stable")[: sample_size or self.row_sketch.capacity]
        return Summary(
            self.row_count + other.row_count,
            self.observation_count + other.observation_count,
            self.input_row_count + other.input_row_count,
            self.has_sampling_weights,
            (self.content_hash + other.content_hash) % 2**64,
            (self.undated_content_hash + other.undated_content_hash) % 2**64,
            self.row_sketch.merge(other.row_sketch),
            priorities[indices],
            np.concatenate([self.positions, other.positions])[indices],
            np.concatenate([self.row_hashes, other.row_hashes])[indices],
            np.concatenate([self.input_weights, other.input_weights])[indices],
            {
                key: item.merge(other.columns[key], indices)
                for key, item in self.columns.items()
                if key in other.columns
            },
        )

    def normalize_weights(self) -> Summary:
        """Scale sampling weights to a mean of 1, so that the counts are sample sizes."""
        if self.observation_count == self.row_count:
            return self
        factor = self.observation_count / self.row_count
        columns = {}
        for key, column in self.columns.items():
            sketch = column.sketch
            if sketch and key[0] != "identifier":
                sketch = sketch._replace(counts=sketch.counts * factor)
            columns[key] = column._replace(null_count=column.null_count * factor, sketch=sketch)
        return self._replace(
            row_count=self.observation_count,
            priorities=self.priorities / factor,
            input_weights=self.input_weights * factor,
            columns=columns,
        )


class FrameSummary(NamedTuple):
    """The summaries of a frame's groups and batches."""

    summaries: dict[BatchKey, Summary]
    errors: dict[ColumnKey, str]
    groups: Groups | None  # has the keys, and no rows
    sampling_weight_flags: frozenset[bool]  # the values of `has_sampling_weights` in the partitions that have rows

    def merge(self, other: FrameSummary) -> FrameSummary:
        """Return the summaries of the rows of both frames."""
        summaries = dict(self.summaries)
        for key, summary in other.summaries.items():
            summaries[key] = summaries[key].merge(summary) if key in summaries else summary
        groups = self.groups and other.groups and _merge_groups(self.groups, other.groups)
        flags = self.sampling_weight_flags | other.sampling_weight_flags
        return FrameSummary(summaries, other.errors | self.errors, groups, flags)

    def pool(self) -> Summary | None:
        """Return the summary of all rows, or None if there are none."""
        return pool_summaries(self.summaries.values()) if self.summaries else None

    @property
    def group_keys(self) -> list[Any]:
        """The canonical key of each group, in order; `[()]` without groups."""
        return get_canonical_keys(self.groups)


def pool_summaries(summaries: Iterable[Summary]) -> Summary:
    """Merge `summaries` into one, whose sample may be larger than theirs."""
    return reduce(lambda pooled, summary: pooled.merge(summary, _MAX_SAMPLE_ROWS), summaries)


def choose_sample_size(schema: Schema, summary_count: int = 1) -> int:
    """Return the number of rows to sample for each of `summary_count` summaries of the columns in `schema`."""
    width = sum(max(feature.width, 1) for feature in schema.features) + len(schema.identifiers) + 1
    return int(np.clip(_MAX_SAMPLE_VALUES // (width * summary_count), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))


def get_canonical_keys(groups: Groups | None) -> list[Any]:
    """Return the canonical key of each of `groups`, or `[()]` if it is None."""
    return [()] if groups is None else list(map(canonicalize_value, groups.get_key_values()))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _merge_groups(first: Groups, second: Groups) -> Groups:
    """Return the keys of both partitions' groups, in the order of their categories."""
    keys = []
    for first_key, second_key in zip(first.keys, second.keys, strict=True):
        values = [*first_key.get_category_values(first_key.values), *second_key.get_category_values(second_key.values)]
        # A dict matches NaN only by identity.
        values = [math.nan if _is_nan(value) else value for value in values]
        categories = first_key.get_category_values()
        if categories != second_key.get_category_values():  # equal ones may have a declared order
            categories = sorted(set(values) - {None}, key=lambda value: (_is_nan(value), value))
        code_by_value = {value: code for code, value in enumerate(categories)}
        codes = np.array([code_by_value.get(value, -1) for value in values], np.int64)
        keys.append(replace(first_key, values=codes, categories=to_object_array(categories)))
    return Groups.from_keys(keys)


def build_sample_table(frame: Frame, summary: Summary, keys: Mapping[Hashable, ColumnKey]) -> Any:
    """Return the sample of the columns `keys`, by their names, as an in-memory table of the library of `frame`."""
    return frame.build_table([], [(name, summary.columns[key].to_column()) for name, key in keys.items()])
