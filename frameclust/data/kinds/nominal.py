"""The kind for unordered categories."""

from dataclasses import replace

from frameclust.data.column import Column
from frameclust.data.kinds.base import CodedKind
from frameclust.data.segments import find_segment_argmin
from frameclust.support.typing import Floats, Ints


class Nominal(CodedKind):
    """A kind without numeric axes: the metric defines the distances between categories. The centroid is the mode."""

    name = "nominal"

    def convert_column(self, column: Column) -> Column:
        """Return the coded `column` with this kind and the same codes."""
        return column if column.kind == self else replace(column, kind=self)

    def count_axes(self, column: Column) -> int:
        """Return 0, because categories have no coordinates."""
        return 0

    def find_centroid_indices(self, counts: Floats, bounds: Ints) -> Ints:
        """Return the index of the largest of `counts` in each segment of `bounds`; the first one, if there is a tie."""
        return find_segment_argmin(-counts, bounds)


NOMINAL = Nominal()
