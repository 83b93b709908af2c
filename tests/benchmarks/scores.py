"""Scores, summaries and distance matrices."""

from functools import partial

import gower_exp
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics

import frameclust as fc
from tests.benchmarks.data import (
    iter_library_frames,
    make_clustered_frame,
    select_features,
    to_feature_matrix,
    to_object_columns,
)
from tests.benchmarks.harness import (
    Case,
    Timing,
    format_call_source,
    get_peer_python,
    is_close,
    iter_library_cases,
    measure_peak_megabytes,
    register_benchmark,
    run_in_subprocess,
    time_call,
    time_isolated_peer,
)
from tests.benchmarks.peer_worker import compute_genieclust_adjusted_rand
from tests.benchmarks.peers import compute_blocked_silhouette, time_reference_workload, time_sklearn_silhouette
from tests.benchmarks.timing import time_once


def make_label_call(method_name, **options):
    """Return a function that calls the accessor method `method_name` on the `label` column of a frame."""
    return lambda frame: getattr(frame.clust, method_name)("label", **options)


def make_score_call(index_name, **options):
    """Return a function that computes the index `index_name` for the `label` column of a frame."""
    return lambda frame: frame.clust.score(index_name, "label", **options)


def iter_euclidean_silhouette_cases(row_count, column_count, target_speedup):
    """Compare with scikit-learn, to which `target_speedup` applies, and with blocked matrix products."""
    frame = make_clustered_frame(row_count, column_count)
    description = f"Euclidean silhouette, {row_count:,} x {column_count}"
    call = make_label_call("silhouette", metric="euclidean")
    blocked_timing = time_call(partial(compute_blocked_silhouette, to_feature_matrix(frame), frame["label"].to_numpy()))
    sklearn_timing = time_sklearn_silhouette(frame)
    yield from iter_library_cases(
        description, frame, call, "scikit-learn", sklearn_timing, target_speedup=target_speedup
    )
    yield from iter_library_cases(description, frame, call, "blocked NumPy products", blocked_timing)


def iter_mixed_silhouette_cases():
    complete_frame = make_clustered_frame(20_000, 8, 8)
    peer_timing = time_sklearn_silhouette(complete_frame)
    for description, frame, target_speedup in [
        ("default silhouette, 20,000 x (8 + 8)", complete_frame, 12),
        ("the same, 5% missing", make_clustered_frame(20_000, 8, 8, missing_rate=0.05), 16),
    ]:
        yield from iter_library_cases(
            description,
            frame,
            make_label_call("silhouette"),
            "scikit-learn, one-hot",
            peer_timing,
            target_speedup=target_speedup,
            compare_values=None,
        )


def make_evaluate_case(description, frame):
    """Compare `evaluate`, which computes every default index, with the silhouette alone."""
    return Case(
        description,
        partial(frame.clust.evaluate, "label"),
        "our silhouette",
        partial(frame.clust.silhouette, "label"),
        target_speedup=1 / 1.5,
        compare_values=lambda table, silhouette: is_close(table["silhouette"], silhouette),
    )


@register_benchmark
def benchmark_silhouettes():
    yield from iter_euclidean_silhouette_cases(20_000, 16, target_speedup=20)
    yield from iter_mixed_silhouette_cases()
    yield from iter_euclidean_silhouette_cases(10_000, 384, target_speedup=2.5)
    for library, frame in iter_library_frames(make_clustered_frame(150, 4, cluster_count=3)):
        call = partial(make_label_call("silhouette", metric="euclidean"), frame)
        peer_call = partial(metrics.silhouette_score, frame[["x0", "x1", "x2", "x3"]], frame["label"])
        yield Case(f"Euclidean silhouette, 150 x 4, {library}", call, "scikit-learn", peer_call, target_speedup=4)
    for library, frame in iter_library_frames(make_clustered_frame(20_000, 16)):
        yield make_evaluate_case(f"evaluate, 20,000 x 16, {library}", frame)


def print_silhouette_measurements(row_count, cluster_count):
    """Print the seconds, the value and the peak megabytes of one silhouette."""
    frame = make_clustered_frame(row_count, 16, cluster_count=cluster_count)
    frame[:3000].clust.silhouette("label")  # loads the kernels
    call = partial(frame.clust.silhouette, "label")
    seconds, (value, peak_megabytes) = time_once(partial(measure_peak_megabytes, call))
    print(seconds, value, peak_megabytes)


@register_benchmark
def benchmark_memory():
    """Measure each case in a separate process, so that memory from an earlier case does not hide its peak."""
    for cluster_count in (8, 10_000):
        measurements = run_in_subprocess(format_call_source(print_silhouette_measurements, 100_000, cluster_count))
        yield Case(
            f"silhouette, 100,000 x 16, {cluster_count:,} clusters",
            Timing(*measurements),
            "T",
            time_reference_workload(),
            target_speedup=0,
            compare_values=None,
            max_megabytes=150,
        )


@register_benchmark
def benchmark_high_cardinality():
    low_cardinality_frame = make_clustered_frame(50_000, 8, 8)
    column = make_clustered_frame(50_000, 0, 1, category_count=50_000)["c0"]
    high_cardinality_frame = low_cardinality_frame.assign(c0=column)
    for metric_name, metric in (("default", "minkowski_vdm"), ("Gower", "gower")):
        call = make_label_call("silhouette", metric=metric)
        yield Case(
            f"{metric_name} silhouette, 50,000 x (8 + 8), one column of {column.nunique():,} values",
            partial(call, high_cardinality_frame),
            "ours, 8 values",
            partial(call, low_cardinality_frame),
            target_speedup=1 / 2,
            compare_values=None,
        )


@register_benchmark
def benchmark_many_clusters():
    frame = make_clustered_frame(100_000, 16, cluster_count=10_000)
    yield make_evaluate_case("evaluate, 100,000 x 16, 10,000 clusters", frame)


def has_close_value_columns(table, expected):
    """Compare the last columns of `table` with `expected`, because a polars result starts with its key columns."""
    return is_close(np.asarray(table)[:, -expected.shape[1] :], expected)


def iter_aggregation_cases(method_name, row_count, column_count, aggregate):
    """Compare the accessor method `method_name` with `aggregate`, a function of a pandas groupby."""
    frame = make_clustered_frame(row_count, column_count)
    yield from iter_library_cases(
        f"{method_name}, {row_count:,} x {column_count}",
        frame,
        make_label_call(method_name),
        "pandas",
        time_call(lambda: aggregate(frame.groupby("label"))),
        compare_values=has_close_value_columns,
    )


@register_benchmark
def benchmark_summaries():
    for row_count in (100, 10_000, 100_000):
        yield from iter_aggregation_cases("centroids", row_count, 500, lambda clusters: clusters.mean())
    yield from iter_aggregation_cases("covariance", 10**6, 4, lambda clusters: clusters.cov())
    frame = make_clustered_frame(200_000, 16)
    yield from iter_library_cases(
        "estimate to ±0.005, 200,000 x 16",
        frame,
        lambda native_frame: native_frame.clust.estimate_silhouette("label", metric="euclidean").value,
        "scikit-learn, 5,000 rows",
        time_sklearn_silhouette(frame, sample_size=5000, random_state=0),
        compare_values=lambda estimate, peer_estimate: abs(estimate - peer_estimate) < 0.01,
    )


def iter_matrix_cases(description, frame, metric, peer_name, peer_timing, target_speedup):
    """Compare distance matrices on their upper right 500 x 500 block."""
    return iter_library_cases(
        description,
        frame,
        lambda native_frame: native_frame.clust.distances(exclude="label", metric=metric),
        peer_name,
        peer_timing,
        target_speedup=target_speedup,
        compare_values=lambda matrix, peer_matrix: is_close(matrix[:500, -500:], peer_matrix[:500, -500:]),
    )


@register_benchmark
def benchmark_matrices():
    frame = make_clustered_frame(10_000, 16)
    values = to_feature_matrix(frame)
    peer_calls = {"scikit-learn": partial(metrics.pairwise_distances, values), "SciPy": partial(cdist, values, values)}
    named_timings = ((name, time_call(call)) for name, call in peer_calls.items())
    peer_name, peer_timing = min(named_timings, key=lambda named_timing: named_timing[1].seconds)
    description = "Euclidean matrix, 10,000 x 16"
    yield from iter_matrix_cases(description, frame, "euclidean", peer_name, peer_timing, target_speedup=4)

    peer_timing = time_call(lambda: squareform(pdist(values[:5000], "minkowski", p=3)))
    description = "Minkowski p = 3 matrix, 5,000 x 16"
    yield from iter_matrix_cases(description, frame[:5000], fc.Minkowski(3), "SciPy", peer_timing, target_speedup=10)

    frame = make_clustered_frame(5000, 8, 8)
    peer_timing = time_call(partial(gower_exp.gower_matrix, to_object_columns(select_features(frame))))
    description = "Gower matrix, 5,000 x (8 + 8)"
    yield from iter_matrix_cases(description, frame, "gower", "gower-exp", peer_timing, target_speedup=100)


def make_label_pairs(row_count, cluster_count):
    """Return random `label` and `truth` columns, in which `truth` copies `label` with probability 0.5."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, cluster_count, row_count)
    copies_label = rng.random(row_count) < 0.5
    truth = np.where(copies_label, labels, rng.integers(0, cluster_count, row_count))
    return pd.DataFrame({"label": labels, "truth": truth})


def get_label_arrays(frame):
    return frame["truth"].to_numpy(), frame["label"].to_numpy()


@register_benchmark
def benchmark_external_indices():
    adjusted_rand_call = make_score_call("adjusted_rand", truth="truth")
    frame = make_label_pairs(5_000_000, 10)
    peer_timing = time_isolated_peer(get_peer_python("3.14"), compute_genieclust_adjusted_rand, get_label_arrays(frame))
    description = "adjusted Rand, 5,000,000 integers"
    yield from iter_library_cases(description, frame, adjusted_rand_call, "genieclust", peer_timing, target_speedup=2)

    frame = "cluster " + make_label_pairs(1_000_000, 10).astype("str")
    peer_timing = time_call(partial(metrics.adjusted_rand_score, *get_label_arrays(frame)))
    description = "adjusted Rand, 1,000,000 strings"
    yield from iter_library_cases(
        description, frame, adjusted_rand_call, "scikit-learn", peer_timing, target_speedup=30
    )

    ami_call = make_score_call("ami", truth="truth")
    frame = make_label_pairs(1_000_000, 50)
    peer_timing = time_call(partial(metrics.adjusted_mutual_info_score, *get_label_arrays(frame)))
    description = "adjusted mutual information, 1,000,000, 50 x 50"
    yield from iter_library_cases(description, frame, ami_call, "scikit-learn", peer_timing, target_speedup=10)


@register_benchmark
def benchmark_centroid_indices():
    frame = make_clustered_frame(1_000_000, 16)
    for index_name, peer_function, target_speedup in [
        ("calinski_harabasz", metrics.calinski_harabasz_score, 4),
        ("davies_bouldin", metrics.davies_bouldin_score, 3),
    ]:
        yield from iter_library_cases(
            f"{index_name}, 1,000,000 x 16",
            frame,
            make_score_call(index_name, metric="euclidean"),
            "scikit-learn",
            time_call(partial(peer_function, to_feature_matrix(frame), frame["label"].to_numpy())),
            target_speedup=target_speedup,
        )
    yield Case(
        "default calinski_harabasz, 1,000,000 x 16",
        partial(frame.clust.calinski_harabasz, "label"),
        'ours, scale="4sd"',
        partial(frame.clust.calinski_harabasz, "label", metric=fc.MinkowskiVDM(scale="4sd", missing="skip")),
        target_speedup=1 / 2.5,
        compare_values=None,
    )


@register_benchmark
def benchmark_large_frames():
    reference_timing = time_reference_workload()
    frame = make_clustered_frame(20_000, 16)
    call = make_label_call("silhouette", metric="manhattan")
    yield from iter_library_cases("Manhattan silhouette, 20,000 x 16", frame, call, "T", reference_timing)
    for description, column_counts, call in [
        ("Gower silhouette, 1,000,000 x (8 + 8)", (8, 8), make_label_call("silhouette", metric="gower")),
        ("cosine silhouette, 1,000,000 x 64", (64, 0), make_label_call("silhouette", metric="cosine")),
        ("Euclidean Dunn, 1,000,000 x 4", (4, 0), make_label_call("dunn", metric="euclidean")),
    ]:
        frame = make_clustered_frame(10**6, *column_counts)
        yield from iter_library_cases(
            description, frame, call, "T", reference_timing, target_speedup=2, compare_values=None
        )
    frame = make_clustered_frame(10**6, 4, missing_rate=0.05)
    call = partial(frame.clust.dunn, "label")
    yield Case("default Dunn with 5% missing, 1,000,000 x 4", call, "T", reference_timing, compare_values=None)
    for library, frame in iter_library_frames(make_clustered_frame(10**7, 8, 8)):
        frame_bytes = frame.estimated_size() if library == "polars" else frame.memory_usage(deep=True).sum()
        yield Case(
            f"estimate to ±0.005, 10,000,000 x (8 + 8), {library}",
            partial(frame.clust.estimate_silhouette, "label"),
            "T",
            reference_timing,
            target_speedup=0.5,
            compare_values=None,
            max_megabytes=1.5 * frame_bytes / 1e6,
        )
