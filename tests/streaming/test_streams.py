"""A source that is read in batches gives the in-memory result, however its rows are split."""

from itertools import count, pairwise

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import frameclust as fc
from tests.dask.test_reading import COLUMNS, capture_outcome
from tests.frames_for_tests import (
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    get_metric_options,
    make_mixed_frame,
    to_polars,
)

pytestmark = pytest.mark.usefixtures("small_buffer")


def split_randomly(frame, seed):
    """Split the pandas or polars `frame` into 6 random slices, of which the first and another one are empty."""
    starts = np.sort(np.random.default_rng(seed).integers(0, len(frame), 4)).tolist()
    return [frame[start:stop] for start, stop in pairwise([0, 0, starts[0], *starts[:3], len(frame)])]


def make_lazy_frame(get_frame):
    """Return a LazyFrame that calls `get_frame(pass_index)` in each pass, and the counter of its passes."""
    pass_counter = count()

    def read_batches(names, *_):
        frame = get_frame(next(pass_counter))
        yield from split_randomly(frame.select(names or frame.columns), 0)

    return register_io_source(read_batches, schema=get_frame(0).schema), pass_counter


def write_files(frame, directory, seed):
    for index, part in enumerate(split_randomly(frame, seed)):
        part.to_parquet(directory / f"{index}.parquet", row_group_size=70)
    return directory


@pytest.fixture
def frame():
    """Rows with missing values, weights `w` and group keys `g`. The values of `shape` appear one after another."""
    frame = make_mixed_frame(700, missing_rate=0.05).sort_values("shape", ignore_index=True)
    return frame.assign(w=frame.index % 3, g=np.minimum(frame.index % 11, 3))


METHODS = {
    "schema": lambda clust, **options: clust.schema("label", **options),
    "centroids": lambda clust, **options: clust.centroids("label", **options),
    "covariance": lambda clust, **options: clust.covariance("label", **options),
    "explain": lambda clust, **options: clust.explain("label", **options),
    "contingency": lambda clust, **options: clust.contingency("label", "truth", **options),
    "centroid indices": lambda clust, **options: clust.evaluate(
        "label", indices=["calinski_harabasz", "davies_bouldin"], row_weights="w", **options
    ),
    "cosine silhouettes": lambda clust, **options: clust.silhouette_samples(
        "label", **get_metric_options("cosine"), **options
    ),
    "all pairs": lambda clust, **options: clust.summary("label", **options),
    "neighbors": lambda clust, **options: clust.neighbors(1, **options),
}


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("options", [{}, {"by": "g"}], ids=["ungrouped", "grouped"])
@pytest.mark.parametrize("method_name", METHODS)
def test_result_is_independent_of_files_and_batches(tmp_path, frame, method_name, options):
    call_method = METHODS[method_name]
    seed = len(method_name) + len(options)
    polars_frame = to_polars(frame)
    expected = call_method(polars_frame.clust, **options)
    assert_tables_equal(call_method(fc.clust(write_files(frame, tmp_path, seed)), **options), expected, ["dtype"])
    lazy_frame = pl.concat(part.lazy() for part in split_randomly(polars_frame, seed))
    actual = call_method(lazy_frame.clust, **options)
    assert_tables_equal(actual, expected)
    assert actual.schema == expected.schema


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize(
    "open_source",
    [
        ds.dataset,
        lambda path: ds.dataset(path).filter(ds.field("label") >= 0),
        lambda path: duckdb.read_parquet(f"{path}/*.parquet"),
    ],
    ids=["dataset", "filtered dataset", "relation"],
)
def test_arrow_source_gives_arrow_results(tmp_path, frame, open_source):
    frame = frame.drop(columns="size").rename(columns={"x": 'the "x", 1'})
    actual = fc.clust(open_source(write_files(frame, tmp_path, 0))).centroids("label")
    assert isinstance(actual, pa.Table)
    assert_tables_equal(actual, frame.clust.centroids("label"))


@pytest.mark.parametrize("column_name", COLUMNS)
def test_column_inference_uses_all_batches(tmp_path, monkeypatch, column_name):
    monkeypatch.setattr("frameclust.execution.partitioned.frame._MAX_SUMMARY_VALUES", 40)
    monkeypatch.setattr("frameclust.execution.partitioned.value_summary._NUMBER_SAMPLE_ROWS", 40)
    frame = make_mixed_frame(500)[["x", "truth"]].assign(**{column_name: COLUMNS[column_name]})
    frame.to_parquet(tmp_path / "rows.parquet")

    def describe_columns(clust):
        return clust.centroids("truth"), clust.schema("truth").select("kind", "used", "missing")

    expected, expected_messages = capture_outcome(describe_columns, pl.from_pandas(frame))
    source = pl.from_pandas(frame).lazy() if len(column_name) % 2 else tmp_path / "rows.parquet"
    actual, actual_messages = capture_outcome(describe_columns, source)
    assert actual_messages == expected_messages
    for actual_table, expected_table in zip(actual or (), expected or (), strict=True):
        assert_tables_equal(actual_table, expected_table, ["vectors"])


@pytest.mark.usefixtures("all_warnings_filter")
def test_sampling_weights_are_scaled_within_each_streamed_group(frame):
    polars_frame = to_polars(frame.assign(w=(frame["w"] + 0.5) * (frame["g"] + 1)))
    call_method = METHODS["centroid indices"]
    assert_tables_equal(call_method(polars_frame.lazy().clust, by="g"), call_method(polars_frame.clust, by="g"))


def test_distinct_counts_of_truncated_summaries_are_exact(monkeypatch):
    monkeypatch.setattr("frameclust.execution.partitioned.frame._MAX_SUMMARY_VALUES", 40)
    indices = np.arange(3000)
    frame = pl.DataFrame(
        {"x": np.where(indices % 7, indices % 901 / 2, np.nan), "text": [f"w{i % 803}" for i in indices]}
    )
    assert frame.lazy().clust.schema()["distinct"].to_list() == [901, 803]


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("options", [{}, {"by": "g"}], ids=["ungrouped", "grouped"])
def test_row_order_may_change_between_passes(frame, options):
    polars_frame = to_polars(frame)
    lazy_frame, pass_counter = make_lazy_frame(lambda seed: polars_frame.sample(fraction=1, shuffle=True, seed=seed))
    call_method = METHODS["centroid indices"]
    assert_tables_equal(call_method(lazy_frame.clust, **options), call_method(polars_frame.clust, **options))
    assert next(pass_counter) > 1


@pytest.mark.parametrize(
    ("change_frame", "message"),
    [
        (lambda frame: frame.head(600), "read 600 rows, but the first read 700"),
        (lambda frame: frame.with_columns(colour=pl.lit("pink")), "'colour' has values that the first pass"),
    ],
)
def test_rows_that_change_between_passes_raise(frame, change_frame, message):
    polars_frame = to_polars(frame)
    lazy_frame, _ = make_lazy_frame(lambda pass_index: change_frame(polars_frame) if pass_index else polars_frame)
    with pytest.raises(fc.FrameclustError, match=message):
        lazy_frame.clust.calinski_harabasz("label")


def test_small_source_is_read_once(monkeypatch, frame):
    monkeypatch.undo()
    lazy_frame, pass_counter = make_lazy_frame(lambda _: to_polars(frame))
    assert_close(lazy_frame.clust.calinski_harabasz("label"), frame.clust.calinski_harabasz("label"))
    assert next(pass_counter) == 1


@pytest.mark.usefixtures("all_warnings_filter")
def test_expressions_and_arrays_serve_as_labels(frame):
    polars_frame = to_polars(frame)
    for label in (pl.col("w") > 0, frame["label"].to_numpy()):
        for by in (pl.col("g") > 1, pl.col("g", "w")):
            expected = polars_frame.clust.calinski_harabasz(label, by=by, columns=["x", "g"])
            assert_tables_equal(polars_frame.lazy().clust.calinski_harabasz(label, by=by, columns=["x", "g"]), expected)


def test_model_and_predictions_match_memory(tmp_path, frame):
    directory = write_files(frame, tmp_path, 1)
    expected = to_polars(frame).clust.model(3)
    actual = fc.clust(directory).model(3)
    assert_tables_equal(actual.centers, expected.centers)
    assert actual.labels.to_list() == expected.labels.to_list() == expected.predict(directory).to_list()
    expected_models = to_polars(frame).clust.model(2, by="g")
    for key, group_model in fc.clust(directory).model(2, by="g").items():
        assert group_model.labels.to_list() == expected_models[key].labels.to_list()


def test_method_that_collects_raises_if_the_rows_cannot_fit(monkeypatch):
    monkeypatch.undo()
    frame = to_polars(make_mixed_frame(30_000))
    expected = frame.clust.silhouette("label", metric="sqeuclidean", columns=NUMERIC_COLUMNS)
    with fc.config(memory="1MB"):
        assert_close(frame.lazy().clust.silhouette("label", metric="sqeuclidean", columns=NUMERIC_COLUMNS), expected)
        for call_method in (lambda clust: clust.embed(), lambda clust: clust.dunn("label")):
            with pytest.raises(fc.FrameclustError, match=r"cannot read its source in batches.*columns="):
                call_method(frame.lazy().clust)


def test_empty_source_raises(tmp_path, frame):
    frame[:0].to_parquet(tmp_path / "empty.parquet")
    for source in (tmp_path, to_polars(frame[:0]).lazy()):
        with pytest.raises(fc.FrameclustError, match="no rows"):
            fc.clust(source).calinski_harabasz("label")


def test_ordered_categories_are_merged_across_files(tmp_path):
    levels = ["low", "medium", "high"]
    parts = [pd.DataFrame({"size": pd.Categorical(used * 3000, used, ordered=True)}) for used in (levels[::2], levels)]
    for index, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{index}.parquet")
    assert list(fc.clust(tmp_path).fit().get_feature("size").categories) == levels


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("by", ["key", pl.col("key").cast(pl.Float32) * 2, ["key", "truth"]], ids=str)
def test_nan_and_null_keys_are_different_groups(frame, by):
    keys = pl.Series([0.5, None, -0.0, 0.0] * 150 + [np.nan, None] * 50)
    polars_frame = to_polars(frame[["x", "label", "truth"]]).with_columns(key=keys)
    expected = polars_frame.clust.centroids("label", by=by)
    assert expected["key"].is_nan().any()
    assert expected["key"].has_nulls()
    assert_frame_equal(polars_frame.lazy().clust.centroids("label", by=by), expected, rel_tol=1e-9)


@pytest.mark.parametrize("key_step", [3, -(10**12)])
def test_integer_keys_that_appear_late_form_the_same_groups(tmp_path, frame, key_step):
    frame = frame.assign(g=pd.array(frame.index // 100 * key_step, "Int64"))
    frame.loc[::50, "g"] = None
    options = {"by": "g", "columns": NUMERIC_COLUMNS}
    actual = fc.clust(write_files(frame, tmp_path, 0)).centroids("label", **options)
    assert_tables_equal(actual, to_polars(frame).clust.centroids("label", **options))
