"""Statistics of the direction of vectors. Their norm is monitored as a number."""

import math

import numpy as np

from frameclust.data.hash_random import draw_uniform
from frameclust.gate.history import Measurement
from frameclust.gate.reference import Reference
from frameclust.gate.series import Series
from frameclust.gate.statistics.base import LINEAR, LOGARITHM, define_statistic, encode_mean
from frameclust.support.typing import Floats

_PROJECTION_COUNT = 24


def _has_vectors(series: Series) -> bool:
    return series.vectors is not None and series.maximum > 0


def _project_directions(series: Series) -> tuple[Floats, Floats]:
    """Return the (projections, rows) cosines of the nonzero vectors with fixed random axes, and the rows' weights."""
    vectors = np.asarray(series.vectors)
    width = vectors.shape[1]
    axes = draw_uniform(np.arange(_PROJECTION_COUNT * width)).reshape(_PROJECTION_COUNT, width) - 0.5
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    is_nonzero = series.sample > 0
    cosines = (axes.astype(vectors.dtype) @ vectors.T)[:, is_nonzero] / series.sample[is_nonzero]
    return cosines, series.weights[is_nonzero]


@define_statistic(
    "direction",
    _has_vectors,
    scale=LINEAR,
    message="the mean cosine of the vectors with random axis {member} is {observed}",
    reveals_values=True,
)
def measure_direction(series: Series, _reference: Reference) -> dict[int, Measurement]:
    """Measure the mean direction."""
    cosines, weights = _project_directions(series)
    return {index: encode_mean(axis_cosines, weights, 1e-4) for index, axis_cosines in enumerate(cosines, 1)}


@define_statistic(
    "direction_spread",
    _has_vectors,
    check="direction",
    scale=LOGARITHM,
    message="the mean absolute cosine of the vectors with random axis {member} is {observed}",
    reveals_values=True,
)
def measure_direction_spread(series: Series, _reference: Reference) -> dict[int, Measurement]:
    """Measure the spread of the directions, which changes with the embedding model even if the vectors are centered."""
    cosines, weights = _project_directions(series)
    means = [encode_mean(np.abs(axis_cosines), weights) for axis_cosines in cosines]
    return {
        index: Measurement(math.log(mean), max(deviation / mean, 0.5), size)
        for index, (mean, deviation, size) in enumerate(means, 1)
        if mean > 0
    }
