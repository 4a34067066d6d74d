"""Pooled covariances that are estimated class by class, and so need the samples."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from gpudr._backend import blocks
from gpudr._backend.device import Device, to_host
from gpudr._backend.linalg import EPS
from gpudr._backend.threads import get_thread_count, map_threads
from gpudr._data.chunks import is_dask_array
from gpudr._data.dataset import Dataset
from gpudr._lda import tuning
from gpudr._lda.class_statistics import ClassStatistics, ClassTask, plan_class_tasks
from gpudr._lda.classes import count_class_weights, iter_class_subsets, scale_class_weights
from gpudr._lda.priors import compute_pooling_factors
from gpudr._lda.shrinkage import compute_ledoit_wolf_shrinkage
from gpudr._lda.training import move_to_solver_device
from gpudr._moments import tuning as moments_tuning
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._typing import Array, HostArray


class PooledCovariance(NamedTuple):
    """`moments.scatter / moments.total_weight * scatter_factor + diag(ridge)`."""

    moments: Moments
    dataset: Dataset  # weighted so that its scatter is that of `moments`, if that is a diagonal
    scatter_factor: float
    ridge: Array


class _ClassSums(NamedTuple):
    """The contribution of some classes to the moments and to the shrunk covariance."""

    rows: list[tuple[HostArray, HostArray, Array, Array]]  # indices, shrinkages, shifts, offsets
    scatter: Array
    shrunk_scatter: Array
    ridge: Array

    def add_sums(self, other: "_ClassSums") -> "_ClassSums":
        return _ClassSums(*(first + second for first, second in zip(self, other, strict=True)))


def estimate_ledoit_wolf_covariance(
    dataset: Dataset, priors: HostArray | None
) -> tuple[Moments, PooledCovariance | None]:
    """Shrink each class's standardized covariance as scikit-learn does, and pool the results.

    They are averaged by `priors`, or by the class proportions if that is None. Return the
    unshrunk moments too, and no covariance if no class is shrunk.
    """
    dataset, is_diagonal = dataset.as_float64(), dataset.n_samples < dataset.n_features
    if is_dask_array(dataset.X) or dataset.verbose:
        totals = compute_moments(dataset, diagonal=True)
        n_samples, classes, weights = totals.n_samples, totals.classes, totals.weights
    else:
        n_samples, classes = dataset.n_samples, dataset.labels.classes
        weights = count_class_weights(dataset)
    if not weights.any():
        return compute_moments(dataset, diagonal=True), None
    factors = compute_pooling_factors(priors, weights)
    sums = _sum_classes(dataset, classes, weights, factors, is_diagonal)

    device, xp = dataset.compute_device, dataset.compute_device.xp
    indices, group_shrinkages, shifts, offsets = zip(*sums.rows, strict=True)
    sources = np.zeros(len(classes), np.int64)  # a class of weight zero may have any mean
    sources[np.concatenate(indices)] = np.arange(np.count_nonzero(weights))
    means = device.take(xp.stack([xp.concat(shifts), xp.concat(offsets)]), sources, axis=1)
    moments = Moments(n_samples, classes, weights, means[0, ...], means[1, ...], sums.scatter)
    moments = moments if is_diagonal else move_to_solver_device(moments)
    _check_range(dataset, moments)
    if not (shrinkages := np.concatenate(group_shrinkages)[sources]).any():
        return moments, None
    factors = factors * np.maximum(1 - shrinkages, EPS)
    scatter, ridge = map(moments.device.to_device, (sums.shrunk_scatter, sums.ridge))
    pooled = replace(moments, weights=weights * factors, scatter=scatter)
    dataset = scale_class_weights(dataset, factors) if is_diagonal else dataset
    scatter_factor = pooled.total_weight / moments.total_weight
    return moments, PooledCovariance(pooled, dataset, scatter_factor, ridge / moments.total_weight)


def _sum_classes(
    dataset: Dataset, classes: HostArray, weights: HostArray, factors: HostArray, is_diagonal: bool
) -> _ClassSums:
    device, n_features = dataset.compute_device, dataset.n_features
    matrix_bytes = 8 * n_features * (1 if is_diagonal else n_features)
    purpose = f"shrinkage='auto' with n_features={n_features:,}"
    device.check_memory(8 * matrix_bytes, purpose, "Use fewer features.")
    padded, streamed = plan_class_tasks(dataset, classes, np.flatnonzero(weights), is_diagonal)
    shrink = partial(_shrink_group, weights, factors)

    def sum_tasks(tasks: Iterable[ClassTask]) -> _ClassSums:
        with np.errstate(all="ignore"):  # `_check_range` reports the cause
            return reduce(_ClassSums.add_sums, (shrink(task()) for task in tasks))

    n_threads = min(len(padded), 1)
    if device.is_host and len(padded) > 1 and 8 * matrix_bytes <= tuning.CLASS_SCATTER_BYTES:
        n_threads = min(len(padded), get_thread_count())
    sums = list(map_threads(sum_tasks, [padded[i::n_threads] for i in range(n_threads)], n_threads))
    return reduce(_ClassSums.add_sums, [*sums, sum_tasks(streamed)] if streamed else sums)


def _shrink_group(weights: HostArray, factors: HostArray, group: ClassStatistics) -> _ClassSums:
    device, n_features = Device.of(group.deviations), group.deviations.shape[1]
    weights, factors = weights[group.indices], factors[group.indices]
    xp, is_varying = device.xp, group.deviations > 0
    sums = [group.squared_norms, xp.sum(device.to_float64(is_varying), axis=1), group.fourth_powers]
    squared_norms, traces, fourth_powers = to_host(xp.stack(sums))
    shrinkages = compute_ledoit_wolf_shrinkage(
        np, squared_norms, traces, fourth_powers, weights, n_features
    )
    # Standardization leaves a constant feature unscaled, and the target is the mean variance.
    scales = device.to_device(shrinkages * (traces / n_features) * weights * factors)
    return _ClassSums(
        [(group.indices, shrinkages, group.shifts, group.offsets)],
        group.sum_scatters(np.ones_like(factors)),
        group.sum_scatters(factors * np.maximum(1 - shrinkages, EPS)),
        scales @ xp.where(is_varying, group.deviations**2, 1.0),
    )


def _check_range(dataset: Dataset, moments: Moments) -> None:
    """Let `compute_moments` validate the samples, unless `moments` shows that all are valid."""
    scatter = to_host(moments.scatter_diagonal)
    min_scatter = moments_tuning.MIN_VARIANCE["float64"] * moments.total_weight
    is_valid = min_scatter <= scatter.min() and scatter.max() < moments_tuning.MAX_SCATTER
    if not (is_dask_array(dataset.X) or (is_valid and moments.weights.all())):
        compute_moments(dataset, diagonal=True)


def estimate_custom_moments(
    dataset: Dataset, moments: Moments, estimator: Any, priors: HostArray | None
) -> Moments:
    """Return `moments` with the scatter that `estimator` finds, fitted on each class.

    The covariances are averaged by `priors`, or by the class proportions if that is None.
    """
    if dataset.weights is not None:
        raise ValueError("sample_weight cannot be used with a covariance_estimator.")
    scatter = np.zeros((dataset.n_features, dataset.n_features))
    weights = moments.weights * compute_pooling_factors(priors, moments.weights)
    subsets = iter_class_subsets(dataset.load_into_memory(), moments.classes)
    for weight, (_, subset) in zip(weights, subsets, strict=True):
        fitted = clone(estimator, safe=False)
        fitted.fit(to_host(blocks.to_dense(subset.read_rows(slice(0, subset.n_samples)))))
        if not hasattr(fitted, "covariance_"):
            raise ValueError(f"{type(fitted).__name__} does not have a covariance_ attribute.")
        scatter += weight * fitted.covariance_
    return replace(moments, scatter=moments.device.to_device(scatter))
