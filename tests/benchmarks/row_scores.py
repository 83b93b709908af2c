"""The speed of `outliers` and `find_label_issues`, and the accuracy of the latter."""

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn import datasets
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from tests.benchmarks.data import make_clustered_frame, select_features, to_feature_matrix
from tests.benchmarks.harness import (
    Timing,
    format_table_header,
    format_table_row,
    iter_library_cases,
    register_benchmark,
)
from tests.benchmarks.timing import time_once

CORRUPTION_RATE = 0.05


def corrupt_labels(truth):
    """Return `truth` with `CORRUPTION_RATE` of its values changed to a random other class, and the mask of those."""
    rng = np.random.default_rng(0)
    class_count = truth.max() + 1
    is_corrupted = rng.permutation(len(truth)) < CORRUPTION_RATE * len(truth)
    other_classes = (truth + rng.integers(1, class_count, len(truth))) % class_count
    return np.where(is_corrupted, other_classes, truth), is_corrupted


def score_with_random_forest(values, labels):
    """Return the out-of-fold probability of the best other class minus that of the given class."""
    forest = RandomForestClassifier(random_state=0, n_jobs=-1)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    probabilities = cross_val_predict(forest, values, labels, cv=folds, method="predict_proba")
    is_given = labels[:, None] == np.arange(probabilities.shape[1])
    return np.where(is_given, 0, probabilities).max(axis=1) - probabilities[is_given]


def score_with_isolation_forest(values):
    with parallel_config("threading", n_jobs=-1):  # `score_samples` ignores the estimator's n_jobs
        return -IsolationForest(random_state=0).fit(values).score_samples(values)


@register_benchmark
def benchmark_outliers():
    frame = select_features(make_clustered_frame(1_000_000, 8, 8))
    values = to_feature_matrix(frame).astype(np.float32)
    yield from iter_library_cases(
        "outliers, 1,000,000 x (8 + 8)",
        frame,
        lambda native_frame: native_frame.clust.outliers(),
        "IsolationForest, one-hot",
        lambda: score_with_isolation_forest(values),
        target_speedup=2,
        compare_values=None,
    )


@register_benchmark
def benchmark_label_issues():
    frame = make_clustered_frame(100_000, 8, 8)
    labels, is_corrupted = corrupt_labels(frame["label"].to_numpy())
    values = to_feature_matrix(frame)

    def is_as_precise(scores, peer_scores):
        return average_precision_score(is_corrupted, scores) >= average_precision_score(is_corrupted, peer_scores)

    yield from iter_library_cases(
        "find_label_issues, 100,000 x (8 + 8)",
        frame.assign(label=labels),
        lambda native_frame: native_frame.clust.find_label_issues("label")["score"],
        "5-fold random forest, one-hot",
        Timing(*time_once(lambda: score_with_random_forest(values, labels))),
        target_speedup=10,
        compare_values=is_as_precise,
    )


@register_benchmark
def benchmark_label_issue_accuracy():
    yield format_table_header("data", "average precision", "random forest's", "precision of is_issue", "its recall")
    tables = {
        "iris": datasets.load_iris(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "noisy moons": datasets.make_moons(2000, noise=0.2, random_state=0),
    }
    for name, (values, truth) in tables.items():
        labels, is_corrupted = corrupt_labels(truth)
        issues = pd.DataFrame(values).clust.find_label_issues(labels)
        is_issue = issues["is_issue"].to_numpy()
        figures = [
            average_precision_score(is_corrupted, issues["score"]),
            average_precision_score(is_corrupted, score_with_random_forest(values, labels)),
            is_corrupted[is_issue].mean(),
            is_issue[is_corrupted].mean(),
        ]
        yield format_table_row(name, *(f"{figure:.2f}" for figure in figures))
