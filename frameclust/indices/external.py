"""External indices, which compare the clusters with the classes of a reference partition.

Each formula returns one value per group. The pair counts have their usual symbols: a pair of rows is together in both
partitions (a), only in the clusters (b), only in the classes (c) or in neither (d).
"""

from functools import partial
from math import inf

import numpy as np

from frameclust.data.segments import (
    bounds_to_slices,
    compact_keys,
    compute_segment_ids,
    enumerate_segment_pairs,
    sizes_to_bounds,
    sum_segments,
)
from frameclust.engine.cluster_sums import compute_expected_information_terms
from frameclust.indices.matching import SparseMatrix, compute_max_matching_weight
from frameclust.indices.registry import register_index
from frameclust.reductions.clusters import Clusters
from frameclust.reductions.contingency import ContingencyTable
from frameclust.support.typing import Floats, Ints

register_external_index = partial(register_index, "external", is_batched=True)


def _get_pair_counts(table: ContingencyTable) -> Floats:
    """Return the pair counts a, b, c and d as floats, with shape (4, groups)."""
    return np.array(table.pair_counts, float)


def _compute_agreement_ratio(
    table: ContingencyTable, numerator: Floats, denominator: Floats, zero_division: float = 0.0
) -> Floats:
    """Return `numerator` / `denominator`, capped at 1.

    As in scikit-learn, identical partitions give 1, and any other zero `denominator` gives `zero_division`.
    """
    ratio = np.where(denominator == 0, zero_division, np.minimum(numerator / denominator, 1))
    return np.where(table.is_identical, 1.0, ratio)


@register_external_index("max", 0, 1)
def compute_rand(table: ContingencyTable) -> Floats:
    """Return the proportion of row pairs on which the two partitions agree."""
    a, b, c, d = _get_pair_counts(table)
    return _compute_agreement_ratio(table, a + d, a + b + c + d)


@register_external_index("max", -0.5, 1)
def compute_adjusted_rand(table: ContingencyTable) -> Floats:
    """Return the Rand index, adjusted so that its expected value for random labels is 0."""
    a, b, c, d = _get_pair_counts(table)
    return _compute_agreement_ratio(table, 2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d))


@register_external_index("max", 0, 1)
def compute_jaccard(table: ContingencyTable) -> Floats:
    """Return the number of pairs that are together in both partitions, divided by the number in at least one."""
    a, b, c, _ = _get_pair_counts(table)
    return _compute_agreement_ratio(table, a, a + b + c)


@register_external_index("max", 0, 1)
def compute_fowlkes_mallows(table: ContingencyTable) -> Floats:
    """Return the geometric mean of pairwise precision and recall."""
    a, b, c, _ = _get_pair_counts(table)
    return _compute_agreement_ratio(table, a, np.sqrt((a + b) * (a + c)))


def _compute_mean_entropy(table: ContingencyTable) -> Floats:
    """Return the arithmetic mean of the cluster entropy and the class entropy, in nats."""
    return (table.compute_entropy(table.clusters) + table.compute_entropy(table.classes)) / 2


@register_external_index("max", 0, inf)
def compute_mutual_info(table: ContingencyTable) -> Floats:
    """Return the mutual information of the clusters and the classes, in nats."""
    return table.mutual_information


@register_external_index("max", 0, 1)
def compute_nmi(table: ContingencyTable) -> Floats:
    """Return the mutual information divided by the mean of the two entropies."""
    return _compute_agreement_ratio(table, table.mutual_information, _compute_mean_entropy(table))


def _round_sizes(sizes: Floats) -> Floats:
    """Return `sizes` as whole numbers from 1. The permutation model has no fractional rows."""
    return np.maximum(np.rint(sizes), 1)


def _count_distinct_sizes(partition: Clusters) -> tuple[Floats, Ints, Ints]:
    """Return the distinct cluster sizes of each group, their multiplicities, and the group bounds into both arrays."""
    distinct_sizes, size_ids = np.unique(_round_sizes(partition.sizes), return_inverse=True)
    size_count = len(distinct_sizes)
    group_count = len(partition.cluster_counts)
    key_ids, keys = compact_keys(partition.group_ids * size_count + size_ids, group_count * size_count)
    group_bounds = keys.searchsorted(np.arange(group_count + 1) * size_count)
    return distinct_sizes[keys % size_count], np.bincount(key_ids), group_bounds


def compute_expected_mutual_information(table: ContingencyTable) -> Floats:
    """Return the expected mutual information under random permutation of the labels, in nats.

    Each pair of distinct sizes is evaluated once; n rows have at most sqrt(2n) distinct sizes.
    """
    cluster_sizes, cluster_multiplicities, cluster_bounds = _count_distinct_sizes(table.clusters)
    class_sizes, class_multiplicities, class_bounds = _count_distinct_sizes(table.classes)
    cluster_indices, class_indices = enumerate_segment_pairs(cluster_bounds, class_bounds)
    group_ids = compute_segment_ids(cluster_bounds)[cluster_indices]
    terms = compute_expected_information_terms(
        cluster_sizes[cluster_indices], class_sizes[class_indices], _round_sizes(table.row_counts)[group_ids]
    )
    weighted_terms = terms * cluster_multiplicities[cluster_indices] * class_multiplicities[class_indices]
    return np.bincount(group_ids, weighted_terms, len(table.row_counts)).astype(float)


@register_external_index("max", -inf, 1)
def compute_ami(table: ContingencyTable) -> Floats:
    """Return the normalized mutual information, adjusted so that its expected value for random labels is 0."""
    expected = compute_expected_mutual_information(table)
    return _compute_agreement_ratio(table, table.mutual_information - expected, _compute_mean_entropy(table) - expected)


@register_external_index("max", 0, 1)
def compute_homogeneity(table: ContingencyTable) -> Floats:
    """Return the mutual information divided by the class entropy. It is 1 if each cluster contains one class."""
    class_entropy = table.compute_entropy(table.classes)
    return _compute_agreement_ratio(table, table.mutual_information, class_entropy, zero_division=1.0)


@register_external_index("max", 0, 1)
def compute_completeness(table: ContingencyTable) -> Floats:
    """Return the mutual information divided by the cluster entropy. It is 1 if each class is within one cluster."""
    cluster_entropy = table.compute_entropy(table.clusters)
    return _compute_agreement_ratio(table, table.mutual_information, cluster_entropy, zero_division=1.0)


@register_external_index("max", 0, 1)
def compute_v_measure(table: ContingencyTable) -> Floats:
    """Return the harmonic mean of homogeneity and completeness, which equals `compute_nmi`."""
    return compute_nmi(table)


@register_external_index("min", 0, inf)
def compute_variation_of_information(table: ContingencyTable) -> Floats:
    """Return H(clusters | classes) + H(classes | clusters), in nats."""
    size_products = table.clusters.sizes[table.cluster_ids] * table.classes.sizes[table.class_ids]
    terms = table.counts * np.log(size_products / table.counts**2)
    return table.sum_by_group(terms) / table.row_counts


@register_external_index("max", 0, 1)
def compute_purity(table: ContingencyTable) -> Floats:
    """Return the proportion of rows that belong to the most frequent class of their cluster."""
    majority_counts = np.zeros(len(table.clusters))
    np.maximum.at(majority_counts, table.cluster_ids, table.counts)
    return table.clusters.sum_by_group(majority_counts) / table.row_counts


def _compute_max_matching_weights(table: ContingencyTable, cell_weights: Floats) -> Floats:
    """Return, for each group, the total weight of the best one-to-one matching of clusters with classes.

    `cell_weights` has an entry for each nonzero cell of `table`.
    """
    totals = np.zeros(len(table.row_counts))
    for group_id, cell_slice in enumerate(bounds_to_slices(table.bounds)):
        cluster_count = table.clusters.cluster_counts[group_id]
        class_count = table.classes.cluster_counts[group_id]
        cluster_ids = table.cluster_ids[cell_slice] - table.clusters.bounds[group_id]
        class_ids = table.class_ids[cell_slice] - table.classes.bounds[group_id]
        matrix = SparseMatrix(cell_weights[cell_slice], cluster_ids, class_ids, (cluster_count, class_count))
        totals[group_id] = compute_max_matching_weight(matrix)
    return totals


@register_external_index("max", -1, 1)
def compute_normalized_clustering_accuracy(table: ContingencyTable) -> Floats:
    """Return the mean class recall under the best matching, scaled so that chance gives 0 (Gagolewski)."""
    recalls = table.counts / table.classes.sizes[table.class_ids]
    recall_sum = _compute_max_matching_weights(table, recalls)
    return _compute_agreement_ratio(table, recall_sum - 1, table.classes.cluster_counts - 1.0)


def _get_largest_sizes(partition: Clusters, counts: Ints) -> Floats:
    """Return the `counts[g]` largest cluster sizes of each group g, in descending order, concatenated."""
    sorted_sizes = partition.sizes[np.lexsort((-partition.sizes, partition.group_ids))]
    ranks = np.arange(len(partition)) - partition.bounds[partition.group_ids]
    return sorted_sizes[ranks < counts[partition.group_ids]]


@register_external_index("max", 0, 1)
def compute_pair_sets_index(table: ContingencyTable) -> Floats:
    """Return the overlap of matched clusters and classes, adjusted for chance and clipped at 0 (Rezaei and Franti)."""
    clusters = table.clusters
    classes = table.classes
    similarities = table.counts / np.maximum(clusters.sizes[table.cluster_ids], classes.sizes[table.class_ids])
    overlap = _compute_max_matching_weights(table, similarities)

    match_counts = np.minimum(clusters.cluster_counts, classes.cluster_counts)
    smaller_sizes = np.minimum(_get_largest_sizes(clusters, match_counts), _get_largest_sizes(classes, match_counts))
    expected_overlap = sum_segments(smaller_sizes, sizes_to_bounds(match_counts)) / table.row_counts

    max_overlap = np.maximum(clusters.cluster_counts, classes.cluster_counts)
    adjusted_overlap = _compute_agreement_ratio(table, overlap - expected_overlap, max_overlap - expected_overlap)
    return np.maximum(adjusted_overlap, 0)
