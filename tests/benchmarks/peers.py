"""The peer implementations that several benchmark modules share."""

from functools import cache, partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from tests.benchmarks.data import make_clustered_frame, to_feature_matrix
from tests.benchmarks.harness import time_call

_BLOCK_ROW_COUNT = 512
_RESAMPLE_COUNT = 20


def time_sklearn_silhouette(frame, **options):
    return time_call(partial(silhouette_score, to_feature_matrix(frame), frame["label"].to_numpy(), **options))


@cache
def time_reference_workload():
    """Time T, the peer of work that no library can do: scikit-learn's Manhattan silhouette of 20,000 x 16."""
    return time_sklearn_silhouette(make_clustered_frame(20_000, 16), metric="manhattan")


def compute_blocked_silhouette(values, labels):
    """Compute the Euclidean silhouette from BLAS products of row blocks, which lose precision for close pairs."""
    membership = np.eye(labels.max() + 1, dtype=values.dtype)[labels]
    cluster_sizes = membership.sum(axis=0)
    squared_norms = np.einsum("ij,ij->i", values, values)
    distance_sums = []
    for start in range(0, len(values), _BLOCK_ROW_COUNT):
        block_rows = slice(start, start + _BLOCK_ROW_COUNT)
        block = values[block_rows] @ values.T
        block *= -2
        block += squared_norms
        block += squared_norms[block_rows, None]
        np.maximum(block, 0, out=block)
        np.sqrt(block, out=block)
        distance_sums.append(block @ membership)
    mean_distances = np.vstack(distance_sums) / cluster_sizes
    row_indices = np.arange(len(values))
    within_distances = mean_distances[row_indices, labels] * cluster_sizes[labels] / (cluster_sizes[labels] - 1)
    mean_distances[row_indices, labels] = np.inf
    nearest_distances = mean_distances.min(axis=1)
    return np.mean((nearest_distances - within_distances) / np.maximum(within_distances, nearest_distances))


def compute_sklearn_stability(values, k, n_init):
    """Return the mean, over bootstrap resamples, of each KMeans cluster's best Jaccard index with a new cluster."""
    rng = np.random.default_rng(0)
    labels = KMeans(k, n_init=n_init, random_state=0).fit_predict(values)
    best_jaccard_indices = []
    for _ in range(_RESAMPLE_COUNT):
        sample_indices = rng.integers(len(values), size=len(values))
        distinct_rows, first_positions = np.unique(sample_indices, return_index=True)
        sample_labels = KMeans(k, n_init=n_init, random_state=0).fit_predict(values[sample_indices])
        pair_codes = labels[distinct_rows] * k + sample_labels[first_positions]
        intersections = np.bincount(pair_codes, minlength=k * k).reshape(k, k)
        unions = intersections.sum(axis=0) + intersections.sum(axis=1)[:, None] - intersections
        best_jaccard_indices.append((intersections / unions).max(axis=1))
    return np.mean(best_jaccard_indices, axis=0)
