"""The most significant dip between two peaks of a histogram, by a likelihood-ratio (G) test on bin counts."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from frameclust.support.typing import Floats, Ints

_BIN_COUNT = 12
# Every pair of adjacent intervals [start, middle) and [middle, stop), as indices of bin edges.
_STARTS, _MIDDLES, _STOPS = np.array(list(combinations(range(_BIN_COUNT + 1), 3))).T


class Dip(NamedTuple):
    """An interval whose density is lower than that of an adjacent interval on each side."""

    z_score: float  # of the less significant of the two comparisons
    edges: Floats  # the start of the left peak, the start and the end of the dip, and the end of the right peak


def find_dip(values: Floats, low: float, high: float, max_ratio: float) -> Dip:
    """Return the interval in [`low`, `high`] whose density is most clearly below `max_ratio` of both peaks'."""
    bin_edges = np.linspace(low, high, _BIN_COUNT + 1)
    cumulative_counts = np.sort(values).searchsorted(bin_edges)
    first_intervals = cumulative_counts[_MIDDLES] - cumulative_counts[_STARTS], _MIDDLES - _STARTS
    second_intervals = cumulative_counts[_STOPS] - cumulative_counts[_MIDDLES], _STOPS - _MIDDLES

    # Indexed by the start of the dip, its end, and the far edge of the peak.
    left_statistics, right_statistics = np.zeros((2, *[len(bin_edges)] * 3))
    left_statistics[_MIDDLES, _STOPS, _STARTS] = _compute_g_statistics(second_intervals, first_intervals, max_ratio)
    right_statistics[_STARTS, _MIDDLES, _STOPS] = _compute_g_statistics(first_intervals, second_intervals, max_ratio)
    statistics = np.minimum(left_statistics.max(axis=2), right_statistics.max(axis=2))
    start, stop = np.unravel_index(statistics.argmax(), statistics.shape)
    edge_indices = [left_statistics[start, stop].argmax(), start, stop, right_statistics[start, stop].argmax()]
    return Dip(float(np.sqrt(statistics[start, stop])), bin_edges[edge_indices])


def _compute_g_statistics(dips: tuple[Ints, Ints], peaks: tuple[Ints, Ints], max_ratio: float) -> Floats:
    """Return the one-sided G statistics against a density ratio of `max_ratio`. The intervals are (counts, widths)."""
    dip_counts, dip_widths = dips
    peak_counts, peak_widths = peaks
    totals = np.maximum(dip_counts + peak_counts, 1)
    expected_counts = totals * max_ratio * dip_widths / (max_ratio * dip_widths + peak_widths)
    # The term of a count of 0 is 0, whatever its logarithm is replaced by.
    dip_terms = dip_counts * np.log(np.maximum(dip_counts, 1) / expected_counts)
    peak_terms = peak_counts * np.log(np.maximum(peak_counts, 1) / (totals - expected_counts))
    return np.where(dip_counts < expected_counts, 2 * np.maximum(dip_terms + peak_terms, 0), 0)
