"""`Baseline`: the profiles of valid batches."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.scalars import canonicalize_value, format_scalar
from frameclust.gate.history import MIN_BATCH_COUNT, StatisticKey
from frameclust.gate.limits import Rule
from frameclust.gate.profile import build_reference, extend_reference
from frameclust.gate.reading import ReadRequest, Schema
from frameclust.gate.reference import Reference
from frameclust.gate.series import TABLE_KEY, SeriesKey, build_batch
from frameclust.gate.sources import is_csv, open_frame
from frameclust.gate.statistics.base import PROPORTION
from frameclust.gate.summarizer import summarize_frame
from frameclust.gate.summary import choose_sample_size
from frameclust.metrics.fitted import FittedMetric
from frameclust.support import privacy, serialization
from frameclust.support.display import TableDisplayMixin
from frameclust.support.errors import ColumnError, FrameclustError, format_count, format_list, require_integer

_DISPLAYED_CATEGORY_COUNT = 3


class Silhouette(NamedTuple):
    """The silhouette of a group when the baseline was recorded."""

    value: float
    row_count: float


@dataclass(frozen=True, eq=False)
class GroupBaseline:
    """The baseline of one group."""

    reference: Reference
    silhouette: Silhouette | None = None

    @cached_property
    def rule(self) -> Rule:
        """The limits, which are fitted on first use."""
        return Rule(self.reference)

    @cached_property
    def row_count(self) -> float:
        """The number of rows in all profiles."""
        return float(np.nansum(self.reference.history.get_values(StatisticKey(TABLE_KEY, "row_count"))))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Baseline(TableDisplayMixin, serialization.VersionedPickleMixin):
    """The profiles of valid batches, recorded by `df.clust.baseline()`. `check()` compares later batches with it.

    A profile holds each column's rates, quantiles and frequent categories, and no rows.
    """

    metric: FittedMetric
    schema: Schema
    by: list[Hashable]
    groups: dict[Any, GroupBaseline]  # by canonical group key, or its digest; the key is () without groups
    columns: list[Hashable]  # required in every batch
    ignored: list[str] | None  # the frame's other columns; None if they are unknown
    batches: Hashable | None = None
    salt: str = ""  # of the digests in the keys of small groups

    @property
    def label(self) -> Hashable | None:
        """The name of the label, or None if there is none."""
        return self.schema.label_name

    def find_group_key(self, group: Any) -> Any:
        """Return the key in `groups` that matches the group key `group` by value, as text or by digest.

        If none matches, return the canonical value of `group`.
        """
        if not self.by:
            return ()
        canonical_key = canonicalize_value(group)
        text_key = tuple(map(_to_json_scalar, group)) if len(self.by) > 1 else _to_json_scalar(group)
        hashed_key = privacy.hash_value(canonical_key, self.salt)
        return next(
            (key for key in (canonical_key, text_key, str(group), hashed_key) if key in self.groups), canonical_key
        )

    def add_batch(self, batch: Any, window: int | None = None, *, row_weights: Any = None) -> Baseline:
        """Return a new baseline that also has the profile of `batch`. It takes about as long as one `check`.

        The batch is not validated, so check it first. The metric and the label's associations stay as recorded.

        Parameters
        ----------
        batch
            Anything that `fc.clust` accepts. If it has the column of `batches=`, each value of that is one batch.
        window
            The number of most recent batches to keep; at least 5. By default, all are kept.
        row_weights
            The weights of the rows of `batch`, as for `check`. Pass them if the baseline was recorded with weights.

        Examples
        --------
        >>> baseline = df.head(4).clust.baseline()
        >>> baseline.add_batch(df.tail(2), window=28)
        Baseline on 6 rows...
        """
        if window is not None:
            window = require_integer("window", window, MIN_BATCH_COUNT)
        frame = open_frame(batch, self.schema)
        if missing_columns := [name for name in self.columns if not frame.has_column(name)]:
            raise FrameclustError(f"The batch lacks {format_list(missing_columns)}. Add it, or record a new baseline.")
        batches = self.batches if frame.has_column(self.batches) else None
        request = ReadRequest(
            schema=self.schema,
            batches=batches,
            row_weights=row_weights,
            label=self.label if self.label in self.columns else None,
            group_keys=self.by,
            is_csv=is_csv(frame),
            period_column=batches,
        )
        frame_summary = summarize_frame(request.select_columns(frame), request, choose_sample_size(self.schema))
        if not frame_summary.summaries:
            raise FrameclustError("The batch has no rows. Check the filter or the query that produced it.")

        groups = dict(self.groups)
        for (group_key, _), summary in frame_summary.summaries.items():
            group_batch = build_batch(summary, self.schema)
            errors = {name: error for (_, name), error in frame_summary.errors.items()} | group_batch.errors
            for name, error in errors.items():
                raise ColumnError(f"The batch cannot be added, because column {name!r} is invalid: {error}", name)
            key = self.find_group_key(group_key)
            if group := groups.get(key):
                groups[key] = replace(group, reference=extend_reference(group.reference, group_batch, window))
            else:
                groups[key] = GroupBaseline(build_reference([group_batch], group_batch, has_batches=True))
        groups, salt = redact_group_keys(groups, self.salt)
        return replace(self, groups=groups, salt=salt)

    def save(self, path: serialization.PathLike) -> None:
        """Write the baseline to `path` as JSON, for `fc.load`."""
        serialization.save_object(self, path)

    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        title = "Baseline" if self.label is None else f"Baseline of {self.label!r}"
        title += f" on {format_count(sum(group.row_count for group in self.groups.values()), 'row')}"
        if (batch_count := max(group.reference.batch_count for group in self.groups.values())) > 1:
            title += f" in {batch_count} batches"
        if self.by:
            rows = [
                [key, int(group.row_count), group.silhouette.value if group.silhouette else ""]
                for key, group in self.groups.items()
            ]
            return title, [", ".join(map(str, self.by)), "rows", "silhouette"], rows
        group = self.groups[()]
        if group.silhouette:
            title += f", silhouette {group.silhouette.value:.3f}"
        rows = [
            [key.series.column, f"{self._get_proportion(key):.1%}", self._describe_series(key.series)]
            for key in group.reference.history.keys
            if key.name == "nulls"
        ]
        return title, ["column", "nulls", "typical"], rows

    def _get_proportion(self, key: StatisticKey) -> float:
        return float(np.nanmean(PROPORTION.decode(self.groups[()].reference.history.get_values(key))))

    def _describe_series(self, key: SeriesKey) -> str:
        """Describe a series by its median and outer percentiles, or by its most frequent categories."""
        reference = self.groups[()].reference
        if key.column in self.schema.identifiers:
            return "no feature"
        if key not in reference.landmarks:
            categories = reference.regular_categories.get(key, ())
            proportions = [
                (self._get_proportion(StatisticKey(key, "share", value)), str(value)) for value in categories
            ]
            proportions.sort(key=lambda item: (-item[0], item[1]))
            return ", ".join(
                f"{value} {proportion:.0%}" for proportion, value in proportions[:_DISPLAYED_CATEGORY_COUNT]
            )
        feature = self.metric.get_feature(key.column)
        origin = 0 if key in reference.time_keys or key.name else feature.origin
        value_type = "floats" if key.name else feature.value_type
        landmarks = np.nanmedian(reference.landmarks[key][1:4], axis=1)
        low, median, high = (format_scalar(value + origin, value_type) for value in landmarks)
        return f"{key.name} median {median}, mostly {low} to {high}".lstrip()


def _to_json_scalar(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) else str(value)


def redact_group_keys(groups: Mapping[Any, GroupBaseline], salt: str = "") -> tuple[dict[Any, GroupBaseline], str]:
    """Return `groups` with digests as the keys of small groups if there are many groups, and the salt of those."""
    if len(groups) <= privacy.HIGH_CARDINALITY_THRESHOLD:
        return dict(groups), salt
    salt = salt or privacy.derive_salt(groups)
    return {
        privacy.hash_value(key, salt) if group.row_count < privacy.MIN_DISCLOSURE_ROWS else key: group
        for key, group in groups.items()
    }, salt
