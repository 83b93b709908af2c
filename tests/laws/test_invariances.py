"""Invariance properties, tested for every index and every metric."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import frameclust as fc
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    METRICS,
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    get_metric_options,
    make_mixed_frame,
    to_polars,
)

INDICES = fc.indices()
# Ties make the choice of a medoid, and what follows from it, depend on the row order.
METRICS_WITHOUT_TIES = [name for name in METRICS if name != "hamming"]


def evaluate_all_indices(frame, **options):
    return fc.clust(frame).evaluate("label", truth="truth", indices=INDICES["name"], **options)


@pytest.mark.parametrize("metric_name", METRICS_WITHOUT_TIES)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_indices_are_invariant_to_row_order_and_label_names(metric_name):
    frame = make_mixed_frame(80, missing_rate=0.1)
    options = get_metric_options(metric_name)
    transformed = frame.sample(frac=1, random_state=1).assign(
        label=lambda rows: rows["label"].map({0: "z", 1: "a", 2: "m"})
    )
    assert_tables_equal(evaluate_all_indices(transformed, **options), evaluate_all_indices(frame, **options))


@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_results_are_equal_across_dataframe_libraries(metric_name):
    frame = make_mixed_frame(80, missing_rate=0.1)
    options = get_metric_options(metric_name)
    expected_scores = evaluate_all_indices(frame, **options)
    expected_summary = frame.clust.summary("label", **options)
    for transformed in (
        to_polars(frame),
        to_polars(frame).lazy(),
        pa.table(frame),
        frame.convert_dtypes(dtype_backend="pyarrow"),
    ):
        assert_tables_equal(evaluate_all_indices(transformed, **options), expected_scores)
        assert_tables_equal(fc.clust(transformed).summary("label", **options), expected_summary)


@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_row_weights_equal_repeated_rows(library, metric_name):
    frame = make_mixed_frame(70, missing_rate=0.1)
    options = get_metric_options(metric_name)
    frame["weight"] = np.random.default_rng(0).integers(0, 4, 70)
    weighted = library(frame)
    repeated = library(frame.loc[frame.index.repeat(frame["weight"])])
    assert_tables_equal(
        evaluate_all_indices(weighted, row_weights="weight", **options), evaluate_all_indices(repeated, **options)
    )
    for method in ("summary", "centroids", "linkage", "covariance", "explain", "importance"):
        if (metric_name, method) != ("hamming", "covariance"):
            actual = getattr(weighted.clust, method)("label", row_weights="weight", **options)
            expected = getattr(repeated.clust, method)("label", **options)
            assert_tables_equal(actual, expected, ignore=["medoid_row"])


@pytest.mark.parametrize("metric_name", METRICS)
@pytest.mark.usefixtures("all_warnings_filter")
def test_grouped_results_equal_per_group_loop(library, metric_name):
    frame = make_mixed_frame(600, cluster_count=4, missing_rate=0.1)
    options = get_metric_options(metric_name)
    frame["group"] = np.random.default_rng(0).integers(0, 5, 600)
    frame["weight"] = np.random.default_rng(1).integers(0, 3, 600)
    options["row_weights"] = "weight"
    calls = {
        "evaluate": lambda rows, **grouping: evaluate_all_indices(rows, **options, **grouping),
        "summary": lambda rows, **grouping: rows.clust.summary("label", **options, **grouping),
        "linkage": lambda rows, **grouping: rows.clust.linkage("label", "centroid", **options, **grouping),
        "single": lambda rows, **grouping: rows.clust.linkage("label", "single", **options, **grouping),
    }
    for method, call in calls.items():
        expected = pd.concat({key: call(rows) for key, rows in frame.groupby("group")}, names=["group"])
        if method == "evaluate":  # its one-row tables have no key of their own
            expected = expected.droplevel(1)
        assert_tables_equal(call(library(frame), by="group"), expected, ignore=["medoid_row"])


@pytest.mark.parametrize(
    "metric_name", ["default", "default p=1", "default p=1.5", "gower", "heom", "hvdm", "mahalanobis"]
)
@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_scaled_metrics_are_invariant_to_column_units(metric_name):
    frame = make_mixed_frame(missing_rate=0.1)
    options = get_metric_options(metric_name)
    transformed = frame.assign(x=frame["x"] * 1e200, y=frame["y"] * 1e-200, z=frame["z"] + 1e9)
    assert_tables_equal(evaluate_all_indices(transformed, **options), evaluate_all_indices(frame, **options))


@pytest.mark.parametrize("factor", [1e-200, 1e-9, 1e200])
@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan", "sqeuclidean", "cosine", "correlation"])
def test_ratio_indices_are_invariant_to_uniform_scaling(metric_name, factor):
    frame = make_mixed_frame()
    options = get_metric_options(metric_name)
    transformed = frame.assign(**(frame[NUMERIC_COLUMNS] * factor))
    assert_tables_equal(
        evaluate_all_indices(transformed, **options),
        evaluate_all_indices(frame, **options),
        ignore=["within_ss", "ball_hall"],
    )


@pytest.mark.parametrize(
    "metric_name", [name for name in METRICS if name not in ("sqeuclidean", "cosine", "correlation")]
)
def test_distances_satisfy_metric_axioms(metric_name):
    matrix = make_mixed_frame().clust.distances(**get_metric_options(metric_name))
    assert (matrix >= 0).all()
    assert not np.diag(matrix).any()
    assert (matrix == matrix.T).all()
    shortest_two_step_paths = (matrix[:, :, None] + matrix).min(axis=1)
    assert (matrix <= shortest_two_step_paths * (1 + 1e-12)).all()


@pytest.mark.parametrize("index", list(INDICES.itertuples()), ids=list(INDICES["name"]))
def test_index_is_within_bounds_and_prefers_true_labels(index):
    frame = make_mixed_frame(300).assign(
        truth=lambda rows: rows["label"], random=np.random.default_rng(1).integers(0, 3, 300)
    )
    true_score = frame.clust.score(index.name, "label", truth="truth", columns=FEATURE_COLUMNS)
    random_score = frame.clust.score(index.name, "random", truth="truth", columns=FEATURE_COLUMNS)
    assert index.low <= min(true_score, random_score) <= max(true_score, random_score) <= index.high
    assert (true_score > random_score) == (index.best == "max")


@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_fitted_metric_equals_unfitted_metric_on_training_frame():
    frame = make_mixed_frame(missing_rate=0.1)
    for metric_name in METRICS:
        options = get_metric_options(metric_name)
        assert_close(frame.clust.distances(metric=frame.clust.fit(**options)), frame.clust.distances(**options))
