"""Access to the samples of a dataset class by class."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._data.chunks import is_dask_array
from gpudr._data.dataset import Dataset
from gpudr._data.labels import Labels
from gpudr._moments.shifts import estimate_shifts
from gpudr._typing import Array, HostArray


def sort_by_class(labels: Labels) -> tuple[Array, HostArray]:
    """Return the sample indices in class order, and the n_classes + 1 boundaries in them."""
    device, n_classes = Device.of(labels.codes), len(labels.classes)
    xp = device.xp
    # NumPy sorts short integers by radix, which is several times faster.
    dtype = xp.int8 if n_classes < 2**7 else xp.int16 if n_classes < 2**15 else xp.int32
    codes = xp.astype(labels.codes, dtype)
    order = xp.argsort(codes, stable=True)
    all_codes = xp.arange(n_classes + 1, dtype=codes.dtype, device=device.native)
    return order, to_host(xp.searchsorted(xp.take(codes, order), all_codes))


def iter_class_subsets(dataset: Dataset, classes: HostArray) -> Iterator[tuple[Any, Dataset]]:
    """Yield the label and the unlabeled samples of each of `classes` that `dataset` holds."""
    labels = dataset.labels
    order, boundaries = sort_by_class(labels)
    unlabeled = replace(dataset, labels=None, verbose=False, on_block=None)
    for code in np.flatnonzero(np.isin(labels.classes, classes) & (np.diff(boundaries) > 0)):
        start, stop = boundaries[code : code + 2].tolist()
        yield labels.classes[code], unlabeled.select_rows(order[start:stop])


def select_classes(dataset: Dataset, classes: HostArray) -> Dataset:
    """Return the samples of `classes`, or all samples of a Dask array."""
    if is_dask_array(dataset.X) or len(classes) == dataset.n_classes:
        return dataset
    device, labels = Device.of(dataset.labels.codes), dataset.labels
    is_selected = device.to_device(np.isin(labels.classes, classes))
    return dataset.select_rows(device.xp.nonzero(device.xp.take(is_selected, labels.codes))[0])


def count_class_weights(dataset: Dataset) -> HostArray:
    """Return the total weight of each class of an in-memory `dataset`."""
    codes, weights = dataset.labels.codes, dataset.weights
    if Device.of(codes).is_host and Device.of(weights).is_host:
        return np.bincount(codes, weights, dataset.n_classes).astype(np.float64)
    return estimate_shifts(dataset).class_weights


def scale_class_weights(dataset: Dataset, factors: HostArray) -> Dataset:
    """Multiply the sample weights of an in-memory `dataset` by a factor for each class."""
    device = dataset.compute_device
    weights = device.xp.take(device.to_device(factors), device.to_device(dataset.labels.codes))
    if dataset.weights is not None:
        weights *= device.to_device(dataset.weights)
    return replace(dataset, weights=weights)
