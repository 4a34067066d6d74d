"""The engines on singular, wide and separable data, and their use of memory."""

import tracemalloc

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backends import as_array
from gpudr import LDA, SBS, SequentialFeatureSelector
from selecting import (
    assert_engine_matches,
    assert_same_search,
    get_fold_scores,
    make_classification_table,
    make_regression_table,
)
from support import assert_close

both_directions = pytest.mark.parametrize("direction", ["forward", "backward"])
LOGISTIC = LogisticRegression(solver="newton-cholesky", tol=1e-13, max_iter=500)


def append_dependent_features(X):
    """Append a multiple, a sum, a constant and a full set of dummy variables."""
    dummies = np.arange(len(X))[:, None] % 3 == np.arange(3)
    return np.column_stack([X, 3 * X[:, 0], X[:, 1] + X[:, 2], np.full(len(X), 0.1), dummies])


def create_one_split(n_train_samples, n_samples):
    return [(np.arange(n_train_samples), np.arange(n_train_samples, n_samples))]


@both_directions
@pytest.mark.parametrize("groups", [None, [[7, 8, 9], [0, 1]]])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_least_squares_on_dependent_features(xp, direction, groups, scoring):
    X, y = make_regression_table(240, 4)
    X, cv = append_dependent_features(X), create_one_split(160, 240)
    options = {"direction": direction, "feature_groups": groups, "scoring": scoring, "cv": cv}
    assert_engine_matches(xp, "linear", LinearRegression(), X, y, **options)


@both_directions
@pytest.mark.parametrize(
    ("engine", "estimator", "rtol"),
    [
        ("discriminant", LDA(), 1e-9),
        ("logistic", LOGISTIC, 1e-6),
        ("naive_bayes", GaussianNB(), 1e-7),
    ],
)
def test_classifiers_on_dependent_features(xp, direction, engine, estimator, rtol):
    X, y = make_classification_table(3, 240, 4)
    options = {"direction": direction, "feature_groups": [[7, 8, 9]], "fixed_features": [3]}
    selector = SequentialFeatureSelector(
        estimator, cv=2, n_features_to_select="best", scoring="neg_log_loss", **options
    )
    selector.fit(as_array(xp, append_dependent_features(X)), y)
    assert selector.engine_ == engine
    for subset, scores in zip(selector.subsets_, get_fold_scores(selector), strict=True):
        expected = cross_val_score(
            estimator, append_dependent_features(X)[:, subset], y, cv=2, scoring="neg_log_loss"
        )
        assert_close(scores, expected, rtol)


@both_directions
def test_a_dependency_that_holds_only_on_the_training_rows(xp, direction):
    X, y = make_regression_table(240, 3)
    X = np.column_stack([X, 5 * X[:, 0], np.zeros(len(X))])
    X[:2, 3:] += 1.0
    options = {"direction": direction, "cv": KFold(3)}
    assert_engine_matches(xp, "linear", LinearRegression(), X, y, **options)


@both_directions
@pytest.mark.parametrize("groups", [None, [[0, 5, 6], [2, 3]]])
@pytest.mark.parametrize(
    "estimator", [LinearRegression(), make_pipeline(StandardScaler(), Ridge(0.1))]
)
def test_regression_with_more_features_than_samples(xp, direction, groups, estimator):
    X, y = make_regression_table(9, 9)
    options = {"direction": direction, "feature_groups": groups, "rtol": 1e-7}
    options["cv"] = create_one_split(6, 9)
    assert_engine_matches(xp, "linear", estimator, X, y, **options)


@both_directions
@pytest.mark.parametrize(
    ("engine", "estimator"),
    [
        ("discriminant", LDA()),
        ("discriminant", LinearDiscriminantAnalysis()),
        ("logistic", LOGISTIC),
        ("naive_bayes", GaussianNB()),
    ],
)
def test_classification_with_more_features_than_samples(xp, direction, engine, estimator):
    X, y = make_classification_table(2, 12, 7)
    scoring = "neg_log_loss" if engine == "logistic" else "accuracy"
    assert_engine_matches(
        xp, engine, estimator, X, y, direction=direction, cv=2, scoring=scoring, rtol=1e-6
    )


@both_directions
def test_a_column_equal_to_the_label_is_found(xp, direction):
    X, y = make_classification_table(3, 240, 4)
    selector = SequentialFeatureSelector(LDA(), n_features_to_select=1, direction=direction, cv=3)
    selector.fit(as_array(xp, np.column_stack([X, y])), y)
    assert selector.subsets_[-1] == (4,)
    assert set(selector.scores_) == {1.0}


@both_directions
@pytest.mark.parametrize(
    ("estimator", "data", "scoring"),
    [
        (make_pipeline(StandardScaler(), LinearRegression()), make_regression_table(), None),
        (LinearDiscriminantAnalysis(), make_classification_table(), "neg_log_loss"),
        (
            make_pipeline(StandardScaler(), GaussianNB()),
            make_classification_table(),
            "neg_log_loss",
        ),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            make_classification_table(),
            "neg_log_loss",
        ),
    ],
)
def test_scores_are_invariant_to_offsets_and_scales(xp, direction, estimator, data, scoring):
    X, y = np.round(data[0] * 1024) / 1024, data[1]
    transformed = (X + np.array([1.7e9, 0, 0, 0, 0, 1e6, 0])) * 2.0 ** np.array(
        [0, -30, 30, 0, 9, 0, 0]
    )
    selector = SequentialFeatureSelector(estimator, direction=direction, scoring=scoring, cv=3)
    assert_same_search(
        selector.fit(as_array(xp, transformed), y), clone(selector).fit(X, y), rtol=1e-6
    )


@both_directions
@pytest.mark.parametrize("scoring", ["r2", "neg_mean_squared_error"])
def test_exact_fits_tie(xp, direction, scoring):
    X, _ = make_regression_table()
    selector = SequentialFeatureSelector(
        LinearRegression(), n_features_to_select="best", direction=direction, scoring=scoring
    )
    assert selector.fit(as_array(xp, X), X[:, 2] - 3 * X[:, 5]).get_support(
        indices=True
    ).tolist() == [2, 5]


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
@pytest.mark.parametrize("estimator", [LDA(), GaussianNB()])
def test_equal_rows_tie_in_a_ranking(xp, estimator, scoring):
    X, y = make_classification_table(2, 403, 8)
    indicators = (np.median(X, axis=0) < X) * 1.0
    distinct, inverse = np.unique(indicators, axis=0, return_inverse=True)
    probabilities = clone(estimator).fit(indicators, y).predict_proba(distinct)[inverse, 1]
    expected = getattr(metrics, f"{scoring}_score")(y, probabilities)
    assert SBS(estimator, 8, scoring, cv=0).fit(
        as_array(xp, indicators), y
    ).k_score_ == pytest.approx(expected, abs=1e-12)


def test_too_many_folds_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr("gpudr._backend.device.Device.get_free_bytes", lambda self: 10**7)
    with pytest.raises(MemoryError, match=r"each of 1,000 folds needs 0.1 GB.*fewer folds"):
        SBS(Ridge(), 1, "neg_mean_squared_error", cv=LeaveOneOut()).fit(
            *make_regression_table(1000, 100)
        )


def test_leave_one_out(xp):
    options = {"cv": LeaveOneOut(), "scoring": "neg_mean_squared_error", "direction": "backward"}
    assert_engine_matches(xp, "linear", Ridge(), *make_regression_table(19, 3), **options)


@pytest.mark.parametrize(
    ("estimator", "data", "scoring"),
    [
        (LinearRegression(), make_regression_table(500, 105), "r2"),
        (LDA(), make_classification_table(2, 500, 105), "neg_log_loss"),
    ],
)
def test_errors_do_not_accumulate_over_100_steps(estimator, data, scoring):
    (X, y), cv = data, create_one_split(400, 500)
    selector = SBS(estimator, 5, scoring, cv=cv).fit(X, y)
    for step in (1, 50, 100):
        expected = cross_val_score(
            estimator, X[:, selector.subsets_[step]], y, cv=cv, scoring=scoring
        )
        assert_close(selector.scores_[step], expected[0])


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
def test_peak_memory_is_under_three_times_the_input(scoring):
    X, y = make_regression_table(100_000, 40)
    selector = SequentialFeatureSelector(
        Ridge(), n_features_to_select=38, direction="backward", scoring=scoring
    )
    tracemalloc.start()
    selector.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes
