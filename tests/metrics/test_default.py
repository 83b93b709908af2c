"""The default metric: robustness to outliers, and the encoding of missing values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import frameclust as fc
import frameclust.dask
from frameclust.data import quantiles
from tests import oracle
from tests.frames_for_tests import FEATURE_COLUMNS, assert_close, make_mixed_frame


def test_robust_scale_equals_4_sd_without_outliers(library):
    frame = pd.DataFrame(np.random.default_rng(0).random((80, 3)) * [1, 50, 1e6], columns=list("abc"))
    for metric in ("minkowski_vdm", fc.Minkowski(scale="robust")):
        assert_close(library(frame).clust.distances(metric=metric, form="condensed"), pdist(frame / 4 / frame.std()))


@pytest.mark.parametrize(("outlier", "row_count"), [(1e3, 1000), (1e9, 1000), (-1e300, 40_000)])
def test_robust_scaling_preserves_inlier_range_with_one_outlier(library, outlier, row_count):
    clean = pd.DataFrame({"x": np.random.default_rng(1).normal(size=row_count)})
    contaminated = clean.assign(x=clean.x.mask(clean.index == 7, outlier))
    clean_range = np.ptp(library(clean).clust.embed()[8:])
    inlier_range = np.ptp(library(contaminated).clust.embed()[8:])
    assert 0.35 * clean_range < inlier_range < 1.01 * clean_range


def test_outlier_compression_preserves_order():
    values = np.sort(np.exp(3 * np.random.default_rng(2).normal(size=500)))
    assert (np.diff(pd.DataFrame({"money": values}).clust.embed()[:, 0]) > 0).all()


@pytest.mark.parametrize("true_count", [1, 5, 50])
def test_binary_column_has_same_distances_as_integer_and_boolean(true_count):
    flag = pd.DataFrame({"flag": np.arange(101) < true_count})
    assert_close(flag.astype(int).clust.distances(), flag.clust.distances(), rtol=0.01)


def test_median_deviation_ignores_rounding_error_around_mode():
    exact = pd.DataFrame({"x": [0.3] * 80 + [1.0, 2, 3] * 5})
    noisy = exact.assign(x=exact.x.mask((exact.index % 2 == 0) & (exact.x < 1), 0.1 + 0.2))
    assert_close(noisy.clust.distances(), exact.clust.distances())


@pytest.mark.parametrize("row_count", [61, 20_001])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_robust_scale_matches_oracle_on_long_and_weighted_columns(row_count, is_weighted):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        {"skewed": np.exp(2 * rng.normal(size=row_count)), "zeros": rng.poisson(0.2, row_count) ** 4.0}
    )
    frame = frame.mask(rng.random(frame.shape) < [0.1, 0])
    row_weights = rng.integers(0, 4, row_count) if is_weighted else np.ones(row_count, int)
    fitted = frame.clust.fit(row_weights=row_weights) if is_weighted else frame.clust.fit()
    repeated = frame.loc[frame.index.repeat(row_weights)]
    expected = np.column_stack([oracle.scale_values(column, "robust") for _, column in repeated.items()])
    is_present = ~np.isnan(expected)
    assert_close(repeated.clust.embed(metric=fitted)[:, :2][is_present], expected[is_present])


@pytest.mark.parametrize("weight_unit", [1, 0.3])
def test_weighted_fit_by_histograms_equals_the_fit_by_sorting(monkeypatch, weight_unit):
    frame = make_mixed_frame(400, missing_rate=0.1, with_outliers=True)[FEATURE_COLUMNS]
    row_weights = np.random.default_rng(0).integers(0, 4, len(frame)) * weight_unit
    expected = frame.clust.embed(metric=frame.clust.fit(row_weights=row_weights))
    monkeypatch.setattr(quantiles, "_MIN_HISTOGRAM_ROWS", 1)
    monkeypatch.setattr(quantiles, "_MAX_SORTED_VALUES", 50)
    assert_close(frame.clust.embed(metric=frame.clust.fit(row_weights=row_weights)), expected)


@pytest.mark.parametrize("max_gathered_values", [1 << 24, 0])
def test_dask_fit_matches_pandas_with_gathered_and_distributed_quantiles(monkeypatch, max_gathered_values):
    monkeypatch.setattr(quantiles, "_MAX_SHUFFLED_VALUES", max_gathered_values)
    monkeypatch.setattr(quantiles, "_MAX_SORTED_VALUES", 50)
    frame = make_mixed_frame(400, missing_rate=0.1, with_outliers=True)[FEATURE_COLUMNS]
    fitted = dd.from_pandas(frame, 3).clust.fit()
    assert_close(frame.clust.distances(metric=fitted), frame.clust.distances())


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_triangle_inequality_holds_with_missing_values(library, p):
    frame = make_mixed_frame(50, missing_rate=0.4)[FEATURE_COLUMNS].dropna(how="all")
    distances = library(frame).clust.distances(metric=fc.MinkowskiVDM(p))
    assert (distances[:, None] <= distances[:, :, None] + distances[None] + 1e-12).all()


def test_mostly_missing_rows_are_rarely_nearest_neighbors():
    frame = make_mixed_frame(400)[FEATURE_COLUMNS]
    frame.loc[:11, ["x", "y", "z", "size", "shape"]] = None
    neighbor_indices = frame.clust.neighbors(1)["neighbor"].to_numpy()
    assert (neighbor_indices[12:] < 12).mean() < 0.03


def test_missing_value_differs_from_value_of_constant_column():
    distances = pd.DataFrame({"x": [1.0, 2, 1, 1], "ticked": [1, 1, None, None]}).clust.distances()
    assert distances[0, 2] == 0.25
    assert distances[2, 3] == 0


def test_all_missing_row_is_excluded_with_warning(library):
    frame = make_mixed_frame(missing_rate=0.1)[[*FEATURE_COLUMNS, "label"]]
    frame.loc[0, FEATURE_COLUMNS] = None
    with pytest.warns(fc.FrameclustWarning, match="Left out 1 row"):
        assert_close(library(frame).clust.silhouette("label"), frame[1:].clust.silhouette("label"))


def test_fitted_embedding_preserves_distances_to_missing_and_unseen_values(library):
    frame = make_mixed_frame()[FEATURE_COLUMNS]
    fitted = frame.clust.fit()
    new_frame = make_mixed_frame(20, missing_rate=0.2, seed=1)[FEATURE_COLUMNS].assign(
        colour=["pink", "red", None, "red"] * 5
    )
    embedding = library(frame).clust.embed(metric=fitted)
    new_embedding = library(new_frame).clust.embed(metric=fitted)
    assert_close(cdist(embedding, new_embedding), frame.clust.distances(new_frame, metric=fitted))


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_metrics_reject_vector_column_with_other_columns(library, metric):
    frame = library(pd.DataFrame({"vector": [[1.0, 2, 4], [3.0, 1, 0]], "price": [1e6, 2e6]}))
    with pytest.raises(fc.FrameclustError, match="vector column 'vector' beside 'price'"):
        frame.clust.distances(metric=metric)
    assert frame.clust.distances(metric=metric, columns="vector")[0, 1] > 0.5
