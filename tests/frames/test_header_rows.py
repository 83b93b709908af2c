"""A title or a header row among the data is rejected."""

from io import StringIO

import pandas as pd
import polars as pl
import pytest

import frameclust as fc

DATA_LINES = [f"{row % 5},{row / 4},{'ab'[row % 2]}" for row in range(30)]


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("lines", "rows"),
    [
        (["Q1,Q2,Q3", "Rank,Height,Group", *DATA_LINES], "the first row"),
        (["Q1,Q2,Q3", "Rank,Height,Group", "points,cm,name", *DATA_LINES], "the first 2 rows"),
        (["Report,,", ",,", "x,y,z", *DATA_LINES], "the first 2 rows"),
        (["Report,,", "name,city,plan", *["a,b,c", "d,e,f"] * 5], "the first row"),
        (["rank,height,group", *DATA_LINES, "rank,height,group", *DATA_LINES], "rows that repeat the column names"),
    ],
)
def test_header_rows_are_named(read_csv, lines, rows):
    with pytest.raises(fc.FrameclustError, match=f"header is among the data, in {rows}:"):
        read_csv(StringIO("\n".join(lines))).clust.fit()


def test_word_in_the_first_row_of_one_column_is_no_header(library):
    frame = pd.DataFrame({"cylinders": ["rotary", *"468" * 10], "x": [row / 2 for row in range(31)]})
    assert library(frame).clust.fit().kinds["cylinders"] == "nominal"


def test_non_answers_in_the_first_row_are_no_header():
    frame = pd.read_csv(StringIO("\n".join(["rank,height,group", "unknown,unknown,a", *DATA_LINES])))
    assert frame.clust.schema().loc["height", "reason"] == "mixed_values"
