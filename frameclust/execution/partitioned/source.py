"""`PartitionedSource`: a source that decodes its partitions again in each pass, and so caches and fuses reductions."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.rows import Rows
from frameclust.data.source import BASIC_STATISTICS, Reduction, Source, combine_reductions
from frameclust.frames.adapters.arrow import decode_arrow_array
from frameclust.frames.adapters.base import Frame
from frameclust.frames.coercion import ColumnDecoder, coerce_to_template
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Floats, Ints

_MAX_KNOWN_TEXTS = 1024  # per column


def make_changed_source_error(observation: str) -> FrameclustError:
    """Return the error for a source whose rows differ between passes. `observation` is a clause that says how."""
    return FrameclustError(
        f"{observation}, so the frame changes each time it is computed. "
        "Write it to a file first, or call persist() on a Dask frame or collect() on a lazy one."
    )


@dataclass
class PartitionDecoder:
    """A function from a partition and the position of its first row to `Rows` with the columns of `template`."""

    template: Rows
    stored_columns: Mapping[Hashable, Hashable]  # by role, the name of the partition column that stores it
    # By the ID of a template column: what each text in the dictionaries of earlier partitions was decoded to.
    _known_values: dict[int, dict[str, Any]] = field(default_factory=dict)

    def __call__(self, partition: Frame, first_row: int) -> Rows:
        roles = {}
        for role, template_column in self.template.roles.items():
            if role in self.stored_columns and _has_nan_category(template_column):
                key = partition.decode_group_key(role, partition.get_series(self.stored_columns[role]))
                aligned_key = key.align_categories(template_column.get_category_values())
                roles[role] = template_column.with_values(aligned_key.values)
            elif role in self.stored_columns:
                roles[role] = self._decode_column(template_column, partition, self.stored_columns[role])
            else:  # the partition belongs to the other frame, which lacks this role
                roles[role] = template_column.with_all_missing(partition.row_count)
                if role == "row_weights":
                    roles[role].values[:] = 1
        features = [self._decode_column(column, partition, column.name) for column in self.template.features]
        return Rows(features, np.array([0, partition.row_count]), None, roles, first_row=first_row)

    def _decode_column(self, template_column: Column, partition: Frame, stored_name: Hashable) -> Column:
        """Decode the column `stored_name` like `template_column`. Of a text dictionary, decode each value once."""
        text_dictionary = partition.get_text_dictionary(stored_name)
        if text_dictionary is None:
            column = partition.read_column(stored_name, template_column.is_coded)
            values = _look_up_integer_codes(template_column, column)
            if values is None:
                values = _decode_values(template_column, lambda _: column)
            return template_column.with_values(values)
        dictionary, indices = text_dictionary
        known_values = self._known_values.setdefault(id(template_column), {})
        texts = dictionary.to_pylist() if len(dictionary) <= _MAX_KNOWN_TEXTS else []
        if texts and all(text in known_values for text in texts):
            values = np.array([known_values[text] for text in texts])
        else:
            values = _decode_values(template_column, partial(decode_arrow_array, stored_name, dictionary))
            if texts and len(known_values) < _MAX_KNOWN_TEXTS:
                known_values.update(zip(texts, values, strict=True))
        values_by_index = np.concatenate([values, template_column.with_all_missing(1).values])
        return template_column.with_values(values_by_index.take(indices, axis=0, mode="wrap"))


def _has_nan_category(column: Column) -> bool:
    """Return whether `column` is a group key of polars floats, in which NaN and null are different values."""
    return column.value_type == "other" and isinstance(column.dtype, pl.DataType) and column.dtype.is_float()


def _look_up_integer_codes(template_column: Column, column: Column) -> Ints | None:
    """Return the codes in `template_column` of `column`, or None unless all its values are integer categories there.

    `coerce_to_template` compares categories one by one, which is slow for a key with many values.
    """
    is_integer = column.is_coded and column.value_type == template_column.value_type == "integers"
    if not is_integer or template_column.reading.null_values:
        return None
    template_categories = np.asarray(template_column.categories)
    categories = np.asarray(column.categories)
    if not (template_categories.dtype.kind == categories.dtype.kind == "i" and len(template_categories)):
        return None
    order = template_categories.argsort(kind="stable")
    new_codes = order.take(template_categories.searchsorted(categories, sorter=order), mode="clip")
    is_known = template_categories[new_codes] == categories
    if not is_known.all() and not is_known[column.find_used_codes()].all():
        return None
    return column.recode(new_codes, template_categories).values


def _decode_values(template_column: Column, decode_series: ColumnDecoder) -> Array:
    """Return the values of `decode_series` as `template_column` stores them. Raise an error for a new category."""
    column = coerce_to_template(template_column, decode_series, "in the rows that were read first")
    if column.is_coded and len(column.categories) > len(template_column.categories):
        raise make_changed_source_error(f"Column {template_column.name!r} has values that the first pass did not see")
    return column.values


@dataclass(eq=False, kw_only=True)
class PartitionedSource(Source):
    """All rows of a partitioned frame, as a single group. A subclass schedules the passes."""

    input_template: Rows  # zero rows, with the columns as they are before `transforms`
    total_row_count: int
    transforms: tuple[Callable[[Rows], Rows], ...] = ()
    cached_results: dict[Hashable, Any] = field(default_factory=dict)  # by `Reduction.cache_key`

    def __post_init__(self) -> None:
        self.features = self.template.features
        self.roles = self.template.roles

    @property
    def group_count(self) -> int:
        """The number of groups, which is 1: `map_groups` forms the groups."""
        return 1

    @property
    def row_count(self) -> int:
        """The number of rows in the first pass."""
        return self.total_row_count

    @cached_property
    def template(self) -> Rows:
        """Zero rows, with the columns as they are after `transforms`."""
        return apply_in_sequence(self.input_template, self.transforms)

    @abstractmethod
    def finalize[Result](self, reduction: Reduction[Result], finalizer: Callable[[Result], Any]) -> Any: ...

    def reduce[Result](self, reduction: Reduction[Result]) -> Result:
        """Run `reduction` over all partitions, unless its result is cached."""
        if reduction.cache_key is None:
            return self.finalize(reduction, lambda result: result)
        self.prefetch_reductions([reduction])
        return self.cached_results[reduction.cache_key]

    def prefetch_reductions(self, reductions: Iterable[Reduction[Any]]) -> None:
        pending = [reduction for reduction in reductions if reduction.cache_key not in self.cached_results]
        if pending:
            results = self.reduce(combine_reductions(pending))
            self.cached_results.update(zip((reduction.cache_key for reduction in pending), results, strict=True))

    def compute_basic_statistic(self, name: str) -> Any:
        """Return the statistic `name` of `BASIC_STATISTICS`. A pass for it also computes the others."""
        if name not in self.cached_results:
            self.prefetch_reductions(BASIC_STATISTICS.values())
        return self.cached_results[name]

    def map(self, transform: Callable[[Rows], Rows]) -> Self:
        """Return a source that lazily applies `transform` to each partition. It keeps the results that stay valid."""
        mapped_source = replace(self, transforms=(*self.transforms, transform), cached_results={})
        if mapped_source.features is self.features and mapped_source.template.weights is self.template.weights:
            has_same_label = mapped_source.roles.get("label") is self.roles.get("label")
            mapped_source.cached_results = {
                key: result for key, result in self.cached_results.items() if has_same_label or key in BASIC_STATISTICS
            }
        return mapped_source

    def with_computed_role(self, role: Hashable, compute_values: Callable[[Rows], Array]) -> Self:
        return self.map(lambda rows: rows.with_computed_role(role, compute_values))


def apply_in_sequence(value: Any, functions: Iterable[Callable[[Rows], Any]]) -> Any:
    """Pass `value` through each of `functions` in order."""
    for function in functions:
        value = function(value)
    return value


class _KeyCombinations(NamedTuple):
    """The distinct combinations of some key columns, in key order."""

    keys: list[Column]  # one value per combination
    row_counts: Floats

    @classmethod
    def from_keys(cls, keys: list[Column], weights: Floats | None = None) -> _KeyCombinations:
        groups = Groups.from_keys(keys)
        return cls(groups.keys, np.bincount(groups.ids, weights, groups.group_count).astype(float))

    def merge(self, other: _KeyCombinations) -> _KeyCombinations:
        return self.from_keys(_concatenate_keys(self.keys, other.keys), np.append(self.row_counts, other.row_counts))


def _concatenate_keys(left_keys: list[Column], right_keys: list[Column]) -> list[Column]:
    """Concatenate the corresponding columns of two lists, which have the same categories."""
    pairs = zip(left_keys, right_keys, strict=True)
    return [left.with_values(np.append(left.values, right.values)) for left, right in pairs]


@dataclass
class PartitionedGroups(Groups):
    """The groups of a partitioned source. `ids` is empty, because each pass computes the group ID of each row."""

    source: PartitionedSource  # its roles are the key columns
    row_counts: Floats  # per group

    @classmethod
    def from_source(cls, source: PartitionedSource) -> PartitionedGroups:
        """Find the distinct combinations of the roles of `source` in one pass."""
        keys, row_counts = source.reduce(
            Reduction(lambda rows: _KeyCombinations.from_keys(list(rows.roles.values())), _KeyCombinations.merge)
        )
        return cls(np.arange(0), keys, len(row_counts), source, row_counts)


def look_up_group_ids(group_keys: list[Column], key_rows: Rows) -> Ints:
    """Return the ID of the group in `group_keys` for each of `key_rows`, whose roles are the key columns."""
    group_count = len(group_keys[0].values)
    combined_groups = Groups.from_keys(_concatenate_keys(group_keys, list(key_rows.roles.values())))
    if combined_groups.group_count > group_count:
        raise make_changed_source_error("The keys of by= form groups that an earlier pass did not see")
    return combined_groups.ids[group_count:]


def select_local_groups(group_keys: list[Column], row_group_ids: Ints) -> tuple[Groups, Ints]:
    """Return the groups of `group_keys` that occur in `row_group_ids`, renumbered from 0, and their original IDs."""
    group_ids, local_ids = np.unique(row_group_ids, return_inverse=True)
    return Groups(local_ids, [key.take(group_ids) for key in group_keys], len(group_ids)), group_ids
