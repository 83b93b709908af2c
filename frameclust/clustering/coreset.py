"""The encoded rows of a group, in memory or in partitions, and weighted samples (coresets) of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from operator import add
from typing import NamedTuple

import numpy as np

from frameclust.data.hash_random import draw_uniform
from frameclust.data.rows import Rows
from frameclust.data.segments import split_range
from frameclust.data.source import Deferred, Reduction, Source
from frameclust.engine import distance_matrix
from frameclust.engine.center_types import CenterArrays
from frameclust.engine.centers import CenterSpace
from frameclust.engine.hierarchy.merge_tree import find_distinct_points
from frameclust.engine.kernel_types import Points
from frameclust.engine.space import Space
from frameclust.frames.row_weights import summarize_row_weights
from frameclust.metrics.encoder import STATUS_SCORED, RowEncoder
from frameclust.metrics.fit_sample import POSITION_ROLE, covers_source, draw_fit_sample
from frameclust.reductions.dataset import Dataset
from frameclust.support.typing import Floats, Ints

_PILOT_ROW_COUNT = 1024  # rows from which the overall center and the mean cost are estimated
_PART_ROW_COUNT = 8192  # a sample is split into parts of this size, so that its passes run on several threads


class WeightedPoints(NamedTuple):
    """Encoded rows that the metric does not exclude, with their weights."""

    points: Points
    weights: Floats
    positions: Ints  # of the rows within their group

    @classmethod
    def from_rows(cls, encoder: RowEncoder, rows: Rows) -> WeightedPoints:
        """Encode the chunk `rows`, and drop the rows that `encoder` excludes."""
        weights = np.ones(rows.row_count) if rows.weights is None else rows.weights
        encoded = cls(encoder.encode(rows), weights, rows.positions)
        if not encoder.may_exclude_rows:
            return encoded
        return encoded.take(np.flatnonzero(encoder.compute_row_status(rows) == STATUS_SCORED))

    def take(self, row_indices: Ints | slice) -> WeightedPoints:
        """Return the rows at `row_indices`."""
        return WeightedPoints(self.points.take(row_indices), self.weights[row_indices], self.positions[row_indices])

    def drop_zero_weights(self) -> WeightedPoints:
        """Return the rows whose weight is not 0."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    @classmethod
    def concatenate(cls, parts: list[WeightedPoints]) -> WeightedPoints:
        """Return the rows of all `parts`, in order."""
        points, weights, positions = zip(*parts, strict=True)
        return cls(Points.concatenate(points), np.concatenate(weights), np.concatenate(positions))


@dataclass
class EncodedRows:
    """A group's rows or a sample of them, as parts of `WeightedPoints`. Each pass encodes partitions again."""

    source: Source  # runs the passes
    space: Space
    parts: list[Deferred]
    max_row_count: int  # an upper bound, because it counts excluded rows
    total_weight: float
    pilot_rows: EncodedRows | None = None  # the uniform sample of the metric's fit, in memory
    is_covered_by_pilot: bool = False  # whether that sample can miss no distant cluster

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> EncodedRows:
        """Encode all rows of `dataset`, a single group."""
        source = dataset.source
        max_row_count = source.row_count
        total_weight: float = source.row_count
        if source.template.weights is not None:
            summation = Reduction[Floats](summarize_row_weights, np.add, min_chunk_rows=source.row_count)
            total_weight, max_row_count, _ = source.reduce(summation).tolist()
        parts = source.map_chunks(partial(WeightedPoints.from_rows, dataset.encoder))
        encoded_rows = cls(source, dataset.space, parts, int(max_row_count), total_weight)
        is_fitted_here = dataset.metric_spec.parameters is None and source.template.weights is None
        if is_fitted_here and (sample := draw_fit_sample(source, dataset.metric_spec.metric)):
            sample_parts = sample.map_chunks(partial(_encode_sample, dataset.encoder, total_weight / sample.row_count))
            encoded_rows.pilot_rows = cls(sample, dataset.space, sample_parts, sample.row_count, total_weight)
            encoded_rows.is_covered_by_pilot = POSITION_ROLE in sample.roles and covers_source(sample, source)
        return encoded_rows

    def reduce[Result](
        self, map_part: Callable[[WeightedPoints], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply `map_part` to every part, in parallel if the metric is thread-safe, and `merge` the results."""
        if distance_matrix.is_thread_safe(self.space):
            results = self.source.submit_tasks(map_part, self.parts)
        else:
            results = [self.source.submit_task(map_part, part) for part in self.parts]
        return self.source.merge_results(results, merge)

    @cached_property
    def weighted_points(self) -> WeightedPoints:
        """All rows whose weight is not 0, in memory."""
        return self._gather_rows(WeightedPoints.drop_zero_weights)

    def sample_coreset(self, size: int, k: int, seed: int) -> EncodedRows:
        """Return an in-memory weighted sample of about `size` rows, or all rows if there are no more than that.

        Half of the sample is drawn uniformly, and half in proportion to the cost at the overall center, so that a
        small and distant cluster is not missed (Bachem et al., 2018). If it has fewer than `k` distinct rows, it is
        drawn again in proportion to the cost at those.
        """
        if self.max_row_count <= size:
            if isinstance(self.source, Rows):
                return self
            return self._wrap_sample(self.weighted_points, self.max_row_count)
        if self.pilot_rows and self.is_covered_by_pilot and self.pilot_rows.max_row_count >= 2 * size:
            return self.pilot_rows.sample_coreset(size, k, seed)  # this saves a pass over all rows
        space = CenterSpace(self.space)
        overall_center, mean_cost = (self.pilot_rows or self)._estimate_overall_center(space)
        sample = self._draw_sample(size / 2, seed, partial(_compute_importance, space, overall_center, mean_cost))
        distinct_indices, _ = find_distinct_points(sample.points)
        if 0 < len(distinct_indices) < k:
            centers = space.create_centers_from_rows(sample.points.take(distinct_indices))
            total_cost = self.reduce(lambda part: space.assign_rows(part.points, part.weights, centers).total_cost, add)
            mean_cost = total_cost / self.total_weight
            sample = self._draw_sample(size / 2, seed, partial(_compute_importance, space, centers, mean_cost))
        return self._wrap_sample(sample, sample.points.row_count)

    def _estimate_overall_center(self, space: CenterSpace) -> tuple[CenterArrays, float]:
        """Return the center of a pilot sample of evenly spaced rows, and their mean cost at it."""
        step = ceil(self.max_row_count / _PILOT_ROW_COUNT)

        def select_pilot_rows(part: WeightedPoints) -> WeightedPoints:
            is_multiple = part.positions // step * step == part.positions  # NumPy vectorizes `//`, but not `%`
            return part.take(np.flatnonzero(is_multiple))

        points, weights, _ = self._gather_rows(select_pilot_rows)
        if self.space.custom_distance is None and weights.any():
            labels = np.zeros(points.row_count, np.int64)
            center = space.compute_centers(space.accumulate_by_cluster(points, weights, labels, 1))
        else:  # the mean is undefined, so the first row replaces it
            center = space.create_centers_from_rows(points.take(slice(0, 1)))
        if not points.row_count:
            return center, 0
        total_cost = space.assign_rows(points, weights, center).total_cost
        return center, total_cost / max(float(weights.sum()), 1)

    def _draw_sample(
        self, size: float, seed: int, compute_importance: Callable[[WeightedPoints], Floats | float]
    ) -> WeightedPoints:
        """Draw about `size` times the mean importance rows, each with the inverse of its probability as a weight.

        The inverse probabilities are rounded up to integers, so that weighted counts stay exact.
        """
        sampling_rate = size / self.total_weight
        salt = seed + self.max_row_count  # a sample of a sample needs different random numbers

        def sample_part(part: WeightedPoints) -> WeightedPoints:
            probabilities = compute_importance(part) * sampling_rate * part.weights
            draws = draw_uniform(part.positions, salt)
            candidates = np.flatnonzero(draws < probabilities)
            inverse_probabilities = np.ceil(1 / probabilities[candidates])
            is_selected = draws[candidates] * inverse_probabilities < 1
            sample = part.take(candidates[is_selected])
            return sample._replace(weights=sample.weights * inverse_probabilities[is_selected])

        return self._gather_rows(sample_part)

    def _gather_rows(self, select_rows: Callable[[WeightedPoints], WeightedPoints]) -> WeightedPoints:
        """Concatenate in memory the rows that `select_rows` returns for each part."""
        parts = self.reduce(lambda part: [select_rows(part)], add)
        return parts[0] if len(parts) == 1 else WeightedPoints.concatenate(parts)

    def _wrap_sample(self, sample: WeightedPoints, max_row_count: int) -> EncodedRows:
        """Return `sample` as in-memory `EncodedRows` in the same space."""
        row_slices = split_range(sample.points.row_count, _PART_ROW_COUNT)
        parts = [sample.take(row_slice) for row_slice in row_slices] or [sample]
        encoded_rows = EncodedRows(self.source.template, self.space, parts, max_row_count, float(sample.weights.sum()))
        encoded_rows.weighted_points = sample  # fills the cache, which saves concatenating the parts
        return encoded_rows


def _encode_sample(encoder: RowEncoder, row_weight: float, rows: Rows) -> WeightedPoints:
    """Encode `rows`, a chunk of `draw_fit_sample`, each with `row_weight` and with its position in the source."""
    points, weights, positions = WeightedPoints.from_rows(encoder, rows)
    if POSITION_ROLE in rows.roles:
        positions = rows.roles[POSITION_ROLE].values[positions - rows.first_row]
    return WeightedPoints(points, weights * row_weight, positions)


def _compute_importance(
    space: CenterSpace, centers: CenterArrays, mean_cost: float, part: WeightedPoints
) -> Floats | float:
    """Return each row's relative sampling probability: 1 plus its cost at `centers`, divided by `mean_cost`."""
    if not mean_cost:
        return 1.0
    row_costs = space.assign_rows(part.points, np.zeros(len(part.weights)), centers).row_costs
    return 1 + row_costs / mean_cost
