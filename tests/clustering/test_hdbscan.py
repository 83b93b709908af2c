"""HDBSCAN against scikit-learn, and its spanning tree against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from frameclust.engine.hierarchy.spanning_tree import build_spanning_tree
from frameclust.engine.kernel_types import MissingValueRule, Points
from frameclust.engine.space import Space
from tests.frames_for_tests import FEATURE_COLUMNS, METRICS, get_metric_options, make_mixed_frame


def compute_hdbscan_labels(frame, **options):
    """Return the labels as an array, with -1 for noise."""
    labels = frame.clust.cluster(method="hdbscan", **options)
    return np.array([-1 if pd.isna(label) else label for label in labels])


def assert_matches_scikit_learn(labels, values, min_size=5, min_samples=None, metric="euclidean"):
    """Allow a few differences, because a row whose core distance ties it to two clusters may join either."""
    expected = HDBSCAN(min_size, min_samples, metric=metric, copy=True).fit_predict(values)
    assert labels.max() == expected.max() > 0
    assert adjusted_rand_score(expected, labels) > 0.97


@pytest.mark.parametrize(("min_size", "min_samples"), [(15, None), (30, 3), (60, None), (120, None)])
def test_moons_with_noise_match_scikit_learn(library, min_size, min_samples):
    noise = np.random.default_rng(0).uniform(-2, 3, (150, 2))
    values = np.vstack([make_moons(1300, noise=0.06, random_state=0)[0], noise])
    frame = library(pd.DataFrame(values, columns=["x", "y"]))
    labels = compute_hdbscan_labels(frame, min_size=min_size, min_samples=min_samples, metric="euclidean")
    assert_matches_scikit_learn(labels, values, min_size, min_samples)
    assert (labels < 0).sum() > 50


@pytest.mark.parametrize("seed", range(5))
def test_labels_equal_scikit_learn_without_ties(seed):
    values = np.random.default_rng(seed).normal(size=(400 * (seed + 1), 2 + seed % 2))
    expected = HDBSCAN(6, 1, copy=True).fit_predict(values)
    labels = compute_hdbscan_labels(pd.DataFrame(values), min_size=6, min_samples=1, metric="euclidean")
    assert adjusted_rand_score(expected, labels) == 1
    assert np.array_equal(expected < 0, labels < 0)


@pytest.mark.parametrize(
    ("row_count", "axis_count", "min_samples"), [(1500, 2, 7), (1100, 5, 25), (300, 100, 4), (200, 3, 70)]
)
def test_spanning_tree_heights_match_scipy_single_linkage(row_count, axis_count, min_samples):
    values, _ = make_blobs(row_count, axis_count, centers=6, random_state=1)
    weights = 1 + np.arange(row_count) % 3
    distances = cdist(values, values)
    expected_core_distances = np.sort(distances.repeat(weights, axis=1))[:, min_samples - 1]
    pair_core_distances = np.maximum.outer(expected_core_distances, expected_core_distances)
    reachability = np.maximum(distances, pair_core_distances)
    expected_heights = linkage(squareform(reachability, checks=False))[:, 2]

    space = Space(2.0, np.ones(1), MissingValueRule(np.ones(axis_count), np.ones(1), False))
    points = Points(values.T.copy(), np.empty((0, row_count), np.int32))
    merges, core_distances = build_spanning_tree(space, points, weights.astype(float), min_samples)
    np.testing.assert_allclose(core_distances, expected_core_distances, rtol=1e-9)
    np.testing.assert_allclose(merges.heights, expected_heights, rtol=1e-9)
    np.testing.assert_allclose(merges.heights, reachability[merges.left_rows, merges.right_rows], rtol=1e-9)


@pytest.mark.parametrize("name", [name for name in METRICS if name not in ("hamming", "chebyshev")])  # these have ties
def test_every_metric_matches_scikit_learn_on_its_distance_matrix(name):
    frame = make_mixed_frame(300)
    options = get_metric_options(name)
    distances = frame.clust.distances(**options)
    labels = compute_hdbscan_labels(frame, min_size=4, min_samples=1, **options)
    assert_matches_scikit_learn(labels, distances, 4, 1, "precomputed")
    precomputed_labels = compute_hdbscan_labels(frame, min_size=4, min_samples=1, metric=fc.Precomputed(distances))
    assert adjusted_rand_score(labels, precomputed_labels) > 0.97


def test_row_weights_equal_repeated_rows():
    frame = make_mixed_frame(300)[FEATURE_COLUMNS]
    weights = 1 + np.arange(300) % 4
    repeated_labels = compute_hdbscan_labels(frame.loc[frame.index.repeat(weights)], min_size=12)
    assert repeated_labels.max() > 0
    assert np.array_equal(
        compute_hdbscan_labels(frame, min_size=12, row_weights=weights), repeated_labels[weights.cumsum() - 1]
    )


def test_duplicate_rows_form_clusters(library):
    frame = pd.DataFrame({"a": list("xyz") * 20 + ["w"], "b": list("uvw") * 20 + ["t"]})
    assert compute_hdbscan_labels(library(frame), metric="hamming").tolist() == [0, 1, 2] * 20 + [-1]


def test_undefined_distances_separate_clusters():
    values = np.arange(8.0) ** 1.1
    frame = pd.concat([pd.DataFrame({"x": values}), pd.DataFrame({"y": values}), pd.DataFrame({"z": [1.0, 2.5]})])
    assert compute_hdbscan_labels(frame, metric="gower").tolist() == [0] * 8 + [1] * 8 + [-1] * 2


def test_small_or_constant_group_is_noise():
    frame = pd.DataFrame({"x": [*range(6), *range(50, 56), 3, 4, *[7] * 12], "g": list("a" * 12 + "bb" + "c" * 12)})
    with pytest.warns(fc.FrameclustWarning, match=r"In 2 groups \('b', 'c'\), .* every row is noise"):
        labels = compute_hdbscan_labels(frame, by="g", metric="euclidean")
    assert labels.tolist() == [0] * 6 + [1] * 6 + [-1] * 14


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ("Omit k", {"k": 3}),
        ("min_size", {"min_size": 1}),
        ("min_samples", {"min_samples": 2.5}),
        ("more than the 60 rows", {"min_samples": 61}),
        ("threshold=", {"threshold": 1}),
    ],
)
def test_invalid_settings_are_rejected(message, settings):
    with pytest.raises(fc.FrameclustError, match=message):
        make_mixed_frame()[FEATURE_COLUMNS].clust.cluster(method="hdbscan", **settings)
