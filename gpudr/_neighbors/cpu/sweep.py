"""The search of one subset of up to three features, which needs a sort and no tree.

The samples are cut into strips along one feature, and sorted along another, the key. Eight adjacent
test samples fill the lanes of a vector, and scan each strip outward from a cursor.
"""

from typing import Any, NamedTuple

import numpy as np

from gpudr._backend.jit import count_bits, jit_in_place_kernel, jit_inline
from gpudr._neighbors import tuning
from gpudr._neighbors.cpu import simd
from gpudr._neighbors.cpu.distances import gather_samples
from gpudr._neighbors.cpu.simd import (
    broadcast,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from gpudr._neighbors.cpu.state import ENTRY_SIZE, LANE_COUNT, StaticFlag, allocate_aligned
from gpudr._neighbors.cpu.top_k import insert_sorted
from gpudr._neighbors.query import NeighborIndex, NeighborQuery, NeighborResult
from gpudr._typing import HostArray

MAX_FEATURES = 3


class _Strips(NamedTuple):
    values: HostArray  # (features, samples), by strip and then by key, and a vector of padding
    indices: HostArray  # of those samples
    starts: HostArray  # of each strip, and the end of the last
    bounds: HostArray  # (strips, 2): the range of the strip feature


def search_strips(index: NeighborIndex, query: NeighborQuery) -> NeighborResult | None:
    """Search one fold for one added group. Return None if ties make the sweep too slow."""
    # With the wider group first, adding from left to right is the order that `query` specifies.
    groups = sorted(query.all_groups, key=len, reverse=True)
    columns = np.array([column for group in groups for column in group], np.int64)
    scales = index.scales[0, columns]
    train, test = (gather_samples(index.X, rows, columns) for [rows] in (index.train, index.test))
    key, strip_feature, edges = _choose_strips(
        train[:: len(train) // tuning.SWEEP_SAMPLE_SIZE + 1],
        scales,
        len(train) / index.n_neighbors,
    )
    strips = [_build_strips(values, key, strip_feature, edges) for values in (train, test)]
    entries = allocate_aligned(np.float64, 1, index.n_neighbors, 2, LANE_COUNT)
    shape = (index.n_neighbors, 1, 1, len(test))
    indices, distances = (
        np.empty(shape, np.int32),
        np.empty(shape if index.return_distance else (0, 0, 0, 0)),
    )
    metric = (scales, index.manhattan or None, key, strip_feature)
    if not _sweep_strips(
        *strips, *metric, np.empty(len(edges) + 1, np.int64), entries, indices, distances
    ):
        return None
    if not index.manhattan:
        np.sqrt(distances, out=distances)
    return NeighborResult(indices, distances if index.return_distance else None)


def _choose_strips(
    sample: HostArray, scales: HostArray, n_neighborhoods: float
) -> tuple[int, int, HostArray]:
    """Return the key feature, the strip feature and the strips' edges."""
    if len(scales) == 1:
        return 0, 0, np.empty(0)
    sample = np.sort(sample, axis=0)
    spacings = np.sort(sample[1:] - sample[:-1], axis=0)[(len(sample) - 1) // 2] * scales
    ranges = (sample[-1 - len(sample) // 16] - sample[len(sample) // 16]) * scales
    key, strip_feature = np.lexsort((ranges, spacings))[:-3:-1].tolist()
    if not ranges[key]:
        return key, key, np.empty(0)
    # A strip should be about as wide as a neighborhood.
    n_dimensions = max(int(np.count_nonzero(spacings)), 2)
    n_cells = (
        n_neighborhoods / tuning.SWEEP_CELL_NEIGHBORHOODS * ranges[strip_feature] / ranges[key]
    )
    step = max(int(len(sample) / (1 + n_cells ** (1 / n_dimensions))), 1)
    return key, strip_feature, np.unique(sample[step::step, strip_feature])


def _build_strips(samples: HostArray, key: int, strip_feature: int, edges: HostArray) -> _Strips:
    n_samples, n_strips = len(samples), len(edges) + 1
    strips = _Strips(
        values=np.empty((samples.shape[1], n_samples + LANE_COUNT)),
        indices=_argsort_keys(samples[:, key]),
        starts=np.zeros(n_strips + 1, np.int64),
        bounds=np.full((n_strips, 2), (np.inf, -np.inf)),
    )
    strips.values[:, n_samples:] = 0
    edges = np.append(edges, [np.nan] * (-len(edges) % LANE_COUNT))
    scratch = np.empty(n_samples, np.int32), np.zeros(n_strips, np.int64)
    _fill_strips(samples, strips.indices.copy(), strip_feature, edges, strips, *scratch)
    return strips


def _argsort_keys(keys: HostArray) -> HostArray:
    """Return an order of `keys`, by a sort with the indices in their last bits, which is faster."""
    mask = (1 << len(keys).bit_length()) - 1
    order = keys.view(np.int64) & ~mask
    order |= np.arange(len(keys))
    order.view(np.float64).sort()
    order &= mask
    ordered = keys[order]
    if (ordered[1:] < ordered[:-1]).any():  # some keys differ only in those bits
        return order[ordered.argsort(kind="stable")]  # fast on nearly sorted input
    return order


@jit_in_place_kernel
def _fill_strips(
    samples: HostArray,
    order: HostArray,
    strip_feature: int,
    edges: HostArray,
    strips: _Strips,
    labels: HostArray,
    cursors: HostArray,
) -> None:
    """Write the samples to their strips in `order`. `labels` and zeroed `cursors` are scratch."""
    values, indices, starts, bounds = strips
    n_samples, n_features = samples.shape
    for i in range(n_samples):
        value, strip = load_scalar(samples, i * n_features + strip_feature), 0
        for j in range(edges.size // LANE_COUNT):  # a binary search would mispredict
            strip += count_bits(
                simd.pack_mask(load_vector(edges, j * LANE_COUNT) <= broadcast(value))
            )
        store_scalar(labels, i, strip)
        store_scalar(cursors, strip, load_scalar(cursors, strip) + 1)
        if value < load_scalar(bounds, 2 * strip):
            store_scalar(bounds, 2 * strip, value)
        if value > load_scalar(bounds, 2 * strip + 1):
            store_scalar(bounds, 2 * strip + 1, value)
    for strip in range(cursors.size):
        start = load_scalar(starts, strip)
        store_scalar(starts, strip + 1, start + load_scalar(cursors, strip))
        store_scalar(cursors, strip, start)
    for i in range(n_samples):
        sample = load_scalar(order, i)
        position = load_scalar(cursors, load_scalar(labels, sample))
        store_scalar(cursors, load_scalar(labels, sample), position + 1)
        store_scalar(indices, position, sample)
        for j in range(n_features):
            value = load_scalar(samples, sample * n_features + j)
            store_scalar(values, j * values.shape[1] + position, value)


@jit_in_place_kernel
def _sweep_strips(
    train: _Strips,
    test: _Strips,
    scales: HostArray,
    manhattan: StaticFlag,
    key: int,
    strip_feature: int,
    cursors: HostArray,
    entries: HostArray,
    indices: HostArray,
    distances: HostArray,
) -> bool:
    """Fill `indices`, and `distances` unless it is empty. Return False if the budget runs out."""
    n_neighbors, n_test, width = entries.shape[1], test.indices.size, test.values.shape[1]
    allowance = tuning.SWEEP_PAIRS_PER_NEIGHBOR * (n_neighbors + LANE_COUNT)
    budget = allowance * (n_test // 64 + LANE_COUNT) + train.indices.size
    strip_scale = broadcast(load_scalar(scales, strip_feature))
    for first_strip in range(cursors.size):
        for strip in range(cursors.size):
            store_scalar(cursors, strip, load_scalar(train.starts, strip))
        row, stop = load_scalar(test.starts, first_strip), load_scalar(test.starts, first_strip + 1)
        while row < stop:
            count = LANE_COUNT if stop - row > LANE_COUNT else stop - row
            for i in range(2 * n_neighbors):
                store_vector(entries, i * LANE_COUNT, broadcast(-1.0))
                simd.store_lanes(entries, i * LANE_COUNT, broadcast(np.inf), count)
            strip_values = load_vector(test.values, strip_feature * width + row)
            # Take the strips above until one is out of reach, then those below.
            strip, step, terms = first_strip, 1, broadcast(0.0)
            while step:
                budget -= _scan_strip(
                    train,
                    strip,
                    cursors,
                    test.values,
                    row,
                    count,
                    scales,
                    manhattan,
                    key,
                    terms,
                    entries,
                )
                while step:
                    strip += step
                    if 0 <= strip < cursors.size:
                        bound = broadcast(load_scalar(train.bounds, 2 * strip + (step < 0)))
                        terms = simd.compute_term((strip_values - bound) * strip_scale, manhattan)
                        if simd.pack_mask(terms <= load_vector(entries, entries.size - ENTRY_SIZE)):
                            break
                    strip, step = first_strip, -1 if step > 0 else 0
            for i in range(n_neighbors):
                for lane in range(count):
                    source = i * ENTRY_SIZE + lane
                    target = i * n_test + load_scalar(test.indices, row + lane)
                    store_scalar(indices, target, load_scalar(entries, source + LANE_COUNT))
                    if distances.size:
                        store_scalar(distances, target, load_scalar(entries, source))
            row, budget = row + count, budget + allowance
            if budget < 0:
                return False
    return True


@jit_inline
def _scan_strip(
    train: _Strips,
    strip: int,
    cursors: HostArray,
    test: HostArray,
    row: int,
    count: int,
    scales: HostArray,
    manhattan: StaticFlag,
    key: int,
    strip_terms: Any,
    entries: HostArray,
) -> int:
    """Offer a strip's samples to the `count` test samples from `row`. Return the cost in pairs."""
    values, (n_features, width), test_width = train.values, train.values.shape, test.shape[1]
    start, stop = load_scalar(train.starts, strip), load_scalar(train.starts, strip + 1)
    cursor = load_scalar(cursors, strip)
    middle_key = load_scalar(test, key * test_width + row + count // 2)
    while cursor < stop and load_scalar(values, key * width + cursor) < middle_key:
        cursor += 1
    store_scalar(cursors, strip, cursor)
    i, step, cost, zero = cursor, 1, 0, broadcast(0.0)
    while step >= -1:  # upward, then downward
        while start <= i < stop:
            total, kth = zero, load_vector(entries, entries.size - ENTRY_SIZE)
            for j in range(n_features):
                delta = load_vector(test, j * test_width + row) - broadcast(
                    load_scalar(values, j * width + i)
                )
                total = total + simd.compute_term(
                    delta * broadcast(load_scalar(scales, j)), manhattan
                )
            if simd.pack_mask(total <= kth):
                insert_sorted(entries, 0, total, load_scalar(train.indices, i) * 1.0)
                cost += tuning.SWEEP_PAIRS_PER_INSERTION
            else:
                gaps = broadcast(load_scalar(values, key * width + i)) - load_vector(
                    test, key * test_width + row
                )
                gaps = simd.maximum(gaps * broadcast(load_scalar(scales, key) * step), zero)
                if not simd.pack_mask(strip_terms + simd.compute_term(gaps, manhattan) <= kth):
                    break
                cost += 1
            i += step
        i, step = cursor - 1, step - 2
    return cost
