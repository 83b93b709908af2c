"""The inner loops of k-medoids, over a (candidates, rows) distance matrix."""

import numpy as np

from frameclust.engine.kernels.jit import compile_kernel
from frameclust.support.typing import Floats, Ints


@compile_kernel
def update_nearest_medoids(
    matrix: Floats, medoids: Ints, changed_medoid: int, nearest_medoids: Ints, distances: Floats
) -> None:
    """Update the nearest and second nearest medoid of each row, in the (2, rows) `nearest_medoids` and `distances`.

    `changed_medoid` is the index in `medoids` that has changed, or -1 to recompute everything.
    """
    for row in range(matrix.shape[1]):
        first_medoid = changed_medoid
        medoid_stop = changed_medoid + 1
        if changed_medoid < 0 or nearest_medoids[0, row] == changed_medoid or nearest_medoids[1, row] == changed_medoid:
            distances[0, row] = distances[1, row] = np.inf
            first_medoid = 0
            medoid_stop = len(medoids)
        for medoid in range(first_medoid, medoid_stop):
            distance = matrix[medoids[medoid], row]
            if distance < distances[0, row]:
                nearest_medoids[1, row] = nearest_medoids[0, row]
                distances[1, row] = distances[0, row]
                nearest_medoids[0, row] = medoid
                distances[0, row] = distance
            elif distance < distances[1, row]:
                nearest_medoids[1, row] = medoid
                distances[1, row] = distance


@compile_kernel
def find_improving_swap(
    matrix: Floats,
    weights: Floats,
    candidates: Ints,
    nearest_medoid: Ints,
    distances: Floats,
    min_gain: float,
    losses: Floats,
) -> tuple[int, int]:
    """Return (index in `candidates`, medoid) of the first swap that gains more than `min_gain`, or (-1, -1).

    One pass over the rows evaluates the swap of a candidate with every medoid (Schubert and Rousseeuw, 2021).
    `losses` is (4, medoids) scratch space: with four partial sums, consecutive additions are independent.
    """
    to_nearest = distances[0]
    to_second_nearest = distances[1]
    for candidate_index in range(len(candidates)):
        to_candidate = matrix[candidates[candidate_index]]
        gain = 0.0
        losses[:] = 0
        for row in range(len(to_candidate)):
            if_medoid_stays = min(to_candidate[row], to_nearest[row])
            if_medoid_leaves = min(to_candidate[row], to_second_nearest[row])
            gain += weights[row] * (to_nearest[row] - if_medoid_stays)
            losses[row & 3, np.uint64(nearest_medoid[row])] += weights[row] * (if_medoid_leaves - if_medoid_stays)
        best_medoid = 0
        min_loss = np.inf
        for medoid in range(losses.shape[1]):
            loss = losses[0, medoid] + losses[1, medoid] + losses[2, medoid] + losses[3, medoid]
            if loss < min_loss:
                best_medoid = medoid
                min_loss = loss
        if gain - min_loss > min_gain:
            return candidate_index, best_medoid
    return -1, -1
