"""Attribute failures to the column, the segment and the rows that cause them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from frameclust.data.segments import count_codes
from frameclust.gate.bounds import find_rows_outside
from frameclust.gate.findings import Finding, Segment
from frameclust.gate.history import StatisticKey
from frameclust.gate.limits import Comparison, Rule
from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, SeriesKey
from frameclust.gate.statistics import STATISTICS
from frameclust.support.typing import Bools

_MIN_CONCENTRATED_ROWS = 5
_MIN_CONCENTRATION = 0.8  # the proportion of the failing rows that a segment must have
_MAX_SEGMENT_PROPORTION = 0.5  # of all rows

type _Pair = tuple[Hashable, Hashable]


def _is_failed(finding: Finding) -> bool:
    return finding.outcome == "failed"


def _get_pair(key: StatisticKey | None, batch: Batch) -> _Pair | None:
    """Return the two columns whose relation the statistic `key` measures, or None if it has one column."""
    if key is not None and isinstance(key.member, SeriesKey):
        return key.series.column, key.member.column
    if key is not None and key.name == "association" and batch.label:
        return key.series.column, batch.label.key.column
    return None


def _is_segment_finding(finding: Finding) -> bool:
    return finding.key is not None and isinstance(finding.key.member, Segment)


def localize_failures(findings: list[Finding], batch: Batch, rule: Rule, comparison: Comparison) -> list[Finding]:
    """Return `findings` without those that only follow from another failure, and with the segment of each failure."""
    if not any(map(_is_failed, findings)):
        return findings
    if any(
        _is_failed(finding) and finding.check in ("rows", "duplicates") and finding.column is None
        for finding in findings
    ):
        findings = [finding for finding in findings if finding.check != "distinct" or finding.outcome == "passed"]
    findings = _drop_numeric_proportions(findings)
    findings = _attribute_pairs(findings, batch, rule, comparison)
    return _attribute_segments(findings, batch, rule.reference)


def _drop_numeric_proportions(findings: list[Finding]) -> list[Finding]:
    """Omit the changed proportions of single numbers in a column whose location, spread or scale failed."""
    moved_keys = {
        finding.key.series
        for finding in filter(_is_failed, findings)
        if finding.check in ("location", "spread", "median", "scale") and not _is_segment_finding(finding)
    }
    return [
        finding
        for finding in findings
        if finding.check != "share" or finding.outcome == "passed" or finding.key.series not in moved_keys
    ]


def _has_lost_most_associations(findings: list[Finding], rule: Rule, comparison: Comparison) -> bool:
    """Return whether the label's total association fell by much more than that of any one feature."""
    if not any(_is_failed(finding) and finding.key and finding.key.name == "total_association" for finding in findings):
        return False
    losses = np.nan_to_num(comparison.expected - comparison.values)
    names = np.array([key.name for key in rule.keys])
    return bool(losses[names == "total_association"].sum() > 2 * losses[names == "association"].max(initial=0))


def _attribute_pairs(findings: list[Finding], batch: Batch, rule: Rule, comparison: Comparison) -> list[Finding]:
    """Report each changed relation under the column that is more likely at fault, or under both.

    That is the column with a failure of its own, or else the one that lost more of its strong relations.
    """
    faulty_columns = {
        finding.column
        for finding in filter(_is_failed, findings)
        if _get_pair(finding.key, batch) is None and not _is_segment_finding(finding) and finding.check != "association"
    }
    if batch.label and _has_lost_most_associations(findings, rule, comparison):
        faulty_columns.add(batch.label.key.column)
    changed_pairs = {
        frozenset(pair) for finding in filter(_is_failed, findings) if (pair := _get_pair(finding.key, batch))
    }
    # A strong relation is one whose loss would have been detected.
    is_strong = ((comparison.lows > 0) | (comparison.highs < 0)) & ~np.isnan(comparison.values)
    strong_pairs = {
        frozenset(pair) for index in np.flatnonzero(is_strong) if (pair := _get_pair(rule.keys[index], batch))
    }
    changed_counts = Counter(column for pair in changed_pairs for column in pair)
    strong_counts = Counter(column for pair in strong_pairs | changed_pairs for column in pair)

    def get_suspicion(column: Hashable) -> tuple[bool, int, float]:
        intact_count = strong_counts[column] - changed_counts[column]
        return column in faulty_columns, changed_counts[column] - intact_count, changed_counts[column]

    attributed_findings = []
    for finding in findings:
        pair = _get_pair(finding.key, batch)
        if pair is None or not _is_failed(finding):
            attributed_findings.append(finding)
            continue
        column, other_column = pair
        if get_suspicion(column) >= get_suspicion(other_column):
            attributed_findings.append(finding)
        if get_suspicion(other_column) >= get_suspicion(column) and other_column != column:
            message = f"for {column!r}, {finding.message}"
            attributed_findings.append(finding._replace(column=other_column, message=message))

    # The total association falls with that of any feature.
    label_name = batch.label and batch.label.key.column
    if any(
        _is_failed(finding) and finding.column not in (None, label_name) and not _is_segment_finding(finding)
        for finding in attributed_findings
    ):
        return [item for item in attributed_findings if not (item.key and item.key.name == "total_association")]
    return attributed_findings


def _attribute_segments(findings: list[Finding], batch: Batch, reference: Reference) -> list[Finding]:
    """Keep the failed segments that best explain each column's failures, and name them in its other failures."""
    faulty_columns = {finding.column for finding in filter(_is_failed, findings) if not _is_segment_finding(finding)}
    segment_failures = defaultdict[Hashable, list[Finding]](list)
    for finding in filter(_is_failed, findings):
        if _is_segment_finding(finding) and finding.key.member.column not in faulty_columns:
            segment_failures[finding.column].append(finding)

    kept_findings = []
    main_segments = {}
    for column, failures in segment_failures.items():
        main_segment = max(failures, key=lambda finding: finding.score).key.member
        failures = [finding for finding in failures if finding.key.member.column == main_segment.column]  # noqa: PLW2901
        segments = {finding.key.member for finding in failures}
        is_local = _select_segments(batch, segments).mean() <= _MAX_SEGMENT_PROPORTION
        if is_local or column not in faulty_columns:
            kept_findings += failures
        if is_local and len(segments) == 1:
            main_segments[column] = main_segment

    failed_columns = faulty_columns | segment_failures.keys()
    localized_findings = []
    for finding in findings:
        if not _is_segment_finding(finding):
            segment = None
            if _is_failed(finding):
                is_failing = _select_counted_rows(finding, batch, reference)
                segment = (
                    main_segments.get(finding.column)
                    if is_failing is None
                    else _find_segment(batch, finding.column, is_failing)
                )
            localized_findings.append(finding._replace(segment=segment))
        elif finding.outcome == "passed" or (finding.outcome == "warning" and finding.column not in failed_columns):
            localized_findings.append(finding)
    return localized_findings + kept_findings


def _select_segments(batch: Batch, segments: Iterable[Segment]) -> Bools:
    """Return a mask of the sampled rows that are in any of `segments`."""
    is_selected = np.zeros(len(batch.summary.weights), bool)
    for column, value in segments:
        series = batch.series.get(SeriesKey(column)) or batch.label
        if series is not None and series.key.column == column:
            is_selected |= np.array([*(category == value for category in series.values), False])[series.sample]
    return is_selected


def _find_segment(batch: Batch, column: Hashable, is_failing: Bools) -> Segment | None:
    """Return the smallest segment of another column than `column` that has nearly all the `is_failing` rows."""
    failing_count = np.count_nonzero(is_failing)
    best_segment = None
    max_proportion = _MAX_SEGMENT_PROPORTION
    for key, series in batch.series.items() if failing_count >= _MIN_CONCENTRATED_ROWS else ():
        if series.type != "category" or series.template is None or key.column == column or not series.size:
            continue
        failing_counts = count_codes(series.sample[is_failing], len(series.values))
        code = failing_counts.argmax()
        proportion = series.counts[code] / series.size
        is_significant = proportion ** failing_counts[code] < 1e-4
        if (
            failing_counts[code] >= _MIN_CONCENTRATION * failing_count
            and proportion <= max_proportion
            and is_significant
        ):
            best_segment, max_proportion = Segment(key.column, series.values[code]), proportion
    return best_segment


def _select_counted_rows(finding: Finding, batch: Batch, reference: Reference | None) -> Bools | None:
    """Return a mask of the sampled rows that `finding` counts too many of, or None if it is not about single rows."""
    if finding.check == "range" and (summary := batch.summary.columns.get(("range", finding.column))):
        return find_rows_outside(summary.to_column(), (finding.low, finding.high))
    key = finding.key
    if key is None or reference is None or (key.series.column is not None and key.series not in batch.series):
        return None
    if key.name == "extreme":
        series = batch.series[key.series]
        return (series.sample + series.origin < finding.low) | (series.sample + series.origin > finding.high)
    select_rows = STATISTICS[key.name].select_rows
    return select_rows(batch, key.series, reference) if select_rows and finding.seen > finding.high else None


def select_failing_rows(finding: Finding, batch: Batch, reference: Reference | None) -> Bools:
    """Return a mask of the sampled rows of `batch` that cause the failure `finding`."""
    is_failing = _select_counted_rows(finding, batch, reference)
    if not _is_segment_finding(finding):
        return np.zeros(len(batch.summary.weights), bool) if is_failing is None else is_failing
    is_in_segment = _select_segments(batch, [finding.key.member])
    return is_in_segment if is_failing is None else is_in_segment & is_failing
