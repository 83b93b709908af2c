"""Metrics that project each row onto the unit sphere and compute distances from chord lengths."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import VECTOR
from frameclust.data.kinds.geo import check_angles, is_swapped, to_latitude_longitude, to_unit_vectors
from frameclust.data.source import Source
from frameclust.engine.space import compute_norm
from frameclust.metrics.base import Metric, MetricParameters
from frameclust.support.errors import FrameclustError, format_list
from frameclust.support.typing import Bools, Floats


@dataclass(frozen=True)
class Cosine(Metric):
    """1 minus the cosine of the angle between two rows. The distances of a row of zeros are undefined."""

    applies_root = False
    requires_raw_values = True
    is_spherical = True

    @property
    def undefined_rows_message(self) -> str:
        return "each has a missing value or no direction (all zeros for cosine, constant for correlation)"

    @property
    def distance_factor(self) -> float:
        return 0.5  # 1 - cos is half the squared chord, which avoids cancellation

    def validate_features(self, features: list[Column]) -> None:
        super().validate_features(features)
        vector_column = next((column for column in features if column.kind == VECTOR), None)
        if vector_column is not None and len(features) > 1:
            other_names = format_list(column.name for column in features if column is not vector_column)
            raise FrameclustError(
                f"{type(self).__name__} got the vector column {vector_column.name!r} beside {other_names}, whose "
                f"magnitude could dominate every angle. Pass columns={vector_column.name!r}, or use the default metric."
            )

    def find_undefined_rows(self, coordinates: Floats) -> Bools:
        max_magnitudes = np.maximum.reduce(np.abs(coordinates))
        return ~(max_magnitudes > 0)  # zero or NaN

    def transform(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        vectors = self._compute_vectors(coordinates, parameters, weights)
        norms = compute_norm(vectors, 2)
        is_in_safe_range = norms.min(initial=1) > 1e-140 and norms.max(initial=1) < 1e140
        if not is_in_safe_range:  # the sum of squares may have overflowed or underflowed
            vectors = self._compute_vectors(_normalize_exponents(coordinates), parameters, weights)
            vectors = _normalize_exponents(vectors)
            norms = compute_norm(vectors, 2)
        return vectors / norms

    def _compute_vectors(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        """Return the unnormalized (axes, rows) vectors whose angles are measured."""
        return super().transform(coordinates, parameters, weights)


def _normalize_exponents(coordinates: Floats) -> Floats:
    """Scale each row of the (axes, rows) `coordinates` so that its largest magnitude is in [0.5, 1).

    The factor is a power of two, which preserves the direction exactly.
    """
    _, exponents = np.frexp(np.abs(coordinates).max(axis=0))
    return np.ldexp(coordinates, -exponents)


@dataclass(frozen=True)
class Correlation(Cosine):
    """1 minus Pearson's correlation of two rows. The distances of a constant row are undefined."""

    def find_undefined_rows(self, coordinates: Floats) -> Bools:
        return super().find_undefined_rows(coordinates - coordinates[0])

    def _compute_vectors(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        centered = coordinates - coordinates[0]  # exactly 0 for a constant row
        if weights is None:
            centered -= centered.mean(axis=0)
        else:
            centered -= np.einsum("i,ij->j", weights / weights.sum(), centered)
        return super()._compute_vectors(centered, parameters, weights)


@dataclass(frozen=True)
class Haversine(Metric):
    """The great-circle distance between (latitude, longitude) rows, in the unit of `radius`: km by default."""

    radius: float = 6371.0088
    radians: bool = False

    supported_kinds = ("continuous",)
    supports_weights = False
    requires_raw_values = True
    is_spherical = True
    uses_arc_length = True
    supports_batched_fit = False

    def __post_init__(self) -> None:
        if not (isinstance(self.radius, Real) and 0 < float(self.radius) < np.inf):
            raise FrameclustError(f"radius must be a positive number; got {self.radius!r}.")

    @property
    def distance_factor(self) -> float:
        return float(self.radius)

    def validate_features(self, features: list[Column]) -> None:
        super().validate_features(features)
        if len(features) != 2:
            raise FrameclustError(
                f"Haversine takes two columns, but got {format_list(column.name for column in features)}. "
                "Name them with columns=[latitude, longitude]."
            )
        first_name, second_name = (column.name for column in features)
        if is_swapped(first_name, second_name):
            raise FrameclustError(
                f"Haversine takes latitude first, but got {first_name!r} first. "
                f"Pass columns={[second_name, first_name]!r}."
            )

    def validate_values(self, source: Source) -> None:
        unit_name = "radians" if self.radians else "degrees"
        degrees_per_unit = 180 / np.pi if self.radians else 1
        hint = f"Pass columns=[latitude, longitude], in {unit_name}."
        for axis, (role, column) in enumerate(zip(("latitude", "longitude"), source.axis_features, strict=True)):
            minimum = source.extent.minimum[axis] + column.origin
            maximum = source.extent.maximum[axis] + column.origin
            check_angles(column.name, role, minimum, maximum, hint, degrees_per_unit)

    def transform(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        latitudes, longitudes = coordinates if self.radians else np.radians(coordinates)
        return to_unit_vectors(latitudes, longitudes)

    def to_latitude_longitude(self, points: Floats) -> Floats:
        """Convert (3, n) Cartesian `points` to (2, n) latitudes and longitudes, in the unit of the input columns."""
        angles = to_latitude_longitude(points)
        return angles if self.radians else np.degrees(angles)
