"""Batches, sparse matrices, memory maps and Dask arrays."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import decomposition

from benchmarks.projections import (
    bind_fit,
    compute_variance_error,
    make_correlated_table,
    make_labeled_table,
)
from benchmarks.runner import Case, Suite
from gpudr import LDA, PCA

type NamePredicate = Callable[[str], bool]


def fit_in_batches(estimator_class: Callable[[], Any], size: int, *data: Any) -> Any:
    model = estimator_class()
    for start in range(0, len(data[0]), size):
        model.partial_fit(*(array[start : start + size] for array in data))
    _ = model.explained_variance_ratio_  # the deferred solve must be timed too
    return model


def iter_batch_cases(is_selected: NamePredicate) -> Iterator[Case]:
    for n_samples, n_features, size, dtype in (
        (20_000, 20, 100, "float64"),
        (200_000, 100, 500, "float64"),
        (1_000_000, 32, 10_000, "float32"),
        (20_000, 784, 200, "float64"),
        (40_000, 784, 4_000, "float32"),
    ):
        if is_selected(name := f"{n_samples:,}×{n_features:,} {dtype} in batches of {size:,}"):
            X = make_correlated_table(n_samples, n_features, dtype)
            ours, peer = (
                partial(fit_in_batches, partial(estimator_class, 10), size, X)
                for estimator_class in (PCA, decomposition.IncrementalPCA)
            )
            yield Case(name, ours, {"IncrementalPCA": peer}, compute_variance_error, 0.05)


def make_sparse_table(
    n_samples: int, n_features: int, density: float, dtype: str = "float64"
) -> Any:
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((n_samples, n_features), density=density, format="csr", rng=rng)
    X.data *= (1 + np.arange(n_features))[X.indices] ** -0.25
    return X.astype(dtype)


def iter_sparse_cases(is_selected: NamePredicate) -> Iterator[Case]:
    for *shape, density, dtype, count, floor in (
        (200_000, 2_000, 0.02, "float64", 50, 2.0),
        (200_000, 2_000, 0.02, "float32", 50, 2.0),
        (1_000_000, 300, 0.03, "float64", 10, 1.0),
        (50_000, 20_000, 0.002, "float64", 20, 1.0),
        (2_000, 50_000, 0.005, "float64", 20, 1.0),
    ):
        if is_selected(
            name := "{:,}×{:,} {}, {:.1%} full, keep {}".format(*shape, dtype, density, count)
        ):
            X = make_sparse_table(*shape, density, dtype)
            ours, peer = (
                bind_fit(estimator_class, X, n_components=count)
                for estimator_class in (PCA, decomposition.PCA)
            )
            yield Case(name, ours, {"sklearn": peer}, compute_variance_error, 1e-3, floor)


def iter_cluster_cases(is_selected: NamePredicate) -> Iterator[Case]:
    if not find_spec("dask_ml"):
        return
    import dask.array as da
    from dask.distributed import Client, wait
    from dask_ml.decomposition import PCA as DaskPCA

    options = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **options):
        for n_chunks, n_samples, n_features in (
            (16, 125_000, 32),
            (20, 50_000, 100),
            (8, 10_000, 784),
        ):
            if is_selected(name := f"{n_chunks * n_samples:,}×{n_features} in {n_chunks} chunks"):
                chunks = ((n_samples,) * n_chunks, (n_features,))
                X = da.map_blocks(
                    partial(make_correlated_table, n_samples, n_features),
                    chunks=chunks,
                    dtype=float,
                )
                wait(X := X.persist())
                ours = bind_fit(PCA, X, n_components=10)
                # Its default is approximate at these sizes: up to 30% off on these tables.
                for solver, tolerance in (("full", 1e-6), ("auto", 0.5)):
                    peer = bind_fit(DaskPCA, X, n_components=10, svd_solver=solver)
                    peers = {f"dask-ml {solver}": peer}
                    yield Case(name, ours, peers, compute_variance_error, tolerance)


def iter_growth_cases(is_selected: NamePredicate) -> Iterator[Case]:
    """Time each kind of input at two sizes, a factor of 10 apart."""
    with tempfile.TemporaryDirectory() as directory:
        X, y = make_labeled_table(400_000, 100, 10, "float32")
        for n_repeats in (1, 10):
            path = Path(directory) / f"{n_repeats}.npy"
            np.save(path, np.tile(X, (n_repeats, 1)))
            mapped, labels = np.load(path, mmap_mode="r"), np.tile(y, n_repeats)
            calls = {
                "PCA, memory map": partial(bind_fit, PCA, mapped),
                "LDA, memory map": partial(bind_fit, LDA, mapped, labels),
                "PCA, batches": partial(partial, fit_in_batches, PCA, 10_000, mapped),
                "PCA, sparse": lambda shape=mapped.shape: bind_fit(
                    PCA, make_sparse_table(*shape, 0.05)
                ),
            }
            if find_spec("dask"):
                import dask.array as da

                chunked = partial(da.from_array, mapped, (50_000, -1), name=False)
                calls["PCA, Dask"] = lambda chunked=chunked: bind_fit(PCA, chunked())
            for input_kind, prepare in calls.items():
                if is_selected(name := f"{input_kind}, {len(mapped):,}×100"):
                    yield Case(name, prepare(), {}, compute_variance_error)


SUITES = (
    Suite("batches", iter_batch_cases, floor=5, selective=True),
    Suite("sparse", iter_sparse_cases, selective=True),
    Suite("dask", iter_cluster_cases, floor=3, selective=True),
    Suite("growth", iter_growth_cases, selective=True),
)
