"""Validate and apply the columns that have a role other than feature: labels, targets and row weights."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.scalars import canonicalize_value
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.decisions import Outcome
from frameclust.frames.text_inference import InferredText, infer_label_reading
from frameclust.support.errors import ColumnError, FrameclustError

_MAX_FRACTIONAL_TARGET_CLASSES = 32  # a fractional target with more distinct values is a continuous measurement


def get_role_name(role: Hashable) -> str:
    """Return the name of `role`, which is a name such as "label" or a pair such as ("label", 2)."""
    return str(role[0] if isinstance(role, tuple) else role)


def clean_label(statistics: ColumnStatistics) -> InferredText:
    """Clean the plain text label of `statistics`. Raise an error if its classes are ambiguous."""
    inferred = infer_label_reading(statistics)
    for decision in inferred.decisions:
        if decision.outcome is Outcome.REJECTED:
            raise ColumnError(decision.message, statistics.column.name)
    return inferred


def infer_noise_code(label_statistics: ColumnStatistics) -> int | None:
    """Return the code of the label -1 if the labels are integers from -1, as in DBSCAN's output; otherwise None.

    Raise an error for the labels {-1, 0} and {-1, 0, 1}, in which -1 may also be a class.
    """
    label = label_statistics.column
    if not _may_have_noise_label(label):
        return None
    used_codes = label_statistics.category_counts.nonzero()[0]
    try:
        label_values = np.array(label.get_category_values(used_codes), float)
    except ValueError:  # text that is not numeric
        return None
    if label_values.min(initial=0) != -1 or (label_values % 1).any():
        return None
    if label_values.max() >= 2:
        return int(used_codes[label_values.argmin()])
    if 0 in label_values:
        label_list = ", ".join(f"{value:.0f}" for value in sorted(label_values))
        raise ColumnError(
            f"The labels in {label.name!r} are {label_list}, so -1 could be noise or a class. "
            "Pass noise=-1 to exclude those rows, or noise=None to score them as a cluster.",
            label.name,
        )
    return None


def _may_have_noise_label(label: Column) -> bool:
    """Return whether -1 can be the smallest value of `label`, without a pass over its rows."""
    if label.value_type not in ("integers", "floats", "text"):
        return False
    # Categories are sorted unless they were declared, so only the first one can be the minimum.
    candidates = label.get_category_values() if label.has_declared_categories else label.categories[:1].tolist()
    return not {-1, "-1"}.isdisjoint(candidates)


def find_noise_codes(label: Column, noise: Any) -> list[int]:
    """Return the codes of the categories of `label` that equal `noise`, the value of the option `noise=`."""
    if not pd.api.types.is_scalar(noise):
        raise FrameclustError(f"noise= takes one label; got {noise!r}. Replace the others with it, or with nulls.")
    categories = label.get_canonical_values()
    noise_value = canonicalize_value(noise)
    normalizer = label.reading.normalizer
    if normalizer and isinstance(noise_value, str) and noise_value not in categories:
        # Cleaning may have kept another spelling, so compare the normal forms.
        categories = [normalizer(str(category)) for category in categories]
        noise_value = normalizer(noise_value)
    if noise_value not in categories:
        for category in categories:
            if str(category) == str(noise_value):  # the same text with another type, such as 0 and "0"
                raise ColumnError(
                    f"noise={noise!r} matches no label, but {label.name!r} holds {category!r}. "
                    f"Pass noise={category!r}.",
                    label.name,
                )
    return [code for code, category in enumerate(categories) if category == noise_value]


def apply_noise_codes(
    explicit_codes: dict[Hashable, list[int]], inferred_codes: dict[Hashable, int], rows: Rows
) -> Rows:
    """Return `rows` with the noise of its label columns marked. Both dicts are keyed by role.

    `explicit_codes` come from `noise=` and become missing values. `inferred_codes` are only recorded as the column's
    `noise_code`, because external indices still treat them as a label.
    """
    for role, codes in explicit_codes.items():
        label = rows.roles[role]
        masked_codes = np.where(np.isin(label.values, codes), -1, label.values)
        rows = rows.with_role(role, label.with_values(masked_codes))
    for role, code in inferred_codes.items():
        rows = rows.with_role(role, replace(rows.roles[role], noise_code=code))
    return rows


def check_target(target: Column) -> None:
    """Raise an error if `target` is a continuous measurement, because VDM would find about one class per row."""
    class_count = len(target.categories)
    if target.value_type != "floats" or class_count <= _MAX_FRACTIONAL_TARGET_CLASSES:
        return
    if any(float(category) % 1 for category in target.get_category_values()):
        raise ColumnError(
            f"The target {target.name!r} holds {class_count:,} different fractions, not classes. "
            "Bin it first, or omit target=.",
            target.name,
        )
