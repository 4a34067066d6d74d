"""Linear algebra on stacks of small matrices, of shape (n_folds, n_candidates, rows, columns)."""

import numpy as np
from scipy.linalg.lapack import dtrtri

from gpudr._backend.device import Device
from gpudr._backend.threads import limit_blas_threads
from gpudr._selection.engines.linear import tuning
from gpudr._typing import Array


def multiply_by_fold(stack: Array, matrices: Array) -> Array:
    """Multiply each matrix of `stack` by its fold's matrix, in one product per fold."""
    xp, (n_folds, n_candidates, n_rows, n_columns) = Device.of(stack).xp, stack.shape
    product = xp.reshape(stack, (n_folds, n_candidates * n_rows, n_columns)) @ matrices
    return xp.reshape(product, (n_folds, n_candidates, n_rows, matrices.shape[2]))


def multiply_small(left: Array, right: Array) -> Array:
    """Return `left @ right`. An outer product is faster as an element-wise one."""
    return left * right if left.shape[-1] == 1 else left @ right


def compute_row_products(stack: Array) -> Array:
    """Return the inner products of the rows of each matrix."""
    if stack.shape[-2] == 1:
        return Device.of(stack).xp.vecdot(stack, stack)[..., None]
    return stack @ stack.mT


def solve_semidefinite(matrices: Array, right_sides: Array) -> tuple[Array, Array]:
    """Return the solutions and the inverses. Those of a singular matrix are huge or not finite."""
    device, size = Device.of(matrices), matrices.shape[-1]
    if size == 1:
        return right_sides / matrices, 1 / matrices
    jitter = device.eye(size) * (size * tuning.DIAGONAL_JITTER * matrices + 1e-300)
    inverses = device.xp.linalg.inv(matrices + jitter)
    solutions = inverses @ right_sides
    # One step of iterative refinement removes the effect of the jitter.
    return solutions + inverses @ (right_sides - matrices @ solutions), inverses


def invert_lower(matrices: Array) -> Array:
    """Invert (n_folds, size, size) lower triangular matrices, which may be overwritten."""
    if not isinstance(matrices, np.ndarray) or matrices.shape[1] < tuning.MIN_TRIANGULAR_SIZE:
        return Device.of(matrices).xp.linalg.inv(matrices)
    with limit_blas_threads():  # SciPy's idle BLAS threads would slow NumPy's
        for matrix in matrices:
            matrix[:] = dtrtri(matrix.T, overwrite_c=True)[0].T
    return matrices
