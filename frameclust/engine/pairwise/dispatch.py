"""The selection of a pairwise algorithm for one or two blocks of rows. All algorithms give the same values."""

from dataclasses import replace

import numpy as np

from frameclust.engine.kernel_types import (
    DISTANCE_SUM,
    MAX_DISTANCE,
    OWN_CLUSTER_SUM,
    PENDING_SUM,
    SQUARED_DISTANCE_SUM,
)
from frameclust.engine.pairwise import prefix_sums, pruning, tiled
from frameclust.engine.pairwise.deduplication import compress_rows
from frameclust.engine.pairwise.statistics import (
    EXTREME_STATISTICS,
    SUM_STATISTICS,
    ClusterPairAccumulator,
    ClusterSegments,
    PairStatistic,
    RowBlock,
    create_row_accumulators,
)
from frameclust.engine.space import Space
from frameclust.support.typing import Floats

_MIN_PRUNING_ROWS = 8192  # with fewer rows, computing all pairs takes about as long as building the tree


def reduce_pairs(space: Space, left: RowBlock, right: RowBlock | None, pairs: ClusterPairAccumulator) -> list[Floats]:
    """Accumulate the distances between `left` and `right`, or within `left` if `right` is None, into `pairs`.

    Return the row accumulators of each block. They are valid only if `pairs` requests one of `SUM_STATISTICS`.
    """
    blocks = [left] if right is None else [left, right]
    row_counts = [block.points.validate_layout().row_count for block in blocks]
    if not all(row_counts):
        return [create_row_accumulators(row_count) for row_count in row_counts]
    if pairs.has_several_groups or sum(row_counts) <= tiled.MAX_SINGLE_BLOCK_ROWS:
        return _reduce_blocks(space, blocks, pairs, allow_subquadratic=False)

    if pairs.has_sampling_weights and _has_distant_copies(space):  # a merged row could not tell its copies from itself
        return _reduce_blocks(space, blocks, pairs, allow_subquadratic=True)

    compressed = [compress_rows(space, block) for block in blocks]
    accumulators = _reduce_blocks(space, [block for block, _ in compressed], pairs, allow_subquadratic=True)
    if not pairs.statistics & SUM_STATISTICS:
        return accumulators
    return [accumulator[:, inverse] for accumulator, (_, inverse) in zip(accumulators, compressed, strict=True)]


def has_linear_time_algorithm(space: Space, statistics: PairStatistic) -> bool:
    """Return whether `space` allows prefix sums for `statistics`. The rows can still rule that algorithm out."""
    return statistics in SUM_STATISTICS and prefix_sums.is_applicable(_simplify_space(space))


def _reduce_blocks(
    space: Space, blocks: list[RowBlock], pairs: ClusterPairAccumulator, *, allow_subquadratic: bool
) -> list[Floats]:
    """Accumulate the distances within one of `blocks`, or between two, and return their row accumulators."""
    left = blocks[0]
    right = blocks[1] if len(blocks) == 2 else None
    accumulators = _try_subquadratic_algorithms(_simplify_space(space), blocks, pairs) if allow_subquadratic else None
    if accumulators is None:
        accumulators = list(tiled.reduce_pairs_tiled(space, left, right, pairs)[: len(blocks)])
    if right is None and _has_distant_copies(space) and not pairs.has_sampling_weights:
        _add_distances_between_copies(space, left, accumulators[0], pairs)
    return accumulators


def _simplify_space(space: Space) -> Space:
    """Return `space` with p = 1 if it has a single axis, on which every p gives the same distance."""
    has_single_axis = space.term_count == 1 and not space.nominal_terms
    if has_single_axis and space.takes_root and not space.missing_rule.is_additive:
        return replace(space, p=1.0)
    return space


def _try_subquadratic_algorithms(
    space: Space, blocks: list[RowBlock], pairs: ClusterPairAccumulator
) -> list[Floats] | None:
    """Compute the statistics by prefix sums and pruning, or return None if these do not cover all or are slower.

    One tiled pass computes every statistic, so computing only some of them here would save nothing.
    """
    needs_sums = bool(pairs.statistics & SUM_STATISTICS)
    if pairs.statistics not in SUM_STATISTICS | EXTREME_STATISTICS:
        return None
    if needs_sums and not prefix_sums.is_applicable(space):
        return None
    segments = ClusterSegments.from_blocks(space, blocks)

    plan = None
    if needs_sums:
        pair_count = blocks[0].points.row_count * blocks[-1].points.row_count * len(blocks) / 2
        plan = prefix_sums.plan_prefix_sums(segments)
        if plan is None or plan.estimated_nanoseconds > pair_count * space.nanoseconds_per_pair:
            return None
    if pairs.statistics & EXTREME_STATISTICS:
        if segments.points.row_count < _MIN_PRUNING_ROWS:
            return None
        if not pruning.try_compute_extremes(segments, pairs):
            return None
    if plan is None:
        return [create_row_accumulators(0) for _ in blocks]
    return _accumulate_prefix_sums(plan, segments, blocks, pairs)


def _accumulate_prefix_sums(
    plan: prefix_sums.PrefixSumPlan, segments: ClusterSegments, blocks: list[RowBlock], pairs: ClusterPairAccumulator
) -> list[Floats]:
    """Execute `plan`, and return the row accumulators. With two `blocks`, each receives the sums to the other."""
    accumulators = [create_row_accumulators(block.points.row_count) for block in blocks]
    left_segment_count = len(blocks[0].cluster_bounds) - 1
    left_row_count = blocks[0].points.row_count
    block_segments = [slice(0, left_segment_count), slice(left_segment_count, len(segments))]
    block_rows = [slice(left_row_count), slice(left_row_count, None)]
    for batch, sums, counts in plan.compute_sums(block_segments):
        source = 0 if batch.start < left_segment_count else 1
        target = len(blocks) - 1 - source
        rows = block_rows[target]
        pairs.add_distance_sums(
            accumulators[target],
            blocks[target].cluster_ids,
            blocks[target].weights,
            first_cluster=int(segments.cluster_ids[batch.start]),
            sums=sums[rows],
            counts=counts[rows],
            has_complete_clusters=blocks[source].coverage.has_complete_clusters,
        )
    return accumulators


def _has_distant_copies(space: Space) -> bool:
    """Return whether equal rows can have a nonzero distance, as those with missing values do under an additive rule."""
    return space.has_missing and space.missing_rule.is_additive


def _add_distances_between_copies(
    space: Space, block: RowBlock, row_accumulators: Floats, pairs: ClusterPairAccumulator
) -> None:
    """Add the distances between the copies that each weighted row of `block` represents."""
    other_copies = block.weights - 1
    group_ids = pairs.group_bounds.searchsorted(block.cluster_ids, "right") - 1
    distances = space.compute_paired_distances(block.points, block.points, group_ids)
    distances = np.where(other_copies > 0, distances, 0.0)
    field = OWN_CLUSTER_SUM if block.coverage.has_complete_clusters else PENDING_SUM
    row_accumulators[field] += other_copies * distances
    if pairs.has_cluster_statistics:
        pair_counts = block.weights * other_copies / 2
        np.add.at(pairs.within_cluster[DISTANCE_SUM], block.cluster_ids, pair_counts * distances)
        np.add.at(pairs.within_cluster[SQUARED_DISTANCE_SUM], block.cluster_ids, pair_counts * distances**2)
        np.maximum.at(pairs.within_cluster[MAX_DISTANCE], block.cluster_ids, distances)
