"""Combines the decision values of all pairs of classes, as `SVC` does."""

from collections.abc import Iterator
from itertools import chain, combinations

import numpy as np
from sklearn.svm import SVC

from gpudr._selection.engines.svm import tuning
from gpudr._selection.scoring.predictions import Predictions
from gpudr._typing import HostArray


def combine_pairs(
    model: SVC, response: str, n_classes: int, decisions: Iterator[HostArray]
) -> Predictions:
    """Return what the method `response` gives, from (n_candidates, n_test) values for each pair.

    A candidate is not valid if another solution within `model.tol` could change its score much.
    """
    first, resolution = next(decisions), tuning.TOLERANCE_FACTOR * model.tol
    votes, confidences = np.zeros((2, n_classes, *first.shape))
    is_undetermined = np.zeros(votes.shape, bool)
    pairs = combinations(range(n_classes), 2)
    for (negative, positive), values in zip(pairs, chain([first], decisions), strict=True):
        votes[negative] += values < 0
        votes[positive] += values >= 0
        confidences[negative] -= values
        confidences[positive] += values
        is_undetermined[[negative, positive]] |= abs(values) < resolution
    is_valid = np.isfinite(confidences).all(axis=(0, 2))
    confidences = np.nan_to_num(confidences)
    if response == "predict" or n_classes > 2:
        is_contender = votes >= votes.max(axis=0) - 1
        fractions = (is_undetermined & is_contender).any(axis=0).mean(axis=1)
        is_valid &= fractions <= tuning.MAX_UNDETERMINED_FRACTION
    if response == "predict" and not model.break_ties:
        return Predictions(votes[None], "votes", is_valid[None])
    if n_classes > 2:
        scores = votes + confidences / (3 * (abs(confidences) + 1))
        return Predictions(scores[None], "scores", is_valid[None])
    if response != "predict":
        is_valid &= first.std(axis=1) >= tuning.MIN_SPREAD_FACTOR * model.tol
        fractions = np.array([_compute_unordered_fraction(row, resolution) for row in first])
        is_valid &= fractions <= tuning.MAX_UNORDERED_FRACTION
    return Predictions(confidences[None, 1:], "scores", is_valid[None])


def _compute_unordered_fraction(values: HostArray, resolution: float) -> float:
    """Return the fraction of pairs of `values` that differ, but by less than `resolution`."""
    values = np.sort(values)
    counts = values.searchsorted(values + resolution) - values.searchsorted(values, "right")
    return float(2 * counts.sum() / len(values) ** 2)
