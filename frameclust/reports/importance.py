"""Feature importance: the contribution of each feature to a clustering."""

from dataclasses import replace

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL
from frameclust.data.quantiles import assign_bins, compute_bin_edges
from frameclust.data.rows import Rows
from frameclust.data.source import Reduction
from frameclust.data.table import Table, to_object_array
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.indices import INDICES
from frameclust.indices.external import compute_expected_mutual_information
from frameclust.reductions.centers import compute_centroids
from frameclust.reductions.clusters import (
    compute_group_weights,
    compute_scored_clusters,
    get_clusters,
    relabel_as_single_cluster,
)
from frameclust.reductions.contingency import ContingencyTable
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import Query
from frameclust.reports.scores import build_score_query
from frameclust.support import pool
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats, Ints

# Above this Minkowski p, only a row's largest difference is counted: the others are negligible and would underflow.
_CHEBYSHEV_P_THRESHOLD = 16
_MIN_BIN_COUNT = 4
_MAX_BIN_COUNT = 64


def _build_importance_table(dataset: Dataset) -> Table:
    """Return one row per feature, sorted by descending association with the label."""
    if not dataset.metric_spec.metric.uses_columns:
        raise FrameclustError(
            "importance() does not support metric=Precomputed, because it needs feature columns. Use another metric."
        )
    features = dataset.rows.features
    silhouette_table = build_score_query(INDICES["silhouette"]).formula(dataset)

    def compute_ablation_silhouettes(column: Column) -> tuple[float, float]:
        """Return the silhouette on `column` alone, and the silhouette on all other features."""
        other_features = [feature for feature in features if feature is not column]
        return _compute_subset_silhouette(dataset, [column]), _compute_subset_silhouette(dataset, other_features)

    ablations = list(pool.map_tasks(compute_ablation_silhouettes, features, threaded=False))
    silhouettes_alone, silhouettes_without = np.array(ablations).T
    columns = {
        "share": _compute_term_proportions(dataset),
        "silhouette_alone": silhouettes_alone,
        "silhouette_gain": silhouette_table["silhouette"][0] - silhouettes_without,
        "association": _compute_label_associations(dataset),
    }
    feature_names = to_object_array(column.name for column in features)
    group_ids = np.zeros(len(features), np.int64)
    table = Table(group_ids, list(columns.items()), [("column", feature_names)], silhouette_table.undefined)
    # Rounding keeps features that tie up to floating-point error in column order.
    return table.take(np.argsort(-columns["association"].round(12), kind="stable"))


IMPORTANCE_QUERY = Query(_build_importance_table, required_statistics=PairStatistic.SILHOUETTES, requires_all_rows=True)


def _compute_subset_silhouette(dataset: Dataset, features: list[Column]) -> float:
    """Return the silhouette with the metric refitted on `features`, or NaN if the metric rejects that subset."""
    metric = dataset.metric_spec.metric
    if metric.target_column is not None and "target" not in dataset.source.roles:
        raise FrameclustError(
            "importance() refits the metric without each column, but a FittedMetric does not keep its target column "
            f"{metric.target_column!r}. Pass metric={metric!r} instead."
        )
    if not features:
        return np.nan
    try:
        metric.validate_features(features)
        unfitted_spec = dataset.metric_spec._replace(parameters=None, fitted_widths=())
        subset = Dataset(dataset.rows.with_features(features), unfitted_spec, PairStatistic.SILHOUETTES)
        silhouettes, _ = INDICES["silhouette"].compute(subset)
    except FrameclustError:
        return np.nan
    return float(silhouettes[0])


def _compute_term_proportions(dataset: Dataset) -> Floats:
    """Return each feature's proportion of the summed distance terms between the rows and their overall centroid.

    The proportions are NaN if the metric is not a sum over features, or if no row is scored.
    """
    encoder = dataset.encoder
    p = dataset.space.p
    if not (encoder.is_separable_by_feature and len(get_clusters(dataset))):
        return np.full(len(dataset.rows.features), np.nan)
    single_cluster_dataset = relabel_as_single_cluster(dataset)
    centroid = compute_centroids(single_cluster_dataset)

    def sum_chunk_terms(chunk: Rows) -> Floats:
        differences = centroid.compute_row_differences(encoder.encode(chunk), chunk)  # (terms, rows)
        differences = np.abs(np.nan_to_num(differences))
        if p > _CHEBYSHEV_P_THRESHOLD:
            terms = np.where(differences == differences.max(axis=0), differences, 0)
        else:
            terms = differences**p
        row_weights = 1.0 if chunk.weights is None else chunk.weights
        scored_weights = np.where(chunk.cluster_ids >= 0, row_weights, 0.0)
        return np.einsum("ij,j->i", terms, scored_weights)

    term_sums = compute_scored_clusters(single_cluster_dataset).source.reduce(Reduction(sum_chunk_terms, np.add))
    feature_sums = np.bincount(encoder.term_feature_indices, term_sums)
    return feature_sums / feature_sums.sum()


def _compute_label_associations(dataset: Dataset) -> Floats:
    """Return the association of each feature with the label. Numeric features are binned by quantile.

    A feature with several axes gets the maximum over its axes.
    """
    rows = dataset.rows
    total_weight = compute_group_weights(dataset)[0]
    # With the square root, both the number of bins and the rows per bin grow with the frame.
    bin_count = int(np.clip(np.sqrt(total_weight) / 2, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    bin_edges = compute_bin_edges(rows, bin_count)

    def compute_axis_association(axis: int) -> float:
        bin_indices = assign_bins(rows.get_axis(axis), bin_edges[axis])
        return _compute_association(rows, bin_indices, bin_count)

    associations = []
    for column, axes in rows.feature_slices:
        if column.is_coded:
            associations.append(_compute_association(rows, column.values, len(column.categories)))
        else:
            associations.append(max(map(compute_axis_association, range(axes.start, axes.stop))))
    return np.array(associations)


def _compute_association(rows: Rows, codes: Ints, code_count: int) -> float:
    """Return the proportion of the label's entropy that `codes` explains beyond chance, or NaN for a single cluster.

    `codes` holds a value below `code_count` for each of `rows`. A missing value (-1) counts as a category.
    """
    roles = {
        "label": rows.roles["label"].mask_noise(),
        "truth": Column("", NOMINAL, codes + 1, categories=np.arange(code_count + 1)),
    }
    table = ContingencyTable(replace(rows, features=[], roles=dict(roles.items())))
    if len(table.clusters) < 2:
        return np.nan
    entropy = table.compute_entropy(table.clusters)[0]
    expected_information = compute_expected_mutual_information(table)[0]
    excess_information = table.mutual_information[0] - expected_information
    # For an identifier column the expected information equals the entropy. The lower bound avoids 0 / 0.
    max_excess_information = max(entropy - expected_information, entropy / 2)
    return float(excess_information / max_excess_information)
