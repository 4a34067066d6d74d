"""A triangular factor of the scatter, which `partial_fit` keeps while the scatter is too coarse.

A scatter matrix holds a variance to about 1e-16 of its features' variance, and its square root to
about 1e-32. `fit` reads the samples again to recover those digits; `partial_fit` cannot.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.factorization import compute_svd, has_eigenvalues_above
from gpudr._backend.linalg import compute_pivoted_factor, compute_triangular_factor
from gpudr._backend.placement import choose_factorization_device
from gpudr._data.dataset import Dataset
from gpudr._data.execution import map_reduce
from gpudr._data.validation import is_count
from gpudr._moments.compute import compute_residuals, iter_centered_blocks
from gpudr._moments.record import Moments
from gpudr._pca import tuning
from gpudr._pca.config import PCAConfig, PrincipalAxes
from gpudr._pca.spectrum import compute_square_root, square_singular_values, truncate_to_rank
from gpudr._typing import Array, HostArray


def attach_root_if_needed(
    merged: Moments, previous: Moments | None, batch: Dataset, config: PCAConfig
) -> Moments:
    """Return `merged`, the moments of `previous` and `batch`, with a root if `config` needs one."""
    with merged.device.activate():
        test_device = choose_factorization_device(merged.device, merged.scatter.shape)
        if _is_resolved(merged.to_device(test_device), config):
            return merged
        task = partial(_compute_partition_root, merged)
        task_bytes = 8 * merged.n_features**2 * 3 * (tuning.QR_ROWS_PER_FEATURE + 1)
        root = map_reduce(batch.as_float64(), task, _merge_roots, task_bytes)
        root = merged.device.to_device(root)
        if previous is not None:
            step = (previous.shifts - merged.shifts) + (previous.offsets - merged.offsets)
            earlier = previous.root
            earlier = compute_square_root(previous.scatter).T if earlier is None else earlier
            root = _merge_roots(root, earlier, step * math.sqrt(previous.total_weight))
        return replace(merged, root=compute_pivoted_factor(root))  # a model keeps no samples


def _is_resolved(moments: Moments, config: PCAConfig) -> bool:
    """Whether the scatter's rounding is negligible in the variances that `config` reports.

    Later batches only raise the eigenvalues of a scatter matrix, so that rounding stays negligible.
    """
    if moments.total_weight == 0 or not (deviations := to_host(moments.deviations)).any():
        return True
    n_components, varying = config.n_components, np.flatnonzero(deviations)
    scale = deviations if config.standardize else np.full_like(deviations, deviations.max())
    variances = (deviations[varying] / scale[varying]) ** 2
    min_variance = tuning.MIN_SCATTER_RATIO * variances.sum()

    def compute_eigenvalues(features: HostArray) -> HostArray:
        covariance = _take_covariance(moments, features, scale)
        return np.maximum(to_host(Device.of(covariance).xp.linalg.eigvalsh(covariance))[::-1], 0)

    # The eigenvalues of a principal submatrix are lower bounds.
    index = _bound_smallest_index(n_components, len(varying))
    if (size := 2 * index + 2) <= len(varying) / 2:
        largest = varying[np.argsort(-variances)[:size]]
        if compute_eigenvalues(largest)[index] >= min_variance:
            return True
    if moments.n_samples > len(varying) and has_eigenvalues_above(
        _take_covariance(moments, varying, deviations), tuning.MIN_SCATTER_RATIO
    ):
        return True
    if n_components in (None, "mle"):
        return False
    values = compute_eigenvalues(varying)
    n_kept = config.count_components(moments, values)
    return bool(values[min(n_kept, len(values) - 1)] >= min_variance)


def _bound_smallest_index(n_components: Any, n_features: int) -> int:
    """Return the index of an eigenvalue that, if it is resolved, shows all reported ones to be."""
    if is_count(n_components):
        return int(n_components)
    if n_components in (None, "mle"):
        return n_features
    # If more components are kept, the last has under half of `1 - n_components` of the variance.
    # So over half is discarded, which bounds `noise_variance_` from below.
    half_remainder = (1 - float(n_components)) / 2
    is_noise_resolved = half_remainder / n_features >= tuning.MIN_SCATTER_RATIO
    return math.ceil(1 / half_remainder) if is_noise_resolved else n_features


def _take_covariance(moments: Moments, features: HostArray, scale: HostArray) -> Array:
    """Return the covariance of `features` over their `scale`, on the device that factorizes it."""
    device = choose_factorization_device(moments.device, (len(features),) * 2)
    scatter = moments.scatter
    if len(features) < moments.n_features:  # otherwise they are in order
        scatter = moments.device.take(moments.device.take(scatter, features), features, axis=1)
    factors = device.to_device(1 / (scale[features] * math.sqrt(moments.total_weight)))
    covariance = device.to_device(scatter) * factors
    covariance *= factors[:, None]
    return covariance


def _compute_partition_root(moments: Moments, dataset: Dataset) -> Array:
    root = dataset.compute_device.zeros(0, dataset.n_features)
    min_size = tuning.QR_ROWS_PER_FEATURE * dataset.n_features
    for block in iter_centered_blocks(dataset, moments, min_size):
        root = _merge_roots(root, compute_residuals(block, None))
    return root


def _merge_roots(*roots: Array) -> Array:
    return compute_triangular_factor(Device.of(roots[0]).xp.concat(roots))


def solve_root(moments: Moments, config: PCAConfig) -> PrincipalAxes:
    """Find the axes by the SVD of `moments.root`."""
    scale, max_rank = config.compute_scale_and_rank(moments)
    xp, root = moments.device.xp, moments.root / (scale * math.sqrt(moments.total_weight - 1))
    _, singular_values, axes = compute_svd(root)
    values = square_singular_values(singular_values, moments.n_features)
    magnitudes = to_host(axes**2 @ xp.sum(root**2, axis=0))
    values = np.where(values > tuning.MAX_ROOT_ROUNDING**2 * magnitudes, values, 0.0)
    order = np.argsort(-values, stable=True)
    values = truncate_to_rank(values[order], max_rank)
    n_kept = config.count_components(moments, values)
    components = moments.device.take(axes, order[:n_kept])
    return PrincipalAxes(moments, scale, components, values[:n_kept], float(values[n_kept:].sum()))
