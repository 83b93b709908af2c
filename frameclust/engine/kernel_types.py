"""The array bundles and constants that Python code and the kernels share."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frameclust.support.typing import Bools, Floats, Ints

# A tile is the set of rows that a kernel compares with one row at a time. 64 running sums fit in registers only with
# AVX-512. The tests set FRAMECLUST_TILE_ROWS to run the kernels at the tile width of other CPUs.
_SIMD_EXTENSIONS = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", ())
_NATIVE_TILE_WIDTH = 64 if {"AVX512F", "X86_V4"}.intersection(_SIMD_EXTENSIONS) else 32
TILE_WIDTH = int(os.environ.get("FRAMECLUST_TILE_ROWS") or _NATIVE_TILE_WIDTH)

# Floats that follow each column's profiles in a tile. They cache the last category code and its profile term.
PROFILE_CACHE_SIZE = 2 * TILE_WIDTH

# The fields of a row accumulator; a set of rows has a (6, rows) array. Distances to one cluster are summed in
# PENDING_SUM and PENDING_COUNT, and move to the other fields after the last row of that cluster.
OWN_CLUSTER_SUM, OWN_CLUSTER_COUNT, PENDING_SUM, PENDING_COUNT, NEAREST_CLUSTER_MEAN, NEAREST_CLUSTER = range(6)
EMPTY_ROW_ACCUMULATOR = np.array([0.0, 0.0, 0.0, 0.0, np.inf, -1.0])

# The fields of the statistics of the row pairs between two clusters, or within one. The additive fields come first.
DISTANCE_SUM, SQUARED_DISTANCE_SUM, PAIR_COUNT, MIN_DISTANCE, MAX_DISTANCE = range(5)
EMPTY_PAIR_STATISTICS = np.array([0.0, 0.0, 0.0, np.inf, -np.inf])

# The columns of `Codebook.layout`.
ENTRY_OFFSET, ENTRY_WIDTH, IS_TABLE = range(3)

# The cost that a neighbor search minimizes, for a distance d and the `cost_parameters` a and b of the two rows.
DISTANCE_COST = 0  # d
REACHABILITY_COST = 1  # max(d, a, b), where a and b are core distances
WARD_COST = 2  # d a b / (a + b), where a and b are cluster sizes

# The search kernel keeps up to this many neighbors of a query in descending order, which is a valid max-heap.
MAX_LIST_LENGTH = 64

_POINT_DTYPES = np.dtype(np.float64), np.dtype(np.int32)

type NeighborArrays = tuple[Floats, Ints]  # the (queries, neighbors) costs and ranks that a search returns
# The cheapest known outgoing edge of each component: its own row, the other row or -1 if there is none, and its cost.
type ComponentEdges = tuple[Ints, Ints, Floats]


class Points(NamedTuple):
    """Encoded rows, stored transposed: each row is a column of both arrays."""

    coordinates: Floats  # (axes, rows); NaN for a missing value
    codes: Ints  # (nominal columns, rows), int32; -1 for a missing value

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.coordinates.shape[1]

    @classmethod
    def from_coordinates(cls, coordinates: Floats) -> Points:
        """Wrap (axes, rows) `coordinates` as points without nominal columns."""
        return cls(coordinates, np.empty((0, coordinates.shape[1]), np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence[Points]) -> Points:
        """Return the rows of all `parts`, in order."""
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    def validate_layout(self) -> Points:
        """Return `self`, or raise TypeError if the kernels, which index raw memory, would misread the arrays."""
        coordinates, codes = self
        is_contiguous = coordinates.flags.c_contiguous and codes.flags.c_contiguous
        if (coordinates.dtype, codes.dtype) != _POINT_DTYPES or not is_contiguous:
            layouts = " and ".join(f"{array.dtype} with strides {array.strides}" for array in self)
            raise TypeError(f"Points requires C-contiguous float64 coordinates and int32 codes; got {layouts}.")
        return self

    def take(self, rows: Ints | slice) -> Points:
        """Return a C-contiguous copy of the selected `rows`."""
        if isinstance(rows, slice):
            return Points(self.coordinates[:, rows].copy(), self.codes[:, rows].copy())
        return Points(self.coordinates.take(rows, axis=1), self.codes.take(rows, axis=1))


class RowMembership(NamedTuple):
    """The cluster and weight of each row of some `Points`, which are sorted by cluster."""

    cluster_ids: Ints
    weights: Floats
    ends_cluster: Bools  # True for the last row of a cluster that the kernel receives in full


class Codebook(NamedTuple):
    """The data from which the kernels compute distances between the category codes of each nominal column.

    In a column with few categories, the entry of a code is its row of the column's distance table. In a column with
    many, the entry is the code's profile, whose values are used as additional axes.
    """

    entries: Floats  # the (codes, entry width) matrices of all columns, flattened and concatenated
    layout: Ints  # (columns, 3): ENTRY_OFFSET into `entries`, ENTRY_WIDTH, and IS_TABLE as 0 or 1
    group_code_bounds: Ints  # (columns, groups + 1): the first code of each group
    mismatch_distances: Floats  # per column: the distance between two different codes, excluding their profiles


class MissingValueRule(NamedTuple):
    """The correction of a distance for the terms that are missing in either row."""

    term_weights: Floats  # per axis, then per nominal column
    total_weight: Floats  # per group
    is_additive: bool  # if True, a missing term adds its weight; otherwise the sum is scaled up to `total_weight`


class KdTreeArrays(NamedTuple):
    """Bounding boxes of contiguous row ranges. Node 1 is the root, and node n has the children 2n and 2n + 1."""

    lower_bounds: Floats  # (nodes, axes + nominal columns)
    upper_bounds: Floats
    # One point per node. Its coordinates are 0, the origin of a query's offsets from the box. Its codes are those that
    # all rows of the node share, or -1.
    node_points: Points
    common_tags: Ints  # per node: the tag that all its rows share, or -1
    min_ranks: Ints  # per node
    min_cost_parameters: Floats  # per node
    leaf_bounds: Ints  # the first row of each leaf, then the row count


class SearchRows(NamedTuple):
    """The queries or the candidates of a neighbor search."""

    points: Points
    tags: Ints  # two rows with the same tag never match
    ids: Ints  # for a query, its index in the results; for a candidate, its rank, which identifies it and breaks ties
    cost_parameters: Floats  # core distances or cluster sizes, depending on `SearchCriterion.cost_type`

    @classmethod
    def from_ids(cls, points: Points, ids: Ints) -> SearchRows:
        """Tag `points` with their `ids`, so that a row matches only rows with another id."""
        return cls(points, ids, ids, np.zeros(len(ids)))

    def take(self, rows: Ints | slice, points: Points | None = None) -> SearchRows:
        """Return the selected `rows`, with `points` as their points if it is not None."""
        if points is None:
            points = self.points.take(rows)
        return SearchRows(points, self.tags[rows], self.ids[rows], self.cost_parameters[rows])


class NeighborCache(NamedTuple):
    """The nearest neighbors of each row, which supply most edges of a spanning tree."""

    distances: Floats  # (rows, neighbors), ascending in each row; infinity for an unused entry
    neighbor_rows: Ints  # (rows, neighbors)
    core_distances: Floats
    skipped_counts: Ints  # per row: this many leading neighbors are known to be in its own component


class SparseCentroids(NamedTuple):
    """Clusters with dense axes and sparse ones. The entries of the sparse axes are sorted by their category."""

    entry_clusters: Ints
    entry_categories: Ints
    entry_values: Floats
    category_bounds: Ints  # the first entry of each category, then the entry count
    last_entries: Ints  # per cluster, or -1 if it has none
    previous_entries: Ints  # per entry: the preceding entry of the same cluster, or -1
    squared_norms: Floats  # per cluster, on the sparse axes
    coordinates: Floats  # (clusters, dense axes)
    sizes: Floats


class SearchCriterion(NamedTuple):
    """The rule by which a neighbor search compares candidates."""

    cost_type: int = DISTANCE_COST
    tie_tolerance: float = 0.0  # two costs are tied if their relative difference is at most this
    count_only: bool = False  # count the candidates within each query's cost limit instead of storing them


class ProductFactors(NamedTuple):
    """Row-major operands of a matrix product. A squared distance is two `squared_norms` minus twice a product."""

    rows: Floats  # (rows, axes): the original coordinates, to recompute the pairs that suffer cancellation
    left_factor: Floats  # used when these rows are the left operand
    right_factor: Floats  # used when they are the right operand
    squared_norms: Floats


class CandidateLists(NamedTuple):
    """For each row, the other rows with the smallest lower bounds on their squared distance from it."""

    min_squared_norms: Floats  # per row: the squared norm minus the maximum rounding error; padded by TILE_WIDTH
    tags: Ints
    lower_bounds: Floats  # (rows, list length), descending in each row
    candidate_rows: Ints  # (rows, list length); -1 for an unused entry
    thresholds: Floats  # per row: a candidate enters the list if its lower bound is below this; padded by TILE_WIDTH
