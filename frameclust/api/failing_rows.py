"""Select the rows of a frame that cause the failures of a report, in the frame's own library."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from frameclust.data.scalars import canonicalize_value
from frameclust.data.table import to_object_array
from frameclust.execution.streaming.arrow import FileStreamFrame
from frameclust.frames.adapters.arrow import to_arrow_array
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.polars import PolarsFrame
from frameclust.gate.baseline import Baseline
from frameclust.gate.findings import Finding, Segment
from frameclust.gate.localization import select_failing_rows
from frameclust.gate.reading import ReadRequest
from frameclust.gate.rendering import Entry
from frameclust.gate.series import TABLE_KEY, build_batch
from frameclust.gate.sources import open_frame
from frameclust.gate.summarizer import summarize_frame
from frameclust.support.typing import Array, Bools, Ints


def find_failing_rows(baseline: Baseline | None, request: ReadRequest, native: Any, failures: list[Entry]) -> Any:
    """Return the rows of `native` that cause `failures`, which `request` read, with the column and check of each."""
    source_frame = open_frame(native, request.schema)
    frame = request.select_columns(source_frame, source_frame.column_names).collect()
    request = _restrict_request(request, [entry.finding for entry in failures]).bind_to_partitions(frame)
    select_rows = partial(_select_partition_rows, baseline=baseline, request=request, failures=failures)
    rows = frame.reduce_partitions(select_rows, lambda *parts: pd.concat(parts))  # only Dask has several partitions
    return pl.from_arrow(rows) if isinstance(source_frame, FileStreamFrame) else rows


def _restrict_request(request: ReadRequest, findings: list[Finding]) -> ReadRequest:
    """Return `request` without the columns that the rows of `findings` do not depend on."""
    request = replace(request, new_columns=())
    keys = [finding.key for finding in findings if finding.key is not None]
    if any(key.series == TABLE_KEY for key in keys):  # duplicate rows are compared in all columns
        return request
    names = {key.series.column for key in keys} | {key.member.column for key in keys if isinstance(key.member, Segment)}
    features = [feature for feature in request.schema.features if feature.name in names]
    identifiers = {name: value_type for name, value_type in request.schema.identifiers.items() if name in names}
    return replace(request, schema=replace(request.schema, features=features, identifiers=identifiers))


def _select_partition_rows(frame: Frame, baseline: Baseline | None, request: ReadRequest, failures: list[Entry]) -> Any:
    summaries = summarize_frame(frame, request, sample_size=frame.row_count + 1).summaries
    failures_by_group: dict[Any, list[Entry]] = {}
    for entry in failures:
        values = tuple(entry.group.values())
        failures_by_group.setdefault(canonicalize_value(values[0] if len(values) == 1 else values), []).append(entry)

    position_parts: list[Ints] = [np.arange(0)]
    cause_id_parts: list[Ints] = [np.arange(0)]
    causes: list[tuple[Any, str]] = []  # the column and the check of each cause id
    for (group_key, _), summary in summaries.items():
        batch = build_batch(summary, request.schema)
        group = baseline and baseline.groups.get(baseline.find_group_key(group_key))
        masks_by_cause: dict[tuple[Any, str], Bools] = {}
        for _, finding in failures_by_group.get(group_key, ()):
            is_failing = select_failing_rows(finding, batch, group.reference if group else None)
            cause = finding.column, finding.check
            masks_by_cause[cause] = is_failing | masks_by_cause.get(cause, False)
        for cause, is_failing in masks_by_cause.items():
            position_parts.append(summary.positions[is_failing])
            cause_id_parts.append(np.full(len(position_parts[-1]), len(causes)))
            causes.append(cause)
    positions = np.concatenate(position_parts)
    order = positions.argsort(kind="stable")
    cause_ids = np.concatenate(cause_id_parts)[order]
    added_columns = {
        "column": to_object_array(column for column, _ in causes)[cause_ids],
        "check": to_object_array(check for _, check in causes)[cause_ids],
    }
    return _take_rows(frame, positions[order], added_columns)


def _take_rows(frame: Frame, positions: Ints, added_columns: dict[str, Array]) -> Any:
    """Return the rows of `frame` at `positions` with `added_columns`. A name that it has already gets `_` appended."""
    table = frame.eager_frame if isinstance(frame, PolarsFrame) else frame.native
    table = table[positions] if isinstance(table, pl.DataFrame) else table.take(positions)
    for name, values in added_columns.items():
        unique_name = name
        while frame.has_column(unique_name):
            unique_name += "_"
        if isinstance(table, pd.DataFrame):
            table = table.assign(**{unique_name: values})
        elif isinstance(table, pl.DataFrame):
            table = table.with_columns(pl.Series(unique_name, to_arrow_array(values).cast(pa.string())))
        else:
            table = table.append_column(unique_name, to_arrow_array(values).cast(pa.string()))
    return table
