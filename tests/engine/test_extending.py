"""A new kind needs one class and one registration. A new index needs one reduction, and no code for groups."""

from dataclasses import dataclass

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, KINDS, Kind
from frameclust.data.source import Reduction
from frameclust.indices import INDICES
from frameclust.indices.registry import register_index
from frameclust.metrics.serialization import KIND_FIELDS_BY_KEY
from frameclust.reductions.clusters import compute_scored_clusters
from frameclust.reductions.dataset import cache_statistic
from tests.frames_for_tests import (
    NUMERIC_COLUMNS,
    assert_close,
    assert_tables_equal,
    make_mixed_frame,
    to_column_dict,
    to_polars,
)


@dataclass(frozen=True)
class Logarithmic(Kind):
    """A kind for positive numbers, whose distance is the difference of their logarithms."""

    base: float = 10

    name = "logarithmic"
    storage_kind = CONTINUOUS

    def compute_coordinates(self, column):
        return np.emath.logn(self.base, column.values)[None]

    def decode_means(self, column, means):
        return Column(column.name, self, self.base ** means[0])

    def get_numeric_centroids(self, centroids):
        return centroids.values


CUSTOM_KINDS = {"amount": Logarithmic(2)}
ROW_COUNT = 600


@pytest.fixture(autouse=True)
def registered_kind(monkeypatch):
    monkeypatch.setitem(KINDS, Logarithmic.name, Logarithmic)
    monkeypatch.setitem(KIND_FIELDS_BY_KEY, Logarithmic.name, {"base": "base"})


@pytest.fixture(autouse=True)
def synchronous_dask_scheduler():
    with dask.config.set({"scheduler": "synchronous", "dataframe.shuffle.method": "tasks"}):
        yield


@pytest.fixture(params=["pandas", "polars", "dask"])
def frame_converter(request):
    """A function that converts a pandas frame to each supported library."""
    converters = {"pandas": pd.DataFrame, "polars": to_polars, "dask": lambda frame: dd.from_pandas(frame, 3)}
    return converters[request.param]


def make_amount_frame(seed=0):
    """Return a labeled frame with two groups and a positive, skewed `amount` column."""
    frame = make_mixed_frame(ROW_COUNT, seed=seed)
    return pd.DataFrame(
        {"amount": 2 ** frame["x"], "y": frame["y"], "label": frame["label"], "group": np.arange(ROW_COUNT) % 2}
    )


def apply_log_transform(frame):
    """Return `frame` with the base-2 logarithm of `amount`, on which the default kind gives the expected results."""
    return frame.assign(amount=np.log2(frame["amount"]))


@pytest.mark.parametrize("by", [None, "group"])
def test_custom_kind_matches_transformed_column_in_scores_and_descriptions(frame_converter, by):
    frame = make_amount_frame()
    accessor = frame_converter(frame).clust
    reference_accessor = apply_log_transform(frame).clust

    schema = to_column_dict(accessor.schema(kinds={"amount": "logarithmic"}))
    assert schema["kind"][0] == "logarithmic"

    scores = accessor.evaluate("label", by=by, kinds=CUSTOM_KINDS)
    assert_tables_equal(scores, reference_accessor.evaluate("label", by=by))

    geometric_means = 2 ** reference_accessor.centroids("label", by=by)["amount"]
    assert_close(accessor.centroids("label", by=by, kinds=CUSTOM_KINDS)["amount"], geometric_means)

    explanation = pd.DataFrame(to_column_dict(accessor.explain("label", by=by, kinds=CUSTOM_KINDS)))
    assert_close(explanation["strength"], reference_accessor.explain("label", by=by)["strength"])
    assert_close(explanation.query("column == 'amount'")["number"], geometric_means)


def test_custom_kind_survives_save_and_load(frame_converter, tmp_path):
    training_frame = make_amount_frame()
    new_frame = make_amount_frame(seed=1)
    frame_converter(training_frame).clust.fit("label", kinds=CUSTOM_KINDS).save(tmp_path / "fit.json")
    loaded_metric = fc.load(tmp_path / "fit.json")
    assert loaded_metric.kinds["amount"] == Logarithmic(2)

    reference_metric = apply_log_transform(training_frame).clust.fit("label")
    expected = apply_log_transform(new_frame).clust.distances(metric=reference_metric)
    assert_close(new_frame.clust.distances(metric=loaded_metric), expected)


def test_custom_kind_applies_to_other_frame_in_neighbor_search(frame_converter):
    frame = make_amount_frame()
    other_frame = make_amount_frame(seed=1)
    neighbors = frame_converter(frame).clust.neighbors(2, other_frame, by="group", kinds=CUSTOM_KINDS)
    expected = apply_log_transform(frame).clust.neighbors(2, apply_log_transform(other_frame), by="group")
    assert_tables_equal(neighbors, expected)


def test_gate_detects_unit_change_in_custom_kind(frame_converter, tmp_path):
    baseline_path = tmp_path / "baseline.json"
    frame_converter(make_amount_frame()).clust.baseline("label", kinds=CUSTOM_KINDS).save(baseline_path)
    baseline = fc.load(baseline_path)
    batch = make_amount_frame(seed=1)
    assert frame_converter(batch).clust.check("label", baseline).passed

    batch_in_cents = batch.assign(amount=batch["amount"] * 100)
    report = frame_converter(batch_in_cents).clust.check("label", baseline)
    assert "amount" in to_column_dict(report.failures)["column"]


@cache_statistic
def compute_first_axis_sum_of_squares(dataset):
    """Return the sum of the squares of the first feature over the scored rows of `dataset`."""

    def sum_chunk_squares(rows):
        scored_values = rows.get_axis(0)[rows.cluster_ids >= 0]
        return (scored_values**2).sum()

    return compute_scored_clusters(dataset).source.reduce(Reduction(sum_chunk_squares, np.add))


@pytest.fixture
def custom_index_name():
    """The name of an internal index that is registered for the duration of one test."""

    @register_index("internal", "max", 0, np.inf)
    def energy(dataset):
        return compute_first_axis_sum_of_squares(dataset)

    yield energy.__name__
    del INDICES[energy.__name__]


def test_custom_index_is_computed_per_group(frame_converter, custom_index_name):
    frame = make_mixed_frame(ROW_COUNT)[[*NUMERIC_COLUMNS, "label"]].assign(group=np.arange(ROW_COUNT) % 7)
    accessor = frame_converter(frame).clust
    expected = (frame["x"] ** 2).groupby(frame["group"]).sum().rename(custom_index_name)

    assert_close(accessor.score(custom_index_name, "label"), expected.sum())
    assert_tables_equal(accessor.score(custom_index_name, "label", by="group"), expected)

    scores = accessor.evaluate("label", indices=["silhouette", custom_index_name], by="group")
    assert_close(scores[custom_index_name], expected)

    expression = pl.col("label").clust.score(custom_index_name, *NUMERIC_COLUMNS)
    aggregated = to_polars(frame).group_by("group").agg(expression)
    assert_tables_equal(aggregated.sort("group"), expected)
