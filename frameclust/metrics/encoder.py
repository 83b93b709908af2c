"""`RowEncoder`: a fitted metric that converts rows to points of a `Space`."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import EPSILON
from frameclust.data.rows import Rows
from frameclust.data.segments import broadcast_segments, reduce_segments
from frameclust.data.source import Reduction, Source
from frameclust.engine.cluster_sums import scatter_points
from frameclust.engine.kernel_types import MissingValueRule, Points
from frameclust.engine.space import NominalTerm, Space
from frameclust.metrics.base import Metric, MetricParameters
from frameclust.metrics.fit_sample import draw_fit_sample, select_profile_source, select_scale_source
from frameclust.metrics.missing_values import (
    append_missing_axes,
    append_missing_category,
    encode_missing_category,
    fit_missing_encoding,
)
from frameclust.metrics.robust_scaling import fit_robust_scale
from frameclust.metrics.scaling import (
    compute_coded_coordinates,
    compute_coded_moments,
    compute_feature_norms,
    fit_ordinal_values,
    fit_scale,
    reset_mixture_scaling,
    round_block_centers,
)
from frameclust.support import pool
from frameclust.support.typing import Bools, Floats, Ints

# Row statuses. A sparse row has distances, but too few values to be scored. An undefined row has no distances.
STATUS_SCORED, STATUS_SPARSE, STATUS_UNDEFINED = range(3)

# Limits on the category count of a nominal column whose distances are precomputed in a lookup table. A table above the
# upper limit does not fit in the CPU cache. Between the limits, it is faster only with enough rows per category.
_MIN_TABLE_CATEGORY_LIMIT = 32
_MAX_TABLE_CATEGORY_LIMIT = 256
_MIN_ROWS_PER_TABLE_CATEGORY = 8


class MetricSpec(NamedTuple):
    """The arguments of a call that determine its distances."""

    metric: Metric
    metric_argument: Any = None  # the user's `metric=`, unresolved
    weights: Mapping[Hashable, float] = {}
    # Features that count toward the total weight even in a group where all their values are missing.
    explicit_features: frozenset[Hashable] = frozenset()
    parameters: MetricParameters | None = None  # from an earlier fit, shared by all groups
    fitted_widths: Sequence[int] = ()  # per feature of that fit: its axis count, or its category count if nominal
    # Features that get a missing-value encoding even if these rows have no missing value in them.
    missing_feature_indices: frozenset[int] = frozenset()
    # Numeric features whose missing values are skipped even under `missing="value"`.
    skipped_feature_indices: frozenset[int] = frozenset()


class RowEncoder:
    """An encoder of rows as points of `space`.

    The constructor fits the metric to each group of `source`, unless `spec.parameters` is set.
    """

    def __init__(self, source: Source, spec: MetricSpec) -> None:
        self.metric = spec.metric
        self.has_shared_parameters = spec.parameters is not None
        self.has_missing = source.extent.has_missing
        self.metric.validate_values(source)

        self.missing_feature_indices: list[int] = []
        self.skips_missing = self.has_missing and self.metric.missing == "skip"
        if self.metric.missing == "value":
            features_with_missing = source.extent.features_with_missing | spec.missing_feature_indices
            self.missing_feature_indices = sorted(features_with_missing - spec.skipped_feature_indices)
            self.skips_missing = bool(features_with_missing & spec.skipped_feature_indices)
        axis_slices = (source.feature_slices[index][1] for index in self.missing_feature_indices)
        self.missing_axis_slices = [axes for axes in axis_slices if axes.stop > axes.start]
        self.missing_feature_names = {source.features[index].name for index in self.missing_feature_indices}

        self.term_feature_indices = self._map_terms_to_features(source)
        self.feature_weights = np.array([spec.weights.get(column.name, 1.0) for column in source.features])
        self.is_weighted = any(weight != 1 for weight in spec.weights.values())
        term_weights = self.feature_weights.take(self.term_feature_indices)
        axis_count = len(term_weights) - len(source.nominal_features)
        self.axis_weights = term_weights[:axis_count]
        self.nominal_weights = term_weights[axis_count:]

        self.parameters = spec.parameters or self._fit_parameters(source, spec)
        self.may_exclude_rows = self._can_exclude_rows(source)
        self.rescale_factor = self._compute_rescale_factor(source)
        self.space = self._build_space(source, term_weights)

    def _map_terms_to_features(self, source: Source) -> list[int]:
        """Return the feature index of each term of a distance.

        The terms are the numeric axes, then the missing-value indicator axes, then the nominal features.
        """
        has_one_axis_per_feature = len(source.axis_features) == len(source.numeric_features) == len(source.features)
        if has_one_axis_per_feature and not self.missing_axis_slices and not self.metric.uses_arc_length:
            return list(range(len(source.features)))
        numeric_terms: list[int] = []
        nominal_terms: list[int] = []
        for feature_index, (_, axes) in enumerate(source.feature_slices):
            if axes.stop == axes.start:
                nominal_terms.append(feature_index)
            else:
                numeric_terms += [feature_index] * (axes.stop - axes.start)
        indicator_terms = [numeric_terms[axes.start] for axes in self.missing_axis_slices]
        # Latitude and longitude are encoded as three Cartesian coordinates.
        third_coordinate_term = numeric_terms[-1:] if self.metric.uses_arc_length else []
        return numeric_terms + indicator_terms + third_coordinate_term + nominal_terms

    def _fit_parameters(self, source: Source, spec: MetricSpec) -> MetricParameters:
        """Estimate the metric's parameters for each group of `source`."""
        metric = self.metric
        total_weight = self._compute_total_weight(source, spec.explicit_features)
        parameters = MetricParameters(total_weight, p=metric.p)
        fit_ordinal_values(source, parameters, metric.ordinal)
        sample = draw_fit_sample(source, metric)
        quartiles = None
        if metric.scale is not None or metric.missing == "value":
            quartiles = _fit_axes(select_scale_source(source, sample), metric, parameters)
        profile_source = source if "target" in source.roles else select_profile_source(source, sample)
        metric.fit_parameters(profile_source, parameters, quartiles)
        return parameters

    def _compute_total_weight(self, source: Source, explicit_features: frozenset[Hashable]) -> Floats:
        """Return the sum of the feature weights for each group.

        If missing values are skipped or limited, a feature with no value in a group is omitted from that group's sum,
        unless it is in `explicit_features`.
        """
        # Sum sequentially in the kernels' order, so that a pair without missing values has exactly the total weight.
        feature_order = list(dict.fromkeys(self.term_feature_indices))
        if self.has_missing and (self.metric.missing == "skip" or self.metric.min_present > 0):
            is_explicit = np.array([[column.name in explicit_features] for column in source.features])
            has_values = source.reduce(Reduction(_find_nonempty_features, np.logical_or))
            counted_weights = self.feature_weights[:, None] * (has_values | is_explicit)
            return counted_weights[feature_order].cumsum(axis=0)[-1]
        total_weight = reduce(add, self.feature_weights[feature_order].tolist())
        return np.full(source.group_count, total_weight)

    def _can_exclude_rows(self, source: Source) -> bool:
        """Return whether any row of `source` can have a status other than `STATUS_SCORED`."""
        metric = self.metric
        if metric.is_spherical and not metric.uses_arc_length:  # a zero vector has no direction
            return True
        if not self.has_missing:
            return False
        if metric.missing_policy == "rescale":
            all_features_have_missing = len(source.extent.features_with_missing) == len(source.features)
            return all_features_have_missing or metric.min_present > 0
        return metric.missing_policy == "undefined"

    def _compute_rescale_factor(self, source: Source) -> float:
        """Return a power of two for the coordinates that keeps squared distances from overflowing or underflowing."""
        if self.metric.requires_raw_values or self.parameters.spread is not None:
            return 1.0
        limits = zip(source.extent.minimum.tolist(), source.extent.maximum.tolist(), strict=True)
        axis_ranges = [maximum - minimum for minimum, maximum in limits]
        nominal_range = 1.0 if source.nominal_features else 0.0
        max_range = max([nominal_range, *axis_ranges])  # max() ignores a NaN that is not the first item
        if max_range == 0 or 1e-30 < max_range < 1e60:
            return 1.0
        exponent = int(np.frexp(max_range)[1])
        target_exponent = 200 if max_range > 1 else 0
        return float(2.0 ** min(1000, target_exponent - exponent))

    def _build_space(self, source: Source, term_weights: Floats) -> Space:
        """Build the space in which the encoded rows of `source` are measured."""
        metric = self.metric
        missing_rule = self._build_missing_rule(source, term_weights)
        rows_per_group = source.row_count // source.group_count
        category_limit = max(_MIN_TABLE_CATEGORY_LIMIT, rows_per_group // _MIN_ROWS_PER_TABLE_CATEGORY)
        return Space(
            p=float(metric.p),
            distance_scale=self._compute_distance_scale(missing_rule.total_weight),
            missing_rule=missing_rule,
            has_missing=self.skips_missing and metric.missing_policy != "undefined",
            takes_root=metric.applies_root,
            nominal_terms=[self._build_nominal_term(source, index) for index in range(len(source.nominal_features))],
            max_table_categories=min(_MAX_TABLE_CATEGORY_LIMIT, category_limit),
            is_spherical=metric.is_spherical,
            is_angular=metric.uses_arc_length,
            custom_distance=metric.build_custom_distance(self.axis_weights),
            has_float32_input=all(column.epsilon > EPSILON for column in source.numeric_features),
        )

    def _build_missing_rule(self, source: Source, term_weights: Floats) -> MissingValueRule:
        """Build the rule that corrects a distance for skipped terms. Each feature's weight is counted once."""
        if self.metric.uses_arc_length:
            term_weights = np.ones(3)
        elif len(term_weights) > len(self.feature_weights):
            continues_feature = np.diff(self.term_feature_indices, prepend=-1) == 0
            if self.skips_missing:  # an indicator axis is not adjacent to the other axes of its feature
                axis_count = len(self.axis_weights)
                continues_feature[axis_count - len(self.missing_axis_slices) : axis_count] = True
            term_weights = np.where(continues_feature, 0, term_weights)
        total_weight = self.parameters.total_weight
        if self.has_shared_parameters:
            total_weight = total_weight.repeat(source.group_count)
        return MissingValueRule(term_weights, total_weight, self.metric.missing_policy == "add")

    def _compute_distance_scale(self, total_weight: Floats) -> Floats:
        """Return the per-group factor that converts distances between encoded rows to the metric's unit."""
        scale = self.metric.distance_factor / self.rescale_factor
        if not self.metric.applies_root:  # a squared distance contains the factor twice
            scale /= self.rescale_factor
        if self.metric.is_averaged:
            return scale / total_weight
        return np.full(len(total_weight), scale)

    def _build_nominal_term(self, source: Source, nominal_index: int) -> NominalTerm:
        """Build the weighted distance term of `source.nominal_features[nominal_index]`."""
        column = source.nominal_features[nominal_index]
        categories = source.get_group_categories(column)
        weight_factor = self.metric.compute_weight_factors(self.nominal_weights[nominal_index])
        factor = float(weight_factor) * self.rescale_factor
        proportions: Floats = np.empty((len(categories.category_codes), 0))
        default_proportions: Floats | float = 0.0
        if self.parameters.profiles:
            profiles = self.parameters.profiles[nominal_index]
            default_proportions = profiles.default_proportions
            if self.has_shared_parameters:
                proportions = profiles.get_proportions(categories.category_codes)
            else:
                proportions = profiles.proportions
        term = NominalTerm(proportions * factor, self.metric.mismatch_distance * factor, categories.bounds)
        if column.name in self.missing_feature_names:
            return append_missing_category(term, default_proportions * factor, factor)
        return term

    @property
    def is_separable_by_feature(self) -> bool:
        """Whether each term of a distance depends on a single feature."""
        return (
            self.space.custom_distance is None
            and not self.space.is_angular
            and self.parameters.whitening_matrix is None
        )

    def encode_coordinates(self, rows: Rows) -> Floats:
        """Return the encoded (axes, rows) matrix. It may share memory with `rows`, so it must not be modified."""
        weights = self.axis_weights if self.is_weighted else None
        return self.metric.transform(self._compute_scaled_coordinates(rows), self.parameters, weights)

    def _compute_scaled_coordinates(self, rows: Rows) -> Floats:
        """Return the (axes, rows) input of `Metric.transform`: coded, scaled and with missing values encoded."""
        coordinates = self.parameters.scale_coordinates(compute_coded_coordinates(rows, self.parameters), rows.bounds)
        if self.missing_axis_slices:
            coordinates = append_missing_axes(coordinates, self.missing_axis_slices, self.parameters, rows.bounds)
        if self.metric.requires_raw_values and any(column.origin for column in rows.axis_features):
            origins = np.array([[float(column.origin)] for column in rows.axis_features])
            coordinates = coordinates + origins
        if self.rescale_factor != 1:
            # Only a constant column can overflow.
            coordinates = np.clip(coordinates * self.rescale_factor, -1e300, 1e300)
        return coordinates

    def encode_coordinate_blocks(self, rows: Rows) -> list[Floats]:
        """Return `encode_coordinates(rows)` as blocks of axes, without a copy if the encoding is the identity."""
        if self._is_identity_encoding(rows):
            return rows.get_coordinate_blocks()
        return [np.ascontiguousarray(self.encode_coordinates(rows))]

    def _is_identity_encoding(self, rows: Rows) -> bool:
        """Return whether `encode_coordinates(rows)` equals `rows.coordinates`."""
        return (
            type(self.metric).transform is Metric.transform
            and not self.metric.requires_raw_values
            and self.parameters.center is None
            and not self.parameters.ordinal_values
            and not rows.mixture_slices
            and not self.missing_axis_slices
            and not self.is_weighted
            and self.rescale_factor == 1
        )

    def encode_categories(self, rows: Rows) -> Ints:
        """Return the (nominal columns, rows) matrix of group category codes."""
        encoded = np.empty((len(rows.nominal_features), rows.row_count), np.int32)
        for index, (column, term) in enumerate(zip(rows.nominal_features, self.space.nominal_terms, strict=True)):
            codes = rows.get_group_categories(column).codes
            if column.name in self.missing_feature_names:
                codes = encode_missing_category(codes, term, rows)
            encoded[index] = codes
        return encoded

    def encode(self, rows: Rows) -> Points:
        """Convert `rows` to points of `space`."""
        coordinates = np.ascontiguousarray(self.encode_coordinates(rows))
        return Points(coordinates, self.encode_categories(rows))

    def encode_subset(self, rows: Rows, row_indices: Ints) -> Points:
        """Encode the rows at `row_indices`, which may contain duplicates."""
        if rows.has_local_categories:  # a subset would get different category codes
            return self.encode(rows).take(row_indices)
        return self.encode(rows.take(row_indices))

    def encode_in_chunks(self, rows: Rows, row_indices: Ints | None = None) -> Points:
        """Encode `rows` one chunk at a time, which limits temporary memory.

        `row_indices` selects and orders the rows of the result, and must not contain duplicates. None selects all rows.
        """
        chunks = rows.get_chunk_slices()
        if len(chunks) == 1:
            points = self.encode(rows)
            return points if row_indices is None else points.take(row_indices)
        if row_indices is None:
            row_indices = np.arange(rows.row_count)
        if len(row_indices) < rows.row_count // 4:
            return self.encode_subset(rows, row_indices)
        output_indices = np.full(rows.row_count, -1)
        output_indices[row_indices] = np.arange(len(row_indices))
        template = self.encode(rows.take(row_indices[:1]))
        output = Points._make(np.empty((len(array), len(row_indices)), array.dtype) for array in template)

        def encode_chunk(chunk: slice) -> None:
            scatter_points(self.encode(rows.take(chunk)), output_indices[chunk], output)

        pool.run_tasks(encode_chunk, chunks)
        return output

    def compute_row_status(self, rows: Rows) -> Ints:
        """Return `STATUS_SCORED`, `STATUS_SPARSE` or `STATUS_UNDEFINED` for each row."""
        if self.metric.missing_policy == "undefined":
            is_undefined = self.metric.find_undefined_rows(self._compute_scaled_coordinates(rows))
            return np.where(is_undefined, np.int8(STATUS_UNDEFINED), np.int8(STATUS_SCORED))
        present_weight = np.zeros(rows.row_count)
        for weight, column in zip(self.feature_weights, rows.features, strict=True):
            present_weight += weight * column.get_valid_mask()
        total_weight = broadcast_segments(self.parameters.total_weight, rows.bounds)
        sparse_threshold = self.metric.min_present * total_weight * (1 + 1e-12)  # allows for rounding in the sums
        statuses = np.full(rows.row_count, STATUS_SCORED, np.int8)
        statuses[present_weight <= sparse_threshold] = STATUS_SPARSE
        statuses[present_weight == 0] = STATUS_UNDEFINED
        return statuses


def _fit_axes(source: Source, metric: Metric, parameters: MetricParameters) -> Floats | None:
    """Set the scaling and the missing-value encoding in `parameters`. Return the quartiles if they were computed."""
    quartiles = None
    if metric.scale == "robust":
        centered_mean, std, quartiles = fit_robust_scale(source, parameters)
    else:
        moments = compute_coded_moments(source, parameters)
        if metric.scale is not None:
            fit_scale(source, parameters, metric.scale, moments)
        center = 0 if parameters.center is None else parameters.center
        centered_mean = moments.minimum - center + moments.mean_offset
        std = compute_feature_norms(source, moments.population_std)
    center_shift = round_block_centers(source, parameters)
    if metric.missing == "value":
        fit_missing_encoding(parameters, centered_mean + center_shift, std)
    reset_mixture_scaling(source, parameters)
    return quartiles


def _find_nonempty_features(rows: Rows) -> Bools:
    """Return a (features, groups) mask of the features that have a value in a row of positive weight."""
    is_present = np.array([column.get_valid_mask() for column in rows.features])
    if rows.weights is not None:
        is_present &= rows.weights > 0
    return reduce_segments(np.logical_or, is_present, rows.bounds, False)
