"""The sections of the HTML report on a clustering."""

from base64 import b64encode
from collections.abc import Sequence
from typing import cast

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS
from frameclust.data.rows import Rows
from frameclust.data.scalars import NUMERIC_TYPES
from frameclust.data.segments import count_codes
from frameclust.delivery.features import Feature
from frameclust.delivery.rules import DEFAULT_MAX_LEAVES, RuleTree, fit_rule_tree
from frameclust.plots.profiles import ProfileRow, compute_profile, find_frequent_codes
from frameclust.plots.subsampling import select_largest_clusters
from frameclust.plots.svg import render_map_svg
from frameclust.reductions.clusters import Clusters, compute_group_weights, compute_labeled_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import ColumnError, format_count
from frameclust.support.html_page import (
    Html,
    NumericText,
    render_html,
    render_paragraph,
    render_section,
    render_table,
)
from frameclust.support.typing import Array, Floats, Ints

_PROFILE_FEATURE_COUNT = 10
_MAX_OUTCOME_CATEGORIES = 8
_MAX_RULE_COUNT = 40
_MIN_RULE_IMPROVEMENT = 0.005  # the proportion of the rows that a further rule must correct
_HIGHER_COLOR = "255,127,14"  # the RGB colors of `plot.profile` in the default style
_LOWER_COLOR = "31,119,180"
_UNDIRECTED_COLOR = "140,140,140"
_MAX_OPACITY = 0.7  # dark text remains legible


def fit_report_rules(dataset: Dataset, features: list[Feature], frame_values: list[Array]) -> RuleTree:
    """Fit the rules of the report, which omit refinements that concern very few rows. See `fit_rule_tree`."""
    sizes = compute_labeled_clusters(dataset).clusters.sizes
    max_leaves = min(max(DEFAULT_MAX_LEAVES, 2 * len(sizes)), _MAX_RULE_COUNT)
    min_improvement = min(_MIN_RULE_IMPROVEMENT, float(sizes.min() / sizes.sum()) / 2)
    return fit_rule_tree(dataset, features, frame_values, max_leaves, min_improvement)


def format_report_title(dataset: Dataset) -> str:
    """Return a title with the number of clusters and of rows in `dataset`, and any group key."""
    clusters = compute_labeled_clusters(dataset).clusters
    title = f"{format_count(len(clusters), 'cluster')} of {format_count(clusters.row_counts[0], 'row')}"
    return title if dataset.group_key == () else f"{title} in group {dataset.group_key}"


def render_sizes(dataset: Dataset) -> Html:
    """Render the size of each cluster."""
    clusters = compute_labeled_clusters(dataset).clusters
    cluster_ids, notes = select_largest_clusters(clusters)
    rows = []
    for name, size in zip(_get_cluster_names(clusters, cluster_ids), clusters.sizes[cluster_ids], strict=True):
        bar = render_html(t'<div class="bar" style="width:{7 * size / clusters.sizes.max():.2f}em"></div>')
        rows.append([name, round(size), _format_percentage(size / clusters.sizes.sum()), bar])
    content = [render_table(["Cluster", "Rows", "Share", ""], rows)]
    if unlabeled_weight := round(compute_group_weights(dataset)[0] - clusters.sizes.sum()):
        content.append(render_paragraph(f"In no cluster: {format_count(unlabeled_weight, 'row')}."))
    return render_section("Sizes", *content, *_render_notes(notes))


def render_profile(dataset: Dataset) -> Html:
    """Render the grid of `plot.profile` as a table."""
    clusters = compute_labeled_clusters(dataset).clusters
    cluster_ids, _ = select_largest_clusters(clusters)
    profile_rows, notes = compute_profile(dataset, cluster_ids, _PROFILE_FEATURE_COUNT)
    explanation = (
        "The median of each number, and the proportion of each category, with the largest differences first. "
        "Orange is higher than in the other clusters, and blue is lower."
    )
    if not all(row.has_direction for row in profile_rows):
        explanation += " Gray differs, without a direction."
    header = ["Column", *_format_cluster_headers(clusters, cluster_ids)]
    table = render_table(header, list(map(_render_profile_cells, profile_rows)))
    return render_section("Profile", render_paragraph(explanation), table, *_render_notes(notes))


def _render_profile_cells(row: ProfileRow) -> list[object]:
    cells: list[object] = [row.column_name if row.category is None else f"{row.column_name}: {row.category}"]
    for text, strength in zip(row.texts, [*row.strengths, 0], strict=True):
        color = (_HIGHER_COLOR if strength > 0 else _LOWER_COLOR) if row.has_direction else _UNDIRECTED_COLOR
        opacity = _MAX_OPACITY * abs(strength)
        cells.append(render_html(t'<div class="cell" style="background:rgba({color},{opacity:.2f})">{text}</div>'))
    return cells


def render_map(dataset: Dataset) -> Html:
    """Render the map as an embedded image."""
    svg, notes = render_map_svg(dataset)
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    image = render_html(t'<img alt="A scatter plot of the rows, colored by cluster" src="{source}">')
    explanation = render_paragraph("Each point is a row. Similar rows are close together.")
    return render_section("Map", explanation, image, *_render_notes([notes] if notes else []))


def render_rules(tree: RuleTree | None, omissions: list[str]) -> Html:
    """Render the rules of `tree`, which is None if no column is usable, and the `omissions` of columns."""
    content = []
    if tree is not None:
        explanation = "Precision is the proportion of a rule's rows that are in its cluster."
        if not np.isnan(tree.agreement):
            agreement = _format_percentage(tree.agreement)
            explanation += f" On rows that they were not fitted on, the rules agree with {agreement} of the labels."
        names = map(str, tree.labels.get_category_values(tree.labels.values[tree.cluster_ids]))
        cells = names, tree.rules, map(round, tree.row_counts), map(_format_percentage, tree.precisions)
        table = render_table(["Cluster", "Rule", "Rows", "Precision"], list(zip(*cells, strict=True)))
        content += [render_paragraph(explanation), table]
        if missing_count := len(tree.labels.values) - len(set(tree.cluster_ids)):
            content.append(render_paragraph(f"No rule describes {format_count(missing_count, 'cluster')}."))
    if omissions:
        content.append(render_paragraph(f"Left out of the rules: {'; '.join(omissions)}."))
    return render_section("Rules", *content)


def render_outcomes(dataset: Dataset, columns: list[Column]) -> Html:
    """Render the mean of each of `columns`, or the proportions of its categories, in each cluster of `dataset`."""
    clusters, source, _ = compute_labeled_clusters(dataset)
    cluster_ids, _ = select_largest_clusters(clusters)
    rows = cast(Rows, source)
    weights = rows.get_weights(np.arange(rows.row_count))
    table_rows = []
    for column in map(_decode_numbers, columns):
        valid_ids = np.where(column.get_valid_mask(), rows.cluster_ids, -1)
        valid_weights = count_codes(valid_ids, len(clusters), weights)
        for name, values, is_proportion in _list_outcome_series(column):
            sums = count_codes(valid_ids, len(clusters), weights * values)
            means = np.append((sums / valid_weights)[cluster_ids], sums.sum() / valid_weights.sum())
            texts = (
                map(_format_percentage, means)
                if is_proportion
                else CONTINUOUS.format_centroids(column.with_values(means))
            )
            table_rows.append([name, *(render_html(t'<div class="cell">{text or ""}</div>') for text in texts)])
    explanation = "The mean of each number, and the proportion of each category. Missing values are ignored."
    header = ["Outcome", *_format_cluster_headers(clusters, cluster_ids)]
    return render_section("Outcomes", render_paragraph(explanation), render_table(header, table_rows))


def _decode_numbers(column: Column) -> Column:
    """Return `column` as a continuous column if it holds numbers, which the reader of a role encodes as categories."""
    return CONTINUOUS.convert_column(column) if column.value_type in ("floats", "integers") else column


def _list_outcome_series(column: Column) -> list[tuple[str, Floats, bool]]:
    """Return the series to average for the outcome `column`: a name, the values, and whether they are indicators."""
    if column.is_coded:
        codes = find_frequent_codes(column, _MAX_OUTCOME_CATEGORIES)
        has_others = column.count_distinct() > len(codes)
        if len(codes) == 2 and not has_others:
            codes = codes[-1:]  # it determines the proportion of the other category
        categories = column.get_category_values(codes)
        series = [
            (f"{column.name}: {category}", column.values == code, True)
            for category, code in zip(categories, codes, strict=True)
        ]
        if has_others:
            series.append((f"{column.name}: all others", ~np.isin(column.values, codes), True))
        return series
    if column.kind != CONTINUOUS:
        raise ColumnError(
            f"The outcome {column.name!r} is a {column.kind.name} column, which has no mean to show. "
            "Pass columns of numbers, dates or categories as outcomes.",
            column.name,
        )
    values = np.nan_to_num(column.values)
    is_indicator = column.value_type in NUMERIC_TYPES and bool(np.isin(values, (0, 1)).all())
    return [(f"{column.name}: 1" if is_indicator else f"{column.name}, mean", values, is_indicator)]


def _get_cluster_names(clusters: Clusters, cluster_ids: Ints) -> list[str]:
    return list(map(str, clusters.labels.get_category_values(clusters.labels.values[cluster_ids])))


def _format_cluster_headers(clusters: Clusters, cluster_ids: Ints) -> list[str]:
    """Return a column header for each of `cluster_ids`, and one for all clusters together."""
    prefix = "Cluster " if clusters.labels.value_type in ("integers", "floats") else ""
    return [*(prefix + name for name in _get_cluster_names(clusters, cluster_ids)), "All"]


def _format_percentage(proportion: float) -> NumericText:
    return NumericText("" if np.isnan(proportion) else f"{proportion:.1%}")


def _render_notes(notes: Sequence[str]) -> list[Html]:
    return [render_paragraph(f"Shown: {note}.") for note in notes]
