"""The columns that rules can test, described by the values that the frame stores rather than by those it is read as."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from frameclust.data.column import Column, make_infinite_value_error
from frameclust.data.kinds import CONTINUOUS, NOMINAL, ORDINAL
from frameclust.data.reading import Reading
from frameclust.data.scalars import NUMERIC_TYPES, TEMPORAL_TYPES, TIMESTAMP_TYPES
from frameclust.data.table import to_object_array
from frameclust.frames.adapters.base import Frame
from frameclust.frames.coercion import coerce_to_template
from frameclust.frames.formats.patterns import is_match_for_all
from frameclust.frames.text_parsing import TextCategories
from frameclust.plots.profiles import find_frequent_codes
from frameclust.support.errors import format_list
from frameclust.support.typing import Array, Floats, Ints

_COMPARABLE_TYPES = ("floats", "integers", "times", *TIMESTAMP_TYPES)  # SQL has no portable literal for a duration
_MAX_CATEGORY_COUNT = 1000  # the less frequent categories of a column are treated as unseen
_ISO_TIMESTAMP_PATTERN = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d(?:\.\d+)?)?"  # every database parses this form
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class NumericFeature:
    """A column of numbers or times, which is compared with thresholds."""

    template: Column  # the stored column, without rows; its reading has `is_parsed` if it is stored as ISO text
    null_values: Floats  # the stored values that were read as missing, as offsets from the origin of `template`

    def encode_column(self, column: Column) -> Floats:
        """Return the values of `column`, which was read like `template`, with NaN for missing values."""
        values = column.values
        if len(self.null_values):
            values = np.where(np.isin(values, self.null_values), np.nan, values)
        return np.floor(values) if self.template.value_type in TEMPORAL_TYPES else values


@dataclass(frozen=True, eq=False)
class CategoricalFeature:
    """A nominal or ordinal column, which is tested for membership in sets of categories."""

    template: Column  # the stored column, without rows or rare categories
    categories: list[Any]
    is_ordered: bool
    code_by_value: dict[Any, int]  # the stored values that must match exactly; the code -1 means missing
    code_by_folded_text: dict[str, int]  # the stored values that match after `fold_ascii_text`

    def encode_column(self, column: Column) -> Ints:
        """Return the code of each value of the coded `column`: -1 if it is missing, `len(categories)` if unseen."""
        codes = [self._get_code(value) for value in _get_stored_categories(column)]
        return np.array([*codes, -1], np.int32)[column.values]

    def _get_code(self, value: Any) -> int:
        code = self.code_by_value.get(value, len(self.categories))
        return self.code_by_folded_text.get(fold_ascii_text(value), code) if self.code_by_folded_text else code


type Feature = NumericFeature | CategoricalFeature


def fold_ascii_text(text: str) -> str:
    """Return `text` in lowercase and without surrounding spaces, as `LOWER(TRIM(text, ' '))` does in SQL.

    Databases differ in which letters they convert, so text that is not ASCII is unchanged.
    """
    return text.strip(" ").lower() if text.isascii() else text


def read_feature_values(feature: Feature, frame: Frame) -> Array:
    """Read and encode the column of `feature` from `frame`."""
    name = feature.template.name
    frame.require_column(name)
    column = coerce_to_template(feature.template, partial(frame.read_column, name), "when the rules were fitted")
    return feature.encode_column(column)


def extract_features(frame: Frame, columns: list[Column]) -> tuple[list[Feature], list[Array], list[str]]:
    """Return the features among `columns`, which were read from `frame`, and the encoded values of each.

    The third result names each column that SQL cannot express, with the reason.
    """
    features = []
    values = []
    omissions = []
    inputs = [(name, column) for column in columns for name in column.kind.get_input_names(column.name)]
    stored_columns = frame.map_columns(lambda item: frame.read_column(item[0], item[1].is_coded), inputs)
    for (name, column), stored in zip(inputs, stored_columns, strict=True):
        feature: Feature
        if stored.value_type == "booleans" and not column.is_coded:
            feature = _describe_categories(stored, stored)
        elif column.is_coded and stored.value_type in ("text", *NUMERIC_TYPES):
            feature = _describe_categories(stored, column)
        elif not column.is_coded and stored.value_type in _COMPARABLE_TYPES and stored.values.ndim == 1:
            stored = CONTINUOUS.convert_column(stored)  # noqa: PLW2901
            feature = _describe_numbers(stored, column)
        elif _is_iso_timestamp_text(stored, column):
            stored = column  # noqa: PLW2901
            feature = NumericFeature(column.take(_NO_ROWS), np.empty(0))
        else:
            omissions.append(f"{format_list([name])} ({_describe_omission(stored, column)})")
            continue
        features.append(feature)
        values.append(feature.encode_column(stored))
    return features, values, omissions


def _is_iso_timestamp_text(stored: Column, column: Column) -> bool:
    """Return whether the feature `column` was parsed from `stored` text that SQL can cast to the same timestamps."""
    is_timestamp = column.kind == CONTINUOUS and column.value_type in TIMESTAMP_TYPES
    if stored.value_type != "text" or not is_timestamp or column.reading.null_values:
        return False
    return is_match_for_all(TextCategories.from_values(stored.categories).raw, _ISO_TIMESTAMP_PATTERN)


def _describe_omission(stored: Column, column: Column) -> str:
    """Return why SQL cannot express the feature `column`, which the frame holds as `stored`."""
    if stored.value_type == "text" and column.values.ndim == 1:
        content = "numbers" if column.value_type in NUMERIC_TYPES else column.value_type
        return f"{content} stored as text; convert the column to use it"
    if column.is_coded or stored.value_type == "durations":
        return "its values have no portable SQL literal"
    return f"a {column.kind.name}"


def _describe_numbers(stored: Column, column: Column) -> NumericFeature:
    """Describe the numeric column `stored`, from which the feature `column` was read."""
    if np.isinf(stored.values).any():
        raise make_infinite_value_error(stored.name)
    is_null_value = stored.get_valid_mask() & ~column.get_valid_mask()
    has_one_input = column.values.ndim == 1
    declared_offsets = [value - stored.origin for value in _select_null_values(column, stored)]
    null_values = np.union1d(stored.values[is_null_value & has_one_input], declared_offsets)
    return NumericFeature(stored.take(_NO_ROWS), null_values)


def _select_null_values(column: Column, stored: Column) -> list[Any]:
    """Return the `null_values=` of the feature `column` that are text if `stored` is, or numbers if it is numeric."""
    types = {"text": (str,), "floats": (int, float), "integers": (int, float)}.get(stored.value_type, ())
    return [value for value in column.reading.null_values if type(value) in types]


def _describe_categories(stored: Column, column: Column) -> CategoricalFeature:
    """Describe the coded column `stored` by the category of the feature `column` that each value was read as."""
    is_ordered = column.kind == ORDINAL
    kept_codes: Ints
    if is_ordered and len(column.categories) <= _MAX_CATEGORY_COUNT:
        kept_codes = np.arange(len(column.categories))
    else:
        kept_codes = find_frequent_codes(column, _MAX_CATEGORY_COUNT)
    categories = column.get_category_values(kept_codes)
    new_codes = {code: new_code for new_code, code in enumerate(kept_codes.tolist())} | {-1: -1}

    read_codes = np.full(len(stored.categories) + 1, -2)  # -2 remains for a value that does not occur
    read_codes[stored.values] = column.values
    code_by_value = {
        value: new_codes[code]
        for value, code in zip(_get_stored_categories(stored), read_codes[:-1].tolist(), strict=True)
        if code in new_codes
    }
    if is_ordered and column.value_type == stored.value_type:  # its levels need not occur
        code_by_value = {category: code for code, category in enumerate(categories)} | code_by_value

    reading = Reading(code_width=column.reading.code_width)  # restores "007" if a new frame has the number 7
    template = replace(stored.take(_NO_ROWS), kind=NOMINAL, categories=to_object_array(code_by_value), reading=reading)
    code_by_value |= dict.fromkeys(_select_null_values(column, stored), -1)
    code_by_folded_text = _fold_keys(code_by_value) if column.reading.spelling in ("casefold", "lowercase") else {}
    if code_by_folded_text:
        code_by_value = {text: code for text, code in code_by_value.items() if not text.isascii()}
    return CategoricalFeature(template, categories, is_ordered, code_by_value, code_by_folded_text)


def _fold_keys(code_by_text: dict[str, int]) -> dict[str, int]:
    """Return the ASCII entries of `code_by_text` by folded key, or no entries if that would merge two codes."""
    entries = {(fold_ascii_text(text), code) for text, code in code_by_text.items() if text.isascii()}
    code_by_folded_text = dict(sorted(entries))
    return code_by_folded_text if len(code_by_folded_text) == len(entries) else {}


def _get_stored_categories(column: Column) -> list[Any]:
    """Return the categories of `column` as Python values. Numbers in a pandas column of text become text."""
    return (
        list(map(str, column.get_category_values())) if column.value_type == "text" else column.get_canonical_values()
    )
