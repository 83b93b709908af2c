"""Reduce all pairs of a dataset's scored rows to one distance accumulator per row.

In-memory rows form one block. Partitioned rows are shuffled into fewer than 100 blocks, with one task per block pair.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from math import ceil
from typing import NamedTuple

import numpy as np

from frameclust.data.hash_random import draw_uniform
from frameclust.data.rows import Rows
from frameclust.data.segments import argsort_codes, count_codes, sizes_to_bounds
from frameclust.data.source import Deferred, Reduction, Source
from frameclust.engine.kernel_types import Points
from frameclust.engine.pairwise import dispatch, moments, tiled
from frameclust.engine.pairwise.statistics import (
    SUM_STATISTICS,
    ClusterCoverage,
    ClusterPairAccumulator,
    PairStatistic,
    RowBlock,
    create_row_accumulators,
)
from frameclust.engine.space import Space
from frameclust.metrics.encoder import RowEncoder
from frameclust.reductions.cluster_aggregates import compute_encoded_moments
from frameclust.reductions.clusters import Clusters, compute_scored_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats, Ints

MIN_BLOCK_ROWS = 16_384  # a pair of such blocks takes 0.1 s, 100 times its scheduling overhead
_TARGET_BLOCK_COUNT = 32  # about 500 tasks: enough for many workers, and the graph is still fast to build
# With a linear-time algorithm, b blocks cost b times as much as one. Four are enough for a few workers, provided that
# a block fits in one worker's memory.
_LINEAR_TIME_BLOCK_COUNT = 4
_MAX_LINEAR_TIME_BLOCK_VALUES = 1 << 24


class EncodedScoredRows(NamedTuple):
    """The encoded points of scored rows, with each row's cluster, weight and position in the source."""

    points: Points
    cluster_ids: Ints
    weights: Floats
    positions: Ints

    @classmethod
    def from_rows(cls, encoder: RowEncoder, rows: Rows, row_indices: Ints | None = None) -> EncodedScoredRows:
        """Encode the `rows` at `row_indices`, or by default all scored rows."""
        if row_indices is None:
            if rows.cluster_ids.min(initial=0) >= 0:
                weights = rows.get_weights(np.arange(rows.row_count))
                return cls(encoder.encode_in_chunks(rows), rows.cluster_ids, weights, rows.positions)
            row_indices = np.flatnonzero(rows.cluster_ids >= 0)
        points = encoder.encode_in_chunks(rows, row_indices)
        positions = row_indices + rows.first_row if rows.first_row else row_indices
        return cls(points, rows.cluster_ids.take(row_indices), rows.get_weights(row_indices), positions)

    @classmethod
    def concatenate(cls, *parts: EncodedScoredRows) -> EncodedScoredRows:
        """Concatenate the rows of `parts` in order."""
        points, *row_arrays = zip(*parts, strict=True)
        return cls(Points.concatenate(points), *map(np.concatenate, row_arrays))

    def take(self, indices: Ints) -> EncodedScoredRows:
        """Return the rows at `indices`."""
        points = self.points.take(indices)
        return EncodedScoredRows(points, self.cluster_ids[indices], self.weights[indices], self.positions[indices])


class AccumulatedRows(NamedTuple):
    """A subset of rows, their distance accumulators, and their contribution to the per-cluster statistics."""

    rows: EncodedScoredRows
    accumulator: Floats  # (accumulator fields, rows), over the distances to all scored rows
    pairs: ClusterPairAccumulator


class _BlockPlan(NamedTuple):
    """The assignment of clusters to blocks. A block holds whole clusters or a part of one cluster."""

    coverages: list[ClusterCoverage]  # per block
    first_block_ids: Ints  # per cluster
    block_counts: Ints  # per cluster: the number of consecutive blocks that it spans


class _BlockPairResult(NamedTuple):
    """The reduction of the pairs between two blocks, or within one block."""

    row_accumulators: list[Floats]  # one per block
    pairs: ClusterPairAccumulator


def accumulate_from_moments(
    dataset: Dataset, statistics: PairStatistic, function: Callable[[AccumulatedRows], object]
) -> list[Deferred]:
    """Apply `function` to each chunk, with `statistics` derived from cluster moments. This needs no shuffle."""
    clusters, source, _ = compute_scored_clusters(dataset)
    encoder = dataset.encoder
    cluster_moments = compute_encoded_moments(dataset)

    def accumulate_chunk(chunk: Rows) -> object:
        rows = EncodedScoredRows.from_rows(encoder, chunk)
        pairs = ClusterPairAccumulator(clusters.bounds, statistics, clusters.has_sampling_weights)
        accumulator = moments.compute_row_sums_from_moments(
            encoder.space, cluster_moments, rows.points, rows.cluster_ids, rows.weights, pairs
        )
        return function(AccumulatedRows(rows, accumulator, pairs))

    result_size = len(clusters) ** 2 if PairStatistic.CLUSTER_PAIR_SUMS in statistics else len(clusters)
    return source.map_chunks(accumulate_chunk, min_chunk_rows=result_size)


def accumulate_from_blocks(
    dataset: Dataset, statistics: PairStatistic, function: Callable[[AccumulatedRows], object]
) -> list[Deferred]:
    """Apply `function` to each block of rows, with `statistics` accumulated over its distances to all blocks."""
    clusters, source, _ = compute_scored_clusters(dataset)
    if not isinstance(source, Rows):
        return _accumulate_partitioned_blocks(dataset, statistics, function)
    order = argsort_codes(source.cluster_ids, len(clusters))
    rows = EncodedScoredRows.from_rows(dataset.encoder, source, order)
    block = RowBlock(rows.points, rows.cluster_ids, rows.weights)
    pairs = ClusterPairAccumulator(clusters.bounds, statistics, clusters.has_sampling_weights)
    accumulator = dispatch.reduce_pairs(dataset.space, block, None, pairs)[0]
    return [function(AccumulatedRows(rows, accumulator, pairs))]


def _accumulate_partitioned_blocks(
    dataset: Dataset, statistics: PairStatistic, function: Callable[[AccumulatedRows], object]
) -> list[Deferred]:
    """Build the task graph of `accumulate_from_blocks`: shuffle into blocks, reduce each pair, and merge per block."""
    clusters, source, _ = compute_scored_clusters(dataset)
    row_counts = _count_cluster_rows(source, clusters)
    plan = _plan_blocks(row_counts, _choose_max_block_rows(dataset.space, statistics, int(row_counts.sum())))
    block_ids = range(len(plan.coverages))
    encoded_chunks = source.map_chunks(partial(EncodedScoredRows.from_rows, dataset.encoder))
    blocks = source.shuffle(encoded_chunks, partial(_split_by_block, plan), _concatenate_by_cluster, len(block_ids))

    create_pair_accumulator = partial(
        ClusterPairAccumulator, clusters.bounds, statistics, clusters.has_sampling_weights
    )
    pair_results = {}
    for left_id, right_id in combinations_with_replacement(block_ids, 2):
        input_ids = [left_id] if left_id == right_id else [left_id, right_id]
        coverages = [plan.coverages[block_id] for block_id in input_ids]
        reduce_pair = partial(_reduce_block_pair, dataset.space, create_pair_accumulator, coverages)
        pair_result = source.submit_task(reduce_pair, *(blocks[block_id] for block_id in input_ids))
        pair_results[left_id, right_id] = pair_result
        pair_results[right_id, left_id] = pair_result

    block_results = []
    for block_id, block in enumerate(blocks):
        finalize_block = partial(_finalize_block, create_pair_accumulator, plan.coverages, function, block_id)
        partner_results = [pair_results[block_id, partner_id] for partner_id in block_ids]
        block_results.append(source.submit_task(finalize_block, block, *partner_results))
    return block_results


def _count_cluster_rows(source: Source, clusters: Clusters) -> Ints:
    """Count the rows of `source` in each of `clusters`, ignoring row weights."""
    if source.template.weights is None:
        return clusters.sizes.astype(np.int64)
    return source.reduce(Reduction(lambda rows: count_codes(rows.cluster_ids, len(clusters)), np.add))


def _choose_max_block_rows(space: Space, statistics: PairStatistic, row_count: int) -> int:
    """Return the maximum block size for `row_count` rows. It is larger if `statistics` take linear time."""
    max_block_rows = max(MIN_BLOCK_ROWS, ceil(row_count / _TARGET_BLOCK_COUNT))
    if not dispatch.has_linear_time_algorithm(space, statistics):
        return max_block_rows
    memory_limit_rows = _MAX_LINEAR_TIME_BLOCK_VALUES // len(space.missing_rule.term_weights)
    linear_time_rows = min(ceil(row_count / _LINEAR_TIME_BLOCK_COUNT), memory_limit_rows)
    return max(max_block_rows, linear_time_rows)


def _plan_blocks(cluster_row_counts: Ints, max_block_rows: int) -> _BlockPlan:
    """Assign clusters with `cluster_row_counts` rows to blocks of at most `max_block_rows` rows."""
    cluster_bounds = sizes_to_bounds(cluster_row_counts)
    block_bounds = tiled.compute_block_bounds(cluster_bounds, max_block_rows, len(cluster_row_counts))
    is_cluster_bound = np.isin(block_bounds, cluster_bounds).tolist()
    first_cluster_ids = cluster_bounds.searchsorted(block_bounds[:-1], "right") - 1
    coverages = []
    for block_id, first_cluster_id in enumerate(first_cluster_ids.tolist()):
        starts_cluster = is_cluster_bound[block_id]
        ends_cluster = is_cluster_bound[block_id + 1]
        coverages.append(ClusterCoverage(starts_cluster and ends_cluster, first_cluster_id, ends_cluster))
    first_block_ids = block_bounds.searchsorted(cluster_bounds[:-1], "right") - 1
    block_counts = block_bounds.searchsorted(cluster_bounds[1:]) - first_block_ids
    return _BlockPlan(coverages, first_block_ids, block_counts)


def _split_by_block(plan: _BlockPlan, *parts: EncodedScoredRows) -> list[EncodedScoredRows]:
    """Split the rows of `parts` by block. A hash of a row's position selects one of its cluster's blocks in `plan`."""
    rows = EncodedScoredRows.concatenate(*parts)
    block_offsets = (draw_uniform(rows.positions) * plan.block_counts[rows.cluster_ids]).astype(np.int64)
    block_ids = plan.first_block_ids[rows.cluster_ids] + block_offsets
    return [rows.take(np.flatnonzero(block_ids == block_id)) for block_id in range(len(plan.coverages))]


def _concatenate_by_cluster(*parts: EncodedScoredRows) -> EncodedScoredRows:
    """Concatenate `parts`, and sort the rows stably by cluster."""
    rows = EncodedScoredRows.concatenate(*parts)
    return rows.take(rows.cluster_ids.argsort(kind="stable"))


def _reduce_block_pair(
    space: Space,
    create_pair_accumulator: Callable[[], ClusterPairAccumulator],
    coverages: list[ClusterCoverage],
    *block_rows: EncodedScoredRows,
) -> _BlockPairResult:
    """Reduce the pairs within one block or between two. `coverages` and `block_rows` have one item per block."""
    blocks = [
        RowBlock(rows.points, rows.cluster_ids, rows.weights, coverage)
        for rows, coverage in zip(block_rows, coverages, strict=True)
    ]
    right_block = blocks[1] if len(blocks) == 2 else None
    pairs = create_pair_accumulator()
    row_accumulators = dispatch.reduce_pairs(space, blocks[0], right_block, pairs)
    return _BlockPairResult(row_accumulators, pairs)


def _finalize_block(
    create_pair_accumulator: Callable[[], ClusterPairAccumulator],
    coverages: list[ClusterCoverage],
    function: Callable[[AccumulatedRows], object],
    block_id: int,
    rows: EncodedScoredRows,
    *partner_results: _BlockPairResult,
) -> object:
    """Merge `partner_results`, the reductions of block `block_id` with every block, and apply `function`."""
    accumulator = create_row_accumulators(rows.points.row_count)
    pairs = create_pair_accumulator()
    for partner_id, (partner_coverage, result) in enumerate(zip(coverages, partner_results, strict=True)):
        is_left_block = block_id <= partner_id
        if pairs.statistics & SUM_STATISTICS:
            partial_accumulator = result.row_accumulators[0 if is_left_block else 1]
            tiled.merge_row_accumulators(accumulator, rows.cluster_ids, partial_accumulator, partner_coverage)
        if is_left_block:  # both blocks receive `result`, and it must be counted once
            pairs = pairs.merge(result.pairs)
    return function(AccumulatedRows(rows, accumulator, pairs))
