"""Iteration over the rows of a `Dataset` in blocks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpudr._backend import tuning as backend_tuning
from gpudr._backend.device import Device
from gpudr._data import tuning
from gpudr._data.dataset import Dataset
from gpudr._data.finite import check_finite
from gpudr._typing import Array


class Block(NamedTuple):
    values: Array  # in the dataset's dtype; sparse if `Dataset.is_sparse`
    codes: Array | None
    sqrt_weights: Array | None


def iter_slices(stop: int, size: int, start: int = 0) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def compute_row_bytes(dataset: Dataset, output_width: int = 0, input_fraction: float = 1.0) -> int:
    """Return the bytes of one row of a block, and of `output_width` more values."""
    X = dataset.X
    n_stored = X.nnz * 2 // max(X.shape[0], 1) if dataset.is_sparse else dataset.n_features
    return (int(n_stored * input_fraction) + output_width + 2) * dataset.itemsize


def compute_block_size(dataset: Dataset, output_width: int = 0, input_fraction: float = 1.0) -> int:
    """Return the number of rows in a block, if each also needs `output_width` values.

    On a GPU, float32 sums over a block's rows must use the functions of `gpudr._backend.blocks`,
    which bound their rounding.
    """
    device = dataset.compute_device
    if device.is_gpu:
        row_bytes = compute_row_bytes(dataset, output_width)
        block_bytes = device.limit_block_bytes(row_bytes * dataset.n_samples)
        if device != dataset.input_device:
            block_bytes = min(block_bytes, tuning.STREAMED_BLOCK_BYTES)
        size = min(block_bytes // row_bytes, tuning.MAX_GPU_BLOCK_ROWS)
        return max(size, tuning.MIN_BLOCK_ROWS)
    size = device.get_block_bytes() // compute_row_bytes(dataset, output_width, input_fraction)
    size = min(size, backend_tuning.MAX_SUM_LENGTH)
    return size - size % backend_tuning.TILE_ROWS or max(size, tuning.MIN_BLOCK_ROWS)


def compute_sqrt_weights(dataset: Dataset) -> Array | None:
    """Return the square roots of the sample weights on the compute device, in the blocks' dtype."""
    if dataset.weights is None:
        return None
    sqrt_weights = Device.of(dataset.weights).xp.sqrt(dataset.weights)
    return dataset.compute_device.to_device(sqrt_weights, dataset.dtype)


def iter_blocks(dataset: Dataset, size: int) -> Iterator[Block]:
    """Yield consecutive blocks of `size` rows on the compute device."""
    labels, sqrt_weights = dataset.labels, compute_sqrt_weights(dataset)
    codes = None if labels is None else dataset.compute_device.to_device(labels.codes)
    for rows in iter_slices(dataset.n_samples, size):
        yield Block(
            dataset.read_rows(rows),
            None if codes is None else codes[rows],
            None if sqrt_weights is None else sqrt_weights[rows],
        )
        if dataset.on_block:
            dataset.on_block(rows.stop - rows.start)


def check_finite_blocks(dataset: Dataset, allow_nan: bool = False) -> None:
    """Apply `check_finite` to `X`, one block at a time on the input's device."""
    dataset = replace(dataset, backend=None)
    with dataset.activate():
        for rows in iter_slices(dataset.n_samples, compute_block_size(dataset)):
            block = dataset.read_rows(rows)
            check_finite(block, "X", column_names=dataset.names, allow_nan=allow_nan)
