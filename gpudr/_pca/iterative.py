"""The iterative PCA solver: a few components of large data, without any square matrix."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudr._backend.gram import add_gram_product
from gpudr._backend.threads import limit_blas_threads
from gpudr._data.dataset import Dataset
from gpudr._data.execution import map_reduce
from gpudr._data.iteration import compute_block_size, iter_blocks
from gpudr._data.validation import is_count
from gpudr._moments.compute import compute_moments, compute_residuals
from gpudr._moments.record import Moments
from gpudr._moments.residuals import SparseResiduals
from gpudr._pca import tuning
from gpudr._pca.component_count import count_for_fraction
from gpudr._pca.config import PCAConfig, PrincipalAxes, compute_unit_factors
from gpudr._pca.costs import count_affordable_passes
from gpudr._pca.lanczos import compute_block_width, find_leading_eigenpairs
from gpudr._typing import Array, HostArray


class _ScatterOperator(NamedTuple):
    """A symmetric matrix that has the nonzero eigenvalues of the scaled scatter."""

    size: int
    multiply: Callable[[Array], Array]
    compute_axes: Callable[[HostArray, Array], Array]  # from its eigenvalues and eigenvectors
    cancellation: float  # the norm of the mean correction that `multiply` subtracts


def solve_iteratively(dataset: Dataset, config: PCAConfig) -> PrincipalAxes | None:
    """Return None if a direct solver is faster, or the only accurate one."""
    n_components, min_passes = config.n_components, tuning.MIN_AFFORDABLE_PASSES[dataset.precision]
    if not config.may_iterate or n_components in (None, "mle", 0) or math.isnan(dataset.n_samples):
        return None
    is_fraction = not is_count(n_components)
    n_pairs = config.guess_count(dataset.n_features)
    required_passes = min_passes * (tuning.FRACTION_PASS_FACTOR if is_fraction else 1)
    if count_affordable_passes(dataset, n_pairs) < required_passes:
        return None
    if dataset.n_features <= tuning.MAX_SINGLE_PASS_FEATURES and not dataset.is_resident():
        return None

    moments = compute_moments(dataset, diagonal=True)
    scale, max_rank = config.compute_scale_and_rank(moments)
    factors, unit_variance = compute_unit_factors(moments, scale)
    total = float(dataset.compute_device.xp.sum(moments.scatter_diagonal * factors**2))
    is_wide_sparse = dataset.is_sparse and dataset.n_samples < dataset.n_features
    build_operator = _build_sample_operator if is_wide_sparse else _build_feature_operator
    scatter = build_operator(dataset, moments, factors)
    while n_pairs <= max_rank and count_affordable_passes(dataset, n_pairs) >= min_passes:
        if (eigenpairs := _run_lanczos(dataset, scatter, n_pairs, config)) is None:
            break
        values, vectors = eigenpairs
        n_kept = n_pairs
        if is_fraction:
            n_kept = count_for_fraction(values, total, n_components, config.precision)
        if n_kept > n_pairs:  # no further variance exceeds the last one found
            min_additional = math.ceil((n_components * total - values.sum()) / values[-1])
            n_pairs += max(n_pairs, min_additional)
            continue
        values, vectors = values[:n_kept], vectors[:, :n_kept]
        discarded = max(total - float(values.sum()), 0.0)
        rounding = _estimate_rounding(dataset, scatter, values)
        min_accurate = rounding / tuning.VARIANCE_RTOL[dataset.precision]
        if dataset.precision == "float32" and min(values[-1], discarded) < min_accurate:
            return solve_iteratively(dataset.as_float64(), config)
        if values[-1] < min_accurate:
            break
        components = scatter.compute_axes(values, vectors).T
        variances = values * unit_variance
        return PrincipalAxes(moments, scale, components, variances, discarded * unit_variance)
    return None


def _run_lanczos(
    dataset: Dataset, scatter: _ScatterOperator, n_pairs: int, config: PCAConfig
) -> tuple[HostArray, Array] | None:
    def get_tolerances(values: HostArray) -> HostArray:
        tolerances = tuning.VARIANCE_RTOL[dataset.precision] / 10 * values
        return np.maximum(tolerances, _estimate_rounding(dataset, scatter, values))

    width = compute_block_width(n_pairs)
    dataset.compute_device.check_memory(
        8 * (2 * tuning.MAX_LANCZOS_BLOCKS * scatter.size + 4 * dataset.n_features) * width,
        f"Finding {n_pairs:,} components of {dataset.n_features:,} features",
        "Use a smaller n_components.",
    )
    start = dataset.compute_device.to_device(config.draw_uniform(scatter.size, width))
    max_passes = count_affordable_passes(dataset, n_pairs)
    return find_leading_eigenpairs(scatter.multiply, start, n_pairs, get_tolerances, max_passes)


def _estimate_rounding(dataset: Dataset, scatter: _ScatterOperator, values: HostArray) -> float:
    eps = float(np.finfo(dataset.precision).eps)
    return tuning.SOLVER_ROUNDING * eps * (values[0] + scatter.cancellation)


def _build_feature_operator(dataset: Dataset, moments: Moments, factors: Array) -> _ScatterOperator:
    """Return `R.T @ R`, for the centered and scaled matrix R."""
    device, xp = dataset.compute_device, dataset.compute_device.xp
    drift_factors = factors * math.sqrt(moments.total_weight)
    shifts, drift = None, moments.means * drift_factors
    # The largest eigenvalue is at least 1, so a smaller mean need not be subtracted in each pass.
    if float(xp.sum(drift**2)) > 1 and xp.any(moments.shifts != 0):
        shifts = device.to_device(moments.shifts, dataset.dtype)
        drift = ((moments.shifts - shifts) + moments.offsets) * drift_factors

    def multiply(vectors: Array) -> Array:
        scaled = device.to_device(vectors * factors[:, None], dataset.dtype)
        task = partial(_multiply_scatter, shifts, scaled)
        product = map_reduce(dataset, task, operator.add, 16 * math.prod(vectors.shape))
        with limit_blas_threads():
            return device.to_device(product) * factors[:, None] - drift.T @ (drift @ vectors)

    cancellation = float(xp.sum(drift**2))
    return _ScatterOperator(dataset.n_features, multiply, lambda _, vectors: vectors, cancellation)


def _build_sample_operator(dataset: Dataset, moments: Moments, factors: Array) -> _ScatterOperator:
    """Return `R @ R.T`. Sparse passes are cheap, so shorter vectors save much of the time."""
    residuals, device = SparseResiduals(dataset, moments, factors), dataset.compute_device

    def multiply(vectors: Array) -> Array:
        with limit_blas_threads():
            task = partial(_multiply_scatter, None, residuals.center_vectors(vectors))
        product = map_reduce(residuals.transposed, task, operator.add)
        with limit_blas_threads():
            return residuals.center_vectors(product)

    def compute_axes(values: HostArray, vectors: Array) -> Array:
        return residuals.multiply_transposed(vectors / device.to_device(np.sqrt(values)))

    cancellation = float(device.xp.sum((moments.offsets * factors) ** 2)) * moments.total_weight
    return _ScatterOperator(dataset.n_samples, multiply, compute_axes, cancellation)


def _multiply_scatter(shifts: Array | None, vectors: Array, dataset: Dataset) -> Array:
    device, width = dataset.compute_device, vectors.shape[1]
    shifts, vectors = (
        None if shifts is None else device.to_device(shifts),
        device.to_device(vectors),
    )
    size = max(compute_block_size(dataset, width), 4 * width)
    if dataset.is_sparse and device.is_host:
        size *= tuning.SPARSE_BLOCK_FACTOR
    product, residuals = device.zeros(*vectors.shape), None
    for block in iter_blocks(dataset, size):
        residuals = compute_residuals(block, shifts, out=residuals)
        add_gram_product(product, residuals, vectors)
    return product
