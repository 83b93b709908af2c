"""Weighted samples of encoded rows that depend on the values of the rows, and not on their order."""

import numpy as np

from frameclust.data.hash_random import draw_uniform
from frameclust.engine.kernel_types import Points
from frameclust.support.typing import Floats, Ints


def sample_systematically(points: Points, weights: Floats, max_size: int) -> Ints:
    """Return up to `max_size` indices of `points`, at equal steps of cumulative `weights` along a fixed projection.

    A row of weight w is sampled like w equal rows, so an index can repeat. If the weights are whole numbers whose sum
    is at most `max_size`, each index occurs exactly as often as its weight.
    """
    order = _project_points(points).argsort()
    cumulative_weights = weights[order].cumsum()
    total_weight = cumulative_weights[-1]
    sample_size = min(max_size, max(round(total_weight), points.row_count))
    midpoints = (np.arange(sample_size) + 0.5) * total_weight / sample_size
    return order[cumulative_weights.searchsorted(midpoints)]


def _project_points(points: Points) -> Floats:
    """Return a pseudorandom linear combination of the coordinates and codes of `points`, each scaled to [0, 1]."""
    terms = [*points.coordinates, *points.codes]
    coefficients = draw_uniform(np.arange(len(terms))) - 0.5
    projections = np.zeros(points.row_count)
    for values, coefficient in zip(terms, coefficients, strict=True):
        minimum = np.fmin.reduce(values)
        value_range = np.fmax.reduce(values) - minimum
        if value_range > 0:
            projections += coefficient * np.fmax((values - minimum) / value_range, -1)  # NaN becomes -1
    return projections
