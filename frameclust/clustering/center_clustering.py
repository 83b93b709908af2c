"""`CenterClustering`: cluster centers, and the assignment of each row to the nearest one."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

import numpy as np

from frameclust.clustering.coreset import EncodedRows, WeightedPoints
from frameclust.data.rows import Rows
from frameclust.engine.center_types import CenterArrays
from frameclust.engine.centers import CenterSpace, LloydResult
from frameclust.metrics.encoder import RowEncoder
from frameclust.support.errors import FrameclustError, format_count
from frameclust.support.typing import Array, Floats, Ints

type CenterFitter = Callable[[int], CenterClustering]  # from k to the centers of one group


class InfeasibleClusterCountError(FrameclustError):
    """The rows cannot form the requested number of clusters. `sweep` records it as a note, and continues."""


def make_too_few_rows_error(k: int, distinct_row_count: int) -> FrameclustError:
    """Return the error for a `k` that exceeds `distinct_row_count`."""
    distinct_rows = format_count(distinct_row_count, "distinct row")
    return InfeasibleClusterCountError(f"k={k} is more than the {distinct_rows} that can be clustered. Lower k.")


class _Assignment(NamedTuple):
    """The nearest center of each row of one chunk."""

    positions: Ints  # of the rows within their group
    center_indices: Ints  # -1 for a row that has no distance to any center
    costs: Floats  # as in `LloydResult.row_costs`


@dataclass(frozen=True)
class CenterClustering:
    """Cluster centers. The code of a row's cluster is the index of its nearest center; a tie goes to the lower one."""

    space: CenterSpace
    centers: CenterArrays
    cached_assignments: list[_Assignment]  # of the fitted rows if they are in memory, and otherwise empty
    medoid_positions: Ints | None = None  # if the centers are rows: their positions within the group

    @classmethod
    def from_centers(
        cls, rows: EncodedRows, space: CenterSpace, centers: CenterArrays, medoid_positions: Ints | None = None
    ) -> CenterClustering:
        """Return the clustering of `rows` by `centers`. Rows in memory are assigned now, while they are encoded."""
        assignments: list[_Assignment] = []
        if isinstance(rows.source, Rows):
            assignments = rows.reduce(lambda part: [_assign_to_centers(space, centers, part)], add)
        return cls(space, centers, assignments, medoid_positions)

    @classmethod
    def from_result(cls, rows: EncodedRows, space: CenterSpace, result: LloydResult) -> CenterClustering:
        """Return the clustering of `rows` by `result`, which is a run on `rows.weighted_points` or on a sample."""
        if isinstance(rows.source, Rows) and len(result.labels) == sum(len(part.weights) for part in rows.parts):
            assignment = _Assignment(rows.weighted_points.positions, result.labels, result.row_costs)
            return cls(space, result.centers, [assignment])
        return cls.from_centers(rows, space, result.centers)

    def assign_labels(self, encoder: RowEncoder, rows: Rows) -> Ints:
        """Return the index of the nearest center for each of `rows`, or -1 for an excluded row.

        If there are `cached_assignments`, `rows` must be all the fitted rows. Otherwise it may be any chunk.
        """
        assignments = self._get_assignments(encoder, rows)
        return _scatter_values(rows, assignments, [assignment.center_indices for assignment in assignments], -1)

    def write_labels(self, labels: Ints) -> None:
        """Write the center index of each fitted row, which must be in memory, to its position in `labels`."""
        for assignment in self.cached_assignments:
            labels[assignment.positions] = assignment.center_indices

    def measure_rows(self, encoder: RowEncoder, rows: Rows) -> tuple[Ints, Floats]:
        """Return `assign_labels`, and each row's encoded distance to that center (see `CentroidModel`)."""
        assignments = self._get_assignments(encoder, rows)
        labels = _scatter_values(rows, assignments, [assignment.center_indices for assignment in assignments], -1)
        costs = _scatter_values(rows, assignments, [assignment.costs for assignment in assignments], np.nan)
        distances = self.space.space.minkowski_space.convert_from_surrogate(costs)
        return labels, distances / encoder.rescale_factor

    def _get_assignments(self, encoder: RowEncoder, rows: Rows) -> list[_Assignment]:
        if self.cached_assignments:
            return self.cached_assignments
        return [_assign_to_centers(self.space, self.centers, WeightedPoints.from_rows(encoder, rows))]

    def assign_medoid_labels(self, rows: Rows) -> Ints:
        """Return the center index of each of `rows` that is a medoid, and -1 for the others."""
        assert self.medoid_positions is not None
        row_indices = self.medoid_positions - rows.first_row
        is_in_chunk = (row_indices >= 0) & (row_indices < rows.row_count)
        labels = np.full(rows.row_count, -1)
        labels[row_indices[is_in_chunk]] = np.flatnonzero(is_in_chunk)
        return labels


def _assign_to_centers(space: CenterSpace, centers: CenterArrays, part: WeightedPoints) -> _Assignment:
    zero_weights = np.zeros(len(part.weights))  # no totals are accumulated, which halves the time
    result = space.assign_rows(part.points, zero_weights, centers)
    return _Assignment(part.positions, result.labels, result.row_costs)


def _scatter_values(rows: Rows, assignments: list[_Assignment], value_parts: list[Array], fill_value: float) -> Array:
    """Return one value for each of `rows`: its entry in `value_parts`, or `fill_value` if no assignment has the row."""
    if sum(map(len, value_parts)) == rows.row_count:
        return value_parts[0] if len(value_parts) == 1 else np.concatenate(value_parts)
    scattered = np.full(rows.row_count, fill_value)
    for assignment, values in zip(assignments, value_parts, strict=True):
        scattered[assignment.positions - rows.first_row] = values
    return scattered
