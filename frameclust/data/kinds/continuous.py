"""The kind for numbers, and for temporal values in seconds."""

import numpy as np

from frameclust.data.column import Column, Kind
from frameclust.data.kinds.base import UNREADABLE
from frameclust.data.scalars import NUMERIC_TYPES, TIMESTAMP_TYPES, ValueType, format_scalar
from frameclust.support.typing import Floats


class Continuous(Kind):
    """A kind with one numeric axis, whose centroid is the mean."""

    name = "continuous"
    is_context = True
    is_unbounded = True
    has_totals = True

    def convert_column(self, column: Column) -> Column:
        """Convert `column` to floats if it contains coded numbers or booleans, or only missing values."""
        if column.kind not in (self, UNREADABLE) and column.is_empty():
            return Column(column.name, self, np.full(len(column.values), np.nan))
        if column.is_coded and column.value_type in NUMERIC_TYPES:
            value_type: ValueType = "floats" if column.value_type == "floats" else "integers"
            return Column(column.name, self, column.to_floats(), value_type)
        return super().convert_column(column)

    def format_centroids(self, centroids: Column) -> list[str | None]:
        """Format each of `centroids` according to its value type, or return None where it is missing."""
        return [
            None if np.isnan(value) else format_scalar(value, centroids.value_type)
            for value in centroids.to_floats().tolist()
        ]

    def get_numeric_centroids(self, centroids: Column) -> Floats:
        """Return `centroids` as floats, or NaN if they are timestamps."""
        if centroids.value_type in TIMESTAMP_TYPES:
            return super().get_numeric_centroids(centroids)
        return centroids.to_floats()

    def extract_monitored_series(self, column: Column) -> dict[str, Floats]:
        """Return the values of `column` as the only series."""
        return {"": column.values}


CONTINUOUS = Continuous()
