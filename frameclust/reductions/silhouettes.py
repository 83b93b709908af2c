"""Silhouettes and medoids, computed from per-row distance accumulators."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import find_first_occurrences, split_range
from frameclust.engine.kernel_types import NEAREST_CLUSTER_MEAN, OWN_CLUSTER_COUNT, OWN_CLUSTER_SUM, Points
from frameclust.reductions.clusters import Clusters
from frameclust.reductions.row_accumulators import EncodedScoredRows
from frameclust.support import pool
from frameclust.support.typing import Bools, Floats, Ints

_MEDOID_TIE_TOLERANCE = 1e-12  # relative; algorithms that round differently must select the same medoid
_ROWS_PER_TASK = 1 << 17  # rows per task, which take 1 to 2 ms


def compute_silhouette_coefficients(within_means: Floats, nearest_means: Floats, is_singleton: Bools) -> Floats:
    """Return s(i) from each row's mean distances to its own cluster and to the nearest other cluster.

    It is 0 where `is_singleton` or both means are 0, and otherwise NaN where a mean is undefined.
    """
    max_means = np.maximum(within_means, nearest_means)
    silhouettes = (nearest_means - within_means) / max_means
    silhouettes[is_singleton | (max_means == 0.0)] = 0.0
    return silhouettes


def _compute_within_means(accumulator: Floats, observation_weights: Floats | float) -> Floats:
    """Return each row's mean distance to the other observations of its cluster.

    The count in `accumulator` includes the row itself, so `observation_weights` are subtracted from it.
    """
    return accumulator[OWN_CLUSTER_SUM] / (accumulator[OWN_CLUSTER_COUNT] - observation_weights)


def compute_row_silhouettes(
    accumulator: Floats, cluster_sizes: Floats, observation_weights: Floats | float = 1.0
) -> Floats:
    """Return s(i) of each row in `accumulator`. `cluster_sizes` counts the observations in each row's cluster."""
    within_means = _compute_within_means(accumulator, observation_weights)
    return compute_silhouette_coefficients(within_means, accumulator[NEAREST_CLUSTER_MEAN], cluster_sizes == 1.0)


def sum_silhouettes_by_cluster(silhouettes: Floats, weights: Floats, cluster_ids: Ints, cluster_count: int) -> Floats:
    """Return a (2, `cluster_count`) array: the weighted sums of `silhouettes`, and the sums of `weights`.

    Rows whose silhouette is NaN are skipped. The results for disjoint sets of rows can be added.
    """
    is_undefined = np.isnan(silhouettes)
    if np.count_nonzero(is_undefined):
        silhouettes = np.where(is_undefined, 0, silhouettes)
        weights = np.where(is_undefined, 0, weights)
    silhouette_sums = np.bincount(cluster_ids, silhouettes * weights, cluster_count)
    weight_sums = np.bincount(cluster_ids, weights, cluster_count)
    return np.array([silhouette_sums, weight_sums], float)


def reduce_row_silhouettes(accumulator: Floats, weights: Floats, cluster_ids: Ints, clusters: Clusters) -> Floats:
    """Return `sum_silhouettes_by_cluster` of the rows in `accumulator`."""
    cluster_count = len(clusters)

    def sum_chunk(row_slice: slice) -> Floats:
        chunk_ids = cluster_ids[row_slice]
        cluster_sizes = clusters.observation_counts[chunk_ids]
        observation_weights = clusters.get_observation_weights(weights[row_slice])
        silhouettes = compute_row_silhouettes(accumulator[:, row_slice], cluster_sizes, observation_weights)
        return sum_silhouettes_by_cluster(silhouettes, weights[row_slice], chunk_ids, cluster_count)

    row_count = max(len(cluster_ids), 1)  # an empty input still needs one chunk, which returns zeros
    row_slices = split_range(row_count, max(_ROWS_PER_TASK, cluster_count))
    return reduce(np.add, pool.map_tasks(sum_chunk, row_slices))


class Medoids(NamedTuple):
    """Per cluster, the first row that has the minimum mean distance to the other rows."""

    positions: Ints
    mean_distances: Floats
    points: Points

    @classmethod
    def from_accumulator(cls, accumulator: Floats, rows: EncodedScoredRows, clusters: Clusters) -> Medoids:
        """Select the medoids among the rows in `accumulator`, which must not be empty.

        A cluster with none of these rows gets an infinite mean distance, so that `merge` discards its candidate.
        """
        points, cluster_ids, weights, positions = rows
        cluster_count = len(clusters)
        within_means = _compute_within_means(accumulator, clusters.get_observation_weights(weights))
        is_defined = ~np.isnan(within_means) & (clusters.observation_counts[cluster_ids] > 1)
        row_means = np.where(is_defined, within_means, np.finfo(float).max / 2)
        min_means = np.full(cluster_count, np.inf)
        np.minimum.at(min_means, cluster_ids, row_means)
        candidate_indices = np.flatnonzero(row_means <= min_means[cluster_ids] * (1 + _MEDOID_TIE_TOLERANCE))
        first_candidates = find_first_occurrences(cluster_ids[candidate_indices], cluster_count)
        medoid_indices = np.append(candidate_indices, 0)[first_candidates]  # an absent cluster gets row 0
        return cls(positions[medoid_indices], min_means, points.take(medoid_indices))

    def merge(self, other: Medoids) -> Medoids:
        """Select per cluster the medoid of `self` or `other` with the smaller mean distance; on a tie, the first."""
        tolerances = _MEDOID_TIE_TOLERANCE * np.minimum(self.mean_distances, other.mean_distances)
        is_tied = np.abs(self.mean_distances - other.mean_distances) <= tolerances
        use_other = np.where(is_tied, other.positions < self.positions, other.mean_distances < self.mean_distances)
        coordinates = np.where(use_other, other.points.coordinates, self.points.coordinates)
        codes = np.where(use_other, other.points.codes, self.points.codes)
        return Medoids(
            np.where(use_other, other.positions, self.positions),
            np.where(use_other, other.mean_distances, self.mean_distances),
            Points(coordinates, codes),
        )
