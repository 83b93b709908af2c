"""Tables of validity indices: one index, several indices, or several indices for each of several labelings."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial

import numpy as np

from frameclust.data.table import NamedColumns, RowValues, Table, to_object_array
from frameclust.engine.kernel_types import NEAREST_CLUSTER
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.frames.resolver import InputRequirement
from frameclust.indices import INDICES, Index, get_index
from frameclust.indices.registry import UNDEFINED_REASONS, get_undefined_reasons
from frameclust.reductions.clusters import compute_group_weights, compute_labeled_clusters, get_clusters
from frameclust.reductions.dataset import Dataset, Labeling
from frameclust.reductions.pairwise import map_accumulated_rows
from frameclust.reductions.row_accumulators import AccumulatedRows
from frameclust.reductions.shuffled_silhouette import estimate_shuffled_silhouette
from frameclust.reductions.silhouettes import compute_row_silhouettes
from frameclust.reports.query import PerRowResult, Query
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Bools, Floats, Ints

MIN_CLUSTER_SIZE = 5  # rows; a smaller cluster is treated as a set of outliers
_DEFAULT_INTERNAL_INDICES = ("silhouette", "calinski_harabasz", "davies_bouldin", "dunn")
_DEFAULT_EXTERNAL_INDICES = ("rand", "adjusted_rand", "jaccard", "fowlkes_mallows")


def resolve_indices(names: Iterable[str] | str | None, has_truth: bool) -> list[Index]:
    """Return the indices with the distinct `names`, or the default indices if `names` is None.

    `has_truth` states whether the call has reference labels, which external indices require.
    """
    if names is None:
        names = _DEFAULT_INTERNAL_INDICES
        if has_truth:
            names = (*names, *_DEFAULT_EXTERNAL_INDICES)
    elif isinstance(names, str):
        names = [names]
    indices = [get_index(name) for name in dict.fromkeys(names)]
    for index in indices:
        if index.kind == "external" and not has_truth:
            raise FrameclustError(f"{index.name} compares the labels with a reference. Pass that column as truth=.")
    return indices


def _has_internal_index(indices: Iterable[Index]) -> bool:
    return any(index.kind == "internal" for index in indices)


def _get_input_requirement(indices: Iterable[Index]) -> InputRequirement:
    """Return the input that `indices` need. External indices read only the labels."""
    return InputRequirement.SCORES if _has_internal_index(indices) else InputRequirement.LABELS


def describe_undefined_groups(index_name: str, reason_codes: Ints) -> dict[int, str]:
    """Return a message, keyed by group ID, for each group in which the index `index_name` is undefined.

    `reason_codes` holds one position in `UNDEFINED_REASONS` per group, which is 0 if the index is defined.
    """
    return {
        group_id: f"{index_name} is undefined: {UNDEFINED_REASONS[reason_code]}"
        for group_id, reason_code in enumerate(reason_codes.tolist())
        if reason_code
    }


def build_score_query(index: Index) -> Query:
    """Return the query that computes `index`, as a table with one row per group."""

    def build_table(dataset: Dataset) -> Table:
        values, reason_codes = index.compute(dataset)
        undefined = describe_undefined_groups(index.name, reason_codes)
        return Table(np.arange(len(values)), [(index.name, values)], undefined=undefined)

    return Query(build_table, _get_input_requirement([index]), index.required_statistics, index.is_batched)


def _compute_silhouette_samples(dataset: Dataset) -> PerRowResult:
    """Return the silhouette and the nearest other cluster of each scored row."""
    clusters = get_clusters(dataset)
    frame_positions = dataset.positions
    reason_codes = get_undefined_reasons(clusters)
    # A size of NaN marks the clusters of groups whose silhouette is undefined.
    cluster_sizes = np.where(reason_codes[clusters.group_ids], np.nan, clusters.observation_counts)

    def build_row_values(chunk: AccumulatedRows) -> RowValues:
        size_by_row = cluster_sizes[chunk.rows.cluster_ids]
        observation_weights = clusters.get_observation_weights(chunk.rows.weights)
        silhouettes = compute_row_silhouettes(chunk.accumulator, size_by_row, observation_weights)
        nearest_cluster_ids = chunk.accumulator[NEAREST_CLUSTER].astype(np.int64)
        columns: NamedColumns = [
            ("silhouette", np.where(np.isnan(size_by_row), np.nan, silhouettes)),
            ("nearest", clusters.get_labels(nearest_cluster_ids)),
        ]
        positions = chunk.rows.positions if frame_positions is None else frame_positions[chunk.rows.positions]
        return RowValues(positions, columns)

    parts = map_accumulated_rows(dataset, PairStatistic.SILHOUETTES, build_row_values)
    return PerRowResult(parts, describe_undefined_groups("silhouette", reason_codes))


SILHOUETTE_SAMPLES_QUERY = Query(_compute_silhouette_samples, batched=True)


def build_evaluate_query(indices: Sequence[Index]) -> Query:
    """Return the query for the `evaluate` table of `indices`."""
    required_statistics = PairStatistic.NONE
    for index in indices:
        required_statistics |= index.required_statistics
    return Query(
        partial(_build_evaluation_table, indices=indices),
        _get_input_requirement(indices),
        required_statistics,
        batched=all(index.is_batched for index in indices),
        reports_coverage=True,
    )


def _build_evaluation_table(dataset: Dataset, indices: Sequence[Index]) -> Table:
    """Return one row per group: row and cluster counts, the values of `indices`, and a note on undefined values."""
    clusters = get_clusters(dataset) if _has_internal_index(indices) else compute_labeled_clusters(dataset).clusters
    index_columns: NamedColumns = []
    reason_codes_by_index = []
    for index in indices:
        values, reason_codes = index.compute(dataset)
        index_columns.append((index.name, values))
        reason_codes_by_index.append(reason_codes)

    group_count = len(clusters.cluster_counts)
    min_cluster_sizes = clusters.reduce_by_group(np.minimum, clusters.observation_counts)
    columns: NamedColumns = [
        ("rows", clusters.sum_by_group(clusters.observation_counts).astype(np.int64)),
        ("clusters", clusters.cluster_counts),
        ("smallest", np.nan_to_num(min_cluster_sizes).astype(np.int64)),
        ("coverage", clusters.row_counts / compute_group_weights(dataset)),
        *index_columns,
        ("note", _format_undefined_notes(reason_codes_by_index, group_count)),
    ]
    return Table(np.arange(group_count), columns)


def _format_undefined_notes(reason_codes_by_index: list[Ints], group_count: int) -> Array:
    """Return, for each group, the distinct reasons why indices are undefined as one string, or None."""
    notes = to_object_array([None] * group_count)
    has_undefined_index = np.any(reason_codes_by_index, axis=0)
    for group_id in np.flatnonzero(has_undefined_index):
        reasons = [UNDEFINED_REASONS[codes[group_id]] for codes in reason_codes_by_index if codes[group_id]]
        notes[group_id] = "; ".join(dict.fromkeys(reasons))
    return notes


def compute_ranking_scores(table: Table, indices: Sequence[Index]) -> Floats:
    """Return a score for each row of the `evaluate` result `table`. Higher is better.

    The score is based on the silhouette if it is among `indices`, and otherwise on the first index. The column
    `excess` replaces the silhouette if `table` has it.
    """
    if not indices:
        return np.zeros(len(table.group_ids))
    index = INDICES["silhouette"] if INDICES["silhouette"] in indices else indices[0]
    sign = 1 if index.best == "max" else -1
    column_name = "excess" if "excess" in dict(table.columns) else index.name
    scores = table[column_name] * sign
    if index.name == "silhouette":  # excluding rows must not improve the rank of a labeling
        return np.minimum(scores, scores * table["coverage"])
    return scores


def _estimate_shuffled_silhouettes(dataset: Dataset, labelings: Sequence[Labeling], is_defined: Bools) -> Floats:
    """Return the (labelings, groups) silhouettes of shuffled labels, with NaN outside the mask `is_defined`."""
    estimates = np.full(is_defined.shape, np.nan)
    for group_id, group_dataset in enumerate(dataset.split_groups()):
        for position in np.flatnonzero(is_defined[:, group_id]).tolist():
            estimates[position, group_id] = estimate_shuffled_silhouette(group_dataset.with_label(labelings[position]))
    return estimates


def compare_labelings(
    dataset: Dataset, labelings: Sequence[Labeling], key: tuple[Hashable, Array], indices: Sequence[Index]
) -> Table:
    """Return the `evaluate` rows of all `labelings` with `excess` added, from best to worst within each group.

    `key` holds the name of the key column and its value for each labeling. Labelings with a cluster below
    `MIN_CLUSTER_SIZE` rank after the others, and those with an undefined score rank last.
    """
    tables = [_build_evaluation_table(dataset.with_label(labeling), indices) for labeling in labelings]
    table = Table.concatenate(tables)
    key_name, key_values = key
    group_count = len(tables[0].group_ids)
    table.keys = [(key_name, key_values.repeat(group_count))]
    if INDICES["silhouette"] in indices:
        silhouettes = table["silhouette"]
        is_defined = ~np.isnan(silhouettes).reshape(len(labelings), group_count)
        excess = silhouettes - _estimate_shuffled_silhouettes(dataset, labelings, is_defined).ravel()
        column_names = [name for name, _ in table.columns]
        table.columns.insert(column_names.index("silhouette") + 1, ("excess", excess))

    scores = compute_ranking_scores(table, indices)
    has_small_cluster = table["smallest"] < MIN_CLUSTER_SIZE
    row_order = np.lexsort((-scores, has_small_cluster, np.isnan(scores), table.group_ids))  # the last key is primary
    return table.take(row_order)


def build_index_catalog() -> NamedColumns:
    """Return the name, kind, optimization direction and range of every registered index, as columns."""
    dtype_by_field = {"name": object, "kind": object, "best": object, "low": float, "high": float}
    return [
        (field, np.array([getattr(index, field) for index in INDICES.values()], dtype))
        for field, dtype in dtype_by_field.items()
    ]
