"""Label arguments, noise labels, and the errors for invalid input."""

import gc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from tests.frames_for_tests import FEATURE_COLUMNS, NUMERIC_COLUMNS, assert_close, make_mixed_frame, to_column_dict


def test_label_accepts_lists_arrays_and_series(library):
    frame = make_mixed_frame()
    expected = frame.clust.silhouette("label")
    features = library(frame.drop(columns="label"))
    for label in (
        frame["label"].tolist(),
        frame["label"].to_numpy(),
        frame["label"],
        pl.Series(frame["label"]),
        frame["label"].to_numpy().astype(str),
    ):
        assert features.clust.silhouette(label) == expected
    assert library(frame).clust.silhouette(library(frame)["label"]) == expected


def test_series_label_excludes_its_source_column_unless_listed_in_columns(library):
    frame = library(make_mixed_frame()[["x", "y", "label"]])
    derived_label = frame["x"] > 1
    options = {"metric": "euclidean", "exclude": "label"}
    score_without_x = frame.clust.silhouette(derived_label.to_numpy(), columns="y", **options)
    score_with_x = frame.clust.silhouette(derived_label.to_numpy(), **options)
    assert frame.clust.silhouette(derived_label, **options) == score_without_x
    assert frame.clust.silhouette(derived_label, columns=["x", "y"], **options) == score_with_x
    assert frame.clust.silhouette(frame["label"], columns=list(frame.columns)) == frame.clust.silhouette("label")


def test_series_label_is_aligned_by_index_and_mismatch_raises():
    frame = make_mixed_frame()
    assert frame.clust.silhouette(frame["label"][::-1]) == frame.clust.silhouette("label")
    with pytest.raises(fc.FrameclustError, match="to_numpy"):
        frame[10:].clust.silhouette(pd.Series(frame["label"][10:].to_numpy()))


@pytest.mark.parametrize("dtype", [int, float, "Int8", "category", str])
def test_noise_rows_are_excluded_from_scores_but_included_in_the_fit(library, dtype):
    frame = make_mixed_frame().assign(label=lambda rows: rows["label"].mask(rows.index < 9, -1).astype(dtype))
    accessor = library(frame).clust
    fitted = frame.clust.fit("label")
    expected = frame[9:].clust.silhouette("label", metric=fitted)
    for options in ({}, {"noise": "-1" if dtype is str else -1}):
        with pytest.warns(fc.FrameclustWarning, match=r"9 rows of noise \('?-1"):
            assert_close(accessor.silhouette("label", **options), expected)
        assert to_column_dict(accessor.evaluate("label", **options))["coverage"] == [51 / 60]
    assert accessor.silhouette("label", noise=None) == accessor.silhouette(frame["label"].astype(int) + 1)


@pytest.mark.parametrize("cluster_count", [1, 2])
def test_ambiguous_minus_one_label_requires_the_noise_option(library, cluster_count):
    frame = make_mixed_frame(cluster_count=cluster_count + 1).assign(label=lambda rows: rows["label"] - 1)
    accessor = library(frame).clust
    with pytest.raises(fc.FrameclustError, match=r"'label'.*noise=-1.*noise=None"):
        accessor.silhouette("label")
    assert accessor.silhouette("label", noise=None) == accessor.silhouette(frame["label"] + 1)


def test_external_indices_exclude_only_explicit_noise(library):
    frame = make_mixed_frame(cluster_count=4).assign(label=lambda rows: rows["label"] - 1)
    accessor = library(frame).clust
    clustered_rows = frame[frame["label"] >= 0]
    expected = adjusted_rand_score(frame["truth"], frame["label"])
    assert_close(accessor.adjusted_rand("label", "truth"), expected)
    assert_close(to_column_dict(accessor.evaluate("label", truth="truth"))["adjusted_rand"], [expected])
    expected_without_noise = adjusted_rand_score(clustered_rows["truth"], clustered_rows["label"])
    with pytest.warns(fc.FrameclustWarning, match="noise"):
        assert_close(accessor.adjusted_rand("label", "truth", noise=-1), expected_without_noise)


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("method", ["summary", "centroids", "explain", "linkage", "covariance"])
def test_cluster_tables_omit_the_noise_label(library, method):
    frame = make_mixed_frame(cluster_count=4).assign(label=lambda rows: rows["label"] - 1)
    table = getattr(library(frame).clust, method)("label")
    assert set(to_column_dict(table)["label"]) == {0, 1, 2}


def test_signed_binary_labels_are_not_treated_as_noise():
    frame = make_mixed_frame(cluster_count=2)
    assert frame.assign(label=frame["label"] * 2 - 1).clust.silhouette("label") == frame.clust.silhouette("label")


def test_rows_with_too_many_missing_values_are_excluded_with_a_warning(library, penguins):
    with pytest.warns(fc.FrameclustWarning, match="2 rows holding no more than 50%"):
        assert library(penguins).clust.dunn("species", metric=fc.MinkowskiVDM(min_present=0.5)) > 0.05
    with pytest.warns(fc.FrameclustWarning, match="nan_euclidean"):
        library(penguins).clust.distances(metric="euclidean", exclude=["species", "island", "sex"])


# Keyed by a regular expression that the error message must match.
INVALID_CALLS = {
    "Did you mean 'label'": lambda accessor: accessor.silhouette("lable"),
    "Did you mean 'metric'": lambda accessor: accessor.silhouette("label", metrik="gower"),
    "Did you mean 'gower'": lambda accessor: accessor.silhouette("label", metric="gowers"),
    "Did you mean 'colour'": lambda accessor: accessor.silhouette("label", weights={"color": 2}),
    "Did you mean 'shape'": lambda accessor: accessor.silhouette("label", exclude="shapes"),
    "Did you mean 'dunn'": lambda accessor: accessor.score("dun", "label"),
    "Did you mean 'diameter'": lambda accessor: accessor.summary("label", "diametre"),
    "2 values, but the frame has 60": lambda accessor: accessor.silhouette([0, 1]),
    r"shape \(60, 2\)": lambda accessor: accessor.silhouette(np.zeros((60, 2))),
    "no usable feature": lambda accessor: accessor.silhouette("label", columns="label"),
    "takes no nominal columns, but got 'colour', 'shape'": lambda accessor: accessor.silhouette(
        "label", metric="euclidean"
    ),
    "truth=": lambda accessor: accessor.score("nmi", "label"),
    "weight of 'x'": lambda accessor: accessor.silhouette("label", weights={"x": -1}),
    "row_weights=": lambda accessor: accessor.silhouette("label", weights=np.ones(60)),
    "finite numbers from 0": lambda accessor: accessor.silhouette("label", row_weights="x"),
    "one label": lambda accessor: accessor.silhouette("label", noise=[0, 1]),
    "noise=0": lambda accessor: accessor.silhouette("label", noise="0"),
    "fc.HVDM": lambda accessor: accessor.distances(metric="hvdm"),
    r"fc.Gower\(\)": lambda accessor: accessor.distances(metric=fc.Gower),
    "fractions": lambda accessor: accessor.distances(metric=fc.MinkowskiVDM(target="x")),
    "two columns": lambda accessor: accessor.distances(metric="haversine", columns=NUMERIC_COLUMNS),
    "latitude lies": lambda accessor: accessor.distances(metric=fc.Haversine(radians=True), columns=["y", "x"]),
    "between 3 rows": lambda accessor: accessor.silhouette("label", metric=fc.Precomputed([1, 1, 1])),
    "negative": lambda accessor: accessor.distances(metric=lambda a, b: -1, columns="x"),
    "more than the 59": lambda accessor: accessor.neighbors(60),
    "same length": lambda accessor: accessor.paired_distances(make_mixed_frame(5)),
    "no column 'y'": lambda accessor: accessor.distances(make_mixed_frame()[["x"]]),
    "'x' holds floats in one frame and text": lambda accessor: accessor.distances(make_mixed_frame().assign(x="a")),
    "nominal feature": lambda accessor: accessor.vdm("x"),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_a_descriptive_error(library, message):
    with pytest.raises(fc.FrameclustError, match=message):
        INVALID_CALLS[message](library(make_mixed_frame()).clust)


@pytest.mark.parametrize(
    "construct",
    [
        lambda: fc.Minkowski(p=0.5),
        lambda: fc.MinkowskiVDM(scale="std"),
        lambda: fc.MinkowskiVDM(min_present=1),
        lambda: fc.Haversine(radius=0),
        lambda: fc.Mahalanobis([[1, 2], [2, 1]]),
        lambda: fc.Precomputed([[0, 1], [2, 0]]),
        lambda: fc.Precomputed([[1, 0.5], [0.5, 1]]),
        lambda: fc.Precomputed([1, -1, 1]),
        lambda: fc.Precomputed([1, 1]),
        lambda: fc.config(threads=0),
        lambda: fc.config(memory="lots"),
        lambda: fc.clust(np.zeros((2, 2))),
    ],
)
def test_invalid_constructor_argument_raises(construct):
    with pytest.raises(fc.FrameclustError):
        construct()


@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("method", ["silhouette", "centroids", "covariance", "explain", "baseline"])
def test_infinite_value_raises_an_error_that_names_the_column(library, method, value):
    frame = make_mixed_frame(missing_rate=0.1).assign(y=lambda rows: rows["y"].mask(rows.index == 3, value))
    with pytest.raises(fc.FrameclustError, match="'y' holds an infinite"):
        getattr(library(frame).clust, method)("label")


def test_iqr_scaling_raises_for_a_zero_iqr():
    with pytest.raises(fc.FrameclustError, match=r"'x'.*IQR is 0"):
        pd.DataFrame({"x": [0, 0, 0, 0, 0, 9]}).clust.distances(metric=fc.MinkowskiVDM(scale="iqr"))


def test_gower_embedding_raises_for_missing_values():
    with pytest.raises(fc.FrameclustError, match="'x'"):
        make_mixed_frame(missing_rate=0.1).clust.embed(metric="gower")


def test_empty_frame_raises(library):
    for method in ("silhouette", "summary", "centroids", "silhouette_samples", "baseline"):
        with pytest.raises(fc.FrameclustError, match="no rows"):
            getattr(library(make_mixed_frame()[:0]).clust, method)("label")


def test_duplicate_column_name_raises_only_if_the_column_is_used():
    frame = make_mixed_frame().set_axis([*"xyy", *FEATURE_COLUMNS[3:], "label", "truth"], axis=1)
    assert np.isfinite(frame.clust.silhouette("label", exclude="y"))
    with pytest.raises(fc.FrameclustError, match="Several columns are named 'y'"):
        frame.clust.silhouette("label")


@pytest.mark.usefixtures("all_warnings_filter")
def test_calls_neither_mutate_nor_retain_the_frame(library):
    frame = library(make_mixed_frame(missing_rate=0.1))
    original = library(make_mixed_frame(missing_rate=0.1))
    gc.disable()  # so that a reference cycle would keep the frame alive
    try:
        frame.clust.summary("label")
        frame.clust.cluster(2)
        frame.clust.distances(metric="cosine", columns=NUMERIC_COLUMNS)
        assert frame.equals(original)
        weak_reference = weakref.ref(frame)
        del frame
        assert weak_reference() is None
    finally:
        gc.enable()
