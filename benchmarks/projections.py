"""PCA and LDA on in-memory data, compared with scikit-learn."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from sklearn import decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.runner import Case, Suite
from gpudr import LDA, PCA

LAYOUTS = tuple(product(("float32", "float64"), "CF"))
PCA_SHAPES = (  # n_samples, n_features, n_components
    (4_000_000, 32, 8),
    (1_000_000, 128, 0.9),
    (70_000, 784, 50),
    (70_000, 784, 0.9),
    (20_000, 2_000, 50),
    (20_000, 2_000, 0.9),
    (5_000, 784, 50),
    (5_000, 784, 0.9),
    (500, 20_000, 20),
    (500, 20_000, 0.9),
)
LDA_SHAPES = (  # n_samples, n_features, n_classes
    (1_000_000, 32, 2),
    (500_000, 100, 10),
    (200_000, 256, 100),
    (60_000, 784, 10),
)


def make_correlated_table(
    n_samples: int, n_features: int, dtype: str = "float64", order: str = "C"
) -> Any:
    """Return uncentered features made of 64 factors of decreasing variance, plus noise."""
    rng = np.random.default_rng(0)
    n_factors = min(n_features, 64)
    mixing = rng.standard_normal((n_factors, n_features)) / np.arange(2, n_factors + 2)[:, None]
    X = rng.random((n_samples, n_factors), np.float32) @ mixing.astype(np.float32)
    X += (rng.random((n_samples, n_features), np.float32) + 1) / 4
    return np.asarray(X, dtype, order)


def make_labeled_table(
    n_samples: int, n_features: int, n_classes: int, *layout: str
) -> tuple[Any, Any]:
    rng = np.random.default_rng(1)
    X, y = make_correlated_table(n_samples, n_features), rng.integers(n_classes, size=n_samples)
    X += (rng.standard_normal((n_classes, n_features)) / (8 * np.sqrt(n_features)))[y]
    return np.asarray(X, *layout), y


def compute_variance_error(ours: Any, peer_result: Any) -> float:
    """Compare the first 5 variances, which an approximate solver also finds."""
    a, b = ours.explained_variance_[:5], peer_result.explained_variance_[:5]
    return float(np.max(np.abs(a - b) / a))


def compute_value_error(ours: Any, peer_result: Any) -> float:
    """Compare magnitudes, since the sign of an axis is a convention."""
    a, b = np.abs(np.asarray(ours)), np.abs(np.asarray(peer_result))
    return float(np.max(np.abs(a - b)) / np.max(b))


def compute_label_error(ours: Any, peer_result: Any) -> float:
    return float(np.mean(np.asarray(ours) != np.asarray(peer_result)))


def compute_coef_error(ours: Any, peer_result: Any) -> float:
    """Compare differences between classes: solvers differ by a vector common to all."""
    a, b = (np.diff(m.coef_, axis=0) if len(m.coef_) > 1 else m.coef_ for m in (ours, peer_result))
    return compute_value_error(a, b)


def bind_fit(
    estimator_class: Callable[..., Any], *data: Any, **parameters: Any
) -> Callable[[], Any]:
    return lambda: estimator_class(**parameters).fit(*data)


def get_tolerance(dtype: str) -> float:
    """The tolerance for float32 covers scikit-learn's error, as it sums in float32."""
    return 1e-6 if dtype == "float64" else 0.1


def compute_memory_limit(X: Any, n_labels: int = 0) -> float:
    """For tall `X`: a tenth of its size, 32 MB, a few square matrices and the labels."""
    n_samples, n_features = X.shape
    extra = X.nbytes / 10 + 32e6 + 6 * 8 * n_features**2 + 8 * n_labels
    return extra if n_samples > n_features else np.inf


def iter_selected_cases(
    is_selected: Callable[[str], bool], shapes: Any, pattern: str
) -> Iterator[Any]:
    """Yield the name, shape and layout of each selected case, before its data is generated."""
    for shape, layout in product(shapes, LAYOUTS):
        if is_selected(name := f"{pattern.format(*shape)}, {layout[0]} {layout[1]}"):
            yield name, shape, layout


def iter_pca_fit_cases(
    is_selected: Callable[[str], bool], peer: Any = decomposition.PCA
) -> Iterator[Case]:
    for name, (*shape, n_components), layout in iter_selected_cases(
        is_selected, PCA_SHAPES, "{:,}×{:,}, keep {}"
    ):
        X = make_correlated_table(*shape, *layout)
        yield Case(
            name,
            bind_fit(PCA, X, n_components=n_components),
            {peer.__module__.split(".")[0]: bind_fit(peer, X, n_components=n_components)},
            compute_variance_error,
            get_tolerance(layout[0]),
            max_bytes=compute_memory_limit(X),
        )


def iter_intelex_cases(is_selected: Callable[[str], bool]) -> Iterator[Case]:
    if find_spec("sklearnex"):
        from sklearnex.decomposition import PCA as IntelPCA

        yield from iter_pca_fit_cases(is_selected, IntelPCA)


def iter_bare_product_cases(is_selected: Callable[[str], bool]) -> Iterator[Case]:
    shapes = ((4_000_000, 32), (2_000_000, 64), (1_000_000, 128))
    for name, shape, layout in iter_selected_cases(is_selected, shapes, "{:,}×{:,}"):
        X = make_correlated_table(*shape, *layout)

        def compute_error(ours: Any, product: Any, n: int = shape[0]) -> float:
            rebuilt = (n - 1) * ours.get_covariance() + n * np.outer(ours.mean_, ours.mean_)
            return compute_value_error(rebuilt, product)

        peers = {"X.T @ X": partial(np.matmul, X.T, X)}
        yield Case(name, bind_fit(PCA, X), peers, compute_error, get_tolerance(layout[0]))
    for n_components in (10, 50):
        if is_selected(name := f"60,000×600, keep {n_components}, float32 C"):
            X = make_correlated_table(60_000, 600, "float32")
            ours = bind_fit(PCA, X, n_components=n_components)
            peers = {"X.T @ X": partial(np.matmul, X.T, X)}
            yield Case(name, ours, peers, compute_trace_error, 1e-3, floor=1 / 1.1)


def compute_trace_error(pca: PCA, product: Any) -> float:
    total_variance = pca.explained_variance_[0] / pca.explained_variance_ratio_[0]
    trace = (pca.n_samples_ - 1) * total_variance + pca.n_samples_ * pca.mean_ @ pca.mean_
    return float(abs(trace / np.trace(product) - 1))


def iter_lda_fit_cases(is_selected: Callable[[str], bool]) -> Iterator[Case]:
    for name, shape, layout in iter_selected_cases(
        is_selected, LDA_SHAPES, "{:,}×{:,}, {} classes"
    ):
        X, y = make_labeled_table(*shape, *layout)
        peers = {
            f"sklearn {solver}": bind_fit(LinearDiscriminantAnalysis, X, y, solver=solver)
            for solver in ("eigen", "svd")
        }
        ours, limit = bind_fit(LDA, X, y), compute_memory_limit(X, len(y))
        yield Case(name, ours, peers, compute_coef_error, get_tolerance(layout[0]), max_bytes=limit)


def iter_transform_cases(is_selected: Callable[[str], bool]) -> Iterator[Case]:
    methods = ("PCA.transform", "LDA.transform", "LDA.predict", "LDA.predict_proba")
    for shape, layout in product(
        ((2_000_000, 32, 2), (500_000, 100, 10), (60_000, 784, 10)), LAYOUTS
    ):
        suffix = "{:,}×{:,}, {} classes, {} {}".format(*shape, *layout)
        if not (chosen := [method for method in methods if is_selected(f"{method} {suffix}")]):
            continue
        X, y = make_labeled_table(*shape, *layout)
        sample = X[:10_000], y[:10_000]
        models = {
            "PCA": (PCA(10), decomposition.PCA(10, svd_solver="full")),
            "LDA": (LDA(), LinearDiscriminantAnalysis()),
        }
        for method in chosen:
            kind, call = method.split(".")
            ours, peer = (partial(getattr(m.fit(*sample), call), X) for m in models[kind])
            error = compute_label_error if call == "predict" else compute_value_error
            yield Case(
                f"{method} {suffix}", ours, {"sklearn": peer}, error, get_tolerance(layout[0])
            )


SUITES = (
    Suite("pca-fit", iter_pca_fit_cases, mean=4, floor=1.2, selective=True, seconds=1),
    Suite("pca-floor", iter_bare_product_cases, floor=1 / 1.25, selective=True),
    Suite("pca-intelex", iter_intelex_cases, selective=True),
    Suite("lda-fit", iter_lda_fit_cases, mean=8, floor=4, selective=True),
    Suite("apply", iter_transform_cases, floor=1.4, selective=True, seconds=0.5),
)
