"""`explain` reports medians and proportions, and treats missingness as a characteristic of a cluster."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust.dask  # noqa: F401
from frameclust.data import quantiles
from tests.frames_for_tests import NUMERIC_COLUMNS, assert_close, make_mixed_frame, to_column_dict


def test_typical_number_is_weighted_median(library):
    frame = make_mixed_frame(200, missing_rate=0.02, with_outliers=True)[[*NUMERIC_COLUMNS, "label"]]
    row_weights = np.arange(200) % 3
    table = pd.DataFrame(to_column_dict(library(frame).clust.explain("label", row_weights=row_weights)))
    repeated_frame = frame.loc[frame.index.repeat(row_weights)]
    cluster_medians = table.pivot(index="label", columns="column", values="number")
    assert_close(cluster_medians, repeated_frame.groupby("label").median())
    assert_close(table.groupby("column")["overall_number"].first(), repeated_frame[NUMERIC_COLUMNS].median())


@pytest.mark.parametrize("single_worker_limit", [1 << 24, 0])
def test_dask_medians_match_pandas_with_single_worker_and_distributed_selection(monkeypatch, single_worker_limit):
    monkeypatch.setattr(quantiles, "_MAX_SHUFFLED_VALUES", single_worker_limit)
    frame = make_mixed_frame(200, missing_rate=0.02)[[*NUMERIC_COLUMNS, "label"]]
    cluster_medians = dd.from_pandas(frame, 3).clust.explain("label")["number"].unstack()
    assert_close(cluster_medians, frame.groupby("label").median())


def test_zero_inflated_column_reports_proportion_above_median(library):
    claims = [0.0] * 70 + [5000.0] * 29 + [800.0] + [0.0] * 98 + [5000.0] * 2
    frame = pd.DataFrame({"claims": claims, "k": np.repeat(["a", "b"], 100)})
    table = to_column_dict(library(frame).clust.explain("k"))
    assert table["typical"] == ["0 (30% above)", "0 (2% above)"]
    assert table["number"] == [0, 0]
    assert table["overall"] == ["0 (16% above)"] * 2


@pytest.mark.parametrize("column_name", ["x", "colour", "size"])
def test_column_that_is_missing_outside_one_cluster_ranks_first(library, column_name):
    frame = make_mixed_frame(150).drop(columns="truth")
    frame[column_name] = frame[column_name].where(frame.label == 0)
    table = to_column_dict(library(frame).clust.explain("label", top=1))
    assert table["column"][0] == column_name
    assert table["typical"][0] == "present (100%)"
    assert table["strength"][0] == 1


def test_category_proportions_include_missing_rows_in_denominator(library):
    notes = ["late"] * 4 + [None] * 16 + ["lost"] * 4 + [None] * 16
    frame = pd.DataFrame({"note": notes, "k": np.repeat(["a", "b"], 20)})
    table = to_column_dict(library(frame).clust.explain("k"))
    assert table["typical"] == ["late (20%)", "lost (20%)"]
    assert table["overall"] == ["late (10%)", "lost (10%)"]
    assert_close(table["strength"], [0.2, 0.2])


@pytest.mark.usefixtures("excluded_rows_warning_filter")
@pytest.mark.parametrize(("smaller", "larger"), [(0, 1), (1, 2), (-0.5, 2.5)])
def test_two_valued_number_reports_proportion_of_larger_value(library, smaller, larger):
    values = [larger] * 3 + [smaller] * 7 + [larger] * 4 + [smaller] * 26 + [99]
    frame = pd.DataFrame({"flag": values, "k": ["a"] * 10 + ["b"] * 30 + [None]})
    table = to_column_dict(library(frame).clust.explain("k", row_weights=[1] * 10 + [3] * 31))
    assert table["typical"] == [f"{larger} (30%)", f"{larger} (13%)"]
    assert table["overall"] == [f"{larger} (15%)"] * 2
    assert_close(table["number"], [0.3, 4 / 30])
    assert_close(table["strength"], [0.3 - 4 / 30] * 2)


def test_two_values_in_each_partition_are_not_a_two_valued_column():
    frame = pd.DataFrame({"x": [0, 0, 1, 1, 2, 2, 3, 3], "k": list("abababab")})
    assert dd.from_pandas(frame, 2).clust.explain("k")["typical"].tolist() == ["1.5", "1.5"]


def test_vector_reports_position_of_row_nearest_to_mean(library):
    vectors = np.random.default_rng(0).normal(size=(60, 5))
    frame = pd.DataFrame({"vector": list(vectors), "k": np.arange(60) % 3, "g": np.arange(60) // 30})

    def find_typical_position(positions):
        offsets = vectors[positions] - vectors[positions].mean(axis=0)
        return positions[np.linalg.norm(offsets, axis=1).argmin()]

    table = to_column_dict(library(frame).clust.explain("k", by="g"))
    expected = [find_typical_position(rows.index) for _, rows in frame.groupby(["g", "k"])]
    assert table["number"] == expected
    assert table["typical"] == [f"row {position}" for position in expected]
    assert table["overall_number"][::3] == [find_typical_position(rows.index) for _, rows in frame.groupby("g")]
