"""The HTML template of the reports: one responsive page without scripts or external resources.

Every function escapes its arguments, except those of type `Html`.
"""

import math
from collections.abc import Iterable, Sequence
from html import escape
from numbers import Integral, Real
from string.templatelib import Template

# Every selector is below `.frameclust`, so that the style does not affect a notebook that displays a report.
# On a phone, a grid of `.cell` elements with up to 9 columns has each row's name above its cells.
_STYLE = """
.frameclust{box-sizing:border-box;max-width:62rem;margin:0 auto;padding:1rem;background:#fff;color:#1f2328;
font:15px/1.5 system-ui,sans-serif;overflow-wrap:break-word}
.frameclust h1{font-size:1.6em;line-height:1.25;margin:.5em 0 .2em}
.frameclust h2{font-size:1.2em;margin:1.8em 0 .4em;padding-bottom:.2em;border-bottom:1px solid #d0d7de}
.frameclust p{margin:.4em 0 .8em;color:#4b535c}
.frameclust .scroll{overflow-x:auto;margin:.5em 0}
.frameclust table{border-collapse:collapse;table-layout:auto;font-size:.93em;color:inherit}
.frameclust th,.frameclust td{padding:.35em .6em;border-bottom:1px solid #e4e8ec;text-align:left;vertical-align:top}
.frameclust td{white-space:pre-wrap}
.frameclust table:has(.cell) th+th{text-align:center}
.frameclust th{font-weight:600;vertical-align:bottom;border-bottom-color:#8c959f}
.frameclust .number{text-align:right;font-variant-numeric:tabular-nums}
.frameclust td.number{white-space:nowrap}
.frameclust td:has(>.cell){height:1px;padding:0}
.frameclust .cell{box-sizing:border-box;height:100%;min-width:4em;padding:.35em .5em;text-align:center}
.frameclust .bar{height:.9em;margin-top:.3em;background:#1f77b4}
.frameclust .failed{background:#fde8e8}
.frameclust .warning{background:#fff6dd}
.frameclust img,.frameclust svg{max-width:100%;height:auto}
.frameclust pre{margin:.5em 0;padding:.8em;background:#f6f8fa;color:inherit;font-size:.85em;overflow-x:auto}
.frameclust summary{margin:.6em 0;cursor:pointer;font-weight:600}
@media(max-width:40rem){
.frameclust{padding:.3rem;font-size:14px}
.frameclust table{font-size:12px}
.frameclust th,.frameclust td,.frameclust .cell{padding:.35em .3em}
.frameclust table:has(.cell):not(:has(th:nth-child(10))){width:100%;
tr{display:flex;flex-wrap:wrap}
th,td{flex:1 1 1px;min-width:0;height:auto;border:0;align-content:end}
th:first-child{display:none}
.cell{min-width:0}
td:first-child{flex-basis:100%;padding:.7em 0 .1em}}
}
"""


class Html(str):
    """Markup that is safe to insert into a page as it is."""

    __slots__ = ()


class NumericText(str):
    """A number that is already formatted, such as "45%". A table aligns it like a number."""

    __slots__ = ()


def join_html(parts: Iterable[object]) -> Html:
    """Concatenate `parts`, escaping those that are not `Html`."""
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def render_html(template: Template) -> Html:
    """Render a template string such as `t"<p>{text}</p>"`, escaping each interpolated value that is not `Html`."""
    parts: list[object] = []
    for part in template:
        if isinstance(part, str):
            parts.append(Html(part))
        else:
            parts.append(format(part.value, part.format_spec) if part.format_spec else part.value)
    return join_html(parts)


def render_table(header: Sequence[object], rows: Sequence[Sequence[object]], row_classes: Sequence[str] = ()) -> Html:
    """Render a table that scrolls horizontally if it is wider than the page.

    None and NaN are empty cells, and a column of numbers is right-aligned. `row_classes` is empty or has a CSS class
    for each row; "failed" and "warning" are highlighted.
    """
    column_classes = ["number" if _is_numeric_column(rows, index) else "" for index in range(len(header))]

    def render_row(cells: Sequence[object], tag: str, row_class: str) -> Html:
        elements = join_html(
            render_html(t'<{tag} class="{column_class}">{_format_cell(cell)}</{tag}>')
            for cell, column_class in zip(cells, column_classes, strict=True)
        )
        return render_html(t'<tr class="{row_class}">{elements}</tr>\n')

    head = render_row(header, "th", "")
    body = join_html(
        render_row(row, "td", row_class) for row, row_class in zip(rows, row_classes or [""] * len(rows), strict=True)
    )
    return render_html(t'<div class="scroll"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>\n')


def _is_numeric_column(rows: Sequence[Sequence[object]], column_index: int) -> bool:
    """Return whether every cell of `rows` at `column_index` is a number or None."""
    return all(isinstance(row[column_index], Real | NumericText | None) for row in rows)


def _format_cell(value: object) -> object:
    """Format a number with thousands separators and six significant digits. Return "" for None and NaN."""
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return f"{value:,}" if isinstance(value, Integral) else f"{value:,.6g}"


def render_paragraph(text: str) -> Html:
    """Render `text` as a paragraph."""
    return render_html(t"<p>{text}</p>\n")


def render_section(title: str, *content: str) -> Html:
    """Render `content` below the heading `title`."""
    return render_html(t"<section><h2>{title}</h2>\n{join_html(content)}</section>\n")


def render_details(summary: str, *content: str) -> Html:
    """Render `content` collapsed, so that only `summary` is visible until it is clicked."""
    return render_html(t"<details><summary>{summary}</summary>\n{join_html(content)}</details>\n")


def render_fragment(title: str, *content: str) -> Html:
    """Render the heading `title` and `content` with the style sheet, for `_repr_html_`."""
    classes = "frameclust tex2jax_ignore mathjax_ignore"  # the last two stop MathJax from parsing `$` as a formula
    body = render_html(t'<div class="{classes}"><h1>{title}</h1>\n{join_html(content)}</div>')
    return Html(f"<style>{_STYLE}</style>\n{body}")


def render_page(title: str, *content: str) -> str:
    """Return a complete HTML document with the heading `title`, followed by `content`."""
    head = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">')
    body = render_fragment(title, *content)
    page = t'<!DOCTYPE html>\n<html lang="en"><head>{head}<title>{title}</title></head>\n<body>{body}</body></html>'
    return str(render_html(page))
