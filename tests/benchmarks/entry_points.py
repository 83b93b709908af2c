"""The speedup of each feature over its peer: on pandas, polars, a Parquet file, Dask and a groupby."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import frameclust as fc
import frameclust.dask
from tests.benchmarks import feature_cases
from tests.benchmarks.data import iter_library_frames
from tests.benchmarks.harness import (
    format_duration,
    format_table_header,
    format_table_row,
    get_peer_python,
    register_benchmark,
    time_call,
    time_isolated_peer,
)
from tests.benchmarks.input_shapes import (
    CELL_BUDGET_SECONDS,
    bind_groupby_calls,
    format_speedup,
    measure_seconds,
)

_SMALL_ROW_COUNT = 100
_GROUP_COUNT = 20
_GROUP_ROW_COUNT = 50
_TIMED_GROUP_COUNT = 4  # a peer's loop takes equally long for each group, so its time is extrapolated from these
_PARTITION_COUNT = 4
_BUFFER_BYTES = 8e6  # in place of 128 MB, so that the longest inputs are read in batches


def time_peer(feature, frames):
    """Return the seconds that the peer of `feature` takes on all `frames`, or None if it is not installed."""
    timing = time_call(lambda: list(map(feature.peer, frames)), CELL_BUDGET_SECONDS)
    if feature.isolated_peer is None:
        return timing.seconds
    isolated_timing = time_isolated_peer(
        get_peer_python("3.14"), feature.isolated_peer, *timing.value, budget_seconds=CELL_BUDGET_SECONDS
    )
    return isolated_timing and timing.seconds + isolated_timing.seconds


def format_cell(peer_seconds, calls):
    """Time `calls`, and return a table cell with their speedups and the duration of the slowest."""
    durations = list(map(measure_seconds, calls))
    speedups = " / ".join(format_speedup(peer_seconds / seconds) for seconds in durations)
    return f"{speedups} ({format_duration(max(durations))})"


def compare_in_memory(feature, frame, peer_seconds):
    calls = [
        partial(feature.call, native_frame.clust, native_frame)
        for library, native_frame in iter_library_frames(frame)
        if library in feature.entry_points
    ]
    return format_cell(peer_seconds, calls)


def compare_on_stream(feature, frame, peer_seconds):
    """Add the time to read the Parquet file to that of the peer."""
    with (
        tempfile.TemporaryDirectory() as directory,
        patch("frameclust.support.settings._MAX_BUFFER_BYTES", _BUFFER_BYTES),
    ):
        path = Path(directory, "rows.parquet")
        frame.to_parquet(path)
        read_seconds = measure_seconds(partial(pd.read_parquet, path))
        return format_cell(read_seconds + peer_seconds, [partial(feature.call, fc.clust(path), path)])


def compare_on_dask(feature, frame, peer_seconds):
    """Add the time to collect the rows to that of the peer, and compute a lazy result of the feature."""
    with dask.config.set({"dataframe.convert-string": False}):
        dask_frame = dd.from_pandas(frame, _PARTITION_COUNT)

    def compute_result():
        return dask.compute(feature.call(dask_frame.clust, dask_frame), traverse=False)

    return format_cell(measure_seconds(dask_frame.compute) + peer_seconds, [compute_result])


def compare_on_groups(feature):
    frame = feature.make_input(_GROUP_COUNT * _GROUP_ROW_COUNT)
    group_ids = np.arange(len(frame)) // _GROUP_ROW_COUNT
    timed_groups = [frame[group_ids == group_id] for group_id in range(_TIMED_GROUP_COUNT)]
    peer_seconds = time_peer(feature, timed_groups) * _GROUP_COUNT / _TIMED_GROUP_COUNT
    return format_cell(peer_seconds, bind_groupby_calls(feature.call, frame.assign(group=group_ids)))


def compare_entry_points(feature):
    """Return the table cells of `feature`."""
    small_frame = feature.make_input(_SMALL_ROW_COUNT)
    small_peer_seconds = time_peer(feature, [small_frame])
    if small_peer_seconds is None:
        return ["**not installed**"]
    frame = feature.make_input(feature.row_count)
    peer_seconds = time_peer(feature, [frame])
    return [
        compare_in_memory(feature, small_frame, small_peer_seconds),
        f"{feature.row_count:,}",
        compare_in_memory(feature, frame, peer_seconds),
        compare_on_stream(feature, frame, peer_seconds),
        compare_on_dask(feature, frame, peer_seconds) if "dask" in feature.entry_points else "-",
        compare_on_groups(feature) if "groups" in feature.entry_points else "-",
    ]


def iter_table_lines(features):
    """Yield a table of the speedups on pandas / polars, with the duration of frameclust in parentheses."""
    groups_header = f"{_GROUP_COUNT} groups of {_GROUP_ROW_COUNT}"
    yield format_table_header(
        "4 + 2 columns", f"{_SMALL_ROW_COUNT} rows", "large: rows", "in memory", "Parquet", "Dask", groups_header
    )
    for name, feature in features.items():
        yield format_table_row(name, *compare_entry_points(feature))


@register_benchmark
def benchmark_clustering_entry_points():
    return iter_table_lines(feature_cases.build_clustering_features())


@register_benchmark
def benchmark_score_entry_points():
    return iter_table_lines(feature_cases.build_score_features())


@register_benchmark
def benchmark_delivery_entry_points():
    return iter_table_lines(feature_cases.build_delivery_features())


@register_benchmark
def benchmark_gate_entry_points():
    return iter_table_lines(feature_cases.build_gate_features())
