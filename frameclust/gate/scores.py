"""The part of a check that needs distances: the scores of each group, and the tests against shuffled labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import stats

from frameclust.data.rows import Rows
from frameclust.data.table import NamedColumns, Table, to_object_array
from frameclust.engine.kernel_types import Points
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.engine.space import Space
from frameclust.gate.audit import apply_to_audit_sample
from frameclust.gate.baseline import Silhouette
from frameclust.gate.bounds import COUNT_NAMES, check_score
from frameclust.gate.findings import Finding, Interval
from frameclust.gate.statistics.labels import NUMERIC_BIN_COUNT, compute_total_entropy
from frameclust.indices import Index
from frameclust.indices.registry import UNDEFINED_RATIO, UNDEFINED_REASONS, get_undefined_reasons
from frameclust.reductions.association import discretize_column, discretize_numbers, merge_rare_categories
from frameclust.reductions.clusters import get_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.resampling import apply_to_resampled_rows, compute_batch_silhouettes
from frameclust.reports import scores
from frameclust.reports.query import Query
from frameclust.reports.silhouette_estimate import Estimate, compute_silhouette_estimate
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats, Ints

SILHOUETTE_COLUMNS = ("silhouette", "silhouette_low", "silhouette_high")

_ESTIMATE_TOLERANCE = 0.005
_MAX_EXACT_ROWS = 20_000  # an exact silhouette then takes about 0.1 s
_SILHOUETTE_SHUFFLES = 99
_ASSOCIATION_SHUFFLES = 199
_MAX_SHUFFLED_ROWS = 2000  # all shuffles then take about as long as one exact silhouette
_MIN_CLASS_ROWS = 50  # in the shuffled sample, so that a rare class still has a mean distance
_MIN_CLEAR_SILHOUETTE = 0.2  # below it, a change in the class proportions moves it as much as a fault does
_MAX_SILHOUETTE_LOSS = 0.6
_ROW_SILHOUETTE_DEVIATION = 0.3  # a typical standard deviation of the rows' silhouettes
_SILHOUETTE_Z = 6.0


def _compute_silhouette(dataset: Dataset) -> Estimate:
    """Return the exact silhouette of a small `dataset`, or an estimate for a large one."""
    is_exact = dataset.source.row_count <= _MAX_EXACT_ROWS
    return compute_silhouette_estimate(dataset, _ESTIMATE_TOLERANCE, 0, exact=is_exact)


def _record_silhouette(dataset: Dataset) -> Silhouette | None:
    value = _compute_silhouette(dataset).value
    if np.isnan(value) and dataset.positions is None:  # one group among several may have none
        raise FrameclustError(
            f"The labels in {dataset.source.roles['label'].name!r} have no silhouette, so they are not classes. "
            "Omit the label, or see evaluate()'s note."
        )
    return None if np.isnan(value) else Silhouette(value, float(get_clusters(dataset).row_counts[0]))


BASELINE_SILHOUETTE_QUERY = Query(_record_silhouette, required_statistics=PairStatistic.SILHOUETTES)


def check_silhouette(table: Table, baseline: Silhouette, tolerance: float) -> Finding:
    """Compare the silhouette in the score `table` with `baseline`. Only the loss of a clear structure fails."""
    value, _, upper_estimate = (float(table[name][0]) for name in SILHOUETTE_COLUMNS)
    error = _ROW_SILHOUETTE_DEVIATION * np.sqrt(1 / table["rows"][0] + 1 / baseline.row_count)
    low = baseline.value - float(np.hypot(_SILHOUETTE_Z * error, tolerance * _MAX_SILHOUETTE_LOSS * baseline.value))
    expected = f"expected at least {low:.3f}"
    if baseline.value <= _MIN_CLEAR_SILHOUETTE:
        low, expected = -np.inf, "it was too low to set a limit"
    message = f"the silhouette is {value:.3f}, and was {baseline.value:.3f}; {expected}"
    return Finding(None, "silhouette", message, value, low, np.inf, "passed" if upper_estimate >= low else "failed")


def scale_sample_scores(table: Table, sampling_rate: float) -> Table:
    """Convert the score `table` of a sample to that of its batch: scale the counts, and widen the interval."""
    if sampling_rate >= 1:
        return table
    value, low, high = (table[name] for name in SILHOUETTE_COLUMNS)
    margin = np.hypot((high - low) / 2, 1.96 * _ROW_SILHOUETTE_DEVIATION / np.sqrt(table["rows"]))
    replacements = {name: np.round(table[name] / sampling_rate).astype(np.int64) for name in ("rows", "smallest")}
    replacements |= {"silhouette_low": value - margin, "silhouette_high": value + margin}
    return Table(table.group_ids, [(name, replacements.get(str(name), values)) for name, values in table.columns])


@dataclass
class ScoreRequest:
    """The scores that one call of `check` needs for each group."""

    indices: list[Index]
    bounds: Mapping[str, Interval]
    has_baseline: bool
    tests_shuffles: bool

    @property
    def query(self) -> Query:
        """The query for a group's score table and findings."""
        required_statistics = scores.build_evaluate_query(self.indices).required_statistics
        return Query(self._score_group, required_statistics=required_statistics, reports_coverage=True)

    def _score_group(self, dataset: Dataset) -> tuple[Table, list[Finding]]:
        table = scores.build_evaluate_query(self.indices).formula(dataset)
        silhouette = _compute_silhouette(dataset)
        position = len(COUNT_NAMES)
        table.columns[position:position] = zip(SILHOUETTE_COLUMNS, np.array(silhouette)[:, None], strict=True)
        label = dataset.source.roles["label"].name
        bounds = dict(self.bounds)
        findings = []
        if np.isnan(silhouette.value):
            table["note"][0] = UNDEFINED_REASONS[get_undefined_reasons(get_clusters(dataset))[0] or UNDEFINED_RATIO]
            # A baseline's class proportions determine whether a rare class may be absent.
            if bounds.pop("silhouette", None) or not self.has_baseline or not dataset.source.row_count:
                findings.append(Finding(label, "silhouette", f"the silhouette is undefined: {table['note'][0]}"))
        elif self.tests_shuffles:
            findings = _test_shuffled_labels(dataset, silhouette)
        findings += [check_score(label, name, float(table[name][0]), interval) for name, interval in bounds.items()]
        return table, findings

    def build_unscored_result(self, row_count: float, reason: str) -> tuple[Table, list[Finding]]:
        """Return the score table and the findings of a group that cannot be scored for `reason`."""
        columns: NamedColumns = [
            ("rows", np.array([int(row_count)])),
            *((name, np.array([np.nan])) for name in SILHOUETTE_COLUMNS),
            ("note", to_object_array([reason])),
        ]
        findings = [
            check_score(None, name, row_count if name == "rows" else np.nan, interval)
            for name, interval in self.bounds.items()
        ]
        return Table(np.zeros(1, np.int64), columns), findings


def _test_shuffled_labels(dataset: Dataset, silhouette: Estimate) -> list[Finding]:
    """Test whether one feature, or else all together, say more about the label than about shuffled labels."""
    association_finding = apply_to_audit_sample(dataset.source, _test_strongest_association)
    if association_finding.outcome == "passed":
        return [association_finding]
    threshold = _compute_max_shuffled_silhouette(dataset)
    message = f"the silhouette is {silhouette.value:.3f}; expected over {threshold:.3f}, which shuffled labels reach"
    finding = Finding(association_finding.column, "silhouette", message, silhouette.value, threshold, np.inf)
    return (
        [finding._replace(outcome="passed")] if silhouette.low > threshold + 1e-12 else [finding, association_finding]
    )


def _compute_max_shuffled_silhouette(dataset: Dataset) -> float:
    """Return the highest silhouette of shuffled labels. A large dataset is sampled, and the result is rescaled."""
    sizes = get_clusters(dataset).sizes
    min_class_rows = min(_MIN_CLASS_ROWS, _MAX_SHUFFLED_ROWS / len(sizes))
    rates = np.minimum(1, np.maximum(_MAX_SHUFFLED_ROWS / sizes.sum(), min_class_rows / sizes))
    silhouette = float(apply_to_resampled_rows(dataset, rates, _score_shuffled_labels))
    return silhouette if rates.min() == 1 else max(silhouette, 0) * float(np.sqrt(rates[sizes.argmin()]))


def _score_shuffled_labels(space: Space, points: Points, cluster_ids: Ints) -> float:
    labels = np.random.default_rng(0).permuted(np.tile(cluster_ids, (_SILHOUETTE_SHUFFLES, 1)), axis=1)
    row_indices = np.broadcast_to(np.arange(points.row_count), labels.shape)
    return float(np.fmax.reduce(compute_batch_silhouettes(space, points, row_indices, labels)))


def _test_strongest_association(rows: Rows) -> Finding:
    """Run a permutation test of the largest standardized G statistic between the label and a feature."""
    label = rows.roles["label"].mask_noise()
    classes = merge_rare_categories(label.values, len(label.categories), rows.weights)
    is_labeled = classes >= 0
    weights = None if rows.weights is None else rows.weights[is_labeled]
    rng = np.random.default_rng(0)
    names = []
    all_scores = []
    for column in rows.features:
        if column.is_coded:
            all_codes = [discretize_column(column, rows.weights, NUMERIC_BIN_COUNT)]
        else:
            all_series = column.kind.extract_monitored_series(column).values()
            all_codes = [
                discretize_numbers(series.astype(float), rows.weights, NUMERIC_BIN_COUNT) for series in all_series
            ]
        for codes in all_codes:
            names.append(column.name)
            all_scores.append(_score_permutations(codes[is_labeled] + 1, classes[is_labeled], weights, rng))

    z_scores = np.array(all_scores)
    best_index = int(z_scores[:, 0].argmax())
    observed = float(z_scores[best_index, 0])
    threshold = float(z_scores[:, 1:].max())
    message = (
        f"its strongest association, with {names[best_index]!r}, is {observed:.1f} standard errors above chance; "
        f"expected over {threshold:.1f}, which shuffled labels reach"
    )
    is_passed = observed > threshold + 1e-6
    return Finding(label.name, "association", message, observed, threshold, np.inf, "passed" if is_passed else "failed")


def _score_permutations(codes: Ints, classes: Ints, weights: Floats | None, rng: np.random.Generator) -> Floats:
    """Return the standardized G statistic of `codes` and `classes`, followed by those of shuffled `classes`."""
    class_count = classes.max() + 1
    table = np.bincount(codes * class_count + classes, weights, (codes.max() + 1) * class_count).reshape(
        -1, class_count
    )
    table = np.round(table).astype(np.int64)
    code_counts, class_counts = (sums[sums > 0] for sums in (table.sum(axis=1), table.sum(axis=0)))
    method: Any = "patefield" if len(code_counts) > 1 else None
    shuffled_tables = stats.random_table(code_counts, class_counts, seed=rng).rvs(_ASSOCIATION_SHUFFLES, method=method)
    shuffled = -compute_total_entropy(shuffled_tables.reshape(_ASSOCIATION_SHUFFLES, -1))
    observed = -compute_total_entropy(table.ravel().astype(float))
    # With a standard deviation under 0.1, nearly all shuffles give the same table.
    return (np.append(observed, shuffled) - shuffled.mean()) / max(float(shuffled.std()), 0.1)
