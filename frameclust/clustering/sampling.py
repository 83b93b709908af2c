"""A bounded sample in which row weights have become repeated rows."""

from dataclasses import replace

import numpy as np

from frameclust.data.rows import Rows
from frameclust.support.typing import Ints


def sample_unweighted_indices(rows: Rows, row_indices: Ints, max_count: int, seed: int) -> Ints:
    """Repeat each of `row_indices` by its row's weight, and return a uniform sample of at most `max_count` copies.

    Sampling weights are first scaled to their effective sample size, so that the copies overstate no evidence.
    """
    weights = rows.get_weights(row_indices)
    if rows.has_sampling_weights and weights.any():
        weights = weights * weights.sum() / (weights**2).sum()
    cumulative_weights = weights.cumsum()
    copy_count = round(weights.sum())
    if copy_count <= max_count:
        copy_indices = np.arange(copy_count)
    else:
        copy_indices = np.sort(np.random.default_rng(seed).choice(copy_count, max_count, replace=False))
    return row_indices[cumulative_weights[:-1].searchsorted(copy_indices + 0.5)]


def sample_unweighted_rows(rows: Rows, row_indices: Ints, max_count: int, seed: int) -> Rows:
    """Return the rows at `sample_unweighted_indices`, without their weights."""
    sample_indices = sample_unweighted_indices(rows, row_indices, max_count, seed)
    return replace(rows.take(sample_indices), weights=None, has_sampling_weights=False, has_local_categories=True)
