"""The columns of a Dask frame are inferred and decoded as in pandas, although no partition has all rows."""

import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.engine.pairwise import prefix_sums, tiled
from frameclust.reductions import row_accumulators
from tests.dask.partitions import to_dask_frame
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    make_mixed_frame,
    to_polars,
)

ROW_INDICES = np.arange(500)


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set({"scheduler": "synchronous", "dataframe.shuffle.method": "tasks"}):
        yield


@pytest.fixture
def truncated_summaries(monkeypatch):
    """A summary limit below 90, the distinct value count of most test columns."""
    monkeypatch.setattr("frameclust.execution.partitioned.frame._MAX_SUMMARY_VALUES", 40)


def make_text_column(values, last_value):
    """Convert `values` to strings and replace the last with `last_value`, which is then only in the last partition."""
    return [*map(str, values[:-1]), last_value]


COLUMNS = {
    "serial": ROW_INDICES[::-1],
    "filtered serial": ROW_INDICES + ROW_INDICES // 9,
    "one duplicate": np.minimum(ROW_INDICES, 498),
    "user_id": ROW_INDICES * 1009,
    "names": [f"person {index}" for index in ROW_INDICES],
    "many words": [f"word {index % 90}" for index in ROW_INDICES],
    "cluster": ROW_INDICES % 3,
    "segment": np.append(ROW_INDICES[1:] % 3, 0.5),
    "leading nulls": np.where(ROW_INDICES < 400, np.nan, np.sin(ROW_INDICES)),
    "times": pd.Timestamp("2024", tz="UTC") + pd.to_timedelta(ROW_INDICES % 90, "h"),
    "large": 2**62 + ROW_INDICES % 90 * 3,
    "vectors": [None if index < 200 else [index % 7, index % 5 / 2] for index in ROW_INDICES],
    "spelling": make_text_column(np.array(["Oslo", "Rome"])[ROW_INDICES % 2], " OSLO"),
    "most frequent spelling last": np.where(ROW_INDICES < 140, "OSLO", np.where(ROW_INDICES % 2, "Oslo", "Rome")),
    "case": make_text_column(np.array(["a", "b"])[ROW_INDICES % 2], "A"),
    "null token among words": make_text_column(np.array(["Oslo", "Rome"])[ROW_INDICES % 2], "N/A"),
    "null token among numbers": make_text_column(ROW_INDICES % 90, "-"),
    "padded number": make_text_column(ROW_INDICES % 90, " 7"),
    "fraction among digits": make_text_column(ROW_INDICES % 90, "7.5"),
    "digits": make_text_column(ROW_INDICES % 90, "7"),
    "decimal comma": make_text_column(ROW_INDICES % 9 / 2, "7,5"),
    "dates": make_text_column(pd.Timestamp("2024") + pd.to_timedelta(ROW_INDICES % 90, "D"), "NA"),
    "noise": np.append(ROW_INDICES[1:] % 4, -1),
    "totals": np.append(ROW_INDICES[1:] % 90 + 0.5, (ROW_INDICES[1:] % 90 + 0.5).sum()),
}


def capture_outcome(call_method, frame):
    """Return the result and warning messages of `call_method(frame.clust)`, or None and its error's first clause."""
    with warnings.catch_warnings(record=True, category=fc.FrameclustWarning, action="always") as caught_warnings:
        try:
            result = call_method(fc.clust(frame))
        except fc.FrameclustError as error:
            return None, str(error).split(",")[0]
    return result, [str(warning.message) for warning in caught_warnings]


def assert_dask_matches_pandas(call_method, frame):
    actual, actual_messages = capture_outcome(call_method, to_dask_frame(frame, (0, 0, 130)))
    expected, expected_messages = capture_outcome(call_method, frame)
    assert actual_messages == expected_messages
    if expected is not None:
        assert_tables_equal(actual, expected)


@pytest.mark.usefixtures("truncated_summaries")
@pytest.mark.parametrize("column_name", COLUMNS)
def test_column_inference_uses_all_partitions(column_name):
    frame = make_mixed_frame(500)[["x", "truth"]].assign(**{column_name: COLUMNS[column_name]})
    assert_dask_matches_pandas(lambda clust: clust.summary("truth", ["scatter", "silhouette"]), frame)
    assert_dask_matches_pandas(lambda clust: clust.schema("truth")[["kind", "used", "missing"]], frame)
    if column_name != "vectors":
        assert_dask_matches_pandas(lambda clust: clust.summary(column_name, "rows"), frame)


@pytest.mark.usefixtures("truncated_summaries")
def test_non_numeric_text_outside_the_summary_raises():
    frame = make_mixed_frame(500).assign(price=make_text_column(ROW_INDICES / 2, "free"))
    with pytest.raises(fc.FrameclustError, match=r"'price' holds numbers stored as text.*beside 'free'"):
        to_dask_frame(frame).clust.silhouette("label")


def test_fitted_metric_is_portable_between_dask_and_pandas(tmp_path):
    frame = make_mixed_frame(500)[[*FEATURE_COLUMNS, "label"]]
    frame = frame.assign(when=COLUMNS["times"], price=COLUMNS["padded number"])
    to_dask_frame(frame).clust.fit("label").save(tmp_path / "fit.json")
    expected = frame.clust.silhouette("label")
    assert_close(frame.clust.silhouette("label", metric=fc.load(tmp_path / "fit.json")), expected)
    assert_close(to_dask_frame(frame).clust.silhouette("label", metric=frame.clust.fit("label")), expected)


def test_source_column_of_derived_group_key_remains_a_feature():
    frame = make_mixed_frame(500)[["x", "label"]].assign(when=COLUMNS["times"])
    dask_frame = to_dask_frame(frame)
    actual = dask_frame.clust.summary("label", by=dask_frame["when"].dt.floor("D"))
    expected = frame.clust.summary("label", by=frame["when"].dt.floor("D"))
    assert "centroid_when" in actual
    assert_tables_equal(actual.drop(columns="centroid_when"), expected.drop(columns="centroid_when"))


@pytest.mark.parametrize("options", [{}, {"by": "colour"}], ids=["ungrouped", "grouped"])
def test_row_results_align_with_index_when_row_order_is_nondeterministic(options):
    frame = make_mixed_frame(500)
    rng = np.random.default_rng(0)

    def shuffle_rows(partition):
        return partition.sample(frac=1, random_state=rng.integers(99))

    shuffled_frame = to_dask_frame(frame).map_partitions(shuffle_rows)
    actual = shuffled_frame.clust.silhouette_samples("label", **options).compute()
    expected = frame.clust.silhouette_samples("label", **options)
    assert_close(actual["silhouette"].sort_index(), expected["silhouette"])


def test_other_frame_of_dask_frame_must_be_dask_or_pandas():
    frame = make_mixed_frame(500).assign(user_id=ROW_INDICES * 7)
    with pytest.warns(fc.FrameclustWarning, match="'user_id'"):
        actual = to_dask_frame(frame).clust.neighbors(1, frame[:9], by="colour")
    assert_tables_equal(actual, frame.clust.neighbors(1, frame[:9], by="colour", exclude="user_id"))
    with pytest.raises(fc.FrameclustError, match="Dask or pandas"):
        to_dask_frame(frame).clust.neighbors(1, to_polars(frame), by="colour")


def test_pandas_frame_rejects_dask_other_frame():
    frame = make_mixed_frame(500)
    with pytest.raises(fc.FrameclustError, match="compute"):
        frame.clust.neighbors(1, to_dask_frame(frame))


def test_list_and_time_of_day_columns_match_pandas():
    tags = [["new", "sale"][: index % 3] for index in range(500)]
    for row_tags in tags[451:]:  # only in the last partition
        row_tags.append("rare")
    frame = make_mixed_frame(500)[["x", "label", "colour"]].assign(tags=tags, at=COLUMNS["times"].time)
    actual = to_dask_frame(frame).clust.evaluate("label", by="colour")
    assert_tables_equal(actual, frame.clust.evaluate("label", by="colour"))


def test_in_memory_array_as_label_raises():
    with pytest.raises(fc.FrameclustError, match="assign"):
        to_dask_frame(make_mixed_frame(500)).clust.silhouette(ROW_INDICES % 2)


@pytest.mark.parametrize(("metric", "columns"), [("gower", FEATURE_COLUMNS), ("manhattan", NUMERIC_COLUMNS)])
def test_additive_metric_cost_is_linear_in_row_count(monkeypatch, metric, columns):
    processed_row_counts = []
    compute_distance_sums = prefix_sums._compute_distance_sums

    def record_row_count(rows, *arguments):
        processed_row_counts.append(rows.points.row_count)
        return compute_distance_sums(rows, *arguments)

    def count_passes_per_row(row_count):
        frame = make_mixed_frame(row_count)
        expected = frame.clust.silhouette("label", metric=metric, columns=columns)
        processed_row_counts.clear()
        dask_frame = dd.from_pandas(frame, row_count // 10_000)
        assert_close(dask_frame.clust.silhouette("label", metric=metric, columns=columns), expected)
        return sum(processed_row_counts) / row_count

    monkeypatch.setattr(row_accumulators, "MIN_BLOCK_ROWS", 1000)
    monkeypatch.setattr(prefix_sums, "_compute_distance_sums", record_row_count)
    monkeypatch.delattr(tiled, "reduce_pairs_tiled")
    assert 1 <= count_passes_per_row(160_000) <= count_passes_per_row(40_000) * 1.01


@pytest.fixture
def repeated_index_frame():
    """A pandas frame, and a Dask frame of its rows in which the index of each partition starts at 0."""
    frame = make_mixed_frame(500)[[*NUMERIC_COLUMNS, "label"]]
    frame = frame.set_axis(frame.index % 100)
    return frame, to_dask_frame(frame, range(0, 500, 100))


def test_labels_pair_with_their_rows_when_the_index_repeats(repeated_index_frame):
    frame, dask_frame = repeated_index_frame
    labels = frame.clust.cluster(3)
    dask_labels = dask_frame.clust.cluster(3)
    assert dask_frame.assign(cluster=dask_labels).compute()["cluster"].tolist() == labels.tolist()
    assert_close(dask_frame.clust.silhouette(dask_labels), frame.clust.silhouette(labels))
    grouped_labels = dask_frame.clust.cluster(2, by="label")  # from a shuffle, and so from another graph
    assert_close(
        dask_frame.clust.silhouette(grouped_labels), frame.clust.silhouette(frame.clust.cluster(2, by="label"))
    )


@pytest.mark.parametrize("partition_starts", [(0, 250), (0, 50, 200, 300, 400)])
def test_series_with_other_partitions_raises(repeated_index_frame, partition_starts):
    frame, dask_frame = repeated_index_frame
    with pytest.raises(fc.FrameclustError, match="cannot be paired"):
        dask_frame.clust.silhouette(to_dask_frame(frame, partition_starts)["label"])


def test_vector_column_whose_first_row_has_nan_is_a_feature():
    frame = make_mixed_frame(500)[["x", "label"]].assign(vector=[[index % 7 or np.nan, 1.0] for index in ROW_INDICES])
    assert_dask_matches_pandas(lambda clust: clust.summary("label", ["scatter"]), frame)
