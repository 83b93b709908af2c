"""The registry of indices. A formula that is decorated with `register_index` is available in every report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.reductions.clusters import Clusters, get_clusters
from frameclust.reductions.contingency import ContingencyTable, compute_contingency_table
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import make_unknown_name_error
from frameclust.support.typing import Floats, Ints

# The explanation of an undefined value, indexed by the reason codes below.
UNDEFINED_REASONS = np.array(
    [
        None,
        "there are no rows to score",
        "there is only one cluster",
        "every row is its own cluster",
        "the formula gives 0 / 0: the rows coincide, or no pair has a distance",
    ]
)
DEFINED, NO_ROWS, ONE_CLUSTER, ALL_SINGLETONS, UNDEFINED_RATIO = range(5)


def get_undefined_reasons(clusters: Clusters, min_cluster_count: int = 2) -> Ints:
    """Return, for each group, the reason code for which an internal index is undefined, or `DEFINED`."""
    reasons = []
    row_counts = clusters.sum_by_group(clusters.observation_counts)
    for cluster_count, row_count in zip(clusters.cluster_counts.tolist(), row_counts.tolist(), strict=True):
        if cluster_count == 0:
            reasons.append(NO_ROWS)
        elif cluster_count < min_cluster_count:
            reasons.append(ONE_CLUSTER)
        elif cluster_count == row_count:
            reasons.append(ALL_SINGLETONS)
        else:
            reasons.append(DEFINED)
    return np.array(reasons)


@dataclass(frozen=True)
class Index:
    """A cluster validity index: its formula, its optimal direction and its range from `low` to `high`."""

    name: str
    kind: Literal["internal", "external"]
    best: Literal["max", "min"]
    low: float
    high: float
    formula: Callable[[Any], Floats | float]  # takes a `Dataset` if internal, and a `ContingencyTable` if external
    required_statistics: PairStatistic = PairStatistic.NONE
    min_cluster_count: int = 2
    is_batched: bool = False  # the formula accepts many groups at once; otherwise it is called once per group

    def compute(self, dataset: Dataset) -> tuple[Floats, Ints]:
        """Return the value and the reason code of each group. The value is NaN unless the code is `DEFINED`."""
        formula_input: Dataset | ContingencyTable
        if self.kind == "internal":
            formula_input = dataset
            reasons = get_undefined_reasons(get_clusters(dataset), self.min_cluster_count)
        else:
            formula_input = compute_contingency_table(dataset)
            reasons = np.where(formula_input.row_counts == 0, NO_ROWS, DEFINED)
        is_defined = reasons == DEFINED
        if not is_defined.any():
            return np.full(len(reasons), np.nan), reasons
        values = np.where(is_defined, self.formula(formula_input), np.nan)
        reasons[is_defined & np.isnan(values)] = UNDEFINED_RATIO
        return values, reasons


INDICES: dict[str, Index] = {}


def register_index[Formula: Callable[..., Floats | float]](
    kind: Literal["internal", "external"], best: Literal["max", "min"], low: float, high: float, **fields: Any
) -> Callable[[Formula], Formula]:
    """Return a decorator that adds a formula to `INDICES` under its name, without the prefix `compute_`.

    All arguments are fields of `Index`.
    """

    def register_formula(formula: Formula) -> Formula:
        name = formula.__name__.removeprefix("compute_")
        INDICES[name] = Index(name, kind, best, low, high, formula, **fields)
        return formula

    return register_formula


def get_index(name: str) -> Index:
    """Return the index that is registered as `name`, or raise `FrameclustError`."""
    if not isinstance(name, str) or name not in INDICES:
        raise make_unknown_name_error("index", name, INDICES)
    return INDICES[name]
