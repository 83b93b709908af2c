"""`DaskSource`: a source whose rows stay on the Dask workers. Each reduction is one pass over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.rows import Rows
from frameclust.data.source import Deferred, Reduction
from frameclust.execution.dask import tasks
from frameclust.execution.partitioned.source import (
    PartitionDecoder,
    PartitionedGroups,
    PartitionedSource,
    apply_in_sequence,
    look_up_group_ids,
    select_local_groups,
)
from frameclust.frames.adapters.pandas import PandasFrame
from frameclust.support.typing import Ints

_POSITIONS_PER_PARTITION = 1 << 40  # exceeds the row count of any partition


class MappedPartitions(list[Deferred]):
    """The delayed results of `map_chunks`. Each depends only on its own partition."""

    functions: tuple[Callable[[Rows], Any], ...]  # applied in order to the decoded partition


@dataclass(eq=False, kw_only=True)
class DaskSource(PartitionedSource):
    """All rows of one or two Dask frames."""

    partitions: list[tuple[Deferred, PartitionDecoder]]  # each a delayed pandas frame, with its decoder
    indexes: list[Deferred]  # the pandas index of each partition
    row_offsets: list[int]  # the position of each partition's first row in the first pass, then the end position

    def map_chunks(self, function: Callable[[Rows], Any], min_chunk_rows: int = 0) -> list[Deferred]:
        """Return the delayed result of `function` on each partition. `min_chunk_rows` is ignored."""
        results = MappedPartitions()
        results.functions = (*self.transforms, function)
        for (partition, decoder), first_row in zip(self.partitions, self.row_offsets[:-1], strict=True):
            task_function = partial(process_partition, decoder, first_row, results.functions)
            results.append(tasks.create_delayed_task(task_function, partition))
        return results

    def submit_task(self, function: Callable[..., Any], *inputs: Deferred) -> Deferred:
        """Return `function(*inputs)` as a delayed task."""
        return tasks.create_delayed_task(function, *inputs)

    def merge_results[Part](self, parts: list[Deferred], merge: Callable[[Part, Part], Part]) -> Part:
        """Compute the delayed `parts`, combine them in order with `merge`, and return the result to the client."""
        return tasks.compute_tree_reduction(parts, merge)

    def finalize[Part](self, reduction: Reduction[Part], finalizer: Callable[[Part], Any]) -> Any:
        """Run `reduction` over all partitions, and apply `finalizer` to the result on a worker."""
        partition_results = self.map_chunks(lambda rows: rows.reduce(reduction))
        return tasks.compute_tree_reduction(partition_results, reduction.merge, finalizer)

    def with_unique_positions(self) -> DaskSource:
        """Return a source whose row positions stay unique even if the partition sizes change between passes."""
        row_offsets = [index * _POSITIONS_PER_PARTITION for index in range(len(self.row_offsets))]
        return replace(self, row_offsets=row_offsets)

    def persist(self, parts: list[Deferred]) -> tuple[DaskSource, list[Deferred]]:
        """Persist `parts` together with `indexes`, so that both come from the same evaluation of the partitions."""
        indexes, parts = dask.persist(self.indexes, parts)
        return replace(self, indexes=indexes), parts

    def map_groups(self, groups: Groups, function: Callable[[Any, Groups, Ints | None, Ints], Any]) -> list[Deferred]:
        """Shuffle the rows by `groups`, and apply `function(rows, groups, positions, group_ids)` to each partition.

        The shuffle uses the group IDs, because Dask can hash equal keys differently, such as 0.0 and -0.0.
        """
        key_source = cast(PartitionedGroups, groups).source
        partition_group_ids = key_source.map_chunks(partial(look_up_group_ids, groups.keys))
        partition_rows = self.map_chunks(lambda rows: rows)
        flat_frames = [
            tasks.create_delayed_task(_flatten_rows, rows, group_ids)
            for rows, group_ids in zip(partition_rows, partition_group_ids, strict=True)
        ]
        meta = _flatten_rows(self.template, np.arange(0))
        shuffled_frame = dd.from_delayed(flat_frames, meta, verify_meta=False).shuffle("group")
        apply_to_groups = partial(_apply_to_groups, self.template, groups.keys, function)
        return [tasks.create_delayed_task(apply_to_groups, partition) for partition in shuffled_frame.to_delayed()]


def process_partition(
    decoder: PartitionDecoder, first_row: int, functions: tuple[Callable[[Rows], Any], ...], partition: pd.DataFrame
) -> Any:
    """Decode `partition`, whose first row is at the position `first_row`, and apply `functions` in order."""
    return apply_in_sequence(decoder(PandasFrame(partition), first_row), functions)


def _format_flat_name(column_index: int, component_index: int) -> str:
    """Return the name under which `_flatten_rows` stores one component of a scalar or vector column."""
    return f"{column_index} {component_index}"


def _flatten_rows(rows: Rows, group_ids: Ints) -> pd.DataFrame:
    """Convert `rows` and their `group_ids` to a frame of numeric scalar columns, which Dask can shuffle."""
    weights = rows.get_weights(np.arange(rows.row_count))
    arrays = {"group": group_ids, "position": rows.positions, "weight": weights}
    for column_index, column in enumerate((*rows.features, *rows.roles.values())):
        dtype = np.int32 if column.is_coded else float
        components = np.atleast_2d(column.values.T).astype(dtype, copy=False)
        for component_index, values in enumerate(components):
            arrays[_format_flat_name(column_index, component_index)] = values
    return pd.DataFrame(arrays)


def _unflatten_rows(template: Rows, flat_frame: pd.DataFrame) -> Rows:
    """Convert `flat_frame`, in the format of `_flatten_rows`, to rows with the columns of `template`."""

    def restore_column(column_index: int, column: Column) -> Column:
        if column.values.ndim == 1:
            return column.with_values(flat_frame[_format_flat_name(column_index, 0)].to_numpy())
        names = [_format_flat_name(column_index, component_index) for component_index in range(column.values.shape[1])]
        return column.with_values(flat_frame[names].to_numpy())

    features = [restore_column(column_index, column) for column_index, column in enumerate(template.features)]
    roles = {
        role: restore_column(column_index, column)
        for column_index, (role, column) in enumerate(template.roles.items(), start=len(features))
    }
    weights = None if template.weights is None else flat_frame["weight"].to_numpy()
    bounds = np.array([0, len(flat_frame)])
    return replace(template, features=features, bounds=bounds, weights=weights, roles=roles, first_row=0)


def _apply_to_groups(
    template: Rows, group_keys: list[Column], function: Callable[..., Any], flat_frame: pd.DataFrame
) -> Any:
    """Apply the `function` of `map_groups` to `flat_frame`, a shuffled partition that consists of whole groups."""
    flat_frame = flat_frame.sort_values("position")
    local_groups, group_ids = select_local_groups(group_keys, flat_frame["group"].to_numpy())
    return function(_unflatten_rows(template, flat_frame), local_groups, flat_frame["position"].to_numpy(), group_ids)
