"""Each pairwise algorithm against a brute-force reference, on frames large enough for it to be selected."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

import frameclust as fc
from frameclust.engine.blas_distances import BlasDistances
from frameclust.engine.pairwise import dispatch, moments, prefix_sums, pruning, statistics, tiled
from tests import oracle
from tests.engine.spies import record_calls
from tests.frames_for_tests import FEATURE_COLUMNS, NUMERIC_COLUMNS, assert_close, get_metric_options, make_mixed_frame
from tests.laws.test_definitions import assert_pair_statistics

ALGORITHM_FUNCTIONS = {
    "tiled": (tiled, "reduce_pairs_in_parallel"),
    "prefix_sums": (prefix_sums, "_compute_distance_sums"),
    "moments": (moments, "compute_row_sums_from_moments"),
    "pruning": (pruning, "_compute_diameters"),
    "blas": (BlasDistances, "compute_distances"),
}


@pytest.fixture
def algorithm_calls(monkeypatch):
    """The recorded calls by algorithm name. Cost estimates are patched so that small frames avoid the tiled one."""
    plan_prefix_sums = prefix_sums.plan_prefix_sums
    is_faster_than_pairwise = moments.is_faster_than_pairwise

    def plan_with_zero_cost(segments):
        plan = plan_prefix_sums(segments)
        return None if plan is None else plan._replace(estimated_nanoseconds=0)

    def is_faster_for_many_rows(space, row_count, cluster_count):
        return is_faster_than_pairwise(space, 10**9, 1)

    monkeypatch.setattr(prefix_sums, "plan_prefix_sums", plan_with_zero_cost)
    monkeypatch.setattr(moments, "is_faster_than_pairwise", is_faster_for_many_rows)
    monkeypatch.setattr(dispatch, "_MIN_PRUNING_ROWS", 0)
    monkeypatch.setattr(pruning, "_MAX_EVALUATED_PROPORTION", 2)
    return {name: record_calls(monkeypatch, *function) for name, function in ALGORITHM_FUNCTIONS.items()}


def make_imbalanced_frame(row_count=2000, **frame_options):
    """Return a frame with one cluster larger than a block, several small clusters, and a singleton."""
    frame = make_mixed_frame(row_count, cluster_count=40, **frame_options)
    labels = frame["label"].where(frame["label"] % 5 > 2, 20)
    frame["label"] = labels.where(frame.index > 0, 99)
    return frame


@pytest.mark.parametrize(
    ("metric_name", "missing_rate", "expected_algorithms"),
    [
        ("default", 0, {"tiled", "pruning"}),
        ("default", 0.15, {"tiled"}),
        ("default p=1", 0, {"prefix_sums", "pruning"}),
        ("default p=1", 0.15, {"prefix_sums"}),
        ("default p=3", 0, {"tiled", "pruning"}),
        ("gower", 0.3, {"prefix_sums"}),
        ("heom", 0.15, {"tiled"}),
        ("hamming", 0, {"prefix_sums"}),
        ("euclidean", 0.3, {"tiled"}),
        ("chebyshev", 0, {"pruning"}),
        ("sqeuclidean", 0, {"moments", "pruning"}),
        ("cosine", 0.1, {"moments", "pruning"}),
        ("haversine", 0, {"tiled", "pruning"}),
        ("canberra", 0, {"tiled"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out .* is undefined")
def test_each_algorithm_matches_brute_force(algorithm_calls, metric_name, missing_rate, expected_algorithms):
    frame = make_imbalanced_frame(missing_rate=missing_rate)
    assert_pair_statistics(frame.clust, frame, get_metric_options(metric_name))
    used_algorithms = {name for name, calls in algorithm_calls.items() if calls}
    assert expected_algorithms <= used_algorithms


@pytest.mark.parametrize("metric_name", ["default", "default p=1", "default p=3", "default p=inf", "heom", "textbook"])
@pytest.mark.usefixtures("algorithm_calls")
def test_high_cardinality_nominal_column_matches_brute_force(metric_name):
    frame = make_imbalanced_frame(1500, shape_count=900, missing_rate=0.02)
    assert_pair_statistics(frame.clust, frame, get_metric_options(metric_name))


@pytest.mark.parametrize("missing_rate", [0, 0.2])
@pytest.mark.filterwarnings("ignore:Left out .* is undefined")
def test_prefix_sums_split_into_many_tasks_match_brute_force(algorithm_calls, monkeypatch, missing_rate):
    monkeypatch.setattr(prefix_sums, "_MIN_TASK_STEPS", 1)
    monkeypatch.setattr(prefix_sums, "_MIN_TASKS_PER_AXIS", 1)
    monkeypatch.setattr(statistics, "_SUMS_PER_TASK", 4000)
    frame = make_imbalanced_frame(missing_rate=missing_rate)
    assert_pair_statistics(frame.clust, frame, get_metric_options("gower"))
    assert algorithm_calls["prefix_sums"]


@pytest.mark.parametrize(
    "metric_name", ["default", "default p=1", "default p=3", "default p=inf", "cosine", "sqeuclidean"]
)
def test_centroid_linkage_in_blocks_matches_paired_distances(monkeypatch, metric_name):
    frame = make_mixed_frame(900, cluster_count=300)
    originals = frame[frame["label"] < 3]
    near_duplicates = originals.assign(label=originals["label"] + 300, x=originals["x"] + 1e-7 * originals["label"])
    frame = pd.concat([frame, near_duplicates])
    options = get_metric_options(metric_name)
    from_blocks = frame.clust.linkage("label", "centroid", **options)
    monkeypatch.setattr("frameclust.reductions.centers._MIN_KERNEL_CLUSTER_COUNT", 10**9)
    assert_close(from_blocks, frame.clust.linkage("label", "centroid", **options), rtol=1e-10, atol=0)


@pytest.mark.parametrize("metric_name", ["default p=1", "cosine", "default"])
@pytest.mark.usefixtures("algorithm_calls")
def test_row_weights_match_repeated_rows_with_many_small_clusters(monkeypatch, metric_name):
    monkeypatch.setattr(prefix_sums, "_BATCH_VALUES", 1 << 16)
    frame = make_mixed_frame(1300, cluster_count=400)
    options = get_metric_options(metric_name)
    weights = np.random.default_rng(0).integers(0, 3, 1300) + np.where(frame.index % 3 > 0, 1, 0)
    repeated_frame = frame.loc[frame.index.repeat(weights)].reset_index(drop=True)
    distances = oracle.compute_distances(repeated_frame, **options)
    expected = oracle.compute_pair_statistics(distances, repeated_frame["label"].to_numpy())
    for index_name, expected_score in expected["scores"].items():
        assert_close(frame.clust.score(index_name, "label", row_weights=weights, **options), expected_score)


@pytest.mark.parametrize("metric_name", ["gower", "heom", "default"])
@pytest.mark.filterwarnings("ignore:Left out .* is undefined")
def test_duplicate_rows_are_merged_before_tiled_reduction(monkeypatch, metric_name):
    calls = record_calls(monkeypatch, tiled, "reduce_pairs_tiled")
    frame = make_mixed_frame(2500, missing_rate=0.1)
    options = get_metric_options(metric_name) | {"columns": ["size", "colour", "shape"]}
    assert_pair_statistics(frame.clust, frame, options)
    block_row_counts = [call.arguments[1].points.row_count for call in calls]
    assert max(block_row_counts) <= 3 * 5 * 4 * 5  # the combinations of the label and the three columns


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
@pytest.mark.parametrize("axis_count", [3, 100])
def test_large_offsets_cause_no_cancellation(algorithm_calls, metric, axis_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 1600)
    cluster_offsets = np.array([-1e9, -1e9 + 2, 1e9, 1e9 + 1])
    values = rng.normal(size=(1600, axis_count)) + cluster_offsets[labels, None]
    values[1::50] = values[::50]
    expected_distances = cdist(values, values, "cityblock" if metric == "manhattan" else metric)
    frame = pd.DataFrame({"embedding": list(values)})
    assert_close(
        frame.clust.silhouette_samples(labels, metric=metric)["silhouette"],
        silhouette_samples(expected_distances, labels, metric="precomputed"),
    )
    assert_close(frame.clust.distances(metric=metric), expected_distances, atol=0)
    expects_blas = axis_count == 100 and metric != "manhattan"
    assert bool(algorithm_calls["blas"]) == expects_blas


def test_blas_is_used_for_many_numeric_columns_with_nominal_columns(algorithm_calls):
    noise_columns = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 90))).add_prefix("n")
    frame = make_mixed_frame(400).join(noise_columns)
    options = {"metric": fc.HVDM("truth"), "columns": list(frame.columns.drop(["label", "truth"]))}
    assert_pair_statistics(frame.clust, frame, options)
    assert algorithm_calls["blas"]


@pytest.mark.usefixtures("algorithm_calls")
def test_pruning_and_tiled_algorithm_give_equal_separations_with_tied_distances(monkeypatch):
    frame = make_imbalanced_frame().round(0)
    options = get_metric_options("euclidean")
    pruned_summary = frame.clust.summary("label", "separation", **options)
    monkeypatch.setattr(dispatch, "_MIN_PRUNING_ROWS", 10**9)
    tiled_summary = frame.clust.summary("label", "separation", **options)
    pd.testing.assert_frame_equal(pruned_summary, tiled_summary)


def test_large_frames_use_subquadratic_algorithms_by_default(monkeypatch):
    monkeypatch.delattr(tiled, "reduce_pairs_in_parallel")
    frame = make_mixed_frame(60_000)
    assert np.isfinite(frame.clust.silhouette("label", metric="gower"))
    assert np.isfinite(frame.clust.silhouette("label", metric="cosine", columns=NUMERIC_COLUMNS))
    assert np.isfinite(frame.clust.silhouette("label", columns="x"))
    assert np.isfinite(frame.clust.dunn("label", metric="euclidean", columns=NUMERIC_COLUMNS))


def test_results_do_not_depend_on_chunk_size(monkeypatch):
    frame = make_mixed_frame(5000, missing_rate=0.1).assign(weight=np.arange(5000) % 3)
    index_names = ["calinski_harabasz", "davies_bouldin", "silhouette"]
    options = {"columns": FEATURE_COLUMNS, "row_weights": "weight", "metric": fc.MinkowskiVDM(ordinal="rank")}
    expected_scores = frame.clust.evaluate("label", indices=index_names, **options)
    expected_summary = frame.clust.summary("label", **options)
    monkeypatch.setattr("frameclust.data.rows._VALUES_PER_CHUNK", 1)
    scores = frame.clust.evaluate("label", indices=index_names, **options)
    pd.testing.assert_frame_equal(scores, expected_scores, rtol=1e-11)
    pd.testing.assert_frame_equal(frame.clust.summary("label", **options), expected_summary, rtol=1e-11)


def test_projected_profiles_preserve_distances():
    frame = make_mixed_frame(1500, shape_count=2000, missing_rate=0.02)
    options = get_metric_options("default") | {"columns": ["x", "colour", "shape"]}
    expected = oracle.compute_distances(frame, **options)
    np.fill_diagonal(expected, 0)
    assert_close(frame.clust.distances(**options), expected, atol=0)
