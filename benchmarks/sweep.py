"""Every public method of PCA and LDA beside scikit-learn's, from small tables to large."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.projections import (
    compute_label_error,
    compute_value_error,
    compute_variance_error,
    make_labeled_table,
)
from benchmarks.runner import Case, Suite
from gpudr import LDA, PCA

SHAPES = (  # rows, columns, classes
    (200, 10, 3),
    (3_000, 40, 2),
    (150, 1_500, 4),
    (30_000, 200, 25),
    (2_000_000, 12, 5),
)
PCA_METHODS = ("transform", "inverse_transform", "score_samples", "score")
LDA_METHODS = ("transform", "decision_function", "predict", "predict_proba", "predict_log_proba")


def compute_method_error(method: str, ours: Any, theirs: Any) -> float:
    if method == "predict":
        return compute_label_error(ours, theirs)
    if method == "predict_log_proba":  # scikit-learn's stops at -708
        return compute_value_error(np.exp(ours), np.exp(theirs))
    return compute_value_error(ours, theirs)


def build_pca_calls(X: Any) -> dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], float]]]:
    projected = PCA(5).fit_transform(X)
    calls = {
        "fit": (lambda pca: pca.fit(X), compute_variance_error),
        "fit_transform": (lambda pca: pca.fit_transform(X), compute_value_error),
        "get_covariance": (lambda pca: pca.get_covariance(), compute_value_error),
        "get_precision": (lambda pca: pca.get_precision(), compute_value_error),
    }
    for method in PCA_METHODS:
        data = projected if method == "inverse_transform" else X
        calls[method] = (
            lambda pca, m=method, data=data: getattr(pca, m)(data),
            compute_value_error,
        )
    return calls


def build_lda_calls(X: Any, y: Any) -> dict[str, tuple[Callable[[Any], Any], Callable[..., float]]]:
    calls = {
        "fit": (lambda lda: lda.fit(X, y).means_, compute_value_error),
        "fit_transform": (lambda lda: lda.fit_transform(X, y), compute_value_error),
        "score": (lambda lda: lda.score(X, y), compute_value_error),
    }
    for method in LDA_METHODS:
        calls[method] = (
            lambda lda, m=method: getattr(lda, m)(X),
            partial(compute_method_error, method),
        )
    return calls


def iter_cases(is_selected: Callable[[str], bool]) -> Iterator[Case]:
    for n_samples, n_features, n_classes in SHAPES:
        array, labels = make_labeled_table(n_samples, n_features, n_classes)
        shape = f"{n_samples:,}×{n_features:,}"
        frame = pd.DataFrame(array).add_prefix("x"), pd.Series(labels)
        for container, (X, y) in (("array", (array, labels)), ("frame", frame)):
            for pair, calls in (
                ((PCA(5), decomposition.PCA(5)), build_pca_calls(X)),
                ((LDA(), LinearDiscriminantAnalysis()), build_lda_calls(X, y)),
            ):
                for method, (call, error) in calls.items():
                    name = f"{type(pair[0]).__name__}.{method} {shape} {container}"
                    if is_selected(name) and not (
                        method.startswith("get_") and container == "frame"
                    ):
                        ours, theirs = (
                            partial(
                                call, model if hasattr(model, "n_features_in_") else model.fit(X, y)
                            )
                            for model in pair
                        )
                        # On wide data scikit-learn approximates, or defines another model.
                        tolerance = 1e-6 if n_samples > n_features else np.inf
                        yield Case(name, ours, {"sklearn": theirs}, error, tolerance)


SUITES = (Suite("sweep", iter_cases, floor=1.0, selective=True, seconds=0.3),)
