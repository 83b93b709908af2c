"""The kind for fixed-length lists of numbers, such as embeddings."""

import numpy as np

from frameclust.data.column import Column, Kind
from frameclust.support.typing import Floats


class Vector(Kind):
    """A kind with one axis per vector element. The axes are scaled together, as one block."""

    name = "vector"

    def count_axes(self, column: Column) -> int:
        """Return the length of the vectors in `column`."""
        return int(column.values.shape[1])

    def compute_coordinates(self, column: Column) -> Floats:
        """Return the transposed vectors of `column`. A vector with any missing element becomes all NaN."""
        is_valid = column.get_valid_mask()
        return column.values.T if is_valid.all() else np.where(is_valid, column.values.T, np.nan)

    def decode_means(self, column: Column, means: Floats) -> Column:
        """Return the (axes, clusters) `means` as a column with one vector per cluster."""
        return column.with_values(means.T)

    def extract_monitored_series(self, column: Column) -> dict[str, Floats]:
        """Return the Euclidean norms of the vectors in `column` as the only series."""
        squared_norms = np.einsum("ij,ij->i", column.values, column.values, dtype=float)
        return {"": np.sqrt(squared_norms)}


VECTOR = Vector()
