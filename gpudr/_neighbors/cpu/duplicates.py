"""Duplicate training samples, as binary and count features give. They tie, so no filter helps."""

import numpy as np

from gpudr._neighbors.query import NeighborIndex, NeighborQuery
from gpudr._neighbors.tuning import DUPLICATE_SAMPLE_SIZE
from gpudr._typing import HostArray


def estimate_duplicate_counts(index: NeighborIndex, query: NeighborQuery) -> HostArray:
    """Return the mean number of training samples equal to one, on the base and each added group."""
    [train] = index.train
    if len(train) < 4 * DUPLICATE_SAMPLE_SIZE:
        return np.zeros(len(query.groups))
    columns, offsets = query.features, query.group_offsets[len(query.base) :]
    sample = index.X.take(train[:: len(train) // DUPLICATE_SAMPLE_SIZE], axis=0)
    weights = _get_projection(index, columns)
    keys = (sample[:, columns[: offsets[0]]] @ weights[: offsets[0]])[None, :]
    if query.adding and all(query.groups):
        keys = keys + np.add.reduceat(sample.T[columns] * weights[:, None], offsets[:-1])
    keys.sort()
    n_pairs = _rank_within_runs(keys[:, 1:] == keys[:, :-1]).sum(axis=1)
    return np.broadcast_to(2 * n_pairs * len(train) / len(sample) ** 2, len(query.groups))


def find_representatives(index: NeighborIndex, columns: HostArray) -> HostArray:
    """Map each training sample to itself, or to its first duplicate if `n_neighbors` precede it."""
    values = index.X[:, columns].T.take(index.train[0], axis=1)
    keys = (values * _get_projection(index, columns)[:, None]).sum(axis=0)
    order = np.argsort(keys, kind="stable")
    values = values.take(order, axis=1)
    [ranks] = _rank_within_runs((values[:, 1:] == values[:, :-1]).all(axis=0, keepdims=True))
    representatives = np.empty_like(order)
    representatives[order] = order[np.arange(len(order)) - ranks * (ranks >= index.n_neighbors)]
    return representatives


def _get_projection(index: NeighborIndex, columns: HostArray) -> HostArray:
    """Return weights whose sum of products serves as a hash of a sample. Collisions cost time."""
    deviations = index.deviations[columns]
    return np.sin(np.arange(1, len(columns) + 1)) / np.where(deviations > 0, deviations, np.inf)


def _rank_within_runs(equals_previous: HostArray) -> HostArray:
    """Return each element's index within its run of equal elements, for each row of flags."""
    indices = np.arange(equals_previous.shape[1] + 1)
    run_starts = np.zeros((len(equals_previous), len(indices)), np.int64)
    run_starts[:, 1:] = indices[1:] * ~equals_previous
    return indices - np.maximum.accumulate(run_starts, axis=1)
