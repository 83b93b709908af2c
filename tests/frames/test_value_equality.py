"""Equal values match across dtypes and libraries, and subset are matched by their labels."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import frameclust as fc
from tests.frames.test_kinds import make_frame
from tests.frames_for_tests import NUMERIC_COLUMNS, assert_close, assert_tables_equal, make_mixed_frame, to_polars

STEPS = [1, 2, 2, 5]
NAIVE_DATETIMES = [datetime(2024, 3, day) for day in STEPS]
AWARE_DATETIMES = [timestamp.replace(tzinfo=UTC) for timestamp in NAIVE_DATETIMES]
DURATIONS = [timedelta(minutes=step) for step in STEPS]
TIMES = [time(step, 30) for step in STEPS]
TENTHS = [Decimal(step) / 10 for step in STEPS]

# The columns of one list have the same four values in different dtypes.
EQUIVALENT_COLUMNS = {
    "naive": [
        *(pd.Series(NAIVE_DATETIMES, dtype=f"datetime64[{unit}]") for unit in ("s", "ns")),
        pd.Series([timestamp.date() for timestamp in NAIVE_DATETIMES]),
        pl.Series(NAIVE_DATETIMES, dtype=pl.Datetime("ms")),
        pl.Series(NAIVE_DATETIMES).cast(pl.Date),
        pa.array([date(2024, 3, day) for day in STEPS], pa.date64()),
    ],
    "aware": [
        pd.Series(AWARE_DATETIMES),
        pd.Series(AWARE_DATETIMES).dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"),
        pl.Series(AWARE_DATETIMES).dt.convert_time_zone("America/Lima"),
        pa.array(AWARE_DATETIMES, pa.timestamp("s", "+05:30")),
    ],
    "durations": [
        *(pd.Series(DURATIONS, dtype=dtype) for dtype in ("timedelta64[s]", "timedelta64[ns]", object)),
        pl.Series(DURATIONS, dtype=pl.Duration("ms")),
    ],
    "times": [pd.Series(TIMES), pl.Series(TIMES), pa.array(TIMES, pa.time32("s"))],
    "fractions": [
        pd.Series(STEPS) / 10,
        pd.Series(TENTHS),
        pl.Series(TENTHS, dtype=pl.Decimal(9, 4)),
        pa.array(TENTHS, pa.decimal128(3, 1)),
    ],
    "integers": [
        *(pd.Series(STEPS, dtype=dtype) for dtype in (float, "Int8", object, "category")),
        pl.Series(STEPS, dtype=pl.UInt8),
        pl.Series(STEPS).cast(pl.Decimal(9, 2)),
    ],
}


@pytest.mark.parametrize("kind", ["nominal", "ordinal", "continuous"])
@pytest.mark.parametrize("value_type", EQUIVALENT_COLUMNS)
def test_equal_values_match_across_dtypes_and_saved_fits(tmp_path, value_type, kind):
    frames = list(map(make_frame, EQUIVALENT_COLUMNS[value_type]))
    options = {"kinds": {"c": kind}}
    for frame in frames:
        accessor = fc.clust(frame)
        accessor.fit(**options).save(tmp_path / "fit.json")
        fitted = fc.load(tmp_path / "fit.json")
        for other_frame in frames:
            assert_close(accessor.distances(other_frame, **options), accessor.distances(frame, **options))
            assert_close(accessor.distances(other_frame, metric=fitted), accessor.distances(**options))
            assert_close(fc.clust(other_frame).embed(metric=fitted), accessor.embed(metric=fitted))


@pytest.mark.parametrize("value_type", EQUIVALENT_COLUMNS)
def test_equal_group_keys_match_across_two_frames(value_type):
    for first in EQUIVALENT_COLUMNS[value_type]:
        for second in EQUIVALENT_COLUMNS[value_type]:
            matrix_by_key = fc.clust(make_frame(first, x=STEPS)).distances(make_frame(second, x=STEPS), by="c")
            assert [matrix.shape for matrix in matrix_by_key.values()] == [(1, 1), (2, 2), (1, 1)]


@pytest.mark.parametrize("kind", ["nominal", "continuous"])
def test_comparing_naive_and_aware_datetimes_raises(library, tmp_path, kind):
    naive, aware = (library(pd.DataFrame({"c": values})) for values in (NAIVE_DATETIMES, AWARE_DATETIMES))
    for first, second in ((naive, aware), (aware, naive)):
        first.clust.fit(kinds={"c": kind}).save(tmp_path / "fit.json")
        with pytest.raises(fc.FrameclustError, match=r"'c'.*time zone.*fitted"):
            second.clust.distances(metric=fc.load(tmp_path / "fit.json"))
        with pytest.raises(fc.FrameclustError, match=r"'c'.*time zone"):
            first.clust.distances(second, kinds={"c": kind})


def test_precomputed_matrix_is_aligned_by_row_labels():
    frame = make_mixed_frame().set_axis([f"row {position}" for position in range(60)])
    matrix = fc.Precomputed(frame.clust.distances(form="frame", metric="euclidean", columns=NUMERIC_COLUMNS))
    for subset in (frame, frame.sort_values("x"), frame[frame["x"] > 0]):
        expected = subset.clust.silhouette_samples("label", metric="euclidean", columns=NUMERIC_COLUMNS)
        assert_tables_equal(subset.clust.silhouette_samples("label", metric=matrix), expected)
    for subset in (frame.reset_index(drop=True), to_polars(frame)):
        with pytest.raises(fc.FrameclustError, match=r"row labels.*to_numpy"):
            subset.clust.silhouette("label", metric=matrix)


def test_precomputed_matrix_supports_by_option_but_not_expressions():
    frame = make_mixed_frame().assign(g=np.arange(60) % 2)
    matrix = fc.Precomputed(frame.clust.distances(metric="euclidean", columns=NUMERIC_COLUMNS))
    expected = frame.clust.silhouette("label", by="g", metric="euclidean", columns=NUMERIC_COLUMNS)
    assert_tables_equal(frame.clust.silhouette("label", by="g", metric=matrix), expected)
    with pytest.raises(fc.FrameclustError, match="by="):
        to_polars(frame).group_by("g").agg(pl.col("label").clust.silhouette("x", metric=matrix))


class OneShotStream:
    """An Arrow stream of `frame` that can be consumed only once, like a database query result."""

    def __init__(self, frame):
        self.reader = pa.table(frame).to_reader(max_chunksize=25)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def test_arrow_stream_is_accepted_as_a_frame():
    frame = make_mixed_frame()
    accessor = fc.clust(OneShotStream(frame))
    assert accessor.silhouette("label") == frame.clust.silhouette("label")
    assert_tables_equal(accessor.summary("label"), frame.clust.summary("label"))
    assert_close(frame.clust.distances(OneShotStream(frame)), frame.clust.distances(frame))
    with pytest.raises(fc.FrameclustError, match="Series"):
        fc.clust(pl.Series([1, 2]))


def test_category_orders_of_chunks_are_merged_and_conflicts_raise():
    def make_chunked_accessor(*orders):
        """Return the accessor of a table with one ordered dictionary chunk for each category list in `orders`."""
        chunks = [pa.DictionaryArray.from_arrays(range(len(order)), order, ordered=True) for order in orders]
        return fc.clust(pa.table({"c": pa.chunked_array(chunks)}))

    assert make_chunked_accessor(["lo", "hi"], ["lo", "mid", "hi"]).distances(metric="l1")[0].tolist() == [
        0,
        2,
        0,
        1,
        2,
    ]
    with pytest.raises(fc.FrameclustError, match="one order of its categories"):
        make_chunked_accessor(["lo", "hi"], ["hi", "lo"]).distances()
