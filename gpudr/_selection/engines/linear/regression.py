"""Least squares and ridge regression, from the moments of each fold."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier

from gpudr._backend.placement import Workload
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.dataset import Dataset
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.class_weights import compute_class_weights
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData, replace_zero_scale
from gpudr._selection.engines.indices import CandidateIndices
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.outputs import LinearModelEngine, build_linear_map
from gpudr._selection.engines.linear.regression_solvers import RegressionSolver
from gpudr._selection.engines.linear.roots import compute_scatter_root, plan_roots, stack_roots
from gpudr._selection.engines.linear.rounding import estimate_mean_errors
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
from gpudr._selection.scoring.predictions import LazyPredictions, Predictions
from gpudr._selection.task import SelectionTask
from gpudr._typing import Array, HostArray


@dataclass(frozen=True)
class _DatasetWithTargets(Dataset):
    """A dataset with the targets as its last columns, joined one block at a time."""

    targets: Array = None

    @property
    def n_features(self) -> int:
        return self.X.shape[1] + self.targets.shape[1]

    def select_rows(self, selection: slice | Array) -> Dataset:
        part = super().select_rows(selection)
        assert isinstance(part, _DatasetWithTargets)
        return part if part.X is self.X else replace(part, targets=self.targets[selection, :])

    def read_rows(self, selection: slice | Array) -> Array:
        device = self.compute_device
        rows = selection if self.index is None else self.index[selection]
        if isinstance(rows, slice):
            targets = self.targets[rows, :]
        else:
            targets = device.xp.take(self.targets, device.to_device(rows), axis=0)
        return device.xp.concat([super().read_rows(selection), targets], axis=1)


class _FoldProblem(NamedTuple):
    """One fold's training data. The first axis runs over the features, then the outputs."""

    root: Array  # of the scatter about `origin`
    origin: Array  # the point through which the model passes
    units: Array  # the scale by which a final StandardScaler divides each feature
    rounding_errors: Array  # of the values that the estimator gets by subtracting `origin`
    deviations: Array


class _BatchFit(NamedTuple):
    system: LinearSystem
    rounding_errors: Array  # (n_folds, n_features + n_outputs), in the units of `system`
    target_deviations: Array  # (n_folds, n_outputs)
    intercepts: Array  # (n_folds, n_outputs)
    get_test_columns: Callable[[], Array]
    # If given, the test columns are a root of the test rows, which has their squared errors.
    test_targets: Array | None


class LinearEngine(LinearModelEngine):
    """Scores `LinearRegression`, `Ridge` and `RidgeClassifier` by updates of one factorization."""

    name = "linear"
    estimators = (LinearRegression, Ridge, RidgeClassifier)
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "alpha": is_non_negative,
        "fit_intercept": accept_one_of(False, True),
        "solver": accept_one_of("svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga"),
        "tol": is_non_negative,
        "max_iter": is_positive_count,
        **dict.fromkeys(("class_weight", "copy_X", "random_state"), accept_any),
    }

    @classmethod
    def check_spec(cls, spec: EstimatorSpec) -> None:
        """Raise `UnsupportedError` unless the model's solver can converge."""
        super().check_spec(spec)
        RegressionSolver.check_spec(spec)

    @classmethod
    def estimate_workload(cls, task: SelectionTask, spec: EstimatorSpec, n_steps: int) -> Workload:
        """With a squared-error metric, only the moments read the rows."""
        n_samples, n_features = task.X.shape
        metric = task.scoring.metric
        if metric is None or metric.needs != "squares":
            return super().estimate_workload(task, spec, n_steps)
        return Workload(
            multiply_adds=n_samples * n_features * min(n_samples, n_features),
            element_visits=tuning.MOMENT_PASSES * n_samples * n_features,
            gpu_operations=len(task.splits) * tuning.MOMENT_GPU_OPERATIONS,
        )

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        self._solver = RegressionSolver(self.model, data.precision)
        self.refit_reason = self._solver.refit_reason
        targets = data.targets.T
        if data.labels is not None:
            # The last class's target follows from the others, and would make the scatter singular.
            n_targets = len(data.labels.classes) - 1
            targets = np.where(data.codes[:, None] == np.arange(n_targets), 1.0, -1.0)
        self._targets = self.device.to_device(np.ascontiguousarray(targets))
        self._solver_device, self._is_wide = plan_roots(data, data.n_features + targets.shape[1])
        test_moments = {
            fold.index: self._compute_moments(self._read_test_rows(fold))
            for batch in self.fold_batches
            if self._has_test_root(batch)
            for fold in batch.folds
        }
        fitted = {fold.index for batch in self.fold_batches for fold in batch.folds}
        problems = {
            fold.index: self._build_problem(fold, moments)
            for fold, moments in zip(data.folds, self._iter_moments(test_moments), strict=True)
            if fold.index in fitted
        }
        self._fits = [
            self._fit_batch(batch, [problems.pop(fold.index) for fold in batch.folds], test_moments)
            for batch in self.fold_batches
        ]

    def predict(
        self, batch: FoldBatch, candidates: CandidateBatch
    ) -> Iterator[Predictions | LazyPredictions]:
        """Yield the outputs, or their mean squared errors if the metric needs only those."""
        fit, xp = self._fits[batch.index], self._solver_device.xp
        columns = fit.get_test_columns()
        for solution in solve_candidates(fit.system, CandidateIndices.from_batch(candidates)):
            is_valid = self._solver.is_accurate(
                fit.system, solution, fit.rounding_errors, fit.target_deviations
            )
            coefficients = solution.coefficients
            intercepts = xp.broadcast_to(fit.intercepts[:, None, :], coefficients.shape[:3])
            if fit.test_targets is None:
                yield from self.iter_predictions(batch, solution, intercepts, columns, is_valid)
                continue
            linear_map = build_linear_map(solution.candidates, coefficients, intercepts, columns)
            errors = linear_map.compute_outputs(slice(None)) - fit.test_targets[:, :, None, :]
            yield Predictions(xp.vecdot(errors, errors)[..., None], "squares", is_valid)

    def _join_targets(self, dataset: Dataset) -> Dataset:
        return _DatasetWithTargets(
            dataset.X,
            dataset.precision,
            names=dataset.names and (*dataset.names, *["y"] * self._targets.shape[1]),
            weights=dataset.weights,
            targets=self._targets,
        )

    def _read_training_rows(self, fold: Fold) -> Dataset:
        dataset = self._join_targets(fold.dataset).select_rows(fold.train)
        if not getattr(self.model, "class_weight", None):
            return dataset
        weights = self._compute_class_weights(fold)[fold.train_codes]
        if self.spec.fit_weights is not None:
            weights *= self.spec.fit_weights[fold.train]
        return replace(dataset, weights=weights)

    def _read_test_rows(self, fold: Fold) -> Dataset:
        dataset = replace(fold.dataset, weights=self.spec.score_weights)
        return self._join_targets(dataset).select_rows(fold.test_rows)

    def _compute_moments(self, dataset: Dataset, diagonal: bool = False) -> Moments:
        return compute_moments(dataset, diagonal=diagonal).to_device(self._solver_device)

    def _has_test_root(self, batch: FoldBatch) -> bool:
        metric, n_columns = self.get_metric(batch), self.data.n_features + self._targets.shape[1]
        is_tall = min(fold.n_test for fold in batch.folds) > 2 * n_columns
        return is_tall and metric is not None and metric.needs == "squares"

    def _iter_moments(self, test_moments: dict[int, Moments]) -> Iterator[Moments]:
        """Yield each fold's training moments without class weights."""
        data, spec = self.data, self.spec
        has_class_weight = bool(getattr(self.model, "class_weight", None))
        is_reusable = len(test_moments) == len(data.folds) and not self._is_wide
        is_reusable &= np.array_equal(np.asarray(spec.score_weights), np.asarray(spec.fit_weights))
        return data.iter_training_moments(
            self._join_targets,
            diagonal=self._is_wide or has_class_weight,
            test_moments=[test_moments[fold.index] for fold in data.folds] if is_reusable else None,
        )

    def _build_problem(self, fold: Fold, unweighted: Moments) -> _FoldProblem:
        device, xp, n_features = self._solver_device, self._solver_device.xp, self.data.n_features
        moments = unweighted = unweighted.to_device(device)
        if getattr(self.model, "class_weight", None):
            moments = self._compute_moments(self._read_training_rows(fold), self._is_wide)
        root = compute_scatter_root(partial(self._read_training_rows, fold), moments)
        means = moments.means[0, :]
        if self.data.labels is not None:
            root, means = self._select_class_targets(fold, root, means)
        deviations = xp.sqrt(xp.vecdot(root, root) / moments.total_weight)

        input_origin = xp.zeros_like(means)  # what the model receives as 0
        if self.spec.centers:
            input_origin[:n_features] = unweighted.means[0, :n_features]
        units = replace_zero_scale(unweighted.deviations[:n_features])
        units = units if self.spec.scales else xp.ones_like(units)
        row_counts = self.data.task.row_counts
        n_summed = fold.n_train if row_counts is None else row_counts[fold.train].sum()
        n_summed = n_summed if self.model.fit_intercept else 0
        offsets = means - input_origin
        errors = estimate_mean_errors(offsets, deviations, n_summed, self.data.precision)
        errors = xp.where(deviations > 0, errors, 0.0)
        if self.model.fit_intercept:
            return _FoldProblem(root, means, units, errors, deviations)
        root = xp.concat([root, offsets[:, None] * math.sqrt(moments.total_weight)], axis=1)
        return _FoldProblem(root, input_origin, units, errors, deviations)

    def _compute_class_weights(self, fold: Fold) -> HostArray:
        # RidgeClassifier balances the class counts, whatever the sample weights are.
        weights = compute_class_weights(self.data, fold, self.data.task.row_counts)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise UnsupportedError("class_weight is invalid, negative, or 0 for every class")
        return weights

    def _select_class_targets(self, fold: Fold, root: Array, means: Array) -> tuple[Array, Array]:
        """Keep a ±1 target for each class of `fold`, or for the second of two."""
        device, xp, n_features = self._solver_device, self._solver_device.xp, self.data.n_features
        row_total = 1.0 - self._targets.shape[1]  # of all classes' targets
        root = xp.concat([root, -xp.sum(root[n_features:, :], axis=0, keepdims=True)])
        means = xp.concat([means, row_total - xp.sum(means[n_features:], keepdims=True)])
        classes = (fold.classes[1:] if len(fold.classes) == 2 else fold.classes).astype(np.int64)
        kept = np.concatenate([np.arange(n_features), n_features + classes])
        return device.take(root, kept), device.take(means, kept)

    def _fit_batch(
        self, batch: FoldBatch, problems: list[_FoldProblem], test_moments: dict[int, Moments]
    ) -> _BatchFit:
        xp, n_features = self._solver_device.xp, self.data.n_features
        roots, *vectors = zip(*problems, strict=True)
        root, (origin, units, errors, deviations) = stack_roots(roots), map(xp.stack, vectors)
        system, scale = self._solver.build_system(root, units)
        errors[:, :n_features] /= scale
        fit = partial(_BatchFit, system, errors, deviations[:, n_features:])
        if not self._has_test_root(batch):
            center, scale = transfer_arrays(self.device, origin[:, :n_features], scale)
            get_columns = self.data.cache_columns(batch, "test", center, scale)
            return fit(origin[:, n_features:], get_columns, None)
        test_root = xp.stack(
            [
                self._compute_test_root(fold, test_moments[fold.index], problem.origin)
                for fold, problem in zip(batch.folds, problems, strict=True)
            ]
        )
        columns = test_root[:, :n_features, :] / scale[..., None]
        return fit(0 * origin[:, n_features:], lambda: columns, test_root[:, n_features:, :])

    def _compute_test_root(self, fold: Fold, moments: Moments, origin: Array) -> Array:
        """Return a root of the test rows' mean outer product about `origin`."""
        root = compute_scatter_root(partial(self._read_test_rows, fold), moments)
        root = root / math.sqrt(moments.total_weight)
        offsets = (moments.shifts[0, :] - origin) + moments.offsets[0, :]
        return self._solver_device.xp.concat([root, offsets[:, None]], axis=1)
