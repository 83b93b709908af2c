"""The clusters that the label defines in each group, and the rows that the metric excludes from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.counts import KeyCounts
from frameclust.data.rows import Rows
from frameclust.data.segments import combine_codes, compute_segment_ids, count_codes, reduce_segments, sum_segments
from frameclust.data.source import Reduction, Source, combine_reductions
from frameclust.metrics.encoder import STATUS_SCORED
from frameclust.reductions.dataset import Dataset, cache_statistic
from frameclust.support.typing import Array, Floats, Ints

_STATUS_COUNT = 3  # STATUS_SCORED, STATUS_SPARSE and STATUS_UNDEFINED
NO_EXCLUDED_ROWS = np.zeros(_STATUS_COUNT, np.int64)


@dataclass
class Clusters:
    """The clusters of all groups, sorted by group and then by label. A cluster's ID is its index in that order."""

    labels: Column  # one value per cluster
    sizes: Floats  # the total row weight of each cluster
    bounds: Ints  # group g has the cluster IDs in range(bounds[g], bounds[g + 1])
    # With sampling weights: the (2, clusters) counts of rows and sums of squared weights.
    sampling_totals: Floats | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def group_ids(self) -> Ints:
        """The group ID of each cluster."""
        return compute_segment_ids(self.bounds)

    @cached_property
    def cluster_counts(self) -> Ints:
        """The number of clusters in each group."""
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def row_counts(self) -> Floats:
        """The total weight of the clustered rows in each group."""
        return self.sum_by_group(self.sizes)

    @property
    def has_sampling_weights(self) -> bool:
        """Whether `sizes` are sums of sampling weights, not of frequencies."""
        return self.sampling_totals is not None

    @property
    def observation_counts(self) -> Floats:
        """The number of observations in each cluster. It equals `sizes` unless the weights are sampling weights."""
        return self.sizes if self.sampling_totals is None else self.sampling_totals[0]

    @property
    def self_pair_weights(self) -> Floats:
        """The total weight of the pairs of an observation with itself, in each cluster."""
        return self.sizes if self.sampling_totals is None else self.sampling_totals[1]

    def get_observation_weights(self, row_weights: Floats) -> Floats | float:
        """Return the weight of one observation of each row with `row_weights`: 1 if those are frequencies."""
        return row_weights if self.has_sampling_weights else 1.0

    def to_reported_sizes(self, sizes: Floats) -> Array:
        """Return the total weights `sizes` for a result table: as integers, unless they sum sampling weights."""
        return sizes if self.has_sampling_weights else sizes.astype(np.int64)

    def sum_by_group(self, values: Array) -> Floats:
        """Sum `values`, one per cluster along the last axis, over each group."""
        return sum_segments(values, self.bounds)

    def reduce_by_group(self, ufunc: np.ufunc, values: Floats) -> Floats:
        """Reduce `values`, one per cluster, over each group with `ufunc`. A group without clusters gives NaN."""
        return reduce_segments(ufunc, values, self.bounds, np.nan)

    def get_labels(self, cluster_ids: Ints) -> Column:
        """Return the label of each of `cluster_ids`, or null for an ID that is -1 or past the last cluster."""
        codes = np.append(self.labels.values, -1)
        indices = np.where(cluster_ids < len(self), cluster_ids, -1)
        return self.labels.with_values(codes[indices])


class ClusteredSource(NamedTuple):
    """Clusters, and a source whose rows have `cluster_ids`."""

    clusters: Clusters
    source: Source
    excluded_row_counts: Ints = NO_EXCLUDED_ROWS  # the number of labeled rows with each status


@cache_statistic
def compute_labeled_clusters(dataset: Dataset) -> ClusteredSource:
    """Return the clusters of all labeled rows of `dataset`, regardless of the metric."""
    source = dataset.source
    key_counts = source.reduce(build_label_count_reduction(source))
    return _assign_cluster_ids(source, _compute_cluster_keys, key_counts)


def build_label_count_reduction(source: Source) -> Reduction[KeyCounts]:
    """Return the reduction that `compute_labeled_clusters` needs from `source`."""
    return replace(_make_key_count_reduction(source, _compute_cluster_keys), cache_key="label_counts")


@cache_statistic
def compute_scored_clusters(dataset: Dataset) -> ClusteredSource:
    """Return the clusters of the labeled rows of `dataset` that the metric does not exclude."""
    if not dataset.encoder.may_exclude_rows:
        return compute_labeled_clusters(dataset)
    source = compute_source_with_status(dataset)
    key_reduction = _make_key_count_reduction(source, _compute_scored_cluster_keys)
    status_reduction = Reduction[Ints](_count_labeled_statuses, np.add)
    key_counts, status_counts = source.reduce(combine_reductions([key_reduction, status_reduction]))
    clustered_source = _assign_cluster_ids(source, _compute_scored_cluster_keys, key_counts)
    return clustered_source._replace(excluded_row_counts=status_counts)


def get_clusters(dataset: Dataset) -> Clusters:
    """Return the clusters of the scored rows. Every per-cluster distance statistic is in their order."""
    return compute_scored_clusters(dataset).clusters


@cache_statistic
def compute_source_with_status(dataset: Dataset) -> Source:
    """Return the source of `dataset` with each row's status code in the role "status"."""
    return dataset.source.with_computed_role("status", dataset.encoder.compute_row_status)


def get_row_statuses(dataset: Dataset) -> Ints:
    """Return the status code of each row of an in-memory `dataset`."""
    if not dataset.encoder.may_exclude_rows:
        return np.zeros(dataset.rows.row_count, np.int8)  # STATUS_SCORED is 0
    return compute_source_with_status(dataset).roles["status"].values


def count_excluded_rows(dataset: Dataset) -> Ints:
    """Count the rows of `dataset` with each status, labeled or not."""
    if not dataset.encoder.may_exclude_rows:
        return NO_EXCLUDED_ROWS
    reduction = Reduction[Ints](lambda rows: count_codes(rows.roles["status"].values, _STATUS_COUNT), np.add)
    return compute_source_with_status(dataset).reduce(reduction)


def compute_group_weights(dataset: Dataset) -> Floats:
    """Return the total row weight of each group of `dataset`, including the rows that are not scored."""

    def sum_weights(rows: Rows) -> Floats:
        if rows.weights is None:
            return np.diff(rows.bounds).astype(float)
        return sum_segments(rows.weights, rows.bounds)

    return dataset.source.reduce(Reduction(sum_weights, np.add, min_chunk_rows=dataset.source.row_count))


def relabel_as_single_cluster(dataset: Dataset) -> Dataset:
    """Return `dataset` with the labeled rows of each group in a single cluster."""

    def make_constant_label(rows: Rows) -> Column:
        label = rows.roles["label"].mask_noise()
        codes = np.minimum(label.values, 0)  # unlabeled rows keep -1
        return Column(label.name, label.kind, codes, categories=np.arange(1))

    return dataset.with_label(make_constant_label)


def _compute_cluster_keys(rows: Rows, scored_only: bool = False) -> Ints:
    """Return each row's flat (group, label) key, or -1 if it is unlabeled or has zero weight.

    With `scored_only`, the rows that the metric excludes also get -1.
    """
    label = rows.roles["label"].mask_noise()
    codes = label.values
    if rows.weights is not None:
        codes = np.where(rows.weights > 0, codes, -1)
    if scored_only:
        codes = np.where(rows.roles["status"].values == STATUS_SCORED, codes, -1)
    if rows.group_count == 1:
        return codes
    return combine_codes(rows.group_ids, codes, len(label.categories))


def _compute_scored_cluster_keys(rows: Rows) -> Ints:
    """Return the flat (group, label) key of each scored row, and -1 for all other `rows`."""
    return _compute_cluster_keys(rows, scored_only=True)


def _count_labeled_statuses(rows: Rows) -> Ints:
    """Count the labeled `rows` of positive weight that have each status."""
    is_labeled = _compute_cluster_keys(rows) >= 0
    return count_codes(rows.roles["status"].values[is_labeled], _STATUS_COUNT)


def _make_key_count_reduction(source: Source, compute_keys: Callable[[Rows], Ints]) -> Reduction[KeyCounts]:
    """Return a reduction that sums the row weights of `source` by the keys from `compute_keys`."""
    key_count = source.group_count * len(source.roles["label"].categories)

    def count_keys(rows: Rows) -> KeyCounts:
        return KeyCounts.from_keys(compute_keys(rows), key_count, rows.weights)

    return Reduction(count_keys, KeyCounts.merge, min_chunk_rows=source.row_count)


def _assign_cluster_ids(source: Source, compute_keys: Callable[[Rows], Ints], key_counts: KeyCounts) -> ClusteredSource:
    """Create one cluster per key in `key_counts`, and assign the rows of `source` to them by `compute_keys`."""
    label = source.roles["label"]
    label_count = len(label.categories)
    key_count = source.group_count * label_count
    cluster_count = len(key_counts.keys)

    def assign_rows(rows: Rows) -> Rows:
        keys = compute_keys(rows)
        if cluster_count == key_count:  # every key occurs, so the keys are already consecutive
            cluster_ids = keys
        else:
            cluster_ids = key_counts.look_up_values(np.arange(cluster_count), keys, key_count, -1)
        return rows.with_clusters(cluster_ids.astype(np.int64, copy=False))

    if source.group_count == 1:
        bounds = np.array([0, cluster_count])
        label_codes = key_counts.keys
    else:
        bounds = key_counts.keys.searchsorted(np.arange(source.group_count + 1) * label_count)
        label_codes = key_counts.keys % max(label_count, 1)
    source = source.map(assign_rows)
    clusters = Clusters(label.with_values(label_codes), key_counts.weights, bounds)
    if source.template.has_sampling_weights:
        clusters.sampling_totals = source.reduce(Reduction(partial(sum_sampling_totals, cluster_count), np.add))
    return ClusteredSource(clusters, source)


def sum_sampling_totals(cluster_count: int, rows: Rows) -> Floats:
    """Return the `Clusters.sampling_totals` of `rows`."""
    row_counts = count_codes(rows.cluster_ids, cluster_count)
    squared_weight_sums = count_codes(rows.cluster_ids, cluster_count, np.asarray(rows.weights) ** 2)
    return np.array([row_counts, squared_weight_sums], float)
