"""The `excess` column of `compare`, and the `nearest` column of `summary`."""

import numpy as np
import pandas as pd
import pytest

from tests.frames_for_tests import FEATURE_COLUMNS, assert_close, make_mixed_frame, to_column_dict


@pytest.mark.parametrize(
    "cluster_sizes",
    [[30, 30], [10] * 20, [5, 5, 290], [1, 1, 98], [6, 200, 1300], [12] * 100],
    ids=["two equal", "twenty small", "unequal", "singletons", "sampled unequal", "sampled many"],
)
def test_excess_subtracts_mean_silhouette_of_shuffled_labels(cluster_sizes):
    rng = np.random.default_rng(0)
    labels = np.arange(len(cluster_sizes)).repeat(cluster_sizes)
    frame = pd.DataFrame(rng.normal(size=(len(labels), 4)))
    shuffled_scores = [frame.clust.silhouette(rng.permutation(labels)) for _ in range(40)]
    row = frame.clust.compare({"labels": labels}, indices="silhouette").iloc[0]
    tolerance = 0.003 + 0.6 * np.std(shuffled_scores)
    assert row["silhouette"] - row["excess"] == pytest.approx(np.mean(shuffled_scores), abs=tolerance)


def test_informative_labels_with_many_classes_rank_above_two_random_classes(library):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(800, 12))).add_prefix("x")
    frame = frame.assign(coin=rng.integers(2, size=800), band=pd.qcut(frame["x0"], 16, labels=False))
    table = to_column_dict(library(frame).clust.compare(["coin", "band"]))
    assert table["label"] == ["band", "coin"]
    assert table["silhouette"][0] < table["silhouette"][1]


@pytest.mark.parametrize("row_count", [50, 600])
def test_excess_treats_row_weights_as_repeated_rows_in_any_order(row_count):
    frame = make_mixed_frame(row_count)[[*FEATURE_COLUMNS, "label"]]
    row_weights = np.arange(row_count) % 4
    repeated_frame = frame.loc[frame.index.repeat(row_weights)].sample(frac=1, random_state=0)
    expected = repeated_frame.clust.compare("label")["excess"]
    assert_close(frame.clust.compare("label", row_weights=row_weights)["excess"], expected)


def test_excess_is_null_for_one_cluster_and_absent_without_silhouette():
    frame = make_mixed_frame(60)[[*FEATURE_COLUMNS, "label"]].assign(constant="a")
    assert frame.clust.compare(["constant", "label"])["excess"].isna().tolist() == [False, True]
    assert "excess" not in frame.clust.compare(["label"], indices="dunn")


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_nearest_is_weighted_mode_of_the_nearest_clusters_of_the_rows(library, metric):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "k": rng.integers(6, size=300), "g": np.arange(300) % 2})
    row_weights = rng.integers(1, 9, size=300)
    options = {"metric": metric, "by": "g", "row_weights": row_weights}
    rows = frame.assign(weight=row_weights, nearest=frame.clust.silhouette_samples("k", **options)["nearest"])
    expected = rows.pivot_table("weight", ["g", "k"], "nearest", "sum").idxmax(axis=1)
    assert to_column_dict(library(frame).clust.summary("k", ["separation", "nearest"], **options))["nearest"] == list(
        expected
    )


@pytest.mark.parametrize("row_weights", [None, "weight"])
def test_batched_groups_equal_separate_comparisons(row_weights):
    frame = make_mixed_frame(120)[[*FEATURE_COLUMNS, "label"]]
    rng = np.random.default_rng(0)
    frame = frame.assign(group=np.arange(120) % 3, coin=rng.integers(2, size=120), weight=rng.lognormal(size=120))
    frame.loc[0, FEATURE_COLUMNS[0]] = None  # only one group has a missing value
    frame.loc[frame["group"] == 1, "coin"] = 0  # and only one has an undefined silhouette
    options = {"columns": FEATURE_COLUMNS, "row_weights": row_weights}
    table = frame.clust.compare(["coin", "label"], by="group", **options)
    for key, group in frame.groupby("group"):
        expected = group.clust.compare(["coin", "label"], **options)
        pd.testing.assert_frame_equal(table.loc[key].drop(columns="note"), expected.drop(columns="note"))
