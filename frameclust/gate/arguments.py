"""Parse the arguments of `check` that name columns and checks."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.options import Options
from frameclust.gate.baseline import Baseline
from frameclust.gate.bounds import COUNT_NAMES
from frameclust.gate.comparison import FIXED_CHECKS, Tolerances
from frameclust.gate.statistics import STATISTICS
from frameclust.indices import INDICES
from frameclust.support.errors import FrameclustError, make_unknown_name_error

_MAX_TOLERANCE = 1e6  # infinity would make the limits NaN


def get_check_names() -> list[str]:
    """Return the name of every check."""
    statistic_checks = [statistic.check for statistic in STATISTICS.values() if statistic.check]
    return list(dict.fromkeys([*FIXED_CHECKS, *statistic_checks, *COUNT_NAMES, *INDICES]))


def parse_group_keys(frame_input: FrameInput, options: Options) -> list[Any]:
    """Return the option `by` as a list of key arguments."""
    by = options.get("by")
    if by is None:
        return []
    if frame_input.groups is not None:
        raise FrameclustError("The frame is grouped already, so by= cannot be used too. Put all keys in the groupby.")
    return list(by) if isinstance(by, list | tuple) and not frame_input.frame.has_column(by) else [by]


class NameResolver:
    """Resolves the names of the columns of a frame and of its baseline, so a column that the frame lacks is valid."""

    def __init__(self, frame: Frame, baseline: Baseline | None) -> None:
        self.frame = frame
        self.baseline = baseline
        names = list(frame.column_names)
        features = baseline.metric.features if baseline else ()
        if baseline is not None:
            names += [*baseline.columns, *(baseline.ignored or ())]
            names += [] if baseline.label is None else [baseline.label]
        # The name of a derived feature also stands for its inputs.
        self.expansions: dict[Hashable, tuple[Hashable, ...]] = {name: (name,) for name in names}
        self.expansions |= {item.name: (item.name, *item.kind.get_input_names(item.name)) for item in features}

    def _is_column(self, item: Any) -> bool:
        return self.frame.expand_selector(item) is None and isinstance(item, Hashable) and item in self.expansions

    def _is_pair(self, item: Any) -> bool:
        """Return whether `item` is a (column, check) pair. Two names that are both columns are not one."""
        if not (isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str)) or self._is_column(item):
            return False
        return item[1] in get_check_names() and (item[0] is None or self._is_column(item[0]))

    def _to_items(self, argument: Any) -> Iterable[Any]:
        if argument is None:
            return []
        is_single = self._is_column(argument) or isinstance(argument, str) or not isinstance(argument, Iterable)
        return [argument] if is_single else argument

    def _expand_column(self, item: Any, check_names: Iterable[str] = ()) -> Iterable[Hashable]:
        names = self.expansions[item] if self._is_column(item) else self.frame.expand_selector(item)
        if names is None:
            subject = "column or check" if check_names else "column"
            raise make_unknown_name_error(subject, item, [*check_names, *self.expansions])
        return names

    def resolve_columns(self, argument: Any) -> set[Hashable]:
        """Return the columns that `argument` selects: a name, a selector, or a list of those."""
        return {*self._expand_column(item) for item in self._to_items(argument)}

    def _resolve_target(self, item: Any) -> Iterable[Hashable]:
        """Return the columns, the check or the (column, check) pairs that `item` selects."""
        check_names = get_check_names()
        if self._is_pair(item):
            return [(name, item[1]) for name in self.expansions.get(item[0], [None])]
        if isinstance(item, tuple) and len(item) == 2 and not self._is_column(item):
            self._expand_column(item[0])
            raise make_unknown_name_error("check", item[1], check_names)
        if isinstance(item, str) and item in check_names and not self._is_column(item):
            return [item]
        return self._expand_column(item, check_names)

    def resolve_warning_targets(self, warn: Any) -> set[Hashable]:
        """Return the columns, checks and (column, check) pairs of `warn=`."""
        items = [warn] if self._is_pair(warn) else self._to_items(warn)
        return {*self._resolve_target(item) for item in items}

    def resolve_excluded_columns(self, options: Options) -> set[Hashable]:
        """Return the columns that `exclude=` names, or that `columns=` omits."""
        excluded_names = self.resolve_columns(options.get("exclude"))
        if options.get("columns") is not None and self.baseline is not None:
            kept_names = {*self.resolve_columns(options["columns"]), self.baseline.label, *self.baseline.by}
            excluded_names |= self.expansions.keys() - kept_names
        return excluded_names

    def resolve_tolerances(self, tolerance: float | Mapping[Any, float]) -> Tolerances:
        """Validate `tolerance=`. In a dict, the key None sets the default."""
        factors = dict(tolerance) if isinstance(tolerance, Mapping) else {None: tolerance}
        for key, factor in factors.items():
            if not (isinstance(factor, Real) and float(factor) >= 0):
                raise FrameclustError(
                    f"tolerance must be a non-negative number, or a dict of them by column or check; got {factor!r}."
                )
            factors[key] = min(float(factor), _MAX_TOLERANCE)
        default = factors.pop(None, 1.0)
        return Tolerances(
            {name: factor for key, factor in factors.items() for name in self._resolve_target(key)}, default
        )
