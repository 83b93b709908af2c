"""The result types of `fc.clust`, which mypy checks in `nox -s typing`."""

from typing import assert_type

import pandas as pd
import polars as pl

import frameclust as fc


def check_result_types(pandas_frame: pd.DataFrame, polars_frame: pl.LazyFrame) -> None:
    assert_type(fc.clust(pandas_frame).summary("k"), pd.DataFrame)
    assert_type(fc.clust(polars_frame).evaluate("k", metric=fc.Gower(), by="g"), pl.DataFrame)
    assert_type(fc.clust(polars_frame).silhouette("k", metric="gower"), float)
    assert_type(fc.clust(polars_frame.collect().group_by("g")).dunn("k"), pl.DataFrame)
    assert_type(fc.clust(polars_frame).cluster(3), pl.Series)
    assert_type(fc.clust(pl.col("k")).silhouette("x"), pl.Expr)
    assert_type(fc.clust(pandas_frame).check("k", fc.clust(pandas_frame).baseline("k")).passed, bool)
    fc.clust(pandas_frame).summary("k", metrik="gower")  # type: ignore[call-arg]
