"""`blocks.center_and_sum` in one pass over memory, for any number of groups.

The rows are visited in the order of their codes and cut into segments that lie within one group.
A thread sums one column of one segment, so there are no atomics and results are repeatable.
"""

import math

import cupy
import numpy as np
from cupyx import jit

from gpudr._backend import tuning
from gpudr._backend.cuda.jit import rawkernel
from gpudr._typing import Array

_BLOCK_THREADS = tuning.CUDA_BLOCK_THREADS


@rawkernel
def center_kernel(
    block: Array,
    shifts: Array,
    sqrt_weights: Array,
    row_order: Array,
    boundaries: Array,
    segment_codes: Array,
    residuals: Array,
    segment_sums: Array,
) -> None:
    """An empty `sqrt_weights` means unit weights, and an empty `row_order` the identity."""
    thread = np.int64(jit.blockIdx.x) * _BLOCK_THREADS + np.int64(jit.threadIdx.x)
    segment = thread // block.shape[1]
    column = thread - segment * block.shape[1]
    if segment < segment_sums.shape[0]:
        shift = shifts[segment_codes[segment], column]
        total = shift - shift  # zero, in the block's dtype
        for position in range(boundaries[segment], boundaries[segment + 1]):
            row = position
            if row_order.size > 0:
                row = row_order[position]
            residual = block[row, column] - shift
            if sqrt_weights.size > 0:
                residual *= sqrt_weights[row]
                total += residual * sqrt_weights[row]
            else:
                total += residual
            residuals[row, column] = residual
        segment_sums[segment, column] = total


def center_in_segments(
    block: Array, shifts: Array, codes: Array | None, sqrt_weights: Array | None
) -> tuple[Array, Array, Array]:
    """Return the weighted residuals, each segment's float64 sums, and each segment's code."""
    n_samples, n_features = block.shape
    length = max(math.ceil(block.size / tuning.CUDA_GRID_THREADS), tuning.MIN_SEGMENT_LENGTH)
    boundaries = cupy.minimum(cupy.arange(0, n_samples + length, length), n_samples)
    if codes is None:
        row_order = cupy.empty(0, np.int64)
        segment_codes = cupy.zeros(len(boundaries) - 1, np.int32)
    else:
        row_order = cupy.argsort(codes)
        sorted_codes = codes[row_order].astype(np.int32, copy=False)
        group_starts = cupy.searchsorted(sorted_codes, cupy.arange(len(shifts), dtype=np.int32))
        boundaries = cupy.sort(cupy.concatenate([boundaries, group_starts]))
        segment_codes = sorted_codes[cupy.minimum(boundaries[:-1], n_samples - 1)]
    residuals = cupy.empty(block.shape, block.dtype)
    segment_sums = cupy.empty((len(segment_codes), n_features), np.float64)
    center_kernel(
        (math.ceil(segment_sums.size / _BLOCK_THREADS), 1, 1),
        (_BLOCK_THREADS, 1, 1),
        (
            block,
            shifts,
            cupy.empty(0, block.dtype) if sqrt_weights is None else sqrt_weights,
            row_order,
            boundaries,
            segment_codes,
            residuals,
            segment_sums,
        ),
    )
    return residuals, segment_sums, segment_codes
