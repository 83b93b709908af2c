"""Minkowski distances on numeric columns, with or without whitening."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from frameclust.data.rows import Rows
from frameclust.data.segments import to_divisors
from frameclust.data.source import Reduction, Source
from frameclust.metrics.base import Metric, MetricParameters, OrdinalCoding, Scale
from frameclust.support.blas import limit_blas_threads
from frameclust.support.errors import FrameclustError, format_list
from frameclust.support.typing import Floats

_MIN_RELATIVE_EIGENVALUE = 1e-12  # relative to the largest eigenvalue of the correlation matrix
_MAX_RELATIVE_ROUNDING_ERROR = 1e-3  # in units of a given covariance's sd, so that outliers cannot cancel an axis


@dataclass(frozen=True)
class Minkowski(Metric):
    """(sum of |x - y|^p)^(1/p): Manhattan at p = 1, Euclidean at 2, Chebyshev at `inf`.

    A pair's missing values are skipped and its sum scaled up, as in scikit-learn's `nan_euclidean`.
    `scale` and `ordinal` are as in `MinkowskiVDM`, but nothing is scaled by default.
    """

    p: float = 2.0
    scale: Scale = None
    ordinal: OrdinalCoding = "level"

    missing_policy = "rescale"


@dataclass(frozen=True)
class SquaredEuclidean(Metric):
    """The sum of (x - y)^2."""

    missing_policy = "rescale"
    applies_root = False


@dataclass(frozen=True)
class Mahalanobis(Metric):
    """sqrt((x - y)' S^-1 (x - y)), where S is `covariance` or, by default, the covariance of the complete rows.

    A frame, such as `df.cov()`, is matched to the features by its labels, and any other matrix by position.
    Columns are standardized first. A matrix that is singular up to rounding error is then pseudo-inverted.
    """

    covariance: Any = field(default=None)
    labels: tuple[Hashable, ...] | None = field(default=None, repr=False, kw_only=True)  # of the rows and columns

    supports_weights = False
    supports_batched_fit = False
    scale = "sd"

    def __post_init__(self) -> None:
        covariance = self.covariance
        if covariance is None:
            return
        if isinstance(covariance, pd.DataFrame):
            covariance = _align_rows_with_columns(covariance)
        if isinstance(covariance, pd.DataFrame | pl.DataFrame):
            object.__setattr__(self, "labels", tuple(covariance.columns))
        matrix = np.asarray(covariance, float)
        if not _is_covariance_matrix(matrix):
            raise FrameclustError("covariance must be a finite, symmetric, positive semi-definite matrix, or None.")
        hashable_matrix = tuple(tuple(row) for row in matrix.tolist())
        object.__setattr__(self, "covariance", hashable_matrix)

    def fit_parameters(self, source: Source, parameters: MetricParameters, quartiles: Floats | None) -> None:
        rounding_errors = _compute_rounding_errors(source)
        if self.covariance is None:
            assert parameters.spread is not None
            covariance = _estimate_covariance(source, parameters)
            relative_errors = rounding_errors / np.where(parameters.spread > 0, parameters.spread, np.inf)[:, 0]
            rounding_variances = relative_errors**2
        else:
            covariance = self._select_covariance(source)
            parameters.spread = np.ones((len(covariance), 1))  # the user's matrix refers to unscaled values
            _, inverse_std = _standardize_covariance(covariance)
            relative_errors = np.minimum(rounding_errors * inverse_std, _MAX_RELATIVE_ROUNDING_ERROR)
            rounding_variances = relative_errors**2 + _get_eigenvalue_error(covariance)
        parameters.whitening_matrix = _compute_whitening_matrix(covariance, rounding_variances)

    def _select_covariance(self, source: Source) -> Floats:
        """Return the rows and columns of `covariance` that belong to the axes of `source`, in their order."""
        matrix = np.array(self.covariance)
        names = [column.name for column in source.axis_features]
        has_scalar_features = len(names) == len(source.numeric_features)
        index_by_label = {label: index for index, label in enumerate(self.labels or ())}
        if has_scalar_features and all(name in index_by_label for name in names):
            indices = [index_by_label[name] for name in names]
            return matrix[np.ix_(indices, indices)]
        is_single_vector = len(source.numeric_features) == 1 and not has_scalar_features
        if self.labels is not None and not (is_single_vector or _is_default_labels(self.labels)):
            unlabeled_names = [column.name for column in source.numeric_features if column.name not in index_by_label]
            raise FrameclustError(
                f"covariance has the labels {format_list(self.labels)}, which lack {format_list(unlabeled_names)}. "
                "Name the features with columns=, or pass covariance.to_numpy() to match them by position."
            )
        if len(matrix) != len(names):
            raise FrameclustError(
                f"covariance has {len(matrix)} rows, but the features have {len(names)} dimensions. "
                "Name the features, in the matrix's order, with columns=."
            )
        return matrix

    def transform(self, coordinates: Floats, parameters: MetricParameters, weights: Floats | None) -> Floats:
        assert parameters.whitening_matrix is not None
        with limit_blas_threads():
            return parameters.whitening_matrix @ coordinates


def _is_default_labels(labels: Sequence[Hashable]) -> bool:
    """Return whether `labels` are those that pandas or polars gives to the columns of an unlabeled array."""
    return all(label in (index, f"column_{index}") for index, label in enumerate(labels))


def _align_rows_with_columns(covariance: pd.DataFrame) -> pd.DataFrame:
    """Return `covariance` with its rows in the order of its columns, and their labels as the column labels."""
    row_labels = covariance.index.tolist()
    column_labels = covariance.columns.tolist()
    if covariance.columns.is_unique and Counter(row_labels) == Counter(column_labels):
        return covariance.reindex(covariance.columns)
    if covariance.columns.is_unique and _is_default_labels(row_labels):
        return covariance
    if covariance.index.is_unique and _is_default_labels(column_labels):
        return covariance.T
    raise FrameclustError(
        f"covariance needs the same unique labels on both axes, but its rows are {format_list(row_labels)} and its "
        f"columns are {format_list(column_labels)}. Relabel it, or pass covariance.to_numpy() to match by position."
    )


def _get_eigenvalue_error(covariance: Floats) -> float:
    """Return a bound on the error of the correlations' eigenvalues if `covariance` has float32 precision, or else 0."""
    mantissas, _ = np.frexp(covariance)
    has_float32_precision = np.array_equal(mantissas.astype(np.float32), mantissas)
    return len(covariance) * float(np.finfo(np.float32).eps) if has_float32_precision else 0.0


def _compute_rounding_errors(source: Source) -> Floats:
    """Return, for each axis, a bound on the typical rounding error of its values in their original dtype."""
    epsilons = np.array([column.epsilon for column in source.axis_features])
    magnitudes = np.hypot(source.moments.mean, source.moments.population_std)[:, 0]
    return epsilons * np.nan_to_num(magnitudes)


def _is_covariance_matrix(matrix: Floats) -> bool:
    """Return whether `matrix` is finite, symmetric and positive semi-definite, up to rounding."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
        return False
    correlations, _ = _standardize_covariance(matrix)
    tolerance = 1e-9 + _get_eigenvalue_error(matrix)
    return bool(np.allclose(correlations, correlations.T) and np.linalg.eigvalsh(correlations).min() >= -tolerance)


def _standardize_covariance(covariance: Floats) -> tuple[Floats, Floats]:
    """Return the correlation matrix of `covariance`, and 1 / sd for each axis (0 for a constant axis)."""
    std = np.sqrt(np.abs(np.diag(covariance)))
    inverse_std = np.divide(1, std, out=np.zeros_like(std), where=std > 0)
    return covariance * inverse_std * inverse_std[:, None], inverse_std


def _compute_whitening_matrix(covariance: Floats, rounding_variances: Floats) -> Floats:
    """Return the matrix that decorrelates data with `covariance`. Singular directions are mapped to 0.

    A direction is singular if `rounding_variances`, which are relative to each axis's variance, explain its variance.
    """
    correlations, inverse_std = _standardize_covariance(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    thresholds = np.maximum(_MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0), rounding_variances @ eigenvectors**2)
    is_nonsingular = eigenvalues > thresholds
    inverse_roots = np.where(is_nonsingular, 1 / np.sqrt(np.abs(eigenvalues)), 0)
    return (eigenvectors * inverse_roots).T * inverse_std


def _estimate_covariance(source: Source, parameters: MetricParameters) -> Floats:
    """Return the sample covariance of the scaled rows of `source` that have no missing value."""
    gram_matrix = source.reduce(Reduction(partial(_compute_gram_matrix, parameters=parameters), np.add))
    row_count = gram_matrix[0, 0]
    sums = gram_matrix[0, 1:]
    product_sums = gram_matrix[1:, 1:]
    mean = sums / to_divisors(row_count)
    return (product_sums - np.outer(sums, mean)) / max(row_count - 1, 1)


def _compute_gram_matrix(rows: Rows, parameters: MetricParameters) -> Floats:
    """Return the weighted (axes + 1, axes + 1) sums of products of the scaled rows that have no missing value.

    A constant axis of ones is prepended, so the first row of the result contains the row count and the axis sums.
    """
    augmented = np.vstack([np.ones(rows.row_count), parameters.scale_coordinates(rows.coordinates, rows.bounds)])
    is_complete = ~np.isnan(augmented).any(axis=0)
    augmented = augmented[:, is_complete]
    weighted = augmented if rows.weights is None else augmented * rows.weights[is_complete]
    with limit_blas_threads():
        return weighted @ augmented.T
