"""Distance sums for p = 1, which are separable by column: a sort and prefix sums, in O(n log n + nk) time per column.

With missing values, a distance is scaled by a factor that depends only on the missing-value patterns of its rows.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import ceil
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import (
    average_segments,
    compact_keys,
    count_codes,
    reduce_segments,
    split_range,
    sum_segments,
)
from frameclust.engine import kernels
from frameclust.engine.pairwise.statistics import ClusterSegments
from frameclust.engine.space import Space
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_MAX_PATTERNS = 2048  # their table of factors takes 34 MB
_BATCH_VALUES = 1 << 22  # distance sums in memory at a time: 34 MB
_MIN_TASK_STEPS = 1 << 19  # this many steps of a sweep amortize waking a thread
_COLUMN_SUBSETS = 2  # tasks for short columns; each has its own array of sums, and takes milliseconds
_MIN_TASKS_PER_AXIS = 4  # fewer do not amortize the extra pass that computes their initial sums
_MAX_TASKS_PER_AXIS = 16  # enough for many cores, while their initial sums stay small

type AxisLoader = Callable[[], Floats]  # returns one value per row; called on demand to limit memory
# A range of segments, and two (rows, segments) arrays: the distance sums, and the weight of the rows that they cover.
type SegmentSums = tuple[slice, Floats, Floats]


class PrefixSumPlan(NamedTuple):
    """A deferred computation of distance sums, and its estimated run time."""

    estimated_nanoseconds: float
    compute_sums: Callable[[list[slice]], Iterator[SegmentSums]]  # takes ranges of segments, and yields them in batches


class _MissingPatterns(NamedTuple):
    """The distinct combinations of missing columns among some rows."""

    pattern_ids: Ints  # per row
    factors: Floats  # (patterns, patterns): total weight / shared weight, or 0 if no column is shared

    @property
    def pattern_count(self) -> int:
        return len(self.factors)


class _SortedAxis(NamedTuple):
    """One axis, prepared for sweeping."""

    load_values: AxisLoader
    order: Ints  # the rows that have a value, in ascending order of it
    origins: Floats  # per segment: its mean, which is subtracted from its values to avoid cancellation


def is_applicable(space: Space) -> bool:
    """Return whether the distance of `space` is a sum of per-column terms."""
    return space.p == 1 and space.is_compiled


def plan_prefix_sums(segments: ClusterSegments) -> PrefixSumPlan | None:
    """Return a plan for the distance sums of `segments`, or None if it is not applicable or needs too much memory."""
    space = segments.space
    if not is_applicable(space):
        return None
    patterns = _find_missing_patterns(segments)
    if patterns is None:
        return None
    batch_size = _get_batch_size(segments)
    max_category_count = max((len(term.profiles) for term in space.nominal_terms), default=0)
    if patterns.pattern_count > 1 and patterns.pattern_count * max_category_count * batch_size > 4 * _BATCH_VALUES:
        return None
    # The coefficients are measured nanoseconds. A nominal column costs half as much as an axis.
    nanoseconds_per_value = 30 + patterns.pattern_count + len(segments) * (0.5 + 10 / batch_size)
    column_count = len(_list_axes(segments)) + len(space.nominal_terms) / 2
    nanoseconds_per_row = column_count * nanoseconds_per_value + 2 * len(segments)
    estimated_nanoseconds = 3e5 + segments.points.row_count * nanoseconds_per_row
    return PrefixSumPlan(estimated_nanoseconds, partial(_compute_distance_sums, segments, patterns))


def _get_batch_size(segments: ClusterSegments) -> int:
    """Return the number of segments whose distance sums are computed at a time."""
    return min(len(segments), max(8, _BATCH_VALUES // segments.points.row_count))


def _find_missing_patterns(segments: ClusterSegments) -> _MissingPatterns | None:
    """Return the missing-value patterns of the rows of `segments`, or None if there are more than `_MAX_PATTERNS`."""
    points = segments.points
    pattern_ids: Ints = np.zeros(points.row_count, np.int64)
    if not segments.space.has_missing:
        return _MissingPatterns(pattern_ids, np.ones((1, 1)))
    has_term = np.ones((1, 0), bool)  # (patterns, terms processed so far)
    for is_present in (*~np.isnan(points.coordinates), *(points.codes >= 0)):
        pattern_ids, used_keys = compact_keys(2 * pattern_ids + is_present, 2 * len(has_term))
        if len(used_keys) > _MAX_PATTERNS:
            return None
        has_term = np.column_stack([has_term[used_keys // 2], used_keys % 2 == 1])
    missing_rule = segments.space.missing_rule
    shared_weights = (has_term * missing_rule.term_weights) @ has_term.T
    factors = np.zeros_like(shared_weights)
    np.divide(missing_rule.total_weight[0], shared_weights, out=factors, where=shared_weights > 0)
    return _MissingPatterns(pattern_ids, factors)


def _list_axes(segments: ClusterSegments) -> list[AxisLoader]:
    """Return a loader for each numeric axis, and for each profile axis of the nominal columns that have no table."""
    space = segments.space
    loaders: list[AxisLoader] = [values.view for values in segments.points.coordinates]
    for term, table, codes in zip(
        space.nominal_terms, space.category_distance_tables, segments.points.codes, strict=True
    ):
        if table is None:
            # The code -1 selects the appended NaN.
            loaders.extend(partial(np.append(values, np.nan).take, codes) for values in term.profiles.T)
    return loaders


def _sort_axis(segments: ClusterSegments, load_values: AxisLoader) -> _SortedAxis:
    """Sort the rows by the axis that `load_values` returns, and compute the origin of each segment."""
    values = load_values()
    if segments.space.has_missing:  # NaN makes NumPy's sort ten times slower
        present_rows = np.flatnonzero(~np.isnan(values))
        order = present_rows[values[present_rows].argsort()]
    else:
        order = values.argsort()
    minima = reduce_segments(np.fmin, values, segments.bounds)
    maxima = reduce_segments(np.fmax, values, segments.bounds)
    means = np.clip(average_segments(values, segments.weights, segments.bounds), minima, maxima)
    return _SortedAxis(load_values, order.astype(np.uint32), np.nan_to_num(means))


def _count_comparable_rows(segments: ClusterSegments, patterns: _MissingPatterns) -> Floats:
    """Return the (patterns, segments) weight of the rows in a segment that share a column with a pattern."""
    if patterns.pattern_count == 1:
        weights = sum_segments(segments.weights, segments.bounds)
    else:
        keys = patterns.pattern_ids * len(segments) + segments.segment_ids
        weights = count_codes(keys, patterns.pattern_count * len(segments), segments.weights)
    return (patterns.factors > 0).astype(float) @ weights.reshape(patterns.pattern_count, len(segments))


def _compute_distance_sums(
    segments: ClusterSegments, patterns: _MissingPatterns, segment_ranges: list[slice]
) -> Iterator[SegmentSums]:
    """Yield the distance sums from all rows to the segments in `segment_ranges`, one batch of segments at a time."""
    row_count = segments.points.row_count
    nominal_count = len(segments.points.codes)
    weights = None if (segments.weights == 1).all() else segments.weights
    axes = list(pool.map_tasks(partial(_sort_axis, segments), _list_axes(segments)))
    pattern_counts = _count_comparable_rows(segments, patterns)

    def sum_columns(batch: slice, task_rows: int, columns: slice) -> Floats:
        """Return the sums to the segments in `batch`, over the slice `columns` of both axes and nominal columns."""
        sums = np.zeros((row_count, batch.stop - batch.start))
        sum_indices = segments.segment_ids - batch.start if batch.start else segments.segment_ids
        for axis in axes[columns]:
            row_chunks = [axis.order[chunk] for chunk in split_range(len(axis.order), task_rows)]
            _add_axis_sums(axis.load_values(), row_chunks, sum_indices, weights, patterns, axis.origins[batch], sums)
        compute_table = partial(_compute_nominal_sums, segments, batch, patterns)
        for table, table_rows in pool.map_tasks(compute_table, range(nominal_count)[columns]):
            pool.run_tasks(partial(_add_table_rows, table, table_rows, sums), split_range(row_count, task_rows))
        return sums

    batch_size = _get_batch_size(segments)
    for segment_range in segment_ranges:
        for batch in split_range(segment_range.stop, batch_size, segment_range.start):
            task_rows, column_subsets = _plan_tasks(row_count, max(len(axes), nominal_count), batch, patterns)
            sums = reduce(operator.iadd, pool.map_tasks(partial(sum_columns, batch, task_rows), column_subsets))
            if patterns.pattern_count > 1:
                counts = pattern_counts[patterns.pattern_ids, batch]
            else:
                counts = np.broadcast_to(pattern_counts[0, batch], sums.shape)
            yield batch, sums, counts


def _plan_tasks(row_count: int, column_count: int, batch: slice, patterns: _MissingPatterns) -> tuple[int, list[slice]]:
    """Return the rows per task and the column subsets for one `batch` of segments.

    Many rows are split among the threads within each column. With few rows, the columns are split instead.
    """
    steps_per_row = batch.stop - batch.start + patterns.pattern_count + 8
    task_rows = max(_MIN_TASK_STEPS // steps_per_row, 8 * patterns.pattern_count, ceil(row_count / _MAX_TASKS_PER_AXIS))
    if row_count > _MIN_TASKS_PER_AXIS * task_rows:
        return task_rows, [slice(None)]
    return row_count, [slice(start, None, _COLUMN_SUBSETS) for start in range(min(_COLUMN_SUBSETS, column_count))]


def _add_axis_sums(
    values: Floats,
    row_chunks: list[Ints],
    sum_indices: Ints,
    weights: Floats | None,
    patterns: _MissingPatterns,
    origins: Floats,
    sums: Floats,
) -> None:
    """Add the sums of the absolute differences of `values` to the (rows, segments) `sums`.

    `row_chunks` are consecutive parts of the rows in ascending order of `values`. `sum_indices` is the column of `sums`
    for each row's segment, and may be out of range. A first parallel pass totals each chunk, which gives the initial
    state of each chunk for the second.
    """
    if not row_chunks:
        return

    def prepare_chunk(chunk: Ints) -> tuple[Callable[[Floats, Ints, Floats], None], Ints, Floats]:
        rows = chunk.astype(np.int64)
        sweep = partial(
            kernels.row_reductions.sweep_axis,
            values.take(rows),
            sum_indices.take(rows),
            None if weights is None else weights.take(rows),
            patterns.pattern_ids.take(rows) if patterns.pattern_count > 1 else None,
            patterns.factors,
            origins,
        )
        state_change = np.zeros((2, patterns.pattern_count, len(origins)))
        sweep(state_change, rows[:0], sums)
        return sweep, rows, state_change

    sweeps, chunk_rows, state_changes = zip(*pool.map_tasks(prepare_chunk, row_chunks), strict=True)
    # Initially all values are above the sweep position, so the state is minus half the total change.
    initial_states = np.cumsum(state_changes, axis=0) - state_changes - np.sum(state_changes, axis=0) / 2
    pool.run_tasks(lambda index: sweeps[index](initial_states[index], chunk_rows[index], sums), range(len(row_chunks)))


def _compute_nominal_sums(
    segments: ClusterSegments, batch: slice, patterns: _MissingPatterns, column: int
) -> tuple[Floats, Ints]:
    """Return the summed terms of the nominal `column` to the segments in `batch`, and each row's index into them.

    The sums are (patterns * categories, segments). The index is -1 for a row with a missing value.
    """
    term = segments.space.nominal_terms[column]
    distance_table = segments.space.category_distance_tables[column]
    codes = segments.points.codes[column]
    category_count = len(term.profiles)
    pattern_count = patterns.pattern_count
    segment_count = batch.stop - batch.start
    keys = codes if pattern_count == 1 else np.where(codes < 0, -1, patterns.pattern_ids * category_count + codes)

    rows = slice(segments.bounds[batch.start], segments.bounds[batch.stop])
    counts = np.zeros((pattern_count * category_count, segment_count))
    batch_segment_ids = segments.segment_ids[rows] - batch.start
    kernels.row_reductions.count_code_pairs(keys[rows], batch_segment_ids, segments.weights[rows], counts)
    scaled_counts = patterns.factors @ counts.reshape(pattern_count, -1)
    scaled_counts = scaled_counts.reshape(pattern_count, category_count, segment_count)
    if distance_table is None:  # only the mismatch distance; the profiles are handled as axes
        sums = term.mismatch_distance * (scaled_counts.sum(axis=1, keepdims=True) - scaled_counts)
    else:
        sums = distance_table @ scaled_counts
    return sums.reshape(counts.shape), keys


def _add_table_rows(table: Floats, table_rows: Ints, sums: Floats, rows: slice) -> None:
    """Add `table[table_rows]` to `sums` for the slice `rows`, skipping negative indices."""
    kernels.row_reductions.add_table_rows(table, table_rows[rows], sums[rows])
