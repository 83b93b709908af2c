"""The base class of all metrics, and the parameters that are estimated when a metric is fitted."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import Kind
from frameclust.data.segments import broadcast_segments
from frameclust.data.source import Source
from frameclust.engine.space import CustomDistance
from frameclust.support.errors import FrameclustError, format_list, require_choice
from frameclust.support.typing import Bools, Floats, Ints

type Scale = Literal["robust", "4sd", "sd", "range", "iqr"] | None
type OrdinalCoding = Literal["level", "hastie", "rank"]
# How a missing value affects a pair: the other terms are scaled up, its term is 1, or the distance is NaN.
type MissingValuePolicy = Literal["rescale", "add", "undefined"]

NUMERIC_KINDS = ("continuous", "ordinal", "vector")
SCALAR_KINDS = ("continuous", "ordinal", "nominal")
# Between two categories in the default metric. It equals the range of a balanced 0/1 column that is scaled by 4 sd.
MISMATCH_DISTANCE = 0.5
# A value is an outlier beyond this many median deviations from the median, which is 4 sd of a normal distribution.
OUTLIER_THRESHOLD = 6


class CategoryProfiles(NamedTuple):
    """The class proportions of each category of a nominal column, which serve as its coordinates."""

    proportions: Floats  # (group categories, classes)
    default_proportions: Floats  # (groups, classes), for a missing value or a category that was not fitted
    category_codes: Ints  # the column's code for each row of `proportions`

    def get_proportions(self, category_codes: Ints) -> Floats:
        """Return the (len(`category_codes`), classes) proportions. The profiles must be fitted on a single group."""
        indices = self.category_codes.searchsorted(category_codes)
        is_fitted = np.append(self.category_codes, -1)[indices] == category_codes
        proportions_with_default = np.concatenate([self.proportions, self.default_proportions])
        return proportions_with_default[np.where(is_fitted, indices, -1)]


@dataclass
class MetricParameters:
    """The parameters of a metric that are estimated from the rows. Arrays have an entry for each fitted group."""

    total_weight: Floats  # the sum of the feature weights
    # By axis, for ordinals that are not coded 1..M: the value of each category, or of each group category
    # if `is_ranked_by_group`.
    ordinal_values: dict[int, Floats] = field(default_factory=dict)
    is_ranked_by_group: bool = False
    p: float = 2.0  # the norm in which the rows of a mixture feature are normalized
    center: Floats | None = None  # (axes, groups), as are the next four
    spread: Floats | None = None  # 0 for a constant column
    median_deviation: Floats | None = None  # the unit of `OUTLIER_THRESHOLD`; inf disables outlier compression
    missing_fill: Floats | None = None  # the scaled coordinate of a missing value, for missing="value"
    missing_offset: Floats | None = None  # its coordinate on the indicator axis; equal for all axes of a feature
    profiles: list[CategoryProfiles] = field(default_factory=list)  # per nominal column, if the metric uses VDM
    whitening_matrix: Floats | None = None

    def scale_coordinates(self, coordinates: Floats, group_bounds: Ints) -> Floats:
        """Center the (axes, rows) `coordinates`, compress outliers and divide by the spread. Constant axes become 0."""
        if self.center is None or self.spread is None:
            return coordinates
        scaled = coordinates - broadcast_segments(self.center, group_bounds)
        if self.median_deviation is not None:
            compress_outliers(scaled, broadcast_segments(self.median_deviation, group_bounds))
        divisor = np.where(self.spread > 0, self.spread, np.inf)
        scaled /= broadcast_segments(divisor, group_bounds)
        return scaled


def compress_outliers(offsets: Floats, median_deviation: Floats) -> None:
    """Log-compress, in place, the (axes, rows) `offsets` that exceed `OUTLIER_THRESHOLD` * `median_deviation`.

    `median_deviation` has shape (axes, rows) or (axes, 1). The mapping is increasing, with slope 1 at the threshold.
    """
    threshold = OUTLIER_THRESHOLD * median_deviation
    is_outlier = (offsets > threshold) | (offsets < -threshold)
    flat_indices = is_outlier.ravel().nonzero()[0]
    if not len(flat_indices):
        return
    axis_indices, row_indices = np.divmod(flat_indices, offsets.shape[1])
    outliers = offsets[axis_indices, row_indices]
    deviation_columns = row_indices if median_deviation.shape[1] > 1 else 0
    unit = median_deviation[axis_indices, deviation_columns]
    excess = np.abs(outliers) - (OUTLIER_THRESHOLD - 1) * unit
    compressed = OUTLIER_THRESHOLD + np.log(excess) - np.log(unit)  # excess / unit could overflow
    offsets[axis_indices, row_indices] = np.copysign(compressed * unit, outliers)


class Metric:
    """The base class of all metrics. A subclass overrides the attributes and methods in which it differs."""

    p: float = 2.0
    scale: Scale = None
    ordinal: OrdinalCoding = "level"
    min_present: float = 0.0
    missing: Literal["value", "skip"] = "skip"  # with "value", missing values are encoded, so no term is skipped

    supported_kinds: ClassVar[tuple[str, ...] | None] = NUMERIC_KINDS  # kind names; None for all kinds
    missing_policy: ClassVar[MissingValuePolicy] = "undefined"
    applies_root: ClassVar[bool] = True
    is_averaged: ClassVar[bool] = False  # the sum of terms is divided by the total feature weight
    supports_weights: ClassVar[bool] = True
    treats_all_as_nominal: ClassVar[bool] = False
    requires_raw_values: ClassVar[bool] = False  # `transform` needs the values themselves, not only their differences
    is_spherical: ClassVar[bool] = False
    uses_arc_length: ClassVar[bool] = False
    uses_columns: ClassVar[bool] = True  # distances are computed from the frame's columns
    has_centroids: ClassVar[bool] = True
    supports_batched_fit: ClassVar[bool] = True  # several groups can be fitted in one pass

    def __post_init__(self) -> None:
        is_valid_p = isinstance(self.p, Real) and not isinstance(self.p, bool) and float(self.p) >= 1
        if not is_valid_p:
            raise FrameclustError(
                f"p must be a number from 1 to inf, because p < 1 does not define a metric; got {self.p!r}."
            )
        if not (isinstance(self.min_present, Real) and 0 <= float(self.min_present) < 1):
            raise FrameclustError(
                f"min_present must be a proportion, at least 0 and below 1; got {self.min_present!r}."
            )
        require_choice("scale", self.scale, ("robust", "4sd", "sd", "range", "iqr", None))
        require_choice("ordinal coding", self.ordinal, ("level", "hastie", "rank"))
        require_choice("rule for missing values", self.missing, ("value", "skip"))

    @property
    def display_name(self) -> str:
        """The name of the metric in messages."""
        return type(self).__name__

    @property
    def undefined_rows_message(self) -> str:
        """The part of a warning that explains why some rows have undefined distances."""
        if self.missing_policy == "undefined":
            return "each has a missing value; impute it, or use the default metric"
        return "each has only missing values"

    @property
    def target_column(self) -> Hashable | None:
        """The name of the column that provides the classes for VDM, if any."""
        return getattr(self, "target", None)

    @property
    def mismatch_distance(self) -> float:
        """The distance between two different categories, excluding the difference of their profiles."""
        return 1.0

    @property
    def distance_factor(self) -> float:
        """The multiplier that converts the distance between encoded rows to the metric's unit."""
        return 1.0

    def supports_kind(self, kind: Kind) -> bool:
        """Return whether the metric accepts columns of `kind`."""
        return self.supported_kinds is None or kind.name in self.supported_kinds

    def validate_features(self, features: list[Column]) -> None:
        """Raise `FrameclustError` if the metric does not support `features`."""
        unsupported = [column for column in features if not self.supports_kind(column.kind)]
        if unsupported:
            kind_names = " or ".join(sorted({column.kind.name for column in unsupported}))
            column_names = format_list(column.name for column in unsupported)
            raise FrameclustError(
                f"{self.display_name} takes no {kind_names} columns, but got {column_names}. "
                "Pass them in exclude=, or use the default metric, which supports every kind."
            )

    def validate_values(self, source: Source) -> None:
        """Raise `FrameclustError` if `source` contains values outside the metric's domain."""

    def fit_parameters(self, source: Source, parameters: MetricParameters, quartiles: Floats | None) -> None:
        """Add the metric-specific estimates to `parameters`, whose scaling is already fitted.

        `quartiles` is the result of `scaling.compute_quartiles` for all axes, or None if scaling did not compute it.
        """

    def transform(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        """Encode the scaled (axes, rows) `coordinates`. `weights` has one entry per axis, or is None if all are 1."""
        if weights is None:
            return coordinates
        return coordinates * self.compute_weight_factors(weights)[:, None]

    def find_undefined_rows(self, coordinates: Floats) -> Bools:
        """Return a mask of the rows of the (axes, rows) `coordinates` that have undefined distances.

        Called only if `missing_policy` is "undefined", with the input of `transform`.
        """
        return np.logical_or.reduce(np.isnan(coordinates))

    def build_custom_distance(self, weights: Floats) -> CustomDistance | None:
        """Return the distance function for the per-axis `weights`, or None for a Minkowski distance."""
        return None

    def compute_weight_factors(self, weights: Floats) -> Floats:
        """Return the factors for coordinate differences that multiply their p-th powers by `weights`."""
        return weights if self.p == np.inf else weights ** (1 / self.p)
