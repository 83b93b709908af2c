"""Fit a `PrototypeModel` to any labeling of the rows.

Each cluster is split into cells by k-means. A prototype starts as the mean of a cell, and is then trained to
reproduce the labels.
"""

from dataclasses import replace
from functools import partial
from itertools import count
from math import ceil

import numpy as np

from frameclust.clustering.center_clustering import CenterClustering
from frameclust.clustering.centroid_model import PrototypeModel, round_private_coordinates
from frameclust.clustering.cluster_summary import compute_observation_moments, find_private_cells
from frameclust.clustering.coreset import WeightedPoints
from frameclust.clustering.fitted_model import ModelFit
from frameclust.clustering.vector_quantization import PrototypeTrainer
from frameclust.data.rows import Rows
from frameclust.data.segments import argsort_codes, bounds_to_slices, sizes_to_bounds
from frameclust.engine import distance_matrix
from frameclust.engine.centers import CenterSpace, set_overall_totals
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS
from frameclust.support.typing import Bools, Floats, Ints

# Both limits yield to the need for one prototype per cluster.
_MAX_CELLS = 1024
_MAX_PROTOTYPES = 4096
_MAX_PROTOTYPE_TERMS = 1 << 18  # prototypes x (axes + categories), about 5 MB in a saved file
_MIN_CELL_ROWS = MIN_DISCLOSURE_ROWS
_MAX_TRAINING_ROWS = 262_144  # plus `_MIN_TRAINING_ROWS_PER_CLUSTER`
_MIN_TRAINING_ROWS_PER_CLUSTER = 64
_CELL_ITERATIONS = 4
_RADIUS_FACTOR = 2  # without noise in its cell, a prototype accepts rows this much further away than its furthest


def fit_prototype_model(dataset: Dataset, cluster_codes: Ints, *, labels_noise: bool) -> ModelFit:
    """Return prototypes that reproduce `cluster_codes`, the labels of the rows of `dataset`.

    With `labels_noise`, -1 marks a noise row, and the model also labels rows far from every prototype as noise.
    """
    rows = dataset.rows
    all_rows = WeightedPoints.from_rows(dataset.encoder, rows).drop_zero_weights()
    if not all_rows.points.row_count:
        raise FrameclustError("model() needs at least one row that the metric does not exclude.")
    training_rows = _sample_training_rows(all_rows, cluster_codes[all_rows.positions])
    training_codes = cluster_codes[training_rows.positions]

    space = CenterSpace(dataset.space)
    term_count = space.axis_count + space.category_count
    max_prototype_count = max(1, min(_MAX_PROTOTYPES, _MAX_PROTOTYPE_TERMS // max(term_count, 1)))
    max_cell_count = min(_MAX_CELLS, max_prototype_count)
    cell_indices, cell_codes = _partition_clusters(space, training_rows, training_codes, max_cell_count)
    trainer = PrototypeTrainer(space, training_rows, training_codes, cell_indices, cell_codes)
    centers, prototype_cells = trainer.train_prototypes(max_prototype_count)
    center_codes = cell_codes[prototype_cells]
    is_private = _find_private_terms(rows.take(training_rows.positions), cell_indices, len(cell_codes))
    coordinates = centers.points.coordinates
    axis_features = dataset.encoder.term_feature_indices[: len(coordinates)]
    coordinates[:] = round_private_coordinates(coordinates, is_private[axis_features][:, prototype_cells])
    model = PrototypeModel.from_centers(dataset, centers, center_codes)

    measure_chunk = partial(CenterClustering(space, centers, cached_assignments=[]).measure_rows, dataset.encoder)
    results = rows.map_chunks(measure_chunk) if distance_matrix.is_thread_safe(dataset.space) else [measure_chunk(rows)]
    center_parts, distance_parts = zip(*results, strict=True)
    center_indices = np.concatenate(center_parts)
    distances = np.concatenate(distance_parts)
    if labels_noise:
        positions = all_rows.positions
        is_noise = cluster_codes[positions] < 0
        radii = _fit_radii(center_indices[positions], distances[positions], is_noise, all_rows.weights, center_codes)
        model = replace(model, radii=radii)
    return ModelFit(model, lambda _rows: cluster_codes, measure_rows=lambda _rows: (cluster_codes, distances))


def _sample_training_rows(rows: WeightedPoints, codes: Ints) -> WeightedPoints:
    """Return a uniform sample of `rows` in random order, with more rows of small clusters."""
    order = np.random.default_rng(0).permutation(len(codes))
    class_indices = codes[order] + 1  # noise is a class too
    class_sizes = np.bincount(class_indices)
    class_order = argsort_codes(class_indices, len(class_sizes))
    ranks = np.empty_like(order)
    ranks[class_order] = np.arange(len(order)) - sizes_to_bounds(class_sizes)[class_indices[class_order]]
    is_sampled = (np.arange(len(order)) < _MAX_TRAINING_ROWS) | (ranks < _MIN_TRAINING_ROWS_PER_CLUSTER)
    return rows.take(order[is_sampled])


def _partition_clusters(
    space: CenterSpace, rows: WeightedPoints, codes: Ints, max_cell_count: int
) -> tuple[Ints, Ints]:
    """Split each cluster, and the noise, into cells. Return the cell of each row, and the cluster code of each cell."""
    rows_per_cell = max(_MIN_CELL_ROWS, len(codes) / max_cell_count)
    class_sizes = np.bincount(codes + 1)
    class_order = argsort_codes(codes + 1, len(class_sizes))
    cell_indices = np.empty(len(codes), np.int64)
    center_codes: list[int] = []
    for code, class_slice in enumerate(bounds_to_slices(sizes_to_bounds(class_sizes)), start=-1):
        members = class_order[class_slice]
        if len(members):
            member_cells = _split_into_cells(space, rows.take(members), int(len(members) / rows_per_cell))
            cell_indices[members] = len(center_codes) + member_cells
            center_codes += [code] * (member_cells.max() + 1)
    return cell_indices, np.array(center_codes)


def _split_into_cells(space: CenterSpace, rows: WeightedPoints, max_cell_count: int) -> Ints:
    """Return the k-means cell of each of `rows`, which are in random order. A cell has `_MIN_CELL_ROWS` rows or all."""
    points, weights, _ = rows
    if max_cell_count < 2:
        return np.zeros(points.row_count, np.int64)
    overall_totals = space.accumulate_overall(points, weights)
    centers = space.create_centers_from_rows(points.take(slice(0, max_cell_count)), overall_totals)
    for iteration in count():
        result = space.assign_rows(points, weights, centers)
        cell_indices = np.maximum(result.labels, 0)
        row_counts = np.bincount(cell_indices, minlength=centers.points.row_count)
        small_cells = np.flatnonzero(row_counts < _MIN_CELL_ROWS)
        if iteration >= _CELL_ITERATIONS and not len(small_cells):
            break
        is_kept = np.append(row_counts > 0, True)  # the last entry of the totals covers all rows
        if iteration >= _CELL_ITERATIONS:  # the rows of the smallest cells bring others up to the minimum
            smallest_first = small_cells[row_counts[small_cells].argsort(kind="stable")]
            is_kept[smallest_first[: ceil(len(small_cells) / 3)]] = False
        centers = space.compute_centers(set_overall_totals(result.totals[is_kept], overall_totals))
    return cell_indices


def _find_private_terms(rows: Rows, cell_indices: Ints, cell_count: int) -> Bools:
    """Return the (features, cells) mask of the entries that would reveal a row of a small cell, or a row's vector."""
    row_counts = np.bincount(cell_indices).astype(float)
    moments = compute_observation_moments(replace(rows, weights=None), cell_indices, cell_count)
    is_vector = np.array([[column.axis_count > 1 and not column.kind.is_mixture] for column in rows.features])
    return find_private_cells(rows, moments, row_counts) & (is_vector | (row_counts < _MIN_CELL_ROWS))


def _fit_radii(center_indices: Ints, distances: Floats, is_noise: Bools, weights: Floats, center_codes: Ints) -> Floats:
    """Return for each prototype the distance that best separates its clustered rows from the noise rows beyond."""
    order = np.lexsort([distances, center_indices])
    bounds = center_indices[order].searchsorted(np.arange(len(center_codes) + 1))
    clustered_distances = distances[~is_noise]
    typical_distance = np.median(clustered_distances) if len(clustered_distances) else 0.0
    radii = np.empty(len(center_codes))
    for center, cell in enumerate(bounds_to_slices(bounds)):
        members = order[cell]
        sorted_distances = np.append(0, distances[members])
        # Entry i is the gain in correct weight from accepting the i nearest rows. A tie goes to the larger radius.
        gains = np.append(0, np.where(is_noise[members], -weights[members], weights[members]).cumsum())
        accepted_count = len(members) - gains[::-1].argmax()
        radii[center] = _RADIUS_FACTOR * max(sorted_distances[accepted_count], typical_distance)
        if accepted_count < len(members):
            radii[center] = min(radii[center], sorted_distances[accepted_count : accepted_count + 2].mean())
    return radii
