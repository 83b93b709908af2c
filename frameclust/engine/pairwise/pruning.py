"""Cluster diameters by the triangle inequality, and separations by a k-d tree. Both skip most pairs."""

from functools import partial

import numpy as np

from frameclust.data.segments import bounds_to_slices, split_range
from frameclust.engine import distance_matrix
from frameclust.engine.kernel_types import (
    MAX_DISTANCE,
    MIN_DISTANCE,
    TILE_WIDTH,
    NeighborArrays,
    Points,
    SearchCriterion,
    SearchRows,
)
from frameclust.engine.neighbors.kd_tree import SearchTree, compute_spatial_order
from frameclust.engine.neighbors.search import create_empty_neighbors, split_queries
from frameclust.engine.pairwise import tiled
from frameclust.engine.pairwise.statistics import ClusterPairAccumulator, ClusterSegments, PairStatistic, RowBlock
from frameclust.engine.space import Space
from frameclust.support import pool
from frameclust.support.typing import Floats

_MAX_EVALUATED_PROPORTION = 0.2  # of the candidates; above it the search is slower, as it computes each pair twice
_PROBE_TILES = 12  # query tiles that estimate that proportion; few enough to discard cheaply
_SMALL_CLUSTER_BATCH_ROWS = 1 << 15  # per kernel call; their within-cluster pairs take tens of milliseconds
_INITIAL_EXTREME_ROWS = 8  # the rows farthest from the pivot give the first lower bound on a diameter


def try_compute_extremes(segments: ClusterSegments, pairs: ClusterPairAccumulator) -> bool:
    """Write the requested diameters and separations to `pairs`. Return False if the tiled algorithm should be used."""
    space = segments.space
    if space.custom_distance is not None or space.has_missing:
        return False
    if segments.cluster_ids[0] == segments.cluster_ids[-1]:  # merge two parts of one cluster into one segment
        bounds = segments.bounds[[0, -1]]
        segments = ClusterSegments(space, segments.points, segments.weights, bounds, segments.cluster_ids[:1])
    cluster_ids = segments.cluster_ids
    if pairs.statistics & PairStatistic.SEPARATIONS:
        separations = _compute_separations(segments)
        if separations is None:
            return False
        is_finite = separations < np.inf
        pairs.between_clusters[MIN_DISTANCE, cluster_ids] = np.where(
            is_finite, space.finalize_distances(separations), np.inf
        )
    if pairs.statistics & PairStatistic.DIAMETERS:
        pairs.within_cluster[MAX_DISTANCE, cluster_ids] = space.finalize_distances(_compute_diameters(segments))
    return True


def _compute_separations(segments: ClusterSegments) -> Floats | None:
    """Return the Minkowski distance from each segment to the nearest other segment, or infinity if there is none.

    Return None if a probe shows that the tree prunes too few candidates.
    """
    space = segments.space.minkowski_space
    row_count = segments.points.row_count
    order = compute_spatial_order(segments.points)
    rows = SearchRows.from_ids(segments.points.take(order), segments.segment_ids[order])
    tree = SearchTree.build_balanced(rows)
    best = create_empty_neighbors(len(segments), 1)

    def search_rows(queries: slice) -> tuple[NeighborArrays, int]:
        # Every version of `best` is a valid upper bound, so thread timing cannot change the result.
        best_costs, best_ranks = best
        neighbors = best_costs.copy(), best_ranks.copy()
        evaluated_count = tree.update_neighbors(
            space.get_kernel_arguments(), space.get_tile_buffer_size(), SearchCriterion(), rows.take(queries), neighbors
        )
        return neighbors, evaluated_count

    probe_total = 0
    probe_starts = np.linspace(0, max(0, row_count - TILE_WIDTH), _PROBE_TILES + 2)[1:-1].astype(int)
    for start in probe_starts:
        best, evaluated_count = search_rows(slice(start, start + TILE_WIDTH))
        probe_total += evaluated_count
    if probe_total > _MAX_EVALUATED_PROPORTION * _PROBE_TILES * row_count:
        return None

    tasks = split_queries(space, row_count, probe_total // _PROBE_TILES + 1)
    for (costs, ranks), _ in pool.map_tasks(search_rows, tasks):
        best_costs, best_ranks = best
        is_better = (costs < best_costs) | ((costs == best_costs) & (ranks < best_ranks))
        best = np.where(is_better, costs, best_costs), np.where(is_better, ranks, best_ranks)
    best_costs, _ = best
    return best_costs[:, 0]


def _compute_diameters(segments: ClusterSegments) -> Floats:
    """Return the Minkowski diameter of each segment: from all pairs of a small one, and by pruning for a large one."""
    space = segments.space.minkowski_space
    bounds = segments.bounds
    diameters = np.zeros(len(segments))
    is_small = np.diff(bounds) <= tiled.MAX_SINGLE_BLOCK_ROWS
    block = RowBlock(segments.points, segments.segment_ids, segments.weights)
    batch_bounds = tiled.compute_block_bounds(bounds, _SMALL_CLUSTER_BATCH_ROWS, _SMALL_CLUSTER_BATCH_ROWS)
    for rows in bounds_to_slices(batch_bounds):
        batch_segments = np.arange(segments.segment_ids[rows.start], segments.segment_ids[rows.stop - 1] + 1)
        small_segments = batch_segments[is_small[batch_segments]]
        if not len(small_segments):
            continue
        starts = bounds[small_segments] - rows.start
        stops = bounds[small_segments + 1] - rows.start
        ranges = np.column_stack([starts, stops, np.zeros_like(starts)])
        result = tiled.reduce_block_pair(
            space, block.slice_rows(rows), None, with_cluster_pairs=True, group_ranges=ranges
        )
        assert result.cluster_pairs is not None
        diameters[small_segments] = result.cluster_pairs.pair_statistics[MAX_DISTANCE]
    for segment in np.flatnonzero(~is_small):
        points = segments.points.take(slice(bounds[segment], bounds[segment + 1]))
        diameters[segment] = _compute_pruned_diameter(space, points)
    return diameters


def _compute_max_distance(space: Space, left: Points, right: Points) -> float:
    return float(distance_matrix.compute_distance_block(space, left, right).max())


def _compute_pruned_diameter(space: Space, points: Points) -> float:
    """Return the maximum distance within `points`, skipping pairs whose distances to a pivot sum to less than that."""
    pivot = Points(points.coordinates.mean(axis=1, keepdims=True), points.codes[:, :1].copy())
    radii = distance_matrix.compute_distance_block(space, pivot, points)[0] * (1 + 1e-12)  # a margin for rounding
    extreme_rows = np.argpartition(radii, -_INITIAL_EXTREME_ROWS)[-_INITIAL_EXTREME_ROWS:]
    diameter = _compute_max_distance(space, points.take(extreme_rows), points)

    candidate_rows = np.flatnonzero(radii + radii.max() > diameter)
    candidate_rows = candidate_rows[np.argsort(-radii[candidate_rows])]
    block_rows = min(distance_matrix.STORED_BLOCK_ROWS, distance_matrix.get_max_block_rows(space))
    blocks = [  # (maximum radius, points), in descending order of radius
        (radii[candidate_rows[rows.start]], points.take(candidate_rows[rows]))
        for rows in split_range(len(candidate_rows), block_rows)
    ]
    for index, (radius, block) in enumerate(blocks):
        other_blocks = [other for other_radius, other in blocks[index:] if radius + other_radius > diameter]
        diameter = max([diameter, *pool.map_tasks(partial(_compute_max_distance, space, block), other_blocks)])
    return diameter
