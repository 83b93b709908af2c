"""Distance matrices, computed whole or in blocks."""

from collections import deque
from collections.abc import Callable, Iterator
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.segments import split_range
from frameclust.engine import kernels
from frameclust.engine.blas_distances import BlasDistances
from frameclust.engine.kernel_types import TILE_WIDTH, MissingValueRule, Points
from frameclust.engine.space import KernelArguments, Space, compute_norm
from frameclust.support import pool
from frameclust.support.typing import Floats

BLAS_BLOCK_ROWS = 768  # such a block of products takes about a millisecond, and stays in the outer CPU cache
STORED_BLOCK_ROWS = 512  # for a block that is written and then read again: 2 MB stay in the CPU cache

_MIN_BLAS_AXES = 88  # measured: from here on, a matrix product is faster than differences
_PIVOT_COUNT = 16  # for float32 products: they add 8% to 384 axes, and leave few pairs to be recomputed
_MIN_FLOAT32_ROWS = 512  # on each side; with fewer, creating the factors costs as much as it saves
_BLOCK_NANOSECONDS = 3e6  # 100 times the overhead of a task
_MAX_BLOCK_ROWS = 2048  # so that there are enough tasks for all threads
_MIN_MIRROR_NANOSECONDS = 2.5  # per pair; a cheaper distance is faster to recompute than to copy across the diagonal
_STRIP_ROWS = 256  # matrix rows per task: enough to amortize loading the other side into tiles
_MIN_STRIP_VALUES = 1 << 18  # enough to amortize the overhead of a task
_MAX_STRIP_VALUES = 1 << 26  # few enough to respond quickly to Ctrl-C
_CONDENSED_STRIP_ROWS = 128  # each strip also computes, and discards, a triangle of this size
_ANTIPODAL_CHORD = 1.9999  # the angle of a longer chord is ill-conditioned
_EMPTY_MISSING_RULE = MissingValueRule(np.empty(0), np.empty(0), is_additive=False)


class PrecomputedBlock(NamedTuple):
    """A block of distances, with the arguments that make a kernel read it instead of computing distances."""

    matrix: Floats
    kernel_arguments: KernelArguments
    row_points: Points
    column_points: Points


def should_use_blas(space: Space, row_count: int, column_count: int) -> bool:
    """Return whether a matrix product is the fastest way to compute a `row_count` x `column_count` block."""
    axis_count = space.term_count - len(space.nominal_terms)
    is_large = axis_count >= _MIN_BLAS_AXES and min(row_count, column_count) >= TILE_WIDTH
    return is_large and space.p == 2 and space.is_compiled and not space.has_missing


def should_compute_in_kernels(space: Space, row_count: int, column_count: int) -> bool:
    """Return whether the kernels compute a block of this shape themselves, rather than read a `PrecomputedBlock`."""
    return space.is_compiled and not should_use_blas(space, row_count, column_count)


def get_max_block_rows(space: Space) -> int:
    """Return the row count, a multiple of `TILE_WIDTH`, at which a square block of distances takes milliseconds."""
    if should_use_blas(space, TILE_WIDTH, TILE_WIDTH):
        return BLAS_BLOCK_ROWS
    row_count = min(int(sqrt(_BLOCK_NANOSECONDS / space.nanoseconds_per_pair)), _MAX_BLOCK_ROWS)
    return max(1, row_count // TILE_WIDTH) * TILE_WIDTH


def is_thread_safe(space: Space) -> bool:
    """Return whether several threads may compute distances in `space` at the same time."""
    return space.custom_distance is None or space.custom_distance.threaded


def compute_distance_block(
    space: Space, left: Points, right: Points, distance_scale: float = 1.0, out: Floats | None = None
) -> Floats:
    """Return the (left rows, right rows) distances in encoded units times `distance_scale`, in `out` if provided."""
    space.require_single_group()
    left.validate_layout()
    right.validate_layout()
    if out is None:
        out = np.empty((left.row_count, right.row_count))
    if space.custom_distance is not None:
        out[:] = space.custom_distance.compute_block(left.coordinates.T, None if left is right else right.coordinates.T)
    elif space.is_angular:
        _fill_angles(space, left, right, out)
    elif should_use_blas(space, left.row_count, right.row_count):
        DistanceBlocks(space, left, right).fill_block(slice(None), slice(None), 1.0, out)
    else:
        scratch = np.empty(space.get_tile_buffer_size() + TILE_WIDTH)
        kernels.distance.fill_distance_matrix(*space.get_kernel_arguments(), left, right, distance_scale, out, scratch)
        return out
    if distance_scale != 1:
        out *= distance_scale
    return out


def allocate_precomputed_block(
    space: Space, row_count: int, column_count: int, dtype: Any = np.float64
) -> PrecomputedBlock:
    """Return a `row_count` x `column_count` block whose `matrix` the caller must fill."""
    buffer = np.empty(row_count * column_count + TILE_WIDTH, dtype)
    buffer[-TILE_WIDTH:] = 0  # the kernels read whole vectors
    row_offsets = np.arange(float(row_count)) * column_count
    column_offsets = np.arange(float(column_count))
    return PrecomputedBlock(
        matrix=buffer[:-TILE_WIDTH].reshape(row_count, column_count),
        kernel_arguments=(kernels.distance.PrecomputedDistances(buffer), space.codebook, _EMPTY_MISSING_RULE),
        row_points=Points.from_coordinates(row_offsets[None]),
        column_points=Points.from_coordinates(column_offsets[None]),
    )


def _fill_angles(space: Space, left: Points, right: Points, out: Floats) -> None:
    """Write the angles between the unit vectors `left` and `right` to `out`.

    For a nearly antipodal pair x and y, the angle is computed from the chord between x and -y.
    """
    chords = compute_distance_block(space.minkowski_space, left, right, out=out)
    rows, columns = np.nonzero(chords > _ANTIPODAL_CHORD)
    out[:] = space.finalize_distances(chords)
    supplementary_chords = compute_norm(left.coordinates[:, rows] + right.coordinates[:, columns], 2)
    out[rows, columns] = np.pi - space.finalize_distances(supplementary_chords)


class DistanceBlocks:
    """The distance matrix between `left` and `right`, or within `left` if `right` is None, computed block by block.

    If `allow_float32` is True, high-dimensional float32 input is multiplied in float32, which gives 6 digits.
    """

    def __init__(self, space: Space, left: Points, right: Points | None, *, allow_float32: bool = False) -> None:
        self.space = space
        self.left = left.validate_layout()
        self.right = left if right is None else right.validate_layout()
        self.blas_distances = self._create_blas_distances(allow_float32)
        self.dtype = np.dtype(float) if self.blas_distances is None else self.blas_distances.dtype

    def _create_blas_distances(self, allow_float32: bool) -> BlasDistances | None:
        """Return the product factors of both sides, or None if a matrix product is not applicable or not faster."""
        if not should_use_blas(self.space, self.left.row_count, self.right.row_count):
            return None
        has_many_rows = min(self.left.row_count, self.right.row_count) >= _MIN_FLOAT32_ROWS
        if allow_float32 and self.space.has_float32_input and has_many_rows:
            float32_distances = BlasDistances.create_float32(self.left, self.right, _PIVOT_COUNT)
            if float32_distances is not None:
                return float32_distances
        return BlasDistances.create_float64(self.left, self.right)

    def fill_block(self, rows: slice, columns: slice, distance_scale: float, out: Floats) -> None:
        """Write the block [`rows`, `columns`] of the matrix, times `distance_scale`, to `out`."""
        space = self.space
        if self.blas_distances is None:
            row_points = self.left.take(rows)
            is_diagonal = self.left is self.right and rows == columns
            column_points = row_points if is_diagonal else self.right.take(columns)
            compute_distance_block(space, row_points, column_points, distance_scale, out)
            return
        self.blas_distances.compute_distances(rows, columns, space.takes_root and not space.nominal_terms, out)
        if space.nominal_terms:
            row_codes = Points(self.left.coordinates[:0], self.left.codes).take(rows)
            column_codes = Points(self.right.coordinates[:0], self.right.codes).take(columns)
            out += compute_distance_block(space.nominal_subspace, row_codes, column_codes)
            if space.takes_root:
                np.sqrt(out, out=out)
        if distance_scale != 1:
            out *= distance_scale

    def precompute_block(self, rows: slice, columns: slice) -> PrecomputedBlock:
        """Return the block [`rows`, `columns`] in the form that the kernels read."""
        block = allocate_precomputed_block(self.space, rows.stop - rows.start, columns.stop - columns.start, self.dtype)
        self.fill_block(rows, columns, 1.0, block.matrix)
        return block

    def map_blocks[Result](
        self, distance_scale: float, function: Callable[[slice, slice, Floats], Result]
    ) -> Iterator[Result]:
        """Yield `function(rows, columns, distances)` for each block, computed on the thread pool.

        If both sides are the same rows, the blocks below the diagonal are skipped.
        """
        block_rows = min(get_max_block_rows(self.space), STORED_BLOCK_ROWS)
        row_slices = split_range(self.left.row_count, block_rows)
        column_slices = split_range(self.right.row_count, block_rows)
        blocks: list[tuple[slice, slice]] = []
        for row_block, rows in enumerate(row_slices):
            first_column_block = row_block if self.left is self.right else 0
            blocks.extend((rows, columns) for columns in column_slices[first_column_block:])

        def process_block(block: tuple[slice, slice]) -> Result:
            rows, columns = block
            distances: Floats = np.empty((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
            self.fill_block(rows, columns, distance_scale, distances)
            return function(rows, columns, distances)

        return pool.map_tasks(process_block, blocks, threaded=is_thread_safe(self.space))


def compute_distance_matrix(space: Space, left: Points, right: Points | None, dtype: Any = np.float64) -> Floats:
    """Return all distances in the metric's units. If `right` is None, the matrix is symmetric with a zero diagonal."""
    column_points = left if right is None else right
    distance_scale = float(space.distance_scale[0])
    matrix = np.empty((left.row_count, column_points.row_count), dtype)

    def fill_strip(rows: slice) -> None:
        compute_distance_block(space, left.take(rows), column_points, distance_scale, matrix[rows])

    def write_block(rows: slice, columns: slice, distances: Floats) -> None:
        matrix[rows, columns] = distances
        if rows != columns and column_points is left:
            matrix[columns, rows] = distances.T

    if should_compute_in_kernels(space, *matrix.shape) and space.nanoseconds_per_pair < _MIN_MIRROR_NANOSECONDS:
        # Both triangles are computed. The kernels give bitwise equal results for d(x, y) and d(y, x).
        min_strip_rows = _MIN_STRIP_VALUES // max(1, column_points.row_count)
        max_strip_rows = _MAX_STRIP_VALUES // max(1, column_points.row_count)
        strip_rows = max(TILE_WIDTH, min_strip_rows, min(_STRIP_ROWS, max_strip_rows))
        pool.run_tasks(fill_strip, split_range(left.row_count, strip_rows))
    else:
        blocks = DistanceBlocks(space, left, right, allow_float32=matrix.dtype == np.float32)
        deque(blocks.map_blocks(distance_scale, write_block), maxlen=0)  # exhausts the iterator
    if right is None:
        np.fill_diagonal(matrix, 0)
    return matrix


def compute_condensed_distances(
    space: Space, points: Points, dtype: Any = np.float64, distance_scale: float | None = None
) -> Floats:
    """Return SciPy's condensed vector of the distances for i < j. `distance_scale` defaults to that of `space`."""
    row_count = points.row_count
    if distance_scale is None:
        distance_scale = float(space.distance_scale[0])
    condensed = np.empty(row_count * (row_count - 1) // 2, dtype)

    def fill_strip(rows: slice) -> None:
        later_points = points.take(slice(rows.start, row_count))
        strip = compute_distance_block(space, points.take(rows), later_points, distance_scale)
        for strip_row, row in enumerate(range(rows.start, rows.stop)):
            start = row * row_count - row * (row + 1) // 2
            condensed[start : start + row_count - row - 1] = strip[strip_row, strip_row + 1 :]

    rows_per_task = pool.MAX_TASK_NANOSECONDS / space.nanoseconds_per_pair / max(row_count, 1)
    strip_rows = int(np.clip(rows_per_task, 1, _CONDENSED_STRIP_ROWS))
    pool.run_tasks(fill_strip, split_range(row_count, strip_rows), threaded=is_thread_safe(space))
    return condensed
