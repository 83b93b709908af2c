"""The axis labels of a projected map, which name the features that each axis represents."""

import numpy as np

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.scalars import TIMESTAMP_TYPES
from frameclust.engine.distance_matrix import compute_distance_matrix
from frameclust.plots.axes import format_plot_labels
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats, Ints

_MAX_SAMPLE_ROWS = 200  # each feature costs one distance matrix of the sample
_MAX_MEASURED_FEATURES = 100
_MIN_NAMED_CONTRIBUTION = 0.1  # a feature that contributes less does not describe an axis
_MIN_DIRECTED_CORRELATION = 0.3


def format_axis_labels(dataset: Dataset, row_indices: Ints, coordinates: Floats, variance_ratios: Floats) -> list[str]:
    """Label each axis of the (2, rows) `coordinates` of `row_indices` with its variance ratio and its main features."""
    labels = [f"axis {number} ({ratio:.0%} of the spread)" for number, ratio in enumerate(variance_ratios, 1)]
    if not dataset.metric_spec.metric.uses_columns:
        return labels
    sample = np.random.default_rng(0).permutation(len(row_indices))[:_MAX_SAMPLE_ROWS]
    rows = dataset.rows.take(row_indices[sample])
    deviations = coordinates[:, sample] - coordinates[:, sample].mean(axis=1, keepdims=True)
    correlations = np.array([_compute_correlations(column, deviations) for column in rows.features])
    contributions = _compute_contributions(dataset, rows, deviations, correlations)
    feature_names = format_plot_labels(column.name for column in rows.features)

    for axis in np.flatnonzero(variance_ratios > 1e-9):
        largest_indices = np.argsort(-contributions[:, axis], kind="stable")[:2]
        named_indices = largest_indices[contributions[largest_indices, axis] >= _MIN_NAMED_CONTRIBUTION]
        text = ", ".join(
            _get_direction_prefix(rows.features[index], correlations[index, axis]) + feature_names[index]
            for index in named_indices
        )
        named_contribution = contributions[named_indices, axis].sum()
        if text and named_contribution < 0.5:
            text += f" ({named_contribution:.0%} of this axis)"
        labels[axis] += "\n" + (text or "a mix of many columns")
    return labels


def _compute_contributions(dataset: Dataset, rows: Rows, deviations: Floats, correlations: Floats) -> Floats:
    """Return the (features, 2) proportion of each axis's variance that is lost if one feature of `rows` is constant.

    `deviations` holds the centered axes. Of very many features, those with the weakest `correlations` get 0.
    """

    def compute_axis_variances(features: list[Column]) -> Floats:
        points = dataset.encoder.encode(rows.with_features(features))
        squared_distances = compute_distance_matrix(dataset.space, points, None) ** 2
        squared_distances = np.nan_to_num(squared_distances, nan=float(np.nanmean(squared_distances)))
        return -((deviations @ squared_distances) * deviations).sum(axis=1)

    variances = compute_axis_variances(rows.features)
    # The correlation of a feature with several axes, or none, says little about its contribution.
    priorities = np.where([column.axis_count == 1 for column in rows.features], np.abs(correlations).max(axis=1), 1)
    contributions = np.zeros_like(correlations)
    for index in np.argsort(-priorities, kind="stable")[:_MAX_MEASURED_FEATURES]:
        features = list(rows.features)
        first_valid_row = features[index].get_valid_mask().argmax()
        features[index] = features[index].take(np.full(rows.row_count, first_valid_row))
        contributions[index] = 1 - compute_axis_variances(features) / variances
    return np.nan_to_num(contributions)


def _compute_correlations(column: Column, deviations: Floats) -> Floats:
    """Return the Pearson correlation of `column` with both rows of `deviations`, or zeros unless it has one axis."""
    is_valid = column.get_valid_mask()
    if column.axis_count != 1 or np.count_nonzero(is_valid) < 2:
        return np.zeros(2)
    values = column.kind.compute_coordinates(column)[:, is_valid]
    return np.nan_to_num(np.corrcoef(values, deviations[:, is_valid])[0, 1:])


def _get_direction_prefix(column: Column, correlation: float) -> str:
    """Return the word for the sign of `correlation` that precedes the name of `column`, or "" if it is weak."""
    if abs(correlation) < _MIN_DIRECTED_CORRELATION:
        return ""
    if column.value_type in TIMESTAMP_TYPES:
        return "later " if correlation > 0 else "earlier "
    return "higher " if correlation > 0 else "lower "
