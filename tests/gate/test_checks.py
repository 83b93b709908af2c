"""The outcome of each check, and the options that change it."""

import datetime as dt
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import frameclust as fc
import frameclust.dask
from tests.frames_for_tests import to_column_dict
from tests.gate.orders import get_checks, get_failed_columns, make_orders, replace_first

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


@pytest.fixture
def baseline(order_baseline):
    return order_baseline


@pytest.fixture
def batch():
    return make_orders(1000, 1)


def test_valid_batch_has_no_warning(library, baseline, batch):
    report = library(batch).clust.check(baseline=baseline)
    assert all(to_column_dict(report.checks)["passed"])
    assert {(None, "rows"), ("order_id", "duplicates"), ("price", "association")} <= get_checks(report.checks)


@pytest.mark.parametrize(
    ("column", "check", "change"),
    [
        ("age", "extreme", replace_first(1, 1e9, "age")),
        ("age", "above", replace_first(10, 150, "age")),
        ("price", "below", replace_first(10, -1, "price")),
        ("weight", "zeros", replace_first(20, 0, "weight")),
        ("weight", "heap", replace_first(50, 0.123, "weight")),
        ("age", "whole", replace_first(20, 40.37, "age")),
        ("price", "whole", lambda rows: rows["price"].round()),
        ("age", "nulls", replace_first(10, np.nan, "age")),
        ("refund", "scale", lambda rows: rows["refund"] * 100),
        ("shop", "share", lambda rows: rows["shop"].replace("web", "north")),
        ("shop", "unseen", replace_first(10, "North", "shop")),
        ("shop", "constant", "north"),
        ("weight", "leak", lambda rows: np.sort(rows["weight"])[rows["status"].argsort().argsort()]),
        ("order_id", "nulls", None),
        ("order_id", "duplicates", replace_first(20, "none yet", "order_id")),
        ("outcome", "leak", lambda rows: rows["status"] == "late"),
    ],
)
def test_each_check_names_only_the_faulty_column(library, baseline, batch, column, check, change):
    report = library(batch.assign(**{column: change})).clust.check(baseline=baseline)
    assert (column, check) in get_checks(report.failures)
    assert get_failed_columns(report) == {column}


def test_first_defects_and_a_new_column_are_warnings(baseline, batch):
    report = batch.assign(
        age=replace_first(1, np.nan, "age"), shop=replace_first(1, "east", "shop"), note=1.5
    ).clust.check(baseline)
    assert report.passed
    assert get_checks(report.warnings) == {("age", "nulls"), ("shop", "unseen"), ("note", "new")}


def test_row_count_and_duplicate_rows_are_checked(baseline, batch):
    assert get_checks(batch[-10:].clust.check(baseline).failures) == {(None, "rows")}
    assert get_checks(make_orders(3000, 1).clust.check(baseline).failures) == {(None, "rows")}
    assert (None, "duplicates") in get_checks(pd.concat([batch[:900], batch[:100]]).clust.check(baseline).failures)


def test_simultaneous_faults_are_all_reported(library, baseline, batch):
    faulty = batch.assign(age=batch["age"] * 12, price="free", refund=np.inf).drop(columns=["status", "order_id"])
    report = library(pd.concat([faulty[:500]] * 2)).clust.check(baseline)
    assert get_failed_columns(report) == {"age", "price", "refund", "status", "order_id", None}


@pytest.mark.parametrize("order", ["age", "shop", "status"])
@pytest.mark.usefixtures("all_warnings_filter")
def test_baseline_row_order_changes_no_limit(history, batch, order):
    reference = history.drop(columns="night")
    limits = [
        batch.clust.check(rows.clust.baseline("status")).checks for rows in (reference, reference.sort_values(order))
    ]
    pd.testing.assert_frame_equal(*(table[table["check"] != "silhouette"] for table in limits))


@pytest.mark.parametrize("faulty_night", [0, 4, 9])
@pytest.mark.parametrize(
    "change", [lambda age: age * 100, lambda age: age.mask(age.index % 2 == 0), lambda age: age + 9]
)
@pytest.mark.usefixtures("all_warnings_filter")
def test_faulty_baseline_batch_does_not_hide_its_fault(history, batch, faulty_night, change):
    reference = history.assign(age=history["age"].mask(history["night"] == faulty_night, change(history["age"])))
    baseline = reference.clust.baseline("status", batches="night")
    assert batch.clust.check(baseline).passed
    assert get_failed_columns(batch.assign(age=change(batch["age"])).clust.check(baseline)) == {"age"}
    assert get_failed_columns(batch.assign(age=batch["age"] - 8).clust.check(baseline)) == {"age"}


@pytest.mark.usefixtures("all_warnings_filter")
def test_growing_category_list_passes_until_it_is_replaced(history, batch):
    def make_agents(rows, night):
        return [f"agent {n}" for n in np.random.default_rng(0).integers(0, 20 + 2 * night, len(rows))]

    baseline = history.assign(agent=make_agents(history, history["night"])).clust.baseline("status", batches="night")
    for night in (10, 11):
        report = batch.assign(agent=make_agents(batch, night)).clust.check(baseline)
        assert report.passed
    today = batch.assign(agent=make_agents(batch, 10))
    for change in (today["agent"].str.upper(), replace_first(300, "unknown", "agent")):
        assert get_failed_columns(today.assign(agent=change).clust.check(baseline)) == {"agent"}


@pytest.mark.usefixtures("all_warnings_filter")
def test_rare_class_may_be_absent_only_from_a_small_batch():
    def make_fraud_orders(rows, seed, proportion):
        return make_orders(rows, seed).assign(status=np.random.default_rng(seed + 9).random(rows) < proportion)

    baseline = make_fraud_orders(20_000, 0, 0.005).clust.baseline("status")
    assert make_fraud_orders(200, 1, 0).clust.check(baseline).passed
    assert get_failed_columns(make_fraud_orders(10_000, 1, 0).clust.check(baseline)) == {"status"}


@pytest.mark.usefixtures("all_warnings_filter")
def test_advancing_columns_and_float32_rounding_pass(history, batch):
    def add_timestamps(rows, start):
        times = pd.date_range(start, periods=len(rows), freq="min")
        return rows.assign(at=times, day=rows.get("night", 15), rate=0.3)

    reference = add_timestamps(history, "2030-01-01").assign(step=np.round(history["weight"], 1))
    today = add_timestamps(batch, "2030-01-12").assign(step=np.round(batch["weight"], 1))
    today = today.astype({"rate": "float32", "step": "float32"})
    baseline = reference.clust.baseline("status", batches="night")
    assert today.clust.check(baseline).passed
    assert today.clust.check(reference.clust.baseline("status", exclude=["night", "day"])).passed
    assert get_failed_columns(today.assign(rate=0.31, at=pd.Timestamp(0)).clust.check(baseline)) == {"rate", "at"}


def test_weak_associations_are_detected_together():
    def make_rows(seed):
        rng = np.random.default_rng(seed)
        label = rng.integers(0, 2, 4000)
        return pd.DataFrame(rng.normal(size=(4000, 12)) + 0.2 * label[:, None]).assign(label=label)

    baseline, batch = make_rows(0).clust.baseline("label"), make_rows(1)[:1500]
    assert batch.clust.check(baseline).passed
    assert get_failed_columns(batch.assign(label=batch["label"].to_numpy()[::-1]).clust.check(baseline)) == {"label"}


@pytest.mark.usefixtures("all_warnings_filter")
def test_label_test_passes_with_one_associated_column(library):
    rows = make_orders(2000, 2).assign(status=lambda rows: rows["age"].between(38, 42) & (rows.index % 3 == 0))
    assert library(rows).clust.check("status").passed
    assert get_failed_columns(library(rows.assign(status=rows["status"].to_numpy()[::-1])).clust.check("status")) == {
        "status"
    }


def test_cyclic_geo_and_set_columns_are_monitored(tmp_path, library):
    def make_trips(seed):
        rng = np.random.default_rng(seed)
        tags = [[tag for tag in ("bags", "pets", "kids") if rng.random() < 0.3] for _ in range(2000)]
        location = {"lat": rng.normal(52, 1, 2000), "lon": rng.normal(5, 1, 2000)}
        return pd.DataFrame({"hour": rng.normal(0, 3, 2000) % 24, **location, "tags": tags})

    kinds = {"hour": fc.Cyclic(24), "place": fc.Geo("lat", "lon")}
    library(make_trips(0)).clust.baseline(kinds=kinds).save(tmp_path / "baseline.json")
    baseline, batch = fc.load(tmp_path / "baseline.json"), make_trips(1)
    assert library(batch.assign(hour=batch["hour"] + 24)).clust.check(baseline).passed
    for name, changes in [
        ("hour", {"hour": batch["hour"] + 5}),
        ("place", {"lat": batch["lon"], "lon": batch["lat"]}),
        ("tags", {"tags": [[tag for tag in tags if tag != "pets"] for tags in batch["tags"]]}),
        ("tags", {"tags": [tags + ["new"] * (n < 40) for n, tags in enumerate(batch["tags"])]}),
    ]:
        assert get_failed_columns(library(batch.assign(**changes)).clust.check(baseline)) == {name}
    assert get_failed_columns(library(batch.drop(columns="lat")).clust.check(baseline)) == {"lat"}
    assert library(batch.drop(columns="lat")).clust.check(baseline, exclude="place").passed


def test_exclude_warn_and_tolerance(library, baseline, batch):
    shifted = library(batch.assign(age=batch["age"] + 6).drop(columns="status"))
    assert get_failed_columns(shifted.clust.check(baseline)) == {"age", "status"}
    assert shifted.clust.check(baseline, exclude=["age", "status"]).passed
    assert get_failed_columns(shifted.clust.check(baseline, columns=["price"])) == {"status"}
    report = shifted.clust.check(baseline, warn=["age", "missing"])
    assert report.passed
    assert {("age", "location"), ("status", "missing")} <= get_checks(report.warnings)
    assert get_failed_columns(shifted.clust.check(baseline, tolerance={"age": 4})) == {"status"}
    assert get_failed_columns(shifted.clust.check(baseline, tolerance={"price": 4})) == {"age", "status"}
    failures = shifted.clust.check(
        baseline, tolerance={"location": 4, ("age", "median"): 4}, warn=("status", "missing")
    )
    assert get_checks(shifted.clust.check(baseline).failures) - get_checks(failures.failures) == {
        ("age", "location"),
        ("age", "median"),
        ("status", "missing"),
    }


@pytest.mark.usefixtures("all_warnings_filter")
def test_ranges_fail_on_a_single_value(library, baseline, batch):
    rows = batch.assign(age=replace_first(1, 71, "age"), at=pd.Timestamp("2030-01-02"))
    assert library(rows).clust.check(ranges={"age": (0, 71), "at": (dt.date(2030, 1, 2), None)}).passed
    for options in ({}, {"label": "status"}, {"baseline": baseline}):
        report = library(rows).clust.check(ranges={"age": (None, 70), "at": (None, dt.date(2030, 1, 1))}, **options)
        assert get_checks(report.failures) == {("age", "range"), ("at", "range")}
        assert to_column_dict(report.failures)["seen"][0] == 71


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warn": "nuls"}, "Did you mean 'nulls'"),
        ({"warn": ("age", "nuls")}, "Did you mean 'nulls'"),
        ({"exclude": "agee"}, "Did you mean 'age'"),
        ({"tolerance": {"agee": 2}}, "Did you mean 'age'"),
        ({"tolerance": {"age": -1}}, "non-negative number"),
        ({"ranges": {"age": (9, 1)}}, "low, high"),
        ({"ranges": {"agee": (1, 9)}}, "Did you mean 'age'"),
        ({"baseline": None}, "nothing to check"),
        ({"baseline": None, "bounds": {"silhouette": (0, 1)}}, "need a label"),
        ({"baseline": "baseline.json"}, "fc.load"),
    ],
)
def test_invalid_argument_raises(baseline, batch, options, message):
    with pytest.raises(fc.FrameclustError, match=message):
        batch.clust.check(**{"baseline": baseline} | options)


@pytest.mark.parametrize("convert", [lambda rows: pl.from_pandas(rows).lazy(), lambda rows: dd.from_pandas(rows, 3)])
@pytest.mark.usefixtures("all_warnings_filter")
def test_lazy_and_dask_frames_give_the_same_report(history, baseline, batch, convert):
    faulty = batch.assign(
        age=replace_first(30, -1, "age"), order_id=replace_first(30, "x", "order_id"), extra=batch["status"]
    )
    converted_baseline = convert(history).clust.baseline("status", batches="night")
    ranges = {"price": (0, 50)}
    actual, expected = (
        pd.DataFrame(to_column_dict(rows.clust.check(reference, ranges=ranges).checks)).drop(columns="message")
        for rows, reference in ((convert(faulty), converted_baseline), (faulty, baseline))
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)


def test_frequency_weights_equal_repeated_rows(baseline, batch):
    weights = batch.index.to_numpy() % 3
    weighted, repeated = batch.clust.check(baseline, row_weights=weights), batch.loc[batch.index.repeat(weights)]
    np.testing.assert_allclose(weighted.checks["seen"], repeated.clust.check(baseline).checks["seen"], atol=1e-9)


@pytest.mark.parametrize("version", [1, 2])
def test_baselines_of_earlier_formats_detect_faults(tmp_path, penguins, version):
    rows, baseline = penguins.dropna(), fc.load(SAVED_DIRECTORY / f"baseline-{version}.json")
    baseline.save(tmp_path / "again.json")
    for reference in (baseline, fc.load(tmp_path / "again.json")):
        assert rows.sample(100, random_state=0).clust.check(reference).passed
        faulty = rows.assign(body_mass_g=rows["body_mass_g"] / 1000, island=rows["island"].str.upper())
        assert get_failed_columns(faulty.clust.check(reference)) - {None} == {"body_mass_g", "island"}
        assert "species" in get_failed_columns(
            rows.assign(species=rows["species"].to_numpy()[::-1]).clust.check(reference)
        )


@pytest.mark.usefixtures("all_warnings_filter")
def test_median_detects_a_shift_despite_baseline_outliers(history, batch):
    baseline = history.assign(age=replace_first(500, 99_999, "age")).clust.baseline(exclude="night")
    assert ("age", "median") in get_checks(batch.assign(age=batch["age"] + 8).clust.check(baseline).failures)


@pytest.mark.usefixtures("all_warnings_filter")
def test_label_may_be_a_dask_series(history, batch):
    reference, today = dd.from_pandas(history, 2), dd.from_pandas(batch.assign(extra=1), 2)
    assert today.clust.check(
        today["price"] > 30, reference.clust.baseline(reference["price"] > 30, batches="night")
    ).passed


def test_unit_change_is_detected_in_a_drifting_column(history, batch):
    drifting = history.assign(price=history["price"] * np.exp(0.1 * (history["night"] % 2))).drop(columns="order_id")
    baseline, batch = drifting.clust.baseline(batches="night"), batch.drop(columns="order_id")
    assert batch.clust.check(baseline=baseline).passed
    assert ("price", "scale") in get_checks(
        batch.assign(price=batch["price"] * 1.8).clust.check(baseline=baseline).failures
    )


def test_date_group_key_is_formatted_as_a_date(library, baseline, batch):
    faulty = library(batch.assign(age=batch["age"] * 12, night=pd.Timestamp("2024-03-01")))
    with pytest.raises(fc.CheckFailedError, match=r"group 2024-03-01\b"):
        faulty.clust.check(baseline=baseline, by="night").raise_if_failed()
