"""The rules that keep single rows out of saved files, and the digests and rounding that apply them.

A saved file holds no row's vector or location, no rare value of a high-cardinality column, and no value or quantile of
a group of fewer than `MIN_DISCLOSURE_ROWS` rows. Medoids are the only exception.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from frameclust.support.typing import Floats

type Normalizer = Callable[[str], str]

HIGH_CARDINALITY_THRESHOLD = 20  # up to this many distinct values, a column is an enumeration and identifies no one
MIN_DISCLOSURE_ROWS = 10  # the smallest cell count that statistical offices commonly publish

# "#salt:hash". The hash has 64 bits, so a collision among a million values is very unlikely.
_DIGEST_PATTERN = re.compile(r"#(?P<salt>[0-9a-f]{8}):[0-9a-f]{16}")
_MAX_CENTER_DISPLACEMENT = 0.2  # relative to the distance to the nearest other center


def contains_text(value: Any) -> bool:
    """Return whether `value` is a string, or a tuple that contains one at any depth."""
    return isinstance(value, str) or (isinstance(value, tuple) and any(map(contains_text, value)))


def is_digest(value: Any) -> bool:
    """Return whether `value` is a result of `hash_value`."""
    return isinstance(value, str) and _DIGEST_PATTERN.fullmatch(value) is not None


def _compute_sha256(text: str) -> str:
    """Return the hexadecimal SHA-256 hash of `text`, which may contain lone surrogates."""
    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def _normalize_numbers(value: Any) -> Any:
    """Convert the booleans and whole floats in `value` to integers, so that equal numbers have one text form."""
    if isinstance(value, tuple):
        return tuple(map(_normalize_numbers, value))
    return int(value) if isinstance(value, int | float) and value.is_integer() else value


def hash_value(value: Any, salt: str, normalizer: Normalizer | None = None) -> Any:
    """Return the salted digest of the canonical `value`, which may have any type. None and digests are unchanged.

    All spellings that `normalizer` makes equal have the same digest.
    """
    if value is None or is_digest(value):
        return value
    if contains_text(value):
        text = normalizer(str(value)) if normalizer else str(value)
    else:
        text = f"\0{_normalize_numbers(value)}"  # the prefix keeps 1 distinct from "1"
    return f"#{salt}:{_compute_sha256(salt + text)[:16]}"


def derive_salt(values: Iterable[Any]) -> str:
    """Derive a salt from `values`, regardless of their order.

    No precomputed table of digests then applies to all files, and equal data still produces equal files.
    """
    return _compute_sha256("\n".join(sorted(map(str, values))))[:8]


def hash_rare_values(
    values: Sequence[Any], row_counts: Iterable[float], is_high_cardinality: bool, normalizer: Normalizer | None = None
) -> tuple[list[Any], str]:
    """Return `values` with each rare one replaced by its digest, and the salt ("" if the result has no digest).

    `row_counts` has the number of rows of each value. A value is rare if its column `is_high_cardinality` and its
    count is below `MIN_DISCLOSURE_ROWS`. If `values` already contains digests, their salt is reused.
    `normalizer` is passed to `hash_value`.
    """
    rare_flags = [is_high_cardinality and row_count < MIN_DISCLOSURE_ROWS for row_count in row_counts]
    salt = _find_salt(values) or (derive_salt(values) if any(rare_flags) else "")
    saved_values = [
        hash_value(value, salt, normalizer) if is_rare else value
        for value, is_rare in zip(values, rare_flags, strict=True)
    ]
    return saved_values, salt


def _find_salt(saved_values: Sequence[Any]) -> str | None:
    """Return the salt of the first digest in `saved_values`, or None if there is no digest."""
    for value in saved_values:
        if isinstance(value, str) and (match := _DIGEST_PATTERN.fullmatch(value)):
            return match["salt"]
    return None


def restore_hashed_values(
    saved_values: Sequence[Any], observed_values: Iterable[Any], normalizer: Normalizer | None = None
) -> list[Any]:
    """Return `saved_values` with each digest of one of the canonical `observed_values` replaced by that value.

    `normalizer` must be the function with which the digests were computed.
    """
    salt = _find_salt(saved_values)
    if salt is None:
        return list(saved_values)
    value_by_digest = {hash_value(value, salt, normalizer): value for value in observed_values}
    return [value_by_digest.get(value, value) if isinstance(value, str) else value for value in saved_values]


def round_to_spread(center: Floats, spread: Floats) -> Floats:
    """Round each entry of `center` to a multiple of its `spread`, or to 0 where `spread` is 0. This is idempotent."""
    multiples = np.divide(center, spread, out=np.zeros_like(center), where=spread > 0)
    return np.round(multiples) * spread + 0.0  # the sign of a zero would reveal the sign of the entry


def round_small_centers(coordinates: Floats, row_counts: Floats) -> Floats:
    """Return the encoded (axes, centers) `coordinates`, with each center of too few rows rounded to a coarse grid.

    `row_counts` has the number of rows of each center. A center moves by at most `_MAX_CENTER_DISPLACEMENT` times the
    distance to its nearest distinct neighbor, so it stays the nearest center of its own position.
    """
    rounded = coordinates.copy()
    for center_index in np.flatnonzero(row_counts < MIN_DISCLOSURE_ROWS):
        center = coordinates[:, center_index]
        distances = np.hypot.reduce(np.nan_to_num(coordinates - center[:, None]), initial=0)
        if not distances.any():  # all centers coincide, so their position does not affect any label
            return np.where(np.isnan(coordinates), np.nan, 0)
        max_step = 2 * _MAX_CENTER_DISPLACEMENT * distances[distances > 0].min() / np.sqrt(len(center))
        step = np.exp(np.floor(np.log(max_step)))  # a power of e reveals no distance, and divides no round number
        rounded[:, center_index] = (np.floor(center / step) + 0.5) * step
    return rounded
