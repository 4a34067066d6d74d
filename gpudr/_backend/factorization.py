"""Matrix factorizations that run on the faster device and raise if they fail."""

from collections.abc import Callable

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.placement import choose_factorization_device
from gpudr._backend.transfer import transfer_arrays
from gpudr._typing import Array, HostArray

# For a matrix that is not positive definite. PyTorch raises a RuntimeError, and CuPy returns NaN.
CHOLESKY_ERRORS = (np.linalg.LinAlgError, RuntimeError)


def check_converged(values: Array, factorization: str) -> HostArray:
    """Return eigenvalues, singular values or a factor's diagonal on the host, if all are finite.

    CuPy returns NaN where NumPy raises `LinAlgError`.
    """
    values = to_host(values)
    if not np.isfinite(values).all():
        raise np.linalg.LinAlgError(f"The {factorization} did not converge.")
    return values


def run_factorization(function: Callable[..., tuple[Array, ...]], *arrays: Array) -> list[Array]:
    """Call `function(*arrays)` on the device that factorizes `arrays[0]` faster.

    `function` must take its namespace from its arguments. Its results are returned on the device
    of `arrays`. Small arrays of one dtype cost one download and one upload in all.
    """
    device = Device.of(arrays[0])
    solver_device = choose_factorization_device(device, arrays[0].shape)
    if solver_device == device:
        return list(function(*arrays))
    return transfer_arrays(device, *function(*transfer_arrays(solver_device, *arrays)))


def compute_svd(matrix: Array) -> tuple[Array, HostArray, Array]:
    """Return the thin SVD of a matrix or batch: U, the singular values on the host, and V.T."""
    device = Device.of(matrix)
    solver_device = choose_factorization_device(device, matrix.shape)
    left, singular_values, right = solver_device.xp.linalg.svd(
        solver_device.to_device(matrix), full_matrices=False
    )
    singular_values = check_converged(singular_values, "singular value decomposition")
    left, right = transfer_arrays(device, left, right)
    return left, singular_values, right


def has_eigenvalues_above(matrix: Array, threshold: float) -> bool:
    """Test whether `matrix - threshold * I` has a Cholesky factor."""
    device = Device.of(matrix)
    xp, shifted = device.xp, matrix - threshold * device.eye(matrix.shape[0])
    try:
        factor = xp.linalg.cholesky(shifted)
    except CHOLESKY_ERRORS:
        return False
    # CuPy does not raise, and leaves the failed pivot unspecified.
    errors = xp.sum(factor * factor, axis=1) - xp.linalg.diagonal(shifted)
    return bool(xp.all((xp.abs(errors) < threshold) & (xp.linalg.diagonal(factor) > 0)))
