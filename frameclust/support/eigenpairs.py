"""The largest eigenvalues of a dense symmetric matrix."""

import numpy as np
lazy from scipy.linalg import eigh

from frameclust.support.typing import Floats

_MAX_FULL_DECOMPOSITION_SIZE = 128  # up to it, all eigenvectors take about a millisecond, far less than importing SciPy


def compute_largest_eigenpairs(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the `count` largest eigenvalues of `matrix` in ascending order, and their eigenvectors as columns."""
    size = len(matrix)
    if size > _MAX_FULL_DECOMPOSITION_SIZE:
        eigenvalues, eigenvectors = eigh(matrix, subset_by_index=(size - count, size - 1))
        if len(eigenvalues) == count:  # LAPACK's subset solvers can omit some of many equal eigenvalues
            return eigenvalues, eigenvectors
    all_eigenvalues, all_eigenvectors = np.linalg.eigh(matrix)
    return all_eigenvalues[-count:], all_eigenvectors[:, -count:]
