"""Agglomerative clustering against SciPy, and its memory use."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from frameclust.clustering.hierarchy import LINKAGE_METHODS
from frameclust.engine.neighbors.search import NeighborSearch
from tests.frames_for_tests import FEATURE_COLUMNS, METRICS, NUMERIC_COLUMNS, get_metric_options, make_mixed_frame


def assert_cuts_match_scipy(frame, linkage_matrix, method, row_indices=slice(None), **options):
    """Compare the clusters at three thresholds, each halfway between two merges of SciPy's linkage matrix.

    `row_indices` selects the leaves of that matrix that correspond to the rows of `frame`.
    """
    heights = np.unique(linkage_matrix[:, 2].round(9))
    for merge_index in (len(heights) // 3, len(heights) * 9 // 10, len(heights) - 3):
        threshold = heights[merge_index : merge_index + 2].mean()
        expected = hierarchy.fcluster(linkage_matrix, threshold, "distance")[row_indices]
        labels = frame.clust.cluster(method=method, threshold=threshold, **options)
        assert adjusted_rand_score(expected, labels) == 1


def measure_peak_memory(function):
    """Return the peak number of bytes allocated while `function` runs."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", LINKAGE_METHODS)
@pytest.mark.parametrize(("row_count", "shape_count"), [(1500, 4), (700, 150)])
def test_mixed_frame_matches_scipy(library, method, row_count, shape_count):
    frame = make_mixed_frame(row_count, shape_count=shape_count)[FEATURE_COLUMNS]
    linkage_matrix = hierarchy.linkage(frame.clust.distances(form="condensed"), method)
    assert_cuts_match_scipy(library(frame), linkage_matrix, method)


@pytest.mark.parametrize("name", METRICS)
def test_single_linkage_matches_scipy_under_every_metric(name):
    frame = make_mixed_frame(1100)
    options = get_metric_options(name)
    linkage_matrix = hierarchy.linkage(frame.clust.distances(form="condensed", **options), "single")
    if name == "hamming":  # too few distinct heights for three thresholds
        labels = frame.clust.cluster(method="single", threshold=0, **options)
        assert adjusted_rand_score(hierarchy.fcluster(linkage_matrix, 0, "distance"), labels) == 1
    else:
        assert_cuts_match_scipy(frame, linkage_matrix, "single", **options)


@pytest.mark.parametrize("metric", ["gower", "heom"])
def test_single_linkage_skips_undefined_distances(metric):
    frame = make_mixed_frame(1200, missing_rate=0.3)[FEATURE_COLUMNS].dropna(how="all")
    distances = np.nan_to_num(frame.clust.distances(form="condensed", metric=metric), nan=1e9)
    threshold = np.quantile(distances, 0.001) + 1e-9
    expected = hierarchy.fcluster(hierarchy.linkage(distances), threshold, "distance")
    labels = frame.clust.cluster(method="single", threshold=threshold, metric=metric)
    assert adjusted_rand_score(expected, labels) == 1


@pytest.mark.parametrize("method", ["single", "average"])
def test_disconnected_rows_are_rejected(method):
    frame = pd.DataFrame({"x": [1, 2, None, None], "y": [None, None, 1, 2]})
    with pytest.raises(fc.FrameclustError, match="no distance"):
        frame.clust.cluster(2, method, metric="gower")


@pytest.mark.parametrize("method", ["single", "ward"])
def test_high_dimensional_rows_match_scipy(method):
    values = np.random.default_rng(0).normal(size=(600, 100))
    assert_cuts_match_scipy(pd.DataFrame(values), hierarchy.linkage(values, method), method, metric="euclidean")


@pytest.mark.parametrize("method", ["single", "complete", "average"])
def test_precomputed_distances_match_scipy(method):
    distances = pdist(make_mixed_frame(300)[NUMERIC_COLUMNS], "cityblock")
    metric = fc.Precomputed(squareform(distances))
    assert_cuts_match_scipy(make_mixed_frame(300), hierarchy.linkage(distances, method), method, metric=metric)


@pytest.mark.parametrize("method", LINKAGE_METHODS)
@pytest.mark.parametrize("shape_count", [4, 70])
def test_row_weights_equal_repeated_rows(method, shape_count):
    frame = make_mixed_frame(150, shape_count=shape_count)[FEATURE_COLUMNS]
    weights = 1 + np.arange(150) % 4
    repeated_rows = frame.loc[frame.index.repeat(weights)]
    metric = repeated_rows.clust.fit()
    linkage_matrix = hierarchy.linkage(repeated_rows.clust.distances(form="condensed", metric=metric), method)
    assert_cuts_match_scipy(frame, linkage_matrix, method, weights.cumsum() - 1, metric=metric, row_weights=weights)


@pytest.mark.parametrize("method", LINKAGE_METHODS)
def test_large_weights_are_not_expanded_and_zero_weight_rows_are_excluded(method):
    frame = pd.DataFrame({"x": [0.0, 2, 20, 23, 9], "n": [10**9] * 4 + [0]})
    assert frame.clust.cluster(2, method, row_weights="n").fillna(-1).tolist() == [0, 0, 1, 1, -1]


@pytest.mark.parametrize("method", LINKAGE_METHODS)
def test_lattice_with_tied_heights_is_cut_into_exactly_k_clusters(method):
    frame = pd.DataFrame(np.indices((36, 36)).reshape(2, -1).T * 0.5)
    assert frame.clust.cluster(7, method, metric="euclidean").nunique() == 7


@pytest.mark.parametrize(("method", "k"), [("single", 3), ("ward", 3), ("hdbscan", None)])
def test_memory_is_linear_in_the_row_count(method, k):
    frame = make_mixed_frame(12_000)[["x", "y"]]
    frame.head(50).clust.cluster(k, method)  # loads the kernels
    assert measure_peak_memory(lambda: frame.clust.cluster(k, method)) < 2000 * len(frame)


def test_ward_needs_linear_memory_and_few_searches_with_high_cardinality(monkeypatch):
    frame = pd.DataFrame({"zip": pd.Categorical(np.arange(6000) // 2)})
    frame.head(200).clust.cluster(3, "ward")  # loads the kernels
    find_best_candidates = NeighborSearch.find_best_candidates
    search_count = 0

    def count_search(*arguments, **keywords):
        nonlocal search_count
        search_count += 1
        return find_best_candidates(*arguments, **keywords)

    def assert_three_clusters():
        assert frame.clust.cluster(3, "ward").nunique() == 3

    monkeypatch.setattr(NeighborSearch, "find_best_candidates", count_search)
    with fc.config(threads=1):
        peak_bytes = measure_peak_memory(assert_three_clusters)
    assert peak_bytes < 25e6  # one-hot centroids would take 72 MB
    assert search_count < 100


def test_single_linkage_does_not_depend_on_sampling_weights():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 2)))
    options = {"method": "single", "metric": "euclidean", "threshold": 0.5}
    weighted_labels = frame.clust.cluster(row_weights=rng.lognormal(0, 2, 60), **options)
    assert pd.factorize(weighted_labels)[0].tolist() == pd.factorize(frame.clust.cluster(**options))[0].tolist()
