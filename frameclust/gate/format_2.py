"""Migrate the content of a baseline from format 2, which has one record for all batches, to a single profile.

The variation between the batches becomes part of each statistic's sampling error.
"""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from frameclust.data.scalars import TIMESTAMP_TYPES
from frameclust.gate.baseline import GroupBaseline, Silhouette, redact_group_keys
from frameclust.gate.group_format import serialize_group
from frameclust.gate.hashing import hash_values, to_digests
from frameclust.gate.history import History, Measurement, Profile, StatisticKey
from frameclust.gate.profile import append_profiles
from frameclust.gate.reference import FENCE_FACTOR, KnownValues, LabelModel, LabelScores, Reference
from frameclust.gate.series import LABEL_SERIES_NAME, TABLE_KEY, SeriesKey
from frameclust.gate.statistics.base import MIN_EFFECT, encode_proportion
from frameclust.gate.statistics.labels import MAX_CATEGORY_BINS, round_edges
from frameclust.gate.statistics.numbers import MIN_LOG_UNIT, encode_landmarks
from frameclust.metrics.format_2 import migrate_fitted_metric
from frameclust.support import privacy
from frameclust.support.serialization import Content, restore_float, restore_tuples
from frameclust.support.typing import Ints

_PROPORTION_NAMES = ("nulls", "duplicates", "unseen", "below", "above", "zeros", "whole")
_MIN_STABLE_SHARE = 0.05  # a rarer category of a growing list may disappear
_EXTREME_RANGE_FACTOR = 100  # the limits under the key "absurd" are this many ranges beyond the extremes


def migrate_baseline(content: Content) -> Content:
    """Return format-2 `content` in format 3."""
    features = {restore_tuples(feature["name"]): feature for feature in content["metric"]["features"]}
    seed = int(privacy.derive_salt([*features, *(group["rows"] for group in content["groups"])]), 16)
    groups = {restore_tuples(group["key"]): _migrate_group(group, features, seed) for group in content["groups"]}
    groups, salt = redact_group_keys(groups, content["salt"])
    first_profiles = [record["watch"] for record in content["groups"][0]["records"]]
    return content | {
        "metric": migrate_fitted_metric(content["metric"]),
        "identifiers": [[profile["name"], None] for profile in first_profiles if profile["role"] == "key"],
        "label_is_text": False,  # unknown
        "seed": seed,
        "salt": salt,
        "groups": [serialize_group(key, group) for key, group in groups.items()],
    }


def _get_series_key(profile: Content) -> SeriesKey:
    name = LABEL_SERIES_NAME if profile["role"] == "label" else profile["series"]
    return SeriesKey(restore_tuples(profile["name"]), name)


def _migrate_group(group: Content, features: dict[Hashable, Content], seed: int) -> GroupBaseline:
    profile: Profile = {StatisticKey(TABLE_KEY, "row_count"): Measurement(group["rows"], 0.0, 1.0)}
    profile |= {StatisticKey(TABLE_KEY, name): item for name, _, item in _migrate_checks(group["checks"], {}, 0)}
    time_keys = set()
    known_values = {}
    label_scores = {}
    class_digests = None
    for record in group["records"]:
        column = record["watch"]
        key = _get_series_key(column)
        feature = features.get(key.column) if column["role"] == "feature" else None
        offset = 0
        if feature and feature["holds"] in TIMESTAMP_TYPES and column["values"] is None and not key.name:
            time_keys.add(key)
            offset = feature["origin"]
        profile[StatisticKey(key, "repeats")] = Measurement(column["repeats"], 1.0, group["rows"])
        for name, member, measurement in _migrate_checks(record["checks"], column, offset):
            profile[StatisticKey(key, name, member)] = measurement
        value_count = group["rows"] * (1 - record["checks"].get("nulls", [0])[0])
        if column["values"] is not None:
            known_values[key] = _migrate_known_values(column, seed)
        elif column["marks"] and (key in time_keys or not column["moves_on"]):
            landmarks = _migrate_landmarks(column, offset, value_count)
            profile |= {StatisticKey(key, "landmarks", name): item for name, item in landmarks.items()}
        if column["role"] == "label":
            class_digests = _get_bin_digests(column, seed)
        elif column["signal"] and "association" in record["checks"] and value_count >= privacy.MIN_DISCLOSURE_ROWS:
            label_scores[key] = _migrate_label_scores(column, seed, offset)

    history = append_profiles(History.from_profiles([]), [profile])
    label_model = None if class_digests is None else LabelModel(class_digests, label_scores)
    reference = Reference(history, 0, frozenset(time_keys), known_values, (), label_model)
    silhouette = group["silhouette"] and Silhouette(group["silhouette"]["value"], group["silhouette"]["rows"])
    return GroupBaseline(reference, silhouette)


def _migrate_checks(checks: Content, column: Content, offset: float) -> Iterator[tuple[str, Any, Measurement]]:
    """Yield the name, member and measurement of each of the `checks` of `column` that a statistic still matches."""
    for check, fields in checks.items():
        mean, deviation, _, size, batch_deviation, _ = map(restore_float, fields)
        if not size > 0:
            continue
        if check == "rows":  # the mean of their logarithm; they could halve or double
            unit = math.log(2) / MIN_EFFECT
            yield "rows", None, Measurement(mean, unit, unit**2 / (batch_deviation**2 + math.exp(-mean)))
            continue
        if deviation > 0:
            size = 1 / (1 / size + (batch_deviation / deviation) ** 2)
        if check in _PROPORTION_NAMES:
            yield check, None, encode_proportion(mean * size, size)
        elif check.startswith("share"):
            category = restore_tuples(column["values"][int(check.split()[1])])
            if not privacy.is_digest(category) and (mean >= _MIN_STABLE_SHARE or not column["grows"]):
                yield "share", category, encode_proportion(mean * size, size)
        elif check == "association":
            yield check, None, Measurement(mean, deviation, size)
        elif check == "leak":
            yield check, None, Measurement(math.sqrt(mean), 1.0, size)
        elif column["values"] is None:
            yield from _migrate_numeric_check(check, Measurement(mean, deviation, size), column["marks"], offset)


def _migrate_numeric_check(
    check: str, measurement: Measurement, marks: list[float], offset: float
) -> Iterator[tuple[str, None, Measurement]]:
    """Convert a check of numbers. `marks` are the 1st and 99th percentiles, followed by the octiles."""
    mean, deviation, size = measurement
    span = marks[1] - marks[0]
    if check == "location":
        yield check, None, Measurement(offset + marks[5] + mean * span, deviation * span, size)
    elif check == "spread" and mean * span > 0:
        yield check, None, Measurement(math.log(mean * span), max(deviation / mean, 1.0), size)
    elif check == "scale":
        yield check, None, Measurement(mean, max(deviation, MIN_LOG_UNIT), size)
    elif check == "heap":
        yield "mode", None, encode_proportion(mean * size, size)


def _migrate_landmarks(column: Content, offset: float, size: float) -> dict[str, Measurement]:
    """Derive the extremes of `column` from its fences and its outer limits."""
    low, high, median = (column["marks"][index] for index in (0, 1, 5))
    minimum, maximum = low, high
    if not column["moves_on"]:
        minimum, maximum = (median + (restore_float(fence) - median) / FENCE_FACTOR for fence in column["fences"])
    lower_limit, upper_limit = map(restore_float, column["absurd"])
    if math.isfinite(upper_limit - lower_limit):
        margin = (upper_limit - lower_limit) * _EXTREME_RANGE_FACTOR / (2 * _EXTREME_RANGE_FACTOR + 1)
        minimum = min(minimum, lower_limit + margin + 1e-9 * margin)
        maximum = max(maximum, upper_limit - margin)
    extremes = min(minimum, low) + offset, max(maximum, high) + offset
    return encode_landmarks(extremes, [low + offset, median + offset, high + offset], size)


def _migrate_known_values(column: Content, seed: int) -> KnownValues:
    values = restore_tuples(column["values"])
    hashes = hash_values([value for value in values if not privacy.is_digest(value)], seed)
    known_values = KnownValues(legacy_salt=column["salt"], legacy_digests=frozenset(filter(privacy.is_digest, values)))
    return known_values.add_batch(np.sort(hashes))


def _get_bin_digests(column: Content, seed: int) -> Ints:
    return to_digests(hash_values(restore_tuples(column["values"])[:MAX_CATEGORY_BINS], seed))


def _migrate_label_scores(column: Content, seed: int, offset: float) -> LabelScores:
    """Convert the scores of `column`, without the row and the column that they have for unseen values."""
    edges = digests = None
    if column["values"] is None:
        edges = round_edges(np.array(column["marks"][2:]) + offset)
        bin_count = len(edges) + 1
    else:
        digests = _get_bin_digests(column, seed)
        bin_count = len(digests)
    scores = np.array(column["signal"])[:, :-1]
    scores = np.pad(scores, [(0, bin_count + 3 - len(scores)), (0, 0)])  # format 1 has no row for nulls
    class_factors = np.array(column["label_signal"][:-1] or [1.0] * scores.shape[1])
    return LabelScores(edges, digests, np.delete(scores, bin_count + 1, axis=0), class_factors)
