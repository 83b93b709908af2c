"""The minimum spanning tree of mutual reachability distances, by Borůvka's algorithm on the neighbor search."""

import numpy as np

from frameclust.engine import kernels
from frameclust.engine.hierarchy.merge_tree import MergeTree
from frameclust.engine.kernel_types import (
    REACHABILITY_COST,
    TILE_WIDTH,
    ComponentEdges,
    NeighborArrays,
    NeighborCache,
    Points,
    SearchCriterion,
    SearchRows,
)
from frameclust.engine.neighbors.search import NeighborSearch, prepare_search_rows, split_off_pilot_queries
from frameclust.engine.space import Space
from frameclust.support.typing import Floats, Ints

# Neighbors cached per row. They resolve the first rounds without a search; more would cost more time than they save.
_CACHED_NEIGHBORS = 8
_MAX_BATCH_NEIGHBORS = 1 << 22  # limits the memory for a large `min_samples` to 150 MB


def build_spanning_tree(
    space: Space, points: Points, weights: Floats, min_samples: int = 1
) -> tuple[MergeTree, Floats]:
    """Return the edges of the minimum spanning tree in ascending order, and the core distance of each row.

    The core distance is the radius that contains a total weight of `min_samples`, including the row itself. An edge
    costs the maximum of its distance and the core distances of its endpoints. Components that no defined distance
    connects are merged at infinity.
    """
    sorted_rows = prepare_search_rows(space, points)
    order = sorted_rows.ids
    rows = SearchRows.from_ids(sorted_rows.points, np.arange(points.row_count))
    sorted_cores, neighbors = _compute_core_distances(space.surrogate_space, rows, weights[order], min_samples)
    forest = _BoruvkaForest(space.surrogate_space, rows._replace(cost_parameters=sorted_cores), neighbors)
    edges = forest.merge_components().sort_by_height()
    tree = MergeTree(order[edges.left_rows], order[edges.right_rows], space.convert_from_surrogate(edges.heights))
    core_distances = np.empty_like(sorted_cores)
    core_distances[order] = sorted_cores
    return tree, space.convert_from_surrogate(core_distances)


def _count_required_neighbors(weights: Floats, min_samples: int) -> int:
    """Return how many neighbors a row needs at most, so that their `weights` and its own add up to `min_samples`."""
    return int(np.sort(weights).cumsum().searchsorted(min_samples))


def _compute_core_distances(
    space: Space, rows: SearchRows, weights: Floats, min_samples: int
) -> tuple[Floats, NeighborArrays]:
    """Return the core distances of `rows`, and up to `_CACHED_NEIGHBORS` nearest neighbors of each."""
    row_count = len(weights)
    search = NeighborSearch(space, rows, SearchCriterion())
    is_unweighted = bool((weights == 1).all())
    required_count = min_samples - 1 if is_unweighted else _count_required_neighbors(weights, min_samples)
    neighbor_count = max(1, min(row_count - 1, max(required_count, _CACHED_NEIGHBORS)))
    cached_count = min(neighbor_count, _CACHED_NEIGHBORS)
    core_distances = np.zeros(row_count)
    cached_distances = np.empty((row_count, cached_count))
    cached_neighbors = np.empty((row_count, cached_count), np.int64)

    def store_neighbors(batch: slice, nearest: NeighborArrays) -> None:
        distances, neighbors = nearest
        cached_distances[batch] = distances[:, :cached_count]
        cached_neighbors[batch] = neighbors[:, :cached_count]

        # The core neighbor is the one at which the cumulative weight reaches `min_samples`.
        required_weights = min_samples - weights[batch]
        core_index: Ints | int = required_count - 1
        if not is_unweighted:
            core_index = (weights[neighbors].cumsum(axis=1) < required_weights[:, None]).sum(axis=1)
        radii = distances[np.arange(len(distances)), np.minimum(core_index, neighbor_count - 1)]
        radii = np.where(core_index < neighbor_count, radii, np.inf)
        core_distances[batch] = np.where(required_weights > 0, radii, 0)

    batch_rows = max(TILE_WIDTH, _MAX_BATCH_NEIGHBORS // neighbor_count)
    search.visit_nearest(rows, neighbor_count, np.inf, store_neighbors, batch_rows)
    return core_distances, (cached_distances, cached_neighbors)


class _BoruvkaForest:
    """The components of a partial spanning tree over `rows`, whose `cost_parameters` are their core distances."""

    def __init__(self, space: Space, rows: SearchRows, neighbors: NeighborArrays) -> None:
        distances, neighbor_rows = neighbors
        row_count = len(distances)
        core_distances = rows.cost_parameters
        self.search = NeighborSearch(space, rows, SearchCriterion(REACHABILITY_COST))
        self.components = np.arange(row_count)
        self.component_sizes = np.ones(row_count, np.int64)
        self.cache = NeighborCache(distances, neighbor_rows, core_distances, np.zeros(row_count, np.int32))
        # Per row: a lower bound on the cost of its uncached edges to other components, and the endpoint of an edge
        # that attains the bound, or -1.
        self.lower_bounds = np.maximum(distances[:, -1], core_distances)
        self.best_neighbors = np.full(row_count, -1)

    def merge_components(self) -> MergeTree:
        """Run Borůvka rounds until one component remains, and return the edges that were added."""
        rounds = []
        while len(self.component_sizes) > 1:
            edges = self._find_cheapest_edges()
            parents = np.arange(len(self.component_sizes))
            edge_count = kernels.spanning_tree.merge_components(edges, self.components, self.component_sizes, parents)
            if not edge_count:  # the components are disconnected
                _, representatives = np.unique(self.components, return_index=True)
                heights = np.full(len(representatives) - 1, np.inf)
                rounds.append(MergeTree(representatives[:-1], representatives[1:], heights))
                break
            rounds.append(MergeTree(*edges).take(slice(edge_count)))
            self.component_sizes = self.component_sizes[:-edge_count]
        return MergeTree.concatenate(rounds)

    def _find_cheapest_edges(self) -> ComponentEdges:
        """Return the cheapest outgoing edge of each component but the largest, whose search would be the slowest."""
        components = self.components
        lower_bounds = self.lower_bounds
        component_count = len(self.component_sizes)
        min_costs = np.full(component_count, np.inf)
        min_costs[self.component_sizes.argmax()] = -np.inf
        edges = np.full(component_count, -1), np.full(component_count, -1), min_costs

        def add_searched_edges(rows: Ints) -> None:
            kernels.spanning_tree.add_edges(rows, self.best_neighbors, lower_bounds, components, edges)

        add_searched_edges(self.search.candidates.ids)
        kernels.spanning_tree.add_cached_edges(self.cache, components, edges)
        search = self.search = self.search.with_tags(components)

        def search_rows(rows: Ints) -> None:
            if len(rows):
                nearest = search.find_best_candidates(search.candidates.take(rows), min_costs[components[rows]])
                lower_bounds[rows], self.best_neighbors[rows] = nearest
                add_searched_edges(rows)

        # Only a row whose lower bound is below the cost of its component's edge can improve on that edge.
        cost_limits = min_costs.take(components)
        if min_costs.max() == np.inf:  # a sample of their rows gives a cost limit to the components without an edge
            pilot_rows, _ = split_off_pilot_queries(np.flatnonzero((lower_bounds < np.inf) & (cost_limits == np.inf)))
            search_rows(pilot_rows)
            cost_limits = min_costs.take(components)
        search_rows(np.flatnonzero(lower_bounds < cost_limits))
        return edges
