"""Branch and bound for least squares, on 1,000 samples of AR(1) columns with correlation 0.8.

Half of the coefficients are 1. The peer is R's `leaps`, which runs if `Rscript` is on the PATH.
The time limits for every size are half of what lmSubsets took on problems of the same kind.
"""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression

from benchmarks.runner import Case, Suite, Timed
from gpudr import ExhaustiveFeatureSelector

_LEAPS_SCRIPT = """
table <- as.matrix(read.table(commandArgs(TRUE)[1]))
n <- ncol(table) - 1
time <- system.time(fit <- leaps::regsubsets(table[, 1:n], table[, n + 1], nvmax = n))
cat(time[["elapsed"]], sprintf("%.15g", summary(fit)$rsq))
"""


def make_problem(n_features, noise):
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(n_features), np.arange(n_features)))
    X = rng.normal(size=(1_000, n_features)) @ np.linalg.cholesky(0.8**lags).T
    y = X[:, rng.permutation(n_features)[: n_features // 2]].sum(axis=1)
    return X, y + noise * rng.normal(size=len(X))


def compute_best_scores(X, y, scoring):
    return ExhaustiveFeatureSelector(LinearRegression(), scoring=scoring, cv=0).fit(X, y).scores_


def run_leaps(X, y):
    """Return the best R² of each size, and the time without R's start-up."""
    with tempfile.TemporaryDirectory() as directory:
        script, table = Path(directory, "leaps.R"), Path(directory, "table.txt")
        script.write_text(_LEAPS_SCRIPT)
        np.savetxt(table, np.column_stack([X, y]))
        output = subprocess.check_output(["Rscript", script, table], text=True)
    seconds, *scores = map(float, output.split())
    return Timed(scores, seconds)


def build_case(n_features, noise, scoring, max_seconds, has_peer=False, floor=None):
    X, y = make_problem(n_features, noise)
    goal = "every size" if scoring == "r2" else "best BIC"
    return Case(
        f"{goal}, {n_features} columns, noise {noise}",
        partial(compute_best_scores, X, y, scoring),
        {"leaps": partial(run_leaps, X, y)} if has_peer and shutil.which("Rscript") else {},
        lambda ours, theirs: np.abs(np.subtract(ours, theirs)).max(),
        tolerance=1e-9,
        floor=floor,
        max_seconds=max_seconds,
    )


def iter_cases():
    yield build_case(40, 10, "r2", 0.18, has_peer=True, floor=100)
    yield build_case(40, 1, "r2", 1.25)
    yield build_case(50, 10, "r2", 17.5)
    for noise in (1, 10):
        yield build_case(60, noise, "neg_bic", 10)


SUITES = [Suite("best-subsets", iter_cases)]
