"""The rows in memory on which the robust scale and the VDM profiles of a long frame are estimated.

Exact quantiles take several passes, so a frame of over `_MAX_EXACT_FIT_ROWS` rows is fitted on a sample. A row is
selected by a hash of its values. The sample is thus the same for any row order, partitioning and dataframe library.
Whatever the sample represents poorly is estimated from all rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from zlib import crc32

import numpy as np

from frameclust.data.column import Column
from frameclust.data.hash_random import generate_random_bits
from frameclust.data.kinds import UNREADABLE
from frameclust.data.rows import Rows
from frameclust.data.scalars import TEMPORAL_TYPES
from frameclust.data.source import BASIC_STATISTICS, Reduction, Source
from frameclust.engine.cluster_sums import add_value_hashes
from frameclust.metrics.base import Metric
from frameclust.support.settings import get_buffer_bytes, get_setting
from frameclust.support.typing import Ints

POSITION_ROLE = "position"  # of each row of a sample in its source, unless the sample has all rows

_MAX_EXACT_FIT_ROWS = 1_000_000
_SAMPLE_ROWS_RANGE = (1 << 13, 1 << 18)  # the maximum estimates a normal standard deviation to 0.14%
_MAX_SAMPLE_VALUES = 1 << 23  # limits the sample of a wide frame
_MIN_VARYING_VALUES = 1000  # in a sampled column, apart from its median
_MIN_CATEGORY_ROWS = 100  # in the sample
_MAX_RANGE_RATIO = 1.5  # a normal column of a billion rows stays below this
# Equal rows are sampled together, which divides the effective size of the sample by their mean multiplicity.
_MIN_EFFECTIVE_ROWS = 1 << 14
_TOLERATED_MULTIPLICITY = 2  # in a sample of any size
_BUCKET_BITS = 12  # counts in 4,096 buckets estimate that multiplicity to 2%


@dataclass
class _SampleParts:
    """The sampled rows of some chunks, with their hashes."""

    parts: list[tuple[Rows, Ints]]  # emptied if repeated rows make the sample too large
    row_count: int
    bucket_counts: Ints  # of all rows, by the low bits of their hash

    @cached_property
    def sample(self) -> Rows | None:
        """The sampled rows in hash order, or None if too many rows are repeated. Reading it releases `parts`."""
        if not self.parts or not self.row_count:
            return None
        chunk_samples, chunk_hashes = zip(*self.parts, strict=True)
        self.parts = []
        hashes = np.concatenate(chunk_hashes)
        order = hashes.argsort()
        # The variance of the bucket counts also reveals a repeated row that the sample lacks.
        source_multiplicity = self.bucket_counts.var() * len(self.bucket_counts) / self.bucket_counts.sum()
        _, hash_counts = np.unique(hashes[order], return_counts=True)
        sample_multiplicity = (hash_counts**2).sum() / len(hashes)
        max_multiplicity = max(_TOLERATED_MULTIPLICITY, len(hashes) / _MIN_EFFECTIVE_ROWS)
        if max(source_multiplicity, sample_multiplicity) > max_multiplicity:
            return None
        return Rows.concatenate(chunk_samples).take(order)


def list_fit_reductions(source: Source, metric: Metric) -> list[Reduction[Any]]:
    """Return the reductions that fitting `metric` on `source` starts with, which can share one pass."""
    reductions = [BASIC_STATISTICS["value_counts"]]
    if sample_reduction := _build_sample_reduction(source, metric):
        reductions.append(sample_reduction)
    elif metric.scale != "robust" or len(source.axis_features) > len(source.numeric_features):
        reductions.append(BASIC_STATISTICS["moments"])  # the robust scale of a single axis uses only quantiles
    return reductions


def draw_fit_sample(source: Source, metric: Metric) -> Rows | None:
    """Return the sampled features and label of `source` for fitting `metric`, or None if that needs all rows."""
    reduction = _build_sample_reduction(source, metric)
    if reduction is None:
        return None
    result = source.reduce(reduction)
    return Rows.concatenate(result) if isinstance(result, list) else result.sample


def select_scale_source(source: Source, sample: Rows | None) -> Source:
    """Return `sample` if it has enough varying values of each numeric feature, and otherwise `source`."""
    if sample is None or sample.row_count == source.row_count:
        return sample or source
    minimum = source.extent.minimum
    maximum = source.extent.maximum
    for column, axes in source.feature_slices:
        if column.kind.is_mixture or not (minimum[axes] < maximum[axes]).any():
            continue
        values = sample.get_axis(axes.start)
        values = values[~np.isnan(values)]
        extreme_counts = [np.count_nonzero(values == limits[axes.start]) for limits in (minimum, maximum)]
        is_two_valued = all(extreme_counts) and sum(extreme_counts) == len(values)  # its range determines its scale
        # Any value that has over half of the rows is the median of this prefix too, because the order is random.
        prefix_median = np.median(values[:_MIN_VARYING_VALUES]) if len(values) else 0
        if not is_two_valued and np.count_nonzero(values != prefix_median) < _MIN_VARYING_VALUES:
            return source
    return sample


def select_profile_source(source: Source, sample: Rows | None) -> Source:
    """Return `sample`, weighted up to the size of `source`, if it has enough rows of each category; else `source`."""
    if sample is None or sample.row_count == source.row_count:
        return sample or source
    if not _represents_categories(sample, source):
        return source
    return replace(sample, weights=np.full(sample.row_count, source.row_count / sample.row_count))


def covers_source(sample: Rows, source: Source) -> bool:
    """Return whether `sample` has every category of `source`, and no row of `source` is far outside its ranges."""
    sample_ranges = sample.extent.maximum - sample.extent.minimum
    source_ranges = source.extent.maximum - source.extent.minimum
    is_covered = (source_ranges <= _MAX_RANGE_RATIO * sample_ranges) | np.isnan(source_ranges)
    return bool(is_covered.all()) and _represents_categories(sample, source)


def _represents_categories(sample: Rows, source: Source) -> bool:
    """Return whether `sample` has enough rows of each nominal value that occurs in `source`."""
    return all(
        (sample_counts[source_counts > 0] >= _MIN_CATEGORY_ROWS).all()
        for sample_counts, source_counts in zip(sample.value_counts, source.value_counts, strict=True)
    )


def _build_sample_reduction(source: Source, metric: Metric) -> Reduction[Any] | None:
    """Return the reduction that gives `_SampleParts`, or a list of all chunks if they are few; None for neither."""
    if metric.scale != "robust" or source.group_count > 1:
        return None
    values_per_row = len(source.axis_features) + len(source.nominal_features)
    if source.row_count <= _MAX_EXACT_FIT_ROWS or get_setting("exact_fit") or source.template.weights is not None:
        if isinstance(source, Rows) or 8 * values_per_row * source.row_count > get_buffer_bytes():
            return None
        return Reduction(lambda rows: [_drop_other_roles(rows)], list.__add__, cache_key="all_rows")
    sample_size = int(np.clip(_MAX_SAMPLE_VALUES // values_per_row, *_SAMPLE_ROWS_RANGE))
    max_hash = np.uint64(2**64 * sample_size // source.row_count)
    salts = [_compute_salts(column) for column in source.features]
    merge_samples = partial(_merge_samples, 2 * sample_size)
    return Reduction(partial(_sample_chunk, salts, max_hash), merge_samples, cache_key="fit_sample")


def _drop_other_roles(rows: Rows) -> Rows:
    """Return `rows` with no role but the label, since a cached result may outlive the others."""
    return replace(rows, roles={role: column for role, column in rows.roles.items() if role == "label"})


def _compute_salts(column: Column) -> Ints:
    """Return random bits for each category of a coded `column` and then its missing value, or else for each axis."""
    keys = [*column.get_canonical_values(), None] if column.is_coded else range(column.axis_count)
    checksums = np.array([crc32(repr(key).encode()) for key in keys], np.int64)
    return generate_random_bits(checksums, crc32(repr(column.name).encode()))


def _hash_rows(rows: Rows, salts: list[Ints]) -> Ints:
    """Return a uint64 hash of the features of each of `rows`. `salts` has `_compute_salts` of each feature."""
    hashes = np.zeros(rows.row_count, np.uint64)
    for column, column_salts in zip(rows.features, salts, strict=True):
        if column.is_coded:
            add_value_hashes(column.values, column_salts, hashes)
            continue
        values = np.atleast_2d(column.values.T)
        if column.origin or column.value_type in TEMPORAL_TYPES:  # the last bits depend on a partition's own origin
            values = np.floor(values) + float(column.origin)
        add_value_hashes(values, np.resize(column_salts, len(values)), hashes)
    return generate_random_bits(hashes, 0)


def _sample_chunk(salts: list[Ints], max_hash: np.uint64, rows: Rows) -> _SampleParts:
    hashes = _hash_rows(rows, salts)
    indices = np.flatnonzero(hashes < max_hash)
    bucket_count = 1 << _BUCKET_BITS
    bucket_counts = np.bincount(hashes.view(np.int64) & (bucket_count - 1), minlength=bucket_count)
    positions = Column(POSITION_ROLE, UNREADABLE, rows.first_row + indices)
    sample = _drop_other_roles(rows).take(indices).with_role(POSITION_ROLE, positions)
    return _SampleParts([(sample, hashes[indices])], len(indices), bucket_counts)


def _merge_samples(max_row_count: int, left: _SampleParts, right: _SampleParts) -> _SampleParts:
    row_count = left.row_count + right.row_count
    parts = left.parts + right.parts if row_count <= max_row_count else []
    return _SampleParts(parts, row_count, left.bucket_counts + right.bucket_counts)
