"""Merge the spellings of each value of a text column: variants in case, outer spaces and Unicode form."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.data.column import Column
from frameclust.data.reading import Reading, Spelling
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.decisions import Decision, Reason, make_decision
from frameclust.frames.formats.patterns import is_match_for_all, match_pattern
from frameclust.frames.text_parsing import TextCategories
from frameclust.support.text import normalize_text
from frameclust.support.typing import Bools, Ints

# A word that is not in lower, upper or title case, as in "mW" and "AAbb"; or a genotype such as "Aa".
_GENOTYPES = "|".join(letter + letter.lower() for letter in map(chr, range(ord("A"), ord("Z") + 1)))
_IRREGULAR_CASE_PATTERN = rf"(?s:.*(?:\p{{Ll}}\p{{Lu}}|\p{{Lu}}\p{{Lu}}[a-z]).*)|{_GENOTYPES}"

_MAX_TYPO_PROPORTION = 0.2  # of the rows of a letter; a case that is more frequent may be intended
_MAX_FLAG_LETTERS = 3  # as in Y/N or M/F/X, where case is never significant


def merge_spellings(
    statistics: ColumnStatistics, categories: TextCategories, is_token: Bools, reading: Reading
) -> tuple[Column, list[Decision]]:
    """Return the column of `statistics` with each value in its most frequent spelling, and the decisions taken.

    `categories` are those of the column, and the ones in `is_token` become missing. The result has `reading`, with
    its `spelling` set.
    """
    column = replace(statistics.column, reading=replace(reading, spelling="casefold"))
    decisions = (
        [make_decision(Reason.NULL_VALUES, values=categories.format_examples(is_token))] if is_token.any() else []
    )
    is_trimmed = not is_token.any() and categories.raw.equals(categories.trimmed)
    if is_trimmed and categories.raw is column.categories and categories.raw.equals(categories.normalized):
        return column, decisions  # the raw values are distinct, so the normalized ones are too
    value_ids = _encode(categories.normalized)
    if is_trimmed and value_ids.max() + 1 == len(value_ids):
        return column, decisions

    row_counts = statistics.category_counts
    variant_codes = _find_case_variants(categories, value_ids, is_token)
    if irregular_text := _find_irregular_case(categories.trimmed.take(variant_codes)):
        decisions.append(make_decision(Reason.CASE_SENSITIVE, value=irregular_text))
        column.reading = replace(reading, spelling="case_sensitive")
        value_ids = _encode(_normalize_in_own_case(categories.trimmed))
    elif letters := _find_ambiguous_letters(categories, value_ids, row_counts, variant_codes, is_token):
        return column, [make_decision(Reason.AMBIGUOUS_CASE, name=column.name, first=letters[0], second=letters[1])]

    kept_codes = _select_spellings(categories, value_ids, row_counts, is_token)
    new_code_by_value_id = np.full(len(value_ids), -1)
    new_code_by_value_id[value_ids[kept_codes]] = np.arange(len(kept_codes))
    new_codes = np.where(is_token, -1, new_code_by_value_id[value_ids])
    merged = column.recode(new_codes, categories.trimmed.take(kept_codes))
    new_spellings = merged.categories.take(pa.array(new_codes, mask=is_token))
    is_changed = pc.not_equal(categories.raw, new_spellings).fill_null(False).to_numpy(zero_copy_only=False)
    if is_changed.any():
        decisions.append(make_decision(Reason.CLEANED_TEXT, values=categories.format_examples(is_changed)))
    return merged, decisions


def infer_spelling(texts: list[str]) -> Spelling:
    """Return whether case is significant among the distinct `texts`, by the rule of `merge_spellings`."""
    categories = TextCategories.from_values(texts)
    variant_codes = _find_case_variants(categories, _encode(categories.normalized), np.zeros(len(texts), bool))
    return "case_sensitive" if _find_irregular_case(categories.trimmed.take(variant_codes)) else "casefold"


def _find_irregular_case(texts: Any) -> str | None:
    """Return the first of `texts` that has irregular case, or None."""
    return next(iter(texts.filter(match_pattern(texts, _IRREGULAR_CASE_PATTERN)).to_pylist()), None)


def _encode(texts: Any) -> Ints:
    """Return an integer for each of `texts`, which is the same for equal texts."""
    return np.asarray(pc.dictionary_encode(texts).indices.to_numpy())


def _normalize_in_own_case(texts: Any) -> Any:
    return pa.array([normalize_text(text) for text in texts.to_pylist()], pa.large_string())


def _find_case_variants(categories: TextCategories, value_ids: Ints, is_token: Bools) -> Ints:
    """Return the codes of the `categories` that share their entry of `value_ids` with one that differs in case."""
    codes = np.flatnonzero((np.bincount(value_ids)[value_ids] > 1) & ~is_token)
    cased_ids = _encode(_normalize_in_own_case(categories.trimmed.take(codes)))
    _, first_indices = np.unique(cased_ids, return_index=True)
    case_counts = np.bincount(value_ids[codes[first_indices]], minlength=len(value_ids))
    return codes[case_counts[value_ids[codes]] > 1]


def _find_ambiguous_letters(
    categories: TextCategories, value_ids: Ints, row_counts: Any, variant_codes: Ints, is_token: Bools
) -> list[str]:
    """Return a letter in both cases, if the `categories` are many single letters and both cases are frequent."""
    texts = categories.trimmed.filter(~is_token)
    if len(np.unique(value_ids[~is_token])) <= _MAX_FLAG_LETTERS or not is_match_for_all(texts, "."):
        return []
    proportions = row_counts / np.bincount(value_ids, row_counts)[value_ids]
    for code in variant_codes.tolist():
        letter = categories.trimmed[code].as_py()
        if row_counts[code] > 1 and _MAX_TYPO_PROPORTION < proportions[code] < 1 - _MAX_TYPO_PROPORTION:
            return [letter, letter.swapcase()]
    return []


def _select_spellings(categories: TextCategories, value_ids: Ints, row_counts: Any, is_token: Bools) -> Ints:
    """Return the code of the most frequent trimmed spelling of each value, in sorted order.

    A tie goes to the spelling that sorts first, so that the order of the rows has no effect.
    """
    spelling_ids = _encode(categories.trimmed)
    spelling_counts = np.bincount(spelling_ids, row_counts)[spelling_ids]
    sorted_codes = pc.sort_indices(categories.trimmed).to_numpy().astype(np.int64)
    sorted_codes = sorted_codes[~is_token[sorted_codes]]
    frequency_order = np.argsort(-spelling_counts[sorted_codes], kind="stable")
    _, first_indices = np.unique(value_ids[sorted_codes[frequency_order]], return_index=True)
    return np.asarray(sorted_codes[np.sort(frequency_order[first_indices])])
