"""Quickselect on an array of keys, with a parallel array of payloads."""

from typing import Any

import numpy as np

from gpudr._backend.jit import jit_inline
from gpudr._typing import HostArray


@jit_inline
def select_key(keys: HostArray, payloads: HostArray, start: int, stop: int, rank: int) -> float:
    """Partition `keys[start:stop]` around the key that sorts to index `rank`, and return it."""
    while True:
        a, b, c = keys[start], keys[(start + stop) // 2], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        split = partition_keys(keys, payloads, start, stop, pivot)
        if split > rank:
            stop = split
        elif split > start:
            start = split
        else:  # skip the keys equal to the pivot, or the loop would not advance
            start = partition_keys(keys, payloads, start, stop, np.nextafter(pivot, np.inf))
            if start > rank:
                return pivot


@jit_inline
def partition_keys(
    keys: HostArray, payloads: HostArray, start: int, stop: int, pivot: float
) -> int:
    """Move the keys below `pivot` to the front, without branching, and return where they end."""
    split: Any = np.uint64(start)  # unsigned indices need no check for negative values
    for i in range(np.uint64(start), np.uint64(stop)):
        key = keys[i]
        keys[i], keys[split] = keys[split], key
        payloads[i], payloads[split] = payloads[split], payloads[i]
        split += np.uint64(key < pivot)
    return int(np.int64(split))
