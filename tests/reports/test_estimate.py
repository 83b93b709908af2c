"""The sampled silhouette estimate and its confidence interval."""

import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from frameclust.reductions import silhouette_sampling
from tests.frames_for_tests import METRICS, get_metric_options, make_mixed_frame, to_column_dict


def generate_difficult_frames(row_count):
    """Yield (name, frame) pairs. Each frame has `row_count` rows, a `label` column, and a difficulty for sampling."""
    rng = np.random.default_rng(0)

    def make_blob_frame(cluster_count, center_spread, axis_count=3):
        labels = rng.integers(0, cluster_count, row_count)
        offsets = rng.normal(size=(row_count, axis_count))
        centers = rng.normal(0, center_spread, (labels.max() + 1, axis_count))
        return pd.DataFrame(offsets + centers[labels]).add_prefix("x").assign(label=labels)

    yield "apart", make_blob_frame(5, center_spread=8)
    yield "touching", make_blob_frame(6, center_spread=0.7)
    yield "random labels", make_blob_frame(8, center_spread=0, axis_count=2)
    yield "many clusters", make_blob_frame(60, center_spread=3)

    frame = make_blob_frame(2, center_spread=5)
    first_centroid = frame.query("label == 0").mean()[:3]
    frame.iloc[:5] = [*first_centroid, 2]
    yield "five rows inside a cluster", frame.astype({"label": int})

    frame = make_blob_frame(3, center_spread=4)
    frame.iloc[:3, 0] = 1e5
    yield "outliers", frame
    yield "mixed, with missing values", make_mixed_frame(row_count, missing_rate=0.1).drop(columns="truth")


def measure_interval_coverage(frame, seed_count, tolerance):
    """Return the proportion of `seed_count` intervals that contain the exact silhouette, and how many were sampled."""
    exact_value = frame.clust.silhouette("label")
    estimates = [frame.clust.estimate_silhouette("label", tolerance, seed) for seed in range(seed_count)]
    assert all(estimate.high - estimate.low <= 2 * tolerance + 1e-12 for estimate in estimates)
    is_covered = [estimate.low - 1e-12 <= exact_value <= estimate.high + 1e-12 for estimate in estimates]
    sampled_count = sum(estimate.high > estimate.low for estimate in estimates)
    return np.mean(is_covered), sampled_count


def test_interval_covers_exact_silhouette():
    results = [measure_interval_coverage(frame, 15, 0.02) for _, frame in generate_difficult_frames(30_000)]
    coverage_rates, sampled_counts = np.transpose(results)
    assert coverage_rates.mean() >= 0.93
    assert coverage_rates.min() >= 0.8
    assert sampled_counts.min() > 0


@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_estimate_is_within_tolerance_for_each_metric(library, monkeypatch, metric_name):
    monkeypatch.setattr(silhouette_sampling, "_MAX_SAMPLED_PAIR_FRACTION", 1)
    frame = make_mixed_frame(9000, missing_rate=0.05).assign(w=np.arange(9000) % 3)
    options = get_metric_options(metric_name) | {"row_weights": "w"}
    value, low, high = library(frame).clust.estimate_silhouette("label", 0.04, **options)
    assert low < value < high
    assert abs(value - frame.clust.silhouette("label", **options)) < 0.04


def test_estimate_is_deterministic_and_exact_for_small_groups():
    frame = make_mixed_frame(40_000).assign(g=lambda rows: rows.index < 100)
    table = frame.clust.estimate_silhouette("label", 0.02, by="g")
    assert to_column_dict(table) == to_column_dict(frame.clust.estimate_silhouette("label", 0.02, by="g"))
    assert table.loc[True].tolist() == [frame[:100].clust.silhouette("label", exclude="g")] * 3


def test_zero_tolerance_raises():
    with pytest.raises(fc.FrameclustError, match="tolerance"):
        make_mixed_frame().clust.estimate_silhouette("label", 0)
