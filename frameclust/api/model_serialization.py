"""The saved format of a `Model`. Every key in this module is fixed by users' files."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from frameclust.api.model import FittedLabels, Model
from frameclust.clustering.centroid_model import CentroidModel
from frameclust.clustering.cluster_names import ClusterNames
from frameclust.clustering.fitted_model import deserialize_fitted_model, serialize_fitted_model
from frameclust.clustering.predictor import Predictor
from frameclust.clustering.time_ranges import TimeRange
from frameclust.data.column import Column
from frameclust.data.kinds import CONTINUOUS, NOMINAL
from frameclust.data.scalars import TZ_AWARE_TYPE
from frameclust.data.table import NamedColumns, to_object_array
from frameclust.frames.adapters.inputs import to_frame_input
from frameclust.metrics.fitted import FittedColumn
from frameclust.metrics.format_2 import migrate_fitted_metric
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS
from frameclust.support.serialization import Content, SavedFormat, register_format, restore_tuples
from frameclust.support.typing import Bools, Floats


def serialize_model(model: Model, *, lossless: bool) -> Content:
    """Return the content of `model`. If `lossless`, it includes the labels and the centers as native objects."""
    predictor = model._predictor if lossless else model._predictor.redact()
    content: Content = {
        "method": model.method,
        "partition": serialize_fitted_model(predictor.model, lossless=lossless),
        "centers": model._serialized_centers if lossless else _redact_centers(model),
        "cluster_ids": predictor.names.ids,
        "cluster_names": predictor.names.names,
        "centroids": None if predictor.centroids is None else predictor.centroids.serialize(),
        "outlier_distances": predictor.outlier_distances,
        "time_ranges": [list(time_range) for time_range in predictor.time_ranges],
    }
    if lossless:
        content["private_cells"] = predictor.private_cells
        content["centers_table"] = model.centers
        content["labels"] = model._labels.series
    return content


def deserialize_model(content: Content) -> Model:
    """Return the `Model` that `content` describes."""
    fitted_model = deserialize_fitted_model(content["partition"])
    centroids = content["centroids"]
    outlier_distances = content["outlier_distances"]
    predictor = Predictor(
        model=fitted_model,
        names=ClusterNames(np.array(content["cluster_ids"], np.int64), content["cluster_names"]),
        centroids=None if centroids is None else CentroidModel.deserialize(centroids, fitted_model.metric),
        outlier_distances=None if outlier_distances is None else np.asarray(outlier_distances, float),
        time_ranges=list(map(TimeRange._make, content["time_ranges"])),
        private_cells=content.get("private_cells"),
    )
    if "centers_table" in content:
        centers = content["centers_table"]
    else:
        centers = _deserialize_centers(content["centers"], predictor.names)
    return Model(content["method"], centers, predictor, content["centers"], FittedLabels(content.get("labels")))


def _migrate_format_2(content: Content) -> Content:
    """Return format-2 `content` in format 3. Its clusters keep their ids, and it has no limits for new rows."""
    partition = content["partition"] | {"metric": migrate_fitted_metric(content["partition"]["metric"])}
    has_centroids = deserialize_fitted_model(partition).metric.metric.has_centroids
    has_medoids = content["method"] == "kmedoids" or not has_centroids
    return content | {
        "partition": partition,
        "centers": content["centers"] | {"has_medoids": has_medoids, "small_clusters": []},
        "cluster_ids": np.arange(len(partition["numbers"])),
        "cluster_names": None,
        "centroids": None,
        "outlier_distances": None,
        "time_ranges": [],
    }


def serialize_centers(columns: NamedColumns, row_counts: Floats, table: Any, *, has_medoids: bool) -> Content:
    """Return the content of the centers in `columns`, of clusters with `row_counts`. `table` is their native form."""
    return {
        "library": "polars" if isinstance(table, pl.DataFrame) else "pandas",
        "columns": [_serialize_center_column(name, column) for name, column in columns],
        "has_medoids": has_medoids,
        "small_clusters": np.flatnonzero(row_counts < MIN_DISCLOSURE_ROWS).tolist(),
    }


def _deserialize_centers(content: Content, names: ClusterNames) -> Any:
    """Return the centers as a table of the library that the model was fitted in."""
    empty_table = pl.DataFrame() if content["library"] == "polars" else pd.DataFrame()
    frame = to_frame_input(empty_table).frame
    columns = list(map(_deserialize_center_column, content["columns"]))
    codes = names.sorted_codes[: len(columns[0].values)]  # format 2 has no row for an empty cluster
    return frame.build_table([("cluster", names.build_column(codes))], [(column.name, column) for column in columns])


def _serialize_center_column(name: Hashable, column: Any) -> Content:
    content = {"name": name, "holds": column.value_type, "origin": column.origin}
    if column.is_coded:
        return content | {"levels": column.get_canonical_values(column.values)}
    has_nanoseconds = getattr(column.dtype, "unit", None) == "ns"
    return content | {"values": column.values, "nanoseconds": has_nanoseconds}


def _redact_centers(model: Model) -> Content:
    """Return the centers of `model` as a file stores them: without rare values and row values, except in medoids."""
    content = model._serialized_centers
    if content["has_medoids"]:
        return content
    predictor = model._predictor
    private_cells = predictor.get_private_cells()[:, predictor.names.sorted_codes]
    feature_cells_by_name = {
        name: (feature, is_private)
        for feature, is_private in zip(model.metric.features, private_cells, strict=True)
        for name in (feature.name, *feature.kind.get_input_names(feature.name))
    }
    columns = [
        _redact_center_column(column, *feature_cells_by_name[restore_tuples(column["name"])], content["small_clusters"])
        for column in content["columns"]
    ]
    return content | {"columns": columns}


def _redact_center_column(
    content: Content, feature: FittedColumn, is_private: Bools, small_clusters: list[int]
) -> Content:
    """Return one column of the centers, with null where `is_private`.

    A mode or a median is a row's value, so it is also null in `small_clusters`, and where it is rare in `feature`.
    """
    if "values" in content:
        values = np.array(content["values"], float)
        values[np.flatnonzero(is_private)] = np.nan
        return content | {"values": values}
    private_indices = {*np.flatnonzero(is_private).tolist(), *small_clusters}
    levels = [None if index in private_indices else value for index, value in enumerate(content["levels"])]
    return content | {"levels": _remove_rare_values(levels, feature)}


def _remove_rare_values(values: list[Any], feature: FittedColumn) -> list[Any]:
    """Replace each value that `feature` redacts by None or, in the tag lists of a set column, drop it."""
    if not feature.kind.is_mixture:
        values = list(map(restore_tuples, values))
        rare_values = set(values).difference(feature.redact_rare_values(values))
        return [None if value in rare_values else value for value in values]
    all_tags = [tag for tags in values if tags for tag in tags]
    rare_tags = set(all_tags).difference(feature.redact_rare_values(all_tags))
    return [[tag for tag in tags if tag not in rare_tags] if tags else tags for tags in values]


def _deserialize_center_column(content: Content) -> Column:
    name = restore_tuples(content["name"])
    value_type = content["holds"]
    if "values" in content:
        time_unit = "ns" if content.get("nanoseconds") else "us"
        time_zone = "UTC" if value_type == TZ_AWARE_TYPE else None
        timestamp_dtype = pa.timestamp(time_unit, time_zone)  # used only if the values are timestamps
        values = np.array(content["values"], float)
        return Column(name, CONTINUOUS, values, value_type, timestamp_dtype, origin=content["origin"])
    is_present = np.array([value is not None for value in content["levels"]], bool)
    codes = np.where(is_present, is_present.cumsum() - 1, -1)
    present_values = to_object_array(value for value in content["levels"] if value is not None)
    categories = pd.Index(present_values).infer_objects().to_numpy()
    return Column(name, NOMINAL, codes, value_type, categories=categories)


register_format(SavedFormat("model", Model, serialize_model, deserialize_model, {2: _migrate_format_2}))
