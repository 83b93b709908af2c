"""A pytest plugin that defines the global names for doctests."""

from typing import Any

import pandas as pd
import polars as pl
import pytest

import frameclust as fc


@pytest.fixture(autouse=True)
def _doctest_globals(doctest_namespace: dict[str, Any]) -> None:
    """The modules `fc`, `pd` and `pl`, and the example frame `df`."""
    customers = {
        "age": [23, 25, 31, 52, 56, 61],
        "spend": [120.0, 135.0, 150.0, 480.0, 510.0, 430.0],
        "plan": ["basic", "basic", "basic", "pro", "pro", "basic"],
        "segment": list("aaabbb"),
    }
    doctest_namespace.update(fc=fc, pd=pd, pl=pl, df=pd.DataFrame(customers))
