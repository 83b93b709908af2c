"""The linkage methods that require the condensed distance matrix."""

import numpy as np

from frameclust.data.segments import split_range
from frameclust.engine import kernels
from frameclust.engine.hierarchy.merge_tree import MergeTree
from frameclust.support.typing import Floats

_UPDATES_PER_CALL = 5_000_000  # distance updates per kernel call: about 50 ms, after which Ctrl-C is handled


def compute_matrix_linkage(condensed: Floats, weights: Floats, method: str) -> MergeTree:
    """Return the merges, in order, for the `method` "complete", "average" or "centroid". `condensed` is overwritten."""
    row_count = len(weights)
    is_centroid = method == "centroid"
    if is_centroid:  # its update formula applies to squared distances
        condensed *= condensed
    method_flags = method == "complete", is_centroid
    state = np.vstack([weights, np.zeros((2, row_count))])
    nearest_rows = np.full(row_count, -1)
    active_rows = np.arange(row_count)
    merges = np.empty((row_count - 1, 3))
    for steps in split_range(row_count - 1, max(1, _UPDATES_PER_CALL // row_count)):
        active_count = row_count - steps.start
        kernels.hierarchy.merge_clusters(
            condensed, method_flags, state, nearest_rows, active_rows[:active_count], merges[steps]
        )
    heights = np.sqrt(np.maximum(merges[:, 2], 0)) if is_centroid else merges[:, 2]
    return MergeTree(merges[:, 0].astype(np.int64), merges[:, 1].astype(np.int64), heights)
