"""The peers that run in a separate process, and the worker that times them there.

`python -m tests.benchmarks.peer_worker REQUEST_FILE RESULT_FILE` is started by `harness.time_isolated_peer`. It may
run under Python 3.13, without frameclust and with only some of the peers, so each function imports its own library.
"""

import pickle
import sys
from pathlib import Path

from tests.benchmarks.timing import find_best_time, time_once


def compute_genieclust_adjusted_rand(truth, labels):
    import genieclust

    return genieclust.compare_partitions.adjusted_rand_score(truth, labels)


def cluster_with_genieclust(values, cluster_count):
    import genieclust

    return genieclust.Genie(cluster_count, gini_threshold=0.3).fit_predict(values)


def compute_hdbscan_dbcv(values, labels):
    from hdbscan.validity import validity_index

    return validity_index(values, labels)


def cluster_with_hdbscan_rs(values, min_cluster_size):
    import hdbscan_rs

    return hdbscan_rs.HDBSCAN(min_cluster_size=min_cluster_size).fit_predict(values)


def fit_onebatch_medoids(values, cluster_count):
    """Return nothing, because the fitted model cannot be unpickled where onebatch is not installed."""
    from onebatch import OneBatchPAM

    OneBatchPAM(cluster_count, random_state=0).fit(values)


def cluster_with_intel_kmeans(values, cluster_count):
    from sklearnex.cluster import KMeans

    return KMeans(cluster_count, n_init=1, random_state=0).fit_predict(values)


def compute_intel_neighbor_distances(values, neighbor_count):
    from sklearnex.neighbors import NearestNeighbors

    distances, _ = NearestNeighbors(n_neighbors=neighbor_count + 1).fit(values).kneighbors(values)
    return distances[:, 1:]  # the first neighbor of a row is that row


def compute_faiss_squared_distances(values):
    import faiss

    return faiss.pairwise_distances(values, values)


def compute_faiss_squared_neighbor_distances(values, neighbor_count):
    import faiss

    squared_distances, _ = faiss.knn(values, values, neighbor_count + 1)
    return squared_distances[:, 1:]  # the first neighbor of a row is that row


def process_request(request_path, result_path):
    """Time the function that is pickled at `request_path`, and pickle `(seconds, values)` to `result_path`.

    One run calls the function on each tuple of arguments.
    """
    function, argument_tuples, budget_seconds = pickle.loads(request_path.read_bytes())

    def call():
        return [function(*arguments) for arguments in argument_tuples]

    function(*argument_tuples[0])  # imports the peer, which could be mistaken for a long run
    first_seconds, values = time_once(call)
    seconds = find_best_time(call, first_seconds, budget_seconds)
    result_path.write_bytes(pickle.dumps((seconds, values)))


if __name__ == "__main__":
    process_request(Path(sys.argv[1]), Path(sys.argv[2]))
