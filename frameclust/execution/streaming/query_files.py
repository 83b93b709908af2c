"""`QueryFiles`: the local files that a polars query scans, whose errors polars reports without their names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
from polars.exceptions import ComputeError, PanicException
lazy from pyarrow.fs import LocalFileSystem

from frameclust.execution.streaming.arrow import FileVersions
from frameclust.support.errors import FrameclustError

_READ_ERRORS = (ComputeError, PanicException, OSError)
_MAX_LISTED_PATHS = 5


class QueryFiles:
    """The local files of `query`, with the versions that they have now."""

    def __init__(self, query: pl.LazyFrame) -> None:
        self.format_by_path = {path: file_format for path, file_format in _list_scans(query) if Path(path).is_file()}
        self.file_versions = FileVersions(LocalFileSystem(), list(self.format_by_path))

    def _require_unchanged(self) -> None:
        for path in self.format_by_path:
            self.file_versions.require_unchanged(path)

    @contextmanager
    def guard_reading(self) -> Iterator[None]:
        """Raise a `FrameclustError` that names a file if it changes, or if the query in the block cannot read it."""
        self._require_unchanged()
        try:
            yield
        except _READ_ERRORS as error:
            self._require_unchanged()
            other_paths = []  # a text file cannot be verified alone, because it depends on the options of the scan
            for path, file_format in self.format_by_path.items():
                if file_format == "parquet":
                    _require_readable_parquet(path)
                else:
                    other_paths.append(path)
            if not other_paths:
                raise
            raise FrameclustError(f"The query that reads {_format_paths(other_paths)} failed: {error}") from error
        self._require_unchanged()


def _list_scans(query: pl.LazyFrame) -> Iterator[tuple[str, str]]:
    """Yield the path and the format of each file in the plan of `query`. The text of `explain` omits most paths."""
    visitor = query._ldf.visit()
    pending_nodes = [visitor.get_node()]
    while pending_nodes:
        visitor.set_node(pending_nodes.pop())
        pending_nodes += visitor.get_inputs()
        with suppress(NotImplementedError):  # polars does not expose some nodes, such as Python functions
            node = visitor.view_current_node()
            yield from ((path, node.scan_type[0]) for path in getattr(node, "paths", ()))


def _require_readable_parquet(path: str) -> None:
    """Read the Parquet file `path` in batches, and raise a `FrameclustError` that names it if that fails."""
    try:
        for _ in pl.scan_parquet(path, glob=False).collect_batches():
            pass
    except _READ_ERRORS as error:
        raise FrameclustError(f"Cannot read the file {path!r}: {error}") from error


def _format_paths(paths: list[str]) -> str:
    """Return the first few of `paths` in quotes, and the number of the others."""
    listed_paths = ", ".join(map(repr, paths[:_MAX_LISTED_PATHS]))
    omitted_count = len(paths) - _MAX_LISTED_PATHS
    return f"{listed_paths} and {omitted_count:,} more" if omitted_count > 0 else listed_paths
