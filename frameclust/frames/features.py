"""Read the candidate columns, and select those that are usable as features."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, KINDS, NOMINAL, ORDINAL, UNREADABLE, Kind
from frameclust.data.kinds.tags import Set
from frameclust.data.reading import Reading
from frameclust.data.rows import Rows
from frameclust.frames.adapters.base import ColumnReader, Frame
from frameclust.frames.adapters.concatenated import ConcatenatedReader
from frameclust.frames.coercion import apply_reading, coerce_pair_to_template, coerce_to_kind, coerce_to_template
from frameclust.frames.column_names import NameHint, find_name_hints
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.decisions import Decision, Outcome, Reason, make_decision
from frameclust.frames.header_rows import find_header_rows
from frameclust.frames.null_values import mask_null_values
from frameclust.frames.screening import find_exclusion, is_numeric_key
from frameclust.frames.selection import FeatureSelection
from frameclust.frames.text_inference import InferredText, infer_feature_reading, is_clean_word
from frameclust.frames.text_parsing import is_plain_text
from frameclust.metrics.custom import Precomputed
from frameclust.support.errors import ColumnError, FrameclustError, format_list
from frameclust.support.typing import Ints

_MAX_CLEANED_IDENTIFIER_ROWS = 1 << 16  # cleaning a longer text identifier would double the cost of reading it
_FITTED_CONTEXT = "when the metric was fitted"
_DECLARED = make_decision(Reason.DECLARED)
_FITTED = make_decision(Reason.FITTED)


class ScreenedColumn(NamedTuple):
    """A column as it was read, with the decisions that were taken about it."""

    statistics: ColumnStatistics
    kind: Kind  # of the feature that the column is, or is an input of
    decisions: tuple[Decision, ...] = ()  # in the order in which they were taken; an exclusion or rejection is last

    @property
    def column(self) -> Column:
        """The column itself."""
        return self.statistics.column

    @property
    def exclusion(self) -> Decision | None:
        """The decision that excludes or rejects the column, or None if it is a feature."""
        is_unused = self.decisions and self.decisions[-1].outcome in (Outcome.EXCLUDED, Outcome.REJECTED)
        return self.decisions[-1] if is_unused else None

    @property
    def is_rejected(self) -> bool:
        """Whether a call that would use the column must raise an error."""
        return bool(self.decisions) and self.decisions[-1].outcome is Outcome.REJECTED

    def with_decision(self, decision: Decision | None) -> ScreenedColumn:
        """Return the column with `decision` appended to its decisions, unless that is None."""
        return self._replace(decisions=(*self.decisions, decision)) if decision else self


def screen_columns(reader: ColumnReader, selection: FeatureSelection, names: list[Hashable]) -> list[ScreenedColumn]:
    """Return `describe_columns`, but raise one `ColumnError` that lists all rejected columns, if there are any."""
    screened_columns = describe_columns(reader, selection, names)
    rejections = {screened.column.name: screened.decisions[-1] for screened in screened_columns if screened.is_rejected}
    for name, decision in rejections.items():
        if decision.reason is Reason.HEADER_ROWS:  # the likely cause of all other rejections
            raise ColumnError(decision.message, name)
    if not rejections:
        return screened_columns
    messages = [decision.message for decision in rejections.values()]
    if len(messages) > 1:
        messages = [f"{len(messages)} columns cannot be read:", *(f"- {message}" for message in messages)]
    raise ColumnError("\n".join(messages), next(iter(rejections)))


def describe_columns(reader: ColumnReader, selection: FeatureSelection, names: list[Hashable]) -> list[ScreenedColumn]:
    """Read the columns `names`, and decide for each whether it is a feature, is excluded or is rejected."""
    screened_columns = reader.map_columns(partial(_describe_column, reader, selection), names)
    inferred_columns = {
        name: screened
        for name, screened in zip(names, screened_columns, strict=True)
        if name not in selection.templates and name not in selection.declared_kinds
    }
    decisions = find_header_rows([screened.statistics for screened in inferred_columns.values()], reader.column_names)
    decisions = decisions or _find_suspected_numbers(inferred_columns)
    if not decisions:
        return screened_columns
    return [
        (screened._replace(decisions=(decisions[name],)) if name in decisions else screened)
        for name, screened in zip(names, screened_columns, strict=True)
    ]


def _find_suspected_numbers(screened_by_name: dict[Hashable, ScreenedColumn]) -> dict[Hashable, Decision]:
    """Return a warning by name for each column of digit codes, if the reader left plain fractions as text too."""
    code_names = [
        name
        for name, screened in screened_by_name.items()
        if screened.decisions and screened.decisions[-1].reason is Reason.DIGIT_CODES
    ]
    if not code_names or not any(
        screened.column.value_type == "floats" and screened.column.reading == Reading(is_parsed=True)
        for screened in screened_by_name.values()
    ):
        return {}
    return {
        name: make_decision(Reason.SUSPECTED_NUMBERS, name=name)
        for name in code_names
        if NameHint.KEY not in find_name_hints(name)
    }


def _describe_column(reader: ColumnReader, selection: FeatureSelection, name: Hashable) -> ScreenedColumn:
    """Read the column `name`. Its kind comes from a fitted metric, from `kinds=` or from its values, in that order."""
    try:
        if name in selection.templates:
            screened = _read_fitted_column(reader, selection, name)
        elif name in selection.declared_kinds:
            kind = selection.declared_kinds[name]
            column = coerce_to_kind(kind, partial(reader.read_column, name), selection.get_null_values(name))
            screened = ScreenedColumn(reader.get_column_statistics(column), kind, (_DECLARED,))
        else:
            screened = _infer_column(reader, selection, name)
        if selection.metric.treats_all_as_nominal and not screened.exclusion and not selection.fitted_metric:
            return _reread_as_nominal(reader, screened)
        return screened
    except FrameclustError as error:
        return describe_invalid_column(name, error)


def describe_invalid_column(name: Hashable, error: FrameclustError) -> ScreenedColumn:
    """Return a rejected placeholder without rows for the column `name`, whose reading raised `error`."""
    placeholder = Column(name, UNREADABLE, np.empty(0), "other")
    return ScreenedColumn(
        ColumnStatistics(placeholder), UNREADABLE, (make_decision(Reason.INVALID_VALUES, error=error),)
    )


def _read_fitted_column(reader: ColumnReader, selection: FeatureSelection, name: Hashable) -> ScreenedColumn:
    """Read the column `name` as the fitted metric of `selection` recorded, without screening it."""
    template, kind = selection.templates[name]
    if null_values := selection.get_null_values(name):
        all_null_values = tuple(dict.fromkeys([*template.reading.null_values, *null_values]))
        template = replace(template, reading=replace(template.reading, null_values=all_null_values))
    if isinstance(reader, ConcatenatedReader) and reader.other_frame.has_column(name):
        decode_first = partial(reader.first_frame.read_column, name)
        decode_second = partial(reader.other_frame.read_column, name)
        column = coerce_pair_to_template(template, decode_first, decode_second, _FITTED_CONTEXT)
    else:
        column = coerce_to_template(template, partial(reader.read_column, name), _FITTED_CONTEXT)
    return ScreenedColumn(reader.get_column_statistics(column), kind, (_FITTED,))


def _reread_as_nominal(reader: ColumnReader, screened: ScreenedColumn) -> ScreenedColumn:
    """Read the column of `screened` again as nominal, with the same reading, if it is continuous or ordinal."""
    if screened.kind.storage_kind not in (CONTINUOUS, ORDINAL):
        return screened
    column = screened.column
    if not column.reading.normalizer:  # otherwise it is text, and coded already
        template = replace(column, values=np.empty(0, np.int32), categories=np.empty(0, object))
        column = apply_reading(template, partial(reader.read_column, column.name), _FITTED_CONTEXT)
    is_derived = screened.kind != screened.kind.storage_kind
    statistics = reader.get_column_statistics(NOMINAL.convert_column(column))
    return screened._replace(statistics=statistics, kind=screened.kind if is_derived else NOMINAL)


def _infer_column(reader: ColumnReader, selection: FeatureSelection, name: Hashable) -> ScreenedColumn:
    """Read the column `name`, and infer its reading, its kind and any exclusion from its dtype, values and name."""
    screened = _infer_reading(reader, selection, name)
    if _starts_with_fraction(screened.column):  # fast path: no rule applies to a column that contains fractions
        return screened
    is_explicit = name in selection.explicit_columns
    if not is_explicit and not screened.is_rejected:
        screened = screened.with_decision(find_exclusion(screened.statistics))
    # A partitioned reader may have provided only some of the distinct values.
    needs_all_values = screened.is_rejected or (screened.column.is_coded and not screened.exclusion)
    if needs_all_values and reader.fetch_categories(screened.column):
        return _infer_column(reader, selection, name)

    if screened.exclusion or not is_numeric_key(screened.statistics):
        return screened
    if selection.metric.supports_kind(NOMINAL):
        return _reread_as_nominal(reader, screened).with_decision(make_decision(Reason.KEY))
    return screened if is_explicit else screened.with_decision(make_decision(Reason.UNSUPPORTED_KEY))


def _infer_reading(reader: ColumnReader, selection: FeatureSelection, name: Hashable) -> ScreenedColumn:
    """Read the column `name` without its null values, parse or clean any text, and infer its kind."""
    null_values = selection.get_null_values(name)
    raw_column = reader.read_column(name)
    if raw_column.value_type in ("floats", "integers") and not null_values:  # fast path: there is nothing to infer
        return ScreenedColumn(reader.get_column_statistics(raw_column), raw_column.kind)
    column = mask_null_values(raw_column, null_values)
    supports_all_kinds = selection.metric.supported_kinds is None
    inferred = InferredText(column, [])
    if is_plain_text(column) and (name in selection.explicit_columns or not _is_long_text_identifier(column)):
        inferred = infer_feature_reading(
            reader.get_column_statistics(column),
            has_null_values=len(column.categories) < len(raw_column.categories),
            allows_sets=supports_all_kinds,
            allows_order=selection.metric.supports_kind(ORDINAL) and not selection.metric.treats_all_as_nominal,
        )
        column = inferred.column if inferred.column.is_coded else mask_null_values(inferred.column, null_values)

    kind = Set() if inferred.is_set else column.kind
    if supports_all_kinds and (derived_kind := _infer_derived_kind(column)):
        kind = derived_kind
        if not column.reading.is_parsed:
            column = coerce_to_kind(kind, partial(reader.read_column, name), null_values)
    statistics = reader.get_column_statistics(column)
    decisions = inferred.decisions
    if null_values and statistics.missing_count > reader.get_column_statistics(raw_column).missing_count:
        decisions = [make_decision(Reason.NULL_VALUES, values=format_list(null_values)), *decisions]
    return ScreenedColumn(statistics, kind, tuple(decisions))


def _starts_with_fraction(column: Column) -> bool:
    """Return whether `column` is continuous and its first value is a float with a fractional part."""
    is_float = column.kind is CONTINUOUS and column.value_type == "floats"
    return is_float and len(column.values) > 0 and column.values.item(0) % 1 > 0


def _infer_derived_kind(column: Column) -> Kind | None:
    """Return the kind that the value type of `column` implies, such as cyclic for times of day, or None."""
    if column.value_type in ("floats", "integers", "text"):
        return None
    for kind_class in KINDS.values():
        if kind := kind_class.infer_from_column(column):
            return kind
    return None


def _is_long_text_identifier(column: Column) -> bool:
    """Return whether the text `column` is long, has no duplicates, and starts with a word rather than a number."""
    row_count = len(column.values)
    if row_count <= _MAX_CLEANED_IDENTIFIER_ROWS or len(column.categories) != row_count:
        return False
    first_category = column.categories[:1].tolist()[0]
    return is_clean_word(first_category)


def select_usable_features(
    screened_columns: list[ScreenedColumn], selection: FeatureSelection, frame: Frame
) -> tuple[list[ScreenedColumn], list[str]]:
    """Return the `screened_columns` that are not excluded, and the warnings about all of them.

    Boolean columns become continuous if the metric of `selection` supports no nominal columns.
    """
    has_one_implicit_column = len(frame.column_names) == 1 and not selection.explicit_columns
    if has_one_implicit_column and re.search("[;|\t]", str(frame.column_names[0])):
        raise frame.make_separator_error()

    exclusion_summary = "; ".join(
        f"{screened.column.name!r} ({screened.exclusion.message})"
        for screened in screened_columns
        if screened.exclusion
    )
    features = [
        _convert_for_metric(screened, selection, frame) for screened in screened_columns if not screened.exclusion
    ]
    if not features:
        cause = "Every column is excluded or has another role."
        if exclusion_summary:
            cause = f"Left out: {exclusion_summary}."
        raise FrameclustError(f"There is no usable feature. {cause}")
    warnings = [f"Left out of the features: {exclusion_summary}."] if exclusion_summary else []
    for screened in features:
        warnings += [
            decision.message for decision in screened.decisions if decision.outcome is Outcome.USED_WITH_WARNING
        ]
    return features, warnings


def _convert_for_metric(screened: ScreenedColumn, selection: FeatureSelection, frame: Frame) -> ScreenedColumn:
    """Return `screened` in a form that the metric of `selection` supports. Raise an error if it has no kind."""
    column = screened.column
    if screened.kind == UNREADABLE:
        raise ColumnError(
            f"Column {column.name!r} ({frame.get_dtype_name(column.name)}) has an unsupported dtype. "
            "Cast it to numbers, text or lists of one length, or pass it in exclude=.",
            column.name,
        )
    if column.value_type == "booleans" and screened.kind == NOMINAL and not selection.metric.supports_kind(NOMINAL):
        return ScreenedColumn(
            ColumnStatistics(replace(CONTINUOUS.convert_column(column), reading=column.reading)), CONTINUOUS
        )
    return screened


def resolve_derived_kinds(features: list[ScreenedColumn], selection: FeatureSelection) -> dict[Hashable, Kind]:
    """Return the kind of each derived feature by feature name, with its parameters resolved on the whole frame.

    A derived feature, such as a cyclic or a geographic one, is built from one or more of the columns in `features`.
    """
    derived_kinds = {
        selection.feature_names.get(screened.column.name, screened.column.name): screened.kind
        for screened in features
        if screened.kind.storage_kind is not screened.kind
    }
    if not derived_kinds:
        return {}
    column_by_name = {screened.column.name: screened.column for screened in features}
    for name, kind in derived_kinds.items():
        input_names = kind.get_input_names(name)
        missing_names = [input_name for input_name in input_names if input_name not in column_by_name]
        if missing_names:
            raise FrameclustError(
                f"The feature {name!r} is built from {format_list(input_names)}, but {format_list(missing_names)} "
                "is excluded or has another role. Include it, or change kinds=."
            )
    return {
        name: kind.resolve([column_by_name[input_name] for input_name in kind.get_input_names(name)])
        for name, kind in derived_kinds.items()
    }


def build_derived_features(derived_kinds: Mapping[Hashable, Kind], rows: Rows) -> Rows:
    """Return `rows` with each feature of `derived_kinds` replacing its input columns, at the position of the first."""
    column_by_name = {column.name: column for column in rows.features}
    for name, kind in derived_kinds.items():
        input_names = kind.get_input_names(name)
        input_columns = [column_by_name[input_name] for input_name in input_names]
        feature = kind.build_feature(name, input_columns)
        column_by_name[input_names[0]] = replace(feature, reading=_merge_readings(input_columns))
        for input_name in input_names[1:]:
            del column_by_name[input_name]
    return rows.with_features(list(column_by_name.values()))


def _merge_readings(input_columns: list[Column]) -> Reading:
    """Return the one reading that a fit records for `input_columns`: a parsed one, with the null values of all."""
    readings = [column.reading for column in input_columns]
    null_values = tuple(dict.fromkeys(value for reading in readings for value in reading.null_values))
    return replace(max(readings, key=lambda reading: reading.is_parsed), null_values=null_values)


def build_matrix_index_column(frame: Frame, metric: Precomputed) -> Column:
    """Return the only feature of a precomputed `metric`: the matrix index of each row of `frame`."""
    matrix_indices = _find_matrix_indices(frame, metric)
    if len(matrix_indices) != frame.row_count:
        raise FrameclustError(
            f"Precomputed holds distances between {metric.row_count:,} rows, but the frame has {frame.row_count:,}. "
            "Pass the matrix of exactly these rows."
        )
    return Column("row", CONTINUOUS, matrix_indices.astype(float), "other")


def _find_matrix_indices(frame: Frame, metric: Precomputed) -> Ints:
    """Match the rows of `frame` to the matrix of `metric`: by row label if it has labels, otherwise by position."""
    if metric.index is None:
        return np.arange(metric.row_count)
    frame_labels = frame.get_row_labels().categories
    matrix_labels = metric.index.to_flat_index()
    if matrix_labels.equals(pd.Index(frame_labels)):
        return np.arange(metric.row_count)
    if isinstance(frame_labels, pd.Index) and frame_labels.is_unique and matrix_labels.is_unique:
        matrix_indices = matrix_labels.get_indexer(frame_labels)
        if matrix_indices.min(initial=0) >= 0:
            return matrix_indices
    raise FrameclustError(
        "Precomputed got a matrix whose row labels do not match the frame's index. "
        "Align them first, or pass matrix.to_numpy() to match the rows by position."
    )
