"""Run the CuPy tests, then time the GPU targets.

`python -m benchmarks.gpu` needs no nox and no network. `--dry-run` runs the same cases on NumPy
with small inputs, to check the command itself without a GPU.
"""

import argparse
import math
import os
import subprocess
import sys
from functools import cache, partial
from importlib import import_module
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's dispatch needs it before SciPy loads

import numpy as np
import scipy.sparse
from sklearn import config_context, decomposition
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import gpudr
from benchmarks.runner import Case, Suite, run_suite
from gpudr._backend.device import to_host

# n_samples, n_features, dtype, target in seconds
PCA_SHAPES = (
    (10_000_000, 256, "float32", 0.035),
    (100_000_000, 16, "float32", 0.025),
    (1_000_000, 768, "float32", math.inf),
    (4_000_000, 256, "float64", math.inf),
    (100_000, 2_000, "float32", math.inf),
    (10_000, 100, "float32", math.inf),
    (30_000, 10_000, "float32", math.inf),
    (2_000, 50_000, "float32", math.inf),
)
# n_samples, n_features, n_classes, target in seconds
LDA_SHAPES = (
    (2_000_000, 256, 10, math.inf),
    (10_000_000, 32, 2, 0.020),
    (1_000_000, 1_024, 1_000, 0.120),
)
ESTIMATORS = {
    "ridge": Ridge(),
    "LDA": gpudr.LDA(),
    "naive Bayes": GaussianNB(),
    "logistic": LogisticRegression(),
}
BACKWARD_TARGET_SECONDS = {"ridge": 0.060, "LDA": 0.250}
MIN_RATIO_TO_BARE_PRODUCT = 1 / 1.5
MIN_RATIO_TO_CPU = 1 / 1.2
N_COMPONENTS = 10


class GpuCases:
    """Generate the cases. Data is created on the device, and only for the selected cases."""

    def __init__(self, dry_run):
        self.xp = np if dry_run else import_module("cupy")
        self.dry_run = dry_run

    def synchronize_after(self, function):
        def call():
            result = function()
            if not self.dry_run:
                self.xp.cuda.Device().synchronize()
            return result

        return call

    def make_data(self, n_samples, n_features, n_classes=3, dtype="float32"):
        """Return X with a decaying spectrum and class means that differ, and its labels."""
        xp = self.xp
        if self.dry_run:
            n_samples, n_features = min(n_samples, 400), min(n_features, 12)
            n_classes = min(n_classes, 5)
        else:
            xp.get_default_memory_pool().free_all_blocks()
        rng = xp.random.default_rng(0)
        X = rng.standard_normal((n_samples, n_features), dtype=dtype)
        y = rng.integers(0, n_classes, n_samples)
        n_informative = min(n_features, 10)
        X[:, :n_informative] += rng.standard_normal((n_classes, n_informative), dtype=dtype)[y]
        X *= xp.arange(1, n_features + 1, dtype=dtype) ** -0.5
        return X, y

    def make_case(self, name, ours, peers, error, floor=None, max_seconds=math.inf, tolerance=1e-3):
        peers = {label: self.synchronize_after(peer) for label, peer in peers.items()}
        targets = {} if self.dry_run else {"floor": floor, "max_seconds": max_seconds}
        return Case(name, self.synchronize_after(ours), peers, error, tolerance, **targets)

    def iter_cases(self, is_selected):
        for generate in (
            self.iter_pca_cases,
            self.iter_lda_cases,
            self.iter_selection_cases,
            self.iter_cpu_comparisons,
            self.iter_streaming_cases,
        ):
            for name, build in generate():
                if is_selected(name):
                    yield self.make_case(name, **build())

    def iter_pca_cases(self):
        def compare_fit(load, solver, floor, max_seconds):
            X, _ = load()
            options = {"svd_solver": solver, "power_iteration_normalizer": "QR", "random_state": 0}
            peer = decomposition.PCA(N_COMPONENTS, **options)
            return {
                "ours": lambda: gpudr.PCA(N_COMPONENTS).fit(X).explained_variance_,
                "peers": {f"scikit-learn {solver}": partial(fit_dispatched, peer, X)},
                "error": compute_relative_error,
                "floor": floor,
                "max_seconds": max_seconds,
                "tolerance": math.inf if solver == "randomized" else 1e-2,
            }

        def compare_transform(load):
            X, _ = load()
            pca = gpudr.PCA(N_COMPONENTS).fit(X)
            matrix = self.xp.ascontiguousarray(pca.components_.T)
            return {
                "ours": lambda: pca.transform(X),
                "peers": {"bare product": lambda: X @ matrix},
                "error": lambda ours, bare: float(abs(bare - pca.mean_ @ matrix - ours).max()),
                "floor": MIN_RATIO_TO_BARE_PRODUCT,
            }

        for n_samples, n_features, dtype, max_seconds in PCA_SHAPES:
            load = cache(partial(self.make_data, n_samples, n_features, dtype=dtype))
            shape = f"{n_samples:,}×{n_features:,} {dtype}"
            exact = "covariance_eigh" if n_samples > n_features else "full"
            yield f"PCA.fit {shape}, exact peer", partial(compare_fit, load, exact, 2, max_seconds)
            yield (
                f"PCA.fit {shape}, approximate peer",
                partial(compare_fit, load, "randomized", 1, math.inf),
            )
            if n_samples >= 1_000_000:
                yield f"PCA.transform {shape}", partial(compare_transform, load)

    def iter_lda_cases(self):
        def time_fit(load, max_seconds):
            X, y = load()
            ours = partial(gpudr.LDA().fit, X, y)
            return {"ours": ours, "peers": {}, "error": None, "max_seconds": max_seconds}

        def compare_predict(load):
            X, y = load()
            lda = gpudr.LDA().fit(X, y)
            matrix, bias = self.xp.ascontiguousarray(lda.coef_.T), lda.intercept_

            def predict_bare():
                scores = X @ matrix + bias
                return scores[:, 0] > 0 if len(bias) == 1 else scores.argmax(axis=1)

            return {
                "ours": lambda: lda.predict(X),
                "peers": {"bare product": predict_bare},
                "error": lambda ours, bare: float((ours != bare).mean()),
                "floor": MIN_RATIO_TO_BARE_PRODUCT,
            }

        for n_samples, n_features, n_classes, max_seconds in LDA_SHAPES:
            load = cache(partial(self.make_data, n_samples, n_features, n_classes))
            shape = f"{n_samples:,}×{n_features:,}, {n_classes:,} classes"
            yield f"LDA.fit {shape}", partial(time_fit, load, max_seconds)
            yield f"LDA.predict {shape}", partial(compare_predict, load)

    def make_selection_data(self, name, n_samples, n_features):
        """Return standardised X, with real targets for ridge and labels otherwise."""
        X, y = self.make_data(n_samples, n_features)
        X /= X.std(axis=0)
        return X, y.astype(X.dtype) if name == "ridge" else y

    def iter_selection_cases(self):
        def time_backward(name):
            X, y = self.make_selection_data(name, 1_000_000, 64)
            size = X.shape[1] - 4 if name == "logistic" else X.shape[1] // 2
            return {
                "ours": partial(select_backward, ESTIMATORS[name], size, X, y),
                "peers": {},
                "error": None,
                "max_seconds": BACKWARD_TARGET_SECONDS.get(name, math.inf),
            }

        def time_neighbors():
            X, y = self.make_selection_data("k-NN", 100_000, 64)
            ours = partial(gpudr.SBS(KNeighborsClassifier(), 5).fit, X, y)
            return {"ours": ours, "peers": {}, "error": None, "max_seconds": 1.0}

        for name in ESTIMATORS:
            extent = "4 steps" if name == "logistic" else "to half"
            yield f"Backward {name} 1,000,000×64, {extent}", partial(time_backward, name)
        yield "k-NN SBS 100,000×64 to 5", time_neighbors

    def iter_cpu_comparisons(self):
        """No call on a CuPy array, or with backend="auto", may be much slower than the CPU's."""

        def compare_with_cpu(function, load, backend):
            X, y = load()
            host_X, host_y = to_host(X), to_host(y)
            ours = partial(function, *((host_X, host_y) if backend else (X, y)), backend=backend)
            return {
                "ours": ours,
                "peers": {"gpudr on the CPU": partial(function, host_X, host_y, backend="numpy")},
                "error": compute_relative_error,
                "floor": MIN_RATIO_TO_CPU,
            }

        def fit_pca(X, y, backend):
            return gpudr.PCA(5, backend=backend).fit(X).explained_variance_

        def fit_lda(X, y, backend):
            return gpudr.LDA(backend=backend).fit(X, y).explained_variance_ratio_

        def select_neighbors(X, y, backend):
            return np.array(gpudr.SBS(KNeighborsClassifier(), 5, backend=backend).fit(X, y).scores_)

        calls = [
            (f"{label} {n_samples:,}×{n_features}", fit, (self.make_data, n_samples, n_features))
            for label, fit in (("PCA.fit", fit_pca), ("LDA.fit", fit_lda))
            for n_samples, n_features in ((1_000, 20), (30_000, 50), (2_000_000, 256))
        ]
        for name, estimator in ESTIMATORS.items():
            function = partial(select_backward, estimator, 0.5)
            calls.append(
                (f"backward {name} 5,000×40", function, (self.make_selection_data, name, 5_000, 40))
            )
        for shape in ((500, 12), (20_000, 32)):
            loader = (self.make_selection_data, "k-NN", *shape)
            calls.append((f"k-NN SBS {shape[0]:,}×{shape[1]}", select_neighbors, loader))
        for label, function, loader in calls:
            load = cache(partial(*loader))
            for form, backend in (("CuPy array", None), ("auto", "auto")):
                yield f"{form}: {label}", partial(compare_with_cpu, function, load, backend)

    def iter_streaming_cases(self):
        backend = "numpy" if self.dry_run else "cupy"

        def compare_upload():
            X = to_host(self.make_data(4_000_000, 256)[0])
            return {
                "ours": lambda: gpudr.PCA(N_COMPONENTS, backend=backend).fit(X),
                "peers": {"the upload alone": lambda: self.xp.asarray(X)},
                "error": lambda *_: 0.0,
            }

        def compare_sparse():
            X, _ = self.make_data(500_000, 2_000)
            X *= self.xp.random.default_rng(1).random(X.shape, dtype="float32") < 0.04
            module = scipy.sparse if self.dry_run else import_module("cupyx.scipy.sparse")
            sparse, pca = module.csr_matrix(X), gpudr.PCA(N_COMPONENTS)
            return {
                "ours": lambda: pca.fit(sparse).explained_variance_,
                "peers": {"gpudr, dense": lambda: pca.fit(X).explained_variance_},
                "error": compute_relative_error,
            }

        yield "Streamed PCA.fit 4,000,000×256 from the host", compare_upload
        yield "Sparse PCA.fit 500,000×2,000, 4% dense", compare_sparse


def select_backward(estimator, size, X, y, backend=None):
    selector = gpudr.SequentialFeatureSelector(
        estimator, n_features_to_select=size, direction="backward", backend=backend
    )
    return np.array(selector.fit(X, y).scores_)


def fit_dispatched(pca, X):
    with config_context(array_api_dispatch=True):
        return pca.fit(X).explained_variance_


def compute_relative_error(ours, theirs):
    return float(np.abs(to_host(theirs) / to_host(ours) - 1).max())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--dry-run", "--rehearse", action="store_true", help="on NumPy, small")
    parser.add_argument("--no-tests", action="store_true", help="only the benchmarks")
    parser.add_argument("--only", default="", help="run the cases whose names match this pattern")
    arguments = parser.parse_args()
    backend = "numpy" if arguments.dry_run else "cupy"
    if backend not in gpudr.available_backends():
        parser.error("CuPy has no GPU here. Use --dry-run to check the command itself.")

    tests_passed = True
    if not arguments.no_tests:
        command = [sys.executable, "-m", "pytest", "-q", "--backend", backend, "-k", backend]
        tests_passed = subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 0
        print(f"Tests {'passed' if tests_passed else 'FAILED'}.")
    cases = GpuCases(arguments.dry_run).iter_cases
    suite = Suite(f"Targets for an H100, run on {backend}", cases, selective=True, seconds=0.1)
    return 0 if run_suite(suite, arguments.only) and tests_passed else 1


if __name__ == "__main__":
    sys.exit(main())
