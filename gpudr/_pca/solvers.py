"""The choice of a PCA solver, and the two direct solvers."""

import math
from dataclasses import replace

import numpy as np

from gpudr._backend.linalg import compute_qr, orthonormalize_against
from gpudr._backend.placement import choose_factorization_device
from gpudr._data.dataset import Dataset
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._moments.residuals import Residuals, build_residuals
from gpudr._pca.config import PCAConfig, PrincipalAxes, compute_unit_factors
from gpudr._pca.iterative import solve_iteratively
from gpudr._pca.spectrum import decompose_gram
from gpudr._typing import Array


def solve_pca(dataset: Dataset, config: PCAConfig) -> PrincipalAxes:
    config.check_shape(dataset.n_samples, dataset.n_features)
    config = config._replace(precision=dataset.precision)
    dataset = dataset.with_summation_precision()
    if (axes := solve_iteratively(dataset, config)) is not None:
        return axes
    if dataset.n_samples < dataset.n_features:
        return solve_gram(dataset.load_into_memory(), config)
    return solve_covariance(compute_moments(dataset), config, dataset)


def solve_covariance(
    moments: Moments, config: PCAConfig, dataset: Dataset | None = None
) -> PrincipalAxes:
    """Decompose the covariance matrix, on the faster device. A second pass needs `dataset`."""
    device = choose_factorization_device(moments.device, moments.scatter.shape)
    moments = moments.to_device(device)
    scale, max_rank = config.compute_scale_and_rank(moments)
    degrees_of_freedom = moments.total_weight - 1

    def compute_covariance(scatter: Array) -> Array:
        scaled = scatter / scale / scale[:, None] if config.standardize else scatter
        return scaled / degrees_of_freedom

    def recompute_covariance(dataset: Dataset, rotation: Array | None) -> Array:
        nonlocal moments
        if rotation is None:
            moments = compute_moments(dataset).to_device(device)  # `partial_fit` continues these
            return compute_covariance(moments.scatter)
        rotated = compute_moments(dataset, rotation=rotation / scale[:, None])
        return device.to_device(rotated.scatter) / degrees_of_freedom

    values, vectors, _, root = decompose_gram(
        compute_covariance(moments.scatter),
        max_rank,
        config,
        moments,
        dataset,
        recompute_covariance,
    )
    if root is not None:  # for a later `partial_fit`
        moments = replace(moments, root=root * (scale * math.sqrt(degrees_of_freedom)))
    n_kept = vectors.shape[1]
    return PrincipalAxes(moments, scale, vectors.T, values[:n_kept], float(values[n_kept:].sum()))


def solve_gram(dataset: Dataset, config: PCAConfig) -> PrincipalAxes:
    """Decompose the samples' Gram matrix. Its eigenvectors combine the samples into the axes."""
    device, xp = dataset.compute_device, dataset.compute_device.xp
    moments = compute_moments(dataset, diagonal=True)
    scale, max_rank = config.compute_scale_and_rank(moments)
    factors, unit_variance = compute_unit_factors(moments, scale)
    residuals = build_residuals(dataset, moments, factors)

    def build_float64_residuals() -> Residuals:
        if dataset.precision == "float64":
            return residuals
        return build_residuals(dataset.as_float64(), moments, factors)

    values, vectors, is_refined, _ = decompose_gram(
        residuals.compute_gram(),
        max_rank,
        config,
        moments,
        dataset,
        lambda _, rotation: build_float64_residuals().compute_gram(rotation),
    )
    n_kept = vectors.shape[1]
    device.check_memory(
        3 * 8 * n_kept * dataset.n_features, "components_", "Use a smaller n_components."
    )
    n_nonzero = int(np.count_nonzero(values[:n_kept]))
    coefficients = vectors[:, :n_nonzero] / device.to_device(np.sqrt(values[:n_nonzero]))
    axes = (build_float64_residuals() if is_refined else residuals).multiply_transposed(
        coefficients
    )
    if is_refined and n_nonzero:
        axes = compute_qr(axes)[0]
    if n_nonzero < n_kept:  # any orthogonal directions are valid axes of zero variance
        null_axes = config.draw_uniform(dataset.n_features, n_kept - n_nonzero)
        null_axes = orthonormalize_against(axes, device.to_device(null_axes, axes.dtype))
        axes = xp.concat([axes.T, null_axes.T]).T
    variances, discarded = values[:n_kept] * unit_variance, float(values[n_kept:].sum())
    return PrincipalAxes(moments, scale, axes.T, variances, discarded * unit_variance)
