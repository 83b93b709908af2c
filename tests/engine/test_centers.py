"""Lloyd's algorithm with fractional row weights."""

import numpy as np
from numpy.testing import assert_allclose

from frameclust.clustering.kmeans_starts import LloydSolver
from frameclust.engine.centers import CenterSpace
from frameclust.engine.kernel_types import MissingValueRule, Points
from frameclust.engine.space import Space


def run_lloyd(values, weights, initial_centers):
    """Return the `LloydResult` of the one-dimensional `values`, with no minimum cluster size."""
    space = CenterSpace(Space(2.0, np.ones(1), MissingValueRule(np.ones(1), np.ones(1), is_additive=False)))
    points = Points.from_coordinates(np.array([values], float))
    weights = np.array(weights)
    centers = space.create_centers_from_rows(Points.from_coordinates(np.array([initial_centers], float)))
    return LloydSolver(space, points, weights).run_to_convergence(centers, np.random.default_rng(0))


def test_cluster_with_a_weight_below_1_is_kept():
    result = run_lloyd([0, 1, 100, 101], [2, 2, 0.1, 0.3], [0, 100])
    assert result.labels.tolist() == [0, 0, 1, 1]
    assert_allclose(result.centers.points.coordinates, [[0.5, 100.75]])
    assert_allclose(result.weights, [2, 2, 0.1, 0.3])


def test_cluster_that_loses_all_its_fractional_weight_is_reseeded():
    # The middle cluster gains and then loses the weights 0.1 and 0.2, which leaves a rounding error.
    result = run_lloyd([0, 1, 9, 10], [5, 0.1, 0.2, 5], [-4, 5, 14])
    assert set(result.labels) == {0, 1, 2}
    assert result.cluster_sizes.min() > 0.09
