"""Outlier scores: the mean distance to the nearest rows of a reference sample, or the local outlier factor."""

from dataclasses import replace

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL
from frameclust.data.quantiles import compute_medians
from frameclust.data.rows import Rows
from frameclust.data.segments import split_range
from frameclust.data.table import RowValues, to_object_array
from frameclust.engine import distance_matrix
from frameclust.engine.kernel_types import NeighborArrays, Points
from frameclust.metrics.encoder import STATUS_SCORED, RowEncoder
from frameclust.reductions.clusters import get_row_statuses
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.systematic_sampling import sample_systematically
from frameclust.reports.dominant_features import OutlierScores, find_dominant_features
from frameclust.reports.local_outlier_factor import compute_lof_scores
from frameclust.reports.neighbors import validate_neighbor_count
from frameclust.reports.query import PerRowResult
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_DEFAULT_LOF_NEIGHBORS = 20
_MIN_DEFAULT_NEIGHBORS = 10
_REFERENCES_PER_NEIGHBOR = 10  # by default, a row is compared with the nearest tenth of the reference rows
_MAX_REFERENCE_ROWS = 1024
_MIN_REFERENCE_ROWS = 128
_MAX_DISTANCE_COUNT = 1 << 26  # a frame that would need more distances gets fewer reference rows
_MAX_ATTRIBUTION_NEIGHBORS = 10  # the dominant feature is found from at most this many of the neighbors
_REFERENCES_PER_ATTRIBUTION_NEIGHBOR = 32  # a long frame uses fewer, in proportion to its limit on reference rows
_DISTANCES_PER_TASK = 1 << 19


def compute_outlier_scores(dataset: Dataset, k: int | None, method: str) -> PerRowResult:
    """Return each row's score by `method` over `k` neighbors, its dominant feature, and that feature's proportion.

    Frequency weights count as duplicate rows. Sampling weights select the reference rows of the distance score, and do
    not enter the local outlier factor. The result is undefined for a group of at most `k` rows.
    """
    rows = dataset.rows
    is_scored = get_row_statuses(dataset) == STATUS_SCORED
    has_weight = rows.get_weights(np.arange(rows.row_count)) > 0
    row_indices = np.flatnonzero(is_scored & has_weight)
    weights = rows.get_weights(row_indices)
    copy_counts = np.ones(len(row_indices)) if rows.has_sampling_weights else weights
    observation_count = int(copy_counts.sum())
    if method == "lof":
        k = k or _DEFAULT_LOF_NEIGHBORS
    if k is not None:
        validate_neighbor_count(dataset, k, observation_count - 1)
    if observation_count <= (k or 1):
        no_indices = row_indices[:0]
        row_values = _build_row_values(dataset, no_indices, OutlierScores(np.empty(0), no_indices, np.empty(0)))
        cause = "there is only one row" if k is None else f"there are no more than k={k} rows"
        return PerRowResult([row_values], {0: f"outlier score is undefined: {cause}"} if len(row_indices) else {})

    points = dataset.encoder.encode_in_chunks(rows, row_indices)
    if method == "lof" and k is not None:
        scores = compute_lof_scores(dataset.encoder, points, copy_counts, k)
    else:
        scores = _compute_distance_scores(dataset.encoder, points, weights, k, rows.has_sampling_weights)
    return PerRowResult([_build_row_values(dataset, row_indices, scores)])


def _build_row_values(dataset: Dataset, row_indices: Ints, result: OutlierScores) -> RowValues:
    """Return the `result` of the rows at `row_indices` as columns, with feature names in place of feature indices."""
    feature_names = to_object_array(column.name for column in dataset.source.features)
    features = Column("column", NOMINAL, result.feature_indices, "text", categories=feature_names)
    return RowValues(
        dataset.get_frame_positions(row_indices),
        [("score", result.scores), ("column", features), ("share", result.proportions)],
    )


def _compute_distance_scores(
    encoder: RowEncoder, points: Points, weights: Floats, k: int | None, has_sampling_weights: bool
) -> OutlierScores:
    """Return the mean distance from each of `points` to its `k` nearest reference rows, relative to the median."""
    affordable_count = _MAX_DISTANCE_COUNT // weights.sum()
    max_reference_count = int(np.clip(affordable_count, _MIN_REFERENCE_ROWS, _MAX_REFERENCE_ROWS))
    attribution_count = min(_MAX_ATTRIBUTION_NEIGHBORS, max_reference_count // _REFERENCES_PER_ATTRIBUTION_NEIGHBOR)
    reference_indices = sample_systematically(points, weights, max(max_reference_count, 2 * (k or 0)))
    references = points.take(reference_indices)
    reference_count = references.row_count
    default_count = max(_MIN_DEFAULT_NEIGHBORS, reference_count // _REFERENCES_PER_NEIGHBOR)
    neighbor_count = min(k or default_count, reference_count - 1)
    own_references = np.full(points.row_count, -1)
    own_references[reference_indices] = np.arange(reference_count)
    result = OutlierScores(np.empty(points.row_count), np.empty(points.row_count, np.int64), np.empty(points.row_count))

    def score_chunk(chunk: slice) -> None:
        chunk_points = points.take(chunk)
        block = distance_matrix.compute_distance_block(encoder.space, chunk_points, references)
        if has_sampling_weights:  # a row that was sampled repeatedly is still one observation
            block[reference_indices == np.arange(chunk.start, chunk.stop)[:, None]] = np.nan
        # Under some missing-value rules, a row has a positive distance from itself.
        sampled_rows = np.flatnonzero(own_references[chunk] >= 0)
        block[sampled_rows, own_references[chunk][sampled_rows]] = 0
        distances, neighbor_indices = _select_neighbors(block, neighbor_count)
        is_defined = np.isfinite(distances)
        result.scores[chunk] = distances.sum(axis=1, where=is_defined) / is_defined.sum(axis=1)

        nearest_indices = neighbor_indices[:, :attribution_count]
        multiplicities = is_defined[:, :attribution_count].astype(float)
        result.feature_indices[chunk], result.proportions[chunk] = find_dominant_features(
            encoder, chunk_points, references, nearest_indices, multiplicities
        )

    values_per_row = max(reference_count, attribution_count * encoder.space.term_count)
    chunks = split_range(points.row_count, max(1, _DISTANCES_PER_TASK // values_per_row))
    pool.run_tasks(score_chunk, chunks, threaded=distance_matrix.is_thread_safe(encoder.space))
    return result._replace(scores=_divide_by_median(result.scores, weights, has_sampling_weights))


def _select_neighbors(distances: Floats, neighbor_count: int) -> NeighborArrays:
    """Return the `neighbor_count` smallest of each row of `distances` in ascending order, and their column indices.

    One distance of 0 per row is skipped, as that of the row from itself. NaN sorts last. Overwrites `distances`.
    """
    # The bits of non-negative floats sort like integers. Storing the column index in the lowest bits changes a distance
    # by about 1e-13, and is several times faster than `argpartition`.
    index_mask = (1 << (distances.shape[1] - 1).bit_length()) - 1
    keys = distances.view(np.int64)
    keys &= np.iinfo(np.int64).max - index_mask  # also clears the sign of NaN
    keys |= np.arange(distances.shape[1])
    keys.partition(neighbor_count, axis=1)
    nearest_keys = np.sort(keys[:, : neighbor_count + 1], axis=1)
    has_zero_distance = nearest_keys[:, :1] <= index_mask
    nearest_keys = np.where(has_zero_distance, nearest_keys[:, 1:], nearest_keys[:, :-1])
    return (nearest_keys & ~index_mask).view(float), nearest_keys & index_mask


def _divide_by_median(mean_distances: Floats, weights: Floats, has_sampling_weights: bool) -> Floats:
    """Divide `mean_distances` by their weighted median.

    If most rows are duplicates, that median is 0. The scores are then 1 plus the distance in units of the median
    positive distance, so that the duplicates score 1.
    """
    positive_distances = np.where(mean_distances > 0, mean_distances, np.nan)
    rows = Rows([], np.array([0, len(weights)]))
    if (weights != 1).any():
        rows = replace(rows, weights=weights, has_sampling_weights=has_sampling_weights)
    median, positive_median = compute_medians(rows.with_coordinates(np.array([mean_distances, positive_distances])))
    if median > 0:
        return mean_distances / median
    return 1 + mean_distances / np.nan_to_num(positive_median, nan=1)
