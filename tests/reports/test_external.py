"""External indices, which compare the labels `k` with the reference labels `t`."""

import tracemalloc
from itertools import permutations
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

import frameclust as fc
from frameclust.indices import matching
from tests.frames_for_tests import assert_close

SKLEARN_SCORERS = {
    "rand": metrics.rand_score,
    "adjusted_rand": metrics.adjusted_rand_score,
    "fowlkes_mallows": metrics.fowlkes_mallows_score,
    "mutual_info": metrics.mutual_info_score,
    "nmi": metrics.normalized_mutual_info_score,
    "ami": metrics.adjusted_mutual_info_score,
    "homogeneity": metrics.homogeneity_score,
    "completeness": metrics.completeness_score,
    "v_measure": metrics.v_measure_score,
}
EXTERNAL_INDICES = fc.indices().query("kind == 'external'")["name"].tolist()
MATCHING_INDICES = ["normalized_clustering_accuracy", "pair_sets_index"]  # these solve an assignment problem


def make_label_frame(row_count, cluster_count, class_count):
    """Return random reference labels `t`, and labels `k` that are a function of `t` in about 60% of the rows."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, class_count, row_count)
    follows_truth = rng.random(row_count) < 0.6
    random_labels = rng.integers(0, cluster_count, row_count)
    return pd.DataFrame({"k": np.where(follows_truth, truth % cluster_count, random_labels), "t": truth})


@pytest.mark.parametrize(
    ("row_count", "cluster_count", "class_count"),
    [(12, 3, 2), (500, 7, 4), (300, 1, 5), (300, 5, 1), (400, 150, 200), (250_000, 6, 5)],
)
def test_indices_match_scikit_learn(library, row_count, cluster_count, class_count):
    frame = make_label_frame(row_count, cluster_count, class_count)
    table = library(frame).clust.evaluate("k", truth="t", indices=list(SKLEARN_SCORERS))
    for name, scorer in SKLEARN_SCORERS.items():
        assert_close(table[name], [scorer(frame["t"], frame["k"])], atol=1e-10)


@pytest.mark.parametrize("truth", [[0], [0, 0, 0], [0, 1, 2], [0, 0, 1]])
def test_identical_partitions_get_optimal_value(truth):
    frame = pd.DataFrame({"t": truth, "k": [f"c{9 - value}" for value in truth]})
    index_names = set(EXTERNAL_INDICES) - {"mutual_info"}
    scores = frame.clust.evaluate("k", truth="t", indices=index_names).iloc[0]
    assert scores["variation_of_information"] == 0
    assert (scores[list(index_names - {"variation_of_information"})] == 1).all()


@pytest.mark.parametrize("max_dense_cells", [0, 100])
@pytest.mark.parametrize(("cluster_count", "class_count"), [(4, 4), (3, 5), (5, 3)])
def test_matching_indices_equal_exhaustive_search(monkeypatch, max_dense_cells, cluster_count, class_count):
    monkeypatch.setattr(matching, "_MAX_DENSE_CELLS", max_dense_cells)
    frame = make_label_frame(200, cluster_count, class_count)
    table_size = max(cluster_count, class_count)
    label_range = range(table_size)
    crosstab = pd.crosstab(frame["t"], frame["k"])
    counts = crosstab.reindex(index=label_range, columns=label_range, fill_value=0).to_numpy()
    class_sizes = counts.sum(axis=1)
    cluster_sizes = counts.sum(axis=0)

    def compute_max_matching_sum(gains):
        return max(gains[label_range, permutation].sum() for permutation in permutations(label_range))

    recall_sum = compute_max_matching_sum(counts / np.maximum(class_sizes, 1)[:, None])
    expected_accuracy = (recall_sum - 1) / (class_count - 1)
    assert_close(frame.clust.score("normalized_clustering_accuracy", "k", truth="t"), expected_accuracy)

    overlap = compute_max_matching_sum(counts / np.maximum.outer(class_sizes, cluster_sizes))
    chance_overlap = np.minimum(np.sort(class_sizes), np.sort(cluster_sizes)).sum() / len(frame)
    expected_pair_sets_index = (overlap - chance_overlap) / (table_size - chance_overlap)
    assert_close(frame.clust.score("pair_sets_index", "k", truth="t"), expected_pair_sets_index)


@pytest.mark.parametrize("cell_count", [1, 30, 100, 300, 1500])
@pytest.mark.parametrize("weight_count", [1, 3, 1000])
def test_sparse_matching_equals_dense_assignment(monkeypatch, cell_count, weight_count):
    monkeypatch.setattr(matching, "_MAX_DENSE_CELLS", 0)
    rng = np.random.default_rng(cell_count)
    for shape in [(40, 40), (25, 60), (60, 25)] * 5:
        dense_matrix = np.zeros(shape)
        cells = rng.choice(dense_matrix.size, cell_count, replace=False)
        dense_matrix.flat[cells] = 1 / rng.integers(1, weight_count + 1, cell_count)
        rows, columns = dense_matrix.nonzero()
        matrix = matching.SparseMatrix(dense_matrix[rows, columns], rows, columns, shape)
        expected_weight = dense_matrix[linear_sum_assignment(dense_matrix, maximize=True)].sum()
        assert_close(matching.compute_max_matching_weight(matrix), expected_weight)


def test_indices_support_100_000_clusters():
    """A dense contingency table would take 80 GB."""
    frame = make_label_frame(400_000, 100_000, 100_000)
    scores = frame.clust.evaluate("k", truth="t", indices=EXTERNAL_INDICES).iloc[0]
    assert_close(scores["adjusted_rand"], metrics.adjusted_rand_score(frame["t"], frame["k"]))
    assert scores[EXTERNAL_INDICES].notna().all()


def test_matching_indices_do_not_allocate_dense_contingency_table():
    cluster_count = 100_000
    frame = make_label_frame(4 * cluster_count, cluster_count, cluster_count)
    frame.head(100).clust.evaluate("k", truth="t", indices=MATCHING_INDICES)  # imports SciPy before tracing starts
    tracemalloc.start()
    try:
        scores = frame.clust.evaluate("k", truth="t", indices=MATCHING_INDICES).iloc[0]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    dense_table_bytes = 8 * cluster_count**2
    assert peak_bytes < dense_table_bytes / 200
    assert scores[MATCHING_INDICES].notna().all()


def test_pair_counts_do_not_overflow_with_large_weights(library):
    weight = 10**12
    accessor = library(pd.DataFrame({"k": [0, 0, 1], "t": [0, 1, 1], "w": [weight] * 3})).clust
    assert accessor.pair_counts("k", "t", row_weights="w") == (3 * comb(weight, 2), weight**2, weight**2, weight**2)
    assert_close(accessor.rand("k", "t", row_weights="w"), 2.5 / 4.5)
    assert_close(accessor.pair_counts("k", "t", row_weights="w", by=np.zeros(3))["b"], [1e24])
