"""The statistics of the fitted clusters that a model keeps. One pass over the rows computes all of them."""

from typing import NamedTuple

import numpy as np

from frameclust.clustering.fitted_model import ChunkLabeler, ChunkMeasurer
from frameclust.data.counts import KeyCounts
from frameclust.data.rows import Rows
from frameclust.data.segments import bounds_to_slices, combine_codes, count_codes
from frameclust.data.source import Reduction, Source
from frameclust.engine.cluster_sums import ClusterMoments
from frameclust.reductions.cluster_aggregates import ClusterAggregates
from frameclust.reductions.clusters import NO_EXCLUDED_ROWS
from frameclust.reductions.column_aggregates import build_column_aggregate_reduction
from frameclust.reductions.dataset import Dataset
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS
from frameclust.support.typing import Bools, Floats, Ints

_OUTLIER_QUANTILE = 0.99
# A distance is binned by the exponent and the first 10 mantissa bits of its float64, so bins are at most 0.1% wide.
# The histogram, unlike a sample, does not depend on the order or the partitioning of the rows.
_DROPPED_MANTISSA_BITS = 42
_BIN_COUNT = 1 << (63 - _DROPPED_MANTISSA_BITS)
_MANTISSA_MASK = (1 << (52 - _DROPPED_MANTISSA_BITS)) - 1
MIN_AVERAGED_ROWS = 3  # a mean of fewer is a row's value, or reveals it to whoever knows the other


class ClusterSummary(NamedTuple):
    """Mergeable statistics, by cluster code."""

    sizes: Floats
    observation_counts: Floats  # unlike `sizes`, they do not count sampling weights
    distance_histogram: KeyCounts  # keyed by code * `_BIN_COUNT` + bin
    aggregates: ClusterAggregates  # of the rows that form each center
    observation_moments: ClusterMoments  # of the same rows, without sampling weights
    excluded_row_counts: Ints

    def merge(self, other: ClusterSummary) -> ClusterSummary:
        """Return the summary of the rows of both `self` and `other`."""
        return ClusterSummary(
            self.sizes + other.sizes,
            self.observation_counts + other.observation_counts,
            self.distance_histogram.merge(other.distance_histogram),
            self.aggregates.merge(other.aggregates),
            self.observation_moments.merge(other.observation_moments),
            self.excluded_row_counts + other.excluded_row_counts,
        )

    def compute_outlier_distances(self) -> Floats:
        """Return the upper edge of the bin that has each cluster's `_OUTLIER_QUANTILE` of the distances."""
        codes, bins = np.divmod(self.distance_histogram.keys, _BIN_COUNT)
        quantile_bins = np.zeros(len(self.sizes), np.int64)
        for code, entries in enumerate(bounds_to_slices(codes.searchsorted(np.arange(len(self.sizes) + 1)))):
            cumulative_weights = self.distance_histogram.weights[entries].cumsum()
            if len(cumulative_weights):
                quantile_index = cumulative_weights.searchsorted(_OUTLIER_QUANTILE * cumulative_weights[-1])
                quantile_bins[code] = bins[entries][quantile_index]
            if len(cumulative_weights) == 1:  # this may be the distance of a single row, so keep only its exponent
                quantile_bins[code] |= _MANTISSA_MASK
        # The margin allows for the rounding error of a distance that is computed again.
        return ((quantile_bins + 1) << _DROPPED_MANTISSA_BITS).view(float) * (1 + 1e-9)


def summarize_clusters(
    dataset: Dataset, cluster_count: int, measure_rows: ChunkMeasurer, assign_medoid_labels: ChunkLabeler | None
) -> ClusterSummary:
    """Summarize the clusters that `measure_rows` assigns. With `assign_medoid_labels`, only medoids are aggregated."""
    encoder = dataset.encoder
    aggregation = build_column_aggregate_reduction(dataset.source, cluster_count)

    def summarize_chunk(rows: Rows) -> ClusterSummary:
        codes, distances = measure_rows(rows)
        if rows.weights is not None:
            codes = np.where(rows.weights > 0, codes, -1)
        member_codes = codes if assign_medoid_labels is None else assign_medoid_labels(rows)
        excluded_row_counts = NO_EXCLUDED_ROWS
        if encoder.may_exclude_rows:
            excluded_row_counts = count_codes(encoder.compute_row_status(rows), len(NO_EXCLUDED_ROWS))
        aggregates = aggregation.map_chunk(rows.with_clusters(member_codes))
        observation_moments = aggregates.moments
        if rows.has_sampling_weights:
            observation_moments = compute_observation_moments(rows, member_codes, cluster_count)
        return ClusterSummary(
            count_codes(codes, cluster_count, rows.weights),
            count_codes(codes, cluster_count, rows.observation_counts),
            _count_distance_bins(codes, distances, cluster_count, rows.weights),
            aggregates,
            observation_moments,
            excluded_row_counts,
        )

    return dataset.source.reduce(Reduction(summarize_chunk, ClusterSummary.merge, aggregation.min_chunk_rows))


def _count_distance_bins(codes: Ints, distances: Floats, cluster_count: int, weights: Floats | None) -> KeyCounts:
    """Return the `distance_histogram` of some rows. Counting within the range of the occupied bins needs no sort."""
    bins = np.abs(distances).view(np.int64) >> _DROPPED_MANTISSA_BITS
    is_counted = (codes >= 0) & ~np.isnan(distances)
    first_bin = bins.min(initial=_BIN_COUNT, where=is_counted)
    local_bins = np.where(is_counted, bins - first_bin, -1)
    local_bin_count = int(local_bins.max(initial=0)) + 1
    local_keys = combine_codes(codes, local_bins, local_bin_count)
    counts = KeyCounts.from_keys(local_keys, cluster_count * local_bin_count, weights)
    key_codes, key_bins = np.divmod(counts.keys, local_bin_count)
    return KeyCounts(key_codes * _BIN_COUNT + first_bin + key_bins, counts.weights)


def compute_observation_moments(rows: Rows, codes: Ints, cluster_count: int) -> ClusterMoments:
    """Return the moments of the unscaled coordinates of `rows` by cluster, counting each observation once."""
    return ClusterMoments.from_coordinates(rows.get_coordinate_blocks(), codes, rows.observation_counts, cluster_count)


def find_private_cells(source: Source, moments: ClusterMoments, observation_counts: Floats) -> Bools:
    """Return the (features, clusters) mask of the centroid entries that are the value of a few identifiable rows.

    Such an entry averages under `MIN_AVERAGED_ROWS` values, or under `MIN_DISCLOSURE_ROWS` equal ones.
    """
    is_private = np.empty((len(source.features), len(observation_counts)), bool)
    for feature_index, (column, axes) in enumerate(source.feature_slices):
        value_counts = moments.counts[axes.start] if column.axis_count else observation_counts
        is_constant = bool(column.axis_count) & ~(moments.squared_deviation_sums[axes] > 0).any(axis=0)
        min_value_counts = np.where(is_constant, MIN_DISCLOSURE_ROWS, MIN_AVERAGED_ROWS)
        is_private[feature_index] = (value_counts > 0) & (value_counts < min_value_counts)
    return is_private
