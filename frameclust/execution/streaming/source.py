"""`StreamedSource`: a source that reads its partitions in turn, and processes a few at a time on the thread pool."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import ceil
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.kinds import UNREADABLE
from frameclust.data.rows import Rows
from frameclust.data.segments import argsort_codes, bounds_to_slices, count_codes, sizes_to_bounds
from frameclust.data.source import Deferred, LocalSource, Reduction, RowsRequiredError, Source
from frameclust.execution.partitioned.source import (
    PartitionedGroups,
    PartitionedSource,
    apply_in_sequence,
    look_up_group_ids,
    select_local_groups,
)
from frameclust.execution.streaming.spill import SpillFile
from frameclust.support import pool
from frameclust.support.memory import require_memory
from frameclust.support.settings import get_buffer_bytes
from frameclust.support.typing import Array, Floats, Ints

_MAX_CHUNKS_PER_PARTITION = 2  # a partition is short, so more chunks cost more in overhead than the cache saves
_WORKING_COPIES = 3  # of the rows that a query holds in memory: decoded, encoded and reordered
_POSITION_ROLE = "position"
_GROUP_ID_ROLE = "group id"

# Starts a pass: returns an iterator of `function(partition, first_row)`, where `first_row` is a row position.
type PartitionMapper = Callable[[Callable[[Any, int], Any]], Iterator[Any]]


def require_collection_memory(byte_count: float) -> None:
    """Raise `FrameclustError` unless a query can process `byte_count` bytes of rows in memory."""
    require_memory(
        _WORKING_COPIES * byte_count,
        "This call cannot read its source in batches, and collecting the rows",
        "Choose fewer columns with columns=, call it on a sample or with by=, or use a method that streams, "
        "such as estimate_silhouette().",
    )


class _ChunkResults(NamedTuple):
    """A deferred value that stands for the results of all partitions, which a pass computes one after another."""

    map_partitions: PartitionMapper
    function: Callable[[Any, int], Any]


@dataclass(eq=False, kw_only=True)
class StreamedSource(PartitionedSource, LocalSource):
    """The rows of a stream. `decode_partition` converts each partition of `map_partitions` like `input_template`."""

    map_partitions: PartitionMapper
    decode_partition: Callable[[Any, int], Rows]

    def _read_rows(self, partition: Any, first_row: int) -> Rows:
        return apply_in_sequence(self.decode_partition(partition, first_row), self.transforms)

    def map_chunks(self, function: Callable[[Rows], Any], min_chunk_rows: int = 0) -> list[Deferred]:
        """Return one deferred value for the results of `function` on all partitions. `min_chunk_rows` is ignored."""
        return [self.submit_task(function, _ChunkResults(self.map_partitions, self._read_rows))]

    def submit_task(self, function: Callable[..., Any], *inputs: Deferred) -> Deferred:
        """Defer `function` for each partition if its input comes from `map_chunks`; otherwise call it now."""
        match inputs:
            case [_ChunkResults(map_partitions, compute_input)]:
                return _ChunkResults(map_partitions, lambda *arguments: function(compute_input(*arguments)))
            case _:
                return function(*inputs)

    def iterate_results(self, results: list[Deferred]) -> Iterator[Any]:
        for result in results:
            if isinstance(result, _ChunkResults):
                yield from result.map_partitions(result.function)
            else:
                yield result

    def merge_results[Result](self, results: list[Deferred], merge: Callable[[Result, Result], Result]) -> Result:
        return reduce(merge, self.iterate_results(results))

    def finalize[Result](self, reduction: Reduction[Result], finalizer: Callable[[Result], Any]) -> Any:
        def reduce_partition(rows: Rows) -> Result:
            min_chunk_rows = max(reduction.min_chunk_rows, ceil(rows.row_count / _MAX_CHUNKS_PER_PARTITION))
            return rows.reduce(replace(reduction, min_chunk_rows=min_chunk_rows))

        return finalizer(self.merge_results(self.map_chunks(reduce_partition), reduction.merge))

    def shuffle(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        """Request the rows in memory, where the algorithms over all pairs are fastest."""
        raise RowsRequiredError

    def collect_rows(self) -> Rows:
        require_collection_memory(self.row_count * _count_row_bytes(self.template))
        return Rows.concatenate([self.template, *self.iterate_results(self.map_chunks(lambda rows: rows))])

    def split_rows(self, split: Callable[[Rows], list[Rows]]) -> Iterator[Source]:
        pieces = self.map_chunks(lambda rows: list(enumerate(split(rows))))
        return _spill_to_buckets(self.iterate_results(pieces), split(self.template))

    def map_groups(
        self, groups: Groups, function: Callable[[Source, Groups, Ints | None, Ints], Any]
    ) -> list[Deferred]:
        """Sort the rows into buckets of whole `groups` on disk, and call `function` on each bucket in turn.

        Small groups share a bucket, which is loaded. A larger one has a bucket of its own, which is streamed.
        """
        groups = cast(PartitionedGroups, groups)
        key_source = cast(StreamedSource, groups.source)
        template = _add_row_addresses(self.template, np.arange(0))
        bucket_by_group = _assign_buckets(groups.row_counts, get_buffer_bytes() / _count_row_bytes(template))
        bucket_count = int(bucket_by_group[-1]) + 1

        def split_partition(partition: Any, first_row: int) -> list[tuple[int, Rows]]:
            group_ids = look_up_group_ids(groups.keys, key_source._read_rows(partition, first_row))
            rows = _add_row_addresses(self._read_rows(partition, first_row), group_ids)
            bucket_ids = bucket_by_group[group_ids]
            order = argsort_codes(bucket_ids, bucket_count)
            slices = bounds_to_slices(sizes_to_bounds(count_codes(bucket_ids, bucket_count)))
            return [(bucket, rows.take(order[span])) for bucket, span in enumerate(slices) if span.stop > span.start]

        results = []
        buckets = _spill_to_buckets(self.map_partitions(split_partition), [template] * bucket_count)
        for bucket, source in enumerate(buckets):
            if isinstance(source, Rows):
                positions = source.roles[_POSITION_ROLE].values
                local_groups, group_ids = select_local_groups(groups.keys, source.roles[_GROUP_ID_ROLE].values)
            else:
                positions = _write_positions_to_disk(cast(StreamedSource, source))
                local_groups, group_ids = select_local_groups(groups.keys, np.flatnonzero(bucket_by_group == bucket))
            bucket_source = source.map(_drop_row_addresses)
            if template.has_sampling_weights and not isinstance(source, Rows):
                bucket_source = _rescale_sampling_weights(bucket_source)
            results.append(function(bucket_source, local_groups, positions, group_ids))
        return results


def _rescale_sampling_weights(source: Source) -> Source:
    """Scale the positive weights of `source`, a single group, to a mean of 1, as `Rows.take_groups` does in memory."""

    def sum_weights(rows: Rows) -> Floats:
        weights = np.asarray(rows.weights)
        return np.array([weights.sum(), np.count_nonzero(weights)])

    total_weight, positive_count = source.reduce(Reduction[Floats](sum_weights, np.add))
    mean_weight = total_weight / positive_count if positive_count else 1.0
    return source.map(partial(Rows.with_sampling_weights, divisors=mean_weight))


def _count_row_bytes(template: Rows) -> int:
    """Return the bytes of one row with the columns of `template`. A scalar counts as 8."""
    columns = (*template.features, *template.roles.values())
    return 8 + sum(8 if column.values.ndim == 1 else 8 * column.values.shape[1] for column in columns)


def _assign_buckets(row_counts: Floats, max_bucket_rows: float) -> Ints:
    """Return a bucket number for each group. A bucket has at most `max_bucket_rows` rows, or only one group."""
    bucket_ids = np.empty(len(row_counts), np.int64)
    bucket = -1
    bucket_rows = np.inf
    for group_id, row_count in enumerate(row_counts.tolist()):
        if bucket_rows + row_count > max_bucket_rows:
            bucket += 1
            bucket_rows = 0
        bucket_rows += row_count
        bucket_ids[group_id] = bucket
    return bucket_ids


def _add_row_addresses(rows: Rows, group_ids: Ints) -> Rows:
    """Return `rows` with roles for their positions and their `group_ids`, which then survive any reordering."""
    rows = rows.with_role(_POSITION_ROLE, Column(_POSITION_ROLE, UNREADABLE, rows.positions))
    return rows.with_role(_GROUP_ID_ROLE, Column(_GROUP_ID_ROLE, UNREADABLE, group_ids))


def _drop_row_addresses(rows: Rows) -> Rows:
    """Remove the roles that `_add_row_addresses` added to `rows`."""
    roles = {role: column for role, column in rows.roles.items() if role not in (_POSITION_ROLE, _GROUP_ID_ROLE)}
    return replace(rows, roles=roles)


def _write_positions_to_disk(source: StreamedSource) -> Ints:
    """Return the position role of `source` as a memory-mapped array, which occupies memory only where it is read."""
    with tempfile.TemporaryFile() as file:
        for positions in source.iterate_results(source.map_chunks(lambda rows: rows.roles[_POSITION_ROLE].values)):
            file.write(positions.astype(np.int64))
        file.flush()
        return np.asarray(np.memmap(file, np.int64, "r"))


class _RowArrays(NamedTuple):
    """The arrays of some rows, without the metadata that they share with a template."""

    row_count: int
    features: list[Array]
    roles: list[Array]
    weights: Floats | None
    cluster_ids: Ints

    @classmethod
    def from_rows(cls, rows: Rows) -> _RowArrays:
        features = [column.values for column in rows.features]
        roles = [column.values for column in rows.roles.values()]
        return cls(rows.row_count, features, roles, rows.weights, rows.cluster_ids)


def _restore_rows(template: Rows, arrays: _RowArrays, first_row: int) -> Rows:
    """Return the rows with the metadata of `template` and the values in `arrays`."""
    features = list(map(Column.with_values, template.features, arrays.features, strict=True))
    role_columns = map(Column.with_values, template.roles.values(), arrays.roles, strict=True)
    roles = dict(zip(template.roles, role_columns, strict=True))
    return replace(
        template,
        features=features,
        bounds=np.array([0, arrays.row_count]),
        weights=arrays.weights,
        roles=roles,
        cluster_ids=arrays.cluster_ids,
        first_row=first_row,
        has_local_categories=False,
    )


def _spill_to_buckets(piece_lists: Iterator[list[tuple[int, Rows]]], templates: list[Rows]) -> Iterator[Source]:
    """Write the (bucket, rows) pairs of `piece_lists` to disk. Yield a source for each bucket of `templates`.

    A bucket that fits in the buffer is loaded. Each source is valid until the next one is requested.
    """
    row_counts = [0] * len(templates)
    with SpillFile() as spill_file:
        for pieces in piece_lists:
            for bucket, rows in pieces:
                spill_file.append_item(bucket, (_RowArrays.from_rows(rows), row_counts[bucket]))
                row_counts[bucket] += rows.row_count

        def map_bucket(bucket: int, function: Callable[[Any, int], Any]) -> Iterator[Any]:
            return pool.map_stream(lambda item: function(*item), spill_file.read_items(bucket))

        for bucket, (template, row_count) in enumerate(zip(templates, row_counts, strict=True)):
            if row_count * _count_row_bytes(template) <= get_buffer_bytes():
                parts = [_restore_rows(template, *item) for item in spill_file.read_items(bucket)]
                rows = Rows.concatenate([template, *parts])
                del parts
                yield rows
            else:
                yield StreamedSource(
                    input_template=template,
                    total_row_count=row_count,
                    map_partitions=partial(map_bucket, bucket),
                    decode_partition=partial(_restore_rows, template),
                )
