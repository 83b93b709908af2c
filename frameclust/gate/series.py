"""`Batch` and `Series`: a summary in the form that statistics measure."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, VECTOR
from frameclust.data.scalars import TIMESTAMP_TYPES, format_scalar
from frameclust.data.segments import count_codes
from frameclust.gate.hashing import NULL_HASH, Sketch, count_values, hash_values
from frameclust.gate.reading import LABEL_KEY, PERIOD_KEY, Role, Schema
from frameclust.gate.summary import ColumnSummary, Summary
from frameclust.metrics.fitted import FittedColumn
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Bools, Floats

# An "opaque" series is a numeric identifier, of which only the hashes are known.
type SeriesType = Literal["number", "time", "category", "opaque"]

_MIN_DISTINCTIVE_VALUES = 50
FLOAT32_ROUNDING = 2e-7  # the maximum relative error of a number that was stored as float32
INFINITE_VALUE_MESSAGE = "it holds an infinite value; expected finite numbers or nulls"


class SeriesKey(NamedTuple):
    """Identifies a series. A column of a derived kind, such as a location, has several with different names."""

    column: Hashable | None
    name: str = ""


TABLE_KEY = SeriesKey(None)
LABEL_SERIES_NAME = "classes"  # distinguishes the label from a feature of the same name


@dataclass(eq=False)
class Series:
    """One sequence of scalars in a batch."""

    key: SeriesKey
    role: Role
    type: SeriesType
    sample: Array  # by sampled row: numbers with NaN, or indices into `values` with -1
    weights: Floats  # by sampled row
    values: Array  # the distinct values; ascending if they are numbers
    counts: Floats  # of `values`; exact for a complete sketch, and otherwise in the sample
    row_count: float
    null_count: float | None  # None if another series of the column has it
    template: Column | None = None  # of the column, if the series has its unit
    minimum: float = np.nan
    maximum: float = np.nan
    hashes: Array | None = None  # of `values`, if they are categories
    sketch: Sketch | None = None
    vectors: Array | None = None  # the sampled vectors, if the series is their norm

    @cached_property
    def size(self) -> float:
        """The number of values in `counts`, which is the sample size of most statistics."""
        return float(self.counts.sum())

    @property
    def is_numeric(self) -> bool:
        """Whether `sample` holds numbers."""
        return self.type in ("number", "time")

    @property
    def is_null(self) -> Bools:
        """A mask of the sampled rows without a value."""
        return np.isnan(self.sample) if self.is_numeric else self.sample < 0

    @property
    def origin(self) -> int:
        """The offset that was subtracted from the numbers."""
        return self.template.origin if self.template and self.type == "number" else 0

    @cached_property
    def _mid_distribution(self) -> Floats:
        return (self.counts.cumsum() - self.counts / 2) / self.size

    def compute_quantiles(self, probabilities: Any) -> Floats:
        """Interpolate the mid-distribution function, so that a quantile of discrete values changes continuously."""
        return np.interp(probabilities, self._mid_distribution, self.values)

    @cached_property
    def percentiles(self) -> list[float]:
        """The 1st, 50th and 99th percentiles."""
        return self.compute_quantiles([0.01, 0.5, 0.99]).tolist()

    def without_weights(self) -> Series:
        """Return the series of the sample alone, with each row counted once."""
        if self.is_numeric:
            _, counts = count_values(self.sample[~self.is_null], None)
        else:
            counts = count_codes(self.sample, len(self.values))
        return replace(self, weights=np.ones(len(self.sample)), counts=counts.astype(float))

    def format_value(self, value: float) -> str:
        """Format one of the series' numbers."""
        if not np.isfinite(value):
            return str(value)
        return format_scalar(value + self.origin, self.template.value_type if self.template else "floats")


@dataclass(eq=False)
class Batch:
    """The series of one batch of one group."""

    summary: Summary
    series: dict[SeriesKey, Series] = field(default_factory=dict)
    batch_time: float | None = None  # the value of `batches=`, if it is a number or a timestamp
    errors: dict[Hashable, str] = field(default_factory=dict)  # by column: why it has no series
    statistic_cache: dict[Any, Any] = field(default_factory=dict)  # the intermediate results that statistics share

    @property
    def label(self) -> Series | None:
        """The series of the label, if there is one."""
        return next((series for series in self.series.values() if series.role == "label"), None)

    @property
    def features(self) -> list[Series]:
        """The series of the features that have any values."""
        return [series for series in self.series.values() if series.role == "feature" and series.size]

    @property
    def content_hash(self) -> int:
        """The hash that identifies a redelivered batch. It omits timestamps, which a reload may set again.

        It includes them if the other columns have so few values that two batches could be equal by chance.
        """
        value_counts = [len(series.values) for series in self.series.values() if series.type != "time"]
        is_distinctive = max(value_counts, default=0) >= _MIN_DISTINCTIVE_VALUES
        return self.summary.undated_content_hash if is_distinctive else self.summary.content_hash

    def without_sampling_weights(self) -> Batch:
        """Return the batch whose counts are those of the privacy limits, to which a sampling weight adds nothing."""
        if not self.summary.has_sampling_weights:
            return self
        row_count = len(self.summary.priorities)
        summary = self.summary._replace(input_weights=np.ones(row_count), input_row_count=row_count)
        return Batch(summary, {key: series.without_weights() for key, series in self.series.items()}, self.batch_time)

    def get_time(self, key: SeriesKey) -> float | None:
        """Return the median of the series `key`, or `batch_time` for `TABLE_KEY`. Return None if it is unknown."""
        if key == TABLE_KEY:
            return self.batch_time
        series = self.series.get(key)
        return series.percentiles[1] if series and series.size else None


def build_batch(summary: Summary, schema: Schema) -> Batch:
    """Convert the columns of `summary` that `schema` lists to series."""
    batch = Batch(summary)
    if (period := summary.columns.get(PERIOD_KEY)) and period.minimum == period.maximum:
        batch.batch_time = period.minimum
    all_series = []
    if LABEL_KEY in summary.columns:
        key = SeriesKey(schema.label_name, LABEL_SERIES_NAME)
        all_series.append(_build_hashed_series(key, "label", summary.columns[LABEL_KEY], summary))
    for feature in schema.features:
        try:
            all_series += list(_build_feature_series(feature, summary, schema.seed))
        except FrameclustError as error:
            batch.errors[feature.name] = str(error)
    for name in schema.identifiers:
        if column := summary.columns.get(("identifier", name)):
            all_series.append(_build_hashed_series(SeriesKey(name), "identifier", column, summary))
    batch.series = {series.key: series for series in all_series}
    return batch


def _build_hashed_series(key: SeriesKey, role: Role, column: ColumnSummary, summary: Summary) -> Series:
    sketch, dictionary = column.sketch, column.dictionary
    is_null = column.sample == NULL_HASH
    hashes = np.unique(column.sample[~is_null]) if dictionary is None else dictionary.hashes
    codes = np.where(is_null, -1, hashes.searchsorted(column.sample))
    is_exact = sketch and sketch.is_complete and dictionary
    counts = sketch.counts if sketch and is_exact else count_codes(codes, len(hashes), summary.weights)
    return Series(
        key,
        role,
        "opaque" if dictionary is None else "category",
        codes,
        summary.weights,
        hashes if dictionary is None else dictionary.values,
        counts,
        summary.row_count,
        column.null_count,
        column.template,
        hashes=hashes,
        sketch=sketch,
    )


def _build_numeric_series(key: SeriesKey, numbers: Floats, summary: Summary) -> Series:
    is_valid = ~np.isnan(numbers)
    is_weighted = (summary.weights != 1).any()
    values, counts = count_values(numbers[is_valid], summary.weights[is_valid] if is_weighted else None)
    series = Series(key, "feature", "number", numbers, summary.weights, values, counts, summary.row_count, None)
    if len(values):
        series.minimum, series.maximum = float(values[0]), float(values[-1])
    return series


def _build_flag_series(key: SeriesKey, flags: Bools, is_valid: Bools, summary: Summary, seed: int) -> Series:
    distinct_flags = np.unique(flags[is_valid])
    codes = np.where(is_valid, distinct_flags.searchsorted(flags), -1)
    counts = count_codes(codes, len(distinct_flags), summary.weights)
    values = distinct_flags.astype(object)
    hashes = hash_values(values.tolist(), seed)
    series = Series(key, "feature", "category", codes, summary.weights, values, counts, summary.row_count, None)
    series.hashes = hashes
    series.sketch = Sketch.from_hashes(hashes, counts, summary.row_sketch.capacity)
    return series


def _build_feature_series(feature: FittedColumn, summary: Summary, seed: int) -> Iterator[Series]:
    """Yield the series of `feature`, or none if an input could not be read. Raise an error for invalid values."""
    input_keys: list[Any] = [("feature", name) for name in feature.kind.get_input_names(feature.name)]
    if not all(key in summary.columns for key in input_keys):
        return
    inputs = [summary.columns[key] for key in input_keys]
    if any(np.isinf(column.minimum) or np.isinf(column.maximum) for column in inputs):
        raise FrameclustError(INFINITE_VALUE_MESSAGE)
    first_input = inputs[0]
    if feature.kind.storage_kind == feature.kind and first_input.dictionary:
        yield _build_hashed_series(SeriesKey(feature.name), "feature", first_input, summary)
    elif feature.kind == CONTINUOUS:
        is_time = feature.value_type in TIMESTAMP_TYPES
        offset = float(feature.origin) if is_time else 0.0
        series = _build_numeric_series(SeriesKey(feature.name), first_input.sample.astype(float) + offset, summary)
        series.type = "time" if is_time else "number"
        series.null_count = first_input.null_count
        series.template = first_input.template
        series.minimum, series.maximum = first_input.minimum + offset, first_input.maximum + offset
        yield series
    else:
        yield from _build_derived_series(feature, inputs, summary, seed)


def _build_derived_series(
    feature: FittedColumn, inputs: list[ColumnSummary], summary: Summary, seed: int
) -> Iterator[Series]:
    """Yield the series that the kind of `feature` extracts from the sample of its `inputs`."""
    columns = [column.to_column() for column in inputs]
    column = columns[0]
    if feature.kind.storage_kind != feature.kind:
        column = feature.kind.resolve(columns).build_feature(feature.name, columns)
    is_valid = column.get_valid_mask()
    for index, (name, values) in enumerate(column.kind.extract_monitored_series(column).items()):
        key = SeriesKey(feature.name, name)
        if values.dtype == bool:
            series = _build_flag_series(key, values, is_valid, summary, seed)
        else:
            series = _build_numeric_series(key, values.astype(float), summary)
        if index == 0:
            series.null_count = max(column_summary.null_count for column_summary in inputs)
            series.vectors = column.values if column.kind == VECTOR else None
        yield series
