"""The silhouette estimated from row samples, with a confidence interval."""

from numbers import Real
from typing import NamedTuple

import numpy as np

from frameclust.data.table import NamedColumns, Table
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.indices import INDICES
from frameclust.indices.registry import UNDEFINED_RATIO, get_undefined_reasons
from frameclust.reductions.clusters import get_clusters
from frameclust.reductions.dataset import Dataset
from frameclust.reductions.silhouette_sampling import compute_sampled_silhouette
from frameclust.reports.query import Query
from frameclust.reports.scores import describe_undefined_groups
from frameclust.support.errors import FrameclustError, require_integer


class Estimate(NamedTuple):
    """An estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def compute_silhouette_estimate(dataset: Dataset, tolerance: float, seed: int, *, exact: bool = False) -> Estimate:
    """Estimate the silhouette of the single group in `dataset`, with an interval half-width of at most `tolerance`.

    If `exact` is true or sampling would not be faster, return the exact value with an interval of width 0.
    All fields are NaN if the silhouette is undefined.
    """
    sampled_result = None
    if not exact and not get_undefined_reasons(get_clusters(dataset))[0]:
        sampled_result = compute_sampled_silhouette(dataset, tolerance, seed)
    if sampled_result is None:
        exact_values, _ = INDICES["silhouette"].compute(dataset.with_required_statistics(PairStatistic.SILHOUETTES))
        value = exact_values[0]
        margin = 0.0
    else:
        value, margin = sampled_result
    return Estimate(*np.clip([value, value - margin, value + margin], -1, 1).tolist())


def build_estimate_query(tolerance: float, seed: int) -> Query:
    """Validate `tolerance` and `seed`, and return the query for `compute_silhouette_estimate` as a one-row table."""
    require_integer("seed", seed, 0)
    if not (isinstance(tolerance, Real) and 0 < tolerance < np.inf):
        raise FrameclustError(
            f"tolerance must be a positive number; got {tolerance!r}. silhouette() gives the exact value."
        )

    def build_table(dataset: Dataset) -> Table:
        estimate = compute_silhouette_estimate(dataset, tolerance, seed)
        reason_code = get_undefined_reasons(get_clusters(dataset))[0]
        if not reason_code and np.isnan(estimate.value):
            reason_code = UNDEFINED_RATIO
        columns: NamedColumns = [(name, np.array([value])) for name, value in estimate._asdict().items()]
        undefined = describe_undefined_groups("silhouette", np.array([reason_code]))
        return Table(np.zeros(1, np.int64), columns, undefined=undefined)

    return Query(build_table, required_statistics=PairStatistic.SILHOUETTES)
