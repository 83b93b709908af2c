"""Select neighbor candidates from float32 products, and then compute their exact distances."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from frameclust.engine.kernel_types import TILE_WIDTH, CandidateLists, NeighborArrays
from frameclust.engine.kernels.blas_distances import compute_squared_distance
from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.engine.kernels.neighbor_heaps import is_worse, replace_worst
from frameclust.engine.kernels.simd import load, maximum, reduce_any, store, to_bitmask
from frameclust.support.typing import Bools, Floats, Ints


@compile_inline
def _insert_candidate(lists: CandidateLists, row: int, lower_bound: float, candidate: int) -> None:
    """Insert `candidate` into the list of `row` in descending order of `lower_bound`, dropping the first entry."""
    lower_bounds = lists.lower_bounds[row]
    candidate_rows = lists.candidate_rows[row]
    one = np.uint64(1)  # an unsigned index needs no wraparound check
    index = np.uint64(0)
    while index + one < np.uint64(len(lower_bounds)) and lower_bounds[index + one] > lower_bound:
        lower_bounds[index] = lower_bounds[index + one]
        candidate_rows[index] = candidate_rows[index + one]
        index += one
    lower_bounds[index] = lower_bound
    candidate_rows[index] = candidate
    lists.thresholds[row] = lower_bounds[0]


@compile_kernel
def update_candidate_lists(
    products: Floats,
    block: tuple[int, int, int, int],
    left: CandidateLists,
    right: CandidateLists,
    updates_both: bool,
    scratch: Floats,
) -> None:
    """Insert the columns of a block of `products` into the `left` lists of its rows, where they pass the threshold.

    `block` is (first row, row count, first column, column count). `products` is flattened and padded by `TILE_WIDTH`.
    If `updates_both` is True, the rows are also inserted into the `right` lists of the columns.
    """
    first_row, row_count, first_column, column_count = block
    for row in range(first_row, first_row + row_count):
        row_origin = (row - first_row) * column_count - first_column
        for start in range(first_column, first_column + column_count, TILE_WIDTH):
            right_norms = load(right.min_squared_norms, start)
            lower_bounds = right_norms - 2.0 * load(products, row_origin + start) + left.min_squared_norms[row]
            is_close = maximum(load(right.thresholds, start), left.thresholds[row]) > lower_bounds
            if not reduce_any(is_close):
                continue
            store(scratch, 0, lower_bounds)
            remaining_lanes = to_bitmask(is_close)
            while remaining_lanes:
                lane = trailing_zeros(remaining_lanes)
                remaining_lanes &= remaining_lanes - 1  # clears the lowest set bit
                column = start + lane
                if column < first_column + column_count and left.tags[row] != right.tags[column]:
                    if scratch[lane] < left.thresholds[row]:
                        _insert_candidate(left, row, scratch[lane], column)
                    if updates_both and scratch[lane] < right.thresholds[column]:
                        _insert_candidate(right, column, scratch[lane], row)


@compile_kernel
def verify_candidates(
    lists: tuple[Floats, Ints],
    rows: tuple[Floats, Floats],
    candidate_ranks: Ints,
    neighbors: NeighborArrays,
    tie_tolerance: float,
    is_exact: Bools,
) -> None:
    """Compute the exact squared distances of each query's candidates, and store the best in its heap in `neighbors`.

    `lists` is (lower bounds, candidate rows), and `rows` is (query coordinates, candidate coordinates). `is_exact` is
    set to True for a query if no row outside its list can be among its neighbors.
    """
    lower_bounds, candidate_rows = lists
    query_coordinates, candidate_coordinates = rows
    costs, ranks = neighbors
    for query in range(len(lower_bounds)):
        is_exact[query] = candidate_rows[query, 0] < 0  # the list is not full
        for index in range(lower_bounds.shape[1] - 1, -1, -1):
            candidate = candidate_rows[query, index]
            if candidate < 0 or lower_bounds[query, index] * (1 - tie_tolerance) > costs[query, 0]:
                is_exact[query] = True
                break
            cost = compute_squared_distance(query_coordinates[query], candidate_coordinates[candidate])
            rank = candidate_ranks[candidate]
            if is_worse(costs[query, 0], ranks[query, 0], cost, rank, tie_tolerance):
                replace_worst(costs[query], ranks[query], costs.shape[1], cost, rank, tie_tolerance)
