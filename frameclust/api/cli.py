"""The `frameclust` command: the quality gate for Parquet and CSV files, and kernel compilation."""

import argparse
import atexit
import codecs
import gc
import sys
import traceback
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from frameclust.api.compilation import compile_kernels
from frameclust.api.registration import clust, load
from frameclust.execution.streaming.files import FileSource, open_files
from frameclust.gate.baseline import Baseline
from frameclust.support.errors import FrameclustError, FrameclustWarning

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_ERROR = 2


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "frameclust",
        description="A quality gate for data files.",
        epilog="The exit status is 0 if the batch passed, 1 if it failed, and 2 if the command could not run.",
    )
    commands = parser.add_subparsers(required=True, dest="command")
    baseline = commands.add_parser("baseline", help="record a baseline of valid data")
    check = commands.add_parser("check", help="validate a batch against a baseline")
    add_batch = commands.add_parser("add-batch", help="add a valid batch to a baseline")
    audit = commands.add_parser("audit", help="find columns that leak the label, repeat another or are uninformative")
    compile_command = commands.add_parser(
        "compile", help="compile the kernels and cache them on disk, for example when a container image is built"
    )
    compile_command.set_defaults(run=_run_compile_command)
    baseline.set_defaults(run=_run_baseline_command)
    check.set_defaults(run=_run_check_command)
    add_batch.set_defaults(run=_run_add_batch_command)
    audit.set_defaults(run=_run_audit_command)

    column_list: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    for command in (baseline, check, add_batch, audit):
        command.add_argument("data", metavar="DATA", help="a Parquet or CSV file, or a directory of them")
        command.add_argument(
            "--separator",
            type=_parse_separator,
            metavar="CHARACTER",
            help="the field separator of a CSV (default: detected)",
        )
        command.add_argument(
            "--encoding", type=_parse_encoding, default="utf-8", help="the text encoding of a CSV (default: utf-8)"
        )
    for command in (baseline, check, audit):
        command.add_argument("--label", metavar="COLUMN", help="the column of classes, if there is one")
        command.add_argument(
            "--by", **column_list, help="columns that divide the rows into groups, each handled separately"
        )
        command.add_argument("--exclude", **column_list, help="columns to exclude")
    for command in (baseline, audit):
        command.add_argument(
            "--nominal", **column_list, default=[], help="columns of numeric codes, to be read as categories"
        )
    for command in (check, add_batch):
        command.add_argument("baseline", metavar="FILE", help="a saved baseline")

    baseline.add_argument("-o", "--output", required=True, metavar="FILE", help="where to write the baseline")
    baseline.add_argument("--batches", metavar="COLUMN", help="a column whose values each identify a valid batch")
    add_batch.add_argument("-o", "--output", metavar="FILE", help="where to write the result; by default, to FILE")
    add_batch.add_argument("--window", type=int, metavar="COUNT", help="the number of most recent batches to keep")
    check.add_argument(
        "--warn", nargs="+", action="extend", metavar="NAME", help="checks or columns whose failures are only warnings"
    )
    check.add_argument(
        "--tolerance",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="the factor by which to widen the limits (default: 1)",
    )
    check.add_argument(
        "--range",
        nargs=3,
        action="append",
        default=[],
        metavar=("COLUMN", "LOW", "HIGH"),
        help="fail if a value of COLUMN is outside LOW to HIGH: numbers, ISO dates, or none for no limit",
    )
    check.add_argument("--json", metavar="FILE", help="write the report as JSON")
    check.add_argument("--html", metavar="FILE", help="write the report as HTML")
    check.add_argument("--junit", metavar="FILE", help="write the report as JUnit XML")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default `sys.argv`), and return its exit status."""
    arguments = _build_parser().parse_args(argv)
    atexit.register(gc.freeze)  # the interpreter then exits without searching every module for reference cycles
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", FrameclustWarning)
        try:
            status: int = arguments.run(arguments)
        except FrameclustError as error:
            print(f"error: {error}", file=sys.stderr)
            status = EXIT_ERROR
        except OSError as error:
            print(
                f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", file=sys.stderr
            )
            status = EXIT_ERROR
        except Exception:  # an uncaught exception exits with status 1, which would mean that the batch failed
            traceback.print_exc()
            status = EXIT_ERROR
    for warning in caught_warnings:
        print(f"warning: {warning.message}", file=sys.stderr)
    return status


def _run_compile_command(_arguments: argparse.Namespace) -> int:
    print(f"Compiled the kernels into {compile_kernels()}")
    return EXIT_PASSED


def _run_baseline_command(arguments: argparse.Namespace) -> int:
    _validate_output_paths([arguments.output], [arguments.data])
    source = _open_data(arguments, arguments.nominal)
    kinds = dict.fromkeys(arguments.nominal, "nominal")
    baseline = clust(source).baseline(
        arguments.label, batches=arguments.batches, by=arguments.by, exclude=arguments.exclude, kinds=kinds
    )
    baseline.save(arguments.output)
    print(baseline)
    return EXIT_PASSED


def _run_check_command(arguments: argparse.Namespace) -> int:
    _validate_output_paths([arguments.json, arguments.html, arguments.junit], [arguments.data, arguments.baseline])
    baseline = _load_baseline(arguments.baseline)
    ranges = {name: (_parse_range_limit(low), _parse_range_limit(high)) for name, low, high in arguments.range}
    report = clust(_open_data(arguments)).check(
        arguments.label,
        baseline,
        tolerance=arguments.tolerance,
        ranges=ranges,
        warn=arguments.warn,
        by=arguments.by,
        exclude=arguments.exclude,
    )
    writers = (report.to_json, arguments.json), (report.to_html, arguments.html), (report.to_junit, arguments.junit)
    for write, path in writers:
        if path:
            write(path)
    print(report)
    return EXIT_PASSED if report.passed else EXIT_FAILED


def _run_add_batch_command(arguments: argparse.Namespace) -> int:
    _validate_output_paths([arguments.output], [arguments.data])
    baseline = _load_baseline(arguments.baseline)
    baseline = baseline.add_batch(_open_data(arguments), arguments.window)
    baseline.save(arguments.output or arguments.baseline)
    print(baseline)
    return EXIT_PASSED


def _run_audit_command(arguments: argparse.Namespace) -> int:
    source = _open_data(arguments, arguments.nominal)
    kinds = dict.fromkeys(arguments.nominal, "nominal")
    table = clust(source).audit(arguments.label, by=arguments.by, exclude=arguments.exclude, kinds=kinds)
    with pl.Config(
        tbl_rows=-1,
        tbl_formatting="NOTHING",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        fmt_str_lengths=80,
        float_precision=2,
    ):
        print(table)
    return EXIT_PASSED


def _load_baseline(path: str) -> Baseline:
    baseline = load(path)
    if not isinstance(baseline, Baseline):
        raise FrameclustError(f"{path} holds a {type(baseline).__name__}, not a baseline.")
    return baseline


def _open_data(arguments: argparse.Namespace, text_columns: Sequence[str] = ()) -> FileSource:
    Path(arguments.data).stat()  # raises an error that names a missing path
    column_types = dict.fromkeys(text_columns, pa.string())
    return open_files(
        arguments.data, column_types=column_types, encoding=arguments.encoding, separator=arguments.separator
    )


def _validate_output_paths(outputs: list[str | None], inputs: list[str]) -> None:
    """Raise an error if a path in `outputs` refers to the same file as another, or as a path in `inputs`."""
    input_paths = {Path(name).resolve() for name in inputs}
    output_paths = set()
    for output in filter(None, outputs):
        path = Path(output).resolve()
        if path in input_paths:
            raise FrameclustError(f"{output} is an input, and would be overwritten. Write to another file.")
        if path in output_paths:
            raise FrameclustError(f"{output} is the path of two reports. Write each to its own file.")
        output_paths.add(path)


def _parse_separator(text: str) -> str:
    separator = "\t" if text == r"\t" else text
    if len(separator) != 1 or not separator.isascii():
        raise argparse.ArgumentTypeError(f"expected one ASCII character; got {text!r}")
    return separator


def _parse_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None


def _parse_range_limit(text: str) -> float | datetime | None:
    """Parse a `--range` limit: a number, an ISO date, or "none" for unbounded."""
    for parse in (float, datetime.fromisoformat):
        try:
            return parse(text)
        except ValueError:
            continue
    if text.lower() != "none":
        raise FrameclustError(f"--range takes numbers, ISO dates or none; got {text!r}.")
    return None
