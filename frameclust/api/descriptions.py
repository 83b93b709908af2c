"""Methods that describe each cluster."""

from collections.abc import Iterable
from functools import partial
from typing import Literal, Unpack

import numpy as np

from frameclust.api.base import BaseAccessor, build_label_roles
from frameclust.api.docstrings import document_options
from frameclust.execution import runner
from frameclust.frames.options import Label, Options
from frameclust.frames.resolver import InputRequirement
from frameclust.reports import clusters
from frameclust.reports.explain import build_explain_table
from frameclust.reports.importance import IMPORTANCE_QUERY
from frameclust.reports.label_issues import LABEL_ISSUES_QUERY
from frameclust.reports.query import Query
from frameclust.support.errors import require_integer


@document_options
class DescriptionMixin[TableT, SeriesT, ScoreT](BaseAccessor[TableT, SeriesT, ScoreT]):
    """The accessor methods that describe clusters."""

    def summary(self, label: Label, stats: Iterable[str] | str | None = None, **options: Unpack[Options]) -> TableT:
        """Return the size, spread, separation and center of each cluster.

        Parameters
        ----------
        stats
            The names of the result columns to compute; by default, all. `"centroid"` selects every centroid column.

        Returns
        -------
        table
            One row per cluster: `rows`, `diameter`, `mean_distance`, `scatter` (the sum of squared distances to the
            centroid), `separation` (the minimum distance to a row of another cluster), `nearest` (the other cluster
            that most of its rows are nearest to, by mean distance), `silhouette`, `medoid_row` (a position, for
            `iloc`) and the centroid columns.

        Examples
        --------
        >>> df.clust.summary("segment", stats=["rows", "medoid_row"])
                 rows  medoid_row
        segment
        a           3           1
        b           3           4
        """
        return self._run_table_query(clusters.build_summary_query(stats), options, build_label_roles(label))

    def centroids(self, label: Label, **options: Unpack[Options]) -> TableT:
        """Return the centroid of each cluster, ignoring missing values.

        It is the mean of a numeric or date feature, the median of an ordinal one, and the mode of a nominal one. Under
        the haversine metric, it is a point on the sphere.

        Returns
        -------
        table
            One row per cluster, and one column per feature in its original units.

        Examples
        --------
        >>> df.clust.centroids("segment").round()
                  age  spend   plan
        segment
        a        26.0  135.0  basic
        b        56.0  473.0    pro
        """
        return self._run_table_query(clusters.CENTROIDS_QUERY, options, build_label_roles(label))

    def scatter(self, label: Label, **options: Unpack[Options]) -> TableT:
        """Return the scatter matrix of the continuous features for each cluster, in their original units.

        Only rows without missing values are used.

        Returns
        -------
        table
            One row per cluster and feature, and one column per feature.

        Examples
        --------
        >>> df.clust.scatter("segment").loc["a"].round()
                  age  spend
        column
        age      35.0  120.0
        spend   120.0  450.0
        """
        return self._run_table_query(clusters.build_scatter_query(None), options, build_label_roles(label))

    def covariance(self, label: Label, ddof: int = 1, **options: Unpack[Options]) -> TableT:
        """Return the covariance matrix of the continuous features for each cluster.

        Only rows without missing values are used.

        Parameters
        ----------
        ddof
            The delta degrees of freedom: the scatter matrix is divided by the row count minus `ddof`.

        Returns
        -------
        table
            One row per cluster and feature, and one column per feature.

        Examples
        --------
        >>> df.clust.covariance("segment").loc["a"].round()
                 age  spend
        column
        age     17.0   60.0
        spend   60.0  225.0
        """
        query = clusters.build_scatter_query(require_integer("ddof", ddof, 0))
        return self._run_table_query(query, options, build_label_roles(label))

    def linkage(
        self,
        label: Label,
        method: Literal["single", "complete", "average", "centroid"] = "average",
        **options: Unpack[Options],
    ) -> TableT:
        """Return the distance between each pair of clusters.

        Parameters
        ----------
        method
            The minimum (`"single"`), maximum (`"complete"`) or mean (`"average"`) distance between the rows of the two
            clusters, or the distance between their centroids (`"centroid"`).

        Returns
        -------
        table
            One row and one column per cluster.

        Examples
        --------
        >>> df.clust.linkage("segment").round(2)
                    a     b
        segment
        a        0.00  0.77
        b        0.77  0.00
        """
        query = clusters.build_linkage_query(method)
        resolved_input = self._resolve_input(query, options, build_label_roles(label))
        long_table = runner.collect_table(resolved_input, query)
        return runner.build_native_table(resolved_input, clusters.pivot_long_table(long_table, np.nan))

    def is_cluster(self, label: Label, threshold: float, **options: Unpack[Options]) -> TableT:
        """Test whether all distances within each cluster are at most `threshold` (Li's first definition of a cluster).

        Parameters
        ----------
        threshold
            The maximum distance between two rows of a cluster.

        Returns
        -------
        table
            One row per cluster, with the column `is_cluster`.

        Examples
        --------
        >>> df.clust.is_cluster("segment", 0.3)["is_cluster"].tolist()
        [True, False]
        """
        return self._run_table_query(clusters.build_is_cluster_query(threshold), options, build_label_roles(label))

    def explain(self, label: Label, top: int | None = None, **options: Unpack[Options]) -> TableT:
        """Rank the columns by how strongly they distinguish each cluster from the other rows.

        Parameters
        ----------
        top
            The number of columns to keep for each cluster. By default, all.

        Returns
        -------
        table
            One row per cluster and column, in descending order of `strength`. That ranges from 0 to 1, and for a
            numeric column is the Kolmogorov-Smirnov statistic. `typical` (in the cluster) and `overall` show either
            the median, or the value that is overrepresented in the cluster with its proportion; that value may be
            "missing". A number with two values shows the proportion of the larger one, and a vector shows the position
            of its most typical row. `number` and `overall_number` contain the median, proportion or position.

        Examples
        --------
        >>> df.clust.explain("segment", top=1)[["strength", "typical", "overall"]]
                        strength typical overall
        segment column
        a       age          1.0      25    41.5
        b       age          1.0      56    41.5
        """
        if top is not None:
            top = require_integer("top", top, 1)
        query = Query(partial(build_explain_table, top=top), InputRequirement.FEATURE_VALUES)
        return self._run_table_query(query, options, build_label_roles(label))

    def importance(self, label: Label, **options: Unpack[Options]) -> TableT:
        """Measure how strongly each column is related to the clusters. It computes two silhouettes per column.

        Returns
        -------
        table
            One row per column, in descending order of `association`, the proportion of the label's entropy that the
            column explains beyond chance. `share` is its proportion of the distance, `silhouette_alone` the silhouette
            on that column alone, and `silhouette_gain` the silhouette with it minus the silhouette without it.

        Examples
        --------
        >>> df.clust.importance("segment")["share"].round(2).to_dict()
        {'age': 0.31, 'spend': 0.31, 'plan': 0.38}
        """
        return self._run_table_query(IMPORTANCE_QUERY, options, build_label_roles(label))

    def find_label_issues(self, label: Label, **options: Unpack[Options]) -> TableT:
        """Find the rows whose label is probably wrong, by predicting each row's label from all other rows.

        The model is a kernel ridge regression on the metric. Time and memory are linear in the rows.

        Returns
        -------
        table
            One row per input row. `score` is the estimated probability of the best other label minus that of the given
            label, so higher is more suspect. `suggested` is the most probable label, and `is_issue` is true if the
            evidence against the given label is strong. A row without a label has nulls, and `is_issue` false.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [*range(10), *range(30, 40)], "kind": list("aaaabaaaaabbbbbbbbbb")})
        >>> rows.clust.find_label_issues("kind").query("is_issue")["suggested"].to_dict()
        {4: 'a'}
        """
        resolved_input = self._resolve_input(LABEL_ISSUES_QUERY, options, build_label_roles(label))
        return runner.run_per_row_query(resolved_input, LABEL_ISSUES_QUERY)
