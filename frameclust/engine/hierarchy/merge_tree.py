"""`MergeTree`: a cluster hierarchy stored as edges between rows, and the operations on it."""

from typing import NamedTuple

import numpy as np

from frameclust.engine import kernels
from frameclust.engine.kernel_types import Points
from frameclust.engine.neighbors.search import TIE_TOLERANCE, argsort_with_tolerance
from frameclust.support.typing import Floats, Ints


class MergeTree(NamedTuple):
    """A sequence of merges. Merge i joins the clusters that contain `left_rows[i]` and `right_rows[i]` at that step."""

    left_rows: Ints
    right_rows: Ints
    heights: Floats

    @classmethod
    def concatenate(cls, parts: list[MergeTree]) -> MergeTree:
        """Return the merges of all `parts`, in order. `parts` may be empty."""
        empty = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, selection: Ints | slice) -> MergeTree:
        """Return the merges at the indices `selection`."""
        return MergeTree(self.left_rows[selection], self.right_rows[selection], self.heights[selection])

    def sort_by_height(self) -> MergeTree:
        """Return the merges in ascending order of height, preserving the order of ties."""
        return self.take(argsort_with_tolerance(self.heights, 0))  # several times faster than a stable sort

    def to_linkage_matrix(self) -> Floats:
        """Return the hierarchy as a SciPy linkage matrix."""
        linkage, _ = run_union_find(self.left_rows, self.right_rows, len(self.left_rows) + 1)
        linkage[:, 2] = self.heights
        return linkage


def run_union_find(left: Ints, right: Ints, node_count: int) -> tuple[Floats, Ints]:
    """Merge `node_count` nodes along the edges (`left`, `right`). Return a linkage matrix and the root of each node.

    The linkage matrix has heights of 0, and a cluster size of 0 for an edge that would close a cycle.
    """
    linkage = np.zeros((len(left), 4))
    parents = np.arange(node_count + len(left))
    kernels.hierarchy.run_union_find(left, right, parents, linkage)
    return linkage, parents[:node_count]


def find_distinct_points(points: Points) -> tuple[Ints, Ints]:
    """Return the ascending indices of the first occurrence of each distinct row, and the inverse index into them."""
    coordinates = points.coordinates
    if len(coordinates) and len(np.unique(coordinates[0])) == points.row_count:
        all_rows = np.arange(points.row_count)
        return all_rows, all_rows
    canonical = np.where(np.isnan(coordinates), np.nan, coordinates + 0.0)  # one bit pattern each for NaN and for 0
    arrays = [array for array in (canonical, points.codes) if len(array)]
    row_bytes = np.hstack([np.ascontiguousarray(array.T).view(np.uint8) for array in arrays])
    row_keys = row_bytes.view(f"V{row_bytes.shape[1]}")[:, 0]
    _, first_rows, inverse = np.unique(row_keys, return_index=True, return_inverse=True)
    distinct_rows = np.sort(first_rows)
    return distinct_rows, distinct_rows.searchsorted(first_rows)[inverse]


def select_stable_clusters(merges: MergeTree, weights: Floats, core_distances: Floats, min_size: int) -> Ints:
    """Return the cluster of each row by HDBSCAN's excess-of-mass selection (Campello et al., 2013), or -1 for noise.

    A cluster is identified by its node in the linkage matrix, and has a total weight of at least `min_size`.
    """
    row_count = len(weights)
    node_count = 2 * row_count - 1
    # A row with a weight of at least `min_size` is a cluster by itself, down to its core distance.
    node_state = np.zeros((4, node_count))
    node_state[0, :row_count] = weights
    node_state[1, :row_count] = 1 / core_distances
    node_state[2, :row_count] = weights / core_distances
    node_flags = np.zeros((2, node_count), bool)
    labels = np.full(node_count, -1)
    linkage = merges.to_linkage_matrix()
    kernels.hierarchy.label_stable_clusters(linkage, float(min_size), TIE_TOLERANCE, node_state, node_flags, labels)
    return labels[:row_count]
