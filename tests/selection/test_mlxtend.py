"""`gpudr.mlxtend` against mlxtend itself."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LinearRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from gpudr import mlxtend
from selecting import LookupRegressor, make_indexed_table, make_regression_table
from support import assert_close, assert_equal

reference = pytest.importorskip("mlxtend.feature_selection")
pytestmark = pytest.mark.filterwarnings("ignore:One or more sample arguments is too small")
X, Y = make_regression_table(60, 5)
FRAME = pd.DataFrame(X, columns=list("abcde"))
NAMES = ["SequentialFeatureSelector", "ExhaustiveFeatureSelector"]


@pytest.fixture(autouse=True)
def patch_version_check(monkeypatch):
    """mlxtend 0.25 compares versions as text, and so takes scikit-learn 1.10 to precede 1.4."""
    monkeypatch.setattr("mlxtend.feature_selection.utilities.sklearn_version", "1.9")


def fit_both(name, estimator, X, y, fit_params=None, **options):
    return [
        getattr(module, name)(estimator, **options).fit(X, y, **(fit_params or {}))
        for module in (mlxtend, reference)
    ]


def assert_same_metrics(actual, expected):
    assert list(actual) == list(expected)
    for key, entry in expected.items():
        assert list(actual[key]) == list(entry)
        for name, value in entry.items():
            if name.startswith("feature"):
                assert actual[key][name] == value
            else:
                assert_close(actual[key][name], value, 1e-8, 1e-10)


def assert_same_sequential(actual, expected):
    assert_same_metrics(actual.get_metric_dict(0.9), expected.get_metric_dict(0.9))
    assert actual.k_feature_idx_ == expected.k_feature_idx_
    assert actual.k_feature_names_ == expected.k_feature_names_
    assert actual.k_score_ == pytest.approx(expected.k_score_)


@pytest.mark.parametrize("name", [*NAMES, "plot_sequential_feature_selection"])
def test_the_signatures_match(name):
    module = reference if name in NAMES else pytest.importorskip("mlxtend.plotting")
    actual, expected = (
        [
            (parameter.name, parameter.default)
            for parameter in inspect.signature(getattr(owner, name)).parameters.values()
            if parameter.kind != parameter.KEYWORD_ONLY
        ]
        for owner in (mlxtend, module)
    )
    assert actual == expected


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"cv": 5},
        {"k_features": (2, 4), "floating": True},
        {"k_features": "parsimonious", "scoring": "neg_mean_absolute_error"},
        {"k_features": "best", "tol": 0.01},
        {"k_features": 3, "cv": None, "fixed_features": ("b",)},
        {"k_features": 2, "cv": 0, "feature_groups": [["a", "c"], ["b"], ["d", "e"]]},
    ],
    ids=str,
)
def test_sequential_selection_matches(forward, options):
    options = {"forward": forward, "cv": 2, **options}
    actual, expected = fit_both(NAMES[0], LinearRegression(), FRAME, Y, **options)
    assert_same_sequential(actual, expected)
    assert_equal(actual.transform(FRAME), expected.transform(FRAME))
    assert actual.engine_ == "linear"


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("k_features", ["best", "parsimonious"])
def test_ties_floating_steps_and_parsimony_match(forward, k_features):
    def score_subset(subset, first_row):
        return round(6 * np.random.default_rng([5, *subset]).random()) + 2.0 * first_row

    def call_score(model, X, y):
        return model.score(X, y)

    options = {"k_features": k_features, "forward": forward, "floating": True, "cv": 2}
    selectors = fit_both(
        NAMES[0],
        LookupRegressor(score_subset),
        *make_indexed_table(6),
        scoring=call_score,
        **options,
    )
    assert_same_sequential(*selectors)


def test_the_default_scoring_ignores_the_score_method():
    assert_same_sequential(*fit_both(NAMES[0], PoissonRegressor(), X, np.abs(Y), cv=2))


@pytest.mark.parametrize("labels", [["a", 0, "c", 7, "e"], [1.5, 2.5, 3.5, 4.5, 5.5]], ids=str)
def test_labels_that_are_not_strings_match(labels):
    frame = pd.DataFrame(X, columns=labels)
    actual, expected = fit_both(NAMES[0], Ridge(), frame, Y, k_features=3, cv=2)
    assert_same_sequential(actual, expected)
    assert_equal(actual.transform(frame), expected.transform(frame))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("engine", ["auto", "refit"])
def test_splits_without_a_score_are_left_out_of_the_mean(engine):
    y = np.arange(60) % 15 == 14
    y[:20] = False  # the first fold has one class, and so no ROC AUC
    options = {"scoring": "roc_auc", "cv": KFold(3), "k_features": 2}
    expected = reference.SequentialFeatureSelector(GaussianNB(), **options).fit(X, y)
    selector = mlxtend.SequentialFeatureSelector(GaussianNB(), engine=engine, **options)
    with pytest.warns(FitFailedWarning, match="left out of avg_score"):
        selector.fit(X, y)
    assert_equal(selector.transform(X), expected.transform(X))
    for key, entry in expected.subsets_.items():
        assert selector.subsets_[key]["avg_score"] == pytest.approx(entry["avg_score"])
        assert selector.subsets_[key]["cv_scores"] == pytest.approx(entry["cv_scores"], nan_ok=True)


def test_groups_and_weights_match():
    fit_params = {"groups": np.arange(60) % 4, "sample_weight": np.arange(60) % 3}
    assert_same_sequential(*fit_both(NAMES[0], Ridge(), X, Y, fit_params, cv=GroupKFold(2)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_features": 2, "max_features": 3, "fixed_features": (1,)},
        {"max_features": 4, "cv": 0},
    ],
    ids=str,
)
def test_exhaustive_selection_matches(options, capsys):
    frame, y = load_iris(return_X_y=True, as_frame=True)
    actual, expected = fit_both(NAMES[1], GaussianNB(), frame, y, **options)
    assert "naive_bayes engine" in capsys.readouterr().err
    assert_same_metrics(actual.get_metric_dict(), expected.get_metric_dict())
    assert_same_metrics(actual.get_metric_dict(top_k=1), expected.get_metric_dict(top_k=1))
    assert actual.best_idx_ == expected.best_idx_
    assert actual.best_feature_names_ == expected.best_feature_names_
    assert actual.best_score_ == pytest.approx(expected.best_score_)
    assert_equal(pickle.loads(pickle.dumps(actual)).transform(frame), expected.transform(frame))


@pytest.mark.parametrize("k_features", [0, 6, (3, 2), (1, 6), (1, 2, 3), "all", 1.5])
def test_an_invalid_k_features_is_refused(k_features):
    with pytest.raises(ValueError, match=r"'k_features'.*n_features=5"):
        mlxtend.SequentialFeatureSelector(Ridge(), k_features).fit(X, Y)


def test_an_interrupted_search_can_be_finalized():
    def score_subset(subset, first_row):
        if len(subset) == 3:
            raise KeyboardInterrupt
        return sum(subset)

    selector = mlxtend.SequentialFeatureSelector(
        LookupRegressor(score_subset), 4, scoring=lambda model, X, y: model.score(X, y), cv=2
    )
    with pytest.warns(UserWarning, match="interrupted"):
        selector.fit(*make_indexed_table(5))
    assert selector.interrupted_
    with pytest.raises(NotFittedError):
        selector.transform(X)
    assert_equal(selector.finalize_fit().transform(X), X[:, 3:])


def test_in_a_grid_search():
    pipeline = make_pipeline(mlxtend.SequentialFeatureSelector(Ridge(), cv=2), Ridge())
    grid = {"sequentialfeatureselector__k_features": [1, 4]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(FRAME, Y)
    assert len(search.best_estimator_[0].k_feature_names_) == 4


@pytest.mark.parametrize(
    ("kind", "key"), [("std_dev", "std_dev"), ("ci", "ci_bound"), (None, None)]
)
def test_the_plot_shows_the_scores_and_their_band(kind, key):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    metrics = mlxtend.SequentialFeatureSelector(Ridge(), forward=False).fit(X, Y).get_metric_dict()
    [ax] = mlxtend.plot_sequential_feature_selection(metrics, kind=kind).axes
    assert ax is plt.gca()
    plt.close()
    assert_close(ax.lines[0].get_xydata(), [(k, metrics[k]["avg_score"]) for k in range(1, 6)])
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in ax.collections]
    assert tops == ([max(m["avg_score"] + m[key] for m in metrics.values())] if kind else [])
