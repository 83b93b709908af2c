"""The inputs and outputs that all pairwise algorithms share."""

from copy import deepcopy
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import compute_segment_ids, repeat_as_rows, sizes_to_bounds, split_range
from frameclust.engine import kernels
from frameclust.engine.kernel_types import (
    DISTANCE_SUM,
    EMPTY_PAIR_STATISTICS,
    EMPTY_ROW_ACCUMULATOR,
    MAX_DISTANCE,
    MIN_DISTANCE,
    PAIR_COUNT,
    Points,
    RowMembership,
)
from frameclust.engine.space import Space
from frameclust.support import pool
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

_SUMS_PER_TASK = 1 << 19  # accumulating this many distance sums takes 1 to 2 ms
_ACCUMULATOR_ROWS_PER_TASK = 1 << 17  # row accumulators initialized per task; page faults make this take 1 to 2 ms, too


class PairStatistic(Flag):
    """The requested statistics of the pairwise distances. They are declared together, so that one pass computes all."""

    NONE = 0
    SILHOUETTES = auto()
    MEDOIDS = auto()
    CENTERS = auto()  # medoids, if the metric has no centroids
    NEAREST_CLUSTERS = auto()  # row counts by nearest other cluster, which follow from SILHOUETTES
    DISTANCE_SUMS = auto()  # within each cluster, and from each cluster to all others
    SQUARED_DISTANCE_SUMS = auto()
    DIAMETERS = auto()
    SEPARATIONS = auto()
    CLUSTER_PAIR_SUMS = auto()  # the distance sum for each pair of clusters
    CLUSTER_PAIR_EXTREMES = auto()  # the minimum and maximum distance for each pair of clusters


# The statistics that follow from the row accumulators alone.
_ROW_STATISTICS = PairStatistic.SILHOUETTES | PairStatistic.MEDOIDS
# The statistics that follow from the sum of the distances from each row to each cluster.
SUM_STATISTICS = _ROW_STATISTICS | PairStatistic.DISTANCE_SUMS | PairStatistic.CLUSTER_PAIR_SUMS
EXTREME_STATISTICS = PairStatistic.DIAMETERS | PairStatistic.SEPARATIONS


class ClusterCoverage(NamedTuple):
    """Whether a block contains complete clusters, or only a part of one cluster."""

    has_complete_clusters: bool = True
    partial_cluster: int = 0  # otherwise: the cluster of the block's rows
    ends_cluster: bool = True  # and whether the block is the last part of that cluster


@dataclass
class RowBlock:
    """Encoded rows sorted by cluster id. Cluster ids ascend with the group index."""

    points: Points
    cluster_ids: Ints
    weights: Floats
    coverage: ClusterCoverage = ClusterCoverage()  # noqa: RUF009

    @cached_property
    def membership(self) -> RowMembership:
        """The clusters and weights in the form that the kernels read."""
        ends_cluster = np.empty(len(self.cluster_ids), bool)
        ends_cluster[:-1] = self.cluster_ids[1:] != self.cluster_ids[:-1]
        ends_cluster[-1:] = self.coverage.has_complete_clusters
        return RowMembership(self.cluster_ids, self.weights, ends_cluster)

    @cached_property
    def cluster_bounds(self) -> Ints:
        """The first row of each cluster, followed by the row count."""
        inner_bounds = self.membership.ends_cluster[:-1].nonzero()[0] + 1
        return np.concatenate([[0], inner_bounds, [len(self.cluster_ids)]])

    def slice_rows(self, rows: slice) -> RowBlock:
        """Return the block of `rows`, which must be either complete clusters or a part of one cluster."""
        ends_cluster = self.membership.ends_cluster
        starts_at_boundary = rows.start == 0 or bool(ends_cluster[rows.start - 1])
        stops_at_boundary = bool(ends_cluster[rows.stop - 1])
        coverage = ClusterCoverage(
            has_complete_clusters=starts_at_boundary and stops_at_boundary,
            partial_cluster=int(self.cluster_ids[rows.start]),
            ends_cluster=stops_at_boundary,
        )
        return RowBlock(self.points.take(rows), self.cluster_ids[rows], self.weights[rows], coverage)


@dataclass
class ClusterSegments:
    """The rows of one or two blocks, divided into segments of consecutive rows of one cluster."""

    space: Space
    points: Points
    weights: Floats  # per row
    bounds: Ints  # the first row of each segment, then the row count
    cluster_ids: Ints  # per segment

    @classmethod
    def from_blocks(cls, space: Space, blocks: list[RowBlock]) -> ClusterSegments:
        """Concatenate `blocks`. A cluster with rows in two blocks becomes two segments."""
        bounds = sizes_to_bounds(np.concatenate([np.diff(block.cluster_bounds) for block in blocks]))
        cluster_ids = np.concatenate([block.cluster_ids[block.cluster_bounds[:-1]] for block in blocks])
        if len(blocks) == 1:
            return cls(space, blocks[0].points, blocks[0].weights, bounds, cluster_ids)
        points = Points.concatenate([block.points for block in blocks])
        weights = np.hstack([block.weights for block in blocks])
        return cls(space, points, weights, bounds, cluster_ids)

    def __len__(self) -> int:
        return len(self.cluster_ids)

    @cached_property
    def segment_ids(self) -> Ints:
        """The segment index of each row."""
        return compute_segment_ids(self.bounds)


def create_row_accumulators(row_count: int) -> Floats:
    """Return the (fields, `row_count`) accumulators of rows that have not received any distance."""
    if row_count <= _ACCUMULATOR_ROWS_PER_TASK:
        return repeat_as_rows(EMPTY_ROW_ACCUMULATOR, row_count)
    accumulators = np.empty((len(EMPTY_ROW_ACCUMULATOR), row_count))

    def initialize_rows(rows: slice) -> None:
        accumulators[:, rows] = EMPTY_ROW_ACCUMULATOR[:, None]

    pool.run_tasks(initialize_rows, split_range(row_count, _ACCUMULATOR_ROWS_PER_TASK))
    return accumulators


def _merge_statistics(target: Floats, source: Floats) -> None:
    """Merge the (fields, entries) pair statistics `source` into `target`."""
    target[:MIN_DISTANCE] += source[:MIN_DISTANCE]  # the additive fields
    target[MIN_DISTANCE] = np.minimum(target[MIN_DISTANCE], source[MIN_DISTANCE])
    target[MAX_DISTANCE] = np.maximum(target[MAX_DISTANCE], source[MAX_DISTANCE])


class ClusterPairAccumulator:
    """Per-cluster statistics of pairwise distances, in encoded units.

    `group_bounds` contains the first cluster id of each group, then the cluster count. A row paired with itself counts
    as half a pair at distance 0. The per-cluster arrays exist only if `has_cluster_statistics` is True.
    With `has_sampling_weights`, a row is one observation; otherwise it stands for as many equal rows as its weight.
    """

    def __init__(self, group_bounds: Ints, statistics: PairStatistic, has_sampling_weights: bool = False) -> None:
        self.has_sampling_weights = has_sampling_weights
        self.statistics = statistics
        self.group_bounds = group_bounds
        self.has_cluster_statistics = statistics not in _ROW_STATISTICS
        self.cluster_pair_table: Floats | None = None  # one flattened square matrix per group
        if not self.has_cluster_statistics:
            return
        cluster_count = group_bounds[-1]
        self.within_cluster = repeat_as_rows(EMPTY_PAIR_STATISTICS, cluster_count)
        self.between_clusters = repeat_as_rows(EMPTY_PAIR_STATISTICS, cluster_count)
        self._row_origins: Ints = np.empty(0, np.int64)
        if statistics & (PairStatistic.CLUSTER_PAIR_SUMS | PairStatistic.CLUSTER_PAIR_EXTREMES):
            self._allocate_cluster_pair_table()

    def _allocate_cluster_pair_table(self) -> None:
        """Allocate `cluster_pair_table`, which stores the clusters a and b at the index `_row_origins[a] + b`."""
        cluster_counts = np.diff(self.group_bounds)
        require_memory(
            64 * (cluster_counts**2).sum(),
            f"A table of {cluster_counts.max():,} x {cluster_counts.max():,} clusters",
            "summary() gives each cluster's separation and nearest cluster.",
        )
        row_bounds = sizes_to_bounds(cluster_counts.repeat(cluster_counts))
        self._row_origins = row_bounds[:-1] - self.group_bounds[:-1].repeat(cluster_counts)
        self.cluster_pair_table = repeat_as_rows(EMPTY_PAIR_STATISTICS, row_bounds[-1])

    @property
    def has_several_groups(self) -> bool:
        """Whether the clusters belong to more than one group."""
        return len(self.group_bounds) > 2

    def add_tables(self, tables: Ints, pair_statistics: Floats) -> None:
        """Merge the flattened (left clusters, right clusters) tables in `pair_statistics`, which count each pair once.

        Each row of `tables` is (first left cluster, left cluster count, first right cluster, right cluster count).
        """
        # Without a table, the kernel still needs an array of the same type, but does not access it.
        pair_table = self.within_cluster if self.cluster_pair_table is None else self.cluster_pair_table
        kernels.pair_reduction.merge_pair_tables(
            tables,
            pair_statistics,
            self.within_cluster,
            self.between_clusters,
            pair_table,
            self._row_origins,
        )

    def merge(self, other: ClusterPairAccumulator) -> ClusterPairAccumulator:
        """Return the statistics of the row pairs of both `self` and `other`, which must have the same clusters."""
        merged = deepcopy(self)
        if not self.has_cluster_statistics:
            return merged
        _merge_statistics(merged.within_cluster, other.within_cluster)
        _merge_statistics(merged.between_clusters, other.between_clusters)
        if merged.cluster_pair_table is not None and other.cluster_pair_table is not None:
            _merge_statistics(merged.cluster_pair_table, other.cluster_pair_table)
        return merged

    def with_extremes(self, extremes: ClusterPairAccumulator) -> ClusterPairAccumulator:
        """Return these statistics with the diameters and separations of `extremes`, from the same row pairs."""
        if not self.has_cluster_statistics:
            return extremes
        combined = deepcopy(self)
        combined.within_cluster[MAX_DISTANCE] = extremes.within_cluster[MAX_DISTANCE]
        combined.between_clusters[MIN_DISTANCE] = extremes.between_clusters[MIN_DISTANCE]
        return combined

    def add_distance_sums(
        self,
        row_accumulators: Floats,
        cluster_ids: Ints,
        weights: Floats,
        first_cluster: int,
        sums: Floats,
        counts: Floats,
        has_complete_clusters: bool = True,
    ) -> None:
        """Add the distance `sums` of some rows to their `row_accumulators` and to the per-cluster statistics.

        `cluster_ids` and `weights` describe the rows. `sums` and `counts` are (rows, clusters), for the clusters
        from `first_cluster`. If `has_complete_clusters` is False, they cover only a part of that one cluster.
        """
        column_count = sums.shape[1]
        kernel = kernels.pair_reduction.accumulate_distance_sums

        def accumulate_rows(rows: slice) -> None:
            kernel(
                row_accumulators, rows.start, rows.stop, cluster_ids, sums, counts, first_cluster, has_complete_clusters
            )

        pool.run_tasks(accumulate_rows, split_range(len(cluster_ids), max(1, _SUMS_PER_TASK // column_count)))
        if not self.statistics & (PairStatistic.DISTANCE_SUMS | PairStatistic.CLUSTER_PAIR_SUMS):
            return
        cluster_count = self.group_bounds[-1]
        table_indices = (cluster_ids[:, None] * column_count + np.arange(column_count)).ravel()
        table = repeat_as_rows(EMPTY_PAIR_STATISTICS, cluster_count * column_count)
        for field, values in ((DISTANCE_SUM, sums), (PAIR_COUNT, counts)):
            # Halved, because each pair occurs once for each of its rows.
            table[field] = np.bincount(table_indices, (values * weights[:, None]).ravel(), table.shape[1]) / 2
        self.add_tables(np.array([[0, cluster_count, first_cluster, column_count]]), table)
