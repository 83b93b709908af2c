"""`PartitionedFrame`: a frame whose rows are read one partition at a time. It does not depend on a scheduler."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.rows import Rows
from frameclust.execution.partitioned.source import PartitionedGroups, PartitionedSource
from frameclust.execution.partitioned.value_summary import ValueSummarizer, ValueSummary
from frameclust.frames.adapters.base import ColumnReader, Frame
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Ints

# Distinct values per column in the first pass. This covers most labels, and is under 1 MB for an identifier column.
_MAX_SUMMARY_VALUES = 20_000
_SUMMARIES_PER_MERGE = 12  # a merge has a fixed cost for each column
_MAX_CATEGORY_COUNT = 5_000_000  # every partition is decoded against the categories, and this many take about 100 MB


class PartitionedColumnStatistics(ColumnStatistics):
    """The statistics of a column over all partitions, where `column` was decoded from its `ValueSummary`."""

    def __init__(self, column: Column, frame: PartitionedFrame, stored_column_name: Hashable) -> None:
        self.frame = frame
        self.stored_column_name = stored_column_name
        self.value_summary = frame.value_summaries[stored_column_name]
        super().__init__(column, self.value_summary.counts)
        self.row_count = frame.row_count

    @cached_property
    def missing_count(self) -> int:
        """The number of rows that are null, or whose value is decoded as missing."""
        decoded_missing_count = int(self.value_summary.counts[~self.column.get_valid_mask()].sum())
        return self.value_summary.missing_count + decoded_missing_count

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct valid values, or -1 for vectors or objects whose summary is incomplete."""
        if self.value_summary.is_complete:
            return self.column.count_distinct()
        if self.column.values.ndim > 1 or self.column.value_type == "other":
            return -1
        invalid_value_count = int(np.count_nonzero(~self.column.get_valid_mask()))
        return self.frame.count_distinct_values(self.stored_column_name) - invalid_value_count

    def has_duplicates_in_prefix(self, row_count: int) -> bool:
        """Return whether a summarized value occurs twice. The summary replaces the first `row_count` rows."""
        valid_counts = self.value_summary.counts[self.column.get_valid_mask()]
        return bool((valid_counts > 1).any()) or self.column.count_distinct() < len(valid_counts)


class FrameSummary(NamedTuple):
    """The row count of each of some consecutive partitions, and the distinct values of their columns."""

    partition_sizes: list[int]
    value_summaries: dict[Hashable, ValueSummary]


class PartitionedFrame(Frame):
    """The columns of this frame hold each distinct value once. They serve as templates for decoding the partitions.

    A subclass also inherits from the adapter of its library, which wraps an empty frame and builds the results.
    """

    in_memory = False
    stored_column_names: list[Hashable]  # the columns of each partition

    @property
    @abstractmethod
    def summarizer(self) -> ValueSummarizer:
        """The summarizer for the series of the partitions."""

    @abstractmethod
    def count_distinct_values(self, stored_name: Hashable) -> int:
        """Count the distinct values of the column `stored_name` without collecting them, and cache the count."""

    @abstractmethod
    def build_source(
        self, rows: Rows, role_arguments: Mapping[Hashable, Any], other_frame: Frame | None
    ) -> PartitionedSource:
        """Return a source over the partitions of this frame and then of `other_frame`, decoded like `rows`."""

    @abstractmethod
    def get_role_columns(self, argument: Any, role: str) -> list[tuple[Hashable, Hashable | None]]:
        """Return the stored name and the user's name (or None) of each column of the per-row `argument` for `role`."""

    # Value summaries

    def _summarize_columns(self, names: list[Hashable], max_values: int | None) -> FrameSummary:
        """Summarize the columns `names` in one pass, with about `max_values` distinct values each, or all if None."""
        summarizer = self.summarizer

        def summarize_partition(partition: Frame) -> list[FrameSummary]:
            summaries = {name: summarizer.summarize_column(partition, name, max_values) for name in names}
            return [FrameSummary([partition.row_count], summaries)]

        def merge_summaries(parts: list[FrameSummary]) -> FrameSummary:
            summaries = {
                name: summarizer.merge_summaries(name, [part.value_summaries[name] for part in parts], max_values)
                for name in names
            }
            return FrameSummary([*part.partition_sizes for part in parts], summaries)

        def append_summaries(left: list[FrameSummary], right: list[FrameSummary]) -> list[FrameSummary]:
            parts = left + right
            return parts if len(parts) < _SUMMARIES_PER_MERGE else [merge_summaries(parts)]

        return merge_summaries(self.reduce_partitions(summarize_partition, append_summaries))

    @cached_property
    def summary(self) -> FrameSummary:
        """The result of the first pass."""
        return self._summarize_columns(self.stored_column_names, _MAX_SUMMARY_VALUES)

    @property
    def value_summaries(self) -> dict[Hashable, ValueSummary]:
        """The summary of each of `stored_column_names`."""
        return self.summary.value_summaries

    @property
    def row_count(self) -> int:
        """The number of rows in the first pass."""
        return sum(self.summary.partition_sizes)

    def _complete_summary(self, stored_name: Hashable, display_name: Hashable) -> bool:
        """Fetch all distinct values of the column `stored_name`. Return whether its summary had to be replaced."""
        summary = self.value_summaries[stored_name]
        if summary.is_complete:
            return False
        if self.row_count > _MAX_CATEGORY_COUNT:
            statistics = PartitionedColumnStatistics(
                self.decode_series(stored_name, summary.values, coded=False), self, stored_name
            )
            if statistics.distinct_count > _MAX_CATEGORY_COUNT:
                raise FrameclustError(
                    f"Column {display_name!r} has {statistics.distinct_count:,} distinct values, but a label, group "
                    f"key or nominal feature that is read in partitions can have at most {_MAX_CATEGORY_COUNT:,}. "
                    "Omit it with exclude=, or merge its values into fewer categories."
                )
        self.value_summaries.update(self._summarize_columns([stored_name], None).value_summaries)
        return True

    # Reading

    def fetch_categories(self, column: Column) -> bool:
        return self._complete_summary(column.name, column.name)

    def map_columns[Item, Result](self, read: Callable[[Item], Result], columns: Sequence[Item]) -> list[Result]:
        """Apply `read` to each item of `columns` on this thread, because it may start a pass."""
        return [read(column) for column in columns]

    def require_column(self, name: Any) -> None:
        """Raise `FrameclustError` unless `name` is a column. Unlike with pandas, an index name does not qualify."""
        ColumnReader.require_column(self, name)

    def get_series(self, name: Hashable) -> Any:
        """Return the summarized values of the column `name`."""
        return self.value_summaries[name].values

    def get_endpoint_values(self, name: Hashable) -> list[Any]:
        """Return no values, so that the column `name` is always screened: its summary is in memory already."""
        return []

    def read_column(self, name: Hashable, coded: bool = False) -> Column:
        """Decode the summarized values of the column `name`. With `coded`, fetch all of them as categories."""
        if coded:
            self._complete_summary(name, name)
        return self.decode_series(name, self.get_series(name), coded)

    def read_role_columns(self, argument: Any, role: str, coded: bool = True) -> list[tuple[Column, Hashable | None]]:
        if not self.is_row_values(argument):
            self.require_column(argument)
            return [(self.read_column(argument, coded), argument)]
        named_columns = []
        for stored_name, name in self.get_role_columns(argument, role):
            display_name = role.removesuffix(" key") if name is None else name
            if coded:
                self._complete_summary(stored_name, display_name)
            named_columns.append((self.decode_series(display_name, self.get_series(stored_name), coded), name))
        return named_columns

    def get_column_statistics(self, column: Column) -> ColumnStatistics:
        return PartitionedColumnStatistics(column, self, column.name)

    def get_value_statistics(self, column: Column, argument: Any) -> ColumnStatistics:
        return PartitionedColumnStatistics(column, self, self.get_stored_column_name(argument))

    # Groups

    def is_functionally_dependent(self, name: Hashable, codes: Ints, arguments: list[Any]) -> bool:
        """Return whether the key columns `arguments` determine the column `name`. `codes` is not used."""
        key_names = list(dict.fromkeys(map(self.get_stored_column_name, arguments)))
        if name in key_names:
            return True
        names = [*key_names, name]
        summarizer = self.summarizer

        def select_distinct_rows(frame: Frame, series_list: list[Any]) -> list[Any] | None:
            """Return the distinct rows of `series_list`, which has a series for each of `names`; None on a conflict."""
            named_series = list(zip(names, series_list, strict=True))
            columns = [frame.decode_group_key(*pair) for pair in named_series]
            _, first_indices = np.unique(Groups.from_keys(columns).ids, return_index=True)
            if len(first_indices) > Groups.from_keys(columns[:-1]).group_count:
                return None
            return [summarizer.take_values(*pair, first_indices) for pair in named_series]

        def map_partition(partition: Frame) -> list[Any] | None:
            return select_distinct_rows(partition, list(map(partition.get_series, names)))

        def merge_rows(left: list[Any] | None, right: list[Any] | None) -> list[Any] | None:
            if left is None or right is None:
                return None
            series_list = list(map(summarizer.concatenate_series, names, left, right, strict=True))
            return select_distinct_rows(summarizer.empty_frame, series_list)

        return self.reduce_partitions(map_partition, merge_rows) is not None

    def build_groups(self, keys: list[tuple[Column, Any]], other_frame: Frame | None) -> Groups:
        """Find the groups of this frame and `other_frame`. `keys` pairs each key column with its argument."""
        columns_by_role: dict[Hashable, Column] = {}
        arguments_by_role: dict[Hashable, Any] = {}
        for key_index, (column, argument) in enumerate(keys):
            role = ("group key", key_index)
            columns_by_role[role] = column
            arguments_by_role[role] = argument
        key_rows = Rows([], np.zeros(2, np.int64), None, columns_by_role)
        return PartitionedGroups.from_source(self.build_source(key_rows, arguments_by_role, other_frame))
