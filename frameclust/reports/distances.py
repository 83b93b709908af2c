"""Distances between rows: the matrix of all pairs, and the distances of corresponding rows of two frames."""

from typing import Any, NamedTuple

import numpy as np

from frameclust.data.segments import count_codes, split_range_for_cache
from frameclust.data.table import RowValues
from frameclust.engine import distance_matrix
from frameclust.engine.kernel_types import Points
from frameclust.frames.resolver import ResolvedInput
from frameclust.metrics.encoder import STATUS_UNDEFINED
from frameclust.reductions.clusters import get_row_statuses
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import PerRowResult
from frameclust.support.errors import FrameclustError
from frameclust.support.memory import require_memory
from frameclust.support.typing import Bools, Floats, Ints

_MATRIX_MEMORY_ADVICE = (
    "Scores, summary() and neighbors() need no matrix; dtype='float32' or form='condensed' halves its size."
)


class FramePart(NamedTuple):
    """The encoded rows of one input frame, within a dataset that may contain two frames."""

    points: Points
    positions: Ints  # of the rows in their input frame
    is_undefined: Bools  # whether the metric defines no distance for the row


def split_frame_parts(dataset: Dataset, split_index: int | None) -> tuple[FramePart, FramePart | None]:
    """Encode the rows of `dataset`, and return those of the first frame and those of the second.

    `split_index` is the row count of the first frame. If it is None, there is one frame and the second part is None.
    """
    points = dataset.encoder.encode_in_chunks(dataset.rows)
    positions = dataset.get_frame_positions(np.arange(dataset.rows.row_count))
    is_undefined = get_row_statuses(dataset) == STATUS_UNDEFINED
    if np.count_nonzero(is_undefined):
        # Undefined rows get the coordinates of the first defined row as a placeholder. Callers mask their results.
        placeholder = points.coordinates[:, [is_undefined.argmin()]]
        points = Points(np.where(is_undefined, placeholder, points.coordinates), points.codes)
    if split_index is None:
        return FramePart(points, positions, is_undefined), None

    boundary = int(positions.searchsorted(split_index))
    first_rows = slice(0, boundary)
    second_rows = slice(boundary, None)
    first_part = FramePart(points.take(first_rows), positions[first_rows], is_undefined[first_rows])
    second_part = FramePart(points.take(second_rows), positions[second_rows] - split_index, is_undefined[second_rows])
    return first_part, second_part


def require_matrix_memory(resolved_input: ResolvedInput, form: str, dtype: Any) -> None:
    """Raise `FrameclustError` if the matrices of all groups, in `form` and `dtype`, exceed the memory limit."""
    row_count = resolved_input.frame.row_count
    column_count = (resolved_input.other_frame or resolved_input.frame).row_count
    entry_count: float = row_count * column_count
    if groups := resolved_input.groups:
        row_counts = count_codes(groups.ids[:row_count], groups.group_count)
        column_counts = count_codes(groups.ids[len(groups.ids) - column_count :], groups.group_count)
        row_count = row_counts.sum()
        entry_count = row_counts.astype(float) @ column_counts
    if form == "condensed":
        entry_count = (entry_count - row_count) / 2
    elif form == "frame":
        entry_count *= 2  # the data frame is a copy of the matrix
    byte_count = entry_count * np.dtype(dtype).itemsize
    require_memory(byte_count, f"The {form} form of the distances of {row_count:,} rows", _MATRIX_MEMORY_ADVICE)


def compute_distances_with_positions(
    dataset: Dataset, split_index: int | None, form: str = "square", dtype: Any = np.float64
) -> tuple[Floats, Ints, Ints]:
    """Return the distance matrix, the frame positions of its rows, and the frame positions of its columns.

    The matrix is a vector if `form` is "condensed". The distances of undefined rows are NaN.
    See `split_frame_parts` for `split_index`.
    """
    first_part, second_part = split_frame_parts(dataset, split_index)
    column_part = second_part or first_part
    if form == "condensed":
        distances = distance_matrix.compute_condensed_distances(dataset.space, first_part.points, dtype)
        _mask_condensed_distances(distances, first_part.is_undefined)
    else:
        other_points = None if second_part is None else second_part.points
        distances = distance_matrix.compute_distance_matrix(dataset.space, first_part.points, other_points, dtype)
        distances[first_part.is_undefined] = np.nan
        distances[:, column_part.is_undefined] = np.nan
    return distances, first_part.positions, column_part.positions


def _mask_condensed_distances(distances: Floats, is_undefined: Bools) -> None:
    """Set the entries of the condensed matrix `distances` that involve an undefined row to NaN, in place."""
    row_count = len(is_undefined)
    row_indices = np.arange(row_count)
    # The pair (i, j) with i < j is stored at row_offsets[i] + j - i - 1.
    row_offsets = row_indices * (2 * row_count - row_indices - 1) // 2
    for row in np.flatnonzero(is_undefined):
        pairs_with_earlier_rows = row_offsets[:row] + row - row_indices[:row] - 1
        pairs_with_later_rows = slice(row_offsets[row], row_offsets[row] + row_count - row - 1)
        distances[pairs_with_earlier_rows] = np.nan
        distances[pairs_with_later_rows] = np.nan


def convert_to_similarities(distances: Floats, dataset: Dataset, kind: str, gamma: float | None) -> Floats:
    """Convert `distances` to similarities in place, and return the array.

    The similarity is 1 - d if `kind` is "cosine" or "correlation", exp(-gamma * d²) if it is "rbf", and otherwise
    exp(-gamma * d). `gamma` defaults to 1 / the number of dimensions.
    """
    if kind in ("cosine", "correlation"):
        return np.subtract(1, distances, out=distances)
    if kind == "rbf":
        distances *= distances
    if not gamma:
        dimension_count = len(dataset.source.axis_features) + len(dataset.source.nominal_features)
        gamma = 1 / dimension_count
    distances *= -gamma
    return np.exp(distances, out=distances)


def compute_paired_row_distances(dataset: Dataset, split_index: int | None = None) -> PerRowResult:
    """Return the distance from each row of the first frame to the row at the same position in the second frame.

    `split_index` is the row count of the first frame.
    """
    first_part, second_part = split_frame_parts(dataset, split_index)
    if second_part is None or not np.array_equal(first_part.positions, second_part.positions):
        raise FrameclustError(
            "paired_distances() needs two frames of the same length, whose corresponding rows have the same group keys."
        )
    space = dataset.space
    term_count = len(space.missing_rule.term_weights)
    chunk_distances = [
        space.compute_paired_distances(first_part.points.take(row_slice), second_part.points.take(row_slice))
        for row_slice in split_range_for_cache(first_part.points.row_count, term_count)
    ]
    distances = np.concatenate([np.empty(0), *chunk_distances]) * space.distance_scale[0]
    distances[first_part.is_undefined | second_part.is_undefined] = np.nan
    return PerRowResult([RowValues(first_part.positions, [("distance", distances)])])
