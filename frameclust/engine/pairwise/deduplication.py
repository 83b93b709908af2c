"""Merging the equal rows of a cluster into one weighted row, so that the cost depends on the distinct rows."""

import numpy as np

from frameclust.data.segments import count_codes
from frameclust.engine.pairwise.statistics import RowBlock
from frameclust.engine.space import Space
from frameclust.support.typing import Array, Floats, Ints

_MAX_DISTINCT_PROPORTION = 0.9  # at this proportion of distinct rows, deduplication saves a fifth of the pairs
_MIN_SAMPLING_ROWS = 100_000  # sorting fewer values takes only a millisecond
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compress_rows(space: Space, block: RowBlock) -> tuple[RowBlock, Ints | slice]:
    """Return `block` deduplicated and reordered for the kernels, and the index of each original row in the result."""
    block, inverse = _deduplicate_rows(block)
    _, entry_widths, is_table = space.codebook.layout.T
    profile_widths = np.where(is_table, 0, entry_widths)
    if space.p == 1 or not profile_widths.any():
        return block, inverse
    # The kernels compute a profile term once for consecutive rows with the same code, so sort by the widest profile.
    order = np.lexsort((block.points.codes[profile_widths.argmax()], block.cluster_ids))
    sorted_block = RowBlock(block.points.take(order), block.cluster_ids, block.weights[order], block.coverage)
    return sorted_block, order.argsort()[inverse]


def _deduplicate_rows(block: RowBlock) -> tuple[RowBlock, Ints | slice]:
    """Return the distinct rows of each cluster and the inverse index, or `block` itself if it has few duplicates."""
    coordinates, codes = block.points
    unchanged = block, slice(None)
    if len(coordinates) and _is_mostly_distinct(coordinates[0]):
        return unchanged
    columns = [*coordinates.view(np.uint64), *codes.view(np.uint32)]
    distinct_hashes, inverse = np.unique(_hash_rows(columns, block.cluster_ids), return_inverse=True)
    if len(distinct_hashes) > _MAX_DISTINCT_PROPORTION * block.points.row_count:
        return unchanged
    representatives = np.empty(len(distinct_hashes), np.int64)
    representatives[inverse] = np.arange(len(inverse))
    has_collision = not all(np.array_equal(column[representatives][inverse], column) for column in columns)
    if has_collision:
        return unchanged
    weights = count_codes(inverse, len(representatives), block.weights)
    return RowBlock(
        block.points.take(representatives), block.cluster_ids[representatives], weights, block.coverage
    ), inverse


def _is_mostly_distinct(values: Floats) -> bool:
    """Return whether more than `_MAX_DISTINCT_PROPORTION` of `values` are distinct, estimated from a sample if many."""
    if len(values) >= _MIN_SAMPLING_ROWS:
        # Sampling by the low bits selects either all copies of a value or none.
        values = values[values.view(np.uint64) & 15 == 0]
    return len(np.unique(values)) > _MAX_DISTINCT_PROPORTION * len(values)


def _hash_rows(columns: list[Array], cluster_ids: Ints) -> Array:
    """Return a 64-bit hash of each row of the unsigned `columns`, with the ascending `cluster_ids` in the high bits."""
    hashes = np.zeros(len(cluster_ids), np.uint64)
    for column in columns:
        hashes = (hashes ^ column) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    cluster_bits = int(cluster_ids[-1] + 1).bit_length()
    return cluster_ids.astype(np.uint64) << np.uint64(64 - cluster_bits) | hashes >> np.uint64(cluster_bits)
