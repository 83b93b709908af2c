"""The numbering of clusters: by decreasing size, and then by their centers. It does not depend on the row order."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from frameclust.clustering.fitted_model import ChunkLabeler
from frameclust.data.rows import Rows
from frameclust.data.segments import (
    argsort_codes,
    combine_codes,
    count_codes,
    reduce_segments,
    sizes_to_bounds,
    sum_segments,
    to_divisors,
)
from frameclust.data.source import Reduction, Source
from frameclust.support.typing import Array, Bools, Floats, Ints

_SIZE_DECIMALS = 12  # of a proportion of all rows; further digits depend on the order of summation
_MOMENT_DECIMALS = 9  # likewise, of a proportion of an axis's range


def renumber_labels(rows: Rows, cluster_codes: Ints) -> Ints:
    """Return the cluster id of each of `rows` in its group, from its arbitrary code in `cluster_codes`. -1 stays."""
    code_count = int(cluster_codes.max(initial=-1)) + 1
    if rows.group_count > 1:
        cluster_codes = combine_codes(rows.group_ids, cluster_codes, code_count)
    sizes = count_codes(cluster_codes, rows.group_count * code_count, rows.weights)
    cluster_ids = compute_cluster_ids(rows, partial(slice_for_chunk, cluster_codes), sizes)
    return np.append(cluster_ids, -1)[cluster_codes]


def slice_for_chunk(row_values: Array, chunk: Rows) -> Array:
    """Return the part of `row_values`, which cover a whole group, that belongs to `chunk`."""
    return row_values[chunk.first_row : chunk.first_row + chunk.row_count]


def compute_cluster_ids(source: Source, assign_codes: ChunkLabeler, sizes: Floats) -> Ints:
    """Return the id of each cluster code, where `sizes` has the total row weight of each code in `source`.

    Each group has the same number of consecutive codes, and ids from 0. Clusters of equal size are ordered by their
    means, feature by feature, and then by their mean squares. Only such ties need a pass over the rows.
    """
    sizes = sizes.reshape(source.group_count, -1)
    relative_sizes = np.round(sizes / to_divisors(sizes.sum(axis=1, keepdims=True)), _SIZE_DECIMALS)
    sort_keys = -relative_sizes[None]
    # The first mean usually resolves all ties, and the moments of a wide frame take longer than its k-means.
    for feature_count in (1, None):
        is_tied = _find_ties(sort_keys) & (sizes > 0)
        if not is_tied.any():
            break
        moments = _compute_moments(source, assign_codes, is_tied.ravel(), feature_count).reshape(-1, *sizes.shape)
        sort_keys = np.vstack([sort_keys, moments[:feature_count]])
    return np.lexsort(sort_keys[::-1]).argsort().ravel()


def _find_ties(sort_keys: Floats) -> Bools:
    """Return the mask of the clusters whose (keys, groups, clusters) `sort_keys` equal those of another cluster."""
    order = np.lexsort(sort_keys[::-1])
    groups = np.arange(len(order))[:, None]
    sorted_keys = np.fmin(sort_keys, np.inf)[:, groups, order]  # replaces NaN
    equals_next = (sorted_keys[..., 1:] == sorted_keys[..., :-1]).all(axis=0)
    is_tied = np.zeros(order.shape, bool)
    is_tied[groups, order[:, 1:]] = equals_next
    is_tied[groups, order[:, :-1]] |= equals_next
    return is_tied


def _compute_moments(
    source: Source, assign_codes: ChunkLabeler, is_included: Bools, feature_count: int | None
) -> Floats:
    """Return the (2 x axes, clusters) means and mean squares of the clusters in `is_included`, and NaN for others.

    The axes are those of the first `feature_count` features, or of all features if it is None.
    """
    minimum, maximum = _compute_axis_limits(source)
    ranges = maximum - minimum
    category_ranks = {
        column.name: np.array(list(map(str, column.get_canonical_values())), object).argsort().argsort()
        for column in source.nominal_features
    }

    def iterate_unit_axes(rows: Rows, group_ids: Ints) -> Iterator[Floats]:
        """Yield the (axes, rows) values of each feature, scaled to [0, 1]. A category is its alphabetical rank."""
        for column, axes in rows.feature_slices:
            if column.name in category_ranks:
                ranks = category_ranks[column.name]
                yield np.append(ranks / max(len(ranks), 1), np.nan)[column.values][None]
            else:
                yield (rows.coordinates[axes] - minimum[axes, group_ids]) / ranges[axes, group_ids]

    def sum_powers(rows: Rows) -> Floats:
        codes = assign_codes(rows)
        codes = np.where(np.append(is_included, False)[codes], codes, -1)
        order = argsort_codes(codes, len(is_included))
        bounds = sizes_to_bounds(count_codes(codes, len(is_included)))
        members = rows.with_features(rows.features[:feature_count]).take(order)
        values = np.vstack(list(iterate_unit_axes(members, rows.group_ids[order])))
        weights = np.where(np.isnan(values), 0, rows.get_weights(order))
        values = np.nan_to_num(values)
        return np.array([sum_segments(weights * values**power, bounds) for power in range(3)])

    with np.errstate(all="ignore"):
        total_weights, *power_sums = source.reduce(Reduction(sum_powers, np.add))
        return np.round(np.vstack([sums / total_weights for sums in power_sums]), _MOMENT_DECIMALS)


def _compute_axis_limits(source: Source) -> tuple[Floats, Floats]:
    """Return the (axes, groups) minimum and maximum of `source`."""
    if source.group_count == 1:
        return source.extent.minimum[:, None], source.extent.maximum[:, None]
    rows = cast(Rows, source)  # a batch of groups is in memory
    return reduce_segments(np.fmin, rows.coordinates, rows.bounds), reduce_segments(
        np.fmax, rows.coordinates, rows.bounds
    )
