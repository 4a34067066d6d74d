"""Row-wise operations and grouped sums on dense or sparse blocks of samples."""

import math
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from gpudr._backend import tuning
from gpudr._backend.device import Device, is_sparse
from gpudr._backend.threads import has_small_matrix_kernels
from gpudr._typing import Array, HostArray


def to_dense(block: Array) -> Array:
    return block.toarray() if is_sparse(block) else block


def make_csr(device: Device, *args: Any, **kwargs: Any) -> Array:
    """Call the `csr_matrix` of the sparse library of `device`."""
    module = import_module("cupyx.scipy.sparse") if device.is_cupy else scipy.sparse
    return module.csr_matrix(*args, **kwargs)


def to_canonical_csr(X: Array) -> Array:
    """Convert a sparse `X` to CSR with sorted, distinct entries, which SciPy never rewrites."""
    if not is_sparse(X):
        return X
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def slice_rows(X: Array, row_slice: slice) -> Array:
    """Return `X[row_slice, :]`, as a view also for a SciPy CSR matrix."""
    if not scipy.sparse.issparse(X) or row_slice.step is not None:
        return X[row_slice, :]
    if row_slice.stop - row_slice.start == X.shape[0]:
        return X
    indptr = X.indptr[row_slice.start : row_slice.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    view = scipy.sparse.csr_array((len(indptr) - 1, X.shape[1]), dtype=X.dtype)
    view.data, view.indices, view.indptr = X.data[entries], X.indices[entries], indptr - indptr[0]
    view.has_canonical_format = X.has_canonical_format
    return view


def subtract_rows(
    block: Array, table: Array, codes: Array | None = None, out: Array | None = None
) -> Array:
    """Return `block - table[codes]`, or `block - table` for a one-row `table` and no `codes`.

    A sparse `block` fills in only where `table` is nonzero. `out` is an earlier result that may be
    overwritten, which avoids page faults for every block.
    """
    if isinstance(out, np.ndarray) and out.shape[0] > block.shape[0] and out.flags.c_contiguous:
        out = out[: block.shape[0]]
    if not isinstance(out, np.ndarray) or out.shape != block.shape:
        out = None
    if codes is None and _can_join_rows(block) and (out is None or out.flags.c_contiguous):
        out = np.empty(block.shape, np.result_type(block, table)) if out is None else out
        return _apply_to_joined_rows(np.subtract, block, table, out)
    if out is not None:
        rows = table if codes is None else take_rows_like(block, table, codes, out)
        return np.subtract(block, rows, out=out)
    device = Device.of(block)
    xp = device.xp
    if is_sparse(block):
        codes = xp.zeros(block.shape[0], dtype=xp.int64) if codes is None else codes
        return block - make_csr(device, table)[codes]
    return block - (table if codes is None else take_rows_like(block, table, codes))


def take_rows_like(block: Array, table: Array, codes: Array, out: HostArray | None = None) -> Array:
    """Return `table[codes]`, in the memory order of the dense `block` where that is cheap."""
    if not isinstance(block, np.ndarray):
        return Device.of(block).xp.take(table, codes, axis=0)
    is_column_major = block.strides[0] < block.strides[1] and len(block) >= tuning.MIN_TILED_ROWS
    is_small = (
        len(table) <= tuning.MAX_ONE_HOT_GROUPS and block.shape[1] <= tuning.MAX_ONE_HOT_WIDTH
    )
    if not (is_column_major and is_small):
        return table.take(codes, axis=0, out=out, mode="clip")
    indicator = np.arange(len(table), dtype=codes.dtype)[:, None] == codes
    return np.matmul(table.T, indicator.astype(table.dtype), out=None if out is None else out.T).T


def add_to_rows(block: Array, row: Array) -> None:
    """Compute `block += row`."""
    if _can_join_rows(block):
        _apply_to_joined_rows(np.add, block, row, block)
    else:
        block += row


def _can_join_rows(block: Array) -> bool:
    is_long = (
        block.shape[0] >= tuning.MIN_TILED_ROWS and 1 < block.shape[1] <= tuning.MAX_TILED_WIDTH
    )
    return is_long and isinstance(block, np.ndarray) and block.flags.c_contiguous


def _apply_to_joined_rows(ufunc: np.ufunc, block: HostArray, row: Array, out: HostArray) -> Array:
    """Compute `ufunc(block, row, out=out)` on C-contiguous arrays, with longer inner loops."""
    tile = np.empty((tuning.TILE_ROWS, block.shape[1]), row.dtype)
    tile[:] = row
    stop, shape = len(block) - len(block) % len(tile), (-1, tile.size)
    ufunc(block[:stop].reshape(shape), tile.ravel(), out=out[:stop].reshape(shape))
    ufunc(block[stop:], row, out=out[stop:])
    return out


def scale_rows(block: Array, factors: Array) -> Array:
    """Return `block * factors[:, None]`. A sparse `block` stays sparse."""
    if not is_sparse(block):
        return block * factors[:, None]
    if not Device.of(block).is_host:
        return block.multiply(factors[:, None]).tocsr()
    scaled = block.data * np.repeat(factors, np.diff(block.indptr))
    return scipy.sparse.csr_array((scaled, block.indices, block.indptr), block.shape)


def multiply_rows(block: Array, matrix: Array) -> Array:
    """Return `block @ matrix`, by OpenBLAS's small-matrix kernels where they are faster."""
    if not isinstance(block, np.ndarray) or not has_small_matrix_kernels():
        return block @ matrix
    size = tuning.SMALL_KERNEL_MULTIPLY_ADDS // max(matrix.size, 1)
    size -= size % tuning.MIN_SMALL_KERNEL_BATCH_ROWS
    if size == 0 or matrix.size == 0:
        return block @ matrix
    matrix = np.ascontiguousarray(matrix)
    if len(block) <= size:
        return block @ matrix
    product = np.empty((len(block), matrix.shape[1]), np.result_type(block, matrix))
    stop, shape = len(block) // size * size, (len(block) // size, size, -1)
    np.matmul(block[:stop].reshape(shape), matrix, out=product[:stop].reshape(shape))
    np.matmul(block[stop:], matrix, out=product[stop:])
    return product


def multiply_column_major(block: Array, matrix: Array) -> Array:
    """Return `block @ matrix`, in column-major order if `block` is dense."""
    if is_sparse(block):
        return block @ matrix
    if isinstance(block, np.ndarray) and block.dtype == np.float32 and block.flags.c_contiguous:
        return np.asfortranarray(multiply_rows(block, matrix))  # twice as fast on AVX-512
    return (matrix.T @ block.T).T


def _split_into_batches(n_samples: int, *widths: int) -> tuple[int, int]:
    """Return the count and size of equal sub-blocks for a GPU product of operands of `widths`.

    Fewer rows remain than there are sub-blocks.
    """
    n_tiles = math.ceil(max(widths) / tuning.GPU_TILE_WIDTH)
    size = min(n_samples * n_tiles // tuning.GPU_TILE_COUNT, tuning.GPU_SUM_LENGTH)
    size = min(max(size, 4 * min(widths), tuning.MIN_GPU_SUM_LENGTH), tuning.MAX_SUM_LENGTH)
    n_batches = max(math.ceil(n_samples / size), 1)
    return n_batches, n_samples // n_batches


def multiply_transposed(left: Array, right: Array) -> Array:
    """Return `left.T @ right` for a dense `left`, with bounded float32 rounding.

    A GPU's blocks are long, so its sub-blocks are multiplied as a batch and added in float64.
    """
    device = Device.of(left)
    if not device.is_gpu or is_sparse(right) or left.shape[0] < 2:
        return left.T @ right
    xp = device.xp
    # At least one row remains, so the second product is never empty.
    n_batches, batch_size = _split_into_batches(left.shape[0] - 1, left.shape[1], right.shape[1])
    if n_batches == 1 and min(left.shape[1], right.shape[1]) > tuning.GPU_TILE_WIDTH:
        return left.T @ right  # CuPy's batched product would copy the transposed operand
    n_batched = n_batches * batch_size
    left_batches, right_batches = (
        xp.reshape(array[:n_batched, :], (n_batches, batch_size, array.shape[1]))
        for array in (left, right)
    )
    total = xp.sum(left_batches.mT @ right_batches, axis=0, dtype=xp.float64)
    return total + left[n_batched:, :].T @ right[n_batched:, :]


def sum_by_group(block: Array, factors: Array, codes: Array | None, n_groups: int) -> Array:
    """Sum the rows of `block` times `factors` for each code: (n_groups, n_features).

    The sums are matrix products, because a GPU is slow at reducing along the first axis.
    """
    device, n_samples = Device.of(block), block.shape[0]
    if codes is None:
        is_batched = device.is_gpu and not is_sparse(block)
        return (
            multiply_transposed(factors[:, None], block)
            if is_batched
            else (factors @ block)[None, :]
        )
    if device.is_host and (n_groups > tuning.MAX_ONE_HOT_GROUPS or is_sparse(block)):
        indptr = np.arange(n_samples + 1)
        indicator = scipy.sparse.csc_array((factors, codes, indptr), (n_groups, n_samples))
        return to_dense(indicator @ block)
    xp = device.xp
    groups = xp.arange(n_groups, dtype=codes.dtype, device=device.native)
    if device.is_host:
        return ((groups[:, None] == codes) * factors) @ block
    size = max(device.limit_block_bytes(8 * n_groups * n_samples) // (8 * n_groups), 1)
    total = device.zeros(n_groups, block.shape[1])
    for start in range(0, n_samples, size):
        rows = slice(start, min(start + size, n_samples))
        indicator = xp.astype(codes[rows, None] == groups, factors.dtype) * factors[rows, None]
        total += multiply_transposed(indicator, block[rows, :])
    return total


def center_and_sum(
    block: Array,
    shifts: Array | None,
    codes: Array | None,
    sqrt_weights: Array | None,
    n_groups: int,
    out: Array | None = None,
) -> tuple[Array, Array]:
    """Return `center_rows(...)`, and each group's weighted sum of `block - shifts[codes]`."""
    device = Device.of(block)
    if device.is_cupy and shifts is not None and not is_sparse(block):
        from gpudr._backend.cuda.centering import center_in_segments

        residuals, summands, codes = center_in_segments(block, shifts, codes, sqrt_weights)
        sqrt_weights = None
    else:
        summands = residuals = center_rows(block, shifts, codes, sqrt_weights, out)
    factors = _make_ones(summands) if sqrt_weights is None else sqrt_weights
    return residuals, sum_by_group(summands, factors, codes if n_groups > 1 else None, n_groups)


def center_rows(
    block: Array,
    shifts: Array | None,
    codes: Array | None,
    sqrt_weights: Array | None,
    out: Array | None = None,
) -> Array:
    """Return `(block - shifts[codes]) * sqrt_weights[:, None]`. None skips a step."""
    if shifts is not None:
        block = subtract_rows(block, shifts, codes, out)
    return block if sqrt_weights is None else scale_rows(block, sqrt_weights)


def sum_column_squares(block: Array) -> Array:
    """Return the diagonal of `block.T @ block`."""
    squares = block.power(2) if is_sparse(block) else block * block
    return sum_by_group(squares, _make_ones(block), None, 1)[0, :]


def _make_ones(block: Array) -> Array:
    device = Device.of(block)
    return device.xp.ones(block.shape[0], dtype=block.dtype, device=device.native)
