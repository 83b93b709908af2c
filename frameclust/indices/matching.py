"""The maximum weight of a one-to-one matching of the rows of a sparse matrix with its columns."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linear_sum_assignment
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from frameclust.data.segments import compact_keys
from frameclust.support.typing import Floats, Ints

_MAX_DENSE_CELLS = 1 << 20  # a larger matrix is faster to match as a sparse graph
_MIN_REMOVED_PROPORTION = 0.01  # of the cells, in each round of reduction; this keeps the total time linear


class SparseMatrix(NamedTuple):
    """A matrix of `shape` with the positive `weights` at (`rows`, `columns`)."""

    weights: Floats
    rows: Ints
    columns: Ints
    shape: tuple[int, int]

    def transpose(self) -> SparseMatrix:
        """Return the matrix with rows and columns exchanged."""
        return SparseMatrix(self.weights, self.columns, self.rows, self.shape[::-1])


def compute_max_matching_weight(matrix: SparseMatrix) -> float:
    """Return the largest sum of cells of `matrix` of which no two share a row or a column."""
    row_count, column_count = matrix.shape
    if row_count * column_count <= _MAX_DENSE_CELLS:
        return _solve_dense(matrix)
    # SciPy's time is quadratic in the rows. The reduction leaves few of them, unless the two partitions are unrelated.
    total_weight = 0.0
    while cell_count := len(matrix.weights):
        row_gain, matrix = _subtract_row_gains(matrix)
        column_gain, matrix = _subtract_row_gains(matrix.transpose())
        total_weight += row_gain + column_gain
        if len(matrix.weights) > (1 - _MIN_REMOVED_PROPORTION) * cell_count:
            return total_weight + _solve_sparse(matrix)
    return total_weight


def _subtract_row_gains(matrix: SparseMatrix) -> tuple[float, SparseMatrix]:
    """Return a weight, and a matrix whose maximum matching weight is lower than that of `matrix` by that weight.

    A row can take any column by outbidding the other rows, so it gains at least its largest lead in a column. That is a
    lower bound on its dual variable. It is subtracted from the row, and the cells that are not positive are dropped.
    """
    weights, rows, columns, (row_count, column_count) = matrix
    column_maxima = _compute_maxima(weights, columns, column_count)
    is_maximum = weights == column_maxima[columns]
    is_tied = np.bincount(columns[is_maximum], minlength=column_count) > 1
    second_maxima = _compute_maxima(np.where(is_maximum & ~is_tied[columns], 0, weights), columns, column_count)
    gains = _compute_maxima(weights - second_maxima[columns], rows, row_count)
    weights = weights - gains[rows]
    is_positive = weights > 0
    return float(gains.sum()), SparseMatrix(weights[is_positive], rows[is_positive], columns[is_positive], matrix.shape)


def _compute_maxima(values: Floats, codes: Ints, code_count: int) -> Floats:
    """Return the maximum of 0 and the `values` of each code."""
    maxima = np.zeros(code_count)
    np.maximum.at(maxima, codes, values)
    return maxima


def _solve_dense(matrix: SparseMatrix) -> float:
    dense_matrix = np.zeros(matrix.shape)
    dense_matrix[matrix.rows, matrix.columns] = matrix.weights
    matching = linear_sum_assignment(dense_matrix, maximize=True)
    return float(dense_matrix[matching].sum())


def _solve_sparse(matrix: SparseMatrix) -> float:
    rows, used_rows = compact_keys(matrix.rows, matrix.shape[0])
    columns, used_columns = compact_keys(matrix.columns, matrix.shape[1])
    # SciPy requires a full matching, so each row also gets a dummy column with weight 0.
    all_rows = np.arange(len(used_rows))
    row_indices = np.append(rows, all_rows).astype(np.int32)
    column_indices = np.append(columns, len(used_columns) + all_rows).astype(np.int32)
    # All weights are incremented by 1, because SciPy treats a zero as an absent edge.
    edge_weights = np.append(matrix.weights + 1, np.ones(len(used_rows)))
    graph = csr_array((edge_weights, (row_indices, column_indices)))
    matching = min_weight_full_bipartite_matching(graph, maximize=True)
    return float((graph[matching] - 1).sum())
