"""Statistics of categories, and of numbers with few distinct values."""

import numpy as np

from frameclust.gate.hashing import to_digests
from frameclust.gate.history import Measurement
from frameclust.gate.reference import Reference
from frameclust.gate.series import Batch, Series, SeriesKey
from frameclust.gate.statistics.base import define_statistic, encode_proportion, get_rate_effect
from frameclust.support.typing import Bools

_MAX_CATEGORIES = 4096
_MAX_DISCRETE_NUMBERS = 256
_MIN_EARLIER_BATCHES = 2  # nearly everything is unseen after fewer


def _has_categories(series: Series) -> bool:
    """Return whether `series` is a categorical feature or label, or holds few distinct whole numbers."""
    if series.type == "number":
        is_discrete = len(series.values) <= _MAX_DISCRETE_NUMBERS and not (series.values % 1).any()
        return is_discrete and series.template is not None and not series.origin
    return series.type == "category" and series.role != "identifier"


@define_statistic(
    "share",
    _has_categories,
    message="{observed} of the values are {member}",
    depends_on_position=True,
    is_distribution=True,
)
def measure_category_proportions(series: Series, _reference: Reference) -> dict[object, Measurement]:
    """Measure the proportion of each category."""
    indices = np.argsort(-series.counts, kind="stable")[:_MAX_CATEGORIES]
    categories = series.values[indices].tolist()
    if series.type == "number":
        categories = list(map(int, categories))
    counts = series.counts[indices].tolist()
    return {value: encode_proportion(count, series.size) for value, count in zip(categories, counts, strict=True)}


def _select_unseen(batch: Batch, key: SeriesKey, reference: Reference) -> Bools:
    series = batch.series[key]
    is_unseen = reference.known_values[key].find_unseen(series, np.asarray(series.hashes))
    return np.append(is_unseen, False)[series.sample]


@define_statistic(
    "unseen",
    lambda series: series.type == "category" and series.role != "identifier",
    message="{observed} of the values are not in the baseline{examples}",
    min_effect=get_rate_effect,
    allowed_decrease=np.inf,
    select_rows=_select_unseen,
    uses_reference=True,
    is_defect=True,
)
def measure_unseen(series: Series, reference: Reference) -> Measurement | None:
    """Measure the proportion of values that the baseline lacks.

    The first profile of a baseline without batches has the Good-Turing estimate: the proportion that occur once.
    """
    sketch = series.sketch
    known_values = reference.known_values.get(series.key)
    if sketch is None or (known_values is None and reference.batch_count):
        return None
    if known_values is None:
        return encode_proportion(np.count_nonzero(sketch.counts < 1.5), sketch.counts.sum())
    if len(reference.content_hashes) < min(_MIN_EARLIER_BATCHES, reference.batch_count - 1):
        return None
    size = sketch.counts[to_digests(sketch.hashes) <= known_values.max_digest].sum()
    return (
        encode_proportion(sketch.counts[known_values.find_unseen(series, sketch.hashes)].sum(), size) if size else None
    )


@define_statistic(
    "rare_mode",
    lambda series: not series.is_numeric,
    check="heap",
    message="the most frequent of the baseline's rare or unseen values accounts for {observed} of the values",
    allowed_decrease=np.inf,
    uses_reference=True,
)
def measure_rare_mode(series: Series, reference: Reference) -> Measurement:
    """Measure the proportion of the most frequent value that is not a regular category, less its first occurrence."""
    regular_categories = reference.regular_categories.get(series.key, set())
    indices = np.argsort(-series.counts, kind="stable")[: len(regular_categories) + 1]
    counts = (series.counts[index] for index in indices if series.values[index] not in regular_categories)
    return encode_proportion(next(counts, 1) - 1, series.size)
