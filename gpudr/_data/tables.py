"""Indexing of tables in the user's own container: frames, sparse matrices and arrays."""

from typing import Any

import numpy as np

from gpudr._backend.device import Device, is_sparse
from gpudr._data.frames import is_frame, is_series, take_frame_columns, take_frame_rows
from gpudr._typing import HostArray, Subset


def take_columns(table: Any, columns: Subset) -> Any:
    if is_frame(table):
        return take_frame_columns(table, list(columns))
    device = Device.of(table)
    with device.activate():
        if device.is_host or is_sparse(table):
            return table[:, list(columns)]
        return device.take(table, columns, axis=1)


def take_rows(table: Any, indices: HostArray) -> Any:
    if is_frame(table) or is_series(table):
        return take_frame_rows(table, indices)
    if isinstance(table, list):
        return [table[index] for index in indices]
    device = Device.of(table)
    if device.is_host:
        return table[indices]
    with device.activate():
        return table[device.to_device(indices)] if is_sparse(table) else device.take(table, indices)


def scatter_columns(table: Any, support: HostArray) -> Any:
    """Return the columns of `table` where `support` is true, and zeros elsewhere."""
    device = Device.of(table)
    with device.activate():
        if is_sparse(table):
            table = table.tocsr()
            columns = device.to_device(np.flatnonzero(support))[table.indices]
            return type(table)(
                (table.data.copy(), columns, table.indptr.copy()),
                shape=(table.shape[0], len(support)),
            )
        xp, shape = device.xp, (table.shape[0], len(support))
        if device.is_host:  # the array API has no assignment by column mask
            scattered = np.zeros(shape, table.dtype)
            scattered[:, support] = table
            return scattered
        padded = xp.concat([xp.zeros_like(table[:, :1]), table], axis=1)
        return device.take(padded, np.cumsum(support) * support, axis=1)
