"""The fitted range of each timestamp feature. A later time is no evidence for the cluster of the latest fitted rows."""

from functools import partial
from math import ceil, floor, isnan
from typing import NamedTuple

import numpy as np

from frameclust.data.kinds import CONTINUOUS
from frameclust.data.rows import Rows
from frameclust.data.scalars import TIMESTAMP_TYPES, format_scalar
from frameclust.data.source import Source

# A range is widened to whole days, hours, minutes or seconds, so that a saved model has no row's exact timestamp.
_UNIT_SECONDS = (86_400, 3600, 60, 1)
_MIN_UNITS_PER_RANGE = 30


class TimeRange(NamedTuple):
    """The inclusive limits of one feature, in seconds since the epoch."""

    feature_index: int
    start: int
    end: int


def fit_time_ranges(source: Source) -> list[TimeRange]:
    """Return the range of each continuous feature of `source` that has dates or datetimes."""
    time_ranges = []
    for feature_index, (column, axes) in enumerate(source.feature_slices):
        if column.kind != CONTINUOUS or column.value_type not in TIMESTAMP_TYPES:
            continue
        minimum = float(source.extent.minimum[axes.start])
        maximum = float(source.extent.maximum[axes.start])
        if isnan(minimum):
            continue
        unit = next((unit for unit in _UNIT_SECONDS if maximum - minimum >= _MIN_UNITS_PER_RANGE * unit), 1)
        start = (floor(minimum) + column.origin) // unit * unit
        end = -(-(ceil(maximum) + column.origin) // unit) * unit
        time_ranges.append(TimeRange(feature_index, start, end))
    return time_ranges


def mask_times_outside(source: Source, time_ranges: list[TimeRange]) -> tuple[Source, list[str]]:
    """Return `source` with the times outside `time_ranges` as missing values, and a warning for each such feature."""
    exceeded_ranges = []
    warnings = []
    for time_range in time_ranges:
        column, axes = source.feature_slices[time_range.feature_index]
        is_early = source.extent.minimum[axes.start] < time_range.start - column.origin
        is_late = source.extent.maximum[axes.start] > time_range.end - column.origin
        if is_early or is_late:
            exceeded_ranges.append(time_range)
            start = format_scalar(time_range.start, column.value_type)
            end = format_scalar(time_range.end, column.value_type)
            warnings.append(
                f"Column {column.name!r} has times outside the fitted range, {start} to {end}, which count as missing. "
                "Fit on an elapsed time, such as the days since the event, or pass the column in exclude=."
            )
    return source.map(partial(_mask_chunk, exceeded_ranges)) if exceeded_ranges else source, warnings


def _mask_chunk(time_ranges: list[TimeRange], rows: Rows) -> Rows:
    features = list(rows.features)
    for feature_index, start, end in time_ranges:
        column = features[feature_index]
        is_inside = (column.values >= start - column.origin) & (column.values <= end - column.origin)
        features[feature_index] = column.with_values(np.where(is_inside, column.values, np.nan))
    return rows.with_features(features)
