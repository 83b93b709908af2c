"""Ward linkage in linear memory, computed from the cluster centroids."""

from typing import NamedTuple

import numpy as np

from frameclust.data.segments import argsort_codes
from frameclust.engine.hierarchy.merge_tree import MergeTree
from frameclust.engine.hierarchy.rare_categories import NORM_AXIS_COUNT, RareCategories
from frameclust.engine.kernel_types import WARD_COST, MissingValueRule, Points, SearchCriterion, SearchRows
from frameclust.engine.neighbors.kd_tree import compute_spatial_order
from frameclust.engine.neighbors.search import NeighborSearch
from frameclust.engine.space import NominalTerm, Space
from frameclust.support.blas import limit_blas_threads
from frameclust.support.memory import require_memory
from frameclust.support.typing import Bools, Floats, Ints

_MAX_DENSE_CATEGORIES = 64  # per column; with more, only the frequent categories have an axis
_MAX_RARE_CATEGORY_ROWS = 512  # comparing all pairs of so many rows is cheaper than one more axis
_REORDER_PROPORTION = 0.7  # when this proportion of the clusters remains, their spatial order is recomputed
_SEARCHED_COST_QUANTILE = 0.35  # of the clusters' costs; a lower one saves more searches, but adds rounds
_MIN_STALE_CLUSTERS_TO_DEFER = 256  # searching for fewer costs less than another round
_PEAK_CENTROID_COPIES = 4
# Rare categories are often equidistant, and these ties would allow only one merge per round. So each gets a random
# offset, which adds about 1e-11 of a squared distance: below the documented accuracy. On a single axis, the squared
# differences between adjacent offsets would be smaller than the rounding errors.
_MAX_JITTER = 1e-5
_JITTER_AXIS_COUNT = 2


class _EmbeddedColumn(NamedTuple):
    """A nominal column as points in Euclidean space, without the one-hot axes of its rare categories."""

    vertices: Floats  # (axes, categories)
    categories: Ints  # per row
    is_rare: Bools  # per category
    one_hot_scale: float


def _project_on_principal_axes(vertices: Floats) -> Floats:
    """Return the (axes, vertices) coordinates of the (vertices, axes) `vertices` in the subspace that they span.

    Bounding boxes along the principal axes are small.
    """
    offsets = vertices - vertices.mean(axis=0)
    with limit_blas_threads():  # idle BLAS threads would spin on the cores that the search needs
        _, singular_values, directions = np.linalg.svd(offsets, full_matrices=False)
        return directions[singular_values > 1e-12 * singular_values.max(initial=0)] @ offsets.T


def _embed_column(term: NominalTerm, codes: Ints) -> _EmbeddedColumn:
    """Embed the categories that occur in `codes`, at the distances that `term` defines."""
    used_codes, categories, row_counts = np.unique(codes, return_inverse=True, return_counts=True)
    has_many_categories = len(used_codes) > _MAX_DENSE_CATEGORIES
    is_rare = has_many_categories & (row_counts <= max(_MAX_RARE_CATEGORY_ROWS, len(codes) / _MAX_DENSE_CATEGORIES))
    one_hot_scale = term.mismatch_distance / np.sqrt(2)
    one_hot_vectors = np.arange(len(used_codes))[:, None] == np.flatnonzero(~is_rare)
    vertices = np.hstack([term.profiles[used_codes], one_hot_scale * one_hot_vectors])
    if has_many_categories:
        jitters = np.random.default_rng(0).uniform(0, _MAX_JITTER, (_JITTER_AXIS_COUNT, len(used_codes)))
        embedding = np.vstack([_project_on_principal_axes(vertices), one_hot_scale * jitters])
    else:
        rotated = np.linalg.qr((vertices[1:] - vertices[0]).T, mode="r")  # m categories span at most m - 1 axes
        embedding = np.pad(rotated, ((0, 0), (1, 0)))  # the first category is the origin
    return _EmbeddedColumn(embedding, categories, is_rare, one_hot_scale)


def _collect_rare_categories(columns: list[_EmbeddedColumn], ranks: Ints, weights: Floats) -> RareCategories | None:
    """Return the rare categories of the rows that have these `ranks` and `weights`, or None if there are none."""
    if not any(column.is_rare.any() for column in columns):
        return None
    row_parts = []
    category_parts = []
    one_hot_scales: list[float] = []
    for column in columns:
        column_rows = np.flatnonzero(column.is_rare[column.categories])
        column_rows = column_rows[argsort_codes(column.categories[column_rows], len(column.is_rare))]
        row_parts.append(column_rows)
        category_parts.append(len(one_hot_scales) + column.categories[column_rows])
        one_hot_scales += [column.one_hot_scale] * len(column.is_rare)
    rows = np.concatenate(row_parts)
    categories = np.concatenate(category_parts)
    return RareCategories(ranks[rows], categories, weights[rows], np.array(one_hot_scales), len(ranks))


def _embed_as_centroids(points: Points, columns: list[_EmbeddedColumn], norm_axis_count: int) -> tuple[Space, Points]:
    """Return a squared Euclidean space, and `points` in it with `columns` in place of their codes, so that means exist.

    The first `norm_axis_count` axes are 0.
    """
    axis_count = norm_axis_count + len(points.coordinates) + sum(len(column.vertices) for column in columns)
    require_memory(
        8 * _PEAK_CENTROID_COPIES * axis_count * points.row_count,
        f"Ward linkage on {points.row_count:,} distinct rows",
        "Use method='kmeans', or cluster a sample.",
    )
    medians = np.median(points.coordinates, axis=1, keepdims=True)
    blocks: list[Floats] = [np.zeros((norm_axis_count, points.row_count))]
    blocks.append(points.coordinates - medians)  # centered, for accurate means
    blocks += [column.vertices.take(column.categories, axis=1) for column in columns]
    missing_rule = MissingValueRule(np.ones(axis_count), np.ones(1), is_additive=False)
    space = Space(2.0, np.ones(1), missing_rule, takes_root=False)
    return space, Points.from_coordinates(np.ascontiguousarray(np.vstack(blocks)))


def _find_nearest(space: Space, clusters: SearchRows, queries: Ints) -> tuple[Floats, Ints]:
    """Return the cost and the rank of the nearest other cluster for the `clusters` at the indices `queries`."""
    # Matrix products compute each distance once if the queries are the same object as the candidates.
    query_rows = clusters if len(queries) == clusters.points.row_count else clusters.take(queries)
    return NeighborSearch(space, clusters, SearchCriterion(WARD_COST)).find_best_candidates(query_rows)


class _NearestClusters:
    """The nearest other cluster of each cluster, as far as it is known. All arrays are indexed by rank."""

    def __init__(self, row_count: int) -> None:
        self.is_stale = np.ones(row_count, bool)  # if True, the cost is only a lower bound, and the neighbor is invalid
        self.costs = np.zeros(row_count)
        self.neighbors = np.zeros(row_count, np.int64)

    def select_queries(self, ranks: Ints) -> Ints:
        """Return the indices into `ranks` of the stale clusters that are likely to have a reciprocal neighbor.

        The others are deferred: with many axes, the same cluster is the nearest of many, and merges repeatedly.
        """
        is_stale = self.is_stale[ranks]
        if np.count_nonzero(is_stale) < _MIN_STALE_CLUSTERS_TO_DEFER:
            return np.flatnonzero(is_stale)
        is_neighbor = np.zeros(len(self.costs), bool)
        is_neighbor[self.neighbors[ranks[~is_stale]]] = True
        costs = self.costs[ranks]
        quantile_index = int(_SEARCHED_COST_QUANTILE * len(costs))
        is_cheap = costs <= np.partition(costs, quantile_index)[quantile_index]
        return np.flatnonzero(is_stale & (is_cheap | is_neighbor[ranks]))

    def store_results(self, ranks: Ints, costs: Floats, neighbors: Ints) -> None:
        """Record the `costs` and `neighbors` that a search found for the clusters `ranks`."""
        self.costs[ranks] = costs
        self.neighbors[ranks] = neighbors
        self.is_stale[ranks] = False

    def find_pairs(self, ranks: Ints) -> tuple[Ints, Ints]:
        """Return the two ranks of each pair among `ranks` that can be merged. There may be none."""
        neighbors = self.neighbors[ranks]
        is_reciprocal = (self.neighbors[neighbors] == ranks) & ~self.is_stale[ranks] & ~self.is_stale[neighbors]
        first_ranks = ranks[is_reciprocal & (ranks < neighbors)]
        if not len(first_ranks):  # tied costs can form a cycle without a reciprocal pair
            cheapest = ranks[[self.costs[ranks].argmin()]]
            first_ranks = cheapest[~self.is_stale[cheapest]]
        return first_ranks, self.neighbors[first_ranks]

    def invalidate_merged(self, ranks: Ints, merged_ranks: Ints) -> None:
        """Mark the clusters among `ranks` as stale whose neighbor is in `merged_ranks`."""
        is_merged = np.zeros(len(self.costs), bool)
        is_merged[merged_ranks] = True
        self.is_stale[ranks] |= is_merged[self.neighbors[ranks]]


def _merge_centroids(clusters: SearchRows, kept: Ints, removed: Ints) -> None:
    """Merge the `clusters` at the indices `removed` into those at `kept`, updating sizes and centroids in place."""
    sizes = clusters.cost_parameters
    coordinates = clusters.points.coordinates
    sizes[kept] += sizes[removed]
    removed_fractions = sizes[removed] / sizes[kept]
    coordinates[:, kept] += (coordinates[:, removed] - coordinates[:, kept]) * removed_fractions


def compute_ward_linkage(space: Space, points: Points, weights: Floats) -> MergeTree:
    """Return the merges of `points`, which must be distinct and have no missing values, in ascending order of height.

    Ward linkage is reducible: a merge never brings a cluster nearer to a third. So each round merges all reciprocal
    nearest neighbors, and only the clusters whose nearest neighbor was merged are searched again.
    """
    row_count = points.row_count
    # Ranks break ties, and are shuffled: in row order, evenly spaced rows would allow only one merge per round.
    row_by_rank = np.random.default_rng(0).permutation(row_count)
    ranks: Ints = row_by_rank.argsort()
    columns = list(map(_embed_column, space.nominal_terms, points.codes, strict=True))
    rare_categories = _collect_rare_categories(columns, ranks, weights)
    centroid_space, centroids = _embed_as_centroids(points, columns, NORM_AXIS_COUNT if rare_categories else 0)
    clusters = SearchRows(centroids, ranks, ranks, weights.copy())
    del centroids  # so that this copy is freed when `clusters` is replaced

    # The spatial order groups the rows by their frequent categories. Only their profiles can order the rare ones.
    order_codes = points.codes.copy()
    for codes, column in zip(order_codes, columns, strict=True):
        codes[column.is_rare[column.categories]] = -1
    order_axis_count = None if rare_categories else len(points.coordinates)

    nearest = _NearestClusters(row_count)
    index_by_rank = np.empty(row_count, np.int64)
    find_nearest = rare_categories.find_nearest if rare_categories else _find_nearest
    rounds = []
    count_at_last_reorder = np.inf
    while clusters.points.row_count > 1:
        cluster_count = clusters.points.row_count
        if cluster_count < _REORDER_PROPORTION * count_at_last_reorder:
            coordinates = clusters.points.coordinates[:order_axis_count]
            representative_codes = order_codes[:, row_by_rank[clusters.ids]]
            clusters = clusters.take(compute_spatial_order(Points(coordinates, representative_codes)))
            count_at_last_reorder = cluster_count
        ranks = clusters.ids
        index_by_rank[ranks] = np.arange(cluster_count)

        queries = nearest.select_queries(ranks)
        if len(queries):
            nearest.store_results(ranks[queries], *find_nearest(centroid_space, clusters, queries))

        kept_ranks, removed_ranks = nearest.find_pairs(ranks)
        heights = np.sqrt(2 * nearest.costs[kept_ranks])
        rounds.append(MergeTree(row_by_rank[kept_ranks], row_by_rank[removed_ranks], heights))
        nearest.invalidate_merged(ranks, np.append(kept_ranks, removed_ranks))
        if rare_categories:
            rare_categories.merge_clusters(kept_ranks, removed_ranks)
        removed = index_by_rank[removed_ranks]
        _merge_centroids(clusters, index_by_rank[kept_ranks], removed)
        clusters = clusters.take(np.delete(np.arange(cluster_count), removed))
    return MergeTree.concatenate(rounds).sort_by_height()
