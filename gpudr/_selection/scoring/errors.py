"""The stages of the regression metrics. Several outputs are averaged."""

import math

import numpy as np

from gpudr._backend.linalg import EPS
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.scoring.targets import FoldTargets
from gpudr._selection.scoring.tuning import EXACT_FIT_TOLERANCE, MAX_ERROR_TO_VARIANCE
from gpudr._typing import Array


def compute_squared_errors(predictions: Predictions, targets: FoldTargets) -> Array:
    """Return the mean squared errors as (n_outputs, n_folds, n_candidates)."""
    if predictions.kind == "squares":
        return predictions.by_output[..., 0]
    errors = predictions.by_output - targets.values
    errors *= errors
    return targets.compute_mean(errors)


def _round_exact_fits(squares: Array, targets: FoldTargets) -> Array:
    return targets.xp.where(squares < EXACT_FIT_TOLERANCE * targets.variances, 0.0, squares)


def compute_r2(squares: Array, targets: FoldTargets) -> Array:
    """Return R² from the mean squared errors."""
    xp, variances, squares = targets.xp, targets.variances, _round_exact_fits(squares, targets)
    return 1 - xp.mean(xp.where(variances > 0, squares / variances, xp.sign(squares)), axis=0)


def average_squared_errors(power: float, squares: Array, targets: FoldTargets) -> Array:
    """Return the MSE for a `power` of 1, or the RMSE for 1/2."""
    return targets.xp.mean(_round_exact_fits(squares, targets) ** power, axis=0)


def compute_absolute_error(predictions: Predictions, targets: FoldTargets) -> Array:
    """Return the mean absolute error."""
    errors = targets.xp.abs(predictions.by_output - targets.values)
    return targets.xp.mean(targets.compute_mean(errors), axis=0)


def compute_relative_error(predictions: Predictions, targets: FoldTargets) -> Array:
    """Return the mean absolute percentage error, as a fraction."""
    xp = targets.xp
    errors = xp.abs(predictions.by_output - targets.values)
    errors /= xp.maximum(xp.abs(targets.values), EPS)
    return xp.mean(targets.compute_mean(errors), axis=0)


def compute_error_moments(predictions: Predictions, targets: FoldTargets) -> Array:
    """Return the means of the errors and of their squares, stacked."""
    errors = predictions.by_output - targets.values
    return targets.xp.stack([targets.compute_mean(errors), targets.compute_mean(errors * errors)])


def compute_explained_variance(moments: Array, targets: FoldTargets) -> Array:
    """Return the score from `compute_error_moments`, or NaN if a bias has left too few digits."""
    xp, (means, squares) = targets.xp, targets.xp.unstack(moments)
    scores = compute_r2(xp.maximum(squares - means**2, 0.0), targets)
    is_accurate = xp.all(squares < MAX_ERROR_TO_VARIANCE * targets.variances, axis=0)
    return xp.where(is_accurate, scores, math.nan)


def compute_median_error(predictions: Predictions, targets: FoldTargets) -> Array:
    """Return the median absolute error, without sample weights."""
    xp, errors = targets.xp, targets.xp.abs(predictions.by_output - targets.values)
    errors = xp.sort(xp.where(targets.weights > 0, errors, math.inf), axis=3, stable=False)
    middles = targets.device.to_device((np.array(targets.lengths)[:, None, None] - [1, 0]) // 2)
    indices = xp.broadcast_to(middles, (*errors.shape[:3], 2))
    return xp.mean(xp.take_along_axis(errors, indices, axis=3), axis=(0, 3))
