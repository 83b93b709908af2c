"""Per-cluster moments and category counts: the single pass from which every type of centroid is computed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frameclust.data.counts import KeyCounts
from frameclust.data.rows import Rows
from frameclust.data.segments import reduce_segments
from frameclust.data.source import Reduction, Source
from frameclust.engine.cluster_sums import ClusterMoments, count_code_pairs
from frameclust.reductions.clusters import ClusteredSource, Clusters, compute_scored_clusters
from frameclust.reductions.dataset import Dataset, cache_statistic
from frameclust.support.typing import Floats, Ints


class ClusterCategoryCounts(NamedTuple):
    """The sparse (clusters, categories) counts of a coded column, keyed by cluster ID * `category_count` + code."""

    counts: KeyCounts
    category_count: int

    def get_entries(self) -> tuple[Ints, Ints, Floats]:
        """Return the cluster IDs (ascending), category codes and counts of the nonzero entries."""
        cluster_ids, codes = np.divmod(self.counts.keys, self.category_count)
        return cluster_ids, codes, self.counts.weights

    def merge(self, other: ClusterCategoryCounts) -> ClusterCategoryCounts:
        """Return the sum of the counts of `self` and `other`."""
        return ClusterCategoryCounts(self.counts.merge(other.counts), self.category_count)

    def merge_by_group(self, clusters: Clusters) -> ClusterCategoryCounts:
        """Sum the counts over the `clusters` of each group."""
        cluster_ids, codes, counts = self.get_entries()
        keys = clusters.group_ids[cluster_ids] * self.category_count + codes
        group_count = len(clusters.cluster_counts)
        group_counts = KeyCounts.from_keys(keys, group_count * self.category_count, counts)
        return ClusterCategoryCounts(group_counts, self.category_count)


class ClusterAggregates(NamedTuple):
    """The per-cluster moments of the numeric axes, and the category counts of each coded column."""

    moments: ClusterMoments
    category_counts: list[ClusterCategoryCounts]

    def merge(self, other: ClusterAggregates) -> ClusterAggregates:
        """Return the aggregates of the rows of `self` and `other` combined."""
        category_counts = map(ClusterCategoryCounts.merge, self.category_counts, other.category_counts, strict=True)
        return ClusterAggregates(self.moments.merge(other.moments), list(category_counts))

    def merge_by_group(self, clusters: Clusters) -> ClusterAggregates:
        """Merge the `clusters` of each group into one. The squared deviation sums of the result are NaN."""
        anchors, shifts, counts, _ = self.moments
        group_anchors = reduce_segments(np.fmax, anchors, clusters.bounds, np.nan)
        mean_offsets = anchors - group_anchors[:, clusters.group_ids] + shifts
        offset_sums = np.where(counts > 0, counts * mean_offsets, 0)
        group_counts = clusters.sum_by_group(counts)
        group_shifts = clusters.sum_by_group(offset_sums) / group_counts
        moments = ClusterMoments(group_anchors, group_shifts, group_counts, np.full(group_counts.shape, np.nan))
        category_counts = [column_counts.merge_by_group(clusters) for column_counts in self.category_counts]
        return ClusterAggregates(moments, category_counts)


def compute_cluster_aggregates(
    clustered_source: ClusteredSource,
    read_chunk: Callable[[Rows], tuple[list[Floats], list[Ints]]],
    category_counts: list[int],
) -> ClusterAggregates:
    """Aggregate by cluster the values that `read_chunk` extracts from each chunk of `clustered_source`.

    `read_chunk` returns blocks of (axes, rows) coordinates, and columns of codes. `category_counts` has the number of
    categories of each of those columns.
    """
    clusters, source, _ = clustered_source
    return source.reduce(build_aggregate_reduction(source, len(clusters), read_chunk, category_counts))


def build_aggregate_reduction(
    source: Source,
    cluster_count: int,
    read_chunk: Callable[[Rows], tuple[list[Floats], list[Ints]]],
    category_counts: list[int],
) -> Reduction[ClusterAggregates]:
    """Return the reduction of `compute_cluster_aggregates`, for chunks of `source` that have `cluster_ids`."""
    category_counts = [max(1, category_count) for category_count in category_counts]

    def aggregate_chunk(rows: Rows) -> ClusterAggregates:
        coordinate_blocks, code_columns = read_chunk(rows)
        column_counts = []
        for codes, category_count in zip(code_columns, category_counts, strict=True):
            counts = count_code_pairs(rows.cluster_ids, codes, (cluster_count, category_count), rows.weights)
            column_counts.append(ClusterCategoryCounts(counts, category_count))
        moments = ClusterMoments.from_coordinates(coordinate_blocks, rows.cluster_ids, rows.weights, cluster_count)
        return ClusterAggregates(moments, column_counts)

    # With at least as many rows in a chunk as values in its result, merging costs less than aggregating.
    result_size = cluster_count * (4 + max(category_counts, default=0))
    min_chunk_rows = min(result_size, source.row_count // 8)
    return Reduction(aggregate_chunk, ClusterAggregates.merge, min_chunk_rows)


@cache_statistic
def compute_encoded_moments(dataset: Dataset) -> ClusterMoments:
    """Return the per-cluster moments of the encoded coordinates of the scored rows of `dataset`."""
    encoder = dataset.encoder

    def read_chunk(rows: Rows) -> tuple[list[Floats], list[Ints]]:
        return encoder.encode_coordinate_blocks(rows), []

    return compute_cluster_aggregates(compute_scored_clusters(dataset), read_chunk, []).moments
