"""The centered and scaled matrix of a wide dataset, read in blocks of columns."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain

import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import is_sparse
from gpudr._backend.gram import compute_gram
from gpudr._backend.threads import get_thread_count, map_threads
from gpudr._data.affine import find_offset_columns
from gpudr._data.dataset import Dataset
from gpudr._data.execution import map_reduce
from gpudr._data.iteration import compute_block_size, compute_sqrt_weights, iter_blocks, iter_slices
from gpudr._moments import tuning
from gpudr._moments.compute import compute_residuals
from gpudr._moments.record import Moments
from gpudr._typing import Array


class Residuals:
    """The matrix R of samples minus their class means, with each column times its factor.

    Rows are weighted so that `R.T @ R` is the scaled scatter. With more features than samples,
    the smaller `R @ R.T` has the same nonzero eigenvalues. R is never stored whole.
    """

    def __init__(self, dataset: Dataset, moments: Moments, factors: Array) -> None:
        self._dataset, self._moments, self._factors = dataset, moments, factors

    def _map_column_blocks[T](
        self, function: Callable[[Iterator[tuple[slice, Array]]], T]
    ) -> Iterator[T]:
        """Call `function` on the (columns, block) pairs of each thread's range of columns."""
        dataset, moments = self._dataset, self._moments
        device, dtype = dataset.compute_device, dataset.dtype
        X = dataset.X.tocsc() if is_sparse(dataset.X) else dataset.X
        codes = None if dataset.labels is None else device.to_device(dataset.labels.codes)
        sqrt_weights = compute_sqrt_weights(dataset)
        means, factors = (device.to_device(a, dtype) for a in (moments.means, self._factors))
        mean_errors = device.to_device((moments.shifts - means) + moments.offsets, dtype)
        largest_means = device.xp.max(device.xp.abs(means), axis=0)
        is_offset = find_offset_columns(largest_means, moments.deviations)
        width, n_threads = self._plan_column_blocks()

        def iter_column_blocks(partition: slice) -> Iterator[tuple[slice, Array]]:
            block = None
            for columns in iter_slices(partition.stop, width, partition.start):
                values = device.to_device(blocks.to_dense(X[:, columns]), dtype)
                block = blocks.subtract_rows(values, means[:, columns], codes, out=block)
                if is_offset[columns].any():
                    block = blocks.subtract_rows(block, mean_errors[:, columns], codes)
                block *= factors[columns]
                if sqrt_weights is not None:
                    block *= sqrt_weights[:, None]
                yield columns, block

        partitions = list(iter_slices(dataset.n_features, -(-dataset.n_features // n_threads)))
        return map_threads(lambda part: function(iter_column_blocks(part)), partitions, n_threads)

    def _plan_column_blocks(self) -> tuple[int, int]:
        """Return the width of a block and the number of threads."""
        dataset, device = self._dataset, self._dataset.compute_device
        width = max(device.get_block_bytes() // (8 * dataset.n_samples), 2 * dataset.n_samples)
        if device.is_gpu:
            return width, 1
        max_width = dataset.n_features // tuning.MIN_COLUMN_BLOCK_COUNT
        width = min(width, max(max_width, tuning.MIN_COLUMN_BLOCK_WIDTH))
        # With too few blocks for every core, BLAS's own threads multiply them instead.
        n_threads = get_thread_count() if device.is_host and dataset.input_device.is_host else 1
        has_enough_blocks = (
            dataset.n_features >= tuning.COLUMN_BLOCKS_PER_THREAD * n_threads * width
        )
        return width, n_threads if has_enough_blocks else 1

    def compute_gram(self, rotation: Array | None = None) -> Array:
        """Return `R @ R.T` in float64, or the same for `rotation.T @ R`."""
        device, n_samples = self._dataset.compute_device, self._dataset.n_samples

        def compute_partial_gram(column_blocks: Iterator[tuple[slice, Array]]) -> Array:
            rows = ((b if rotation is None else rotation.T @ b).T for _, b in column_blocks)
            return reduce(
                operator.iadd, map(compute_gram, rows), device.zeros(n_samples, n_samples)
            )

        return reduce(operator.iadd, self._map_column_blocks(compute_partial_gram))

    def multiply(self, vectors: Array) -> Array:
        """Return `R @ vectors`."""
        return sum(
            self._map_column_blocks(
                lambda pairs: sum(block @ vectors[columns, :] for columns, block in pairs)
            )
        )

    def multiply_transposed(self, vectors: Array) -> Array:
        """Return `R.T @ vectors`, in the dataset's dtype."""
        device = self._dataset.compute_device
        left = device.to_device(vectors, self._dataset.dtype).T
        products = self._map_column_blocks(lambda pairs: [left @ block for _, block in pairs])
        return device.xp.concat(list(chain.from_iterable(products)), axis=1).T


class SparseResiduals(Residuals):
    """R as a sparse matrix of shifted samples, and a projection that removes the class means."""

    def __init__(self, dataset: Dataset, moments: Moments, factors: Array) -> None:
        super().__init__(dataset, moments, factors)
        device, xp = dataset.compute_device, dataset.compute_device.xp
        block = next(iter_blocks(dataset, dataset.n_samples))
        shifted = compute_residuals(block, moments.shifts)
        self.transposed = Dataset(blocks.scale_rows(shifted.T.tocsr(), factors), "float64")
        class_weights = np.where(moments.weights > 0, moments.weights, 1.0)[:, None]
        codes = xp.zeros(dataset.n_samples, dtype=xp.int32) if block.codes is None else block.codes
        is_member = xp.arange(len(class_weights))[:, None] == codes
        self._class_basis = is_member / device.to_device(np.sqrt(class_weights))
        if block.sqrt_weights is not None:
            self._class_basis *= block.sqrt_weights

    def center_vectors(self, vectors: Array) -> Array:
        """Remove the class means from columns that have one entry for each sample."""
        return vectors - self._class_basis.T @ (self._class_basis @ vectors)

    def compute_gram(self, rotation: Array | None = None) -> Array:
        if rotation is not None:
            return super().compute_gram(rotation)
        task_bytes = 16 * self._dataset.n_samples**2
        gram = map_reduce(self.transposed, _compute_uncentered_gram, operator.add, task_bytes)
        return self.center_vectors(self.center_vectors(gram).T)

    def multiply(self, vectors: Array) -> Array:
        return self.center_vectors(self.transposed.X.T @ vectors)

    def multiply_transposed(self, vectors: Array) -> Array:
        return self.transposed.X @ self.center_vectors(vectors)


def build_residuals(dataset: Dataset, moments: Moments, factors: Array) -> Residuals:
    """Return the residuals of an in-memory `dataset`, if their Gram matrix fits in memory."""
    dataset.compute_device.check_memory(
        6 * 8 * dataset.n_samples**2,
        f"The {dataset.n_samples:,} × {dataset.n_samples:,} Gram matrix",
        "Use fewer samples, or for PCA an integer n_components with svd_solver='auto'.",
    )
    return (SparseResiduals if dataset.is_sparse else Residuals)(dataset, moments, factors)


def _compute_uncentered_gram(dataset: Dataset) -> Array:
    size = max(compute_block_size(dataset), dataset.n_features)
    size = dataset.n_samples if dataset.is_sparse else size
    return sum(compute_gram(block.values) for block in iter_blocks(dataset, size))
