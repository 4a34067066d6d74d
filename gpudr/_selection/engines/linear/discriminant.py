"""Linear discriminant analysis, from the class moments of each fold."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from gpudr._backend.linalg import EPS
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.dataset import Dataset
from gpudr._lda import compat
from gpudr._lda.estimator import LDA
from gpudr._lda.priors import check_priors, compute_priors
from gpudr._moments.record import Moments
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData, replace_zero_scale
from gpudr._selection.engines.indices import CandidateIndices
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.discriminant_solvers import (
    DiscriminantSolver,
    FeatureStatistics,
)
from gpudr._selection.engines.linear.outputs import LinearModelEngine
from gpudr._selection.engines.linear.roots import compute_scatter_root, plan_roots, stack_roots
from gpudr._selection.engines.linear.shrinkage import (
    ShrinkageRoots,
    compute_shrinkage_roots,
    solve_fixed_shrinkage,
    solve_ledoit_wolf,
)
from gpudr._selection.engines.linear.solution import Solution
from gpudr._selection.engines.linear.system import LinearSystem
from gpudr._selection.engines.linear.updates import solve_candidates
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._selection.parameters import (
    ParameterPredicate,
    accept_any,
    accept_one_of,
    is_non_negative,
    is_positive_count,
)
from gpudr._selection.scoring.predictions import LazyPredictions
from gpudr._typing import Array, HostArray


def _is_below_one(value: Any) -> bool:
    return is_non_negative(value) and value < 1


def _is_shrinkage(value: Any) -> bool:
    return _is_below_one(value) or accept_one_of("auto", 1)(value)


class _FoldProblem(NamedTuple):
    """One fold's training data. Stacked, each array has a leading axis for the folds."""

    root: Array  # (n_features, rank): of the covariance within classes, divided by `scale`
    centered_means: Array  # (n_features, n_classes): less `center`, divided by `scale`
    center: Array  # the prior-weighted mean of the class means
    scale: Array  # of each feature of X, in the linear system
    units: Array  # the scale by which a final StandardScaler divides each feature
    priors: Array
    class_weights: Array
    error_terms: Array  # for `DiscriminantSolver.is_accurate`


class _BatchFit(NamedTuple):
    system: LinearSystem
    problem: _FoldProblem
    shrinkage_roots: ShrinkageRoots | None  # for shrinkage="auto"
    get_test_columns: Callable[[], Array]


class DiscriminantEngine(LinearModelEngine):
    """Scores scikit-learn's and gpudr's LDA by updates of one factorization."""

    name = "discriminant"
    estimators = (LinearDiscriminantAnalysis, LDA, compat.LinearDiscriminantAnalysis)
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "solver": accept_one_of("svd", "lsqr", "eigen"),
        "shrinkage": _is_shrinkage,
        "n_components": is_positive_count,
        "tol": _is_below_one,
        **dict.fromkeys(("backend", "priors", "store_covariance"), accept_any),
    }

    @classmethod
    def check_spec(cls, spec: EstimatorSpec) -> None:
        """Raise `UnsupportedError` for combinations of parameters that are not covered."""
        super().check_spec(spec)
        if type(model := spec.model) is LDA:
            return
        if model.solver != "svd" and model.priors is not None:
            raise UnsupportedError(f"solver={model.solver!r} weights the covariance by priors")
        if model.solver == "svd" and model.shrinkage is not None and not isinstance(model, LDA):
            raise UnsupportedError("solver='svd' does not support shrinkage")

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        assert data.labels is not None
        self._solver = DiscriminantSolver(self.model, data.precision)
        self.refit_reason = self._solver.refit_reason
        self._priors = check_priors(self.model.priors, len(data.labels.classes))
        self._solver_device, is_wide = plan_roots(data, data.n_features)
        fitted = {fold.index for batch in self.fold_batches for fold in batch.folds}
        all_moments = data.iter_training_moments(self._attach_labels, diagonal=is_wide)
        problems = {
            fold.index: self._build_problem(fold, moments.to_device(self._solver_device))
            for fold, moments in zip(data.folds, all_moments, strict=True)
            if fold.index in fitted
        }
        self._fits = [
            self._fit_batch(batch, [problems.pop(fold.index) for fold in batch.folds])
            for batch in self.fold_batches
        ]

    def can_fit(self, fold: Fold) -> bool:
        """Return whether `priors` and `n_components` suit the classes of `fold`."""
        assert self.data.labels is not None
        has_priors = self.model.priors is None or len(fold.classes) == len(self.data.labels.classes)
        has_axes = (self.model.n_components or 0) < len(fold.classes) < fold.n_train
        return super().can_fit(fold) and has_priors and has_axes

    def can_score(self, candidates: CandidateBatch) -> HostArray:
        """Decline candidates with too few features for `n_components`, or too many for `LDA()`."""
        widths = np.fromiter(map(len, candidates.moves), int)
        sizes = len(candidates.columns) + (widths if candidates.adding else -widths)
        is_scorable = sizes >= (self.model.n_components or 0)
        if isinstance(self.model, LDA) and not self.model.shrinkage:
            # Beyond this rank, the class means almost surely differ in the null space.
            is_scorable &= sizes <= max(
                fold.n_train - len(fold.classes) for fold in self.data.folds
            )
        return is_scorable

    def predict(self, batch: FoldBatch, candidates: CandidateBatch) -> Iterator[LazyPredictions]:
        """Yield the score of each class, or the log-odds of two."""
        fit, xp = self._fits[batch.index], self._solver_device.xp
        columns, priors = fit.get_test_columns(), fit.problem.priors
        for solution in self._iter_solutions(fit, CandidateIndices.from_batch(candidates)):
            coefficients = solution.coefficients
            means = solution.align_features(fit.system.products)
            distances = xp.vecdot(coefficients, means.mT)
            is_valid = self._solver.is_accurate(solution, fit.problem.error_terms)
            is_valid &= xp.vecdot(distances, distances) < tuning.MAX_SQUARED_SEPARATION**2
            projected = self._solver.drop_minor_axes(coefficients, means, distances, priors)
            if projected is not None:
                solution = solution._replace(coefficients=projected, steps=None)
                distances = xp.vecdot(projected, means.mT)
            intercepts = xp.log(priors)[:, None, :] - distances / 2
            yield from self.iter_predictions(batch, solution, intercepts, columns, is_valid)

    def _iter_solutions(self, fit: _BatchFit, candidates: CandidateIndices) -> Iterator[Solution]:
        if fit.shrinkage_roots is not None:
            weights = fit.problem.class_weights
            return solve_ledoit_wolf(fit.system, fit.shrinkage_roots, weights, candidates)
        if self.model.shrinkage:
            return solve_fixed_shrinkage(fit.system, float(self.model.shrinkage), candidates)
        return solve_candidates(fit.system, candidates)

    def _attach_labels(self, dataset: Dataset) -> Dataset:
        return replace(dataset, labels=self.data.labels)

    def _build_problem(self, fold: Fold, moments: Moments) -> _FoldProblem:
        device, xp = self._solver_device, self._solver_device.xp
        mean, deviations = moments.center_means(moments.weights / moments.total_weight)
        class_weights = device.to_device(moments.weights[fold.classes])
        deviations, within = device.take(deviations, fold.classes), moments.deviations
        between = xp.sqrt(class_weights @ deviations**2 / moments.total_weight)
        between = xp.where(between > EPS * xp.abs(mean), between, 0.0)
        units = (
            replace_zero_scale(xp.hypot(within, between))
            if self.spec.scales
            else xp.ones_like(mean)
        )
        input_means = deviations if self.spec.centers else device.take(moments.means, fold.classes)
        features = FeatureStatistics(input_means / units, within / units, between / units)
        input_scale = self._solver.compute_scale(features)
        scale = input_scale * units

        priors = compute_priors(self._priors, moments.weights)
        center, centered_means = moments.center_means(priors)
        is_used = between > 0 if self.model.shrinkage else (between > 0) & (within > 0)
        centered_means = device.take(centered_means, fold.classes) * device.to_float64(is_used)
        root = compute_scatter_root(
            lambda: self._attach_labels(fold.dataset).select_rows(fold.train), moments
        )
        return _FoldProblem(
            root / (scale * math.sqrt(moments.total_weight))[:, None],
            (centered_means / scale).T,
            center,
            scale,
            units,
            device.to_device(priors[fold.classes]),
            class_weights,
            self._solver.build_error_terms(features, class_weights, input_scale),
        )

    def _fit_batch(self, batch: FoldBatch, problems: list[_FoldProblem]) -> _BatchFit:
        roots, *arrays = zip(*problems, strict=True)
        problem = _FoldProblem(stack_roots(roots), *map(self._solver_device.xp.stack, arrays))
        system = LinearSystem(
            problem.root, problem.centered_means, self._solver.cutoff, self.data.precision
        )
        is_auto = self.model.shrinkage == "auto"
        center, scale = transfer_arrays(self.device, problem.center, problem.scale)
        return _BatchFit(
            system,
            problem,
            self._stack_shrinkage_roots(batch, problem) if is_auto else None,
            self.data.cache_columns(batch, "test", center, scale),
        )

    def _stack_shrinkage_roots(self, batch: FoldBatch, problem: _FoldProblem) -> ShrinkageRoots:
        device, xp = self._solver_device, self._solver_device.xp
        by_class = [
            compute_shrinkage_roots(
                fold.dataset.select_rows(fold.train[fold.train_codes == code]), device
            )
            for fold in batch.folds
            for code in range(len(batch.classes))
        ]

        def split_folds(stacked: Array) -> Array:
            shape = (len(batch.folds), len(batch.classes), *stacked.shape[1:])
            return xp.stack(xp.unstack(xp.reshape(stacked, shape), axis=1), axis=2)

        correlation_roots, fourth_moment_roots, class_deviations = zip(*by_class, strict=True)
        deviations = split_folds(xp.stack(class_deviations))
        # A feature that is constant in a class has scale 1 in the units that the model receives.
        deviations = xp.where(deviations > 0, deviations, problem.units[..., None])
        return ShrinkageRoots(
            split_folds(stack_roots(correlation_roots)),
            split_folds(stack_roots(fourth_moment_roots)),
            deviations / problem.scale[..., None],
        )
