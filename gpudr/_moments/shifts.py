"""Approximate class means, which are subtracted from the samples before they are multiplied."""

from typing import Any, NamedTuple

import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import Device, to_host
from gpudr._data.dataset import Dataset
from gpudr._moments import tuning
from gpudr._typing import Array, HostArray


class ShiftEstimate(NamedTuple):
    shifts: Array  # (n_classes, n_features), in the dataset's dtype; exact for a constant feature
    differences: Array  # the sampled rows minus one row of their class
    class_weights: HostArray  # exact totals


class _RowSample(NamedTuple):
    """The indices of one row of each class, followed by evenly spaced rows of nonzero weight."""

    indices: Array
    codes: HostArray
    class_weights: HostArray


def estimate_shifts(dataset: Dataset) -> ShiftEstimate:
    """Average a sample of each class. Sparse data is shifted by zero, which keeps it sparse."""
    device, xp = dataset.compute_device, dataset.compute_device.xp
    n_samples, n_classes = dataset.n_samples, dataset.n_classes
    if dataset.labels is None and dataset.weights is None:
        indices: Any = slice(0, n_samples, _compute_stride(dataset, n_samples))
        codes, class_weights = None, np.array([float(n_samples)])
    else:
        vectors = (dataset.labels and dataset.labels.codes, dataset.weights)
        is_on_host = all(vector is None or Device.of(vector).is_host for vector in vectors)
        indices, codes, class_weights = (_sample_on_host if is_on_host else _sample_on_device)(
            dataset
        )
    if dataset.is_sparse:
        zeros = device.zeros(n_classes, dataset.n_features)
        return ShiftEstimate(zeros, zeros, class_weights)

    sample = device.to_float64(dataset.read_rows(indices))
    references = sample[:n_classes, :]
    if codes is None:
        differences = sample - references
        offsets = xp.sum(differences, axis=0, keepdims=True) / differences.shape[0]
    else:
        factors, codes = device.to_device(1 / np.bincount(codes)[codes]), device.to_device(codes)
        differences = blocks.subtract_rows(sample, references, codes)
        offsets = blocks.sum_by_group(differences, factors, codes, n_classes)
    shifts = device.to_device(references + offsets, dataset.dtype)
    return ShiftEstimate(shifts, differences, class_weights)


def _compute_stride(dataset: Dataset, n_candidates: int) -> int:
    size = max(tuning.SHIFT_SAMPLE_SIZE, tuning.SHIFT_SAMPLES_PER_CLASS * dataset.n_classes)
    if dataset.n_features >= tuning.WIDE_FEATURE_COUNT:
        size = tuning.WIDE_SHIFT_SAMPLE_SIZE
    return max(n_candidates // min(size, tuning.MAX_SHIFT_SAMPLE_SIZE), 1)


def _sample_on_host(dataset: Dataset) -> _RowSample:
    n_samples, weights = dataset.n_samples, dataset.weights
    if dataset.labels is None:
        codes, class_weights = np.zeros(n_samples, np.int32), np.array([weights.sum()])
    else:
        codes = dataset.labels.codes
        class_weights = np.bincount(codes, weights, dataset.n_classes).astype(float)
    candidates: Any = range(n_samples) if weights is None else np.flatnonzero(weights)
    spaced = np.asarray(candidates[:: _compute_stride(dataset, len(candidates))], dtype=np.int64)
    references = np.full(dataset.n_classes, -1)
    references[codes[spaced]] = spaced
    if references.min() < 0:
        candidates = np.arange(n_samples) if weights is None else candidates
        references[:] = candidates[0] if len(candidates) else 0  # for classes of zero weight
        references[codes[candidates]] = candidates
    indices = np.concatenate([references, spaced])
    return _RowSample(indices, codes[indices], class_weights)


def _sample_on_device(dataset: Dataset) -> _RowSample:
    """Sort the rows by class, and download only the class boundaries and weights."""
    device, xp, n_classes = dataset.compute_device, dataset.compute_device.xp, dataset.n_classes
    if dataset.labels is None:
        codes = xp.zeros(dataset.n_samples, dtype=xp.int32, device=device.native)
    else:
        codes = device.to_device(dataset.labels.codes, xp.int32)
    weights = None if dataset.weights is None else device.to_device(dataset.weights)
    keys = codes if weights is None else xp.where(weights > 0, codes, n_classes)
    order = xp.argsort(keys)
    all_keys = xp.arange(n_classes + 1, dtype=keys.dtype, device=device.native)
    boundaries = to_host(xp.searchsorted(xp.take(keys, order), all_keys))
    class_weights = np.diff(boundaries).astype(float)
    if weights is not None:
        totals = blocks.sum_by_group(xp.ones_like(weights)[:, None], weights, codes, n_classes)
        class_weights = to_host(totals)[:, 0]

    n_candidates = int(boundaries[-1])
    spaced = np.arange(0, n_candidates, _compute_stride(dataset, n_candidates))
    references = np.where(boundaries[:-1] < boundaries[1:], boundaries[:-1], 0)
    sample_codes = np.concatenate(
        [np.arange(n_classes), boundaries[1:].searchsorted(spaced, "right")]
    )
    indices = device.take(order, np.concatenate([references, spaced]))
    return _RowSample(indices, sample_codes, class_weights)
