"""Labeled matrices and the categories of a second frame are matched by their labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import pdist

import frameclust as fc
from tests.frames_for_tests import assert_close

VALUES = np.random.default_rng(0).normal(size=(30, 3)) @ [[1, 5, 0], [0, 20, 0.1], [0, 0, 0.3]]
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


def compute_distances(frame, covariance=None, **options):
    return frame.clust.distances(metric=fc.Mahalanobis(covariance), form="condensed", **options)


@pytest.mark.parametrize(
    "covariance",
    [
        FRAME[["c", "a", "b"]].cov(),
        FRAME.cov().loc[["b", "c", "a"], ["c", "a", "b"]],
        FRAME.assign(unused=np.arange(30)).iloc[:, ::-1].cov(),
        FRAME[["c", "a", "b"]].cov().reset_index(drop=True),
        pl.from_pandas(FRAME[["c", "a", "b"]].cov()),
        pd.DataFrame(np.cov(VALUES.T)),
        pl.DataFrame(np.cov(VALUES.T)),
    ],
    ids=["permuted", "axes differ", "superset", "columns only", "polars", "unlabeled", "unlabeled polars"],
)
def test_covariance_is_matched_to_the_features(library, covariance):
    assert_close(compute_distances(library(FRAME), covariance), pdist(VALUES, "mahalanobis"))


def test_integer_labels_of_a_covariance_are_names():
    frame = pd.DataFrame(VALUES)
    assert_close(compute_distances(frame[[2, 0, 1]], frame.cov()), pdist(VALUES, "mahalanobis"))


def test_covariance_of_a_vector_column_is_matched_by_position():
    frame = pd.DataFrame({"vector": list(VALUES)})
    assert_close(compute_distances(frame, FRAME.cov()), pdist(VALUES, "mahalanobis"))


def test_saved_metric_keeps_the_labels_of_its_covariance(tmp_path):
    FRAME.clust.fit(metric=fc.Mahalanobis(FRAME[["c", "a", "b"]].cov())).save(tmp_path / "metric.json")
    metric = fc.load(tmp_path / "metric.json").metric
    assert_close(FRAME.clust.distances(metric=metric, form="condensed"), pdist(VALUES, "mahalanobis"))


def test_covariance_with_other_labels_is_rejected():
    with pytest.raises(fc.FrameclustError, match=r"covariance.*lack 'c'"):
        compute_distances(FRAME, FRAME.rename(columns={"c": "d"}).cov())
    with pytest.raises(fc.FrameclustError, match="same unique labels"):
        fc.Mahalanobis(FRAME.cov().rename(index={"c": "d"}))


@pytest.mark.parametrize("offset", [0, 300])
@pytest.mark.parametrize("covariance_dtype", [None, "float64", "float32"])
def test_float32_rounding_of_a_derived_column_is_not_a_direction(library, offset, covariance_dtype):
    parts = (FRAME + offset).astype("float32")
    frame = parts.assign(total=parts["a"] + parts["b"] + parts["c"])
    covariance = covariance_dtype and frame.cov().astype(covariance_dtype)
    assert_close(compute_distances(library(frame), covariance), pdist(parts, "mahalanobis"), rtol=1e-3)


def test_small_direction_above_the_rounding_error_is_kept():
    frame = FRAME.assign(near=FRAME["a"] + 1e-4 * np.sin(np.arange(30))).astype("float32")
    assert_close(compute_distances(frame), pdist(frame.astype(float), "mahalanobis"), rtol=1e-5)


@pytest.mark.parametrize("query_dtype", ["str", "category", pd.CategoricalDtype(["high", "unused", "low"])])
def test_ordinal_levels_apply_whichever_frame_declares_them(library, query_dtype):
    levels = ["low", "mid", "high"]
    ordered = library(pd.DataFrame({"level": pd.Categorical(levels, levels, ordered=True)}))
    query = library(pd.DataFrame({"level": pd.Series(["high", "low"], dtype=query_dtype)}))
    expected = [[1, 0.5, 0], [0, 0.5, 1]]
    assert_close(query.clust.distances(ordered, metric="gower"), expected)
    assert_close(ordered.clust.distances(query, metric="gower").T, expected)
