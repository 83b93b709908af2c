"""The plot methods of `df.clust.plot`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
import polars as pl

from frameclust.api.base import BaseAccessor, LabelsByRole, build_label_roles
from frameclust.api.docstrings import document_options
from frameclust.clustering.hierarchy import LINKAGE_METHODS
from frameclust.clustering.methods import ClusteringMethod
from frameclust.clustering.registry import MethodName
from frameclust.clustering.sweep import build_sweep_query
from frameclust.execution import runner
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.options import Label, Options
from frameclust.frames.resolver import InputRequirement
from frameclust.frames.roles import infer_noise_code
from frameclust.indices import INDICES
from frameclust.plots import axes, cluster_count, profiles, projection, silhouettes
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError, format_list, require_choice, require_integer
from frameclust.support.typing import Array

_MAX_FIGURE_COUNT = 20  # matplotlib warns if more figures are open


@document_options
class Plots:
    """The plot methods. Each draws on `ax` or on a new figure, and returns the Axes; with `by`, a dict of Axes by key.

    If a plot shows a sample, or only the largest clusters, its subtitle states that.
    """

    def __init__(self, accessor: BaseAccessor[Any, Any, Any]) -> None:
        self._accessor = accessor

    def _draw_plots(self, query: Query, options: Options, labels: LabelsByRole, ax: Any) -> Any:
        """Run the plot formula of `query` on each group, and return the Axes or a dict of Axes by group key."""
        axes.import_pyplot()  # fails before any computation if matplotlib is not installed
        resolved_input = self._accessor._resolve_input(query._replace(requires_all_rows=True), options, labels)
        groups = resolved_input.groups
        if groups is not None and (ax is not None or groups.group_count > _MAX_FIGURE_COUNT):
            raise FrameclustError(
                f"Each group is drawn on a separate figure. Omit ax=, and use at most {_MAX_FIGURE_COUNT} groups."
            )
        query = query._replace(formula=partial(query.formula, ax=ax))
        return runner.run_query_by_group_key(resolved_input, query)

    def silhouette(self, label: Label, *, ax: Any = None, **options: Unpack[Options]) -> Any:
        """Plot the silhouette of each row, sorted within its cluster.

        Returns
        -------
        Axes
            With `by`, a dict of them by key.

        Examples
        --------
        >>> ax = df.clust.plot.silhouette("segment")
        """
        return self._draw_plots(Query(silhouettes.plot_silhouette), options, build_label_roles(label), ax)

    def map(self, label: Label, *, coordinates: Any = None, ax: Any = None, **options: Unpack[Options]) -> Any:
        """Plot the rows in two dimensions, by classical multidimensional scaling of their distances.

        If the features are two numeric columns, these are plotted directly.

        Parameters
        ----------
        coordinates
            Positions to draw instead, such as UMAP's: two column names, or an array or a frame with two columns and
            one row for each row. A pandas frame is aligned by its index.

        Returns
        -------
        Axes
            With `by`, a dict of them by key.

        Examples
        --------
        >>> ax = df.clust.plot.map("segment")
        >>> ax = df.clust.plot.map("segment", coordinates=["age", "spend"])
        """
        roles = build_label_roles(label)
        if coordinates is None:
            return self._draw_plots(Query(projection.plot_map), options, roles, ax)
        roles.update(zip(projection.COORDINATE_ROLES, _split_coordinates(coordinates), strict=True))
        formula = projection.plot_map if "noise" in options else _plot_map_with_inferred_noise
        return self._draw_plots(Query(formula, InputRequirement.LABELS), options, roles, ax)

    def heatmap(self, label: Label, *, ax: Any = None, **options: Unpack[Options]) -> Any:
        """Plot the distance matrix, ordered by cluster and then by silhouette.

        Returns
        -------
        Axes
            With `by`, a dict of them by key.

        Examples
        --------
        >>> ax = df.clust.plot.heatmap("segment")
        """
        return self._draw_plots(Query(silhouettes.plot_heatmap), options, build_label_roles(label), ax)

    def profile(self, label: Label, top: int = 10, *, ax: Any = None, **options: Unpack[Options]) -> Any:
        """Plot the `top` columns that distinguish the clusters most, as a grid with one column per cluster.

        A row compares one quantity: a median, or the proportion of one category or of missing values. The last column
        of the grid describes all clusters together.

        Parameters
        ----------
        top
            The number of columns to show.

        Returns
        -------
        Axes
            With `by`, a dict of them by key.

        Examples
        --------
        >>> ax = df.clust.plot.profile("segment", top=2)
        """
        formula = partial(profiles.plot_profile, top=require_integer("top", top, 1))
        query = Query(formula, InputRequirement.FEATURE_VALUES)
        return self._draw_plots(query, options, build_label_roles(label), ax)

    def sweep(
        self,
        ks: Iterable[int] | Any = None,
        method: MethodName = "kmeans",
        seed: int = 0,
        *,
        gamma: float | None = None,
        n_init: int | None = None,
        ax: Any = None,
        **options: Unpack[Options],
    ) -> Any:
        """Plot the silhouette at each k, its reference value, the size of the smallest cluster, and the verdict.

        Parameters
        ----------
        ks
            The numbers of clusters to try, by default those of `sweep`; or a table that `sweep` returned, which is
            drawn without clustering again.

        Returns
        -------
        Axes
            With `by`, a dict of them by key.

        Examples
        --------
        >>> ax = df.clust.plot.sweep([2, 3], exclude="segment")
        """
        if isinstance(ks, pd.DataFrame | pl.DataFrame):
            return cluster_count.plot_sweep_table(_extract_sweep_columns(ks), (), ax)
        clustering_method, options = ClusteringMethod(method, seed, gamma, n_init).resolve_options(options)
        indices = [INDICES["silhouette"]]
        query = build_sweep_query(ks, clustering_method, indices, has_explicit_indices=True, min_size=None)
        formula = partial(cluster_count.plot_sweep, sweep=query.formula)
        return self._draw_plots(query._replace(formula=formula), options, {}, ax)

    def dendrogram(
        self,
        method: Literal["single", "complete", "average", "centroid", "ward"] = "average",
        k: int | None = None,
        *,
        ax: Any = None,
        **options: Unpack[Options],
    ) -> Any:
        """Plot the last merges of a hierarchical clustering as a dendrogram.

        Parameters
        ----------
        method
            The linkage: `"single"`, `"complete"`, `"average"`, `"centroid"` or `"ward"`.
        k
            The number of clusters to color.

        Returns
        -------
        Axes
            With `by`, a dict of them by key.

        Examples
        --------
        >>> ax = df.clust.plot.dendrogram("ward", k=2, exclude="segment")
        """
        require_choice("method", method, LINKAGE_METHODS)
        if k is not None:
            k = require_integer("k", k, 1)
        query = Query(partial(cluster_count.plot_dendrogram, method=method, k=k))
        return self._draw_plots(query, options, {}, ax)


def _split_coordinates(coordinates: Any) -> list[Any]:
    """Return the two axes of `coordinates`, each as a column name or one value per row."""
    columns: list[Any]
    if isinstance(coordinates, pd.DataFrame):
        columns = [column for _, column in coordinates.items()]
    elif isinstance(coordinates, pl.DataFrame):
        columns = coordinates.get_columns()
    else:
        array = np.asarray(coordinates)
        columns = list(array.T if array.ndim == 2 else coordinates) if array.ndim else [coordinates]
    if len(columns) != 2:
        raise FrameclustError(
            f"coordinates must have 2 columns; got {len(columns):,}. Pass two column names, or a (rows, 2) array."
        )
    return columns


def _plot_map_with_inferred_noise(dataset: Dataset, ax: Any) -> Any:
    """Draw the map with -1 as noise where it would be by default. An input without features does not infer that."""
    label = dataset.rows.roles["label"]
    noise_code = infer_noise_code(ColumnStatistics(label))
    return projection.plot_map(dataset.with_label(lambda _: replace(label, noise_code=noise_code)), ax)


def _extract_sweep_columns(table: Any) -> dict[str, Array]:
    """Validate `table`, a pandas or polars result of `sweep`, and return the plotted columns as arrays by name."""
    if isinstance(table, pd.DataFrame) and "k" in table.index.names:
        table = table.reset_index()
    missing_names = [name for name in cluster_count.SWEEP_COLUMNS if name not in table.columns]
    if missing_names:
        raise FrameclustError(
            f"The table in ks lacks {format_list(missing_names)}. Pass a result of sweep() that has the silhouette."
        )
    columns = {name: table[name].to_numpy() for name in cluster_count.SWEEP_COLUMNS}
    distinct_k_count = len(set(columns["k"]))
    if len(table) == 0 or len(table) != distinct_k_count:
        raise FrameclustError("The table in ks must have one row for each k. Select the rows of one group.")
    return columns
