"""`Model.predict` agrees with the fitted labels, in every library, and after saving or pickling."""

import datetime as dt
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import frameclust as fc
import frameclust.dask
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    make_mixed_frame,
    to_column_dict,
    to_polars,
)
from tests.metrics.test_kinds import KINDS, make_trips_frame

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
CENTER_METHODS = ["kmeans", "kprototypes", "kmodes", "kmedoids"]


@pytest.mark.parametrize("missing_rate", [0, 0.1])
@pytest.mark.parametrize("method", CENTER_METHODS)
def test_predict_on_fitted_rows_returns_the_labels(library, method, missing_rate, tmp_path):
    frame = make_mixed_frame(200, missing_rate=missing_rate, with_outliers=True)[FEATURE_COLUMNS]
    model = library(frame).clust.model(4, method, seed=1)
    assert list(model.labels) == list(library(frame).clust.cluster(4, method, seed=1))
    model.save(tmp_path / "model.json")
    for restored in (model, fc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert restored.predict(frame).tolist() == restored.predict(to_polars(frame)).to_list() == list(model.labels)
        assert restored.predict(frame[7:8]).tolist() == [model.labels[7]]
        assert restored.weights == model.weights
        assert type(restored.centers) is type(library(frame))
        if method != "kmodes":  # it reads numbers as categories, which are rare and so are not saved
            assert_tables_equal(restored.centers, model.centers)


@pytest.mark.parametrize("metric", ["gower", "heom", "hamming", "cosine", "mahalanobis", "haversine", "canberra"])
@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_predict_returns_the_labels_under_other_metrics(metric, method):
    columns = FEATURE_COLUMNS if metric in ("gower", "heom", "hamming") else ["x", "y"]
    frame = make_mixed_frame(150)[columns]
    model = frame.clust.model(3, method, metric=metric)
    assert model.predict(frame[::-1]).sort_index().equals(model.labels)
    assert model.labels.nunique() == 3


def test_predict_assigns_nearest_centroid_with_missing_and_unseen_values():
    frame = make_mixed_frame(300)[FEATURE_COLUMNS]
    new_rows = make_mixed_frame(200, missing_rate=0.15, seed=1, shape_count=5)[FEATURE_COLUMNS]
    model = frame.clust.model(3)
    means = pd.DataFrame(frame.clust.embed(metric=model.metric)).groupby(model.labels).mean()
    expected = cdist(new_rows.clust.embed(metric=model.metric), means).argmin(axis=1)
    assert model.predict(new_rows).tolist() == expected.tolist()


def test_predict_assigns_nearest_medoid():
    frame = make_mixed_frame(150, missing_rate=0.1)[FEATURE_COLUMNS]
    new_rows = make_mixed_frame(150, missing_rate=0.1, seed=1)[FEATURE_COLUMNS]
    model = frame.clust.model(4, "kmedoids")
    medoids = frame.clust.summary(model.labels, metric=model.metric)["medoid_row"]
    assert_close(model.centers[NUMERIC_COLUMNS], frame[NUMERIC_COLUMNS].iloc[medoids])
    nearest = new_rows.clust.distances(frame.iloc[medoids], metric=model.metric).argmin(axis=1)
    assert model.predict(new_rows).tolist() == nearest.tolist()


def test_save_preserves_every_column_kind(library, tmp_path):
    frame = make_trips_frame(200).drop(columns="label").assign(when=pd.date_range("2024", periods=200, tz="UTC"))
    model = library(frame).clust.model(3, kinds=KINDS)
    assert_tables_equal(model.centers, library(frame).clust.centroids(model.labels, kinds=KINDS))
    model.save(tmp_path / "model.json")
    loaded = fc.load(tmp_path / "model.json")
    new_rows = frame.assign(tags=[["new"], *frame.tags[1:]])
    assert loaded.predict(new_rows).tolist()[1:] == list(model.labels)[1:]
    assert_tables_equal(loaded.centers, model.centers)
    assert isinstance(to_column_dict(loaded.centers)["at"][0], dt.time)


def test_labels_keep_the_index_and_an_all_missing_row_is_null():
    frame = make_mixed_frame(40)[NUMERIC_COLUMNS].set_axis(list("ab") * 20)
    model = frame.clust.model(2)
    assert model.labels.index.equals(frame.index)
    frame.iloc[3] = np.nan
    with pytest.warns(fc.FrameclustWarning, match="Left out 1 row"):
        assert np.flatnonzero(model.predict(frame).isna()).tolist() == [3]
    assert len(model.predict(frame[:0])) == 0


def test_by_returns_one_model_per_group():
    frame = make_mixed_frame(150)[[*FEATURE_COLUMNS, "truth"]]
    for key, model in frame.clust.model(2, by="truth").items():
        group = frame[frame.truth == key]
        assert model.labels.equals(model.predict(group))
        assert model.labels.equals(group.clust.cluster(2, exclude="truth"))


@pytest.mark.parametrize("row_count", [300, 9000])
def test_dask_model_matches_pandas_and_has_lazy_labels(row_count):
    frame = make_mixed_frame(row_count, missing_rate=0.05)[FEATURE_COLUMNS]
    dask_frame = dd.from_pandas(frame, 3)
    pandas_model = frame.clust.model(3)
    model = dask_frame.clust.model(3)
    assert_tables_equal(model.centers, pandas_model.centers)
    for labels in (model.labels, pandas_model.predict(dask_frame), dask_frame.clust.cluster(3)):
        assert isinstance(labels, dd.Series)
        assert labels.compute().tolist() == pandas_model.labels.tolist()


@pytest.mark.parametrize("method", CENTER_METHODS)
def test_saved_file_reveals_rare_values_only_of_medoids(method, tmp_path):
    frame = make_mixed_frame(120)[NUMERIC_COLUMNS]
    frame["street"] = [f"{index // 2} Secret Lane" for index in range(120)]
    if method != "kmodes":  # it does not support set columns
        frame["tags"] = [[f"secret {index // 3}"] for index in range(120)]
    model = frame.clust.model(3, method, kinds={"street": "nominal"})
    model.save(tmp_path / "model.json")
    expected_count = 6 if method == "kmedoids" else 0  # a street and a tag for each medoid
    assert (tmp_path / "model.json").read_text().lower().count("secret") == expected_count
    assert fc.load(tmp_path / "model.json").predict(frame).equals(model.labels)


def test_unsupported_model_operations_are_rejected(tmp_path):
    frame = make_mixed_frame()[NUMERIC_COLUMNS]
    with pytest.raises(fc.FrameclustError, match="has no probabilities"):
        frame.clust.model(2).predict_proba(frame)
    with pytest.raises(fc.FrameclustError, match="Precomputed"):
        frame.clust.model(2, metric=fc.Precomputed(cdist(frame, frame)))
    frame.clust.model(2).save(tmp_path / "model.json")
    with pytest.raises(fc.FrameclustError, match="lacks 'z'"):
        fc.load(tmp_path / "model.json").predict(pl.from_pandas(frame[["x", "y"]]))
    with pytest.raises(fc.FrameclustError, match="no labels"):
        _ = fc.load(tmp_path / "model.json").labels
    with pytest.raises(fc.FrameclustError, match=r"Pass model\.labels"):
        frame.clust.summary(frame.clust.model(2))


def test_format_2_file_still_predicts(penguins):
    penguins = penguins.dropna()
    labels = fc.load(SAVED_DIRECTORY / "model-2.json").predict(penguins)
    assert set(labels[penguins.species == "Gentoo"]) == {2}
    assert set(labels[penguins.species == "Chinstrap"]) == {0}
