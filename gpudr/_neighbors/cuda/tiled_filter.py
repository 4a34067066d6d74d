"""The float32 filter on the GPU: one mask bit for each pair of a test and a training sample.

A thread block holds a tile of training samples in shared memory. A thread serves one test sample,
and keeps the sums of 8 pairs in registers. `cupyx.jit` has no local arrays, so they are unrolled.
"""

from functools import cache
from typing import Any

import numpy as np
from cupy import absolute, fmax
from cupyx import jit

from gpudr._backend.cuda.jit import device_rawkernel, rawkernel
from gpudr._neighbors.tuning import CUDA_TILE_FEATURES, CUDA_TILES_PER_BLOCK, CUDA_WARP_COUNT
from gpudr._typing import Array

WARP_SIZE = 32
TILE_SIZE = 8 * CUDA_WARP_COUNT


@cache
def build_filter_kernel(manhattan: bool, adding: bool, has_wide_groups: bool) -> Any:
    """Return the kernel with these options as compile-time constants."""

    @device_rawkernel
    def add_term(
        total: Any, budget: Any, best: Any, delta: Any, threshold: Any, is_start: Any, shared: Any
    ) -> Any:
        """Update the sums of a pair, which passes if `total` is within some candidate's budget.

        A budget is the threshold plus the terms of a removed group, or less those of an added one.
        """
        if is_start:
            best = fmax(best, budget)
            budget = threshold
        term = delta * delta
        if manhattan:
            term = absolute(delta)
        if adding:
            total = total + term if shared else total
            budget -= term
        else:
            total += term
            budget += term
        return total, budget, best

    @device_rawkernel
    def get_mask_bit(total: Any, budget: Any, best: Any, sum_factor: Any) -> Any:
        return np.int32(total * sum_factor <= fmax(best, budget))

    @rawkernel
    def filter_pairs(
        test: Array,  # (n_folds, n_test_tiles, n_features * WARP_SIZE)
        train: Array,  # (n_folds, n_tiles, n_features * TILE_SIZE)
        thresholds: Array,  # like `test`: those of each feature's candidate, or -inf if shared
        is_group_start: Array,  # (n_features,)
        n_shared: Any,
        sum_factor: Any,
        first_tile: Any,
        n_tiles: Any,
        mask: Array,  # (n_folds, n_test, n_tiles * TILE_SIZE / 8), uint8 zeros
    ) -> None:
        tile = jit.shared_memory(np.float32, CUDA_TILE_FEATURES * TILE_SIZE, alignment=16)
        lane, warp = np.int32(jit.threadIdx.x), np.int32(jit.threadIdx.y)
        fold, n_features = np.int32(jit.blockIdx.z), np.int32(len(is_group_start))
        test_tile = np.int32(jit.blockIdx.x)
        row = test_tile * WARP_SIZE + lane
        values, limits = test[fold, test_tile], thresholds[fold, test_tile]
        start_tile = np.int32(jit.blockIdx.y) * CUDA_TILES_PER_BLOCK
        for tile_index in range(start_tile, min(start_tile + CUDA_TILES_PER_BLOCK, n_tiles)):
            source = train[fold, first_tile + tile_index]
            zero, low = np.float32(0), np.float32(-1)
            t0, t1, t2, t3, t4, t5, t6, t7 = zero, zero, zero, zero, zero, zero, zero, zero
            b0, b1, b2, b3, b4, b5, b6, b7 = low, low, low, low, low, low, low, low
            m0, m1, m2, m3, m4, m5, m6, m7 = low, low, low, low, low, low, low, low
            for first in range(0, n_features, CUDA_TILE_FEATURES):
                count = min(np.int32(n_features - first), np.int32(CUDA_TILE_FEATURES))
                jit.syncthreads()
                for k in range(
                    warp * WARP_SIZE + lane, count * TILE_SIZE, WARP_SIZE * CUDA_WARP_COUNT
                ):
                    tile[k] = source[first * TILE_SIZE + k]
                jit.syncthreads()
                for j in range(count):
                    offset = (first + j) * WARP_SIZE + lane
                    x, limit = values[offset], limits[offset]
                    start = np.bool_(True)
                    if has_wide_groups:
                        start = is_group_start[first + j]
                    shared, i = first + j < n_shared, j * TILE_SIZE + warp * 8
                    t0, b0, m0 = add_term(t0, b0, m0, x - tile[i], limit, start, shared)
                    t1, b1, m1 = add_term(t1, b1, m1, x - tile[i + 1], limit, start, shared)
                    t2, b2, m2 = add_term(t2, b2, m2, x - tile[i + 2], limit, start, shared)
                    t3, b3, m3 = add_term(t3, b3, m3, x - tile[i + 3], limit, start, shared)
                    t4, b4, m4 = add_term(t4, b4, m4, x - tile[i + 4], limit, start, shared)
                    t5, b5, m5 = add_term(t5, b5, m5, x - tile[i + 5], limit, start, shared)
                    t6, b6, m6 = add_term(t6, b6, m6, x - tile[i + 6], limit, start, shared)
                    t7, b7, m7 = add_term(t7, b7, m7, x - tile[i + 7], limit, start, shared)
            bits = get_mask_bit(t0, b0, m0, sum_factor)
            bits |= get_mask_bit(t1, b1, m1, sum_factor) << 1
            bits |= get_mask_bit(t2, b2, m2, sum_factor) << 2
            bits |= get_mask_bit(t3, b3, m3, sum_factor) << 3
            bits |= get_mask_bit(t4, b4, m4, sum_factor) << 4
            bits |= get_mask_bit(t5, b5, m5, sum_factor) << 5
            bits |= get_mask_bit(t6, b6, m6, sum_factor) << 6
            bits |= get_mask_bit(t7, b7, m7, sum_factor) << 7
            # The store is uncoalesced, and rarely needed.
            if bits != 0 and row < np.int32(len(mask[fold])):
                mask[fold, row, tile_index * CUDA_WARP_COUNT + warp] = np.uint8(bits)

    return filter_pairs
