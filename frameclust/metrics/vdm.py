"""Class proportions of categories, from which the value difference metric (VDM) is computed.

The classes come from a target column or, without one, from contexts. A context is another feature: a nominal column
with few categories, or a numeric column that is binned at its quartiles.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.segments import (
    bounds_to_slices,
    broadcast_segments,
    compute_segment_ids,
    sizes_to_bounds,
    sum_segments,
    to_divisors,
)
from frameclust.data.source import GroupCategories, Reduction, Source
from frameclust.engine.cluster_sums import count_context_classes
from frameclust.metrics import scaling
from frameclust.metrics.base import CategoryProfiles, MetricParameters
from frameclust.support.memory import require_memory
from frameclust.support.typing import Bools, Floats, Ints

MAX_CONTEXT_CATEGORIES = 32  # with more classes, each has too few rows for reliable proportions
PRIOR_ROW_COUNT = 10  # the weight, in rows, of the marginal proportions in each category's estimate
_QUARTILE_BIN_COUNT = 4
_BYTES_PER_COUNT = 32  # the float64 count table and its temporary copies


class _NumericContexts(NamedTuple):
    """The numeric axes that serve as contexts."""

    axes: Ints
    bin_edges: Floats  # (axes, groups, 3)
    is_usable: Bools  # (axes, groups): the values of the group fall into at least two bins


class _NominalContext(NamedTuple):
    """A nominal column that serves as a context."""

    nominal_index: int  # into `nominal_features`
    class_by_code: Ints  # as from `_assign_class_ids`, with -1 in groups where the context is not usable
    class_count: int  # the maximum over the groups where it is usable
    is_usable: Bools  # per group


def compute_target_profiles(source: Source) -> list[CategoryProfiles]:
    """Return P(target class | category) for each nominal feature, as in the textbook VDM.

    A category that never occurs with a target value gets the marginal class proportions.
    """
    code_bounds = source.get_group_categories(source.roles["target"]).bounds
    target_counts = source.reduce(Reduction(lambda rows: rows.count_group_categories(rows.roles["target"]), np.add))
    class_by_code, class_counts = _assign_class_ids(target_counts, code_bounds)
    class_count = int(class_counts.max(initial=0))

    is_observed = target_counts > 0
    observed_groups = compute_segment_ids(code_bounds)[is_observed]
    observed_classes = class_by_code[:-1][is_observed]
    marginals = np.zeros((source.group_count, class_count))
    marginals[observed_groups, observed_classes] = target_counts[is_observed]
    marginals /= to_divisors(marginals.sum(axis=1, keepdims=True))

    def classify_rows(rows: Rows) -> Ints:
        target_codes = rows.get_group_categories(rows.roles["target"]).codes
        return class_by_code[target_codes][None]

    count_tables = _count_classes_by_category(source, classify_rows, np.array([0, class_count]))
    profiles = []
    for column, counts in zip(source.nominal_features, count_tables, strict=True):
        categories = source.get_group_categories(column)
        group_ids = compute_segment_ids(categories.bounds)
        row_counts = counts.sum(axis=1, keepdims=True)
        proportions = np.where(row_counts > 0, counts / row_counts, marginals[group_ids])
        profiles.append(CategoryProfiles(proportions, marginals, categories.category_codes))
    return profiles


def compute_context_profiles(
    source: Source, parameters: MetricParameters, quartiles: Floats | None, p: float
) -> list[CategoryProfiles]:
    """Return, for each nominal feature, its smoothed class proportions in all contexts other than itself.

    The proportions are scaled so that the sum of the `p`-th powers of their differences is a mean over the contexts.
    `quartiles` is `scaling.compute_quartiles` for all axes, or None to compute it here.
    """
    numeric_contexts = _find_numeric_contexts(source, parameters, quartiles)
    nominal_contexts = _find_nominal_contexts(source)
    numeric_count = len(numeric_contexts.axes)
    if not numeric_count and not nominal_contexts:
        return [_build_empty_profiles(source, column) for column in source.nominal_features]

    nominal_class_counts = [context.class_count for context in nominal_contexts]
    class_counts = np.array([_QUARTILE_BIN_COUNT] * numeric_count + nominal_class_counts)
    is_usable = np.array([*numeric_contexts.is_usable, *(context.is_usable for context in nominal_contexts)])
    classify_rows = partial(
        _classify_rows, parameters=parameters, numeric_contexts=numeric_contexts, nominal_contexts=nominal_contexts
    )
    count_tables = _count_classes_by_category(source, classify_rows, sizes_to_bounds(class_counts))

    profiles = []
    for nominal_index, (column, counts) in enumerate(zip(source.nominal_features, count_tables, strict=True)):
        is_other_nominal = [context.nominal_index != nominal_index for context in nominal_contexts]
        is_other = np.array([True] * numeric_count + is_other_nominal)
        other_counts = counts[:, is_other.repeat(class_counts)]
        categories = source.get_group_categories(column)
        profiles.append(_smooth_proportions(other_counts, categories, class_counts[is_other], is_usable[is_other], p))
    return profiles


def _find_numeric_contexts(source: Source, parameters: MetricParameters, quartiles: Floats | None) -> _NumericContexts:
    """Select the context axes whose quartiles split the values of at least one group."""
    axes = np.flatnonzero([column.kind.is_context for column in source.axis_features])
    quartiles = scaling.compute_quartiles(source, parameters, axes) if quartiles is None else quartiles[axes]
    minimum = quartiles[..., 0]
    bin_edges = quartiles[..., 1:4]
    maximum = quartiles[..., 4]
    is_usable = scaling.find_varying_axes(source, minimum, maximum, axes) & (maximum > bin_edges[..., 0])
    is_selected = is_usable.any(axis=1)
    return _NumericContexts(axes[is_selected], bin_edges[is_selected], is_usable[is_selected])


def _find_nominal_contexts(source: Source) -> list[_NominalContext]:
    """Select the nominal features that have 2 to `MAX_CONTEXT_CATEGORIES` categories in at least one group."""
    contexts = []
    for nominal_index, value_counts in enumerate(source.value_counts):
        code_bounds = source.get_group_categories(source.nominal_features[nominal_index]).bounds
        class_by_code, class_counts = _assign_class_ids(value_counts, code_bounds)
        is_usable = (class_counts >= 2) & (class_counts <= MAX_CONTEXT_CATEGORIES)
        if is_usable.any():
            is_usable_code = np.append(is_usable.repeat(np.diff(code_bounds)), False)
            class_by_code = np.where(is_usable_code, class_by_code, -1).astype(np.int8)
            class_count = int(class_counts[is_usable].max())
            contexts.append(_NominalContext(nominal_index, class_by_code, class_count, is_usable))
    return contexts


def _build_empty_profiles(source: Source, column: Column) -> CategoryProfiles:
    """Return profiles with zero classes for the nominal `column`."""
    category_codes = source.get_group_categories(column).category_codes
    return CategoryProfiles(np.empty((len(category_codes), 0)), np.empty((source.group_count, 0)), category_codes)


def _smooth_proportions(
    counts: Floats, categories: GroupCategories, class_counts: Ints, is_usable: Bools, p: float
) -> CategoryProfiles:
    """Convert one column's (group categories, classes) `counts` to proportions that are shrunk toward the marginals.

    `class_counts` has the number of classes of each context, and `is_usable` has shape (contexts, groups).
    """
    class_bounds = sizes_to_bounds(class_counts)
    group_ids = compute_segment_ids(categories.bounds)
    marginals = sum_segments(counts.T, categories.bounds).T
    marginals /= to_divisors(sum_segments(marginals, class_bounds)).repeat(class_counts, axis=1)

    usable_context_counts = np.maximum(is_usable.sum(axis=0), 1)
    context_factors = is_usable.T / usable_context_counts[:, None] ** (1 / p)
    smoothed_row_counts = sum_segments(counts, class_bounds) + PRIOR_ROW_COUNT
    proportions = counts + PRIOR_ROW_COUNT * marginals[group_ids]
    proportions *= (context_factors[group_ids] / smoothed_row_counts).repeat(class_counts, axis=1)
    default_proportions = marginals * context_factors.repeat(class_counts, axis=1)
    return CategoryProfiles(proportions, default_proportions, categories.category_codes)


def _assign_class_ids(value_counts: Floats, code_bounds: Ints) -> tuple[Ints, Ints]:
    """Number the categories with nonzero `value_counts` from 0 within each group that `code_bounds` delimits.

    Return the class ID of each category code and the class count of each group. Unobserved categories get -1, and a
    final -1 is appended for the missing-value code.
    """
    is_observed = value_counts > 0
    cumulative_counts = sizes_to_bounds(is_observed.astype(np.int64))
    class_bounds = cumulative_counts[code_bounds]
    class_ids = cumulative_counts[:-1] - broadcast_segments(class_bounds[:-1], code_bounds)
    class_by_code = np.append(np.where(is_observed, class_ids, -1), -1).astype(np.int32)
    return class_by_code, np.diff(class_bounds)


def _classify_rows(
    rows: Rows,
    parameters: MetricParameters,
    numeric_contexts: _NumericContexts,
    nominal_contexts: list[_NominalContext],
) -> Ints:
    """Return the (contexts, rows) class IDs, numeric contexts first, with -1 for a missing value."""
    numeric_count = len(numeric_contexts.axes)
    class_ids = np.zeros((numeric_count + len(nominal_contexts), rows.row_count), np.int8)
    bin_indices = class_ids[:numeric_count]
    coordinates = scaling.compute_coded_axes(rows, numeric_contexts.axes, parameters)
    for edge_index in range(_QUARTILE_BIN_COUNT - 1):
        bin_indices += coordinates > broadcast_segments(numeric_contexts.bin_edges[..., edge_index], rows.bounds)
    bin_indices -= np.isnan(coordinates)  # NaN exceeds no edge, so its 0 becomes -1; faster than a masked assignment
    for output, context in zip(class_ids[numeric_count:], nominal_contexts, strict=True):
        codes = rows.get_group_categories(rows.nominal_features[context.nominal_index]).codes
        context.class_by_code.take(codes, out=output, mode="wrap")
    return class_ids


def _count_classes_by_category(
    source: Source, classify_rows: Callable[[Rows], Ints], class_bounds: Ints
) -> list[Floats]:
    """Return a (group categories, classes) table of weighted row counts for each nominal feature.

    `classify_rows` returns (contexts, rows) class IDs, and `class_bounds` delimits the classes of each context.
    """
    category_counts = np.array([source.get_group_categories(column).bounds[-1] for column in source.nominal_features])
    category_bounds = sizes_to_bounds(category_counts)
    category_count = int(category_bounds[-1])
    class_count = int(class_bounds[-1])
    largest_column = source.nominal_features[int(category_counts.argmax())]
    require_memory(
        _BYTES_PER_COUNT * category_count * class_count,
        f"Counting {category_count:,} nominal values (most are in {largest_column.name!r}) "
        f"against {class_count:,} classes",
        "Pass that column in exclude=, or use metric='gower'.",
    )

    def count_chunk(rows: Rows) -> Floats:
        codes = [rows.get_group_categories(column).codes for column in rows.nominal_features]
        return count_context_classes(codes, category_bounds, classify_rows(rows), class_bounds, rows.weights)

    counts = source.reduce(Reduction(count_chunk, np.add, min_chunk_rows=4 * category_count))
    return [counts[category_slice] for category_slice in bounds_to_slices(category_bounds)]
