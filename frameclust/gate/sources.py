"""Open a batch from any source, and describe what the gate needs to know about files."""

import os
from collections.abc import Hashable
from typing import Any

import pyarrow as pa

from frameclust.execution.streaming.arrow import FileStreamFrame
from frameclust.execution.streaming.files import FileSource, open_files
from frameclust.execution.streaming.inputs import is_streamable, open_streamed_frame
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.inputs import to_frame_input
from frameclust.gate.reading import Schema
lazy from frameclust.execution.dask.frame import DaskFrame


def apply_csv_types(native: Any, schema: Schema) -> Any:
    """Return `native` or, for a path, a source that reads as text the CSV columns that are text in `schema`.

    One batch of codes may have only digits, which would otherwise be read as numbers.
    """
    source = open_files(native) if isinstance(native, str | os.PathLike) else native
    if not isinstance(source, FileSource):
        return native
    text_names = [name for name, value_type in schema.identifiers.items() if value_type == "text"]
    text_names += [schema.label_name] if schema.is_label_text else []
    for feature in schema.features:
        if feature.value_type == "text" or feature.reading.is_parsed:
            text_names += feature.kind.get_input_names(feature.name)
    return source._replace(column_types={**dict.fromkeys(map(str, text_names), pa.string()), **source.column_types})


def open_frame(native: Any, schema: Schema) -> Frame:
    """Return the frame of `native`, which is any input of `fc.clust` or a Dask frame. This reads no rows."""
    if hasattr(native, "__dask_graph__"):
        return DaskFrame(native)
    native = apply_csv_types(native, schema)
    return open_streamed_frame(native) if is_streamable(native) else to_frame_input(native).frame


def describe_source(native: Any) -> str:
    """Return the path of `native`, or else its library and type."""
    if isinstance(native, FileSource):
        return ", ".join(map(str, native.paths))
    if isinstance(native, str | os.PathLike):
        return os.fspath(native)
    return f"{type(native).__module__.partition('.')[0]} {type(native).__name__}"


def is_csv(frame: Frame) -> bool:
    """Return whether `frame` is read from CSV files, in which times and lists can only be text."""
    return isinstance(frame, FileStreamFrame) and hasattr(frame.stream, "separators")


def find_partial_columns(frame: Frame) -> dict[Hashable, list[str]]:
    """Return, for each column that only some of the files of `frame` have, the paths of the other files."""
    file_schemas = getattr(frame.stream, "file_schemas", {}) if isinstance(frame, FileStreamFrame) else {}
    names_by_path = {path: set(schema.names) for path, schema in file_schemas.items()}
    return {
        name: [path for path, names in names_by_path.items() if name not in names]
        for name in frame.column_names
        if 0 < sum(name in names for names in names_by_path.values()) < len(names_by_path)
    }
