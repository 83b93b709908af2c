"""Ward linkage on nominal columns with many categories, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from frameclust.engine.hierarchy import ward
from frameclust.engine.kernel_types import MissingValueRule, Points
from frameclust.engine.space import NominalTerm, Space


@pytest.mark.parametrize(
    ("row_count", "numeric_count", "nominal_count"),
    [(2500, 2, 1), (2000, 3, 2), (400, 100, 1)],
    ids=["tree", "two columns", "matrix products"],
)
def test_sparse_categories_match_scipy(monkeypatch, row_count, numeric_count, nominal_count):
    monkeypatch.setattr(ward, "_MAX_RARE_CATEGORY_ROWS", 100)  # so that the larger frames have frequent categories too
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, numeric_count))).add_prefix("x")
    for index in range(nominal_count):
        is_frequent = rng.random(row_count) < 0.3
        frame[f"c{index}"] = pd.Categorical(rng.integers(0, np.where(is_frequent, 3, row_count // 4)))
    metric = frame.clust.fit(columns=list(frame))
    linkage_matrix = hierarchy.linkage(frame.clust.distances(form="condensed", metric=metric), "ward")
    for k in 5, row_count // 10, row_count // 2:
        expected = hierarchy.fcluster(linkage_matrix, k, "maxclust")
        assert adjusted_rand_score(expected, frame.clust.cluster(k, "ward", metric=metric)) == 1


@pytest.mark.parametrize("axis_count", [0, 2])
def test_each_merge_joins_reciprocal_neighbors_with_ties_and_weights(axis_count):
    rng = np.random.default_rng(0)
    category_count = 100
    columns = [rng.integers(0, count, 1100) for count in (category_count, category_count, *[3] * axis_count)]
    values = np.unique(columns, axis=1)
    points = Points(values[2:].astype(float, order="C"), values[:2].astype(np.int32, order="C"))
    weights = rng.integers(1, 4, points.row_count).astype(float)
    term = NominalTerm(np.empty((category_count, 0)), 1.0, np.array([0, category_count]))
    missing_rule = MissingValueRule(np.ones(len(values)), np.ones(1), False)
    merges = ward.compute_ward_linkage(Space(2.0, np.ones(1), missing_rule, nominal_terms=[term] * 2), points, weights)

    # Replay the merges on the matrix of squared heights, with the formula of Lance and Williams.
    squared_distances = cdist(values[2:].T, values[2:].T, "sqeuclidean") + 2 * cdist(*[values[:2].T] * 2, "hamming")
    costs = 2 * squared_distances * np.outer(weights, weights) / np.add.outer(weights, weights)
    np.fill_diagonal(costs, np.inf)
    clusters = np.arange(points.row_count)
    for left_row, right_row, height in zip(*merges, strict=True):
        kept, removed = clusters[[left_row, right_row]]
        cost = costs[kept, removed]
        np.testing.assert_allclose([cost, costs[[kept, removed]].min()], height**2, rtol=1e-8)
        merged_costs = (weights + weights[kept]) * costs[kept] + (weights + weights[removed]) * costs[removed]
        weights[kept] += weights[removed]
        costs[kept] = costs[:, kept] = (merged_costs - weights * cost) / (weights + weights[kept])
        costs[removed] = costs[:, removed] = np.inf
        clusters[clusters == removed] = kept
