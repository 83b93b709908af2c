"""The local outlier factor (Breunig et al., 2000)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import count_codes, split_range_for_cache
from frameclust.engine import distance_matrix
from frameclust.engine.hierarchy.merge_tree import find_distinct_points
from frameclust.engine.kernel_types import Points
from frameclust.engine.neighbors.search import find_nearest_neighbors
from frameclust.engine.space import Space
from frameclust.metrics.encoder import RowEncoder
from frameclust.reports.dominant_features import OutlierScores, find_dominant_features
from frameclust.reports.neighbors import require_neighbor_memory
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_MIN_CHUNK_ROWS = 8


class _Neighborhoods(NamedTuple):
    """The k nearest neighbors of each distinct point, as (points, entries) arrays.

    The first entry of a point is the point itself, and represents its duplicate rows.
    """

    indices: Ints
    distances: Floats
    multiplicities: Floats  # how many of the k neighbors the entry represents

    def compute_mean(self, values: Floats) -> Floats:
        """Return the mean of the (points, entries) `values` over the k neighbors of each point."""
        masked_values = np.where(self.multiplicities > 0, values, 0)  # unused entries may be infinite or NaN
        return np.einsum("ij,ij->i", masked_values, self.multiplicities) / self.multiplicities.sum(axis=1)


def compute_lof_scores(encoder: RowEncoder, points: Points, weights: Floats, k: int) -> OutlierScores:
    """Return the local outlier factor of each of `points` over `k` neighbors. `weights` count as duplicate rows."""
    distinct_indices, inverse_indices = find_distinct_points(points)
    points = points.take(distinct_indices)
    point_weights = count_codes(inverse_indices, len(distinct_indices), weights)
    neighborhoods = _find_neighborhoods(encoder.space, points, point_weights, k)
    scores = _compute_local_outlier_factors(encoder.space, points, point_weights, neighborhoods, k)

    def attribute_chunk(chunk: slice) -> tuple[Ints, Floats]:
        neighbor_indices = neighborhoods.indices[chunk]
        multiplicities = neighborhoods.multiplicities[chunk]
        return find_dominant_features(encoder, points.take(chunk), points, neighbor_indices, multiplicities)

    chunks = split_range_for_cache(points.row_count, neighborhoods.indices.shape[1] * encoder.space.term_count)
    feature_indices, proportions = map(np.concatenate, zip(*pool.map_tasks(attribute_chunk, chunks), strict=True))
    return OutlierScores(scores[inverse_indices], feature_indices[inverse_indices], proportions[inverse_indices])


def _find_neighborhoods(space: Space, points: Points, weights: Floats, k: int) -> _Neighborhoods:
    """Return the `k` nearest neighbors of the distinct `points`, each of which represents `weights` rows."""
    neighbor_count = min(k, points.row_count)
    require_neighbor_memory(points.row_count, neighbor_count)
    unscaled_space = replace(space, distance_scale=np.ones(1))  # the units of `compute_distance_block`
    distances, neighbor_indices = find_nearest_neighbors(unscaled_space, points, None, neighbor_count)

    indices = np.column_stack([np.arange(points.row_count), neighbor_indices])
    multiplicities = np.where(indices >= 0, weights[indices], 0)
    multiplicities[:, 0] -= 1  # a row is not its own neighbor
    # Truncate the multiplicities of each point so that they sum to at most k.
    multiplicities = np.diff(np.minimum(multiplicities.cumsum(axis=1), k), prepend=0)
    distances = np.pad(distances, ((0, 0), (1, 0)))
    return _Neighborhoods(indices, distances, multiplicities)


def _compute_local_outlier_factors(
    space: Space, points: Points, weights: Floats, neighborhoods: _Neighborhoods, k: int
) -> Floats:
    """Return, for each of `points`, the mean ratio of its mean reachability distance to those of its `k` neighbors."""
    k_distances = np.where(neighborhoods.multiplicities > 0, neighborhoods.distances, 0).max(axis=1)
    duplicated_indices = np.flatnonzero(k_distances == 0)
    k_distances[duplicated_indices] = _estimate_duplicate_k_distances(space, points, weights, duplicated_indices, k)
    mean_reachability = neighborhoods.compute_mean(
        np.maximum(neighborhoods.distances, k_distances[neighborhoods.indices])
    )
    return neighborhoods.compute_mean(mean_reachability[:, None] / mean_reachability[neighborhoods.indices])


def _estimate_duplicate_k_distances(
    space: Space, points: Points, weights: Floats, duplicated_indices: Ints, k: int
) -> Floats:
    """Return a positive k-distance for the points at `duplicated_indices`, where more than `k` rows coincide.

    A k-distance of 0 would give an infinite density. The coinciding rows are instead treated as uniformly spaced up to
    the nearest point at a positive distance.
    """

    def estimate_chunk(chunk_slice: slice) -> Floats:
        point_indices = duplicated_indices[chunk_slice]
        distances = distance_matrix.compute_distance_block(space, points.take(point_indices), points)
        distances[np.arange(len(distances)), point_indices] = 0
        nearest_distances = distances.min(axis=1, where=distances > 0, initial=np.inf)
        nearest_distances = np.where(nearest_distances < np.inf, nearest_distances, 1)  # all rows may coincide
        coinciding_weights = np.einsum("ij,j->i", distances == 0, weights)
        return nearest_distances * np.minimum(k / coinciding_weights, 1)

    chunk_slices = split_range_for_cache(len(duplicated_indices), points.row_count, _MIN_CHUNK_ROWS)
    chunk_estimates = pool.map_tasks(estimate_chunk, chunk_slices, threaded=distance_matrix.is_thread_safe(space))
    return np.concatenate([np.empty(0), *chunk_estimates])
