"""Statistics of pairwise distances. All `required_statistics` of a dataset are computed together and cached."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.counts import KeyCounts
from frameclust.data.segments import combine_codes, find_segment_argmin
from frameclust.data.source import Deferred
from frameclust.engine.kernel_types import DISTANCE_SUM, MAX_DISTANCE, MIN_DISTANCE, NEAREST_CLUSTER, PAIR_COUNT, Points
from frameclust.engine.pairwise import moments
from frameclust.engine.pairwise.statistics import (
    EXTREME_STATISTICS,
    SUM_STATISTICS,
    ClusterPairAccumulator,
    PairStatistic,
)
from frameclust.reductions.clusters import Clusters, get_clusters
from frameclust.reductions.dataset import Dataset, cache_statistic
from frameclust.reductions.row_accumulators import AccumulatedRows, accumulate_from_blocks, accumulate_from_moments
from frameclust.reductions.silhouettes import Medoids, reduce_row_silhouettes
from frameclust.support.typing import Floats, Ints


class PairwiseSummary(NamedTuple):
    """Per-cluster statistics of the distances from a subset of rows to all rows. Unrequested fields are None."""

    pairs: ClusterPairAccumulator
    silhouette_sums: Floats | None  # see `compute_silhouette_sums`
    medoids: Medoids | None
    nearest_counts: KeyCounts | None = None  # row weights by (cluster, nearest other cluster)

    @classmethod
    def from_accumulated_rows(
        cls, clusters: Clusters, accumulated_rows: AccumulatedRows, *, counts_nearest: bool
    ) -> PairwiseSummary:
        """Summarize `accumulated_rows` by cluster. `clusters` are those of the whole dataset."""
        cluster_count = len(clusters)
        rows, accumulator, pairs = accumulated_rows
        silhouette_sums = None
        if PairStatistic.SILHOUETTES in pairs.statistics:
            silhouette_sums = reduce_row_silhouettes(accumulator, rows.weights, rows.cluster_ids, clusters)
        medoids = None
        if PairStatistic.MEDOIDS in pairs.statistics and rows.points.row_count:
            medoids = Medoids.from_accumulator(accumulator, rows, clusters)
        nearest_counts = None
        if counts_nearest and PairStatistic.SILHOUETTES in pairs.statistics:
            keys = combine_codes(rows.cluster_ids, accumulator[NEAREST_CLUSTER].astype(np.int64), cluster_count)
            nearest_counts = KeyCounts.from_keys(keys, cluster_count**2, rows.weights)
        return cls(pairs, silhouette_sums, medoids, nearest_counts)

    def merge(self, other: PairwiseSummary) -> PairwiseSummary:
        """Return the summary of the rows of `self` and `other` combined."""
        silhouette_sums = None
        if self.silhouette_sums is not None and other.silhouette_sums is not None:
            silhouette_sums = self.silhouette_sums + other.silhouette_sums
        medoids = self.medoids or other.medoids
        if self.medoids and other.medoids:
            medoids = self.medoids.merge(other.medoids)
        nearest_counts = None
        if self.nearest_counts is not None and other.nearest_counts is not None:
            nearest_counts = self.nearest_counts.merge(other.nearest_counts)
        return PairwiseSummary(self.pairs.merge(other.pairs), silhouette_sums, medoids, nearest_counts)


def map_accumulated_rows(
    dataset: Dataset, statistics: PairStatistic, function: Callable[[AccumulatedRows], object]
) -> list[Deferred]:
    """Accumulate `statistics` for the scored rows of `dataset`, and apply `function` to each chunk or block of them."""
    if _should_use_moments(dataset, statistics):
        return accumulate_from_moments(dataset, statistics, function)
    return accumulate_from_blocks(dataset, statistics, function)


def _should_use_moments(dataset: Dataset, statistics: PairStatistic) -> bool:
    """Return whether cluster moments determine `statistics`, and do so faster than a pass over all pairs."""
    if dataset.space.takes_root or statistics not in SUM_STATISTICS:
        return False
    return moments.is_faster_than_pairwise(dataset.space, dataset.source.row_count, len(get_clusters(dataset)))


def _resolve_required_statistics(dataset: Dataset) -> PairStatistic:
    """Return the required statistics of `dataset`, with each derived statistic replaced by the one it needs."""
    statistics = dataset.required_statistics
    if PairStatistic.NEAREST_CLUSTERS in statistics:
        statistics &= ~PairStatistic.NEAREST_CLUSTERS
        statistics |= PairStatistic.SILHOUETTES
    if PairStatistic.CENTERS in statistics:
        statistics &= ~PairStatistic.CENTERS
        if not dataset.metric_spec.metric.has_centroids:
            statistics |= PairStatistic.MEDOIDS
    return statistics


def _reduce_statistics(dataset: Dataset, statistics: PairStatistic) -> PairwiseSummary:
    """Compute `statistics` over all scored rows of `dataset` with a single algorithm."""
    clusters = get_clusters(dataset)
    counts_nearest = PairStatistic.NEAREST_CLUSTERS in dataset.required_statistics
    summarize_rows = partial(PairwiseSummary.from_accumulated_rows, clusters, counts_nearest=counts_nearest)
    summaries = map_accumulated_rows(dataset, statistics, summarize_rows)
    return dataset.source.merge_results(summaries, PairwiseSummary.merge)


@cache_statistic
def _compute_pairwise_summary(dataset: Dataset) -> PairwiseSummary:
    """Compute all required statistics of `dataset`, with the extremes in a separate pass if moments give the sums."""
    clusters = get_clusters(dataset)
    statistics = _resolve_required_statistics(dataset)
    if not len(clusters):
        return PairwiseSummary(ClusterPairAccumulator(clusters.bounds, statistics), np.empty((2, 0)), None)

    extreme_statistics = statistics & EXTREME_STATISTICS
    other_statistics = statistics & ~EXTREME_STATISTICS
    if extreme_statistics and other_statistics and _should_use_moments(dataset, other_statistics):
        summary = _reduce_statistics(dataset, other_statistics)
        extremes = _reduce_statistics(dataset, extreme_statistics).pairs
        return summary._replace(pairs=summary.pairs.with_extremes(extremes))
    return _reduce_statistics(dataset, statistics)


def get_pairwise_summary(dataset: Dataset, requested: PairStatistic) -> PairwiseSummary:
    """Return the cached summary of `dataset`, whose `required_statistics` must include `requested`."""
    if requested not in dataset.required_statistics:
        raise RuntimeError(f"{requested} was not declared. Add it to required_statistics of the index or the query.")
    return _compute_pairwise_summary(dataset)


def compute_silhouette_sums(dataset: Dataset) -> Floats:
    """Return a (2, clusters) array: the weighted sum of s(i), and the weight of the rows where s(i) is defined."""
    return np.asarray(get_pairwise_summary(dataset, PairStatistic.SILHOUETTES).silhouette_sums)


def find_nearest_clusters(dataset: Dataset) -> Ints:
    """Return, per cluster, the other cluster that most of its rows are nearest to, or -1. Ties go to the lowest ID."""
    counts = get_pairwise_summary(dataset, PairStatistic.NEAREST_CLUSTERS).nearest_counts
    cluster_count = len(get_clusters(dataset))
    if counts is None or not len(counts.keys):
        return np.full(cluster_count, -1)
    cluster_ids, nearest_ids = np.divmod(counts.keys, cluster_count)
    best_entries = find_segment_argmin(-counts.weights, cluster_ids.searchsorted(np.arange(cluster_count + 1)))
    return np.append(nearest_ids, -1)[best_entries]


def compute_medoids(dataset: Dataset) -> Medoids:
    """Return the medoid of each cluster of `dataset`."""
    is_declared = PairStatistic.MEDOIDS in dataset.required_statistics
    requested = PairStatistic.MEDOIDS if is_declared else PairStatistic.CENTERS
    medoids = get_pairwise_summary(dataset, requested).medoids
    if medoids is not None:
        return medoids
    empty_points = Points(np.empty((0, 0)), np.empty((0, 0), np.int32))
    return Medoids(np.empty(0, np.int64), np.empty(0), empty_points)


def compute_diameters(dataset: Dataset) -> Floats:
    """Return the maximum distance within each cluster, or 0 for a singleton cluster."""
    pairs = get_pairwise_summary(dataset, PairStatistic.DIAMETERS).pairs
    return np.maximum(pairs.within_cluster[MAX_DISTANCE], 0)


def compute_cluster_separations(dataset: Dataset) -> Floats:
    """Return the minimum distance from each cluster to a row of another cluster, or NaN if there is no such row."""
    pairs = get_pairwise_summary(dataset, PairStatistic.SEPARATIONS).pairs
    min_distances = pairs.between_clusters[MIN_DISTANCE]
    return np.where(min_distances < np.inf, min_distances, np.nan)


def count_within_cluster_pairs(dataset: Dataset) -> Floats:
    """Count, in each cluster, the pairs of different rows whose distance is defined."""
    pairs = get_pairwise_summary(dataset, PairStatistic.DISTANCE_SUMS).pairs
    clusters = get_clusters(dataset)
    self_pair_counts = clusters.self_pair_weights / 2  # the accumulator counts a row with itself as half a pair
    return np.where(clusters.observation_counts > 1, pairs.within_cluster[PAIR_COUNT] - self_pair_counts, 0.0)


def compute_mean_within_distances(dataset: Dataset) -> Floats:
    """Return the mean pairwise distance within each cluster, or NaN for a singleton cluster."""
    pairs = get_pairwise_summary(dataset, PairStatistic.DISTANCE_SUMS).pairs
    return pairs.within_cluster[DISTANCE_SUM] / count_within_cluster_pairs(dataset)
