"""Methods that fit the metric and compute distances between rows."""

from collections.abc import Callable, Hashable
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np

from frameclust.api.base import BaseAccessor, LabelsByRole
from frameclust.api.docstrings import document_options
from frameclust.execution import runner
from frameclust.frames.options import Label, Options, UngroupedOptions
from frameclust.frames.resolver import UNSCORED_LABEL_ROLE, InputRequirement, InputResolver, ResolvedInput
from frameclust.frames.selection import get_fitted_metric
from frameclust.metrics.custom import Precomputed
from frameclust.metrics.fitted import FittedMetric, export_fit
from frameclust.metrics.mixed import MinkowskiVDM
from frameclust.metrics.registry import resolve_metric
from frameclust.reductions.dataset import Dataset
from frameclust.reports import clusters, distances, embedding, neighbors, outliers
from frameclust.reports.query import Query
from frameclust.reports.schema import build_schema_query
from frameclust.support.errors import FrameclustError, require_choice, require_integer
from frameclust.support.typing import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

type ArraysByGroup = dict[Hashable, Floats]
type ArrayForm = Literal["square", "condensed"]
type SimilarityKind = Literal["cosine", "correlation", "rbf", "laplacian"]


@document_options
class DistanceMixin[TableT, SeriesT, ScoreT](BaseAccessor[TableT, SeriesT, ScoreT]):
    """The accessor methods for the metric and for distances between rows."""

    def schema(self, label: Label = None, **options: Unpack[Options]) -> TableT:
        """Report the kind that is inferred for each column, and whether the column is used as a feature.

        Parameters
        ----------
        label
            The label column, if the frame has one. It is excluded from the features.

        Returns
        -------
        table
            One row per column: its `dtype` and `kind`, whether it is `used`, the counts of `missing` and `distinct`
            values, a `reason` code for programs to test, and a `note` on any conversion or exclusion.

        Examples
        --------
        >>> df.clust.schema("segment")[["kind", "used"]]
                       kind   used
        column
        age      continuous   True
        spend    continuous   True
        plan        nominal   True
        segment     nominal  False
        """
        with np.errstate(all="ignore"):
            frame_input = self._create_input(self._native_frame)
            resolver = InputResolver(frame_input, options, _build_unscored_label_roles(label), None)
            resolved_input, query = build_schema_query(resolver)
            return runner.run_table_query(resolved_input, query)

    @overload
    def fit(
        self: DistanceMixin[Any, Any, float], label: Label = None, **options: Unpack[UngroupedOptions]
    ) -> FittedMetric: ...
    @overload
    def fit(self, label: Label = None, **options: Unpack[Options]) -> dict[Hashable, FittedMetric]: ...
    def fit(self, label: Label = None, **options: Unpack[Options]) -> Any:
        """Fit the metric's columns, kinds, scales and category proportions, for use on other frames.

        Parameters
        ----------
        label
            The label column, if the frame has one. It is excluded from the features.

        Returns
        -------
        FittedMetric
            Pass it as `metric=`, or `save` it. With `by`, a dict of them by key.

        Examples
        --------
        >>> df.clust.fit("segment").columns
        ['age', 'spend', 'plan']
        """
        query = Query(lambda dataset: export_fit(dataset.source, dataset.encoder), InputRequirement.FITTED_METRIC)
        resolved_input = self._resolve_input(query, options, _build_unscored_label_roles(label))
        return runner.run_query_by_group_key(resolved_input, query)

    def _resolve_distance_input(self, query: Query, other: Any, options: Options) -> tuple[ResolvedInput, Query]:
        """Resolve this frame and the optional frame `other`, and bind `split_index` in the formula of `query`.

        The rows of `other` follow those of this frame. `split_index` is the row count of this frame, or None
        without `other`.
        """
        if other is not None and isinstance(options.get("metric"), Precomputed):
            raise FrameclustError(
                "metric=Precomputed contains only the distances within one frame. Omit other, or use another metric."
            )
        resolved_input = self._resolve_input(query, options, {}, other)
        split_index = None if resolved_input.other_frame is None else resolved_input.frame.row_count
        return resolved_input, query._replace(formula=partial(query.formula, split_index=split_index))

    def _compute_matrices(
        self,
        other: Any,
        form: str,
        dtype: Any,
        options: Options,
        transform: Callable[[Floats, Dataset], Floats] | None = None,
    ) -> Any:
        """Compute the distance matrix in the requested `form`, or a dict of matrices by group key.

        `transform` is applied to each array, with the dataset of its group. It is ignored for `form="frame"`.
        """

        def compute_matrix(dataset: Dataset, split_index: int | None = None) -> Any:
            matrix, row_positions, column_positions = distances.compute_distances_with_positions(
                dataset, split_index, form, dtype
            )
            if form == "frame":
                return _build_labeled_matrix(resolved_input, matrix, row_positions, column_positions)
            return matrix if transform is None else transform(matrix, dataset)

        query = Query(compute_matrix, InputRequirement.DISTANCES)
        resolved_input, query = self._resolve_distance_input(query, other, options)
        distances.require_matrix_memory(resolved_input, form, dtype)
        return runner.run_query_by_group_key(resolved_input, query)

    @overload
    def distances(
        self: DistanceMixin[Any, Any, float],
        other: Any = None,
        form: ArrayForm = ...,
        dtype: Any = ...,
        **options: Unpack[UngroupedOptions],
    ) -> Floats: ...
    @overload
    def distances(
        self, other: Any = None, form: ArrayForm = ..., dtype: Any = ..., **options: Unpack[Options]
    ) -> ArraysByGroup: ...
    @overload
    def distances(
        self, other: Any = None, form: Literal["frame"] = ..., dtype: Any = ..., **options: Unpack[Options]
    ) -> TableT | dict[Hashable, TableT]: ...
    def distances(
        self,
        other: Any = None,
        form: Literal["square", "condensed", "frame"] = "square",
        dtype: Any = np.float64,
        **options: Unpack[Options],
    ) -> Any:
        """Compute the distance between each pair of rows. Raise an error if the result does not fit in memory.

        Parameters
        ----------
        other
            A second frame, for the distances from each row to each of its rows. The metric is fitted on both together.
        form
            A NumPy matrix (`"square"`), SciPy's `"condensed"` vector, or a labeled `"frame"`.
        dtype
            float64 or float32.

        Returns
        -------
        array or table
            NaN where the distance of a pair is undefined. With `by`, a dict of them by key.

        Examples
        --------
        >>> df.head(3).clust.distances(columns="age", metric="euclidean")
        array([[0., 2., 8.],
               [2., 0., 6.],
               [8., 6., 0.]])
        """
        require_choice("form", form, ("square", "condensed", "frame"))
        if form == "condensed" and other is not None:
            raise FrameclustError(
                "form='condensed' supports only the pairs within one frame. Use form='square' with other."
            )
        if dtype not in (float, np.float64, np.float32, "float64", "float32"):
            raise FrameclustError(f"dtype must be float64 or float32; got {dtype!r}.")
        return self._compute_matrices(other, form, dtype, options)

    def paired_distances(self, other: Any, **options: Unpack[Options]) -> SeriesT:
        """Compute the distance from each row to the row at the same position in `other`.

        Parameters
        ----------
        other
            A frame with the same number of rows. The metric is fitted on both together.

        Returns
        -------
        Series
            One distance per row.

        Examples
        --------
        >>> df[:2].clust.paired_distances(df[1:3], columns="age", metric="euclidean").tolist()
        [2.0, 6.0]
        """
        query = Query(distances.compute_paired_row_distances, InputRequirement.DISTANCES, requires_all_rows=True)
        resolved_input, query = self._resolve_distance_input(query, other, options)
        return runner.run_per_row_query(resolved_input, query)["distance"]

    @overload
    def similarities(
        self: DistanceMixin[Any, Any, float],
        other: Any = None,
        kind: SimilarityKind = ...,
        *,
        gamma: float | None = None,
        **options: Unpack[UngroupedOptions],
    ) -> Floats: ...
    @overload
    def similarities(
        self, other: Any = None, kind: SimilarityKind = ..., *, gamma: float | None = None, **options: Unpack[Options]
    ) -> ArraysByGroup: ...
    def similarities(
        self,
        other: Any = None,
        kind: SimilarityKind = "cosine",
        *,
        gamma: float | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Compute the similarity between each pair of rows. Higher is more similar.

        Parameters
        ----------
        other
            A second frame, to compare each row with each of its rows.
        kind
            `"cosine"` or `"correlation"`; or a kernel of the metric: `"rbf"` is exp(-gamma d^2), `"laplacian"`
            exp(-gamma d).
        gamma
            The kernel coefficient. By default, 1 divided by the number of features, as in scikit-learn.

        Returns
        -------
        array
            A NumPy matrix. With `by`, a dict of them by key.

        Examples
        --------
        >>> df.head(2).clust.similarities(kind="rbf", columns="age").round(2)
        array([[1.  , 0.88],
               [0.88, 1.  ]])
        """
        require_choice("similarity", kind, ("cosine", "correlation", "rbf", "laplacian"))
        if kind in ("cosine", "correlation"):
            metric_option = options.setdefault("metric", kind)
            fitted_metric = get_fitted_metric(metric_option)
            metric = fitted_metric.metric if fitted_metric else resolve_metric(metric_option)
            if gamma is not None or metric != resolve_metric(kind):
                raise FrameclustError(
                    f"kind={kind!r} accepts neither gamma= nor another metric. Use kind='rbf' or 'laplacian'."
                )
        elif gamma is not None and not (isinstance(gamma, Real) and gamma > 0):
            raise FrameclustError(f"gamma must be a positive number; got {gamma!r}.")
        convert_to_similarities = partial(distances.convert_to_similarities, kind=kind, gamma=gamma)
        return self._compute_matrices(other, "square", np.float64, options, convert_to_similarities)

    @overload
    def neighbors(
        self,
        k: int | None = None,
        other: Any = None,
        radius: float | None = None,
        form: Literal["table"] = "table",
        **options: Unpack[Options],
    ) -> TableT: ...
    @overload
    def neighbors(
        self,
        k: int | None = None,
        other: Any = None,
        radius: float | None = None,
        *,
        form: Literal["sparse"],
        **options: Unpack[Options],
    ) -> csr_matrix[np.float64]: ...
    def neighbors(
        self,
        k: int | None = None,
        other: Any = None,
        radius: float | None = None,
        form: Literal["table", "sparse"] = "table",
        **options: Unpack[Options],
    ) -> Any:
        """Find the nearest neighbors of each row, in this frame or in `other`, without building an n x n matrix.

        Parameters
        ----------
        k
            The number of neighbors per row; with `radius`, the maximum number.
        other
            The frame to search. By default it is this one, and a row is not its own neighbor.
        radius
            The maximum distance of a neighbor. An error is raised if the pairs do not fit in memory.
        form
            `"sparse"` gives a SciPy matrix for `metric="precomputed"` in scikit-learn and UMAP. Within one frame
            it is symmetric and stores its zero diagonal, as they expect.

        Returns
        -------
        table
            `row` and `neighbor` as positions for `iloc`, `order` from 1, and `distance`. Distances that agree to
            nine digits are tied, and tied neighbors are ordered by position.

        Examples
        --------
        >>> df.head(3).clust.neighbors(radius=2, columns="age", metric="euclidean")
           row  neighbor  order  distance
        0    0         1      1       2.0
        1    1         0      1       2.0
        """
        require_choice("form", form, ("table", "sparse"))
        if k is None and radius is None:
            raise FrameclustError("neighbors() requires a limit on the search. Pass k, radius= or both.")
        max_distance = _resolve_radius(radius)
        neighbor_count = None if k is None else require_integer("k", k, 1)
        formula = partial(neighbors.build_neighbor_table, neighbor_count=neighbor_count, radius=max_distance)
        query = Query(formula, InputRequirement.DISTANCES, requires_all_rows=True)
        resolved_input, query = self._resolve_distance_input(query, other, options)
        if form == "table":
            return runner.run_table_query(resolved_input, query)
        neighbor_table = runner.collect_table(resolved_input, query)
        row_count = resolved_input.frame.row_count
        other_row_count = None if resolved_input.other_frame is None else resolved_input.other_frame.row_count
        return neighbors.build_neighbor_graph(neighbor_table, row_count, other_row_count, is_symmetric=k is None)

    def outliers(
        self, k: int | None = None, method: Literal["distance", "lof"] = "distance", **options: Unpack[Options]
    ) -> TableT:
        """Compute an outlier score for each row, and the column that contributes most to it.

        Parameters
        ----------
        k
            The number of neighbors that each row is compared with. By default, a tenth of the reference rows and at
            least 10 for `"distance"`, and 20 for `"lof"`.
        method
            `"distance"` is the mean distance to the nearest reference rows (a sample of up to 1,024), divided by its
            median. It takes linear time. `"lof"` is the local outlier factor (Breunig et al., 2000) among all rows,
            which also finds rows that are unusual only for their own neighborhood.

        Returns
        -------
        table
            One row per input row. `score` is about 1 for an ordinary row, and higher for an outlier. `column`
            contributes the most to the distances from the nearest rows, and `share` is its proportion, from 0 to 1.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1.0, 2, 3, 4, 2], "y": [1.0, 2, 1, 2, 30]})
        >>> rows.clust.outliers(2, metric="euclidean").round(1).tail(1)
           score column  share
        4   16.4      y    1.0
        """
        require_choice("method", method, ("distance", "lof"))
        neighbor_count = None if k is None else require_integer("k", k, 1)
        formula = partial(outliers.compute_outlier_scores, k=neighbor_count, method=method)
        query = Query(formula, requires_all_rows=True)
        resolved_input = self._resolve_input(query, options, {})
        return runner.run_per_row_query(resolved_input, query)

    def vdm(self, column: Hashable, target: Hashable | None = None, p: float = 2, **options: Unpack[Options]) -> TableT:
        """Return the value difference metric's term for each pair of categories of `column`, before the p-th root.

        Parameters
        ----------
        column
            The nominal column.
        target
            The class column whose conditional distributions are compared. By default, the other features.
        p
            The metric's exponent.

        Returns
        -------
        table
            One row and one column per category.

        Examples
        --------
        >>> df.clust.vdm("plan", target="segment", p=1)
               basic   pro
        plan
        basic   0.0   1.5
        pro     1.5   0.0
        """
        if "metric" in options and (target is not None or p != 2):
            raise FrameclustError("vdm() takes either metric=, or target= and p=. Omit one of them.")
        options.setdefault("metric", MinkowskiVDM(p=p, target=target))
        if target is not None:  # the other features then do not affect the result
            options["columns"] = [column]
        query = Query(partial(embedding.build_vdm_table, column_name=column), InputRequirement.FITTED_METRIC)
        resolved_input = self._resolve_input(query, options, {})
        long_table = runner.collect_table(resolved_input, query)
        return runner.build_native_table(resolved_input, clusters.pivot_long_table(long_table, np.nan))

    @overload
    def embed(self: DistanceMixin[Any, Any, float], **options: Unpack[UngroupedOptions]) -> Floats: ...
    @overload
    def embed(self, **options: Unpack[Options]) -> ArraysByGroup: ...
    def embed(self, **options: Unpack[Options]) -> Any:
        """Convert the rows to coordinates that reproduce the metric, for KMeans or UMAP.

        The Minkowski distances between the coordinates, with the metric's p, equal the metric's distances. Under
        cosine, correlation and sqeuclidean, the squared Euclidean distances do. Under haversine, the coordinates are
        points on the sphere. Only the default metric accepts missing values.

        Returns
        -------
        array
            Of shape (rows, axes). Under a `FittedMetric`, the axes depend only on the fit. With `by`, a dict of arrays
            by key.

        Examples
        --------
        >>> df.clust.embed(columns=["age", "spend"]).shape
        (6, 2)
        """
        query = Query(embedding.compute_embedding, InputRequirement.FITTED_METRIC, requires_all_rows=True)
        resolved_input = self._resolve_input(query, options, {})
        return runner.run_query_by_group_key(resolved_input, query)


def _build_unscored_label_roles(label: Label) -> LabelsByRole:
    """Return the roles that exclude the optional `label` from the features without scoring it."""
    return {} if label is None else {UNSCORED_LABEL_ROLE: label}


def _resolve_radius(radius: float | None) -> float:
    """Validate `radius` and return it as a float, or infinity for None."""
    if radius is None:
        return np.inf
    if isinstance(radius, bool) or not (isinstance(radius, Real) and radius >= 0):
        raise FrameclustError(f"radius must be a non-negative number; got {radius!r}.")
    return float(radius)


def _build_labeled_matrix(
    resolved_input: ResolvedInput, matrix: Floats, row_positions: Ints, column_positions: Ints
) -> Any:
    """Convert `matrix` to a native table that is labeled with the row labels of the input frames.

    `row_positions` index the first frame. `column_positions` index the other frame if there is one, or else the first.
    """
    frame = resolved_input.frame
    other_frame = resolved_input.other_frame or frame
    row_labels = frame.get_row_labels()
    column_names = other_frame.get_row_labels().get_category_values(column_positions)
    key_column = (row_labels.name, row_labels.with_values(row_positions))
    value_columns = list(zip(column_names, matrix.T, strict=True))
    return frame.build_table([key_column], value_columns)
