"""Statistics of timestamps that do not depend on the date, so that they are stable while time advances."""

import math

import numpy as np

from frameclust.data.scalars import format_scalar
from frameclust.gate.history import Measurement
from frameclust.gate.reference import SECONDS_PER_DAY, Reference
from frameclust.gate.series import Series
from frameclust.gate.statistics.base import MIN_EFFECT, Scale, define_statistic, encode_proportion

_DURATION = Scale(np.expm1, lambda seconds: format_scalar(min(max(seconds, 0), 1e13), "durations"))
_SECONDS_BY_RESOLUTION = {"second": 1, "minute": 60, "hour": 3600, "day": SECONDS_PER_DAY}
_TIME_BINS = [f"{hour:02}:00 to {hour + 4:02}:00" for hour in range(0, 24, 4)]
_WEEKDAYS = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"]  # from 1970-01-01


def _is_time(series: Series) -> bool:
    return series.type == "time"


@define_statistic("span", _is_time, scale=_DURATION, message="the times span {observed}", depends_on_size=True)
def measure_span(series: Series, _reference: Reference) -> Measurement:
    """Measure the time from the first value to the last."""
    return Measurement(math.log1p(series.maximum - series.minimum), 0.5, series.size)


@define_statistic(
    "span_center", _is_time, check="span", message="the mean time is at {observed} of the span", depends_on_size=True
)
def measure_span_center(series: Series, _reference: Reference) -> Measurement | None:
    """Measure the position of the mean between the first value and the last."""
    span = series.maximum - series.minimum
    return encode_proportion(series.counts @ (series.values - series.minimum) / span, series.size) if span else None


@define_statistic("resolution", _is_time, message="{observed} of the times are at a whole {description}")
def measure_resolution(series: Series, _reference: Reference) -> dict[str, Measurement]:
    """Measure the proportion of times that are a whole second, minute, hour or day."""
    return {
        name: encode_proportion(series.counts[series.values % seconds == 0].sum(), series.size)
        for name, seconds in _SECONDS_BY_RESOLUTION.items()
    }


def _measure_cycle(series: Series, period: int, bin_names: list[str]) -> dict[str, Measurement]:
    """Measure the proportion of times in each of `bin_names`, which divide `period` seconds equally."""
    bins = (series.values // (period / len(bin_names)) % len(bin_names)).astype(np.int64)
    counts = np.bincount(bins, series.counts, len(bin_names))
    return {name: encode_proportion(count, series.size) for name, count in zip(bin_names, counts, strict=True) if count}


@define_statistic(
    "time_of_day",
    _is_time,
    message="{observed} of the times are from {description}",
    min_effect=lambda _, units: 2 * MIN_EFFECT * units,  # daylight saving time moves every value by an hour
    needs_history=True,
    is_distribution=True,
)
def measure_time_of_day(series: Series, _reference: Reference) -> dict[str, Measurement]:
    """Measure the distribution over the day."""
    return _measure_cycle(series, SECONDS_PER_DAY, _TIME_BINS)


@define_statistic(
    "weekday",
    _is_time,
    message="{observed} of the times are on a {description}",
    needs_history=True,
    is_distribution=True,
)
def measure_weekday(series: Series, _reference: Reference) -> dict[str, Measurement]:
    """Measure the distribution over the week."""
    return _measure_cycle(series, 7 * SECONDS_PER_DAY, _WEEKDAYS)
