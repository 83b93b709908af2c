"""Label issues: the rows whose label disagrees with a prediction from all other rows."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from frameclust.data.rows import Rows
from frameclust.data.table import NamedColumns, RowValues
from frameclust.metrics.encoder import RowEncoder
from frameclust.reductions.clusters import compute_scored_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.kernel_ridge import LabeledPoints, map_probabilities
from frameclust.reductions.label_information import compute_label_information
from frameclust.reductions.systematic_sampling import sample_systematically
from frameclust.reports.query import PerRowResult, Query
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Bools, Floats, Ints

_MAX_CLASS_COUNT = 5000  # the time per row is proportional to the class count
_MIN_LANDMARKS = 512
_ROWS_PER_LANDMARK = 8
_MAX_PRODUCT_COUNT = 3e10  # rows x landmarks², which limits the landmarks of a long frame
_WEIGHTING_SAMPLE_ROWS = 8192
_VALIDATION_ROWS = 2048
_VALIDATION_LANDMARKS = 192
_BASE_FEATURE_WEIGHT = 0.05  # relative to the mean weight
_BANDWIDTHS = (2.0, 0.5, 0.125)  # in mean distances
_MIN_ERROR_REDUCTION = 0.02  # a narrower kernel must lower the validation error by this proportion
_MIN_ISSUE_SCORE = 0.3
# The label of an issue must also be less probable than this multiple of its class proportion. Otherwise all rows of a
# rare class would be issues where the features are uninformative.
_MAX_ISSUE_LIFT = 0.75


def _find_label_issues(dataset: Dataset) -> PerRowResult:
    """Return the `score`, `suggested` and `is_issue` columns for all rows of `dataset`."""
    clusters, source, _ = compute_scored_clusters(dataset)
    assert isinstance(source, Rows)
    if len(clusters) > _MAX_CLASS_COUNT:
        raise FrameclustError(
            f"find_label_issues() supports up to {_MAX_CLASS_COUNT:,} classes, but {clusters.labels.name!r} has "
            f"{len(clusters):,}. Check that it is the label column, or divide the classes with by=."
        )
    scores = np.full(source.row_count, np.nan)
    suggested_ids = np.full(source.row_count, -1)
    is_issue = np.zeros(source.row_count, bool)
    undefined = {}
    if len(clusters) > 1:
        row_indices = np.flatnonzero(source.cluster_ids >= 0)
        training = _prepare_training_rows(dataset, source, row_indices, len(clusters))
        score_chunk = partial(_score_labels, proportions=training.compute_class_proportions())
        landmark_count = _choose_landmark_count(float(training.weights.sum()))
        chunk_results = map_probabilities(training, landmark_count, _choose_bandwidth(training), score_chunk)
        for column, chunks in zip((scores, suggested_ids, is_issue), zip(*chunk_results, strict=True), strict=True):
            column[row_indices] = np.concatenate(chunks)
    elif source.row_count:
        undefined[0] = "label issue score is undefined: there are fewer than 2 classes"
    columns: NamedColumns = [
        ("score", scores),
        ("suggested", clusters.get_labels(suggested_ids)),
        ("is_issue", is_issue),
    ]
    return PerRowResult([RowValues(dataset.get_frame_positions(np.arange(source.row_count)), columns)], undefined)


LABEL_ISSUES_QUERY = Query(_find_label_issues, requires_all_rows=True)


def _choose_landmark_count(total_weight: float) -> int:
    """Return a landmark count that grows with `total_weight` as far as `_MAX_PRODUCT_COUNT` allows."""
    affordable_count = np.sqrt(_MAX_PRODUCT_COUNT / total_weight)
    return max(_MIN_LANDMARKS, int(min(total_weight / _ROWS_PER_LANDMARK, affordable_count)))


def _score_labels(probabilities: Floats, class_ids: Ints, proportions: Floats) -> tuple[Floats, Ints, Bools]:
    """Return the score, the most probable class and the issue flag of each row. Overwrites `probabilities`."""
    given_entries = np.arange(len(class_ids)), class_ids
    given_probabilities = probabilities[given_entries]
    probabilities[given_entries] = -np.inf
    scores = probabilities.max(axis=1) - given_probabilities
    suggested_ids = np.where(scores > 0, probabilities.argmax(axis=1), class_ids)
    is_issue = (scores > _MIN_ISSUE_SCORE) & (given_probabilities < _MAX_ISSUE_LIFT * proportions[class_ids])
    return scores, suggested_ids, is_issue


def _prepare_training_rows(dataset: Dataset, rows: Rows, row_indices: Ints, class_count: int) -> LabeledPoints:
    """Encode the `rows` at `row_indices`. Unless the call specifies a metric or weights, learn feature weights."""
    encoder = dataset.encoder
    points = encoder.encode_in_chunks(rows, row_indices)
    row_weights = rows.get_weights(row_indices)
    spec = dataset.metric_spec
    if spec.metric_argument is None and not spec.weights and len(rows.features) > 1:
        sample_indices = row_indices[sample_systematically(points, row_weights, _WEIGHTING_SAMPLE_ROWS)]
        encoder = RowEncoder(dataset.source, spec._replace(weights=_learn_weights(rows.take(sample_indices))))
        points = encoder.encode_in_chunks(rows, row_indices)
    return LabeledPoints(
        encoder.space, points, rows.cluster_ids[row_indices], row_weights, class_count, rows.has_sampling_weights
    )


def _learn_weights(sample: Rows) -> dict[Hashable, float]:
    """Return a weight for each feature that grows with its information about the clusters of `sample`."""
    relevances = np.sqrt(compute_label_information(sample))
    if not relevances.any():
        return {}
    weights = _BASE_FEATURE_WEIGHT + relevances / relevances.mean()
    return {column.name: weight for column, weight in zip(sample.features, weights.tolist(), strict=True)}


def _choose_bandwidth(training: LabeledPoints) -> float:
    """Return the first of `_BANDWIDTHS` that the next does not improve on, by leave-one-out error on a sample."""
    row_indices = sample_systematically(training.points, training.weights, _VALIDATION_ROWS)
    sample = training._replace(
        points=training.points.take(row_indices),
        class_ids=training.class_ids[row_indices],
        weights=np.ones(len(row_indices)),
    )
    previous_error = np.inf
    best_bandwidth = _BANDWIDTHS[0]
    for bandwidth in _BANDWIDTHS:
        error = sum(map_probabilities(sample, _VALIDATION_LANDMARKS, bandwidth, _sum_squared_errors))
        if error > previous_error * (1 - _MIN_ERROR_REDUCTION):
            break
        previous_error = error
        best_bandwidth = bandwidth
    return best_bandwidth


def _sum_squared_errors(probabilities: Floats, class_ids: Ints) -> float:
    """Return the summed Brier score of the (rows, classes) `probabilities`, which are overwritten."""
    probabilities[np.arange(len(class_ids)), class_ids] -= 1
    return float(np.square(probabilities).sum())
