"""Convert the object that `.clust` was called on to a streamed frame, if it can be read more than once."""

import os
import sys
from typing import Any

import polars as pl
lazy import pyarrow.dataset as ds

from frameclust.execution.streaming.arrow import ArrowStreamFrame, DatasetStream, FileStreamFrame, RelationStream
from frameclust.execution.streaming.files import FileSource, open_files
from frameclust.execution.streaming.frame import StreamedFrame
from frameclust.execution.streaming.polars import LazyPolarsFrame

_STREAMED_TYPES = (pl.LazyFrame, str, os.PathLike, FileSource)


def _is_relation(native: Any) -> bool:
    return type(native).__name__ == "DuckDBPyRelation"  # DuckDB is not a dependency


def is_streamable(native: Any) -> bool:
    """Return whether `native` is a path, a LazyFrame, an Arrow dataset or a DuckDB relation."""
    if isinstance(native, _STREAMED_TYPES) or _is_relation(native):
        return True
    return "pyarrow.dataset" in sys.modules and isinstance(native, ds.Dataset)  # other inputs need not import it


def open_streamed_frame(native: Any) -> StreamedFrame:
    """Return the frame of `native`, for which `is_streamable` is true. This reads its schema, but no rows."""
    if isinstance(native, pl.LazyFrame):
        return LazyPolarsFrame(native)
    if isinstance(native, str | os.PathLike):
        native = open_files(native)
    if isinstance(native, FileSource):
        return FileStreamFrame(native.open_stream())
    return ArrowStreamFrame(RelationStream(native) if _is_relation(native) else DatasetStream(native))
