"""Factorizations of the scaled within-class covariance."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gpudr._backend.device import Device
from gpudr._backend.eigen import Eigendecomposition, compute_cholesky_if_definite
from gpudr._backend.factorization import compute_svd, has_eigenvalues_above
from gpudr._backend.linalg import EPS
from gpudr._data.dataset import Dataset
from gpudr._lda import tuning
from gpudr._moments.record import Moments
from gpudr._moments.residuals import build_residuals
from gpudr._typing import Array, HostArray


class Basis(NamedTuple):
    """Coordinates in which a covariance is diagonal. Directions below the floor are left out."""

    variances: HostArray
    project: Callable[[Array], Array]  # from features to coordinates, for each column
    expand: Callable[[Array], Array]  # the transpose of `project`


def invert_scale(scale: Array) -> Array:
    """Return `1 / scale`, and zero where `scale` is zero."""
    xp = Device.of(scale).xp
    return xp.astype(scale > 0, scale.dtype) / xp.where(scale > 0, scale, 1.0)


def compute_scaled_covariance(moments: Moments, factors: Array) -> Array:
    """Return the within-class covariance of the features times `factors`."""
    factors = factors / math.sqrt(moments.total_weight)
    return moments.scatter * factors * factors[:, None]


def compute_eigenbasis(moments: Moments, factors: Array, dataset: Dataset | None) -> Basis:
    """Diagonalize the covariance of the features times `factors`.

    If `moments` holds only the scatter's diagonal, the Gram matrix of `dataset` is used.
    """
    if moments.scatter.ndim == 2:
        values, vectors = _compute_eigenpairs(compute_scaled_covariance(moments, factors))
        return Basis(values, lambda columns: vectors.T @ columns, lambda columns: vectors @ columns)
    assert dataset is not None
    residuals = build_residuals(
        dataset.as_float64(), moments, factors / math.sqrt(moments.total_weight)
    )
    values, vectors = _compute_eigenpairs(residuals.compute_gram())
    coefficients = vectors / moments.device.to_device(np.sqrt(values))
    return Basis(
        values,
        lambda columns: coefficients.T @ residuals.multiply(columns),
        lambda columns: residuals.multiply_transposed(coefficients @ columns),
    )


def _compute_eigenpairs(matrix: Array) -> tuple[HostArray, Array]:
    eigen = Eigendecomposition(matrix)
    threshold = max(tuning.VARIANCE_FLOOR, 64 * EPS * eigen.values[0])
    rank = int(np.count_nonzero(eigen.values > threshold))
    return eigen.values[:rank], eigen.compute_vectors(rank)


def try_cholesky_basis(covariance: Array) -> Basis | None:
    """Whiten by the Cholesky factor. Return None if `covariance` needs `compute_eigenbasis`."""
    device, variances = Device.of(covariance), np.ones(covariance.shape[0])
    if device.is_host:
        if (
            factor := compute_cholesky_if_definite(covariance, tuning.MIN_CHOLESKY_EIGENVALUE)
        ) is None:
            return None
        solve = partial(solve_triangular, factor, lower=True, check_finite=False)
        return Basis(variances, solve, partial(solve, trans="T"))
    if not has_eigenvalues_above(covariance, tuning.MIN_CHOLESKY_EIGENVALUE):
        return None
    inverse = device.xp.linalg.inv(device.xp.linalg.cholesky(covariance))
    return Basis(variances, lambda columns: inverse @ columns, lambda columns: inverse.T @ columns)


def find_null_directions(means: Array, coordinates: Array, basis: Basis) -> Array:
    """Return orthonormal directions outside `basis` along which the class means differ.

    `means` has a column for each class, and `coordinates` is `basis.project(means)`.
    """
    xp = Device.of(means).xp
    if len(basis.variances) == means.shape[0]:
        return means[:, :0]
    remainder = means - basis.expand(coordinates)
    remainder -= basis.expand(basis.project(remainder))  # one projection leaves rounding errors
    directions, singular_values, _ = compute_svd(remainder)
    floor = tuning.VARIANCE_FLOOR
    threshold = math.sqrt(floor) + floor * float(xp.linalg.vector_norm(means))
    return directions[:, : int(np.count_nonzero(singular_values > threshold))]
