"""Distances, cluster summaries and cluster indices for mixed-type dataframes.

Importing the package registers `.clust` on pandas and polars frames, their groupbys, and polars expressions.
"""

from frameclust.support.garbage_collection import pause_garbage_collection as _pause_garbage_collection

with _pause_garbage_collection():
    from frameclust.api import Accessor
    from frameclust.api.delivery import ClusterReport, Rules
    from frameclust.api.legacy_pickles import register_legacy_classes as _register_legacy_classes
    from frameclust.api.model import Model
    from frameclust.api.registration import clust, indices, load
    from frameclust.data.kinds.cyclic import Cyclic
    from frameclust.data.kinds.geo import Geo
    from frameclust.frames.options import Options
    from frameclust.gate.baseline import Baseline
    from frameclust.gate.report import CheckFailedError, Report
    from frameclust.metrics.custom import Precomputed
    from frameclust.metrics.fitted import FittedMetric
    from frameclust.metrics.mixed import HEOM, HVDM, Gower, Hamming, MinkowskiVDM
    from frameclust.metrics.numeric import Mahalanobis, Minkowski
    from frameclust.metrics.spherical import Correlation, Cosine, Haversine
    from frameclust.reductions.contingency import PairCounts
    from frameclust.reports.silhouette_estimate import Estimate
    from frameclust.support.errors import FrameclustError, FrameclustWarning
    from frameclust.support.settings import config

__version__ = "0.5.0"
__all__ = [
    "HEOM",
    "HVDM",
    "Accessor",
    "Baseline",
    "CheckFailedError",
    "ClusterReport",
    "Correlation",
    "Cosine",
    "Cyclic",
    "Estimate",
    "FittedMetric",
    "FrameclustError",
    "FrameclustWarning",
    "Geo",
    "Gower",
    "Hamming",
    "Haversine",
    "Mahalanobis",
    "Minkowski",
    "MinkowskiVDM",
    "Model",
    "Options",
    "PairCounts",
    "Precomputed",
    "Report",
    "Rules",
    "clust",
    "config",
    "indices",
    "load",
]

_register_legacy_classes()
