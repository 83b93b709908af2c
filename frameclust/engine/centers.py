"""`CenterSpace`: computing cluster centers in a `Space`, and assigning rows to them."""

from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from math import ceil
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import find_first_occurrences, split_range
from frameclust.engine import distance_matrix, kernels
from frameclust.engine.center_types import (
    FIRST_AXIS_SUM,
    TOTAL_WEIGHT,
    CenterArrays,
    CenterOutputs,
    ClusterTotals,
    LloydOptions,
    NominalCategories,
    StartArrays,
    StartDraws,
)
from frameclust.engine.kernel_types import ENTRY_OFFSET, ENTRY_WIDTH, IS_TABLE, TILE_WIDTH, Codebook, Points
from frameclust.engine.space import Space
from frameclust.support.blas import limit_blas_threads
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

_BLOCK_VALUES = 1 << 18  # distances in memory at a time, when rows are assigned from distance blocks
_MIN_SHORTENED_CLASSES = 64  # shorter profiles take a negligible part of an iteration


class LloydResult(NamedTuple):
    """Cluster centers, and the assignment of rows to them."""

    centers: CenterArrays
    totals: ClusterTotals
    labels: Ints
    row_costs: Floats  # the distance from each row to its center; squared for p = 2
    weights: Floats  # 0 for the rows that were excluded as outliers
    is_stationary: bool = False  # whether a further iteration is known to change nothing

    @property
    def cluster_sizes(self) -> Floats:
        """The total row weight of each cluster."""
        return get_cluster_sizes(self.totals)

    @property
    def total_cost(self) -> float:
        """The weighted sum of `row_costs`."""
        return float(np.einsum("i,i->", self.row_costs, self.weights))


class CenterSpace:
    """The operations on cluster centers in a single-group `space`.

    A center is the mean of its rows. If `mode_reference` is provided, a center has the mode of each nominal column
    instead, and a tie goes to the category that occurs first in those points.
    """

    def __init__(self, space: Space, mode_reference: Points | None = None) -> None:
        space.require_single_group()
        self.space = space
        self.nominal_categories = _concatenate_categories(space, mode_reference)
        self.category_count = len(self.nominal_categories.profiles)
        self.axis_count = space.term_count - len(space.nominal_terms)
        self.first_category_total = FIRST_AXIS_SUM + 2 * self.axis_count  # a column index of `ClusterTotals`

    def _require_memory(self, center_count: int) -> None:
        """Raise FrameclustError if `center_count` centers exceed the memory."""
        if self.category_count:
            require_memory(
                64 * center_count * self.category_count,
                f"Counting {self.category_count:,} nominal values in {center_count:,} clusters",
                "Exclude the columns with the most distinct values.",
            )

    def _get_center_layout(self, center_count: int) -> tuple[Ints, Codebook]:
        return _build_center_layout(tuple(self.nominal_categories.column_bounds.tolist()), center_count)

    def _wrap_centers(self, coordinates: Floats, tables: Floats, category_proportions: Floats) -> CenterArrays:
        """Return the centers that consist of these arrays."""
        codes, codebook = self._get_center_layout(len(category_proportions))
        return CenterArrays(Points(coordinates, codes), Codebook(tables, *codebook[1:]), category_proportions)

    def _allocate_centers(self, center_count: int) -> tuple[CenterArrays, CenterOutputs]:
        """Return `center_count` centers, and their arrays for a kernel to fill."""
        self._require_memory(center_count)
        coordinates = np.empty((self.axis_count, center_count))
        tables = np.empty(self.category_count * center_count)
        proportions = np.empty((center_count, self.category_count))
        mean_profile = np.empty(self.nominal_categories.profiles.shape[1])
        outputs = CenterOutputs(coordinates, tables, proportions, mean_profile)
        return self._wrap_centers(coordinates, tables, proportions), outputs

    def _validate_points(self, points: Points, weights: Floats) -> Points:
        """Return `points`, or raise TypeError if the kernels, which index raw memory, would misread them."""
        expected_shape = self.axis_count, len(weights)
        if points.coordinates.shape != expected_shape:
            raise TypeError(f"points has the shape {points.coordinates.shape}, but {expected_shape} is required.")
        return points.validate_layout()

    def create_empty_totals(self, cluster_count: int) -> ClusterTotals:
        """Return the totals of `cluster_count` clusters without rows."""
        return np.zeros((cluster_count + 1, self.first_category_total + self.category_count))

    def accumulate_by_cluster(self, points: Points, weights: Floats, labels: Ints, cluster_count: int) -> ClusterTotals:
        """Return the totals of `points` by label. The label `cluster_count` adds a row to the entry for all rows."""
        totals = self.create_empty_totals(cluster_count)
        column_bounds = self.nominal_categories.column_bounds
        kernels.kmeans.accumulate_rows(self._validate_points(points, weights), weights, labels, column_bounds, totals)
        return totals

    def accumulate_overall(self, points: Points, weights: Floats) -> ClusterTotals:
        """Return totals that have no clusters, only the entry for all rows of `points`."""
        return self.accumulate_by_cluster(points, weights, np.zeros(points.row_count, np.int64), 0)

    def compute_centers(self, totals: ClusterTotals) -> CenterArrays:
        """Return the center of each cluster in `totals`."""
        centers, outputs = self._allocate_centers(len(totals) - 1)
        kernels.kmeans.update_centers(totals, self.nominal_categories, outputs)
        return centers

    def create_centers_from_rows(self, points: Points, overall: ClusterTotals | None = None) -> CenterArrays:
        """Return one center at each row of `points`. Missing values are imputed from the `overall` totals, if any."""
        row_count = points.row_count
        totals = self.accumulate_by_cluster(points, np.ones(row_count), np.arange(row_count), row_count)
        if overall is not None:
            set_overall_totals(totals, overall)
        return self.compute_centers(totals)

    def restore_centers(self, coordinates: Floats, category_proportions: Floats) -> CenterArrays:
        """Rebuild centers from their (axes, centers) `coordinates` and (centers, categories) `category_proportions`."""
        centers, outputs = self._allocate_centers(len(category_proportions))
        centers.points.coordinates[:] = coordinates
        centers.category_proportions[:] = category_proportions
        kernels.kmeans.fill_center_tables(self.nominal_categories, outputs)
        return centers

    def allocate_starts(self, row_count: int, center_count: int, seed_rows: Ints) -> StartArrays:
        """Return one uninitialized start of `center_count` centers for each row of `seed_rows`."""
        self._require_memory(center_count)
        start_count = len(seed_rows)
        padded_shape = start_count, ceil(row_count / TILE_WIDTH) * TILE_WIDTH
        return StartArrays(
            seed_rows=seed_rows,
            coordinates=np.empty((start_count, self.axis_count, center_count)),
            tables=np.empty((start_count, self.category_count * center_count)),
            category_proportions=np.empty((start_count, center_count, self.category_count)),
            totals=np.empty((start_count, center_count + 1, self.first_category_total + self.category_count)),
            labels=np.empty((start_count, row_count), np.int64),
            weights=np.empty(padded_shape),
            costs=np.empty(padded_shape),
            is_stationary=np.empty(start_count, bool),
        )

    def run_starts(
        self,
        points: Points,
        weights: Floats,
        overall: ClusterTotals,
        starts: StartArrays,
        draws: StartDraws,
        options: LloydOptions,
    ) -> None:
        """Run the kernel of this name. It fills `starts`, and an empty `overall` with the totals of `points`."""
        space = self.space
        center_count = starts.category_proportions.shape[1]
        trial_count = draws.seeding.shape[2]
        tile_vector_count = space.term_count + len(space.nominal_terms) * center_count + 2
        scratch = (
            np.empty(TILE_WIDTH * tile_vector_count),
            np.empty(len(weights)),
            np.empty((trial_count, starts.costs.shape[1])),
            np.empty(trial_count),
            np.empty(self.nominal_categories.profiles.shape[1]),
        )
        kernels.kmeans.run_starts(
            kernels.distance.create_norm(space.p, takes_root=False),
            space.missing_rule if space.has_missing else None,
            self._validate_points(points, weights),
            weights if weights.flags.carray else weights.copy(),  # a read-only array would compile the kernel again
            overall[-1],
            self.nominal_categories,
            *self._get_center_layout(center_count),
            starts,
            draws,
            options,
            scratch,
        )

    def get_result(self, starts: StartArrays, index: int) -> LloydResult:
        """Return the start `index` of `starts`."""
        centers = self._wrap_centers(
            starts.coordinates[index], starts.tables[index], starts.category_proportions[index]
        )
        labels = starts.labels[index]
        row_costs = starts.costs[index, : len(labels)]
        weights = starts.weights[index, : len(labels)]
        return LloydResult(centers, starts.totals[index], labels, row_costs, weights, starts.is_stationary[index])

    def run_lloyd(
        self,
        points: Points,
        weights: Floats,
        overall: ClusterTotals,
        centers: CenterArrays,
        options: LloydOptions,
        reseeding_draws: Floats,
    ) -> LloydResult:
        """Run Lloyd's algorithm from `centers`, which it updates in place. Each draw allows one reseeding."""
        no_seed_rows = np.empty((1, 0), np.int64)
        starts = self.allocate_starts(len(weights), len(centers.category_proportions), no_seed_rows)
        starts = starts._replace(
            coordinates=centers.points.coordinates[None],
            tables=centers.codebook.entries[None],
            category_proportions=centers.category_proportions[None],
        )
        draws = StartDraws(seeding=np.empty((1, 0, 0)), reseeding=reseeding_draws[None])
        self.run_starts(points, weights, overall, starts, draws, options)
        return self.get_result(starts, 0)

    def assign_rows(self, points: Points, weights: Floats, centers: CenterArrays) -> LloydResult:
        """Assign each row of `points` to the nearest of `centers`, or to -1 if all its distances are undefined."""
        space = self.space
        center_count = len(centers.category_proportions)
        if self.axis_count != len(centers.points.coordinates):  # the kernels index raw memory
            raise TypeError(f"The space has {self.axis_count} axes, but centers has {len(centers.points.coordinates)}.")
        uses_blas = not space.nominal_terms and distance_matrix.should_use_blas(
            space.minkowski_space, points.row_count, center_count
        )
        if space.custom_distance is not None or uses_blas:
            return self._assign_from_blocks(points, weights, centers)
        unused_totals = np.ones((1, 1))  # no center is updated; with the weight 0, the kernel would compute them
        return self.run_lloyd(points, weights, unused_totals, centers, LloydOptions(max_assignments=1), np.empty(0))

    def _assign_from_blocks(self, points: Points, weights: Floats, centers: CenterArrays) -> LloydResult:
        """Implement `assign_rows` with blocks of distances, for a custom distance or a BLAS product."""
        is_custom = self.space.custom_distance is not None
        cost_space = self.space if is_custom else replace(self.space, takes_root=False, is_angular=False)
        center_count = len(centers.category_proportions)
        labels = np.empty(points.row_count, np.int64)
        costs = np.empty(points.row_count)
        chunks = split_range(points.row_count, max(2 * TILE_WIDTH, _BLOCK_VALUES // center_count))
        for rows in chunks:
            chunk_points = points if len(chunks) == 1 else points.take(rows)
            distances = distance_matrix.compute_distance_block(cost_space, chunk_points, centers.points)
            comparable_distances = np.fmin(distances, np.inf) if is_custom else distances  # replaces NaN
            labels[rows] = comparable_distances.argmin(axis=1)
            costs[rows] = distances[np.arange(chunk_points.row_count), labels[rows]]
        labels[np.isnan(costs)] = -1
        totals = self.accumulate_by_cluster(points, weights, labels, center_count)
        return LloydResult(centers, totals, labels, np.nan_to_num(costs), weights)


def get_cluster_sizes(totals: ClusterTotals) -> Floats:
    """Return the total row weight of each cluster in `totals`, which may have a first axis of starts."""
    return totals[..., :-1, TOTAL_WEIGHT]


def set_overall_totals(totals: ClusterTotals, overall: ClusterTotals) -> ClusterTotals:
    """Copy the entry for all rows from `overall` into `totals`, and return `totals`."""
    totals[-1] = overall[-1]
    return totals


def _shorten_profiles(profiles: Floats, p: float) -> Floats:
    """Rotate long (categories, classes) `profiles` into one axis per category if that preserves distances of norm `p`.

    The classes are the categories of all other nominal columns, so a wide frame has hundreds.
    """
    category_count, class_count = profiles.shape
    if p != 2 or class_count < max(_MIN_SHORTENED_CLASSES, 2 * category_count):
        return profiles
    with limit_blas_threads():
        return np.linalg.qr(profiles.T, mode="r").T


def _concatenate_categories(space: Space, mode_reference: Points | None) -> NominalCategories:
    """Return the categories of all nominal terms of `space`, with mode preferences if `mode_reference` is not None."""
    terms = space.nominal_terms
    column_bounds = [0, *accumulate(len(term.profiles) for term in terms)]
    column_profiles = [_shorten_profiles(term.profiles, space.p) for term in terms]
    max_class_count = max((profiles.shape[1] for profiles in column_profiles), default=0)
    profiles = np.zeros((column_bounds[-1], max_class_count))
    mode_preferences = np.zeros(0 if mode_reference is None else column_bounds[-1])
    for column, term in enumerate(terms):
        categories = slice(column_bounds[column], column_bounds[column + 1])
        profiles[categories, : column_profiles[column].shape[1]] = column_profiles[column]
        if mode_reference is not None:
            first_rows = find_first_occurrences(mode_reference.codes[column], len(term.profiles))
            mode_preferences[categories] = 1 / (2 + first_rows)
    # Two one-hot vectors differ on two axes, so this scale makes their distance equal the mismatch distance.
    one_hot_scales = np.array([term.mismatch_distance * 2 ** (-1 / space.p) for term in terms], float)
    return NominalCategories(
        profiles, np.array(column_bounds), one_hot_scales, mode_preferences, space.p, space.is_spherical
    )


@lru_cache(maxsize=64)
def _build_center_layout(column_bounds: tuple[int, ...], center_count: int) -> tuple[Ints, Codebook]:
    """Return the codes of `center_count` centers, and their codebook without entries. Callers must not modify them."""
    column_count = len(column_bounds) - 1
    layout = np.empty((column_count, 3), np.int64)
    layout[:, ENTRY_OFFSET] = np.multiply(column_bounds[:-1], center_count)
    layout[:, ENTRY_WIDTH] = center_count
    layout[:, IS_TABLE] = 1
    codebook = Codebook(
        entries=np.empty(0),
        layout=layout,
        group_code_bounds=np.zeros((column_count, 2), np.int64),
        mismatch_distances=np.empty(0),  # not read for a column with a table
    )
    codes = np.arange(center_count, dtype=np.int32)[None].repeat(column_count, axis=0)
    return codes, codebook
