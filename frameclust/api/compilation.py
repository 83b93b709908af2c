"""Compile the kernels ahead of their first use, for `frameclust compile`."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from frameclust.api.registration import clust
from frameclust.clustering.registry import MethodName
from frameclust.engine.kernel_cache import require_cache_directory
from frameclust.support.errors import FrameclustWarning

_SMALL_ROW_COUNT = 180
_LARGE_ROW_COUNT = 3000  # large enough for k-d trees, and for the silhouette's threaded and sorting algorithms
_SAMPLED_ROW_COUNT = 1_000_001  # the default metric is then fitted on a sample
_MANY_CATEGORIES = 90  # Ward linkage searches rare categories separately
_CLUSTER_COUNT = 3
_EMBEDDING_SHAPE = 1100, 100  # large enough for the algorithms that multiply matrices, in several blocks
# numba compiles a distance kernel for each norm, with and without missing values. These metrics cover p = 2 and p = 1.
_METRICS = "minkowski_vdm", "gower"
_CLUSTERING_METHODS: tuple[MethodName, ...] = "kmeans", "kmedoids", "average"


def compile_kernels() -> str:
    """Fill numba's disk cache with the kernels of the common calls, and return its directory.

    The calls run on synthetic frames. Other kernels, such as those of a Minkowski distance with p other than 1 or 2,
    are compiled on first use.
    """
    cache_directory = require_cache_directory()
    with warnings.catch_warnings(action="ignore", category=FrameclustWarning):
        for run_call in _iter_common_calls():
            run_call()
    return cache_directory


def _iter_common_calls() -> Iterator[Callable[[], Any]]:
    """Yield calls without arguments that together use the common kernels."""
    for has_missing in False, True:
        small_frame = _make_mixed_frame(_SMALL_ROW_COUNT, has_missing)
        large_accessor = clust(_make_mixed_frame(_LARGE_ROW_COUNT, has_missing))
        yield from _iter_table_calls(small_frame)
        for metric in _METRICS:
            yield from _iter_distance_calls(small_frame, metric)
            yield partial(large_accessor.silhouette, "label", metric=metric)
            yield partial(large_accessor.neighbors, 5, metric=metric)
    yield from _iter_option_calls()
    yield from _iter_embedding_calls()
    yield clust(_make_mixed_frame(_SAMPLED_ROW_COUNT, has_missing=False)).fit


def _make_mixed_frame(row_count: int, has_missing: bool) -> pd.DataFrame:
    """Return a frame with a `label`, two numeric columns that depend on it, and a nominal column."""
    rng = np.random.default_rng(0)
    labels = np.arange(row_count) % _CLUSTER_COUNT
    x, y = rng.normal(4 * labels, size=(2, row_count))
    if has_missing:
        x[::10] = np.nan
    return pd.DataFrame({"label": labels, "x": x, "y": y, "color": rng.choice(["red", "green", "blue"], row_count)})


def _iter_table_calls(frame: pd.DataFrame) -> Iterator[Callable[[], Any]]:
    """Yield the calls on `frame` that are run under the default metric only."""
    accessor = clust(frame)
    yield partial(accessor.explain, "label")
    yield partial(accessor.audit, "label")
    yield partial(accessor.find_label_issues, "label")
    yield partial(accessor.evaluate, "label", truth="color")
    yield partial(accessor.dbcv, "label")
    yield partial(accessor.importance, "label")
    yield partial(accessor.sweep, exclude="label")
    yield partial(accessor.cluster, _CLUSTER_COUNT, "genie", exclude="label")
    yield partial(accessor.cluster, method="hdbscan", exclude="label")
    yield lambda: accessor.model(_CLUSTER_COUNT, exclude="label").predict(frame)
    yield partial(accessor.check, "label")
    yield lambda: accessor.check("label", accessor.baseline("label"))


def _iter_distance_calls(frame: pd.DataFrame, metric: str) -> Iterator[Callable[[], Any]]:
    """Yield the calls on `frame` whose kernels depend on `metric`."""
    accessor = clust(frame)
    for method in accessor.silhouette, accessor.summary, accessor.evaluate:
        yield partial(method, "label", metric=metric)
    yield partial(accessor.distances, metric=metric)
    yield partial(accessor.neighbors, 5, metric=metric)
    yield partial(accessor.outliers, metric=metric)
    for method_name in _CLUSTERING_METHODS:
        yield partial(accessor.cluster, _CLUSTER_COUNT, method_name, metric=metric)


def _iter_option_calls() -> Iterator[Callable[[], Any]]:
    """Yield the calls with row weights, groups or many categories, which pass other array types to the kernels."""
    frame = _make_mixed_frame(_SMALL_ROW_COUNT, has_missing=False)
    row_indices = np.arange(len(frame))
    accessor = clust(frame.assign(key=row_indices % 2 + 1))
    for method in accessor.summary, accessor.explain:
        yield partial(method, "label", row_weights="key")
        yield partial(method, "label", by="key")
    colors = pd.Categorical(row_indices % _MANY_CATEGORIES)
    yield partial(clust(frame.assign(color=colors)).cluster, _CLUSTER_COUNT, "ward")


def _iter_embedding_calls() -> Iterator[Callable[[], Any]]:
    """Yield the calls on wide frames, whose distances come from matrix products."""
    embeddings = np.random.default_rng(0).normal(size=_EMBEDDING_SHAPE)
    labels = np.arange(len(embeddings)) % _CLUSTER_COUNT
    for dtype in np.float32, np.float64:
        accessor = clust(pd.DataFrame(embeddings.astype(dtype)))
        yield partial(accessor.silhouette, labels, metric="cosine")
        yield partial(accessor.silhouette, labels, metric="euclidean")
        yield partial(accessor.summary, labels, metric="cosine")
        yield partial(accessor.dbcv, labels, metric="cosine")
        yield partial(accessor.neighbors, 5, metric="cosine")
        yield partial(accessor.outliers, metric="cosine")
        yield partial(accessor.cluster, method="hdbscan", metric="cosine")
