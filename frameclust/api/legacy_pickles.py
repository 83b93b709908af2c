"""Open the pickles of releases up to 0.3.0, which stored each object's class path and fields.

`register_legacy_classes` makes those paths resolve. An internal object is unpickled as a plain container of its old
fields. The public object that holds it converts them to versioned content, and passes that to the normal loader.
Every path and field name in this module is fixed by users' pickles.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any, Self

from frameclust.api.model import Model
from frameclust.gate.baseline import Baseline
from frameclust.metrics.custom import Precomputed, ThroughSciPy
from frameclust.metrics.fitted import FittedMetric
from frameclust.metrics.mixed import MinkowskiVDM
from frameclust.metrics.serialization import serialize_fitted_metric, serialize_metric
from frameclust.reports.silhouette_estimate import Estimate
from frameclust.support.serialization import Content, restore_object

type _State = dict[str, Any]  # the pickled `__dict__` of an object


class _TupleStandIn(tuple[Any, ...]):
    """A stand-in for a `NamedTuple` class, which is unpickled from one argument per field."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


_CLASSES_BY_MODULE: dict[str, dict[str, type]] = {
    "frameclust.api.model": {"Model": Model},
    "frameclust.clustering.frozen": {"FrozenPartition": SimpleNamespace},
    "frameclust.gate.baseline": {"Baseline": Baseline, "Record": SimpleNamespace, "Reference": SimpleNamespace},
    "frameclust.gate.measures": {"Observed": _TupleStandIn},
    "frameclust.gate.repeats": {"Spectrum": _TupleStandIn},
    "frameclust.gate.scores": {"Variation": SimpleNamespace},
    "frameclust.gate.watch": {"Watch": SimpleNamespace},
    "frameclust.metrics.external": {"Precomputed": Precomputed, "ThroughSciPy": ThroughSciPy},
    "frameclust.metrics.fitted": {"FittedMetric": FittedMetric, "FittedColumn": SimpleNamespace},
    "frameclust.reports.estimate": {"Estimate": Estimate},
}


def register_legacy_classes() -> None:
    """Define the old class paths that do not exist, and give the public classes a `__setstate__` for old fields.

    A class that still exists at its old path serves as its own stand-in: `pickle` fills its `__dict__` unchecked.
    """
    for module_name, classes in _CLASSES_BY_MODULE.items():
        if find_spec(module_name) is None:
            sys.modules[module_name] = module_from_spec(ModuleSpec(module_name, loader=None))
        module = import_module(module_name)
        for class_name, replacement in classes.items():
            vars(module).setdefault(class_name, replacement)
    _install_converter(FittedMetric, _convert_fitted_metric)
    _install_converter(Model, _convert_model)
    _install_converter(Baseline, _convert_baseline)
    _install_converter(MinkowskiVDM, _convert_minkowski_vdm)


def _install_converter(public_class: Any, convert: Callable[[_State], object]) -> None:
    """Make an unpickled instance of `public_class` take the fields of the object that `convert` returns."""

    def set_state(instance: object, state: _State) -> None:
        vars(instance).update(vars(convert(state)))

    public_class.__setstate__ = set_state


def _convert_minkowski_vdm(state: _State) -> MinkowskiVDM:
    """Release 0.1.0 had no `missing` setting, and skipped missing values."""
    settings: _State = {"missing": "skip"} | state
    return MinkowskiVDM(**settings)


def _convert_fitted_metric(state: _State) -> FittedMetric:
    columns = [dict(vars(column)) for column in state["features"]]
    version = 2 if all("cleaning" in column for column in columns) else 1
    if version == 2:
        for column in columns:
            column["kind"] = {"name": column["kind"].name, **vars(column["kind"])}
            column["row_counts"] = column.pop("held_by", None)
    content = state | serialize_metric(state["metric"], lossless=True) | {"features": columns}
    return restore_object("metric", version, content)


def _convert_model(state: _State) -> Model:
    partition = vars(state["_partition"])
    content = {
        "method": state["method"],
        "partition": partition | {"metric": serialize_fitted_metric(partition["metric"], lossless=True)},
        "centers": state["_saved_centers"],
        "centers_table": state["centers"],
        "labels": state["_labels"],
    }
    return restore_object("model", 2, content)


def _convert_baseline(state: _State) -> Baseline:
    groups = [_convert_group(key, vars(reference)) for key, reference in state["references"].items()]
    content = state | {"metric": serialize_fitted_metric(state["metric"], lossless=True), "groups": groups}
    return restore_object("baseline", 2, content)


def _convert_group(key: Any, state: _State) -> Content:
    records = [vars(record) | {"watch": vars(vars(record)["watch"])} for record in state["records"]]
    silhouette = None if state["silhouette"] is None else vars(state["silhouette"])
    return state | {"key": key, "records": records, "silhouette": silhouette}
