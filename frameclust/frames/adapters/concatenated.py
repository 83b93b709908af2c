"""Read two frames as one, so that both are screened and encoded in the same way."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, NOMINAL, ORDINAL, UNREADABLE, Ordinal
from frameclust.data.kinds.base import CodedKind
from frameclust.data.scalars import is_comparable
from frameclust.frames import text_parsing
from frameclust.frames.adapters.arrow import sort_categories
from frameclust.frames.adapters.base import GROUP_KEY_ROLE, ColumnReader, Frame
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.support.errors import ColumnError, FrameclustError
from frameclust.support.typing import Array


class ConcatenatedReader(ColumnReader):
    """A reader of the rows of `first_frame` followed by those of `other_frame`.

    It has the columns of `first_frame`. Where `other_frame` lacks one, its rows have missing values.
    """

    def __init__(self, first_frame: Frame, other_frame: Frame) -> None:
        self.first_frame = first_frame
        self.other_frame = other_frame
        self.column_names = first_frame.column_names

    @property
    def row_count(self) -> int:
        return self.first_frame.row_count + self.other_frame.row_count

    def read_column(self, name: Hashable, coded: bool = False) -> Column:
        first = self.first_frame.read_column(name, coded)
        if not self.other_frame.has_column(name):
            return self._pad_with_missing(first)
        is_non_text_categorical = isinstance(first.kind, CodedKind) and first.value_type != "text"
        second = self.other_frame.read_column(name, coded or is_non_text_categorical)
        only_second_is_ordered = second.kind == ORDINAL and first.kind != ORDINAL
        if second.has_declared_categories and (only_second_is_ordered or not first.has_declared_categories):
            # The first column adopts the declared kind of the second, if its values allow that.
            kind = Ordinal(tuple(second.get_category_values())) if second.kind == ORDINAL else NOMINAL
            with suppress(FrameclustError):
                first = kind.convert_column(self.first_frame.read_column(name, coded=True))
        return _concatenate_columns(first, second, coded)

    def read_role_columns(self, argument: Any, role: str, coded: bool = True) -> list[tuple[Column, Hashable | None]]:
        if self.other_frame.has_column(argument) and self.first_frame.has_column(argument):
            return [(self._read_shared_role_column(argument, role, coded), argument)]
        named_columns = self.first_frame.read_role_columns(argument, role, coded)
        if role == "row_weights":
            return [(self._pad_with_unit_weights(column), name) for column, name in named_columns]
        if role != GROUP_KEY_ROLE:
            return [(self._pad_with_missing(column), name) for column, name in named_columns]
        names = [name for _, name in named_columns]
        if not (self.first_frame.is_column_selection(argument) and all(map(self.other_frame.has_column, names))):
            raise FrameclustError("With another frame, by= must name columns that both frames have.")
        return [(self._read_shared_role_column(name, role, coded), name) for name in names]

    def _read_shared_role_column(self, name: Hashable, role: str, coded: bool) -> Column:
        """Read the column `name` for `role` from both frames, and concatenate the two parts."""
        [(first, _)] = self.first_frame.read_role_columns(name, role, coded)
        [(second, _)] = self.other_frame.read_role_columns(name, role, coded)
        return _concatenate_columns(first, second, coded)

    @property
    def _padding_row_count(self) -> int:
        """The number of values that a column needs for the other frame: none if that frame is partitioned."""
        return self.other_frame.row_count if self.other_frame.in_memory else 0

    def _pad_with_missing(self, column: Column) -> Column:
        """Extend a `column` of the first frame with a missing value for each row of the other frame."""
        padding = column.with_all_missing(self._padding_row_count)
        return replace(column, values=np.concatenate([column.values, padding.values]), is_known_complete=False)

    def _pad_with_unit_weights(self, column: Column) -> Column:
        """Extend the row weights `column` of the first frame with a weight of 1 for each row of the other frame."""
        weights = np.append(column.to_floats(), np.ones(self._padding_row_count))
        return Column(column.name, CONTINUOUS, weights, column.value_type)

    def fetch_categories(self, column: Column) -> bool:
        frames = [frame for frame in (self.first_frame, self.other_frame) if frame.has_column(column.name)]
        # A list, so that `any` cannot skip the second frame.
        fetch_results = [frame.fetch_categories(column) for frame in frames]
        return any(fetch_results)

    def get_column_statistics(self, column: Column) -> ColumnStatistics:
        first_length = len(self.first_frame.get_series(column.name))
        values_by_frame = np.split(column.values, [first_length])
        frame_statistics = [
            frame.get_column_statistics(column.with_values(values))
            for frame, values in zip((self.first_frame, self.other_frame), values_by_frame, strict=True)
            if frame.has_column(column.name)
        ]
        return _ConcatenatedStatistics(column, frame_statistics)


class _ConcatenatedStatistics(ColumnStatistics):
    """Statistics of a concatenated `column`, combined from `parts`: its statistics in each frame that has it."""

    def __init__(self, column: Column, parts: list[ColumnStatistics]) -> None:
        super().__init__(column)
        self.parts = parts
        self.row_count = sum(part.row_count for part in parts)

    @cached_property
    def missing_count(self) -> int:
        return sum(part.missing_count for part in self.parts)

    @cached_property
    def category_counts(self) -> Array:
        return np.sum([part.category_counts for part in self.parts], axis=0)

    @cached_property
    def distinct_count(self) -> int:
        # On Dask, `column` may list only some of the distinct values, while each part counts all of its own.
        return max(self.column.count_distinct(), *(part.distinct_count for part in self.parts))

    @property
    def entity_count(self) -> int:
        """The non-missing count, with a value of both frames counted once: a query row is often in both."""
        shared_value_count = sum(part.distinct_count for part in self.parts) - self.distinct_count
        return self.non_missing_count - shared_value_count

    def has_duplicates_in_prefix(self, row_count: int) -> bool:
        return any(part.has_duplicates_in_prefix(row_count) for part in self.parts)


def _concatenate_columns(first: Column, second: Column, coded: bool) -> Column:
    """Return `first` followed by `second`, in a common encoding. `coded` tells whether both were read as codes."""
    if UNREADABLE in (first.kind, second.kind):
        unreadable = first if first.kind == UNREADABLE else second
        return unreadable.with_all_missing(len(first.values) + len(second.values))
    first, second = _cast_text_to_match(first, second, coded)
    first, second = _unify_encodings(first, second, coded)
    # Integers and dates are special cases of floats and datetimes, so the more general type is kept.
    value_type = first.value_type if second.value_type in ("integers", "dates") else second.value_type
    values = np.concatenate([first.values, second.values])
    combined = replace(first, values=values, categories=second.categories, value_type=value_type)
    if first.is_coded and len(second.categories) > len(first.categories):
        # New categories have no rank among the old ones, so any declared order is lost.
        combined = NOMINAL.convert_column(sort_categories(combined))
    return replace(combined, is_known_complete=False)


def _cast_text_to_match(first: Column, second: Column, coded: bool) -> tuple[Column, Column]:
    """Return `first` and `second`, with a text column parsed if the other one has values that are not text."""
    first_is_text = first.value_type == "text"
    second_is_text = second.value_type == "text"
    if first_is_text and not second_is_text and not second.is_empty():
        first = text_parsing.cast_text_column(first, coded or second.is_coded) or first
    elif second_is_text and not first_is_text and not first.is_empty():
        second = text_parsing.cast_text_column(second, first.is_coded) or second
    return first, second


def _unify_encodings(first: Column, second: Column, coded: bool) -> tuple[Column, Column]:
    """Return `first` and `second` with the same category codes or origin. Raise an error if their types conflict."""
    if second.is_empty():
        return first, first.with_all_missing(len(second.values))
    if first.is_empty() and not first.has_declared_categories:
        empty_first = second.with_all_missing(len(first.values))
        return replace(empty_first, has_declared_categories=second.has_declared_categories), second
    if not is_comparable(first.value_type, second.value_type) or first.values.shape[1:] != second.values.shape[1:]:
        raise ColumnError(
            f"Column {first.name!r} holds {first.content_description} in one frame and "
            f"{second.content_description} in the other. Cast one of them.",
            first.name,
        )
    if first.kind == ORDINAL and not coded:
        return first, Ordinal(tuple(first.get_category_values())).convert_column(second)
    if first.is_coded:
        return first, second.align_categories(first.get_category_values())
    return first, first.kind.convert_column(second).with_origin(first.origin)
