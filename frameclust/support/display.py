"""Plain-text and HTML rendering of small tables. Cell content is always escaped."""

from abc import ABC, abstractmethod
from html import escape
from typing import Any

_MAX_DISPLAY_ROWS = 40  # about one screen


class TableDisplayMixin(ABC):
    """A mixin that renders an object as a title and a table, in a terminal and in a notebook."""

    @abstractmethod
    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        """Return the title, the column headers and the rows to display."""

    def _format_display_table(self) -> tuple[str, list[list[str]]]:
        """Return the title and the rows as text, header first. A table without rows has no header either."""
        title, header, rows = self._get_display_table()
        if not rows:
            return title, []
        text_rows = [list(map(_format_cell, row)) for row in rows[:_MAX_DISPLAY_ROWS]]
        omitted_count = len(rows) - _MAX_DISPLAY_ROWS
        if omitted_count > 0:
            empty_cells = [""] * (len(header) - 1)
            text_rows.append([f"... {omitted_count} more", *empty_cells])
        return title, [header, *text_rows]

    def __repr__(self) -> str:
        title, rows = self._format_display_table()
        printable_rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
        column_widths = [max(map(len, column)) for column in zip(*printable_rows, strict=True)]
        lines = [title]
        for row in printable_rows:
            padded_cells = map(str.ljust, row, column_widths, strict=True)
            lines.append("  ".join(padded_cells).rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        title, rows = self._format_display_table()
        html_rows = [_format_html_row(row, "th" if index == 0 else "td") for index, row in enumerate(rows)]
        body = f"<p><b>{escape(title)}</b></p><table>{''.join(html_rows)}</table>"
        # These CSS classes stop MathJax from parsing `$` in a column name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _format_cell(value: Any) -> str:
    """Return `value` as text, with four significant digits if it is a float."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _format_html_row(cells: list[str], tag: str) -> str:
    """Return a `<tr>` element with each of `cells` escaped and wrapped in `tag`."""
    elements = [f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells]
    return f"<tr>{''.join(elements)}</tr>"
