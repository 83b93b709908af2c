"""The columns and values of result tables, and the handling of undefined scores."""

from datetime import date, datetime, timedelta
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import frameclust as fc
from frameclust.engine.pairwise import tiled
from tests.frames_for_tests import FEATURE_COLUMNS, NUMERIC_COLUMNS, assert_close, make_mixed_frame, to_column_dict


def test_summary_has_the_documented_columns(library):
    table = to_column_dict(library(make_mixed_frame()).clust.summary("label", columns=["x", "colour"]))
    statistic_names = ["rows", "diameter", "mean_distance", "scatter", "separation", "nearest", "silhouette"]
    assert list(table) == ["label", *statistic_names, "medoid_row", "centroid_x", "centroid_colour"]


def test_summary_skips_pair_reduction_when_stats_do_not_need_it(monkeypatch):
    monkeypatch.delattr("frameclust.reductions.pairwise.map_accumulated_rows")
    assert list(make_mixed_frame().clust.summary("label", ["rows", "scatter"])) == ["rows", "scatter"]


def test_evaluate_runs_one_pair_reduction_per_call(monkeypatch):
    reduce_pairs_spy = Mock(wraps=tiled.reduce_pairs_tiled)
    monkeypatch.setattr(tiled, "reduce_pairs_tiled", reduce_pairs_spy)
    for metric in ("minkowski_vdm", "heom"):
        make_mixed_frame().clust.evaluate("label", truth="truth", indices=fc.indices()["name"], metric=metric)
    assert reduce_pairs_spy.call_count == 2


def test_summary_of_singleton_clusters(library):
    frame = library(pd.DataFrame({"x": [0.0, 1, 4, 20], "k": list("aabc")}))
    table = to_column_dict(frame.clust.summary("k", metric="euclidean"))
    assert table["diameter"] == [1, 0, 0]
    assert table["mean_distance"] == [1, None, None]
    assert table["nearest"] == ["b", "a", "b"]
    assert table["silhouette"][1:] == [0, 0]


def test_ratios_with_only_a_zero_denominator_are_infinite(library):
    zero_diameters = library(pd.DataFrame({"x": [0.1, 0.1, 0.1, 0.7, 0.7], "c": list("uuuvv"), "k": list("aaabb")}))
    assert zero_diameters.clust.calinski_harabasz("k") == zero_diameters.clust.dunn("k") == np.inf
    equal_centroids = library(pd.DataFrame({"x": [0.1, 0.7, 0.3, 0.5, 9], "k": list("aabbc")}))
    assert equal_centroids.clust.davies_bouldin("k") == np.inf


@pytest.mark.parametrize(
    ("labels", "reason"), [("aaa", "only one cluster"), ("abc", "its own cluster"), ("", "no rows")]
)
def test_undefined_index_raises_in_score_and_is_null_in_evaluate(library, labels, reason):
    frame = pd.DataFrame({"x": [1.0, 2, 4][: len(labels)], "k": pd.Series(list(labels), dtype="string")})
    accessor = library(frame).clust
    for name in set(fc.indices().query("kind == 'internal'")["name"]) - {"within_ss"}:
        with pytest.raises(fc.FrameclustError, match=f"'k'.*{reason}"):
            accessor.score(name, "k")
    table = to_column_dict(accessor.evaluate("k"))
    assert table["silhouette"] == table["dunn"] == [None]
    assert reason in table["note"][0]


def test_identical_rows_give_zero_silhouette_and_undefined_ratios():
    accessor = pd.DataFrame({"x": [1.0] * 4, "k": list("aabb")}).clust
    assert accessor.silhouette("k") == 0
    for name in ("dunn", "calinski_harabasz", "davies_bouldin", "pearson_gamma"):
        with pytest.raises(fc.FrameclustError, match="0 / 0"):
            accessor.score(name, "k")


def test_within_ss_accepts_one_cluster():
    assert pd.DataFrame({"x": [1, 2, 6], "k": 0}).clust.score("within_ss", "k", metric="euclidean") == pytest.approx(14)


def test_per_row_results_keep_order_length_and_index():
    frame = make_mixed_frame(12).set_axis(list("zyxwvuzyxwvu")).assign(label=[0, 1, 2, None] * 3)
    with pytest.warns(fc.FrameclustWarning, match="3 rows with no label"):
        samples = frame.clust.silhouette_samples("label")
    assert samples.index.equals(frame.index)
    assert samples.isna().all(axis=1).tolist() == [False, False, False, True] * 3


def test_clusters_are_sorted_in_categorical_order(library):
    frame = make_mixed_frame().assign(
        label=lambda rows: pd.Categorical.from_codes(rows["label"], ["low", "mid", "high", "unused"], ordered=True)
    )
    assert to_column_dict(library(frame).clust.centroids("label"))["label"] == ["low", "mid", "high"]


def test_centroids_use_original_column_units(library):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-01", "2024-01-04", None, "2024-03-01"]).tz_localize("Asia/Tokyo"),
            "day": [date(2024, 1, 1), date(2024, 1, 3), None, date(2024, 3, 1)],
            "wait": pd.to_timedelta([10, 20, 60, 5], "s"),
            "size": pd.Categorical(list("SLLM"), list("SML"), ordered=True),
            "colour": ["red", "blue", "red", None],
            "vector": [[0.0, 1], [2, 3], None, [4, 4]],
            "k": list("aaab"),
        }
    )
    table = to_column_dict(library(frame).clust.centroids("k"))
    centroid = {name: values[0] for name, values in table.items()}
    assert centroid.pop("when") == pd.Timestamp("2024-01-02 12:00", tz="Asia/Tokyo")
    assert list(centroid.pop("vector")) == [1, 2]
    assert centroid == {
        "k": "a",
        "day": datetime(2024, 1, 2),
        "wait": timedelta(seconds=30),
        "size": "L",
        "colour": "red",
    }


def test_summary_of_300_columns_matches_pandas(library):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 300))).add_prefix("x").assign(label=rng.choice(["a", "b", "c"], 30))
    table = to_column_dict(library(frame).clust.summary("label"))
    rows_by_label = frame.groupby("label")
    assert table["label"] == ["a", "b", "c"]
    assert table["rows"] == rows_by_label.size().tolist()
    assert set(table["nearest"]) <= {"a", "b", "c"}
    assert_close([table[f"centroid_x{index}"] for index in range(300)], rows_by_label.mean().T)


def test_haversine_centroid_wraps_across_date_line():
    frame = pd.DataFrame({"lat": [0, 0, 10, -10], "lon": [179, -177, 20, 20], "k": list("aabb")})
    assert_close(frame.clust.centroids("k", metric="haversine"), [[0, -179], [0, 20]])


def test_covariance_uses_only_complete_rows():
    frame = make_mixed_frame(missing_rate=0.1).assign(x=lambda rows: rows["x"] + 1e6)
    expected = frame.dropna(subset=NUMERIC_COLUMNS).groupby("label")[NUMERIC_COLUMNS].cov()
    assert_close(frame.clust.covariance("label"), expected, atol=1e-9)


def test_distance_frame_has_row_labels(library):
    frame = pd.DataFrame({"x": [0, 3]}, index=pd.Index(["p", "q"], name="who"))
    table = to_column_dict(library(frame).clust.distances(library(frame[:1]), "frame", metric="euclidean"))
    row_labels, *distance_columns = table.values()
    assert distance_columns == [[0, 3]]
    assert row_labels in (["p", "q"], [0, 1])  # polars has no index, so it reports positions


def test_label_name_gets_suffix_on_collision_with_result_column():
    table = pl.DataFrame({"x": [0, 1, 5, 7], "rows": list("aabb")}).clust.summary("rows", "rows")
    assert table.to_dict(as_series=False) == {"rows_": ["a", "b"], "rows": [2, 2]}


@pytest.mark.usefixtures("all_warnings_filter")
def test_compare_excludes_label_columns_from_features_and_penalizes_noise(library):
    frame = make_mixed_frame(300)[[*FEATURE_COLUMNS, "label"]]
    has_low_silhouette = frame.clust.silhouette_samples("label")["silhouette"].rank(pct=True) < 0.9
    frame = frame.assign(mostly_noise=frame["label"].mask(has_low_silhouette, -1), random=np.arange(300) % 3)
    table = to_column_dict(library(frame).clust.compare(["random", "mostly_noise", "label"], noise=-1))
    assert table["label"] == ["label", "mostly_noise", "random"]
    assert table["silhouette"][1] > table["silhouette"][0] == frame.clust.silhouette("label", columns=FEATURE_COLUMNS)


def test_default_metric_avoids_target_leakage_of_supervised_vdm():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=400), "rare": rng.integers(0, 300, 400).astype(str), "k": rng.integers(0, 2, 400)}
    )
    assert frame.clust.silhouette("k", metric=fc.MinkowskiVDM(target="k")) > 0.3
    assert abs(frame.clust.silhouette("k")) < 0.02


@pytest.mark.usefixtures("all_warnings_filter")
def test_explain_reports_strongest_feature_of_each_penguin_species(library, penguins):
    table = to_column_dict(library(penguins).clust.explain("species", top=1))
    assert table["column"] == ["bill_length_mm", "island", "flipper_length_mm"]
    assert table["typical"][:2] == ["38.8", "Dream (100%)"]
    assert table["overall"][:2] == ["44.45", "Dream (36%)"]
    assert_close(table["strength"][1], 1 - 56 / 276)


def test_importance_ranks_high_cardinality_predictor_above_identifier(library):
    rng = np.random.default_rng(0)
    code = rng.integers(0, 100, 2000)
    frame = pd.DataFrame(
        {"noise": rng.normal(size=2000), "code": code.astype(str), "id": np.arange(2000).astype(str), "k": code % 2}
    )
    options = {"columns": ["noise", "code", "id"]}
    table = to_column_dict(library(frame).clust.importance("k", **options))
    importance = pd.DataFrame(table).set_index("column")
    assert importance.index[0] == "code"
    assert_close(importance["association"][["code", "id", "noise"]], [1, 0, 0], atol=0.01)
    assert_close(importance["share"].sum(), 1)
    assert_close(importance["silhouette_alone"]["noise"], frame.clust.silhouette("k", columns="noise"))
    silhouette_with_id = frame.clust.silhouette("k", **options)
    silhouette_without_id = frame.clust.silhouette("k", columns=["noise", "code"])
    assert_close(importance["silhouette_gain"]["id"], silhouette_with_id - silhouette_without_id)


def test_euclidean_importance_share_equals_variance_proportion():
    frame = make_mixed_frame()
    proportions = frame.clust.importance("label", columns=NUMERIC_COLUMNS, metric="euclidean")["share"]
    assert_close(proportions[NUMERIC_COLUMNS], frame[NUMERIC_COLUMNS].var() / frame[NUMERIC_COLUMNS].var().sum())


def test_extreme_value_in_one_cluster_does_not_affect_other_centroids():
    frame = pd.DataFrame({"x": [0.1, 0.2, 0.6, -1e18, -1e18], "k": list("aaabb")})
    assert_close(frame.clust.centroids("k")["x"], [0.3, -1e18])


def test_compare_accepts_mapping_of_columns_and_arrays(library):
    frame = make_mixed_frame()[[*FEATURE_COLUMNS, "label"]]
    table = library(frame).clust.compare({"original": "label", 2: np.arange(60) % 2})
    assert [str(name) for name in to_column_dict(table)["label"]] == ["original", "2"]


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "canberra"])
def test_paired_distances_between_two_frames_equal_scipy(library, metric, by):
    group_keys = np.arange(60) % 4
    first = make_mixed_frame(seed=1)[NUMERIC_COLUMNS].assign(g=group_keys)
    second = make_mixed_frame(seed=2)[NUMERIC_COLUMNS].assign(g=group_keys)
    distances = library(first).clust.paired_distances(library(second), metric=metric, columns=NUMERIC_COLUMNS, by=by)
    assert_close(distances, np.diag(cdist(first[NUMERIC_COLUMNS], second[NUMERIC_COLUMNS], metric)))


def test_paired_distances_are_scaled_on_both_frames_and_keep_the_index():
    first = pd.DataFrame({"x": [0, 4, 1], "colour": ["red", "red", None]}, index=list("cab"))
    second = pd.DataFrame({"colour": ["red", "blue", "blue"], "x": [10, 4, 3]})
    distances = first.clust.paired_distances(second, metric="gower")
    assert distances.to_dict() == {"c": 0.5, "a": 0.5, "b": pytest.approx(0.2)}
