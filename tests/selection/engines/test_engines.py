"""Every fast engine against refitting, from one list of cases."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import NuSVC
from sklearn.tree import DecisionTreeRegressor

from gpudr import LDA, SequentialFeatureSelector
from selecting import (
    assert_engine_matches,
    forbid_fallback,
    make_classification_table,
    make_regression_table,
)


def add_scaler(model, **options):
    return make_pipeline(StandardScaler(**options), model)


def make_logistic(**options):
    return LogisticRegression(solver="newton-cholesky", tol=1e-13, **options)


BINARY, MULTICLASS, REGRESSION = (
    make_classification_table(2, n_features=5),
    make_classification_table(3, n_features=5),
    make_regression_table(n_features=5),
)
PRIORS = [0.5, 0.2, 0.3]
LOSS = "neg_log_loss"
CASES = [
    ("neighbors", KNeighborsClassifier(), MULTICLASS, None),
    ("neighbors", KNeighborsClassifier(4, weights="distance", p=1), MULTICLASS, LOSS),
    ("neighbors", add_scaler(KNeighborsClassifier(20)), BINARY, "roc_auc"),
    ("neighbors", KNeighborsRegressor(3, metric="manhattan"), REGRESSION, None),
    (
        "neighbors",
        add_scaler(KNeighborsRegressor(weights="distance")),
        make_regression_table(n_features=5, n_outputs=2),
        None,
    ),
    ("discriminant", LinearDiscriminantAnalysis(), MULTICLASS, LOSS),
    ("discriminant", LinearDiscriminantAnalysis(priors=PRIORS), MULTICLASS, LOSS),
    ("discriminant", add_scaler(LinearDiscriminantAnalysis(solver="eigen")), BINARY, LOSS),
    ("discriminant", LDA(priors=PRIORS), MULTICLASS, LOSS),
    ("linear", LinearRegression(), REGRESSION, None),
    ("linear", LinearRegression(fit_intercept=False), REGRESSION, "neg_mean_absolute_error"),
    (
        "linear",
        Ridge(30.0, fit_intercept=False),
        make_regression_table(n_features=5, n_outputs=2),
        None,
    ),
    ("linear", add_scaler(Ridge(30.0)), REGRESSION, "neg_root_mean_squared_error"),
    ("linear", add_scaler(Ridge(fit_intercept=False)), REGRESSION, None),
    ("linear", add_scaler(Ridge(9.0, fit_intercept=False), with_mean=False), REGRESSION, None),
    ("linear", RidgeClassifier(30.0), MULTICLASS, None),
    ("linear", RidgeClassifier(fit_intercept=False), MULTICLASS, "f1_macro"),
    ("linear", add_scaler(RidgeClassifier(fit_intercept=False)), BINARY, "roc_auc"),
    ("naive_bayes", GaussianNB(), MULTICLASS, LOSS),
    ("naive_bayes", GaussianNB(priors=PRIORS, var_smoothing=0.1), MULTICLASS, LOSS),
    ("naive_bayes", add_scaler(GaussianNB(var_smoothing=0.1)), BINARY, LOSS),
    ("forest", DecisionTreeRegressor(min_samples_leaf=20), REGRESSION, None),
    ("logistic", make_logistic(), BINARY, LOSS),
    ("logistic", make_logistic(C=0.05, class_weight="balanced"), MULTICLASS, LOSS),
    ("logistic", make_logistic(fit_intercept=False), MULTICLASS, LOSS),
    ("logistic", add_scaler(make_logistic(C=0.1, fit_intercept=False)), BINARY, LOSS),
]
SEARCHES = {
    "backward": {"direction": "backward"},
    "forward": {"direction": "forward", "cv": ShuffleSplit(2, test_size=0.3, random_state=0)},
    "groups backward": {"direction": "backward", "feature_groups": [[0, 3]], "floating": True},
    "groups forward": {"feature_groups": [[1, 2]], "fixed_features": [4]},
}
each_case = pytest.mark.parametrize(
    ("engine", "estimator", "data", "scoring"),
    CASES,
    ids=[f"{row[0]}{i}" for i, row in enumerate(CASES)],
)


@pytest.fixture(autouse=True)
def check_no_fallback(monkeypatch):
    forbid_fallback(monkeypatch)


def get_tolerance(engine):
    return 1e-6 if engine == "logistic" else 1e-9


@each_case
@pytest.mark.parametrize("search", SEARCHES)
def test_engine_scores_equal_refit_scores(xp, engine, estimator, data, scoring, search):
    options = {"scoring": scoring, "rtol": get_tolerance(engine), **SEARCHES[search]}
    assert_engine_matches(xp, engine, estimator, *data, **options)


@pytest.mark.parametrize(
    ("engine", "estimator", "data", "scoring"),
    [
        ("discriminant", LDA(), MULTICLASS, LOSS),
        ("linear", add_scaler(Ridge(30.0)), REGRESSION, None),
        ("linear", LinearRegression(fit_intercept=False), REGRESSION, "neg_mean_absolute_error"),
        ("linear", RidgeClassifier(fit_intercept=False), MULTICLASS, "f1_macro"),
        ("naive_bayes", add_scaler(GaussianNB(var_smoothing=0.1)), MULTICLASS, None),
        ("logistic", add_scaler(make_logistic(class_weight="balanced")), BINARY, "roc_auc"),
    ],
)
def test_sample_weight_reaches_the_fit_and_the_score(xp, engine, estimator, data, scoring):
    weights = {"sample_weight": np.random.default_rng(0).integers(0, 4, len(data[1])) / 2}
    options = {"direction": "backward", "scoring": scoring, "rtol": get_tolerance(engine)}
    assert_engine_matches(xp, engine, estimator, *data, fit=weights, **options)


@pytest.mark.parametrize(
    ("engine", "estimator", "data", "scoring"),
    [
        ("neighbors", KNeighborsClassifier(), MULTICLASS, metrics.cohen_kappa_score),
        ("neighbors", KNeighborsClassifier(), BINARY, "d2_brier_score"),
        (
            "discriminant",
            LinearDiscriminantAnalysis(),
            (BINARY[0], BINARY[1] + 1),
            "average_precision",
        ),
        ("discriminant", LinearDiscriminantAnalysis(), MULTICLASS, "top_k_accuracy"),
        ("naive_bayes", GaussianNB(), BINARY, "d2_brier_score"),
        (
            "linear",
            RidgeClassifier(),
            MULTICLASS,
            metrics.make_scorer(
                metrics.hinge_loss, greater_is_better=False, response_method="decision_function"
            ),
        ),
        ("linear", Ridge(), REGRESSION, "neg_max_error"),
        (
            "linear",
            Ridge(),
            make_regression_table(n_features=4, n_outputs=2),
            "d2_absolute_error_score",
        ),
    ],
)
def test_other_metrics_use_the_engines_predictions(xp, engine, estimator, data, scoring):
    assert_engine_matches(xp, engine, estimator, *data, scoring=scoring, n_features_to_select=2)


@pytest.mark.parametrize(
    ("engine", "estimator"),
    [
        ("neighbors", KNeighborsClassifier()),
        ("discriminant", LinearDiscriminantAnalysis()),
        ("linear", RidgeClassifier()),
        ("naive_bayes", GaussianNB()),
        ("logistic", make_logistic()),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_training_fold_with_a_missing_class(xp, engine, estimator, n_classes):
    X, y = make_classification_table(n_classes, n_features=4)
    labels = np.array(["b", "c", "d"])[y]
    labels[:3] = "a"
    assert_engine_matches(xp, engine, estimator, X, labels, cv=KFold(3), direction="backward")


class RidgeSubclass(Ridge):
    pass


@pytest.mark.parametrize(
    ("estimator", "options", "reason"),
    [
        (NuSVC(), {}, "NuSVC has no fast engine"),
        (RidgeSubclass(), {}, "RidgeSubclass has no fast engine"),
        (KNeighborsClassifier(p=3), {}, "p=3"),
        (KNeighborsClassifier(metric="cosine"), {}, "metric='cosine'"),
        (Ridge(positive=True), {}, "positive=True"),
        (LogisticRegression(solver="liblinear"), {}, "solver='liblinear'"),
        (LogisticRegression(solver="saga", l1_ratio=1, tol=0.1), {}, "l1_ratio=1"),
        (LinearDiscriminantAnalysis("lsqr", priors=[0.5, 0.5]), {}, "by priors"),
        (make_pipeline(Normalizer(), Ridge()), {}, "Normalizer may mix"),
        (Ridge(), {"scoring": lambda model, X, y: -abs(model.coef_).sum()}, "the scorer receives"),
    ],
)
def test_unsupported_estimator_is_refitted_with_a_reason(estimator, options, reason, capsys):
    selector = SequentialFeatureSelector(
        estimator, n_features_to_select=1, cv=2, verbose=1, **options
    )
    assert selector.fit(*BINARY).engine_ == "refit"
    assert reason in capsys.readouterr().err
    with pytest.raises(ValueError, match="engine='linear' cannot be used"):
        selector.set_params(engine="linear").fit(*BINARY)
