"""Resolution of the `scoring` parameter: None, a name, a scorer or a metric function."""

import inspect
from functools import partial
from typing import Any, NamedTuple

from sklearn import metrics
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline

from gpudr._selection.scoring.criteria import CRITERIA, get_base_scorer_name
from gpudr._selection.scoring.metrics import Metric, build_metric

# Misleading names and metric functions, with the name of the scorer to use.
_RENAMED_CRITERIA = {"aic": "neg_aic", "bic": "neg_bic", "adj_r2": "adjusted_r2"}
_SCORER_NAMES = {
    "average_precision_score": "average_precision",
    "brier_score_loss": "neg_brier_score",
    "d2_brier_score": "d2_brier_score",
    "d2_log_loss_score": "d2_log_loss_score",
    "hamming_loss": "accuracy",
    "roc_auc_score": "roc_auc",
    "top_k_accuracy_score": "top_k_accuracy",
    "zero_one_loss": "accuracy",
}
_SCORER_TYPE = type(metrics.get_scorer("r2"))
# Their `score` methods are not the mixin's, but also give the accuracy.
_ACCURACY_OVERRIDES = ("KNeighborsClassifier.score", "LDA.score")


class Scoring(NamedTuple):
    """A resolved `scoring` parameter."""

    scorer: Any  # (estimator, X, y) -> score
    # Such as "r2" or "neg_mean_squared_error", if it calls a scikit-learn metric with no options.
    name: str | None = None
    metric: Metric | None = None
    uses_only_predictions: bool = False  # and not X, or the estimator's attributes
    is_own: bool = False  # whether `scorer` calls the estimator's `score`
    criterion: str | None = None  # one of CRITERIA, which is computed from the scorer's result

    @property
    def is_in_sample(self) -> bool:
        """Whether candidates are fitted and scored on all rows, whatever `cv` is."""
        return self.criterion is not None


def resolve_scoring(scoring: Any, estimator: Any) -> Scoring:
    """Validate `scoring`, and find its array metric for `estimator`."""
    if scoring is None:
        scorer = metrics.check_scoring(estimator)
        if (name := _get_own_score_name(estimator)) is None:
            return Scoring(scorer, is_own=True)
        return resolve_scoring(name, estimator)._replace(scorer=scorer, is_own=True)
    if isinstance(scoring, str):
        if scoring in CRITERIA:
            name = get_base_scorer_name(scoring, estimator)
            return resolve_scoring(name, estimator)._replace(criterion=scoring)
        if name := _RENAMED_CRITERIA.get(scoring.lower()):
            raise ValueError(
                f"scoring={scoring!r} is not a scorer name. Use scoring={name!r}: "
                "the search maximizes the score."
            )
    elif not callable(scoring):
        raise ValueError(
            "The 'scoring' parameter must be the name of a scorer, a scorer, a metric or None. "
            f"Got {scoring!r} instead."
        )
    elif _is_metric_function(scoring):
        _check_metric_is_maximized(scoring)
        scoring = metrics.make_scorer(scoring)
    scorer = metrics.get_scorer(scoring)
    return _inspect_scorer(scorer, estimator) if type(scorer) is _SCORER_TYPE else Scoring(scorer)


def check_test_size(scoring: Scoring, min_test_size: int) -> None:
    """Raise ValueError if the score is NaN for every candidate because a test set has one row."""
    name = scoring.name or ""
    if min_test_size < 2 and name.startswith(("r2", "d2_", "roc_auc")):
        subject = "The estimator's own score, R²," if scoring.is_own else f"scoring={name!r}"
        is_classification = name.startswith(("roc_auc", "d2_brier", "d2_log"))
        raise ValueError(
            f"{subject} is undefined on a test set of 1 row, which cv gives. Use "
            f"scoring={'accuracy' if is_classification else 'neg_mean_squared_error'!r}, "
            "or fewer folds."
        )


def _get_own_score_name(estimator: Any) -> str | None:
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    score = getattr(type(estimator), "score", None)
    if score is RegressorMixin.score:
        return "r2"
    is_known = getattr(score, "__module__", "").startswith(("sklearn.", "gpudr."))
    if score is ClassifierMixin.score or (
        is_known and getattr(score, "__qualname__", "") in _ACCURACY_OVERRIDES
    ):
        return "accuracy"
    return None


def _inspect_scorer(scorer: Any, estimator: Any) -> Scoring:
    """Resolve a result of `make_scorer`, which has no public accessors."""
    function, options, responses = scorer._score_func, scorer._kwargs, scorer._response_method
    function_name = getattr(function, "__name__", "")
    if function is not getattr(metrics, function_name, None):
        return Scoring(scorer, uses_only_predictions=True)
    responses = [responses] if isinstance(responses, str) else responses
    response = next((method for method in responses if hasattr(estimator, method)), "")
    metric = build_metric(function_name, response, options)
    name = "neg_" * (scorer._sign < 0) + function_name.removesuffix("_score")
    return Scoring(
        scorer,
        None if options else name,
        metric._replace(sign=scorer._sign) if metric else None,
        uses_only_predictions=True,
    )


def _is_metric_function(function: Any) -> bool:
    """Return whether `function` takes `(y_true, y_pred)`, and not `(estimator, X[, y])`."""
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if positional and positional[0].name == "y_true":
        return True
    required = [p for p in positional if p.default is p.empty]
    if len(required) != 2 or required[1].name.startswith("X"):
        return False
    return len(positional) == 2 or not positional[2].name.startswith("y")


def _check_metric_is_maximized(metric: Any) -> None:
    function: Any = metric.func if isinstance(metric, partial) else metric
    name = getattr(function, "__name__", "")
    if not getattr(function, "__module__", "").startswith("sklearn.metrics"):
        return
    if name in _SCORER_NAMES or f"neg_{name}" in metrics.get_scorer_names():
        remedy = repr(_SCORER_NAMES.get(name, f"neg_{name}"))
    elif name.endswith(("_error", "_loss", "_deviance")):
        remedy = f"make_scorer({name}, greater_is_better=False)"
    elif {"y_score", "y_proba"} & set(inspect.signature(function).parameters):
        remedy = f"make_scorer({name}, response_method='predict_proba')"
    else:
        return
    raise ValueError(
        f"A metric function is maximized on the output of predict, which is wrong for {name}. "
        f"Use scoring={remedy}."
    )
