"""Row weights of 0, and weights that differ by many orders of magnitude."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.clustering import kmeans

pytestmark = pytest.mark.usefixtures("all_warnings_filter")


def make_uniform_frame(row_count):
    return pd.DataFrame(np.random.default_rng(0).random((row_count, 2)), columns=["x", "y"])


def test_zero_weights_give_the_same_kmeans_sample_in_partitions(monkeypatch):
    monkeypatch.setattr(kmeans, "_START_SAMPLE_SIZE", 128)
    frame = make_uniform_frame(600).assign(weight=np.arange(600) % 3)
    options = {"k": 7, "row_weights": "weight", "weights": {}}
    actual = dd.from_pandas(frame, 3).clust.cluster(**options).compute()
    assert actual.tolist() == frame.clust.cluster(**options).tolist()


def test_group_with_only_zero_weights_is_rejected_by_name():
    frame = make_uniform_frame(40).assign(group=[0, 1] * 20, weight=[1, 0] * 20)
    with pytest.raises(fc.FrameclustError, match=r"In group 1: .* 0 distinct rows"):
        frame.clust.cluster(2, by="group", row_weights="weight", kinds={"x": fc.Cyclic(1)})


def test_weights_below_rounding_error_give_finite_column_weights():
    frame = make_uniform_frame(60)
    row_weights = np.where(frame["x"] > 0.9, 1e-30, 1.5)
    assert np.isfinite(list(frame.clust.model(2, row_weights=row_weights).weights.values())).all()


def test_compare_ignores_sampling_weights_of_unlabeled_rows():
    frame = make_uniform_frame(40).assign(label=["a", "b"] * 15 + [None] * 10)
    options = {"labels": ["label"], "metric": "euclidean"}
    expected, actual = (
        frame.clust.compare(**options, row_weights=[0.5] * 30 + [weight] * 10)["excess"].item() for weight in (0.5, 1e6)
    )
    assert actual == pytest.approx(expected)


def test_audit_with_frequency_weights_equals_audit_of_repeated_rows():
    frame = make_uniform_frame(40)
    frame = frame.assign(label=frame["x"] + frame["y"] / 2 > 0.7, noisy_copy=frame["x"] + frame["y"] / 3)
    weights = np.arange(40) % 4 * 3
    expected = frame.loc[frame.index.repeat(weights)].clust.audit("label")
    pd.testing.assert_frame_equal(frame.clust.audit("label", row_weights=weights), expected)
