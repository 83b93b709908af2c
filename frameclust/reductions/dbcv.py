"""The density sparseness and density separation of each cluster (Moulavi et al., 2014)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.segments import bounds_to_slices, count_codes, sizes_to_bounds
from frameclust.data.source import Source, make_list_reduction
from frameclust.engine import distance_matrix
from frameclust.engine.hierarchy import reachability
from frameclust.engine.hierarchy.merge_tree import find_distinct_points
from frameclust.engine.kernel_types import Points
from frameclust.engine.neighbors.search import TIE_TOLERANCE, argsort_with_tolerance
from frameclust.engine.space import Space
from frameclust.metrics.encoder import RowEncoder
from frameclust.reductions.clusters import compute_scored_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.support import pool
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

_MAX_THREADED_CLUSTER_ROWS = 8192  # a larger cluster runs on the calling thread, so that Ctrl-C can interrupt it
_PEAK_COPY_COUNT = 4  # copies of the encoded rows at peak memory use


class ClusterDensities(NamedTuple):
    """The DBCV terms of the clusters with at least two rows. Distances are not squared."""

    sizes: Floats
    sparseness: Floats  # the longest internal edge of the cluster's minimum spanning tree
    separation: Floats  # the minimum mutual reachability distance from its internal nodes to those of another cluster


class _InternalNodes(NamedTuple):
    """The nodes of degree 2 or more in a cluster's minimum spanning tree."""

    points: Points
    core_distances: Floats
    sparseness: float


def compute_cluster_densities(dataset: Dataset, dimension_count: int) -> ClusterDensities:
    """Return the DBCV terms of `dataset`, with `dimension_count` as the exponent d of the all-points core distance.

    The rows of a Dask frame are gathered on the client.
    """
    clusters, source, _ = compute_scored_clusters(dataset)
    space = dataset.space
    # DBCV is defined on squared distances, so a space that would take a square root skips it.
    if space.takes_root and not space.is_angular:
        space = space.surrogate_space
    is_squared = space is not dataset.space
    non_singleton_ids = np.flatnonzero(clusters.observation_counts > 1)
    if len(non_singleton_ids) < 2:
        return ClusterDensities(np.empty(0), np.empty(0), np.empty(0))
    peak_bytes = 8 * _PEAK_COPY_COUNT * source.row_count * len(space.missing_rule.term_weights)
    require_memory(peak_bytes, f"dbcv on {source.row_count:,} rows", "Score a sample.")

    points, cluster_ids, weights = _gather_cluster_rows(source, dataset.encoder, non_singleton_ids)
    # Sorting by value within each cluster makes the result independent of the input row order.
    order = np.lexsort([*_rank_nominal_values(source, points), *points.coordinates, cluster_ids])
    row_counts = count_codes(cluster_ids, len(clusters))[non_singleton_ids]
    member_indices = [order[row_slice] for row_slice in bounds_to_slices(sizes_to_bounds(row_counts))]

    threaded = distance_matrix.is_thread_safe(space) and int(row_counts.max()) <= _MAX_THREADED_CLUSTER_ROWS
    exponent = dimension_count if is_squared else 2 * dimension_count
    find_nodes = partial(_find_internal_nodes, space, points, weights, exponent)
    cluster_nodes = list(pool.map_tasks(find_nodes, member_indices, threaded=threaded))

    sparseness = np.array([nodes.sparseness for nodes in cluster_nodes])
    separation = _compute_separations(space, cluster_nodes)
    if is_squared:
        sparseness = np.sqrt(sparseness)
        separation = np.sqrt(separation)
    return ClusterDensities(clusters.sizes[non_singleton_ids], sparseness, separation)


def _gather_cluster_rows(source: Source, encoder: RowEncoder, selected_ids: Ints) -> tuple[Points, Ints, Floats]:
    """Return the encoded points, cluster IDs and weights of the rows of `source` in the clusters `selected_ids`."""

    def encode_chunk(rows: Rows) -> tuple[Points, Ints, Floats]:
        row_indices = np.flatnonzero(np.isin(rows.cluster_ids, selected_ids))
        points = encoder.encode(rows).take(row_indices)
        # Sampling weights apply to the mean over clusters. A cluster's spanning tree has one node per observation.
        copy_counts = np.ones(len(row_indices)) if rows.has_sampling_weights else rows.get_weights(row_indices)
        return points, rows.cluster_ids[row_indices], copy_counts

    chunks = source.reduce(make_list_reduction(encode_chunk))
    points, cluster_ids, weights = zip(*chunks, strict=True)
    return Points.concatenate(points), np.concatenate(cluster_ids), np.concatenate(weights)


def _rank_nominal_values(source: Source, points: Points) -> list[Ints]:
    """Rank the nominal values of `points` by their text, per feature. Unlike codes, ranks ignore the row order."""
    feature_ranks = []
    for column, codes in zip(source.nominal_features, points.codes, strict=True):
        categories = column.get_canonical_values(source.get_group_categories(column).category_codes)
        category_texts = np.array([str(category) for category in categories], object)
        category_ranks = category_texts.argsort().argsort()
        feature_ranks.append(np.append(category_ranks, -1)[codes])  # a missing value keeps -1
    return feature_ranks


def _find_internal_nodes(
    space: Space, points: Points, weights: Floats, exponent: int, member_indices: Ints
) -> _InternalNodes:
    """Build the mutual reachability spanning tree of the `points` at `member_indices`, and return its internal nodes.

    A tree with no internal node uses all its nodes, and one with no internal edge uses all its edges.
    """
    distinct_indices, inverse_indices = find_distinct_points(points.take(member_indices))
    points = points.take(member_indices[distinct_indices])
    weights = count_codes(inverse_indices, len(distinct_indices), weights[member_indices])
    core_distances = reachability.compute_all_points_core_distances(space, points, weights, exponent)
    densest_first = argsort_with_tolerance(core_distances, TIE_TOLERANCE)

    # A duplicate can be a leaf on the first copy, which makes that copy internal. Further duplicates have no effect.
    copy_counts = np.minimum(weights[densest_first], 2).astype(np.int64)
    node_indices = densest_first.repeat(copy_counts)
    points = points.take(node_indices)
    core_distances = core_distances[node_indices]
    left_nodes, right_nodes, edge_lengths = reachability.build_prim_tree(space, points, core_distances)

    is_internal_node = np.bincount(np.concatenate([left_nodes, right_nodes])) > 1
    is_internal_edge = is_internal_node[left_nodes] & is_internal_node[right_nodes]
    internal_indices = np.flatnonzero(is_internal_node) if is_internal_node.any() else np.arange(len(node_indices))
    sparseness = edge_lengths[is_internal_edge].max() if is_internal_edge.any() else edge_lengths.max()
    return _InternalNodes(points.take(internal_indices), core_distances[internal_indices], float(sparseness))


def _compute_separations(space: Space, cluster_nodes: list[_InternalNodes]) -> Floats:
    """Return the density separation of each cluster in `cluster_nodes` from its nearest other cluster."""
    points = Points.concatenate([nodes.points for nodes in cluster_nodes])
    node_counts = [nodes.points.row_count for nodes in cluster_nodes]
    cluster_ids = np.arange(len(cluster_nodes)).repeat(node_counts)
    core_distances = np.concatenate([nodes.core_distances for nodes in cluster_nodes])
    return reachability.compute_density_separations(space, points, cluster_ids, core_distances)
