"""The stream of a polars LazyFrame."""

import os
import traceback
from collections.abc import Collection, Generator, Hashable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.execution.partitioned.value_summary import ValueSummarizer
from frameclust.execution.streaming.frame import (
    LIST_VALUE_COUNT,
    Batch,
    StreamedFrame,
    choose_batch_rows,
    group_short_batches,
)
from frameclust.execution.streaming.query_files import QueryFiles
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.polars import PolarsFrame
from frameclust.support.typing import Bools, Ints

# A cast to Categorical makes a scan's text almost free to decode, but the categories stay in memory for a whole pass.
_MAX_CAST_CATEGORIES = 20_000
_MIN_COMPACTED_DICTIONARY = 256
_PREFETCH_VARIABLE = "POLARS_ROW_GROUP_PREFETCH_SIZE"


class _PolarsBatch(Batch, PolarsFrame):
    @property
    def encoded_byte_count(self) -> int:
        return int(self.eager_frame.estimated_size())

    def split_dictionary(self, series: Any) -> tuple[Any, Ints]:
        codes = series.to_physical()
        dictionary = series.dtype.categories.to_series()
        if len(dictionary) > max(len(series), _MIN_COMPACTED_DICTIONARY):  # it has the values of earlier batches too
            used_codes = codes.drop_nulls().unique().sort()
            dictionary = dictionary.gather(used_codes)
            codes = used_codes.search_sorted(codes).set(codes.is_null(), None)
        if codes.null_count():
            codes = codes.cast(pl.Int32).fill_null(-1)
        return dictionary.to_arrow(), codes.to_numpy()


class _PolarsSummarizer(ValueSummarizer):
    """The summarizer of polars Series, whose dtypes in the source are `schema`."""

    def __init__(self, schema: pl.Schema) -> None:
        super().__init__(PolarsFrame(pl.DataFrame()))
        self.schema = schema

    def take_values(self, name: Hashable, series: Any, indices: Ints) -> Any:
        values = pl.Series(series)[indices]  # a dictionary is an Arrow array; `gather` would run a query
        dtype = self.schema[str(name)]
        return values if values.dtype == dtype else values.cast(dtype)

    def concatenate_series(self, name: Hashable, left: Any, right: Any) -> Any:
        return left.clone().append(right)

    def get_non_null_mask(self, series: Any) -> Bools:
        return series.is_not_null().to_numpy()


class LazyPolarsFrame(StreamedFrame, PolarsFrame):
    """A LazyFrame. Each pass runs `query`, which selects the columns in use and evaluates the role `expressions`."""

    read_ahead = 0  # polars reads ahead itself

    def __init__(
        self, lazy_frame: pl.LazyFrame, query: pl.LazyFrame | None = None, expressions: Collection[pl.Expr] = ()
    ) -> None:
        super().__init__(lazy_frame)
        self.query = lazy_frame if query is None else query
        self.schema = self.query.collect_schema()
        self.stored_column_names = list(self.schema)
        self.cast_names = [name for name, dtype in self.schema.items() if dtype == pl.String]
        self.expressions = expressions  # the reference keeps the IDs in their stored names unique

    @property
    def summarizer(self) -> ValueSummarizer:
        return _PolarsSummarizer(self.schema)

    @cached_property
    def query_files(self) -> QueryFiles:
        """The files of `query`, as they were when the first pass began."""
        return QueryFiles(self.query)

    def can_stream_argument(self, argument: Any) -> bool:
        if isinstance(argument, pl.Expr):
            return not argument.meta.has_multiple_outputs()
        return super().can_stream_argument(argument)

    def can_continue_pass(self, latest_batch: Batch) -> bool:
        """Stop casting the text columns that have many values, such as identifiers. Return whether there are none."""
        self.cast_names = [
            name
            for name in self.cast_names
            if len(latest_batch.get_series(name).dtype.categories.to_series()) <= _MAX_CAST_CATEGORIES
        ]
        return self.cast_names == latest_batch.text_names

    def get_stored_column_name(self, argument: Any) -> Any:
        return f"expression {id(argument)}" if isinstance(argument, pl.Expr) else argument

    def get_dtype_name(self, name: Hashable) -> str:
        return str(self.native.collect_schema()[name])

    def project_columns(self, names: Collection[Hashable], arguments: list[Any]) -> LazyPolarsFrame:
        required_names = set(names)
        expressions = {}
        for argument in arguments:
            if isinstance(argument, pl.Expr) and self.can_stream_argument(argument):
                required_names.update(argument.meta.root_names())
                expressions[self.get_stored_column_name(argument)] = argument
            elif isinstance(argument, pl.Expr):
                required_names.update(self.column_names)
        indices = [index for index, name in enumerate(self.column_names) if name in required_names]
        if not indices and self.column_names:
            indices = [0]  # the row count needs one column
        query = self.native.select(pl.nth(indices)).with_columns(**expressions)
        return LazyPolarsFrame(self.native, query, list(expressions.values()))

    def read_batches(self) -> Generator[Batch]:
        text_names = self.cast_names
        query = self.query.cast({name: pl.Categorical(pl.Categories.random()) for name in text_names})
        batch_rows = choose_batch_rows(sum(map(_count_values, self.schema.values())))
        is_empty = True
        with self.query_files.guard_reading(), closing(_run_query(query)) as data_frames:
            slices = (part for data_frame in data_frames for part in data_frame.iter_slices(batch_rows))
            for parts in group_short_batches(slices, batch_rows):
                batch = _PolarsBatch(parts[0] if len(parts) == 1 else pl.concat(parts))
                batch.text_names = text_names
                is_empty = False
                yield batch
        if is_empty:
            yield _PolarsBatch(self.schema.to_frame())

    def build_groups(self, keys: list[tuple[Column, Any]], other_frame: Frame | None) -> Groups:
        return super().build_groups([(self._add_nan_category(*key), key[1]) for key in keys], other_frame)

    def _add_nan_category(self, key: Column, argument: Any) -> Column:
        """Return the group `key` with a category for NaN if it may have any. Its summary counts NaN as null."""
        summary = self.value_summaries[self.get_stored_column_name(argument)]
        if not (summary.missing_count and summary.values.dtype.is_float()):
            return key
        values = summary.values.extend_constant(float("nan"), 1)
        return self.decode_group_key(key.name, values).take(np.arange(len(key.values)))

    def concatenate_batches(self, batches: list[Any]) -> Frame:
        data_frames = [batch.eager_frame.cast(dict.fromkeys(batch.text_names, pl.String)) for batch in batches]
        return PolarsFrame(self.native, pl.concat(data_frames))

    def convert_to_polars(self, name: Hashable, series: Any) -> pl.Series:
        return series.cast(self.schema[str(name)])


def _run_query(query: pl.LazyFrame) -> Generator[pl.DataFrame]:
    """Yield the result of `query` in the engine's own batches. `chunk_size=` would copy most rows once more."""
    data_frames: Iterator[pl.DataFrame]
    try:
        with _limit_prefetching():
            data_frames = query.collect_batches()
            data_frame = next(data_frames, None)
        while data_frame is not None:
            yield data_frame
            data_frame = next(data_frames, None)
    except KeyboardInterrupt as interrupt:
        # The query stops when its iterator is freed, but the frames of the traceback refer to that.
        traceback.clear_frames(interrupt.__traceback__)
        data_frames = iter(())
        raise


@contextmanager
def _limit_prefetching() -> Iterator[None]:
    """Limit the Parquet row groups that a query started in the block reads ahead, unless the user has set a limit.

    By default polars fills a sixteenth of the machine's memory whenever the consumer is slower than the scan.
    """
    is_set_by_user = _PREFETCH_VARIABLE in os.environ
    os.environ.setdefault(_PREFETCH_VARIABLE, str(max(pl.thread_pool_size() // 2, 1)))
    try:
        yield
    finally:
        if not is_set_by_user:
            os.environ.pop(_PREFETCH_VARIABLE, None)


def _count_values(dtype: pl.DataType) -> int:
    """Return the approximate number of scalars in a value of `dtype`."""
    if isinstance(dtype, pl.Array):
        return dtype.size
    return LIST_VALUE_COUNT if isinstance(dtype, pl.List) else 1
