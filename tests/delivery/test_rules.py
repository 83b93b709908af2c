"""`fit_rules`: the quality of the tree, and the equality of `predict`, `to_sql` and `to_expression`."""

import pickle
import sqlite3
import sys
from contextlib import closing
from datetime import time
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlglot
from matplotlib import pyplot
from sklearn.tree import DecisionTreeClassifier

import frameclust as fc
from tests.frames_for_tests import make_mixed_frame, to_column_dict

ROW_COUNT = 240
START = pd.Timestamp("2024-03-01")
STEPS = np.arange(ROW_COUNT) % 12

# By test ID: 12 ascending values, or the 12 stored values of a categorical column.
VALUES = {
    "floats": [-2.5, -1e-3, 0.0, 0.1, 0.2, 0.30000000000000004, 0.4, 7.25, 1e5, 1e9, 1e15, 1e22],
    "float32": np.arange(12, dtype=np.float32) / 10,
    "integers": pd.array(range(-3, 9), "Int64"),
    "unsigned integers": pd.array(range(12), "UInt8"),
    "large integers": pd.array([2**60 + step for step in range(12)], "Int64"),
    "booleans": pd.array([False, True] * 6, "boolean"),
    "dates": pd.date_range(START, periods=12).date,
    "datetimes": pd.date_range(START, periods=12, freq="7h500ms"),
    "dates as text": pd.date_range(START, periods=12).strftime("%Y-%m-%d"),
    "datetimes as text": pd.date_range(START, periods=12, freq="7h500ms").strftime("%Y-%m-%dT%H:%M:%S.%f"),
    "zoned datetimes": pd.date_range(START, periods=12, freq="50min", tz="Asia/Kolkata"),
    "times": [time(hour, 30) for hour in range(0, 24, 2)],
    "text": [
        "o'gold",
        'a "b"',
        "Été",
        "50%",
        "back\\slash",
        "x; --",
        "Basic",
        "basic ",
        "ÉTÉ",
        "N/A",
        "",
        "two\nlines",
    ],
    "categorical": pd.Categorical(["ab", "AB", "Ab ", "c", "d", "e"] * 2),
    "ordinal": pd.Categorical(list("lkjihgfedcba"), list("lkjihgfedcba"), ordered=True),
}


def evaluate_everywhere(rules, frame):
    """Return the clusters of the pandas `frame` from each library and database, with NaN as NaN where it can be."""
    polars_frame = pl.from_pandas(frame, nan_to_null=False)
    polars_frame = polars_frame.with_columns(pl.selectors.float().fill_null(np.nan))
    with closing(sqlite3.connect(":memory:")) as connection:
        sqlite_frame = frame.copy()
        for name in frame.select_dtypes(["datetimetz", "object"], exclude="str"):
            sqlite_frame[name] = frame[name].map(str, na_action="ignore")
        sqlite_frame.to_sql("data", connection, index=False)
        sqlite_rows = connection.execute(f"SELECT {rules.to_sql('sqlite')} FROM data").fetchall()
    with duckdb.connect() as connection:
        connection.register("data", polars_frame)
        duckdb_rows = connection.execute(f"SELECT {rules.to_sql('duckdb')} FROM data").fetchall()
    return {
        "pandas": rules.predict(frame).tolist(),
        "polars": rules.predict(polars_frame.lazy()).to_list(),
        "expression": polars_frame.select(rules.to_expression())["cluster"].to_list(),
        "sqlite": [row[0] for row in sqlite_rows],
        "duckdb": [row[0] for row in duckdb_rows],
    }


def assert_equal_everywhere(rules, frame, expected=None):
    results = evaluate_everywhere(rules, frame)
    assert results == dict.fromkeys(results, results["pandas"] if expected is None else list(expected))


@pytest.mark.parametrize(
    ("library", "missing_label"), [("pandas", "it's low"), ("polars", "high"), ("pandas", "own")], indirect=["library"]
)
@pytest.mark.parametrize("dtype", VALUES)
def test_all_outputs_reproduce_separable_labels(library, dtype, missing_label):
    name = 'net "value", it\'s'
    frame = pd.DataFrame({name: pd.Series(VALUES[dtype]).iloc[STEPS].reset_index(drop=True)})
    steps = STEPS
    if dtype in ("booleans", "categorical"):
        steps = STEPS % (2 if dtype == "booleans" else 6) * 4 % 12
    labels = np.array(["it's low", "middle", "high"], object)[steps // 4]
    if dtype == "text":
        labels[STEPS == 8] = "it's low"  # a spelling of "Été"
        labels[np.isin(STEPS, (9, 10))] = missing_label
    is_missing = np.arange(ROW_COUNT) >= 216
    frame.loc[is_missing, name] = None
    labels[is_missing] = missing_label
    rules = library(frame).clust.fit_rules(labels.tolist(), columns=name)
    assert_equal_everywhere(rules, frame, labels)
    assert rules.agreement == 1


@pytest.mark.parametrize("seed", range(4))
def test_outputs_are_equal_on_new_rows_with_unseen_values(seed):
    training = make_mixed_frame(400, missing_rate=0.1 * (seed % 2), seed=seed, shape_count=30)
    rules = training.clust.fit_rules("truth", max_leaves=25, exclude="label")
    frame = make_mixed_frame(400, missing_rate=0.2, seed=10, shape_count=40)
    frame["colour"] = frame["colour"].replace({"red": " RED", "blue": "blü"})
    frame.loc[:5, "x"] = [np.inf, -np.inf] * 3
    assert_equal_everywhere(rules, frame)
    assert_equal_everywhere(pickle.loads(pickle.dumps(rules)), frame, rules.predict(frame))


def test_new_spelling_keeps_its_cluster_and_unseen_category_follows_larger_branch():
    frame = pd.DataFrame({"plan": ["gold"] * 10 + ["basic"] * 30, "label": [1] * 10 + [0] * 30})
    new_frame = pd.DataFrame({"plan": [" GOLD ", "Gold", "trial", None]})
    assert_equal_everywhere(frame.clust.fit_rules("label"), new_frame, [1, 1, 0, 0])


def test_numbers_declared_nominal_are_split_into_sets():
    frame = pd.DataFrame({"code": np.array([1, 2.5, 3, 0.1 + 0.2, np.nan, 7])[STEPS % 6], "label": STEPS % 2})
    rules = frame.clust.fit_rules("label", max_leaves=2, kinds={"code": "nominal"})
    assert_equal_everywhere(rules, frame, frame["label"])


@pytest.mark.parametrize("null_label", [0, 1, 2])
def test_null_values_are_missing_in_every_output_even_if_the_fit_has_none_of_them(null_label):
    frame = pd.DataFrame(
        {"x": np.where(STEPS == 0, -999, STEPS), "label": np.where(STEPS == 0, null_label, STEPS // 6)}
    )
    rules = frame.clust.fit_rules("label", null_values=[-999, 999, "refused"])
    assert_equal_everywhere(rules, pd.DataFrame({"x": [-999, 999, None, 1, 11]}), [null_label] * 3 + [0, 1])


def test_text_that_is_read_as_booleans_or_as_a_scale_is_matched_as_stored():
    answers = ["Strongly disagree", "disagree", "Agree ", "N/A"]
    frame = pd.DataFrame({"answer": np.array(answers)[STEPS % 4], "paid": np.array(["true", "False", "-"])[STEPS % 3]})
    assert_equal_everywhere(frame.clust.fit_rules(STEPS, max_leaves=12), frame, STEPS)


def test_predict_takes_numbers_for_digit_codes():
    rules = pd.DataFrame({"code": ["007", "101"] * 5}).clust.fit_rules(np.arange(10) % 2)
    assert rules.predict(pd.DataFrame({"code": [7, 101]})).tolist() == [0, 1]


def test_streamed_file_is_collected_for_rules_and_plots(tmp_path, monkeypatch):
    monkeypatch.setattr("frameclust.execution.streaming.frame.get_buffer_bytes", lambda: 1)
    frame = pl.DataFrame({"x": STEPS, "group": STEPS % 2, "label": STEPS // 6})
    frame.write_parquet(path := tmp_path / "rows.parquet")
    rules = fc.clust(path).fit_rules("label", by="group")[0]
    assert rules.predict(frame.lazy()).to_list() == rules.predict(frame).to_list()
    assert list(rules.table["rule"]) == ["x < 5", "x ≥ 5"]
    pyplot.close(fc.clust(path).plot.map("label").figure)


def test_decimal_column_is_compared_by_value():
    frame = pd.DataFrame({"price": [Decimal(step) / 10 for step in STEPS.tolist()], "label": STEPS // 6})
    rules = frame.clust.fit_rules("label")
    polars_frame = pl.from_pandas(frame)
    assert list(rules.table["rule"]) == ["price < 0.55", "price ≥ 0.55"]
    assert duckdb.from_arrow(polars_frame.to_arrow()).select(rules.to_sql()).fetchall() == list(zip(frame["label"]))
    assert polars_frame.select(rules.to_expression())["cluster"].to_list() == list(frame["label"])


@pytest.mark.parametrize("name", ["*", "^x.*$"])
def test_column_name_is_not_a_pattern(name):
    frame = pd.DataFrame({name: STEPS, "xy": STEPS % 2})
    assert_equal_everywhere(frame.clust.fit_rules(STEPS // 6), frame, STEPS // 6)


def test_rules_from_iso_text_apply_to_null_tokens_and_to_parsed_dates():
    frame = pd.DataFrame({"day": VALUES["dates as text"][STEPS]})
    rules = frame.clust.fit_rules(STEPS // 8)
    assert rules.table["rule"].tolist() == ["day < 2024-03-09", "day ≥ 2024-03-09"]
    assert_equal_everywhere(rules, pd.DataFrame({"day": ["2024-03-09", "N/A", None, "2024-03-08"]}), [1, 0, 0, 0])
    assert_equal_everywhere(rules, frame.astype("datetime64[us]"), STEPS // 8)


def test_cast_of_iso_text_logs_no_warning_in_a_dialect_without_try_cast(caplog):
    rules = pd.DataFrame({"day": VALUES["dates as text"][STEPS]}).clust.fit_rules(STEPS // 8)
    assert 'CAST("day" AS TIMESTAMP)' in rules.to_sql("postgres")
    assert not caplog.records


def test_columns_that_sql_cannot_compare_are_left_out_and_named(library):
    frame = pd.DataFrame(
        {
            "price": [f"${step + 1},000.50" for step in STEPS],
            "day": [f"03/{step + 13}/2024" for step in STEPS],
            "embedding": [[float(step), 1.0] for step in STEPS],
            "age": STEPS + np.arange(ROW_COUNT) % 5,
        }
    )
    pattern = r"'price' \(numbers stored as text.*'day' \(dates stored as text.*'embedding' \(a vector\)"
    with pytest.warns(fc.FrameclustWarning, match=pattern):
        rules = library(frame).clust.fit_rules(STEPS // 6)
    assert_equal_everywhere(rules, frame[["age"]])
    with pytest.raises(fc.FrameclustError, match=r"no column that a rule can test.*'embedding'"):
        library(frame).clust.fit_rules(STEPS // 6, columns="embedding")


def test_table_describes_each_leaf_with_one_condition_per_column(library):
    frame = pd.DataFrame({"age": STEPS * 10.0, "plan": np.array(["gold", "basic"])[np.arange(ROW_COUNT) // 120]})
    frame.loc[STEPS == 11, "age"] = None
    labels = np.where(frame["plan"] == "basic", "d", np.array(list("aaabbbbccccc"))[STEPS])
    labels[0] = "b"
    assert to_column_dict(library(frame).clust.fit_rules(labels).table) == {
        "rule": [
            "plan is gold and age < 25",
            "plan is gold and 25 ≤ age < 65",
            "plan is gold and (age ≥ 65 or is missing)",
            "plan is basic",
        ],
        "cluster": list("abcd"),
        "rows": [30, 40, 50, 120],
        "precision": [29 / 30, 1, 1, 1],
    }


def test_rule_on_indicator_column_names_its_value():
    assert list(pd.DataFrame({"paid": STEPS % 2}).clust.fit_rules(STEPS % 2).table["rule"]) == [
        "paid is 0",
        "paid is 1",
    ]


def test_threshold_is_in_the_gap_between_clusters():
    values = np.r_[np.linspace(0, 10, 5003), np.linspace(30, 31, 17)]
    rules = pd.DataFrame({"x": values}).clust.fit_rules(values > 20)
    assert list(rules.table["rule"]) == ["x < 20", "x ≥ 20"]


def test_training_accuracy_is_at_least_that_of_scikit_learn():
    frame = make_mixed_frame(1000, cluster_count=5).drop(columns="truth")
    encoded = pd.get_dummies(frame.drop(columns="label"))
    peer = DecisionTreeClassifier(max_leaf_nodes=8, random_state=0).fit(encoded, frame["label"])
    rules = frame.clust.fit_rules("label")
    assert len(rules.table) <= 8
    assert (rules.predict(frame) == frame["label"]).mean() >= peer.score(encoded, frame["label"])


def test_agreement_is_measured_on_held_out_rows():
    rng = np.random.default_rng(0)
    rules = pd.DataFrame(rng.random((200, 10))).clust.fit_rules(np.arange(200) % 2, max_leaves=30)
    assert np.average(rules.table["precision"], weights=rules.table["rows"]) > 0.8
    assert rules.agreement < 0.6


def test_row_weights_act_as_repeated_rows():
    frame = make_mixed_frame(200).drop(columns="truth")
    weights = np.arange(200) % 4
    actual = frame.clust.fit_rules("label", row_weights=weights).table
    expected = frame.loc[frame.index.repeat(weights)].clust.fit_rules("label").table
    pd.testing.assert_frame_equal(actual, expected)


def test_scale_of_sampling_weights_does_not_change_the_rules():
    frame = make_mixed_frame(200).drop(columns="truth")
    weights = np.random.default_rng(0).uniform(0.1, 3, 200)
    rules, scaled_rules = (frame.clust.fit_rules("label", row_weights=weights * scale) for scale in (1, 1e-4))
    pd.testing.assert_frame_equal(rules.table, scaled_rules.table)
    expected_accuracy = np.average(rules.predict(frame) == frame["label"], weights=weights)
    assert np.average(rules.table["precision"], weights=rules.table["rows"]) == pytest.approx(expected_accuracy)


def test_grouped_rules_equal_those_of_each_group():
    frame = make_mixed_frame(300)[["x", "y", "colour", "label"]]
    for colour, rules in frame.clust.fit_rules("label", by="colour").items():
        expected = frame[frame["colour"] == colour].clust.fit_rules("label", exclude="colour")
        pd.testing.assert_frame_equal(rules.table, expected.table)


def test_rare_values_of_a_many_valued_column_appear_in_no_rule():
    names = [f"person {index // 3}" for index in range(120)] + ["nobody"] * 120
    rules = pd.DataFrame({"name": names}).clust.fit_rules(np.arange(240) < 60, columns="name")
    assert "person" not in rules.to_sql() + repr(rules)


@pytest.mark.parametrize("row_count", [1, 5])
def test_single_cluster_gives_one_rule_for_all_rows(row_count):
    frame = pd.DataFrame({"x": np.arange(row_count) + 0.5, "label": "a"})
    rules = frame.clust.fit_rules("label")
    assert list(rules.table["rule"]) == ["all rows"]
    assert_equal_everywhere(rules, frame, ["a"] * row_count)


def test_predict_keeps_the_index_and_accepts_an_empty_frame():
    frame = make_mixed_frame().drop(columns="truth").set_axis(range(100, 160))
    rules = frame.clust.fit_rules("label")
    assert rules.predict(frame).index.equals(frame.index)
    assert rules.predict(frame[:0]).empty


@pytest.mark.parametrize("dialect", ["postgres", "bigquery", "snowflake", "mysql", "spark", "tsql"])
def test_sql_parses_in_its_dialect_with_the_same_names_and_values(dialect):
    name = 'a`b]c"d'
    frame = pd.DataFrame({name: pd.Categorical(["it's \\"] * 5 + ["other"] * 10), "label": [1] * 5 + [0] * 10})
    parsed = sqlglot.parse_one(frame.clust.fit_rules("label").to_sql(dialect), dialect)
    assert parsed.find(sqlglot.exp.Column).name == name
    assert parsed.find(sqlglot.exp.In).expressions[0].name == "it's \\"


def test_invalid_arguments_raise_errors_that_name_them(monkeypatch):
    frame = make_mixed_frame()[["x", "label"]]
    rules = frame.clust.fit_rules("label")
    with pytest.raises(fc.FrameclustError, match="max_leaves"):
        frame.clust.fit_rules("label", max_leaves=0)
    with pytest.raises(fc.FrameclustError, match="Did you mean 'postgres'"):
        rules.to_sql("postgresql")
    with pytest.raises(fc.FrameclustError, match="Unknown column 'x'"):
        rules.predict(frame[["label"]])
    with pytest.raises(fc.FrameclustError, match="'x'"):
        rules.predict(frame.assign(x="word"))
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(fc.FrameclustError, match="'sql' extra"):
        rules.to_sql()
