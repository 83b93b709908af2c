"""The proportions of rare categories in the clusters of Ward linkage, which are too many to be axes of a k-d tree.

On those axes, clusters with the proportions p and q have a squared distance of |p|^2 + |q|^2 - 2 p.q. The product is 0
unless they share a category. So an inverted index finds the few clusters that do, and the tree needs only the norms.
"""

from dataclasses import dataclass

import numpy as np

from frameclust.data.segments import count_codes, sizes_to_bounds, split_range
from frameclust.engine import kernels
from frameclust.engine.kernel_types import WARD_COST, SearchCriterion, SearchRows, SparseCentroids
from frameclust.engine.neighbors.search import NeighborSearch
from frameclust.engine.space import Space
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

# The centroids start with these axes. A candidate has its norm on one and a query on another, so that their squared
# distance includes the sum of the squared norms.
NORM_AXIS_COUNT = 2
_CANDIDATE_NORM, _QUERY_NORM = range(NORM_AXIS_COUNT)

_PAIRS_PER_TASK = 1 << 17  # about 1 ms


@dataclass
class RareCategories:
    """The weight of each rare category in each cluster, as the entries of a sparse matrix that may repeat a cell."""

    ranks: Ints  # per entry: the rank of its cluster
    categories: Ints  # per entry: an index into `one_hot_scales`, in ascending order
    weights: Floats  # per entry
    one_hot_scales: Floats  # per category: the coordinate of a proportion of 1
    row_count: int

    def merge_clusters(self, kept_ranks: Ints, removed_ranks: Ints) -> None:
        """Move the entries of the clusters `removed_ranks` to the clusters `kept_ranks`."""
        new_ranks = np.arange(self.row_count)
        new_ranks[removed_ranks] = kept_ranks
        self.ranks = new_ranks[self.ranks]

    def find_nearest(self, space: Space, clusters: SearchRows, queries: Ints) -> tuple[Floats, Ints]:
        """Return the cost and the rank of the nearest other cluster for the `clusters` at the indices `queries`.

        The first `NORM_AXIS_COUNT` axes of `clusters` are overwritten.
        """
        centroids = self._compute_centroids(clusters)
        costs, nearest_indices = _search_shared_categories(centroids, queries)
        nearest_ranks = clusters.ids[nearest_indices]

        # Skip the queries for which the norms alone exclude every cluster without a shared category.
        query_sizes = centroids.sizes[queries]
        min_size = centroids.sizes.min()
        min_distances = centroids.squared_norms[queries] + centroids.squared_norms.min()
        unresolved = np.flatnonzero(min_distances * query_sizes * min_size / (query_sizes + min_size) < costs)
        if not len(unresolved):
            return costs, nearest_ranks

        # The tree overestimates the cost of a cluster with a shared category, so such a cluster improves no query.
        clusters.points.coordinates[_CANDIDATE_NORM] = np.sqrt(centroids.squared_norms)
        query_rows = clusters.take(queries[unresolved])
        query_coordinates = query_rows.points.coordinates
        query_coordinates[_QUERY_NORM] = query_coordinates[_CANDIDATE_NORM]
        query_coordinates[_CANDIDATE_NORM] = 0
        search = NeighborSearch(space, clusters, SearchCriterion(WARD_COST))
        costs[unresolved], better_ranks = search.find_best_candidates(query_rows, costs[unresolved])
        nearest_ranks[unresolved] = np.where(better_ranks >= 0, better_ranks, nearest_ranks[unresolved])
        return costs, nearest_ranks

    def _compute_centroids(self, clusters: SearchRows) -> SparseCentroids:
        """Return `clusters` with their proportions, and replace the entries of each cell with their sum."""
        cluster_count = clusters.points.row_count
        sizes = clusters.cost_parameters
        index_by_rank = np.empty(self.row_count, np.int64)
        index_by_rank[clusters.ids] = np.arange(cluster_count)
        entry_clusters = index_by_rank[self.ranks]
        last_entries = np.full(cluster_count, -1)
        previous_entries = np.empty_like(entry_clusters)
        entry_count = kernels.ward.combine_entries(
            entry_clusters, self.categories, self.weights, last_entries, previous_entries
        )
        entry_clusters = entry_clusters[:entry_count]
        self.ranks = clusters.ids[entry_clusters]
        self.categories = self.categories[:entry_count]
        self.weights = self.weights[:entry_count]

        values = self.weights / sizes[entry_clusters] * self.one_hot_scales[self.categories]
        # The kernel sums products from the last entry, and in the same order equal proportions have a distance of 0.
        squared_norms = np.bincount(entry_clusters[::-1], values[::-1] ** 2, cluster_count)
        return SparseCentroids(
            entry_clusters=entry_clusters,
            entry_categories=self.categories,
            entry_values=values,
            category_bounds=sizes_to_bounds(count_codes(self.categories, len(self.one_hot_scales))),
            last_entries=last_entries,
            previous_entries=previous_entries,
            squared_norms=squared_norms,
            coordinates=clusters.points.coordinates[NORM_AXIS_COUNT:].T.copy(),
            sizes=sizes,
        )


def _search_shared_categories(centroids: SparseCentroids, queries: Ints) -> tuple[Floats, Ints]:
    """Return the cost and the index of the nearest cluster that shares a category with each query, or (inf, -1)."""
    cluster_count = len(centroids.sizes)
    costs = np.full(len(queries), np.inf)
    nearest_indices = np.full(len(queries), -1)

    def search_rows(rows: slice) -> None:
        scratch = np.zeros(cluster_count), np.empty(cluster_count + 1, np.int64)
        kernels.ward.search_shared_categories(centroids, queries[rows], *scratch, costs[rows], nearest_indices[rows])

    member_counts = np.diff(centroids.category_bounds)
    pairs_per_query = int(np.square(member_counts).sum()) // cluster_count + 1
    pool.run_tasks(search_rows, split_range(len(queries), _PAIRS_PER_TASK // pairs_per_query + 1))
    return costs, nearest_indices
