"""The registry of clustering methods. `cluster`, `sweep`, `stability`, `model` and `Clusterer` all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from frameclust.clustering.center_clustering import CenterFitter
from frameclust.clustering.coreset import EncodedRows
from frameclust.clustering.fitted_model import ModelFit
from frameclust.frames.options import Options
from frameclust.reductions.dataset import Dataset
from frameclust.reports.scores import MIN_CLUSTER_SIZE
from frameclust.support.errors import make_unknown_name_error
from frameclust.support.typing import Ints

# For type checkers only. At run time, the registry validates the name.
type MethodName = Literal[
    "kmeans", "kprototypes", "kmodes", "kmedoids",
    "single", "complete", "average", "centroid", "ward",
    "hdbscan", "genie", "mixture", "auto",
]  # fmt: skip

# A function from k to each row's cluster code, counted from 0 in any order, or -1 for noise and excluded rows.
# k is 0 if the caller passed none. It raises `InfeasibleClusterCountError` if the rows cannot form k clusters.
type RowLabeler = Callable[[int], Ints]


@dataclass(frozen=True)
class MethodSettings:
    """The arguments of `cluster` that configure a method. None selects the method's default."""

    name: str
    # Every method accepts `seed` and `n_init`. It accepts another setting only if its definition lists it.
    seed: int = 0
    gamma: float | None = None
    n_init: int | None = None
    threshold: float | None = None
    min_size: int | None = None
    min_samples: int | None = None

    def compute_min_cluster_size(self, row_count: float, k: int) -> int:
        """Return `min_size` or its default, which is at most half the mean size of `k` clusters."""
        return self.min_size or int(min(max(row_count // (2 * k), 1), MIN_CLUSTER_SIZE))


@dataclass(frozen=True, kw_only=True)
class MethodDefinition:
    """The implementation and the requirements of one clustering method.

    Attributes
    ----------
    name
        The value of `method=`.
    build_labeler
        Does the work on one group that does not depend on k, and returns its `RowLabeler`.
    fit_model
        Clusters one group into k clusters, and returns the model for `predict`. Without it, `model` fits
        prototypes to the labels.
    build_center_fitter
        For a method that needs only the encoded rows and gives the labels of `build_labeler`. It lets `cluster` fit
        the metric to many small groups at once.
    settings
        For each optional field of `MethodSettings` that the method accepts, a function that rejects invalid values.
    k_usage
        Whether the caller must, may or must not pass k. A `threshold` replaces k.
    learns_weights
        Whether column weights are learned under the default metric, unless the caller passes `weights`.
    labels_noise
        Whether the method can label a row as noise. Its prototype model then labels distant rows as noise.
    select_metric
        Returns the options with the metric that the method needs, or rejects the caller's. By default, any is accepted.
    supports_partitions
        Whether `fit_model` works without all rows in one process, and so on a whole Dask frame.
    """

    name: str
    build_labeler: Callable[[Dataset, MethodSettings], RowLabeler]
    fit_model: Callable[[Dataset, MethodSettings, int], ModelFit] | None = None
    build_center_fitter: Callable[[EncodedRows, MethodSettings], CenterFitter] | None = None
    settings: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    k_usage: Literal["required", "optional", "forbidden"] = "required"
    learns_weights: bool = False
    labels_noise: bool = False
    select_metric: Callable[[Options, MethodSettings], Options] | None = None
    supports_partitions: bool = False


CLUSTERING_METHODS: dict[str, MethodDefinition] = {}


def register_method(definition: MethodDefinition) -> None:
    """Make `definition` available as `method=definition.name`."""
    CLUSTERING_METHODS[definition.name] = definition


def get_method_definition(name: str) -> MethodDefinition:
    """Return the method that is registered as `name`."""
    if not isinstance(name, str) or name not in CLUSTERING_METHODS:
        raise make_unknown_name_error("method", name, CLUSTERING_METHODS)
    return CLUSTERING_METHODS[name]
