"""Exact k nearest neighbors for many feature subsets at once, in three implementations."""

import sys
from importlib import import_module

from gpudr._backend.device import Device
from gpudr._neighbors import reference
from gpudr._neighbors.float32_filter import SearchFunction
from gpudr._neighbors.query import NeighborIndex, NeighborQuery, NeighborResult
from gpudr._neighbors.tuning import MIN_KERNEL_DISTANCES

__all__ = ["NeighborIndex", "NeighborQuery", "NeighborResult", "choose_search_function"]

_CPU_MODULE = f"{__name__}.cpu.search"
_reference_distance_count = 0  # on the host, over all searches of this process


def choose_search_function(device: Device, n_distances: float) -> SearchFunction:
    """Return the fastest implementation for a selection of about `n_distances` distances."""
    if device.is_cupy:  # at any size: the reference would round differently in CuPy's parallel scan
        return import_module(f"{__name__}.cuda.search").find_neighbors
    if not device.is_host:
        return reference.find_neighbors
    if n_distances >= MIN_KERNEL_DISTANCES:
        return import_module(_CPU_MODULE).find_neighbors
    return _search_on_host


def _search_on_host(index: NeighborIndex, query: NeighborQuery) -> NeighborResult:
    """Use the reference until its work in this process would have paid for loading the kernels."""
    global _reference_distance_count
    _reference_distance_count += index.train.size * index.test.shape[1] * len(query.features)
    if _reference_distance_count < MIN_KERNEL_DISTANCES and _CPU_MODULE not in sys.modules:
        return reference.find_neighbors(index, query)
    search: SearchFunction = import_module(_CPU_MODULE).find_neighbors
    return search(index, query)
