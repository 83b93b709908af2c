"""The row of each cluster whose vector is nearest to the cluster's mean vector."""

import numpy as np

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.source import Reduction
from frameclust.engine.space import compute_norm
from frameclust.reductions.clusters import compute_labeled_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats, Ints

_TIE_MANTISSA_DIGITS = 9  # distances that agree to this many digits are tied, and the first row is selected


def find_typical_rows(dataset: Dataset, centroids: Column, overall_centroid: Column) -> Floats:
    """Return the frame position of the row nearest to each of `centroids`, and then to `overall_centroid`.

    Both are means of one vector feature. Only a cluster's own rows are candidates; the position is NaN if none of them
    has a vector.
    """
    source = compute_labeled_clusters(dataset).source
    feature_index = [column.name for column in source.features].index(centroids.name)
    means = np.vstack([centroids.values, overall_centroid.values])

    def search_chunk(rows: Rows) -> Floats:
        column = rows.features[feature_index]
        row_indices = np.flatnonzero((rows.cluster_ids >= 0) & column.get_valid_mask())
        vectors = column.values[row_indices]
        cluster_ids = rows.cluster_ids[row_indices]
        cluster_distances = compute_norm((vectors - means[cluster_ids]).T, 2)
        overall_distances = compute_norm((vectors - means[-1]).T, 2)
        mean_indices = np.append(cluster_ids, np.full(len(row_indices), len(means) - 1))
        mantissas, exponents = np.frexp(np.append(cluster_distances, overall_distances))
        distances = np.ldexp(mantissas.round(_TIE_MANTISSA_DIGITS), exponents)
        return _select_nearest(np.array([mean_indices, distances, np.tile(rows.positions[row_indices], 2)]))

    nearest = source.reduce(Reduction(search_chunk, lambda left, right: _select_nearest(np.hstack([left, right]))))
    mean_indices: Ints = nearest[0].astype(np.int64)
    positions = np.full(len(means), np.nan)
    positions[mean_indices] = dataset.get_frame_positions(nearest[2].astype(np.int64))
    return positions


def _select_nearest(candidates: Floats) -> Floats:
    """Keep the best column of `candidates` for each mean. Its rows are the mean index, distance and position."""
    ordered = candidates[:, np.lexsort(candidates[::-1])]
    _, first_indices = np.unique(ordered[0], return_index=True)
    return ordered[:, first_indices]
