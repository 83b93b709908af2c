"""Bootstrap stability of each cluster (Hennig, 2007)."""

from dataclasses import replace
from functools import partial

import numpy as np

from frameclust.clustering.center_clustering import InfeasibleClusterCountError
from frameclust.clustering.methods import ClusteringMethod
from frameclust.data.counts import KeyCounts
from frameclust.data.segments import combine_codes, count_codes, to_divisors
from frameclust.data.table import NamedColumns, Table
from frameclust.engine import distance_matrix
from frameclust.frames.resolver import InputRequirement
from frameclust.reductions.clusters import count_excluded_rows
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import Query
from frameclust.support import pool
from frameclust.support.typing import Floats, Ints

# Larger resamples run one at a time, which needs less memory. Each then uses the threads for its own passes.
_MAX_CONCURRENT_RESAMPLE_ROWS = 50_000


def build_stability_query(k: int, method: ClusteringMethod, resamples: int) -> Query:
    """Return the query for the size and the stability of each of `k` clusters.

    The stability is the mean, over `resamples` bootstrap samples, of the Jaccard index with the most similar cluster.
    """
    formula = partial(_compute_stability_table, k=k, method=method, resample_count=resamples)
    return Query(formula, InputRequirement.FITTED_METRIC, requires_all_rows=True)


def _compute_stability_table(dataset: Dataset, k: int, method: ClusteringMethod, resample_count: int) -> Table:
    """Compute the table that `build_stability_query` describes."""
    dataset = method.apply_feature_weights(dataset)
    rows = dataset.rows
    labels = method.build_labeler(dataset)(k) if rows.row_count else np.arange(0)
    cluster_count = int(labels.max(initial=-1)) + 1
    sizes = count_codes(labels, cluster_count, rows.weights)
    if not rows.has_sampling_weights:
        sizes = sizes.astype(np.int64)

    mean_jaccard = np.empty(0)
    if cluster_count:
        generators = np.random.default_rng(method.seed).spawn(resample_count)
        threaded = rows.row_count <= _MAX_CONCURRENT_RESAMPLE_ROWS and distance_matrix.is_thread_safe(dataset.space)
        score_resample = partial(_score_bootstrap_sample, dataset, method, k, labels)
        jaccard_by_resample = list(pool.map_tasks(score_resample, generators, threaded=threaded))
        mean_jaccard = np.ma.masked_invalid(jaccard_by_resample).mean(axis=0).filled(np.nan)

    columns: NamedColumns = [("rows", sizes), ("jaccard", mean_jaccard)]
    keys: NamedColumns = [("cluster", np.arange(cluster_count))]
    group_ids = np.zeros(cluster_count, np.int64)
    return Table(group_ids, columns, keys, excluded_row_counts=count_excluded_rows(dataset))


def _score_bootstrap_sample(
    dataset: Dataset, method: ClusteringMethod, k: int, labels: Ints, rng: np.random.Generator
) -> Floats:
    """Cluster one bootstrap sample, and return the maximum Jaccard index of each cluster in `labels`.

    The indices are computed on the drawn rows. A cluster without a drawn row gets NaN.
    """
    rows = dataset.rows
    weights = rows.get_weights(np.arange(rows.row_count))
    observation_counts = weights if rows.observation_counts is None else rows.observation_counts
    draw_counts = rng.multinomial(int(observation_counts.sum()), observation_counts / observation_counts.sum())
    observation_weights = weights / to_divisors(observation_counts)
    resampled_rows = replace(rows, weights=draw_counts * observation_weights)
    resample = Dataset(resampled_rows, dataset.metric_spec, positions=dataset.positions, encoder_dataset=dataset)
    reseeded_method = replace(method, seed=int(rng.integers(2**32)))
    try:
        resample_labels = reseeded_method.build_labeler(resample)(k)
    except InfeasibleClusterCountError:  # too few distinct rows were drawn
        return np.full(labels.max() + 1, np.nan)
    drawn_weights = np.minimum(draw_counts, observation_counts) * observation_weights  # repeated draws count once
    return _compute_max_jaccard(labels, resample_labels, drawn_weights)


def _compute_max_jaccard(labels: Ints, other_labels: Ints, weights: Floats) -> Floats:
    """Return each cluster's maximum Jaccard index with a cluster of `other_labels`; NaN if its `weights` sum to 0."""
    cluster_count = labels.max() + 1
    other_count = other_labels.max(initial=0) + 1
    sizes = count_codes(labels, cluster_count, weights)
    other_sizes = count_codes(other_labels, other_count, weights)
    pair_codes = combine_codes(labels, other_labels, other_count)
    intersections = KeyCounts.from_keys(pair_codes, cluster_count * other_count, weights)
    cluster_ids, other_ids = np.divmod(intersections.keys, other_count)
    union_sizes = sizes[cluster_ids] + other_sizes[other_ids] - intersections.weights
    max_jaccard = np.where(sizes > 0, 0, np.nan)
    np.maximum.at(max_jaccard, cluster_ids, intersections.weights / union_sizes)
    return max_jaccard
