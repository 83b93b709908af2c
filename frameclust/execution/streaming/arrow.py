"""The frame of a stream of Arrow record batches, and the streams of Arrow datasets and DuckDB relations."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.dataset as ds
lazy from pyarrow.fs import FileSystem

from frameclust.data.kinds.ordinal import merge_category_orders
from frameclust.data.table import NamedColumns
from frameclust.execution.partitioned.value_summary import ValueSummarizer
from frameclust.execution.streaming.frame import (
    LIST_VALUE_COUNT,
    Batch,
    StreamedFrame,
    choose_batch_rows,
    group_short_batches,
)
from frameclust.frames.adapters.arrow import ArrowFrame
from frameclust.frames.adapters.base import Frame, make_duplicate_column_error
from frameclust.frames.adapters.polars import PolarsFrame
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Bools, Ints

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class ArrowStream(ABC):
    """A source of Arrow record batches that can be read several times."""

    schema: pa.Schema

    def resolve_schema(self, names: list[str], role_names: Collection[str]) -> pa.Schema:
        """Return the fields of the columns `names`. `role_names` are those of them that are labels or keys."""
        return pa.schema(map(self.schema.field, names))

    @abstractmethod
    def read_batches(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield batches of about `batch_rows` rows with the columns of `schema`. Text may be dictionary-encoded."""


class FileVersions:
    """The size and modification time that each of `paths` in `filesystem` had when a call began."""

    def __init__(self, filesystem: FileSystem, paths: Sequence[str]) -> None:
        self.filesystem = filesystem
        self.versions = {path: self._get_version(path) for path in paths}

    def _get_version(self, path: str) -> tuple[int | None, int | None]:
        file_info = self.filesystem.get_file_info(path)
        return file_info.size, file_info.mtime_ns

    def require_unchanged(self, path: str) -> None:
        """Raise a `FrameclustError` that names `path` if that file has changed."""
        if self._get_version(path) != self.versions[path]:
            raise FrameclustError(f"The file {path!r} changed while it was being read. Call again once it is complete.")

    @contextmanager
    def guard_reading(self, path: str) -> Iterator[None]:
        """Raise a `FrameclustError` that names `path` if that file changes, or if the `with` block cannot read it."""
        self.require_unchanged(path)
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self.require_unchanged(path)
            raise FrameclustError(f"Cannot read the file {path!r}: {error}") from error
        self.require_unchanged(path)


class DatasetStream(ArrowStream):
    """A `pyarrow.dataset.Dataset`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.schema = drop_pandas_index(dataset.schema)
        self.file_versions = FileVersions(dataset.filesystem, dataset.files) if hasattr(dataset, "files") else None

    def read_batches(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        options = {"columns": schema.names, "batch_size": batch_rows, "batch_readahead": 1, "fragment_readahead": 1}
        try:
            fragments = list(self.dataset.get_fragments())
        except ValueError:  # a filtered dataset does not list its fragments
            fragments = []
        if not (fragments and self.file_versions):
            yield from self.dataset.to_batches(**options)
            return
        for fragment in fragments:
            with self.file_versions.guard_reading(fragment.path):
                encoded_fragment, dataset_schema = _encode_text(fragment, self.dataset.schema)
                yield from encoded_fragment.to_batches(dataset_schema, **options)


def _encode_text(fragment: Any, schema: pa.Schema) -> tuple[Any, pa.Schema]:
    """Return `fragment` and the `schema` of its dataset, changed to read Parquet text as dictionaries."""
    if not isinstance(fragment, ds.ParquetFileFragment):
        return fragment, schema
    stored_types = {field.name: field.type for field in fragment.physical_schema if field.type in TEXT_TYPES}
    text_names = {field.name for field in schema if stored_types.get(field.name) == field.type}
    read_options = fragment.format.read_options
    read_options.dictionary_columns = text_names.union(read_options.dictionary_columns)
    scan_options = fragment.format.default_fragment_scan_options
    encoded_fragment = ds.ParquetFileFormat(read_options, scan_options).make_fragment(
        fragment.path,
        fragment.filesystem,
        fragment.partition_expression,
        [row_group.id for row_group in fragment.row_groups],
    )
    fields = [
        encoded_fragment.physical_schema.field(field.name) if field.name in text_names else field for field in schema
    ]
    return encoded_fragment, pa.schema(fields)


class RelationStream(ArrowStream):
    """A DuckDB relation."""

    def __init__(self, relation: Any) -> None:
        self.relation = relation
        self.schema = relation.limit(0).to_arrow_table().schema

    def read_batches(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        positional_references = [f"#{self.schema.get_field_index(name) + 1}" for name in schema.names]
        for batch in self.relation.project(", ".join(positional_references)).to_arrow_reader(batch_rows):
            yield batch.rename_columns(schema.names)


def drop_pandas_index(schema: pa.Schema) -> pa.Schema:
    """Return `schema` without its metadata, and without the fields in which pandas stored an index."""
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    return pa.schema(field for field in schema if field.name not in index_columns)


class _ArrowBatch(Batch, ArrowFrame):
    """A `table` of consecutive rows of a source whose types are `schema`."""

    def __init__(self, table: pa.Table, schema: pa.Schema) -> None:
        super().__init__(table)
        self.text_names = [
            field.name
            for field, batch_type in zip(schema, table.schema.types, strict=True)
            if pa.types.is_dictionary(batch_type) and not pa.types.is_dictionary(field.type)
        ]

    @property
    def encoded_byte_count(self) -> int:
        return int(self.native.nbytes)

    def split_dictionary(self, series: Any) -> tuple[Any, Ints]:
        array = series.chunk(0) if series.num_chunks == 1 else series.combine_chunks()
        indices = array.indices.fill_null(-1) if array.null_count else array.indices
        return array.dictionary, indices.to_numpy()


class _ArrowSummarizer(ValueSummarizer):
    """The summarizer of Arrow arrays, whose types in the source are `schema`."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(ArrowFrame(pa.table({})))
        self.schema = schema

    def take_values(self, name: Hashable, series: Any, indices: Ints) -> Any:
        arrow_type = self.schema.field(name).type
        if pa.types.is_string_view(arrow_type) or pa.types.is_binary_view(arrow_type):  # they have no take kernel
            arrow_type = pa.large_string() if pa.types.is_string_view(arrow_type) else pa.large_binary()
            series = series.cast(arrow_type)
        values = series.take(indices)
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        return values if pa.types.is_dictionary(arrow_type) else values.cast(arrow_type)

    def concatenate_series(self, name: Hashable, left: Any, right: Any) -> Any:
        if not pa.types.is_dictionary(left.type):
            return pa.concat_arrays([left, right])
        # Arrow would keep the index type, and would not merge the orders of the categories.
        category_orders = [array.dictionary.drop_null().to_pylist() for array in (left, right)]
        if left.type.ordered:
            categories = merge_category_orders(name, category_orders)
        else:
            categories = list(dict.fromkeys(category_orders[0] + category_orders[1]))
        dictionary = pa.array(categories, left.type.value_type)
        values = pa.concat_arrays([left.dictionary_decode(), right.dictionary_decode()])
        return pa.DictionaryArray.from_arrays(pc.index_in(values, dictionary), dictionary, ordered=left.type.ordered)

    def get_non_null_mask(self, series: Any) -> Bools:
        return series.is_valid().to_numpy(zero_copy_only=False)


class ArrowStreamFrame(StreamedFrame, ArrowFrame):
    """An `ArrowStream`, whose results are Arrow tables. The batches have the columns of `projected_schema`."""

    collected_frame_class: type[ArrowFrame] = ArrowFrame

    def __init__(self, stream: ArrowStream, projected_schema: pa.Schema | None = None) -> None:
        super().__init__(stream.schema.empty_table())
        self.stream = stream
        self.schema = stream.schema if projected_schema is None else projected_schema
        self.stored_column_names = self.schema.names

    @property
    def summarizer(self) -> ValueSummarizer:
        return _ArrowSummarizer(self.schema)

    def get_dtype_name(self, name: Hashable) -> str:
        schema = self.schema if name in self.stored_column_names else self.stream.schema
        return str(schema.field(name).type)

    def project_columns(self, names: Collection[Hashable], arguments: list[Any]) -> ArrowStreamFrame:
        required_names = set(names)
        # The row count needs one column.
        selected_names = [name for name in self.stream.schema.names if name in required_names]
        selected_names = selected_names or self.stream.schema.names[:1]
        for name in selected_names:
            if self.stream.schema.get_field_index(name) < 0:
                raise make_duplicate_column_error(name)
        role_names = list(filter(self.has_column, arguments))
        return type(self)(self.stream, self.stream.resolve_schema(selected_names, role_names))

    def read_batches(self) -> Generator[Batch]:
        batch_rows = choose_batch_rows(sum(map(_count_values, self.schema.types)))
        is_empty = True
        for _, like_batches in groupby(self.stream.read_batches(self.schema, batch_rows), _get_type_key):
            for batches in group_short_batches(like_batches, batch_rows):
                is_empty = False
                yield _ArrowBatch(pa.Table.from_batches(batches), self.schema)
        if is_empty:
            yield _ArrowBatch(self.schema.empty_table(), self.schema)

    def concatenate_batches(self, batches: list[Any]) -> Frame:
        # Arrow cannot cast a dictionary directly to a view.
        viewless_schema = pa.schema(
            field.with_type(pa.large_string()) if pa.types.is_string_view(field.type) else field
            for field in self.schema
        )
        table = pa.concat_tables(batch.native.cast(viewless_schema) for batch in batches)
        frame = self.collected_frame_class(table.cast(self.schema))
        frame.column_names = self.column_names
        return frame

    def convert_to_polars(self, name: Hashable, series: Any) -> pl.Series:
        is_dictionary = pa.types.is_dictionary(series.type)
        return pl.Series(series.cast(series.type.value_type) if is_dictionary else series)


class _PolarsResultFrame(ArrowFrame):
    """An Arrow table whose results are polars frames."""

    def build_table(self, keys: NamedColumns, columns: NamedColumns) -> Any:
        return PolarsFrame(pl.DataFrame()).build_table(keys, columns)


class FileStreamFrame(ArrowStreamFrame, _PolarsResultFrame):
    """The stream of some files, whose results are polars frames."""

    collected_frame_class = _PolarsResultFrame


def _get_type_key(batch: pa.RecordBatch) -> tuple[pa.Schema, list[Any]]:
    """Return the schema of `batch`, and its ordered categories, whose order would be lost if they were unified."""
    return batch.schema, [array.dictionary for array in batch.columns if getattr(array.type, "ordered", False)]


def _count_values(arrow_type: pa.DataType) -> int:
    """Return the approximate number of scalars in a value of `arrow_type`."""
    if pa.types.is_fixed_size_list(arrow_type):
        return int(arrow_type.list_size)
    return LIST_VALUE_COUNT if pa.types.is_nested(arrow_type) else 1
