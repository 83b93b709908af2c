"""k-prototypes and k-modes (Huang, 1998): k-means with modes as the centers of nominal columns."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from frameclust.clustering.center_clustering import CenterFitter
from frameclust.clustering.centroid_model import build_center_labeler, fit_centroid_model
from frameclust.clustering.coreset import EncodedRows
from frameclust.clustering.kmeans import KMeans
from frameclust.clustering.methods import resolve_metric_option
from frameclust.clustering.registry import MethodDefinition, MethodSettings, register_method
from frameclust.frames.options import Options
from frameclust.metrics.base import Metric
from frameclust.metrics.mixed import Hamming, KPrototypesCost, MinkowskiVDM
from frameclust.metrics.numeric import Minkowski
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError

_DEFAULT_GAMMA = 1 / 32  # Huang's choice: half the variance of a numeric column, which is scaled by 4 sd


def _build_fitter(dataset: Dataset, settings: MethodSettings) -> CenterFitter:
    return _build_center_fitter(EncodedRows.from_dataset(dataset), settings)


def _build_center_fitter(rows: EncodedRows, settings: MethodSettings) -> CenterFitter:
    return KMeans(rows, settings, uses_modes=True).fit_clusters


def _select_kprototypes_metric(options: Options, settings: MethodSettings) -> Options:
    """Return `options` with the k-prototypes cost as the metric, keeping the scaling of the caller's metric."""
    metric, fitted_metric = resolve_metric_option(options)
    if _is_mismatch_cost(metric, settings):
        return options
    _require_replaceable_metric(metric, settings)
    if isinstance(metric, Minkowski):  # it has no nominal columns
        return options
    cost = KPrototypesCost(settings.gamma or _DEFAULT_GAMMA, metric.scale, metric.ordinal, metric.missing)
    return {**options, "metric": cost if fitted_metric is None else fitted_metric.without_profiles(cost)}


def _select_kmodes_metric(options: Options, settings: MethodSettings) -> Options:
    """Return `options` with the Hamming distance as the metric, keeping the columns and weights of a fitted one."""
    metric, fitted_metric = resolve_metric_option(options)
    if _is_mismatch_cost(metric, settings):
        return options
    _require_replaceable_metric(metric, settings)
    if fitted_metric is not None:
        options = {**options, "columns": fitted_metric.columns, "weights": fitted_metric.weights}
    return {**options, "metric": Hamming()}


def _is_mismatch_cost(metric: Metric, settings: MethodSettings) -> bool:
    """Return whether `metric` already has the constant cost per nominal mismatch that `settings` ask for."""
    if isinstance(metric, KPrototypesCost):
        return settings.gamma in (None, metric.gamma)
    return metric.treats_all_as_nominal


def _require_replaceable_metric(metric: Metric, settings: MethodSettings) -> None:
    """Raise an error unless `metric` is Euclidean on numeric columns, as the method's own cost is."""
    if not (isinstance(metric, MinkowskiVDM | Minkowski | KPrototypesCost) and metric.p == 2):
        raise FrameclustError(
            f"method={settings.name!r} has its own cost function, and cannot use metric={metric!r}. "
            "Use method='kmeans' or 'kmedoids'."
        )


def _validate_gamma(gamma: Any) -> None:
    if not (isinstance(gamma, Real) and 0 < float(gamma) < np.inf):
        raise FrameclustError(f"gamma must be a positive number; got {gamma!r}. To ignore a column, use exclude=.")


register_method(
    MethodDefinition(
        name="kprototypes",
        build_labeler=partial(build_center_labeler, _build_fitter),
        fit_model=partial(fit_centroid_model, _build_fitter),
        build_center_fitter=_build_center_fitter,
        settings={"gamma": _validate_gamma},
        select_metric=_select_kprototypes_metric,
        supports_partitions=True,
    )
)
register_method(
    MethodDefinition(
        name="kmodes",
        build_labeler=partial(build_center_labeler, _build_fitter),
        fit_model=partial(fit_centroid_model, _build_fitter),
        build_center_fitter=_build_center_fitter,
        select_metric=_select_kmodes_metric,
        supports_partitions=True,
    )
)
