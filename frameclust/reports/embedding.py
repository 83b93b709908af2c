"""Explicit forms of a fitted metric: coordinates that reproduce its distances, and the terms of a nominal column."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import count_codes, split_range_for_cache
from frameclust.data.table import Table
from frameclust.engine.kernel_types import Points
from frameclust.engine.space import compute_norm
from frameclust.reductions.clusters import compute_labeled_clusters, get_row_statuses
from frameclust.reductions.dataset import Dataset
from frameclust.reports.clusters import build_long_table
from frameclust.support import pool
from frameclust.support.errors import FrameclustError, format_list
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

_MIN_CHUNK_ROWS = 64


class _OneHotLayout(NamedTuple):
    """The one-hot axes of one nominal feature."""

    axis_by_code: Ints  # the axis of each category code, counted from the feature's first one-hot axis
    axis_count: int


def compute_embedding(dataset: Dataset) -> Floats:
    """Return (rows, axes) coordinates whose Minkowski distances equal the metric's before its final transformation.

    The numeric axes come first. Each nominal feature then adds its profile axes and its one-hot axes.
    With a `FittedMetric` the fit determines the axis count: the unseen categories of a feature share one extra axis.
    """
    is_fitted = dataset.metric_spec.parameters is not None
    if is_fitted:
        # Reserve the missing-value axis of every feature, so that the axis count does not depend on this frame.
        all_feature_indices = frozenset(range(len(dataset.source.features)))
        dataset = Dataset(dataset.source, dataset.metric_spec._replace(missing_feature_indices=all_feature_indices))
    space = dataset.space
    rows = dataset.rows
    _require_coordinates(dataset)
    points = dataset.encoder.encode_in_chunks(rows)

    feature_names = (column.name for column in rows.features)
    fitted_widths = dict(zip(feature_names, dataset.metric_spec.fitted_widths, strict=False))  # empty without a fit
    coordinates = points.coordinates
    if is_fitted:
        coordinates = _merge_unseen_mixture_axes(coordinates, rows, fitted_widths, space.p)

    layouts = []
    for column, codes, term in zip(rows.nominal_features, points.codes, space.nominal_terms, strict=True):
        category_codes = rows.get_group_categories(column).category_codes
        layouts.append(_build_one_hot_layout(category_codes, codes, len(term.profiles), fitted_widths.get(column.name)))
    return _assemble_embedding(dataset, Points(coordinates, points.codes), layouts)


def _assemble_embedding(dataset: Dataset, points: Points, layouts: list[_OneHotLayout]) -> Floats:
    """Write the numeric, profile and one-hot axes of `points` into one (rows, axes) array, in metric units.

    `layouts` has one entry per nominal feature.
    """
    space = dataset.space
    row_count = dataset.rows.row_count
    numeric_axis_count = len(points.coordinates)
    axis_count = numeric_axis_count
    for term, layout in zip(space.nominal_terms, layouts, strict=True):
        axis_count += term.profiles.shape[1]
        if term.mismatch_distance:
            axis_count += layout.axis_count
    require_memory(
        16 * row_count * axis_count,
        f"An embedding of {row_count:,} x {axis_count:,}",
        "Exclude the nominal columns with the most categories.",
    )
    embedding = np.zeros((row_count, axis_count))
    scale = space.distance_scale[0] if space.takes_root else np.sqrt(space.distance_scale[0])

    def fill_chunk(row_slice: slice) -> None:
        chunk = embedding[row_slice]
        chunk[:, :numeric_axis_count] = points.coordinates[:, row_slice].T
        next_axis = numeric_axis_count
        for term, codes, layout in zip(space.nominal_terms, points.codes[:, row_slice], layouts, strict=True):
            profile_axes = slice(next_axis, next_axis + term.profiles.shape[1])
            chunk[:, profile_axes] = term.profiles[codes]
            next_axis = profile_axes.stop
            if term.mismatch_distance:
                # Two categories differ on two axes, so this value puts them `mismatch_distance` apart.
                one_hot_value = term.mismatch_distance * 2 ** (-1 / space.p)
                chunk[np.arange(len(chunk)), next_axis + layout.axis_by_code[codes]] = one_hot_value
                next_axis += layout.axis_count
        chunk *= scale

    pool.run_tasks(fill_chunk, split_range_for_cache(row_count, axis_count, _MIN_CHUNK_ROWS))
    return embedding


def _require_coordinates(dataset: Dataset) -> None:
    """Raise `FrameclustError` unless the metric can represent every row of `dataset` as coordinates."""
    if dataset.space.custom_distance is not None:
        raise FrameclustError(
            "This metric has no coordinates. Pass distances() to a method that takes a precomputed matrix."
        )
    metric = dataset.metric_spec.metric
    if metric.missing == "value":
        return
    source = dataset.source
    names_with_missing = [source.features[index].name for index in sorted(source.extent.features_with_missing)]
    if names_with_missing:
        raise FrameclustError(
            f"This metric has no coordinates for missing values, which occur in {format_list(names_with_missing)}. "
            "Use the default metric, impute the values, or drop those rows. "
            "In place of metric=model, pass weights=model.weights."
        )
    if get_row_statuses(dataset).any():
        raise FrameclustError(f"Some rows have no coordinates: {metric.undefined_rows_message}. Drop them first.")


def _build_one_hot_layout(
    category_codes: Ints, row_codes: Ints, code_count: int, fitted_width: int | None
) -> _OneHotLayout:
    """Assign a one-hot axis to each of the `code_count` per-group codes of a nominal feature.

    `row_codes` holds the per-group code of each row, and `category_codes` maps those codes to the column's categories.
    The code after the last category stands for a missing value. `fitted_width` is the number of categories in the
    fit; if it is None, only the codes that occur get an axis.
    """
    if fitted_width is None:
        is_used = count_codes(row_codes, code_count) > 0
        return _OneHotLayout(is_used.cumsum() - 1, int(is_used.sum()))
    unseen_axis = fitted_width
    missing_axis = fitted_width + 1
    axis_by_code = np.append(np.minimum(category_codes, unseen_axis), missing_axis)
    has_missing_code = code_count > len(category_codes)
    last_axis = missing_axis if has_missing_code else unseen_axis
    return _OneHotLayout(axis_by_code, last_axis + 1)


def _merge_unseen_mixture_axes(coordinates: Floats, rows: Rows, fitted_widths: dict[Hashable, int], p: float) -> Floats:
    """Replace the axes that each mixture feature has beyond its fitted width by one axis, their `p`-norm.

    `coordinates` has shape (axes, rows), and `fitted_widths` is keyed by column name.
    """
    for column, axes in reversed(rows.feature_slices):  # in reverse, so that the remaining slices stay valid
        if column.kind.is_mixture:
            first_unseen_axis = axes.start + fitted_widths[column.name]
            merged_axis = compute_norm(coordinates[first_unseen_axis : axes.stop], p)
            coordinates = np.vstack([coordinates[:first_unseen_axis], merged_axis, coordinates[axes.stop :]])
    return coordinates


def build_vdm_table(dataset: Dataset, column_name: Hashable) -> Table:
    """Return the distance term of each pair of categories of the nominal column `column_name`, in long format."""
    source = dataset.source
    nominal_names = [column.name for column in source.nominal_features]
    if column_name not in nominal_names:
        raise FrameclustError(
            f"vdm() takes a nominal feature ({format_list(nominal_names) or 'there is none'}), "
            f"but got {column_name!r}. "
            f"Pass kinds={{{column_name!r}: 'nominal'}} to make it one, and include it in columns=."
        )
    space = dataset.space
    nominal_index = nominal_names.index(column_name)
    labeled_by_category = dataset.with_label(lambda rows: rows.nominal_features[nominal_index])
    categories = compute_labeled_clusters(labeled_by_category).clusters
    category_count = len(categories)
    require_memory(
        64 * category_count**2, f"A table of {category_count:,} categories", "Merge the rare categories first."
    )

    category_codes = source.get_group_categories(source.nominal_features[nominal_index]).category_codes
    group_codes = category_codes.searchsorted(categories.labels.values)
    distances = np.array(
        [space.compute_category_distances(nominal_index, code, group_codes) for code in group_codes[:, None]]
    )
    distances = distances / dataset.encoder.rescale_factor
    exponent = 1 if space.p == np.inf else space.p
    row_ids, column_ids = np.divmod(np.arange(distances.size), max(1, category_count))
    return build_long_table(categories, categories, row_ids, column_ids, distances.ravel() ** exponent)
