"""The registry of metric names, and the resolution of the `metric=` argument."""

from typing import Any

import numpy as np

from frameclust.metrics.base import Metric
from frameclust.metrics.custom import SCIPY_METRIC_NAMES, ThroughSciPy
from frameclust.metrics.mixed import HEOM, Gower, Hamming, MinkowskiVDM
from frameclust.metrics.numeric import Mahalanobis, Minkowski, SquaredEuclidean
from frameclust.metrics.spherical import Correlation, Cosine, Haversine
from frameclust.support.errors import FrameclustError, make_unknown_name_error

METRICS: dict[str, Metric] = {
    "minkowski_vdm": MinkowskiVDM(),
    "gower": Gower(),
    "heom": HEOM(),
    "hamming": Hamming(),
    **dict.fromkeys(("euclidean", "l2", "nan_euclidean", "minkowski"), Minkowski()),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), Minkowski(p=1)),
    "chebyshev": Minkowski(p=np.inf),
    "seuclidean": Minkowski(scale="sd"),
    "sqeuclidean": SquaredEuclidean(),
    "mahalanobis": Mahalanobis(),
    "cosine": Cosine(),
    "correlation": Correlation(),
    "haversine": Haversine(),
    **{name: ThroughSciPy(name) for name in SCIPY_METRIC_NAMES},
}
# Names of metrics that have a required argument, and the usage that the error message suggests.
_CONSTRUCTOR_HINTS = {"hvdm": "fc.HVDM(target=...)", "precomputed": "fc.Precomputed(matrix)"}


def resolve_metric(metric: Any) -> Metric:
    """Return the `Metric` for `metric`, which is a registered name, a `Metric` instance or a function of two rows."""
    if isinstance(metric, str):
        if metric in _CONSTRUCTOR_HINTS:
            raise FrameclustError(f"The metric {metric!r} needs an argument. Pass metric={_CONSTRUCTOR_HINTS[metric]}.")
        if metric not in METRICS:
            raise make_unknown_name_error("metric", metric, METRICS)
        return METRICS[metric]
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, type) and issubclass(metric, Metric):
        raise FrameclustError(f"metric= takes an instance, not a class. Pass fc.{metric.__name__}().")
    if not callable(metric):
        raise FrameclustError(
            f"metric= takes a name, an instance such as fc.Gower(), a FittedMetric or a function, but got a "
            f"{type(metric).__name__}. Wrap a distance matrix in fc.Precomputed()."
        )
    return ThroughSciPy(metric)
