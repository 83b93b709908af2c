"""The mixture method: choose the form of the mixture, and fit it on a sample by EM, starting from k-means."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from frameclust.clustering.center_clustering import make_too_few_rows_error
from frameclust.clustering.coreset import EncodedRows
from frameclust.clustering.feature_weights import MAX_DISCRETE_VALUES
from frameclust.clustering.fitted_model import ModelFit
from frameclust.clustering.kmeans import KMeans
from frameclust.clustering.mixture_density import MixtureDensity
from frameclust.clustering.mixture_em import MixtureEstimator
from frameclust.clustering.mixture_model import AxisScaling, MixtureEncoder, MixtureModel, encode_numeric_axes
from frameclust.clustering.registry import MethodDefinition, MethodSettings, RowLabeler, register_method
from frameclust.data.rows import Rows
from frameclust.data.segments import sizes_to_bounds
from frameclust.metrics.encoder import RowEncoder
from frameclust.metrics.fitted import export_fit
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.row_sampling import sample_rows_by_weight
from frameclust.support.blas import limit_blas_threads
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats, Ints

_MAX_SAMPLE_ROWS = 32_768  # the mean log-likelihood is then within 0.01 of its maximum, up to 600 parameters
_MAX_SAMPLE_VALUES = 1 << 22  # rows times axes
_MIN_START_ROWS = 4096
_MIN_START_ROWS_PER_COMPONENT = 64
# Full covariances need few axes, enough rows, and informative columns that are continuous and mostly complete.
_MAX_FULL_AXES = 20
_MIN_FULL_ROWS_PER_AXIS = 4  # in each component
_MAX_FULL_NOMINAL_WEIGHT = 0.1  # as a proportion of all feature weights
_MIN_FULL_COMPLETE_PROPORTION = 0.8
_MAX_CONTINUOUS_MODE_PROPORTION = 0.25  # of the values that equal the most frequent one


class _MixtureFitter:
    """The sample of one group, which is encoded once for any k."""

    def __init__(self, dataset: Dataset, settings: MethodSettings) -> None:
        if dataset.space.custom_distance is not None or dataset.space.is_angular:
            raise FrameclustError(
                "method='mixture' models the columns themselves, and this metric has no coordinates for them. "
                "Use the default metric, or method='kmedoids'."
            )
        source = dataset.source
        self.dataset = dataset
        self.settings = settings
        sample_size = np.clip(_MAX_SAMPLE_VALUES // dataset.space.term_count, _MIN_START_ROWS, _MAX_SAMPLE_ROWS)
        sample = sample_rows_by_weight(dataset, int(sample_size), settings.seed)
        fitted_codes = [
            source.get_group_categories(column).category_codes[row_counts > 0]
            for column, row_counts in zip(source.nominal_features, source.value_counts, strict=True)
        ]
        self.category_counts = list(map(len, fitted_codes))
        self.encoder = MixtureEncoder(dataset.encoder, _fit_axis_scaling(dataset.encoder, sample), fitted_codes)
        self.sample = sample
        self.data = self.encoder.encode(sample)
        self.weights = sample.get_weights(np.arange(sample.row_count)) * self.encoder.find_scored_mask(sample)

    def fit_density(self, k: int) -> MixtureDensity:
        """Return the mixture of `k` components. It is started on a part of the sample, and finished on all of it."""
        estimator = self._build_estimator(k)
        is_used = self.weights > 0
        if estimator.has_full_covariances:
            is_used &= ~np.isnan(self.data.values).any(axis=0)
        row_indices = np.flatnonzero(is_used)
        if len(row_indices) < k:
            raise make_too_few_rows_error(k, len(row_indices))
        rng = np.random.default_rng(self.settings.seed)
        start_count = max(_MIN_START_ROWS, _MIN_START_ROWS_PER_COMPONENT * k)
        start_indices = np.sort(rng.permutation(row_indices)[:start_count])
        labels = self._run_kmeans(start_indices, k)
        with limit_blas_threads():
            fit = estimator.fit_from_labels(self.data.take(start_indices), self.weights[start_indices], labels, rng)
            if len(start_indices) < len(row_indices):
                fit = estimator.run_em(self.data.take(row_indices), self.weights[row_indices], fit.density)
        return fit.density

    def _run_kmeans(self, row_indices: Ints, k: int) -> Ints:
        """Return the k-means labels of the rows of the sample at `row_indices`."""
        rows = replace(self.sample.take(row_indices), has_local_categories=True)
        dataset = Dataset(rows, self.dataset.metric_spec)
        min_size = self.settings.compute_min_cluster_size(float(self.weights[row_indices].sum()), k)
        kmeans = KMeans(EncodedRows.from_dataset(dataset), self.settings)
        return kmeans.fit_clusters(k, min_size).assign_labels(dataset.encoder, rows)

    def _build_estimator(self, k: int) -> MixtureEstimator:
        """Choose the form of the covariances for `k` components, and convert the feature weights to exponents."""
        encoder = self.dataset.encoder
        weights = encoder.feature_weights
        exponent_per_weight = weights.sum() / (weights**2).sum()  # the informative columns get exponents near 1
        axis_count = len(self.data.values)
        has_full_covariances = bool(
            0 < axis_count <= _MAX_FULL_AXES
            and self.weights.sum() >= _MIN_FULL_ROWS_PER_AXIS * axis_count * k
            and encoder.nominal_weights.sum() <= _MAX_FULL_NOMINAL_WEIGHT * weights.sum()
            and self._has_continuous_axes
        )
        return MixtureEstimator(
            has_full_covariances,
            axis_exponents=exponent_per_weight * weights[self.encoder.scaling.feature_indices],
            nominal_exponents=exponent_per_weight * encoder.nominal_weights,
            category_bounds=sizes_to_bounds(np.array(self.category_counts, np.int64)),
        )

    @cached_property
    def _has_continuous_axes(self) -> bool:
        """Whether most rows of the sample have all numeric values, and no axis has few values or a dominant one."""
        weights = self.weights * ~np.isnan(self.data.values).any(axis=0)
        if weights.sum() < _MIN_FULL_COMPLETE_PROPORTION * self.weights.sum():
            return False
        row_indices = np.flatnonzero(weights)
        row_indices = row_indices[:: 1 + len(row_indices) // _MIN_START_ROWS]
        return all(_is_continuous(values, weights[row_indices]) for values in self.data.values[:, row_indices])


def _is_continuous(values: Floats, weights: Floats) -> bool:
    _, value_indices = np.unique(values, return_inverse=True)
    value_weights = np.bincount(value_indices, weights)
    has_dominant_value = value_weights.max() > _MAX_CONTINUOUS_MODE_PROPORTION * weights.sum()
    return len(value_weights) > MAX_DISCRETE_VALUES and not has_dominant_value


def _fit_axis_scaling(encoder: RowEncoder, sample: Rows) -> AxisScaling:
    """Return the scaling of the axes that vary in `sample`. The offsets are rounded, so that they reveal no value."""
    axis_counts = np.array([column.axis_count for column in sample.features])
    feature_indices = np.arange(len(axis_counts)).repeat(axis_counts)
    indices_in_feature = np.arange(len(feature_indices)) - sizes_to_bounds(axis_counts)[feature_indices]
    identity = AxisScaling(
        feature_indices, indices_in_feature, np.zeros(len(feature_indices)), np.ones(len(feature_indices))
    )
    values = encode_numeric_axes(encoder, sample, identity)
    weights = sample.get_weights(np.arange(sample.row_count)) * ~np.isnan(values)
    values = np.where(weights > 0, values, np.nan)
    minimums = np.fmin.reduce(values, axis=1, initial=np.inf)
    ranges = np.fmax.reduce(values, axis=1, initial=-np.inf) - minimums
    is_varying = ranges > 0
    minimums, ranges, weights = minimums[is_varying], ranges[is_varying], weights[is_varying]

    unit_values = np.nan_to_num(
        (values[is_varying] - minimums[:, None]) / ranges[:, None]
    )  # cannot overflow if squared
    unit_means = np.average(unit_values, axis=1, weights=weights)
    scales = ranges * np.sqrt(np.average((unit_values - unit_means[:, None]) ** 2, axis=1, weights=weights))
    offsets = np.round((minimums + ranges * unit_means) / scales) * scales
    return AxisScaling(feature_indices[is_varying], indices_in_feature[is_varying], offsets, scales)


def _build_labeler(dataset: Dataset, settings: MethodSettings) -> RowLabeler:
    fitter = _MixtureFitter(dataset, settings)
    return lambda k: fitter.encoder.assign_components(fitter.fit_density(k), dataset.rows)


def _fit_model(dataset: Dataset, settings: MethodSettings, k: int) -> ModelFit:
    fitter = _MixtureFitter(dataset, settings)
    density = fitter.fit_density(k)
    model = MixtureModel(
        metric=export_fit(dataset.source, dataset.encoder, include_all_categories=True),
        missing_feature_indices=dataset.encoder.missing_feature_indices,
        scaling=fitter.encoder.scaling,
        category_counts=fitter.category_counts,
        density=density,
    )
    return ModelFit(model, partial(fitter.encoder.assign_components, density))


register_method(
    MethodDefinition(
        name="mixture",
        build_labeler=_build_labeler,
        fit_model=_fit_model,
        learns_weights=True,
        supports_partitions=True,
    )
)
