"""The distances from one row to a tile of rows. All distance kernels are built on this module.

Each norm is a class, so numba compiles one kernel per norm, with no branch in the inner loop. `missing_rule` is None
for data without missing values, which removes the code that handles them.
"""

from typing import Any, NamedTuple

import numpy as np

from frameclust.engine.kernel_types import (
    ENTRY_OFFSET,
    ENTRY_WIDTH,
    IS_TABLE,
    PROFILE_CACHE_SIZE,
    TILE_WIDTH,
    Codebook,
    MissingValueRule,
    Points,
)
from frameclust.engine.kernels.jit import compile_inline, compile_kernel, overload_tuple_method
from frameclust.engine.kernels.powers import compute_power
from frameclust.engine.kernels.simd import (
    SimdVector,
    absolute,
    allow_unrolling,
    broadcast,
    load,
    maximum,
    sqrt,
    store,
    where,
)
from frameclust.support.typing import Floats

# The operands of a distance: (points, index of the row in them, tile, codebook, group index).
type RowAndTile = tuple[Points, int, Floats, Codebook, int]


@compile_inline
def get_aligned_offset(scratch: Floats) -> int:
    """Return the index of the first element of `scratch` that starts a 64-byte cache line."""
    return int(-np.intp(scratch.ctypes.data) % 64 // 8)


@compile_inline
def load_tile(points: Points, start: int, stop: int, codebook: Codebook, tile: Floats) -> None:
    """Copy the rows `start:stop` of `points` into `tile`, repeating the last row to fill all lanes.

    The tile has one vector per axis. Each nominal column follows with a vector of codes, a vector per element of its
    codebook entries and, if these are profiles, `PROFILE_CACHE_SIZE` floats of cache. Missing values are NaN.
    """
    offset = 0
    for axis in range(points.coordinates.shape[0]):
        if stop - start == TILE_WIDTH:
            store(tile, offset, load(points.coordinates, axis * points.coordinates.shape[1] + start))
        else:
            for lane in range(TILE_WIDTH):
                tile[offset + lane] = points.coordinates[axis, min(start + lane, stop - 1)]
        offset += TILE_WIDTH
    for column in range(points.codes.shape[0]):
        entry_offset = codebook.layout[column, ENTRY_OFFSET]
        entry_width = codebook.layout[column, ENTRY_WIDTH]
        for lane in range(TILE_WIDTH):
            code = points.codes[column, np.uint64(min(start + lane, stop - 1))]
            tile[np.uint64(offset + lane)] = code if code >= 0 else np.nan
            entry_start = entry_offset + code * entry_width
            for element in range(entry_width):  # unsigned indices need no wraparound check
                value = codebook.entries[np.uint64(entry_start + element)] if code >= 0 else np.nan
                tile[np.uint64(offset + (element + 1) * TILE_WIDTH + lane)] = value
        offset += (entry_width + 1) * TILE_WIDTH
        if not codebook.layout[column, IS_TABLE]:
            tile[offset] = -1  # no code is cached yet
            offset += PROFILE_CACHE_SIZE


@compile_inline
def _mask_missing(
    difference: SimdVector, shared_weight: SimdVector, term: int, missing_rule: MissingValueRule | None
) -> tuple[SimdVector, SimdVector]:
    """Replace NaN in `difference` with 0, and add the weight of `term` to `shared_weight` in the other lanes."""
    if missing_rule is None:
        return difference, shared_weight
    is_present = difference == difference
    masked_difference = where(is_present, difference, 0.0)
    return masked_difference, where(is_present, shared_weight + missing_rule.term_weights[term], shared_weight)


@compile_inline
def _accumulate_terms(
    norm: Any, scale: Any, operands: RowAndTile, missing_rule: MissingValueRule | None
) -> tuple[SimdVector, SimdVector]:
    """Return the total of `norm` over all terms, and the weight of the terms that are present in both rows.

    `scale` is the factor by which `GeneralNorm` multiplies each difference. If it is not None, the profile cache is
    not read.
    """
    allow_unrolling()  # this is the innermost loop of every kernel, and unrolling makes it up to 25% faster
    points, row, tile, codebook, group = operands
    total = shared_weight = broadcast(0.0)
    axis_count = points.coordinates.shape[0]
    for axis in range(axis_count):
        # In this operand order, the load folds into the subtraction. An unsigned index needs no wraparound check.
        difference = points.coordinates[axis, np.uint64(row)] - load(tile, axis * TILE_WIDTH)
        difference, shared_weight = _mask_missing(difference, shared_weight, axis, missing_rule)
        total = norm.add_difference(total, difference, scale)
    offset = axis_count * TILE_WIDTH
    for column in range(points.codes.shape[0]):
        code = points.codes[column, row]
        entry_width = codebook.layout[column, ENTRY_WIDTH]
        if codebook.layout[column, IS_TABLE]:
            if code >= 0:
                difference = load(tile, offset + (1 + code - codebook.group_code_bounds[column, group]) * TILE_WIDTH)
                difference, shared_weight = _mask_missing(difference, shared_weight, axis_count + column, missing_rule)
                total = norm.add_difference(total, difference, scale)
            offset += (entry_width + 1) * TILE_WIDTH
            continue
        if code >= 0:
            code_difference = code - load(tile, offset)
            difference = where(code_difference != 0.0, codebook.mismatch_distances[column], code_difference)
            difference, shared_weight = _mask_missing(difference, shared_weight, axis_count + column, missing_rule)
            total = norm.add_difference(total, difference, scale)
            if entry_width:
                # The tile caches the last code and its profile total, for consecutive rows with the same code.
                cache_offset = offset + (entry_width + 1) * TILE_WIDTH
                if scale is not None or tile[cache_offset] != code:
                    profile_total = broadcast(0.0)
                    profile_start = codebook.layout[column, ENTRY_OFFSET] + code * entry_width
                    for element in range(entry_width):
                        profile_value = codebook.entries[np.uint64(profile_start + element)]
                        difference = profile_value - load(tile, offset + (element + 1) * TILE_WIDTH)
                        difference = _mask_missing(difference, shared_weight, axis_count, missing_rule)[0]
                        profile_total = norm.add_difference(profile_total, difference, scale)
                    tile[cache_offset] = code
                    store(tile, cache_offset + TILE_WIDTH, profile_total)
                total = norm.merge_totals(total, load(tile, cache_offset + TILE_WIDTH))
        offset += (entry_width + 1) * TILE_WIDTH + PROFILE_CACHE_SIZE
    return total, shared_weight


@compile_inline
def _sum_terms(norm: Any, scale: Any, operands: RowAndTile, missing_rule: MissingValueRule | None) -> SimdVector:
    """Return the sum of the terms of `norm`, corrected for missing terms according to `missing_rule`."""
    total, shared_weight = _accumulate_terms(norm, scale, operands, missing_rule)
    if missing_rule is None:
        return total
    group = operands[4]
    total_weight = missing_rule.total_weight[group]
    if missing_rule.is_additive:
        return total + maximum(total_weight - shared_weight, 0.0)
    return total * (total_weight / shared_weight)


class ManhattanNorm(NamedTuple):
    """The norm for p = 1. Its methods are the interface of all norms."""

    p: float

    def add_difference(self, total: SimdVector, difference: SimdVector, scale: Any) -> SimdVector:
        """Return the running `total` with the term of one more `difference` included."""
        return total + absolute(difference)

    def merge_totals(self, total: SimdVector, other_total: SimdVector) -> SimdVector:
        """Combine the running totals of two disjoint sets of terms."""
        return total + other_total

    def compute_distances(self, operands: RowAndTile, missing_rule: MissingValueRule | None) -> SimdVector:
        """Return the distances from the row in `operands` to each row of its tile."""
        return _sum_terms(self, None, operands, missing_rule)


class EuclideanNorm(NamedTuple):
    """The norm for p = 2, or its square if `takes_root` is False."""

    takes_root: bool

    def add_difference(self, total: SimdVector, difference: SimdVector, scale: Any) -> SimdVector:
        return total + difference * difference

    def merge_totals(self, total: SimdVector, other_total: SimdVector) -> SimdVector:
        return total + other_total

    def compute_distances(self, operands: RowAndTile, missing_rule: MissingValueRule | None) -> SimdVector:
        total = _sum_terms(self, None, operands, missing_rule)
        return sqrt(total) if self.takes_root else total


class ChebyshevNorm(NamedTuple):
    """The norm for p = inf."""

    p: float

    def add_difference(self, total: SimdVector, difference: SimdVector, scale: Any) -> SimdVector:
        return maximum(absolute(difference), total)

    def merge_totals(self, total: SimdVector, other_total: SimdVector) -> SimdVector:
        return maximum(other_total, total)

    def compute_distances(self, operands: RowAndTile, missing_rule: MissingValueRule | None) -> SimdVector:
        max_difference, shared_weight = _accumulate_terms(self, None, operands, missing_rule)
        return max_difference if missing_rule is None else where(shared_weight > 0.0, max_difference, np.nan)


class GeneralNorm(NamedTuple):
    """The norm for any other p. Differences are divided by the pair's maximum, so that no power overflows."""

    p: float

    def add_difference(self, total: SimdVector, difference: SimdVector, scale: Any) -> SimdVector:
        return total + compute_power(absolute(difference) * scale, self.p)

    def merge_totals(self, total: SimdVector, other_total: SimdVector) -> SimdVector:
        return total + other_total

    def compute_distances(self, operands: RowAndTile, missing_rule: MissingValueRule | None) -> SimdVector:
        max_difference = _accumulate_terms(ChebyshevNorm(np.inf), 1.0, operands, missing_rule)[0]
        scale = where(max_difference > 1e-300, 1.0 / max_difference, 0.0)
        return max_difference * compute_power(_sum_terms(self, scale, operands, missing_rule), 1.0 / self.p)


class PrecomputedDistances(NamedTuple):
    """A substitute for a norm that reads distances from a matrix. Each point's only coordinate is an offset into it."""

    matrix: Floats  # flattened, and padded by TILE_WIDTH

    def compute_distances(self, operands: RowAndTile, missing_rule: MissingValueRule | None) -> SimdVector:
        points, row, tile = operands[:3]
        return load(self.matrix, int(points.coordinates[0, row] + tile[0]))


# numba does not compile the methods of a named tuple, so these overloads dispatch to the class of the instance.


@overload_tuple_method("add_difference")
def _resolve_add_difference(self: Any, total: Any, difference: Any, scale: Any) -> Any:
    return self.instance_class.add_difference


@overload_tuple_method("merge_totals")
def _resolve_merge_totals(self: Any, total: Any, other_total: Any) -> Any:
    return self.instance_class.merge_totals


@overload_tuple_method("compute_distances")
def _resolve_compute_distances(self: Any, operands: Any, missing_rule: Any) -> Any:
    return self.instance_class.compute_distances


def create_norm(p: float, takes_root: bool) -> Any:
    """Return the `norm` argument of the kernels for the exponent `p`. `takes_root` applies only to p = 2."""
    if p == 1:
        return ManhattanNorm(float(p))
    if p == 2:
        return EuclideanNorm(takes_root)
    if p == np.inf:
        return ChebyshevNorm(float(p))
    return GeneralNorm(float(p))


@compile_kernel
def fill_distance_matrix(
    norm: Any,
    codebook: Codebook,
    missing_rule: MissingValueRule | None,
    left: Points,
    right: Points,
    distance_scale: float,
    out: Floats,
    scratch: Floats,
) -> None:
    """Set `out[i, j]` to `distance_scale` times the distance from row i of `left` to row j of `right`."""
    allow_unrolling()  # about 17% faster if a nominal column has many categories
    scratch = scratch[get_aligned_offset(scratch) :]
    tile = scratch[TILE_WIDTH:]
    row_count, column_count = out.shape
    for start in range(0, column_count, TILE_WIDTH):
        stop = min(start + TILE_WIDTH, column_count)
        load_tile(right, start, stop, codebook, tile)
        for row in range(row_count):
            distances = norm.compute_distances((left, row, tile, codebook, 0), missing_rule) * distance_scale
            if stop - start == TILE_WIDTH:
                store(out, row * column_count + start, distances)
            else:
                store(scratch, 0, distances)
                for lane in range(stop - start):
                    out[row, start + lane] = scratch[lane]
