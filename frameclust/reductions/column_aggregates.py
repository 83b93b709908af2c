"""The centroid, median and scatter matrix of each cluster, in the original units of the columns."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS
from frameclust.data.kinds.base import CodedKind
from frameclust.data.quantiles import compute_medians, map_axes
from frameclust.data.rows import Rows
from frameclust.data.segments import (
    argsort_codes,
    bounds_to_slices,
    count_codes,
    sizes_to_bounds,
    sum_segments,
    to_divisors,
)
from frameclust.data.source import Reduction, Source
from frameclust.reductions.cluster_aggregates import ClusterAggregates, build_aggregate_reduction
from frameclust.reductions.clusters import ClusteredSource, sum_sampling_totals
from frameclust.support.blas import limit_blas_threads
from frameclust.support.memory import require_memory
from frameclust.support.typing import Bools, Floats, Ints


def compute_column_aggregates(clustered_source: ClusteredSource) -> ClusterAggregates:
    """Return the per-cluster moments of the unscaled coordinates, and the category counts of the coded features."""
    clusters, source, _ = clustered_source
    return source.reduce(build_column_aggregate_reduction(source, len(clusters)))


def build_column_aggregate_reduction(source: Source, cluster_count: int) -> Reduction[ClusterAggregates]:
    """Return the reduction of `compute_column_aggregates`, for chunks of `source` that have `cluster_ids`."""

    def read_chunk(rows: Rows) -> tuple[list[Floats], list[Ints]]:
        code_columns = [column.values for column in rows.features if column.is_coded]
        return rows.get_coordinate_blocks(), code_columns

    category_counts = [len(column.categories) for column in source.features if column.is_coded]
    return build_aggregate_reduction(source, cluster_count, read_chunk, category_counts)


def compute_column_centroids(source: Source, aggregates: ClusterAggregates) -> list[Column]:
    """Return one column per feature of `source`, with each cluster's centroid as the feature's kind defines it.

    `aggregates` is the result of `compute_column_aggregates`.
    """
    means = aggregates.moments.means
    cluster_count = means.shape[1]
    coded_feature_counts = iter(aggregates.category_counts)
    centroid_columns = []
    for column, axis_slice in source.feature_slices:
        if isinstance(column.kind, CodedKind):
            cluster_ids, codes, counts = next(coded_feature_counts).get_entries()
            entry_bounds = cluster_ids.searchsorted(np.arange(cluster_count + 1))
            entry_indices = column.kind.find_centroid_indices(counts, entry_bounds)
            centroid_columns.append(column.with_values(np.append(codes, -1)[entry_indices]))
        else:
            centroid_columns.append(column.kind.decode_means(column, means[axis_slice]))
    return centroid_columns


def compute_cluster_medians(clustered_source: ClusteredSource, axes: Ints) -> Floats:
    """Return the (axes, clusters + 1) medians of `axes`: one column per cluster, then one for all clustered rows."""
    cluster_count = len(clustered_source.clusters)
    if not len(axes) or not cluster_count:
        return np.full((len(axes), cluster_count + 1), np.nan)

    def compute_axis_medians(source: Source, _axes: Ints) -> Floats:
        if isinstance(source, Rows):
            medians = [compute_medians(_group_by_cluster(source, cluster_count))]
        else:  # the rows do not fit on one worker
            medians = [
                _compute_masked_medians(source, partial(np.equal, cluster_id)) for cluster_id in range(cluster_count)
            ]
        overall_medians = _compute_masked_medians(source, lambda cluster_ids: cluster_ids >= 0)
        return np.hstack([*medians, overall_medians])

    return map_axes(clustered_source.source, Rows.select_axes, axes, compute_axis_medians)


def _group_by_cluster(rows: Rows, cluster_count: int) -> Rows:
    """Return the coordinates and weights of the clustered `rows`, with one group per cluster."""
    order = argsort_codes(rows.cluster_ids, cluster_count)
    bounds = sizes_to_bounds(count_codes(rows.cluster_ids, cluster_count))
    weights = None if rows.weights is None else rows.weights[order]
    return Rows([], bounds, weights, has_sampling_weights=rows.has_sampling_weights).with_coordinates(
        rows.coordinates.take(order, axis=1)
    )


def _compute_masked_medians(source: Source, is_selected: Callable[[Ints], Bools]) -> Floats:
    """Return the median of each axis over the rows of `source` whose cluster IDs satisfy `is_selected`."""

    def mask_rows(rows: Rows) -> Rows:
        return rows.with_coordinates(np.where(is_selected(rows.cluster_ids), rows.coordinates, np.nan))

    return compute_medians(source.map(mask_rows))


def compute_scatter_matrices(clustered_source: ClusteredSource) -> tuple[Floats, Floats]:
    """Return the (clusters, axes, axes) scatter matrices of the continuous axes, and each cluster's row count.

    A scatter matrix sums the products of the deviations from the cluster mean. Rows with a missing value are skipped.
    """
    source = clustered_source.source
    cluster_count = len(clustered_source.clusters)
    is_continuous = np.array([column.kind == CONTINUOUS for column in source.axis_features])
    axis_count = int(is_continuous.sum())
    require_memory(
        40 * cluster_count * axis_count**2,
        f"Computing {cluster_count:,} matrices of {axis_count:,} columns",
        "Choose fewer with columns=.",
    )
    has_missing = source.extent.has_missing

    def accumulate_chunk(rows: Rows) -> ScatterAccumulator:
        coordinates = rows.coordinates if is_continuous.all() else rows.coordinates[is_continuous]
        cluster_ids = rows.cluster_ids
        if has_missing:
            cluster_ids = np.where(np.isnan(coordinates).any(axis=0), -1, cluster_ids)
        return ScatterAccumulator.from_coordinates(coordinates, cluster_ids, rows.weights, cluster_count)

    reduction = Reduction(accumulate_chunk, ScatterAccumulator.merge, min_chunk_rows=cluster_count * (axis_count + 16))
    product_sums = source.reduce(reduction).product_sums
    row_counts = product_sums[:, 0, 0]
    offset_sums = product_sums[:, 1:, :1]
    offset_means = product_sums[:, :1, 1:] / row_counts[:, None, None]
    return product_sums[:, 1:, 1:] - offset_sums * offset_means, row_counts


def count_degrees_of_freedom(clustered_source: ClusteredSource, total_weights: Floats, ddof: int) -> Floats:
    """Return the divisor of each scatter matrix, or NaN if its cluster has no more than `ddof` complete observations.

    `total_weights` are the row counts from `compute_scatter_matrices`.
    """
    clusters, source, _ = clustered_source
    if not clusters.has_sampling_weights:
        return np.where(total_weights > ddof, total_weights - ddof, np.nan)
    is_continuous = np.array([column.kind == CONTINUOUS for column in source.axis_features])

    def sum_complete_rows(rows: Rows) -> Floats:
        is_incomplete = np.isnan(rows.coordinates[is_continuous]).any(axis=0)
        complete_rows = rows.with_clusters(np.where(is_incomplete, -1, rows.cluster_ids))
        return sum_sampling_totals(len(clusters), complete_rows)

    row_counts, squared_weight_sums = source.reduce(Reduction[Floats](sum_complete_rows, np.add))
    return np.where(row_counts > ddof, total_weights - ddof * squared_weight_sums / total_weights, np.nan)


class ScatterAccumulator(NamedTuple):
    """Per cluster, the sum of the outer products of the rows' offsets from an anchor near the cluster mean.

    Each offset vector has a leading 1, so row 0 and column 0 of a matrix hold the row count and the offset sums.
    """

    anchors: Floats  # (clusters, axes)
    product_sums: Floats  # (clusters, axes + 1, axes + 1)

    @classmethod
    def from_coordinates(
        cls, coordinates: Floats, cluster_ids: Ints, weights: Floats | None, cluster_count: int
    ) -> ScatterAccumulator:
        """Accumulate `coordinates` of shape (axes, rows). Rows with cluster ID -1 are skipped."""
        order = argsort_codes(cluster_ids, cluster_count)
        cluster_sizes = count_codes(cluster_ids, cluster_count)
        cluster_bounds = sizes_to_bounds(cluster_sizes)
        matrix_size = len(coordinates) + 1

        offsets = np.empty((matrix_size, len(order)))
        offsets[0] = 1
        coordinates.take(order, axis=1, out=offsets[1:], mode="clip")  # the other modes copy twice
        anchors = sum_segments(offsets[1:], cluster_bounds) / np.maximum(cluster_sizes, 1)
        offsets[1:] -= anchors.repeat(cluster_sizes, axis=1)
        weighted_offsets = offsets if weights is None else offsets * weights[order]

        product_sums = np.zeros((cluster_count, matrix_size, matrix_size))
        with limit_blas_threads():
            for matrix, row_slice in zip(product_sums, bounds_to_slices(cluster_bounds), strict=True):
                np.matmul(weighted_offsets[:, row_slice], offsets[:, row_slice].T, out=matrix)
        return cls(anchors.T, product_sums)

    def merge(self, other: ScatterAccumulator) -> ScatterAccumulator:
        """Return the accumulator of the rows of `self` and `other`, anchored at the weighted mean of their anchors."""
        row_counts = self.product_sums[:, :1, 0]
        other_row_counts = other.product_sums[:, :1, 0]
        other_proportions = other_row_counts / to_divisors(row_counts + other_row_counts)
        anchors = self.anchors + (other.anchors - self.anchors) * other_proportions
        return ScatterAccumulator(anchors, self._recenter_sums(anchors) + other._recenter_sums(anchors))

    def _recenter_sums(self, new_anchors: Floats) -> Floats:
        """Return `product_sums` for offsets from `new_anchors`."""
        shifts = self.anchors - new_anchors
        product_sums = self.product_sums.copy()
        product_sums[:, 1:] += shifts[:, :, None] * product_sums[:, :1]
        product_sums[:, :, 1:] += product_sums[:, :, :1] * shifts[:, None]
        return product_sums
