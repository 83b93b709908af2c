"""`find_label_issues` ranks corrupted labels first, from leave-one-out predictions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import frameclust as fc
import frameclust.dask
from frameclust.reports import label_issues
from tests.frames_for_tests import FEATURE_COLUMNS, assert_close, make_mixed_frame, to_column_dict


def corrupt_labels(labels):
    """Return the integer `labels` with every 20th changed to the next class, and the mask of those rows."""
    is_corrupted = np.arange(len(labels)) % 20 == 0
    return np.where(is_corrupted, (labels + 1) % (labels.max() + 1), labels), is_corrupted


def test_scores_match_kernel_ridge_refitted_without_each_row(monkeypatch):
    monkeypatch.setattr(label_issues, "_BANDWIDTHS", (2.0,))
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 3))
    labels = rng.integers(3, size=40)
    distances = cdist(values, values)
    kernel = np.exp(-distances / (2 * distances.mean()))
    proportions = np.bincount(labels) / 40
    targets = np.eye(3)[labels] - proportions
    expected = []
    for row, label in enumerate(labels):
        others = np.arange(40) != row
        coefficients = np.linalg.solve(kernel[np.ix_(others, others)] + np.eye(39), targets[others])
        probabilities = proportions + kernel[row, others] @ coefficients
        expected.append(np.delete(probabilities, label).max() - probabilities[label])
    assert_close(pd.DataFrame(values).clust.find_label_issues(labels, metric="euclidean")["score"], expected)


def test_corrupted_labels_are_flagged_and_corrected_despite_noise_columns(library):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    frame = pd.DataFrame(rng.normal(size=(600, 15))).add_prefix("noise")
    frame = frame.assign(x=10 * truth + rng.normal(size=600), coin=rng.choice(["heads", "tails"], 600))
    labels, is_corrupted = corrupt_labels(truth)
    names = np.array(["cat", "dog", "eel"])
    table = to_column_dict(library(frame.assign(kind=names[labels])).clust.find_label_issues("kind"))
    assert table["is_issue"] == is_corrupted.tolist()
    assert table["suggested"] == names[truth].tolist()


def test_label_that_depends_only_on_an_interaction_is_learned():
    values = np.random.default_rng(0).random((1000, 8))
    labels, is_corrupted = corrupt_labels((values[:, :2] * 4).astype(int).sum(axis=1) % 2)
    scores = pd.DataFrame(values).clust.find_label_issues(labels)["score"]
    assert average_precision_score(is_corrupted, scores) > 0.6


def test_vector_with_weakly_informative_axes_outweighs_random_categories():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=400)
    vectors = rng.normal(size=(4, 48))[truth] + 1.5 * rng.normal(size=(400, 48))
    frame = pd.DataFrame({"vector": list(vectors)} | {name: rng.choice(list("abc"), 400) for name in "xyz"})
    labels, is_corrupted = corrupt_labels(truth)
    assert average_precision_score(is_corrupted, frame.clust.find_label_issues(labels)["score"]) > 0.95


def test_rare_class_is_not_flagged_if_features_are_uninformative():
    labels = np.arange(300) % 10 == 0
    assert not pd.DataFrame({"x": [1.5] * 300}).clust.find_label_issues(labels)["is_issue"].any()


@pytest.mark.parametrize("row_count", [60, 500])
def test_row_weights_equal_repeated_rows_in_any_order(row_count):
    frame = make_mixed_frame(row_count)[[*FEATURE_COLUMNS, "label"]]
    row_weights = 1 + np.arange(row_count) % 3
    repeated_frame = frame.loc[frame.index.repeat(row_weights)].sample(frac=1, random_state=0)
    expected = repeated_frame.clust.find_label_issues("label")["score"].groupby(level=0).first()
    assert_close(frame.clust.find_label_issues("label", row_weights=row_weights)["score"], expected, atol=1e-7)


@pytest.mark.usefixtures("excluded_rows_warning_filter")
def test_groups_are_independent_and_unscored_rows_are_not_issues(library):
    frame = make_mixed_frame(100)[[*FEATURE_COLUMNS, "label"]].astype({"label": "Int64"})
    frame.loc[0, "label"] = None
    frame.loc[90:, "label"] = 1
    with pytest.warns(fc.FrameclustWarning, match="'b'.*fewer than 2 classes"):
        table = to_column_dict(
            library(frame.assign(g=["a"] * 90 + ["b"] * 10)).clust.find_label_issues("label", by="g")
        )
    assert_close(table["score"][1:90], frame.head(90).clust.find_label_issues("label")["score"][1:])
    for row in (0, 95):
        assert [table[name][row] for name in ("score", "suggested", "is_issue")] == [None, None, False]


def test_is_issue_is_boolean_on_dask_groups():
    frame = make_mixed_frame(60)[[*FEATURE_COLUMNS, "label"]].assign(g=np.arange(60) % 2)
    is_issue = dd.from_pandas(frame, 2).clust.find_label_issues("label", by="g")["is_issue"].compute()
    assert is_issue.dtype == bool
    pd.testing.assert_series_equal(is_issue, frame.clust.find_label_issues("label", by="g")["is_issue"])


def test_too_many_classes_raise():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 12_000), "code": np.arange(12_000) // 2})
    with pytest.raises(fc.FrameclustError, match="up to 5,000 classes, but 'code' has 6,000"):
        frame.clust.find_label_issues("code")
