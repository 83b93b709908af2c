"""`Query`: a function of a dataset, and the requirements that the runner must know before calling it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from frameclust.data.source import Deferred
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.frames.resolver import InputRequirement
from frameclust.reductions.clusters import NO_EXCLUDED_ROWS
from frameclust.support.typing import Ints


class Query(NamedTuple):
    """The computation that an accessor method runs for each group."""

    formula: Callable[..., Any]  # takes a `Dataset` as its first argument
    input_requirement: InputRequirement = InputRequirement.SCORES
    required_statistics: PairStatistic = PairStatistic.NONE
    batched: bool = False  # whether `formula` accepts many groups in one dataset; otherwise it is called per group
    reports_coverage: bool = False  # whether the result itself reports the proportion of rows that were scored
    requires_all_rows: bool = False  # whether `formula` needs all rows of a group in memory at once
    fails_per_group: bool = False  # whether an error of `formula` concerns one group, which its message must name


class PerRowResult(NamedTuple):
    """A result with one entry per input row."""

    parts: list[Deferred]  # at least one; each evaluates to `RowValues`
    undefined: Mapping[int, str] = {}  # by group ID, the reason why the result is undefined
    excluded_row_counts: Ints = NO_EXCLUDED_ROWS  # rows excluded by a rule other than the metric's
