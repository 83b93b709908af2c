import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats.contingency import association

import frameclust as fc
import frameclust.dask
from tests.frames_for_tests import to_column_dict

EXPECTED = {
    "customer_id": ("identifier", None),
    "income": ("ok", None),
    "city": ("ok", None),
    "noise": ("useless", None),
    "dice": ("useless", None),
    "country": ("constant", None),
    "empty": ("constant", None),
    "log_income": ("redundant", "income"),
    "debt": ("redundant", "income"),
    "region": ("redundant", "city"),
    "refund": ("leak", None),
    "score": ("leak", None),
    "left_on": ("leak", None),
    "letter": ("leak", None),
}


@pytest.fixture(scope="module")
def customers():
    rng, rows = np.random.default_rng(0), 6000
    income, city = rng.lognormal(size=rows), rng.integers(0, 12, rows)
    churned = rng.random(rows) < 0.02 * (1 + 2 * (income > 1) + 2 * (city < 4))
    columns = {
        "customer_id": [f"c{n}" for n in range(rows)],
        "income": income,
        "city": [f"city {n}" for n in city],
        "noise": rng.normal(size=rows),
        "dice": rng.choice(list("abcdef"), rows),
        "country": "NL",
        "empty": np.nan,
        "log_income": np.log(income),
        "debt": -income * rng.normal(1, 0.05, rows),
        "region": [f"region {n // 4}" for n in city],
        "refund": churned * rng.lognormal(size=rows),
        "score": churned + rng.normal(0, 0.1, rows),
        "left_on": pd.Series(pd.to_datetime(rng.integers(0, 900, rows), unit="D")).where(churned),
        "letter": pd.Series([f"Dear {n}" for n in range(rows)]).where(churned),
    }
    return pd.DataFrame(columns).assign(churned=churned)


def get_verdicts(table):
    columns = to_column_dict(table)
    return dict(zip(columns["column"], zip(columns["verdict"], columns["like"], strict=True), strict=True))


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.from_pandas, lambda rows: pl.from_pandas(rows).lazy(), lambda rows: dd.from_pandas(rows, 3)],
)
def test_each_column_gets_its_verdict(customers, convert):
    assert get_verdicts(convert(customers).clust.audit("churned")) == EXPECTED


def test_without_a_label_no_column_is_a_leak_or_useless(customers):
    verdicts = get_verdicts(customers.clust.audit(exclude="churned"))
    assert {verdict for verdict, _ in verdicts.values()} == {"ok", "identifier", "constant", "redundant"}
    assert verdicts["region"] == ("redundant", "city")


def test_association_is_cramers_v(penguins):
    table = penguins.clust.audit("species")
    assert set(table["verdict"]) == {"ok", "useless"}
    expected = association(pd.crosstab(penguins["island"], penguins["species"]))
    assert table["association"]["island"] == pytest.approx(expected, abs=0.01)


def test_label_may_be_a_measurement(customers):
    verdicts = get_verdicts(customers.clust.audit("income", columns=["log_income", "noise"]))
    assert verdicts == {"log_income": ("leak", None), "noise": ("useless", None)}


def test_each_group_is_audited_separately(library, customers):
    rows = customers[["region", "city", "dice"]].assign(one=customers["region"].str.upper())
    table = to_column_dict(library(rows).clust.audit(by="region"))
    assert table["verdict"] == ["ok", "ok", "constant"] * 3


def test_column_with_one_different_value_is_not_constant():
    rows = pd.DataFrame({"flag": np.arange(600_000) == 7, "zero": 0.0})
    assert rows.clust.audit()["verdict"].tolist() == ["ok", "constant"]


def test_constant_label_raises(customers):
    with pytest.raises(fc.FrameclustError, match="'country' does not vary"):
        customers.clust.audit("country")
