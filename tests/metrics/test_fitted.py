"""A `FittedMetric` gives the same distances on other frames, and after saving or pickling."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import frameclust as fc
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    METRICS,
    NUMERIC_COLUMNS,
    assert_close,
    get_metric_options,
    make_mixed_frame,
    to_polars,
)

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
FORMAT_1_DEFAULT_METRIC = fc.MinkowskiVDM(scale="4sd", min_present=0.5, missing="skip")


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("name", METRICS)
def test_distances_are_preserved_by_save_pickle_column_order_and_library(tmp_path, name):
    frame = make_mixed_frame(missing_rate=0.1)
    fitted = frame.clust.fit(**get_metric_options(name))
    expected = frame.clust.distances(**get_metric_options(name))[:9, :9]
    fitted.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)  # strict JSON
    reordered_rows = to_polars(frame[:9].iloc[:, ::-1])
    for restored in (fc.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fitted))):
        assert restored.metric == fitted.metric
        assert_close(reordered_rows.clust.distances(metric=restored), expected)


def test_unseen_categories_get_the_overall_class_proportions():
    frame = pd.DataFrame({"c": list("aaab"), "t": [0, 0, 1, 1]})
    fitted = frame.clust.fit(metric=fc.MinkowskiVDM(p=1, target="t"))
    assert_close(pd.DataFrame({"c": ["new", "a", "b", "newer"]}).clust.distances(metric=fitted)[0], [0, 1 / 3, 1, 0])
    assert pd.DataFrame({"c": ["new", "newer"]}).clust.distances(metric=frame.clust.fit("t"))[0, 1] == 0.5


def test_embedding_keeps_its_axes_on_another_frame():
    frame = make_mixed_frame()
    fitted = frame.clust.fit("label")
    assert_close(frame[:1].clust.embed(metric=fitted), frame.clust.embed(metric=fitted)[:1])


def test_distances_to_another_frame_fit_both_frames_together(library):
    frame = make_mixed_frame(missing_rate=0.05)[FEATURE_COLUMNS].assign(
        when=pd.date_range("2024", periods=60), colour=lambda rows: rows["colour"].mask(rows.index > 50, "pink")
    )
    assert_close(library(frame[:20]).clust.distances(frame[20:]), frame.clust.distances()[:20, 20:])


@pytest.mark.parametrize(
    ("modify_frame", "message"),
    [
        (lambda rows: rows.drop(columns="x"), "lacks 'x'"),
        (lambda rows: rows.assign(x="a"), "'x' holds text"),
        (lambda rows: rows.assign(x=pd.Timestamp("2024")), "'x' holds datetimes, but held floats"),
        (lambda rows: rows.assign(colour=1), "'colour' holds integers, but held text"),
        (lambda rows: rows.assign(size="huge"), "'size' holds 'huge'"),
    ],
)
def test_incompatible_frame_is_rejected(modify_frame, message):
    with pytest.raises(fc.FrameclustError, match=message):
        modify_frame(make_mixed_frame()).clust.silhouette("label", metric=make_mixed_frame().clust.fit("label"))


def test_label_that_is_a_fitted_feature_is_rejected():
    with pytest.raises(fc.FrameclustError, match=r"fit\('label'\)"):
        make_mixed_frame().clust.silhouette("label", metric=make_mixed_frame().clust.fit())


def test_mahalanobis_uses_an_explicit_covariance():
    frame = make_mixed_frame()[NUMERIC_COLUMNS]
    assert_close(
        frame.clust.distances(metric=fc.Mahalanobis(np.diag([4, 4, 4]))), frame.clust.distances(metric="euclidean") / 2
    )


def test_vector_column_is_scaled_as_one_feature():
    frame = make_mixed_frame()
    vectors = frame[["x", "y"]].to_numpy()
    scaled_vectors = vectors / np.sqrt(vectors.var(axis=0, ddof=1).sum())
    scaled = np.column_stack([scaled_vectors, frame["z"] / frame["z"].std()]) / 4
    assert_close(pd.DataFrame({"v": list(vectors), "z": frame["z"]}).clust.distances(form="condensed"), pdist(scaled))


@pytest.mark.parametrize("scale", ["4sd", "range", "iqr"])
@pytest.mark.parametrize("outlier", [1e18, -1e18])
def test_outlier_does_not_reduce_the_precision_of_other_distances(scale, outlier):
    frame = pd.DataFrame({"x": [0.1, 0.2, 0.4, 0.8, 1.6, outlier]})
    first_row = frame.clust.distances(metric=fc.Minkowski(scale=scale))[0]
    assert_close(first_row[:5] / first_row[1], [0, 1, 3, 7, 15])


def test_format_1_metric_keeps_its_missing_value_rule(penguins):
    fitted = fc.load(SAVED_DIRECTORY / "metric-1.json")
    rows_with_missing_and_outlier = penguins[:9].assign(bill_depth_mm=[None, 1e4, *[18.0] * 7])
    assert fitted.metric == FORMAT_1_DEFAULT_METRIC
    refitted = penguins.dropna().clust.fit("species", metric=FORMAT_1_DEFAULT_METRIC)
    assert_close(
        rows_with_missing_and_outlier.clust.distances(metric=fitted),
        rows_with_missing_and_outlier.clust.distances(metric=refitted),
    )


def test_format_2_metric_still_loads(penguins):
    distances = penguins.clust.distances(metric=fc.load(SAVED_DIRECTORY / "metric-2.json"))
    assert_close(distances, penguins.clust.distances(exclude="species"))


def test_format_1_metric_and_baseline_still_load(penguins):
    complete_rows = penguins.dropna()
    assert_close(
        complete_rows.clust.silhouette("species", metric=fc.load(SAVED_DIRECTORY / "metric-1.json")),
        complete_rows.clust.silhouette("species", metric=FORMAT_1_DEFAULT_METRIC),
    )
    baseline = fc.load(SAVED_DIRECTORY / "baseline-1.json")
    assert complete_rows.clust.check("species", baseline).passed
    assert set(complete_rows.assign(year=2020).clust.check("species", baseline).failures["column"]) >= {"year"}


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:200], "corrupt"),
        (lambda text: text.replace('"weight": 1.0', '"weight": 7.0'), "checksum"),
        (lambda text: "[]", "corrupt"),
        (lambda text: "[" * 100_000, "corrupt"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "version 4.*Upgrade"),
    ],
)
@pytest.mark.parametrize("name", ["metric-1.json", "baseline-1.json"])
def test_corrupt_and_newer_files_are_rejected(tmp_path, name, corrupt_text, message):
    (tmp_path / name).write_text(corrupt_text((SAVED_DIRECTORY / name).read_text()))
    with pytest.raises(fc.FrameclustError, match=message):
        fc.load(tmp_path / name)


def test_failed_save_leaves_the_existing_file_unchanged(tmp_path, monkeypatch):
    path = tmp_path / "fit.json"
    path.write_text("old")
    with pytest.raises(fc.FrameclustError, match="Pickle"):
        make_mixed_frame().clust.fit(columns="x", metric=lambda a, b: 0).save(path)
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        make_mixed_frame().clust.fit().save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("fit.json", "old")]


def test_tuple_names_and_interval_and_date_categories_are_saved(tmp_path):
    frame = pd.DataFrame({("a", 1): pd.cut([1, 2, 3], 3), ("b", 2): pd.Categorical(pd.date_range("2024", periods=3))})
    frame.clust.fit().save(tmp_path / "fit.json")
    assert_close(frame.clust.distances(metric=fc.load(tmp_path / "fit.json")), frame.clust.distances())


def test_naive_and_zone_aware_times_are_not_compared():
    naive = pd.DataFrame({"t": pd.date_range("2024", periods=2)})
    with pytest.raises(fc.FrameclustError, match=r"'t'.*time zone"):
        naive.clust.distances(naive.assign(t=naive["t"].dt.tz_localize("UTC")))
