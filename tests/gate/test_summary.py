"""A batch's statistics equal independent values, however its rows are split into partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import frameclust.dask  # noqa: F401
from frameclust.gate import summary
from frameclust.gate.hashing import Sketch, hash_values
from frameclust.gate.history import Measurement
from frameclust.gate.statistics import STATISTICS, base
from tests.gate.orders import get_checks, make_orders, make_parcels

pytestmark = pytest.mark.usefixtures("all_warnings_filter")


def test_reported_values_match_pandas_and_scipy():
    batch = make_parcels(1)[["kilograms", "postage", "tracking_id"]]
    seen = batch.clust.check(batch.clust.baseline()).checks.set_index(["column", "check"])["seen"]
    seen = seen.groupby(level=[0, 1]).sum()
    assert seen["kilograms", "correlation"] == pytest.approx(stats.spearmanr(batch["kilograms"], batch["postage"])[0])
    assert seen["kilograms", "scale"] == pytest.approx(stats.gmean(batch["kilograms"]))
    assert seen["kilograms", "median"] == pytest.approx(batch["kilograms"].median(), abs=0.005)
    assert seen["postage", "whole"] == pytest.approx((batch["postage"] % 1 == 0).mean())
    assert seen["tracking_id", "length"] == pytest.approx(3 + 10)  # letters and digits


@pytest.mark.parametrize("partition_count", [2, 7])
def test_sampled_statistics_are_independent_of_order_and_partitions(monkeypatch, order_baseline, partition_count):
    monkeypatch.setattr(summary, "_MAX_SAMPLE_ROWS", 1024)
    batch = make_orders(4000, 3).sort_values("shop", ignore_index=True)
    batch.loc[3990:, "shop"] = "only in the last partition"
    expected = batch.sample(frac=1, random_state=0).clust.check(order_baseline).checks
    actual = dd.from_pandas(batch, partition_count).clust.check(order_baseline).checks
    pd.testing.assert_frame_equal(*(table.query("check != 'silhouette'") for table in (actual, expected)), rtol=1e-9)


def test_one_extreme_value_outside_the_sample_is_detected(monkeypatch, order_baseline):
    monkeypatch.setattr(summary, "_MAX_SAMPLE_ROWS", 1024)
    batch = make_orders(20_000, 3).drop(columns="status")
    batch.loc[7, "age"] = 1e9
    assert ("age", "extreme") in get_checks(batch.clust.check(order_baseline, exclude="status").failures)


def test_dask_check_reads_each_partition_once(order_baseline):
    calls = []

    def load_partition(seed):
        calls.append(seed)
        return make_orders(250, seed).assign(note=1.5)

    frame = dd.from_map(load_partition, [1, 2, 3, 4], meta=load_partition(0)[:0])
    assert frame.clust.check(order_baseline, ranges={"age": (0, 120)}).passed
    assert sorted(calls) == [0, 1, 2, 3, 4]


def test_scale_of_sampling_weights_changes_no_result(order_baseline):
    batch = make_orders(1000, 1)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 1000)
    small, large = (batch.clust.check(order_baseline, row_weights=weights * scale) for scale in (1e-3, 1e3))
    assert small.passed
    np.testing.assert_allclose(small.checks["seen"], large.checks["seen"], atol=1e-9)


def test_rarefied_duplicate_proportion_matches_random_draws():
    rng = np.random.default_rng(0)
    values = rng.zipf(1.3, 20_000).astype(np.uint64)
    expected = np.mean([1 - len(np.unique(rng.choice(values, 1000, replace=False))) / 1000 for _ in range(50)])
    assert Sketch.from_hashes(values, None, 10**6).compute_duplicate_proportion(0.05) == pytest.approx(
        expected, abs=0.005
    )


def test_equal_values_and_no_others_have_equal_hashes():
    values = [1, 1.0, True, "1", "", 0, -0.0, "ab", "ba", ("a",), 2**60, 2**60 + 1]
    assert pd.factorize(hash_values(values, 5))[0].tolist() == [0, 0, 0, 1, 2, 3, 3, 4, 5, 6, 7, 8]


def test_new_statistic_needs_only_its_definition():
    try:

        @base.define_statistic("skew", lambda series: series.is_numeric, scale=base.LINEAR, message="skew {observed}")
        def measure_skew(series, _reference):
            return Measurement(stats.skew(series.sample), 6**0.5, series.size)

        values = np.random.default_rng(0).gamma(4, size=4000)
        baseline = pd.DataFrame({"x": values}).clust.baseline()
        assert ("x", "skew") in get_checks(pd.DataFrame({"x": 8 - values}).clust.check(baseline).failures)
    finally:
        del STATISTICS["skew"]


def test_nan_keys_of_all_partitions_form_one_group(monkeypatch):
    monkeypatch.setattr("frameclust.support.settings._MAX_BUFFER_BYTES", 8000)
    frame = pl.DataFrame({"key": [1.0, None, np.nan] * 200, "x": np.random.default_rng(0).normal(size=600)})
    baseline = frame.drop("key").clust.baseline()
    streamed, in_memory = (source.clust.check(baseline, by="key", exclude="key") for source in (frame.lazy(), frame))
    assert streamed.checks.equals(in_memory.checks)
