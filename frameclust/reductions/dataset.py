"""`Dataset`: the rows of one group, or of a batch of small groups, with their metric and their label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Protocol

import numpy as np

from frameclust.data.column import Column
from frameclust.data.rows import Rows
from frameclust.data.segments import bounds_to_slices
from frameclust.data.source import RowsRequiredError, Source
from frameclust.engine.pairwise.statistics import PairStatistic
from frameclust.engine.space import Space
from frameclust.metrics.encoder import MetricSpec, RowEncoder
from frameclust.support.typing import Ints

type Labeling = Callable[[Rows], Column]  # returns the labels of a chunk


@dataclass(frozen=True, eq=False)
class Dataset:
    """The input of every statistic. Distances are in encoded units until multiplied by `space.unit`."""

    source: Source
    metric_spec: MetricSpec
    required_statistics: PairStatistic = PairStatistic.NONE  # every pairwise statistic that may be requested
    positions: Ints | None = None  # of the rows in the user's frame; None if the dataset is the whole frame
    group_key: Any = ()  # set if the query runs on one group at a time
    encoder_dataset: Dataset | None = None  # a dataset with the same features, whose encoder is reused
    statistic_cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def encoder(self) -> RowEncoder:
        """The row encoder of the fitted metric."""
        if self.encoder_dataset is not None:
            return self.encoder_dataset.encoder
        return RowEncoder(self.source, self.metric_spec)

    @property
    def space(self) -> Space:
        """The distance definition for encoded rows."""
        return self.encoder.space

    @property
    def rows(self) -> Rows:
        """The source as in-memory rows. Raises `RowsRequiredError` for a partitioned source."""
        if not isinstance(self.source, Rows):
            raise RowsRequiredError(
                "This method needs all rows in one process, so it does not support a whole Dask frame. "
                "Call it with by=, or on a pandas sample such as ddf.sample(frac=0.01).compute()."
            )
        return self.source

    def with_required_statistics(self, statistics: PairStatistic) -> Dataset:
        """Return a dataset with the same rows and encoder whose `required_statistics` are `statistics`."""
        if statistics == self.required_statistics:
            return self
        return replace(self, required_statistics=statistics, encoder_dataset=self)

    def with_label(self, compute_label: Labeling) -> Dataset:
        """Return a dataset with the same rows and encoder whose label is `compute_label` of each chunk."""
        relabeled_source = self.source.map(lambda rows: rows.with_role("label", compute_label(rows)))
        return replace(self, source=relabeled_source, encoder_dataset=self)

    def split_groups(self) -> Iterator[Dataset]:
        """Yield a dataset for each group of the batch. Each of several groups is fitted again on its own."""
        if self.source.group_count == 1:
            yield self
            return
        for group_slice in bounds_to_slices(self.rows.bounds):
            bounds = np.array([0, group_slice.stop - group_slice.start])
            yield Dataset(self.rows.take_groups(group_slice, bounds), self.metric_spec)

    def get_frame_positions(self, row_indices: Ints) -> Ints:
        """Convert `row_indices` of this dataset to row positions in the user's frame."""
        return row_indices if self.positions is None else self.positions[row_indices]


class HasStatisticCache(Protocol):
    """An object that stores the statistics computed from it, such as a `Dataset` or a batch of the gate."""

    @property
    def statistic_cache(self) -> dict[Any, Any]:
        """The cached results, keyed by the function that computed them."""


def cache_statistic[Data: HasStatisticCache, Statistic](
    compute_statistic: Callable[[Data], Statistic],
) -> Callable[[Data], Statistic]:
    """Memoize the pure function `compute_statistic` on its argument, so that all its callers share one result."""

    @wraps(compute_statistic)
    def get_cached_statistic(data: Data) -> Statistic:
        if compute_statistic not in data.statistic_cache:
            data.statistic_cache[compute_statistic] = compute_statistic(data)
        return data.statistic_cache[compute_statistic]

    return get_cached_statistic
