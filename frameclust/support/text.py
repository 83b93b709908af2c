"""The words of a name, and the normal forms under which different spellings of a value compare equal.

Saved files contain digests of the normal forms, so they must be stable.
"""

import re
import unicodedata

# The byte order mark, direction marks, zero-width spaces and the end-of-file marker of DOS.
INVISIBLE_CHARACTERS = "\ufeff\u200b\u200e\u200f\u2060\x1a"

_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+|\d+")


def split_words(name: str) -> list[str]:
    """Return the lowercase words and the numbers in `name`, which may be in snake case, camel case or spaced."""
    return [word.lower() for word in _WORD.findall(name)]


def normalize_text(text: str) -> str:
    """Return `text` trimmed, in Unicode form NFKD and without trailing periods, unless it has only periods."""
    trimmed = text.strip(INVISIBLE_CHARACTERS).strip()
    decomposed = unicodedata.normalize("NFKD", trimmed)
    return decomposed.rstrip(".") or decomposed


def casefold_text(text: str) -> str:
    """Return `normalize_text(text)` with Unicode case folding applied."""
    return normalize_text(text).casefold()


def fold_text(text: str) -> str:
    """Return `normalize_text(text)` in lowercase, which is the normal form of saved format 2."""
    # `str.lower` would map a capital sigma to one of two letters, depending on its position in the word.
    return normalize_text(text).replace("\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER SIGMA}").lower()
