"""k-medoids by FasterPAM (Schubert and Rousseeuw, 2021): apply each swap that lowers the loss, until none does.

A large frame needs no n x n matrix. The swaps are searched within a small sample, and then among the most central
rows of each cluster, with the loss measured on a large sample.
"""

from functools import partial
from math import ceil

import numpy as np

from frameclust.clustering.center_clustering import CenterClustering, CenterFitter, make_too_few_rows_error
from frameclust.clustering.centroid_model import build_center_labeler, fit_centroid_model
from frameclust.clustering.coreset import EncodedRows, WeightedPoints
from frameclust.clustering.hierarchy import require_defined_distances
from frameclust.clustering.registry import MethodDefinition, MethodSettings, register_method
from frameclust.engine import distance_matrix
from frameclust.engine.centers import CenterSpace
from frameclust.engine.kmedoids import MedoidSwapSearch
from frameclust.engine.space import Space
from frameclust.reductions.dataset import Dataset
from frameclust.support import pool
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints

_DEFAULT_START_COUNT = 2
_START_SAMPLE_SIZE = 1024  # rows; their matrix of 8 MB is searched exhaustively in milliseconds
_MIN_START_ROWS_PER_MEDOID = 8
_REFINEMENT_SAMPLE_SIZE = 32_768  # rows; a larger sample hardly improves the medoids
# The central rows of a cluster are selected in stages: (members to measure the distance to, candidates to keep).
_CANDIDATE_STAGES = ((64, 128), (1024, 16))
_RELATIVE_TOLERANCE = 1e-3  # a refinement with a smaller relative loss decrease is the last
_MAX_REFINEMENT_COUNT = 8  # two or three are typical
_MIN_THREADED_ROW_COUNT = 300  # a smaller start finishes before a thread is scheduled
_DISTANCES_PER_KERNEL_CALL = 20_000_000  # about 30 ms, which bounds the delay of a KeyboardInterrupt


class KMedoids:
    """k-medoids on one group, whose rows are encoded once for any k."""

    def __init__(self, dataset: Dataset, settings: MethodSettings) -> None:
        self.rows = EncodedRows.from_dataset(dataset)
        self.space = dataset.space
        self.seed = settings.seed
        self.start_count = settings.n_init or _DEFAULT_START_COUNT
        # The positions and the distance matrix of the last start sample, which is the same for most values of k.
        self._cached_positions: Ints = np.arange(0)
        self._cached_distances: Floats = np.empty((0, 0))

    def fit_clusters(self, k: int) -> CenterClustering:
        """Return the `k` medoids of the start with the lowest loss, after refining them."""
        rng = np.random.default_rng(self.seed)
        refinement_rows = self.rows.sample_coreset(_REFINEMENT_SAMPLE_SIZE, k, self.seed)
        start_size = max(_START_SAMPLE_SIZE, _MIN_START_ROWS_PER_MEDOID * k)
        sample = refinement_rows.sample_coreset(start_size, k, self.seed).weighted_points
        if not np.array_equal(self._cached_positions, sample.positions):
            self._cached_distances = self._compute_distances(sample)
            self._cached_positions = sample.positions

        run_start = partial(_run_start, self._cached_distances, sample.weights, k)
        is_threaded = sample.points.row_count > _MIN_THREADED_ROW_COUNT
        searches = pool.map_tasks(run_start, rng.spawn(self.start_count), threaded=is_threaded)
        best_search = min(searches, key=lambda search: search.loss)
        medoids = sample.take(best_search.medoids)
        if sample.points.row_count < refinement_rows.weighted_points.points.row_count:
            medoids = self._refine_medoids(medoids, refinement_rows.weighted_points, rng)

        space = CenterSpace(self.space)
        centers = space.create_centers_from_rows(medoids.points)
        return CenterClustering.from_centers(self.rows, space, centers, medoids.positions)

    def _compute_distances(self, candidates: WeightedPoints, rows: WeightedPoints | None = None) -> Floats:
        """Return the (candidates, rows) distance matrix. Without `rows`, return the one among `candidates`."""
        row_points = None if rows is None else rows.points
        candidate_count = candidates.points.row_count
        row_count = candidate_count if row_points is None else row_points.row_count
        require_memory(
            8 * candidate_count * row_count,
            f"Evaluating {candidate_count:,} candidate medoids on {row_count:,} rows",
            "Lower k, or use k-means.",
        )
        distances = distance_matrix.compute_distance_matrix(self.space, candidates.points, row_points)
        return require_defined_distances(self.space, distances)

    def _refine_medoids(
        self, medoids: WeightedPoints, rows: WeightedPoints, rng: np.random.Generator
    ) -> WeightedPoints:
        """Swap `medoids` with the central rows of their clusters in `rows`, until the loss converges."""
        k = medoids.points.row_count
        select_central_rows = partial(_select_central_rows, self.space, rows)
        is_threaded = distance_matrix.is_thread_safe(self.space)
        labels = self._compute_distances(medoids, rows).argmin(axis=0)
        previous_loss = np.inf
        for _ in range(_MAX_REFINEMENT_COUNT):
            cluster_members = [np.flatnonzero(labels == label) for label in range(k)]
            central_indices = list(pool.map_tasks(select_central_rows, cluster_members, threaded=is_threaded))
            candidates = WeightedPoints.concatenate([medoids, rows.take(np.concatenate(central_indices))])
            search = _apply_swaps(self._compute_distances(candidates, rows), rows.weights, np.arange(k), rng)
            medoids = candidates.take(search.medoids)
            labels = search.nearest_medoids[0]
            loss = search.loss
            is_unchanged = (search.medoids < k).all()  # the first k candidates are the previous medoids
            if is_unchanged or previous_loss - loss < _RELATIVE_TOLERANCE * loss:
                break
            previous_loss = loss
        return medoids


def _select_central_rows(space: Space, rows: WeightedPoints, member_indices: Ints) -> Ints:
    """Return those of `member_indices` with the lowest total distance to evenly spaced members of their cluster."""
    candidate_indices = member_indices
    for reference_count, kept_count in _CANDIDATE_STAGES:
        if len(candidate_indices) <= kept_count:
            continue
        step = ceil(len(member_indices) / reference_count)
        reference_indices = member_indices[::step]
        distances = distance_matrix.compute_distance_block(
            space, rows.points.take(reference_indices), rows.points.take(candidate_indices)
        )
        total_distances = np.einsum("i,ij->j", rows.weights[reference_indices], distances)
        candidate_indices = candidate_indices[total_distances.argsort(kind="stable")[:kept_count]]
    return candidate_indices


def _run_start(distances: Floats, weights: Floats, k: int, rng: np.random.Generator) -> MedoidSwapSearch:
    """Draw `k` initial medoids from the square matrix `distances`, and swap them to a local optimum."""
    initial_medoids = _draw_initial_medoids(distances, weights, k, rng)
    return _apply_swaps(distances, weights, initial_medoids, rng)


def _draw_initial_medoids(distances: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Draw `k` row indices, each in proportion to its weight times its distance to the nearest earlier one."""
    medoids: list[int] = []
    nearest_distances = np.full(len(weights), np.inf)
    while len(medoids) < k:
        sampling_weights = weights * nearest_distances if medoids else weights
        cumulative_weights = sampling_weights.cumsum()
        if not (len(cumulative_weights) and cumulative_weights[-1] > 0):
            raise make_too_few_rows_error(k, len(medoids))
        medoid = int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1], "right"))
        medoids.append(medoid)
        nearest_distances = np.minimum(nearest_distances, distances[medoid])
    return np.array(medoids)


def _apply_swaps(distances: Floats, weights: Floats, medoids: Ints, rng: np.random.Generator) -> MedoidSwapSearch:
    """Swap `medoids` with the other candidates of the (candidates, rows) `distances`, until no swap lowers the loss."""
    search = MedoidSwapSearch(distances, weights, medoids)
    candidate_count = len(distances)
    candidate_cycle = np.tile(rng.permutation(candidate_count), 2)  # twice, so that a batch can wrap around
    max_batch_size = max(1, _DISTANCES_PER_KERNEL_CALL // max(1, len(weights)))
    cursor = 0
    rejected_count = 0  # candidates tried since the last swap
    while rejected_count < candidate_count:
        batch_size = min(max_batch_size, candidate_count - rejected_count)
        swap_offset = search.apply_first_improving_swap(candidate_cycle[cursor : cursor + batch_size])
        if swap_offset < 0:
            cursor += batch_size
            rejected_count += batch_size
        else:
            cursor += swap_offset + 1
            rejected_count = 0
        cursor %= candidate_count
    return search


def build_kmedoids_fitter(dataset: Dataset, settings: MethodSettings) -> CenterFitter:
    """Return a function from k to the medoids of `dataset`."""
    return KMedoids(dataset, settings).fit_clusters


register_method(
    MethodDefinition(
        name="kmedoids",
        build_labeler=partial(build_center_labeler, build_kmedoids_fitter),
        fit_model=partial(fit_centroid_model, build_kmedoids_fitter),
        learns_weights=True,
        supports_partitions=True,
    )
)
