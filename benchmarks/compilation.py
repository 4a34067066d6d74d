"""How much longer the first call after installing takes than the first call of a later process."""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from benchmarks.data import make_classification_data, make_regression_data
from benchmarks.runner import Case, Suite, Timed, time_call
from gpudr import PCA, SBS, ExhaustiveFeatureSelector, SequentialFeatureSelector

MAX_DELAY_SECONDS = 5
ROUND_COUNT = 3


def make_sparse_data(n_samples, n_features):
    return (scipy.sparse.random_array((n_samples, n_features), density=0.05, format="csr", rng=0),)


# Each estimator with a loader of data that is large enough for its kernels.
WORKLOADS = {
    "k-NN, backward": (SBS(KNeighborsClassifier(), 5), partial(load_digits, return_X_y=True)),
    "k-NN, forward": (  # the sweep's kernels, and then the scan's
        SequentialFeatureSelector(KNeighborsClassifier(), n_features_to_select=5),
        partial(make_classification_data, 3_000, 12),
    ),
    "SVM": (
        SequentialFeatureSelector(SVC(), direction="backward"),
        partial(make_classification_data, 500, 8),
    ),
    "forest": (
        SequentialFeatureSelector(RandomForestClassifier()),
        partial(load_iris, return_X_y=True),
    ),
    "branch and bound": (
        ExhaustiveFeatureSelector(LinearRegression(), scoring="neg_bic"),
        partial(make_regression_data, 500, 24),
    ),
    "naive Bayes": (
        SequentialFeatureSelector(GaussianNB(), n_features_to_select=62, direction="backward"),
        partial(make_classification_data, 70_000, 64),
    ),
    "sparse PCA, Gram matrix": (PCA(5), partial(make_sparse_data, 50_000, 1_000)),
    "sparse PCA, iterative": (PCA(5), partial(make_sparse_data, 5_000, 6_000)),
}


def time_fit(name):
    estimator, load_data = WORKLOADS[name]
    return time_call(partial(estimator.fit, *load_data())).seconds


def time_cold_and_warm(name):
    """Return the times of a process's first fit with an empty numba cache, then with a full one."""
    command = [sys.executable, "-m", "benchmarks.compilation", name]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory}
        seconds = [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
        if not any(Path(cache_directory).rglob("*.nbc")):
            raise RuntimeError(f"The workload {name!r} compiled no kernel.")
    return seconds


@cache  # the runner would repeat it, and each round takes two processes
def measure_compile_delay(name):
    """Return the best cold time less the best warm time."""
    cold, warm = np.min([time_cold_and_warm(name) for _ in range(ROUND_COUNT)], axis=0)
    return Timed(None, cold - warm)


def iter_cases():
    for name in WORKLOADS:
        measure = partial(measure_compile_delay, name)
        yield Case(name, measure, {}, lambda *_: 0.0, max_seconds=MAX_DELAY_SECONDS)


SUITES = [Suite("compile", iter_cases, seconds=0.0)]

if __name__ == "__main__":
    print(time_fit(sys.argv[1]))
