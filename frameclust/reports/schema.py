"""The `schema` table: the kind of each column, whether it is a feature, and why."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import UNREADABLE
from frameclust.data.rows import Rows
from frameclust.data.source import Source
from frameclust.data.table import NamedColumns, Table, to_object_array
from frameclust.frames.adapters.base import GROUP_KEY_ROLE, Frame
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.decisions import Decision, Reason, make_decision
from frameclust.frames.features import ScreenedColumn, describe_columns, describe_invalid_column
from frameclust.frames.null_values import find_suspected_null_values, mask_null_values
from frameclust.frames.resolver import InputRequirement, InputResolver, ResolvedInput
from frameclust.frames.roles import clean_label
from frameclust.frames.text_parsing import is_plain_text
from frameclust.frames.totals_row import find_totals_row
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError


class SchemaEntry(NamedTuple):
    """The fields of a column's schema row that are the same in every group."""

    name: Hashable
    dtype: str
    kind: str | None  # None if the dtype is not supported
    used: bool
    reason: str
    note: str | None


def build_schema_query(resolver: InputResolver) -> tuple[ResolvedInput, Query]:
    """Return the input and the query for a table with one row per column of the frame of `resolver`.

    With groups, the missing and distinct counts are per group, and the other fields are those of the whole frame.
    """
    frame = resolver.frame
    screened_columns = _describe_all_columns(resolver)
    row_decisions = _screen_rows(resolver, screened_columns) if resolver.selection.is_screened else {}
    entries = [_build_entry(frame, screened, row_decisions.get(screened.column.name)) for screened in screened_columns]
    source = _build_source(frame, [screened.column for screened in screened_columns])
    resolved_input = resolver.resolve_from_source(source)
    if resolver.groups is None:
        table = _build_schema_table(entries, [screened.statistics for screened in screened_columns])
        return resolved_input, Query(lambda _: table, InputRequirement.LABELS)
    return resolved_input, Query(partial(_build_group_schema_table, entries), InputRequirement.LABELS)


def _describe_all_columns(resolver: InputResolver) -> list[ScreenedColumn]:
    """Describe each column of the frame of `resolver`, as a feature if it is a candidate without another role."""
    frame = resolver.frame
    selection = resolver.selection
    if resolver.groups is not None and not frame.in_memory:
        for column in map(frame.read_column, frame.column_names):
            if column.is_coded:
                frame.fetch_categories(column)  # counting per group needs all categories
    feature_names = [
        name for name in selection.candidate_columns if name not in resolver.role_by_column or selection.fitted_metric
    ]
    screened_by_name = dict(zip(feature_names, describe_columns(frame, selection, feature_names), strict=True))
    other_names = [name for name in frame.column_names if name not in screened_by_name]
    screened_by_name |= zip(
        other_names, frame.map_columns(partial(_describe_non_feature, resolver), other_names), strict=True
    )
    return [_replace_placeholder(frame, screened_by_name[name]) for name in frame.column_names]


def _describe_non_feature(resolver: InputResolver, name: Hashable) -> ScreenedColumn:
    """Read the column `name`, which has a role or is not selected. A text label is cleaned as in any other call."""
    frame = resolver.frame
    role = resolver.role_by_column.get(name)
    decisions: list[Decision] = []
    try:
        column = frame.read_column(name)
        if role not in (None, GROUP_KEY_ROLE):
            column = mask_null_values(column, resolver.selection.get_null_values(name))
            if name not in resolver.selection.declared_kinds and is_plain_text(column):
                column, decisions, _ = clean_label(frame.get_column_statistics(column))
    except FrameclustError as error:
        return describe_invalid_column(name, error)
    exclusion = make_decision(Reason.OTHER_ROLE, role=role) if role else make_decision(Reason.NOT_SELECTED)
    return ScreenedColumn(frame.get_column_statistics(column), column.kind, (*decisions, exclusion))


def _replace_placeholder(frame: Frame, screened: ScreenedColumn) -> ScreenedColumn:
    """Return `screened`; if its values were invalid, with the column as its dtype implies, so that it has counts."""
    if not (screened.exclusion and screened.exclusion.reason is Reason.INVALID_VALUES):
        return screened
    try:
        statistics = frame.get_column_statistics(frame.read_column(screened.column.name))
    except FrameclustError:
        statistics = ColumnStatistics(screened.column.with_all_missing(len(frame.get_series(screened.column.name))))
    return screened._replace(statistics=statistics, kind=statistics.column.kind)


def _is_feature(screened: ScreenedColumn) -> bool:
    return not screened.exclusion and screened.kind != UNREADABLE


def _build_source(frame: Frame, columns: list[Column]) -> Source:
    """Return an unweighted source of all rows of `frame`, with `columns` as its features and no roles."""
    return frame.build_source(Rows(columns, np.array([0, frame.row_count])), {}, None)


def _screen_rows(resolver: InputResolver, screened_columns: list[ScreenedColumn]) -> dict[Hashable, Decision]:
    """Return a decision by name for each feature that has a row of totals or a suspected null value."""
    columns = [
        screened.column
        for screened in screened_columns
        if _is_feature(screened) or (screened.column.name in resolver.role_by_column and screened.column.is_coded)
    ]
    declared_names = resolver.selection.declared_kinds
    try:
        source = _build_source(resolver.frame, columns)
        decisions = find_suspected_null_values(source, declared_names)
        totals_row = find_totals_row(source, declared_names)
    except FrameclustError:  # a column has infinite values
        return {}
    if totals_row:
        column_names, message = totals_row
        decisions |= dict.fromkeys(column_names, Decision(Reason.TOTALS_ROW, message))
    return decisions


def _build_entry(frame: Frame, screened: ScreenedColumn, row_decision: Decision | None) -> SchemaEntry:
    """Return the schema entry of `screened`. Its reason is that of the last decision, and its note joins all."""
    name = screened.column.name
    decisions = screened.with_decision(row_decision).decisions or (make_decision(Reason.DTYPE),)
    messages = [decision.message for decision in decisions]
    if screened.exclusion:
        exclusion_message = f"it is rejected: {messages[-1]}" if screened.is_rejected else messages[-1]
        messages = [exclusion_message, *messages[:-1]]
    return SchemaEntry(
        name=name,
        dtype=frame.get_dtype_name(name),
        kind=None if screened.kind == UNREADABLE else screened.kind.name,
        used=_is_feature(screened),
        reason=decisions[-1].reason.value,
        note="; ".join(messages) or None,
    )


def _build_group_schema_table(entries: list[SchemaEntry], dataset: Dataset) -> Table:
    """Return the schema table with the counts of `dataset`, the rows of one group."""
    return _build_schema_table(entries, [ColumnStatistics(column) for column in dataset.rows.features])


def _build_schema_table(entries: list[SchemaEntry], column_statistics: list[ColumnStatistics]) -> Table:
    """Return the table of `entries` and of the counts in `column_statistics`, which are null if there is no kind."""
    has_no_kind = [entry.kind is None for entry in entries]
    missing_counts = [statistics.missing_count for statistics in column_statistics]
    distinct_counts = [statistics.distinct_count for statistics in column_statistics]
    columns: NamedColumns = [
        ("dtype", to_object_array(entry.dtype for entry in entries)),
        ("kind", to_object_array(entry.kind for entry in entries)),
        ("used", np.array([entry.used for entry in entries], bool)),
        ("missing", np.ma.array(missing_counts, np.int64, mask=has_no_kind)),
        ("distinct", np.ma.array(distinct_counts, np.int64, mask=has_no_kind)),
        ("reason", to_object_array(entry.reason for entry in entries)),
        ("note", to_object_array(entry.note for entry in entries)),
    ]
    keys: NamedColumns = [("column", to_object_array(entry.name for entry in entries))]
    return Table(np.zeros(len(entries), np.int64), columns, keys)
