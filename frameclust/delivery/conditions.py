"""Translate a tree to an expression. Each split becomes the same predicates in SQL and in polars."""

import operator
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Any

import numpy as np

from frameclust.data.column import Column
from frameclust.data.scalars import TEMPORAL_TYPES, TZ_AWARE_TYPE
from frameclust.delivery.features import CategoricalFeature, Feature, NumericFeature
from frameclust.delivery.splits import CategorySplit, ThresholdSplit
from frameclust.delivery.tree import Node

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def decode_number(offset: float, template: Column) -> Any:
    """Return the number, date, datetime or time that `offset` stands for in a column like `template`."""
    if template.value_type not in TEMPORAL_TYPES:
        is_whole = float(offset).is_integer() and (abs(offset) < 2**53 or template.value_type == "integers")
        return int(offset) + template.origin if is_whole else float(offset) + template.origin
    timestamp = _EPOCH + timedelta(seconds=int(offset) + template.origin)
    if template.value_type == "times":
        return timestamp.time()
    if template.value_type == "dates":
        return timestamp.date()
    return timestamp if template.value_type == TZ_AWARE_TYPE else timestamp.replace(tzinfo=None)


def _may_be_nan(template: Column) -> bool:
    """Return whether a column like `template` may hold NaN. Signed integers become floats if a value is missing."""
    is_unsigned = str(template.dtype).lower().startswith("uint")  # negating them would overflow
    return template.value_type in ("floats", "integers") and not is_unsigned


class ExpressionBuilder(ABC):
    """Builds nested conditionals. Predicates combine with `|`, `&` and `~`, and a null one counts as false."""

    @abstractmethod
    def build_literal(self, value: Any) -> Any:
        """Return the expression for a Python `value`."""

    @abstractmethod
    def build_column(self, template: Column) -> Any:
        """Return the expression for the column that `template` describes."""

    @abstractmethod
    def build_folded_text(self, column: Any) -> Any:
        """Return `column` in lowercase and without surrounding spaces."""

    @abstractmethod
    def build_membership_test(self, column: Any, values: list[Any]) -> Any:
        """Return the predicate that `column` is one of `values`."""

    @abstractmethod
    def build_missing_test(self, column: Any, may_be_nan: bool) -> Any:
        """Return the predicate that `column` is null or NaN."""

    @abstractmethod
    def build_lower_bound_test(self, column: Any, bound: Any, may_be_nan: bool) -> Any:
        """Return the predicate `column >= bound`, which must be false for NaN."""

    @abstractmethod
    def build_conditional(self, predicate: Any, if_true: Any, if_false: Any) -> Any:
        """Return the expression that is `if_true` where `predicate` is true, and `if_false` elsewhere."""

    def build_tree(self, node: Node, features: list[Feature], labels: list[Any]) -> Any:
        """Return the expression for the element of `labels` that the tree below `node` predicts."""
        split = node.split
        if split is None:
            return self.build_literal(labels[node.class_id])
        matched, unmatched = (self.build_tree(child, features, labels) for child in node.children)
        feature: Any = features[split.feature_index]
        if isinstance(split, CategorySplit):
            return self.build_conditional(self._build_category_test(split, feature), matched, unmatched)
        if split.threshold == -np.inf:
            predicates = [self._build_null_test(feature), *self._build_null_value_tests(feature)]
            return self.build_conditional(reduce(operator.or_, predicates), unmatched, matched)
        return self.build_conditional(self._build_threshold_test(split, feature), matched, unmatched)

    def _build_null_test(self, feature: Feature) -> Any:
        return self.build_missing_test(self.build_column(feature.template), _may_be_nan(feature.template))

    def _build_null_value_tests(self, feature: NumericFeature) -> list[Any]:
        """Return the predicate that the column is one of the `null_values` of `feature`, if there are any."""
        values = [decode_number(offset, feature.template) for offset in feature.null_values]
        return [self.build_membership_test(self.build_column(feature.template), values)] if values else []

    def _build_threshold_test(self, split: ThresholdSplit, feature: NumericFeature) -> Any:
        column = self.build_column(feature.template)
        threshold = decode_number(split.threshold, feature.template)
        if split.matches_below:
            predicate = column < self.build_literal(threshold)
        else:
            predicate = self.build_lower_bound_test(column, threshold, _may_be_nan(feature.template))
        return reduce(operator.and_, [~test for test in self._build_null_value_tests(feature)], predicate)

    def _build_category_test(self, split: CategorySplit, feature: CategoricalFeature) -> Any:
        column = self.build_column(feature.template)
        predicates = []
        if folded_texts := [text for text, code in feature.code_by_folded_text.items() if split.is_member[code]]:
            predicates.append(self.build_membership_test(self.build_folded_text(column), folded_texts))
        if values := [value for value, code in feature.code_by_value.items() if split.is_member[code]]:
            predicates.append(self.build_membership_test(column, values))
        if split.is_member[-1]:
            predicates.append(self._build_null_test(feature))
        return reduce(operator.or_, predicates)
