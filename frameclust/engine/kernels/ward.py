"""The nearest clusters under Ward's cost, among those that share a rare category."""

import numpy as np

from frameclust.engine.kernel_types import SparseCentroids
from frameclust.engine.kernels.blas_distances import compute_squared_distance
from frameclust.engine.kernels.jit import compile_kernel
from frameclust.support.typing import Floats, Ints

_MIN_PRODUCT = 1e-300  # a product that underflowed to 0 would list its cluster twice


@compile_kernel
def combine_entries(
    clusters: Ints, categories: Ints, weights: Floats, last_entries: Ints, previous_entries: Ints
) -> int:
    """Sum the `weights` of the entries with the same cluster and category in place, and return the new entry count.

    `categories` must be ascending, and `last_entries` -1. It and `previous_entries` are filled as in `SparseCentroids`.
    """
    entry_count = 0
    for entry in range(len(clusters)):
        cluster = clusters[entry]
        last_entry = last_entries[cluster]
        if last_entry >= 0 and categories[last_entry] == categories[entry]:
            weights[last_entry] += weights[entry]
            continue
        clusters[entry_count] = cluster
        categories[entry_count] = categories[entry]
        weights[entry_count] = weights[entry]
        previous_entries[entry_count] = last_entry
        last_entries[cluster] = entry_count
        entry_count += 1
    return entry_count


@compile_kernel
def search_shared_categories(
    centroids: SparseCentroids, queries: Ints, products: Floats, matches: Ints, costs: Floats, nearest: Ints
) -> None:
    """Set `costs` and `nearest` to the cost and the index of the best cluster that shares a category with each query.

    Both are unchanged for a query without one. `products`, which must be 0, and `matches` are scratch space with an
    entry per cluster, and one more in `matches`. Indices are unsigned, so that they need no wraparound check.
    """
    members, categories, values, category_bounds = centroids[:4]
    last_entries, previous_entries, squared_norms, coordinates, sizes = centroids[4:]
    for index in range(len(queries)):
        query = queries[index]
        match_count = np.uint64(0)
        entry = last_entries[query]
        while entry >= 0:
            category = categories[entry]
            value = values[entry]
            for member in range(np.uint64(category_bounds[category]), np.uint64(category_bounds[category + 1])):
                other = np.uint64(members[member])
                matches[match_count] = other
                match_count += np.uint64(products[other] == 0)
                products[other] += max(value * values[member], _MIN_PRODUCT)
            entry = previous_entries[entry]

        query_coordinates = coordinates[query]
        query_norm = squared_norms[query]
        query_size = sizes[query]
        best_cost = costs[index]
        for match in range(match_count):
            other = np.uint64(matches[match])
            sparse_distance = max(query_norm + squared_norms[other] - 2 * products[other], 0.0)
            products[other] = 0
            distance = sparse_distance + compute_squared_distance(query_coordinates, coordinates[other])
            cost = distance * (query_size * sizes[other] / (query_size + sizes[other]))
            if cost < best_cost and other != np.uint64(query):
                best_cost = cost
                nearest[index] = other
        costs[index] = best_cost
