"""Excluded columns, keys, rows of totals, and the screening of two frames together."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest

import frameclust as fc
from frameclust.frames.decisions import RULES, Reason
from tests.frames.reading_helpers import get_schema_row
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    make_mixed_frame,
    to_column_dict,
)

ROWS = np.arange(60)
EXCLUDED_COLUMNS = {
    "user_id": ("identifier", ROWS * 7),
    "CustomerID": ("identifier", np.minimum(ROWS, 57) * 7),
    "userId": ("identifier", [f"u{n}" for n in ROWS]),
    "Unnamed: 0": ("identifier", ROWS + 100),
    "ID": ("identifier", pd.array([None, *ROWS[1:] * 3], "Int64")),
    "name": ("identifier", [f"person {n % 57}" for n in ROWS]),
    "code": ("identifier", pd.Categorical([f"c{n}" for n in ROWS])),
    "position": ("serial number", ROWS[::-1] + 1),
    "ticket": ("serial number", np.random.default_rng(0).permutation(100)[:60] + 5000),
    "receipt": ("serial number", [*ROWS[1:], None]),
    "cluster": ("earlier clustering", ROWS % 3),
    "Segment": ("earlier clustering", ROWS % 5 + 1),
    "km3": ("earlier clustering", np.where(ROWS, ROWS % 3, np.nan)),
    "dbscan_label": ("earlier clustering", ROWS % 4 - 1),
    "day": ("dates stored as text", [f"{1 + n % 30}/{1 + n // 30}/2024" for n in ROWS]),
    "cluster_pam": ("earlier clustering", ROWS % 3),
    "KMeansLabel": ("earlier clustering", ROWS % 3),
    "zip": ("identifier", ROWS * 97 + 10_000),
    "description": ("free text", [f"Unit {n % 20} has a balcony and a kitchen. " * 3 for n in ROWS]),
    "link": ("URLs", [f"https://example.com/{n % 20}" for n in ROWS]),
    "empty": ("no value", [np.nan] * 60),
    "unknown": ("no value", ["NA", "?"] * 30),
}
USED_COLUMNS = {
    "postcode": [f"{n % 40:05}" for n in ROWS],
    "store_id": ROWS % 7,
    "paid": ROWS * 3,
    "grid": ROWS * 1.0,
    "year": ROWS + 1950,
    "salary": np.random.default_rng(0).choice(50_000, 60, replace=False),
    "V1": ROWS % 3,
    "km": ROWS % 9,
    "area_km2": ROWS % 9,
    "n_segments": ROWS % 9,
    "answer": ["A very long answer to a question. " * 3, "No"] * 30,
    "cluster_size": ROWS % 9,
    "segment": ROWS % 9 + 0.5,
    "cluster": pd.Categorical(ROWS % 3).rename_categories(str),
}


@pytest.mark.parametrize("name", EXCLUDED_COLUMNS)
def test_column_is_excluded_unless_named(library, name):
    cause, values = EXCLUDED_COLUMNS[name]
    frame = library(pd.DataFrame({"x": np.sin(ROWS), name: values, "k": ROWS % 2}))
    with pytest.warns(fc.FrameclustWarning, match=f"{name!r}.*{cause}.*kinds=") as records:
        assert frame.clust.silhouette("k") == frame.clust.silhouette("k", columns="x")
    assert [warning.filename for warning in records] == [__file__]
    assert to_column_dict(frame.clust.schema("k", columns=["x", name]))["used"] == [True, True, False]


def test_similar_columns_are_used(library):
    assert all(to_column_dict(library(pd.DataFrame(USED_COLUMNS)).clust.schema())["used"])


@pytest.mark.parametrize(
    "name",
    [
        "zip",
        "Postal Code",
        "billingZipCode",
        "owner_id",
        "ID_owner",
        "ship_to_zip",
        "created_by_id",
        "USERID",
        "ProductKey",
    ],
)
def test_whole_numbers_named_like_a_key_are_nominal(library, name):
    frame = library(pd.DataFrame({"x": np.sin(ROWS), name: np.where(ROWS, ROWS % 7 * 1000, np.nan)}))
    assert_close(frame.clust.distances(), frame.clust.distances(kinds={name: "nominal"}))
    assert get_schema_row(frame, name, metric="euclidean")["reason"] == "unsupported_key"
    assert get_schema_row(frame, name, metric="euclidean", columns=name)["kind"] == "continuous"


@pytest.mark.parametrize(
    "name",
    ["zip_population", "n_id", "sales_by_zip", "key_presses", "paid", "lipid", "cluster_" + "1_" * 5000 + "size"],
)
def test_other_names_are_measurements(name):
    assert pd.DataFrame({name: ROWS % 7}).clust.fit().kinds == {name: "continuous"}


@pytest.mark.parametrize("names", [("pickup_longitude", "pickup_latitude"), ("startLng", "y"), ("x", "GPS lat")])
def test_swapped_coordinates_are_detected_by_words(names):
    with pytest.raises(fc.FrameclustError, match="latitude first"):
        fc.Geo(*names)
    assert fc.Geo("longevity", "latency").latitude == "longevity"


def test_every_reason_has_a_rule_and_a_row_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "columns.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\| `(\w+)` \|$", manual, re.MULTILINE)) == set(RULES) == set(Reason)


def test_selector_does_not_override_an_exclusion():
    frame = pl.DataFrame({"id": ROWS, "x": np.sin(ROWS), "word": ["a", "b"] * 30, "k": ROWS % 3})
    with pytest.warns(fc.FrameclustWarning, match="'id'"):
        selected = frame.clust.silhouette("k", columns=cs.numeric())
    assert selected == frame.clust.silhouette("k", exclude=["id", cs.string()])


def test_clustering_a_second_time_gives_the_same_clusters():
    frame = make_mixed_frame()[FEATURE_COLUMNS]
    first = frame.clust.cluster(3)
    with pytest.warns(fc.FrameclustWarning, match="'cluster'.*earlier clustering"):
        assert frame.assign(cluster=first).clust.cluster(4).equals(frame.clust.cluster(4))


def test_compared_clusterings_emit_no_warning(library):
    frame = library(make_mixed_frame()[FEATURE_COLUMNS].assign(km3=ROWS % 3, km4=ROWS % 4))
    assert_tables_equal(
        frame.clust.compare(["km3", "km4"]), frame.clust.compare(["km3", "km4"], columns=FEATURE_COLUMNS)
    )


def insert_totals_row(rows, position, **text):
    totals = rows[NUMERIC_COLUMNS].sum().round(2).to_frame().T.assign(**text)
    return pd.concat([rows[:position], totals, rows[position:]], ignore_index=True)[rows.columns]


@pytest.mark.parametrize("position", [0, 25, 60])
@pytest.mark.parametrize("text", [{}, {"truth": "Total"}])
def test_totals_row_is_rejected_at_any_position(library, position, text):
    clust = library(insert_totals_row(make_mixed_frame()[[*NUMERIC_COLUMNS, "truth"]], position, **text)).clust
    for call in (lambda: clust.silhouette("truth"), lambda: clust.centroids("truth"), clust.fit):
        with pytest.raises(fc.FrameclustError, match=f"position {position} .*'x'.*totals.*kinds="):
            call()
    assert "totals" in to_column_dict(clust.schema("truth"))["note"][0]
    assert clust.fit(kinds=dict.fromkeys(NUMERIC_COLUMNS, "continuous")).columns == [*NUMERIC_COLUMNS, "truth"]


def test_total_of_rounded_signed_terms_is_rejected():
    profit = np.random.default_rng(0).normal(1, 2, 200)
    frame = pd.DataFrame({"profit": [*profit.round(1), profit.sum()], "shop": ["north", "south"] * 100 + ["Total"]})
    with pytest.raises(fc.FrameclustError, match=r"position 200 .*'profit'"):
        frame.clust.silhouette("shop")


@pytest.mark.parametrize("missing", [0, 0.1])
def test_small_total_of_many_signed_terms_is_rejected(library, missing):
    rng = np.random.default_rng(0)
    profit = rng.normal(size=100_000)
    profit[rng.random(len(profit)) < missing] = np.nan
    profit += (30 - np.nansum(profit)) / np.count_nonzero(~np.isnan(profit))
    with pytest.raises(fc.FrameclustError, match=r"position 100,000 .*'profit'"):
        library(pd.DataFrame({"profit": [*profit, 30]})).clust.fit()


@pytest.mark.parametrize("other_texts", [["Partial", "Total"], ["Partial"]])
def test_total_in_another_row_is_no_evidence(library, other_texts):
    frame = pd.DataFrame({"surgery": np.resize(other_texts, 60), "readmissions": 0})
    frame.loc[5, "surgery"] = "Total"
    frame.loc[[10, 20, 30, 40], "readmissions"] = [1, 1, 1, 3]
    assert library(frame).clust.fit().columns == ["surgery", "readmissions"]


def test_small_signed_numbers_never_make_a_row_of_totals():
    values = np.random.default_rng(0).integers(-3, 4, (14, 3000))
    assert len(pd.DataFrame(values).clust.fit().columns) == 3000


@pytest.mark.parametrize("values", [[1, 2, 3], [1, 1, 2, 4, 8], [0] * 30 + [5, 5], [*[1] * 10, 20, *[1] * 10]])
def test_a_sum_by_chance_is_no_row_of_totals(values):
    assert pd.DataFrame({"x": values}).clust.distances().shape == (len(values), len(values))


@pytest.mark.parametrize("name", ["CustomerID", "name", "number"])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_small_query_is_screened_together_with_the_other_frame(library, name, rows):
    values = {"CustomerID": ROWS * 7, "name": [f"person {n}" for n in ROWS], "number": ROWS + 1}[name]
    frame = make_mixed_frame()[FEATURE_COLUMNS].assign(**{name: values})
    query, other = library(frame[:rows]), library(frame)
    with pytest.warns(fc.FrameclustWarning, match=f"{name!r}.*identifier"):
        assert_tables_equal(query.clust.neighbors(3, other), query.clust.neighbors(3, other, columns=FEATURE_COLUMNS))


def test_column_that_is_empty_in_one_frame_is_missing_there(library):
    frame = make_mixed_frame()[["x", "colour"]]
    query = frame[:2].assign(colour=None)
    expected = pd.concat([query, frame]).clust.distances(metric="gower")[:2, 2:]
    assert_close(library(query).clust.distances(library(frame), metric="gower"), expected)
    assert_close(library(frame).clust.distances(library(query), metric="gower"), expected.T)


@pytest.mark.parametrize("levels", [["low", "mid", "high"], [30, 10, 25]])
@pytest.mark.parametrize("ordered", [True, False])
def test_a_categorical_in_either_frame_sets_the_kind(levels, ordered):
    declared = pd.DataFrame({"c": pd.Categorical(levels, levels, ordered)})
    plain = pd.DataFrame({"c": levels[:1]})
    expected = [0, 0.5, 1] if ordered else [0, 1, 1]
    assert plain.clust.distances(declared, metric="gower")[0].tolist() == expected
    assert declared.clust.distances(plain, metric="gower")[:, 0].tolist() == expected


def test_numbers_between_another_frames_levels_stay_numbers():
    declared = pd.DataFrame({"c": pd.Categorical([1, 4], ordered=True)})
    assert pd.DataFrame({"c": [1.5]}).clust.distances(declared, metric="l1").tolist() == [[0.5, 2.5]]


def test_category_of_only_the_other_frame_needs_a_declared_order(library):
    clust = library(pd.DataFrame({"c": pd.Categorical(["S", "L"], ["S", "L"], ordered=True)})).clust
    other = library(pd.DataFrame({"c": ["M"]}))
    with pytest.raises(fc.FrameclustError, match=r"'M'.*kinds="):
        clust.distances(other)
    assert clust.distances(other, metric="gower", kinds={"c": ["S", "M", "L"]}).tolist() == [[0.5], [0.5]]
    assert clust.distances(other, metric="gower", kinds={"c": "nominal"}).tolist() == [[1], [1]]


def test_totals_row_in_the_other_frame_is_rejected(library):
    frame = make_mixed_frame()[NUMERIC_COLUMNS]
    with pytest.raises(fc.FrameclustError, match=r"position 60 .*totals.*other frame"):
        library(frame[:3]).clust.neighbors(1, library(insert_totals_row(frame, 60)))
