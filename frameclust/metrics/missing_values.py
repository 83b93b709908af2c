"""The encoding for `missing="value"`, which treats a missing value as a separate value.

The encoded rows contain no NaN, so the triangle inequality holds and every algorithm of the engine applies.

A missing number is replaced by the column's mean, and offset by the column's sd on an additional indicator axis.
A missing category becomes an additional category with the marginal class proportions.
"""

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import broadcast_segments
from frameclust.engine.space import NominalTerm
from frameclust.metrics.base import MISMATCH_DISTANCE, MetricParameters
from frameclust.support.typing import Floats, Ints

_CONSTANT_COLUMN_OFFSET = 0.25  # replaces an sd of 0; it is the sd of any other column after scaling by 4 sd


def fit_missing_encoding(parameters: MetricParameters, centered_mean: Floats, std: Floats) -> None:
    """Set `parameters.missing_fill` and `parameters.missing_offset`.

    `centered_mean` is each axis's mean minus its center, and `std` is the sd of the axis's feature.
    Both are unscaled and have shape (axes, groups).
    """
    if parameters.spread is not None:
        divisor = np.where(parameters.spread > 0, parameters.spread, np.inf)
        centered_mean = centered_mean / divisor
        std = std / divisor
    parameters.missing_fill = np.where(np.isnan(centered_mean), 0, centered_mean)
    parameters.missing_offset = np.where(std > 0, std, _CONSTANT_COLUMN_OFFSET)


def append_missing_axes(
    coordinates: Floats, axis_slices: list[slice], parameters: MetricParameters, group_bounds: Ints
) -> Floats:
    """Return a copy of the scaled (axes, rows) `coordinates` with missing values filled and indicator axes appended.

    `axis_slices` has the axes of each feature to fill. Each of those features gets one indicator axis.
    """
    assert parameters.missing_fill is not None
    assert parameters.missing_offset is not None
    axis_count, row_count = coordinates.shape
    encoded = np.empty((axis_count + len(axis_slices), row_count))
    encoded[:axis_count] = coordinates
    for axes, indicator_axis in zip(axis_slices, encoded[axis_count:], strict=True):
        is_missing = np.isnan(coordinates[axes.start])
        fill_values = broadcast_segments(parameters.missing_fill[axes], group_bounds)
        np.copyto(encoded[axes], fill_values, where=is_missing)
        offsets = broadcast_segments(parameters.missing_offset[axes.start], group_bounds)
        np.multiply(is_missing, offsets, out=indicator_axis)
    return encoded


def append_missing_category(term: NominalTerm, missing_profiles: Floats | float, weight_factor: float) -> NominalTerm:
    """Return `term` with a category for missing values appended to the categories of each group.

    `missing_profiles` has the (groups, classes) profiles of the new categories. Both it and `term` are already
    multiplied by `weight_factor`.
    """
    code_bounds = term.group_code_bounds + np.arange(len(term.group_code_bounds))
    profiles = np.insert(term.profiles, term.group_code_bounds[1:], missing_profiles, axis=0)
    if not term.mismatch_distance:
        # An indicator axis separates the new category from any other that has the marginal proportions.
        profiles = np.column_stack([profiles, np.zeros(len(profiles))])
        missing_codes = code_bounds[1:] - 1
        profiles[missing_codes, -1] = MISMATCH_DISTANCE * weight_factor
    return NominalTerm(profiles, term.mismatch_distance, code_bounds)


def encode_missing_category(codes: Ints, term: NominalTerm, rows: Rows) -> Ints:
    """Convert the group category `codes` of `rows` (-1 if missing) to those of an `append_missing_category` `term`."""
    group_ids = rows.group_ids if rows.group_count > 1 else 0
    missing_codes = term.group_code_bounds[group_ids + 1] - 1
    return np.where(codes < 0, missing_codes, codes + group_ids)  # each preceding group has one more category
