"""`BaseSource`: the feature layout, basic statistics and task scheduling that all row sources share."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property
from math import isinf
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from frameclust.data.column import Column, make_infinite_value_error
from frameclust.data.moments import Moments
from frameclust.data.segments import bounds_to_slices
from frameclust.support.typing import Floats, Ints

# A value or, on Dask, a delayed value. Pass it only to the task methods of the source that created it.
type Deferred = Any

_MAX_SHUFFLE_BATCHES = 16  # the inputs of a shuffle are batched, which bounds the number of its tasks


class Extent(NamedTuple):
    """The unweighted range and sum of each numeric axis over all rows, and the features that have missing values."""

    minimum: Floats
    maximum: Floats
    total: Floats
    features_with_missing: frozenset[int]  # indices into `features`

    @property
    def has_missing(self) -> bool:
        """Whether any feature has a missing value."""
        return bool(self.features_with_missing)

    def merge(self, other: Extent) -> Extent:
        """Return the extent of the union of these rows and the rows of `other`."""
        return Extent(
            np.fmin(self.minimum, other.minimum),
            np.fmax(self.maximum, other.maximum),
            self.total + other.total,
            self.features_with_missing | other.features_with_missing,
        )


class GroupCategories(NamedTuple):
    """A coded column, recoded so that each (group, category) pair has one code and each group a contiguous range."""

    codes: Ints  # (rows,): the per-group category code of each row, or -1
    bounds: Ints  # (groups + 1,): the range of codes that belongs to each group
    category_codes: Ints  # for each per-group category code, the index into the column's `categories`


class BaseSource(Protocol):
    """The part of the `Source` protocol that is independent of `Rows`. Implementations inherit its default methods."""

    features: list[Column]
    roles: dict[Hashable, Column]  # the columns that are not features, such as the label, truth and target

    @property
    @abstractmethod
    def group_count(self) -> int:
        """The number of groups."""

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The number of rows in all groups."""

    # Feature layout

    @cached_property
    def feature_slices(self) -> list[tuple[Column, slice]]:
        """Each feature with the slice of the numeric axes that it occupies, which is empty for a nominal feature."""
        feature_slices = []
        start = 0
        for column in self.features:
            stop = start + column.kind.count_axes(column)
            feature_slices.append((column, slice(start, stop)))
            start = stop
        return feature_slices

    @cached_property
    def numeric_features(self) -> list[Column]:
        """The features that have at least one numeric axis."""
        return [column for column, axes in self.feature_slices if axes.stop > axes.start]

    @cached_property
    def nominal_features(self) -> list[Column]:
        """The features that have no numeric axis."""
        return [column for column, axes in self.feature_slices if axes.stop == axes.start]

    @cached_property
    def axis_features(self) -> list[Column]:
        """The feature that each numeric axis belongs to."""
        axis_count = self.feature_slices[-1][1].stop if self.feature_slices else 0
        if axis_count == len(self.numeric_features):
            return self.numeric_features
        return [column for column, axes in self.feature_slices for _ in range(axes.start, axes.stop)]

    @cached_property
    def mixture_slices(self) -> list[slice]:
        """The slice of axes of each feature whose kind has `is_mixture` set."""
        return [axes for column, axes in self.feature_slices if column.kind.is_mixture]

    def get_axis_name(self, axis: int) -> Hashable:
        """Return the column name to report in a message about the numeric axis with the index `axis`."""
        column, axes = next((column, axes) for column, axes in self.feature_slices if axis < axes.stop)
        return column.kind.get_axis_name(column, axis - axes.start)

    def get_group_categories(self, column: Column) -> GroupCategories:
        """Return the per-group category codes of the coded `column`. The default is for a single group."""
        category_count = len(column.categories)
        return GroupCategories(column.values, np.array([0, category_count]), np.arange(category_count))

    # Basic statistics

    @abstractmethod
    def compute_basic_statistic(self, name: str) -> Any:
        """Return the result of the reduction `BASIC_STATISTICS[name]`."""

    @cached_property
    def moments(self) -> Moments:
        """The weighted moments of the coordinates in each group."""
        return self.compute_basic_statistic("moments")

    @cached_property
    def value_counts(self) -> list[Floats]:
        """For each nominal feature, the total row weight of each per-group category code."""
        return self.compute_basic_statistic("value_counts")

    @cached_property
    def extent(self) -> Extent:
        """The extent of the features. Reading it raises `FrameclustError` if a value or a range is infinite."""
        extent: Extent = self.compute_basic_statistic("extent")
        for axis, (minimum, maximum) in enumerate(zip(extent.minimum.tolist(), extent.maximum.tolist(), strict=True)):
            if isinf(minimum) or isinf(maximum - minimum):
                raise make_infinite_value_error(self.get_axis_name(axis))
        return extent

    # Task scheduling

    @abstractmethod
    def submit_task(self, function: Callable[..., Any], /, *inputs: Deferred) -> Deferred:
        """Schedule `function(*inputs)` where the rows are stored, and return its deferred result."""

    def submit_tasks(self, function: Callable[..., Any], inputs: list[Deferred], /) -> list[Deferred]:
        """Schedule one call of `function` for each of `inputs`, and return the deferred results in order."""
        return [self.submit_task(function, task_input) for task_input in inputs]

    @abstractmethod
    def merge_results[Result](self, results: list[Deferred], merge: Callable[[Result, Result], Result], /) -> Result:
        """Combine the deferred `results` in order with `merge`, and return the value to the calling process."""

    def shuffle(
        self, inputs: list[Deferred], split: Callable[..., list[Any]], combine: Callable[..., Any], output_count: int
    ) -> list[Deferred]:
        """Redistribute the deferred `inputs` into `output_count` deferred outputs.

        `split(*batch)` takes consecutive inputs and returns one piece for each output. `combine(*pieces)` builds one
        output from its piece of every batch.
        """
        batch_bounds = np.unique(np.linspace(0, len(inputs), _MAX_SHUFFLE_BATCHES + 1).astype(int))
        split_batches = [self.submit_task(split, *inputs[batch]) for batch in bounds_to_slices(batch_bounds)]
        outputs = []
        for output_index in range(output_count):
            pieces = [self.submit_task(itemgetter(output_index), batch) for batch in split_batches]
            outputs.append(self.submit_task(combine, *pieces))
        return outputs

    def with_unique_positions(self) -> Self:
        """Return the same rows with `positions` that are unique but may not be consecutive, to address row results."""
        return self

    def persist(self, results: list[Deferred], /) -> tuple[Self, list[Deferred]]:
        """Compute the deferred per-row `results` once and keep them. Return the source they align with, and them."""
        return self, results
