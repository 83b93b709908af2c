"""Infer the `Reading` of a text column from its distinct values and their counts."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.data.column import Column
from frameclust.data.kinds import ORDINAL
from frameclust.data.reading import NullTokens, Reading
from frameclust.frames import text_parsing
from frameclust.frames.adapters import arrow
from frameclust.frames.column_names import NameHint, find_name_hints
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.decisions import Decision, Outcome, Reason, make_decision
from frameclust.frames.formats import dates, lists, numbers, ranges, scales
from frameclust.frames.formats.patterns import SAMPLE_SIZE, is_match_for_all, match_pattern, sample_texts
from frameclust.frames.spellings import infer_spelling, merge_spellings
from frameclust.frames.text_parsing import TextCategories, format_examples

MAJORITY_PROPORTION = 0.9  # of the distinct values, which leaves room for a few typing errors
MAX_ENUMERATION_SIZE = 32  # so few distinct values serve as categories, whatever they look like
_MAX_RARE_PROPORTION = 0.01  # of the rows; text that is more frequent among numbers is intended
_POLARS_INFERENCE_ROWS = 100  # polars reads a CSV column as text if this many leading cells are blank
_MIN_CODE_WIDTH = 5  # whole numbers of one width from this one up are probably postal or product codes

# "X", "MT", "1A" or "98109-3818", but not a word or a number with a unit.
CODE_PATTERN = r"[A-Za-z]{1,2}|[A-Z]{3}|[a-z]?[-A-Z_./]*\d(?:[-A-Z\d_./+]|[a-z]\d)*[a-z]?"
_LEADING_ZERO_PATTERN = r"'?[-+]?0\d.*"
_LONG_INTEGER_PATTERN = r"[-+]?\d{16,}"  # a float does not hold all its digits
# Amounts are not all written so: "+14155550100", "(415)", "601 234 567" or "192.168.100.200".
_FORMATTED_CODE_PATTERN = r"\+\d+|\(\d+\)|\d{3}(?:[ .]\d{3}){2,}"

_RESERVED_WORDS = frozenset([*text_parsing.NUMERIC_NULL_TOKENS, "inf", "infinity"])
_CLEAN_WORD = re.compile(
    rf"(?!(?:{numbers.CURRENCY_PATTERN}|{ranges.RANGE_PREFIX_PATTERN}) ?[-$.\d]|{dates.DATE_PATTERN}$)"
    rf"[A-Za-z][^{lists.SEPARATORS}]*(?<![\s.])(?<!\d\))"
)
_WORD_READING = Reading(null_tokens="text", spelling="casefold")


class InferredText(NamedTuple):
    """A text column after its inferred reading was applied, and the decisions that led to it."""

    column: Column
    decisions: list[Decision]
    is_set: bool = False  # the categories of `column` are lists of tags


def is_clean_word(value: Any) -> bool:
    """Return whether `value` is ASCII text that needs no trimming and is no null token, number, date, list or rank."""
    if not (isinstance(value, str) and value.isascii() and _CLEAN_WORD.fullmatch(value)):
        return False
    lowercase = value.lower()
    return lowercase not in _RESERVED_WORDS and not scales.is_scale_term(lowercase)


def infer_label_reading(statistics: ColumnStatistics) -> InferredText:
    """Clean the plain text label of `statistics`. It is parsed only if it is unclean, and no two classes merge."""
    return _read_clean_words(statistics.column) or _TextInference(statistics).infer_label()


def infer_feature_reading(
    statistics: ColumnStatistics, *, has_null_values: bool, allows_sets: bool, allows_order: bool
) -> InferredText:
    """Clean or parse the plain text feature of `statistics`.

    `has_null_values` tells whether `null_values=` has removed values from it. `allows_sets` and `allows_order` tell
    whether the metric supports those kinds.
    """
    inferred = _read_clean_words(statistics.column)
    return inferred or _TextInference(statistics, has_null_values).infer_feature(allows_sets, allows_order)


def _read_clean_words(column: Column) -> InferredText | None:
    """Return `column` unchanged if it has a few clean words, which Python checks faster than Arrow can be called."""
    if len(column.categories) > SAMPLE_SIZE:
        return None
    values = column.get_category_values()
    if not all(map(is_clean_word, values)) or len(set(map(str.lower, values))) < len(values):
        return None
    cleaned = column.with_values(column.values)
    null_values = column.reading.null_values
    cleaned.reading = replace(_WORD_READING, null_values=null_values) if null_values else _WORD_READING
    return InferredText(cleaned, [])


class _TextInference:
    """The steps of inference for one column. `texts` are its trimmed distinct values, without numeric null tokens."""

    def __init__(self, statistics: ColumnStatistics, has_null_values: bool = False) -> None:
        self.statistics = statistics
        self.column = statistics.column
        self.categories = TextCategories.from_values(self.column.categories)
        self.is_token = self.categories.get_null_token_mask(numeric_context=True)
        self.codes = np.flatnonzero(~self.is_token)
        self.texts = self.categories.parsable.take(self.codes) if self.is_token.any() else self.categories.parsable
        self.has_null_values = has_null_values

    def infer_label(self) -> InferredText:
        """Return the result of `infer_label_reading`."""
        values_by_reading = text_parsing.find_formats(self.texts) if self._is_unclean and len(self.texts) else {}
        values = values_by_reading.get(Reading(is_parsed=True))
        if values is None:
            return self._read_categories()
        if self._find_lost_digits(values) or self._find_merged_texts(values) or self._is_blank_among_codes():
            return self._read_categories("numeric")
        return self._read_parsed(Reading(is_parsed=True), values, coded=True)

    def infer_feature(self, allows_sets: bool, allows_order: bool) -> InferredText:
        """Return the result of `infer_feature_reading`."""
        if len(self.texts) > scales.MAX_LEVEL_COUNT and all(map(is_clean_word, sample_texts(self.texts).to_pylist())):
            return self._read_categories()  # fast path: no format fits, so none needs to be tried
        if not len(self.texts):
            return self._read_categories()
        if inferred := self._infer_scalars() or self._infer_lists(allows_sets):
            return inferred
        inferred = self._read_categories()
        if any(decision.outcome is Outcome.REJECTED for decision in inferred.decisions):
            return inferred
        if ordered := _infer_order(inferred):
            return ordered if allows_order else inferred
        decision = self._classify_partly_numeric_text() or self._detect_number_among_dates()
        return inferred._replace(decisions=[*inferred.decisions, decision]) if decision else inferred

    @cached_property
    def _is_unclean(self) -> bool:
        """Whether the column has null tokens or padding, which would explain why its reader left it as text."""
        has_nulls = self.has_null_values or bool(self.is_token.any())
        return has_nulls or not self.categories.raw.equals(self.categories.trimmed)

    def _reject(self, reason: Reason, **details: Any) -> InferredText:
        return InferredText(self.column, [make_decision(reason, name=self.column.name, **details)])

    # Numbers, booleans and dates

    def _infer_scalars(self) -> InferredText | None:
        """Return the column as numbers, booleans or dates, as codes, or rejected; None if no format fits."""
        values_by_reading = text_parsing.find_formats(self.texts)
        if not values_by_reading:
            return None
        (reading, values), *alternatives = values_by_reading.items()
        if cause := self._find_lost_digits(values):
            return self._read_codes(make_decision(Reason.CODES, cause=cause))
        if is_match_for_all(self.texts, _FORMATTED_CODE_PATTERN):
            return self._read_codes(make_decision(Reason.CODES, cause=f"all look like {self.texts[0].as_py()!r}"))
        if alternatives:
            return self._reject_alternatives(values, [other_values for _, other_values in alternatives])
        if dates.has_ambiguous_century(reading.date_format, values):
            index = pc.index(values, pc.max(values)).as_py()
            return self._reject(
                Reason.AMBIGUOUS_DATES, value=self.texts[index].as_py(), alternatives="in either century"
            )
        if pa.types.is_boolean(values.type) and not self._is_unclean:
            return None
        if pa.types.is_integer(values.type) and self._is_digit_codes():
            return self._read_codes(make_decision(Reason.DIGIT_CODES))

        is_enumeration = len(self.texts) <= MAX_ENUMERATION_SIZE
        is_amount = reading.unit or (reading.decimal_mark and not is_enumeration)  # so "$5" is a spelling of "$5.00"
        if not is_amount and (merged_texts := self._find_merged_texts(values)):
            first, second = merged_texts
            if is_enumeration:
                return self._read_codes(make_decision(Reason.CODES, cause=f"{first!r} and {second!r} would merge"))
            return self._reject(Reason.AMBIGUOUS_NUMBERS, value=first, problem=f"which would merge with {second!r}")
        return self._read_parsed(reading, values)

    def _reject_alternatives(self, values: Any, alternatives: list[Any]) -> InferredText | None:
        """Reject the column for the first text on which `values` and one of `alternatives` disagree, if any."""
        for other_values in alternatives:
            index = pc.index(pc.not_equal(values, other_values), True).as_py()
            if index < 0:
                continue
            text = self.texts[index].as_py()
            meanings = f"{values[index].as_py()} or {other_values[index].as_py()}"
            if _is_numeric(values):
                return self._reject(Reason.AMBIGUOUS_NUMBERS, value=text, problem=f"which may be {meanings}")
            return self._reject(Reason.AMBIGUOUS_DATES, value=text, alternatives=meanings)
        return None

    def _find_lost_digits(self, values: Any) -> str | None:
        """Return a clause that names a text whose digits its number in `values` would not keep, or None."""
        if not _is_numeric(values):
            return None
        is_lossy = match_pattern(self.texts, f"{_LEADING_ZERO_PATTERN}|{_LONG_INTEGER_PATTERN}")
        return f"{self.texts[int(is_lossy.argmax())].as_py()!r} would lose a digit" if is_lossy.any() else None

    def _find_merged_texts(self, values: Any) -> list[str]:
        """Return two different texts that have the same number in `values`, or an empty list."""
        if not _is_numeric(values):
            return []
        floats = values.cast(pa.float64(), safe=False).to_numpy()
        sorted_floats = np.sort(floats)
        for number in np.unique(sorted_floats[1:][sorted_floats[1:] == sorted_floats[:-1]]):
            spellings = self.texts.take(np.flatnonzero(floats == number)).to_pylist()
            # Rounding writes both "-0.0" and "0.0".
            texts = sorted({text.removeprefix("-") if number == 0 and "." in text else text for text in spellings})
            if len(texts) > 1:
                return texts[:2]
        return []

    @cached_property
    def _digit_width_range(self) -> tuple[int, int] | None:
        """The minimum and the maximum length of the texts, or None unless all are plain digits."""
        if not pc.all(pc.ascii_is_decimal(self.texts)).as_py():
            return None
        lengths = pc.min_max(pc.binary_length(self.texts)).as_py()
        return lengths["min"], lengths["max"]

    def _is_blank_among_codes(self) -> bool:
        """Return whether the texts are long digit codes of one width, and only blank cells make the column unclean."""
        if self._digit_width_range is None:
            return False
        min_width, max_width = self._digit_width_range
        tokens = self.categories.trimmed.filter(self.is_token)
        return min_width == max_width >= _MIN_CODE_WIDTH and len(tokens) > 0 and is_match_for_all(tokens, "")

    def _is_digit_codes(self) -> bool:
        """Return whether the texts are plain digits, and nothing but the user's intent explains why they are text."""
        if self._digit_width_range is None:
            return False
        if self._is_unclean:
            return self._is_blank_among_codes()
        if not self.categories.raw.equals(self.texts):  # full-width digits
            return False
        is_object_array = isinstance(self.column.categories, np.ndarray)
        if is_object_array and not all(isinstance(value, str) for value in self.column.categories):
            return False
        min_width, max_width = self._digit_width_range
        return min_width == max_width or self.statistics.missing_count < _POLARS_INFERENCE_ROWS

    def _read_parsed(self, reading: Reading, values: Any, coded: bool = False) -> InferredText:
        """Return the column with each text replaced by its entry of `values`, which were parsed with `reading`."""
        parsed = arrow.decode_arrow_array(self.column.name, values, coded)
        content = parsed.content_description
        if reading.unit:
            content += f" in {reading.unit}"
        if reading.decimal_mark == ",":
            content += ", with a decimal comma"
        if reading.date_format:
            content += f" in the format {reading.date_format}"
        if self.is_token.any():
            content += f", with {self.categories.format_examples(self.is_token)} as missing"
            reading = replace(reading, null_tokens="numeric")
        reading = replace(reading, null_values=self.column.reading.null_values)
        column = text_parsing.expand_parsed_values(self.column, parsed, self.codes, reading)
        return InferredText(column, [make_decision(Reason.PARSED_TEXT, content=content)])

    # Lists

    def _infer_lists(self, allows_sets: bool) -> InferredText | None:
        """Return the column as vectors or as lists of tags, or None."""
        vectors = lists.parse_vectors(self.texts)
        if vectors is not None and len(pc.unique(pc.list_value_length(vectors))) == 1:
            return self._read_parsed(Reading(is_parsed=True), vectors)
        if not allows_sets or vectors is not None:
            return None
        separator = None
        if not lists.is_tag_lists(self.texts):
            separator = lists.infer_separator(self.texts)
            if separator is None or (separator == "," and self._is_mostly(numbers.NUMBER_PATTERN)):
                return None
        content = "sets" if separator is None else f"sets, separated by {separator!r}"
        column = read_tag_lists(self.column, separator)
        if separator:
            tags = {tag for tags in column.get_category_values() for tag in tags}
            column.reading = replace(column.reading, spelling=infer_spelling(list(tags)))
        return InferredText(column, [make_decision(Reason.PARSED_TEXT, content=content)], is_set=True)

    # Categories

    def _read_categories(self, null_tokens: NullTokens = "text") -> InferredText:
        """Return the column as nominal, with its spellings merged and the set `null_tokens` as missing values."""
        is_token = self.is_token
        if null_tokens == "text" and is_token.any():
            is_token = self.categories.get_null_token_mask()
        reading = Reading(
            null_values=self.column.reading.null_values, null_tokens=null_tokens, code_width=find_code_width(self.texts)
        )
        return InferredText(*merge_spellings(self.statistics, self.categories, is_token, reading))

    def _read_codes(self, decision: Decision) -> InferredText:
        """Return the column, whose texts are numbers, as nominal. `decision` says why."""
        inferred = self._read_categories("numeric")
        return inferred._replace(decisions=[*inferred.decisions, decision])

    def _is_mostly(self, pattern: str) -> bool:
        return bool(match_pattern(self.texts, pattern).mean() >= MAJORITY_PROPORTION)

    def _may_be_mostly(self, pattern: str) -> bool:
        """Return whether at least half of a sample of the texts match `pattern`."""
        return bool(match_pattern(sample_texts(self.texts), pattern).mean() >= 0.5)

    def _classify_partly_numeric_text(self) -> Decision | None:
        """Return the decision for text that is nearly all numbers but fits no format; None for any other text."""
        if not self._may_be_mostly(numbers.NUMBER_PATTERN):
            return None
        is_number = numbers.find_number_mask(self.texts) & ~match_pattern(self.texts, dates.DATE_PATTERN)
        number_texts = self.texts.filter(is_number)
        other_texts = self.texts.filter(~is_number)
        if len(number_texts) < 2 or match_pattern(number_texts, _LEADING_ZERO_PATTERN).any():
            return None
        name = self.column.name
        example = _select_number_example(number_texts)
        if not len(other_texts):
            problem = "and no single format fits them all"
            return make_decision(Reason.AMBIGUOUS_NUMBERS, name=name, value=example, problem=problem)

        row_count = self.statistics.non_missing_count
        other_row_count = self.statistics.category_counts[self.codes[~is_number]].sum()
        is_rare = other_row_count <= min(
            max(1, _MAX_RARE_PROPORTION * row_count), (1 - MAJORITY_PROPORTION) * row_count
        )
        is_digits = is_match_for_all(number_texts, r"\d+")
        # Beside fractions, as in the diagnoses "250.1" and "V57", a single code is rather a remark on a measurement.
        if is_match_for_all(other_texts, CODE_PATTERN) and (is_digits or (len(other_texts) > 1 and not is_rare)):
            is_postal_code = NameHint.KEY in find_name_hints(name) or is_match_for_all(number_texts, r"\d{5}")
            if is_rare and len(number_texts) > MAX_ENUMERATION_SIZE and not is_postal_code:
                return make_decision(Reason.PARTLY_NUMERIC, name=name, values=format_examples(other_texts))
            return make_decision(Reason.CODES, cause=f"they are beside codes such as {other_texts[0].as_py()!r}")
        is_rare_annotation = is_rare and is_match_for_all(other_texts, r".*(?:\d.*\pL|\pL.*\d).*")  # such as "about 2"
        if not is_rare_annotation and is_number.mean() < MAJORITY_PROPORTION:
            return None
        others = format_examples(other_texts)
        is_frequent = other_row_count > (1 - MAJORITY_PROPORTION) * row_count
        is_category = is_frequent and not match_pattern(other_texts, scales.NON_ANSWER_PATTERN).any()
        if is_category and len(self.texts) <= MAX_ENUMERATION_SIZE:
            return make_decision(Reason.PARTLY_NUMERIC, name=name, values=others)
        return make_decision(Reason.MIXED_VALUES, name=name, content="numbers", value=example, others=others)

    def _detect_number_among_dates(self) -> Decision | None:
        """Return a rejection if the text is dates and some bare numbers, which may be a spreadsheet's serial dates."""
        if not self._may_be_mostly(dates.DATE_PATTERN):
            return None
        is_date = match_pattern(self.texts, dates.DATE_PATTERN)
        other_texts = self.texts.filter(~is_date)
        if not len(other_texts) or not is_match_for_all(other_texts, r"\d{5}(?:[.,]\d+)?"):
            return None
        example = self.texts[int(is_date.argmax())].as_py()
        others = format_examples(other_texts)
        return make_decision(Reason.MIXED_VALUES, name=self.column.name, content="dates", value=example, others=others)


def _is_numeric(values: Any) -> bool:
    return bool(pa.types.is_floating(values.type) or pa.types.is_integer(values.type))


def _select_number_example(texts: Any) -> str:
    """Return the longest of the `texts` that are not plain numbers, or else the longest of all."""
    formatted_texts = texts.filter(~match_pattern(texts, r"-?\d*\.?\d*"))
    candidates = formatted_texts if len(formatted_texts) else texts
    return str(candidates[int(pc.utf8_length(candidates).to_numpy().argmax())].as_py())


def find_code_width(texts: Any) -> int:
    """Return the width of the plain digits among `texts` if they are zero-padded to one width, and otherwise 0."""
    if not pc.any(pc.starts_with(texts, "0")).as_py():
        return 0
    digit_texts = texts.filter(pc.ascii_is_decimal(texts))
    widths = pc.unique(pc.binary_length(digit_texts)).to_pylist()
    return widths[0] if len(widths) == 1 and widths[0] > 1 else 0


def read_tag_lists(column: Column, separator: str | None) -> Column:
    """Parse the text `column` as lists of tags between `separator`, or as JSON lists if that is None."""
    reading = Reading(null_values=column.reading.null_values, separator=separator)
    return text_parsing.parse_text_column(column, replace(column.take(slice(0)), value_type="other", reading=reading))


def _infer_order(inferred: InferredText) -> InferredText | None:
    """Return the nominal column of `inferred` as ordinal if it is an answer scale or ranges, and otherwise None."""
    column = inferred.column
    if not 2 <= len(column.categories) <= scales.MAX_LEVEL_COUNT:
        return None
    categories = TextCategories.from_values(column.categories)
    texts = categories.normalized.to_pylist()
    order = scales.find_level_order(texts)
    if order is None:
        return None
    new_codes = np.full(len(texts), -1)
    new_codes[order] = np.arange(len(order))
    ordered = replace(column.recode(new_codes, column.categories.take(order)), kind=ORDINAL)
    decisions = list(inferred.decisions)
    if len(order) < len(texts):
        decisions.append(make_decision(Reason.NULL_VALUES, values=categories.format_examples(new_codes < 0)))
    levels = ordered.get_category_values()
    return InferredText(ordered, [*decisions, make_decision(Reason.ORDERED_TEXT, first=levels[0], last=levels[-1])])
