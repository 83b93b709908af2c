"""The matrix of distances from cluster centers to rows."""

import numpy as np

from frameclust.engine import distance_matrix, kernels
from frameclust.engine.center_types import CenterArrays
from frameclust.engine.kernel_types import TILE_WIDTH, Points
from frameclust.engine.space import Space
from frameclust.support.typing import Floats


def compute_center_distances(space: Space, centers: CenterArrays, points: Points) -> Floats:
    """Return the (centers, rows) distances in `space.minkowski_space`. An undefined distance is NaN.

    `centers.points` may be a subset of the centers that the other fields of `centers` describe.
    """
    space = space.minkowski_space
    if not space.nominal_terms:
        return distance_matrix.compute_distance_block(space, centers.points, points)
    distances = np.empty((centers.points.row_count, points.row_count))
    tile_vector_count = space.term_count + len(space.nominal_terms) * len(centers.category_proportions)
    scratch = np.empty(TILE_WIDTH * (tile_vector_count + 2))  # one vector of results, and one for alignment
    norm, _, missing_rule = space.get_kernel_arguments()
    kernels.distance.fill_distance_matrix(
        norm, centers.codebook, missing_rule, centers.points, points.validate_layout(), 1.0, distances, scratch
    )
    return distances
