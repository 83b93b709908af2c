"""Expectation-maximization (Dempster, Laird and Rubin, 1977) for `MixtureDensity`, on rows in memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from frameclust.clustering.euclidean import compute_principal_axes, run_kmeans
from frameclust.clustering.mixture_density import MixtureDensity, MixtureInput, normalize_log_densities
from frameclust.data.segments import sum_segments
from frameclust.support.typing import Floats, Ints

_MAX_ITERATIONS = 100
_TOLERANCE = 2e-4  # a smaller gain in the mean log-likelihood of a row ends EM
_WHITENED_START_COUNT = 3
# Pseudo-rows shrink each component toward the pooled variances and the overall category proportions.
_DIAGONAL_PSEUDO_ROWS = 5
_FULL_PSEUDO_ROWS = 1
_MEAN_PSEUDO_ROWS = 1e-6  # only defines the mean of an axis on which a component has no value
_MIN_VARIANCE = 1e-8  # of a standardized axis
# A variance is at least this proportion of the mean within-component variance, up to the following limit. Otherwise a
# component would collapse onto one value of a discrete axis.
_RELATIVE_VARIANCE_FLOOR = 0.2
_MAX_VARIANCE_FLOOR = 0.1


class MixtureFit(NamedTuple):
    """A fitted density, and its result on the rows that it was fitted on."""

    density: MixtureDensity
    probabilities: Floats  # (components, rows)
    log_likelihood: float  # the weighted mean over the rows


@dataclass(frozen=True)
class MixtureEstimator:
    """The form of a mixture. With `has_full_covariances`, the rows to fit must have no missing numeric value."""

    has_full_covariances: bool
    axis_exponents: Floats
    nominal_exponents: Floats = field(default_factory=lambda: np.empty(0))
    category_bounds: Ints = field(default_factory=lambda: np.zeros(1, np.int64))  # delimit the nominal columns

    def fit_from_labels(
        self, data: MixtureInput, weights: Floats, labels: Ints, rng: np.random.Generator | None = None
    ) -> MixtureFit:
        """Run EM from the clusters in `labels`. With `rng`, also try a start that suits elongated clusters."""
        component_count = int(labels.max()) + 1
        starts = [labels]
        if rng is not None and self.has_full_covariances and component_count > 1:
            whitened = _whiten_values(data.values)
            starts.append(run_kmeans(whitened, weights, component_count, _WHITENED_START_COUNT, rng).labels)
        fits = []
        for start_labels in starts:
            memberships = np.arange(component_count)[:, None] == start_labels
            fits.append(self.run_em(data, weights, self._estimate_density(data, memberships * weights)))
        return max(fits, key=lambda fit: fit.log_likelihood)

    def run_em(self, data: MixtureInput, weights: Floats, density: MixtureDensity) -> MixtureFit:
        """Improve `density` until it converges, or until a component would be the most probable one for no row."""
        fit = _evaluate_density(density, data, weights)
        for _ in range(_MAX_ITERATIONS):
            new_fit = _evaluate_density(self._estimate_density(data, fit.probabilities * weights), data, weights)
            is_most_probable = new_fit.probabilities == new_fit.probabilities.max(axis=0)
            if not is_most_probable.any(axis=1).all():
                break
            has_converged = abs(new_fit.log_likelihood - fit.log_likelihood) < _TOLERANCE
            fit = new_fit
            if has_converged:
                break
        return fit

    def _estimate_density(self, data: MixtureInput, memberships: Floats) -> MixtureDensity:
        """Run the M-step. `memberships` has the (components, rows) weight of each row in each component."""
        sizes = memberships.sum(axis=1) + _MEAN_PSEUDO_ROWS
        estimate_gaussians = _estimate_full_gaussians if self.has_full_covariances else _estimate_diagonal_gaussians
        means, covariances = estimate_gaussians(data, memberships)
        return MixtureDensity(
            proportions=sizes / sizes.sum(),
            means=means,
            covariances=covariances,
            category_probabilities=self._estimate_category_probabilities(data, memberships),
            axis_exponents=self.axis_exponents,
            category_exponents=self.nominal_exponents.repeat(np.diff(self.category_bounds)),
        )

    def _estimate_category_probabilities(self, data: MixtureInput, memberships: Floats) -> Floats:
        if not data.category_count:
            return np.empty((len(memberships), 0))

        def normalize_by_column(counts: Floats) -> Floats:
            column_totals = sum_segments(counts, self.category_bounds)
            return counts / column_totals.repeat(np.diff(self.category_bounds), axis=-1)

        counts = memberships @ data.category_indicators
        overall_proportions = normalize_by_column(counts.sum(axis=0) + 1)  # a category may be absent from a sample
        return normalize_by_column(counts + _DIAGONAL_PSEUDO_ROWS * overall_proportions)


def _evaluate_density(density: MixtureDensity, data: MixtureInput, weights: Floats) -> MixtureFit:
    """Run the E-step."""
    probabilities, log_likelihoods = normalize_log_densities(density.compute_log_densities(data))
    return MixtureFit(density, probabilities, float(np.average(log_likelihoods, weights=weights)))


def _estimate_diagonal_gaussians(data: MixtureInput, memberships: Floats) -> tuple[Floats, Floats]:
    """Return the (components, axes) means and variances."""
    counts, sums, square_sums = np.hsplit(memberships @ data.diagonal_statistics.T, 3)
    if not counts.size:
        return counts, counts
    means = sums / (counts + _MEAN_PSEUDO_ROWS)
    scatters = np.maximum(square_sums - sums * means, 0)
    pooled_variances = scatters.sum(axis=0) / (counts.sum(axis=0) + _MEAN_PSEUDO_ROWS)
    variances = (scatters + _DIAGONAL_PSEUDO_ROWS * pooled_variances) / (counts + _DIAGONAL_PSEUDO_ROWS)
    floor = np.clip(_RELATIVE_VARIANCE_FLOOR * pooled_variances.mean(), _MIN_VARIANCE, _MAX_VARIANCE_FLOOR)
    return means, np.maximum(variances, floor)


def _estimate_full_gaussians(data: MixtureInput, memberships: Floats) -> tuple[Floats, Floats]:
    """Return the (components, axes) means and the (components, axes, axes) covariances."""
    axis_count = len(data.values)
    first, second = np.triu_indices(axis_count + 1)
    moments = np.empty((len(memberships), axis_count + 1, axis_count + 1))
    moments[:, first, second] = moments[:, second, first] = memberships @ data.full_statistics.T
    counts = moments[:, :1, :1]
    sums = moments[:, 1:, :1]
    means = sums / (counts + _MEAN_PSEUDO_ROWS)
    scatters = moments[:, 1:, 1:] - sums * means.mT
    pooled_covariance = scatters.sum(axis=0) / counts.sum()
    covariances = (scatters + _FULL_PSEUDO_ROWS * pooled_covariance) / (counts + _FULL_PSEUDO_ROWS)
    return means[:, :, 0], covariances + _MIN_VARIANCE * np.eye(axis_count)


def _whiten_values(values: Floats) -> Floats:
    """Return the principal components of the (axes, rows) `values`, each scaled to unit variance."""
    centered = values - values.mean(axis=1, keepdims=True)
    components = compute_principal_axes(centered, len(values)) @ centered
    return components / components.std(axis=1, keepdims=True)
