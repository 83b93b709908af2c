"""The functions with which the k-means kernels accumulate rows, and compute centers from their totals."""

import numpy as np

from frameclust.engine.center_types import FIRST_AXIS_SUM, TOTAL_WEIGHT, CenterOutputs, NominalCategories
from frameclust.engine.kernel_types import Points
from frameclust.engine.kernels.jit import compile_inline, compile_subroutine
from frameclust.engine.kernels.simd import optimize_for_size
from frameclust.support.typing import Floats, Ints


@compile_inline
def add_row(points: Points, row: int, weight: float, column_bounds: Ints, totals: Floats) -> None:
    """Add `row` to `totals`, which is one row of `ClusterTotals`. A negative `weight` removes it."""
    optimize_for_size()
    coordinates, codes = points
    axis_count = len(coordinates)
    totals[TOTAL_WEIGHT] += weight
    for axis in range(axis_count):
        value = coordinates[axis, np.uint64(row)]
        if value == value:
            totals[np.uint64(FIRST_AXIS_SUM + axis)] += weight * value
        else:
            totals[FIRST_AXIS_SUM + axis_count + axis] += weight
    for column in range(len(codes)):
        code = codes[column, np.uint64(row)]
        if code >= 0:
            totals[np.uint64(FIRST_AXIS_SUM + 2 * axis_count + column_bounds[column] + code)] += weight


@compile_inline
def fill_zeros(values: Floats) -> None:
    """Set all `values` to 0. A slice assignment takes longer to compile."""
    optimize_for_size()
    for index in range(len(values)):
        values[index] = 0


@compile_inline
def _raise_to_power(value: float, p: float) -> float:
    """Return `value ** p`, without a library call for p = 1 and p = 2."""
    if p == 2:
        return value * value
    if p == 1:
        return value
    return value**p


@compile_inline
def fill_center_table(categories: NominalCategories, centers: CenterOutputs, center: int) -> None:
    """Write the distance from each category to `center` into `centers.tables`.

    The distance compares the category's profile with the center's mean profile, and its one-hot vector with the
    center's category proportions. It is NaN if the center has no value in the column.
    """
    optimize_for_size()
    proportions = centers.category_proportions[center]
    center_count = len(centers.category_proportions)
    mean_profile = centers.mean_profile
    is_chebyshev = categories.p == np.inf
    p = 1.0 if is_chebyshev else categories.p
    for column in range(len(categories.one_hot_scales)):
        start = categories.column_bounds[column]
        stop = categories.column_bounds[column + 1]
        proportion_sum = power_sum = 0.0
        fill_zeros(mean_profile)
        for category in range(start, stop):
            proportion = proportions[category]
            proportion_sum += proportion
            power_sum += _raise_to_power(proportion, p)
            if proportion:
                profile = categories.profiles[category]
                for element in range(len(profile)):
                    mean_profile[element] += proportion * profile[element]
        for category in range(start, stop):
            other_terms = 0.0 if is_chebyshev else max(power_sum - _raise_to_power(proportions[category], p), 0.0)
            one_hot_factor = _raise_to_power(categories.one_hot_scales[column], p)
            total = one_hot_factor * (_raise_to_power(1 - proportions[category], p) + other_terms)
            profile = categories.profiles[category]
            if p == 2:  # the branches of the general loop would take half of the time of a start on few rows
                for element in range(len(profile)):
                    difference = profile[element] - mean_profile[element]
                    total += difference * difference
            else:
                for element in range(len(profile)):
                    term = _raise_to_power(abs(profile[element] - mean_profile[element]), p)
                    total = max(total, term) if is_chebyshev else total + term
            distance = np.sqrt(total) if p == 2 else _raise_to_power(total, 1 / p)
            centers.tables[category * center_count + center] = distance if proportion_sum else np.nan


@compile_subroutine
def update_center(
    totals: Floats, overall: Floats, categories: NominalCategories, centers: CenterOutputs, center: int
) -> None:
    """Compute `center` from its cluster's `totals`, or from `overall` for a column in which it has no value."""
    optimize_for_size()
    coordinates = centers.coordinates
    proportions = centers.category_proportions[center]
    axis_count = len(coordinates)
    squared_norm = 0.0
    for axis in range(axis_count):
        missing_index = FIRST_AXIS_SUM + axis_count + axis
        source = totals if totals[TOTAL_WEIGHT] > totals[missing_index] else overall
        mean = source[FIRST_AXIS_SUM + axis] / (source[TOTAL_WEIGHT] - source[missing_index])
        coordinates[axis, center] = mean
        squared_norm += mean * mean
    if categories.is_spherical and squared_norm > 0:
        for axis in range(axis_count):
            coordinates[axis, center] /= np.sqrt(squared_norm)

    first_count = FIRST_AXIS_SUM + 2 * axis_count
    preferences = categories.mode_preferences
    uses_modes = len(preferences) > 0
    for column in range(len(categories.one_hot_scales)):
        start = categories.column_bounds[column]
        stop = categories.column_bounds[column + 1]
        source = totals
        total_count = 0.0
        for candidate in (totals, overall):
            if total_count == 0:
                source = candidate
                for category in range(start, stop):
                    total_count += source[first_count + category]
        mode = start
        if uses_modes:
            for category in range(start, stop):
                excess_count = source[first_count + category] - source[first_count + mode]
                if excess_count > preferences[mode] - preferences[category]:
                    mode = category
        for category in range(start, stop):
            if total_count == 0:
                proportions[category] = 0.0
            elif uses_modes:
                proportions[category] = 1.0 if category == mode else 0.0
            else:
                proportions[category] = source[first_count + category] / total_count
    fill_center_table(categories, centers, center)


@compile_subroutine
def set_center_to_row(
    points: Points,
    row: int,
    empty_totals: Floats,
    overall: Floats,
    categories: NominalCategories,
    centers: CenterOutputs,
    center: int,
) -> None:
    """Move `center` to `row`, using `empty_totals` as scratch space."""
    add_row(points, row, 1.0, categories.column_bounds, empty_totals)
    update_center(empty_totals, overall, categories, centers, center)
    fill_zeros(empty_totals)
