"""The engine for `LogisticRegression` with an L2 penalty or none."""

from collections.abc import Iterator
from functools import cache
from numbers import Real
from typing import ClassVar

import numpy as np
from sklearn.linear_model import LogisticRegression

from gpudr._backend.device import to_host
from gpudr._backend.placement import Workload
from gpudr._backend.threads import limit_blas_threads
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.class_weights import compute_class_weights
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.convergence import (
    Limits,
    estimate_class_factor,
    estimate_conditioning,
    estimate_final_gradient,
    get_outer_limits,
    get_safe_limits,
)
from gpudr._selection.engines.logistic.history import FittedBlock
from gpudr._selection.engines.logistic.solver import SubsetSolver
from gpudr._selection.engines.logistic.ties import are_labels_determined, is_ranking_determined
from gpudr._selection.engines.logistic.training import build_training_data
from gpudr._selection.engines.logistic.trial import run_trial
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._selection.parameters import (
    ParameterPredicate,
    accept_any,
    accept_one_of,
    is_non_negative,
    is_positive_count,
)
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray


class LogisticEngine(FastEngine):
    """Scores the minimum of the loss, wherever the estimator's own solver reaches it."""

    name = "logistic"
    estimators = (LogisticRegression,)
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "C": lambda value: isinstance(value, Real) and float(value) > 0,
        "alpha": is_non_negative,
        "class_weight": lambda value: isinstance(value, dict) or accept_one_of("balanced")(value),
        "fit_intercept": accept_one_of(False, True),
        "l1_ratio": accept_one_of(0),
        "max_iter": is_positive_count,
        "random_state": accept_any,
        # liblinear penalizes the intercept, which gives another model.
        "solver": accept_one_of(
            "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"
        ),
        "tol": is_non_negative,
        "warm_start": accept_any,
    }
    max_host_batch_elements = tuning.MAX_HOST_BATCH_ELEMENTS
    refit_reason = (
        "the solver of LogisticRegression stops short of the optimum on these features, because of "
        "their scales, offsets or correlations, or because the classes are separable. A "
        "StandardScaler before it, or else a larger max_iter or alpha or a smaller tol, restores "
        "the logistic engine"
    )

    @classmethod
    def check_spec(cls, spec: EstimatorSpec) -> None:
        super().check_spec(spec)
        if spec.model.C != "deprecated" and spec.model.alpha != 1:
            raise UnsupportedError("both C and alpha are set")

    @classmethod
    def estimate_workload(cls, task: SelectionTask, spec: EstimatorSpec, n_steps: int) -> Workload:
        n_features, n_train_samples = task.X.shape[1], sum(split.n_train for split in task.splits)
        n_logits = n_steps * n_features * n_train_samples * tuning.TYPICAL_GRADIENT_COUNT
        return Workload(
            multiply_adds=n_logits * min(n_features, 2 * n_steps),
            element_visits=n_logits * tuning.PASSES_PER_LOGIT,
            gpu_operations=n_steps * tuning.GPU_OPERATIONS_PER_STEP,
        )

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        moments = [
            self.xp.stack([record.means[0, :], record.deviations])
            for record in data.iter_training_moments(diagonal=True)
        ]
        host_moments = to_host(self.xp.stack(moments))
        tolerance = min(max(self.model.tol**2, tuning.MIN_DECREMENT), tuning.MAX_DECREMENT)
        # On a GPU, a new Hessian costs less than the download that validates a cached one.
        cache_bytes = self.device.is_host * tuning.HESSIAN_CACHE_BYTES // len(data.folds)
        reuses_steps = not data.task.has_checkpoint
        self._solvers = []
        for batch in self.fold_batches:
            batch_moments = host_moments[[fold.index for fold in batch.folds]]
            weights = self._compute_weights(batch)
            uses_probabilities = self._may_need(batch, "probabilities")
            training = build_training_data(data, batch, batch_moments, weights, uses_probabilities)
            self._solvers.append(
                SubsetSolver(training, tolerance, cache_bytes * len(batch.folds), reuses_steps)
            )
        self._outer_limits = get_outer_limits(self.model, data.precision)
        self._get_trial_limits = cache(self._run_trials)
        self._fitted: list[list[FittedBlock]] = []  # by `predict`, for each fold batch

    def can_fit(self, fold: Fold) -> bool:
        return super().can_fit(fold) and bool((self._compute_class_weights(fold) > 0).all())

    def can_score(self, candidates: CandidateBatch) -> HostArray:
        """Decline the candidates whose Hessians do not fit in memory."""
        assert self.data.labels is not None
        sizes = np.array([len(move) * candidates.adding for move in candidates.moves])
        n_variables = (len(self.data.labels.classes) - 1) * (1.0 + len(candidates.columns) + sizes)
        n_concurrent = len(self.fold_batches[0].folds) * min(self.n_threads, len(self.fold_batches))
        n_bytes = 8 * tuning.HESSIAN_COPY_COUNT * n_concurrent * n_variables**2
        is_small = n_bytes <= self.device.get_block_bytes()
        return is_small if is_small.all() else n_bytes <= self.device.get_free_bytes()

    def estimate_work(self, batch: FoldBatch) -> int:
        """Count gradients, or else the Hessians that even a single candidate needs."""
        n_outputs = len(batch.classes) - 1
        n_hessian_gradients = n_outputs * self.data.n_features // tuning.COEFFICIENTS_PER_GRADIENT
        n_gradients = max(tuning.TYPICAL_GRADIENT_COUNT, n_hessian_gradients)
        return len(batch.folds) * batch.n_train_samples * n_outputs * n_gradients

    def predict(self, batch: FoldBatch, candidates: CandidateBatch) -> Iterator[Predictions]:
        for fitted, logits in self._solvers[batch.index].fit_candidates(candidates):
            self._fitted[batch.index].append(fitted)
            is_valid = fitted.is_valid
            if self._may_need(batch, "labels"):
                is_valid = is_valid & are_labels_determined(logits, self.model.tol)
            if self._may_need(batch, "ranking"):
                min_share = float(self.data.class_counts.min() / self.data.n_samples)
                is_valid = is_valid & is_ranking_determined(
                    logits, fitted, self.model.tol, min_share
                )
            yield Predictions(logits, "scores", is_valid)

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Score the minima, with NaN for those that the estimator may not reach."""
        self._fitted = [[] for _ in self.fold_batches]
        scores = super().score(candidates)
        indices = {move: index for index, move in enumerate(candidates.moves)}
        with self.device.activate(), np.errstate(all="ignore"):
            for batch, blocks in zip(self.fold_batches, self._fitted, strict=True):
                for block in blocks:
                    is_reached = self._predict_convergence(batch, block)
                    for position, candidate in np.argwhere(~is_reached):
                        move = block.candidates.moves[candidate]
                        scores[indices[move], batch.folds[position].index] = np.nan
        return scores

    def _may_need(self, batch: FoldBatch, output: str) -> bool:
        """Return whether the score can depend on `output`, a value of `Metric.needs`."""
        return (metric := self.get_metric(batch)) is None or metric.needs == output

    def _predict_convergence(self, batch: FoldBatch, block: FittedBlock) -> HostArray:
        """Return whether the estimator reaches the score of each minimum."""
        scaling, candidates = self._solvers[batch.index].training.scaling, block.candidates
        conditioning = estimate_conditioning(scaling, candidates, to_host(block.min_curvatures))
        is_possible = self._outer_limits.contains_conditioning(conditioning)
        if block.sensitivities is not None:
            loss_errors = estimate_final_gradient(self.model) * to_host(block.sensitivities)
            is_possible &= loss_errors <= tuning.MAX_LOSS_ERROR
        class_factor = estimate_class_factor(scaling, len(batch.classes))
        safe_limits = get_safe_limits(self.model, self.data.precision, class_factor)
        is_reached = safe_limits.contains_conditioning(conditioning)
        if (is_possible & ~is_reached).any():
            # Trials have n_features / 2**k features. They are then few, and the result does not
            # depend on the order in which subsets are scored.
            size, trial_size = len(candidates.get_subset(0)), self.data.n_features
            while size <= (half := (trial_size + 1) // 2) < trial_size:
                trial_size = half
            for limits in self._get_trial_limits(trial_size):
                is_reached |= limits.contains_conditioning(conditioning)
        return is_possible & is_reached

    def _run_trials(self, size: int) -> list[Limits]:
        """Return the regions that trial fits on the first folds vouch for; none if one fails."""
        folds = [(batch, i) for batch in self.fold_batches for i in range(len(batch.folds))]
        regions = []
        for batch, position in folds[: tuning.TRIAL_FOLD_COUNT]:
            weights = self._compute_weights(batch)[position, : batch.folds[position].n_train]
            solver = self._solvers[batch.index]
            # L-BFGS alternates between NumPy's and SciPy's BLAS, whose thread pools compete.
            with limit_blas_threads():
                limits = run_trial(self.data, batch, position, solver, weights, size)
            if limits is None:
                return []
            regions.append(limits)
        return regions

    def _compute_weights(self, batch: FoldBatch) -> HostArray:
        """Return the sample weights times the class weights, as (n_folds, n_train_samples)."""
        if self.model.class_weight is None:
            return batch.train_weights
        class_weights = np.stack([self._compute_class_weights(fold) for fold in batch.folds])
        return batch.train_weights * np.take_along_axis(class_weights, batch.train_codes, axis=1)

    def _compute_class_weights(self, fold: Fold) -> HostArray:
        return compute_class_weights(self.data, fold, self.spec.fit_weights)
