"""Selection of the clusters and rows that a plot shows. A selection comes with notes for the plot's title."""

from dataclasses import replace
from typing import cast

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import argsort_codes, count_codes
from frameclust.data.table import RowValues
from frameclust.engine import distance_matrix
from frameclust.plots.axes import format_plot_label, format_plot_labels
from frameclust.reductions.clusters import ClusteredSource, Clusters, compute_scored_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reports.scores import MIN_CLUSTER_SIZE, SILHOUETTE_SAMPLES_QUERY
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Bools, Floats, Ints

_MAX_PLOTTED_CLUSTERS = 40  # keeps the cluster names legible
_MIN_SAMPLE_SIZE = 10  # rows per cluster, so that the sample shows the shape of a small cluster
_OUTER_FENCE_FACTOR = 3  # interquartile ranges above the upper quartile: Tukey's outer fence


def select_largest_clusters(clusters: Clusters) -> tuple[Ints, list[str]]:
    """Return the sorted IDs of the largest `clusters`, and a list that holds a note if any cluster is omitted."""
    if not len(clusters):
        raise FrameclustError("There is no row to plot. Check the label column and schema().")
    ids_by_descending_size = np.argsort(-clusters.sizes, kind="stable")
    cluster_ids = np.sort(ids_by_descending_size[:_MAX_PLOTTED_CLUSTERS])
    if len(cluster_ids) == len(clusters):
        return cluster_ids, []
    return cluster_ids, [f"the {len(cluster_ids)} largest of {len(clusters):,} clusters"]


def format_cluster_names(clusters: Clusters) -> list[str]:
    """Return the label of each of `clusters`, shortened and escaped for display."""
    return format_plot_labels(clusters.labels.get_category_values(clusters.labels.values))


def format_cluster_names_with_sizes(clusters: Clusters, cluster_ids: Ints) -> list[str]:
    """Return "name (size)" for each of `cluster_ids`."""
    names = format_cluster_names(clusters)
    return [f"{names[cluster_id]} ({clusters.sizes[cluster_id]:,.0f})" for cluster_id in cluster_ids]


def get_cluster_members(clustered: ClusteredSource) -> list[Ints]:
    """Return the indices of the rows of each cluster in `clustered`."""
    cluster_count = len(clustered.clusters)
    cluster_ids = cast(Rows, clustered.source).cluster_ids
    sorted_row_indices = argsort_codes(cluster_ids, cluster_count)
    cluster_stops = count_codes(cluster_ids, cluster_count).cumsum()
    return np.split(sorted_row_indices, cluster_stops[:-1])


def compute_silhouettes_in_row_order(dataset: Dataset) -> Floats:
    """Return the silhouette of every row of `dataset`, with NaN for excluded rows."""
    # Without frame positions, the query identifies rows by their index in `dataset`.
    unpositioned_dataset = replace(dataset, positions=None, encoder_dataset=dataset)
    row_values = RowValues.concatenate(*SILHOUETTE_SAMPLES_QUERY.formula(unpositioned_dataset).parts)
    columns = dict(row_values.scatter_columns(0, dataset.rows.row_count))
    return np.asarray(columns["silhouette"])


def sample_row_groups(row_groups: list[Ints], max_row_count: int) -> tuple[list[Ints], list[str]]:
    """Return a stratified sample of about `max_row_count` indices from `row_groups`, and any note on the sampling.

    Each group is sampled in proportion to its size, but keeps up to `_MIN_SAMPLE_SIZE` rows regardless.
    """
    row_count = sum(map(len, row_groups))
    if row_count <= max_row_count:
        return row_groups, []
    rng = np.random.default_rng(0)
    samples = []
    for row_indices in row_groups:
        sample_size = max(_MIN_SAMPLE_SIZE, len(row_indices) * max_row_count // row_count)
        samples.append(np.sort(rng.permutation(row_indices)[:sample_size]))
    return samples, [f"a sample of {sum(map(len, samples)):,} of {row_count:,} rows"]


def subsample_clusters(dataset: Dataset, max_row_count: int, cluster_ids: Ints) -> tuple[Dataset, list[str]]:
    """Return a dataset of about `max_row_count` rows sampled from `cluster_ids`, and any note on the sampling.

    The sample keeps the metric parameters that were fitted on all of `dataset`.
    """
    members = get_cluster_members(compute_scored_clusters(dataset))
    samples, notes = sample_row_groups([members[cluster_id] for cluster_id in cluster_ids], max_row_count)
    keeps_all_rows = not notes and len(cluster_ids) == len(members)
    if keeps_all_rows:
        return dataset, []
    rows = dataset.rows.take(np.sort(np.concatenate(samples)))
    fitted_spec = dataset.metric_spec._replace(parameters=dataset.encoder.parameters)
    return Dataset(rows, fitted_spec, dataset.required_statistics), notes


def format_plot_title(dataset: Dataset, prefix: str) -> str:
    """Return `prefix` followed by the name of the label column of `dataset`."""
    return f"{prefix} {format_plot_label(dataset.source.roles['label'].name)}"


def compute_ordered_distances(dataset: Dataset, row_indices: Ints) -> Floats:
    """Return the square distance matrix of the rows at `row_indices`, in that order."""
    points = dataset.encoder.encode_in_chunks(dataset.rows, row_indices)
    return distance_matrix.compute_distance_matrix(dataset.space, points, None)


def compute_inlier_mask(distances: Floats, cluster_sizes: list[int]) -> Bools:
    """Return a mask of the rows that may determine the scale of a plot.

    A row is an inlier if its median distance is within the outer fence of all rows, or of its own cluster, so that a
    distant cluster remains visible. The square matrix `distances` is sorted into clusters of `cluster_sizes` rows.
    """
    median_distances = np.median(np.nan_to_num(distances), axis=1)
    is_inlier = _is_within_outer_fence(median_distances)
    for size, stop in zip(cluster_sizes, np.cumsum(cluster_sizes).tolist(), strict=True):
        if size >= MIN_CLUSTER_SIZE:
            cluster_slice = slice(stop - size, stop)
            is_inlier[cluster_slice] |= _is_within_outer_fence(median_distances[cluster_slice])
    return is_inlier


def _is_within_outer_fence(values: Floats) -> Bools:
    """Return which `values` are at most Tukey's upper outer fence, or at most twice the upper quartile."""
    lower_quartile, upper_quartile = np.quantile(values, [0.25, 0.75])
    fence = upper_quartile + _OUTER_FENCE_FACTOR * (upper_quartile - lower_quartile)
    return values <= max(fence, 2 * upper_quartile)
