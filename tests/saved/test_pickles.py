"""Pickles of earlier releases give their original results, and new pickles hold only the versioned content."""

import io
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import frameclust as fc
from frameclust.support.serialization import FORMAT_VERSION
from tests.frames_for_tests import assert_close, to_polars
from tests.saved.pickle_cases import NUMERIC_COLUMNS, build_cases, compute_file_digest, compute_results, make_frame

PICKLE_DIRECTORY = Path(__file__).parent / "pickles"
PICKLE_PATHS = sorted(PICKLE_DIRECTORY.glob("*/*.pickle"))
VERSIONED_CASES = ["fitted_metric", "fitted_function", "model", "baseline"]


@dataclass(frozen=True)
class ScaledMinkowski(fc.Minkowski):
    factor: float = 1.0

    @property
    def distance_factor(self):
        return self.factor


@pytest.fixture(scope="module")
def cases():
    return build_cases()


def copy_by_pickle(instance):
    return pickle.loads(pickle.dumps(instance))


def list_frameclust_globals(pickled):
    """Return the frameclust classes and functions that `pickled` refers to."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickled)).load()
    return {name for name in names if name.startswith("frameclust")}


@pytest.mark.parametrize("path", PICKLE_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_pickle_of_earlier_release_gives_its_original_results(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    expected_numbers = expected.pop("numbers", [])
    instance = pickle.loads(path.read_bytes())
    for restored in (instance, copy_by_pickle(instance)):
        results = compute_results(path.stem, restored)
        assert_close(results.pop("numbers", []), expected_numbers)
        assert results == expected


@pytest.mark.parametrize(("name", "class_name"), [("metric_precomputed", "Precomputed"), ("baseline", "Baseline")])
def test_pickle_of_earlier_release_opens_before_frameclust_is_imported(name, class_name):
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    pickled = (PICKLE_DIRECTORY / "0.3.0" / f"{name}.pickle").read_bytes()
    process = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True, check=True)
    assert process.stdout.decode().strip() == class_name


@pytest.mark.parametrize("name", VERSIONED_CASES)
def test_new_pickle_refers_only_to_the_stable_loader(cases, name):
    assert list_frameclust_globals(pickle.dumps(cases[name])) == {"frameclust.support.serialization.restore_object"}


def test_pickle_round_trip_preserves_all_results(cases):
    for name, instance in cases.items():
        assert compute_results(name, copy_by_pickle(instance)) == compute_results(name, instance), name
    for name in ("fitted_metric", "model", "baseline"):
        assert compute_file_digest(copy_by_pickle(cases[name])) == compute_file_digest(cases[name]), name


def test_pickle_keeps_rare_values_that_save_redacts(cases, tmp_path):
    metric = cases["model"].metric
    restored = copy_by_pickle(metric)
    assert "3 Secret Lane" in restored.get_feature("street").categories
    assert "secret 3" in restored.get_feature("tags").kind.tags
    restored.save(tmp_path / "metric.json")
    assert "secret" not in (tmp_path / "metric.json").read_text().lower()
    assert compute_file_digest(restored) == compute_file_digest(metric)


def test_pickled_model_keeps_labels_and_centers_with_their_index_and_dtypes():
    frame = make_frame()[["amount", "size", "plan"]].rename(index=lambda index: f"row {index}")
    model = frame.clust.model(3)
    restored = copy_by_pickle(model)
    pd.testing.assert_series_equal(restored.labels, model.labels)
    pd.testing.assert_frame_equal(restored.centers, model.centers)
    polars_model = to_polars(frame).clust.model(3)
    assert copy_by_pickle(polars_model).centers.equals(polars_model.centers)


def test_metric_subclass_can_be_pickled_but_not_saved(tmp_path):
    frame = make_frame()[NUMERIC_COLUMNS].dropna()
    fitted = frame.clust.fit(metric=ScaledMinkowski(factor=2))
    assert_close(frame.clust.distances(metric=copy_by_pickle(fitted)), 2 * frame.clust.distances(metric="euclidean"))
    with pytest.raises(fc.FrameclustError, match="ScaledMinkowski cannot be saved"):
        fitted.save(tmp_path / "metric.json")


def test_pickle_of_newer_format_version_is_rejected(cases):
    restore, (format_name, _, content) = cases["fitted_metric"].__reduce__()
    with pytest.raises(fc.FrameclustError, match=f"version {FORMAT_VERSION + 1}.*Upgrade"):
        restore(format_name, FORMAT_VERSION + 1, content)
