"""`resolve_input`: resolve a frame, its roles and its options into a `ResolvedInput`, once per call."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from frameclust.data.column import Column
from frameclust.data.groups import Groups
from frameclust.data.rows import Rows
from frameclust.data.source import BASIC_STATISTICS, Reduction, Source
from frameclust.frames import features, roles, text_parsing
from frameclust.frames.adapters.base import GROUP_KEY_ROLE, ColumnReader, Frame
from frameclust.frames.adapters.concatenated import ConcatenatedReader
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.column_statistics import ColumnStatistics
from frameclust.frames.features import ScreenedColumn
from frameclust.frames.null_values import find_suspected_null_values, mask_null_values
from frameclust.frames.options import Options, validate_option_names
from frameclust.frames.roles import get_role_name
from frameclust.frames.row_weights import resolve_row_weights
from frameclust.frames.selection import FeatureSelection
from frameclust.frames.text_inference import is_clean_word
from frameclust.frames.totals_row import find_totals_row
from frameclust.metrics.custom import Precomputed
from frameclust.metrics.encoder import MetricSpec
from frameclust.metrics.fit_sample import list_fit_reductions
from frameclust.metrics.fitted import FittedMetric, restore_fit
from frameclust.reductions.clusters import build_label_count_reduction
from frameclust.support.errors import ColumnError, FrameclustError, format_count, format_list

UNSCORED_LABEL_ROLE = ("label", "unscored")  # a label that is excluded from the features, but not cleaned or scored

type ExtraRoles = dict[Hashable, tuple[Column, Any]]  # by role: its column, and the argument that it was read from


class InputRequirement(Enum):
    """The part of the input that a result needs."""

    LABELS = auto()  # only the role columns
    NUMERIC_FEATURES = auto()  # the features that are not text
    FEATURE_VALUES = auto()  # all features, also of kinds that the metric does not support
    FITTED_METRIC = auto()  # the features, and the metric fitted on them
    DISTANCES = auto()  # the fitted metric, and the rows for which distances are defined
    SCORES = auto()  # the same, restricted to the rows that have enough values to be scored


_REQUIREMENTS_WITHOUT_METRIC = InputRequirement.NUMERIC_FEATURES, InputRequirement.FEATURE_VALUES


class ResolvedInput(NamedTuple):
    """The validated input of a call. `source` has the rows of `frame`, followed by any rows of `other_frame`."""

    frame: Frame
    other_frame: Frame | None
    source: Source
    groups: Groups | None
    metric_spec: MetricSpec
    fitted_metric: FittedMetric | None = None
    role_column_names: Mapping[Hashable, Hashable | None] = {}  # by role; None for unnamed values
    noise_labels: tuple[Any, ...] = ()  # the explicit or inferred noise label, or empty if there is none
    warnings: tuple[str, ...] = ()
    noise_warnings: tuple[str, ...] = ()  # not emitted for a result that reports its coverage


class _NoiseCodes(NamedTuple):
    """The codes that mark noise in the label columns, by role, and the `ResolvedInput.noise_labels` they encode."""

    explicit: dict[Hashable, list[int]]
    inferred: dict[Hashable, int]
    labels: tuple[Any, ...]


@np.errstate(all="ignore")
def resolve_input(
    frame_input: FrameInput,
    options: Options,
    label_arguments: Mapping[Hashable, Any],
    input_requirement: InputRequirement,
    other_frame: Frame | None = None,
) -> ResolvedInput:
    """Read and validate the part of `frame_input` that `input_requirement` needs. See `InputResolver`."""
    return InputResolver(frame_input, options, label_arguments, input_requirement, other_frame).resolve()


class InputResolver:
    """The steps of `resolve_input`. Construction reads the group keys and roles; `resolve` reads the features.

    `label_arguments` maps each label role to the user's argument: a column name, an expression or one value per row.
    An `input_requirement` of None makes every column readable. The rows of `other_frame` follow those of the frame.
    """

    def __init__(
        self,
        frame_input: FrameInput,
        options: Options,
        label_arguments: Mapping[Hashable, Any],
        input_requirement: InputRequirement | None,
        other_frame: Frame | None = None,
    ) -> None:
        validate_option_names(options)
        self.options = options
        self.input_requirement = input_requirement
        self.selection = FeatureSelection(frame_input.frame, options, frame_input.selected_columns)
        self.role_arguments = self._collect_role_arguments(label_arguments)
        key_arguments = _parse_group_keys(frame_input, options.get("by"), other_frame)
        self.requested_columns = self._get_requested_columns(frame_input.frame)

        self.frame = self._select_used_columns(frame_input.frame, key_arguments)
        self.other_frame: Frame | None = None
        self.reader: ColumnReader = self.frame
        if other_frame is not None:
            arguments = [*self.role_arguments.values(), *key_arguments]
            self.other_frame = other_frame.select_columns(self._get_used_columns(other_frame, arguments), [])
            self.reader = ConcatenatedReader(self.frame, self.other_frame)

        self.role_by_column: dict[Hashable, str] = {}  # the role name of each column that is therefore not a feature
        self.groups = self._resolve_groups(frame_input, key_arguments)
        self.roles: dict[Hashable, Column] = {}
        self.role_column_names: dict[Hashable, Hashable | None] = {}
        self._read_roles()

    def resolve(self) -> ResolvedInput:
        """Read the features, mark the noise, validate the result and return it."""
        screened_features, feature_warnings = self._read_features()
        feature_columns = [screened.column for screened in screened_features]
        derived_kinds = features.resolve_derived_kinds(screened_features, self.selection)
        if isinstance(self.selection.metric, Precomputed) and self.input_requirement is not InputRequirement.LABELS:
            feature_columns = [features.build_matrix_index_column(self.frame, self.selection.metric)]
        source = self.build_source(feature_columns)
        if derived_kinds:
            source = source.map(partial(features.build_derived_features, derived_kinds))

        label_statistics = self._get_label_statistics()
        noise = self._find_noise_codes(label_statistics)
        if noise.explicit or noise.inferred:
            source = source.map(partial(roles.apply_noise_codes, noise.explicit, noise.inferred))
        if self._needs_features():
            self._validate_features(source)
            if not self.frame.in_memory:
                source.prefetch_reductions(self._list_first_reductions(source))
            if self.selection.is_screened:
                self._reject_totals_row(source)
                suspected_null_values = find_suspected_null_values(source, self.selection.declared_kinds)
                feature_warnings += [decision.message for decision in suspected_null_values.values()]
        return ResolvedInput(
            self.frame,
            self.other_frame,
            source,
            self.groups,
            self._build_metric_spec(source, has_features=bool(feature_columns)),
            self.selection.fitted_metric,
            self.role_column_names,
            noise.labels,
            warnings=(*feature_warnings, *_format_missing_label_warnings(label_statistics)),
            noise_warnings=tuple(_format_noise_warnings(label_statistics, noise)),
        )

    def _list_first_reductions(self, source: Source) -> list[Reduction[Any]]:
        """Return the reductions over `source` that validation and the query start with, so that they share a pass."""
        reductions = [BASIC_STATISTICS["extent"]]
        if self.groups is not None:
            return reductions
        if "label" in source.roles:
            reductions.append(build_label_count_reduction(source))
        if not self.selection.fitted_metric and self.input_requirement not in _REQUIREMENTS_WITHOUT_METRIC:
            reductions += list_fit_reductions(source, self.selection.metric)
        return reductions

    def resolve_from_source(self, source: Source) -> ResolvedInput:
        """Return a `ResolvedInput` for a `source` whose features the caller has read itself, without screening."""
        return ResolvedInput(self.frame, None, source, self.groups, MetricSpec(self.selection.metric))

    def build_source(self, feature_columns: list[Column], extra_roles: ExtraRoles | None = None) -> Source:
        """Return a source of all rows, with `feature_columns`, the resolved roles, `extra_roles` and row weights."""
        role_columns = dict(self.roles)
        role_arguments = dict(self.role_arguments)
        for role, (column, argument) in (extra_roles or {}).items():
            role_columns[role] = column
            role_arguments[role] = argument
        rows = Rows(feature_columns, np.array([0, self.reader.row_count]), None, role_columns)
        source = self.frame.build_source(rows, role_arguments, self.other_frame)
        return resolve_row_weights(source) if "row_weights" in role_columns else source

    # Group keys and roles

    def _collect_role_arguments(self, label_arguments: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Return the user's argument for each role: the row weights, the metric's target and `label_arguments`."""
        arguments: dict[Hashable, Any] = {}
        if self.options.get("row_weights") is not None:
            arguments["row_weights"] = self.options["row_weights"]
        if self.input_requirement is not InputRequirement.LABELS and self.selection.target_column is not None:
            arguments["target"] = self.selection.target_column
        arguments.update(label_arguments)
        return arguments

    def _get_requested_columns(self, frame: Frame) -> list[Hashable]:
        """Return the names of the columns of `frame` that may be read as features."""
        if self.input_requirement is None:
            return frame.column_names
        if self.input_requirement is InputRequirement.LABELS:
            return []
        return self.selection.candidate_columns

    def _select_used_columns(self, frame: Frame, key_arguments: list[Any]) -> Frame:
        """Return `frame`, prepared for reading the requested columns, the roles and `key_arguments`."""
        role_arguments = dict(self.role_arguments)
        names = self._get_used_columns(frame, [*role_arguments.values(), *key_arguments])
        if "row_weights" in role_arguments and frame.has_column(role_arguments["row_weights"]):
            del role_arguments["row_weights"]  # it is read like a feature, since a CSV's labels are never floats
        return frame.select_columns(names, [*role_arguments.values(), *key_arguments])

    def _get_used_columns(self, frame: Frame, arguments: list[Any]) -> set[Hashable]:
        """Return the requested columns, and the role or key `arguments` that are column names of `frame`."""
        return {*self.requested_columns, *filter(frame.has_column, arguments)}

    def _resolve_groups(self, frame_input: FrameInput, key_arguments: list[Any]) -> Groups | None:
        """Return the groups of `key_arguments` or of a groupby, and record the key columns in `role_by_column`.

        A column that only shares its name with a derived key is excluded from the features if it is constant within
        each group. For example, `by=df.x > 0` keeps x as a feature.
        """
        groups = frame_input.groups
        direct_key_names = list(frame_input.key_columns)
        if key_arguments:
            keys = []
            for argument in key_arguments:
                for column, name in self.reader.read_role_columns(argument, GROUP_KEY_ROLE):
                    keys.append((column, argument))
                    if self.frame.is_column_selection(argument):
                        direct_key_names.append(name)
            groups = self.frame.build_groups(keys, self.other_frame)
        if groups is None:
            return None
        for key in groups.keys:
            if key.name in direct_key_names or (
                key.name in self.requested_columns
                and self.frame.is_functionally_dependent(key.name, groups.ids, key_arguments)
            ):
                self.role_by_column[key.name] = GROUP_KEY_ROLE
        return groups

    def _read_roles(self) -> None:
        """Read the column of every role into `roles`, `role_column_names` and `role_by_column`."""
        named_columns = self.reader.map_columns(self._read_role, list(self.role_arguments))
        for (role, argument), (column, name) in zip(self.role_arguments.items(), named_columns, strict=True):
            self.roles[role] = column
            self.role_column_names[role] = name
            if name is None or self.role_by_column.get(name) == "label":
                continue
            if self._is_role_source(name, column, argument):
                self.role_by_column[name] = get_role_name(role)

    def _read_role(self, role: Hashable) -> tuple[Column, Hashable | None]:
        """Read and clean the column of `role`. Return it with its name, which is None for unnamed values."""
        role_name = get_role_name(role)
        argument = self.role_arguments[role]
        is_weight = role == "row_weights"
        named_columns = self.reader.read_role_columns(argument, role_name, coded=not is_weight)
        if len(named_columns) != 1:
            raise FrameclustError(
                f"{role_name} takes one column, but {argument} selects {len(named_columns)}. Pass one of them."
            )
        column, name = named_columns[0]
        if not is_weight:
            column = mask_null_values(column, self.selection.get_null_values(name))
        may_be_cleaned = role != UNSCORED_LABEL_ROLE and name not in self.selection.declared_kinds
        if may_be_cleaned and text_parsing.is_plain_text(column):
            if is_weight:
                column = text_parsing.cast_text_column(column) or column
            else:
                column = roles.clean_label(self._get_role_statistics(role, column)).column
        if role == "target":
            roles.check_target(column)
        return column, name

    def _get_role_statistics(self, role: Hashable, column: Column) -> ColumnStatistics:
        """Return the statistics of `column`, which was read for `role`."""
        argument = self.role_arguments[role]
        if self.frame.has_column(argument):
            return self.reader.get_column_statistics(column)
        return self.frame.get_value_statistics(column, argument)

    def _is_role_source(self, name: Hashable, role_column: Column, argument: Any) -> bool:
        """Return whether the column `name` is excluded from the features because a role `argument` has its name.

        The label `df.x > 0` excludes x, unless the user lists x as a feature and `role_column` does not determine it.
        """
        is_explicit_feature = name in self.selection.explicit_columns and name in self.requested_columns
        if not is_explicit_feature or self.frame.is_column_selection(argument):
            return True
        codes = role_column.values
        if not role_column.is_coded:
            _, codes = np.unique(role_column.values, return_inverse=True)
        return self.frame.is_functionally_dependent(name, codes, [argument])

    # Labels and noise

    def _get_label_statistics(self) -> dict[Hashable, ColumnStatistics]:
        """Return the statistics of the truth and of each scored label, by role."""
        return {
            role: self._get_role_statistics(role, column)
            for role, column in self.roles.items()
            if get_role_name(role) in ("label", "truth") and role != UNSCORED_LABEL_ROLE
        }

    def _find_noise_codes(self, label_statistics: dict[Hashable, ColumnStatistics]) -> _NoiseCodes:
        """Find the codes that mark noise in each label: those of `noise=` or, without that option, inferred ones."""
        has_noise_option = "noise" in self.options
        noise_labels: tuple[Any, ...] = (self.options["noise"],) if has_noise_option else ()
        infers_noise = not has_noise_option and self.input_requirement is not InputRequirement.LABELS
        explicit_codes = {}
        inferred_codes = {}
        for role, statistics in label_statistics.items():
            if role == "truth":
                continue
            label = self.roles[role]
            if self.options.get("noise") is not None:
                explicit_codes[role] = roles.find_noise_codes(label, self.options["noise"])
            elif infers_noise and self.role_column_names[role] not in self.selection.declared_kinds:
                code = roles.infer_noise_code(statistics)
                if code is not None:
                    inferred_codes[role] = code
                    noise_labels = tuple(label.get_canonical_values(np.array([code])))
        return _NoiseCodes(explicit_codes, inferred_codes, noise_labels)

    # Features

    def _needs_features(self) -> bool:
        """Return whether both the result and the metric use feature columns."""
        return self.input_requirement is not InputRequirement.LABELS and self.selection.metric.uses_columns

    def _read_features(self) -> tuple[list[ScreenedColumn], list[str]]:
        """Read and screen the candidate columns. Return the usable ones, and warnings about the excluded ones."""
        if self.input_requirement in _REQUIREMENTS_WITHOUT_METRIC and not self.selection.metric.uses_columns:
            raise FrameclustError("Precomputed distances have no columns to describe the clusters by. Omit metric=.")
        if not self._needs_features():
            return [], []
        screened_columns = features.screen_columns(self.reader, self.selection, self._select_columns_to_screen())
        screened_features, warnings = features.select_usable_features(screened_columns, self.selection, self.frame)
        for screened in screened_features:
            name = screened.column.name
            if self.other_frame and not self.other_frame.has_column(name):
                raise ColumnError(
                    f"The other frame has no column {name!r}. Add it, or choose the columns with columns=.", name
                )
        return screened_features, warnings

    def _select_columns_to_screen(self) -> list[Hashable]:
        """Return the names of the candidate columns that have no other role, or all columns of a fitted metric."""
        selection = self.selection
        if selection.fitted_metric:
            for name in selection.candidate_columns:
                if self.role_by_column.get(name) == "label":
                    raise ColumnError(
                        f"The label {name!r} is among the features of the FittedMetric, so it would score itself. "
                        f"Fit again with fit({name!r}).",
                        name,
                    )
            return selection.candidate_columns
        names = [name for name in selection.candidate_columns if name not in self.role_by_column]
        if self.input_requirement is not InputRequirement.NUMERIC_FEATURES:
            return names
        # Text columns are the slowest to read, so skip those that cannot be numeric.
        numeric_names = [
            name for name in names if name in selection.weights or not _has_non_numeric_text(self.frame, name)
        ]
        return numeric_names or names

    def _validate_features(self, source: Source) -> None:
        """Raise an error if `weights=` names a column that is not a feature, or the metric rejects the features."""
        feature_names = {column.name for column in source.features}
        unused_names = [name for name, weight in self.selection.weights.items() if weight and name not in feature_names]
        if unused_names:
            raise FrameclustError(
                f"weights= names {format_list(unused_names)}, which is not a feature here. "
                "Name it in columns=, or drop it."
            )
        if self.input_requirement not in _REQUIREMENTS_WITHOUT_METRIC and self.frame.row_count:
            self.selection.metric.validate_features(source.features)

    def _reject_totals_row(self, source: Source) -> None:
        """Raise an error if `source` has a row of totals. Two in-memory frames are checked separately."""
        source_by_suffix = {"": source}  # keyed by the end of the error message
        if self.other_frame is not None and isinstance(source, Rows):
            first_rows = source.take(slice(0, self.frame.row_count))
            other_rows = source.take(slice(self.frame.row_count, source.row_count))
            source_by_suffix = {"": first_rows, " It is in the other frame.": replace(other_rows, first_row=0)}
        for suffix, frame_source in source_by_suffix.items():
            if totals_row := find_totals_row(frame_source, self.selection.declared_kinds):
                column_names, message = totals_row
                raise ColumnError(message + suffix, column_names[0])

    def _build_metric_spec(self, source: Source, has_features: bool) -> MetricSpec:
        """Return the specification of the metric, with the parameters of a fitted metric restored for `source`."""
        selection = self.selection
        metric_argument = self.options.get("metric")
        if selection.fitted_metric and has_features:
            return restore_fit(selection.fitted_metric, source)._replace(metric_argument=metric_argument)
        weights = {name: float(weight) for name, weight in selection.weights.items()}
        explicit_names = frozenset(selection.explicit_columns | selection.kinds.keys())
        return MetricSpec(selection.metric, metric_argument, weights, explicit_names)


def _parse_group_keys(frame_input: FrameInput, by: Any, other_frame: Frame | None) -> list[Any]:
    """Return the option `by` as a list of key arguments. Raise an error if it or `other_frame` meets a groupby."""
    is_groupby = frame_input.groups is not None
    if is_groupby and by is not None:
        raise FrameclustError("The frame is grouped already, so by= cannot be used too. Put all keys in the groupby.")
    if is_groupby and other_frame is not None:
        raise FrameclustError("A groupby has no keys for the other frame. Use by= with columns that both have.")
    if by is None:
        return []
    if isinstance(by, list | tuple) and not frame_input.frame.has_column(by):  # a tuple may be a column name
        return list(by)
    return [by]


def _has_non_numeric_text(frame: Frame, name: Hashable) -> bool:
    """Return whether the first and the last value of the column `name` are both text that is not a number."""
    endpoint_values = frame.get_endpoint_values(name)
    if not endpoint_values:
        return False
    return all(map(is_clean_word, endpoint_values))


def _format_missing_label_warnings(label_statistics: dict[Hashable, ColumnStatistics]) -> list[str]:
    """Return a warning for each label column that has missing values. `label_statistics` is keyed by role."""
    return [
        f"Left out {format_count(statistics.missing_count, 'row')} with no {get_role_name(role)} "
        f"in {statistics.column.name!r}. Fill the missing values to score them."
        for role, statistics in label_statistics.items()
        if statistics.missing_count
    ]


def _format_noise_warnings(label_statistics: dict[Hashable, ColumnStatistics], noise: _NoiseCodes) -> list[str]:
    """Return a warning for each label column that has noise rows. `label_statistics` is keyed by role."""
    codes_by_role = noise.explicit | {role: [code] for role, code in noise.inferred.items()}
    warnings = []
    for role, codes in codes_by_role.items():
        statistics = label_statistics[role]
        noise_row_count = statistics.category_counts[codes].sum() if codes else 0
        if not noise_row_count:
            continue
        # Inferred noise is -1 in the type of its own column, which may differ between the labels.
        (noise_label,) = statistics.column.get_canonical_values(np.array(codes)) if noise.inferred else noise.labels
        warnings.append(
            f"Left out {format_count(noise_row_count, 'row')} of noise ({noise_label!r}) "
            f"in {statistics.column.name!r}. Pass noise=None to score them."
        )
    return warnings
