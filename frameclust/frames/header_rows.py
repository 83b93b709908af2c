"""Detect a title or a header row that a reader has taken for data."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from frameclust.data.kinds import CONTINUOUS
from frameclust.frames.column_names import is_placeholder_name
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.decisions import Decision, Reason, make_decision
from frameclust.frames.formats.dates import DATE_PATTERN
from frameclust.frames.formats.numbers import NUMBER_PATTERN
from frameclust.frames.formats.patterns import match_pattern
from frameclust.frames.formats.scales import NON_ANSWER_PATTERN
from frameclust.frames.text_inference import CODE_PATTERN
from frameclust.frames.text_parsing import TextCategories, is_plain_text
from frameclust.support.errors import format_list

_MAX_HEADER_ROWS = 12  # a title, notes and blank rows may precede the header
_MIN_DATA_ROWS = 3
_MIN_DATA_ROWS_OF_ONE_COLUMN = 20  # a word in the first of fewer rows is there by chance too often

_DATA_PATTERN = f"{NUMBER_PATTERN}|{DATE_PATTERN}"
_DATA_VALUE = re.compile(_DATA_PATTERN)


class _HeaderCells(NamedTuple):
    """The cells of one column that look like a header."""

    texts: list[str]
    last_position: int | None  # None if the cells repeat the column's name among the data
    is_conclusive: bool  # even if no other column has such cells


def find_header_rows(columns: list[ColumnStatistics], column_names: list[Hashable]) -> dict[Hashable, Decision]:
    """Return a rejection by name for each of `columns` that has header cells, if the evidence suffices.

    `column_names` are all names in the frame.
    """
    text_columns = [statistics for statistics in columns if is_plain_text(statistics.column)]
    if not text_columns:
        return {}
    cells_by_name = {
        statistics.column.name: cells for statistics in text_columns if (cells := _find_header_cells(statistics))
    }
    unnamed_columns = [statistics for statistics in text_columns if is_placeholder_name(statistics.column.name)]
    has_title_as_header = len(unnamed_columns) >= max(2, len(column_names) - 1) or column_names[0] == "sep="
    if has_title_as_header and not cells_by_name:
        cells_by_name = {
            statistics.column.name: cells for statistics in unnamed_columns if (cells := _find_first_cell(statistics))
        }
    if len(cells_by_name) < 2 and not has_title_as_header:
        is_conclusive = any(cells.is_conclusive for cells in cells_by_name.values())
        if not is_conclusive or any(map(_is_complete_measurement, columns)):
            return {}

    rows = "rows that repeat the column names"
    positions = [cells.last_position for cells in cells_by_name.values() if cells.last_position is not None]
    if positions:
        rows = f"the first {max(positions) + 1} rows" if max(positions) else "the first row"
    return {
        name: make_decision(Reason.HEADER_ROWS, name=name, rows=rows, values=format_list(cells.texts))
        for name, cells in cells_by_name.items()
    }


def _is_complete_measurement(statistics: ColumnStatistics) -> bool:
    """Return whether a column has a number or a date in every row, so that no row can be a header."""
    return statistics.column.kind == CONTINUOUS and not statistics.missing_count


def _find_first_cell(statistics: ColumnStatistics) -> _HeaderCells | None:
    """Return the first value of a text column, if it is near the top and occurs once."""
    for position, code in enumerate(statistics.column.values[:_MAX_HEADER_ROWS].tolist()):
        if code >= 0:
            texts = statistics.column.get_category_values(np.array([code]))
            return _HeaderCells(texts, position, True) if statistics.category_counts[code] == 1 else None
    return None


def _find_header_cells(statistics: ColumnStatistics) -> _HeaderCells | None:
    """Return the cells of a column of numbers or dates that are neither, if they come first or repeat its name."""
    column = statistics.column
    leading_codes = column.values[: 2 * _MAX_HEADER_ROWS]
    valid_codes = leading_codes[leading_codes >= 0]
    last_texts = column.get_category_values(valid_codes[-2:])
    if not any(_DATA_VALUE.fullmatch(str(text).strip()) for text in last_texts):
        return None
    categories = TextCategories.from_values(column.categories)
    is_data = match_pattern(categories.trimmed, _DATA_PATTERN)
    is_missing = categories.get_null_token_mask(numeric_context=True) | match_pattern(
        categories.trimmed, NON_ANSWER_PATTERN
    )
    header_codes = np.flatnonzero(~is_data & ~is_missing)
    data_row_count = statistics.category_counts[is_data].sum()
    if not 0 < len(header_codes) <= _MAX_HEADER_ROWS or data_row_count < _MIN_DATA_ROWS:
        return None

    texts = categories.trimmed.take(header_codes).to_pylist()
    if any(text[0].isdigit() for text in texts):  # a number that is written differently from the others
        return None
    positions = np.flatnonzero(np.isin(leading_codes, header_codes))
    first_data_position = np.argmax((leading_codes >= 0) & is_data[leading_codes])
    occurs_once = len(positions) == len(header_codes) == statistics.category_counts[header_codes].sum()
    if occurs_once and positions[-1] < first_data_position:
        is_code = all(re.fullmatch(CODE_PATTERN, text) for text in texts)
        is_conclusive = not is_code and data_row_count >= _MIN_DATA_ROWS_OF_ONE_COLUMN
        return _HeaderCells(texts, int(positions[-1]), is_conclusive)
    return _HeaderCells(texts, None, True) if texts == [column.name] and len(texts[0]) > 1 else None
