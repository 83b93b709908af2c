"""Compare every metric and index with the reference implementations in `tests.oracle`."""

import numpy as np
import pytest

import frameclust as fc
from tests import oracle
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    METRICS,
    NUMERIC_COLUMNS,
    assert_close,
    get_metric_options,
    make_mixed_frame,
    to_column_dict,
)


def assert_pair_statistics(clust, frame, options):
    """Assert that the accessor `clust` matches the oracle on the pandas `frame`, for the metric in `options`."""
    matrix = oracle.compute_distances(frame, **options)
    is_scored = oracle.compute_scored_mask(frame, **options, matrix=matrix)
    labels = frame["label"].to_numpy()
    expected = oracle.compute_pair_statistics(matrix[np.ix_(is_scored, is_scored)], labels[is_scored])

    silhouettes = np.array(to_column_dict(clust.silhouette_samples("label", **options))["silhouette"], float)
    assert_close(silhouettes[is_scored], expected["samples"], atol=1e-9)
    assert np.isnan(silhouettes[~is_scored]).all()

    summary = to_column_dict(clust.summary("label", **options))
    for statistic, values in expected["summary"].items():
        assert_close(summary[statistic], values)
    within_means = np.full(len(frame), np.nan)
    within_means[is_scored] = np.nan_to_num(expected["within_means"])
    min_within_means = frame.assign(mean=within_means).groupby("label")["mean"].min().dropna()
    assert_close(within_means[summary["medoid_row"]], min_within_means)

    for method, values in expected["linkage"].items():
        _, *linkage_columns = to_column_dict(clust.linkage("label", method, **options)).values()
        assert_close(linkage_columns, np.nan_to_num(values))

    table = to_column_dict(clust.evaluate("label", indices=list(expected["scores"]), **options))
    assert_close(table["coverage"], [is_scored.mean()])
    for index_name, value in expected["scores"].items():
        assert_close(table[index_name][0], value)
        assert_close(clust.score(index_name, "label", **options), value)


@pytest.mark.parametrize("missing_rate", [0, 0.25])
@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_distances_match_oracle(library, metric_name, missing_rate):
    frame = make_mixed_frame(90, missing_rate=missing_rate, with_outliers=metric_name.startswith("default"))
    options = get_metric_options(metric_name)
    expected = oracle.compute_distances(frame, **options)
    clust = library(frame).clust
    fitted_options = options | {"metric": clust.fit(**options)}
    assert_close(clust.paired_distances(library(frame), **fitted_options), np.diag(expected))
    assert_close(clust.paired_distances(library(frame[::-1]), **fitted_options), np.diag(expected[:, ::-1]))
    np.fill_diagonal(expected, np.diag(expected) * 0)  # NaN stays for undefined rows
    actual = clust.distances(**options)
    assert_close(actual, expected)
    assert np.array_equal(actual, actual.T, equal_nan=True)
    assert_close(clust.distances(form="condensed", **options), expected[np.triu_indices(90, 1)])
    assert_close(clust.distances(dtype="float32", **options), expected, rtol=1e-6)


@pytest.mark.parametrize("missing_rate", [0, 0.25])
@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_pair_statistics_match_oracle(library, metric_name, missing_rate):
    frame = make_mixed_frame(150, cluster_count=4, missing_rate=missing_rate)
    assert_pair_statistics(library(frame).clust, frame, get_metric_options(metric_name))


@pytest.mark.parametrize(
    "metric_name", ["default", "default p=1.5", "default p=inf", "gower", "heom", "hamming", "manhattan"]
)
def test_column_weights_multiply_their_terms(metric_name):
    frame = make_mixed_frame(missing_rate=0.2)
    options = get_metric_options(metric_name)
    weights = dict(zip(options["columns"], [0.1, 3, 0.7, 2, 5, 0.3], strict=False))
    upper_triangle = np.triu_indices(len(frame), 1)
    actual = frame.clust.distances(weights=weights, **options)
    expected = oracle.compute_distances(frame, weights=weights, **options)
    assert_close(actual[upper_triangle], expected[upper_triangle])


def test_zero_weight_equals_excluding_column():
    frame = make_mixed_frame(missing_rate=0.1).drop(columns="truth")
    assert frame.clust.silhouette("label", weights={"x": 0}) == frame.clust.silhouette("label", exclude="x")


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("target", [None, "truth"])
@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_centroids_are_means_of_embedding(library, p, target, missing_rate):
    frame = make_mixed_frame(120, cluster_count=4, missing_rate=missing_rate, with_outliers=True)
    options = {"metric": fc.MinkowskiVDM(p, target=target), "columns": FEATURE_COLUMNS}
    clust = library(frame).clust
    coordinates = clust.embed(**options)
    embedded_distances = np.linalg.norm(coordinates[:, None] - coordinates, p, axis=2)
    assert_close(embedded_distances, oracle.compute_distances(frame, **options))
    for index_name, value in oracle.compute_centroid_scores(coordinates, frame["label"], p).items():
        assert_close(clust.score(index_name, "label", **options), value)


def test_outlier_in_first_row_preserves_centroid_precision():
    frame = make_mixed_frame(200_000)[[*NUMERIC_COLUMNS, "label"]]
    frame.loc[0, "x"] = 1e7
    expected = oracle.compute_centroid_scores(frame[NUMERIC_COLUMNS].to_numpy(), frame["label"])["ball_hall"]
    assert_close(frame.clust.score("ball_hall", "label", metric="euclidean"), expected, rtol=1e-12)


def project_onto_sphere(points):
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def test_cosine_centroids_are_projected_onto_unit_sphere():
    frame = make_mixed_frame()
    expected = oracle.compute_centroid_scores(
        project_onto_sphere(frame[NUMERIC_COLUMNS].to_numpy()),
        frame["label"],
        finalize=lambda chord: chord * chord / 2,
        project=project_onto_sphere,
    )
    for index_name, value in expected.items():
        assert_close(frame.clust.score(index_name, "label", **get_metric_options("cosine")), value)


def test_haversine_centroids_are_projected_onto_unit_sphere():
    frame = make_mixed_frame()
    lat, lon = np.radians(frame[["x", "y"]].to_numpy().T)
    points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    expected = oracle.compute_centroid_scores(
        points,
        frame["label"],
        finalize=lambda chord: 2 * oracle.EARTH_RADIUS_KM * np.arcsin(chord / 2),
        project=project_onto_sphere,
    )
    for index_name, value in expected.items():
        assert_close(frame.clust.score(index_name, "label", **get_metric_options("haversine")), value)


@pytest.mark.parametrize("metric_name", ["hamming", "canberra"])
def test_metrics_without_centroids_use_medoids(metric_name):
    frame = make_mixed_frame(seed=3)
    options = get_metric_options(metric_name)
    matrix = oracle.compute_distances(frame, **options)
    label = frame["label"].to_numpy()
    medoids = frame.clust.summary("label", **options)["medoid_row"].to_numpy()
    within_ss = (matrix[np.arange(60), medoids[label]] ** 2).sum()
    overall_medoid = matrix.sum(axis=1).round(9).argmin()
    assert_close(frame.clust.score("within_ss", "label", **options), within_ss)
    between_ss = (np.bincount(label) * matrix[medoids, overall_medoid] ** 2).sum()
    assert_close(frame.clust.calinski_harabasz("label", **options), between_ss / 2 / (within_ss / 57))


def test_centroids_skip_missing_values_per_column():
    frame = make_mixed_frame(missing_rate=0.15).dropna(subset=NUMERIC_COLUMNS, how="all")
    offsets = frame[NUMERIC_COLUMNS] - frame.groupby("label")[NUMERIC_COLUMNS].transform("mean")
    expected = ((offsets**2).mean(axis=1) * 3).sum()
    assert_close(frame.clust.score("within_ss", "label", **get_metric_options("euclidean")), expected)


@pytest.mark.parametrize("between", ["single", "complete", "average", "centroid"])
@pytest.mark.parametrize("within", ["diameter", "mean_distance", "centroid"])
def test_generalized_dunn_matches_oracle(between, within):
    frame = make_mixed_frame(cluster_count=4)
    options = get_metric_options("euclidean")
    expected = oracle.compute_pair_statistics(oracle.compute_distances(frame, **options), frame["label"])
    centroids = frame.groupby("label")[NUMERIC_COLUMNS].mean().to_numpy()
    linkages = expected["linkage"] | {"centroid": np.linalg.norm(centroids[:, None] - centroids, axis=2)}
    centroid_distances = np.linalg.norm(frame[NUMERIC_COLUMNS] - centroids[frame["label"]], axis=1)
    widths = expected["summary"] | {
        "centroid": 2 * frame.assign(distance=centroid_distances).groupby("label")["distance"].mean()
    }
    min_separation = linkages[between][np.triu_indices(4, 1)].min()
    assert_close(frame.clust.dunn("label", between, within, **options), min_separation / max(widths[within]))
    assert_close(frame.clust.linkage("label", between, **options), linkages[between])
