"""Agglomerative clustering: build a hierarchy over a group's rows, and cut it."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from frameclust.clustering.center_clustering import make_too_few_rows_error
from frameclust.clustering.methods import expand_labels, find_scored_rows
from frameclust.clustering.registry import MethodDefinition, MethodSettings, RowLabeler, register_method
from frameclust.data.segments import compact_keys, count_codes
from frameclust.engine import distance_matrix
from frameclust.engine.hierarchy import matrix_linkage
from frameclust.engine.hierarchy.merge_tree import MergeTree, find_distinct_points, run_union_find
from frameclust.engine.hierarchy.spanning_tree import build_spanning_tree
from frameclust.engine.hierarchy.ward import compute_ward_linkage
from frameclust.engine.kernel_types import Points
from frameclust.engine.space import Space
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError
from frameclust.support.memory import require_memory
from frameclust.support.typing import Floats, Ints


class Hierarchy(NamedTuple):
    """The merges of some rows of a dataset."""

    row_indices: Ints
    merges: MergeTree  # its rows are indices into `row_indices`
    distance_factor: float  # converts its heights to the metric's units

    def to_linkage_matrix(self) -> Floats:
        """Return SciPy's linkage matrix, with heights in the metric's units."""
        heights = self.merges.heights * self.distance_factor
        return self.merges._replace(heights=heights).to_linkage_matrix()

    def cut(self, k: int, threshold: float | None = None) -> Ints:
        """Return each row's cluster code, for `k` clusters or, if given, after the merges up to height `threshold`."""
        row_count = len(self.row_indices)
        left_rows, right_rows, heights = self.merges
        if threshold is None:
            distinct_row_count = min(row_count, 1 + int(np.count_nonzero(heights)))
            if k > distinct_row_count:
                raise make_too_few_rows_error(k, distinct_row_count)
            merge_count = row_count - k
        else:
            # Centroid linkage has inversions: a merge can be lower than an earlier one that it depends on.
            monotonic_heights = np.maximum.accumulate(heights) * self.distance_factor
            merge_count = int(np.count_nonzero(monotonic_heights <= threshold))
        _, roots = run_union_find(left_rows[:merge_count], right_rows[:merge_count], row_count)
        cluster_codes, _ = compact_keys(roots, 2 * row_count)
        return cluster_codes


def build_hierarchy(dataset: Dataset, method: str, row_indices: Ints) -> Hierarchy:
    """Return the hierarchy, under the linkage `method`, of the rows at `row_indices` whose weight is not 0."""
    linkage = _LINKAGES[method]
    space = dataset.space
    row_indices = row_indices[dataset.rows.get_weights(row_indices) > 0]
    points = dataset.encoder.encode_in_chunks(dataset.rows, row_indices)
    has_missing = space.has_missing and bool(np.isnan(points.coordinates).any() or (points.codes < 0).any())
    if linkage.requires_euclidean:
        _require_euclidean(space, method, has_missing)
    if len(row_indices) < 2:
        return Hierarchy(row_indices, MergeTree.concatenate([]), 1.0)

    # Duplicate rows are merged first, at height 0, unless the metric can give them a nonzero distance.
    all_indices: Ints = np.arange(len(row_indices))
    distinct_indices = inverse_indices = all_indices
    if space.custom_distance is None and not (has_missing and space.missing_rule.is_additive):
        distinct_indices, inverse_indices = find_distinct_points(points)
    first_occurrences = distinct_indices[inverse_indices]
    duplicates = np.flatnonzero(first_occurrences != all_indices)
    merge_trees = [MergeTree(first_occurrences[duplicates], duplicates, np.zeros(len(duplicates)))]

    if len(distinct_indices) > 1:
        points = points.take(distinct_indices)
        weights = count_codes(inverse_indices, len(distinct_indices), dataset.rows.get_weights(row_indices))
        left_rows, right_rows, heights = linkage.compute_merges(space, points, weights)
        merge_trees.append(MergeTree(distinct_indices[left_rows], distinct_indices[right_rows], heights))
    return Hierarchy(row_indices, MergeTree.concatenate(merge_trees), float(space.distance_scale[0]))


def _require_euclidean(space: Space, method: str, has_missing: bool) -> None:
    """Raise an error that names the linkage `method`, unless the distances between the rows are Euclidean."""
    if space.p == 2 and space.takes_root and space.is_compiled and not has_missing:
        return
    cause = "this metric is not Euclidean"
    remedy = "Use method='average', or the default metric."
    if has_missing and space.p == 2:
        cause += " on rows with missing values"
        remedy += " In place of metric=model, pass weights=model.weights."
    raise FrameclustError(f"{method!r} linkage needs a Euclidean distance, but {cause}. {remedy}")


def make_undefined_distance_error() -> FrameclustError:
    """Return the error for undefined distances, in a method that needs them."""
    return FrameclustError(
        "Some pairs of rows have no distance, as when they share no column, and this method needs them. "
        "Drop the rows with the most missing values, or use the default metric."
    )


def require_defined_distances(space: Space, distances: Floats) -> Floats:
    """Return `distances`, or raise an error if any is NaN."""
    may_be_undefined = space.has_missing or space.custom_distance is not None
    if may_be_undefined and np.isnan(distances.min(initial=0)):
        raise make_undefined_distance_error()
    return distances


def _compute_single_linkage(space: Space, points: Points, _weights: Floats) -> MergeTree:
    """Return the edges of the minimum spanning tree, which needs no distance matrix and depends on no weight."""
    merges, _ = build_spanning_tree(space, points, np.ones(points.row_count))
    if merges.heights[-1] == np.inf:
        raise make_undefined_distance_error()
    return merges


def _compute_matrix_linkage(method: str, space: Space, points: Points, weights: Floats) -> MergeTree:
    """Return the merges of the linkage `method`, from the condensed distance matrix of `points`."""
    require_memory(
        4.0 * points.row_count**2,
        f"{method.capitalize()} linkage on {points.row_count:,} distinct rows",
        "method='kmeans', 'ward' and 'hdbscan' need no matrix; or cluster a sample.",
    )
    distances = distance_matrix.compute_condensed_distances(space, points, distance_scale=1.0)
    require_defined_distances(space, distances)
    return matrix_linkage.compute_matrix_linkage(distances, weights, method)


class _Linkage(NamedTuple):
    """The algorithm of one linkage, on distinct points and their weights."""

    compute_merges: Callable[[Space, Points, Floats], MergeTree]
    requires_euclidean: bool = False


_LINKAGES = {
    "single": _Linkage(_compute_single_linkage),
    "complete": _Linkage(partial(_compute_matrix_linkage, "complete")),
    "average": _Linkage(partial(_compute_matrix_linkage, "average")),
    "centroid": _Linkage(partial(_compute_matrix_linkage, "centroid"), requires_euclidean=True),
    "ward": _Linkage(compute_ward_linkage, requires_euclidean=True),
}
LINKAGE_METHODS = tuple(_LINKAGES)


def _build_labeler(dataset: Dataset, settings: MethodSettings) -> RowLabeler:
    hierarchy = build_hierarchy(dataset, settings.name, find_scored_rows(dataset))

    def compute_labels(k: int) -> Ints:
        cluster_codes = hierarchy.cut(k, settings.threshold)
        return expand_labels(cluster_codes, hierarchy.row_indices, dataset.rows.row_count)

    return compute_labels


def _validate_threshold(threshold: Any) -> None:
    if not (isinstance(threshold, Real) and float(threshold) >= 0):
        raise FrameclustError(f"threshold must be a non-negative distance; got {threshold!r}.")


for _name in LINKAGE_METHODS:
    register_method(
        MethodDefinition(name=_name, build_labeler=_build_labeler, settings={"threshold": _validate_threshold})
    )
