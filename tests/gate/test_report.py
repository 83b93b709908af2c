"""The formats of a report, and the segments and rows that it names."""

import json
from xml.etree import ElementTree as ET

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import frameclust as fc
from tests.frames_for_tests import to_column_dict
from tests.gate.orders import get_checks, make_orders, replace_first


@pytest.mark.usefixtures("all_warnings_filter")
def test_tables_and_json_agree(library):
    baseline, batch = (
        make_orders(3000, 0).clust.baseline("status"),
        make_orders(1000, 1).eval("age = age * 12").assign(new=1),
    )
    report = library(batch).clust.check(baseline, by="shop")
    saved = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert saved["passed"] is False
    assert [row["passed"] for row in saved["checks"]] == to_column_dict(report.checks)["passed"]
    for name in ("failures", "warnings"):
        assert [row["message"] for row in saved[name]] == to_column_dict(getattr(report, name))["message"]
    assert len(saved["failures"]) + len(saved["warnings"]) == to_column_dict(report.checks)["passed"].count(False)
    assert [row["group"]["shop"] for row in saved["scores"]] == ["north", "south", "web"]


@pytest.mark.usefixtures("all_warnings_filter")
def test_html_report_escapes_user_text(tmp_path):
    def add_markup(rows, value):
        return rows.assign(shop=value, region="<i>").rename(columns={"age": "<script>"})

    baseline = add_markup(make_orders(500, 0), "<b>").clust.baseline(by="region")
    page = add_markup(make_orders(500, 1), '"><img src=x>').clust.check(baseline).to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().strip() == page
    for tag in ("<script", "<b>", "<i>", "<img"):
        assert tag not in page
        assert tag.replace("<", "&lt;").replace(">", "&gt;") in page


def test_junit_report_is_valid_xml_for_any_text(order_baseline):
    batch = make_orders(1000, 1).assign(shop="<a>&\x00]]>", **{"new\x01": 1.5})
    report = batch.clust.check(order_baseline)
    suite = ET.fromstring(report.to_junit())[0]
    failed_cases = {(case.get("classname"), case.get("name")) for case in suite if case.find("failure") is not None}
    assert failed_cases == get_checks(report.failures)
    assert (int(suite.get("failures")), int(suite.get("tests"))) == (len(failed_cases), len(suite))
    assert "<a>&" in "".join(suite.itertext())


def test_html_report_charts_the_history_of_each_failure(order_baseline):
    report = make_orders(1000, 1).assign(age=replace_first(100, np.nan, "age")).clust.check(order_baseline)
    failures, passed_checks = report.to_html().split("<details>", 1)
    assert failures.count("<svg") == len(report.failures) + len(report.warnings) == 1
    assert failures.count("<circle") == 10 + 1
    assert "pandas DataFrame" in failures
    assert "<svg" not in passed_checks


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda rows: pl.from_pandas(rows).lazy()])
def test_failing_rows_are_exactly_the_faulty_ones(order_baseline, convert):
    batch = make_orders(1000, 1).assign(age=replace_first(20, np.nan, "age"))
    batch.loc[100:119, "shop"] = "east"
    batch.loc[200:219, "price"] = -5.0
    batch.loc[300, "weight"] = 4.9
    batch.loc[401:420, "order_id"] = batch.loc[400, "order_id"]
    frame = convert(batch.assign(night=batch.index))
    rows = to_column_dict(fc.clust(frame).check(order_baseline, ranges={"weight": (None, 4.5)}).get_failing_rows(frame))
    assert list(zip(rows["night"], rows["column"], rows["check"], strict=True)) == [
        *((index, "age", "nulls") for index in range(20)),
        *((index, "shop", "unseen") for index in range(100, 120)),
        *((index, "price", "below") for index in range(200, 220)),
        (300, "weight", "range"),
        *((index, "order_id", "duplicates") for index in range(401, 421)),
    ]


def test_segment_is_null_unless_the_failure_is_concentrated(order_baseline):
    batch = make_orders(1000, 1)
    is_web = batch["shop"] == "web"
    faulty = batch.assign(age=batch["age"].mask(is_web), weight=replace_first(100, np.nan, "weight"))
    failures = faulty.clust.check(order_baseline).failures
    assert set(zip(failures["column"], failures["segment"].fillna(""), strict=True)) == {
        ("age", "shop = 'web'"),
        ("weight", ""),
    }
    assert batch.clust.check(order_baseline).get_failing_rows(batch).empty


def test_failing_rows_belong_to_the_failed_group(order_baseline):
    batch = make_orders(2000, 1).assign(night=np.arange(2000) // 1000 + 10, age=replace_first(50, np.nan, "age"))
    batch.loc[1500, "age"] = np.nan  # one null is only a warning
    report = batch.clust.check(order_baseline, by="night")
    assert report.get_failing_rows(batch).index.tolist() == list(range(50))
