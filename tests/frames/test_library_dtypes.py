"""Every encoding that Arrow, pandas and polars have for the same values gives the same results."""

import datetime as dt
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.spatial.distance import pdist

import frameclust as fc
from tests.frames_for_tests import assert_close, to_column_dict

POSITIONS = [1, 1, 2, None, 0, 0, 0, 2, None, 1]
ARROW_VALUES = {
    "integers": pa.array([3, 9, 4]),
    "floats": pa.array([0.5, -2.25, 4.0]),
    "float16": pa.array(np.array([0.5, -2.25, 4.0], np.float16)),
    "decimal32": pa.array([Decimal("0.5"), Decimal("-2.25"), Decimal(4)], pa.decimal32(5, 2)),
    "booleans": pa.array([True, False, True]),
    "text": pa.array(["b", "a longer text than twelve bytes", "c"]),
    "timestamps": pa.array([dt.datetime(2024, 1, day) for day in (3, 9, 4)]),
    "vectors": pa.array([[1.0, 2.0], [0.0, 5.0], [3.0, 3.0]]),
    "tags": pa.array([["a"], ["a", "b"], []]),
}


def encode_runs(array):
    """Return `array` run-end encoded, as a slice that starts and ends inside a run."""
    run_starts = [index for index in range(len(POSITIONS)) if index == 0 or POSITIONS[index] != POSITIONS[index - 1]]
    run_ends = np.array([*run_starts[1:], len(POSITIONS) + 2]) + 3
    return pa.RunEndEncodedArray.from_arrays(run_ends, array.take(run_starts)).slice(3, len(POSITIONS))


def encode_views(array):
    if pa.types.is_list(array.type):
        return pa.array(array.to_pylist(), pa.list_view(array.type.value_type))
    return array.cast(pa.string_view()) if pa.types.is_string(array.type) else array


def encode_extension(array):
    return pa.opaque(array.type, "type", "vendor").wrap_array(array)


def compute_distances(frame, **options):
    return fc.clust(frame).distances(form="condensed", **options)


def build_table(array):
    return pa.table({"x": np.sin(np.arange(len(array))), "value": array})


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("encode", [encode_runs, encode_views, encode_extension])
@pytest.mark.parametrize("name", ARROW_VALUES)
def test_arrow_encoding_gives_the_results_of_the_plain_array(name, encode):
    plain = ARROW_VALUES[name].take(pa.array(POSITIONS))
    encoded = encode(plain)
    expected_table = build_table(plain)
    expected_summary = to_column_dict(fc.clust(expected_table).summary("value", ["rows"]))
    for array in (encoded, pa.chunked_array([encoded[:1], encoded[1:1], encoded[1:5], encoded[5:]])):
        table = build_table(array)
        assert fc.clust(table).fit().kinds == fc.clust(expected_table).fit().kinds
        assert_close(compute_distances(table), compute_distances(expected_table))
        assert to_column_dict(fc.clust(table).summary("value", ["rows"])) == expected_summary
        assert len(fc.clust(table[:0]).schema()) == 2
    pandas_frame = pd.DataFrame({"x": expected_table["x"], "value": pd.arrays.ArrowExtensionArray(encoded)})
    assert pandas_frame.clust.summary("value", ["rows"])["rows"].tolist() == expected_summary["rows"]


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("value_type", [pa.string(), pa.string_view(), pa.binary_view()])
def test_chunk_dictionaries_may_differ_and_contain_nulls_and_duplicates(value_type, is_ordered):
    def build_chunk(indices, dictionary):
        indices = pa.array(indices, pa.int8())
        return pa.DictionaryArray.from_arrays(indices, pa.array(dictionary, value_type), ordered=is_ordered)

    chunks = [build_chunk([0, 1, 2, None], ["s", None, "m"]), build_chunk([2, 1, 0], ["m", "m", "l"])]
    values = pd.Categorical(["s", None, "m", None, "l", "m", "m"], ["s", "m", "l"], ordered=is_ordered)
    expected = compute_distances(pd.DataFrame({"x": np.sin(np.arange(7)), "value": values}), metric="gower")
    assert_close(compute_distances(build_table(pa.chunked_array(chunks)), metric="gower"), expected)


def test_chunk_dictionaries_may_together_exceed_their_index_type():
    frames = [pd.DataFrame({"x": 1.5, "shop": pd.Categorical([f"{town}{n}" for n in range(100)])}) for town in "abc"]
    table = pa.concat_tables(map(pa.table, frames))
    assert fc.clust(table).summary("shop", ["rows"])["rows"].to_pylist() == [1] * 300


@pytest.mark.parametrize(
    "values",
    [
        pd.period_range("2024-01", periods=3, freq="M")[[0, 2, 1, 0]],
        pd.cut([1, 9, 5, 1], 3),
        [uuid.UUID(int=number) for number in (7, 2, 7, 2)],
    ],
    ids=["period", "cut", "uuid"],
)
@pytest.mark.usefixtures("all_warnings_filter")
def test_extension_type_from_pandas_gives_the_results_of_pandas(values):
    frame = pd.DataFrame({"x": [0.5, 3, 1, 2], "value": values})
    for converted in (pa.table(frame), pl.from_arrow(pa.table(frame))):
        assert fc.clust(converted).silhouette("value") == pytest.approx(frame.clust.silhouette("value"))
        assert len(fc.clust(converted).centroids("value")) == frame["value"].nunique()
    assert_close(compute_distances(pa.table(frame)), compute_distances(frame))


def test_canonical_extension_types_have_their_logical_kinds():
    table = pa.table(
        {
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(16.0).reshape(4, 2, 2)),
            "flag": pa.bool8().wrap_array(pa.array([0, 1, 2, 0], pa.int8())),
        }
    )
    plain_table = pa.table({"tensor": np.arange(16.0).reshape(4, 4).tolist(), "flag": [False, True, True, False]})
    assert_close(compute_distances(table), compute_distances(plain_table))


@pytest.mark.usefixtures("excluded_rows_warning_filter")
@pytest.mark.parametrize(("subtype", "dense_dtype"), [(int, "Int64"), (bool, "boolean"), (float, "Float64")])
def test_sparse_column_keeps_missing_values(subtype, dense_dtype):
    values = [1, np.nan, 0, 1, np.nan, 0]
    sparse = pd.DataFrame({"x": np.sin(range(6)), "value": pd.Series(values).astype(pd.SparseDtype(subtype, np.nan))})
    dense = sparse.assign(value=pd.Series(values).astype(dense_dtype))
    assert_close(compute_distances(sparse), compute_distances(dense))
    assert sparse.clust.silhouette("value") == pytest.approx(dense.clust.silhouette("value"))


@pytest.mark.parametrize("offset", [10**19, -(10**19), 10**30])
@pytest.mark.parametrize("step", [1, Decimal("0.25")])
def test_large_exact_numbers_keep_their_differences(offset, step):
    steps = [0, 1, 5, 12]
    values = [Decimal(f"{offset * 100 + int(count * step * 100)}E-2") for count in steps]
    frames = [
        pd.DataFrame({"value": values}),
        pl.DataFrame({"value": values}),
        pa.table({"value": pa.array(values, pa.decimal256(76, 2))}),
    ]
    if step == 1:
        integers = list(map(int, values))
        frames += [pd.DataFrame({"value": integers}), pl.DataFrame({"value": pl.Series(integers, dtype=pl.Int128)})]
    for frame in frames:
        distances = compute_distances(frame, metric="euclidean", columns="value")
        assert_close(distances, pdist(np.c_[steps]) * float(step))


def test_128_bit_integers_do_not_wrap_and_form_vectors():
    extremes = pl.DataFrame({"value": pl.Series([-(2**127), 0, 2**127 - 1], dtype=pl.Int128)})
    assert_close(compute_distances(extremes, metric="euclidean"), [2.0**127, 2.0**128, 2.0**127])
    vectors = pl.DataFrame({"value": pl.Series([[0, 0], [3, 4]], dtype=pl.List(pl.Int128))})
    assert_close(compute_distances(vectors, metric="euclidean"), [5])


def test_full_range_of_nanosecond_timestamps_does_not_overflow():
    limits = [pd.Timestamp.min + pd.Timedelta("1ms"), pd.Timestamp.max - pd.Timedelta("1ms")]
    centroids = pd.DataFrame({"at": limits}).clust.centroids([0, 1])
    assert (centroids["at"] - pd.Series(limits)).abs().max() < pd.Timedelta("10us")


@pytest.mark.parametrize(
    "names",
    [
        pd.Index(["a", np.nan]),
        pd.Index([1.0, np.nan]),
        pd.Index([1, None], dtype="Int64"),
        pd.MultiIndex.from_tuples([("a", 1.0), ("a", np.nan)]),
    ],
    ids=["str", "float", "nullable", "multiindex"],
)
def test_missing_column_name_is_matched_like_any_other(names, tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 2))
    fitted = pd.DataFrame(values, columns=names).clust.fit()
    fitted.save(tmp_path / "metric.json")
    reordered = pd.DataFrame(values, columns=names.copy(deep=True)).iloc[:, ::-1]
    assert len(reordered.clust.schema()) == 2
    assert len(reordered.clust.explain([0, 1] * 15)) == 4
    assert reordered.clust.centroids([0, 1] * 15).shape == (2, 2)
    for metric in (fitted, fc.load(tmp_path / "metric.json"), pickle.loads(pickle.dumps(fitted))):
        assert_close(compute_distances(reordered, metric=metric), compute_distances(pd.DataFrame(values)))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 0, 2]])
def test_datetimes_beside_dates_keep_their_time(order):
    cells = np.array([dt.date(2025, 3, 1), dt.datetime(2025, 3, 1, 6), pd.Timestamp("2025-03-02 01:00")])
    distances = compute_distances(pd.DataFrame({"at": cells[order]}), metric="euclidean")
    assert_close(distances, pdist(np.c_[[0, 6, 25]][order]) * 3600)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([dt.datetime(2025, 3, 1), 45717, None], "'at' holds the number 45717"),
        ([45717.5, dt.date(2025, 3, 1), None], "'at' holds the number 45717.5"),
        ([dt.time(9), 0, dt.time(10)], "'at' holds the number 0"),
        ([dt.timedelta(hours=9), 2, None], "'at' holds the number 2"),
        ([dt.datetime(2025, 3, 1), dt.datetime(2025, 3, 1, tzinfo=dt.UTC), None], "'at'.*without a time zone"),
    ],
)
def test_temporal_cells_without_a_common_unit_are_rejected(cells, message):
    frame = pd.DataFrame({"x": [0.5, 1, 3], "at": pd.Series(cells, dtype=object)})
    with pytest.raises(fc.FrameclustError, match=message):
        frame.clust.distances()
    assert frame.clust.fit(exclude="at").columns == ["x"]


def test_datetimes_on_excel_day_zero_are_times_of_day(library):
    times = [dt.time(23, 30), dt.time(0, 15), None, dt.time(12)]
    cells = [time and dt.datetime.combine(dt.date(1899, 12, 31), time) for time in times]
    frame = pd.DataFrame({"x": [0.5, 1, 2, 4], "at": times})
    excel_frame = library(frame.assign(at=pd.to_datetime(cells)))
    assert_close(compute_distances(excel_frame), compute_distances(frame))
    assert_close(compute_distances(excel_frame, metric=frame.clust.fit()), compute_distances(frame))
