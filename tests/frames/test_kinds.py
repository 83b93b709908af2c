"""The kind that is inferred for map_steps dtype, and how `kinds=` overrides it."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import frameclust as fc
from tests.frames_for_tests import assert_close, to_column_dict

STEPS = [1, 2, None, 5]  # every continuous column below has these values, up to a unit and an origin


def map_steps(convert):
    """Apply `convert` to each non-missing value of `STEPS`."""
    return [None if step is None else convert(step) for step in STEPS]


DATETIMES = map_steps(lambda step: datetime(2024, 1, 1, 0, 0, step))
DURATIONS = map_steps(lambda step: timedelta(seconds=step))
TIMES = map_steps(lambda step: time(0, 0, step))
DECIMALS = map_steps(Decimal)
CONTINUOUS_COLUMNS = [
    *(
        pd.Series(STEPS, dtype=dtype)
        for dtype in ("float32", "Int8", "UInt64", "Float64", "int64[pyarrow]", "Sparse[float]", object)
    ),
    *(
        pd.Series(values, dtype=object)
        for values in (
            DATETIMES,
            DURATIONS,
            TIMES,
            DECIMALS,
            map_steps(lambda step: 10**30 + step),
            [1, 2.0, pd.NaT, Decimal(5)],
        )
    ),
    pd.Series(map_steps(lambda step: 2**62 + step), dtype="Int64"),
    pd.Series(np.array([1, 2, np.nan, 5], ">f8")),
    pd.Series(DATETIMES, dtype="datetime64[ns]"),
    pd.Series(DATETIMES).dt.tz_localize("Europe/Oslo"),
    pd.Series(DATETIMES).dt.to_period("s"),
    pd.Series(DURATIONS),
    *(pl.Series(STEPS, dtype=dtype) for dtype in (pl.Float32, pl.UInt8, pl.Int128)),
    *(pl.Series(values) for values in (DATETIMES, DURATIONS, TIMES, DECIMALS, [1.0, 2.0, float("nan"), 5.0])),
    pl.concat([pl.Series([1, 2]), pl.Series([None, 5])], rechunk=False),
    *(pa.array(STEPS, arrow_type) for arrow_type in (pa.time32("s"), pa.duration("s"), pa.timestamp("s", "UTC"))),
]
STRINGS = ["b", "a", None, "b"]
NOMINAL_COLUMNS = [
    *(pd.Series(STRINGS, dtype=dtype) for dtype in (object, "string", "category", pd.ArrowDtype(pa.string()))),
    *(pd.Series([True, False, None, True], dtype=dtype) for dtype in (object, "boolean")),
    pd.Series([1, "a", None, "1"]),
    pd.Series([7, 3, None, 7], dtype="Int64").astype("category"),
    *(pl.Series(STRINGS, dtype=dtype) for dtype in (pl.String, pl.Categorical)),
    pl.Series([True, False, None, True]),
    pa.chunked_array([pa.array(STRINGS[:2]).dictionary_encode(), pa.array(STRINGS[2:]).dictionary_encode()]),
]
ORDERED_DICTIONARY = pa.DictionaryArray.from_arrays([0, 1, None, 4], list("zyxwv"), ordered=True)
ORDINAL_COLUMNS = [
    pd.Series(pd.Categorical(["z", "y", None, "v"], list("zyxwv"), ordered=True)),
    pd.cut(pd.Series(STEPS, dtype=float), range(6)),
    pd.Series(pd.arrays.ArrowExtensionArray(ORDERED_DICTIONARY)),
    pl.Series(["z", "y", None, "v"], dtype=pl.Enum(list("zyxwv"))),
    ORDERED_DICTIONARY,
]
LISTS = map_steps(lambda step: [0.6 * step, 0.8 * step])
VECTOR_COLUMNS = [
    pd.Series(LISTS),
    pd.Series(map_steps(lambda step: np.array([0, step]))),
    pl.Series(LISTS),
    pl.Series(LISTS, dtype=pl.Array(pl.Float64, 2)),
]
UNSUPPORTED_COLUMNS = [
    pd.Series([1j, 2j, 3j, 4j]),
    pd.Series([[1], [1, 2], [3], [4]]),
    pd.Series([{"a": 1}] * 4),
    pd.Series([["a"], "b", 3, None]),
    pd.Series(pd.interval_range(0, 4)),
    pl.Series([b"a"] * 4),
    pl.Series([{"a": 1}] * 4),
    pl.Series([object()] * 4),
]


def make_frame(column, **other_columns):
    """Return a frame in the library of `column`, with it as column "c" and with `other_columns`."""
    columns = {"c": column, **other_columns}
    if isinstance(column, pd.Series):
        return pd.DataFrame(columns)
    if isinstance(column, pl.Series):
        return pl.DataFrame(columns)
    return pa.table(columns)


def replace_missing_with_none(values):
    # `pd.isna` returns an array for a list, so compare its result by identity.
    return [None if pd.isna(value) is True else value for value in values]


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize(
    ("kind", "column"),
    [
        (kind, column)
        for kind, columns in {
            "continuous": CONTINUOUS_COLUMNS,
            "ordinal": ORDINAL_COLUMNS,
            "vector": VECTOR_COLUMNS,
        }.items()
        for column in columns
    ],
)
def test_ordered_dtypes_give_their_kind_and_exact_differences(kind, column):
    accessor = fc.clust(make_frame(column))
    schema = to_column_dict(accessor.schema(metric="nan_euclidean"))  # the default metric makes times cyclic
    assert schema["kind"] == [kind]
    assert schema["missing"] == [1]
    assert schema["distinct"] == [3]
    assert_close(accessor.distances(metric="nan_euclidean")[0], [0, 1, np.nan, 4])
    scaled = accessor.distances(metric=accessor.fit(metric=fc.Minkowski(scale="sd")))
    assert_close(scaled[0], np.array([0, 1, np.nan, 4]) / np.std([1, 2, 5], ddof=1))


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("column", NOMINAL_COLUMNS)
def test_unordered_dtypes_are_nominal(column):
    assert to_column_dict(fc.clust(make_frame(column)).schema())["kind"] == ["nominal"]
    assert_close(fc.clust(make_frame(column)).distances()[0], [0, 0.5, np.nan, 0])


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize(
    "column",
    [
        *CONTINUOUS_COLUMNS,
        *NOMINAL_COLUMNS,
        *ORDINAL_COLUMNS,
        pl.Series(map_steps(lambda step: {"a": step})),
        pl.Series(LISTS),
    ],
)
def test_group_key_values_round_trip_for_every_dtype(column):
    values = replace_missing_with_none(column.to_pylist() if hasattr(column, "to_pylist") else column.to_list())
    table = to_column_dict(fc.clust(make_frame(column, k=[0] * 4)).evaluate("k", truth="k", indices="rand", by="c"))
    keys = replace_missing_with_none(table["c"])  # polars groups NaN separately from null
    assert keys[-1] is None
    assert [values.count(key) for key in keys] == table["rows"]


@pytest.mark.parametrize("column", UNSUPPORTED_COLUMNS)
def test_unsupported_dtype_is_excluded_and_raises_if_selected(column):
    accessor = fc.clust(make_frame(column, x=[1.0, 2, 3, 4]))
    with pytest.warns(fc.FrameclustWarning, match="'c'.*not supported"):
        assert accessor.distances(metric="euclidean")[0, 3] == 3
    with pytest.raises(fc.FrameclustError, match=r"'c'.*unsupported dtype"):
        accessor.distances(columns=["c", "x"])


def test_date_distances_are_in_seconds(library):
    frame = library(pd.DataFrame({"d": [date(1, 1, 1), date(1, 1, 2), date(9999, 1, 1)]}))
    assert frame.clust.distances(metric="l1")[0, 1] == 86_400


def test_column_that_varies_only_by_rounding_error_is_constant():
    frame = pd.DataFrame({"x": [0, 1, 2], "noise": [0.3, 0.1 + 0.2, 0.3], "single": np.float32([1, 1 + 1e-7, 1])})
    assert_close(frame.clust.distances(), frame[["x"]].clust.distances())


def test_kinds_option_overrides_the_inferred_kind(library):
    accessor = library(pd.DataFrame({"zip": [10, 20, 50], "size": list("SLM"), "flag": [True, False, True]})).clust

    def compute_first_row_distances(name, kind):
        return accessor.distances(columns=name, kinds={name: kind}, metric="gower")[0].tolist()

    assert compute_first_row_distances("zip", "nominal") == [0, 1, 1]
    assert compute_first_row_distances("zip", "ordinal") == [0, 0.5, 1]
    assert compute_first_row_distances("size", ["S", "M", "L"]) == [0, 1, 0.5]
    assert compute_first_row_distances("flag", "continuous") == [0, 1, 0]
    for kind, message in (
        (["S", "M"], "'L'"),
        ("ordinal", "List its levels"),
        ("continuous", "Convert"),
        ("nomnal", "'nominal'"),
        ({"S", "M", "L"}, "a list of levels"),
    ):
        with pytest.raises(fc.FrameclustError, match=message):
            compute_first_row_distances("size", kind)
