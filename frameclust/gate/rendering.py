"""Render a report as an HTML page or as JUnit XML."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET

import numpy as np

from frameclust.gate.findings import Finding
from frameclust.support import html_page
from frameclust.support.errors import format_count, format_value
from frameclust.support.html_page import Html, join_html, render_html

_CHART_WIDTH = 260
_CHART_HEIGHT = 76
_CHART_MARGIN = 8
_MAX_CHART_POINTS = 60
_MAX_CHARTS = 200  # for each outcome
_POINT_COLORS = {"failed": "#cf222e", "warning": "#9a6700"}
_INVALID_XML_PATTERN = "[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]"  # slow to compile at import


class Run(NamedTuple):
    """What one call of `check` read, and when."""

    source: str
    start_time: datetime
    seconds: float


class Entry(NamedTuple):
    """A finding with its group's keys by name, which are empty if it belongs to no group."""

    group: dict[str, Any]
    finding: Finding

    @property
    def group_text(self) -> str:
        """The values of the group keys."""
        return ", ".join(map(format_value, self.group.values()))

    @property
    def column_text(self) -> str:
        """The column's name, or "" for a check of the whole table."""
        return "" if self.finding.column is None else str(self.finding.column)

    @property
    def located_message(self) -> str:
        """The message, followed by the segment unless it names that already."""
        message, segment = self.finding.message, self.finding.segment
        return message if segment is None or str(segment) in message else f"{message} (where {segment})"

    def format_line(self) -> str:
        """Return the group, the column and the message as one line."""
        group = f"group {self.group_text}, " if self.group else ""
        column = "" if self.finding.column is None else f"column {self.finding.column!r}: "
        return group + column + self.located_message


def render_html_report(title: str, run: Run, entries: list[Entry], score_records: list[dict[str, Any]]) -> str:
    """Return the page of a report: failures and warnings with their charts, and then the collapsed passed checks."""
    started = f"{run.start_time:%Y-%m-%d %H:%M:%S} UTC"
    content = [html_page.render_paragraph(f"Source: {run.source}. Checked at {started} in {run.seconds:.2f} s.")]
    is_grouped = any(entry.group for entry in entries)
    legend = "Each chart shows the baseline's batches in gray, the limits as a green band, and this batch on the right."
    for outcome, heading in (("failed", "Failures"), ("warning", "Warnings")):
        if selected := [entry for entry in entries if entry.finding.outcome == outcome]:
            table = _render_entries(selected, is_grouped, has_charts=True)
            content.append(
                html_page.render_section(heading, html_page.render_paragraph(legend) if legend else "", table)
            )
            legend = ""
    if passed := [entry for entry in entries if entry.finding.outcome == "passed"]:
        table = _render_entries(passed, is_grouped, has_charts=False)
        content.append(html_page.render_details(format_count(len(passed), "passed check"), table))

    header = [name for name in score_records[0] if name != "group" or is_grouped]
    rows = [
        [
            ", ".join(map(format_value, (record[name] or {}).values())) if name == "group" else record[name]
            for name in header
        ]
        for record in score_records
    ]
    content.append(html_page.render_details("Scores", html_page.render_table(header, rows)))
    return html_page.render_page(title, *content)


def _render_entries(entries: list[Entry], is_grouped: bool, *, has_charts: bool) -> Html:
    header = ["group"] * is_grouped + ["column", "check", "result"] + ["history"] * has_charts
    rows = []
    for index, entry in enumerate(entries):
        row = [entry.group_text] * is_grouped + [entry.column_text, entry.finding.check, entry.located_message]
        if has_charts:
            row.append(_render_chart(entry.finding) if index < _MAX_CHARTS else "")
        rows.append(row)
    return html_page.render_table(header, rows, [entry.finding.outcome for entry in entries])


def _render_chart(finding: Finding) -> Html:
    """Draw the history, the limits and the observed value of `finding`. Return "" if it has no finite value."""
    if not np.isfinite(finding.seen):
        return Html()
    history = np.array(finding.history[-_MAX_CHART_POINTS:], float)
    values = np.append(history, [finding.seen, finding.low, finding.high])
    bottom, top = np.min(values[np.isfinite(values)]), np.max(values[np.isfinite(values)])

    def get_y(value: float) -> float:
        position = (value / 2 - bottom / 2) / (top / 2 - bottom / 2 or 1)  # halved so that the range cannot overflow
        y = _CHART_HEIGHT - _CHART_MARGIN - position * (_CHART_HEIGHT - 2 * _CHART_MARGIN)
        return float(np.clip(y, 0, _CHART_HEIGHT))

    xs = np.linspace(_CHART_MARGIN, _CHART_WIDTH - _CHART_MARGIN, len(history) + 2)
    points = [(x, get_y(value)) for x, value in zip(xs, history, strict=False) if np.isfinite(value)]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dots = join_html(render_html(t'<circle cx="{x:.1f}" cy="{y:.1f}" r="2" fill="#57606a"/>') for x, y in points)
    color = _POINT_COLORS[finding.outcome]
    band_top = get_y(finding.high)
    band_height = max(get_y(finding.low) - band_top, 1)
    return render_html(
        t'<svg role="img" width="{_CHART_WIDTH}" height="{_CHART_HEIGHT}" viewBox="0 0 {_CHART_WIDTH} {_CHART_HEIGHT}" '
        t'style="background:#fff;min-width:9em;display:block"><title>{finding.message}</title>'
        t'<rect y="{band_top:.1f}" width="{_CHART_WIDTH}" height="{band_height:.1f}" fill="#c7ecd0"/>'
        t'<polyline points="{line}" fill="none" stroke="#8c959f"/>{dots}'
        t'<circle cx="{xs[-1]:.1f}" cy="{get_y(finding.seen):.1f}" r="4.5" fill="{color}"/></svg>'
    )


def _to_xml_text(text: str) -> str:
    """Escape the characters of `text` that XML cannot represent."""
    return re.sub(_INVALID_XML_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def _group_test_cases(entries: list[Entry]) -> Iterator[tuple[str, str, list[Entry]]]:
    """Yield the class name, the name and the entries of each test case. Names are stable from run to run."""
    entries_by_case: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        class_name = ", ".join(filter(None, [entry.group_text, entry.column_text or "table"]))
        entries_by_case.setdefault((class_name, entry.finding.check), []).append(entry)
    return ((*case, case_entries) for case, case_entries in entries_by_case.items())


def render_junit_report(run: Run, entries: list[Entry]) -> str:
    """Return JUnit XML with one test case for each check of each column. A warning is output of a passed case."""
    root = ET.Element("testsuites")
    timestamp = f"{run.start_time:%Y-%m-%dT%H:%M:%S}"
    suite = ET.SubElement(
        root, "testsuite", name=_to_xml_text(run.source), timestamp=timestamp, time=f"{run.seconds:.3f}"
    )
    for class_name, name, case_entries in _group_test_cases(entries):
        case = ET.SubElement(suite, "testcase", classname=_to_xml_text(class_name), name=name)
        failures, warnings = (
            [_to_xml_text(entry.located_message) for entry in case_entries if entry.finding.outcome == outcome]
            for outcome in ("failed", "warning")
        )
        if failures:
            ET.SubElement(case, "failure", message=failures[0]).text = "\n".join(failures)
        if warnings:
            ET.SubElement(case, "system-out").text = "\n".join(f"warning: {warning}" for warning in warnings)
    suite.attrib |= {"tests": str(len(suite)), "failures": str(len(suite.findall("*/failure"))), "errors": "0"}
    ET.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ET.tostring(root, encoding="unicode")
