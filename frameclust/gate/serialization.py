"""The saved format of a `Baseline`. Every key in this module is fixed by users' files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from frameclust.gate import format_1, format_2
from frameclust.gate.baseline import Baseline
from frameclust.gate.group_format import deserialize_group, pack_array, serialize_group, unpack_array
from frameclust.gate.reading import Schema
from frameclust.metrics.serialization import deserialize_fitted_metric, serialize_fitted_metric
from frameclust.support.serialization import Content, SavedFormat, register_format, restore_tuples


def serialize_baseline(baseline: Baseline, *, lossless: bool) -> Content:
    """Return the content of `baseline`. `lossless` applies to its metric; the rest was redacted when recorded."""
    schema = baseline.schema
    return {
        "metric": _map_profiles(serialize_fitted_metric(baseline.metric, lossless=lossless), _pack_profiles),
        "label": schema.label_name,
        "label_is_text": schema.is_label_text,
        "label_as_is": schema.is_label_verbatim,
        "noise": list(schema.noise_labels),
        "identifiers": list(map(list, schema.identifiers.items())),
        "seed": schema.seed,
        "by": baseline.by,
        "columns": baseline.columns,
        "ignored": baseline.ignored,
        "batches": baseline.batches,
        "salt": baseline.salt,
        "groups": [serialize_group(key, group) for key, group in baseline.groups.items()],
    }


def deserialize_baseline(content: Content) -> Baseline:
    """Return the `Baseline` that `content` describes."""
    metric = deserialize_fitted_metric(_map_profiles(content["metric"], _unpack_profiles))
    schema = Schema(
        features=metric.features,
        identifiers=dict(restore_tuples(content["identifiers"])),
        label_name=restore_tuples(content["label"]),
        is_label_text=content["label_is_text"],
        is_label_verbatim=content["label_as_is"],
        noise_labels=content["noise"],
        seed=content["seed"],
    )
    return Baseline(
        metric=metric,
        schema=schema,
        by=list(restore_tuples(content["by"])),
        groups={restore_tuples(group["key"]): deserialize_group(group) for group in content["groups"]},
        columns=list(restore_tuples(content["columns"])),
        ignored=content["ignored"],
        batches=restore_tuples(content["batches"]),
        salt=content["salt"],
    )


def _map_profiles(metric: Content, convert: Callable[[Any], Any]) -> Content:
    """Convert the class profiles in the content of a fitted `metric`. They would be most of the file's size."""
    features = [
        feature if feature["profiles"] is None else feature | {"profiles": convert(feature["profiles"])}
        for feature in metric["features"]
    ]
    return metric | {"features": features}


def _pack_profiles(profiles: Any) -> Content:
    return {"shape": list(np.shape(profiles)), "values": pack_array(profiles, "<f8")}


def _unpack_profiles(content: Any) -> Any:
    """Unpack `content`, unless it comes from a migrated file and so is not packed."""
    return unpack_array(content["values"], "<f8").reshape(content["shape"]) if isinstance(content, dict) else content


_MIGRATIONS = {1: format_1.migrate_baseline, 2: format_2.migrate_baseline}
register_format(SavedFormat("baseline", Baseline, serialize_baseline, deserialize_baseline, _MIGRATIONS))
