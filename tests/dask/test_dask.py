"""Dask results equal pandas results on a distributed cluster of worker processes, bound to the loopback interface."""

import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.reductions import row_accumulators
from tests.dask.cluster import start_local_client
from tests.dask.partitions import to_dask_frame
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    get_metric_options,
    make_mixed_frame,
)

pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore::ResourceWarning")]


@pytest.fixture(scope="module")
def client():
    with start_local_client() as client:
        yield client


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(row_accumulators, "MIN_BLOCK_ROWS", 90)


@pytest.fixture
def frame():
    """Rows with missing values, weights `w` and group keys `g`. Cluster 0 spans several of the `small_blocks`."""
    row_indices = np.arange(500)
    frame = make_mixed_frame(500, cluster_count=12, missing_rate=0.1)
    label = frame["label"].where(frame["label"] > 5, 0)
    return frame.assign(label=label, w=row_indices % 3, g=row_indices // 7 % 4)


@pytest.mark.usefixtures("all_warnings_filter", "small_blocks")
@pytest.mark.parametrize(
    "metric_name",
    ["default", "default p=1", "default p=1.5", "textbook", "heom", "mahalanobis", "cosine", "haversine", "canberra"],
)
def test_indices_and_summary_match_pandas(frame, metric_name):
    options = get_metric_options(metric_name) | {"row_weights": "w", "noise": 7}
    dask_frame = to_dask_frame(frame)
    index_options = options | {"truth": "truth", "indices": fc.indices()["name"]}
    expected_scores = frame.clust.evaluate("label", **index_options)
    assert_tables_equal(dask_frame.clust.evaluate("label", **index_options), expected_scores)
    assert_tables_equal(dask_frame.clust.summary("label", **options), frame.clust.summary("label", **options))


TABLE_METHODS = {
    "centroids": lambda clust, **options: clust.centroids("label", **options),
    "covariance": lambda clust, **options: clust.covariance("label", **options),
    "linkage": lambda clust, **options: clust.linkage("label", "complete", **options),
    "contingency": lambda clust, **options: clust.contingency("label", "truth", **options),
    "compare": lambda clust, **options: clust.compare(["label", "truth"], **options),
    "explain": lambda clust, **options: clust.explain("label", **options),
    "vdm": lambda clust, **options: clust.vdm("colour", **options),
    "summary": lambda clust, **options: clust.summary(
        "label", metric="hamming", columns=FEATURE_COLUMNS[2:], **options
    ),
    "check": lambda clust, **options: clust.check("label", clust.baseline("label", **options), **options).scores,
}


@pytest.mark.usefixtures("all_warnings_filter", "small_blocks")
@pytest.mark.parametrize("options", [{}, {"by": ["g", "size"]}], ids=["ungrouped", "grouped"])
@pytest.mark.parametrize("method_name", TABLE_METHODS)
def test_table_methods_match_pandas(frame, method_name, options):
    call_method = TABLE_METHODS[method_name]
    actual = call_method(to_dask_frame(frame).clust, **options)
    expected = call_method(frame.clust, **options)
    assert_tables_equal(actual, expected, ["dtype"])


def concatenate_embeddings(embeddings_by_group):
    return pd.concat({group_key: pd.DataFrame(embedding) for group_key, embedding in embeddings_by_group.items()})


GROUPED_METHODS = {
    "schema": lambda clust, other: clust.schema("label", by="g").drop(columns="dtype"),
    "neighbors": lambda clust, other: clust.neighbors(2, by="g"),
    "neighbors in another frame": lambda clust, other: clust.neighbors(2, other, by="g"),
    "paired_distances": lambda clust, other: clust.paired_distances(other, by="g"),
    "embed": lambda clust, other: concatenate_embeddings(clust.embed(by="g")),
    "importance": lambda clust, other: clust.importance("label", by="g"),
    "cluster": lambda clust, other: clust.cluster(3, by="g"),
    "hierarchy": lambda clust, other: clust.cluster(3, "average", by="g"),
    "hdbscan": lambda clust, other: clust.cluster(method="hdbscan", by="g"),
    "model": lambda clust, other: clust.model(3, by="g")[1].centers,
    "stability": lambda clust, other: clust.stability(2, resamples=2, by="g"),
    "outliers": lambda clust, other: clust.outliers(by="g"),
    "sweep": lambda clust, other: clust.sweep([2], by="g", truth="truth"),
    "dbcv": lambda clust, other: clust.dbcv("label", by="g"),
    "audit": lambda clust, other: clust.audit("label", by="g"),
    "estimate": lambda clust, other: clust.estimate_silhouette("label", by="g"),
    "pair_counts": lambda clust, other: clust.pair_counts("label", "truth", by="g"),
    "is_cluster": lambda clust, other: clust.is_cluster("label", 1.5, by="g"),
    "fit": lambda clust, other: clust.dunn("label", by="g", metric=clust.fit("label", by="g")[2]),
}


@pytest.mark.parametrize("method_name", GROUPED_METHODS)
def test_grouped_methods_match_pandas(method_name):
    group_keys = np.arange(500) // 7 % 4
    frame = make_mixed_frame(500, seed=0).assign(g=group_keys)
    other = make_mixed_frame(500, seed=1).assign(g=group_keys)
    call_method = GROUPED_METHODS[method_name]
    dask_result = call_method(to_dask_frame(frame, (0, 0, 130)).clust, to_dask_frame(other, (0, 250)))
    (actual,) = dask.compute(dask_result)
    assert_tables_equal(actual, call_method(frame.clust, other))


@pytest.mark.usefixtures("all_warnings_filter", "small_blocks")
@pytest.mark.parametrize("options", [{}, {"by": "g"}, get_metric_options("cosine")])
def test_silhouette_samples_preserve_partitions_and_index(frame, options):
    frame = frame.set_axis(frame.index * 2)
    samples = to_dask_frame(frame).clust.silhouette_samples("label", **options)
    assert samples.npartitions == 6
    expected = frame.clust.silhouette_samples("label", **options)
    pd.testing.assert_frame_equal(samples.compute(), expected, rtol=1e-9, check_dtype=False)


def test_cosine_silhouette_uses_moments_instead_of_block_pairs(monkeypatch):
    frame = make_mixed_frame(3000)
    options = get_metric_options("cosine")
    monkeypatch.delattr("frameclust.reductions.pairwise.accumulate_from_blocks")
    assert_close(to_dask_frame(frame).clust.silhouette("label", **options), frame.clust.silhouette("label", **options))


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_weighted_quartiles_of_large_frame_are_exact():
    frame = make_mixed_frame(250_000).assign(y=lambda rows: np.exp(rows["y"]), w=np.arange(250_000) % 3)
    options = {"metric": fc.MinkowskiVDM(scale="iqr"), "row_weights": "w"}
    dask_fit = dd.from_pandas(frame, 5).clust.fit(**options)
    pandas_fit = frame.clust.fit(**options)
    assert_close(frame[:50].clust.distances(metric=dask_fit), frame[:50].clust.distances(metric=pandas_fit))


@pytest.mark.usefixtures("all_warnings_filter")
def test_silhouette_estimate_is_independent_of_partitioning():
    frame = make_mixed_frame(40_000, missing_rate=0.02)
    expected = frame.clust.estimate_silhouette("label", 0.02)
    assert expected.low < expected.high
    assert_close(dd.from_pandas(frame, 7).clust.estimate_silhouette("label", 0.02), expected)


@pytest.mark.usefixtures("all_warnings_filter")
def test_categories_are_unified_across_partitions(tmp_path, frame):
    frame = frame.sort_values("colour", ignore_index=True)
    to_dask_frame(frame).to_parquet(tmp_path)
    dask_frame = dd.read_parquet(tmp_path).astype({"colour": "category", "truth": "category"})
    assert_tables_equal(dask_frame.clust.summary(dask_frame["truth"]), frame.clust.summary("truth"))


def test_same_named_series_stay_distinct_and_signed_zero_keys_form_one_group(frame):
    frame = frame.assign(zero=np.where(frame.index % 2, 0.0, -0.0))
    dask_frame = to_dask_frame(frame)
    actual = dask_frame.clust.adjusted_rand(dask_frame["label"] > 7, dask_frame["label"] > 9, by="zero")
    expected = frame.clust.adjusted_rand(frame["label"] > 7, frame["label"] > 9, by="zero")
    assert_tables_equal(actual, expected)


@pytest.mark.parametrize(
    ("cluster_sizes", "max_block_count"), [(np.full(40, 10**8), 65), (np.tile([1, 10**6], 33), 99)]
)
def test_block_count_is_bounded(cluster_sizes, max_block_count):
    max_block_rows = cluster_sizes.sum() // row_accumulators._TARGET_BLOCK_COUNT + 1
    plan = row_accumulators._plan_blocks(cluster_sizes, max_block_rows)
    assert len(plan.coverages) <= max_block_count


@pytest.mark.parametrize(
    "call_method",
    [
        lambda clust: clust.distances(by="g"),
        lambda clust: clust.similarities(),
        lambda clust: clust.plot,
        lambda clust: clust.neighbors(2),
        lambda clust: clust.embed(),
        lambda clust: clust.cluster(2, "average"),
        lambda clust: clust.outliers(),
        lambda clust: clust.sweep([2]),
        lambda clust: clust.importance("label"),
    ],
)
def test_in_memory_methods_raise_and_name_an_alternative(frame, call_method):
    with pytest.raises(fc.FrameclustError, match=r"Dask frame\. (Use|Call)"):
        call_method(fc.clust(to_dask_frame(frame)))


def kill_worker_during_block_reduction(cluster, timeout_seconds=60):
    """Kill a worker of `cluster` once a block pair is reduced. Return False if `timeout_seconds` elapse first."""
    worker_pid = min(nanny.pid for nanny in cluster.workers.values())
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        tasks = list(cluster.scheduler.tasks.values())
        if any(task.prefix.name == "reduce_block_pair" and task.state == "memory" for task in tasks):
            psutil.Process(worker_pid).kill()
            return True
        time.sleep(0.005)
    return False


def test_result_is_unchanged_when_a_worker_is_killed(client, monkeypatch):
    monkeypatch.setattr(row_accumulators, "MIN_BLOCK_ROWS", 4096)  # dozens of block pairs
    frame = make_mixed_frame(25_000)[[*NUMERIC_COLUMNS, "label"]]
    with ThreadPoolExecutor(max_workers=1) as executor:
        was_killed = executor.submit(kill_worker_during_block_reduction, client.cluster)
        actual = dd.from_pandas(frame, 6).clust.evaluate("label")
    assert was_killed.result()
    assert_tables_equal(actual, frame.clust.evaluate("label"))
    client.wait_for_workers(2, timeout=60)  # the other tests share the cluster
