"""Time a frameclust call and a peer's, compare their values, and format the result as a table row."""

import ctypes
import gc
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow

from tests.benchmarks.data import iter_library_frames
from tests.benchmarks.timing import find_best_time, time_once

BENCHMARKS = {}
DEFAULT_BUDGET_SECONDS = 1.5
_MEMORY_POLL_SECONDS = 0.001


def register_benchmark(function):
    """Register `function` under its name without `benchmark_`. It yields either `Case`s or the lines of a table."""
    BENCHMARKS[function.__name__.removeprefix("benchmark_")] = function
    return function


def is_close(actual, expected):
    return np.allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=1e-6, atol=1e-6, equal_nan=True)


@dataclass
class Timing:
    """The minimum duration of a call, its return value, and the increase in resident memory that it caused."""

    seconds: float
    value: Any
    peak_megabytes: float = 0


@dataclass
class Case:
    """A comparison of frameclust with a peer. `product` and `peer` are each a call to time, or its `Timing`."""

    description: str
    product: Callable | Timing
    peer_name: str
    peer: Callable | Timing | None  # None if the peer is not installed
    target_speedup: float = 1  # the peer's time divided by frameclust's; 0 means no target
    compare_values: Callable | None = is_close  # None if the peer uses other data or another metric
    max_megabytes: float = np.inf


def iter_library_cases(description, frame, call, peer_name, peer, **case_fields):
    """Yield a `Case` for `call(frame)` on pandas, and one on polars."""
    for library, native_frame in iter_library_frames(frame):
        yield Case(f"{description}, {library}", partial(call, native_frame), peer_name, peer, **case_fields)


def measure_peak_megabytes(call):
    """Return the value of `call()`, and the maximum increase in resident memory during it.

    Freed memory is first released to the operating system, because its reuse would not count as an increase.
    """
    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    if psutil.LINUX:
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    call_finished = threading.Event()
    resident_sizes = [process.memory_info().rss]

    def poll_memory():
        while not call_finished.wait(_MEMORY_POLL_SECONDS):
            resident_sizes.append(process.memory_info().rss)

    polling_thread = threading.Thread(target=poll_memory)
    polling_thread.start()
    try:
        value = call()
        resident_sizes.append(process.memory_info().rss)
    finally:
        call_finished.set()
        polling_thread.join()
    return value, (max(resident_sizes) - resident_sizes[0]) / 1e6


def time_call(call, budget_seconds=DEFAULT_BUDGET_SECONDS):
    """Return the `Timing` of `call`: the value and memory of a warm-up run, and the best time in `budget_seconds`."""
    first_seconds, (value, peak_megabytes) = time_once(partial(measure_peak_megabytes, call))
    return Timing(find_best_time(call, first_seconds, budget_seconds), value, peak_megabytes)


def get_peer_python(version):
    """Return the interpreter that `nox -s bench` set up for the peers that need Python `version`, or None."""
    return os.environ.get(f"PEER_PYTHON_{version.replace('.', '_')}")


def time_isolated_peer(python, function, *argument_tuples, budget_seconds=DEFAULT_BUDGET_SECONDS, **environment):
    """Time `function` of `peer_worker` inside a process of the interpreter `python`. Return None if `python` is None.

    One run calls `function` on each of `argument_tuples`, and the value of the `Timing` is the first result. Process
    startup and data transfer are not timed. `environment` contains additional environment variables.
    """
    if python is None:
        return None
    with tempfile.TemporaryDirectory() as directory:
        request_path = Path(directory, "request.pickle")
        result_path = Path(directory, "result.pickle")
        request_path.write_bytes(pickle.dumps((function, argument_tuples, budget_seconds)))
        command = [python, "-m", "tests.benchmarks.peer_worker", request_path, result_path]
        subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
        seconds, values = pickle.loads(result_path.read_bytes())
    return Timing(seconds, values[0])


def format_call_source(function, *arguments):
    """Return Python source that imports `function` and calls it with `arguments`, which must be literals."""
    return f"from {function.__module__} import {function.__name__}; {function.__name__}(*{arguments!r})"


def run_in_subprocess(source, **environment):
    """Run `source` in a new interpreter with the additional variables `environment`, and return the printed numbers."""
    command = [sys.executable, "-c", source]
    process = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return [float(token) for token in process.stdout.split()]


def format_duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_table_row(*cells):
    return "| " + " | ".join(cells) + " |"


def format_table_header(*column_names):
    return format_table_row(*column_names) + "\n" + "|---" * len(column_names) + "|"


CASE_TABLE_HEADER = format_table_header(
    "work", "frameclust", "peer", "its time", "ratio", "target", "peak memory", "values"
)


def run_case(case):
    """Time both sides of `case`. Return its table row, and False if their values differ."""
    product_timing = _resolve_timing(case.product)
    product_cells = [case.description, format_duration(product_timing.seconds), case.peer_name]
    memory_cell = _format_memory(product_timing.peak_megabytes, case.max_megabytes)
    if case.peer is None:
        return format_table_row(*product_cells, "**not installed**", "", "", memory_cell, "n/a"), True
    peer_timing = _resolve_timing(case.peer)
    speedup = peer_timing.seconds / product_timing.seconds
    if case.compare_values is None:
        values_agree = True
        values_cell = "n/a"
    else:
        values_agree = bool(case.compare_values(product_timing.value, peer_timing.value))
        values_cell = "agree" if values_agree else "**DIFFER**"
    row = format_table_row(
        *product_cells,
        format_duration(peer_timing.seconds),
        f"{speedup:,.0f}x" if speedup >= 100 else f"{speedup:.3g}x",
        _format_target(speedup, case.target_speedup),
        memory_cell,
        values_cell,
    )
    return row, values_agree


def _resolve_timing(call_or_timing):
    return call_or_timing if isinstance(call_or_timing, Timing) else time_call(call_or_timing)


def _format_target(speedup, target_speedup):
    if not target_speedup:
        return "none"
    suffix = " **missed**" if speedup < target_speedup else ""
    return f"{target_speedup:.3g}x{suffix}"


def _format_memory(peak_megabytes, max_megabytes):
    if max_megabytes == np.inf:
        return f"{peak_megabytes:.0f} MB"
    suffix = " **over**" if peak_megabytes > max_megabytes else ""
    return f"{peak_megabytes:.0f} MB of {max_megabytes:.0f}{suffix}"
