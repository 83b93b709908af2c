"""The Genie method, against a direct implementation of its definition."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from tests.clustering.test_kmeans import make_blob_frame


def run_genie_by_loop(values, weights, k):
    tree = minimum_spanning_tree(squareform(pdist(values))).tocoo()
    edges = [(tree.row[index], tree.col[index]) for index in tree.data.argsort()]
    labels = np.arange(len(values))
    for _ in range(len(values) - k):
        sizes_by_label = np.bincount(labels, weights)
        sizes = sizes_by_label[sizes_by_label > 0]
        gini = pdist(sizes[:, None]).sum() / ((len(sizes) - 1) * sizes.sum())
        edge = next(edge for edge in edges if gini <= 0.3 or sizes.min() in sizes_by_label[labels[list(edge)]])
        edges.remove(edge)
        labels[labels == labels[edge[0]]] = labels[edge[1]]
    return labels


@pytest.mark.parametrize("max_weight", [1, 5])
@pytest.mark.parametrize("k", [2, 7, 40])
def test_genie_matches_its_definition(library, max_weight, k):
    frame, _ = make_blob_frame(150, 2, 4, seed=k)
    weights = np.random.default_rng(0).integers(1, max_weight + 1, 150)
    labels = library(frame).clust.cluster(k, "genie", metric="euclidean", row_weights=weights)
    assert adjusted_rand_score(run_genie_by_loop(frame.to_numpy(), weights, k), labels) == 1


def test_row_weights_equal_repeated_rows():
    frame, _ = make_blob_frame(80, 2, 3)
    weights = 1 + 20 * (np.arange(80) % 3)
    repeated_labels = frame.loc[frame.index.repeat(weights)].clust.cluster(4, "genie")
    assert frame.clust.cluster(4, "genie", row_weights=weights).repeat(weights).tolist() == repeated_labels.tolist()


def test_outliers_do_not_become_clusters():
    frame, truth = make_blob_frame(200, 2, 2, seed=1, center_sd=8)
    frame.loc[0] = 100
    assert frame.clust.cluster(2, "single").value_counts().min() == 1
    assert adjusted_rand_score(truth[1:], frame.clust.cluster(2, "genie")[1:]) == 1


def test_k_above_the_distinct_rows_is_rejected():
    with pytest.raises(fc.FrameclustError, match="k=3 is more than the 2 distinct rows"):
        pd.DataFrame({"x": [1.0, 2.0] * 5}).clust.cluster(3, "genie")
