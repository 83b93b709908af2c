"""Linkage distances between the clusters of each group."""

from collections.abc import Iterator

import numpy as np

from frameclust.data.segments import reduce_segments, sizes_to_bounds
from frameclust.engine.kernel_types import DISTANCE_SUM, MAX_DISTANCE, MIN_DISTANCE, PAIR_COUNT
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.reductions.centers import map_center_pairs
from frameclust.reductions.clusters import get_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.pairwise import get_pairwise_summary
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

LINKAGE_REQUIRED_STATISTICS = {
    "single": PairStatistic.CLUSTER_PAIR_EXTREMES,
    "complete": PairStatistic.CLUSTER_PAIR_EXTREMES,
    "average": PairStatistic.CLUSTER_PAIR_SUMS,
    "centroid": PairStatistic.CENTERS,
}


def compute_linkage_matrices(dataset: Dataset, method: str) -> Floats:
    """Return each group's k x k matrix of the linkage `method`, flattened and concatenated, in encoded units.

    The diagonal is NaN, as is the entry of two clusters with no defined distance between their rows.
    """
    if method == "centroid":
        return _compute_center_distance_matrices(dataset)
    pairs = get_pairwise_summary(dataset, LINKAGE_REQUIRED_STATISTICS[method]).pairs
    table = np.asarray(pairs.cluster_pair_table)
    if method == "average":
        linkages = table[DISTANCE_SUM] / table[PAIR_COUNT]
    elif method == "single":
        linkages = table[MIN_DISTANCE]
    else:
        linkages = table[MAX_DISTANCE]
    return np.where(table[PAIR_COUNT] > 0, linkages, np.nan)


def _compute_center_distance_matrices(dataset: Dataset) -> Floats:
    """Return `compute_linkage_matrices` for the centroid linkage."""
    clusters = get_clusters(dataset)
    row_lengths = clusters.cluster_counts[clusters.group_ids]  # each cluster has one matrix row
    entry_count = int(row_lengths.sum())
    require_memory(24 * entry_count, f"A table of {len(clusters):,} clusters", "Compare centroids() instead.")
    row_starts = row_lengths.cumsum() - row_lengths
    row_offsets = row_starts - clusters.bounds[clusters.group_ids]  # adding a cluster ID gives the flat index
    matrices = np.full(entry_count, np.nan)
    for left_ids, right_ids, distances in _iterate_center_pairs(dataset):
        matrices[row_offsets[left_ids] + right_ids] = distances
        matrices[row_offsets[right_ids] + left_ids] = distances
    return matrices


def _iterate_center_pairs(dataset: Dataset) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Iterate over batches of (left cluster IDs, right cluster IDs, center distances)."""
    return map_center_pairs(dataset, lambda *batch: batch)


def compute_min_center_distance(dataset: Dataset) -> Floats:
    """Return the minimum distance between two cluster centers in each group."""
    clusters = get_clusters(dataset)
    min_distances = np.full(len(clusters.cluster_counts), np.nan)
    for left_ids, _, distances in _iterate_center_pairs(dataset):
        np.fmin.at(min_distances, clusters.group_ids[left_ids], distances)
    return min_distances


def compute_min_linkage(dataset: Dataset, method: str) -> Floats:
    """Return the minimum of the linkage `method` over the cluster pairs of each group."""
    if method == "centroid":
        return compute_min_center_distance(dataset)
    matrices = compute_linkage_matrices(dataset, method)
    matrix_bounds = sizes_to_bounds(get_clusters(dataset).cluster_counts ** 2)
    return reduce_segments(np.fmin, matrices, matrix_bounds, np.nan)
