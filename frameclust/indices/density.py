"""DBCV, the density-based validity index, which supports clusters of any shape."""

from dataclasses import replace
from functools import partial

import numpy as np

from frameclust.indices.registry import INDICES, Index, register_index
from frameclust.reductions.clusters import compute_group_weights
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.dbcv import compute_cluster_densities
from frameclust.support.errors import FrameclustError, require_integer


@register_index("internal", "max", -1, 1)
def compute_dbcv(dataset: Dataset, dimensions: int | None = None) -> float:
    """Return the size-weighted mean over clusters of (separation - sparseness) / max(separation, sparseness).

    Both terms are squared distances. `dimensions` is the exponent of the density estimate; by default it is the number
    of numeric axes and nominal features.
    """
    if dimensions is None:
        if not dataset.metric_spec.metric.uses_columns:
            raise FrameclustError(
                "dbcv needs the number of columns from which the distances were computed, which is unknown for "
                "Precomputed. Call dbcv(label, dimensions=...)."
            )
        dimensions = len(dataset.source.axis_features) + len(dataset.source.nominal_features)
    sizes, sparseness, separation = compute_cluster_densities(dataset, dimensions)
    ratio = np.minimum(separation, sparseness) / np.maximum(separation, sparseness)
    validity = np.where(separation == sparseness, 0, np.sign(separation - sparseness) * (1 - ratio**2))
    total_weight = compute_group_weights(dataset)[0]
    return float((sizes * validity).sum() / total_weight)


def build_dbcv_index(dimensions: int | None) -> Index:
    """Return the DBCV index with the `dimensions` argument of `compute_dbcv` bound."""
    if dimensions is not None:
        dimensions = require_integer("dimensions", dimensions, 1)
    return replace(INDICES["dbcv"], formula=partial(compute_dbcv, dimensions=dimensions))
