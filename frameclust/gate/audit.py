"""Classify each column: whether it leaks the label, duplicates another column, or is uninformative."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import Column, Kind
from frameclust.data.kinds import CONTINUOUS, UNREADABLE
from frameclust.data.quantiles import assign_bins
from frameclust.data.rows import Rows
from frameclust.data.segments import count_codes
from frameclust.data.source import Reduction, Source
from frameclust.data.table import NamedColumns, Table, to_object_array
from frameclust.execution import runner
from frameclust.frames import features, roles
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.decisions import Reason
from frameclust.frames.options import Options
from frameclust.frames.resolver import ExtraRoles, InputRequirement, InputResolver, ResolvedInput
from frameclust.reductions.association import (
    ASSOCIATION_Z_THRESHOLD,
    MAX_CATEGORY_BINS,
    compute_associations,
    discretize_numbers,
    merge_rare_categories,
)
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.row_sampling import apply_to_sample
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats, Ints

_MIN_DETERMINATION = 0.95  # Cramér's V or a rank correlation: a copy with one wrong value in 40 still reaches it
_MIN_ROWS_PER_BIN = 10  # with fewer, a contingency table is too sparse for a chi-squared test
_MAX_LEAK_BINS = 4096  # a code with many values may determine the label too
_MAX_SAMPLE_ROWS = 200_000  # a class of 1 row in 2,000 still has 100 rows
_MAX_SAMPLE_VALUES = 16_000_000  # 128 MB
_MAX_PAIR_VALUES = 50_000_000  # rows times pairs of columns; about 0.25 s
_PAIR_ROW_RANGE = 2000, 50_000  # the minimum estimates Cramér's V to within 0.02
_MIN_RANKED_ROWS = 6  # two unrelated columns rank them identically in 1 of 360 cases
_MIN_CLASS_ROWS = 10  # bin edges around a smaller class would fit it by chance
_EXCLUDED_ROLE = "excluded"


class _NullIndicator(Kind):
    """The kind of an identifier, of which only the nulls are analyzed, so that no pass collects its values."""

    name = "null indicator"

    def convert_column(self, column: Column) -> Column:
        values = np.where(column.get_valid_mask(), 0, np.nan)
        return Column(column.name, self, values, column.value_type)


class _Verdict(NamedTuple):
    verdict: str
    like: Hashable | None = None
    association: float = np.nan


class _LabelAssociation(NamedTuple):
    strength: float = np.nan  # Cramér's V
    is_significant: bool = False
    is_leak: bool = False


def resolve_audit(frame_input: FrameInput, options: Options, label: Any) -> tuple[ResolvedInput, Query]:
    """Return the input with all selected columns, also those that screening excludes, and the query that audits it."""
    label_roles: dict[Hashable, Any] = {} if label is None else {"label": label}
    resolver = InputResolver(frame_input, options, label_roles, InputRequirement.FEATURE_VALUES)
    if label is not None and resolver.frame.row_count and resolver.roles["label"].count_distinct() < 2:
        raise FrameclustError(
            f"The label {resolver.roles['label'].name!r} does not vary, so no column can be associated with it. "
            "Omit the label."
        )
    names = [name for name in resolver.selection.candidate_columns if name not in resolver.role_by_column]
    feature_columns = []
    excluded_roles: ExtraRoles = {}
    identifiers = set()
    for name, screened in zip(names, features.screen_columns(resolver.frame, resolver.selection, names), strict=True):
        if screened.kind == UNREADABLE:
            continue
        if not screened.exclusion:
            feature_columns.append(screened.column)
            continue
        column = screened.column
        if screened.exclusion.reason in (Reason.IDENTIFIER, Reason.FREE_TEXT):
            column = _NullIndicator().convert_column(column)
            identifiers.add(name)
        excluded_roles[_EXCLUDED_ROLE, name] = column, name

    source = resolver.build_source(feature_columns, excluded_roles)
    if label is not None and options.get("noise") is not None:
        noise_codes = roles.find_noise_codes(resolver.roles["label"], options["noise"])
        source = source.map(partial(roles.apply_noise_codes, {"label": noise_codes}, {}))
    query = Query(partial(_audit_group, names=names, identifiers=identifiers), InputRequirement.LABELS)
    return resolver.resolve_from_source(source), query


def is_leak(frame_input: FrameInput, label: Hashable) -> bool:
    """Return whether any column of `frame_input` determines its column `label`."""
    return "leak" in runner.collect_table(*resolve_audit(frame_input, {}, label))["verdict"].tolist()


def apply_to_audit_sample[Result](source: Source, function: Callable[[Rows], Result]) -> Result:
    """Call `function` on a random sample of `source` that is large enough for contingency tables.

    In the sample, a row of frequency weight w has become w rows, and no row has the weight 0.
    """
    column_count = len(source.axis_features) + len(source.nominal_features) + len(source.roles) + 1
    sample_size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // column_count)
    observation_count: float = source.row_count
    if source.template.weights is not None:
        observation_count = source.reduce(Reduction(lambda rows: float(np.asarray(rows.observation_counts).sum()), add))
    sampling_rate = min(sample_size / max(observation_count, 1), 1)

    def get_expected_copies(rows: Rows) -> Floats | float:
        counts = rows.observation_counts
        return sampling_rate if counts is None else sampling_rate * counts

    def apply_to_copies(sample: Rows) -> Result:
        return function(sample if sample.has_sampling_weights else replace(sample, weights=None))

    return apply_to_sample(source, get_expected_copies, apply_to_copies)


def _get_columns(rows: Rows) -> dict[Hashable, Column]:
    excluded_columns = (column for role, column in rows.roles.items() if roles.get_role_name(role) == _EXCLUDED_ROLE)
    return {column.name: column for column in (*rows.features, *excluded_columns)}


def _audit_group(dataset: Dataset, names: list[Hashable], identifiers: set[Hashable]) -> Table:
    source = dataset.source
    # A sample could miss the only value that differs.
    extremes = source.reduce(Reduction(_find_extremes, lambda *parts: list(map(np.fmin, *parts, strict=True))))
    constant_names = {
        name
        for name, (minimum, negated_maximum) in zip(_get_columns(source.template), extremes, strict=True)
        if not (minimum < -negated_maximum).any()
    }
    classify = partial(_classify_columns, names=names, identifiers=identifiers, constant_names=constant_names)
    verdicts = apply_to_audit_sample(source, classify)
    columns: NamedColumns = [
        ("verdict", to_object_array([verdict.verdict for verdict in verdicts])),
        ("like", to_object_array([verdict.like for verdict in verdicts])),
        ("association", np.array([verdict.association for verdict in verdicts], float)),
    ]
    return Table(np.zeros(len(names), np.int64), columns, [("column", to_object_array(names))])


def _find_extremes(rows: Rows) -> list[Floats]:
    """Return the minimum and the negated maximum of each column, so that `np.fmin` merges both."""
    extremes = []
    for column in _get_columns(rows).values():
        is_valid = column.get_valid_mask() if rows.weights is None else column.get_valid_mask() & (rows.weights > 0)
        values = column.values if is_valid.all() else column.values[is_valid]
        if len(values):
            extremes.append(np.array([values.min(axis=0), -values.max(axis=0)], float))
        else:
            extremes.append(np.full((2, *values.shape[1:]), np.nan))
    return extremes


def _classify_columns(
    rows: Rows, names: list[Hashable], identifiers: set[Hashable], constant_names: set[Hashable]
) -> list[_Verdict]:
    """Return the verdict of each of `names`."""
    columns = _get_columns(rows)
    classes = _discretize_label(rows)
    verdicts = dict.fromkeys(names, _Verdict("ok"))
    for name, column in columns.items():
        uses_only_nulls = name in identifiers or column.values.ndim > 1
        association = _LabelAssociation()
        if classes is not None:
            association = _measure_label_association(column, classes, rows.weights, uses_only_nulls)
        verdict = "ok"
        if association.is_leak:
            verdict = "leak"
        elif name in identifiers:
            verdict = "identifier"
        elif name in constant_names and not association.is_significant:
            verdict = "constant"
        elif classes is not None and not association.is_significant and not uses_only_nulls:
            verdict = "useless"
        verdicts[name] = _Verdict(verdict, None, association.strength)

    paired_names = [
        name
        for name in names
        if name in columns and verdicts[name].verdict in ("ok", "useless") and columns[name].values.ndim == 1
    ]
    determination = _compute_determination(rows, paired_names)
    for index, name in enumerate(paired_names):
        candidates = [
            earlier
            for earlier in range(index)
            if verdicts[paired_names[earlier]].verdict != "redundant"
            and determination[earlier, index] >= _MIN_DETERMINATION
        ]
        if candidates:
            original_name = paired_names[candidates[determination[candidates, index].round(6).argmax()]]
            verdicts[name] = verdicts[name]._replace(verdict="redundant", like=original_name)
        if classes is None and len(paired_names) > 1:
            verdicts[name] = verdicts[name]._replace(association=float(np.delete(determination[:, index], index).max()))
    return list(verdicts.values())


def _discretize_label(rows: Rows) -> Ints | None:
    """Return the class of each row, or None without a label. A label that is a measurement is binned."""
    label = rows.roles.get("label")
    if label is None:
        return None
    is_numeric = label.value_type in ("floats", "integers") and not label.has_declared_categories
    if is_numeric and len(label.categories) > MAX_CATEGORY_BINS:
        return discretize_numbers(label.to_floats(), rows.weights, _choose_bin_count(rows.row_count, 8))
    return merge_rare_categories(label.values, len(label.categories), rows.weights)


def _choose_bin_count(row_count: int, max_bin_count: int) -> int:
    return int(np.clip(row_count // _MIN_ROWS_PER_BIN, 4, max_bin_count))


def _discretize(column: Column, weights: Floats | None, max_bin_count: int) -> Ints:
    """Return the bin of each row of `column`. Nulls have the bin 0."""
    if column.is_coded:
        return merge_rare_categories(column.values, len(column.categories), weights, max_bin_count) + 1
    return discretize_numbers(column.values, weights, min(max_bin_count, MAX_CATEGORY_BINS)) + 1


def _measure_label_association(
    column: Column, classes: Ints, weights: Floats | None, uses_only_nulls: bool
) -> _LabelAssociation:
    """Measure the association of `classes` with the nulls of `column`, and with a coarse and a fine binning of it."""
    binnings: list[Ints] = [column.get_valid_mask().astype(np.int64)]
    if not uses_only_nulls:  # few bins detect a weak association, and many bins a close one
        binnings.append(_discretize(column, weights, 4 if column.axis_count else MAX_CATEGORY_BINS))
        binnings.append(_discretize(column, weights, _choose_bin_count(len(classes), _MAX_LEAK_BINS)))
    associations = compute_associations(classes[None], weights, np.array(binnings))
    is_significant = associations.z_score[0] > ASSOCIATION_Z_THRESHOLD
    strengths = np.sqrt(associations.cramers_v_squared[0])
    if not is_significant.any():
        return _LabelAssociation(float(strengths[:2].max()))

    if not uses_only_nulls and not column.is_coded:
        binnings.append(_discretize_by_class(column.values, classes))
    directed = compute_associations(np.array(binnings), weights, classes[None]).directed_v_squared
    determination = float(np.sqrt(directed.max()))
    strength = max(float(strengths[is_significant].max()), determination)
    return _LabelAssociation(strength, True, bool(max(determination, strengths[0]) >= _MIN_DETERMINATION))


def _discretize_by_class(values: Floats, classes: Ints) -> Ints:
    """Bin `values` at the ends of each class's range, because quantiles would not separate a rare class."""
    is_valid = ~np.isnan(values) & (classes >= 0)
    edges = []
    for code in np.flatnonzero(count_codes(classes[is_valid], classes.max() + 1) >= _MIN_CLASS_ROWS):
        low, high = np.quantile(values[is_valid & (classes == code)], [0.01, 0.99], method="inverted_cdf")
        edges += [np.nextafter(low, -np.inf), high]
    return assign_bins(values, np.unique(edges)) + 1


def _compute_determination(rows: Rows, names: list[Hashable]) -> Floats:
    """Return how nearly each column of `names` (first axis) determines each other one, by its bins or its ranks."""
    if len(names) < 2:
        return np.zeros((len(names), len(names)))
    sample_size = int(np.clip(2 * _MAX_PAIR_VALUES // len(names) ** 2, *_PAIR_ROW_RANGE))
    if rows.row_count > sample_size:
        rows = rows.take(np.sort(np.random.default_rng(0).choice(rows.row_count, sample_size, replace=False)))
    columns = list(map(_get_columns(rows).__getitem__, names))
    bin_count = _choose_bin_count(rows.row_count, MAX_CATEGORY_BINS)
    bins = np.array([_discretize(column, rows.weights, bin_count) for column in columns])
    associations = compute_associations(bins, rows.weights)
    determination = np.where(
        associations.z_score > ASSOCIATION_Z_THRESHOLD, np.sqrt(associations.directed_v_squared), 0
    )

    numeric_indices = np.flatnonzero([column.kind == CONTINUOUS for column in columns])
    if len(numeric_indices) > 1 and rows.row_count >= _MIN_RANKED_ROWS:
        ranks = np.array([_compute_centered_ranks(columns[index].values) for index in numeric_indices])
        covariances = np.cov(ranks, aweights=rows.weights)
        variances = covariances.diagonal()
        correlations = np.nan_to_num(np.abs(covariances) / np.sqrt(np.outer(variances, variances)))
        if rows.row_count <= _MIN_ROWS_PER_BIN:  # few rows may nearly agree by chance
            correlations *= correlations > 1 - 1e-9
        block = np.ix_(numeric_indices, numeric_indices)
        determination[block] = np.maximum(determination[block], np.minimum(correlations, 1))
    return determination


def _compute_centered_ranks(values: Floats) -> Floats:
    """Return the mid-ranks of `values` less their mean, with 0 for NaN."""
    is_valid = ~np.isnan(values)
    _, codes, counts = np.unique(values[is_valid], return_inverse=True, return_counts=True)
    ranks = np.zeros(len(values))
    ranks[is_valid] = (counts.cumsum() - counts / 2)[codes] - len(codes) / 2
    return ranks
