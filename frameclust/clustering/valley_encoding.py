"""The coordinates in which `density_valley` searches. They depend on a table's values, and not on its dtypes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frameclust.clustering.feature_weights import MAX_DISCRETE_VALUES
from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.segments import sizes_to_bounds
from frameclust.engine.hierarchy.merge_tree import find_distinct_points
from frameclust.engine.kernel_types import Points
from frameclust.metrics.base import MISMATCH_DISTANCE
from frameclust.reductions.association import merge_rare_categories
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Floats, Ints

_CLIPPED_VALUE_COUNT = 2  # at each end of a column, so that isolated errors do not determine its scale
_SCALE_IN_STDS = 4  # as in the default metric
_ONE_HOT_VALUE = MISMATCH_DISTANCE / 2**0.5
_GRID_COLLISION_PROPORTION = 0.8  # of the pairs of equal values; the frequent values that account for it are the grid
_MIN_GRID_VALUES = 3
_MIN_SPIKE_PROPORTION = 0.1  # of the rows, at the minimum or the maximum of a column
_SPIKE_STEP_QUANTILE = 0.25  # of the other values; the step from a spike ends there
_MIN_EXPECTED_COMBINATIONS = 8  # a combination of values that is expected this often is not absent by chance
_COPY_COUNT_QUANTILE = 0.9  # of the distinct rows; its number of copies counts as one observation
_MAX_ROWS_PER_VALUE = 1.05  # distinct rows per distinct value, in a column that identifies the rows


class _Term(NamedTuple):
    """A nominal column or one numeric axis."""

    coordinates: Floats  # (axes, rows), centered
    step: float  # the change in an axis from one value to the next; nearly 0 if the values are continuous


class ValleyEncoding(NamedTuple):
    """Centered coordinates without missing values. Their axes are grouped in terms: nominal columns or numeric axes."""

    coordinates: Floats  # (axes, rows)
    term_bounds: Ints  # the first axis of each term, then the axis count
    steps: Floats  # per term: the change in an axis from one value to the next

    def compute_jumps(self, directions: Floats) -> Floats:
        """Return the (directions, terms) distance that one step of a term moves a row along each of `directions`."""
        highest = np.maximum.reduceat(directions, self.term_bounds[:-1], axis=1)
        lowest = np.minimum.reduceat(directions, self.term_bounds[:-1], axis=1)
        return (np.maximum(highest, 0) - np.minimum(lowest, 0)) * self.steps


def encode_for_valley_test(rows: Rows, feature_weights: Floats, rng: np.random.Generator) -> ValleyEncoding | None:
    """Return the encoding of the unweighted `rows`, or None if no feature of positive weight varies."""
    terms = [
        _Term(term.coordinates * factor, term.step * factor)
        for column, factor in zip(rows.features, np.sqrt(feature_weights), strict=True)
        if factor and not column.is_empty()
        for term in _iterate_terms(_impute_by_random_draws(column, rng))
    ]
    if not terms:
        return None
    blocks, steps = zip(*terms, strict=True)
    term_bounds = sizes_to_bounds(np.array([len(block) for block in blocks]))
    return ValleyEncoding(np.concatenate(blocks), term_bounds, np.array(steps) * _count_coupled_steps(blocks))


def drop_copied_rows(rows: Rows) -> Rows:
    """Thin out the duplicates among `rows` if they are copies of one observation, which would each form a mode.

    Duplicates are copies, and not coincidences, if one of several continuous axes alone identifies the rows.
    """
    coordinates = rows.coordinates
    value_counts = np.count_nonzero(np.diff(np.sort(coordinates, axis=1), axis=1) > 0, axis=1) + 1
    if np.count_nonzero(value_counts > MAX_DISCRETE_VALUES) < 2:
        return rows
    distinct_indices, inverse_indices = find_distinct_points(Points.from_coordinates(coordinates))
    copy_counts = np.bincount(inverse_indices)
    typical_count = np.quantile(copy_counts, _COPY_COUNT_QUANTILE)
    if typical_count == 1 or len(distinct_indices) > _MAX_ROWS_PER_VALUE * value_counts.max():
        return rows
    kept_counts = np.ceil(copy_counts / typical_count).astype(np.int64)
    return replace(rows.take(distinct_indices.repeat(kept_counts)), has_local_categories=True)


def _count_coupled_steps(blocks: Sequence[Floats]) -> Ints:
    """Return 2 for each two-valued term that cannot change independently of another, as dummy columns; otherwise 1."""
    step_counts = np.ones(len(blocks), np.int64)
    binary_indices = np.flatnonzero([len(block) == 2 for block in blocks])
    if len(binary_indices) < 2:
        return step_counts
    indicators = np.concatenate([blocks[index] > 0 for index in binary_indices.tolist()]).astype(np.float32)
    with limit_blas_threads():
        counts = indicators @ indicators.T
    expected_counts = np.outer(counts.diagonal(), counts.diagonal()) / indicators.shape[1]
    is_excluded = (counts == 0) & (expected_counts > _MIN_EXPECTED_COMBINATIONS)
    is_coupled = is_excluded.reshape(len(binary_indices), 2, -1, 2).any(axis=(1, 3))
    np.fill_diagonal(is_coupled, val=False)
    step_counts[binary_indices] += is_coupled.any(axis=1)
    return step_counts


def _impute_by_random_draws(column: Column, rng: np.random.Generator) -> Column:
    """Replace each missing value by that of a random row. A constant would create a mode."""
    is_present = column.get_valid_mask()
    row_indices = np.arange(len(is_present))
    row_indices[~is_present] = rng.choice(row_indices[is_present], np.count_nonzero(~is_present))
    return column.take(row_indices)


def _iterate_terms(column: Column) -> Iterator[_Term]:
    """Yield the terms of the complete `column`, or nothing if it is constant."""
    if not column.axis_count:
        yield from _iterate_nominal_term(merge_rare_categories(column.values, len(column.categories)))
        return
    values = column.kind.linearize_values(column)
    if len(values) != 1:
        values = column.kind.compute_coordinates(column)
    if len(values) == 1 and len(np.unique(values)) <= 2:
        yield from _iterate_nominal_term(values[0])
        return

    sorted_values = np.sort(values.astype(float), axis=1)
    clipped_count = min(_CLIPPED_VALUE_COUNT, (values.shape[1] - 1) // 2)
    lower_limits = sorted_values[:, [clipped_count]]
    offsets = np.clip(values, lower_limits, sorted_values[:, [-1 - clipped_count]]) - lower_limits
    if not offsets.any():
        return
    offsets /= offsets.max()  # so that the squares neither overflow nor underflow
    offsets -= offsets.mean(axis=1, keepdims=True)
    offsets /= _SCALE_IN_STDS * np.sqrt(offsets.var(axis=1).sum())
    for axis_values in offsets:
        yield _Term(axis_values[None], _estimate_step(axis_values))


def _iterate_nominal_term(values: Floats | Ints) -> Iterator[_Term]:
    """Yield the one-hot encoding of `values`, with its axes in order of first occurrence, unless they are constant."""
    _, first_indices = np.unique(values, return_index=True)
    if len(first_indices) > 1:
        indicators = values[np.sort(first_indices), None] == values
        yield _Term(_ONE_HOT_VALUE * (indicators - indicators.mean(axis=1, keepdims=True)), _ONE_HOT_VALUE)


def _estimate_step(values: Floats) -> float:
    """Return the distance between neighboring `values` that is due to how they were recorded, and not to clusters."""
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) == 1:
        return 0.0
    lower_step = _measure_spike_step(distinct_values, counts)
    upper_step = _measure_spike_step(distinct_values[::-1], counts[::-1])
    return max(_measure_grid_step(distinct_values, counts), lower_step, upper_step)


def _measure_grid_step(distinct_values: Floats, counts: Ints) -> float:
    """Return the median spacing of the frequent values, so that it is 5 if many of them were rounded to fives."""
    descending_counts = np.sort(counts)[::-1]
    collisions = (descending_counts**2).cumsum()
    min_count = descending_counts[collisions.searchsorted(_GRID_COLLISION_PROPORTION * collisions[-1])]
    grid = distinct_values[counts >= min_count]
    return float(np.median(np.diff(grid if len(grid) >= _MIN_GRID_VALUES else distinct_values)))


def _measure_spike_step(distinct_values: Floats, counts: Ints) -> float:
    """Return the distance from the first value to the others if it is frequent, like 0 among amounts; otherwise 0."""
    if counts[0] < _MIN_SPIKE_PROPORTION * counts.sum():
        return 0.0
    cumulative_counts = counts[1:].cumsum()
    end_index = 1 + cumulative_counts.searchsorted(_SPIKE_STEP_QUANTILE * cumulative_counts[-1])
    return float(abs(distinct_values[end_index] - distinct_values[0]))
