"""Migrate the content of a baseline from format 1 to format 2. The checks on statistics that it lacks are skipped."""

from typing import Any

import numpy as np

from frameclust.data.scalars import TIMESTAMP_TYPES
from frameclust.gate.series import FLOAT32_ROUNDING
from frameclust.metrics.format_1 import migrate_categories, migrate_fitted_metric
from frameclust.support.serialization import Content, restore_tuples

# Format 1 did not record the number of batches. With this number, their variation has about its original effect.
_ASSUMED_BATCH_COUNT = 20.0


def migrate_baseline(content: Content) -> Content:
    """Return format-1 `content` in format 2."""
    value_types = {restore_tuples(feature["name"]): feature["holds"] for feature in content["metric"]["features"]}
    groups = [_migrate_group(group, value_types) for group in content["groups"]]
    return content | {
        "metric": migrate_fitted_metric(content["metric"]),
        "label_as_is": True,
        "columns": [content["label"], *value_types, *content["by"]],
        "ignored": None,
        "batches": None,
        "salt": "",
        "groups": groups,
    }


def _migrate_group(group: Content, value_types: dict[Any, str]) -> Content:
    """Keep the variation between named batches, and drop the variation that was estimated from the row order."""
    named_variations = [variation["columns"] for variation in group["natural"] if variation["named"]]
    column_batch_sds = named_variations[0] if named_variations else [{}] * len(group["records"])
    records = []
    for record, batch_sds in zip(group["records"], column_batch_sds, strict=True):
        value_type = value_types.get(restore_tuples(record["watch"]["name"]), "text")
        records.append(_migrate_record(record, batch_sds, value_type))
    records[0]["watch"]["role"] = "label"
    return group | {"records": records, "checks": {}, "spectrum": None}


def _migrate_record(record: Content, batch_sds: dict[str, float], value_type: str) -> Content:
    """Migrate the statistics of one column. `batch_sds` has each check's standard deviation between batches."""
    defaults: Content = {
        "role": "feature",
        "series": "",
        "repeats": 1.0,
        "drifts": False,
        "salt": "",
        "grows": False,
        "fences": [],
        "absurd": [],
        "moves_on": False,
        "label_signal": [],
    }
    profile = defaults | record["watch"]
    checks = {
        name: [*map(float, values), float(batch_sds.get(name, 0)), _ASSUMED_BATCH_COUNT]
        for name, values in record["checks"].items()
    }
    if profile["values"] is None:
        profile, checks = _migrate_numeric_profile(profile, checks, value_type)
    else:
        profile["values"] = migrate_categories(restore_tuples(profile["values"]), value_type)
    return {"watch": profile, "checks": checks, "spectrum": None}


def _migrate_numeric_profile(profile: Content, checks: Content, value_type: str) -> tuple[Content, Content]:
    """Derive the fences, and keep the checks that still apply.

    Format 1 counted the values just outside the 1% and 99% quantiles. That count is an upper bound for the values
    outside fences at twice the distance from the median.
    """
    low, high = profile["marks"][:2]
    median = profile["marks"][5]
    margin = (high - low) / 50 + FLOAT32_ROUNDING * abs(median)
    is_timestamp = value_type in TIMESTAMP_TYPES
    profile = profile | {
        "fences": [2 * low - median - margin, 2 * high - median + margin],
        "absurd": [-np.inf, np.inf],
        "moves_on": is_timestamp,
    }
    if is_timestamp:
        return profile, {"nulls": checks["nulls"]}
    if high > low:
        return profile, checks
    return profile, {name: checks[name] for name in ("nulls", "below", "above")}
