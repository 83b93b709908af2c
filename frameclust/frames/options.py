"""The keyword options that all accessor methods share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypedDict, runtime_checkable

from frameclust.data.kinds import Kind
from frameclust.metrics.base import Metric
from frameclust.metrics.fitted import FittedMetric
from frameclust.support.errors import make_unknown_name_error

type Label = Any  # a column name, or one value per row


@runtime_checkable
class HasFittedMetric(Protocol):
    """A `Model`, which this layer cannot import."""

    @property
    def metric(self) -> FittedMetric:
        """The metric that `metric=` takes from it."""


class UngroupedOptions(TypedDict, total=False):
    """All `Options` except `by`, so that type checkers can infer when a score is a float."""

    metric: str | Metric | FittedMetric | HasFittedMetric | Callable[[Any, Any], float]
    columns: Any
    exclude: Any
    kinds: Mapping[Any, str | Kind | Sequence[Hashable]] | None
    null_values: Sequence[Any] | Mapping[Any, Sequence[Any]] | None
    weights: Mapping[Any, float] | None
    row_weights: Any
    noise: Hashable


class Options(UngroupedOptions, total=False):
    """Keyword options that every method accepts. An option that does not affect a result is ignored.

    Attributes
    ----------
    metric
        A name, a metric object, a `FittedMetric`, a `Model` or a function of two rows. Default `"minkowski_vdm"`.
    columns
        The features: a name or a list, on polars also selectors. By default, all columns without another role.
    exclude
        Columns to exclude from the features, specified like `columns`.
    kinds
        Overrides by column: `"continuous"`, `"nominal"`, `"ordinal"` or the levels in order; for the
        default metric also `"set"`, `fc.Cyclic(period)` and `fc.Geo(latitude, longitude)`.
    null_values
        Values that stand for a missing value, such as -999: a list for all features and labels, or a dict of lists by
        column. A fit records them.
    weights
        By column, the factor of its term in the distance. Default 1; 0 excludes the column.
    row_weights
        A column name, or one non-negative number per row. Whole numbers are frequencies: a row of weight 3 acts as
        three identical rows. Any others are sampling weights, of which only the ratios matter.
    noise
        The label of rows that are in no cluster, or None. By default, -1 among 0, 1, 2, ..., as in DBSCAN's labels.
    by
        Group keys. The metric is fitted on each group, unless it is a `FittedMetric`.
    """

    by: Any


def validate_option_names(options: Any) -> None:
    """Raise an error if `options` has an unknown key, and remove `noise=...`, the default that signatures show."""
    if options.get("noise") is ...:
        del options["noise"]
    for name in options:
        if name not in Options.__optional_keys__:
            raise make_unknown_name_error("option", name, sorted(Options.__optional_keys__))
