"""The limits that the user sets: `bounds=` on scores, and `ranges=` on columns."""

from collections.abc import Hashable, Mapping
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.scalars import TIMESTAMP_TYPES, canonicalize_value, format_scalar
from frameclust.gate.findings import Finding, Interval, format_limits
from frameclust.indices import INDICES, Index
from frameclust.reports import scores
from frameclust.support.errors import FrameclustError, format_count, require_choice
from frameclust.support.typing import Bools

Bounds = Mapping[str, tuple[float | None, float | None]]
Ranges = Mapping[Any, tuple[Any, Any]]

COUNT_NAMES = ("rows", "clusters", "smallest", "coverage")  # the first columns of `evaluate`


def parse_intervals(option_name: str, option: Bounds | Ranges | None) -> dict[Any, Interval]:
    """Convert each (low, high) of `option` to floats: infinite for None, and seconds for a time."""
    if not isinstance(option, Mapping | None):
        raise FrameclustError(f"{option_name}= takes a dict of (low, high) by name; got {option!r}.")
    intervals = {}
    for name, pair in (option or {}).items():
        low = high = np.nan
        if isinstance(pair, tuple | list) and len(pair) == 2 and any(limit is not None for limit in pair):
            low = _parse_limit(pair[0], -np.inf)
            high = _parse_limit(pair[1], np.inf)
        if not low <= high:
            raise FrameclustError(
                f"The {option_name} of {name!r} must be (low, high), with None for no limit; got {pair!r}."
            )
        intervals[name] = low, high
    return intervals


def _parse_limit(limit: Any, default: float) -> float:
    """Return `limit` as a float, `default` if it is None, or NaN if it has an unsupported type."""
    if limit is None:
        return default
    if isinstance(limit, date | np.datetime64):
        timestamp = np.datetime64(canonicalize_value(limit).removesuffix("+00:00"), "us")
        return float(timestamp.astype(np.int64) / 1e6)
    if isinstance(limit, timedelta):
        return limit.total_seconds()
    return float(limit) if isinstance(limit, Real) else np.nan


def resolve_bounded_indices(bounds: Mapping[str, Interval], has_truth: bool) -> list[Index]:
    """Validate the names in `bounds`, and return their indices except the silhouette."""
    for name in bounds:
        require_choice("score", name, (*COUNT_NAMES, *INDICES))
    return scores.resolve_indices([name for name in bounds if name not in (*COUNT_NAMES, "silhouette")], has_truth)


def check_score(label: Hashable | None, name: str, score: float, bounds: Interval) -> Finding:
    """Compare the `score` called `name` with `bounds`. An undefined score fails."""
    low, high = bounds
    score_text = "undefined" if np.isnan(score) else format_scalar(score, "floats")
    message = f"{name} is {score_text}; expected {format_limits(low, high, '{:g}'.format)}"
    return Finding(label, name, message, score, low, high, "passed" if low <= score <= high else "failed")


def find_rows_outside(column: Column, interval: Interval) -> Bools:
    """Return a mask of the rows of `column` whose value is outside `interval`, at the precision of its dtype."""
    is_float32 = column.epsilon > 1e-10
    low, high = np.array(interval, np.float32 if is_float32 else float)
    values = column.to_floats()
    return (values < low) | (values > high)


def check_range(template: Column, extremes: Interval, outside_count: float, interval: Interval) -> Finding:
    """Report on a column with the given `extremes`, of which `outside_count` rows are outside `interval`."""
    minimum, maximum = extremes
    low, high = interval
    value_type = template.value_type

    def format_value(value: float) -> str:
        return format_scalar(value, value_type) if np.isfinite(value) else str(value)

    observed = "it has no value"
    if not np.isnan(maximum):
        observed = f"values run from {format_value(minimum)} to {format_value(maximum)}"
    if outside_count:
        observed += f", with {format_count(outside_count, 'row')} outside"
    expected = format_limits(low, high, format_value if value_type in TIMESTAMP_TYPES else "{:g}".format)
    furthest_value = minimum if low - minimum > maximum - high else maximum
    message = f"{observed}; expected {expected}"
    return Finding(template.name, "range", message, furthest_value, low, high, "failed" if outside_count else "passed")
