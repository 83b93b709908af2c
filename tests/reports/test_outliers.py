"""`outliers`: the distance score, the local outlier factor and the dominant feature of each row."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import LocalOutlierFactor

import frameclust as fc
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    METRICS,
    NUMERIC_COLUMNS,
    assert_close,
    get_metric_options,
    make_mixed_frame,
    to_column_dict,
)

each_method = pytest.mark.parametrize("method", ["distance", "lof"])


@pytest.mark.parametrize(
    "metric_name", [name for name in METRICS if name not in ("hamming", "chebyshev", "default p=inf")]
)
def test_lof_scores_match_scikit_learn(metric_name):
    frame = pd.concat([make_mixed_frame(200), make_mixed_frame(200).head(9)])
    options = get_metric_options(metric_name)
    distances = frame.clust.distances(**options)
    expected = -LocalOutlierFactor(metric="precomputed").fit(distances).negative_outlier_factor_
    assert_close(frame.clust.outliers(method="lof", **options)["score"], expected, rtol=1e-5)
    assert_close(frame.clust.outliers(method="lof", metric=fc.Precomputed(distances))["score"], expected, rtol=1e-5)


@pytest.mark.parametrize("metric", ["minkowski_vdm", "gower", "heom", fc.MinkowskiVDM(p=np.inf)])
@each_method
def test_dominant_feature_is_column_with_anomalous_value(library, metric, method):
    frame = make_mixed_frame(1200, missing_rate=0.01)[[*NUMERIC_COLUMNS, "colour"]]
    frame.loc[5] = [0, 150, 3, "red"]
    frame.loc[6] = [0, 0, 3, "mauve"]
    table = to_column_dict(library(frame).clust.outliers(method=method, metric=metric))
    assert table["column"][5:7] == ["y", "colour"]
    assert min(table["score"][5:7]) > {"lof": 2, "distance": 1.5}[method]
    assert min(table["share"][5:7]) > 0.6


@each_method
def test_share_is_proportion_of_distance_terms_to_neighbors(method):
    frame = make_mixed_frame(100)[NUMERIC_COLUMNS]
    values = frame.to_numpy()
    neighbor_indices = frame.clust.neighbors(7, metric="manhattan")["neighbor"].to_numpy().reshape(100, 7)
    term_sums = np.abs(values[neighbor_indices] - values[:, None]).sum(axis=1)
    table = frame.clust.outliers(7, method, metric="manhattan")
    assert table["column"].tolist() == [NUMERIC_COLUMNS[index] for index in term_sums.argmax(axis=1)]
    assert_close(table["share"], term_sums.max(axis=1) / term_sums.sum(axis=1))


def test_lof_duplicate_rows_score_one_and_adjacent_row_has_finite_score():
    frame = pd.DataFrame({"x": [0.0] * 100 + [3.0]})
    table = frame.clust.outliers(method="lof")
    assert_close(table["score"], [1] * 100 + [5])
    assert table["column"].isna().tolist() == [True] * 100 + [False]
    assert_close(
        frame.clust.outliers(method="lof", metric=fc.Precomputed(frame.clust.distances()))["score"], table["score"]
    )
    assert_close(frame.head(100).clust.outliers(method="lof", columns="x")["score"], [1] * 100)


@each_method
@pytest.mark.parametrize("row_count", [80, 600])
def test_row_weights_equal_repeated_rows(method, row_count):
    frame = make_mixed_frame(row_count)[FEATURE_COLUMNS]
    row_weights = 1 + np.arange(row_count) % 5
    repeated_scores = frame.loc[frame.index.repeat(row_weights)].clust.outliers(4, method)["score"]
    assert_close(
        frame.clust.outliers(4, method, row_weights=row_weights)["score"], repeated_scores.groupby(level=0).first()
    )


@each_method
def test_too_few_rows_give_null_in_group_and_raise_without_groups(library, method):
    frame = library(make_mixed_frame(50)[NUMERIC_COLUMNS].assign(g=["a"] * 45 + ["b"] * 5))
    with pytest.warns(fc.FrameclustWarning, match="'b'.*no more than k=20"):
        scores = to_column_dict(frame.clust.outliers(20, method, by="g"))["score"]
    assert scores[45:] == [None] * 5
    assert_close(scores[:45], to_column_dict(frame.head(45).clust.outliers(20, method, exclude="g"))["score"])
    with pytest.raises(fc.FrameclustError, match="k=20 is more than the 4 rows"):
        frame.head(5).clust.outliers(20, method)


@pytest.mark.parametrize("metric_name", ["default", "gower", "heom", "manhattan", "cosine"])
@pytest.mark.usefixtures("all_warnings_filter")
def test_distance_score_is_mean_distance_to_nearest_tenth_over_its_median(library, metric_name):
    frame = make_mixed_frame(200, missing_rate=0.02 if metric_name in ("gower", "heom") else 0)
    options = get_metric_options(metric_name)
    distances = frame.clust.distances(**options)
    np.fill_diagonal(distances, np.inf)
    mean_distances = np.sort(distances)[:, :20].mean(axis=1)
    scores = to_column_dict(library(frame).clust.outliers(**options))["score"]
    assert_close(scores, mean_distances / np.median(mean_distances))


def test_sampled_distance_scores_are_independent_of_row_order_and_near_exact_scores():
    frame = make_mixed_frame(2000)[FEATURE_COLUMNS]
    scores = frame.clust.outliers()["score"]
    assert_close(frame.sample(frac=1, random_state=0).clust.outliers()["score"].sort_index(), scores)
    exact_distances = np.sort(frame.clust.distances())[:, 1:201].mean(axis=1)
    assert np.corrcoef(scores, exact_distances)[0, 1] > 0.98


@pytest.mark.parametrize("zero_count", [20, 200, 3000])
def test_distance_score_ranks_extreme_value_first_in_zero_inflated_column(library, zero_count):
    amounts = np.r_[np.zeros(zero_count), 1e-12, np.linspace(1, 50, 40), 1e6]
    scores = np.array(to_column_dict(library(pd.DataFrame({"amount": amounts})).clust.outliers())["score"])
    assert scores.argmax() == len(amounts) - 1
    assert np.isfinite(scores).all()
    assert np.median(scores) == pytest.approx(1)


def test_distance_score_of_constant_and_tiny_frames():
    assert pd.DataFrame({"x": [2.5] * 30}).clust.outliers()["score"].tolist() == [1] * 30
    assert_close(pd.DataFrame({"x": [0.0, 1, 5]}).clust.outliers(metric="euclidean")["score"], [1, 2.5 / 3, 1.5])
    with pytest.warns(fc.FrameclustWarning, match="only one row"):
        assert pd.DataFrame({"x": [1.5]}).clust.outliers()["score"].isna().all()


def test_unknown_method_raises():
    with pytest.raises(fc.FrameclustError, match=r"'distance'.*'lof'"):
        make_mixed_frame().clust.outliers(method="forest")
