"""The GPU search: for each block of training samples, a float32 filter, then exact distances."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from gpudr._backend.device import Device
from gpudr._neighbors import tuning
from gpudr._neighbors.cuda.refine import build_exact_kernels
from gpudr._neighbors.cuda.tiled_filter import TILE_SIZE, WARP_SIZE, build_filter_kernel
from gpudr._neighbors.float32_filter import (
    build_float32_filter,
    find_dominant_candidates,
    search_in_parts,
)
from gpudr._neighbors.query import NeighborIndex, NeighborQuery, NeighborResult
from gpudr._typing import Array

_MAX_GRID_HEIGHT = 65_535  # CUDA's limit


def find_neighbors(index: NeighborIndex, query: NeighborQuery) -> NeighborResult:
    return search_in_parts(_search_jointly, index, query, find_dominant_candidates(index, query))


def _search_jointly(index: NeighborIndex, query: NeighborQuery) -> NeighborResult:
    device = Device.of(index.X)
    xp, (n_folds, n_test), n_train = device.xp, index.test.shape, index.train.shape[1]
    if query.groups == ((),):  # the base itself: the same sum as adding its last group
        query = query._replace(base=query.base[:-1], groups=query.base[-1:])
    X = device.take(index.X, query.features, axis=1)
    test, train = (
        _pack_array(device, X[index.test], np.float64),
        _pack_array(device, X[index.train], np.float64),
    )
    order = _interleave_indices(device, math.ceil(n_train / TILE_SIZE) * TILE_SIZE)
    pair_filter = _PairFilter(index, query, test, train, order)

    shape = (n_folds, n_test, index.n_neighbors, len(query.groups))
    distances = xp.full(shape, math.inf, dtype=np.float64)
    indices = xp.full(shape, n_train, dtype=np.int32)
    bound_distances, refine_exact = build_exact_kernels(
        index.manhattan, query.adding, query.has_wide_groups
    )
    grid = (math.ceil(n_test * len(query.groups) / tuning.CUDA_REFINE_THREADS), 1, n_folds)
    threads = (tuning.CUDA_REFINE_THREADS, 1, 1)
    arguments = (
        test,
        train,
        _pack_array(device, index.scales[:, query.features], np.float64),
        _pack_array(device, query.group_offsets, np.int32),
        _pack_array(device, query.candidate_groups, np.int32),
        np.int32(len(query.base)),
        distances,
    )
    if query.initial_neighbors is not None:
        initial_neighbors = _pack_array(device, query.initial_neighbors, np.int32)
        bound_distances(grid, threads, (*arguments, initial_neighbors))
    train_counts = _pack_array(device, index.train_counts, np.int32)
    for tiles in _iter_tile_blocks(
        n_tiles=len(order) // TILE_SIZE,
        size=1 if query.initial_neighbors is None else tuning.CUDA_FIRST_BLOCK_TILES,
        max_size=device.get_block_bytes() // (n_folds * n_test * TILE_SIZE // 8),
    ):
        mask = pair_filter.compute_mask(distances[:, :, -1, :], tiles)
        block_order = order[tiles.start * TILE_SIZE : tiles.stop * TILE_SIZE]
        refine_exact(grid, threads, (*arguments, indices, train_counts, block_order, mask))
        del mask  # the next block reuses its memory

    indices, distances = (xp.permute_dims(array, (2, 0, 3, 1)) for array in (indices, distances))
    if not index.return_distance:
        return NeighborResult(indices, None)
    return NeighborResult(indices, distances if index.manhattan else xp.sqrt(distances))


class _PairFilter:
    """The float32 copies of the samples, in the layout of the filter kernel."""

    def __init__(
        self, index: NeighborIndex, query: NeighborQuery, test: Array, train: Array, order: Array
    ) -> None:
        self._device = device = Device.of(test)
        self._parameters = parameters = build_float32_filter(index, query)
        features, means, scales = parameters.features, parameters.means, parameters.scales
        offsets = parameters.group_offsets.copy()
        if parameters.max_group_size == 0:  # a feature of zeros carries the only threshold
            features, means = np.append(features, 0), np.append(means, 0.0)
            scales, offsets[1] = np.pad(scales, ((0, 0), (0, 1))), len(features)
        xp, n_test = device.xp, test.shape[1]
        means, scales = device.to_device(means), device.to_device(scales[:, None, :])
        test, train = ((device.take(X, features, axis=2) - means) * scales for X in (test, train))
        norms = xp.sum(xp.abs(test) if index.manhattan else test * test, axis=2, keepdims=True)
        self._margins = parameters.norm_factor * norms + parameters.min_margin
        self._test_order = xp.arange(math.ceil(n_test / WARP_SIZE) * WARP_SIZE)
        self._test = _pack_tiles(test, self._test_order, WARP_SIZE)
        self._train = _pack_tiles(train, order, TILE_SIZE)

        self._n_shared = int(offsets[0])
        # The candidate of each feature, or -1 if it is shared.
        candidates = np.searchsorted(offsets, np.arange(len(features)), side="right") - 1
        self._candidates = device.to_device(candidates)
        self._is_group_start = device.to_device(np.diff(candidates, prepend=-2) != 0)
        self._kernel = build_filter_kernel(
            index.manhattan, query.adding, parameters.max_group_size > 1
        )

    def compute_mask(self, kth_distances: Array, tiles: range) -> Array:
        """Return uint64 words with a set bit for each sample of `tiles` that may be a neighbor."""
        xp, parameters = self._device.xp, self._parameters
        n_folds, n_test, _ = kth_distances.shape
        # The division covers the rounding of the budgets, which start from the thresholds.
        factor = parameters.threshold_factor / parameters.sum_factor
        thresholds = xp.take(kth_distances * factor + self._margins, self._candidates, axis=2)
        thresholds[:, :, : self._n_shared] = -math.inf
        mask = xp.zeros((n_folds, n_test, len(tiles) * TILE_SIZE // 8), dtype=np.uint8)
        grid_height = math.ceil(len(tiles) / tuning.CUDA_TILES_PER_BLOCK)
        self._kernel(
            (math.ceil(n_test / WARP_SIZE), grid_height, n_folds),
            (WARP_SIZE, tuning.CUDA_WARP_COUNT, 1),
            (
                self._test,
                self._train,
                _pack_tiles(thresholds, self._test_order, WARP_SIZE),
                self._is_group_start,
                np.int32(self._n_shared),
                np.float32(parameters.sum_factor),
                np.int32(tiles.start),
                np.int32(len(tiles)),
                mask,
            ),
        )
        return mask.view(np.uint64)


def _pack_tiles(samples: Array, order: Array, tile_size: int) -> Array:
    """Return float32 tiles in feature-major order. Indices past the last sample repeat it."""
    device, (n_folds, n_samples, n_features) = Device.of(samples), samples.shape
    samples = device.xp.take(samples, device.xp.minimum(order, n_samples - 1), axis=1)
    tiles = samples.reshape(n_folds, -1, tile_size, n_features).mT
    return _pack_array(device, tiles, np.float32).reshape(n_folds, -1, n_features * tile_size)


def _iter_tile_blocks(n_tiles: int, size: int, max_size: int) -> Iterator[range]:
    """Yield consecutive ranges of tiles, of `size` at first and growing to `max_size`."""
    start, max_size = 0, min(max(max_size, 1), _MAX_GRID_HEIGHT)
    while start < n_tiles:
        size = min(size, max_size, n_tiles - start)
        yield range(start, start + size)
        start, size = start + size, size * tuning.CUDA_BLOCK_GROWTH


def _interleave_indices(device: Device, size: int) -> Array:
    """Return a permutation whose prefixes are evenly spread, as samples may come sorted."""
    golden_stride = int(size * (math.sqrt(5) - 1) / 2)
    stride = next(stride for stride in count(golden_stride) if math.gcd(stride, size) == 1)
    return _pack_array(device, device.xp.arange(size, dtype=np.int64) * stride % size, np.int32)


def _pack_array(device: Device, array: Array, dtype: type[np.generic]) -> Array:
    """Return a C-ordered device array: a kernel is compiled again for each dtype and layout."""
    return device.to_device(array).astype(dtype, order="C", copy=False)
