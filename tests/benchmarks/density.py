"""Hierarchies, HDBSCAN, DBCV and outliers."""

from functools import partial

import fastcluster
import numpy as np
import quitefastmst
from scipy.cluster.hierarchy import fcluster
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import LocalOutlierFactor
lazy import fast_hdbscan

from tests.benchmarks.data import make_clustered_frame, select_features, to_feature_matrix
from tests.benchmarks.harness import Case, get_peer_python, register_benchmark, time_call, time_isolated_peer
from tests.benchmarks.peer_worker import cluster_with_hdbscan_rs, compute_hdbscan_dbcv

CLUSTER_COUNT = 8
MIN_CLUSTER_SIZE = 15


def is_same_partition(labels, peer_labels):
    return adjusted_rand_score(labels, peer_labels) == 1


def is_similar_partition(labels, peer_labels):
    """Allow small differences, because implementations break ties in mutual reachability differently."""
    return adjusted_rand_score(labels.fillna(-1), peer_labels) > 0.98


def cluster_with_fastcluster(values, method):
    """Cut fastcluster's hierarchy into `CLUSTER_COUNT` clusters. Only average linkage needs the distance matrix."""
    if method == "average":
        linkage_matrix = fastcluster.average(pdist(values))
    else:
        linkage_matrix = fastcluster.linkage_vector(values, method)
    return fcluster(linkage_matrix, CLUSTER_COUNT, "maxclust")


def cluster_with_quitefastmst(values):
    """Return single-linkage labels: the components of the minimum spanning tree without its longest edges."""
    row_count = len(values)
    sorted_edges = quitefastmst.mst_euclid(values)[1]
    kept_edges = sorted_edges[: row_count - CLUSTER_COUNT]
    graph = coo_array((np.ones(len(kept_edges)), kept_edges.T), (row_count, row_count))
    _, labels = connected_components(graph, directed=False)
    return labels


@register_benchmark
def benchmark_hierarchies():
    frame = select_features(make_clustered_frame(10_000, 8))
    values = to_feature_matrix(frame)
    for method, peer_name, peer_call, target_speedup in [
        ("single", "quitefastmst", partial(cluster_with_quitefastmst, values), 2),
        ("single", "fastcluster", partial(cluster_with_fastcluster, values, "single"), 4),
        ("ward", "fastcluster", partial(cluster_with_fastcluster, values, "ward"), 2),
        ("average", "pdist + fastcluster", partial(cluster_with_fastcluster, values, "average"), 1.3),
    ]:
        call = partial(frame.clust.cluster, CLUSTER_COUNT, method, metric="euclidean")
        yield Case(f"{method} linkage, 10,000 x 8", call, peer_name, peer_call, target_speedup, is_same_partition)
    frame = select_features(make_clustered_frame(100_000, 4, 4))
    peer_values = to_feature_matrix(frame.head(20_000))
    yield Case(
        "ward linkage, 100,000 x (4 + 4)",
        time_call(partial(frame.clust.cluster, CLUSTER_COUNT, "ward"), budget_seconds=0.1),
        "fastcluster, one-hot, 20,000 rows",
        time_call(partial(cluster_with_fastcluster, peer_values, "ward"), budget_seconds=0.1),
        target_speedup=0,
        compare_values=None,
        max_megabytes=300,
    )


def iter_hdbscan_cases(row_count, column_count):
    frame = select_features(make_clustered_frame(row_count, column_count))
    values = to_feature_matrix(frame)
    description = f"HDBSCAN, {row_count:,} x {column_count}, min_size = {MIN_CLUSTER_SIZE}"
    timing = time_call(partial(frame.clust.cluster, method="hdbscan", min_size=MIN_CLUSTER_SIZE, metric="euclidean"))
    # fast_hdbscan does not count the row itself in min_samples.
    peer_model = fast_hdbscan.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MIN_CLUSTER_SIZE - 1)
    peer_model.fit(values[:2000])  # compiles its kernels
    peer_call = partial(peer_model.fit_predict, values)
    yield Case(description, timing, "fast_hdbscan", peer_call, target_speedup=4, compare_values=is_similar_partition)
    peer_timing = time_isolated_peer(get_peer_python("3.13"), cluster_with_hdbscan_rs, (values, MIN_CLUSTER_SIZE))
    yield Case(description, timing, "hdbscan-rs", peer_timing, target_speedup=2, compare_values=is_similar_partition)


@register_benchmark
def benchmark_density():
    yield from iter_hdbscan_cases(100_000, 2)
    yield from iter_hdbscan_cases(20_000, 8)
    labeled_frame = make_clustered_frame(8000, 8)
    peer_arguments = (to_feature_matrix(labeled_frame), labeled_frame["label"].to_numpy())
    yield Case(
        "DBCV, 8,000 x 8",
        partial(labeled_frame.clust.dbcv, "label", metric="euclidean"),
        "hdbscan.validity",
        time_isolated_peer(get_peer_python("3.14"), compute_hdbscan_dbcv, peer_arguments),
        target_speedup=50,
        compare_values=None,  # the peer does not square the distances
    )
    frame = select_features(make_clustered_frame(30_000, 8))
    values = to_feature_matrix(frame)
    yield Case(
        "local outlier factor, 30,000 x 8",
        lambda: frame.clust.outliers(method="lof", metric="euclidean")["score"],
        "LocalOutlierFactor",
        lambda: -LocalOutlierFactor(n_jobs=-1).fit(values).negative_outlier_factor_,
        target_speedup=4,
    )
