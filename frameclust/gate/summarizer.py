"""The pass over a frame that builds the `Summary` of each of its groups and batches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.hash_random import draw_uniform
from frameclust.data.scalars import TIMESTAMP_TYPES
from frameclust.data.segments import bounds_to_slices, compact_keys, count_codes
from frameclust.data.table import to_object_array
from frameclust.frames.adapters.base import Frame
from frameclust.gate import hashing
from frameclust.gate.bounds import find_rows_outside
from frameclust.gate.hashing import Sketch
from frameclust.gate.reading import ColumnKey, Partition, ReadRequest, read_partition
from frameclust.gate.summary import BatchKey, ColumnSummary, Dictionary, FrameSummary, Summary, get_canonical_keys
from frameclust.support import pool
from frameclust.support.typing import Array, Floats, Ints

_MIN_THREADED_ROWS = 200_000


class _SamplingSettings(NamedTuple):
    """How to sample each partition of a frame."""

    sample_size: int
    has_sampling_weights: bool = False  # even in a partition whose weights are all whole numbers
    is_seeded_by_partition: bool = False  # equal rows of different partitions are then sampled independently


def summarize_frame(frame: Frame, request: ReadRequest, sample_size: int) -> FrameSummary:
    """Summarize `frame`, a result of `request.select_columns`, in one pass.

    The pass is repeated if only some partitions have fractional weights, or if many partitions have the same rows.
    """
    summarize = partial(_summarize_partition, request=request.bind_to_partitions(frame))
    settings = _SamplingSettings(sample_size)
    result = frame.reduce_partitions(partial(summarize, settings=settings), FrameSummary.merge)
    has_correlated_sample = any(summary.has_correlated_sample for summary in result.summaries.values())
    if has_correlated_sample or len(result.sampling_weight_flags) > 1:
        settings = _SamplingSettings(sample_size, any(result.sampling_weight_flags), has_correlated_sample)
        result = frame.reduce_partitions(partial(summarize, settings=settings), FrameSummary.merge)
    return result._replace(summaries={key: summary.normalize_weights() for key, summary in result.summaries.items()})


def _split_partition(partition: Partition) -> Iterator[tuple[BatchKey, Ints | slice]]:
    """Yield the key and the row indices of each batch of each group. Rows of weight 0 or of no batch are skipped."""
    groups, batches, weights = partition.groups, partition.batches, partition.weights
    if groups is None and batches is None and weights is None:
        yield ((), None), slice(0, partition.row_count)
        return
    group_keys = get_canonical_keys(groups)
    batch_values = [None] if batches is None else batches.get_canonical_values()
    group_ids = np.zeros(partition.row_count, np.int64) if groups is None else groups.ids.astype(np.int64)
    batch_ids = 0 if batches is None else batches.values
    is_used = (group_ids >= 0) & (batch_ids >= 0) & (True if weights is None else weights > 0)
    combined_ids = np.where(is_used, group_ids * len(batch_values) + batch_ids, -1)
    row_ids, used_ids = compact_keys(combined_ids, len(group_keys) * len(batch_values))
    order, bounds = Groups(row_ids, [], len(used_ids)).compute_sort_order()
    for used_id, rows in zip(used_ids.tolist(), bounds_to_slices(bounds), strict=True):
        group_id, batch_id = divmod(used_id, len(batch_values))
        yield (group_keys[group_id], batch_values[batch_id]), rows if order is None else order[rows]


@np.errstate(all="ignore")
def _summarize_partition(frame: Frame, request: ReadRequest, settings: _SamplingSettings) -> FrameSummary:
    partition = read_partition(frame, request)
    summarizer = _PartitionSummarizer(partition, request, settings)
    summaries = {key: summarizer.summarize(rows) for key, rows in _split_partition(partition) if partition.row_count}
    groups = partition.groups and replace(partition.groups, ids=partition.groups.ids[:0].copy())
    flags = frozenset(summary.has_sampling_weights for summary in summaries.values())
    return FrameSummary(summaries, partition.errors, groups, flags)


def _sum_hashes(row_hashes: Array, frequencies: Floats | None) -> int:
    return int((row_hashes if frequencies is None else row_hashes * frequencies.astype(np.uint64)).sum())


class _PartitionSummarizer:
    """Summarizes subsets of one partition's rows. The categories are hashed once for all of them."""

    def __init__(self, partition: Partition, request: ReadRequest, settings: _SamplingSettings) -> None:
        self.partition = partition
        self.request = request
        self.sample_size = settings.sample_size
        has_fractions = partition.weights is not None and bool((partition.weights % 1).any())
        self.has_sampling_weights = settings.has_sampling_weights or has_fractions
        self.category_hashes = {
            key: hashing.hash_categories(column, request.schema.seed)
            for key, column in partition.columns.items()
            if column.is_coded
        }
        keys = [key for key in partition.columns if key[0] in ("label", "feature", "identifier")]
        time_keys = [key for key in keys if partition.columns[key].value_type in TIMESTAMP_TYPES]
        other_keys = [key for key in keys if key not in time_keys]
        self.undated_row_hashes = self._hash_rows(np.ones(partition.row_count, np.uint64), other_keys)
        self.row_hashes = self._hash_rows(self.undated_row_hashes.copy(), time_keys)
        self.priority_seed = _sum_hashes(self.row_hashes, None) if settings.is_seeded_by_partition else 0

    def _hash_rows(self, row_hashes: Array, keys: list[ColumnKey]) -> Array:
        """Update `row_hashes` in place with the columns `keys`, and return them."""
        for key in keys:
            hashing.update_row_hashes(row_hashes, self._get_bits(key, self.partition.columns[key]))
        row_hashes |= np.uint64(1)  # distinct from NULL_HASH
        return row_hashes

    def _get_bits(self, key: ColumnKey, column: Column) -> Array:
        """Return uint64 values that are equal where the values of `column` are."""
        if column.is_coded:
            return self.category_hashes[key][column.values]
        if key[0] == "identifier":
            return hashing.hash_numbers(column, self.request.schema.seed)
        return hashing.get_float_bits(column.values)

    def summarize(self, rows: Ints | slice) -> Summary:
        """Return the summary of the partition's `rows`."""
        row_hashes = self.row_hashes[rows]
        weights = None if self.partition.weights is None else self.partition.weights[rows]
        frequencies = None if self.has_sampling_weights else weights
        distinct_hashes, hash_counts = hashing.count_values(row_hashes, frequencies)
        has_duplicates = len(distinct_hashes) < len(row_hashes)
        distinct_keys: Array = row_hashes + _number_occurrences(row_hashes) if has_duplicates else row_hashes
        priorities = draw_uniform(distinct_keys, self.priority_seed)
        if weights is not None:
            priorities /= weights
        indices: Ints = np.arange(len(priorities))
        if len(indices) > self.sample_size:
            indices = np.flatnonzero(priorities <= np.partition(priorities, self.sample_size - 1)[self.sample_size - 1])
        indices = indices[priorities[indices].argsort()]

        def summarize_column(key: ColumnKey) -> ColumnSummary:
            return self._summarize_column(key, self.partition.columns[key].take(rows), weights, indices)

        keys = list(self.partition.columns)
        columns = pool.map_tasks(summarize_column, keys, threaded=len(row_hashes) > _MIN_THREADED_ROWS)
        return Summary(
            row_count=float(len(row_hashes) if weights is None else weights.sum()),
            observation_count=float(len(row_hashes) if frequencies is None else frequencies.sum()),
            input_row_count=len(row_hashes),
            has_sampling_weights=self.has_sampling_weights,
            content_hash=_sum_hashes(row_hashes, frequencies),
            undated_content_hash=_sum_hashes(self.undated_row_hashes[rows], frequencies),
            row_sketch=Sketch.from_counts(distinct_hashes, hash_counts, self.sample_size),
            priorities=priorities[indices],
            positions=indices + rows.start if isinstance(rows, slice) else rows[indices],
            row_hashes=row_hashes[indices],
            input_weights=np.ones(len(indices)) if weights is None else weights[indices],
            columns=dict(zip(keys, columns, strict=True)),
        )

    def _summarize_column(self, key: ColumnKey, column: Column, weights: Floats | None, indices: Ints) -> ColumnSummary:
        is_null = ~column.get_valid_mask()
        null_count = float(np.count_nonzero(is_null) if weights is None else weights[is_null].sum())
        template = replace(column, values=column.values[:0].copy(), categories=None)
        frequencies = None if self.has_sampling_weights else weights
        if column.is_coded:
            weights = frequencies if key[0] == "identifier" else weights
            return self._summarize_categories(key, column, weights, indices)._replace(null_count=null_count)
        if key[0] == "identifier":
            hashes = self._get_bits(key, column)
            sketch = Sketch.from_hashes(hashes, frequencies, self.sample_size)
            return ColumnSummary(template, hashes[indices], null_count, sketch=sketch)

        outside_count = 0.0
        if key[0] != "feature":  # only a feature has the same origin in every partition
            column = column.with_origin(0)
            template = replace(template, origin=0)
        if key[0] == "range":
            is_outside = find_rows_outside(column, self.request.ranges[key[1]])
            outside_count = float(is_outside.sum() if frequencies is None else frequencies[is_outside].sum())
        minimum = float(np.fmin.reduce(column.values, axis=None, initial=np.nan))
        maximum = float(np.fmax.reduce(column.values, axis=None, initial=np.nan))
        return ColumnSummary(template, column.values[indices], null_count, minimum, maximum, outside_count)

    def _summarize_categories(
        self, key: ColumnKey, column: Column, weights: Floats | None, indices: Ints
    ) -> ColumnSummary:
        category_hashes = self.category_hashes[key]
        codes = column.values
        used_codes: Ints = np.arange(len(column.categories))
        if len(used_codes) > len(codes):  # most categories belong to other groups
            codes, used_codes = compact_keys(codes, len(used_codes))
        counts = count_codes(codes, len(used_codes), weights).astype(float)
        used_codes = used_codes[counts > 0]
        sketch = Sketch.from_hashes(category_hashes[used_codes], counts[counts > 0], self.sample_size)

        sampled_codes = column.values[indices]
        named_codes = used_codes if sketch.is_complete else sampled_codes[sampled_codes >= 0]
        hashes, first_indices = np.unique(category_hashes[named_codes], return_index=True)
        dictionary = Dictionary(hashes, to_object_array(column.get_canonical_values(named_codes[first_indices])))
        template = replace(column, values=column.values[:0].copy(), categories=np.empty(0, object))
        return ColumnSummary(template, category_hashes[sampled_codes], 0.0, sketch=sketch, dictionary=dictionary)


def _number_occurrences(row_hashes: Array) -> Array:
    """Return, for each row, the number of earlier rows with its hash, so that equal rows are sampled independently."""
    order = row_hashes.argsort()
    sorted_hashes = row_hashes[order]
    is_first = np.append(True, sorted_hashes[1:] != sorted_hashes[:-1])
    ranks = np.arange(len(row_hashes))
    occurrences = np.empty(len(row_hashes), np.uint64)
    occurrences[order] = ranks - np.maximum.accumulate(ranks * is_first)
    return occurrences
