"""The normal forms of text are stable, and the same in Arrow and in Python."""

from hashlib import sha256

import numpy as np
import pytest

from frameclust.frames.text_parsing import TextCategories
from frameclust.support.privacy import hash_value
from frameclust.support.text import INVISIBLE_CHARACTERS, casefold_text, fold_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff Inc.. ", "inc"),
        ("..", ".."),
        ("Zoë", "zoe\u0308"),
        ("ΟΔΟΣ", "οδοσ"),
        ("ﬁn", "fin"),
        ("ß", "ß"),
    ],
)
def test_digests_of_format_2_are_stable(text, expected):
    expected_hash = sha256(f"salt{expected}".encode()).hexdigest()[:16]
    assert hash_value(text, "salt", fold_text) == f"#salt:{expected_hash}"


def test_ascii_fast_path_equals_casefold_text():
    rng = np.random.default_rng(0)
    alphabet = [*map(chr, range(128)), *INVISIBLE_CHARACTERS, *"\x85\xa0\u2003\u3000É", *". " * 10]
    texts = ["".join(alphabet[index] for index in rng.integers(len(alphabet), size=3)) for _ in range(5000)]
    assert TextCategories.from_values(texts).normalized.to_pylist() == [casefold_text(text) for text in texts]
