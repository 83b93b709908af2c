"""Statistics of numbers. Those of location also apply to timestamps that do not advance, such as dates of birth."""

import math
from collections.abc import Sequence

import numpy as np

from frameclust.gate.findings import Interval
from frameclust.gate.history import Measurement
from frameclust.gate.reference import LANDMARK_NAMES, Reference
from frameclust.gate.series import FLOAT32_ROUNDING, Batch, Series, SeriesKey
from frameclust.gate.statistics.base import (
    LOGARITHM,
    MIN_EFFECT,
    SERIES_VALUE,
    define_statistic,
    encode_mean,
    encode_proportion,
    get_rate_effect,
)
from frameclust.support.privacy import HIGH_CARDINALITY_THRESHOLD
from frameclust.support.typing import Bools, Floats

MIN_LOG_UNIT = 0.2  # a typical size may change by 5%, however little the values vary
_GRID_STEPS = 16  # extremes and outer percentiles are rounded coarsely, so that a file has no row's value
_MAX_MODE_PROPORTION = 0.8
_DECIMAL_STEPS = (0.01, 0.1, 10, 100, 1000)


def is_numeric(series: Series) -> bool:
    """Return whether `series` holds numbers or timestamps."""
    return series.is_numeric


def _is_dispersed(series: Series) -> bool:
    """Return whether `series` holds numbers without a dominant value, which would make its quantiles unstable."""
    return series.is_numeric and float(series.counts.max()) <= _MAX_MODE_PROPORTION * series.size


def is_ratio_scale(series: Series) -> bool:
    """Return whether `series` holds numbers for which zero, and so their size and digits, have a meaning."""
    return series.type == "number" and not series.origin and series.template is not None


def _get_grid_step(low: float, high: float) -> float:
    """Return a power of two near the interval's length divided by `_GRID_STEPS`, or 0 if it has no length."""
    return math.ldexp(0.5, math.frexp(high / _GRID_STEPS - low / _GRID_STEPS)[1]) if low < high else 0.0


def encode_landmarks(extremes: Interval, percentiles: Sequence[float], size: float) -> dict[str, Measurement]:
    """Return the rounded `extremes` and the 1st, 50th and 99th `percentiles`, by their `LANDMARK_NAMES`."""
    minimum, maximum = extremes
    low, median, high = percentiles
    unit = high - low
    if step := _get_grid_step(minimum, maximum):
        minimum, maximum = math.floor(minimum / step) * step, math.ceil(maximum / step) * step
    if step := _get_grid_step(low, high):
        low, high = math.ceil(low / step) * step, math.floor(high / step) * step
    landmarks = zip(LANDMARK_NAMES, (minimum, low, median, high, maximum), strict=True)
    return {name: Measurement(value, unit, size) for name, value in landmarks}


@define_statistic("landmarks", is_numeric, check=None, reveals_values=True)
def record_landmarks(series: Series, _reference: Reference) -> dict[str, Measurement]:
    """Record the quantiles that determine the fences, and show whether a series advances."""
    return encode_landmarks((series.minimum, series.maximum), series.percentiles, series.size)


def _winsorize(series: Series) -> Floats:
    low, _, high = series.percentiles
    return np.clip(series.values, low, high)


@define_statistic(
    "location",
    _is_dispersed,
    scale=SERIES_VALUE,
    message="values run from {range}, and their clipped mean is {observed}",
    depends_on_position=True,
    reveals_values=True,
)
def measure_location(series: Series, _reference: Reference) -> Measurement:
    """Measure the mean of the values, clipped to their 1st and 99th percentiles."""
    return encode_mean(_winsorize(series), series.counts)


@define_statistic(
    "spread",
    _is_dispersed,
    scale=LOGARITHM,
    message="values differ from their median by {observed} on average",
    depends_on_position=True,
    reveals_values=True,
)
def measure_spread(series: Series, _reference: Reference) -> Measurement | None:
    """Measure the mean absolute deviation of the clipped values from their median."""
    median = series.percentiles[1]
    mean, deviation, size = encode_mean(np.abs(_winsorize(series) - median), series.counts)
    if mean <= FLOAT32_ROUNDING * abs(median):
        return None
    return Measurement(math.log(mean), max(deviation / mean, 1.0), size)


def _measure_quantile(series: Series, probability: float, bandwidth: float) -> Measurement:
    """Measure a quantile. Its unit follows from the steeper slope of the quantile function within `bandwidth`."""
    low, value, high = series.compute_quantiles([probability - bandwidth, probability, probability + bandwidth])
    unit = max(value - low, high - value) / bandwidth * math.sqrt(probability * (1 - probability))
    return Measurement(value, max(unit, 100 * FLOAT32_ROUNDING * abs(value)), series.size)


@define_statistic(
    "median",
    _is_dispersed,
    scale=SERIES_VALUE,
    message="the median is {observed}",
    depends_on_position=True,
    reveals_values=True,
)
def measure_median(series: Series, _reference: Reference) -> Measurement:
    """Measure the median, which shows a shift that outliers hide in the mean."""
    return _measure_quantile(series, 0.5, 0.25)


def _get_log_magnitudes(series: Series) -> tuple[Floats, Floats]:
    """Return the logarithms of the absolute values other than 0, and their counts."""
    is_nonzero = series.values != 0
    return np.log(np.abs(series.values[is_nonzero])), series.counts[is_nonzero]


@define_statistic(
    "scale",
    is_ratio_scale,
    scale=LOGARITHM,
    message="the geometric mean of the nonzero absolute values is {observed}",
    depends_on_position=True,
    reveals_values=True,
)
def measure_scale(series: Series, _reference: Reference) -> Measurement | None:
    """Measure the geometric mean of the absolute values other than 0."""
    magnitudes, counts = _get_log_magnitudes(series)
    return encode_mean(magnitudes, counts, MIN_LOG_UNIT) if len(counts) else None


@define_statistic(
    "tail",
    is_ratio_scale,
    scale=LOGARITHM,
    message="the {member}th percentile of the nonzero absolute values is {observed}",
    min_effect=lambda _, units: 2 * MIN_EFFECT * units,  # a tail moves more than the center when a mixture changes
    needs_history=True,
    depends_on_position=True,
    reveals_values=True,
)
def measure_tails(series: Series, _reference: Reference) -> dict[int, Measurement] | None:
    """Measure the outer percentiles of the absolute values other than 0, on a logarithmic scale."""
    magnitudes, counts = _get_log_magnitudes(series)
    if len(counts) <= HIGH_CARDINALITY_THRESHOLD:  # the percentiles of few distinct values jump
        return None
    _, deviation, size = encode_mean(magnitudes, counts, MIN_LOG_UNIT)
    order = magnitudes.argsort(kind="stable")
    probabilities = (counts[order].cumsum() - counts[order] / 2) / size
    measurements = {}
    for percentile in (5, 95):
        low, value, high = np.interp(percentile / 100 + np.array([-0.03, 0, 0.03]), probabilities, magnitudes[order])
        unit = max(value - low, high - value) / 0.03 * math.sqrt(0.05 * 0.95)
        measurements[percentile] = Measurement(value, max(unit, deviation), size)
    return measurements


def _select_below(batch: Batch, key: SeriesKey, reference: Reference) -> Bools:
    return batch.series[key].sample < reference.fences[key].inner[0]


def _select_above(batch: Batch, key: SeriesKey, reference: Reference) -> Bools:
    return batch.series[key].sample > reference.fences[key].inner[1]


_FENCE_FIELDS = {"min_effect": get_rate_effect, "allowed_decrease": np.inf, "uses_reference": True, "is_defect": True}


@define_statistic(
    "below",
    is_numeric,
    message="{observed} of the values are below {lower_fence}",
    select_rows=_select_below,
    **_FENCE_FIELDS,
)
def measure_below(series: Series, reference: Reference) -> Measurement | None:
    """Measure the proportion of values below the lower fence."""
    if series.key not in reference.fences:
        return None
    return encode_proportion(series.counts[series.values < reference.fences[series.key].inner[0]].sum(), series.size)


@define_statistic(
    "above",
    is_numeric,
    message="{observed} of the values are above {upper_fence}",
    select_rows=_select_above,
    **_FENCE_FIELDS,
)
def measure_above(series: Series, reference: Reference) -> Measurement | None:
    """Measure the proportion of values above the upper fence."""
    if series.key not in reference.fences:
        return None
    return encode_proportion(series.counts[series.values > reference.fences[series.key].inner[1]].sum(), series.size)


@define_statistic(
    "zeros",
    is_ratio_scale,
    message="{observed} of the values are 0",
    min_effect=get_rate_effect,
    select_rows=lambda batch, key, _: batch.series[key].sample == 0,
    depends_on_position=True,
)
def measure_zeros(series: Series, _reference: Reference) -> Measurement:
    """Measure the proportion of zeros."""
    return encode_proportion(series.counts[series.values == 0].sum(), series.size)


def _measure_multiples(series: Series, steps: Sequence[float]) -> dict[float, Measurement]:
    """Measure the proportion of the nonzero values that are multiples of each of `steps`, within float32 rounding."""
    is_nonzero = series.values != 0
    counts = series.counts[is_nonzero]
    if not len(counts):
        return {}
    multiples = np.abs(series.values[is_nonzero]) / np.array(steps, float)[:, None]
    errors = np.rint(multiples)
    errors -= multiples
    np.abs(errors, out=errors)
    multiples *= FLOAT32_ROUNDING
    is_multiple = (errors <= multiples) & (errors <= 0.01)
    size = counts.sum()
    return {step: encode_proportion(counts[mask].sum(), size) for step, mask in zip(steps, is_multiple, strict=True)}


@define_statistic("whole", is_ratio_scale, message="{observed} of the nonzero values are whole numbers")
def measure_whole(series: Series, _reference: Reference) -> Measurement | None:
    """Measure the proportion of whole numbers."""
    return _measure_multiples(series, [1]).get(1)


@define_statistic(
    "precision",
    is_ratio_scale,
    message="{observed} of the nonzero values are multiples of {member}",
    depends_on_position=True,
)
def measure_precision(series: Series, _reference: Reference) -> dict[float, Measurement]:
    """Measure the proportion of multiples of each power of ten."""
    return _measure_multiples(series, _DECIMAL_STEPS)


@define_statistic(
    "mode",
    lambda series: series.type == "number" and series.vectors is None,
    check="heap",
    message="the most frequent nonzero value accounts for {observed} of the nonzero values",
    allowed_decrease=np.inf,
    depends_on_position=True,
)
def measure_mode(series: Series, _reference: Reference) -> Measurement | None:
    """Measure the proportion of the most frequent number other than 0. Its first occurrence does not count."""
    counts = series.counts[series.values != 0]
    return encode_proportion(counts.max() - 1, counts.sum() - 1) if counts.sum() > 1 else None
