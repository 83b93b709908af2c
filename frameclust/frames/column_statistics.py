"""`ColumnStatistics`: the whole-column statistics that screening and text cleaning need."""

from functools import cached_property

import numpy as np

from frameclust.data.column import Column
from frameclust.data.segments import count_codes
from frameclust.support.typing import Array, Floats

DISTINCT_VALUE_SAMPLE_SIZE = 1000  # estimates a proportion of 90% to within 2 percentage points
_INTEGER_CHECK_PREFIX_ROWS = 64


class ColumnStatistics:
    """Statistics of `column`, each computed on first access.

    If `column` lists each distinct value once, as on Dask, `multiplicities` has the row count of each value.
    """

    def __init__(self, column: Column, multiplicities: Floats | None = None) -> None:
        self.column = column
        self.multiplicities = multiplicities
        self.row_count = len(column.values)

    @cached_property
    def missing_count(self) -> int:
        """The number of rows whose value is missing."""
        if self.column.is_known_complete or (self.column.is_coded and self.column.values.min(initial=0) >= 0):
            return 0
        missing_mask = ~self.column.get_valid_mask()
        if self.multiplicities is None:
            return int(np.count_nonzero(missing_mask))
        return int(self.multiplicities[missing_mask].sum())

    @property
    def non_missing_count(self) -> int:
        """The number of rows that have a value."""
        return self.row_count - self.missing_count

    @cached_property
    def category_counts(self) -> Array:
        """The row count of each category of a coded column, indexed by code."""
        return count_codes(self.column.values, len(self.column.categories), self.multiplicities)

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct non-missing values."""
        if self.column.is_coded:
            return int(np.count_nonzero(self.category_counts))
        return self.column.count_distinct()

    @property
    def entity_count(self) -> int:
        """The number of distinct values that the column would have if it were an identifier."""
        return self.non_missing_count

    def has_duplicates_in_prefix(self, row_count: int) -> bool:
        """Return whether a value occurs twice in the first `row_count` rows."""
        sorted_prefix = np.sort(self.column.values[:row_count])
        return bool((sorted_prefix[1:] == sorted_prefix[:-1]).any())

    def is_integer_valued(self) -> bool:
        """Return whether all values are integers, also if stored as floats, as pandas does once one is missing."""
        column = self.column
        if column.is_coded or column.values.ndim > 1 or column.value_type != "floats":
            return column.value_type == "integers"
        # A short prefix usually contains a fraction, which avoids a pass over the whole column.
        if (column.values[:_INTEGER_CHECK_PREFIX_ROWS] % 1 > 0).any():
            return False
        return not (column.values % 1 > 0).any()

    def compute_range(self) -> tuple[float, float]:
        """Return the minimum and the maximum of the non-missing values, relative to the column's `origin`."""
        minimum = float(np.fmin.reduce(self.column.values))
        maximum = float(np.fmax.reduce(self.column.values))
        return minimum, maximum

    @cached_property
    def sample_strings(self) -> list[str]:
        """The categories that occur, as strings; an evenly spaced sample if there are many."""
        column = self.column
        if len(column.categories) <= DISTINCT_VALUE_SAMPLE_SIZE and not column.has_declared_categories:
            return list(map(str, column.get_category_values()))
        used_codes = self.category_counts.nonzero()[0]
        stride = max(1, len(used_codes) // DISTINCT_VALUE_SAMPLE_SIZE)
        return list(map(str, column.get_category_values(used_codes[::stride])))
