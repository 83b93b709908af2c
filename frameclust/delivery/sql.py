"""Rules as a SQL `CASE` expression. sqlglot quotes the names and values for each dialect."""

from datetime import date, datetime, time
from typing import Any, override

lazy from sqlglot import exp

from frameclust.data.column import EPSILON, Column
from frameclust.data.scalars import TEMPORAL_TYPES
from frameclust.delivery.conditions import ExpressionBuilder
from frameclust.support.errors import FrameclustError, require_choice

_MAX_DECIMAL_LENGTH = 15  # characters; a database may round a longer literal twice if it reads it as a decimal


class SqlBuilder(ExpressionBuilder):
    """Builds a sqlglot expression for `dialect`."""

    def __init__(self, dialect: str) -> None:
        try:
            from sqlglot import Dialects
        except ImportError:
            raise FrameclustError(
                "to_sql() needs sqlglot. Install it, or install frameclust with its 'sql' extra."
            ) from None
        require_choice("dialect", dialect, [member.value for member in Dialects if member.value])
        self.stores_times_as_text = dialect == "sqlite"
        self.has_try_cast = dialect in ("duckdb", "bigquery")

    @override
    def build_literal(self, value: Any) -> Any:
        if isinstance(value, float) and len(repr(value)) > _MAX_DECIMAL_LENGTH:
            return exp.Literal.number(f"{value:.17e}")
        if not isinstance(value, date | time):
            return exp.convert(value)
        if self.stores_times_as_text:  # in the format that TIME() or DATETIME() returns
            return exp.convert(str(value) if isinstance(value, time) else f"{value:%04Y-%m-%d %H:%M:%S}")
        type_name = "TIME" if isinstance(value, time) else "DATE"
        if isinstance(value, datetime):
            type_name = "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMPNTZ"
        return exp.cast(exp.convert(str(value)), type_name)

    @override
    def build_column(self, template: Column) -> Any:
        column = exp.column(str(template.name), quoted=True)
        if self.stores_times_as_text and template.value_type in TEMPORAL_TYPES:
            return exp.Anonymous(this="TIME" if template.value_type == "times" else "DATETIME", expressions=[column])
        if template.reading.is_parsed:
            cast_type = exp.TryCast if self.has_try_cast else exp.Cast  # `TRY_CAST` gives null for a null token
            return cast_type(this=column, to=exp.DataType.build("TIMESTAMPNTZ"))
        if template.value_type == "times":
            return exp.cast(column, "TIME")  # DuckDB has a separate type for nanoseconds
        is_single_precision = template.epsilon > EPSILON  # the database would round the threshold to that type
        return exp.cast(column, "DOUBLE") if is_single_precision else column

    @override
    def build_folded_text(self, column: Any) -> Any:
        return exp.Lower(this=exp.Trim(this=column.copy(), expression=exp.convert(" ")))

    @override
    def build_membership_test(self, column: Any, values: list[Any]) -> Any:
        return column.isin(*map(self.build_literal, values))

    # Several databases sort NaN above all numbers. Negation leaves NaN unchanged, which detects it in any dialect.

    @override
    def build_missing_test(self, column: Any, may_be_nan: bool) -> Any:
        is_null = column.is_(exp.null())
        return is_null | ((column > 0) & (-column > 0)) if may_be_nan else is_null

    @override
    def build_lower_bound_test(self, column: Any, bound: Any, may_be_nan: bool) -> Any:
        return -column <= self.build_literal(-bound) if may_be_nan else column >= self.build_literal(bound)

    @override
    def build_conditional(self, predicate: Any, if_true: Any, if_false: Any) -> Any:
        conditional = exp.Case(ifs=[exp.If(this=predicate, true=if_true)], default=if_false)
        if isinstance(if_false, exp.Case):  # `ELSE CASE WHEN` is written as `WHEN`
            return exp.Case(ifs=[*conditional.args["ifs"], *if_false.args["ifs"]], default=if_false.args["default"])
        return conditional
