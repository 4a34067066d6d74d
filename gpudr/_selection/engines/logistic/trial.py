"""A trial fit of the user's estimator, for problems whose conditioning alone is inconclusive."""

import math
import warnings

import numpy as np
from sklearn.base import clone

from gpudr._backend.device import Device, to_host
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.folds import FoldBatch, FoldData
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.convergence import (
    Limits,
    estimate_conditioning,
    get_safe_limits,
)
from gpudr._selection.engines.logistic.loss import expand_classes
from gpudr._selection.engines.logistic.solver import SubsetSolver
from gpudr._selection.scoring.predictions import Predictions
from gpudr._typing import HostArray


def run_trial(
    data: FoldData,
    batch: FoldBatch,
    position: int,
    solver: SubsetSolver,
    weights: HostArray,
    size: int,
) -> Limits | None:
    """Fit the `size` worst-scaled features on `batch.folds[position]`, with the row `weights`.

    Return the region that the fit vouches for, or None if it misses the minimum.
    """
    training, fold = solver.training, batch.folds[position]
    offset, scale, deviation = (array[position] for array in training.scaling)
    single_conditions = (1 + offset**2 + deviation**2) / scale
    subset = np.sort(np.argsort(-single_conditions, kind="stable")[:size])
    candidates = CandidateBatch.from_base((tuple(subset.tolist()),))
    [(fitted, _)] = solver.fit_candidates(candidates)
    if not to_host(fitted.is_valid)[position, 0]:
        return None
    coefficients = expand_classes(to_host(fitted.coefficients)[position, None])

    def read_features(features: HostArray, n_samples: int) -> tuple[HostArray, HostArray]:
        """Return the estimator's input, and the logits of the minimum."""
        features = to_host(Device.of(features).take(features[position, ...], subset))[:, :n_samples]
        design = training.build_base_design(features[None], np.arange(size))
        X = (features.T * scale[subset] + offset[subset]).astype(data.precision, order="C")
        return X, design.compute_logits(coefficients)[0, 0]

    X_train, train_logits = read_features(training.get_train_features(), fold.n_train)
    X_test, test_logits = read_features(training.get_test_features(), fold.n_test)
    model = clone(data.spec.model).set_params(class_weight=None, verbose=0)
    if model.random_state is None:
        model.set_params(random_state=0)
    with warnings.catch_warnings(action="ignore"):
        try:
            model.fit(X_train, fold.train_codes, sample_weight=weights)
        except (ValueError, ArithmeticError):  # SAG overflows on large features
            return None
    test_codes = np.searchsorted(fold.classes, data.codes[fold.test]).clip(
        max=len(fold.classes) - 1
    )
    train_errors = _compare_losses(model.decision_function(X_train), train_logits, fold.train_codes)
    test_errors = _compare_losses(model.decision_function(X_test), test_logits, test_codes)
    train_error, test_error = np.abs(train_errors).mean(), np.abs(test_errors).mean()
    # Errors of either sign cancel in the score of a large test set.
    score_error = abs(test_errors.mean()) + np.linalg.norm(test_errors) / len(test_errors)
    if not (
        train_error <= tuning.MAX_TRIAL_TRAIN_ERROR
        and min(test_error, score_error) <= tuning.MAX_TRIAL_TEST_ERROR
    ):
        return None
    min_curvatures = to_host(fitted.min_curvatures)
    condition = estimate_conditioning(training.scaling, candidates, min_curvatures).condition
    margin, max_condition = tuning.TRIAL_MARGIN, math.inf
    if model.n_iter_[0] > tuning.SPARE_ITERATION_FRACTION * model.max_iter:
        margin, safe = tuning.NARROW_TRIAL_MARGIN, get_safe_limits(model, data.precision)
        max_condition = tuning.NARROW_TRIAL_CONDITION_FACTOR * safe.max_condition
    max_condition = min(max_condition, condition[position, 0] * margin)
    return Limits(max_condition, min_curvatures[position, 0] / margin, 0.0)


def _compare_losses(decisions: HostArray, logits: HostArray, codes: HostArray) -> HostArray:
    """Return each row's difference of the log loss under `decisions` and `logits`."""
    outputs = np.stack([np.atleast_2d(decisions.T), logits], axis=1)
    log_probabilities = Predictions(outputs[None], "scores").compute_log_probabilities()
    losses = log_probabilities[codes, 0, :, np.arange(len(codes))]
    return np.diff(losses)[:, 0]
