"""Fractional `row_weights` are sampling weights: each row is one observation, and their scale does not matter."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

import frameclust as fc
import frameclust.dask
from tests.dask.partitions import to_dask_frame
from tests.frames_for_tests import FEATURE_COLUMNS, NUMERIC_COLUMNS, assert_close, assert_tables_equal, make_mixed_frame

pytestmark = pytest.mark.usefixtures("all_warnings_filter")

WEIGHTED = {"row_weights": "weight"}


def make_survey_frame(row_count=45, missing_rate=0.0):
    """Return a frame with skewed weights, one singleton cluster, and one cluster whose total weight is below 1."""
    frame = make_mixed_frame(row_count, missing_rate=missing_rate)
    frame["weight"] = np.random.default_rng(1).lognormal(0, 1, row_count)
    frame.loc[0, ["label", "weight"]] = 7, 2.5
    frame.loc[1:3, "label"] = 8
    frame.loc[1:3, "weight"] = [0.02, 0.1, 0.05]
    return frame


def compute_silhouettes_by_loop(matrix, labels, weights):
    silhouettes = np.zeros(len(labels))
    for row, own_label in enumerate(labels):
        means = {}
        for label in set(labels):
            members = [other for other in range(len(labels)) if labels[other] == label and other != row]
            if members:
                means[label] = np.average(matrix[row, members], weights=weights[members])
        if own_label in means:
            within_mean = means.pop(own_label)
            nearest_mean = min(means.values())
            silhouettes[row] = (nearest_mean - within_mean) / max(nearest_mean, within_mean)
    return silhouettes


def list_pairs(frame):
    """Return the first and second row of each pair of different rows, and the product of their weights."""
    first, second = np.array(list(combinations(range(len(frame)), 2))).T
    weights = frame["weight"].to_numpy()
    return first, second, weights[first] * weights[second]


@pytest.mark.parametrize(
    ("metric", "missing_rate", "row_count"),
    [("minkowski_vdm", 0.1, 45), ("gower", 0, 45), ("heom", 0.1, 45), ("hamming", 0, 300), ("heom", 0.1, 300)],
)
def test_pair_statistics_match_double_loop(library, metric, missing_rate, row_count):
    frame = make_survey_frame(row_count, missing_rate)
    columns = FEATURE_COLUMNS if row_count < 100 else ["size", "colour"]  # the long frames have many equal rows
    options = {"metric": metric, "columns": columns, **WEIGHTED}
    labels = frame["label"].to_numpy()
    weights = frame["weight"].to_numpy()
    matrix = frame.clust.distances(**options)
    silhouettes = compute_silhouettes_by_loop(matrix, labels, weights)
    first, second, pair_weights = list_pairs(frame)
    distances = matrix[first, second]
    is_between = labels[first] != labels[second]
    within_mean = np.average(distances[~is_between], weights=pair_weights[~is_between])
    between_mean = np.average(distances[is_between], weights=pair_weights[is_between])
    covariance = np.cov(distances, is_between, aweights=pair_weights)

    accessor = library(frame).clust
    assert_close(accessor.silhouette_samples("label", **options)["silhouette"], silhouettes)
    assert_close(accessor.silhouette("label", **options), np.average(silhouettes, weights=weights))
    assert_close(accessor.score("mcclain_rao", "label", **options), within_mean / between_mean)
    correlation = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    assert_close(accessor.score("pearson_gamma", "label", **options), correlation)


def test_centroid_statistics_match_weighted_means(library):
    frame = make_survey_frame()
    options = {"metric": "euclidean", "columns": NUMERIC_COLUMNS, **WEIGHTED}
    clusters = [cluster for _, cluster in frame.groupby("label")]
    centers = np.array([np.average(rows[NUMERIC_COLUMNS], axis=0, weights=rows["weight"]) for rows in clusters])
    overall_center = np.average(frame[NUMERIC_COLUMNS], axis=0, weights=frame["weight"])
    within_ss = 0
    between_ss = 0
    for rows, center in zip(clusters, centers, strict=True):
        within_ss += rows["weight"] @ ((rows[NUMERIC_COLUMNS] - center) ** 2).sum(axis=1)
        between_ss += rows["weight"].sum() * ((center - overall_center) ** 2).sum()
    f_ratio = between_ss / (len(clusters) - 1) / (within_ss / (len(frame) - len(clusters)))
    sizes = frame.groupby("label")["weight"].sum() / frame["weight"].mean()

    accessor = library(frame).clust
    assert_close(accessor.centroids("label", **options)[NUMERIC_COLUMNS].to_numpy(), centers)
    assert_close(accessor.calinski_harabasz("label", **options), f_ratio)
    assert_close(accessor.score("pseudo_f", "label", **options), f_ratio)
    assert_close(accessor.summary("label", ["rows"], **options)["rows"], sizes)


def test_covariance_matches_numpy_with_analytic_weights():
    frame = make_survey_frame(missing_rate=0.05)
    actual = frame.clust.covariance("label", columns=NUMERIC_COLUMNS, **WEIGHTED)
    for label, rows in frame.dropna(subset=NUMERIC_COLUMNS).groupby("label"):
        if len(rows) == 1:
            assert actual.loc[label].isna().all(axis=None)
        else:
            assert_close(actual.loc[label].to_numpy(), np.cov(rows[NUMERIC_COLUMNS].T, aweights=rows["weight"]))


def test_medoid_minimizes_weighted_mean_distance():
    frame = make_survey_frame()
    options = {"columns": FEATURE_COLUMNS, **WEIGHTED}
    matrix = frame.clust.distances(**options)
    expected = []
    for _, rows in frame.groupby("label"):
        weights = rows["weight"].to_numpy()
        distance_sums = matrix[np.ix_(rows.index, rows.index)] @ weights
        expected.append(rows.index[np.argmin(distance_sums / np.maximum(weights.sum() - weights, 1e-300))])
    assert frame.clust.summary("label", ["medoid_row"], **options)["medoid_row"].tolist() == expected


def test_external_indices_match_weighted_pairs(library):
    frame = make_survey_frame()
    frame["weight"] /= frame["weight"].mean()
    first, second, pair_weights = list_pairs(frame)
    labels, classes = frame["label"].to_numpy(), frame["truth"].to_numpy()
    same_label = labels[first] == labels[second]
    same_class = classes[first] == classes[second]
    masks = [same_label & same_class, same_label & ~same_class, ~same_label & same_class, ~same_label & ~same_class]
    table = frame.pivot_table("weight", "label", "truth", "sum", fill_value=0).to_numpy()

    accessor = library(frame).clust
    assert_close(accessor.pair_counts("label", "truth", **WEIGHTED), [pair_weights[mask].sum() for mask in masks])
    assert_close(
        accessor.rand("label", "truth", **WEIGHTED), np.average(same_label == same_class, weights=pair_weights)
    )
    expected_information = mutual_info_score(None, None, contingency=np.rint(table * 1e7))
    assert accessor.score("mutual_info", "label", truth="truth", **WEIGHTED) == pytest.approx(
        expected_information, rel=1e-5
    )


def test_explain_reports_weighted_median():
    frame = pd.DataFrame({"x": [1, 2, 3, 11, 12, 13.0], "label": list("aaabbb"), "weight": [0.1, 0.1, 0.3, 5.1, 2, 2]})
    assert frame.clust.explain("label", **WEIGHTED)["number"].tolist() == [3, 11]


TABLE_CALLS = {
    "evaluate": lambda accessor, options: accessor.evaluate("label", truth="truth", **options),
    "summary": lambda accessor, options: accessor.summary("label", **options),
    "explain": lambda accessor, options: accessor.explain("label", **options),
    "importance": lambda accessor, options: accessor.importance("label", **options),
    "compare": lambda accessor, options: accessor.compare(["label", "truth"], **options),
    "outliers": lambda accessor, options: accessor.outliers(**options),
    "lof": lambda accessor, options: accessor.outliers(5, method="lof", **options),
    "find_label_issues": lambda accessor, options: accessor.find_label_issues("label", **options),
    "kmeans": lambda accessor, options: accessor.cluster(3, **options).to_frame(),
    "kmedoids": lambda accessor, options: accessor.cluster(3, "kmedoids", **options).to_frame(),
    "ward": lambda accessor, options: accessor.cluster(3, "ward", **options).to_frame(),
    "hdbscan": lambda accessor, options: accessor.cluster(method="hdbscan", **options).to_frame(),
    "genie": lambda accessor, options: accessor.cluster(3, "genie", **options).to_frame(),
    "mixture": lambda accessor, options: accessor.cluster(3, "mixture", **options).to_frame(),
    "auto": lambda accessor, options: accessor.cluster(3, "auto", **options).to_frame(),
    "sweep": lambda accessor, options: accessor.sweep([2, 3], **options),
    "rules": lambda accessor, options: accessor.fit_rules("label", **options).table,
    "centers": lambda accessor, options: accessor.model(3, **options).centers,
    "stability": lambda accessor, options: accessor.stability(3, **options),
}


@pytest.mark.parametrize("name", TABLE_CALLS)
def test_scale_of_weights_does_not_matter(name):
    frame = make_survey_frame(90, missing_rate=0.05)
    options = {"columns": FEATURE_COLUMNS, **WEIGHTED}
    expected = TABLE_CALLS[name](frame.clust, options)
    for factor in (1e-7, 3731.7):
        assert_tables_equal(TABLE_CALLS[name](frame.assign(weight=frame["weight"] * factor).clust, options), expected)


@pytest.mark.parametrize("name", TABLE_CALLS)
def test_equal_fractional_weights_equal_no_weights(name):
    frame = make_mixed_frame(90, missing_rate=0.05).assign(weight=0.3)
    expected = TABLE_CALLS[name](frame.clust, {"columns": FEATURE_COLUMNS})
    assert_tables_equal(TABLE_CALLS[name](frame.clust, {"columns": FEATURE_COLUMNS, **WEIGHTED}), expected)


def test_heavy_row_is_not_its_own_neighbor():
    frame = make_mixed_frame(200).assign(weight=0.5)
    frame.loc[0, ["x", "y", "weight"]] = 40, 300, 15
    for method in ("distance", "lof"):
        assert frame.clust.outliers(method=method, columns=NUMERIC_COLUMNS, **WEIGHTED)["score"].argmax() == 0


def test_heavy_row_does_not_confirm_its_own_label():
    labels = np.arange(200) % 2
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)) + 5 * labels[:, None]).assign(weight=0.5)
    frame.loc[0, "weight"] = 15
    labels[0] = 1
    assert frame.clust.find_label_issues(labels, **WEIGHTED)["score"].argmax() == 0


def test_group_equals_frame_of_its_rows():
    frame = make_survey_frame(120, missing_rate=0.05).assign(region=np.arange(120) % 2)
    frame["weight"] *= 100.0 ** frame["region"]
    options = {"columns": FEATURE_COLUMNS, "truth": "truth", **WEIGHTED}
    actual = frame.clust.evaluate("label", by="region", **options)
    for region, rows in frame.groupby("region"):
        expected = rows.clust.evaluate("label", **options).select_dtypes("number")
        assert_close(actual.loc[region, expected.columns].to_numpy(float), expected.to_numpy()[0])


def test_dask_equals_pandas():
    frame = make_survey_frame(120, missing_rate=0.05)
    options = {"columns": FEATURE_COLUMNS, "truth": "truth", **WEIGHTED}
    expected = frame.clust.evaluate("label", **options)
    assert_tables_equal(to_dask_frame(frame, [0, 30, 70]).clust.evaluate("label", **options), expected)


def test_estimate_covers_exact_silhouette():
    frame = make_survey_frame(12_000)
    options = {"columns": FEATURE_COLUMNS, **WEIGHTED}
    estimate = frame.clust.estimate_silhouette("label", tolerance=0.03, **options)
    assert estimate.low < frame.clust.silhouette("label", **options) < estimate.high


@pytest.mark.parametrize("weight", [-0.5, np.nan, np.inf])
def test_invalid_weight_is_rejected(library, weight):
    frame = make_survey_frame()
    frame.loc[5, "weight"] = weight
    with pytest.raises(fc.FrameclustError, match=r"row_weights \('weight'\) must be finite numbers from 0"):
        library(frame).clust.silhouette("label", **WEIGHTED)


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_clustering_supports_more_rows_than_the_feature_weight_sample(method):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=5000)
    frame = pd.DataFrame(rng.normal(20 * truth[:, None], size=(len(truth), 2)), columns=["x", "y"])
    frame["weight"] = rng.lognormal(size=len(truth))
    labels = frame.clust.cluster(2, method, **WEIGHTED)
    assert frame.clust.adjusted_rand(labels, truth) == 1
