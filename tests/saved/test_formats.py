"""The saved formats cover every setting, and reproduce the files of earlier releases."""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from sklearn.metrics import adjusted_rand_score

import frameclust as fc
from frameclust.data.kinds import KINDS
from frameclust.metrics.registry import METRICS
from frameclust.metrics.serialization import KIND_FIELDS_BY_KEY, METRIC_FORMATS
from frameclust.support.serialization import FORMAT_VERSION
from tests.frames_for_tests import assert_close
from tests.saved.pickle_cases import compute_results, make_frame

SAVED_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("file_name", ["metric-2.json", "model-2.json", "baseline-2.json"])
def test_file_of_earlier_format_is_saved_in_the_current_format(file_name, tmp_path):
    fc.load(SAVED_DIRECTORY / file_name).save(tmp_path / "first.json")
    fc.load(tmp_path / "first.json").save(tmp_path / "second.json")
    assert json.loads((tmp_path / "first.json").read_text())["version"] == FORMAT_VERSION
    assert (tmp_path / "second.json").read_text() == (tmp_path / "first.json").read_text()


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob(f"*-{FORMAT_VERSION}.json")), ids=lambda path: path.stem)
def test_load_and_save_reproduces_a_file_of_the_current_format(path, tmp_path):
    fc.load(path).save(tmp_path / path.name)
    assert (tmp_path / path.name).read_text() == path.read_text()


def test_version_3_files_give_the_results_of_the_same_fits_in_release_0_3():
    expected = json.loads((SAVED_DIRECTORY / "pickles/0.3.0/expected.json").read_text())
    metric_results = compute_results("fitted_metric", fc.load(SAVED_DIRECTORY / "metric-3.json"))
    assert_close(metric_results["numbers"], expected["fitted_metric"]["numbers"])
    predictions = fc.load(SAVED_DIRECTORY / "model-3.json").predict(make_frame(12, offset=100))
    assert adjusted_rand_score(predictions, expected["model"]["predictions"]) == 1


def test_every_metric_setting_has_a_saved_key():
    saved_classes = {metric_format.metric_class for metric_format in METRIC_FORMATS.values()}
    assert saved_classes >= {type(metric) for metric in METRICS.values()}
    for metric_class, fields_by_key in METRIC_FORMATS.values():
        assert set(fields_by_key.values()) == {field.name for field in fields(metric_class)}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_setting_has_a_saved_key(name):
    assert set(KIND_FIELDS_BY_KEY[name].values()) == {field.name for field in fields(KINDS[name])}
