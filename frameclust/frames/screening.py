"""Find the columns that would distort a distance: identifiers, earlier clusterings and free text."""

import re
from collections.abc import Callable
from statistics import median

import numpy as np

from frameclust.data.kinds import CONTINUOUS, NOMINAL, UNREADABLE
from frameclust.frames.column_names import NameHint, find_name_hints
from frameclust.frames.column_statistics import DISTINCT_VALUE_SAMPLE_SIZE, ColumnStatistics
from frameclust.frames.decisions import Decision, Reason, make_decision
from frameclust.frames.formats.dates import DATE_PATTERN
from frameclust.frames.text_inference import MAJORITY_PROPORTION, MAX_ENUMERATION_SIZE
from frameclust.frames.text_parsing import is_plain_text

_MIN_IDENTIFIER_ROWS = 30  # fewer values are often all distinct by chance
_MAX_CLUSTER_COUNT = 100  # a larger whole number is more likely a measurement
_EXPECTED_DUPLICATES = 7  # among random draws from a range; then a sample has none once in a thousand times
_MIN_FREE_TEXT_VALUES = 10  # fewer are the answers to a question, however long
_MIN_PARAGRAPH_LENGTH = 80  # characters

_DATE = re.compile(DATE_PATTERN)
_URL = re.compile(r"(?i:https?://|ftp://|www\.)\S+")


def find_exclusion(statistics: ColumnStatistics) -> Decision | None:
    """Return the decision that excludes a column unless the user names it, or None if it is a feature."""
    for rule in _EXCLUSION_RULES:
        if decision := rule(statistics):
            return decision
    return None


def is_numeric_key(statistics: ColumnStatistics) -> bool:
    """Return whether a continuous column has whole numbers and is named like a postal code or a key."""
    column = statistics.column
    return column.kind == CONTINUOUS and NameHint.KEY in find_name_hints(column.name) and statistics.is_integer_valued()


def _exclude_unusable(statistics: ColumnStatistics) -> Decision | None:
    if statistics.column.kind == UNREADABLE:
        return make_decision(Reason.UNSUPPORTED_DTYPE)
    if statistics.row_count and statistics.column.is_empty():
        return make_decision(Reason.ALL_MISSING)
    return None


def _exclude_named_identifier(statistics: ColumnStatistics) -> Decision | None:
    column = statistics.column
    if find_name_hints(column.name).isdisjoint({NameHint.KEY, NameHint.ROW_NUMBER}):
        return None
    has_identifier_type = _is_nominal_text(statistics) or (
        column.kind in (CONTINUOUS, NOMINAL) and statistics.is_integer_valued()
    )
    if has_identifier_type and statistics.non_missing_count > 1 and _is_nearly_distinct(statistics):
        return make_decision(Reason.IDENTIFIER, evidence="over 90% distinct and named like one")
    return None


def _exclude_cluster_labels(statistics: ColumnStatistics) -> Decision | None:
    column = statistics.column
    if NameHint.CLUSTERING not in find_name_hints(column.name) or column.kind != CONTINUOUS or column.origin:
        return None
    if not (statistics.row_count and statistics.is_integer_valued()):
        return None
    minimum, maximum = statistics.compute_range()
    return make_decision(Reason.CLUSTER_LABELS) if minimum >= -1 and maximum < _MAX_CLUSTER_COUNT else None


def _exclude_unparsed_dates(statistics: ColumnStatistics) -> Decision | None:
    if not (_is_nominal_text(statistics) and len(statistics.column.categories) > MAX_ENUMERATION_SIZE):
        return None
    date_texts = _find_majority(statistics.sample_strings, _DATE)
    if len(date_texts) <= MAX_ENUMERATION_SIZE:
        return None
    return make_decision(Reason.DATES_AS_TEXT, value=date_texts[-1])


def _exclude_distinct_text(statistics: ColumnStatistics) -> Decision | None:
    if (
        not _is_nominal_text(statistics)
        or len(statistics.column.categories) <= MAJORITY_PROPORTION * _MIN_IDENTIFIER_ROWS
    ):
        return None
    if statistics.entity_count >= _MIN_IDENTIFIER_ROWS and _is_nearly_distinct(statistics):
        return make_decision(Reason.IDENTIFIER, evidence="text that is over 90% distinct")
    return None


def _exclude_free_text(statistics: ColumnStatistics) -> Decision | None:
    column = statistics.column
    if not (is_plain_text(column) and column.kind == NOMINAL and len(column.categories) >= _MIN_FREE_TEXT_VALUES):
        return None
    texts = statistics.sample_strings
    if _find_majority(texts, _URL):
        return make_decision(Reason.FREE_TEXT, content="URLs")
    if median(map(len, texts)) >= _MIN_PARAGRAPH_LENGTH:
        return make_decision(Reason.FREE_TEXT, content="free text")
    return None


def _exclude_serial_number(statistics: ColumnStatistics) -> Decision | None:
    column = statistics.column
    if column.kind != CONTINUOUS or statistics.row_count < _MIN_IDENTIFIER_ROWS:
        return None
    if NameHint.YEAR in find_name_hints(column.name) or not _is_serial_number(statistics):
        return None
    return make_decision(Reason.IDENTIFIER, evidence="a serial number")


# The first rule that applies decides.
_EXCLUSION_RULES: list[Callable[[ColumnStatistics], Decision | None]] = [
    _exclude_unusable,
    _exclude_named_identifier,
    _exclude_cluster_labels,
    _exclude_unparsed_dates,
    _exclude_distinct_text,
    _exclude_free_text,
    _exclude_serial_number,
]


def _is_nominal_text(statistics: ColumnStatistics) -> bool:
    return statistics.column.value_type == "text" and statistics.column.kind == NOMINAL


def _is_nearly_distinct(statistics: ColumnStatistics) -> bool:
    """Return whether nearly all values are distinct. An identifier remains one if a few rows were entered twice."""
    return statistics.distinct_count > MAJORITY_PROPORTION * statistics.entity_count > 0


def _find_majority(texts: list[str], pattern: re.Pattern[str]) -> list[str]:
    """Return the `texts` that match `pattern` if nearly all do, and otherwise an empty list."""
    matching_texts = []
    for index, text in enumerate(texts, 1):
        if pattern.fullmatch(text):
            matching_texts.append(text)
        elif index - len(matching_texts) > (1 - MAJORITY_PROPORTION) * len(texts):
            return []
    return matching_texts


def _is_serial_number(statistics: ColumnStatistics) -> bool:
    """Return whether a column has whole numbers in steps of 1, too close together to be all distinct by chance."""
    column = statistics.column
    # pandas stores integers as floats only if one is missing.
    if column.value_type == "floats" and (column.values.item(0) % 1 > 0 or not statistics.missing_count):
        return False
    if not statistics.is_integer_valued():
        return False
    minimum, maximum = statistics.compute_range()
    span = maximum - minimum + 1
    min_row_count = np.sqrt(2 * _EXPECTED_DUPLICATES * span)  # the birthday bound
    if statistics.has_duplicates_in_prefix(int(min(min_row_count, DISTINCT_VALUE_SAMPLE_SIZE))):
        return False
    if not max(min_row_count, _MIN_IDENTIFIER_ROWS) <= statistics.entity_count <= span:
        return False
    offsets = (column.values[column.get_valid_mask()] - minimum).astype(np.int64)
    return statistics.distinct_count == statistics.entity_count and int(np.gcd.reduce(offsets)) == 1
