"""scikit-learn's common metrics, computed on the device as (n_folds, n_candidates) arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from gpudr._backend.device import Device
from gpudr._backend.linalg import EPS
from gpudr._selection.scoring import errors, ranking
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.scoring.targets import FoldTargets
from gpudr._typing import Array


def _get_summary(summary: Array, targets: FoldTargets) -> Array:
    return summary


def _is_always_defined(targets: FoldTargets) -> bool:
    return True


class Metric(NamedTuple):
    """A score in two stages: `finalize(summarize(predictions, targets), targets)`.

    If `is_additive`, the summary of all test rows is the sum of the summaries of blocks of them.
    Where `is_defined` is False, scikit-learn's scorer is called instead.
    """

    needs: Literal["labels", "ranking", "probabilities", "values", "squares"]
    summarize: Callable[[Predictions, FoldTargets], Array]
    finalize: Callable[[Array, FoldTargets], Array] = _get_summary
    is_defined: Callable[[FoldTargets], bool] = _is_always_defined
    sign: int = 1
    is_additive: bool = True

    def score_summary(self, summary: Array, targets: FoldTargets) -> Array:
        """Return the scores, of which higher is better."""
        values = self.finalize(summary, targets)
        return values if self.sign > 0 else -values


def build_metric(function_name: str, response: str, options: dict[str, Any]) -> Metric | None:
    """Return the array form of `sklearn.metrics.<function_name>(y, response(X), **options)`."""
    if response == "predict" and function_name in _CLASS_SCORES:
        return _build_class_metric(_CLASS_SCORES[function_name], **options)
    if response == "predict":
        return None if options else _PREDICT_METRICS.get(function_name)
    if response not in ("predict_proba", "decision_function"):
        return None
    if function_name == "roc_auc_score":
        return _build_roc_auc(response, **options)
    if function_name == "average_precision_score" and set(options) <= {"pos_label"}:
        label = options.get("pos_label", 1)
        summarize = partial(ranking.compute_average_precision, response, label)
        return Metric(
            "ranking", summarize, is_defined=partial(_can_rank_label, label), is_additive=False
        )
    is_plain = response == "predict_proba" and not options
    return _PROBABILITY_METRICS.get(function_name) if is_plain else None


def _build_class_metric(
    shares: tuple[float, float],
    average: Any = "binary",
    pos_label: Any = 1,
    zero_division: Any = "warn",
    **other_options: Any,
) -> Metric | None:
    is_covered = average in ("binary", "micro", "macro", "weighted")
    if other_options or not is_covered or zero_division not in ("warn", 0, 1):
        return None
    if average == "micro":
        return _PREDICT_METRICS["accuracy_score"] if sum(shares) == 1 else None
    fill_value = float(zero_division == 1)
    return Metric(
        "labels",
        _count_classes,
        partial(_compute_class_score, shares, average, pos_label, fill_value),
        partial(_has_binary_label, pos_label) if average == "binary" else _is_always_defined,
    )


def _build_roc_auc(
    response: str, multi_class: Any = "raise", average: Any = "macro", **other_options: Any
) -> Metric | None:
    if other_options or average not in ("macro", "weighted"):
        return None
    if multi_class == "ovo" and response == "predict_proba":
        summarize = partial(ranking.compute_pairwise_auc, average)
        return Metric("ranking", summarize, is_defined=_has_pairwise_auc, is_additive=False)
    is_ovr = multi_class == "ovr" and response == "predict_proba"
    return Metric(
        "ranking",
        partial(ranking.compute_roc_auc, response, average),
        is_defined=lambda targets: (
            targets.has_all_classes and (is_ovr or len(targets.classes) == 2)
        ),
        is_additive=False,
    )


def _has_all_classes(targets: FoldTargets) -> bool:
    return targets.has_all_classes


def _is_unweighted(targets: FoldTargets) -> bool:
    return not targets.is_weighted


def _has_several_rows(targets: FoldTargets) -> bool:
    return min(targets.lengths) > 1


def _has_pairwise_auc(targets: FoldTargets) -> bool:
    return targets.has_all_classes and not targets.is_weighted


def _has_brier_score(targets: FoldTargets) -> bool:
    """scikit-learn infers the positive one of two labels only if they are numbers."""
    is_numeric = targets.classes.dtype.kind in "biuf"
    return targets.has_all_classes and (is_numeric or len(targets.classes) > 2)


def _has_binary_label(label: Any, targets: FoldTargets) -> bool:
    return len(targets.classes) == 2 and label in targets.classes.tolist()


def _can_rank_label(label: Any, targets: FoldTargets) -> bool:
    return _has_binary_label(label, targets) and targets.has_all_classes


def _divide_or_fill(numerator: Array, denominator: Array, fill_value: float = 0.0) -> Array:
    return Device.of(numerator).xp.where(denominator > 0, numerator / denominator, fill_value)


def _compute_accuracy(predictions: Predictions, targets: FoldTargets) -> Array:
    return targets.compute_mean(targets.predict_codes(predictions) == targets.values)


def _count_classes(predictions: Predictions, targets: FoldTargets) -> Array:
    """Return (3, n_folds, n_candidates, n_classes).

    These are the weight fractions of the true positives and of all positives, and whether there is
    a positive of any weight.
    """
    xp, codes = targets.xp, targets.predict_codes(predictions)
    classes = xp.arange(len(targets.classes), dtype=codes.dtype, device=targets.device.native)
    is_predicted = codes == classes[:, None, None, None]
    counts = [
        targets.compute_mean(is_predicted & (codes == targets.values)),
        targets.compute_mean(is_predicted),
        xp.astype(xp.any(targets.mask_padding(is_predicted), axis=3), xp.float64),
    ]
    return xp.permute_dims(xp.stack(counts), (0, 2, 3, 1))


def _compute_class_score(
    shares: tuple[float, float],
    average: str,
    pos_label: Any,
    fill_value: float,
    counts: Array,
    targets: FoldTargets,
) -> Array:
    """Return TP / (TP + a FN + b FP), where `shares` is (a, b)."""
    xp, actual = targets.xp, targets.class_shares
    hits, predicted, is_predicted = xp.unstack(counts)
    totals = shares[0] * actual + shares[1] * predicted
    scores = _divide_or_fill(hits, totals if sum(shares) == 1 else totals - hits, fill_value)
    if average == "binary":
        return scores[..., targets.classes.tolist().index(pos_label)]
    if average == "weighted":
        return xp.sum(scores * actual, axis=2)
    occurs = xp.astype((is_predicted > 0) | targets.has_class, xp.float64)
    return xp.sum(scores * occurs, axis=2) / xp.sum(occurs, axis=2)


def _compute_balanced_accuracy(counts: Array, targets: FoldTargets) -> Array:
    xp, hits, actual = targets.xp, counts[0, ...], targets.class_shares
    return xp.sum(_divide_or_fill(hits, actual), axis=2) / xp.sum(xp.sign(actual), axis=2)


def _compute_matthews(counts: Array, targets: FoldTargets) -> Array:
    xp, actual = targets.xp, targets.class_shares
    hits, predicted, _ = xp.unstack(counts)
    variances = (1 - xp.sum(predicted**2, axis=2)) * (1 - xp.sum(actual**2, axis=2))
    covariance = xp.sum(hits - predicted * actual, axis=2)
    return xp.where(variances > 8 * EPS, covariance / xp.sqrt(xp.abs(variances)), 0.0)


def _compute_log_loss(predictions: Predictions, targets: FoldTargets) -> Array:
    xp, probabilities = targets.xp, predictions.compute_probabilities()
    if len(targets.classes) == 2:  # the scorer passes on only the second column
        positive = probabilities[1, ...]
        likelihoods = xp.where(targets.values == 1, positive, 1 - positive)
    else:
        codes = xp.broadcast_to(xp.astype(targets.values, xp.int64), (1, *probabilities.shape[1:]))
        likelihoods = xp.take_along_axis(probabilities, codes, axis=0)[0, ...]
    eps = float(xp.finfo(likelihoods.dtype).eps)
    likelihoods = xp.astype(likelihoods, xp.float64, copy=False)
    return -targets.compute_mean(xp.log(xp.minimum(xp.maximum(likelihoods, eps), 1 - eps)))


def _compute_brier_score(predictions: Predictions, targets: FoldTargets) -> Array:
    xp, probabilities = targets.xp, predictions.compute_probabilities()
    codes = range(len(targets.classes)) if len(targets.classes) > 2 else [1]
    squares = sum(
        (probabilities[code, ...] - xp.astype(targets.values == code, xp.float64)) ** 2
        for code in codes
    )
    return targets.compute_mean(squares)


_CLASS_SCORES = {
    "precision_score": (0.0, 1.0),
    "f1_score": (0.5, 0.5),
    "recall_score": (1.0, 0.0),
    "jaccard_score": (1.0, 1.0),
}
_PROBABILITY_METRICS = {
    "log_loss": Metric("probabilities", _compute_log_loss, is_defined=_has_all_classes),
    "brier_score_loss": Metric("probabilities", _compute_brier_score, is_defined=_has_brier_score),
}
_PREDICT_METRICS = {
    "accuracy_score": Metric("labels", _compute_accuracy),
    "balanced_accuracy_score": Metric(
        "labels",
        _count_classes,
        _compute_balanced_accuracy,
    ),
    "matthews_corrcoef": Metric("labels", _count_classes, _compute_matthews),
    "r2_score": Metric("squares", errors.compute_squared_errors, errors.compute_r2),
    "mean_squared_error": Metric(
        "squares", errors.compute_squared_errors, partial(errors.average_squared_errors, 1.0)
    ),
    "root_mean_squared_error": Metric(
        "squares", errors.compute_squared_errors, partial(errors.average_squared_errors, 0.5)
    ),
    "mean_absolute_error": Metric("values", errors.compute_absolute_error),
    "mean_absolute_percentage_error": Metric("values", errors.compute_relative_error),
    "explained_variance_score": Metric(
        "values", errors.compute_error_moments, errors.compute_explained_variance, _has_several_rows
    ),
    "median_absolute_error": Metric(
        "values", errors.compute_median_error, is_defined=_is_unweighted, is_additive=False
    ),
}
