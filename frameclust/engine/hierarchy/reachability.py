"""The pairwise computations of DBCV: core distances, a spanning tree per cluster, and density separations."""

import numpy as np

from frameclust.data.segments import split_range_for_cache
from frameclust.engine import distance_matrix, kernels
from frameclust.engine.hierarchy.merge_tree import MergeTree
from frameclust.engine.kernel_types import REACHABILITY_COST, TILE_WIDTH, Points, SearchCriterion, SearchRows
from frameclust.engine.neighbors.kd_tree import compute_spatial_order
from frameclust.engine.neighbors.search import TIE_TOLERANCE, NeighborSearch, split_off_pilot_queries
from frameclust.engine.space import Space
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_MAX_FULL_MATRIX_ROWS = 1536  # their matrix takes 19 MB, and makes prediction unnecessary
_MAX_LOOKAHEAD_ROWS = 256  # rows per distance block in Prim's algorithm; longer predictions mostly fail


def compute_all_points_core_distances(space: Space, points: Points, weights: Floats, exponent: int) -> Floats:
    """Return the weighted power mean, of order `-exponent`, of each row's distances to the other rows.

    A distance of 0 contributes no term.
    """
    row_count = points.row_count
    padding = -row_count % TILE_WIDTH  # the kernel reads whole tiles
    padded_points = points.take(np.arange(row_count + padding) % row_count)
    normalized_weights = np.pad(weights / (weights.sum() - 1), (0, padding))
    core_distances = np.empty(row_count)

    def fill_core_distances(rows: slice) -> None:
        distances = distance_matrix.compute_distance_block(space, points.take(rows), padded_points)
        np.fill_diagonal(distances[:, rows], 0)
        distances[:, row_count:] = 0
        kernels.hierarchy.compute_power_means(distances, normalized_weights, float(exponent), core_distances[rows])

    tasks = split_range_for_cache(row_count, row_count, TILE_WIDTH)
    pool.run_tasks(fill_core_distances, tasks, threaded=distance_matrix.is_thread_safe(space))
    return core_distances


def build_prim_tree(space: Space, points: Points, core_distances: Floats) -> MergeTree:
    """Return Prim's minimum spanning tree of mutual reachability from row 0. A tie goes to the earlier row.

    DBCV depends on the shape of the tree, and most edge costs are tied, so Borůvka's tree would change the score. Each
    iteration computes the distances of the rows that are predicted to be added next, and grows the tree until it needs
    another row.
    """
    row_count = points.row_count
    costs = np.full(row_count, np.inf)
    parents = np.zeros(row_count, np.int64)
    remaining_rows: Ints = np.arange(row_count)
    next_index = 0  # into `remaining_rows`
    lookahead = row_count if row_count <= _MAX_FULL_MATRIX_ROWS else TILE_WIDTH
    while len(remaining_rows) > 1:
        remaining_count = len(remaining_rows)
        state = np.array([core_distances[remaining_rows], costs[remaining_rows], np.zeros(remaining_count)])
        _, remaining_costs, tree_mask = state
        remaining_parents = parents[remaining_rows]

        priorities = np.where(remaining_rows == remaining_rows[next_index], -1, remaining_costs)
        predicted_indices = priorities.argpartition(min(lookahead, remaining_count) - 1)[:lookahead]
        distance_rows = np.full(remaining_count, -1)
        distance_rows[predicted_indices] = np.arange(len(predicted_indices))
        predicted_points = points.take(remaining_rows[predicted_indices])
        distances = distance_matrix.compute_distance_block(space, predicted_points, points.take(remaining_rows))
        next_index = kernels.hierarchy.run_prim_steps(
            distances, distance_rows, remaining_rows, next_index, state, remaining_parents, TIE_TOLERANCE
        )

        costs[remaining_rows] = remaining_costs
        parents[remaining_rows] = remaining_parents
        kept_indices = np.flatnonzero(tree_mask == 0)
        added_count = remaining_count - len(kept_indices)
        lookahead = min(_MAX_LOOKAHEAD_ROWS, TILE_WIDTH + 2 * added_count)
        remaining_rows = remaining_rows[kept_indices]
        next_index = int(kept_indices.searchsorted(next_index))
    return MergeTree(parents[1:], np.arange(1, row_count), costs[1:])


def compute_density_separations(space: Space, points: Points, cluster_ids: Ints, core_distances: Floats) -> Floats:
    """Return the minimum mutual reachability distance from the rows of each cluster to those of other clusters."""
    rows = SearchRows(points, cluster_ids, cluster_ids, core_distances).take(compute_spatial_order(points))
    search = NeighborSearch(space, rows, SearchCriterion(REACHABILITY_COST))
    separations = np.full(int(cluster_ids.max()) + 1, np.inf)
    for batch in split_off_pilot_queries(np.arange(points.row_count)):
        # No edge of a row costs less than its core distance.
        queries = batch[rows.cost_parameters[batch] < separations[rows.tags[batch]]]
        if len(queries):
            query_clusters = rows.tags[queries]
            costs, _ = search.find_best_candidates(rows.take(queries), separations[query_clusters])
            np.minimum.at(separations, query_clusters, costs)
    return separations
