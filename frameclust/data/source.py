"""`Source`: the protocol for rows that a `Reduction` can run over, in memory or in partitions."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from frameclust.data.base_source import BaseSource, Deferred, Extent, GroupCategories
from frameclust.data.groups import Groups
from frameclust.data.rows import BASIC_STATISTICS, Reduction, Rows, add_elementwise
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Array, Ints

__all__ = [
    "BASIC_STATISTICS",
    "Deferred",
    "Extent",
    "GroupCategories",
    "LocalSource",
    "Reduction",
    "RowsRequiredError",
    "Source",
    "add_elementwise",
    "combine_reductions",
    "make_list_reduction",
]


class Source(BaseSource, Protocol):
    """The feature and role columns of a call, processed as chunks of `Rows`.

    Implementations differ only in where the chunks are processed. `Rows` satisfies this protocol with the thread pool,
    `StreamedSource` with the same pool on batches that it reads in turn, and `DaskSource` with Dask workers.
    """

    @property
    @abstractmethod
    def template(self) -> Rows:
        """The same columns with no rows."""

    @abstractmethod
    def reduce[Result](self, reduction: Reduction[Result], /) -> Result:
        """Run `reduction` in one pass over the rows, merging the results of the chunks in order."""

    @abstractmethod
    def prefetch_reductions(self, reductions: Iterable[Reduction[Any]], /) -> None:
        """Announce `reductions`, which each have a `cache_key`. A partitioned source runs them in one pass."""

    @abstractmethod
    def finalize[Result](self, reduction: Reduction[Result], finalizer: Callable[[Result], Any], /) -> Any:
        """Return `finalizer(self.reduce(reduction))`, for a merged result that is too large to leave the workers."""

    @abstractmethod
    def map(self, transform: Callable[[Rows], Rows], /) -> Source:
        """Return a source with `transform` applied to its rows. `transform` may change the columns but not the rows."""

    @abstractmethod
    def with_computed_role(self, role: Hashable, compute_values: Callable[[Rows], Array], /) -> Source:
        """Return the same rows with a column for `role`, whose values in each chunk are `compute_values(chunk)`."""

    @abstractmethod
    def map_chunks(self, function: Callable[[Rows], Any], /, min_chunk_rows: int = 0) -> list[Deferred]:
        """Return the deferred `function(chunk)` for each chunk. `min_chunk_rows` is as in `Reduction`."""

    @abstractmethod
    def map_groups(
        self, groups: Groups, function: Callable[[Source, Groups, Ints | None, Ints], Any], /
    ) -> list[Deferred]:
        """Return the deferred results of `function` on batches of complete `groups`.

        A batch is in memory, unless it is a single large group of a `LocalSource`.

        `function` receives the batch's rows, its `Groups`, the positions of its rows in this source (None if it has
        all rows), and the ids of its groups in `groups`.
        """


class LocalSource(Source):
    """A source that is not in memory, but whose rows this process reads."""

    @abstractmethod
    def collect_rows(self) -> Rows:
        """Return all rows in memory, or raise `FrameclustError` if they cannot fit."""

    @abstractmethod
    def iterate_results(self, results: list[Deferred], /) -> Iterator[Any]:
        """Compute the deferred `results`, and yield them in order."""

    @abstractmethod
    def split_rows(self, split: Callable[[Rows], list[Rows]], /) -> Iterator[Source]:
        """Write `split(chunk)` of each chunk to disk in one pass. Yield a source for each index of those lists.

        A source is in memory if it is small. It is valid until the next one is requested.
        """


class RowsRequiredError(FrameclustError):
    """A query needs all rows in memory. The runner then collects those of a `LocalSource`, and runs it again."""


def combine_reductions(reductions: Sequence[Reduction[Any]]) -> Reduction[list[Any]]:
    """Return a reduction that runs all `reductions` in one pass and gives a list of their results."""

    def map_chunk(rows: Rows) -> list[Any]:
        return [reduction.map_chunk(rows) for reduction in reductions]

    def merge_results(left_results: list[Any], right_results: list[Any]) -> list[Any]:
        return [
            reduction.merge(left, right)
            for reduction, left, right in zip(reductions, left_results, right_results, strict=True)
        ]

    min_chunk_rows = max((reduction.min_chunk_rows for reduction in reductions), default=0)
    return Reduction(map_chunk, merge_results, min_chunk_rows)


def make_list_reduction[Result](map_chunk: Callable[[Rows], Result]) -> Reduction[list[Result]]:
    """Return a reduction that collects `map_chunk(chunk)` for every chunk in a list."""
    return Reduction(lambda rows: [map_chunk(rows)], list.__add__)
