"""The candidates' minimization problems, preconditioned by the base subset's inverse Hessian."""

import math
from typing import NamedTuple

from gpudr._backend.device import Device
from gpudr._selection.engines.logistic.bfgs import take_candidates
from gpudr._selection.engines.logistic.loss import LogLoss
from gpudr._selection.engines.logistic.newton import NewtonSolution
from gpudr._typing import Array


class CandidateProblems(NamedTuple):
    """`bfgs.Problems` for a block of candidates. Their variables are flattened coefficients.

    A candidate's preconditioner is `inverse_hessian + directions' @ gains @ directions`, which is
    its exact inverse Hessian at the base's probabilities.
    """

    loss: LogLoss
    inverse_hessian: Array  # (n_folds, n_base_variables, n_base_variables)
    directions: Array | None = None  # (n_folds, n_candidates, rank, n_variables)
    gains: Array | None = None  # (n_folds, n_candidates, rank, rank)
    mask: Array | None = None  # (n_folds, n_candidates, n_variables): 0 for a removed variable

    @property
    def element_count(self) -> int:
        return math.prod(self.loss.weighted_one_hot.shape)

    def unflatten_coefficients(self, vectors: Array) -> Array:
        """Return `vectors` in the shape of coefficients."""
        n_outputs = self.loss.weighted_one_hot.shape[2]
        return Device.of(vectors).xp.reshape(vectors, (*vectors.shape[:2], n_outputs, -1))

    def compute_gradient(self, points: Array) -> Array:
        gradients = self.loss.compute_gradient(self.unflatten_coefficients(points))
        return Device.of(points).xp.reshape(gradients, points.shape)

    def apply_preconditioner(self, vectors: Array) -> Array:
        xp = Device.of(vectors).xp
        if self.directions is None:
            return vectors @ self.inverse_hessian
        if self.mask is not None:
            vectors = vectors * self.mask
        result = vectors[:, :, None, :] @ self.directions.mT @ self.gains @ self.directions
        if self.mask is not None:
            return (result[:, :, 0, :] + vectors @ self.inverse_hessian) * self.mask
        result, n_base = (
            self.unflatten_coefficients(result[:, :, 0, :]),
            self.loss.design.base.shape[1],
        )
        shared = xp.reshape(
            self.unflatten_coefficients(vectors)[..., :n_base], (*vectors.shape[:2], -1)
        )
        result[..., :n_base] += self.unflatten_coefficients(shared @ self.inverse_hessian)
        return xp.reshape(result, vectors.shape)

    def take_candidates(self, indices: Array) -> "CandidateProblems":
        loss = self.loss
        if loss.design.added is not None:
            loss = loss._replace(
                design=loss.design._replace(added=take_candidates(loss.design.added, indices)),
                penalties=take_candidates(loss.penalties, indices),
            )
        arrays = (None if array is None else take_candidates(array, indices) for array in self[2:])
        return CandidateProblems(loss, self.inverse_hessian, *arrays)


def build_removal_problems(
    loss: LogLoss, base: NewtonSolution, minimum: Array, removed: Array
) -> tuple[CandidateProblems, Array]:
    """Return the problems without the coefficients `removed` (n_candidates, width), and starts.

    The starts minimize the quadratic model of the loss around the base's `minimum`.
    """
    device, (n_folds, size, _) = Device.of(minimum), base.inverse_hessian.shape
    xp, n_candidates = device.xp, removed.shape[0]
    offsets = xp.arange(0, size, loss.design.base.shape[1], device=device.native)
    variables = xp.reshape(removed[:, None, :] + offsets[:, None], (n_candidates, -1))
    flat, rank = xp.reshape(variables, (-1,)), variables.shape[1]
    directions = xp.take(base.inverse_hessian, flat, axis=1)
    directions = xp.reshape(directions, (n_folds, n_candidates, rank, size))
    corners = xp.broadcast_to(variables[:, None, :], (n_folds, n_candidates, rank, rank))
    gains = -xp.linalg.inv(xp.take_along_axis(directions, corners, axis=3))
    is_kept = xp.all(variables[:, :, None] != xp.arange(size, device=device.native), axis=1)
    mask = xp.broadcast_to(xp.astype(is_kept, xp.float64), (n_folds, n_candidates, size))
    values = xp.reshape(xp.take(minimum, flat, axis=2), (n_folds, n_candidates, 1, rank))
    start = (minimum + (values @ gains @ directions)[:, :, 0, :]) * mask
    return CandidateProblems(loss, base.inverse_hessian, directions, gains, mask), start


def build_addition_problems(
    loss: LogLoss, base: NewtonSolution, minimum: Array
) -> tuple[CandidateProblems, Array]:
    """Return the problems with the features `loss.design.added`, and starts at `minimum`."""
    features, added = loss.design
    assert added is not None
    device, (n_folds, n_candidates, width, n_samples) = Device.of(added), added.shape
    xp, n_outputs, n_base = device.xp, base.probabilities.shape[2], features.shape[1]
    rank = n_outputs * width
    batch_shape = (n_folds, n_candidates, rank)
    stacked = xp.reshape(added, (n_folds, 1, -1, n_samples))
    cross = loss.compute_curvature(base.probabilities, stacked, features[:, None, ...])
    cross = xp.reshape(cross, (n_folds, n_outputs, n_candidates, width, -1))
    cross = xp.reshape(xp.permute_dims(cross, (0, 2, 1, 3, 4)), (n_folds, n_candidates * rank, -1))
    regression = xp.reshape(cross @ base.inverse_hessian, (*batch_shape, -1))
    schur_complement = (
        loss.compute_hessian(base.probabilities, added, loss.penalties[..., n_base:])
        - regression @ xp.reshape(cross, regression.shape).mT
    )
    identity = xp.reshape(device.eye(rank), (rank, n_outputs, width))
    directions = xp.concat(
        [
            -xp.reshape(regression, (*batch_shape, n_outputs, n_base)),
            xp.broadcast_to(identity, (*batch_shape, n_outputs, width)),
        ],
        axis=4,
    )
    problems = CandidateProblems(
        loss,
        base.inverse_hessian,
        xp.reshape(directions, (*batch_shape, -1)),
        xp.linalg.inv(schur_complement),
    )
    start = device.zeros(n_folds, n_candidates, n_outputs, n_base + width)
    start[..., :n_base] = problems.unflatten_coefficients(minimum)
    return problems, xp.reshape(start, (n_folds, n_candidates, -1))
