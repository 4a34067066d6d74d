"""The search in array operations: for any backend, and the reference for the kernels."""

import math

import numpy as np

from gpudr._backend.device import Device
from gpudr._neighbors.query import ACCUMULATOR_COUNT, NeighborIndex, NeighborQuery, NeighborResult
from gpudr._neighbors.tuning import MAX_ARGMIN_PASSES
from gpudr._typing import Array


def find_neighbors(index: NeighborIndex, query: NeighborQuery) -> NeighborResult:
    device = Device.of(index.X)
    xp, features = device.xp, query.features
    (n_folds, n_test), n_train = index.test.shape, index.train.shape[1]
    X = device.take(index.X.T, features)
    train, test = (
        xp.reshape(xp.take(X, xp.reshape(rows, (-1,)), axis=1), (len(features), *rows.shape))
        for rows in (index.train, index.test)
    )
    scales = padding = None
    if (index.scales != 1).any():
        scales = device.to_device(index.scales.T[features, :, None, None])
    if (is_padding := np.arange(n_train) >= index.train_counts[:, None, None]).any():
        padding = device.to_device(np.where(is_padding, math.inf, 0.0))
    block_size = max(device.get_block_bytes() // (16 * len(features) * n_folds * n_train), 1)
    blocks = []
    for start in range(0, n_test, block_size):
        terms = test[:, :, start : min(start + block_size, n_test), None] - train[:, :, None, :]
        if scales is not None:
            terms *= scales
        if index.manhattan:
            terms = xp.abs(terms)
        else:
            terms *= terms
        distances = _sum_terms(_sum_groups(terms, query), query)
        if padding is not None:
            distances += padding
        blocks.append(_select_smallest(distances, index.n_neighbors))

    def merge_blocks(arrays: list[Array]) -> Array:
        return xp.permute_dims(xp.concat(arrays, axis=3), (0, 2, 1, 3))

    indices = merge_blocks([block[0] for block in blocks])
    if not index.return_distance:
        return NeighborResult(indices, None)
    distances = merge_blocks([block[1] for block in blocks])
    return NeighborResult(indices, distances if index.manhattan else xp.sqrt(distances))


def _sum_groups(terms: Array, query: NeighborQuery) -> Array:
    """Reduce the first axis from features to feature groups."""
    sizes = np.diff(offsets := query.group_offsets)
    if (sizes == 1).all():
        return terms
    device = Device.of(terms)
    padded = device.xp.concat([terms, device.xp.zeros_like(terms[:1, ...])])
    totals = device.take(padded, np.where(sizes > 0, offsets[:-1], terms.shape[0]))
    for i in range(1, sizes.max()):
        totals += device.take(padded, np.where(sizes > i, offsets[:-1] + i, terms.shape[0]))
    return totals


def _sum_terms(terms: Array, query: NeighborQuery) -> Array:
    """Reduce the first axis from feature groups to candidates, in the order of `query`."""
    device = Device.of(terms)
    xp, n_groups, n_base = device.xp, terms.shape[0], len(query.base)
    if query.adding:
        base_total = _sum_prefixes(terms[: n_base + 1, ...])[-1:, ...]
        return terms[n_base:, ...] + base_total
    width = min(ACCUMULATOR_COUNT, n_groups)
    terms = xp.concat([terms, device.zeros(-n_groups % width, *terms.shape[1:])])
    terms = xp.reshape(terms, (-1, width, *terms.shape[1:]))
    prefixes = _sum_prefixes(terms)
    totals = prefixes[-1, ...] + terms[-1, ...]
    prefixes += _sum_suffixes(terms)
    prefixes += _sum_prefixes(totals) + _sum_suffixes(totals)
    return device.take(xp.reshape(prefixes, (-1, *terms.shape[2:])), query.candidate_groups)


def _sum_prefixes(terms: Array) -> Array:
    """Return the exclusive prefix sums along the first axis."""
    device = Device.of(terms)
    xp = device.xp
    if not device.is_host:
        return xp.cumulative_sum(terms[:-1, ...], axis=0, include_initial=True)
    # NumPy's cumulative sum is several times slower along the first axis.
    prefixes = np.empty(terms.shape)
    prefixes[0] = 0
    for i in range(1, len(terms)):
        np.add(prefixes[i - 1], terms[i - 1], out=prefixes[i])
    return prefixes


def _sum_suffixes(terms: Array) -> Array:
    xp = Device.of(terms).xp
    return xp.flip(_sum_prefixes(xp.flip(terms, axis=0)), axis=0)


def _select_smallest(distances: Array, count: int) -> tuple[Array, Array]:
    """Return the indices and values of the `count` least along the last axis, on a new first axis.

    Ties go to the lower index. `distances` may be overwritten.
    """
    device = Device.of(distances)
    xp = device.xp
    if count > MAX_ARGMIN_PASSES or not device.is_host:
        order = xp.argsort(distances, axis=3, stable=True)[..., :count]
        values = xp.take_along_axis(distances, order, axis=3)
        return xp.moveaxis(xp.astype(order, xp.int32), 3, 0), xp.moveaxis(values, 3, 0)
    shape, rows = (count, *distances.shape[:3]), distances.reshape(-1, distances.shape[3])
    indices, minima = np.empty((count, len(rows)), np.int32), np.empty((count, len(rows)))
    row_indices = np.arange(len(rows))
    for i in range(count):
        indices[i] = nearest = rows.argmin(axis=1)
        minima[i] = rows[row_indices, nearest]
        rows[row_indices, nearest] = math.inf
    return indices.reshape(shape), minima.reshape(shape)
