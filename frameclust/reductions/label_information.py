"""The mutual information between each feature and the label, alone or in an interaction with another feature."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.reductions.association import discretize_column, discretize_numbers, merge_rare_categories
from frameclust.reductions.contingency import compute_entropy_terms
from frameclust.support.typing import Floats, Ints

_NUMERIC_BIN_COUNT = 8
_MAX_CATEGORY_BINS = 256
_INTERACTION_BIN_COUNT = 4
_MAX_INTERACTION_FEATURES = 64  # the time is quadratic in the feature count
_INTERACTION_Z_THRESHOLD = 6.0  # high, because every pair of features is tested


class _Information(NamedTuple):
    """The mutual information of two discrete variables, in nats."""

    value: float
    expected: float  # if they were independent: the degrees of freedom / (2 * the row count)

    @property
    def excess(self) -> float:
        return self.value - self.expected


def compute_label_information(rows: Rows) -> Floats:
    """Return the information, in nats beyond chance, of each feature about the clusters of the unweighted `rows`.

    For a feature with several axes it is the sum over the axes, up to the entropy of the clusters.
    """
    _, class_ids, class_sizes = np.unique(rows.cluster_ids, return_inverse=True, return_counts=True)
    information = np.array([_compute_marginal_information(column, class_ids) for column in rows.features])
    if len(rows.features) <= _MAX_INTERACTION_FEATURES:
        information = np.maximum(information, 0) + _compute_interaction_information(rows.features, class_ids)
    return np.clip(information.round(12), 0, _compute_entropy(class_sizes))  # a constant feature must get exactly 0


def _compute_marginal_information(column: Column, class_ids: Ints) -> float:
    """Return the excess information of `column` about `class_ids`. A missing value counts as a category."""
    if column.axis_count:
        coordinates = column.kind.compute_coordinates(column)
        axis_codes = [discretize_numbers(values, None, _NUMERIC_BIN_COUNT) for values in coordinates]
    else:
        axis_codes = [merge_rare_categories(column.values, len(column.categories), None, _MAX_CATEGORY_BINS)]
    return sum(_compute_information(codes.astype(np.int64) + 1, class_ids).excess for codes in axis_codes)


def _compute_interaction_information(features: list[Column], class_ids: Ints) -> Floats:
    """Return, per feature, the most that a pair with it tells about `class_ids` beyond its two features alone.

    It is 0 unless that gain is significant. In an exclusive-or pattern, all the information is of this type.
    """
    bin_ids = [
        discretize_column(column, None, _INTERACTION_BIN_COUNT, _INTERACTION_BIN_COUNT).astype(np.int64) + 1
        for column in features
    ]
    marginals = [_compute_information(ids, class_ids) for ids in bin_ids]
    gains = np.zeros(len(features))
    for first, second in combinations(range(len(features)), 2):
        joint = _compute_information(bin_ids[first] * (_INTERACTION_BIN_COUNT + 1) + bin_ids[second], class_ids)
        gain = joint.excess - marginals[first].excess - marginals[second].excess
        standard_error = np.sqrt(joint.expected / len(class_ids))
        if gain > _INTERACTION_Z_THRESHOLD * standard_error:
            gains[[first, second]] = np.maximum(gains[[first, second]], gain)
    return gains


def _compute_information(bin_ids: Ints, class_ids: Ints) -> _Information:
    """Return the mutual information of the non-negative `bin_ids` and the consecutive `class_ids`."""
    class_count = class_ids.max() + 1
    counts = np.bincount(bin_ids * class_count + class_ids, minlength=(bin_ids.max() + 1) * class_count)
    table = counts.reshape(-1, class_count)
    bin_sizes = table.sum(axis=1)
    value = _compute_entropy(bin_sizes) + _compute_entropy(table.sum(axis=0)) - _compute_entropy(counts)
    degrees_of_freedom = (np.count_nonzero(bin_sizes) - 1) * (class_count - 1)
    return _Information(value, degrees_of_freedom / (2 * len(class_ids)))


def _compute_entropy(counts: Ints) -> float:
    """Return the entropy, in nats, of the distribution that is proportional to `counts`."""
    return float(compute_entropy_terms(counts.astype(float), counts.sum(dtype=float)).sum())
