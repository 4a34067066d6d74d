"""Predicts from the conditioning of a problem whether scikit-learn's solver reaches its minimum."""

import math
from typing import NamedTuple

from sklearn.linear_model import LogisticRegression

from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.indices import CandidateIndices
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.training import Scaling
from gpudr._typing import HostArray


class Conditioning(NamedTuple):
    """Estimates for the estimator's own coordinates, each (n_folds, n_candidates)."""

    condition: HostArray  # the largest curvature at zero, over `min_curvature`
    min_curvature: HostArray  # at the minimum
    max_deviation: HostArray  # of the candidate's features


class Limits(NamedTuple):
    """A region of `Conditioning`."""

    max_condition: float
    min_curvature: float
    min_deviation: float

    def contains_conditioning(self, conditioning: Conditioning) -> HostArray:
        deviation = conditioning.max_deviation
        return (
            (conditioning.condition <= self.max_condition)
            & (conditioning.min_curvature >= self.min_curvature)
            & ((deviation >= self.min_deviation) | (deviation == 0))
        )


def estimate_conditioning(
    scaling: Scaling, candidates: CandidateBatch, min_curvatures: HostArray
) -> Conditioning:
    """Combine the solver's `min_curvatures` with the scales and offsets of the features."""
    subsets = CandidateIndices.from_batch(candidates).features
    # The trace of the Hessian at zero bounds its largest eigenvalue.
    second_moments = scaling.deviation**2 + scaling.offset**2
    max_curvatures = (1 + second_moments[:, subsets].sum(axis=2)) / 4
    max_deviations = scaling.deviation[:, subsets].max(axis=2, initial=0.0)
    return Conditioning(max_curvatures / min_curvatures, min_curvatures, max_deviations)


def get_outer_limits(model: LogisticRegression, precision: str) -> Limits:
    """Return the region outside which the solver may fail however well it did on similar data."""
    max_condition = tuning.MAX_CONDITION[precision]
    if precision == "float64" and _is_direct_newton(model):
        max_condition = tuning.MAX_DIRECT_NEWTON_CONDITION
    return Limits(max_condition, 0.0, tuning.MIN_DEVIATION_FACTOR * model.tol)


def estimate_class_factor(scaling: Scaling, n_classes: int) -> float:
    """Return the fraction of its safe condition number that L-BFGS handles with `n_classes`."""
    if (scaling.deviation**2 + scaling.offset**2).max() <= tuning.MAX_SCALED_MEAN_SQUARE:
        return 1.0
    return float(min(tuning.LBFGS_SAFE_CLASS_COUNT / n_classes, 1) ** tuning.LBFGS_CLASS_EXPONENT)


def get_safe_limits(model: LogisticRegression, precision: str, class_factor: float = 1.0) -> Limits:
    """Return the region in which the solver reaches the minimum, within `tol` and `max_iter`."""
    if model.solver in ("sag", "saga"):
        max_condition = tuning.SAG_CONDITION_FACTOR * model.max_iter
    elif model.solver in ("auto", "lbfgs"):
        iteration_term = float(model.max_iter) ** tuning.LBFGS_CONDITION_EXPONENT
        max_condition = tuning.LBFGS_CONDITION_FACTOR * class_factor * iteration_term
    else:
        max_condition = math.inf if model.max_iter >= tuning.SAFE_NEWTON_ITERATIONS else 0.0
    return Limits(
        min(max_condition, tuning.SAFE_CONDITION[precision]),
        (model.tol / tuning.SAFE_LOGIT_ERROR) ** 2,
        0.0,
    )


def estimate_final_gradient(model: LogisticRegression) -> float:
    """Return the size of the gradient at which the solver stops."""
    return float(model.tol * (tuning.NEWTON_GRADIENT_FRACTION if _is_direct_newton(model) else 1))


def _is_direct_newton(model: LogisticRegression) -> bool:
    return model.solver in ("newton-cholesky", "newton-cd", "newton-cd-gram")
