"""The forest engine against scikit-learn: exactly without randomness, else in distribution."""

import tracemalloc
import warnings
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import make_scorer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

from gpudr import ExhaustiveFeatureSelector, SequentialFeatureSelector
from gpudr._selection.engines import base
from gpudr._selection.engines.forest import tuning
from selecting import UNSCALED_KINDS, assert_scores_are_reached, make_unscaled_table
from support import assert_close

N_TEST = 40


def make_table(n_classes, n_samples=160, n_features=5, seed=0):
    """Return X and y, which is continuous if `n_classes` is 0. Classes have unequal sizes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    y = X @ np.linspace(1.5, 0, n_features) + rng.normal(size=n_samples)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1] ** 2))
    return X, y


def make_weights(n_samples):
    """Return continuous weights, which rule out tied splits. A tenth of them are 0."""
    rng = np.random.default_rng(1)
    return rng.uniform(0.2, 3, n_samples) * (rng.random(n_samples) > 0.1)


def split_holdout(n_samples):
    return [(np.arange(N_TEST, n_samples), np.arange(N_TEST))]


def predict_with_engine(model, X, y, sample_weight=None):
    """Return the engine's test probabilities or values for all columns of X."""
    responses = []

    def record_response(y_true, response, sample_weight=None):
        responses.append(np.array(response))
        return 0.0

    method = "predict_proba" if is_classifier(model) else "predict"
    # The search drops the appended column, and so scores X itself last.
    SequentialFeatureSelector(
        model,
        n_features_to_select=X.shape[1],
        direction="backward",
        fixed_features=list(range(X.shape[1])),
        scoring=make_scorer(record_response, response_method=method),
        cv=split_holdout(len(y)),
        engine="forest",
    ).fit(np.column_stack([X, np.zeros(len(y))]), y, sample_weight=sample_weight)
    return responses[-1]


def predict_with_sklearn(fitted, X):
    if not is_classifier(fitted):
        return fitted.predict(X[:N_TEST])
    probabilities = fitted.predict_proba(X[:N_TEST])
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def fit_sklearn(model, X, y, sample_weight=None):
    options = {} if sample_weight is None else {"sample_weight": sample_weight[N_TEST:]}
    return clone(model).fit(X[N_TEST:], y[N_TEST:], **options)


def assert_same_predictions(model, X, y, sample_weight=None):
    expected = predict_with_sklearn(fit_sklearn(model, X, y, sample_weight), X)
    assert_close(predict_with_engine(model, X, y, sample_weight), expected, 1e-9, 1e-12 * np.ptp(y))


def build_tree(n_classes, criterion, **parameters):
    tree_type = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    return tree_type(criterion=criterion, random_state=0, **parameters)


each_criterion = pytest.mark.parametrize(
    ("n_classes", "criterion"),
    [(0, "squared_error"), (2, "gini"), (4, "gini"), (2, "entropy"), (4, "log_loss")],
)


@each_criterion
@pytest.mark.parametrize(
    "parameters",
    [
        {"min_samples_leaf": 25},
        {"min_samples_leaf": 0.07},
        {"max_depth": 2},
        {"min_samples_split": 0.3},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.025, "min_samples_leaf": 12},
    ],
    ids=str,
)
def test_stopping_rules_are_scikit_learns(n_classes, criterion, parameters):
    X, y = make_table(n_classes, 400)
    assert_same_predictions(build_tree(n_classes, criterion, **parameters), X, y, make_weights(400))


@each_criterion
def test_fully_grown_tree_on_one_feature_is_scikit_learns(n_classes, criterion):
    """Over 4,096 samples need several words of the rank bitmap's summary."""
    X, y = make_table(n_classes, 4500, 1)
    assert_same_predictions(build_tree(n_classes, criterion), X, y, make_weights(len(y)))


@each_criterion
@pytest.mark.parametrize("min_samples_leaf", [12, 45])
def test_splits_on_discrete_features_are_scikit_learns(n_classes, criterion, min_samples_leaf):
    """Large nodes use histograms, and small ones sort. The last column has 256 distinct values."""
    X, y = make_table(n_classes, 1200)
    X = np.column_stack([np.round(X[:, :3] * [1, 4, 20]), X[:, 3] > 1, np.arange(len(y)) % 256])
    tree = build_tree(n_classes, criterion, min_samples_leaf=min_samples_leaf, max_depth=5)
    assert_same_predictions(tree, X, y, make_weights(len(y)))


@each_criterion
@pytest.mark.parametrize("step", [1.0, 8e-8], ids=["integers", "gaps below 1e-7"])
def test_fully_grown_tree_on_one_discrete_feature_is_scikit_learns(n_classes, criterion, step):
    X, y = make_table(n_classes, 400, 1)
    X = step * np.round(8 * X) * (1 + (X > 0))
    assert_same_predictions(build_tree(n_classes, criterion), X, y, make_weights(len(y)))


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 3.0, "b": 0.5, "c": 1.3}])
@pytest.mark.parametrize(
    "model",
    [DecisionTreeClassifier(), RandomForestClassifier(2, bootstrap=False, max_features=None)],
)
def test_class_weight_is_scikit_learns(model, class_weight):
    X, y = make_table(3, 400)
    model = clone(model).set_params(class_weight=class_weight, min_samples_leaf=25)
    y, weights = np.array(["c", "a", "b"])[y], make_weights(400) * (1 + y)
    expected = predict_with_sklearn(fit_sklearn(model, X, y, weights), X)
    assert_close(predict_with_engine(model, X, y, weights), expected, 1e-9, 1e-12)


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda x: 1.7e9 + 300 * x, id="equal in float32"),
        pytest.param(lambda x: 3e-6 * x, id="gaps below 1e-7"),
        pytest.param(lambda x: 1e-8 * x, id="range below 1e-7"),
        pytest.param(lambda x: np.round(40 * x), id="test values on thresholds"),
        pytest.param(lambda x: np.float32(0.1 * np.round(40 * x)), id="float32 input"),
    ],
)
def test_features_are_compared_in_float32(transform, is_scaled):
    X, y = make_table(0, n_features=1)
    tree = DecisionTreeRegressor()
    assert_same_predictions(
        make_pipeline(StandardScaler(), tree) if is_scaled else tree, transform(X), y
    )


def test_target_with_variance_below_epsilon_stops_the_tree():
    X, y = make_table(0, n_features=1)
    assert_same_predictions(DecisionTreeRegressor(), X, 2e-8 * y)


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
def test_scores_on_unscaled_tables_are_reached(xp, kind):
    X, y = make_unscaled_table(kind, n_samples=300, n_features=4)
    # Nearly collinear columns give tied splits, which differ only for a test value between them.
    tree = DecisionTreeRegressor(min_samples_leaf=20, random_state=0)
    assert assert_scores_are_reached(xp, tree, X, y).engine_ == "forest"


@pytest.mark.parametrize(
    ("model", "n_classes", "is_weighted"),
    [
        (RandomForestClassifier(), 2, False),
        (RandomForestClassifier(max_depth=2, class_weight="balanced_subsample"), 3, True),
        (
            RandomForestClassifier(criterion="entropy", max_samples=0.2, max_features="log2"),
            3,
            True,
        ),
        (RandomForestClassifier(class_weight="balanced", min_weight_fraction_leaf=0.15), 2, False),
        (RandomForestRegressor(), 0, False),
        (RandomForestRegressor(max_features=0.3, max_depth=2, max_samples=30), 0, True),
        (ExtraTreesClassifier(), 3, False),
        (ExtraTreesRegressor(max_features=2, min_samples_leaf=15), 0, True),
    ],
    ids=repr,
)
def test_expected_prediction_of_a_tree_is_scikit_learns(model, n_classes, is_weighted):
    """Each test sample's mean over 3,000 of our trees, against 200 trees of scikit-learn."""
    X, y = make_table(n_classes)
    X[:, 1] = X[:, 1] > 0  # constant in many nodes
    X = np.column_stack([X, np.ones((len(y), 2))])  # constant in all
    weights = make_weights(len(y)) ** 2 if is_weighted else None
    forest = fit_sklearn(clone(model).set_params(n_estimators=200, random_state=0), X, y, weights)
    by_tree = np.array([predict_with_sklearn(tree, X) for tree in forest])
    actual = predict_with_engine(
        clone(model).set_params(n_estimators=3000, random_state=0), X, y, weights
    )
    # The last term bounds the variance of outcomes too rare to occur in 200 trees.
    variance = by_tree.var(axis=0) * (1 / 200 + 1 / 3000) + (np.ptp(by_tree) / 150) ** 2
    z_scores = (actual - by_tree.mean(axis=0)) / np.sqrt(variance)
    assert np.abs(z_scores).max() < 4.5
    assert np.mean(z_scores**2) < 2.5


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (RandomForestClassifier(5), 3),
        (DecisionTreeClassifier(), 3),
        (DecisionTreeRegressor(), 0),
        (ExtraTreeRegressor(), 0),
    ],
    ids=repr,
)
def test_scores_over_seeds_have_scikit_learns_distribution(model, n_classes):
    X, y = make_table(n_classes)
    cv, actual, expected = [(np.arange(80), np.arange(80, 160))], [], []
    for seed in range(60):
        seeded = clone(model).set_params(random_state=seed)
        selector = SequentialFeatureSelector(
            seeded, n_features_to_select=4, fixed_features=[0, 1, 2, 3], direction="backward", cv=cv
        )
        actual.append(selector.fit(X, y).scores_[-1])
        expected.append(seeded.fit(X[:80, :4], y[:80]).score(X[80:, :4], y[80:]))
    assert selector.engine_ == "forest"
    assert stats.ttest_ind(actual, expected, equal_var=False).pvalue > 1e-3
    assert stats.levene(actual, expected).pvalue > 1e-3


def get_subset_scores(model, X, y, **options):
    selector = SequentialFeatureSelector(
        model, n_features_to_select="best", cv=3, engine="forest", **options
    ).fit(X, y)
    return dict(zip(selector.subsets_, selector.scores_, strict=True))


each_forest = pytest.mark.parametrize(
    ("model", "n_classes", "scoring"),
    [
        (RandomForestRegressor(12, max_features=0.5, random_state=0), 0, None),
        (ExtraTreesRegressor(12, random_state=np.random.RandomState(0)), 0, None),
        (
            ExtraTreesClassifier(12, criterion="entropy", class_weight="balanced", random_state=0),
            3,
            "neg_log_loss",
        ),
    ],
    ids=["random forest", "extra trees", "entropy"],
)


@each_forest
def test_score_does_not_depend_on_the_search(model, n_classes, scoring):
    X, y = make_table(n_classes, n_features=4)
    searches = [
        get_subset_scores(model, X, y, scoring=scoring, direction=direction, **options)
        for direction in ("forward", "backward")
        for options in ({}, {"feature_groups": [[1, 2]]}, {"fixed_features": [0, 1]})
    ]
    pairs = [(a[key], b[key]) for a, b in combinations(searches, 2) for key in a.keys() & b.keys()]
    assert len(pairs) > 20
    assert_close(*np.array(pairs).T, 1e-13, 0)


@each_forest
def test_scores_do_not_depend_on_threads_or_memory_limits(model, n_classes, scoring, monkeypatch):
    X, y = make_table(n_classes)
    monkeypatch.setattr(tuning, "TASK_SAMPLES", 200)
    monkeypatch.setattr(base, "get_thread_count", lambda: 1)
    expected = get_subset_scores(model, X, y, scoring=scoring, direction="backward")
    monkeypatch.setattr(base, "get_thread_count", lambda: 5)
    assert get_subset_scores(model, X, y, scoring=scoring, direction="backward") == expected
    monkeypatch.setattr(tuning, "PREDICTION_BYTES", 0)
    monkeypatch.setattr(tuning, "TABLE_CACHE_BYTES", 0)
    actual = get_subset_scores(model, X, y, scoring=scoring, direction="backward")
    assert actual == pytest.approx(expected, rel=1e-13)


def test_exhaustive_search_gives_the_scores_of_sequential_search():
    """Its candidates are overlapping moves from an empty base."""
    X, y = make_table(0)
    model = RandomForestRegressor(5, max_features="sqrt", random_state=0)
    exhaustive = ExhaustiveFeatureSelector(model, cv=3).fit(X, y)
    assert exhaustive.engine_ == "forest"
    for subset, score in zip(exhaustive.subsets_[:-1], exhaustive.scores_, strict=False):
        scores = get_subset_scores(model, X, y, fixed_features=list(subset))
        assert scores[subset] == pytest.approx(score, rel=1e-13)


def test_memory_does_not_grow_with_trees_or_folds(monkeypatch):
    X, y = make_table(2, 20_000, 16)
    monkeypatch.setattr(base, "get_thread_count", lambda: 2)
    monkeypatch.setattr(tuning, "TABLE_CACHE_BYTES", 0)
    forest = RandomForestClassifier(10, max_depth=2, random_state=0)
    selector = SequentialFeatureSelector(forest, n_features_to_select=1, cv=10)
    selector.fit(X[:100], y[:100])  # loads the kernel
    tracemalloc.start()
    selector.fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 6 * X.nbytes


def test_resumed_search_equals_an_uninterrupted_one(tmp_path):
    X, y = make_table(0)
    interrupt_after, calls = [20], []

    def score_until_interrupt(y_true, y_pred):
        calls.append(None)
        if len(calls) > interrupt_after[0]:
            raise KeyboardInterrupt
        return -np.abs(y_true - y_pred).mean()

    model = RandomForestRegressor(5, random_state=3)
    options = {"scoring": make_scorer(score_until_interrupt), "checkpoint": tmp_path / "search"}
    with pytest.raises(KeyboardInterrupt):
        get_subset_scores(model, X, y, **options)
    interrupt_after[0] = 1000
    resumed = get_subset_scores(model, X, y, **options)
    assert resumed == get_subset_scores(model, X, y, scoring=options["scoring"])


def test_unseeded_forest_gives_new_scores_and_resumes(tmp_path):
    X, y = make_table(0)
    model = RandomForestRegressor(5)
    first = get_subset_scores(model, X, y, checkpoint=tmp_path / "search")
    assert get_subset_scores(model, X, y) != first
    assert get_subset_scores(model, X, y, checkpoint=tmp_path / "search") == first


@pytest.mark.parametrize(
    ("parameters", "convert_target"),
    [
        ({"max_leaf_nodes": 5}, np.asarray),
        ({"ccp_alpha": 0.1}, np.asarray),
        ({"criterion": "absolute_error"}, np.asarray),
        ({}, lambda y: y + 1e9),
        ({}, lambda y: np.column_stack([y, y**2])),
    ],
)
def test_uncovered_problem_is_refitted(parameters, convert_target):
    X, y = make_table(0, n_features=2)
    model, y = DecisionTreeRegressor(random_state=0, **parameters), convert_target(y)
    with pytest.raises(ValueError, match="engine='forest' cannot be used"):
        SequentialFeatureSelector(model, n_features_to_select=1, engine="forest").fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        selector = SequentialFeatureSelector(model, n_features_to_select=1).fit(X, y)
    assert selector.engine_ == "refit"
    assert_close(selector.scores_[-1], cross_val_score(model, selector.transform(X), y).mean())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RandomForestClassifier(2, bootstrap=False, max_samples=9), "max_sample"),
        (RandomForestClassifier(2, class_weight={7: 1.0}), "class_weight"),
        (RandomForestClassifier(2, min_samples_leaf=0), "min_samples_leaf"),
        (DecisionTreeClassifier(criterion="squared_error"), "criterion"),
    ],
)
def test_invalid_parameter_gives_scikit_learns_error(model, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=message):
        SequentialFeatureSelector(model, n_features_to_select=1).fit(*make_table(2))


def test_column_beyond_float32_is_never_selected():
    X, y = make_table(0)
    X[:, 0] *= 1e40
    with warnings.catch_warnings(action="ignore"):
        tree = DecisionTreeRegressor(max_depth=2)
        selector = SequentialFeatureSelector(tree, n_features_to_select=1).fit(X, y)
    assert not selector.get_support()[0]
