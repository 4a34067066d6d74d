"""The moments that `LDA.fit` solves, and the device that solves them."""

from dataclasses import replace

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.factorization import has_eigenvalues_above
from gpudr._backend.placement import choose_factorization_device
from gpudr._data.dataset import Dataset
from gpudr._data.labels import Labels
from gpudr._lda import tuning
from gpudr._lda.whitening import compute_scaled_covariance, invert_scale
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments


def compute_training_moments(dataset: Dataset) -> Moments:
    """Return moments that are precise enough to solve. Wide data gets only the diagonal."""
    if dataset.n_samples < dataset.n_features:
        return compute_moments(dataset.as_float64(), diagonal=True)
    dataset = dataset.with_summation_precision()
    moments = move_to_solver_device(compute_moments(dataset))
    if (
        dataset.precision == "float64"
        or moments.total_weight == 0
        or _is_resolved_in_float32(moments)
    ):
        return moments
    return move_to_solver_device(compute_moments(dataset.as_float64()))


def move_to_solver_device(moments: Moments) -> Moments:
    """Move small moments to the host, where LDA's many small operations are faster."""
    n_classes, n_features = moments.shifts.shape
    shape = (max(n_classes, n_features), n_features)
    return moments.to_device(choose_factorization_device(moments.device, shape))


def _is_resolved_in_float32(moments: Moments) -> bool:
    device, factors = moments.device, invert_scale(moments.deviations)
    correlation = compute_scaled_covariance(moments, factors)
    correlation += device.eye(factors.shape[0]) * device.to_float64(factors == 0)
    return has_eigenvalues_above(correlation, tuning.MIN_FLOAT32_EIGENVALUE)


def drop_empty_classes(moments: Moments) -> Moments:
    """Remove the classes of weight zero, unless all have that weight."""
    if moments.weights.all() or moments.total_weight == 0:
        return moments
    kept = np.flatnonzero(moments.weights)
    with moments.device.activate():
        shifts, offsets = (moments.device.take(a, kept) for a in (moments.shifts, moments.offsets))
    classes, weights = moments.classes[kept], moments.weights[kept]
    return replace(moments, classes=classes, weights=weights, shifts=shifts, offsets=offsets)


def relabel_dataset(dataset: Dataset, moments: Moments) -> Dataset:
    """Encode the labels by `moments.classes`. Any other label must be on samples of weight zero."""
    labels = dataset.labels
    if not isinstance(labels, Labels) or len(labels.classes) == len(moments.classes):
        return dataset
    device = Device.of(labels.codes)
    table = device.to_device(np.searchsorted(moments.classes[:-1], labels.classes).astype(np.int32))
    return replace(dataset, labels=Labels(moments.classes, device.xp.take(table, labels.codes)))
