"""The preconditions that the engine checks, and its kernels at the tile width of other CPUs."""

import os

import numpy as np
import pytest
from numba import njit

from frameclust.engine import distance_matrix
from frameclust.engine.kernel_types import TILE_WIDTH, MissingValueRule, Points
from frameclust.engine.kernels import simd
from frameclust.engine.neighbors.search import find_nearest_neighbors
from frameclust.engine.pairwise import dispatch
from frameclust.engine.pairwise.statistics import ClusterPairAccumulator, PairStatistic, RowBlock
from frameclust.engine.space import NominalTerm, Space
from tests.frames_for_tests import assert_close, make_mixed_frame
from tests.processes import run_python

SPACE = Space(2.0, np.ones(1), MissingValueRule(np.ones(2), np.full(1, 2.0), is_additive=False))
COORDINATES = np.arange(12.0).reshape(2, 6)
EMPTY_CODES = np.empty((0, 6), np.int32)
POINTS = Points(COORDINATES, EMPTY_CODES)


def reduce_two_clusters(space, points):
    block = RowBlock(points, np.arange(6) // 3, np.ones(6))
    pairs = ClusterPairAccumulator(np.array([0, 2]), PairStatistic.SILHOUETTES)
    return dispatch.reduce_pairs(space, block, None, pairs)


SINGLE_GROUP_OPERATIONS = {
    "block": lambda space, points: distance_matrix.compute_distance_block(space, points, POINTS),
    "matrix": lambda space, points: distance_matrix.compute_distance_matrix(space, POINTS, points),
    "condensed": distance_matrix.compute_condensed_distances,
    "neighbors": lambda space, points: find_nearest_neighbors(space, points, None, 2),
}
OPERATIONS = SINGLE_GROUP_OPERATIONS | {"reduction": reduce_two_clusters}


@pytest.mark.parametrize("operation_name", OPERATIONS)
def test_points_with_wrong_dtype_raise_type_error(operation_name):
    run_operation = OPERATIONS[operation_name]
    run_operation(SPACE, POINTS)
    for invalid_points in (
        Points(COORDINATES.astype(np.float32), EMPTY_CODES),
        Points(COORDINATES.astype(np.int64), EMPTY_CODES),
        Points(COORDINATES, EMPTY_CODES.astype(np.int64)),
    ):
        with pytest.raises(TypeError, match="C-contiguous"):
            run_operation(SPACE, invalid_points)


@pytest.mark.parametrize("operation_name", ["block", "reduction"])
def test_fortran_ordered_points_raise_type_error(operation_name):
    with pytest.raises(TypeError, match="contiguous"):
        OPERATIONS[operation_name](SPACE, Points(np.asfortranarray(COORDINATES), EMPTY_CODES))


@pytest.mark.parametrize("operation_name", SINGLE_GROUP_OPERATIONS)
def test_single_group_operations_raise_for_several_groups(operation_name):
    with pytest.raises(RuntimeError, match="several groups"):
        OPERATIONS[operation_name](SPACE.with_repeated_groups(2), POINTS)


@pytest.mark.parametrize("code_bounds", [np.array([0, 9]), np.array([0, 2, 6, 9])])
def test_category_distance_table_matches_profile_distances_within_each_group(code_bounds):
    rng = np.random.default_rng(0)
    group_count = len(code_bounds) - 1
    term = NominalTerm(rng.random((9, 3)), 0.5, code_bounds)
    missing_rule = MissingValueRule(np.ones(1), np.ones(group_count), is_additive=False)
    space = Space(2.0, np.ones(group_count), missing_rule, nominal_terms=[term])
    group_ids = rng.integers(0, group_count, 200)
    left_codes, right_codes = rng.integers(code_bounds[group_ids], code_bounds[group_ids + 1], (2, 200))
    left_codes[:10] = -1
    right_codes[5:20] = -1
    profile_distances = np.linalg.norm(term.profiles[left_codes] - term.profiles[right_codes], axis=1)
    expected = np.hypot(profile_distances, np.where(left_codes != right_codes, term.mismatch_distance, 0))
    expected[:20] = np.nan
    assert space.category_distance_tables[0] is not None
    assert_close(space.look_up_category_distances(0, left_codes, right_codes, group_ids), expected)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e308, 5e-324])
def test_spherical_distances_are_scale_invariant_at_float_limits(library, metric, scale):
    frame = make_mixed_frame(12)[["x", "y", "z"]]
    options = {"metric": metric, "weights": {"x": 0.01}, "kinds": dict.fromkeys(frame, "continuous")}
    frame.loc[0] = [1, -1, 0]
    expected = library(frame).clust.distances(**options)
    frame.loc[0] *= scale
    assert_close(library(frame).clust.distances(**options), expected)


def test_simd_code_aligns_the_stack():
    @njit
    def double_values(values):
        simd.allow_unrolling()  # so that the function has no `optsize` attribute
        simd.store(values, 0, simd.load(values, 0) * 2.0)

    values = np.ones(TILE_WIDTH)
    double_values(values)
    assert values.tolist() == [2] * TILE_WIDTH
    assert "alignstack=64" in double_values.inspect_llvm(double_values.signatures[0])


def test_kernels_are_correct_at_the_other_tile_width():
    code = """
from frameclust.engine.kernel_types import TILE_WIDTH
from tests import oracle
from tests.frames_for_tests import assert_close, get_metric_options
from tests.laws.test_definitions import assert_pair_statistics
for metric_name, missing_rate in (("default", 0), ("heom", 0.1)):
    frame = make_mixed_frame(331, missing_rate=missing_rate, shape_count=40)
    options = get_metric_options(metric_name)
    assert_pair_statistics(frame.clust, frame, options)
    matrix = oracle.compute_distances(frame, **options)
    matrix[range(331), range(331)] = 0
    assert_close(frame.clust.distances(**options), matrix)
    matrix.sort()
    assert_close(frame.clust.neighbors(3, **options)["distance"], matrix[:, 1:4].ravel())
print(TILE_WIDTH, *make_mixed_frame(331).clust.cluster(3))
"""
    other_width = {32: "64", 64: "32"}[TILE_WIDTH]
    reported_width, *labels = run_python(code, env=os.environ | {"FRAMECLUST_TILE_ROWS": other_width})
    assert reported_width == other_width
    assert list(map(int, labels)) == make_mixed_frame(331).clust.cluster(3).tolist()
