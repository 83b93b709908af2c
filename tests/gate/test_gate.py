import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from tests.frames_for_tests import make_mixed_frame, to_column_dict
from tests.gate.faults import FAULTS, check_random_batches, load_table


@pytest.fixture(scope="module")
def reference():
    return make_mixed_frame(5000).drop(columns="truth")


@pytest.fixture(scope="module")
def baseline(reference):
    return reference.clust.baseline("label")


@pytest.fixture
def batch():
    return make_mixed_frame(1000, seed=1).drop(columns="truth")


def get_named_columns(report):
    assert not report
    return set(to_column_dict(report.failures)["column"]) - {None}


def test_error_rates_on_real_flights():
    false_alarms, detections = check_random_batches(load_table("flights"), sizes=(1000,), repeat_count=2)
    assert not any(false_alarms[1000])
    assert np.mean([outcome for outcomes in detections.values() for outcome in outcomes]) >= 0.9
    assert {fault for fault, _ in detections} == set(FAULTS)


def test_valid_batch_passes_after_saving(library, tmp_path, baseline, batch):
    baseline.save(tmp_path / "baseline.json")
    report = library(batch).clust.check("label", fc.load(tmp_path / "baseline.json"))
    assert report.passed
    assert report.raise_if_failed() is None
    assert (tmp_path / "baseline.json").stat().st_size < 20_000  # no rows


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("x", lambda rows: rows["x"] * 60),
        ("y", lambda rows: rows["y"] + 10),
        ("z", lambda rows: rows["z"].mean()),
        ("x", lambda rows: rows["x"].to_numpy()[::-1]),
        ("y", lambda rows: rows["y"].mask(rows.index % 5 == 0)),
        ("y", lambda rows: np.nan),
        ("colour", lambda rows: rows["colour"].str.upper()),
        ("label", lambda rows: rows["label"].to_numpy()[::-1]),
        ("label", lambda rows: 2 - rows["label"]),
        ("x", lambda rows: rows["x"].astype(str)),
        ("x", lambda rows: np.inf),
        ("colour", lambda rows: 3),
        ("size", lambda rows: "huge"),
    ],
)
def test_only_the_faulty_column_is_named(library, baseline, batch, column, change):
    report = library(batch.assign(**{column: change})).clust.check("label", baseline)
    assert get_named_columns(report) == {column}
    with pytest.raises(fc.CheckFailedError, match=f"column '{column}': "):
        report.raise_if_failed()


def test_missing_columns_and_degenerate_batches_fail(library, baseline, batch):
    assert get_named_columns(library(batch.drop(columns="z")).clust.check("label", baseline)) == {"z"}
    assert get_named_columns(library(batch.drop(columns="label")).clust.check("label", baseline)) == {"label"}
    for options in ({"baseline": baseline}, {"bounds": {"rows": (0, None)}}, {}, {"by": "colour"}):
        assert "label" in get_named_columns(library(batch[:0]).clust.check("label", **options))
        assert "label" in get_named_columns(library(batch.assign(label=1)).clust.check("label", **options))


def test_large_batch_tolerates_small_drift_and_reports_an_interval(baseline):
    batch = make_mixed_frame(100_000, seed=2).assign(
        x=lambda rows: rows["x"] * 1.03 + 0.1, colour=lambda rows: rows["colour"].mask(rows.index % 2000 == 0, "pink")
    )
    report = batch.clust.check("label", baseline)
    assert report.passed
    assert "95% interval" in repr(report)
    assert report.scores["silhouette_low"][0] < report.scores["silhouette"][0] < report.scores["silhouette_high"][0]
    assert not batch.clust.check("label", baseline, tolerance=0).passed


def test_bounds_limit_scores(batch):
    assert batch.clust.check("label", bounds={"silhouette": (0.05, None), "smallest": (100, 400)}).passed
    failures = batch.clust.check(
        "label", bounds={"davies_bouldin": (None, 0.1), "nmi": (0.9, 1)}, truth="colour"
    ).failures
    assert failures["check"].tolist() == ["davies_bouldin", "nmi"]
    for bounds in ({"silhouete": (0, 1)}, {"silhouette": 0.1}, {"silhouette": (1, 0)}):
        with pytest.raises(fc.FrameclustError, match="silhouette"):
            batch.clust.check("label", bounds=bounds)


@pytest.mark.parametrize("rows", [300, 6000])
def test_label_alone_is_compared_with_shuffled_labels(rows):
    frame = make_mixed_frame(rows).drop(columns="truth")
    assert frame.clust.check("label").passed
    rare = [np.random.default_rng(seed).permutation(rows) < 3 for seed in range(10)]
    assert sum(frame.clust.check(labels, exclude="label").passed for labels in rare) <= 1


def test_only_the_faulty_one_of_many_groups_fails(library, baseline):
    batch = make_mixed_frame(10_000, seed=3).assign(day=np.arange(10_000) // 200)
    assert library(batch).clust.check("label", baseline, by="day").passed
    report = library(batch.assign(y=batch["y"] + 30 * (batch["day"] == 41))).clust.check("label", baseline, by="day")
    assert set(to_column_dict(report.failures)["day"]) == {41}
    with pytest.raises(fc.CheckFailedError, match=r"group 41, column 'y': .* expected"):
        report.raise_if_failed()


def test_grouped_baseline_compares_each_group_with_its_own_profile(tmp_path, reference, batch):
    def add_regions(rows):
        return rows.assign(region=np.where(rows.index % 2, "north", "south"), y=rows["y"] + 40 * (rows.index % 2))

    add_regions(reference).clust.baseline("label", by="region").save(tmp_path / "baseline.json")
    baseline = fc.load(tmp_path / "baseline.json")
    assert add_regions(batch).clust.check("label", baseline).passed
    assert get_named_columns(add_regions(batch).assign(y=batch["y"]).clust.check("label", baseline)) == {"y"}
    messages = add_regions(batch).replace("north", "east").clust.check("label", baseline).failures["message"]
    assert messages.str.contains("no such group|'north' is absent").tolist() == [True, True]


def test_variation_between_batches_widens_the_limits(reference, batch):
    days = reference.assign(day=reference.index % 20, y=reference["y"] + 1.5 * (reference.index % 20 - 10))
    batch = batch[:250].assign(y=batch["y"] + 13)
    assert not batch.clust.check("label", days.clust.baseline("label", exclude="day")).passed
    assert batch.clust.check("label", days.clust.baseline("label", batches="day")).passed


def test_notebook_display_escapes_column_names(batch):
    frame = batch.rename(columns={"x": "<script>"}).assign(colour=lambda rows: "<b>" + rows["colour"])
    baseline = frame.clust.baseline("label")
    for displayed in (baseline, baseline.metric, frame.drop(columns="<script>").clust.check("label", baseline)):
        assert "&lt;script&gt;" in displayed._repr_html_()
        assert "<script>" not in displayed._repr_html_()
        assert "<script>" in repr(displayed)


def test_dates_and_vectors_are_monitored(batch):
    rng = np.random.default_rng(0)
    frame = batch.assign(
        when=pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 30, 1000), "D"), v=list(rng.normal(size=(1000, 4)))
    )
    baseline = frame.clust.baseline("label")
    assert frame[500:].clust.check("label", baseline).passed
    report = frame.assign(when=frame["when"] + pd.Timedelta(days=-54 * 365), v=frame["v"] * 3).clust.check(
        "label", baseline
    )
    assert get_named_columns(report) == {"when", "v"}
    assert "values are below 2022-12-31" in repr(report)
