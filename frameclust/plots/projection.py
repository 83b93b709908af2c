"""The map plot: a two-dimensional projection of the rows."""

import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS
from frameclust.data.scalars import NUMERIC_TYPES
from frameclust.metrics.encoder import STATUS_SCORED
from frameclust.plots import subsampling
from frameclust.plots.axes import (
    NOISE_COLOR,
    format_plot_labels,
    get_cluster_color,
    get_cluster_marker,
    get_foreground_color,
    prepare_axes,
)
from frameclust.plots.axis_labels import format_axis_labels
from frameclust.reductions.clusters import (
    ClusteredSource,
    compute_labeled_clusters,
    compute_scored_clusters,
    get_row_statuses,
)
from frameclust.reductions.dataset import Dataset
from frameclust.support.eigenpairs import compute_largest_eigenpairs
from frameclust.support.errors import ColumnError, FrameclustError, format_count
from frameclust.support.typing import Bools, Floats, Ints

COORDINATE_ROLES = (("coordinates", 0), ("coordinates", 1))

_MAX_PLOTTED_ROWS = 1500  # more points only overlap, and the projection takes cubic time
_MAX_LEGEND_ROWS = 20  # entries per legend column


class _Layout(NamedTuple):
    """The positions of the plotted rows."""

    coordinates: Floats  # (2, rows)
    axis_labels: list[str]
    distances: Floats  # (rows, rows); they determine the medoids
    is_inlier: Bools
    is_projected: bool = False  # whether both axes have the unit of `distances`


def plot_map(dataset: Dataset, ax: Any) -> Any:
    """Draw a scatter plot of the rows, colored by cluster, and return the Axes.

    The positions are the `COORDINATE_ROLES` of `dataset`, or its features if these are two complete numeric columns.
    Otherwise the rows are projected by classical multidimensional scaling.
    """
    has_coordinates = COORDINATE_ROLES[0] in dataset.rows.roles
    if has_coordinates:
        clustered = compute_labeled_clusters(dataset)
        given_coordinates = np.array([_get_coordinate_values(dataset.rows.roles[role]) for role in COORDINATE_ROLES])
        is_drawable = np.isfinite(given_coordinates).all(axis=0)
    else:
        clustered = compute_scored_clusters(dataset)
        is_drawable = get_row_statuses(dataset) == STATUS_SCORED
    clusters = clustered.clusters
    cluster_ids, cluster_notes = subsampling.select_largest_clusters(clusters)
    row_groups, sample_notes = _sample_plotted_rows(dataset, clustered, cluster_ids, is_drawable)
    notes = sample_notes + cluster_notes
    row_indices = np.concatenate(row_groups)
    group_sizes = [len(rows) for rows in row_groups]  # the last group is the noise
    if has_coordinates:
        layout = _build_given_layout(dataset, given_coordinates[:, row_indices])
        if not is_drawable.all():
            notes.append(f"not shown: {format_count(int((~is_drawable).sum()), 'row')} without coordinates")
    else:
        layout = _compute_layout(dataset, row_indices, group_sizes[:-1])
    coordinates, is_clipped = _clip_to_inlier_range(layout.coordinates, layout.is_inlier)
    if is_clipped.any():
        notes.append(f"crosses at the edge: {format_count(int(is_clipped.sum()), 'far-out row')}")

    ax = prepare_axes(ax, dataset.group_key, subsampling.format_plot_title(dataset, "Map of"), notes, (8.5, 5.5))
    *points_by_cluster, noise_points = np.split(np.arange(len(row_indices)), np.cumsum(group_sizes)[:-1])
    legend_handles = []
    for cluster_index, points in enumerate(points_by_cluster):
        weights = dataset.rows.get_weights(row_indices[points])
        medoid = _find_medoid(layout.distances, points, weights)
        unclipped_points = points[~is_clipped[points]]
        legend_handles.append(_draw_cluster(ax, coordinates, unclipped_points, medoid, cluster_index))
    legend_labels = subsampling.format_cluster_names_with_sizes(clusters, cluster_ids)
    if len(noise_points):
        noise_coordinates = coordinates[:, noise_points[~is_clipped[noise_points]]]
        legend_handles.append(ax.scatter(*noise_coordinates, s=10, color=NOISE_COLOR, linewidths=0, zorder=0.9))
        legend_labels.append("noise, or no label")
    if is_clipped.any():
        _draw_clipped_points(ax, coordinates, is_clipped, group_sizes)

    _draw_legend(ax, legend_handles, legend_labels)
    ax.set(xlabel=layout.axis_labels[0], ylabel=layout.axis_labels[1])
    ax.set_aspect("equal" if layout.is_projected else "auto", adjustable="datalim")
    return ax


def _get_coordinate_values(column: Column) -> Floats:
    """Return the values of `column`, one axis of `coordinates=`. Raise `ColumnError` unless they are numbers."""
    if column.value_type not in NUMERIC_TYPES:
        raise ColumnError(f"coordinates must be numbers, but {column.name!r} holds {column.value_type}.", column.name)
    return column.to_floats()


def _build_given_layout(dataset: Dataset, coordinates: Floats) -> _Layout:
    """Return the layout of rows of `dataset` at the (2, rows) `coordinates` that the user passed."""
    if not coordinates.size:
        raise FrameclustError("No labeled row has two finite coordinates. Check coordinates=.")
    names = [dataset.rows.roles[role].name for role in COORDINATE_ROLES]
    axis_labels = format_plot_labels(names) if names[0] != names[1] else ["coordinate 1", "coordinate 2"]
    return _Layout(coordinates, axis_labels, cdist(coordinates.T, coordinates.T), np.ones(coordinates.shape[1], bool))


def _compute_layout(dataset: Dataset, row_indices: Ints, cluster_sizes: list[int]) -> _Layout:
    """Lay out the rows at `row_indices` by their features. They are sorted into clusters of `cluster_sizes` rows."""
    distances = subsampling.compute_ordered_distances(dataset, row_indices)
    is_inlier = subsampling.compute_inlier_mask(distances, cluster_sizes)
    features = dataset.rows.take(row_indices).features
    if len(features) == 2 and all(map(_is_complete_numeric, features)):
        coordinates = np.array([column.to_floats() for column in features])
        return _Layout(coordinates, format_plot_labels(column.name for column in features), distances, is_inlier)
    coordinates, variance_ratios = _compute_classical_mds(distances, is_inlier)
    axis_labels = format_axis_labels(dataset, row_indices[is_inlier], coordinates[:, is_inlier], variance_ratios)
    return _Layout(coordinates, axis_labels, distances, is_inlier, is_projected=True)


def _is_complete_numeric(column: Column) -> bool:
    """Return whether `column` is continuous, has a numeric type, and has no missing values."""
    return column.kind == CONTINUOUS and column.value_type in NUMERIC_TYPES and bool(column.get_valid_mask().all())


def _sample_plotted_rows(
    dataset: Dataset, clustered: ClusteredSource, cluster_ids: Ints, is_drawable: Bools
) -> tuple[list[Ints], list[str]]:
    """Return sampled row indices for each of `cluster_ids` and then for the noise, and any note on the sampling."""
    rows = dataset.rows
    members = subsampling.get_cluster_members(clustered)
    is_unlabeled = rows.roles["label"].mask_noise().values < 0
    has_weight = rows.get_weights(np.arange(rows.row_count)) > 0
    row_groups = [*(members[cluster_id] for cluster_id in cluster_ids), np.flatnonzero(is_unlabeled & has_weight)]
    return subsampling.sample_row_groups([group[is_drawable[group]] for group in row_groups], _MAX_PLOTTED_ROWS)


def _compute_classical_mds(distances: Floats, is_inlier: Bools) -> tuple[Floats, Floats]:
    """Fit classical multidimensional scaling to the inliers of the square matrix `distances`, and project all rows.

    Return the (2, rows) coordinates and the proportion of variance on each axis. A NaN distance counts as the mean.
    """
    scale = np.fmax.reduce(distances[np.ix_(is_inlier, is_inlier)], axis=None) or 1.0
    mean_distance = float(np.nanmean(distances))
    scaled_distances = np.nan_to_num(distances / scale, nan=mean_distance / scale)
    # Double centering turns squared distances into inner products about the mean of the inliers.
    inner_products = -(scaled_distances[:, is_inlier] ** 2) / 2
    inner_products -= inner_products[is_inlier].mean(axis=0)
    inner_products -= inner_products.mean(axis=1, keepdims=True)
    gram_matrix = inner_products[is_inlier]

    # A zero row and column guarantee two eigenpairs, even for one inlier. They are in ascending order.
    eigenvalues, eigenvectors = compute_largest_eigenpairs(np.pad(gram_matrix, (0, 1)), 2)
    eigenvalues = np.maximum(eigenvalues[::-1], 0)
    eigenvectors = eigenvectors[:-1, ::-1]
    eigenvectors *= np.where(eigenvectors[0] > 0, -1, 1)  # makes the arbitrary signs deterministic
    # Dividing by infinity sets an axis with negligible variance to 0.
    singular_values = np.where(eigenvalues > 1e-12 * eigenvalues[0], np.sqrt(eigenvalues), np.inf)

    coordinates = (inner_products @ eigenvectors / singular_values).T * scale
    total_variance = np.trace(gram_matrix) or 1
    return coordinates, np.minimum(eigenvalues / total_variance, 1)


def _clip_to_inlier_range(coordinates: Floats, is_inlier: Bools) -> tuple[Floats, Bools]:
    """Clip the (2, rows) `coordinates` to the inlier range plus a 10% margin. Also return which rows were clipped."""
    inlier_coordinates = coordinates[:, is_inlier]
    minimum = inlier_coordinates.min(axis=1, keepdims=True)
    maximum = inlier_coordinates.max(axis=1, keepdims=True)
    margin = (maximum - minimum) / 10
    clipped_coordinates = np.clip(coordinates, minimum - margin, maximum + margin)
    return clipped_coordinates, (clipped_coordinates != coordinates).any(axis=0)


def _find_medoid(distances: Floats, points: Ints, weights: Floats) -> Ints:
    """Return the element of `points`, which index `distances`, with the minimum weighted distance sum, as an array.

    The array is empty if `points` is.
    """
    distance_sums = np.nan_to_num(distances[np.ix_(points, points)]) @ weights
    return points[distance_sums.argsort(kind="stable")[:1]]


def _draw_cluster(ax: Any, coordinates: Floats, points: Ints, medoid: Ints, cluster_index: int) -> Any:
    """Draw the `coordinates` at the indices `points`, and a large marker at `medoid`. Return the legend handle."""
    style = {"color": get_cluster_color(cluster_index), "marker": get_cluster_marker(cluster_index)}
    handle = ax.scatter(*coordinates[:, points], s=16, alpha=0.6, linewidths=0, **style)
    ax.scatter(*coordinates[:, medoid], s=110, edgecolors=get_foreground_color(), zorder=3, **style)
    return handle


def _draw_clipped_points(ax: Any, coordinates: Floats, is_clipped: Bools, group_sizes: list[int]) -> None:
    """Draw the clipped `coordinates` as crosses. `group_sizes` counts the points of each cluster, then the noise."""
    cluster_colors = [get_cluster_color(cluster_index) for cluster_index in range(len(group_sizes) - 1)]
    point_colors = np.repeat([*cluster_colors, NOISE_COLOR], group_sizes)
    ax.scatter(*coordinates[:, is_clipped], color=point_colors[is_clipped].tolist(), marker="x")


def _draw_legend(ax: Any, handles: list[Any], labels: list[str]) -> None:
    """Draw a legend of `handles` and `labels` to the right of `ax`, with an extra entry for the medoid marker."""
    [medoid_handle] = ax.plot([], [], "o", markersize=6, markerfacecolor="none", color=get_foreground_color())
    handles = [*handles, medoid_handle]
    labels = [*labels, "most central row"]
    style = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small", "markerscale": 1.6}
    ax.legend(handles, labels, ncols=math.ceil(len(labels) / _MAX_LEGEND_ROWS), **style)
