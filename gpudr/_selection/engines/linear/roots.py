"""Square roots of scatter matrices: a few vectors with the same scatter as all the samples."""

from collections.abc import Callable, Sequence

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.eigen import Eigendecomposition
from gpudr._backend.linalg import EPS
from gpudr._backend.placement import choose_factorization_device
from gpudr._data.dataset import Dataset
from gpudr._moments.compute import compute_moments, compute_residuals, iter_centered_blocks
from gpudr._moments.record import Moments
from gpudr._selection.engines.folds import FoldData, replace_zero_scale
from gpudr._selection.engines.linear import tuning
from gpudr._typing import Array


def plan_roots(data: FoldData, n_columns: int) -> tuple[Device, bool]:
    """Return the device that solves faster, and whether the training rows serve as the roots.

    Raise MemoryError if the roots of all folds do not fit in memory.
    """
    n_train_samples = max(fold.n_train for fold in data.folds)
    is_wide = n_train_samples < 2 * n_columns
    shape = (n_columns, n_train_samples if is_wide else n_columns)
    device = choose_factorization_device(data.device, shape)
    device.check_memory(
        8 * shape[0] * shape[1] * (len(data.folds) + 6),
        f"A model of {n_columns:,} columns for each of {len(data.folds):,} folds",
        "Use fewer folds, or engine='refit'.",
    )
    return device, is_wide


def compute_scatter_root(get_dataset: Callable[[], Dataset], moments: Moments) -> Array:
    """Return R of shape (n_features, rank), with `R @ R.T` the scatter, on the device of `moments`.

    R keeps the small singular values that the scatter matrix has lost to rounding. If `moments`
    has only the diagonal, R holds the centered samples. Well-conditioned moments need no samples.
    """
    device, xp = moments.device, moments.device.xp
    is_varying = device.to_float64(moments.deviations > 0)
    if moments.scatter.ndim == 1:
        dataset = get_dataset()
        block = next(iter_centered_blocks(dataset, moments, dataset.n_samples))
        return device.to_device(compute_residuals(block, None)).T * is_varying[:, None]
    norms = xp.sqrt(xp.abs(moments.scatter_diagonal)) * is_varying
    root, eigen = factorize_gram(moments.scatter, norms)
    if eigen.values[-1] > tuning.MIN_EIGENVALUE_RATIO * eigen.values[0]:
        return root
    # In the basis of the approximate eigenvectors, each small variance has its own diagonal entry.
    axes = eigen.compute_vectors(norms.shape[0])
    rotation = axes * (is_varying / replace_zero_scale(norms))[:, None]
    rotated = compute_moments(get_dataset(), rotation=rotation).to_device(device)
    root, _ = factorize_gram(rotated.scatter, xp.sqrt(rotated.scatter_diagonal))
    return norms[:, None] * (axes @ root)


def factorize_gram(gram: Array, norms: Array) -> tuple[Array, Eigendecomposition]:
    """Return a root of `gram`, and the eigendecomposition of `gram` divided by column `norms`."""
    device, size = Device.of(gram), norms.shape[0]
    is_varying = device.to_float64(norms > 0)
    factors = is_varying / replace_zero_scale(norms)
    eigen = Eigendecomposition(
        gram * factors * factors[:, None] + device.eye(size) * (1 - is_varying)
    )
    resolved = np.where(eigen.values > 8 * EPS * eigen.values[0], eigen.values, 0.0)
    return norms[:, None] * eigen.compute_vectors(size) * device.to_device(np.sqrt(resolved)), eigen


def stack_roots(roots: Sequence[Array]) -> Array:
    """Stack roots along a new first axis, with zero columns after each one of lower rank."""
    rank = max(root.shape[1] for root in roots)
    stacked = Device.of(roots[0]).zeros(len(roots), roots[0].shape[0], rank)
    for index, root in enumerate(roots):
        stacked[index, :, : root.shape[1]] = root
    return stacked
