"""`ContingencyTable`: the sparse table of row counts by cluster and ground-truth class, in each group."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frameclust.data.counts import KeyCounts
from frameclust.data.rows import Rows
from frameclust.data.segments import combine_codes, compact_keys, sum_segments
from frameclust.data.source import Reduction, Source
from frameclust.engine.cluster_sums import count_code_pairs
from frameclust.reductions.clusters import Clusters
from frameclust.reductions.dataset import Dataset, cache_statistic
from frameclust.support.typing import Array, Bools, Floats, Ints

_MIN_CHUNK_ROWS = 1 << 19  # about 1 ms of counting, which outweighs the threading overhead
_MIN_COMPILED_ROWS = 200_000  # with fewer rows, importing numba costs more than it saves


class PairCounts(NamedTuple):
    """Unordered pairs of rows: together in both (a), in the labels only (b), the truth only (c) or neither (d).

    The counts are integers, except under sampling weights, where a pair counts as the product of its weights.
    """

    a: float
    b: float
    c: float
    d: float


def _count_cells(source: Source, label_count: int, class_count: int) -> KeyCounts:
    """Count the rows in each nonzero cell, keyed by flat index in a (groups, `label_count`, `class_count`) array."""
    use_compiled_kernel = source.group_count == 1 and source.row_count >= _MIN_COMPILED_ROWS

    def count_chunk(rows: Rows) -> KeyCounts:
        label_keys = rows.roles["label"].values
        if rows.group_count != 1:
            label_keys = combine_codes(rows.group_ids, label_keys, label_count)
        shape = (rows.group_count * label_count, class_count)
        return count_code_pairs(label_keys, rows.roles["truth"].values, shape, rows.weights, use_compiled_kernel)

    min_chunk_rows = max(_MIN_CHUNK_ROWS, 8 * label_count * class_count)
    return source.reduce(Reduction(count_chunk, KeyCounts.merge, min_chunk_rows))


def _sum_cell_totals(source: Source, label_count: int, class_count: int, cell_keys: Ints) -> Floats:
    """Return the (2, cells) row counts and sums of squared sampling weights of the cells with `cell_keys`."""

    def sum_by_cell(get_values: Callable[[Rows], Floats | None]) -> Floats:
        reweighted = source.map(lambda rows: replace(rows, weights=get_values(rows)))
        keys, sums = _count_cells(reweighted, label_count, class_count)
        return np.bincount(cell_keys.searchsorted(keys), sums, len(cell_keys)).astype(float)

    row_counts = sum_by_cell(lambda rows: rows.observation_counts)
    squared_weight_sums = sum_by_cell(lambda rows: np.asarray(rows.weights) ** 2)
    return np.array([row_counts, squared_weight_sums])


class ContingencyTable:
    """The table of the label of `source` against its truth, over the rows that have both.

    `counts`, `cluster_ids` and `class_ids` have one value per nonzero cell, and `bounds` delimits the cells of each
    group. `clusters` and `classes` are the two margins.
    """

    def __init__(self, source: Source) -> None:
        label_count = max(1, len(source.roles["label"].categories))
        class_count = max(1, len(source.roles["truth"].categories))
        cell_keys, self.counts = _count_cells(source, label_count, class_count)
        self._cell_totals = None  # the `sampling_totals` of the cells
        if source.template.has_sampling_weights:
            self._cell_totals = _sum_cell_totals(source, label_count, class_count, cell_keys)
        cell_group_ids = cell_keys // (label_count * class_count)
        group_edges = np.arange(source.group_count + 1)
        self.bounds = cell_group_ids.searchsorted(group_edges)

        def compute_margin(role: str, cell_codes: Ints, category_count: int) -> tuple[Clusters, Ints]:
            """Sum the cells by group and `cell_codes`. Return that margin, and the index of each cell in it."""
            cell_margin_keys = cell_group_ids * category_count + cell_codes
            margin_ids, margin_keys = compact_keys(cell_margin_keys, source.group_count * category_count)
            labels = source.roles[role].with_values(margin_keys % category_count)
            sizes = np.bincount(margin_ids, self.counts, len(margin_keys)).astype(float)
            bounds = margin_keys.searchsorted(group_edges * category_count)
            margin = Clusters(labels, sizes, bounds)
            if self._cell_totals is not None:
                margin.sampling_totals = np.array([np.bincount(margin_ids, totals) for totals in self._cell_totals])
            return margin, margin_ids

        self.clusters, self.cluster_ids = compute_margin("label", cell_keys // class_count % label_count, label_count)
        self.classes, self.class_ids = compute_margin("truth", cell_keys % class_count, class_count)
        self.row_counts = self.clusters.row_counts

    def sum_by_group(self, cell_values: Array) -> Floats:
        """Sum `cell_values`, one per nonzero cell, over each group."""
        return sum_segments(cell_values, self.bounds)

    @cached_property
    def is_identical(self) -> Bools:
        """Whether the label and the truth define the same partition, per group."""
        cell_counts = np.diff(self.bounds)
        return (cell_counts == self.clusters.cluster_counts) & (cell_counts == self.classes.cluster_counts)

    @cached_property
    def pair_counts(self) -> list[Array]:
        """The fields of `PairCounts` per group: exact integers, or sums of products of sampling weights."""
        if self._cell_totals is None:
            integer_type = object if self.row_counts.max() >= 2**31 else np.int64  # Python ints cannot overflow

            def count_pairs(sizes: Floats) -> Array:
                integer_sizes = sizes.astype(np.int64).astype(integer_type)
                return integer_sizes * (integer_sizes - 1) // 2

            self_pairs: Array | int = 0
        else:

            def count_pairs(sizes: Floats) -> Array:
                return sizes**2 / 2

            self_pairs = self.sum_by_group(self._cell_totals[1]) / 2

        same_cell = self.sum_by_group(count_pairs(self.counts))
        same_cluster = self.clusters.sum_by_group(count_pairs(self.clusters.sizes))
        same_class = self.classes.sum_by_group(count_pairs(self.classes.sizes))
        different_in_both = count_pairs(self.row_counts) - same_cluster - same_class + same_cell
        return [same_cell - self_pairs, same_cluster - same_cell, same_class - same_cell, different_in_both]

    def compute_entropy(self, margin: Clusters) -> Floats:
        """Return the entropy in nats of `margin`, which is `clusters` or `classes`, per group."""
        terms = compute_entropy_terms(margin.sizes, self.row_counts[margin.group_ids])
        return 0.0 + margin.sum_by_group(terms)  # adding 0.0 turns -0.0 into 0.0

    @cached_property
    def mutual_information(self) -> Floats:
        """The mutual information of the label and the truth in nats, per group."""
        group_sizes = self.row_counts[self.clusters.group_ids[self.cluster_ids]]
        margin_products = self.clusters.sizes[self.cluster_ids] * self.classes.sizes[self.class_ids]
        terms = self.counts / group_sizes * np.log(self.counts * group_sizes / margin_products)
        return np.maximum(self.sum_by_group(terms), 0)


@cache_statistic
def compute_contingency_table(dataset: Dataset) -> ContingencyTable:
    """Return the contingency table of the label of `dataset` against its truth."""
    return ContingencyTable(dataset.source)


def compute_entropy_terms(counts: Floats, totals: Floats) -> Floats:
    """Return -p ln p for each proportion p = `counts` / `totals`, and 0 where the count is 0."""
    proportions = np.divide(counts, totals, out=np.ones(counts.shape), where=counts > 0)
    return -proportions * np.log(proportions)
