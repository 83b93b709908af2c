"""A batch that is larger than the sample gets the same verdict with row weights and in partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust.dask  # noqa: F401
from frameclust.gate import summary
from tests.gate.orders import get_checks

pytestmark = pytest.mark.usefixtures("all_warnings_filter")


def make_labeled_frame(row_count=120):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, row_count)
    return pd.DataFrame({"x": rng.normal(5 * labels), "label": labels})


@pytest.mark.parametrize("decimals", [0, 3], ids=["frequency", "sampling"])
@pytest.mark.parametrize("max_sample_rows", [2048, 8192], ids=["all statistics", "pairs"])
def test_sample_keeps_rows_of_large_weight(monkeypatch, decimals, max_sample_rows):
    monkeypatch.setattr(summary, "_MAX_SAMPLE_ROWS", max_sample_rows)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["x", "y"])
    frame["weight"] = (1 + rng.pareto(0.9, len(frame))).round(decimals)
    baseline = frame.clust.baseline(row_weights="weight")

    resampled = frame.assign(x=frame["x"] + 1e-9)  # other hashes select another sample
    assert resampled.clust.check(baseline, row_weights="weight").passed
    shifted = frame.assign(x=frame["x"] + 1)
    assert ("x", "location") in get_checks(shifted.clust.check(baseline, row_weights="weight").failures)


def test_equal_rows_of_different_partitions_are_sampled_independently(monkeypatch):
    monkeypatch.setattr(summary, "_MAX_SAMPLE_ROWS", 1024)
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (10_000, 3)), columns=["a", "b", "c"])
    assert dd.from_pandas(frame, 50).clust.check(frame.clust.baseline()).passed


def test_fractional_weight_in_one_partition_makes_all_weights_sampling_weights():
    frame = make_labeled_frame().assign(weight=[3.0] * 119 + [0.5])
    baseline = frame.clust.baseline("label", row_weights="weight")
    expected = frame.clust.check(baseline, row_weights="weight")
    actual = dd.from_pandas(frame, 3).clust.check(baseline, row_weights="weight")
    pd.testing.assert_frame_equal(actual.checks, expected.checks)
    pd.testing.assert_frame_equal(actual.scores, expected.scores)


def test_partitioned_silhouette_keeps_digits_of_large_integers():
    frame = make_labeled_frame()
    frame["x"] = 2**60 + (10 * frame["x"]).astype(int)
    baseline = frame.clust.baseline("label")
    scores = dd.from_pandas(frame, 2).clust.check(baseline).scores
    assert scores["silhouette"].item() == pytest.approx(frame.clust.silhouette("label"))


def test_group_with_only_zero_weights_fails_only_if_the_baseline_has_it():
    frame = make_labeled_frame().assign(weight=1)
    zeroed = frame.assign(weight=(frame["label"] > 0).astype(int))
    options = {"by": "label", "row_weights": "weight"}
    assert zeroed.clust.check(zeroed.clust.baseline(**options), **options).passed
    assert not zeroed.clust.check(frame.clust.baseline(**options), **options).passed


def test_label_is_tested_with_frequencies_beyond_32_bits():
    report = make_labeled_frame().assign(weight=10**9).clust.check("label", row_weights="weight")
    assert report.checks.set_index("check").loc["association", "passed"]


def test_added_batch_with_frequency_weights_equals_its_repeated_rows():
    frame = make_labeled_frame()
    baseline = frame.clust.baseline()
    weights = np.arange(len(frame)) % 3
    weighted = baseline.add_batch(frame.assign(weight=weights), row_weights="weight")
    repeated = baseline.add_batch(frame.loc[frame.index.repeat(weights)])
    pd.testing.assert_frame_equal(frame.clust.check(weighted).checks, frame.clust.check(repeated).checks)
