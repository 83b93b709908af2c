"""Lloyd's algorithm and k-means++ seeding, for k-means and k-prototypes.

`run_starts` is the whole algorithm, because a function is compiled again for each kernel that calls it.
"""

from typing import Any, NamedTuple

import numpy as np

from frameclust.engine.center_types import (
    TOTAL_WEIGHT,
    CenterOutputs,
    ClusterTotals,
    LloydOptions,
    NominalCategories,
    StartArrays,
    StartDraws,
)
from frameclust.engine.kernel_types import TILE_WIDTH, Codebook, MissingValueRule, Points
from frameclust.engine.kernels.center_update import (
    add_row,
    fill_center_table,
    fill_zeros,
    set_center_to_row,
    update_center,
)
from frameclust.engine.kernels.distance import get_aligned_offset, load_tile
from frameclust.engine.kernels.jit import compile_inline, compile_kernel, compile_subroutine
from frameclust.engine.kernels.simd import (
    broadcast,
    load,
    minimum,
    optimize_for_size,
    prefetch,
    reduce_sum,
    store,
    where,
)
from frameclust.support.typing import Floats, Ints

_FLOATS_PER_CACHE_LINE = 8
_MAX_UNDERSIZED_ITERATIONS = 3  # an undersized cluster is reseeded after more consecutive iterations than this


class _Start(NamedTuple):
    """One entry of `StartArrays`, with the totals of all rows."""

    centers: CenterOutputs
    center_codes: Ints
    codebook: Codebook  # its entries are `centers.tables`
    totals: ClusterTotals
    overall: Floats
    labels: Ints
    weights: Floats
    costs: Floats


@compile_inline
def _fill_cumulative_costs(weights: Floats, costs: Floats, cumulative_costs: Floats) -> float:
    """Fill `cumulative_costs` with the prefix sums of `weights` times `costs`, and return the total."""
    optimize_for_size()
    total = 0.0
    for row in range(len(cumulative_costs)):
        total += weights[row] * costs[row]
        cumulative_costs[row] = total
    return total


@compile_inline
def _sample_row(cumulative_costs: Floats, uniform_draw: float) -> int:
    """Return the first row whose cumulative cost exceeds the proportion `uniform_draw` of the total."""
    optimize_for_size()
    target = uniform_draw * cumulative_costs[-1]
    low = 0
    high = len(cumulative_costs) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative_costs[middle] > target:
            high = middle
        else:
            low = middle + 1
    return low


@compile_subroutine
def _load_rows(points: Points, first_row: int, codebook: Codebook, tile: Floats) -> None:
    """Load the tile at `first_row`, and prefetch the next one: the CPU does not follow one stream for each axis."""
    optimize_for_size()
    coordinates = points.coordinates
    row_count = coordinates.shape[1]
    load_tile(points, first_row, min(first_row + TILE_WIDTH, row_count), codebook, tile)
    for axis in range(len(coordinates)):
        for offset in range(0, TILE_WIDTH, _FLOATS_PER_CACHE_LINE):
            prefetch(coordinates, axis * row_count + first_row + TILE_WIDTH + offset)


@compile_inline
def _select_seed_rows(
    norm: Any,
    missing_rule: MissingValueRule | None,
    points: Points,
    categories: NominalCategories,
    start: _Start,
    uniform_draws: Floats,
    seed_rows: Ints,
    scratch: tuple[Floats, Floats, Floats, Floats],
) -> None:
    """Fill `seed_rows` by greedy k-means++, until every row coincides with a seed. `uniform_draws` is (seeds, trials).

    For each seed, several trial rows are sampled in proportion to their cost, and the one that gives the lowest total
    cost is selected. The first centers of `start` hold the trial rows.
    """
    centers, center_codes, codebook, totals, overall, labels, weights, costs = start
    tile, cumulative_costs, trial_row_costs, trial_totals = scratch
    center_points = Points(centers.coordinates, center_codes)
    for seed in range(len(uniform_draws)):
        if not seed:
            for row in range(len(costs)):
                costs[row] = 1.0  # the first seed is sampled by weight alone
        if not _fill_cumulative_costs(weights, costs, cumulative_costs) > 0:
            return
        trial_count = len(trial_totals) if seed else 1
        for trial in range(trial_count):
            trial_row = _sample_row(cumulative_costs, uniform_draws[seed, trial])
            set_center_to_row(points, trial_row, totals[trial], overall, categories, centers, trial)
            trial_totals[trial] = 0
        for first_row in range(0, len(labels), TILE_WIDTH):
            _load_rows(points, first_row, codebook, tile)
            for trial in range(trial_count):
                row_costs = norm.compute_distances((center_points, trial, tile, codebook, 0), missing_rule)
                if seed:
                    row_costs = minimum(row_costs, load(costs, first_row))
                store(trial_row_costs[trial], first_row, row_costs)
                trial_totals[trial] += reduce_sum(row_costs * load(weights, first_row))
        best_trial = 0
        for trial in range(trial_count):
            if trial_totals[trial] < trial_totals[best_trial]:
                best_trial = trial
        seed_rows[seed] = _sample_row(cumulative_costs, uniform_draws[seed, best_trial])
        for first_row in range(0, len(labels), TILE_WIDTH):
            store(costs, first_row, load(trial_row_costs[best_trial], first_row))


@compile_inline
def _assign_rows(
    norm: Any, missing_rule: MissingValueRule | None, points: Points, column_bounds: Ints, start: _Start, tile: Floats
) -> tuple[float, float]:
    """Assign each row to its nearest center, and update the totals. Return the reassigned weight and the total cost."""
    centers, center_codes, codebook, totals, _, labels, weights, costs = start
    center_points = Points(centers.coordinates, center_codes)
    reassigned_weight = 0.0
    total_costs = broadcast(0.0)
    for first_row in range(0, len(labels), TILE_WIDTH):
        _load_rows(points, first_row, codebook, tile)
        min_costs = broadcast(np.inf)
        nearest_centers = broadcast(-1.0)
        for center in range(len(centers.category_proportions)):
            center_costs = norm.compute_distances((center_points, center, tile, codebook, 0), missing_rule)
            nearest_centers = where(min_costs > center_costs, center, nearest_centers)
            min_costs = minimum(center_costs, min_costs)
        min_costs = where(nearest_centers > -1.0, min_costs, 0.0)  # -1: the row shares no column with any center
        total_costs = total_costs + min_costs * load(weights, first_row)
        store(costs, first_row, min_costs)
        store(tile, 0, nearest_centers)  # the rows in the tile are not read again
        for row in range(first_row, min(first_row + TILE_WIDTH, len(labels))):
            label = np.int64(tile[np.uint64(row - first_row)])
            previous_label = labels[np.uint64(row)]
            labels[np.uint64(row)] = label
            row_weight = weights[np.uint64(row)]
            if label != previous_label and row_weight:
                reassigned_weight += row_weight
                for cluster, weight in ((previous_label, -row_weight), (label, row_weight)):
                    if cluster >= 0:
                        add_row(points, row, weight, column_bounds, totals[cluster])
    return reassigned_weight, reduce_sum(total_costs)


@compile_inline
def _run_lloyd(
    norm: Any,
    missing_rule: MissingValueRule | None,
    points: Points,
    categories: NominalCategories,
    start: _Start,
    uniform_draws: Floats,
    options: LloydOptions,
    tile: Floats,
    cumulative_costs: Floats,
) -> bool:
    """Optimize the centers of `start`, and assign the rows to them. Return whether they are stationary.

    An empty or undersized cluster is reseeded at a row sampled in proportion to its cost; each reseeding consumes one
    of the `uniform_draws`. The rows of that cluster get weight 0, or as outliers they would attract a center again.
    """
    optimize_for_size()
    centers, _, _, totals, overall, labels, weights, costs = start
    cluster_count = len(centers.category_proportions)
    cost = reassigned_weight = np.inf
    reseed_count = 0
    undersized_iterations = 0
    excluded_weight = 0.0
    for iteration in range(options.max_assignments):
        previous_cost = cost
        reassigned_weight, cost = _assign_rows(norm, missing_rule, points, categories.column_bounds, start, tile)
        smallest_cluster = cluster_count - 1  # a literal 0 would add a specialization of each callee
        for cluster in range(cluster_count):
            if totals[cluster, TOTAL_WEIGHT] < options.min_nonempty_size:
                totals[cluster, TOTAL_WEIGHT] = 0
            if totals[cluster, TOTAL_WEIGHT] < totals[smallest_cluster, TOTAL_WEIGHT]:
                smallest_cluster = cluster
        smallest_totals = totals[smallest_cluster]
        smallest_size = smallest_totals[TOTAL_WEIGHT]
        has_converged = reassigned_weight == 0 or abs(previous_cost - cost) < options.min_relative_gain * cost
        is_undersized = smallest_size < options.min_cluster_size and reseed_count < len(uniform_draws)
        if iteration + 1 == options.max_assignments or (has_converged and not is_undersized):
            break
        for cluster in range(cluster_count):
            update_center(totals[cluster], overall, categories, centers, cluster)

        undersized_iterations = undersized_iterations + 1 if is_undersized else 0
        has_timed_out = undersized_iterations > _MAX_UNDERSIZED_ITERATIONS
        if is_undersized and (has_converged or smallest_size == 0 or has_timed_out):
            excludes_rows = excluded_weight + smallest_size <= options.max_excluded_weight
            if excludes_rows:
                excluded_weight += smallest_size
            for row in range(len(labels)):
                if labels[row] == smallest_cluster:
                    labels[row] = -1
                    if excludes_rows:
                        weights[row] = 0.0
            fill_zeros(smallest_totals)
            _fill_cumulative_costs(weights, costs, cumulative_costs)
            seed_row = _sample_row(cumulative_costs, uniform_draws[reseed_count])
            set_center_to_row(points, seed_row, smallest_totals, overall, categories, centers, smallest_cluster)
            cost = np.inf
            reseed_count += 1
            undersized_iterations = 0
    return reassigned_weight == 0


@compile_kernel
def accumulate_rows(points: Points, weights: Floats, labels: Ints, column_bounds: Ints, totals: ClusterTotals) -> None:
    """Add each row of `points` to the `totals` of its label, skipping negative labels."""
    for row in range(len(labels)):
        if labels[row] >= 0:
            add_row(points, row, weights[row], column_bounds, totals[labels[row]])


@compile_kernel
def update_centers(totals: ClusterTotals, categories: NominalCategories, centers: CenterOutputs) -> None:
    """Compute all `centers` from the `totals` of their clusters."""
    for center in range(len(centers.category_proportions)):
        update_center(totals[center], totals[-1], categories, centers, center)


@compile_kernel
def fill_center_tables(categories: NominalCategories, centers: CenterOutputs) -> None:
    """Fill `centers.tables` from `centers.category_proportions`."""
    for center in range(len(centers.category_proportions)):
        fill_center_table(categories, centers, center)


@compile_kernel
def run_starts(
    norm: Any,
    missing_rule: MissingValueRule | None,
    points: Points,
    row_weights: Floats,
    overall: Floats,
    categories: NominalCategories,
    center_codes: Ints,
    codebook: Codebook,
    starts: StartArrays,
    draws: StartDraws,
    options: LloydOptions,
    scratch: tuple[Floats, Floats, Floats, Floats, Floats],
) -> None:
    """For each of `starts`: select its seed rows, move its centers to them, and run Lloyd's algorithm.

    A step is skipped if its input is empty: `draws.seeding`, `starts.seed_rows` or `options.max_assignments`. A start
    with fewer seeds than centers ends after the first step. The entries of `codebook` are not read. If `overall`, the
    totals of all rows, has the weight 0, it is computed first.
    """
    optimize_for_size()
    tile, cumulative_costs, trial_row_costs, trial_totals, mean_profile = scratch
    tile = tile[get_aligned_offset(tile) :]
    cluster_count = center_codes.shape[1]
    if overall[TOTAL_WEIGHT] == 0:
        for row in range(len(row_weights)):
            add_row(points, row, row_weights[row], categories.column_bounds, overall)
    for index in range(len(starts.labels)):
        tables = starts.tables[index]
        centers = CenterOutputs(starts.coordinates[index], tables, starts.category_proportions[index], mean_profile)
        start_codebook = Codebook(tables, codebook.layout, codebook.group_code_bounds, codebook.mismatch_distances)
        totals = starts.totals[index]
        labels = starts.labels[index]
        weights = starts.weights[index]
        costs = starts.costs[index]
        for cluster in range(len(totals)):
            fill_zeros(totals[cluster])
        for row in range(len(weights)):
            weights[row] = row_weights[row] if row < len(row_weights) else 0.0
        for row in range(len(labels)):
            labels[row] = -1
        start = _Start(centers, center_codes, start_codebook, totals, overall, labels, weights, costs)
        seed_rows = starts.seed_rows[index]
        seeding_scratch = tile, cumulative_costs, trial_row_costs, trial_totals
        _select_seed_rows(
            norm, missing_rule, points, categories, start, draws.seeding[index], seed_rows, seeding_scratch
        )
        if len(seed_rows):
            if seed_rows[cluster_count - 1] < 0:
                continue
            for center in range(cluster_count):
                set_center_to_row(points, seed_rows[center], totals[center], overall, categories, centers, center)
        starts.is_stationary[index] = _run_lloyd(
            norm, missing_rule, points, categories, start, draws.reseeding[index], options, tile, cumulative_costs
        )
