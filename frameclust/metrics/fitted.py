"""`FittedMetric`: a metric's parameters, stored by column so that they apply to other frames."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL, VECTOR, Kind
from frameclust.data.kinds.base import CodedKind
from frameclust.data.reading import Reading
from frameclust.data.rows import Rows
from frameclust.data.scalars import ValueType, format_scalar
from frameclust.data.source import Reduction, Source
from frameclust.metrics.base import CategoryProfiles, Metric, MetricParameters
from frameclust.metrics.encoder import MetricSpec, RowEncoder
from frameclust.support import privacy, serialization
from frameclust.support.display import TableDisplayMixin
from frameclust.support.errors import FrameclustError, format_count
from frameclust.support.typing import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedColumn:
    """How one feature was read, and its fitted parameters. A parameter that does not apply to it is None."""

    name: Hashable
    kind: Kind
    value_type: ValueType
    reading: Reading
    weight: float
    width: int  # the number of numeric axes; 0 for a nominal
    origin: int
    categories: list[Any] | None = None  # of an ordinal, in order; of a nominal, those that occurred
    # The next five have the shape (width,), and the meaning that they have in `MetricParameters`.
    center: Floats | None = None
    spread: Floats | None = None
    median_deviation: Floats | None = None
    missing_fill: Floats | None = None
    missing_offset: Floats | None = None
    ordinal_values: Floats | None = None  # (categories,)
    profiles: Floats | None = None  # (categories, classes): the VDM class proportions
    default_proportions: Floats | None = None  # (classes,): the profile of an unseen or missing value
    category_row_counts: Floats | None = None  # per category or tag of a high-cardinality column; never in a file

    def build_templates(self) -> list[Column]:
        """Return the feature's input columns with no rows. They specify how to read another frame."""
        storage_kind = self.kind.storage_kind
        values: Any
        categories = None
        if isinstance(storage_kind, CodedKind):
            values = np.empty(0, np.int32)
            categories = np.fromiter(self.categories or (), object)
        else:
            values = np.empty((0, self.width) if storage_kind == VECTOR else 0)
        return [
            Column(
                name,
                storage_kind,
                values,
                self.value_type,
                categories=categories,
                origin=self.origin,
                reading=self.reading,
            )
            for name in self.kind.get_input_names(self.name)
        ]

    def format_value(self, value: float) -> str:
        """Format `value`, an offset from `origin`, for display."""
        return format_scalar(value + self.origin, self.value_type)

    def redact_rare_values(self, values: Iterable[Any]) -> list[Any]:
        """Return `values`, some of the column's categories or tags, with each rare one replaced by its digest."""
        if self.category_row_counts is None:
            return list(values)
        fitted_values = self.kind.get_stored_values() or self.categories or ()
        normalizer = self.reading.normalizer if self.kind == NOMINAL else None
        redacted_values, _ = privacy.hash_rare_values(fitted_values, self.category_row_counts, True, normalizer)
        replacements = dict(zip(fitted_values, redacted_values, strict=True))
        return [replacements.get(value, value) for value in values]

    def round_center(self) -> tuple[FittedColumn, Floats]:
        """Return a copy whose `center` is not a row, and the (width,) shift that this adds to scaled coordinates.

        The center of a vector, location or cycle from format 2 is a row, and so is the center of a constant column.
        """
        shift = np.zeros(self.width)
        if self.center is None or self.spread is None:
            return self, shift
        if not self.spread.any():  # every value is encoded as 0, whatever the center
            return replace(self, center=np.zeros(self.width)), shift
        if self.width == 1:
            return self, shift
        center = privacy.round_to_spread(self.center, self.spread)
        shift = (self.center - center) / self.spread
        missing_fill = None if self.missing_fill is None else self.missing_fill + shift
        return replace(self, center=center, missing_fill=missing_fill), shift


@dataclass(frozen=True, eq=False, repr=False)
class FittedMetric(TableDisplayMixin, serialization.VersionedPickleMixin):
    """A metric with its columns, kinds, scales and category proportions fixed. Returned by `df.clust.fit()`.

    Pass it as `metric=` to measure other frames, or all groups, on one scale. It can be pickled.

    Examples
    --------
    >>> fitted = df.clust.fit("segment")
    >>> fitted.columns
    ['age', 'spend', 'plan']
    >>> round(df.head(5).clust.silhouette("segment", metric=fitted), 3)
    0.905
    """

    metric: Metric
    features: tuple[FittedColumn, ...]
    total_weight: float
    whitening: Floats | None = None

    @property
    def columns(self) -> list[Hashable]:
        """The names of the frame columns that the metric reads."""
        return [name for feature in self.features for name in feature.kind.get_input_names(feature.name)]

    @property
    def kinds(self) -> dict[Hashable, Any]:
        """Each feature's kind, in the form that `kinds=` takes."""
        return {feature.name: feature.kind.to_argument(feature.categories) for feature in self.features}

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each feature's weight, in the form that `weights=` takes."""
        return {feature.name: feature.weight for feature in self.features}

    def without_profiles(self, metric: Metric) -> FittedMetric:
        """Return a copy with the same scales for `metric`, which compares nominal values only for equality."""
        features = tuple(replace(feature, profiles=None, default_proportions=None) for feature in self.features)
        return replace(self, metric=metric, features=features)

    def get_feature(self, name: Hashable) -> FittedColumn:
        """Return the fitted parameters of the feature `name`."""
        return next(feature for feature in self.features if feature.name == name)

    def save(self, path: serialization.PathLike) -> None:
        """Write the fit to `path` as JSON, for `fc.load`.

        The file holds no rows, and only digests of the rare values of high-cardinality columns.
        """
        serialization.save_object(self, path)

    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        rows = []
        for feature in self.features:
            scale = "" if feature.spread is None else float(feature.spread[0])
            category_count = len(feature.categories) if feature.categories else ""
            rows.append([feature.name, feature.kind.name, feature.weight, scale, category_count])
        title = f"FittedMetric: {self.metric!r} on {format_count(len(rows), 'column')}"
        return title, ["column", "kind", "weight", "scale", "values"], rows


def round_centers(fitted: FittedMetric) -> tuple[FittedMetric, list[Floats]]:
    """Return `fitted` as a file stores it, and the shift that this adds to the encoded axes of each feature."""
    features = []
    shifts: list[Floats] = []
    for feature in fitted.features:
        rounded_feature, shift = feature.round_center()
        if fitted.whitening is not None and shift.any():  # whitening mixes the axes, and this center is not a row
            rounded_feature = feature
            shift = np.zeros(feature.width)
        features.append(rounded_feature)
        shifts.append(shift * fitted.metric.compute_weight_factors(np.array([feature.weight])))
    return replace(fitted, features=tuple(features)), shifts


def translate_to_saved_encoding(fitted: FittedMetric, terms_by_feature: list[Floats]) -> list[Floats]:
    """Convert points from the encoding of `fitted` to that of its saved file, which may differ by a translation.

    `terms_by_feature` has a (terms, points) array for each feature, whose first terms are the feature's axes.
    """
    _, shifts = round_centers(fitted)
    return [
        terms + np.pad(shift, (0, len(terms) - len(shift)))[:, None]
        for terms, shift in zip(terms_by_feature, shifts, strict=True)
    ]


def export_fit(source: Source, encoder: RowEncoder, *, include_all_categories: bool = False) -> FittedMetric:
    """Return the parameters of `encoder`, which was fitted on the single group in `source`, as a `FittedMetric`.

    A metric that treats every column as nominal needs no categories. `include_all_categories` stores them anyway.
    """
    if not encoder.metric.uses_columns:
        raise FrameclustError(
            "Precomputed distances belong to one frame, so they cannot be fitted for others. Use another metric."
        )
    parameters = encoder.parameters
    include_categories = include_all_categories or not encoder.metric.treats_all_as_nominal
    nominal_indices = {column.name: index for index, column in enumerate(source.nominal_features)}
    weights = encoder.feature_weights.tolist()
    features = []
    for feature_index, (column, axes) in enumerate(source.feature_slices):
        kind, row_counts = _count_stored_values(source, feature_index)
        feature = FittedColumn(
            name=column.name,
            kind=kind,
            value_type=column.value_type,
            reading=column.reading,
            weight=weights[feature_index],
            width=column.axis_count,
            origin=column.origin,
            category_row_counts=row_counts,
        )
        if column.name in nominal_indices:
            nominal_index = nominal_indices[column.name]
            feature = _add_nominal_parameters(feature, source, nominal_index, parameters, include_categories)
        else:
            feature = _add_numeric_parameters(feature, column, axes, parameters)
        features.append(feature)
    total_weight = float(parameters.total_weight[0])
    return FittedMetric(encoder.metric, tuple(features), total_weight, parameters.whitening_matrix)


def _count_stored_values(source: Source, feature_index: int) -> tuple[Kind, Floats | None]:
    """Return a feature's fitted kind and, if its cardinality is high, the row count of each category or tag."""
    column = source.features[feature_index]
    stored_values = column.kind.get_stored_values()
    cardinality = len(stored_values)
    if column.is_coded and not stored_values:
        cardinality = len(column.categories)
    is_high_cardinality = cardinality > privacy.HIGH_CARDINALITY_THRESHOLD
    if not (is_high_cardinality or stored_values):
        return column.kind, None
    row_counts = source.reduce(Reduction(partial(_count_value_rows, feature_index), np.add))
    kind = column.kind.with_value_counts(row_counts)
    return kind, row_counts if is_high_cardinality else None


def _count_value_rows(feature_index: int, rows: Rows) -> Floats:
    column = rows.features[feature_index]
    counts = rows.observation_counts
    return column.kind.count_value_rows(column, np.ones(rows.row_count) if counts is None else counts)


def _add_nominal_parameters(
    feature: FittedColumn, source: Source, nominal_index: int, parameters: MetricParameters, include_categories: bool
) -> FittedColumn:
    """Return `feature` with the categories that occur in `source`, their row counts and their profiles."""
    column = source.nominal_features[nominal_index]
    is_observed = source.value_counts[nominal_index] > 0
    observed_codes = source.get_group_categories(column).category_codes[is_observed]
    categories = column.get_canonical_values(observed_codes) if include_categories else None
    row_counts = None
    if categories and feature.category_row_counts is not None:
        row_counts = feature.category_row_counts[observed_codes]
    feature = replace(feature, categories=categories, category_row_counts=row_counts)
    if not parameters.profiles:
        return feature
    profiles = parameters.profiles[nominal_index]
    return replace(
        feature, profiles=profiles.get_proportions(observed_codes), default_proportions=profiles.default_proportions[0]
    )


def _add_numeric_parameters(
    feature: FittedColumn, column: Column, axes: slice, parameters: MetricParameters
) -> FittedColumn:
    """Return `feature` with the scaling parameters of its `axes`."""

    def select_axes(parameter: Floats | None) -> Floats | None:
        return None if parameter is None else parameter[axes, 0]

    return replace(
        feature,
        categories=column.get_canonical_values() if column.is_coded else None,
        center=select_axes(parameters.center),
        spread=select_axes(parameters.spread),
        median_deviation=select_axes(parameters.median_deviation),
        missing_fill=select_axes(parameters.missing_fill),
        missing_offset=select_axes(parameters.missing_offset),
        ordinal_values=parameters.ordinal_values.get(axes.start),
    )


def restore_fit(fitted: FittedMetric, source: Source) -> MetricSpec:
    """Return the `MetricSpec` that applies `fitted` to `source`, whose features were read with its templates."""
    numeric_features = [feature for feature in fitted.features if feature.width]

    def concatenate_axes(get_parameter: Callable[[FittedColumn], Floats | None]) -> Floats | None:
        """Return one parameter of all numeric features as an (axes, 1) array, or None if the metric lacks it."""
        parts = []
        for feature, column in zip(numeric_features, source.numeric_features, strict=True):
            parameter = get_parameter(feature)
            if parameter is None:
                return None
            # All axes of a set column have the same value, so repeating it covers the axes of new tags.
            parts.append(np.resize(parameter, column.axis_count))
        return np.concatenate(parts)[:, None] if parts else None

    parameters = MetricParameters(np.array([fitted.total_weight]), p=fitted.metric.p, whitening_matrix=fitted.whitening)
    parameters.center = concatenate_axes(lambda feature: feature.center)
    parameters.spread = concatenate_axes(lambda feature: feature.spread)
    parameters.median_deviation = concatenate_axes(lambda feature: feature.median_deviation)
    parameters.missing_fill = concatenate_axes(lambda feature: feature.missing_fill)
    parameters.missing_offset = concatenate_axes(lambda feature: feature.missing_offset)

    fitted_widths = []
    for feature, (_, axes) in zip(fitted.features, source.feature_slices, strict=True):
        category_count = len(feature.categories or ())
        fitted_widths.append(feature.width or category_count)
        if feature.ordinal_values is not None:
            parameters.ordinal_values[axes.start] = feature.ordinal_values
        if feature.profiles is not None and feature.default_proportions is not None:
            # JSON does not keep the shape of an empty array.
            proportions = feature.profiles.reshape(category_count, len(feature.default_proportions))
            profiles = CategoryProfiles(proportions, feature.default_proportions[None], np.arange(category_count))
            parameters.profiles.append(profiles)
    return MetricSpec(fitted.metric, weights=fitted.weights, parameters=parameters, fitted_widths=fitted_widths)
