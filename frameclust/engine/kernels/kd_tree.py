"""The row order of a k-d tree. Indices are unsigned, so that they need no wraparound check."""

import numpy as np

from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.engine.kernels.simd import optimize_for_size
from frameclust.support.typing import Floats, Ints

_MAX_SAMPLE_ROWS = 32  # rows from which the widest axis of a node is estimated
_RANDOM_MULTIPLIER, _RANDOM_MODULUS = 48_271, 2**31 - 1  # a Lehmer generator; regular pivots fail on regular data


@compile_inline
def _find_widest_axis(coordinates: Floats, rows: Ints) -> int:
    """Return the axis of `coordinates` on which a sample of `rows` has the largest range."""
    optimize_for_size()
    stride = len(rows) // _MAX_SAMPLE_ROWS + 1
    widest_axis = 0
    max_range = 0.0
    for axis in range(len(coordinates)):
        lowest = np.inf
        highest = -np.inf
        for index in range(0, len(rows), stride):
            value = coordinates[axis, np.uint64(rows[np.uint64(index)])]
            lowest = min(lowest, value)
            highest = max(highest, value)
        if highest - lowest > max_range:
            widest_axis = axis
            max_range = highest - lowest
    return widest_axis


@compile_inline
def _move_smaller_first(keys: Floats, rows: Ints, start: int, stop: int, pivot: float) -> int:
    """Move the entries of `start:stop` whose key is below `pivot` to its front, and return where they end."""
    optimize_for_size()
    boundary = np.uint64(start)
    for index in range(np.uint64(start), np.uint64(stop)):  # without a branch, which would be unpredictable
        key = keys[index]
        row = rows[index]
        keys[index] = keys[boundary]
        rows[index] = rows[boundary]
        keys[boundary] = key
        rows[boundary] = row
        boundary += np.uint64(key < pivot)
    return int(np.int64(boundary))


@compile_kernel
def split_nodes(coordinates: Floats, splits: Ints, order: Ints, keys: Floats) -> None:
    """For each row (start, middle, stop) of `splits`, partition `order[start:stop]` at `middle` by quickselect.

    The key is the widest axis of the finite `coordinates`. `keys` is scratch space with the length of `order`.
    """
    optimize_for_size()
    for split in range(len(splits)):
        start = splits[split, 0]
        middle = splits[split, 1]
        stop = splits[split, 2]
        axis = _find_widest_axis(coordinates, order[start:stop])
        for index in range(np.uint64(start), np.uint64(stop)):
            keys[index] = coordinates[axis, np.uint64(order[index])]
        random_state = middle
        while start < middle < stop:
            random_state = random_state * _RANDOM_MULTIPLIER % _RANDOM_MODULUS
            pivot = keys[start + random_state % (stop - start)]
            boundary = _move_smaller_first(keys, order, start, stop, pivot)
            if boundary == start:  # the pivot is the minimum, so skip all keys that equal it
                boundary = min(middle, _move_smaller_first(keys, order, start, stop, np.nextafter(pivot, np.inf)))
            if boundary <= middle:
                start = boundary
            else:
                stop = boundary
