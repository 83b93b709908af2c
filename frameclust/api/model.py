"""`Model`: a clustering that can be saved, and applied to new rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs

from frameclust.api.base import BaseAccessor
from frameclust.api.dispatch import get_accessor
from frameclust.clustering.cluster_names import ClusterLabel, ClusterNames
from frameclust.clustering.fitted_model import ProbabilisticModel
from frameclust.clustering.predictor import ChunkPredictorFactory, Predictor
from frameclust.clustering.time_ranges import mask_times_outside
from frameclust.data.table import RowValues
from frameclust.execution import runner
from frameclust.frames.adapters.inputs import to_frame_input
from frameclust.metrics.fitted import FittedMetric
from frameclust.support import serialization, settings
from frameclust.support.display import TableDisplayMixin
from frameclust.support.errors import FrameclustError, emit_warning, format_count, format_list


@dataclass
class FittedLabels:
    """The labels of the fitted rows. Those of a frame that is not in memory are predicted at the first access."""

    series: Any
    native_frame: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Model(TableDisplayMixin, serialization.VersionedPickleMixin):
    """Clusters and the metric that they were fitted with. Returned by `df.clust.model(k)`. It can be pickled.

    Pass it as `metric=` to measure with that metric.

    Attributes
    ----------
    method
        The name of the clustering method.
    centers
        A row for each cluster, in the columns' own units: its centroid or, under k-medoids, its medoid.

    Examples
    --------
    >>> model = df.clust.model(2, exclude="segment")
    >>> model.labels.tolist()
    [0, 0, 0, 1, 1, 1]
    >>> model.predict(pd.DataFrame({"age": [58], "spend": [80.0], "plan": ["trial"]})).tolist()
    [1]
    """

    method: str
    centers: Any
    _predictor: Predictor
    _serialized_centers: serialization.Content  # `centers`, independent of its library
    _labels: FittedLabels

    @property
    def labels(self) -> Any:
        """The cluster of each row that the model was fitted on, as `cluster` returns them. `save` omits them."""
        labels = self._labels
        if labels.series is None:
            if labels.native_frame is None:
                raise FrameclustError(
                    "This model has no labels: it was loaded from a file, or pickled before the labels of its "
                    "stream or Dask frame were computed. Call predict(frame)."
                )
            predictor = self._predictor
            table = _run_prediction(predictor, predictor.build_label_predictor, labels.native_frame, is_silent=True)
            labels.series = table["cluster"]
        return labels.series

    @property
    def metric(self) -> FittedMetric:
        """The metric that the rows were clustered with, including its weights."""
        return self._predictor.model.metric

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each column's weight, whether learned or passed as `weights=`."""
        return self.metric.weights

    def predict(self, frame: Any, *, details: bool = False) -> Any:
        """Return each row's cluster, in the library of `frame`; null for noise, and for an excluded row.

        Parameters
        ----------
        frame
            Rows with the columns that the model was fitted on. Unseen values and missing values are allowed. A time
            outside the fitted range counts as missing, with a warning.
        details
            Whether to return a table with the columns below.

        Returns
        -------
        Series or table
            The `cluster`. With `details`, also the `distance` to its center, the nearest other cluster
            (`second_cluster`), how much farther that is (`margin`), and whether `distance` exceeds that of 99% of the
            cluster's fitted rows (`outlier`).

        Examples
        --------
        >>> model = df.clust.model(2, exclude="segment")
        >>> model.predict(df.assign(spend=9000.0).tail(1), details=True)[["cluster", "second_cluster", "outlier"]]
           cluster  second_cluster  outlier
        5        1               0     True
        """
        predictor = self._predictor
        if not details:
            return _run_prediction(predictor, predictor.build_label_predictor, frame)["cluster"]
        if predictor.outlier_distances is None:
            emit_warning(
                "The column 'outlier' is null, because this model was saved in format version 2, which lacks the "
                "distances of the fitted rows. Fit it again; model(align_to=) keeps its cluster ids."
            )
        return _run_prediction(predictor, predictor.build_detail_predictor, frame)

    def predict_proba(self, frame: Any) -> Any:
        """Return each row's probability of each cluster, as a table with one column per cluster.

        It needs a model of `method="mixture"`. `frame` is as in `predict`.

        Examples
        --------
        >>> df.clust.model(2, "mixture", exclude="segment").predict_proba(df.tail(1)).round()
             0    1
        5  0.0  1.0
        """
        if not isinstance(self._predictor.model, ProbabilisticModel):
            raise FrameclustError(
                f"A model of method={self.method!r} has no probabilities. Use method='mixture', or the margin from "
                "predict(details=True)."
            )
        return _run_prediction(self._predictor, self._predictor.build_probability_predictor, frame)

    def to_expression(self) -> pl.Expr:
        """Return `predict` as an elementwise polars expression named "cluster", which can label a stream of any size.

        Examples
        --------
        >>> model = df.clust.model(2, exclude="segment")
        >>> pl.from_pandas(df).lazy().select(model.to_expression()).collect()["cluster"].to_list()
        [0, 0, 0, 1, 1, 1]
        """
        predictor = self._predictor
        names = self.metric.columns
        if non_string_names := [name for name in names if not isinstance(name, str)]:
            raise FrameclustError(
                f"to_expression() needs string column names, but the model has {format_list(non_string_names)}. "
                "Rename the columns, and fit again."
            )
        caller_settings = settings.get_context_settings()

        def label_batch(batch: pl.Series) -> pl.Series:
            with settings.inherit_settings(caller_settings):  # polars calls this function from its own threads
                return _run_prediction(predictor, predictor.build_label_predictor, batch.struct.unnest())["cluster"]

        dtype = pl.String if predictor.names.has_text_names else pl.Int64
        columns = pl.struct(cs.by_name(*map(str, names)))
        return columns.map_batches(label_batch, dtype, is_elementwise=True).alias("cluster")

    def rename(self, mapping: Mapping[Any, ClusterLabel]) -> Model:
        """Return a model whose `labels`, `centers` and predictions use new cluster names, which `save` keeps.

        Parameters
        ----------
        mapping
            From a cluster's id or current name to a distinct string or non-negative integer. Other clusters keep
            their label, as a string if any name is one.

        Examples
        --------
        >>> df.clust.model(2, exclude="segment").rename({0: "young", 1: "old"}).predict(df.tail(2)).tolist()
        ['old', 'old']
        """
        old_names = self._predictor.names
        names = old_names.rename(mapping)
        labels = FittedLabels(None, self._labels.native_frame)
        if labels.native_frame is None and self._labels.series is not None:
            labels.series = _rename_series(self._labels.series, old_names, names)
        if isinstance(self.centers, pd.DataFrame):
            centers = self.centers.set_axis(pd.Index(_rename_series(self.centers.index.to_series(), old_names, names)))
        else:
            key_series = self.centers.to_series()
            centers = self.centers.with_columns(_rename_series(key_series, old_names, names).alias(key_series.name))
        return replace(self, centers=centers, _predictor=replace(self._predictor, names=names), _labels=labels)

    def save(self, path: serialization.PathLike) -> None:
        """Write the model to `path` as JSON, for `fc.load`.

        The file has no row, and no rare value of a high-cardinality column, except in medoids.
        """
        serialization.save_object(self, path)

    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        clusters = format_count(self._predictor.model.cluster_count, "cluster")
        columns = format_count(len(self.weights), "column")
        rows = [[feature.name, feature.kind.name, feature.weight] for feature in self.metric.features]
        return f"Model: {self.method}, {clusters} on {columns}", ["column", "kind", "weight"], rows


def _run_prediction(
    predictor: Predictor, build_chunk_predictor: ChunkPredictorFactory, frame: Any, *, is_silent: bool = False
) -> Any:
    """Return the native table with a result for each row of `frame`. `is_silent` omits the warnings about rows."""
    query = predictor.build_query(build_chunk_predictor, counts_excluded_rows=not is_silent)
    accessor: BaseAccessor[Any, Any, Any] = get_accessor(frame, BaseAccessor)
    resolved_input = accessor._resolve_input(query, {"metric": predictor.model.metric}, {}, allow_empty=True)
    source, warnings = mask_times_outside(resolved_input.source, predictor.time_ranges)
    if not is_silent:
        for message in warnings:
            emit_warning(message)
    return runner.run_per_row_query(resolved_input._replace(source=source, groups=None), query)


def _rename_series(series: Any, old_names: ClusterNames, names: ClusterNames) -> Any:
    """Return the native `series` of labels from `old_names` with the labels from `names`."""
    frame = to_frame_input(series.to_frame("cluster")).frame
    column = frame.read_column("cluster", coded=True).align_categories(old_names.labels)
    row_values = RowValues(np.arange(frame.row_count), [("cluster", names.build_column(column.values))])
    return frame.build_row_subset_table(row_values)["cluster"]
