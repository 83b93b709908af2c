"""Numeric coding of ordinal categories, and the center and spread of each axis."""

from functools import partial

import numpy as np

from frameclust.data.column import EPSILON
from frameclust.data.moments import Moments
from frameclust.data.quantiles import compute_axis_order_statistics
from frameclust.data.rows import Rows
from frameclust.data.segments import broadcast_segments, count_codes, sizes_to_bounds
from frameclust.data.source import Reduction, Source, add_elementwise
from frameclust.metrics.base import MISMATCH_DISTANCE, MetricParameters, OrdinalCoding, Scale
from frameclust.support.errors import FrameclustError
from frameclust.support.privacy import round_to_spread
from frameclust.support.typing import Bools, Floats, Ints

_QUARTILE_PROBABILITIES = np.array([0, 0.25, 0.5, 0.75, 1])
_IQR_PROBABILITIES = np.array([0.25, 0.75])
_TOLERANCE_ULPS = 4  # floats that differ by at most this many units in the last place count as equal


def fit_ordinal_values(source: Source, parameters: MetricParameters, coding: OrdinalCoding) -> None:
    """Set `parameters.ordinal_values` for `coding`. The "level" coding needs none, since columns store it already."""
    if coding == "level":
        return
    ordinal_columns = {axis: column for axis, column in enumerate(source.axis_features) if column.is_coded}
    if coding == "hastie":
        for axis, column in ordinal_columns.items():
            category_count = len(column.categories)
            parameters.ordinal_values[axis] = (np.arange(category_count) + 0.5) / category_count
    elif ordinal_columns:
        parameters.is_ranked_by_group = source.group_count > 1
        counting = Reduction(partial(_count_category_rows, axes=list(ordinal_columns)), add_elementwise)
        for (axis, column), counts in zip(ordinal_columns.items(), source.reduce(counting), strict=True):
            if parameters.is_ranked_by_group:
                code_bounds = source.get_group_categories(column).bounds
            else:
                code_bounds = np.array([0, len(counts)])
            parameters.ordinal_values[axis] = _compute_average_ranks(counts, code_bounds)


def _count_category_rows(rows: Rows, axes: list[int]) -> list[Floats]:
    """Return the weighted row count of each category (per group, if there are several) for each ordinal in `axes`."""
    columns = [rows.axis_features[axis] for axis in axes]
    if rows.group_count > 1:
        return [rows.count_group_categories(column) for column in columns]
    return [count_codes(column.values, len(column.categories), rows.weights) for column in columns]


def _compute_average_ranks(counts: Floats, code_bounds: Ints) -> Floats:
    """Return the average 1-based rank of each category's rows within its group.

    `counts` has the row count of each category, and `code_bounds` delimits the categories of each group.
    """
    cumulative_counts = np.append(0, counts.cumsum())
    preceding_group_rows = broadcast_segments(cumulative_counts[code_bounds[:-1]], code_bounds)
    max_ranks = cumulative_counts[1:] - preceding_group_rows
    return max_ranks - (counts - 1) / 2


def compute_coded_axes(rows: Rows, axes: Ints, parameters: MetricParameters) -> Floats:
    """Return the (len(`axes`), rows) coordinates, with ordinal categories replaced by `parameters.ordinal_values`.

    The result may share memory with `rows`, so it must not be modified.
    """
    if not parameters.ordinal_values:
        return rows.select_axes(axes)
    coordinates = rows.select_axes(axes).copy()
    for index, axis in enumerate(axes.tolist()):
        if axis in parameters.ordinal_values:
            column = rows.axis_features[axis]
            codes = rows.get_group_categories(column).codes if parameters.is_ranked_by_group else column.values
            values_by_code = np.append(parameters.ordinal_values[axis], np.nan)  # code -1 is a missing value
            coordinates[index] = values_by_code[codes]
    return coordinates


def compute_coded_coordinates(rows: Rows, parameters: MetricParameters) -> Floats:
    """Return `compute_coded_axes` for all axes, with mixtures normalized.

    After normalization, the distance between two disjoint sets is `MISMATCH_DISTANCE`.
    """
    if parameters.ordinal_values:
        coordinates = compute_coded_axes(rows, np.arange(len(rows.axis_features)), parameters)
    elif rows.mixture_slices:
        coordinates = rows.coordinates.copy()
    else:
        return rows.coordinates
    for axes in rows.mixture_slices:
        set_sizes = coordinates[axes].sum(axis=0)
        coordinates[axes] *= MISMATCH_DISTANCE / (2 * set_sizes) ** (1 / parameters.p)
    return coordinates


def compute_coded_moments(source: Source, parameters: MetricParameters) -> Moments:
    """Return the moments of `compute_coded_coordinates`. The entries for mixture axes are unspecified."""
    if not parameters.ordinal_values:
        return source.moments

    def compute_chunk_moments(rows: Rows) -> Moments:
        return Moments.from_segments(compute_coded_coordinates(rows, parameters), rows.weights, rows.bounds)

    return source.reduce(Reduction(compute_chunk_moments, Moments.merge))


def compute_quartile_ranks(value_count: Floats) -> Floats:
    """Return the 0-based ranks of the minimum, the three quartiles and the maximum of `value_count` values."""
    return np.ceil(value_count * _QUARTILE_PROBABILITIES) - 1


def compute_quartiles(source: Source, parameters: MetricParameters, axes: Ints) -> Floats:
    """Return the minimum, the three quartiles and the maximum of the coded `axes`, with shape (axes, groups, 5)."""
    select_coded_axes = partial(compute_coded_axes, parameters=parameters)
    return compute_axis_order_statistics(source, select_coded_axes, axes, compute_quartile_ranks)


def compute_ulp_tolerances(source: Source) -> Floats:
    """Return the (axes, 1) rounding tolerances, in units in the last place (ulp) of a float64."""
    tolerances = [_TOLERANCE_ULPS * column.epsilon / EPSILON for column in source.axis_features]
    return np.array(tolerances)[:, None]


def find_varying_axes(source: Source, minimum: Floats, maximum: Floats, axes: Ints | slice = slice(None)) -> Bools:
    """Return an (axes, groups) mask that is True where the range exceeds the column's rounding error.

    `minimum` and `maximum` have a row for each of `axes`.
    """
    magnitude = np.maximum(-minimum, maximum)
    tolerance = compute_ulp_tolerances(source)[axes] * np.spacing(magnitude)
    return maximum - minimum > tolerance


def compute_feature_norms(source: Source, values: Floats) -> Floats:
    """Replace each of the non-negative (axes, groups) `values` by the Euclidean norm over all axes of its feature."""
    if len(source.axis_features) == len(source.numeric_features):
        return values
    axis_counts = np.array([column.axis_count for column in source.numeric_features])
    first_axes = sizes_to_bounds(axis_counts)[:-1]
    return np.hypot.reduceat(values, first_axes).repeat(axis_counts, axis=0)


def fit_scale(source: Source, parameters: MetricParameters, scale: Scale, moments: Moments) -> None:
    """Set `parameters.center` and `parameters.spread` for a `scale` other than "robust".

    `moments` are those of the coded axes. All axes of a feature get the same spread.
    """
    spread: Floats
    if scale == "range":
        spread = moments.maximum - moments.minimum
    elif scale == "iqr":
        spread = _compute_interquartile_range(source, parameters, moments)
    elif scale == "4sd":
        spread = 4 * moments.sample_std
    else:
        spread = moments.sample_std
    is_varying = find_varying_axes(source, moments.minimum, moments.maximum)
    spread = compute_feature_norms(source, np.where(is_varying, spread, 0))
    if scale == "iqr":
        _require_nonzero_iqr(source, spread, is_varying)
    parameters.center = _choose_center(moments)
    parameters.spread = spread


def _require_nonzero_iqr(source: Source, iqr: Floats, is_varying: Bools) -> None:
    """Raise `FrameclustError` if a scaled axis varies in a group where its `iqr` is 0."""
    is_scaled = np.array([not column.kind.is_mixture for column in source.axis_features], bool)
    is_degenerate = (is_varying & (iqr == 0)).any(axis=1) & is_scaled
    if is_degenerate.any():
        column = source.axis_features[is_degenerate.argmax()]
        raise FrameclustError(
            f"Column {column.name!r} varies, but its first and third quartiles are equal, so its IQR is 0. "
            "Use scale='robust', 'sd' or 'range', or pass it in exclude=."
        )


def _choose_center(moments: Moments) -> Floats:
    """Return the (axes, groups) mean where it is over 2 sd from 0, and otherwise the in-range value nearest to 0.

    Subtracting a mean that is dominated by outliers would destroy the precision of the other values.
    """
    mean = moments.mean
    nearest_to_zero = np.minimum(np.maximum(0, moments.minimum), moments.maximum)
    center = np.where(np.abs(mean) > 2 * moments.population_std, mean, nearest_to_zero)
    return np.where(moments.count > 0, center, 0)


def _compute_interquartile_range(source: Source, parameters: MetricParameters, moments: Moments) -> Floats:
    """Return the (axes, groups) IQR of the coded axes, with linear interpolation as in `np.quantile`."""

    def compute_bracketing_ranks(value_count: Floats) -> Floats:
        fractional_ranks = (value_count - 1) * _IQR_PROBABILITIES
        return np.concatenate([np.floor(fractional_ranks), np.ceil(fractional_ranks)], axis=-1)

    select_coded_axes = partial(compute_coded_axes, parameters=parameters)
    all_axes = np.arange(len(source.axis_features))
    order_statistics = compute_axis_order_statistics(source, select_coded_axes, all_axes, compute_bracketing_ranks)
    floor_values = order_statistics[..., :2]
    ceiling_values = order_statistics[..., 2:]
    fractions = (moments.count[..., None] - 1) * _IQR_PROBABILITIES % 1
    increments = (ceiling_values - floor_values) * fractions
    return floor_values[..., 1] - floor_values[..., 0] + increments[..., 1] - increments[..., 0]


def round_block_centers(source: Source, parameters: MetricParameters) -> Floats | float:
    """Round the center of each feature with several axes to a multiple of its spread, so that it is not a row.

    This only translates the encoded rows. Return the old minus the new `parameters.center`.
    """
    if parameters.center is None or parameters.spread is None:
        return 0.0
    if len(source.axis_features) == len(source.numeric_features):
        return 0.0
    is_block = np.array([[column.axis_count > 1] for column in source.axis_features])
    exact_center = parameters.center
    parameters.center = np.where(is_block, round_to_spread(exact_center, parameters.spread), exact_center)
    return exact_center - parameters.center


def reset_mixture_scaling(source: Source, parameters: MetricParameters) -> None:
    """Disable scaling for mixture features, which `compute_coded_coordinates` already normalizes.

    A missing value is encoded at `MISMATCH_DISTANCE` from every set.
    """
    for axes in source.mixture_slices:
        overrides = (
            (parameters.center, 0),
            (parameters.spread, 1),
            (parameters.missing_fill, 0),
            (parameters.missing_offset, MISMATCH_DISTANCE / 2 ** (1 / parameters.p)),
        )
        for array, value in overrides:
            if array is not None:
                array[axes] = value
