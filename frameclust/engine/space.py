"""`Space`: the definition of the distance between encoded rows, and its NumPy implementation for paired rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from frameclust.data.segments import split_range_for_cache
from frameclust.engine import kernels
from frameclust.engine.kernel_types import (
    ENTRY_WIDTH,
    PROFILE_CACHE_SIZE,
    TILE_WIDTH,
    Codebook,
    MissingValueRule,
    Points,
)
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Floats, Ints

type KernelArguments = tuple[Any, Codebook, MissingValueRule | None]  # the first item is the norm

_MIN_CODES_PER_CLASS_TO_PROJECT = 16  # a column with fewer has too few rows to amortize the projection
_EMPTY_CODEBOOK = Codebook(np.empty(0), np.empty((0, 3), np.int64), np.empty((0, 2), np.int64), np.empty(0))


class NominalTerm(NamedTuple):
    """The distance term of one nominal column.

    Two different codes are `mismatch_distance` apart on one axis, and their `profiles` are additional axes.
    """

    profiles: Floats  # (codes, classes); a code identifies a category within a group
    mismatch_distance: float
    group_code_bounds: Ints  # the first code of each group, then the code count


class CustomDistance(Protocol):
    """A distance that the kernels cannot compute."""

    cost: float  # approximate nanoseconds per pair
    threaded: bool  # whether several threads may call `compute_block` at the same time

    def compute_block(self, left: Floats, right: Floats | None) -> Floats:
        """Return the distance matrix between the (rows, axes) arrays `left` and `right`, or within `left` if None."""


def compute_norm(differences: Floats, p: float) -> Floats:
    """Return the `p`-norm of `differences` along the first axis. Powers other than 2 are scaled against overflow."""
    if p == 2:
        return np.sqrt(np.einsum("i...,i...->...", differences, differences))
    magnitudes = np.abs(differences)
    if p == 1:
        return magnitudes.sum(axis=0)
    max_magnitude = np.asarray(magnitudes.max(axis=0, initial=0.0))
    if p == np.inf:
        return max_magnitude
    divisor = np.where(max_magnitude > 0, max_magnitude, 1)
    return max_magnitude * ((magnitudes / divisor) ** p).sum(axis=0) ** (1 / p)


@dataclass
class Space:
    """A Minkowski distance between encoded rows, with an optional final transform: a square or an angle.

    Distances are computed in encoded units, which cannot overflow. `distance_scale` converts to the metric's units.
    """

    p: float
    distance_scale: Floats  # per group
    missing_rule: MissingValueRule
    has_missing: bool = False
    takes_root: bool = True  # False for a squared Euclidean distance
    nominal_terms: list[NominalTerm] = field(default_factory=list)
    max_table_categories: int = 32  # a column with more categories per group uses profiles, not a distance table
    is_spherical: bool = False  # rows and centers have unit length
    is_angular: bool = False  # the final distance is the angle that the chord spans
    custom_distance: CustomDistance | None = None
    has_float32_input: bool = False  # the input had 7 significant digits, so distances need only 6

    @property
    def is_compiled(self) -> bool:
        """Whether the kernels compute the final distance."""
        return self.custom_distance is None and not self.is_angular

    @property
    def term_count(self) -> int:
        """The number of axes plus the number of nominal columns."""
        return len(self.missing_rule.term_weights)

    @cached_property
    def minkowski_space(self) -> Space:
        """This space without its final transform. It orders pairs identically and obeys the triangle inequality."""
        if self.takes_root and not self.is_angular:
            return self
        return replace(self, takes_root=True, is_angular=False)

    @cached_property
    def surrogate_space(self) -> Space:
        """The cheapest space that orders pairs as this one does: for p = 2, it takes no root and no angle."""
        if self.p == 2 and self.custom_distance is None:
            return replace(self, takes_root=False, is_angular=False)
        return self

    def convert_from_surrogate(self, distances: Floats) -> Floats:
        """Convert `distances` in `surrogate_space` to distances in this space. Infinity is preserved."""
        if self.surrogate_space is self or not self.takes_root:
            return distances
        roots = np.sqrt(distances)
        if self.is_angular:
            return np.where(distances < np.inf, self.finalize_distances(roots), distances)
        return roots

    def convert_to_surrogate(self, distance: float) -> float:
        """Convert a `distance` in this space to a distance in `surrogate_space`."""
        if self.surrogate_space is self or not self.takes_root:
            return distance
        if self.is_angular:
            chord = 2 * np.sin(distance / 2) if distance < np.pi else np.inf
            return float(np.square(chord))
        return float(np.square(distance))

    @cached_property
    def nominal_subspace(self) -> Space:
        """The space whose distance is the sum of only the nominal terms of this one, for p = 2."""
        nominal_weights = self.missing_rule.term_weights[-len(self.nominal_terms) :]
        return replace(self, takes_root=False, missing_rule=self.missing_rule._replace(term_weights=nominal_weights))

    def require_single_group(self) -> None:
        """Raise RuntimeError if the space has several groups: each has its own scale and codes, so rows cannot mix."""
        if len(self.distance_scale) > 1:
            raise RuntimeError(
                f"This operation requires a Space of one group, but got several groups ({len(self.distance_scale)}). "
                "Do not declare the index or the query as batched."
            )

    def with_repeated_groups(self, group_count: int) -> Space:
        """Return this single-group space repeated as `group_count` groups, to score several samples in one call."""
        total_weight = self.missing_rule.total_weight.repeat(group_count)
        return replace(
            self,
            distance_scale=self.distance_scale.repeat(group_count),
            missing_rule=self.missing_rule._replace(total_weight=total_weight),
        )

    def finalize_distances(self, distances: Floats) -> Floats:
        """Convert `distances` in `minkowski_space` to distances in this space."""
        if self.is_angular:
            return 2 * np.arcsin(np.minimum(distances / 2, 1))
        return distances if self.takes_root else distances * distances

    def combine_differences(self, differences: Floats, term_weights: Floats, group: Ints | int) -> Floats:
        """Return the distance of each pair from its (terms, pairs) `differences`, in which a missing term is NaN.

        `group` is the group index of each pair, or of all pairs.
        """
        if not self.has_missing:
            return self.finalize_distances(compute_norm(differences, self.p))
        is_present = ~np.isnan(differences)
        shared_weight = np.einsum("i,ij->j", term_weights, is_present)
        total_weight = self.missing_rule.total_weight[group]
        partial_norm = compute_norm(np.where(is_present, differences, 0), self.p)
        if self.missing_rule.is_additive:
            missing_weight = total_weight - shared_weight
            return np.sqrt(partial_norm**2 + np.where(missing_weight > 1e-14 * total_weight, missing_weight, 0))
        has_shared_term = shared_weight > 0
        correction = (total_weight / np.where(has_shared_term, shared_weight, 1)) ** (1 / self.p)
        return self.finalize_distances(partial_norm * np.where(has_shared_term, correction, np.nan))

    def compute_paired_distances(self, left: Points, right: Points, group: Ints | int = 0) -> Floats:
        """Return the distance from each row of `left` to the same row of `right`. A single row is broadcast."""
        if self.custom_distance is not None:
            left_coordinates, right_coordinates = np.broadcast_arrays(left.coordinates, right.coordinates)
            return _compute_custom_paired_distances(self.custom_distance, left_coordinates, right_coordinates)
        differences = left.coordinates - right.coordinates
        if self.is_angular:  # this form is accurate near antipodes, where the chord barely changes with the angle
            return 2 * np.arctan2(compute_norm(differences, 2), compute_norm(left.coordinates + right.coordinates, 2))
        if self.nominal_terms:
            category_distances = [
                self.look_up_category_distances(column, left_codes, right_codes, group)
                for column, (left_codes, right_codes) in enumerate(zip(left.codes, right.codes, strict=True))
            ]
            differences = np.vstack([differences, *category_distances])
        return self.combine_differences(differences, self.missing_rule.term_weights, group)

    def compute_category_distances(self, column: int, left: Ints, right: Ints) -> Floats:
        """Return the p-th root of the term of the nominal `column` for the codes `left` and `right`; NaN for -1."""
        profiles, mismatch_distance, _ = self.nominal_terms[column]
        distances = mismatch_distance * (left != right)
        if profiles.size:
            profile_distances = compute_norm(np.moveaxis(profiles[left] - profiles[right], -1, 0), self.p)
            if mismatch_distance:
                distances = compute_norm(np.stack([distances, profile_distances]), self.p)
            else:
                distances = profile_distances
        return np.where((left < 0) | (right < 0), np.nan, distances)

    def look_up_category_distances(self, column: int, left: Ints, right: Ints, group: Ints | int = 0) -> Floats:
        """Return the result of `compute_category_distances`, from the distance table of `column` if it has one."""
        table = self.category_distance_tables[column]
        if table is None:
            return self.compute_category_distances(column, left, right)
        code_bounds = self.nominal_terms[column].group_code_bounds
        has_several_groups = len(code_bounds) > 2
        table_columns = np.maximum(right - code_bounds[group], 0) if has_several_groups else right
        distances = table.take(left * np.intp(table.shape[1]) + table_columns, mode="clip")  # faster than two indices
        if left.min(initial=0) >= 0 and right.min(initial=0) >= 0:
            return distances
        return np.where((left < 0) | (right < 0), np.nan, distances)

    @cached_property
    def category_distance_tables(self) -> list[Floats | None]:
        """The distance table of each nominal column, or None where the column has no table."""
        return [self._build_distance_table(column) for column in range(len(self.nominal_terms))]

    def _build_distance_table(self, column: int) -> Floats | None:
        """Return the distances from each code of `column` to the codes of its group, as (codes, max group size).

        Return None if the column has no profiles, or more than `max_table_categories` categories in a group.
        """
        profiles, _, code_bounds = self.nominal_terms[column]
        category_counts = np.diff(code_bounds)
        if not profiles.size or category_counts.max() > self.max_table_categories:
            return None
        codes = np.arange(len(profiles))[:, None]
        group_starts = code_bounds[:-1].repeat(category_counts)[:, None]
        other_codes = np.minimum(group_starts + np.arange(category_counts.max()), codes[-1])
        chunks = split_range_for_cache(len(codes), other_codes.shape[1] * profiles.shape[1])
        parts = [self.compute_category_distances(column, codes[chunk], other_codes[chunk]) for chunk in chunks]
        return np.concatenate(parts)

    @cached_property
    def codebook(self) -> Codebook:
        """The nominal terms in the layout that the kernels read."""
        if not self.nominal_terms:
            return _EMPTY_CODEBOOK
        entries = []
        layout = []
        entry_offset = 0
        code_bounds = np.zeros((len(self.nominal_terms), len(self.distance_scale) + 1), np.int64)
        for column, (term, table) in enumerate(zip(self.nominal_terms, self.category_distance_tables, strict=True)):
            matrix = self._project_profiles(term) if table is None else table
            entries.append(matrix.ravel())
            layout.append((entry_offset, matrix.shape[1], table is not None))
            entry_offset += matrix.size
            # After `with_repeated_groups` the lengths differ, and the codes of every group start at 0.
            if len(term.group_code_bounds) == code_bounds.shape[1]:
                code_bounds[column] = term.group_code_bounds
        mismatch_distances = np.array([term.mismatch_distance for term in self.nominal_terms], float)
        return Codebook(np.concatenate(entries), np.array(layout, np.int64), code_bounds, mismatch_distances)

    def _project_profiles(self, term: NominalTerm) -> Floats:
        """Return the profiles of `term`, for p = 2 projected onto the subspace that their differences span.

        That subspace has fewer dimensions, because the class proportions of each context sum to 1.
        """
        profiles = term.profiles
        has_many_codes = 0 < _MIN_CODES_PER_CLASS_TO_PROJECT * profiles.shape[1] < len(profiles)
        if self.p != 2 or not term.mismatch_distance or not has_many_codes:
            return profiles
        offsets = profiles - profiles[0]
        with limit_blas_threads():
            eigenvalues, eigenvectors = np.linalg.eigh(offsets.T @ offsets)
            return offsets @ eigenvectors[:, eigenvalues > 1e-14 * eigenvalues[-1]]

    def get_kernel_arguments(self) -> KernelArguments:
        """Return the `norm`, `codebook` and `missing_rule` arguments of the distance kernels."""
        norm = kernels.distance.create_norm(self.p, self.takes_root)
        return norm, self.codebook, self.missing_rule if self.has_missing else None

    def get_tile_buffer_size(self) -> int:
        """Return the number of floats that a kernel needs to store one tile of rows."""
        size = TILE_WIDTH * (self.term_count + 1)
        if self.nominal_terms:
            size += TILE_WIDTH * int(self.codebook.layout[:, ENTRY_WIDTH].sum())
            size += PROFILE_CACHE_SIZE * len(self.nominal_terms)
        return size

    @cached_property
    def nanoseconds_per_pair(self) -> float:
        """The estimated time of one distance, which is used to size tasks and to choose algorithms."""
        if self.custom_distance is not None:
            return self.custom_distance.cost
        profile_axis_count = sum(width for _, width, is_table in self.codebook.layout.tolist() if not is_table)
        fixed_cost = 3.2 if self.is_angular else 0.2
        term_cost = 0.025 if self.p in (1, 2, np.inf) else 0.5
        missing_factor = 2 if self.has_missing else 1
        return float(fixed_cost + (self.term_count + profile_axis_count) * term_cost * missing_factor)


def _compute_custom_paired_distances(custom_distance: CustomDistance, left: Floats, right: Floats) -> Floats:
    """Return the distances between corresponding columns of the (axes, rows) arrays `left` and `right`.

    There is one call for each segment of equal consecutive rows in `right`, which usually contains a few medoids.
    """
    differs_from_previous = (right[:, 1:] != right[:, :-1]).any(axis=0)
    bounds = [0, *(np.flatnonzero(differs_from_previous) + 1), right.shape[1]]
    segment_distances = [
        custom_distance.compute_block(left.T[start:stop], right.T[start : start + 1])[:, 0]
        for start, stop in pairwise(bounds)
        if stop > start
    ]
    return np.concatenate([np.empty(0), *segment_distances])
