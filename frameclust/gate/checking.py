"""Run one call of `check`: summarize the frame in one pass, compare each group with its baseline, and score it."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.scalars import NUMERIC_TYPES
from frameclust.data.table import Table
from frameclust.execution import runner
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.inputs import FrameInput, to_frame_input
from frameclust.frames.options import Options
from frameclust.frames.resolver import ResolvedInput
from frameclust.frames.selection import FeatureSelection
from frameclust.gate.arguments import parse_group_keys
from frameclust.gate.audit import is_leak
from frameclust.gate.baseline import Baseline, GroupBaseline
from frameclust.gate.bounds import check_range
from frameclust.gate.comparison import ComparisonOptions, Tolerances, compare_batch
from frameclust.gate.findings import Finding, Interval
from frameclust.gate.limits import FALSE_ALARM_RATE
from frameclust.gate.reading import LABEL_KEY, ColumnKey, ReadRequest, Schema
from frameclust.gate.scores import ScoreRequest, check_silhouette, scale_sample_scores
from frameclust.gate.series import build_batch
from frameclust.gate.sources import find_partial_columns, is_csv
from frameclust.gate.summarizer import summarize_frame
from frameclust.gate.summary import (
    FrameSummary,
    Summary,
    build_sample_table,
    choose_sample_size,
    get_canonical_keys,
)
from frameclust.support.errors import ColumnError, FrameclustError, format_list

_MIN_REQUIRED_GROUP = 0.01  # of the baseline's rows; a smaller group may be absent

type ScoreResult = tuple[Table, list[Finding]]


class CheckResult(NamedTuple):
    """The findings of a frame."""

    frame: Frame
    request: ReadRequest
    frame_summary: FrameSummary
    groups: list[ScoreResult]  # the scores and all findings of each group
    frame_findings: list[Finding]  # those that belong to no group


@dataclass(kw_only=True)
class Check:
    """The validated arguments of one call of `check`."""

    frame_input: FrameInput
    baseline: Baseline | None
    options: Options
    roles: dict[Hashable, Any]  # the label and the truth, if there are any
    ranges: Mapping[Hashable, Interval]
    excluded_columns: set[Hashable]
    tolerances: Tolerances
    score_request: ScoreRequest
    resolve_score_input: Callable[[FrameInput, Options, dict[Hashable, Any]], ResolvedInput]

    def run(self) -> CheckResult:
        """Run all checks."""
        missing_columns = self._find_missing_columns()
        request = self._build_request({*self.excluded_columns, *missing_columns})
        frame = self._select_columns(request)
        frame_summary = summarize_frame(frame, request, choose_sample_size(request.schema))
        key_names = [key.name for key in frame_summary.groups.keys] if frame_summary.groups else []
        if (
            self.baseline
            and self.baseline.by not in ([], key_names)
            and {*missing_columns}.isdisjoint(self.baseline.by)
        ):
            raise FrameclustError(
                f"The baseline is grouped by {format_list(self.baseline.by)}. Check by the same keys, or omit by=."
            )

        frame_findings = [Finding(name, "missing", "the column is missing") for name in missing_columns]
        frame_findings += self._check_partial_columns()
        frame_findings += [
            Finding(name, "range" if role == "range" else "type", error)
            for (role, name), error in frame_summary.errors.items()
            if role != "new"
        ]
        frame_findings += self._check_new_columns(frame, request, frame_summary, key_names)
        group_keys = frame_summary.group_keys or [()]
        summaries = [frame_summary.summaries.get((key, None)) for key in group_keys]
        is_comparable = self.baseline is not None and self.baseline.by in ([], key_names)
        group_baselines = [self._find_group(key) if is_comparable else None for key in group_keys]
        group_findings = []
        for summary, group in zip(summaries, group_baselines, strict=True):
            findings = self._check_group(summary, group, request, key_names, len(group_keys))
            if is_comparable and summary and group is None:
                findings.insert(0, Finding(None, "group", "the baseline has no such group"))
            elif is_comparable and group is None and frame_summary.summaries:
                findings = []  # all its rows have the weight 0, so they are ignored
            group_findings.append(findings)
        if is_comparable and frame_summary.groups:
            frame_findings += self._find_absent_groups(frame_summary)

        all_findings = [*frame_findings, *[*findings for findings in group_findings]]
        score_results, score_failures = self._score_groups(
            frame, request, dict(zip(group_keys, summaries, strict=True)), all_findings
        )
        groups = [
            (table, [*findings, *score_findings, *self._check_silhouette(table, group)])
            for findings, (table, score_findings), group in zip(
                group_findings, score_results, group_baselines, strict=True
            )
        ]
        return CheckResult(frame, request, frame_summary, groups, frame_findings + score_failures)

    # Reading

    def _find_missing_columns(self) -> list[Hashable]:
        """Return the required columns that the frame lacks. Its label may have another name than the baseline's."""
        if self.baseline is None:
            return []
        frame, baseline = self.frame_input.frame, self.baseline
        label = self.roles.get("label")
        names = [] if label is None or frame.is_row_values(label) else [label]
        names += [name for name in baseline.columns if name != baseline.label or name in baseline.by]
        return [
            name
            for name in dict.fromkeys([*names, *self.ranges])
            if name not in self.excluded_columns and not frame.has_column(name)
        ]

    def _check_partial_columns(self) -> Iterator[Finding]:
        """Report each required column that some of the frame's files lack."""
        required_names = {*(self.baseline.columns if self.baseline else ()), *self.ranges} - self.excluded_columns
        for name, paths in find_partial_columns(self.frame_input.frame).items():
            if name in required_names:
                yield Finding(name, "missing", f"the column is missing from {format_list(paths, max_items=3)}")

    def _build_request(self, absent_columns: set[Hashable]) -> ReadRequest:
        """Return the request for all columns except `absent_columns`."""
        frame, baseline = self.frame_input.frame, self.baseline
        request = ReadRequest(
            schema=Schema(),
            row_weights=self.options.get("row_weights"),
            group_keys=parse_group_keys(self.frame_input, self.options),
            groups=self.frame_input.groups,
            ranges=self.ranges,
            is_csv=is_csv(frame),
        )
        if baseline is None:
            return request
        label = self.roles.get("label")
        if label is not None and not frame.is_row_values(label) and label in absent_columns:
            label = None
        is_grouped = request.group_keys or request.groups is not None
        role_names = filter(frame.has_column, [*self.roles.values(), request.row_weights, *request.group_keys])
        known_names = {*baseline.columns, *absent_columns, *self.ranges, *self.frame_input.key_columns, *role_names}
        new_columns = []
        if baseline.ignored is not None:
            new_columns = [
                name for name in frame.column_names if name not in known_names and str(name) not in baseline.ignored
            ]
        return replace(
            request,
            schema=baseline.schema.without_columns(absent_columns),
            label=label,
            group_keys=request.group_keys if is_grouped or absent_columns & {*baseline.by} else baseline.by,
            ranges={name: interval for name, interval in self.ranges.items() if name not in absent_columns},
            new_columns=list(dict.fromkeys(new_columns)),
            period_column=baseline.batches if frame.has_column(baseline.batches) else None,
        )

    def _select_columns(self, request: ReadRequest) -> Frame:
        """Select the columns of `request` and of the scores together, so that a lazy query runs only once."""
        frame = self.frame_input.frame
        score_columns = []
        if self.baseline is None and self.roles:
            selection = FeatureSelection(frame, self.options, self.frame_input.selected_columns)
            score_columns = [*selection.candidate_columns, selection.target_column]
        has_label = self.baseline is None or request.label is not None
        return request.select_columns(frame, [*score_columns, *(self.roles.values() if has_label else ())])

    # Comparison

    def _find_group(self, key: Any) -> GroupBaseline | None:
        return self.baseline.groups.get(self.baseline.find_group_key(key)) if self.baseline else None

    def _check_group(
        self,
        summary: Summary | None,
        group: GroupBaseline | None,
        request: ReadRequest,
        key_names: list[Hashable],
        group_count: int,
    ) -> list[Finding]:
        """Check the ranges of one group, and compare it with its baseline `group` if there is one."""
        if summary is None:
            has_own_check = self.baseline is None and self.roles and not self.ranges  # an undefined silhouette fails
            return [] if has_own_check else [Finding(None, "rows", "there are no rows", 0.0, 1.0, np.inf)]
        findings = []
        for name, interval in request.ranges.items():
            if column := summary.columns.get(("range", name)):
                extremes = column.minimum, column.maximum
                findings.append(check_range(column.template, extremes, column.outside_count, interval))
        if self.baseline is None or group is None:
            return findings
        is_whole_batch = set(key_names) <= {*self.baseline.by, self.baseline.batches}
        options = ComparisonOptions(self.tolerances, group_count, key_names, is_whole_batch)
        return findings + compare_batch(build_batch(summary, request.schema), group.rule, options)

    def _find_absent_groups(self, frame_summary: FrameSummary) -> Iterator[Finding]:
        """Report the groups of the baseline that a batch of this size could not lack by chance."""
        if self.baseline is None or not self.baseline.by:
            return
        groups = self.baseline.groups
        present_keys = set(map(self.baseline.find_group_key, frame_summary.group_keys))
        row_count = sum(summary.row_count for summary in frame_summary.summaries.values())
        baseline_row_count = sum(group.row_count for group in groups.values())
        max_batch_count = max(group.reference.batch_count for group in groups.values())
        for key, group in groups.items():
            proportion = group.row_count / baseline_row_count
            is_regular = proportion >= _MIN_REQUIRED_GROUP and 2 * group.reference.batch_count >= max_batch_count
            is_improbable = (1 - proportion) ** row_count < FALSE_ALARM_RATE / (10 * len(groups))
            if key not in present_keys and is_regular and is_improbable:
                message = f"group {key!r} is absent; it held {proportion:.1%} of the baseline's rows"
                yield Finding(None, "group", message, 0, proportion, 1)

    def _check_new_columns(
        self, frame: Frame, request: ReadRequest, frame_summary: FrameSummary, key_names: list[Hashable]
    ) -> Iterator[Finding]:
        """Report each new column as a warning, or as a failure if it determines the label."""
        names = [name for name in request.new_columns if name not in key_names]
        summary = frame_summary.pool() if names and request.label is not None else None
        for name in names:
            has_leak = False
            if summary is not None and ("new", name) in summary.columns:
                sample = build_sample_table(frame, summary, {"label": LABEL_KEY, "new": ("new", name)})
                with suppress(FrameclustError):  # no model can use a column that cannot be read
                    has_leak = is_leak(to_frame_input(sample), "label")
            if has_leak:
                yield Finding(name, "leak", f"the column is new, and determines {request.schema.label_name!r}")
            else:
                yield Finding(name, "new", "the column is not in the baseline", outcome="warning")

    # Scores

    def _score_groups(
        self, frame: Frame, request: ReadRequest, summaries_by_key: dict[Any, Summary | None], findings: list[Finding]
    ) -> tuple[list[ScoreResult], list[Finding]]:
        """Return the result of each group, and a failure if scoring raised an error that `findings` do not explain."""
        frame_input = self.frame_input._replace(frame=frame)
        group_keys, summaries = list(summaries_by_key), list(summaries_by_key.values())
        if self.baseline is None and self.roles:
            return self._score_frame(frame_input, self.options, group_keys), []

        reason = "there is no label" if request.label is None else "a column is missing, unreadable or excluded"
        failures = []
        unreadable_columns = {finding.column for finding in findings if finding.check == "type"}
        baseline = self.baseline
        if baseline and request.label is not None and len(request.schema.features) == len(baseline.metric.features):
            options = self._get_score_options(baseline, request)
            try:
                if frame.in_memory or self.score_request.bounds or not all(summaries) or _has_large_numbers(baseline):
                    return self._score_frame(frame_input, options, group_keys), []
                return [self._score_sample(frame, baseline, summary) for summary in summaries if summary], []
            except FrameclustError as error:
                reason = str(error)
                column = error.column if isinstance(error, ColumnError) and error.column in baseline.columns else None
                failed_columns = {finding.column for finding in findings if finding.outcome == "failed"} - {None}
                if column not in failed_columns and not (column is None and unreadable_columns):
                    failures = [Finding(column, "type", reason)]
        row_counts = [summary.row_count if summary else 0 for summary in summaries]
        return [self.score_request.build_unscored_result(row_count, reason) for row_count in row_counts], failures

    def _score_frame(self, frame_input: FrameInput, options: Options, group_keys: list[Any]) -> list[ScoreResult]:
        """Score all rows, and return the results in the order of `group_keys`."""
        resolved_input = self.resolve_score_input(frame_input, options, self.roles)
        results = runner.run_query_per_group(resolved_input, self.score_request.query)
        result_by_key = dict(zip(get_canonical_keys(resolved_input.groups) or [()], results, strict=True))
        return [result_by_key[key] for key in group_keys]

    def _get_score_options(self, baseline: Baseline, request: ReadRequest) -> Options:
        """Return the options that score the frame with the metric and the label settings of `baseline`."""
        frame = self.frame_input.frame
        options: Any = {"noise": next(iter(baseline.schema.noise_labels), None), **self.options}
        options |= {"metric": baseline.metric, "columns": None, "exclude": None, "by": list(request.group_keys) or None}
        if baseline.schema.is_label_verbatim and frame.has_column(request.label):
            options["kinds"] = {request.label: "nominal", **(self.options.get("kinds") or {})}
        FeatureSelection(frame, options, None)  # an invalid option is an error, not a failed check
        return options

    def _score_sample(self, frame: Frame, baseline: Baseline, summary: Summary) -> ScoreResult:
        """Score the sample in `summary`, which saves further passes over the partitioned `frame`."""
        keys: dict[Hashable, ColumnKey] = {name: ("feature", name) for name in baseline.metric.columns}
        for name, key in keys.items():
            if key not in summary.columns:
                raise ColumnError(f"Column {name!r} is unreadable.", name)
        label_name = f"{baseline.label} (label)" if baseline.label in keys else baseline.label
        sample = build_sample_table(frame, summary, keys | {label_name: LABEL_KEY})
        options: Options = {"metric": baseline.metric, "noise": None}
        if baseline.schema.is_label_verbatim:
            options["kinds"] = {label_name: "nominal"}
        if self.options.get("row_weights") is not None:
            options["row_weights"] = summary.weights
        resolved_input = self.resolve_score_input(to_frame_input(sample), options, {"label": label_name})
        table, findings = runner.run_query_per_group(resolved_input, self.score_request.query)[0]
        return scale_sample_scores(table, summary.sampled_proportion), findings

    def _check_silhouette(self, table: Table, group: GroupBaseline | None) -> list[Finding]:
        """Compare the silhouette with that of `group`, unless the distances change as a feature advances."""
        if (
            group is None
            or group.silhouette is None
            or np.isnan(table["silhouette"][0])
            or group.reference.advancing_keys
        ):
            return []
        return [check_silhouette(table, group.silhouette, self.tolerances.get_factor(None, "silhouette"))]


def _has_large_numbers(baseline: Baseline) -> bool:
    """Return whether a feature has numbers beyond float64 precision, which `build_sample_table` would round."""
    return any(feature.origin and feature.value_type in NUMERIC_TYPES for feature in baseline.metric.features)
