"""What the solvers of scikit-learn's `LinearRegression` and `Ridge` compute, and how accurately."""

import math
from typing import Any

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.linalg import EPS
from gpudr._selection.engines.folds import replace_zero_scale
from gpudr._selection.engines.indices import reduce_features
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.solution import Solution
from gpudr._selection.engines.linear.system import LinearSystem, RankCutoff
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._typing import Array

_ITERATIVE_SOLVERS = ("lsqr", "sparse_cg", "sag", "saga")


class RegressionSolver:
    """A model of the estimator's solver. `LinearRegression` uses "lstsq", an SVD with a cutoff."""

    @staticmethod
    def check_spec(spec: EstimatorSpec) -> None:
        """Raise `UnsupportedError` if an iterative solver may not converge on any data."""
        model = spec.model
        if (solver := getattr(model, "solver", None)) not in _ITERATIVE_SOLVERS:
            return
        if model.max_iter is not None and model.max_iter < tuning.MIN_ITERATION_LIMIT:
            raise UnsupportedError(f"max_iter={model.max_iter} may stop solver={solver!r} early")
        is_weighted = spec.fit_weights is not None or getattr(model, "class_weight", None)
        if solver in ("sag", "saga") and is_weighted:
            raise UnsupportedError(f"the step size of solver={solver!r} ignores weights")

    def __init__(self, model: Any, precision: str) -> None:
        self._model, self._precision = model, precision
        self._name = getattr(model, "solver", "lstsq").replace("auto", "cholesky")
        self._eps = float(np.finfo(precision).eps)

    @property
    def refit_reason(self) -> str:
        """The message for candidates that are not `is_accurate`."""
        name = type(self._model).__name__
        if self._name in _ITERATIVE_SOLVERS:
            return (
                f"{name}(solver={self._name!r}, tol={self._model.tol}) may stop before it "
                "converges on these columns; use solver='auto' or a StandardScaler to restore the "
                "linear engine"
            )
        return (
            f"{name} loses accuracy in {self._precision} on columns with these offsets, scales or "
            "collinearity; a StandardScaler, with float64 input, usually restores the linear engine"
        )

    def build_system(self, root: Array, units: Array) -> tuple[LinearSystem, Array]:
        """Return the system for a `root` of features and targets, and its scale of each feature.

        `units` is the scale of each feature as the model receives it.
        """
        xp, n_features = Device.of(root).xp, units.shape[1]
        root, targets = root[:, :n_features, :], root[:, n_features:, :].mT
        alpha, scale = getattr(self._model, "alpha", 0.0), units
        if self._name == "lstsq":
            tol = self._model.tol if 0 < self._model.tol < 1 else self._eps  # as LAPACK reads it
            cutoff = RankCutoff(tol - 2 * self._eps, tol + 2 * self._eps, is_relative=True)
        else:  # Ridge drops nothing, so its solution to a singular system is rounding noise.
            cutoff = RankCutoff(-1.0, 64 * EPS, is_relative=True)
        # Cholesky's accuracy does not depend on the scales, unless Ridge solves the dual problem.
        if self._name == "cholesky" and n_features <= root.shape[2]:
            norms = xp.sqrt(xp.vecdot(root, root))
            scale = replace_zero_scale(xp.hypot(norms, math.sqrt(alpha) * units))
        root = root / scale[..., None]
        ridge = math.sqrt(alpha) * units / scale if alpha else None
        return LinearSystem(root, root @ targets, cutoff, self._precision, targets, ridge), scale

    def is_accurate(
        self, system: LinearSystem, solution: Solution, rounding_errors: Array, deviations: Array
    ) -> Array:
        """Return (n_folds, n_candidates): whether the estimator's outputs are those of `solution`.

        `rounding_errors` is of the centered features and targets. `deviations` is of the targets.
        """
        xp, n_features = system.device.xp, system.root.shape[1]
        largest = reduce_features(system.diagonal, solution.candidates, "max")
        condition = xp.sqrt(largest * solution.inverse_trace)
        magnitudes = xp.abs(solution.coefficients)
        feature_errors = solution.align_features(rounding_errors[:, :n_features])[..., None]
        errors = (magnitudes @ feature_errors)[..., 0] + rounding_errors[:, None, n_features:]
        errors = xp.max(errors / replace_zero_scale(deviations)[:, None, :], axis=2)

        if self._name == "cholesky":
            # Rounding in the Gram matrix acts on the solution, and is amplified by the inverse.
            squares = solution.align_features(system.diagonal)[..., None]
            growth = ((magnitudes * magnitudes) @ squares)[..., 0]
            assert system.targets is not None
            target_squares = replace_zero_scale(xp.sum(system.targets**2, axis=1))[:, None, :]
            errors += self._eps * condition * xp.sqrt(xp.max(growth / target_squares, axis=2))
        elif self._name == "lstsq":
            is_small = solution.candidates.subset_size <= tuning.MAX_QR_ITERATION_SIZE
            errors += tuning.LSTSQ_ERROR_FACTORS[not is_small] * self._eps * condition
        else:  # NumPy's SVD, which solver="svd" calls, works in float64 also on float32 input.
            errors += (EPS if self._name == "svd" else self._eps) * condition
        is_accurate = errors < tuning.MAX_ROUNDING_ERROR[self._precision]
        if self._name in _ITERATIVE_SOLVERS:
            is_accurate &= condition < tuning.MAX_ITERATIVE_CONDITION
            # The step size of "sag" can be infinite if every feature is constant.
            is_accurate &= xp.max(magnitudes, axis=(2, 3)) > 0
            is_accurate &= self._model.tol * condition < tuning.MAX_ITERATIVE_ERROR
        return is_accurate
