"""The accessor methods that find clusters."""

from collections.abc import Hashable, Mapping
from typing import Any, Unpack, overload

from frameclust.api.cluster_validation import ClusterValidationMixin
from frameclust.api.docstrings import document_options
from frameclust.api.model import Model
from frameclust.api.model_builder import ModelBuilder
from frameclust.clustering.methods import ClusteringMethod
from frameclust.clustering.model_fit import build_model_fit_query
from frameclust.clustering.registry import MethodName
from frameclust.execution import runner
from frameclust.frames.options import Options, UngroupedOptions


@document_options
class ClusteringMixin[TableT, SeriesT, ScoreT](ClusterValidationMixin[TableT, SeriesT, ScoreT]):
    """The accessor methods that find clusters."""

    def cluster(
        self,
        k: int | None = None,
        method: MethodName = "kmeans",
        seed: int = 0,
        *,
        threshold: float | None = None,
        min_size: int | None = None,
        min_samples: int | None = None,
        gamma: float | None = None,
        n_init: int | None = None,
        **options: Unpack[Options],
    ) -> SeriesT:
        """Find clusters. Use `sweep` first, to see whether there are any.

        The default, k-means, accepts every column kind. Under the default metric it learns column weights that
        discount irrelevant columns, unless `weights` is given (`{}` for equal ones); so do k-medoids, `"mixture"` and
        `"auto"`. k-prototypes uses modes for nominal columns, and k-modes reads every column as nominal.

        `"genie"` (Gagolewski et al., 2016) finds clusters of any shape that have similar sizes. `"mixture"` fits
        Gaussians to numbers and multinomials to categories. `"auto"` chooses among k-means, Genie and a mixture and,
        without `k`, also the number of clusters, which is 1 if `sweep` finds no clusters.

        Returns
        -------
        Series
            Each row's cluster, numbered from 0 by decreasing size; null for noise, and for an excluded row.

        Examples
        --------
        >>> df.clust.cluster(2, columns=["age", "spend"]).tolist()
        [0, 0, 0, 1, 1, 1]
        """
        clustering_method = ClusteringMethod(method, seed, gamma, n_init, threshold, min_size, min_samples)
        clustering_method, options = clustering_method.resolve_options(options)
        cluster_count = clustering_method.resolve_cluster_count(k)
        return self._compute_labels(cluster_count, clustering_method, options)

    def _compute_labels(self, k: int, method: ClusteringMethod, options: Options) -> SeriesT:
        """Return the labels of `cluster`, for a `method` and `options` that are already resolved."""
        query = method.build_query(k)
        resolved_input = self._resolve_input(query, options, {})
        return runner.run_per_row_query(resolved_input, query)["cluster"]

    @overload
    def model(
        self: ClusteringMixin[Any, Any, float],
        k: int | None = ...,
        method: MethodName = ...,
        seed: int = ...,
        *,
        align_to: Model | None = ...,
        threshold: float | None = ...,
        min_size: int | None = ...,
        min_samples: int | None = ...,
        gamma: float | None = ...,
        n_init: int | None = ...,
        **options: Unpack[UngroupedOptions],
    ) -> Model: ...
    @overload
    def model(
        self,
        k: int | None = ...,
        method: MethodName = ...,
        seed: int = ...,
        *,
        align_to: Model | Mapping[Hashable, Model] | None = ...,
        threshold: float | None = ...,
        min_size: int | None = ...,
        min_samples: int | None = ...,
        gamma: float | None = ...,
        n_init: int | None = ...,
        **options: Unpack[Options],
    ) -> dict[Hashable, Model]: ...
    def model(
        self,
        k: int | None = None,
        method: MethodName = "kmeans",
        seed: int = 0,
        *,
        align_to: Model | Mapping[Hashable, Model] | None = None,
        threshold: float | None = None,
        min_size: int | None = None,
        min_samples: int | None = None,
        gamma: float | None = None,
        n_init: int | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Cluster the rows as `cluster` does, and return a model that can label new rows and be saved.

        A method without centers, such as HDBSCAN, predicts from prototypes that are fitted to its labels.

        Parameters
        ----------
        align_to
            An earlier model. Each cluster takes the id and the name of one of its clusters, matched so that the most
            rows keep their label. With `by`, it may be a dict of models by key.

        Returns
        -------
        Model
            With `labels`, `centers`, `weights`, `predict` and `save`. With `by`, a dict of them by key.

        Examples
        --------
        >>> df.clust.model(2, exclude="segment").centers.round()
                  age  spend   plan
        cluster
        0        26.0  135.0  basic
        1        56.0  473.0    pro
        """
        clustering_method = ClusteringMethod(method, seed, gamma, n_init, threshold, min_size, min_samples)
        clustering_method, options = clustering_method.resolve_options(options)
        return self._fit_model(clustering_method.resolve_cluster_count(k), clustering_method, options, align_to)

    def _fit_model(self, k: int, method: ClusteringMethod, options: Options, align_to: Any = None) -> Any:
        """Return the result of `model`, for a `method` and `options` that are already resolved."""
        query = build_model_fit_query(k, method)
        resolved_input = self._resolve_input(query, options, {})
        builder = ModelBuilder(self, resolved_input, method.name, align_to)
        result = runner.run_query_by_group_key(resolved_input, query)
        if resolved_input.groups is None:
            return builder.build_model(result)
        return {key: builder.build_model(group_result, key) for key, group_result in result.items()}
