"""What the solvers of scikit-learn's and gpudr's LDA compute, and how accurately."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.linalg import EPS
from gpudr._lda.estimator import LDA
from gpudr._lda.tuning import MAX_SEPARATION, VARIANCE_FLOOR
from gpudr._selection.engines.folds import replace_zero_scale
from gpudr._selection.engines.indices import reduce_features
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.rounding import estimate_mean_errors
from gpudr._selection.engines.linear.solution import Solution
from gpudr._selection.engines.linear.system import RankCutoff
from gpudr._typing import Array

_UNKNOWN_ERROR = 1e100  # finite, so that it can be squared and multiplied by 0


class FeatureStatistics(NamedTuple):
    """One fold's features as the model receives them. Each array ends with the feature axis."""

    class_means: Array  # (n_classes, n_features)
    within: Array  # the standard deviations within classes
    between: Array  # the standard deviations of the class means


class DiscriminantSolver:
    """A model of the estimator's solver: "svd", "lsqr" or "eigen" of scikit-learn, or "gpudr"."""

    def __init__(self, model: Any, precision: str) -> None:
        self._model, self._precision = model, precision
        self._name = "gpudr" if isinstance(model, LDA) else model.solver
        self._eps = float(np.finfo(precision).eps)

    @property
    def refit_reason(self) -> str:
        """The message for candidates that are not `is_accurate`."""
        if self._name == "gpudr":
            return (
                "LDA regularizes a singular within-class covariance in a way that only a refit "
                "reproduces; set shrinkage to a number to restore the discriminant engine"
            )
        return (
            f"LinearDiscriminantAnalysis(solver={self._name!r}) loses accuracy in "
            f"{self._precision} on columns with these offsets, scales or collinearity; "
            "a StandardScaler, or gpudr.LDA, usually restores the discriminant engine"
        )

    @property
    def cutoff(self) -> RankCutoff:
        """The cutoff on the singular values of the within-class root, in `compute_scale` units."""
        if self._name == "gpudr":
            floor = math.sqrt(VARIANCE_FLOOR)
            return RankCutoff(floor / 2, 10 * floor, is_relative=False, max_null_product=floor)
        if self._name == "svd":
            noise = 16 * self._eps
            return RankCutoff(self._model.tol - noise, self._model.tol + noise, is_relative=False)
        # These invert the covariance, and turn a singular one into rounding noise or an error.
        return RankCutoff(-1.0, 64 * EPS, is_relative=True)

    def compute_scale(self, features: FeatureStatistics) -> Array:
        """Return the scale of each feature in which the solver applies its cutoff or shrinkage."""
        xp, shrinkage = Device.of(features.within).xp, self._model.shrinkage
        if shrinkage and shrinkage != "auto":
            return xp.ones_like(features.within)
        if self._name == "gpudr":
            total = xp.hypot(features.within, features.between)
            return replace_zero_scale(xp.minimum(total, MAX_SEPARATION * features.within))
        return replace_zero_scale(features.within)

    def estimate_mean_errors(self, features: FeatureStatistics, class_sizes: Array) -> Array:
        """Return the rounding error of each feature's class means, or a huge one to refit it."""
        xp, (means, within, between) = Device.of(class_sizes).xp, features
        shrinkage, sizes = self._model.shrinkage, class_sizes[:, None]
        if self._name == "gpudr":
            is_modeled = (within > 0) | (between == 0) | bool(shrinkage and shrinkage != "auto")
            return Device.of(within).to_float64(~is_modeled) * _UNKNOWN_ERROR
        errors = xp.max(estimate_mean_errors(means, within, sizes, self._precision), axis=0)
        if shrinkage:
            return errors
        # A feature without variance is dropped only if its mean is exact. Otherwise its rounding
        # error is scaled up to unit variance.
        if self._name == "svd":
            is_exact = (means == xp.round(means)) & (xp.abs(means) * sizes * self._eps < 1)
        else:
            is_exact = (means == 0) & (self._name == "lsqr")
        is_modeled = (within > 0) | xp.all(is_exact, axis=0)
        return xp.where(is_modeled, xp.where(within > 0, errors, 0.0), _UNKNOWN_ERROR)

    def build_error_terms(
        self, features: FeatureStatistics, class_sizes: Array, scale: Array
    ) -> Array:
        """Return the (n_features, n_terms) array for `is_accurate`, in the units of `scale`."""
        xp = Device.of(scale).xp
        terms = [(self.estimate_mean_errors(features, class_sizes) / scale) ** 2]
        if self._name in ("lsqr", "eigen"):
            terms.append(xp.max(features.class_means**2, axis=0) / scale**2)
        if self._name == "lsqr":
            is_varying = Device.of(scale).to_float64(features.within > 0)
            terms += [features.within**2, is_varying / scale**2]
        return xp.stack(terms, axis=1)

    def is_accurate(self, solution: Solution, error_terms: Array) -> Array:
        """Return (n_folds, n_candidates): whether the estimator reaches `solution`."""
        xp, candidates = Device.of(error_terms).xp, solution.candidates
        totals = reduce_features(error_terms, candidates)
        size = candidates.subset_size
        mean_inverse = solution.inverse_trace / size
        errors = xp.sqrt(totals[:, :, 0] * mean_inverse)
        if self._name in ("lsqr", "eigen"):
            # These do not center: their scores are differences of squared distances from 0.
            amplification = totals[:, :, 1] * mean_inverse
            if self._name == "lsqr":  # its error also grows with the ratio of the input's scales
                condition = totals[:, :, 2] * totals[:, :, 3] * mean_inverse / size
                amplification = condition + amplification * xp.sqrt(condition)
            errors += EPS * amplification
        # Without any variance, scikit-learn's solvers fail or disagree. gpudr's returns the priors.
        is_defined = mean_inverse > 0
        if self._name == "gpudr" and not self._model.shrinkage:
            is_defined |= totals[:, :, 0] == 0
        return (errors < tuning.MAX_ROUNDING_ERROR[self._precision]) & is_defined

    def drop_minor_axes(
        self, coefficients: Array, means: Array, distances: Array, priors: Array
    ) -> Array | None:
        """Return `coefficients` without the between-class axes that solver="svd" drops.

        Return None if dropping them cannot matter. `means` is aligned with `coefficients`, and
        `distances` holds the classes' squared Mahalanobis distances from their center.
        """
        xp = Device.of(priors).xp
        if self._name != "svd" or priors.shape[1] == 2:
            return None
        tol = self._model.tol
        if not bool(xp.any(distances * tol**2 > tuning.MAX_IGNORED_PROJECTION_ERROR**2)):
            return None
        weights = xp.sqrt(priors)[:, None, :, None]
        gram = (coefficients @ means) * weights * weights.mT
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(gram), gram, 0.0))
        is_kept = values > tol**2 * values[..., -1:]
        projector = xp.where(is_kept[..., None, :], vectors, 0.0) @ vectors.mT
        return projector @ (coefficients * weights) / replace_zero_scale(weights)
