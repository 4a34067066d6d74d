"""Counter-based random numbers: a function of the node's path and the feature, with no state."""

import numpy as np

from gpudr._backend.jit import jit_inline
from gpudr._typing import HostArray

NO_KEY = 2**32  # greater than every feature key
_MASK = 2**32 - 1
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = 0x85EBCA6B, 0x45D9F3B
_FIRST_INVERSE = pow(_FIRST_MULTIPLIER, -1, 2**32)
_SECOND_INVERSE = pow(_SECOND_MULTIPLIER, -1, 2**32)


@jit_inline
def derive_seed(seed: int, index: int) -> int:
    """Return output `index` of the SplitMix64 generator that starts at `seed`."""
    state = np.uint64(seed) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(state ^ (state >> np.uint64(31)))  # type: ignore[return-value]


@jit_inline
def draw_fraction(seed: int, feature: int) -> float:
    """Return a uniform number in [0, 1). Indices 0 and 1 are the seeds of the node's children."""
    return (derive_seed(seed, feature + 2) & (2**53 - 1)) * 2.0**-53


@jit_inline
def encode_feature(feature: int, seed: int) -> int:
    """Return the feature's 32-bit sort key. The map is a bijection, so no two keys are equal."""
    key = ((feature ^ seed) * _FIRST_MULTIPLIER) & _MASK
    key = ((key ^ (key >> 16) ^ (seed >> 32)) * _SECOND_MULTIPLIER) & _MASK
    return ((key ^ (key >> 16)) * _FIRST_MULTIPLIER) & _MASK


@jit_inline
def decode_feature(key: int, seed: int) -> int:
    """Invert `encode_feature`."""
    key = (key * _FIRST_INVERSE) & _MASK
    key = (((key ^ (key >> 16)) * _SECOND_INVERSE) ^ (seed >> 32)) & _MASK
    return (((key ^ (key >> 16)) * _FIRST_INVERSE) ^ seed) & _MASK


@jit_inline
def find_next_key(keys: HostArray, n_keys: int, previous: int) -> int:
    """Return the least of `keys[:n_keys]` above `previous`, which must exist."""
    least = np.uint32(_MASK)
    for i in range(n_keys):
        gap = np.uint32(keys[i] - previous - 1)  # wraps around for the keys up to `previous`
        least = gap if gap < least else least
    return previous + 1 + int(least)
