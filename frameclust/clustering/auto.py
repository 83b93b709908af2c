"""The automatic method: it chooses the clustering method and, without k, the number of clusters.

Cluster shapes can be estimated only on a few continuous axes. There, several methods compete on a sample, and every
other row gets the cluster of its nearest sampled row. Any other table gets k-means.
"""

from functools import cached_property

import numpy as np

from frameclust.clustering.density_valley import has_density_valley
from frameclust.clustering.euclidean import find_nearest_reference_rows, to_points
from frameclust.clustering.feature_weights import MAX_DISCRETE_VALUES, find_continuous_features
from frameclust.clustering.methods import ClusteringMethod, expand_labels, find_scored_rows
from frameclust.clustering.neighbor_graph import MIN_GRAPH_ROWS
from frameclust.clustering.registry import MethodDefinition, MethodSettings, RowLabeler, register_method
from frameclust.clustering.sampling import sample_unweighted_indices, sample_unweighted_rows
from frameclust.clustering.shape_selection import ShapeSelector
from frameclust.clustering.sweep import select_cluster_count
from frameclust.data.rows import Rows
from frameclust.engine.hierarchy.merge_tree import find_distinct_points
from frameclust.metrics.encoder import MetricSpec
from frameclust.metrics.mixed import MinkowskiVDM
from frameclust.reductions.association import ASSOCIATION_Z_THRESHOLD, compute_associations, discretize_column
from frameclust.reductions.dataset import Dataset
from frameclust.support.blas import limit_blas_threads
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Bools, Floats, Ints

_MAX_SAMPLE_ROWS = 2000
_MAX_COUNT_SELECTION_ROWS = 5000  # on which k-means is swept
_MAX_SHAPE_AXES = 4
_MAX_NOISE_WEIGHT = 0.1  # relative to the largest learned weight; a column below it is related to no other
_MIN_COMPLETE_PROPORTION = 0.8  # of the sampled rows
_MIN_ROWS_PER_CLUSTER = 8  # sampled rows; the neighbor graph cannot judge smaller clusters
# Columns whose standard deviations differ by a factor in this range may share a unit, so they are also tried unscaled.
_MIN_UNSCALED_STD_RATIO = 1.1
_MAX_UNSCALED_STD_RATIO = 10


class _ShapeSample:
    """The distinct complete rows at `row_indices` of the (axes, rows) `coordinates`, and their clusterings."""

    def __init__(self, coordinates: Floats, row_indices: Ints, seed: int) -> None:
        self.all_coordinates = coordinates
        self.seed = seed
        sample = coordinates[:, row_indices]
        is_complete = ~np.isnan(sample).any(axis=0)
        sample = sample[:, is_complete]
        distinct_indices, inverse_indices = find_distinct_points(to_points(sample))
        self.coordinates = sample[:, distinct_indices]
        self.weights = np.bincount(inverse_indices).astype(float)
        self.is_usable = (
            is_complete.mean() >= _MIN_COMPLETE_PROPORTION
            and len(distinct_indices) >= MIN_GRAPH_ROWS
            and all(len(np.unique(values)) > MAX_DISCRETE_VALUES for values in self.coordinates)
        )

    @cached_property
    def selector(self) -> ShapeSelector:
        return ShapeSelector(self.coordinates, self.weights, self.seed)

    @cached_property
    def nearest_sample_indices(self) -> Ints:
        """The nearest sampled row of every row."""
        return find_nearest_reference_rows(self.all_coordinates, self.coordinates)


class _AutoLabeler:
    """The `RowLabeler` of one group."""

    def __init__(self, dataset: Dataset, settings: MethodSettings) -> None:
        self.dataset = dataset
        self.seed = settings.seed
        self.has_learned_weights = isinstance(settings, ClusteringMethod) and settings.learns_weights
        self.kmeans = ClusteringMethod("kmeans", settings.seed, n_init=settings.n_init)
        self.row_indices = find_scored_rows(dataset)

    def __call__(self, k: int) -> Ints:
        if not k and not self._has_clusters():
            return expand_labels(np.zeros_like(self.row_indices), self.row_indices, self.dataset.rows.row_count)
        with limit_blas_threads():
            labels = self._find_shapes(k)
        if labels is None:
            return self._kmeans_labeler(k or self._select_kmeans_count())
        return expand_labels(labels[self.row_indices], self.row_indices, self.dataset.rows.row_count)

    def _has_clusters(self) -> bool:
        spec = self.dataset.metric_spec
        if not spec.metric.uses_columns:
            raise FrameclustError(
                "method='auto' needs feature columns to choose the number of clusters, and Precomputed distances have "
                "none. Pass k, or use method='hdbscan'."
            )
        return has_density_valley(self.dataset, {} if self.has_learned_weights else spec.weights, self.seed)

    def _find_shapes(self, k: int) -> Ints | None:
        """Return the label of every row among `k` clusters, or as many as it finds if `k` is 0; None if unsuitable."""
        samples = self._shape_samples
        if not samples or k == 1 or k * _MIN_ROWS_PER_CLUSTER > len(samples[0].weights):
            return None
        if not k:
            return samples[0].selector.find_clusters()[samples[0].nearest_sample_indices]
        candidates = [(candidate, sample) for sample in samples for candidate in sample.selector.iterate_candidates(k)]
        best_candidate, best_sample = min(candidates, key=lambda pair: pair[0].cost)
        return best_candidate.labels[best_sample.nearest_sample_indices]

    @cached_property
    def _shape_samples(self) -> list[_ShapeSample]:
        """A sample for each encoding in which to search for shapes, with the preferred one first."""
        sample_indices = sample_unweighted_indices(self.dataset.rows, self.row_indices, _MAX_SAMPLE_ROWS, self.seed)
        if len(sample_indices) < MIN_GRAPH_ROWS:
            return []
        if self.has_learned_weights:
            encodings = _encode_informative_features(self.dataset, sample_indices)
        else:
            encodings = _encode_in_metric(self.dataset)
        samples = (_ShapeSample(coordinates, sample_indices, self.seed) for coordinates in encodings)
        return [sample for sample in samples if sample.is_usable]

    @cached_property
    def _kmeans_labeler(self) -> RowLabeler:
        return self.kmeans.definition.build_labeler(self.dataset, self.kmeans)

    def _select_kmeans_count(self) -> int:
        sample = sample_unweighted_rows(self.dataset.rows, self.row_indices, _MAX_COUNT_SELECTION_ROWS, self.seed)
        return select_cluster_count(Dataset(sample, self.dataset.metric_spec), self.kmeans)


def _encode_in_metric(dataset: Dataset) -> list[Floats]:
    """Return the coordinates of the caller's metric if it is Euclidean on a few axes, and otherwise nothing."""
    space = dataset.space
    if space.p != 2 or space.custom_distance is not None or space.nominal_terms or space.term_count > _MAX_SHAPE_AXES:
        return []
    return [dataset.encoder.encode_in_chunks(dataset.rows).coordinates]


def _encode_informative_features(dataset: Dataset, sample_indices: Ints) -> list[Floats]:
    """Return scaled and perhaps unscaled coordinates if the informative features are a few numeric axes."""
    rows = dataset.rows
    sample = rows.take(sample_indices)
    is_kept = _find_informative_features(sample, dataset.encoder.feature_weights)
    features = [column for column, is_informative in zip(rows.features, is_kept, strict=True) if is_informative]
    axis_counts = [column.axis_count for column in features]
    if not features or 0 in axis_counts or sum(axis_counts) > _MAX_SHAPE_AXES:
        return []
    rows = rows.with_features(features)
    sample = rows.take(sample_indices)
    metric = dataset.metric_spec.metric
    assert isinstance(metric, MinkowskiVDM)
    scaling_metric = MinkowskiVDM(scale=metric.scale, ordinal=metric.ordinal, missing="skip")
    encodings = [Dataset(sample, MetricSpec(scaling_metric)).encoder.encode_coordinates(rows)]
    if sum(axis_counts) == len(features):
        with np.errstate(all="ignore"):
            stds = np.nanstd(sample.coordinates, axis=1)
        if _MIN_UNSCALED_STD_RATIO * stds.min() < stds.max() < _MAX_UNSCALED_STD_RATIO * stds.min():
            encodings.append(rows.coordinates / stds.max())
    return encodings


def _find_informative_features(sample: Rows, learned_weights: Floats) -> Bools:
    """Return the mask of the features of `sample`, without the discrete ones that are related to no other.

    Unrelated continuous features are dropped only if too many axes remain, since their weights can miss a shape.
    """
    axis_counts = np.array([column.axis_count for column in sample.features])
    is_discrete = ~find_continuous_features(sample)
    is_kept = ~is_discrete
    if axis_counts[is_kept].sum() > _MAX_SHAPE_AXES:
        is_kept &= learned_weights > _MAX_NOISE_WEIGHT * learned_weights.max()
    if not 0 < axis_counts[is_kept].sum() <= _MAX_SHAPE_AXES:
        return np.zeros_like(is_kept)

    codes = np.array([discretize_column(column) for column in sample.features])
    z_threshold = np.sqrt(ASSOCIATION_Z_THRESHOLD**2 + 2 * np.log(len(codes)))  # corrected for multiple comparisons
    for index in np.flatnonzero(is_discrete):
        z_scores = compute_associations(codes[[index]], None, codes).z_score[0]
        is_kept[index] = np.delete(z_scores, index).max() > z_threshold
    return is_kept


register_method(MethodDefinition(name="auto", build_labeler=_AutoLabeler, k_usage="optional", learns_weights=True))
