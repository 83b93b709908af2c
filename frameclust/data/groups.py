"""`Groups`: the keys of `by=` or of a pandas or polars groupby, encoded as one group id per row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.scalars import to_hashable
from frameclust.data.segments import argsort_codes, compact_keys, count_codes, sizes_to_bounds, split_range
from frameclust.data.table import NamedColumns
from frameclust.support import pool
from frameclust.support.typing import Ints

_MIN_SORT_CHUNK_ROWS = 1 << 17
_MIN_SORT_CHUNK_ROWS_PER_GROUP = 8  # each chunk has a count for every group


@dataclass
class Groups:
    """The group id of each row, and the key values of each group."""

    ids: Ints  # -1 for a row that a groupby drops
    keys: list[Column]  # coded columns with one value per group
    group_count: int

    @classmethod
    def from_keys(cls, keys: list[Column]) -> Groups:
        """Group rows by the coded columns `keys`, in key order. A null key forms a group, which sorts last."""
        ids: Ints = np.zeros(1, np.int64)
        group_codes: list[Ints] = []  # for each key column so far, the code of each group
        for key in keys:
            null_code = len(key.categories)
            radix = null_code + 1
            has_nulls = key.values.min(initial=0) < 0
            row_codes = key.values % radix if has_nulls else key.values  # maps -1 to `null_code`
            if group_codes:
                combined_codes = ids.astype(np.int64) * radix + row_codes
                ids, used_codes = compact_keys(combined_codes, radix * len(group_codes[0]))
            else:
                ids, used_codes = compact_keys(row_codes, radix)
            parent_groups, key_codes = np.divmod(used_codes, radix)
            group_codes = [codes[parent_groups] for codes in group_codes]
            group_codes.append(np.where(key_codes == null_code, -1, key_codes))
        group_keys = [key.with_values(codes) for key, codes in zip(keys, group_codes, strict=True)]
        return cls(ids, group_keys, len(group_codes[0]))

    def select_groups(self, group_ids: Ints) -> Groups:
        """Keep only the groups `group_ids`, renumbered in that order. The rows of other groups get the id -1."""
        new_ids = np.full(self.group_count + 1, -1)
        new_ids[group_ids] = np.arange(len(group_ids))
        return Groups(new_ids[self.ids], [key.take(group_ids) for key in self.keys], len(group_ids))

    def compute_sort_order(self) -> tuple[Ints | None, Ints]:
        """Return the row indices that sort the rows by group, and the bounds of the groups in that order.

        Rows with the id -1 are omitted. The indices are None if the rows are sorted already and none is omitted.
        """
        starts_in_group = self.ids[:1].min(initial=0) >= 0
        if starts_in_group and (self.ids[1:] >= self.ids[:-1]).all():
            return None, self.ids.searchsorted(np.arange(self.group_count + 1, dtype=self.ids.dtype))
        return _sort_in_chunks(self.ids, self.group_count)

    def get_key_columns(self, group_ids: Ints) -> NamedColumns:
        """Return the key columns for result rows with these `group_ids`. The id -1 gives null keys."""
        return [(key.name, key.with_values(np.append(key.values, -1)[group_ids])) for key in self.keys]

    def get_key_values(self) -> list[Any]:
        """Return each group's key as a hashable value, or a tuple for several key columns; [] without key columns."""
        values_by_column = [list(map(to_hashable, key.get_category_values(key.values))) for key in self.keys]
        if len(values_by_column) == 1:
            return values_by_column[0]
        return list(zip(*values_by_column, strict=True))


def _sort_in_chunks(group_ids: Ints, group_count: int) -> tuple[Ints, Ints]:
    """Return `argsort_codes(group_ids)` and the bounds of the groups, by a counting sort on the thread pool."""
    chunks = split_range(len(group_ids), max(_MIN_SORT_CHUNK_ROWS, _MIN_SORT_CHUNK_ROWS_PER_GROUP * group_count))
    sizes = np.array(list(pool.map_tasks(lambda chunk: count_codes(group_ids[chunk], group_count), chunks)))
    group_bounds = sizes_to_bounds(sizes.sum(axis=0))
    if len(chunks) == 1:
        return argsort_codes(group_ids, group_count), group_bounds
    # By (chunk, group): the index of its last row in the result, minus that index in the sorted chunk.
    offsets = group_bounds[:-1] + sizes.cumsum(axis=0) - sizes.cumsum(axis=1)
    order = np.empty(group_bounds[-1], np.int64)

    def scatter_chunk(chunk_index: int) -> None:
        chunk = chunks[chunk_index]
        chunk_order = argsort_codes(group_ids[chunk], group_count)
        output_indices = np.arange(len(chunk_order)) + offsets[chunk_index].repeat(sizes[chunk_index])
        order[output_indices] = chunk_order + chunk.start

    pool.run_tasks(scatter_chunk, range(len(chunks)))
    return order, group_bounds
