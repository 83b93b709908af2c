"""Internal indices, which score a clustering from its distances alone. Each formula returns one value per group."""

from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from frameclust.engine.kernel_types import DISTANCE_SUM, PAIR_COUNT, SQUARED_DISTANCE_SUM
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.indices.registry import INDICES, Index, register_index
from frameclust.reductions.centers import (
    compute_distances_to_group_center,
    compute_scatter,
    compute_squared_scatter,
    map_center_pairs,
)
from frameclust.reductions.clusters import Clusters, get_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.linkages import LINKAGE_REQUIRED_STATISTICS, compute_min_center_distance, compute_min_linkage
from frameclust.reductions.pairwise import (
    compute_cluster_separations,
    compute_diameters,
    compute_mean_within_distances,
    compute_silhouette_sums,
    count_within_cluster_pairs,
    get_pairwise_summary,
)
from frameclust.support.errors import require_choice
from frameclust.support.typing import Floats, Ints

register_internal_index = partial(register_index, "internal", is_batched=True)

_WIDTH_REQUIRED_STATISTICS = {
    "diameter": PairStatistic.DIAMETERS,
    "mean_distance": PairStatistic.DISTANCE_SUMS,
    "centroid": PairStatistic.CENTERS,
}
_DISTANCE_MOMENTS = PairStatistic.DISTANCE_SUMS | PairStatistic.SQUARED_DISTANCE_SUMS


@register_internal_index("max", -1, 1, required_statistics=PairStatistic.SILHOUETTES)
def compute_silhouette(dataset: Dataset) -> Floats:
    """Return the mean over rows of (b - a) / max(a, b).

    a is a row's mean distance within its cluster, and b is its mean distance to the nearest other cluster.
    """
    silhouette_sums, row_counts = get_clusters(dataset).sum_by_group(compute_silhouette_sums(dataset))
    return silhouette_sums / row_counts


@register_internal_index("max", -1, 1, required_statistics=PairStatistic.SILHOUETTES)
def compute_silhouette_macro(dataset: Dataset) -> Floats:
    """Return the unweighted mean of the clusters' mean silhouettes, skipping clusters without a defined one."""
    silhouette_sums, row_counts = compute_silhouette_sums(dataset)
    clusters = get_clusters(dataset)
    is_scored = row_counts > 0
    cluster_means = np.where(is_scored, silhouette_sums / row_counts, 0)
    return clusters.sum_by_group(cluster_means) / clusters.sum_by_group(is_scored.astype(float))


def _compute_f_ratio(clusters: Clusters, between_ss: Floats, within_ss: Floats) -> Floats:
    """Return the ratio of the sums of squares `between_ss` and `within_ss`, each per degree of freedom."""
    between_degrees = clusters.cluster_counts - 1
    within_degrees = clusters.sum_by_group(clusters.observation_counts) - clusters.cluster_counts
    return between_ss * within_degrees / (within_ss * between_degrees)


@register_internal_index("max", 0, inf, required_statistics=PairStatistic.CENTERS)
def compute_calinski_harabasz(dataset: Dataset) -> Floats:
    """Return the between-cluster sum of squares divided by the within-cluster one, each per degree of freedom."""
    clusters = get_clusters(dataset)
    within_ss = clusters.sum_by_group(compute_squared_scatter(dataset))
    between_ss = clusters.sum_by_group(clusters.sizes * compute_distances_to_group_center(dataset) ** 2)
    return _compute_f_ratio(clusters, between_ss, within_ss)


@register_internal_index("max", -inf, inf, required_statistics=_DISTANCE_MOMENTS)
def compute_pseudo_f(dataset: Dataset) -> Floats:
    """Return the Calinski-Harabasz index computed from pairwise distances, without centroids.

    An undefined squared distance is imputed by the mean of its cluster, or of its group for the total.
    """
    clusters = get_clusters(dataset)
    pairs = get_pairwise_summary(dataset, PairStatistic.SQUARED_DISTANCE_SUMS).pairs
    within_squares = pairs.within_cluster[SQUARED_DISTANCE_SUM]
    within_pair_counts = count_within_cluster_pairs(dataset)
    cluster_ss = within_squares / within_pair_counts * _count_partners(clusters.sizes, clusters.self_pair_weights) / 2
    within_ss = clusters.sum_by_group(np.where(clusters.observation_counts > 1, cluster_ss, 0))

    # A between-cluster pair is recorded for both of its clusters.
    total_squares = clusters.sum_by_group(within_squares + pairs.between_clusters[SQUARED_DISTANCE_SUM] / 2)
    total_pair_counts = clusters.sum_by_group(within_pair_counts + pairs.between_clusters[PAIR_COUNT] / 2)
    partner_counts = _count_partners(clusters.row_counts, clusters.sum_by_group(clusters.self_pair_weights))
    total_ss = total_squares / total_pair_counts * partner_counts / 2
    return _compute_f_ratio(clusters, total_ss - within_ss, within_ss)


def _count_partners(total_weights: Floats, self_pair_weights: Floats) -> Floats:
    """Return the mean weight of the other observations in a set of rows: n - 1 for n unweighted rows."""
    return total_weights - self_pair_weights / total_weights


def _compute_mean_max_similarity(dataset: Dataset, widths: Floats) -> Floats:
    """Return the mean over clusters i of the maximum over j of (`widths`[i] + `widths`[j]) / d(center i, center j)."""

    def compute_similarities(left_ids: Ints, right_ids: Ints, distances: Floats) -> tuple[Ints, Ints, Floats]:
        return left_ids, right_ids, (widths[left_ids] + widths[right_ids]) / distances

    max_similarities = np.zeros(len(widths))
    for left_ids, right_ids, similarities in map_center_pairs(dataset, compute_similarities):
        np.maximum.at(max_similarities, left_ids, similarities)
        np.maximum.at(max_similarities, right_ids, similarities)
    clusters = get_clusters(dataset)
    return clusters.sum_by_group(max_similarities) / clusters.cluster_counts


@register_internal_index("min", 0, inf, required_statistics=PairStatistic.CENTERS)
def compute_davies_bouldin(dataset: Dataset) -> Floats:
    """Return the mean over clusters of the maximum (s + s') / d(c, c'), where s is the mean distance to centroid c."""
    distance_sums = compute_scatter(dataset)[0]
    return _compute_mean_max_similarity(dataset, distance_sums / get_clusters(dataset).sizes)


@register_internal_index("min", 0, inf, required_statistics=PairStatistic.DISTANCE_SUMS | PairStatistic.CENTERS)
def compute_davies_bouldin_zhou(dataset: Dataset) -> Floats:
    """Return the Davies-Bouldin index with s defined as the mean pairwise distance within a cluster."""
    widths = np.where(get_clusters(dataset).observation_counts > 1, compute_mean_within_distances(dataset), 0)
    return _compute_mean_max_similarity(dataset, widths)


def _compute_cluster_widths(dataset: Dataset, definition: str) -> Floats:
    """Return the width of each cluster. `definition` is a key of `_WIDTH_REQUIRED_STATISTICS`."""
    if definition == "diameter":
        return compute_diameters(dataset)
    if definition == "centroid":
        distance_sums = compute_scatter(dataset)[0]
        return 2 * distance_sums / get_clusters(dataset).sizes
    return np.nan_to_num(compute_mean_within_distances(dataset))


@register_internal_index("max", 0, inf, required_statistics=PairStatistic.DIAMETERS | PairStatistic.SEPARATIONS)
def compute_dunn(dataset: Dataset, between: str = "single", within: str = "diameter") -> Floats:
    """Return the minimum distance between two clusters divided by the maximum cluster width.

    `between` names the linkage, and `within` names the definition of the width.
    """
    clusters = get_clusters(dataset)
    widths = _compute_cluster_widths(dataset, within)
    if between == "single":
        min_separation = clusters.reduce_by_group(np.fmin, compute_cluster_separations(dataset))
    else:
        min_separation = compute_min_linkage(dataset, between)
    return min_separation / clusters.reduce_by_group(np.maximum, widths)


def build_generalized_dunn_index(between: str, within: str) -> Index:
    """Return the Dunn index for the linkage `between` and the width definition `within` (Bezdek and Pal, 1998)."""
    require_choice("linkage", between, LINKAGE_REQUIRED_STATISTICS)
    require_choice("cluster width", within, _WIDTH_REQUIRED_STATISTICS)
    linkage_statistics = PairStatistic.SEPARATIONS if between == "single" else LINKAGE_REQUIRED_STATISTICS[between]
    return replace(
        INDICES["dunn"],
        formula=partial(compute_dunn, between=between, within=within),
        required_statistics=linkage_statistics | _WIDTH_REQUIRED_STATISTICS[within],
    )


def _sum_within_and_between(dataset: Dataset, required: PairStatistic, statistic_index: int) -> tuple[Floats, Floats]:
    """Return the per-group sums of one statistic over the within-cluster pairs and over the between-cluster pairs.

    `statistic_index` is `PAIR_COUNT`, `DISTANCE_SUM` or `SQUARED_DISTANCE_SUM`. `required` selects the cached summary.
    """
    clusters = get_clusters(dataset)
    pairs = get_pairwise_summary(dataset, required).pairs
    if statistic_index == PAIR_COUNT:
        within_values = count_within_cluster_pairs(dataset)
    else:
        within_values = pairs.within_cluster[statistic_index]
    within_sums = clusters.sum_by_group(within_values)
    between_sums = clusters.sum_by_group(pairs.between_clusters[statistic_index]) / 2  # recorded for both clusters
    return within_sums, between_sums


@register_internal_index("max", -1, 1, required_statistics=_DISTANCE_MOMENTS)
def compute_pearson_gamma(dataset: Dataset) -> Floats:
    """Return the correlation, over row pairs, of the distance with the indicator of being in different clusters."""
    required = PairStatistic.SQUARED_DISTANCE_SUMS
    within_sum, between_sum = _sum_within_and_between(dataset, required, DISTANCE_SUM)
    within_count, between_count = _sum_within_and_between(dataset, required, PAIR_COUNT)
    within_squares, between_squares = _sum_within_and_between(dataset, required, SQUARED_DISTANCE_SUM)
    pair_count = within_count + between_count
    square_sum = within_squares + between_squares
    mean_distance = (within_sum + between_sum) / pair_count
    variance = square_sum / pair_count - mean_distance**2
    # If all distances are equal, the variance is only rounding error and the correlation is undefined.
    variance = np.where(variance > 1e-14 * square_sum / pair_count, variance, np.nan)
    mean_difference = between_sum / between_count - within_sum / within_count
    correlation = mean_difference * np.sqrt(within_count * between_count / variance) / pair_count
    return np.clip(correlation, -1, 1)


@register_internal_index("min", 0, inf, required_statistics=PairStatistic.DISTANCE_SUMS)
def compute_mcclain_rao(dataset: Dataset) -> Floats:
    """Return the mean within-cluster distance divided by the mean between-cluster distance."""
    within_sum, between_sum = _sum_within_and_between(dataset, PairStatistic.DISTANCE_SUMS, DISTANCE_SUM)
    within_count, between_count = _sum_within_and_between(dataset, PairStatistic.DISTANCE_SUMS, PAIR_COUNT)
    return (within_sum / within_count) / (between_sum / between_count)


def _convert_squares_to_metric_unit(dataset: Dataset, squares: Floats) -> Floats:
    """Convert per-group `squares` of encoded distances to the square of the metric's unit."""
    scale = dataset.space.distance_scale
    return squares * scale * scale  # scale**2 could overflow


@register_internal_index("min", 0, inf, min_cluster_count=1, required_statistics=PairStatistic.CENTERS)
def compute_within_ss(dataset: Dataset) -> Floats:
    """Return the sum of squared distances from the rows to their centroids."""
    within_ss = get_clusters(dataset).sum_by_group(compute_squared_scatter(dataset))
    return _convert_squares_to_metric_unit(dataset, within_ss)


@register_internal_index("min", 0, inf, required_statistics=PairStatistic.CENTERS)
def compute_ball_hall(dataset: Dataset) -> Floats:
    """Return the mean over clusters of the mean squared distance to the centroid."""
    clusters = get_clusters(dataset)
    dispersions = compute_squared_scatter(dataset) / clusters.sizes
    mean_dispersion = clusters.sum_by_group(dispersions) / clusters.cluster_counts
    return _convert_squares_to_metric_unit(dataset, mean_dispersion)


@register_internal_index("min", 0, inf, required_statistics=PairStatistic.CENTERS)
def compute_xie_beni(dataset: Dataset) -> Floats:
    """Return the mean squared distance to the centroid divided by the minimum squared distance between centroids."""
    clusters = get_clusters(dataset)
    within_ss = clusters.sum_by_group(compute_squared_scatter(dataset))
    return within_ss / (clusters.row_counts * compute_min_center_distance(dataset) ** 2)
