"""The significance test and ranking of `sweep`, the ranking of `compare`, and bootstrap `stability`."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_score

import frameclust as fc
from frameclust.clustering import sweep
from tests.clustering.test_kmeans import add_noise_columns, make_blob_frame
from tests.frames_for_tests import assert_close, assert_tables_equal, to_column_dict


def make_equidistant_clusters(row_count, cluster_count):
    """Return Gaussian clusters at the vertices of a simplex, so that no other k scores as well as `cluster_count`."""
    noise = np.random.default_rng(1).normal(size=(row_count, cluster_count))
    centers = 6 * np.eye(cluster_count)
    labels = np.arange(row_count) % cluster_count
    return pd.DataFrame(noise + centers[labels]).add_prefix("x")


def iter_unclustered_frames():
    """Yield (test ID, frame) for distributions that have no clusters."""
    rng = np.random.default_rng(5)
    normal = rng.normal(size=(400, 3))
    yield "independent binary", pd.DataFrame(rng.choice(["a", "b"], (400, 3)))
    yield "log-normal", pd.DataFrame(np.exp(1.5 * normal))
    yield "correlated normal", pd.DataFrame(normal + 2 * rng.normal(size=(400, 1)))
    yield "correlated ratings", pd.DataFrame(np.clip(normal + rng.normal(size=(400, 1)), -2, 2).round())
    yield "uniform with missing values", pd.DataFrame(rng.random((400, 3))).mask(rng.random((400, 3)) < [0.1, 0.1, 0])


@pytest.mark.parametrize("frame", [pytest.param(frame, id=name) for name, frame in iter_unclustered_frames()])
def test_sweep_finds_no_real_clusters_in_unimodal_data(frame):
    assert not frame.clust.sweep(range(2, 6), indices="silhouette")["real"].any()


def test_cyclic_mode_that_wraps_around_is_one_cluster():
    hours = pd.DataFrame({"hour": np.random.default_rng(0).normal(0, 2, 400) % 24})
    assert not hours.clust.sweep([2, 3], kinds={"hour": fc.Cyclic(24)})["real"].any()
    assert hours.clust.sweep([2, 3])["real"].any()


def test_sweep_ranks_true_k_first_and_marks_it_real(library):
    frame = library(add_noise_columns(make_equidistant_clusters(400, 4)))
    table = to_column_dict(frame.clust.sweep(range(2, 7)))
    model = frame.clust.model(4)
    assert (table["k"][0], table["real"][0]) == (4, True)
    assert_close(table["excess"], np.subtract(table["silhouette"], table["expected"]))
    assert_close(table["silhouette"][0], silhouette_score(frame.clust.embed(metric=model.metric), model.labels))


@pytest.mark.parametrize("method", ["kmedoids", "kprototypes", "ward"])
def test_sweep_finds_true_k_with_other_methods(method):
    best = make_equidistant_clusters(200, 3).clust.sweep([2, 3, 4], method).iloc[0]
    assert (best.name, best["real"]) == (3, True)


def test_infeasible_k_gives_null_scores_and_note(library):
    table = to_column_dict(library(pd.DataFrame({"size": list("SML") * 10})).clust.sweep([4, 2, 3]))
    assert (table["k"][-1], table["silhouette"][-1], table["real"][-1]) == (4, None, False)
    assert "k=4 is more than the 3 distinct rows" in table["note"][-1]


def test_undersized_clusters_are_ranked_last():
    frame, truth = make_blob_frame(300, 2, 2, seed=1, center_sd=8)
    frame.loc[0] = 1e4
    table = frame.clust.sweep([2, 3], "single", metric="euclidean", min_size=1)
    assert set(table["smallest"]) == {1}
    labels = {"outlier": frame.index == 0, "segments": truth}
    assert frame.clust.compare(labels, metric="euclidean").index.tolist() == ["segments", "outlier"]


def test_compare_sorts_by_silhouette_or_else_by_first_index():
    frame, truth = make_blob_frame(200, 2, 2, center_sd=8)
    labels = {"two": truth, "four": 2 * truth + (frame.x0 > frame.groupby(truth).x0.transform("median"))}
    assert frame.clust.compare(labels, indices=["within_ss", "dunn"]).index[0] == "four"
    assert frame.clust.compare(labels, indices=["within_ss", "silhouette"]).index[0] == "two"


def test_sweep_estimates_silhouette_and_skips_pairwise_indices_on_large_frame(monkeypatch):
    monkeypatch.setattr(sweep, "_MAX_EXACT_ROWS", 10_000)
    frame, _ = make_blob_frame(20_000, 3, 3, seed=1, center_sd=5)
    table = frame.clust.sweep([3], weights={})
    exact_silhouette = frame.clust.silhouette(frame.clust.cluster(3, weights={}))
    assert table["silhouette"][3] == pytest.approx(exact_silhouette, abs=0.005)
    assert table["real"][3]
    assert np.isnan(table["dunn"][3])
    assert "name dunn" in table["note"][3]
    assert frame.clust.sweep([3], indices="dunn")["dunn"][3] > 0


def test_sweep_with_row_weights_equals_repeated_rows():
    frame, _ = make_blob_frame(100, 2, 3, seed=1, center_sd=6)
    row_weights = 1 + np.arange(100) % 3
    repeated = frame.loc[frame.index.repeat(row_weights)]
    assert_tables_equal(frame.clust.sweep([3], row_weights=row_weights), repeated.clust.sweep([3]))


def test_sweep_on_precomputed_distances_skips_null_comparison():
    frame, _ = make_blob_frame(60, 2, 3, seed=1, center_sd=6)
    table = frame.clust.sweep([2, 3], metric=fc.Precomputed(pdist(frame)))
    assert table["silhouette"].notna().all()
    assert table["expected"].isna().all()
    assert "no columns" in table["note"].iloc[0]


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "ward"])
def test_separated_cluster_is_stable_and_arbitrary_splits_are_unstable(library, method):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    frame.loc[:49] += 12
    table = to_column_dict(library(frame).clust.stability(4, method, metric="euclidean"))
    assert table["cluster"] == [0, 1, 2, 3]
    assert sum(table["rows"]) == 300
    separated_id = table["rows"].index(50)
    assert table["jaccard"].pop(separated_id) == 1
    assert max(table["jaccard"]) < 0.8


def test_stability_equals_mean_max_jaccard_over_bootstrap_samples():
    frame, _ = make_blob_frame(80, 2, 3, center_sd=1)
    labels = frame.clust.cluster(3, "complete", metric="euclidean").to_numpy()
    max_jaccard_by_resample = []
    for rng in np.random.default_rng(0).spawn(5):
        drawn_indices = np.flatnonzero(rng.multinomial(80, np.full(80, 1 / 80)))
        resample_labels = frame.iloc[drawn_indices].clust.cluster(3, "complete", metric="euclidean").to_numpy()
        jaccard = np.empty((3, 3))
        for original_id, resample_id in np.ndindex(jaccard.shape):
            in_original = labels[drawn_indices] == original_id
            in_resample = resample_labels == resample_id
            jaccard[original_id, resample_id] = (in_original & in_resample).sum() / (in_original | in_resample).sum()
        max_jaccard_by_resample.append(jaccard.max(axis=1))
    table = frame.clust.stability(3, "complete", 5, metric="euclidean")
    assert_close(table["jaccard"], np.mean(max_jaccard_by_resample, axis=0))
