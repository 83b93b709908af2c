"""Migrate the content of a fitted metric from format 1 to format 2."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pandas as pd

from frameclust.data.scalars import TZ_UNKNOWN_TYPE, canonicalize_value
from frameclust.support.privacy import HIGH_CARDINALITY_THRESHOLD
from frameclust.support.serialization import Content

# Format 1 wrote the categories of these value types with `str()`.
_PARSERS_BY_VALUE_TYPE: dict[str, Callable[[str], Any]] = {
    "dates": pd.Timestamp,
    "datetimes": pd.Timestamp,
    "durations": pd.Timedelta,
    "floats": Decimal,
}


def migrate_fitted_metric(content: Content) -> Content:
    """Return format-1 `content` in format 2."""
    settings = content["settings"]
    if content["metric"] == "MinkowskiVDM":
        settings = settings | {"missing": "skip"}  # the only behavior in format 1
    return content | {"settings": settings, "features": list(map(_migrate_column, content["features"]))}


def _migrate_column(content: Content) -> Content:
    """Fill in what format 1 lacked: it did not clean text, compress outliers or record time zones."""
    value_type = content["holds"]
    migrated: Content = content | {
        "kind": {"name": content["kind"]},
        "holds": TZ_UNKNOWN_TYPE if value_type == "datetimes" else value_type,
        "cleaning": "none",
        "deviation": None,
        "gap_at": None,
        "gap_height": None,
    }
    categories = content["levels"]
    if categories:
        migrated["levels"] = migrate_categories(categories, value_type)
        if len(categories) > HIGH_CARDINALITY_THRESHOLD:
            # The row counts are unknown, so every category is redacted as rare if the metric is saved again.
            migrated["row_counts"] = [0] * len(categories)
    return migrated


def migrate_categories(categories: Sequence[Any], value_type: str) -> list[Any]:
    """Return the canonical values of the `categories` that format 1 saved for a column of `value_type`."""
    if value_type not in _PARSERS_BY_VALUE_TYPE:
        return list(categories)
    return [_migrate_category(category, _PARSERS_BY_VALUE_TYPE[value_type]) for category in categories]


def _migrate_category(category: Any, parse: Callable[[str], Any]) -> Any:
    """Return the canonical value of `category` if it is the `str()` of a result of `parse`, or else `category`."""
    if not isinstance(category, str) or category in ("inf", "-inf"):
        return category
    try:
        parsed = parse(category)
    except ValueError, ArithmeticError:
        return category
    # A period such as "2024Q1" also parses as a timestamp, but it does not start with that timestamp's date.
    is_period = parse is pd.Timestamp and not category.startswith(str(parsed)[:10])
    return category if is_period else canonicalize_value(parsed)
