"""The time of `check` and `add_batch`, and the size of the saved baseline, by the length of the history."""

import tempfile
from pathlib import Path

import numpy as np

import frameclust  # noqa: F401 (registers the accessor)
from tests.benchmarks.data import make_clustered_frame
from tests.benchmarks.harness import (
    format_duration,
    format_table_header,
    format_table_row,
    register_benchmark,
    time_call,
)

BATCH_ROWS = 2000


def measure_history(batch_count):
    """Return the table row for a baseline of `batch_count` batches."""
    frame = make_clustered_frame((batch_count + 1) * BATCH_ROWS, 10, 10).drop(columns="label")
    history, batch = frame[:-BATCH_ROWS], frame[-BATCH_ROWS:]
    baseline = history.assign(day=np.arange(len(history)) // BATCH_ROWS).clust.baseline(batches="day")
    check_timing = time_call(lambda: batch.clust.check(baseline))
    add_timing = time_call(lambda: baseline.add_batch(batch))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "baseline.json")
        baseline.save(path)
        size = f"{path.stat().st_size / 1000:,.0f} kB"
    durations = (format_duration(timing.seconds) for timing in (check_timing, add_timing))
    return format_table_row(str(batch_count), *durations, size)


@register_benchmark
def benchmark_gate_history():
    yield format_table_header(f"batches of {BATCH_ROWS:,} x (10 + 10)", "`check`", "`add_batch`", "file")
    yield from map(measure_history, (7, 28, 112))
