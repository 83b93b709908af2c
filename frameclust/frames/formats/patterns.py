"""Match regular expressions against Arrow string arrays."""

from typing import Any

import pyarrow.compute as pc

from frameclust.support.typing import Bools

SAMPLE_SIZE = 64  # a test of so many values rules out most formats, at a cost that does not grow with the column
_MAX_UNSAMPLED_SIZE = 2048  # each call compiles the pattern, which takes as long as matching this many values


def match_pattern(texts: Any, pattern: str) -> Bools:
    """Return a mask of the `texts` that match `pattern` as a whole. A null does not match."""
    matches = pc.match_substring_regex(texts, f"^(?:{pattern})$")
    return matches.fill_null(False).to_numpy(zero_copy_only=False)


def sample_texts(texts: Any) -> Any:
    """Return about `SAMPLE_SIZE` evenly spaced `texts`, or all if there are few."""
    return texts[:: max(1, len(texts) // SAMPLE_SIZE)]


def is_match_for_all(texts: Any, pattern: str) -> bool:
    """Return whether all `texts` match `pattern` as a whole."""
    if len(texts) > _MAX_UNSAMPLED_SIZE and not match_pattern(texts[:SAMPLE_SIZE], pattern).all():
        return False
    return bool(match_pattern(texts, pattern).all())
