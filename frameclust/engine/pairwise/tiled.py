"""The general algorithm: it computes each pair once, block against block, in O(n) memory."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import bounds_to_slices, repeat_as_rows, sizes_to_bounds
from frameclust.engine import distance_matrix, kernels
from frameclust.engine.kernel_types import (
    EMPTY_PAIR_STATISTICS,
    NEAREST_CLUSTER_MEAN,
    OWN_CLUSTER_COUNT,
    PENDING_COUNT,
    PENDING_SUM,
    Points,
)
from frameclust.engine.pairwise.statistics import (
    ClusterCoverage,
    ClusterPairAccumulator,
    RowBlock,
    create_row_accumulators,
)
from frameclust.engine.space import Space
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

MAX_SINGLE_BLOCK_ROWS = 1024  # the pairs of this many rows take under a millisecond, so splitting gains nothing
_MAX_BLOCK_CLUSTERS = 256  # so that the cluster-pair table of two blocks stays in the CPU cache
_MIN_SPLIT_ROWS = 768  # the pairs of two smaller blocks take no longer than dispatching them to a thread
_MAX_SERIAL_NANOSECONDS = 2e7  # longer work runs in parallel even if there are few rows
_PROGRESS_HINT = "estimate_silhouette() samples instead"


class ClusterPairTables(NamedTuple):
    """The arguments of `ClusterPairAccumulator.add_tables`."""

    tables: Ints
    pair_statistics: Floats


class BlockPairResult(NamedTuple):
    """The contribution of the pairs between two blocks."""

    left_accumulators: Floats
    right_accumulators: Floats
    cluster_pairs: ClusterPairTables | None


def compute_block_bounds(cluster_bounds: Ints, max_rows: int, max_clusters: int = _MAX_BLOCK_CLUSTERS) -> Ints:
    """Return the row bounds of blocks with at most `max_rows` rows and `max_clusters` clusters.

    A block contains complete clusters, or one of the equal parts of a cluster that exceeds `max_rows`.
    """
    block_bounds = [0]
    cluster = 0
    while cluster < len(cluster_bounds) - 1:
        start, stop = cluster_bounds[cluster : cluster + 2]
        cluster_size = stop - start
        if cluster_size > max_rows:
            part_count = ceil(cluster_size / max_rows)
            block_bounds.extend(start + cluster_size * np.arange(1, part_count + 1) // part_count)
            cluster += 1
        else:
            first_excluded_cluster = int(cluster_bounds.searchsorted(start + max_rows, "right")) - 1
            cluster = min(first_excluded_cluster, cluster + max_clusters)
            block_bounds.append(cluster_bounds[cluster])
    return np.array(block_bounds)


def _split_block(space: Space, block: RowBlock, omit_points: bool) -> tuple[list[slice], list[RowBlock]]:
    """Split `block` so that each pair of parts is a short task. Return the row slices and the parts.

    If `omit_points` is True, the points of the parts have no axes or columns, which avoids copying them.
    """
    quarter_rows = max(_MIN_SPLIT_ROWS, block.points.row_count // 4)  # four parts give ten tasks
    max_rows = min(distance_matrix.get_max_block_rows(space), quarter_rows)
    slices = bounds_to_slices(compute_block_bounds(block.cluster_bounds, max_rows))
    if omit_points:
        block = replace(block, points=Points(block.points.coordinates[:0], block.points.codes[:0]))
    return slices, [block.slice_rows(rows) for rows in slices]


def _allocate_cluster_pair_tables(left: RowBlock, right: RowBlock, ranges: Ints) -> ClusterPairTables:
    """Return one empty table for each row of the kernel's `ranges`, and write its offset into their last column."""
    first_left_clusters = left.cluster_ids[ranges[:, 0]]
    first_right_clusters = right.cluster_ids[ranges[:, 2]]
    left_counts = left.cluster_ids[ranges[:, 1] - 1] - first_left_clusters + 1
    right_counts = right.cluster_ids[ranges[:, 3] - 1] - first_right_clusters + 1
    ranges[:, 5] = sizes_to_bounds(left_counts * right_counts)[:-1]
    tables = np.array([first_left_clusters, left_counts, first_right_clusters, right_counts]).T.copy()
    return ClusterPairTables(tables, repeat_as_rows(EMPTY_PAIR_STATISTICS, int(left_counts @ right_counts)))


def reduce_block_pair(
    space: Space,
    left: RowBlock,
    right: RowBlock | None,
    *,
    with_cluster_pairs: bool,
    group_ranges: Ints | None = None,
    precomputed: distance_matrix.PrecomputedBlock | None = None,
) -> BlockPairResult:
    """Reduce the pairs between `left` and `right`, or within `left` if `right` is None, in one kernel call.

    Within one block, `group_ranges` restricts the pairs to those inside each of its rows (start, stop, group index).
    `precomputed` provides the distances if the kernel cannot compute them.
    """
    is_symmetric = right is None
    if right is None:
        right = left
    if precomputed is None:
        kernel_arguments = space.get_kernel_arguments()
        left_points = left.points
        right_points = right.points
    else:
        _, kernel_arguments, left_points, right_points = precomputed

    # The columns are left start, left stop, right start, right stop, group index and table offset.
    if group_ranges is None:
        ranges = np.array([[0, left_points.row_count, 0, right_points.row_count, 0, 0]])
    else:
        ranges = group_ranges[:, [0, 1, 0, 1, 2, 2]].copy()  # the copy is C-contiguous
    cluster_pairs = _allocate_cluster_pair_tables(left, right, ranges) if with_cluster_pairs else None
    left_accumulators = create_row_accumulators(left_points.row_count)
    right_accumulators = left_accumulators if is_symmetric else create_row_accumulators(right_points.row_count)
    kernels.pair_reduction.reduce_pair_distances(
        *kernel_arguments,
        (left_points, left.membership, left_accumulators),
        (right_points, right.membership, right_accumulators),
        ranges,
        is_symmetric,
        None if cluster_pairs is None else cluster_pairs.pair_statistics,
        np.empty(kernels.pair_reduction.SCRATCH_SIZE + space.get_tile_buffer_size()),
    )
    return BlockPairResult(left_accumulators, right_accumulators, cluster_pairs)


def merge_row_accumulators(target: Floats, cluster_ids: Ints, source: Floats, coverage: ClusterCoverage) -> None:
    """Merge the row accumulators `source`, computed against another block with `coverage`, into `target`.

    `cluster_ids` describes the rows of both arrays. The other blocks must be merged in ascending order.
    """
    if coverage.has_complete_clusters:
        own_fields = slice(OWN_CLUSTER_COUNT + 1)
        nearest_fields = slice(NEAREST_CLUSTER_MEAN, None)
        target[own_fields] += source[own_fields]
        is_nearer = source[NEAREST_CLUSTER_MEAN] < target[NEAREST_CLUSTER_MEAN]
        np.copyto(target[nearest_fields], source[nearest_fields], where=is_nearer)
    else:
        sums = source[PENDING_SUM, :, None]
        counts = source[PENDING_COUNT, :, None]
        kernels.pair_reduction.accumulate_distance_sums(
            target, 0, len(cluster_ids), cluster_ids, sums, counts, coverage.partial_cluster, coverage.ends_cluster
        )


def reduce_pairs_in_parallel(
    space: Space, left: RowBlock, right: RowBlock | None, pairs: ClusterPairAccumulator
) -> tuple[Floats, Floats]:
    """Implement `reduce_pairs_tiled` for one group, by running `reduce_block_pair` on parts on the thread pool."""
    distance_blocks = None
    if not distance_matrix.should_compute_in_kernels(space, left.points.row_count, (right or left).points.row_count):
        right_points = None if right is None else right.points
        distance_blocks = distance_matrix.DistanceBlocks(space, left.points, right_points, allow_float32=True)
    omit_points = distance_blocks is not None
    left_slices, left_parts = _split_block(space, left, omit_points)
    left_accumulators = [create_row_accumulators(part.points.row_count) for part in left_parts]
    if right is None:
        right_slices = left_slices
        right_parts = left_parts
        right_accumulators = left_accumulators
        task_counts = np.arange(len(left_parts), 0, -1)  # the upper triangle
    else:
        right_slices, right_parts = _split_block(space, right, omit_points)
        right_accumulators = [create_row_accumulators(part.points.row_count) for part in right_parts]
        task_counts = np.full(len(left_parts), len(right_parts))
    task_stops = task_counts.cumsum()  # per left part. There can be millions of tasks, so they are not listed

    def run_task(task: int) -> tuple[int, int, BlockPairResult]:
        left_index = int(task_stops.searchsorted(task, "right"))
        right_index = len(right_parts) + task - int(task_stops[left_index])
        precomputed = None
        if distance_blocks is not None:
            precomputed = distance_blocks.precompute_block(left_slices[left_index], right_slices[right_index])
        is_diagonal = left_parts[left_index] is right_parts[right_index]
        result = reduce_block_pair(
            space,
            left_parts[left_index],
            None if is_diagonal else right_parts[right_index],
            with_cluster_pairs=pairs.has_cluster_statistics,
            precomputed=precomputed,
        )
        return left_index, right_index, result

    threaded = distance_matrix.is_thread_safe(space)
    results = pool.map_tasks(run_task, range(task_stops[-1]), threaded=threaded, progress_hint=_PROGRESS_HINT)
    for left_index, right_index, result in results:
        left_part = left_parts[left_index]
        right_part = right_parts[right_index]
        merge_row_accumulators(
            left_accumulators[left_index], left_part.cluster_ids, result.left_accumulators, right_part.coverage
        )
        if left_part is not right_part:
            merge_row_accumulators(
                right_accumulators[right_index], right_part.cluster_ids, result.right_accumulators, left_part.coverage
            )
        if result.cluster_pairs is not None:
            pairs.add_tables(*result.cluster_pairs)
    left_result = np.hstack(left_accumulators)
    return left_result, left_result if right is None else np.hstack(right_accumulators)


def reduce_pairs_tiled(
    space: Space, left: RowBlock, right: RowBlock | None, pairs: ClusterPairAccumulator
) -> tuple[Floats, Floats]:
    """Accumulate all pairs between `left` and `right`, or within each group of `left` if `right` is None, into `pairs`.

    Return the row accumulators of the left and the right side.
    """
    row_count = left.points.row_count
    is_slow = row_count * row_count * space.nanoseconds_per_pair > _MAX_SERIAL_NANOSECONDS
    group_ranges = None
    precomputed = None
    if pairs.has_several_groups:
        row_bounds = left.cluster_ids.searchsorted(pairs.group_bounds)
        starts = row_bounds[:-1]
        stops = row_bounds[1:]
        group_ranges = np.column_stack([starts, stops, np.arange(len(starts))])[starts < stops]
    elif right is not None or row_count > MAX_SINGLE_BLOCK_ROWS or is_slow:
        return reduce_pairs_in_parallel(space, left, right, pairs)
    elif not distance_matrix.should_compute_in_kernels(space, row_count, row_count):
        if row_count > distance_matrix.get_max_block_rows(space):
            return reduce_pairs_in_parallel(space, left, right, pairs)
        distance_blocks = distance_matrix.DistanceBlocks(space, left.points, None, allow_float32=True)
        precomputed = distance_blocks.precompute_block(slice(0, row_count), slice(0, row_count))
    result = reduce_block_pair(
        space,
        left,
        None,
        with_cluster_pairs=pairs.has_cluster_statistics,
        group_ranges=group_ranges,
        precomputed=precomputed,
    )
    if result.cluster_pairs is not None:
        pairs.add_tables(*result.cluster_pairs)
    return result.left_accumulators, result.right_accumulators
