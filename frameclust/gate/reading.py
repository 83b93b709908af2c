"""Read one partition for the gate. Each column is read separately, so that one fault does not hide another."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.kinds import CONTINUOUS, UNREADABLE
from frameclust.data.rows import Rows
from frameclust.data.scalars import NUMERIC_TYPES, ValueType, is_comparable
from frameclust.frames import text_parsing
from frameclust.frames.adapters.base import GROUP_KEY_ROLE, Frame
from frameclust.frames.coercion import apply_reading, coerce_to_kind, coerce_to_template
from frameclust.frames.row_weights import apply_row_weights
from frameclust.gate.findings import Interval
from frameclust.metrics.fitted import FittedColumn
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats

# An "identifier" is any column that is not a feature. A "new" column is not in the baseline.
type Role = Literal["label", "feature", "identifier", "new", "range", "period"]
type ColumnKey = tuple[Role, Hashable]

LABEL_KEY: ColumnKey = ("label", None)
PERIOD_KEY: ColumnKey = ("period", None)

_CONTEXT = "in the baseline"


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The columns that a baseline monitors, and how to read them."""

    features: Sequence[FittedColumn] = ()
    identifiers: Mapping[Hashable, ValueType | None] = field(default_factory=dict)  # None if the type is unknown
    label_name: Hashable | None = None
    is_label_text: bool = False
    is_label_verbatim: bool = False  # null tokens, such as "N/A", are classes
    noise_labels: Sequence[Hashable] = ()
    seed: int = 0  # of the value hashes

    def without_columns(self, names: set[Hashable]) -> Schema:
        """Return the schema without the identifiers in `names`, and the features that have an input in it."""
        features = [item for item in self.features if names.isdisjoint(item.kind.get_input_names(item.name))]
        identifiers = {name: value_type for name, value_type in self.identifiers.items() if name not in names}
        return replace(self, features=features, identifiers=identifiers)

    @property
    def column_names(self) -> list[Hashable]:
        """The names of the features' inputs and of the identifiers."""
        return [*[*feature.kind.get_input_names(feature.name) for feature in self.features], *self.identifiers]


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """What to read of a frame. Each role is the user's argument: a column name, an expression or one value per row."""

    schema: Schema
    label: Any = None
    batches: Any = None
    row_weights: Any = None
    group_keys: Sequence[Any] = ()
    groups: Groups | None = None  # of a groupby, which replace `group_keys`
    ranges: Mapping[Hashable, Interval] = field(default_factory=dict)
    new_columns: Sequence[Hashable] = ()
    is_csv: bool = False  # text is then a valid form of every type but numbers
    period_column: Hashable | None = None  # the column of `batches=`, which dates a batch if it is not text

    def select_columns(self, frame: Frame, other_arguments: Sequence[Any] = ()) -> Frame:
        """Return `frame`, prepared for reading the requested columns and the names or roles in `other_arguments`."""
        role_arguments = (self.label, self.batches, self.row_weights, self.period_column, *self.group_keys)
        arguments = [argument for argument in (*role_arguments, *other_arguments) if argument is not None]
        names = {*self.schema.column_names, *self.ranges, *self.new_columns, *filter(frame.has_column, arguments)}
        return frame.select_columns(names, arguments)

    def bind_to_partitions(self, frame: Frame) -> ReadRequest:
        """Return the request with each role in the form that the partitions of `frame` accept."""
        return replace(
            self,
            label=frame.get_stored_column_name(self.label),
            batches=frame.get_stored_column_name(self.batches),
            row_weights=frame.get_stored_column_name(self.row_weights),
            group_keys=list(map(frame.get_stored_column_name, self.group_keys)),
        )


class Partition(NamedTuple):
    """The columns of one partition. Their categories are local to it."""

    row_count: int
    columns: dict[ColumnKey, Column]
    errors: dict[ColumnKey, str]  # why a column could not be read, or has the wrong type
    weights: Floats | None
    groups: Groups | None
    batches: Column | None


def read_partition(frame: Frame, request: ReadRequest) -> Partition:
    """Read the in-memory `frame`. An invalid role raises an error; other invalid columns are listed in the result."""
    schema = request.schema
    templates = {template.name: template for feature in schema.features for template in feature.build_templates()}
    keys: list[ColumnKey] = [
        *(("feature", name) for name in templates),
        *(("identifier", name) for name in schema.identifiers),
        *(("new", name) for name in request.new_columns),
        *(("range", name) for name in request.ranges),
    ]

    def read_column(key: ColumnKey) -> tuple[Column | None, str | None]:
        role, name = key
        try:
            if role == "feature":
                return _read_feature(frame, templates[name], request.is_csv)
            if role == "range":
                return coerce_to_kind(CONTINUOUS, partial(frame.read_column, name)), None
            return _read_identifier(frame, name, schema.identifiers.get(name), request.is_csv)
        except FrameclustError as error:
            return None, str(error)

    columns = {} if request.label is None else {LABEL_KEY: _read_label(frame, request)}
    errors = {}
    for key, (column, error) in zip(keys, frame.map_columns(read_column, keys), strict=True):
        if column is not None:
            columns[key] = column
        if error is not None:
            errors[key] = error
    if request.period_column is not None and (period := frame.read_column(request.period_column)).kind == CONTINUOUS:
        columns[PERIOD_KEY] = period

    groups = request.groups
    if request.group_keys:
        named_keys = [*frame.read_role_columns(argument, GROUP_KEY_ROLE) for argument in request.group_keys]
        groups = Groups.from_keys([column for column, _ in named_keys])
    batches = None if request.batches is None else _read_role(frame, request.batches, "batches")
    return Partition(frame.row_count, columns, errors, _read_weights(frame, request.row_weights), groups, batches)


def _read_role(frame: Frame, argument: Any, role: str, coded: bool = True) -> Column:
    named_columns = frame.read_role_columns(argument, role, coded)
    if len(named_columns) != 1:
        raise FrameclustError(
            f"{role} takes one column, but {argument} selects {len(named_columns)}. Pass one of them."
        )
    return named_columns[0][0]


def _read_label(frame: Frame, request: ReadRequest) -> Column:
    """Read the label in its exact spelling. Noise becomes a missing value."""
    label = _read_role(frame, request.label, "label")
    if text_parsing.is_plain_text(label) and not request.schema.is_label_verbatim:
        label = text_parsing.replace_null_tokens(label)
    noise_labels = request.schema.noise_labels
    if not noise_labels:
        return label
    noise_codes = [code for code, value in enumerate(label.get_canonical_values()) if value in noise_labels]
    return label.with_values(np.where(np.isin(label.values, noise_codes), -1, label.values))


def _read_weights(frame: Frame, argument: Any) -> Floats | None:
    if argument is None:
        return None
    column = _read_role(frame, argument, "row_weights", coded=False)
    if text_parsing.is_plain_text(column):
        column = text_parsing.cast_text_column(column) or column
    rows = Rows([], np.array([0, frame.row_count]), None, {"row_weights": column})
    return apply_row_weights(rows).weights


def _read_feature(frame: Frame, template: Column, is_csv: bool) -> tuple[Column, str | None]:
    """Read a feature's input as `template` specifies, but with any category and in its exact spelling.

    Return the column, and an error message if it had to be parsed although the baseline's was not text.
    """
    raw_column = frame.read_column(template.name, template.is_coded)
    if not template.is_coded:
        column = coerce_to_template(template, lambda _: raw_column, _CONTEXT)
        may_be_text = template.reading.is_parsed or (is_csv and template.value_type not in NUMERIC_TYPES)
        if may_be_text or raw_column.value_type != "text" or raw_column.is_empty():
            return column, None
        # A null token, such as "N/A", explains why a reader returned numbers as text.
        has_null_tokens = column.get_valid_mask().sum() < raw_column.get_valid_mask().sum()
        return column, None if has_null_tokens else _format_type_error(raw_column, template.value_type)
    column = apply_reading(template, lambda _: raw_column, _CONTEXT)
    if column.is_empty():
        return template.with_all_missing(len(column.values)), None
    if not (column.is_coded and is_comparable(column.value_type, template.value_type)):
        raise FrameclustError(_format_type_error(column, template.value_type))
    return column, None


def _read_identifier(
    frame: Frame, name: Hashable, value_type: ValueType | None, is_csv: bool
) -> tuple[Column | None, str | None]:
    """Read the column `name` unchanged. Return it, or an error message if it does not hold `value_type`."""
    column = frame.read_column(name)
    if column.kind == UNREADABLE or column.values.ndim > 1:
        return None, None
    if column.is_empty():  # such a partition's dtype may differ from that of the others
        return Column(name, CONTINUOUS, np.full(len(column.values), np.nan)), None
    if (
        value_type is None
        or (is_csv and value_type not in NUMERIC_TYPES)
        or is_comparable(column.value_type, value_type)
    ):
        return column, None
    return None, _format_type_error(column, value_type)


def _format_type_error(column: Column, expected_type: ValueType) -> str:
    return f"Column {column.name!r} holds {column.value_type}, but held {expected_type} in the baseline. Cast it back."
