"""`FittedModel`: the protocol behind `Model.predict`, and the registry of its implementations."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from frameclust.data.rows import Rows
from frameclust.metrics.fitted import FittedMetric
from frameclust.metrics.serialization import deserialize_fitted_metric, serialize_fitted_metric
from frameclust.reductions.dataset import Dataset
from frameclust.support.serialization import Content, UnsupportedFormatError
from frameclust.support.typing import Bools, Floats, Ints

DEFAULT_TYPE_TAG = "centroid"  # the type of a saved model that has no "type" key

type ChunkLabeler = Callable[[Rows], Ints]  # returns each row's cluster code, or -1; it may run on a Dask worker
type ChunkMeasurer = Callable[[Rows], tuple[Ints, Floats]]  # also returns each row's encoded distance to its cluster


class FittedModel(Protocol):
    """The parameters that assign new rows to clusters, which it numbers with arbitrary codes from 0."""

    type_tag: ClassVar[str]  # identifies the class in files and pickles

    @property
    def metric(self) -> FittedMetric:
        """The metric that reads and encodes new rows."""

    @property
    def missing_feature_indices(self) -> Sequence[int]:
        """The features that had missing values in the fit. New rows are encoded with a missing-value term for each."""

    @property
    def cluster_count(self) -> int:
        """The number of clusters."""

    def build_predictor(self, dataset: Dataset) -> ChunkLabeler:
        """Return the function that labels any chunk of `dataset`, which was read with `metric`."""

    def redact(self, private_cells: Bools) -> Self:
        """Return the model that a file stores. `private_cells` marks the (features, clusters) that are row values."""

    def serialize(self) -> Content:
        """Return all parameters except `metric`, under explicit keys, as JSON values or arrays."""

    @classmethod
    def deserialize(cls, content: Content, metric: FittedMetric) -> Self:
        """Return the model that `serialize` returned `content` for."""


@runtime_checkable
class ProbabilisticModel(Protocol):
    """The method that a `FittedModel` adds to support `Model.predict_proba`."""

    def build_probability_predictor(self, dataset: Dataset) -> Callable[[Rows], Floats]:
        """Return the function from a chunk of `dataset` to its (rows, cluster codes) probabilities; NaN if excluded."""


class ModelFit(NamedTuple):
    """A model, and the clusters of the rows that it was fitted on."""

    model: FittedModel
    assign_labels: ChunkLabeler
    assign_medoid_labels: ChunkLabeler | None = None  # if the centers are rows: labels those, and gives the others -1
    measure_rows: ChunkMeasurer | None = None  # only of a `CentroidModel`; other models are measured by centroids


MODEL_TYPES: dict[str, type[FittedModel]] = {}


def register_model_type[ModelClass: type[FittedModel]](model_class: ModelClass) -> ModelClass:
    """Register `model_class` under its `type_tag`, so that its saved models can be loaded. Use it as a decorator."""
    MODEL_TYPES[model_class.type_tag] = model_class
    return model_class


def serialize_fitted_model(model: FittedModel, *, lossless: bool) -> Content:
    """Return the content of `model`: its type tag, its metric and its own parameters."""
    content = {"metric": serialize_fitted_metric(model.metric, lossless=lossless), **model.serialize()}
    if model.type_tag != DEFAULT_TYPE_TAG:
        content["type"] = model.type_tag
    return content


def deserialize_fitted_model(content: Content) -> FittedModel:
    """Return the model that `content` describes, as an instance of the class that its type tag names."""
    type_tag = content.get("type", DEFAULT_TYPE_TAG)
    if type_tag not in MODEL_TYPES:
        raise UnsupportedFormatError(f"This release cannot read a model of type {type_tag!r}. Upgrade frameclust.")
    metric = deserialize_fitted_metric(content["metric"])
    return MODEL_TYPES[type_tag].deserialize(content, metric)
