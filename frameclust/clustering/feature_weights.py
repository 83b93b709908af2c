"""Unsupervised feature weights that down-weight noise columns and duplicated columns.

A column is relevant to a clustering if it is associated with other columns or is bimodal. The analysis runs on
*variables*: one for each column, except that a vector column has one for each of its leading principal components.
All groups of a batch are analyzed together, in arrays whose first axis is the group.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from frameclust.clustering.euclidean import compute_principal_axes
from frameclust.data.column import Column
from frameclust.data.kinds import VECTOR
from frameclust.data.rows import Rows
from frameclust.data.segments import split_range, sum_segments, to_divisors
from frameclust.metrics.encoder import MetricSpec
from frameclust.metrics.mixed import MinkowskiVDM
from frameclust.reductions.association import (
    ASSOCIATION_Z_THRESHOLD,
    MAX_CATEGORY_BINS,
    compute_associations,
    discretize_numbers,
    merge_rare_categories,
    sort_weighted_values,
)
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.row_sampling import sample_rows_by_weight
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Array, Bools, Floats, Ints

MAX_DISCRETE_VALUES = 12  # a numeric column with at most this many distinct values is a rating or a count

_COUNTING_BUDGET = 2e7  # feature pairs times sampled rows; takes about 0.1 s
_MIN_SAMPLE_ROWS = 500
_MAX_SAMPLE_ROWS = 4096  # enough to detect an association of 0.005
_MAX_PANEL_SIZE = 512  # a variable is compared only within its panel, so the time is linear in the columns
_BLOCK_SIZE = 32  # variables whose associations with their panel are in memory at a time
_BASE_WEIGHT = 0.05  # relative to the mean weight, so that noise columns still break ties
_WEIGHT_DECIMALS = 12  # further digits depend on the order of summation, and so on the other groups of a batch
_DUPLICATE_THRESHOLD = 0.9  # Cramér's V² above which two columns count as duplicates
# The proportion of variance that the best split explains in a uniform column. It is lower in a peaked one.
_UNIMODAL_EXPLAINED_VARIANCE = 0.75
_VECTOR_COMPONENT_COUNT = 8
_MIN_NORMALIZED_AXES = 32  # in a longer vector, rows of unequal length would make all components appear associated
_MIN_MISSING_BLOCK_COLUMNS = 3
_MIN_MISSING_BLOCK_PROPORTION = 0.02  # of the rows; fewer do not attract a cluster center
_MIN_MISSING_BLOCK_OVERLAP = 0.6  # the Jaccard index of the rows in which two columns of a block are missing
# Compresses outliers; otherwise the split that isolates one would explain all the variance.
_SCALING_METRIC = MinkowskiVDM(missing="skip")


class _PaddedGroups(NamedTuple):
    """Groups of similar sizes, whose rows are padded to the same length."""

    group_ids: Ints
    row_indices: Ints  # (groups, rows)
    weights: Floats  # (groups, rows); 0 in the padding

    def take(self, values: Array, fill_value: float) -> Array:
        """Return the (series, all rows) `values` as (groups, series, rows), with `fill_value` where the weight is 0."""
        return np.where(self.weights[:, None] > 0, values.take(self.row_indices, axis=1).swapaxes(0, 1), fill_value)


class _Variables(NamedTuple):
    """Discretized columns, and discretized principal components of vector columns, in the order of the features."""

    feature_indices: Ints  # (variables,)
    codes: Ints  # (groups, variables, rows)
    bimodality: Floats  # (groups, variables)
    variance_proportions: Floats  # of the feature's variance; 0 for a component that a group does not have


def learn_feature_weights(dataset: Dataset, seed: int) -> Dataset:
    """Return `dataset`, a single group, with learned feature weights whose mean is 1. `seed` determines the row sample.

    If several columns are missing in the same rows, and the caller passed no metric value, the metric skips missing
    values: as a separate value in each of those columns, they would form a cluster.
    """
    features = dataset.source.features
    if len(features) < 2 or not dataset.source.row_count:
        return dataset
    rows = sample_rows_by_weight(dataset, _compute_sample_size(len(features)), seed)
    weights = compute_feature_weights(rows)[0]
    weights_by_name = {column.name: weight for column, weight in zip(features, weights.tolist(), strict=True)}
    spec = dataset.metric_spec._replace(weights=weights_by_name)
    if isinstance(spec.metric, MinkowskiVDM) and _find_skipping_groups(rows, spec)[0]:
        spec = spec._replace(metric=replace(spec.metric, missing="skip"))
    return Dataset(dataset.source, spec, dataset.required_statistics, dataset.positions, dataset.group_key)


def learn_batch_weights(dataset: Dataset) -> tuple[Floats, Bools]:
    """Return the (groups, features) weights of a batch, and the mask of the groups for which they are not valid.

    Those groups need `learn_feature_weights`, because it samples their rows or changes their metric.
    """
    rows = dataset.rows
    if len(rows.features) < 2:
        return np.ones((rows.group_count, 1)), np.zeros(rows.group_count, bool)
    is_sampled = np.diff(rows.bounds) > _compute_sample_size(len(rows.features))
    return compute_feature_weights(rows), is_sampled | _find_skipping_groups(rows, dataset.metric_spec)


def compute_feature_weights(rows: Rows, default_relevance: Bools | None = None) -> Floats:
    """Return the (groups, features) weights of `rows`. The mean of a group's weights is 1.

    If no feature is relevant, the weights are equal, or favor the features in the mask `default_relevance`.
    """
    coordinates = _compute_scaled_coordinates(rows)
    # Only one axis of such a feature is analyzed, so it gets at least the mean relevance.
    is_partial = np.array([column.axis_count > 1 and column.kind != VECTOR for column in rows.features])
    weights = np.empty((rows.group_count, len(rows.features)))
    for groups in _pad_groups(rows):
        row_weights = None if rows.weights is None else groups.weights
        variables = _extract_variables(rows, coordinates, groups)
        variable_counts = np.count_nonzero(variables.variance_proportions, axis=1, keepdims=True)
        association_sums, duplicate_counts = _sum_associations(variables.codes, row_weights, variable_counts)
        relevance = np.sqrt(association_sums + variables.bimodality)
        has_relevance = relevance.any(axis=1, keepdims=True)
        relevance /= to_divisors(relevance.sum(axis=1, keepdims=True) / variable_counts)
        relevance = np.maximum(relevance, is_partial[variables.feature_indices] & has_relevance)

        # A metric spreads a vector's weight over all its axes, so the components get only their proportion of it.
        feature_bounds = variables.feature_indices.searchsorted(np.arange(len(rows.features) + 1))
        analyzed_proportions = sum_segments(variables.variance_proportions, feature_bounds)
        feature_relevance = sum_segments(relevance, feature_bounds) / analyzed_proportions
        if default_relevance is not None:
            feature_relevance = np.where(has_relevance, feature_relevance, default_relevance)
        weights[groups.group_ids] = (_BASE_WEIGHT + feature_relevance) / (1 + duplicate_counts[:, feature_bounds[:-1]])
    return np.round(weights / weights.mean(axis=1, keepdims=True), _WEIGHT_DECIMALS)


def find_continuous_features(rows: Rows) -> Bools:
    """Return the mask of the numeric features that have more than `MAX_DISCRETE_VALUES` values in `rows`."""
    return np.array(
        [column.axis_count > 0 and column.count_distinct() > MAX_DISCRETE_VALUES for column in rows.features]
    )


def _compute_sample_size(feature_count: int) -> int:
    return int(np.clip(_COUNTING_BUDGET / feature_count**2, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))


def _pad_groups(rows: Rows) -> Iterator[_PaddedGroups]:
    """Yield the groups of `rows` by their sizes, which differ by less than a factor of 2 in each result."""
    sizes = np.diff(rows.bounds)
    _, size_exponents = np.frexp(sizes)
    for exponent in np.unique(size_exponents):
        group_ids = np.flatnonzero(size_exponents == exponent)
        positions = np.arange(sizes[group_ids].max())
        is_row = positions < sizes[group_ids, None]
        row_indices = rows.bounds[group_ids, None] + positions * is_row
        weights = rows.get_weights(row_indices.ravel()).reshape(is_row.shape) * is_row
        yield _PaddedGroups(group_ids, row_indices, weights)


def _extract_variables(rows: Rows, coordinates: Floats, groups: _PaddedGroups) -> _Variables:
    """Return the variables of `groups`, given the scaled `coordinates` of all `rows`. Each feature has at least one."""
    coordinates = groups.take(coordinates, np.nan)
    unit_proportions = np.ones((len(coordinates), 1))
    numeric_parts = [coordinates[:, :0]]
    nominal_parts = []
    proportion_parts = []
    for column, axes in rows.feature_slices:
        proportions: Floats = unit_proportions
        if axes.start == axes.stop:
            nominal_parts.append(_discretize_categories(rows, column, groups))
        elif column.kind == VECTOR:
            components, proportions = _extract_vector_variables(coordinates[:, axes], groups.weights)
            numeric_parts.append(components)
        else:
            numeric_parts.append(_select_max_variance_axis(coordinates[:, axes], groups.weights))
        proportion_parts.append(proportions)
    feature_indices = np.arange(len(rows.features)).repeat([part.shape[1] for part in proportion_parts])
    is_numeric = np.array([column.axis_count > 0 for column in rows.features])[feature_indices]

    values = np.hstack(numeric_parts)
    row_weights = None if rows.weights is None else groups.weights[:, None]
    codes = np.empty((len(values), len(feature_indices), values.shape[2]), np.int8)
    codes[:, is_numeric] = discretize_numbers(values, row_weights)
    for index, nominal_codes in zip(np.flatnonzero(~is_numeric), nominal_parts, strict=True):
        codes[:, index] = nominal_codes
    bimodality = np.zeros(codes.shape[:2])
    bimodality[:, is_numeric] = _compute_bimodality(values, row_weights)
    return _Variables(feature_indices, codes, bimodality, np.hstack(proportion_parts))


def _discretize_categories(rows: Rows, column: Column, groups: _PaddedGroups) -> Ints:
    """Return the (groups, rows) bins of the nominal `column`."""
    categories = rows.get_group_categories(column)
    category_counts = np.diff(categories.bounds)[groups.group_ids]
    codes = groups.take(categories.codes[None], -1)[:, 0]
    codes = np.where(codes < 0, -1, codes - categories.bounds[groups.group_ids, None])
    for index in np.flatnonzero(category_counts > MAX_CATEGORY_BINS):
        codes[index] = merge_rare_categories(codes[index], category_counts[index], groups.weights[index])
    return codes


def _extract_vector_variables(coordinates: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the (groups, components, rows) values of a vector column, and each component's proportion of variance."""
    group_count, axis_count, row_count = coordinates.shape
    component_count = min(axis_count, _VECTOR_COMPONENT_COUNT)
    values = np.full((group_count, component_count, row_count), np.nan)
    proportions = np.zeros((group_count, component_count))
    for group in range(group_count):
        components = _compute_vector_components(coordinates[group], weights[group])
        constant_axis = (coordinates[group, 0], 1.0)  # a vector without variance has no components
        for index, (component_values, proportion) in enumerate(components or [constant_axis]):
            values[group, index] = component_values
            proportions[group, index] = proportion
    return values, proportions


def _compute_scaled_coordinates(rows: Rows) -> Floats:
    """Return the (axes, rows) coordinates of the numeric features, robustly scaled, with NaN for missing values."""
    if not rows.numeric_features:
        return rows.coordinates
    numeric_rows = rows.with_features(rows.numeric_features)
    return Dataset(numeric_rows, MetricSpec(_SCALING_METRIC)).encoder.encode_coordinates(numeric_rows)


def _compute_vector_components(coordinates: Floats, weights: Floats) -> list[tuple[Floats, float]]:
    """Return the values and the proportion of variance of each leading principal component of one vector column."""
    is_present = ~np.isnan(coordinates[0])
    if not is_present.any():
        return []
    present_weights = is_present * weights
    vectors = _center_present_rows(coordinates, present_weights)
    if len(vectors) >= _MIN_NORMALIZED_AXES:
        lengths = np.linalg.norm(vectors, axis=0)
        vectors = _center_present_rows(vectors / np.where(lengths > 0, lengths, 1), present_weights)
    weighted_vectors = vectors * np.sqrt(present_weights)
    directions = compute_principal_axes(weighted_vectors, _VECTOR_COMPONENT_COUNT)
    with limit_blas_threads():
        components = directions @ vectors
    proportions = (components**2 * present_weights).sum(axis=1) / (weighted_vectors**2).sum()
    return list(zip(np.where(is_present, components, np.nan), proportions, strict=True))


def _center_present_rows(coordinates: Floats, weights: Floats) -> Floats:
    """Return `coordinates` minus their weighted mean, with 0 in the rows whose weight is 0."""
    filled = np.where(weights > 0, coordinates, 0)
    return (filled - np.average(filled, axis=1, weights=weights, keepdims=True)) * (weights > 0)


def _select_max_variance_axis(coordinates: Floats, weights: Floats) -> Floats:
    """Return for each group the axis of the (groups, axes, rows) `coordinates` with the largest weighted variance."""
    if coordinates.shape[1] == 1:
        return coordinates
    filled = np.nan_to_num(coordinates)
    weights = weights[:, None]
    means = (filled * weights).sum(axis=2, keepdims=True) / to_divisors(weights.sum(axis=2, keepdims=True))
    squared_deviation_sums = ((filled - means) ** 2 * weights).sum(axis=2, keepdims=True)
    return np.take_along_axis(coordinates, squared_deviation_sums.argmax(axis=1, keepdims=True), 1)


def _iterate_blocks(variable_count: int) -> Iterator[tuple[slice, slice]]:
    """Yield each block of consecutive variables, and the panel of variables that it belongs to."""
    panel_count = ceil(variable_count / _MAX_PANEL_SIZE)
    for panel in split_range(variable_count, ceil(variable_count / panel_count)):
        for block in split_range(panel.stop, _BLOCK_SIZE, panel.start):
            yield block, panel


def _sum_associations(codes: Ints, row_weights: Floats | None, variable_counts: Ints) -> tuple[Floats, Floats]:
    """Return, for each variable in `codes`, the sum of V² (1 - V²) over its significant pairs, and its duplicate count.

    V² is Cramér's. `variable_counts` is (groups, 1), and excludes the components that a group does not have.
    """
    totals = np.zeros((2, *codes.shape[:2]))
    max_z_scores = np.zeros((len(codes), 1))
    for block, panel in _iterate_blocks(codes.shape[1]):
        others = slice(block.start, panel.stop)
        other_codes = None if others == block else codes[:, others]  # None counts each pair once
        statistics = compute_associations(codes[:, block], row_weights, other_codes)
        z_scores = np.triu(statistics.z_score, 1)  # each pair once
        associations = np.where(z_scores > ASSOCIATION_Z_THRESHOLD, statistics.cramers_v_squared, 0)
        terms = np.stack([associations * (1 - associations), associations > _DUPLICATE_THRESHOLD])
        totals[..., block] += terms.sum(axis=3)
        totals[..., others] += terms.sum(axis=2)
        max_z_scores = np.maximum(max_z_scores, z_scores.max(axis=(1, 2), where=associations > 0, initial=0)[:, None])
    # Among many pairs some are false positives, which would get all the weight if there were no true association.
    # At least one pair must therefore pass a threshold that is corrected for multiple comparisons.
    totals *= max_z_scores > np.sqrt(ASSOCIATION_Z_THRESHOLD**2 + 4 * np.log(variable_counts))
    return totals[0], totals[1]


def _compute_bimodality(values: Floats, weights: Floats | None) -> Floats:
    """Return a score from 0 to 1 for each series of the (..., rows) `values`.

    It is the variance that the best split of the series explains beyond that of a unimodal one.
    """
    values, weights = sort_weighted_values(values, weights)
    is_continuous = (values[..., 1:] > values[..., :-1]).sum(axis=-1) >= MAX_DISCRETE_VALUES
    values[weights == 0] = 0
    left_weights = weights.cumsum(axis=-1)
    total_weights = to_divisors(left_weights[..., -1:])
    offsets = values - (weights * values).sum(axis=-1, keepdims=True) / total_weights
    weighted_offsets = weights * offsets
    weight_products = left_weights * (total_weights - left_weights)
    between_ss = weighted_offsets.cumsum(axis=-1) ** 2 * total_weights / to_divisors(weight_products)
    explained_variance = between_ss.max(axis=-1) / to_divisors((weighted_offsets * offsets).sum(axis=-1))
    sampling_margins = 0.5 / np.sqrt(total_weights[..., 0])
    excess = np.maximum(0, explained_variance - _UNIMODAL_EXPLAINED_VARIANCE - sampling_margins)
    return np.where(is_continuous, excess / (1 - _UNIMODAL_EXPLAINED_VARIANCE), 0)  # any threshold splits a rating


def _find_skipping_groups(rows: Rows, spec: MetricSpec) -> Bools:
    """Return the mask of the groups in which the default metric must skip missing values."""
    is_skipping = np.zeros(rows.group_count, bool)
    if isinstance(spec.metric_argument, MinkowskiVDM):
        return is_skipping
    is_missing = ~np.array([column.get_valid_mask() for column in rows.features])
    if np.count_nonzero(is_missing.any(axis=1)) >= _MIN_MISSING_BLOCK_COLUMNS:
        for groups in _pad_groups(rows):
            is_skipping[groups.group_ids] = _has_missing_block(groups.take(is_missing, False), groups.weights)
    return is_skipping


def _has_missing_block(is_missing: Bools, weights: Floats) -> Bools:
    """Return whether several features of a group are missing in mostly the same rows.

    `is_missing` is (groups, features, rows), and `weights` is (groups, rows). Rows without any value are ignored.
    """
    weights = weights * ~is_missing.all(axis=1)
    total_weights = weights.sum(axis=1, keepdims=True)
    missing_weights = np.einsum("gij,gj->gi", is_missing, weights)
    # A column that is nearly always missing separates no more rows than one that is nearly never missing.
    minority_weights = np.minimum(missing_weights, total_weights - missing_weights)
    is_candidate = minority_weights > _MIN_MISSING_BLOCK_PROPORTION * total_weights
    indicators = (is_missing & is_candidate[..., None]) * np.sqrt(weights[:, None])
    has_block = np.zeros(len(weights), bool)
    for block, panel in _iterate_blocks(is_missing.shape[1]):
        with limit_blas_threads():
            intersections = indicators[:, block] @ indicators[:, panel].mT
        unions = missing_weights[:, block, None] + missing_weights[:, None, panel] - intersections
        block_sizes = (intersections > _MIN_MISSING_BLOCK_OVERLAP * unions).sum(axis=2)
        has_block |= block_sizes.max(axis=1) >= _MIN_MISSING_BLOCK_COLUMNS
    return has_block
