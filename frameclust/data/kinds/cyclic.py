"""The kind for periodic values, such as hours, weekdays, months and bearings."""

from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Real

import numpy as np

from frameclust.data.column import Column, Kind, make_infinite_value_error
from frameclust.data.kinds.continuous import CONTINUOUS
from frameclust.data.scalars import TEMPORAL_TYPES, TIMESTAMP_TYPES
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats

_DAY_LENGTHS = (24, 1440, 86400)  # in hours, minutes and seconds
_MIN_RESULTANT_LENGTH = 1e-12  # a shorter mean of unit vectors is rounding error, and has no direction


@dataclass(frozen=True)
class Cyclic(Kind):
    """A column whose values repeat after `period`, for `kinds=`. Its distance is the chord on a circle.

    Parameters
    ----------
    period
        In the column's own unit: 24 for hours, 360 for degrees. For times, datetimes and durations, a
        `timedelta`. A time-of-day column needs no declaring.

    Examples
    --------
    >>> hours = pd.DataFrame({"hour": [23, 1, 12]})
    >>> hours.clust.distances(kinds={"hour": fc.Cyclic(24)})[0].round(2)
    array([0.  , 0.11, 0.43])
    """

    period: float
    in_seconds: bool = field(default=False, repr=False)  # the period was passed as a timedelta

    name = "cyclic"
    storage_kind = CONTINUOUS

    def __init__(self, period: float | timedelta, in_seconds: bool = False) -> None:
        length = period.total_seconds() if isinstance(period, timedelta) else period
        if isinstance(length, bool) or not (isinstance(length, Real) and 0 < float(length) < np.inf):
            raise FrameclustError(f"The period of a cyclic column must be a positive number; got {period!r}.")
        object.__setattr__(self, "period", length)  # the dataclass is frozen
        object.__setattr__(self, "in_seconds", in_seconds or isinstance(period, timedelta))

    @classmethod
    def infer_from_column(cls, column: Column) -> Kind | None:
        """Return a cyclic kind with a period of one day if `column` contains times of day."""
        return cls(timedelta(days=1)) if column.value_type == "times" else None

    def resolve(self, inputs: list[Column]) -> Kind:
        """Check that the single column in `inputs` is finite, and that `period` is a timedelta only if it is temporal.

        For times of day, a numeric period of one day in hours, minutes or seconds is accepted too.
        """
        (column,) = inputs
        if np.isinf(column.values).any():
            raise make_infinite_value_error(column.name)
        is_temporal = column.value_type in TEMPORAL_TYPES
        if is_temporal == self.in_seconds or column.is_empty():
            return self
        if column.value_type == "times" and self.period in _DAY_LENGTHS:
            return Cyclic(timedelta(days=1))
        expected_type = "a timedelta" if is_temporal else "a number"
        example_period = "datetime.timedelta(days=7)" if is_temporal else "24"
        raise FrameclustError(
            f"Column {column.name!r} holds {column.value_type}, so its period must be {expected_type}. "
            f"Pass one such as fc.Cyclic({example_period})."
        )

    def count_axes(self, column: Column) -> int:
        """Return 2, for the cosine and the sine."""
        return 2

    def compute_coordinates(self, column: Column) -> Floats:
        """Return the (2, rows) cosine and sine of the phase angle of each value of `column`."""
        phases = (column.values + column.origin % self.period) % self.period
        angles = phases * (2 * np.pi / self.period)
        return np.stack([np.cos(angles), np.sin(angles)])

    def linearize_values(self, column: Column) -> Floats:
        """Unwrap `column` into the period centered on its circular mean, so that a mode at midnight is not split."""
        cosine_sum, sine_sum = np.nansum(self.compute_coordinates(column), axis=1)
        mean_turns = np.arctan2(sine_sum, cosine_sum) / (2 * np.pi)
        period_start = (mean_turns - 0.5) * self.period - column.origin % self.period
        unwrapped = (column.values - period_start) % self.period + period_start
        return unwrapped[None]

    def decode_means(self, column: Column, means: Floats) -> Column:
        """Return the circular means in [0, `period`). For timestamps, they are durations from the cycle's start."""
        mean_cosines, mean_sines = means
        has_direction = np.hypot(mean_cosines, mean_sines) > _MIN_RESULTANT_LENGTH
        turns = np.where(has_direction, np.arctan2(mean_sines, mean_cosines) / (2 * np.pi), np.nan)
        phases = turns.round(14) % 1 * self.period  # rounding stops a tiny negative angle from wrapping to `period`
        value_type = "durations" if column.value_type in TIMESTAMP_TYPES else column.value_type
        return Column(column.name, self, phases, value_type)

    def format_centroids(self, centroids: Column) -> list[str | None]:
        """Format `centroids` as a continuous column's would be."""
        return CONTINUOUS.format_centroids(centroids)

    def get_numeric_centroids(self, centroids: Column) -> Floats:
        """Return `centroids` in the unit of `period`."""
        return centroids.values

    def extract_monitored_series(self, column: Column) -> dict[str, Floats]:
        """Return the cosine and the sine of the phase angles of `column`."""
        cosines, sines = self.compute_coordinates(column)
        return {"cosine": cosines, "sine": sines}
