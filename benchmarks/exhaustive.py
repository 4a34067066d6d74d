"""`ExhaustiveFeatureSelector` against mlxtend's, whose time is estimated from sampled subsets."""

import time
from functools import partial
from unittest.mock import patch

import numpy as np
from mlxtend import feature_selection
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import gpudr.mlxtend
from benchmarks.data import make_classification_data, make_regression_data
from benchmarks.runner import Case, Suite, Timed


def fit_gpudr(estimator, X, y, scoring):
    """Return the best subset and its score."""
    selector = gpudr.ExhaustiveFeatureSelector(estimator, scoring=scoring).fit(X, y)
    return selector.subsets_[selector.best_index_], selector.scores_[selector.best_index_]


def fit_adapter(estimator, X, y, scoring):
    """Like `fit_gpudr`, through the adapter that also keeps the scores of every subset."""
    selector = gpudr.mlxtend.ExhaustiveFeatureSelector(estimator, 1, X.shape[1], False, scoring)
    return selector.fit(X, y).best_idx_, selector.best_score_


def estimate_mlxtend(estimator, X, y, scoring):
    """Time mlxtend on the 70 subsets of 4 of 8 free columns, which have the mean size.

    Return its best score among them, and the time scaled to all subsets.
    """
    n_features = X.shape[1]
    size = n_features // 2
    selector = feature_selection.ExhaustiveFeatureSelector(
        estimator, size, size, False, scoring, fixed_features=tuple(range(size - 4))
    )
    # mlxtend 0.25 compares versions as text, and so takes scikit-learn 1.10 to precede 1.4.
    with patch("mlxtend.feature_selection.utilities.sklearn_version", "1.9"):
        start = time.perf_counter()
        selector.fit(X[:, : size + 4], y)
        seconds = time.perf_counter() - start
    return Timed(selector.best_score_, seconds * (2**n_features - 1) / len(selector.subsets_))


def compute_error(estimator, X, y, scoring, result, sampled_score):
    """Return how far the score is from that of refits, or below the best that mlxtend sampled."""
    subset, score = result
    expected = np.mean(cross_val_score(estimator, X[:, subset], y, scoring=scoring))
    return max(abs(score - expected), sampled_score - score)


def create_case(estimator, data, scoring, floor=None, fit=fit_gpudr, tolerance=1e-6):
    X, y = data
    arguments = (estimator, X, y, scoring)
    name = f"{type(estimator).__name__} {len(X):,}×{X.shape[1]}, {scoring}"
    if is_classifier(estimator):
        name += f", {len(np.unique(y))} classes"
    return Case(
        name + (", gpudr.mlxtend" if fit is fit_adapter else ""),
        partial(fit, *arguments),
        {"mlxtend (estimated)": partial(estimate_mlxtend, *arguments)},
        partial(compute_error, *arguments),
        tolerance=tolerance,
        floor=floor,
    )


def iter_cases():
    regression = make_regression_data(1_000, 14)
    yield create_case(LinearRegression(), regression, "r2", floor=200)
    yield create_case(
        LinearDiscriminantAnalysis(), make_classification_data(1_000, 14, 2), "accuracy", floor=200
    )
    yield create_case(
        LinearDiscriminantAnalysis(), make_classification_data(1_000, 14), "accuracy", floor=200
    )
    yield create_case(LinearRegression(), regression, "r2", fit=fit_adapter)
    yield create_case(Ridge(), make_regression_data(5_000, 12), "neg_mean_absolute_error")
    classification = make_classification_data(500, 10)
    yield create_case(GaussianNB(), classification, "accuracy")
    yield create_case(KNeighborsClassifier(), classification, "accuracy")
    yield create_case(LogisticRegression(), classification, "neg_log_loss", tolerance=1e-3)


SUITES = [Suite("exhaustive", iter_cases, floor=1, seconds=1)]
