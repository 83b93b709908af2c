"""Per-cluster sums and counts over rows, from which means and contingency tables are computed."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from frameclust.data.counts import KeyCounts
from frameclust.data.segments import bounds_to_slices, combine_codes, count_codes, is_dense, to_divisors
from frameclust.engine import kernels
from frameclust.engine.kernel_types import Points
from frameclust.support import pool
from frameclust.support.typing import Array, Floats, Ints

_MIN_CELLS_PER_TASK = 500  # each cell sums a series, so this many amortize the overhead of a task
_MAX_EXTRA_TASKS = 64  # more tasks give no speedup


def _to_read_only(array: Array) -> Array:
    """Return a read-only view of `array`. A frame's arrays may be read-only, and numba would compile both variants."""
    view = array.view()
    view.flags.writeable = False
    return view


class ClusterMoments(NamedTuple):
    """The count, mean and sum of squared deviations of each cluster, as (axes, clusters) arrays.

    A mean is stored as an anchor, which is a value in the cluster, plus a shift, so that large means lose no digits.
    """

    anchors: Floats  # NaN where a cluster has no value
    shifts: Floats
    counts: Floats
    squared_deviation_sums: Floats  # about the mean

    @classmethod
    def from_coordinates(
        cls, blocks: list[Floats], cluster_ids: Ints, weights: Floats | None, cluster_count: int
    ) -> ClusterMoments:
        """Compute the moments of the vertically stacked (axes, rows) `blocks`, skipping NaN and cluster -1."""
        axis_bounds = [0, *accumulate(map(len, blocks))]
        cluster_sizes = count_codes(cluster_ids, cluster_count, weights)
        moments = np.empty((4, axis_bounds[-1], cluster_count))
        scratch = np.empty((cluster_count, 3))
        cluster_ids = _to_read_only(cluster_ids)
        for coordinates, first_axis in zip(blocks, axis_bounds[:-1], strict=True):
            kernels.row_reductions.compute_cluster_moments(
                _to_read_only(coordinates), first_axis, cluster_ids, weights, cluster_sizes, moments, scratch
            )
        return cls(moments[0], moments[1], moments[2], moments[3])

    def merge(self, other: ClusterMoments) -> ClusterMoments:
        """Return the moments of the rows of both `self` and `other` (Chan, Golub and LeVeque)."""
        has_values = self.counts > 0
        counts = self.counts + other.counts
        mean_differences = other.anchors - self.anchors + (other.shifts - self.shifts)
        mean_differences = np.where(has_values & (other.counts > 0), mean_differences, 0)
        mean_changes = mean_differences * other.counts / to_divisors(counts)
        anchors = np.where(has_values, self.anchors, other.anchors)
        shifts = np.where(has_values, self.shifts + mean_changes, other.shifts)
        between_sums = mean_differences * mean_changes * self.counts
        squared_deviation_sums = self.squared_deviation_sums + other.squared_deviation_sums + between_sums
        return ClusterMoments(anchors, shifts, counts, squared_deviation_sums)

    @property
    def means(self) -> Floats:
        """The (axes, clusters) means; NaN where a cluster has no value."""
        return self.anchors + self.shifts


def subtract_cluster_means(
    coordinates: Floats, cluster_ids: Ints, anchors: Floats, shifts: Floats, extra_axis_count: int = 0
) -> Floats:
    """Return (`coordinates` - anchor) - shift for the cluster of each row, as an (axes, rows) array.

    `extra_axis_count` uninitialized axes are appended for the caller to fill.
    """
    offsets = np.empty((len(coordinates) + extra_axis_count, len(cluster_ids)))
    kernels.row_reductions.subtract_cluster_means(coordinates, cluster_ids, anchors, shifts, offsets)
    return offsets


def count_code_pairs(
    left: Ints, right: Ints, shape: tuple[int, int], weights: Floats | None, use_kernel: bool = True
) -> KeyCounts:
    """Count the pairs (`left`, `right`), keyed by their flat index in a table of `shape`, and skipping code -1.

    With `use_kernel=False`, only NumPy is used, so numba is not imported.
    """
    cell_count = shape[0] * shape[1]
    if not (use_kernel and is_dense(cell_count, len(left))):
        return KeyCounts.from_keys(combine_codes(left, right, shape[1]), cell_count, weights)
    table = np.zeros(shape)
    kernels.row_reductions.count_code_pairs(_to_read_only(left), _to_read_only(right), weights, table)
    return KeyCounts.from_dense(table.ravel())


def count_context_classes(
    columns: list[Ints], code_bounds: Ints, classes: Ints, class_bounds: Ints, weights: Floats | None
) -> Floats:
    """Return the (codes, classes) counts of the codes of all `columns` against the (contexts, rows) `classes`.

    `code_bounds` delimits the result rows of each column, and `class_bounds` the result columns of each context.
    """
    counts = np.zeros((code_bounds[-1], class_bounds[-1]))
    for codes, code_range in zip(map(_to_read_only, columns), bounds_to_slices(code_bounds), strict=True):
        kernels.row_reductions.count_context_classes(codes, classes, class_bounds, weights, counts[code_range])
    return counts


def compute_sparse_distances(row_bounds: Ints, axes: Ints, values: Floats, left: Ints, right: Ints, p: float) -> Floats:
    """Return the `p`-norm distances between the rows `left` and `right` of a CSR matrix; NaN for an empty row.

    `row_bounds`, `axes` and `values` are the matrix's index pointers, sorted column indices and data.
    """
    distances = np.empty(len(left))
    kernels.row_reductions.compute_sparse_distances(row_bounds, axes, values, left, right, p, distances)
    return distances


def scatter_points(points: Points, indices: Ints, target: Points) -> None:
    """Write each row of `points` to the row of `target` in `indices`, skipping index -1."""
    for source_array, target_array in zip(points, target, strict=True):
        if len(source_array):
            kernels.row_reductions.scatter_columns(source_array, indices, target_array)


def add_value_hashes(values: Array, salts: Ints, hashes: Ints) -> None:
    """Add to the uint64 `hashes` one hash for each row of `values`: codes, or (axes, rows) floats.

    `salts` has random bits for each code, of which -1 is the last, or for each axis.
    """
    if values.ndim == 1:
        kernels.row_reductions.add_code_hashes(_to_read_only(values), salts, hashes)
    else:
        float_bits = np.ascontiguousarray(values, float).view(np.uint64)
        kernels.row_reductions.add_float_hashes(_to_read_only(float_bits), salts, hashes)


def compute_expected_information_terms(row_sums: Floats, column_sums: Floats, table_sums: Floats) -> Floats:
    """Return the expected mutual information term of each contingency table cell, under random permutation.

    The three arrays contain the marginal sums and the table total of each cell.
    """
    terms = np.empty(len(row_sums))
    kernel = kernels.row_reductions.compute_expected_information

    def fill_terms(cells: slice) -> None:
        kernel(row_sums[cells], column_sums[cells], table_sums[cells], terms[cells])

    task_count = 1 + min(len(terms) // _MIN_CELLS_PER_TASK, _MAX_EXTRA_TASKS)
    task_bounds = np.linspace(0, len(terms), task_count + 1).astype(int)
    pool.run_tasks(fill_terms, bounds_to_slices(task_bounds))
    return terms
