"""A buffer that collects small batches, so that `partial_fit` computes their moments together."""

from typing import NamedTuple

import numpy as np

from gpudr._data.dataset import Dataset
from gpudr._data.labels import Labels
from gpudr._moments import tuning
from gpudr._typing import HostArray


class BatchBuffer(NamedTuple):
    """Copies of batches that cannot fail to merge into some moments, and add no class to them."""

    batches: tuple[tuple[HostArray, HostArray, HostArray], ...] = ()  # X, codes, weights
    n_samples: int = 0

    @property
    def is_full(self) -> bool:
        return self.n_samples >= tuning.BUFFER_SAMPLES

    def append_batch(self, dataset: Dataset, classes: HostArray) -> "BatchBuffer | None":
        """Return a longer buffer, or None if `dataset` is too large or might raise an error."""
        if not (isinstance(dataset.X, np.ndarray) and dataset.compute_device.is_host):
            return None
        n_samples, n_features = dataset.X.shape
        max_elements = max(tuning.MAX_BUFFERED_BATCH_ELEMENTS, n_features**2)
        if n_samples > tuning.MAX_BUFFERED_BATCH_SAMPLES or dataset.X.size > max_elements:
            return None
        X = np.array(dataset.X, np.float64)
        weights = np.ones(n_samples) if dataset.weights is None else dataset.weights.copy()
        if not (_is_in_safe_range(X) and (dataset.weights is None or _is_in_safe_range(weights))):
            return None
        codes = np.zeros(n_samples, np.int32)
        if (labels := dataset.labels) is not None:
            if labels.classes.dtype != classes.dtype:
                return None
            indices = np.searchsorted(classes[:-1], labels.classes)
            if not (classes[indices] == labels.classes).all():
                return None
            codes = indices[labels.codes]
        return BatchBuffer((*self.batches, (X, codes, weights)), self.n_samples + n_samples)

    def to_dataset(self, classes: HostArray) -> Dataset:
        X, codes, weights = map(np.concatenate, zip(*self.batches, strict=True))
        return Dataset(
            X,
            "float64",
            labels=Labels(classes, codes),
            weights=None if (weights == 1).all() else weights,
        )


def _is_in_safe_range(values: HostArray) -> bool:
    magnitudes, limit = np.abs(values), tuning.MAX_BUFFERED_MAGNITUDE
    return bool(
        magnitudes.max() < limit and magnitudes.min(initial=1.0, where=magnitudes > 0) > 1 / limit
    )
