"""The time series model of each statistic: an optional weekly season, and a constant mean or a random walk with drift.

All functions take (profiles, keys) arrays with NaN for missing values, and model each key separately.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from frameclust.support.typing import Bools, Floats, Ints

_OUTLIER_Z = 8.0  # standard deviations of the other batches
_MAX_OUTLIER_PROPORTION = 0.1  # what happens more often is ordinary variation
_DIFFERENCING_RATIO = 1.1  # the differences of independent values vary 1.41 times as much as the values
_SEASON_SIGNIFICANCE = 0.001
_WEEKDAY_GROUPINGS = np.array([[0, 0, 0, 0, 0, 1, 1], [0, 1, 2, 3, 4, 5, 6]])  # weekends apart, and all days apart


class Moments(NamedTuple):
    """The number, mean and sum of squared deviations of the values of each key."""

    counts: Floats
    means: Floats
    squares: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Moments:
        """Compute the moments along the first axis of `values`, ignoring NaN."""
        counts = (~np.isnan(values)).sum(axis=0).astype(float)
        means = np.nansum(values, axis=0) / counts
        return cls(counts, means, np.nansum((values - means) ** 2, axis=0))

    @property
    def variances(self) -> Floats:
        """The unbiased variances."""
        return self.squares / (self.counts - 1)

    def leave_out(self, values: Floats) -> Moments:
        """Return the (profiles, keys) moments without each of `values` in turn."""
        deviations = values - self.means
        counts = np.broadcast_to(self.counts - 1, values.shape)
        squares = np.maximum(self.squares - deviations**2 * self.counts / counts, 0)
        return Moments(counts, self.means - deviations / counts, squares)


def compute_medians(values: Floats) -> Floats:
    """Return the median along the first axis of `values`, ignoring NaN. `np.nanmedian` is much slower."""
    counts = (~np.isnan(values)).sum(axis=0)
    middle_indices = np.array([np.maximum(counts - 1, 0) // 2, counts // 2])
    return np.take_along_axis(np.sort(values, axis=0), middle_indices, axis=0).mean(axis=0)


def _fit_season(values: Floats, weekdays: Ints) -> tuple[Floats, Floats]:
    """Return the (7, keys) offset of each weekday, and the number of parameters that the offsets add for each key.

    A grouping of the weekdays replaces a simpler one where an F-test finds it significantly better.
    """
    overall = Moments.from_values(values)
    offsets = np.zeros((7, values.shape[1]))
    parameter_counts = np.ones(values.shape[1])
    squares = overall.squares
    for grouping in _WEEKDAY_GROUPINGS:
        group_ids, batch_counts = np.unique(grouping[weekdays], return_counts=True)
        if len(group_ids) < 2 or batch_counts.min() < 2:
            continue
        new_offsets = np.zeros_like(offsets)
        new_squares = np.zeros_like(squares)
        for group_id in group_ids:
            group_values = values[grouping[weekdays] == group_id]
            new_offsets[grouping == group_id] = np.nan_to_num(compute_medians(group_values) - overall.means)
            new_squares += Moments.from_values(group_values).squares
        added_degrees = len(group_ids) - parameter_counts
        residual_degrees = overall.counts - len(group_ids)
        f_statistics = (squares - new_squares) / added_degrees / (new_squares / residual_degrees)
        is_better = special.fdtrc(added_degrees, residual_degrees, f_statistics) < _SEASON_SIGNIFICANCE
        offsets = np.where(is_better, new_offsets, offsets)
        squares = np.where(is_better, new_squares, squares)
        parameter_counts = np.where(is_better, len(group_ids), parameter_counts)
    return offsets, parameter_counts - 1


def _mask_outliers(values: Floats, errors: Floats) -> Floats:
    """Replace the few values that are far from the others by NaN, so that a faulty batch does not widen the limits."""
    distances = np.abs(values - compute_medians(values))
    candidate_count = max(1, int(_MAX_OUTLIER_PROPORTION * len(values)))
    is_candidate = np.argsort(-np.nan_to_num(distances), axis=0, kind="stable").argsort(axis=0) < candidate_count
    others = Moments.from_values(np.where(is_candidate, np.nan, values))
    is_far = distances > _OUTLIER_Z * np.maximum(np.sqrt(others.variances), errors)
    return np.where(is_candidate & is_far & (others.counts >= 3), np.nan, values)


class Forecast(NamedTuple):
    """The fitted model of each key."""

    seasonal_offsets: Floats  # (7, keys)
    seasonal_degrees: Floats  # the degrees of freedom that the offsets use
    is_differenced: Bools
    series: Floats  # (profiles, keys): the values without season and outliers, or their differences
    moments: Moments  # of `series`
    last_values: Floats  # without season
    last_ages: Ints  # the number of profiles after the last value

    @classmethod
    def fit(cls, values: Floats, errors: Floats, weekdays: Ints | None) -> Forecast:
        """Fit `values`, whose typical sampling errors are `errors`. `weekdays` has the weekday of each profile."""
        offsets: Floats = np.zeros((7, values.shape[1]))
        seasonal_degrees: Floats = np.zeros(values.shape[1])
        if weekdays is not None:
            offsets, seasonal_degrees = _fit_season(values, weekdays)
            values = values - offsets[weekdays]
        levels = _mask_outliers(values, errors)
        differences = np.diff(levels, axis=0, prepend=np.nan)
        difference_moments = Moments.from_values(differences)
        is_differenced = difference_moments.variances < _DIFFERENCING_RATIO**2 * Moments.from_values(levels).variances
        is_differenced &= difference_moments.counts - seasonal_degrees >= 4
        series = np.where(is_differenced, differences, levels)
        last_ages = np.isnan(levels[::-1]).argmin(axis=0)
        last_values = levels[::-1][last_ages, np.arange(levels.shape[1])]
        moments = Moments.from_values(series)
        return cls(offsets, seasonal_degrees, is_differenced, series, moments, last_values, last_ages)

    def count_steps(self, elapsed_periods: int) -> Floats:
        """Return the number of random steps from the last value to a batch `elapsed_periods` after the baseline."""
        return np.where(self.is_differenced, elapsed_periods + self.last_ages, 1).astype(float)

    def predict(self, elapsed_periods: int, weekday: int | None) -> tuple[Floats, Floats]:
        """Return the lowest and the highest expected value. A drift may continue or stop."""
        means = self.moments.means
        start = np.where(self.is_differenced, self.last_values, means)
        if weekday is not None:
            start = start + self.seasonal_offsets[weekday]
        end = start + np.where(self.is_differenced, self.count_steps(elapsed_periods) * means, 0)
        return np.minimum(start, end), np.maximum(start, end)
