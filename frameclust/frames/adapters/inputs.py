"""Convert the object that `.clust` was called on to a `Frame`, with its groups if it is a groupby."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pandas.api.typing import DataFrameGroupBy
from polars.dataframe.group_by import GroupBy

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.kinds import NOMINAL
from frameclust.data.segments import compact_keys, find_first_occurrences
from frameclust.frames.adapters.arrow import ArrowFrame
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.pandas import PandasFrame
from frameclust.frames.adapters.polars import PolarsFrame
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Ints


class FrameInput(NamedTuple):
    """A frame and, if the input was a groupby, its groups and its column selection."""

    frame: Frame
    groups: Groups | None = None
    selected_columns: list[Hashable] | None = None
    key_columns: Sequence[Hashable] = ()  # the group keys that were specified by column name


def to_frame_input(native: Any) -> FrameInput:
    """Wrap `native`, a frame or a groupby of any supported library."""
    if isinstance(native, pd.DataFrame):
        return FrameInput(PandasFrame(native))
    if isinstance(native, (pl.DataFrame, pl.LazyFrame)):
        return FrameInput(PolarsFrame(native))
    if isinstance(native, pa.Table):
        return FrameInput(ArrowFrame(native))
    if isinstance(native, DataFrameGroupBy):
        return _convert_pandas_groupby(native)
    if isinstance(native, GroupBy):
        return _convert_polars_groupby(native)
    if hasattr(native, "__arrow_c_stream__") and (table := _read_arrow_stream(native)) is not None:
        return FrameInput(ArrowFrame(table))
    if hasattr(native, "__dask_graph__"):
        raise FrameclustError(
            "A Dask frame needs `import frameclust.dask`, and can be passed as other= only to another Dask frame. "
            "Alternatively, call compute() on it first."
        )
    raise FrameclustError(
        f"Expected a pandas or polars frame or groupby, a path, or a table that exports an Arrow stream, "
        f"but got a {type(native).__name__}. Wrap an array in pandas.DataFrame()."
    )


def _read_arrow_stream(native: Any) -> pa.Table | None:
    """Read the Arrow stream that `native` exports. Return None if it is that of a series and not of a table."""
    try:
        reader = pa.RecordBatchReader.from_stream(native)
    except pa.ArrowInvalid:
        return None
    try:
        return reader.read_all()
    except (pa.ArrowException, OSError) as error:
        raise FrameclustError(f"Reading the Arrow stream of the {type(native).__name__} failed: {error}") from error


def _find_original_row_order(groupby: Any) -> Ints | None:
    """Return the indices that restore the caller's row order in `groupby.obj`, or None if it is unchanged.

    A single `pd.Grouper` sorts that frame, and only private attributes of pandas record the permutation.
    """
    grouper: Any = groupby.keys
    is_sorted = isinstance(groupby.keys, pd.Grouper) and grouper.sort
    if not is_sorted:
        return None
    sort_order = groupby._grouper.indexer if grouper.freq else grouper._indexer_deprecated
    return None if sort_order is None else sort_order.argsort()


def _read_pandas_group_keys(groupby: Any) -> list[Column]:
    """Return one column per key of `groupby`, with one row per non-empty group."""
    group_sizes = groupby.size()
    group_index = group_sizes.index[group_sizes.to_numpy() > 0]
    keys = []
    for level in range(group_index.nlevels):
        key_values = group_index.get_level_values(level)
        codes = np.where(key_values.isna(), -1, np.arange(len(key_values)))
        keys.append(Column(key_values.name, NOMINAL, codes, "other", categories=key_values))
    return keys


def _convert_pandas_groupby(groupby: Any) -> FrameInput:
    """Return the frame of a pandas `groupby` in the caller's row order, with its non-empty groups."""
    selected_columns = groupby.head(0).columns.tolist()
    as_index = groupby.as_index
    original_order = _find_original_row_order(groupby)
    if not (groupby.observed and as_index):  # unobserved groups would pair results with the wrong keys
        groupby = groupby.obj.groupby(
            groupby.keys, observed=True, level=groupby.level, sort=groupby.sort, dropna=groupby.dropna
        )
    group_numbers = groupby.ngroup().fillna(-1).to_numpy(np.int64)
    group_ids, used_numbers = compact_keys(group_numbers, int(group_numbers.max(initial=-1)) + 1)
    keys = _read_pandas_group_keys(groupby)

    native = groupby.obj
    if original_order is not None:
        native = native.take(original_order)
        group_ids = group_ids[original_order]
    frame = PandasFrame(native, group_column_count=0 if as_index else len(keys))
    key_arguments = groupby.keys if isinstance(groupby.keys, list) else [groupby.keys]
    key_columns = list(filter(frame.has_column, key_arguments))
    return FrameInput(frame, Groups(group_ids, keys, len(used_numbers)), selected_columns, key_columns)


def _convert_polars_groupby(groupby: Any) -> FrameInput:
    """Return the frame of a polars `groupby` with its groups, applying `maintain_order` and `having`."""
    frame = PolarsFrame(groupby.df)
    keys = groupby.df.select(*groupby.by, **groupby.named_by)
    if keys.height != frame.row_count:  # literal keys evaluate to one row
        keys = keys[[0] * frame.row_count]
    groups = Groups.from_keys([frame.decode_group_key(key.name, key) for key in keys])
    first_rows = find_first_occurrences(groups.ids, groups.group_count)
    selected_groups = first_rows.argsort() if groupby.maintain_order else np.arange(groups.group_count)
    if groupby.predicates:
        predicate = pl.all_horizontal(groupby.predicates).over(pl.lit(pl.Series(groups.ids)))
        row_passes = groupby.df.select(predicate.fill_null(False)).to_series().to_numpy()
        selected_groups = selected_groups[row_passes[first_rows[selected_groups]]]
    key_columns = list(filter(frame.has_column, groupby.by))
    return FrameInput(frame, groups.select_groups(selected_groups), None, key_columns)
