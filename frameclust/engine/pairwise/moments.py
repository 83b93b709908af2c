"""Distance sums for squared Euclidean, cosine and correlation distances, from the cluster moments in O(nk) time."""

import numpy as np

from frameclust.data.segments import split_range
from frameclust.engine import distance_matrix
from frameclust.engine.cluster_sums import ClusterMoments
from frameclust.engine.kernel_types import Points
from frameclust.engine.pairwise import tiled
from frameclust.engine.pairwise.statistics import ClusterPairAccumulator, create_row_accumulators
from frameclust.engine.space import Space
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Floats, Ints

_BATCH_VALUES = 1 << 19  # distance sums in memory per thread: 4 MB


def is_faster_than_pairwise(space: Space, row_count: int, cluster_count: int) -> bool:
    """Return whether the distance of `space` is a sum of squares, and moments are faster than computing all pairs."""
    is_sum_of_squares = space.is_compiled and not space.takes_root and not space.has_missing
    if not is_sum_of_squares or len(space.distance_scale) > 1 or row_count <= tiled.MAX_SINGLE_BLOCK_ROWS:
        return False
    # The coefficients are measured nanoseconds.
    nanoseconds_per_row = cluster_count * (5 + 2 * space.nanoseconds_per_pair) + 4 * space.term_count
    pairwise_nanoseconds = row_count * row_count / 2 * space.nanoseconds_per_pair
    return 1e5 + row_count * nanoseconds_per_row < pairwise_nanoseconds


def compute_row_sums_from_moments(
    space: Space,
    moments: ClusterMoments,
    points: Points,
    cluster_ids: Ints,
    weights: Floats,
    pairs: ClusterPairAccumulator,
) -> Floats:
    """Return the row accumulators of `points` against the complete clusters of `moments`, and update `pairs`.

    The sum of |x - y|^2 over the n rows y of a cluster is n |x - mean|^2 plus the cluster's sum of squared deviations.
    """
    accumulators = create_row_accumulators(points.row_count)
    cluster_sizes = moments.counts[0]
    squared_deviation_sums = moments.squared_deviation_sums.sum(axis=0)
    for batch in split_range(len(cluster_sizes), max(8, _BATCH_VALUES // max(1, points.row_count))):
        means = moments.anchors[:, batch] + moments.shifts[:, batch]
        squared_distances = distance_matrix.compute_distance_block(space, Points.from_coordinates(means), points).T
        # Far from the origin, the rounding error of the means is significant, so correct the distances for it.
        rounding_errors = moments.anchors[:, batch] - means + moments.shifts[:, batch]
        mean_terms = ((means + rounding_errors / 2) * rounding_errors).sum(axis=0)
        with limit_blas_threads():
            corrections = points.coordinates.T @ rounding_errors - mean_terms
        sizes = cluster_sizes[batch]
        sums = np.maximum((squared_distances - 2 * corrections) * sizes + squared_deviation_sums[batch], 0)
        counts = np.broadcast_to(sizes, sums.shape)
        pairs.add_distance_sums(accumulators, cluster_ids, weights, batch.start, sums, counts)
    return accumulators
