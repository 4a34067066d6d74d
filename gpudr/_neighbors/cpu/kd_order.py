"""The k-d order of the training samples, whose leaves are the tiles."""

import numpy as np

from gpudr._neighbors.cpu.state import TILE_SIZE, round_up
from gpudr._neighbors.tuning import SPLIT_SAMPLE_SIZE
from gpudr._typing import HostArray


def compute_kd_order(train: HostArray, test: HostArray) -> tuple[HostArray, HostArray]:
    """Return the order of `train`, and the leaf of each of `test`. Both are (features, samples).

    Nodes have power-of-two sizes, so that one partition along an axis splits a whole level.
    """
    (n_features, n_train), n_test = train.shape, test.shape[1]
    order, leaves = np.arange(n_train), np.zeros(n_test, np.int64)
    if not n_features:
        return order, leaves
    padded = np.concatenate([train, np.full((n_features, 1), np.inf, train.dtype)], axis=1)
    size = 1 << (n_train - 1).bit_length()
    while size > TILE_SIZE:
        half, n_padded = size // 2, round_up(n_train, size)
        positions = np.arange(0, n_padded, size // SPLIT_SAMPLE_SIZE).reshape(-1, SPLIT_SAMPLE_SIZE)
        sample = train.take(order.take(positions.T, mode="clip"), axis=1)
        sample = sample[:, 1:] - sample[:, :1]
        features = (
            SPLIT_SAMPLE_SIZE * np.einsum("ijk,ijk->ik", sample, sample) - sample.sum(axis=1) ** 2
        ).argmax(axis=0)
        nodes = np.concatenate([order, np.full(n_padded - n_train, n_train)]).reshape(-1, size)
        keys = padded.take(nodes + features[:, None] * (n_train + 1))
        partition = keys.argpartition(half, axis=1) + np.arange(0, n_padded, size)[:, None]
        order = nodes.take(partition).ravel()
        order = order[order < n_train]
        # A test sample equal to the pivot follows most of its equals.
        pivots = keys.take(partition[:, half])
        is_left = (keys < pivots[:, None]).sum(axis=1) <= (keys > pivots[:, None]).sum(axis=1)
        pivots = np.where(is_left, np.nextafter(pivots, np.inf), pivots)
        values = test.take(features.take(leaves) * n_test + np.arange(n_test))
        leaves, size = 2 * leaves + (values >= pivots.take(leaves)), half
    return order, leaves
