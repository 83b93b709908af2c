"""The density of a mixture that is Gaussian on numeric axes and multinomial on nominal columns.

A component's log-density is linear in the *statistics* of a row: its values, their products and its category
indicators. The same statistics give the M-step of EM, so each step is one matrix product.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from frameclust.support.typing import Floats, Ints

_LOG_TWO_PI = np.log(2 * np.pi)
_MIN_LOG_RATIO = -300  # to a row's most probable component; lower values would give slow subnormal numbers


class MixtureInput:
    """Standardized (axes, rows) `values` with NaN for missing ones, and (columns, rows) `codes` with -1.

    The codes of all nominal columns index one list of `category_count` categories.
    """

    def __init__(self, values: Floats, codes: Ints | None = None, category_count: int = 0) -> None:
        self.values = values
        self.row_count = values.shape[1]
        self.codes = np.empty((0, self.row_count), np.int64) if codes is None else codes
        self.category_count = category_count

    def take(self, rows: Ints | slice) -> MixtureInput:
        """Return the selected `rows`."""
        return MixtureInput(self.values[:, rows], self.codes[:, rows], self.category_count)

    @cached_property
    def diagonal_statistics(self) -> Floats:
        """The presence indicators of the axes, then their values, then their squares; 0 where missing."""
        is_present = ~np.isnan(self.values)
        values = np.where(is_present, self.values, 0)
        return np.concatenate([is_present, values, values**2])

    @cached_property
    def full_statistics(self) -> Floats:
        """The products of each two of (1, axis 0, axis 1, ...), in the order of `np.triu_indices`."""
        factors = np.concatenate([np.ones((1, self.row_count)), self.values])
        statistics = np.empty((len(factors) * (len(factors) + 1) // 2, self.row_count))
        start = 0
        for index, factor in enumerate(factors):
            stop = start + len(factors) - index
            np.multiply(factor, factors[index:], out=statistics[start:stop])
            start = stop
        return statistics

    @cached_property
    def category_indicators(self) -> Any:
        """The sparse (rows, categories) one-hot matrix."""
        is_present = self.codes.T >= 0
        row_bounds = np.append(0, is_present.sum(axis=1).cumsum())
        entries = np.ones(row_bounds[-1]), self.codes.T[is_present], row_bounds
        return csr_array(entries, (self.row_count, self.category_count))


class MixtureDensity(NamedTuple):
    """The parameters of the components. Each column's likelihood is raised to its exponent, which acts as a weight."""

    proportions: Floats  # (components,)
    means: Floats  # (components, axes)
    covariances: Floats  # (components, axes, axes), or only the (components, axes) variances
    category_probabilities: Floats  # (components, categories)
    axis_exponents: Floats  # used only with variances
    category_exponents: Floats

    @property
    def has_full_covariances(self) -> bool:
        """Whether the axes are correlated within a component."""
        return self.covariances.ndim == 3

    def compute_log_densities(self, data: MixtureInput) -> Floats:
        """Return the (components, rows) log of each proportion times density. Missing values are marginalized."""
        if self.has_full_covariances:
            log_densities = self._compute_full_terms(data)
        else:
            log_densities = self._compute_diagonal_terms(data)
        if data.category_count:
            coefficients = self.category_exponents * np.log(self.category_probabilities)
            log_densities += (data.category_indicators @ coefficients.T).T
        log_densities += np.log(self.proportions)[:, None]
        return log_densities

    def _compute_diagonal_terms(self, data: MixtureInput) -> Floats:
        precisions = 1 / self.covariances
        constants = self.means**2 * precisions + np.log(self.covariances) + _LOG_TWO_PI
        coefficients = np.hstack([constants, -2 * self.means * precisions, precisions])
        return -0.5 * np.tile(self.axis_exponents, 3) * coefficients @ data.diagonal_statistics

    def _compute_full_terms(self, data: MixtureInput) -> Floats:
        is_present = ~np.isnan(data.values)
        if is_present.all():
            return _compute_gaussian_coefficients(self.means, self.covariances) @ data.full_statistics
        terms = np.empty((len(self.means), data.row_count))
        pattern_keys = 2 ** np.arange(len(is_present)) @ is_present
        for key in np.unique(pattern_keys):
            row_indices = np.flatnonzero(pattern_keys == key)
            axes = np.flatnonzero(is_present[:, row_indices[0]])
            coefficients = _compute_gaussian_coefficients(self.means[:, axes], self.covariances[:, axes[:, None], axes])
            terms[:, row_indices] = coefficients @ MixtureInput(data.values[np.ix_(axes, row_indices)]).full_statistics
        return terms


def _compute_gaussian_coefficients(means: Floats, covariances: Floats) -> Floats:
    """Return the matrix that converts `MixtureInput.full_statistics` to the log-density of each Gaussian."""
    component_count, axis_count = means.shape
    identities = np.broadcast_to(np.eye(axis_count), covariances.shape)
    centering = np.concatenate([-means[:, :, None], identities], axis=2)  # maps (1, x) to x - mean
    quadratic_forms = centering.mT @ np.linalg.solve(covariances, centering)
    quadratic_forms[:, 0, 0] += np.linalg.slogdet(covariances).logabsdet + axis_count * _LOG_TWO_PI
    first, second = np.triu_indices(axis_count + 1)
    coefficients = quadratic_forms[:, first, second] * np.where(first == second, -0.5, -1)
    return coefficients.reshape(component_count, -1)


def normalize_log_densities(log_densities: Floats) -> tuple[Floats, Floats]:
    """Return the (components, rows) posterior probabilities, and each row's log-likelihood."""
    max_log_densities = log_densities.max(axis=0)
    probabilities = log_densities - max_log_densities
    np.maximum(probabilities, _MIN_LOG_RATIO, out=probabilities)
    np.exp(probabilities, out=probabilities)
    totals = probabilities.sum(axis=0)
    probabilities /= totals
    return probabilities, max_log_densities + np.log(totals)
