"""The option `row_weights`. Whole numbers are frequencies, and any other values are sampling weights."""

from dataclasses import replace
from functools import partial

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.scalars import NUMERIC_TYPES
from frameclust.data.source import Reduction, Source
from frameclust.frames.adapters.numbers import MAX_EXACT_FLOAT_INTEGER
from frameclust.support.errors import ColumnError
from frameclust.support.typing import Floats


def resolve_row_weights(source: Source) -> Source:
    """Return `source` weighted by its "row_weights" role. Sampling weights are scaled to a mean of 1."""
    column_name = source.roles["row_weights"].name
    source = source.map(apply_row_weights)
    total_weight, positive_count, fractional_count = source.reduce(Reduction[Floats](summarize_row_weights, np.add))
    if fractional_count:
        return source.map(partial(Rows.with_sampling_weights, divisors=total_weight / positive_count))
    if total_weight > MAX_EXACT_FLOAT_INTEGER:
        raise ColumnError(
            f"row_weights ({column_name!r}) add up to over 2**53, which cannot be counted exactly. Scale them down.",
            column_name,
        )
    return source


def apply_row_weights(rows: Rows) -> Rows:
    """Return `rows` with the values of its "row_weights" role as weights, and without that role."""
    roles = dict(rows.roles)
    column = roles.pop("row_weights")
    is_numeric = column.value_type in NUMERIC_TYPES and column.values.ndim == 1
    weights = np.asarray(column.to_floats(), np.float64) if is_numeric else None
    if weights is None or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ColumnError(
            f"row_weights ({column.name!r}) must be finite numbers from 0, with none missing. "
            "Give a weight of 0 to the rows that should not count.",
            column.name,
        )
    return replace(rows, weights=weights, roles=roles)


def summarize_row_weights(rows: Rows) -> Floats:
    """Return the sum of the weights of `rows`, the number of positive weights, and the number of fractional ones."""
    weights = np.asarray(rows.weights)
    return np.array([weights.sum(), np.count_nonzero(weights), np.count_nonzero(weights % 1)], float)
