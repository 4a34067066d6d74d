"""scikit-learn's least-squares fits without its input checks, which take most of a small fit.

On an ill-conditioned subset, only the same LAPACK call on the same bits gives the same score.
"""

from typing import Any

import numpy as np
from scipy.linalg import lstsq
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from gpudr._selection.parameters import get_changed_parameters
from gpudr._typing import HostArray


class DirectFit:
    """Predicts as `model` does, if its first fit has exactly the coefficients of `model.fit`."""

    @staticmethod
    def covers_model(model: Any) -> bool:
        """Return whether this class can replace unweighted fits of `model`."""
        if type(model) is LinearDiscriminantAnalysis:
            return get_changed_parameters(model) == {"solver": "lsqr"}
        return type(model) is LinearRegression and set(get_changed_parameters(model)) <= {"tol"}

    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_identical: bool | None = None

    def fit_predict(self, X: HostArray, y: HostArray, X_test: HostArray) -> HostArray | None:
        """Return the predictions for finite input, or None to leave the fit to the estimator."""
        # NumPy would add a single column pairwise, where LDA adds it row by row.
        if self._is_identical is False or X.dtype not in ("f4", "f8") or X.shape[1] == 1:
            return None
        if is_regression := type(self._model) is LinearRegression:
            coefficients, intercepts = _fit_regression(X, y, self._model.tol)
        else:
            classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
            if len(classes) < 2 or counts.min() < 2:
                return None
            coefficients, intercepts = _fit_discriminant(X, codes, counts)
        if self._is_identical is None:
            fitted = clone(self._model).fit(X, y)
            is_equal = np.array_equal(fitted.coef_, coefficients)
            self._is_identical = is_equal and np.array_equal(fitted.intercept_, intercepts)
            return fitted.predict(X_test)
        outputs = X_test @ coefficients.T + intercepts
        if is_regression:
            return outputs
        return classes[outputs.argmax(axis=1) if len(classes) > 2 else (outputs[:, 0] > 0) * 1]


def _fit_regression(X: HostArray, y: HostArray, tol: float) -> tuple[HostArray, HostArray]:
    y = y.astype(X.dtype)
    feature_means, target_means = X.mean(axis=0), y.mean(axis=0)
    coefficients = lstsq(X - feature_means, y - target_means, cond=tol)[0]
    return coefficients.T, target_means - feature_means @ coefficients


def _fit_discriminant(
    X: HostArray, codes: HostArray, counts: HostArray
) -> tuple[HostArray, HostArray]:
    by_class = [X[codes == code] for code in range(len(counts))]
    priors = counts.astype(X.dtype) / len(X)
    means = (np.array([rows.sum(axis=0) for rows in by_class]) / counts[:, None]).astype(X.dtype)
    covariance = sum(
        prior * np.cov(rows.T, bias=True) for prior, rows in zip(priors, by_class, strict=True)
    )
    coefficients = lstsq(covariance, means.T)[0].T
    intercepts = np.log(priors) - np.diag(means @ coefficients.T) / 2
    if len(counts) > 2:
        return coefficients, intercepts
    return np.diff(coefficients, axis=0).astype(X.dtype), np.diff(intercepts).astype(X.dtype)
