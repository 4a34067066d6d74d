"""Partial eigendecompositions, compared with matrices of known spectra."""

import numpy as np
import pytest

from backends import as_array, is_on_backend
from gpudr._backend import tuning
from gpudr._backend.eigen import solve_partial_eigenproblem
from support import assert_close
from tables import make_correlated

SIZE = 120


@pytest.mark.parametrize("n_vectors", [0, 1, 9, 24, 60, SIZE])
@pytest.mark.parametrize("scale", [1, 1e-250])
@pytest.mark.parametrize("is_diagonal", [False, True])
@pytest.mark.parametrize(
    "values",
    [np.geomspace(1, 1e-3, SIZE), np.repeat([3.0, 1, 0], 40), np.eye(SIZE)[0], np.zeros(SIZE)],
    ids=["distinct", "repeated", "rank one", "zero"],
)
def test_leading_eigenvectors(values, is_diagonal, scale, n_vectors):
    axes = np.eye(SIZE)[::-1] if is_diagonal else np.linalg.qr(make_correlated(SIZE, SIZE))[0]
    matrix = axes * values @ axes.T
    eigen = solve_partial_eigenproblem(matrix * scale, 0)
    vectors = eigen.compute_vectors(n_vectors)
    assert_close(eigen.values / scale, values)
    assert_close(matrix @ vectors, vectors * values[:n_vectors])
    assert_close(vectors.T @ vectors, np.eye(n_vectors))


def test_matrix_beyond_the_gpu_size_limit_is_solved_on_the_host(strict, counting_gpu, monkeypatch):
    monkeypatch.setattr(tuning, "HOST_FACTORIZATION_WORK", 0)
    monkeypatch.setattr(tuning, "MAX_GPU_FACTORIZATION_SIZE", 10)
    for size, is_downloaded in ((10, False), (11, True)):
        eigen = solve_partial_eigenproblem(as_array(strict, np.diag(np.arange(size, 0, -1.0))), 2)
        assert (size**2 in counting_gpu.downloads) == is_downloaded
        assert is_on_backend(strict, eigen.compute_vectors(2))
        assert_close(abs(eigen.compute_vectors(2)), np.eye(size, 2))
