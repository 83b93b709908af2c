"""k-means, k-prototypes, k-medoids, the sweep and stability."""

from functools import partial

import gower_exp
import kmedoids
import numpy as np
import polars as pl
from kmodes.kprototypes import KPrototypes
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances

from tests.benchmarks.data import make_clustered_frame, select_features, to_feature_matrix, to_object_columns
from tests.benchmarks.harness import (
    Case,
    get_peer_python,
    iter_library_cases,
    register_benchmark,
    time_call,
    time_isolated_peer,
)
from tests.benchmarks.peer_worker import cluster_with_intel_kmeans, fit_onebatch_medoids
from tests.benchmarks.peers import compute_sklearn_stability, time_reference_workload

MISMATCH_COST = 0.25  # gamma in k-prototypes


def scale_numeric_columns(frame):
    """Divide each float column of `frame` by four standard deviations."""
    numeric_columns = frame.select_dtypes("float")
    return frame.assign(**(numeric_columns / (4 * numeric_columns.std())))


def compute_kprototypes_loss(frame, labels):
    """Return the squared deviations from the cluster means, plus the cost of the mismatches with the cluster modes."""
    clusters = frame.groupby(np.asarray(labels))
    numeric_names = frame.select_dtypes("float").columns
    deviations = frame[numeric_names] - clusters[numeric_names].transform("mean")
    mismatch_count = 0
    for name in frame.columns.difference(numeric_names):
        mode_counts = clusters[name].value_counts().groupby(level=0).max()
        mismatch_count += len(frame) - mode_counts.sum()
    return (deviations**2).sum().sum() + MISMATCH_COST * mismatch_count


def compute_kmedoids_loss(distances, labels):
    """Return the sum of the distances from each row to the medoid of its cluster."""
    labels = np.asarray(labels)
    member_masks = (labels == label for label in np.unique(labels))
    return sum(distances[np.ix_(mask, mask)].sum(axis=0, dtype=float).min() for mask in member_masks)


def compute_kmeans_loss(values, labels):
    """Return the sum of the squared distances from each row to the mean of its cluster."""
    labels = np.asarray(labels)
    clusters = (values[labels == label] for label in np.unique(labels))
    return sum(((cluster - cluster.mean(axis=0)) ** 2).sum() for cluster in clusters)


def make_loss_comparison(compute_loss, data, tolerance):
    """Return a `compare_values` that accepts labels whose loss exceeds the peer's by at most a relative `tolerance`."""

    def is_loss_acceptable(labels, peer_labels):
        return compute_loss(data, labels) <= (1 + tolerance) * compute_loss(data, peer_labels)

    return is_loss_acceptable


@register_benchmark
def benchmark_clustering():
    yield from iter_kprototypes_cases()
    yield from iter_mixed_kmeans_cases()
    yield from iter_gower_kmedoids_cases()


def iter_kprototypes_cases():
    frame = select_features(make_clustered_frame(6000, 6, 4, cluster_count=5))
    scaled_frame = scale_numeric_columns(frame)
    peer_model = KPrototypes(5, gamma=MISMATCH_COST, n_init=10, random_state=0)
    peer_call = partial(peer_model.fit_predict, scaled_frame.to_numpy(object), categorical=[6, 7, 8, 9])
    yield from iter_library_cases(
        "k-prototypes, 6,000 x (6 + 4), k = 5",
        frame,
        lambda native_frame: native_frame.clust.cluster(5, "kprototypes", gamma=MISMATCH_COST),
        "kmodes",
        time_call(peer_call, budget_seconds=0.1),
        target_speedup=500,
        compare_values=make_loss_comparison(compute_kprototypes_loss, scaled_frame, 1e-9),
    )


def iter_mixed_kmeans_cases():
    frame = select_features(make_clustered_frame(10**6, 8, 8))
    values = to_feature_matrix(scale_numeric_columns(frame))
    peer_call = partial(KMeans(8, n_init=10, random_state=0).fit_predict, values)
    yield from iter_library_cases(
        "k-means, 1,000,000 x (8 + 8), k = 8",
        frame,
        lambda native_frame: native_frame.clust.cluster(8),
        "KMeans, one-hot",
        time_call(peer_call, budget_seconds=0.1),
        compare_values=None,
    )


def iter_gower_kmedoids_cases():
    frame = select_features(make_clustered_frame(5000, 8, 8))
    object_frame = to_object_columns(frame)
    distances = frame.clust.distances(metric="gower")
    yield from iter_library_cases(
        "k-medoids under Gower, 5,000 x (8 + 8), k = 8",
        frame,
        lambda native_frame: native_frame.clust.cluster(8, "kmedoids", metric="gower"),
        "gower-exp + kmedoids",
        time_call(lambda: kmedoids.fasterpam(gower_exp.gower_matrix(object_frame), 8, random_state=0).labels),
        target_speedup=20,
        compare_values=make_loss_comparison(compute_kmedoids_loss, distances, 0.005),
    )


def iter_numeric_kmeans_cases(row_count, column_count, k, intel_target_speedup, sklearn_target_speedup):
    frame = select_features(make_clustered_frame(row_count, column_count, cluster_count=k))
    values = to_feature_matrix(frame)
    description = f"k-means, {row_count:,} x {column_count}, k = {k}, one start, loss within 1%"
    compare_losses = make_loss_comparison(compute_kmeans_loss, values, 0.01)
    timing = time_call(partial(frame.clust.cluster, k, metric="euclidean", n_init=1))
    intel_timing = time_isolated_peer(get_peer_python("3.14"), cluster_with_intel_kmeans, (values, k))
    yield Case(description, timing, "scikit-learn-intelex", intel_timing, intel_target_speedup, compare_losses)
    sklearn_call = partial(KMeans(k, n_init=1, random_state=0).fit_predict, values)
    yield Case(description, timing, "scikit-learn", sklearn_call, sklearn_target_speedup, compare_losses)


@register_benchmark
def benchmark_k_means():
    yield from iter_numeric_kmeans_cases(500_000, 16, k=8, intel_target_speedup=2, sklearn_target_speedup=3.6)
    yield from iter_numeric_kmeans_cases(25_000, 320, k=80, intel_target_speedup=0, sklearn_target_speedup=3)
    yield from iter_numeric_kmeans_cases(30_000, 384, k=100, intel_target_speedup=0, sklearn_target_speedup=3)


def cluster_groups_with_sklearn(frame):
    """Return the labels of scikit-learn's k-means in each group of `frame`, whose columns are converted only once."""
    values = to_feature_matrix(frame)
    labels = np.empty(len(frame), int)
    for row_indices in frame.groupby("group").indices.values():
        labels[row_indices] = KMeans(3, n_init=10, random_state=0).fit_predict(values[row_indices])
    return labels


def compute_grouped_kmeans_loss(frame, labels):
    """Return the sum of `compute_kmeans_loss` over the groups of `frame`, each of which has 3 clusters."""
    return compute_kmeans_loss(to_feature_matrix(frame), 3 * frame["group"] + np.asarray(labels))


def iter_grouped_kmeans_cases(description, nominal_count, **options):
    frame = select_features(make_clustered_frame(30_000, 4, nominal_count, cluster_count=3, category_count=4))
    frame["group"] = np.random.default_rng(1).permutation(len(frame)) // 60
    calls = {
        "pandas by=": partial(frame.clust.cluster, by="group"),
        "pandas groupby": frame.groupby("group").clust.cluster,
        "polars by=": partial(pl.from_pandas(frame).clust.cluster, by="group"),
    }
    peer_timing = time_call(partial(cluster_groups_with_sklearn, frame), budget_seconds=0.1)
    compare_losses = None if nominal_count else make_loss_comparison(compute_grouped_kmeans_loss, frame, 0.01)
    for entry_point, call in calls.items():
        product_call = partial(call, 3, n_init=10, **options)
        yield Case(
            f"{description}, {entry_point}", product_call, "a loop over scikit-learn", peer_timing, 20, compare_losses
        )


@register_benchmark
def benchmark_grouped_k_means():
    yield from iter_grouped_kmeans_cases(
        "Euclidean k-means, 500 groups x 60 x 4, loss within 1%", 0, metric="euclidean"
    )
    yield from iter_grouped_kmeans_cases("default k-means, 500 groups x 60 x (4 + 4)", 4)


@register_benchmark
def benchmark_k_medoids():
    frame = select_features(make_clustered_frame(20_000, 16))
    values = to_feature_matrix(frame)
    float32_values = values.astype(np.float32)
    timing = time_call(lambda: frame.clust.model(8, "kmedoids", metric="euclidean").centers)
    fasterpam_loss = kmedoids.fasterpam(pairwise_distances(float32_values), 8, random_state=0).loss
    yield Case(
        "k-medoids, 20,000 x 16, loss within 0.5% of FasterPAM",
        timing,
        "onebatch",
        time_isolated_peer(get_peer_python("3.14"), fit_onebatch_medoids, (float32_values, 8)),
        target_speedup=2,
        compare_values=lambda medoids, _: cdist(values, medoids).min(axis=1).sum() <= 1.005 * fasterpam_loss,
        max_megabytes=300,
    )
    large_frame = select_features(make_clustered_frame(10**6, 8, 8))
    call = partial(large_frame.clust.cluster, 8, "kmedoids")
    yield Case("k-medoids, 1,000,000 x (8 + 8)", call, "T", time_reference_workload(), compare_values=None)


@register_benchmark
def benchmark_cluster_count_selection():
    frame = select_features(make_clustered_frame(10**6, 8, 8))
    yield Case(
        "sweep of k = 2 to 10, 1,000,000 x (8 + 8)",
        frame.clust.sweep,
        "T",
        time_reference_workload(),
        target_speedup=1 / 3,
        compare_values=None,
    )
    frame = select_features(make_clustered_frame(5000, 8))
    values = to_feature_matrix(scale_numeric_columns(frame))
    for n_init in (10, 1):
        yield Case(
            f"stability, 5,000 x 8, 20 resamples, n_init = {n_init}",
            partial(frame.clust.stability, 8, n_init=n_init),
            "a loop over scikit-learn",
            partial(compute_sklearn_stability, values, 8, n_init),
            target_speedup=3,
            compare_values=None,
        )
