"""Random samples of a source's rows. A row's draw depends on its position, not on its chunk or partition."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from frameclust.data.hash_random import draw_uniform
from frameclust.data.rows import Rows
from frameclust.data.source import Source, make_list_reduction
from frameclust.metrics.fit_sample import draw_fit_sample
from frameclust.reductions.clusters import compute_group_weights
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats


def apply_to_sample(
    source: Source,
    get_expected_copies: Callable[[Rows], Floats | float],
    function: Callable[[Rows], Any],
    seed: int = 0,
) -> Any:
    """Call `function` on a sample of `source`, in the process that gathers the sample.

    `get_expected_copies` gives the mean number of times that each row of a chunk is drawn. That mean is rounded up or
    down at random, and the sample holds each drawn row that many times, with its original weight.
    """

    def sample_chunk(rows: Rows) -> Rows:
        copy_counts = get_expected_copies(rows) + draw_uniform(rows.positions, seed)
        drawn_indices = np.arange(rows.row_count).repeat(copy_counts.astype(np.int64))
        return rows.take(drawn_indices)

    return source.finalize(make_list_reduction(sample_chunk), lambda chunks: function(Rows.concatenate(chunks)))


def sample_rows_by_weight(dataset: Dataset, sample_size: int, seed: int) -> Rows:
    """Return about `sample_size` rows, drawn in proportion to their weights, or all rows if there are no more."""
    source = dataset.source
    if not source.roles and dataset.metric_spec.parameters is None:
        source = draw_fit_sample(source, dataset.metric_spec.metric) or source  # the fit draws it anyway
    if source.row_count <= sample_size:
        if source is dataset.source and isinstance(source, Rows):
            return source
        all_rows = apply_to_sample(source, lambda _: 1.0, lambda rows: rows)
        return replace(all_rows, has_local_categories=True)
    is_weighted = source.template.weights is not None
    total_weight = compute_group_weights(dataset)[0] if is_weighted else source.row_count
    rate = sample_size / total_weight

    def get_expected_copies(rows: Rows) -> Floats | float:
        return rate if rows.weights is None else rate * rows.weights

    def drop_weights(sample: Rows) -> Rows:
        # The copy counts reflect the weights.
        return replace(sample, weights=None, has_sampling_weights=False, has_local_categories=True)

    return apply_to_sample(source, get_expected_copies, drop_weights, seed)
