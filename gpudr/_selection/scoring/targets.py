"""The test targets and weights of a batch of folds."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpudr._backend.device import Device
from gpudr._selection.scoring.predictions import Predictions
from gpudr._typing import Array, HostArray


class FoldTargets:
    """Device arrays that broadcast against predictions of shape (n_folds, n_candidates, n_samples).

    `y`, `encoded` and `weights` cover all rows. `encoded` holds class codes, or a regressor's
    (n_outputs, n_samples) targets. Fold i tests on the `lengths[i]` rows `test_rows[i]`.
    `classes` is None for a regressor; `trained_codes` are the classes of the training rows.
    """

    def __init__(
        self,
        device: Device,
        y: HostArray,
        encoded: HostArray,
        weights: HostArray | None,
        test_rows: Sequence[slice | HostArray],
        lengths: Sequence[int],
        classes: HostArray | None,
        trained_codes: HostArray,
    ) -> None:
        self.device, self.xp, self.lengths = device, device.xp, lengths
        self.is_regression, self.is_weighted = classes is None, weights is not None
        self.classes = np.empty(0) if classes is None else classes
        self.trained_codes = trained_codes
        self._copies: dict[object, FoldTargets] = {}
        self._y, self._encoded, self._weights, self._test_rows = y, encoded, weights, test_rows

    def to_device(self, device: Device) -> "FoldTargets":
        """Return the same targets with their arrays on `device`."""
        if device == self.device:
            return self
        if device.xp not in self._copies:
            classes = None if self.is_regression else self.classes
            source = (self._y, self._encoded, self._weights, self._test_rows, self.lengths)
            self._copies[device.xp] = FoldTargets(device, *source, classes, self.trained_codes)
        return self._copies[device.xp]

    def take_rows(self, rows: slice) -> "FoldTargets":
        """Return a block of the test rows, whose means are its terms of the means of all rows."""
        block = copy.copy(self)
        block.values, block.weights = self.values[..., rows], self.weights[..., rows]
        block._is_row = None if self._is_row is None else self._is_row[..., rows]
        block._totals = self._totals
        return block

    def get_fold(self, fold: int) -> tuple[HostArray, HostArray | None]:
        """Return the original `y` and the weights of one fold's test rows, without padding."""
        rows = self._test_rows[fold]
        return self._y[rows], None if self._weights is None else self._weights[rows]

    @cached_property
    def values(self) -> Array:
        """Codes as (n_folds, 1, n_samples), or targets as (n_outputs, n_folds, 1, n_samples)."""
        dtype = self.xp.float64 if self.is_regression else None
        return self.device.to_device(self._host_values[..., None, :], dtype)

    @cached_property
    def weights(self) -> Array:
        """(n_folds, 1, n_samples), with 0 for padding."""
        if self._weights is not None:
            return self.device.to_device(self._host_weights[:, None, :])
        if self._is_row is not None:
            return self.xp.astype(self._is_row, self.xp.float64)
        return self.device.zeros(len(self.lengths), 1, self.lengths[0]) + 1

    @cached_property
    def class_shares(self) -> Array:
        """(n_folds, 1, n_classes): each class's fraction of the weight."""
        return self.device.to_device(self._host_class_shares[:, None, :])

    @cached_property
    def has_class(self) -> Array:
        """(n_folds, 1, n_classes): whether a test row, of any weight, has the class."""
        counts = [np.bincount(codes, minlength=len(self.classes)) for codes in self._host_values]
        return self.device.to_device(np.array(counts)[:, None, :] > 0)

    @cached_property
    def variances(self) -> Array:
        """(n_outputs, n_folds, 1)."""
        variances = np.empty((len(self._encoded), len(self.lengths), 1))
        for fold, rows in enumerate(self._test_rows):
            values = self._encoded[:, rows]
            weights = None if self._weights is None else self._weights[rows]
            residuals = np.subtract(values, values[:, :1], dtype=np.float64)  # 0 for a constant
            residuals -= np.average(residuals, 1, weights, keepdims=True)
            residuals *= residuals
            variances[:, fold] = np.average(residuals, 1, weights, keepdims=True)
        return self.device.to_device(variances)

    @cached_property
    def has_all_classes(self) -> bool:
        """Whether every class is in the training rows, and has weight in each fold's test rows."""
        return len(self.trained_codes) == len(self.classes) and bool(self._host_class_shares.all())

    def compute_mean(self, values: Array) -> Array:
        """Return the weighted mean over the rows of (..., n_folds, n_candidates, n_samples)."""
        xp = self.xp
        if values.dtype == xp.bool and self._weights is None:
            flags = self.mask_padding(values)
            if self.device.is_host:  # several times faster than NumPy's sum of booleans
                return np.bitwise_count(np.packbits(flags, axis=-1)).sum(axis=-1) / self._totals
            sums = xp.astype(xp.sum(xp.astype(flags, xp.int8), axis=-1, dtype=xp.int32), xp.float64)
        elif self.device.is_host:
            sums = (values.astype(np.float64, copy=False) @ self.weights.mT)[..., 0]
        else:  # a batched product with so few outputs would leave most of a GPU idle
            sums = xp.sum(xp.astype(values, xp.float64, copy=False) * self.weights, axis=-1)
        return sums / self._totals

    def mask_padding(self, flags: Array) -> Array:
        """Return the boolean `flags` with False for padding."""
        return flags if self._is_row is None else flags & self._is_row

    def predict_codes(self, predictions: Predictions) -> Array:
        """Return the predicted classes as indices into `classes`."""
        indices, xp = predictions.predict_class_indices(), self.xp
        if len(self.trained_codes) == len(self.classes):
            return indices
        flat = xp.astype(xp.reshape(indices, (-1,)), xp.int64)
        return xp.reshape(xp.take(self.device.to_device(self.trained_codes), flat), indices.shape)

    @cached_property
    def _host_values(self) -> HostArray:
        return stack_padded([self._encoded[..., rows] for rows in self._test_rows])

    @cached_property
    def _host_is_row(self) -> HostArray:
        return np.arange(max(self.lengths)) < np.array(self.lengths)[:, None]

    @cached_property
    def _is_row(self) -> Array | None:
        is_padded = min(self.lengths) < max(self.lengths)
        return self.device.to_device(self._host_is_row[:, None, :]) if is_padded else None

    @cached_property
    def _host_weights(self) -> HostArray:
        if self._weights is None:
            return self._host_is_row * 1.0
        return self._host_is_row * stack_padded([self._weights[rows] for rows in self._test_rows])

    @cached_property
    def _totals(self) -> Array:
        totals = self.lengths if self._weights is None else self._host_weights.sum(axis=1)
        return self.device.to_device(np.array(totals, np.float64)[:, None])

    @cached_property
    def _host_class_shares(self) -> HostArray:
        pairs = zip(self._host_values, self._host_weights, strict=True)
        totals = np.array([np.bincount(*pair, len(self.classes)) for pair in pairs])
        return totals / totals.sum(axis=1, keepdims=True)


def stack_padded(arrays: Sequence[HostArray]) -> HostArray:
    """Stack (..., length) host arrays as (..., n_arrays, max_length), repeating last elements."""
    if len(arrays) == 1:
        return arrays[0][..., None, :]
    shape = (*arrays[0].shape[:-1], len(arrays), max(array.shape[-1] for array in arrays))
    stacked = np.empty(shape, arrays[0].dtype)
    for index, array in enumerate(arrays):
        length = array.shape[-1]
        stacked[..., index, :length], stacked[..., index, length:] = array, array[..., -1:]
    return stacked
