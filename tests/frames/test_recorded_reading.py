"""A fit records its reading, and applies it to each row of a later frame on its own."""

import json
from io import StringIO
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.frames.text_parsing import find_decisive_indices
from frameclust.support.text import casefold_text
from tests.frames.reading_helpers import ROWS, get_schema_row, make_frame
from tests.frames_for_tests import assert_close, assert_tables_equal

DAYS = pd.date_range("2024-03-01", periods=48)
CITIES = ["Oslo", "Málaga", "Rome"]


def make_export(seed, row_count=60):
    """Return a frame of text with one column for each reading."""
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(row_count) * 5 % 300, "D")
    columns = {
        "price": [f"{amount:.3f}".replace(".", ",") for amount in rng.uniform(0, 9, row_count)],
        "day": days.strftime("%d/%m/%Y"),
        "store": rng.choice(["007", "101", "205", "B7"], row_count),
        "version": rng.choice(["1.50", "2.25", "beta"], row_count),
        "zip": rng.choice([10001, 94107, 60601], row_count),
        "city": rng.choice(["Oslo", "Oslo", "OSLO ", "Rome", "N/A"], row_count),
        "power": rng.choice(["mW", "MW", "kW"], row_count),
        "opinion": rng.choice(["Agree", "Neutral", "Disagree"], row_count),
        "transport": rng.choice(["Bus", "Bus;Car", "Car;Bike", "Bike", "bus"], row_count),
        "embedding": [json.dumps(vector) for vector in rng.normal(size=(row_count, 2)).tolist()],
        "score": rng.choice([1, 2, 5, -999], row_count),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(("seed", "read_csv"), [(0, pd.read_csv), (1, pl.read_csv)])
def test_predict_on_a_batch_equals_predict_on_each_row(tmp_path, seed, read_csv):
    frame = make_export(seed)
    model = frame.clust.model(4, null_values=[-999])
    model.save(tmp_path / "model.json")
    model = fc.load(tmp_path / "model.json")
    batch = pd.concat([frame[:12], make_export(seed + 10)[:12].assign(transport="Ferry;Bus", opinion="Strongly agree")])
    expected = list(model.predict(batch.reset_index(drop=True)))
    # A reader infers the types of each one-row file anew, so "007" becomes 7.
    row_files = [StringIO(batch[row : row + 1].to_csv(index=False)) for row in range(len(batch))]
    assert [next(iter(model.predict(read_csv(file)))) for file in row_files] == expected
    assert len(set(expected)) > 1


def test_each_row_keeps_its_distances_under_a_fitted_metric(library):
    frame = make_export(2)
    metric = frame.clust.fit(null_values=[-999])
    expected = frame.clust.distances(null_values=[-999])
    for row in range(0, 20, 2):
        pair = pd.read_csv(StringIO(frame[row : row + 2].to_csv(index=False)))
        assert_close(library(pair).clust.distances(metric=metric)[0, 1], expected[row, row + 1])


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("seed", range(4))
def test_inference_merges_only_spellings(seed):
    rng = np.random.default_rng(seed)
    alphabets = [list("012"), list("01."), list("015,"), list("10.e-+"), list("ab1A ."), ["1", "0", "9" * 16]]
    for alphabet in alphabets * 8:
        texts = ["".join(rng.choice(alphabet, rng.integers(1, 5))) for _ in range(rng.integers(2, 7))]
        texts = [text for text in texts if any(map(str.isalnum, text))]
        frame = pd.DataFrame({"c": [*texts, *rng.choice(["", "N/A", "1"], 1)]})
        row = get_schema_row(frame)
        if row["used"]:
            assert row["distinct"] >= len({casefold_text(text) for text in frame["c"]} - {"", "n/a"}), texts


def test_dask_reads_as_pandas_does():
    frame = make_export(3).assign(label=np.arange(60) % 3)
    partitioned = dd.from_pandas(frame, 4)
    assert_tables_equal(
        partitioned.clust.schema(null_values=[-999]), frame.clust.schema(null_values=[-999]), ignore=["dtype"]
    )
    expected = frame.clust.calinski_harabasz("label", null_values=[-999])
    assert partitioned.clust.calinski_harabasz("label", null_values=[-999]) == pytest.approx(expected)


@pytest.mark.parametrize("outlier", ["N/A", "0123", "1,234", "about 2"])
def test_truncated_summary_keeps_the_decisive_values(outlier):
    indices = find_decisive_indices([*map(str, range(1000, 2000)), outlier])
    assert indices.tolist() == [0, 1000]


@pytest.mark.parametrize(
    ("clean", "unclean"),
    [
        (make_frame(CITIES, {7: None}), make_frame(CITIES, {0: "OSLO", 2: "Rome.", 7: "N/A"})),
        (make_frame(ROWS % 11 / 4, {7: None}), make_frame((ROWS % 11 / 4).astype(str), {7: "-"})),
        (make_frame(ROWS % 11), make_frame((ROWS % 11).astype(str), {7: " 7"})),
        (make_frame(DAYS), make_frame(DAYS.astype(str))),
    ],
)
@pytest.mark.parametrize("metric", ["minkowski_vdm", "gower", "hamming"])
def test_fits_and_other_frames_read_text_alike(library, tmp_path, clean, unclean, metric):
    expected = clean.clust.distances(clean, metric=metric)
    for first, second in ((clean, unclean), (unclean, clean), (unclean, unclean)):
        assert_close(library(first).clust.distances(library(second), metric=metric), expected)
        library(first).clust.fit(metric=metric).save(tmp_path / "fit.json")
        actual = library(second).clust.distances(metric=fc.load(tmp_path / "fit.json"))
        assert_close(actual, clean.clust.distances(metric=metric))


@pytest.mark.parametrize(
    ("fitted_texts", "text"),
    [(DAYS.strftime("%d/%m/%Y"), "03/31/2024"), (["1,5", "2,5"], "1.5"), (["$1.50", "$2.50"], "€1.50")],
)
def test_value_in_another_format_is_rejected(library, fitted_texts, text):
    metric = make_frame(fitted_texts).clust.fit()
    with pytest.raises(fc.FrameclustError, match=f"'c'.*'{text}'"):
        library(make_frame(fitted_texts, {7: text})).clust.distances(metric=metric)


def test_fitted_metric_screens_no_batch():
    metric = pd.DataFrame(np.random.default_rng(0).poisson(2, (50, 4))).clust.fit()
    with_totals = pd.DataFrame([[1, 1, 1, 2], [1, 2, 1, 1], [1, 1, 1, 1], [3, 4, 3, 4]])
    assert with_totals.clust.distances(metric=metric).shape == (4, 4)


def test_unseen_tags_do_not_count_towards_the_limit():
    model = pd.DataFrame({"c": [["a"], ["b"]] * 10}).clust.model(2)
    assert model.predict(pd.DataFrame({"c": [["a", f"new {index}"] for index in range(2001)]})).nunique() == 1


def test_metric_of_format_2_reads_none_as_missing(penguins):
    metric = fc.load(Path(__file__).parents[1] / "saved" / "metric-2.json")
    actual, expected = (penguins[:2].assign(sex=[value, None]) for value in ("None", None))
    assert_close(actual.clust.distances(metric=metric), expected.clust.distances(metric=metric))


@pytest.mark.parametrize(
    ("values", "query_values", "same_rows"),
    [
        (["007", "101", "B7"], [101, 7], [1, 0]),
        (["0", "1", "2+"], [1.0, 0.0], [1, 0]),
        (["Bus", "Bus;Car", "Car"], [["Car", "Bus"], ["Car"]], [1, 2]),
        (["1,234", "1,234,567"], ["1,234", "1,234"], [0, 0]),
    ],
)
def test_fitted_metric_reads_each_of_two_frames_on_its_own(library, values, query_values, same_rows):
    frame = library(make_frame(values))
    metric = frame.clust.fit(columns="c")
    query = library(pd.DataFrame({"c": query_values}))
    expected = frame.clust.distances(metric=metric)[same_rows]
    assert_close(query.clust.distances(frame, metric=metric), expected)
    assert_close(frame.clust.distances(query, metric=metric), expected.T)


def test_grouping_period_that_a_reader_took_for_a_decimal_point_is_rejected(library):
    metric = make_frame(["1.234", "1.234.567"]).clust.fit()
    with pytest.raises(fc.FrameclustError, match=r"'c' holds 1\.234.*thousands="):
        library(make_frame([1.234, 12.5])).clust.distances(metric=metric)


def test_batch_without_any_vector_is_read_as_missing_vectors():
    frame = pl.DataFrame({"x": [0.0, 1.0, 9.0, 10.0], "v": [[0.0, 1.0], [1.0, 1.0], [8.0, 9.0], [9.0, 9.0]]})
    model = frame.clust.model(2)
    assert model.predict(frame.with_columns(v=pl.lit(None, frame["v"].dtype))).to_list() == [0, 0, 1, 1]
    assert model.predict(frame[:0]).is_empty()
