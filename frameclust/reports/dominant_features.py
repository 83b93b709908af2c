"""The feature that contributes most to the distances between a row and its neighbors."""

from typing import NamedTuple

import numpy as np

from frameclust.engine.kernel_types import Points
from frameclust.engine.space import Space
from frameclust.metrics.encoder import RowEncoder
from frameclust.support.typing import Floats, Ints


class OutlierScores(NamedTuple):
    """The result of an outlier method: a score for each point, and the result of `find_dominant_features`."""

    scores: Floats
    feature_indices: Ints
    proportions: Floats


def find_dominant_features(
    encoder: RowEncoder, points: Points, candidates: Points, neighbor_indices: Ints, multiplicities: Floats
) -> tuple[Ints, Floats]:
    """Return, per point, the feature with the largest sum of distance terms to its neighbors, and its proportion.

    The (points, neighbors) `neighbor_indices` index `candidates`, and `multiplicities` are their weights. The feature
    index is -1 and the proportion NaN if the metric is not a sum over features, or if all terms are 0.
    """
    if not encoder.is_separable_by_feature:
        return np.full(points.row_count, -1), np.full(points.row_count, np.nan)
    space = encoder.space
    # With the points on the last axis, NumPy's inner loops are long.
    differences = _compute_neighbor_differences(space, points, candidates, np.ascontiguousarray(neighbor_indices.T))
    multiplicities = np.ascontiguousarray(multiplicities.T)
    if space.p != 2:  # normalize by each point's largest difference, because a high power could overflow
        differences = np.abs(differences) * (multiplicities > 0)
        differences /= differences.max(axis=(0, 1))
    differences **= space.p
    term_sums = np.einsum("ijk,jk->ik", differences, multiplicities)
    feature_sums = np.zeros((len(encoder.feature_weights), points.row_count))
    for feature_index, sums in zip(encoder.term_feature_indices, term_sums, strict=True):
        feature_sums[feature_index] += sums
    proportions = feature_sums.max(axis=0) / feature_sums.sum(axis=0)
    return np.where(np.isnan(proportions), -1, feature_sums.argmax(axis=0)), proportions


def _compute_neighbor_differences(space: Space, points: Points, candidates: Points, neighbor_indices: Ints) -> Floats:
    """Return the (terms, neighbors, points) differences between `points` and the `candidates` at `neighbor_indices`.

    A term with a missing value gets the square root of its weight under an additive missing-value rule, and else 0.
    """
    axis_count = len(points.coordinates)
    differences = np.empty((axis_count + len(points.codes), *neighbor_indices.shape))
    # The other modes copy twice. An index of -1 has no multiplicity, so its value is not used.
    candidates.coordinates.take(neighbor_indices, axis=1, out=differences[:axis_count], mode="clip")
    differences[:axis_count] -= points.coordinates[:, None]
    for index, codes in enumerate(points.codes):
        neighbor_codes = candidates.codes[index].take(neighbor_indices)
        differences[axis_count + index] = space.look_up_category_distances(index, codes, neighbor_codes)
    if space.has_missing:
        rule = space.missing_rule
        missing_differences = np.sqrt(rule.term_weights)[:, None, None] if rule.is_additive else 0.0
        differences = np.where(np.isnan(differences), missing_differences, differences)
    return differences
