"""`Predictor`: a fitted model with its cluster names and its limits, and the queries that apply it to new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from frameclust.clustering.centroid_model import CentroidModel
from frameclust.clustering.cluster_names import ClusterNames
from frameclust.clustering.fitted_model import FittedModel, ProbabilisticModel
from frameclust.clustering.time_ranges import TimeRange
from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL
from frameclust.data.rows import Rows
from frameclust.data.table import NamedColumns, RowValues
from frameclust.frames.resolver import InputRequirement
from frameclust.reductions.clusters import NO_EXCLUDED_ROWS, count_excluded_rows
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import PerRowResult, Query
from frameclust.support.typing import Bools, Floats, Ints

type ChunkPredictor = Callable[[Rows], NamedColumns]  # returns the result columns for a chunk
type ChunkPredictorFactory = Callable[[Dataset], ChunkPredictor]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The parameters of a `Model` that do not depend on a dataframe library. Arrays are indexed by cluster code."""

    model: FittedModel
    names: ClusterNames
    centroids: CentroidModel | None  # measures the distances if `model` is not a `CentroidModel`
    outlier_distances: Floats | None  # encoded; None in a model from format 2
    time_ranges: list[TimeRange]
    private_cells: Bools | None = None  # (features, clusters): the center has a row's value, which a file omits

    def get_private_cells(self) -> Bools:
        """Return `private_cells`, or a mask that selects nothing if they are unknown or already redacted."""
        if self.private_cells is None:
            return np.zeros((len(self.model.metric.features), self.model.cluster_count), bool)
        return self.private_cells

    def redact(self) -> Predictor:
        """Return the predictor that a file stores."""
        private_cells = self.get_private_cells()
        centroids = None if self.centroids is None else self.centroids.redact(private_cells)
        redacted = replace(self, model=self.model.redact(private_cells), centroids=centroids)
        if self.outlier_distances is None or not private_cells.any():
            return redacted
        # The rows of a rounded center must not become outliers. Their exact distance to it would reveal them.
        shifts = self._distance_model.compute_shifts(redacted._distance_model)
        margins = np.where(shifts > 0, np.ldexp(1.0, np.frexp(shifts)[1]), 0)
        return replace(redacted, outlier_distances=self.outlier_distances + margins)

    @property
    def _distance_model(self) -> CentroidModel:
        """The model whose centers the distances refer to."""
        return self.centroids or cast(CentroidModel, self.model)

    def assign_codes(self, dataset: Dataset) -> Ints:
        """Return the cluster code of each row of `dataset`, which is in memory and was read with the model's metric."""
        dataset = self._add_missing_value_terms(dataset)
        return np.concatenate(dataset.source.map_chunks(self.model.build_predictor(dataset)))

    def _add_missing_value_terms(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with an encoding that has every missing-value term of the fit.

        A time feature without such a term skips its missing values. As a separate value, they would move every row of
        a later batch away from all centers, and make it an outlier or noise.
        """
        feature_indices = frozenset(self.model.missing_feature_indices)
        time_indices = frozenset(time_range.feature_index for time_range in self.time_ranges)
        metric_spec = dataset.metric_spec._replace(
            missing_feature_indices=feature_indices, skipped_feature_indices=time_indices - feature_indices
        )
        return Dataset(dataset.source, metric_spec)

    def build_query(self, build_chunk_predictor: ChunkPredictorFactory, *, counts_excluded_rows: bool) -> Query:
        """Return the query for a result per row. Its input must be read with the model's metric.

        `build_chunk_predictor` is one of the methods below. With `counts_excluded_rows`, the query makes an extra pass
        to report the rows that the metric excludes.
        """

        def predict_rows(dataset: Dataset) -> PerRowResult:
            dataset = self._add_missing_value_terms(dataset)
            parts = dataset.source.map_chunks(partial(_predict_chunk, build_chunk_predictor(dataset)))
            return PerRowResult(parts, {}, count_excluded_rows(dataset) if counts_excluded_rows else NO_EXCLUDED_ROWS)

        return Query(predict_rows, InputRequirement.FITTED_METRIC)

    def build_label_predictor(self, dataset: Dataset) -> ChunkPredictor:
        """Predict each row's cluster label."""
        assign_codes = self.model.build_predictor(dataset)
        return lambda rows: [("cluster", self.names.build_column(assign_codes(rows)))]

    def build_probability_predictor(self, dataset: Dataset) -> ChunkPredictor:
        """Predict each row's probability for each cluster. The model must be a `ProbabilisticModel`."""
        compute_probabilities = cast(ProbabilisticModel, self.model).build_probability_predictor(dataset)
        labels = self.names.labels

        def predict_probabilities(rows: Rows) -> NamedColumns:
            probabilities = compute_probabilities(rows)
            return [(labels[code], probabilities[:, code].copy()) for code in self.names.sorted_codes.tolist()]

        return predict_probabilities

    def build_detail_predictor(self, dataset: Dataset) -> ChunkPredictor:
        """Predict the columns of `Model.predict(details=True)`."""
        assign_codes = self.model.build_predictor(dataset)
        compute_distances = self._distance_model.build_distance_function(dataset)
        space = dataset.space
        rescale_factor = dataset.encoder.rescale_factor

        def convert_to_metric_units(distances: Floats) -> Floats:
            return space.finalize_distances(distances * rescale_factor) * space.distance_scale[0]

        def predict_details(rows: Rows) -> NamedColumns:
            codes = assign_codes(rows)
            own_distances, other_codes, other_distances = compute_distances(rows, codes)
            is_noise = (codes < 0) & (other_codes >= 0)
            distances = np.where(is_noise, other_distances, own_distances)
            outlier_codes = np.full(rows.row_count, -1)
            if self.outlier_distances is not None:
                is_outlier = is_noise | (distances > np.append(self.outlier_distances, np.inf)[codes])
                outlier_codes = np.where(np.isnan(distances), -1, is_outlier)
            outliers = Column("outlier", NOMINAL, outlier_codes, "booleans", np.dtype(bool), np.array([False, True]))
            return [
                ("cluster", self.names.build_column(codes)),
                ("distance", convert_to_metric_units(distances)),
                ("second_cluster", self.names.build_column(other_codes)),
                ("margin", convert_to_metric_units(other_distances) - convert_to_metric_units(own_distances)),
                ("outlier", outliers),
            ]

        return predict_details


def _predict_chunk(predict_columns: ChunkPredictor, rows: Rows) -> RowValues:
    return RowValues(rows.positions, predict_columns(rows))
