"""Scorers with no array metric, called on stored predictions in place of a fitted estimator."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.utils import get_tags

from gpudr._backend.device import to_host
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.scoring.targets import FoldTargets
from gpudr._typing import HostArray

_RESPONSE_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")
# These depend on the machine and not on the candidate, so they stop the search.
RESOURCE_ERRORS = (MemoryError, OSError)


def call_scorer(
    scorer: Any, model: Any, predictions: Predictions, targets: FoldTargets
) -> HostArray:
    """Return (n_folds, n_candidates) scores, with NaN where the scorer raises."""
    n_folds, _, n_candidates, _ = predictions.outputs.shape
    classes = None if targets.is_regression else targets.classes[targets.trained_codes]
    get_response = cache(lambda method: _compute_response(method, predictions, classes))
    tags = get_tags(model)
    # The scorer passes X on to the response method, so X can be the index of the predictions.
    predictor = SimpleNamespace(classes_=classes, __sklearn_tags__=lambda: tags)
    for method in _RESPONSE_METHODS:
        if hasattr(model, method):
            setattr(predictor, method, _build_method(method, get_response))
    scores = np.full((n_folds, n_candidates), np.nan)
    with config_context(skip_parameter_validation=True):
        for fold in range(n_folds):
            y, weights = targets.get_fold(fold)
            params = {} if weights is None else {"sample_weight": weights}
            for candidate in range(n_candidates):
                index = (fold, candidate, slice(len(y)))
                try:
                    scores[fold, candidate] = scorer(predictor, index, y, **params)
                except RESOURCE_ERRORS:
                    raise
                except Exception:
                    continue  # the refit that follows a NaN reports the cause
    return scores


def _build_method(method: str, get_response: Callable[[str], HostArray]) -> Callable[..., Any]:
    def get_predictions(index: tuple[int, int, slice]) -> HostArray:
        return get_response(method)[index]

    get_predictions.__name__ = method  # scorers dispatch on it
    return get_predictions


def _compute_response(
    method: str, predictions: Predictions, classes: HostArray | None
) -> HostArray:
    """Return what `method` would, with leading axes for the fold and the candidate."""
    if method == "predict" and classes is not None:
        return classes[to_host(predictions.predict_class_indices())]
    if method == "predict_proba":
        outputs = to_host(predictions.compute_probabilities())
    elif method == "predict_log_proba":
        outputs = to_host(predictions.compute_log_probabilities())
    else:
        outputs = to_host(predictions.by_output)
    return outputs[0] if len(outputs) == 1 and "proba" not in method else np.moveaxis(outputs, 0, 3)
