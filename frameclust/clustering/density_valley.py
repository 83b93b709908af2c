"""The test behind the verdict of `sweep`: whether a density valley divides the rows.

Cuts are proposed on a third of the rows and tested on the others, so that the search for a cut cannot create a valley.
A cut has a valley if the histogram of the rows' margins has a significant dip, and the rows in the dip have fewer
neighbors than those in the peaks. The constants were calibrated on tests/benchmarks/null_tables.py.
"""

from collections.abc import Hashable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from frameclust.clustering.euclidean import compute_principal_axes
from frameclust.clustering.feature_weights import compute_feature_weights, find_continuous_features
from frameclust.clustering.histogram_dips import Dip, find_dip
from frameclust.clustering.methods import find_scored_rows
from frameclust.clustering.sampling import sample_unweighted_rows
from frameclust.clustering.valley_cuts import CellPartition, compute_distances
from frameclust.clustering.valley_encoding import ValleyEncoding, drop_copied_rows, encode_for_valley_test
from frameclust.reductions.dataset import Dataset
from frameclust.support.blas import limit_blas_threads
from frameclust.support.typing import Bools, Floats

_MAX_SAMPLE_ROWS = 2000
_COMPONENT_COUNT = 8
_CELL_COUNTS = (2, 3, 5, 8, 13, 20, 30)
_MIN_ROWS_PER_CELL = 8
_FOLD_COUNT = 3
_MIN_SIDE_ROWS = 3  # test rows; fewer cannot form a significant peak
_RANGE_QUANTILE = 0.75  # of the margins on each side; the histogram ends there
_DITHER_STD = 0.45  # in steps of a discrete column; it fills the space between neighboring values
_MAX_DIP_RATIO = 0.9  # of the densities in a dip and in a peak, under the null hypothesis
_MAX_SATURATED_DIP_RATIO = 0.2  # replaces it if the rows accumulate at both limits of a bounded scale
_LIMIT_QUANTILE = 0.01  # other columns blur the limits of a scale
_LIMIT_TOLERANCE = 0.35  # in steps of the scale; a row that is this near a limit is at it
_MIN_MIDDLE_PROPORTION = 0.08  # of the rows, in the middle third of a scale; one latent factor leaves more there
_RELATIVE_BANDWIDTH = 1 / 12  # of the Gaussian kernel that counts neighbors, to the range of the histogram
_MAX_NEIGHBOR_RATIO = 0.8  # of the neighbor counts in a dip and in a peak
_MAX_PROBE_ROWS = 32  # whose neighbors are counted in each interval

# The score of a fold is the z-score of its best cut, clipped so that no single fold decides.
_MIN_Z_SCORE = 2.0  # what the best of many cuts reaches by chance
_MAX_Z_SCORE = 5.0
# The mean score that must be exceeded after each repeat of the folds. Only the last is the level of the test.
_MEAN_Z_THRESHOLDS = (2.2, 2.5, 2.8)


class _Cut(NamedTuple):
    """The test rows of one cut, and the dip among them."""

    dip: Dip
    margins: Floats
    dithered_margins: Floats
    histogram_range: float


def has_density_valley(dataset: Dataset, user_weights: Mapping[Hashable, float], seed: int) -> bool:
    """Return whether a density valley divides the rows of `dataset`, a single group with feature columns.

    The test learns its own column weights, and multiplies them by `user_weights`. Of the metric, it uses only the rows
    that are excluded, and the normalization of a spherical metric.
    """
    sample = sample_unweighted_rows(dataset.rows, find_scored_rows(dataset), _MAX_SAMPLE_ROWS, seed)
    sample = drop_copied_rows(sample)
    if sample.row_count < _CELL_COUNTS[0] * _MIN_ROWS_PER_CELL:
        return False
    if dataset.space.is_spherical:
        sample = sample.with_coordinates(dataset.encoder.encode_coordinates(sample))
    # A discrete column that is related to no other cannot form a valley, but a continuous one can.
    learned_weights = compute_feature_weights(sample, default_relevance=find_continuous_features(sample))[0]
    weights = learned_weights * [user_weights.get(column.name, 1.0) for column in sample.features]
    rng = np.random.default_rng(seed)
    encoding = encode_for_valley_test(sample, weights, rng)
    if encoding is None:
        return False
    with limit_blas_threads():
        search = _ValleySearch(encoding, rng)
        cell_counts = [count for count in _CELL_COUNTS if count * _MIN_ROWS_PER_CELL <= sample.row_count]
        return any(map(search.has_valley, cell_counts))


def _compute_histogram_limits(margins: Floats, is_positive: Bools) -> tuple[float, float]:
    """Return the range of `margins` in which to search for a dip. Both sides of `is_positive` must have rows."""
    positive_margins = np.sort(margins[is_positive])
    negative_margins = np.sort(margins[~is_positive])[::-1]
    low = negative_margins[int(_RANGE_QUANTILE * len(negative_margins))]
    high = positive_margins[int(_RANGE_QUANTILE * len(positive_margins))]
    return float(low), float(max(low, high))


class _ValleySearch:
    """The cross-validated search in the leading principal components of `encoding`."""

    def __init__(self, encoding: ValleyEncoding, rng: np.random.Generator) -> None:
        self.encoding = encoding
        self.principal_axes = compute_principal_axes(encoding.coordinates, _COMPONENT_COUNT)
        self.coordinates = self.principal_axes @ encoding.coordinates
        self.rng = rng
        leading_jump = float(encoding.compute_jumps(self.principal_axes[:1]).max())
        is_saturated = _is_saturated(self.coordinates[0], leading_jump)
        self.max_dip_ratio = _MAX_SATURATED_DIP_RATIO if is_saturated else _MAX_DIP_RATIO

    def has_valley(self, cell_count: int) -> bool:
        """Return whether the cuts between `cell_count` cells have a valley, on average over the folds."""
        scores: list[float] = []
        for threshold in _MEAN_Z_THRESHOLDS:
            folds = self.rng.permutation(self.coordinates.shape[1]) % _FOLD_COUNT
            scores += [self._score_fold(folds == fold, cell_count) for fold in range(_FOLD_COUNT)]
            if np.mean(scores) <= threshold:
                return False
        return True

    def _score_fold(self, is_training: Bools, cell_count: int) -> float:
        """Return the clipped z-score of the best valley among the cuts that the rows where `is_training` propose."""
        partition = CellPartition(self.coordinates, is_training, cell_count, self.rng)
        test_coordinates = self.coordinates[:, ~is_training]
        score = _MIN_Z_SCORE
        for cut in self._iterate_cuts(partition):
            if cut.dip.z_score > score and self._is_dip_sparse(cut, test_coordinates):
                score = cut.dip.z_score
            if score >= _MAX_Z_SCORE:
                return _MAX_Z_SCORE
        return score

    def _iterate_cuts(self, partition: CellPartition) -> Iterator[_Cut]:
        """Yield the cuts of `partition` that have enough test rows on both sides."""
        cell_count = len(partition.centers)
        directions = partition.compute_directions().reshape(cell_count**2, -1) @ self.principal_axes
        jumps = self.encoding.compute_jumps(directions).max(axis=1).reshape(cell_count, cell_count)
        test_cells = partition.cells[~partition.is_training]
        dither = self.rng.normal(0, _DITHER_STD, len(test_cells))
        for is_positive_cell, margins in partition.iterate_cuts():
            is_positive = is_positive_cell[test_cells]
            if min(np.count_nonzero(is_positive), np.count_nonzero(~is_positive)) < _MIN_SIDE_ROWS:
                continue
            jump = jumps[np.ix_(is_positive_cell, ~is_positive_cell)].max()
            dithered_margins = margins + jump * dither
            low, high = _compute_histogram_limits(dithered_margins, is_positive)
            dip = find_dip(dithered_margins, low, high, self.max_dip_ratio)
            yield _Cut(dip, margins, dithered_margins, high - low)

    def _is_dip_sparse(self, cut: _Cut, test_coordinates: Floats) -> bool:
        """Return whether the rows in the dip of `cut` have fewer neighbors than the rows in each of its peaks.

        The margins along a curve have peaks where it turns parallel to the cut, although its density is constant.
        """
        bandwidth = _RELATIVE_BANDWIDTH * cut.histogram_range
        # Dither moves rows of the peaks into the dip, so the rows of the dip are selected without it.
        margins_by_interval = cut.dithered_margins, cut.margins, cut.dithered_margins
        mean_counts = []
        for margins, (start, stop) in zip(margins_by_interval, pairwise(cut.dip.edges), strict=True):
            row_indices = np.flatnonzero((margins >= start) & (margins < stop))
            probe_indices = row_indices[:: 1 + len(row_indices) // _MAX_PROBE_ROWS]
            squared_distances = compute_distances(test_coordinates[:, probe_indices], self.coordinates) ** 2
            neighbor_total = np.exp(squared_distances / (-2 * bandwidth**2)).sum() - len(probe_indices)
            # A pseudo-row without neighbors makes the mean of a nearly empty interval low.
            mean_counts.append(neighbor_total / max(len(probe_indices), 1) * len(row_indices) / (len(row_indices) + 1))
        left_count, dip_count, right_count = mean_counts
        return bool(dip_count <= _MAX_NEIGHBOR_RATIO * min(left_count, right_count))


def _is_saturated(scores: Floats, step: float) -> bool:
    """Return whether `scores`, which change by at most `step` with one answer, peak at both of their limits.

    One strong latent factor behind yes/no answers or ratings creates such peaks, with a shallow valley between them.
    """
    low, high = np.quantile(scores, [_LIMIT_QUANTILE, 1 - _LIMIT_QUANTILE])
    if np.mean(np.abs(scores - (low + high) / 2) < (high - low) / 6) < _MIN_MIDDLE_PROPORTION:
        return False

    def has_peak_at_limit(limit_distances: Floats) -> bool:
        limit_count = np.count_nonzero(limit_distances < _LIMIT_TOLERANCE * step)
        adjacent_count = np.count_nonzero(limit_distances < (1 + _LIMIT_TOLERANCE) * step) - limit_count
        return bool(limit_count > adjacent_count and limit_count > 2 * _LIMIT_QUANTILE * len(scores))

    return has_peak_at_limit(scores - low) and has_peak_at_limit(high - scores)
