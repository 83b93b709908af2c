"""Tables with one row per cluster: summaries, centroids, scatter matrices, linkages and contingency tables."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS
from frameclust.data.rows import Rows
from frameclust.data.scalars import to_hashable
from frameclust.data.segments import enumerate_segment_pairs
from frameclust.data.table import ColumnValues, NamedColumns, Table, to_object_array
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.frames.resolver import InputRequirement
from frameclust.indices.registry import get_undefined_reasons
from frameclust.metrics.spherical import Haversine
from frameclust.reductions.centers import compute_squared_scatter
from frameclust.reductions.cluster_aggregates import compute_cluster_aggregates
from frameclust.reductions.clusters import (
    ClusteredSource,
    Clusters,
    compute_labeled_clusters,
    compute_scored_clusters,
    get_clusters,
)
from frameclust.reductions.column_aggregates import (
    compute_column_aggregates,
    compute_column_centroids,
    compute_scatter_matrices,
    count_degrees_of_freedom,
)
from frameclust.reductions.contingency import PairCounts, compute_contingency_table
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.linkages import LINKAGE_REQUIRED_STATISTICS, compute_linkage_matrices
from frameclust.reductions.pairwise import (
    compute_cluster_separations,
    compute_diameters,
    compute_mean_within_distances,
    compute_medoids,
    compute_silhouette_sums,
    find_nearest_clusters,
)
from frameclust.reports.query import Query
from frameclust.reports.scores import describe_undefined_groups
from frameclust.support.errors import FrameclustError, require_choice
from frameclust.support.memory import require_memory
from frameclust.support.typing import Array, Floats, Ints

_THRESHOLD_RELATIVE_TOLERANCE = 1e-12  # absorbs rounding error in a diameter that equals the threshold


def build_cluster_table(clusters: Clusters, columns: NamedColumns) -> Table:
    """Return a table of `columns` with one row per cluster, keyed by the cluster label."""
    return Table(clusters.group_ids, columns, [(clusters.labels.name, clusters.labels)])


def _rescale_distances(dataset: Dataset, distances: Floats) -> Floats:
    """Convert per-cluster `distances` from kernel units to metric units, using the scale of each cluster's group."""
    return distances * dataset.space.distance_scale[get_clusters(dataset).group_ids]


def _get_row_count_column(dataset: Dataset) -> Ints:
    clusters = get_clusters(dataset)
    return clusters.to_reported_sizes(clusters.sizes)


def _compute_diameter_column(dataset: Dataset) -> Floats:
    """Return the maximum distance within each cluster, in metric units."""
    return _rescale_distances(dataset, compute_diameters(dataset))


def _compute_mean_distance_column(dataset: Dataset) -> Floats:
    """Return the mean distance within each cluster, in metric units."""
    return _rescale_distances(dataset, compute_mean_within_distances(dataset))


def _compute_scatter_column(dataset: Dataset) -> Floats:
    """Return each cluster's scatter about its center. It is a squared distance, so the scale applies twice."""
    scaled_once = _rescale_distances(dataset, compute_squared_scatter(dataset))
    return _rescale_distances(dataset, scaled_once)


def _compute_separation_column(dataset: Dataset) -> Floats:
    """Return the minimum distance from each cluster to any other cluster, in metric units."""
    return _rescale_distances(dataset, compute_cluster_separations(dataset))


def _compute_nearest_cluster_column(dataset: Dataset) -> Column:
    """Return, for each cluster, the label of the other cluster that most of its rows are nearest to."""
    return get_clusters(dataset).get_labels(find_nearest_clusters(dataset))


def _compute_silhouette_column(dataset: Dataset) -> Floats:
    """Return the mean silhouette of each cluster, or NaN if the silhouette of its group is undefined."""
    silhouette_sums, row_counts = compute_silhouette_sums(dataset)
    clusters = get_clusters(dataset)
    reason_codes = get_undefined_reasons(clusters)[clusters.group_ids]
    return np.where(reason_codes, np.nan, silhouette_sums / row_counts)


def _compute_medoid_row_column(dataset: Dataset) -> Ints:
    """Return the position of each cluster's medoid in the input frame."""
    return dataset.get_frame_positions(compute_medoids(dataset).positions)


class _SummaryColumn(NamedTuple):
    """A column of the summary table: the pair statistics that it requires, and the function that computes it."""

    required_statistics: PairStatistic
    compute: Callable[[Dataset], ColumnValues]


_SUMMARY_COLUMNS = {
    "rows": _SummaryColumn(PairStatistic.NONE, _get_row_count_column),
    "diameter": _SummaryColumn(PairStatistic.DIAMETERS, _compute_diameter_column),
    "mean_distance": _SummaryColumn(PairStatistic.DISTANCE_SUMS, _compute_mean_distance_column),
    "scatter": _SummaryColumn(PairStatistic.CENTERS, _compute_scatter_column),
    "separation": _SummaryColumn(PairStatistic.SEPARATIONS, _compute_separation_column),
    "nearest": _SummaryColumn(PairStatistic.NEAREST_CLUSTERS, _compute_nearest_cluster_column),
    "silhouette": _SummaryColumn(PairStatistic.SILHOUETTES, _compute_silhouette_column),
    "medoid_row": _SummaryColumn(PairStatistic.MEDOIDS, _compute_medoid_row_column),
}
SUMMARY_STATISTICS = (*_SUMMARY_COLUMNS, "centroid")  # "centroid" expands to one column per feature


def build_summary_query(stats: Iterable[str] | str | None) -> Query:
    """Return the query for the per-cluster statistics named in `stats`. None selects all of `SUMMARY_STATISTICS`."""
    if stats is None:
        stats = SUMMARY_STATISTICS
    elif isinstance(stats, str):
        stats = [stats]
    statistic_names = list(dict.fromkeys(stats))
    required_statistics = PairStatistic.NONE
    for name in statistic_names:
        require_choice("statistic", name, SUMMARY_STATISTICS)
        if name in _SUMMARY_COLUMNS:
            required_statistics |= _SUMMARY_COLUMNS[name].required_statistics
    formula = partial(_build_summary_table, statistic_names=statistic_names)
    return Query(formula, required_statistics=required_statistics, batched=True)


def _build_summary_table(dataset: Dataset, statistic_names: list[str]) -> Table:
    """Return one row per cluster, with columns in the order of `statistic_names`."""
    clusters = get_clusters(dataset)
    table = build_cluster_table(clusters, [])
    for name in statistic_names:
        if name in _SUMMARY_COLUMNS:
            table.columns.append((name, _SUMMARY_COLUMNS[name].compute(dataset)))
        elif dataset.metric_spec.metric.uses_columns:  # precomputed distances have no centroids
            centroids = _compute_centroid_columns(dataset, compute_scored_clusters(dataset))
            table.columns += [(f"centroid_{feature_name}", values) for feature_name, values in centroids]
    if "silhouette" in statistic_names:
        table.undefined = describe_undefined_groups("silhouette", get_undefined_reasons(clusters))
    return table


def _compute_centroid_columns(dataset: Dataset, clustered: ClusteredSource) -> NamedColumns:
    """Return the centroids of the clusters in `clustered`, in the original units of each feature."""
    metric = dataset.metric_spec.metric
    if isinstance(metric, Haversine):
        return _compute_spherical_centroid_columns(dataset, clustered, metric)
    centroids = compute_column_centroids(clustered.source, compute_column_aggregates(clustered))
    return [named_column for column in centroids for named_column in column.kind.to_output_columns(column)]


def _compute_spherical_centroid_columns(
    dataset: Dataset, clustered: ClusteredSource, metric: Haversine
) -> NamedColumns:
    """Return the latitude and longitude of each cluster's mean unit vector, which is valid across the date line."""
    source = clustered.source
    metric.validate_features(source.features)
    encoder = dataset.encoder

    def encode_unit_vectors(rows: Rows) -> tuple[list[Floats], list[Ints]]:
        vectors = encoder.encode_coordinates(rows)
        return [np.where(np.isnan(vectors[0]), np.nan, vectors)], []

    mean_vectors = compute_cluster_aggregates(clustered, encode_unit_vectors, []).moments.means
    angles = metric.to_latitude_longitude(mean_vectors)
    half_turn = np.pi if metric.radians else 180
    if source.extent.maximum[1] > half_turn:  # the input longitudes range from 0 to 360 degrees
        angles[1] %= 2 * half_turn
    return [(column.name, column.with_values(values)) for column, values in zip(source.features, angles, strict=True)]


def _build_centroid_table(dataset: Dataset) -> Table:
    """Return the centroid of each cluster, computed over all labeled rows."""
    clustered = compute_labeled_clusters(dataset)
    return build_cluster_table(clustered.clusters, _compute_centroid_columns(dataset, clustered))


CENTROIDS_QUERY = Query(_build_centroid_table, InputRequirement.FEATURE_VALUES, batched=True)


def build_scatter_query(ddof: int | None) -> Query:
    """Return the query for each cluster's scatter matrix if `ddof` is None, and otherwise its covariance matrix."""
    return Query(partial(_build_scatter_table, ddof=ddof), InputRequirement.NUMERIC_FEATURES, batched=True)


def _build_scatter_table(dataset: Dataset, ddof: int | None) -> Table:
    """Return one row per cluster and continuous feature. Unless `ddof` is None, divide by `row count - ddof`."""
    clustered = compute_labeled_clusters(dataset)
    feature_names = [column.name for column in dataset.source.features if column.kind == CONTINUOUS]
    if not feature_names:
        raise FrameclustError(
            "A scatter or covariance matrix needs a continuous feature, but there is none. "
            "Check the column kinds with schema()."
        )
    matrices, row_counts = compute_scatter_matrices(clustered)
    if ddof is not None:
        matrices /= count_degrees_of_freedom(clustered, row_counts, ddof)[:, None, None]

    cluster_count = len(clustered.clusters)
    feature_count = len(feature_names)
    cluster_ids = np.arange(cluster_count).repeat(feature_count)
    table = build_cluster_table(clustered.clusters, []).take(cluster_ids)
    table.keys.append(("column", np.tile(to_object_array(feature_names), cluster_count)))
    table.columns = list(zip(feature_names, matrices.reshape(-1, feature_count).T, strict=True))
    return table


def build_is_cluster_query(threshold: float) -> Query:
    """Return the query that tests whether each cluster's diameter is at most `threshold`, up to rounding error."""
    if not (isinstance(threshold, Real) and threshold >= 0):
        raise FrameclustError(f"threshold must be a non-negative distance; got {threshold!r}.")

    def build_table(dataset: Dataset) -> Table:
        max_diameter = threshold * (1 + _THRESHOLD_RELATIVE_TOLERANCE)
        is_cluster = _compute_diameter_column(dataset) <= max_diameter
        return build_cluster_table(get_clusters(dataset), [("is_cluster", is_cluster)])

    return Query(build_table, required_statistics=PairStatistic.DIAMETERS, batched=True)


def build_long_table(
    row_clusters: Clusters, column_clusters: Clusters, row_ids: Ints, column_ids: Ints, values: Array
) -> Table:
    """Return a matrix in long format, with one table row per matrix entry.

    `values[i]` is the entry for cluster `row_ids[i]` of `row_clusters` and cluster `column_ids[i]` of
    `column_clusters`. `row_ids` must be sorted. Groups can have different matrix columns, so their long tables are
    concatenated first and then passed to `pivot_long_table`.
    """
    table = build_cluster_table(row_clusters, []).take(row_ids)
    table.columns = [
        ("is_row_start", np.diff(row_ids, prepend=-1) != 0),
        ("column_label", column_clusters.get_labels(column_ids)),
        ("value", values),
    ]
    return table


def pivot_long_table(table: Table, fill_value: float) -> Table:
    """Convert `table` from the format of `build_long_table` to one column per label that occurs in any group.

    Matrix entries that are absent from `table` are set to `fill_value`.
    """
    column_labels = dict(table.columns)["column_label"]
    assert isinstance(column_labels, Column)
    label_codes, column_indices = np.unique(column_labels.values, return_inverse=True)
    is_row_start = table["is_row_start"]
    wide_table = table.take(np.flatnonzero(is_row_start))

    row_count = len(wide_table.group_ids)
    column_count = len(label_codes)
    require_memory(
        16 * row_count * column_count,
        f"A table of {row_count:,} x {column_count:,}",
        "Use the indices or pair_counts(), which do not build this table.",
    )
    values = table["value"]
    row_indices = is_row_start.cumsum() - 1
    matrix = np.full((column_count, row_count), fill_value, values.dtype)
    matrix[column_indices, row_indices] = values
    column_names = map(to_hashable, column_labels.get_category_values(label_codes))
    wide_table.columns = list(zip(column_names, matrix, strict=True))
    return wide_table


def build_linkage_query(method: str) -> Query:
    """Return the query for the linkage distance `method` between each pair of clusters, in long format."""
    require_choice("linkage", method, LINKAGE_REQUIRED_STATISTICS)

    def build_table(dataset: Dataset) -> Table:
        clusters = get_clusters(dataset)
        distances = compute_linkage_matrices(dataset, method) if len(clusters) else np.empty(0)
        row_ids, column_ids = enumerate_segment_pairs(clusters.bounds, clusters.bounds)
        distances = distances * dataset.space.distance_scale[clusters.group_ids[row_ids]]
        distances = np.where(row_ids == column_ids, 0, distances)
        return build_long_table(clusters, clusters, row_ids, column_ids, distances)

    return Query(build_table, required_statistics=LINKAGE_REQUIRED_STATISTICS[method], batched=True)


def _build_contingency_long_table(dataset: Dataset) -> Table:
    """Return the number of rows in each combination of cluster and reference class, in long format."""
    contingency = compute_contingency_table(dataset)
    counts = contingency.clusters.to_reported_sizes(contingency.counts)
    return build_long_table(
        contingency.clusters, contingency.classes, contingency.cluster_ids, contingency.class_ids, counts
    )


def _build_pair_count_table(dataset: Dataset) -> Table:
    """Return one row per group, with the fields of `PairCounts` as columns."""
    pair_counts = compute_contingency_table(dataset).pair_counts
    columns: NamedColumns = list(zip(PairCounts._fields, pair_counts, strict=True))
    return Table(np.arange(dataset.source.group_count), columns)


CONTINGENCY_QUERY = Query(_build_contingency_long_table, InputRequirement.LABELS, batched=True)
PAIR_COUNTS_QUERY = Query(_build_pair_count_table, InputRequirement.LABELS, batched=True)
