"""The sums within each class from which its Ledoit-Wolf coefficient follows.

Classes that fit in a block are padded to one size and read once. Larger ones, and those of sparse
matrices and Dask arrays, are streamed twice.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import Device, to_host
from gpudr._backend.gram import compute_gram
from gpudr._backend.linalg import EPS
from gpudr._data.chunks import is_dask_array
from gpudr._data.dataset import Dataset
from gpudr._data.execution import map_reduce
from gpudr._data.iteration import compute_block_size, iter_blocks, iter_slices
from gpudr._lda import tuning
from gpudr._lda.classes import iter_class_subsets, select_classes, sort_by_class
from gpudr._lda.whitening import compute_scaled_covariance, invert_scale
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._moments.residuals import build_residuals
from gpudr._typing import Array, HostArray


class ClassStatistics(NamedTuple):
    """Arrays with a row for each class of a group."""

    indices: HostArray  # in all classes
    shifts: Array
    offsets: Array
    deviations: Array  # of each feature: zero if it is constant in the class
    squared_norms: Array  # of the correlation matrix
    fourth_powers: Array  # the mean fourth power of the standardized samples' norms
    sum_scatters: Callable[[HostArray], Array]  # weights the scatters by a factor for each class


type ClassTask = Callable[[], ClassStatistics]


def plan_class_tasks(
    dataset: Dataset, classes: HostArray, indices: HostArray, is_diagonal: bool
) -> tuple[list[ClassTask], list[ClassTask]]:
    """Cover `classes[indices]` by padded tasks, and by streamed ones that start their own threads.

    `is_diagonal` keeps only the diagonals of the scatters.
    """
    padded: list[ClassTask] = []
    row_bytes = 8 * dataset.n_features
    if not (dataset.is_sparse or is_dask_array(dataset.X)):
        order, boundaries = sort_by_class(dataset.labels)
        counts = boundaries[1:] - boundaries[:-1]
        indices = indices[(-counts[indices]).argsort(kind="stable")]
        max_rows = dataset.compute_device.get_block_bytes() // row_bytes
        start = n_streamed = int(np.count_nonzero(counts[indices] > max_rows))
        while start < len(indices):
            group = indices[start : start + max_rows // int(counts[indices[start]])]
            read = partial(_read_padded, dataset, order, boundaries[group], counts[group])
            padded.append(partial(_compute_padded_statistics, group, read, is_diagonal))
            start += len(group)
        indices = indices[:n_streamed]
    class_bytes = row_bytes * (1 if is_diagonal else dataset.n_features)
    parts = iter_slices(len(indices), max(tuning.CLASS_SCATTER_BYTES // class_bytes, 1))
    stream = partial(_compute_streamed_statistics, dataset, is_diagonal, class_bytes)
    return padded, [partial(stream, indices[part], classes[indices[part]]) for part in parts]


def _read_padded(
    dataset: Dataset, order: Array, starts: HostArray, counts: HostArray
) -> tuple[Array, Array]:
    """Copy samples (n_classes, max_count, n_features) and weights, which are zero in padding."""
    device, index_device = dataset.compute_device, Device.of(order)
    xp, shape = index_device.xp, (len(counts), int(counts[0]))
    starts, counts = (index_device.to_device(a.astype(np.int64))[:, None] for a in (starts, counts))
    positions = xp.arange(shape[1], dtype=xp.int64, device=index_device.native)
    is_sample = positions < counts
    rows = xp.take(order, xp.reshape(starts + xp.where(is_sample, positions, 0), (-1,)))
    samples = device.xp.reshape(dataset.read_rows(rows), (*shape, -1))
    weights = device.to_float64(is_sample)
    if dataset.weights is not None:
        selected = Device.of(dataset.weights).take(dataset.weights, rows)
        weights *= device.xp.reshape(device.to_device(selected), shape)
    return samples, weights


def _compute_padded_statistics(
    indices: HostArray, read_samples: Callable[[], tuple[Array, Array]], is_diagonal: bool
) -> ClassStatistics:
    residuals, weights = read_samples()
    device, (n_classes, n_samples, n_features) = Device.of(residuals), residuals.shape
    xp = device.xp
    class_weights = xp.sum(weights, axis=1)
    proportions = weights / class_weights[:, None]
    average = partial(operator.matmul, proportions[:, None, :])
    residuals -= (shifts := average(residuals))
    residuals -= (offsets := average(residuals))  # the rounding error of `shifts`
    squares = residuals * residuals
    variances = average(squares)
    deviations = xp.sqrt(variances)
    deviations = xp.where(deviations > EPS * xp.abs(shifts), deviations, 0.0)
    inverse_variances = invert_scale(deviations) ** 2
    fourth_powers = average((squares @ inverse_variances.mT) ** 2)[:, 0, 0]
    residuals *= xp.sqrt(proportions)[:, :, None]
    if n_samples < n_features:
        standardized = residuals * xp.sqrt(inverse_variances)
        covariances, correlations = None, standardized @ standardized.mT
    else:
        covariances = residuals.mT @ residuals
        correlations = covariances * inverse_variances

    def sum_scatters(class_factors: HostArray) -> Array:
        scales = device.to_device(class_factors) * class_weights
        if is_diagonal:
            return scales @ variances[:, 0, :]
        if covariances is not None:
            return xp.reshape(scales @ xp.reshape(covariances, (n_classes, -1)), (n_features, -1))
        weighted = residuals * xp.sqrt(scales)[:, None, None]
        return compute_gram(xp.reshape(weighted, (-1, n_features)))

    squared_norms = xp.sum(correlations * correlations.mT, axis=(1, 2))
    shifts, offsets, deviations = (array[:, 0, :] for array in (shifts, offsets, deviations))
    return ClassStatistics(
        indices, shifts, offsets, deviations, squared_norms, fourth_powers, sum_scatters
    )


def _compute_streamed_statistics(
    dataset: Dataset, is_diagonal: bool, class_bytes: int, indices: HostArray, classes: HostArray
) -> ClassStatistics:
    device, xp = dataset.compute_device, dataset.compute_device.xp
    order = np.argsort(indices)
    indices, classes = indices[order], classes[order]
    dataset = select_classes(dataset, classes)
    compute_task = partial(_compute_class_moments, classes, is_diagonal)
    by_class = map_reduce(dataset, compute_task, _merge_by_class, len(classes) * class_bytes)
    group = [by_class[label].to_device(device) for label in classes]
    shifts, offsets = xp.concat([m.shifts for m in group]), xp.concat([m.offsets for m in group])
    deviations = xp.stack([class_moments.deviations for class_moments in group])
    squared_norms = [
        xp.sum(_compute_correlation(dataset, class_moments, label) ** 2)
        for label, class_moments in zip(classes, group, strict=True)
    ]
    sum_task = partial(_sum_fourth_powers, classes, shifts + offsets, invert_scale(deviations))
    sums = map_reduce(dataset, sum_task, operator.add)
    return ClassStatistics(
        indices,
        shifts,
        offsets,
        deviations,
        xp.stack(squared_norms),
        device.to_device(sums / [class_moments.total_weight for class_moments in group]),
        lambda scales: sum(m.scatter * s for m, s in zip(group, scales.tolist(), strict=True)),
    )


def _compute_class_moments(
    classes: HostArray, diagonal: bool, dataset: Dataset
) -> dict[Any, Moments]:
    def compute_part(part: Dataset) -> dict[Any, Moments]:
        subsets = iter_class_subsets(part, classes)
        return {label: compute_moments(subset, diagonal=diagonal) for label, subset in subsets}

    return reduce(_merge_by_class, map(compute_part, _iter_row_major_parts(dataset)))


def _iter_row_major_parts(dataset: Dataset) -> Iterator[Dataset]:
    """Transpose a column-major `X` part by part, if each part has enough rows of each class.

    Gathering its rows directly would read every cache line once for each class.
    """
    X, n_features = dataset.X, dataset.n_features
    is_column_major = isinstance(X, np.ndarray) and X.strides[0] < X.strides[1]
    size = tuning.TRANSPOSED_PART_BYTES // (8 * n_features)
    min_size = dataset.n_classes * max(tuning.MIN_TRANSPOSED_CLASS_ROWS, 2 * n_features)
    if not (is_column_major and dataset.compute_device.is_host and size >= min_size):
        yield dataset
        return
    for rows in iter_slices(dataset.n_samples, size):
        part = dataset.select_rows(rows)
        yield replace(part, X=np.ascontiguousarray(dataset.read_rows(rows)), index=None)


def _merge_by_class(first: dict[Any, Moments], second: dict[Any, Moments]) -> dict[Any, Moments]:
    merged = {label: first[label].merge(second[label]) for label in first.keys() & second.keys()}
    return first | second | merged


def _compute_correlation(dataset: Dataset, class_moments: Moments, label: Any) -> Array:
    """Return a class's correlation matrix, or the Gram matrix with the same eigenvalues."""
    factors = invert_scale(class_moments.deviations)
    if class_moments.scatter.ndim == 2:
        return compute_scaled_covariance(class_moments, factors)
    [(_, subset)] = iter_class_subsets(dataset, np.array([label]))
    subset = replace(subset, X=subset.read_rows(slice(0, subset.n_samples)), index=None)
    factors /= class_moments.total_weight**0.5
    return build_residuals(subset, class_moments, factors).compute_gram()


def _sum_fourth_powers(
    classes: HostArray, means: Array, factors: Array, dataset: Dataset
) -> HostArray:
    """Sum the fourth powers of the standardized residuals' norms, for each of `classes`."""
    device, xp = dataset.compute_device, dataset.compute_device.xp
    indices = np.searchsorted(classes[:-1], dataset.labels.classes)
    means, factors = (device.take(device.to_device(array), indices) for array in (means, factors))
    sums, scaled = device.zeros(len(indices), 1), None
    for block in iter_blocks(dataset, compute_block_size(dataset, 2 * dataset.n_features)):
        scaled = blocks.subtract_rows(blocks.to_dense(block.values), means, block.codes, scaled)
        scaled *= blocks.take_rows_like(scaled, factors, block.codes)
        scaled *= scaled
        squares = scaled @ xp.ones_like(means[0, :])
        if block.sqrt_weights is not None:
            squares *= block.sqrt_weights
        sums += blocks.sum_by_group(squares[:, None], squares, block.codes, len(indices))
    is_selected = classes[indices] == dataset.labels.classes
    return np.bincount(indices[is_selected], to_host(sums)[is_selected, 0], len(classes))
