"""The stream of some CSV or Parquet files."""

import csv
import io
import os
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
lazy import pyarrow.csv as arrow_csv
lazy import pyarrow.dataset as ds
lazy import pyarrow.parquet as pq
lazy from pyarrow.fs import FileSelector, LocalFileSystem

from frameclust.execution.streaming.arrow import TEXT_TYPES, ArrowStream, FileVersions, drop_pandas_index
from frameclust.execution.streaming.csv_types import BatchCache, cast_text, infer_types
from frameclust.execution.streaming.frame import choose_batch_rows, group_short_batches
from frameclust.support.errors import FrameclustError

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_PARQUET_MAGIC = b"PAR1"
_PARQUET_BUFFER_BYTES = 1 << 20  # per column; without a buffer, a whole row group is read at once
_CSV_BLOCK_BYTES = 1 << 21  # the reader keeps up to 32 blocks in memory
_CSV_SEPARATORS = ",;\t|"
_CSV_TYPES = (pa.int64(), pa.float64(), pa.bool_())  # the candidates for a column, in order of preference

type FilePath = str | os.PathLike[str]


class FileSource(NamedTuple):
    """The arguments of `open_files`."""

    paths: list[Path]
    column_types: Mapping[str, pa.DataType]
    encoding: str
    separator: str | None

    def open_stream(self) -> ArrowStream:
        """List the files, and read their schemas."""
        files = [file for path in self.paths for file in _find_files(path)]
        is_parquet = any(file.path.lower().endswith(_PARQUET_SUFFIXES) for file in files)
        if not is_parquet:
            with Path(files[0].path).open("rb") as first_file:
                is_parquet = first_file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
        return _ParquetStream(files) if is_parquet else _CsvStream(files, self)


def open_files(
    paths: FilePath | Sequence[FilePath],
    *,
    column_types: Mapping[str, pa.DataType] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> FileSource:
    """Return an input for `fc.clust` that reads `paths`: files or directories, all of CSV or all of Parquet.

    The other arguments apply to CSV. A pass infers the type of each column in use that `column_types` lacks. Without a
    `separator`, each file's is detected from its header.
    """
    path_list = [paths] if isinstance(paths, str | os.PathLike) else paths
    return FileSource([Path(path).expanduser() for path in path_list], column_types or {}, encoding, separator)


class _File(NamedTuple):
    """A data file, and the columns that its directories define, as in `year=2024/`."""

    path: str
    partition_values: dict[str, pa.Scalar]


def _find_files(path: Path) -> list[_File]:
    """Return the file `path`, or the files under that directory. Names that start with `_` or `.` are skipped."""
    if path.is_file():
        return [_File(str(path), {})]
    if not path.is_dir():
        raise FrameclustError(f"There is no file or directory {str(path)!r}. Pass a frame, or a CSV or Parquet path.")
    directory = path.resolve().as_posix()
    options = ds.FileSystemFactoryOptions(directory, ds.HivePartitioning.discover())
    selector = FileSelector(directory, recursive=True)
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), selector, ds.ParquetFileFormat(), options)
    partition_schema = factory.inspect(fragments=0)  # opens no file, so the format is irrelevant
    files = []
    for fragment in factory.finish(partition_schema).get_fragments():
        keys = ds.get_partition_keys(fragment.partition_expression)
        partition_values = {field.name: pa.scalar(keys.get(field.name), field.type) for field in partition_schema}
        files.append(_File(fragment.path, partition_values))
    if not files:
        raise FrameclustError(f"The directory {str(path)!r} has no data file. Check the job that writes it.")
    return files


def _decode_mixed_dictionaries(*schemas: pa.Schema) -> list[pa.Schema]:
    """Return `schemas` with the value type for each column that is a dictionary in one of them, but not in another."""
    plain_names = {
        field.name
        for schema in schemas
        for field in schema
        if not (pa.types.is_dictionary(field.type) or pa.types.is_null(field.type))
    }

    def decode_field(field: pa.Field) -> pa.Field:
        is_mixed = pa.types.is_dictionary(field.type) and field.name in plain_names
        return field.with_type(field.type.value_type) if is_mixed else field

    return [pa.schema(map(decode_field, schema)) for schema in schemas]


class _FileStream(ArrowStream):
    """The rows of `files` in order. A column that a file lacks is null in its rows."""

    def __init__(self, files: list[_File]) -> None:
        self.files = files
        self.file_versions = FileVersions(LocalFileSystem(), [file.path for file in files])
        self.file_schemas: dict[str, pa.Schema] = {}
        self.schema = pa.schema([])
        for path, partition_values in files:
            with self.file_versions.guard_reading(path):
                file_schema = self.file_schemas[path] = self._read_file_schema(path)
                partition_fields = [
                    (name, value.type) for name, value in partition_values.items() if name not in file_schema.names
                ]
                schemas = [*_decode_mixed_dictionaries(self.schema, file_schema), pa.schema(partition_fields)]
                self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        self.schema = pa.schema(field.with_nullable(True) for field in self.schema)

    @abstractmethod
    def _read_file_schema(self, path: str) -> pa.Schema:
        """Return the columns of the file `path`."""

    @abstractmethod
    def _read_file(self, path: str, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield the batches of the file `path` with the columns of `schema`, all of which it has."""

    def read_batches(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        for path, partition_values in self.files:
            file_schema = self.file_schemas[path]
            stored_names = set(file_schema.names)
            stored_fields = [field for field in schema if field.name in stored_names]
            stored_schema = pa.schema(stored_fields or list(file_schema)[:1])  # the row count needs one column
            with self.file_versions.guard_reading(path):
                for batch in self._read_file(path, stored_schema, batch_rows):
                    arrays = [
                        batch.column(field.name)
                        if field.name in stored_names
                        else pa.repeat(partition_values.get(field.name, pa.NA).cast(field.type), batch.num_rows)
                        for field in schema
                    ]
                    yield pa.RecordBatch.from_arrays(arrays, schema.names)


class _ParquetStream(_FileStream):
    def _read_file_schema(self, path: str) -> pa.Schema:
        return drop_pandas_index(pq.read_schema(path))

    def _read_file(self, path: str, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        text_names = [name for name in schema.names if self.file_schemas[path].field(name).type in TEXT_TYPES]
        with pq.ParquetFile(
            path,
            read_dictionary=text_names,
            buffer_size=_PARQUET_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            for row_group in range(file.num_row_groups):  # each has its own dictionaries, which would split a batch
                for batch in file.iter_batches(batch_rows, [row_group], schema.names):
                    arrays = [
                        batch[name] if name in text_names else batch[name].cast(arrow_type)
                        for name, arrow_type in zip(schema.names, schema.types, strict=True)
                    ]
                    yield pa.RecordBatch.from_arrays(arrays, schema.names)


class _CsvStream(_FileStream):
    """CSV files. Every cell is read as text, and then cast to the type of its column."""

    def __init__(self, files: list[_File], source: FileSource) -> None:
        self.source = source
        self.separators: dict[str, str] = {}
        self._cached_pass: tuple[pa.Schema, BatchCache] | None = None  # the result of `resolve_schema`, with its rows
        super().__init__(files)

    def _open_reader(self, path: str, convert_options: Any = None) -> Any:
        return arrow_csv.open_csv(
            path,
            arrow_csv.ReadOptions(encoding=self.source.encoding, block_size=_CSV_BLOCK_BYTES),
            arrow_csv.ParseOptions(delimiter=self.separators[path], newlines_in_values=True),
            convert_options,
        )

    def _read_file_schema(self, path: str) -> pa.Schema:
        self.separators[path] = self.source.separator or _detect_separator(path, self.source.encoding)
        with self._open_reader(path) as reader:
            return pa.schema((name, self.source.column_types.get(name, pa.string())) for name in reader.schema.names)

    def _read_file(self, path: str, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        convert_options = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(schema.names, pa.string()),
            include_columns=schema.names,
            null_values=[""],
            strings_can_be_null=True,
        )
        with self._open_reader(path, convert_options) as reader:
            for batch in reader:
                arrays = []
                for field in schema:
                    try:
                        arrays.append(cast_text(batch.column(field.name), field.type))
                    except pa.ArrowInvalid as error:
                        raise pa.ArrowInvalid(f"In column {field.name!r}: {error}") from None
                typed_batch = pa.RecordBatch.from_arrays(arrays, schema.names)
                for start in range(0, typed_batch.num_rows, batch_rows):
                    yield typed_batch.slice(start, batch_rows)

    def resolve_schema(self, names: list[str], role_names: Collection[str]) -> pa.Schema:
        """Infer in one pass the first of `_CSV_TYPES` that preserves all values of each column, or else text.

        A label or key is not read as floats, which would merge the classes 1.1 and 1.10.
        """
        schema = super().resolve_schema(names, role_names)
        candidates_by_name = {
            field.name: [
                candidate for candidate in _CSV_TYPES if candidate != pa.float64() or field.name not in role_names
            ]
            for field in schema
            if field.type == pa.string() and field.name not in self.source.column_types
        }
        if not candidates_by_name:
            return schema
        batch_rows = choose_batch_rows(len(schema))
        batch_lists = group_short_batches(super().read_batches(schema, batch_rows), batch_rows)
        cache = BatchCache()
        types_by_name = infer_types(map(pa.concat_batches, batch_lists), candidates_by_name, cache)
        resolved_schema = pa.schema((field.name, types_by_name.get(field.name, field.type)) for field in schema)
        self._cached_pass = (resolved_schema, cache) if cache.is_valid else None
        return resolved_schema

    def read_batches(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        if self._cached_pass is None or self._cached_pass[0] != schema:
            return super().read_batches(schema, batch_rows)
        for file in self.files:
            self.file_versions.require_unchanged(file.path)
        return self._cached_pass[1].read_batches(schema)


def _detect_separator(path: str, encoding: str) -> str:
    """Return the separator in the header of the CSV file `path`, or a comma if it has only one column."""
    with io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace") as file:
        header = next(filter(str.strip, file), "")
    try:
        return csv.Sniffer().sniff(header, _CSV_SEPARATORS).delimiter
    except csv.Error:
        return ","
