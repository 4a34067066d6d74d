"""Symmetric eigendecompositions whose eigenvectors are computed on demand."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from gpudr._backend import tuning
from gpudr._backend.device import Device
from gpudr._backend.factorization import check_converged
from gpudr._backend.placement import choose_factorization_device
from gpudr._backend.threads import limit_blas_threads
from gpudr._typing import Array, HostArray


class Eigendecomposition:
    """All eigenvalues, descending and on the host, and any number of leading eigenvectors."""

    values: HostArray

    def __init__(self, matrix: Array) -> None:
        self._device = Device.of(matrix)
        device = choose_factorization_device(self._device, matrix.shape)
        is_serial = device.is_host and matrix.shape[0] in tuning.SERIAL_EIGH_SIZES
        with limit_blas_threads() if is_serial else nullcontext():
            values, vectors = device.xp.linalg.eigh(device.to_device(matrix))
        self.values = check_converged(values, "eigendecomposition")[::-1].copy()
        self._vectors = vectors[:, ::-1] if device.is_host else device.xp.flip(vectors, axis=1)

    def compute_vectors(self, n_vectors: int) -> Array:
        """Return the leading eigenvectors as columns, on the device of the matrix."""
        return self._device.to_device(self._vectors[:, :n_vectors])


class _TridiagonalEigendecomposition(Eigendecomposition):
    """LAPACK's steps called separately, so that only the requested eigenvectors are computed."""

    def __init__(self, matrix: HostArray, device: Device) -> None:
        self._device, size = device, matrix.shape[0]
        scale = np.abs(np.diagonal(matrix)).max() or 1.0  # these routines do not scale their input
        with limit_lapack_threads(size):
            packed, diagonal, subdiagonal, self._tau, _ = lapack.dsytrd(
                (matrix / scale).T, lower=1, lwork=64 * size, overwrite_a=1
            )
        self._reflectors = packed[1:, :-1]
        self._bands = (diagonal, subdiagonal)
        self._ascending, n_failed = lapack.dsterf(*self._bands)
        scale = np.nan if n_failed else scale
        self.values = check_converged(self._ascending[::-1] * scale, "eigendecomposition")

    def compute_vectors(self, n_vectors: int) -> Array:
        size = len(self.values)
        if n_vectors == 0:
            return self._device.zeros(size, 0)
        with limit_lapack_threads(size):
            vectors = self._compute_tridiagonal_vectors(n_vectors)
            vectors[1:] = lapack.dormqr(
                "L", "N", self._reflectors, self._tau, vectors[1:], lwork=64 * size + 4160
            )[0]
        return self._device.to_device(vectors[:, ::-1])

    def _compute_tridiagonal_vectors(self, n_vectors: int) -> HostArray:
        size = len(self.values)
        if n_vectors <= tuning.MAX_INVERSE_ITERATION_FRACTION * size:
            block_indices, block_ends = np.ones(size, np.int32), np.full(size, size, np.int32)
            values = self._ascending[-n_vectors:]
            vectors, n_failed = lapack.dstein(*self._bands, values, block_indices, block_ends)
            # dstein expects an irreducible matrix, and returns NaN for a zero one.
            error = np.abs(vectors.T @ vectors - np.eye(n_vectors)).max()
            if not n_failed and error <= tuning.MAX_ORTHOGONALITY_ERROR:
                return vectors
        return eigh_tridiagonal(*self._bands)[1][:, -n_vectors:]


def limit_lapack_threads(size: int) -> AbstractContextManager[None]:
    return limit_blas_threads() if size in tuning.SERIAL_LAPACK_SIZES else nullcontext()


def solve_partial_eigenproblem(matrix: Array, n_vectors: int) -> Eigendecomposition:
    """Decompose a float64 `matrix` of which about `n_vectors` eigenvectors will be requested."""
    device, size = Device.of(matrix), matrix.shape[0]
    solver_device = choose_factorization_device(device, matrix.shape)
    is_partial = n_vectors <= tuning.MAX_INVERSE_ITERATION_FRACTION * size
    if solver_device.is_host and size > tuning.MIN_TRIDIAGONAL_SIZE and is_partial:
        return _TridiagonalEigendecomposition(solver_device.to_device(matrix), device)
    return Eigendecomposition(matrix)


def compute_cholesky_if_definite(matrix: Array, min_eigenvalue: float) -> HostArray | None:
    """Return the lower Cholesky factor if every eigenvalue exceeds `min_eigenvalue`, else None.

    It also returns None for a small matrix or one on a device, where `eigh` is as fast.
    """
    size = matrix.shape[0]
    if not isinstance(matrix, np.ndarray) or size <= tuning.MIN_CHOLESKY_SIZE:
        return None
    with limit_blas_threads() if size < tuning.MIN_THREADED_CHOLESKY_SIZE else nullcontext():
        if lapack.dpotrf((matrix - min_eigenvalue * np.eye(size)).T, lower=1, overwrite_a=1)[1]:
            return None
        return lapack.dpotrf(matrix.T, lower=1)[0]
