"""Statistics of whole rows, and those that apply to a column of any type."""

import math

import numpy as np

from frameclust.gate.hashing import Sketch
from frameclust.gate.history import Measurement, StatisticKey
from frameclust.gate.reference import Reference
from frameclust.gate.series import TABLE_KEY, Batch, Series, SeriesKey
from frameclust.gate.statistics.base import (
    COUNT,
    Measurements,
    define_batch_statistic,
    define_statistic,
    encode_proportion,
    get_rate_effect,
)
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS
from frameclust.support.typing import Bools

_MAX_IDENTIFIER_REPEATS = 0.1  # as in screening: a column that repeats more is not an identifier


@define_batch_statistic("row_count", check=None)
def record_row_count(batch: Batch, _reference: Reference) -> Measurements:
    """Record the exact row count, also of a profile that is not a batch."""
    yield TABLE_KEY, None, Measurement(batch.summary.row_count, 0.0, 1.0)


@define_batch_statistic("period", check=None)
def record_period(batch: Batch, _reference: Reference) -> Measurements:
    """Record the value of `batches=`, which dates a batch that has no advancing timestamp."""
    if batch.batch_time is not None and batch.summary.row_count >= MIN_DISCLOSURE_ROWS:
        yield TABLE_KEY, None, Measurement(batch.batch_time, 0.0, 1.0)


@define_batch_statistic("rows", scale=COUNT, message="the batch has {observed} rows", depends_on_size=True)
def measure_rows(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the row count, with the sampling error of a Poisson count."""
    yield TABLE_KEY, None, Measurement(math.log(batch.summary.row_count), 1.0, batch.summary.row_count)


@define_batch_statistic(
    "nulls",
    message="{observed} of the values are null",
    min_effect=get_rate_effect,
    allowed_decrease=0.45,  # 5% of nulls may disappear
    select_rows=lambda batch, key, _: batch.series[key].is_null,
    is_defect=True,
)
def measure_nulls(batch: Batch, _reference: Reference) -> Measurements:
    """Measure the proportion of missing values in each column."""
    for key, series in batch.series.items():
        if series.null_count is not None:
            yield key, None, encode_proportion(series.null_count, series.row_count)


@define_statistic("repeats", lambda _: True, check=None)
def record_repeats(series: Series, _reference: Reference) -> Measurement:
    """Record the proportion of the sampled rows that repeat a value or a null, which bounds that of duplicate rows."""
    sample_weight = float(series.weights.sum())
    return Measurement(max(1 - len(series.values) / sample_weight, 0), 1.0, sample_weight)


@define_statistic(
    "distinct", lambda _: True, scale=COUNT, message="it has {observed} distinct values", depends_on_size=True
)
def measure_distinct(series: Series, _reference: Reference) -> Measurement:
    """Measure the number of distinct values, in the sample if the batch is larger."""
    return Measurement(math.log(len(series.values)), 1.0, len(series.values))


def _get_repeat_proportion(key: SeriesKey, reference: Reference) -> float:
    """Return the median of the statistic "repeats" of the series `key`, or 1 if it is unknown."""
    proportions = reference.history.get_values(StatisticKey(key, "repeats"))
    proportions = proportions[~np.isnan(proportions)]
    return float(np.median(proportions)) if len(proportions) else 1.0


def _measure_duplicates(sketch: Sketch, row_count: float, reference: Reference, allowance: float = 0.0) -> Measurement:
    """Measure the duplicates beyond `allowance`. A batch larger than all known ones is rarefied to their size."""
    sampling_rate = min(reference.max_row_count / row_count, 1.0) or 1.0
    size = float(sketch.counts.sum()) * sampling_rate
    return encode_proportion((sketch.compute_duplicate_proportion(sampling_rate) - allowance) * size, size)


def _select_duplicates(batch: Batch, key: SeriesKey, _reference: Reference) -> Bools:
    """Select the rows that repeat an earlier row, or an earlier value of the series `key`."""
    values = batch.summary.row_hashes if key == TABLE_KEY else batch.series[key].sample
    order = batch.summary.positions.argsort()
    is_duplicate = np.ones(len(values), bool)
    is_duplicate[order[np.unique(values[order], return_index=True)[1]]] = False
    return is_duplicate if key == TABLE_KEY else is_duplicate & (values >= 0)


@define_batch_statistic(
    "duplicates",
    message="{observed} of the rows repeat an earlier one",
    min_effect=get_rate_effect,
    allowed_decrease=np.inf,
    select_rows=_select_duplicates,
    uses_reference=True,
    is_defect=True,
)
def measure_duplicates(batch: Batch, reference: Reference) -> Measurements:
    """Measure the proportion of duplicate rows, and of duplicate values in each identifier."""
    allowance = 0.0
    if not {key.series for key in reference.history.keys if key.name == "nulls"} <= batch.series.keys():
        # Rows repeat more often in fewer columns, but not more often than the values of any one of them.
        allowance = min((_get_repeat_proportion(key, reference) for key in batch.series), default=1.0)
    summary = batch.summary
    yield TABLE_KEY, None, _measure_duplicates(summary.row_sketch, summary.row_count, reference, allowance)
    for key, series in batch.series.items():
        is_identifier = (
            series.role == "identifier" and _get_repeat_proportion(key, reference) <= _MAX_IDENTIFIER_REPEATS
        )
        if is_identifier and series.sketch and series.size:
            yield key, None, _measure_duplicates(series.sketch, summary.row_count, reference)
