"""Per-column pipeline steps before each engine, against `cross_val_score` of the pipeline."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from gpudr import SequentialFeatureSelector
from gpudr._backend.device import HOST
from gpudr._selection.engines.quantiles import SortingQuantileTransformer
from selecting import (
    assert_same_search,
    assert_scores_are_reached,
    get_fold_scores,
    make_classification_table,
)

STEPS = [
    [MinMaxScaler(clip=True)],
    [MaxAbsScaler(copy=False)],
    [StandardScaler(), RobustScaler()],
    [PowerTransformer()],
    [QuantileTransformer(n_quantiles=20), StandardScaler()],
    [make_pipeline(RobustScaler(), "passthrough"), MinMaxScaler()],
]


def make_table(has_nan=False):
    """Return a table whose folds differ, so that a leak of test rows changes the scores."""
    X, y = make_classification_table(2, 120, 3)
    X += np.linspace(0, 2, len(X))[:, None]
    if has_nan:
        X[::5, 0] = X[::7, 2] = np.nan
    return X, y


def assert_engine_is_used(name, steps, model, X, y, xp=HOST.xp, **options):
    original = X.copy()
    options = {"n_features_to_select": 2, **options}
    selector = assert_scores_are_reached(xp, make_pipeline(*steps, model), X, y, **options)
    assert selector.engine_ == name
    np.testing.assert_array_equal(X, original)


@pytest.mark.parametrize("steps", STEPS, ids=str)
@pytest.mark.parametrize(("requested", "engine"), [("auto", "linear"), ("refit", "refit")])
def test_steps_are_fitted_on_the_training_rows(steps, requested, engine):
    assert_engine_is_used(engine, steps, Ridge(5.0), *make_table(), engine=requested)


@pytest.mark.parametrize(
    ("engine", "model", "scoring", "atol"),
    [
        ("linear", Ridge(5.0), None, 1e-9),
        ("discriminant", LinearDiscriminantAnalysis(), "neg_log_loss", 1e-9),
        ("naive_bayes", GaussianNB(), "neg_log_loss", 1e-9),
        ("logistic", LogisticRegression(tol=1e-8), "neg_log_loss", 1e-5),
        ("neighbors", KNeighborsRegressor(), None, 1e-9),
        ("forest", DecisionTreeRegressor(min_samples_leaf=20), None, 1e-9),
    ],
)
def test_every_engine_reads_imputed_and_scaled_columns(xp, engine, model, scoring, atol):
    X, y = make_table(has_nan=True)
    y = y if scoring else y + np.sin(np.arange(len(y)))
    steps = [MinMaxScaler(), SimpleImputer()]
    assert_engine_is_used(engine, steps, model, X, y, xp, scoring=scoring, atol=atol)


CONTAINERS = {
    "array": np.asarray,
    "frame": pd.DataFrame,
    "row-major frame": lambda X: pd.DataFrame(np.ascontiguousarray(X), copy=False),
    "float32 polars frame": lambda X: pl.DataFrame(X.astype(np.float32)),
}


def make_tied_table(container):
    """Return decimals, so that the last bit of a scaler's output decides between neighbors."""
    X, y = load_wine(return_X_y=True)
    return CONTAINERS[container](X[:, [0, 2, 7, 10]].round(1)), y


def assert_tied_scores_are_reached(model, X, y, engine, **params):
    options = {"cv": 2, "scoring": "neg_log_loss"}
    selector = SequentialFeatureSelector(
        model, n_features_to_select="best", engine=engine, **options
    ).fit(X, y, **params)
    columns = getattr(X, "iloc", X)
    expected = [
        cross_val_score(model, columns[:, list(subset)], y, params=params, **options)
        for subset in selector.subsets_
    ]
    np.testing.assert_allclose(get_fold_scores(selector), expected, atol=1e-9)


@pytest.mark.parametrize("engine", ["refit", "neighbors"])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "steps",
    [[StandardScaler()], [StandardScaler(), MaxAbsScaler()], [SimpleImputer(), StandardScaler()]],
    ids=str,
)
def test_shared_steps_round_as_a_fit_on_the_subset(steps, container, engine):
    model = make_pipeline(*steps, KNeighborsClassifier())
    assert_tied_scores_are_reached(model, *make_tied_table(container), engine)


def test_tree_on_one_imputed_float32_column():
    X, y = make_table(has_nan=True)
    steps, tree = [SimpleImputer(), StandardScaler()], DecisionTreeRegressor(min_samples_leaf=10)
    options = {"direction": "forward", "n_features_to_select": 1}
    X, y = X.round(1).astype(np.float32), y + np.sin(np.arange(len(y)))
    assert_engine_is_used("forest", steps, tree, X, y, **options)


def test_weighted_scaler_is_fitted_on_each_subset():
    X, y = make_tied_table("array")
    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    weights = np.linspace(1, 2, len(y))
    assert_tied_scores_are_reached(model, X, y, "auto", standardscaler__sample_weight=weights)


def test_frame_with_missing_values_and_frame_output():
    X, y = make_table(has_nan=True)
    model = make_pipeline(SimpleImputer(strategy="median"), GaussianNB())
    expected = SequentialFeatureSelector(model, engine="refit").fit(X, y)
    selector = SequentialFeatureSelector(model.set_output(transform="pandas"), engine="naive_bayes")
    assert_same_search(selector.fit(pd.DataFrame(X, columns=list("abc")), y), expected)


@pytest.mark.parametrize(
    "steps",
    [[SimpleImputer(), PCA(1), MinMaxScaler()], [SimpleImputer(add_indicator=True)]],
    ids=str,
)
def test_step_that_mixes_or_adds_columns_is_refitted(steps):
    assert_engine_is_used("refit", steps, Ridge(), *make_table(has_nan=True))


@pytest.mark.filterwarnings("ignore:Skipping features without any observed values")
def test_imputer_that_drops_a_column_is_refitted():
    X, y = make_table(has_nan=True)
    X[40:, 1] = np.nan
    assert_engine_is_used("refit", [SimpleImputer()], Ridge(), X, y)
    selector = SequentialFeatureSelector(
        make_pipeline(SimpleImputer(), Ridge()), cv=3, engine="linear"
    )
    with pytest.raises(ValueError, match="keep_empty_features=True"):
        selector.fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("steps", [[PowerTransformer("box-cox")], [MinMaxScaler()]], ids=str)
def test_only_subsets_with_an_invalid_column_fail(steps):
    X, y = make_table()
    X = np.exp(X / 4)
    X[3, 0] = np.nan if isinstance(steps[0], MinMaxScaler) else -1.0
    selector = SequentialFeatureSelector(make_pipeline(*steps, Ridge()), n_features_to_select=2)
    assert selector.fit(X, y).subsets_[-1] == (1, 2)


def test_refit_fits_the_steps_once_for_each_fold(monkeypatch):
    shapes, fit = [], MinMaxScaler.fit

    def record_shape(self, X, y=None):
        shapes.append(X.shape)
        return fit(self, X, y)

    monkeypatch.setattr(MinMaxScaler, "fit", record_shape)
    model = make_pipeline(MinMaxScaler(), SVR())
    SequentialFeatureSelector(model, cv=3, engine="refit").fit(*make_table())
    assert shapes == [(80, 3)] * 3


def test_backend_applies_to_a_table_with_missing_values(counting_gpu):
    selector = SequentialFeatureSelector(
        make_pipeline(SimpleImputer(), GaussianNB()), backend="cupy"
    )
    assert counting_gpu.count(selector.fit, *make_table(has_nan=True))["uploads"] > 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"output_distribution": "normal"}, {"n_quantiles": 50, "subsample": 100}],
    ids=str,
)
def test_sorting_leaves_the_quantile_transform_unchanged(options, is_weighted, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(999, 3)) * [0.2, 10, 1e4]).round(1).astype(dtype)
    X[::7, 1] = np.nan
    weights = rng.integers(0, 3, len(X)) if is_weighted else None
    actual, expected = (
        transformer(random_state=0, **options).fit(X, sample_weight=weights).transform(2 * X)
        for transformer in (SortingQuantileTransformer, QuantileTransformer)
    )
    np.testing.assert_array_equal(actual, expected, strict=True)
