"""`History`: the profiles of a baseline's batches, as arrays with one column for each statistic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from frameclust.gate.series import SeriesKey
from frameclust.support.typing import Bools, Floats, Ints

MIN_BATCH_COUNT = 5  # the standard deviation of fewer batches can be wrong by half
_MIN_PRESENCE = 0.9
_STORED_BITS = 12  # rounding a value to 1/4096 of its unit makes saved files small


class Measurement(NamedTuple):
    """A statistic on a variance-stabilized scale. Its sampling error is `unit / sqrt(size)`."""

    value: float
    unit: float
    size: float


class StatisticKey(NamedTuple):
    """Identifies a statistic. Keys that differ only in `member`, such as a category, form a *family*."""

    series: SeriesKey
    name: str
    member: Any = None


type Profile = dict[StatisticKey, Measurement]


def _stack_measurements(measurements: Iterable[tuple[float, float, float]]) -> Floats:
    """Return `measurements` as a (3, keys) array. `np.array` is several times slower on named tuples."""
    return np.fromiter(chain.from_iterable(measurements), float).reshape(-1, 3).T


def _round_measurements(measurements: Floats) -> Floats:
    """Round the (3, ...) `measurements` to `_STORED_BITS` bits: each value relative to its unit."""
    mantissas, exponents = np.frexp(measurements[1:])
    units, sizes = np.ldexp(np.round(mantissas * 2**_STORED_BITS), exponents - _STORED_BITS)
    steps = np.ldexp(1.0, exponents[0] - _STORED_BITS)
    values = np.where(units > 0, np.round(measurements[0] / steps) * steps, measurements[0])
    return np.array([values, units, sizes])


@dataclass(frozen=True, eq=False)
class History:
    """Profiles in the order of their addition. The keys of a family are adjacent."""

    keys: list[StatisticKey]
    measurements: Floats  # (3, profiles, keys): the fields of `Measurement`, with NaN where a profile lacks a key

    @classmethod
    def from_profiles(cls, profiles: Sequence[Profile]) -> History:
        """Return the history of `profiles`."""
        return cls([], np.empty((3, 0, 0))).append(profiles)

    @property
    def values(self) -> Floats:
        """The (profiles, keys) values."""
        return self.measurements[0]

    @property
    def profile_count(self) -> int:
        """The number of profiles."""
        return self.measurements.shape[1]

    @cached_property
    def index_by_key(self) -> dict[StatisticKey, int]:
        """The index of each of `keys`."""
        return {key: index for index, key in enumerate(self.keys)}

    @cached_property
    def family_ids(self) -> Ints:
        """The ascending id of each key's family."""
        id_by_family: dict[Any, int] = {}
        return np.array([id_by_family.setdefault(key[:2], len(id_by_family)) for key in self.keys], np.int64)

    @cached_property
    def is_regular(self) -> Bools:
        """A mask of the keys that nearly all profiles have."""
        allowed_absences = int((1 - _MIN_PRESENCE) * self.profile_count + 1e-9)
        if self.profile_count >= MIN_BATCH_COUNT:  # one batch may be faulty
            allowed_absences = max(allowed_absences, 1)
        return np.isnan(self.values).sum(axis=0) <= allowed_absences

    @property
    def is_sporadic(self) -> Bools:
        """A mask of the keys that most profiles lack, unless every profile since their first has them."""
        is_present = ~np.isnan(self.values)
        presence_counts = is_present.sum(axis=0)
        is_unbroken = presence_counts == self.profile_count - is_present.argmax(axis=0)
        return ~is_unbroken & (2 * presence_counts < self.profile_count)

    def get_values(self, key: StatisticKey) -> Floats:
        """Return the value of `key` in each profile."""
        index = self.index_by_key.get(key)
        return np.full(self.profile_count, np.nan) if index is None else self.values[:, index]

    def align_profile(self, profile: Profile) -> Floats:
        """Return the (3, keys) measurements of `profile`, with NaN for the keys that it lacks."""
        missing = (np.nan, np.nan, np.nan)
        return _stack_measurements(profile.get(key, missing) for key in self.keys)

    def append(self, profiles: Sequence[Profile]) -> History:
        """Return the history with `profiles` at its end."""
        keys_by_family: dict[Any, list[StatisticKey]] = {}
        for key in dict.fromkeys([*self.keys, *[*profile for profile in profiles]]):
            keys_by_family.setdefault(key[:2], []).append(key)
        keys = [*family_keys for family_keys in keys_by_family.values()]
        history = History(keys, np.full((3, self.profile_count + len(profiles), len(keys)), np.nan))
        get_index = history.index_by_key.__getitem__
        history.measurements[:, : self.profile_count, list(map(get_index, self.keys))] = self.measurements
        for row, profile in enumerate(profiles, self.profile_count):
            measurements = _stack_measurements(profile.values())
            history.measurements[:, row, list(map(get_index, profile))] = _round_measurements(measurements)
        return history

    def select_keys(self, is_selected: Bools) -> History:
        """Return the history of the keys in the mask `is_selected`."""
        keys = [self.keys[index] for index in np.flatnonzero(is_selected)]
        return History(keys, self.measurements[:, :, is_selected])

    def select_latest(self, profile_count: int) -> History:
        """Return the history of the last `profile_count` profiles."""
        if profile_count >= self.profile_count:
            return self
        return History(self.keys, self.measurements[:, -profile_count:])
