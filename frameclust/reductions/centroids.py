"""`Centroids`: the mean of each cluster's encoded rows, and the distances to and between those means."""

from dataclasses import replace

import numpy as np

from frameclust.data.column import EPSILON
from frameclust.data.rows import Rows
from frameclust.data.segments import combine_codes, split_range_for_cache, sum_segments
from frameclust.engine.cluster_sums import compute_sparse_distances, subtract_cluster_means
from frameclust.engine.kernel_types import Points
from frameclust.engine.space import NominalTerm, Space, compute_norm
from frameclust.reductions.cluster_aggregates import ClusterAggregates, ClusterCategoryCounts
from frameclust.support.typing import Floats, Ints

_MAX_DENSE_CATEGORIES = 256  # with more categories, dense one-hot axes are slower than sparse proportions


def to_group_local_codes(term: NominalTerm, codes: Ints, rows: Rows) -> Ints:
    """Renumber the per-group category `codes` of `rows` so that each group starts at 0. Missing values stay -1."""
    has_single_group = len(term.group_code_bounds) == 2
    if has_single_group:
        return codes
    return np.maximum(codes - term.group_code_bounds[rows.group_ids], -1).astype(np.int32)


class CategoryProportions:
    """The component of the centroids for one nominal column: mean VDM profiles and mean one-hot vectors.

    The mean one-hot vectors are a sparse CSR matrix with one row per cluster, stored in `bounds`, `codes` and
    `proportions`. An entry is a category that occurs in a cluster. `group_ids` has the group of each cluster, and `p`
    is the Minkowski exponent.
    """

    def __init__(self, term: NominalTerm, category_counts: ClusterCategoryCounts, group_ids: Ints, p: float) -> None:
        self.category_counts = category_counts
        self.cluster_ids, self.codes, counts = category_counts.get_entries()
        self.bounds = self.cluster_ids.searchsorted(np.arange(len(group_ids) + 1))
        self.proportions = counts / np.bincount(self.cluster_ids, counts)[self.cluster_ids]
        self.one_hot_scale = term.mismatch_distance * 2 ** (-1 / p)  # scaled one-hot vectors are that distance apart
        profile_indices = self.codes + term.group_code_bounds[group_ids[self.cluster_ids]]
        self.profiles = self._compute_mean_profiles(term, profile_indices)
        self.category_distances = self._compute_category_distances(term, profile_indices, p)

    @property
    def cluster_count(self) -> int:
        """The number of centroids."""
        return len(self.bounds) - 1

    def _compute_mean_profiles(self, term: NominalTerm, profile_indices: Ints) -> Floats:
        """Return the (profile axes, clusters) mean profiles, with NaN for a cluster whose values are all missing.

        `profile_indices` has the row of `term.profiles` for each entry.
        """
        profiles = np.zeros((term.profiles.shape[1], self.cluster_count))
        for axis_slice in split_range_for_cache(len(profiles), len(profile_indices)):
            weighted_profiles = term.profiles[profile_indices, axis_slice].T * self.proportions
            profiles[axis_slice] = sum_segments(weighted_profiles, self.bounds)
        has_no_entries = self.bounds[:-1] == self.bounds[1:]
        profiles[:, has_no_entries] = np.nan
        return profiles

    def _compute_category_distances(self, term: NominalTerm, profile_indices: Ints, p: float) -> Floats:
        """Return the distance from each entry's category to the centroid of its cluster."""
        component_norms = np.zeros((2, len(profile_indices)))  # the profile component and the one-hot component
        for chunk in split_range_for_cache(len(profile_indices), len(self.profiles)):
            differences = term.profiles[profile_indices[chunk]].T - self.profiles[:, self.cluster_ids[chunk]]
            component_norms[0, chunk] = compute_norm(differences, p)
        component_norms[1] = self.one_hot_scale * self._compute_one_hot_norms(p)
        return compute_norm(component_norms, p)

    def _compute_one_hot_norms(self, p: float) -> Floats:
        """Return the `p`-norm of each entry's one-hot vector minus the category proportions of its cluster."""
        max_differences = 1 - self.proportions  # the largest difference is on the entry's own axis
        if p == np.inf:
            return max_differences
        # A majority category is summed separately: subtracting its power from the total would cancel the small terms.
        other_power_sums = np.zeros(len(self.proportions))
        is_majority = self.proportions > 0.5
        for is_included in (~is_majority, is_majority):
            powers = np.where(is_included, self.proportions**p, 0.0)
            other_power_sums += np.bincount(self.cluster_ids, powers)[self.cluster_ids] - powers
        relative_sums = np.nan_to_num(np.maximum(other_power_sums, 0) / max_differences**p, posinf=0)
        return max_differences * (1 + relative_sums) ** (1 / p)

    def compute_row_distances(self, cluster_ids: Ints, codes: Ints) -> Floats:
        """Return the distance from each row's category in `codes` to its centroid in `cluster_ids`, or NaN."""
        counts, category_count = self.category_counts
        keys = combine_codes(cluster_ids, codes, category_count)
        return counts.look_up_values(self.category_distances, keys, self.cluster_count * category_count, np.nan)

    def compute_one_hot_distances(
        self, cluster_ids: Ints, other: CategoryProportions, other_ids: Ints, p: float
    ) -> Floats:
        """Return the one-hot component of the distances from the centroids `cluster_ids` to `other_ids` of `other`."""
        if other is self:
            distances = compute_sparse_distances(self.bounds, self.codes, self.proportions, cluster_ids, other_ids, p)
        else:  # stack the two CSR matrices
            bounds = np.append(self.bounds, other.bounds[1:] + len(self.codes))
            codes = np.append(self.codes, other.codes)
            proportions = np.append(self.proportions, other.proportions)
            stacked_other_ids = other_ids + self.cluster_count
            distances = compute_sparse_distances(bounds, codes, proportions, cluster_ids, stacked_other_ids, p)
        return self.one_hot_scale * distances


class Centroids:
    """The means of the encoded rows of each cluster. `group_ids` has the group of each cluster.

    A mean is stored as `anchors` + `shifts`, both (axes, clusters), so that a large offset loses no precision. The mean
    profiles of the nominal columns are extra rows of `shifts`.
    """

    def __init__(self, space: Space, group_ids: Ints, aggregates: ClusterAggregates) -> None:
        self.space = space
        self.group_ids = group_ids
        self.aggregates = aggregates
        self.anchors = aggregates.moments.anchors
        shifts = aggregates.moments.shifts
        if space.is_spherical:
            means = self.anchors + shifts
            norms = compute_norm(means, 2)
            unit_means = means / np.where(norms > 1e-14, norms, np.nan)
            shifts = np.where(shifts.any(axis=0), unit_means - self.anchors, 0)
        self.category_proportions = [
            CategoryProportions(term, category_counts, group_ids, space.p)
            for term, category_counts in zip(space.nominal_terms, aggregates.category_counts, strict=True)
        ]
        self.shifts = np.vstack([shifts, *(nominal.profiles for nominal in self.category_proportions)])
        # The difference of two centroids has the numeric axes, the profile axes, and one one-hot term per nominal
        # column. The one-hot term has the column's weight, so the profile axes have weight 0.
        profile_axis_count = len(self.shifts) - len(shifts)
        self.weights = np.insert(space.missing_rule.term_weights, len(shifts), np.zeros(profile_axis_count))

    @property
    def axis_count(self) -> int:
        """The length of the difference vector of two centroids."""
        return len(self.weights)

    def compute_row_distances(self, points: Points, rows: Rows) -> Floats:
        """Return the distance from each of `points`, the encoded `rows`, to its centroid; arbitrary if excluded."""
        group_ids = rows.group_ids if rows.group_count > 1 else 0
        differences = self.compute_row_differences(points, rows)
        return self.space.combine_differences(differences, self.space.missing_rule.term_weights, group_ids)

    def compute_row_differences(self, points: Points, rows: Rows) -> Floats:
        """Return the (terms, rows) differences of `points`, the encoded `rows`, from their centroids."""
        differences = subtract_cluster_means(
            points.coordinates, rows.cluster_ids, self.anchors, self.shifts, extra_axis_count=len(points.codes)
        )
        nominal_differences = differences[len(points.coordinates) :]
        for index, term in enumerate(self.space.nominal_terms):
            codes = to_group_local_codes(term, points.codes[index], rows)
            nominal_differences[index] = self.category_proportions[index].compute_row_distances(rows.cluster_ids, codes)
        return differences

    def compute_euclidean_scatter(self) -> Floats:
        """Sum each cluster's squared distances to its centroid. The space must be Euclidean, with no missing values."""
        scatter = self.aggregates.moments.squared_deviation_sums.sum(axis=0)
        for nominal in self.category_proportions:
            entry_scatter = nominal.category_counts.counts.weights * nominal.category_distances**2
            scatter += np.bincount(nominal.cluster_ids, entry_scatter, len(scatter))
        return scatter

    def to_points(self) -> tuple[Space, Points] | None:
        """Return the centroids of a single group as dense numeric points, with the space for their distances.

        Return None if the space is angular, values are missing, or a nominal column has too many categories.
        """
        space = self.space
        if space.has_missing or space.is_angular:
            return None
        if any(nominal.category_counts.category_count > _MAX_DENSE_CATEGORIES for nominal in self.category_proportions):
            return None
        cluster_count = len(self.group_ids)
        numeric_axis_count = len(self.anchors)
        blocks = [self.shifts[:numeric_axis_count] + self.anchors, self.shifts[numeric_axis_count:]]
        for nominal in self.category_proportions:
            one_hot_means = np.zeros((nominal.category_counts.category_count, cluster_count))
            one_hot_means[nominal.codes, nominal.cluster_ids] = nominal.one_hot_scale * nominal.proportions
            blocks.append(one_hot_means)
        coordinates = np.vstack(blocks)
        if np.isnan(coordinates).any():
            return None
        missing_rule = space.missing_rule._replace(term_weights=np.ones(len(coordinates)))
        numeric_space = replace(space, nominal_terms=[], missing_rule=missing_rule)
        return numeric_space, Points(coordinates, np.empty((0, cluster_count), np.int32))

    def compute_center_distances(self, cluster_ids: Ints, other: Centroids, other_ids: Ints) -> Floats:
        """Return the elementwise distances from the centroids `cluster_ids` to the centroids `other_ids` of `other`."""
        shifts = self.shifts.take(cluster_ids, axis=1)
        other_shifts = other.shifts.take(other_ids, axis=1)
        differences = np.empty((self.axis_count, len(cluster_ids)))

        dense_differences = np.subtract(shifts, other_shifts, out=differences[: len(shifts)])
        numeric_differences = dense_differences[: len(self.anchors)]
        numeric_differences += self.anchors.take(cluster_ids, axis=1) - other.anchors.take(other_ids, axis=1)
        is_rounding_error = np.abs(dense_differences) < 8 * EPSILON * (np.abs(shifts) + np.abs(other_shifts))
        dense_differences[is_rounding_error] = 0

        nominal_pairs = zip(self.category_proportions, other.category_proportions, strict=True)
        for axis, (nominal, other_nominal) in enumerate(nominal_pairs, start=len(shifts)):
            differences[axis] = nominal.compute_one_hot_distances(cluster_ids, other_nominal, other_ids, self.space.p)
        return self.space.combine_differences(differences, self.weights, self.group_ids[cluster_ids])
