"""The adapter for eager and lazy polars frames."""

from collections.abc import Collection, Hashable, Iterable
from functools import cached_property, reduce
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, NOMINAL, ORDINAL
from frameclust.data.scalars import TEMPORAL_TYPES, ValueType
from frameclust.data.table import ColumnValues, NamedColumns
from frameclust.frames.adapters import arrow
from frameclust.frames.adapters.base import Frame, deduplicate_column_names, make_ungroupable_error
from frameclust.frames.adapters.numbers import (
    choose_exact_number_origin,
    decode_floats,
    decode_small_integers,
    make_unreadable_column,
)
from frameclust.support.errors import FrameclustError

_128_BIT_INTEGERS = (pl.Int128, pl.UInt128)  # Arrow and NumPy have no such type
_MAX_PREFETCHED_COLUMNS = 32  # fetching this many Series at once takes a few microseconds, even if few are read

# Creating a Series takes microseconds however short it is, so a result with at least this many columns, and fewer
# rows than that, is built row by row and transposed.
_TRANSPOSE_THRESHOLD = 64


class PolarsFrame(Frame):
    """The adapter for a DataFrame, or for a LazyFrame of which only the used columns are collected.

    `collected` has the columns of a lazy `frame` that `select_columns` has collected.
    """

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, collected: pl.DataFrame | None = None) -> None:
        self.native = frame
        if isinstance(frame, pl.DataFrame):
            self.column_names = list(frame.columns)
            self.eager_frame = frame
        else:
            self.column_names = list(frame.collect_schema())
            self.eager_frame = pl.DataFrame() if collected is None else collected

    def select_columns(self, names: Collection[Hashable], arguments: Iterable[Any]) -> Frame:
        """Collect all needed columns of a lazy frame together, because a second run may order the rows differently."""
        if self.eager_frame is self.native:
            return self
        required_names = set(names)
        for argument in arguments:
            if isinstance(argument, pl.Expr):
                has_multiple_outputs = argument.meta.has_multiple_outputs()
                required_names.update(self.column_names if has_multiple_outputs else argument.meta.root_names())
        if self.eager_frame.width and required_names.issubset(self.eager_frame.columns):
            return self
        indices = [index for index, name in enumerate(self.column_names) if name in required_names]
        if not indices and self.column_names:
            indices = [0]  # the row count needs one column
        return PolarsFrame(self.native, self.native.select(pl.nth(indices)).collect())

    @property
    def row_count(self) -> int:
        return self.eager_frame.height

    @cached_property
    def _prefetched_series(self) -> dict[Hashable, pl.Series]:
        """All columns by name if the frame is eager and narrow; otherwise empty."""
        if self.eager_frame is not self.native or len(self.column_names) > _MAX_PREFETCHED_COLUMNS:
            return {}
        return dict(zip(self.column_names, self.eager_frame.get_columns(), strict=True))

    def get_series(self, name: Hashable) -> pl.Series:
        if self._prefetched_series:
            return self._prefetched_series[name]
        return self.eager_frame.get_column(str(name))

    def expand_selector(self, selector: Any) -> list[Hashable] | None:
        if not isinstance(selector, pl.Expr):
            return None
        if not selector.meta.is_column_selection():
            raise FrameclustError(
                f"columns= and exclude= take names or selectors, not {selector}. Add it with with_columns()."
            )
        return list(cs.expand_selector(self.native, selector, strict=False))

    def is_row_values(self, argument: Any) -> bool:
        return isinstance(argument, pl.Expr) or super().is_row_values(argument)

    def is_column_selection(self, argument: Any) -> bool:
        if isinstance(argument, pl.Expr):
            return argument.meta.is_column_selection()
        return super().is_column_selection(argument)

    def convert_external_values(self, values: Any, role: str) -> list[tuple[Hashable | None, Any]]:
        if isinstance(values, pl.Expr):
            return [(series.name, series) for series in self.eager_frame.select(values)]
        if isinstance(values, pl.Series):
            return [(values.name or None, values)]
        return [arrow.convert_external_to_arrow(values, role)]

    def get_endpoint_values(self, name: Hashable) -> list[Any]:
        if not self.row_count:
            return []
        series = self.get_series(name)
        return [series[0], series[-1]]

    def decode_group_key(self, name: Hashable, series: Any) -> Column:
        if isinstance(series, pl.Series) and series.dtype.is_float() and series.is_nan().any():
            return _factorize_by_rank(name, series)  # polars groups NaN and null separately
        return super().decode_group_key(name, series)

    def decode_series(self, name: Hashable, series: Any, coded: bool) -> Column:
        if isinstance(series, pl.Series):
            return decode_polars_series(name, series, coded)
        return arrow.decode_arrow_array(name, series, coded)

    def build_table(self, keys: NamedColumns, columns: NamedColumns) -> pl.DataFrame:
        all_columns = deduplicate_column_names(keys, columns)
        if len(all_columns) < _TRANSPOSE_THRESHOLD:
            return _build_frame_by_column(all_columns)
        blocks = []
        for is_short_floats, adjacent_columns in groupby(all_columns, lambda column: _is_short_float_array(column[1])):
            build_frame = _build_frame_by_row if is_short_floats else _build_frame_by_column
            blocks.append(build_frame(list(adjacent_columns)))
        return reduce(pl.DataFrame.hstack, blocks)

    def get_row_labels(self) -> Column:
        return arrow.make_row_position_column(self.row_count)


def decode_polars_series(name: Hashable, series: pl.Series, coded: bool) -> Column:
    """Convert `series` to a column called `name`; if `coded`, to codes of sorted categories."""
    dtype = series.dtype
    if isinstance(dtype, pl.Float64) and not coded:
        return decode_floats(name, series.to_numpy(), dtype)
    if coded and isinstance(dtype, (pl.Int64, pl.Int32)) and not series.null_count():
        integer_column = decode_small_integers(name, series.to_numpy(), dtype)
        if integer_column is not None:
            return integer_column
    if isinstance(dtype, pl.Enum):
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Column(name, ORDINAL, codes, "text", dtype, dtype.categories.to_arrow(), has_declared_categories=True)
    if coded and (isinstance(dtype, _128_BIT_INTEGERS) or dtype.is_nested()):
        return _factorize_by_rank(name, series)
    if isinstance(dtype, _128_BIT_INTEGERS):
        return _decode_128_bit_integers(name, series)
    if isinstance(dtype, pl.List | pl.Array) and isinstance(dtype.inner, _128_BIT_INTEGERS):
        series = series.cast(pl.List(pl.Float64))
    if dtype == pl.Object and coded:
        raise make_ungroupable_error(name, dtype)
    has_nested_elements = isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_nested()
    if dtype == pl.Object or isinstance(dtype, pl.Struct) or has_nested_elements:
        return make_unreadable_column(name, len(series), dtype)
    array = series.to_arrow(compat_level=pl.CompatLevel.newest())
    column = arrow.decode_arrow_array(name, array, coded, dtype)
    return NOMINAL.convert_column(column) if column.has_declared_categories else column


def _decode_128_bit_integers(name: Hashable, series: pl.Series) -> Column:
    """Convert `series` to a continuous column. It has no origin if it has both signs, so no subtraction wraps."""
    limits: list[Any] = [series.min() or 0, series.max() or 0]
    origin = choose_exact_number_origin(*limits)
    offsets = series - pl.Series([origin], dtype=series.dtype)
    return Column(name, CONTINUOUS, offsets.cast(pl.Float64).to_numpy(), "integers", series.dtype, origin=origin)


def _factorize_by_rank(name: Hashable, series: pl.Series) -> Column:
    """Convert `series` to a nominal column whose codes are dense ranks, with polars' own equality and order."""
    ranks = series.rank("dense").cast(pl.Int32).fill_null(0).to_numpy()
    categories = _PolarsCategories(series.drop_nulls().unique().sort())
    value_type: ValueType = "integers" if series.dtype.is_integer() else "other"
    return Column(name, NOMINAL, ranks - 1, value_type, series.dtype, categories)


class _PolarsCategories:
    """The array interface that `Column.categories` needs, for a `series` whose dtype only polars can represent."""

    def __init__(self, series: pl.Series) -> None:
        self.series = series

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, indices: Any) -> _PolarsCategories:
        return _PolarsCategories(self.series[indices])

    take = __getitem__

    def tolist(self) -> list[Any]:
        """Return the categories as Python values."""
        return self.series.to_list()


def _is_short_float_array(values: ColumnValues) -> bool:
    """Return whether `values` is a non-empty, unmasked float64 array that is shorter than `_TRANSPOSE_THRESHOLD`."""
    return type(values) is np.ndarray and values.dtype == float and 0 < len(values) < _TRANSPOSE_THRESHOLD


def _build_frame_by_column(columns: NamedColumns) -> pl.DataFrame:
    """Build a DataFrame by creating one Series for each of `columns`."""
    return pl.DataFrame([to_polars_series(str(name), values) for name, values in columns])


def _build_frame_by_row(columns: NamedColumns) -> pl.DataFrame:
    """Build a DataFrame of the float `columns` by creating its transpose, which has one Series per result row."""
    transposed = pl.DataFrame(np.array([values for _, values in columns]), orient="row", nan_to_null=True)
    return transposed.transpose(column_names=[str(name) for name, _ in columns])


def to_polars_series(name: str, values: ColumnValues) -> pl.Series:
    """Convert the result column `values` to a Series. NaN becomes null, because `NaN >= 0.2` is true in polars."""
    if not isinstance(values, Column):
        if values.dtype == float:
            return pl.Series(name, values, nan_to_null=True)
        return pl.Series(name, arrow.to_arrow_array(values))
    column = values
    if column.values.ndim == 1 and not column.is_coded and column.value_type not in TEMPORAL_TYPES:
        return to_polars_series(name, column.to_floats())
    if isinstance(column.categories, _PolarsCategories):
        codes = pl.Series(column.values).replace(-1, None)
        return column.categories.series.gather(codes).alias(name)
    series = pl.Series(name, arrow.to_arrow_array(column))
    if column.is_coded and isinstance(column.dtype, pl.DataType):
        return series.cast(column.dtype)
    return series
