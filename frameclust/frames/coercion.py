"""Coerce a column to a declared kind, or to the template that a fit or an earlier pass recorded."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, NOMINAL, ORDINAL, UNREADABLE, VECTOR, Kind, Ordinal
from frameclust.data.kinds.base import CodedKind
from frameclust.data.kinds.tags import Set
from frameclust.data.scalars import NUMERIC_TYPES, TEMPORAL_TYPES, is_comparable
from frameclust.frames import text_parsing
from frameclust.frames.formats import lists
from frameclust.frames.formats.numbers import PLAIN_FORMAT, parse_numbers
from frameclust.frames.null_values import mask_null_values
from frameclust.frames.text_inference import find_code_width, read_tag_lists
from frameclust.frames.text_parsing import TextCategories, UnparsableTextError
from frameclust.support.errors import ColumnError

# Reads one column: given True, as codes of sorted categories; given False, with the kind that its dtype implies.
type ColumnDecoder = Callable[[bool], Column]


def coerce_to_kind(kind: Kind, decode_column: ColumnDecoder, null_values: tuple[Any, ...] = ()) -> Column:
    """Read a column with `decode_column` as an input of a feature of `kind`, with `null_values` as missing values.

    Text is taken as it is for a categorical kind, and otherwise parsed.
    """
    storage_kind = kind.storage_kind
    column = mask_null_values(decode_column(isinstance(storage_kind, CodedKind)), null_values)
    if text_parsing.is_plain_text(column):
        column = mask_null_values(_parse_declared_text(column, kind), null_values)
    return replace(storage_kind.convert_column(column), reading=column.reading)


def _parse_declared_text(column: Column, kind: Kind) -> Column:
    """Return the text `column` parsed as the values that `kind` needs, or unchanged if that is not possible."""
    if kind.storage_kind == CONTINUOUS:
        return text_parsing.cast_text_column(column) or column
    texts = TextCategories.from_values(column.categories).trimmed
    with suppress(UnparsableTextError):
        if kind == VECTOR:
            template = Column(column.name, VECTOR, np.empty((0, 1)), reading=column.reading)
            return text_parsing.parse_text_column(column, template)
        if isinstance(kind, Set):
            separators = lists.find_separators(texts)
            return read_tag_lists(column, separators[0] if separators else None)
    return replace(column, reading=replace(column.reading, code_width=find_code_width(texts)))


def apply_reading(template: Column, decode_column: ColumnDecoder, template_context: str) -> Column:
    """Read a column with `decode_column`, and convert each value as the reading of `template` says.

    The result has a value type comparable to that of `template`, if there is a conversion. Its spellings are its own.
    """
    reading = template.reading
    column = mask_null_values(decode_column(template.is_coded), reading.null_values)
    is_scalar = column.value_type in (*NUMERIC_TYPES, *TEMPORAL_TYPES) and column.is_coded
    if is_scalar and (reading.separator or _may_have_scalars_as_text(template)):
        column = _format_as_text(column, template)
    if column.value_type != "text":
        return replace(column, reading=replace(reading, is_parsed=False) if reading.is_parsed else reading)
    if template.value_type == "text":
        return replace(text_parsing.replace_null_tokens(column, reading.null_tokens), reading=reading)
    try:
        return mask_null_values(text_parsing.parse_text_column(column, template), reading.null_values)
    except UnparsableTextError as error:
        text_format = f" in the format {reading.date_format}" if reading.date_format else ""
        raise ColumnError(
            f"Column {column.name!r} holds text, but held {template.content_description}{text_format} "
            f"{template_context}, and {error.args[0][:40]!r} cannot be read so. Convert it to match.",
            column.name,
        ) from None


def _may_have_scalars_as_text(template: Column) -> bool:
    """Return whether `template` is text that is not known to be all words, for which numbers would be a type error."""
    if template.value_type != "text":
        return False
    texts = list(map(str, template.get_category_values()))
    return not texts or any(_is_boolean(text) or any(map(str.isdigit, text)) for text in texts)


def _format_as_text(column: Column, template: Column) -> Column:
    """Return the coded `column` as text, undoing a reader that took codes such as "007" or "1.50" for numbers."""
    values = [
        int(value) if isinstance(value, float) and value.is_integer() else value
        for value in column.get_canonical_values()
    ]
    texts = [str(value).zfill(template.reading.code_width if type(value) is int else 0) for value in values]
    template_texts = TextCategories.from_values(template.categories).raw
    unknown_texts = set(texts).difference(template_texts.to_pylist())
    if unknown_texts and column.value_type in NUMERIC_TYPES:
        text_by_value = {text.lower() == "true": text for text in template_texts.to_pylist() if _is_boolean(text)}
        if column.value_type != "booleans":
            template_numbers = parse_numbers(template_texts, PLAIN_FORMAT).to_pylist()
            text_by_value = dict(zip(template_numbers, template_texts.to_pylist(), strict=True))
        texts = [
            text_by_value.get(value, text) if text in unknown_texts else text
            for value, text in zip(values, texts, strict=True)
        ]
    return Column(column.name, NOMINAL, column.values, "text", categories=pa.array(texts, pa.large_string()))


def _is_boolean(text: str) -> bool:
    return text.lower() in ("true", "false")


def coerce_to_template(template: Column, decode_column: ColumnDecoder, template_context: str) -> Column:
    """Read a column with `decode_column` and give it the kind, reading and origin of `template`, row by row.

    A coded result has the categories of `template`, followed by any new ones. `template_context` tells the user, in an
    error message, where `template` comes from: "in the baseline", for example.
    """
    if template.kind == UNREADABLE:
        return template.with_all_missing(len(decode_column(False).values))
    decoded = decode_column(template.is_coded)
    if template.value_type == decoded.value_type == "text" and template.reading.normalizer:
        template_categories = template.get_category_values()
        # Fast path: if every value is a category of the template, there is nothing to clean.
        if not template.reading.null_values and set(template_categories).issuperset(decoded.get_category_values()):
            aligned = decoded.align_categories(template_categories)
            return replace(aligned, kind=template.kind, reading=template.reading, dtype=None)

    column = apply_reading(template, lambda _: decoded, template_context)
    if column.kind != UNREADABLE and column.is_empty():
        return template.with_all_missing(len(column.values))
    has_same_width = column.values.shape[1:] == template.values.shape[1:]
    if not (has_same_width and is_comparable(column.value_type, template.value_type)):
        raise ColumnError(
            f"Column {column.name!r} holds {column.content_description}, but held {template.content_description} "
            f"{template_context}. Convert it to match.",
            column.name,
        )
    if decoded.value_type == "floats" and not decoded.is_coded and _has_grouping_periods(template):
        _reject_fractions(decoded, template_context)
    return replace(_align_to_template(column, template), reading=column.reading)


def _has_grouping_periods(template: Column) -> bool:
    """Return whether `template` was read from whole numbers such as "1.234.567", which a reader leaves as text."""
    return template.value_type == "integers" and template.reading.decimal_mark == "," and not template.reading.unit


def _reject_fractions(column: Column, template_context: str) -> None:
    """Raise an error if `column` has a fraction, which a reader has probably made of a text such as "1.234"."""
    fractions = column.values[column.values % 1 > 0]
    if len(fractions):
        raise ColumnError(
            f"Column {column.name!r} holds {fractions[0]}, but held whole numbers with periods between the thousands "
            f"{template_context}. Read it as text, or pass thousands='.' to read_csv.",
            column.name,
        )


def coerce_pair_to_template(
    template: Column, decode_first: ColumnDecoder, decode_second: ColumnDecoder, template_context: str
) -> Column:
    """Return `coerce_to_template` of two columns, concatenated. Their value types may differ before the coercion."""
    first = coerce_to_template(template, decode_first, template_context)
    second = coerce_to_template(replace(template, categories=first.categories), decode_second, template_context)
    # Integers and dates are special cases of floats and datetimes, so the more general type is kept.
    value_type = first.value_type if second.value_type in ("integers", "dates") else second.value_type
    values = np.concatenate([first.values, second.values])
    return replace(first, values=values, categories=second.categories, value_type=value_type, is_known_complete=False)


def _align_to_template(column: Column, template: Column) -> Column:
    """Convert `column` to the kind of `template`, with the same category codes or the same origin."""
    if not template.is_coded:
        return template.kind.convert_column(column).with_origin(template.origin)
    categories = template.get_category_values()
    normalizer = template.reading.normalizer
    if normalizer is None or template.value_type != "text":  # a set applies it to each tag
        if template.kind == ORDINAL:
            return Ordinal(tuple(categories)).convert_column(column)
        return template.kind.convert_column(column).align_categories(categories)
    aligned = replace(column.align_categories(categories, normalizer), kind=template.kind, dtype=None)
    if template.kind == ORDINAL:  # the order was inferred, and a new value has no rank in it
        return text_parsing.drop_categories(aligned, np.arange(len(aligned.categories)) >= len(categories))
    return aligned
