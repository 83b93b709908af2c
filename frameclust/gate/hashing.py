"""Hashes of values and rows, and the bottom-k sketch that counts them. Saved baselines depend on these hashes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from frameclust.data.column import Column
from frameclust.data.hash_random import generate_random_bits
from frameclust.frames.adapters.numbers import MAX_EXACT_FLOAT_INTEGER
from frameclust.frames.text_bytes import get_text_buffers
from frameclust.support.typing import Array, Floats

NULL_HASH = np.uint64(0)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TEXTS_PER_CHUNK = 4096  # hashing needs 24 bytes of memory for each byte of text
_POSITION_PERIOD = 128
_BYTE_HASHES = generate_random_bits(np.arange(_POSITION_PERIOD * 256), 0)  # by position in the text, and byte


def to_text_array(values: Iterable[Any]) -> Any:
    """Return the text of each of `values` as an Arrow `large_string` array. Lone surrogates are escaped."""
    encoded = [str(value).encode(errors="backslashreplace") for value in values]
    return pa.array(encoded, pa.large_binary()).view(pa.large_string())


def _hash_texts(texts: Any) -> Array:
    """Return the tabulation hash of each value of the Arrow `large_string` array `texts`."""
    hashes = np.zeros(len(texts), np.uint64)
    for start in range(0, len(texts), _TEXTS_PER_CHUNK):
        text_bytes, offsets = get_text_buffers(texts[start : start + _TEXTS_PER_CHUNK])
        positions = np.arange(len(text_bytes)) - offsets[:-1].repeat(np.diff(offsets))
        running_sums = np.zeros(len(text_bytes) + 1, np.uint64)
        _BYTE_HASHES[positions % _POSITION_PERIOD * 256 + text_bytes].cumsum(out=running_sums[1:])
        hashes[start : start + _TEXTS_PER_CHUNK] = np.diff(running_sums[offsets])
    return hashes + _MULTIPLIER  # keeps the empty text distinct from the number 0


def get_float_bits(numbers: Array) -> Array:
    """Return the bits of `numbers` as float64 values, with one representation of NaN and of zero."""
    floats = numbers + np.float64(0)
    floats[np.isnan(floats)] = np.nan
    return floats.view(np.uint64)


def hash_values(values: Sequence[Any], seed: int) -> Array:
    """Return the hash of each of the canonical `values`. Equal numbers of different types have one hash."""
    hashes = _hash_texts(to_text_array(values))
    number_indices = [
        index
        for index, value in enumerate(values)
        if isinstance(value, float) or (isinstance(value, int) and abs(value) <= MAX_EXACT_FLOAT_INTEGER)
    ]
    hashes[number_indices] = get_float_bits(np.array([values[index] for index in number_indices], float))
    return generate_random_bits(hashes, seed)


def hash_categories(column: Column, seed: int) -> Array:
    """Return the hash of each category of the coded `column`, followed by `NULL_HASH`, which the code -1 selects."""
    if column.value_type == "text" and isinstance(column.categories, pa.Array):
        hashes = generate_random_bits(_hash_texts(column.categories.cast(pa.large_string())), seed)
    else:
        hashes = hash_values(column.get_canonical_values(), seed)
    return np.append(hashes, NULL_HASH)


def hash_numbers(column: Column, seed: int) -> Array:
    """Return the hash of each value of the one-dimensional numeric `column`, or `NULL_HASH` if it is missing."""
    if column.origin:  # integers that a float cannot represent
        bits = np.nan_to_num(column.values).astype(np.int64).view(np.uint64) + np.uint64(column.origin % 2**64)
    else:
        bits = get_float_bits(column.values)
    return np.where(np.isnan(column.values), NULL_HASH, generate_random_bits(bits, seed))


def update_row_hashes(row_hashes: Array, bits: Array) -> None:
    """Mix `bits`, the (rows,) or (rows, width) uint64 values of one column, into `row_hashes` in place."""
    if bits.ndim == 2:
        bits = (bits ^ (bits >> np.uint64(32))) @ (generate_random_bits(np.arange(bits.shape[1]), 0) | np.uint64(1))
    row_hashes ^= bits
    row_hashes ^= row_hashes >> np.uint64(32)
    row_hashes *= _MULTIPLIER


def count_values(values: Array, weights: Floats | None) -> tuple[Array, Floats]:
    """Return the distinct `values` in ascending order, and the sum of the `weights` of each."""
    if weights is None:
        distinct_values, counts = np.unique(values, return_counts=True)
        return distinct_values, counts.astype(float)
    distinct_values, inverse_indices = np.unique(values, return_inverse=True)
    return distinct_values, np.bincount(inverse_indices, weights, len(distinct_values))


def to_digests(hashes: Array) -> Array:
    """Return the upper 32 bits of `hashes`. Files hold only these, because a full hash of a number is invertible."""
    return (hashes >> np.uint64(32)).astype(np.uint32)


class Sketch(NamedTuple):
    """The smallest distinct hashes of some values, with their exact counts: a uniform sample of the distinct values."""

    hashes: Array
    counts: Floats
    capacity: int

    @classmethod
    def from_hashes(cls, hashes: Array, weights: Floats | None, capacity: int) -> Sketch:
        """Count `hashes`, except `NULL_HASH`, and keep the `capacity` smallest."""
        return cls.from_counts(*count_values(hashes, weights), capacity)

    @classmethod
    def from_counts(cls, distinct_hashes: Array, counts: Floats, capacity: int) -> Sketch:
        """Keep the `capacity` first of the ascending `distinct_hashes`, except `NULL_HASH`."""
        start = int(NULL_HASH in distinct_hashes[:1])
        return cls(distinct_hashes[start : start + capacity].copy(), counts[start : start + capacity].copy(), capacity)

    @property
    def is_complete(self) -> bool:
        """Whether the sketch has every distinct value."""
        return len(self.hashes) < self.capacity

    def merge(self, other: Sketch) -> Sketch:
        """Return the sketch of the values of both sketches."""
        end = len(other.hashes) if self.is_complete else other.hashes.searchsorted(self.hashes[-1], "right")
        hashes = np.concatenate([self.hashes, other.hashes[:end]])
        order = hashes.argsort(kind="stable")  # merges the two ascending runs in linear time
        hashes = hashes[order]
        counts = np.concatenate([self.counts, other.counts[:end]])[order]
        is_first = np.ones(len(hashes), bool)
        is_first[1:] = hashes[1:] != hashes[:-1]
        return Sketch.from_counts(hashes[is_first], np.bincount(is_first.cumsum() - 1, counts), self.capacity)

    def compute_duplicate_proportion(self, sampling_rate: float = 1.0) -> float:
        """Return the expected proportion of values that repeat an earlier one, in a sample at `sampling_rate`."""
        repeated_counts = self.counts[self.counts > 1]
        duplicate_counts = repeated_counts * sampling_rate - 1 + (1 - sampling_rate) ** repeated_counts
        return float(duplicate_counts.sum() / (self.counts.sum() * sampling_rate))
