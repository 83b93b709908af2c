"""Apply a `Reading` to a text column. Each distinct value is converted on its own, so rows are independent."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.data.column import Column
from frameclust.data.kinds import UNREADABLE
from frameclust.data.reading import NullTokens, Reading
from frameclust.data.scalars import TIMESTAMP_TYPES, ValueType
from frameclust.frames.adapters import arrow
from frameclust.frames.formats import dates, lists, numbers
from frameclust.frames.formats.patterns import is_match_for_all, match_pattern
from frameclust.frames.text_bytes import MaskedTexts
from frameclust.support.errors import format_list
from frameclust.support.text import INVISIBLE_CHARACTERS, casefold_text
from frameclust.support.typing import Bools, Ints

# What pandas' reader takes for a missing value, and "?". "Na" and "Nan" are words, so some match only in exact case.
_EXACT_NULL_TOKENS = ["NA", "na", "NaN", "nan", "NaT"]
_TEXT_NULL_TOKENS = [
    *("", "?", "n/a", "#n/a", "#n/a n/a", "#na", "<na>", "null"),
    *("-nan", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"),
]
NUMERIC_NULL_TOKENS = [
    *_TEXT_NULL_TOKENS,
    *("na", "nan", "nat", "none", "n.a", "missing", "\\n", ".", "..", "...", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]
_MAX_EXAMPLE_COUNT = 4
_MAX_EXAMPLE_LENGTH = 40


class TextCategories:
    """The distinct values of a text column as Arrow arrays: `raw`, `trimmed` and `normalized`."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.trimmed = pc.utf8_trim_whitespace(pc.utf8_trim(raw, INVISIBLE_CHARACTERS))

    @classmethod
    def from_values(cls, values: Any) -> TextCategories:
        """Convert any array of text. A pandas object column may have numbers among it, which become text."""
        if isinstance(values, pa.Array):
            return cls(values)
        # Python strings may contain lone surrogates, which Arrow strings cannot.
        return cls(pa.array([str(value).encode(errors="backslashreplace") for value in values], pa.large_string()))

    @cached_property
    def normalized(self) -> Any:
        """`casefold_text` of each value, which all its spellings share."""
        lowercase = pc.ascii_lower(self.trimmed)  # sufficient for ASCII text without a trailing period
        needs_folding = pc.or_(pc.invert(pc.string_is_ascii(self.trimmed)), pc.ends_with(self.trimmed, "."))
        if not needs_folding.true_count:
            return lowercase
        folded_values = [casefold_text(text) for text in self.raw.filter(needs_folding).to_pylist()]
        return pc.replace_with_mask(lowercase, needs_folding, pa.array(folded_values, lowercase.type))

    @cached_property
    def parsable(self) -> Any:
        """The trimmed values, with full-width numbers in ASCII."""
        if pc.all(pc.string_is_ascii(self.trimmed)).as_py():
            return self.trimmed
        has_full_width_digit = pc.match_substring_regex(self.trimmed, "[\uff10-\uff19]")
        return pc.if_else(has_full_width_digit, pc.utf8_normalize(self.trimmed, "NFKC"), self.trimmed)

    def get_null_token_mask(self, numeric_context: bool = False) -> Bools:
        """Return a mask of the values that stand for a missing value: among words, or in a `numeric_context`."""
        is_token = pc.is_in(self.normalized, pa.array(NUMERIC_NULL_TOKENS if numeric_context else _TEXT_NULL_TOKENS))
        is_exact_token = pc.is_in(self.trimmed, pa.array(_EXACT_NULL_TOKENS))
        return pc.or_(is_token, is_exact_token).to_numpy(zero_copy_only=False)

    def format_examples(self, mask: Bools) -> str:
        """Return the first few raw values in `mask`, for a message."""
        return format_examples(self.raw.filter(mask))


def format_examples(texts: Any) -> str:
    """Return the first few of the Arrow array `texts`, shortened for a message."""
    return format_list(text[:_MAX_EXAMPLE_LENGTH] for text in texts[:_MAX_EXAMPLE_COUNT].to_pylist())


def is_plain_text(column: Column) -> bool:
    """Return whether `column` is text that may be cleaned or parsed. A categorical is taken as it is."""
    return column.value_type == "text" and not column.has_declared_categories


def drop_categories(column: Column, mask: Bools) -> Column:
    """Return the coded `column` without the categories in `mask`, whose rows become missing."""
    if not mask.any():
        return column
    kept_codes = np.flatnonzero(~mask)
    return column.recode(np.where(mask, -1, np.cumsum(~mask) - 1), column.categories.take(kept_codes))


def replace_null_tokens(column: Column, null_tokens: NullTokens = "text") -> Column:
    """Return the text `column` in its own spellings, with the tokens of the set `null_tokens` as missing values."""
    if null_tokens == "none":
        return column
    categories = TextCategories.from_values(column.categories)
    is_token = categories.get_null_token_mask(numeric_context=null_tokens == "numeric")
    if null_tokens == "text_and_none":
        is_token = is_token | match_pattern(categories.trimmed, "None")
    return replace(drop_categories(column, is_token), reading=replace(column.reading, null_tokens=null_tokens))


def expand_parsed_values(column: Column, parsed: Column, codes: Ints, reading: Reading) -> Column:
    """Return the text `column` with each of `codes` replaced by its row of `parsed`. Other rows become missing."""
    parsed_index_by_code = np.full(len(column.categories) + 1, -1)
    parsed_index_by_code[codes] = np.arange(len(codes))
    values = np.concatenate([parsed.values, parsed.with_all_missing(1).values])
    row_values = values[parsed_index_by_code[column.values]]
    return replace(parsed, values=row_values, reading=reading, is_known_complete=False)


class UnparsableTextError(ValueError):
    """A text does not fit the format of a `Reading`. The argument is that text."""


def parse_text_column(column: Column, template: Column) -> Column:
    """Parse the text `column` as the value type of `template`, in the formats of its reading.

    Raise `UnparsableTextError` if a value that occurs does not fit.
    """
    categories = TextCategories.from_values(column.categories)
    used_codes = column.find_used_codes()
    is_token = categories.get_null_token_mask(numeric_context=template.value_type != "other")
    codes = used_codes[~is_token[used_codes]]
    null_tokens: NullTokens = "numeric" if len(codes) < len(used_codes) else "none"
    reading = replace(template.reading, is_parsed=True, null_tokens=null_tokens)
    if not len(codes):
        return replace(template.with_all_missing(len(column.values)), reading=reading)
    parsed = _parse_texts(categories.parsable.take(codes), template)
    return expand_parsed_values(column, replace(parsed, name=column.name), codes, reading)


def _parse_texts(texts: Any, template: Column) -> Column:
    """Return `texts` as a column like `template`, or raise `UnparsableTextError`."""
    if template.value_type == "other" and template.is_coded:
        tag_lists = [lists.parse_tags(text, template.reading.separator) for text in texts.to_pylist()]
        if None in tag_lists:
            raise UnparsableTextError(texts[tag_lists.index(None)].as_py())
        return arrow.decode_nested_values(template.name, tag_lists)
    if template.values.ndim == 2:
        values = lists.parse_vectors(texts)
    else:
        values = _parse_scalars(texts, template.value_type, template.reading)
    if values is None:
        raise UnparsableTextError(texts[0].as_py())
    if values.null_count:
        raise UnparsableTextError(texts.filter(values.is_null())[0].as_py())
    parsed = arrow.decode_arrow_array(template.name, values, template.is_coded)
    if parsed.kind == UNREADABLE:  # vectors of several lengths
        raise UnparsableTextError(texts[0].as_py())
    return parsed


def _parse_scalars(texts: Any, value_type: ValueType, reading: Reading) -> Any:
    """Return `texts` as an Arrow array of `value_type`, with null where one does not fit. None if it has no parser."""
    if value_type in TIMESTAMP_TYPES:
        return dates.parse_dates(texts, reading.date_format)
    if value_type == "times":
        return dates.parse_times(texts)
    if value_type not in ("floats", "integers", "booleans"):
        return None
    if is_match_for_all(texts, "(?i:true|false)|[01]" if value_type == "booleans" else "(?i:true|false)"):
        return texts.cast(pa.bool_())
    return numbers.parse_numbers(texts, numbers.NumberFormat(reading.decimal_mark, reading.unit))


def find_formats(texts: Any) -> dict[Reading, Any]:
    """Return the Arrow array of numbers, booleans, dates or times that `texts` are, in each reading that fits all."""
    if numbers_by_format := numbers.find_number_formats(texts):
        return {
            Reading(is_parsed=True, decimal_mark=decimal_mark, unit=unit): values
            for (decimal_mark, unit), values in numbers_by_format.items()
        }
    if is_match_for_all(texts, "(?i:true|false)"):
        return {Reading(is_parsed=True): texts.cast(pa.bool_())}
    return {
        Reading(is_parsed=True, date_format=date_format): values
        for date_format, values in dates.find_date_formats(texts).items()
    }


def cast_text_column(column: Column, coded: bool = False) -> Column | None:
    """Parse a text `column` that is known to stand for numbers, booleans or dates. None unless one format fits."""
    categories = TextCategories.from_values(column.categories)
    is_token = categories.get_null_token_mask(numeric_context=True)
    if is_token.all():
        return column.with_all_missing(len(column.values))
    codes = np.flatnonzero(~is_token)
    values_by_reading = find_formats(categories.parsable.take(codes))
    if len(values_by_reading) != 1:
        return None
    [(reading, values)] = values_by_reading.items()
    null_tokens: NullTokens = "numeric" if is_token.any() else "none"
    reading = replace(reading, null_tokens=null_tokens, null_values=column.reading.null_values)
    return expand_parsed_values(column, arrow.decode_arrow_array(column.name, values, coded), codes, reading)


def find_decisive_indices(values: Any) -> Ints:
    """Return the indices of the distinct text `values` that a truncated summary must keep for inference.

    They are the null tokens and, unless the text is words, the first value of each pattern of digits and other
    characters. A leading zero, and a field from 13 up, as the day in a date, have patterns of their own.
    """
    categories = TextCategories.from_values(values)
    is_token = categories.get_null_token_mask(numeric_context=True)
    token_indices = np.flatnonzero(is_token)
    first_text = categories.trimmed.filter(~is_token)[:1]
    if not match_pattern(first_text, f"{numbers.NUMBER_PATTERN}|{dates.DATE_PATTERN}").any():
        return token_indices
    texts = pc.replace_substring_regex(categories.raw, "^0([0-9])", r"Z\1")
    masked = MaskedTexts(pc.replace_substring_regex(texts, r"\b(?:1[3-9]|2[0-9]|3[01])([-/])", r"D\1"))
    pattern_by_mask = pc.dictionary_encode(pc.replace_substring(masked.masks, "0", "9")).indices.to_numpy()
    _, first_indices = np.unique(pattern_by_mask[masked.mask_indices], return_index=True)
    return np.union1d(token_indices, first_indices)
