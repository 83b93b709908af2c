"""The features that distinguish each cluster from the remaining rows."""

from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.counts import KeyCounts
from frameclust.data.kinds import CONTINUOUS, VECTOR
from frameclust.data.quantiles import assign_bins, compute_bin_edges
from frameclust.data.rows import Rows
from frameclust.data.scalars import NUMERIC_TYPES
from frameclust.data.segments import count_codes, find_segment_argmin
from frameclust.data.source import Reduction, combine_reductions
from frameclust.data.table import Table, to_object_array
from frameclust.engine.cluster_sums import count_code_pairs
from frameclust.reductions.cluster_aggregates import ClusterCategoryCounts
from frameclust.reductions.clusters import ClusteredSource, compute_labeled_clusters
from frameclust.reductions.column_aggregates import (
    compute_cluster_medians,
    compute_column_aggregates,
    compute_column_centroids,
)
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.typical_rows import find_typical_rows
from frameclust.reports.clusters import build_cluster_table
from frameclust.support.memory import require_memory
from frameclust.support.typing import Array, Floats

_BIN_COUNT = 64  # keeps a strength within about 0.02 of that of the optimal threshold
_MAX_MEDIAN_FREQUENCY = 0.25  # if a larger proportion of the rows equals the median, most clusters have that median too
_DISTINCT_VALUE_LIMIT = 3  # enough to tell whether a column has exactly two values
_STRENGTH_TOLERANCE = 1e-12  # strengths that differ by less are tied


class Contrast(NamedTuple):
    """The comparison of each cluster with the remaining rows on one feature. Each field has one entry per cluster.

    The field names are the column names of the `explain` table.
    """

    strength: Floats  # from -1 to 1; negative if the cluster's values are lower than those of the remaining rows
    typical: Array  # the cluster's typical value, as text
    overall: Array  # the corresponding value over all rows, as text
    number: Floats  # `typical` as a number
    overall_number: Floats  # `overall` as a number


def compute_contrasts(dataset: Dataset, *, include_missing: bool = True) -> list[Contrast]:
    """Return one `Contrast` per feature of `dataset`.

    The strength is the largest difference between the proportion of a cluster and the proportion of the remaining rows
    that satisfy one rule: being below a threshold, having a category, or, if `include_missing`, being missing.
    """
    clustered = compute_labeled_clusters(dataset)
    clusters = clustered.clusters
    source = clustered.source
    _require_contrast_memory(clustered)

    aggregates = compute_column_aggregates(clustered)
    bin_edges = compute_bin_edges(source, _BIN_COUNT)
    histogram_reduction = _make_histogram_reduction(len(clusters), bin_edges)
    value_reduction = Reduction(_sample_distinct_values, _merge_distinct_values)
    histograms, distinct_values = source.reduce(combine_reductions([histogram_reduction, value_reduction]))
    coded_names = (column.name for column in source.features if column.is_coded)
    category_counts_by_name = dict(zip(coded_names, aggregates.category_counts, strict=True))
    cluster_centroids = compute_column_centroids(source, aggregates)
    overall_centroids = compute_column_centroids(source, aggregates.merge_by_group(clusters))
    continuous_axes = np.flatnonzero([column.kind == CONTINUOUS for column in source.axis_features])
    medians = compute_cluster_medians(clustered, continuous_axes)
    medians_by_axis = dict(zip(continuous_axes.tolist(), medians, strict=True))

    contrasts = []
    for (column, axes), centroids, overall_centroid in zip(
        source.feature_slices, cluster_centroids, overall_centroids, strict=True
    ):
        axis = axes.start
        if axes.start == axes.stop:  # a nominal feature has no axes
            category_counts = category_counts_by_name[column.name]
            contrast = _compute_category_contrast(column, category_counts, clusters.sizes)
            cluster_ids, _, counts = category_counts.get_entries()
            valid_counts = count_codes(cluster_ids, len(clusters), counts)
        else:
            valid_counts = aggregates.moments.counts[axis]
            if len(distinct_values.get(axis, ())) == 2:
                means = aggregates.moments.means[axis]
                contrast = _compute_binary_contrast(column.with_values(distinct_values[axis]), means, valid_counts)
            elif axis in medians_by_axis:
                contrast = _compute_median_contrast(column, medians_by_axis[axis], histograms[axis], bin_edges[axis])
            else:
                contrast = _compute_centroid_contrast(centroids, overall_centroid, histograms[axes])
        if column.kind == VECTOR:
            contrast = _describe_by_typical_rows(contrast, dataset, centroids, overall_centroid)
        if include_missing:
            _apply_missingness_contrast(contrast, valid_counts, clusters.sizes)
        contrasts.append(contrast)
    return contrasts


def _require_contrast_memory(clustered: ClusteredSource) -> None:
    """Raise `FrameclustError` if the histograms and contrasts of `clustered` exceed the memory limit."""
    source = clustered.source
    cluster_count = len(clustered.clusters)
    feature_count = len(source.features)
    max_occupied_bins = min(source.row_count, cluster_count * _BIN_COUNT)
    bytes_per_axis = 48 * cluster_count + 16 * max_occupied_bins  # the moments and the sparse histogram
    bytes_per_cluster = 40 * _BIN_COUNT + 120 * feature_count
    require_memory(
        cluster_count * bytes_per_cluster + bytes_per_axis * len(source.axis_features),
        f"Explaining {cluster_count:,} clusters by {feature_count:,} columns",
        "Select fewer columns with columns=.",
    )


def _compute_centroid_contrast(centroids: Column, overall_centroid: Column, histograms: list[KeyCounts]) -> Contrast:
    """Return the contrast of a feature whose typical values are `centroids`, one per cluster.

    `histograms` has one entry per axis of the feature. The strength is that of the strongest axis.
    """
    kind = centroids.kind
    cluster_count = len(centroids.values)
    strengths = _compute_threshold_strengths(histograms[0], cluster_count)
    for histogram in histograms[1:]:
        axis_strengths = _compute_threshold_strengths(histogram, cluster_count)
        strengths = np.where(np.abs(axis_strengths) > np.abs(strengths), axis_strengths, strengths)
    return Contrast(
        strength=strengths,
        typical=to_object_array(kind.format_centroids(centroids)),
        overall=to_object_array(kind.format_centroids(overall_centroid)).repeat(cluster_count),
        number=kind.get_numeric_centroids(centroids),
        overall_number=kind.get_numeric_centroids(overall_centroid).repeat(cluster_count),
    )


def _compute_median_contrast(column: Column, medians: Floats, histogram: KeyCounts, bin_edges: Floats) -> Contrast:
    """Return the contrast of a continuous `column`. `medians` holds each cluster's median, then the overall median.

    If many rows equal the overall median, as in a column of mostly zeros, the medians do not distinguish clusters.
    The text of a cluster with that median then includes the proportion of its rows above the median.
    """
    cluster_medians = medians[:-1]
    overall_median = medians[-1]
    contrast = _compute_centroid_contrast(
        column.with_values(cluster_medians), column.with_values(medians[-1:]), [histogram]
    )
    median_frequency = np.mean(bin_edges == overall_median)  # the edges are quantiles
    tied_cluster_ids = np.flatnonzero(cluster_medians == overall_median)
    if median_frequency <= _MAX_MEDIAN_FREQUENCY or not tied_cluster_ids.size:
        return contrast

    cumulative_counts = _compute_cumulative_counts(histogram, len(cluster_medians))
    valid_counts = cumulative_counts[:, -1]
    counts_above = valid_counts - cumulative_counts[:, bin_edges.searchsorted(overall_median)]
    if counts_above.any():
        overall_proportion = counts_above.sum() / valid_counts.sum()
        for cluster_id in tied_cluster_ids.tolist():
            proportion = counts_above[cluster_id] / valid_counts[cluster_id]
            contrast.typical[cluster_id] += f" ({proportion:.0%} above)"
            contrast.overall[cluster_id] += f" ({overall_proportion:.0%} above)"
    return contrast


def _sample_distinct_values(rows: Rows) -> dict[int, Floats]:
    """Return up to three distinct values of the clustered `rows`, in ascending order, by the axis of each number."""
    is_clustered = rows.cluster_ids >= 0
    values_by_axis = {}
    for axis, column in enumerate(rows.axis_features):
        if column.kind == CONTINUOUS and column.value_type in NUMERIC_TYPES:
            remaining_values = rows.coordinates[axis]
            remaining_values = remaining_values[is_clustered & ~np.isnan(remaining_values)]
            distinct_values: list[float] = []
            while len(remaining_values) and len(distinct_values) < _DISTINCT_VALUE_LIMIT:
                distinct_values.append(remaining_values[0])
                remaining_values = remaining_values[remaining_values != remaining_values[0]]
            values_by_axis[axis] = np.sort(distinct_values)
    return values_by_axis


def _merge_distinct_values(left: dict[int, Floats], right: dict[int, Floats]) -> dict[int, Floats]:
    return {axis: np.union1d(values, right[axis])[:_DISTINCT_VALUE_LIMIT] for axis, values in left.items()}


def _compute_binary_contrast(value_pair: Column, means: Floats, valid_counts: Floats) -> Contrast:
    """Return the contrast of a number whose only values are the ascending `value_pair`: the proportion of the larger.

    `means` and `valid_counts` are the mean and the number of the non-missing values in each cluster.
    """
    smaller_value, larger_value = value_pair.values
    proportions = np.clip((means - smaller_value) / (larger_value - smaller_value), 0, 1)
    counts = np.nan_to_num(proportions) * valid_counts
    overall_proportions = np.full(len(counts), counts.sum() / valid_counts.sum())
    remaining_counts = valid_counts.sum() - valid_counts
    remaining_proportions = (counts.sum() - counts) / remaining_counts
    larger_text = value_pair.kind.format_centroids(value_pair)[1]

    def format_proportions(values: Floats) -> Array:
        # Rounding makes the text of a proportion such as 12.5% independent of the summation order.
        return to_object_array(
            None if np.isnan(value) else f"{larger_text} ({value:.0%})" for value in values.round(12)
        )

    return Contrast(
        strength=proportions - remaining_proportions,
        typical=format_proportions(proportions),
        overall=format_proportions(overall_proportions),
        number=proportions,
        overall_number=overall_proportions,
    )


def _describe_by_typical_rows(
    contrast: Contrast, dataset: Dataset, centroids: Column, overall_centroid: Column
) -> Contrast:
    """Return `contrast` with the frame positions of the rows whose vectors are nearest to the centroids."""
    positions = find_typical_rows(dataset, centroids, overall_centroid)
    texts = to_object_array(None if np.isnan(position) else f"row {position:.0f}" for position in positions)
    cluster_count = len(centroids.values)
    return contrast._replace(
        typical=texts[:cluster_count],
        overall=texts[-1:].repeat(cluster_count),
        number=positions[:cluster_count],
        overall_number=positions[-1:].repeat(cluster_count),
    )


def _apply_missingness_contrast(contrast: Contrast, valid_counts: Floats, cluster_sizes: Floats) -> None:
    """Overwrite the entries of `contrast` for clusters that differ more by their missing rate than by their values.

    `valid_counts` is the number of non-missing values in each cluster.
    """
    if np.array_equal(valid_counts, cluster_sizes):
        return
    valid_proportions = valid_counts / cluster_sizes
    overall_valid_proportion = valid_counts.sum() / cluster_sizes.sum()
    remaining_valid_proportions = (valid_counts.sum() - valid_counts) / (cluster_sizes.sum() - cluster_sizes)
    differences = valid_proportions - remaining_valid_proportions
    value_strengths = np.nan_to_num(np.abs(contrast.strength))
    is_stronger = np.abs(differences) > value_strengths + _STRENGTH_TOLERANCE

    for cluster_id in np.flatnonzero(is_stronger).tolist():
        if differences[cluster_id] < 0:
            description = "missing"
            proportion = 1 - valid_proportions[cluster_id]
            overall_proportion = 1 - overall_valid_proportion
        else:
            description = "present"
            proportion = valid_proportions[cluster_id]
            overall_proportion = overall_valid_proportion
        contrast.strength[cluster_id] = abs(differences[cluster_id])
        contrast.typical[cluster_id] = f"{description} ({proportion:.0%})"
        contrast.overall[cluster_id] = f"{description} ({overall_proportion:.0%})"
        contrast.number[cluster_id] = proportion
        contrast.overall_number[cluster_id] = overall_proportion


def _make_histogram_reduction(cluster_count: int, bin_edges: Floats) -> Reduction[list[KeyCounts]]:
    """Return a reduction to the sparse row counts by (cluster, bin) of each axis. `bin_edges` has one row per axis."""

    def count_chunk(rows: Rows) -> list[KeyCounts]:
        return [
            count_code_pairs(rows.cluster_ids, bin_indices, (cluster_count, _BIN_COUNT), rows.weights)
            for bin_indices in map(assign_bins, rows.coordinates, bin_edges, strict=True)
        ]

    def merge_histograms(left: list[KeyCounts], right: list[KeyCounts]) -> list[KeyCounts]:
        return list(map(KeyCounts.merge, left, right, strict=True))

    return Reduction(count_chunk, merge_histograms, _BIN_COUNT * cluster_count)


def _compute_cumulative_counts(histogram: KeyCounts, cluster_count: int) -> Floats:
    """Return the (clusters, bins) row counts of `histogram`, accumulated up to and including each bin."""
    counts = np.zeros((cluster_count, _BIN_COUNT))
    counts.flat[histogram.keys] = histogram.weights
    return counts.cumsum(axis=1)


def _compute_threshold_strengths(histogram: KeyCounts, cluster_count: int) -> Floats:
    """Return the signed Kolmogorov-Smirnov statistic of each cluster in `histogram` against the remaining rows.

    It is the distribution function of the remaining rows minus that of the cluster, at the bin edge where this
    difference has the largest magnitude.
    """
    cluster_counts = _compute_cumulative_counts(histogram, cluster_count)
    remaining_counts = cluster_counts.sum(axis=0) - cluster_counts
    differences = remaining_counts / remaining_counts[:, -1:] - cluster_counts / cluster_counts[:, -1:]
    best_bins = np.abs(differences).argmax(axis=1)
    return differences[np.arange(cluster_count), best_bins]


def _compute_category_contrast(
    column: Column, category_counts: ClusterCategoryCounts, cluster_sizes: Floats
) -> Contrast:
    """Return the contrast of a nominal `column`, from the most overrepresented category of each cluster.

    Proportions are relative to `cluster_sizes`, which include the rows with a missing value. A category of a few rows
    therefore does not characterize a cluster whose values are mostly missing.
    """
    cluster_ids, codes, counts = category_counts.get_entries()  # one entry per (cluster, category) that occurs
    row_count = cluster_sizes.sum()
    overall_counts = np.bincount(codes, counts)[codes]
    proportions = counts / cluster_sizes[cluster_ids]
    overall_proportions = overall_counts / row_count
    remaining_proportions = (overall_counts - counts) / (row_count - cluster_sizes[cluster_ids])
    differences = proportions - remaining_proportions

    # A single cluster has no remaining rows, so its most frequent category is selected.
    priorities = np.where(np.isnan(differences), proportions, differences)
    cluster_bounds = cluster_ids.searchsorted(np.arange(len(cluster_sizes) + 1))
    best_entries = find_segment_argmin(-priorities, cluster_bounds, _STRENGTH_TOLERANCE)
    # A cluster without any value has the entry -1, which selects the appended missing value.
    best_categories = column.get_category_values(np.append(codes, -1)[best_entries])

    def select_best_entries(entry_values: Floats) -> Floats:
        return np.append(entry_values, np.nan)[best_entries]

    def format_categories(category_proportions: Floats) -> Array:
        return to_object_array(
            None if category is None else f"{category} ({proportion:.0%})"
            for category, proportion in zip(best_categories, category_proportions.tolist(), strict=True)
        )

    best_proportions = select_best_entries(proportions)
    best_overall_proportions = select_best_entries(overall_proportions)
    return Contrast(
        strength=select_best_entries(differences),
        typical=format_categories(best_proportions),
        overall=format_categories(best_overall_proportions),
        number=best_proportions,
        overall_number=best_overall_proportions,
    )


def build_explain_table(dataset: Dataset, top: int | None) -> Table:
    """Return one row per cluster and feature, by descending strength. `top` limits the features per cluster."""
    clusters = compute_labeled_clusters(dataset).clusters
    feature_names = to_object_array(column.name for column in dataset.source.features)
    values_by_field = zip(*compute_contrasts(dataset), strict=True)
    matrices = Contrast(*(np.stack(values, axis=1) for values in values_by_field))  # each is (clusters, features)
    matrices = matrices._replace(strength=np.abs(matrices.strength))
    # Rounding keeps features that tie up to floating-point error in column order.
    feature_order = np.argsort(-matrices.strength.round(12), axis=1, kind="stable")[:, :top]

    cluster_ids = np.arange(len(clusters)).repeat(feature_order.shape[1])
    table = build_cluster_table(clusters, []).take(cluster_ids)
    table.keys.append(("column", feature_names[feature_order.ravel()]))
    table.columns = [
        (name, np.take_along_axis(matrix, feature_order, axis=1).ravel()) for name, matrix in matrices._asdict().items()
    ]
    return table
