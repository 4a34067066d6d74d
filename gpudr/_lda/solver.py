"""The discriminant axes, from the moments of the classes."""

import math
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.eigen import Eigendecomposition
from gpudr._backend.factorization import compute_svd
from gpudr._backend.linalg import EPS, normalize_signs
from gpudr._data.dataset import Dataset
from gpudr._lda import tuning
from gpudr._lda.covariance import PooledCovariance
from gpudr._lda.shrinkage import compute_calibration, compute_oas_shrinkage
from gpudr._lda.whitening import (
    Basis,
    compute_eigenbasis,
    compute_scaled_covariance,
    find_null_directions,
    invert_scale,
    try_cholesky_basis,
)
from gpudr._moments.record import Moments
from gpudr._typing import Array, HostArray


class Discriminant(NamedTuple):
    """A solved LDA, in float64.

    Its covariance is `scatter_factor * moments.scatter + diag(ridge)`. A class's log-likelihood is
    `score_factor * (score_offset - squared distance from its projected mean / 2)`.
    """

    center: Array  # the average of the class means, weighted by the priors
    deviations: Array  # of each feature, over all samples
    scalings: Array  # (n_features, n_axes): to coordinates with unit variance within classes
    projected_means: Array  # (n_classes, n_axes)
    eigenvalues: HostArray
    moments: Moments  # with the scatter of the covariance
    dataset: Dataset | None  # weighted so that it has this scatter
    scatter_factor: float
    ridge: Array
    score_factor: float
    score_offsets: HostArray


class _Problem(NamedTuple):
    moments: Moments
    dataset: Dataset | None
    priors: HostArray
    center: Array
    centered_means: Array  # (n_classes, n_features)
    within: Array  # each feature's deviation within classes
    total: Array  # and over all samples


class _Decomposition(NamedTuple):
    """The scaled class means, split between a basis of the covariance and its null space."""

    factors: Array  # that scale the features
    basis: Basis
    coordinates: Array  # (rank, n_classes)
    null_directions: Array  # (n_features, n_null): those that separate classes


def solve_discriminant(
    moments: Moments, priors: HostArray, shrinkage: float | None, dataset: Dataset | None
) -> Discriminant:
    """Solve LDA. `dataset` is needed only if the scatter is a diagonal."""
    problem = _build_problem(moments, priors, dataset)
    if shrinkage is None:
        return _solve_default(problem)
    if shrinkage and (mean_variance := float(moments.device.xp.mean(problem.within**2))) > 0:
        ridge = moments.device.xp.full_like(problem.within, shrinkage * mean_variance)
        return _solve_with_ridge(problem, 1 - shrinkage, ridge)
    return _solve_axes(problem, _decompose_unregularized(problem))


def _build_problem(moments: Moments, priors: HostArray, dataset: Dataset | None) -> _Problem:
    device, xp = moments.device, moments.device.xp
    center, centered_means = moments.center_means(priors)
    proportions = moments.weights / moments.total_weight
    is_empirical = (priors == proportions).all()
    differences = centered_means if is_empirical else moments.center_means(proportions)[1]
    between = xp.sqrt(device.to_device(proportions) @ differences**2)
    between = xp.where(between > EPS * xp.abs(center), between, 0.0)
    total = xp.hypot(moments.deviations, between)
    within = xp.where(moments.deviations > tuning.VARIANCE_FLOOR * total, moments.deviations, 0.0)
    if not moments.weights.all():  # a class of weight zero has no mean
        centered_means *= device.to_float64(moments.weights > 0)[:, None]
    return _Problem(moments, dataset, priors, center, centered_means, within, total)


def _solve_default(problem: _Problem) -> Discriminant:
    """Regularize where too few samples let the classes separate by chance, and nowhere else."""
    moments, xp = problem.moments, problem.moments.device.xp
    n_classes = int(np.count_nonzero(moments.weights))
    has_few_samples = moments.n_samples - n_classes < problem.total.shape[0] and (
        moments.n_samples - n_classes < int(xp.count_nonzero(problem.total))
    )
    if has_few_samples and (discriminant := _solve_oas(problem)) is not None:
        return discriminant
    decomposition = _decompose_unregularized(problem)
    if not has_few_samples and _has_few_distinct_samples(problem, decomposition):
        return _solve_oas(problem) or _solve_axes(problem, decomposition)
    return _solve_axes(problem, decomposition)


def _has_few_distinct_samples(problem: _Problem, decomposition: _Decomposition) -> bool:
    """Detect a shortage of samples that repeated samples or weights of zero hide."""
    if decomposition.null_directions.shape[1] == 0:
        return False
    moments, xp = problem.moments, problem.moments.device.xp
    rank, n_classes = len(decomposition.basis.variances), int(np.count_nonzero(moments.weights))
    if rank <= moments.total_weight - n_classes < int(xp.count_nonzero(problem.total)):
        return True
    # Features that encode the label explain at most n_classes - 1 null directions.
    is_varying = moments.device.to_float64(problem.within > 0)
    overlap = float(xp.sum(is_varying @ decomposition.null_directions**2))
    return int(xp.sum(is_varying)) - rank >= n_classes and overlap > math.sqrt(EPS)


def _solve_oas(problem: _Problem) -> Discriminant | None:
    """Shrink toward the diagonal. Return None if no null direction separates the classes."""
    moments, within, xp = problem.moments, problem.within, problem.moments.device.xp
    basis = compute_eigenbasis(moments, invert_scale(within), problem.dataset)
    # Unlike the sample count, the rank does not change with repeats or with the weights' scale.
    rank, n_classes = len(basis.variances), int(np.count_nonzero(moments.weights))
    # The higher the rank, the less likely it is that a feature is constant in classes by chance.
    scale = xp.where(within > 0, within, problem.total / (rank + 1))
    decomposition = _decompose_means(problem, invert_scale(scale), basis)
    if decomposition.null_directions.shape[1] == 0:
        return None
    n_varying = int(xp.count_nonzero(within))
    shrinkage = compute_oas_shrinkage(basis.variances, rank + n_classes, n_varying)
    shrunk = basis._replace(variances=(1 - shrinkage) * basis.variances + shrinkage)
    discriminant = _solve_axes(problem, decomposition._replace(basis=shrunk), shrinkage)
    score_factor, score_offsets = compute_calibration(
        basis.variances,
        shrinkage,
        n_varying or within.shape[0],
        moments.weights / moments.total_weight,
        problem.priors,
        float(discriminant.eigenvalues.sum()),
    )
    return discriminant._replace(
        scatter_factor=(1 - shrinkage) / moments.total_weight,
        ridge=shrinkage * scale**2,
        score_factor=score_factor,
        score_offsets=score_offsets,
    )


def solve_pooled_discriminant(
    moments: Moments, priors: HostArray, pooled: PooledCovariance
) -> Discriminant:
    """Solve LDA for the class means of `moments` and a covariance that is already shrunk."""
    problem = _build_problem(moments, priors, None)
    # A feature that is constant within every class is used as it is without shrinkage.
    is_separating = (problem.within == 0) & (problem.total > 0)
    floor = tuning.VARIANCE_FLOOR * problem.total**2
    ridge = moments.device.xp.where(is_separating, floor, moments.device.to_device(pooled.ridge))
    problem = problem._replace(
        moments=pooled.moments.to_device(moments.device), dataset=pooled.dataset
    )
    return _solve_with_ridge(problem, pooled.scatter_factor, ridge)


def _solve_with_ridge(problem: _Problem, covariance_factor: float, ridge: Array) -> Discriminant:
    """Solve with the covariance `covariance_factor * scatter / weight + diag(ridge)`."""
    moments, xp = problem.moments, problem.moments.device.xp
    # The scaled covariance has a mean variance of one, and its ridge is a multiple of the identity.
    ratios = xp.where(problem.within > 0, moments.deviations**2 / ridge, 0.0)
    shrinkage = 1 / (1 + covariance_factor * float(xp.mean(ratios)))
    factors = xp.where(problem.total > 0, xp.sqrt(shrinkage / ridge), 0.0)
    scatter_factors = xp.where(problem.within > 0, factors, 0.0) * math.sqrt(covariance_factor)
    basis = None
    if moments.scatter.ndim == 2:
        covariance = compute_scaled_covariance(moments, scatter_factors)
        basis = try_cholesky_basis(covariance + shrinkage * moments.device.eye(ridge.shape[0]))
    if basis is None:
        basis = compute_eigenbasis(moments, scatter_factors, problem.dataset)
        basis = basis._replace(variances=basis.variances + shrinkage)
    discriminant = _solve_axes(problem, _decompose_means(problem, factors, basis), shrinkage)
    return discriminant._replace(
        scatter_factor=covariance_factor / moments.total_weight, ridge=ridge
    )


def _decompose_unregularized(problem: _Problem) -> _Decomposition:
    moments, within, total = problem.moments, problem.within, problem.total
    xp, limit = moments.device.xp, tuning.MAX_SEPARATION
    # A feature that is constant within classes outweighs what chance separates in wide data.
    factors = invert_scale(xp.where(within > 0, xp.minimum(total, limit * within), total / limit))
    scatter_factors, basis = xp.where(within > 0, factors, 0.0), None
    if moments.scatter.ndim == 2:
        basis = try_cholesky_basis(compute_scaled_covariance(moments, scatter_factors))
    basis = basis or compute_eigenbasis(moments, scatter_factors, problem.dataset)
    return _decompose_means(problem, factors, basis)


def _decompose_means(problem: _Problem, factors: Array, basis: Basis) -> _Decomposition:
    means = (problem.centered_means * factors).T
    coordinates = basis.project(means)
    return _Decomposition(
        factors, basis, coordinates, find_null_directions(means, coordinates, basis)
    )


def _solve_axes(
    problem: _Problem, decomposition: _Decomposition, null_variance: float = 0.0
) -> Discriminant:
    """Whiten the class means, with `null_variance` outside the basis, and find their axes."""
    moments, priors, centered_means = problem.moments, problem.priors, problem.centered_means
    factors, basis, coordinates, null_directions = decomposition
    device, rank = moments.device, len(basis.variances)
    deviations = device.to_device(np.sqrt(basis.variances))[:, None]
    whitened = coordinates / deviations
    if null_directions.shape[1]:
        null_directions = null_directions / math.sqrt(max(null_variance, tuning.VARIANCE_FLOOR))
        whitened = device.xp.concat([whitened, null_directions.T @ (centered_means * factors).T])
    n_axes = min(len(priors) - 1, factors.shape[0])
    eigenvalues, axes = _compute_between_axes(whitened * device.to_device(np.sqrt(priors)), n_axes)
    scalings = basis.expand(axes[:rank, :] / deviations)
    if null_directions.shape[1]:
        scalings += null_directions @ axes[rank:, :]
    scalings = normalize_signs((scalings * factors[:, None]).T).T
    return Discriminant(
        center=problem.center,
        deviations=problem.total,
        scalings=scalings,
        projected_means=centered_means @ scalings,
        eigenvalues=eigenvalues,
        moments=moments,
        dataset=problem.dataset,
        scatter_factor=1 / moments.total_weight,
        ridge=device.zeros(factors.shape[0]),
        score_factor=1.0,
        score_offsets=np.zeros(len(priors)),
    )


def _compute_between_axes(weighted_means: Array, n_axes: int) -> tuple[HostArray, Array]:
    """Return `n_axes` squared singular values and left vectors, with zeros beyond the rank."""
    device, (n_coordinates, n_classes) = Device.of(weighted_means), weighted_means.shape
    if min(n_coordinates, n_axes) == n_axes >= tuning.MIN_GRAM_SIZE:
        is_tall = n_coordinates > n_classes
        eigen = Eigendecomposition(
            weighted_means.T @ weighted_means if is_tall else weighted_means @ weighted_means.T
        )
        values = eigen.values[:n_axes]
        threshold = max(tuning.MIN_GRAM_EIGENVALUE_RATIO * values[0], tuning.MIN_SINGULAR_VALUE**2)
        if values[-1] > threshold:
            vectors = eigen.compute_vectors(n_axes)
            if is_tall:
                vectors = weighted_means @ (vectors / device.to_device(np.sqrt(values)))
            return values, vectors
    eigenvalues, axes = np.zeros(n_axes), device.zeros(n_coordinates, n_axes)
    if n_coordinates:
        vectors, singular_values, _ = compute_svd(weighted_means)
        threshold = max(tuning.MIN_SINGULAR_VALUE, 64 * EPS * singular_values[0])
        rank = int(np.count_nonzero(singular_values[:n_axes] > threshold))
        eigenvalues[:rank], axes[:, :rank] = singular_values[:rank] ** 2, vectors[:, :rank]
    return eigenvalues, axes
