"""The density-based clustering validation (DBCV) index, against a reference on the full distance matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.datasets import make_blobs, make_moons

import frameclust as fc
from tests.frames_for_tests import FEATURE_COLUMNS, METRICS, get_metric_options, make_mixed_frame, to_column_dict


def compute_reference_core_distance(squared_distances, dimension_count):
    """Return the all-points core distance of a row, from its `squared_distances` to the other rows of its cluster."""
    usable_distances = squared_distances[(squared_distances > 0) & (squared_distances < np.inf)]
    if not len(usable_distances):
        return 0.0
    log_density_sum = logsumexp(-dimension_count * np.log(usable_distances))
    return np.exp((np.log(len(squared_distances)) - log_density_sum) / dimension_count)


def build_reference_spanning_tree(reachability):
    """Return each node's parent and edge weight in the minimum spanning tree, by Prim's algorithm from node 0."""
    edge_weights = reachability[0].copy()
    parents = np.zeros(len(reachability), int)
    unvisited_nodes = list(range(1, len(reachability)))
    while unvisited_nodes:
        added_node = unvisited_nodes.pop(edge_weights[unvisited_nodes].argmin())
        closer_nodes = [node for node in unvisited_nodes if reachability[added_node, node] < edge_weights[node]]
        edge_weights[closer_nodes] = reachability[added_node, closer_nodes]
        parents[closer_nodes] = added_node
    return parents, edge_weights


def compute_reference_dbcv(distances, labels, dimension_count):
    """Return DBCV by its authors' rules from the square matrix `distances`, visiting the densest rows first."""
    squared_distances = np.nan_to_num(distances**2, nan=np.inf)
    core_distances = np.zeros(len(labels))
    internal_rows_by_label = {}
    sparseness_by_label = {}
    for label in set(labels) - {-1}:
        rows = np.flatnonzero(labels == label)
        if len(rows) == 1:
            continue
        for row in rows:
            other_rows = rows[rows != row]
            core_distances[row] = compute_reference_core_distance(squared_distances[row, other_rows], dimension_count)
        rows = rows[core_distances[rows].round(12).argsort(kind="stable")]
        pair_core_distances = np.maximum.outer(core_distances[rows], core_distances[rows])
        reachability = np.maximum(squared_distances[np.ix_(rows, rows)], pair_core_distances).round(12)
        parents, edge_weights = build_reference_spanning_tree(reachability)

        child_nodes = range(1, len(rows))
        is_internal = np.bincount([*parents[1:], *child_nodes]) > 1
        internal_weights = [
            edge_weights[node] for node in child_nodes if is_internal[node] & is_internal[parents[node]]
        ]
        internal_rows_by_label[label] = rows[is_internal] if len(rows) > 2 else rows
        sparseness_by_label[label] = max(internal_weights or edge_weights[1:])

    reachability = np.maximum(squared_distances, np.maximum.outer(core_distances, core_distances))
    weighted_validity_sum = 0
    for label, rows in internal_rows_by_label.items():
        separation = min(
            reachability[np.ix_(rows, other_rows)].min()
            for other_label, other_rows in internal_rows_by_label.items()
            if other_label != label
        )
        sparseness = sparseness_by_label[label]
        validity = (separation - sparseness) / max(separation, sparseness)
        weighted_validity_sum += (labels == label).sum() * validity
    return weighted_validity_sum / len(labels)


@pytest.mark.parametrize(
    ("row_count", "axis_count", "cluster_count"), [(1400, 2, 2), (2400, 3, 40), (40, 5, 12), (300, 384, 3), (90, 1, 3)]
)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_dbcv_matches_reference_with_noise_and_duplicates(library, row_count, axis_count, cluster_count):
    values, labels = make_blobs(row_count, axis_count, centers=cluster_count, random_state=2)
    labels[::11] = -1
    repeat_counts = np.random.default_rng(0).choice([1, 1, 1, 2, 4], row_count)
    labels[1] = cluster_count  # a singleton cluster
    repeat_counts[1] = 1
    values = values.repeat(repeat_counts, axis=0)
    labels = labels.repeat(repeat_counts)
    frame = library(pd.DataFrame(values).rename(columns=str))
    expected = compute_reference_dbcv(cdist(values, values), labels, axis_count)
    assert frame.clust.score("dbcv", labels, noise=-1, metric="euclidean") == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("metric_name", [name for name in METRICS if name != "hamming"])
def test_dbcv_matches_reference_for_each_metric(metric_name):
    frame = make_mixed_frame(150)
    options = get_metric_options(metric_name)
    distances = frame.clust.distances(**options)
    dimension_count = len(options["columns"])
    expected = pytest.approx(compute_reference_dbcv(distances, frame["label"].to_numpy(), dimension_count), rel=1e-6)
    assert frame.clust.dbcv("label", **options) == expected
    assert frame.clust.dbcv("label", dimensions=dimension_count, metric=fc.Precomputed(distances)) == expected


def test_pairs_with_undefined_distance_are_not_tree_edges():
    frame = make_mixed_frame(200, missing_rate=0.35).dropna(subset=["x", "y"], how="all")
    options = {"columns": ["x", "y"], "metric": "gower"}
    distances = frame.clust.distances(**options)
    assert np.isnan(distances).any()
    expected = compute_reference_dbcv(distances, frame["label"].to_numpy(), 2)
    assert frame.clust.dbcv("label", **options) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("metric", "columns"), [("minkowski_vdm", FEATURE_COLUMNS[2:]), ("hamming", FEATURE_COLUMNS[2:]), ("gower", "z")]
)
def test_dbcv_is_invariant_to_row_order_with_tied_distances(metric, columns):
    frame = make_mixed_frame(200, shape_count=7)
    frame["label"] = frame["z"] // 3
    shuffled_frames = [frame.sample(frac=1, random_state=seed) for seed in range(8)]
    scores = [shuffled.clust.dbcv("label", metric=metric, columns=columns) for shuffled in shuffled_frames]
    assert np.ptp(scores) < 1e-9


@pytest.mark.usefixtures("all_warnings_filter")
def test_dbcv_of_duplicate_rows_and_singleton_clusters():
    frame = pd.DataFrame({"x": [0.0] * 3 + [1.0] * 3})
    assert frame.clust.dbcv(list("aaabbb")) == 1
    assert frame.clust.dbcv(list("aacbbd")) == pytest.approx(4 / 6)
    assert frame.clust.dbcv(["a", "a", None, "b", "b", "b"]) == pytest.approx(5 / 6)
    assert frame.clust.dbcv(list("aaabcd")) == 0
    assert pd.DataFrame({"x": [0.0] * 4 + [1.0]}).clust.dbcv(list("aabbc")) == 0


def test_dbcv_ranks_non_convex_clusters_above_ward_clusters(library):
    values, moon_labels = make_moons(600, noise=0.05, random_state=0)
    frame = library(pd.DataFrame(values, columns=["x", "y"]))
    labelings = {"ward": frame.clust.cluster(8, "ward"), "moons": moon_labels}
    assert to_column_dict(frame.clust.compare(labelings, indices="dbcv"))["label"] == ["moons", "ward"]
    assert to_column_dict(frame.clust.compare(labelings))["label"] == ["ward", "moons"]


def test_precomputed_distances_require_dimensions_argument():
    frame = make_mixed_frame()
    metric = fc.Precomputed(frame.clust.distances(columns=FEATURE_COLUMNS))
    with pytest.raises(fc.FrameclustError, match="dimensions="):
        frame.clust.score("dbcv", "label", metric=metric)


def test_peak_memory_is_linear_in_row_count():
    frame = make_mixed_frame(8000, cluster_count=2)[["x", "y", "label"]]
    frame.head(100).clust.dbcv("label")  # loads the kernels before tracing starts
    tracemalloc.start()
    frame.clust.dbcv("label")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 5000 * len(frame)
