"""The kind for geographic coordinates, and conversions between angles and unit vectors."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from frameclust.data.column import Column, Kind
from frameclust.data.kinds.continuous import CONTINUOUS
from frameclust.support.errors import ColumnError, FrameclustError
from frameclust.support.text import split_words
from frameclust.support.typing import Array, Floats

_MIN_RESULTANT_LENGTH = 1e-14  # a shorter mean of unit vectors is rounding error, and has no direction
_DEGREE_RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}
_ANGLE_BY_WORD = dict.fromkeys(("lat", "latitude"), "latitude")
_ANGLE_BY_WORD |= dict.fromkeys(("lon", "long", "lng", "longitude"), "longitude")
_RANGE_TOLERANCE = 1e-7  # relative; float32 rounds pi up


@dataclass(frozen=True)
class Geo(Kind):
    """A location from two columns in degrees, for `kinds=`. Its distance is the chord through the globe.

    Parameters
    ----------
    latitude, longitude
        The names of the columns. The feature takes the name that it has in `kinds=`.

    Examples
    --------
    >>> fiji = pd.DataFrame({"lat": [-17.0, -17.0], "lon": [178.0, -179.0]})
    >>> fiji.clust.centroids([0, 0], kinds={"place": fc.Geo("lat", "lon")}).round(1).values
    array([[-17. , 179.5]])
    """

    latitude: Hashable
    longitude: Hashable
    from_zero: bool = field(default=False, repr=False, compare=False)  # the frame's longitudes are in [0, 360]

    name = "geo"
    storage_kind = CONTINUOUS

    def __post_init__(self) -> None:
        if is_swapped(self.latitude, self.longitude):
            raise FrameclustError(f"Geo takes latitude first. Pass fc.Geo({self.longitude!r}, {self.latitude!r}).")

    def get_input_names(self, name: Hashable) -> tuple[Hashable, ...]:
        """Return the names of the latitude and longitude columns."""
        return self.latitude, self.longitude

    def resolve(self, inputs: list[Column]) -> Kind:
        """Check the ranges of the latitude and longitude in `inputs`, and detect the longitude convention."""
        maxima = {}
        for angle_name, column in zip(_DEGREE_RANGES, inputs, strict=True):
            degrees = column.to_floats()
            minimum = np.fmin.reduce(degrees, initial=np.nan)
            maximum = np.fmax.reduce(degrees, initial=np.nan)
            check_angles(column.name, angle_name, minimum, maximum, "Pass fc.Geo(latitude, longitude), in degrees.")
            maxima[angle_name] = maximum
        return replace(self, from_zero=bool(maxima["longitude"] > 180))

    def build_feature(self, name: Hashable, inputs: list[Column]) -> Column:
        """Stack `inputs` into a (rows, 2) column of latitudes and longitudes in degrees."""
        return Column(name, self, np.column_stack([column.to_floats() for column in inputs]))

    def count_axes(self, column: Column) -> int:
        """Return 3, for the components of a unit vector."""
        return 3

    def compute_coordinates(self, column: Column) -> Floats:
        """Return the locations in `column` as (3, rows) unit vectors."""
        latitudes, longitudes = column.values.T
        unit_vectors = to_unit_vectors(np.radians(latitudes), np.radians(longitudes % 360))
        return np.where(np.isnan(longitudes), np.nan, unit_vectors)  # z alone would not propagate a missing longitude

    def decode_means(self, column: Column, means: Floats) -> Column:
        """Return the directions of the (3, clusters) `means` in degrees, in the frame's longitude convention."""
        latitudes, longitudes = np.degrees(to_latitude_longitude(means))
        if self.from_zero:
            longitudes = longitudes % 360
        return column.with_values(np.column_stack([latitudes, longitudes]))

    def to_output_columns(self, centroids: Column) -> list[tuple[Hashable, Column | Array]]:
        """Split `centroids` into a latitude and a longitude column, named like the input columns."""
        input_names = self.get_input_names(centroids.name)
        return [
            (name, Column(name, CONTINUOUS, degrees))
            for name, degrees in zip(input_names, centroids.values.T, strict=True)
        ]

    def format_centroids(self, centroids: Column) -> list[str | None]:
        """Format each of `centroids` as "latitude, longitude", with four decimals."""
        return [
            None if np.isnan(latitude) else f"{latitude:.4f}, {longitude:.4f}"
            for latitude, longitude in centroids.values.tolist()
        ]

    def extract_monitored_series(self, column: Column) -> dict[str, Floats]:
        """Return the latitudes and the longitudes of `column`, in degrees."""
        latitudes, longitudes = column.values.T
        return {"latitude": latitudes, "longitude": longitudes}


def is_swapped(latitude_name: Hashable, longitude_name: Hashable) -> bool:
    """Return whether the words of `latitude_name` name a longitude, or those of `longitude_name` a latitude."""
    return _find_named_angles(latitude_name) == {"longitude"} or _find_named_angles(longitude_name) == {"latitude"}


def _find_named_angles(name: Hashable) -> set[str]:
    return {_ANGLE_BY_WORD[word] for word in split_words(str(name)) if word in _ANGLE_BY_WORD}


def check_angles(
    column_name: Hashable, angle_name: str, minimum: float, maximum: float, remedy: str, degrees_per_unit: float = 1
) -> None:
    """Raise `FrameclustError` if a column's `minimum` or `maximum` is out of range for `angle_name`.

    `angle_name` is "latitude" or "longitude". `degrees_per_unit` is 1 for a column in degrees, and 180 / pi for one in
    radians. `remedy` is the last sentence of the message.
    """
    lower_limit, upper_limit = (limit / degrees_per_unit for limit in _DEGREE_RANGES[angle_name])
    if minimum < lower_limit * (1 + _RANGE_TOLERANCE) or maximum > upper_limit * (1 + _RANGE_TOLERANCE):
        raise ColumnError(
            f"Column {column_name!r} runs from {minimum:g} to {maximum:g}, "
            f"but a {angle_name} lies in [{lower_limit:g}, {upper_limit:g}]. {remedy}",
            column_name,
        )


def to_unit_vectors(latitudes: Floats, longitudes: Floats) -> Floats:
    """Convert `latitudes` and `longitudes` in radians to (3, rows) points on the unit sphere."""
    latitude_cosines = np.cos(latitudes)
    return np.stack([latitude_cosines * np.cos(longitudes), latitude_cosines * np.sin(longitudes), np.sin(latitudes)])


def to_latitude_longitude(vectors: Floats) -> Floats:
    """Return the (2, rows) latitudes and longitudes of the (3, rows) `vectors` in radians; NaN for a zero vector."""
    has_direction = np.linalg.norm(vectors, axis=0) > _MIN_RESULTANT_LENGTH
    x, y, z = np.where(has_direction, vectors, np.nan)
    return np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
