"""The areas under ROC and PR curves, from cumulative weights in the order of predicted scores."""

from typing import Any

from gpudr._backend.device import Device
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.scoring.targets import FoldTargets
from gpudr._selection.scoring.tuning import RANKING_TIE_TOLERANCE
from gpudr._typing import Array


class Ranking:
    """The ascending order of (n_folds, n_candidates, n_samples) scores along the last axis."""

    def __init__(self, scores: Array) -> None:
        device = Device.of(scores)
        self._xp = xp = device.xp
        n_folds, _, n_samples = scores.shape
        self._order = xp.argsort(scores, axis=2, stable=False)
        ranked = xp.take_along_axis(scores, self._order, axis=2)
        if n_folds > 1:  # make it an index into the flattened weights
            starts = xp.arange(0, n_folds * n_samples, n_samples, device=device.native)
            self._order += starts[:, None, None]
        quartile = (n_samples - 1) // 4
        magnitude = xp.abs(ranked[..., quartile, None]) + xp.abs(ranked[..., -1 - quartile, None])
        differences = ranked[..., 1:] - ranked[..., :-1]
        increases = differences > RANKING_TIE_TOLERANCE * (magnitude + xp.abs(ranked[..., 1:]))
        self._tie_bounds: tuple[Array, Array] | None = None  # each row's first and last equal
        if not device.is_host or not increases.all():  # the test would synchronize a GPU
            is_first = xp.concat([xp.ones_like(ranked[..., :1], dtype=xp.bool), increases], axis=2)
            runs = xp.cumulative_sum(xp.astype(xp.reshape(is_first, (-1,)), xp.int64))
            last = xp.searchsorted(runs, runs, side="right") - 1
            self._tie_bounds = xp.searchsorted(runs, runs), last

    def sort_weights(self, weights: Array) -> Array:
        """Return the (n_folds, 1, n_samples) `weights` in each candidate's order."""
        return self._take_flat(weights, self._order)

    def accumulate_weights(self, weights: Array) -> tuple[Array, Array]:
        """Return for each sorted row the weight with a lower score, and with a lower or equal."""
        sums = self._xp.cumulative_sum(self.sort_weights(weights), axis=2, include_initial=True)
        if self._tie_bounds is None:
            return sums[..., :-1], sums[..., 1:]
        first, last = self._tie_bounds
        return self._take_flat(sums[..., :-1], first), self._take_flat(sums[..., 1:], last)

    def _take_flat(self, values: Array, index: Array) -> Array:
        flat = self._xp.take(self._xp.reshape(values, (-1,)), self._xp.reshape(index, (-1,)))
        return self._xp.reshape(flat, self._order.shape)


def _compute_class_auc(
    keys: Array, targets: FoldTargets, code: int, factors: Array | None = None
) -> Array:
    """Return the probability that a row of class `code` outranks another. A tie counts half.

    `factors` multiply the weights of the other rows.
    """
    xp, ranking = targets.xp, Ranking(keys[code, ...])
    positives = xp.where(targets.values == code, targets.weights, 0.0)
    negatives = targets.weights - positives
    negatives = negatives if factors is None else negatives * factors
    lower, lower_or_equal = ranking.accumulate_weights(negatives)
    ordered_pairs = xp.vecdot(ranking.sort_weights(positives), lower + lower_or_equal) / 2
    return ordered_pairs / (xp.sum(positives, axis=2) * xp.sum(negatives, axis=2))


def compute_roc_auc(
    response: str, average: str, predictions: Predictions, targets: FoldTargets
) -> Array:
    """Return the binary or one-vs-rest ROC AUC."""
    keys = predictions.compute_ranking_keys(response)
    if (n_classes := len(targets.classes)) == 2:
        return _compute_class_auc(keys, targets, 1)
    return sum(
        _compute_class_auc(keys, targets, code)
        * (targets.class_shares[..., code] if average == "weighted" else 1 / n_classes)
        for code in range(n_classes)
    )


def compute_pairwise_auc(average: str, predictions: Predictions, targets: FoldTargets) -> Array:
    """Average over the pairs of classes with one ranking per class, by reweighting the others."""
    xp, keys = targets.xp, predictions.compute_ranking_keys("predict_proba")
    if (n_classes := len(targets.classes)) == 2:
        return _compute_class_auc(keys, targets, 1)
    row_shares = xp.take_along_axis(
        targets.class_shares, xp.astype(targets.values, xp.int64), axis=2
    )
    total: Array = 0.0
    for code in range(n_classes):
        # "weighted" weights a pair by its share of the rows.
        share = targets.class_shares[..., code]
        pair_weights = share[..., None] + row_shares if average == "weighted" else 1.0
        class_weight = (
            ((n_classes - 2) * share + 1) / (2 * n_classes - 2)
            if average == "weighted"
            else 1 / n_classes
        )
        total = total + class_weight * _compute_class_auc(
            keys, targets, code, pair_weights / row_shares
        )
    return total


def compute_average_precision(
    response: str, pos_label: Any, predictions: Predictions, targets: FoldTargets
) -> Array:
    """Return the average precision of `pos_label`."""
    xp, code = targets.xp, targets.classes.tolist().index(pos_label)
    ranking = Ranking(-predictions.compute_ranking_keys(response)[code, ...])
    positives = xp.where(targets.values == code, targets.weights, 0.0)
    totals = ranking.accumulate_weights(targets.weights)[1]
    precisions = xp.where(totals > 0, ranking.accumulate_weights(positives)[1] / totals, 0.0)
    return xp.vecdot(ranking.sort_weights(positives), precisions) / xp.sum(positives, axis=2)
