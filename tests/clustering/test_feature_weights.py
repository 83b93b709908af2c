"""Learned weights of vector columns, of wide tables, and of columns that are missing together."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from frameclust.clustering import feature_weights
from tests.clustering.test_kmeans import add_noise_columns, make_blob_frame


def test_random_categories_do_not_erase_the_clusters_of_a_vector(library):
    values, truth = make_blob_frame(300, 48, 4, center_sd=0.8)
    frame = library(add_noise_columns(pd.DataFrame({"embedding": values.to_numpy().tolist()})))
    assert adjusted_rand_score(truth, frame.clust.cluster(4)) > 0.95


def test_noise_vector_gets_a_low_weight():
    frame, _ = make_blob_frame(300, 3, 3, seed=2)
    weights = frame.assign(embedding=list(np.random.default_rng(1).normal(size=(300, 48)))).clust.model(3).weights
    assert weights["embedding"] < weights["x0"] / 5


def test_row_weights_equal_repeated_rows_with_vectors_and_cycles():
    frame, truth = make_blob_frame(150, 4, 3)
    frame = frame[["x0", "x1"]].assign(vector=list(frame[["x2", "x3"]].to_numpy()), hour=5 * truth + frame.x0)
    row_weights = np.where(truth == 0, 7, 1)
    kinds = {"hour": fc.Cyclic(24)}
    expected = frame.loc[frame.index.repeat(row_weights)].clust.model(2, kinds=kinds).weights
    assert frame.clust.model(2, row_weights=row_weights, kinds=kinds).weights == pytest.approx(expected)


def test_weights_are_independent_of_the_block_size(monkeypatch):
    frame = add_noise_columns(make_blob_frame(200, 7, 3)[0])
    frame["copy"] = frame["x0"]
    expected = frame.clust.model(3).weights
    monkeypatch.setattr(feature_weights, "_BLOCK_SIZE", 3)
    assert frame.clust.model(3).weights == pytest.approx(expected)


def test_wide_frame_compares_columns_within_panels(monkeypatch):
    rng = np.random.default_rng(0)
    first, second, third, fourth = rng.normal(size=(4, 300))
    frame = pd.DataFrame(dict(zip("abcdef", [first, first, second, second, third, fourth], strict=True)))
    weights = frame.clust.model(2).weights
    assert weights["a"] == weights["c"] > weights["e"]
    monkeypatch.setattr(feature_weights, "_MAX_PANEL_SIZE", 3)
    weights = frame.clust.model(2).weights
    assert weights["a"] > weights["c"] == weights["e"]  # the copy of c is in the next panel


@pytest.mark.parametrize("is_nominal", [False, True])
def test_columns_that_are_missing_together_form_no_cluster(is_nominal):
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(np.digitize(rng.normal(size=(600, 1)) + 0.7 * rng.normal(size=(600, 9)), [-0.6, 0.6]))
    if is_nominal:
        answers = answers.map(["tea", "milk", "juice"].__getitem__)
    is_unanswered = rng.random(600) < 0.3
    frame = answers.mask(is_unanswered[:, None] & (np.arange(9) < 5))

    def get_max_unanswered_proportion(**options):
        return pd.Series(is_unanswered).groupby(frame.clust.cluster(4, **options)).mean().max()

    assert get_max_unanswered_proportion() < 0.6
    assert get_max_unanswered_proportion(metric=fc.MinkowskiVDM(missing="value")) > 0.9


@pytest.mark.parametrize(("method_name", "arguments"), [("embed", ()), ("cluster", (2, "ward"))])
def test_error_for_a_model_that_skips_missing_values_names_a_working_argument(method_name, arguments):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 6))).add_prefix("x")
    frame.iloc[:20, :3] = np.nan
    model = frame.clust.model(2)
    method = getattr(frame.clust, method_name)
    with pytest.raises(fc.FrameclustError, match=r"weights=model\.weights"):
        method(*arguments, metric=model)
    assert len(method(*arguments, weights=model.weights)) == 60
