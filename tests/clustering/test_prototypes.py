"""A method without centers predicts from prototypes, which reproduce its labels and are not rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles, make_moons

import frameclust as fc
from tests.frames_for_tests import FEATURE_COLUMNS, make_mixed_frame, to_polars


def compute_agreement(model, frame):
    return (model.predict(frame).fillna(-1) == model.labels.fillna(-1)).mean()


def read_prototypes(model, path):
    """Save `model` to `path`, and return the (prototypes, axes) coordinates in the file."""
    model.save(path)
    return np.vstack(json.loads(path.read_text())["content"]["partition"]["centres"]).T


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "hdbscan"},
        {"method": "hdbscan", "metric": "gower", "min_samples": 3},
        {"method": "ward", "k": 7},
        {"method": "genie", "k": 5},
        {"method": "auto", "k": 3},
        {"method": "average", "k": 7, "metric": "manhattan", "columns": ["x", "y", "z"]},
        {"method": "complete", "k": 7, "metric": "canberra", "columns": ["x", "y", "z"]},
        {"method": "single", "threshold": 0.3},
    ],
)
def test_predict_agrees_with_the_labels_before_and_after_saving(settings, tmp_path):
    frame = make_mixed_frame(400, missing_rate=0 if "columns" in settings else 0.05)[FEATURE_COLUMNS]
    model = frame.clust.model(**settings)
    assert model.labels.equals(frame.clust.cluster(**settings))
    assert compute_agreement(model, frame) >= 0.95
    model.save(tmp_path / "model.json")
    expected = model.predict(frame, details=True)
    for restored in (fc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert restored.predict(frame, details=True).equals(expected)
    assert model.predict(to_polars(frame)).fill_null(-1).to_list() == expected["cluster"].fillna(-1).tolist()


@pytest.mark.parametrize(("axis_count", "settings"), [(8, {"method": "ward", "k": 8}), (2, {"method": "hdbscan"})])
def test_arbitrary_boundaries_in_data_without_clusters_are_reproduced(axis_count, settings):
    frame = pd.DataFrame(np.random.default_rng(0).random((1000, axis_count)))
    assert compute_agreement(frame.clust.model(**settings), frame) >= 0.95


def test_new_rows_join_their_ring():
    coordinates, rings = make_circles(1500, noise=0.03, factor=0.5, random_state=0)
    frame = pd.DataFrame(coordinates)
    model = frame[:1000].clust.model(2, "single")
    assert frame[1000:].clust.adjusted_rand(model.predict(frame[1000:]), rings[1000:]) == 1


def test_hdbscan_model_labels_distant_rows_as_noise():
    frame = pd.DataFrame(make_moons(600, noise=0.05, random_state=0)[0], columns=["x", "y"])
    model = frame.clust.model(method="hdbscan", min_size=15)
    details = model.predict(pd.DataFrame({"x": [0.0, 1.0, 0.0], "y": [1.0, -0.5, 4.0]}), details=True)
    assert details["cluster"].fillna(-1).tolist() == [0, 1, -1]
    assert details["outlier"].tolist() == [False, False, True]
    assert details["second_cluster"].tolist() == [1, 0, 0]
    assert details["distance"].idxmax() == 2


def test_all_noise_warns_and_predicts_null(library, tmp_path):
    frame = library(pd.DataFrame({"x": np.arange(8.0) ** 1.1}))
    with pytest.warns(fc.FrameclustWarning, match="every row is noise"):
        frame.clust.cluster(method="hdbscan")
    with pytest.warns(fc.FrameclustWarning, match="every row is noise"):
        model = frame.clust.model(method="hdbscan")
    model.save(tmp_path / "model.json")
    loaded = fc.load(tmp_path / "model.json")
    assert len(loaded.centers) == 0
    assert np.isnan(np.asarray(loaded.predict(frame), float)).all()
    assert np.isnan(np.asarray(loaded.predict(frame, details=True)["cluster"], float)).all()


def test_sampling_weight_does_not_make_a_row_a_publishable_cluster(tmp_path):
    frame = pd.DataFrame({"x": [*np.linspace(0, 1, 200), 77.7], "weight": [0.5] * 200 + [30]})
    frame.clust.model(2, row_weights="weight").save(tmp_path / "model.json")
    assert fc.load(tmp_path / "model.json").centers["x"].isna().tolist() == [False, True]


def test_row_weights_and_groups():
    frame = make_mixed_frame(240)[[*FEATURE_COLUMNS, "truth"]].assign(weight=np.arange(240) % 3)
    for model in frame.clust.model(3, "ward", by="truth", row_weights="weight").values():
        group = frame.loc[model.labels.dropna().index]
        assert (group["weight"] > 0).all()
        assert (model.predict(group) == model.labels.dropna()).mean() >= 0.95


@pytest.mark.parametrize(("method", "settings"), [("single", {}), ("kmeans", {"min_size": 1})])
@pytest.mark.parametrize("duplicate_count", [1, 6])
def test_center_of_a_tiny_cluster_is_not_saved(method, settings, duplicate_count, tmp_path):
    values = np.vstack([np.random.default_rng(0).normal(size=(200, 3)), [[51.3, 77.7, -64.1]] * duplicate_count])
    frame = pd.DataFrame(values)
    model = frame.clust.model(2, method, metric="euclidean", **settings)
    assert model.centers.loc[1].tolist() == [51.3, 77.7, -64.1]
    for restored in (model, pickle.loads(pickle.dumps(model))):
        assert cdist(read_prototypes(restored, tmp_path / "model.json"), values).min() > 1e-3
        loaded = fc.load(tmp_path / "model.json")
        assert loaded.centers.isna().all(axis=1).tolist() == [False, True]
        assert loaded.predict(frame).equals(model.labels)
        assert not loaded.predict(frame[200:], details=True)["outlier"].any()


@pytest.mark.parametrize("store_count", [4, 300])
def test_categories_that_a_group_lacks_do_not_affect_its_model(store_count):
    frame = make_mixed_frame(480)[["x", "y", "colour"]]
    frame["store"] = np.where(np.arange(480) < 120, np.arange(480) % 2 * 2 + 1, np.arange(480) % store_count)
    options = {"method": "hdbscan", "kinds": {"store": "nominal"}}
    model = frame.clust.model(by=np.arange(480) >= 120, **options)[False]
    expected = frame[:120].clust.model(**options).predict(frame[:120], details=True)
    pd.testing.assert_frame_equal(model.predict(frame[:120], details=True), expected)
