"""Synthetic data for the tests of PCA and LDA, and references that do not use gpudr."""

import mpmath
import numpy as np
from scipy.special import log_softmax

from gpudr._backend.device import to_host
from support import assert_close


def make_correlated(n_samples, n_features, seed=0):
    """Return well-conditioned features with distinct principal variances and nonzero means."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    scores = rng.standard_normal((n_samples, n_features)) * np.geomspace(4, 0.5, n_features)
    return scores @ rotation + rng.uniform(-10, 10, n_features)


def make_labeled(n_samples, n_features, n_classes=3, seed=0):
    """Return X and y for overlapping classes of unequal sizes."""
    rng = np.random.default_rng(seed + 1)
    y = rng.permutation(np.r_[:n_classes, rng.integers(n_classes + 1, size=n_samples - n_classes)])
    y %= n_classes
    means = rng.standard_normal((n_classes, n_features))
    return make_correlated(n_samples, n_features, seed) + means[y], y


def make_with_singular_values(n_samples, n_features, singular_values, seed=0):
    """Return centered data with `singular_values`, along axes that mix all features."""
    rng, rank = np.random.default_rng(seed), len(singular_values)
    left = rng.standard_normal((n_samples, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return (left * singular_values) @ np.linalg.qr(rng.standard_normal((n_features, rank)))[0].T


def compute_svd_axes(X):
    """Return the principal variances and axes, from LAPACK's SVD of the centered samples."""
    centered = np.array(X, dtype=np.float64)
    for _ in range(2):
        centered -= centered.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    return singular_values**2 / (len(X) - 1), axes


def subtract_class_means(X, y):
    return X - np.array([X[y == label].mean(axis=0) for label in range(y.max() + 1)])[y]


def compute_gaussian_log_posteriors(X, y, covariance, X_test):
    """Apply Bayes' rule to Gaussians with the class means and proportions of `X` and `y`."""
    differences = [X_test - X[y == label].mean(axis=0) for label in range(y.max() + 1)]
    distances = [np.sum(a * np.linalg.solve(covariance, a.T).T, axis=1) for a in differences]
    return log_softmax(np.log(np.bincount(y)) - np.stack(distances, axis=1) / 2, axis=1)


def _center_exactly(X):
    samples = np.vectorize(mpmath.mpf)(np.asarray(X, dtype=np.float64))
    return samples - samples.sum(axis=0) / len(samples)


def _compute_descending_eigenvalues(matrix):
    return np.sort([float(value) for value in mpmath.eigsy(matrix, eigvals_only=True)])[::-1]


@mpmath.workdps(60)
def compute_exact_variances(X):
    """Return the principal variances, in 60-digit arithmetic."""
    centered = _center_exactly(X)
    gram = centered.T @ centered if len(X) >= X.shape[1] else centered @ centered.T
    return _compute_descending_eigenvalues(mpmath.matrix(gram.tolist())) / (len(X) - 1)


@mpmath.workdps(60)
def compute_exact_lda_eigenvalues(X, y):
    """Return the eigenvalues of inv(S_W) @ S_B, in 60-digit arithmetic."""
    residuals = np.vstack([_center_exactly(X[y == label]) for label in np.unique(y)])
    within, total = (mpmath.matrix((a.T @ a).tolist()) for a in (residuals, _center_exactly(X)))
    whitening = mpmath.cholesky(within) ** -1
    return _compute_descending_eigenvalues(whitening * (total - within) * whitening.T)


def assert_same_axes(actual, expected, atol=1e-8):
    """Assert equal columns, up to the sign of each."""
    actual, expected = to_host(actual), to_host(expected)
    assert_close(actual * np.sign(np.sum(actual * expected, axis=0)), expected, 0, atol)


def assert_same_model(actual, expected, X, rtol=1e-8):
    """Assert that two gpudr estimators have equal attributes, and equal outputs on `X`."""
    for name in ("explained_variance_ratio_", "explained_variance_", "mean_", "means_", "coef_"):
        if hasattr(expected, name):
            assert_close(getattr(actual, name), getattr(expected, name), rtol, rtol / 100)
    for name in ("transform", "predict_proba"):
        if hasattr(expected, name):
            assert_close(getattr(actual, name)(X), getattr(expected, name)(X), rtol, rtol)
