"""`neighbors`, as a table and as a sparse graph."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor

import frameclust as fc
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    METRICS,
    assert_close,
    get_metric_options,
    make_mixed_frame,
    to_column_dict,
)


@pytest.mark.parametrize(("row_count", "k"), [(10, 1), (10, 9), (3000, 3), (3000, 61), (300, 201)])
def test_ties_resolve_to_lower_row_position_after_scaling(library, row_count, k):
    frame = pd.DataFrame({"x": np.arange(1.0, row_count + 1)})
    table = to_column_dict(library(frame).clust.neighbors(k, columns="x"))
    exact_distances = np.abs(np.subtract.outer(np.arange(row_count), np.arange(row_count)))
    expected_neighbors = exact_distances.argsort(kind="stable")[:, 1 : k + 1]
    assert table["neighbor"] == expected_neighbors.ravel().tolist()
    neighbor_distances = np.reshape(table["distance"], (row_count, k))
    assert (np.diff(neighbor_distances) >= 0).all()


@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_radius_search_matches_distance_matrix(metric_name):
    frame = make_mixed_frame(1100, missing_rate=0.05)
    options = get_metric_options(metric_name)
    distances = frame.clust.distances(**options)
    np.fill_diagonal(distances, np.nan)
    radius = np.nanquantile(distances[::7, ::5], 0.04, method="lower")

    table = frame.clust.neighbors(radius=radius, **options)
    flat_indices = np.sort(table["row"] * len(frame) + table["neighbor"])
    assert np.array_equal(flat_indices, np.flatnonzero(distances <= radius * (1 + 1e-10)))
    assert_close(table["distance"], distances[table["row"], table["neighbor"]])
    assert table["row"].is_monotonic_increasing
    assert table["order"].tolist() == table.groupby("row")["distance"].rank("first").tolist()

    nearest_table = frame.clust.neighbors(3, radius=radius, **options)
    assert nearest_table["neighbor"].tolist() == table.query("order <= 3")["neighbor"].tolist()


def test_zero_radius_finds_duplicates_in_other_frame_and_within_groups(library):
    frame = library(pd.DataFrame({"x": [1.0, 2, 1, 1], "g": list("aaab")}))
    other = library(pd.DataFrame({"x": [5.0, 1], "g": list("ab")}))
    assert to_column_dict(frame.clust.neighbors(radius=0, by="g"))["neighbor"] == [2, 0]
    assert to_column_dict(frame.clust.neighbors(other=other, radius=0, columns="x"))["row"] == [0, 2, 3]
    assert to_column_dict(frame.clust.neighbors(other=other, radius=0))["row"] == [3]
    assert frame.clust.neighbors(other=other, radius=0, form="sparse").shape == (4, 2)
    assert frame.clust.neighbors(radius=np.inf, by="g", form="sparse").getnnz(axis=1).tolist() == [3, 3, 3, 1]


def test_dbscan_on_radius_graph_matches_dense_matrix(library):
    frame = pd.concat([make_mixed_frame(400), make_mixed_frame(400).head(30)])[FEATURE_COLUMNS]
    expected_labels = DBSCAN(0.3, metric="precomputed").fit_predict(frame.clust.distances())
    graph = library(frame).clust.neighbors(radius=0.3, form="sparse")
    assert expected_labels.max() > 0
    assert np.array_equal(DBSCAN(0.3, metric="precomputed").fit_predict(graph), expected_labels)


def test_scikit_learn_estimators_on_knn_graph_match_dense_matrix():
    train = make_mixed_frame(300)
    test = make_mixed_frame(50, seed=1)
    metric = train.clust.fit(columns=FEATURE_COLUMNS)
    train_graph = train.clust.neighbors(5, metric=metric, form="sparse")
    assert abs(train_graph - train_graph.T).max() < 1e-12

    sparse_model = LocalOutlierFactor(5, metric="precomputed").fit(train_graph)
    dense_model = LocalOutlierFactor(5, metric="precomputed").fit(train.clust.distances(metric=metric))
    assert_close(sparse_model.negative_outlier_factor_, dense_model.negative_outlier_factor_)

    classifier = KNeighborsClassifier(5, metric="precomputed").fit(train_graph, train["label"])
    test_graph = test.clust.neighbors(5, train, metric=metric, form="sparse")
    test_distances = test.clust.distances(train, metric=metric)
    assert_close(classifier.predict_proba(test_graph), classifier.predict_proba(test_distances))


def test_radius_search_raises_when_pairs_exceed_memory_limit():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300_000)})
    with fc.config(memory="100MB"), pytest.raises(fc.FrameclustError, match=r"radius of 0\.01.*pairs.*add k="):
        frame.clust.neighbors(radius=0.01)


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("k, radius= or both", {}),
        ("radius must", {"radius": -1}),
        ("radius must", {"radius": np.nan}),
        ("radius must", {"radius": "1"}),
        ("sparse", {"k": 1, "form": "spars"}),
    ],
)
def test_invalid_arguments_raise(message, arguments):
    with pytest.raises(fc.FrameclustError, match=message):
        make_mixed_frame().clust.neighbors(**arguments)
