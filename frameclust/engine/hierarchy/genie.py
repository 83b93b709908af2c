"""The Genie linkage (Gagolewski, Bartoszuk and Cena, 2016): single linkage that keeps the cluster sizes balanced."""

import numpy as np

from frameclust.data.segments import compact_keys, count_codes
from frameclust.engine import kernels
from frameclust.engine.hierarchy.merge_tree import MergeTree, run_union_find
from frameclust.support.typing import Floats, Ints

_MAX_MEAN_SIZE = 16  # the kernel's memory is proportional to the total size, so larger weights are scaled to this mean


def compute_genie_linkage(spanning_tree: MergeTree, weights: Floats, max_gini: float) -> MergeTree:
    """Return the edges of `spanning_tree`, which are sorted by height, in the order in which Genie merges them.

    It merges along the shortest edge or, while the Gini index of the cluster weights exceeds `max_gini`, along the
    shortest edge that touches a smallest cluster. Duplicate rows are merged first, and so act as one weighted row.
    """
    left_rows, right_rows, heights = spanning_tree
    duplicate_count = int(np.count_nonzero(heights == 0))
    if duplicate_count == len(heights):
        return spanning_tree
    _, roots = run_union_find(left_rows[:duplicate_count], right_rows[:duplicate_count], len(weights))
    nodes, distinct_roots = compact_keys(roots, len(weights) + duplicate_count)
    nodes = nodes.astype(np.int64)
    node_count = len(distinct_roots)
    sizes = _quantize_weights(count_codes(nodes, node_count, weights))

    size_limit = 2 * sizes.sum() + 1
    scratch = (
        np.arange(node_count),
        np.arange(1, node_count + 1),
        np.zeros(size_limit, np.int64),
        np.zeros((size_limit, 2), np.int64),
    )
    left_nodes = nodes[left_rows[duplicate_count:]]
    right_nodes = nodes[right_rows[duplicate_count:]]
    order = np.empty(node_count - 1, np.int64)
    kernels.hierarchy.order_genie_merges(left_nodes, right_nodes, sizes, float(max_gini), scratch, order)
    return spanning_tree.take(np.append(np.arange(duplicate_count), duplicate_count + order))


def _quantize_weights(weights: Floats) -> Ints:
    """Return positive integers that equal `weights` if those are small integers, and are otherwise proportional."""
    mean_weight = weights.mean()
    if mean_weight > _MAX_MEAN_SIZE or (weights != weights.round()).any():
        weights = np.ceil(weights * (_MAX_MEAN_SIZE / mean_weight))
    return weights.astype(np.int64)
