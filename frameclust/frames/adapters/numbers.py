"""Convert numeric NumPy arrays to columns, for the adapters of all libraries."""

from collections.abc import Hashable
from decimal import Decimal
from math import ceil, floor
from typing import Any

import numpy as np

from frameclust.data.column import EPSILON, Column
from frameclust.data.kinds import CONTINUOUS, NOMINAL, UNREADABLE, VECTOR
from frameclust.data.scalars import TIMESTAMP_TYPES, ValueType
from frameclust.support.typing import Array, Bools, Ints

MAX_EXACT_FLOAT_INTEGER = 2**53  # float64 represents every integer up to this one exactly
MAX_EXACT_DECIMAL = MAX_EXACT_FLOAT_INTEGER // 10**6  # float64 resolves six decimal places up to this magnitude

# Integers serve as their own codes if their span is below the row count, clamped to these bounds. An unused category
# costs as much as a row.
_MIN_SPAN_LIMIT = 256
_MAX_SPAN_LIMIT = 1 << 16

# Limits on the step to which an origin is rounded. They keep the offsets from it exact to a small fraction of a tick.
_MAX_ORIGIN_STEP = 1 << 25
_MAX_ORIGIN_STEP_TICKS = 1 << 44

_SECONDS_PER_DAY = 86_400
_EXCEL_DAY_ZERO = int(np.datetime64("1899-12-31", "s").astype(np.int64))  # the date of a cell that has only a time

_EPSILON_BY_ITEMSIZE = {2: float(np.finfo(np.float16).eps), 4: float(np.finfo(np.float32).eps)}


def make_unreadable_column(name: Hashable, row_count: int, dtype: Any = None) -> Column:
    """Return an all-missing placeholder of `row_count` rows for the column `name`, whose `dtype` has no kind."""
    return Column(name, UNREADABLE, np.full(row_count, np.nan), "other", dtype)


def decode_floats(name: Hashable, values: Array, dtype: Any) -> Column:
    """Return a continuous column for `values` of shape (rows,), or a vector column for shape (rows, width)."""
    epsilon = _EPSILON_BY_ITEMSIZE.get(values.itemsize, EPSILON)
    if values.ndim == 2:
        return Column(name, VECTOR, values, "floats", dtype, epsilon=epsilon)
    return Column(name, CONTINUOUS, np.asarray(values, np.float64), "floats", dtype, epsilon=epsilon)


def choose_origin(minimum: int, maximum: int, ticks_per_second: int = 1) -> int:
    """Return an origin for values from `minimum` to `maximum` ticks, in units of `ticks_per_second` ticks.

    Saved files contain the origin, so it is not `minimum` itself: it is rounded down to a step of up to their range.
    """
    max_step = min(_MAX_ORIGIN_STEP, _MAX_ORIGIN_STEP_TICKS // ticks_per_second)
    span = (maximum - minimum) // ticks_per_second if maximum > minimum else max_step
    step = 1 << (max(1, min(span, max_step)).bit_length() - 1)
    return minimum // ticks_per_second // step * step


def choose_exact_number_origin(minimum: int | Decimal, maximum: int | Decimal, *, has_fractions: bool = False) -> int:
    """Return an origin for integers or decimals from `minimum` to `maximum`, or 0 if a float64 is precise enough."""
    max_magnitude = max(-floor(minimum), ceil(maximum))
    if max_magnitude <= (MAX_EXACT_DECIMAL if has_fractions else MAX_EXACT_FLOAT_INTEGER):
        return 0
    if minimum <= 0 <= maximum:  # an origin would cost the values near 0 their precision
        return 0
    return choose_origin(floor(minimum), ceil(maximum))


def decode_integers(
    name: Hashable,
    integers: Ints,
    missing_mask: Bools | None,
    dtype: Any,
    value_type: ValueType = "integers",
    ticks_per_second: int = 1,
) -> Column:
    """Return a continuous column of `integers` divided by `ticks_per_second`, with NaN where `missing_mask` is True.

    Timestamps, and integers beyond float64 precision, are stored relative to an `origin` to keep differences exact.
    Datetimes that are all on Excel's day zero become times of day.
    """
    valid_integers = integers if missing_mask is None else integers[~missing_mask]
    origin = 0
    if len(valid_integers) and integers.itemsize == 8:
        minimum = int(valid_integers.min())
        maximum = int(valid_integers.max())
        is_timestamp = value_type in TIMESTAMP_TYPES and value_type != "dates"
        if value_type == "datetimes" and _is_on_excel_day_zero(minimum, maximum, ticks_per_second):
            integers = integers - _EXCEL_DAY_ZERO * ticks_per_second
            value_type = "times"
        elif is_timestamp or max(-minimum, maximum) > MAX_EXACT_FLOAT_INTEGER:
            origin = choose_origin(minimum, maximum, ticks_per_second)
            if maximum - origin * ticks_per_second < 2**64:
                # Subtract modulo 2**64, because the range of the values may overflow int64.
                integers = integers.view(np.uint64) - np.uint64(origin * ticks_per_second % 2**64)
            else:
                origin = 0
    values = integers.astype(np.float64) if ticks_per_second == 1 else integers / ticks_per_second
    if missing_mask is not None:
        values[missing_mask] = np.nan
    return Column(name, CONTINUOUS, values, value_type, dtype, origin=origin)


def _is_on_excel_day_zero(minimum: int, maximum: int, ticks_per_second: int) -> bool:
    """Return whether the timestamps from `minimum` to `maximum` ticks are all on 1899-12-31."""
    first_second = minimum // ticks_per_second - _EXCEL_DAY_ZERO
    last_second = maximum // ticks_per_second - _EXCEL_DAY_ZERO
    return first_second >= 0 and last_second < _SECONDS_PER_DAY


def decode_small_integers(name: Hashable, values: Ints, dtype: Any) -> Column | None:
    """Return a nominal column that uses `values`, or their offsets, as codes; None if they span a wide range."""
    if not len(values):
        return None
    span_limit = min(max(len(values), _MIN_SPAN_LIMIT), _MAX_SPAN_LIMIT)
    if values.dtype == np.int64:
        # Viewed as unsigned, negative values are huge, so one pass checks both bounds.
        unsigned_maximum = int(np.maximum.reduce(values.view(np.uint64)))
        if unsigned_maximum < span_limit:
            categories = np.arange(unsigned_maximum + 1)
            return Column(name, NOMINAL, values, "integers", dtype, categories, is_known_complete=True)
    minimum = int(values.min())
    maximum = int(values.max())
    if maximum - minimum >= span_limit:
        return None
    offset_dtype = values.dtype if values.itemsize == 8 else np.int64
    codes = np.subtract(values, minimum, dtype=offset_dtype).astype(np.int32)
    return Column(name, NOMINAL, codes, "integers", dtype, np.array(range(minimum, maximum + 1), values.dtype))
