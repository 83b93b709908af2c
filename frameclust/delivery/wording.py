"""The path to a leaf as one sentence, with one condition for each column."""

from datetime import datetime, time
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.scalars import NUMERIC_TYPES, TEMPORAL_TYPES
from frameclust.delivery.conditions import decode_number
from frameclust.delivery.features import CategoricalFeature, Feature
from frameclust.delivery.tree import Leaf
from frameclust.support.typing import Array, Bools


def format_rule(leaf: Leaf, features: list[Feature], values: list[Array]) -> str:
    """Return the conditions that the rows of `leaf` satisfy. Missing values are mentioned if those rows have any."""
    steps_by_feature: dict[int, list[tuple[Any, bool]]] = {}
    for split, outcome in leaf.path:
        steps_by_feature.setdefault(split.feature_index, []).append((split, outcome))

    conditions = []
    for index, steps in steps_by_feature.items():
        feature = features[index]
        leaf_values = values[index][leaf.row_indices]
        if isinstance(feature, CategoricalFeature):
            is_member = np.all([split.is_member == outcome for split, outcome in steps], axis=0)
            has_rare_values = bool((leaf_values == len(feature.categories)).any())
            condition = _format_categories(feature, is_member, has_rare_values)
            is_missing = leaf_values < 0
        else:
            is_missing = np.isnan(leaf_values)
            condition = _format_interval(feature.template, steps)
            if (
                _is_indicator(values[index], feature.template)
                and len(present := np.unique(leaf_values[~is_missing])) == 1
            ):
                condition = f"{feature.template.name} is {present[0]:.0f}"
        if is_missing.all():
            condition = f"{feature.template.name} is missing"
        elif is_missing.any():
            condition = f"{condition} or is missing"
            condition = f"({condition})" if len(steps_by_feature) > 1 else condition
        conditions.append(condition)
    return " and ".join(conditions) or "all rows"


def _is_indicator(values: Array, template: Column) -> bool:
    """Return whether the `values` of a column like `template` are all the number 0, the number 1 or missing."""
    is_plain_number = template.value_type in NUMERIC_TYPES and not template.origin
    return is_plain_number and bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _format_categories(feature: CategoricalFeature, is_member: Bools, has_rare_values: bool) -> str:
    """Name the categories of `feature` that `is_member` selects, or the others if that is shorter or more exact."""
    name = feature.template.name
    included: list[str] = []
    excluded: list[str] = []
    for category, is_included in zip(feature.categories, is_member[:-2], strict=True):
        (included if is_included else excluded).append(str(category))
    admits_unseen = is_member[-2]
    if not (has_rare_values or (admits_unseen and len(included) > len(excluded) + 1)):
        return f"{name} is {_format_alternatives(included)}"
    return f"{name} is not {_format_alternatives(excluded or ['missing'])}"


def _format_alternatives(texts: list[str]) -> str:
    """Return "a" for one of `texts`, and "one of [a, b]" for several."""
    return texts[0] if len(texts) == 1 else f"one of [{', '.join(texts)}]"


def _format_interval(template: Column, steps: list[tuple[Any, bool]]) -> str:
    """Return the range of a column like `template` that `steps`, pairs of a split and its outcome, leave."""
    low = max((split.threshold for split, outcome in steps if split.matches_below != outcome), default=-np.inf)
    high = min((split.threshold for split, outcome in steps if split.matches_below == outcome), default=np.inf)
    name = template.name
    if np.isfinite(low) and np.isfinite(high):
        return f"{_format_threshold(low, template)} ≤ {name} < {_format_threshold(high, template)}"
    if np.isfinite(low):
        return f"{name} ≥ {_format_threshold(low, template)}"
    if np.isfinite(high):
        return f"{name} < {_format_threshold(high, template)}"
    return f"{name} is not missing"


def _format_threshold(offset: float, template: Column) -> str:
    """Return the threshold `offset` of a column like `template` with all its digits."""
    value = decode_number(offset, template)
    if template.value_type not in TEMPORAL_TYPES:
        return f"{value:,}" if abs(value) >= 10_000 else str(value)  # a year has no separator
    if not isinstance(value, datetime):
        return str(value)
    text = str(value.date() if value.time() == time() else value.replace(tzinfo=None))
    return f"{text} UTC" if value.tzinfo else text
