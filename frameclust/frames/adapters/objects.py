"""Inspect and convert arrays of Python objects, such as the cells that pandas reads from a spreadsheet."""

from collections.abc import Hashable
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd

from frameclust.data.column import Column, make_infinite_value_error
from frameclust.data.scalars import ValueType
from frameclust.data.table import to_object_array
from frameclust.frames.adapters.numbers import MAX_EXACT_DECIMAL, choose_exact_number_origin, decode_floats
from frameclust.support.errors import ColumnError
from frameclust.support.typing import Array

_TEMPORAL_CLASSES = (date, time, timedelta, np.datetime64, np.timedelta64)


def contains_datetime(values: Array) -> bool:
    """Return whether any of `values` is a `datetime`, which pandas infers to be a date if it is beside one."""
    return any(issubclass(element_type, datetime) for element_type in set(map(type, values)))


def convert_dates_to_datetimes(values: Array) -> Array:
    """Replace each date in `values` by its midnight. After a date, Arrow would drop the time of every datetime."""
    return to_object_array(
        datetime.combine(value, time()) if isinstance(value, date) and not isinstance(value, datetime) else value
        for value in values
    )


def require_one_temporal_type(name: Hashable, values: Array) -> None:
    """Raise `ColumnError` if temporal `values` are mixed with numbers, or if only some of them have a time zone.

    Arrow would read such a number as microseconds since 1970, and such a naive datetime as UTC.
    """
    element_types = set(map(type, values))
    if not any(issubclass(element_type, _TEMPORAL_CLASSES) for element_type in element_types):
        return
    if any(map(_is_number_type, element_types)):
        number = next(value for value in values if _is_number_type(type(value)))
        raise ColumnError(
            f"Column {name!r} holds the number {number} among dates or times, as from a spreadsheet cell without a "
            "date format. Convert such cells, or pass the column in exclude=.",
            name,
        )
    if element_types != {date} and len({getattr(value, "tzinfo", None) is None for value in values}) > 1:
        raise ColumnError(
            f"Column {name!r} holds values with and without a time zone. Give all of them one, or leave the column "
            "out with exclude=.",
            name,
        )


def infer_mixed_value_type(values: Array) -> ValueType:
    """Return "floats" if all `values` are numbers, "text" if some are strings and all are hashable, else "other"."""
    element_types = set(map(type, values))
    if all(map(_is_number_type, element_types)):
        return "floats"
    has_strings = any(issubclass(element_type, str) for element_type in element_types)
    is_hashable = all(issubclass(element_type, Hashable) for element_type in element_types)
    return "text" if has_strings and is_hashable else "other"


def _is_number_type(element_type: type) -> bool:
    if element_type is np.timedelta64:  # a subclass of np.integer
        return False
    return issubclass(element_type, int | float | np.number) or element_type.__name__ in ("Decimal", "Fraction")


def decode_number_objects(name: Hashable, values: Array, valid_values: Array, value_type: ValueType) -> Column:
    """Convert an object array of numbers to a continuous column. `valid_values` are the non-missing `values`.

    Integers and decimals beyond float64 precision are stored relative to an origin.
    """
    try:
        valid_floats = valid_values.astype(float)
    except OverflowError:
        raise make_infinite_value_error(name) from None
    origin = 0
    is_large = MAX_EXACT_DECIMAL <= np.abs(valid_floats).max(initial=0) < np.inf
    if is_large and all(isinstance(value, int | np.integer | Decimal) for value in valid_values):
        numbers = [value if isinstance(value, Decimal) else int(value) for value in valid_values]
        origin = choose_exact_number_origin(min(numbers), max(numbers), has_fractions=value_type != "integers")
        valid_floats = np.array([number - origin for number in numbers], float)
    floats = np.full(len(values), np.nan)
    floats[~pd.isna(values)] = valid_floats
    return replace(decode_floats(name, floats, values.dtype), value_type=value_type, origin=origin)
