"""The SVM engine gives the scores of refits, up to the solver's tolerance."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_limits

from gpudr import SequentialFeatureSelector
from gpudr._backend.device import HOST
from gpudr._backend.jit import jit_in_place_kernel
from gpudr._selection.engines.svm import tuning
from gpudr._selection.engines.svm.engine import SVMEngine
from gpudr._selection.engines.svm.kernel_rows import fill_row
from gpudr._selection.engines.svm.records import Kernel
from selecting import (
    UNSCALED_KINDS,
    assert_engine_matches,
    assert_scores_are_reached,
    forbid_fallback,
    get_fold_scores,
    make_classification_table,
    make_regression_table,
    make_unscaled_table,
)

TOL = 1e-5  # below this, float32 rounding stalls libsvm on kernels of low rank
TWO, THREE = (make_classification_table(n_classes, 240, 5) for n_classes in (2, 3))
REGRESSION = make_regression_table(240, 5)
directions = pytest.mark.parametrize("direction", ["forward", "backward"])


def compute_weighted_mean(y, decisions):
    """A score that depends on every decision value."""
    return 2 + np.mean(decisions * np.cos(np.arange(decisions.size)).reshape(decisions.shape))


DECISIONS = make_scorer(compute_weighted_mean, response_method="decision_function")


def assert_matches_refits(estimator, data, scoring=None, xp=HOST.xp, **options):
    options = {"n_features_to_select": 3, "direction": "backward", "cv": 2, **options}
    return assert_engine_matches(xp, "svm", estimator, *data, rtol=3e-4, scoring=scoring, **options)


@directions
@pytest.mark.parametrize(
    ("estimator", "data", "scoring"),
    [
        (SVC(tol=TOL), TWO, DECISIONS),
        (SVC(tol=TOL, C=10, gamma="auto"), TWO, "roc_auc"),
        (SVC(tol=TOL, gamma=0.1, class_weight="balanced"), THREE, DECISIONS),
        (SVC(tol=TOL, class_weight={0: 3}), THREE, "f1_macro"),
        (SVC(tol=TOL, C=30, break_ties=True), THREE, None),
        (SVC(tol=TOL, kernel="linear", C=0.1, class_weight="balanced"), TWO, DECISIONS),
        (SVC(tol=TOL, kernel="poly", coef0=1, C=0.1), TWO, DECISIONS),
        (SVR(tol=TOL), REGRESSION, "neg_mean_squared_error"),
        (SVR(tol=TOL, epsilon=0, kernel="linear"), REGRESSION, "neg_mean_squared_error"),
        (
            make_pipeline(MinMaxScaler(), SVR(tol=TOL, epsilon=2, C=5)),
            REGRESSION,
            "neg_mean_absolute_error",
        ),
    ],
)
def test_scores_equal_those_of_refits(estimator, data, scoring, direction, monkeypatch):
    forbid_fallback(monkeypatch)
    # Uninformative features alone give constant decision values, which are refitted.
    options = {"direction": direction, "fixed_features": [0, 1], "n_features_to_select": 3}
    assert_matches_refits(estimator, data, scoring, **options)


@pytest.mark.parametrize("degree", [1, 2, 4, 5])
def test_polynomial_degrees(degree, monkeypatch):
    forbid_fallback(monkeypatch)
    estimator = SVC(tol=TOL, kernel="poly", degree=degree, gamma=0.03, coef0=0.5)
    assert_matches_refits(estimator, TWO, DECISIONS, n_features_to_select=4)


@directions
def test_feature_groups_on_any_backend(xp, direction):
    estimator = make_pipeline(StandardScaler(), SVC(tol=TOL))
    assert_matches_refits(
        estimator, TWO, DECISIONS, xp, direction=direction, feature_groups=[[0, 3]]
    )


@pytest.mark.parametrize(
    ("estimator", "data"),
    [(SVC(tol=TOL, class_weight="balanced"), THREE), (SVR(tol=TOL), REGRESSION)],
)
def test_sample_weights_with_zeros(estimator, data, monkeypatch):
    forbid_fallback(monkeypatch)
    weights = np.random.default_rng(0).integers(0, 4, len(data[1])) / 2
    assert_matches_refits(estimator, data, fit={"sample_weight": weights})


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
@pytest.mark.parametrize(
    ("estimator", "n_classes", "scoring"),
    [(SVC(), 2, "roc_auc"), (SVC(), 3, None), (SVC(gamma="auto"), 2, None), (SVR(), None, None)],
)
def test_default_settings_on_unscaled_tables(kind, estimator, n_classes, scoring):
    X, y = make_unscaled_table(kind, n_classes, n_samples=240, n_features=4)
    assert_scores_are_reached(HOST.xp, estimator, X, y, atol=0.01, scoring=scoring, cv=2)


def test_a_linear_kernel_on_offset_features_has_the_rounding_of_libsvm():
    X, y = TWO[0][:100, :3] + [0, 0, 3000], TWO[1][:100]
    options = {"scoring": DECISIONS, "cv": 2, "n_features_to_select": 2}
    assert_scores_are_reached(HOST.xp, SVC(kernel="linear"), X, y, atol=0.002, **options)


def test_removing_a_dominant_feature_keeps_the_distances_of_the_others(monkeypatch):
    forbid_fallback(monkeypatch)
    X, y = TWO[0] * [1, 1, 1, 1, 1e6], TWO[1]
    options = {"fixed_features": [0, 1, 2], "n_features_to_select": 4}
    selector = assert_matches_refits(SVC(tol=TOL), (X, y), "roc_auc", **options)
    assert selector.subsets_[-1] == (0, 1, 2, 3)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_removing_a_feature_with_outliers_in_the_test_rows(kernel, monkeypatch):
    forbid_fallback(monkeypatch)
    X, y = REGRESSION[0].copy(), REGRESSION[1]
    X[200:210, 4] = 1e5
    cv = [(np.arange(180), np.arange(180, 240))]
    options = {"fixed_features": [0, 1, 2], "n_features_to_select": 4, "cv": cv}
    assert_matches_refits(SVR(tol=TOL, kernel=kernel), (X, y), "neg_mean_squared_error", **options)


@pytest.mark.parametrize("factor", [1e-25, 1e19, 1e25])
def test_features_whose_squares_exceed_the_range_of_float32(factor):
    options = {"cv": 2, "direction": "backward", "n_features_to_select": 4}
    assert_scores_are_reached(HOST.xp, SVC(), TWO[0] * factor, TWO[1], atol=0.002, **options)


def test_a_polynomial_kernel_of_low_rank_is_rounded_once():
    features = np.random.default_rng(0).normal(size=(2, 100)).astype(np.float32)
    row, shared = np.empty(100, np.float32), np.empty((0, 100), np.float32)
    compiled_fill_row = jit_in_place_kernel(fill_row)
    for columns in (np.arange(1), np.arange(2)):
        compiled_fill_row(Kernel(features, shared, columns, 1.0, 3, 0.7, 0.1), 5, 0, row)
        values = features[columns].astype(float)
        np.testing.assert_allclose(row, (0.7 * values[:, 5] @ values + 0.1) ** 3, rtol=2.0**-24)


def test_a_wide_range_of_optimal_intercepts_is_refitted():
    # All coefficients are at their bounds, so any intercept between the two clusters is optimal.
    X, y = REGRESSION[0][:40], np.tile([-10.0, 10.0], 20)
    options = {"n_features_to_select": 1, "cv": 2}
    actual, expected = (
        get_fold_scores(SequentialFeatureSelector(SVR(C=0.3), engine=engine, **options).fit(X, y))
        for engine in ("svm", "refit")
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("scoring", [None, DECISIONS], ids=["accuracy", "decisions"])
def test_a_classifier_without_free_support_vectors(n_classes, class_weight, scoring):
    # The classes have equal total weights, so a small C puts every coefficient at its bound.
    for seed in range(4):
        rng = np.random.default_rng(seed)
        y = rng.integers(n_classes, size=120) if class_weight else np.arange(120) % n_classes
        X = rng.normal(size=(120, 3)) + y[:, None]
        estimator = SVC(C=0.03, class_weight=class_weight)
        assert_scores_are_reached(HOST.xp, estimator, X, y, atol=0.002, cv=2, scoring=scoring)


@directions
def test_a_score_does_not_depend_on_the_other_candidates(direction):
    """A checkpoint verifies a step by scoring its subset alone."""
    options = {"cv": 2, "scoring": DECISIONS, "direction": direction}
    selector = SequentialFeatureSelector(SVC(), n_features_to_select=3, **options)
    score, pairs = SVMEngine.score, []

    def score_twice(self, candidates):
        scores = score(self, candidates)
        pairs.append((scores[0].copy(), score(self, candidates.take_candidates([0]))[0]))
        return scores

    with mock.patch.object(SVMEngine, "score", score_twice):
        selector.fit(*TWO)
    np.testing.assert_array_equal(*zip(*pairs, strict=True))


def test_memory_is_bounded_by_the_cache(monkeypatch):
    data = make_classification_table(2, 1_500, 4)
    options = {"n_features_to_select": 3, "direction": "backward", "cv": 2, "scoring": DECISIONS}
    selector = SequentialFeatureSelector(SVC(tol=TOL), **options)
    expected = get_fold_scores(selector.fit(*data))
    for name in ("ROW_CACHE_BYTES", "SHARED_MATRIX_BYTES"):
        monkeypatch.setattr(tuning, name, 10_000)
    monkeypatch.setattr(tuning, "MAX_ACTIVE_SAMPLES", 50)
    tracemalloc.start()
    try:
        selector.fit(*data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * 750**2 / 2
    np.testing.assert_allclose(get_fold_scores(selector), expected, rtol=1e-4)


def test_scores_do_not_depend_on_the_thread_count(monkeypatch):
    monkeypatch.setattr(tuning, "MIN_THREADED_KERNEL_ELEMENTS", 1)
    cv = [(np.arange(180), np.arange(180, 240))]
    selector = SequentialFeatureSelector(SVC(), cv=cv, scoring=DECISIONS, direction="backward")
    expected = get_fold_scores(selector.fit(*TWO))
    with threadpool_limits(1):
        np.testing.assert_array_equal(get_fold_scores(selector.fit(*TWO)), expected)


@pytest.mark.parametrize(
    ("estimator", "scoring", "message"),
    [
        (SVC(kernel="sigmoid"), None, "kernel='sigmoid'"),
        (SVC(max_iter=1000), None, "max_iter=1000"),
        (SVC(probability=True), "neg_log_loss", "calls predict_proba"),
        (SVC(decision_function_shape="ovo"), DECISIONS, "calls decision_function"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_uncovered_settings_are_refused(estimator, scoring, message):
    with pytest.raises(ValueError, match=message):
        SequentialFeatureSelector(estimator, scoring=scoring, engine="svm").fit(*THREE)
