"""`ClusterNames`: the id and the name of each cluster of a model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from frameclust.data.column import Column
from frameclust.data.kinds import NOMINAL
from frameclust.data.table import ColumnValues, to_object_array
from frameclust.support.errors import FrameclustError, format_list, make_unknown_name_error
from frameclust.support.typing import Floats, Ints

type ClusterLabel = int | str

_MAX_INTEGER_NAME = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class ClusterNames:
    """The id and, after `rename`, the name of each cluster. Both are indexed by the fitted model's cluster code."""

    ids: Ints
    names: list[Any] | None = None  # all strings, or all integers

    @property
    def labels(self) -> list[Any]:
        """The value that stands for each cluster in results: its name or, without names, its id."""
        return self.ids.tolist() if self.names is None else self.names

    @property
    def sorted_codes(self) -> Ints:
        """The codes in order of id, which is the order of the clusters in tables."""
        return self.ids.argsort()

    @property
    def has_text_names(self) -> bool:
        """Whether the labels are strings."""
        return self.names is not None and any(isinstance(name, str) for name in self.names)

    def build_column(self, codes: Ints) -> ColumnValues:
        """Return the result column with the label of each of `codes`. The code -1 stands for null."""
        if self.has_text_names:
            return Column("cluster", NOMINAL, codes, "text", categories=to_object_array(self.labels))
        return np.array([*self.labels, -1], np.int64)[codes]

    def rename(self, mapping: Mapping[Any, ClusterLabel]) -> ClusterNames:
        """Return the names with `mapping` applied. Its keys are current labels or, among text names, also ids."""
        if not isinstance(mapping, Mapping):
            raise FrameclustError(
                f"rename() takes a dict from cluster to name, such as {{0: 'loyal'}}; got a {type(mapping).__name__}."
            )
        code_by_key = {label: code for code, label in enumerate(self.labels)}
        if self.has_text_names:
            code_by_key |= {cluster_id: code for code, cluster_id in enumerate(self.ids.tolist())}
        names = list(self.labels)
        for key, name in mapping.items():
            if key not in code_by_key:
                raise make_unknown_name_error("cluster", key, [self.labels[code] for code in self.sorted_codes])
            names[code_by_key[key]] = _validate_name(name)
        if any(isinstance(name, str) for name in names):  # a column has one type
            names = list(map(str, names))
        if duplicates := [name for name, cluster_count in Counter(names).items() if cluster_count > 1]:
            raise FrameclustError(
                f"rename() would give several clusters the name {format_list(duplicates)}. Use a distinct name for "
                "each. To merge clusters, replace the values in the result of predict()."
            )
        return replace(self, names=names)

    def align_to(self, previous: ClusterNames, overlaps: Floats) -> ClusterNames:
        """Return the ids and names of `previous`, matched one to one so that the total overlap is maximal.

        `overlaps` has the row weight of each (code, code of `previous`). A cluster that shares no row with its match
        gets an id that `previous` does not use, in the order of the current ids.
        """
        codes, previous_codes = linear_sum_assignment(overlaps, maximize=True)
        previous_code_by_code = {
            code: previous_code
            for code, previous_code in zip(codes.tolist(), previous_codes.tolist(), strict=True)
            if overlaps[code, previous_code] > 0
        }
        previous_labels = previous.labels
        used_texts = set(map(str, previous_labels))
        first_unused_id = int(previous.ids.max(initial=-1)) + 1
        unused_ids = (cluster_id for cluster_id in count(first_unused_id) if str(cluster_id) not in used_texts)
        ids = np.empty_like(self.ids)
        names: list[Any] = [None] * len(ids)
        for code in self.sorted_codes.tolist():
            if code in previous_code_by_code:
                ids[code] = previous.ids[previous_code_by_code[code]]
                names[code] = previous_labels[previous_code_by_code[code]]
            else:
                ids[code] = new_id = next(unused_ids)
                names[code] = str(new_id) if previous.has_text_names else new_id
        return ClusterNames(ids, None if previous.names is None else names)


def _validate_name(name: Any) -> ClusterLabel:
    """Return `name` as a built-in string or integer. Raise an error for any other value."""
    if isinstance(name, str):
        return str(name)
    if isinstance(name, Integral) and not isinstance(name, bool) and 0 <= int(name) <= _MAX_INTEGER_NAME:
        return int(name)
    raise FrameclustError(f"A cluster name must be a string or a non-negative 64-bit integer; got {name!r}.")
