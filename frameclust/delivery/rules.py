"""Fit a decision tree that reproduces the labels of a dataset, and apply it to frames."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.table import NamedColumns, to_object_array
from frameclust.delivery.features import Feature, read_feature_values
from frameclust.delivery.polars_expression import PolarsBuilder
from frameclust.delivery.sql import SqlBuilder
from frameclust.delivery.tree import Node, TreeLearner, iter_leaves
from frameclust.delivery.wording import format_rule
from frameclust.frames.adapters.base import Frame
from frameclust.reductions.clusters import compute_labeled_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Floats, Ints

DEFAULT_MAX_LEAVES = 8
MAX_LEAF_LIMIT = 256
_MAX_CLUSTER_COUNT = 1000
_MAX_TRAINING_ROWS = 200_000  # more rows hardly move the splits of a small tree


@dataclass(frozen=True, eq=False)
class RuleTree:
    """A fitted tree. The last four fields have one entry per leaf, sorted by cluster and then by descending size."""

    root: Node
    features: list[Feature]
    labels: Column  # one value per cluster
    agreement: float
    rules: list[str]
    cluster_ids: Ints
    row_counts: Floats
    precisions: Floats

    def get_table_columns(self) -> NamedColumns:
        """Return the columns of `Rules.table`."""
        is_whole = not (self.row_counts % 1).any()
        return [
            ("rule", to_object_array(self.rules)),
            ("cluster", self.labels.take(self.cluster_ids)),
            ("rows", self.row_counts.astype(np.int64) if is_whole else self.row_counts),
            ("precision", self.precisions),
        ]

    def predict_labels(self, frame: Frame) -> Any:
        """Return the label of each row of `frame`, as a series of its library."""
        features = {split.feature_index: self.features[split.feature_index] for split in self.root.iter_splits()}
        frame = frame.select_columns([feature.template.name for feature in features.values()], [])
        values = {index: read_feature_values(feature, frame) for index, feature in features.items()}
        cluster_ids = np.empty(frame.row_count, np.int64)
        for leaf in iter_leaves(self.root, values, np.arange(frame.row_count)):
            cluster_ids[leaf.row_indices] = leaf.class_id
        return frame.build_row_table([("cluster", self.labels.take(cluster_ids))])["cluster"]

    def to_sql(self, dialect: str) -> str:
        """Return the tree as a SQL expression in `dialect`."""
        labels = self.labels.get_canonical_values(self.labels.values)
        return str(SqlBuilder(dialect).build_tree(self.root, self.features, labels).sql(dialect, pretty=True))

    def to_expression(self) -> pl.Expr:
        """Return the tree as a polars expression named "cluster"."""
        labels = self.labels.get_category_values(self.labels.values)
        expression = PolarsBuilder().build_tree(self.root, self.features, labels)
        if self.root.split is None:  # a literal alone would give one row
            expression = pl.repeat(expression, pl.len())
        return expression.alias("cluster")


def fit_rule_tree(
    dataset: Dataset, features: list[Feature], frame_values: list[Array], max_leaves: int, min_improvement: float = 0
) -> RuleTree:
    """Fit a tree to the labeled rows of `dataset`. `frame_values` encodes each of `features` for the whole frame.

    Each further leaf must correct more than the proportion `min_improvement` of the rows.
    """
    clusters, source, _ = compute_labeled_clusters(dataset)
    if not 0 < len(clusters) <= _MAX_CLUSTER_COUNT:
        raise FrameclustError(
            f"Rules need from 1 to {_MAX_CLUSTER_COUNT:,} clusters, but {clusters.labels.name!r} has "
            f"{len(clusters):,}. Check the label column."
        )
    rows = cast(Rows, source)
    labeled_rows = np.flatnonzero(rows.cluster_ids >= 0)
    positions = dataset.get_frame_positions(labeled_rows)
    values = [column_values[positions] for column_values in frame_values]
    cluster_ids = rows.cluster_ids[labeled_rows]
    weights = rows.get_weights(labeled_rows)

    sample = np.arange(len(labeled_rows))
    if len(sample) > _MAX_TRAINING_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(len(sample), _MAX_TRAINING_ROWS, replace=False))
    sample_values = [column_values[sample] for column_values in values]
    learner = TreeLearner(features, sample_values, cluster_ids[sample], weights[sample], max_leaves, min_improvement)
    root = learner.fit_tree(np.arange(len(sample)))

    leaves = list(iter_leaves(root, values, np.arange(len(labeled_rows))))
    leaves.sort(key=lambda leaf: (leaf.class_id, -weights[leaf.row_indices].sum()))
    precisions = [
        np.average(cluster_ids[leaf.row_indices] == leaf.class_id, weights=weights[leaf.row_indices]) for leaf in leaves
    ]
    return RuleTree(
        root=root,
        features=features,
        labels=clusters.labels,
        agreement=learner.cross_validate(),
        rules=[format_rule(leaf, features, values) for leaf in leaves],
        cluster_ids=np.array([leaf.class_id for leaf in leaves]),
        row_counts=np.array([weights[leaf.row_indices].sum() for leaf in leaves]),
        precisions=np.array(precisions),
    )
