"""Seeded synthetic frames with known clusters, and their conversions."""

import numpy as np
import pandas as pd
import polars as pl

_GROUP_ROW_COUNT = 100


def make_clustered_frame(
    row_count, continuous_count, nominal_count=0, cluster_count=8, category_count=8, missing_rate=0.0, seed=0
):
    """Return slightly overlapping Gaussian clusters, in the columns `x0`, `x1`, ..., `c0`, `c1`, ... and `label`.

    A nominal value is the category of the row's cluster with probability 0.5, and otherwise uniformly random.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, cluster_count, row_count)
    columns = {}
    for index in range(continuous_count):
        noise = rng.normal(size=row_count)
        cluster_means = rng.normal(0, 2, cluster_count)
        columns[f"x{index}"] = noise + cluster_means[labels]
    categories = np.array([f"value {code}" for code in range(category_count)])
    for index in range(nominal_count):
        cluster_codes = rng.integers(0, category_count, cluster_count)
        uses_cluster_code = rng.random(row_count) < 0.5
        random_codes = rng.integers(0, category_count, row_count)
        codes = np.where(uses_cluster_code, cluster_codes[labels], random_codes)
        columns[f"c{index}"] = pd.Series(pd.Categorical.from_codes(codes, categories)).astype("str")
    frame = pd.DataFrame(columns)
    if missing_rate:
        frame = frame.mask(rng.random(frame.shape) < missing_rate)
    return frame.assign(label=labels)


def make_grouped_frame(group_count, continuous_count, nominal_count=0):
    """Return a clustered frame whose `group` column assigns 100 random rows to each group."""
    row_count = _GROUP_ROW_COUNT * group_count
    frame = make_clustered_frame(row_count, continuous_count, nominal_count, cluster_count=3, category_count=4)
    return frame.assign(group=np.random.default_rng(1).permutation(len(frame)) // _GROUP_ROW_COUNT)


def iter_library_frames(frame):
    """Yield each library's name, with the pandas `frame` converted to that library."""
    yield "pandas", frame
    yield "polars", pl.from_pandas(frame)


def select_features(frame):
    return frame.drop(columns=[name for name in ("label", "group", "truth") if name in frame])


def to_feature_matrix(frame):
    """Return the features of `frame` as a float array for scikit-learn, with nominal columns one-hot encoded."""
    return np.ascontiguousarray(pd.get_dummies(select_features(frame)).to_numpy(float))


def to_float32(frame):
    """Cast the float columns of `frame` to float32, the typical dtype of embeddings."""
    return frame.astype(dict.fromkeys(frame.select_dtypes("float"), "float32"))


def to_object_columns(frame):
    """Cast the string columns of `frame` to the object dtype, which gower-exp requires."""
    return frame.astype(dict.fromkeys(frame.select_dtypes("str"), object))
