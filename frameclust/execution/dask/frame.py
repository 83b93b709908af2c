"""The client-side adapter of a Dask frame."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, cast

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr._expr import are_co_aligned

from frameclust.data.kinds.ordinal import merge_category_orders
from frameclust.data.rows import Rows
from frameclust.data.segments import sizes_to_bounds
from frameclust.data.source import Deferred, Source
from frameclust.data.table import RowValues
from frameclust.execution.dask.source import DaskSource, MappedPartitions, process_partition
from frameclust.execution.dask.tasks import bind_settings, compute_tree_reduction, create_delayed_task
from frameclust.execution.partitioned.frame import PartitionedFrame
from frameclust.execution.partitioned.source import PartitionDecoder, make_changed_source_error
from frameclust.execution.partitioned.value_summary import ValueSummarizer
from frameclust.frames.adapters.base import Frame, make_duplicate_column_error
from frameclust.frames.adapters.pandas import PandasFrame
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Bools, Ints

_ALIGNMENT_REMEDY = "Make it a column of the frame, for example with merge(), and pass the column's name."


class PandasSummarizer(ValueSummarizer):
    """The summarizer of pandas Series."""

    def take_values(self, name: Hashable, series: Any, indices: Ints) -> Any:
        return series.iloc[indices].reset_index(drop=True)

    def concatenate_series(self, name: Hashable, left: Any, right: Any) -> Any:
        """Concatenate `left` and `right`. An empty one does not affect the dtype."""
        if isinstance(left.dtype, pd.CategoricalDtype) and isinstance(right.dtype, pd.CategoricalDtype):
            left, right = _unify_categories(left, right)
        non_empty_series = [series for series in (left, right) if len(series)]
        return pd.concat(non_empty_series or [left], ignore_index=True)

    def get_non_null_mask(self, series: Any) -> Bools:
        return series.notna().to_numpy()


def _unify_categories(left: Any, right: Any) -> tuple[Any, Any]:
    """Cast the categorical Series `left` and `right` to one dtype, since each partition can have its own categories."""
    left_categories = left.dtype.categories
    right_categories = right.dtype.categories
    if left_categories.equals(right_categories):
        return left, right
    if left.dtype.ordered:
        categories = merge_category_orders(left.name, [list(left_categories), list(right_categories)])
    else:
        categories = left_categories.union(right_categories)
    dtype = pd.CategoricalDtype(categories, left.dtype.ordered)
    return left.astype(dtype), right.astype(dtype)


class DaskFrame(PartitionedFrame, PandasFrame):
    """A Dask DataFrame. Its partitions are fixed, but their row order may differ between passes.

    `projected_frame` has only the columns in use. `series_columns` maps the expression name of each Dask Series that
    was passed as an argument to the column of `projected_frame` that stores it.
    """

    def __init__(
        self, full_frame: Any, projected_frame: Any = None, series_columns: Mapping[str, Hashable] | None = None
    ) -> None:
        super().__init__(full_frame._meta)
        self.full_frame = full_frame
        self.projected_frame = full_frame if projected_frame is None else projected_frame
        self.stored_column_names = list(self.projected_frame.columns)
        self._series_columns = series_columns or {}
        self._distinct_counts: dict[Hashable, int] = {}

    @property
    def summarizer(self) -> ValueSummarizer:
        return PandasSummarizer(PandasFrame(pd.DataFrame()))

    def select_columns(self, names: Collection[Hashable], arguments: Iterable[Any]) -> Frame:
        """Project the frame onto the columns `names`, plus one column per Dask Series in `arguments`."""
        requested_names = set(names)
        selected_names = [name for name in self.column_names if name in requested_names]
        if not selected_names:  # one column is needed to count the rows
            selected_names = self.column_names[:1]
        for name in selected_names:
            if self.column_names.count(name) > 1:
                raise make_duplicate_column_error(name)

        frame = self.full_frame[selected_names]
        series_columns: dict[str, Hashable] = {}
        for argument in arguments:
            if isinstance(argument, dd.Series) and argument._name not in series_columns:
                frame = _assign_series(frame, argument)
                series_columns[argument._name] = frame.columns[-1]
        return DaskFrame(self.full_frame, frame, series_columns)

    def get_stored_column_name(self, argument: Any) -> Hashable:
        """Return the name of the partition column that stores `argument`, a column name or a Dask Series."""
        return self._series_columns[argument._name] if isinstance(argument, dd.Series) else argument

    def get_role_columns(self, argument: Any, role: str) -> list[tuple[Hashable, Hashable | None]]:
        if not isinstance(argument, dd.Series):
            raise FrameclustError(
                f"On a Dask frame, {role} must be a column name or a Dask Series. Add the values with assign()."
            )
        return [(self.get_stored_column_name(argument), argument.name)]

    @cached_property
    def partitions(self) -> list[Deferred]:
        """The partitions of `projected_frame`, as delayed pandas frames."""
        return _get_partitions(self.projected_frame)

    def reduce_partitions[Result](
        self, map_partition: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        def map_pandas_partition(partition: pd.DataFrame) -> Result:
            return map_partition(PandasFrame(partition))

        results = [create_delayed_task(map_pandas_partition, partition) for partition in self.partitions]
        return compute_tree_reduction(results, merge)

    def get_dtype_name(self, name: Hashable) -> str:
        return str(self.native[name].dtype)

    def count_distinct_values(self, stored_name: Hashable) -> int:
        if stored_name not in self._distinct_counts:
            delayed_count = self.projected_frame[stored_name].nunique(split_out=True)
            self._distinct_counts[stored_name] = int(delayed_count.compute())
        return self._distinct_counts[stored_name]

    def is_column_selection(self, argument: Any) -> bool:
        """Return whether `argument` selects columns of the frame without transforming them."""
        if isinstance(argument, dd.Series):
            return self.has_column(argument.name) and argument._name == self.full_frame[argument.name]._name
        return super().is_column_selection(argument)

    def build_source(self, rows: Rows, role_arguments: Mapping[Hashable, Any], other_frame: Frame | None) -> DaskSource:
        frames = [self, cast(DaskFrame, other_frame)] if other_frame else [self]
        template = rows.template
        partitions = []
        partition_sizes = []
        for frame in frames:
            stored_columns = {
                role: frame.get_stored_column_name(argument)
                for role, argument in role_arguments.items()
                if frame is self or frame.has_column(argument)
            }
            decoder = PartitionDecoder(template, stored_columns)
            partitions += [(partition, decoder) for partition in frame.partitions]
            partition_sizes += frame.summary.partition_sizes
        return DaskSource(
            input_template=template,
            total_row_count=sum(partition_sizes),
            partitions=partitions,
            indexes=[create_delayed_task(attrgetter("index"), partition) for partition, _ in partitions],
            row_offsets=sizes_to_bounds(np.array(partition_sizes, np.int64)).tolist(),
        )

    def build_row_result(self, source: Source, parts: list[Deferred], template: RowValues) -> Any:
        """Return a lazy frame with this frame's index and the `RowValues` in `parts`, whose columns match `template`.

        A row's index and its result come from the same evaluation of its partition.
        """
        source = cast(DaskSource, source)
        # A table with one null row has the dtypes that can represent rows without a result.
        null_row_table = PandasFrame(pd.DataFrame(index=[0])).build_row_table(template.scatter_columns(0, 1))
        meta = null_row_table.iloc[:0].set_axis(self.native.index)
        build_table = partial(_build_partition_table, template, null_row_table.dtypes)

        if isinstance(parts, MappedPartitions):  # as an operation on the frame, `assign` pairs it by position
            _, decoder = source.partitions[0]
            compute_values = partial(process_partition, decoder, 0, parts.functions)

            def compute_table(partition: pd.DataFrame) -> pd.DataFrame:
                return build_table(0, len(partition), partition.index, compute_values(partition))

            return self.projected_frame.map_partitions(bind_settings(compute_table), meta=meta, enforce_metadata=False)

        partition_count = len(self.partitions)  # `source` may also have the partitions of another frame
        row_offsets = source.row_offsets[: partition_count + 1]
        partition_results = []
        if parts:
            split_results = partial(_split_by_partition, row_offsets, template)
            partition_results = source.shuffle(parts, split_results, RowValues.concatenate, partition_count)
        tables = []
        for partition_id, (start, stop) in enumerate(pairwise(row_offsets)):
            row_values = partition_results[partition_id] if parts else None
            index = source.indexes[partition_id]
            tables.append(create_delayed_task(partial(build_table, start, stop), index, row_values))
        divisions = self.projected_frame.divisions if self.projected_frame.known_divisions else None
        return dd.from_delayed(tables, meta, divisions, verify_meta=False)


def _get_partitions(collection: Any) -> list[Deferred]:
    """Return the partitions of the Dask `collection` as delayed objects, optimized without fusing any of them."""
    with dask.config.set({"optimization.tune.active": False}):
        return list(collection.optimize().to_delayed(optimize_graph=False))


def _assign_series(frame: Any, series: Any) -> Any:
    """Return the Dask `frame` with a last column for the Dask `series`.

    Without divisions, Dask would pair unrelated collections by a shuffle on the index, which is wrong if it repeats.
    They are paired by partition instead, and computing the result raises `FrameclustError` if their indexes differ.
    """
    if are_co_aligned(frame.expr, series.expr) or (frame.known_divisions and series.known_divisions):
        return frame.assign(**{series._name: series})
    if series.npartitions != frame.npartitions:
        raise FrameclustError(
            f"The Dask Series {series.name!r} has {series.npartitions:,} partitions, but the frame has "
            f"{frame.npartitions:,}, and their divisions are unknown, so the rows cannot be paired. {_ALIGNMENT_REMEDY}"
        )
    assign_values = partial(_assign_partition_values, series._name)
    partitions = [
        create_delayed_task(assign_values, *pair)
        for pair in zip(_get_partitions(frame), _get_partitions(series), strict=True)
    ]
    return dd.from_delayed(partitions, assign_values(frame._meta, series._meta), verify_meta=False)


def _assign_partition_values(stored_name: str, partition: pd.DataFrame, values: pd.Series[Any]) -> pd.DataFrame:
    """Return `partition` with `values` as the column `stored_name`. Both must have the same index labels."""
    index = partition.index
    if not values.index.equals(index):
        is_permutation = index.is_unique and len(values) == len(index) and index.isin(values.index).all()
        if not is_permutation:
            raise FrameclustError(
                f"A partition of the Dask Series {values.name!r} does not have the index of the frame's partition, "
                f"so the rows cannot be paired. {_ALIGNMENT_REMEDY}"
            )
    return partition.assign(**{stored_name: values})


def _split_by_partition(row_offsets: list[int], template: RowValues, *parts: RowValues) -> list[RowValues]:
    """Split the rows of `parts` by position into the partitions that `row_offsets` delimits."""
    row_values = RowValues.concatenate(template, *parts)
    row_values = row_values.take(row_values.positions.argsort())
    bounds = row_values.positions.searchsorted(row_offsets)
    return [row_values.take(np.arange(start, stop)) for start, stop in pairwise(bounds)]


def _build_partition_table(
    template: RowValues, dtypes: Any, start: int, stop: int, index: Any, row_values: RowValues | None
) -> pd.DataFrame:
    """Align `row_values` with `index`, the index of the partition whose positions are in `range(start, stop)`."""
    if len(index) > stop - start:
        raise make_changed_source_error(
            f"A partition has {len(index):,} rows but had {stop - start:,} in the first pass"
        )
    row_values = template if row_values is None else RowValues.concatenate(template, row_values)
    columns = row_values.scatter_columns(start, len(index))
    return PandasFrame(pd.DataFrame(index=index)).build_row_table(columns).astype(dtypes)
