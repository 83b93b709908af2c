"""The package's exception and warning classes, argument checks, and formatting helpers for messages."""

import inspect
import warnings
from collections.abc import Hashable, Iterable
from datetime import date, time, timedelta
from difflib import get_close_matches
from numbers import Integral
from types import FrameType
from typing import Any

_INTERNAL_PACKAGES = ("frameclust", "polars")  # polars is on the call stack when it evaluates an expression
_MAX_LISTED_CHOICES = 30


class FrameclustError(ValueError):
    """Invalid or unsupported input. The message states the cause and how to fix it."""


class ColumnError(FrameclustError):
    """A `FrameclustError` whose `column` attribute is the name of the column that caused it."""

    # `column` has a default because unpickling passes only `message`, and restores the attributes afterwards.
    def __init__(self, message: str, column: Hashable = None) -> None:
        super().__init__(message)
        self.column = column


class FrameclustWarning(UserWarning):
    """Rows or columns were excluded, or a result is undefined."""


def emit_warning(message: str) -> None:
    """Emit `message` as a `FrameclustWarning`, attributed to the first stack frame in the user's code."""
    frame = inspect.currentframe()
    stack_level = 1
    while frame and _is_internal_frame(frame):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, FrameclustWarning, stacklevel=stack_level)


def _is_internal_frame(frame: FrameType) -> bool:
    """Return whether the stack `frame` runs code from one of `_INTERNAL_PACKAGES`."""
    module_name = frame.f_globals.get("__name__", "")
    return module_name.partition(".")[0] in _INTERNAL_PACKAGES


def format_value(value: Any) -> str:
    """Return `repr(value)`, or `str(value)` for a date, time or duration. A time of midnight is omitted."""
    if isinstance(value, date | time | timedelta):
        return str(value).removesuffix(" 00:00:00")
    return repr(value)


def format_list(values: Iterable[Any], max_items: int = 12) -> str:
    """Return the first `max_items` of `values`, separated by commas and followed by the count of any others."""
    texts = list(map(format_value, values))
    joined = ", ".join(texts[:max_items])
    omitted_count = len(texts) - max_items
    return f"{joined} and {omitted_count} more" if omitted_count > 0 else joined


def format_count(count: float, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`, as in '1 row' and '2,000 rows'."""
    plural_suffix = "" if count == 1 else "s"
    return f"{count:,.0f} {noun}{plural_suffix}"


def make_unknown_name_error(subject: str, name: Any, choices: Iterable[Any]) -> FrameclustError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest match if there is one.

    `subject` is what `name` should identify, such as "metric" or "column".
    """
    choices_by_lowercase = {str(choice).lower(): choice for choice in choices}
    close_matches = get_close_matches(str(name).lower(), choices_by_lowercase, n=1)
    if close_matches:
        hint = f"Did you mean {choices_by_lowercase[close_matches[0]]!r}?"
    else:
        hint = f"Choose from {format_list(choices_by_lowercase.values(), _MAX_LISTED_CHOICES)}."
    return FrameclustError(f"Unknown {subject} {name!r}. {hint}")


def require_choice(subject: str, name: Any, choices: Iterable[Any]) -> None:
    """Raise `FrameclustError` unless `name` is in `choices`. `subject` is what it identifies, such as "metric"."""
    if name not in list(choices):  # a list also accepts an unhashable `name`
        raise make_unknown_name_error(subject, name, choices)


def require_integer(parameter_name: str, value: Any, minimum: int) -> int:
    """Return `value` as an `int`. Raise `FrameclustError` if it is a boolean, not an integer, or below `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise FrameclustError(f"{parameter_name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)
