"""The one rule that sets the limits of every statistic, after Auto-Validate-by-History (Tu et al., 2023).

A statistic may deviate from its expected value by the largest of three margins: its sampling error, its minimum
effect, and the prediction interval of its history.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from frameclust.gate.forecast import Forecast, Moments, compute_medians
from frameclust.gate.history import MIN_BATCH_COUNT, History, Profile, StatisticKey
from frameclust.gate.reference import Reference
from frameclust.gate.statistics import STATISTICS
from frameclust.gate.statistics.base import PROPORTION
from frameclust.support.typing import Bools, Floats, Ints

FALSE_ALARM_RATE = 0.01  # per call, divided among the groups, the families and their members
_CONSTANT_ALARM_RATE = 0.0003  # for a family that never varied, which is most likely constant by design
_MAX_PROFILES = 120  # older batches are not modeled
_MIN_OBSERVATIONS = 3
_PRIOR_DEGREES = 4.0  # the weight of a family's variance in that of a member
_CALIBRATION_MARGIN = 3.0  # the limits of a family are at least this multiple of its second-largest past deviation
_TAIL_FACTOR = 1.15  # the errors of means have heavier tails than a normal distribution
_DRIFT_DISPERSION = 2.0  # a family drifts if its variance is at least this multiple of that of sampling
_DRIFT_EFFECT_FACTOR = 2.0
_ABSENCE_Z = 4.0
_MIN_DEPENDENCE_LOSS = 0.9  # a dependence that lost this proportion of its expected value is absent
_MIN_CLOSED_COVERAGE = 0.995  # a column is closed if its regular categories have this proportion of its values
_MIN_UNIT = 1e-300


class Comparison(NamedTuple):
    """A profile beside its limits, by key of `Rule.keys`. All are on the scale of the measurements."""

    values: Floats  # NaN if the profile lacks the key
    expected: Floats
    lows: Floats
    highs: Floats
    scores: Floats  # the deviations, divided by their margins


def _is_checked(key: StatisticKey, reference: Reference) -> bool:
    statistic = STATISTICS[key.name]
    has_few_batches = 0 < reference.batch_count < MIN_BATCH_COUNT
    if statistic.check is None or ((statistic.needs_history or statistic.depends_on_size) and has_few_batches):
        return False
    return not (statistic.depends_on_position and reference.advancing_keys.intersection((key.series, key.member)))


class Rule:
    """The limits that follow from one group's `reference`."""

    @np.errstate(all="ignore")
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.history = self._select_history()
        self.keys = self.history.keys
        self.statistics = [STATISTICS[key.name] for key in self.keys]
        self.family_ids = self.history.family_ids
        self.family_starts = np.flatnonzero(np.diff(self.family_ids, prepend=-1))
        self.family_sizes = np.bincount(self.family_ids)[self.family_ids]
        self.is_distribution = np.array([statistic.is_distribution for statistic in self.statistics], bool)
        self.is_category = np.array([key.name == "share" for key in self.keys], bool)
        self.is_proportion = np.array([statistic.scale is PROPORTION for statistic in self.statistics], bool)
        self.is_dependence = np.array([statistic.is_dependence for statistic in self.statistics], bool)
        self.is_defect = np.array([statistic.is_defect for statistic in self.statistics], bool)
        names = np.array([key.name for key in self.keys])
        self.indices_by_name = {name: np.flatnonzero(names == name) for name in np.unique(names)}
        self.allowed_decreases = np.array([statistic.allowed_decrease for statistic in self.statistics])
        self.allowed_increases = np.array([statistic.allowed_increase for statistic in self.statistics])

        values, units, sizes = self.history.measurements
        self.sizes = np.where(self.is_distribution, self._reduce_families(np.fmax, sizes), sizes)
        self.values = np.where(np.isnan(values) & ~np.isnan(self.sizes), 0, values)
        self.units = np.maximum(compute_medians(units), _MIN_UNIT)
        self.total_sizes = np.nansum(self.sizes, axis=0)
        self.pooled_values = np.nansum(self.values * (self.sizes / self.total_sizes), axis=0)
        self.uses_history = np.zeros(len(self.keys), bool)
        self.is_drifting = np.zeros(len(self.keys), bool)
        self.forecast: Forecast | None = None
        if reference.has_history:
            self._fit_forecast()
        coverage = self._reduce_families(np.add, PROPORTION.decode(self.pooled_values))
        self.is_closed = self.uses_history & (coverage >= _MIN_CLOSED_COVERAGE)

    def _select_history(self) -> History:
        """Return the recent, chronological history of the keys that are checked, and that enough profiles have."""
        history = self.reference.history
        if clock := self.reference.main_clock:  # a backfill is added after later batches
            history = History(history.keys, history.measurements[:, clock.compute_sort_order()])
        history = history.select_latest(_MAX_PROFILES)
        is_checked = np.array([_is_checked(key, self.reference) for key in history.keys], bool)
        is_distribution = np.array([STATISTICS[key.name].is_distribution for key in history.keys], bool)
        is_frequent = 2 * (~np.isnan(history.values)).sum(axis=0) >= history.profile_count
        return history.select_keys(is_checked & np.where(is_distribution, history.is_regular, is_frequent))

    def _reduce_families(self, operation: np.ufunc, values: Floats) -> Floats:
        """Replace each of `values`, whose last axis is the keys, by the reduction of its family."""
        return operation.reduceat(values, self.family_starts, axis=-1)[..., self.family_ids]

    def _average_families(self, values: Floats) -> Floats:
        is_valid = np.isfinite(values)
        return self._reduce_families(np.add, np.where(is_valid, values, 0)) / self._reduce_families(
            np.add, is_valid * 1.0
        )

    def _fit_forecast(self) -> None:
        """Model the history in units, and calibrate each family by its leave-one-out deviations."""
        weekdays = None
        if clock := self.reference.main_clock:
            weekdays = clock.get_weekdays(clock.times[clock.compute_sort_order()][-_MAX_PROFILES:])
        self.errors = np.sqrt(Moments.from_values(1 / self.sizes).means)
        self.forecast = forecast = Forecast.fit(self.values / self.units, self.errors, weekdays)
        self.uses_history = forecast.moments.counts - forecast.seasonal_degrees >= _MIN_OBSERVATIONS

        family_dispersions = self._average_families(forecast.moments.variances / self.errors**2)
        self.is_constant = ~(family_dispersions > 1e-6)
        self.is_drifting = family_dispersions >= _DRIFT_DISPERSION
        self.varying_family_count = max(int(np.count_nonzero(~self.is_constant[self.family_starts])), 1)
        self.deviations, self.degrees = self._estimate_deviations(forecast.moments, forecast.seasonal_degrees)

        others = forecast.moments.leave_out(forecast.series)
        deviations, _ = self._estimate_deviations(others, forecast.seasonal_degrees)
        history_margins = self._get_critical_values(1) * deviations * np.sqrt(1 + 1 / others.counts)
        sampling_margins = self._get_sampling_z(1)[1] / np.sqrt(self.sizes)
        effects = self._compute_min_effects(self.pooled_values) / self.units
        margins = np.fmax(history_margins, np.maximum(sampling_margins, effects))
        residuals = forecast.series - others.means
        is_limited = np.isfinite(np.where(residuals < 0, self.allowed_decreases, self.allowed_increases))
        scores = np.nan_to_num(np.abs(residuals) / margins) * (is_limited & self.uses_history)
        # The largest deviation may be that of a faulty batch.
        second_largest_scores = np.sort(self._reduce_families(np.maximum, scores), axis=0)[-2]
        self.widening = np.maximum(_CALIBRATION_MARGIN * second_largest_scores, 1)

    def _estimate_deviations(self, moments: Moments, seasonal_degrees: Floats) -> tuple[Floats, Floats]:
        """Return the standard deviations, shrunk toward those of the family, and their degrees of freedom."""
        own_degrees = moments.counts - 1 - seasonal_degrees
        dispersions = moments.squares / own_degrees / self.errors**2
        prior_degrees = np.minimum(_PRIOR_DEGREES, self.family_sizes - 1)
        degrees = own_degrees + prior_degrees
        shrunk_dispersions = (own_degrees * dispersions + prior_degrees * self._average_families(dispersions)) / degrees
        return np.sqrt(shrunk_dispersions) * self.errors, degrees

    def _get_critical_values(self, group_count: int) -> Floats:
        """Return Student's t for each key."""
        probabilities = FALSE_ALARM_RATE / (2 * group_count * self.varying_family_count * self.family_sizes)
        # The quantile function is slow, and few pairs of arguments are distinct.
        arguments, inverse_indices = np.unique(np.nan_to_num(self.degrees) + 1j * probabilities, return_inverse=True)
        return -special.stdtrit(arguments.real, arguments.imag)[inverse_indices]

    def _get_tail_probabilities(self, group_count: int) -> Floats:
        """Return the probability with which sampling may exceed each limit of each key."""
        return FALSE_ALARM_RATE / (2 * group_count * len(self.family_starts) * self.family_sizes)

    def _get_sampling_z(self, group_count: int) -> tuple[Floats, Floats]:
        """Return the allowed number of standard errors of each key: the normal one, and a larger one.

        The larger one applies to a small count that falls: a Poisson count is 0 with probability exp(-z^2 / 4).
        """
        probabilities = self._get_tail_probabilities(group_count)
        return -special.ndtri(probabilities), np.sqrt(-4 * np.log(probabilities))

    def _compute_min_effects(self, expected: Floats) -> Floats:
        effects = np.empty(len(self.keys))
        for name, indices in self.indices_by_name.items():
            effects[indices] = STATISTICS[name].min_effect(expected[indices], self.units[indices])
        return effects

    def _compute_sampling_margins(self, units: Floats, sizes: Floats, group_count: int) -> Floats:
        """Return the (2, keys) margins, downward and upward, for a batch with `units` and `sizes`."""
        normal_z, poisson_z = self._get_sampling_z(group_count)
        # Without a history, the batch's own unit shows whether it drew from a heavy tail.
        batch_errors = np.where(self.uses_history, self.units, np.maximum(self.units, units)) / np.sqrt(sizes)
        baseline_errors = self.units / np.sqrt(self.total_sizes)
        toward_boundary = np.hypot(poisson_z * batch_errors, normal_z * baseline_errors)
        away_from_boundary = np.hypot(normal_z * batch_errors, poisson_z * baseline_errors)
        is_small = self.pooled_values < np.pi / 2
        margins = np.where([is_small, ~is_small], toward_boundary, away_from_boundary)
        margins = np.where(
            self.is_proportion, margins, _TAIL_FACTOR * normal_z * np.hypot(batch_errors, baseline_errors)
        )
        if self.forecast is None:
            rare_margins = self._compute_rare_count_margins(sizes, group_count)
            return np.where([~is_small, is_small], np.fmin(margins, rare_margins), margins)
        constant_z = -special.ndtri(_CONSTANT_ALARM_RATE / (group_count * self.family_sizes))
        history_margins = np.where(
            self.is_constant,
            np.minimum(margins, constant_z * np.hypot(batch_errors, baseline_errors)),
            np.maximum(margins, poisson_z * batch_errors),
        )
        return np.where(self.uses_history, history_margins, margins)

    def _compute_rare_count_margins(self, sizes: Floats, group_count: int) -> Floats:
        """Return the margin by which the rarer outcome of each proportion may increase; NaN for other keys.

        The normal approximation is too wide for counts near 0. This is the negative binomial prediction limit of a
        Poisson count under Jeffreys' prior.
        """
        rare_values = np.minimum(self.pooled_values, np.pi - self.pooled_values)
        known_counts = np.where(self.is_proportion, PROPORTION.decode(rare_values) * self.total_sizes, np.nan)
        batch_proportions = sizes / (sizes + self.total_sizes)
        max_counts = special.btdtria(self._get_tail_probabilities(group_count), known_counts + 0.5, batch_proportions)
        return 2 * np.arcsin(np.sqrt(max_counts / sizes)) - rare_values

    def _align_profile(self, profile: Profile) -> Floats:
        """Return the (3, keys) measurements of `profile`. A category that it lacks has the proportion 0."""
        measurements = self.history.align_profile(profile)
        size_by_family = {key[:2]: measurement.size for key, measurement in profile.items()}
        for index in np.flatnonzero(self.is_distribution & np.isnan(measurements[0])):
            if size := size_by_family.get(self.keys[index][:2]):
                measurements[:, index] = 0, 1, size
        return measurements

    @np.errstate(all="ignore")
    def compare(
        self, profile: Profile, tolerances: Floats, elapsed_periods: int, weekday: int | None, group_count: int
    ) -> Comparison:
        """Compare the `profile` of a batch that is `elapsed_periods` after the baseline. `tolerances` are by key."""
        values, units, sizes = self._align_profile(profile)
        lowest = highest = self.pooled_values
        sampling_margins = self._compute_sampling_margins(units, sizes, group_count)
        history_margins = past_deviations = np.zeros(len(self.keys))
        factors = np.maximum(tolerances, 1)
        if (forecast := self.forecast) is not None:
            predictions = np.array(forecast.predict(elapsed_periods, weekday)) * self.units
            lowest, highest = np.where(self.uses_history, predictions, self.pooled_values)
            steps = forecast.count_steps(elapsed_periods)
            variances = self.deviations**2 * steps * (1 + steps / forecast.moments.counts)
            variances += np.maximum(1 / sizes - self.errors**2, 0) * ~self.is_constant  # of a smaller batch
            past_deviations = np.where(self.uses_history, np.sqrt(variances) * self.units, 0)
            history_margins = np.nan_to_num(self._get_critical_values(group_count) * past_deviations)
            factors = factors * self.widening * np.where(self.is_drifting, np.sqrt(elapsed_periods), 1)

        expected = np.clip(np.nan_to_num(values), lowest, highest)
        effects = self._compute_min_effects(expected) * np.minimum(tolerances, 1)
        effects *= np.where(self.is_drifting, _DRIFT_EFFECT_FACTOR, 1)
        margins = np.maximum(np.maximum(sampling_margins, history_margins), effects) * factors
        decreases, increases = np.maximum(margins, [self.allowed_decreases, self.allowed_increases])

        # However rare a regular category is, it is missed if neither sampling nor its history explains its absence.
        poisson_margins = self._get_sampling_z(group_count)[1] * np.minimum(past_deviations, 1 / np.sqrt(sizes))
        absence_margins = np.maximum(poisson_margins, _ABSENCE_Z * past_deviations)
        # Where categories come and go, a small constant count is a coincidence.
        absence_margins = np.where(self.is_closed, absence_margins, np.maximum(absence_margins, sampling_margins[0]))
        is_required = self.is_category & (lowest > absence_margins * np.maximum(tolerances, 1))
        decreases = np.where(is_required & (values == 0), np.minimum(decreases, lowest - 1 / np.sqrt(sizes)), decreases)
        # Likewise, a dependence may drift, but it may not disappear.
        loss_margins = np.maximum(_MIN_DEPENDENCE_LOSS * lowest, _ABSENCE_Z * past_deviations)
        loss_margins = np.maximum(loss_margins, sampling_margins[0]) * np.maximum(tolerances, 1)
        decreases = np.where(self.is_dependence & self.uses_history, np.minimum(decreases, loss_margins), decreases)
        scores = np.nan_to_num(np.maximum((lowest - values) / decreases, (values - highest) / increases))
        return Comparison(values, expected, lowest - decreases, highest + increases, np.maximum(scores, 0))

    def find_reported_indices(self, comparison: Comparison, is_notable: Bools) -> Ints:
        """Return the indices of the `is_notable` keys, and of the member of each family that is nearest its limit."""
        scores = np.where(np.isnan(comparison.values), -1, comparison.scores)
        is_reported = is_notable.copy()
        is_reported[np.lexsort((-scores, self.family_ids))[self.family_starts]] = True
        return np.flatnonzero(is_reported & (scores >= 0))
