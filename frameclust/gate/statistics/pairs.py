"""Statistics of two features, which change if a column is misaligned with its rows. The member is the other series."""

from typing import NamedTuple

import numpy as np

from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, Series
from frameclust.gate.statistics.base import (
    CORRELATION,
    Measurements,
    define_batch_statistic,
    encode_correlation,
)
from frameclust.reductions.dataset import cache_statistic
from frameclust.support.typing import Floats, Ints

_MAX_ROWS = 4096  # the sampling error is then a sixteenth of the minimum effect
_MAX_NUMERIC_SERIES = 48
_MAX_CATEGORICAL_SERIES = 16
_MAX_CATEGORIES = 64
_MIN_SIZE = 10


class _Ranks(NamedTuple):
    """The numeric features in the first rows of the sample."""

    series: list[Series]
    ranks: Floats  # (series, rows): standardized mid-ranks, with 0 for null
    validity: Floats  # (series, rows): 1, or 0 for null
    efficiencies: Floats  # by series: the effective sample size per row, which ties reduce


def _compute_efficiency(counts: Floats) -> float:
    """Return the effective sample size per row. Only the rows outside a dominant value carry information."""
    return min(3 * (1 - float(counts.max() / counts.sum())), 1.0)


@cache_statistic
def _compute_ranks(batch: Batch) -> _Ranks:
    all_series = [series for series in batch.features if series.is_numeric][:_MAX_NUMERIC_SERIES]
    all_series = [series for series in all_series if len(series.values) > 1 and series.vectors is None]
    weights = batch.summary.compute_prefix_weights(_MAX_ROWS)
    ranks = np.zeros((len(all_series), len(weights)))
    validity = np.zeros_like(ranks)
    for index, series in enumerate(all_series):
        mid_ranks = series.counts.cumsum() - series.counts / 2 - series.size / 2
        mid_ranks /= np.sqrt(series.counts @ mid_ranks**2 / series.size)
        sample = series.sample[:_MAX_ROWS]
        validity[index] = ~np.isnan(sample)
        ranks[index] = np.append(mid_ranks, 0)[series.values.searchsorted(sample)]
    return _Ranks(all_series, ranks, validity, np.array([_compute_efficiency(item.counts) for item in all_series]))


@define_batch_statistic(
    "correlation",
    scale=CORRELATION,
    message="its rank correlation with {other} is {observed}",
    depends_on_position=True,
)
def measure_correlations(batch: Batch, _reference: Reference) -> Measurements:
    """Measure Spearman's correlation of each two numeric features, over the rows that have both."""
    all_series, ranks, validity, efficiencies = _compute_ranks(batch)
    weights = batch.summary.compute_prefix_weights(_MAX_ROWS)
    sizes = (validity * weights) @ validity.T
    means = (ranks * weights) @ validity.T / sizes
    variances = (ranks**2 * weights) @ validity.T / sizes - means**2
    correlations = ((ranks * weights) @ ranks.T / sizes - means * means.T) / np.sqrt(variances * variances.T)
    sizes *= np.minimum.outer(efficiencies, efficiencies)
    is_measured = np.triu((sizes >= _MIN_SIZE) & (np.minimum(variances, variances.T) > 1e-9), 1)
    for first, second in np.argwhere(is_measured).tolist():
        measurement = encode_correlation(correlations[first, second], sizes[first, second])
        yield all_series[first].key, all_series[second].key, measurement


def _get_frequent_codes(series: Series) -> Ints:
    """Return the frequency rank of each row's category. Nulls and rare categories have `_MAX_CATEGORIES`."""
    frequency_ranks = np.argsort(-series.counts, kind="stable").argsort()
    return np.append(np.minimum(frequency_ranks, _MAX_CATEGORIES), _MAX_CATEGORIES)[series.sample[:_MAX_ROWS]]


def _compute_explained_variance(codes: Ints, ranks: Floats, weights: Floats) -> tuple[float, float]:
    """Return the proportion of the variance of `ranks` that is between the codes, and the number of rows."""
    counts, sums, squares = (np.bincount(codes, weights * ranks**power)[:_MAX_CATEGORIES] for power in range(3))
    has_pairs = counts >= 2
    counts, sums, squares = counts[has_pairs], sums[has_pairs], squares[has_pairs]
    size = counts.sum()
    within_variance = ((squares * counts - sums**2) / (counts - 1)).sum() / size
    total_variance = (squares.sum() - sums.sum() ** 2 / size) / (size - 1)
    return 1 - within_variance / total_variance, size


def _compute_agreement(codes: Ints, other_codes: Ints, weights: Floats) -> tuple[float, float]:
    """Return how often two rows with the same code agree in `other_codes`, beyond chance, and the number of rows."""
    bin_count = _MAX_CATEGORIES + 1
    table = np.bincount(codes * bin_count + other_codes, weights, bin_count**2).reshape(bin_count, -1)[:-1]
    table = table[table.sum(axis=1) >= 2]
    counts = table.sum(axis=1)
    size = counts.sum()
    agreement = ((table * (table - 1)).sum(axis=1) / (counts - 1)).sum() / size
    totals = table.sum(axis=0)
    chance = totals @ (totals - 1) / (size * (size - 1))
    return float((agreement - chance) / (1 - chance)), float(size)


@define_batch_statistic(
    "dependence",
    check="correlation",
    scale=CORRELATION,
    message="{other} explains {observed} of its variation",
    depends_on_position=True,
)
def measure_dependences(batch: Batch, _reference: Reference) -> Measurements:
    """Measure how much of each feature's variation a categorical one explains, by unbiased eta squared or tau."""
    categorical = [series for series in batch.features if series.type == "category"][:_MAX_CATEGORICAL_SERIES]
    codes_by_series = {series: _get_frequent_codes(series) for series in categorical if len(series.values) > 1}
    efficiencies = {series: _compute_efficiency(series.counts) for series in codes_by_series}
    numeric = _compute_ranks(batch)
    efficiencies |= dict(zip(numeric.series, numeric.efficiencies.tolist(), strict=True))
    weights = batch.summary.compute_prefix_weights(_MAX_ROWS)
    for predictor, codes in codes_by_series.items():
        results = {
            series: _compute_explained_variance(codes, ranks, weights * validity)
            for series, ranks, validity in zip(numeric.series, numeric.ranks, numeric.validity, strict=True)
        }
        results |= {
            series: _compute_agreement(codes, other_codes, weights)
            for series, other_codes in codes_by_series.items()
            if series is not predictor
        }
        for series, (proportion, row_count) in results.items():
            size = row_count * min(efficiencies[series], efficiencies[predictor])
            if size >= _MIN_SIZE and np.isfinite(proportion):
                yield series.key, predictor.key, encode_correlation(proportion, size)
