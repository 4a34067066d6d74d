"""The logistic engine reports the scores that the user's estimator reaches."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from backends import as_array
from gpudr import SequentialFeatureSelector
from gpudr._backend.device import HOST
from gpudr._selection.engines.logistic import bfgs, engine, newton, solver
from gpudr._selection.engines.logistic.loss import LogLoss, compute_probabilities
from gpudr._selection.engines.refit import RefitEngine
from selecting import (
    UNSCALED_KINDS,
    assert_engine_matches,
    assert_same_search,
    assert_scores_are_reached,
    get_fold_scores,
    make_classification_table,
    make_unscaled_table,
)
from support import assert_close

LOG_LOSS = "neg_log_loss"
SOLVER_ATOL = 0.0025  # what scikit-learn's default tol leaves in a test log loss
EXACT = {"solver": "newton-cholesky", "tol": 1e-13}
directions = pytest.mark.parametrize("direction", ["forward", "backward"])


@pytest.fixture
def fit_counts(monkeypatch):
    """Count the refits of candidates, and the engine's trial fits."""
    counts, iter_scores, run_trial = Counter(), RefitEngine.iter_scores, engine.run_trial

    def count_refits(self, pairs):
        counts["refits"] += len(pairs)
        return iter_scores(self, pairs)

    def count_trial(*args):
        counts["trials"] += 1
        return run_trial(*args)

    monkeypatch.setattr(RefitEngine, "iter_scores", count_refits)
    monkeypatch.setattr(engine, "run_trial", count_trial)
    return counts


def assert_log_losses_are_reached(estimator, X, y, xp=HOST.xp, **options):
    options = {"atol": SOLVER_ATOL, "scoring": LOG_LOSS, "cv": 2, **options}
    return assert_scores_are_reached(xp, estimator, X, y, **options)


@pytest.mark.parametrize("kind", UNSCALED_KINDS)
@pytest.mark.parametrize(
    ("seed", "n_classes", "dtype", "direction"),
    [(0, 2, "float64", "forward"), (1, 3, "float64", "backward"), (2, 2, "float32", "backward")],
)
def test_default_solver_on_unscaled_tables(kind, seed, n_classes, dtype, direction):
    X, y = make_unscaled_table(kind, n_classes, seed, n_features=4)
    assert_log_losses_are_reached(LogisticRegression(), X.astype(dtype), y, direction=direction)


@pytest.mark.parametrize("kind", ["raw", "offset", "collinear"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "newton-cg"},
        {"solver": "newton-cholesky"},
        {"solver": "newton-cholesky", "max_iter": 1},
        {"solver": "newton-cd"},
        {"solver": "newton-cd-gram"},
        {"solver": "sag", "random_state": 0},
        {"solver": "saga", "random_state": 0},
        {"max_iter": 3},
        {"tol": 0.05},
        {"alpha": 0},
    ],
    ids=str,
)
def test_other_solver_settings_on_unscaled_tables(kind, parameters):
    X, y = make_unscaled_table(kind, 2, seed=3, n_features=3)
    assert_log_losses_are_reached(LogisticRegression(**parameters), X, y)


def test_raw_wine_has_the_accuracy_of_an_unconverged_fit():
    X, y = load_wine(return_X_y=True)
    assert_scores_are_reached(HOST.xp, LogisticRegression(), X, y, cv=2, n_features_to_select=12)


def test_unix_seconds_are_refitted_and_other_subsets_are_not(xp, fit_counts):
    X, y = make_classification_table(2, 200, 4)
    X[:, 0] = 1.7e9 + 1e6 * X[:, 0]
    options = {"direction": "forward", "n_features_to_select": 1}
    assert (
        assert_log_losses_are_reached(LogisticRegression(), X, y, xp, **options).engine_
        == "logistic"
    )
    assert fit_counts["refits"] == 2


def test_weak_penalty_on_nearly_separable_wine():
    estimator = make_pipeline(StandardScaler(), LogisticRegression(alpha=0.01))
    assert_log_losses_are_reached(
        estimator, *load_wine(return_X_y=True), cv=3, n_features_to_select=12
    )


@directions
@pytest.mark.parametrize("alpha", [0.1, 0.001])
def test_log_losses_that_depend_on_where_the_solver_stops(direction, alpha):
    X, y = load_iris(return_X_y=True)
    for features in (X, scale(X)):
        estimator = LogisticRegression(alpha=alpha)
        assert_log_losses_are_reached(estimator, features, y, cv=5, direction=direction)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_backward_steps_reuse_the_hessian_and_the_corrections(n_classes, monkeypatch):
    counts, compute_gradient, compute_hessian = (
        Counter(),
        LogLoss.compute_gradient,
        LogLoss.compute_hessian,
    )

    def count_gradients(self, coefficients):
        counts["gradients"] += coefficients.shape[0] * coefficients.shape[1]
        return compute_gradient(self, coefficients)

    def count_hessians(self, *args):
        counts["hessians"] += 1
        return compute_hessian(self, *args)

    X, y = make_classification_table(n_classes, 2_000, 14)
    options = {"direction": "backward", "n_features_to_select": 6, "cv": 2}
    selector = SequentialFeatureSelector(LogisticRegression(), **options)
    monkeypatch.setattr(LogLoss, "compute_gradient", count_gradients)
    monkeypatch.setattr(LogLoss, "compute_hessian", count_hessians)
    actual, reused_counts = get_fold_scores(selector.fit(X, y)), counts.copy()
    counts.clear()
    monkeypatch.setattr(bfgs.tuning, "HESSIAN_CACHE_BYTES", 0)
    monkeypatch.setattr(solver.SolutionHistory, "find_corrections", lambda *_: None)
    assert_close(actual, get_fold_scores(selector.fit(X, y)), 0, 1e-12)
    assert all(reused_counts[name] < counts[name] for name in ("gradients", "hessians"))


def test_logits_that_overflow_float32():
    logits = np.array([[200, 0], [199, 1]], np.float32)
    expected = softmax(np.vstack([[0, 0], logits]), axis=0)[1:]
    assert_close(compute_probabilities(logits[None, None])[0, 0], expected, 1e-6, 0)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_tied_logits_of_balanced_classes_on_constant_features(xp, n_classes):
    y = make_classification_table(n_classes, 120, 4)[1]
    X = np.tile([0.0, 3.0, 1.0], (120, 1))
    estimator = LogisticRegression(class_weight="balanced")
    assert_scores_are_reached(xp, estimator, X, y, cv=4)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("size", [1, 2])
def test_roc_auc_with_a_coefficient_near_zero(xp, n_classes, size):
    """The last feature is nearly uncorrelated with the training labels, but not the test labels."""
    rng, y = np.random.default_rng(0), np.arange(240) % n_classes
    X = np.column_stack([(y == 0) ^ (rng.random(240) < 0.3), rng.normal(size=240) + y])
    train, test = np.arange(120), np.arange(120, 240)
    for cell in np.unique(cells := 2 * y[train] + X[train, 0]):
        X[train[cells == cell], 1] -= X[train[cells == cell], 1].mean()
    X[train, 1] += 1e-5 * y[train]
    options = {"cv": [(train, test)], "scoring": "roc_auc_ovr", "n_features_to_select": "best"}
    for sign in (1, -1):
        X[train, 1] *= sign
        assert_scores_are_reached(xp, LogisticRegression(), X[:, -size:], y, **options)


def test_many_classes_on_an_unscaled_feature():
    y = np.arange(400) % 20
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[:, 0] = 0.5 * (y + 0.2 * X[:, 0])
    options = {"direction": "forward", "n_features_to_select": 1, "cv": 2}
    assert_scores_are_reached(HOST.xp, LogisticRegression(), X, y, **options)


@directions
def test_resumed_search_repeats_the_scores(direction, tmp_path):
    """Far within the solver's tolerance, or a sample near the boundary could change class."""
    X, y = make_classification_table(3, 2_000, 12)
    sizes = (6, 10) if direction == "forward" else (8, 4)
    options = {"direction": direction, "scoring": LOG_LOSS, "cv": 2}
    whole, resumed = (
        SequentialFeatureSelector(LogisticRegression(), checkpoint=tmp_path / name, **options)
        for name in ("whole.json", "resumed.json")
    )
    whole.set_params(n_features_to_select=sizes[1]).fit(X, y)
    for size in sizes:
        resumed.set_params(n_features_to_select=size).fit(X, y)
    assert_same_search(resumed, whole, 0, 1e-8)


def test_float32_coordinates():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(400, 3))
    y = latent[:, 0] + latent[:, 1] + 0.5 * rng.normal(size=400) > 0
    X = (0.02 * latent + [45, 120, 0]).astype(np.float32)
    assert_scores_are_reached(HOST.xp, LogisticRegression(), X, y, cv=2)


def test_features_too_small_to_move_the_solver():
    X, y = load_iris(return_X_y=True)
    selector = assert_scores_are_reached(HOST.xp, LogisticRegression(), 1e-6 * X, y, cv=2)
    assert max(selector.scores_) < 0.4


@directions
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_scaled_features_need_no_fit_of_the_estimator(xp, direction, dtype, fit_counts):
    X, y = make_classification_table(3, 240, 6)
    estimator = make_pipeline(StandardScaler(), LogisticRegression())
    assert_log_losses_are_reached(estimator, (50 * X).astype(dtype), y, xp, direction=direction)
    assert not fit_counts


@pytest.mark.parametrize(
    ("load_table", "parameters", "n_features"),
    [(load_iris, {}, 2), (load_breast_cancer, {"solver": "newton-cholesky"}, 28)],
)
def test_raw_tables_that_the_solver_handles_keep_the_engine(
    xp, load_table, parameters, n_features, fit_counts
):
    X, y = load_table(return_X_y=True)
    estimator = LogisticRegression(**parameters)
    assert_log_losses_are_reached(estimator, X, y, xp, n_features_to_select=n_features)
    assert fit_counts["refits"] == 0


def test_many_coefficients(fit_counts):
    X, y = load_digits(return_X_y=True)
    cv = [(np.arange(400), np.arange(400, 500))]
    options = {"n_features_to_select": 27, "cv": cv, "atol": 1e-6}
    assert_log_losses_are_reached(
        LogisticRegression(**EXACT), scale(X[:500, 18:46]), y[:500], **options
    )
    assert fit_counts["refits"] == 0


@pytest.mark.parametrize("class_weight", [{"a": 3, "c": 0.5}, {"b": 0}], ids=str)
def test_class_weight_as_a_dict(xp, class_weight):
    X, y = make_classification_table(3, 120, 4)
    weights = {"sample_weight": np.random.default_rng(0).uniform(0.5, 2, len(y))}
    estimator = LogisticRegression(class_weight=class_weight, **EXACT)
    labels = np.array(["a", "b", "c"])[y]
    if 0 in class_weight.values():  # this class has no finite intercept
        assert_scores_are_reached(xp, estimator, X, labels, cv=2, n_features_to_select=3)
    else:
        options = {"scoring": LOG_LOSS, "rtol": 1e-6, "fit": weights, "cv": 2}
        assert_engine_matches(xp, "logistic", estimator, X, labels, **options)


@directions
@pytest.mark.parametrize("n_classes", [2, 3])
def test_unpenalized(xp, direction, n_classes, fit_counts):
    X, y = make_classification_table(n_classes, 200, 4)
    estimator = LogisticRegression(alpha=0, **EXACT)
    assert_log_losses_are_reached(estimator, X, y, xp, direction=direction, atol=1e-7)
    assert fit_counts["refits"] == 0


@directions
@pytest.mark.parametrize("parameters", [{"alpha": 0}, {"C": np.inf}, {"alpha": 0.01}], ids=str)
def test_separable_classes(direction, parameters):
    X, y = make_classification_table(2, 80, 4)
    X[:, 2] = 0.2 * np.abs(X[:, 2]) * (2 * y - 1) + 0.1 * X[:, 1]
    assert_log_losses_are_reached(LogisticRegression(**parameters), X, y, direction=direction)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 0.1, "alpha": 5}, "either 'alpha' or the deprecated 'C'"),
        ({"class_weight": {7: 2.0}}, "not in class_weight"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_invalid_parameters_raise_the_error_of_the_estimator(parameters, message):
    with pytest.raises(ValueError, match=message):
        SequentialFeatureSelector(LogisticRegression(**parameters)).fit(*load_iris(return_X_y=True))


def test_block_inverse_equals_the_direct_inverse(xp):
    factors = np.random.default_rng(0).normal(size=(2, 301, 400))
    matrices = factors @ factors.mT
    inverse = newton.invert_positive_definite(as_array(xp, matrices))
    assert_close(inverse, np.linalg.inv(matrices), 0, 1e-12)


@directions
def test_dropping_converged_problems_changes_no_score(xp, direction, monkeypatch):
    monkeypatch.setattr(bfgs.tuning, "MIN_COMPACTION_ELEMENTS", {False: 1, True: 1})
    X, y = make_classification_table(3, 121, 7)
    options = {"direction": direction, "n_features_to_select": 4, "atol": 1e-7, "cv": 3}
    assert_log_losses_are_reached(LogisticRegression(**EXACT), X, y, xp, **options)


@directions
def test_iteration_budget_on_a_gpu(direction, counting_gpu, monkeypatch):
    """All folds and candidates iterate together, with one download and no upload each time."""
    monkeypatch.setattr(bfgs.tuning, "MIN_COMPACTION_ELEMENTS", {False: 1, True: 1})
    counts = Counter()

    def count_calls(module, name):
        function = getattr(module, name)

        def call(*args):
            records = (counting_gpu.uploads, counting_gpu.downloads)
            before = [len(record) for record in records]
            result = function(*args)
            counts[name] += 1
            for kind, record, start in zip(("up", "down"), records, before, strict=True):
                counts[name, kind] += len(record) - start
            return result

        monkeypatch.setattr(module, name, call)

    for module, name in [
        (solver, "minimize_bfgs"),
        (solver, "minimize_newton"),
        (bfgs, "_take_step"),
        (newton, "invert_positive_definite"),
    ]:
        count_calls(module, name)
    X, y = make_classification_table(3, 240, 8)
    estimator = make_pipeline(StandardScaler(), LogisticRegression())
    selector = SequentialFeatureSelector(estimator, n_features_to_select=4, direction=direction)
    selector.fit(as_array(counting_gpu.xp, X), y)
    assert counts["minimize_bfgs"] == 4
    assert counts["minimize_bfgs", "up"] == counts["minimize_newton", "up"] == 0
    assert counts["minimize_bfgs", "down"] == counts["_take_step"] + 4  # and the final check
    assert counts["minimize_newton", "down"] == counts["invert_positive_definite"]


@directions
def test_step_operations_do_not_grow_with_folds_or_candidates(direction, counting_gpu, monkeypatch):
    """With a fixed number of iterations, which otherwise depends on the data."""
    monkeypatch.setattr(bfgs.tuning, "MAX_BFGS_ITERATIONS", 2)
    monkeypatch.setattr(bfgs.tuning, "MAX_NEWTON_ITERATIONS", 1)
    monkeypatch.setattr(
        solver.SubsetSolver, "_check_minima", lambda _, iterate: iterate.steps[..., 0] < np.inf
    )
    score, step_counts = engine.LogisticEngine.score, []

    def count_step(self, candidates):
        step_counts.append(counting_gpu.count(score, self, candidates))
        return np.zeros((len(candidates.moves), len(self.data.folds)))

    monkeypatch.setattr(engine.LogisticEngine, "score", count_step)
    totals = []
    for n_folds, n_features in [(2, 5), (6, 15)]:
        X, y = make_classification_table(3, 240, n_features)
        size = 1 if direction == "forward" else n_features - 1
        SequentialFeatureSelector(
            LogisticRegression(), n_features_to_select=size, direction=direction, cv=KFold(n_folds)
        ).fit(as_array(counting_gpu.xp, scale(X)), y)
        totals.append(step_counts[-1])
    assert totals[0] == totals[1]
