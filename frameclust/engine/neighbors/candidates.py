"""Exact neighbors where a tree prunes too little: candidates from float32 products, verified in float64.

The rounding error of a product is at most a known proportion of the squared norms of its rows, which gives a lower
bound on each distance. A result is exact once the next bound in the candidate list exceeds the worst distance kept.
"""

from contextlib import nullcontext
from threading import Lock

import numpy as np

from frameclust.data.segments import split_range
from frameclust.engine import kernels
from frameclust.engine.blas_distances import FLOAT32_UNDERFLOW, BlasDistances
from frameclust.engine.distance_matrix import BLAS_BLOCK_ROWS
from frameclust.engine.kernel_types import TILE_WIDTH, CandidateLists, NeighborArrays, ProductFactors, SearchRows
from frameclust.support import pool
from frameclust.support.typing import Bools

MAX_NEIGHBORS = 96  # keeping a longer list sorted costs more than the products
_EXTRA_CANDIDATES = 3  # list entries beyond the neighbor count; rounding rarely reorders more rows than this


def search_candidate_lists(
    queries: SearchRows, candidates: SearchRows, neighbors: NeighborArrays, tie_tolerance: float
) -> Bools:
    """Fill the heaps in `neighbors` by squared Euclidean distance, and return which `queries` have exact results.

    All costs in `neighbors` must initially equal the squared search radius.
    """
    is_exact = np.zeros(queries.points.row_count, bool)
    # The pivot is computed from the first argument, which must be the candidates.
    transposed = BlasDistances.create_float32(candidates.points, queries.points, pivot_count=1)
    if transposed is None:
        return is_exact
    products = BlasDistances(transposed.right, transposed.left)
    is_symmetric = products.left is products.right and queries.tags is candidates.tags
    costs, ranks = neighbors
    max_cost = costs[0, 0] * (1 + 2 * tie_tolerance)
    query_lists = _create_lists(products.left, queries, costs.shape[1] + _EXTRA_CANDIDATES, max_cost)
    column_lists = query_lists if is_symmetric else _create_lists(products.right, candidates, 0, -np.inf)
    row_slices = split_range(queries.points.row_count, BLAS_BLOCK_ROWS)
    column_slices = split_range(candidates.points.row_count, BLAS_BLOCK_ROWS)
    locks = [Lock() for _ in row_slices]

    def process_block(task: int) -> None:
        # Blocks are scheduled by antidiagonals, which use each slice once, so threads rarely wait for a lock.
        antidiagonal, row_block = divmod(task, len(row_slices))
        column_block = (antidiagonal - row_block) % len(column_slices)
        if is_symmetric and column_block < row_block:
            return
        rows = row_slices[row_block]
        columns = column_slices[column_block]
        row_count = rows.stop - rows.start
        column_count = columns.stop - columns.start
        buffer = np.empty(row_count * column_count + TILE_WIDTH, np.float32)
        products.multiply_factors(rows, columns, buffer[:-TILE_WIDTH].reshape(row_count, column_count))
        block = rows.start, row_count, columns.start, column_count
        updates_both = is_symmetric and row_block != column_block
        column_lock = locks[column_block] if updates_both else nullcontext()
        with locks[row_block], column_lock:
            kernels.candidates.update_candidate_lists(
                buffer, block, query_lists, column_lists, updates_both, np.empty(TILE_WIDTH)
            )

    def verify_rows(rows: slice) -> None:
        lists = query_lists.lower_bounds[rows], query_lists.candidate_rows[rows]
        coordinates = products.left.rows[rows], products.right.rows
        heaps = costs[rows], ranks[rows]
        kernels.candidates.verify_candidates(lists, coordinates, candidates.ids, heaps, tie_tolerance, is_exact[rows])

    pool.run_tasks(process_block, range(len(row_slices) * len(column_slices)))
    pool.run_tasks(verify_rows, row_slices)
    return is_exact


def _create_lists(factors: ProductFactors, rows: SearchRows, list_length: int, max_cost: float) -> CandidateLists:
    """Return empty candidate lists for `rows` that accept lower bounds below `max_cost`."""
    row_count, axis_count = factors.rows.shape
    # The error of a float32 sum of `axis_count` terms, and of rounding the rows and their norms to float32.
    relative_error = (axis_count + 8) * 2.0**-24
    min_squared_norms = factors.squared_norms.astype(float) * (1 - relative_error) - FLOAT32_UNDERFLOW
    return CandidateLists(
        min_squared_norms=np.append(min_squared_norms, np.zeros(TILE_WIDTH)),
        tags=rows.tags,
        lower_bounds=np.full((row_count, list_length), max_cost),
        candidate_rows=np.full((row_count, list_length), -1),
        thresholds=np.full(row_count + TILE_WIDTH, max_cost),
    )
