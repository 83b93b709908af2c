"""Lists as text: tags between separators, and the JSON or Python form of a list of text or of numbers."""

import ast
import json
from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from frameclust.frames.formats.patterns import is_match_for_all, sample_texts

SEPARATORS = ";|,"
_MAX_INFERRED_TAGS = 500  # text with more parts is rather addresses or prose

_ELEMENT = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|null|none))"
_VECTOR_PATTERN = rf"\[\s*{_ELEMENT}(?:[,\s]+{_ELEMENT})*\s*\]"  # NumPy prints no commas
_TAG_LIST_PATTERN = r"""(?s:\[\s*(?:["'].*)?\])"""


def parse_vectors(texts: Any) -> Any:
    """Return `texts` as an Arrow array of lists of floats, or None unless all that are not null are such lists."""
    if not is_match_for_all(texts.drop_null(), _VECTOR_PATTERN):
        return None
    contents = pc.utf8_trim(pc.replace_substring(texts, ",", " "), "[] \t\r\n")
    elements = pc.ascii_split_whitespace(pc.replace_substring_regex(contents, "(?i)null|none", "nan"))
    return elements.cast(pa.list_(pa.float64()))


def parse_tags(text: str, separator: str | None) -> list[str] | None:
    """Return the tags in `text`: a JSON or Python list, or else separated by `separator`. None if it is neither."""
    if text.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                tags = parse(text)
                if isinstance(tags, list) and all(isinstance(tag, str | None) for tag in tags):
                    return tags
    if separator is None:
        return None
    return [tag for tag in map(str.strip, text.split(separator)) if tag]


def is_tag_lists(texts: Any) -> bool:
    """Return whether all `texts` are JSON or Python lists of text."""
    if not is_match_for_all(texts, _TAG_LIST_PATTERN):
        return False
    return all(parse_tags(text, None) is not None for text in texts.to_pylist())


def find_separators(texts: Any) -> list[str]:
    """Return those of `SEPARATORS` that occur in `texts`."""
    return [separator for separator in SEPARATORS if pc.any(pc.match_substring(texts, separator)).as_py()]


def infer_separator(texts: Any) -> str | None:
    """Return the separator if `texts` are combinations of a few tags, as in multiple-choice answers."""
    for separator in find_separators(sample_texts(texts)):
        if _is_tag_combinations(texts, separator):
            return separator
    return None


def _is_tag_combinations(texts: Any, separator: str) -> bool:
    """Return whether splitting `texts` at `separator` gives unordered lists, whose tags recur among them."""
    split_texts = pc.split_pattern(texts, separator)
    if len(pc.unique(pc.utf8_trim_whitespace(split_texts.flatten()))) > _MAX_INFERRED_TAGS:
        return False
    tag_lists = [parse_tags(text, separator) or [] for text in texts.to_pylist()]
    if any(len(set(tags)) < len(tags) for tags in tag_lists):  # a tag that repeats in a list makes a sequence
        return False
    if len(set(map(len, tag_lists))) == 1 and (separator == "," or _is_rankings_or_fields(tag_lists)):
        return False
    list_counts = Counter(tag for tags in tag_lists for tag in tags)
    combined_tags = {tag for tags in tag_lists if len(tags) > 1 for tag in tags}
    recurring_count = sum(list_counts[tag] > 1 for tag in combined_tags)
    if separator == ",":  # also the punctuation of ordinary categories, as in "Yes, often"
        combination_count = sum(len(tags) > 1 for tags in tag_lists)
        has_few_tags = len(list_counts) < len(tag_lists) <= 3 * combination_count
        return has_few_tags and 4 * recurring_count >= 3 * len(combined_tags)
    return 2 * recurring_count >= len(combined_tags) > 0


def _is_rankings_or_fields(tag_lists: list[list[str]]) -> bool:
    """Return whether two of `tag_lists` differ only in order, or each tag has one position, as in "Paris;France"."""
    positioned_tags = {(position, tag) for tags in tag_lists for position, tag in enumerate(tags)}
    has_fixed_positions = len(positioned_tags) == len({tag for _, tag in positioned_tags})
    return has_fixed_positions or len(set(map(frozenset, tag_lists))) < len(tag_lists)
