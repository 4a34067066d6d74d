"""The linear and discriminant engines against refits with the estimators' own solver settings."""

import warnings
from itertools import combinations

import mpmath
import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import EfficiencyWarning
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.regression.linear_model import OLS

from backends import as_array
from gpudr import LDA, SBS, ExhaustiveFeatureSelector, SequentialFeatureSelector
from gpudr._backend.device import HOST
from gpudr._lda import compat
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.outputs import LinearModelEngine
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
from support import assert_close

both_directions = pytest.mark.parametrize("direction", ["forward", "backward"])

# Longley (1967), from the NIST Statistical Reference Datasets. The first column is the target.
LONGLEY = np.array(
    [
        [60323, 83.0, 234289, 2356, 1590, 107608, 1947],
        [61122, 88.5, 259426, 2325, 1456, 108632, 1948],
        [60171, 88.2, 258054, 3682, 1616, 109773, 1949],
        [61187, 89.5, 284599, 3351, 1650, 110929, 1950],
        [63221, 96.2, 328975, 2099, 3099, 112075, 1951],
        [63639, 98.1, 346999, 1932, 3594, 113270, 1952],
        [64989, 99.0, 365385, 1870, 3547, 115094, 1953],
        [63761, 100.0, 363112, 3578, 3350, 116219, 1954],
        [66019, 101.2, 397469, 2904, 3048, 117388, 1955],
        [67857, 104.6, 419180, 2822, 2857, 118734, 1956],
        [68169, 108.4, 442769, 2936, 2798, 120445, 1957],
        [66513, 110.8, 444546, 4681, 2637, 121950, 1958],
        [68655, 112.6, 482704, 3813, 2552, 123366, 1959],
        [69564, 114.2, 502601, 3931, 2514, 125368, 1960],
        [69331, 115.7, 518173, 4806, 2572, 127852, 1961],
        [70551, 116.9, 554894, 4007, 2827, 130081, 1962],
    ]
)


@pytest.fixture
def no_refits(monkeypatch):
    forbid_fallback(monkeypatch)


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


def split_once(n_samples):
    return [(np.arange(n_samples * 2 // 3), np.arange(n_samples * 2 // 3, n_samples))]


def assert_reached_on_one_split(xp, estimator, X, y, atol, **options):
    """Use a continuous score, which reveals any difference between the models."""
    if is_classifier(estimator):
        options["scoring"] = "neg_log_loss" if hasattr(estimator, "predict_proba") else "roc_auc"
    return assert_scores_are_reached(xp, estimator, X, y, atol, cv=split_once(len(y)), **options)


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("estimator", "n_classes", "atol"),
    [
        (LinearRegression(), None, 1e-7),
        (LinearRegression(tol=0), None, 1e-7),
        (LinearRegression(tol=0.01, fit_intercept=False), None, 1e-7),
        (Ridge(), None, 1e-7),
        (Ridge(0.0), None, 1e-5),
        (Ridge(solver="svd"), None, 1e-7),
        (Ridge(solver="lsqr"), None, 1e-3),
        (Ridge(solver="sparse_cg"), None, 1e-3),
        (add_scaler(Ridge(solver="saga", random_state=0)), None, 2e-3),
        (RidgeClassifier(), 2, 1e-7),
        (LinearDiscriminantAnalysis(), 3, 1e-7),
        (LinearDiscriminantAnalysis(tol=0.5), 3, 1e-7),
        (LinearDiscriminantAnalysis("lsqr"), 3, 1e-4),
        (LinearDiscriminantAnalysis("eigen"), 2, 1e-4),
        (LinearDiscriminantAnalysis("lsqr", shrinkage="auto"), 3, 1e-4),
        (LDA(shrinkage=0.2), 3, 1e-7),
    ],
)
def test_the_estimator_reaches_the_scores_on_unscaled_tables(
    estimator, n_classes, atol, dtype, kind
):
    seed = int(dtype == "float32")
    X, y = make_unscaled_table(kind, n_classes, seed, n_features=4)
    atol = max(atol, 2e-3 if dtype == "float32" else 0)
    # Each kind of table runs in both directions, one for each dtype.
    direction = ("forward", "backward")[(seed + UNSCALED_KINDS.index(kind)) % 2]
    assert_reached_on_one_split(HOST.xp, estimator, X.astype(dtype), y, atol, direction=direction)


def make_truncated_table(kind):
    """Return a table from which `LinearRegression()` drops directions that y depends on."""
    rng = np.random.default_rng(0)
    latent, noise = rng.normal(size=(500, 6)), rng.normal(size=500)
    if kind == "powers":
        x = rng.uniform(0, 100, 500)
        return x[:, None] ** np.arange(1, 6), np.sin(x / 10) + noise / 3
    X = 0.05 * latent
    X[:, 0] = np.exp(15 + latent[:, 0]) if kind == "revenue" else 1.7e9 + 1e7 * latent[:, 0]
    return X, latent.sum(axis=1) + noise / 2


@both_directions
@pytest.mark.parametrize("kind", ["revenue", "powers", "unix_seconds"])
@pytest.mark.usefixtures("no_refits")
def test_the_cutoff_of_least_squares_is_modeled(xp, kind, direction):
    X, y = make_truncated_table(kind)
    assert LinearRegression().fit(X, y).rank_ < X.shape[1]
    assert_scores_are_reached(xp, LinearRegression(), X, y, 1e-8, direction=direction)


@both_directions
@pytest.mark.parametrize("noise", [3e-5, 1e-4, 3e-4])
@pytest.mark.usefixtures("no_refits")
def test_the_cutoff_of_scikit_learns_lda_is_modeled(xp, noise, direction):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3)), np.arange(300) % 2
    X[:, 1] = X[:, 0] + noise * (X[:, 1] + 4 * y)
    assert_reached_on_one_split(xp, LinearDiscriminantAnalysis(), X, y, 1e-7, direction=direction)


@pytest.mark.usefixtures("no_refits")
def test_scikit_learns_lda_drops_minor_between_class_axes(xp):
    X, y = make_classification_table(3, 150, 4)
    X[:, 0] += 40 * (y == 0)
    estimator = LinearDiscriminantAnalysis(tol=0.1)
    assert clone(estimator).fit(X, y).scalings_.shape[1] == 1
    assert_reached_on_one_split(xp, estimator, X, y, 1e-8)


@pytest.mark.parametrize(
    ("estimator", "load_table", "dtype"),
    [
        (LinearRegression(), load_breast_cancer, "float64"),
        (LinearRegression(), load_wine, "float32"),
        (Ridge(), load_breast_cancer, "float32"),
        (LinearDiscriminantAnalysis(), load_breast_cancer, "float64"),
        (LinearDiscriminantAnalysis(), load_wine, "float32"),
        (LinearDiscriminantAnalysis("lsqr", shrinkage="auto"), load_wine, "float64"),
    ],
)
@pytest.mark.usefixtures("no_refits")
def test_raw_tables_that_the_solver_handles_keep_the_engine(estimator, load_table, dtype):
    X, y = load_table(return_X_y=True)
    options = {"cv": KFold(2, shuffle=True, random_state=0), "n_features_to_select": X.shape[1] - 3}
    assert_scores_are_reached(HOST.xp, estimator, X.astype(dtype), y, 1e-3, **options)


@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge(), LinearDiscriminantAnalysis()])
def test_float32_means_that_the_estimator_gets_wrong_are_refitted(estimator):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(30_000, 3))
    X = (0.02 * latent + [45.3, 120.4, 7.1]).astype(np.float32)
    y = (latent.sum(axis=1) > 0).astype(int)
    selector = assert_scores_are_reached(
        HOST.xp, estimator, X, y, 1e-6, cv=2, n_features_to_select=2
    )
    assert selector.engine_ == "refit"


@pytest.mark.parametrize("constant", [0.0, 3.0, 0.1])
@pytest.mark.parametrize("solver", ["svd", "lsqr"])
def test_scikit_learns_lda_with_a_constant_feature(solver, constant):
    X, y = make_classification_table(3, 90, 4)
    X[:, 1] = constant
    assert_reached_on_one_split(HOST.xp, LinearDiscriminantAnalysis(solver), X, y, 1e-8)


@pytest.mark.usefixtures("no_refits")
def test_lda_predicts_the_priors_from_constant_features(xp):
    X, y = np.full((90, 3), [0.0, 0.1, 1e9]), make_classification_table(3, 90, 4)[1]
    assert_reached_on_one_split(xp, LDA(), X, y, 1e-12)
    assert_reached_on_one_split(xp, LDA(), X, y, 1e-12, direction="forward")


@pytest.mark.parametrize(
    "estimator", [Ridge(solver="lsqr", max_iter=1), Ridge(solver="sparse_cg", tol=0.5)]
)
def test_a_solver_that_stops_early_is_refitted(estimator):
    selector = assert_scores_are_reached(HOST.xp, estimator, *make_regression_table(60, 3))
    assert selector.engine_ == "refit"


def test_one_warning_names_the_remedy_and_the_remedy_works():
    X, y = make_unscaled_table("mixed_scale")
    selector = SequentialFeatureSelector(Ridge(solver="lsqr"), direction="backward", cv=2)
    with pytest.warns(EfficiencyWarning, match="StandardScaler to restore") as record:
        selector.fit(X, y)
    assert len(record) == 1
    assert (
        selector.set_params(estimator=add_scaler(selector.estimator)).fit(X, y).engine_ == "linear"
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("estimator", "n_classes", "scoring"),
    [
        (RidgeClassifier(30.0, class_weight="balanced"), 3, "f1_macro"),
        (RidgeClassifier(class_weight={0: 4.0, 2: 0.5}), 3, None),
        (add_scaler(RidgeClassifier(90.0, class_weight={0: 9.0})), 2, "roc_auc"),
        (add_scaler(RidgeClassifier(class_weight="balanced", fit_intercept=False)), 2, "roc_auc"),
    ],
)
@pytest.mark.usefixtures("no_refits")
def test_class_weights(xp, estimator, n_classes, scoring, is_weighted):
    X, y = make_classification_table(n_classes, 120, 4)
    fit = {"sample_weight": np.arange(len(y)) % 4 / 2} if is_weighted else {}
    options = {"scoring": scoring, "direction": "backward", "cv": 2}
    assert_engine_matches(xp, "linear", estimator, X, y, fit=fit, **options)


@pytest.mark.parametrize("n_samples", [12, 120])
@pytest.mark.parametrize(
    "options",
    [
        {"direction": "forward", "feature_groups": [[1, 2]]},
        {"direction": "backward", "feature_groups": [[0, 3]]},
    ],
    ids=["forward", "backward"],
)
@pytest.mark.parametrize(
    "estimator",
    [
        LinearDiscriminantAnalysis("lsqr", shrinkage=0.3),
        add_scaler(LinearDiscriminantAnalysis("eigen", shrinkage=1.0)),
        LinearDiscriminantAnalysis("eigen", shrinkage="auto"),
        add_scaler(LDA(shrinkage=0.1, priors=[0.7, 0.3])),
        LDA(shrinkage="auto"),
        compat.LinearDiscriminantAnalysis(shrinkage=0.5),
    ],
)
@pytest.mark.usefixtures("no_refits")
def test_shrinkage(xp, estimator, options, n_samples):
    X, y = make_regression_table(n_samples, 9)[0], np.arange(n_samples) % 2
    X[:, ::2] += y[:, None]
    X[y == 0, 4] = 2.0
    assert_reached_on_one_split(xp, estimator, X, y, 1e-8, **options)


@pytest.mark.parametrize("shrinkage", [None, 0, 0.2, "auto"])
def test_weighted_lda_agrees_at_every_size_on_wide_data(shrinkage):
    """`LDA()` regularizes from the size that exceeds the rank of the rows with positive weight."""
    X, y = make_classification_table(2, 24, 9)
    fit = {"sample_weight": np.arange(24) % 4 * 0.75}
    options = {"scoring": "neg_log_loss", "cv": split_once(24), "direction": "backward"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*restore the discriminant engine")
        assert_engine_matches(
            HOST.xp, "discriminant", LDA(shrinkage=shrinkage), X, y, fit=fit, rtol=1e-7, **options
        )


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [(LinearRegression(), "r2"), (LinearDiscriminantAnalysis(), "neg_log_loss")],
)
@pytest.mark.usefixtures("no_refits")
def test_overlapping_subsets_with_a_duplicate_feature(xp, estimator, scoring):
    X, y = make_classification_table(3, 90, 4)
    X, options = np.column_stack([X, X[:, 0]]), {"scoring": scoring, "cv": split_once(90)}
    selector = ExhaustiveFeatureSelector(estimator, **options).fit(as_array(xp, X), y)
    expected = [
        max(
            cross_val_score(estimator, X[:, subset], y, **options)[0]
            for subset in combinations(range(5), size)
        )
        for size in range(1, 6)
    ]
    assert_close(np.array(selector.scores_), np.array(expected))


@both_directions
@pytest.mark.parametrize("estimator", [LDA(), RidgeClassifier()])
def test_block_sizes_do_not_change_the_scores(estimator, direction, monkeypatch):
    X, y = make_classification_table(3, 600, 6)
    selector = SequentialFeatureSelector(estimator, direction=direction, cv=2)
    expected = get_fold_scores(clone(selector).fit(X, y))
    monkeypatch.setattr("gpudr._backend.device.Device.get_block_bytes", lambda self: 4096)
    monkeypatch.setattr(tuning, "HOST_SOLUTION_ELEMENTS", 1)
    assert_close(get_fold_scores(selector.fit(X, y)), expected)


def compute_exact_r2(X, y):
    with mpmath.workdps(50):
        design = mpmath.matrix(np.column_stack([np.ones(len(y)), X]).tolist())
        return 1 - float(mpmath.qr_solve(design, mpmath.matrix(y.tolist()))[1]) ** 2 / (
            len(y) * y.var()
        )


def test_longley_against_the_certified_value(xp):
    X, y = LONGLEY[:, 1:], LONGLEY[:, 0]
    selector = SBS(LinearRegression(), 1, cv=0).fit(as_array(xp, X), y)
    assert selector.scores_[0] == pytest.approx(0.995479004577296, abs=1e-13)
    expected = [compute_exact_r2(X[:, subset], y) for subset in selector.subsets_]
    assert_close(np.array(selector.scores_), np.array(expected), 0, 1e-13)


@both_directions
def test_nearly_collinear_features_against_extended_precision(xp, direction):
    first, difference, other, noise = np.random.default_rng(0).normal(size=(4, 40))
    X = np.column_stack([first, first + 1e-9 * difference, other])
    y = difference + other / 2 + noise / 4
    options = {"n_features_to_select": "best", "direction": direction, "cv": 0}
    selector = SequentialFeatureSelector(LinearRegression(tol=1e-12), **options)
    selector.fit(as_array(xp, X), y)
    expected = [compute_exact_r2(X[:, subset], y) for subset in selector.subsets_]
    assert_close(np.array(selector.scores_), np.array(expected), 0, 1e-6)
    assert selector.engine_ == "linear"
    assert max(selector.scores_) > 0.9


@both_directions
def test_the_stepwise_path_on_diabetes_is_that_of_statsmodels(xp, direction):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    options = {"n_features_to_select": "best", "direction": direction, "cv": 0}
    selector = SequentialFeatureSelector(LinearRegression(), **options).fit(as_array(xp, X), y)

    def compute_r2(subset):
        return OLS(y, np.column_stack([np.ones(442), X[:, sorted(subset)]])).fit().rsquared

    subset = set() if direction == "forward" else set(range(10))
    for actual, score in list(zip(selector.subsets_, selector.scores_, strict=True))[
        bool(subset) :
    ]:
        movable = set(range(10)) - subset if direction == "forward" else subset
        subset = max((subset ^ {feature} for feature in movable), key=compute_r2)
        assert set(actual) == subset
        assert score == pytest.approx(compute_r2(subset), abs=1e-12)


def count_step(counting_gpu, estimator, n_features, n_folds, direction):
    """Return the operations and transfers of one more step of a search."""
    X, y = make_classification_table(3, 400, n_features)
    X = as_array(counting_gpu.xp, X)

    def count_search(n_steps):
        size = n_steps if direction == "forward" else n_features - n_steps
        options = {"n_features_to_select": size, "direction": direction, "cv": n_folds}
        return counting_gpu.count(SequentialFeatureSelector(estimator, **options).fit, X, y)

    return count_search(3) - count_search(2)


@both_directions
@pytest.mark.parametrize(
    "estimator", [RidgeClassifier(), LinearDiscriminantAnalysis(), LDA(shrinkage=0.1)]
)
def test_a_gpu_step_does_not_grow_with_folds_or_candidates(counting_gpu, estimator, direction):
    small = count_step(counting_gpu, estimator, 6, 2, direction)
    assert small == count_step(counting_gpu, estimator, 12, 4, direction)
    assert small["downloads"] == 1
    assert small["operations"] < 60


def test_squared_errors_need_no_gpu_after_the_moments(counting_gpu):
    assert count_step(counting_gpu, Ridge(), 6, 3, "backward").total() == 0


@both_directions
@pytest.mark.parametrize(
    "estimator",
    [LinearRegression(), LDA(), LDA(shrinkage=0.1), LinearDiscriminantAnalysis("lsqr", "auto")],
)
def test_large_systems_are_solved_on_the_gpu(counting_gpu, estimator, direction, monkeypatch):
    monkeypatch.setattr("gpudr._backend.tuning.HOST_FACTORIZATION_WORK", 0)
    X, y = make_classification_table(3, 90, 4)
    X = np.column_stack([X, X[:, 0]])
    assert_reached_on_one_split(counting_gpu.xp, estimator, X, y, 1e-8, direction=direction)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("estimator", [LinearDiscriminantAnalysis(), RidgeClassifier(30.0)])
def test_kernel_predicts_as_refits_do(estimator, n_classes, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_KERNEL_OUTPUTS", 0)
    monkeypatch.setattr(tuning, "KERNEL_TILE_ROWS", 100)
    monkeypatch.setattr(LinearModelEngine, "max_host_batch_elements", 0)
    monkeypatch.setattr(LinearModelEngine, "_get_block_elements", lambda self: 300)
    forbid_fallback(monkeypatch)
    X, y = make_classification_table(n_classes, 1_000, 5)
    X = np.column_stack([X, X[:, 0] - X[:, 3]])  # the first step has a null space
    options = {"direction": "backward", "fixed_features": [1], "scoring": "f1_macro"}
    name = "linear" if type(estimator) is RidgeClassifier else "discriminant"
    assert_engine_matches(HOST.xp, name, estimator, X, y, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "load"),
    [
        (LinearRegression(), load_breast_cancer),
        (LinearDiscriminantAnalysis("lsqr"), load_breast_cancer),
        (LinearDiscriminantAnalysis("lsqr"), load_wine),
    ],
)
def test_direct_fits_equal_the_estimators_on_singular_tables(estimator, load, dtype, monkeypatch):
    X, y = load(return_X_y=True)
    X = np.column_stack([X[:, :5], np.arange(len(y))[:, None] % 3 == np.arange(3)]).astype(dtype)
    monkeypatch.setitem(tuning.MAX_ROUNDING_ERROR, X.dtype.name, 0.0)
    expected = SequentialFeatureSelector(estimator, direction="backward", cv=2, engine="refit")
    expected.fit(X, y)
    shapes, fit = [], type(estimator).fit

    def record_shape(self, X, y):
        shapes.append(X.shape)
        return fit(self, X, y)

    monkeypatch.setattr(type(estimator), "fit", record_shape)
    with pytest.warns(EfficiencyWarning):
        actual = clone(expected).set_params(engine="auto").fit(X, y)
    np.testing.assert_array_equal(get_fold_scores(actual), get_fold_scores(expected))
    assert sum(shape[0] > 80 for shape in shapes) == 1


def test_a_singular_fold_leaves_the_others_to_the_engine(xp):
    X, y = make_classification_table(n_features=5)
    X[:, 1], X[80:, 3] = 0.0, X[80:, 2]  # collinear in the training rows of the first fold
    options = {"cv": KFold(3), "scoring": "neg_log_loss", "n_features_to_select": 4}
    options["fixed_features"] = [1, 2, 3]
    selector = assert_scores_are_reached(xp, LinearDiscriminantAnalysis("lsqr"), X, y, **options)
    assert selector.engine_ == "discriminant"


@pytest.mark.parametrize(
    "estimator", [LinearDiscriminantAnalysis(), make_pipeline(StandardScaler(), RidgeClassifier())]
)
def test_kernel_ignores_an_outlier_in_the_removed_feature(estimator, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_KERNEL_OUTPUTS", 0)
    monkeypatch.setattr(tuning, "KERNEL_TILE_ROWS", 16)
    forbid_fallback(monkeypatch)
    X, y = make_classification_table(3, 200, 4)
    X[150::2, 1] = 9.97e36  # NetCDF's fill value, in test rows only
    cv = [(np.arange(140), np.arange(140, 200))]
    options = {"cv": cv, "fixed_features": [0, 2, 3]}
    assert_scores_are_reached(HOST.xp, estimator, X, y, **options)
