"""The top-level functions, and the registration of `.clust` on the pandas and polars classes."""

from typing import Any, NoReturn, overload

import pandas as pd
import polars as pl
from pandas.api.typing import DataFrameGroupBy
from polars.dataframe.group_by import GroupBy
from polars.lazyframe.group_by import LazyGroupBy

import frameclust.api.model_serialization
import frameclust.gate.serialization  # noqa: F401 (both modules register a format for `load`)
from frameclust.api import Accessor
from frameclust.api.dispatch import get_accessor
from frameclust.api.expressions import ExpressionAccessor
from frameclust.reports.scores import build_index_catalog
from frameclust.support import serialization
from frameclust.support.errors import FrameclustError


@overload
def clust(frame: pd.DataFrame) -> Accessor[pd.DataFrame, pd.Series[Any], float]: ...
@overload
def clust(frame: pl.DataFrame | pl.LazyFrame | serialization.PathLike) -> Accessor[pl.DataFrame, pl.Series, float]: ...
@overload
def clust(frame: DataFrameGroupBy[Any, Any]) -> Accessor[pd.DataFrame, pd.Series[Any], pd.Series[float]]: ...
@overload
def clust(frame: GroupBy) -> Accessor[pl.DataFrame, pl.Series, pl.DataFrame]: ...
@overload
def clust(frame: pl.Expr) -> ExpressionAccessor: ...
@overload
def clust(frame: Any) -> Accessor[Any, Any, Any]: ...
def clust(frame: Any) -> Any:
    """Return `frame.clust`, with a type that type checkers can infer.

    `frame` may also be the path of a CSV or Parquet file or directory, a `pyarrow.dataset.Dataset` or a DuckDB
    relation, which are read in batches; or a `pyarrow.Table` or any other object that exports an Arrow stream.

    Examples
    --------
    >>> round(fc.clust(df).silhouette("segment"), 3)
    0.675
    """
    return get_accessor(frame, Accessor)


def indices() -> pd.DataFrame:
    """List the indices: `name`, `kind` (internal or external), the `best` direction, and the range `low` to `high`.

    Examples
    --------
    >>> fc.indices().set_index("name").loc["davies_bouldin"].tolist()[:2]
    ['internal', 'min']
    """
    return pd.DataFrame(dict(build_index_catalog()))


def load(path: serialization.PathLike) -> Any:
    """Read a `FittedMetric`, a `Model` or a `Baseline` that `.save(path)` wrote. The file is JSON, never a pickle."""
    return serialization.load_object(path)


def _reject_lazy_group_by(_: LazyGroupBy) -> NoReturn:
    raise FrameclustError(
        "A lazy group_by does not expose its frame. "
        "Use .agg(pl.col('label').clust.silhouette(...)), or lf.clust with by=."
    )


# The libraries' registration hooks cache the accessor, which keeps its frame alive in a reference cycle.
# A plain property does not.
for _frame_class in (pd.DataFrame, DataFrameGroupBy, pl.DataFrame, pl.LazyFrame, GroupBy):
    _frame_class.clust = property(Accessor, doc=Accessor.__doc__)  # type: ignore[union-attr]
pl.Expr.clust = property(ExpressionAccessor, doc=ExpressionAccessor.__doc__)  # type: ignore[attr-defined]
LazyGroupBy.clust = property(_reject_lazy_group_by)  # type: ignore[attr-defined]
