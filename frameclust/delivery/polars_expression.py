"""Rules as an elementwise polars expression."""

from typing import Any, override

import polars as pl

from frameclust.data.column import Column
from frameclust.data.scalars import TZ_AWARE_TYPE
from frameclust.delivery.conditions import ExpressionBuilder

_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f")


class PolarsBuilder(ExpressionBuilder):
    """Builds a `pl.Expr`."""

    @override
    def build_literal(self, value: Any) -> pl.Expr:
        return pl.lit(value)

    @override
    def build_column(self, template: Column) -> pl.Expr:
        name = str(template.name)
        is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
        column = pl.col(f"^{pl.escape_regex(name)}$" if is_pattern else name)
        if template.reading.is_parsed:
            text = column.cast(pl.String).str.replace("T", " ", literal=True)
            return pl.coalesce(text.str.to_datetime(text_format, strict=False) for text_format in _ISO_FORMATS)
        if template.value_type == "text":
            return column.cast(pl.String)
        if template.value_type == TZ_AWARE_TYPE:
            return column.dt.convert_time_zone("UTC")
        if template.value_type == "floats":
            return column.cast(pl.Float64).fill_nan(None)
        return column.fill_nan(None) if template.value_type == "integers" else column  # a new frame may have floats

    @override
    def build_folded_text(self, column: pl.Expr) -> pl.Expr:
        return column.str.strip_chars(" ").str.to_lowercase()

    @override
    def build_membership_test(self, column: pl.Expr, values: list[Any]) -> pl.Expr:
        if isinstance(values[0], str):
            return column.is_in(values)
        return pl.any_horizontal(column == value for value in values)  # unlike `is_in`, it accepts any numeric dtype

    @override
    def build_missing_test(self, column: pl.Expr, may_be_nan: bool) -> pl.Expr:
        return column.is_null()

    @override
    def build_lower_bound_test(self, column: pl.Expr, bound: Any, may_be_nan: bool) -> pl.Expr:
        return column >= pl.lit(bound)

    @override
    def build_conditional(self, predicate: pl.Expr, if_true: pl.Expr, if_false: pl.Expr) -> pl.Expr:
        return pl.when(predicate).then(if_true).otherwise(if_false)
