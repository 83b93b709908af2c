"""The expected silhouette of randomly permuted labels, estimated on a sample of bounded size."""

import numpy as np

from frameclust.data.segments import sizes_to_bounds, split_range_for_cache
from frameclust.engine.distance_matrix import compute_distance_matrix
from frameclust.reductions.clusters import compute_scored_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.resampling import apply_to_resampled_rows
from frameclust.reductions.silhouettes import compute_silhouette_coefficients
from frameclust.reductions.systematic_sampling import sample_systematically
from frameclust.support.typing import Floats

_MAX_GATHERED_ROWS = 8192  # up to this total weight, the estimate does not depend on the row order
_MAX_SAMPLE_ROWS = 512
_MIN_MEMBER_COUNT = 16  # a mean of this many distances is nearly normal, so it can be rescaled to a larger cluster
_PERMUTATION_COUNT = 32
_MAX_ROWS_PER_PERMUTATION = 64
_MAX_DISTANCES_PER_PERMUTATION = 1 << 20


def estimate_shuffled_silhouette(dataset: Dataset) -> float:
    """Return the mean silhouette over random permutations of the labels of `dataset`, which needs two clusters.

    Each cluster is represented by random members of a sample. The mean distance to those members varies more than the
    mean distance to the whole cluster would, so its deviation is scaled by the ratio of the two standard errors.
    """
    clusters = compute_scored_clusters(dataset).clusters
    observations_per_weight = clusters.observation_counts.sum() / clusters.sizes.sum()  # 1 without sampling weights
    sizes = np.sort(clusters.sizes) * observations_per_weight
    row_means, deviations = _compute_sample_deviations(dataset)
    sample_size = len(row_means)
    total_size = sizes.sum()
    member_counts = np.maximum(sizes * sample_size / total_size, np.clip(sizes, 1, _MIN_MEMBER_COUNT))
    member_counts = np.minimum(member_counts.round().astype(np.int64), sample_size - 1)
    member_bounds = sizes_to_bounds(member_counts)
    member_total = member_bounds[-1]
    error_ratios = np.sqrt((1 / sizes - 1 / total_size) / (1 / member_counts - 1 / sample_size))

    # The evaluated rows are allocated to the clusters in proportion to their sizes.
    rows_per_permutation = np.clip(_MAX_DISTANCES_PER_PERMUTATION // member_total, 1, _MAX_ROWS_PER_PERMUTATION)
    row_numbers = np.arange(_PERMUTATION_COUNT * rows_per_permutation).reshape(-1, _PERMUTATION_COUNT).T
    cluster_ids = sizes.cumsum().searchsorted((row_numbers + 0.5) * total_size / row_numbers.size)
    member_indices = member_bounds[cluster_ids] + row_numbers // _PERMUTATION_COUNT % member_counts[cluster_ids]

    rng = np.random.default_rng(0)
    repeat_count = -(-member_total // sample_size)  # many small clusters need more members than the sample has
    sample_indices = np.empty(cluster_ids.shape, np.int64)
    own_sums = np.empty(cluster_ids.shape)
    nearest_deviations = np.empty(cluster_ids.shape)
    for chunk in split_range_for_cache(_PERMUTATION_COUNT, rows_per_permutation * member_total):
        random_keys = rng.random((chunk.stop - chunk.start, repeat_count, sample_size))
        members = random_keys.argsort().reshape(len(random_keys), -1)[:, :member_total]
        sample_indices[chunk] = np.take_along_axis(members, member_indices[chunk], axis=1)
        member_deviations = deviations.take(sample_indices[chunk, :, None] * sample_size + members[:, None])
        sums = np.add.reduceat(member_deviations, member_bounds[:-1], axis=2)  # (permutations, rows, clusters)
        own_entries = *np.indices(sums.shape[:2], sparse=True), cluster_ids[chunk]
        own_sums[chunk] = sums[own_entries]
        sums[own_entries] = np.inf
        nearest_deviations[chunk] = (sums * (error_ratios / member_counts)).min(axis=2)

    own_deviations = own_sums * (error_ratios / np.maximum(member_counts - 1, 1))[cluster_ids]
    means = row_means[sample_indices]
    within_means = np.maximum(means + own_deviations, 0)
    nearest_means = np.maximum(means + nearest_deviations, 0)
    silhouettes = compute_silhouette_coefficients(within_means, nearest_means, sizes[cluster_ids] <= 1)
    return float(np.nan_to_num(silhouettes).mean())


def _compute_sample_deviations(dataset: Dataset) -> tuple[Floats, Floats]:
    """Sample the scored rows. Return each one's mean distance to the others, and its distances minus that mean.

    The deviation is 0 on the diagonal and for an undefined distance.
    """
    clusters = compute_scored_clusters(dataset).clusters
    gathered_count = min(float(clusters.observation_counts.sum()), _MAX_GATHERED_ROWS)
    sampling_rates = np.full(len(clusters), gathered_count / clusters.sizes.sum())
    points = apply_to_resampled_rows(dataset, sampling_rates, lambda _space, points, _cluster_ids: points)
    sample = points.take(sample_systematically(points, np.ones(points.row_count), _MAX_SAMPLE_ROWS))
    distances = compute_distance_matrix(dataset.space, sample, None)
    is_defined = np.isfinite(distances)
    np.fill_diagonal(is_defined, val=False)
    row_means = distances.sum(axis=1, where=is_defined) / is_defined.sum(axis=1)
    return row_means, np.where(is_defined, distances - row_means[:, None], 0)
