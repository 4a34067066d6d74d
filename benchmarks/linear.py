"""The linear and discriminant engines on raw tables, wide tables and non-default options.

scikit-learn's selector is estimated from sampled fits. All searches use 5 folds.
"""

from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier

from benchmarks.runner import Case, Suite, estimate_peer
from gpudr import LDA, SequentialFeatureSelector


def make_classes(n_samples, n_features, n_classes=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    y = rng.choice(n_classes, n_samples, p=np.arange(1, n_classes + 1) / sum(range(n_classes + 1)))
    X = rng.standard_normal((n_samples, n_features), dtype)
    X += rng.normal(0, 0.3, (n_classes, n_features)).astype(dtype)[y]
    return X, y


def make_raw_table(kind):
    """Return a 5,000×40 regression table from which `LinearRegression()` drops directions."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 40))
    y = X @ rng.normal(size=40) + rng.normal(size=5_000)
    if kind == "dummies":
        X[:, :4] = np.arange(5_000)[:, None] % 4 == np.arange(4)
    else:
        X[:, 0], X[:, 1:20] = np.exp(13 + X[:, 0]), 0.05 * X[:, 1:20]
    return X, y


def build_case(name, estimator, data, direction, size="auto", floor=None):
    selector = SequentialFeatureSelector(estimator, n_features_to_select=size, direction=direction)
    peer = partial(estimate_peer, estimator, *data, direction)
    return Case(
        f"{name}, {direction}" + ("" if size == "auto" else f" to {size}"),
        lambda: selector.fit(*data).scores_[-1],
        {"scikit-learn (estimated)": lambda: peer(selector.subsets_)},
        lambda ours, theirs: abs(ours - theirs),
        floor=floor,
    )


def iter_option_cases():
    tall, wide = make_classes(5_000, 40), make_classes(100, 5_000, 2)
    shrunk, auto = (LinearDiscriminantAnalysis("lsqr", shrinkage) for shrinkage in (0.2, "auto"))
    for direction in ("backward", "forward"):
        for name, estimator in (
            ("RidgeClassifier, balanced", RidgeClassifier(class_weight="balanced")),
            ("LDA, shrinkage=0.2", shrunk),
            ("LDA, shrinkage='auto'", auto),
        ):
            yield build_case(f"{name}, 5,000×40", estimator, tall, direction)
    for name, estimator in (
        ("gpudr.LDA()", LDA()),
        ("gpudr.LDA(shrinkage=0.2)", LDA(shrinkage=0.2)),
        ("LDA, shrinkage='auto'", auto),
    ):
        yield build_case(f"{name}, 100×5,000", estimator, wide, "forward", 10, floor=30)


def iter_raw_cases():
    for kind in ("dummies", "revenue beside rates"):
        for direction in ("backward", "forward"):
            name = f"LinearRegression, 5,000×40 with {kind}"
            yield build_case(name, LinearRegression(), make_raw_table(kind), direction)
    X, y = load_breast_cancer(return_X_y=True)
    for estimator in (LinearRegression(), LinearDiscriminantAnalysis()):
        name = f"{type(estimator).__name__}, raw breast cancer"
        yield build_case(name, estimator, (X, y), "backward")
    # LAPACK's float32 rounding moves R² by up to 0.05 here, so most candidates are refitted.
    name, data = "LinearRegression, raw breast cancer in float32", (X.astype(np.float32), y)
    yield build_case(name, LinearRegression(), data, "backward", 27, floor=1)


def iter_large_cases():
    X, y = make_classes(1_000_000, 64, dtype=np.float32)
    selector = SequentialFeatureSelector(LinearDiscriminantAnalysis(), direction="backward")
    name = "LDA, 1,000,000×64 float32, backward"
    yield Case(name, partial(selector.fit, X, y), {}, lambda ours, theirs: 0.0)


def iter_dask_cases():
    """Time two worker processes. The peak memory is that of the calling process."""
    import dask.array as da
    from dask.distributed import Client, wait

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        rng = da.random.default_rng(0)
        X = rng.random((1_000_000, 40), chunks=(100_000, 40)).persist()
        wait(y := (X[:, :20].sum(axis=1) + rng.normal(size=len(X), chunks=100_000)).persist())
        for estimator, target, size in ((Ridge(), y, 20), (LDA(), y > 10, 38)):
            options = {"n_features_to_select": size, "direction": "backward"}
            fit = partial(SequentialFeatureSelector(estimator, **options).fit, X, target)
            name = f"{type(estimator).__name__}, 1,000,000×40 (320 MB), backward to {size}"
            yield Case(name, fit, {}, lambda ours, theirs: 0.0, max_bytes=X.nbytes / 10)


SUITES = (
    Suite("linear-options", iter_option_cases, floor=30, seconds=0),
    Suite("linear-raw", iter_raw_cases, floor=10, seconds=0),
    Suite("linear-large", iter_large_cases, seconds=0),
    Suite("selection-dask", iter_dask_cases, seconds=0),
)
