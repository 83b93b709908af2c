"""Every grouping entry point (groupby, group_by, expressions) gives the same result as `by=`."""

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest

import frameclust as fc
from frameclust.frames.adapters.inputs import to_frame_input
from tests.frames_for_tests import (
    FEATURE_COLUMNS,
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    make_mixed_frame,
    to_column_dict,
    to_polars,
)


@pytest.fixture
def frame():
    """A mixed frame with three group keys: `g` (text with missing values), `h` (0 or 1) and `day`."""
    rng = np.random.default_rng(1)
    return make_mixed_frame(300).assign(
        g=rng.choice(["w", "e", "n", None], 300),
        h=rng.integers(0, 2, 300),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.choice([0, 1, 5], 300), "D"),
    )


def compute_silhouette(frame_or_groupby):
    return frame_or_groupby.clust.silhouette("label", columns=FEATURE_COLUMNS)


def record_evaluations(name, evaluated_names):
    """Return an expression for the float column `name` that appends `name` to `evaluated_names` whenever it runs."""

    def record_batch(values):
        evaluated_names.append(name)
        return values

    return pl.col(name).map_batches(record_batch, pl.Float64)


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("dropna", [True, False])
@pytest.mark.parametrize("observed", [True, False])
@pytest.mark.parametrize(
    "make_keys",
    [
        lambda frame: "g",
        lambda frame: ["g", "h"],
        lambda frame: [frame["g"].astype(pd.CategoricalDtype(["w", "unused", "n", "e"])), "h"],
        lambda frame: frame["h"].to_numpy(),
        lambda frame: lambda position: position % 3,
        lambda frame: pd.Grouper(key="day", freq="D"),
    ],
)
def test_pandas_groupby_equals_apply(frame, make_keys, sort, dropna, observed):
    actual = compute_silhouette(frame.groupby(make_keys(frame), sort=sort, dropna=dropna, observed=observed))
    groupby = frame.groupby(make_keys(frame), sort=sort, dropna=dropna, observed=True)[[*FEATURE_COLUMNS, "label"]]
    expected = groupby.apply(lambda group: compute_silhouette(group) if len(group) else np.nan).dropna()
    assert_tables_equal(actual, expected.rename("silhouette"))


def test_pandas_groupby_supports_index_levels_column_selection_and_as_index(frame):
    expected = frame.clust.silhouette("label", by="h", columns=NUMERIC_COLUMNS)
    indexed = frame.set_index("h")
    pd.testing.assert_series_equal(indexed.groupby(level="h")[NUMERIC_COLUMNS].clust.silhouette("label"), expected)
    pd.testing.assert_series_equal(indexed.clust.silhouette("label", by="h", columns=NUMERIC_COLUMNS), expected)
    unindexed_groupby = frame.groupby("h", as_index=False)[[*NUMERIC_COLUMNS, "label"]]
    pd.testing.assert_frame_equal(unindexed_groupby.clust.silhouette("label"), expected.reset_index())


def test_group_keys_are_excluded_from_features(frame):
    frame = frame[[*FEATURE_COLUMNS, "label", "h"]]
    expected = frame.clust.silhouette("label", by="h", columns=FEATURE_COLUMNS, metric="gower")
    assert_tables_equal(frame.groupby("h").clust.silhouette("label", metric="gower"), expected)
    assert_tables_equal(to_polars(frame).group_by("h").clust.silhouette("label", metric="gower"), expected)


def test_polars_group_by_equals_by_option(frame):
    native = to_polars(frame)
    expected = frame.clust.silhouette("label", by=["g", "h"], columns=FEATURE_COLUMNS)
    assert_tables_equal(compute_silhouette(native.group_by("g", "h")), expected)
    assert_tables_equal(compute_silhouette(native.group_by(["g"], h=pl.col("h") * 1)), expected)


def test_polars_group_by_applies_maintain_order_and_having(frame):
    native = to_polars(frame)
    ordered_scores = compute_silhouette(native.group_by("g", maintain_order=True))
    assert ordered_scores["g"].to_list() == native["g"].unique(maintain_order=True).to_list()
    filtered_scores = compute_silhouette(native.group_by("g").having(pl.col("g").first() > "m"))
    assert filtered_scores["g"].to_list() == ["n", "w"]


def test_lazy_group_by_raises_error_that_suggests_agg(frame):
    with pytest.raises(fc.FrameclustError, match="agg"):
        _ = to_polars(frame).lazy().group_by("g").clust


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("metric", ["minkowski_vdm", "gower", fc.MinkowskiVDM(target="truth")])
def test_polars_expressions_equal_accessor_methods(frame, engine, metric):
    lazy_frame = pl.concat([to_polars(frame[:100]), to_polars(frame[100:])], rechunk=False).lazy()
    namespace = pl.col("label").clust
    options = {"metric": metric, "weights": {"x": 2}}
    score = namespace.silhouette(*FEATURE_COLUMNS, **options)
    samples = namespace.silhouette_samples(cs.float(), FEATURE_COLUMNS[3:], **options)
    options["columns"] = FEATURE_COLUMNS

    def collect_query(query):
        result = query.collect(engine=engine)
        assert result.schema == query.collect_schema()
        return result

    scores_by_g = frame.clust.silhouette("label", by="g", **options)
    assert_tables_equal(collect_query(lazy_frame.group_by("g").agg(score).sort("g", nulls_last=True)), scores_by_g)
    assert_close(collect_query(lazy_frame.select(score)).item(), frame.clust.silhouette("label", **options))
    scores_by_h = frame.clust.silhouette("label", by="h", **options)
    assert_close(collect_query(lazy_frame.with_columns(score.over("h")))["silhouette"], scores_by_h[frame["h"]])

    expected_samples = frame.clust.silhouette_samples("label", **options)["silhouette"]
    assert_close(collect_query(lazy_frame.with_columns(samples))["silhouette"], expected_samples)
    samples_by_g = frame.clust.silhouette_samples("label", by="g", **options)["silhouette"]
    assert_close(collect_query(lazy_frame.select(samples.over("g")))["silhouette"], samples_by_g)
    sample_means = collect_query(lazy_frame.group_by("g").agg(samples.mean()).sort("g", nulls_last=True))
    assert_close(sample_means["silhouette"], scores_by_g)

    rand_indices = collect_query(lazy_frame.group_by("h").agg(namespace.adjusted_rand("truth")).sort("h"))
    assert_tables_equal(rand_indices, frame.clust.adjusted_rand("label", "truth", by="h"))


@pytest.mark.usefixtures("all_warnings_filter")
def test_expression_returns_null_for_undefined_score(frame):
    native = to_polars(frame.assign(label=frame["label"] * frame["h"]))
    score = pl.col("label").clust.score("dunn", "x", "y")
    assert native.group_by("h").agg(score).sort("h")["dunn"].is_null().to_list() == [True, False]
    assert native.clear().select(score).item() is None
    assert native.clear().group_by("h").agg(score).is_empty()
    assert native.clear().select(pl.col("label").clust.silhouette_samples("x")).is_empty()


def test_undefined_group_is_named_in_warning_and_other_groups_are_scored(library, frame):
    frame = frame.assign(label=frame["label"].mask(frame["g"] == "n", 0))
    with pytest.warns(fc.FrameclustWarning, match=r"1 group \('n'\).*only one cluster") as recorded_warnings:
        table = to_column_dict(library(frame).clust.silhouette("label", by="g"))
    assert len(recorded_warnings) == 1
    assert table["g"] == ["e", "n", "w", None]
    assert [value is None for value in table["silhouette"]] == [False, True, False, False]


def test_fitted_metric_is_shared_by_all_groups(frame):
    fitted = frame.clust.fit("label", columns=FEATURE_COLUMNS)
    expected = pd.concat([group.clust.evaluate("label", metric=fitted) for _, group in frame.groupby("h")])
    actual = frame.clust.evaluate("label", by="h", metric=fitted)
    assert_close(actual.iloc[:, :-1], expected.iloc[:, :-1])


@pytest.mark.usefixtures("all_warnings_filter")
def test_column_that_is_all_missing_in_a_group_is_excluded_from_that_group(frame):
    is_first_group = frame["h"] == 0
    frame = frame[["x", "y", "colour", "label", "h"]].assign(
        y=frame["y"].mask(is_first_group), colour=frame["colour"].mask(is_first_group)
    )
    expected = [group.drop(columns="h").clust.summary("label", "diameter") for _, group in frame.groupby("h")]
    assert_close(frame.clust.summary("label", "diameter", by="h"), pd.concat(expected))


def test_skewed_group_sizes_give_the_same_scores_as_a_loop():
    positions = np.arange(12_000)
    frame = make_mixed_frame(12_000).assign(g=np.where(positions % 4, 7, positions // 400))
    expected = [compute_silhouette(group) for _, group in frame.groupby("g")]
    assert_close(frame.clust.silhouette("label", by="g", columns=FEATURE_COLUMNS), expected)


def test_groups_of_thousands_of_rows_give_the_same_centroid_scores_as_a_loop():
    frame = make_mixed_frame(5000, missing_rate=0.05).assign(g=np.arange(5000) % 4)
    options = {"columns": FEATURE_COLUMNS}
    expected = [group.clust.calinski_harabasz("label", **options) for _, group in frame.groupby("g")]
    assert_close(frame.clust.calinski_harabasz("label", by="g", **options), expected)


TABLE_METHOD_CALLS = {
    "schema": lambda accessor, **options: accessor.schema("label", **options),
    "centroids": lambda accessor, **options: accessor.centroids("label", **options),
    "covariance": lambda accessor, **options: accessor.covariance("label", **options),
    "is_cluster": lambda accessor, **options: accessor.is_cluster("label", 2, **options),
    "contingency": lambda accessor, **options: accessor.contingency("label", "truth", **options),
    "compare": lambda accessor, **options: accessor.compare(["label", "truth"], **options),
    "explain": lambda accessor, **options: accessor.explain("label", **options),
    "importance": lambda accessor, **options: accessor.importance("label", **options),
    "vdm": lambda accessor, **options: accessor.vdm("colour", **options),
    "sweep": lambda accessor, **options: accessor.sweep([2, 3], **options),
}


@pytest.mark.parametrize("method_name", TABLE_METHOD_CALLS)
def test_grouped_tables_equal_a_loop_over_groups(frame, method_name):
    call_method = TABLE_METHOD_CALLS[method_name]
    keys = frame["h"].to_numpy()
    frame = frame[[*FEATURE_COLUMNS, "label", "truth"]].astype({"colour": "string"})
    expected = pd.concat({key: call_method(group.clust) for key, group in frame.groupby(keys)}, names=["group"])
    assert_tables_equal(call_method(frame.clust, by=keys), expected)
    assert_tables_equal(call_method(to_polars(frame).clust, by=keys), expected, ignore=["dtype"])
    empty_table = call_method(frame[:0].clust, by=keys[:0])
    assert len(empty_table) == 0
    assert empty_table.index.names == expected.index.names


def test_grouped_row_results_equal_those_of_one_group(library, frame):
    accessor = library(frame).clust
    options = {"columns": FEATURE_COLUMNS}
    positions = np.flatnonzero(frame["h"] == 1)
    group = frame.iloc[positions]
    assert_close(accessor.distances(by="h", **options)[1], group.clust.distances(**options))
    assert_close(accessor.embed(by="h", **options)[1], group.clust.embed(**options))
    assert_close(accessor.distances(frame[:50], by="h", **options)[1], group.clust.distances(group.loc[:49], **options))
    assert accessor.fit(by="h", **options)[1].features[0].spread == group.clust.fit(**options).features[0].spread
    labels = np.array(accessor.cluster(3, by="h", **options))
    assert labels[positions].tolist() == group.clust.cluster(3, **options).tolist()
    neighbors = to_column_dict(accessor.neighbors(1, by="h", **options))["neighbor"]
    assert neighbors[-len(group) :] == positions[group.clust.neighbors(1, **options)["neighbor"]].tolist()
    medoid_rows = to_column_dict(accessor.summary("label", by="h", **options))["medoid_row"]
    assert medoid_rows[3:] == positions[group.clust.summary("label", **options)["medoid_row"]].tolist()


def test_lazy_frame_is_collected_once_and_only_for_used_columns(frame):
    evaluated_names = []
    lazy_frame = to_polars(frame).lazy().with_columns(record_evaluations(name, evaluated_names) for name in "xy")
    expected = frame.clust.dunn("label", columns="x", by="h")
    assert_tables_equal(lazy_frame.clust.dunn("label", columns="x", by="h"), expected)
    assert evaluated_names == ["x"]


def test_each_gate_method_collects_a_lazy_frame_once():
    frame = to_polars(make_mixed_frame(300).assign(order_id=np.arange(300)))
    evaluated_names = []
    lazy_frame = frame.lazy().with_columns(record_evaluations("x", evaluated_names))
    with pytest.warns(fc.FrameclustWarning, match="order_id"):
        baseline = lazy_frame.clust.baseline("label")
    assert len(evaluated_names) == 1
    report = lazy_frame.clust.check(baseline=baseline)
    assert len(evaluated_names) == 2
    assert_tables_equal(report.checks, frame.clust.check(baseline=baseline).checks)
    assert_tables_equal(lazy_frame.clust.audit("label"), frame.clust.audit("label"))
    assert len(evaluated_names) == 3


def test_select_columns_does_not_mutate_the_adapter(frame):
    adapter = to_frame_input(to_polars(frame).lazy()).frame
    x_adapter = adapter.select_columns({"x"}, [])
    y_adapter = adapter.select_columns({"y"}, [])
    assert_close(x_adapter.read_column("x").values, frame["x"])
    assert_close(y_adapter.read_column("y").values, frame["y"])
    assert_close(x_adapter.select_columns({"x", "y"}, []).read_column("y").values, frame["y"])


def test_expressions_are_accepted_as_label_and_group_key(frame):
    actual = to_polars(frame).lazy().clust.dunn(pl.col("label") > 0, by=pl.col("h") + 1, columns=NUMERIC_COLUMNS)
    assert_tables_equal(actual, frame.clust.dunn(frame["label"] > 0, by=frame["h"] + 1, columns=NUMERIC_COLUMNS))


@pytest.mark.parametrize("as_index", [True, False])
@pytest.mark.parametrize("has_duplicate_index", [False, True])
@pytest.mark.parametrize("convert_labels", [lambda labels: labels, pd.Series.to_numpy, pd.Series.to_list])
def test_pandas_grouper_preserves_row_order(frame, convert_labels, has_duplicate_index, as_index):
    if has_duplicate_index:
        frame = frame.set_axis(frame.index % 7)
    expected = frame.clust.silhouette_samples("label", by="day", columns=FEATURE_COLUMNS)
    for input_frame, grouper in (
        (frame, pd.Grouper(key="day", freq="D")),
        (frame, pd.Grouper(key="day", sort=True)),
        (frame, [pd.Grouper(key="day", freq="D")]),
        (frame.set_index("day"), pd.Grouper(freq="D")),
        (frame.set_index("day"), pd.Grouper(level="day", freq="D")),
    ):
        groupby = input_frame.groupby(grouper, as_index=as_index)
        actual = groupby.clust.silhouette_samples(convert_labels(input_frame["label"]), columns=FEATURE_COLUMNS)
        assert actual.index.equals(input_frame.index)
        assert_close(actual["silhouette"], expected["silhouette"])


@pytest.mark.parametrize("keys", [pl.col("g", "h"), cs.by_name("g", "h"), [pl.col("^g$"), "h"]])
def test_multi_column_expression_expands_to_several_group_keys(frame, keys):
    frame = frame[[*FEATURE_COLUMNS, "label", "g", "h"]]
    expected = frame.clust.silhouette("label", by=["g", "h"])
    assert_tables_equal(to_polars(frame).lazy().clust.silhouette("label", by=keys), expected)
    assert_tables_equal(to_polars(frame).group_by(keys).clust.silhouette("label"), expected)


def test_source_column_of_a_derived_key_remains_a_feature(library, frame):
    frame = frame[[*NUMERIC_COLUMNS, "label"]]
    expected = [group.clust.silhouette("label") for _, group in frame.groupby(frame["x"] > 2)]
    native = library(frame)
    key = native["x"] > 2
    groupby = native.groupby(key) if isinstance(native, pd.DataFrame) else native.group_by(key)
    assert_close(to_column_dict(native.clust.silhouette("label", by=key))["silhouette"], expected)
    assert_close(to_column_dict(groupby.clust.silhouette("label"))["silhouette"], expected)


def test_column_determined_by_a_derived_key_is_excluded_from_features(library, frame):
    native = library(frame[["x", "label", "h"]])
    schema = to_column_dict(native.clust.schema("label", by=native["h"] + 1))
    assert list(schema["used"][:3]) == [True, False, False]


def test_columns_option_extends_the_groupby_column_selection(frame):
    actual = frame.groupby("h")[["x"]].clust.silhouette("label", columns=["x", "y"])
    assert_tables_equal(actual, frame.clust.silhouette("label", by="h", columns=["x", "y"]))


def test_literal_key_forms_one_group(frame):
    scores = compute_silhouette(to_polars(frame).group_by(pl.lit(1)))
    assert scores["silhouette"].to_list() == [pytest.approx(compute_silhouette(frame))]


def test_expression_accepts_null_values():
    frame = pl.DataFrame({"x": [1.0, 2, 3, -999, 8, 9], "y": [1.0, 2, 1, 7, 8, 9], "label": list("aaabbb")})
    expected = frame.with_columns(pl.col("x").replace(-999, None)).clust.silhouette("label")
    score = pl.col("label").clust.silhouette("x", "y", null_values=[-999])
    assert frame.select(score).item() == pytest.approx(expected)
