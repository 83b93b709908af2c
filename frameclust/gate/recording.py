"""Record a baseline."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from frameclust.data.reading import VERBATIM
from frameclust.data.scalars import ValueType, canonicalize_value
from frameclust.execution import runner
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.options import Options
from frameclust.frames.resolver import ResolvedInput
from frameclust.frames.selection import FeatureSelection
from frameclust.gate.arguments import parse_group_keys
from frameclust.gate.baseline import Baseline, GroupBaseline, redact_group_keys
from frameclust.gate.history import MIN_BATCH_COUNT
from frameclust.gate.profile import build_reference
from frameclust.gate.reading import ReadRequest, Schema
from frameclust.gate.scores import BASELINE_SILHOUETTE_QUERY
from frameclust.gate.series import build_batch
from frameclust.gate.sources import is_csv
from frameclust.gate.summarizer import summarize_frame
from frameclust.gate.summary import (
    FrameSummary,
    Summary,
    choose_sample_size,
    get_canonical_keys,
    pool_summaries,
)
from frameclust.metrics.fitted import FittedMetric, export_fit
from frameclust.reductions.dataset import Dataset
from frameclust.support import privacy
from frameclust.support.errors import FrameclustError, format_count

_MAX_EXACT_PROFILE_VALUES = 2000
_PROFILE_STEP = 2.0**-20


@np.errstate(all="ignore")
def record_baseline(
    frame_input: FrameInput, resolved_input: ResolvedInput, options: Options, roles: dict[Hashable, Any]
) -> Baseline:
    """Return the baseline of `frame_input`, which was resolved with `options` and `roles`. All groups share one fit."""
    frame, source = resolved_input.frame, resolved_input.source
    dataset = Dataset(source, resolved_input.metric_spec)
    metric = resolved_input.fitted_metric or _round_large_profiles(export_fit(source, dataset.encoder))
    label = source.roles.get("label")
    key_names = [key.name for key in resolved_input.groups.keys] if resolved_input.groups else []
    group_keys = get_canonical_keys(resolved_input.groups)
    silhouettes = {}
    if label is not None:
        metric_spec = resolved_input.metric_spec._replace(parameters=dataset.encoder.parameters)
        results = runner.run_query_per_group(
            resolved_input._replace(metric_spec=metric_spec), BASELINE_SILHOUETTE_QUERY
        )
        silhouettes = dict(zip(group_keys, results, strict=True))

    used_names = {*metric.columns, *resolved_input.role_column_names.values(), *frame_input.key_columns, *key_names}
    candidate_names = FeatureSelection(frame, options, frame_input.selected_columns).candidate_columns
    identifiers = {name: _get_value_type(frame, name) for name in candidate_names if name not in used_names}
    schema = Schema(
        features=metric.features,
        identifiers=identifiers,
        label_name=None if label is None else label.name,
        is_label_text=label is not None and label.value_type == "text",
        is_label_verbatim=label is not None and label.value_type == "text" and label.reading == VERBATIM,
        noise_labels=[] if label is None else list(map(canonicalize_value, resolved_input.noise_labels)),
        seed=int(privacy.derive_salt([*metric.columns, frame.row_count]), 16),
    )
    batch_values = _get_batch_values(resolved_input)
    batches_name = resolved_input.role_column_names.get("batches")
    request = ReadRequest(
        schema=schema,
        label=roles.get("label"),
        batches=roles.get("batches"),
        row_weights=options.get("row_weights"),
        group_keys=parse_group_keys(frame_input, options),
        groups=frame_input.groups,
        is_csv=is_csv(frame_input.frame),
        period_column=batches_name if frame.has_column(roles.get("batches")) else None,
    )
    sample_size = choose_sample_size(schema, len(batch_values) * len(group_keys))
    summaries_by_group = _sort_summaries(summarize_frame(frame, request, sample_size), batch_values)
    if not summaries_by_group:
        raise FrameclustError("Every row has the weight 0 or no batch, so there is nothing to record.")

    groups = {}
    for key in filter(summaries_by_group.__contains__, group_keys):
        summaries = summaries_by_group[key]
        batches = [build_batch(summary, schema) for summary in summaries]
        pooled_batch = batches[0] if len(batches) == 1 else build_batch(pool_summaries(summaries), schema)
        reference = build_reference(batches, pooled_batch, has_batches="batches" in roles)
        groups[key] = GroupBaseline(reference, silhouettes.get(key))
    groups, salt = redact_group_keys(groups)

    names = [resolved_input.role_column_names.get("label"), *metric.columns, *identifiers, *key_names]
    columns = list(dict.fromkeys(filter(frame.has_column, names)))
    ignored = [str(name) for name in frame.column_names if name not in columns]
    return Baseline(
        metric=metric,
        schema=schema,
        by=key_names,
        groups=groups,
        columns=columns,
        ignored=ignored,
        batches=batches_name,
        salt=salt,
    )


def _round_large_profiles(metric: FittedMetric) -> FittedMetric:
    """Round the class profiles of the features with many categories to six decimals, so that they compress."""
    features = tuple(
        replace(feature, profiles=np.round(feature.profiles / _PROFILE_STEP) * _PROFILE_STEP)
        if feature.profiles is not None and feature.profiles.size > _MAX_EXACT_PROFILE_VALUES
        else feature
        for feature in metric.features
    )
    return replace(metric, features=features)


def _get_value_type(frame: Frame, name: Hashable) -> ValueType | None:
    """Return the type of the values in the column `name`, or None if it has none."""
    column = frame.read_column(name)
    return None if column.is_empty() else column.value_type


def _get_batch_values(resolved_input: ResolvedInput) -> list[Any]:
    """Return the canonical values of `batches=` in ascending order, or `[None]` without that option."""
    batches = resolved_input.source.roles.get("batches")
    return [None] if batches is None else batches.get_canonical_values()


def _sort_summaries(frame_summary: FrameSummary, batch_values: list[Any]) -> dict[Any, list[Summary]]:
    """Return each group's summaries in the order of `batch_values`. Raise an error if there are too few batches."""
    rank_by_value = {value: rank for rank, value in enumerate(batch_values)}
    used_values = {batch_value for _, batch_value in frame_summary.summaries}
    if batch_values != [None] and len(used_values) < MIN_BATCH_COUNT:
        raise FrameclustError(
            f"batches= has {format_count(len(used_values), 'value')}, too few for a history. "
            f"Pass at least {MIN_BATCH_COUNT}, or omit batches=."
        )
    summaries_by_group = defaultdict(list)
    for group_key, batch_value in sorted(frame_summary.summaries, key=lambda key: rank_by_value.get(key[1], -1)):
        summaries_by_group[group_key].append(frame_summary.summaries[group_key, batch_value])
    return summaries_by_group
