"""Run a query on each group. If the query supports it, small groups are combined into batches that run in parallel."""

from dataclasses import replace
from itertools import chain
from math import ceil
from typing import Any, NamedTuple, cast

import numpy as np

from frameclust.data.groups import Groups
from frameclust.data.rows import Rows
from frameclust.data.segments import bounds_to_slices
from frameclust.data.source import LocalSource, RowsRequiredError, Source
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.engine.pairwise.tiled import MAX_SINGLE_BLOCK_ROWS
from frameclust.execution.diagnostics import Diagnostics
from frameclust.frames.resolver import InputRequirement
from frameclust.metrics.encoder import MetricSpec
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import PerRowResult, Query
from frameclust.support import pool
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Ints

_VALUES_PER_BATCH = 1 << 19  # a batch and its temporary arrays fit in the CPU cache
_MIN_THREADED_ROWS = 8192  # from this row count, threads are faster, both within one group and across two batches
_REQUIREMENTS_WITHOUT_DISTANCES = (
    InputRequirement.LABELS,
    InputRequirement.NUMERIC_FEATURES,
    InputRequirement.FEATURE_VALUES,
)


class BatchResult(NamedTuple):
    """The result of a query on a batch of groups."""

    result: Any
    diagnostics: Diagnostics
    group_ids: Ints  # the global IDs of the batch's groups

    @classmethod
    def from_query(cls, query: Query, dataset: Dataset, group_ids: Ints) -> BatchResult:
        """Run `query` on `dataset`, whose groups have the global IDs `group_ids`.

        A streamed source is collected if the query turns out to need all rows in memory.
        """
        source = dataset.source
        if query.requires_all_rows and isinstance(source, LocalSource):
            dataset = replace(dataset, source=source.collect_rows())
        try:
            result = query.formula(dataset)
        except RowsRequiredError:
            if not isinstance(dataset.source, LocalSource):
                raise
            return cls.from_query(query._replace(requires_all_rows=True), dataset, group_ids)
        diagnostics = Diagnostics.from_result(dataset, query.input_requirement, result, group_ids)
        return cls(result, diagnostics, group_ids)


def run_batches(
    metric_spec: MetricSpec, query: Query, rows: Source, groups: Groups, positions: Ints | None, group_ids: Ints
) -> list[BatchResult]:
    """Run `query` on all `groups` of `rows`, and return one result per batch, not sorted by group.

    `positions` has the position of each row in the user's frame, or is None if `rows` is the whole frame. `group_ids`
    has the global ID of each of `groups`.
    """
    if not groups.group_count:
        return []
    if not isinstance(rows, Rows):
        dataset = Dataset(rows, metric_spec, query.required_statistics, positions, groups.get_key_values()[0])
        return [_run_streamed_group(query, dataset, group_ids)]
    supports_batched_fit = query.input_requirement is InputRequirement.LABELS or metric_spec.metric.supports_batched_fit
    is_batched = query.batched and supports_batched_fit
    order, group_bounds = groups.compute_sort_order()
    if is_batched:
        max_group_rows = _MIN_THREADED_ROWS if _takes_linear_time(query, metric_spec) else MAX_SINGLE_BLOCK_ROWS
        batch_bounds = _compute_batch_bounds(group_bounds, _choose_rows_per_batch(rows), max_group_rows)
    else:
        batch_bounds = np.arange(len(group_bounds))
    group_keys = groups.get_key_values() if groups.keys and not is_batched else None

    def build_dataset(group_slice: slice) -> Dataset:
        start = int(group_bounds[group_slice.start])
        stop = int(group_bounds[group_slice.stop])
        row_indices = np.arange(start, stop) if order is None else order[start:stop]
        row_selection = slice(start, stop) if order is None else row_indices  # a slice avoids a copy
        local_bounds = group_bounds[group_slice.start : group_slice.stop + 1] - start
        batch_rows = rows.take_groups(row_selection, local_bounds)
        frame_positions = row_indices if positions is None else positions[row_indices]
        group_key = group_keys[group_slice.start] if group_keys else ()
        return Dataset(batch_rows, metric_spec, query.required_statistics, frame_positions, group_key)

    def run_batch(group_slice: slice) -> list[BatchResult]:
        dataset = build_dataset(group_slice)
        try:
            return [BatchResult.from_query(query, dataset, group_ids[group_slice])]
        except FrameclustError as error:
            is_single_group = dataset.source.group_count == 1
            if is_single_group and groups.keys:
                _prefix_group_key(error, groups.get_key_values()[group_slice.start])
            if is_single_group or not query.fails_per_group:
                raise
        middle = (group_slice.start + group_slice.stop) // 2  # bisect the batch to find the group
        return run_batch(slice(group_slice.start, middle)) + run_batch(slice(middle, group_slice.stop))

    # A single large group uses threads internally, so those groups run one after another.
    parallel_batches = []
    sequential_batches = []
    for group_slice in bounds_to_slices(batch_bounds):
        has_several_groups = group_slice.stop - group_slice.start > 1
        row_count = group_bounds[group_slice.stop] - group_bounds[group_slice.start]
        if is_batched and (has_several_groups or row_count < _MIN_THREADED_ROWS):
            parallel_batches.append(group_slice)
        else:
            sequential_batches.append(group_slice)
    parallel_results = pool.map_tasks(run_batch, parallel_batches)
    sequential_results = pool.map_tasks(run_batch, sequential_batches, threaded=False)
    return [*results for results in chain(parallel_results, sequential_results)]


def _run_streamed_group(query: Query, dataset: Dataset, group_ids: Ints) -> BatchResult:
    """Run `query` on `dataset`, a single large group with a `LocalSource`, leaving no part of the result deferred."""
    try:
        batch = BatchResult.from_query(query, dataset, group_ids)
    except FrameclustError as error:
        _prefix_group_key(error, dataset.group_key)
        raise
    if not isinstance(batch.result, PerRowResult):
        return batch
    parts = list(cast(LocalSource, dataset.source).iterate_results(batch.result.parts))
    return batch._replace(result=batch.result._replace(parts=parts))


def _prefix_group_key(error: FrameclustError, group_key: Any) -> None:
    """Start the message of `error` with the `group_key` in which it occurred."""
    error.args = (f"In group {group_key!r}: {error}",)


def _takes_linear_time(query: Query, metric_spec: MetricSpec) -> bool:
    """Return whether `query` measures no pairs of rows, for which only a single group has subquadratic algorithms."""
    if query.required_statistics is PairStatistic.CENTERS:
        return metric_spec.metric.has_centroids
    return query.input_requirement in _REQUIREMENTS_WITHOUT_DISTANCES


def _choose_rows_per_batch(rows: Rows) -> int:
    """Return the target batch size in rows, given the number of feature values in each of `rows`."""
    values_per_row = len(rows.axis_features) + len(rows.nominal_features) + 1
    return max(2 * MAX_SINGLE_BLOCK_ROWS, _VALUES_PER_BATCH // values_per_row)


def _compute_batch_bounds(group_bounds: Ints, rows_per_batch: int, max_group_rows: int) -> Ints:
    """Return the group indices that delimit batches of about `rows_per_batch` rows.

    `group_bounds` delimits the rows of each group. A group of over `max_group_rows` rows is a batch of its own.
    """
    row_count = group_bounds[-1]
    group_count = len(group_bounds) - 1
    batch_count = max(ceil(row_count / rows_per_batch), 1)
    if row_count >= _MIN_THREADED_ROWS:
        batch_count += batch_count % 2  # an even count balances the load across threads
    even_splits = group_bounds.searchsorted(np.linspace(0, row_count, batch_count + 1)[1:-1])
    large_groups = np.flatnonzero(np.diff(group_bounds) > max_group_rows)
    return np.unique(np.concatenate([[0, group_count], even_splits, large_groups, large_groups + 1]))
