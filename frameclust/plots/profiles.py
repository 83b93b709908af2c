"""The profile: a grid of the features that distinguish the clusters most, and its plot."""

from collections.abc import Hashable, Iterator
from textwrap import fill
from typing import Any, NamedTuple, cast

import numpy as np
lazy from matplotlib.colors import LinearSegmentedColormap

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.segments import count_codes
from frameclust.plots import subsampling
from frameclust.plots.axes import NOISE_COLOR, format_plot_label, format_plot_labels, get_cluster_color, prepare_axes
from frameclust.reductions.clusters import compute_labeled_clusters, relabel_as_single_cluster
from frameclust.reductions.dataset import Dataset
from frameclust.reports.explain import compute_contrasts
from frameclust.support.errors import FrameclustError
from frameclust.support.privacy import HIGH_CARDINALITY_THRESHOLD, MIN_DISCLOSURE_ROWS
from frameclust.support.typing import Floats, Ints

_MAX_CATEGORY_ROWS = 6  # per nominal feature
_MIN_RELATIVE_STRENGTH = 0.4  # a further row of a feature needs this proportion of the strength of its strongest row
_CELL_WIDTH = 14  # characters per line of a grid cell
_NAME_WIDTH = 50  # characters per line of a row name
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # the perceived brightness of red, green and blue


class ProfileRow(NamedTuple):
    """One quantity, compared across clusters: a feature's typical value, or the proportion of one of its categories."""

    column_name: Hashable
    category: str | None  # None for the typical value
    texts: list[str]  # one per cluster, then one for all clusters together
    strengths: Floats  # one per cluster, from -1 to 1; negative if it is lower there than in the other clusters
    has_direction: bool = True  # False for a feature with several axes, whose `strengths` have no sign

    @property
    def max_strength(self) -> float:
        """The largest absolute strength."""
        return float(np.abs(self.strengths).max())


def find_frequent_codes(column: Column, max_count: int | None = None) -> Ints:
    """Return the `max_count` most frequent codes of `column`, in code order.

    The rare values of a high-cardinality column are omitted, because a name or an address may identify a row.
    """
    row_counts = count_codes(column.values, len(column.categories))
    min_row_count = MIN_DISCLOSURE_ROWS if np.count_nonzero(row_counts) > HIGH_CARDINALITY_THRESHOLD else 1
    codes = np.argsort(-row_counts, kind="stable")[:max_count]
    return np.sort(codes[row_counts[codes] >= min_row_count])


def compute_profile(dataset: Dataset, cluster_ids: Ints, top: int) -> tuple[list[ProfileRow], list[str]]:
    """Return the rows of the `top` strongest features for `cluster_ids`, and a note if any feature is omitted."""
    contrasts = compute_contrasts(dataset, include_missing=False)
    overall_contrasts = compute_contrasts(relabel_as_single_cluster(dataset), include_missing=False)
    rows_by_feature = []
    for column, contrast, overall in zip(dataset.rows.features, contrasts, overall_contrasts, strict=True):
        rows = _compute_proportion_rows(dataset, column, cluster_ids)
        if column.axis_count:
            texts = [text or "" for text in (*contrast.typical[cluster_ids], overall.typical[0])]
            strengths = np.nan_to_num(contrast.strength[cluster_ids])
            has_direction = column.axis_count == 1
            strengths = strengths if has_direction else np.abs(strengths)
            rows.append(ProfileRow(column.name, None, texts, strengths, has_direction))
        if rows:
            rows_by_feature.append(sorted(rows, key=lambda row: -row.max_strength))
    strongest = sorted(_drop_uninformative_rows(rows_by_feature), key=lambda rows: -rows[0].max_strength)[:top]
    notes = [f"the {len(strongest)} strongest of {len(contrasts):,} columns"] if len(strongest) < len(contrasts) else []
    return [*rows for rows in strongest], notes


def _drop_uninformative_rows(rows_by_feature: list[list[ProfileRow]]) -> Iterator[list[ProfileRow]]:
    """Yield the rows of each feature, strongest first, without weak rows and proportions that repeat another feature's.

    A category such as "not applicable" often recurs in many columns, and would displace all other features.
    """
    seen_keys: set[tuple[str | None, bytes]] = set()
    for rows in rows_by_feature:
        strong_rows = [row for row in rows if row.max_strength >= _MIN_RELATIVE_STRENGTH * rows[0].max_strength]
        new_rows = [row for row in strong_rows if (row.category, row.strengths.tobytes()) not in seen_keys]
        seen_keys.update((row.category, row.strengths.tobytes()) for row in strong_rows if row.category is not None)
        yield new_rows or strong_rows


def _compute_proportion_rows(dataset: Dataset, column: Column, cluster_ids: Ints) -> list[ProfileRow]:
    """Return a row for the missing values of `column`, if any, and rows for the categories that mark `cluster_ids`."""
    is_nominal = not column.axis_count
    is_valid = column.get_valid_mask()
    if not is_nominal and is_valid.all():
        return []
    clusters, source, _ = compute_labeled_clusters(dataset)
    rows = cast(Rows, source)
    missing_code = len(column.categories) if is_nominal else 1
    codes = np.where(is_valid, column.values if is_nominal else 0, missing_code)

    def count_categories(is_selected: Any) -> Floats:
        return count_codes(np.where(is_selected, codes, -1), missing_code + 1, rows.weights)

    counts = np.array([count_categories(rows.cluster_ids == cluster_id) for cluster_id in cluster_ids])
    overall_counts = count_categories(rows.cluster_ids >= 0)
    sizes = clusters.sizes[cluster_ids, None]
    total_size = clusters.sizes.sum()
    proportions = np.vstack([counts / sizes, overall_counts / total_size])
    strengths = np.nan_to_num(counts / sizes - (overall_counts - counts) / (total_size - sizes))

    def build_row(code: int) -> ProfileRow:
        category = "missing" if code == missing_code else str(column.get_category_values(np.array([code]))[0])
        texts = [f"{proportion:.0%}" for proportion in proportions[:, code]]
        return ProfileRow(column.name, category, texts, strengths[:, code])

    used_codes = find_frequent_codes(column) if is_nominal else np.arange(0)
    used_codes = used_codes[overall_counts[used_codes] > 0]
    if len(used_codes) > 2:
        used_codes = np.unique(used_codes[strengths[:, used_codes].argmax(axis=1)])
    elif len(used_codes) == np.count_nonzero(overall_counts):
        used_codes = used_codes[-1:]  # it determines the proportion of the other category
    category_rows = sorted(map(build_row, used_codes.tolist()), key=lambda row: -row.max_strength)
    missing_rows = [build_row(missing_code)] if overall_counts[-1] else []
    return category_rows[:_MAX_CATEGORY_ROWS] + missing_rows


def plot_profile(dataset: Dataset, top: int, ax: Any) -> Any:
    """Draw the profile of the `top` strongest features, with a last column for all clusters. Return the Axes."""
    clusters = compute_labeled_clusters(dataset).clusters
    cluster_ids, cluster_notes = subsampling.select_largest_clusters(clusters)
    rows, notes = compute_profile(dataset, cluster_ids, top)
    if not rows:
        raise FrameclustError("No column has values that are frequent enough to compare. Select others with columns=.")
    if not all(row.has_direction for row in rows):
        notes.append("gray: differs, without a direction")
    row_names = _format_row_names(rows)
    cell_texts = [list(map(_format_cell_text, row.texts)) for row in rows]

    title = subsampling.format_plot_title(dataset, "Profiles of") + ": medians and proportions"
    name_width = max(len(line) for name in row_names for line in name.splitlines())
    line_count = max(text.count("\n") + 1 for text in [*row_names, *[*texts for texts in cell_texts]])
    figure_width = 1.9 + 0.075 * name_width + 1.15 * (len(cluster_ids) + 1)
    figure_height = 1.8 + (0.17 + 0.14 * line_count) * len(rows)
    ax = prepare_axes(ax, dataset.group_key, title, cluster_notes + notes, (figure_width, figure_height))
    colors = _draw_strength_grid(ax, rows)
    for row_index, column_index in np.ndindex(colors.shape[:2]):
        text_color = "black" if colors[row_index, column_index, :3] @ _LUMA_WEIGHTS > 0.5 else "white"
        text = cell_texts[row_index][column_index]
        ax.text(column_index, row_index, text, ha="center", va="center", fontsize="small", color=text_color)

    cluster_names = subsampling.format_cluster_names_with_sizes(clusters, cluster_ids)
    cluster_names.append(f"all ({clusters.row_counts[0]:,.0f})")
    ax.set_xticks(range(len(cluster_names)), [fill(name, _CELL_WIDTH) for name in cluster_names])
    ax.set_yticks(range(len(rows)), row_names)
    ax.xaxis.tick_top()
    ax.axvline(len(cluster_ids) - 0.5, color=ax.spines["bottom"].get_edgecolor(), linewidth=0.8)
    ax.tick_params(length=0, labelsize="small")
    ax.spines[:].set_visible(False)
    ax.grid(visible=False)
    return ax


def _draw_strength_grid(ax: Any, rows: list[ProfileRow]) -> Floats:
    """Draw the strengths of `rows` as an image with a colorbar. Return its (rows, clusters + 1, RGBA) colors."""
    background = ax.get_facecolor()
    signed_colormap = LinearSegmentedColormap.from_list("", [get_cluster_color(0), background, get_cluster_color(1)])
    unsigned_colormap = LinearSegmentedColormap.from_list("", [NOISE_COLOR, background, NOISE_COLOR])
    colors = np.array(
        [
            (signed_colormap if row.has_direction else unsigned_colormap)(np.append(row.strengths, 0) / 2 + 0.5)
            for row in rows
        ]
    )
    image = ax.imshow(colors, aspect="auto")
    image.set(cmap=signed_colormap, clim=(-1, 1))  # for the colorbar only
    colorbar = ax.figure.colorbar(image, ax=ax, fraction=0.04, pad=0.02)
    colorbar.set_ticks([-1, 0, 1], labels=["lower", "like the rest", "higher"], fontsize="small")
    return colors


def _format_row_names(rows: list[ProfileRow]) -> list[str]:
    """Return the column name and any category of each of `rows`, wrapped to `_NAME_WIDTH`."""
    column_names = format_plot_labels((row.column_name for row in rows), 2 * _NAME_WIDTH)
    categories = format_plot_labels((row.category for row in rows), _NAME_WIDTH)
    return [
        fill(name if row.category is None else f"{name}: {category}", _NAME_WIDTH)
        for row, name, category in zip(rows, column_names, categories, strict=True)
    ]


def _format_cell_text(text: str) -> str:
    """Wrap `text` to the width of a grid cell, on about three lines at most."""
    return fill(format_plot_label(text, 3 * _CELL_WIDTH), _CELL_WIDTH, break_on_hyphens=False)
