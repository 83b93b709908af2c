"""`Moments`: the mergeable count, range, mean and standard deviation of each axis in each group."""

from typing import NamedTuple

import numpy as np

from frameclust.data.segments import broadcast_segments, reduce_segments, sum_segments, to_divisors
from frameclust.support.typing import Floats, Ints


class Moments(NamedTuple):
    """Weighted statistics as (axes, groups) arrays.

    No field is squared, and the mean is relative to the minimum, which avoids overflow and cancellation.
    """

    count: Floats  # type: ignore[assignment]
    minimum: Floats
    maximum: Floats
    mean_offset: Floats  # the mean minus `minimum`
    population_std: Floats  # the standard deviation with divisor n

    @classmethod
    def from_segments(cls, values: Floats, weights: Floats | None, bounds: Ints) -> Moments:
        """Compute the moments of the (axes, rows) `values` in each segment of `bounds`.

        NaN values are ignored, as are rows whose entry in `weights` is 0.
        """
        if weights is not None:
            values = np.where(weights > 0, values, np.nan)
        minimum = reduce_segments(np.fmin, values, bounds, np.nan)
        maximum = reduce_segments(np.fmax, values, bounds, np.nan)

        # Normalize to [0, 1], so that squares cannot overflow.
        value_range = np.where(maximum > minimum, maximum - minimum, 1)
        normalized = values - broadcast_segments(minimum, bounds)
        normalized /= broadcast_segments(value_range, bounds)

        is_missing = np.isnan(normalized)
        if weights is None and not np.count_nonzero(is_missing):
            count = np.zeros(minimum.shape) + (bounds[1:] - bounds[:-1])
        else:
            normalized[is_missing] = 0
            row_weights = 1.0 if weights is None else weights
            weights = ~is_missing * row_weights  # (axes, rows), with 0 for each missing value
            count = sum_segments(weights, bounds)

        divisor = to_divisors(count)
        mean = sum_segments(_apply_weights(normalized, weights), bounds) / divisor
        # In place, to avoid copies: first the deviations from the mean, then their weighted squares.
        normalized -= broadcast_segments(mean, bounds)
        normalized *= _apply_weights(normalized, weights)
        variance = sum_segments(normalized, bounds) / divisor
        return cls(count, minimum, maximum, mean * value_range, np.sqrt(variance) * value_range)

    def merge(self, other: Moments) -> Moments:
        """Return the moments of the union of these rows and the rows of `other`."""
        count = self.count + other.count
        minimum = np.fmin(self.minimum, other.minimum)
        maximum = np.fmax(self.maximum, other.maximum)

        self_proportion = self.count / to_divisors(count)
        other_proportion = other.count / to_divisors(count)
        self_offset = self._compute_mean_offset(minimum)
        other_offset = other._compute_mean_offset(minimum)
        mean_offset = self_offset * self_proportion + other_offset * other_proportion

        # The law of total variance, with `hypot` in place of sums of squares.
        within_std = np.hypot(
            self.population_std * np.sqrt(self_proportion), other.population_std * np.sqrt(other_proportion)
        )
        between_std = (self_offset - other_offset) * np.sqrt(self_proportion * other_proportion)
        return Moments(count, minimum, maximum, mean_offset, np.hypot(within_std, between_std))

    def _compute_mean_offset(self, origin: Floats) -> Floats:
        """Return the mean minus `origin`, or 0 where there are no values."""
        return np.where(self.count > 0, self.minimum - origin + self.mean_offset, 0)

    @property
    def mean(self) -> Floats:
        """The weighted mean, or NaN where there are no values."""
        return self.minimum + self.mean_offset

    @property
    def sample_std(self) -> Floats:
        """The standard deviation with divisor n - 1, or 0 for a single value."""
        return self.population_std * np.sqrt(self.count / np.maximum(self.count - 1, 1))


def _apply_weights(values: Floats, weights: Floats | None) -> Floats:
    """Return `values * weights`, or `values` itself if `weights` is None."""
    return values if weights is None else values * weights
