"""The automatic choice of the method and of the number of clusters."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from tests.clustering.test_kmeans import add_noise_columns, make_blob_frame
from tests.frames_for_tests import FEATURE_COLUMNS, make_mixed_frame


def make_ring_frame(row_count):
    values, truth = make_circles(row_count, noise=0.04, factor=0.4, random_state=0)
    return pd.DataFrame(values, columns=["x", "y"]), truth


@pytest.mark.parametrize("k", [2, None])
def test_rings_are_found_despite_random_categories(library, k):
    frame, truth = make_ring_frame(300)
    noisy_frame = library(add_noise_columns(frame).drop(columns="noise").assign(y=1000 * frame.y))
    assert adjusted_rand_score(truth, noisy_frame.clust.cluster(k, "auto")) == 1


def test_unsampled_and_incomplete_rows_get_the_nearest_cluster():
    values, truth = make_moons(5000, noise=0.05, random_state=0)
    frame = pd.DataFrame(values, columns=["x", "y"])
    frame.loc[frame.x < -0.95, "y"] = np.nan
    assert adjusted_rand_score(truth, frame.clust.cluster(2, "auto")) == 1


def test_count_of_overlapping_clusters_comes_from_the_mixture():
    truth = np.arange(600) % 3
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)) + np.array([[0, 0], [5, 0], [2, 5]])[truth])
    labels = frame.clust.cluster(method="auto")
    assert labels.nunique() == 3
    assert adjusted_rand_score(truth, labels) > 0.9


def test_one_population_is_one_cluster():
    assert set(make_blob_frame(200, 2, 1)[0].clust.cluster(method="auto")) == {0}


def test_mixed_table_gets_kmeans():
    frame = make_mixed_frame(200)[FEATURE_COLUMNS]
    assert frame.clust.cluster(3, "auto").equals(frame.clust.cluster(3))


def test_count_on_many_columns_is_the_best_of_sweep():
    frame, truth = make_blob_frame(200, 12, 4, center_sd=4)
    assert adjusted_rand_score(truth, frame.clust.cluster(method="auto")) == 1


def test_groups_get_their_own_counts():
    rings, _ = make_ring_frame(200)
    blob = make_blob_frame(100, 2, 1)[0].set_axis(["x", "y"], axis=1)
    frame = pd.concat([rings.assign(group="rings"), blob.assign(group="blob")], ignore_index=True)
    counts = frame.clust.cluster(method="auto", by="group").groupby(frame.group).nunique()
    assert counts.to_dict() == {"blob": 1, "rings": 2}


def test_row_weights_equal_repeated_rows():
    frame, _ = make_blob_frame(150, 2, 1)
    weights = np.arange(150) % 3
    repeated_labels = frame.loc[frame.index.repeat(weights)].clust.cluster(3, "auto")
    assert frame.clust.cluster(3, "auto", row_weights=weights).repeat(weights).tolist() == repeated_labels.tolist()


def test_precomputed_distances_need_k():
    frame, _ = make_blob_frame(50, 2, 2)
    with pytest.raises(fc.FrameclustError, match="Pass k"):
        frame.clust.cluster(method="auto", metric=fc.Precomputed(frame.clust.distances()))
