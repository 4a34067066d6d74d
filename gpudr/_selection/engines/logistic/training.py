"""The standardized data of a fold batch, and its relation to the estimator's own coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._selection.engines.folds import FoldBatch, FoldData, replace_zero_scale
from gpudr._selection.engines.indices import take_features
from gpudr._selection.engines.logistic.loss import Design, LogLoss
from gpudr._typing import Array, HostArray


class Scaling(NamedTuple):
    """The estimator receives `standardized * scale + offset`. Arrays are (n_folds, n_features)."""

    offset: HostArray
    scale: HostArray
    deviation: HostArray  # of what the estimator receives; about 0 if it fits no intercept


class TrainingData(NamedTuple):
    """Features are standardized with the penalty included, so each Hessian has a diagonal near 1.

    `terms` is (n_folds, 1 + n_features, 3), with the intercept first. It holds the penalties,
    and the vectors u and v such that the estimator's intercept and coefficients have the squared
    norm `(u @ w)**2 + v @ w**2`, for standardized coefficients w.
    """

    get_train_features: Callable[[], Array]  # (n_folds, n_features, n_samples)
    get_test_features: Callable[[], Array]
    fits_intercept: bool
    weights: Array  # as in `LogLoss`
    weighted_one_hot: Array
    test_labels: tuple[Array, Array] | None  # the same two, if the score uses probabilities
    terms: Array
    scaling: Scaling

    def build_base_design(self, features: Array, columns: HostArray) -> Design:
        """Return the intercept's constant feature and the rows `columns` of `features`."""
        device, (n_folds, _, n_samples) = Device.of(features), features.shape
        constant = device.zeros(n_folds, 1, n_samples) + float(self.fits_intercept)
        return Design(device.xp.concat([constant, take_features(features, columns)], axis=1))

    def take_terms(self, subsets: HostArray) -> Array:
        """Return `terms` as (n_folds, n_subsets, 3, 1 + size), for `subsets` (n_subsets, size)."""
        indices = np.concatenate([np.zeros((len(subsets), 1), np.int64), 1 + subsets], axis=1)
        return take_features(self.terms, indices).mT

    def build_loss(self, design: Design, terms: Array) -> LogLoss:
        return LogLoss(design, self.weights, self.weighted_one_hot, terms[:, :, :1, :])

    def build_test_loss(self, design: Design) -> LogLoss | None:
        return self.test_labels and LogLoss(design, *self.test_labels, 0.0)


def build_training_data(
    data: FoldData,
    batch: FoldBatch,
    moments: HostArray,
    weights: HostArray,
    uses_probabilities: bool,
) -> TrainingData:
    """Standardize `batch` by `moments`: (n_folds, 2, n_features) means and standard deviations.

    `weights` (n_folds, n_samples) are the products of the sample and class weights.
    """
    spec, model, device = data.spec, data.spec.model, data.device
    center, deviation = moments[:, 0], moments[:, 1]
    scaler_scale = replace_zero_scale(deviation) if spec.scales else np.ones_like(deviation)
    if not (model.fit_intercept or spec.centers):
        center, deviation = np.zeros_like(center), np.hypot(center, deviation)
    total_weight = weights.sum(axis=1, keepdims=True)
    strength = (model.alpha if model.C == "deprecated" else 1 / model.C) / total_weight
    deviation = deviation / scaler_scale
    scale = replace_zero_scale(np.hypot(deviation, np.sqrt(strength)))
    offset = np.zeros_like(center) if spec.centers else center / scaler_scale
    terms = np.empty((len(center), 1 + data.n_features, 3))
    # Without an intercept its feature is 0, and a penalty keeps the Hessian regular.
    terms[:, 0] = float(not model.fit_intercept), 1.0, 0.0
    terms[:, 1:] = np.stack([strength / scale**2, -offset / scale, scale**-2], axis=2)

    test_labels = None
    if uses_probabilities:
        test_codes = np.searchsorted(batch.classes, data.codes[batch.test_indices])
        test_weights = batch.targets.weights[:, 0, :]
        test_labels = _encode_labels(device, test_codes, test_weights, len(batch.classes))
    standardization = device.to_device(center), device.to_device(scale * scaler_scale)
    return TrainingData(
        data.cache_columns(batch, "train", *standardization),
        data.cache_columns(batch, "test", *standardization),
        bool(model.fit_intercept),
        *_encode_labels(device, batch.train_codes, weights, len(batch.classes)),
        test_labels,
        device.to_device(terms),
        Scaling(offset, scale, deviation),
    )


def _encode_labels(
    device: Device, codes: HostArray, weights: Array, n_classes: int
) -> tuple[Array, Array]:
    """Return `LogLoss.weights` and `weighted_one_hot`, from (n_folds, n_samples) arrays."""
    xp = device.xp
    weights, device_codes = (device.to_device(x)[:, None, None, :] for x in (weights, codes))
    weights = weights / xp.sum(weights, axis=3, keepdims=True)
    outputs = xp.arange(1, n_classes, dtype=device_codes.dtype, device=device.native)
    return weights, xp.where(device_codes == outputs[:, None], weights, 0.0)
