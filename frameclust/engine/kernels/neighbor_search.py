"""Nearest-neighbor search in a k-d tree, for one tile of queries at a time."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from frameclust.engine.kernel_types import (
    MAX_LIST_LENGTH,
    REACHABILITY_COST,
    TILE_WIDTH,
    WARD_COST,
    Codebook,
    KdTreeArrays,
    MissingValueRule,
    Points,
    SearchCriterion,
    SearchRows,
)
from frameclust.engine.kernels.distance import get_aligned_offset, load_tile
from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.engine.kernels.neighbor_heaps import is_worse, replace_worst
from frameclust.engine.kernels.neighbor_lists import ENTRY_SIZE, GROUP_WIDTH, insert_into_group, load_list, store_list
from frameclust.engine.kernels.simd import (
    SimdVector,
    broadcast,
    load,
    maximum,
    minimum,
    reduce_any,
    store,
    to_bitmask,
)
from frameclust.support.typing import Floats, Ints

# Offsets into the scratch array: four vectors with one lane per query, the stack of tree nodes, the neighbor lists and
# two tiles. No cost above _COST_LIMITS can improve a query.
_TAGS, _COST_PARAMETERS, _COST_LIMITS, _COSTS, _STACK, _WORST_COSTS, _WORST_RANKS = range(0, 7 * TILE_WIDTH, TILE_WIDTH)
_TILES = _WORST_COSTS + MAX_LIST_LENGTH * ENTRY_SIZE
SCRATCH_SIZE = _TILES + 8  # excluding the tiles; 8 floats are for alignment

_CODE_MISMATCH_PENALTY = 1e3  # exceeds scaled numeric differences, because rows are sorted by their codes first


@compile_inline
def _find_improved_queries(
    distances: SimdVector, tag: int, rank: int, cost_parameter: float, criterion: SearchCriterion, scratch: Floats
) -> int:
    """Return a bitmask of the queries for which a candidate at `distances` is better than their worst neighbor.

    `tag`, `rank` and `cost_parameter` describe the candidate. Its costs are stored in `scratch` at `_COSTS`.
    """
    costs = distances
    if criterion.cost_type == WARD_COST:
        query_sizes = load(scratch, _COST_PARAMETERS)
        costs = distances * (query_sizes * cost_parameter / (query_sizes + cost_parameter))
    elif criterion.cost_type == REACHABILITY_COST:
        costs = maximum(maximum(load(scratch, _COST_PARAMETERS), cost_parameter), distances)
    is_within_limit = costs <= load(scratch, _COST_LIMITS)
    if not reduce_any(is_within_limit):
        return 0
    store(scratch, _COSTS, costs)
    has_lower_cost = to_bitmask(load(scratch, _WORST_COSTS) * (1 - criterion.tie_tolerance) > costs)
    has_lower_rank = to_bitmask(load(scratch, _WORST_RANKS) > rank)
    has_other_tag = to_bitmask(load(scratch, _TAGS) != tag)
    return to_bitmask(is_within_limit) & (has_lower_cost | has_lower_rank) & has_other_tag


@compile_inline
def _estimate_box_distance(tree: KdTreeArrays, node: int, points: Points, row: int) -> float:
    """Return a rough distance from `row` to the bounding box of `node`. It affects only the traversal order."""
    coordinates, codes = points
    total = 0.0
    for column in range(codes.shape[0]):
        box_axis = coordinates.shape[0] + column
        code = codes[column, row]
        is_outside = (code < tree.lower_bounds[node, box_axis]) | (code > tree.upper_bounds[node, box_axis])
        total += _CODE_MISMATCH_PENALTY if is_outside else 0.0
    for axis in range(coordinates.shape[0]):
        value = coordinates[axis, row]
        total += max(0.0, tree.lower_bounds[node, axis] - value, value - tree.upper_bounds[node, axis])
    return total


@compile_kernel
def search_tree(
    norm: Any,
    codebook: Codebook,
    missing_rule: MissingValueRule | None,
    criterion: SearchCriterion,
    queries: SearchRows,
    candidates: SearchRows,
    tree: KdTreeArrays,
    box_missing_rule: MissingValueRule | None,
    costs: Floats,
    ranks: Ints,
    scratch: Floats,
) -> int:
    """Update the max-heaps in `costs` and `ranks` with each query's best `candidates` that have a different tag.

    The heap of a query is the row `queries.ids[query]`. Only heaps of one entry may be shared, and those of up to
    `MAX_LIST_LENGTH` must be in descending order. `box_missing_rule` is used for distances to bounding boxes, and must
    not correct for missing terms, so that these stay lower bounds. Return the number of candidates evaluated,
    summed over the tiles of queries.
    """
    query_points, query_tags, heap_indices, query_cost_parameters = queries
    candidate_points, candidate_tags, candidate_ranks, candidate_cost_parameters = candidates
    tolerance = criterion.tie_tolerance
    axis_count = candidate_points.coordinates.shape[0]
    first_leaf = len(tree.leaf_bounds) - 1
    tile_size = (len(scratch) - SCRATCH_SIZE) // 2
    scratch = scratch[get_aligned_offset(scratch) :]
    box_tile = scratch[_TILES:]  # like `tile`, but with the queries' offsets from a bounding box as coordinates
    tile = scratch[_TILES + tile_size :]
    lane_costs = scratch[_COSTS:]
    lists = scratch[_WORST_COSTS:]
    # Longer heaps are updated in place, and `lists` has only their roots.
    has_lists = costs.shape[1] <= MAX_LIST_LENGTH and not criterion.count_only
    list_length = costs.shape[1] if has_lists else 1
    evaluated_count = 0
    for start in range(0, len(heap_indices), TILE_WIDTH):
        stop = min(start + TILE_WIDTH, len(heap_indices))
        load_tile(query_points, start, stop, codebook, tile)
        for offset in range(axis_count * TILE_WIDTH, tile_size, TILE_WIDTH):
            store(box_tile, offset, load(tile, offset))
        for lane in range(TILE_WIDTH):
            query = min(start + lane, stop - 1)
            scratch[_TAGS + lane] = query_tags[query]
            scratch[_COST_PARAMETERS + lane] = query_cost_parameters[query]
            heap = np.uint64(heap_indices[query])
            load_list(costs[heap], ranks[heap], list_length, lists, lane)
            if start + lane >= stop:  # an unused lane accepts no candidate
                scratch[_WORST_COSTS + lane] = -np.inf
        if criterion.count_only:
            store(scratch, _WORST_RANKS, broadcast(np.inf))
        store(scratch, _COST_LIMITS, load(scratch, _WORST_COSTS) * (1 + tolerance))

        scratch[_STACK] = 1  # the root
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = int(scratch[_STACK + stack_size])

            # Prune the node if no row in its bounding box can improve a query.
            if node > 1:
                for axis in range(axis_count):
                    values = load(tile, axis * TILE_WIDTH)
                    clipped = minimum(tree.upper_bounds[node, axis], maximum(tree.lower_bounds[node, axis], values))
                    store(box_tile, axis * TILE_WIDTH, values - clipped)  # 0 if a bound is NaN
                distances = norm.compute_distances((tree.node_points, node, box_tile, codebook, 0), box_missing_rule)
                box_distances = maximum(distances, 0.0)  # replaces NaN with 0
                tag = tree.common_tags[node]
                cost_parameter = tree.min_cost_parameters[node]
                rank = tree.min_ranks[node]
                if not _find_improved_queries(box_distances, tag, rank, cost_parameter, criterion, scratch):
                    continue

            # Push the children of an inner node, with the one nearer to the middle query on top.
            if node < first_leaf:
                middle_query = (start + stop) // 2
                to_left = _estimate_box_distance(tree, 2 * node, query_points, middle_query)
                to_right = _estimate_box_distance(tree, 2 * node + 1, query_points, middle_query)
                nearer_side = 1 if to_right < to_left else 0
                scratch[_STACK + stack_size] = 2 * node + 1 - nearer_side
                scratch[_STACK + stack_size + 1] = 2 * node + nearer_side
                stack_size += 2
                continue

            # Evaluate the rows of a leaf.
            leaf_start = tree.leaf_bounds[node - first_leaf]
            leaf_stop = tree.leaf_bounds[node - first_leaf + 1]
            for row in range(leaf_start, leaf_stop):
                tag = candidate_tags[row]
                rank = candidate_ranks[row]
                cost_parameter = candidate_cost_parameters[row]
                evaluated_count += 1
                distances = norm.compute_distances((candidate_points, row, tile, codebook, 0), missing_rule)
                improved_lanes = _find_improved_queries(distances, tag, rank, cost_parameter, criterion, scratch)
                if not improved_lanes:
                    continue
                while improved_lanes:
                    lane = trailing_zeros(improved_lanes)
                    if has_lists:
                        first_lane = lane & -GROUP_WIDTH
                        insert_into_group(lists, list_length, first_lane, improved_lanes, lane_costs, rank, tolerance)
                        improved_lanes &= -(1 << GROUP_WIDTH) << first_lane  # clears the bits of that group
                        continue
                    improved_lanes &= improved_lanes - 1  # clears the lowest set bit
                    heap = np.uint64(heap_indices[np.uint64(start + lane)])
                    if criterion.count_only:
                        ranks[heap, 0] += 1
                        continue
                    replace_worst(costs[heap], ranks[heap], costs.shape[1], lane_costs[lane], rank, tolerance)
                    scratch[_WORST_COSTS + lane] = costs[heap, 0]
                    scratch[_WORST_RANKS + lane] = ranks[heap, 0]
                store(scratch, _COST_LIMITS, load(scratch, _WORST_COSTS) * (1 + tolerance))

        for lane in range(stop - start if has_lists else 0):
            heap = np.uint64(heap_indices[start + lane])
            # Another query may have stored a better candidate in a shared heap.
            rank = int(scratch[_WORST_RANKS + lane])
            if list_length > 1 or is_worse(costs[heap, 0], ranks[heap, 0], lists[lane], rank, tolerance):
                store_list(lists, lane, costs[heap], ranks[heap])
    return evaluated_count
