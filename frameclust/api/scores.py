"""Methods that compute cluster validity indices."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Unpack, overload

from frameclust.api.base import BaseAccessor, build_label_roles
from frameclust.api.docstrings import document_options
from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.table import to_object_array
from frameclust.execution import runner
from frameclust.frames.options import Label, Options, UngroupedOptions
from frameclust.frames.resolver import ResolvedInput
from frameclust.indices import INDICES, Index
from frameclust.indices.density import build_dbcv_index
from frameclust.indices.internal import build_generalized_dunn_index
from frameclust.reductions.contingency import PairCounts
from frameclust.reports import clusters, scores
from frameclust.reports.silhouette_estimate import Estimate, build_estimate_query
from frameclust.support.errors import FrameclustError

type BetweenClusterDistance = Literal["single", "complete", "average", "centroid"]
type WithinClusterDistance = Literal["diameter", "mean_distance", "centroid"]


@document_options
class ScoreMixin[TableT, SeriesT, ScoreT](BaseAccessor[TableT, SeriesT, ScoreT]):
    """The accessor methods that score cluster labels."""

    def _compute_score(self, index: Index, label: Label, truth: Label, options: Options) -> Any:
        """Compute `index` for `label`: a float, or one score per group. `truth` is None for an internal index."""
        query = scores.build_score_query(index)
        resolved_input = self._resolve_input(query, options, build_label_roles(label, truth), allow_empty=True)
        return runner.run_score_query(resolved_input, query)

    @overload
    def score(self, name: str, label: Label, *, truth: Label = None, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def score(
        self, name: str, label: Label, *, truth: Label = None, **options: Unpack[Options]
    ) -> SeriesT | TableT: ...
    def score(self, name: str, label: Label, *, truth: Label = None, **options: Unpack[Options]) -> Any:
        """Compute the index called `name`.

        Parameters
        ----------
        name
            An index name from `fc.indices()`, which also lists whether higher or lower is better.
        truth
            For an external index, the reference classes to compare with: a column name, or one value per row.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.score("nmi", "segment", truth="plan"), 3)
        0.479
        """
        index = scores.resolve_indices([name], truth is not None)[0]
        return self._compute_score(index, label, truth, options)

    @overload
    def silhouette(self, label: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def silhouette(self, label: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def silhouette(self, label: Label, **options: Unpack[Options]) -> Any:
        """Compute the mean silhouette, from -1 to 1 (Rousseeuw, 1987).

        It measures how much closer rows are to their own cluster than to the nearest other cluster. Higher is better.
        The value is exact, and memory is linear in the row count. It favors spherical clusters.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.silhouette("segment"), 3)
        0.675
        """
        return self._compute_score(INDICES["silhouette"], label, None, options)

    @overload
    def calinski_harabasz(self, label: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def calinski_harabasz(self, label: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def calinski_harabasz(self, label: Label, **options: Unpack[Options]) -> Any:
        """Compute the ratio of between-cluster to within-cluster dispersion (Calinski and Harabasz, 1974).

        Higher is better. Time is linear in the row count, and the value also increases with the row count.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.calinski_harabasz("segment"), 3)
        14.61
        """
        return self._compute_score(INDICES["calinski_harabasz"], label, None, options)

    @overload
    def davies_bouldin(self, label: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def davies_bouldin(self, label: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def davies_bouldin(self, label: Label, **options: Unpack[Options]) -> Any:
        """Compute the mean, over clusters, of the maximum overlap with another cluster (Davies and Bouldin, 1979).

        Lower is better. Time is linear in the row count. The value is `inf` if two centroids coincide.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.davies_bouldin("segment"), 3)
        0.409
        """
        return self._compute_score(INDICES["davies_bouldin"], label, None, options)

    @overload
    def dunn(
        self,
        label: Label,
        between: BetweenClusterDistance = "single",
        within: WithinClusterDistance = "diameter",
        **options: Unpack[UngroupedOptions],
    ) -> ScoreT: ...
    @overload
    def dunn(
        self,
        label: Label,
        between: BetweenClusterDistance = "single",
        within: WithinClusterDistance = "diameter",
        **options: Unpack[Options],
    ) -> SeriesT | TableT: ...
    def dunn(
        self,
        label: Label,
        between: BetweenClusterDistance = "single",
        within: WithinClusterDistance = "diameter",
        **options: Unpack[Options],
    ) -> Any:
        """Compute the minimum distance between clusters divided by the maximum cluster width (Dunn, 1974).

        Higher is better. With the defaults, a single outlier can determine the value.

        Parameters
        ----------
        between
            The distance between two clusters: `"single"` (their closest rows), `"complete"`, `"average"` or
            `"centroid"`.
        within
            The width of a cluster: `"diameter"`, `"mean_distance"`, or `"centroid"` (twice the mean distance to the
            centroid).

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> pd.DataFrame({"x": [0, 1, 5, 7], "k": list("aabb")}).clust.dunn("k", metric="euclidean")
        2.0
        """
        return self._compute_score(build_generalized_dunn_index(between, within), label, None, options)

    @overload
    def dbcv(self, label: Label, *, dimensions: int | None = None, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def dbcv(self, label: Label, *, dimensions: int | None = None, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def dbcv(self, label: Label, *, dimensions: int | None = None, **options: Unpack[Options]) -> Any:
        """Compute the density-based clustering validation index, from -1 to 1 (Moulavi et al., 2014).

        It compares the density within clusters with the density between them, for clusters of any shape. Higher is
        better. Noise and unlabeled rows count as 0. Time is quadratic in the size of each cluster.

        Parameters
        ----------
        dimensions
            The number of features. It is required only with `Precomputed`.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(pd.DataFrame({"x": [0, 1, 5, 7], "k": list("aabb")}).clust.dbcv("k", metric="euclidean"), 3)
        0.844
        """
        return self._compute_score(build_dbcv_index(dimensions), label, None, options)

    @overload
    def rand(self, label: Label, truth: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def rand(self, label: Label, truth: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def rand(self, label: Label, truth: Label, **options: Unpack[Options]) -> Any:
        """Compute the proportion of row pairs on which `label` and `truth` agree (Rand, 1971).

        From 0 to 1, and higher is better. Random labels score high too, so prefer `adjusted_rand`.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.rand("segment", "plan"), 3)
        0.667
        """
        return self.score("rand", label, truth=truth, **options)

    @overload
    def adjusted_rand(self, label: Label, truth: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def adjusted_rand(self, label: Label, truth: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def adjusted_rand(self, label: Label, truth: Label, **options: Unpack[Options]) -> Any:
        """Compute the Rand index corrected for chance (Hubert and Arabie, 1985).

        Higher is better: it is 1 for identical partitions, and about 0 for random labels.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.adjusted_rand("segment", "plan"), 3)
        0.324
        """
        return self.score("adjusted_rand", label, truth=truth, **options)

    @overload
    def jaccard(self, label: Label, truth: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def jaccard(self, label: Label, truth: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def jaccard(self, label: Label, truth: Label, **options: Unpack[Options]) -> Any:
        """Compute the Jaccard index: of the row pairs that `label` or `truth` groups, the proportion that both group.

        From 0 to 1, and higher is better.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.jaccard("segment", "plan"), 3)
        0.444
        """
        return self.score("jaccard", label, truth=truth, **options)

    @overload
    def fowlkes_mallows(self, label: Label, truth: Label, **options: Unpack[UngroupedOptions]) -> ScoreT: ...
    @overload
    def fowlkes_mallows(self, label: Label, truth: Label, **options: Unpack[Options]) -> SeriesT | TableT: ...
    def fowlkes_mallows(self, label: Label, truth: Label, **options: Unpack[Options]) -> Any:
        """Compute the geometric mean of precision and recall over row pairs (Fowlkes and Mallows, 1983).

        From 0 to 1, and higher is better.

        Returns
        -------
        float
            With `by` or on a groupby, a pandas Series, or a polars frame of the keys and the score.

        Examples
        --------
        >>> round(df.clust.fowlkes_mallows("segment", "plan"), 3)
        0.617
        """
        return self.score("fowlkes_mallows", label, truth=truth, **options)

    def silhouette_samples(self, label: Label, **options: Unpack[Options]) -> TableT:
        """Compute the silhouette of each row, from -1 to 1. A row with a negative value is closer to another cluster.

        Returns
        -------
        table
            One row per input row: its `silhouette` and the `nearest` other cluster. Both are null for an excluded row.

        Examples
        --------
        >>> df.clust.silhouette_samples("segment").round(2).tail(2)
           silhouette nearest
        4        0.63       a
        5        0.14       a
        """
        query = scores.SILHOUETTE_SAMPLES_QUERY
        resolved_input = self._resolve_input(query, options, build_label_roles(label))
        return runner.run_per_row_query(resolved_input, query)

    @overload
    def estimate_silhouette(
        self: ScoreMixin[Any, Any, float],
        label: Label,
        tolerance: float = ...,
        seed: int = ...,
        **options: Unpack[UngroupedOptions],
    ) -> Estimate: ...
    @overload
    def estimate_silhouette(
        self, label: Label, tolerance: float = ..., seed: int = ..., **options: Unpack[Options]
    ) -> TableT: ...
    def estimate_silhouette(
        self, label: Label, tolerance: float = 0.005, seed: int = 0, **options: Unpack[Options]
    ) -> Any:
        """Estimate the silhouette of a large frame from a sample, with a 95% confidence interval. Higher is better.

        Parameters
        ----------
        tolerance
            The maximum half-width of the confidence interval.

        Returns
        -------
        Estimate
            `value`, `low` and `high`; with `by`, a table of them. If the exact silhouette is no slower to compute,
            all three equal it.

        Examples
        --------
        >>> round(df.clust.estimate_silhouette("segment").value, 3)
        0.675
        """
        query = build_estimate_query(tolerance, seed)
        resolved_input = self._resolve_input(query, options, build_label_roles(label), allow_empty=True)
        return runner.run_record_query(resolved_input, query, Estimate)

    def contingency(self, label: Label, truth: Label, **options: Unpack[Options]) -> TableT:
        """Count the rows in each combination of a cluster of `label` and a class of `truth`.

        Returns
        -------
        table
            One row per cluster, and one column per class.

        Examples
        --------
        >>> df.clust.contingency("segment", "plan")
                 basic  pro
        segment
        a            3    0
        b            1    2
        """
        query = clusters.CONTINGENCY_QUERY
        resolved_input = self._resolve_input(query, options, build_label_roles(label, truth))
        long_table = runner.collect_table(resolved_input, query)
        return runner.build_native_table(resolved_input, clusters.pivot_long_table(long_table, 0))

    @overload
    def pair_counts(
        self: ScoreMixin[Any, Any, float], label: Label, truth: Label, **options: Unpack[UngroupedOptions]
    ) -> PairCounts: ...
    @overload
    def pair_counts(self, label: Label, truth: Label, **options: Unpack[Options]) -> TableT: ...
    def pair_counts(self, label: Label, truth: Label, **options: Unpack[Options]) -> Any:
        """Count the row pairs by whether they have the same `label` and whether they have the same `truth`.

        Returns
        -------
        PairCounts
            The pairs that match in both (`a`), in `label` only (`b`), in `truth` only (`c`) or in neither (`d`). With
            `by`, a table.

        Examples
        --------
        >>> df.clust.pair_counts("segment", "plan")
        PairCounts(a=4, b=2, c=3, d=6)
        """
        query = clusters.PAIR_COUNTS_QUERY
        resolved_input = self._resolve_input(query, options, build_label_roles(label, truth), allow_empty=True)
        return runner.run_record_query(resolved_input, query, PairCounts)

    def evaluate(
        self,
        label: Label,
        *,
        truth: Label = None,
        indices: Iterable[str] | str | None = None,
        **options: Unpack[Options],
    ) -> TableT:
        """Compute several indices in one pass over the row pairs.

        Returns
        -------
        table
            One row per group. `rows`, `clusters` and `smallest` (a cluster size) count only the scored rows, and
            `coverage` is their proportion. An undefined index is null, and `note` gives the reason.

        Examples
        --------
        >>> df.clust.evaluate("segment")[["rows", "clusters", "silhouette"]].round(2)
           rows  clusters  silhouette
        0     6         2        0.67
        """
        selected_indices = scores.resolve_indices(indices, truth is not None)
        query = scores.build_evaluate_query(selected_indices)
        resolved_input = self._resolve_input(query, options, build_label_roles(label, truth), allow_empty=True)
        return runner.run_table_query(resolved_input, query)

    def compare(
        self,
        labels: Iterable[Label] | Mapping[Hashable, Label],
        *,
        truth: Label = None,
        indices: Iterable[str] | str | None = None,
        **options: Unpack[Options],
    ) -> TableT:
        """Run `evaluate` on several labelings, with one metric that uses none of them as a feature.

        Parameters
        ----------
        labels
            A list of column names, or a dict from names to labels.

        Returns
        -------
        table
            One row per labeling, best first. `excess` is the silhouette minus its mean under shuffled labels, which
            makes different cluster counts comparable. The rank is by the minimum of `excess` and `excess` x `coverage`,
            so that labeling difficult rows as noise does not improve the rank. If the silhouette is not among
            `indices`, the rank is by the first index. Labelings with a cluster of fewer than 5 rows come last.

        Examples
        --------
        >>> df.clust.compare(["plan", "segment"])["silhouette"].round(2).to_dict()
        {'segment': 0.84, 'plan': 0.44}
        """
        labelings = _to_labeling_list(labels)
        selected_indices = scores.resolve_indices(indices, truth is not None)
        query = scores.build_evaluate_query(selected_indices)
        labeling_roles: list[Hashable] = [("label", position) for position in range(len(labelings))]
        labels_by_role = dict(zip(labeling_roles, labelings, strict=True))
        if truth is not None:
            labels_by_role["truth"] = truth
        resolved_input = self._resolve_input(query, options, labels_by_role, allow_empty=True)
        names = list(labels) if isinstance(labels, Mapping) else _get_labeling_names(resolved_input, labeling_roles)
        key_column = ("label", to_object_array(names))
        role_labelings = [partial(_get_role_column, role) for role in labeling_roles]
        formula = partial(scores.compare_labelings, labelings=role_labelings, key=key_column, indices=selected_indices)
        return runner.run_table_query(resolved_input, query._replace(formula=formula))


def _to_labeling_list(labels: Iterable[Label] | Mapping[Hashable, Label]) -> list[Label]:
    """Return the labelings in the `labels` argument of `compare`. Raise an error if there are none."""
    if isinstance(labels, Mapping):
        labelings = list(labels.values())
    elif isinstance(labels, str):
        labelings = [labels]
    else:
        labelings = list(labels)
    if not labelings:
        raise FrameclustError("compare() got no labels. Pass a list of column names.")
    return labelings


def _get_labeling_names(resolved_input: ResolvedInput, roles: list[Hashable]) -> list[Hashable]:
    """Return the column name of each of `roles`, or `labels[position]` for a labeling that has no name."""
    column_names = [resolved_input.role_column_names[role] for role in roles]
    return [f"labels[{position}]" if name is None else name for position, name in enumerate(column_names)]


def _get_role_column(role: Hashable, rows: Rows) -> Column:
    return rows.roles[role]
