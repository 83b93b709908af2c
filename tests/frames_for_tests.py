"""Seeded test frames, and assertions that compare results across dataframe libraries."""

import numpy as np
import pandas as pd
import polars as pl

import frameclust as fc

SIZE_CATEGORIES = ["xs", "s", "m", "l", "xl"]
NUMERIC_COLUMNS = ["x", "y", "z"]

# By test ID: a metric, and the columns of `make_mixed_frame` that it supports (None for all features).
METRICS = {
    "default": (fc.MinkowskiVDM(), None),
    "default missing=skip": (fc.MinkowskiVDM(scale="4sd", min_present=0.5, missing="skip"), None),
    "default p=1": (fc.MinkowskiVDM(p=1, scale="range", ordinal="rank"), None),
    "default p=1.5": (fc.MinkowskiVDM(p=1.5, scale="iqr", min_present=0.7, missing="skip"), None),
    "default p=3": (fc.MinkowskiVDM(p=3, scale=None, ordinal="hastie"), None),
    "default p=inf": (fc.MinkowskiVDM(p=np.inf, scale="sd"), None),
    "textbook": (fc.MinkowskiVDM(target="truth"), None),
    "gower": (fc.Gower(), None),
    "heom": (fc.HEOM(), None),
    "hvdm": (fc.HVDM("truth"), None),
    "hamming": (fc.Hamming(), ["z", "size", "colour", "shape"]),
    "euclidean": ("nan_euclidean", NUMERIC_COLUMNS),
    "manhattan": ("manhattan", NUMERIC_COLUMNS),
    "chebyshev": ("chebyshev", NUMERIC_COLUMNS),
    "sqeuclidean": ("sqeuclidean", NUMERIC_COLUMNS),
    "mahalanobis": ("mahalanobis", NUMERIC_COLUMNS),
    "cosine": ("cosine", NUMERIC_COLUMNS),
    "correlation": ("correlation", NUMERIC_COLUMNS),
    "haversine": ("haversine", ["x", "y"]),
    "canberra": ("canberra", NUMERIC_COLUMNS),
}
FEATURE_COLUMNS = [*NUMERIC_COLUMNS, "size", "colour", "shape"]


def get_metric_options(name):
    """Return the `metric` and `columns` keyword arguments for the key `name` of `METRICS`."""
    metric, columns = METRICS[name]
    return {"metric": metric, "columns": columns or FEATURE_COLUMNS}


def make_mixed_frame(row_count=60, cluster_count=3, missing_rate=0.0, seed=0, shape_count=4, with_outliers=False):
    """Return three numeric, one ordinal and two nominal features that depend on `label`, plus `label` and `truth`.

    `missing_rate` is the probability that a feature value is missing, and `shape_count` is the number of categories
    of the column `shape`. `truth` is derived from `label` in half of the rows, and random in the others.
    """
    rng = np.random.default_rng(seed)
    label = rng.integers(0, cluster_count, row_count)

    def draw_dependent_codes(category_count):
        follows_label = rng.random(row_count) < 0.5
        random_codes = rng.integers(0, category_count, row_count)
        return np.where(follows_label, label % category_count, random_codes)

    frame = pd.DataFrame(
        {
            "x": rng.normal(size=row_count) + 2 * (label % 5),
            "y": rng.normal(size=row_count) * 10 - 7 * (label % 3),
            "z": rng.poisson(3 + label % 4).astype(float),
            "size": pd.Categorical.from_codes(draw_dependent_codes(4), SIZE_CATEGORIES, ordered=True),
            "colour": np.array(["red", "green", "blue"])[draw_dependent_codes(3)],
            "shape": [f"shape {code}" for code in draw_dependent_codes(shape_count)],
        }
    )
    if with_outliers:
        frame.loc[[1, 2], "x"] = [1e4, -300]
    if missing_rate:
        frame = frame.mask(rng.random(frame.shape) < missing_rate)
    return frame.assign(label=label, truth=[f"class {code}" for code in draw_dependent_codes(3)])


def to_polars(frame):
    """Convert a pandas `frame` to polars, with ordered categoricals as enums."""
    enum_dtypes = {
        name: pl.Enum(list(column.cat.categories))
        for name, column in frame.items()
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    }
    return pl.from_pandas(frame).cast(enum_dtypes)


def to_column_dict(table):
    """Convert a pandas, polars or Arrow result to a dict of lists, key columns first, with None for missing values."""
    if isinstance(table, pl.DataFrame):
        return table.to_dict(as_series=False)
    if not isinstance(table, pd.Series | pd.DataFrame):
        return table.to_pydict()
    drops_index = table.ndim == 2 and table.index.names == [None]
    return {
        str(name): [None if pd.isna(value) is True else value for value in column]  # isna of a list is an array
        for name, column in table.reset_index(drop=drops_index).items()
    }


def assert_close(actual, expected, rtol=1e-9, atol=1e-12):
    """Assert that two array-likes are equal within tolerance. None and NaN are equal to each other."""
    np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), rtol=rtol, atol=atol)


def assert_tables_equal(actual, expected, ignore=()):
    """Assert that two result tables have the same columns, and the same values outside the columns in `ignore`."""
    actual_columns = to_column_dict(actual)
    expected_columns = to_column_dict(expected)
    assert list(actual_columns) == list(expected_columns)
    for name in set(expected_columns) - set(ignore):
        if any(isinstance(value, float) for value in expected_columns[name]):
            assert_close(actual_columns[name], expected_columns[name])
        else:
            assert actual_columns[name] == expected_columns[name], name
