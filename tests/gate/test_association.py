import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, chi2_contingency, norm

from frameclust.reductions.association import compute_associations, discretize_numbers, merge_rare_categories


@pytest.fixture
def codes():
    rng = np.random.default_rng(0)
    first = rng.integers(0, 6, 500)
    codes = np.array([first, first // 2, rng.integers(0, 3, 500) * 2, (first + rng.integers(0, 3, 500)) % 6])
    return np.where(rng.random(codes.shape) < 0.1, -1, codes)


def test_associations_match_scipy(codes):
    associations = compute_associations(codes)
    for i, j in np.ndindex(4, 4):
        is_valid = (codes[i] >= 0) & (codes[j] >= 0)
        table = pd.crosstab(codes[i][is_valid], codes[j][is_valid])
        statistic, _, degrees, _ = chi2_contingency(table, correction=False)
        assert (associations.chi_squared[i, j], associations.degrees_of_freedom[i, j]) == pytest.approx(
            (statistic, degrees)
        )
        max_statistic = is_valid.sum() * (min(table.shape) - 1)
        assert associations.cramers_v_squared[i, j] == pytest.approx(max(statistic - degrees, 0) / max_statistic)
    assert associations.z_score[0, 2] == pytest.approx(
        norm.isf(chi2.sf(associations.chi_squared[0, 2], associations.degrees_of_freedom[0, 2])), abs=0.02
    )
    assert associations.directed_v_squared[0, 1] == pytest.approx(1)
    assert associations.directed_v_squared[1, 0] < 0.5


def test_frequency_weights_equal_repeated_rows(codes):
    weights = np.arange(500) % 3
    weighted, repeated = (
        compute_associations(codes, weights * 1.0, codes[:2]),
        compute_associations(codes.repeat(weights, axis=1)),
    )
    np.testing.assert_allclose(np.array(weighted), np.array(repeated)[..., :2])


def test_constant_or_missing_column_has_no_association(codes):
    associations = compute_associations(np.array([codes[0], np.zeros(500, int), np.full(500, -1)]))
    assert not associations.cramers_v_squared[0, 1:].any()
    assert (associations.z_score[0, 1:] < 0).all()


def test_groups_equal_separate_calls(codes):
    groups = np.stack([codes[:, :250], codes[:, 250:] // 2])
    weights = np.random.default_rng(1).random((2, 250))
    expected = np.stack(list(map(compute_associations, groups, weights, strict=True)), axis=1)
    np.testing.assert_allclose(compute_associations(groups, weights), expected, atol=1e-9)


def test_each_series_is_binned_at_its_weighted_quantiles():
    rng = np.random.default_rng(2)
    values = rng.normal(size=(2, 3, 50))
    weights = rng.integers(0, 4, 50).astype(float)
    edges = np.quantile(values, [0.25, 0.5, 0.75], axis=-1, method="inverted_cdf", weights=weights, keepdims=True)
    assert (discretize_numbers(values, weights) == (values > edges).sum(axis=0)).all()


def test_discretization_and_merging_of_rare_categories():
    assert np.bincount(discretize_numbers(np.arange(100.0))).tolist() == [25] * 4
    assert discretize_numbers(np.array([1, 2, 3, 4, np.nan, *[9] * 20]))[:6].tolist() == [0, 0, 0, 0, -1, 1]
    assert merge_rare_categories(np.array([5, 5, 5, 2, 2, 7, 0, -1]), 9, max_bins=3).tolist() == [
        0,
        0,
        0,
        1,
        1,
        2,
        2,
        -1,
    ]
