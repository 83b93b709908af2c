"""Estimators and scorers for raw frames in scikit-learn pipelines and searches.

Pickles store these classes and their attributes by name, so neither can be renamed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
    clone,
    is_classifier,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, has_fit_parameter, validate_data

from frameclust.api.model import Model
from frameclust.api.registration import clust
from frameclust.clustering.registry import get_method_definition
from frameclust.data.table import Table
from frameclust.frames.options import UngroupedOptions, validate_option_names
from frameclust.frames.selection import get_fitted_metric
from frameclust.indices import get_index
from frameclust.metrics.custom import Precomputed
from frameclust.metrics.fitted import FittedMetric
from frameclust.reports.scores import compute_ranking_scores
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Floats, Ints

__all__ = ["Clusterer", "Encoder", "scorer"]

_OPTION_PARAMETERS = ("metric", "columns", "exclude", "kinds", "weights", "null_values")
_METHOD_PARAMETERS = ("method", "seed", "threshold", "min_size", "min_samples", "gamma", "n_init")


def _is_frame(rows: Any) -> bool:
    return hasattr(type(rows), "columns")  # reading the attribute of a LazyFrame would resolve its schema


def _to_frame(rows: Any) -> Any:
    """Return `rows` as an eager frame. An array, as from an earlier pipeline step, gets the columns 0, 1, ..."""
    if isinstance(rows, pl.LazyFrame):
        return rows.collect()
    if _is_frame(rows):
        return rows
    array = check_array(rows, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(array).infer_objects()


def _get_column_names(frame: Any) -> list[Any]:
    return list(frame.column_names if isinstance(frame, pa.Table) else frame.columns)


def _has_text_names(frame: Any) -> bool:
    return all(isinstance(name, str) for name in _get_column_names(frame))


def _to_label_array(series: Any) -> Ints:
    """Convert `series` to integers, with -1 for null, which is how scikit-learn marks noise."""
    return np.nan_to_num(np.asarray(series, float), nan=-1).astype(np.int64)


class _FrameEstimator(BaseEstimator):
    """The input handling that `Encoder` and `Clusterer` share."""

    metric: Any
    columns: Any
    exclude: Any
    kinds: Any
    weights: Any
    null_values: Any = None  # the pickles of release 0.3.0 lack it

    def _build_options(self, sample_weight: Any = None) -> Any:
        """Return the `fc.Options` for the parameters that are not None, with `sample_weight` as `row_weights`."""
        options = {name: getattr(self, name) for name in _OPTION_PARAMETERS}
        if sample_weight is not None:
            options["row_weights"] = np.asarray(sample_weight)
            if not options["row_weights"].any():
                raise FrameclustError("Every sample_weight is zero, which leaves no rows. Give some rows a weight.")
        return {name: value for name, value in options.items() if value is not None}

    def _get_fitted_metric(self) -> FittedMetric | None:
        """Return the metric of the fit, or None if there is none."""
        return getattr(getattr(self, "model_", None), "metric", getattr(self, "metric_", None))

    def _validate_fit_input(self, rows: Any) -> Any:
        """Return `rows` as a frame, and record its feature names and count."""
        frame = _to_frame(rows)
        validate_data(self, frame, skip_check_array=True)
        self._column_names = _get_column_names(frame) if _is_frame(rows) else None
        return frame

    def _validate_new_input(self, rows: Any) -> Any:
        """Return `rows` as a frame with the fitted column names.

        Columns are matched by name if both `rows` and the fitted input are frames, and otherwise by position.
        """
        check_is_fitted(self)
        frame = _to_frame(rows)
        # An estimator that was pickled by release 0.3.0 has only scikit-learn's attribute.
        fitted_names = getattr(self, "_column_names", getattr(self, "feature_names_in_", None))
        if _is_frame(rows) and (fitted_names is not None or not _has_text_names(frame)):
            return frame
        validate_data(self, frame, reset=False, skip_check_array=True)
        if not isinstance(frame, pd.DataFrame):
            frame = frame.to_pandas()
        return frame.set_axis(range(frame.shape[1]) if fitted_names is None else fitted_names, axis="columns")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Encoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _FrameEstimator):
    """A transformer from a frame with text and missing values to coordinates that preserve the metric's distances.

    `fit` is `df.clust.fit()`, and `transform` is `embed` under that fit, so unseen and missing values add no axes.

    Parameters
    ----------
    metric, columns, exclude, kinds, weights, null_values
        As in `fc.Options`.

    Attributes
    ----------
    metric_
        The `FittedMetric`.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> rows, segments = df.drop(columns="segment"), df["segment"]
    >>> make_pipeline(Encoder(), KNeighborsClassifier(3)).fit(rows, segments).score(rows, segments)
    1.0
    """

    def __init__(
        self,
        metric: Any = "minkowski_vdm",
        *,
        columns: Any = None,
        exclude: Any = None,
        kinds: Mapping[Any, Any] | None = None,
        weights: Mapping[Any, float] | None = None,
        null_values: Any = None,
    ) -> None:
        self.metric = metric
        self.columns = columns
        self.exclude = exclude
        self.kinds = kinds
        self.weights = weights
        self.null_values = null_values

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the kinds, scales and categories of `X`. `y` is ignored, and `sample_weight` is `row_weights`."""
        frame = self._validate_fit_input(X)
        self.metric_ = clust(frame).fit(**self._build_options(sample_weight))
        self._width = clust(frame[:1]).embed(metric=self.metric_).shape[1]
        return self

    def transform(self, X: Any) -> Floats:
        """Return the (rows, axes) coordinates of `X`."""
        return clust(self._validate_new_input(X)).embed(metric=self.metric_)

    @property
    def _n_features_out(self) -> int:
        """The number of axes, which `get_feature_names_out` names `encoder0`, `encoder1` and so on."""
        return self._width


class Clusterer(ClusterMixin, _FrameEstimator):
    """`df.clust.cluster` as an estimator. A row that is noise, or is excluded, has the label -1.

    Parameters
    ----------
    k, method, seed, threshold, min_size, min_samples, gamma, n_init
        As in `cluster`. `"hdbscan"`, and a hierarchy with a `threshold`, ignore `k`.
    metric, columns, exclude, kinds, weights, null_values
        As in `fc.Options`.

    Attributes
    ----------
    labels_
        The cluster of each row that it was fitted on.
    model_
        The `fc.Model` behind `predict`. A `Precomputed` metric has neither.

    Examples
    --------
    >>> Clusterer(2, exclude="segment").fit(df).predict(df.tail(2))
    array([1, 1])
    """

    def __init__(
        self,
        k: int | None = 8,
        method: str = "kmeans",
        seed: int = 0,
        *,
        threshold: float | None = None,
        min_size: int | None = None,
        min_samples: int | None = None,
        gamma: float | None = None,
        n_init: int | None = None,
        metric: Any = "minkowski_vdm",
        columns: Any = None,
        exclude: Any = None,
        kinds: Mapping[Any, Any] | None = None,
        weights: Mapping[Any, float] | None = None,
        null_values: Any = None,
    ) -> None:
        self.k = k
        self.method = method
        self.seed = seed
        self.threshold = threshold
        self.min_size = min_size
        self.min_samples = min_samples
        self.gamma = gamma
        self.n_init = n_init
        self.metric = metric
        self.columns = columns
        self.exclude = exclude
        self.kinds = kinds
        self.weights = weights
        self.null_values = null_values

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored, and `sample_weight` is `row_weights`."""
        frame = self._validate_fit_input(X)
        ignores_k = get_method_definition(self.method).k_usage == "forbidden" or self.threshold is not None
        k: Any = None if ignores_k else self.k
        if len(frame) == 1 and k != 1:
            raise FrameclustError("X has one sample, but clustering needs at least two. Check the split that made it.")
        arguments = self._build_options(sample_weight)
        arguments |= {name: getattr(self, name) for name in _METHOD_PARAMETERS}
        self.model_: Model | None
        if isinstance(self.metric, Precomputed):
            labels = clust(frame).cluster(k, **arguments)
            self.model_ = None
        else:
            self.model_ = clust(frame).model(k, **arguments)
            labels = self.model_.labels
        self.labels_ = _to_label_array(labels)
        return self

    def _has_model(self) -> bool:
        """Return whether the estimator has a model or, if it is not fitted, whether it will have one."""
        if hasattr(self, "model_"):
            return self.model_ is not None
        return not isinstance(self.metric, Precomputed)

    @available_if(_has_model)
    def predict(self, X: Any) -> Ints:
        """Return the cluster that `model_` assigns to each row of `X`."""
        frame = self._validate_new_input(X)
        assert self.model_ is not None
        return _to_label_array(self.model_.predict(frame))


@dataclass(frozen=True)
class _Scorer:
    """The callable that `scorer` returns."""

    index: str
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        index = get_index(self.index)
        if index.kind == "external" and y is None:
            raise FrameclustError(f"{index.name} compares the labels with a reference. Pass it to fit() as y.")
        rows = _to_frame(X) if _is_frame(X) else X  # a LazyFrame may order its rows differently in a second run
        labels = _predict_labels(estimator, rows, sample_weight)
        options = dict(self.options)
        frame_estimator = _find_frame_estimator(estimator)
        if frame_estimator is not None and not get_fitted_metric(options.get("metric")):  # that has its own columns
            options = _get_column_options(frame_estimator) | options
            if frame_estimator._get_fitted_metric() is not None:
                rows = frame_estimator._validate_new_input(rows)
        if sample_weight is not None:
            options["row_weights"] = np.asarray(sample_weight)
        if index.kind == "external":
            options["truth"] = np.asarray(y)
        elif labels.dtype.kind == "i" and not is_classifier(estimator):
            options.setdefault("noise", -1 if (labels == -1).any() else None)
        evaluation = clust(_to_frame(rows)).evaluate(labels, indices=index.name, **options)
        columns = {name: np.asarray(evaluation[name], float) for name in (index.name, "coverage")}
        table = Table(np.zeros(1, np.int64), list(columns.items()))
        ranking_scores = compute_ranking_scores(table, [index])  # the values by which `compare` ranks
        return float(ranking_scores[0])

    def _accept_sample_weight(self) -> bool:
        """Return True. A search with a dict of scorers calls this before it passes `sample_weight` to one."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_weight`, for searches with metadata routing enabled."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def _predict_labels(estimator: Any, X: Any, sample_weight: Any) -> Array:
    """Label `X` with `predict` or, if `estimator` has none, by fitting a clone on `X`."""
    if hasattr(estimator, "predict"):
        return np.asarray(estimator.predict(X))
    if sample_weight is not None and has_fit_parameter(estimator, "sample_weight"):
        return np.asarray(clone(estimator).fit_predict(X, sample_weight=sample_weight))
    return np.asarray(clone(estimator).fit_predict(X))


def _find_frame_estimator(estimator: Any) -> _FrameEstimator | None:
    """Return the `Encoder` or `Clusterer` that reads the input of `estimator`, which may be a pipeline or a search."""
    if isinstance(estimator, Pipeline):
        return _find_frame_estimator(estimator[0])
    if hasattr(estimator, "best_estimator_"):
        return _find_frame_estimator(estimator.best_estimator_)
    return estimator if isinstance(estimator, _FrameEstimator) else None


def _get_column_options(estimator: _FrameEstimator) -> dict[str, Any]:
    """Return the options that select the features of `estimator`.

    Its metric and weights are omitted, because they may differ between the candidates of a search.
    """
    options = estimator._build_options()
    fitted_metric = estimator._get_fitted_metric()
    if fitted_metric is not None:  # screening the scored rows again could select or read them differently
        options["columns"] = fitted_metric
    return {name: options[name] for name in ("columns", "exclude", "kinds", "null_values") if name in options}


def scorer(index: str = "silhouette", **options: Unpack[UngroupedOptions]) -> Callable[..., float]:
    """Return a `scoring=` function for `GridSearchCV` or `cross_val_score`. `index` is negated if lower is better.

    The rows to be scored are labeled by `predict` or, if there is none, by clustering them again. An undefined score
    is NaN, which searches rank last.

    Parameters
    ----------
    index
        A name from `fc.indices()`. An external index compares the labels with `y`.
    **options
        As in `fc.Options`. All candidates are scored by this one metric, on the columns that they read.

    Examples
    --------
    >>> round(scorer("adjusted_rand")(Clusterer(2, exclude="segment").fit(df), df, df["segment"]), 3)
    1.0
    """
    validate_option_names(options)
    return _Scorer(get_index(index).name, dict(options))
