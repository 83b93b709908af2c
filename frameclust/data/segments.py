"""NumPy operations on segments and on integer codes.

A segment is a contiguous range of an array's last axis: segment `i` is `bounds[i]:bounds[i + 1]`. A code is an integer
in `range(code_count)`, or -1 for a missing value. Lookup tables have one extra entry at the end, which -1 indexes.
"""

from itertools import pairwise

import numpy as np

from frameclust.support.typing import Array, Floats, Ints

CACHE_FLOAT_COUNT = 1 << 17  # 1 MB of float64, which stays in a core's cache along with its temporaries
_MIN_GIL_FREE_VALUES = 1 << 14  # NumPy's `repeat` and `reduceat` hold the GIL, so they suit only smaller arrays


def split_range(stop: int, max_length: int, start: int = 0) -> list[slice]:
    """Split `range(start, stop)` into consecutive slices of at most `max_length` items."""
    return [slice(offset, min(offset + max_length, stop)) for offset in range(start, stop, max_length)]


def split_range_for_cache(stop: int, values_per_item: int, min_length: int = 1, start: int = 0) -> list[slice]:
    """Split `range(start, stop)` into slices that fit in the CPU cache, at `values_per_item` floats per item.

    Every slice except the last has at least `min_length` items, even if those exceed the cache.
    """
    items_in_cache = CACHE_FLOAT_COUNT // max(values_per_item, 1)
    return split_range(stop, max(min_length, items_in_cache), start)


def bounds_to_slices(bounds: Ints) -> list[slice]:
    """Return one slice for each segment of `bounds`."""
    return [slice(start, stop) for start, stop in pairwise(bounds.tolist())]


def sizes_to_bounds(sizes: Ints) -> Ints:
    """Return the bounds of consecutive segments with the given `sizes`, starting at 0."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=bounds[1:])
    return bounds


def compute_segment_ids(bounds: Ints) -> Ints:
    """Return the segment index of each element that `bounds` covers."""
    return np.arange(len(bounds) - 1).repeat(bounds[1:] - bounds[:-1])


def broadcast_segments(segment_values: Array, bounds: Ints) -> Array:
    """Expand the (..., segments) `segment_values` so that they broadcast against the elements of `bounds`."""
    if segment_values.shape[-1] == 1:
        return segment_values
    return segment_values.take(compute_segment_ids(bounds), axis=-1)  # `repeat` would hold the GIL throughout


def repeat_as_rows(values: Array, repeat_count: int) -> Array:
    """Return a (len(values), repeat_count) array in which row `i` is filled with `values[i]`."""
    if len(values) * repeat_count < _MIN_GIL_FREE_VALUES:
        return values.repeat(repeat_count).reshape(len(values), repeat_count)
    repeated = np.empty((len(values), repeat_count), values.dtype)
    repeated.T[:] = values
    return repeated


def reduce_segments(ufunc: np.ufunc, values: Array, bounds: Ints, empty_value: float = 0) -> Array:
    """Reduce each segment of `values` with `ufunc`, into a (..., segments) array. An empty one gives `empty_value`."""
    has_elements = values.shape[-1] > 0
    if len(bounds) == 2 and has_elements:
        return ufunc.reduce(values, axis=-1, keepdims=True)
    starts = bounds[:-1]
    is_nonempty = starts < bounds[1:]
    dtype = np.result_type(values, empty_value)
    if has_elements and is_nonempty.all():
        return _reduce_from_starts(ufunc, values, starts).astype(dtype, copy=False)
    reduced = np.full((*values.shape[:-1], len(starts)), empty_value, dtype)
    if has_elements:
        reduced[..., is_nonempty] = _reduce_from_starts(ufunc, values, starts[is_nonempty])
    return reduced


def _reduce_from_starts(ufunc: np.ufunc, values: Array, starts: Ints) -> Array:
    """Return `ufunc.reduceat` along the last axis. Large `values` are flattened, for which NumPy releases the GIL."""
    if values.size < _MIN_GIL_FREE_VALUES or values.ndim == 1 or starts[0]:
        return ufunc.reduceat(values, starts, axis=-1)
    flat_starts = np.arange(0, values.size, values.shape[-1])[:, None] + starts
    return ufunc.reduceat(values.ravel(), flat_starts.ravel()).reshape(*values.shape[:-1], len(starts))


def sum_segments(values: Array, bounds: Ints) -> Array:
    """Return the sum of `values` in each segment of `bounds`."""
    return reduce_segments(np.add, values, bounds)


def average_segments(values: Floats, weights: Floats | None, bounds: Ints) -> Floats:
    """Return the mean of `values` in each segment of `bounds`, with optional `weights`. NaN values are ignored."""
    is_missing = np.isnan(values)
    element_weights = 1.0 if weights is None else weights
    valid_weights = np.where(is_missing, 0.0, element_weights)
    weighted_sums = sum_segments(np.where(is_missing, 0, values) * valid_weights, bounds)
    return weighted_sums / sum_segments(valid_weights, bounds)


def find_segment_argmin(values: Floats, bounds: Ints, tolerance: float = 0.0) -> Ints:
    """Return the index into `values` of each segment's first value within a relative `tolerance` of its minimum.

    The index is -1 for a segment that is empty or all NaN.
    """
    minima = broadcast_segments(reduce_segments(np.fmin, values, bounds, np.nan), bounds)
    is_minimal = values <= minima + tolerance * np.abs(minima)
    end_index = len(values)
    candidate_indices = np.where(is_minimal, np.arange(end_index), end_index)
    first_indices = reduce_segments(np.minimum, candidate_indices, bounds, end_index)
    return np.where(first_indices < end_index, first_indices, -1)


def count_codes(codes: Ints, code_count: int, weights: Floats | None = None) -> Array:
    """Return the number of occurrences, or the sum of `weights`, of each code in `range(code_count)`. -1 is ignored."""
    if np.minimum.reduce(codes, initial=0) >= 0:
        return np.bincount(codes, weights, code_count)
    return np.bincount(codes + 1, weights, code_count + 1)[1:]


def is_dense(key_count: int, element_count: int) -> bool:
    """Return whether a lookup table over `range(key_count)` is faster than sorting `element_count` keys.

    Sorting costs about as much as 8 passes over the elements.
    """
    return key_count <= 8 * element_count + 1024


def compact_keys(keys: Ints, key_count: int) -> tuple[Ints, Ints]:
    """Renumber `keys`, which lie in `range(key_count)`, with consecutive codes in key order. -1 remains -1.

    Return the code of each element, and the sorted unique keys that the codes index.
    """
    if not is_dense(key_count, len(keys)):
        unique_keys, codes = np.unique(keys, return_inverse=True)
        if len(unique_keys) and unique_keys[0] < 0:
            return codes - 1, unique_keys[1:]
        return codes, unique_keys
    is_used = np.zeros(key_count + 1, bool)
    is_used[keys] = True
    unique_keys = is_used[:key_count].nonzero()[0]
    if len(unique_keys) == key_count:
        return keys, unique_keys
    code_by_key = np.full(key_count + 1, -1)
    code_by_key[unique_keys] = np.arange(len(unique_keys))
    return code_by_key[keys], unique_keys


def find_first_occurrences(codes: Ints, code_count: int) -> Ints:
    """Return the first index in `codes` of each code in `range(code_count)`, or `len(codes)` if it does not occur."""
    first_indices = np.full(code_count + 1, len(codes))
    np.minimum.at(first_indices, codes, np.arange(len(codes)))
    return first_indices[:code_count]


def combine_codes(major_codes: Ints, minor_codes: Ints, minor_code_count: int) -> Ints:
    """Return the int64 keys `major_codes * minor_code_count + minor_codes`, or -1 where either code is -1."""
    keys = np.multiply(major_codes, minor_code_count, dtype=np.int64)
    keys += minor_codes
    is_missing = (major_codes | minor_codes) < 0  # the sign bit of either code, in one comparison
    keys[is_missing] = -1
    return keys


def argsort_codes(codes: Ints, code_count: int) -> Ints:
    """Return the indices that stably sort `codes`, which lie in `range(code_count)`. Elements of -1 are omitted."""
    # NumPy uses radix sort for integers of up to 16 bits. In an unsigned dtype, -1 wraps around and sorts last.
    sort_dtype = np.min_scalar_type(code_count + 1)
    if sort_dtype == np.uint32 and len(codes) < 2**32:  # sorting (code, index) pairs is faster than a merge sort
        pairs = codes.astype(np.uint64) << np.uint64(32) | np.arange(len(codes), dtype=np.uint64)
        order = np.sort(pairs).view(np.int64) & (2**32 - 1)
    else:
        order = codes.astype(sort_dtype).argsort(kind="stable")
    if len(order) and codes[order[-1]] < 0:
        return order[: np.count_nonzero(codes >= 0)]
    return order


def enumerate_segment_pairs(left_bounds: Ints, right_bounds: Ints) -> tuple[Ints, Ints]:
    """Return the left and right indices of all element pairs from corresponding segments, in row-major order.

    The pairs are the Cartesian product of segment `i` of `left_bounds` and segment `i` of `right_bounds`, for each `i`.
    """
    segment_ids = compute_segment_ids(left_bounds)
    pair_counts = np.diff(right_bounds)[segment_ids]  # for each left element
    left_indices = np.arange(left_bounds[0], left_bounds[-1]).repeat(pair_counts)
    first_pair_indices = sizes_to_bounds(pair_counts)[:-1]
    right_offsets = right_bounds[segment_ids] - first_pair_indices
    right_indices = np.arange(len(left_indices)) + right_offsets.repeat(pair_counts)
    return left_indices, right_indices


def to_divisors(total_weights: Floats) -> Floats:
    """Return `total_weights` with 1 in place of 0, so that the weighted mean of no rows is 0."""
    return np.where(total_weights > 0, total_weights, 1.0)
