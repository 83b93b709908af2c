"""Exact order statistics: by selection or sorting, or for partitions and many weighted rows by histogram refinement.

Each refinement pass divides a bracket of values into bins, and the bin that contains the target rank becomes the next
bracket. Once a bracket contains few values, a worker collects and sorts them. Two passes suffice for up to about 100
million rows.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import argsort_codes, sum_segments
from frameclust.data.source import LocalSource, Reduction, Source
from frameclust.support import pool
from frameclust.support.typing import Array, Bools, Floats, Ints

_BIN_COUNT = 4096  # each partition then sends 100 kB per bracket
_MAX_SORTED_VALUES = 100_000  # in a bracket; sorting them takes a millisecond, far less than another pass
# With fewer rows, one sort of all axes is faster than selection or than dispatching the axes to threads.
_MIN_SELECTION_ROWS = 16_384
# Up to this many values in total, each axis is sent whole to one worker, which saves passes. A worker with 800 MB can
# hold that, provided that no single axis exceeds an eighth of it.
_MAX_SHUFFLED_VALUES = 1 << 25
_MIN_HISTOGRAM_ROWS = 200_000  # of weighted rows in memory; with fewer, an argsort is as fast
_MAX_PADDING_FACTOR = 4  # groups are padded to one length only if the array grows by no more than this factor
# Sums of sampling weights are rounded, so that rounding errors do not decide between two adjacent values.
_WEIGHT_DECIMALS = 9
_RANK_TOLERANCE = 1e-8

type AxisSelector = Callable[[Rows, Ints], Floats]  # maps rows and axis indices to an (axes, rows) array
type RankFunction = Callable[[Floats], Floats]  # maps (axes, groups, 1) counts to (axes, groups, ranks) ranks
type AxisFunction = Callable[[Source, Ints], Floats]  # maps a source and its axis indices to (axes, groups, ...)


class Bracket(NamedTuple):
    """A closed interval on one axis, and the total weight of the values in it."""

    axis: int
    low: float
    high: float
    weight: float


class _RankTarget(NamedTuple):
    """An order statistic that is being searched for: the bracket that contains it, and its rank within the bracket."""

    bracket: Bracket
    rank: float


def map_axes(source: Source, select_axes: AxisSelector, axes: Ints, function: AxisFunction) -> Floats:
    """Apply `function` to subsets of `axes`, and concatenate the results along their first dimension.

    Each call receives a source that has all rows of `source`, with `select_axes(rows, subset)` as its only coordinates,
    and the subset itself. `function` must treat each axis independently.
    """
    if not len(axes):
        empty_result = function(source.template.with_coordinates(np.empty((0, 0))), axes)
        return empty_result.repeat(source.group_count, axis=1)

    def apply_to_axes(subset: Ints) -> Floats:
        projected = source.map(lambda rows: rows.with_coordinates(select_axes(rows, subset)))
        return function(projected, subset)

    if isinstance(source, Rows):
        if source.row_count < _MIN_SELECTION_ROWS or source.group_count > 1:
            return apply_to_axes(axes)
        single_axes = list(axes[:, None])
        return np.concatenate(list(pool.map_tasks(apply_to_axes, single_axes)))
    if isinstance(source, LocalSource):  # each axis is then read from a temporary file, which is much faster
        single_axes = list(axes[:, None])
        axis_sources = source.split_rows(partial(_split_by_axis, select_axes, single_axes))
        return np.concatenate(list(map(function, axis_sources, single_axes, strict=True)))
    if source.row_count * max(len(axes), 8) > _MAX_SHUFFLED_VALUES:
        return apply_to_axes(axes)
    return _map_axes_on_workers(source, select_axes, axes, function)


def _split_by_axis(select_axes: AxisSelector, single_axes: list[Ints], rows: Rows) -> list[Rows]:
    """Return, for each of `single_axes`, the chunk `rows` with that axis as its only coordinates."""
    return [rows.with_coordinates(select_axes(rows, axis)) for axis in single_axes]


def _map_axes_on_workers(source: Source, select_axes: AxisSelector, axes: Ints, function: AxisFunction) -> Floats:
    """Shuffle each of `axes` of a partitioned `source` to one worker, and apply `function` to it there."""
    single_axes = list(axes[:, None])

    def concatenate_by_axis(*split_chunks: list[Rows]) -> list[Rows]:
        return [Rows.concatenate(axis_parts) for axis_parts in zip(*split_chunks, strict=True)]

    def concatenate_parts(*axis_parts: Rows) -> Rows:
        return Rows.concatenate(axis_parts)

    def apply_to_single_chunk(axis: Ints, rows: Rows) -> Floats:
        return function(rows.with_coordinates(rows.coordinates), axis)

    split_chunks = source.map_chunks(partial(_split_by_axis, select_axes, single_axes))
    rows_by_axis = source.shuffle(split_chunks, concatenate_by_axis, concatenate_parts, len(axes))
    results = [
        source.submit_task(partial(apply_to_single_chunk, axis), rows)
        for axis, rows in zip(single_axes, rows_by_axis, strict=True)
    ]
    return source.merge_results(results, lambda first, second: np.concatenate([first, second]))


def compute_quantiles(source: Source, probabilities: Floats) -> Floats:
    """Return the (axes, probabilities) quantiles of a `source` with one group, by the inverted empirical CDF."""

    def compute_ranks(counts: Floats) -> Floats:
        return _find_rank_reaching(counts * probabilities, source)

    all_axes = np.arange(len(source.axis_features))
    return compute_axis_order_statistics(source, Rows.select_axes, all_axes, compute_ranks)[:, 0]


def compute_bin_edges(source: Source, bin_count: int) -> Floats:
    """Return the (axes, bin_count - 1) inner edges of equal-frequency bins, for a `source` with one group."""
    return compute_quantiles(source, np.arange(1, bin_count) / bin_count)


def assign_bins(values: Floats, edges: Floats) -> Ints:
    """Return the bin of each of `values`: the number of sorted `edges` below it, or -1 for NaN."""
    return np.where(np.isnan(values), -1, edges.searchsorted(values))


def compute_axis_order_statistics(
    source: Source, select_axes: AxisSelector, axes: Ints, compute_ranks: RankFunction
) -> Floats:
    """Return `compute_order_statistics` of the values `select_axes(rows, axes)`, in parallel over `axes`."""
    return map_axes(source, select_axes, axes, lambda projected, _: compute_order_statistics(projected, compute_ranks))


def compute_medians(source: Source) -> Floats:
    """Return the (axes, groups) weighted medians of `source`, or NaN where there are no values."""

    def compute_middle_ranks(counts: Floats) -> Floats:
        return np.concatenate([_find_rank_reaching(counts / 2, source), counts / 2], axis=-1)

    return compute_midpoints(compute_order_statistics(source, compute_middle_ranks))


def _find_rank_reaching(cumulative_weights: Floats, source: Source) -> Floats:
    """Return the rank of the first value of `source` at which its weights add up to `cumulative_weights` or more."""
    if source.template.has_sampling_weights:
        return cumulative_weights - 2 * _RANK_TOLERANCE
    return np.ceil(cumulative_weights) - 1


def _resolve_ranks(compute_ranks: RankFunction, counts: Floats, has_sampling_weights: bool) -> Floats:
    """Return `compute_ranks(counts)` within the valid range. Only sampling weights have fractional ranks."""
    if not has_sampling_weights:
        return np.floor(np.minimum(np.maximum(compute_ranks(counts), 0), counts - 1))
    ranks = compute_ranks(counts.round(_WEIGHT_DECIMALS)) + _RANK_TOLERANCE
    return np.maximum(np.minimum(ranks, counts * (1 - _RANK_TOLERANCE)), 0)


def compute_midpoints(pairs: Floats) -> Floats:
    """Return the midpoints of the (..., 2) array `pairs`, without forming sums that could overflow."""
    return pairs[..., 0] + (pairs[..., 1] - pairs[..., 0]) / 2


def compute_order_statistics(source: Source, compute_ranks: RankFunction) -> Floats:
    """Return the (axes, groups, ranks) values at the zero-based ranks that `compute_ranks` derives from the counts.

    The value at rank r is the first whose cumulative weight exceeds r.
    The result is NaN where an axis has no values in a group.
    """
    if isinstance(source, Rows):
        if source.weights is None or source.group_count > 1 or source.row_count < _MIN_HISTOGRAM_ROWS:
            return _compute_order_statistics_in_memory(source, compute_ranks)
        if len(source.axis_features) == 1:  # in a chunk of `with_coordinates`, a NaN would spread to the other axes
            source = replace(source, has_local_categories=False)  # so that it is split into chunks
    return _select_by_histograms(source, compute_ranks)


def sum_masked_weights(mask: Bools, rows: Rows) -> Floats:
    """Return the (axes, groups) total weight of the `rows` where the (axes, rows) `mask` is True."""
    if rows.weights is None and mask.all():
        group_sizes = rows.bounds[1:] - rows.bounds[:-1]
        return np.zeros((len(mask), 1)) + group_sizes
    weights = 1.0 if rows.weights is None else rows.weights
    return sum_segments(mask * weights, rows.bounds)


def _compute_order_statistics_in_memory(rows: Rows, compute_ranks: RankFunction) -> Floats:
    """Return `compute_order_statistics` of `rows`, by the fastest algorithm for their weights and group sizes."""
    coordinates = rows.coordinates
    is_valid = ~np.isnan(coordinates)
    counts = sum_masked_weights(is_valid, rows)[..., None]
    ranks: Array = _resolve_ranks(compute_ranks, counts, rows.has_sampling_weights)
    if not rows.has_sampling_weights:
        ranks = ranks.astype(np.int64)
    if not coordinates.size:
        return np.full(ranks.shape, np.nan)

    is_unweighted = rows.weights is None
    max_group_size = int((rows.bounds[1:] - rows.bounds[:-1]).max())
    if is_unweighted and rows.group_count == 1 and rows.row_count >= _MIN_SELECTION_ROWS:
        statistics = np.array(list(map(_select_by_partitioning, coordinates, is_valid, ranks, strict=True)))
    elif is_unweighted and max_group_size * rows.group_count <= _MAX_PADDING_FACTOR * rows.row_count:
        axis_indices = np.arange(len(coordinates))[:, None, None]
        group_indices = np.arange(rows.group_count)[:, None]
        statistics = _sort_padded_groups(rows, max_group_size)[axis_indices, group_indices, ranks]
    else:
        statistics = np.array(list(map(partial(_select_by_sorting, rows), coordinates, ranks, strict=True)))
    return np.where(counts > 0, statistics, np.nan)


def _sort_padded_groups(rows: Rows, max_group_size: int) -> Floats:
    """Return the sorted coordinates of each group as an (axes, groups, max_group_size) array, padded with inf.

    Missing values sort last. Many short sorts are much faster than one stable sort by group.
    """
    if rows.group_count == 1:
        return np.sort(rows.coordinates)[:, None]
    padded = np.full((len(rows.coordinates), rows.group_count, max_group_size), np.inf)
    is_occupied = np.arange(max_group_size) < np.diff(rows.bounds)[:, None]
    padded[:, is_occupied] = _replace_nan_with_inf(rows.coordinates)
    padded.sort()
    return padded


def _replace_nan_with_inf(values: Floats) -> Floats:
    """Return a copy of `values` with inf for NaN, which would make `ndarray.partition` ten times slower."""
    return np.fmin(values, np.inf)


def _select_by_partitioning(values: Floats, is_valid: Bools, ranks: Ints) -> Floats:
    """Return the order statistics at `ranks` of one unweighted axis. `is_valid` marks its non-missing `values`."""
    buffer = values.copy() if is_valid.all() else _replace_nan_with_inf(values)
    _partition_at_ranks(buffer, np.unique(ranks[ranks >= 0]))
    return buffer[ranks]


def _partition_at_ranks(values: Floats, ranks: Ints) -> None:
    """Partition `values` in place, so that each of the ascending `ranks` indexes its order statistic."""
    if not len(ranks):
        return
    middle = len(ranks) // 2
    pivot_rank = ranks[middle]
    values.partition(pivot_rank)
    _partition_at_ranks(values[:pivot_rank], ranks[:middle])
    _partition_at_ranks(values[pivot_rank + 1 :], ranks[middle + 1 :] - pivot_rank - 1)


def _select_by_sorting(rows: Rows, values: Floats, ranks: Array) -> Floats:
    """Return the weighted order statistics at the (groups, ranks) `ranks` of `values`, one axis of `rows`."""
    value_order = _replace_nan_with_inf(values).argsort()
    order = value_order[argsort_codes(rows.group_ids[value_order], rows.group_count)]  # by group, then by value
    cumulative_weights = np.concatenate([[0], rows.get_weights(order).cumsum()])
    global_ranks = ranks + cumulative_weights[rows.bounds[:-1], None]
    sorted_indices = np.minimum(cumulative_weights.searchsorted(global_ranks, "right"), rows.row_count) - 1
    return values[order[sorted_indices]]


def _select_by_histograms(source: Source, compute_ranks: RankFunction) -> Floats:
    """Return `compute_order_statistics` of one group, by narrowing a bracket around each rank to one value."""
    weights, minima, maxima = source.reduce(Reduction(_summarize_axes, _merge_bins))
    ranks = _resolve_ranks(compute_ranks, weights[:, None, None], source.template.has_sampling_weights)
    extents = np.where(weights > 0, [minima, maxima, weights], np.nan).T.tolist()
    targets = [
        _RankTarget(Bracket(axis, *extents[axis]), rank)
        for axis, axis_ranks in enumerate(ranks[:, 0].tolist())
        for rank in axis_ranks
    ]
    while brackets := sorted({bracket for bracket, _ in targets if bracket.low < bracket.high}):
        histogram_reduction = Reduction(
            partial(_compute_histograms, brackets=brackets),
            partial(_merge_histograms, brackets=brackets),
            min_chunk_rows=64 * _BIN_COUNT,
        )
        targets = source.finalize(histogram_reduction, partial(_narrow_targets, brackets=brackets, targets=targets))
    return np.array([target.bracket.low for target in targets]).reshape(ranks.shape)


def _summarize_axes(rows: Rows) -> Floats:
    """Return a (3, axes) array of the weight, minimum and maximum of the values of `rows`, like one bin per axis."""
    coordinates = rows.coordinates
    weights = sum_masked_weights(~np.isnan(coordinates), rows)[:, 0]
    minima = np.fmin.reduce(coordinates, axis=1, initial=np.inf)
    maxima = np.fmax.reduce(coordinates, axis=1, initial=-np.inf)
    return np.array([weights, minima, maxima])


def _merge_bins(left: Floats, right: Floats) -> Floats:
    """Merge two (3, bins) arrays of weights, minima and maxima."""
    return np.array([left[0] + right[0], np.minimum(left[1], right[1]), np.maximum(left[2], right[2])])


def _compute_histograms(rows: Rows, brackets: list[Bracket]) -> list[Floats]:
    """Return the histogram of `rows` in each of `brackets`."""
    return [_compute_histogram(rows, bracket) for bracket in brackets]


def _compute_histogram(rows: Rows, bracket: Bracket) -> Floats:
    """Return a (3, bins) array of the weight, minimum and maximum of the values of `rows` in each bin of `bracket`.

    In a bracket whose weight is at most `_MAX_SORTED_VALUES`, each value is a bin of its own.
    """
    axis_values = rows.coordinates[bracket.axis]
    is_in_bracket = (axis_values >= bracket.low) & (axis_values <= bracket.high)
    if rows.weights is not None:
        is_in_bracket &= rows.weights > 0
    row_indices = np.flatnonzero(is_in_bracket)
    values = axis_values[row_indices]
    weights = rows.get_weights(row_indices)
    if bracket.weight <= _MAX_SORTED_VALUES:
        return np.array([weights, values, values])

    bracket_width = bracket.high - bracket.low
    bins = np.minimum((values - bracket.low) / bracket_width * _BIN_COUNT, _BIN_COUNT - 1).astype(np.int64)
    bin_minima = np.full(_BIN_COUNT, np.inf)
    bin_maxima = np.full(_BIN_COUNT, -np.inf)
    np.minimum.at(bin_minima, bins, values)
    np.maximum.at(bin_maxima, bins, values)
    return np.array([np.bincount(bins, weights, _BIN_COUNT), bin_minima, bin_maxima])


def _merge_histograms(
    left_histograms: list[Floats], right_histograms: list[Floats], brackets: list[Bracket]
) -> list[Floats]:
    """Merge the histograms of two chunks, for each of `brackets`."""
    merged = []
    for left, right, bracket in zip(left_histograms, right_histograms, brackets, strict=True):
        if bracket.weight <= _MAX_SORTED_VALUES:
            merged.append(np.hstack([left, right]))
        else:
            merged.append(_merge_bins(left, right))
    return merged


def _narrow_targets(histograms: list[Floats], brackets: list[Bracket], targets: list[_RankTarget]) -> list[_RankTarget]:
    """Narrow each of `targets` to the bin that contains its rank. `histograms` is aligned with `brackets`."""
    sorted_histograms = {
        bracket: histogram[:, histogram[1].argsort()]  # by the minimum of each bin
        for bracket, histogram in zip(brackets, histograms, strict=True)
    }

    def narrow_target(target: _RankTarget) -> _RankTarget:
        if target.bracket not in sorted_histograms:  # it is a single value already
            return target
        bin_weights, bin_minima, bin_maxima = sorted_histograms[target.bracket]
        cumulative_weights = bin_weights.cumsum()
        bin_index = cumulative_weights.searchsorted(target.rank, "right")
        bracket = Bracket(target.bracket.axis, bin_minima[bin_index], bin_maxima[bin_index], bin_weights[bin_index])
        return _RankTarget(bracket, target.rank - cumulative_weights[bin_index] + bin_weights[bin_index])

    return list(map(narrow_target, targets))
