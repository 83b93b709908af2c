"""`Finding`: one row of a report."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from frameclust.support.errors import format_value

type Outcome = Literal["passed", "warning", "failed"]
type Interval = tuple[float, float]


class Segment(NamedTuple):
    """The rows in which a categorical `column` has one canonical `value`."""

    column: Hashable
    value: Any

    def __str__(self) -> str:
        return f"{self.column} = {format_value(self.value)}"


class Finding(NamedTuple):
    """The result of one check, in the unit of the checked quantity."""

    column: Hashable | None
    check: str
    message: str
    seen: float = np.nan
    low: float = np.nan
    high: float = np.nan
    outcome: Outcome = "failed"
    segment: Segment | None = None
    key: Any = None  # the `StatisticKey`, if the finding is of a statistic
    score: float = np.inf  # the deviation from the expected value, divided by its limit
    history: tuple[float, ...] = ()  # the baseline's values; only if the check did not pass


def format_proportion(proportion: float) -> str:
    """Format `proportion` as a percentage, with enough digits to distinguish it from 0% and from 100%."""
    if 0 < proportion < 0.01:
        return f"{100 * proportion:.2g}%"
    return f"{proportion:.2%}" if 0.99 < proportion < 1 else f"{proportion:.1%}"


def format_limits(low: float, high: float, format_number: Callable[[float], str]) -> str:
    """Describe the interval from `low` to `high`, either of which may be infinite."""
    if low == -np.inf:
        return "any value" if high == np.inf else f"at most {format_number(high)}"
    if high == np.inf:
        return f"at least {format_number(low)}"
    return f"{format_number(low)} to {format_number(high)}"
