"""Each candidate's current neighbors: a sorted list, or for many a buffer with a threshold."""

from typing import Any

import numpy as np

from gpudr._backend.jit import jit_in_place_kernel, jit_inline
from gpudr._neighbors.cpu import simd
from gpudr._neighbors.cpu.quickselect import partition_keys, select_key
from gpudr._neighbors.cpu.simd import broadcast, load_vector, select_lanes, store_vector
from gpudr._neighbors.cpu.state import ENTRY_SIZE, LANE_COUNT, NeighborLists, StaticFlag
from gpudr._typing import HostArray


@jit_inline
def reset_lists(lists: NeighborLists, n_rows: int) -> None:
    """Empty the lists of the first `n_rows` test samples of a block."""
    entries, n_vectors = lists.entries, lists.initial_distances.size // LANE_COUNT
    for vector in range(n_rows * n_vectors):
        initial = load_vector(lists.initial_distances, vector % n_vectors * LANE_COUNT)
        for i in range(vector * entries.shape[1], (vector + 1) * entries.shape[1]):
            store_vector(entries, i * ENTRY_SIZE, initial)
            store_vector(entries, i * ENTRY_SIZE + LANE_COUNT, broadcast(lists.last_index))


@jit_inline
def insert_neighbor(
    lists: NeighborLists, buffers: HostArray | None, vector: int, distances: Any, index: float
) -> None:
    """Offer a training sample to the eight lists at `vector`, with a vector of `distances`."""
    if buffers is not None:  # numba prunes a branch on None only if it is an argument
        _append_to_buffers(lists, vector, distances, index)
    else:
        insert_sorted(lists.entries, vector, distances, index)


@jit_inline
def insert_sorted(entries: HostArray, vector: int, distances: Any, index: float) -> None:
    """Insert into the eight ascending lists of `entries[vector]`, without branches."""
    new_index = broadcast(index)
    previous_distance = previous_index = broadcast(-1.0)
    is_shifted = distances < previous_distance
    for i in range(entries.shape[1]):
        offset = (vector * entries.shape[1] + i) * ENTRY_SIZE
        old_distance, old_index = (
            load_vector(entries, offset),
            load_vector(entries, offset + LANE_COUNT),
        )
        is_nearer = simd.compare_pairs(distances, new_index, old_distance, old_index)
        distance = simd.minimum(simd.maximum(previous_distance, distances), old_distance)
        indices = select_lanes(
            is_shifted, previous_index, select_lanes(is_nearer, new_index, old_index)
        )
        store_vector(entries, offset, distance)
        store_vector(entries, offset + LANE_COUNT, indices)
        previous_distance, previous_index, is_shifted = old_distance, old_index, is_nearer


@jit_inline
def _append_to_buffers(lists: NeighborLists, vector: int, distances: Any, index: float) -> None:
    buffers, counts, offset = lists.buffers, lists.buffer_counts, vector * ENTRY_SIZE
    kth_distances = load_vector(lists.entries, offset)
    kth_indices = load_vector(lists.entries, offset + LANE_COUNT)
    mask = simd.pack_mask(
        simd.compare_pairs(distances, broadcast(index), kth_distances, kth_indices)
    )
    while mask:
        lane = simd.find_lowest_bit(mask)
        mask &= mask - 1
        slot = np.uint64(vector * LANE_COUNT + lane)
        count = np.uint64(counts[slot])
        buffers[slot, 0, count], buffers[slot, 1, count] = simd.get_lane(distances, lane), index
        counts[slot] += 1
        # The first `n_neighbors` samples already give a threshold.
        is_first = simd.get_lane(kth_distances, lane) == np.inf
        if counts[slot] << is_first >= buffers.shape[2]:
            _truncate_buffer(lists, vector * LANE_COUNT + lane)


@jit_inline
def _truncate_buffer(lists: NeighborLists, slot: int) -> None:
    n_neighbors, buffer = lists.buffers.shape[2] // 2, lists.buffers[slot]
    distance, index = _select_nearest(buffer[0], buffer[1], lists.buffer_counts[slot], n_neighbors)
    lists.entries[slot // LANE_COUNT, 0, 0, slot % LANE_COUNT] = distance
    lists.entries[slot // LANE_COUNT, 0, 1, slot % LANE_COUNT] = index
    lists.buffer_counts[slot] = n_neighbors


@jit_in_place_kernel
def _select_nearest(
    distances: HostArray, indices: HostArray, count: int, n_neighbors: int
) -> tuple[float, float]:
    """Move the nearest of `count` entries to the front. Return the k-th distance and index."""
    kth_distance = select_key(distances, indices, 0, count, n_neighbors - 1)
    start = partition_keys(distances, indices, 0, count, kth_distance)
    stop = partition_keys(distances, indices, start, count, np.nextafter(kth_distance, np.inf))
    return kth_distance, select_key(indices, distances, start, stop, n_neighbors - 1)


@jit_inline
def write_neighbors(
    lists: NeighborLists,
    buffers: HostArray | None,
    row: int,
    indices: HostArray,
    distances: HostArray,
    sample: int,
    manhattan: StaticFlag,
) -> None:
    """Copy the lists of `row` to `indices[:, sample]`, and to `distances` unless it is empty."""
    n_neighbors, n_test, n_lanes = indices.shape
    first_slot = row * lists.initial_distances.size + lists.first_lane
    if buffers is not None:
        for lane in range(n_lanes):
            if lists.initial_distances[lists.first_lane + lane] > 0:
                slot = first_slot + lane
                _truncate_buffer(lists, slot)
                lists.buffer_counts[slot] = 0
                for i in range(n_neighbors):
                    indices[i, sample, lane] = buffers[slot, 1, i]
                for i in range(n_neighbors if distances.size else 0):
                    distances[i, sample, lane] = buffers[slot, 0, i]
        return
    for i in range(n_neighbors):
        for vector in range((n_lanes + LANE_COUNT - 1) // LANE_COUNT):
            source = ((first_slot // LANE_COUNT + vector) * n_neighbors + i) * ENTRY_SIZE
            target = (i * n_test + sample) * n_lanes + vector * LANE_COUNT
            count = n_lanes - vector * LANE_COUNT
            simd.store_lanes(
                indices, target, load_vector(lists.entries, source + LANE_COUNT), count
            )
            if distances.size:
                distance = load_vector(lists.entries, source)
                if manhattan is None:
                    distance = simd.square_root(distance)
                simd.store_lanes(distances, target, distance, count)
