"""The best binary split of a set of rows on one feature, by the decrease in Gini impurity."""

import math
from typing import NamedTuple

import numpy as np

from frameclust.data.scalars import TEMPORAL_TYPES, ValueType
from frameclust.support.typing import Array, Bools, Floats

_MAX_CATEGORY_ORDERS = 8  # categories are sorted by their proportion of each of this many classes
_TIME_STEPS = (86400, 3600, 60, 1)  # in seconds: a threshold is a whole day, hour, minute or second
_MAX_SIGNIFICANT_DIGITS = 17  # of a float


class ThresholdSplit(NamedTuple):
    """A comparison of a numeric feature with `threshold`. A missing value never matches."""

    feature_index: int
    threshold: float  # -inf if the split only separates the missing values
    matches_below: bool  # whether the condition is `value < threshold`, rather than `value >= threshold`

    def match_values(self, values: Floats) -> Bools:
        """Return which `values` satisfy the condition."""
        return values < self.threshold if self.matches_below else values >= self.threshold


class CategorySplit(NamedTuple):
    """A test of whether a coded feature is in a set. An unseen category never matches."""

    feature_index: int
    is_member: Bools  # one entry per category, then one for unseen categories and one for missing values (code -1)

    def match_values(self, values: Array) -> Bools:
        """Return which of the codes in `values` are in the set."""
        return self.is_member[values]


type Split = ThresholdSplit | CategorySplit


def compute_gains(left: Floats, total: Floats) -> Floats:
    """Return the decrease in weighted Gini impurity from splitting the class weights `total` into `left` and the rest.

    The classes are on the first axis. The gain is 0 if a side is empty.
    """
    total_weight = total.sum(axis=0)
    left_weight = left.sum(axis=0)
    right_weight = total_weight - left_weight
    deviations = left - total * (left_weight / total_weight)
    gains = (deviations**2).sum(axis=0) * total_weight / (left_weight * right_weight)
    has_two_sides = np.minimum(left_weight, right_weight) > 1e-12 * total_weight
    return np.where(has_two_sides, gains, 0)


def compute_threshold_gains(histograms: Floats) -> Floats:
    """Return the gain of a cut after each bin, from (classes, ..., bins + 1) `histograms` that end with the missing.

    The result is (2, ..., bins): with the missing values above the cut, and with them below it.
    """
    total = histograms.sum(axis=-1, keepdims=True)
    below = histograms[..., :-1].cumsum(axis=-1)
    missing = histograms[..., -1:]
    gains = compute_gains(below, total)
    return np.stack([gains, compute_gains(below + missing, total) if missing.any() else gains])


def find_category_split(feature_index: int, histogram: Floats, is_ordered: bool) -> tuple[float, CategorySplit]:
    """Return the gain and the best split of a coded feature, from its (classes, categories + 2) `histogram`.

    The categories that have no rows follow the larger side, unless `is_ordered` determines their side.
    """
    category_weights = histogram.sum(axis=0)
    class_weights = histogram.sum(axis=1)
    is_present = category_weights > 0
    if is_ordered:
        codes = np.arange(len(category_weights))
        orders = np.stack([codes, np.roll(codes, 1)])  # with the missing values last, and first
    else:
        largest_classes = np.argsort(-class_weights, kind="stable")[:_MAX_CATEGORY_ORDERS]
        orders = np.argsort(histogram[largest_classes] / category_weights, axis=1, kind="stable")
    gains = compute_gains(histogram[:, orders].cumsum(axis=2), class_weights[:, None, None])
    order_index, last_index = np.unravel_index(gains.argmax(), gains.shape)
    gain = float(gains.max())

    is_member = np.zeros(len(category_weights), bool)
    is_member[orders[order_index, : last_index + 1]] = True
    is_larger_side = category_weights[is_member].sum() > category_weights[~is_member].sum()
    should_invert = is_member[-2] if is_present[-2] else is_larger_side  # pooled rare categories count as unseen
    if should_invert:
        is_member = ~is_member
    is_member[-2:] &= is_present[-2:]
    if not is_ordered:
        is_member &= is_present
        # Each further category raises the best gain by chance, by up to the impurity of the rows.
        impurity = 1 - float(((class_weights / class_weights.sum()) ** 2).sum())
        gain -= min(impurity * max(int(is_present.sum()) - 2, 0), 0.9 * gain)
    return gain, CategorySplit(feature_index, is_member)


def round_threshold(low: float, high: float, value_type: ValueType, origin: int) -> float:
    """Return a number with few digits that is above `low`, at most `high`, and near their midpoint.

    All three are offsets from `origin`. Temporal values must be whole seconds.
    """
    midpoint = low / 2 + high / 2
    if value_type in TEMPORAL_TYPES:
        candidates = [math.floor((midpoint + origin) / step + 0.5) * step - origin for step in _TIME_STEPS]
        return next((candidate for candidate in candidates if low < candidate <= high), high)
    if low.is_integer() and high == low + 1:
        return high
    tolerance = high / 4 - low / 4
    first_digit = -math.floor(math.log10(max(abs(low), abs(high))))
    for digit_count in range(first_digit, first_digit + _MAX_SIGNIFICANT_DIGITS):
        threshold = round(midpoint, digit_count)
        if abs(threshold - midpoint) <= tolerance and low < threshold <= high:
            return threshold
    return high
