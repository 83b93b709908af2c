"""Spellings are merged, and null tokens become missing values."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

import frameclust as fc
from tests.frames.reading_helpers import ROWS, get_schema_row, make_frame
from tests.frames_for_tests import assert_tables_equal, to_column_dict

CITIES = ["Oslo", "Málaga", "Rome"]
VARIANTS = {
    0: "OSLO",
    3: " oslo",
    6: "Oslo\N{NO-BREAK SPACE}",
    1: unicodedata.normalize("NFD", "Málaga"),
    4: "MÁLAGA",
    2: "Rome\t",
    5: "Rome.",
    8: "Rome\N{ZERO WIDTH SPACE}",
}


def summarize(frame, label="k", **options):
    return frame.clust.summary(label, metric="gower", **options)


@pytest.mark.parametrize("label", ["k", "c"])
def test_spellings_merge_into_the_most_frequent(library, label):
    assert_tables_equal(summarize(library(make_frame(CITIES, VARIANTS)), label), summarize(make_frame(CITIES), label))


@pytest.mark.parametrize("respell", [str.upper, " {}".format, "{}.".format])
def test_many_categories_are_cleaned(library, respell):
    towns = [f"town {index}" for index in range(100)] * 3
    row = get_schema_row(library(pd.DataFrame({"c": [respell(towns[0]), "n/a", *towns]})))
    assert (row["distinct"], row["missing"]) == (100, 1)


def test_label_values_are_cleaned(library):
    frame = library(make_frame(CITIES))
    variants = make_frame(CITIES, VARIANTS)["c"]
    assert frame.clust.adjusted_rand(variants.to_list(), "c") == 1
    assert frame.clust.adjusted_rand("c", variants.to_numpy(str)) == 1


def test_row_order_does_not_select_the_spelling(library):
    frame = make_frame(["Oslo", "oslo", "Rome", "ROME"])
    for rows in (frame, frame[::-1]):
        assert to_column_dict(library(rows).clust.centroids("c"))["c"] == ["Oslo", "ROME"]


def test_text_with_surrogates_is_cleaned():
    frame = pd.DataFrame({"c": ["M\udce1laga", "M\udce1laga ", "Rome"]}, dtype=object)
    assert frame.clust.distances(metric="gower")[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("values", "distinct_count"),
    [
        (["Straße", "STRASSE", "Weg"], 2),
        (["ΟΔΟΣ", "οδος", "Weg"], 2),
        (["Y", "y", "N", "n"], 2),
        (["CA", "ca", "Ca", "NY"], 2),
        (["iPhone", "Pixel", "PIXEL"], 2),
        (["AA", "Aa", "aa"], 3),
        (["AAbb", "aaBB", "CCDD", "ccdd"], 4),
        (["mW", "MW", "MW ", "kW"], 3),
    ],
)
def test_case_is_folded_unless_a_variant_is_irregular(library, values, distinct_count):
    assert get_schema_row(library(make_frame(values)))["distinct"] == distinct_count


def test_many_single_letters_in_both_cases_are_rejected(library):
    for label in ("k", "c"):
        with pytest.raises(fc.FrameclustError, match=r"'c' holds 'A' and 'a'.*kinds="):
            summarize(library(make_frame("ABCDabcd")), label)
    assert get_schema_row(library(make_frame("ABCD", {0: "a"})))["distinct"] == 4


def test_schema_reports_the_cleaning(library):
    frame = library(make_frame(CITIES, {0: "oslo ", 1: "N/A"}).assign(x=["#REF!", *map(str, ROWS[1:] / 2)]))
    assert "read as floats, with '#REF!' as missing" in get_schema_row(frame, "x")["note"]
    assert "'N/A' read as missing; 'oslo ' read in the most frequent spelling" in get_schema_row(frame)["note"]


def test_categoricals_declared_kinds_and_keys_are_not_cleaned(library):
    frame = make_frame(CITIES, {0: "OSLO", 1: "NA"})
    assert get_schema_row(library(frame.astype({"c": "category"})))["distinct"] == 5
    assert get_schema_row(library(frame), kinds={"c": "nominal"})["distinct"] == 5
    assert len(summarize(library(frame), "c", stats="rows", kinds={"c": "nominal"})) == 5
    assert len(library(frame).clust.evaluate("k", by="c")) == 5


@pytest.mark.parametrize("token", ["", "  ", "NA", "N/A", "n/a", "?", "NULL", "NaN", "#N/A"])
def test_null_tokens_among_words_are_missing(library, token):
    assert_tables_equal(summarize(library(make_frame(CITIES, {7: token}))), summarize(make_frame(CITIES, {7: None})))


@pytest.mark.parametrize("word", ["None", "none", "-", "Na", "Nan", "missing"])
def test_numeric_null_tokens_among_words_are_values(library, word):
    assert word in to_column_dict(library(make_frame(CITIES, {7: word})).clust.centroids("c"))["c"]


def test_null_token_in_a_label_is_no_cluster(library):
    with pytest.warns(fc.FrameclustWarning, match="1 row with no label"):
        assert len(summarize(library(make_frame(CITIES, {7: "?"})), "c")) == 3


@pytest.mark.usefixtures("excluded_rows_warning_filter")
@pytest.mark.parametrize(
    "classes", [["1.1", "1.10", "1.2"], ["01", "1", "001"], [f"930000000000000000{digit}" for digit in "123"]]
)
def test_blank_label_merges_no_classes(library, classes):
    assert sorted(to_column_dict(summarize(library(make_frame(classes, {7: ""})), "c"))["c"]) == sorted(classes)


def test_expressions_clean_text():
    score = pl.col("c").clust.silhouette("x", "k")
    actual, expected = (pl.from_pandas(make_frame(CITIES, rows)).select(score) for rows in (VARIANTS, None))
    assert np.array_equal(actual, expected)
