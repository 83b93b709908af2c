"""Leave-one-out class probabilities from kernel ridge regression, with the Nyström approximation of the kernel."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from frameclust.data.segments import count_codes, split_range
from frameclust.data.source import add_elementwise
from frameclust.engine import distance_matrix
from frameclust.engine.kernel_types import Points
from frameclust.engine.space import Space
from frameclust.reductions.systematic_sampling import sample_systematically
from frameclust.support import pool
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Floats, Ints

_MIN_RELATIVE_EIGENVALUE = 1e-7  # duplicate landmarks and non-Euclidean distances give eigenvalues below this
_VALUES_PER_TASK = 1 << 20


class LabeledPoints(NamedTuple):
    """The training rows of a classifier, and the space in which they are measured."""

    space: Space
    points: Points
    class_ids: Ints
    weights: Floats
    class_count: int
    has_sampling_weights: bool  # a row is then left out whole; otherwise one of its copies is

    def compute_class_proportions(self) -> Floats:
        """Return the proportion of the total weight in each class."""
        return count_codes(self.class_ids, self.class_count, self.weights) / self.weights.sum()


def map_probabilities[Result](
    training: LabeledPoints, landmark_count: int, bandwidth: float, function: Callable[[Floats, Ints], Result]
) -> list[Result]:
    """Return `function(probabilities, class_ids)` for consecutive chunks of `training`.

    The (rows, classes) probabilities of a row come from a model that is fitted without it, or without one of its copies
    if it has a frequency. They are least-squares estimates, which sum to 1 but can lie slightly outside [0, 1].
    The kernel is exp(-distance / (`bandwidth` * the mean distance)), evaluated at `landmark_count` sampled rows.
    """
    space, points, class_ids, weights, class_count, has_sampling_weights = training
    left_out_weights = weights if has_sampling_weights else np.ones(len(weights))
    landmarks = points.take(sample_systematically(points, weights, landmark_count))
    landmark_distances = distance_matrix.compute_distance_block(space, landmarks, landmarks)
    finite_distances = landmark_distances[np.isfinite(landmark_distances)]
    mean_distance = float(finite_distances.mean()) if finite_distances.any() else 1.0
    proportions = training.compute_class_proportions()

    def apply_kernel(distances: Floats) -> Floats:
        """Convert `distances` to similarities in place. An undefined distance counts as the mean distance."""
        if space.has_missing or space.custom_distance is not None:
            distances[np.isnan(distances)] = mean_distance
        distances *= -1 / (bandwidth * mean_distance)
        return np.exp(distances, out=distances)

    def compute_inputs_and_targets(chunk: slice) -> tuple[Floats, Floats]:
        similarities = apply_kernel(distance_matrix.compute_distance_block(space, points.take(chunk), landmarks))
        is_member = class_ids[chunk, None] == np.arange(class_count)
        return similarities, is_member - proportions

    def compute_normal_equations(chunk: slice) -> list[Floats]:
        similarities, targets = compute_inputs_and_targets(chunk)
        root_weights = np.sqrt(weights[chunk, None])
        similarities *= root_weights
        return [similarities.T @ similarities, similarities.T @ (targets * root_weights)]

    chunks = split_range(points.row_count, max(1, _VALUES_PER_TASK // max(landmarks.row_count, class_count)))
    threaded = distance_matrix.is_thread_safe(space)
    with limit_blas_threads():  # the result must not depend on the thread count
        chunk_equations = pool.map_tasks(compute_normal_equations, chunks, threaded=threaded)
        gram_matrix, target_products = reduce(add_elementwise, chunk_equations)
        inverse_factor = _factor_inverse(gram_matrix, apply_kernel(landmark_distances))
        coefficients = inverse_factor.T @ target_products

        def predict_chunk(chunk: slice) -> Result:
            similarities, targets = compute_inputs_and_targets(chunk)
            features = similarities @ inverse_factor
            leverages = (np.einsum("ij,ij->i", features, features) * left_out_weights[chunk])[:, None]
            predictions = (features @ coefficients - leverages * targets) / (1 - leverages)
            return function(proportions + predictions, class_ids[chunk])

        return list(pool.map_tasks(predict_chunk, chunks, threaded=threaded))


def _factor_inverse(gram_matrix: Floats, landmark_kernel: Floats) -> Floats:
    """Return a matrix F with F F' = inverse(`gram_matrix` + `landmark_kernel`), on the kernel's positive eigenspace."""
    eigenvalues, eigenvectors = np.linalg.eigh(landmark_kernel)
    is_positive = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    whitening = eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])
    regularized_gram = whitening.T @ gram_matrix @ whitening + np.eye(whitening.shape[1])
    return np.linalg.solve(np.linalg.cholesky(regularized_gram), whitening.T).T
