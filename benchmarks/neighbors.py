"""Selection with k nearest neighbors, against refitting scikit-learn's estimator."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn import feature_selection
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.data import DATA_DIRECTORY, load_satimage, make_classification_data
from benchmarks.runner import Case, Suite, Timed
from gpudr import SBS, SequentialFeatureSelector

FINAL_SIZE = 5
MEASURED_SHAPES = [(4_000, 16), (5_000, 40)]
ESTIMATED_SHAPES = [(4_000, 64), (20_000, 32), (50_000, 16), (50_000, 64)]
SAMPLED_SIZE_COUNT = 6
# Ties that can change only a few predictions are not broken as scikit-learn breaks them.
TIE_TOLERANCE = 0.005


def fit_sbs(X, y):
    return SBS(KNeighborsClassifier(), FINAL_SIZE).fit(X, y)


def compute_refit_score(split, subset):
    X_train, X_test, y_train, y_test = split
    model = KNeighborsClassifier().fit(X_train[:, subset], y_train)
    return np.mean(model.predict(X_test[:, subset]) == y_test)


def run_refit_loop(X, y):
    """Run the whole backward search with a fit for each candidate. Return each size's score."""
    split = train_test_split(X, y, test_size=0.25, random_state=1)
    subset = tuple(range(X.shape[1]))
    scores = {len(subset): compute_refit_score(split, subset)}
    while len(subset) > FINAL_SIZE:
        candidates = [subset[:i] + subset[i + 1 :] for i in reversed(range(len(subset)))]
        candidate_scores = [compute_refit_score(split, candidate) for candidate in candidates]
        subset = candidates[np.argmax(candidate_scores)]
        scores[len(subset)] = max(candidate_scores)
    return scores


def estimate_refit_loop(X, y):
    """Estimate the time of `run_refit_loop`, which can be hours, from one fit at a few sizes.

    The sizes include both sides of scikit-learn's switch from a tree to brute force.
    """
    split = train_test_split(X, y, test_size=0.25, random_state=1)
    subsets = {len(subset): subset for subset in fit_sbs(X, y).subsets_[1:]}
    sizes = np.geomspace(FINAL_SIZE, X.shape[1] - 1, SAMPLED_SIZE_COUNT).round().astype(int)
    scores, seconds = {}, {}
    for size in sorted({*sizes.tolist(), 15, 16} & set(subsets)):
        start = time.perf_counter()
        scores[size] = compute_refit_score(split, subsets[size])
        seconds[size] = time.perf_counter() - start
    seconds_per_fit = np.interp(list(subsets), list(seconds), list(seconds.values()))
    return Timed(scores, float(seconds_per_fit @ (np.array(list(subsets)) + 1)))


def compute_score_error(selector, expected):
    actual = dict(zip(selector.history_["size"].tolist(), selector.scores_, strict=True))
    return max(abs(actual[size] - score) for size, score in expected.items())


def make_sbs_case(name, X, y, is_estimated=False, **options):
    peer_name = "refit loop, estimated" if is_estimated else "refit loop, measured"
    peer = partial(estimate_refit_loop if is_estimated else run_refit_loop, X, y)
    name = f"{name} {X.shape[0]:,}×{X.shape[1]}"
    return Case(name, partial(fit_sbs, X, y), {peer_name: peer}, compute_score_error, **options)


def load_spambase():
    """Return UCI Spambase, with its label last, if GPUDR_DATA holds a copy."""
    if not (path := DATA_DIRECTORY / "spambase.csv").exists():
        return None
    table = pd.read_csv(path).to_numpy(float)
    return np.ascontiguousarray(table[:, :-1]), table[:, -1].astype(int)


def iter_small_cases():
    yield make_sbs_case("wine", *load_wine(return_X_y=True))
    yield make_sbs_case("breast cancer", *load_breast_cancer(return_X_y=True), floor=1)


def iter_large_cases():
    for shape in (*MEASURED_SHAPES, *ESTIMATED_SHAPES):
        yield make_sbs_case(
            "synthetic", *make_classification_data(*shape), shape in ESTIMATED_SHAPES
        )
    tied_tables = {
        "digits": load_digits(return_X_y=True),
        "satimage": load_satimage(),
        "spambase": load_spambase(),
    }
    for name, table in tied_tables.items():
        if table:
            yield make_sbs_case(name, *table, True, tolerance=TIE_TOLERANCE, floor=60)


def iter_forward_cases():
    def fit_forward(selector_type, X, y, n_steps):
        return selector_type(KNeighborsClassifier(), n_features_to_select=n_steps).fit(X, y)

    for shape, n_steps in [((80_000, 9), 2), ((20_000, 12), 4)]:
        X, y = make_classification_data(*shape)
        peer = partial(fit_forward, feature_selection.SequentialFeatureSelector, X, y, n_steps)
        yield Case(
            f"synthetic {shape[0]:,}×{shape[1]}, forward to {n_steps}",
            partial(fit_forward, SequentialFeatureSelector, X, y, n_steps),
            {"scikit-learn": peer},
            lambda actual, expected: np.mean(actual.support_ != expected.support_),
            floor=15 if n_steps == 2 else None,
        )


SUITES = (
    Suite("knn-small", iter_small_cases, floor=10),
    Suite("knn", iter_large_cases, mean=100, floor=20),
    Suite("knn-forward", iter_forward_cases, floor=5),
)
