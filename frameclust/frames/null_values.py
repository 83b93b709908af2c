"""The option `null_values=`, and the warning about numbers such as -999 that may belong in it."""

import re
from collections.abc import Container, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.data.column import EPSILON, Column
from frameclust.data.kinds import CONTINUOUS
from frameclust.data.rows import Rows
from frameclust.data.scalars import TIMESTAMP_TYPES, canonicalize_value
from frameclust.data.source import Reduction, Source
from frameclust.frames.decisions import Decision, Reason, make_decision
from frameclust.frames.formats.numbers import PLAIN_FORMAT, parse_numbers
from frameclust.frames.text_parsing import TextCategories, drop_categories
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Bools, Floats

_SENTINEL = re.compile(r"-9|-?99+(?:\.9+)?|-999+\.\d+|-?(?:888+|777+)|-?99+8")


def parse_null_values(argument: Any) -> tuple[Any, ...]:
    """Return `argument`, one value or a list of them from `null_values=`, as a tuple of canonical values."""
    values = list(argument) if isinstance(argument, Iterable) and not isinstance(argument, str | bytes) else [argument]
    if not all(map(pd.api.types.is_scalar, values)):
        raise FrameclustError(
            f"null_values= takes a list of numbers, text or dates, or a dict of such lists by column; got {argument!r}."
        )
    return tuple(canonicalize_value(value) for value in values if not pd.isna(value))


def mask_null_values(column: Column, null_values: tuple[Any, ...]) -> Column:
    """Return `column` with `null_values` as missing values, and recorded in its reading.

    A number and its text are the same null value, because a reader may produce either.
    """
    if not null_values:
        return column
    if column.is_coded:
        masked = drop_categories(column, _match_categories(column, null_values))
    elif column.kind == CONTINUOUS:
        masked = column.with_values(np.where(_match_numbers(column, null_values), np.nan, column.values))
    else:
        masked = column
    return replace(masked, reading=replace(column.reading, null_values=null_values))


def _get_numbers(null_values: tuple[Any, ...]) -> list[float]:
    """Return those `null_values` that are numbers or their text. Booleans are not."""
    numbers = parse_numbers(pa.array(map(str, null_values), pa.string()), PLAIN_FORMAT)
    return list(numbers.drop_null().to_pylist())


def _match_categories(column: Column, null_values: tuple[Any, ...]) -> Bools:
    """Return a mask of the categories of `column` that are among `null_values`."""
    is_text = column.value_type == "text"
    texts = TextCategories.from_values(column.categories if is_text else column.get_canonical_values()).trimmed
    null_texts = pa.array([str(value).strip() for value in null_values], texts.type)
    is_null = pc.is_in(texts, null_texts).to_numpy(zero_copy_only=False)
    # The text "1.10" matches only itself, but the number -999 also matches "-999.0".
    numbers = _get_numbers(tuple(value for value in null_values if not (is_text and isinstance(value, str))))
    if not numbers:
        return np.asarray(is_null)
    return np.asarray(is_null | np.isin(parse_numbers(texts, PLAIN_FORMAT).to_numpy(zero_copy_only=False), numbers))


def _match_numbers(column: Column, null_values: tuple[Any, ...]) -> Bools:
    """Return a mask of the rows of the continuous `column` that are among `null_values`."""
    numbers: list[float] = []
    if column.value_type in TIMESTAMP_TYPES:
        for value in null_values:
            with suppress(ValueError):
                date.fromisoformat(str(value)[:10] if isinstance(value, str) else "")
                numbers.append(pd.Timestamp(value).timestamp())
    elif column.value_type in ("floats", "integers"):
        numbers = _get_numbers(null_values)
    offsets = np.array([number - column.origin for number in numbers], float)
    return np.isin(column.values, offsets.astype(np.float32) if column.epsilon > EPSILON else offsets)


class _SentinelStatistics(NamedTuple):
    """For each candidate: the number of rows that have it, and the range of the other values on its axis."""

    counts: Floats
    minima: Floats
    maxima: Floats

    @classmethod
    def from_rows(cls, candidates: list[tuple[int, float]], rows: Rows) -> _SentinelStatistics:
        """Compute the statistics of `rows` for `candidates`, which are pairs of an axis and a value."""
        records = []
        for axis, value in candidates:
            values = rows.get_axis(axis)
            others = values[~np.isin(values, [other for other_axis, other in candidates if other_axis == axis])]
            minimum = np.fmin.reduce(others, initial=np.inf)
            maximum = np.fmax.reduce(others, initial=-np.inf)
            records.append((np.count_nonzero(values == value), minimum, maximum))
        return cls(*np.array(records, float).T)

    def merge(self, other: _SentinelStatistics) -> _SentinelStatistics:
        """Return the statistics of both sets of rows together."""
        return _SentinelStatistics(
            self.counts + other.counts, np.minimum(self.minima, other.minima), np.maximum(self.maxima, other.maxima)
        )


def find_suspected_null_values(source: Source, declared_names: Container[Hashable]) -> dict[Hashable, Decision]:
    """Return a warning by name for each feature of `source` whose extreme is a repeated, isolated -999 or the like.

    The columns in `declared_names` are skipped.
    """
    extent = source.extent
    candidates = [
        (axis, value)
        for extremes in (extent.minimum, extent.maximum)
        for axis, value in enumerate(extremes.tolist())
        if (value <= -9 or value >= 99)
        and _SENTINEL.fullmatch(f"{value:.7g}" if abs(value) < 1e6 else f"{value:.0f}")
        and _is_undeclared_number(source.axis_features[axis], declared_names)
    ]
    if not candidates:
        return {}
    statistics = source.reduce(Reduction(partial(_SentinelStatistics.from_rows, candidates), _SentinelStatistics.merge))
    decisions = {}
    for (axis, value), count, minimum, maximum in zip(candidates, *statistics, strict=True):
        distance = max(minimum - value, value - maximum)
        is_isolated = distance > max(maximum - minimum, abs(value) / 4) or value < 0 <= minimum
        if count > 1 and minimum <= maximum and is_isolated:
            name = source.get_axis_name(axis)
            shown_value = int(value) if value % 1 == 0 else float(f"{value:.7g}")
            decisions[name] = make_decision(Reason.SUSPECTED_NULL_VALUE, name=name, value=shown_value, count=int(count))
    return decisions


def _is_undeclared_number(column: Column, declared_names: Container[Hashable]) -> bool:
    is_number = column.kind == CONTINUOUS and column.value_type in ("floats", "integers") and not column.origin
    return is_number and column.name not in declared_names
