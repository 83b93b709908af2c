"""Nearest-neighbor and radius searches that never store an n x n matrix."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from frameclust.data.segments import CACHE_FLOAT_COUNT, split_range, split_range_for_cache
from frameclust.engine import distance_matrix, kernels
from frameclust.engine.kernel_types import (
    DISTANCE_COST,
    MAX_LIST_LENGTH,
    TILE_WIDTH,
    NeighborArrays,
    Points,
    SearchCriterion,
    SearchRows,
)
from frameclust.engine.neighbors import candidates
from frameclust.engine.neighbors.kd_tree import MIN_TREE_ROWS, SearchTree, compute_spatial_order
from frameclust.engine.space import Space
from frameclust.support import pool, settings
from frameclust.support.typing import Floats, Ints

type NeighborVisitor = Callable[[slice, NeighborArrays], None]

# After scaling, the distances from 1 to 2 and from 2 to 3 differ by rounding. This relative tolerance covers values up
# to a million such steps, and is below the documented accuracy.
TIE_TOLERANCE = 2.0**-31

_MAX_HEAP_PROPORTION = 1 / 16  # neighbors per candidate; larger heaps exceed the CPU cache, and sorting is faster
_COUNT_BATCH_PAIRS = 1 << 28  # counting this many takes under a second, even if all are within the radius
# Candidates x terms, summed over the tiles of a task: about 0.5 ms, which amortizes its overhead.
_MIN_TERMS_PER_TASK = 1 << 16
_TASKS_PER_THREAD = 4  # enough to balance the threads
_PILOT_TILE_STRIDE = 16  # one query tile in 16 covers most clusters, and is cheap even without a cost limit
_MIN_CANDIDATE_LIST_AXES = 8  # with fewer axes, the tree always prunes enough
_PROBE_TILES = 4  # query tiles that are searched to estimate how many candidates the tree prunes
# Spaces the probe tiles. At 1/2 or 1/4 of the rows, a tile would straddle two subtrees and prune unusually little.
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SENTINEL_RANK = 1 << 52  # loses every tie, and is exactly representable as a float
_UNMATCHED_TAG = -2  # differs from every row's tag, and from the -1 of a tree node with mixed tags


def prepare_search_rows(space: Space, points: Points) -> SearchRows:
    """Return `points` with their row indices as ids, in spatial order if a search in `space` will use a tree."""
    row_count = points.validate_layout().row_count
    if not distance_matrix.should_compute_in_kernels(space.surrogate_space, row_count, row_count):
        return SearchRows.from_ids(points, np.arange(row_count))
    order = compute_spatial_order(points)
    return SearchRows.from_ids(points.take(order), order)


def create_empty_neighbors(query_count: int, neighbor_count: int) -> NeighborArrays:
    """Return the initial heaps of a search: infinite costs, and rank -1."""
    shape = query_count, neighbor_count
    return np.full(shape, np.inf), np.full(shape, -1)


def _create_radius_heaps(query_count: int, neighbor_count: int, radius: float) -> NeighborArrays:
    """Return the initial heaps of a search that accepts costs up to and including `radius`."""
    shape = query_count, neighbor_count
    return np.full(shape, radius), np.full(shape, _SENTINEL_RANK)


def split_queries(space: Space, query_count: int, candidate_count: int, max_rows: float = np.inf) -> list[slice]:
    """Split the queries into tasks that are short even if each evaluates `candidate_count` candidates.

    A task has whole tiles: at least one, and otherwise at most `max_rows` rows.
    """
    nanoseconds_per_tile = space.nanoseconds_per_pair * max(1, candidate_count) * TILE_WIDTH
    balanced_tile_count = query_count // (TILE_WIDTH * _TASKS_PER_THREAD * settings.get_thread_count()) + 1
    terms_per_tile = min(candidate_count, MIN_TREE_ROWS) * space.term_count  # assumes that a tree prunes the rest
    tiles_per_task = min(
        pool.MAX_TASK_NANOSECONDS / nanoseconds_per_tile,
        max(balanced_tile_count, _MIN_TERMS_PER_TASK / max(1, terms_per_tile)),
        max_rows / TILE_WIDTH,
    )
    return split_range(query_count, TILE_WIDTH * max(1, int(tiles_per_task)))


def _estimate_candidate_list_cost(axis_count: int) -> float:
    """Return the time per pair of `search_candidate_lists` relative to the tree search, measured for 8 to 64 axes."""
    return 0.2 + 6 / axis_count


def split_off_pilot_queries(queries: Ints) -> tuple[Ints, Ints]:
    """Split `queries` into a sample and the remainder, so that the sample's results can bound the second search."""
    is_pilot = np.arange(len(queries)) // TILE_WIDTH % _PILOT_TILE_STRIDE == 0
    return queries[is_pilot], queries[~is_pilot]


@dataclass
class NeighborSearch:
    """A search among `candidates`, which should be in spatial order. Results are in the order of the queries."""

    space: Space
    candidates: SearchRows
    criterion: SearchCriterion

    def __post_init__(self) -> None:
        self.space.require_single_group()

    @cached_property
    def _tree(self) -> SearchTree:
        return SearchTree.build_balanced(self.candidates)

    def with_tags(self, tags: Ints) -> NeighborSearch:
        """Return this search with other `tags` for its candidates. It reuses the tree, if that has been built."""
        search = replace(self, candidates=self.candidates._replace(tags=tags))
        if "_tree" in vars(self):
            search._tree = self._tree.with_tags(tags)
        return search

    def find_nearest(self, queries: SearchRows, neighbor_count: int, radius: float = np.inf) -> NeighborArrays:
        """Return the `neighbor_count` nearest candidates of each query within `radius`, in ascending order.

        Unused entries have an infinite cost and rank -1.
        """
        costs, ranks = create_empty_neighbors(queries.points.row_count, neighbor_count)

        def store_neighbors(rows: slice, neighbors: NeighborArrays) -> None:
            costs[rows], ranks[rows] = neighbors

        self.visit_nearest(queries, neighbor_count, radius, store_neighbors)
        return costs, ranks

    def visit_nearest(
        self,
        queries: SearchRows,
        neighbor_count: int,
        radius: float,
        visit: NeighborVisitor,
        batch_rows: int = sys.maxsize,
    ) -> None:
        """Call `visit` with consecutive slices of the queries and their part of the result of `find_nearest`.

        The calls may be concurrent. A tree search calls it while that part is in the CPU cache. A search by blocks or
        products holds the neighbors of `batch_rows` queries, and is fastest with a single batch.
        """
        query_count = queries.points.row_count
        candidate_count = self.candidates.points.row_count
        if neighbor_count > max(MAX_LIST_LENGTH, _MAX_HEAP_PROPORTION * candidate_count):
            self._visit_by_sorting(queries, neighbor_count, radius, visit)
            return
        uses_products = self._should_use_candidate_lists(queries, neighbor_count, radius)
        if not uses_products and distance_matrix.should_compute_in_kernels(self.space, query_count, candidate_count):
            tree = self._select_tree(query_count)

            def search_rows(rows: slice) -> None:
                heaps = _create_radius_heaps(rows.stop - rows.start, neighbor_count, radius)
                self._search_tree(tree, queries.take(rows), heaps, self.criterion)
                visit(rows, self._sort_heaps(heaps, is_descending=neighbor_count <= MAX_LIST_LENGTH))

            max_task_rows = CACHE_FLOAT_COUNT // neighbor_count
            pool.run_tasks(search_rows, split_queries(self.space, query_count, candidate_count, max_task_rows))
            return
        batches = split_range(query_count, batch_rows)
        for batch in batches:
            batch_queries = queries.take(batch) if len(batches) > 1 else queries  # a copy would hide their symmetry
            heaps = self._compute_heaps(batch_queries, neighbor_count, radius, uses_products)
            visit(batch, self._sort_heaps(heaps, is_descending=not uses_products and neighbor_count <= MAX_LIST_LENGTH))

    def find_best_candidates(self, queries: SearchRows, cost_limits: Floats | float = np.inf) -> tuple[Floats, Ints]:
        """Return the cost and rank of each query's best candidate, or (limit, -1) if none is below `cost_limits`."""
        costs, ranks = create_empty_neighbors(queries.points.row_count, 1)
        costs[:, 0] = cost_limits
        self._update_neighbors(queries, (costs, ranks), self.criterion)
        return costs[:, 0], ranks[:, 0]

    def count_within_radius(self, queries: SearchRows, radius: float) -> Ints:
        """Return the number of candidates within `radius` of each query."""
        shape = queries.points.row_count, 1
        counts = np.zeros(shape, np.int64)
        self._update_neighbors(queries, (np.full(shape, radius), counts), self.criterion._replace(count_only=True))
        return counts[:, 0]

    def _sort_heaps(self, heaps: NeighborArrays, is_descending: bool) -> NeighborArrays:
        """Convert `heaps` to the format of `find_nearest`. If `is_descending` is True, they need only be reversed."""
        costs, ranks = heaps

        def sort_rows(rows: slice) -> None:
            kernels.neighbor_heaps.sort_heaps(costs[rows], ranks[rows], self.criterion.tie_tolerance)

        if is_descending:
            costs = costs[:, ::-1]
            ranks = ranks[:, ::-1]
        else:
            pool.run_tasks(sort_rows, split_range_for_cache(*costs.shape))
        if ranks[:, -1].max(initial=0) == _SENTINEL_RANK:
            is_unused = ranks == _SENTINEL_RANK
            costs[is_unused] = np.inf
            ranks[is_unused] = -1
        return costs, ranks

    def _compute_heaps(
        self, queries: SearchRows, neighbor_count: int, radius: float, uses_products: bool
    ) -> NeighborArrays:
        """Return each query's nearest candidates as a max-heap, in which unused entries have `_SENTINEL_RANK`."""
        heaps = _create_radius_heaps(queries.points.row_count, neighbor_count, radius)
        if not uses_products:
            self._update_neighbors(queries, heaps, self.criterion)
            return heaps
        is_exact = candidates.search_candidate_lists(queries, self.candidates, heaps, self.criterion.tie_tolerance)
        inexact_queries = np.flatnonzero(~is_exact)
        if len(inexact_queries):
            exact_heaps = _create_radius_heaps(len(inexact_queries), neighbor_count, radius)
            self._update_neighbors(queries.take(inexact_queries), exact_heaps, self.criterion)
            costs, ranks = heaps
            costs[inexact_queries], ranks[inexact_queries] = exact_heaps
        return heaps

    def _should_use_candidate_lists(self, queries: SearchRows, neighbor_count: int, radius: float) -> bool:
        """Return whether the cost is a squared Euclidean distance for which the tree would prune too few candidates."""
        space = self.space
        query_count = queries.points.row_count
        candidate_count = self.candidates.points.row_count
        is_squared_euclidean = space.p == 2 and space.is_compiled and not space.takes_root
        if not is_squared_euclidean or space.has_missing or space.nominal_terms:
            return False
        if self.criterion.cost_type != DISTANCE_COST or neighbor_count > candidates.MAX_NEIGHBORS:
            return False
        has_many_rows = candidate_count >= MIN_TREE_ROWS and query_count >= 2 * _PROBE_TILES * TILE_WIDTH
        if not has_many_rows or space.term_count < _MIN_CANDIDATE_LIST_AXES:
            return False
        if distance_matrix.should_use_blas(space, query_count, candidate_count):
            return True
        relative_cost = _estimate_candidate_list_cost(space.term_count)
        if queries.points is self.candidates.points:
            relative_cost /= 2  # each product serves both of its rows
        return self._estimate_evaluated_proportion(queries, neighbor_count, radius) > relative_cost

    def _estimate_evaluated_proportion(self, queries: SearchRows, neighbor_count: int, radius: float) -> float:
        """Return the proportion of the candidates that the tree search evaluates for a few tiles of `queries`."""
        tree = self._tree

        def count_evaluated_candidates(probe: int) -> int:
            row = int(queries.points.row_count * (probe * _INVERSE_GOLDEN_RATIO % 1))
            start = row // TILE_WIDTH * TILE_WIDTH
            heaps = _create_radius_heaps(TILE_WIDTH, neighbor_count, radius)
            return self._search_tree(tree, queries.take(slice(start, start + TILE_WIDTH)), heaps, self.criterion)

        evaluated_count = sum(pool.map_tasks(count_evaluated_candidates, range(1, _PROBE_TILES + 1)))
        return evaluated_count / (_PROBE_TILES * self.candidates.points.row_count)

    def _update_neighbors(self, queries: SearchRows, neighbors: NeighborArrays, criterion: SearchCriterion) -> None:
        """Search for all `queries` under `criterion`, and update `neighbors`, which has one heap per query."""
        query_count = queries.points.row_count
        candidate_count = self.candidates.points.row_count
        if not distance_matrix.should_compute_in_kernels(self.space, query_count, candidate_count):
            self._update_neighbors_from_blocks(queries._replace(ids=np.arange(query_count)), neighbors, criterion)
            return
        tree = self._select_tree(query_count)
        costs, ranks = neighbors

        def search_rows(rows: slice) -> None:
            self._search_tree(tree, queries.take(rows), (costs[rows], ranks[rows]), criterion)

        pool.run_tasks(search_rows, split_queries(self.space, query_count, candidate_count))

    def _select_tree(self, query_count: int) -> SearchTree:
        """Return the balanced tree, or a single leaf if `query_count` queries would not amortize building it."""
        is_small = self.candidates.points.row_count < MIN_TREE_ROWS or query_count <= TILE_WIDTH
        return SearchTree.build_single_leaf(self.candidates) if is_small else self._tree

    def _search_tree(
        self, tree: SearchTree, queries: SearchRows, heaps: NeighborArrays, criterion: SearchCriterion
    ) -> int:
        """Update `heaps`, one per query, on the calling thread. Return the number of candidates evaluated."""
        space = self.space
        queries = queries._replace(ids=np.arange(queries.points.row_count))
        return tree.update_neighbors(
            space.get_kernel_arguments(), space.get_tile_buffer_size(), criterion, queries, heaps
        )

    def _update_neighbors_from_blocks(
        self, queries: SearchRows, neighbors: NeighborArrays, criterion: SearchCriterion
    ) -> None:
        """Implement `_update_neighbors` with precomputed blocks. In a symmetric search, each block is used twice."""

        def search_block(query_rows: slice, candidate_rows: slice, distances: Floats) -> None:
            """Update the heaps from the (candidates, queries) `distances`."""
            block = distance_matrix.allocate_precomputed_block(self.space, *distances.shape)
            block.matrix[:] = distances
            tree = SearchTree.build_single_leaf(self.candidates.take(candidate_rows, block.row_points))
            block_queries = queries.take(query_rows, block.column_points)
            tree.update_neighbors(block.kernel_arguments, TILE_WIDTH, criterion, block_queries, neighbors)

        blocks = distance_matrix.DistanceBlocks(self.space, queries.points, self.candidates.points)
        for rows, columns, distances in blocks.map_blocks(1.0, lambda *block: block):
            search_block(rows, columns, distances.T)
            if blocks.left is blocks.right and rows != columns:
                search_block(columns, rows, distances)

    def _visit_by_sorting(
        self, queries: SearchRows, neighbor_count: int, radius: float, visit: NeighborVisitor
    ) -> None:
        """Implement `visit_nearest` by sorting all distances of each query, for a large `neighbor_count`."""
        by_rank = self.candidates.take(self.candidates.ids.argsort())
        tolerance = self.criterion.tie_tolerance

        def sort_rows(rows: slice) -> None:
            distances = distance_matrix.compute_distance_block(self.space, queries.points.take(rows), by_rank.points)
            has_same_tag = queries.tags[rows, None] == by_rank.tags
            is_within_radius = distances <= radius * (1 + tolerance)  # False for NaN
            distances[has_same_tag | ~is_within_radius] = np.inf
            order = argsort_with_tolerance(distances, tolerance)[:, :neighbor_count]
            nearest_distances = np.take_along_axis(distances, order, axis=1)
            costs, ranks = create_empty_neighbors(len(order), neighbor_count)
            costs[:, : order.shape[1]] = nearest_distances
            ranks[:, : order.shape[1]] = np.where(nearest_distances < np.inf, by_rank.ids[order], -1)
            visit(rows, (costs, ranks))

        tasks = split_range(queries.points.row_count, TILE_WIDTH)
        pool.run_tasks(sort_rows, tasks, threaded=distance_matrix.is_thread_safe(self.space))


def argsort_with_tolerance(values: Floats, tolerance: float) -> Ints:
    """Return a stable argsort of the last axis, in which adjacent values within the relative `tolerance` are tied."""
    order = values.argsort()
    length = values.shape[-1]
    sorted_values = np.take_along_axis(values, order, axis=-1)
    is_increase = sorted_values[..., 1:] * (1 - tolerance) > sorted_values[..., :-1]
    if is_increase.all():
        return order
    # Sort by the composite key (tie group, original index), and extract the index.
    order[..., 1:] += is_increase.cumsum(axis=-1) * length
    return np.sort(order) % length


def _create_search(space: Space, queries: Points, others: Points | None) -> tuple[NeighborSearch, SearchRows]:
    """Return a search among `others`, and the reordered `queries`. If `others` is None, a row never matches itself."""
    query_rows = prepare_search_rows(space, queries)
    criterion = SearchCriterion(tie_tolerance=TIE_TOLERANCE)
    if others is None:
        return NeighborSearch(space.surrogate_space, query_rows, criterion), query_rows
    search = NeighborSearch(space.surrogate_space, prepare_search_rows(space, others), criterion)
    return search, query_rows._replace(tags=np.full(queries.row_count, _UNMATCHED_TAG))


def _convert_costs_to_distances(space: Space, costs: Floats) -> Floats:
    """Convert sorted (queries, neighbors) `costs` in the surrogate space to distances in the metric's units."""
    ascending_costs = np.maximum.accumulate(costs, axis=1)  # tied costs may be out of order by a rounding error
    return space.convert_from_surrogate(ascending_costs) * space.distance_scale[0]


def find_nearest_neighbors(
    space: Space, queries: Points, others: Points | None, neighbor_count: int, radius: float = np.inf
) -> NeighborArrays:
    """Return the distances and row indices of each query's `neighbor_count` nearest `others` within `radius`.

    Both arrays are (queries, `neighbor_count`), in ascending order of distance; unused entries have index -1. If
    `others` is None, the neighbors are the other queries.
    """
    search, query_rows = _create_search(space, queries, others)
    max_cost = space.convert_to_surrogate(radius / space.distance_scale[0])
    distances = np.empty((queries.row_count, neighbor_count))
    indices = np.empty(distances.shape, np.int64)

    def store_in_row_order(rows: slice, neighbors: NeighborArrays) -> None:
        costs, ranks = neighbors
        original_rows = query_rows.ids[rows]
        distances[original_rows] = _convert_costs_to_distances(space, costs)
        indices[original_rows] = ranks

    search.visit_nearest(query_rows, neighbor_count, max_cost, store_in_row_order)
    return distances, indices


def find_radius_neighbors(
    space: Space, queries: Points, others: Points | None, radius: float, check_pair_count: Callable[[int], None]
) -> Iterator[tuple[Ints, NeighborArrays]]:
    """Yield batches of (query indices, all their neighbors within `radius`), omitting queries without neighbors.

    The neighbors have the format of `find_nearest_neighbors`. The pairs are counted first: `check_pair_count` is called
    with their running total, and may raise an exception.
    """
    search, query_rows = _create_search(space, queries, others)
    max_cost = space.convert_to_surrogate(radius / space.distance_scale[0])
    neighbor_counts = np.zeros(queries.row_count, np.int64)
    pair_count = 0
    batch_rows = max(4 * TILE_WIDTH, _COUNT_BATCH_PAIRS // search.candidates.points.row_count)
    for rows in split_range(queries.row_count, batch_rows):
        neighbor_counts[rows] = search.count_within_radius(query_rows.take(rows), max_cost)
        pair_count += int(neighbor_counts[rows].sum())
        check_pair_count(pair_count)

    # The counts in a batch have the same bit length, so less than half of its entries are unused.
    bit_lengths = np.frexp(neighbor_counts)[1]
    for bit_length in np.unique(bit_lengths[neighbor_counts > 0]):
        batch = np.flatnonzero(bit_lengths == bit_length)
        costs, ranks = search.find_nearest(query_rows.take(batch), int(neighbor_counts[batch].max()), max_cost)
        yield query_rows.ids[batch], (_convert_costs_to_distances(space, costs), ranks)
