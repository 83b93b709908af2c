"""`Report`: the result of `check`."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frameclust.data.scalars import canonicalize_value
from frameclust.data.table import NamedColumns, Table, to_object_array
from frameclust.gate.checking import CheckResult
from frameclust.gate.findings import Finding, Outcome
from frameclust.gate.rendering import Entry, Run, render_html_report, render_junit_report
from frameclust.gate.scores import SILHOUETTE_COLUMNS
from frameclust.support.display import TableDisplayMixin
from frameclust.support.errors import FrameclustError, format_count
from frameclust.support.files import write_text_atomically
from frameclust.support.serialization import PathLike

_MAX_ERROR_LINES = 20
_MAX_LINES_PER_COLUMN = 3  # one fault fails many checks, and must not crowd out another
_NO_GROUP = -1


class CheckFailedError(FrameclustError):
    """Raised by `Report.raise_if_failed`. The batch is at fault, not the call."""


@dataclass(frozen=True, repr=False, eq=False)
class Report(TableDisplayMixin):
    """The result of `df.clust.check()`. It is true if the batch passed. Its tables are in the frame's library.

    Attributes
    ----------
    checks
        The group keys, the `column` and `check`, the observed value (`seen`), its limits (`low`, `high`), `passed` and
        a `message`. Of a check on many values, such as a column's categories, it lists those that did not pass and the
        one that is nearest to its limit.
    failures, warnings
        The checks that did not pass, without `passed`. `segment` is the category in which a failure is concentrated,
        or null. Only failures fail the batch.
    scores
        One row per group: the table of `evaluate`, with `silhouette_low` and `silhouette_high`, which differ from
        `silhouette` where it was estimated.
    """

    checks: Any
    failures: Any
    warnings: Any
    scores: Any
    _entries: list[Entry] = field(kw_only=True)
    _score_records: list[dict[str, Any]] = field(kw_only=True)
    _summary: str = field(kw_only=True)
    _run: Run = field(kw_only=True)
    _select_rows: Callable[[Any, list[Entry]], Any] = field(kw_only=True)

    @property
    def passed(self) -> bool:
        """Whether nothing failed."""
        return not self._get_entries("failed")

    def __bool__(self) -> bool:
        return self.passed

    def raise_if_failed(self) -> None:
        """Raise a `CheckFailedError` that names each group and column, with the observed and the expected value."""
        if self.passed:
            return
        lines = [f"- {entry.format_line()}" for entry in self._get_leading_entries("failed")[:_MAX_ERROR_LINES]]
        failure_count = len(self._get_entries("failed"))
        if failure_count > len(lines):
            lines.append(f"... and {failure_count - len(lines)} more in report.failures")
        raise CheckFailedError("\n".join([f"{format_count(failure_count, 'check')} failed:", *lines]))

    def get_failing_rows(self, frame: Any) -> Any:
        """Return the rows of `frame` that cause row-level failures, followed by the `column` and `check` of each.

        These are nulls, values out of range or beyond a fence, unseen values, duplicates, and the rows of a failed
        segment. A row appears once for each check that it fails. `frame` is the checked frame, and a stream is
        collected. A pandas result keeps the index.

        Examples
        --------
        >>> report = df.clust.check(ranges={"age": (30, 120)})
        >>> bool(report.get_failing_rows(df)["age"].max() < 30)
        True
        """
        return self._select_rows(frame, self._get_entries("failed"))

    def to_json(self, path: PathLike | None = None) -> str:
        """Return the whole report as strict JSON, with null for an open limit. Also write it to `path`, if given."""
        content = {
            "passed": self.passed,
            "summary": self._title,
            "source": self._run.source,
            "started": self._run.start_time.isoformat(timespec="seconds"),
            "seconds": round(self._run.seconds, 3),
            "failures": list(map(_to_record, self._get_entries("failed"))),
            "warnings": list(map(_to_record, self._get_entries("warning"))),
            "checks": list(map(_to_record, self._entries)),
            "scores": list(map(_to_json_value, self._score_records)),
        }
        return _write_text(json.dumps(content, indent=1, allow_nan=False), path)

    def to_html(self, path: PathLike | None = None) -> str:
        """Return the report as one page without scripts, failures first. Also write it to `path`, if given."""
        return _write_text(render_html_report(self._title, self._run, self._entries, self._score_records), path)

    def to_junit(self, path: PathLike | None = None) -> str:
        """Return the report as JUnit XML, with a test case for each check. Also write it to `path`, if given."""
        return _write_text(render_junit_report(self._run, self._entries), path)

    def _get_entries(self, outcome: Outcome) -> list[Entry]:
        return [entry for entry in self._entries if entry.finding.outcome == outcome]

    def _get_leading_entries(self, outcome: Outcome) -> list[Entry]:
        """Return the first few entries of each column with `outcome`."""
        counts = Counter[Any]()
        leading_entries = []
        for entry in self._get_entries(outcome):
            key = entry.group_text, entry.finding.column
            counts[key] += 1
            if counts[key] <= _MAX_LINES_PER_COLUMN or entry.finding.column is None:
                leading_entries.append(entry)
        return leading_entries

    @property
    def _title(self) -> str:
        title = "Passed" if self.passed else f"Failed {format_count(len(self._get_entries('failed')), 'check')}"
        if warning_count := len(self._get_entries("warning")):
            title += f", with {format_count(warning_count, 'warning')}"
        return f"{title}: {self._summary}"

    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        entries = self._get_leading_entries("failed") + self._get_leading_entries("warning")
        header = ["group", "outcome", "column", "check", "message"]
        rows = [
            [entry.group_text, entry.finding.outcome, entry.column_text, entry.finding.check, entry.located_message]
            for entry in entries
        ]
        start = 0 if any(entry.group for entry in entries) else 1
        return self._title, header[start:], [row[start:] for row in rows]


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _to_json_value(item) for name, item in value.items()}
    return None if isinstance(value, float) and not np.isfinite(value) else canonicalize_value(value)


def _to_record(entry: Entry) -> dict[str, Any]:
    finding = entry.finding
    fields = {name: getattr(finding, name) for name in ("column", "check", "message", "seen", "low", "high", "outcome")}
    segment = finding.segment and str(finding.segment)
    return _to_json_value(
        {"group": entry.group or None, **fields, "passed": finding.outcome == "passed", "segment": segment}
    )


def _write_text(text: str, path: PathLike | None) -> str:
    if path is not None:
        write_text_atomically(path, text + "\n")
    return text


def build_report(
    result: CheckResult, warning_targets: Collection[Hashable], run: Run, select_rows: Callable[[Any, list[Entry]], Any]
) -> Report:
    """Return the report of `result`. A failure of a column, check or pair in `warning_targets` becomes a warning."""
    groups = result.frame_summary.groups
    if groups is not None and not groups.group_count:
        groups = None
    keys_by_group: dict[int, dict[str, Any]] = {}
    if groups is not None:
        names = [str(key.name) for key in groups.keys]
        for group_id, key in enumerate(groups.get_key_values()):
            keys_by_group[group_id] = dict(zip(names, key if len(names) > 1 else [key], strict=True))

    findings = [(_NO_GROUP, finding) for finding in result.frame_findings if finding.check != "group"]
    findings += [(group_id, finding) for group_id, (_, own) in enumerate(result.groups) for finding in own]
    findings += [(_NO_GROUP, finding) for finding in result.frame_findings if finding.check == "group"]
    findings = [(group_id, _apply_warning_targets(finding, warning_targets)) for group_id, finding in findings]

    def build_table(table: Table) -> Any:
        return result.frame.build_table(groups.get_key_columns(table.group_ids) if groups else [], table.columns)

    def build_outcome_table(outcome: Outcome) -> Any:
        selected = [(group_id, finding) for group_id, finding in findings if finding.outcome == outcome]
        return build_table(_tabulate_findings(selected, ("message", "segment")))

    scores = Table.concatenate([table for table, _ in result.groups])
    scores.group_ids = np.arange(len(result.groups))
    score_records = [
        {"group": keys_by_group.get(group_id)} | {str(name): scores[name][group_id] for name, _ in scores.columns}
        for group_id in range(len(result.groups))
    ]
    return Report(
        checks=build_table(_tabulate_findings(findings, ("passed", "message"))),
        failures=build_outcome_table("failed"),
        warnings=build_outcome_table("warning"),
        scores=build_table(scores),
        _entries=[Entry(keys_by_group.get(group_id, {}), finding) for group_id, finding in findings],
        _score_records=score_records,
        _summary=_summarize_scores(scores),
        _run=run,
        _select_rows=select_rows,
    )


def _apply_warning_targets(finding: Finding, targets: Collection[Hashable]) -> Finding:
    if finding.outcome == "failed" and any(item in targets for item in (finding.check, finding.column, finding[:2])):
        return finding._replace(outcome="warning")
    return finding


def _tabulate_findings(findings: list[tuple[int, Finding]], last_names: tuple[str, ...]) -> Table:
    """Return a table of `findings`, each with its group id. `last_names` selects the columns after the limits."""

    def get_field(name: str) -> list[Any]:
        return [getattr(finding, name) for _, finding in findings]

    optional_columns = {
        "passed": np.array([outcome == "passed" for outcome in get_field("outcome")], bool),
        "message": to_object_array(get_field("message")),
        "segment": to_object_array([segment and str(segment) for segment in get_field("segment")]),
    }
    columns: NamedColumns = [
        *((name, to_object_array(get_field(name))) for name in ("column", "check")),
        *((name, np.array(get_field(name), float)) for name in ("seen", "low", "high")),
        *((name, optional_columns[name]) for name in last_names),
    ]
    return Table(np.array([group_id for group_id, _ in findings], np.int64), columns)


def _summarize_scores(scores: Table) -> str:
    """Describe the row count and the silhouettes in the table `scores`."""
    values, lows, highs = (scores[name] for name in SILHOUETTE_COLUMNS)
    summary = format_count(scores["rows"].sum(), "row")
    if len(values) > 1:
        summary += f" in {len(values):,} groups"
    if np.isnan(values).all():
        return summary
    if len(values) > 1:
        precision = f", estimated to within {np.nanmax(highs - lows) / 2:.3f}" if (highs > lows).any() else ""
        return f"{summary}, silhouettes {np.nanmin(values):.3f} to {np.nanmax(values):.3f}{precision}"
    interval = f" (estimated; 95% interval {lows[0]:.3f} to {highs[0]:.3f})" if highs[0] > lows[0] else ""
    return f"{summary}, silhouette {values[0]:.3f}{interval}"
