"""Map and reduce over a `Dataset`, on threads or on Dask."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gpudr._backend import tuning as backend_tuning
from gpudr._backend.device import is_sparse
from gpudr._backend.threads import get_thread_count, map_threads
from gpudr._data import tuning
from gpudr._data.chunks import is_dask_array, map_chunks, reduce_chunks
from gpudr._data.dataset import Dataset, check_chunk
from gpudr._data.iteration import (
    check_finite_blocks,
    compute_block_size,
    compute_row_bytes,
    iter_slices,
)
from gpudr._typing import Array

# Maps a block to its output and a checksum: a scalar that is finite only if the block is.
type BlockFunction = Callable[[Array], tuple[Array, Array]]


def map_reduce[T](
    dataset: Dataset,
    function: Callable[[Dataset], T],
    merge: Callable[[T, T], T],
    task_bytes: int = 0,
) -> T:
    """Apply `function` to in-memory partitions of `dataset` in parallel, and merge the results.

    `task_bytes` is the memory that one call needs in addition to a block.
    """
    if is_dask_array(dataset.X):
        task = partial(_apply_to_chunk, function, _drop_data(dataset))
        aligned = (dataset.labels, dataset.weights)
        result = reduce_chunks(task, merge, dataset.X, aligned, dataset.verbose)
        if result is None:
            raise ValueError("X has no rows: 0 sample(s) while a minimum of 1 is required.")
        return result
    if dataset.verbose:
        with tqdm(total=dataset.n_samples, unit=" rows", unit_scale=True, desc="gpudr") as bar:
            monitored = replace(dataset, verbose=False, on_block=bar.update)
            return map_reduce(monitored, function, merge, task_bytes)
    n_threads, partitions = _plan_partitions(dataset, task_bytes)
    if len(partitions) == 1:
        return _apply_to_partition(function, dataset, partitions[0])
    task = partial(_apply_to_partition, function, dataset)
    return reduce(merge, map_threads(task, partitions, n_threads))


def map_blocks(dataset: Dataset, function: BlockFunction, width: int) -> Array:
    """Stack the outputs of `function` on the input's device; lazily for a Dask array.

    `width` is the number of values that `function` holds for each row, temporaries included.
    """
    if is_dask_array(dataset.X):
        task = partial(_map_chunk, function, width, _drop_data(dataset))
        return map_chunks(task, dataset.X, task(dataset.input_device.zeros(0, dataset.n_features)))
    size = _compute_map_block_size(dataset, width)
    with dataset.activate(), np.errstate(all="ignore"):
        if dataset.n_samples <= size:
            output, checksum = function(dataset.read_rows(slice(0, dataset.n_samples)))
            output = dataset.input_device.to_device(output)
        else:
            output, checksum = _fill_output(dataset, function, size, width)
        if not math.isfinite(checksum):
            check_finite_blocks(dataset)
            raise ValueError(f"The result is beyond the range of {dataset.precision}. Rescale X.")
    return output


def _compute_map_block_size(dataset: Dataset, width: int) -> int:
    device, n_samples = dataset.compute_device, dataset.n_samples
    # A sparse X is always read in blocks, which keeps cuSPARSE's operands within 32-bit sizes.
    is_dense_on_gpu = device.is_gpu and device == dataset.input_device and not is_sparse(dataset.X)
    if is_dense_on_gpu and n_samples <= tuning.MAX_GPU_BLOCK_ROWS:
        n_bytes = compute_row_bytes(dataset, width) * n_samples
        if (
            n_bytes <= backend_tuning.UNCHECKED_BYTES
            or n_bytes <= tuning.MAP_FREE_MEMORY_FRACTION * device.get_free_bytes()
        ):
            return n_samples
    if device.is_host and dataset.input_device.is_host and dataset.X.dtype != dataset.dtype:
        return compute_block_size(dataset, width)  # the converted block must stay in the cache
    if device.is_host and compute_row_bytes(dataset, width) * n_samples <= tuning.SINGLE_MAP_BYTES:
        return n_samples
    return compute_block_size(dataset, width, tuning.MAP_INPUT_FRACTION)


def _fill_output(
    dataset: Dataset, function: BlockFunction, size: int, width: int
) -> tuple[Array, Array]:
    device = dataset.input_device
    first_row = device.to_device(function(dataset.read_rows(slice(0, 1)))[0])
    shape = (dataset.n_samples, *first_row.shape[1:])
    output = device.xp.empty(shape, dtype=first_row.dtype, device=device.native)

    def fill_partition(partition: slice) -> Array:
        total = 0.0
        with dataset.activate(), np.errstate(all="ignore"):
            for rows in iter_slices(partition.stop, size, partition.start):
                result, checksum = function(dataset.read_rows(rows))
                output[rows, ...] = device.to_device(result)
                total = total + checksum
        return total

    n_threads, partitions = _plan_partitions(dataset, 0)
    if (
        not dataset.is_sparse
        and dataset.n_features * width >= tuning.MIN_BLAS_MAP_MATRIX_ELEMENTS
        and dataset.n_samples * dataset.n_features < tuning.MAX_BLAS_MAP_ELEMENTS
    ):
        n_threads = 1
    return output, sum(map_threads(fill_partition, partitions, n_threads))


def _drop_data(dataset: Dataset) -> Dataset:
    """Return a template for the chunks' datasets that is cheap to send to a worker."""
    return Dataset(None, dataset.precision, dataset.backend, dataset.names)


def _plan_partitions(dataset: Dataset, task_bytes: int) -> tuple[int, list[slice]]:
    """Return the number of threads, and the row slices that they process."""
    device, n_samples = dataset.compute_device, dataset.n_samples
    if not device.is_host:
        return 1, [slice(0, n_samples)]
    is_narrow = dataset.n_features <= tuning.MAX_NARROW_FEATURES and not dataset.is_sparse
    min_blocks = tuning.MIN_NARROW_THREAD_BLOCKS if is_narrow else 1
    n_shares = n_samples // (min_blocks * compute_block_size(dataset))
    if n_shares < 2:
        return 1, [slice(0, n_samples)]
    n_stored = dataset.X.nnz if is_sparse(dataset.X) else n_samples * dataset.n_features
    memory_budget = tuning.THREAD_BUDGET_BYTES + n_stored // 10 + 2 * task_bytes
    max_threads = memory_budget // (task_bytes + 3 * device.get_block_bytes())
    n_threads = min(get_thread_count(), n_shares, max_threads)
    is_large_product = task_bytes > tuning.THREAD_BUDGET_BYTES and not dataset.is_sparse
    if is_large_product and n_threads < get_thread_count():
        n_threads = 1  # BLAS's own threads then use every core
    n_partitions = n_threads * math.ceil(n_samples / (n_threads * tuning.MAX_PARTITION_ROWS))
    boundaries = [n_samples * index // n_partitions for index in range(n_partitions + 1)]
    return n_threads, [slice(start, stop) for start, stop in pairwise(boundaries)]


def _apply_to_partition[T](function: Callable[[Dataset], T], dataset: Dataset, rows: slice) -> T:
    with dataset.activate(), np.errstate(all="ignore"):  # the caller checks the results instead
        is_whole = rows.stop - rows.start == dataset.n_samples
        return function(dataset if is_whole else dataset.select_rows(rows))


def _apply_to_chunk[T](
    function: Callable[[Dataset], T], template: Dataset, X: Array, y: Any, sample_weight: Any
) -> T:
    dataset = replace(template, X=check_chunk(X)).with_labels_and_weights(y, sample_weight)
    return _apply_to_partition(function, dataset, slice(0, dataset.n_samples))


def _map_chunk(function: BlockFunction, width: int, template: Dataset, X: Array) -> Array:
    return map_blocks(replace(template, X=check_chunk(X)), function, width)
