"""A least-squares problem for each fold, and its factorization on a subset of the features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.factorization import CHOLESKY_ERRORS
from gpudr._selection.engines.indices import take_features
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.batched import invert_lower
from gpudr._typing import Array, HostArray


class RankCutoff(NamedTuple):
    """An estimator drops the singular values below `lower`, and keeps those above `upper`.

    Between them its rounding decides, and only a refit gives its score.
    """

    lower: float
    upper: float
    is_relative: bool  # to the largest singular value
    max_null_product: float = math.inf  # the norm of `products` in the dropped directions


@dataclass(frozen=True)
class LinearSystem:
    """Solve `(root @ root.T + diag(ridge**2)) @ b = products` for the b of minimum norm.

    Features must be in the units in which the estimator applies `cutoff`. In a regression,
    `products` is `root @ targets`, and `targets` avoids squaring the condition number.
    """

    root: Array  # (n_folds, n_features, rank)
    products: Array  # (n_folds, n_features, n_outputs)
    cutoff: RankCutoff
    precision: str  # the dtype of the estimator's input
    targets: Array | None = None  # (n_folds, rank, n_outputs)
    ridge: Array | None = None  # (n_folds, n_features)

    @cached_property
    def device(self) -> Device:
        return Device.of(self.root)

    @cached_property
    def diagonal(self) -> Array:
        """(n_folds, n_features): the diagonal of the system's matrix."""
        squares = self.device.xp.vecdot(self.root, self.root)
        return squares if self.ridge is None else squares + self.ridge**2

    @cached_property
    def is_active(self) -> Array:
        """(n_folds, n_features): 0.0 for a feature that is constant and unpenalized, else 1.0."""
        return self.device.to_float64(self.diagonal > 0)

    @cached_property
    def diagonal_shift(self) -> Array:
        """(n_folds, n_features): `ridge**2`, and 1 to hold an inactive coefficient at 0."""
        return 1 - self.is_active if self.ridge is None else 1 - self.is_active + self.ridge**2

    @cached_property
    def skips_checks(self) -> bool:
        """Whether all features together, and so any subset, are known to be well conditioned.

        Only a device finds out, as each check at each step would make the host wait for it.
        """
        _, n_features, rank = self.root.shape
        if self.device.is_host or n_features > rank:
            return False
        return _try_cholesky(self, np.arange(n_features), is_checked=True) is not None

    def keeps_all_directions(self, inverse_norm: Array, norm: Array) -> Array:
        """Return whether these bounds on the norms of a matrix and its inverse rule out a drop."""
        condition = inverse_norm * norm if self.cutoff.is_relative else inverse_norm
        return condition * self.cutoff.upper**2 < 1


class NullSpace(NamedTuple):
    """The directions that a factorization has dropped."""

    basis: Array  # (..., size, size): orthonormal columns, and zero columns
    singular_value: Array  # (...): the largest one that was dropped
    product_norm: Array  # (...): the norm of `products` in this space


class Factorization(NamedTuple):
    """The system on `size` features. Leading axes are the folds, then any of the subsets."""

    inverse_root: Array  # M, (..., size, n_directions): the pseudo-inverse is `M @ M.T`
    basis: Array | None  # (..., n_directions, rank): `M.T @ root`, if an SVD has given it
    solution: Array  # (..., n_outputs, size)
    inverse_trace: Array  # (...): infinite where the estimator's solution is unknown
    inverse_norm: Array  # (...): an upper bound on the spectral norm of the pseudo-inverse
    norm: Array  # (...): that of the matrix, exact if there is a null space
    null_space: NullSpace | None = None


def factorize_base(system: LinearSystem, features: HostArray) -> Factorization:
    """Factorize by Cholesky if that is accurate and the estimator drops nothing, else by SVD."""
    factorization = _try_cholesky(system, features, is_checked=not system.skips_checks)
    return factorization or factorize_svd(system, features)


def _try_cholesky(
    system: LinearSystem, features: HostArray, is_checked: bool
) -> Factorization | None:
    device, xp = system.device, system.device.xp
    root = take_features(system.root, features)
    shift = take_features(system.diagonal_shift, features)
    if system.ridge is None and len(features) > root.shape[2]:
        return None
    whitening = root @ root.mT + device.eye(len(features)) * shift[:, None, :]
    try:
        whitening = invert_lower(xp.linalg.cholesky(whitening)) if len(features) else whitening
    except CHOLESKY_ERRORS:  # CuPy returns NaN instead, which fails the check below
        return None
    diagonal = take_features(system.diagonal, features)
    inverse_diagonal = xp.sum(whitening * whitening, axis=1) * device.to_float64(diagonal > 0)
    trace, inverse_trace = xp.sum(diagonal, axis=1), xp.sum(inverse_diagonal, axis=1)
    is_accurate = xp.sum(diagonal * inverse_diagonal, axis=1) < tuning.MAX_VARIANCE_INFLATION
    is_accurate &= system.keeps_all_directions(inverse_trace, trace)
    if is_checked and not bool(xp.all(is_accurate)):
        return None
    solution = (whitening @ take_features(system.products, features)).mT @ whitening
    return Factorization(whitening.mT, None, solution, inverse_trace, inverse_trace, trace)


def factorize_svd(system: LinearSystem, features: HostArray) -> Factorization:
    """Factorize for each subset in `features`, (..., size), dropping what the estimator drops."""
    device, xp, cutoff = system.device, system.device.xp, system.cutoff
    root = take_features(system.root, features)
    size, rank = root.shape[-2:]
    diagonal_root, n_inactive = system.ridge, 0.0
    if system.targets is None and cutoff.lower < 0:
        # As in `_try_cholesky`, a constant feature does not make the system singular.
        diagonal_root = 1 - system.is_active
        n_inactive = xp.sum(take_features(diagonal_root, features), axis=-1)
    if diagonal_root is not None:
        ridge = device.eye(size) * take_features(diagonal_root, features)[..., None]
        root = xp.concat([root, ridge], axis=-1)
    elif size > rank:  # padding makes the left singular vectors span the null space too
        root = xp.concat([root, device.zeros(*root.shape[:-1], size - rank)], axis=-1)
    left, values, right = xp.linalg.svd(root, full_matrices=False)
    unit = values[..., :1] if cutoff.is_relative else 1.0
    is_kept = values > cutoff.upper * unit
    is_known = xp.all(is_kept | (values <= cutoff.lower * unit), axis=-1)
    inverse_values = xp.where(is_kept, 1 / values, 0.0)
    inverse_root, basis = left * inverse_values[..., None, :], right[..., :rank]
    basis = basis * device.to_float64(is_kept)[..., None]

    null_basis = left * device.to_float64(~is_kept)[..., None, :]
    null_products = null_basis.mT @ take_features(system.products, features)
    null_space = NullSpace(
        null_basis,
        xp.max(xp.where(is_kept, 0.0, values), axis=-1),
        xp.sqrt(xp.sum(null_products**2, axis=(-2, -1))),
    )
    is_known &= null_space.product_norm < cutoff.max_null_product
    return Factorization(
        inverse_root,
        basis,
        _compute_solution(system, features, inverse_root, basis),
        xp.where(is_known, xp.sum(inverse_values**2, axis=-1) - n_inactive, math.inf),
        xp.max(inverse_values, axis=-1) ** 2,
        values[..., 0] ** 2,
        None if bool(xp.all(is_kept)) else null_space,
    )


def _compute_solution(
    system: LinearSystem, features: HostArray, inverse_root: Array, basis: Array
) -> Array:
    if system.targets is None:
        coordinates = inverse_root.mT @ take_features(system.products, features)
    else:
        coordinates = basis @ (
            system.targets[:, None, ...] if features.ndim > 1 else system.targets
        )
    return (inverse_root @ coordinates).mT
