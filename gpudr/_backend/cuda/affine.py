"""A small affine map in one pass over memory.

With a small matrix, adding the bias and checking the output cost as much as the product.
"""

import math

import cupy
import numpy as np
from cupyx import jit

from gpudr._backend import tuning
from gpudr._backend.cuda.jit import rawkernel
from gpudr._typing import Array

_ROWS_PER_THREAD = tuning.AFFINE_ROWS_PER_THREAD


@rawkernel
def affine_kernel(
    block: Array,
    shift: Array,
    matrix: Array,
    bias: Array,
    row_stride: int,
    output: Array,
    checksum: Array,
) -> None:
    """threadIdx.x is the output column. An empty `shift` means none."""
    column = np.int32(jit.threadIdx.x)
    row = np.int64(jit.blockIdx.x) * row_stride * _ROWS_PER_THREAD + np.int64(jit.threadIdx.y)
    stop = row + row_stride * _ROWS_PER_THREAD
    n_features = np.int32(block.shape[1])
    while row < stop and row < block.shape[0]:
        total = bias[column]
        if shift.size > 0:
            for feature in range(n_features):
                total += (block[row, feature] - shift[feature]) * matrix[feature, column]
        else:
            for feature in range(n_features):
                total += block[row, feature] * matrix[feature, column]
        output[row, column] = total
        if total - total != 0:  # NaN or infinity
            checksum[0] = total
        row += row_stride


def apply_affine(
    block: Array, shift: Array | None, matrix: Array, bias: Array
) -> tuple[Array, Array]:
    """Return `(block - shift) @ matrix + bias` and a scalar that is finite only if that is."""
    n_samples, n_outputs = block.shape[0], matrix.shape[1]
    row_stride = tuning.CUDA_BLOCK_THREADS // n_outputs
    output, checksum = cupy.empty((n_samples, n_outputs), block.dtype), cupy.zeros(1, block.dtype)
    affine_kernel(
        (math.ceil(n_samples / (row_stride * _ROWS_PER_THREAD)), 1, 1),
        (n_outputs, row_stride, 1),
        (
            block,
            cupy.empty(0, block.dtype) if shift is None else shift.ravel(),
            cupy.ascontiguousarray(matrix),
            bias,
            np.int64(row_stride),
            output,
            checksum,
        ),
    )
    return output, checksum[0]
