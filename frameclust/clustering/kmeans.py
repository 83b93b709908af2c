"""k-means in the metric's own space.

The cost of a center that is estimated from n rows exceeds the optimum by about 1 / n. So the starts run on a small
sample, and the best of them is refined on a large one. All rows are read only to draw that sample and to be labeled.
"""

from copy import deepcopy
from functools import lru_cache, partial
from math import ceil

import numpy as np

from frameclust.clustering.center_clustering import (
    CenterClustering,
    CenterFitter,
    InfeasibleClusterCountError,
    make_too_few_rows_error,
)
from frameclust.clustering.centroid_model import build_center_labeler, fit_centroid_model
from frameclust.clustering.coreset import EncodedRows, WeightedPoints
from frameclust.clustering.kmeans_starts import RELATIVE_TOLERANCE, LloydSolver, draw_starts
from frameclust.clustering.kmedoids import build_kmedoids_fitter
from frameclust.clustering.registry import MethodDefinition, MethodSettings, register_method
from frameclust.engine.center_types import CenterArrays, ClusterTotals, StartDraws
from frameclust.engine.centers import CenterSpace, LloydResult, get_cluster_sizes, set_overall_totals
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import require_integer

_DEFAULT_START_COUNT = 10
# Limits the default start count times k. The costs of the starts differ less as k grows, and each start takes time
# proportional to k squared.
_MAX_CENTERS_OVER_STARTS = 1500
_MAX_UNDERSIZED_CLUSTERS = 30  # Lloyd's algorithm reseeds them one at a time, and would not eliminate more
# The work of one Lloyd iteration is rows x centers x distance terms.
_MAX_ITERATION_WORK = 5e7  # about 5 ms
_START_SAMPLE_SIZE = 4096  # rows, unless an iteration would exceed `_MAX_ITERATION_WORK`
_MIN_START_ROWS_PER_CENTER = 16  # a cluster of a quarter of the mean size is then still sampled
_MIN_REFINEMENT_SAMPLE_SIZE = 32_768  # with the next limit, the cost is within 0.1% of that from all rows
_MIN_REFINEMENT_ROWS_PER_CENTER = 1024
_MAX_REFINEMENT_ITERATIONS = 100  # later iterations only exchange rows on the cluster boundaries
_SEEDS_PER_EXTRA_SEED = 8  # k-means++ leaves a few percent of the clusters without a seed

type _TotalsAndCost = tuple[ClusterTotals, float]


class KMeans:
    """k-means on one group, whose rows are encoded once for any k.

    With `uses_modes`, the center of a nominal column is its mode, as in k-prototypes.
    """

    def __init__(self, rows: EncodedRows, settings: MethodSettings, *, uses_modes: bool = False) -> None:
        self.rows = rows
        self.seed = settings.seed
        self.start_count = settings.n_init
        self.uses_modes = uses_modes
        self.term_count = rows.space.term_count

    def fit_clusters(self, k: int, min_size: int = 0) -> CenterClustering:
        """Return the lowest-cost clustering, preferring the starts with no cluster smaller than `min_size`."""
        refinement_size = max(_MIN_REFINEMENT_SAMPLE_SIZE, _MIN_REFINEMENT_ROWS_PER_CENTER * k)
        refinement_rows = self.rows.sample_coreset(refinement_size, k, self.seed)
        start_size = self._compute_start_sample_size(k)
        sample = refinement_rows.sample_coreset(start_size, k, self.seed).weighted_points
        if sample.points.row_count < k:
            raise make_too_few_rows_error(k, sample.points.row_count)
        space = CenterSpace(self.rows.space, sample.points if self.uses_modes else None)
        solver = LloydSolver(space, sample.points, sample.weights)

        result = self._find_best_start(solver, k, min_size)
        if result.cluster_sizes.min() < min_size:
            min_size = 0  # a small cluster is unavoidable, so the constraint would only increase the cost
        needs_refinement = refinement_rows.max_row_count > start_size
        has_trimmed_rows = not result.weights.all()  # the rows of undersized clusters, treated as outliers
        if has_trimmed_rows or not (needs_refinement or result.is_stationary):
            converged = solver.run_to_convergence(deepcopy(result.centers), np.random.default_rng(self.seed))
            if converged.cluster_sizes.min() < min_size:  # the trimmed rows must not contribute to the centers
                return CenterClustering.from_centers(self.rows, space, result.centers)
            result = converged
        if needs_refinement:
            centers = self._refine_centers(refinement_rows, space, result, solver.overall_totals, min_size)
            return CenterClustering.from_centers(self.rows, space, centers)
        return CenterClustering.from_result(self.rows, space, result)

    def _compute_start_sample_size(self, k: int) -> int:
        affordable_size = int(_MAX_ITERATION_WORK / k / self.term_count)
        return max(_MIN_START_ROWS_PER_CENTER * k, min(_START_SAMPLE_SIZE, affordable_size))

    def _find_best_start(self, solver: LloydSolver, k: int, min_size: int) -> LloydResult:
        """Return the best start. If it has a few clusters below `min_size`, repeat the starts with that constraint."""
        start_count = self.start_count or min(_DEFAULT_START_COUNT, ceil(_MAX_CENTERS_OVER_STARTS / k))
        draws = _draw_seeded_starts(self.seed, start_count, k + k // _SEEDS_PER_EXTRA_SEED)
        result = solver.find_best_start(k, draws)
        if 0 < np.count_nonzero(result.cluster_sizes < min_size) <= _MAX_UNDERSIZED_CLUSTERS:
            constrained_result = solver.find_best_start(k, draws, min_size)
            if constrained_result.cluster_sizes.min() >= min_size:
                result = constrained_result
        cluster_count = int(np.count_nonzero(result.cluster_sizes))
        if cluster_count < k:
            raise make_too_few_rows_error(k, cluster_count)
        return result

    def _refine_centers(
        self,
        rows: EncodedRows,
        space: CenterSpace,
        start: LloydResult,
        overall_totals: ClusterTotals,
        min_size: int,
    ) -> CenterArrays:
        """Run multithreaded Lloyd iterations on `rows`. Stop before a cluster would shrink below `min_size`."""
        centers = space.compute_centers(set_overall_totals(start.totals, overall_totals))
        has_all_rows = rows.max_row_count == self.rows.max_row_count
        iteration_work = rows.max_row_count * len(centers.category_proportions) * self.term_count
        is_cheap = has_all_rows and iteration_work < _MAX_ITERATION_WORK
        tolerance = 0 if is_cheap else RELATIVE_TOLERANCE
        totals, cost = _accumulate_clusters(rows, space, centers)
        for _ in range(_MAX_REFINEMENT_ITERATIONS):
            new_centers = space.compute_centers(set_overall_totals(totals, overall_totals))
            new_totals, new_cost = _accumulate_clusters(rows, space, new_centers)
            size_limit = min(min_size, float(get_cluster_sizes(totals).min()))
            new_sizes = get_cluster_sizes(new_totals)
            if new_sizes.min() < size_limit or not new_sizes.all():
                break
            cost_decrease = cost - new_cost
            centers = new_centers
            totals = new_totals
            cost = new_cost
            if cost_decrease <= tolerance * cost:
                break
        return centers


@lru_cache(maxsize=32)  # they take longer than the starts of a small group
def _draw_seeded_starts(seed: int, start_count: int, seed_count: int) -> StartDraws:
    """Return `draw_starts` of `start_count` generators that derive from `seed`. Callers must not modify the arrays."""
    return draw_starts(np.random.default_rng(seed).spawn(start_count), seed_count)


def _accumulate_clusters(rows: EncodedRows, space: CenterSpace, centers: CenterArrays) -> _TotalsAndCost:
    """Assign `rows` to `centers`. Return the totals of each cluster, and the cost of all rows."""

    def accumulate_part(part: WeightedPoints) -> _TotalsAndCost:
        result = space.assign_rows(part.points, part.weights, centers)
        return result.totals, result.total_cost

    def merge_results(left: _TotalsAndCost, right: _TotalsAndCost) -> _TotalsAndCost:
        return left[0] + right[0], left[1] + right[1]

    return rows.reduce(accumulate_part, merge_results)


def _build_fitter(dataset: Dataset, settings: MethodSettings) -> CenterFitter:
    """Return the k-means fitter. A metric without centroids gets medoids instead, as it does in the scores."""
    if not dataset.metric_spec.metric.has_centroids:
        return build_kmedoids_fitter(dataset, settings)
    return _build_center_fitter(EncodedRows.from_dataset(dataset), settings)


def _build_center_fitter(rows: EncodedRows, settings: MethodSettings) -> CenterFitter:
    kmeans = KMeans(rows, settings)

    def fit_clusters(k: int) -> CenterClustering:
        if settings.min_size and settings.min_size * k > rows.total_weight:
            raise InfeasibleClusterCountError(
                f"{rows.total_weight:,.0f} rows cannot form {k} clusters of min_size={settings.min_size}. "
                "Lower k or min_size."
            )
        return kmeans.fit_clusters(k, settings.compute_min_cluster_size(rows.total_weight, k))

    return fit_clusters


register_method(
    MethodDefinition(
        name="kmeans",
        build_labeler=partial(build_center_labeler, _build_fitter),
        fit_model=partial(fit_centroid_model, _build_fitter),
        build_center_fitter=_build_center_fitter,
        settings={"min_size": lambda value: require_integer("min_size", value, 1)},
        learns_weights=True,
        supports_partitions=True,
    )
)
