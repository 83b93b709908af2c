"""Statistics of text with many distinct values, such as names and identifiers. They reveal no value."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from frameclust.frames.text_bytes import get_text_buffers
from frameclust.gate.hashing import to_text_array
from frameclust.gate.history import Measurement
from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, Series
from frameclust.gate.statistics.base import (
    LINEAR,
    Measurements,
    Scale,
    define_batch_statistic,
    encode_mean,
    encode_proportion,
)
from frameclust.reductions.dataset import cache_statistic
from frameclust.support.privacy import HIGH_CARDINALITY_THRESHOLD
from frameclust.support.typing import Array, Floats, Ints

_LENGTH = Scale(np.expm1, "{:.1f}".format)
_MIN_LENGTH_UNIT = 0.1
_MAX_PATTERNS = 32
_MAX_PATTERN_LENGTH = 40
_MAX_TEXTS = 8192
_NON_ASCII = "x"

# The symbol of each byte in a pattern. Punctuation and spaces stand for themselves.
_SYMBOLS = np.arange(256, dtype=np.uint8)
_SYMBOLS[ord("A") : ord("Z") + 1] = ord("A")
_SYMBOLS[ord("a") : ord("z") + 1] = ord("a")
_SYMBOLS[ord("0") : ord("9") + 1] = ord("9")
_SYMBOLS[: ord(" ")] = ord(" ")
_SYMBOLS[127:] = ord(_NON_ASCII)
_WORD_SYMBOLS = np.frombuffer(b"Aa9" + _NON_ASCII.encode(), np.uint8)

_CHARACTER_CLASSES: dict[str, Array] = {
    "have an upper-case letter": np.equal(_SYMBOLS, ord("A")),
    "have a lower-case letter": np.equal(_SYMBOLS, ord("a")),
    "have a digit": np.equal(_SYMBOLS, ord("9")),
    "have a space": np.equal(_SYMBOLS, ord(" ")),
    "have a non-ASCII character": np.equal(_SYMBOLS, ord(_NON_ASCII)),
    "have punctuation": ~np.isin(_SYMBOLS, [*_WORD_SYMBOLS, ord(" ")]),
}


class _Texts(NamedTuple):
    """The distinct values of a text series, with each run of letters or digits reduced to one symbol."""

    series: Series
    counts: Floats
    lengths: Ints  # in characters, without digits
    digit_counts: Ints
    symbols: Array  # of all patterns, concatenated
    offsets: Ints  # of each pattern in `symbols`


def _sum_by_text(values: Array, offsets: Ints) -> Ints:
    return np.diff(np.append(0, values.cumsum())[offsets])


def _parse_texts(series: Series, prefix_weights: Floats) -> _Texts:
    """Parse the values of `series`. If they are many, use the first sampled rows, which have `prefix_weights`."""
    values, counts = series.values, series.counts
    if len(values) > _MAX_TEXTS:
        codes = series.sample[:_MAX_TEXTS]
        codes, inverse_indices = np.unique(codes, return_inverse=True)
        counts = np.bincount(inverse_indices, prefix_weights)[codes >= 0]
        values = values[codes[codes >= 0]]
    text_bytes, offsets = get_text_buffers(to_text_array(values))
    symbols = _SYMBOLS[text_bytes]
    starts_run = np.ones(len(symbols) + 1, bool)
    starts_run[1:-1] = symbols[1:] != symbols[:-1]
    starts_run[offsets] = True
    starts_run = starts_run[:-1]
    character_counts = _sum_by_text(text_bytes >> 6 != 0b10, offsets)  # continuation bytes are not characters
    digit_counts = _sum_by_text(symbols == ord("9"), offsets)
    lengths = character_counts - digit_counts
    return _Texts(
        series, counts, lengths, digit_counts, symbols[starts_run], np.append(0, starts_run.cumsum())[offsets]
    )


@cache_statistic
def _get_texts(batch: Batch) -> list[_Texts]:
    """Return the parsed text series of `batch`, except enumerations, whose categories are monitored one by one."""
    prefix_weights = batch.summary.compute_prefix_weights(_MAX_TEXTS)
    return [
        _parse_texts(series, prefix_weights)
        for series in batch.series.values()
        if series.type == "category"
        and series.template is not None
        and series.template.value_type == "text"
        and (series.role == "identifier" or len(series.values) > HIGH_CARDINALITY_THRESHOLD)
        and series.size
    ]


@define_batch_statistic("length", scale=_LENGTH, message="values typically have {observed} characters besides digits")
def measure_length(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the geometric mean of the lengths."""
    for texts in _get_texts(batch):
        yield texts.series.key, None, encode_mean(np.log1p(texts.lengths), texts.counts, _MIN_LENGTH_UNIT)


@define_batch_statistic(
    "max_length",
    check="length",
    scale=_LENGTH,
    message="the longest has {observed} characters besides digits",
    depends_on_size=True,
)
def measure_max_length(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the maximum length. One value determines it, so its error does not fall with the sample size."""
    for texts in _get_texts(batch):
        unit = encode_mean(np.log1p(texts.lengths), texts.counts, _MIN_LENGTH_UNIT).unit
        yield texts.series.key, None, Measurement(float(np.log1p(texts.lengths.max())), unit, 16)


@define_batch_statistic(
    "digits",
    check="length",
    scale=LINEAR,
    message="values have {observed} digits on average",
    min_effect=lambda _, units: 1.5 + 6 * units,  # a serial number gains digits, and more so if its width varies
)
def measure_digits(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the mean number of digits."""
    for texts in _get_texts(batch):
        yield texts.series.key, None, encode_mean(texts.digit_counts, texts.counts, 0.01)


def _get_end_symbols(texts: _Texts) -> tuple[Array, Array]:
    """Return the first and the last symbol of each text, or 0 for an empty one."""
    symbols = np.append(texts.symbols, 0)
    has_symbols = np.diff(texts.offsets) > 0
    return symbols[texts.offsets[:-1]] * has_symbols, symbols[texts.offsets[1:] - 1] * has_symbols


def _classify_texts(texts: _Texts) -> Iterator[tuple[str, Array]]:
    """Yield the description of each property of a text, and a mask of the `texts` that have it."""
    for description, is_in_class in _CHARACTER_CLASSES.items():
        yield description, _sum_by_text(is_in_class[texts.symbols], texts.offsets) > 0
    first_symbols, last_symbols = _get_end_symbols(texts)
    yield "are empty", first_symbols == 0
    yield "start or end with a space", (first_symbols == ord(" ")) | (last_symbols == ord(" "))


@define_batch_statistic("characters", message="{observed} of the values {description}")
def measure_characters(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the proportion of values with each class of characters."""
    for texts in _get_texts(batch):
        for description, has_property in _classify_texts(texts):
            yield texts.series.key, description, encode_proportion(texts.counts[has_property].sum(), texts.counts.sum())


@define_batch_statistic("pattern", message="{observed} of the values have the pattern {member}", is_distribution=True)
def measure_patterns(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the proportion of each frequent pattern, such as "a9@a.a", and of each first and last symbol."""
    for texts in _get_texts(batch):
        buffers = pa.py_buffer(texts.offsets), pa.py_buffer(texts.symbols)
        encoded = pa.LargeStringArray.from_buffers(len(texts.counts), *buffers).dictionary_encode()
        counts = np.bincount(encoded.indices.to_numpy(), texts.counts)
        frequent_indices = np.argsort(-counts, kind="stable")[:_MAX_PATTERNS]
        patterns = encoded.dictionary.take(frequent_indices).to_pylist()
        count_by_pattern = dict(zip(patterns, counts[frequent_indices].tolist(), strict=True))
        for template, symbols in zip(("{}…", "…{}"), _get_end_symbols(texts), strict=True):
            counts = np.bincount(symbols, texts.counts)
            count_by_pattern |= {
                template.format(chr(symbol)): counts[symbol] for symbol in counts.nonzero()[0] if symbol
            }
        size = texts.counts.sum()
        for pattern, count in count_by_pattern.items():
            if len(pattern) <= _MAX_PATTERN_LENGTH:
                yield texts.series.key, pattern, encode_proportion(count, size)
