"""Wide float32 rows and nearest neighbors, compared with specialized libraries."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn import metrics

from frameclust.engine.kernel_types import TILE_WIDTH
from tests.benchmarks.data import iter_library_frames, make_clustered_frame, select_features, to_float32
from tests.benchmarks.harness import (
    Case,
    Timing,
    get_peer_python,
    iter_library_cases,
    register_benchmark,
    time_call,
    time_isolated_peer,
)
from tests.benchmarks.peer_worker import (
    compute_faiss_squared_distances,
    compute_faiss_squared_neighbor_distances,
    compute_intel_neighbor_distances,
)
from tests.benchmarks.peers import compute_blocked_silhouette

# faiss bundles an old OpenBLAS that does not detect new CPUs, and is 4 times slower unless the core type is set.
FAISS_CORE_TYPE = "SkylakeX" if TILE_WIDTH == 64 else "Haswell"
NEIGHBOR_COUNT = 10


def time_faiss(function, frame, *arguments):
    """Time `function` on the values of `frame` in a separate process, and take the root of its squared distances."""
    peer_arguments = (np.ascontiguousarray(frame), *arguments)
    timing = time_isolated_peer(sys.executable, function, peer_arguments, OPENBLAS_CORETYPE=FAISS_CORE_TYPE)
    return Timing(timing.seconds, np.sqrt(np.maximum(timing.value, 0)))


def has_close_mean(distances, peer_distances):
    return np.isclose(np.asarray(distances).mean(dtype=float), peer_distances.mean(dtype=float), rtol=1e-4)


def iter_embedding_layouts(frame):
    """Yield `frame` with one column per dimension and with a single vector column, on pandas and on polars."""
    vectors = np.ascontiguousarray(select_features(frame))
    for library, native_frame in iter_library_frames(frame):
        yield f"{library} columns", native_frame
    yield "a pandas vector column", pd.DataFrame({"vector": list(vectors), "label": frame["label"]})
    yield "a polars vector column", pl.DataFrame({"vector": vectors, "label": frame["label"].to_numpy()})


def iter_float32_silhouette_cases():
    frame = to_float32(make_clustered_frame(10_000, 384))
    values = np.ascontiguousarray(select_features(frame))
    labels = frame["label"].to_numpy()
    float64_silhouette = metrics.silhouette_score(values.astype(float), labels)
    blocked_timing = time_call(partial(compute_blocked_silhouette, values, labels))
    sklearn_timing = time_call(partial(metrics.silhouette_score, values, labels))

    def is_accurate(silhouette, _peer_silhouette):
        return abs(silhouette - float64_silhouette) < 1e-6

    for layout, native_frame in iter_embedding_layouts(frame):
        timing = time_call(partial(native_frame.clust.silhouette, "label", metric="euclidean"))
        description = f"silhouette, 10,000 x 384 float32, {layout}"
        yield Case(description, timing, "blocked NumPy products", blocked_timing, compare_values=is_accurate)
    yield Case("the same", timing, "scikit-learn", sklearn_timing, target_speedup=5, compare_values=is_accurate)


def iter_float32_matrix_cases(row_count, column_count, target_speedup):
    frame = to_float32(select_features(make_clustered_frame(row_count, column_count)))
    float64_values = frame.to_numpy(float)
    expected_rows = cdist(float64_values[:200], float64_values)
    faiss_timing = time_faiss(compute_faiss_squared_distances, frame)

    def is_accurate(matrix, peer_matrix):
        return has_close_mean(matrix, peer_matrix) and np.allclose(matrix[:200], expected_rows, rtol=1e-6, atol=0)

    for library, native_frame in iter_library_frames(frame):
        timing = time_call(partial(native_frame.clust.distances, metric="euclidean", dtype="float32"))
        description = f"float32 matrix, {row_count:,} x {column_count}, {library}"
        yield Case(description, timing, "faiss", faiss_timing, target_speedup, is_accurate)
    float64_call = partial(native_frame.clust.distances, metric="euclidean")
    yield Case("the same", timing, "ours in float64", float64_call, compare_values=None)


@register_benchmark
def benchmark_embeddings():
    yield from iter_float32_silhouette_cases()
    yield from iter_float32_matrix_cases(6000, 16, target_speedup=1.5)
    yield from iter_float32_matrix_cases(4000, 384, target_speedup=1.2)


def iter_neighbor_cases(shape_description, frame, peer_name, peer_timing):
    return iter_library_cases(
        f"{NEIGHBOR_COUNT} exact neighbors, {shape_description}",
        frame,
        lambda native_frame: native_frame.clust.neighbors(NEIGHBOR_COUNT, metric="euclidean")["distance"],
        peer_name,
        peer_timing,
        target_speedup=2,
        compare_values=has_close_mean,
    )


@register_benchmark
def benchmark_neighbors():
    frame = to_float32(select_features(make_clustered_frame(10_000, 384)))
    peer_timing = time_faiss(compute_faiss_squared_neighbor_distances, frame, NEIGHBOR_COUNT)
    yield from iter_neighbor_cases("10,000 x 384 float32", frame, "faiss, flat", peer_timing)

    frame = select_features(make_clustered_frame(20_000, 32, cluster_count=1))
    peer_arguments = (np.ascontiguousarray(frame), NEIGHBOR_COUNT)
    peer_timing = time_isolated_peer(get_peer_python("3.14"), compute_intel_neighbor_distances, peer_arguments)
    yield from iter_neighbor_cases("20,000 x 32, one cluster", frame, "scikit-learn-intelex", peer_timing)

    frame = select_features(make_clustered_frame(200_000, 3))
    values = np.ascontiguousarray(frame)
    peer_timing = time_call(lambda: cKDTree(values).query(values, NEIGHBOR_COUNT + 1, workers=-1)[0][:, 1:])
    yield from iter_neighbor_cases("200,000 x 3", frame, "cKDTree", peer_timing)
