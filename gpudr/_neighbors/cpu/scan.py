"""The scan kernel: filter 32 training samples at a time, and refine the few that pass."""

import numpy as np

from gpudr._backend.jit import count_bits, jit_in_place_kernel, jit_inline
from gpudr._neighbors.cpu import simd
from gpudr._neighbors.cpu.distances import compute_float32_mask
from gpudr._neighbors.cpu.int16_filter import compute_int16_bounds
from gpudr._neighbors.cpu.refine import refine_visits
from gpudr._neighbors.cpu.simd import (
    broadcast,
    load_scalar,
    store_scalar,
)
from gpudr._neighbors.cpu.state import (
    QUAD_SIZE,
    TILE_SIZE,
    ExactPlan,
    FilterPlan,
    FilterValues,
    NeighborLists,
    Workspace,
)
from gpudr._neighbors.cpu.top_k import reset_lists, write_neighbors
from gpudr._neighbors.tuning import (
    MAX_TESTED_BOXES,
    TEST_BLOCK_SIZE,
)
from gpudr._typing import HostArray


@jit_in_place_kernel
def scan_tiles(
    values: FilterValues,
    filter_plan: FilterPlan,
    exact_plan: ExactPlan,
    lists: NeighborLists,
    work: Workspace,
    seeds: HostArray,
    test_order: HostArray,
    start: int,
    stop: int,
    indices: HostArray,
    distances: HostArray,
) -> None:
    """Fill `indices`, and `distances` unless it is empty, for `test_order[start:stop]`.

    `seeds` has, for each ordered test sample, the ranks of training samples that are probably near.
    """
    n_tiles, n_seeds = values.train_int16.shape[0], seeds.shape[1]
    n_groups = (n_tiles - 1) // TILE_SIZE + 1
    n_supergroups = values.boxes.shape[1] - n_groups
    while start < stop:
        size = TEST_BLOCK_SIZE if stop - start > TEST_BLOCK_SIZE else stop - start
        reset_lists(lists, size)
        n_visits = _mark_seeds(seeds, start, size, work.seed_masks, work.visits, np.int64(-1))
        # The first seed's tile group comes first, to tighten the thresholds early.
        first_group = load_scalar(seeds, start * n_seeds) // (TILE_SIZE * TILE_SIZE)
        supergroup, group_mask = first_group // TILE_SIZE, 1 << first_group % TILE_SIZE
        n_filtered = 0
        while True:
            if n_visits:
                refine_visits(values, filter_plan, exact_plan, lists, work, start, n_visits)
            # The next node is a tile group that passed, or else a supergroup. One loop serves
            # both, so that the filters are compiled once.
            is_leaf_level = group_mask != 0
            if is_leaf_level:
                node = supergroup * TILE_SIZE + simd.find_lowest_bit(group_mask)
                n_children = n_tiles - node * TILE_SIZE
                group_mask &= group_mask - 1
            elif n_filtered < n_supergroups:
                supergroup = (first_group // TILE_SIZE + n_filtered) % n_supergroups
                node, n_children = n_groups + supergroup, n_groups - supergroup * TILE_SIZE
                n_filtered += 1
            else:
                break
            children = (1 << (n_children if n_children < TILE_SIZE else TILE_SIZE)) - 1
            if not is_leaf_level and n_filtered == 1:
                children &= ~(1 << first_group % TILE_SIZE)
            n_visits = 0
            for quad in range(size // QUAD_SIZE):
                mask = 0 if is_leaf_level else group_mask
                mask = _filter_boxes(
                    values, filter_plan, work.thresholds, start, quad, node, children, mask
                )
                if is_leaf_level:
                    n_visits = _filter_tiles(
                        values, filter_plan, work, start, quad, node, mask, n_visits
                    )
                else:
                    group_mask = mask
        _mark_seeds(seeds, start, size, work.seed_masks, work.visits, np.int64(0))
        for row in range(size):
            sample = load_scalar(test_order, start + row)
            write_neighbors(
                lists, lists.buffers, row, indices, distances, sample, exact_plan.manhattan
            )
        start += size


@jit_inline
def _queue_visit(visits: HostArray, n_visits: int, row: int, tile: int, mask: int) -> int:
    """Append a visit unless `mask` is 0, without a branch. Return the new length of the queue."""
    store_scalar(visits, 3 * n_visits, row)
    store_scalar(visits, 3 * n_visits + 1, tile)
    store_scalar(visits, 3 * n_visits + 2, mask)
    return n_visits + (mask != 0)


@jit_inline
def _mark_seeds(
    seeds: HostArray, start: int, size: int, masks: HostArray, visits: HostArray, fill: int
) -> int:
    """Copy the bits of a block's seeds from `fill` to `masks`. Queue those that were not set."""
    n_visits = 0
    for row in range(size):
        for i in range(seeds.shape[1]):
            rank = load_scalar(seeds, (start + row) * seeds.shape[1] + i)
            tile, bit = rank // TILE_SIZE, 1 << rank % TILE_SIZE
            mask = load_scalar(masks, tile * TEST_BLOCK_SIZE + row)
            store_scalar(masks, tile * TEST_BLOCK_SIZE + row, mask & ~bit | fill & bit)
            n_visits = _queue_visit(visits, n_visits, row, tile, bit & ~mask)
    return n_visits


@jit_inline
def _filter_boxes(
    values: FilterValues,
    plan: FilterPlan,
    thresholds: HostArray,
    start: int,
    quad: int,
    node: int,
    children: int,
    mask: int,
) -> int:
    """Add to `mask` those of the `children` of `node` that may hold a neighbor of `quad`."""
    test, boxes, row = values.test_float32, values.boxes, quad * QUAD_SIZE
    while mask != children and row < (quad + 1) * QUAD_SIZE:
        mask |= children & compute_float32_mask(
            plan, test, start + row, thresholds, row, boxes, node, boxes.size // 2
        )
        mask, row = children if count_bits(mask) > MAX_TESTED_BOXES else mask, row + 1
    return mask


@jit_inline
def _filter_tiles(
    values: FilterValues,
    plan: FilterPlan,
    work: Workspace,
    start: int,
    quad: int,
    group: int,
    tile_mask: int,
    n_visits: int,
) -> int:
    """Queue the samples of the tiles in `tile_mask` that pass the int16 filter for `quad`."""
    while tile_mask:
        tile = group * TILE_SIZE + simd.find_lowest_bit(tile_mask)
        tile_mask &= tile_mask - 1
        bounds = compute_int16_bounds(
            values.train_int16,
            tile,
            values.test_int16,
            start // QUAD_SIZE + quad,
            plan.features,
            load_scalar(plan.group_offsets, 0),
            plan.n_int16_features,
            plan.manhattan,
        )
        row = quad * QUAD_SIZE
        for bound in bounds:
            mask = simd.pack_mask(bound <= broadcast(load_scalar(work.int16_thresholds, row)))
            mask &= ~load_scalar(work.seed_masks, tile * TEST_BLOCK_SIZE + row)
            n_visits = _queue_visit(work.visits, n_visits, row, tile, mask)
            row += 1
    return n_visits
