"""AIC, BIC and adjusted R² against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from backends import as_array
from gpudr import SequentialFeatureSelector
from selecting import make_classification_table, make_regression_table

ATTRIBUTES = {"neg_aic": "aic", "neg_bic": "bic", "adjusted_r2": "rsquared_adj"}
each_criterion = pytest.mark.parametrize("scoring", ATTRIBUTES)


def run_search(estimator, X, y, scoring, sample_weight=None, **options):
    options = {"n_features_to_select": "best", "direction": "backward", **options}
    selector = SequentialFeatureSelector(estimator, scoring=scoring, **options)
    return selector.fit(X, y, sample_weight=sample_weight)


def assert_matches_statsmodels(selector, fit_reference, X, rtol=1e-9, attribute=None):
    scoring = selector.scoring
    results = [fit_reference(X[:, subset]) for subset in selector.subsets_]
    expected = np.array([getattr(result, attribute or ATTRIBUTES[scoring]) for result in results])
    sign = -1 if scoring.startswith("neg_") else 1
    np.testing.assert_allclose(selector.scores_, sign * expected, rtol)


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


@each_criterion
@pytest.mark.parametrize("engine", ["linear", "refit"])
def test_least_squares(xp, scoring, engine):
    X, y = make_regression_table(60, 5)
    selector = run_search(LinearRegression(), as_array(xp, X), y, scoring, engine=engine)
    assert_matches_statsmodels(selector, lambda X: sm.OLS(y, add_intercept(X)).fit(), X)


@each_criterion
@pytest.mark.parametrize("has_constant_column", [False, True])
def test_least_squares_without_intercept(scoring, has_constant_column):
    X, y = make_regression_table(60, 4)
    X = add_intercept(X) if has_constant_column else X
    selector = run_search(LinearRegression(fit_intercept=False), X, y, scoring, fixed_features=[0])
    assert_matches_statsmodels(selector, lambda X: sm.OLS(y, X).fit(), X)


@each_criterion
def test_weighted_least_squares_drops_rows_of_weight_zero(scoring):
    (X, y), weights = make_regression_table(60, 4), np.arange(60) % 4 / 2
    selector, kept = run_search(LinearRegression(), X, y, scoring, weights), weights > 0
    assert_matches_statsmodels(
        selector, lambda X: sm.WLS(y[kept], add_intercept(X), weights[kept]).fit(), X[kept]
    )


@each_criterion
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_dependent_columns_count_by_rank(scoring):
    X, y = make_regression_table(60, 2)
    X = np.column_stack(
        [X, np.eye(3)[np.arange(60) % 3], X[:, 0] - 0.3 * X[:, 1], np.full(60, 0.1)]
    )
    selector = run_search(LinearRegression(), X, y, scoring)
    assert_matches_statsmodels(selector, lambda X: sm.OLS(y, add_intercept(X)).fit(), X)


def test_imputed_columns():
    X, y = make_regression_table(60, 4)
    X[::7, 1] = np.nan
    selector = run_search(make_pipeline(SimpleImputer(), LinearRegression()), X, y, "neg_bic")
    imputed = SimpleImputer().fit_transform(X)
    assert_matches_statsmodels(selector, lambda X: sm.OLS(y, add_intercept(X)).fit(), imputed)


def test_saturated_fits_never_win():
    X, y = make_regression_table(8, 12)
    selector = run_search(LinearRegression(), X, y, "neg_aic", direction="forward")
    assert selector.n_features_to_select_ < 7
    assert np.isneginf(selector.scores_[6:]).all()


@pytest.mark.parametrize("scoring", ["neg_aic", "neg_bic"])
@pytest.mark.parametrize(("n_classes", "reference"), [(2, sm.Logit), (3, sm.MNLogit)])
def test_unpenalized_logistic_regression(scoring, n_classes, reference):
    X, y = make_classification_table(n_classes, n_features=4)
    selector = run_search(
        make_pipeline(StandardScaler(), LogisticRegression(alpha=0)), X, y, scoring
    )
    assert_matches_statsmodels(
        selector, lambda X: reference(y, add_intercept(X)).fit(disp=False), X, rtol=1e-6
    )


def test_logistic_weights_are_frequencies():
    (X, y), counts = make_classification_table(2, n_features=4), np.arange(240) % 3
    selector = run_search(LogisticRegression(alpha=0, tol=1e-8), X, y, "neg_bic", counts)
    assert_matches_statsmodels(
        selector,
        lambda X: sm.Logit(y.repeat(counts), add_intercept(X)).fit(disp=False),
        X.repeat(counts, axis=0),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("estimator", "scoring", "message"),
    [
        (LinearRegression(), "bic", "Use scoring='neg_bic'"),
        (LinearRegression(), "AIC", "Use scoring='neg_aic'"),
        (DecisionTreeRegressor(), "neg_bic", "needs the likelihood"),
        (Ridge(), "adjusted_r2", "needs the likelihood"),
        (LogisticRegression(), "neg_aic", r"LogisticRegression\(alpha=0\)"),
        (LogisticRegression(alpha=0), "adjusted_r2", r"of LinearRegression\(\), but"),
        (make_pipeline(PCA(1), LinearRegression()), "neg_aic", "PCA may mix"),
    ],
)
def test_error_names_the_remedy(estimator, scoring, message):
    with pytest.raises(ValueError, match=message):
        run_search(estimator, *make_classification_table(2), scoring)


@pytest.mark.parametrize(
    ("y", "message"), [(np.ones((240, 2)), "needs one target"), (np.ones(240), "constant y=1.0")]
)
def test_invalid_target_is_rejected(y, message):
    with pytest.raises(ValueError, match=message):
        run_search(LinearRegression(), make_regression_table()[0], y, "neg_bic")
