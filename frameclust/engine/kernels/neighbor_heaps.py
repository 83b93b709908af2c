"""The best neighbors of a query, as a max-heap of (cost, rank) pairs in one row of two arrays."""

import numpy as np

from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.support.typing import Floats, Ints


@compile_inline
def is_worse(cost: float, rank: int, other_cost: float, other_rank: int, tolerance: float) -> bool:
    """Return whether (`cost`, `rank`) sorts after the other pair. Costs within the relative `tolerance` are tied."""
    return cost * (1 - tolerance) > other_cost or (cost * (1 + tolerance) >= other_cost and rank > other_rank)


@compile_inline
def replace_worst(costs: Floats, ranks: Ints, heap_size: int, cost: float, rank: int, tolerance: float) -> None:
    """Replace the root of the max-heap in the first `heap_size` entries of `costs` and `ranks`, and sift it down."""
    one = np.uint64(1)  # an unsigned index needs no wraparound check
    index = np.uint64(0)
    while True:
        child = index + index + one
        if child >= np.uint64(heap_size):
            break
        if child + one < np.uint64(heap_size):
            is_sibling_worse = is_worse(costs[child + one], ranks[child + one], costs[child], ranks[child], tolerance)
            child += np.uint64(is_sibling_worse)  # a branch here would be mispredicted half of the time
        if not is_worse(costs[child], ranks[child], cost, rank, tolerance):
            break
        costs[index] = costs[child]
        ranks[index] = ranks[child]
        index = child
    costs[index] = cost
    ranks[index] = rank


@compile_kernel
def sort_heaps(costs: Floats, ranks: Ints, tolerance: float) -> None:
    """Sort the max-heap in each row of `costs` and `ranks` in place, in ascending order."""
    for query in range(len(costs)):
        for last in range(costs.shape[1] - 1, 0, -1):
            cost = costs[query, last]
            rank = ranks[query, last]
            costs[query, last] = costs[query, 0]
            ranks[query, last] = ranks[query, 0]
            replace_worst(costs[query], ranks[query], last, cost, rank, tolerance)
