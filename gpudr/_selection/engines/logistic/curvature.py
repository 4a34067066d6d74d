"""How far from a minimum the estimator's solver can stop, in the estimator's own coordinates.

`terms` is that of `TrainingData.take_terms`. Results are (n_folds, n_candidates).
"""

import math

from gpudr._backend.device import Device, to_host
from gpudr._data.iteration import iter_slices
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.bfgs import Iterate
from gpudr._selection.engines.logistic.loss import (
    Design,
    LogLoss,
    center_classes,
    compute_probabilities,
)
from gpudr._selection.engines.logistic.problems import CandidateProblems
from gpudr._typing import Array


def estimate_min_curvatures(problems: CandidateProblems, iterate: Iterate, terms: Array) -> Array:
    """Estimate the smallest relevant eigenvalue of each Hessian.

    This is one inverse iteration from the minimum, which is the estimator's initial error. The
    preconditioner misses curvature lost since the base, so the last step is checked as well.
    """
    xp = Device.of(terms).xp

    def compute_rayleigh_quotient(vectors: Array, hessian_products: Array) -> Array:
        squared_norms = xp.sum(vectors * _apply_metric(problems, terms, vectors), axis=2)
        quotients = xp.abs(xp.sum(vectors * hessian_products, axis=2)) / squared_norms
        return xp.where(squared_norms > 0, quotients, math.inf)

    image = _apply_metric(problems, terms, iterate.points - iterate.steps)
    return xp.minimum(
        compute_rayleigh_quotient(problems.apply_preconditioner(image), image),
        tuning.STEP_CURVATURE_FACTOR * compute_rayleigh_quotient(iterate.steps, iterate.gradients),
    )


def estimate_sensitivities(
    problems: CandidateProblems, loss: LogLoss, test_loss: LogLoss, minima: Array, terms: Array
) -> Array:
    """Return the change in `test_loss` per unit of the gradient of `loss` that the solver leaves.

    A gradient g leaves the error inv(H) g, which changes the test loss by g' inv(H) g_test.
    """
    xp, gradients = Device.of(terms).xp, problems._replace(loss=test_loss).compute_gradient(minima)
    errors = problems.apply_preconditioner(gradients)
    if loss.design.added is not None:
        coefficients = problems.unflatten_coefficients(minima)
        # An added feature that changes the logits much can remove most of the base's curvature.
        added = xp.reshape(coefficients[..., loss.design.base.shape[1] :], (*minima.shape[:2], -1))
        is_distant = to_host(xp.max(xp.abs(added), axis=(0, 2))) > tuning.MAX_NEAR_COEFFICIENT
        n_values = math.prod(loss.design.base.shape) + math.prod(loss.weighted_one_hot.shape)
        n_values += minima.shape[0] * minima.shape[2] ** 2
        block_size = Device.of(terms).get_block_bytes() // (8 * n_values)
        for block in iter_slices(len(is_distant), max(block_size, 1)):
            if is_distant[block].any():
                hessians = _compute_hessians(loss, coefficients, block)
                solutions = xp.linalg.solve(hessians, gradients[:, block, :, None])
                errors[:, block, :] = solutions[..., 0]
    return xp.sqrt(xp.sum(errors * _apply_metric(problems, terms, errors), axis=2))


def _compute_hessians(loss: LogLoss, coefficients: Array, block: slice) -> Array:
    """Return the exact Hessians of the candidates `block`, which add features."""
    xp, (base, added) = Device.of(coefficients).xp, loss.design
    assert added is not None
    added = added[:, block, ...]
    logits = Design(base, added).compute_logits(coefficients[:, block, ...])
    shared = xp.broadcast_to(base[:, None, ...], (*added.shape[:2], *base.shape[1:]))
    features = xp.concat([shared, added], axis=2)
    penalties = loss.penalties[:, block, ...]
    return loss.compute_hessian(compute_probabilities(logits), features, penalties)


def _apply_metric(problems: CandidateProblems, terms: Array, vectors: Array) -> Array:
    """Multiply by the matrix M for which v'Mv is the squared norm of the estimator's vector."""
    intercept_map, factors = terms[:, :, 1:2, :], terms[:, :, 2:, :]
    centered = center_classes(problems.unflatten_coefficients(vectors))
    result = (centered @ intercept_map.mT) * intercept_map + centered * factors
    return Device.of(terms).xp.reshape(result, vectors.shape)
