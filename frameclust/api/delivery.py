"""Accessor methods that turn a clustering into rules and a report."""

from dataclasses import dataclass, field
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd
import polars as pl

from frameclust.api.base import (
    BaseAccessor,
    LabelsByRole,
    build_label_roles,
    create_empty_frame_error,
    emit_input_warnings,
)
from frameclust.api.dispatch import get_accessor
from frameclust.api.docstrings import document_options
from frameclust.delivery import report
from frameclust.delivery.features import extract_features
from frameclust.delivery.rules import DEFAULT_MAX_LEAVES, MAX_LEAF_LIMIT, RuleTree, fit_rule_tree
from frameclust.execution import runner
from frameclust.execution.streaming.frame import StreamedFrame
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.options import Label, Options
from frameclust.frames.resolver import InputRequirement, ResolvedInput, resolve_input
from frameclust.frames.selection import FeatureSelection, get_fitted_metric
from frameclust.plots.axes import import_pyplot
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import Query
from frameclust.support.display import TableDisplayMixin
from frameclust.support.errors import FrameclustError, emit_warning, format_count, require_integer
from frameclust.support.files import write_text_atomically
from frameclust.support.html_page import Html, render_fragment, render_page
from frameclust.support.serialization import PathLike

_OUTCOME_OPTION_NAMES = ("row_weights", "noise", "by", "null_values")
_QUERY = Query(lambda dataset: dataset, InputRequirement.FEATURE_VALUES, requires_all_rows=True)


def _open_in_memory(accessor: BaseAccessor[Any, Any, Any]) -> FrameInput:
    """Return the input of `accessor`, set to collect the columns in use if it is streamed. Reject a Dask frame."""
    frame_input = accessor._create_input(accessor._native_frame)
    if isinstance(frame_input.frame, StreamedFrame):
        frame_input.frame.always_collects = True
    elif not frame_input.frame.in_memory:
        raise FrameclustError(
            "Rules and reports need the rows in memory, so they do not support a Dask frame. Call compute() on it or "
            "on a sample, or apply fitted rules with ddf.map_partitions(rules.predict)."
        )
    return frame_input


def _render_outcome_sections(outcome_input: ResolvedInput) -> dict[Any, Html]:
    """Return the section on the features of `outcome_input`, by group key."""

    def render_group_outcomes(dataset: Dataset) -> tuple[Any, Html]:
        return dataset.group_key, report.render_outcomes(dataset, dataset.rows.features)

    return dict(runner.run_query_per_group(outcome_input, _QUERY._replace(formula=render_group_outcomes)))


@dataclass(frozen=True, eq=False, repr=False)
class Rules(TableDisplayMixin):
    """A small decision tree on the raw columns that reproduces a clustering. Returned by `df.clust.fit_rules(label)`.

    `predict`, `to_sql` and `to_expression` give every row the same cluster.

    Attributes
    ----------
    table
        One row per leaf: its `rule` as text, its `cluster`, the `rows` that satisfy it, and their `precision`, the
        proportion that has that label.
    agreement
        The cross-validated proportion of rows whose label the rules predict.
    """

    table: Any
    agreement: float
    _tree: RuleTree

    @classmethod
    def _from_tree(cls, tree: RuleTree, frame: Frame) -> Rules:
        return cls(frame.build_table([], tree.get_table_columns()), tree.agreement, tree)

    def predict(self, frame: Any) -> Any:
        """Return the cluster of each row, in the library of `frame`, which needs only the columns in the rules."""
        return self._tree.predict_labels(_open_in_memory(get_accessor(frame, BaseAccessor)).frame)

    def to_sql(self, dialect: str = "duckdb") -> str:
        """Return the rules as a `CASE` expression. `dialect` is a name from sqlglot, which the `sql` extra installs.

        Examples
        --------
        >>> print(df.clust.fit_rules("segment").to_sql(dialect="sqlite"))
        CASE WHEN "age" < 40 THEN 'a' ELSE 'b' END
        """
        return self._tree.to_sql(dialect)

    def to_expression(self) -> pl.Expr:
        """Return the rules as a polars expression named "cluster", which also runs on a lazy or streaming frame."""
        return self._tree.to_expression()

    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        tree = self._tree
        labels = tree.labels.get_category_values(tree.labels.values[tree.cluster_ids])
        columns = labels, map(round, tree.row_counts), tree.precisions.round(3).tolist(), tree.rules
        title = f"Rules: {format_count(len(labels), 'rule')}, cross-validated agreement {self.agreement:.1%}"
        return title, ["cluster", "rows", "precision", "rule"], [list(row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True, eq=False)
class ClusterReport:
    """A description of a clustering as one HTML page, which a notebook displays. Returned by `df.clust.build_report`.

    Attributes
    ----------
    title
        The heading of the page.
    rules
        The `Rules` that the page shows, or None if no column can be used in a rule.
    """

    title: str
    rules: Rules | None = field(repr=False)
    _sections: list[Html] = field(repr=False)

    def to_html(self, path: PathLike | None = None) -> str:
        """Return the page, which has no scripts and loads no other file. It is also written to `path`, if given."""
        page = render_page(self.title, *self._sections)
        if path is not None:
            write_text_atomically(path, page)
        return page

    def _repr_html_(self) -> str:
        return str(render_fragment(self.title, *self._sections))


@document_options
class DeliveryMixin[TableT, SeriesT, ScoreT](BaseAccessor[TableT, SeriesT, ScoreT]):
    """Methods that describe clusters for people and systems outside the notebook."""

    def fit_rules(self, label: Label, max_leaves: int = DEFAULT_MAX_LEAVES, **options: Unpack[Options]) -> Any:
        """Fit a small decision tree that reproduces `label` from the raw columns, for people to read and SQL to run.

        A column that SQL cannot compare, such as a vector or numbers stored as text, is excluded with a warning.

        Parameters
        ----------
        max_leaves
            The maximum number of rules, up to 256. Each cluster needs at least one.

        Returns
        -------
        Rules
            With `by`, a dict of them by key.

        Examples
        --------
        >>> df.clust.fit_rules("segment").table
               rule cluster  rows  precision
        0  age < 40       a     3        1.0
        1  age ≥ 40       b     3        1.0
        """
        max_leaves = require_integer("max_leaves", max_leaves, 1)
        if max_leaves > MAX_LEAF_LIMIT:
            raise FrameclustError(f"max_leaves must be at most {MAX_LEAF_LIMIT}; got {max_leaves:,}.")
        resolved_input = self._resolve_in_memory(build_label_roles(label), options)
        emit_input_warnings(resolved_input, _QUERY)
        features, values, omissions = extract_features(resolved_input.frame, resolved_input.source.features)
        if not features:
            raise FrameclustError(f"There is no column that a rule can test. Left out: {'; '.join(omissions)}.")
        if omissions:
            emit_warning(f"Left out of the rules: {'; '.join(omissions)}.")

        def fit_group_rules(dataset: Dataset) -> Rules:
            return Rules._from_tree(fit_rule_tree(dataset, features, values, max_leaves), resolved_input.frame)

        return runner.run_query_by_group_key(resolved_input, _QUERY._replace(formula=fit_group_rules))

    def build_report(self, label: Label, outcomes: Any = None, **options: Unpack[Options]) -> Any:
        """Describe the clusters on one self-contained page: their sizes, outcomes, profile, map and rules.

        It requires matplotlib.

        Parameters
        ----------
        outcomes
            Columns to average by cluster, specified like `columns`, or one series or array with a value for each row.
            They are excluded from the features.

        Returns
        -------
        ClusterReport
            With `by`, a dict of them by key.

        Examples
        --------
        >>> report = df.clust.build_report("segment", outcomes="spend")
        >>> report.to_html().startswith("<!DOCTYPE html>")
        True
        """
        import_pyplot()  # fails before any computation if matplotlib is not installed
        outcome_input = None
        roles = build_label_roles(label)
        if isinstance(outcomes, pd.Series | pl.Series | np.ndarray):
            roles["outcomes"] = outcomes
        elif outcomes is not None:
            outcome_input, options = self._resolve_outcomes(roles, outcomes, options)
        resolved_input = self._resolve_in_memory(roles, options)
        outcome_sections = {}
        if outcome_input is not None:
            outcome_sections = _render_outcome_sections(outcome_input)
            messages = dict.fromkeys([*resolved_input.warnings, *outcome_input.warnings])  # both describe the label
            resolved_input = resolved_input._replace(warnings=tuple(messages))
        emit_input_warnings(resolved_input, _QUERY)
        resolved_input.metric_spec.metric.validate_features(resolved_input.source.features)
        features, values, omissions = extract_features(resolved_input.frame, resolved_input.source.features)

        def build_group_report(dataset: Dataset) -> ClusterReport:
            sections = [report.render_sizes(dataset)]
            if "outcomes" in roles:
                sections.append(report.render_outcomes(dataset, [dataset.rows.roles["outcomes"]]))
            elif outcome_sections:
                sections.append(outcome_sections[dataset.group_key])
            tree = report.fit_report_rules(dataset, features, values) if features else None
            sections.append(report.render_profile(dataset))
            sections.append(report.render_map(dataset))
            sections.append(report.render_rules(tree, omissions))
            rules = None if tree is None else Rules._from_tree(tree, resolved_input.frame)
            return ClusterReport(report.format_report_title(dataset), rules, sections)

        return runner.run_query_by_group_key(resolved_input, _QUERY._replace(formula=build_group_report))

    def _resolve_in_memory(self, roles: LabelsByRole, options: Options) -> ResolvedInput:
        """Resolve `roles` and the features, collecting a streamed frame even if it is grouped."""
        resolved_input = resolve_input(_open_in_memory(self), options, roles, _QUERY.input_requirement)
        if resolved_input.groups is None and not resolved_input.frame.row_count:
            raise create_empty_frame_error()
        return resolved_input

    def _resolve_outcomes(self, roles: LabelsByRole, outcomes: Any, options: Options) -> tuple[ResolvedInput, Options]:
        """Return the input whose features are the `outcomes` columns, and `options` with these columns excluded."""
        shared_options = {name: value for name, value in options.items() if name in _OUTCOME_OPTION_NAMES}
        resolved_input = self._resolve_in_memory(roles, cast(Options, {**shared_options, "columns": outcomes}))
        if get_fitted_metric(options.get("metric")):  # its columns are fixed
            return resolved_input, options
        excluded_names = [column.name for column in resolved_input.source.features]
        if options.get("exclude") is not None:
            excluded_names += FeatureSelection(
                resolved_input.frame, {"columns": options["exclude"]}, None
            ).candidate_columns
        return resolved_input, options | {"exclude": excluded_names}
