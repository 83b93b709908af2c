"""The choice among clustering methods for a sample of rows on a few continuous axes."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from frameclust.clustering.euclidean import create_euclidean_space, run_kmeans, to_points
from frameclust.clustering.genie import apply_genie_correction
from frameclust.clustering.hierarchy import Hierarchy
from frameclust.clustering.mixture_density import MixtureDensity, MixtureInput, normalize_log_densities
from frameclust.clustering.mixture_em import MixtureEstimator, MixtureFit
from frameclust.clustering.neighbor_graph import NeighborGraph
from frameclust.engine.hierarchy.spanning_tree import build_spanning_tree
from frameclust.support.typing import Floats, Ints

_KMEANS_START_COUNT = 10
_MIXTURE_START_COUNT = 3  # of the k-means that starts a mixture
_GINI_THRESHOLDS = (0.1, 0.3, 0.5, 1.0)  # 1 gives single linkage
_MIXTURE_COST_FACTOR = 0.6  # where clusters overlap, the other methods follow density noise, which has a lower cut
_INITIAL_COMPONENT_COUNTS = range(2, 7)
_COMPONENT_COUNT_STEPS = (-2, -1, 1, 2, 3)  # tried around the best count, until none is better
_MIN_ROWS_PER_COMPONENT = 10
_MIN_AGREEMENT = 0.8  # the adjusted Rand index of a mixture with another method
_SEGMENT_POINT_COUNT = 11  # at which the density between two means is evaluated
_MAX_VALLEY_RATIO = 0.9  # of the lowest density between two means to the density at either


class Candidate(NamedTuple):
    """A clustering, and its cost on the neighbor graph."""

    cost: float
    labels: Ints


class ShapeSelector:
    """The clusterings of distinct (axes, rows) `coordinates` with positive `weights`."""

    def __init__(self, coordinates: Floats, weights: Floats, seed: int) -> None:
        self.coordinates = coordinates
        self.weights = weights
        self.seed = seed
        self.graph = NeighborGraph(coordinates, weights)
        centered = coordinates - coordinates.mean(axis=1, keepdims=True)
        self.mixture_input = MixtureInput(centered / centered.std(axis=1, keepdims=True))
        self.mixture_estimator = MixtureEstimator(has_full_covariances=True, axis_exponents=np.ones(len(coordinates)))

    def iterate_candidates(self, k: int) -> Iterator[Candidate]:
        """Yield the results of k-means, a mixture and Genie that have `k` clusters."""
        rng = np.random.default_rng(self.seed)
        kmeans_labels = run_kmeans(self.coordinates, self.weights, k, _KMEANS_START_COUNT, rng).labels
        mixture = self.mixture_estimator.fit_from_labels(self.mixture_input, self.weights, kmeans_labels, rng)
        results = [(kmeans_labels, 1.0), (mixture.probabilities.argmax(axis=0), _MIXTURE_COST_FACTOR)]
        results += [(hierarchy.cut(k), 1.0) for hierarchy in self._genie_hierarchies]
        for labels, cost_factor in results:
            if len(np.unique(labels)) == k:
                yield Candidate(cost_factor * self.graph.compute_cut_cost(labels), labels)

    @cached_property
    def _genie_hierarchies(self) -> list[Hierarchy]:
        space = create_euclidean_space(len(self.coordinates))
        spanning_tree, _ = build_spanning_tree(space, to_points(self.coordinates), self.weights)
        single_linkage = Hierarchy(np.arange(len(self.weights)), spanning_tree, 1.0)
        return [apply_genie_correction(single_linkage, self.weights, max_gini) for max_gini in _GINI_THRESHOLDS]

    def find_clusters(self) -> Ints:
        """Return the labels of a mixture if another method confirms it, or else spectral ones, or density peaks."""
        spectral_labels, is_decisive = self.graph.find_spectral_clusters(np.random.default_rng(self.seed))
        peak_labels = self.graph.find_density_peaks()
        mixture = self._select_mixture([int(spectral_labels.max()) + 1, int(peak_labels.max()) + 1])
        _, mixture_labels = np.unique(mixture.probabilities.argmax(axis=0), return_inverse=True)
        agreements = [_compute_agreement(mixture_labels, labels) for labels in (spectral_labels, peak_labels)]
        if is_decisive and spectral_labels.max() == mixture_labels.max():
            return spectral_labels  # the same count, and the boundary follows a gap
        if max(agreements) >= _MIN_AGREEMENT and _has_valleys(mixture.density):
            return mixture_labels
        return spectral_labels if is_decisive or not peak_labels.any() else peak_labels

    def _select_mixture(self, suggested_counts: list[int]) -> MixtureFit:
        """Return the mixture of best ICL, by a local search from a few component counts and `suggested_counts`."""
        max_count = len(self.weights) // _MIN_ROWS_PER_COMPONENT

        @cache
        def fit_mixture(k: int) -> tuple[float, MixtureFit]:
            rng = np.random.default_rng(self.seed)
            labels = run_kmeans(self.coordinates, self.weights, k, _MIXTURE_START_COUNT, rng).labels
            fit = self.mixture_estimator.fit_from_labels(self.mixture_input, self.weights, labels)
            return self._compute_icl(fit), fit

        def select_count(counts: list[int]) -> int:
            return max(np.clip(counts, 2, max_count).tolist(), key=lambda k: fit_mixture(k)[0])

        best_count = select_count([*_INITIAL_COMPONENT_COUNTS, *suggested_counts])
        while True:
            new_count = select_count([best_count + step for step in (0, *_COMPONENT_COUNT_STEPS)])
            if new_count == best_count:
                return fit_mixture(best_count)[1]
            best_count = new_count

    def _compute_icl(self, fit: MixtureFit) -> float:
        """Return the integrated completed likelihood (Biernacki, Celeux and Govaert, 2000). Higher is better."""
        component_count, axis_count = fit.density.means.shape
        parameter_count = component_count * (axis_count + 1) * (axis_count + 2) / 2 - 1
        row_count = len(self.weights)
        log_certainty = np.average(np.log(fit.probabilities.max(axis=0)), weights=self.weights)
        return float(row_count * (fit.log_likelihood + log_certainty) - parameter_count * np.log(row_count) / 2)


def _has_valleys(density: MixtureDensity) -> bool:
    """Return whether the density has a valley on the segment between each two means."""
    first, second = np.triu_indices(len(density.means), 1)
    points = np.linspace(density.means[first], density.means[second], _SEGMENT_POINT_COUNT)
    log_densities = density.compute_log_densities(MixtureInput(points.reshape(-1, points.shape[2]).T))
    profiles = normalize_log_densities(log_densities)[1].reshape(_SEGMENT_POINT_COUNT, -1)
    depths = profiles.min(axis=0) - np.minimum(profiles[0], profiles[-1])
    return bool((depths < np.log(_MAX_VALLEY_RATIO)).all())


def _compute_agreement(labels: Ints, other_labels: Ints) -> float:
    """Return the adjusted Rand index of two labelings."""
    counts = np.zeros((labels.max() + 1, other_labels.max() + 1))
    np.add.at(counts, (labels, other_labels), 1)
    joint, first, second, total = (
        (sizes * (sizes - 1)).sum() for sizes in (counts, counts.sum(axis=1), counts.sum(axis=0), counts.sum())
    )
    expected = first * second / total
    return float((joint - expected) / max((first + second) / 2 - expected, 1))
