"""`ColumnReader` and `Frame`: the interface that each dataframe library's adapter implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.rows import Rows
from frameclust.data.segments import find_first_occurrences
from frameclust.data.source import Deferred, Source
from frameclust.data.table import ColumnValues, NamedColumns, RowValues
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.support import pool
from frameclust.support.errors import ColumnError, FrameclustError, make_unknown_name_error
from frameclust.support.typing import Ints

GROUP_KEY_ROLE = "group key"
_MAX_SERIAL_READ_ROWS = 100_000  # reading a column of up to this length takes less time than waking a thread


class ColumnReader(ABC):
    """A reader of the columns of one frame, or of two frames concatenated."""

    column_names: list[Hashable]

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The number of rows."""

    @abstractmethod
    def read_column(self, name: Hashable, coded: bool = False) -> Column:
        """Read the column `name` with the kind that its dtype implies or, if `coded`, as codes of sorted categories."""

    @abstractmethod
    def read_role_columns(self, argument: Any, role: str, coded: bool = True) -> list[tuple[Column, Hashable | None]]:
        """Read the columns that the user's `argument` for `role` selects, each with its name (None if it has none).

        `argument` is a column name, an expression or one value per row. `coded` is as in `read_column`.
        """

    def get_column_statistics(self, column: Column) -> ColumnStatistics:
        """Return the statistics of `column`, which was read by name from this reader."""
        return ColumnStatistics(column)

    def fetch_categories(self, column: Column) -> bool:
        """Load all categories of `column`. Return True if some were not loaded yet, so that it must be read again."""
        return False

    def map_columns[Item, Result](self, read: Callable[[Item], Result], columns: Sequence[Item]) -> list[Result]:
        """Apply `read` to each item of `columns`, in parallel if the frame is long."""
        if len(columns) > 1 and self.row_count > _MAX_SERIAL_READ_ROWS:
            return list(pool.map_tasks(read, columns))
        return [read(column) for column in columns]

    def has_column(self, name: Any) -> bool:
        """Return whether `name`, which may be any object, is the name of a column."""
        try:
            return name in self._column_name_set
        except TypeError:  # an unhashable array or expression
            return False

    @cached_property
    def _column_name_set(self) -> frozenset[Hashable]:
        """The column names, for membership tests in constant time."""
        return frozenset(self.column_names)

    def require_column(self, name: Any) -> None:
        """Raise an error unless `name` is the name of a column."""
        if self.has_column(name):
            return
        if len(self.column_names) == 1:
            header_fields = re.split("[;,|\t]", str(self.column_names[0]))
            if str(name) in header_fields:
                raise self.make_separator_error()
        raise make_unknown_name_error("column", name, self.column_names)

    def make_separator_error(self) -> FrameclustError:
        """Return the error for a delimited file that was parsed as one column."""
        return FrameclustError(
            f"The frame has one column, {self.column_names[0]!r}. Read the file again with its own separator."
        )


class Frame(ColumnReader):
    """An adapter that reads columns from the frame `native`, never modifying it, and builds results in its library."""

    native: Any
    in_memory = True

    # Reading

    @abstractmethod
    def get_series(self, name: Hashable) -> Any:
        """Return the column `name` as the library's native series or array."""

    @abstractmethod
    def convert_external_values(self, values: Any, role: str) -> list[tuple[Hashable | None, Any]]:
        """Convert `values`, the per-row argument for `role`, to pairs of a name (or None) and a native series."""

    @abstractmethod
    def decode_series(self, name: Hashable, series: Any, coded: bool) -> Column:
        """Convert the native `series` to a column called `name`. `coded` is as in `read_column`."""

    def decode_group_key(self, name: Hashable, series: Any) -> Column:
        """Convert `series` to a coded column whose categories are the groups that the library itself would form."""
        return self.decode_series(name, series, coded=True)

    def select_columns(self, names: Collection[Hashable], arguments: Iterable[Any]) -> Frame:
        """Return a frame that is prepared for reading only the columns `names` and the role or key `arguments`."""
        return self

    def get_dtype_name(self, name: Hashable) -> str:
        """Return the dtype of the column `name`, as the library prints it."""
        return str(self.get_series(name).dtype)

    @abstractmethod
    def get_endpoint_values(self, name: Hashable) -> list[Any]:
        """Return the first and the last value of the column `name`, or an empty list if there are no rows."""

    def expand_selector(self, selector: Any) -> list[Hashable] | None:
        """Return the column names that `selector` matches, or None if it is not a selector of the library."""
        return None

    def is_column_selection(self, argument: Any) -> bool:
        """Return whether `argument` selects existing columns without transforming them."""
        return not self.is_row_values(argument)

    def is_row_values(self, argument: Any) -> bool:
        """Return whether `argument` supplies one value per row, rather than a column name."""
        return hasattr(argument, "__len__") and not isinstance(argument, str) and not self.has_column(argument)

    def read_column(self, name: Hashable, coded: bool = False) -> Column:
        return self.decode_series(name, self.get_series(name), coded)

    def get_text_dictionary(self, name: Hashable) -> tuple[Any, Ints] | None:
        """Return the distinct values of the plain text column `name`, if the frame stores it by them; otherwise None.

        The result is an Arrow array, and each row's index into it, which is -1 for null.
        """
        return None

    def read_role_columns(self, argument: Any, role: str, coded: bool = True) -> list[tuple[Column, Hashable | None]]:
        named_columns = []
        for name, series in self._get_role_series(argument, role):
            if len(series) != self.row_count:
                raise FrameclustError(
                    f"{role} has {len(series):,} values, but the frame has {self.row_count:,} rows. "
                    "Pass one per row, or a column name."
                )
            if role == GROUP_KEY_ROLE:
                column = self.decode_group_key("group" if name is None else name, series)
            else:
                column = self.decode_series(role if name is None else name, series, coded)
            named_columns.append((column, name))
        return named_columns

    def _get_role_series(self, argument: Any, role: str) -> list[tuple[Hashable | None, Any]]:
        """Return the name (or None) and the native series of each column that the `argument` for `role` selects."""
        if not self.is_row_values(argument):
            self.require_column(argument)
            return [(argument, self.get_series(argument))]
        is_one_dimensional = getattr(argument, "ndim", 1) == 1 and len(getattr(argument, "shape", ())) <= 1
        if not is_one_dimensional or isinstance(argument, set | dict):
            shape_text = f" of shape {argument.shape}" if hasattr(argument, "shape") else ""
            raise FrameclustError(
                f"{role} must be a column name or one value per row, but got a {type(argument).__name__}{shape_text}."
            )
        return self.convert_external_values(argument, role)

    # In-memory implementations, which a partitioned frame overrides

    def reduce_partitions[Result](
        self, map_partition: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply `map_partition` to each partition in one pass, and combine the results in order with `merge`.

        A partition is an in-memory frame with the columns of `select_columns`, and may be empty. There is at least one.
        Both functions may run on other threads or in other processes.
        """
        return map_partition(self)

    def collect(self) -> Frame:
        """Return the columns of `select_columns` in memory if this process reads them. Raise if they cannot fit."""
        return self

    def get_stored_column_name(self, argument: Any) -> Any:
        """Return what to pass to a partition's `read_role_columns` for `argument`, a role of `select_columns`."""
        return argument

    def get_value_statistics(self, column: Column, argument: Any) -> ColumnStatistics:
        """Return the statistics of `column`, which was read from the per-row values `argument`."""
        return ColumnStatistics(column)

    def is_functionally_dependent(self, name: Hashable, codes: Ints, arguments: list[Any]) -> bool:
        """Return whether the column `name` is constant among rows with equal `codes`, ignoring negative codes.

        `codes` has one entry per row, and was read from the role or key `arguments`.
        """
        valid_rows = np.flatnonzero(codes[: self.row_count] >= 0)
        values = self.read_column(name).values[valid_rows]
        valid_codes = codes[valid_rows]
        first_row_by_code = find_first_occurrences(valid_codes, valid_codes.max(initial=0) + 1)
        return np.array_equal(values[first_row_by_code[valid_codes]], values, equal_nan=True)

    def build_groups(self, keys: list[tuple[Column, Any]], other_frame: Frame | None) -> Groups:
        """Group the rows by `keys`: pairs of a key column and the argument that it was read from."""
        return Groups.from_keys([column for column, _ in keys])

    def build_source(self, rows: Rows, role_arguments: Mapping[Hashable, Any], other_frame: Frame | None) -> Source:
        """Return the source of all rows of this frame and of `other_frame`.

        `rows` has the columns as they were read, and `role_arguments` the argument that each role was read from.
        """
        return rows

    def build_row_result(self, source: Source, parts: list[Deferred], template: RowValues) -> Any:
        """Build a table with one row per frame row from `parts`, the `RowValues` of the chunks of `source`.

        `template` has the same columns and no rows.
        """
        return self.build_row_table(RowValues.concatenate(*parts).scatter_columns(0, self.row_count))

    # Writing

    @abstractmethod
    def build_table(self, keys: NamedColumns, columns: NamedColumns) -> Any:
        """Build a native table of `columns`, whose rows `keys` identify."""

    def build_scores(self, keys: NamedColumns, name: str, values: ColumnValues) -> Any:
        """Build the native result for the score `name`, which has one of `values` for each group in `keys`."""
        return self.build_table(keys, [(name, values)])

    def build_row_table(self, columns: NamedColumns) -> Any:
        """Build a native table of `columns`, which have one value per frame row."""
        return self.build_table([], columns)

    def build_row_subset_table(self, row_values: RowValues) -> Any:
        """Build a native table of only the rows in `row_values`, in the order that they have there."""
        row_count = len(row_values.positions)
        renumbered = RowValues(np.arange(row_count), row_values.columns)
        return self.build_table([], renumbered.scatter_columns(0, row_count))

    @abstractmethod
    def get_row_labels(self) -> Column:
        """Return the label of each row, for the axes of a labeled matrix."""


def make_ungroupable_error(name: Hashable, dtype: Any) -> FrameclustError:
    """Return the error for the column `name`, whose values of `dtype` cannot be compared for equality."""
    return ColumnError(
        f"The values of column {name!r} ({dtype}) cannot serve as labels or keys. Cast them to text.", name
    )


def make_duplicate_column_error(name: Hashable) -> FrameclustError:
    """Return the error for a `name` that several columns share."""
    return ColumnError(f"Several columns are named {name!r}. Rename them, or pass them in exclude=.", name)


def deduplicate_column_names(keys: NamedColumns, columns: NamedColumns) -> NamedColumns:
    """Return `keys` and then `columns` with unique string names. A name that recurs later gets `_` appended."""
    used_names: set[str] = set()
    renamed_columns: NamedColumns = []
    for name, values in reversed([*keys, *columns]):
        unique_name = str(name)
        while unique_name in used_names:
            unique_name += "_"
        used_names.add(unique_name)
        renamed_columns.append((unique_name, values))
    return renamed_columns[::-1]
