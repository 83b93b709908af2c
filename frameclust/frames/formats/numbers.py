"""Numbers as text: plain, or with digit grouping, a decimal comma, a currency or a unit."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from frameclust.frames.formats.patterns import SAMPLE_SIZE, is_match_for_all, match_pattern
from frameclust.frames.text_bytes import MaskedTexts
from frameclust.support.typing import Bools

_MIN_VALUES_WITH_UNIT = 5  # "36 months" and "60 months" are categories
_CURRENCIES_WITH_DECIMAL_POINT = ("$", "US$", "£", "¥", "₹", "₩")  # so "$1,234" is not ambiguous

_CURRENCY_CODES = (
    "AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR|NOK|NZD|PLN|RON|RUB|SEK|SGD|THB|TRY|"
    "USD|ZAR"
)
_CURRENCY_SYMBOLS = "\u20a0-\u20c0"  # Unicode's block of them, which has € and ₹
CURRENCY_PATTERN = rf"(?:[A-Z]{{0,2}}\$|[£¥฿円元{_CURRENCY_SYMBOLS}]|{_CURRENCY_CODES}|kr\.?|zł|Kč|Rs\.?|Rp)"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_NEUTRAL_GROUP_MARKS = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"  # these are never a decimal mark
_MINUS_SIGNS = "-\N{MINUS SIGN}\N{EN DASH}"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN_NUMBER = rf"[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|(?i:inf|infinity))"

# A leading apostrophe is a spreadsheet's marker for text. Parentheses and a trailing minus are accounting signs.
_AMOUNT_PATTERN = (
    rf"'?(?P<opening>\(?)(?P<sign>[{_MINUS_SIGNS}+]?)(?:(?P<prefix>{CURRENCY_PATTERN}|%)[{_SPACES}]*(?P<inner>[-(]?))?"
    rf"(?P<digits>(?:\d+(?:,\d\d)*(?:[.,{_NEUTRAL_GROUP_MARKS}]\d{{3}})*(?:[.,]\d*)?|[.,]\d+){_EXPONENT})"
    r"(?P<inner_closing>\)?)"
    rf"(?:[{_SPACES}]?(?P<suffix>{CURRENCY_PATTERN}|[^-\d\s{_SPACES}.,+()]{{1,8}}))?(?P<closing>[-)]?)"
)
_SIGN_GROUPS = ("opening", "sign", "inner", "inner_closing", "closing")
_ACCOUNTING_ZERO_PATTERN = rf"({CURRENCY_PATTERN})[{_SPACES}]*-|-[{_SPACES}]*({CURRENCY_PATTERN})"  # "$ -" is $0
NUMBER_PATTERN = f"(?:{_AMOUNT_PATTERN}|{_ACCOUNTING_ZERO_PATTERN})"
_SYMBOL = re.compile(rf"{CURRENCY_PATTERN}|%|")
_CODE_PATTERN = r"\d+(?:[A-Z]|st|nd|rd|th|-)"  # "1A", "4th" and the grade "2-" are not amounts


class NumberFormat(NamedTuple):
    """The fields of a `Reading` that say how numbers are written. The defaults stand for plain numbers."""

    decimal_mark: str | None = None
    unit: str = ""


PLAIN_FORMAT = NumberFormat()


def parse_numbers(texts: Any, number_format: NumberFormat) -> Any:
    """Return `texts` as an Arrow array of integers or floats, with null where a text does not fit `number_format`."""
    return _cast_numbers(texts if number_format == PLAIN_FORMAT else _Amounts(texts).remove_formatting(number_format))


def _cast_numbers(plain_texts: Any) -> Any:
    """Return `plain_texts` as integers or floats, with null where a text is not a plain number."""
    try:
        floats = plain_texts.cast(pa.float64())
    except pa.ArrowInvalid:
        plain_texts = pc.if_else(match_pattern(plain_texts, _PLAIN_NUMBER), plain_texts, None)
        floats = plain_texts.cast(pa.float64())
    with suppress(pa.ArrowInvalid):  # tried second, because it would also accept hexadecimal codes
        plain_texts[:SAMPLE_SIZE].cast(pa.int64())
        return plain_texts.cast(pa.int64())
    return floats


class _Amounts:
    """Texts that may be formatted numbers. `parts` has the groups of `_AMOUNT_PATTERN` by mask, null if it differs."""

    def __init__(self, texts: Any) -> None:
        self.masked = MaskedTexts(texts)
        masks = self.masked.masks.cast(pa.string())
        amounts = pc.replace_substring_regex(masks, f"^(?:{_ACCOUNTING_ZERO_PATTERN})$", r"0\1\2")
        matches = pc.extract_regex(amounts, f"^{_AMOUNT_PATTERN}$")
        self.parts = dict(zip(matches.type.names, matches.flatten(), strict=True))
        self.parts["unit"] = pc.binary_join_element_wise(self.parts["prefix"], self.parts["suffix"], "")

    @cached_property
    def units(self) -> Any:
        """The unit of each text, or null if it is no amount."""
        return self.parts["unit"].take(self.masked.mask_indices)

    @cached_property
    def unit_counts(self) -> dict[str, int]:
        """The number of texts with each unit."""
        counts = pc.value_counts(self.units.drop_null())
        return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))

    def remove_formatting(self, number_format: NumberFormat) -> Any:
        """Return the texts as plain numbers in text, with null where one does not fit `number_format`."""
        decimal_mark, unit = number_format
        parts = self.parts
        group_marks = _NEUTRAL_GROUP_MARKS + ("," if decimal_mark == "." else ".")
        indian_groups = r"(?:,\d\d)*" if decimal_mark == "." else ""
        whole_part = rf"\d*|[1-9]\d{{0,2}}{indian_groups}(?:[{group_marks}]\d{{3}})+"
        signs = pc.binary_join_element_wise(*(parts[name] for name in _SIGN_GROUPS), "")
        is_negative = match_pattern(signs, rf"[{_MINUS_SIGNS}]|\(\)")

        is_valid = match_pattern(parts["digits"], rf"(?:{whole_part})(?:[{decimal_mark}]\d*)?{_EXPONENT}")
        is_valid = is_valid & (is_negative | match_pattern(signs, r"\+?"))
        is_valid &= self._has_unit(["", *_list_unit_forms(unit)])
        ungrouped = pc.replace_substring_regex(parts["digits"], f"[{group_marks}]", "")
        unsigned = pc.replace_substring(ungrouped, ",", ".")
        signed = pc.binary_join_element_wise(pc.if_else(is_negative, "-", ""), unsigned, "")
        return self.masked.restore_digits(pc.if_else(is_valid, signed, None))

    def find_amounts(self) -> Bools:
        """Return the result of `find_number_mask`."""
        accepted_units = [
            form
            for unit, count in self.unit_counts.items()
            if _SYMBOL.fullmatch(unit) or (count >= _MIN_VALUES_WITH_UNIT and 2 * count > len(self.units))
            for form in _list_unit_forms(unit)
        ]
        is_amount = self._has_unit(accepted_units) & ~match_pattern(self.masked.masks, _CODE_PATTERN)
        return is_amount[self.masked.mask_indices]

    def _has_unit(self, units: list[str]) -> Bools:
        """Return whether the unit of each mask is among `units`."""
        return pc.is_in(self.parts["unit"], pa.array(units, pa.string())).to_numpy(zero_copy_only=False)


def find_number_mask(texts: Any) -> Bools:
    """Return a mask of the `texts` that look like amounts in any format: with no unit, a symbol or the main unit."""
    return _Amounts(texts).find_amounts()


def _list_unit_forms(unit: str) -> list[str]:
    """Return the singular and the plural of `unit` if it is a word, as "day" is, but "m" and "ms" are not."""
    singular = unit.removesuffix("s")
    return [singular, f"{singular}s"] if len(singular) > 1 else [unit]


def find_number_formats(texts: Any) -> dict[NumberFormat, Any]:
    """Return the numbers that `texts` stand for, in each format that fits them all and gives a different result."""
    if is_match_for_all(texts, _PLAIN_NUMBER):
        return {PLAIN_FORMAT: parse_numbers(texts, PLAIN_FORMAT)}
    if not is_match_for_all(texts, NUMBER_PATTERN):
        return {}
    amounts = _Amounts(texts)
    is_amount = amounts.find_amounts()
    is_negative_amount = match_pattern(texts, r"\d+-") & (is_amount.sum() > _MIN_VALUES_WITH_UNIT)
    if not (is_amount | is_negative_amount).all():
        return {}
    unit = max(amounts.unit_counts, key=len)
    if unit and not re.fullmatch(CURRENCY_PATTERN, unit):
        # "0.5" beside "45%", or "800" beside "5 k", may be on another scale.
        unitless_texts = texts.filter(pc.equal(amounts.units, ""))
        if not is_match_for_all(unitless_texts, r"[0.,]+"):
            return {}

    numbers_by_format: dict[NumberFormat, Any] = {}
    for decimal_mark in ".,":
        number_format = NumberFormat(decimal_mark, unit)
        numbers = _cast_numbers(amounts.remove_formatting(number_format))
        if numbers.null_count or any(map(numbers.equals, numbers_by_format.values())):
            continue
        numbers_by_format[number_format] = numbers
        if unit in _CURRENCIES_WITH_DECIMAL_POINT:
            break
    return numbers_by_format
