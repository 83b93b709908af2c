"""The fraction of each call that more cores cannot accelerate: work on the calling thread, or under the GIL."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import frameclust as fc
from tests.benchmarks.data import make_clustered_frame, make_grouped_frame
from tests.benchmarks.harness import (
    format_call_source,
    format_duration,
    format_table_header,
    format_table_row,
    register_benchmark,
)

SAMPLES_PER_SECOND = 500
PROFILE_SECONDS = 4
MEASUREMENT_PREFIX = "measured"  # distinguishes the output of the profiled process from that of py-spy

# name: (a function that makes the frame, a function of its accessor)
CALLS = {
    "Euclidean silhouette, 4,000 groups x 100 x 8": (
        lambda: make_grouped_frame(4000, 8),
        lambda accessor: accessor.silhouette("label", by="group", metric="euclidean"),
    ),
    "default silhouette, 4,000 groups x 100 x (4 + 4)": (
        lambda: make_grouped_frame(4000, 4, 4),
        lambda accessor: accessor.silhouette("label", by="group"),
    ),
    "default silhouette, 20,000 x (8 + 8)": (
        lambda: make_clustered_frame(20_000, 8, 8),
        lambda accessor: accessor.silhouette("label"),
    ),
    "Gower silhouette, 1,000,000 x (8 + 8)": (
        lambda: make_clustered_frame(10**6, 8, 8),
        lambda accessor: accessor.silhouette("label", metric="gower"),
    ),
    "default Calinski-Harabasz, 1,000,000 x (8 + 8)": (
        lambda: make_clustered_frame(10**6, 8, 8),
        lambda accessor: accessor.calinski_harabasz("label"),
    ),
    "Euclidean Calinski-Harabasz, 1,000,000 x 16": (
        lambda: make_clustered_frame(10**6, 16),
        lambda accessor: accessor.calinski_harabasz("label", metric="euclidean"),
    ),
    "`cluster`, 1,000,000 x (8 + 8)": (
        lambda: make_clustered_frame(10**6, 8, 8),
        lambda accessor: accessor.cluster(8, exclude="label"),
    ),
    "`neighbors`, 200,000 x 3": (
        lambda: make_clustered_frame(200_000, 3),
        lambda accessor: accessor.neighbors(10, exclude="label"),
    ),
}


def print_cpu_times(name):
    """Repeat `CALLS[name]`, and print the call count and the CPU seconds of the process and of the calling thread."""
    make_frame, call = CALLS[name]
    accessor = make_frame().clust
    with fc.config(threads=1):  # so that the warm-up adds no samples of the thread pool
        call(accessor)
    deadline = time.perf_counter() + PROFILE_SECONDS
    process_start = time.process_time()
    thread_start = time.thread_time()
    call_count = 0
    while time.perf_counter() < deadline:
        call(accessor)
        call_count += 1
    print(MEASUREMENT_PREFIX, call_count, time.process_time() - process_start, time.thread_time() - thread_start)


def profile_call(name):
    """Run `print_cpu_times(name)` under py-spy.

    Return the three printed numbers, and the seconds for which the threads of the pool held the GIL.
    """
    with tempfile.TemporaryDirectory() as directory:
        stacks_path = Path(directory, "stacks")
        command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format", "raw"]
        command += ["--rate", str(SAMPLES_PER_SECOND), "--output", stacks_path]
        command += ["--", sys.executable, "-c", format_call_source(print_cpu_times, name)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
        stack_lines = stacks_path.read_text(encoding="utf-8").splitlines()
    # A line is a stack and its sample count. ThreadPoolExecutor runs its tasks in a function named _worker.
    pool_sample_count = sum(int(line.split()[-1]) for line in stack_lines if "_worker (" in line)
    _, _, measurements = output.partition(MEASUREMENT_PREFIX)
    call_count, process_seconds, thread_seconds = map(float, measurements.split()[:3])
    return call_count, process_seconds, thread_seconds, pool_sample_count / SAMPLES_PER_SECOND


@register_benchmark
def benchmark_serial_fraction():
    yield format_table_header("work", "CPU time", "on the calling thread", "under the GIL on the others", "both")
    for name in CALLS:
        call_count, process_seconds, thread_seconds, gil_seconds = profile_call(name)
        serial_seconds = (thread_seconds, gil_seconds, thread_seconds + gil_seconds)
        fraction_cells = [f"{seconds / process_seconds:.1%}" for seconds in serial_seconds]
        yield format_table_row(name, format_duration(process_seconds / call_count), *fraction_cells)
