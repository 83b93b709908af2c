"""The robust scale: 4 sd of a column after log-compressing its outliers, and at least 2 median deviations.

The median deviation is the median distance from the median, among the values that differ from it. It is therefore 1
for any 0/1 column, whose scaled range then never exceeds `MISMATCH_DISTANCE`.

A block is a feature with several axes, such as a vector or a location. Its scale is estimated from a radius axis: the
distance of each row from a pivot row. The radius axes are numbered after the source's axes.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.quantiles import (
    compute_medians,
    compute_midpoints,
    compute_order_statistics,
    map_axes,
    sum_masked_weights,
)
from frameclust.data.rows import Rows
from frameclust.data.segments import broadcast_segments, find_segment_argmin, sum_segments, to_divisors
from frameclust.data.source import Reduction, Source
from frameclust.metrics.base import MISMATCH_DISTANCE, MetricParameters, compress_outliers
from frameclust.metrics.scaling import (
    compute_coded_axes,
    compute_quartile_ranks,
    compute_ulp_tolerances,
    find_varying_axes,
)
from frameclust.support.typing import Bools, Floats, Ints


class RobustStatistics(NamedTuple):
    """Statistics with shape (axes, groups). The deviation, mean and std are 0 for an empty or constant column."""

    median: Floats
    median_deviation: Floats
    row_count: Floats
    mean: Floats  # of the compressed offsets from the median
    std: Floats  # of the same offsets, with divisor n


# `map_axes` returns one array, so the results are packed along its last axis: the statistics, then the quartiles.
_STATISTIC_COUNT = len(RobustStatistics._fields)
_QUARTILE_COUNT = 5  # including the minimum and the maximum


def fit_robust_scale(source: Source, parameters: MetricParameters) -> tuple[Floats, Floats, Floats]:
    """Set `center`, `median_deviation` and `spread` in `parameters`.

    Return `RobustStatistics.mean`, `RobustStatistics.std` and the quartiles in the layout of `compute_quartiles`.
    """
    is_compressed = np.array([column.kind.is_unbounded for column in source.axis_features], bool)
    packed = _compute_packed_statistics(source, parameters, is_compressed)
    statistics = RobustStatistics(*packed[..., :_STATISTIC_COUNT].transpose(2, 0, 1))
    quartiles = packed[..., _STATISTIC_COUNT:]

    deviation = statistics.median_deviation
    bessel_correction = np.sqrt(statistics.row_count / np.maximum(statistics.row_count - 1, 1))
    parameters.center = statistics.median
    parameters.median_deviation = np.where(is_compressed[:, None] & (deviation > 0), deviation, np.inf)
    parameters.spread = np.maximum(4 * statistics.std * bessel_correction, deviation / MISMATCH_DISTANCE)
    return statistics.mean, statistics.std, quartiles


def _compute_packed_statistics(source: Source, parameters: MetricParameters, is_compressed: Bools) -> Floats:
    """Return the (axes, groups, 10) statistics and quartiles. `is_compressed` marks axes with outlier compression.

    The quartiles of blocks, and all entries of mixtures with several axes, are 0.
    """
    axis_count = len(source.axis_features)
    scalar_axes = [axes.start for _, axes in source.feature_slices if axes.stop - axes.start == 1]
    blocks = [
        axes for column, axes in source.feature_slices if axes.stop - axes.start > 1 and not column.kind.is_mixture
    ]
    pivots = _find_pivots(source, blocks) if blocks else []
    measured_axes = np.array([*scalar_axes, *range(axis_count, axis_count + len(blocks))], int)

    select_axes = partial(_select_axes_and_radii, parameters=parameters, blocks=blocks, pivots=pivots)
    compute_statistics = partial(
        _compute_axis_statistics,
        ulp_tolerances=np.append(compute_ulp_tolerances(source), np.zeros(len(blocks))),
        is_compressed=np.append(is_compressed, np.ones(len(blocks), bool)),
        first_radius_axis=axis_count,
    )
    packed = np.zeros((axis_count + len(blocks), source.group_count, _STATISTIC_COUNT + _QUARTILE_COUNT))
    packed[measured_axes] = map_axes(source, select_axes, measured_axes, compute_statistics)

    for block, pivot, packed_radius in zip(blocks, pivots, packed[axis_count:], strict=True):
        radius_statistics = RobustStatistics(*packed_radius.T[:_STATISTIC_COUNT])
        block_statistics = _compute_block_statistics(source, block, pivot, radius_statistics)
        packed[block, :, :_STATISTIC_COUNT] = np.stack(np.broadcast_arrays(*block_statistics), axis=-1)
    return packed[:axis_count]


def _compute_block_statistics(
    source: Source, block: slice, pivot: Floats, radius_statistics: RobustStatistics
) -> RobustStatistics:
    """Derive the statistics of the axes in `block` from those of its radius axis. They broadcast to (axes, groups).

    Compression would distort the block's geometry, so its values are not compressed. Only its scale is robust.
    """
    moments = source.moments
    is_varying = find_varying_axes(source, moments.minimum[block], moments.maximum[block], block).any(axis=0)
    ordinary_std = np.hypot.reduce(moments.population_std[block])
    robust_std = np.hypot(radius_statistics.mean, radius_statistics.std)
    has_outliers = robust_std < ordinary_std * (1 - 1e-9)
    mean_from_pivot = moments.minimum[block] - pivot + moments.mean_offset[block]
    if has_outliers.any():
        compressed_mean = _compute_compressed_mean(source, block, pivot, radius_statistics)
        mean_from_pivot = np.where(has_outliers, compressed_mean, mean_from_pivot)
    return RobustStatistics(
        median=np.nan_to_num(pivot),
        median_deviation=radius_statistics.median_deviation * is_varying,
        row_count=radius_statistics.row_count,
        mean=mean_from_pivot,
        std=np.minimum(ordinary_std, robust_std) * is_varying,
    )


def _compute_compressed_mean(
    source: Source, block: slice, pivot: Floats, radius_statistics: RobustStatistics
) -> Floats:
    """Return the (axes, groups) mean offset of `block` from `pivot`, with each outlier at its compressed radius."""
    deviation = radius_statistics.median_deviation[None]
    compression_unit = np.where(deviation > 0, deviation, np.inf)

    def compute_chunk_sums(rows: Rows) -> Floats:
        radii = _compute_radii(rows, block, pivot)[None]
        compressed_radii = radii.copy()
        compress_outliers(compressed_radii, broadcast_segments(compression_unit, rows.bounds))
        factors = np.divide(compressed_radii, radii, out=np.zeros_like(radii), where=radii > 0)
        if rows.weights is not None:
            factors *= rows.weights
        offsets = rows.coordinates[block] - broadcast_segments(pivot, rows.bounds)
        return sum_segments(np.where(factors > 0, offsets * factors, 0), rows.bounds)

    sums = source.reduce(Reduction(compute_chunk_sums, np.add))
    return sums / np.where(radius_statistics.row_count > 0, radius_statistics.row_count, 1)


def _compute_axis_statistics(
    source: Source, axes: Ints, ulp_tolerances: Floats, is_compressed: Bools, first_radius_axis: int
) -> Floats:
    """Return the (len(`axes`), groups, 10) statistics and quartiles of a `source` that contains only `axes`.

    `ulp_tolerances` and `is_compressed` are indexed by `axes`. The median of a radius axis is defined as 0.
    """
    order_statistics = compute_order_statistics(source, _compute_quartile_and_median_ranks)
    quartiles = order_statistics[..., :_QUARTILE_COUNT]
    middle_values = order_statistics[..., [2, _QUARTILE_COUNT]]  # the lower and the upper median
    is_radius = axes[:, None] >= first_radius_axis
    is_empty = np.isnan(middle_values[..., 0])
    median = np.where(is_radius | is_empty, 0, compute_midpoints(middle_values))

    tolerance = ulp_tolerances[axes, None] * np.spacing(np.abs(median))
    deviation = _compute_median_deviation(source, median, tolerance)

    # The moments are computed in units of the median deviation, so that the squares cannot overflow.
    unit = np.where(deviation > 0, deviation, np.inf)
    compression_unit = np.where(is_compressed[axes, None], unit, np.inf)

    def compute_chunk_sums(rows: Rows) -> Floats:
        offsets = rows.coordinates - broadcast_segments(median, rows.bounds)
        compress_outliers(offsets, broadcast_segments(compression_unit, rows.bounds))
        offsets /= broadcast_segments(unit, rows.bounds)
        return _compute_power_sums(offsets, rows)

    power_sums = source.reduce(Reduction(compute_chunk_sums, np.add))
    row_count = power_sums[0]
    mean, mean_square = power_sums[1:] / to_divisors(row_count)
    # Offsets from the median have a small mean, so this subtraction does not suffer from cancellation.
    std = np.sqrt(np.maximum(mean_square - mean * mean, 0))
    statistics = RobustStatistics(median, deviation, row_count, mean * deviation, std * deviation)
    return np.concatenate([np.array(statistics).transpose(1, 2, 0), quartiles], axis=-1)


def _compute_quartile_and_median_ranks(value_count: Floats) -> Floats:
    """Return `compute_quartile_ranks`, followed by the rank of the upper median."""
    return np.concatenate([compute_quartile_ranks(value_count), value_count // 2], axis=-1)


def _compute_median_deviation(source: Source, median: Floats, tolerance: Floats) -> Floats:
    """Return the (axes, groups) median of the absolute deviations from `median` that exceed `tolerance`, or 0."""

    def compute_deviations(rows: Rows) -> Rows:
        deviations = rows.coordinates - broadcast_segments(median, rows.bounds)
        np.abs(deviations, out=deviations)
        deviations[deviations <= broadcast_segments(tolerance, rows.bounds)] = np.nan
        return rows.with_coordinates(deviations)

    return np.fmax(compute_medians(source.map(compute_deviations)), 0)


def _compute_power_sums(offsets: Floats, rows: Rows) -> Floats:
    """Return the weighted count, sum and sum of squares of `offsets`, as (3, axes, groups). Overwrites `offsets`."""
    is_missing = np.isnan(offsets)
    offsets[is_missing] = 0
    counts = sum_masked_weights(~is_missing, rows)
    weighted = offsets if rows.weights is None else offsets * rows.weights
    sums = _sum_by_group(weighted, rows.bounds)
    weighted *= offsets
    square_sums = _sum_by_group(weighted, rows.bounds)
    return np.array([counts, sums, square_sums])


def _sum_by_group(values: Floats, bounds: Ints) -> Floats:
    """Return `sum_segments`, rounded as for each group alone, because the last bit of a scale decides tied distances.

    NumPy starts the sum of a whole array from 0, but that of a segment from its first element.
    """
    if len(bounds) > 2:
        values = np.insert(values, bounds[:-1], 0, axis=-1)
        bounds = bounds + np.arange(len(bounds))
    return sum_segments(values, bounds)


def _compute_radii(rows: Rows, block: slice, center: Floats) -> Floats:
    """Return the Euclidean distance of each row from the (axes, groups) `center`, over the axes in `block`."""
    offsets = rows.coordinates[block] - broadcast_segments(center, rows.bounds)
    radii = np.sqrt(np.einsum("ij,ij->j", offsets, offsets))
    if 1e-140 < np.fmax.reduce(radii, initial=0) < 1e140:
        return radii
    return np.hypot.reduce(offsets)  # slower, but safe from overflow and underflow


def _select_axes_and_radii(
    rows: Rows, axes: Ints, parameters: MetricParameters, blocks: list[slice], pivots: list[Floats]
) -> Floats:
    """Return the (len(`axes`), rows) coded values of the ascending `axes`, which may include radius axes."""
    axis_count = len(rows.axis_features)
    if axes[-1] < axis_count:
        return compute_coded_axes(rows, axes, parameters)
    scalar_axes = axes[axes < axis_count]
    selected = [compute_coded_axes(rows, scalar_axes, parameters)] if len(scalar_axes) else []
    for block_index in axes[axes >= axis_count] - axis_count:
        compute_chunk_radii = partial(_compute_radii, block=blocks[block_index], center=pivots[block_index])
        selected.append(np.concatenate(rows.map_chunks(compute_chunk_radii)))
    return np.vstack(selected)


def _find_pivots(source: Source, blocks: list[slice]) -> list[Floats]:
    """Return, for each block, the (axes, groups) coordinates of the row that is nearest to the mean.

    An outlier shifts the mean, but the nearest row remains an inlier. Unlike a per-axis median, the pivot is
    equivariant under rotation, so the scale does not depend on the origin of a cyclic column or of longitude.
    """
    mean = source.moments.mean

    def find_candidates(rows: Rows) -> list[Floats]:
        return [_find_nearest_row(rows, block, mean[block]) for block in blocks]

    candidates = source.reduce(Reduction(find_candidates, _merge_nearest_rows))
    return [candidate[1:] for candidate in candidates]


def _find_nearest_row(rows: Rows, block: slice, center: Floats) -> Floats:
    """Return (1 + axes, groups): the radius, then the coordinates, of the row nearest to `center`; NaN if none."""
    if not rows.row_count:
        return np.full((1 + len(center), rows.group_count), np.nan)
    radii = _compute_radii(rows, block, center)
    eligible_radii = radii if rows.weights is None else np.where(rows.weights > 0, radii, np.nan)
    row_indices = find_segment_argmin(eligible_radii, rows.bounds)
    nearest = np.vstack([radii[row_indices], rows.coordinates[block, row_indices]])
    return np.where(row_indices < 0, np.nan, nearest)


def _merge_nearest_rows(left_candidates: list[Floats], right_candidates: list[Floats]) -> list[Floats]:
    """Keep the `_find_nearest_row` result with the smaller radius, for each block and group. Ties keep the left."""
    merged = []
    for left, right in zip(left_candidates, right_candidates, strict=True):
        is_right_nearer = (right[0] < left[0]) | np.isnan(left[0])
        merged.append(np.where(is_right_nearer, right, left))
    return merged
