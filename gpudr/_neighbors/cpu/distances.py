"""The float32 lower bounds and the exact distances of the scan kernel."""

from typing import Any

import numpy as np

from gpudr._backend.jit import jit_in_place_kernel, jit_inline
from gpudr._neighbors.cpu import simd
from gpudr._neighbors.cpu.simd import broadcast, load_scalar, load_vector, store_vector
from gpudr._neighbors.cpu.state import (
    LANE_COUNT,
    TILE_SIZE,
    ExactPlan,
    FilterPlan,
    allocate_aligned,
)
from gpudr._typing import HostArray


@jit_inline
def compute_float32_mask(
    plan: FilterPlan,
    test: HostArray,
    sample: int,
    thresholds: HostArray,
    row: int,
    corners: HostArray,
    index: int,
    maxima_offset: int | None,
) -> int:
    """Return a bit for each of the 32 boxes at `index` that may hold a neighbor of `sample`.

    If `maxima_offset` is None, `corners` holds samples.
    """
    features, starts, n_candidates = plan.features, plan.group_offsets, thresholds.shape[1] - 1
    width, manhattan, adding = test.shape[1], plan.manhattan, plan.adding
    test_start, start, row_start = sample * width, index * width, row * (n_candidates + 1)
    total = zero = broadcast(np.float32(0))
    sum_factor, n_shared = broadcast(np.float32(plan.sum_factor)), load_scalar(starts, 0)
    for j in range(n_shared):
        feature = load_scalar(features, j)
        delta = _subtract_box(test, test_start + feature, corners, start + feature, maxima_offset)
        total = total + simd.compute_term(delta, manhattan)
    largest = broadcast(load_scalar(thresholds, row_start + n_candidates))
    if not simd.pack_mask(total * sum_factor <= largest):
        return 0

    # A candidate's budget for `total` is its threshold plus a removed group, or less an added one.
    max_budget = broadcast(np.float32(-np.inf))
    for candidate in range(n_candidates):
        if plan.has_narrow_groups:  # the nested loop is slower
            feature = load_scalar(features, n_shared + candidate)
            delta = _subtract_box(
                test, test_start + feature, corners, start + feature, maxima_offset
            )
            term = simd.compute_term(delta, manhattan)
        else:
            term = zero
            for j in range(load_scalar(starts, candidate), load_scalar(starts, candidate + 1)):
                feature = load_scalar(features, j)
                delta = _subtract_box(
                    test, test_start + feature, corners, start + feature, maxima_offset
                )
                term = term + simd.compute_term(delta, manhattan)
        threshold = broadcast(load_scalar(thresholds, row_start + candidate))
        if adding:
            max_budget = simd.maximum(max_budget, threshold - term * sum_factor)
        else:
            max_budget, total = simd.maximum(max_budget, threshold + term), total + term
    return simd.pack_mask(total * sum_factor <= max_budget)


@jit_inline
def _subtract_box(
    test: HostArray, test_offset: int, corners: HostArray, index: int, maxima_offset: int | None
) -> Any:
    value = broadcast(load_scalar(test, test_offset))
    nearest = load_vector(corners, index * TILE_SIZE)
    if maxima_offset is not None:
        maxima = load_vector(corners, index * TILE_SIZE + maxima_offset)
        nearest = simd.minimum(maxima, simd.maximum(value, nearest))
    return value - nearest


def gather_samples(X: HostArray, rows: HostArray, columns: HostArray) -> HostArray:
    """Return an aligned `X[rows][:, columns]`, several times as fast as NumPy's indexing."""
    # numba compiles again for each dtype and layout, and for read-only arrays.
    X, samples = (
        np.ascontiguousarray(X).view(),
        allocate_aligned(np.float64, len(rows), len(columns)),
    )
    X.flags.writeable = False
    _copy_elements(X, np.require(rows, np.int64, ["C", "W"]), columns, samples)
    return samples


@jit_in_place_kernel
def _copy_elements(X: HostArray, rows: HostArray, columns: HostArray, samples: HostArray) -> None:
    for i in range(rows.size):
        start = load_scalar(rows, i) * X.shape[1]
        for j in range(columns.size):
            value = load_scalar(X, start + load_scalar(columns, j))
            simd.store_scalar(samples, i * columns.size + j, value)


@jit_inline
def compute_exact_sums(plan: ExactPlan, first: int, second: int, terms: HostArray) -> Any:
    """Compute the sums of two of `plan.samples` that make up each candidate's distance.

    Set `terms[0]` to the slots' terms. If candidates remove a group, set `terms[1]` to each
    accumulator's prefix sums. Return the sum of the other accumulators, or of the base's groups.
    """
    samples, scales, offsets, stride = plan.samples, plan.scales, plan.group_offsets, plan.stride
    width, n_lanes, slot = samples.shape[1], plan.n_lanes, 0
    while slot < stride:
        j, term = slot, broadcast(0.0)
        while True:
            delta = load_vector(samples, first * width + j) - load_vector(
                samples, second * width + j
            )
            term = term + simd.compute_term(delta * load_vector(scales, j), plan.manhattan)
            j += stride
            if j >= width:
                break
        store_vector(terms, slot, term)
        slot += LANE_COUNT
    if offsets.size:
        for group in range(offsets.size - 1):
            total = 0.0
            for j in range(load_scalar(offsets, group), load_scalar(offsets, group + 1)):
                total += load_scalar(terms, j)
            simd.store_scalar(terms, group, total)
        store_vector(terms, offsets.size - 1, broadcast(0.0))
    if plan.n_added_to >= 0:
        total = 0.0
        for group in range(plan.n_added_to):
            total += load_scalar(terms, n_lanes + group)
        return broadcast(total)
    prefixes, slot = broadcast(0.0), 0
    while slot < n_lanes:
        store_vector(terms, terms.shape[1] + slot, prefixes)
        prefixes = prefixes + load_vector(terms, slot)
        slot += LANE_COUNT
    return simd.sum_other_lanes(prefixes)
