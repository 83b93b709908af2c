"""Convert Arrow arrays to columns and back. The polars and pandas adapters use this for Arrow-backed columns."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, NOMINAL, ORDINAL
from frameclust.data.kinds.ordinal import merge_category_orders
from frameclust.data.scalars import TEMPORAL_TYPES, TIMESTAMP_TYPES, TZ_AWARE_TYPE, ValueType, to_hashable
from frameclust.data.segments import bounds_to_slices, sizes_to_bounds
from frameclust.data.table import ColumnValues, NamedColumns, to_object_array
from frameclust.frames.adapters.base import (
    Frame,
    deduplicate_column_names,
    make_duplicate_column_error,
    make_ungroupable_error,
)
from frameclust.frames.adapters.numbers import (
    choose_exact_number_origin,
    decode_floats,
    decode_integers,
    decode_small_integers,
    make_unreadable_column,
)
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MAX_SORTED_FEATURE_CATEGORIES = 1 << 16  # a column with more is most likely an identifier, so sorting is wasted
_FLOAT_PRECISION = 15  # in decimal digits
_MAX_OPERAND_PRECISION = 75  # a difference has one more digit, and Arrow's limit is 76
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)

# The first predicate that matches an Arrow type determines its value type.
_PREDICATES_BY_VALUE_TYPE: dict[ValueType, tuple[Callable[[Any], bool], ...]] = {
    "floats": (pa.types.is_floating, pa.types.is_decimal),
    "integers": (pa.types.is_integer,),
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    "booleans": (pa.types.is_boolean,),
    TZ_AWARE_TYPE: (lambda arrow_type: pa.types.is_timestamp(arrow_type) and bool(arrow_type.tz),),
    "datetimes": (pa.types.is_timestamp,),
    "dates": (pa.types.is_date,),
    "times": (pa.types.is_time,),
    "durations": (pa.types.is_duration,),
}


class ArrowFrame(Frame):
    """The adapter for a `pyarrow.Table`."""

    def __init__(self, table: pa.Table) -> None:
        self.native = table
        self.column_names = table.column_names

    @property
    def row_count(self) -> int:
        return int(self.native.num_rows)

    def get_series(self, name: Hashable) -> Any:
        if self.column_names.count(name) > 1:
            raise make_duplicate_column_error(name)
        return self.native.column(name)

    def convert_external_values(self, values: Any, role: str) -> list[tuple[Hashable | None, Any]]:
        return [convert_external_to_arrow(values, role)]

    def get_endpoint_values(self, name: Hashable) -> list[Any]:
        if not self.row_count:
            return []
        array = self.get_series(name)
        return [array[0].as_py(), array[-1].as_py()]

    def decode_series(self, name: Hashable, series: Any, coded: bool) -> Column:
        return decode_arrow_array(name, series, coded)

    def build_table(self, keys: NamedColumns, columns: NamedColumns) -> Any:
        return pa.table({name: to_arrow_array(values) for name, values in deduplicate_column_names(keys, columns)})

    def get_row_labels(self) -> Column:
        return make_row_position_column(self.row_count)

    def get_dtype_name(self, name: Hashable) -> str:
        return str(self.get_series(name).type)


def make_row_position_column(row_count: int) -> Column:
    """Return the row labels 0 to `row_count` - 1, for a frame that has no index."""
    return Column("row", NOMINAL, np.arange(row_count), "integers", categories=np.arange(row_count))


def convert_external_to_arrow(values: Any, role: str) -> tuple[Hashable | None, Any]:
    """Return the name (or None) and the Arrow array of `values`: a list, array or Series passed for `role`."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return None, values
    try:
        array = values.to_arrow() if hasattr(values, "to_arrow") else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise FrameclustError(f"The values of {role} cannot be read ({error}). Give them all one type.") from None
    return getattr(values, "name", None) or None, array


# Arrow to Column


def get_arrow_value_type(arrow_type: pa.DataType) -> ValueType:
    """Return the value type that corresponds to `arrow_type`, or "other"."""
    for value_type, predicates in _PREDICATES_BY_VALUE_TYPE.items():
        for predicate in predicates:
            if predicate(arrow_type):
                return value_type
    return "other"


def decode_arrow_array(name: Hashable, array: Any, coded: bool, dtype: Any = None) -> Column:
    """Convert an Arrow `array`, which may be chunked, to a column; if `coded`, to codes of sorted categories.

    `dtype` is the native dtype in which results write the column's values.
    """
    if pa.types.is_dictionary(array.type):
        return _decode_dictionary_array(name, array, dtype)
    if pa.types.is_run_end_encoded(array.type):
        return _decode_run_end_array(name, array, coded, dtype)
    if isinstance(array.type, pa.BaseExtensionType):
        return _decode_extension_array(name, array, coded, dtype)
    value_type = get_arrow_value_type(array.type)
    if coded or value_type in ("text", "booleans"):
        return _factorize_array(name, array, value_type, dtype, always_sort=coded)
    if pa.types.is_decimal(array.type):
        return _decode_decimal_array(name, array, dtype)
    if value_type == "floats":
        return decode_floats(name, array.to_numpy(zero_copy_only=False), dtype)
    if value_type == "other":
        return _decode_other_array(name, array, dtype)
    return _decode_integer_backed_array(name, array, value_type, dtype)


def _decode_run_end_array(name: Hashable, array: Any, coded: bool, dtype: Any) -> Column:
    """Decode one value for each run of `array`, and repeat it. Arrow's own decoder lacks many value types."""
    run_values = []
    run_lengths = [np.empty(0, np.int64)]
    for chunk in _get_chunks(array):
        runs = slice(chunk.find_physical_offset(), chunk.find_physical_offset() + chunk.find_physical_length())
        run_ends = np.minimum(chunk.run_ends[runs].to_numpy() - np.int64(chunk.offset), len(chunk))
        run_values.append(chunk.values[runs])
        run_lengths.append(np.diff(run_ends, prepend=0))
    column = decode_arrow_array(name, pa.chunked_array(run_values, array.type.value_type), coded, dtype)
    return replace(column, values=column.values.repeat(np.concatenate(run_lengths), axis=0))


def _decode_extension_array(name: Hashable, array: Any, coded: bool, dtype: Any) -> Column:
    """Decode an `array` of an extension type by its storage, unless the type gives the storage another meaning."""
    arrow_type = array.type
    storage = pa.chunked_array([chunk.storage for chunk in _get_chunks(array)], arrow_type.storage_type)
    if isinstance(arrow_type, pa.Bool8Type):
        return decode_arrow_array(name, storage.cast(pa.bool_()), coded, dtype)
    if arrow_type.extension_name == "pandas.period" and not coded:
        return decode_arrow_array(name, pa.array(array.to_pandas().array.to_timestamp()), coded)
    column = decode_arrow_array(name, storage, coded, dtype)
    if not coded or column.value_type == "text":
        return column
    categories = pa.array(column.categories, arrow_type.storage_type)
    return replace(column, value_type="other", categories=arrow_type.wrap_array(categories))


def _decode_decimal_array(name: Hashable, array: Any, dtype: Any) -> Column:
    """Convert a decimal `array` to a continuous column, relative to an origin if a float64 would lose its digits."""
    floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    scale = max(array.type.scale, 0)
    limits = pc.min_max(array).as_py() if array.type.precision > _FLOAT_PRECISION else {}
    origin = choose_exact_number_origin(limits.get("min") or 0, limits.get("max") or 0, has_fractions=scale > 0)
    if not origin or np.nanmax(np.abs(floats)) >= 10.0 ** (_MAX_OPERAND_PRECISION - scale - 1):
        return decode_floats(name, floats, dtype)
    wide_type = pa.decimal256(_MAX_OPERAND_PRECISION, scale)
    offsets = pc.subtract(array.cast(wide_type), pa.scalar(origin, wide_type))
    floats = offsets.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return replace(decode_floats(name, floats, dtype), origin=origin)


def _decode_integer_backed_array(name: Hashable, array: Any, value_type: ValueType, dtype: Any) -> Column:
    """Convert an integer or temporal `array` to a continuous column. Temporal values are measured in seconds."""
    missing_mask = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    ticks_per_second = 1
    if value_type in TEMPORAL_TYPES:
        if value_type == "dates":
            array = array.cast(pa.timestamp("s"), safe=False)
        ticks_per_second = TICKS_PER_SECOND[array.type.unit]
        dtype = array.type
        array = array.cast(pa.int32() if array.type.bit_width == 32 else pa.int64())
    if missing_mask is not None:
        array = array.fill_null(0)
    integers = array.to_numpy(zero_copy_only=False)
    return decode_integers(name, integers, missing_mask, dtype, value_type, ticks_per_second)


def _get_chunks(array: Any) -> list[Any]:
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def _combine_chunks(array: Any) -> Any:
    """Return `array` as one contiguous array, without a copy if it has only one chunk."""
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def _extract_codes(dictionary_array: Any) -> Array:
    """Return the indices of `dictionary_array` as a NumPy int32 array, with -1 for null."""
    indices = dictionary_array.indices
    if indices.type != pa.int32():
        indices = indices.cast(pa.int32())
    if indices.null_count:
        indices = indices.fill_null(-1)
    return indices.to_numpy()


def _extract_categories(dictionary_array: Any) -> Any:
    """Return the dictionary of `dictionary_array`. Views are cast, because few Arrow kernels support them."""
    categories = dictionary_array.dictionary
    if pa.types.is_binary_view(categories.type):
        return categories.cast(pa.large_binary())
    return categories.cast(pa.large_string()) if pa.types.is_string_view(categories.type) else categories


def _sort_arrow_categories(column: Column) -> Column:
    """Recode `column`, whose categories are an Arrow array, so that they are in ascending order."""
    # `call_function` bypasses the Python wrappers, which dominate the cost when there are few categories.
    sort_order = pc.call_function("array_sort_indices", [column.categories])
    ranks = sort_order.to_numpy().argsort()
    if (ranks[1:] > ranks[:-1]).all():
        return column
    return column.recode(ranks, pc.call_function("array_take", [column.categories, sort_order]))


def sort_categories(column: Column) -> Column:
    """Recode `column` so that its NumPy or pandas categories are sorted; by their text, if they are not comparable."""
    try:
        sort_order = column.categories.argsort()
    except TypeError, ValueError:
        sort_order = np.array([str(category) for category in column.categories]).argsort()
    return column.recode(sort_order.argsort(), column.categories.take(sort_order))


def _factorize_array(name: Hashable, array: Any, value_type: ValueType, dtype: Any, always_sort: bool) -> Column:
    """Convert `array` to a nominal column. Very many categories are left unsorted, unless `always_sort` is set."""
    if value_type == "integers" and not array.null_count:
        integer_column = decode_small_integers(name, array.to_numpy(), dtype)
        if integer_column is not None:
            return integer_column
    if pa.types.is_floating(array.type):
        # Arrow treats NaN as a value and -0.0 as distinct from 0.0, so map them to null and to 0.0.
        floats = array.to_numpy(zero_copy_only=False).astype(np.float64) + 0.0
        array = pa.array(floats, from_pandas=True)
    if pa.types.is_decimal(array.type) and array.type.bit_width < 128:  # these lack most kernels
        array = array.cast(pa.decimal128(array.type.precision, array.type.scale))
    if not len(array):
        array = _combine_chunks(array)  # encoding an empty chunked array would leave no chunk to combine
    if pa.types.is_null(array.type):
        array = array.cast(pa.string())
    try:
        encoded = _combine_chunks(pc.dictionary_encode(array))
        column = Column(name, NOMINAL, _extract_codes(encoded), value_type, dtype, _extract_categories(encoded))
        if always_sort or len(column.categories) <= _MAX_SORTED_FEATURE_CATEGORIES:
            return _sort_arrow_categories(column)
        return column
    except pa.ArrowNotImplementedError:
        if not pa.types.is_nested(array.type):
            raise make_ungroupable_error(name, array.type) from None
        column = decode_nested_values(name, array.to_pylist(), dtype)
        if pa.types.is_map(array.type):  # Arrow cannot infer this type from its Python values
            column.categories = pa.array(column.categories, array.type)
        return column


def decode_nested_values(name: Hashable, values: Iterable[Any], dtype: Any = None) -> Column:
    """Convert lists or structs, which neither Arrow nor pandas can factorize, to a nominal column. None is missing."""
    code_by_key: dict[Hashable, int] = {None: -1}
    categories: list[Any] = []
    codes = []
    for value in values:
        key = to_hashable(value)
        if key not in code_by_key:
            code_by_key[key] = len(categories)
            categories.append(value)
        codes.append(code_by_key[key])
    column = Column(name, NOMINAL, np.array(codes, np.int32), "other", dtype, to_object_array(categories))
    return sort_categories(column)


def _decode_dictionary_array(name: Hashable, array: Any, dtype: Any) -> Column:
    """Convert a dictionary-encoded `array` to a column with declared categories: ordinal if it is ordered.

    Each chunk has its own dictionary, which may contain nulls and duplicates. Arrow's `unify_dictionaries` rejects
    nulls and never widens the indices, so the entries of all dictionaries are factorized together instead.
    """
    chunks = _get_chunks(array)
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in chunks], array.type.value_type)
    entries = decode_arrow_array(name, dictionaries, True, dtype)
    dictionary_bounds = sizes_to_bounds(np.array([len(chunk.dictionary) for chunk in chunks], np.int64))
    dictionary_slices = bounds_to_slices(dictionary_bounds)
    if array.type.ordered:
        entries = _order_dictionary_entries(entries, dictionary_slices)
    codes = np.empty(len(array), np.int32)
    start = 0
    for chunk, dictionary_slice in zip(chunks, dictionary_slices, strict=True):
        code_by_index = np.append(entries.values[dictionary_slice], -1).astype(np.int32)  # index -1 is a null
        codes[start : start + len(chunk)] = code_by_index[_extract_codes(chunk)]
        start += len(chunk)
    return replace(entries, values=codes, is_known_complete=False, has_declared_categories=True)


def _order_dictionary_entries(entries: Column, dictionary_slices: list[slice]) -> Column:
    """Return `entries` as an ordinal column, whose order agrees with that of each of its `dictionary_slices`."""
    orders = {tuple(entries.values[dictionary_slice].tolist()) for dictionary_slice in dictionary_slices}
    code_orders = [[code for code in dict.fromkeys(order) if code >= 0] for order in orders]
    merged_order = code_orders[0] if len(code_orders) == 1 else merge_category_orders(entries.name, code_orders)
    ordered_codes = np.array(merged_order, np.int64)
    ranks = np.full(len(entries.categories), -1)
    ranks[ordered_codes] = np.arange(len(ordered_codes))
    return replace(entries.recode(ranks, entries.categories.take(ordered_codes)), kind=ORDINAL)


def _decode_other_array(name: Hashable, array: Any, dtype: Any) -> Column:
    """Convert an `array` of no scalar value type: numeric lists become vectors, and most others are unreadable."""
    arrow_type = array.type
    if pa.types.is_null(arrow_type):
        return Column(name, CONTINUOUS, np.full(len(array), np.nan), "floats", dtype)
    if not isinstance(arrow_type, _LIST_TYPES):
        return make_unreadable_column(name, len(array), dtype)
    element_type = arrow_type.value_type
    scalar_type = getattr(element_type, "value_type", element_type)  # the elements may be dictionary-encoded
    if pa.types.is_null(element_type) or get_arrow_value_type(scalar_type) == "text":
        return replace(make_unreadable_column(name, len(array), dtype), value_type="lists of text")
    if get_arrow_value_type(element_type) not in ("floats", "integers"):
        return make_unreadable_column(name, len(array), dtype)
    return _decode_numeric_lists(name, array, dtype)


def _decode_numeric_lists(name: Hashable, array: Any, dtype: Any) -> Column:
    """Convert an `array` of numeric lists to a vector column; it is unreadable unless all have one positive length."""
    length_range = pc.min_max(pc.list_value_length(array)).as_py()
    width = length_range["min"]
    if width is None:  # every list is null, which fits a template of any width
        return Column(name, CONTINUOUS, np.full(len(array), np.nan), "floats", dtype)
    if not width or width != length_range["max"]:
        return make_unreadable_column(name, len(array), dtype)
    elements = pc.list_flatten(array)
    if not pa.types.is_floating(elements.type):
        elements = elements.cast(pa.float64(), safe=False)
    valid_vectors = elements.to_numpy(zero_copy_only=False).reshape(-1, width)
    if not array.null_count:
        return decode_floats(name, valid_vectors, dtype)
    vectors = np.full((len(array), width), np.nan, valid_vectors.dtype)
    vectors[array.is_valid().to_numpy(zero_copy_only=False)] = valid_vectors
    return decode_floats(name, vectors, dtype)


# Result columns to Arrow


def to_arrow_array(values: ColumnValues) -> Any:
    """Convert the result column `values` to an Arrow array, with null for missing or undefined values."""
    if not isinstance(values, Column):
        return _convert_numpy_to_arrow(values)
    column = values
    if column.is_coded:
        return _convert_coded_to_arrow(column)
    if column.values.ndim == 2:
        elements = pa.array(column.values.ravel())
        missing_mask = pa.array(~column.get_valid_mask())
        return pa.FixedSizeListArray.from_arrays(elements, column.values.shape[1], mask=missing_mask)
    if column.value_type in TEMPORAL_TYPES:
        return _convert_temporal_to_arrow(column)
    return pa.array(column.values + float(column.origin), from_pandas=True)


def _convert_coded_to_arrow(column: Column) -> Any:
    """Return the category of each row of `column`."""
    try:
        categories = column.categories if isinstance(column.categories, pa.Array) else pa.array(column.categories)
    except pa.ArrowInvalid, pa.ArrowTypeError:  # the unused categories of a loaded metric may be digests
        return _convert_numpy_to_arrow(to_object_array(column.get_category_values(column.values)))
    return categories.take(pa.array(column.values, mask=column.values < 0))


def _convert_numpy_to_arrow(values: Array) -> Any:
    """Convert the NumPy array `values` to Arrow. Objects become strings if they mix strings with other types."""
    element_types = set(map(type, values)) - {type(None)} if values.dtype == object else set()
    if element_types == {int} and None not in values and max(values) >= 2**63:  # pair counts can overflow int64
        return pa.array(values, pa.decimal128(38, 0))
    if len(element_types) > 1 and str in element_types:  # column names of mixed types
        return pa.array([None if value is None else str(value) for value in values])
    array = pa.array(values, from_pandas=True)
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


def _convert_temporal_to_arrow(column: Column) -> Any:
    """Convert a `column` of seconds since its origin to an Arrow timestamp, time or duration array."""
    # Use microseconds at least, because a mean may be a fraction of a coarser unit.
    unit = "ns" if getattr(column.dtype, "unit", None) == "ns" else "us"
    ticks_per_second = TICKS_PER_SECOND[unit]
    # The ticks of the origin or of an offset alone may overflow int64, so the whole seconds are added first.
    fractions, seconds = np.modf(np.nan_to_num(column.values))
    fraction_ticks = np.round(fractions * ticks_per_second).astype(np.int64)
    ticks = (seconds.astype(np.int64) + column.origin) * ticks_per_second + fraction_ticks
    if column.value_type in TIMESTAMP_TYPES:
        arrow_type = pa.timestamp(unit, getattr(column.dtype, "tz", None))
    elif column.value_type == "times":
        arrow_type = pa.time64(unit)
    else:
        arrow_type = pa.duration(unit)
    return pa.array(ticks, arrow_type, mask=np.isnan(column.values))
