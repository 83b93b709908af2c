"""Principal components, k-means and nearest neighbors of a plain (axes, rows) array, under the Euclidean distance."""

import numpy as np

from frameclust.clustering.kmeans_starts import LloydSolver, draw_starts
from frameclust.engine.centers import CenterSpace, LloydResult
from frameclust.engine.kernel_types import MissingValueRule, NeighborArrays, Points, SearchCriterion
from frameclust.engine.neighbors.search import NeighborSearch, prepare_search_rows
from frameclust.engine.space import Space
from frameclust.support.blas import limit_blas_threads
from frameclust.support.eigenpairs import compute_largest_eigenpairs
from frameclust.support.typing import Floats, Ints

_MIN_VARIANCE_RATIO = 1e-12  # to the largest variance; a principal component below it is rounding error


def create_euclidean_space(axis_count: int, *, has_missing: bool = False) -> Space:
    """Return the Euclidean space of `axis_count` axes. With `has_missing`, a distance skips the axes that are NaN."""
    missing_rule = MissingValueRule(np.ones(axis_count), np.array([float(axis_count)]), is_additive=False)
    return Space(2.0, np.ones(1), missing_rule, has_missing)


def to_points(coordinates: Floats) -> Points:
    """Return `coordinates` in the memory layout that the kernels require."""
    return Points.from_coordinates(np.ascontiguousarray(coordinates, float))


def compute_principal_axes(centered: Floats, max_count: int) -> Floats:
    """Return up to `max_count` principal directions of `centered`, as unit rows, in descending order of variance."""
    axis_count, row_count = centered.shape
    is_wide = axis_count > row_count
    with limit_blas_threads():
        gram_matrix = centered.T @ centered if is_wide else centered @ centered.T
        variances, vectors = compute_largest_eigenpairs(gram_matrix, min(max_count, len(gram_matrix)))
        is_kept = variances > _MIN_VARIANCE_RATIO * variances[-1]
        directions = vectors[:, is_kept]
        if is_wide:
            directions = centered @ directions / np.sqrt(variances[is_kept])
    # An eigenvector's sign is arbitrary. Fix it, so that equal inputs give equal results whatever their rounding.
    signs = np.where(np.cos(np.arange(axis_count)) @ directions < 0, -1, 1)
    return (directions * signs).T[::-1]


def run_kmeans(coordinates: Floats, weights: Floats, k: int, start_count: int, rng: np.random.Generator) -> LloydResult:
    """Return the best of `start_count` runs of k-means. It has fewer than `k` clusters if fewer rows are distinct."""
    space = CenterSpace(create_euclidean_space(len(coordinates)))
    solver = LloydSolver(space, to_points(coordinates), weights)
    return solver.find_best_start(k, draw_starts([rng] * start_count, k))


def find_nearest_rows(coordinates: Floats, neighbor_count: int) -> NeighborArrays:
    """Return the distances to, and the indices of, each row's `neighbor_count` nearest other rows, nearest first."""
    space = create_euclidean_space(len(coordinates))
    rows = prepare_search_rows(space, to_points(coordinates))
    distances, neighbors = NeighborSearch(space, rows, SearchCriterion()).find_nearest(rows, neighbor_count)
    input_order = rows.ids.argsort()
    return distances[input_order], neighbors[input_order]


def find_nearest_reference_rows(coordinates: Floats, reference_coordinates: Floats) -> Ints:
    """Return the index of each row's nearest reference row, on the axes that it has; 0 if they are all NaN."""
    space = create_euclidean_space(len(coordinates), has_missing=bool(np.isnan(coordinates).any()))
    references = prepare_search_rows(space, to_points(reference_coordinates))
    rows = prepare_search_rows(space, to_points(coordinates))
    queries = rows._replace(tags=rows.tags + references.points.row_count)  # rows with equal tags would never match
    _, nearest_indices = NeighborSearch(space, references, SearchCriterion()).find_best_candidates(queries)
    result = np.empty_like(nearest_indices)
    result[rows.ids] = np.maximum(nearest_indices, 0)
    return result
