"""Data, stub estimators and assertions for the tests of selection."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score

from backends import as_array
from gpudr import SequentialFeatureSelector
from gpudr._selection.engines.fallback import FallbackEngine
from support import assert_close

UNSCALED_KINDS = ("raw", "offset", "mixed_scale", "collinear")


def make_classification_table(n_classes=3, n_samples=240, n_features=7, seed=0):
    """Return overlapping classes of unequal size, in columns of different scales and means."""
    shares = np.arange(2, n_classes + 2)
    X, y = make_classification(
        n_samples,
        n_features,
        n_informative=min(4, n_features),
        n_redundant=0,
        n_classes=n_classes,
        weights=shares / shares.sum(),
        flip_y=0.1,
        random_state=seed,
    )
    return X * np.linspace(0.5, 3, n_features) + np.arange(n_features) / 4, y


def make_regression_table(n_samples=240, n_features=7, seed=0, n_outputs=None):
    """Return a noisy linear target of correlated columns of different scales and means."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features)) @ (np.eye(n_features) + 0.2)
    shape = () if n_outputs is None else (n_outputs,)
    y = X @ rng.normal(size=(n_features, *shape)) + 2 * rng.normal(size=(n_samples, *shape)) + 5
    return X * np.linspace(0.5, 3, n_features) + np.arange(n_features), y


def get_fold_scores(selector):
    history = selector.history_
    return np.array([history[name] for name in history if name.startswith("split")]).T


def assert_same_search(actual, expected, rtol=1e-9, atol=1e-11):
    assert actual.subsets_ == expected.subsets_
    assert_close(get_fold_scores(actual), get_fold_scores(expected), rtol, atol)


def assert_engine_matches(
    xp, engine, estimator, X, y, reference=None, rtol=1e-9, fit=(), **options
):
    """Assert that `engine` on `xp` gives the same search as refits of `reference or estimator`."""
    options = {"cv": 3, "n_features_to_select": "best", **options}
    fast = SequentialFeatureSelector(estimator, **options).fit(as_array(xp, X), y, **dict(fit))
    slow = SequentialFeatureSelector(
        estimator if reference is None else reference, engine="refit", **options
    )
    assert fast.engine_ == engine
    assert_same_search(fast, slow.fit(X, y, **dict(fit)), rtol, max(rtol / 100, 1e-11))
    return fast


def forbid_fallback(monkeypatch):
    """Fail if a fast engine refits a candidate: a comparison with refits would then be trivial."""
    score = FallbackEngine.score

    def score_without_refits(self, candidates):
        scores = score(self, candidates)
        assert self.refit_fraction == 0, "a fast engine fell back on refitting"
        return scores

    monkeypatch.setattr(FallbackEngine, "score", score_without_refits)


class LookupRegressor(RegressorMixin, BaseEstimator):
    """Scores a subset by `rule(subset, first test row)`. X must be from `make_indexed_table`."""

    def __init__(self, rule=None):
        self.rule = rule

    def fit(self, X, y):
        self.subset_ = tuple(int(value % 100) for value in np.asarray(X)[0])
        return self

    def score(self, X, y):
        return self.rule(self.subset_, int(np.asarray(X)[0, 0] // 100))


def make_indexed_table(n_features, n_samples=4):
    """Return an X whose values are 100 * row + column, and a constant y."""
    return 100.0 * np.arange(n_samples)[:, None] + np.arange(n_features), np.zeros(n_samples)


def make_unscaled_table(kind, n_classes=None, seed=0, n_samples=150, n_features=5):
    """Return X and y, where X is as hard for a default solver as the tables that users hold.

    `y` is continuous if `n_classes` is None. It depends on every latent column, including those
    that a rank cutoff or an early stop would lose.
    """
    rng = np.random.default_rng([seed, UNSCALED_KINDS.index(kind)])
    latent = rng.normal(size=(n_samples, n_features))
    X = latent.copy()
    if kind == "raw":  # measurements in their natural units
        X = (latent + rng.uniform(0, 8, n_features)) * 10 ** rng.uniform(-1, 2.5, n_features)
    elif kind == "offset":  # coordinates, years and Unix seconds
        X[:, :3] = latent[:, :3] * [0.02, 8, 10 ** rng.uniform(3, 7)] + [45, 2000, 1.7e9]
    elif kind == "mixed_scale":  # rates beside a revenue
        X *= 0.05
        X[:, 0] = np.exp(rng.uniform(9, 17) + latent[:, 0])
    else:
        X[:, 1] = latent[:, 0] + 10 ** rng.uniform(-7, -3) * latent[:, 1]
    signal = latent @ rng.uniform(0.5, 1.5, (n_features, n_classes or 1))
    if n_classes is None:
        y = signal[:, 0] + 0.5 * rng.normal(size=n_samples)
    else:
        signal = latent @ rng.normal(size=(n_features, n_classes))
        y = np.argmax(signal - signal.mean(axis=0) + 0.5 * rng.gumbel(size=signal.shape), axis=1)
    return X[:, rng.permutation(n_features)], y


def assert_scores_are_reached(xp, estimator, X, y, atol=1e-7, **options):
    """Assert that each fold score of a search equals scikit-learn's for the unchanged estimator.

    Return the selector. Its `engine_` may be "refit".
    """
    options = {"cv": 3, "n_features_to_select": "best", "direction": "backward", **options}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # solvers warn about convergence and conditioning
        selector = SequentialFeatureSelector(estimator, **options).fit(as_array(xp, X), y)
        expected = [
            cross_val_score(
                estimator, X[:, list(subset)], y, cv=options["cv"], scoring=options.get("scoring")
            )
            for subset in selector.subsets_
        ]
    assert_close(get_fold_scores(selector), np.array(expected), 0, atol)
    return selector
