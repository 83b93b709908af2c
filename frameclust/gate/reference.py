"""`Reference`: what a baseline knows about a group's values, beyond the history of their statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from frameclust.gate.findings import Interval
from frameclust.gate.hashing import to_digests
from frameclust.gate.history import MIN_BATCH_COUNT, History, StatisticKey
from frameclust.gate.series import FLOAT32_ROUNDING, TABLE_KEY, Series, SeriesKey
from frameclust.support.copying import copy_with_attributes
from frameclust.support.privacy import hash_value
from frameclust.support.typing import Array, Bools, Floats, Ints

SECONDS_PER_DAY = 86_400
MAX_ELAPSED_PERIODS = 30  # from the latest known batch to the one that is checked
_SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
_MAX_KNOWN_VALUES = 2048
_MAX_DIGEST = 2**32 - 1
FENCE_FACTOR = 1.5  # a fence is this many times as far from the median as the extreme value
_MAX_FENCE_FACTOR = 5  # and at most this many times as far as the 1st or 99th percentile, which outliers do not move
_EXTREME_RANGE_FACTOR = 10
_EXTREME_TAIL_FACTOR = 100  # a tail as heavy as Zipf's exceeds this in one of 100 batches
_MIN_ADVANCING_STEPS = 0.75  # the proportion of batches that must be later than the previous one

LANDMARK_NAMES = ("minimum", "low", "median", "high", "maximum")  # "low" and "high": the 1st and 99th percentiles


class KnownValues(NamedTuple):
    """The digests of the values of a series that occurred in the baseline: all, or those up to `max_digest`."""

    digests: Array = np.empty(0, np.uint32)  # ascending
    ages: Array = np.empty(0, np.uint16)  # the number of batches since each last occurred
    max_digest: int = _MAX_DIGEST
    legacy_salt: str = ""
    legacy_digests: frozenset[str] = frozenset()  # results of `hash_value` in a migrated baseline

    def add_batch(self, hashes: Array, window: int | None = None) -> KnownValues:
        """Add the `hashes` of a batch's values, and drop the values that the last `window` batches lack."""
        new_digests = to_digests(hashes[: _MAX_KNOWN_VALUES + 1])
        digests, indices = np.unique(np.concatenate([new_digests, self.digests]), return_index=True)
        old_ages = np.minimum(self.ages, np.iinfo(np.uint16).max - 1) + np.uint16(1)
        ages = np.concatenate([np.zeros(len(new_digests), np.uint16), old_ages])[indices]
        max_digest = self.max_digest
        if len(digests) > _MAX_KNOWN_VALUES:
            max_digest = min(max_digest, int(digests[_MAX_KNOWN_VALUES - 1]))
        is_kept = (digests <= max_digest) & (ages < (window or np.inf))
        return self._replace(digests=digests[is_kept], ages=ages[is_kept], max_digest=max_digest)

    def find_unseen(self, series: Series, hashes: Array) -> Bools:
        """Return a mask of the `hashes` of `series` that certainly did not occur in the baseline."""
        digests = to_digests(hashes)
        is_unseen = (digests <= self.max_digest) & ~np.isin(digests, self.digests)
        if self.legacy_digests and series.hashes is not None:
            is_known = [hash_value(value, self.legacy_salt) in self.legacy_digests for value in series.values]
            is_unseen &= ~np.isin(hashes, series.hashes[np.array(is_known, bool)])
        return is_unseen


class LabelScores(NamedTuple):
    """How typical each combination of a feature's bin and a class is: their centered pointwise mutual information."""

    edges: Floats | None  # between the bins of numbers
    digests: Ints | None  # of the categories that have their own bin
    scores: Floats  # (bins, classes). The last two bins are other values and nulls; the last class is all others.
    class_factors: Floats  # the mean score of each class's rows, divided by that of all rows
    bias: float = 0.0  # to subtract from the mean score of the rows that `scores` was fitted on


class LabelModel(NamedTuple):
    """The association of each feature with the label when the baseline was recorded."""

    class_digests: Ints
    features: dict[SeriesKey, LabelScores]


class Clock(NamedTuple):
    """A time that advances from batch to batch."""

    times: Floats  # of each batch
    min_step: float
    mean_step: float
    max_step: float

    @classmethod
    def from_times(cls, times: Floats) -> Clock | None:
        """Return the clock of the batches' `times`, which may include NaN, or None if they do not advance."""
        known_times = times[~np.isnan(times)]
        if len(known_times) < MIN_BATCH_COUNT or np.mean(np.diff(known_times) > 0) < _MIN_ADVANCING_STEPS:
            return None
        steps = np.diff(np.sort(known_times))
        steps = steps[steps > 0]
        steps = np.minimum(steps, 4 * np.median(steps))  # an outage is not a period
        return cls(times, float(steps.min()), float(steps.mean()), float(steps.max()))

    @property
    def last_time(self) -> float:
        """The time of the latest batch. One that is far ahead of all others counts only until the next is added."""
        known_times = self.times[~np.isnan(self.times)]
        second_latest, latest = np.sort(known_times)[-2:]
        is_misdated = latest != known_times[-1] and latest - second_latest > MAX_ELAPSED_PERIODS * self.mean_step
        return float(second_latest if is_misdated else latest)

    def compute_sort_order(self) -> Ints:
        """Return the indices of the batches by time. One without a valid time follows those added before it."""
        valid_times = np.where(self.times <= self.last_time, self.times, -np.inf)
        return np.where(np.isfinite(valid_times), valid_times, np.maximum.accumulate(valid_times)).argsort(
            kind="stable"
        )

    def count_periods(self, time: float) -> int:
        """Return the number of periods from the latest batch to `time`; at least 1."""
        advance = time - self.last_time
        return 1 if advance <= self.max_step else round(advance / self.mean_step)

    def get_weekdays(self, times: Any) -> Ints | None:
        """Return the weekday of each of `times`, from 0 for Monday, or None unless batches are hourly to daily."""
        if not SECONDS_PER_DAY / 48 <= self.mean_step <= 2 * SECONDS_PER_DAY:
            return None
        if self.min_step > SECONDS_PER_DAY / 2:  # the time of a daily batch may vary around midnight
            times = times - self.last_time % SECONDS_PER_DAY + SECONDS_PER_DAY / 2
        return (np.nan_to_num(times) // SECONDS_PER_DAY + 3).astype(np.int64) % 7


class Fences(NamedTuple):
    """Hardly any value of a series is outside `inner`, and none may be outside `outer`."""

    inner: Interval
    outer: Interval


@dataclass(frozen=True, eq=False)
class Reference:
    """The context of the statistics that compare a batch's values with those of the baseline."""

    history: History
    batch_count: int  # of the profiles that are batches; a baseline without `batches=` begins with one that is not
    time_keys: frozenset[SeriesKey]  # the series of timestamps
    known_values: Mapping[SeriesKey, KnownValues] = field(default_factory=dict)
    content_hashes: tuple[int, ...] = ()
    label_model: LabelModel | None = None

    @property
    def has_history(self) -> bool:
        """Whether there are enough batches to estimate how they vary."""
        return self.batch_count >= MIN_BATCH_COUNT

    @cached_property
    def max_row_count(self) -> float:
        """The row count of the largest profile."""
        return float(np.fmax.reduce(self.history.get_values(StatisticKey(TABLE_KEY, "row_count")), initial=0))

    @cached_property
    def regular_categories(self) -> dict[SeriesKey, set[Any]]:
        """By series, the categories that nearly all batches have."""
        categories: dict[SeriesKey, set[Any]] = {}
        for key, is_regular in zip(self.history.keys, self.history.is_regular.tolist(), strict=True):
            if is_regular and key.name == "share":
                categories.setdefault(key.series, set()).add(key.member)
        return categories

    @cached_property
    def landmarks(self) -> dict[SeriesKey, Floats]:
        """By numeric series, the (5, profiles) values of `LANDMARK_NAMES`."""
        series_keys = dict.fromkeys(key.series for key in self.history.keys if key.name == "landmarks")
        return {
            key: np.array([self.history.get_values(StatisticKey(key, "landmarks", name)) for name in LANDMARK_NAMES])
            for key in series_keys
        }

    @cached_property
    def clocks(self) -> dict[SeriesKey, Clock]:
        """The clock of each timestamp whose median advances by more than sampling explains.

        If there is none, the values of `batches=` may be the clock of `TABLE_KEY`.
        """
        clocks = {}
        for key, (_, lows, medians, highs, _) in self.landmarks.items():
            clock = Clock.from_times(medians) if key in self.time_keys and self.has_history else None
            if clock and np.nanmax(medians) - np.nanmin(medians) >= np.nanmedian(highs - lows) / 2:
                clocks[key] = clock
        if not clocks and (clock := Clock.from_times(self.history.get_values(StatisticKey(TABLE_KEY, "period")))):
            clocks[TABLE_KEY] = clock
        return clocks

    @property
    def main_clock(self) -> Clock | None:
        """The clock that determines the weekday of a batch."""
        return next(iter(self.clocks.values()), None)

    @cached_property
    def advancing_keys(self) -> frozenset[SeriesKey]:
        """The series whose values are expected to increase: timestamps that advance, and counters."""
        if not self.has_history:
            return self.time_keys
        counter_keys = {
            key
            for key, (_, lows, medians, highs, _) in self.landmarks.items()
            if np.mean(lows[1:] >= highs[:-1]) >= _MIN_ADVANCING_STEPS and np.mean(np.diff(medians) > 0) > 0.5
        }
        return frozenset({*self.clocks, *counter_keys} - {TABLE_KEY})

    @cached_property
    def fences(self) -> dict[SeriesKey, Fences]:
        """The fences of each numeric series."""
        return {key: self._compute_fences(key, landmarks) for key, landmarks in self.landmarks.items()}

    def _compute_fences(self, key: SeriesKey, landmarks: Floats) -> Fences:
        landmarks = np.sort(landmarks[:, ~np.isnan(landmarks).any(axis=0)], axis=1)
        rank = int(landmarks.shape[1] >= MIN_BATCH_COUNT)  # the most extreme batch may be faulty
        minimum, low = landmarks[:2, rank].tolist()
        high, maximum = landmarks[3:, -1 - rank].tolist()
        median = float(landmarks[2, landmarks.shape[1] // 2])
        value_range = maximum - minimum
        unbounded = (-np.inf, np.inf)
        if key in self.advancing_keys:
            # A backfill may go back a year, whereas a wrong unit or a placeholder is wrong by decades.
            backward, forward = (_SECONDS_PER_YEAR, 20 * _SECONDS_PER_YEAR) if key in self.time_keys else (0, np.inf)
            return Fences((minimum - max(value_range, backward), maximum + forward), unbounded)

        lower_fence = median - _compute_fence_distance(median, low, minimum)
        upper_fence = median + _compute_fence_distance(median, high, maximum)
        if key not in self.time_keys:  # a sign that never occurred is outside too
            lower_fence = max(lower_fence, 0) if minimum >= 0 else lower_fence
            upper_fence = min(upper_fence, 0) if maximum < 0 else upper_fence
        margin = _EXTREME_RANGE_FACTOR * value_range + _EXTREME_TAIL_FACTOR * max(maximum - high, low - minimum)
        if min(median - minimum, maximum - median) <= value_range / 100:  # mostly one value, so the tail is unknown
            margin += _EXTREME_RANGE_FACTOR * _EXTREME_TAIL_FACTOR * value_range
        is_constant = value_range <= FLOAT32_ROUNDING * abs(median)
        return Fences((lower_fence, upper_fence), unbounded if is_constant else (minimum - margin, maximum + margin))

    def add_values(self, all_series: Mapping[SeriesKey, Series], content_hash: int, window: int | None) -> Reference:
        """Return the reference with the values and the content hash of one more batch. The history is unchanged."""
        known_values = dict(self.known_values)
        for key, series in all_series.items():
            if series.sketch is not None:
                known_values[key] = known_values.get(key, KnownValues()).add_batch(series.sketch.hashes, window)
        content_hashes = (*self.content_hashes, content_hash)[-(window or 0) :]
        # A copy keeps the cached properties, which depend only on the history.
        return copy_with_attributes(self, known_values=known_values, content_hashes=content_hashes)


def _compute_fence_distance(median: float, percentile: float, extreme: float) -> float:
    """Return the distance from `median` to the fence on the side of the outer `percentile` and of `extreme`."""
    max_distance = _MAX_FENCE_FACTOR * abs(percentile - median) or np.inf
    return min(FENCE_FACTOR * abs(extreme - median), max_distance) + FLOAT32_ROUNDING * abs(extreme)
