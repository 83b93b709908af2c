"""HDBSCAN (Campello, Moulavi and Sander, 2013): the most stable clusters over all density levels."""

import numpy as np

from frameclust.clustering.methods import expand_labels, find_scored_rows
from frameclust.clustering.registry import MethodDefinition, MethodSettings, RowLabeler, register_method
from frameclust.data.segments import compact_keys, count_codes
from frameclust.engine.hierarchy.merge_tree import find_distinct_points, select_stable_clusters
from frameclust.engine.hierarchy.spanning_tree import build_spanning_tree
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError, format_count, require_integer
from frameclust.support.typing import Ints

DEFAULT_MIN_CLUSTER_SIZE = 5  # as in scikit-learn


def run_hdbscan(dataset: Dataset, row_indices: Ints, min_size: int, min_samples: int) -> tuple[Ints, Ints]:
    """Cluster the rows at `row_indices`. Return the indices of those that are not noise, and their cluster codes.

    `min_size` is the minimum number of observations in a cluster, and `min_samples` their number within a row's core
    distance. A row with a sampling weight is one observation.
    """
    row_indices = row_indices[dataset.rows.get_weights(row_indices) > 0]
    observation_counts = dataset.rows.observation_counts
    weights = np.ones(len(row_indices)) if observation_counts is None else observation_counts[row_indices]
    total_weight = weights.sum()
    is_whole_frame = dataset.positions is None
    if min_samples > total_weight and is_whole_frame:  # with by=, such a small group is all noise
        raise FrameclustError(
            f"min_samples={min_samples} is more than the {format_count(int(total_weight), 'row')} that can be "
            "clustered. Lower it; it defaults to min_size."
        )
    if total_weight < max(min_samples, 2 * min_size):
        return row_indices[:0], row_indices[:0]
    points = dataset.encoder.encode_in_chunks(dataset.rows, row_indices)
    distinct_indices, inverse_indices = find_distinct_points(points)
    distinct_points = points.take(distinct_indices)
    distinct_weights = count_codes(inverse_indices, len(distinct_indices), weights)
    merges, core_distances = build_spanning_tree(dataset.space, distinct_points, distinct_weights, min_samples)
    node_ids = select_stable_clusters(merges, distinct_weights, core_distances, min_size)[inverse_indices]
    is_clustered = node_ids >= 0
    cluster_codes, _ = compact_keys(node_ids[is_clustered], 2 * len(distinct_indices))
    return row_indices[is_clustered], cluster_codes


def _build_labeler(dataset: Dataset, settings: MethodSettings) -> RowLabeler:
    min_size = settings.min_size or DEFAULT_MIN_CLUSTER_SIZE
    min_samples = settings.min_samples or min_size
    row_indices, cluster_codes = run_hdbscan(dataset, find_scored_rows(dataset), min_size, min_samples)
    return lambda _k: expand_labels(cluster_codes, row_indices, dataset.rows.row_count)


register_method(
    MethodDefinition(
        name="hdbscan",
        build_labeler=_build_labeler,
        settings={
            "min_size": lambda value: require_integer("min_size", value, 2),
            "min_samples": lambda value: require_integer("min_samples", value, 1),
        },
        k_usage="forbidden",
        labels_noise=True,
    )
)
