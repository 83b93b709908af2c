"""Null reference samples: random tables that resemble the data but have no clusters.

Shuffling each column is not enough, since one correlated cluster would then appear clustered. Numeric and ordinal
columns are drawn from a Gaussian copula with the data's rank correlations, and each numeric column gets the nearest
unimodal marginal distribution. Nominal columns are shuffled. Missing values keep their positions.
"""

from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Floats

# Enough quantiles to describe a marginal's shape, and few enough that their differences are not dominated by noise.
# The tails get a finer grid, or a long tail would become a spurious mode.
_TAIL_PROBABILITIES = np.array([1, 2, 4]) / 320
_PROBABILITIES = np.unique([*np.linspace(0, 1, 41), *_TAIL_PROBABILITIES, *(1 - _TAIL_PROBABILITIES)])
_MAX_DISCRETE_VALUES = 12  # a column with at most this many is a rating or a count, and keeps its empirical marginal


class _Marginal(NamedTuple):
    """The distribution of one axis."""

    values: Floats  # the quantiles at `_PROBABILITIES` if continuous; otherwise all observed values, sorted
    is_continuous: bool


class NullReferenceSampler:
    """A generator of null reference samples for `rows`, which must be unweighted."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.feature_axes = [column.kind.linearize_values(column) for column in rows.features]
        coordinates = np.concatenate(self.feature_axes)
        self.marginals = [_fit_marginal(values[~np.isnan(values)]) for values in coordinates]
        self.correlation_factor = _compute_correlation_factor(coordinates)

    def draw_sample(self, rng: np.random.Generator) -> Rows:
        """Draw one sample with the same shape and the same missing values as `rows`."""
        independent_scores = rng.standard_normal((self.correlation_factor.shape[1], self.rows.row_count))
        with limit_blas_threads():
            axis_scores = iter(self.correlation_factor @ independent_scores)
        marginals = iter(self.marginals)
        features = []
        for column, axes in zip(self.rows.features, self.feature_axes, strict=True):
            drawn_axes = [_draw_axis(next(axis_scores), observed, next(marginals), rng) for observed in axes]
            if drawn_axes:
                features.append(_replace_values(column, np.array(drawn_axes)))
            else:
                features.append(_shuffle_values(column, rng))
        return self.rows.with_features(features)


def _compute_normal_scores(coordinates: Floats, tie_method: Literal["average", "first"]) -> Floats:
    """Map the ranks within each axis of the (axes, rows) `coordinates` to standard normal quantiles."""
    ranks = pd.DataFrame(coordinates.T).rank(method=tie_method)
    probabilities = ranks / (ranks.count() + 1)
    # The axes share most of their probabilities. NaN gets the code -1, which selects the last score.
    codes, distinct_probabilities = pd.factorize(probabilities.to_numpy(float).T.ravel())
    scores = np.array([*map(NormalDist().inv_cdf, distinct_probabilities.tolist()), np.nan])
    return scores[codes].reshape(coordinates.shape)


def _compute_correlation_factor(coordinates: Floats) -> Floats:
    """Return the matrix that gives independent normal scores the rank correlations of the (axes, rows) input."""
    tied_scores = _compute_normal_scores(coordinates, "average")
    untied_scores = np.nan_to_num(_compute_normal_scores(coordinates, "first"))
    is_present = ~np.isnan(tied_scores)
    value_counts = is_present.sum(axis=1)
    means = np.nansum(tied_scores, axis=1) / value_counts
    centered = np.nan_to_num(tied_scores - means[:, None])
    # Ties attenuate a correlation in the data, and again in a drawn sample. This scale corrects the first attenuation.
    scales = (centered * untied_scores).sum(axis=1) / np.sqrt(value_counts * (untied_scores**2).sum(axis=1))
    standardized = centered / np.where(scales > 0, scales, np.inf)[:, None]
    with limit_blas_threads():
        pair_counts = is_present.astype(float) @ is_present.T
        correlations = np.clip(standardized @ standardized.T / np.maximum(pair_counts, 1), -1, 1)
        np.fill_diagonal(correlations, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def _fit_marginal(values: Floats) -> _Marginal:
    """Return the nearest unimodal distribution to `values`, or their empirical one if few are distinct."""
    values = np.sort(values)
    if np.count_nonzero(np.diff(values)) < _MAX_DISCRETE_VALUES:
        return _Marginal(values, is_continuous=False)
    quantiles = np.quantile(values, _PROBABILITIES)
    widths = np.diff(_PROBABILITIES)
    slopes = np.diff(quantiles) / widths  # for a unimodal distribution, they decrease and then increase

    def fit_quantiles(mode_index: int) -> Floats:
        decreasing = -_fit_increasing(-slopes[:mode_index], widths[:mode_index])
        increasing = _fit_increasing(slopes[mode_index:], widths[mode_index:])
        increments = np.append(decreasing, increasing) * widths
        return quantiles[0] + np.append(0, increments.cumsum())

    candidates = map(fit_quantiles, range(1, len(slopes), 2))
    best_quantiles = min(candidates, key=lambda candidate: np.abs(candidate - quantiles).sum())
    return _Marginal(best_quantiles, is_continuous=True)


def _fit_increasing(values: Floats, weights: Floats) -> Floats:
    """Return the weighted isotonic regression of `values`. Importing SciPy's takes longer than a small sweep."""
    blocks: list[tuple[float, float, int]] = []  # the mean, weight and length of each run of pooled values
    for value, value_weight in zip(values.tolist(), weights.tolist(), strict=True):
        mean, weight, length = value, value_weight, 1
        while blocks and blocks[-1][0] >= mean:
            last_mean, last_weight, last_length = blocks.pop()
            mean = (mean * weight + last_mean * last_weight) / (weight + last_weight)
            weight += last_weight
            length += last_length
        blocks.append((mean, weight, length))
    means, _, lengths = zip(*blocks, strict=True)
    return np.repeat(means, lengths)


def _draw_axis(scores: Floats, observed: Floats, marginal: _Marginal, rng: np.random.Generator) -> Floats:
    """Draw values from `marginal` in the rank order of `scores`, with NaN where `observed` is NaN."""
    present_indices = np.flatnonzero(~np.isnan(observed))
    sorted_values = marginal.values
    if marginal.is_continuous:
        probabilities = np.sort(rng.random(len(present_indices)))
        sorted_values = np.interp(probabilities, _PROBABILITIES, marginal.values)
    drawn = np.full(len(observed), np.nan)
    drawn[present_indices[scores[present_indices].argsort()]] = sorted_values
    return drawn


def _replace_values(column: Column, coordinates: Floats) -> Column:
    """Return `column` with the (axes, rows) `coordinates`, converted to its storage layout."""
    if column.is_coded:
        return column.with_values(np.nan_to_num(coordinates[0], nan=-1).astype(np.int32))
    return column.with_values(coordinates.T if column.values.ndim == 2 else coordinates[0])


def _shuffle_values(column: Column, rng: np.random.Generator) -> Column:
    """Return `column` with its non-missing values permuted."""
    values = column.values.copy()
    present_indices = np.flatnonzero(column.get_valid_mask())
    values[present_indices] = values[rng.permutation(present_indices)]
    return column.with_values(values)
