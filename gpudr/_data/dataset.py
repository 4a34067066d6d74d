"""A validated input matrix with its labels and weights, in memory, on disk, on a GPU or in Dask."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import Device, choose_compute_device, is_mapped, is_sparse, to_host
from gpudr._backend.placement import Workload, resolve_backend
from gpudr._data import tuning
from gpudr._data.chunks import is_dask_array, to_dask_array
from gpudr._data.labels import Labels, check_not_masked, check_sample_weight, encode_labels
from gpudr._typing import Array, DType


@dataclass(frozen=True)
class Dataset:
    """A two-dimensional `X` that is read in blocks of rows.

    For a Dask array, `labels` and `weights` are the raw inputs, validated chunk by chunk.
    Otherwise `labels.codes`, `weights` and `index` are each on the host or on `compute_device`.
    """

    X: Array
    precision: str  # "float32" or "float64": the dtype of blocks
    backend: str | None = None
    names: tuple[Any, ...] | None = None  # the column labels of a data frame
    labels: Any = None
    weights: Any = None
    index: Array | None = None  # the selected rows of X, in order; None for all
    verbose: bool = False
    on_block: Callable[[int], object] | None = None  # receives each finished block's row count

    @cached_property
    def input_device(self) -> Device:
        """The device of `X`. Outputs are returned on it."""
        return Device.of(self.X)

    @cached_property
    def compute_device(self) -> Device:
        """The device of the blocks."""
        return choose_compute_device(self.backend, self.input_device)

    @property
    def dtype(self) -> DType:
        return getattr(self.compute_device.xp, self.precision)

    @property
    def itemsize(self) -> int:
        return 4 if self.precision == "float32" else 8

    @property
    def n_samples(self) -> int:
        """NaN for a Dask array with unknown chunk sizes."""
        return self.X.shape[0] if self.index is None else self.index.shape[0]

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def n_classes(self) -> int:
        """1 without labels."""
        return 1 if self.labels is None else len(self.labels.classes)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether blocks are sparse. A sparse `X` with many entries is read as dense blocks."""
        X, device = self.X, self.compute_device
        if not is_sparse(X) or not (device.is_host or device.is_cupy):
            return False
        limit = tuning.MAX_GPU_SPARSE_DENSITY if device.is_gpu else tuning.MAX_HOST_SPARSE_DENSITY
        return X.nnz <= limit * math.prod(X.shape)

    @property
    def has_device_choice(self) -> bool:
        """Whether `compute_device` depends on the workload."""
        return self.backend == "auto" or (self.backend is None and self.input_device.is_gpu)

    def with_workload(self, workload: Workload) -> "Dataset":
        """Return the dataset with its `compute_device` chosen for `workload`.

        `workload.transfer_bytes` counts only the output: the size of `X` is added here.
        """
        if not self.has_device_choice:
            return self
        if math.isnan(self.n_samples):
            return replace(self, backend=None)
        n_stored = 2 * self.X.nnz if is_sparse(self.X) else self.n_samples * self.n_features
        workload = workload._replace(
            transfer_bytes=workload.transfer_bytes + n_stored * self.itemsize
        )
        return replace(self, backend=resolve_backend(self.backend, self.input_device, workload))

    def as_float64(self) -> "Dataset":
        return replace(self, precision="float64")

    def with_summation_precision(self) -> "Dataset":
        """Return the dataset in float64 if it is sparse or a Dask array.

        Sparse products add their terms one by one, and a second pass over chunks is expensive.
        """
        needs_float64 = self.precision == "float32" and (self.is_sparse or is_dask_array(self.X))
        return self.as_float64() if needs_float64 else self

    def activate(self) -> AbstractContextManager[Any]:
        """Make the input's or the compute GPU the current one."""
        return (self.input_device if self.input_device.is_cupy else self.compute_device).activate()

    def is_resident(self) -> bool:
        """Whether a pass reads nothing from a disk, a network or another device."""
        X = self.X
        if is_dask_array(X) or self.compute_device != self.input_device:
            return False
        return not is_mapped(X) or X.nbytes < self.input_device.get_free_bytes()

    def with_labels_and_weights(self, y: Any, sample_weight: Any) -> "Dataset":
        """Return the dataset with validated `y` and `sample_weight`. Either may be None."""
        if y is None and sample_weight is None and self.labels is None and self.weights is None:
            return self
        if is_dask_array(self.X):
            return replace(self, labels=to_dask_array(y), weights=to_dask_array(sample_weight))
        labels = None if y is None else encode_labels(y, self.compute_device)
        if labels is not None:
            labels.check_length(self.n_samples)
        weights = check_sample_weight(sample_weight, self.n_samples, self.compute_device)
        return replace(self, labels=labels, weights=weights)

    def load_into_memory(self) -> "Dataset":
        """Gather a Dask array in this process."""
        if not is_dask_array(self.X):
            return self
        self.input_device.check_memory(
            2 * self.X.nbytes,
            f"Gathering a Dask array of shape {self.X.shape} in one process",
            "Use fewer features, or for PCA an integer n_components with svd_solver='auto'.",
        )
        gathered = replace(self, X=check_chunk(self.X.compute()))
        return gathered.with_labels_and_weights(self.labels, self.weights)

    def select_rows(self, rows: slice | Array) -> "Dataset":
        """Return a dataset of the `rows`, a slice or an index array, without copying `X`."""
        X, index = self.X, self.index
        if index is not None:
            index = _take_entries(index, rows)
        elif isinstance(rows, slice):
            X = blocks.slice_rows(X, rows)
        elif Device.of(rows).is_host and getattr(rows, "dtype", None) != np.intp:
            index = np.arange(self.n_samples)[rows]
        else:
            index = rows
        labels = self.labels and Labels(self.labels.classes, _take_entries(self.labels.codes, rows))
        weights = None if self.weights is None else _take_entries(self.weights, rows)
        selection = replace(self, X=X, index=index, labels=labels, weights=weights)
        vars(selection)["is_sparse"] = self.is_sparse  # regardless of these rows' density
        return selection

    def read_rows(self, rows: slice | Array) -> Array:
        """Return the values of the `rows` on `compute_device`, in `dtype`."""
        X, device = self.X, self.compute_device
        if self.index is not None:
            rows = _take_entries(self.index, rows)
        if isinstance(rows, slice):
            values = blocks.slice_rows(X, rows)
        elif type(X) is np.ndarray and X.flags.c_contiguous and X.flags.aligned:
            values = X.take(to_host(rows), axis=0)  # several times faster than indexing short rows
        elif is_sparse(X) or isinstance(X, np.ndarray):  # NumPy's `take` copies all of a view
            values = X[self.input_device.to_device(rows)]
        else:
            values = self.input_device.take(X, rows)
        if not self.is_sparse and is_sparse(values):
            values = blocks.to_dense(
                device.to_device(values) if device.is_cupy else to_host(values)
            )
        return device.to_device(values, self.dtype)


def _take_entries(vector: Array, rows: slice | Array) -> Array:
    if isinstance(rows, slice):
        return vector[rows]
    return (
        vector[to_host(rows)]
        if isinstance(vector, np.ndarray)
        else Device.of(vector).take(vector, rows)
    )


def check_chunk(X: Array) -> Array:
    """Validate a computed chunk of a Dask array."""
    check_not_masked(X, "X")
    return blocks.to_canonical_csr(X)
