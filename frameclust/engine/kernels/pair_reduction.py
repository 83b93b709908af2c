"""Compute pairwise distances and reduce them to per-row and per-cluster statistics in the same pass."""

from typing import Any

import numpy as np

from frameclust.engine.kernel_types import (
    DISTANCE_SUM,
    MAX_DISTANCE,
    MIN_DISTANCE,
    NEAREST_CLUSTER,
    NEAREST_CLUSTER_MEAN,
    OWN_CLUSTER_COUNT,
    OWN_CLUSTER_SUM,
    PAIR_COUNT,
    PENDING_COUNT,
    PENDING_SUM,
    SQUARED_DISTANCE_SUM,
    TILE_WIDTH,
    Codebook,
    MissingValueRule,
    Points,
    RowMembership,
)
from frameclust.engine.kernels.distance import get_aligned_offset, load_tile
from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.engine.kernels.simd import (
    SimdVector,
    broadcast,
    load,
    maximum,
    minimum,
    optimize_for_size,
    reduce_max,
    reduce_min,
    reduce_sum,
    store,
    where,
)
from frameclust.support.typing import Floats, Ints

type AccumulatingRows = tuple[Points, RowMembership, Floats]  # the last item contains the row accumulators

# Offsets into the scratch array of `reduce_pair_distances`: four vectors, up to TILE_WIDTH masks, and the tile.
_MASK_LAST_ROWS, _MASK_WEIGHTS, _LANE_SUMS, _LANE_COUNTS, _MASKS = range(0, 5 * TILE_WIDTH, TILE_WIDTH)
_TILE = _MASKS + TILE_WIDTH * TILE_WIDTH
SCRATCH_SIZE = _TILE + 8  # excluding the tile; 8 floats are for alignment
_LANE_INDICES = np.arange(float(TILE_WIDTH))


@compile_inline
def _add_to_row(
    accumulators: Floats, row: int, total: float, count: float, row_cluster: int, cluster: int, ends_cluster: bool
) -> None:
    """Add the sum `total` of `count` distances from `row` to `cluster` to the row's accumulator.

    If `ends_cluster` is True, the sum for `cluster` is complete, and moves out of the pending fields.
    """
    total += accumulators[PENDING_SUM, row]
    count += accumulators[PENDING_COUNT, row]
    if ends_cluster:
        if cluster == row_cluster:
            accumulators[OWN_CLUSTER_SUM, row] = total
            accumulators[OWN_CLUSTER_COUNT, row] = count
        elif total / count < accumulators[NEAREST_CLUSTER_MEAN, row]:
            accumulators[NEAREST_CLUSTER_MEAN, row] = total / count
            accumulators[NEAREST_CLUSTER, row] = cluster
        total = count = 0.0
    accumulators[PENDING_SUM, row] = total
    accumulators[PENDING_COUNT, row] = count


@compile_kernel
def accumulate_distance_sums(
    accumulators: Floats,
    start: int,
    stop: int,
    cluster_ids: Ints,
    sums: Floats,
    counts: Floats,
    first_cluster: int,
    ends_cluster: bool,
) -> None:
    """Add precomputed distance sums to the `accumulators` of the rows `start:stop`.

    `sums` and `counts` are (rows, clusters), for consecutive clusters from `first_cluster`. `ends_cluster` is False if
    more distances to the same cluster will follow.
    """
    for row in range(start, stop):
        for column in range(sums.shape[1]):
            cluster = first_cluster + column
            total = sums[row, column]
            _add_to_row(accumulators, row, total, counts[row, column], cluster_ids[row], cluster, ends_cluster)


@compile_inline
def _build_cluster_masks(membership: RowMembership, start: int, stop: int, scratch: Floats) -> int:
    """Write one mask per cluster of the rows `start:stop` to `scratch`, and return the number of masks.

    A mask contains the row weights in the lanes of its cluster, and 0 elsewhere.
    """
    mask_count = 0
    for row in range(start, stop):
        if row == start or membership.cluster_ids[row] != membership.cluster_ids[row - 1]:
            store(scratch, _MASKS + mask_count * TILE_WIDTH, broadcast(0.0))
            scratch[_MASK_WEIGHTS + mask_count] = 0.0
            mask_count += 1
        mask_index = mask_count - 1
        scratch[_MASKS + mask_index * TILE_WIDTH + row - start] = membership.weights[row]
        scratch[_MASK_WEIGHTS + mask_index] += membership.weights[row]
        scratch[_MASK_LAST_ROWS + mask_index] = row
    return mask_count


@compile_inline
def _add_to_cluster_pair(
    statistics: Floats, index: int, mask: SimdVector, lane_statistics: tuple[SimdVector, ...], factor: float
) -> None:
    """Reduce the lanes of `lane_statistics` that `mask` selects into `statistics[:, index]`.

    The additive statistics are multiplied by `factor`.
    """
    sums, squared_sums, counts, minima, maxima = lane_statistics
    statistics[DISTANCE_SUM, index] += factor * reduce_sum(sums * mask)
    statistics[SQUARED_DISTANCE_SUM, index] += factor * reduce_sum(squared_sums * mask)
    statistics[PAIR_COUNT, index] += factor * reduce_sum(counts * mask)
    min_distance = reduce_min(where(mask > 0.0, minima, np.inf))
    statistics[MIN_DISTANCE, index] = min(statistics[MIN_DISTANCE, index], min_distance)
    max_distance = reduce_max(where(mask > 0.0, maxima, -np.inf))
    statistics[MAX_DISTANCE, index] = max(statistics[MAX_DISTANCE, index], max_distance)


@compile_kernel
def reduce_pair_distances(
    norm: Any,
    codebook: Codebook,
    missing_rule: MissingValueRule | None,
    left: AccumulatingRows,
    right: AccumulatingRows,
    ranges: Ints,
    is_symmetric: bool,
    pair_statistics: Floats | None,
    scratch: Floats,
) -> None:
    """Add the distances between the rows of `left` and `right` to their row accumulators and to `pair_statistics`.

    Each row of `ranges` is (left start, left stop, right start, right stop, group, offset into `pair_statistics`). At
    that offset, `pair_statistics` receives a flattened (left clusters, right clusters) table that counts each pair of
    rows once.

    If `is_symmetric` is True, both sides are the same rows, and only one triangle of tiles is computed. A row receives
    its distances in ascending order of the other row, so it has only one pending cluster at a time.
    """
    left_points, left_membership, left_accumulators = left
    right_points, right_membership, right_accumulators = right
    scratch = scratch[get_aligned_offset(scratch) :]
    tile = scratch[_TILE:]
    for range_index in range(len(ranges)):
        left_start = ranges[range_index, 0]
        left_stop = ranges[range_index, 1]
        right_start = ranges[range_index, 2]
        right_stop = ranges[range_index, 3]
        group = ranges[range_index, 4]
        for tile_start in range(right_start, right_stop, TILE_WIDTH):
            tile_stop = min(tile_start + TILE_WIDTH, right_stop)
            load_tile(right_points, tile_start, tile_stop, codebook, tile)
            mask_count = _build_cluster_masks(right_membership, tile_start, tile_stop, scratch)
            row = left_start
            row_stop = tile_stop if is_symmetric else left_stop
            while row < row_stop:  # each iteration handles consecutive left rows of one cluster
                cluster = left_membership.cluster_ids[row]
                is_diagonal = is_symmetric and row >= tile_start  # pairs within the tile are computed in both orders
                segment_stop = tile_start if is_symmetric and not is_diagonal else row_stop
                sums = squared_sums = counts = broadcast(0.0)
                minima = broadcast(np.inf)
                maxima = broadcast(-np.inf)
                segment_weight = 0.0
                while row < segment_stop and left_membership.cluster_ids[row] == cluster:
                    distances = norm.compute_distances((left_points, row, tile, codebook, group), missing_rule)
                    weight = left_membership.weights[row]
                    if missing_rule is not None and is_diagonal:
                        distances = where(load(_LANE_INDICES, 0) == row - tile_start, 0.0, distances)
                    if pair_statistics is not None:
                        minima = minimum(distances, minima)
                        maxima = maximum(distances, maxima)
                    if missing_rule is not None:
                        is_defined = where(distances == distances, 1.0, 0.0)
                        distances = maximum(distances, 0.0)  # replaces NaN with 0
                        counts = counts + is_defined * weight
                    if pair_statistics is not None:
                        squared_sums = squared_sums + distances * distances * weight
                    sums = sums + distances * weight
                    segment_weight += weight

                    # Update the left row, once for each cluster in the tile.
                    for mask_index in range(mask_count):
                        mask = load(scratch, _MASKS + mask_index * TILE_WIDTH)
                        last_row = int(scratch[_MASK_LAST_ROWS + mask_index])
                        if missing_rule is None:
                            count = scratch[_MASK_WEIGHTS + mask_index]
                        else:
                            count = reduce_sum(is_defined * mask)
                        ends_cluster = right_membership.ends_cluster[last_row]
                        total = reduce_sum(distances * mask)
                        right_cluster = right_membership.cluster_ids[last_row]
                        _add_to_row(left_accumulators, row, total, count, cluster, right_cluster, ends_cluster)
                    row += 1
                if missing_rule is None:
                    counts = broadcast(segment_weight)

                # Update the rows of the tile.
                if not is_diagonal:
                    store(scratch, _LANE_SUMS, sums)
                    store(scratch, _LANE_COUNTS, counts)
                    for right_row in range(tile_start, tile_stop):
                        total = scratch[_LANE_SUMS + right_row - tile_start]
                        count = scratch[_LANE_COUNTS + right_row - tile_start]
                        ends_cluster = left_membership.ends_cluster[row - 1]
                        right_cluster = right_membership.cluster_ids[right_row]
                        _add_to_row(right_accumulators, right_row, total, count, right_cluster, cluster, ends_cluster)

                # Update the pairs of `cluster` with each cluster in the tile.
                if pair_statistics is not None:
                    first_right_cluster = right_membership.cluster_ids[right_start]
                    table_width = right_membership.cluster_ids[right_stop - 1] - first_right_cluster + 1
                    table_row = cluster - left_membership.cluster_ids[left_start]
                    origin = ranges[range_index, 5] + table_row * table_width - first_right_cluster
                    for mask_index in range(mask_count):
                        index = origin + right_membership.cluster_ids[int(scratch[_MASK_LAST_ROWS + mask_index])]
                        mask = load(scratch, _MASKS + mask_index * TILE_WIDTH)
                        lane_statistics = sums, squared_sums, counts, minima, maxima
                        _add_to_cluster_pair(pair_statistics, index, mask, lane_statistics, 0.5 if is_diagonal else 1.0)


@compile_inline
def _merge_statistics(target: Floats, target_index: int, source: Floats, source_index: int) -> None:
    """Merge the pair statistics `source[:, source_index]` into `target[:, target_index]`."""
    target_column = np.uint64(target_index)  # an unsigned index needs no wraparound check
    source_column = np.uint64(source_index)
    for statistic in range(MIN_DISTANCE):  # the additive statistics
        target[statistic, target_column] += source[statistic, source_column]
    if source[MIN_DISTANCE, source_column] < target[MIN_DISTANCE, target_column]:
        target[MIN_DISTANCE, target_column] = source[MIN_DISTANCE, source_column]
    if source[MAX_DISTANCE, source_column] > target[MAX_DISTANCE, target_column]:
        target[MAX_DISTANCE, target_column] = source[MAX_DISTANCE, source_column]


@compile_kernel
def merge_pair_tables(
    tables: Ints,
    statistics: Floats,
    within_cluster: Floats,
    between_clusters: Floats,
    cluster_pair_table: Floats,
    row_origins: Ints,
) -> None:
    """Merge the flattened tables in `statistics` into the arrays of a `ClusterPairAccumulator`.

    Each row of `tables` is (first left cluster, left cluster count, first right cluster, right cluster count). Unless
    `row_origins` is empty, `cluster_pair_table` receives the clusters a and b at `row_origins[a] + b`.
    """
    optimize_for_size()
    index: Any = np.intp(0)  # with a literal 0, numba would compile `_merge_statistics` twice
    for table in range(len(tables)):
        for left in range(tables[table, 0], tables[table, 0] + tables[table, 1]):
            for right in range(tables[table, 2], tables[table, 2] + tables[table, 3]):
                if left == right:
                    _merge_statistics(within_cluster, left, statistics, index)
                else:
                    for is_swapped in range(2):
                        cluster = right if is_swapped else left
                        other_cluster = left if is_swapped else right
                        _merge_statistics(between_clusters, cluster, statistics, index)
                        if len(row_origins):
                            table_index = row_origins[cluster] + other_cluster
                            _merge_statistics(cluster_pair_table, table_index, statistics, index)
                index += 1
