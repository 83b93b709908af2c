"""Each method compared with equivalent code in other libraries, on input shapes that were not used for tuning."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.feature_selection import mutual_info_classif
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

import frameclust as fc
from tests.benchmarks.data import make_clustered_frame, select_features, to_float32
from tests.benchmarks.harness import format_table_header, format_table_row, register_benchmark, time_call

CELL_BUDGET_SECONDS = 0.15  # short, because these tables have hundreds of cells
SEED = 5


class Comparison(NamedTuple):
    """An accessor method and its peer."""

    call: Callable  # takes the accessor and the native frame
    peer: Callable  # takes the pandas frame
    max_row_count: int  # the largest frame that is practical for the peer
    cost_exponent: int  # the documented time is proportional to the row count to this power


def measure_seconds(call):
    return time_call(call, CELL_BUDGET_SECONDS).seconds


def preprocess_features(frame):
    """Return the features of `frame` as the peers require them: one-hot encoded, mean-imputed and standardized."""
    encoded_features = pd.get_dummies(select_features(frame), dtype=float)
    imputed_features = encoded_features.fillna(encoded_features.mean())
    return scale(imputed_features.to_numpy(float))


def make_label_call(method_name, *arguments):
    """Return a `Comparison.call` that passes the `label` column to the method `method_name`."""
    return lambda accessor, _frame: getattr(accessor, method_name)("label", *arguments)


def make_feature_call(method_name, /, *arguments, **options):
    """Return a `Comparison.call` of the method `method_name` that excludes the `label` column."""
    return lambda accessor, _frame: getattr(accessor, method_name)(*arguments, exclude="label", **options)


def make_truth(frame):
    return np.arange(len(frame)) % 7


def make_truth_call(method_name):
    """Return a `Comparison.call` that passes the `label` column and reference classes to the method `method_name`."""
    return lambda accessor, frame: getattr(accessor, method_name)("label", make_truth(frame))


def make_truth_peer(function):
    """Return a peer that calls `function(truth, labels)`."""
    return lambda frame: function(make_truth(frame), frame["label"])


def make_array_peer(function):
    """Return a peer that calls `function(preprocessed_features, labels)`."""
    return lambda frame: function(preprocess_features(frame), frame["label"])


def reduce_distance_matrix(frame, ufuncs):
    """Reduce the full distance matrix to one value per cluster pair, with each of `ufuncs`.

    This is the peer for Dunn's index, linkages and summaries, which no other Python package provides.
    """
    frame = frame.sort_values("label")
    matrix = metrics.pairwise_distances(preprocess_features(frame))
    _, cluster_starts = np.unique(frame["label"], return_index=True)
    return [ufunc.reduceat(ufunc.reduceat(matrix, cluster_starts, axis=1), cluster_starts) for ufunc in ufuncs]


def group_numeric_columns(frame):
    return frame.select_dtypes("number").groupby("label")


def compute_peer_summary(frame):
    return reduce_distance_matrix(frame, [np.add, np.minimum, np.maximum]), group_numeric_columns(frame).mean()


def compute_peer_centroids(frame):
    nominal_names = frame.columns.difference(frame.select_dtypes("number").columns)
    category_counts = [frame.groupby("label")[name].value_counts() for name in nominal_names]
    return group_numeric_columns(frame).mean(), category_counts


def compute_peer_scores(values, labels):
    score_functions = (metrics.silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score)
    return [score_function(values, labels) for score_function in score_functions]


def compute_peer_importance(values, labels):
    silhouettes = [metrics.silhouette_score(np.delete(values, column, axis=1), labels) for column in range(8)]
    return mutual_info_classif(values, labels), silhouettes


def describe_peer_clusters(values, labels):
    return pd.DataFrame(values).groupby(labels.to_numpy()).describe()


def cluster_with_scipy(frame, method, k):
    linkage_matrix = hierarchy.linkage(preprocess_features(frame), method)
    return hierarchy.fcluster(linkage_matrix, k, "maxclust")


COMPARISONS = {
    "schema": Comparison(
        make_label_call("schema"), lambda frame: (frame.dtypes, frame.isna().sum(), frame.nunique()), 10**6, 1
    ),
    "fit": Comparison(make_label_call("fit"), preprocess_features, 10**6, 1),
    "embed": Comparison(make_feature_call("embed"), preprocess_features, 10**6, 1),
    "distances": Comparison(
        make_feature_call("distances"), lambda frame: metrics.pairwise_distances(preprocess_features(frame)), 20_000, 2
    ),
    "similarities": Comparison(
        make_feature_call("similarities", kind="rbf"),
        lambda frame: metrics.pairwise.rbf_kernel(preprocess_features(frame)),
        20_000,
        2,
    ),
    "paired_distances": Comparison(
        lambda accessor, frame: accessor.paired_distances(frame, exclude="label"),
        lambda frame: metrics.pairwise.paired_distances(preprocess_features(frame), preprocess_features(frame)),
        10**6,
        1,
    ),
    "neighbors": Comparison(
        make_feature_call("neighbors", 5),
        lambda frame: NearestNeighbors().fit(preprocess_features(frame)).kneighbors(),
        50_000,
        2,
    ),
    "silhouette": Comparison(make_label_call("silhouette"), make_array_peer(metrics.silhouette_score), 30_000, 2),
    "silhouette_samples": Comparison(
        make_label_call("silhouette_samples"), make_array_peer(metrics.silhouette_samples), 30_000, 2
    ),
    "calinski_harabasz": Comparison(
        make_label_call("calinski_harabasz"), make_array_peer(metrics.calinski_harabasz_score), 10**6, 1
    ),
    "davies_bouldin": Comparison(
        make_label_call("davies_bouldin"), make_array_peer(metrics.davies_bouldin_score), 10**6, 1
    ),
    "dunn": Comparison(
        make_label_call("dunn"), partial(reduce_distance_matrix, ufuncs=[np.minimum, np.maximum]), 20_000, 2
    ),
    "linkage": Comparison(make_label_call("linkage"), partial(reduce_distance_matrix, ufuncs=[np.add]), 20_000, 2),
    "is_cluster": Comparison(
        make_label_call("is_cluster", 1), partial(reduce_distance_matrix, ufuncs=[np.maximum]), 20_000, 2
    ),
    "summary": Comparison(make_label_call("summary"), compute_peer_summary, 20_000, 2),
    "evaluate": Comparison(make_label_call("evaluate"), make_array_peer(compute_peer_scores), 30_000, 2),
    "centroids": Comparison(make_label_call("centroids"), compute_peer_centroids, 10**6, 1),
    "covariance": Comparison(make_label_call("covariance"), lambda frame: group_numeric_columns(frame).cov(), 10**6, 1),
    "adjusted_rand": Comparison(
        make_truth_call("adjusted_rand"), make_truth_peer(metrics.adjusted_rand_score), 10**6, 1
    ),
    "pair_counts": Comparison(make_truth_call("pair_counts"), make_truth_peer(metrics.pair_confusion_matrix), 10**6, 1),
    "contingency": Comparison(make_truth_call("contingency"), make_truth_peer(pd.crosstab), 10**6, 1),
    "explain": Comparison(make_label_call("explain"), make_array_peer(describe_peer_clusters), 10**6, 1),
    "importance": Comparison(make_label_call("importance"), make_array_peer(compute_peer_importance), 10_000, 2),
    "cluster": Comparison(
        make_feature_call("cluster", 8), lambda frame: KMeans(8, n_init=10).fit(preprocess_features(frame)), 200_000, 1
    ),
    "cluster, average": Comparison(
        make_feature_call("cluster", 8, "average"), partial(cluster_with_scipy, method="average", k=8), 10_000, 2
    ),
}


def format_speedup(speedup):
    """Format `speedup`, in bold if frameclust is slower than the peer."""
    if speedup < 1:
        return f"**{speedup:.2f}**"
    return f"{speedup:,.0f}" if speedup >= 10 else f"{speedup:.1f}"


def measure_speedups(peer_seconds, calls):
    """Time each of `calls`, and return a table cell with their speedups relative to `peer_seconds`."""
    return " / ".join(format_speedup(peer_seconds / measure_seconds(call)) for call in calls)


def bind_frame_calls(call, frame, polars_frame=None):
    """Bind `call` to the pandas `frame`, and to `polars_frame`, which defaults to a conversion of `frame`."""
    if polars_frame is None:
        polars_frame = pl.from_pandas(frame)
    return [partial(call, frame.clust, frame), partial(call, polars_frame.clust, polars_frame)]


def bind_groupby_calls(call, frame):
    """Bind `call` to a pandas groupby and to a polars group_by of `frame` on its `group` column."""
    polars_frame = pl.from_pandas(frame)
    return [
        partial(call, frame.groupby("group").clust, frame),
        partial(call, polars_frame.group_by("group").clust, polars_frame),
    ]


def compare_on_frame(call, peer, frame, polars_frame=None):
    """Return a table cell with the speedups of `call` over `peer`, on pandas / polars."""
    peer_seconds = measure_seconds(partial(peer, frame))
    return measure_speedups(peer_seconds, bind_frame_calls(call, frame, polars_frame))


def measure_time_growth(call, small_frame, large_frame):
    """Return the time of `call` on `large_frame` divided by its time on `small_frame`."""
    small_seconds = measure_seconds(partial(call, small_frame.clust, small_frame))
    large_seconds = measure_seconds(partial(call, large_frame.clust, large_frame))
    return large_seconds / small_seconds


@register_benchmark
def benchmark_all_methods():
    """Report the speedup at three sizes, and the growth in time from a tenth of the largest size to that size."""
    yield format_table_header(
        "4 + 4 columns", "100 rows", "10,000 rows", "largest", "its rows", "10x the rows", "documented"
    )
    for name, (call, peer, max_row_count, cost_exponent) in COMPARISONS.items():
        cells = [
            compare_on_frame(call, peer, make_clustered_frame(row_count, 4, 4, seed=SEED))
            for row_count in (100, 10_000, max_row_count)
        ]
        small_frame = make_clustered_frame(max_row_count // 10, 4, 4)
        large_frame = make_clustered_frame(max_row_count, 4, 4)
        growth = measure_time_growth(call, small_frame, large_frame)
        yield format_table_row(f"`{name}`", *cells, f"{max_row_count:,}", f"{growth:.0f}x", f"{10**cost_exponent}x")


def iter_input_shapes(row_count):
    """Yield a description, a pandas frame, and a polars frame or None to convert the pandas frame."""
    make_frame = partial(make_clustered_frame, row_count, seed=SEED)
    numeric_frame = make_frame(8)
    imbalanced_labels = numeric_frame["label"].where(np.arange(row_count) % 100 < 5, 0)
    chunked_frame = pl.concat(pl.from_pandas(numeric_frame).iter_slices(row_count // 50), rechunk=False)
    yield "one column", make_frame(1), None
    yield "500 columns", make_frame(500), None
    yield "2 clusters", make_frame(8, cluster_count=2), None
    yield "5,000 clusters (50 at 100 rows)", make_frame(8, cluster_count=row_count // 2), None
    yield "imbalanced clusters", numeric_frame.assign(label=imbalanced_labels), None
    yield "strings only", make_frame(0, 8), None
    yield "a nominal of rows / 5 values", make_frame(4, 1, category_count=row_count // 5), None
    yield "10% missing", make_frame(4, 4, missing_rate=0.1), None
    yield "float32", to_float32(numeric_frame), None
    yield "Arrow-backed / chunked", numeric_frame.convert_dtypes(dtype_backend="pyarrow"), chunked_frame


@register_benchmark
def benchmark_input_shapes():
    names = ["silhouette", "davies_bouldin", "summary", "distances", "neighbors", "centroids", "cluster"]
    comparisons = [COMPARISONS[name] for name in names]
    yield format_table_header("shape", "rows", *(f"`{name}`" for name in names))
    for row_count in (100, 10_000):
        for description, frame, polars_frame in iter_input_shapes(row_count):
            cells = [
                compare_on_frame(comparison.call, comparison.peer, frame, polars_frame) for comparison in comparisons
            ]
            yield format_table_row(description, f"{row_count:,}", *cells)


def compare_metric(metric, scipy_options):
    """Return the table cells for `metric`. `scipy_options` select the same metric in SciPy and scikit-learn."""

    def compute_silhouette(accessor, _frame):
        return accessor.silhouette("label", metric=metric)

    def compute_peer_silhouette(frame):
        return metrics.silhouette_score(select_features(frame), frame["label"], **scipy_options)

    def compute_peer_distances(frame):
        return pdist(select_features(frame), **scipy_options)

    small_frame = make_clustered_frame(100, 8, seed=SEED)
    large_frame = make_clustered_frame(5000, 8, seed=SEED)
    compute_distances = make_feature_call("distances", form="condensed", metric=metric)
    return [
        compare_on_frame(compute_silhouette, compute_peer_silhouette, small_frame),
        compare_on_frame(compute_silhouette, compute_peer_silhouette, large_frame),
        compare_on_frame(compute_distances, compute_peer_distances, large_frame),
    ]


@register_benchmark
def benchmark_all_metrics():
    yield format_table_header(
        "8 columns", "silhouette, 100 rows", "silhouette, 5,000 rows", "condensed matrix, 5,000 rows"
    )
    for name in ("chebyshev", "cosine", "correlation", "sqeuclidean", "mahalanobis", "hamming", "canberra"):
        yield format_table_row(name, *compare_metric(name, {"metric": name}))
    for p in (1.5, 7):
        yield format_table_row(f"p = {p}", *compare_metric(fc.Minkowski(p), {"metric": "minkowski", "p": p}))


def compare_grouped_entry_points(name, group_count):
    """Return a table cell with the speedups of the method `name` over a loop over groups of 50 rows."""
    comparison = COMPARISONS[name]
    frame = make_clustered_frame(50 * group_count, 4, 4, cluster_count=3, seed=SEED)
    frame["group"] = np.arange(len(frame)) % group_count
    peer_seconds = measure_seconds(lambda: [comparison.peer(group) for _, group in frame.groupby("group")])
    calls = bind_groupby_calls(comparison.call, frame)
    if name in set(fc.indices()["name"]):  # expressions support only indices
        expression = pl.col("label").clust.score(name, *select_features(frame))
        calls.append(partial(pl.from_pandas(frame).group_by("group").agg, expression))
    return measure_speedups(peer_seconds, calls)


@register_benchmark
def benchmark_grouped_entry_points():
    yield format_table_header("pandas groupby / polars group_by / expression", "2 groups", "200 groups")
    score_names = ["silhouette", "calinski_harabasz", "dunn"]
    for name in [*score_names, "summary", "centroids", "linkage", "neighbors", "explain", "cluster"]:
        cells = [compare_grouped_entry_points(name, group_count) for group_count in (2, 200)]
        yield format_table_row(f"`{name}`", *cells)
