"""The k-d tree search and the candidate lists return the exact nearest neighbors."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from frameclust.engine.kernel_types import MAX_LIST_LENGTH, Points, SearchRows
from frameclust.engine.neighbors import candidates, kd_tree, search
from tests.engine.embeddings import DISTRIBUTIONS, make_embeddings
from tests.engine.spies import record_calls
from tests.frames_for_tests import assert_close, get_metric_options, make_mixed_frame


@pytest.mark.parametrize(
    ("metric_name", "missing_rate"),
    [
        ("default", 0),
        ("default", 0.2),
        ("gower", 0.3),
        ("hamming", 0),
        ("cosine", 0.1),
        ("haversine", 0),
        ("canberra", 0),
        ("default p=3", 0),
    ],
)
@pytest.mark.parametrize("query_count", [None, 300])
@pytest.mark.filterwarnings("ignore:Left out .* is undefined")
def test_neighbors_match_row_minima_of_distance_matrix(metric_name, missing_rate, query_count):
    frame = make_mixed_frame(1500, missing_rate=missing_rate)
    options = get_metric_options(metric_name)
    queries = frame[:query_count]
    other = None if query_count is None else frame[query_count:]
    matrix = queries.clust.distances(other, **options)
    if other is None:
        np.fill_diagonal(matrix, np.nan)
    expected_neighbors = matrix.argsort(axis=1, kind="stable")[:, :5]
    expected_distances = np.take_along_axis(matrix, expected_neighbors, axis=1)

    neighbors = queries.clust.neighbors(5, other, **options)
    assert_close(neighbors["distance"], expected_distances[~np.isnan(expected_distances)])
    assert_close(matrix[neighbors["row"], neighbors["neighbor"]], neighbors["distance"])
    if metric_name == "hamming":  # most distances are tied, and the earlier row wins a tie
        assert neighbors["neighbor"].tolist() == expected_neighbors.ravel().tolist()
        assert neighbors["order"].tolist()[:6] == [1, 2, 3, 4, 5, 1]


def test_cosine_neighbors_of_embeddings_match_scipy():
    values = np.random.default_rng(0).normal(size=(1200, 128))
    neighbors = pd.DataFrame({"embedding": list(values)}).clust.neighbors(3, metric="cosine")
    expected_neighbors = cdist(values, values, "cosine").argsort(axis=1)[:, 1:4]
    assert neighbors["neighbor"].tolist() == expected_neighbors.ravel().tolist()


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("axis_count", "neighbor_count", "other_row_count"), [(200, 5, None), (24, 60, None), (24, 5, 1030)]
)
def test_candidate_lists_give_exact_neighbors(monkeypatch, distribution, axis_count, neighbor_count, other_row_count):
    calls = record_calls(monkeypatch, candidates, "search_candidate_lists")
    monkeypatch.setattr(search, "_estimate_candidate_list_cost", lambda _: 0)
    values = make_embeddings(distribution, axis_count)
    frame = pd.DataFrame({"embedding": list(values)})
    other = None if other_row_count is None else frame[:other_row_count]
    matrix = cdist(values, values[:other_row_count])
    if other is None:
        np.fill_diagonal(matrix, np.inf)

    neighbors = frame.clust.neighbors(neighbor_count, other, metric="euclidean")
    assert_close(neighbors["distance"], np.sort(matrix)[:, :neighbor_count].ravel(), atol=0)
    assert_close(neighbors["distance"], matrix[neighbors["row"], neighbors["neighbor"]], atol=0)
    if distribution == "binary":  # most distances are tied, and the earlier row wins a tie
        expected_neighbors = matrix.round(8).argsort(kind="stable")[:, :neighbor_count]
        assert neighbors["neighbor"].tolist() == expected_neighbors.ravel().tolist()
    assert len(calls) == 1
    if distribution in ("gaussian", "large offset"):
        is_exact = calls[0].result
        assert is_exact.mean() > 0.95


@pytest.mark.parametrize("radius", [0, 17.5])
def test_candidate_lists_respect_radius(radius):
    values = make_embeddings("gaussian")
    neighbors = pd.DataFrame({"embedding": list(values)}).clust.neighbors(3, radius=radius, metric="euclidean")
    nearest_distances = np.sort(cdist(values, values))[:, 1:4]
    assert_close(neighbors["distance"], nearest_distances[nearest_distances <= radius], atol=0)


@pytest.mark.parametrize("neighbor_count", [1, 2, 13, MAX_LIST_LENGTH, MAX_LIST_LENGTH + 1])
def test_ties_go_to_the_earlier_row_in_lists_and_heaps(monkeypatch, neighbor_count):
    monkeypatch.setattr(kd_tree, "_MAX_SUBTREE_ROWS", 1030)
    integers = np.random.default_rng(0).integers(0, 30, (2113, 2))
    squared_distances = cdist(integers, integers, "sqeuclidean")
    np.fill_diagonal(squared_distances, np.inf)
    expected_neighbors = squared_distances.argsort(kind="stable")[:, :neighbor_count]
    neighbors = pd.DataFrame(integers * 0.1).clust.neighbors(neighbor_count, metric="euclidean")
    assert np.array_equal(neighbors["neighbor"], expected_neighbors.ravel())


@pytest.mark.parametrize("row_count", [1024, 1025, 2111, 40_001])
@pytest.mark.parametrize("pattern", ["random", "constant", "two values", "ascending and descending"])
def test_leaves_of_one_axis_are_in_ascending_order(pattern, row_count):
    values = {
        "random": np.random.default_rng(0).normal(size=row_count),
        "constant": np.zeros(row_count),
        "two values": np.arange(row_count) % 2.0,
        "ascending and descending": -np.abs(np.arange(row_count) - row_count / 2),
    }[pattern]
    points = Points.from_coordinates(values[None])
    order = kd_tree.compute_spatial_order(points)
    tree = kd_tree.SearchTree.build_balanced(SearchRows.from_ids(points.take(order), order)).arrays
    first_leaf = len(tree.leaf_bounds) - 1
    assert np.array_equal(np.sort(order), np.arange(row_count))
    assert np.diff(tree.leaf_bounds).min() > 0
    assert (tree.upper_bounds[first_leaf:-1] <= tree.lower_bounds[first_leaf + 1 :]).all()
