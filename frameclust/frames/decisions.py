"""Every decision that reading can take about a column: its `reason` code, its outcome and its message.

`schema()` reports these, and docs/columns.md lists them.
"""

from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple


class Outcome(Enum):
    """What a decision means for a call that would use the column."""

    USED = auto()
    USED_WITH_WARNING = auto()
    EXCLUDED = auto()
    REJECTED = auto()


class Reason(StrEnum):
    """The code of a decision, for programs to test."""

    DTYPE = auto()
    DECLARED = auto()
    FITTED = auto()
    NULL_VALUES = auto()
    CLEANED_TEXT = auto()
    CASE_SENSITIVE = auto()
    PARSED_TEXT = auto()
    DIGIT_CODES = auto()
    CODES = auto()
    ORDERED_TEXT = auto()
    KEY = auto()
    PARTLY_NUMERIC = auto()
    SUSPECTED_NUMBERS = auto()
    SUSPECTED_NULL_VALUE = auto()
    UNSUPPORTED_DTYPE = auto()
    ALL_MISSING = auto()
    IDENTIFIER = auto()
    CLUSTER_LABELS = auto()
    FREE_TEXT = auto()
    DATES_AS_TEXT = auto()
    UNSUPPORTED_KEY = auto()
    OTHER_ROLE = auto()
    NOT_SELECTED = auto()
    AMBIGUOUS_NUMBERS = auto()
    AMBIGUOUS_DATES = auto()
    AMBIGUOUS_CASE = auto()
    MIXED_VALUES = auto()
    HEADER_ROWS = auto()
    TOTALS_ROW = auto()
    INVALID_VALUES = auto()


_TO_USE = "; name it in columns= or kinds= to use it"
_TO_RESOLVE = "pass it in exclude=, or pass kinds={{{name!r}: 'nominal'}} if they are categories."

# The outcome and the message template of each reason. The message of a warning or a rejection is a whole sentence.
RULES: dict[Reason, tuple[Outcome, str]] = {
    Reason.DTYPE: (Outcome.USED, ""),
    Reason.DECLARED: (Outcome.USED, "its kind was set with kinds="),
    Reason.FITTED: (Outcome.USED, "its kind comes from the fitted metric"),
    Reason.NULL_VALUES: (Outcome.USED, "{values} read as missing"),
    Reason.CLEANED_TEXT: (Outcome.USED, "{values} read in the most frequent spelling, trimmed"),
    Reason.CASE_SENSITIVE: (Outcome.USED, "case is significant, because {value!r} has irregular case"),
    Reason.PARSED_TEXT: (Outcome.USED, "its text was read as {content}"),
    Reason.DIGIT_CODES: (Outcome.USED, "its plain digits were read as categories, because they are stored as text"),
    Reason.CODES: (Outcome.USED, "its numbers were read as categories, because {cause}"),
    Reason.ORDERED_TEXT: (Outcome.USED, "its text was read as ordered, from {first!r} to {last!r}"),
    Reason.KEY: (Outcome.USED, "its numbers were read as categories, because it is named like a postal code or a key"),
    Reason.PARTLY_NUMERIC: (
        Outcome.USED_WITH_WARNING,
        "Column {name!r} was read as categories, because it holds {values} among numbers. If they are measurements, "
        "pass that text in null_values=; if not, pass kinds={{{name!r}: 'nominal'}}.",
    ),
    Reason.SUSPECTED_NUMBERS: (
        Outcome.USED_WITH_WARNING,
        "Column {name!r} was read as categories, because it holds plain digits as text; but other numbers are stored "
        "as text too. Pass kinds={{{name!r}: 'continuous'}} if they are amounts, or 'nominal' if they are codes.",
    ),
    Reason.SUSPECTED_NULL_VALUE: (
        Outcome.USED_WITH_WARNING,
        "Column {name!r} holds {value} in {count:,} rows, far from its other values. If that stands for a missing "
        "value, pass null_values={{{name!r}: [{value}]}}; if not, pass kinds={{{name!r}: 'continuous'}}.",
    ),
    Reason.UNSUPPORTED_DTYPE: (
        Outcome.EXCLUDED,
        "its dtype is not supported; cast it to numbers, text or lists of one length",
    ),
    Reason.ALL_MISSING: (Outcome.EXCLUDED, "it has no value" + _TO_USE),
    Reason.IDENTIFIER: (Outcome.EXCLUDED, "it is an identifier, {evidence}" + _TO_USE),
    Reason.CLUSTER_LABELS: (
        Outcome.EXCLUDED,
        "it is an earlier clustering: small whole numbers, named like cluster labels" + _TO_USE,
    ),
    Reason.FREE_TEXT: (Outcome.EXCLUDED, "it holds {content}" + _TO_USE),
    Reason.DATES_AS_TEXT: (
        Outcome.EXCLUDED,
        "it holds dates stored as text, such as {value!r}, and no single format fits them all; convert it, or "
        "name it in kinds= to use it as nominal",
    ),
    Reason.UNSUPPORTED_KEY: (
        Outcome.EXCLUDED,
        "it is named like a postal code or a key, and the metric takes no categories" + _TO_USE,
    ),
    Reason.OTHER_ROLE: (Outcome.EXCLUDED, "it is the {role}"),
    Reason.NOT_SELECTED: (Outcome.EXCLUDED, "it is not among the chosen columns"),
    Reason.AMBIGUOUS_NUMBERS: (
        Outcome.REJECTED,
        "Column {name!r} holds numbers stored as text, such as {value!r}, {problem}. Convert it (read_csv has options "
        "for decimal commas), " + _TO_RESOLVE,
    ),
    Reason.AMBIGUOUS_DATES: (
        Outcome.REJECTED,
        "Column {name!r} holds dates stored as text, such as {value!r}, which may be {alternatives}. Convert it with "
        "an explicit format, " + _TO_RESOLVE,
    ),
    Reason.AMBIGUOUS_CASE: (
        Outcome.REJECTED,
        "Column {name!r} holds {first!r} and {second!r}. In codes of one letter, case may be significant. If it is, "
        "pass kinds={{{name!r}: 'nominal'}}; if not, put the column in one case.",
    ),
    Reason.MIXED_VALUES: (
        Outcome.REJECTED,
        "Column {name!r} holds {content} stored as text, such as {value!r} beside {others}. Correct those values or "
        "pass them in null_values=, " + _TO_RESOLVE,
    ),
    Reason.HEADER_ROWS: (
        Outcome.REJECTED,
        "A title or a header is among the data, in {rows}: column {name!r} holds {values}. Read the file again with "
        "skiprows= or header= (skip_rows= in polars), or drop those rows. If they are data, name the column in kinds=.",
    ),
    Reason.TOTALS_ROW: (
        Outcome.REJECTED,
        "The row at position {position:,} holds the sum of all others in {names}: a row of totals. Drop it; or if it "
        "is a real row, name those columns in kinds= as 'continuous'.",
    ),
    Reason.INVALID_VALUES: (Outcome.REJECTED, "{error}"),
}


class Decision(NamedTuple):
    """A decision about one column, and the message that explains it to the user."""

    reason: Reason
    message: str

    @property
    def outcome(self) -> Outcome:
        """What the decision means for a call that would use the column."""
        return RULES[self.reason][0]


def make_decision(reason: Reason, **details: Any) -> Decision:
    """Return the decision for `reason`, with `details` filled into its message template."""
    _, template = RULES[reason]
    return Decision(reason, template.format(**details))
