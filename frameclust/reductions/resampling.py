"""Silhouette scores of many small batches that are resampled from the rows of one dataset."""

from collections.abc import Callable
from typing import Any

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import compact_keys, split_range, sum_segments
from frameclust.engine import distance_matrix
from frameclust.engine.kernel_types import Points
from frameclust.engine.pairwise.dispatch import reduce_pairs
from frameclust.engine.pairwise.statistics import ClusterPairAccumulator, PairStatistic, RowBlock
from frameclust.engine.space import Space
from frameclust.reductions.clusters import compute_scored_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.row_sampling import apply_to_sample
from frameclust.reductions.silhouettes import compute_row_silhouettes, sum_silhouettes_by_cluster
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

_ROWS_PER_TASK = 16_384  # small batches are reduced together to amortize the overhead of `reduce_pairs`


def apply_to_resampled_rows(
    dataset: Dataset, sampling_rates: Floats, function: Callable[[Space, Points, Ints], Any]
) -> Any:
    """Sample the scored rows of `dataset`, and return `function(space, points, cluster_ids)` of the sample.

    `sampling_rates` has one rate per cluster. A row of weight w is sampled like w copies of the row.
    """
    encoder = dataset.encoder

    def get_expected_copies(rows: Rows) -> Floats:
        row_rates = np.append(sampling_rates, 0)[rows.cluster_ids]  # cluster -1 selects the appended 0
        return row_rates if rows.weights is None else row_rates * rows.weights

    def apply_to_points(sample: Rows) -> Any:
        return function(encoder.space, encoder.encode(sample), sample.cluster_ids)

    return apply_to_sample(compute_scored_clusters(dataset).source, get_expected_copies, apply_to_points)


def compute_batch_silhouettes(space: Space, points: Points, row_indices: Ints, labels: Ints) -> Floats:
    """Return the mean silhouette of each batch of `points`, or NaN where it is undefined.

    `row_indices` selects the points of each batch, and `labels` labels them. Both have shape (batches, batch size).
    """
    batch_size = row_indices.shape[1]
    label_count = int(labels.max()) + 1

    def score_batches(batch_slice: slice) -> Floats:
        """Score the batches in `batch_slice` in one reduction, in which each batch is a group."""
        batch_count = batch_slice.stop - batch_slice.start
        key_bounds = np.arange(batch_count + 1) * label_count
        row_keys = labels[batch_slice] + key_bounds[:-1, None]
        cluster_ids, cluster_keys = compact_keys(row_keys.ravel(), label_count * batch_count)
        cluster_sizes = np.bincount(cluster_ids)
        group_bounds = cluster_keys.searchsorted(key_bounds)

        order = cluster_ids.argsort(kind="stable")
        sorted_ids = cluster_ids[order]
        weights = np.ones(len(order))
        block = RowBlock(points.take(row_indices[batch_slice].ravel()[order]), sorted_ids, weights)
        pairs = ClusterPairAccumulator(group_bounds, PairStatistic.SILHOUETTES)
        accumulator = reduce_pairs(space.with_repeated_groups(batch_count), block, None, pairs)[0]

        silhouettes = compute_row_silhouettes(accumulator, cluster_sizes[sorted_ids].astype(float))
        cluster_sums = sum_silhouettes_by_cluster(silhouettes, weights, sorted_ids, len(cluster_sizes))
        silhouette_sums, weight_sums = sum_segments(cluster_sums, group_bounds)
        return np.where(np.diff(group_bounds) > 1, silhouette_sums / weight_sums, np.nan)

    batches_per_task = max(1, _ROWS_PER_TASK // batch_size) if space.is_compiled else 1
    batch_slices = split_range(len(row_indices), batches_per_task)
    scores = pool.map_tasks(score_batches, batch_slices, threaded=distance_matrix.is_thread_safe(space))
    return np.concatenate(list(scores))
