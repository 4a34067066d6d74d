"""The refit engine: its inputs, its errors, and the warning that explains its use."""

import sys
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning, EfficiencyWarning
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import (
    KNeighborsClassifier,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import NuSVR
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from gpudr import SequentialFeatureSelector
from gpudr._selection.engines import refit, refit_job, tuning
from selecting import (
    LookupRegressor,
    get_fold_scores,
    make_classification_table,
    make_indexed_table,
    make_regression_table,
)
from support import assert_close


def negate_frame(frame):
    return -frame.iloc[:, :]


def assert_frame_scores_are_reached(estimator, X, y, atol=1e-10, **options):
    frame = pd.DataFrame(X).add_prefix("x")
    options = {"n_features_to_select": 2, "engine": "refit", **options}
    selector = SequentialFeatureSelector(estimator, direction="backward", cv=2, **options)
    selector.fit(frame, y)
    expected = [
        cross_val_score(estimator, frame.iloc[:, list(subset)], y, cv=2, scoring=selector.scoring)
        for subset in selector.subsets_
    ]
    assert_close(get_fold_scores(selector), np.array(expected), atol=atol)
    return selector


@pytest.mark.parametrize(
    "estimator", [XGBClassifier(n_estimators=5), LGBMClassifier(n_estimators=5, verbose=-1)]
)
def test_boosting_library_on_a_frame_with_missing_values(estimator):
    X, y = make_classification_table(n_features=3)
    X[::9, 1] = np.nan
    assert_frame_scores_are_reached(estimator, X, y)
    assert estimator.n_jobs is None


@pytest.mark.parametrize(
    "estimator",
    [GradientBoostingRegressor(n_estimators=5, subsample=0.5, random_state=0), Lasso(), NuSVR()],
)
def test_threaded_fits_are_repeatable(estimator, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_THREADED_REFIT_ELEMENTS", 0)
    assert_frame_scores_are_reached(estimator, *make_regression_table(n_features=3))


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(negate_frame),
        make_column_transformer((StandardScaler(), make_column_selector("x"))),
    ],
)
def test_step_that_needs_a_frame_receives_one(step):
    estimator = make_pipeline(step, Ridge())
    assert_frame_scores_are_reached(estimator, *make_regression_table(n_features=3))


def test_parameter_that_names_a_column_keeps_the_frame():
    estimator = XGBClassifier(n_estimators=3, monotone_constraints={"x0": 1})
    X, y = make_classification_table(2, n_features=3)
    assert_frame_scores_are_reached(estimator, X, y, fixed_features=["x0"])


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(28, "No space left"), RuntimeError("std::bad_alloc")]
)
def test_resource_error_in_a_refit_stops_the_search(error):
    def score_subset(subset, first_row):
        if subset == (1,):
            raise error
        return 0.0

    with pytest.raises(type(error)):
        SequentialFeatureSelector(LookupRegressor(score_subset), cv=2).fit(*make_indexed_table(3))


def test_memory_error_in_a_scorer_stops_a_fast_engine():
    errors = [MemoryError()]

    def fail_once(y_true, y_pred):
        if errors:
            raise errors.pop()
        return 0.0

    selector = SequentialFeatureSelector(Ridge(), scoring=make_scorer(fail_once), engine="linear")
    with pytest.raises(MemoryError):
        selector.fit(*make_regression_table())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(C=0.1, alpha=5),
        LogisticRegression(max_iter=-1),
        make_pipeline(StandardScaler(with_mean="yes"), Ridge()),
        DecisionTreeClassifier(min_samples_leaf=0),
    ],
    ids=str,
)
def test_invalid_parameters_give_the_error_of_scikit_learn(estimator):
    X, y = make_classification_table(2, n_features=3)
    with pytest.raises(ValueError) as expected:  # noqa: PT011
        estimator.fit(X, y)
    with pytest.raises(ValueError) as actual:  # noqa: PT011
        SequentialFeatureSelector(estimator).fit(X, y)
    assert str(expected.value) in str(actual.value)


@pytest.mark.parametrize(
    ("engine", "seconds", "n_warnings"), [("auto", -1, 1), ("auto", np.inf, 0), ("refit", -1, 0)]
)
def test_long_search_warns_once_why_it_refits(engine, seconds, n_warnings, monkeypatch):
    monkeypatch.setattr(tuning, "REFIT_WARNING_SECONDS", seconds)
    selector = SequentialFeatureSelector(Lasso(), cv=2, engine=engine)
    with warnings.catch_warnings(
        record=True, action="always", category=EfficiencyWarning
    ) as caught:
        selector.fit(*make_regression_table(n_features=4))
    assert len(caught) == n_warnings
    assert all("Lasso has no fast engine" in str(warning.message) for warning in caught)


def test_each_search_shows_a_warning_of_its_refits_once():
    selector = SequentialFeatureSelector(Lasso(1e-6, max_iter=1), direction="backward", cv=2)
    with pytest.warns(ConvergenceWarning) as caught:
        selector.fit(*make_regression_table(n_features=5)).fit(*make_regression_table(n_features=4))
    assert len(caught) == 2


def test_overlapping_searches_do_not_accumulate_warning_hooks(recwarn):
    for _ in range(sys.getrecursionlimit()):
        first, second = refit._WarningDeduplicator(), refit._WarningDeduplicator()
        first.__enter__()
        second.__enter__()
        first.__exit__()
        second.__exit__()
    warnings.warn("after the searches", stacklevel=1)
    assert [str(warning.message) for warning in recwarn] == ["after the searches"]


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors")
def test_nan_prediction_has_no_median_error():
    X, y = make_regression_table(n_features=2)
    X[0] = 100.0
    selector = SequentialFeatureSelector(
        RadiusNeighborsRegressor(radius=10), scoring="neg_median_absolute_error", cv=2
    )
    with pytest.raises(ValueError, match=r"Every candidate failed.*NaN"):
        selector.fit(X, y)


@pytest.mark.parametrize("engine", ["auto", "refit"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_singular_model_predicts_in_the_memory_order_of_a_frame(engine):
    X, y = load_breast_cancer(return_X_y=True)
    X = np.column_stack([X[:, :8], X[:, :2], np.eye(3)[np.arange(len(y)) % 3]]).astype(np.float32)
    estimator = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr"))
    assert_frame_scores_are_reached(estimator, X, y, n_features_to_select=10, engine=engine)


@pytest.mark.filterwarnings("ignore:Outlier label")
def test_predicted_label_outside_the_classes_counts_as_wrong():
    estimator = RadiusNeighborsClassifier(radius=0.5, outlier_label=-1)
    assert_frame_scores_are_reached(estimator, *make_classification_table(n_features=3))


def test_user_function_inside_a_parameter_grid_receives_a_frame():
    grid = {"functiontransformer": [FunctionTransformer(negate_frame)]}
    estimator = GridSearchCV(make_pipeline(FunctionTransformer(), Ridge()), grid, cv=2)
    assert_frame_scores_are_reached(estimator, *make_regression_table(n_features=3), scoring="r2")


def test_array_of_column_names_keeps_the_frame():
    X, y = make_regression_table(n_features=3)
    X[:, 0] = X[:, 0] > 0
    estimator = HistGradientBoostingRegressor(max_iter=2, categorical_features=np.array(["x0"]))
    assert_frame_scores_are_reached(estimator, X, y, fixed_features=["x0"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize(("engine", "atol"), [("refit", 1e-6), ("linear", 1e-5)])
def test_subset_of_a_mixed_frame_is_fitted_in_its_own_precision(engine, atol):
    """The offset column loses accuracy in float32, but only in a subset with no float64 column."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(150, 4))
    frame = pd.DataFrame(latent * [1, 1, 3, 1] + [3e5, 0, 0, 0])
    frame = frame.astype({0: np.float32, 1: np.float32, 2: np.int8})
    y = latent[:, :3].sum(axis=1) + 0.1 * rng.normal(size=150)
    selector = assert_frame_scores_are_reached(
        LinearRegression(), frame, y, atol, engine=engine, n_features_to_select=1
    )
    assert selector.engine_ == engine


@pytest.mark.parametrize(
    ("estimator", "offset"),
    [
        (KNeighborsClassifier(algorithm="brute"), 0),
        (make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()), 2**60),
    ],
)
def test_integer_columns_of_a_mixed_frame_stay_integers(estimator, offset):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 4, (150, 2)))
    y = (frame.sum(axis=1) + rng.normal(size=150) > 3).to_numpy()
    frame[0] += offset
    frame[2] = rng.normal(size=150)
    assert_frame_scores_are_reached(estimator, frame, y, n_features_to_select=1)


def test_fitted_estimator_does_not_warm_start_the_refits():
    X, y = make_regression_table(n_features=3)
    X = scipy.sparse.csr_array(X)
    estimator = GradientBoostingRegressor(n_estimators=2, warm_start=True, random_state=0)
    expected = SequentialFeatureSelector(estimator, cv=2).fit(X, y).scores_
    estimator.fit(X[:, :1], y)
    assert_close(SequentialFeatureSelector(estimator, cv=2).fit(X, y).scores_, expected)


def test_joblib_workers_divide_the_threads_of_a_boosting_library(monkeypatch):
    thread_counts, fit = set(), LGBMClassifier.fit

    def record_thread_count(self, X, y):
        thread_counts.add(self.n_jobs)
        return fit(self, X, y)

    monkeypatch.setattr(LGBMClassifier, "fit", record_thread_count)
    monkeypatch.setattr(refit_job, "get_thread_count", lambda: 4)
    estimator = LGBMClassifier(n_estimators=1, verbose=-1)
    with joblib.parallel_config(backend="threading"):
        selector = SequentialFeatureSelector(estimator, cv=2, n_jobs=2)
        selector.fit(*make_classification_table(n_features=3))
    assert thread_counts == {2}


def test_float32_predictions_are_scored_against_a_rounded_target():
    X, y = make_regression_table(n_features=3)
    assert_frame_scores_are_reached(Lasso(0.01), X.astype(np.float32), y + 1e7, atol=1e-6)
