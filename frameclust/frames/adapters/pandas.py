"""The adapter for pandas frames."""

from collections.abc import Collection, Hashable, Iterable
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL, ORDINAL
from frameclust.data.scalars import TEMPORAL_TYPES, TZ_AWARE_TYPE, ValueType
from frameclust.data.table import ColumnValues, NamedColumns, RowValues
from frameclust.frames.adapters import arrow, objects
from frameclust.frames.adapters.base import Frame, make_duplicate_column_error
from frameclust.frames.adapters.numbers import (
    decode_floats,
    decode_integers,
    decode_small_integers,
    make_unreadable_column,
)
from frameclust.support.copying import copy_with_attributes
from frameclust.support.errors import FrameclustError
from frameclust.support.names import MISSING_NAME, normalize_name

_FLOAT_DTYPES = np.dtype(np.float64), np.dtype(np.float32)

# Creating a Series takes microseconds, so the columns of a short frame are read and written as blocks (2-D arrays).
_MAX_BLOCK_COPY_ROWS = 16_384  # copying more rows costs more than creating a Series for each column
_MAX_BLOCK_CAST_ROWS = 4096  # the same limit when integer columns are cast along with the floats
_MIN_BLOCK_READ_COLUMNS = 4
_MIN_DTYPE_BLOCK_COLUMNS = 24  # selecting the columns of one dtype costs as much as creating a dozen Series

# Keyed by the result of `pd.api.types.infer_dtype`.
_VALUE_TYPE_BY_INFERRED_DTYPE: dict[str, ValueType] = {
    "string": "text",
    "mixed": "text",
    "mixed-integer": "text",
    "boolean": "booleans",
    "integer": "integers",
    **dict.fromkeys(("floating", "mixed-integer-float", "decimal", "empty"), "floats"),
    **dict.fromkeys(("datetime", "datetime64", "period"), "datetimes"),
    **dict.fromkeys(("timedelta", "timedelta64"), "durations"),
    "date": "dates",
    "time": "times",
}


class PandasFrame(Frame):
    """The adapter for a DataFrame.

    Results are indexed by their keys, except that the first `group_column_count` keys are written as columns, as
    `groupby(as_index=False)` requests.
    """

    def __init__(self, frame: pd.DataFrame, group_column_count: int = 0) -> None:
        self.native = frame
        self.column_names = list[Hashable](frame.columns.tolist())
        if frame.columns.nlevels > 1 or frame.columns.hasnans:
            self.column_names = list(map(normalize_name, self.column_names))
        self.group_column_count = group_column_count
        self._prefetched_columns: dict[Hashable, Any] = {}  # arrays or Series that `select_columns` extracted

    @property
    def row_count(self) -> int:
        return len(self.native)

    def select_columns(self, names: Collection[Hashable], arguments: Iterable[Any]) -> Frame:
        """Prefetch the columns `names` of a short frame; if that is most columns, extract its floats as blocks."""
        column_count = len(self.column_names)
        has_duplicate_names = column_count > len(self._column_name_set)
        if self.row_count > _MAX_BLOCK_COPY_ROWS or has_duplicate_names:
            return self
        prefetched_columns = {}
        if column_count >= _MIN_BLOCK_READ_COLUMNS and 2 * len(names) > column_count:
            prefetched_columns = self._extract_float_columns()
        for name in names:
            if name not in prefetched_columns and name in self._column_name_set:
                prefetched_columns[name] = self._look_up_column(name)
        return copy_with_attributes(self, _prefetched_columns=prefetched_columns)

    @cached_property
    def _dtypes(self) -> list[Any]:
        """The dtype of each column, in the order of `column_names`."""
        return self.native.dtypes.tolist()

    def _extract_float_columns(self) -> dict[Hashable, Any]:
        """Return the NumPy float columns as arrays by name, or an empty dict if extracting blocks would be slower."""
        if len(self.column_names) >= _MIN_DTYPE_BLOCK_COLUMNS:
            arrays = {}
            for float_dtype in _FLOAT_DTYPES:
                arrays.update(self._extract_columns_of_dtype(float_dtype))
            return arrays
        if self.row_count > _MAX_BLOCK_CAST_ROWS:
            return {}
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "if" for dtype in self._dtypes):
            return {}
        columns = zip(self.column_names, self._dtypes, self.native.to_numpy().T, strict=True)
        return {name: values.astype(dtype, copy=False) for name, dtype, values in columns if dtype.kind == "f"}

    def _extract_columns_of_dtype(self, dtype: np.dtype) -> dict[Hashable, Any]:
        """Return all columns of `dtype` by name, as views of one block."""
        indices = [index for index, column_dtype in enumerate(self._dtypes) if column_dtype is dtype]
        if not indices:
            return {}
        is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
        indexer = slice(indices[0], indices[-1] + 1) if is_contiguous else indices  # a slice avoids a copy
        block = self.native.iloc[:, indexer].to_numpy()
        return {self.column_names[index]: values for index, values in zip(indices, block.T, strict=True)}

    def require_column(self, name: Any) -> None:
        """Raise an error unless `name` is the name of a column or of an index level."""
        if self.has_column(name):
            return
        is_index_level = name is not None and isinstance(name, Hashable) and name in self.native.index.names
        if not is_index_level:
            super().require_column(name)

    def get_series(self, name: Hashable) -> Any:
        if not self.has_column(name):
            return self.native.index.get_level_values(name)
        series = self._prefetched_columns[name] if name in self._prefetched_columns else self._look_up_column(name)
        if series.ndim > 1:
            raise make_duplicate_column_error(name)
        return series

    def _look_up_column(self, name: Hashable) -> Any:
        """Return the column `name`, or a DataFrame if several columns have that name."""
        levels = name if isinstance(name, tuple) else (name,)
        if not any(level is MISSING_NAME for level in levels):
            return self.native[name]
        # pandas does not find every kind of null by NaN.
        is_match = [column_name == name for column_name in self.column_names]
        return self.native.iloc[:, is_match].squeeze(axis="columns")

    def convert_external_values(self, values: Any, role: str) -> list[tuple[Hashable | None, Any]]:
        if isinstance(values, pd.Series):
            return [(values.name, self._align_series(values, role))]
        if hasattr(values, "to_arrow") or isinstance(values, pa.Array | pa.ChunkedArray):
            name, array = arrow.convert_external_to_arrow(values, role)
            return [(name, pd.Series(pd.arrays.ArrowExtensionArray(array)))]
        is_numeric_array = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
        if is_numeric_array and not np.ma.isMaskedArray(values):
            return [(None, values)]
        return [(getattr(values, "name", None), pd.Series(values, copy=False))]

    def get_endpoint_values(self, name: Hashable) -> list[Any]:
        series = self.get_series(name)
        values = getattr(series, "array", series)  # a prefetched column may already be a NumPy array
        return [values[0], values[-1]] if len(values) else []

    def _align_series(self, series: pd.Series[Any], role: str) -> Any:
        """Return `series`, the argument for `role`, in the order of the frame's index, which it must cover."""
        index = self.native.index
        if series.index.equals(index):
            return series
        if not (index.is_unique and series.index.is_unique and index.isin(series.index).all()):
            raise FrameclustError(
                f"{role} is a Series of {len(series):,} values whose index does not match that of the frame's "
                f"{len(index):,} rows. Align it first, or pass .to_numpy() to match the rows by position."
            )
        return series.reindex(index)

    def decode_series(self, name: Hashable, series: Any, coded: bool) -> Column:
        return decode_pandas_series(name, series, coded)

    def build_table(self, keys: NamedColumns, columns: NamedColumns) -> pd.DataFrame:
        column_keys = keys[: self.group_column_count]
        index_keys = keys[self.group_column_count :]
        return _build_dataframe([*column_keys, *columns], _build_index(index_keys))

    def build_scores(self, keys: NamedColumns, name: str, values: ColumnValues) -> Any:
        if self.group_column_count:
            return super().build_scores(keys, name, values)
        return pd.Series(to_pandas_array(values), _build_index(keys), name=name)

    def build_row_table(self, columns: NamedColumns) -> pd.DataFrame:
        return _build_dataframe(columns, self.native.index)

    def build_row_subset_table(self, row_values: RowValues) -> Any:
        """Index the table by row label; on Dask by position, because the client does not have the index."""
        index = self.native.index[row_values.positions] if self.in_memory else row_values.positions
        return super().build_row_subset_table(row_values).set_axis(index)

    def get_row_labels(self) -> Column:
        index = self.native.index
        return Column(index.name, NOMINAL, np.arange(len(index)), "other", categories=index.to_flat_index())


# pandas to Column


def decode_pandas_series(name: Hashable, series: Any, coded: bool) -> Column:
    """Convert `series`, which may also be an Index or a NumPy array, to a column; if `coded`, to category codes."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        values = series if isinstance(series, np.ndarray) else series.to_numpy()
        return _decode_numpy_array(name, values, coded)
    array = series.array
    if isinstance(dtype, pd.CategoricalDtype):
        value_type = _get_value_type(array.categories.inferred_type, array.categories)
        kind = ORDINAL if dtype.ordered else NOMINAL
        codes = array.codes.astype(np.int32)
        return Column(name, kind, codes, value_type, dtype, array.categories, has_declared_categories=True)
    if isinstance(dtype, pd.SparseDtype):
        return _decode_sparse_array(name, array, coded)
    if coded and isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return _factorize_values(name, array, "other")
    if isinstance(dtype, pd.IntervalDtype):
        return make_unreadable_column(name, len(array))
    if isinstance(dtype, pd.PeriodDtype):
        return _decode_numpy_array(name, array.to_timestamp().to_numpy(), coded)
    if hasattr(array, "__arrow_array__") or isinstance(dtype, pd.DatetimeTZDtype):
        return arrow.decode_arrow_array(name, pa.array(array), coded, dtype)
    return _decode_numpy_array(name, np.asarray(array), coded)


def _decode_sparse_array(name: Hashable, array: Any, coded: bool) -> Column:
    """Convert the `SparseArray` `array` to a column. `to_dense` alone would cast a missing value to an integer."""
    missing_mask = np.asarray(array.isna())
    if array.dtype.subtype.kind not in "iub" or not missing_mask.any():
        return _decode_numpy_array(name, array.to_dense(), coded)
    values = np.zeros(len(array), array.dtype.subtype)
    values[array.sp_index.indices] = array.sp_values
    return arrow.decode_arrow_array(name, pa.array(values, mask=missing_mask), coded)


def _get_value_type(inferred_dtype: str, values: Any) -> ValueType:
    """Return the value type of the non-missing `values`, for which `infer_dtype` returned `inferred_dtype`."""
    if inferred_dtype.startswith("datetime") and len(values) and getattr(values[0], "tzinfo", None):
        return TZ_AWARE_TYPE
    return _VALUE_TYPE_BY_INFERRED_DTYPE.get(inferred_dtype, "other")


def _decode_numpy_array(name: Hashable, values: Any, coded: bool) -> Column:
    """Convert the NumPy array `values` to a column; if `coded`, to category codes."""
    dtype = values.dtype
    if not dtype.isnative:
        values = values.astype(dtype.newbyteorder())
    match dtype.kind:
        case "f" if coded:
            return _factorize_values(name, values.astype(float, copy=False), "floats")
        case "f":
            return decode_floats(name, values, dtype)
        case "i" | "u" if coded:
            return decode_small_integers(name, values, dtype) or _factorize_values(name, values, "integers")
        case "i" | "u":
            return decode_integers(name, values, None, dtype)
        case "b":
            return Column(name, NOMINAL, values.astype(np.int32), "booleans", dtype, np.array([False, True]))
        case "m" | "M":
            return arrow.decode_arrow_array(name, pa.array(values), coded, dtype)
        case "O":
            return _decode_object_array(name, values, coded)
    return _factorize_values(name, values, "other") if coded else make_unreadable_column(name, len(values))


def _factorize_values(name: Hashable, values: Any, value_type: ValueType) -> Column:
    """Convert the NumPy or pandas array `values` to a nominal column with sorted categories."""
    try:
        codes, categories = pd.factorize(values)
    except TypeError:  # unhashable values, such as lists
        return arrow.decode_nested_values(name, np.where(pd.isna(values), None, values))
    return arrow.sort_categories(Column(name, NOMINAL, codes, value_type, categories=categories))


def _decode_object_array(name: Hashable, values: Any, coded: bool) -> Column:
    """Convert the object array `values` to a column according to the types of its elements."""
    inferred_dtype = pd.api.types.infer_dtype(values)
    valid_values = values if inferred_dtype == "string" else values[~pd.isna(values)]
    if len(valid_values) < len(values):
        inferred_dtype = pd.api.types.infer_dtype(valid_values)  # NaT among numbers would make them "mixed"
    value_type = _get_value_type(inferred_dtype, valid_values)
    if inferred_dtype.startswith("mixed") and value_type == "text":
        value_type = objects.infer_mixed_value_type(valid_values)
    if value_type == "dates" and objects.contains_datetime(valid_values):
        return _decode_object_array(name, objects.convert_dates_to_datetimes(values), coded)

    if coded or value_type in ("text", "booleans"):
        return _factorize_values(name, values, value_type)
    if value_type in ("floats", "integers"):
        return objects.decode_number_objects(name, values, valid_values, value_type)
    if inferred_dtype == "period":
        return decode_pandas_series(name, pd.Series(values).infer_objects(), coded)
    objects.require_one_temporal_type(name, valid_values)
    try:
        return arrow.decode_arrow_array(name, pa.array(values, from_pandas=True), coded)
    except pa.ArrowException, TypeError, OverflowError:
        return make_unreadable_column(name, len(values))


# Result columns to pandas


def to_pandas_array(values: ColumnValues) -> Any:
    """Convert the result column `values` to a NumPy or pandas array, in the dtype of its source column."""
    if not isinstance(values, Column):
        return _convert_masked_integers(values) if np.ma.isMaskedArray(values) else values
    column = values
    if column.values.ndim == 2:
        return np.fromiter(column.values, object, len(column.values))
    if column.is_coded:
        return _convert_coded_column(column)
    if column.value_type in TEMPORAL_TYPES:
        return arrow.to_arrow_array(column).to_pandas().array
    return column.values + float(column.origin)


def _convert_masked_integers(values: Any) -> Any:
    """Convert the masked integer array `values` to a nullable array, or to a plain one if nothing is masked."""
    missing_mask = np.ma.getmaskarray(values)
    return pd.arrays.IntegerArray(values.data, missing_mask) if missing_mask.any() else values.data


def _convert_coded_column(column: Column) -> Any:
    """Return the category of each row of `column` in its source dtype, or in a nullable one if that is needed."""
    dtype = column.dtype
    codes = column.values
    categories = column.categories
    is_categorical = isinstance(dtype, pd.CategoricalDtype) and isinstance(categories, pd.Index)
    if is_categorical and categories.equals(dtype.categories):
        return pd.Categorical.from_codes(codes, dtype=dtype)
    if isinstance(categories, pa.Array):
        categories = _convert_arrow_categories(categories, dtype)
    if isinstance(categories, np.ndarray) and isinstance(dtype, np.dtype) and codes.min(initial=0) >= 0:
        return categories[codes]
    categories = pd.Series(categories, copy=False)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype) and categories.dtype.kind in "iu" and dtype.kind in "iu":
        categories = categories.astype(dtype)
    is_non_nullable = isinstance(categories.dtype, np.dtype) and categories.dtype.kind in "iub"
    if is_non_nullable and codes.min(initial=0) < 0:
        categories = categories.convert_dtypes()
    return categories.array.take(codes, allow_fill=True)


def _convert_arrow_categories(categories: Any, dtype: Any) -> Any:
    """Convert the Arrow array `categories` to pandas, in the backend of their column's `dtype`."""
    if isinstance(dtype, pd.ArrowDtype):
        if not pa.types.is_dictionary(dtype.pyarrow_dtype):
            return pd.arrays.ArrowExtensionArray(categories)  # `take` does not support views or run-end encoding
    elif hasattr(dtype, "__from_arrow__"):
        return dtype.__from_arrow__(categories)
    return categories.to_pandas()


def _build_index(keys: NamedColumns) -> Any:
    """Return an Index for one key column, a MultiIndex for several, and None if `keys` is empty."""
    if not keys:
        return None
    arrays = [to_pandas_array(values) for _, values in keys]
    names = [name for name, _ in keys]
    if len(keys) == 1:
        return pd.Index(arrays[0], name=names[0], tupleize_cols=False)
    return pd.MultiIndex.from_arrays(arrays, names=names)


def _build_dataframe(columns: NamedColumns, index: Any) -> pd.DataFrame:
    """Build a DataFrame of `columns` with `index`. Adjacent columns of one dtype become one block if that is faster."""
    arrays = [values if type(values) is np.ndarray else to_pandas_array(values) for _, values in columns]
    blocks = [list(block) for _, block in groupby(arrays, _get_block_dtype)]
    names = pd.Index([name for name, _ in columns])
    if len(blocks) == 1 and _get_block_dtype(arrays[0]):
        return pd.DataFrame(np.array(arrays).T, index, names, copy=False)
    if 1 < len(blocks) < len(arrays) / _MIN_DTYPE_BLOCK_COLUMNS:
        frame = pd.concat([_build_dataframe(list(enumerate(block)), index) for block in blocks], axis=1)
    else:
        frame = pd.DataFrame(dict(enumerate(arrays)), index, copy=not all(map(_can_skip_copy, arrays)))
    frame.columns = names
    return frame


def _get_block_dtype(array: Any) -> str | None:
    """Return the dtype string of `array` if it is a plain, non-object NumPy array, and otherwise None."""
    return array.dtype.str if type(array) is np.ndarray and array.dtype != object else None


def _can_skip_copy(array: Any) -> bool:
    """Return whether `array` is long and writeable. A read-only array is a view of the user's frame."""
    return type(array) is np.ndarray and len(array) > _MAX_BLOCK_COPY_ROWS and array.flags.writeable
