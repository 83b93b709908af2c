"""Euclidean distances between high-dimensional rows, by a BLAS product: |x - y|^2 = |x|^2 + |y|^2 - 2 x.y."""

from math import ceil
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import split_range
from frameclust.engine import kernels
from frameclust.engine.kernel_types import Points, ProductFactors
from frameclust.support import pool
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Floats

FLOAT32_UNDERFLOW = 1e-30  # smaller products lose digits in float32

# (relative, absolute) thresholds, by the item size of the products. A squared distance below relative * (the sum of
# both squared norms) + absolute is recomputed. Above that, it has 12 accurate digits in float64 and 6 in float32.
_CANCELLATION_THRESHOLDS = {8: np.array([1e-4, 0.0]), 4: np.array([0.5, FLOAT32_UNDERFLOW], np.float32)}

# The range of the maximum squared norm in float32. It leaves a margin for sums above it and for shorter rows below.
_MIN_FLOAT32_SQUARED_NORM = 1e-20
_MAX_FLOAT32_SQUARED_NORM = 1e30

_PIVOT_SAMPLE_ROWS = 256  # a cluster that such a sample misses contains too few pairs to affect the run time
_TRANSPOSE_CHUNK_VALUES = 1 << 16  # this many values stay in the CPU cache


class BlasDistances(NamedTuple):
    """The product factors of two sets of rows, which may be the same object."""

    left: ProductFactors
    right: ProductFactors

    @classmethod
    def create_float64(cls, left: Points, right: Points) -> BlasDistances:
        """Create float64 factors. Rows are centered only if cancellation would otherwise affect most pairs."""
        sample = left.coordinates[:, :: max(1, left.row_count // 16)]
        center = sample.mean(axis=1, keepdims=True)
        is_far_from_origin = (center**2).sum() > 0.99 * (sample**2).sum(axis=0).mean()

        def create_factors(coordinates: Floats) -> ProductFactors:
            offsets = coordinates - center if is_far_from_origin else coordinates
            return ProductFactors(coordinates.T, offsets.T, offsets.T, np.einsum("ij,ij->j", offsets, offsets))

        left_factors = create_factors(left.coordinates)
        return cls(left_factors, left_factors if right is left else create_factors(right.coordinates))

    @classmethod
    def create_float32(cls, left: Points, right: Points, pivot_count: int) -> BlasDistances | None:
        """Create float32 factors, which multiply twice as fast. Return None if the norms are out of range for that.

        The error of a product grows with the norms of its rows, so each row is centered on the nearest of up to
        `pivot_count` pivots.
        """
        sample = left.coordinates[:, :: ceil(left.row_count / _PIVOT_SAMPLE_ROWS)].T
        pivots = _select_pivots(sample, pivot_count)
        between_pivots = np.square(pivots[:, None] - pivots).sum(axis=2)
        left_factors = _create_float32_factors(left.coordinates, pivots, between_pivots)
        right_factors = left_factors
        if right is not left:
            right_factors = _create_float32_factors(right.coordinates, pivots, between_pivots)
        max_squared_norm = max(left_factors.squared_norms.max(), right_factors.squared_norms.max())
        max_magnitude = max(max_squared_norm, between_pivots.max())
        if max_squared_norm > _MIN_FLOAT32_SQUARED_NORM and max_magnitude < _MAX_FLOAT32_SQUARED_NORM:
            return cls(left_factors, right_factors)
        return None

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the products."""
        return self.left.squared_norms.dtype

    def multiply_factors(self, rows: slice, columns: slice, out: Floats) -> None:
        """Write the dot products of the left factor's `rows` with the right factor's `columns` to `out`."""
        with limit_blas_threads():
            np.matmul(self.left.left_factor[rows], self.right.right_factor[columns].T, out=out)

    def compute_distances(self, rows: slice, columns: slice, takes_root: bool, out: Floats) -> None:
        """Write the distances from the left `rows` to the right `columns` to `out`, squared unless `takes_root`."""
        self.multiply_factors(rows, columns, out)
        coordinates = self.left.rows[rows], self.right.rows[columns]
        squared_norms = self.left.squared_norms[rows], self.right.squared_norms[columns]
        thresholds = _CANCELLATION_THRESHOLDS[out.itemsize]
        kernels.blas_distances.convert_products_to_distances(out, coordinates, squared_norms, thresholds, takes_root)
        has_pivot_terms = self.left.left_factor.shape != self.left.rows.shape
        if has_pivot_terms and self.left is self.right and rows == columns:
            # Restore symmetry: d(x, y) and d(y, x) add the pivot terms in different orders.
            np.minimum(out, out.T.copy(), out=out)


def _select_pivots(sample: Floats, pivot_count: int) -> Floats:
    """Return the means of up to `pivot_count` parts of the (rows, axes) `sample`, by farthest-point traversal."""
    offsets = sample - sample.mean(axis=0)
    squared_norms = np.einsum("ij,ij->i", offsets, offsets)
    min_squared_distances = np.full(len(sample), np.inf)
    nearest_pivots = np.zeros(len(sample), np.int64)
    with limit_blas_threads():
        for pivot in range(pivot_count):
            farthest_row = min_squared_distances.argmax()
            squared_distances = squared_norms + squared_norms[farthest_row] - 2 * offsets @ offsets[farthest_row]
            nearest_pivots[squared_distances < min_squared_distances] = pivot
            min_squared_distances = np.fmin(min_squared_distances, squared_distances)
    return np.array([sample[nearest_pivots == pivot].mean(axis=0) for pivot in np.unique(nearest_pivots)])


def _create_float32_factors(coordinates: Floats, pivots: Floats, between_pivots: Floats) -> ProductFactors:
    """Return the factors of the (axes, rows) `coordinates`. `between_pivots` contains squared distances."""
    axis_count, row_count = coordinates.shape
    if len(pivots) > 1:
        left_factor = np.empty((row_count, axis_count + 2 * len(pivots)), np.float32)
        right_factor = np.empty_like(left_factor)
    else:
        left_factor = right_factor = np.empty((row_count, axis_count), np.float32)
    squared_norms = np.empty(row_count, np.float32)
    factors = ProductFactors(np.empty((row_count, axis_count)), left_factor, right_factor, squared_norms)

    def fill_rows(rows: slice) -> None:
        for chunk in split_range(rows.stop, max(8, _TRANSPOSE_CHUNK_VALUES // axis_count), rows.start):
            factors.rows[chunk] = coordinates[:, chunk].T
            chunk_factors = ProductFactors._make(array[chunk] for array in factors)
            kernels.blas_distances.fill_factors(pivots, between_pivots, chunk_factors, np.empty(len(pivots)))

    pool.run_tasks(fill_rows, split_range(row_count, max(8, 8 * _TRANSPOSE_CHUNK_VALUES // axis_count)))
    return factors
