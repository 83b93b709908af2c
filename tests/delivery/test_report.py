"""`build_report` and the HTML page template."""

import re
from base64 import b64decode
from html import unescape
from xml.etree import ElementTree as ET

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import frameclust as fc
from frameclust.support.html_page import Html, render_table
from tests.frames_for_tests import make_mixed_frame


def parse_tables(page):
    """Return the cell texts of the table in each section of `page`, by section title."""
    tables = {}
    for title, content in re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL):
        rows = [re.findall(r"<t[dh] [^>]*>(.*?)</t[dh]>", row) for row in content.split("<tr")[1:]]
        tables[title] = [[unescape(re.sub("<[^>]*>", "", cell)) for cell in row] for row in rows]
    return tables


def test_report_shows_weighted_sizes_outcomes_profile_and_rules(library):
    frame = pd.DataFrame(
        {
            "age": [20, 22, 24, 60, 62, 64],
            "id": range(6),
            "churned": ["yes", "no", None, "no", "no", "yes"],
            "revenue": [10, 20, 60, 5, None, 7],
            "segment": list("aaabbb"),
            "weight": [1, 3, 1, 1, 1, 1],
        }
    )
    options = {"outcomes": ["churned", "revenue"], "exclude": "id", "row_weights": "weight"}
    tables = parse_tables(library(frame).clust.build_report("segment", **options).to_html())
    assert tables == {
        "Sizes": [["Cluster", "Rows", "Share", ""], ["a", "5", "62.5%", ""], ["b", "3", "37.5%", ""]],
        "Outcomes": [
            ["Outcome", "a", "b", "All"],
            ["churned: yes", "25.0%", "33.3%", "28.6%"],
            ["revenue, mean", "26", "6", "20.29"],
        ],
        "Profile": [["Column", "a", "b", "All"], ["age", "22", "62", "23"]],
        "Map": [],
        "Rules": [
            ["Cluster", "Rule", "Rows", "Precision"],
            ["a", "age < 40", "5", "100.0%"],
            ["b", "age ≥ 40", "3", "100.0%"],
        ],
    }


def test_page_is_self_contained_and_keeps_user_text_as_text(tmp_path):
    text = "<script>$日本$</script>"
    frame = make_mixed_frame().replace({"red": text}).rename(columns={"x": text, "truth": f"{text}2"})
    open_figures = pyplot.get_fignums()
    report = frame.clust.build_report("colour", outcomes=f"{text}2")
    page = report.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page
    assert pyplot.get_fignums() == open_figures
    assert "<script" not in page
    assert "http" not in page
    assert report._repr_html_() in page
    assert parse_tables(page)["Sizes"][1][0] == text
    [encoded_svg] = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    assert text in "".join(ET.fromstring(b64decode(encoded_svg)).itertext())


def test_report_on_vectors_names_the_column_that_has_no_rule():
    frame = pd.DataFrame({"embedding": list(np.random.default_rng(0).normal(size=(30, 4)))})
    report = frame.clust.build_report(np.arange(30) % 2)
    assert report.rules is None
    assert "Left out of the rules: 'embedding' (a vector)." in unescape(report.to_html())


def test_grouped_reports_have_the_outcomes_of_their_own_group():
    frame = make_mixed_frame()[["x", "y", "label"]].assign(region=["north", "south"] * 30)
    for region, report in frame.clust.build_report("label", "y", by="region").items():
        actual = float(parse_tables(report.to_html())["Outcomes"][1][-1])
        assert actual == pytest.approx(frame["y"][frame["region"] == region].mean(), rel=1e-3)
        assert report.title == f"3 clusters of 30 rows in group {region}"


def test_outcome_series_is_aligned_by_index():
    frame = pd.DataFrame({"x": [1.5, 2.5, 8.5, 9.5], "label": list("aabb")})
    revenue = pd.Series([10, 20, 50, 70], name="revenue")[::-1]
    page = frame.clust.build_report("label", revenue).to_html()
    assert parse_tables(page)["Outcomes"][1] == ["revenue, mean", "15", "60", "37.5"]


def test_report_omits_rare_values_of_many_valued_columns():
    names = [f"person {index // 3}" for index in range(120)]
    frame = pd.DataFrame({"x": np.arange(120) + 0.5, "name": names, "agent": names})
    assert "person" not in frame.clust.build_report(np.arange(120) // 60, "agent", columns=["x", "name"]).to_html()


def test_report_omits_rule_for_few_rows_unless_they_are_a_cluster():
    frame = pd.DataFrame({"x": np.arange(1000) + 0.5})
    labels = np.arange(1000) // 500
    assert len(frame.clust.build_report(np.where(frame["x"] < 3, 1, labels)).rules.table) == 2
    assert len(frame.clust.build_report(np.where(frame["x"] < 3, 2, labels)).rules.table) == 3


def test_report_counts_noise_rows():
    frame = make_mixed_frame(cluster_count=4)[["x", "y", "label"]].assign(label=np.arange(60) % 4 - 1)
    with pytest.warns(fc.FrameclustWarning, match="noise"):
        assert "In no cluster: 15 rows." in frame.clust.build_report("label").to_html()


def test_table_escapes_cells_except_html_and_leaves_missing_values_empty():
    table = render_table(["<a>", "n"], [["<b>", 1234], [Html("<i>x</i>"), np.nan]])
    assert re.findall(r"<t[dh] [^>]*>(.*?)</t[dh]>", table) == ["&lt;a&gt;", "n", "&lt;b&gt;", "1,234", "<i>x</i>", ""]


def test_report_with_outcome_columns_emits_each_warning_once(library):
    frame = pd.DataFrame({"x": range(12), "revenue": np.arange(12) % 5, "segment": [*"aaaaabbbbbb", None]})
    with pytest.warns(fc.FrameclustWarning) as records:
        library(frame).clust.build_report("segment", outcomes="revenue", columns="x")
    messages = [str(record.message) for record in records]
    assert any("no label" in message for message in messages)
    assert len(messages) == len(set(messages))
