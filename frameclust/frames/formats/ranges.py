"""Numeric ranges as text, such as "18-24", "65+" or "less than 6 months"."""

import re
from itertools import pairwise
from math import inf
from typing import NamedTuple

from frameclust.frames.formats.numbers import CURRENCY_PATTERN

_MULTIPLIERS = {"k": 1e3, "m": 1e6, " million": 1e6, "b": 1e9, "bn": 1e9, " billion": 1e9}
_SECONDS_BY_UNIT = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "month": 2_629_800}
_SECONDS_BY_UNIT["year"] = 12 * _SECONDS_BY_UNIT["month"]

_AMOUNT = re.compile(
    rf"(?i:{CURRENCY_PATTERN} ?)?(?P<digits>[1-9]\d{{0,2}}(?:,\d{{3}})+(?!\d)|\d+(?:\.\d+)?)"
    rf"(?:(?P<multiplier>{'|'.join(_MULTIPLIERS)})\b)?"
)
_GROUPING_PERIOD = re.compile(r"(?<=\d)\.(?=\d{3}\b)")
_BOUND = r"(-?(?:\d+(?:\.\d+)?|inf))"
_INTERVAL = re.compile(rf"[\[(]{_BOUND}(?:, ?|-){_BOUND}[\])]")  # as `pandas.cut` writes it

_BELOW = r"<=?|≤|under|below|less than|fewer than|younger than|up to"
_ABOVE = r">=?|≥|over|above|more than|greater than|older than|at least"
_LEADING_WORD = r"age[ds]?|between|from"
_UNIT_WORD = r"(?!(?:or|and|to|plus)\b)[a-z]+"
_UNIT = rf"(?: ?(?P<unit>(?i:{CURRENCY_PATTERN})|%|{_UNIT_WORD})(?: {_UNIT_WORD})*)?"
RANGE_PREFIX_PATTERN = rf"(?i:{_BELOW}|{_ABOVE}|{_LEADING_WORD})"

# The forms of a range, in which "#" stands for an amount, and the indices of its bounds among (-inf, *amounts, inf).
_BOUND_INDICES_BY_FORM = {
    rf"#%? ?(?:[-\u2013\u2014]|to|and) ?(?:(?:{_BELOW}) ?)?#{_UNIT}": (1, 2),
    rf"(?:{_BELOW}) ?#{_UNIT}": (0, 1),
    rf"#{_UNIT} (?:or|and) (?:less|fewer|under|below|younger)(?: [a-z]+)*": (0, 1),
    rf"(?:{_ABOVE}) ?#{_UNIT}": (1, 2),
    rf"# ?(?:\+|plus){_UNIT}": (1, 2),
    rf"#{_UNIT}(?: ?\+| (?:or|and) (?:more|over|above|older|up|higher)(?: [a-z]+)*)": (1, 2),
    rf"#{_UNIT}": (1, 1),
}


class _Range(NamedTuple):
    lower: float
    upper: float
    unit: str = ""  # in the singular


def find_range_order(texts: list[str]) -> list[int] | None:
    """Return the indices that sort the lowercase `texts`, if they are ranges in one unit that do not overlap."""
    return _sort_ranges(texts) or _sort_ranges([_GROUPING_PERIOD.sub(",", text) for text in texts])


def _sort_ranges(texts: list[str]) -> list[int] | None:
    """Return `find_range_order` of `texts` that have decimal points."""
    ranges = []
    for text in texts:
        if (parsed_range := _parse_range(text)) is None:
            return None
        ranges.append(parsed_range)
    units = {unit for _, _, unit in ranges if unit}
    if len(units) > 1:
        if not units <= _SECONDS_BY_UNIT.keys():
            return None
        ranges = list(map(_convert_to_seconds, ranges))
    if all(lower == upper for lower, upper, _ in ranges):
        return None
    if any(lower == upper == 0 for lower, upper, _ in ranges):  # beside "none", "under 5" starts at 0
        ranges = [
            bounds._replace(lower=0) if bounds.lower == -inf and bounds.upper > 0 else bounds for bounds in ranges
        ]
    order = sorted(range(len(ranges)), key=ranges.__getitem__)
    for previous, current in pairwise(ranges[index] for index in order):
        if previous.upper > current.lower or previous[:2] == current[:2]:
            return None
    return order


def _convert_to_seconds(duration: _Range) -> _Range:
    seconds = _SECONDS_BY_UNIT.get(duration.unit, 1)
    return _Range(duration.lower * seconds, duration.upper * seconds)


def _parse_range(text: str) -> _Range | None:
    """Return the range that `text` stands for, or None. A whole number is a range too."""
    if text in ("none", "never"):
        return _Range(0, 0)
    if match := _INTERVAL.fullmatch(text):
        lower, upper = map(float, match.groups())
        return _Range(lower, upper) if lower < upper else None
    amounts = _parse_amounts(text)
    form = re.sub(f"^(?:{_LEADING_WORD}) ", "", _AMOUNT.sub("#", text))
    if form.count("#") != len(amounts):
        return None
    bounds = [-inf, *amounts, inf]
    for pattern, (lower_index, upper_index) in _BOUND_INDICES_BY_FORM.items():
        if match := re.fullmatch(pattern, form):
            lower, upper = bounds[lower_index], bounds[upper_index]
            is_valid = lower % 1 == 0 if lower_index == upper_index else lower < upper
            return _Range(lower, upper, (match["unit"] or "").removesuffix("s")) if is_valid else None
    return None


def _parse_amounts(text: str) -> list[float]:
    """Return the amounts in `text`. In "10-20k", the multiplier applies to both."""
    matches = list(_AMOUNT.finditer(text))
    numbers = [float(match["digits"].replace(",", "")) for match in matches]
    multipliers = [_MULTIPLIERS.get(match["multiplier"], 1) for match in matches]
    if len(numbers) == 2 and multipliers[0] == 1 and numbers[0] < numbers[1]:
        multipliers[0] = multipliers[1]
    return [number * multiplier for number, multiplier in zip(numbers, multipliers, strict=True)]
