"""The query behind `model`: one group's predictor, its labels, and its centers in the columns' own units."""

from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.clustering.center_clustering import CenterClustering
from frameclust.clustering.centroid_model import CentroidModel, compute_cluster_distances
from frameclust.clustering.cluster_ids import compute_cluster_ids, slice_for_chunk
from frameclust.clustering.cluster_names import ClusterNames
from frameclust.clustering.cluster_summary import ClusterSummary, find_private_cells, summarize_clusters
from frameclust.clustering.coreset import WeightedPoints
from frameclust.clustering.fitted_model import ChunkLabeler, ChunkMeasurer, ModelFit
from frameclust.clustering.methods import ClusteringMethod
from frameclust.clustering.predictor import Predictor
from frameclust.clustering.time_ranges import fit_time_ranges
from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL
from frameclust.data.rows import Rows
from frameclust.data.source import Reduction, make_list_reduction
from frameclust.data.table import RowValues, Table
from frameclust.engine.center_types import ClusterTotals
from frameclust.engine.centers import CenterSpace, set_overall_totals
from frameclust.frames.resolver import InputRequirement
from frameclust.metrics.spherical import Haversine
from frameclust.reductions.column_aggregates import compute_column_centroids
from frameclust.reductions.dataset import Dataset
from frameclust.reports.clusters import CENTROIDS_QUERY
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats, Ints


class ModelFitResult(NamedTuple):
    """The result of fitting a model on one group."""

    predictor: Predictor
    centers: Table  # a row for each cluster code
    observation_counts: Floats  # by cluster code
    has_medoids: bool  # the centers are rows of the frame
    codes: RowValues | None  # None for a whole frame that is not in memory
    row_weights: Floats | None  # of the rows in `codes`, if they have weights and are in memory
    excluded_row_counts: Ints
    undefined: dict[int, str]


def build_model_fit_query(k: int, method: ClusteringMethod) -> Query:
    """Return the query that fits `method` with `k` clusters, and gives a `ModelFitResult` for each group."""
    requires_all_rows = not method.definition.supports_partitions
    return Query(partial(_fit_group, k, method), InputRequirement.FITTED_METRIC, requires_all_rows=requires_all_rows)


def _fit_group(k: int, method: ClusteringMethod, dataset: Dataset) -> ModelFitResult:
    if not dataset.metric_spec.metric.uses_columns:
        raise FrameclustError(
            "model() does not support a Precomputed metric, because predict() needs feature columns. "
            "Use cluster(), or another metric."
        )
    dataset = method.apply_feature_weights(dataset)
    source = dataset.source
    fit = method.fit_model(dataset, k)
    cluster_count = fit.model.cluster_count
    centroids = None
    measure_rows = fit.measure_rows
    if measure_rows is None:
        centroids, measure_rows = _fit_centroids(dataset, fit)
    if isinstance(source, Rows):  # the functions of `fit` may need all rows at once
        measure_rows = partial(_slice_measurements, *measure_rows(source))

    def assign_codes(rows: Rows) -> Ints:
        return measure_rows(rows)[0]

    summary = summarize_clusters(dataset, cluster_count, measure_rows, fit.assign_medoid_labels)
    has_medoids = fit.assign_medoid_labels is not None
    private_cells = find_private_cells(source, summary.observation_moments, summary.observation_counts)
    predictor = Predictor(
        model=fit.model,
        names=ClusterNames(compute_cluster_ids(source, assign_codes, summary.sizes)),
        centroids=centroids,
        outlier_distances=summary.compute_outlier_distances(),
        time_ranges=fit_time_ranges(source),
        private_cells=None if has_medoids else private_cells,
    )
    return ModelFitResult(
        predictor=predictor,
        centers=_build_center_table(dataset, summary, fit.assign_medoid_labels or assign_codes),
        observation_counts=summary.observation_counts,
        has_medoids=has_medoids,
        codes=_gather_codes(dataset, assign_codes),
        row_weights=source.weights if isinstance(source, Rows) else None,
        excluded_row_counts=summary.excluded_row_counts,
        undefined=method.describe_empty_result(has_clusters=cluster_count > 0),
    )


def _slice_measurements(codes: Ints, distances: Floats, chunk: Rows) -> tuple[Ints, Floats]:
    return slice_for_chunk(codes, chunk), slice_for_chunk(distances, chunk)


def _fit_centroids(dataset: Dataset, fit: ModelFit) -> tuple[CentroidModel, ChunkMeasurer]:
    """Return the centroids of the clusters of `fit`, and the function that measures rows against them."""
    space = CenterSpace(dataset.space)
    cluster_count = fit.model.cluster_count

    def accumulate_chunk(rows: Rows) -> ClusterTotals:
        points, weights, positions = WeightedPoints.from_rows(dataset.encoder, rows)
        codes = fit.assign_labels(rows)[positions - rows.first_row]
        totals = space.accumulate_by_cluster(points, weights, codes, cluster_count)
        return set_overall_totals(totals, space.accumulate_overall(points, weights))

    reduction = Reduction[ClusterTotals](accumulate_chunk, np.add, min_chunk_rows=dataset.source.row_count)
    centers = space.compute_centers(dataset.source.reduce(reduction))
    centroids = CentroidModel.from_centers(dataset, centers, np.arange(cluster_count))
    clustering = CenterClustering(space, centers, cached_assignments=[])

    def measure_rows(rows: Rows) -> tuple[Ints, Floats]:
        codes = fit.assign_labels(rows)
        distances = compute_cluster_distances(clustering, centroids.center_codes, dataset.encoder, rows, codes)
        return codes, distances.own_distances

    return centroids, measure_rows


def _build_center_table(dataset: Dataset, summary: ClusterSummary, assign_members: ChunkLabeler) -> Table:
    """Return the centroid of the members of each cluster. A medoid is the centroid of a cluster of only that row."""
    cluster_count = len(summary.sizes)
    if isinstance(dataset.metric_spec.metric, Haversine):  # the mean of the angles is not the centroid

        def build_member_column(rows: Rows) -> Column:
            return Column("cluster", NOMINAL, assign_members(rows), "integers", categories=np.arange(cluster_count))

        return CENTROIDS_QUERY.formula(dataset.with_label(build_member_column))
    centroids = compute_column_centroids(dataset.source, summary.aggregates)
    columns = [named_column for column in centroids for named_column in column.kind.to_output_columns(column)]
    return Table(np.zeros(cluster_count, np.int64), columns)


def _gather_codes(dataset: Dataset, assign_codes: ChunkLabeler) -> RowValues | None:
    """Return the cluster codes of a group or of a frame in memory. Any other frame is labeled later, on request."""
    if dataset.positions is None and not isinstance(dataset.source, Rows):
        return None

    def label_chunk(rows: Rows) -> RowValues:
        return RowValues(dataset.get_frame_positions(rows.positions), [("cluster", assign_codes(rows))])

    return RowValues.concatenate(*dataset.source.reduce(make_list_reduction(label_chunk)))
