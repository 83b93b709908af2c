"""Results do not depend on how the columns of a wide frame or the rows of a long frame are chunked."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import silhouette_score

import frameclust as fc
from tests.frames_for_tests import assert_close, to_column_dict


def make_wide_frame(row_count=90):
    """Return 80 numeric features, mostly with 10% missing values, a `label` column and a group column `g`."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(row_count, 80))).add_prefix("x")
    features = features.mask(rng.random((row_count, 80)) < 0.1)
    features["x30"] = rng.integers(0, 5, row_count)
    keys = pd.DataFrame({"label": np.arange(row_count) % 3, "g": np.arange(row_count) % 2})
    return pd.concat([features, keys], axis=1)


@pytest.mark.parametrize("row_count", [90, 20_000])
@pytest.mark.parametrize("by", [None, "g"])
def test_centroids_of_wide_frame_match_pandas(library, row_count, by):
    frame = make_wide_frame(row_count)
    table = to_column_dict(library(frame).clust.centroids("label", by=by))
    expected = frame.groupby([by, "label"] if by else "label").mean().reset_index()
    assert list(table) == list(expected)
    assert_close(list(table.values()), expected.T)


def test_centroids_preserve_requested_column_order_and_kinds(library):
    frame = make_wide_frame()
    column_names = list(frame)[79::-1]
    table = to_column_dict(library(frame).clust.centroids("label", columns=column_names, kinds={"x5": "nominal"}))
    assert list(table) == ["label", *column_names]
    assert set(table.pop("x5")) <= set(frame["x5"])
    assert_close(list(table.values()), frame.groupby("label").mean().reset_index()[list(table)].T)


def test_wide_polars_result_uses_nulls_and_preserves_special_column_names():
    frame = make_wide_frame().rename(columns={"x1": "^x.*$", "x2": "*", "x3": "column_0"})
    frame.loc[frame["label"] == 1, "x7"] = np.nan
    table = pl.from_pandas(frame).clust.centroids("label")
    assert table["x7"].is_null().to_list() == [False, True, False]
    pd.testing.assert_frame_equal(table.to_pandas(), frame.groupby("label").mean().reset_index())


def test_error_names_invalid_column_of_wide_frame(library):
    frame = make_wide_frame()
    with pytest.raises(fc.FrameclustError, match="'x41' holds an infinite"):
        library(frame.assign(x41=frame["x41"].fillna(np.inf))).clust.centroids("label")
    frame["x52"] = frame["x52"].abs()
    frame.loc[89, "x52"] = frame["x52"][:89].sum()
    with pytest.raises(fc.FrameclustError, match="'x52': a row of totals"):
        library(frame).clust.centroids("label")


def test_chunked_covariance_is_accurate_with_large_offset(monkeypatch):
    monkeypatch.setattr("frameclust.data.rows._VALUES_PER_CHUNK", 1)
    rng = np.random.default_rng(0)
    centered_frame = pd.DataFrame(rng.integers(-99, 99, (9000, 2)) / 64, columns=["x", "y"])
    labels = np.sort(rng.integers(0, 3, 9000))
    row_weights = rng.integers(0, 3, 9000)
    covariances = (centered_frame + 2.0**30).clust.covariance(labels, row_weights=row_weights)
    repeated_frame = centered_frame.loc[centered_frame.index.repeat(row_weights)]
    assert_close(covariances, repeated_frame.groupby(labels.repeat(row_weights)).cov())


def test_large_result_is_writable_and_does_not_alias_input():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=20_000)})
    original_frame = frame.copy()
    table = frame.clust.neighbors(1, metric="euclidean")
    table.iloc[:, 0] = -1
    assert table["neighbor"].min() >= 0
    pd.testing.assert_frame_equal(frame, original_frame)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_chunked_silhouette_matches_scikit_learn(monkeypatch, metric):
    monkeypatch.setattr("frameclust.engine.pairwise.statistics._ACCUMULATOR_ROWS_PER_TASK", 70)
    monkeypatch.setattr("frameclust.reductions.silhouettes._ROWS_PER_TASK", 70)
    labels = np.arange(1500) % 4
    values = np.random.default_rng(0).normal(size=(1500, 3)) + labels[:, None]
    silhouette = pd.DataFrame(values).clust.silhouette(labels, metric=metric)
    assert_close(silhouette, silhouette_score(values, labels, metric=metric))
