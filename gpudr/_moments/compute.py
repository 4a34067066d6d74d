"""The blocked pass that computes the `Moments` of a dataset."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import Device, is_sparse, to_host
from gpudr._backend.gram import compute_gram
from gpudr._backend.placement import Workload
from gpudr._data.dataset import Dataset
from gpudr._data.execution import map_reduce
from gpudr._data.finite import describe_column
from gpudr._data.iteration import Block, check_finite_blocks, compute_block_size, iter_blocks
from gpudr._moments import tuning
from gpudr._moments.record import Moments, compute_row_scatter
from gpudr._moments.shifts import estimate_shifts
from gpudr._typing import Array, HostArray


def estimate_moments_workload(dataset: Dataset) -> Workload:
    """Estimate the work of the smaller Gram matrix of `dataset`, and of its eigenvalues."""
    short, long = sorted((dataset.n_samples, dataset.n_features))
    n_stored = dataset.X.nnz if is_sparse(dataset.X) else short * long
    # Scattered sparse updates are about 40 times as slow as BLAS's multiply-adds.
    products = min(long * short**2 / 2 * dataset.itemsize / 8, 20 * n_stored**2 / long)
    return Workload(
        multiply_adds=products + short**3,
        element_visits=n_stored,
        gpu_operations=tuning.MOMENTS_GPU_OPERATIONS,
    )


def compute_moments(
    dataset: Dataset, *, diagonal: bool = False, rotation: Array | None = None
) -> Moments:
    """Compute the moments on the compute device.

    `diagonal` keeps only the scatter's diagonal. With `rotation`, the scatter is that of
    `X @ rotation`, in float64.
    """
    width = 1 if diagonal else dataset.n_features
    matrix_bytes = 8 * width * dataset.n_features
    dataset.compute_device.check_memory(
        6 * matrix_bytes,
        f"The {width:,} × {dataset.n_features:,} scatter matrix",
        "Use fewer features, or for PCA an integer n_components with svd_solver='auto'.",
    )
    if rotation is None:
        task = partial(_compute_partition_moments, diagonal=diagonal)
        return map_reduce(dataset, task, Moments.merge, 3 * matrix_bytes)
    # Approximate means would add more variance than the smallest directions have.
    moments = compute_moments(dataset, diagonal=True)
    rotated_task = partial(_compute_rotated_scatter, moments, rotation)
    scatter = map_reduce(dataset.as_float64(), rotated_task, operator.add, 3 * matrix_bytes)
    return replace(moments, scatter=scatter)


def _compute_partition_moments(dataset: Dataset, diagonal: bool) -> Moments:
    """Run one pass, and a second if the shifts were poor or float32's range was exceeded."""
    dataset = dataset.with_summation_precision()
    device, xp = dataset.compute_device, dataset.compute_device.xp
    shifts, differences, class_weights = estimate_shifts(dataset)
    moments = _accumulate_moments(dataset, shifts, class_weights, diagonal)
    scatter = moments.scatter_diagonal
    drift = device.to_device(class_weights) @ moments.offsets**2
    is_bounded = scatter < tuning.MAX_SCATTER
    is_centered = drift <= tuning.MAX_DRIFT_VARIANCES * scatter
    min_scatter = tuning.MIN_VARIANCE[dataset.precision] * moments.total_weight
    if xp.all(is_bounded & is_centered & (scatter >= min_scatter)):
        return moments

    is_varying = xp.any(differences != 0, axis=0) | xp.any(moments.offsets != 0, axis=0)
    is_underflow = is_varying & (scatter + drift < min_scatter)
    is_out_of_range, needs_shift = to_host(xp.stack([~is_bounded | is_underflow, ~is_centered]))
    if is_out_of_range.any():
        check_finite_blocks(dataset)
        if dataset.precision == "float32":
            return _compute_partition_moments(dataset.as_float64(), diagonal)
        column = describe_column(int(np.argmax(is_out_of_range)), dataset.names)
        raise ValueError(
            f"The values of {column} are outside the range that float64 can square: "
            "deviations must lie between 1e-146 and 1e146. Rescale X."
        )
    if needs_shift.any():
        shifts = xp.astype(xp.where(is_centered, moments.shifts, moments.means), dataset.dtype)
        return _accumulate_moments(dataset, shifts, class_weights, diagonal)
    return moments


def _accumulate_moments(
    dataset: Dataset, shifts: Array, class_weights: HostArray, diagonal: bool
) -> Moments:
    device = dataset.compute_device
    n_classes, n_features = shifts.shape
    block_shifts = None if dataset.is_sparse and not device.xp.any(shifts != 0) else shifts
    sums = device.zeros(n_classes, n_features)

    def iter_residuals(size: int) -> Iterator[Array]:
        nonlocal sums
        residuals = None
        for block in iter_blocks(dataset, size):
            residuals, block_sums = blocks.center_and_sum(
                block.values, block_shifts, block.codes, block.sqrt_weights, n_classes, residuals
            )
            sums += block_sums
            yield residuals

    size = compute_block_size(dataset)
    if diagonal:
        scatter = _sum_in_float64(map(blocks.sum_column_squares, iter_residuals(size)))
    elif dataset.is_sparse:
        size = max(size, tuning.SPARSE_GRAM_ROWS_PER_FEATURE * n_features)
        scatter = _sum_in_float64(map(compute_gram, iter_residuals(size)))
    else:
        if n_features >= tuning.MIN_LONG_BLOCK_FEATURES:
            size = max(size, tuning.LONG_BLOCK_ROWS[dataset.precision])
        scatter = _sum_in_float64(map(compute_gram, iter_residuals(size)))

    weights = device.to_device(np.where(class_weights > 0, class_weights, 1.0)[:, None])
    offsets = sums / weights
    scatter -= compute_row_scatter(offsets * device.xp.sqrt(weights), diagonal)
    classes = np.zeros(1) if dataset.labels is None else dataset.labels.classes
    shifts = device.to_float64(shifts)
    return Moments(dataset.n_samples, classes, class_weights, shifts, offsets, scatter)


def _sum_in_float64(terms: Iterator[Array]) -> Array:
    """Add the `terms`. The first may be overwritten."""
    total = next(terms)
    total = Device.of(total).to_float64(total)
    for term in terms:
        total += term
        del term  # frees a matrix before the next one is allocated
    return total


def _compute_rotated_scatter(moments: Moments, rotation: Array, dataset: Dataset) -> Array:
    rotation = dataset.compute_device.to_device(rotation)
    scatter = dataset.compute_device.zeros(rotation.shape[1], rotation.shape[1])
    for block in iter_centered_blocks(dataset, moments, dataset.n_features):
        scatter += compute_gram(compute_residuals(block, None) @ rotation)
    return scatter


def iter_centered_blocks(dataset: Dataset, moments: Moments, min_size: int = 1) -> Iterator[Block]:
    """Yield dense float64 blocks minus their class means, to full precision."""
    device, labels = dataset.compute_device, dataset.labels
    moments = moments.to_device(device)
    # The codes of a Dask chunk index only the classes that it contains.
    indices = [0] if labels is None else np.searchsorted(moments.classes[:-1], labels.classes)
    shifts, offsets = device.take(moments.shifts, indices), device.take(moments.offsets, indices)
    size = max(compute_block_size(dataset, 2 * dataset.n_features), min_size)
    for block in iter_blocks(dataset, size):
        shifted = blocks.subtract_rows(blocks.to_dense(block.values), shifts, block.codes)
        yield block._replace(values=blocks.subtract_rows(shifted, offsets, block.codes))


def compute_residuals(block: Block, shifts: Array | None, out: Array | None = None) -> Array:
    """Return each row minus its class's shift, times the square root of its weight."""
    return blocks.center_rows(block.values, shifts, block.codes, block.sqrt_weights, out)
