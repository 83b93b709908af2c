"""Checks against the history of daily batches: of text, times, pairs and vectors; seasons; and `add_batch`."""

import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from tests.gate.orders import get_checks, get_failed_columns, make_parcels

pytestmark = pytest.mark.usefixtures("all_warnings_filter")


def record_parcels(batches):
    with pytest.warns(fc.FrameclustWarning, match="tracking_id"):
        return pd.concat(batches, ignore_index=True).clust.baseline(batches="day")


@pytest.fixture(scope="module")
def baseline():
    return record_parcels(map(make_parcels, range(14)))


@pytest.mark.parametrize(
    ("column", "check", "change"),
    [
        ("tracking_id", "length", lambda rows: rows["tracking_id"] + rows["tracking_id"].str[-1] * 9),
        ("tracking_id", "characters", lambda rows: rows["tracking_id"].str.lower()),
        ("tracking_id", "pattern", lambda rows: rows["tracking_id"].str[:-1]),
        ("tracking_id", "type", lambda rows: rows.index),
        ("scanned", "time_of_day", lambda rows: rows["scanned"] + pd.Timedelta(hours=6)),
        ("scanned", "resolution", lambda rows: rows["scanned"].dt.floor("min")),
        ("scanned", "span", lambda rows: rows["scanned"].clip(upper=rows["scanned"].median())),
        ("scanned", "advance", lambda rows: rows["scanned"] - pd.Timedelta(days=3)),
        ("scanned", "advance", lambda rows: rows["scanned"] + pd.Timedelta(days=40)),
        ("scanned", "type", lambda rows: rows["scanned"].astype(str)),
        ("depot", "share", lambda rows: rows["depot"].replace("depot 7", "depot 8")),
        ("kilograms", "precision", lambda rows: rows["kilograms"].round(1)),
        (
            "kilograms",
            "scale",
            lambda rows: rows["kilograms"].mask(rows["depot"] == "depot 3", rows["kilograms"] * 2.2),
        ),
    ],
)
def test_fault_fails_its_check(library, baseline, column, check, change):
    report = library(make_parcels(14).assign(**{column: change})).clust.check(baseline)
    assert (column, check) in get_checks(report.failures)
    assert get_failed_columns(report) == {column}


def test_misaligned_column_names_both_columns_of_its_only_pair(baseline):
    batch = make_parcels(14)
    report = batch.assign(postage=np.roll(batch["postage"], 1)).clust.check(baseline)
    assert get_checks(report.failures) == {("postage", "correlation"), ("kilograms", "correlation")}


def test_redelivered_batch_fails_in_any_row_order(baseline):
    assert (None, "repeated") in get_checks(make_parcels(5)[::-1].clust.check(baseline).failures)


def test_stale_baseline_warns(baseline):
    fresh, stale = (make_parcels(day).clust.check(baseline) for day in (15, 40))
    assert fresh.passed
    assert stale.passed
    assert get_checks(stale.warnings) - get_checks(fresh.warnings) == {("scanned", "advance")}


@pytest.mark.parametrize(
    ("to_period", "expected_warnings"),
    [(lambda day: pd.Timestamp("2024-01-01") + pd.Timedelta(days=day), {(None, "advance")}), (int, set())],
)
def test_stale_baseline_warns_if_only_the_batches_column_has_dates(library, to_period, expected_warnings):
    def make_batch(day):
        return make_parcels(day).drop(columns="scanned").assign(day=to_period(day))

    baseline = record_parcels(map(make_batch, range(8)))
    fresh, stale = (library(make_batch(day)).clust.check(baseline) for day in (9, 60))
    assert stale.passed
    assert get_checks(stale.warnings) - get_checks(fresh.warnings) == expected_warnings


def test_row_count_follows_the_weekday():
    baseline = record_parcels(make_parcels(day, 200 if day % 7 == 2 else 600) for day in range(21))
    outcomes = {
        (day, size): make_parcels(day, size).clust.check(baseline).passed for day in (22, 23) for size in (200, 600)
    }
    assert outcomes == {(22, 200): False, (22, 600): True, (23, 200): True, (23, 600): False}


def test_row_count_follows_a_trend():
    baseline = record_parcels(make_parcels(day, round(100 * 1.3**day)) for day in range(8))
    assert make_parcels(8, 816).clust.check(baseline).passed
    assert get_checks(make_parcels(8, 300).clust.check(baseline).failures) == {(None, "rows")}


def test_add_batch_gives_the_limits_of_recording_again(library, baseline):
    updated = baseline
    for day in (14, 15):
        updated = updated.add_batch(library(make_parcels(day)), window=12)
    recorded = record_parcels(map(make_parcels, range(4, 16)))
    actual, expected = (
        make_parcels(16).clust.check(item).checks.query("check in ['rows', 'location', 'spread', 'advance']")
        for item in (updated, recorded)
    )
    np.testing.assert_allclose(actual[["low", "high"]], expected[["low", "high"]], rtol=0.01)
    assert "14 batches" in repr(baseline)
    assert "12 batches" in repr(updated)


def test_window_forgets_old_categories(baseline):
    updated = baseline
    for day in range(14, 19):
        updated = updated.add_batch(make_parcels(day).replace("freight", "pallet"), window=5)
    assert make_parcels(19).replace("freight", "pallet").clust.check(updated).passed
    assert ("service", "unseen") in get_checks(make_parcels(19).clust.check(updated).failures)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="depot"), "lacks 'depot'"),
        (lambda rows: rows[:0], "no rows"),
        (lambda rows: rows.assign(postage="free"), "'postage' is invalid"),
    ],
)
def test_add_batch_rejects_an_unreadable_batch(baseline, change, message):
    with pytest.raises(fc.FrameclustError, match=message):
        baseline.add_batch(change(make_parcels(14)))


def test_rotated_embeddings_fail_the_direction_check():
    rng = np.random.default_rng(0)
    deviations = np.geomspace(0.05, 1, 6)
    rotation, _ = np.linalg.qr(rng.normal(size=(6, 6)))
    baseline = pd.DataFrame({"v": list(rng.normal(0, deviations, (2000, 6)))}).clust.baseline()
    vectors = rng.normal(0, deviations, (1000, 6))
    assert pd.DataFrame({"v": list(vectors)}).clust.check(baseline).passed
    assert get_checks(pd.DataFrame({"v": list(vectors @ rotation)}).clust.check(baseline).failures) == {
        ("v", "direction")
    }


@pytest.mark.parametrize("row_count", [1, 3, 30])
@pytest.mark.parametrize("batches", [None, "night"])
def test_degenerate_columns_pass_after_saving(tmp_path, library, row_count, batches):
    def make_batch(night):
        x = np.random.default_rng(night).normal(size=row_count)
        return pd.DataFrame({"night": night, "x": x, "huge": 1e150 * x, "zero": 0.0, "empty": np.nan, "word": "a"})

    history = pd.concat(map(make_batch, range(6)), ignore_index=True)
    library(history if batches else history.drop(columns="night")).clust.baseline(batches=batches).save(tmp_path / "b")
    report = library(make_batch(6)).clust.check(fc.load(tmp_path / "b"))
    assert report.passed
    assert "Passed" in report.to_html()


def test_redelivered_batch_fails_with_new_timestamps(library, baseline):
    batch = make_parcels(13)
    batch[["day", "scanned"]] += pd.Timedelta(days=1)
    assert get_checks(library(batch).clust.check(baseline).failures) == {(None, "repeated")}


def test_batches_that_differ_only_in_timestamps_pass_if_other_columns_have_few_values():
    def make_events(day):
        express_count = 100 + day % 7
        return make_parcels(day)[["day", "scanned"]].assign(is_express=np.arange(600) < express_count)

    baseline = pd.concat(map(make_events, range(7))).clust.baseline(batches="day")
    assert make_events(7).clust.check(baseline).passed


def assert_latest_day_is_13(baseline):
    assert make_parcels(14).clust.check(baseline).passed
    assert ("scanned", "advance") in get_checks(make_parcels(13)[1:].clust.check(baseline).failures)


def test_backfilled_batch_does_not_become_the_latest():
    assert_latest_day_is_13(record_parcels(map(make_parcels, [0, 1, *range(3, 14)])).add_batch(make_parcels(2)))


def test_misdated_batch_is_not_the_latest_after_the_next_is_added():
    assert_latest_day_is_13(
        record_parcels(map(make_parcels, range(13))).add_batch(make_parcels(400)).add_batch(make_parcels(13))
    )


def test_batches_named_by_text_are_sorted_by_their_timestamps():
    assert_latest_day_is_13(record_parcels(make_parcels(day).assign(day=f"run {day}") for day in range(14)))


def test_add_batch_splits_a_frame_by_the_batches_column(library):
    baseline = record_parcels(map(make_parcels, range(11)))
    assert_latest_day_is_13(baseline.add_batch(library(pd.concat(map(make_parcels, [11, 12, 13]), ignore_index=True))))


def test_tolerance_of_rows_applies_to_statistics_that_depend_on_the_row_count(baseline):
    batch = make_parcels(14, 380)
    assert not batch.clust.check(baseline).passed
    assert batch.clust.check(baseline, tolerance={"rows": 3}).passed
