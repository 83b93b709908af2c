"""The numerical routines behind the null reference of `sweep`, compared with SciPy's."""

import numpy as np
import pytest
from scipy import optimize, stats

from frameclust.clustering.null_reference import _compute_normal_scores, _fit_increasing


@pytest.mark.parametrize("value_count", [1, 2, 45])
def test_isotonic_regression_matches_scipy(value_count):
    rng = np.random.default_rng(value_count)
    values = np.round(rng.normal(np.linspace(0, 3, value_count)), 1)
    weights = rng.uniform(0.1, 1, value_count)
    assert _fit_increasing(values, weights) == pytest.approx(optimize.isotonic_regression(values, weights=weights).x)


def test_normal_scores_match_scipy_with_ties_and_missing_values():
    coordinates = np.random.default_rng(0).integers(0, 20, (3, 50)).astype(float)
    coordinates[1, ::4] = np.nan
    ranks = stats.rankdata(coordinates, axis=1, nan_policy="omit")
    expected = stats.norm.ppf(ranks / (np.isfinite(coordinates).sum(axis=1, keepdims=True) + 1))
    assert _compute_normal_scores(coordinates, "average") == pytest.approx(expected, nan_ok=True)
