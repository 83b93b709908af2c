"""Learning vector quantization (Kohonen, 1990): move prototypes until the nearest one reproduces each row's label."""

import numpy as np

from frameclust.clustering.cluster_summary import MIN_AVERAGED_ROWS
from frameclust.clustering.coreset import WeightedPoints
from frameclust.data.segments import count_codes, split_range
from frameclust.engine import distance_matrix
from frameclust.engine.center_distances import compute_center_distances
from frameclust.engine.center_types import TOTAL_WEIGHT, CenterArrays, ClusterTotals
from frameclust.engine.centers import CenterSpace, set_overall_totals
from frameclust.engine.kernel_types import TILE_WIDTH
from frameclust.support import pool
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS
from frameclust.support.typing import Bools, Floats, Ints

_CHUNK_ROWS = 2048  # per task: a few milliseconds with a thousand prototypes
_MAX_ROUNDS = 24  # a round assigns all rows once, and then iterates on those that were ever misclassified
_ITERATIONS_PER_ROUND = 6
_TARGET_ERROR_RATE = 0.01
# After the first rounds, training continues only above this error rate, and then adds prototypes.
_ACCEPTABLE_ERROR_RATE = 0.025
_INITIAL_ROUNDS = 3
_LEARNING_RATE = 0.5
_MAX_STEP = 0.1  # the total weight of one update of a prototype, relative to the weight of its cell
_BLOCK_DISTANCES = 1 << 16


class PrototypeTrainer:
    """Prototypes of `rows`, whose labels are `codes`. The code -1 marks noise.

    A prototype is a weighted mean of rows, and starts as the mean of its cell in `cell_indices`, which has the code in
    `cell_codes`. A misclassified row gains weight in the nearest prototype of its own cluster, and loses weight in the
    prototype that attracted it.
    """

    def __init__(
        self, space: CenterSpace, rows: WeightedPoints, codes: Ints, cell_indices: Ints, cell_codes: Ints
    ) -> None:
        self.space = space
        self.rows = rows
        self.codes = codes
        self.cell_codes = cell_codes
        self.cell_row_counts = np.bincount(cell_indices)
        self.prototype_cells = np.arange(len(cell_codes))  # the cell that each prototype derives from
        self.totals: ClusterTotals = space.accumulate_by_cluster(
            rows.points, rows.weights, cell_indices, len(cell_codes)
        )
        set_overall_totals(self.totals, space.accumulate_overall(rows.points, rows.weights))

    @property
    def prototype_codes(self) -> Ints:
        """The cluster code of each prototype."""
        return self.cell_codes[self.prototype_cells]

    def train_prototypes(self, max_prototype_count: int) -> tuple[CenterArrays, Ints]:
        """Return the prototypes with the fewest errors, and the cell that each derives from."""
        all_indices = np.arange(len(self.codes))
        is_active = np.zeros(len(all_indices), bool)
        min_error_rate = np.inf
        for round_index in range(_MAX_ROUNDS + 1):
            centers = self.space.compute_centers(self.totals)
            nearest_centers, costs = self._assign_rows(centers, all_indices)
            is_correct = self.prototype_codes[nearest_centers] == self.codes
            max_costs = np.zeros(max(max_prototype_count, len(self.prototype_cells)))
            np.maximum.at(max_costs, nearest_centers[is_correct], costs[is_correct])
            is_error = self._find_errors(all_indices, nearest_centers, costs, max_costs)
            error_rate = np.average(is_error, weights=self.rows.weights)
            if error_rate < min_error_rate:
                min_error_rate = error_rate
                best_result = centers, self.prototype_cells
            is_initial_round = round_index < _INITIAL_ROUNDS
            max_error_rate = _TARGET_ERROR_RATE if is_initial_round else _ACCEPTABLE_ERROR_RATE
            if error_rate <= max_error_rate or round_index == _MAX_ROUNDS:
                break
            if not is_initial_round:
                self._split_prototypes(centers, np.flatnonzero(is_error), max_prototype_count)
            is_active |= is_error
            step_scale = 1 - round_index / _MAX_ROUNDS
            for _ in range(_ITERATIONS_PER_ROUND):
                self._move_prototypes(np.flatnonzero(is_active), max_costs, step_scale)
        return best_result

    def _assign_rows(self, centers: CenterArrays, row_indices: Ints) -> tuple[Ints, Floats]:
        """Return the nearest of `centers` for each row at `row_indices`, and the cost at it."""

        def assign_chunk(chunk: slice) -> tuple[Ints, Floats]:
            points = self.rows.points.take(row_indices[chunk])
            result = self.space.assign_rows(points, np.zeros(points.row_count), centers)
            return result.labels, result.row_costs

        chunks = split_range(len(row_indices), _CHUNK_ROWS)
        results = pool.map_tasks(assign_chunk, chunks, threaded=distance_matrix.is_thread_safe(self.space.space))
        center_parts, cost_parts = zip(*results, strict=True)
        return np.concatenate(center_parts), np.concatenate(cost_parts)

    def _find_errors(self, row_indices: Ints, nearest_centers: Ints, costs: Floats, max_costs: Floats) -> Bools:
        """Return whether each row's nearest prototype has another code. Noise beyond its `max_costs` is no error."""
        codes = self.codes[row_indices]
        is_rejected_noise = (codes < 0) & (costs > max_costs[nearest_centers])
        return (self.prototype_codes[nearest_centers] != codes) & ~is_rejected_noise

    def _find_own_centers(self, centers: CenterArrays, row_indices: Ints) -> Ints:
        """Return the nearest of `centers` that has the code of each row at `row_indices`."""
        prototype_codes = self.prototype_codes
        codes = self.codes[row_indices]
        center_indices = np.empty(len(row_indices), np.int64)
        for code in np.unique(codes):
            candidates = np.flatnonzero(prototype_codes == code)
            members = np.flatnonzero(codes == code)
            center_indices[members] = candidates[0]
            if len(candidates) == 1:
                continue
            own_centers = centers._replace(points=centers.points.take(candidates))
            for block in split_range(len(members), max(TILE_WIDTH, _BLOCK_DISTANCES // len(candidates))):
                points = self.rows.points.take(row_indices[members[block]])
                distances = compute_center_distances(self.space.space, own_centers, points)
                center_indices[members[block]] = candidates[np.fmin(distances, np.inf).argmin(axis=0)]  # skips NaN
        return center_indices

    def _move_prototypes(self, row_indices: Ints, max_costs: Floats, step_scale: float) -> None:
        """Update the prototypes once, for the misclassified rows among `row_indices`. `step_scale` is at most 1."""
        centers = self.space.compute_centers(self.totals)
        nearest_centers, costs = self._assign_rows(centers, row_indices)
        is_error = self._find_errors(row_indices, nearest_centers, costs, max_costs)
        points, weights, _ = self.rows.take(row_indices[is_error])
        own_centers = self._find_own_centers(centers, row_indices[is_error])
        sizes = self.totals[:, TOTAL_WEIGHT]
        center_count = len(self.prototype_cells)
        totals = self.totals.copy()
        for center_indices, sign in ((own_centers, 1), (nearest_centers[is_error], -1)):
            error_weights = count_codes(center_indices, center_count, weights)[center_indices]
            rates = np.minimum(_LEARNING_RATE, _MAX_STEP * sizes[center_indices] / error_weights)
            step_weights = sign * step_scale * rates * weights
            totals += self.space.accumulate_by_cluster(points, step_weights, center_indices, center_count)
        self.totals = self._rescale_totals(totals, sizes)

    def _split_prototypes(self, centers: CenterArrays, error_indices: Ints, max_prototype_count: int) -> None:
        """Add a prototype halfway between each one that misses several rows of its cluster and the mean of those."""
        own_centers = self._find_own_centers(centers, error_indices)
        center_count = len(self.prototype_cells)
        error_counts = np.bincount(own_centers, minlength=center_count)
        error_counts[self.cell_row_counts[self.prototype_cells] < MIN_DISCLOSURE_ROWS] = 0
        parents = np.argsort(-error_counts, kind="stable")[: max(0, max_prototype_count - center_count)]
        parents = parents[error_counts[parents] >= MIN_AVERAGED_ROWS]

        points, weights, _ = self.rows.take(error_indices)
        error_totals = self.space.accumulate_by_cluster(points, weights, own_centers, center_count)[parents]
        parent_totals = self.totals[parents]
        parent_sizes = parent_totals[:, TOTAL_WEIGHT]
        merged_totals = parent_totals + self._rescale_totals(error_totals, parent_sizes)
        child_totals = self._rescale_totals(merged_totals, parent_sizes)
        self.totals = np.vstack([self.totals[:center_count], child_totals, self.totals[center_count:]])
        self.prototype_cells = np.append(self.prototype_cells, self.prototype_cells[parents])

    def _rescale_totals(self, totals: ClusterTotals, sizes: Floats) -> ClusterTotals:
        """Return totals with the same means and the total weights `sizes`. A negative category count becomes 0."""
        rescaled = totals * (sizes / totals[:, TOTAL_WEIGHT])[:, None]
        rescaled[:, TOTAL_WEIGHT] = sizes
        category_counts = rescaled[:, self.space.first_category_total :]
        np.maximum(category_counts, 0, out=category_counts)
        return rescaled
