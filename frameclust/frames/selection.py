"""`FeatureSelection`: the feature options of a call, validated against the frame's column names."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.kinds import Kind, parse_kind
from frameclust.frames.adapters.base import ColumnReader, Frame
from frameclust.frames.null_values import parse_null_values
from frameclust.frames.options import Options
from frameclust.metrics.base import Metric
from frameclust.metrics.fitted import FittedColumn, FittedMetric
from frameclust.metrics.registry import resolve_metric
from frameclust.support.errors import FrameclustError, format_list
from frameclust.support.names import normalize_name


class FeatureSelection:
    """The metric and the candidate feature columns that `options` specify. Constructing it reads no rows.

    `groupby_columns` are the columns that a pandas groupby selected, or None.

    Attributes
    ----------
    kinds, weights
        The options of the same names, keyed by feature name.
    feature_names, declared_kinds
        By column name, the name and the declared kind of the feature that the column is, or is an input of.
    templates
        By column name, the template and the feature kind that a fitted metric recorded.
    candidate_columns
        The columns that may become features.
    explicit_columns
        The columns that the user listed by name, which screening does not exclude.
    is_screened
        False if a fit has decided how to read the columns: as `metric=`, or as `columns=`, which the scorer passes.
    """

    def __init__(self, frame: Frame, options: Options, groupby_columns: list[Hashable] | None) -> None:
        self.frame = frame
        metric_argument = options.get("metric", "minkowski_vdm")
        self.fitted_metric = get_fitted_metric(metric_argument)
        self.metric: Metric = self.fitted_metric.metric if self.fitted_metric else resolve_metric(metric_argument)
        self.kinds = {name: parse_kind(name, kind) for name, kind in _get_mapping_option(options, "kinds").items()}
        self.feature_names = self._map_columns_to_features()
        self.declared_kinds = {name: self.kinds[feature_name] for name, feature_name in self.feature_names.items()}
        self.templates: dict[Hashable, tuple[Column, Kind]] = {}
        self.weights = _get_mapping_option(options, "weights")
        self.explicit_columns = set(self.declared_kinds)
        self.candidate_columns = frame.column_names
        self.is_screened = not (self.fitted_metric or isinstance(options.get("columns"), FittedMetric))
        self._null_values: tuple[Any, ...] = ()
        self._null_values_by_column: dict[Hashable, tuple[Any, ...]] = {}
        if options.get("null_values") is not None:
            self._parse_null_values(options["null_values"])

        has_columns_option = options.get("columns") is not None
        if isinstance(options.get("columns"), FittedMetric):
            self._adopt_fitted_reading(options["columns"])
        elif has_columns_option:
            self.candidate_columns, listed_names = self._expand_column_argument(options["columns"])
            self.explicit_columns |= listed_names
        if groupby_columns is not None and not self.fitted_metric:
            allowed_names = set(groupby_columns)
            if has_columns_option:
                allowed_names |= self.explicit_columns
            self.candidate_columns = [name for name in self.candidate_columns if name in allowed_names]
        if options.get("exclude") is not None:
            self._exclude_columns(options["exclude"])
        if self.weights:
            self._validate_weights()
            self._exclude_columns([name for name, weight in self.weights.items() if np.array_equal(weight, 0)])
        if self.fitted_metric:
            self._select_fitted_columns(self.fitted_metric, has_columns_option)
        elif not self.metric.uses_columns:
            self.candidate_columns = []

    @property
    def target_column(self) -> Hashable | None:
        """The name of the target column that the metric needs for fitting; None if it needs none or is fitted."""
        return None if self.fitted_metric else self.metric.target_column

    def get_null_values(self, name: Hashable) -> tuple[Any, ...]:
        """Return the values that `null_values=` declares for the column `name`."""
        return self._null_values_by_column.get(name, self._null_values)

    def _parse_null_values(self, argument: Any) -> None:
        """Record `argument`, the option `null_values=`: values for all columns, or a mapping of them by column."""
        if not isinstance(argument, Mapping):
            self._null_values = parse_null_values(argument)
            return
        for name, values in argument.items():
            self.frame.require_column(normalize_name(name))
            self._null_values_by_column[normalize_name(name)] = parse_null_values(values)

    def _adopt_fitted_reading(self, fitted_metric: FittedMetric) -> None:
        """Select the columns of `fitted_metric` and read them as it does, for a metric that is fitted afresh."""
        self.candidate_columns, listed_names = self._expand_column_argument(fitted_metric.columns)
        self.explicit_columns |= listed_names
        if fitted_metric.metric.treats_all_as_nominal:  # its kinds say nothing about the columns
            return
        for feature in fitted_metric.features:
            is_declared = any(name in self.declared_kinds for name in feature.kind.get_input_names(feature.name))
            if not is_declared and feature.value_type != "booleans":  # the kind of booleans depends on the metric
                self._add_templates(feature)

    def _add_templates(self, feature: FittedColumn) -> None:
        """Record how to read each input column of the fitted `feature`."""
        self.templates |= {template.name: (template, feature.kind) for template in feature.build_templates()}
        self.feature_names |= dict.fromkeys(feature.kind.get_input_names(feature.name), feature.name)

    def _map_columns_to_features(self) -> dict[Hashable, Hashable]:
        """Return the feature name for each column that `kinds=` refers to."""
        feature_names: dict[Hashable, Hashable] = {}
        for feature_name, kind in self.kinds.items():
            input_names = kind.get_input_names(feature_name)
            if feature_name not in input_names and self.frame.has_column(feature_name):
                raise FrameclustError(
                    f"kinds= builds the feature {feature_name!r} from {format_list(input_names)}, but that name is "
                    "taken by another column. Choose another feature name."
                )
            for name in input_names:
                self.frame.require_column(name)
                if name in feature_names:
                    raise FrameclustError(f"kinds= uses column {name!r} twice. Give it one kind.")
                feature_names[name] = feature_name
        return feature_names

    def _expand_column_argument(self, argument: Any) -> tuple[list[Hashable], set[Hashable]]:
        """Expand `argument`, one or several names or selectors, to unique column names in order.

        Also return the subset that `argument` lists by name rather than through a selector.
        """
        if self.frame.has_column(argument) or isinstance(argument, str) or not isinstance(argument, Iterable):
            items = [argument]
        elif isinstance(argument, set | frozenset):
            items = sorted(argument, key=str)
        else:
            items = list(argument)

        all_names: list[Hashable] = []
        listed_names: set[Hashable] = set()
        for item in items:
            names = self.frame.expand_selector(item)
            if names is None:
                names = self._get_input_columns(normalize_name(item))
                listed_names.update(names)
            all_names += names
        return list(dict.fromkeys(all_names)), listed_names

    def _get_input_columns(self, feature_name: Any) -> list[Hashable]:
        """Return the names of the columns that the feature `feature_name` is built from, which must exist."""
        is_declared = isinstance(feature_name, Hashable) and feature_name in self.kinds
        names = list(self.kinds[feature_name].get_input_names(feature_name)) if is_declared else [feature_name]
        for name in names:
            # The pandas override also accepts index levels, which cannot be features.
            ColumnReader.require_column(self.frame, name)
        return names

    def _exclude_columns(self, argument: Any) -> None:
        """Remove the columns that `argument`, one or several names or selectors, refers to from the candidates."""
        names, _ = self._expand_column_argument(argument)
        excluded_names = set(names)
        self.candidate_columns = [name for name in self.candidate_columns if name not in excluded_names]

    def _validate_weights(self) -> None:
        """Raise an error if `weights=` has an unknown name or an invalid weight, or the metric takes no weights."""
        self._expand_column_argument(list(self.weights))  # raises for an unknown name
        if not self.metric.supports_weights:
            raise FrameclustError(f"{type(self.metric).__name__} takes no column weights. Omit weights=.")
        for name, weight in self.weights.items():
            if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
                raise FrameclustError(f"The weight of {name!r} must be a finite, non-negative number; got {weight!r}.")

    def _select_fitted_columns(self, fitted_metric: FittedMetric, has_columns_option: bool) -> None:
        """Select exactly the columns of `fitted_metric`. Raise an error if the frame or the options contradict it."""
        fitted_names = fitted_metric.columns
        missing_names = [name for name in fitted_names if not self.frame.has_column(name)]
        if missing_names:
            raise FrameclustError(
                f"The frame lacks {format_list(missing_names)}, which the metric was fitted on. Add it, or fit again."
            )
        for feature in fitted_metric.features:
            self._add_templates(feature)

        kinds_conflict = any(
            kind != self.templates[name][1] for name, kind in self.declared_kinds.items() if name in fitted_names
        )
        if has_columns_option:
            columns_conflict = set(self.candidate_columns) != set(fitted_names)
        else:
            columns_conflict = not set(self.candidate_columns).issuperset(fitted_names)
        if kinds_conflict or columns_conflict or self.weights:
            raise FrameclustError(
                "A FittedMetric has its columns, kinds and weights fixed. Pass those options to fit() instead."
            )
        self.candidate_columns = fitted_names
        self.explicit_columns = set(fitted_names)


def get_fitted_metric(metric_argument: Any) -> FittedMetric | None:
    """Return the `FittedMetric` that the option `metric=` is or, if it is a model, has. Otherwise return None."""
    for candidate in (metric_argument, getattr(metric_argument, "metric", None)):
        if isinstance(candidate, FittedMetric):
            return candidate
    return None


def _get_mapping_option(options: Options, option_name: str) -> Mapping[Hashable, Any]:
    """Return the option `option_name`, which must be a mapping by column name; an empty dict if it is not set."""
    value = options.get(option_name)
    if value is not None and not isinstance(value, Mapping):
        hint = " For a weight per row, use row_weights=." if option_name == "weights" else ""
        raise FrameclustError(f"{option_name}= takes a dict by column name, but got a {type(value).__name__}.{hint}")
    return {normalize_name(name): entry for name, entry in value.items()} if value else {}
