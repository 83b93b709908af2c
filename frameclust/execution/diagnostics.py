"""The warnings of a query. They are returned as values, because they can arise on any thread or Dask worker."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from frameclust.frames.resolver import InputRequirement
from frameclust.metrics.encoder import STATUS_SPARSE, STATUS_UNDEFINED, MetricSpec
from frameclust.reductions.clusters import NO_EXCLUDED_ROWS, compute_scored_clusters, count_excluded_rows
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import emit_warning, format_count, format_list
from frameclust.support.typing import Ints

_ROW_EXCLUDING_REQUIREMENTS = (InputRequirement.DISTANCES, InputRequirement.SCORES)
_METRIC_REQUIREMENTS = (InputRequirement.FITTED_METRIC, *_ROW_EXCLUDING_REQUIREMENTS)
_MAX_LISTED_GROUPS = 5  # group keys per reason in a warning


class Diagnostics(NamedTuple):
    """The conditions to warn about, for one dataset or merged over several."""

    excluded_row_counts: Ints  # indexed by row status
    undefined_reasons: dict[int, str]  # by global group ID: which score is undefined, and why
    has_missing: bool  # whether the metric was applied to features with missing values

    @classmethod
    def from_result(
        cls, dataset: Dataset, input_requirement: InputRequirement, result: Any, group_ids: Ints
    ) -> Diagnostics:
        """Collect the diagnostics of a query's `result` on `dataset`, whose groups have the global IDs `group_ids`."""
        excluded_row_counts = _get_excluded_row_counts(dataset, input_requirement, result)
        local_reasons = getattr(result, "undefined", {})
        undefined_reasons = {int(group_ids[group_index]): reason for group_index, reason in local_reasons.items()}
        has_missing = input_requirement in _METRIC_REQUIREMENTS and dataset.source.extent.has_missing
        return cls(excluded_row_counts, undefined_reasons, has_missing)

    @classmethod
    def from_parts(cls, parts: Iterable[Diagnostics]) -> Diagnostics:
        """Merge `parts`, the diagnostics of datasets with disjoint groups."""
        excluded_row_counts = NO_EXCLUDED_ROWS
        undefined_reasons: dict[int, str] = {}
        has_missing = False
        for part in parts:
            excluded_row_counts = excluded_row_counts + part.excluded_row_counts  # += would modify the constant
            undefined_reasons |= part.undefined_reasons
            has_missing = has_missing or part.has_missing
        return cls(excluded_row_counts, undefined_reasons, has_missing)

    def emit_warnings(self, metric_spec: MetricSpec, get_group_keys: Callable[[], list[Any]] | None) -> None:
        """Emit one warning per condition. `get_group_keys` returns the key of each group, or is None without `by`."""
        metric = metric_spec.metric
        if self.has_missing and metric_spec.metric_argument in ("euclidean", "l2"):
            emit_warning(
                f"The features have missing values, so {metric_spec.metric_argument!r} is measured as 'nan_euclidean'. "
                "Pass that name to suppress this warning."
            )
        if undefined_count := self.excluded_row_counts[STATUS_UNDEFINED]:
            emit_warning(
                f"Left out {format_count(undefined_count, 'row')} for which {metric.display_name} is undefined: "
                f"{metric.undefined_rows_message}."
            )
        if sparse_count := self.excluded_row_counts[STATUS_SPARSE]:
            emit_warning(
                f"Left out {format_count(sparse_count, 'row')} holding no more than {metric.min_present:.0%} of the "
                "columns. Pass metric=fc.MinkowskiVDM(min_present=0) to score them."
            )
        if self.undefined_reasons:
            group_keys = get_group_keys() if get_group_keys else None
            emit_warning(_format_undefined_reasons(self.undefined_reasons, group_keys))


def _get_excluded_row_counts(dataset: Dataset, input_requirement: InputRequirement, result: Any) -> Ints:
    """Return the row counts by status: from the metric if it can exclude rows, and otherwise from `result`."""
    if input_requirement not in _ROW_EXCLUDING_REQUIREMENTS or not dataset.encoder.may_exclude_rows:
        reported_counts = getattr(result, "excluded_row_counts", None)
        return NO_EXCLUDED_ROWS if reported_counts is None else reported_counts
    if "label" in dataset.source.roles:
        row_counts = compute_scored_clusters(dataset).excluded_row_counts
    else:
        row_counts = count_excluded_rows(dataset)
    if input_requirement is InputRequirement.DISTANCES:  # only scores exclude sparse rows
        row_counts = row_counts.copy()
        row_counts[STATUS_SPARSE] = 0
    return row_counts


def _format_undefined_reasons(reasons_by_group: dict[int, str], group_keys: list[Any] | None) -> str:
    """Return one sentence per distinct reason, listing its groups unless `group_keys` is None."""
    group_ids_by_reason = defaultdict(list)
    for group_id, reason in sorted(reasons_by_group.items()):
        group_ids_by_reason[reason].append(group_id)
    if group_keys is None:
        return " ".join(f"The {reason}." for reason in group_ids_by_reason)
    sentences = []
    for reason, group_ids in group_ids_by_reason.items():
        groups_text = format_count(len(group_ids), "group")
        if group_keys:
            keys_text = format_list((group_keys[group_id] for group_id in group_ids), _MAX_LISTED_GROUPS)
            groups_text += f" ({keys_text})"
        sentences.append(f"In {groups_text}, {reason}.")
    return " ".join(sentences)
