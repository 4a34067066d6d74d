"""The inputs and the working state of the scan kernel."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from gpudr._neighbors.query import NeighborIndex
from gpudr._neighbors.tuning import MAX_SORTED_NEIGHBORS, PAIR_BATCH_SIZE, TEST_BLOCK_SIZE
from gpudr._typing import HostArray

# True, or None for False. numba types these differently, and so compiles only one branch.
type StaticFlag = Literal[True] | None

TILE_SIZE = 32  # samples in a tile, tiles in a tile group, and tile groups in a supergroup
QUAD_SIZE = 4  # test samples that share each load of a tile in the int16 filter
LANE_COUNT = 8  # of a float64 vector
ENTRY_SIZE = 2 * LANE_COUNT  # of a neighbor list: a vector of distances, and one of indices


class FilterValues(NamedTuple):
    """The filters' copies of one fold, in k-d order."""

    train_float32: HostArray  # (tiles, features, samples of a tile)
    train_int16: HostArray
    test_float32: HostArray  # (samples, features)
    test_int16: HostArray  # (quads, features, samples of a quad): each value twice, as a uint32
    # (2, tile groups and then supergroups, features, children): the bounding boxes' corners
    boxes: HostArray
    margins: HostArray  # of the float32 filter, for each test sample
    int16_scale: float
    threshold_factor: float


class FilterPlan(NamedTuple):
    """The features that one search filters by. See `Float32Filter`."""

    features: HostArray  # indices into the features of `FilterValues`
    group_offsets: HostArray
    n_int16_features: int  # the first so many of `features`
    sum_factor: float
    has_narrow_groups: bool  # whether each candidate has exactly one feature
    adding: bool
    manhattan: StaticFlag


class ExactPlan(NamedTuple):
    """The float64 samples of one search. Each feature group's sum goes to a slot.

    Added groups come before the base's. Slot `i` sums the columns `i`, `i + stride` and so on,
    unless `group_offsets` is not empty and delimits consecutive columns.
    """

    samples: HostArray  # the training tiles' samples, then the test samples
    scales: HostArray
    stride: int
    group_offsets: HostArray
    n_lanes: int  # the slots that have a neighbor list
    n_added_to: int  # the base's groups if candidates add a group, or else -1
    order: HostArray  # each training sample's index
    manhattan: StaticFlag


class NeighborLists(NamedTuple):
    """The neighbors of a block of test samples, with their reduced distances."""

    # (samples * vectors of slots, n_neighbors, distances and indices, lanes), ascending. With
    # buffers it holds only the k-th. Indices are floats, to share the distances' comparison masks.
    entries: HostArray
    buffers: Any  # (samples * slots, distances and indices, 2k), unsorted; None for few neighbors
    buffer_counts: HostArray
    initial_distances: HostArray  # for each slot: infinity, or -1 if it is no candidate's
    first_lane: int  # the slot of the outputs' first column, a multiple of LANE_COUNT
    n_tie_entries: int  # the last entries of a list, which do not set its threshold
    last_index: float  # above every training index, and truncates to one
    kth_offsets: HostArray  # of each candidate's k-th distance in a test sample's `entries`


class Workspace(NamedTuple):
    """The thresholds and the queues of a block of test samples."""

    thresholds: HostArray  # (samples, candidates + 1), float32; the last is the largest
    int16_thresholds: HostArray
    seed_masks: HostArray  # (tiles, samples): the training samples to skip: seeds and padding
    visits: HostArray  # a queue of (test sample, tile, mask of training samples)
    pairs: HostArray  # a queue of (test sample, training rank)
    insertions: HostArray  # a queue of (vector of lists, training index),
    insertion_distances: HostArray  # and the vector of distances of each
    terms: HostArray  # scratch


def allocate_state(
    index: NeighborIndex, plan: ExactPlan, slots: HostArray, first_lane: int, n_seeds: int
) -> tuple[NeighborLists, Workspace]:
    """Return the working memory of one call of `scan_tiles`, for the candidates at `slots`."""
    size, n_slots = TEST_BLOCK_SIZE, round_up(plan.n_lanes, LANE_COUNT)
    n_neighbors = index.n_neighbors
    is_sorted, n_vectors = n_neighbors <= MAX_SORTED_NEIGHBORS, n_slots // LANE_COUNT
    list_size, max_pairs = n_neighbors if is_sorted else 1, PAIR_BATCH_SIZE + 2 * TILE_SIZE
    n_tie_entries = index.n_tie_neighbors if is_sorted else 0
    kth_entries = (slots // LANE_COUNT + 1) * list_size - 1 - n_tie_entries
    initial_distances = np.full(n_slots, -1.0)
    initial_distances[slots] = np.inf
    lists = NeighborLists(
        entries=allocate_aligned(np.float64, size * n_vectors, list_size, 2, LANE_COUNT),
        buffers=None if is_sorted else np.empty((size * n_slots, 2, 2 * n_neighbors)),
        buffer_counts=np.zeros(size * n_slots, np.int64),
        initial_distances=initial_distances,
        first_lane=first_lane,
        n_tie_entries=n_tie_entries,
        last_index=index.train.shape[1] - 0.5,
        kth_offsets=kth_entries * ENTRY_SIZE + slots % LANE_COUNT,
    )
    n_full_tiles, n_remaining = divmod(len(plan.order), TILE_SIZE)
    seed_masks = np.zeros((n_full_tiles + 1, size), np.int32)
    seed_masks[-1] = -1 << n_remaining
    return lists, Workspace(
        thresholds=np.empty((size, len(slots) + 1), np.float32),
        int16_thresholds=np.empty(size, np.uint16),
        seed_masks=seed_masks,
        visits=np.empty((size * max(TILE_SIZE, n_seeds) + 1, 3), np.int64),
        pairs=np.empty((max_pairs, 2), np.int64),
        insertions=np.empty((max_pairs * n_vectors, 2), np.int64),
        insertion_distances=allocate_aligned(np.float64, max_pairs * n_vectors, LANE_COUNT),
        terms=allocate_aligned(np.float64, 2, plan.stride + LANE_COUNT),
    )


def allocate_aligned(dtype: type[np.generic], *shape: int) -> HostArray:
    """Return an uninitialized array that starts on a cache line, so that no vector spans two."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
