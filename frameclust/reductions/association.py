"""Association between discretized columns: Pearson's chi-squared and Cramér's V²."""

from math import prod
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.segments import (
    compact_keys,
    count_codes,
    find_first_occurrences,
    sizes_to_bounds,
    split_range_for_cache,
    sum_segments,
    to_divisors,
)
from frameclust.support.typing import Array, Floats, Ints

MAX_CATEGORY_BINS = 32  # per nominal column; a category that is merged has about 3% of the rows at most
ASSOCIATION_Z_THRESHOLD = 3.0  # independent columns exceed this z-score with probability 1/700


class Association(NamedTuple):
    """Statistics of shape (..., first columns, second columns), over the rows where both columns have a bin."""

    chi_squared: Floats
    row_counts: Floats
    first_bin_counts: Floats  # the number of nonempty bins of the first column
    second_bin_counts: Floats

    @property
    def degrees_of_freedom(self) -> Floats:
        """The degrees of freedom, which equal the expected chi-squared of independent columns."""
        return np.maximum(self.first_bin_counts - 1, 0) * np.maximum(self.second_bin_counts - 1, 0)

    @property
    def cramers_v_squared(self) -> Floats:
        """Cramér's V² minus its expected value under independence. It is 0 if a column has one bin."""
        min_bin_counts = np.minimum(self.first_bin_counts, self.second_bin_counts)
        return self._normalize_excess(self.row_counts * (min_bin_counts - 1))

    @property
    def directed_v_squared(self) -> Floats:
        """A variant of `cramers_v_squared` that is 1 if and only if the first column determines the second."""
        return self._normalize_excess(self.row_counts * (self.second_bin_counts - 1) - self.degrees_of_freedom)

    @property
    def z_score(self) -> Floats:
        """The z-score of chi-squared under independence (Wilson and Hilferty, 1931)."""
        degrees_of_freedom = np.maximum(self.degrees_of_freedom, 1)
        variance = 2 / (9 * degrees_of_freedom)
        return (np.cbrt(self.chi_squared / degrees_of_freedom) - 1 + variance) / np.sqrt(variance)

    def _normalize_excess(self, max_excess: Floats) -> Floats:
        """Return (chi-squared - its expected value) / `max_excess`, clipped to [0, 1]; 0 where `max_excess` <= 0."""
        excess = self.chi_squared - self.degrees_of_freedom
        return np.clip(excess / np.where(max_excess > 0, max_excess, np.inf), 0, 1)


def compute_associations(codes: Ints, weights: Floats | None = None, other_codes: Ints | None = None) -> Association:
    """Return the association of each column of `codes` with each column of `other_codes`, which defaults to `codes`.

    Both are (..., columns, rows) arrays of small bin codes, in which -1 is skipped, and `weights` is (..., rows). The
    leading axes index independent groups. The time is proportional to rows times column pairs, so pass a sample of a
    long frame.
    """
    is_symmetric = other_codes is None
    second_codes = codes if other_codes is None else other_codes
    second_bins = second_codes.astype(np.int64) + 1  # bin 0 collects the missing values
    group_axes = tuple(range(codes.ndim - 2))
    second_bin_counts = second_bins.max(axis=(*group_axes, -1), initial=0) + 1
    column_count = codes.shape[-2]
    statistics = np.zeros((len(Association._fields), *codes.shape[:-1], len(second_bin_counts)))
    for column_index in range(column_count):
        first_bins = codes[..., column_index, :].astype(np.int64) + 1
        start = column_index if is_symmetric else 0
        for column_slice in split_range_for_cache(len(second_bin_counts), first_bins.size, start=start):
            bin_bounds = sizes_to_bounds(second_bin_counts[column_slice])
            slice_bins = second_bins[..., column_slice, :]
            association = _compute_column_association(first_bins, slice_bins, bin_bounds, weights)
            statistics[..., column_index, column_slice] = association
    if is_symmetric:
        is_lower_triangle = np.tri(column_count, k=-1, dtype=bool)
        mirrored_statistics = statistics[[0, 1, 3, 2]].mT  # the two bin counts swap roles
        statistics = np.where(is_lower_triangle, mirrored_statistics, statistics)
    return Association(*statistics)


def _compute_column_association(
    first_bins: Ints, second_bins: Ints, bin_bounds: Ints, weights: Floats | None
) -> Association:
    """Return the association of the (..., rows) `first_bins` with each of the (..., columns, rows) `second_bins`.

    Bin 0 of each column is skipped. The contingency tables are stacked horizontally, delimited by `bin_bounds`.
    """
    group_shape = first_bins.shape[:-1]
    group_count = prod(group_shape)
    height = first_bins.max(initial=0) + 1
    width = bin_bounds[-1]
    table_rows = first_bins + height * np.arange(group_count).reshape(*group_shape, 1)
    cell_keys = second_bins + bin_bounds[:-1, None]
    cell_keys += table_rows[..., None, :] * width
    key_weights = None if weights is None else np.broadcast_to(weights[..., None, :], cell_keys.shape).ravel()
    cell_counts = np.bincount(cell_keys.ravel(), key_weights, group_count * height * width)
    tables = cell_counts.reshape(*group_shape, height, width)[..., 1:, :].astype(float)
    tables[..., bin_bounds[:-1]] = 0

    first_margins = sum_segments(tables, bin_bounds)
    second_margins = tables.sum(axis=-2)
    row_counts = first_margins.sum(axis=-2)
    margin_products = first_margins.repeat(np.diff(bin_bounds), axis=-1) * second_margins[..., None, :]
    # chi-squared = n * (sum of count^2 / (first margin * second margin) - 1)
    cell_ratios = tables**2 / np.where(margin_products > 0, margin_products, 1)
    ratio_sums = sum_segments(cell_ratios.sum(axis=-2), bin_bounds)
    return Association(
        chi_squared=row_counts * np.maximum(ratio_sums - 1, 0),
        row_counts=row_counts,
        first_bin_counts=(first_margins > 0).sum(axis=-2, dtype=float),
        second_bin_counts=sum_segments((second_margins > 0).astype(float), bin_bounds),
    )


def discretize_column(
    column: Column, weights: Floats | None = None, bin_count: int = 4, max_category_bins: int = MAX_CATEGORY_BINS
) -> Ints:
    """Return the bin code of each value of `column`, or -1 for a missing value.

    A column with a numeric axis gets up to `bin_count` bins, and a nominal column up to `max_category_bins`.
    """
    if column.axis_count:
        return discretize_numbers(column.kind.compute_coordinates(column)[0], weights, bin_count)
    return merge_rare_categories(column.values, len(column.categories), weights, max_category_bins)


def sort_weighted_values(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Sort the (..., rows) `values` and their `weights`. NaN and values of weight 0 come last, as NaN of weight 0."""
    if weights is None:
        sorted_values = np.sort(values)
        return sorted_values, 1.0 - np.isnan(sorted_values)
    valid_values = np.where(weights > 0, values, np.nan)
    order = valid_values.argsort()
    valid_weights = weights * ~np.isnan(valid_values)
    return np.take_along_axis(valid_values, order, -1), np.take_along_axis(valid_weights, order, -1)


def discretize_numbers(values: Floats, weights: Floats | None = None, bin_count: int = 4) -> Ints:
    """Assign `values` to `bin_count` quantile bins, or to one bin per distinct value if there are no more than that.

    `values` is (..., rows), and each of its series gets bins of its own. NaN gets -1.
    """
    if not values.size:
        return np.empty(values.shape, np.int64)
    sorted_values, sorted_weights = sort_weighted_values(values, weights)
    ranks = np.zeros(values.shape, np.int64)  # among the distinct values
    np.cumsum(sorted_values[..., 1:] > sorted_values[..., :-1], axis=-1, out=ranks[..., 1:])
    cumulative_weights = sorted_weights.cumsum(axis=-1)
    proportions = cumulative_weights / to_divisors(cumulative_weights[..., -1:])
    quantile_indices = _count_smaller(proportions[..., :-1], np.arange(1, bin_count) / bin_count)
    max_ranks = ranks[..., -1:]
    # If the maximum is frequent, an edge at the maximum would put it in one bin with the smaller values.
    quantile_ranks = np.minimum(np.take_along_axis(ranks, quantile_indices, -1), max_ranks - 1)
    edge_ranks = np.where(max_ranks < bin_count, np.arange(bin_count - 1), quantile_ranks)
    edges = np.take_along_axis(sorted_values, _count_smaller(ranks[..., :-1], edge_ranks), -1)
    is_above = values[..., None, :] > edges[..., None]
    is_above[..., 1:, :] &= (edges[..., 1:] > edges[..., :-1])[..., None]  # a repeated edge would leave a bin empty
    bins = is_above.sum(axis=-2, dtype=np.int16)
    return np.where(np.isnan(values), np.int64(-1), bins)


def _count_smaller(values: Array, limits: Array) -> Ints:
    """Return how many of the (..., rows) `values` are below each of the (..., limits) `limits`."""
    return (values[..., None, :] < limits[..., None]).sum(axis=-1)


def merge_rare_categories(
    codes: Ints, category_count: int, weights: Floats | None = None, max_bins: int = MAX_CATEGORY_BINS
) -> Ints:
    """Map `codes` in `range(category_count)` to at most `max_bins` bins. The rarest categories share the last bin."""
    codes, used_codes = compact_keys(codes, category_count)
    used_count = len(used_codes)
    if used_count <= max_bins:
        return codes
    frequencies = count_codes(codes, used_count, weights)
    first_occurrences = find_first_occurrences(codes, used_count)  # breaks ties
    frequency_ranks = np.lexsort((first_occurrences, -frequencies)).argsort()
    category_bins = np.minimum(frequency_ranks, max_bins - 1)
    return np.append(category_bins, -1)[codes]
