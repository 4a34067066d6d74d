"""The layout of a fold: k-d order, in tiles that each have a bounding box.

A layout is valid for any subset of its columns, so consecutive steps share one.
"""

from typing import NamedTuple

import numpy as np

from gpudr._neighbors import tuning
from gpudr._neighbors.cpu.duplicates import estimate_duplicate_counts, find_representatives
from gpudr._neighbors.cpu.int16_filter import estimate_int16_scale, quantize_values
from gpudr._neighbors.cpu.kd_order import compute_kd_order
from gpudr._neighbors.cpu.state import (
    QUAD_SIZE,
    TILE_SIZE,
    FilterValues,
    allocate_aligned,
    round_up,
)
from gpudr._neighbors.float32_filter import Float32Filter
from gpudr._neighbors.query import TIE_RADIUS, NeighborIndex, NeighborQuery
from gpudr._typing import HostArray


class Layout(NamedTuple):
    """The samples of one fold. The last tile and the last quad repeat their last sample."""

    values: FilterValues
    positions: HostArray  # for each column of X, its index in `values`, or -1
    is_split: HostArray  # the mask of the columns of X that the k-d order is for
    rows: HostArray  # of X: the tiles' samples, then the test samples
    order: HostArray  # each tiled sample's training index, without padding
    ranks: HostArray  # the inverse of `order`; for an omitted duplicate, the rank of an equal
    test_order: HostArray
    leaves: HostArray  # the tile that each ordered test sample falls in


def get_layout(index: NeighborIndex, query: NeighborQuery, pair_filter: Float32Filter) -> Layout:
    """Return the cached layout if it suits `query`, or else a new one."""
    columns = query.features[pair_filter.features]
    adds_several = query.adding and len(query.groups) > 1
    is_split = np.zeros(index.X.shape[1], bool)
    is_split[columns[: pair_filter.group_offsets[0]] if adds_several else columns] = True
    key = ("layout", len(query.groups) == 1, index.n_neighbors)
    if index.cache is not None and (layout := index.cache.get(key)):
        variances = (index.deviations * index.scales[0]) ** 2
        is_changed = is_split != layout.is_split
        if (
            variances[is_changed].sum() <= tuning.MAX_LAYOUT_CHANGE * variances[is_split].sum()
            and np.count_nonzero(is_changed)
            <= tuning.MAX_LAYOUT_CHANGE * np.count_nonzero(is_split)
            and layout.positions[columns].min(initial=0) >= 0
        ):
            return layout
    layout = _build_layout(index, query, pair_filter, is_split)
    if index.cache is not None:
        index.cache[key] = layout
    return layout


def _build_layout(
    index: NeighborIndex, query: NeighborQuery, pair_filter: Float32Filter, is_split: HostArray
) -> Layout:
    [train], [test] = index.train, index.test
    columns, first = np.unique(query.features[pair_filter.features], return_index=True)
    positions = np.full(len(is_split), -1)
    positions[columns] = np.arange(len(columns))
    scaled = np.ascontiguousarray(index.X.take(columns, axis=1).T)
    scaled -= pair_filter.means[first, None]
    scaled *= pair_filter.scales[0, first, None]
    float32 = scaled.astype(np.float32)

    representatives = np.arange(len(train))
    if (
        is_split[columns].all()
        and estimate_duplicate_counts(index, query)[0] > tuning.MIN_DUPLICATES
    ):
        representatives = find_representatives(index, columns)
    kept = np.flatnonzero(representatives == np.arange(len(train)))
    keys = float32[is_split[columns]]
    order, leaves = compute_kd_order(keys.take(train[kept], axis=1), keys.take(test, axis=1))
    order, ranks = kept[order], np.empty(len(train), np.int64)
    ranks[order] = np.arange(len(order))
    test_order = _pad_last_axis(leaves.argsort(), QUAD_SIZE)
    train_rows, test_rows = _pad_last_axis(train[order], TILE_SIZE), test[test_order]

    sample = slice(None, None, len(test) // tuning.INT16_SAMPLE_SIZE + 1)
    starts = leaves[sample, None] * TILE_SIZE
    int16_scale = estimate_int16_scale(
        keys.take(test[sample], axis=1),
        keys.take(train_rows.take(starts + np.arange(TILE_SIZE)), axis=1),
        index.manhattan,
    )
    test_float32 = float32.take(test_rows, axis=1)
    norms = (np.abs(test_float32) if index.manhattan else test_float32**2).sum(0, dtype=float)
    int16, tiles = quantize_values(scaled, int16_scale), _pack_tiles(float32.take(train_rows, 1))
    test_int16 = int16.take(test_rows, axis=1) * np.uint32(2**16 + 1)
    values = FilterValues(
        train_float32=tiles,
        train_int16=_pack_tiles(int16.take(train_rows, axis=1)),
        test_float32=test_float32.T.copy(),
        test_int16=_pack_tiles(test_int16, QUAD_SIZE),
        boxes=_compute_boxes(tiles),
        margins=pair_filter.norm_factor * norms + pair_filter.min_margin,
        int16_scale=int16_scale,
        threshold_factor=pair_filter.threshold_factor * TIE_RADIUS,
    )
    rows = np.concatenate([train_rows, test_rows])
    return Layout(
        values,
        positions,
        is_split,
        rows,
        order,
        ranks[representatives],
        test_order,
        leaves[test_order],
    )


def _pad_last_axis(array: HostArray, multiple: int) -> HostArray:
    return array.take(np.arange(round_up(array.shape[-1], multiple)), axis=-1, mode="clip")


def _pack_tiles(values: HostArray, size: int = TILE_SIZE) -> HostArray:
    """Return (features, samples) `values` as aligned (tiles, features, samples of a tile)."""
    tiles = allocate_aligned(values.dtype.type, values.shape[1] // size, len(values), size)
    tiles[:] = values.reshape(len(values), len(tiles), size).transpose(1, 0, 2)
    return tiles


def _compute_boxes(tiles: HostArray) -> HostArray:
    """Return `FilterValues.boxes`. The corners of 32 boxes are laid out like a tile's samples."""
    n_groups = round_up(len(tiles), TILE_SIZE) // TILE_SIZE
    n_supergroups = round_up(n_groups, TILE_SIZE) // TILE_SIZE
    boxes = allocate_aligned(np.float32, 2, n_groups + n_supergroups, *tiles.shape[1:])
    children = tiles.transpose(2, 1, 0).copy()  # NumPy reduces a short last axis slowly
    for corners, reduce in zip(boxes, (np.min, np.max), strict=True):
        groups = _pack_tiles(_pad_last_axis(reduce(children, axis=0), TILE_SIZE))
        corners[:n_groups] = groups
        corners[n_groups:] = _pack_tiles(_pad_last_axis(reduce(groups, axis=2).T, TILE_SIZE))
    return boxes
