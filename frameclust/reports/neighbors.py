"""The nearest neighbors of each row, as a table or as a sparse graph."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_matrix

from frameclust.data.segments import count_codes, repeat_as_rows, sizes_to_bounds
from frameclust.data.table import Table
from frameclust.engine.kernel_types import NeighborArrays, Points
from frameclust.engine.neighbors.search import find_nearest_neighbors, find_radius_neighbors
from frameclust.reductions.dataset import Dataset
from frameclust.reports.distances import FramePart, split_frame_parts
from frameclust.support.errors import FrameclustError
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

_BYTES_PER_PAIR = 80  # peak usage: the arrays of the search plus those of the result table


class NeighborPairs(NamedTuple):
    """(row, neighbor) pairs, sorted by row and then by distance. The field names are the result's column names."""

    row: Ints  # position in the first frame
    neighbor: Ints  # position in the searched frame
    order: Ints  # rank among the row's neighbors, from 1
    distance: Floats


def validate_neighbor_count(dataset: Dataset, neighbor_count: int, max_neighbor_count: int) -> None:
    """Raise `FrameclustError` if `neighbor_count` exceeds `max_neighbor_count`. Groups and empty frames are exempt."""
    is_whole_frame = dataset.positions is None
    if is_whole_frame and dataset.rows.row_count and neighbor_count > max_neighbor_count:
        raise FrameclustError(
            f"k={neighbor_count} is more than the {max(max_neighbor_count, 0):,} rows that a row can have as "
            "neighbors. Lower k."
        )


def require_neighbor_memory(row_count: int, neighbor_count: int) -> None:
    """Raise `FrameclustError` if `neighbor_count` neighbors for each of `row_count` rows exceed the memory limit."""
    require_memory(
        _BYTES_PER_PAIR * row_count * neighbor_count,
        f"Finding {neighbor_count:,} neighbors for each of {row_count:,} rows",
        "Lower k.",
    )


def find_neighbor_pairs(
    dataset: Dataset, split_index: int | None, neighbor_count: int | None, radius: float
) -> NeighborPairs:
    """Return each row's `neighbor_count` nearest neighbors within `radius`; all within `radius` if the count is None.

    `split_index` is the row count of the first frame, whose neighbors are searched in the second frame. If it is None,
    they are searched in the same frame. Undefined rows are skipped.
    """
    query_part, other_part = split_frame_parts(dataset, split_index)
    candidate_part = other_part or query_part
    query_positions = query_part.positions[~query_part.is_undefined]
    candidate_positions = candidate_part.positions[~candidate_part.is_undefined]
    query_points = _select_defined_points(query_part)
    other_points = None if other_part is None else _select_defined_points(other_part)
    query_count = len(query_positions)

    if neighbor_count is not None:
        max_neighbor_count = candidate_part.points.row_count
        if other_part is None:
            max_neighbor_count -= 1  # a row is not its own neighbor
        required_count = neighbor_count if radius == np.inf else 0  # with a radius, the count is only an upper bound
        validate_neighbor_count(dataset, required_count, max_neighbor_count)
        neighbor_count = min(neighbor_count, max_neighbor_count)
        require_neighbor_memory(query_count, neighbor_count)

    def require_pair_memory(pair_count: int) -> None:
        require_memory(
            _BYTES_PER_PAIR * pair_count,
            f"A radius of {radius:g}, which contains at least {pair_count:,} pairs,",
            "Lower radius, or add k= to keep only each row's nearest neighbors.",
        )

    if query_count == 0 or len(candidate_positions) == 0 or neighbor_count == 0:
        return _flatten_padded_neighbors(query_positions, candidate_positions, [])
    if neighbor_count is None:
        batches = list(find_radius_neighbors(dataset.space, query_points, other_points, radius, require_pair_memory))
        return _flatten_padded_neighbors(query_positions, candidate_positions, batches)

    distances, indices = find_nearest_neighbors(dataset.space, query_points, other_points, neighbor_count, radius)
    has_padding = indices[:, -1].min() < 0
    if has_padding:
        batch = (np.arange(query_count), (distances, indices))
        return _flatten_padded_neighbors(query_positions, candidate_positions, [batch])
    return _flatten_unpadded_neighbors(query_positions, candidate_positions, distances, indices)


def _select_defined_points(part: FramePart) -> Points:
    """Return the points of `part` that are not undefined, without a copy if all are defined."""
    if not part.is_undefined.any():
        return part.points
    return part.points.take(np.flatnonzero(~part.is_undefined))


def _flatten_unpadded_neighbors(
    query_positions: Ints, candidate_positions: Ints, distances: Floats, indices: Ints
) -> NeighborPairs:
    """Convert search results in which every query has the same number of neighbors to pairs.

    `distances` and `indices` have shape (queries, neighbors), and `indices` refers to `candidate_positions`.
    """
    neighbor_count = indices.shape[1]
    neighbor_positions = indices.ravel()
    indices_equal_positions = candidate_positions[-1] == len(candidate_positions) - 1  # the positions are ascending
    if not indices_equal_positions:
        neighbor_positions = candidate_positions[neighbor_positions]
    ranks = np.broadcast_to(np.arange(1, neighbor_count + 1), indices.shape).flatten()
    row_positions = repeat_as_rows(query_positions, neighbor_count).ravel()
    return NeighborPairs(row_positions, neighbor_positions, ranks, distances.ravel())


def _flatten_padded_neighbors(
    query_positions: Ints, candidate_positions: Ints, batches: list[tuple[Ints, NeighborArrays]]
) -> NeighborPairs:
    """Convert search results in which the number of neighbors varies by query to pairs.

    Each of `batches` holds indices into `query_positions`, and the (queries, neighbors) distances and indices of their
    neighbors. The neighbor indices refer to `candidate_positions`, and are padded with -1.
    """
    neighbor_counts = np.zeros(len(query_positions), np.int64)
    for query_indices, (_, indices) in batches:
        neighbor_counts[query_indices] = np.count_nonzero(indices >= 0, axis=1)
    bounds = sizes_to_bounds(neighbor_counts)
    pair_count = bounds[-1]

    neighbor_positions = np.empty(pair_count, np.int64)
    pair_distances = np.empty(pair_count)
    for query_indices, (distances, indices) in batches:
        is_neighbor = indices >= 0
        pair_indices = (bounds[query_indices, None] + np.arange(indices.shape[1]))[is_neighbor]
        neighbor_positions[pair_indices] = candidate_positions[indices[is_neighbor]]
        pair_distances[pair_indices] = distances[is_neighbor]
    ranks = np.arange(1, pair_count + 1) - bounds[:-1].repeat(neighbor_counts)
    return NeighborPairs(query_positions.repeat(neighbor_counts), neighbor_positions, ranks, pair_distances)


def build_neighbor_table(dataset: Dataset, split_index: int | None, neighbor_count: int | None, radius: float) -> Table:
    """Return the result of `find_neighbor_pairs`, which takes the same arguments, as a table with one row per pair."""
    pairs = find_neighbor_pairs(dataset, split_index, neighbor_count, radius)
    group_ids = np.zeros(len(pairs.row), np.int64)
    return Table(group_ids, list(pairs._asdict().items()))


def build_neighbor_graph(pairs: Table, row_count: int, other_row_count: int | None, *, is_symmetric: bool) -> Any:
    """Convert the table of neighbor `pairs` to a CSR matrix whose rows are sorted by distance. Zeros are stored.

    `other_row_count` is the row count of the searched frame, or None for a search within one frame. In that case,
    scikit-learn expects each row to be its own first neighbor and UMAP expects a symmetric matrix, so the diagonal and
    the reversed pairs are added. `is_symmetric` states that `pairs` already contains every reversed pair.
    """
    rows = pairs["row"]
    columns = pairs["neighbor"]
    distances = pairs["distance"]
    if other_row_count is None:
        if is_symmetric:
            one_way_indices = np.empty(0, np.int64)
        else:
            has_reverse = np.isin(columns * row_count + rows, rows * row_count + columns)
            one_way_indices = np.flatnonzero(~has_reverse)
        # A reversed pair is no closer than the row's nearest neighbors, so appending these keeps each row sorted.
        one_way_indices = one_way_indices[distances[one_way_indices].argsort(kind="stable")]
        reversed_rows = columns[one_way_indices]
        reversed_columns = rows[one_way_indices]
        diagonal = np.arange(row_count)
        rows = np.concatenate([diagonal, rows, reversed_rows])
        columns = np.concatenate([diagonal, columns, reversed_columns])
        distances = np.concatenate([np.zeros(row_count), distances, distances[one_way_indices]])

    entry_order = rows.argsort(kind="stable")
    row_bounds = sizes_to_bounds(count_codes(rows, row_count))
    column_count = row_count if other_row_count is None else other_row_count
    return csr_matrix((distances[entry_order], columns[entry_order], row_bounds), (row_count, column_count))
