"""Exact distances on the GPU. A thread keeps the neighbors of one test sample and candidate."""

from functools import cache
from typing import Any

import numpy as np
from cupy import absolute
from cupyx import jit

from gpudr._backend.cuda.jit import device_rawkernel, rawkernel
from gpudr._neighbors.query import ACCUMULATOR_COUNT
from gpudr._neighbors.tuning import CUDA_REFINE_THREADS
from gpudr._typing import Array


@device_rawkernel
def insert_neighbor(
    distances: Array, indices: Array, candidate: Any, distance: Any, index: Any
) -> None:
    """Insert into a column of the (n_neighbors, n_candidates) arrays, which is sorted."""
    n_neighbors = np.int32(len(distances))
    i = n_neighbors
    while i > 0:
        other, other_index = distances[i - 1, candidate], indices[i - 1, candidate]
        if other < distance or (other == distance and other_index < index):
            break
        if i < n_neighbors:
            distances[i, candidate] = other
            indices[i, candidate] = other_index
        i -= 1
    if i < n_neighbors:
        distances[i, candidate] = distance
        indices[i, candidate] = index


@cache
def build_exact_kernels(manhattan: bool, adding: bool, has_wide_groups: bool) -> tuple[Any, Any]:
    """Return `bound_distances` and `refine_exact`, with these options as compile-time constants."""

    @device_rawkernel
    def compute_term(a: Array, b: Array, scales: Array, feature: Any) -> Any:
        delta = (a[feature] - b[feature]) * scales[feature]
        if not manhattan:
            delta *= delta
        return absolute(delta)  # this also keeps the compiler from fusing the square with a sum

    @device_rawkernel
    def sum_groups(
        a: Array, b: Array, scales: Array, offsets: Array, start: Any, stop: Any, step: Any
    ) -> Any:
        total = np.float64(0)
        for group in range(start, stop, step):
            if has_wide_groups:
                group_total = np.float64(0)
                for feature in range(offsets[group], offsets[group + 1]):
                    group_total += compute_term(a, b, scales, feature)
                total += group_total
            else:
                total += compute_term(a, b, scales, group)
        return total

    @device_rawkernel
    def compute_distance(
        a: Array, b: Array, scales: Array, offsets: Array, n_base: Any, group: Any
    ) -> Any:
        """Return one candidate's reduced distance, in the order that `query` specifies."""
        if adding:
            base = sum_groups(a, b, scales, offsets, 0, n_base, 1)
            return base + sum_groups(a, b, scales, offsets, group, group + 1, 1)
        own = group % ACCUMULATOR_COUNT
        last = group + (n_base - 1 - group) // ACCUMULATOR_COUNT * ACCUMULATOR_COUNT
        total = sum_groups(a, b, scales, offsets, own, group, ACCUMULATOR_COUNT)
        total += sum_groups(a, b, scales, offsets, last, group, -ACCUMULATOR_COUNT)
        prefix, suffix = np.float64(0), np.float64(0)
        for i in range(ACCUMULATOR_COUNT - 1):  # one loop for both sums, so no thread diverges
            other = i if i < own else ACCUMULATOR_COUNT - 1 + own - i
            other_total = sum_groups(a, b, scales, offsets, other, n_base, ACCUMULATOR_COUNT)
            if i < own:
                prefix += other_total
            else:
                suffix += other_total
        return total + (prefix + suffix)

    @rawkernel
    def bound_distances(
        test: Array,  # (n_folds, n_test, n_features)
        train: Array,  # (n_folds, n_train, n_features)
        scales: Array,  # (n_folds, n_features)
        offsets: Array,
        candidate_groups: Array,
        n_base: Any,
        distances: Array,  # (n_folds, n_test, n_neighbors, n_candidates)
        initial_neighbors: Array,  # (n_neighbors, n_folds, n_test)
    ) -> None:
        """Fill each list with a distance that `n_neighbors` samples are known to be within."""
        fold, row, candidate = get_thread_indices(np.int32(len(candidate_groups)))
        if row >= np.int32(len(test[fold])):
            return
        bound, group = np.float64(0), candidate_groups[candidate]
        for i in range(np.int32(len(initial_neighbors))):
            neighbor = train[fold, initial_neighbors[i, fold, row]]
            distance = compute_distance(
                test[fold, row], neighbor, scales[fold], offsets, n_base, group
            )
            bound = max(bound, distance)
        for i in range(np.int32(len(initial_neighbors))):
            distances[fold, row, i, candidate] = bound

    @rawkernel
    def refine_exact(
        test: Array,
        train: Array,
        scales: Array,
        offsets: Array,
        candidate_groups: Array,
        n_base: Any,
        distances: Array,
        indices: Array,
        train_counts: Array,
        order: Array,  # the training index of each mask bit
        mask: Array,  # (n_folds, n_test, len(order) / 64), uint64
    ) -> None:
        """Insert the training samples whose mask bit is set."""
        fold, row, candidate = get_thread_indices(np.int32(len(candidate_groups)))
        if row >= np.int32(len(test[fold])):
            return
        words, group = mask[fold, row], candidate_groups[candidate]
        for word_index in range(np.int32(len(words))):
            word, bit = words[word_index], word_index * 64
            while word:
                if word & np.uint64(1):
                    index = order[bit]
                    if index < train_counts[fold]:
                        distance = compute_distance(
                            test[fold, row],
                            train[fold, index],
                            scales[fold],
                            offsets,
                            n_base,
                            group,
                        )
                        insert_neighbor(
                            distances[fold, row], indices[fold, row], candidate, distance, index
                        )
                word >>= np.uint64(1)
                bit += 1

    return bound_distances, refine_exact


@device_rawkernel
def get_thread_indices(n_candidates: Any) -> Any:
    """Return this thread's fold, test sample and candidate."""
    thread = np.int32(jit.blockIdx.x) * CUDA_REFINE_THREADS + np.int32(jit.threadIdx.x)
    return np.int32(jit.blockIdx.z), thread // n_candidates, thread % n_candidates
