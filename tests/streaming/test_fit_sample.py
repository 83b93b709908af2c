"""A long frame is fitted on a sample, which is the same in every executor and for any row order."""

from contextlib import nullcontext

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask.callbacks import Callback

import frameclust as fc
import frameclust.dask
from tests.frames_for_tests import assert_close, assert_tables_equal, make_mixed_frame, to_polars
from tests.streaming.test_streams import make_lazy_frame

ROW_COUNT = 24_000


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr("frameclust.metrics.fit_sample._MAX_EXACT_FIT_ROWS", 20_000)
    monkeypatch.setattr("frameclust.metrics.fit_sample._SAMPLE_ROWS_RANGE", (9000, 9000))
    monkeypatch.setattr("frameclust.clustering.kmeans._MIN_REFINEMENT_SAMPLE_SIZE", 4000)
    monkeypatch.setattr("frameclust.support.settings._MAX_BUFFER_BYTES", 600_000)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def frame():
    frame = make_mixed_frame(ROW_COUNT, missing_rate=0.02).drop(columns="truth")
    milliseconds = np.random.default_rng(0).integers(0, 10**10, ROW_COUNT)
    return frame.assign(when=pd.Timestamp("2024") + pd.to_timedelta(milliseconds, "ms"))


def get_spread(frame, name, exact_fit=False):
    with fc.config(exact_fit=True) if exact_fit else nullcontext():
        return frame.clust.fit("label").get_feature(name).spread[0]


def test_sampled_fit_is_close_to_the_exact_one(frame):
    with fc.config(exact_fit=True):
        exact_score = frame.clust.calinski_harabasz("label")
    assert 1e-6 < abs(frame.clust.calinski_harabasz("label") / exact_score - 1) < 0.03


def test_sample_is_independent_of_executor_and_order(tmp_path, frame):
    expected = frame.clust.calinski_harabasz("label")
    shuffled = frame.sample(frac=1, random_state=0, ignore_index=True).iloc[:, ::-1]
    shuffled.to_parquet(tmp_path / "rows.parquet")
    polars_frame = to_polars(frame)
    lazy_frame, _ = make_lazy_frame(lambda seed: polars_frame.sample(fraction=1, shuffle=True, seed=seed))
    for source in (shuffled, polars_frame, lazy_frame, tmp_path, dd.from_pandas(shuffled, 3)):
        assert_close(fc.clust(source).calinski_harabasz("label"), expected)


@pytest.mark.parametrize(
    "call_method",
    [
        lambda clust: clust.calinski_harabasz("label"),
        lambda clust: clust.estimate_silhouette("label", 0.05),
        lambda clust: clust.model(3, exclude="label").centers["x"],
    ],
    ids=["calinski_harabasz", "estimate_silhouette", "model"],
)
def test_three_passes_give_the_in_memory_result(frame, call_method):
    expected = call_method(frame.clust)
    polars_frame = to_polars(frame)
    lazy_frame, pass_counter = make_lazy_frame(lambda _: polars_frame)
    assert_close(call_method(lazy_frame.clust), expected)
    assert next(pass_counter) == 3
    graphs = []
    with Callback(start=graphs.append):
        assert_close(call_method(dd.from_pandas(frame, 3).clust), expected)
    assert len(graphs) == 3


def test_sparse_column_is_fitted_on_all_rows(frame):
    frame = frame.assign(refund=np.where(frame.index % 1000, 0, frame["y"].abs()))
    assert_close(get_spread(frame, "refund"), get_spread(frame, "refund", exact_fit=True))


@pytest.mark.parametrize("repeated_row_count", [2000, ROW_COUNT // 2])
def test_frame_with_repeated_rows_is_fitted_on_all_rows(frame, repeated_row_count):
    frame = frame.iloc[np.maximum(frame.index - repeated_row_count, 0)]
    assert_close(get_spread(frame, "x"), get_spread(frame, "x", exact_fit=True))


def test_sample_is_used_while_its_effective_size_suffices(monkeypatch, frame):
    frame = frame.iloc[frame.index % (ROW_COUNT // 4)]
    exact_spread = get_spread(frame, "x", exact_fit=True)
    assert_close(get_spread(frame, "x"), exact_spread)
    monkeypatch.setattr("frameclust.metrics.fit_sample._MIN_EFFECTIVE_ROWS", 1000)
    assert 1e-6 < abs(get_spread(frame, "x") / exact_spread - 1) < 0.05


def test_rare_category_keeps_its_profile():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=ROW_COUNT), "kind": rng.choice(["a", "b"], ROW_COUNT)})
    frame = frame.with_columns(
        side=pl.col("x") > 0, kind=pl.when(pl.col("x") > 3).then(pl.lit("rare")).otherwise("kind")
    )
    with fc.config(exact_fit=True):
        expected = frame.clust.vdm("kind", exclude="x")
    assert_tables_equal(frame.clust.vdm("kind", exclude="x"), expected)


def test_model_finds_a_distant_cluster_that_the_sample_misses(monkeypatch):
    monkeypatch.setattr("frameclust.metrics.fit_sample._SAMPLE_ROWS_RANGE", (8200, 8200))
    values = np.random.default_rng(0).normal(size=(200_000, 8))
    values[:3] = 1e300
    model = pd.DataFrame(values).clust.model(2, min_size=1)
    assert np.flatnonzero(model.labels).tolist() == [0, 1, 2]


@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_model_from_the_sample_recovers_the_clusters(method):
    labels = np.arange(ROW_COUNT) % 3
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 2)) + 20 * labels[:, None])
    model = frame.clust.model(3, method)
    assert_close(np.sort(model.centers[0]), [0, 20, 40], atol=0.5)
