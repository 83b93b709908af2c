"""The silhouette plot, and the heatmap of distances sorted by cluster and silhouette."""

from typing import Any

import numpy as np

from frameclust.data.segments import average_segments
from frameclust.indices.registry import UNDEFINED_REASONS, get_undefined_reasons
from frameclust.plots import subsampling
from frameclust.plots.axes import get_cluster_color, get_foreground_color, prepare_axes
from frameclust.reductions.clusters import compute_scored_clusters, get_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats

_MAX_SILHOUETTE_ROWS = 100_000  # the exact silhouettes of this many rows take seconds
_BAND_QUANTILE_COUNT = 400  # exceeds the height of a band in pixels
_MAX_HEATMAP_ROWS = 1000  # about the width of a figure in pixels
_MAX_HEATMAP_TICKS = 50  # the labels of more closely spaced ticks would overlap


def plot_silhouette(dataset: Dataset, ax: Any) -> Any:
    """Draw the sorted row silhouettes as one horizontal band per cluster, and return the Axes."""
    clusters = get_clusters(dataset)
    if reason_code := get_undefined_reasons(clusters)[0]:
        raise FrameclustError(f"There is no silhouette to plot: {UNDEFINED_REASONS[reason_code]}.")
    cluster_ids, cluster_notes = subsampling.select_largest_clusters(clusters)
    # The silhouettes depend on all clusters, including those that are not drawn.
    sample, sample_notes = subsampling.subsample_clusters(dataset, _MAX_SILHOUETTE_ROWS, np.arange(len(clusters)))
    title = subsampling.format_plot_title(dataset, "Silhouettes of")
    figure_size = (7, max(4, len(cluster_ids) / 4 + 1))
    ax = prepare_axes(ax, dataset.group_key, title, sample_notes + cluster_notes, figure_size)

    band_tops, band_heights = _compute_band_layout(clusters.sizes[cluster_ids])
    members = subsampling.get_cluster_members(compute_scored_clusters(sample))
    silhouettes = subsampling.compute_silhouettes_in_row_order(sample)
    for band_index, cluster_id in enumerate(cluster_ids):
        row_indices = members[cluster_id]
        weights = sample.rows.get_weights(row_indices)
        color = get_cluster_color(band_index)
        _draw_band(ax, silhouettes[row_indices], weights, band_tops[band_index], band_heights[band_index], color)

    mean_silhouette = average_segments(silhouettes, sample.rows.weights, sample.rows.bounds)[0]
    ax.axvline(mean_silhouette, color=get_foreground_color(), linestyle="--", linewidth=1)
    ax.axvline(0, color=get_foreground_color(), linewidth=0.5)
    tick_labels = subsampling.format_cluster_names_with_sizes(clusters, cluster_ids)
    ax.set_yticks(band_tops + band_heights / 2, tick_labels, fontsize="small")
    ax.set_xlabel(f"silhouette (dashed: the mean, {mean_silhouette:.2f})")
    min_silhouette = np.fmin.reduce(silhouettes, initial=0)
    max_silhouette = np.fmax.reduce(silhouettes, initial=0)
    margin = (max_silhouette - min_silhouette) / 20 or 0.1
    y_max = band_tops[-1] + band_heights[-1] + 0.01
    ax.set(xlim=(min_silhouette - margin, max_silhouette + margin), ylim=(y_max, 0))
    return ax


def _compute_band_layout(cluster_sizes: Floats) -> tuple[Floats, Floats]:
    """Return the top coordinate and the height of each band. Heights are proportional to `cluster_sizes`."""
    band_count = len(cluster_sizes)
    min_height = 0.7 / max(band_count, 20)  # fits the tick label
    spacing = 0.15 / band_count
    heights = np.maximum(cluster_sizes / cluster_sizes.sum(), min_height)
    tops = np.cumsum(heights + spacing) - heights
    return tops, heights


def _draw_band(ax: Any, silhouettes: Floats, weights: Floats, top: float, height: float, color: str) -> None:
    """Draw the weighted quantiles of `silhouettes` in descending order, from `top` to `top + height`. Skip NaN."""
    is_defined = ~np.isnan(silhouettes)
    if not is_defined.any():
        return
    probabilities = np.linspace(1, 0, _BAND_QUANTILE_COUNT)
    quantiles = np.quantile(silhouettes[is_defined], probabilities, weights=weights[is_defined], method="inverted_cdf")
    ax.fill_betweenx(np.linspace(top, top + height, _BAND_QUANTILE_COUNT), quantiles, color=color, linewidth=0)


def plot_heatmap(dataset: Dataset, ax: Any) -> Any:
    """Draw the distance matrix, sorted by cluster and then by descending silhouette, and return the Axes.

    Only inliers determine the color scale. Larger distances get its top color.
    """
    cluster_ids, cluster_notes = subsampling.select_largest_clusters(get_clusters(dataset))
    sample, sample_notes = subsampling.subsample_clusters(dataset, _MAX_HEATMAP_ROWS, cluster_ids)
    members = subsampling.get_cluster_members(compute_scored_clusters(sample))
    silhouettes = subsampling.compute_silhouettes_in_row_order(sample)
    row_order = np.concatenate([rows[np.argsort(-silhouettes[rows], kind="stable")] for rows in members])
    distances = subsampling.compute_ordered_distances(sample, row_order)
    cluster_sizes = [len(rows) for rows in members]
    is_inlier = subsampling.compute_inlier_mask(distances, cluster_sizes)
    # If the quantile is 0, None lets matplotlib choose the limit.
    color_limit = np.nanquantile(distances[np.ix_(is_inlier, is_inlier)], 0.99) or None

    title = subsampling.format_plot_title(dataset, "Distances, ordered by")
    ax = prepare_axes(ax, dataset.group_key, title, sample_notes + cluster_notes, (7.5, 6.5))
    image = ax.imshow(distances, vmin=0, vmax=color_limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="distance", shrink=0.8, extend="max")
    block_edges = np.cumsum([0, *cluster_sizes]) - 0.5  # pixel centers are at integers
    for edge in block_edges[1:-1]:
        ax.axhline(edge, color=ax.get_facecolor(), linewidth=0.8)
        ax.axvline(edge, color=ax.get_facecolor(), linewidth=0.8)
    cluster_names = subsampling.format_cluster_names(get_clusters(sample))
    _set_block_ticks(ax, block_edges, cluster_names, min_spacing=len(row_order) / _MAX_HEATMAP_TICKS)
    ax.grid(visible=False)
    return ax


def _set_block_ticks(ax: Any, block_edges: Floats, cluster_names: list[str], min_spacing: float) -> None:
    """Label the center of each block on both axes, except within `min_spacing` rows of the previous tick."""
    block_centers = (block_edges[:-1] + block_edges[1:]) / 2
    ticks: list[float] = []
    labels = []
    for center, name in zip(block_centers, cluster_names, strict=True):
        if not ticks or center - ticks[-1] > min_spacing:
            ticks.append(center)
            labels.append(name)
    ax.set_xticks(ticks, labels, rotation=30, ha="right", rotation_mode="anchor", fontsize="small")
    ax.set_yticks(ticks, labels, fontsize="small")
