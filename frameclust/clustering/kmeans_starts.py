"""The starts of k-means on rows in memory: seeding, Lloyd's algorithm, and the choice of the best result."""

from collections.abc import Sequence
from math import log

import numpy as np

from frameclust.data.segments import count_codes, split_range, split_range_for_cache
from frameclust.engine import distance_matrix
from frameclust.engine.center_types import CenterArrays, LloydOptions, StartArrays, StartDraws
from frameclust.engine.centers import CenterSpace, LloydResult, get_cluster_sizes
from frameclust.engine.kernel_types import Points
from frameclust.support import pool
from frameclust.support.typing import Bools, Floats, Ints

RELATIVE_TOLERANCE = 1e-4  # a smaller relative cost decrease ends a start

_MAX_ITERATIONS = 300  # as in scikit-learn
_MAX_RESEEDS = 60  # of undersized clusters in one run: enough for one outlier in each of dozens of columns
_MAX_EXCLUDED_PROPORTION = 0.1  # of the row weight; a larger proportion is not considered to be outliers
_MIN_THREADED_WORK = 5e4  # rows x centers x distance terms; a smaller start finishes before a thread is scheduled


def draw_starts(generators: Sequence[np.random.Generator], seed_count: int) -> StartDraws:
    """Return the random numbers of one start with `seed_count` seeds from each of `generators`."""
    trial_count = 2 + int(log(seed_count))
    draws = [(rng.random((seed_count, trial_count)), rng.random(_MAX_RESEEDS)) for rng in generators]
    return StartDraws._make(map(np.array, zip(*draws, strict=True)))


class LloydSolver:
    """k-means on `points` with `weights`, in `space`."""

    def __init__(self, space: CenterSpace, points: Points, weights: Floats) -> None:
        self.space = space
        self.points = points
        self.weights = weights
        self.overall_totals = space.create_empty_totals(0)  # the first kernel call fills it
        self.total_weight = float(np.add.reduce(weights))
        self.min_nonempty_size = float(np.minimum.reduce(weights, where=weights > 0, initial=1)) / 2

    def find_best_start(self, k: int, draws: StartDraws, min_size: int = 0) -> LloydResult:
        """Run a start for each entry of `draws`. Return the one of lowest cost, preferring those with `min_size`.

        If `draws` has more than `k` seeds, the most redundant ones are dropped. The result has fewer than `k` clusters
        if fewer rows are distinct.
        """
        start_count, seed_count, trial_count = draws.seeding.shape
        seed_rows = np.full((start_count, seed_count), -1)
        options = self._build_options(RELATIVE_TOLERANCE, min_size)
        if seed_count == k:
            starts = self._run_starts(self.weights, k, seed_rows, draws, options)
        else:  # a tile has an entry for each center, so seeding is faster with only the centers that it needs
            self._run_starts(self.weights, trial_count, seed_rows, draws, LloydOptions(max_assignments=0))
        if seed_count > k or seed_rows.min() < 0:  # Lloyd's algorithm has not run
            seeded_draws = draws._replace(seeding=np.empty((start_count, 0, 0)))
            seed_rows = self._prune_seeds(seed_rows, k, seeded_draws)
            starts = self._run_starts(self.weights, seed_rows.shape[1], seed_rows, seeded_draws, options)

        row_count = len(self.weights)
        common_weights = self.weights
        if min_size:  # compare the costs on the rows that no start trimmed, so that trimming is not rewarded
            common_weights = starts.weights.min(axis=0)[:row_count]
        total_costs = np.einsum("ij,j->i", starts.costs[:, :row_count], common_weights)
        is_undersized = np.minimum.reduce(get_cluster_sizes(starts.totals), axis=1) < options.min_cluster_size
        return self.space.get_result(starts, np.lexsort((total_costs, is_undersized)).item(0))

    def run_to_convergence(self, centers: CenterArrays, rng: np.random.Generator) -> LloydResult:
        """Update `centers` in place until no row changes its cluster. Only an empty cluster is reseeded."""
        options = self._build_options(min_relative_gain=0.0, min_size=0)
        draws = rng.random(_MAX_RESEEDS)
        return self.space.run_lloyd(self.points, self.weights, self.overall_totals, centers, options, draws)

    def _build_options(self, min_relative_gain: float, min_size: int) -> LloydOptions:
        return LloydOptions(
            max_assignments=_MAX_ITERATIONS + 1,
            min_relative_gain=min_relative_gain,
            min_cluster_size=max(float(min_size), self.min_nonempty_size),
            min_nonempty_size=self.min_nonempty_size,
            max_excluded_weight=_MAX_EXCLUDED_PROPORTION * self.total_weight,
        )

    def _run_starts(
        self, weights: Floats, center_count: int, seed_rows: Ints, draws: StartDraws, options: LloydOptions
    ) -> StartArrays:
        """Return the result of `CenterSpace.run_starts`, with one task for each start if the starts are large."""
        starts = self.space.allocate_starts(len(weights), center_count, seed_rows)
        if len(weights) * seed_rows.shape[1] * self.space.space.term_count < _MIN_THREADED_WORK:
            self.space.run_starts(self.points, weights, self.overall_totals, starts, draws, options)
            return starts
        if not self.overall_totals.any():  # the tasks would fill it at the same time
            self.overall_totals = self.space.accumulate_overall(self.points, weights)

        def run_task(task: slice) -> None:
            task_starts = StartArrays._make(array[task] for array in starts)
            task_draws = StartDraws._make(array[task] for array in draws)
            self.space.run_starts(self.points, weights, self.overall_totals, task_starts, task_draws, options)

        pool.run_tasks(run_task, split_range(len(seed_rows), 1))
        return starts

    def _prune_seeds(self, seed_rows: Ints, k: int, draws: StartDraws) -> Ints:
        """Reduce each start's `seed_rows` to at most `k`, by dropping those that are cheapest to merge into another."""
        seed_count = int((seed_rows >= 0).sum(axis=1).min())
        seed_rows = seed_rows[:, :seed_count].copy()
        if seed_count <= k:
            return seed_rows
        zero_weights = np.zeros(len(self.weights))  # no totals are accumulated
        starts = self._run_starts(zero_weights, seed_count, seed_rows, draws, LloydOptions(max_assignments=1))
        cluster_sizes = np.array([count_codes(labels, seed_count, self.weights) for labels in starts.labels])
        is_kept = np.empty(seed_rows.shape, bool)
        for chunk in split_range_for_cache(len(seed_rows), seed_count**2):
            squared_distances = np.array(list(map(self._compute_squared_distances, seed_rows[chunk])))
            is_kept[chunk] = _select_distinct_seeds(squared_distances, cluster_sizes[chunk], k)
        return seed_rows[is_kept].reshape(-1, k)

    def _compute_squared_distances(self, row_indices: Ints) -> Floats:
        """Return the matrix of squared distances among the rows at `row_indices`, with 0 for an undefined one."""
        points = self.points.take(row_indices)
        distances = distance_matrix.compute_distance_block(self.space.space.minkowski_space, points, points)
        return np.fmax(distances**2, 0)


def _select_distinct_seeds(squared_distances: Floats, cluster_sizes: Floats, k: int) -> Bools:
    """Return the (starts, seeds) mask of the `k` seeds that remain after the cheapest merges into a nearest seed.

    Both the (starts, seeds, seeds) `squared_distances` and the (starts, seeds) `cluster_sizes` are overwritten.
    """
    start_count, seed_count = cluster_sizes.shape
    starts = np.arange(start_count)
    seeds = np.arange(seed_count)
    squared_distances[:, seeds, seeds] = np.inf
    is_kept = np.ones(cluster_sizes.shape, bool)
    nearest_seeds = squared_distances.argmin(axis=2)
    for _ in range(seed_count - k):
        merge_costs = cluster_sizes * squared_distances[starts[:, None], seeds, nearest_seeds]
        dropped_seeds = np.where(is_kept, merge_costs, np.inf).argmin(axis=1)
        cluster_sizes[starts, nearest_seeds[starts, dropped_seeds]] += cluster_sizes[starts, dropped_seeds]
        is_kept[starts, dropped_seeds] = False
        squared_distances[starts, :, dropped_seeds] = np.inf
        is_outdated = nearest_seeds == dropped_seeds[:, None]
        nearest_seeds[is_outdated] = squared_distances[is_outdated].argmin(axis=1)
    return is_kept
