"""The swap phase of k-medoids, on a precomputed distance matrix."""

import numpy as np

from frameclust.engine import kernels
from frameclust.support.typing import Floats, Ints

_MIN_RELATIVE_GAIN = 1e-12  # a smaller gain may be a rounding error


class MedoidSwapSearch:
    """A set of medoids that is improved by swaps, with the two nearest medoids of each row.

    `matrix` contains the (candidates, rows) distances, and `medoids` contains indices of candidates.
    """

    def __init__(self, matrix: Floats, weights: Floats, medoids: Ints) -> None:
        self.matrix = matrix
        self.weights = weights
        self.medoids = medoids
        self.nearest_medoids = np.zeros((2, len(weights)), np.int64)
        self.distances = np.empty((2, len(weights)))
        self._update_nearest_medoids(changed_medoid=-1)

    @property
    def loss(self) -> float:
        """The weighted sum of the distances from the rows to their nearest medoids."""
        return float((self.weights * self.distances[0]).sum())

    def apply_first_improving_swap(self, candidates: Ints) -> int:
        """Swap in the first of `candidates` that lowers the loss, and return its index in `candidates`, or -1."""
        scratch = np.empty((4, len(self.medoids)))
        min_gain = _MIN_RELATIVE_GAIN * self.loss
        candidate_index, replaced_medoid = kernels.kmedoids.find_improving_swap(
            self.matrix, self.weights, candidates, self.nearest_medoids[0], self.distances, min_gain, scratch
        )
        if candidate_index >= 0:
            self.medoids[replaced_medoid] = candidates[candidate_index]
            self._update_nearest_medoids(replaced_medoid)
        return candidate_index

    def _update_nearest_medoids(self, changed_medoid: int) -> None:
        """Update `nearest_medoids` and `distances` after `medoids[changed_medoid]` has changed; -1 recomputes all."""
        kernels.kmedoids.update_nearest_medoids(
            self.matrix, self.medoids, changed_medoid, self.nearest_medoids, self.distances
        )
