"""Statistics of the association between each feature and the label."""

import math
from collections.abc import Iterator

import numpy as np

from frameclust.gate.findings import format_proportion
from frameclust.gate.hashing import to_digests
from frameclust.gate.history import Measurement
from frameclust.gate.reference import LabelModel, LabelScores, Reference
from frameclust.gate.series import FLOAT32_ROUNDING, Batch, Series
from frameclust.gate.statistics.base import LINEAR, Measurements, Scale, define_batch_statistic, encode_mean
from frameclust.reductions.contingency import compute_entropy_terms
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS
from frameclust.support.typing import Array, Floats, Ints

NUMERIC_BIN_COUNT = 8
MAX_CATEGORY_BINS = 32

_INFORMATION = Scale(lambda value: np.clip(value, 0, 1) ** 2, format_proportion)
_PRIOR_ROWS = 5  # a combination that is expected less often than this is weak evidence
_MIN_CLASS_FACTOR = 0.1  # dividing by less would amplify noise
_MIN_ASSOCIATION_LOSS = 0.01  # in nats; a Cramér's V of about 0.1
_MIN_LEAK_GAIN = 0.15  # a column that determines the label gains over 0.5


def compute_total_entropy(counts: Array) -> Floats:
    """Return the entropy, in nats, of `counts` along the last axis, multiplied by their sum."""
    totals = counts.sum(axis=-1, keepdims=True)
    return (totals * compute_entropy_terms(counts, totals)).sum(axis=-1)


def _assign_category_bins(series: Series, digests: Ints) -> Ints:
    """Return the index in `digests` of each row's category. Other values and nulls have the next two indices."""
    matches = to_digests(np.asarray(series.hashes))[:, None] == digests
    bins = np.column_stack([matches, np.ones(len(matches), bool)]).argmax(axis=1)
    return np.append(bins, len(digests) + 1)[series.sample]


def _assign_bins(series: Series, edges: Floats | None, digests: Ints | None) -> Ints:
    if edges is None:
        return _assign_category_bins(series, np.asarray(digests))
    margins = np.minimum(FLOAT32_ROUNDING * np.abs(edges), np.ptp(edges) / 1000 or np.inf)
    return np.where(series.is_null, len(edges) + 2, (edges + margins).searchsorted(series.sample))


def _count_combinations(bins: Ints, classes: Ints, weights: Floats, shape: tuple[int, ...]) -> Floats:
    """Return the (bins, classes) contingency table of `shape`, without the rows that have no label."""
    bin_count, class_count = shape
    table = np.bincount(bins * (class_count + 1) + classes, weights, bin_count * (class_count + 1))
    return table.reshape(bin_count, -1)[:, :-1]


def _get_frequent_digests(series: Series) -> Ints:
    indices = np.argsort(-series.counts, kind="stable")[:MAX_CATEGORY_BINS]
    return to_digests(np.asarray(series.hashes)[indices])


def round_edges(edges: Floats) -> Floats:
    """Round the bin `edges` up slightly, so that they are not the values of rows."""
    step = np.ptp(edges) / 1000
    return (np.floor(edges / step) + 1) * step if step else edges


def fit_label_model(batch: Batch, features: list[Series]) -> LabelModel | None:
    """Fit the scores of `features`, which are series of `batch`. Return None if too few rows have a label."""
    label = batch.label
    unweighted_series = batch.without_sampling_weights().series
    if label is None or unweighted_series[label.key].size < MIN_DISCLOSURE_ROWS:
        return None
    class_digests = _get_frequent_digests(label)
    classes = _assign_category_bins(label, class_digests)
    scores = {
        series.key: _fit_label_scores(series, classes, len(class_digests) + 1)
        for series in features
        if unweighted_series[series.key].size >= MIN_DISCLOSURE_ROWS and series.vectors is None
    }
    return LabelModel(class_digests, scores)


def _fit_label_scores(series: Series, classes: Ints, class_count: int) -> LabelScores:
    """Fit scores whose mean is 0 if either column is shuffled, and negative if two classes are swapped."""
    edges = digests = None
    if series.is_numeric:
        edges = round_edges(series.compute_quantiles(np.arange(1, NUMERIC_BIN_COUNT) / NUMERIC_BIN_COUNT))
        bin_count = NUMERIC_BIN_COUNT + 2
    else:
        digests = _get_frequent_digests(series)
        bin_count = len(digests) + 2
    table = _count_combinations(_assign_bins(series, edges, digests), classes, series.weights, (bin_count, class_count))
    size = max(float(table.sum()), 1)
    bin_proportions = table.sum(axis=1) / size
    class_proportions = table.sum(axis=0) / size
    expected = np.outer(bin_proportions, class_proportions) * size

    scores = np.log((table + _PRIOR_ROWS) / (expected + _PRIOR_ROWS))
    scores -= (scores @ class_proportions)[:, None]
    scores -= bin_proportions @ scores
    scores = np.where(expected > 0, scores, 0).round(3)
    class_sums = np.maximum((table * scores).sum(axis=0), 0)
    class_factors = np.nan_to_num(class_sums / class_sums.sum() / class_proportions, nan=1.0).round(3)
    degrees_of_freedom = np.outer(1 - bin_proportions, 1 - class_proportions) * expected / (expected + _PRIOR_ROWS)
    return LabelScores(edges, digests, scores, class_factors, float(degrees_of_freedom.sum() / size))


def _tabulate_features(batch: Batch, reference: Reference) -> Iterator[tuple[Series, LabelScores, Floats, Floats]]:
    """Yield each modeled feature with its scores, its contingency table with the label, and each row's score."""
    label, model = batch.label, reference.label_model
    if label is None or model is None or not label.size:
        return
    classes = _assign_category_bins(label, model.class_digests)
    for key, scores in model.features.items():
        if series := batch.series.get(key):
            bins = _assign_bins(series, scores.edges, scores.digests)
            table = _count_combinations(bins, classes, series.weights, scores.scores.shape)
            if table.any():
                yield series, scores, table, scores.scores[bins, np.minimum(classes, table.shape[1] - 1)]


def _measure_association(scores: LabelScores, table: Floats) -> Measurement:
    """Measure the mean score beyond that of shuffled labels, adjusted to the class proportions of the baseline."""
    mean, deviation, size = encode_mean(scores.scores.ravel(), table.ravel(), _MIN_ASSOCIATION_LOSS)
    class_proportions = table.sum(axis=0) / size
    shuffled_mean = float(table.sum(axis=1) @ scores.scores @ class_proportions) / size
    factor = max(float(class_proportions @ scores.class_factors), _MIN_CLASS_FACTOR)
    return Measurement((mean - shuffled_mean) / factor - scores.bias, deviation / factor**0.5, size * min(factor, 1))


_ASSOCIATION_FIELDS = {
    "check": "association",
    "scale": LINEAR,
    "min_effect": lambda expected, _: np.maximum(expected / 2, _MIN_ASSOCIATION_LOSS),
    "allowed_increase": np.inf,
    "is_dependence": True,
    "uses_reference": True,
}


@define_batch_statistic("association", message="its association with {other} is {observed}", **_ASSOCIATION_FIELDS)
def measure_associations(batch: Batch, reference: Reference) -> Measurements:
    """Measure how typical each feature's values are of their rows' classes."""
    for series, scores, table, _ in _tabulate_features(batch, reference):
        yield series.key, None, _measure_association(scores, table)


@define_batch_statistic(
    "total_association", message="its associations with all features add up to {observed}", **_ASSOCIATION_FIELDS
)
def measure_total_association(batch: Batch, reference: Reference) -> Measurements:
    """Measure the sum of the associations, which may be strong even if each is too weak to be missed."""
    features = list(_tabulate_features(batch, reference))
    label, model = batch.label, reference.label_model
    if label is None or model is None or len(features) < max(len(model.features), 2):
        return
    values, units, sizes = np.array([_measure_association(scores, table) for _, scores, table, _ in features]).T
    row_scores = np.sum([row_scores for *_, row_scores in features], axis=0)
    deviation = encode_mean(row_scores, label.weights * ~label.is_null).unit
    yield label.key, None, Measurement(values.sum(), max(deviation, np.hypot.reduce(units)), sizes.min())


@define_batch_statistic(
    "leak",
    scale=_INFORMATION,
    message="it shares {observed} of its information with {other}",
    min_effect=lambda expected, _: np.sqrt(expected**2 + _MIN_LEAK_GAIN) - expected,
    allowed_decrease=np.inf,
    uses_reference=True,
)
def measure_leaks(batch: Batch, reference: Reference) -> Measurements:
    """Measure the root of Theil's U, less its value by chance. The root of a G statistic has a variance of 1."""
    for series, _, table, _ in _tabulate_features(batch, reference):
        bin_counts, class_counts = table.sum(axis=1), table.sum(axis=0)
        entropies = [float(compute_total_entropy(counts)) for counts in (bin_counts, class_counts)]
        max_statistic = 2 * min(entropies)
        if max_statistic > 0:
            statistic = 2 * (sum(entropies) - float(compute_total_entropy(table.ravel())))
            degrees_of_freedom = (np.count_nonzero(bin_counts) - 1) * (np.count_nonzero(class_counts) - 1)
            value = math.sqrt(max(statistic - degrees_of_freedom, 0) / max_statistic)
            yield series.key, None, Measurement(value, math.sqrt(table.sum() / max_statistic), float(table.sum()))
