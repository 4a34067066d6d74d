"""Damped Newton iterations for one feature subset, on all folds of a batch at once."""

from typing import NamedTuple

from gpudr._backend.device import Device
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.bfgs import Iterate
from gpudr._selection.engines.logistic.loss import LogLoss, compute_probabilities
from gpudr._typing import Array


class NewtonSolution(NamedTuple):
    """The last iterate, with one candidate per fold, and derivatives at or near its points."""

    iterate: Iterate
    hessian: Array  # (n_folds, n_variables, n_variables)
    inverse_hessian: Array
    probabilities: Array  # (n_folds, 1, n_outputs, n_samples)


def minimize_newton(loss: LogLoss, start: Array, tolerance: float) -> NewtonSolution:
    """Iterate until each squared decrement is below `tolerance`, or iterations run out.

    An iteration evaluates one point per fold, downloads one flag and uploads nothing.
    """
    device, n_folds = Device.of(start), start.shape[0]
    xp, features, flat_shape = device.xp, loss.design.base[:, None, ...], (n_folds, 1, -1)
    accepted = xp.reshape(start, flat_shape)
    step, decrement = xp.zeros_like(accepted), device.zeros(n_folds, 1)
    accepted_value = decrement
    for _ in range(tuning.MAX_NEWTON_ITERATIONS):
        points = accepted - step
        coefficients = xp.reshape(points, start.shape)
        probabilities = compute_probabilities(loss.design.compute_logits(coefficients))
        gradients = xp.reshape(loss.compute_gradient(coefficients), flat_shape)
        hessian = loss.compute_hessian(probabilities, features, loss.penalties)[:, 0, ...]
        inverse_hessian = invert_positive_definite(hessian)
        iterate = Iterate(points, gradients, gradients @ inverse_hessian)
        new_decrement = xp.abs(iterate.compute_decrements())
        if not bool(xp.any(new_decrement >= tolerance)):
            break
        value = loss.compute_value(coefficients)
        is_accepted = (decrement < tuning.MIN_LINE_SEARCH_DECREMENT) | (
            value <= accepted_value - decrement / 10
        )
        accepted = xp.where(is_accepted[..., None], points, accepted)
        accepted_value = xp.where(is_accepted, value, accepted_value)
        step = xp.where(is_accepted[..., None], iterate.steps, step / 2)
        decrement = xp.where(is_accepted, new_decrement, decrement / 2)
    return NewtonSolution(iterate, hessian, inverse_hessian, probabilities)


def invert_positive_definite(matrices: Array) -> Array:
    """Invert symmetric positive definite `matrices`, of shape (n_folds, size, size)."""
    xp, half = Device.of(matrices).xp, matrices.shape[1] // 2
    if matrices.shape[1] <= tuning.MAX_DIRECT_INVERSE_SIZE:
        return xp.linalg.inv(matrices)
    first, cross = invert_positive_definite(matrices[:, :half, :half]), matrices[:, half:, :half]
    regression = cross @ first
    second = invert_positive_definite(matrices[:, half:, half:] - regression @ cross.mT)
    corner = -second @ regression
    upper = xp.concat([first - regression.mT @ corner, corner.mT], axis=2)
    return xp.concat([upper, xp.concat([corner, second], axis=2)], axis=1)
