"""Plots for choosing the number of clusters: the silhouette sweep and the dendrogram."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
lazy from scipy.cluster.hierarchy import dendrogram

from frameclust.clustering.hierarchy import build_hierarchy
from frameclust.clustering.methods import find_scored_rows
from frameclust.data.segments import find_first_occurrences
from frameclust.data.table import Table
from frameclust.plots.axes import NOISE_COLOR, get_cluster_color, get_foreground_color, prepare_axes
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Floats, Ints

SWEEP_COLUMNS = ("k", "silhouette", "expected", "real", "smallest")

_MAX_DENDROGRAM_ROWS = 5000  # the hierarchy of this many rows takes under a second
_MAX_LEAF_COUNT = 40  # keeps the leaf labels legible
_MAX_TICK_COUNT = 20


def plot_sweep(dataset: Dataset, sweep: Callable[[Dataset], Table], ax: Any) -> Any:
    """Run `sweep` on `dataset`, and draw the resulting table with `plot_sweep_table`."""
    table = sweep(dataset)
    columns = {name: np.asarray(values) for name, values in (*table.keys, *table.columns)}
    return plot_sweep_table(columns, dataset.group_key, ax)


def plot_sweep_table(table: Mapping[Any, Array], group_key: Any, ax: Any) -> Any:
    """Plot the silhouette against k, with the silhouette of the reference samples. Return the Axes.

    `table` holds the `SWEEP_COLUMNS`, with the best k in the first row.
    """
    row_order = table["k"].argsort()
    cluster_counts = table["k"][row_order]
    silhouettes = table["silhouette"][row_order]
    expected_silhouettes = table["expected"][row_order]
    min_cluster_sizes = table["smallest"][row_order]

    ax = prepare_axes(ax, group_key, "Silhouette by number of clusters", [_format_sweep_verdict(table)], (7, 4))
    color = get_cluster_color(0)
    ax.plot(cluster_counts, silhouettes, "o-", color=color, markersize=4, label="this table")
    if np.isfinite(expected_silhouettes).any():
        label = "reference samples (only for ranking k)"
        ax.plot(cluster_counts, expected_silhouettes, "--", color=NOISE_COLOR, label=label)
    if table["real"][0]:
        ax.scatter(table["k"][0], table["silhouette"][0], s=130, facecolors="none", edgecolors=color, label="best k")
    for k, silhouette, size in zip(cluster_counts, silhouettes, min_cluster_sizes, strict=True):
        ax.annotate(f"{size:,}", (k, silhouette), (0, 8), textcoords="offset points", ha="center", fontsize="small")

    tick_step = 1 + len(cluster_counts) // _MAX_TICK_COUNT
    y_min = np.fmin.reduce(silhouettes, initial=0)
    y_max = np.fmax.reduce([*silhouettes, *expected_silhouettes], initial=0.1)
    ax.set_xlabel("k (above each point: the rows in its smallest cluster)")
    ax.set(ylabel="silhouette", xticks=cluster_counts[::tick_step])
    ax.set_ylim(y_min, 1.15 * y_max)  # leaves space for the annotations
    ax.legend(fontsize="small", loc="lower right")
    return ax


def _format_sweep_verdict(table: Mapping[Any, Array]) -> str:
    """Return the subtitle that states whether the rows have clusters, and if so the best k in `table`."""
    if not np.isfinite(table["expected"]).any():
        return "no verdict"
    if table["real"][0]:
        return f"clusters found; best k = {table['k'][0]}"
    return "no clusters found: the rows have no density valley, whatever the silhouette"


def plot_dendrogram(dataset: Dataset, method: str, k: int | None, ax: Any) -> Any:
    """Draw the last merges of the hierarchy with linkage `method`, colored by a cut into `k` clusters. Return the Axes.

    A leaf is labeled with its row position, or with its row count in parentheses.
    """
    scored_indices = find_scored_rows(dataset)
    shuffled_indices = np.random.default_rng(0).permutation(scored_indices)
    sample_indices = np.sort(shuffled_indices[:_MAX_DENDROGRAM_ROWS])
    hierarchy = build_hierarchy(dataset, method, sample_indices)
    row_count = len(hierarchy.row_indices)
    if row_count < 2:
        raise FrameclustError(f"A dendrogram needs at least 2 rows; got {row_count}.")

    cluster_count = k or 1
    linkage_matrix = hierarchy.to_linkage_matrix()
    node_colors = _assign_node_colors(linkage_matrix, hierarchy.cut(cluster_count), cluster_count)
    leaf_count = max(_MAX_LEAF_COUNT, 2 * cluster_count)
    notes = []
    if len(sample_indices) < len(scored_indices):
        notes.append(f"a sample of {len(sample_indices):,} of {len(scored_indices):,} rows")
    if row_count > leaf_count:
        notes.append(f"the last {leaf_count - 1} merges")
    title = f"{method.capitalize()} linkage"
    if k:
        title += f", cut into {k}"

    ax = prepare_axes(ax, dataset.group_key, title, notes, (8, 4.5))
    leaf_labels = dataset.get_frame_positions(hierarchy.row_indices).tolist()
    style: dict[str, Any] = {"leaf_rotation": 90, "leaf_font_size": 8, "link_color_func": node_colors.__getitem__}
    dendrogram(linkage_matrix, leaf_count, "lastp", labels=leaf_labels, ax=ax, **style)
    if 1 < cluster_count < row_count:
        applied_merge_count = row_count - cluster_count
        # The cut is midway between the last merge that is applied and the first that is not.
        cut_height = linkage_matrix[applied_merge_count - 1 : applied_merge_count + 1, 2].mean()
        ax.axhline(cut_height, color=get_foreground_color(), linestyle="--", linewidth=1)
    ax.set(xlabel="row position, or (rows merged)", ylabel="distance")
    return ax


def _assign_node_colors(linkage_matrix: Floats, labels: Ints, cluster_count: int) -> list[str]:
    """Return a color for each node of SciPy's `linkage_matrix`: first the leaves, then the merges.

    `labels` assigns the leaves to `cluster_count` clusters, which get colors in order of first occurrence.
    Merges above the cut are gray.
    """
    first_occurrences = find_first_occurrences(labels, labels.max() + 1)
    color_index_by_label = first_occurrences.argsort().argsort()
    colors = [get_cluster_color(color_index) for color_index in color_index_by_label[labels]]
    applied_merge_count = len(labels) - cluster_count
    for merge_index, child_node in enumerate(linkage_matrix[:, 0].astype(int)):
        colors.append(colors[child_node] if merge_index < applied_merge_count else NOISE_COLOR)
    return colors
