"""`Table` and `RowValues`: results before they are converted to the caller's dataframe library."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.support.typing import Array, Ints

# A `Column` is converted back to its original dtype. In an array, NaN, None and masked entries become nulls.
type ColumnValues = Array | Column
type NamedColumns = list[tuple[Hashable, ColumnValues]]


@dataclass
class Table:
    """A result table. Each row belongs to a group, and `keys` identify it within that group."""

    group_ids: Ints
    columns: NamedColumns
    keys: NamedColumns = field(default_factory=list)
    undefined: dict[int, str] = field(default_factory=dict)  # by group id: which score is undefined, and why
    excluded_row_counts: Ints | None = None  # the number of excluded input rows with each row status

    def __getitem__(self, name: Hashable) -> Array:
        """Return the array of the column `name`, which contains codes if the column is coded."""
        return _get_array(dict(self.columns)[name])

    def take(self, row_indices: Ints) -> Table:
        """Return a table of the rows at `row_indices`."""
        columns = _take_from_columns(self.columns, row_indices)
        keys = _take_from_columns(self.keys, row_indices)
        return Table(self.group_ids[row_indices], columns, keys, self.undefined, self.excluded_row_counts)

    @classmethod
    def concatenate(cls, tables: list[Table]) -> Table:
        """Concatenate the rows of `tables`, which must have the same columns."""
        if len(tables) == 1:
            return tables[0]
        group_ids = np.concatenate([table.group_ids for table in tables])
        columns = _concatenate_named_columns([table.columns for table in tables])
        keys = _concatenate_named_columns([table.keys for table in tables])
        return cls(group_ids, columns, keys)


class RowValues(NamedTuple):
    """Result columns for the input rows at `positions`."""

    positions: Ints
    columns: NamedColumns

    def take(self, row_indices: Ints) -> RowValues:
        """Return the entries at `row_indices`, which index `positions` and not the input frame."""
        return RowValues(self.positions[row_indices], _take_from_columns(self.columns, row_indices))

    @classmethod
    def concatenate(cls, *parts: RowValues) -> RowValues:
        """Concatenate `parts`, which must have the same columns."""
        if len(parts) == 1:
            return parts[0]
        positions = np.concatenate([part.positions for part in parts])
        return cls(positions, _concatenate_named_columns([part.columns for part in parts]))

    def scatter_columns(self, first_position: int, row_count: int) -> NamedColumns:
        """Return the columns aligned with `row_count` input rows from `first_position`, null where there is no result.

        That range must include all `positions`. Negative integers also become nulls.
        """
        if len(self.positions) == row_count and (self.positions[1:] > self.positions[:-1]).all():
            return [(name, _mask_negative_integers(values)) for name, values in self.columns]
        result_indices = np.full(row_count, -1)
        result_indices[self.positions - first_position] = np.arange(len(self.positions))
        return [(name, _take_with_nulls(values, result_indices)) for name, values in self.columns]


def to_object_array(values: Iterable[object]) -> Array:
    """Return `values` as a one-dimensional object array, even if they are tuples or lists."""
    return np.fromiter(values, object)


def _get_array(values: ColumnValues) -> Array:
    """Return the NumPy array that underlies `values`."""
    return values.values if isinstance(values, Column) else values


def _take_from_columns(columns: NamedColumns, row_indices: Ints) -> NamedColumns:
    """Return each of `columns` restricted to the rows at `row_indices`."""
    return [
        (name, values.take(row_indices) if isinstance(values, Column) else values[row_indices])
        for name, values in columns
    ]


def _concatenate_named_columns(parts: list[NamedColumns]) -> NamedColumns:
    """Concatenate the corresponding columns of `parts`. The first part determines their names and types."""
    columns: NamedColumns = []
    for column_parts in zip(*parts, strict=True):
        name, first_values = column_parts[0]
        array_module: Any = np.ma if np.ma.isMaskedArray(first_values) else np
        concatenated = array_module.concatenate([_get_array(values) for _, values in column_parts])
        if isinstance(first_values, Column):
            concatenated = first_values.with_values(concatenated)
        columns.append((name, concatenated))
    return columns


def _take_with_nulls(values: ColumnValues, row_indices: Ints) -> ColumnValues:
    """Return the entries of `values` at `row_indices`, with a null for the index -1. A `Column` must be coded."""
    if isinstance(values, Column):
        return values.with_values(np.append(values.values, -1)[row_indices])
    if values.dtype == bool:  # a flag is not set for a row without a result
        return np.append(values, False)[row_indices]
    null_value = np.nan if values.dtype == float else -1
    return _mask_negative_integers(np.append(values, null_value)[row_indices])


def _mask_negative_integers(values: ColumnValues) -> ColumnValues:
    """Mask the negative entries of an integer array. Return any other `values` unchanged."""
    if isinstance(values, Column) or values.dtype in (float, bool):
        return values
    return np.ma.masked_less(values, 0, copy=False)
