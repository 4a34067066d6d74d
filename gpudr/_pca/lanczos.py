"""The leading eigenpairs of a symmetric operator, by block Lanczos iteration."""

from collections.abc import Callable

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.eigen import Eigendecomposition, solve_partial_eigenproblem
from gpudr._backend.linalg import orthonormalize, orthonormalize_against
from gpudr._backend.threads import limit_blas_threads
from gpudr._pca import tuning
from gpudr._typing import Array, HostArray


class KrylovBasis:
    """Orthonormal vectors, the operator's projection on them, and the next block to multiply."""

    def __init__(self, start: Array, capacity: int) -> None:
        self._device = device = Device.of(start)
        self._rows = device.zeros(capacity, start.shape[0])
        self._projected = device.zeros(capacity, capacity)
        self._first_coupled, self._remainder = 0, start
        self.n_vectors, self.block = 0, orthonormalize(start)

    def append_block(self, image: Array) -> None:
        """Add `block` to the basis. `image` is its product with the operator."""
        latest = slice(self.n_vectors, self.n_vectors + image.shape[1])
        self._rows[latest, :], self.n_vectors = self.block.T, latest.stop
        # The image of a block is orthogonal to the blocks before its predecessor.
        coupled, self._first_coupled = slice(self._first_coupled, latest.stop), latest.start
        overlap = self._rows[coupled, :] @ image
        self._projected[coupled, latest], self._projected[latest, coupled] = overlap, overlap.T
        self._remainder = image - self._rows[coupled, :].T @ overlap

    def compute_next_block(self) -> None:
        self.block = orthonormalize_against(self._rows[: self.n_vectors, :].T, self._remainder)

    def solve_projection(self, n_pairs: int) -> Eigendecomposition:
        """Return the Ritz values, and the coefficients of the Ritz vectors."""
        filled = slice(0, self.n_vectors)
        return solve_partial_eigenproblem(self._projected[filled, filled], n_pairs)

    def compute_residual_norms(self, coefficients: Array) -> HostArray:
        residuals = self._remainder @ coefficients[self._first_coupled :, :]
        return to_host(self._device.xp.linalg.vector_norm(residuals, axis=0))

    def combine_vectors(self, coefficients: Array) -> Array:
        return self._rows[: self.n_vectors, :].T @ coefficients

    def keep_ritz_vectors(self, eigen: Eigendecomposition, n_vectors: int) -> None:
        """Restart from the leading Ritz vectors, after `compute_next_block`."""
        self._rows[:n_vectors, :] = self.combine_vectors(eigen.compute_vectors(n_vectors)).T
        self._projected[...] = 0.0
        diagonal = self._device.to_device(np.diag(eigen.values[:n_vectors]))
        self._projected[:n_vectors, :n_vectors] = diagonal
        self.n_vectors, self._first_coupled = n_vectors, 0


def compute_block_width(n_pairs: int) -> int:
    """Return a multiple of 8, for BLAS. Under `n_pairs`, equal eigenvalues could be missed."""
    return (n_pairs + tuning.LANCZOS_OVERSAMPLING + 7) // 8 * 8


def find_leading_eigenpairs(
    multiply: Callable[[Array], Array],
    start: Array,
    n_pairs: int,
    get_tolerances: Callable[[HostArray], HostArray],
    max_passes: float,
) -> tuple[HostArray, Array] | None:
    """Iterate from the block `start` until each residual norm is within `get_tolerances(values)`.

    Return None as soon as that is predicted to take more than `max_passes` more products.
    """
    size, width = start.shape
    capacity = min(tuning.MAX_LANCZOS_BLOCKS * width, size - width)  # one more block must fit
    with limit_blas_threads():  # BLAS's threads would still be spinning during the next pass
        basis = KrylovBasis(start, capacity)
    residual_ratios: list[float] = []
    while True:
        image = multiply(basis.block)
        with limit_blas_threads():
            basis.append_block(image)
            eigen = basis.solve_projection(n_pairs)
            values, coefficients = eigen.values[:n_pairs], eigen.compute_vectors(n_pairs)
            norms = basis.compute_residual_norms(coefficients)
            residual_ratios.append(float(np.max(norms / get_tolerances(values))))
            if residual_ratios[-1] <= 1:
                return values, basis.combine_vectors(coefficients)
            if _has_stalled(residual_ratios, max_passes):
                return None
            basis.compute_next_block()
            if basis.n_vectors + width > capacity:
                basis.keep_ritz_vectors(eigen, min(tuning.RESTART_BLOCKS * width, capacity - width))


def _has_stalled(residual_ratios: list[float], max_passes: float) -> bool:
    """Extrapolate the latest convergence rate, which tends only to improve."""
    if len(residual_ratios) < 3:
        return False
    rate = max(np.log(residual_ratios[-2] / residual_ratios[-1]), 0.1)
    return (
        len(residual_ratios) > 1.5 * max_passes or np.log(residual_ratios[-1]) / rate > max_passes
    )
