"""Cluster at each k, rank the results against null reference samples, and test the table for a density valley."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil

import numpy as np

from frameclust.clustering.center_clustering import InfeasibleClusterCountError
from frameclust.clustering.density_valley import has_density_valley
from frameclust.clustering.methods import ClusteringMethod, build_label_column
from frameclust.clustering.null_reference import NullReferenceSampler
from frameclust.clustering.sampling import sample_unweighted_rows
from frameclust.data.table import Table, to_object_array
from frameclust.engine import distance_matrix
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.frames.resolver import InputRequirement
from frameclust.indices import INDICES, Index
from frameclust.reductions.clusters import count_excluded_rows
from frameclust.reductions.dataset import Dataset
from frameclust.reports import scores
from frameclust.reports.query import Query
from frameclust.reports.silhouette_estimate import compute_silhouette_estimate
from frameclust.support import pool
from frameclust.support.errors import FrameclustError, require_integer
from frameclust.support.typing import Floats, Ints

_DEFAULT_CLUSTER_COUNTS = range(2, 11)
_RANGE_GROWTH_FACTOR = 1.5
_MAX_DEFAULT_CLUSTER_COUNT = 100
_NULL_SAMPLE_COUNT = 5  # the standard error of their mean silhouette is then about 0.005
_MAX_NULL_SAMPLE_ROWS = 2000
_MAX_NULL_N_INIT = 3  # without clusters, more initializations only find equally good partitions
_MAX_SERIAL_ROWS = 200  # on null samples up to this size, GIL contention makes threads slower
_MAX_EXACT_ROWS = 30_000  # at this size, the exact silhouette takes as long as the estimate
_ESTIMATE_TOLERANCE = 0.005
_SILHOUETTE = INDICES["silhouette"]

# Maps k to (labels, None) or, if k is infeasible, to (labels that are all -1, the error message).
type _SweepLabeler = Callable[[int], tuple[Ints, str | None]]


def build_sweep_query(
    ks: Iterable[int] | None,
    method: ClusteringMethod,
    indices: list[Index],
    has_explicit_indices: bool,
    min_size: int | None,
) -> Query:
    """Return the query for a table with one row per cluster count in `ks`, best first. None selects a growing range.

    Above `_MAX_EXACT_ROWS` rows, the `indices` that need all pairs are null unless `has_explicit_indices`.
    Results with a cluster of fewer than `min_size` rows are ranked last; None selects the method's default size.
    """
    if method.definition.k_usage == "forbidden":
        raise FrameclustError(
            f"{method.name!r} takes no k to sweep. Cluster at several min_size, and compare() by 'dbcv'."
        )
    cluster_counts = None
    if ks is not None:
        cluster_counts = sorted({require_integer("k", k, 1) for k in ks}) if isinstance(ks, Iterable) else []
        if not cluster_counts:
            raise FrameclustError(f"sweep() takes the numbers of clusters to try, such as range(2, 9); got {ks!r}.")
    if min_size is not None:
        min_size = require_integer("min_size", min_size, 1)

    def compute_table(dataset: Dataset) -> Table:
        has_columns = dataset.metric_spec.metric.uses_columns
        has_rows = dataset.rows.row_count > 0
        is_real = has_columns and has_rows and has_density_valley(dataset, dataset.metric_spec.weights, method.seed)
        computed_indices = indices if _SILHOUETTE in indices else [*indices, _SILHOUETTE]
        sweep = _Sweep(method.apply_feature_weights(dataset), method, computed_indices, has_explicit_indices, min_size)
        if cluster_counts is None and is_real:
            table = sweep.rank_growing_range()
        else:
            table = sweep.rank_results(sweep.evaluate(cluster_counts or _DEFAULT_CLUSTER_COUNTS))

        notes = table["note"]
        if not has_columns:
            notes = to_object_array(note or "there are no columns to test for a density valley" for note in notes)
        verdicts = is_real & ~np.isnan(table["silhouette"])
        omitted_names = {"k", "note"} if _SILHOUETTE in indices else {"k", "note", "silhouette"}
        columns = [(name, values) for name, values in table.columns if name not in omitted_names]
        return Table(
            table.group_ids,
            [*columns, ("real", verdicts), ("note", notes)],
            [("k", table["k"])],
            excluded_row_counts=count_excluded_rows(sweep.dataset),
        )

    return Query(compute_table, InputRequirement.FITTED_METRIC, reports_coverage=True, requires_all_rows=True)


def select_cluster_count(dataset: Dataset, method: ClusteringMethod) -> int:
    """Return the k that `sweep` ranks first on `dataset`, whose feature weights are final; 1 if no k is feasible."""
    table = _Sweep(dataset, method, [_SILHOUETTE], has_explicit_indices=True, min_size=None).rank_growing_range()
    return 1 if np.isnan(table["silhouette"][0]) else int(table["k"][0])


@dataclass
class _Sweep:
    """The clusterings of one group at several k, and those of its null reference samples."""

    dataset: Dataset
    method: ClusteringMethod
    indices: list[Index]  # includes the silhouette
    has_explicit_indices: bool
    min_size: int | None

    def rank_growing_range(self) -> Table:
        """Rank the default range of k, after extending it for as long as the best k is one of the two largest."""
        max_count = _DEFAULT_CLUSTER_COUNTS[-1]
        table = self.rank_results(self.evaluate(_DEFAULT_CLUSTER_COUNTS))
        while table["k"][0] >= max_count - 1 and max_count < _MAX_DEFAULT_CLUSTER_COUNT:
            if np.isnan(table["silhouette"]).any():  # larger counts are infeasible too
                break
            first_count = max_count + 1
            max_count = min(ceil(_RANGE_GROWTH_FACTOR * max_count), _MAX_DEFAULT_CLUSTER_COUNT)
            table = self.rank_results(Table.concatenate([table, self.evaluate(range(first_count, max_count + 1))]))
        return table

    def evaluate(self, cluster_counts: Sequence[int]) -> Table:
        """Return a row for each of `cluster_counts`, with its scores, `expected`, `excess` and `k`."""
        evaluate_count = partial(
            _evaluate_cluster_count,
            self.dataset,
            self._labeler,
            self.indices,
            self.has_explicit_indices,
            self.method.seed,
        )
        table = Table.concatenate(list(pool.map_tasks(evaluate_count, cluster_counts, threaded=False)))
        silhouettes = table["silhouette"]
        expected = np.full(len(cluster_counts), np.nan)
        if self.dataset.metric_spec.metric.uses_columns and not np.isnan(silhouettes).all():
            expected = self._null_reference.compute_mean_silhouettes(cluster_counts)
        table.columns += [("expected", expected), ("excess", silhouettes - expected), ("k", np.array(cluster_counts))]
        return table

    def rank_results(self, table: Table) -> Table:
        """Sort the rows of `table`, which come from `evaluate`, best first."""
        silhouettes = table["silhouette"]
        expected = table["expected"]
        row_count = table["rows"].max()
        min_sizes = [self.min_size or self.method.compute_min_cluster_size(row_count, k) for k in table["k"]]
        has_undersized_cluster = table["smallest"] < min_sizes
        # Adjusted for chance: the excess as a proportion of the maximum possible excess.
        adjusted_silhouettes = np.where(np.isnan(expected), silhouettes, table["excess"] / (1 - expected))
        return table.take(
            np.lexsort((table["k"], -adjusted_silhouettes, has_undersized_cluster, np.isnan(silhouettes)))
        )

    @cached_property
    def _labeler(self) -> _SweepLabeler:
        return _build_sweep_labeler(self.dataset, self.method, renumbers=True)

    @cached_property
    def _null_reference(self) -> _NullReference:
        return _NullReference(self.dataset, self.method)


def _build_sweep_labeler(dataset: Dataset, method: ClusteringMethod, *, renumbers: bool) -> _SweepLabeler:
    """Wrap the labeler of `method` so that an infeasible k returns its error message instead of raising.

    With `renumbers`, the labels are those of `cluster`. Otherwise they are in arbitrary order, which is faster.
    """
    if not dataset.rows.row_count:
        return lambda _: (np.arange(0), None)
    compute_labels = method.build_labeler(dataset) if renumbers else method.definition.build_labeler(dataset, method)

    def try_compute_labels(k: int) -> tuple[Ints, str | None]:
        try:
            return compute_labels(k), None
        except InfeasibleClusterCountError as error:
            return np.full(dataset.rows.row_count, -1), str(error)

    return try_compute_labels


def _select_expensive_indices(indices: list[Index], has_explicit_indices: bool) -> list[Index]:
    """Return the `indices` that are not computed exactly above `_MAX_EXACT_ROWS` rows."""
    pairwise_indices = [index for index in indices if index.required_statistics & ~PairStatistic.CENTERS]
    if has_explicit_indices:
        return [index for index in pairwise_indices if index == _SILHOUETTE]
    return pairwise_indices


def _evaluate_cluster_count(
    dataset: Dataset, labeler: _SweepLabeler, indices: list[Index], has_explicit_indices: bool, seed: int, k: int
) -> Table:
    """Cluster `dataset` into `k` clusters and return a one-row table of sizes, `indices` and a note."""
    labels, error_message = labeler(k)
    dataset = dataset.with_label(partial(build_label_column, labels))
    is_large = dataset.rows.row_count > _MAX_EXACT_ROWS
    expensive_indices = _select_expensive_indices(indices, has_explicit_indices) if is_large else []
    query = scores.build_evaluate_query([index for index in indices if index not in expensive_indices])
    dataset = dataset.with_required_statistics(query.required_statistics)
    table = query.formula(dataset)

    columns = dict(table.columns)
    notes = [table["note"][0]]
    for index in expensive_indices:
        if index == _SILHOUETTE:
            estimate = compute_silhouette_estimate(dataset, _ESTIMATE_TOLERANCE, seed)
            columns[index.name] = np.array([estimate.value])
        else:
            columns[index.name] = np.full(1, np.nan)
            notes.append(f"name {index.name} in indices= to compute it at this row count")
    note = error_message or "; ".join(filter(None, notes))
    columns["note"] = to_object_array([note or None])
    column_names = ["rows", "clusters", "smallest", "coverage", *(index.name for index in indices), "note"]
    return Table(table.group_ids, [(name, columns[name]) for name in column_names])


class _NullReference:
    """The silhouettes that `method` reaches on null reference samples of `dataset`.

    They use the feature weights of `dataset`, because a silhouette increases if fewer columns carry the weight.
    """

    def __init__(self, dataset: Dataset, method: ClusteringMethod) -> None:
        row_indices = np.arange(dataset.rows.row_count)
        sample = sample_unweighted_rows(dataset.rows, row_indices, _MAX_NULL_SAMPLE_ROWS, method.seed)
        self.method = replace(method, n_init=min(method.n_init or _MAX_NULL_N_INIT, _MAX_NULL_N_INIT))
        if method.min_size:
            sampling_rate = sample.row_count / dataset.rows.get_weights(row_indices).sum()
            self.method = replace(self.method, min_size=max(1, int(method.min_size * sampling_rate)))
        self.sampler = NullReferenceSampler(sample)
        self.metric_spec = dataset.metric_spec
        self.is_threaded = distance_matrix.is_thread_safe(dataset.space) and sample.row_count > _MAX_SERIAL_ROWS

    def compute_mean_silhouettes(self, cluster_counts: Sequence[int]) -> Floats:
        """Return the mean silhouette of the samples at each of `cluster_counts`; NaN if that count is infeasible."""
        generators = np.random.default_rng(self.method.seed).spawn(_NULL_SAMPLE_COUNT)
        score_sample = partial(self._score_sample, cluster_counts)
        silhouettes = list(pool.map_tasks(score_sample, generators, threaded=self.is_threaded))
        return np.ma.masked_invalid(silhouettes).mean(axis=0).filled(np.nan)

    def _score_sample(self, cluster_counts: Sequence[int], rng: np.random.Generator) -> Floats:
        """Draw a sample, cluster it at each of `cluster_counts` and return the silhouettes."""
        dataset = Dataset(self.sampler.draw_sample(rng), self.metric_spec)
        dataset = dataset.with_required_statistics(PairStatistic.SILHOUETTES)
        labeler = _build_sweep_labeler(dataset, self.method, renumbers=False)
        silhouettes = []
        for k in cluster_counts:
            labels, _ = labeler(k)
            values, _ = _SILHOUETTE.compute(dataset.with_label(partial(build_label_column, labels)))
            silhouettes.append(values[0])
        return np.array(silhouettes)
