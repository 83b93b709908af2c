"""k-means and k-medoids: their objectives, on all rows and on a coreset, and their learned column weights."""

import kmedoids
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from tests.frames_for_tests import FEATURE_COLUMNS, NUMERIC_COLUMNS, make_mixed_frame, to_column_dict


def make_blob_frame(row_count, column_count, cluster_count, seed=0, center_sd=3):
    """Return a frame of unit-variance Gaussian clusters, and their labels. `center_sd` is the sd of the centers."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, cluster_count, row_count)
    offsets = rng.normal(size=(row_count, column_count))
    centers = center_sd * rng.normal(size=(cluster_count, column_count))
    return pd.DataFrame(offsets + centers[labels]).add_prefix("x"), labels


def add_noise_columns(frame, seed=0):
    """Return `frame` with three random binary columns and one Gaussian noise column."""
    rng = np.random.default_rng(seed)
    binary_columns = {f"coin {suffix}": rng.choice(["heads", "tails"], len(frame)) for suffix in "abc"}
    return frame.assign(**binary_columns, noise=rng.normal(size=len(frame)))


@pytest.mark.parametrize("row_count", [300, 6000])
@pytest.mark.parametrize("missing_rate", [0, 0.1])
@pytest.mark.parametrize(("p", "min_agreement"), [(1, 0.98), (2, 1)])
def test_every_row_is_nearest_to_its_cluster_mean(library, row_count, missing_rate, p, min_agreement):
    frame = library(make_mixed_frame(row_count, missing_rate=missing_rate)[FEATURE_COLUMNS])
    model = frame.clust.model(3, metric=fc.MinkowskiVDM(p))
    points = frame.clust.embed(metric=model.metric)
    labels = np.array(model.labels)
    means = [points[labels == label].mean(axis=0) for label in range(3)]
    nearest_means = cdist(points, means, "minkowski", p=p).argmin(axis=1)
    assert (nearest_means == labels).mean() >= min_agreement


def test_cosine_centers_are_mean_directions():
    frame, _ = make_blob_frame(400, 5, 4, center_sd=1)
    labels = frame.clust.cluster(4, metric="cosine").to_numpy()
    unit_vectors = frame.to_numpy() / np.linalg.norm(frame, axis=1, keepdims=True)
    means = [unit_vectors[labels == label].mean(axis=0) for label in range(4)]
    assert cdist(unit_vectors, means, "cosine").argmin(axis=1).tolist() == labels.tolist()


@pytest.mark.parametrize(("row_count", "column_count", "k"), [(40_000, 4, 6), (5000, 100, 70)])
def test_coreset_inertia_matches_scikit_learn(row_count, column_count, k):
    frame, _ = make_blob_frame(row_count, column_count, k)
    labels = frame.clust.cluster(k, metric="euclidean", n_init=3)
    loss = frame.clust.score("within_ss", labels, metric="euclidean")
    assert loss <= 1.01 * KMeans(k, n_init=1, random_state=0).fit(frame).inertia_


@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_coreset_includes_a_small_distant_cluster(method):
    frame, _ = make_blob_frame(30_000, 2, 1)
    frame.loc[100:107] += 3000
    labels = frame.clust.cluster(2, method, metric="euclidean")
    assert np.flatnonzero(labels).tolist() == list(range(100, 108))


@pytest.mark.parametrize("method", ["kmeans", "kmodes", "kmedoids"])
def test_coreset_includes_a_rare_category_that_k_requires(method):
    frame = pd.DataFrame({"answer": ["yes", "no"] * 50_000 + ["maybe"]})
    assert frame.clust.cluster(3, method).iloc[-3:].tolist() == [1, 0, 2]
    with pytest.raises(fc.FrameclustError, match="k=4 is more than the 3 distinct rows"):
        frame.clust.cluster(4, method)


def test_coreset_medoid_loss_matches_fasterpam():
    frame, _ = make_blob_frame(3000, 8, 5, center_sd=1)
    distances = cdist(frame, frame)
    model = frame.clust.model(5, "kmedoids", metric="euclidean")
    loss = cdist(frame, model.centers).min(axis=1).sum()
    assert loss <= 1.005 * kmedoids.fasterpam(distances, 5, random_state=0).loss
    assert cdist(model.centers, frame).min(axis=1).max() < 1e-12


@pytest.mark.parametrize("row_count", [300, 20_000])
@pytest.mark.parametrize("metric", ["minkowski_vdm", "euclidean"])
def test_outliers_do_not_form_their_own_clusters(row_count, metric):
    frame, truth = make_blob_frame(row_count, 4, 3, seed=1, center_sd=5)
    for row_index, name in enumerate(frame):
        frame.loc[row_index, name] = 1e6
    labels = frame.clust.cluster(3, metric=metric)
    assert adjusted_rand_score(truth[4:], labels[4:]) > 0.97
    if metric == "euclidean":
        assert frame.clust.cluster(3, metric=metric, min_size=1).value_counts().min() < 5


def test_learned_weights_discount_noise_columns(library):
    frame, truth = make_blob_frame(500, 3, 3, seed=2)
    noisy_frame = library(add_noise_columns(frame))
    model = noisy_frame.clust.model(3)
    equal_weight_labels = noisy_frame.clust.cluster(3, weights={})
    assert adjusted_rand_score(truth, model.labels) > 0.9
    assert adjusted_rand_score(truth, equal_weight_labels) < 0.9
    assert max(model.weights["coin a"], model.weights["noise"]) < model.weights["x0"] / 5
    assert np.mean(list(model.weights.values())) == pytest.approx(1)


def test_learned_weights_favor_a_bimodal_column():
    truth = np.arange(400) % 2
    frame = add_noise_columns(pd.DataFrame({"x": 6 * truth + np.random.default_rng(1).normal(size=400)}))
    assert adjusted_rand_score(truth, frame.clust.cluster(2)) > 0.95


def test_collinear_columns_share_one_weight():
    frame = make_mixed_frame(600)[NUMERIC_COLUMNS]
    weights = frame.assign(twice=frame.x * 2, thrice=frame.x * 3).clust.model(3).weights
    assert weights["x"] == pytest.approx(weights["twice"])
    assert weights["x"] < weights["y"] / 2


def test_weights_are_learned_only_under_the_default_metric_without_explicit_weights():
    frame = add_noise_columns(make_mixed_frame(300)[NUMERIC_COLUMNS])
    for options in ({"weights": {}}, {"metric": "gower"}, {"metric": frame.clust.fit()}, {"method": "kprototypes"}):
        assert set(frame.clust.model(3, **options).weights.values()) == {1}


def test_kmeans_uses_medoids_for_a_metric_without_centroids():
    frame = make_mixed_frame(60)[NUMERIC_COLUMNS]
    assert frame.clust.cluster(3, metric="canberra").equals(frame.clust.cluster(3, "kmedoids", metric="canberra"))


@pytest.mark.parametrize("method", ["kmeans", "kprototypes", "kmodes"])
def test_rows_with_missing_values_do_not_mask_distinct_rows(method):
    answers = pd.DataFrame({"tea": [*"yynn" * 6, None, "y"], "milk": [*"ynyn" * 6, "n", None]})
    assert answers.clust.cluster(4, method, metric=fc.MinkowskiVDM(missing="skip"))[:24].nunique() == 4


def test_groups_are_clustered_independently(library):
    frame = add_noise_columns(make_mixed_frame(240)[[*FEATURE_COLUMNS, "truth"]])
    group_labels = [group.clust.cluster(3, exclude="truth") for _, group in frame.groupby("truth")]
    expected = pd.concat(group_labels).sort_index()
    assert list(library(frame).clust.cluster(3, by="truth")) == expected.tolist()
    assert len(to_column_dict(library(frame).clust.stability(3, resamples=2, by="truth"))["jaccard"]) == 9
