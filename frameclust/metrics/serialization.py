"""The saved format of a `FittedMetric`. Every key and type name in this module is fixed by users' files."""

from typing import Any, NamedTuple

import numpy as np

from frameclust.data.kinds import KINDS, Kind
from frameclust.data.reading import Reading
from frameclust.metrics import format_1, format_2
from frameclust.metrics.base import Metric
from frameclust.metrics.custom import ThroughSciPy
from frameclust.metrics.fitted import FittedColumn, FittedMetric, round_centers
from frameclust.metrics.mixed import HEOM, HVDM, Gower, Hamming, KPrototypesCost, MinkowskiVDM
from frameclust.metrics.numeric import Mahalanobis, Minkowski, SquaredEuclidean
from frameclust.metrics.spherical import Correlation, Cosine, Haversine
from frameclust.support.errors import FrameclustError
from frameclust.support.serialization import Content, SavedFormat, register_format, restore_float, restore_tuples
from frameclust.support.typing import Floats


class MetricFormat(NamedTuple):
    """A metric class, and the field that each key of its saved settings stands for."""

    metric_class: type[Metric]
    fields_by_key: dict[str, str]


METRIC_FORMATS = {
    "MinkowskiVDM": MetricFormat(
        MinkowskiVDM,
        {
            "p": "p",
            "scale": "scale",
            "target": "target",
            "ordinal": "ordinal",
            "min_present": "min_present",
            "missing": "missing",
        },
    ),
    "KPrototypesCost": MetricFormat(
        KPrototypesCost, {"gamma": "gamma", "scale": "scale", "ordinal": "ordinal", "missing": "missing"}
    ),
    "Gower": MetricFormat(Gower, {}),
    "HEOM": MetricFormat(HEOM, {}),
    "HVDM": MetricFormat(HVDM, {"target": "target"}),
    "Hamming": MetricFormat(Hamming, {}),
    "Minkowski": MetricFormat(Minkowski, {"p": "p", "scale": "scale", "ordinal": "ordinal"}),
    "SquaredEuclidean": MetricFormat(SquaredEuclidean, {}),
    "Mahalanobis": MetricFormat(Mahalanobis, {"covariance": "covariance", "labels": "labels"}),
    "Cosine": MetricFormat(Cosine, {}),
    "Correlation": MetricFormat(Correlation, {}),
    "Haversine": MetricFormat(Haversine, {"radius": "radius", "radians": "radians"}),
    "ThroughSciPy": MetricFormat(ThroughSciPy, {"function": "function"}),
}
_METRIC_NAMES = {metric_format.metric_class: name for name, metric_format in METRIC_FORMATS.items()}

# By `Kind.name`: the field that each key of the kind's saved settings stands for.
KIND_FIELDS_BY_KEY: dict[str, dict[str, str]] = {
    "continuous": {},
    "nominal": {},
    "vector": {},
    "ordinal": {"order": "order"},
    "cyclic": {"period": "period", "in_seconds": "in_seconds"},
    "geo": {"latitude": "latitude", "longitude": "longitude", "from_zero": "from_zero"},
    "set": {"tags": "tags", "common": "common"},
}


def serialize_fitted_metric(fitted: FittedMetric, *, lossless: bool) -> Content:
    """Return the content of `fitted`. Unless it is `lossless`, rare values are hashed and centers are rounded."""
    if not lossless:
        fitted, _ = round_centers(fitted)
    return {
        **serialize_metric(fitted.metric, lossless=lossless),
        "features": [_serialize_column(column, lossless=lossless) for column in fitted.features],
        "total_weight": fitted.total_weight,
        "whitening": fitted.whitening,
    }


def deserialize_fitted_metric(content: Content) -> FittedMetric:
    """Return the `FittedMetric` that `content` describes."""
    return FittedMetric(
        metric=_deserialize_metric(content),
        features=tuple(map(_deserialize_column, content["features"])),
        total_weight=content["total_weight"],
        whitening=_restore_array(content["whitening"]),
    )


def serialize_metric(metric: Metric, *, lossless: bool) -> Content:
    """Return the keys "metric" and "settings". Only `lossless` content can hold a user's function or subclass."""
    name = _METRIC_NAMES.get(type(metric))
    if name is None and lossless:
        return {"metric": metric, "settings": {}}
    if name is None:
        raise FrameclustError(f"The metric class {type(metric).__name__} cannot be saved as JSON. Pickle it instead.")
    settings = {key: getattr(metric, field) for key, field in METRIC_FORMATS[name].fields_by_key.items()}
    if not lossless and any(map(callable, settings.values())):
        raise FrameclustError("A metric that is a Python function cannot be saved as JSON. Pickle it instead.")
    return {"metric": name, "settings": settings}


def _deserialize_metric(content: Content) -> Metric:
    if isinstance(content["metric"], Metric):  # an instance of a user's subclass
        return content["metric"]
    metric_class, fields_by_key = METRIC_FORMATS[content["metric"]]
    arguments = {}
    for key, value in content["settings"].items():
        arguments[fields_by_key[key]] = restore_float(value) if key == "p" else restore_tuples(value)
    return metric_class(**arguments)


def _serialize_kind(kind: Kind) -> Content:
    settings = {key: getattr(kind, field) for key, field in KIND_FIELDS_BY_KEY[kind.name].items()}
    return {"name": kind.name, **settings}


def _deserialize_kind(content: Content) -> Kind:
    fields_by_key = KIND_FIELDS_BY_KEY[content["name"]]
    arguments = {fields_by_key[key]: restore_tuples(value) for key, value in content.items() if key != "name"}
    return KINDS[content["name"]](**arguments)


def _serialize_column(column: FittedColumn, *, lossless: bool) -> Content:
    kind = column.kind
    categories = column.categories
    if not lossless:
        kind = kind.with_stored_values(column.redact_rare_values(kind.get_stored_values()))
        if categories:
            categories = column.redact_rare_values(categories)
    content = {
        "name": column.name,
        "kind": _serialize_kind(kind),
        "holds": column.value_type,
        "reading": column.reading.to_content(),
        "weight": column.weight,
        "width": column.width,
        "origin": column.origin,
        "levels": categories,
        "centre": column.center,
        "spread": column.spread,
        "deviation": column.median_deviation,
        "gap_at": column.missing_fill,
        "gap_height": column.missing_offset,
        "positions": column.ordinal_values,
        "profiles": column.profiles,
        "unseen": column.default_proportions,
    }
    if lossless:
        content["row_counts"] = column.category_row_counts
    return content


def _deserialize_column(content: Content) -> FittedColumn:
    categories = content["levels"]
    return FittedColumn(
        name=restore_tuples(content["name"]),
        kind=_deserialize_kind(content["kind"]),
        value_type=content["holds"],
        reading=Reading.from_content(content["reading"]),
        weight=content["weight"],
        width=content["width"],
        origin=content["origin"],
        categories=None if categories is None else list(restore_tuples(categories)),
        center=_restore_array(content["centre"]),
        spread=_restore_array(content["spread"]),
        median_deviation=_restore_array(content["deviation"]),
        missing_fill=_restore_array(content["gap_at"]),
        missing_offset=_restore_array(content["gap_height"]),
        ordinal_values=_restore_array(content["positions"]),
        profiles=_restore_array(content["profiles"]),
        default_proportions=_restore_array(content["unseen"]),
        category_row_counts=_restore_array(content.get("row_counts")),
    )


def _restore_array(values: Any) -> Floats | None:
    return None if values is None else np.asarray(values, float)


_MIGRATIONS = {1: format_1.migrate_fitted_metric, 2: format_2.migrate_fitted_metric}
register_format(SavedFormat("metric", FittedMetric, serialize_fitted_metric, deserialize_fitted_metric, _MIGRATIONS))
