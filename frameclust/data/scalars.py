"""The types, canonical forms and formatting of single values."""

from datetime import date, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any, Literal

import numpy as np
import pandas as pd

# The library-independent type of a column's values. These strings appear in messages and in saved files.
type ValueType = Literal[
    "floats",
    "integers",
    "booleans",
    "text",
    "dates",
    "datetimes",
    "datetimes with a time zone",
    "datetimes with or without a time zone",  # saved format 1 does not record which
    "times",
    "durations",
    "lists of text",
    "other",
]

TZ_AWARE_TYPE: ValueType = "datetimes with a time zone"
TZ_UNKNOWN_TYPE: ValueType = "datetimes with or without a time zone"
NUMERIC_TYPES = ("floats", "integers", "booleans")
TIMESTAMP_TYPES = ("dates", "datetimes", TZ_AWARE_TYPE, TZ_UNKNOWN_TYPE)
TEMPORAL_TYPES = (*TIMESTAMP_TYPES, "times", "durations")
_COMPARABLE_TYPE_GROUPS = (NUMERIC_TYPES, ("dates", "datetimes", TZ_UNKNOWN_TYPE), (TZ_AWARE_TYPE, TZ_UNKNOWN_TYPE))


def is_comparable(first_type: str, second_type: str) -> bool:
    """Return whether distances are defined between values of the `ValueType`s `first_type` and `second_type`."""
    if first_type == second_type:
        return True
    return any(first_type in type_group and second_type in type_group for type_group in _COMPARABLE_TYPE_GROUPS)


def canonicalize_value(value: Any) -> Any:
    """Return a JSON-serializable form of `value` that is independent of its library, time unit, zone and scale."""
    if type(value) is str or (type(value) is tuple and {str}.issuperset(map(type, value))):  # the most frequent cases
        return value
    if isinstance(value, date | np.datetime64):
        return _canonicalize_timestamp(pd.Timestamp(value))
    if isinstance(value, timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, Decimal) and value.is_finite():
        return _canonicalize_decimal(value)
    value = to_hashable(value)
    if isinstance(value, tuple):
        return tuple(map(canonicalize_value, value))
    is_json_scalar = value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))
    return value if is_json_scalar else str(value)


def _canonicalize_timestamp(timestamp: pd.Timestamp) -> str:
    """Return `timestamp` in ISO format: in UTC if it has a time zone, and as a date if it is a naive midnight."""
    if timestamp.tz:
        timestamp = timestamp.tz_convert("UTC")
    return timestamp.isoformat(" ").removesuffix(" 00:00:00")


def _canonicalize_decimal(value: Decimal) -> int | float | str:
    """Return the finite `value` as an int or a float if that loses no digits, and otherwise as text."""
    if value == int(value):
        return int(value)
    if Decimal(repr(float(value))) == value:
        return float(value)
    return f"{value:f}".rstrip("0")


def to_hashable(value: Any) -> Any:
    """Return `value` as a valid dict key: lists, arrays, sets and structs as tuples, NumPy scalars as Python ones."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(to_hashable, value))
    if isinstance(value, dict):
        return tuple(map(to_hashable, value.values()))
    if isinstance(value, set | frozenset):
        return tuple(sorted(map(to_hashable, value), key=str))
    return value.item() if isinstance(value, np.generic) else value


def format_scalar(value: float, value_type: str) -> str:
    """Return `value` as text. If `value_type` is temporal, `value` is in seconds and is formatted as that type."""
    if value_type in TIMESTAMP_TYPES:
        return _format_timestamp(value, value_type)
    if value_type == "times" or (value_type == "durations" and abs(value) >= 60):
        return str(timedelta(seconds=round(value)))
    if value_type == "durations":
        return f"{value:.4g} s"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _format_timestamp(epoch_seconds: float, value_type: str) -> str:
    """Return `epoch_seconds` as a date or a datetime, according to `value_type`."""
    text = str(np.datetime64(round(epoch_seconds), "s")).replace("T", " ")
    if value_type == "dates":
        return text[: len("YYYY-MM-DD")]
    return f"{text} UTC" if value_type == TZ_AWARE_TYPE else text
