"""The loops that build spanning trees and cluster hierarchies, and that select clusters from a hierarchy."""

import numpy as np

from frameclust.engine.kernel_types import TILE_WIDTH
from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.engine.kernels.powers import compute_power
from frameclust.engine.kernels.simd import (
    broadcast,
    load,
    minimum,
    prefetch,
    reduce_any,
    reduce_min,
    reduce_sum,
    where,
)
from frameclust.support.typing import Bools, Floats, Ints

_PREFETCH_ROWS = 16  # each read down a matrix column misses the cache, and about this many misses can overlap


@compile_inline
def find_root(parents: Ints, node: int) -> int:
    """Return the root of `node` in the union-find forest `parents`, with path halving."""
    index = np.uint64(node)  # an unsigned index needs no wraparound check
    while np.uint64(parents[index]) != index:
        grandparent = parents[np.uint64(parents[index])]
        parents[index] = grandparent
        index = np.uint64(grandparent)
    return int(np.int64(index))


@compile_kernel
def run_union_find(left: Ints, right: Ints, parents: Ints, linkage: Floats) -> None:
    """Merge the components of each edge (`left`, `right`), and fill the SciPy `linkage` matrix except its heights.

    The row of an edge that would close a cycle is not written. `parents` must be 0, 1, ... for the leaves and one node
    per edge; on return it contains the root of each node.
    """
    leaf_count = len(parents) - len(left)
    for edge in range(len(left)):
        left_root = find_root(parents, left[edge])
        right_root = find_root(parents, right[edge])
        if left_root != right_root:
            parents[left_root] = parents[right_root] = leaf_count + edge
            left_size = 1.0 if left_root < leaf_count else linkage[left_root - leaf_count, 3]
            right_size = 1.0 if right_root < leaf_count else linkage[right_root - leaf_count, 3]
            linkage[edge, 0] = min(left_root, right_root)
            linkage[edge, 1] = max(left_root, right_root)
            linkage[edge, 3] = left_size + right_size
    for node in range(len(parents) - 1, -1, -1):
        parents[node] = parents[parents[node]]


@compile_inline
def _get_condensed_index(row: int, other_row: int, row_count: int) -> np.uint64:
    """Return the index of a pair in a condensed distance matrix. Equal rows give an arbitrary valid index."""
    lower_row = min(row, other_row)
    row_origin = lower_row * row_count - (lower_row * (lower_row + 3) >> 1) - 1
    return np.uint64(max(0, row_origin + max(row, other_row)))


@compile_inline
def _find_masked_minimum(values: Floats, offset: int, mask: Floats, start: int) -> tuple[int, float]:
    """Return the first index >= `start` that minimizes `values[offset + index]`, and that minimum.

    `mask[index]` is 0 to include an index and infinity to exclude it. Return (-1, inf) if no finite value is included.
    """
    tail_start = len(mask) - (len(mask) - start) % TILE_WIDTH
    best_tile_start = tail_start
    min_value = np.inf
    for tile_start in range(start, tail_start, TILE_WIDTH):
        masked_values = load(values, offset + tile_start) + load(mask, tile_start)
        if reduce_any(min_value > masked_values):
            best_tile_start = tile_start
            min_value = reduce_min(masked_values)
    min_index = -1
    min_value = np.inf
    for scan_start in (best_tile_start, tail_start):
        for index in range(scan_start, min(scan_start + TILE_WIDTH, len(mask))):
            if values[offset + index] + mask[index] < min_value:
                min_index = index
                min_value = values[offset + index]
    return min_index, min_value


@compile_kernel
def compute_power_means(distances: Floats, weights: Floats, exponent: float, out: Floats) -> None:
    """Set `out` to `sum(weights * d ** -exponent) ** (-1 / exponent)` over the positive d in each row of `distances`.

    The result is 0 for a row with no positive distance. `len(weights)` must be a multiple of `TILE_WIDTH`.
    """
    for row in range(len(out)):
        row_origin = row * len(weights)
        minima = broadcast(np.inf)
        for start in range(0, len(weights), TILE_WIDTH):
            tile_distances = load(distances, row_origin + start)
            minima = minimum(where(tile_distances > 0.0, tile_distances, np.inf), minima)
        min_distance = reduce_min(minima)
        totals = broadcast(0.0)
        for start in range(0, len(weights), TILE_WIDTH):
            tile_distances = load(distances, row_origin + start)
            ratios = where(tile_distances > 0.0, min_distance / tile_distances, 0.0)  # at most 1, so no power overflows
            totals = totals + load(weights, start) * compute_power(ratios, exponent)
        out[row] = min_distance * reduce_sum(totals) ** (-1 / exponent) if min_distance < np.inf else 0.0


@compile_kernel
def run_prim_steps(
    distances: Floats, distance_rows: Ints, row_ids: Ints, row: int, state: Floats, parents: Ints, tolerance: float
) -> int:
    """Run Prim's algorithm from `row`, and return the first row to be added whose distances are unavailable, or -1.

    `distance_rows` maps each row to its row in `distances`, or to -1. `state` is (3, rows): the core distance, the cost
    of the edge to the parent, and 0 or, once the row is in the tree, infinity. `parents` receives values of `row_ids`.
    Costs within the relative `tolerance` are tied, and the earlier row is selected.
    """
    core_distances = state[0]
    costs = state[1]
    tree_mask = state[2]
    while row >= 0 and distance_rows[row] >= 0:
        tree_mask[row] = np.inf
        row_distances = distances[distance_rows[row]]
        core_distance = core_distances[row]
        row_id = row_ids[row]
        for other in range(len(core_distances)):
            reachability = max(core_distance, core_distances[other], row_distances[other]) + tree_mask[other]
            # A NaN distance is not an edge. The loop has no branch, so that it is vectorized.
            is_cheaper = (reachability < costs[other] * (1 - tolerance)) & (row_distances[other] >= 0)
            cost = reachability if is_cheaper else costs[other]
            parent = row_id if is_cheaper else parents[other]
            costs[other] = cost
            parents[other] = parent
        max_tied_cost = _find_masked_minimum(costs, 0, tree_mask, 0)[1] * (1 + tolerance)
        row = -1
        for other in range(len(core_distances)):
            if costs[other] <= max_tied_cost and tree_mask[other] == 0:
                row = other
                break
    return row


@compile_kernel
def merge_clusters(
    condensed: Floats, method: tuple[bool, bool], state: Floats, nearest_rows: Ints, active_rows: Ints, out: Floats
) -> None:
    """Fill `out` with merges (row, row, height) by Müllner's generic algorithm, updating `condensed` in place.

    `method` is (is_complete, is_centroid); average linkage is (False, False). `state` is (3, rows): the cluster size; a
    lower bound on the distance to any later row, which the row in `nearest_rows` may attain; and 0 or, once the row is
    merged into another, infinity. `active_rows` lists the other rows in ascending order.
    """
    is_complete, is_centroid = method
    sizes = state[0]
    lower_bounds = state[1]
    removed_mask = state[2]
    row_count = len(sizes)
    step = 0
    while step < len(out):
        kept, height = _find_masked_minimum(lower_bounds, 0, removed_mask, 0)
        removed = nearest_rows[kept]
        if removed < 0 or removed_mask[removed] or condensed[_get_condensed_index(kept, removed, row_count)] > height:
            # The lower bound is stale, so recompute it.
            row_origin = int(np.int64(_get_condensed_index(kept, kept + 1, row_count))) - kept - 1
            nearest_rows[kept], lower_bounds[kept] = _find_masked_minimum(condensed, row_origin, removed_mask, kept + 1)
            continue

        # The earlier row represents the merged cluster, because its distances to later rows are contiguous.
        out[step, 0] = kept
        out[step, 1] = removed
        out[step, 2] = height
        active_count = len(active_rows) - step - 1
        for index in range(active_count):
            shift = 1 if active_rows[index] >= removed else 0
            active_rows[index] = active_rows[index + shift]
        merged_size = sizes[kept] + sizes[removed]
        removed_proportion = sizes[removed] / merged_size
        lower_bounds[kept] = np.inf
        for index in range(active_count):
            row = active_rows[index]
            upcoming_row = active_rows[min(index + _PREFETCH_ROWS, active_count - 1)]
            if upcoming_row < removed:
                prefetch(condensed, _get_condensed_index(upcoming_row, kept, row_count))
                prefetch(condensed, _get_condensed_index(upcoming_row, removed, row_count))
            if row == kept:
                continue
            pair_index = _get_condensed_index(row, kept, row_count)
            to_kept = condensed[pair_index]
            to_removed = condensed[_get_condensed_index(row, removed, row_count)]
            if is_complete:
                to_merged = max(to_kept, to_removed)
            else:
                to_merged = to_kept + removed_proportion * (to_removed - to_kept)
            if is_centroid:
                to_merged -= removed_proportion * (1 - removed_proportion) * height
            condensed[pair_index] = to_merged
            earlier_row = min(row, kept)
            if to_merged < lower_bounds[earlier_row]:
                lower_bounds[earlier_row] = to_merged
                nearest_rows[earlier_row] = max(row, kept)
        removed_mask[removed] = np.inf
        sizes[kept] = merged_size
        step += 1


@compile_kernel
def label_stable_clusters(
    linkage: Floats, min_size: float, tolerance: float, node_state: Floats, node_flags: Bools, labels: Ints
) -> None:
    """Label each node of `linkage` with the cluster that contains it in the excess-of-mass selection, or keep -1.

    `node_state` is (4, nodes), with the leaves filled in: the size; the density, which is 1 / height; the mass, which
    is the sum of the densities at which the node's rows leave the cluster; and the total stability of the best
    clusters below the node. `node_flags` is (2, nodes) scratch space, initially False.
    """
    sizes = node_state[0]
    densities = node_state[1]
    masses = node_state[2]
    descendant_stabilities = node_state[3]
    is_cluster = node_flags[0]
    is_selected = node_flags[1]
    leaf_count = len(linkage) + 1

    # Bottom-up: select each cluster that is at least as stable as its descendants.
    for merge in range(len(linkage)):
        node = leaf_count + merge
        density = 1 / linkage[merge, 2]
        child_cluster_count = 0
        for side in range(2):
            # A child that forms at the height of its parent is not a cluster, so the order of ties is irrelevant.
            child = int(linkage[merge, side])
            is_cluster[child] |= sizes[child] >= min_size and densities[child] * (1 - tolerance) > density
            if is_cluster[child]:
                child_cluster_count += 1
        densities[node] = density
        is_cluster[node] = child_cluster_count > 0
        for side in range(2):
            child = int(linkage[merge, side])
            stability = masses[child] - sizes[child] * density
            is_selected[child] = child_cluster_count == 2 and stability >= descendant_stabilities[child]
            sizes[node] += sizes[child]
            descendant_stabilities[node] += stability if is_selected[child] else descendant_stabilities[child]
            masses[node] += masses[child] if child_cluster_count == 1 and is_cluster[child] else sizes[child] * density

    # Top-down: the highest selected cluster labels all its descendants.
    for merge in range(len(linkage) - 1, -1, -1):
        for side in range(2):
            child = int(linkage[merge, side])
            parent_label = labels[leaf_count + merge]
            if linkage[merge, 2] < np.inf or is_cluster[child]:  # rows that are connected only at infinity stay noise
                labels[child] = child if parent_label < 0 and is_selected[child] else parent_label


@compile_inline
def _add_cluster_size(size_totals: Ints, root: int, size: int, count: int | np.int64) -> int:
    """Add `count` clusters of `size` to the Fenwick tree `size_totals`, whose columns are counts and sums of sizes.

    Return the new `root`, a power of 2 that grows with the largest size. Most merges then update few nodes.
    """
    while root < size:
        size_totals[2 * root, 0] = size_totals[root, 0]
        size_totals[2 * root, 1] = size_totals[root, 1]
        root *= 2
    node = size
    while node <= root:
        size_totals[node, 0] += count
        size_totals[node, 1] += count * size
        node += node & -node
    return root


@compile_inline
def _sum_size_differences(size_totals: Ints, root: int, size: int, cluster_count: int, total_size: int) -> int:
    """Return the sum of |`size` - other size| over the `cluster_count` clusters in the Fenwick tree `size_totals`."""
    lower_count = 0
    lower_sum = 0
    node = min(size, root)
    while node > 0:
        lower_count += size_totals[node, 0]
        lower_sum += size_totals[node, 1]
        node -= node & -node
    return size * (2 * lower_count - cluster_count) + total_size - 2 * lower_sum


@compile_kernel
def order_genie_merges(
    left: Ints, right: Ints, sizes: Ints, max_gini: float, scratch: tuple[Ints, Ints, Ints, Ints], order: Ints
) -> None:
    """Fill `order` with the indices of the tree edges (`left`, `right`) in the order in which Genie merges them.

    The edges are sorted by length. `sizes` has the positive size of each node, and is overwritten. In `scratch`,
    `parents` is 0, 1, ... and `next_edges` is 1, 2, ..., each with an entry per node; the other two arrays are zeros,
    with an entry for each size up to twice the total.
    """
    parents, next_edges, size_counts, size_totals = scratch
    size_root = int(np.int64(1))  # a literal would add a specialization of each callee
    total_size = 0
    difference_sum = 0  # of |size - other size| over all pairs of clusters: the numerator of the Gini index
    for node in range(len(sizes)):
        difference_sum += _sum_size_differences(size_totals, size_root, sizes[node], node, total_size)
        size_root = _add_cluster_size(size_totals, size_root, sizes[node], np.int64(1))
        size_counts[sizes[node]] += 1
        total_size += sizes[node]

    # `next_edges` is a linked list of the unused edges, in which edge i is entry i + 1, and entry 0 is the head.
    min_size = 0
    skipped_entry = 0  # no edge up to this entry touches a cluster of `min_size`
    for step in range(len(order)):
        while size_counts[min_size] == 0:
            min_size += 1
            skipped_entry = 0
        cluster_count = len(sizes) - step
        is_unbalanced = difference_sum > max_gini * (cluster_count - 1) * total_size
        previous_entry = skipped_entry if is_unbalanced else 0
        while True:
            entry = next_edges[previous_entry]
            left_root = find_root(parents, left[entry - 1])
            right_root = find_root(parents, right[entry - 1])
            if not is_unbalanced or min(sizes[left_root], sizes[right_root]) == min_size:
                break
            previous_entry = entry
        if is_unbalanced or skipped_entry == entry:
            skipped_entry = previous_entry
        next_edges[previous_entry] = next_edges[entry]
        order[step] = entry - 1

        merged_size = sizes[left_root] + sizes[right_root]
        for size, count in ((sizes[left_root], -1), (sizes[right_root], -1), (merged_size, 1)):
            difference_sum += count * _sum_size_differences(size_totals, size_root, size, cluster_count, total_size)
            size_root = _add_cluster_size(size_totals, size_root, size, count)
            size_counts[size] += count
            cluster_count += count
            total_size += count * size
        parents[left_root] = right_root
        sizes[right_root] = merged_size
