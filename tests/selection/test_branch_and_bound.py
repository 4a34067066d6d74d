"""Branch and bound against enumeration with NumPy's least squares."""

import _thread
import threading
from itertools import chain, combinations

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backends import as_array
from gpudr import ExhaustiveFeatureSelector
from gpudr._selection.search.branch_and_bound import kernel, tuning
from gpudr._selection.search.exhaustive import ExhaustiveSearch
from support import assert_close

GROUPS = [[0, 1, 2], [4, 6]]


@pytest.fixture
def forbid_enumeration(monkeypatch):
    monkeypatch.setattr(tuning, "MIN_SUBSETS", 0)
    monkeypatch.delattr(ExhaustiveSearch, "iter_steps")


def make_table(n_samples=60, n_features=9, noise=3.0, seed=0, correlation=0.8):
    """Return X with AR(1) columns, and y with a coefficient of ±1 on half of them."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(n_features), np.arange(n_features)))
    X = rng.normal(size=(n_samples, n_features)) @ np.linalg.cholesky(correlation**lags).T
    coefficients = rng.choice([-1, 1], n_features) * (rng.permutation(n_features) % 2)
    return X + 1, X @ coefficients + noise * rng.normal(size=n_samples) + 2


def make_hard_table(kind, seed):
    X, y = make_table(7 if kind == "wide" else 60, seed=seed)
    rng = np.random.default_rng(seed + 100)
    if kind == "duplicates":
        X[:, 7], X[:, 3] = X[:, 1], -2 * X[:, 8]
    elif kind == "sums":
        X[:, 5], X[:, 0] = X[:, 3] + X[:, 8], X[:, 4] - 0.01 * X[:, 6] + X[:, 7]
    elif kind == "one-hot":
        X[:, :3] = np.eye(3)[np.arange(len(y)) % 3]
        y += 3 * X[:, 1]
    elif kind == "constants":
        X[:, 3], X[:, 8] = 0.1, 0.0
    elif kind == "nearly collinear":
        X[:, 5] = X[:, 3] + 1e-4 * (difference := rng.normal(size=len(y)))
        y += 3 * difference
    elif kind == "suppressors":  # useless alone, so greedy orders are poor
        X[:, 7] = X[:, 8] + 0.05 * (difference := rng.normal(size=len(y)))
        y += 4 * difference
    return X, y


def compute_reference_score(X, y, subset, scoring, weights=None, has_intercept=True):
    weights = np.ones(len(y)) if weights is None else weights
    design = np.column_stack([X[:, list(subset)], np.full(len(y), float(has_intercept))])
    roots = np.sqrt(weights)
    solution, _, rank, _ = np.linalg.lstsq(design * roots[:, None], y * roots, rcond=1e-10)
    rss, n = weights @ (y - design @ solution) ** 2, np.count_nonzero(weights)
    total = weights @ (y - np.average(y, weights=weights)) ** 2
    if scoring in ("r2", "neg_root_mean_squared_error"):
        return 1 - rss / total if scoring == "r2" else -np.sqrt(rss / weights.sum())
    if rank >= n:
        return -np.inf
    if scoring == "adjusted_r2":
        return 1 - rss / total * (n - 1) / (n - rank)
    deviance = n * (np.log(2 * np.pi * rss / n) + 1) - np.log(weights[weights > 0]).sum()
    return -deviance - rank * (2 if scoring == "neg_aic" else np.log(n))


def enumerate_subsets(X, y, scoring, groups=(), fixed=(), **options):
    """Return the first best subset of each size, and their scores."""
    grouped = {column for group in groups for column in group}
    groups = sorted([*groups, *([i] for i in range(X.shape[1]) if i not in grouped)])
    subsets, scores = [], []
    for size in range(1, len(groups) + 1):
        candidates = [tuple(sorted(chain(*parts))) for parts in combinations(groups, size)]
        if candidates := [subset for subset in candidates if set(fixed) <= set(subset)]:
            values = [compute_reference_score(X, y, s, scoring, **options) for s in candidates]
            index = np.flatnonzero(np.isclose(values, max(values), rtol=1e-11, atol=0))[0]
            subsets.append(candidates[index])
            scores.append(values[index])
    return subsets, scores


def fit_selector(X, y, scoring="r2", estimator=None, sample_weight=None, **options):
    selector = ExhaustiveFeatureSelector(
        estimator or LinearRegression(), scoring=scoring, cv=0, **options
    )
    return selector.fit(X, y, sample_weight=sample_weight)


def assert_same_subsets(selector, expected):
    assert_close(selector.scores_, expected[1], 1e-7, 1e-9)
    assert selector.subsets_ == expected[0]


@pytest.mark.parametrize("groups", [(), GROUPS], ids=["columns", "groups"])
@pytest.mark.parametrize("scoring", ["r2", "neg_bic"])
@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "duplicates",
        "sums",
        "one-hot",
        "constants",
        "nearly collinear",
        "suppressors",
        "wide",
    ],
)
def test_best_subsets_are_those_of_enumeration(forbid_enumeration, kind, scoring, groups):
    for seed in range(2):
        X, y = make_hard_table(kind, seed)
        selector = fit_selector(X, y, scoring, feature_groups=list(groups) or None)
        assert_same_subsets(selector, enumerate_subsets(X, y, scoring, groups))


@pytest.mark.parametrize("scoring", ["neg_root_mean_squared_error", "neg_aic", "adjusted_r2"])
def test_weights_and_fixed_features(xp, forbid_enumeration, scoring):
    X, y = make_hard_table("sums", 2)
    weights = np.random.default_rng(0).integers(0, 4, len(y)) / 2
    options = {"feature_groups": GROUPS, "fixed_features": [3, 8], "sample_weight": weights}
    expected = enumerate_subsets(X, y, scoring, GROUPS, [3, 8], weights=weights)
    assert_same_subsets(fit_selector(as_array(xp, X), y, scoring, **options), expected)


def test_model_without_intercept(forbid_enumeration):
    X, y = make_hard_table("constants", 0)
    selector = fit_selector(X, y, estimator=LinearRegression(fit_intercept=False))
    assert_same_subsets(selector, enumerate_subsets(X, y, "r2", has_intercept=False))


def test_pipeline_with_float32_input_and_size_bounds(forbid_enumeration):
    X, y = make_table()
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    scaled = np.float32(X * np.logspace(-4, 6, 9))
    selector = fit_selector(scaled, y, estimator=pipeline, min_features=3, max_features=6)
    assert selector.subsets_ == enumerate_subsets(X, y, "r2")[0][2:6]


@pytest.mark.parametrize("seed", range(4))
def test_bounds_keep_the_optimum_of_16_columns(seed, monkeypatch):
    X, y = make_table(40, 16, noise=[0.3, 5][seed % 2], seed=seed, correlation=0.5 + 0.15 * seed)
    with monkeypatch.context() as patch:
        patch.delattr(ExhaustiveSearch, "iter_steps")
        actual = fit_selector(X, y)
    centered = np.column_stack([X, y]) - np.append(X.mean(axis=0), y.mean())
    gram = centered.T @ centered
    for size, subset in enumerate(actual.subsets_, 1):
        columns = np.array(list(combinations(range(16), size)))
        cross = gram[columns, -1, None]
        solutions = np.linalg.solve(gram[columns[:, :, None], columns[:, None, :]], cross)
        assert subset == tuple(columns[np.argmax((cross * solutions).sum(axis=(1, 2)))])


def test_exact_fit_does_not_enumerate_its_ties(forbid_enumeration):
    X, _ = make_table(100, 36)
    y = X[:, [4, 20, 33]] @ [1.0, -2, 3]
    assert fit_selector(X, y, "neg_bic").get_support(indices=True).tolist() == [4, 20, 33]
    selector = fit_selector(X, y, min_features=18, max_features=18)
    assert selector.subsets_ == [(*range(16), 20, 33)]


def test_best_criterion_skips_only_sizes_that_cannot_win(forbid_enumeration, monkeypatch, tmp_path):
    X, _ = make_table(1000, 42)
    y = X[:, ::2].sum(axis=1) + np.random.default_rng(1).normal(size=1000)
    monkeypatch.setattr(tuning, "BRIEF_CALLS_PER_SIZE", 1)
    complete = fit_selector(X, y, "neg_bic")
    assert len(complete.subsets_) == 42
    monkeypatch.setattr(tuning, "TRIAL_CALLS", 1)
    selector = fit_selector(X, y, "neg_bic", checkpoint=tmp_path / "search")
    assert set(selector.subsets_) < set(complete.subsets_)
    assert np.array_equal(selector.support_, complete.support_)
    assert (
        fit_selector(X, y, "neg_bic", checkpoint=tmp_path / "search").subsets_ == selector.subsets_
    )
    size = min(set(range(1, 43)).difference(selector.history_["size"]))
    with pytest.raises(ValueError, match=f"skipped n_features={size}"):
        selector.select_size(size)
    single = fit_selector(X, y, "neg_bic", min_features=size, max_features=size)
    assert single.subsets_ == [complete.subsets_[size - 1]]


def test_unreached_size_that_cannot_win_allows_skipping(monkeypatch):
    """Only with both of the last two columns does the condition number exceed 1 / tol."""
    X, _ = make_table(1000, 42)
    y = X[:, :40:2].sum(axis=1) + np.random.default_rng(1).normal(size=1000)
    X[:, 40], X[:, 41] = 1e3 * X[:, 40], 1e-4 * X[:, 41]
    monkeypatch.setattr(tuning, "BRIEF_CALLS_PER_SIZE", 1)
    monkeypatch.setattr(tuning, "TRIAL_CALLS", 1)
    residuals = y - LinearRegression().fit(X[:, :40], y).predict(X[:, :40])
    X[:, 40] -= X[:, 40] @ residuals / (residuals @ residuals) * residuals
    expected = fit_selector(X, y, "neg_bic", make_pipeline(StandardScaler(), LinearRegression()))
    selector = fit_selector(X, y, "neg_bic")
    assert len(selector.subsets_) < 42
    assert selector.scores_[-1] < expected.scores_[-1] - 1e-3
    assert np.array_equal(selector.support_, expected.support_)


def test_rank_cutoff_of_the_estimator_is_respected(monkeypatch):
    """Beside a revenue column, LinearRegression drops the directions of all other columns."""
    X, y = make_table(n_features=6)
    X[:, 1] *= 1e9
    expected = fit_selector(X, y, engine="refit")
    monkeypatch.setattr(tuning, "MIN_SUBSETS", 0)
    assert_same_subsets(fit_selector(X, y), (expected.subsets_, expected.scores_))
    monkeypatch.setattr(tuning, "MAX_ENUMERATED_SUBSETS", 0)
    with pytest.raises(ValueError, match=r"does not reach the least-squares .*StandardScaler"):
        fit_selector(X, y)


@pytest.mark.parametrize("scoring", ["r2", "neg_bic"])
def test_badly_scaled_table_is_refused_before_any_step(forbid_enumeration, scoring):
    X, y = make_table(200, 40)
    X[:, 1] = 1e9 * (X[:, 1] + y)
    with pytest.raises(ValueError, match=r"does not reach the least-squares .*StandardScaler"):
        fit_selector(X, y, scoring)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((200, 70), {}),
        ((45, 50), {}),
        ((200, 40), {"estimator": Ridge()}),
        ((200, 40), {"scoring": "neg_mean_absolute_error"}),
    ],
)
def test_search_that_cannot_finish_is_refused(shape, options):
    with pytest.raises(ValueError, match="max_features="):
        fit_selector(*make_table(*shape), **options)


def test_interrupt_stops_the_threads_and_the_search_resumes(tmp_path, monkeypatch):
    X, y = make_table(1000, 64, noise=1.0)
    search_subsets, lock = kernel.search_subsets, threading.Lock()

    def interrupt_at_size_6(*arguments):
        if len(arguments[-1]) == 6 and lock.acquire(blocking=False):
            _thread.interrupt_main()
        return search_subsets(*arguments)

    n_threads = threading.active_count()
    options = {"checkpoint": tmp_path / "search"}
    monkeypatch.setattr(kernel, "search_subsets", interrupt_at_size_6)
    with pytest.raises(KeyboardInterrupt):
        fit_selector(X, y, **options)
    assert threading.active_count() == n_threads
    assert (
        fit_selector(X, y, max_features=4, **options).subsets_
        == fit_selector(X, y, max_features=4).subsets_
    )
