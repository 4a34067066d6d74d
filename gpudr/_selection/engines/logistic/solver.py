"""Fits all candidates of a step on a fold batch, starting from the base subset's minimum."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._data.iteration import iter_slices
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.indices import CandidateIndices, take_features
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.bfgs import Iterate, minimize_bfgs
from gpudr._selection.engines.logistic.curvature import (
    estimate_min_curvatures,
    estimate_sensitivities,
)
from gpudr._selection.engines.logistic.history import FittedBlock, SolutionHistory
from gpudr._selection.engines.logistic.loss import (
    LogLoss,
    compute_probabilities,
    expand_classes,
)
from gpudr._selection.engines.logistic.newton import (
    NewtonSolution,
    invert_positive_definite,
    minimize_newton,
)
from gpudr._selection.engines.logistic.problems import (
    CandidateProblems,
    build_addition_problems,
    build_removal_problems,
)
from gpudr._selection.engines.logistic.training import TrainingData
from gpudr._typing import Array, Subset


class CachedHessian(NamedTuple):
    """The Hessian of `subset` at `probabilities`. Its blocks precondition the subsets of that."""

    subset: Subset
    hessian: Array
    probabilities: Array


class SubsetSolver:
    """Minimizes the loss of one fold batch. `tolerance` bounds the squared Newton decrement.

    If `reuses_steps`, later steps reuse the candidates' corrections, and a Hessian of up to
    `cache_bytes`. That moves their minima within `tolerance`, which a resumed search cannot repeat.
    """

    def __init__(
        self, training: TrainingData, tolerance: float, cache_bytes: int, reuses_steps: bool
    ) -> None:
        self.training, self._tolerance, self._cache_bytes = training, tolerance, cache_bytes
        self._reuses_steps = reuses_steps
        self._cached: CachedHessian | None = None
        self._device = device = Device.of(training.weights)
        is_loose = tolerance >= tuning.MIN_FLOAT32_DECREMENT
        self._gradient_dtype = device.xp.float32 if is_loose else device.xp.float64
        self._history = SolutionHistory()

    def fit_candidates(self, candidates: CandidateBatch) -> Iterator[tuple[FittedBlock, Array]]:
        """Yield blocks of `candidates` with their test logits, as `Predictions.outputs`."""
        xp, training = self._device.xp, self.training
        indices = CandidateIndices.from_batch(candidates)
        train, test = training.get_train_features(), training.get_test_features()
        terms = training.take_terms(indices.base[None, :])
        loss = training.build_loss(training.build_base_design(train, indices.base), terms)
        rounded_loss = loss.to_dtype(self._gradient_dtype)
        test_design = training.build_base_design(test, indices.base)
        base = self._fit_base(loss, rounded_loss, candidates.columns)
        # A NaN start ends a problem at once.
        minimum = base.iterate.points - base.iterate.steps
        minimum = xp.where(self._check_minima(base.iterate)[..., None], minimum, math.nan)

        blocks = []
        corrections = self._history.find_corrections(candidates) if self._reuses_steps else None
        for block in iter_slices(len(indices), self._compute_block_size(candidates, test)):
            moved, block_loss = indices.moved[block], loss
            if indices.width == 0:
                problems, start = CandidateProblems(loss, base.inverse_hessian), minimum
            elif indices.adding:
                terms = training.take_terms(indices.take_candidates(block).features)
                test_design = test_design._replace(added=take_features(test, moved))
                design = loss.design._replace(added=take_features(train, moved))
                block_loss = training.build_loss(design, terms)
                problems, start = build_addition_problems(block_loss, base, minimum)
                extended = block_loss._replace(
                    design=design._replace(base=rounded_loss.design.base)
                )
                problems = problems._replace(loss=extended.to_dtype(self._gradient_dtype))
            else:
                removed = self._device.to_device(1 + moved)
                problems, start = build_removal_problems(rounded_loss, base, minimum, removed)
            iterate, points = base.iterate, start
            if indices.width:
                if corrections is not None:
                    points = start + xp.reshape(corrections[:, block, ...], start.shape)
                iterate = minimize_bfgs(problems, points, self._tolerance)
            is_valid = self._check_minima(iterate)
            minima = xp.where(is_valid[..., None], iterate.points - iterate.steps, 0.0)
            sensitivities = None
            if test_loss := training.build_test_loss(test_design):
                sensitivities = estimate_sensitivities(
                    problems, block_loss, test_loss, minima, terms
                )
            fitted = FittedBlock(
                candidates._replace(moves=candidates.moves[block]),
                problems.unflatten_coefficients(minima),
                problems.unflatten_coefficients(xp.where(is_valid[..., None], minima - start, 0.0)),
                is_valid,
                estimate_min_curvatures(problems, iterate, terms),
                sensitivities,
            )
            blocks.append(fitted)
            logits = test_design.compute_logits(expand_classes(fitted.coefficients))
            yield fitted, xp.permute_dims(logits, (0, 2, 1, 3))
        self._history.add_batch(blocks)

    def _fit_base(self, loss: LogLoss, rounded_loss: LogLoss, subset: Subset) -> NewtonSolution:
        if (start := self._history.find_coefficients(subset)) is None:
            start = self._compute_cold_start(rounded_loss)
        elif base := self._fit_with_cached_hessian(rounded_loss, subset, start):
            return base
        base = minimize_newton(loss, start, self._tolerance)
        if self._reuses_steps and 8 * math.prod(base.hessian.shape) <= self._cache_bytes:
            self._cached = CachedHessian(subset, base.hessian, base.probabilities)
        return base

    def _compute_cold_start(self, loss: LogLoss) -> Array:
        device, (n_folds, _, n_outputs, n_samples) = self._device, loss.weighted_one_hot.shape
        size = n_outputs * loss.design.base.shape[1]
        start = device.zeros(n_folds, 1, size)
        if size > tuning.MAX_COLD_NEWTON_COEFFICIENTS or (
            device.is_host and n_samples * size**2 > tuning.MAX_COLD_HOST_HESSIAN_WORK
        ):
            problems = CandidateProblems(loss, tuning.COLD_INVERSE_CURVATURE * device.eye(size))
            tolerance = tuning.COLD_TOLERANCE_FRACTION * self._tolerance
            start = minimize_bfgs(problems, start, tolerance).points
        return device.xp.reshape(start, (n_folds, 1, n_outputs, -1))

    def _fit_with_cached_hessian(
        self, loss: LogLoss, subset: Subset, start: Array
    ) -> NewtonSolution | None:
        """Minimize by BFGS, if the cached Hessian covers `subset` and still holds at `start`."""
        if (cached := self._cached) is None or not set(subset) <= set(cached.subset):
            return None
        xp, (n_folds, _, n_outputs, _) = self._device.xp, start.shape
        probabilities = compute_probabilities(loss.design.compute_logits(start))
        changes = xp.sum(loss.weights * xp.abs(probabilities - cached.probabilities), axis=(2, 3))
        variances = xp.sum(loss.weights * probabilities * (1 - probabilities), axis=(2, 3))
        if not xp.all(changes <= tuning.MAX_CURVATURE_DRIFT * variances):
            return None
        is_kept = np.tile(np.isin((-1, *cached.subset), (-1, *subset)), n_outputs)
        hessian = cached.hessian[:, is_kept][:, :, is_kept]
        problems = CandidateProblems(loss, invert_positive_definite(hessian))
        iterate = minimize_bfgs(problems, xp.reshape(start, (n_folds, 1, -1)), self._tolerance)
        if not xp.all(self._check_minima(iterate)):
            return None
        return NewtonSolution(iterate, hessian, problems.inverse_hessian, cached.probabilities)

    def _check_minima(self, iterate: Iterate) -> Array:
        """Return whether each problem has converged, with curvature along its last step.

        On separable data the decrements vanish too, but the steps do not.
        """
        xp, decrements = self._device.xp, self._device.xp.abs(iterate.compute_decrements())
        squared_lengths = xp.sum(iterate.steps**2, axis=2)
        return (decrements < self._tolerance) & (
            decrements >= tuning.MIN_STANDARDIZED_CURVATURE * squared_lengths
        )

    def _compute_block_size(self, candidates: CandidateBatch, test: Array) -> int:
        n_folds, _, n_outputs, n_samples = self.training.weighted_one_hot.shape
        width = len(candidates.moves[0])
        n_variables = n_outputs * (1 + len(candidates.columns) + width)
        # Added features, test logits with their metric, and the solver's state.
        n_values = (
            2 * candidates.adding * width * n_samples
            + 3 * (n_outputs + 1) * test.shape[2]
            + (32 + 3 * n_outputs * width) * n_variables
        )
        factor = 1 if self._device.is_gpu else tuning.CANDIDATE_BLOCK_FACTOR
        budget = max(factor * self._device.get_block_bytes(), 4 * test.shape[1] * n_samples)
        return max(budget // (8 * n_folds * n_values), 1)
