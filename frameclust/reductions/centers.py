"""The center of each cluster in the metric's space (a centroid, or else a medoid), and the scatter around it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import CACHE_FLOAT_COUNT, bounds_to_slices, sizes_to_bounds, split_range_for_cache
from frameclust.data.source import Reduction
from frameclust.engine.distance_matrix import DistanceBlocks
from frameclust.engine.kernel_types import Points
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.engine.space import Space, compute_norm
from frameclust.reductions.centroids import Centroids, to_group_local_codes
from frameclust.reductions.cluster_aggregates import compute_cluster_aggregates
from frameclust.reductions.clusters import compute_scored_clusters, get_clusters, relabel_as_single_cluster
from frameclust.reductions.dataset import Dataset, cache_statistic
from frameclust.reductions.pairwise import compute_medoids
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_MIN_PAIRS_PER_CALL = 64  # with fewer center pairs, the call overhead exceeds the arithmetic
_MIN_KERNEL_CLUSTER_COUNT = 256  # the minimum cluster count that justifies compiling a distance kernel
_KERNEL_PAIRS_PER_TASK = 1 << 18
# A center that is rounded to one float per axis preserves 11 digits of any distance above this fraction of its norm.
_MIN_ACCURATE_RELATIVE_DISTANCE = 1e-5


@dataclass
class MedoidCenters:
    """The medoid of each cluster, with the distance methods of `Centroids`."""

    space: Space
    group_ids: Ints  # per cluster
    points: Points

    @property
    def axis_count(self) -> int:
        """The length of the difference vector of two centers."""
        return len(self.space.missing_rule.term_weights)

    def compute_row_distances(self, points: Points, rows: Rows) -> Floats:
        """Return the distance from each of `points`, the encoded `rows`, to its medoid; NaN for an excluded row."""
        excluded_count = np.count_nonzero(rows.cluster_ids < 0)
        scored_indices = rows.cluster_ids.argsort()[excluded_count:]
        cluster_ids = rows.cluster_ids[scored_indices]
        distances = np.full(points.row_count, np.nan)
        distances[scored_indices] = self.space.compute_paired_distances(
            points.take(scored_indices), self.points.take(cluster_ids), self.group_ids[cluster_ids]
        )
        return distances

    def compute_center_distances(self, cluster_ids: Ints, other: MedoidCenters, other_ids: Ints) -> Floats:
        """Return the elementwise distances from the medoids `cluster_ids` to the medoids `other_ids` of `other`."""
        return self.space.compute_paired_distances(
            other.points.take(other_ids), self.points.take(cluster_ids), self.group_ids[cluster_ids]
        )


@cache_statistic
def compute_centroids(dataset: Dataset) -> Centroids:
    """Return the mean of the encoded rows of each cluster of `dataset`."""
    encoder = dataset.encoder
    nominal_terms = dataset.space.nominal_terms

    def read_chunk(rows: Rows) -> tuple[list[Floats], list[Ints]]:
        code_columns = [
            to_group_local_codes(term, codes, rows)
            for term, codes in zip(nominal_terms, encoder.encode_categories(rows), strict=True)
        ]
        return encoder.encode_coordinate_blocks(rows), code_columns

    category_counts = [int(np.diff(term.group_code_bounds).max()) for term in nominal_terms]
    aggregates = compute_cluster_aggregates(compute_scored_clusters(dataset), read_chunk, category_counts)
    return Centroids(dataset.space, get_clusters(dataset).group_ids, aggregates)


@cache_statistic
def compute_centers(dataset: Dataset) -> Any:
    """Return the `Centroids` of `dataset`, or its `MedoidCenters` if the metric has no centroids."""
    if dataset.metric_spec.metric.has_centroids:
        return compute_centroids(dataset)
    return MedoidCenters(dataset.space, get_clusters(dataset).group_ids, compute_medoids(dataset).points)


@cache_statistic
def compute_scatter(dataset: Dataset) -> Floats:
    """Return a (2, clusters) array: the sums of the distances, and of the squared distances, to the cluster center."""
    cluster_count = len(get_clusters(dataset))
    if not cluster_count:
        return np.empty((2, 0))
    encoder = dataset.encoder
    centers = compute_centers(dataset)

    def sum_distances(rows: Rows) -> Floats:
        distances = centers.compute_row_distances(encoder.encode(rows), rows)
        weighted_distances = distances if rows.weights is None else distances * rows.weights
        bin_ids = rows.cluster_ids + 1  # bin 0 collects the excluded rows
        distance_sums = np.bincount(bin_ids, weighted_distances, cluster_count + 1)
        squared_distance_sums = np.bincount(bin_ids, weighted_distances * distances, cluster_count + 1)
        return np.array([distance_sums[1:], squared_distance_sums[1:]], float)

    reduction = Reduction[Floats](sum_distances, np.add, min_chunk_rows=4 * cluster_count)
    return compute_scored_clusters(dataset).source.reduce(reduction)


def compute_squared_scatter(dataset: Dataset) -> Floats:
    """Return `compute_scatter(dataset)[1]`. For a Euclidean distance, derive it from the centroid pass."""
    space = dataset.space
    is_euclidean = space.p == 2 and space.takes_root and space.is_compiled and not space.has_missing
    if is_euclidean and len(get_clusters(dataset)):
        return compute_centroids(dataset).compute_euclidean_scatter()
    return compute_scatter(dataset)[1]


def compute_distances_to_group_center(dataset: Dataset) -> Floats:
    """Return the distance from each cluster's center to the center of all scored rows of its group."""
    clusters = get_clusters(dataset)
    centers = compute_centers(dataset)
    if isinstance(centers, Centroids):
        group_aggregates = centers.aggregates.merge_by_group(clusters)
        group_centers = Centroids(centers.space, np.arange(dataset.source.group_count), group_aggregates)
        group_center_ids = clusters.group_ids
    else:
        pooled_dataset = relabel_as_single_cluster(dataset.with_required_statistics(PairStatistic.MEDOIDS))
        group_centers = compute_centers(pooled_dataset)
        group_center_ids = get_clusters(pooled_dataset).bounds[clusters.group_ids]
    return centers.compute_center_distances(np.arange(len(clusters)), group_centers, group_center_ids)


def map_center_pairs[Result](dataset: Dataset, function: Callable[[Ints, Ints, Floats], Result]) -> Iterator[Result]:
    """Apply `function(left_ids, right_ids, center_distances)` to batches of cluster pairs.

    The batches cover each pair of clusters of the same group once, with left ID < right ID.
    """
    clusters = get_clusters(dataset)
    centers = compute_centers(dataset)
    compute_with_kernel = None
    if (
        isinstance(centers, Centroids)
        and len(clusters.cluster_counts) == 1
        and len(clusters) >= _MIN_KERNEL_CLUSTER_COUNT
    ):
        compute_with_kernel = _make_kernel_distance_function(centers)
    if compute_with_kernel:
        pairs_per_task = _KERNEL_PAIRS_PER_TASK
    else:
        pairs_per_task = max(_MIN_PAIRS_PER_CALL, CACHE_FLOAT_COUNT // centers.axis_count)

    group_stops = clusters.bounds[1:][clusters.group_ids]
    partner_counts = group_stops - np.arange(len(clusters)) - 1  # the later clusters of the same group
    pair_bounds = sizes_to_bounds(partner_counts)
    task_starts = pair_bounds.searchsorted(np.arange(0, pair_bounds[-1], pairs_per_task))
    left_slices = bounds_to_slices(np.unique([*task_starts, len(clusters)]))

    def process_pairs(left_slice: slice) -> Result:
        left_ids, right_ids = _enumerate_pairs(left_slice, partner_counts[left_slice])
        if compute_with_kernel:
            distances = compute_with_kernel(left_slice, left_ids, right_ids)
        else:
            distances = centers.compute_center_distances(left_ids, centers, right_ids)
        return function(left_ids, right_ids, distances)

    return pool.map_tasks(process_pairs, left_slices, threaded=dataset.space.custom_distance is None)


def _enumerate_pairs(left_slice: slice, partner_counts: Ints) -> tuple[Ints, Ints]:
    """Return the (left, right) IDs that pair each cluster in `left_slice` with the next `partner_counts` clusters."""
    cluster_ids = np.arange(left_slice.start, left_slice.stop)
    left_ids = cluster_ids.repeat(partner_counts)
    first_pair_indices = sizes_to_bounds(partner_counts)[:-1]
    right_offsets = cluster_ids + 1 - first_pair_indices
    right_ids = np.arange(len(left_ids)) + right_offsets.repeat(partner_counts)
    return left_ids, right_ids


def _make_kernel_distance_function(centroids: Centroids) -> Callable[[slice, Ints, Ints], Floats] | None:
    """Return a compiled alternative to `centroids.compute_center_distances`, or None if they have no dense form."""
    dense_form = centroids.to_points()
    if dense_form is None:
        return None
    space, points = dense_form
    distance_blocks = DistanceBlocks(space, points, None)
    norms = compute_norm(points.coordinates, space.p)
    accuracy_thresholds = space.finalize_distances(norms * _MIN_ACCURATE_RELATIVE_DISTANCE)

    def compute_distances(left_slice: slice, left_ids: Ints, right_ids: Ints) -> Floats:
        """Return the distances of the pairs (`left_ids`, `right_ids`): `left_slice` with all later centroids."""
        block = np.empty((left_slice.stop - left_slice.start, points.row_count - left_slice.start))
        distance_blocks.fill_block(left_slice, slice(left_slice.start, points.row_count), 1.0, block)
        is_upper_triangle = np.arange(len(block))[:, None] < np.arange(block.shape[1])
        distances = block[is_upper_triangle]
        inaccurate_indices = np.flatnonzero(distances <= accuracy_thresholds[left_ids])
        for chunk in split_range_for_cache(len(inaccurate_indices), centroids.axis_count, _MIN_PAIRS_PER_CALL):
            indices = inaccurate_indices[chunk]
            distances[indices] = centroids.compute_center_distances(left_ids[indices], centroids, right_ids[indices])
        return distances

    return compute_distances
