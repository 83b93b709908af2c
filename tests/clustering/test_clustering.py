"""The behavior that all clustering methods share, and each method's result against an independent implementation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from frameclust.clustering.hierarchy import LINKAGE_METHODS
from frameclust.clustering.registry import CLUSTERING_METHODS
from tests import oracle
from tests.frames_for_tests import FEATURE_COLUMNS, NUMERIC_COLUMNS, make_mixed_frame, to_column_dict, to_polars

METHODS_WITH_K = [name for name, definition in CLUSTERING_METHODS.items() if definition.k_usage != "forbidden"]


def compute_prototype_costs(frame, labels, numeric_columns, gamma, weights):
    """Return Huang's cost of each row at each prototype, as (rows, clusters). A missing value costs nothing."""
    cluster_count = labels.max() + 1
    costs = np.zeros((len(frame), cluster_count))
    for (name, column), cluster in product(frame.items(), range(cluster_count)):
        is_member = labels == cluster
        if name in numeric_columns:
            is_continuous = name != "size"
            values = pd.Series(oracle.scale_values(oracle.to_numeric(column), "robust", is_continuous))
            column_costs = (values - values[is_member].mean()) ** 2
        else:
            is_mismatch = column.notna() & (column != column[is_member].mode()[0])
            column_costs = gamma * is_mismatch.astype(float)
        costs[:, cluster] += weights.get(name, 1) * column_costs.fillna(0)
    return costs


@pytest.mark.parametrize("missing_rate", [0, 0.15])
@pytest.mark.parametrize(
    ("method", "columns", "numeric_columns", "settings"),
    [
        (
            "kprototypes",
            FEATURE_COLUMNS,
            [*NUMERIC_COLUMNS, "size"],
            {"gamma": 0.1, "metric": fc.MinkowskiVDM(missing="skip")},
        ),
        ("kmodes", FEATURE_COLUMNS[2:], [], {}),
    ],
)
def test_every_row_is_assigned_to_its_lowest_cost_prototype(method, columns, numeric_columns, settings, missing_rate):
    frame = make_mixed_frame(700, missing_rate=missing_rate)[columns].dropna(how="all")
    weights = {"z": 3, "colour": 0.5}
    labels = frame.clust.cluster(3, method, weights=weights, **settings).to_numpy(int)
    costs = compute_prototype_costs(frame, labels, numeric_columns, 0.1, weights)
    np.testing.assert_allclose(costs[np.arange(len(frame)), labels], costs.min(axis=1))


def test_kmeans_inertia_matches_scikit_learn():
    frame = make_mixed_frame(2000, cluster_count=5)[NUMERIC_COLUMNS]
    labels = frame.clust.cluster(5, metric="euclidean")
    inertia = frame.clust.score("within_ss", labels, metric="euclidean")
    assert inertia <= 1.001 * KMeans(5, n_init=10, random_state=0).fit(frame).inertia_


@pytest.mark.parametrize("method", METHODS_WITH_K)
def test_labels_match_across_libraries_and_between_weights_and_repeated_rows(method):
    frame = make_mixed_frame(120)[FEATURE_COLUMNS].astype({"colour": pd.CategoricalDtype(["red", "blue", "green"])})
    labels = frame.clust.cluster(4, method, seed=3)
    assert sorted(labels.unique()) == [0, 1, 2, 3]
    assert labels.value_counts().sort_index().is_monotonic_decreasing
    assert to_polars(frame).clust.cluster(4, method, seed=3).to_list() == labels.tolist()

    weights = 1 + np.arange(120) % 3
    weighted_labels = frame.clust.cluster(4, method, n_init=30, row_weights=weights)
    repeated_labels = frame.loc[frame.index.repeat(weights)].clust.cluster(4, method, n_init=30)
    assert weighted_labels.tolist() == repeated_labels.groupby(level=0).first().tolist()


@pytest.mark.parametrize("method", METHODS_WITH_K)
def test_no_cluster_is_empty_for_k_up_to_the_distinct_row_count(library, method):
    frame = library(pd.DataFrame({"x": [0, 0, 0, 1, 2, 3] * 5, "c": list("aabbbb") * 5}))
    for k in (1, 4, 5):
        assert len(set(frame.clust.cluster(k, method))) == k
    with pytest.raises(fc.FrameclustError, match="k=6 is more than the 5 distinct rows"):
        frame.clust.cluster(6, method)


@pytest.mark.parametrize("metric", ["gower", "minkowski_vdm"])
def test_no_swap_lowers_the_kmedoids_loss(metric):
    frame = make_mixed_frame(80)[FEATURE_COLUMNS]
    labels = frame.clust.cluster(4, "kmedoids", metric=metric, weights={})
    distances = frame.clust.distances(metric=metric)
    medoids = frame.clust.summary(labels, metric=metric)["medoid_row"].to_numpy()
    swap_losses = []
    for removed_index, added_row in product(range(4), range(80)):
        swapped_medoids = np.append(np.delete(medoids, removed_index), added_row)
        swap_losses.append(distances[swapped_medoids].min(axis=0).sum())
    assert distances[medoids[labels], np.arange(80)].sum() == pytest.approx(min(swap_losses))


@pytest.mark.parametrize("method", LINKAGE_METHODS)
def test_cut_at_k_matches_scipy(method):
    frame = make_mixed_frame(100)[NUMERIC_COLUMNS]
    expected = hierarchy.fcluster(hierarchy.linkage(frame, method), 3, "maxclust")
    assert adjusted_rand_score(expected, frame.clust.cluster(3, method, metric="euclidean")) == 1


def test_complete_linkage_threshold_bounds_the_cluster_diameter(penguins):
    labels = penguins.clust.cluster(method="complete", threshold=1.1)
    assert penguins.clust.is_cluster(labels, 1.1)["is_cluster"].all()
    assert not penguins.clust.is_cluster(labels, 0.9)["is_cluster"].all()


def test_sweep_reports_an_outlier_as_a_singleton_cluster(library):
    frame = make_mixed_frame(1500)[NUMERIC_COLUMNS]
    frame.loc[0] = 500
    table = to_column_dict(library(frame).clust.sweep(range(2, 5), "single"))
    row_index = table["k"].index(2)
    assert table["smallest"][row_index] == 1
    assert table["silhouette"][row_index] == pytest.approx(frame.clust.silhouette(frame.index == 0))


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        (r"Pass k\.", {}),
        ("Pass k, or threshold=", {"method": "ward"}),
        ("exactly one", {"k": 2, "method": "ward", "threshold": 1}),
        ("threshold= is for", {"threshold": 1}),
        ("threshold must be", {"method": "ward", "threshold": -1}),
        ("k must be", {"k": 0}),
        ("kmedoids", {"k": 2, "metric": "gower", "method": "kprototypes"}),
        ("gamma= is for method 'kprototypes'", {"k": 2, "gamma": 0.5}),
        ("gamma must be", {"k": 2, "method": "kprototypes", "gamma": 0}),
        ("min_size=40", {"k": 2, "min_size": 40}),
        ("Euclidean", {"k": 2, "metric": "gower", "method": "ward"}),
        ("Did you mean 'kmedoids'", {"k": 2, "method": "kmediods"}),
        ("In group 'blue': k=40", {"k": 40, "by": "colour"}),
    ],
)
def test_invalid_settings_are_rejected(message, settings):
    with pytest.raises(fc.FrameclustError, match=message):
        make_mixed_frame().clust.cluster(**settings)


def test_distance_matrix_larger_than_memory_is_rejected():
    with pytest.raises(fc.FrameclustError, match=r"TB of memory.*no matrix"):
        pd.DataFrame({"x": np.arange(1e6)}).clust.cluster(2, "average")
