"""Metrics that the kernels do not compute: a precomputed matrix, a user's function or a SciPy metric."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.spatial.distance import cdist, pdist, squareform

from frameclust.data.segments import split_range
from frameclust.engine.space import CustomDistance
from frameclust.metrics.base import Metric, MetricParameters
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats

_BOOLEAN_METRIC_NAMES = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPY_METRIC_NAMES = tuple(sorted(("braycurtis", "canberra", "jensenshannon", *_BOOLEAN_METRIC_NAMES)))

_PYTHON_CALL_NANOSECONDS = 5000.0
_NEGATIVE_DISTANCE_TOLERANCE = 1e-12  # a function's result this far below 0 is a rounding error
_SYMMETRY_BLOCK_SIZE = 256  # rows; a block and its transpose fit in the CPU cache


class _External(Metric):
    """The base class of metrics whose distances come from a `CustomDistance` on unscaled values."""

    requires_raw_values = True
    has_centroids = False
    supports_batched_fit = False

    def transform(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        return coordinates


@dataclass(frozen=True)
class ThroughSciPy(_External):
    """A metric that SciPy evaluates: one of `SCIPY_METRIC_NAMES`, or a function of two numeric rows."""

    function: str | Callable[[Floats, Floats], float]

    @property
    def display_name(self) -> str:
        return repr(getattr(self.function, "__name__", self.function))

    def build_custom_distance(self, weights: Floats) -> CustomDistance:
        is_weighted = set(weights.tolist()) != {1}
        if is_weighted and (callable(self.function) or self.function == "jensenshannon"):
            raise FrameclustError(f"The metric {self.function!r} takes no column weights. Omit weights=.")
        options = {"w": weights} if is_weighted else {}
        return _SciPyMeasure(self.function, options, len(weights))


@dataclass
class _SciPyMeasure:
    """A `CustomDistance` that calls SciPy's `pdist` and `cdist`."""

    function: Any  # a SciPy metric name or a callable
    options: dict[str, Any]  # keyword arguments for SciPy
    axes: int  # the axis count

    def __post_init__(self) -> None:
        self.threaded = not callable(self.function)  # a user's function holds the GIL, and may not be thread-safe
        self.cost = _PYTHON_CALL_NANOSECONDS if callable(self.function) else 2.0 * self.axes + 2

    def compute_block(self, left: Floats, right: Floats | None) -> Floats:
        is_named = isinstance(self.function, str)
        dtype = bool if is_named and self.function in _BOOLEAN_METRIC_NAMES else float
        # SciPy replaces a function by its own metric of the same name. A `partial` has no name.
        metric: Any = self.function if is_named else partial(self.function)
        left_rows = np.array(left, dtype, order="C")
        if right is None:
            condensed: Any = pdist(left_rows, metric, **self.options)
            distances = squareform(condensed)
        else:
            right_rows = np.array(right, dtype, order="C")
            distances = cdist(left_rows, right_rows, metric, **self.options)
        is_infinite = np.isinf(distances)
        if not is_named and ((distances < -_NEGATIVE_DISTANCE_TOLERANCE).any() or is_infinite.any()):
            raise FrameclustError(
                f"The metric {self.function!r} returned a negative or infinite value. "
                "Return a finite, non-negative distance, or NaN for an undefined one."
            )
        distances[is_infinite] = np.nan
        distances[distances < 0] = 0
        return distances


@dataclass(frozen=True, eq=False)
class Precomputed(_External):
    """Precomputed distances: a square matrix or SciPy's condensed vector, in the frame's row order.

    A pandas matrix is aligned with the frame by its index instead. NaN marks an undefined distance.
    The matrix is not copied.
    """

    matrix: Any = field(repr=False)
    index: Any = field(default=None, repr=False, init=False)  # the row labels of a pandas matrix

    supports_weights = False
    uses_columns = False

    def __post_init__(self) -> None:
        matrix = self.matrix
        if isinstance(matrix, pd.DataFrame):
            object.__setattr__(self, "index", matrix.index)
            matrix = _align_columns_with_index(matrix)
        object.__setattr__(self, "matrix", _to_float_array(matrix))
        _validate_distances(self.matrix, self.row_count)

    @property
    def row_count(self) -> int:
        """The number of rows that the distances refer to."""
        if self.matrix.ndim == 2:
            return len(self.matrix)
        return round((1 + np.sqrt(1 + 8 * self.matrix.size)) / 2)  # solves size = n(n-1)/2

    def build_custom_distance(self, weights: Floats) -> CustomDistance:
        return _Lookup(self.matrix, self.row_count)


def _align_columns_with_index(matrix: pd.DataFrame) -> pd.DataFrame:
    """Reorder the columns of `matrix` to match its index, if they are a permutation of it."""
    index = matrix.index
    if index.is_unique and not index.equals(matrix.columns) and set(index) == set(matrix.columns):
        return matrix[index]
    return matrix


def _to_float_array(matrix: Any) -> Floats:
    """Convert `matrix` to an array of floats. An array of any float dtype is returned without a copy."""
    try:
        array = np.asarray(matrix)
        return array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise FrameclustError(f"Precomputed needs a matrix of numbers: {error}.") from None


def _validate_distances(matrix: Floats, row_count: int) -> None:
    """Raise `FrameclustError` unless `matrix` is a square or condensed distance matrix of `row_count` rows."""
    square_shape = (row_count, row_count)
    condensed_shape = (row_count * (row_count - 1) // 2,)
    if matrix.shape not in (square_shape, condensed_shape):
        raise FrameclustError(f"Precomputed needs a square matrix or n(n-1)/2 distances, but got shape {matrix.shape}.")
    min_distance = np.fmin.reduce(matrix, axis=None, initial=0)
    max_distance = np.fmax.reduce(matrix, axis=None, initial=0)
    if min_distance < 0 or max_distance == np.inf:
        raise FrameclustError("Precomputed got a negative or infinite distance. Use NaN for an undefined distance.")
    if matrix.ndim == 2:
        tolerance = max_distance * np.sqrt(np.finfo(matrix.dtype).eps) / 100
        _validate_square_matrix(matrix, tolerance)


def _validate_square_matrix(matrix: Floats, tolerance: float) -> None:
    """Raise `FrameclustError` unless `matrix` is symmetric with a zero diagonal, within the absolute `tolerance`."""
    if (np.diag(matrix) > tolerance).any():
        raise FrameclustError(
            "Precomputed needs a zero diagonal. If these are similarities, convert them to distances first."
        )
    blocks = split_range(len(matrix), _SYMMETRY_BLOCK_SIZE)
    for block_index, row_slice in enumerate(blocks):
        for column_slice in blocks[block_index:]:
            upper = matrix[row_slice, column_slice]
            lower = matrix[column_slice, row_slice].T
            if np.array_equal(upper, lower):  # much faster than allclose
                continue
            if not np.allclose(upper, lower, rtol=0, atol=tolerance, equal_nan=True):
                raise FrameclustError(
                    "Precomputed needs a symmetric matrix. To symmetrize it, pass (matrix + matrix.T) / 2."
                )


@dataclass
class _Lookup:
    """A `CustomDistance` that reads a precomputed matrix. The only coordinate of a row is its index in the frame."""

    matrix: Floats  # square or condensed
    size: int  # the row count
    cost: float = 3.0
    threaded: bool = True

    def compute_block(self, left: Floats, right: Floats | None) -> Floats:
        if right is None:
            right = left
        row_indices = left[:, :1].astype(np.int64)
        column_indices = right[:, 0].astype(np.int64)
        if self.matrix.ndim == 2:
            distances = self.matrix[row_indices, column_indices]
        else:
            lower = np.minimum(row_indices, column_indices)
            upper = np.maximum(row_indices, column_indices)
            condensed_indices = lower * self.size - lower * (lower + 3) // 2 + upper - 1
            distances = self.matrix[condensed_indices] if self.matrix.size else np.zeros(condensed_indices.shape)
        return np.where(row_indices == column_indices, 0.0, distances).astype(float, copy=False)
