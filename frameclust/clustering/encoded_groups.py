"""Encode a batch of small groups at once, and split it into the `EncodedRows` that each group would have alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from frameclust.clustering.coreset import EncodedRows, WeightedPoints
from frameclust.data.segments import bounds_to_slices, broadcast_segments, sum_segments
from frameclust.engine.kernel_types import Points
from frameclust.engine.space import NominalTerm, Space
from frameclust.reductions.clusters import compute_group_weights
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats, Ints


def iterate_encoded_groups(dataset: Dataset, feature_weights: Floats | None) -> Iterator[EncodedRows]:
    """Yield the rows of each group of `dataset`, in a space of its own.

    The (groups, features) `feature_weights` scale the terms of the distance. They require a metric that has no
    weights, and that skips no missing value.
    """
    rows = dataset.rows
    encoder = dataset.encoder
    (coordinates, codes), weights, positions = WeightedPoints.from_rows(encoder, rows)
    point_bounds = positions.searchsorted(rows.bounds)
    term_factors: Floats = np.ones((dataset.space.term_count, rows.group_count))
    if feature_weights is not None:
        term_factors = encoder.metric.compute_weight_factors(feature_weights.T[encoder.term_feature_indices])
        coordinates = coordinates * broadcast_segments(term_factors[: len(coordinates)], point_bounds)
    for column, term in enumerate(dataset.space.nominal_terms):
        codes[column] -= broadcast_segments(term.group_code_bounds[:-1], point_bounds) * (codes[column] >= 0)
    positions = positions - broadcast_segments(rows.bounds[:-1], point_bounds)
    points = WeightedPoints(Points(coordinates, codes), weights, positions)

    spaces = _iterate_group_spaces(dataset.space, term_factors[len(coordinates) :])
    row_counts = np.diff(rows.bounds) if rows.weights is None else sum_segments(rows.weights > 0, rows.bounds)
    total_weights = compute_group_weights(dataset)
    template = rows.template
    for space, point_slice, row_count, total_weight in zip(
        spaces, bounds_to_slices(point_bounds), row_counts.tolist(), total_weights.tolist(), strict=True
    ):
        group_points = points.take(point_slice)
        encoded_rows = EncodedRows(template, space, [group_points], row_count, total_weight)
        encoded_rows.weighted_points = group_points.drop_zero_weights()  # fills the cache, which saves a pass
        yield encoded_rows


def _iterate_group_spaces(space: Space, nominal_factors: Floats) -> Iterator[Space]:
    """Yield the space of each group of `space`, with nominal terms scaled by (columns, groups) `nominal_factors`."""
    terms_by_column = list(map(_split_nominal_term, space.nominal_terms, nominal_factors, strict=True))
    for group in range(len(space.distance_scale)):
        yield replace(
            space,
            distance_scale=space.distance_scale[group : group + 1],
            missing_rule=space.missing_rule._replace(total_weight=space.missing_rule.total_weight[group : group + 1]),
            nominal_terms=[terms[group] for terms in terms_by_column],
        )


def _split_nominal_term(term: NominalTerm, factors: Floats) -> list[NominalTerm]:
    """Return the term of each group, with codes from 0, and with distances multiplied by its entry in `factors`."""
    code_bounds = term.group_code_bounds
    profiles = term.profiles * broadcast_segments(factors, code_bounds)[:, None]
    group_profiles = [profiles[code_slice] for code_slice in bounds_to_slices(code_bounds)]
    group_code_bounds: Ints = np.diff(code_bounds)[:, None] * [0, 1]
    mismatch_distances = (term.mismatch_distance * factors).tolist()
    return list(map(NominalTerm, group_profiles, mismatch_distances, group_code_bounds, strict=True))
