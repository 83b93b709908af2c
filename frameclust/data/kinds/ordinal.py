"""The kind for ordered categories."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds.base import CodedKind
from frameclust.data.scalars import canonicalize_value
from frameclust.support.errors import FrameclustError, format_list
from frameclust.support.typing import Floats, Ints


@dataclass(frozen=True)
class Ordinal(CodedKind):
    """A kind with one axis, on which the categories have the ranks 1, 2, ... The centroid is the lower median."""

    order: tuple[Any, ...] | None = None  # as declared in `kinds=`; a converted column has it as its `categories`

    name = "ordinal"
    is_context = True

    def convert_column(self, column: Column) -> Column:
        """Return the coded `column` as an ordinal one, in the declared `order` or else in the order of its codes."""
        if self.order is not None:
            column = _apply_category_order(column, list(self.order))
        elif column.kind != self:
            if column.value_type == "text":
                raise FrameclustError(
                    f"Column {column.name!r} holds text, which has no order. "
                    f"List its levels: kinds={{{column.name!r}: [...]}}."
                )
            if column.value_type in ("integers", "floats") and isinstance(column.categories, np.ndarray):
                # Small integers are their own codes, so the categories include values that do not occur.
                column = _remove_unused_categories(column)
        return replace(column, kind=ORDINAL)

    def to_argument(self, categories: list[Any] | None) -> Any:
        """Return the ordered `categories` as a list, which is how `kinds=` declares an ordinal column."""
        return list(categories or ())

    def compute_coordinates(self, column: Column) -> Floats:
        """Return the one-based ranks of the values of `column` as a (1, rows) array."""
        return np.where(column.values < 0, np.nan, column.values + 1.0)[None]

    def find_centroid_indices(self, counts: Floats, bounds: Ints) -> Ints:
        """Return the index into `counts` of the weighted lower median of each segment of `bounds`; -1 if empty."""
        starts = bounds[:-1]
        stops = bounds[1:]
        cumulative_counts = np.concatenate([[0], counts.cumsum()])
        midpoints = (cumulative_counts[starts] + cumulative_counts[stops]) / 2
        median_indices = cumulative_counts.searchsorted(midpoints) - 1
        return np.where(starts < stops, median_indices, -1)


ORDINAL = Ordinal()


def _remove_unused_categories(column: Column) -> Column:
    """Recode `column` against only the categories that occur in it, keeping their order."""
    used_codes = column.find_used_codes()
    new_codes = used_codes.searchsorted(np.arange(len(column.categories)))
    return column.recode(new_codes, column.categories[used_codes])


def _apply_category_order(column: Column, categories: list[Any]) -> Column:
    """Recode `column` against `categories`. Raise `FrameclustError` if they have duplicates or omit a value."""
    if len(set(map(canonicalize_value, categories))) < len(categories):
        raise FrameclustError(f"The levels of {column.name!r} in kinds= contain duplicates. List each once, in order.")
    column = column.align_categories(categories)
    undeclared_values = column.get_category_values()[len(categories) :]
    if undeclared_values:
        raise FrameclustError(
            f"Column {column.name!r} holds {format_list(undeclared_values)}, which cannot be ranked because its "
            f"levels are {format_list(categories)}. Add the values to the levels with kinds=, or replace them."
        )
    return column


def merge_category_orders(column_name: Hashable, orders: list[list[Any]]) -> list[Any]:
    """Return the total order of categories that agrees with `orders`, one from each chunk or partition of a column.

    Raise `FrameclustError` if `orders` contradict each other or allow more than one total order.
    """
    adjacent_pairs = {pair for order in orders for pair in pairwise(order)}
    sorter: TopologicalSorter[Any] = TopologicalSorter({category: () for order in orders for category in order})
    for lower, higher in adjacent_pairs:
        sorter.add(higher, lower)
    with suppress(CycleError):
        categories = list(sorter.static_order())
        is_unique_order = adjacent_pairs.issuperset(pairwise(categories))  # each consecutive pair is an edge
        if is_unique_order:
            return categories
    raise FrameclustError(
        f"The chunks or partitions of {column_name!r} do not determine one order of its categories. "
        "Cast it to one ordered dtype first."
    )
