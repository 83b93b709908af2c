"""The statistics of a profile. Each is one decorated function, in the module for its type of series."""

from frameclust.gate.statistics import categories, labels, numbers, pairs, segments, table, text, times, vectors
from frameclust.gate.statistics.base import STATISTICS, Statistic

__all__ = [
    "STATISTICS",
    "Statistic",
    "categories",
    "labels",
    "numbers",
    "pairs",
    "segments",
    "table",
    "text",
    "times",
    "vectors",
]
