"""Methods of the quality gate."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Unpack

from frameclust.api.base import (
    BaseAccessor,
    LabelsByRole,
    build_label_roles,
    create_empty_frame_error,
    emit_input_warnings,
)
from frameclust.api.docstrings import document_options
from frameclust.api.failing_rows import find_failing_rows
from frameclust.execution import runner
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.options import Label, Options, validate_option_names
from frameclust.frames.resolver import InputRequirement, ResolvedInput, resolve_input
from frameclust.gate.arguments import NameResolver
from frameclust.gate.audit import resolve_audit
from frameclust.gate.baseline import Baseline
from frameclust.gate.bounds import Bounds, Ranges, parse_intervals, resolve_bounded_indices
from frameclust.gate.checking import Check
from frameclust.gate.recording import record_baseline
from frameclust.gate.rendering import Run
from frameclust.gate.report import Report, build_report
from frameclust.gate.scores import BASELINE_SILHOUETTE_QUERY, ScoreRequest
from frameclust.gate.sources import apply_csv_types, describe_source
from frameclust.support.errors import FrameclustError


@document_options
class GateMixin[TableT, SeriesT, ScoreT](BaseAccessor[TableT, SeriesT, ScoreT]):
    """The accessor methods that validate a batch against a baseline, and audit its columns."""

    def baseline(self, label: Label = None, *, batches: Label = None, **options: Unpack[Options]) -> Baseline:
        """Record this frame as the baseline that `check` compares later batches with.

        Parameters
        ----------
        label
            A column of classes, if there is one. The association of each feature with it is then recorded too.
        batches
            A column, such as the day, whose ordered values each identify a valid batch. It needs at least five.
            Each batch gets a profile, and every statistic is compared with its own history.
        by
            Group keys. Each group is recorded separately, under one metric.

        Returns
        -------
        Baseline
            Write it with `.save(path)`, and read it with `fc.load`.

        Examples
        --------
        >>> df.clust.check(baseline=df.clust.baseline()).passed
        True
        """
        optional_roles: LabelsByRole = {"label": label, "batches": batches}
        roles = {role: column for role, column in optional_roles.items() if column is not None}
        frame_input = self._create_input(self._native_frame)
        resolved_input = resolve_input(frame_input, options, roles, InputRequirement.SCORES)
        emit_input_warnings(resolved_input, BASELINE_SILHOUETTE_QUERY)
        if not resolved_input.frame.row_count:
            raise create_empty_frame_error()
        return record_baseline(frame_input, resolved_input, options, roles)

    def check(
        self,
        label: Label = None,
        baseline: Baseline | None = None,
        bounds: Bounds | None = None,
        *,
        truth: Label = None,
        tolerance: float | Mapping[Any, float] = 1.0,
        ranges: Ranges | None = None,
        warn: Any = None,
        **options: Unpack[Options],
    ) -> Report:
        """Validate the frame against a baseline or fixed limits. With only a label, compare it with shuffled labels.

        Parameters
        ----------
        label
            The column of classes. By default it is the baseline's, if that has one.
        baseline
            A result of `baseline()`.
        bounds
            (low, high) by index, or for `rows`, `clusters`, `smallest` or `coverage`. None means unbounded.
        truth
            The reference labels, for bounds on external indices.
        tolerance
            A factor on the allowed change: a number, or a dict by column, by check or by (column, check) pair.
        ranges
            (low, high) by column. A single value outside its range is a failure.
        warn
            Checks, columns or (column, check) pairs whose failures are only warnings.
        exclude
            Columns to exclude from the check, which may include the label.

        Returns
        -------
        Report
            Truthy if the batch passed. Failed checks are listed in the report; only invalid arguments raise an error.

        Examples
        --------
        >>> df.clust.check(ranges={"age": (30, 120)}).raise_if_failed()
        Traceback (most recent call last):
        frameclust.gate.report.CheckFailedError: 1 check failed:
        - column 'age': values run from ... outside; expected 30 to 120
        """
        validate_option_names(options)
        if isinstance(label, Baseline) and baseline is None:
            label, baseline = None, label
        _validate_baseline(baseline, label, options)
        start_time = datetime.now(UTC)
        start_seconds = time.perf_counter()
        native_frame = apply_csv_types(self._native_frame, baseline.schema) if baseline else self._native_frame
        frame_input = self._create_input(native_frame)
        score_bounds = parse_intervals("bounds", bounds)
        column_ranges = parse_intervals("ranges", ranges)
        names = NameResolver(frame_input.frame, baseline)
        names.resolve_columns(list(column_ranges))  # raises an error for an unknown column
        warning_targets = names.resolve_warning_targets(warn)
        excluded_columns = names.resolve_excluded_columns(options)
        if label is None and baseline is not None and baseline.label in baseline.columns:
            label = baseline.label
        if baseline is not None and label is not None and not frame_input.frame.is_row_values(label):
            names.resolve_columns([label])
            label = None if label in excluded_columns else label
        has_criteria = bool(baseline or score_bounds or column_ranges)
        if label is None and score_bounds.keys() - {"rows"}:
            raise FrameclustError("Scores need a label. Pass one, or set bounds on 'rows' alone.")
        if label is None and not has_criteria:
            raise FrameclustError("There is nothing to check against. Pass a label, baseline=, bounds= or ranges=.")

        indices = resolve_bounded_indices(score_bounds, truth is not None)
        score_request = ScoreRequest(indices, score_bounds, baseline is not None, not has_criteria)

        def resolve_score_input(score_input: FrameInput, score_options: Options, roles: LabelsByRole) -> ResolvedInput:
            resolved_input = resolve_input(score_input, score_options, roles, InputRequirement.SCORES)
            return emit_input_warnings(resolved_input, score_request.query)

        result = Check(
            frame_input=frame_input,
            baseline=baseline,
            options=options,
            roles={} if label is None else build_label_roles(label, truth),
            ranges=column_ranges,
            excluded_columns=excluded_columns,
            tolerances=names.resolve_tolerances(tolerance),
            score_request=score_request,
            resolve_score_input=resolve_score_input,
        ).run()
        run = Run(describe_source(self._native_frame), start_time, time.perf_counter() - start_seconds)
        return build_report(result, warning_targets, run, partial(find_failing_rows, baseline, result.request))

    def audit(self, label: Label = None, **options: Unpack[Options]) -> TableT:
        """Find the columns that leak the label, duplicate another column, or are uninformative.

        Parameters
        ----------
        label
            The prediction target. Without it, no column is a `leak` or `useless`.
        columns
            The columns to audit. One that is named here or in `kinds` is never classified as an identifier.

        Returns
        -------
        table
            One row per column. `verdict` is `ok`, `leak`, `redundant`, `useless`, `constant` or `identifier`.
            `like` is the earlier column that a redundant one repeats. `association`, from 0 to 1, is Cramér's V
            with the label or, without one, how nearly another column determines this one.

        Examples
        --------
        >>> df.assign(months=df["age"] * 12, country="NL").clust.audit()["verdict"].tail(2).tolist()
        ['redundant', 'constant']
        """
        frame_input = self._create_input(self._native_frame)
        resolved_input, query = resolve_audit(frame_input, options, label)
        if not resolved_input.frame.row_count:
            raise create_empty_frame_error()
        return runner.run_table_query(resolved_input, query)


def _validate_baseline(baseline: Any, label: Label, options: Options) -> None:
    """Raise an error unless `baseline` is None, or a `Baseline` that is compatible with `label` and `options`."""
    if baseline is None:
        return
    if not isinstance(baseline, Baseline):
        raise FrameclustError(
            f"baseline= takes a Baseline, but got a {type(baseline).__name__}. Read a file with fc.load()."
        )
    if "metric" in options:
        raise FrameclustError("check() uses the baseline's metric. Pass metric= to baseline() instead.")
    if label is not None and baseline.label is None:
        raise FrameclustError("The baseline was recorded without a label. Omit the label, or record it with one.")
