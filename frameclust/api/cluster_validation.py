"""The accessor methods that test whether clusters exist, and whether they are stable."""

from collections.abc import Iterable
from typing import Unpack

from frameclust.api.base import BaseAccessor
from frameclust.api.docstrings import document_options
from frameclust.clustering.methods import ClusteringMethod
from frameclust.clustering.registry import MethodName, get_method_definition
from frameclust.clustering.stability import build_stability_query
from frameclust.clustering.sweep import build_sweep_query
from frameclust.frames.options import Label, Options
from frameclust.reports import scores
from frameclust.support.errors import require_integer


@document_options
class ClusterValidationMixin[TableT, SeriesT, ScoreT](BaseAccessor[TableT, SeriesT, ScoreT]):
    """The accessor methods that test whether clusters exist, and whether they are stable."""

    def stability(
        self,
        k: int | None = None,
        method: MethodName = "kmeans",
        resamples: int = 20,
        seed: int = 0,
        *,
        threshold: float | None = None,
        min_size: int | None = None,
        min_samples: int | None = None,
        gamma: float | None = None,
        n_init: int | None = None,
        **options: Unpack[Options],
    ) -> TableT:
        """Measure the stability of each cluster from `cluster` under bootstrap resampling (Hennig, 2007).

        Higher is better. A stable cluster need not be a real one: see `sweep`.

        Parameters
        ----------
        resamples
            The number of bootstrap samples to cluster.

        Returns
        -------
        table
            A row per cluster: its `rows`, and `jaccard`, its mean best overlap with a cluster of a sample, from 0 to 1.
            Above 0.85 it is stable, and below 0.6 it is unreliable.

        Examples
        --------
        >>> df.clust.stability(2, columns=["age", "spend"])["rows"].tolist()
        [3, 3]
        """
        clustering_method = ClusteringMethod(method, seed, gamma, n_init, threshold, min_size, min_samples)
        clustering_method, options = clustering_method.resolve_options(options)
        cluster_count = clustering_method.resolve_cluster_count(k)
        resample_count = require_integer("resamples", resamples, 1)
        query = build_stability_query(cluster_count, clustering_method, resample_count)
        return self._run_table_query(query, options, {})

    def sweep(
        self,
        ks: Iterable[int] | None = None,
        method: MethodName = "kmeans",
        seed: int = 0,
        *,
        truth: Label = None,
        indices: Iterable[str] | str | None = None,
        min_size: int | None = None,
        gamma: float | None = None,
        n_init: int | None = None,
        **options: Unpack[Options],
    ) -> TableT:
        """Run `cluster` for each k in `ks`, and test whether the rows have clusters, and how many.

        Parameters
        ----------
        ks
            The numbers of clusters to try. By default 2 to 10, and up to 100 while the table has clusters and the best
            k is at the end of the range.

        Returns
        -------
        table
            `evaluate`'s columns for each k, best first, and a verdict. `real` says whether a density valley divides the
            rows; it is one test of the table, and the same for every feasible k. `expected` is the silhouette that the
            method reaches on tables like this one but without clusters, and `excess`, the silhouette minus that, ranks
            the ks. Results with a cluster under `min_size` come last. An infeasible k is a row with a `note`.

        Examples
        --------
        >>> df.clust.sweep([2, 3], columns=["age", "spend"])[["smallest"]]
           smallest
        k
        2         3
        3         1
        """
        # A method without the setting cannot avoid small clusters. `min_size` then only ranks the results.
        takes_min_size = "min_size" in get_method_definition(method).settings
        clustering_method = ClusteringMethod(method, seed, gamma, n_init, min_size=min_size if takes_min_size else None)
        clustering_method, options = clustering_method.resolve_options(options)
        resolved_indices = scores.resolve_indices(indices, truth is not None)
        has_explicit_indices = indices is not None
        query = build_sweep_query(ks, clustering_method, resolved_indices, has_explicit_indices, min_size)
        return self._run_table_query(query, options, {} if truth is None else {"truth": truth})
