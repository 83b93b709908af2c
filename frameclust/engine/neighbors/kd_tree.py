"""A k-d tree of bounding boxes over rows in spatial order, which lets a search prune most of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frameclust.data.segments import argsort_codes, compact_keys, count_codes, sizes_to_bounds
from frameclust.engine import kernels
from frameclust.engine.kernel_types import KdTreeArrays, NeighborArrays, Points, SearchCriterion, SearchRows
from frameclust.engine.space import KernelArguments
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

MIN_TREE_ROWS = 1024  # with fewer rows, building the tree takes longer than a brute-force search

_LEAF_ROWS = 32  # testing a box costs as much as computing a few distances, so a leaf contains many rows
_MIN_ROWS_PER_COMBINATION = 32  # mean rows per combination of codes; with fewer, no leaf has a single combination
_MAX_SUBTREE_ROWS = 32_768  # such a subtree takes a few milliseconds to build
# Nodes start at multiples of the largest tile width, so that a tile of queries is a node and has a small bounding box.
_NODE_ALIGNMENT = 64


def compute_spatial_order(points: Points) -> Ints:
    """Return a permutation of `points` in which the nodes of `SearchTree.build_balanced` have small bounding boxes.

    Rows are sorted by their codes, starting with the column that has the fewest, and then in k-d tree order.
    """
    if points.row_count < MIN_TREE_ROWS:
        return np.arange(points.row_count)
    combinations, combination_count = _combine_codes(points)
    order = argsort_codes(combinations, combination_count)
    coordinates = points.coordinates
    if not len(coordinates):
        return order
    if not np.isfinite(coordinates).all():
        coordinates = np.nan_to_num(coordinates)
    combination_bounds = sizes_to_bounds(count_codes(combinations, combination_count))
    keys = np.empty(points.row_count)

    def split_nodes(splits: Ints) -> None:
        kernels.kd_tree.split_nodes(coordinates, splits, order, keys)

    # The top levels have one task per node. Below them, a task builds a whole subtree, which stays in the CPU cache.
    levels = [_list_splits(bounds, combination_bounds) for bounds in _compute_level_bounds(points.row_count)[1:]]
    top_level_count = (points.row_count // _MAX_SUBTREE_ROWS).bit_length()
    for splits in levels[:top_level_count]:
        pool.run_tasks(split_nodes, list(splits[:, None]))
    subtree_levels = [splits.reshape(2**top_level_count, -1, 3) for splits in levels[top_level_count:]]
    pool.run_tasks(split_nodes, list(np.hstack(subtree_levels)))
    return order


def _list_splits(child_bounds: Ints, combination_bounds: Ints) -> Ints:
    """Return a row (start, middle, stop) for each pair of sibling nodes: the rows to partition between the two.

    Those are the rows with the combination of codes that is found at the middle. All others are on the correct side.
    """
    middles = child_bounds[1::2]
    combinations = combination_bounds.searchsorted(middles, "right") - 1
    starts = np.maximum(child_bounds[:-1:2], combination_bounds[combinations])
    stops = np.minimum(child_bounds[2::2], combination_bounds[combinations + 1])
    return np.column_stack([starts, middles, stops])


def _combine_codes(points: Points) -> tuple[Ints, int]:
    """Return each row's combination of codes in the columns that determine the order, and the combination count."""
    combinations: Ints = np.zeros(points.row_count, np.int64)
    combination_count = 1
    for codes in sorted(points.codes, key=np.max):
        code_count = int(codes.max()) + 2  # including -1
        refined, used_keys = compact_keys(combinations * code_count + codes + 1, combination_count * code_count)
        if len(points.coordinates) and len(used_keys) * _MIN_ROWS_PER_COMBINATION > points.row_count:
            break
        combinations = refined
        combination_count = len(used_keys)
    return combinations, combination_count


def _compute_level_bounds(row_count: int) -> list[Ints]:
    """Return the row bounds of the nodes on each level of the tree over `row_count` rows, from the root down."""
    levels = [np.array([0, row_count])]
    while row_count > _LEAF_ROWS * (len(levels[-1]) - 1):
        parent_bounds = levels[-1]
        left_sizes = (parent_bounds[1:] - parent_bounds[:-1]) // 2
        left_sizes -= np.where(left_sizes > _NODE_ALIGNMENT, left_sizes % _NODE_ALIGNMENT, 0)
        bounds = parent_bounds.repeat(2)[:-1]
        bounds[1::2] += left_sizes
        levels.append(bounds)
    return levels


def _reduce_by_node(ufunc: np.ufunc, values: Any, leaf_bounds: Ints) -> Any:
    """Reduce the last axis of `values` over the rows of each node. The unused node 0 repeats the root."""
    levels = [ufunc.reduceat(values, leaf_bounds[:-1], axis=-1).T]
    while len(levels[0]) > 1:
        levels.insert(0, ufunc(levels[0][::2], levels[0][1::2]))
    return np.ascontiguousarray(np.concatenate([levels[0], *levels]))


def _find_common_values(values: Ints, leaf_bounds: Ints) -> Any:
    """Return the value that all rows of each node share, or -1."""
    minima = _reduce_by_node(np.minimum, values, leaf_bounds)
    return np.where(minima == _reduce_by_node(np.maximum, values, leaf_bounds), minima, -1)


@dataclass
class SearchTree:
    """Candidate rows, and the bounding boxes of their k-d tree."""

    candidates: SearchRows
    arrays: KdTreeArrays

    @classmethod
    def build_single_leaf(cls, candidates: SearchRows) -> SearchTree:
        """Build a tree for brute-force search. The kernel reads only its `leaf_bounds`."""
        points, tags, ranks, cost_parameters = candidates
        no_bounds = np.empty((0, 0))
        leaf_bounds = np.array([0, points.row_count])
        return cls(candidates, KdTreeArrays(no_bounds, no_bounds, points, tags, ranks, cost_parameters, leaf_bounds))

    @classmethod
    def build_balanced(cls, candidates: SearchRows) -> SearchTree:
        """Build a complete binary tree over `candidates`, which should be in the order of `compute_spatial_order`."""
        coordinates, codes = candidates.points
        leaf_bounds = _compute_level_bounds(candidates.points.row_count)[-1]

        def reduce_box_axes(ufunc: np.ufunc) -> Floats:
            return np.hstack([_reduce_by_node(ufunc, values, leaf_bounds) for values in (coordinates, codes)])

        lower_bounds = reduce_box_axes(np.minimum)
        common_codes = _find_common_values(codes, leaf_bounds).T.copy()
        arrays = KdTreeArrays(
            lower_bounds=lower_bounds,
            upper_bounds=reduce_box_axes(np.maximum),
            node_points=Points(np.zeros((len(coordinates), len(lower_bounds))), common_codes),
            common_tags=_find_common_values(candidates.tags, leaf_bounds),
            min_ranks=_reduce_by_node(np.minimum, candidates.ids, leaf_bounds),
            min_cost_parameters=_reduce_by_node(np.minimum, candidates.cost_parameters, leaf_bounds),
            leaf_bounds=leaf_bounds,
        )
        return cls(candidates, arrays)

    def with_tags(self, tags: Ints) -> SearchTree:
        """Return this balanced tree with other `tags` for its candidates."""
        arrays = self.arrays._replace(common_tags=_find_common_values(tags, self.arrays.leaf_bounds))
        return SearchTree(self.candidates._replace(tags=tags), arrays)

    def update_neighbors(
        self,
        kernel_arguments: KernelArguments,
        tile_size: int,
        criterion: SearchCriterion,
        queries: SearchRows,
        neighbors: NeighborArrays,
    ) -> int:
        """Search for `queries`, and update their heaps in `neighbors`. Return the number of candidates evaluated."""
        missing_rule = kernel_arguments[2]
        box_missing_rule = None
        if missing_rule is not None:  # with a total weight of 0, missing terms add nothing
            box_missing_rule = missing_rule._replace(total_weight=np.zeros(1), is_additive=True)
        scratch = np.empty(kernels.neighbor_search.SCRATCH_SIZE + 2 * tile_size)
        return kernels.neighbor_search.search_tree(
            *kernel_arguments,
            criterion,
            queries,
            self.candidates,
            self.arrays,
            box_missing_rule,
            *neighbors,
            scratch,
        )
