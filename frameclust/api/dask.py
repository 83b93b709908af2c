"""The accessor on a Dask DataFrame."""

from typing import Any, NoReturn

import dask
import dask.dataframe as dd
import pandas as pd

from frameclust.api.accessor import Accessor
from frameclust.api.base import LabelsByRole
from frameclust.clustering.methods import ClusteringMethod
from frameclust.execution.dask.frame import DaskFrame
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.options import Options
from frameclust.frames.resolver import ResolvedInput
from frameclust.metrics.custom import Precomputed
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError

_SAMPLE_HINT = "on a pandas sample, such as ddf.sample(frac=0.01).compute()"


def _raise_unsupported_error(reason: str, alternative: str) -> NoReturn:
    """Raise the error for an operation that cannot be distributed. `reason` and `alternative` have no final period."""
    raise FrameclustError(f"{reason}, so it is not supported on an entire Dask frame. {alternative}.")


class DaskAccessor(Accessor[pd.DataFrame, Any, float]):
    """The `.clust` accessor of a Dask frame, with the same methods and values as on pandas.

    A result with one value per row is a Dask collection. Other tables are pandas objects.
    """

    def _create_input(self, native_frame: Any) -> FrameInput:
        """Wrap `native_frame` in the Dask adapter. A pandas frame becomes one partition and keeps its dtypes."""
        if isinstance(native_frame, pd.DataFrame):
            with dask.config.set({"dataframe.convert-string": False}):
                native_frame = dd.from_pandas(native_frame, npartitions=1, sort=False)
        if not isinstance(native_frame, dd.DataFrame):
            raise FrameclustError(f"other must be a Dask or pandas DataFrame, but got a {type(native_frame).__name__}.")
        return FrameInput(DaskFrame(native_frame))

    def _resolve_input(
        self, query: Query, options: Options, labels: LabelsByRole, other: Any = None, *, allow_empty: bool = False
    ) -> ResolvedInput:
        """Reject a `query` or a metric that requires the entire frame in memory, and then resolve the input."""
        if isinstance(options.get("metric"), Precomputed):
            raise FrameclustError(
                "metric=Precomputed is not supported on a Dask frame. The distances fit in memory, so the labels do "
                "too: use a pandas frame of the labels."
            )
        if query.requires_all_rows and options.get("by") is None:
            _raise_unsupported_error(
                "This method requires all rows of a group in memory", f"Call it with by=, or {_SAMPLE_HINT}"
            )
        return super()._resolve_input(query, options, labels, other, allow_empty=allow_empty)

    def _compute_labels(self, k: int, method: ClusteringMethod, options: Options) -> Any:
        """Return the cluster labels. An ungrouped center-based `method` fits a model, which labels each partition."""
        if method.definition.supports_partitions and options.get("by") is None:
            return self._fit_model(k, method, options).labels
        return super()._compute_labels(k, method, options)

    def _compute_matrices(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        _raise_unsupported_error(
            "A distance matrix has n x n values", f"Use summary() or linkage(), or call it {_SAMPLE_HINT}"
        )

    @property
    def plot(self) -> NoReturn:
        _raise_unsupported_error("A plot requires its rows in memory", f"Use it {_SAMPLE_HINT}")
