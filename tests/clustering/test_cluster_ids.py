"""Cluster ids do not depend on the row order, and names and ids carry over to a later model."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust as fc
import frameclust.dask
from frameclust.clustering.registry import CLUSTERING_METHODS
from tests.frames_for_tests import to_column_dict, to_polars

NAMES = {0: "large", 1: "medium", 2: "small"}


def make_frame(sizes, locations=(0, 20, 40), seed=0):
    """Return tight clusters of `sizes` rows at `locations`, in that order."""
    values = np.repeat(locations, sizes)
    return pd.DataFrame(values[:, None] + np.random.default_rng(seed).normal(size=(len(values), 2)), columns=["x", "y"])


@pytest.mark.parametrize("method", sorted(set(CLUSTERING_METHODS) - {"kmodes"}))
@pytest.mark.parametrize(("sizes", "ids"), [((20, 40, 30), (2, 0, 1)), ((30, 40, 30), (1, 0, 2))])
def test_ids_follow_size_and_then_center_in_any_row_order(library, method, sizes, ids):
    order = np.random.default_rng(1).permutation(sum(sizes))
    accessor = library(make_frame(sizes).iloc[order].reset_index(drop=True)).clust
    settings = {"min_size": 15} if method == "hdbscan" else {"k": 3}
    expected = np.repeat(ids, sizes)[order].tolist()
    assert list(accessor.cluster(method=method, **settings)) == expected
    assert list(accessor.model(method=method, **settings).labels) == expected


def test_ties_between_categories_and_concentric_rings_do_not_depend_on_row_order():
    answers = pd.DataFrame({"answer": ["yes", "no", "maybe"] * 4})
    assert answers.clust.cluster(3, "kmodes").tolist() == [2, 1, 0] * 4
    points = np.outer([3, 1], np.exp(2j * np.pi * np.arange(60) / 60)).ravel()
    rings = pd.DataFrame({"x": points.real, "y": points.imag})
    for frame in (rings, rings[::-1]):
        assert frame.clust.cluster(2, "single").sort_index().tolist() == [1] * 60 + [0] * 60


def test_size_counts_row_weights():
    weights = np.repeat([5, 1, 1], [20, 40, 30])
    labels = make_frame((20, 40, 30)).clust.cluster(3, row_weights=weights)
    assert labels.tolist() == [0] * 20 + [1] * 40 + [2] * 30


def test_names_appear_in_every_result_and_survive_saving(library, tmp_path):
    frame = library(make_frame((20, 40, 30)))
    original = frame.clust.model(3)
    model = original.rename(NAMES)
    expected = ["small"] * 20 + ["large"] * 40 + ["medium"] * 30
    assert list(model.labels) == expected
    assert set(original.labels) == {0, 1, 2}
    model.save(tmp_path / "model.json")
    for restored in (model, fc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert list(restored.predict(frame)) == expected
        assert to_column_dict(restored.centers)["cluster"] == ["large", "medium", "small"]
        assert restored.predict(frame, details=True)["second_cluster"][0] == "large"


def test_rename_takes_ids_or_current_names_and_keeps_the_index():
    frame = make_frame((20, 40, 30)).set_axis(list("ab") * 45)
    model = frame.clust.model(3)
    assert model.rename({0: "a"}).centers.index.tolist() == ["a", "1", "2"]
    assert model.rename({0: "a"}).rename({"a": "b", 2: "c"}).centers.index.tolist() == ["b", "1", "c"]
    swapped = model.rename({0: 1, 1: 0})
    assert swapped.labels.equals(model.labels.replace({0: 1, 1: 0}))
    assert swapped.predict(frame).equals(swapped.labels)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({3: "a"}, "Unknown cluster 3"),
        ({0: "a", 1: "a"}, "several clusters the name 'a'"),
        ({0: "1"}, "several clusters the name '1'"),
        ({0: None}, "string or a non-negative"),
        ({0: -1}, "string or a non-negative"),
        (["a", "b", "c"], "takes a dict"),
    ],
)
def test_rename_rejects_invalid_mappings(mapping, message):
    with pytest.raises(fc.FrameclustError, match=message):
        make_frame((20, 40, 30)).clust.model(3).rename(mapping)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, to_polars, lambda frame: to_polars(frame).lazy(), lambda frame: dd.from_pandas(frame, 2)]
)
def test_align_to_keeps_names_when_the_sizes_change(convert):
    previous = make_frame((20, 40, 30)).clust.model(3).rename(NAMES)
    model = convert(make_frame((50, 15, 25), seed=1)).clust.model(3, align_to=previous)
    assert np.asarray(model.labels).tolist() == ["small"] * 50 + ["large"] * 15 + ["medium"] * 25
    assert np.round(to_column_dict(model.centers)["x"], -1).tolist() == [20, 40, 0]


def test_align_to_a_stream_that_changes_its_row_order():
    previous = make_frame((20, 40, 30)).clust.model(3).rename(NAMES)
    frame = to_polars(make_frame((50, 15, 25), seed=1))
    shuffled = frame.lazy().map_batches(lambda batch: batch.sample(fraction=1, shuffle=True))
    model = shuffled.clust.model(3, align_to=previous)
    assert model.predict(frame).equals(previous.predict(frame))


def test_align_to_gives_a_new_cluster_an_unused_id_and_skips_a_lost_one(tmp_path):
    previous = make_frame((20, 40, 30)).clust.model(3)
    frame = make_frame((20, 20, 30, 25), (0, 20, 40, 70))
    assert frame.clust.model(4, "ward", align_to=previous).labels.unique().tolist() == [2, 0, 1, 3]
    assert frame.clust.model(4, align_to=previous.rename({0: "3"})).labels.unique().tolist() == ["2", "3", "1", "4"]
    frame = make_frame((20, 0, 30))
    frame.clust.model(2, align_to=previous).save(tmp_path / "model.json")
    loaded = fc.load(tmp_path / "model.json")
    assert loaded.predict(frame).unique().tolist() == [2, 1]
    assert loaded.centers.index.tolist() == [1, 2]


def test_align_to_matches_each_group_by_key():
    frame = make_frame((20, 40, 30)).assign(group=list("ab") * 45)
    previous = frame.clust.model(3, by="group")
    models = frame.clust.model(3, by="group", align_to={"a": previous["a"].rename(NAMES)})
    assert models["a"].labels.equals(previous["a"].labels.map(NAMES))
    assert models["b"].labels.equals(previous["b"].labels)


def test_align_to_rejects_other_objects_and_missing_columns():
    frame = make_frame((20, 40, 30))
    with pytest.raises(fc.FrameclustError, match="align_to takes a Model"):
        frame.clust.model(3, align_to="model.json")
    with pytest.raises(fc.FrameclustError, match="lacks 'y', which the model in align_to"):
        frame[["x"]].clust.model(3, align_to=frame.clust.model(3))
