"""The Genie method: clusters of any shape and of similar sizes, from the minimum spanning tree."""

from frameclust.clustering.hierarchy import Hierarchy, build_hierarchy
from frameclust.clustering.methods import expand_labels, find_scored_rows
from frameclust.clustering.registry import MethodDefinition, MethodSettings, RowLabeler, register_method
from frameclust.engine.hierarchy.genie import compute_genie_linkage
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats

_MAX_GINI = 0.3  # the threshold that the method's authors recommend


def apply_genie_correction(single_linkage: Hierarchy, weights: Floats, max_gini: float) -> Hierarchy:
    """Return the Genie hierarchy of the rows of `single_linkage`, which have these `weights`."""
    return single_linkage._replace(merges=compute_genie_linkage(single_linkage.merges, weights, max_gini))


def _build_labeler(dataset: Dataset, _settings: MethodSettings) -> RowLabeler:
    single_linkage = build_hierarchy(dataset, "single", find_scored_rows(dataset))
    row_indices = single_linkage.row_indices
    hierarchy = apply_genie_correction(single_linkage, dataset.rows.get_weights(row_indices), _MAX_GINI)
    return lambda k: expand_labels(hierarchy.cut(k), row_indices, dataset.rows.row_count)


register_method(MethodDefinition(name="genie", build_labeler=_build_labeler))
