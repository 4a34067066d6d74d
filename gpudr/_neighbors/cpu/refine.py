"""The scan kernel's second stage: the float32 filter, exact distances and new thresholds."""

import numpy as np

from gpudr._backend.jit import count_bits, jit_inline
from gpudr._neighbors.cpu import simd
from gpudr._neighbors.cpu.distances import compute_exact_sums, compute_float32_mask
from gpudr._neighbors.cpu.int16_filter import quantize_threshold
from gpudr._neighbors.cpu.simd import (
    broadcast,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from gpudr._neighbors.cpu.state import (
    ENTRY_SIZE,
    LANE_COUNT,
    TILE_SIZE,
    ExactPlan,
    FilterPlan,
    FilterValues,
    NeighborLists,
    Workspace,
)
from gpudr._neighbors.cpu.top_k import insert_neighbor
from gpudr._neighbors.query import TIE_RADIUS
from gpudr._neighbors.tuning import (
    MAX_UNFILTERED_SAMPLES,
    PAIR_BATCH_SIZE,
    TEST_BLOCK_SIZE,
)

_TINY = float(np.finfo(np.float64).tiny)


@jit_inline
def refine_visits(
    values: FilterValues,
    plan: FilterPlan,
    exact_plan: ExactPlan,
    lists: NeighborLists,
    work: Workspace,
    start: int,
    n_visits: int,
) -> None:
    """Refine the samples of the queued visits, and tighten their test samples' thresholds."""
    visits, pairs, thresholds = work.visits, work.pairs, work.thresholds
    n_candidates, row_size = thresholds.shape[1] - 1, lists.entries.size // TEST_BLOCK_SIZE
    first_test = values.train_int16.shape[0] * TILE_SIZE + start
    n_pairs = changed_rows = dense_rows = 0
    for i in range(n_visits):
        row, tile = load_scalar(visits, 3 * i), load_scalar(visits, 3 * i + 1)
        mask = load_scalar(visits, 3 * i + 2)
        if count_bits(mask) > MAX_UNFILTERED_SAMPLES:
            mask &= compute_float32_mask(
                plan,
                values.test_float32,
                start + row,
                thresholds,
                row,
                values.train_float32,
                tile,
                None,
            )
            dense_rows |= 1 << row
        while True:
            for _ in range(2):  # a fixed count, which the CPU predicts
                store_scalar(pairs, 2 * n_pairs, row)
                store_scalar(
                    pairs, 2 * n_pairs + 1, tile * TILE_SIZE + simd.find_lowest_bit(mask | 1 << 62)
                )
                n_pairs += mask != 0
                mask &= mask - 1
            if not mask:
                break
        is_last = i == n_visits - 1
        if n_pairs < PAIR_BATCH_SIZE and not is_last:
            continue
        changed_rows |= _refine_pairs(exact_plan, lists, work, first_test, n_pairs)
        # Until the end, only the rows that use the float32 filter need their thresholds.
        rows = changed_rows if is_last else changed_rows & dense_rows
        changed_rows, n_pairs, dense_rows = changed_rows ^ rows, 0, 0
        while rows:
            row = simd.find_lowest_bit(rows)
            rows &= rows - 1
            largest, margin = 0.0, load_scalar(values.margins, start + row)
            for candidate in range(n_candidates):
                offset = row * row_size + load_scalar(lists.kth_offsets, candidate)
                threshold = load_scalar(lists.entries, offset) * values.threshold_factor + margin
                store_scalar(thresholds, row * (n_candidates + 1) + candidate, threshold)
                largest = threshold if threshold > largest else largest
            store_scalar(thresholds, row * (n_candidates + 1) + n_candidates, largest)
            largest = quantize_threshold(
                largest, values.int16_scale, plan.n_int16_features, plan.manhattan
            )
            store_scalar(work.int16_thresholds, row, largest)


@jit_inline
def _refine_pairs(
    plan: ExactPlan, lists: NeighborLists, work: Workspace, first_test: int, n_pairs: int
) -> int:
    """Insert the queued pairs by their exact distances. Return the mask of the changed rows.

    No pass has a branch that depends on a distance, so the CPU overlaps their latencies.
    """
    pairs, insertions, terms, entries = work.pairs, work.insertions, work.terms, lists.entries
    width, n_vectors = plan.samples.shape[1], entries.shape[0] // TEST_BLOCK_SIZE
    for pair in range(n_pairs):
        offset = load_scalar(pairs, 2 * pair + 1) * width
        for j in range(width // LANE_COUNT):
            simd.prefetch(plan.samples, offset + j * LANE_COUNT)
    n_insertions = changed_rows = 0
    for pair in range(n_pairs):
        row, rank = load_scalar(pairs, 2 * pair), load_scalar(pairs, 2 * pair + 1)
        index, n_before = load_scalar(plan.order, rank), n_insertions
        others, suffixes = compute_exact_sums(plan, first_test + row, rank, terms), broadcast(0.0)
        vector, slot = (row + 1) * n_vectors, n_vectors * LANE_COUNT
        while slot:
            vector, slot = vector - 1, slot - LANE_COUNT
            partial_sums = term = load_vector(terms, slot)
            if plan.n_added_to < 0:
                partial_sums = load_vector(terms, terms.shape[1] + slot) + suffixes
                suffixes = suffixes + term
            distances = partial_sums + others
            last = ((vector + 1) * entries.shape[1] - 1) * ENTRY_SIZE
            bounds = load_vector(entries, last)
            if lists.n_tie_entries:
                kth = load_vector(entries, last - lists.n_tie_entries * ENTRY_SIZE)
                bounds = simd.minimum(bounds, kth * broadcast(TIE_RADIUS) + broadcast(_TINY))
            last_indices = load_vector(entries, last + LANE_COUNT)
            is_nearer = simd.compare_pairs(distances, broadcast(index * 1.0), bounds, last_indices)
            store_vector(work.insertion_distances, n_insertions * LANE_COUNT, distances)
            store_scalar(insertions, 2 * n_insertions, vector)
            store_scalar(insertions, 2 * n_insertions + 1, index)
            n_insertions += simd.pack_mask(is_nearer) != 0
        changed_rows |= (n_insertions > n_before) << row
    for i in range(n_insertions):
        distances = load_vector(work.insertion_distances, i * LANE_COUNT)
        vector, index = load_scalar(insertions, 2 * i), load_scalar(insertions, 2 * i + 1)
        insert_neighbor(lists, lists.buffers, vector, distances, index * 1.0)
    return changed_rows
