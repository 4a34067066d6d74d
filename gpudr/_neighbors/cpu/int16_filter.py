"""The CPU's first filter, in 16-bit integers: twice the lanes of float32, and lower latency.

Differences wrap around, squares round down and sums saturate. Each only lowers a sum, so no
neighbor is lost at any scale. A poor scale merely passes more samples.
"""

from typing import Any

import numpy as np

from gpudr._backend.jit import jit_inline
from gpudr._neighbors.cpu import simd
from gpudr._neighbors.cpu.state import QUAD_SIZE, TILE_SIZE, StaticFlag
from gpudr._neighbors.tuning import INT16_LEAF_SUM, INT16_TYPICAL_SUM
from gpudr._typing import HostArray

_MAX_SUM = 2.0**16 - 1


def estimate_int16_scale(test: HostArray, tiles: HostArray, manhattan: bool) -> float:
    """Return the factor from the float32 filter's values to integers.

    `test` is (features, samples), and `tiles` has the tile of each sample on a third axis.
    """

    def compute_typical_sum(train: HostArray, quantile: float) -> float:
        deltas = np.abs(train - test[:, :, None], dtype=float)
        sums = np.sort((deltas if manhattan else deltas**2).sum(axis=0), axis=None)
        sums = sums[sums > 0]
        return sums[int(quantile * len(sums))] if len(sums) else 1.0

    ratio = max(
        INT16_TYPICAL_SUM / compute_typical_sum(np.roll(tiles, 1, axis=1), 0.5),
        INT16_LEAF_SUM / compute_typical_sum(tiles, 0.25),
    )
    return float(ratio if manhattan else np.sqrt(ratio * 2**16))


def quantize_values(values: HostArray, scale: float) -> HostArray:
    """Return the low 16 bits of `floor(values * scale)`. Clipping increases no difference."""
    values = values * scale
    return (
        np.floor(values.clip(-1e9, 1e9, out=values), out=values).astype(np.int32).astype(np.uint16)
    )


@jit_inline
def quantize_threshold(
    threshold: float, scale: float, n_features: int, manhattan: StaticFlag
) -> float:
    """Convert a float32 filter threshold, allowing for each difference being 1 too large."""
    if manhattan is not None:
        total = threshold * scale + n_features + 1
    else:
        radius = simd.square_root(threshold) * scale + simd.square_root(n_features * 1.0)
        total = radius * radius / 2**16 + 1
    return total if total < _MAX_SUM else _MAX_SUM


@jit_inline
def compute_int16_bounds(
    tiles: HostArray,
    tile: int,
    quads: HostArray,
    quad: int,
    features: HostArray,
    n_shared: int,
    n_features: int,
    manhattan: StaticFlag,
) -> tuple[Any, Any, Any, Any]:
    """Return, for each test sample of `quad`, a lower bound on its distances to a tile's samples.

    Removing one of the features after `n_shared` leaves at least the sum less the largest term.
    """
    tile_start, quad_start = tile * tiles.shape[1], quad * tiles.shape[1]
    total_0 = total_1 = total_2 = total_3 = zero = simd.broadcast(np.uint16(0))
    j, stop = 0, n_shared
    while True:  # the shared features, then the others
        largest_0 = largest_1 = largest_2 = largest_3 = zero
        while j < stop:
            feature = simd.load_scalar(features, j)
            values = simd.load_vector(tiles, (tile_start + feature) * TILE_SIZE)
            offset = (quad_start + feature) * QUAD_SIZE
            term_0 = simd.compute_term(simd.load_pair(quads, offset) - values, manhattan)
            term_1 = simd.compute_term(simd.load_pair(quads, offset + 1) - values, manhattan)
            term_2 = simd.compute_term(simd.load_pair(quads, offset + 2) - values, manhattan)
            term_3 = simd.compute_term(simd.load_pair(quads, offset + 3) - values, manhattan)
            total_0, largest_0 = total_0 + term_0, simd.maximum(largest_0, term_0)
            total_1, largest_1 = total_1 + term_1, simd.maximum(largest_1, term_1)
            total_2, largest_2 = total_2 + term_2, simd.maximum(largest_2, term_2)
            total_3, largest_3 = total_3 + term_3, simd.maximum(largest_3, term_3)
            j += 1
        if n_shared < 0:
            break
        stop, n_shared = n_features, -1
    return total_0 - largest_0, total_1 - largest_1, total_2 - largest_2, total_3 - largest_3
