"""Text that has an order: the standard English answer scales, with or without numbers and non-answers."""

import re

from frameclust.frames.formats.ranges import find_range_order

MAX_LEVEL_COUNT = 128  # enough for ages in years, up to "100+"

# Each entry lists the terms of one rank, in ascending order.
_FREQUENCIES = [
    "never|none of the time",
    "almost never|hardly ever",
    "very rarely",
    "rarely|seldom|a little of the time",
    "occasionally|once in a while",
    "sometimes|some of the time",
    "about half the time",
    "fairly often",
    "often|frequently",
    "very often|very frequently",
    "usually|most of the time",
    "almost always",
    "always|all of the time|all the time",
]
_ADVERBS_BY_PERIOD = {
    "year": "yearly|annually",
    "quarter": "quarterly",
    "month": "monthly",
    "week": "weekly",
    "day": "daily",
    "hour": "hourly",
}
_RATES_PER_PERIOD = [
    "less than once a {period}|less than {adverb}",
    "once a {period}|about once a {period}|every {period}|{adverb}",
    "once or twice a {period}",
    "twice a {period}",
    "a few times a {period}|several times a {period}|multiple times a {period}|more than once a {period}",
]
_CERTAINTIES = [
    "definitely not|definitely would not|definitely will not",
    "probably not|probably would not|probably will not",
    "might or might not|maybe|possibly",
    "probably|probably yes|probably would|probably will",
    "definitely|definitely yes|definitely would|definitely will",
]
_INTENSITIES = [
    "slightly|a little|mildly",
    "somewhat|tend to",
    "moderately|fairly",
    "quite|mostly",
    "",
    "very|strongly|highly|a lot",
    "extremely|completely|totally|very strongly",
]
_OPPOSITES = [
    ("agree", "disagree"),
    ("satisfied", "dissatisfied|unsatisfied"),
    ("important", "unimportant"),
    ("likely", "unlikely"),
]


def _rank_terms(entries: list[str]) -> dict[str, int]:
    """Return the rank, from 1, of each term in `entries`."""
    return {term: rank for rank, entry in enumerate(entries, 1) for term in entry.split("|")}


def _build_bipolar_scale(positive: str, negatives: str) -> dict[str, int]:
    """Return the rank of each term of the scale from `negatives`, which are separated by "|", to `positive`."""
    intensities = _rank_terms(_INTENSITIES)
    ranks = dict.fromkeys(("neutral", "neither", "neither nor", "undecided"), 0)
    ranks |= {f"not {adverb} {positive}": -1 for adverb in ("very", "too", "so")}
    ranks[f"not {positive}"] = -intensities[""]
    ranks[f"not at all {positive}"] = ranks[f"not {positive} at all"] = -len(_INTENSITIES) - 1
    for negative in negatives.split("|"):
        for conjunction in ("nor", "or"):
            ranks[f"neither {positive} {conjunction} {negative}"] = 0
            ranks[f"neither {negative} {conjunction} {positive}"] = 0
        for adverb, intensity in intensities.items():
            for word, rank in ((positive, intensity), (negative, -intensity)):
                ranks[f"{adverb} {word}".strip()] = ranks[f"{word} {adverb}".strip()] = rank
    return ranks


def _build_rate_scale() -> dict[str, int]:
    """Return the rank of each rate, such as "twice a month" or "daily"."""
    entries = ["never", "rarely"]
    for period, adverbs in _ADVERBS_BY_PERIOD.items():
        for rate in _RATES_PER_PERIOD:
            terms = "|".join(rate.format(period=period, adverb=adverb) for adverb in adverbs.split("|"))
            entries.append(f"{terms}|{terms.replace(f' a {period}', f' per {period}')}")
    return _rank_terms(entries)


def _normalize_term(text: str) -> str:
    """Return the lowercase `text` without the separators between its words."""
    return text.translate(_SEPARATOR_DELETIONS)


_SEPARATOR_DELETIONS = str.maketrans("", "", " _-/")
_SCALES = [
    {_normalize_term(term): rank for term, rank in scale.items()}
    for scale in (
        _rank_terms(_FREQUENCIES),
        _rank_terms(_CERTAINTIES),
        _build_rate_scale(),
        *(_build_bipolar_scale(*pair) for pair in _OPPOSITES),
    )
]
_SCALE_TERMS = frozenset(term for scale in _SCALES for term in scale)


def is_scale_term(text: str) -> bool:
    """Return whether the lowercase `text` is a level of an answer scale."""
    return _normalize_term(text) in _SCALE_TERMS


# Answers that surveys offer beside a scale, and that have no rank in it.
NON_ANSWER_PATTERN = (
    r"(?i:(?:i )?(?:don.?t|do not) know|not sure|unsure|unknown|no (?:opinion|answer|response)|can.?t say|refused|"
    r"not (?:applicable|stated)|does not apply|(?:i )?(?:prefer not to|decline to|rather not) [a-z]+)"
)
_NON_ANSWERS = re.compile(rf"{NON_ANSWER_PATTERN}(?: ?/ ?{NON_ANSWER_PATTERN})*")
_MIN_RANKS_BESIDE_NON_ANSWER = 3  # between "Agree" and "Disagree" alone, "Not sure" is a third category

# "1 - Never", "Never (1)", or a bare "2" between the labeled ends of a scale.
_NUMBERED_LEVEL = re.compile(
    r"\(?(?P<prefix>\d{1,2})\b[-\u2013=.:() ]*(?P<label>.*?)\)?|(?P<text>.+) \((?P<suffix>\d{1,2})\)"
)


def find_level_order(texts: list[str]) -> list[int] | None:
    """Return the indices that sort the lowercase `texts`, if they are an answer scale or ranges.

    The indices of non-answers, such as "don't know", are omitted.
    """
    indices = [index for index, text in enumerate(texts) if not _NON_ANSWERS.fullmatch(_split_level(text)[1])]
    if len(indices) < min(len(texts), _MIN_RANKS_BESIDE_NON_ANSWER):
        return None
    levels = [texts[index] for index in indices]
    order = _find_scale_order(levels) or _find_numbered_scale_order(levels) or find_range_order(levels)
    return order and [indices[position] for position in order]


def _split_level(text: str) -> tuple[int | None, str]:
    """Return the number of the level `text`, or None if it has none, and its label."""
    match = _NUMBERED_LEVEL.fullmatch(text)
    if match is None:
        return None, text
    return (int(match["prefix"]), match["label"]) if match["prefix"] else (int(match["suffix"]), match["text"])


def _find_scale_order(texts: list[str]) -> list[int] | None:
    """Return the indices that sort the lowercase `texts`, if they are different ranks of one scale."""
    terms = list(map(_normalize_term, texts))
    for scale in _SCALES:
        ranks = [scale[term] for term in terms if term in scale]
        if len(set(ranks)) == len(terms):
            return sorted(range(len(ranks)), key=ranks.__getitem__)
    return None


def _find_numbered_scale_order(texts: list[str]) -> list[int] | None:
    """Return the indices that sort `texts` by their numbers, if their labels then ascend or descend in one scale."""
    levels = [(number, label) for number, label in map(_split_level, texts) if number is not None]
    if len(dict(levels)) < len(texts):
        return None
    label_order = _find_scale_order([label for _, label in sorted(levels) if label]) or []
    if len(label_order) < 2 or label_order not in (sorted(label_order), sorted(label_order, reverse=True)):
        return None
    return sorted(range(len(levels)), key=levels.__getitem__)
