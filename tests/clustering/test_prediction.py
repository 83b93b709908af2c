"""The details of a prediction, times outside the fitted range, and `Model.to_expression`."""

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
    make_mixed_frame,
    to_column_dict,
    to_polars,
)


def test_details_match_distances_to_embedded_centroids(library):
    frame = make_mixed_frame(900)[FEATURE_COLUMNS]
    new_rows = make_mixed_frame(400, missing_rate=0.1, seed=1, shape_count=5)[FEATURE_COLUMNS]
    model = frame.clust.model(3)
    coordinates = frame.clust.embed(metric=model)
    centroids = pd.DataFrame(coordinates).groupby(model.labels).mean()
    new_rows = new_rows[new_rows.notna().all(axis=1) & new_rows["shape"].isin(frame["shape"])].reset_index(drop=True)
    distances = cdist(new_rows.clust.embed(metric=model), centroids)
    details = to_column_dict(model.predict(library(new_rows), details=True))
    assert details["cluster"] == distances.argsort()[:, 0].tolist()
    assert details["second_cluster"] == distances.argsort()[:, 1].tolist()
    nearest, second = np.sort(distances)[:, :2].T
    assert_close(details["distance"], nearest)
    assert_close(details["margin"], second - nearest)

    fitted_distances = pd.Series(cdist(coordinates, centroids).min(axis=1))
    limits = fitted_distances.groupby(model.labels).quantile(0.99, interpolation="higher").to_numpy()
    ratios = nearest / limits[details["cluster"]]
    is_decided = np.abs(ratios - 1) > 0.001
    assert np.array_equal(np.array(details["outlier"])[is_decided], ratios[is_decided] > 1)
    assert 0 < model.predict(frame, details=True)["outlier"].mean() <= 0.01


@pytest.mark.parametrize("metric", ["minkowski_vdm", "gower", "sqeuclidean", "cosine", "haversine", "canberra"])
def test_details_match_distances_to_medoids(metric):
    is_mixed = metric in ("minkowski_vdm", "gower")
    frame = make_mixed_frame(80, missing_rate=0.1 * is_mixed)[FEATURE_COLUMNS if is_mixed else ["x", "y"]]
    model = frame.clust.model(3, "kmedoids", metric=metric)
    details = model.predict(frame, details=True)
    medoids = frame.loc[details.groupby("cluster")["distance"].idxmin()]
    nearest, second, _ = np.sort(frame.clust.distances(medoids, metric=model)).T
    assert_close(details["distance"], nearest, atol=1e-7)
    assert_close(details["margin"], second - nearest, atol=1e-7)


def test_details_are_null_without_a_second_cluster_or_without_values(library):
    frame = make_mixed_frame(40)[NUMERIC_COLUMNS]
    model = frame.clust.model(1)
    frame.iloc[0] = np.nan
    with pytest.warns(fc.FrameclustWarning, match="Left out 1 row"):
        details = pd.DataFrame(to_column_dict(model.predict(library(frame[:2]), details=True)))
    columns = ["cluster", "distance", "second_cluster", "margin", "outlier"]
    assert details[columns].isna().to_numpy().tolist() == [[True] * 5, [False, False, True, True, False]]
    assert model.predict(library(frame[:0]), details=True).shape == (0, 5)


def test_details_on_dask_match_pandas():
    frame = make_mixed_frame(100)[FEATURE_COLUMNS]
    model = frame.clust.model(3, "ward").rename({0: "first"})
    actual = model.predict(dd.from_pandas(frame, 3), details=True).compute()
    pd.testing.assert_frame_equal(actual, model.predict(frame, details=True), check_dtype=False)


def test_probabilities_have_a_column_per_cluster_in_order_of_id(library):
    frame = library(make_mixed_frame(150)[FEATURE_COLUMNS])
    model = frame.clust.model(3, "mixture")
    probabilities = model.rename({0: "c", 1: "a", 2: "b"}).predict_proba(frame)
    assert list(probabilities.columns) == ["c", "a", "b"]
    assert_close(probabilities.to_numpy().sum(axis=1), np.ones(150))
    assert probabilities.to_numpy().argmax(axis=1).tolist() == list(model.labels)


def test_format_2_model_reports_that_it_has_no_outlier_limits(penguins):
    model = fc.load(Path(__file__).parents[1] / "saved" / "model-2.json")
    with pytest.warns(fc.FrameclustWarning, match="'outlier' is null.*format version 2"):
        details = model.predict(penguins.dropna(), details=True)
    assert details["outlier"].isna().all()
    assert details["cluster"].equals(model.predict(penguins.dropna()))
    assert (details["margin"] >= 0).all()


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("day_shift", [365, -365])
def test_times_outside_the_fitted_range_count_as_missing(library, time_zone, day_shift, tmp_path):
    days = np.arange(200)
    times = pd.Timestamp("2025-07-01 08:15:03", tz=time_zone) + pd.to_timedelta(days, unit="D")
    frame = pd.DataFrame({"ordered": times, "price": np.where(days < 70, 180.0, 80.0) + days % 7})
    fitted = library(frame).clust.model(2)
    fitted.save(tmp_path / "model.json")
    model = fc.load(tmp_path / "model.json")
    assert list(model.predict(library(frame))) == list(fitted.labels)  # without a warning

    is_shifted = days % 2 == 0
    shifted = frame.assign(ordered=frame["ordered"].mask(is_shifted, times + pd.Timedelta(days=day_shift)))
    with pytest.warns(fc.FrameclustWarning, match="'ordered' has times outside the fitted range, 2025-0"):
        actual = model.predict(library(shifted), details=True)
    expected = model.predict(library(frame.assign(ordered=frame["ordered"].mask(is_shifted))), details=True)
    assert actual.equals(expected)
    assert list(actual["cluster"]) == list(fitted.labels)


@pytest.mark.parametrize(("k", "method"), [(3, "kmeans"), (3, "kmedoids"), (3, "mixture"), (None, "hdbscan")])
def test_later_times_make_rows_neither_outliers_nor_noise(library, k, method):
    rng = np.random.default_rng(0)
    segments = np.arange(3).repeat([120, 100, 80])
    frame = pd.DataFrame(rng.normal(size=(300, 2)) + 30 * np.eye(3, 2)[segments], columns=["x", "y"])
    frame["ordered"] = pd.Timestamp("2025") + pd.to_timedelta(100 * segments + rng.integers(90, size=300), unit="D")
    model = library(frame).clust.model(k, method)
    with pytest.warns(fc.FrameclustWarning, match="outside the fitted range"):
        details = model.predict(library(frame.assign(ordered=frame["ordered"] + pd.Timedelta(days=730))), details=True)
    assert list(details["cluster"]) == segments.tolist()
    assert details["outlier"].mean() < 0.05


def test_skipped_time_rescales_the_distance_and_leaves_other_rows_unchanged():
    frame = make_mixed_frame(80)[["x", "y", "colour"]].assign(ordered=pd.date_range("2025", periods=80))
    model = frame.clust.model(1, "kmedoids", weights={"ordered": 2})
    rows = frame[:3].assign(x=frame["x"].mask(frame.index == 1), ordered=frame["ordered"].mask(frame.index == 0))
    distances = model.predict(rows, details=True)["distance"].to_numpy()
    assert_close(distances[1:], model.predict(rows[1:], details=True)["distance"])
    at_medoid_time = rows[:1].assign(ordered=model.centers["ordered"].iloc[0])
    assert_close(distances[:1], np.sqrt(5 / 3) * model.predict(at_medoid_time, details=True)["distance"])


@pytest.mark.parametrize("method", ["kmeans", "ward"])
def test_expression_equals_predict_in_any_batches(method, tmp_path):
    frame = make_mixed_frame(120, missing_rate=0.05)[FEATURE_COLUMNS].rename(columns={"x": "^x.*$", "y": "*"})
    new_rows = to_polars(
        make_mixed_frame(60, missing_rate=0.1, seed=1, shape_count=5)[FEATURE_COLUMNS].set_axis(frame.columns, axis=1)
    )
    model = frame.clust.model(3, method).rename({0: "first"})
    expected = model.predict(new_rows)
    batches = pl.concat([batch.lazy() for batch in new_rows.iter_slices(7)])
    batches.with_columns(model.to_expression()).sink_parquet(tmp_path / "labeled.parquet")
    assert pl.read_parquet(tmp_path / "labeled.parquet")["cluster"].equals(expected, check_dtypes=True)
    assert new_rows.clear().select(model.to_expression()).schema == {"cluster": pl.String}


def test_medoid_with_a_missing_value_attracts_a_batch_without_missing_values():
    frame = pd.DataFrame({"x": [0.0, 1, 2, 20, 21, 22], "y": [5, 6, 7, np.nan, np.nan, np.nan]})
    model = frame.clust.model(2, "kmedoids", metric="gower")
    assert model.predict(pd.DataFrame({"x": [21.0], "y": [6.0]})).tolist() == [1]


def test_huge_value_does_not_change_the_labels_of_other_rows():
    frame = pd.DataFrame({"x": [0.0, 1, 2, 20, 21, 22]})
    model = frame.clust.model(2, metric="euclidean")
    assert model.predict(pd.DataFrame({"x": [1.0, 21.0, 1e100]})).tolist()[:2] == [0, 1]


def test_model_as_metric_is_its_fitted_metric():
    frame = make_mixed_frame(100)[FEATURE_COLUMNS]
    model = frame.clust.model(3)
    expected = frame.clust.silhouette(model.labels, metric=model.metric)
    assert frame.clust.silhouette(model.labels, metric=model) == expected
    assert frame.clust.cluster(3, metric=model).equals(model.labels)
    assert frame.clust.model(3, "kprototypes", metric=model).weights == model.weights
    labeled = to_polars(frame.assign(label=model.labels))
    assert labeled.select(pl.col("label").clust.silhouette(metric=model)).item() == pytest.approx(expected)
