"""`ClusteringMethod`: a registered method with validated settings, and the helpers that all methods share."""

from dataclasses import dataclass, replace

import numpy as np

from frameclust.clustering.cluster_ids import renumber_labels
from frameclust.clustering.encoded_groups import iterate_encoded_groups
from frameclust.clustering.feature_weights import learn_batch_weights, learn_feature_weights
from frameclust.clustering.fitted_model import ModelFit
from frameclust.clustering.prototypes import fit_prototype_model
from frameclust.clustering.registry import (
    CLUSTERING_METHODS,
    MethodDefinition,
    MethodSettings,
    RowLabeler,
    get_method_definition,
)
from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL
from frameclust.data.rows import Rows
from frameclust.data.segments import bounds_to_slices
from frameclust.data.table import RowValues
from frameclust.frames.options import Options
from frameclust.frames.resolver import InputRequirement
from frameclust.frames.selection import get_fitted_metric
from frameclust.metrics.base import Metric
from frameclust.metrics.encoder import STATUS_SCORED
from frameclust.metrics.fitted import FittedMetric
from frameclust.metrics.mixed import MinkowskiVDM
from frameclust.metrics.registry import resolve_metric
from frameclust.reductions.clusters import count_excluded_rows, get_row_statuses
from frameclust.reductions.dataset import Dataset
from frameclust.reports.query import PerRowResult, Query
from frameclust.support.errors import FrameclustError, format_list, require_integer
from frameclust.support.typing import Ints

_METHOD_SPECIFIC_SETTINGS = ("gamma", "threshold", "min_size", "min_samples")


@dataclass(frozen=True)
class ClusteringMethod(MethodSettings):
    """A registered clustering method with validated settings."""

    # Both are set by `resolve_options`.
    learns_weights: bool = False
    supports_batches: bool = False  # whether `cluster` may pass several groups in one dataset

    def __post_init__(self) -> None:
        validators = self.definition.settings
        require_integer("seed", self.seed, 0)
        if self.n_init is not None:
            require_integer("n_init", self.n_init, 1)
        for setting in _METHOD_SPECIFIC_SETTINGS:
            value = getattr(self, setting)
            if value is None:
                continue
            if setting not in validators:
                names = [name for name, definition in CLUSTERING_METHODS.items() if setting in definition.settings]
                raise FrameclustError(
                    f"{setting}= is for method {format_list(names)}, not {self.name!r}. Omit it, or pass method=."
                )
            validators[setting](value)

    @property
    def definition(self) -> MethodDefinition:
        """The method's entry in the registry."""
        return get_method_definition(self.name)

    def resolve_options(self, options: Options) -> tuple[ClusteringMethod, Options]:
        """Return the method with the fields that depend on the metric, and `options` with that metric."""
        definition = self.definition
        if definition.select_metric is not None:
            options = definition.select_metric(options, self)
        metric, fitted_metric = resolve_metric_option(options)
        has_fixed_weights = fitted_metric is not None or options.get("weights") is not None
        learns_weights = definition.learns_weights and isinstance(metric, MinkowskiVDM) and not has_fixed_weights
        # A batch is encoded before its groups' weights are applied, so the weights must not affect anything else.
        has_weighted_rules = learns_weights and (metric.missing == "skip" or metric.min_present > 0)
        supports_batches = bool(definition.build_center_fitter) and metric.has_centroids and not has_weighted_rules
        return replace(self, learns_weights=learns_weights, supports_batches=supports_batches), options

    def resolve_cluster_count(self, k: int | None) -> int:
        """Validate the caller's `k` and return it, or 0 if the method or a `threshold` determines the count."""
        definition = self.definition
        if k is None:
            if definition.k_usage != "required" or self.threshold is not None:
                return 0
            alternative = ", or threshold=" if "threshold" in definition.settings else ""
            raise FrameclustError(f"method={self.name!r} needs the number of clusters. Pass k{alternative}.")
        if definition.k_usage == "forbidden":
            settings = " or ".join(f"{setting}=" for setting in definition.settings)
            hint = f", and set {settings}" if settings else ""
            raise FrameclustError(f"method={self.name!r} finds the number of clusters itself. Omit k{hint}.")
        if self.threshold is not None:
            raise FrameclustError(f"Got both k={k!r} and threshold={self.threshold!r}. Pass exactly one.")
        return require_integer("k", k, 1)

    def apply_feature_weights(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with learned column weights if `learns_weights` is set, and otherwise unchanged."""
        return learn_feature_weights(dataset, self.seed) if self.learns_weights else dataset

    def build_labeler(self, dataset: Dataset) -> RowLabeler:
        """Return a function from k to the cluster ids of the rows of `dataset`, a single group."""
        compute_codes = self.definition.build_labeler(dataset, self)
        return lambda k: renumber_labels(dataset.rows, compute_codes(k))

    def fit_model(self, dataset: Dataset, k: int) -> ModelFit:
        """Fit a model of `k` clusters on `dataset`, a single group."""
        definition = self.definition
        if definition.fit_model is not None:
            return definition.fit_model(dataset, self, k)
        cluster_codes = definition.build_labeler(dataset, self)(k)
        return fit_prototype_model(dataset, cluster_codes, labels_noise=definition.labels_noise)

    def describe_empty_result(self, has_clusters: bool) -> dict[int, str]:
        """Return the `undefined` entry of a group's result, which causes a warning if every row is noise."""
        if has_clusters or not self.definition.labels_noise:
            return {}
        return {0: "labels are all null, because every row is noise. Lower min_size or min_samples"}

    def build_query(self, k: int) -> Query:
        """Return the query for each row's label among `k` clusters."""

        def compute_labels(dataset: Dataset) -> PerRowResult:
            row_indices = np.arange(dataset.rows.row_count)
            if dataset.rows.group_count > 1:
                labels = renumber_labels(dataset.rows, self._cluster_batch(dataset, k))
            else:
                dataset = self.apply_feature_weights(dataset)
                labels = self.build_labeler(dataset)(k) if len(row_indices) else np.arange(0)
            row_values = RowValues(dataset.get_frame_positions(row_indices), [("cluster", labels)])
            undefined = self.describe_empty_result(has_clusters=not len(labels) or int(labels.max()) >= 0)
            return PerRowResult([row_values], undefined, count_excluded_rows(dataset))

        return Query(
            compute_labels,
            InputRequirement.FITTED_METRIC,
            batched=self.supports_batches,
            requires_all_rows=True,
            fails_per_group=True,
        )

    def _cluster_batch(self, dataset: Dataset, k: int) -> Ints:
        """Return the cluster codes of the rows of `dataset`, each of whose groups is clustered as it would be alone."""
        rows = dataset.rows
        build_center_fitter = self.definition.build_center_fitter
        assert build_center_fitter is not None
        feature_weights = None
        is_separate = np.zeros(rows.group_count, bool)
        if self.learns_weights:
            feature_weights, is_separate = learn_batch_weights(dataset)
        codes = np.full(rows.row_count, -1)
        row_slices = bounds_to_slices(rows.bounds)
        for group, encoded_rows in enumerate(iterate_encoded_groups(dataset, feature_weights)):
            row_slice = row_slices[group]
            if is_separate[group]:
                group_rows = rows.take_groups(row_slice, rows.bounds[group : group + 2] - row_slice.start)
                group_dataset = self.apply_feature_weights(Dataset(group_rows, dataset.metric_spec))
                codes[row_slice] = self.definition.build_labeler(group_dataset, self)(k)
            else:
                build_center_fitter(encoded_rows, self)(k).write_labels(codes[row_slice])
        return codes


def resolve_metric_option(options: Options) -> tuple[Metric, FittedMetric | None]:
    """Return the metric value that `options` select, and the `FittedMetric` that holds it, if they pass one."""
    metric_option = options.get("metric", "minkowski_vdm")
    if fitted_metric := get_fitted_metric(metric_option):
        return fitted_metric.metric, fitted_metric
    return resolve_metric(metric_option), None


def find_scored_rows(dataset: Dataset) -> Ints:
    """Return the indices of the rows that the metric does not exclude."""
    return np.flatnonzero(get_row_statuses(dataset) == STATUS_SCORED)


def expand_labels(cluster_codes: Ints, row_indices: Ints, row_count: int) -> Ints:
    """Return the codes of all `row_count` rows: `cluster_codes` at `row_indices`, and -1 elsewhere."""
    labels = np.full(row_count, -1)
    labels[row_indices] = cluster_codes
    return labels


def build_label_column(labels: Ints, rows: Rows) -> Column:
    """Wrap `labels` in a nominal column for scoring. `rows` is unused; `Dataset.with_label` passes it."""
    return Column("cluster", NOMINAL, labels, "integers", categories=np.arange(labels.max(initial=0) + 1))
