"""Candidate boundaries between clusters, and the signed distance of each row from each of them.

k-means divides the training rows into cells. Two cells are linked in proportion to the rows near their common face,
and each edge of the maximum spanning tree of those links gives a *cut*: a division of the cells into two sides.
"""

from collections.abc import Iterator

import numpy as np

from frameclust.clustering.euclidean import create_euclidean_space, run_kmeans, to_points
from frameclust.engine.distance_matrix import compute_distance_block
from frameclust.engine.hierarchy.merge_tree import run_union_find
from frameclust.support.typing import Bools, Floats, Ints

_START_COUNT = 2
_LINK_WIDTH = 0.25  # of the distance between two centers; a row further from their bisector does not link them
_MIN_LINK = 1e-6  # unlinked cells get this link divided by their distance, so that the nearest ones are joined


def compute_distances(left: Floats, right: Floats) -> Floats:
    """Return the (left rows, right rows) Euclidean distances between two (axes, rows) arrays."""
    return compute_distance_block(create_euclidean_space(len(left)), to_points(left), to_points(right))


class CellPartition:
    """The Voronoi cells of `cell_count` k-means centers, which are fitted on the rows where `is_training`."""

    def __init__(self, coordinates: Floats, is_training: Bools, cell_count: int, rng: np.random.Generator) -> None:
        training_coordinates = coordinates[:, is_training]
        weights = np.ones(training_coordinates.shape[1])
        result = run_kmeans(training_coordinates, weights, cell_count, _START_COUNT, rng)
        self.centers = np.unique(result.centers.points.coordinates.T, axis=0)
        self.is_training = is_training
        self.squared_distances = compute_distances(self.centers.T, coordinates) ** 2
        self.cells = self.squared_distances.argmin(axis=0)
        self.center_distances = compute_distances(self.centers.T, self.centers.T)
        np.fill_diagonal(self.center_distances, 1)  # a divisor; the results for a cell and itself are never used

    def compute_directions(self) -> Floats:
        """Return the (cells, cells, axes) unit vectors between the centers."""
        return (self.centers[:, None] - self.centers) / self.center_distances[:, :, None]

    def iterate_cuts(self) -> Iterator[tuple[Bools, Floats]]:
        """Yield, for each cut, the mask of the cells on its positive side, and the margins of the test rows.

        A margin is a lower bound on the distance to the other side of the cut, with the sign of the row's side.
        """
        squared_distances = self.squared_distances[:, ~self.is_training].astype(np.float32)
        # [a, b, row]: the distance from the row to the bisector of the centers a and b; positive if a is nearer.
        bisector_distances = squared_distances - squared_distances[:, None]
        bisector_distances /= 2 * self.center_distances[:, :, None].astype(np.float32)
        cells = self.cells[~self.is_training]
        left_cells, right_cells = self._find_tree_edges()
        for edge, left_cell in enumerate(left_cells):
            _, roots = run_union_find(np.delete(left_cells, edge), np.delete(right_cells, edge), len(self.centers))
            is_positive = roots == roots[left_cell]
            distances = bisector_distances[np.ix_(is_positive, ~is_positive)]
            positive_margins = distances.max(axis=0).min(axis=0)
            negative_margins = distances.min(axis=1).max(axis=0)
            yield is_positive, np.where(is_positive[cells], positive_margins, negative_margins)

    def _find_tree_edges(self) -> tuple[Ints, Ints]:
        """Return the endpoints of the edges of the maximum spanning tree of the links between the cells."""
        cell_count = len(self.centers)
        cells = self.cells[self.is_training]
        squared_distances = self.squared_distances[:, self.is_training]
        row_indices = np.arange(len(cells))
        center_distances = self.center_distances[:, cells]
        bisector_distances = (squared_distances - squared_distances[cells, row_indices]) / (2 * center_distances)
        bisector_distances[cells, row_indices] = np.inf
        adjacent_cells = bisector_distances.argmin(axis=0)
        relative_distances = (bisector_distances / center_distances)[adjacent_cells, row_indices]

        links = np.zeros((cell_count, cell_count))
        np.add.at(links, (cells, adjacent_cells), np.maximum(0, 1 - relative_distances / _LINK_WIDTH))
        sizes = np.maximum(np.bincount(cells, minlength=cell_count), 1)
        links = (links + links.T) / np.sqrt(np.outer(sizes, sizes)) + _MIN_LINK / self.center_distances

        # Kruskal's algorithm: take the strongest links that close no cycle.
        left_cells, right_cells = np.triu_indices(cell_count, 1)
        order = np.argsort(-links[left_cells, right_cells], kind="stable")
        linkage, _ = run_union_find(left_cells[order], right_cells[order], cell_count)
        tree_edges = np.sort(order[linkage[:, 3] > 0])
        return left_cells[tree_edges], right_cells[tree_edges]
