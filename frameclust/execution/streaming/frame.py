"""`StreamedFrame`: a frame that this process reads in batches, unless it turns out to be small."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, closing
from functools import reduce
from itertools import chain
from math import ceil
from typing import Any, Self, cast

import numpy as np
import polars as pl

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.source import Deferred, LocalSource, Source
from frameclust.data.table import RowValues
from frameclust.execution.partitioned.frame import PartitionedFrame
from frameclust.execution.partitioned.source import PartitionDecoder, make_changed_source_error
from frameclust.execution.streaming.source import StreamedSource, require_collection_memory
from frameclust.execution.streaming.spill import SpillFile
from frameclust.frames.adapters.base import Frame
from frameclust.support import pool
from frameclust.support.settings import get_buffer_bytes
from frameclust.support.typing import Ints

_MAX_BATCH_ROWS = 1 << 17  # the fixed cost of decoding a batch is then negligible
_MIN_BATCH_ROWS = 256
_BATCHES_PER_BUFFER = 6  # about as many batches are read ahead or being processed at a time
_BYTES_PER_HASH = 32  # with the copies that sorting makes

LIST_VALUE_COUNT = 256  # the assumed length of a list whose type does not state one


def choose_batch_rows(values_per_row: int) -> int:
    """Return the number of rows in a batch, given the number of scalar values in each."""
    batch_rows = get_buffer_bytes() / _BATCHES_PER_BUFFER / (8 * max(values_per_row, 1))
    return int(np.clip(batch_rows, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS))


def group_short_batches[SizedT: Sized](batches: Iterable[SizedT], batch_rows: int) -> Iterator[list[SizedT]]:
    """Yield lists of consecutive `batches` that have at least half of `batch_rows` rows, except for the last list."""
    pending_batches = []
    row_count = 0
    for batch in filter(len, batches):
        pending_batches.append(batch)
        row_count += len(batch)
        if 2 * row_count >= batch_rows:
            yield pending_batches
            pending_batches = []
            row_count = 0
    if pending_batches:
        yield pending_batches


class Batch(Frame):
    """A partition of a stream. Reading text as a dictionary is faster, so that is how some columns arrive.

    A subclass also inherits from the adapter of its library.
    """

    text_names: Collection[Hashable] = ()  # the columns that are plain text in the source, but are encoded here

    @property
    @abstractmethod
    def encoded_byte_count(self) -> int:
        """The size of the columns as they are."""

    @abstractmethod
    def split_dictionary(self, series: Any) -> tuple[Any, Ints]:
        """Return the dictionary of the encoded `series` as Arrow text, and each row's index into it; -1 for null."""

    def estimate_byte_count(self) -> float:
        """Return the approximate size of the columns once their text is decoded."""
        byte_count = float(self.encoded_byte_count)
        for name in self.text_names:
            dictionary, _ = self.split_dictionary(self.get_series(name))
            byte_count += self.row_count * dictionary.nbytes / max(len(dictionary), 1)
        return byte_count

    def get_text_dictionary(self, name: Hashable) -> tuple[Any, Ints] | None:
        return self.split_dictionary(self.get_series(name)) if name in self.text_names else None

    def decode_series(self, name: Hashable, series: Any, coded: bool) -> Column:
        decode_series = super().decode_series  # type: ignore[safe-super]
        if name not in self.text_names:
            return decode_series(name, series, coded)
        dictionary, indices = self.split_dictionary(series)
        column = decode_series(name, dictionary, coded)
        return column.with_values(np.append(column.values, np.int32(-1)).take(indices))


class StreamedFrame(PartitionedFrame):
    """A source of batches. `select_columns` starts the first pass, and returns an in-memory frame if that ends soon."""

    read_ahead = 2  # batches, so that the threads need not wait for the reader
    always_collects = False  # set for a call that needs all rows in memory
    _is_projected = False
    # The buffered and the remaining batches of `select_columns`, for the first reader to continue.
    _started_pass: tuple[deque[Batch], Generator[Batch]] | None = None
    _first_pass_size: tuple[int, int] | None = None  # the rows and the batches of the first complete pass
    _distinct_counts: Mapping[Hashable, int] = {}

    @abstractmethod
    def project_columns(self, names: Collection[Hashable], arguments: list[Any]) -> Self:
        """Return a frame whose batches have the columns `names`, and those that the role `arguments` need."""

    @abstractmethod
    def read_batches(self) -> Generator[Batch]:
        """Yield at least one batch with the columns of `project_columns`."""

    @abstractmethod
    def concatenate_batches(self, batches: list[Any]) -> Frame:
        """Return the in-memory frame of `batches`. Its `column_names` are all those of this frame."""

    @abstractmethod
    def convert_to_polars(self, name: Hashable, series: Any) -> pl.Series:
        """Convert `series`, the column `name` of a batch, to a polars Series of its dtype in the source."""

    def can_stream_argument(self, argument: Any) -> bool:
        """Return whether each batch can supply its own values of the role `argument`."""
        return not self.is_row_values(argument)

    def can_continue_pass(self, latest_batch: Batch) -> bool:
        """Return whether the first pass should go on after `latest_batch` filled the buffer, or else start again."""
        return True

    def get_role_columns(self, argument: Any, role: str) -> list[tuple[Hashable, Hashable | None]]:
        return [(self.get_stored_column_name(argument), argument.meta.output_name())]

    def select_columns(self, names: Collection[Hashable], arguments: Iterable[Any]) -> Frame:
        arguments = list(arguments)
        frame = self
        stored_arguments = map(self.get_stored_column_name, arguments)
        if not (self._is_projected and all(map(self._is_stored, [*names, *stored_arguments]))):
            frame = self.project_columns(names, arguments)
            frame._is_projected = True
        if self.always_collects or not all(map(self.can_stream_argument, arguments)):
            return frame.collect()
        return self if frame is self else frame._start_first_pass()

    def _is_stored(self, name: Any) -> bool:
        return isinstance(name, str) and name in self.stored_column_names

    def _start_first_pass(self) -> Frame:
        """Read batches until the buffer is full. Return all rows in memory if it never is, and otherwise `self`."""
        batches = self.read_batches()
        buffered_batches: deque[Batch] = deque()
        byte_count = 0.0
        with ExitStack() as cleanup:
            cleanup.enter_context(closing(batches))
            for batch in pool.track_progress(batches):
                buffered_batches.append(batch)
                byte_count += batch.estimate_byte_count()
                if byte_count > get_buffer_bytes():
                    if self.can_continue_pass(batch):
                        self._started_pass = (buffered_batches, batches)
                        cleanup.pop_all()
                    return self
        return self.concatenate_batches(list(buffered_batches))

    def _iterate_batches(self) -> Generator[tuple[Batch, int]]:
        """Yield each batch of one pass with the position of its first row. Raise an error if the row count changed."""
        buffered_batches, batches = self._started_pass or (deque[Batch](), self.read_batches())
        released_batches = (buffered_batches.popleft() for _ in range(len(buffered_batches)))
        self._started_pass = None
        row_count = 0
        batch_count = 0
        with closing(batches):
            for batch in chain(released_batches, batches):
                yield batch, row_count
                row_count += batch.row_count
                batch_count += 1
        self._first_pass_size = self._first_pass_size or (row_count, batch_count)
        if row_count != (first_row_count := self._first_pass_size[0]):
            raise make_changed_source_error(f"A pass read {row_count:,} rows, but the first read {first_row_count:,}")

    def _map_batches[Result](self, function: Callable[[Batch, int], Result]) -> Iterator[Result]:
        """Run a pass, and yield `function(batch, first_row)`, computed on the thread pool."""
        batch_count = self._first_pass_size[1] if self._first_pass_size else None
        # The traceback of an error or of Ctrl-C, which a notebook retains, would otherwise keep the scan open.
        with closing(self._iterate_batches()) as items:
            yield from pool.map_stream(lambda item: function(*item), items, batch_count, self.read_ahead)

    def reduce_partitions[Result](
        self, map_partition: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(merge, self._map_batches(lambda batch, _: map_partition(batch)))

    def collect(self) -> Frame:
        batches = []
        byte_count = 0.0
        for batch in self._map_batches(lambda batch, _: batch):
            byte_count += batch.estimate_byte_count()
            require_collection_memory(byte_count)
            batches.append(batch)
        return self.concatenate_batches(batches)

    def build_source(
        self, rows: Rows, role_arguments: Mapping[Hashable, Any], other_frame: Frame | None
    ) -> StreamedSource:
        """Return a source over the batches. A call with an `other_frame` collects both frames instead."""
        stored_columns = {role: self.get_stored_column_name(argument) for role, argument in role_arguments.items()}
        return StreamedSource(
            input_template=rows.template,
            total_row_count=self.row_count,
            map_partitions=self._map_batches,
            decode_partition=PartitionDecoder(rows.template, stored_columns),
        )

    def build_row_result(self, source: Source, parts: list[Deferred], template: RowValues) -> Any:
        computed_parts = [template, *cast(LocalSource, source).iterate_results(parts)]
        return super().build_row_result(source, computed_parts, template)

    def count_distinct_values(self, stored_name: Hashable) -> int:
        """Count the distinct 64-bit hashes of the column `stored_name`, and of like columns in the same pass."""
        if stored_name not in self._distinct_counts:
            value_type = self.read_column(stored_name).value_type
            names = [
                name
                for name, summary in self.value_summaries.items()
                if not summary.is_complete and self.read_column(name).value_type == value_type
            ]
            self._distinct_counts = {**self._distinct_counts, **self._count_distinct_hashes(names)}
        return self._distinct_counts[stored_name]

    def _count_distinct_hashes(self, names: list[Hashable]) -> dict[Hashable, int]:
        """Count the distinct hashes of each of `names`. They are spilled in ranges that each fit in the buffer."""
        range_count = ceil(self.row_count * _BYTES_PER_HASH / get_buffer_bytes())
        range_starts = np.arange(1, range_count, dtype=np.uint64) * np.uint64((2**64 - 1) // range_count)

        def split_hashes(batch: Batch, _first_row: int) -> list[Ints]:
            pieces = []
            for name in names:
                series = self.convert_to_polars(name, batch.get_series(name))
                hashes = np.sort(series.drop_nulls().drop_nans().hash().to_numpy())
                pieces += np.split(hashes, hashes.searchsorted(range_starts))
            return pieces

        distinct_counts = dict.fromkeys(names, 0)
        with SpillFile() as spill_file:
            for pieces in self._map_batches(split_hashes):
                for bucket, hashes in enumerate(pieces):
                    spill_file.append_item(bucket, hashes)
            for bucket in range(len(names) * range_count):
                hashes = np.sort(np.concatenate(list(spill_file.read_items(bucket))))
                repeat_count = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
                distinct_counts[names[bucket // range_count]] += len(hashes) - repeat_count
        return distinct_counts
