"""Estimate the mean silhouette from a sample of query rows, measured against a reference sample of each cluster.

The error has three components, and each is estimated:

- the sampling of the query rows, from their variance;
- the sampling of the reference rows, with a jackknife;
- the bias of selecting the nearest cluster from noisy means. The true value lies between the in-sample estimate, which
  selects and measures on the same rows, and the cross-fitted estimate, which uses different rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from frameclust.data.hash_random import generate_random_bits
from frameclust.data.rows import Rows
from frameclust.data.segments import CACHE_FLOAT_COUNT, split_range
from frameclust.data.source import make_list_reduction
from frameclust.engine import distance_matrix
from frameclust.engine.cluster_sums import subtract_cluster_means
from frameclust.engine.kernel_types import Points
from frameclust.metrics.encoder import RowEncoder
from frameclust.metrics.fit_sample import draw_fit_sample
from frameclust.reductions.cluster_aggregates import compute_encoded_moments
from frameclust.reductions.clusters import Clusters, compute_scored_clusters, get_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.silhouettes import compute_silhouette_coefficients
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_JACKKNIFE_FOLD_COUNT = 16
_CERTAINTY_FOLD = _JACKKNIFE_FOLD_COUNT  # an extra fold, never omitted, for rows with inclusion probability 1
_FOLDS_PER_CLUSTER = _JACKKNIFE_FOLD_COUNT + 1
_T_CRITICAL_95 = 2.131  # Student's t with _JACKKNIFE_FOLD_COUNT - 1 degrees of freedom
_MIN_QUERY_ROWS_PER_CLUSTER = 16  # enough to estimate the variance of a stratum
_MIN_PILOT_CLUSTER_ROWS = 100
_MAX_EXACT_ROWS = 8192  # all pairs of this many rows take no longer than the smallest sample
_MAX_SAMPLED_PAIR_FRACTION = (
    1 / 6
)  # maximum sampled pairs / n^2; the exact algorithm computes n^2 / 2 pairs, each of them faster
# A distance block of this shape fits in the CPU cache.
_MAX_QUERY_BLOCK_ROWS = 256
_MAX_REFERENCE_BLOCK_ROWS = 512

# The (min, max) sample sizes of the first pass.
# The minimum reference size usually suffices. On a long frame, a larger fraction costs less than a second pass.
_INITIAL_REFERENCE_ROWS_RANGE = (4096, 32_768)
_INITIAL_REFERENCE_FRACTION = 1 / 64
# The minimum puts a few rows in each fold. The maximum estimates a mean to 1/64 of the standard deviation.
_INITIAL_REFERENCE_ROWS_PER_CLUSTER_RANGE = (4 * _JACKKNIFE_FOLD_COUNT, 4096)
# The minimum is enough to estimate the variance. The maximum keeps the first pass cheap to discard.
_INITIAL_QUERY_ROWS_RANGE = (1024, 65_536)


class WeightedSample(NamedTuple):
    """Sampled rows with inverse-probability weights."""

    points: Points
    cluster_ids: Ints
    weights: Floats  # row weight / inclusion probability
    inclusion_probabilities: Floats
    fold_ids: Ints  # the jackknife fold of each row

    @classmethod
    def concatenate(cls, samples: list[WeightedSample]) -> WeightedSample:
        """Concatenate the rows of `samples` in order."""
        points, *row_arrays = zip(*samples, strict=True)
        return cls(Points.concatenate(points), *map(np.concatenate, row_arrays))

    def sort_by_cluster_and_fold(self) -> WeightedSample:
        """Return the sample with its rows stably sorted by cluster and then by fold."""
        order = (self.cluster_ids * _FOLDS_PER_CLUSTER + self.fold_ids).argsort(kind="stable")
        points, *row_arrays = self
        return WeightedSample._make([points.take(order), *(array[order] for array in row_arrays)])


class ReferenceBlock(NamedTuple):
    """Consecutive reference rows, in segments that each belong to one fold of one cluster."""

    points: Points
    weights: Floats  # (1, rows)
    segment_starts: Ints
    segment_keys: Ints  # the flat (cluster, fold) index of each segment

    @classmethod
    def from_sample(cls, sample: WeightedSample, row_slice: slice) -> ReferenceBlock:
        """Return the block `row_slice` of `sample`, which must be sorted by cluster and fold."""
        row_keys = sample.cluster_ids[row_slice] * _FOLDS_PER_CLUSTER + sample.fold_ids[row_slice]
        segment_keys, segment_starts = np.unique(row_keys, return_index=True)
        return cls(sample.points.take(row_slice), sample.weights[None, row_slice], segment_starts, segment_keys)


class SampleEstimate(NamedTuple):
    """A silhouette estimate and the three components of its error."""

    value: float
    query_standard_error: float
    reference_standard_error: float
    bias: float


@dataclass
class SamplingPlan:
    """The sample sizes and inclusion probabilities of one pass.

    A row far from its cluster mean is more likely to be a reference row, because it affects every mean distance.
    """

    encoder: RowEncoder
    clusters: Clusters
    centers: Floats  # (axes, clusters)
    mean_squared_distances: Floats  # from each cluster's rows to its center
    seed: int
    query_row_count: float
    reference_rows_per_cluster: float

    @classmethod
    def from_dataset(cls, dataset: Dataset, tolerance: float, seed: int) -> SamplingPlan:
        """Return the plan of the first pass over `dataset`, for a target margin of `tolerance`."""
        cluster_sizes = get_clusters(dataset).sizes
        pilot_dataset = _select_pilot_dataset(dataset)
        moments = compute_encoded_moments(pilot_dataset)
        squared_deviation_sums = np.maximum(moments.squared_deviation_sums, 0).sum(axis=0)
        mean_squared_distances = squared_deviation_sums / get_clusters(pilot_dataset).sizes
        reference_rows = np.clip(dataset.source.row_count * _INITIAL_REFERENCE_FRACTION, *_INITIAL_REFERENCE_ROWS_RANGE)
        rows_per_cluster = np.clip(reference_rows / len(cluster_sizes), *_INITIAL_REFERENCE_ROWS_PER_CLUSTER_RANGE)
        query_rows = np.clip(20 / tolerance, *_INITIAL_QUERY_ROWS_RANGE)  # `rare_row_error` is then 15% of `tolerance`
        return cls(
            dataset.encoder,
            get_clusters(dataset),
            moments.means,
            mean_squared_distances,
            seed,
            query_row_count=float(query_rows),
            reference_rows_per_cluster=float(rows_per_cluster),
        )

    @property
    def is_stratified(self) -> bool:
        """Whether the query sample is large enough to be stratified by cluster."""
        return self.query_row_count >= _MIN_QUERY_ROWS_PER_CLUSTER * len(self.clusters.sizes)

    @property
    def pair_count(self) -> float:
        """The approximate number of distances that the pass computes."""
        return self.query_row_count * np.minimum(self.reference_rows_per_cluster, self.clusters.sizes).sum()

    def increase_sample_sizes(self, query_error: float, reference_error: float, tolerance: float) -> None:
        """Enlarge the samples so that `query_error` plus `reference_error` is expected to fall below `tolerance`."""
        relative_errors = np.array([query_error, reference_error]) / tolerance
        # Each error's budget is what the other error leaves, and at least half of the tolerance.
        error_budgets = np.maximum(0.55, 0.9 - relative_errors[::-1])
        growth_factors = np.clip((relative_errors / error_budgets) ** 2, 1, 64)
        dominant_index = relative_errors.argmax()
        growth_factors[dominant_index] = max(growth_factors[dominant_index], 1.5)
        self.query_row_count *= growth_factors[0]
        self.reference_rows_per_cluster *= growth_factors[1]

    def draw_samples(self, rows: Rows) -> tuple[WeightedSample, WeightedSample]:
        """Draw the query sample and the reference sample from the chunk `rows`."""
        points = self.encoder.encode(rows)
        cluster_ids = rows.cluster_ids
        weights = np.where(cluster_ids >= 0, 1.0 if rows.weights is None else rows.weights, 0.0)
        random_bits = generate_random_bits(rows.positions, self.seed)

        def draw_sample(probabilities: Floats, random_uint32: Ints) -> WeightedSample:
            """Include each row with its value in `probabilities`, clipped to 1, and assign it a fold."""
            indices = np.flatnonzero(random_uint32 < probabilities * 2.0**32)
            probabilities = np.minimum(probabilities[indices], 1)
            random_folds = generate_random_bits(random_bits[indices], 1) % np.uint64(_JACKKNIFE_FOLD_COUNT)
            fold_ids = np.where(probabilities == 1, _CERTAINTY_FOLD, random_folds).astype(np.int64)
            sample_weights = weights[indices] / probabilities
            return WeightedSample(points.take(indices), cluster_ids[indices], sample_weights, probabilities, fold_ids)

        min_query_rows = _MIN_QUERY_ROWS_PER_CLUSTER if self.is_stratified else 0
        query_rates = np.maximum(self.query_row_count / self.clusters.sizes.sum(), min_query_rows / self.clusters.sizes)
        # Half of the reference sample is uniform, and half is proportional to the squared distance from the center.
        reference_rates = self.reference_rows_per_cluster / 2 / self.clusters.sizes
        importances = 1 + np.fmax(self._compute_relative_squared_distances(points, cluster_ids), 0)

        query_bits, reference_bits = random_bits.view(np.uint32).reshape(-1, 2).T
        query_sample = draw_sample(weights * query_rates[cluster_ids], query_bits)
        reference_sample = draw_sample(weights * reference_rates[cluster_ids] * importances, reference_bits)
        return query_sample, reference_sample

    def _compute_relative_squared_distances(self, points: Points, cluster_ids: Ints) -> Floats:
        """Return the squared distance of each of `points` to its cluster center, divided by the cluster's mean."""
        offsets = subtract_cluster_means(points.coordinates, cluster_ids, self.centers, np.zeros(self.centers.shape))
        if self.encoder.has_missing:
            offsets = np.nan_to_num(offsets, copy=False)
        return np.einsum("ij,ij->j", offsets, offsets) / self.mean_squared_distances[cluster_ids]

    def compute_estimate(self, chunk_samples: list[tuple[WeightedSample, WeightedSample]]) -> SampleEstimate:
        """Estimate the mean silhouette from `chunk_samples`, the result of `draw_samples` for each chunk."""
        query = WeightedSample.concatenate([query_sample for query_sample, _ in chunk_samples])
        reference = WeightedSample.concatenate([reference_sample for _, reference_sample in chunk_samples])
        variants = self._score_query_rows(query, reference.sort_by_cluster_and_fold())

        is_defined = ~np.isnan(variants).any(axis=0)
        variants = variants[:, is_defined]
        weights = query.weights[is_defined]
        if self.is_stratified:
            stratum_ids = query.cluster_ids[is_defined]
            estimated_sizes = np.bincount(query.cluster_ids, query.weights)
            weights = weights * self.clusters.sizes[stratum_ids] / estimated_sizes[stratum_ids]
        else:
            stratum_ids = np.zeros(len(weights), np.int64)

        silhouettes = variants[:2].mean(axis=0)
        stratum_means = np.bincount(stratum_ids, weights * silhouettes) / np.bincount(stratum_ids, weights)
        residuals = silhouettes - stratum_means[stratum_ids]
        variance_terms = (1 - query.inclusion_probabilities[is_defined]) * (weights * residuals) ** 2

        variant_means = variants @ weights / weights.sum()
        in_sample_mean, cross_fitted_mean = variant_means[:2]
        jackknife_means = variant_means[2:]
        return SampleEstimate(
            value=(in_sample_mean + cross_fitted_mean) / 2,
            query_standard_error=np.sqrt(variance_terms.sum()) / weights.sum(),
            reference_standard_error=jackknife_means.std() * np.sqrt(_JACKKNIFE_FOLD_COUNT - 1),
            bias=abs(cross_fitted_mean - in_sample_mean) / 2,
        )

    def _score_query_rows(self, query: WeightedSample, reference: WeightedSample) -> Floats:
        """Return `_compute_silhouette_variants` of all `query` rows against the sorted `reference`, block by block."""
        space = self.encoder.space
        reference_row_count = len(reference.cluster_ids)
        reference_block_rows = min(_MAX_REFERENCE_BLOCK_ROWS, 2 * distance_matrix.get_max_block_rows(space))
        reference_slices = split_range(reference_row_count, reference_block_rows)
        reference_blocks = [ReferenceBlock.from_sample(reference, row_slice) for row_slice in reference_slices]

        time_limit_rows = pool.MAX_TASK_NANOSECONDS / space.nanoseconds_per_pair / reference_row_count
        cache_limit_rows = CACHE_FLOAT_COUNT / 2 / len(self.clusters.sizes)
        query_block_rows = int(np.clip(min(time_limit_rows, cache_limit_rows), 1, _MAX_QUERY_BLOCK_ROWS))
        query_slices = split_range(query.points.row_count, query_block_rows)

        def score_block(row_slice: slice) -> Floats:
            fold_sums = self._sum_distances_by_fold(query.points.take(row_slice), reference_blocks)
            row_weights = query.weights[row_slice] * query.inclusion_probabilities[row_slice]
            return self._compute_silhouette_variants(fold_sums, query.cluster_ids[row_slice], row_weights)

        block_variants = pool.map_tasks(score_block, query_slices, threaded=distance_matrix.is_thread_safe(space))
        return np.hstack(list(block_variants))

    def _sum_distances_by_fold(self, query_points: Points, reference_blocks: list[ReferenceBlock]) -> Floats:
        """Return the (2, clusters, folds, rows) sums of weighted distances and of weights, for each query row."""
        space = self.encoder.space
        cluster_count = len(self.clusters.sizes)
        fold_sums = np.zeros((2, cluster_count * _FOLDS_PER_CLUSTER, query_points.row_count))
        distance_sums, weight_sums = fold_sums
        for block in reference_blocks:
            distances = distance_matrix.compute_distance_block(space, query_points, block.points)
            weights = block.weights
            if space.has_missing or space.custom_distance is not None:
                weights = np.where(np.isnan(distances), 0.0, weights)
                distances = np.fmax(distances, 0)  # replaces NaN with 0
            distances *= weights
            distance_sums[block.segment_keys] += np.add.reduceat(distances, block.segment_starts, axis=1).T
            weight_sums[block.segment_keys] += np.add.reduceat(weights, block.segment_starts, axis=1).T
        return fold_sums.reshape(2, cluster_count, _FOLDS_PER_CLUSTER, query_points.row_count)

    def _compute_silhouette_variants(self, fold_sums: Floats, cluster_ids: Ints, row_weights: Floats) -> Floats:
        """Return (2 + jackknife folds, rows) estimates of s(i): in-sample, cross-fitted, and with each fold omitted.

        `fold_sums` is the result of `_sum_distances_by_fold` for query rows with `cluster_ids` and `row_weights`.
        """
        jackknife_sums = fold_sums[:, :, :_JACKKNIFE_FOLD_COUNT]
        certainty_sums = fold_sums[:, :, _CERTAINTY_FOLD]
        row_indices = np.arange(len(cluster_ids))
        cluster_sizes = self.clusters.sizes[cluster_ids]
        other_sizes = cluster_sizes - self.clusters.get_observation_weights(row_weights)
        is_singleton = self.clusters.observation_counts[cluster_ids] == 1

        def compute_mean_distances(sampled_sums: Floats, fold_fraction: float) -> tuple[Floats, Floats]:
            """Return each row's mean distance within its cluster, and its (clusters, rows) means to the others.

            `sampled_sums` covers `fold_fraction` of the jackknife folds.
            """
            distance_sums, weight_sums = sampled_sums / fold_fraction + certainty_sums
            cluster_means = np.where(weight_sums > 0, distance_sums / weight_sums, np.inf)
            # The factor n / (n - 1) removes a row's zero distance to itself.
            within_means = cluster_means[cluster_ids, row_indices] * cluster_sizes / other_sizes
            cluster_means[cluster_ids, row_indices] = np.inf
            return within_means, cluster_means

        total_sums = jackknife_sums.sum(axis=2)
        within_means, between_means = compute_mean_distances(total_sums, 1)
        variants = [compute_silhouette_coefficients(within_means, between_means.min(axis=0), is_singleton)]

        # Cross-fitting: each half of the folds selects the nearest cluster, and the other half measures it.
        _, even_means = compute_mean_distances(jackknife_sums[:, :, 0::2].sum(axis=2), 0.5)
        _, odd_means = compute_mean_distances(jackknife_sums[:, :, 1::2].sum(axis=2), 0.5)
        even_nearest_means = even_means[odd_means.argmin(axis=0), row_indices]
        odd_nearest_means = odd_means[even_means.argmin(axis=0), row_indices]
        cross_fitted_means = (even_nearest_means + odd_nearest_means) / 2
        variants.append(compute_silhouette_coefficients(within_means, cross_fitted_means, is_singleton))

        for fold_id in range(_JACKKNIFE_FOLD_COUNT):
            remaining_sums = total_sums - jackknife_sums[:, :, fold_id]
            within_means, between_means = compute_mean_distances(remaining_sums, 1 - 1 / _JACKKNIFE_FOLD_COUNT)
            variants.append(compute_silhouette_coefficients(within_means, between_means.min(axis=0), is_singleton))
        return np.array(variants)


def _select_pilot_dataset(dataset: Dataset) -> Dataset:
    """Return the sample that the metric was fitted on if it represents every cluster, and otherwise `dataset`.

    The moments of its clusters only set sampling probabilities, so they need not be exact.
    """
    spec = dataset.metric_spec
    sample = None if spec.parameters else draw_fit_sample(dataset.source, spec.metric)
    if sample is None:
        return dataset
    pilot_dataset = Dataset(sample, spec, encoder_dataset=dataset)
    if sample.row_count == dataset.source.row_count:
        return pilot_dataset
    pilot_sizes = get_clusters(pilot_dataset).sizes
    is_representative = len(pilot_sizes) == len(get_clusters(dataset)) and pilot_sizes.min() >= _MIN_PILOT_CLUSTER_ROWS
    return pilot_dataset if is_representative else dataset


def compute_sampled_silhouette(dataset: Dataset, tolerance: float, seed: int) -> tuple[float, float] | None:
    """Return the estimated mean silhouette of `dataset` and its 95% margin of error, which is at most `tolerance`.

    Return None if the exact value costs no more than the estimate, or if the margin is undefined.
    """
    source = compute_scored_clusters(dataset).source
    row_count = dataset.source.row_count
    if row_count <= _MAX_EXACT_ROWS:
        return None
    plan = SamplingPlan.from_dataset(dataset, tolerance, seed)
    while plan.pair_count < _MAX_SAMPLED_PAIR_FRACTION * row_count * row_count:
        estimate = source.finalize(make_list_reduction(plan.draw_samples), plan.compute_estimate)
        rare_row_error = 3 / plan.query_row_count  # the rule of three, for rows too rare to occur in the sample
        standard_error = np.hypot(estimate.query_standard_error, estimate.reference_standard_error)
        margin = estimate.bias + rare_row_error + _T_CRITICAL_95 * standard_error
        if np.isnan(margin):
            return None
        if margin <= tolerance:
            return estimate.value, margin
        query_error = rare_row_error + _T_CRITICAL_95 * estimate.query_standard_error
        reference_error = estimate.bias + _T_CRITICAL_95 * estimate.reference_standard_error
        plan.increase_sample_sizes(query_error, reference_error, tolerance)
    return None
