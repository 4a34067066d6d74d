"""Detects test logits that tie within the tolerance of the estimator's solver.

`logits` is as in `Predictions.outputs`. Results are (n_folds, n_candidates).
"""

import math

from gpudr._backend.device import Device
from gpudr._selection.engines.logistic import tuning
from gpudr._selection.engines.logistic.history import FittedBlock
from gpudr._selection.scoring.predictions import Predictions
from gpudr._typing import Array


def are_labels_determined(logits: Array, tol: float) -> Array:
    """Return whether few predicted classes depend on where the solver stops.

    Ties are typical of balanced classes and a constant or rare feature, and then affect most rows.
    """
    xp, n_outputs = Device.of(logits).xp, logits.shape[1]
    sample = _sample_rows(logits, tuning.SAMPLED_LABEL_ROWS)
    resolution = max(n_outputs, 2) * max(tol, tuning.MIN_TIE_TOLERANCE)
    if n_outputs == 1:
        is_tied = xp.abs(sample[:, 0, ...]) <= resolution
    else:
        is_leading = sample >= xp.max(sample, axis=1, keepdims=True) - resolution
        is_tied = xp.count_nonzero(is_leading, axis=1) > 1
    return xp.count_nonzero(is_tied, axis=2) <= int(tuning.MAX_TIED_FRACTION * sample.shape[3])


def is_ranking_determined(
    logits: Array, fitted: FittedBlock, tol: float, min_share: float
) -> Array:
    """Return whether the order of few test rows depends on where the solver stops.

    The sign of a coefficient near zero orders all rows that are equal in the other features.
    `min_share` is the rarest class's share of the rows, which bounds the loss's curvature.
    """
    xp, curvatures = Device.of(logits).xp, fitted.min_curvatures
    resolution = max(tol, tuning.MIN_TIE_TOLERANCE) / xp.sqrt(
        min_share * xp.minimum(curvatures, min_share)
    )
    sample = Predictions(_sample_rows(logits, tuning.SAMPLED_RANKING_ROWS), "scores")
    keys = (
        sample.by_output if logits.shape[1] == 1 else sample.compute_ranking_keys("predict_proba")
    )
    differences = xp.abs(keys[..., 1:] - keys[..., :-1])
    n_unequal = xp.count_nonzero(differences > tuning.MAX_EQUAL_DIFFERENCE, axis=(0, 3))
    n_ordered = xp.count_nonzero(differences > resolution[..., None], axis=(0, 3))
    # A rare feature may not be in the sample, and a coefficient of 0 makes unequal rows look equal.
    is_flat = xp.all(
        xp.abs(fitted.coefficients[..., 1:]) <= resolution[..., None, None], axis=(2, 3)
    )
    size_limit = tuning.TIED_PAIR_FACTOR * math.sqrt(min_share * logits.shape[3])
    fractions = xp.astype(n_unequal - n_ordered, xp.float64) / xp.astype(n_unequal + 1, xp.float64)
    return xp.where(is_flat, 1.0, fractions) <= max(tuning.MAX_TIED_PAIR_FRACTION, size_limit)


def _sample_rows(logits: Array, max_rows: int) -> Array:
    return logits[..., :: math.ceil(logits.shape[3] / max_rows)]
