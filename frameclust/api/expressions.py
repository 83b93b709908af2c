"""`.clust` on polars expressions. The groups of a query are processed in batches, as with `by=`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl

from frameclust.api.base import build_label_roles, emit_input_warnings
from frameclust.data.groups import Groups
from frameclust.data.segments import compute_segment_ids, sizes_to_bounds
from frameclust.execution import runner
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.adapters.polars import PolarsFrame
from frameclust.frames.options import Options
from frameclust.frames.resolver import InputRequirement, ResolvedInput, resolve_input
from frameclust.frames.selection import get_fitted_metric
from frameclust.indices import get_index
from frameclust.metrics.fitted import FittedMetric
from frameclust.metrics.registry import resolve_metric
from frameclust.reports import scores
from frameclust.reports.query import Query
from frameclust.support import settings
from frameclust.support.errors import FrameclustError, make_unknown_name_error

# The fields of the struct that passes each row through `map_batches`.
_LABEL_FIELD = "label"
_TARGET_FIELD = "target"
_FEATURES_FIELD = "features"


class ExpressionOptions(TypedDict, total=False):
    """The subset of the `Options` that expressions accept."""

    metric: Any
    kinds: Mapping[str, str | Sequence[Hashable]] | None
    weights: Mapping[str, float] | None
    null_values: Sequence[Any] | Mapping[str, Sequence[Any]] | None
    noise: Hashable


class ExpressionAccessor:
    """The `.clust` accessor of a polars label expression, for `select`, `with_columns`, `agg` and `over`.

    Features are names, selectors or expressions. An undefined score is null.

    Examples
    --------
    >>> pl.from_pandas(df).select(pl.col("segment").clust.silhouette("age", "spend", "plan").round(3)).item()
    0.675
    """

    def __init__(self, label: pl.Expr) -> None:
        self._label = label

    def silhouette(self, *features: Any, **options: Unpack[ExpressionOptions]) -> pl.Expr:
        """Compute the mean silhouette on `features`."""
        return self.score("silhouette", *features, **options)

    def adjusted_rand(self, truth: str | pl.Expr, **options: Unpack[ExpressionOptions]) -> pl.Expr:
        """Compute the adjusted Rand index against the reference column `truth`."""
        return self.score("adjusted_rand", truth, **options)

    def score(self, name: str, *columns: Any, **options: Unpack[ExpressionOptions]) -> pl.Expr:
        """Compute the index called `name`.

        `columns` are the features for an internal index, or the single reference column for an external index.
        """
        index = get_index(name)
        if index.kind == "external" and len(columns) != 1:
            raise FrameclustError(f"{name} takes one column, the reference, but got {len(columns)}.")
        query = scores.build_score_query(index)

        def compute_scores(resolved_input: ResolvedInput, _groups: Groups) -> pl.Series:
            score_table = runner.collect_table(resolved_input, query)
            return pl.Series(score_table[name], nan_to_null=True)

        return self._map_groups(columns, options, query, compute_scores, pl.Float64()).alias(name)

    def silhouette_samples(self, *features: Any, **options: Unpack[ExpressionOptions]) -> pl.Expr:
        """Compute the silhouette of each row on `features`."""
        query = scores.SILHOUETTE_SAMPLES_QUERY

        def compute_silhouette_lists(resolved_input: ResolvedInput, groups: Groups) -> pl.Series:
            rows = runner.run_per_row_query(resolved_input, query).with_columns(group=groups.ids)
            nonempty_groups = rows.group_by("group", maintain_order=True).agg("silhouette")
            group_ids = pl.DataFrame({"group": np.arange(groups.group_count)})
            all_groups = group_ids.join(nonempty_groups, on="group", how="left", maintain_order="left")
            return all_groups["silhouette"].fill_null([])

        silhouette_lists = self._map_groups(features, options, query, compute_silhouette_lists, pl.List(pl.Float64))
        return silhouette_lists.explode(empty_as_null=False).alias("silhouette")

    def _map_groups(
        self,
        column_arguments: tuple[Any, ...],
        options: ExpressionOptions,
        query: Query,
        compute_results: Callable[[ResolvedInput, Groups], pl.Series],
        dtype: Any,
    ) -> pl.Expr:
        """Build an expression that calls `compute_results` on batches of complete groups.

        `column_arguments` are the features, or the reference column if `query` uses only labels. `compute_results`
        returns one value of `dtype` per group.
        """
        _validate_option_names(options)
        metric_argument: Any = options.get("metric", "minkowski_vdm")
        metric: Any = get_fitted_metric(metric_argument) or metric_argument
        columns = _resolve_columns(column_arguments, metric)
        is_external = query.input_requirement is InputRequirement.LABELS
        fits_metric = not is_external and not isinstance(metric, FittedMetric)
        target_name = resolve_metric(metric).target_column if fits_metric else None
        label_name = self._label.meta.output_name(raise_if_undetermined=False) or _LABEL_FIELD
        fields = [self._label.alias(_LABEL_FIELD), pl.struct(*columns).alias(_FEATURES_FIELD)]
        if target_name:
            fields.append(pl.col(str(target_name)).alias(_TARGET_FIELD))
        explicit_names = {column for column in columns if isinstance(column, str)}
        caller_settings = settings.get_context_settings()

        def process_batch(group_lists: pl.Series) -> pl.Series:
            """Return one result per element of `group_lists`, which is a list of one struct per row of a group."""
            if len(group_lists) > 1 and fits_metric and not resolve_metric(metric).uses_columns:
                raise FrameclustError(
                    "A grouped expression cannot match its rows to those of a Precomputed matrix. Use by=."
                )
            rows = group_lists.explode(empty_as_null=False).struct.unnest()
            frame = rows[_FEATURES_FIELD].struct.unnest()
            truth = frame.to_series() if is_external else None
            labels = build_label_roles(rows[_LABEL_FIELD].alias(label_name), truth)
            frame_options: Options = {**options}  # type: ignore[typeddict-item]
            if fits_metric:  # as in columns=, an explicit name overrides column screening and a selector does not
                frame_options["columns"] = [pl.all(), *explicit_names.intersection(frame.columns)]
            if target_name:
                frame = frame.with_columns(rows[_TARGET_FIELD].alias(str(target_name)))
            groups = _build_groups(group_lists)
            with settings.inherit_settings(caller_settings):  # polars calls this function from its own threads
                frame_input = FrameInput(PolarsFrame(frame), groups)
                resolved_input = resolve_input(frame_input, frame_options, labels, query.input_requirement)
                emit_input_warnings(resolved_input, query)
                return compute_results(resolved_input, groups)

        # implode() makes each group one value, so an elementwise function receives many complete groups per call.
        return pl.struct(fields).implode().map_batches(process_batch, dtype, is_elementwise=True)


def _validate_option_names(options: ExpressionOptions) -> None:
    """Raise an error for a key of `options` that expressions do not support."""
    supported_names = ExpressionOptions.__optional_keys__
    for name in options:
        if name not in supported_names:
            raise make_unknown_name_error("option", name, sorted(supported_names))


def _resolve_columns(column_arguments: tuple[Any, ...], metric: Any) -> list[Any]:
    """Flatten the lists and tuples in `column_arguments`. If there are no columns, use those of a fitted `metric`."""
    columns: list[Any] = []
    for argument in column_arguments:
        if isinstance(argument, list | tuple):
            columns.extend(argument)
        else:
            columns.append(argument)
    if not columns and isinstance(metric, FittedMetric):
        columns = list(metric.columns)
    if not columns:
        raise FrameclustError(
            "The expression has no features. Name them, as in pl.col('label').clust.silhouette('age', 'plan')."
        )
    return columns


def _build_groups(group_lists: pl.Series) -> Groups:
    """Assign each row of the exploded `group_lists` to the group with the index of its list."""
    group_sizes = group_lists.list.len().to_numpy().astype(np.int64)
    group_ids = compute_segment_ids(sizes_to_bounds(group_sizes))
    return Groups(group_ids, [], len(group_lists))
