"""The largest eigenpairs of a symmetric matrix."""

import numpy as np
import pytest

from frameclust.support.eigenpairs import compute_largest_eigenpairs


@pytest.mark.parametrize("count", [2, 8])
def test_repeated_eigenvalues_are_all_returned(count):
    for size in range(120, 150):
        centering_matrix = np.eye(size) - 1 / size  # all eigenvalues but one are 1
        eigenvalues, eigenvectors = compute_largest_eigenpairs(centering_matrix, count)
        np.testing.assert_allclose(eigenvalues, np.ones(count))
        np.testing.assert_allclose(eigenvectors.T @ centering_matrix @ eigenvectors, np.eye(count), atol=1e-9)
