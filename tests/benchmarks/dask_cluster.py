"""Dask: data that exceeds the memory of the workers, and the overhead of distributing the exact silhouette."""

import os
import tempfile
from functools import partial
from itertools import batched
from pathlib import Path

import dask.dataframe as dd
import psutil

import frameclust.dask  # noqa: F401
from tests.benchmarks.data import make_clustered_frame
from tests.benchmarks.harness import (
    Case,
    format_call_source,
    format_duration,
    format_table_header,
    register_benchmark,
    run_in_subprocess,
    time_call,
)
from tests.dask.cluster import start_local_client

WORKER_MEGABYTES = 800
PARTITION_COUNT = 160
PARTITION_ROW_COUNT = 250_000
SCORE_CALLS = {
    "calinski_harabasz": lambda accessor: accessor.calinski_harabasz("label", exclude="truth"),
    "adjusted_rand": lambda accessor: accessor.adjusted_rand("label", "truth"),
    "estimate_silhouette": lambda accessor: accessor.estimate_silhouette("label", exclude="truth"),
}


def write_partitions(directory):
    """Write `PARTITION_COUNT` slightly different Parquet files to `directory`."""
    frame = make_clustered_frame(PARTITION_ROW_COUNT, 16, 2)
    numeric_columns = frame.select_dtypes("float")
    for index in range(PARTITION_COUNT):
        shifted_columns = numeric_columns + index * 1e-4
        partition = frame.assign(**shifted_columns, truth=(frame["label"] + index % 2) // 2)
        partition.to_parquet(Path(directory, f"{index:03}.parquet"))


def print_score_measurements(directory):
    """Print the seconds, the client's peak megabytes and the count of lost workers for each of `SCORE_CALLS`.

    This runs in a separate process, so that the resident memory is only that of the Dask client.
    """
    with start_local_client(memory_limit=WORKER_MEGABYTES * 10**6) as client:
        initial_worker_pids = set(client.run(os.getpid).values())
        accessor = dd.read_parquet(directory).clust
        for call in SCORE_CALLS.values():
            initial_megabytes = psutil.Process().memory_info().rss / 1e6
            timing = time_call(partial(call, accessor), budget_seconds=0)
            lost_worker_pids = initial_worker_pids - set(client.run(os.getpid).values())
            print(timing.seconds, initial_megabytes + timing.peak_megabytes, len(lost_worker_pids))


@register_benchmark
def benchmark_dask_out_of_core():
    with tempfile.TemporaryDirectory() as directory:
        write_partitions(directory)
        gigabytes = sum(path.stat().st_size for path in Path(directory).iterdir()) / 1e9
        measurements = run_in_subprocess(format_call_source(print_score_measurements, directory))
    row_count = PARTITION_COUNT * PARTITION_ROW_COUNT
    description = f"{row_count:,} x (16 + 2), {gigabytes:.1f} GB of Parquet, 2 workers of {WORKER_MEGABYTES} MB"
    yield format_table_header(description, "time", "client's peak memory", "workers lost")
    for name, (seconds, megabytes, lost_count) in zip(SCORE_CALLS, batched(measurements, 3, strict=True), strict=True):
        yield f"| `{name}` | {format_duration(seconds)} | {megabytes:.0f} MB | {lost_count:.0f} |"


@register_benchmark
def benchmark_dask_exact():
    frame = make_clustered_frame(100_000, 16)
    local_timing = time_call(partial(frame.clust.silhouette, "label"), budget_seconds=4)
    with start_local_client():
        dask_frame = dd.from_pandas(frame, 4).persist()
        dask_timing = time_call(partial(dask_frame.clust.silhouette, "label"), budget_seconds=6)
    description = "exact silhouette, 100,000 x 16, 2 worker processes"
    yield Case(description, dask_timing, "the local call", local_timing, target_speedup=1 / 1.5)
