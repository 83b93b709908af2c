"""Sources that are read in batches: time in units of one polars scan, passes, and the peak memory of the process."""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pyarrow.parquet as pq
lazy import dask.dataframe as dd
lazy import duckdb
lazy from dask.callbacks import Callback
lazy from sklearn.cluster import KMeans

import frameclust as fc
from frameclust.execution.streaming.frame import StreamedFrame
from frameclust.metrics import fit_sample
from tests.benchmarks.data import make_clustered_frame
from tests.benchmarks.harness import (
    format_call_source,
    format_duration,
    format_table_header,
    format_table_row,
    register_benchmark,
    run_in_subprocess,
)
from tests.benchmarks.timing import time_once
lazy import frameclust.dask

FILE_COUNT = 20
FILE_ROW_COUNT = 500_000
WARM_UP_ROW_COUNT = 40_000
MAX_MEGABYTES = 800
CALLS = {
    "calinski_harabasz": lambda source: fc.clust(source).calinski_harabasz("label"),
    "estimate_silhouette": lambda source: fc.clust(source).estimate_silhouette("label"),
    "model(8)": lambda source: fc.clust(source).model(8, exclude="label"),
}
TARGET_SCANS = {"calinski_harabasz": 8, "estimate_silhouette": 8, "model(8)": 10, "check": 8}
DASK_TARGET_SCANS = 20

COMPARISON_FILE_COUNT = 6
DISTINCT_ROW_COUNT = 20_000  # in the files of repeated rows
# name: (a function that opens a directory as a stream, a function that loads it into memory)
SOURCES = {
    "path": (str, pl.read_parquet),
    "LazyFrame": (pl.scan_parquet, pl.read_parquet),
    "CSV path": (str, pl.read_csv),
    "Arrow dataset": (ds.dataset, lambda directory: ds.dataset(directory).to_table()),
    "DuckDB relation": (
        lambda directory: duckdb.read_parquet(f"{directory}/*"),
        lambda directory: duckdb.read_parquet(f"{directory}/*").to_arrow_table(),
    ),
}
# description: (a key of `SOURCES`, a key of `make_variants`, the options of `calinski_harabasz`)
COMPARISONS = {
    "a CSV path": ("CSV path", "csv", {}),
    "an Arrow dataset": ("Arrow dataset", "plain", {}),
    "a DuckDB relation": ("DuckDB relation", "plain", {}),
    "`by=`, 1,000 groups": ("path", "grouped", {"by": "group"}),
    "a sparse column": ("path", "sparse", {}),
    "repeated rows": ("path", "repeated", {}),
    "fractional `row_weights`": ("path", "weighted", {"row_weights": "weight"}),
}
GROWTH_COMPARISON = "fractional `row_weights`"  # the one with the most passes
GROWTH_FACTOR = 4


def make_variants(frame):
    """Return the frames of `COMPARISONS` by name, each derived from `frame`."""
    rng = np.random.default_rng(0)
    row_count = len(frame)
    return {
        "plain": frame,
        "csv": frame,
        "grouped": frame.with_columns(group=rng.integers(0, 1000, row_count)),
        "sparse": frame.with_columns(refund=rng.random(row_count) * (rng.random(row_count) < 0.001)),
        "repeated": frame[rng.integers(0, min(DISTINCT_ROW_COUNT, row_count), row_count)],
        "weighted": frame.with_columns(weight=rng.uniform(0.5, 1.5, row_count)),
    }


def write_files(frame, directory, is_csv=False):
    """Create `directory`, and write `frame` to it in files of `FILE_ROW_COUNT` rows."""
    directory.mkdir()
    for index, part in enumerate(frame.iter_slices(FILE_ROW_COUNT)):
        if is_csv:
            part.write_csv(directory / f"{index:02}.csv")
        else:
            part.write_parquet(directory / f"{index:02}.parquet")


def link_files(directory, repeat_count):
    """Return a new directory that lists each file of `directory` `repeat_count` times."""
    link_directory = directory.with_name(f"{directory.name}-links")
    link_directory.mkdir()
    for repeat_index in range(repeat_count):
        for path in directory.iterdir():
            (link_directory / f"{repeat_index}-{path.name}").symlink_to(path)
    return link_directory


def get_peak_megabytes():
    """Return the peak resident memory of this process. Unlike `ru_maxrss`, it excludes that of the parent."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def time_scan(directory):
    """Return the seconds of one `collect_batches` pass over `directory`, the better of two."""
    return min(time_once(lambda: sum(map(len, pl.scan_parquet(directory).collect_batches())))[0] for _ in range(2))


def read_warm_up_rows(directory):
    path = min(Path(directory).iterdir())
    read_file = pl.read_csv if path.suffix == ".csv" else pl.read_parquet
    return read_file(path, n_rows=WARM_UP_ROW_COUNT)


def warm_up(call, directory):
    """Run `call` on a few rows of `directory`, with the exact fit and the sampled one, which loads their kernels."""
    rows = read_warm_up_rows(directory)
    call(rows)
    sample_size = len(rows) // 2
    with patch.multiple(fit_sample, _MAX_EXACT_FIT_ROWS=sample_size, _SAMPLE_ROWS_RANGE=(sample_size, sample_size)):
        call(rows)


def measure_call(call):
    """Return the seconds, the peak megabytes and the passes of `call()`."""
    with patch.object(
        StreamedFrame, "_iterate_batches", autospec=True, side_effect=StreamedFrame._iterate_batches
    ) as spy:
        seconds, _ = time_once(call)
    return seconds, get_peak_megabytes(), spy.call_count


def print_call_measurements(directory, source_name, call_name):
    """Print `measure_call` of one of `CALLS` or of `check`, and then the seconds of a scan."""
    if call_name == "check":
        baseline = read_warm_up_rows(directory).clust.baseline("label")
        call = partial(check_source, baseline)
    else:
        call = CALLS[call_name]
    warm_up(call, directory)
    open_stream, _ = SOURCES[source_name]
    print(*measure_call(lambda: call(open_stream(directory))), time_scan(directory))


def check_source(baseline, source):
    return fc.clust(source).check(baseline)


def print_comparison_measurements(directory, description, mode):
    """Print `measure_call` of one of `COMPARISONS`. `mode` is "streamed" or "loaded"."""
    source_name, _, options = COMPARISONS[description]
    open_stream, load_rows = SOURCES[source_name]
    open_source = open_stream if mode == "streamed" else load_rows

    def compute_score(source):
        return fc.clust(source).calinski_harabasz("label", **options)

    warm_up(compute_score, directory)
    print(*measure_call(lambda: compute_score(open_source(directory))))


def print_dask_measurements(directory):
    """Print the same as `print_call_measurements` for Calinski-Harabasz on Dask's threaded scheduler."""
    warm_up(CALLS["calinski_harabasz"], directory)
    frame = dd.read_parquet(directory)
    accessor = frameclust.dask.DaskAccessor(frame)
    graph_sizes = []
    with Callback(start=lambda graph: graph_sizes.append(len(graph))):
        seconds, _ = time_once(lambda: accessor.calinski_harabasz("label"))
    print(seconds, get_peak_megabytes(), len(graph_sizes), time_scan(directory))


def label_with_sklearn(directory, output_path):
    """Label the files batch by batch with scikit-learn's k-means on scaled and one-hot encoded columns."""
    sample = read_warm_up_rows(directory).drop("label")
    expressions = []
    for column in sample:
        if column.dtype == pl.String:
            expressions += [(pl.col(column.name) == value).alias(f"{column.name} {value}") for value in column.unique()]
        else:
            expressions.append((pl.col(column.name) - column.mean()) / column.std())

    def encode_batch(batch):
        return batch.select(expressions).cast(pl.Float64).to_numpy(order="c")

    kmeans = KMeans(8, n_init=1, random_state=0).fit(encode_batch(sample))

    def label_files():
        schema = read_warm_up_rows(directory).with_columns(segment=np.int32(0)).to_arrow().schema
        with pq.ParquetWriter(output_path, schema, compression="zstd") as writer:
            for batch in pl.scan_parquet(directory).collect_batches():
                writer.write_table(batch.with_columns(segment=kmeans.predict(encode_batch(batch))).to_arrow())

    return time_once(label_files)[0]


def print_labeling_measurements(directory, output_path):
    """Print the seconds and the peak megabytes of labeling every row, and then the seconds of scikit-learn."""
    sample = read_warm_up_rows(directory)
    model = sample.clust.model(8, exclude="label")
    model.predict(sample)
    query = pl.scan_parquet(directory).with_columns(segment=model.to_expression())
    seconds, _ = time_once(lambda: query.sink_parquet(output_path))
    print(seconds, get_peak_megabytes(), label_with_sklearn(directory, output_path))


def format_measurements(description, measurements, target_scans, max_megabytes=None):
    seconds, megabytes, pass_count, scan_seconds = measurements
    scan_count = seconds / scan_seconds
    return format_table_row(
        description,
        format_duration(seconds),
        f"{scan_count:.1f} of {target_scans}" + (" **missed**" if scan_count > target_scans else ""),
        f"{pass_count:.0f}",
        format_peak_memory(megabytes, max_megabytes),
    )


def format_peak_memory(megabytes, max_megabytes):
    if max_megabytes is None:
        return f"{megabytes:.0f} MB"
    return f"{megabytes:.0f} MB of {max_megabytes:.0f}" + (" **over**" if megabytes > max_megabytes else "")


def measure_in_subprocess(function, *arguments):
    return run_in_subprocess(format_call_source(function, *map(str, arguments)))


def generate_target_rows(directory):
    """Yield the table rows of the calls that have a target, on the Parquet files in `directory`."""
    for call_name, target_scans in TARGET_SCANS.items():
        for source_name in ("LazyFrame", "path"):
            measurements = measure_in_subprocess(print_call_measurements, directory, source_name, call_name)
            yield format_measurements(f"`{call_name}`, {source_name}", measurements, target_scans, MAX_MEGABYTES)
        if call_name == "calinski_harabasz":
            max_megabytes = 1.2 * measurements[1]
            measurements = measure_in_subprocess(print_call_measurements, link_files(directory, 10), "path", call_name)
            yield format_measurements("the same files listed 10 times", measurements, target_scans, max_megabytes)

    measurements = measure_in_subprocess(print_dask_measurements, directory)
    yield format_measurements("`calinski_harabasz`, Dask", measurements, DASK_TARGET_SCANS)
    output_path = directory.with_name("labeled.parquet")
    seconds, megabytes, peer_seconds = measure_in_subprocess(print_labeling_measurements, directory, output_path)
    description = f"label and `sink_parquet`; a scikit-learn loop takes {format_duration(peer_seconds)}"
    yield format_table_row(description, format_duration(seconds), "", "1", format_peak_memory(megabytes, MAX_MEGABYTES))


def measure_comparison(directory, description, mode):
    """Return the table cells of `print_comparison_measurements`: the time, the peak memory and the passes."""
    seconds, megabytes, pass_count = measure_in_subprocess(print_comparison_measurements, directory, description, mode)
    return format_duration(seconds), format_peak_memory(megabytes, None), f"{pass_count:.0f}"


def generate_comparison_rows(parent_directory):
    """Yield a table row for each of `COMPARISONS`. `parent_directory` has a directory for each of `make_variants`."""
    for description, (source_name, variant_name, _) in COMPARISONS.items():
        if source_name == "DuckDB relation" and not find_spec("duckdb"):
            yield format_table_row(description, "**not installed**", "", "", "", "")
            continue
        directory = parent_directory / variant_name
        loaded_time, loaded_memory, _ = measure_comparison(directory, description, "loaded")
        streamed_cells = measure_comparison(directory, description, "streamed")
        yield format_table_row(description, *streamed_cells, loaded_time, loaded_memory)
        if description == GROWTH_COMPARISON:
            streamed_cells = measure_comparison(link_files(directory, GROWTH_FACTOR), description, "streamed")
            yield format_table_row(f"the same files listed {GROWTH_FACTOR} times", *streamed_cells, "", "")


@register_benchmark
def benchmark_streaming():
    row_count = FILE_COUNT * FILE_ROW_COUNT
    comparison_row_count = COMPARISON_FILE_COUNT * FILE_ROW_COUNT
    with tempfile.TemporaryDirectory() as temporary_directory:
        parent_directory = Path(temporary_directory)
        frame = pl.from_pandas(make_clustered_frame(row_count, 8, 8))
        write_files(frame, parent_directory / "all")
        for name, variant in make_variants(frame.head(comparison_row_count)).items():
            write_files(variant, parent_directory / name, is_csv=name == "csv")
        del frame, variant

        title = f"{row_count:,} x (8 + 8) in {FILE_COUNT} Parquet files"
        yield format_table_header(title, "time", "scans", "passes", "peak memory")
        yield from generate_target_rows(parent_directory / "all")
        yield ""
        title = f"`calinski_harabasz`, {comparison_row_count:,} x (8 + 8)"
        yield format_table_header(title, "time", "peak memory", "passes", "loaded whole: time", "peak memory")
        yield from generate_comparison_rows(parent_directory)
