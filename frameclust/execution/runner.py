"""Run a query on a resolved input, emit its warnings, and convert the result to the caller's dataframe library."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from frameclust.data.source import Deferred, Source
from frameclust.data.table import NamedColumns, RowValues, Table
from frameclust.execution.batches import BatchResult, run_batches
from frameclust.execution.diagnostics import Diagnostics
from frameclust.frames.resolver import ResolvedInput
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError

_SINGLE_GROUP_IDS = np.zeros(1, np.int64)


def _run_ungrouped(resolved_input: ResolvedInput, query: Query, source: Source) -> BatchResult:
    """Run `query` on all rows of `source` as a single group."""
    dataset = Dataset(source, resolved_input.metric_spec, query.required_statistics)
    return BatchResult.from_query(query, dataset, _SINGLE_GROUP_IDS)


def _run_on_template(resolved_input: ResolvedInput, query: Query) -> Any:
    """Run `query` on zero rows, which gives an empty result with the correct columns."""
    dataset = Dataset(resolved_input.source.template, resolved_input.metric_spec, query.required_statistics)
    return query.formula(dataset)


@np.errstate(all="ignore")  # NaN and inf are valid results
def _compute_batch_results(resolved_input: ResolvedInput, query: Query) -> list[BatchResult]:
    """Run `query` without emitting warnings. Return at least one batch, sorted by group."""
    source = resolved_input.source
    groups = resolved_input.groups
    if groups is None:
        return [_run_ungrouped(resolved_input, query, source)]
    if not groups.group_count:
        empty_result = _run_on_template(resolved_input, query)
        return [BatchResult(empty_result, Diagnostics.from_parts([]), _SINGLE_GROUP_IDS)]
    batch_lists = source.map_groups(groups, partial(run_batches, resolved_input.metric_spec, query))
    batches: list[BatchResult] = source.merge_results(batch_lists, list.__add__)
    return sorted(batches, key=lambda batch: batch.group_ids[0])


def _emit_warnings(resolved_input: ResolvedInput, diagnostics: Diagnostics) -> None:
    """Emit the warnings in `diagnostics`, identifying the groups of `resolved_input` by key."""
    groups = resolved_input.groups
    get_group_keys = groups.get_key_values if groups else None
    diagnostics.emit_warnings(resolved_input.metric_spec, get_group_keys)


def _run_query(resolved_input: ResolvedInput, query: Query) -> list[BatchResult]:
    """Run `query`, emit the merged warnings of its batches, and return the batches sorted by group."""
    batches = _compute_batch_results(resolved_input, query)
    _emit_warnings(resolved_input, Diagnostics.from_parts(batch.diagnostics for batch in batches))
    return batches


def run_query_per_group(resolved_input: ResolvedInput, query: Query) -> list[Any]:
    """Run the unbatched `query`, and return its result for each group in order."""
    return [batch.result for batch in _run_query(resolved_input, query)]


def run_query_by_group_key(resolved_input: ResolvedInput, query: Query) -> Any:
    """Run the unbatched `query`. Return its result, or for a grouped input a dict of results by group key."""
    groups = resolved_input.groups
    if groups is None:
        return run_query_per_group(resolved_input, query)[0]
    if not groups.group_count:
        return {}
    return dict(zip(groups.get_key_values(), run_query_per_group(resolved_input, query), strict=True))


def collect_table(resolved_input: ResolvedInput, query: Query) -> Table:
    """Run `query`, which returns a `Table`, and concatenate the tables of all groups in group order."""
    if resolved_input.groups is None:
        return run_query_per_group(resolved_input, query)[0]
    batch_tables = []
    for batch in _run_query(resolved_input, query):
        global_group_ids = batch.group_ids[batch.result.group_ids]
        batch_tables.append(replace(batch.result, group_ids=global_group_ids))
    table = Table.concatenate(batch_tables)
    if not resolved_input.groups.group_count:
        return table.take(np.arange(0))
    is_sorted = (table.group_ids[:-1] <= table.group_ids[1:]).all()
    return table if is_sorted else table.take(table.group_ids.argsort(kind="stable"))


def _get_key_columns(resolved_input: ResolvedInput, table: Table) -> NamedColumns:
    """Return the group key columns for the rows of `table`, followed by the table's key columns."""
    groups = resolved_input.groups
    group_key_columns = groups.get_key_columns(table.group_ids) if groups else []
    return [*group_key_columns, *table.keys]


def build_native_table(resolved_input: ResolvedInput, table: Table) -> Any:
    """Convert `table`, a result of `collect_table`, to the caller's frame type, with the group keys first."""
    return resolved_input.frame.build_table(_get_key_columns(resolved_input, table), table.columns)


def run_table_query(resolved_input: ResolvedInput, query: Query) -> Any:
    """Run `query`, which returns a `Table`, and return the result as the caller's frame type."""
    return build_native_table(resolved_input, collect_table(resolved_input, query))


def run_record_query(resolved_input: ResolvedInput, query: Query, record_type: Callable[..., Any]) -> Any:
    """Run `query`, whose table has one row per group. Return that row as a `record_type`, or the table if grouped.

    For an ungrouped input, an undefined score raises `FrameclustError`.
    """
    if resolved_input.groups is not None:
        return run_table_query(resolved_input, query)
    table, diagnostics, _ = _compute_batch_results(resolved_input, query)[0]
    _emit_warnings(resolved_input, diagnostics._replace(undefined_reasons={}))
    if diagnostics.undefined_reasons:
        label_name = resolved_input.source.roles["label"].name
        raise FrameclustError(
            f"For the labels in {label_name!r}, {diagnostics.undefined_reasons[0]}. "
            "evaluate() gives a null and a note instead of this error."
        )
    field_values = [table[name].item(0) for name, _ in table.columns]
    return record_type(*field_values)


def run_score_query(resolved_input: ResolvedInput, query: Query) -> Any:
    """Run `query`, whose table has one value per group. Return a float, or one score per group if grouped."""
    if resolved_input.groups is None:
        return run_record_query(resolved_input, query, float)
    table = collect_table(resolved_input, query)
    score_name, scores = table.columns[0]
    return resolved_input.frame.build_scores(_get_key_columns(resolved_input, table), str(score_name), scores)


@np.errstate(all="ignore")
def run_per_row_query(resolved_input: ResolvedInput, query: Query) -> Any:
    """Run `query`, which returns a `PerRowResult`. Return one row per input row, null where a row has no result."""
    source = resolved_input.source
    groups = resolved_input.groups
    if not resolved_input.other_frame:  # the rows of two frames are paired by their actual positions
        source = source.with_unique_positions()

    # If there may be no result in memory, an empty result supplies the columns.
    has_no_groups = groups is not None and not groups.group_count
    empty_parts = []
    if has_no_groups or not resolved_input.frame.in_memory:
        empty_parts = _run_on_template(resolved_input, query).parts

    if groups is None:
        result, diagnostics, _ = _run_ungrouped(resolved_input, query, source)
        parts = result.parts
    else:
        batch_lists = source.map_groups(groups, partial(run_batches, resolved_input.metric_spec, query))
        source, batch_lists = source.persist(batch_lists)
        diagnostics = _gather_diagnostics(source, batch_lists)
        parts = [source.submit_task(partial(_concatenate_row_values, empty_parts), batches) for batches in batch_lists]
    _emit_warnings(resolved_input, diagnostics)
    template = empty_parts[0] if empty_parts else parts[0]
    return resolved_input.frame.build_row_result(source, parts, template)


def _gather_diagnostics(source: Source, batch_lists: list[Deferred]) -> Diagnostics:
    """Merge the diagnostics of `batch_lists`, deferred lists of `BatchResult`, without fetching their results."""

    def get_diagnostics(batches: list[BatchResult]) -> list[Diagnostics]:
        return [batch.diagnostics for batch in batches]

    diagnostics_lists = [source.submit_task(get_diagnostics, batches) for batches in batch_lists]
    return Diagnostics.from_parts(source.merge_results(diagnostics_lists, operator.add))


def _concatenate_row_values(empty_parts: list[RowValues], batches: list[BatchResult]) -> RowValues:
    """Concatenate the per-row results of `batches`. `empty_parts` supplies the columns if there are no batches."""
    parts = [*batch.result.parts for batch in batches]
    return RowValues.concatenate(*empty_parts, *parts)
