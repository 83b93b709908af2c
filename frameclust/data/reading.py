"""`Reading`: how the values of a column were read. A fit records it, and applies it to each row of a later frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from frameclust.support.text import casefold_text, fold_text, normalize_text

# Saved files contain the strings of these two types.
type NullTokens = Literal[
    "none",
    "text",  # blanks, "N/A" and other tokens that are never words
    "text_and_none",  # those and "None", as in saved format 2
    "numeric",  # those and the tokens that are missing only among numbers, such as "-"
]
type Spelling = Literal[
    "exact",
    "case_sensitive",  # outer spaces, the Unicode form and trailing periods are ignored
    "casefold",  # case is ignored too
    "lowercase",  # the same with `str.lower`, as in saved format 2
]

_NORMALIZERS: dict[Spelling, Callable[[str], str]] = {
    "case_sensitive": normalize_text,
    "casefold": casefold_text,
    "lowercase": fold_text,
}

_FIELDS_BY_KEY = {
    "null_values": "null_values",
    "null_tokens": "null_tokens",
    "spelling": "spelling",
    "code_width": "code_width",
    "parsed": "is_parsed",
    "decimal_mark": "decimal_mark",
    "unit": "unit",
    "date_format": "date_format",
    "separator": "separator",
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The conversions from a column's values in the frame to those of its `Column`. The defaults convert nothing."""

    null_values: tuple[Any, ...] = ()  # from `null_values=`, as canonical values
    null_tokens: NullTokens = "none"  # parsing always drops the "numeric" tokens, and records them if any occurred
    spelling: Spelling = "exact"
    code_width: int = 0  # the width of zero-padded digit codes, which restores "007" from the number 7
    is_parsed: bool = False  # text was parsed as numbers, booleans, dates, times or lists
    decimal_mark: str | None = None  # of formatted numbers; None if they were plain
    unit: str = ""  # the currency, percent sign or unit of formatted numbers
    date_format: str | None = None  # a `strptime` format without the time of day; None for ISO 8601
    separator: str | None = None  # between the tags of a set; None for JSON lists

    @property
    def normalizer(self) -> Callable[[str], str] | None:
        """The function that maps all spellings of a value to one text, or None if the spelling must be exact."""
        return _NORMALIZERS.get(self.spelling)

    def to_content(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, under the keys of saved files."""
        return {
            key: getattr(self, field)
            for key, field in _FIELDS_BY_KEY.items()
            if getattr(self, field) != getattr(VERBATIM, field)
        }

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Reading:
        """Return the reading that `content`, a result of `to_content` or `migrate_cleaning`, describes."""
        arguments = {_FIELDS_BY_KEY[key]: value for key, value in content.items()}
        arguments["null_values"] = tuple(arguments.get("null_values", ()))
        return cls(**arguments)


VERBATIM = Reading()

_CONTENT_BY_CLEANING: dict[str, dict[str, Any]] = {
    "none": {},
    "marks": {"null_tokens": "text_and_none"},
    "spellings": {"null_tokens": "text_and_none", "spelling": "lowercase"},
    "cast": {"parsed": True},
    "cast around marks": {"parsed": True, "null_tokens": "numeric"},
}


def migrate_cleaning(cleaning: str) -> dict[str, Any]:
    """Return the content of the reading that the key "cleaning" of saved format 2 stands for."""
    return dict(_CONTENT_BY_CLEANING[cleaning])
