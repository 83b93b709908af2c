"""`Rows`, the in-memory `Source` and the chunk type of every source, and `Reduction`, a statistic over such chunks."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import ceil, isnan
from typing import Any

import numpy as np

from frameclust.data.base_source import BaseSource, Deferred, Extent, GroupCategories
from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.kinds import UNREADABLE, VECTOR
from frameclust.data.moments import Moments
from frameclust.data.segments import (
    broadcast_segments,
    combine_codes,
    compact_keys,
    compute_segment_ids,
    count_codes,
    split_range,
    sum_segments,
    to_divisors,
)
from frameclust.support import pool
from frameclust.support.copying import copy_with_attributes
from frameclust.support.typing import Array, Floats, Ints

_VALUES_PER_CHUNK = 1 << 20  # a chunk with this many values stays in the CPU cache, along with its temporaries
_MIN_CHUNK_ROWS = 1024  # in a shorter chunk, the per-column overhead exceeds the arithmetic
_MIN_CHUNK_ROWS_PER_FEATURE = 32  # in a wide frame, cache misses cost less than that overhead
_LONG_COLUMN_ROWS = 8192  # from this length, one NumPy call per column is faster than copying them into one matrix
_SAMPLING_WEIGHT_BITS = 42  # a relative precision of 2e-13
_NO_CLUSTER_IDS = np.empty(0, np.int64)


@dataclass(slots=True)
class Reduction[Result]:
    """A map-reduce statistic: `map_chunk` computes it for any chunk of rows, and `merge` combines two results."""

    map_chunk: Callable[[Rows], Result]
    merge: Callable[[Result, Result], Result]
    min_chunk_rows: int = 0  # requests long chunks, for a result that is large however few rows it covers
    cache_key: Hashable = None  # lets sources cache a result that depends only on the features, weights and label


@dataclass
class Rows(BaseSource):
    """Rows in memory, sorted so that each group is a contiguous segment. It satisfies the `Source` protocol.

    An instance contains several groups only if all of them are small, and is then processed as a single chunk.
    """

    features: list[Column]
    bounds: Ints  # (groups + 1,): the first row of each group, followed by the row count
    weights: Floats | None = None
    roles: dict[Hashable, Column] = field(default_factory=dict)
    cluster_ids: Ints = field(default_factory=lambda: _NO_CLUSTER_IDS)  # empty until assigned; -1 for an excluded row
    first_row: int = 0  # the position of a chunk's first row within its group
    # Set for a small subset of the frame. It is never split, and `get_group_categories` may omit absent categories.
    has_local_categories: bool = False
    # Otherwise `weights` are frequencies. With sampling weights, each row is one observation whatever its weight.
    has_sampling_weights: bool = False

    @property
    def group_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def row_count(self) -> int:
        return self.bounds.item(-1)

    @property
    def template(self) -> Rows:
        """The same columns with no rows."""
        return self.take(slice(0, 0))

    @property
    def positions(self) -> Ints:
        """The position of each row of a chunk within its group."""
        return np.arange(self.first_row, self.first_row + self.row_count)

    @cached_property
    def group_ids(self) -> Ints:
        """The group id of each row."""
        return compute_segment_ids(self.bounds)

    def get_weights(self, row_indices: Ints) -> Floats:
        """Return the weights of the rows at `row_indices`, or ones if the rows are unweighted."""
        return np.ones(len(row_indices)) if self.weights is None else self.weights[row_indices]

    @property
    def observation_counts(self) -> Floats | None:
        """The number of observations that each row stands for, or None if that is 1 for all rows."""
        if self.weights is None or not self.has_sampling_weights:
            return self.weights
        return (self.weights > 0).astype(float)

    def with_sampling_weights(self, divisors: Floats | float) -> Rows:
        """Return the same rows with their weights divided by `divisors`, and marked as sampling weights."""
        # Rounding removes the error of the division, so that equal weights become exactly 1.
        mantissas, exponents = np.frexp(np.asarray(self.weights) / divisors)
        rounded_mantissas = np.rint(np.ldexp(mantissas, _SAMPLING_WEIGHT_BITS))
        weights = np.ldexp(rounded_mantissas, exponents - _SAMPLING_WEIGHT_BITS)
        return replace(self, weights=weights, has_sampling_weights=True)

    # Subsets and copies

    def take(self, row_indices: Ints | slice) -> Rows:
        """Return the rows at `row_indices` as one group. A slice needs a start and a stop, and keeps `positions`."""
        if isinstance(row_indices, slice):
            row_count = row_indices.stop - row_indices.start
            first_row = self.first_row + row_indices.start
        else:
            row_count = len(row_indices)
            first_row = 0
        return Rows(
            features=[column.take(row_indices) for column in self.features],
            bounds=np.array([0, row_count]),
            weights=None if self.weights is None else self.weights[row_indices],
            roles={role: column.take(row_indices) for role, column in self.roles.items()},
            cluster_ids=self.cluster_ids[row_indices] if len(self.cluster_ids) else self.cluster_ids,
            first_row=first_row,
            has_sampling_weights=self.has_sampling_weights,
        )

    def take_groups(self, row_indices: Ints | slice, bounds: Ints) -> Rows:
        """Return the rows at `row_indices` as complete groups, delimited by `bounds`."""
        subset = self.take(row_indices)
        if subset.has_sampling_weights:  # a group gives the same result as a frame with only its rows
            total_weights = sum_segments(np.asarray(subset.weights), bounds)
            observation_counts = sum_segments(np.asarray(subset.observation_counts), bounds)
            mean_weights = to_divisors(total_weights / to_divisors(observation_counts))
            subset = subset.with_sampling_weights(broadcast_segments(mean_weights, bounds))
        has_several_groups = len(bounds) > 2
        is_single_chunk = has_several_groups or len(subset.get_chunk_slices()) == 1
        return copy_with_attributes(subset, bounds=bounds, first_row=0, has_local_categories=is_single_chunk)

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Rows:
        """Concatenate `parts`, which must come from the same source, into one group."""
        parts_by_feature = zip(*(part.features for part in parts), strict=True)
        is_weighted = parts[0].weights is not None
        return cls(
            features=list(map(_concatenate_columns, parts_by_feature)),
            bounds=np.array([0, sum(part.row_count for part in parts)]),
            weights=np.concatenate([np.asarray(part.weights) for part in parts]) if is_weighted else None,
            roles={role: _concatenate_columns([part.roles[role] for part in parts]) for role in parts[0].roles},
            cluster_ids=np.concatenate([part.cluster_ids for part in parts]),
            has_sampling_weights=parts[0].has_sampling_weights,
        )

    def with_clusters(self, cluster_ids: Ints) -> Rows:
        """Return the same rows with the given `cluster_ids`, one per row."""
        return copy_with_attributes(self, cluster_ids=cluster_ids)

    def with_role(self, role: Hashable, column: Column) -> Rows:
        """Return the same rows with `column` added or replaced in `role`."""
        rows = copy_with_attributes(self, roles={**self.roles, role: column})
        if role == "label":
            rows._cached_results = {}
        return rows

    def with_features(self, features: list[Column]) -> Rows:
        """Return the same rows with `features` in place of the current ones."""
        return replace(self, features=features)

    def with_coordinates(self, coordinates: Floats) -> Rows:
        """Return the same rows as one chunk without roles, whose only feature has these (axes, rows) `coordinates`."""
        feature = Column("", VECTOR, coordinates.T)
        rows = replace(self, features=[feature], roles={}, first_row=0, has_local_categories=True)
        rows.coordinates = coordinates
        return rows

    # Chunked execution

    def get_chunk_slices(self, min_chunk_rows: int = 0) -> list[slice]:
        """Return the row slices of the chunks. `min_chunk_rows` raises the target chunk length, as in `Reduction`."""
        if self.row_count <= max(_MIN_CHUNK_ROWS, min_chunk_rows) or self.has_local_categories:
            return [slice(0, self.row_count)]
        values_per_row = len(self.axis_features) + len(self.nominal_features) + 1
        rows_in_cache = _VALUES_PER_CHUNK // values_per_row
        rows_to_amortize_overhead = min(_LONG_COLUMN_ROWS, _MIN_CHUNK_ROWS_PER_FEATURE * len(self.features))
        target_chunk_rows = max(rows_in_cache, _MIN_CHUNK_ROWS, rows_to_amortize_overhead, min_chunk_rows)
        chunk_count = ceil(self.row_count / target_chunk_rows)
        if chunk_count > 1 and chunk_count % 2 == 1:
            chunk_count += 1  # an even count balances the load across threads
        return split_range(self.row_count, ceil(self.row_count / chunk_count))

    def _iterate_chunk_results(self, function: Callable[[Rows], Any], min_chunk_rows: int) -> Iterable[Any]:
        """Return `function(chunk)` for each chunk in order, computed on the thread pool if there are several."""
        chunk_slices = self.get_chunk_slices(min_chunk_rows)
        if len(chunk_slices) == 1:
            return [function(self)]
        return pool.map_tasks(lambda chunk_slice: function(self.take(chunk_slice)), chunk_slices)

    def reduce[Result](self, reduction: Reduction[Result]) -> Result:
        """Run `reduction` in one pass over the rows, merging the results of the chunks in order."""
        if reduction.cache_key in self._cached_results:
            return self._cached_results[reduction.cache_key]
        chunk_results = self._iterate_chunk_results(reduction.map_chunk, reduction.min_chunk_rows)
        result = reduce(reduction.merge, chunk_results)
        if reduction.cache_key is not None:
            self._cached_results[reduction.cache_key] = result
        return result

    @cached_property
    def _cached_results(self) -> dict[Hashable, Any]:
        """The results of `reduce`, by `Reduction.cache_key`."""
        return {}

    def prefetch_reductions(self, reductions: Iterable[Reduction[Any]]) -> None:
        """Do nothing, because a pass over rows in memory is cheap."""

    def finalize[Result](self, reduction: Reduction[Result], finalizer: Callable[[Result], Any]) -> Any:
        """Run `reduction`, and return `finalizer` applied to its result."""
        return finalizer(self.reduce(reduction))

    def map(self, transform: Callable[[Rows], Rows]) -> Rows:
        """Apply `transform` to all rows at once."""
        return transform(self)

    def with_computed_role(self, role: Hashable, compute_values: Callable[[Rows], Array]) -> Rows:
        """Return the same rows with a column for `role`, whose values in each chunk are `compute_values(chunk)`."""
        chunk_values = self.map_chunks(compute_values)
        values = chunk_values[0] if len(chunk_values) == 1 else np.concatenate(chunk_values)
        return self.with_role(role, Column(role, UNREADABLE, values))

    def map_chunks(self, function: Callable[[Rows], Any], min_chunk_rows: int = 0) -> list[Deferred]:
        """Return `function(chunk)` for each chunk. `min_chunk_rows` is as in `Reduction`."""
        return list(self._iterate_chunk_results(function, min_chunk_rows))

    def map_groups(self, groups: Groups, function: Callable[[Any, Groups, Ints | None, Ints], Any]) -> list[Deferred]:
        """Call `function` once, with all rows and all `groups` as a single batch. See `Source.map_groups`."""
        return [function(self, groups, None, np.arange(groups.group_count))]

    def submit_task(self, function: Callable[..., Any], *inputs: Deferred) -> Deferred:
        """Return `function(*inputs)`, computed immediately."""
        return function(*inputs)

    def submit_tasks(self, function: Callable[..., Any], inputs: list[Deferred]) -> list[Deferred]:
        """Return the result of `function` for each of `inputs`, computed on the thread pool."""
        return list(pool.map_tasks(function, inputs))

    def merge_results[Result](self, results: list[Deferred], merge: Callable[[Result, Result], Result]) -> Result:
        """Combine `results` from left to right with `merge`."""
        return reduce(merge, results)

    def compute_basic_statistic(self, name: str) -> Any:
        """Run the reduction `BASIC_STATISTICS[name]` in a pass of its own."""
        return self.reduce(BASIC_STATISTICS[name])

    # Numeric features

    @cached_property
    def coordinates(self) -> Floats:
        """The unscaled (axes, rows) coordinates of all numeric features. Callers must not modify the array."""
        coordinates = np.empty((len(self.axis_features), self.row_count))
        blocks = [column.kind.compute_coordinates(column) for column in self.numeric_features]
        if blocks:
            np.concatenate(blocks, out=coordinates)
        return coordinates

    def get_coordinate_blocks(self) -> list[Floats]:
        """Return `coordinates` as blocks of consecutive axes: one per feature where that avoids a costly copy."""
        if self.row_count < _LONG_COLUMN_ROWS:
            return [self.coordinates]
        has_one_axis_per_feature = len(self.axis_features) == len(self.numeric_features)
        if not self.numeric_features or not has_one_axis_per_feature:
            return [self.coordinates]
        return [
            np.ascontiguousarray(column.kind.compute_coordinates(column), float) for column in self.numeric_features
        ]

    def get_axis(self, axis: int) -> Floats:
        """Return `coordinates[axis]`, without computing the other axes if its feature has only this one."""
        column = self.axis_features[axis]
        if column.axis_count == 1:
            return np.asarray(column.kind.compute_coordinates(column)[0], float)
        return self.coordinates[axis]

    def select_axes(self, axes: Ints) -> Floats:
        """Return `coordinates[axes]` for ascending, distinct `axes`. Callers must not modify the array."""
        if len(axes) == 1:
            return self.get_axis(axes[0])[None]
        if len(axes) == len(self.axis_features):
            return self.coordinates
        return self.coordinates[axes]

    # Coded features

    def get_group_categories(self, column: Column) -> GroupCategories:
        """Return the per-group category codes of the coded `column`, which are cached by the column's identity."""
        cache = self._group_categories_cache
        if id(column) not in cache:
            cache[id(column)] = (column, self._compute_group_categories(column))
        _, group_categories = cache[id(column)]
        return group_categories

    @cached_property
    def _group_categories_cache(self) -> dict[int, tuple[Column, GroupCategories]]:
        """The results of `get_group_categories`. Each entry references its column, so that the id is not reused."""
        return {}

    def _compute_group_categories(self, column: Column) -> GroupCategories:
        """Assign a code to each (group, category) pair that occurs in `column`. A single group may keep its codes."""
        category_count = len(column.categories)
        is_sparse = self.has_local_categories and category_count > self.row_count
        if self.group_count == 1 and not is_sparse:
            return super().get_group_categories(column)
        pair_keys = combine_codes(self.group_ids, column.values, category_count)
        codes, used_keys = compact_keys(pair_keys, self.group_count * category_count)
        bounds = used_keys.searchsorted(np.arange(self.group_count + 1) * category_count)
        return GroupCategories(codes, bounds, used_keys % max(category_count, 1))

    def count_group_categories(self, column: Column) -> Floats:
        """Return the total row weight of each per-group category code of the coded `column`."""
        group_categories = self.get_group_categories(column)
        return count_codes(group_categories.codes, len(group_categories.category_codes), self.weights).astype(float)


def _concatenate_columns(columns: Sequence[Column]) -> Column:
    """Concatenate the values of `columns`, which must have the same metadata."""
    return columns[0].with_values(np.concatenate([column.values for column in columns]))


def _compute_extent(rows: Rows) -> Extent:
    """Return the `Extent` of one chunk of `rows`."""
    block_statistics = [_compute_range_and_sum(block) for block in rows.get_coordinate_blocks()]
    if len(block_statistics) == 1:
        minimum, maximum, total = block_statistics[0]
    else:
        minimum, maximum, total = map(np.concatenate, zip(*block_statistics, strict=True))

    features_with_missing = {
        index for index, column in enumerate(rows.features) if column.is_coded and column.values.min(initial=0) < 0
    }
    # A missing value makes the sum of its axis NaN, so only the features with such a sum need a second scan.
    if isnan(sum(total.tolist())):
        for index, (column, axes) in enumerate(rows.feature_slices):
            if not np.isnan(total[axes]).any():
                continue
            coordinates = column.kind.compute_coordinates(column)
            is_missing = np.isnan(coordinates)
            if is_missing.any():
                features_with_missing.add(index)
                total[axes] = np.where(is_missing, 0, coordinates).sum(axis=1, dtype=float)
    return Extent(minimum, maximum, total, frozenset(features_with_missing))


def _compute_range_and_sum(coordinates: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the minimum, maximum and sum of each axis of the (axes, rows) `coordinates`. Only sums propagate NaN."""
    if not coordinates.size:
        axis_count = len(coordinates)
        return np.full(axis_count, np.nan), np.full(axis_count, np.nan), np.zeros(axis_count)
    return np.fmin.reduce(coordinates, 1), np.fmax.reduce(coordinates, 1), np.add.reduce(coordinates, 1)


def _compute_moments(rows: Rows) -> Moments:
    """Return the weighted moments of the coordinates in one chunk of `rows`."""
    return Moments.from_segments(rows.coordinates, rows.weights, rows.bounds)


def _count_nominal_values(rows: Rows) -> list[Floats]:
    """Return the weighted category counts of each nominal feature in one chunk of `rows`."""
    return [rows.count_group_categories(column) for column in rows.nominal_features]


def add_elementwise(left_arrays: Sequence[Array], right_arrays: Sequence[Array]) -> list[Array]:
    """Add corresponding arrays of two sequences. This is the `merge` of a reduction that returns several sums."""
    return list(map(np.add, left_arrays, right_arrays, strict=True))


# These statistics depend only on the rows, so a source for which passes are expensive can compute all in one pass.
BASIC_STATISTICS: dict[str, Reduction[Any]] = {
    "extent": Reduction(_compute_extent, Extent.merge, cache_key="extent"),
    "moments": Reduction(_compute_moments, Moments.merge, cache_key="moments"),
    "value_counts": Reduction(_count_nominal_values, add_elementwise, cache_key="value_counts"),
}
