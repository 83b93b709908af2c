"""Infer the types of CSV columns from their text, and cache the converted rows, since parsing is the slowest step."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.csv as arrow_csv

from frameclust.execution.streaming.spill import SpillFile
from frameclust.support import pool

_MAX_CACHE_DISK_FRACTION = 0.25  # of the free space in the temporary directory
_PROBE_ROWS = 64  # Arrow formats an error for every invalid value, so a cast is tried on this many first
# Text that a number would not preserve: a leading zero, a hexadecimal prefix, or more digits than an integer has.
_CODE_PATTERN = r"^\s*[+-]?(0[0-9xX]|[0-9]{19,}\s*$)"

type Candidates = Mapping[str, list[pa.DataType]]  # by column name, its possible types in order of preference


class BatchCache:
    """Record batches in a temporary file. It becomes invalid, instead of raising an error, if the disk has no room."""

    def __init__(self) -> None:
        self.is_valid = False
        with suppress(OSError):
            self._free_bytes = _MAX_CACHE_DISK_FRACTION * shutil.disk_usage(tempfile.gettempdir()).free
            cleanup = ExitStack()
            self._spill_file = cleanup.enter_context(SpillFile())
            self._close_file = weakref.finalize(self, cleanup.close)
            self.is_valid = True

    def invalidate(self) -> None:
        """Delete the batches, and ignore later ones."""
        if self.is_valid:
            self.is_valid = False
            with suppress(OSError):
                self._close_file()

    def append_batch(self, batch: pa.RecordBatch) -> None:
        """Write `batch` after the earlier ones."""
        if not self.is_valid:
            return
        self._free_bytes -= batch.nbytes
        if self._free_bytes > 0:
            with suppress(OSError):
                self._spill_file.append_item(0, batch)
                return
        self.invalidate()

    def read_batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Yield the batches with the columns and the types of `schema`, except that text is dictionary-encoded."""
        for batch in self._spill_file.read_items(0):
            arrays = [
                batch[field.name] if field.type == pa.string() else batch[field.name].cast(field.type, safe=False)
                for field in schema
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema.names)


def infer_types(
    batches: Iterable[pa.RecordBatch], initial_candidates: Candidates, cache: BatchCache
) -> dict[str, pa.DataType]:
    """Return the first of each column's `initial_candidates` that preserves all its text in `batches`, if any does.

    The converted `batches` are written to `cache`. It is invalidated if it has numbers for a column that stays text.
    """
    candidates = initial_candidates
    converted_names: set[str] = set()
    # The generator reads `candidates` for each task, so that later tasks skip the types that have been ruled out.
    tasks = ((batch, candidates) for batch in batches)
    for batch, batch_candidates in pool.map_stream(lambda task: _convert_batch(*task), tasks):
        candidates = {
            name: [arrow_type for arrow_type in types if arrow_type in batch_candidates[name]]
            for name, types in candidates.items()
        }
        converted_names.update(name for name, types in batch_candidates.items() if types)
        if not all(candidates[name] for name in converted_names):
            cache.invalidate()
        cache.append_batch(batch)
        if not (cache.is_valid or any(candidates.values())):
            break
    return {name: types[0] for name, types in candidates.items() if types}


def _convert_batch(batch: pa.RecordBatch, candidates: Candidates) -> tuple[pa.RecordBatch, Candidates]:
    """Return `batch` with each column as its first valid type among `candidates`, and all those valid types."""
    arrays = []
    valid_candidates = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        arrays_by_type = _cast_to_candidates(array, candidates.get(name, []))
        valid_candidates[name] = list(arrays_by_type)
        converted = next(iter(arrays_by_type.values()), array)
        arrays.append(converted.dictionary_encode() if converted.type == pa.string() else converted)
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names), valid_candidates


def _cast_to_candidates(texts: pa.Array, types: list[pa.DataType]) -> dict[pa.DataType, pa.Array]:
    """Return `texts` cast to each of `types` that preserves all of them."""
    if not types or pc.any(pc.match_substring_regex(texts, _CODE_PATTERN)).as_py():
        return {}
    arrays_by_type = {}
    for arrow_type in types:
        with suppress(pa.ArrowInvalid):
            cast_text(texts[:_PROBE_ROWS], arrow_type)
            arrays_by_type[arrow_type] = cast_text(texts, arrow_type)
    return arrays_by_type


def cast_text(texts: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Cast `texts` to `arrow_type`. Unless that is text, padding is ignored and tokens such as `NA` become null."""
    if arrow_type == pa.string():
        return texts
    try:
        return texts.cast(arrow_type)
    except pa.ArrowInvalid:
        trimmed = pc.utf8_trim_whitespace(texts)
        is_null_token = pc.is_in(trimmed, pa.array(arrow_csv.ConvertOptions().null_values))
        return pc.if_else(is_null_token, None, trimmed).cast(arrow_type)
