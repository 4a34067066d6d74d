"""Products of a dense or sparse block with its own transpose."""

import math

import numpy as np
import scipy.sparse

from gpudr._backend import tuning
from gpudr._backend.blocks import multiply_transposed, to_dense
from gpudr._backend.device import Device, is_sparse
from gpudr._backend.threads import has_small_matrix_kernels
from gpudr._typing import Array, HostArray


def compute_gram(block: Array) -> Array:
    """Return `block.T @ block` as a dense array, in the dtype of `block` or in float64."""
    if scipy.sparse.issparse(block):
        return _compute_host_sparse_gram(block)
    if is_sparse(block):
        return _compute_gpu_sparse_gram(block)
    if _should_use_small_kernels(block):
        return _compute_gram_by_panels(block)
    n_joined = tuning.GPU_MIN_GRAM_WIDTH // max(block.shape[1], 1)
    if 1 < n_joined < block.shape[0] and Device.of(block).is_gpu:
        return _compute_narrow_gram(block, n_joined)
    return multiply_transposed(block, block)


def _should_use_small_kernels(block: Array) -> bool:
    if not isinstance(block, np.ndarray) or len(block) < tuning.MIN_SMALL_KERNEL_ROWS:
        return False
    max_width = tuning.MAX_SMALL_KERNEL_WIDTH["C" if block.flags.c_contiguous else "F"]
    is_narrow = tuning.MIN_SMALL_KERNEL_WIDTH <= block.shape[1] <= max_width
    return (
        is_narrow and block.nbytes >= tuning.MIN_SMALL_KERNEL_BYTES and has_small_matrix_kernels()
    )


def _compute_gram_by_panels(block: HostArray) -> HostArray:
    """Compute the upper triangle of `block.T @ block` by many small products, and mirror it."""
    n_samples, n_features = block.shape
    panel_width = 32 if n_features > 64 else 16 if n_features > 16 else 8
    max_size = tuning.SMALL_KERNEL_MULTIPLY_ADDS // (panel_width * n_features)
    size = min(max_size - max_size % tuning.TILE_ROWS, tuning.SMALL_KERNEL_SUM_LENGTH)
    n_batched = n_samples - n_samples % size
    batches = block[:n_batched].reshape(-1, size, n_features)
    upper = (block[n_batched:].T @ block[n_batched:]).astype(np.float64)
    for start in range(0, n_features, panel_width):
        stop = start + panel_width
        first = start if stop < n_features else start - 1  # NumPy calls `syrk` on equal operands
        products = batches[:, :, start:stop].mT @ batches[:, :, first:]
        upper[start:stop, first:] += products.sum(axis=0)
    return _symmetrize_upper(upper)


def _compute_narrow_gram(block: Array, n_joined: int) -> Array:
    """Join every `n_joined` rows into one, and add the diagonal blocks of their Gram matrix."""
    xp, (n_samples, n_features) = Device.of(block).xp, block.shape
    stop = (n_samples - 1) // n_joined * n_joined  # leaves at least one row
    joined = xp.reshape(block[:stop, :], (-1, n_joined * n_features))
    products = xp.reshape(multiply_transposed(joined, joined), (n_joined, n_features) * 2)
    gram = xp.linalg.trace(xp.permute_dims(products, (1, 3, 0, 2)))
    return gram + block[stop:, :].T @ block[stop:, :]


def _compute_host_sparse_gram(block: Array) -> Array:
    if not _should_use_kernel(block, block.nnz**2 / block.shape[0] / 8):
        return to_dense(block.T @ block)
    from gpudr._backend.sparse_kernels import add_upper_gram

    upper = np.zeros((block.shape[1], block.shape[1]))
    # Each stripe visits every row, so there are no more stripes than entries in a row.
    n_stripes = min(upper.nbytes / tuning.SPARSE_STRIPE_BYTES, block.nnz / block.shape[0])
    stripe_rows = math.ceil(len(upper) / max(n_stripes, 1))
    add_upper_gram(block.data, block.indices, block.indptr, stripe_rows, upper)
    return _symmetrize_upper(upper)


def _symmetrize_upper(upper: HostArray) -> HostArray:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


def _compute_gpu_sparse_gram(block: Array) -> Array:
    """Multiply sparse by dense: CuPy's sparse-by-sparse product can silently return zeros."""
    device, (n_samples, n_features) = Device.of(block), block.shape
    size = max(device.get_block_bytes() // (8 * n_features), 1)
    gram = device.zeros(n_features, n_features)
    for start in range(0, n_samples, size):
        rows = block[start : start + size]
        gram += rows.T.tocsr() @ rows.toarray(order="F")
    return gram


def add_gram_product(total: Array, block: Array, vectors: Array) -> None:
    """Add `block.T @ block @ vectors` to the float64 `total`."""
    if scipy.sparse.issparse(block) and _should_use_kernel(block, block.nnz * vectors.shape[1]):
        from gpudr._backend import sparse_kernels

        vectors = np.ascontiguousarray(vectors)
        sparse_kernels.add_gram_product(block.data, block.indices, block.indptr, vectors, total)
    else:
        total += multiply_transposed(block @ vectors, block).T


def _should_use_kernel(block: Array, multiply_adds: float) -> bool:
    return multiply_adds > tuning.MIN_SPARSE_KERNEL_WORK and block.has_canonical_format
