"""A new clustering method is one module with one registration. This module is an example."""

import json
import pickle
from dataclasses import dataclass
from functools import partial
from typing import get_args

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.clustering.fitted_model import MODEL_TYPES, ModelFit, register_model_type
from frameclust.clustering.registry import CLUSTERING_METHODS, MethodDefinition, MethodName, register_method
from frameclust.metrics.fitted import export_fit
from frameclust.sklearn import Clusterer
from tests.frames_for_tests import assert_close, to_column_dict


@dataclass(frozen=True)
class IntervalModel:
    """Clusters that are intervals of the first encoded axis."""

    metric: fc.FittedMetric
    boundaries: np.ndarray

    type_tag = "intervals"
    missing_feature_indices = ()

    @property
    def cluster_count(self):
        return len(self.boundaries) + 1

    def build_predictor(self, dataset):
        return partial(self.assign_labels, dataset.encoder)

    def assign_labels(self, encoder, rows):
        return self.boundaries.searchsorted(encoder.encode(rows).coordinates[0])

    def redact(self, private_cells):
        return self

    def serialize(self):
        return {"boundaries": self.boundaries}

    @classmethod
    def deserialize(cls, content, metric):
        return cls(metric, np.asarray(content["boundaries"], float))


def fit_interval_model(dataset, settings, k):
    """Cut the first axis just above the lower end of each of its k - 1 widest empty intervals."""
    values = np.sort(dataset.encoder.encode(dataset.rows).coordinates[0])
    widths = np.diff(values)
    widest_indices = np.sort(np.argsort(-widths)[: k - 1])
    boundaries = values[widest_indices] + widths[widest_indices] / 10
    model = IntervalModel(export_fit(dataset.source, dataset.encoder), boundaries)
    return ModelFit(model, model.build_predictor(dataset))


def build_interval_labeler(dataset, settings):
    return lambda k: fit_interval_model(dataset, settings, k).assign_labels(dataset.rows)


@pytest.fixture
def interval_method():
    register_model_type(IntervalModel)
    register_method(
        MethodDefinition(name="intervals", build_labeler=build_interval_labeler, fit_model=fit_interval_model)
    )
    yield "intervals"
    del CLUSTERING_METHODS["intervals"]
    MODEL_TYPES.pop("intervals", None)


@pytest.fixture
def frame():
    """Three runs of 30 values, which start at 0, 10 and 20."""
    return pd.DataFrame({"x": np.add.outer([0, 10, 20], np.linspace(0, 1, 30)).ravel()})


EXPECTED_LABELS = [0] * 30 + [1] * 30 + [2] * 30


def test_new_method_works_in_cluster_sweep_and_stability(library, frame, interval_method):
    accessor = library(frame).clust
    assert list(accessor.cluster(3, interval_method)) == EXPECTED_LABELS
    sweep = to_column_dict(accessor.sweep([2, 3], interval_method))
    assert sweep["k"] == [3, 2]
    assert sweep["silhouette"][0] == pytest.approx(frame.clust.silhouette(EXPECTED_LABELS))
    stability = to_column_dict(accessor.stability(3, interval_method, resamples=3))
    assert stability["rows"] == [30, 30, 30]
    assert stability["jaccard"] == [1, 1, 1]


def test_new_model_type_predicts_after_save_and_pickle(library, frame, interval_method, tmp_path):
    model = library(frame).clust.model(3, interval_method)
    assert list(model.labels) == EXPECTED_LABELS
    assert_close(model.centers["x"], [0.5, 10.5, 20.5])
    path = tmp_path / "model.json"
    model.save(path)
    assert json.loads(path.read_text())["content"]["partition"]["type"] == "intervals"
    new_rows = library(pd.DataFrame({"x": [1.5, 3.0, 13.0]}))  # the nearest centers would give 0, 0, 1
    for restored in (model, fc.load(path), pickle.loads(pickle.dumps(model))):
        assert restored.method == interval_method
        assert list(restored.predict(new_rows)) == [0, 1, 2]


def test_new_method_works_in_clusterer(frame, interval_method):
    assert Clusterer(3, interval_method).fit(frame).predict(frame).tolist() == EXPECTED_LABELS


def test_undeclared_setting_and_partitioned_input_are_rejected(frame, interval_method):
    with pytest.raises(fc.FrameclustError, match=r"gamma= is for method 'kprototypes', not 'intervals'"):
        frame.clust.cluster(3, interval_method, gamma=1)
    with pytest.raises(fc.FrameclustError, match="Dask"):
        dd.from_pandas(frame, 2).clust.model(3, interval_method)


def test_file_with_unknown_model_type_asks_for_an_upgrade(frame, interval_method, tmp_path):
    frame.clust.model(3, interval_method).save(tmp_path / "model.json")
    del MODEL_TYPES["intervals"]
    with pytest.raises(fc.FrameclustError, match=r"^This release cannot read a model of type 'intervals'\. Upgrade"):
        fc.load(tmp_path / "model.json")


def test_method_name_annotations_match_the_registry():
    assert set(get_args(MethodName.__value__)) == set(CLUSTERING_METHODS)
