"""`MixtureModel`: the fitted model of `method="mixture"`, and the conversion of rows to its input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from frameclust.clustering.fitted_model import ChunkLabeler, register_model_type
from frameclust.clustering.mixture_density import MixtureDensity, MixtureInput, normalize_log_densities
from frameclust.data.rows import Rows
from frameclust.data.segments import split_range
from frameclust.metrics.encoder import STATUS_SCORED, RowEncoder
from frameclust.metrics.fitted import FittedMetric, round_centers
from frameclust.reductions.dataset import Dataset
from frameclust.support import privacy
from frameclust.support.blas import limit_blas_threads
from frameclust.support.serialization import Content
from frameclust.support.typing import Bools, Floats, Ints

_BLOCK_ROW_COUNT = 4096  # the statistics of this many rows stay in the CPU cache
_MAX_STANDARDIZED_VALUE = 1e6  # a new row that is further out is clipped, so that its squares stay accurate


class AxisScaling(NamedTuple):
    """The encoded axes that a mixture uses, and their standardization."""

    feature_indices: Ints
    indices_in_feature: Ints
    offsets: Floats
    scales: Floats


def encode_numeric_axes(encoder: RowEncoder, rows: Rows, scaling: AxisScaling) -> Floats:
    """Return the standardized (axes, rows) values of the axes in `scaling`, with NaN for missing values."""
    if not len(scaling.offsets):
        return np.empty((0, rows.row_count))
    first_axes = np.array([axes.start for _, axes in rows.feature_slices])
    values = encoder.encode_coordinates(rows)[first_axes[scaling.feature_indices] + scaling.indices_in_feature]
    values /= encoder.rescale_factor
    values -= scaling.offsets[:, None]
    values /= scaling.scales[:, None]
    for feature_index in encoder.missing_feature_indices:  # the encoder has filled these
        is_missing = ~rows.features[feature_index].get_valid_mask()
        values[np.ix_(scaling.feature_indices == feature_index, is_missing)] = np.nan
    return values


@dataclass(frozen=True)
class MixtureEncoder:
    """The conversion of the rows of one dataset to `MixtureInput`."""

    encoder: RowEncoder
    scaling: AxisScaling
    fitted_codes: list[Ints]  # per nominal feature: the dataset's code of each fitted category

    def encode(self, rows: Rows) -> MixtureInput:
        """Convert `rows`. A category that was not fitted counts as missing."""
        values = encode_numeric_axes(self.encoder, rows, self.scaling)
        np.clip(values, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE, out=values)
        codes = np.empty((len(self.fitted_codes), rows.row_count), np.int64)
        category_count = 0
        for index, (column, fitted_codes) in enumerate(zip(rows.nominal_features, self.fitted_codes, strict=True)):
            code_table = np.full(len(column.categories) + 1, -1)
            code_table[fitted_codes] = category_count + np.arange(len(fitted_codes))
            codes[index] = code_table[column.values]
            category_count += len(fitted_codes)
        return MixtureInput(values, codes, category_count)

    def find_scored_mask(self, rows: Rows) -> Bools:
        """Return the mask of the `rows` that the metric does not exclude."""
        if not self.encoder.may_exclude_rows:
            return np.ones(rows.row_count, bool)
        return self.encoder.compute_row_status(rows) == STATUS_SCORED

    def assign_components(self, density: MixtureDensity, rows: Rows) -> Ints:
        """Return the most probable component of each of `rows`, or -1 if it is excluded."""
        blocks = self._map_log_densities(partial(np.argmax, axis=0), density, rows)
        return np.where(self.find_scored_mask(rows), np.concatenate(blocks), -1)

    def compute_probabilities(self, density: MixtureDensity, rows: Rows) -> Floats:
        """Return the (rows, components) posterior probabilities, with NaN for an excluded row."""
        blocks = self._map_log_densities(normalize_log_densities, density, rows)
        probabilities = np.hstack([block_probabilities for block_probabilities, _ in blocks])
        return np.where(self.find_scored_mask(rows), probabilities, np.nan).T

    def _map_log_densities[Result](
        self, function: Callable[[Floats], Result], density: MixtureDensity, rows: Rows
    ) -> list[Result]:
        """Return `function` of the (components, rows) log-densities of each block of `rows`."""

        def map_chunk(chunk: Rows) -> list[Result]:
            data = self.encode(chunk)
            blocks = split_range(data.row_count, _BLOCK_ROW_COUNT) or [slice(0, 0)]
            return [function(density.compute_log_densities(data.take(block))) for block in blocks]

        with limit_blas_threads():
            return [result for chunk_results in rows.map_chunks(map_chunk) for result in chunk_results]


@register_model_type
@dataclass(frozen=True, eq=False)
class MixtureModel:
    """A mixture density over the features of `metric`. A row's cluster is its most probable component."""

    type_tag: ClassVar[str] = "mixture"

    metric: FittedMetric
    missing_feature_indices: list[int]
    scaling: AxisScaling
    category_counts: list[int]  # of each nominal feature; the categories themselves are in `metric`
    density: MixtureDensity

    @property
    def cluster_count(self) -> int:
        return len(self.density.proportions)

    def build_predictor(self, dataset: Dataset) -> ChunkLabeler:
        return partial(self._build_encoder(dataset).assign_components, self.density)

    def build_probability_predictor(self, dataset: Dataset) -> Callable[[Rows], Floats]:
        return partial(self._build_encoder(dataset).compute_probabilities, self.density)

    def _build_encoder(self, dataset: Dataset) -> MixtureEncoder:
        """Return the encoder of `dataset`, in which the fitted categories have the first codes."""
        return MixtureEncoder(dataset.encoder, self.scaling, list(map(np.arange, self.category_counts)))

    def redact(self, private_cells: Bools) -> Self:
        """Return the model that a file stores. `private_cells` marks the (features, clusters) that are row values."""
        metric, shifts = round_centers(self.metric)
        scaling = self.scaling
        axes = zip(scaling.feature_indices, scaling.indices_in_feature, strict=True)
        offsets = scaling.offsets + [shifts[feature_index][index] for feature_index, index in axes]

        density = self.density
        is_private = private_cells[scaling.feature_indices].T
        rounded_means = privacy.round_small_centers(density.means.T, np.where(is_private.any(axis=1), 0, np.inf)).T
        means = np.where(is_private, rounded_means, density.means)
        return replace(
            self, metric=metric, scaling=scaling._replace(offsets=offsets), density=density._replace(means=means)
        )

    def serialize(self) -> Content:
        scaling = self.scaling
        density = self.density
        return {
            "missing_feature_indices": self.missing_feature_indices,
            "category_counts": self.category_counts,
            "axis_features": scaling.feature_indices,
            "axis_indices": scaling.indices_in_feature,
            "axis_offsets": scaling.offsets,
            "axis_scales": scaling.scales,
            "proportions": density.proportions,
            "means": density.means,
            "covariances": density.covariances,
            "category_probabilities": density.category_probabilities,
            "axis_exponents": density.axis_exponents,
            "category_exponents": density.category_exponents,
        }

    @classmethod
    def deserialize(cls, content: Content, metric: FittedMetric) -> Self:
        def read_floats(key: str) -> Floats:
            return np.asarray(content[key], float)

        scaling = AxisScaling(
            feature_indices=np.asarray(content["axis_features"], np.int64),
            indices_in_feature=np.asarray(content["axis_indices"], np.int64),
            offsets=read_floats("axis_offsets"),
            scales=read_floats("axis_scales"),
        )
        density = MixtureDensity(
            proportions=read_floats("proportions"),
            means=read_floats("means"),
            covariances=read_floats("covariances"),
            category_probabilities=read_floats("category_probabilities"),
            axis_exponents=read_floats("axis_exponents"),
            category_exponents=read_floats("category_exponents"),
        )
        return cls(metric, content["missing_feature_indices"], scaling, content["category_counts"], density)
