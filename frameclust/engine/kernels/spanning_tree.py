"""The steps of a round of Borůvka's algorithm. Indices are unsigned, so that they need no wraparound check."""

import numpy as np

from frameclust.engine.kernel_types import ComponentEdges, NeighborCache
from frameclust.engine.kernels.hierarchy import find_root
from frameclust.engine.kernels.jit import compile_kernel
from frameclust.engine.kernels.simd import optimize_for_size
from frameclust.support.typing import Floats, Ints


@compile_kernel
def add_edges(rows: Ints, neighbors: Ints, costs: Floats, components: Ints, edges: ComponentEdges) -> None:
    """Update `edges` with the edge from each of `rows` to its entry in `neighbors`, unless that is -1."""
    own_rows, other_rows, min_costs = edges
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        neighbor = neighbors[row]
        component = np.uint64(components[row])
        if neighbor >= 0 and costs[row] < min_costs[component] and components[neighbor] != components[row]:
            own_rows[component] = row
            other_rows[component] = neighbor
            min_costs[component] = costs[row]


@compile_kernel
def add_cached_edges(cache: NeighborCache, components: Ints, edges: ComponentEdges) -> None:
    """Update `edges` with the edges from each row to its neighbors in `cache`, at their mutual reachability."""
    own_rows, other_rows, min_costs = edges
    distances, neighbor_rows, core_distances, skipped_counts = cache
    for row in range(len(components)):
        component = np.uint64(components[row])
        for entry in range(np.uint64(skipped_counts[row]), np.uint64(distances.shape[1])):
            lower_bound = max(distances[row, entry], core_distances[row])  # also for the remaining entries
            if lower_bound >= min_costs[component]:
                break
            neighbor = np.uint64(neighbor_rows[row, entry])
            if components[neighbor] == components[row]:
                skipped_counts[row] += skipped_counts[row] == entry
                continue
            cost = max(lower_bound, core_distances[neighbor])
            if cost < min_costs[component]:
                own_rows[component] = row
                other_rows[component] = neighbor
                min_costs[component] = cost


@compile_kernel
def merge_components(edges: ComponentEdges, components: Ints, sizes: Ints, parents: Ints) -> int:
    """Merge the components along `edges`, move the edges that were used to the front, and return their number.

    `components` is renumbered from 0, and the front of `sizes` receives the new row counts. `parents` must be 0, 1, ...
    """
    optimize_for_size()
    own_rows, other_rows, costs = edges
    edge_count = 0
    for component in range(len(parents)):
        if other_rows[component] < 0:
            continue
        root = find_root(parents, component)
        other_root = find_root(parents, components[other_rows[component]])
        if root != other_root:  # only edges of equal cost can form a cycle, so any one of them can be dropped
            parents[max(root, other_root)] = min(root, other_root)
            own_rows[edge_count] = own_rows[component]
            other_rows[edge_count] = other_rows[component]
            costs[edge_count] = costs[component]
            edge_count += 1

    # Replace each parent with the new number of its component. A parent precedes its children.
    root_count = 0
    for component in range(len(parents)):
        size = sizes[component]
        sizes[component] = 0
        is_root = parents[component] == component
        parents[component] = root_count if is_root else parents[parents[component]]
        sizes[parents[component]] += size
        root_count += is_root
    for row in range(len(components)):
        components[row] = parents[np.uint64(components[row])]
    return edge_count
