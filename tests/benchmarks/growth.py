"""The growth of each method's time and peak memory when one dimension of the input increases tenfold."""

import time
import tracemalloc

import numpy as np
import pandas as pd

import frameclust as fc
from tests.benchmarks.data import make_clustered_frame
from tests.benchmarks.harness import format_table_header, format_table_row, register_benchmark

DEFAULT_SIZES = {"rows": 3000, "columns": 8, "clusters": 8, "groups": 1, "values": 25}
# The size from which each dimension increases, while the other dimensions keep their default size.
INITIAL_SIZES = {"rows": 1000, "columns": 16, "clusters": 30, "groups": 15, "values": 100}
_BATCH_COUNT = 5
_GROWTH_TOLERANCE = 2  # a factor on the expected growth, for logarithmic terms and CPU cache misses
_MIN_SIGNIFICANT_COST = (0.1, 10e6)  # seconds and bytes; smaller costs are dominated by fixed overhead and noise


def read_text_formats(accessor, **grouping):
    """Read amounts, dates and sets from text. The time includes formatting them, which is linear."""
    frame = accessor._native_frame
    text_frame = frame.assign(
        x0=frame["x0"].map("${:,.2f}".format),
        x1=pd.to_datetime(frame["x1"] * 100, unit="D", origin="2020-01-01").dt.strftime("%d/%m/%Y"),
        c0=frame["c0"] + ";other " + frame["c1"],
    )
    return text_frame.clust.schema("label", **grouping)


def record_batched_baseline(accessor, **grouping):
    frame = accessor._native_frame
    batch_ids = np.arange(len(frame)) * _BATCH_COUNT // len(frame)
    return accessor.baseline(batches=batch_ids, **grouping).add_batch(frame)


def report_failed_check(accessor, **grouping):
    faulty_frame = accessor._native_frame.assign(x0=np.nan)
    report = faulty_frame.clust.check(accessor.baseline(**grouping))
    return report.to_html(), report.get_failing_rows(faulty_frame)


def cluster_with_sampling_weights(accessor, **grouping):
    row_weights = np.random.default_rng(0).lognormal(size=len(accessor._native_frame))
    return accessor.cluster(4, exclude="label", row_weights=row_weights, **grouping)


def align_and_predict(accessor, **grouping):
    model = accessor.model(4, exclude=["label", *grouping.values()])
    aligned = accessor.model(4, align_to=model, exclude="label", **grouping)
    return aligned, model.predict(accessor._native_frame, details=True)


# name: (a function of the accessor and the grouping options, the dimensions in which its cost may be quadratic)
METHODS = {
    "schema": (lambda accessor, **grouping: accessor.schema("label", **grouping), ""),
    "fit": (lambda accessor, **grouping: accessor.fit("label", **grouping), ""),
    "distances": (
        lambda accessor, **grouping: accessor.distances(exclude="label", dtype="float32", **grouping),
        "rows",
    ),
    "similarities": (
        lambda accessor, **grouping: accessor.similarities(kind="rbf", exclude="label", **grouping),
        "rows",
    ),
    "paired_distances": (
        lambda accessor, **grouping: accessor.paired_distances(accessor._native_frame, exclude="label", **grouping),
        "",
    ),
    "neighbors": (lambda accessor, **grouping: accessor.neighbors(5, exclude="label", **grouping), "rows"),
    "embed": (lambda accessor, **grouping: accessor.embed(exclude="label", **grouping), ""),
    "vdm": (lambda accessor, **grouping: accessor.vdm("c0", exclude="label", **grouping), "values"),
    "silhouette": (lambda accessor, **grouping: accessor.silhouette("label", **grouping), "rows"),
    "silhouette, Gower": (lambda accessor, **grouping: accessor.silhouette("label", metric="gower", **grouping), ""),
    "silhouette, p = 1": (
        lambda accessor, **grouping: accessor.silhouette("label", metric=fc.MinkowskiVDM(p=1), **grouping),
        "",
    ),
    "silhouette_samples": (lambda accessor, **grouping: accessor.silhouette_samples("label", **grouping), "rows"),
    "estimate_silhouette": (lambda accessor, **grouping: accessor.estimate_silhouette("label", **grouping), "rows"),
    "calinski_harabasz": (lambda accessor, **grouping: accessor.calinski_harabasz("label", **grouping), ""),
    "davies_bouldin": (lambda accessor, **grouping: accessor.davies_bouldin("label", **grouping), "clusters"),
    "dunn": (lambda accessor, **grouping: accessor.dunn("label", **grouping), "rows"),
    "evaluate, every index": (
        lambda accessor, **grouping: accessor.evaluate("label", truth="c0", indices=fc.indices()["name"], **grouping),
        "rows clusters",
    ),
    "evaluate, shared fit": (
        lambda accessor, **grouping: accessor.evaluate(
            "label", metric=accessor.fit("label", exclude=list(grouping.values())), **grouping
        ),
        "rows clusters",
    ),
    "evaluate, rank ordinals": (
        lambda accessor, **grouping: accessor.evaluate(
            "label", metric=fc.MinkowskiVDM(ordinal="rank"), kinds={"x0": "ordinal"}, **grouping
        ),
        "rows clusters",
    ),
    "compare": (lambda accessor, **grouping: accessor.compare(["label", "c0"], **grouping), "rows clusters values"),
    "adjusted_rand": (lambda accessor, **grouping: accessor.adjusted_rand("label", "c0", **grouping), ""),
    "contingency": (lambda accessor, **grouping: accessor.contingency("label", "c0", **grouping), ""),
    "pair_counts": (lambda accessor, **grouping: accessor.pair_counts("label", "c0", **grouping), ""),
    "summary": (lambda accessor, **grouping: accessor.summary("label", **grouping), "rows"),
    "centroids": (lambda accessor, **grouping: accessor.centroids("label", **grouping), ""),
    "covariance": (lambda accessor, **grouping: accessor.covariance("label", **grouping), "columns"),
    "linkage": (lambda accessor, **grouping: accessor.linkage("label", **grouping), "rows clusters"),
    "is_cluster": (lambda accessor, **grouping: accessor.is_cluster("label", 1, **grouping), "rows"),
    "explain": (lambda accessor, **grouping: accessor.explain("label", **grouping), ""),
    "importance": (lambda accessor, **grouping: accessor.importance("label", metric="gower", **grouping), "columns"),
    "cluster": (lambda accessor, **grouping: accessor.cluster(4, exclude="label", **grouping), ""),
    "cluster, kmedoids": (
        lambda accessor, **grouping: accessor.cluster(4, "kmedoids", exclude="label", **grouping),
        "rows",
    ),
    "cluster, ward": (lambda accessor, **grouping: accessor.cluster(4, "ward", exclude="label", **grouping), "rows"),
    "cluster, hdbscan": (
        lambda accessor, **grouping: accessor.cluster(method="hdbscan", exclude="label", **grouping),
        "rows",
    ),
    "model": (lambda accessor, **grouping: accessor.model(4, exclude="label", **grouping), ""),
    "stability": (lambda accessor, **grouping: accessor.stability(4, resamples=3, exclude="label", **grouping), ""),
    "outliers": (lambda accessor, **grouping: accessor.outliers(exclude="label", **grouping), ""),
    "outliers, lof": (
        lambda accessor, **grouping: accessor.outliers(method="lof", exclude="label", **grouping),
        "rows",
    ),
    "sweep": (lambda accessor, **grouping: accessor.sweep([2, 3], exclude="label", **grouping), "rows"),
    "dbcv": (lambda accessor, **grouping: accessor.dbcv("label", **grouping), "rows"),
    "audit": (lambda accessor, **grouping: accessor.audit("label", **grouping), "columns"),
    "baseline and check": (
        lambda accessor, **grouping: accessor.check("label", accessor.baseline("label", **grouping), **grouping),
        "rows",
    ),
    "baseline, batches": (record_batched_baseline, ""),
    "failed check, rows and HTML": (report_failed_check, ""),
    "matching indices": (
        lambda accessor, **grouping: accessor.evaluate(
            "label", truth="c0", indices=["normalized_clustering_accuracy", "pair_sets_index"], **grouping
        ),
        "",
    ),
    "cluster, auto": (lambda accessor, **grouping: accessor.cluster(4, "auto", exclude="label", **grouping), ""),
    "cluster, genie": (lambda accessor, **grouping: accessor.cluster(4, "genie", exclude="label", **grouping), "rows"),
    "cluster, mixture": (lambda accessor, **grouping: accessor.cluster(4, "mixture", exclude="label", **grouping), ""),
    "cluster, fractional weights": (cluster_with_sampling_weights, ""),
    "model, ward": (lambda accessor, **grouping: accessor.model(4, "ward", exclude="label", **grouping), "rows"),
    "model, align_to and predict": (align_and_predict, ""),
    "find_label_issues": (lambda accessor, **grouping: accessor.find_label_issues("label", **grouping), ""),
    "fit_rules": (lambda accessor, **grouping: accessor.fit_rules("label", **grouping), ""),
    "build_report": (lambda accessor, **grouping: accessor.build_report("label", **grouping), ""),
    "text formats": (read_text_formats, ""),
}
_SKIPPED_CELLS = {("build_report", "groups")}  # drawing a map for each group would take minutes


def make_input(sizes):
    """Return a frame with `sizes`, two of whose columns are nominal, and the options that group it."""
    frame = make_clustered_frame(
        sizes["rows"],
        continuous_count=sizes["columns"] - 2,
        nominal_count=2,
        cluster_count=sizes["clusters"],
        category_count=sizes["values"],
    )
    if sizes["groups"] == 1:
        return frame, {}
    return frame.assign(group=np.arange(len(frame)) % sizes["groups"]), {"by": "group"}


def measure_cost(method, sizes):
    """Return the CPU seconds of `method` on one thread, and the peak bytes that Python and NumPy allocate."""
    frame, grouping = make_input(sizes)
    with fc.config(threads=1):
        tracemalloc.start()
        method(frame.clust, **grouping)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        start_time = time.process_time()
        method(frame.clust, **grouping)
        return np.array([time.process_time() - start_time, peak_bytes])


def measure_growth(method, dimension, expected_growth):
    """Return a table cell with the growth in time and memory, marked if either is well above `expected_growth`."""
    initial_size = INITIAL_SIZES[dimension]
    small_cost = measure_cost(method, DEFAULT_SIZES | {dimension: initial_size})
    large_cost = measure_cost(method, DEFAULT_SIZES | {dimension: 10 * initial_size})
    time_growth, memory_growth = large_cost / small_cost
    exceeds_limit = large_cost > _GROWTH_TOLERANCE * expected_growth * small_cost
    is_significant = large_cost > _MIN_SIGNIFICANT_COST
    suffix = " **over**" if (exceeds_limit & is_significant).any() else ""
    return f"{time_growth:.1f}x / {memory_growth:.1f}x{suffix}"


@register_benchmark
def benchmark_growth():
    dimension_headers = [f"{dimension}, from {size:,}" for dimension, size in INITIAL_SIZES.items()]
    yield format_table_header("time / memory, for ten times the", *dimension_headers)
    warm_up_frame, _ = make_input(DEFAULT_SIZES)
    for name, (method, quadratic_dimensions) in METHODS.items():
        method(warm_up_frame.clust)  # compiles the kernels
        cells = []
        for dimension in INITIAL_SIZES:
            expected_growth = 100 if dimension in quadratic_dimensions.split() else 10
            is_skipped = (name, dimension) in _SKIPPED_CELLS
            cells.append("-" if is_skipped else measure_growth(method, dimension, expected_growth))
        yield format_table_row(name, *cells)
