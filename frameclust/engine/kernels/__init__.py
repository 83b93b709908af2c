"""Compiled loops: the only code that imports numba. That import is slow, so each module is loaded on first use."""

lazy from frameclust.engine.kernels import (
    blas_distances,
    candidates,
    distance,
    hierarchy,
    kd_tree,
    kmeans,
    kmedoids,
    neighbor_heaps,
    neighbor_search,
    pair_reduction,
    row_reductions,
    spanning_tree,
    ward,
)

__all__ = [
    "blas_distances",
    "candidates",
    "distance",
    "hierarchy",
    "kd_tree",
    "kmeans",
    "kmedoids",
    "neighbor_heaps",
    "neighbor_search",
    "pair_reduction",
    "row_reductions",
    "spanning_tree",
    "ward",
]
