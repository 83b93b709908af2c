"""Property tests on small pandas and polars frames of every dtype, with missing values and ties."""

import datetime as dt
import warnings
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

import frameclust as fc
from tests.frames_for_tests import assert_close, to_column_dict

CATEGORIES = ["low", "mid", "high"]
SMALL_INTEGERS = st.integers(-3, 3)
# (strategy for the values, pandas dtype, polars dtype)
DTYPES = [
    (st.sampled_from([0.0, 0.25, -1.5, 3.0, 1e6]), "float64", pl.Float64),
    (SMALL_INTEGERS.map(float), "float32", pl.Float32),
    (SMALL_INTEGERS, "Int8", pl.Int8),
    (SMALL_INTEGERS.map(lambda offset: 2**63 + 9 + offset), "UInt64", pl.UInt64),
    (SMALL_INTEGERS.map(Decimal), object, pl.Decimal(10, 2)),
    (st.booleans(), "boolean", pl.Boolean),
    (st.sampled_from(["", "a", "A", "ß", "$x$"]), "string", pl.String),
    (st.sampled_from(CATEGORIES), "category", pl.Categorical),
    (st.sampled_from(CATEGORIES), pd.CategoricalDtype(CATEGORIES, ordered=True), pl.Enum(CATEGORIES)),
    (SMALL_INTEGERS.map(lambda offset: dt.date(2024, 1, 9 + offset)), object, pl.Date),
    (SMALL_INTEGERS.map(lambda offset: dt.datetime(2024, 1, 1, 9 + offset)), "datetime64[ns]", pl.Datetime("ms")),
    (SMALL_INTEGERS.map(lambda offset: dt.timedelta(minutes=offset)), "timedelta64[us]", pl.Duration("ns")),
    (st.lists(SMALL_INTEGERS.map(float), min_size=2, max_size=2), object, pl.List(pl.Float64)),
]
METRICS = [
    "minkowski_vdm",
    fc.MinkowskiVDM(p=1, scale=None, target="truth", ordinal="rank", min_present=0),
    "gower",
    "heom",
    "hamming",
    "cosine",
    "mahalanobis",
    "canberra",
]
CALLS = {
    "evaluate": lambda clust, **options: clust.evaluate(
        "label", truth="truth", indices=fc.indices()["name"], **options
    ),
    "summary": lambda clust, **options: clust.summary(
        "label", ["rows", "diameter", "scatter", "separation", "silhouette"], **options
    ),
    "samples": lambda clust, **options: clust.silhouette_samples("label", **options),
    "linkage": lambda clust, **options: clust.linkage("label", **options),
    "centroids": lambda clust, **options: clust.centroids("label", **options),
    "covariance": lambda clust, **options: clust.covariance("label", **options),
    "neighbors": lambda clust, **options: clust.neighbors(1, **options),
    "explain": lambda clust, **options: clust.explain("label", **options),
    "importance": lambda clust, **options: clust.importance("label", **options),
    "sweep": lambda clust, **options: clust.sweep([2], **options),
    "medoids": lambda clust, **options: clust.sweep([2], "kmedoids", **options),
    "average": lambda clust, **options: clust.sweep([2], "average", **options),
    "check": lambda clust, **options: clust.check("label", **options).scores,
    "baseline": lambda clust, **options: clust.check("label", clust.baseline("label", **options)).scores,
}


@st.composite
def draw_frame_pair(draw):
    """Draw the same table as a pandas and a polars frame: 1 to 4 features, and label, truth, group and weight."""
    row_count = draw(st.integers(0, 12))

    def draw_values(elements):
        return draw(st.lists(elements, min_size=row_count, max_size=row_count))

    def draw_nullable_values(elements):
        allows_missing = draw(st.booleans())
        return draw_values(st.none() | elements if allows_missing else elements)

    columns = {}
    feature_types = draw(st.lists(st.sampled_from(DTYPES), min_size=1, max_size=4))
    for index, (elements, pandas_dtype, polars_dtype) in enumerate(feature_types):
        columns[f"c{index}"] = (draw_nullable_values(elements), pandas_dtype, polars_dtype)
    for name in ("label", "truth", "group"):
        columns[name] = (draw_nullable_values(st.sampled_from("abc")), "string", pl.String)
    columns["weight"] = (draw_values(st.integers(0, 3)), "int64", pl.Int64)
    pandas_frame = pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, (values, dtype, _) in columns.items()})
    polars_frame = pl.DataFrame([pl.Series(name, values, dtype) for name, (values, _, dtype) in columns.items()])
    return pandas_frame, polars_frame


def get_result_or_error(call, frame, options):
    """Return the result of `call` as a dict of columns, or the message of the `FrameclustError` that it raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fc.FrameclustWarning)
        try:
            return to_column_dict(call(frame.clust, **options))
        except fc.FrameclustError as error:
            return str(error)


def check_libraries_agree(frame_pair, call, options):
    """Assert that pandas and polars give the same result or the same error. Return whether `call` succeeded."""
    pandas_frame, polars_frame = frame_pair
    pandas_result = get_result_or_error(call, pandas_frame, options)
    polars_result = get_result_or_error(call, polars_frame, options)
    if isinstance(pandas_result, str) or isinstance(polars_result, str):
        # The kind of an empty object column cannot be inferred.
        assert pandas_result == polars_result or not len(pandas_frame)
        return False
    for name, values in polars_result.items():
        if any(isinstance(value, float) for value in values):
            assert not any(value is not None and np.isnan(value) for value in values)  # null, never NaN
            assert_close(pandas_result[name], values, atol=1e-9)
    return True


def test_every_call_returns_result_or_raises_frameclust_error():
    attempts = Counter()
    successes = Counter()

    @settings(max_examples=140, derandomize=True, deadline=None, database=None)
    @given(
        frame_pair=draw_frame_pair(),
        call_names=st.permutations(list(CALLS)),
        metric=st.sampled_from(METRICS),
        by=st.sampled_from([None, "group"]),
        row_weights=st.sampled_from([None, "weight"]),
    )
    def check_calls(frame_pair, call_names, metric, by, row_weights):
        options = {"metric": metric, "by": by, "row_weights": row_weights, "exclude": ["truth", "group", "weight"]}
        for call_name in call_names[:3]:
            counter_keys = [call_name, metric, "all"]
            attempts.update(counter_keys)
            if check_libraries_agree(frame_pair, CALLS[call_name], options):
                successes.update(counter_keys)

    check_calls()
    assert set(successes) >= {*CALLS, *METRICS} - {"baseline"}  # 12 rows are rarely enough for a baseline
    assert successes["all"] > attempts["all"] / 2
