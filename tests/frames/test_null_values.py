"""The option `null_values=`, and the warning that suggests it."""

import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from tests.frames.reading_helpers import ROWS, assert_same_distances, get_schema_row, make_frame
from tests.frames_for_tests import assert_close, to_column_dict

DAYS = pd.date_range("2024-03-01", periods=48)


@pytest.mark.parametrize(
    ("values", "cell", "null_value"),
    [
        (ROWS % 9, -999, -999),
        (ROWS % 9, -999, "-999"),
        (ROWS / 2, -999.9, -999.9),
        ((ROWS / 2).astype(str), "-999.0", -999),
        ([f"{row},5" for row in ROWS], "-999,0", -999),
        (["a", "b"], " unknown", "unknown"),
        (["Agree", "Neutral", "Disagree"], "Don't know", "Don't know"),
        (DAYS, pd.Timestamp("1900-01-01"), "1900-01-01"),
    ],
)
def test_null_values_are_missing_and_recorded(library, tmp_path, values, cell, null_value):
    frame = library(make_frame(values, {3: cell, 7: cell}))
    clean = make_frame(values, {3: None, 7: None})
    assert_same_distances(clean, frame, null_values=[null_value])
    frame.clust.fit(null_values={"c": [null_value]}).save(tmp_path / "fit.json")
    assert_close(frame.clust.distances(metric=fc.load(tmp_path / "fit.json")), clean.clust.distances())


def test_null_values_match_float32_and_no_booleans(library):
    frame = library(make_frame(ROWS / 2, {3: -999.9}).astype({"c": "float32"}).assign(flag=ROWS % 2 > 0))
    assert to_column_dict(frame.clust.schema(null_values=[-999.9, 1]))["missing"] == [0, 2, 0, 0]


def test_digits_beside_a_null_value_are_numbers(library):
    assert get_schema_row(library(make_frame(["5", "40", "n.d."])), null_values=["n.d."])["kind"] == "continuous"


def test_null_values_apply_to_labels_and_declared_columns(library):
    frame = library(make_frame(["S", "M", "other"]))
    assert get_schema_row(frame, kinds={"c": ["S", "M"]}, null_values=["other"])["missing"] == 16
    assert get_schema_row(frame, null_values={"k": ["other"]})["missing"] == 0
    with pytest.warns(fc.FrameclustWarning, match="16 rows with no label"):
        assert len(frame.clust.centroids("c", null_values=["other"])) == 2


@pytest.mark.parametrize(("null_values", "message"), [({"d": [1]}, "Unknown column 'd'"), ([[1]], "takes a list")])
def test_invalid_null_values_are_rejected(null_values, message):
    with pytest.raises(fc.FrameclustError, match=message):
        make_frame(ROWS % 9).clust.fit(null_values=null_values)


@pytest.mark.parametrize(
    ("values", "null_value"), [(ROWS * 100.5, -999), (ROWS % 5, 99), (np.sin(ROWS), -9999), (ROWS / 2, -999.25)]
)
def test_isolated_repeated_sentinel_is_reported(library, values, null_value):
    frame = library(make_frame(values, {3: null_value, 7: null_value}))
    with pytest.warns(fc.FrameclustWarning, match=rf"null_values={{'c': \[{null_value}\]}}"):
        frame.clust.fit()
    assert get_schema_row(frame)["reason"] == "suspected_null_value"
    assert get_schema_row(frame, kinds={"c": "continuous"})["reason"] == "declared"


@pytest.mark.parametrize(
    "frame", [make_frame(ROWS % 9, {3: -999}), make_frame([92, 95, 99]), make_frame([0, 500, 999])]
)
def test_single_or_unremarkable_value_is_not_reported(frame):
    assert get_schema_row(frame)["reason"] == "dtype"
