"""The steps before and after the matrix product that gives Euclidean distances between high-dimensional rows."""

import numpy as np

from frameclust.engine.kernel_types import ProductFactors
from frameclust.engine.kernels.jit import compile_inline_sum, compile_kernel
from frameclust.support.typing import Floats


@compile_inline_sum
def compute_squared_distance(left: Floats, right: Floats) -> float:
    """Return the squared Euclidean distance between the vectors `left` and `right`, from their differences."""
    total = 0.0
    for axis in range(len(left)):
        total += (left[axis] - right[axis]) ** 2
    return total


@compile_kernel
def fill_factors(pivots: Floats, between_pivots: Floats, factors: ProductFactors, to_pivots: Floats) -> None:
    """Fill the other arrays of `factors` from `factors.rows`, centering each row on its nearest pivot.

    `between_pivots` contains the squared distances between the `pivots`. `to_pivots` is scratch space.

    For x = a + u and y = b + v with pivots a and b, |x - y|^2 = |u|^2 + |v|^2 - 2 (u.v + s + t), where s depends only
    on x and b, and t only on y and a. So each row stores its s for every pivot, and a one-hot vector of its own pivot,
    which selects the t of the other row.
    """
    rows, left_factor, right_factor, squared_norms = factors
    axis_count = rows.shape[1]
    term_count = (left_factor.shape[1] - axis_count) // 2  # 0 if there is only one pivot
    for row in range(len(rows)):
        nearest = 0
        for pivot in range(len(pivots)):
            to_pivots[pivot] = compute_squared_distance(rows[row], pivots[pivot])
            if to_pivots[pivot] < to_pivots[nearest]:
                nearest = pivot
        squared_norms[row] = to_pivots[nearest]
        for axis in range(axis_count):
            left_factor[row, axis] = right_factor[row, axis] = rows[row, axis] - pivots[nearest, axis]
        for pivot in range(term_count):
            pivot_term = (to_pivots[nearest] + between_pivots[nearest, pivot] / 2 - to_pivots[pivot]) / 2
            one_hot = 1.0 if pivot == nearest else 0.0
            left_factor[row, axis_count + pivot] = right_factor[row, axis_count + term_count + pivot] = pivot_term
            left_factor[row, axis_count + term_count + pivot] = right_factor[row, axis_count + pivot] = one_hot


@compile_kernel
def convert_products_to_distances(
    products: Floats,
    rows: tuple[Floats, Floats],
    squared_norms: tuple[Floats, Floats],
    cancellation_thresholds: Floats,
    takes_root: bool,
) -> None:
    """Overwrite `products` with distances. `rows` and `squared_norms` are (left, right) pairs of arrays.

    The expansion suffers cancellation for close pairs, so those are recomputed from `rows`.
    `cancellation_thresholds` contains a threshold relative to the squared norms and an absolute one. It has the dtype
    of `products`, so that the arithmetic is not promoted to float64.
    """
    left_rows, right_rows = rows
    left_norms, right_norms = squared_norms
    relative_threshold = cancellation_thresholds[0]
    absolute_threshold = cancellation_thresholds[1]
    for row in range(products.shape[0]):
        values = products[row]
        left_norm = left_norms[row]
        has_cancellation = False
        for column in range(len(values)):
            norm_sum = left_norm + right_norms[column]
            squared = norm_sum - values[column] - values[column]
            is_cancelled = not squared > relative_threshold * norm_sum + absolute_threshold
            distance = np.sqrt(squared) if takes_root else squared
            values[column] = -relative_threshold if is_cancelled else distance  # negative: to be recomputed
            has_cancellation |= is_cancelled
        if not has_cancellation:
            continue
        for column in range(len(values)):
            if values[column] < 0:
                exact_squared = compute_squared_distance(left_rows[row], right_rows[column])
                values[column] = np.sqrt(exact_squared) if takes_root else exact_squared
