"""Compare one batch of one group with its baseline, and describe each result as a finding."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.scalars import TIMESTAMP_TYPES
from frameclust.gate.findings import Finding, Outcome, Segment, format_limits
from frameclust.gate.history import StatisticKey
from frameclust.gate.limits import Comparison, Rule
from frameclust.gate.localization import localize_failures
from frameclust.gate.profile import measure_profile
from frameclust.gate.reading import PERIOD_KEY
from frameclust.gate.reference import MAX_ELAPSED_PERIODS, Clock, Reference
from frameclust.gate.series import TABLE_KEY, Batch, Series, SeriesKey
from frameclust.gate.statistics import STATISTICS, Statistic
from frameclust.gate.statistics.base import PROPORTION
from frameclust.support.errors import format_list, format_value
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS

# The checks that are not statistics.
FIXED_CHECKS = ("missing", "new", "type", "group", "range", "extreme", "constant", "advance", "repeated", "silhouette")

_WARNING_SCORE = 0.75
_MAX_FRESH_PERIODS = 7
_MIN_ADVANCE = 0.25  # of the smallest known step
_MAX_EXAMPLES = 3


class Tolerances(NamedTuple):
    """The parsed option `tolerance=`. Its keys are columns, checks and (column, check) pairs."""

    factors: Mapping[Hashable, float]
    default: float = 1.0

    def get_factor(self, column: Hashable | None, check: str | None, *, depends_on_size: bool = False) -> float:
        """Return the factor of the most specific key that matches. "rows" matches whatever `depends_on_size`."""
        keys = [(column, check), column, check, *(["rows"] if depends_on_size else [])]
        return next((self.factors[key] for key in keys if key in self.factors), self.default)


@dataclass(frozen=True)
class ComparisonOptions:
    """The settings of one call of `check`."""

    tolerances: Tolerances
    group_count: int
    key_columns: list[Hashable]  # they are constant in each group, so they are not checked
    is_whole_batch: bool  # the groups are those of the baseline, so their size is comparable


def compare_batch(batch: Batch, rule: Rule, options: ComparisonOptions) -> list[Finding]:
    """Return the findings of `batch` under `rule`."""
    reference = rule.reference
    elapsed_periods, weekday = _locate_batch(batch, reference)
    profile = {
        key: measurement
        for key, measurement in measure_profile(batch, reference).items()
        if _is_comparable(key, batch, options)
    }
    tolerances = np.full(len(rule.keys), options.tolerances.default)
    if options.tolerances.factors:
        tolerances[:] = [
            options.tolerances.get_factor(key.series.column, statistic.check, depends_on_size=statistic.depends_on_size)
            for key, statistic in zip(rule.keys, rule.statistics, strict=True)
        ]
    comparison = rule.compare(profile, tolerances, elapsed_periods, weekday, options.group_count)

    is_first_defect = rule.is_defect & (rule.pooled_values == 0) & (comparison.values > 0)
    is_notable = (comparison.scores > _WARNING_SCORE) | is_first_defect
    findings = [Finding(name, "type", message) for name, message in batch.errors.items()]
    for index in rule.find_reported_indices(comparison, is_notable).tolist():
        outcome: Outcome = "failed" if comparison.scores[index] > 1 else "warning" if is_notable[index] else "passed"
        findings.append(_describe_statistic(batch, rule, comparison, index, outcome))
    findings += _check_extremes(batch, reference, options)
    findings += _check_advances(batch, reference, options)
    findings += _check_batch_date(batch, reference)
    findings += _check_redelivery(batch, reference)
    findings = localize_failures(findings, batch, rule, comparison)
    findings += _find_constant_columns(findings, batch, reference)

    positions = {key.column: position for position, key in enumerate(batch.series)}
    return sorted(findings, key=lambda finding: (positions.get(finding.column, -1), _get_severity_rank(finding)))


def _get_severity_rank(finding: Finding) -> float:
    """Return a sort key that puts the largest deviation first, and leaves the passed checks in their order."""
    return 0.0 if finding.outcome == "passed" else -finding.score


def _is_comparable(key: StatisticKey, batch: Batch, options: ComparisonOptions) -> bool:
    if options.is_whole_batch and not options.key_columns:
        return True
    statistic = STATISTICS[key.name]
    if (statistic.depends_on_size or statistic.needs_history) and not options.is_whole_batch:
        return False
    return key.series.column not in options.key_columns or batch.series[key.series].role == "label"


def _locate_batch(batch: Batch, reference: Reference) -> tuple[int, int | None]:
    """Return the number of periods from the baseline's last batch to `batch`, and its weekday if that is known."""
    period_counts = []
    weekday = None
    for key, clock in reference.clocks.items():
        if (time := batch.get_time(key)) is not None:
            period_counts.append(clock.count_periods(time))
            if clock is reference.main_clock and (weekdays := clock.get_weekdays(np.array([time]))) is not None:
                weekday = int(weekdays[0])
    return min(min(period_counts, default=1), MAX_ELAPSED_PERIODS), weekday


class _MessageFields:
    """The fields of a statistic's message. Each is computed only if the message uses it."""

    def __init__(self, key: StatisticKey, batch: Batch, reference: Reference, observed: str) -> None:
        self.key = key
        self.batch = batch
        self.reference = reference
        self.observed = observed

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def series(self) -> Series:
        return self.batch.series[self.key.series]

    @property
    def member(self) -> str:
        """The member, quoted if it is text."""
        return str(self.key.member) if isinstance(self.key.member, Segment) else format_value(self.key.member)

    @property
    def description(self) -> str:
        """The member, which is a phrase."""
        return str(self.key.member)

    @property
    def other(self) -> str:
        """The other column of a pair, which is the label if there is no member."""
        label = self.batch.label
        other_key = label.key if label and self.key.member is None else self.key.member
        return repr(other_key.column)

    @property
    def range(self) -> str:
        return f"{self.series.format_value(self.series.minimum)} to {self.series.format_value(self.series.maximum)}"

    @property
    def lower_fence(self) -> str:
        return self.series.format_value(self.reference.fences[self.key.series].inner[0])

    @property
    def upper_fence(self) -> str:
        return self.series.format_value(self.reference.fences[self.key.series].inner[1])

    @property
    def examples(self) -> str:
        """The most frequent unseen values, as a clause."""
        series = self.series
        indices = np.flatnonzero(self.reference.known_values[series.key].find_unseen(series, np.asarray(series.hashes)))
        indices = indices[np.argsort(-series.counts[indices], kind="stable")[:_MAX_EXAMPLES]]
        return f", such as {format_list(series.values[indices])}" if len(indices) else ""


def _prefix_series_name(series: Series | None, message: str) -> str:
    """Name `series` in `message` if its column has several."""
    if series is None or series.role == "label" or not series.key.name:
        return message
    return f"in its {series.key.name}, {message}" if series.is_numeric else f"for {series.key.name}, {message}"


def _format_expectation(statistic: Statistic, low: float, high: float, format_number: Callable[[float], str]) -> str:
    """Describe the limits, omitting one that no value can exceed."""
    if statistic.scale is PROPORTION:
        return format_limits(low or -np.inf, high if high < 1 else np.inf, format_number)
    low = -np.inf if statistic.allowed_decrease == np.inf else low
    return format_limits(low, np.inf if statistic.allowed_increase == np.inf else high, format_number)


@np.errstate(over="ignore")
def _describe_statistic(batch: Batch, rule: Rule, comparison: Comparison, index: int, outcome: Outcome) -> Finding:
    """Return the finding of the key at `index`."""
    key, statistic = rule.keys[index], rule.statistics[index]
    series = batch.series.get(key.series)
    format_number = statistic.scale.format or batch.series[key.series].format_value
    measured = np.array(
        [item[index] for item in (comparison.values, comparison.expected, comparison.lows, comparison.highs)]
    )
    seen, expected, low, high = statistic.scale.decode(measured).tolist()
    message = statistic.message.format_map(_MessageFields(key, batch, rule.reference, format_number(seen)))
    message += f"; expected {_format_expectation(statistic, low, high, format_number)}"
    if outcome == "warning" or (statistic.is_distribution and outcome == "failed"):
        message += f", and typically {format_number(expected)}"
    if key.name != "nulls":
        message = _prefix_series_name(series, message)

    origin = series.origin if series and statistic.scale.format is None else 0
    history = () if outcome == "passed" else tuple((statistic.scale.decode(rule.values[:, index]) + origin).tolist())
    return Finding(
        key.series.column,
        str(statistic.check),
        message,
        seen + origin,
        low + origin,
        high + origin,
        outcome,
        key.member if isinstance(key.member, Segment) and outcome != "passed" else None,
        key,
        float(comparison.scores[index]),
        history,
    )


def _check_extremes(batch: Batch, reference: Reference, options: ComparisonOptions) -> Iterator[Finding]:
    """Check the furthest value of each numeric series against its outer fences."""
    for key, fences in reference.fences.items():
        series = batch.series.get(key)
        if (
            series is None
            or not series.size
            or not np.isfinite(fences.outer).all()
            or key.column in options.key_columns
        ):
            continue
        low, high = fences.outer
        center = low / 2 + high / 2
        # A batch that is larger than the known ones reaches further into a tail.
        factor = max(
            series.row_count / reference.max_row_count, options.tolerances.get_factor(key.column, "extreme"), 1
        )
        margin = (high - center) * factor
        furthest = series.minimum if center - series.minimum > series.maximum - center else series.maximum
        low, high = center - margin, center + margin
        message = (
            f"values run from {series.format_value(series.minimum)} to {series.format_value(series.maximum)}; "
            f"expected {format_limits(low, high, series.format_value)}"
        )
        yield Finding(
            key.column,
            "extreme",
            _prefix_series_name(series, message),
            furthest + series.origin,
            low + series.origin,
            high + series.origin,
            "passed" if low <= furthest <= high else "failed",
            key=StatisticKey(key, "extreme"),
        )


def _check_advances(batch: Batch, reference: Reference, options: ComparisonOptions) -> Iterator[Finding]:
    """Check that each clock is after the baseline's last batch, by at most `MAX_ELAPSED_PERIODS`."""
    for key, clock in reference.clocks.items():
        series = batch.series.get(key)
        if series is None or not series.size:
            continue
        time = series.percentiles[1]
        tolerance = max(options.tolerances.get_factor(key.column, "advance"), 1)
        low = clock.last_time + _MIN_ADVANCE * clock.min_step / tolerance
        high = clock.last_time + (MAX_ELAPSED_PERIODS + 1.5) * clock.mean_step * tolerance
        message = (
            f"the median time is {series.format_value(time)}; expected {format_limits(low, high, series.format_value)}"
        )
        outcome: Outcome = "passed" if low <= time <= high else "failed"
        if outcome == "passed" and (stale_message := _describe_stale_baseline(clock, time)):
            outcome = "warning"
            message = stale_message
        history = () if outcome == "passed" else tuple(clock.times.tolist())
        yield Finding(key.column, "advance", message, time, low, high, outcome, history=history)


def _check_batch_date(batch: Batch, reference: Reference) -> Iterator[Finding]:
    """Warn of a stale baseline whose only clock is `batches=`. Numbers such as 20240131 have no regular period."""
    clock = reference.clocks.get(TABLE_KEY)
    if clock is None or batch.batch_time is None:
        return
    is_date = batch.summary.columns[PERIOD_KEY].template.value_type in TIMESTAMP_TYPES
    if is_date and (message := _describe_stale_baseline(clock, batch.batch_time)):
        yield Finding(None, "advance", message, outcome="warning")


def _describe_stale_baseline(clock: Clock, time: float) -> str | None:
    """Return the warning for a batch at `time`, or None if the baseline's last batch is recent enough."""
    elapsed_periods = clock.count_periods(time)
    if elapsed_periods <= _MAX_FRESH_PERIODS:
        return None
    return (
        f"the baseline is stale, since {elapsed_periods - 1} periods lie between its last batch and this one. "
        "Update it with add_batch()"
    )


def _check_redelivery(batch: Batch, reference: Reference) -> Iterator[Finding]:
    """Fail a batch that has the rows of a known one, unless known batches repeat each other too."""
    hashes = reference.content_hashes
    if not hashes or len(hashes) - len(set(hashes)) > 1 or batch.summary.row_count < MIN_DISCLOSURE_ROWS:
        return
    if batch.content_hash in hashes:
        age = hashes[::-1].index(batch.content_hash)
        known_batch = f"batch {len(hashes) - age} of {len(hashes)}"
        yield Finding(None, "repeated", f"the rows are those of {known_batch} in the baseline; expected new rows")
    else:
        yield Finding(None, "repeated", "the rows differ from those of every known batch", outcome="passed")


def _find_constant_columns(findings: list[Finding], batch: Batch, reference: Reference) -> Iterator[Finding]:
    """Explain the failures of each column that has a single value, whereas the baseline's varied."""
    failed_columns = {item.column for item in findings if item.outcome == "failed" and item.check != "nulls"}
    for key in map(SeriesKey, failed_columns):
        series = batch.series.get(key) or batch.label
        if (
            series is None
            or series.type == "opaque"
            or series.key.column != key.column
            or series.size < 2
            or len(series.values) > 1
        ):
            continue
        if len(reference.regular_categories.get(series.key, ())) > 1 or _has_spread(series.key, reference):
            value = series.format_value(series.minimum) if series.is_numeric else format_value(series.values[0])
            yield Finding(key.column, "constant", f"every value is {value}, but the baseline's vary")


def _has_spread(key: SeriesKey, reference: Reference) -> bool:
    return StatisticKey(key, "spread") in reference.history.index_by_key
