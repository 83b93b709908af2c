"""Measure the profile of a batch, and add profiles to a reference."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from frameclust.gate.findings import Segment
from frameclust.gate.history import History, Measurement, Profile, StatisticKey
from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, SeriesKey
from frameclust.gate.statistics import STATISTICS, Statistic
from frameclust.gate.statistics.base import PROPORTION
from frameclust.gate.statistics.labels import fit_label_model
from frameclust.support import pool
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS

_MIN_THREADED_ROWS = 16_384  # in the sample of a batch; smaller ones mostly hold the GIL


@np.errstate(all="ignore")
def measure_profile(batch: Batch, reference: Reference, statistics: Sequence[Statistic] | None = None) -> Profile:
    """Measure `statistics` of `batch`; by default, all."""
    return {
        StatisticKey(series_key, statistic.name, member): measurement
        for statistic in (STATISTICS.values() if statistics is None else statistics)
        for series_key, member, measurement in statistic.measure(batch, reference)
    }


def append_profiles(history: History, profiles: Sequence[Profile]) -> History:
    """Append `profiles` to `history`, without the measurements and the categories that would disclose few rows."""
    history = history.append(
        [
            {key: measurement for key, measurement in profile.items() if _is_disclosable(key, measurement)}
            for profile in profiles
        ]
    )
    return _drop_rare_members(history)


def _is_disclosable(key: StatisticKey, measurement: Measurement) -> bool:
    """Return whether `measurement` reveals no value, or is of enough rows. Its size may have a rounding error."""
    return not STATISTICS[key.name].reveals_values or measurement.size > MIN_DISCLOSURE_ROWS - 1e-6


def _names_category(key: StatisticKey) -> bool:
    return STATISTICS[key.name].is_distribution or isinstance(key.member, Segment)


def _apply_unweighted_limits(profiles: list[Profile], batches: Sequence[Batch], reference: Reference) -> list[Profile]:
    """Return the `profiles` of `batches` without the entries that only sampling weights make disclosable."""
    if not batches[0].summary.has_sampling_weights:
        return profiles
    statistics = [statistic for statistic in STATISTICS.values() if not statistic.uses_reference]
    unweighted_profiles = [
        measure_profile(batch.without_sampling_weights(), reference, statistics) for batch in batches
    ]
    frequent_keys = set(append_profiles(reference.history, unweighted_profiles).keys)

    def is_kept(key: StatisticKey, unweighted_profile: Profile) -> bool:
        if STATISTICS[key.name].reveals_values:
            return key in unweighted_profile and _is_disclosable(key, unweighted_profile[key])
        return key in frequent_keys or not _names_category(key)

    return [
        {key: measurement for key, measurement in profile.items() if is_kept(key, unweighted_profile)}
        for profile, unweighted_profile in zip(profiles, unweighted_profiles, strict=True)
    ]


def _drop_rare_members(history: History) -> History:
    """Drop the keys of `history` that are sporadic, or that name a category of too few rows in all batches together."""
    values, _, sizes = history.measurements
    is_category = np.array([STATISTICS[key.name].is_distribution for key in history.keys], bool)
    names_category = np.array(list(map(_names_category, history.keys)), bool)
    row_counts = np.nansum(np.where(is_category, PROPORTION.decode(values), 1) * sizes, axis=0)
    is_rare = names_category & (row_counts < MIN_DISCLOSURE_ROWS - 0.5)
    return history.select_keys(~is_rare & ~history.is_sporadic)


def _sort_undated_batches(batches: Sequence[Batch], time_keys: list[SeriesKey]) -> Sequence[Batch]:
    """Sort `batches` that are named by text by the first of `time_keys` in which they do not overlap, if any."""
    if any(batch.batch_time is not None for batch in batches):
        return batches
    for key in time_keys:
        if all(batch.get_time(key) is not None for batch in batches):
            percentiles = np.array([batch.series[key].percentiles for batch in batches])
            order = percentiles[:, 1].argsort(kind="stable")
            if all(high <= low for (_, _, high), (low, _, _) in pairwise(percentiles[order])):
                return [batches[index] for index in order]
    return batches


@np.errstate(all="ignore")
def build_reference(batches: Sequence[Batch], pooled_batch: Batch, *, has_batches: bool) -> Reference:
    """Record `batches` in order. `pooled_batch` has the rows of all. Without `has_batches`, it is the only one."""
    statistics = [
        item for item in STATISTICS.values() if has_batches or not (item.needs_history or item.depends_on_size)
    ]
    time_keys = [key for key, series in pooled_batch.series.items() if series.type == "time"]
    batches = _sort_undated_batches(batches, time_keys)
    empty_history = History.from_profiles([])
    reference = Reference(empty_history, len(batches) if has_batches else 0, frozenset(time_keys))

    # The fences and the regular categories follow from the statistics that use no reference.
    own_statistics = [statistic for statistic in statistics if not statistic.uses_reference]
    measure_batch = partial(measure_profile, reference=reference, statistics=own_statistics)
    has_large_samples = len(batches[0].summary.weights) >= _MIN_THREADED_ROWS
    profiles = list(pool.map_tasks(measure_batch, batches, threaded=has_large_samples))
    profiles = _apply_unweighted_limits(profiles, batches, reference)
    reference = replace(reference, history=append_profiles(empty_history, profiles))
    stationary_features = [series for series in pooled_batch.features if series.key not in reference.advancing_keys]
    label_model = fit_label_model(pooled_batch, stationary_features)
    reference = replace(reference, label_model=label_model)

    other_statistics = [statistic for statistic in statistics if statistic.uses_reference]
    for batch, profile in zip(batches, profiles, strict=True):
        profile.update(measure_profile(batch, reference, other_statistics))
        reference = reference.add_values(batch.series, batch.content_hash, None)
    if label_model is not None:  # later batches are out of sample
        features = {key: scores._replace(bias=0.0) for key, scores in label_model.features.items()}
        label_model = label_model._replace(features=features)
    return replace(
        reference,
        history=append_profiles(empty_history, profiles),
        content_hashes=reference.content_hashes if has_batches else (),
        label_model=label_model,
    )


def extend_reference(reference: Reference, batch: Batch, window: int | None) -> Reference:
    """Return `reference` with the profile of `batch`, and with at most `window` profiles."""
    history = reference.history if window is None else reference.history.select_latest(window - 1)
    profiles = _apply_unweighted_limits([measure_profile(batch, reference)], [batch], reference)
    history = append_profiles(history, profiles)
    return replace(
        reference.add_values(batch.series, batch.content_hash, window),
        history=history,
        batch_count=min(reference.batch_count + 1, history.profile_count),
    )
