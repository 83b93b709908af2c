"""The nearest-neighbor graph of low-dimensional rows: the cost of a partition of it, and two ways to divide it."""

from typing import Any

import numpy as np
lazy from scipy.cluster.hierarchy import DisjointSet
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.sparse.linalg import eigsh

from frameclust.clustering.euclidean import find_nearest_rows, run_kmeans
from frameclust.support.eigenpairs import compute_largest_eigenpairs
from frameclust.support.typing import Floats, Ints

MIN_GRAPH_ROWS = 40  # distinct rows; with fewer, each is a neighbor of most others

_EDGE_NEIGHBOR_COUNT = 15
_SCALE_NEIGHBOR_COUNT = 5  # the distance to this neighbor is a row's local scale (Zelnik-Manor and Perona, 2004)
_DENSITY_NEIGHBOR_COUNT = 20
_PEAK_NEIGHBOR_COUNT = 10
_CUT_OFFSET = 0.05  # added to each cluster's cut, so that among disconnected clusters the larger ones are preferred
_MIN_LOG_PROMINENCE = 0.9  # of a density peak above the saddle that joins it to a higher one
_MAX_EIGENVALUE_COUNT = 36
_MIN_ROWS_PER_EIGENVALUE = 15
_EIGENVALUE_OFFSET = 1e-4  # keeps the ratios of eigenvalues near 0 finite
_MIN_EIGENVALUE_RATIO = 5  # one long cluster gives a ratio of 4
_MAX_DENSE_ROWS = 300  # a dense eigensolver is faster up to this size
_SPECTRAL_START_COUNT = 3


class NeighborGraph:
    """The graph of at least `MIN_GRAPH_ROWS` distinct (axes, rows) `coordinates`, each with a positive weight."""

    def __init__(self, coordinates: Floats, weights: Floats) -> None:
        self.coordinates = coordinates
        self.weights = weights / weights.mean()
        self.distances, self.neighbors = find_nearest_rows(coordinates, _DENSITY_NEIGHBOR_COUNT)
        self.affinities = self._compute_affinities()

    def _compute_affinities(self) -> Any:
        """Return the symmetric sparse matrix of edge weights."""
        row_count = len(self.weights)
        neighbors = self.neighbors[:, :_EDGE_NEIGHBOR_COUNT]
        scales = self.distances[:, _SCALE_NEIGHBOR_COUNT - 1]
        affinities = np.exp(-(self.distances[:, :_EDGE_NEIGHBOR_COUNT] ** 2) / (scales[:, None] * scales[neighbors]))
        affinities = np.maximum(affinities, np.finfo(float).eps) * np.sqrt(
            self.weights[:, None] * self.weights[neighbors]
        )
        row_bounds = np.arange(row_count + 1) * _EDGE_NEIGHBOR_COUNT
        directed = csr_array((affinities.ravel(), neighbors.ravel(), row_bounds), (row_count, row_count))
        return directed.maximum(directed.T)

    def compute_cut_cost(self, labels: Ints) -> float:
        """Return the mean, over the clusters in `labels`, of the proportion of edge weight that leaves the cluster."""
        edges = self.affinities.tocoo()
        edge_labels = labels[edges.row]
        volumes = np.bincount(edge_labels, edges.data)
        cuts = np.bincount(edge_labels, edges.data * (edge_labels != labels[edges.col]))
        return float(np.mean((cuts + _CUT_OFFSET) / np.maximum(volumes, np.finfo(float).eps)))

    def find_spectral_clusters(self, rng: np.random.Generator) -> tuple[Ints, bool]:
        """Return the spectral clusters at the largest ratio of consecutive eigenvalues, and whether it is decisive."""
        eigenvalue_count = int(np.clip(len(self.weights) // _MIN_ROWS_PER_EIGENVALUE, 3, _MAX_EIGENVALUE_COUNT))
        eigenvalues, eigenvectors = self._compute_spectrum(eigenvalue_count, rng)
        eigenvalues += _EIGENVALUE_OFFSET
        ratios = eigenvalues[2:] / eigenvalues[1:-1]
        cluster_count = int(ratios.argmax()) + 2
        embedding = eigenvectors[:cluster_count]
        embedding /= np.maximum(np.linalg.norm(embedding, axis=0), np.finfo(float).tiny)
        labels = run_kmeans(embedding, self.weights, cluster_count, _SPECTRAL_START_COUNT, rng).labels
        return labels, bool(ratios.max() >= _MIN_EIGENVALUE_RATIO)

    def _compute_spectrum(self, nonzero_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the zero and the smallest other eigenvalues of the normalized Laplacian, and their eigenvectors.

        Each connected component is solved separately, because an iterative solver can miss repeated eigenvalues.
        """
        inverse_root_degrees = self.affinities.sum(axis=1) ** -0.5
        normalized = (self.affinities * inverse_root_degrees * inverse_root_degrees[:, None]).tocsr()
        component_count, components = connected_components(normalized)
        eigenvalue_parts = []
        eigenvector_parts = []
        for component in range(component_count):
            row_indices = np.flatnonzero(components == component)
            size = len(row_indices)
            block = normalized[row_indices][:, row_indices]
            count = min(nonzero_count + 1, size)
            if size <= _MAX_DENSE_ROWS:
                values, vectors = compute_largest_eigenpairs(block.toarray(), count)
            else:
                values, vectors = eigsh(block, count, sigma=1 + _EIGENVALUE_OFFSET, v0=rng.random(size), tol=1e-4)
            padded_vectors = np.zeros((count, len(components)))
            padded_vectors[:, row_indices] = vectors.T
            eigenvalue_parts.append(1 - values)
            eigenvector_parts.append(padded_vectors)
        eigenvalues = np.concatenate(eigenvalue_parts)
        order = eigenvalues.argsort()[: component_count + nonzero_count]
        return eigenvalues[order], np.concatenate(eigenvector_parts)[order]

    def find_density_peaks(self) -> Ints:
        """Return the basins of the prominent peaks of the nearest-neighbor density (Chazal et al., 2013)."""
        neighborhood_weights = self.weights + self.weights[self.neighbors].sum(axis=1)
        log_densities = np.log(neighborhood_weights) - len(self.coordinates) * np.log(self.distances[:, -1])
        ranks = log_densities.argsort(kind="stable").argsort()
        neighbors = self.neighbors[:, :_PEAK_NEIGHBOR_COUNT]
        row_indices = np.arange(len(ranks))
        is_denser = ranks[neighbors] > ranks[:, None]
        peaks = np.where(is_denser.any(axis=1), neighbors[row_indices, is_denser.argmax(axis=1)], row_indices)
        while (peaks != peaks[peaks]).any():
            peaks = peaks[peaks]

        rows, columns = np.nonzero(peaks[neighbors] != peaks[:, None])
        other_rows = neighbors[rows, columns]
        saddles = np.minimum(log_densities[rows], log_densities[other_rows])
        basins = DisjointSet(np.unique(peaks).tolist())
        heights = log_densities.copy()  # at the root of a merged basin: that of its highest peak
        for edge in np.argsort(-saddles, kind="stable"):
            roots = [basins[peaks[rows[edge]]], basins[peaks[other_rows[edge]]]]
            if heights[roots].min() - saddles[edge] < _MIN_LOG_PROMINENCE:
                basins.merge(*roots)
                heights[roots] = heights[roots].max()
        _, labels = np.unique([basins[peak] for peak in peaks.tolist()], return_inverse=True)
        return labels
