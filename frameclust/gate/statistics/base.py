"""`Statistic`: how a quantity is measured, on which scale it is compared, and how it is reported."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.scalars import format_scalar
from frameclust.gate.findings import format_proportion
from frameclust.gate.history import Measurement
from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, Series, SeriesKey
from frameclust.support.typing import Array, Bools, Floats

MIN_EFFECT = 0.25  # in units: between Cohen's small and medium effect sizes
_MIN_RATE_EFFECT = 0.05  # from 0% to 0.06%
_MIN_RELATIVE_UNIT = 1e-5  # the unit of a constant, so that rounding to float32 is no change
_CORRELATION_SHRINKAGE = 0.96  # keeps the transform of a perfect correlation finite

type Measurements = Iterable[tuple[SeriesKey, Any, Measurement]]  # each with its series and its member
type SeriesMeasurements = Measurement | Mapping[Any, Measurement] | None  # one, several by member, or none


class Scale(NamedTuple):
    """Converts a measured value back to the quantity, and formats that."""

    decode: Callable[[Any], Any]
    format: Callable[[float], str] | None  # None selects the format of the series


def _format_number(value: float) -> str:
    return format_scalar(value, "floats")


PROPORTION = Scale(lambda value: np.sin(np.clip(value, 0, np.pi) / 2) ** 2, format_proportion)
CORRELATION = Scale(lambda value: np.clip(np.tanh(value) / _CORRELATION_SHRINKAGE, -1, 1), "{:.2f}".format)
LOGARITHM = Scale(np.exp, _format_number)
COUNT = Scale(np.exp, "{:,.0f}".format)
LINEAR = Scale(np.positive, _format_number)
SERIES_VALUE = Scale(np.positive, None)


def encode_proportion(count: Any, total: Any) -> Measurement:
    """Measure the proportion `count / total` on the arcsine scale, where its variance is 1 / `total`."""
    return Measurement(2 * math.asin(math.sqrt(min(max(count / total, 0), 1))), 1.0, total)


def encode_correlation(correlation: float, size: float) -> Measurement:
    """Measure `correlation` by Fisher's transformation."""
    return Measurement(math.atanh(_CORRELATION_SHRINKAGE * min(max(correlation, -1), 1)), 1.0, size)


def encode_mean(values: Array, counts: Floats, min_unit: float = 0.0) -> Measurement:
    """Measure the mean of `values`, which occur `counts` times. The unit is their standard deviation."""
    size = float(counts.sum())
    proportions = counts / size
    mean = float(proportions @ values)
    deviations = values - mean
    scale = float(np.abs(deviations).max()) or 1.0  # the squares of huge values would overflow
    deviation = scale * math.sqrt(proportions @ (deviations / scale) ** 2)
    if deviation <= _MIN_RELATIVE_UNIT / 10 * abs(mean):
        deviation = _MIN_RELATIVE_UNIT * abs(mean)
    return Measurement(mean, max(deviation, min_unit), size)


def get_default_effect(_expected: Floats, units: Floats) -> Floats:
    """Return `MIN_EFFECT` units."""
    return MIN_EFFECT * units


def get_rate_effect(expected: Floats, _units: Floats) -> Floats:
    """Return the change that doubles the proportion `expected`, or its complement, up to `MIN_EFFECT`."""
    return np.clip((math.sqrt(2) - 1) * np.minimum(expected, np.pi - expected), _MIN_RATE_EFFECT, MIN_EFFECT)


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """The definition of a statistic."""

    name: str  # in saved files
    measure: Callable[[Batch, Reference], Measurements]
    check: str | None  # its name in reports; None if it is only recorded
    scale: Scale = PROPORTION
    # A format string of {observed} and of the fields that `comparison._MessageFields` defines.
    message: str = ""
    min_effect: Callable[[Floats, Floats], Floats] = get_default_effect  # the least change that fails
    allowed_decrease: float = 0.0  # a decrease up to this passes too; infinite for a one-sided check
    allowed_increase: float = 0.0
    select_rows: Callable[[Batch, SeriesKey, Reference], Bools] | None = None  # the sampled rows that it counts
    uses_reference: bool = False  # `measure` reads the reference, which the other statistics determine
    needs_history: bool = False  # sampling error does not describe how it varies
    depends_on_size: bool = False  # it changes with the row count, so it needs a history too
    depends_on_position: bool = False  # it changes when a timestamp or a counter advances
    is_distribution: bool = False  # the members are categories, and an absent one has the proportion 0
    is_dependence: bool = False  # it is 0 if two columns are independent
    is_defect: bool = False  # a first occurrence is a warning, even within the limits
    reveals_values: bool = False  # it is not stored for a small sample


STATISTICS: dict[str, Statistic] = {}


def define_batch_statistic[Measure: Callable[[Batch, Reference], Measurements]](
    name: str, **fields: Any
) -> Callable[[Measure], Measure]:
    """Register the decorated function as the statistic `name`. `fields` are those of `Statistic`."""

    def register(measure: Measure) -> Measure:
        STATISTICS[name] = Statistic(name=name, measure=measure, **{"check": name, **fields})
        return measure

    return register


def define_statistic[Measure: Callable[[Series, Reference], SeriesMeasurements]](
    name: str, applies_to: Callable[[Series], bool], **fields: Any
) -> Callable[[Measure], Measure]:
    """Register the decorated function as a statistic of each series that has values and satisfies `applies_to`."""

    def register(measure_series: Measure) -> Measure:
        @define_batch_statistic(name, **fields)
        def measure(batch: Batch, reference: Reference) -> Measurements:
            for key, series in batch.series.items():
                result = measure_series(series, reference) if series.size and applies_to(series) else None
                if isinstance(result, Measurement):
                    yield key, None, result
                elif result:
                    yield from ((key, member, measurement) for member, measurement in result.items())

        return measure_series

    return register
