"""`KeyCounts`: sparse weighted counts, for key ranges that are too large for a dense array."""

from typing import NamedTuple

import numpy as np

from frameclust.data.segments import compact_keys, count_codes, is_dense
from frameclust.support.typing import Array, Floats, Ints


class KeyCounts(NamedTuple):
    """The keys that occur, in ascending order, and the total weight of each."""

    keys: Ints
    weights: Floats

    @classmethod
    def from_keys(cls, keys: Ints, key_count: int, weights: Floats | None) -> KeyCounts:
        """Count `keys`, which lie in `range(key_count)`, with optional `weights`. The key -1 is ignored."""
        if is_dense(key_count, len(keys)):
            return cls.from_dense(count_codes(keys, key_count, weights))
        codes, unique_keys = compact_keys(keys, key_count)
        code_counts = cls.from_dense(count_codes(codes, len(unique_keys), weights))
        return cls(unique_keys[code_counts.keys], code_counts.weights)

    @classmethod
    def from_dense(cls, counts: Array) -> KeyCounts:
        """Return the nonzero entries of `counts`, an array indexed by key."""
        keys = counts.nonzero()[0]
        return cls(keys, counts[keys].astype(float))

    def merge(self, other: KeyCounts) -> KeyCounts:
        """Return the sum of these counts and `other`."""
        if len(self.keys) == len(other.keys) and (self.keys == other.keys).all():
            return KeyCounts(self.keys, self.weights + other.weights)
        keys = np.append(self.keys, other.keys)
        weights = np.append(self.weights, other.weights)
        return KeyCounts.from_keys(keys, int(keys.max(initial=0)) + 1, weights)

    def look_up_values(self, values: Array, query_keys: Ints, key_count: int, default: float) -> Array:
        """Return the value of each of `query_keys`, where `values` is aligned with `self.keys`.

        Keys lie in `range(key_count)`. The result is `default` for -1 and for any key that was not counted.
        """
        if is_dense(key_count, len(query_keys)):
            values_by_key = np.full(key_count + 1, default, values.dtype)
            values_by_key[self.keys] = values
            return values_by_key[query_keys]
        indices = self.keys.searchsorted(query_keys)
        padded_keys = np.append(self.keys, -2)  # an index past the end then matches no key, not even -1
        padded_values = np.append(values, default)
        return np.where(padded_keys[indices] == query_keys, padded_values[indices], default)
