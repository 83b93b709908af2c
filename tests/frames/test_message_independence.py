"""Verdicts and findings depend on structured reasons, not on the wording of messages."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from frameclust.frames import features
from frameclust.gate.statistics import STATISTICS
from frameclust.support.errors import ColumnError
from tests.frames_for_tests import assert_tables_equal, make_mixed_frame, to_column_dict


@pytest.fixture(scope="module")
def baseline():
    return make_mixed_frame(2000).drop(columns="truth").clust.baseline("label")


@pytest.fixture
def batch():
    return make_mixed_frame(500, seed=1).drop(columns="truth")


def get_failures(report):
    """Return the column and the check of each failure in `report`."""
    failures = to_column_dict(report.failures)
    return list(zip(failures["column"], failures["check"], strict=True))


@pytest.mark.parametrize("message", ["reworded", "it is not an identifier"])
def test_rewording_exclusions_changes_no_audit_verdict(monkeypatch, library, batch, message):
    frame = library(batch.assign(order_id=np.arange(len(batch)), cluster=batch["label"]))
    expected = frame.clust.audit("label")
    assert to_column_dict(expected)["verdict"][-2:] == ["identifier", "leak"]
    find_exclusion = features.find_exclusion

    def find_reworded_exclusion(statistics):
        exclusion = find_exclusion(statistics)
        return exclusion._replace(message=message) if exclusion else None

    monkeypatch.setattr(features, "find_exclusion", find_reworded_exclusion)
    assert message in to_column_dict(frame.clust.schema("label"))["note"]
    assert_tables_equal(frame.clust.audit("label"), expected)


def test_rewording_statistics_changes_no_failure(monkeypatch, baseline, batch):
    shuffled = batch.assign(label=np.random.default_rng(0).permutation(batch["label"]))
    expected = get_failures(shuffled.clust.check(baseline=baseline))
    for name, statistic in STATISTICS.items():
        monkeypatch.setitem(STATISTICS, name, replace(statistic, message="reworded"))
    report = shuffled.clust.check(baseline=pickle.loads(pickle.dumps(baseline)))
    assert get_failures(report) == expected
    assert expected[0] == ("label", "association")
    assert "reworded" in report.failures["message"][0]


def test_infinite_value_is_reported_once(baseline, batch):
    batch = batch.assign(y=batch["y"].mask(batch.index == 3, np.inf))
    assert get_failures(batch.clust.check(baseline=baseline)) == [("y", "type")]


def test_reading_error_has_its_column_also_after_pickling(library):
    frame = library(pd.DataFrame({"x": [1.5, 2.5], "size": ["S", "XL"]}))
    with pytest.raises(ColumnError, match="'XL'") as error_info:
        frame.clust.distances(kinds={"size": ["S", "M"]})
    assert error_info.value.column == "size"
    unpickled = pickle.loads(pickle.dumps(error_info.value))
    assert unpickled.column == "size"
    assert str(unpickled) == str(error_info.value)
