"""The error rates and the speed of the quality gate, and the coverage of the silhouette estimate."""

from collections import defaultdict

import numpy as np
from sklearn.metrics import silhouette_score

from tests.benchmarks.data import make_clustered_frame
from tests.benchmarks.harness import (
    Case,
    format_duration,
    format_table_header,
    format_table_row,
    register_benchmark,
    time_call,
)
from tests.gate import faults
from tests.reports.test_estimate import generate_difficult_frames, measure_interval_coverage

BATCH_SIZES = (200, 1000, 10_000)


def format_rate(outcomes):
    """Format the proportion of true `outcomes` as a percentage, or return an empty string if there are none."""
    return f"{np.mean(outcomes):.0%}" if outcomes else ""


def collect_gate_outcomes():
    """Check random batches of each table, and later periods against a rolling baseline.

    Return lists of booleans: the false alarms by batch type, and the detections by (fault, batch type). A batch type
    is one of `BATCH_SIZES`, or "later".
    """
    false_alarms = defaultdict(list)
    detections = defaultdict(list)
    for table in map(faults.load_table, faults.TABLES):
        table_false_alarms, table_detections = faults.check_random_batches(table, BATCH_SIZES, repeat_count=3)
        for batch_size, outcomes in table_false_alarms.items():
            false_alarms[batch_size] += outcomes
        for (fault, batch_size), outcomes in table_detections.items():
            detections[fault, batch_size] += outcomes
        if table.periods is not None:
            later_false_alarms, later_detections = faults.check_later_periods(table, 15)
            false_alarms["later"] += later_false_alarms
            for fault, outcomes in later_detections.items():
                detections[fault, "later"] += outcomes
    return false_alarms, detections


@register_benchmark
def benchmark_gate_rates():
    false_alarms, detections = collect_gate_outcomes()
    batch_types = (*BATCH_SIZES, "later")
    yield format_table_header("batch", *(f"{size:,} rows" for size in BATCH_SIZES), "a later period")
    cells = [f"{sum(false_alarms[batch_type])} of {len(false_alarms[batch_type])}" for batch_type in batch_types]
    yield format_table_row("valid, but fails", *cells)
    for fault in faults.FAULTS:
        yield format_table_row(fault, *(format_rate(detections[fault, batch_type]) for batch_type in batch_types))


@register_benchmark
def benchmark_gate_time():
    frame = make_clustered_frame(2 * 10**6, 8, 8)
    baseline_timing = time_call(lambda: frame[::2].clust.baseline("label"))
    check_timing = time_call(lambda: frame[1::2].clust.check("label", baseline_timing.value))
    yield format_table_header("1,000,000 x (8 + 8)", "time")
    yield format_table_row("`baseline`", format_duration(baseline_timing.seconds))
    yield format_table_row("`check`", format_duration(check_timing.seconds))


@register_benchmark
def benchmark_audit_time():
    frame = make_clustered_frame(10**6, 25, 25)
    peer_frame = make_clustered_frame(20_000, 16)
    yield Case(
        "`audit`, 1,000,000 x (25 + 25)",
        lambda: frame.clust.audit("label"),
        "scikit-learn's Manhattan silhouette, 20,000 x 16",
        lambda: silhouette_score(peer_frame.drop(columns="label"), peer_frame["label"], metric="manhattan"),
        compare_values=None,
    )


@register_benchmark
def benchmark_estimate_coverage():
    seed_count = 40
    yield format_table_header("200,000 rows, ±0.005", "intervals that contain the exact value", "seeds that sampled")
    for name, frame in generate_difficult_frames(200_000):
        coverage_rate, sampled_count = measure_interval_coverage(frame, seed_count, 0.005)
        yield format_table_row(name, f"{coverage_rate:.0%}", f"{sampled_count} of {seed_count}")
