"""`CentroidModel` and `PrototypeModel`: the fitted models that assign each row to its nearest center."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from frameclust.clustering.center_clustering import CenterClustering, CenterFitter
from frameclust.clustering.coreset import WeightedPoints
from frameclust.clustering.fitted_model import (
    DEFAULT_TYPE_TAG,
    ChunkLabeler,
    ModelFit,
    register_model_type,
)
from frameclust.clustering.registry import MethodSettings, RowLabeler
from frameclust.data.rows import Rows
from frameclust.data.segments import bounds_to_slices, split_range
from frameclust.engine.center_distances import compute_center_distances
from frameclust.engine.center_types import CenterArrays
from frameclust.engine.centers import CenterSpace
from frameclust.engine.kernel_types import TILE_WIDTH
from frameclust.engine.space import compute_norm
from frameclust.metrics.encoder import RowEncoder
from frameclust.metrics.fitted import FittedMetric, export_fit, round_centers, translate_to_saved_encoding
from frameclust.reductions.dataset import Dataset
from frameclust.support import privacy
from frameclust.support.serialization import Content
from frameclust.support.typing import Bools, Floats, Ints

type CenterFitterFactory = Callable[[Dataset, MethodSettings], CenterFitter]

_BLOCK_DISTANCES = 1 << 17  # a block and its masks stay in the CPU cache


class ClusterDistances(NamedTuple):
    """The encoded distances from some rows to their own cluster and to the nearest other one; NaN if there is none."""

    own_distances: Floats
    other_codes: Ints  # -1 if there is no other cluster
    other_distances: Floats


@register_model_type
@dataclass(frozen=True, eq=False)
class CentroidModel:
    """Cluster centers, stored by feature so that they apply to a frame with other categories or missing values.

    Coordinates and *encoded distances* are those of `Space.minkowski_space` without `RowEncoder.rescale_factor`,
    which varies between frames.
    """

    type_tag: ClassVar[str] = DEFAULT_TYPE_TAG

    metric: FittedMetric
    # A (terms, centers) array per feature. Its terms are the feature's axes or, for a nominal, the proportions of its
    # fitted categories. A feature in `missing_feature_indices` has a last term for the missing value.
    centers: list[Floats]
    missing_feature_indices: list[int]
    center_codes: Ints  # the cluster of each center

    @property
    def cluster_count(self) -> int:
        return int(self.center_codes.max(initial=-1)) + 1

    @classmethod
    def from_centers(cls, dataset: Dataset, centers: CenterArrays, center_codes: Ints) -> Self:
        """Return the model of `centers`, which are in the encoding of `dataset`."""
        source = dataset.source
        encoder = dataset.encoder
        metric = export_fit(source, encoder, include_all_categories=True)
        category_slices = bounds_to_slices(CenterSpace(dataset.space).nominal_categories.column_bounds)
        nominal_features = zip(category_slices, source.value_counts, strict=True)
        feature_terms = []
        for feature_index, column in enumerate(source.features):
            if column.axis_count:
                axes = _find_feature_axes(encoder, feature_index)
                feature_terms.append(centers.points.coordinates[axes] / encoder.rescale_factor)
                continue
            category_slice, row_counts = next(nominal_features)
            is_fitted_term = row_counts > 0
            if feature_index in encoder.missing_feature_indices:
                is_fitted_term = np.append(is_fitted_term, True)
            proportions = centers.category_proportions.T[category_slice]
            feature_terms.append(proportions[is_fitted_term])
        return cls(metric, feature_terms, encoder.missing_feature_indices, center_codes)

    def build_predictor(self, dataset: Dataset) -> ChunkLabeler:
        return partial(self._assign_codes, self._restore_clustering(dataset), dataset.encoder)

    def _assign_codes(self, clustering: CenterClustering, encoder: RowEncoder, rows: Rows) -> Ints:
        return np.append(self.center_codes, -1)[clustering.assign_labels(encoder, rows)]

    def build_distance_function(self, dataset: Dataset) -> Callable[[Rows, Ints], ClusterDistances]:
        """Return a function from a chunk of `dataset` and its cluster codes to the distances to the nearest centers."""
        return partial(compute_cluster_distances, self._restore_clustering(dataset), self.center_codes, dataset.encoder)

    def _restore_clustering(self, dataset: Dataset) -> CenterClustering:
        """Return the centers in the encoding of `dataset`.

        The terms of unseen categories, tags and missing values follow the fitted ones, and are 0 in every center.
        """
        encoder = dataset.encoder
        space = CenterSpace(dataset.space)
        category_bounds = space.nominal_categories.column_bounds
        category_slices = iter(bounds_to_slices(category_bounds))
        coordinates = np.zeros((len(encoder.axis_weights), len(self.center_codes)))
        proportions = np.zeros((category_bounds[-1], len(self.center_codes)))
        for feature_index, (column, fitted_terms) in enumerate(zip(dataset.source.features, self.centers, strict=True)):
            if column.axis_count:
                destination = coordinates
                term_indices = _find_feature_axes(encoder, feature_index)
            else:
                destination = proportions
                category_slice = next(category_slices)
                term_indices = np.arange(category_slice.start, category_slice.stop)
            if feature_index in self.missing_feature_indices:  # the missing-value term is last in both encodings
                fitted_indices = np.append(term_indices[: len(fitted_terms) - 1], term_indices[-1:])
            else:
                fitted_indices = term_indices[: len(fitted_terms)]
            destination[fitted_indices] = fitted_terms
        centers = space.restore_centers(coordinates * encoder.rescale_factor, proportions.T)
        if np.isnan(coordinates).any() or np.isnan(centers.codebook.entries).any():
            # A medoid can have a missing value, which must be skipped even if `dataset` has none.
            space = CenterSpace(replace(dataset.space, has_missing=True))
        return CenterClustering(space, centers, cached_assignments=[])

    def compute_shifts(self, other: CentroidModel) -> Floats:
        """Return for each cluster the largest encoded distance from one of its centers to that center in `other`."""
        differences = np.nan_to_num(np.vstack(self.centers) - np.vstack(other.centers))
        shifts = np.zeros(self.cluster_count + 1)  # the last entry is for noise
        np.maximum.at(shifts, self.center_codes, compute_norm(differences, self.metric.metric.p))
        return shifts[:-1]

    def redact(self, private_cells: Bools) -> Self:
        metric, _ = round_centers(self.metric)
        terms = np.vstack(translate_to_saved_encoding(self.metric, self.centers))
        term_counts = np.array(list(map(len, self.centers)))
        is_axis = np.repeat([feature.width > 0 for feature in metric.features], term_counts)
        is_private = private_cells[:, self.center_codes].repeat(term_counts, axis=0)
        terms[is_axis] = round_private_coordinates(terms[is_axis], is_private[is_axis])
        return replace(self, metric=metric, centers=np.split(terms, term_counts.cumsum()[:-1]))

    def serialize(self) -> Content:
        return {"centres": self.centers, "with_gaps": self.missing_feature_indices, "numbers": self.center_codes}

    @classmethod
    def deserialize(cls, content: Content, metric: FittedMetric) -> Self:
        center_codes = np.asarray(content["numbers"])
        # JSON does not keep the shape of an empty array.
        centers = [np.asarray(terms, float).reshape(-1, len(center_codes)) for terms in content["centres"]]
        return cls(metric, centers, content["with_gaps"], center_codes)


@register_model_type
@dataclass(frozen=True, eq=False)
class PrototypeModel(CentroidModel):
    """Several centers for each cluster, which together can describe any shape. The code -1 marks a center of noise."""

    type_tag: ClassVar[str] = "prototypes"

    # Per center: the encoded distance beyond which a row is noise. None if the method labels no row as noise.
    radii: Floats | None = None

    def _assign_codes(self, clustering: CenterClustering, encoder: RowEncoder, rows: Rows) -> Ints:
        center_indices, distances = clustering.measure_rows(encoder, rows)
        if self.radii is not None:
            center_indices = np.where(distances > self.radii[center_indices], -1, center_indices)
        return np.append(self.center_codes, -1)[center_indices]

    def redact(self, private_cells: Bools) -> Self:
        """Ignore `private_cells`: the prototypes that could reveal a row were rounded when they were fitted."""
        return super().redact(np.zeros((len(private_cells), self.cluster_count + 1), bool))

    def serialize(self) -> Content:
        return super().serialize() | {"radii": self.radii}

    @classmethod
    def deserialize(cls, content: Content, metric: FittedMetric) -> Self:
        radii = None if content["radii"] is None else np.asarray(content["radii"], float)
        return replace(super().deserialize(content, metric), radii=radii)


def round_private_coordinates(coordinates: Floats, is_private: Bools) -> Floats:
    """Return the (axes, centers) `coordinates`, with the entries in `is_private` rounded to a coarse grid."""
    rounded = privacy.round_small_centers(coordinates, np.where(is_private.any(axis=0), 0, np.inf))
    return np.where(is_private, rounded, coordinates)


def compute_cluster_distances(
    clustering: CenterClustering, center_codes: Ints, encoder: RowEncoder, rows: Rows, codes: Ints
) -> ClusterDistances:
    """Measure `rows`, whose clusters are `codes`, against the centers of `clustering`, which have `center_codes`."""
    points, _, positions = WeightedPoints.from_rows(encoder, rows)
    own_distances, other_distances = np.full((2, rows.row_count), np.inf)
    other_codes = np.full(rows.row_count, -1)
    block_row_count = max(TILE_WIDTH, _BLOCK_DISTANCES // len(center_codes))
    for block in split_range(points.row_count, block_row_count):
        row_indices = positions[block] - rows.first_row
        distances = compute_center_distances(clustering.space.space, clustering.centers, points.take(block))
        distances[np.isnan(distances)] = np.inf
        distances[center_codes < 0] = np.inf
        is_own_center = center_codes[:, None] == codes[row_indices]
        own_distances[row_indices] = np.where(is_own_center, distances, np.inf).min(axis=0)
        distances[is_own_center] = np.inf
        other_distances[row_indices] = distances.min(axis=0)
        other_codes[row_indices] = center_codes[distances.argmin(axis=0)]
    other_codes[other_distances == np.inf] = -1
    own_distances[own_distances == np.inf] = np.nan
    other_distances[other_codes < 0] = np.nan
    rescale_factor = encoder.rescale_factor
    return ClusterDistances(own_distances / rescale_factor, other_codes, other_distances / rescale_factor)


def _find_feature_axes(encoder: RowEncoder, feature_index: int) -> Ints:
    return np.flatnonzero(np.equal(encoder.term_feature_indices, feature_index))


def build_center_labeler(build_fitter: CenterFitterFactory, dataset: Dataset, settings: MethodSettings) -> RowLabeler:
    """Implement `MethodDefinition.build_labeler` for a method whose centers come from `build_fitter`."""
    fit_clusters = build_fitter(dataset, settings)
    return lambda k: fit_clusters(k).assign_labels(dataset.encoder, dataset.rows)


def fit_centroid_model(
    build_fitter: CenterFitterFactory, dataset: Dataset, settings: MethodSettings, k: int
) -> ModelFit:
    """Implement `MethodDefinition.fit_model` for a method whose centers come from `build_fitter`."""
    clustering = build_fitter(dataset, settings)(k)
    has_medoids = clustering.medoid_positions is not None
    return ModelFit(
        model=CentroidModel.from_centers(dataset, clustering.centers, np.arange(k)),
        assign_labels=partial(clustering.assign_labels, dataset.encoder),
        assign_medoid_labels=clustering.assign_medoid_labels if has_medoids else None,
        measure_rows=partial(clustering.measure_rows, dataset.encoder),
    )
