"""Sparse input gives the results of the equivalent dense array."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

from backends import get_backend_name, get_device
from gpudr import LDA, PCA
from gpudr._backend import tuning
from gpudr._data import tuning as data_tuning
from gpudr._pca import iterative
from support import assert_close, assert_equal
from tables import assert_same_axes, assert_same_model, compute_svd_axes

MODELS = (
    PCA(4),
    PCA(0.6, standardize=True, whiten=True),
    LDA(shrinkage=0.1),
    LDA(shrinkage="auto"),
)


def make_sparse(n_samples, n_features, density=0.05, seed=0):
    rng = np.random.default_rng(seed)
    X = scipy.sparse.random_array((n_samples, n_features), density=density, format="csr", rng=rng)
    X.data *= (1.0 + X.indices) ** -0.3
    return X, rng.integers(3, size=n_samples)


@pytest.fixture
def to_device(xp, monkeypatch):
    """Give a GPU the host's density limit, so that both multiply sparse and dense blocks."""
    monkeypatch.setattr(data_tuning, "MAX_GPU_SPARSE_DENSITY", data_tuning.MAX_HOST_SPARSE_DENSITY)
    if get_backend_name(xp) not in ("numpy", "cupy"):
        pytest.skip(f"{get_backend_name(xp)} has no sparse matrices")
    return get_device(xp).to_device


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("shape", [(400, 30), (40, 300)])
@pytest.mark.parametrize("density", [0.05, 0.4])
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_dense(to_device, model, shape, density, weighted):
    X, y = make_sparse(*shape, density)
    weights = np.arange(len(y)) % 4 if weighted else None
    actual, dense = (clone(model).fit(matrix, y, weights) for matrix in (to_device(X), X.toarray()))
    assert_same_model(actual, dense, to_device(X))
    assert_close(actual.transform(to_device(X)), dense.transform(X.toarray()), 1e-8, 1e-8)
    assert_close(actual.score(to_device(X), y), dense.score(X.toarray(), y))


@pytest.mark.parametrize("shape", [(400, 30), (40, 300)])
def test_lda_without_shrinkage_matches_dense(to_device, shape):
    X, y = make_sparse(*shape)
    actual, dense = (
        pickle.loads(pickle.dumps(LDA(store_covariance=True).fit(to_device(X), y))),
        LDA(store_covariance=True).fit(X.toarray(), y),
    )
    assert_same_axes(actual.scalings_, dense.scalings_, 1e-7 * abs(dense.scalings_).max())
    assert_close(actual.covariance_, dense.covariance_)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("container", ["array", "matrix"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_every_format_and_dtype(sparse_format, container, dtype):
    X, y = make_sparse(200, 20)
    dense = np.ceil(X.toarray() * 100).astype(dtype)
    matrix = getattr(scipy.sparse, f"{sparse_format}_{container}")(dense)
    for model in (PCA(3), LDA()):
        result = clone(model).fit_transform(matrix, y)
        assert type(result) is np.ndarray
        assert result.dtype == ("float32" if dtype == "float32" else "float64")
        assert_close(result, clone(model).fit_transform(dense.astype(float), y), 1e-4, 1e-4)


def test_unsorted_and_repeated_entries_are_summed_but_not_rewritten():
    rng = np.random.default_rng(0)
    csr_arrays = rng.random(600, np.float32), rng.integers(40, size=600), np.arange(0, 601, 3)
    X = scipy.sparse.csr_array(csr_arrays, (200, 40), copy=True)
    actual = PCA(3).fit(X)
    assert_equal(X.data, csr_arrays[0])
    assert_equal(X.indices, csr_arrays[1])
    assert_close(actual.explained_variance_, compute_svd_axes(X.toarray())[0][:3], 1e-6)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[1], MODELS[3]], ids=repr)
@pytest.mark.parametrize("shape", [(400, 60), (40, 300)])
def test_offset_and_constant_features(to_device, model, shape):
    X, y = make_sparse(*shape, 0.03)
    X = X.toarray()
    X[:, 0], X[:, 1] = np.arange(len(X)) % 8 / 8, 0
    shifted = X.copy()
    shifted[:, :2] += 1.7e9
    shifted = to_device(scipy.sparse.csr_array(shifted))
    expected = clone(model).fit_transform(X, y)
    assert_close(clone(model).fit_transform(shifted, y), expected, 1e-6, 1e-6)


@pytest.mark.parametrize("shape", [(600, 200), (200, 600)])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kernel_work", [0, np.inf])
def test_iteration_and_kernels_match_dense(monkeypatch, shape, standardize, kernel_work):
    X, _ = make_sparse(*shape)
    weights, model = np.arange(shape[0]) % 3, PCA(5, standardize=standardize)
    dense = clone(model).fit(X.toarray(), sample_weight=weights)
    monkeypatch.setattr(tuning, "MIN_SPARSE_KERNEL_WORK", kernel_work)
    monkeypatch.setattr(tuning, "SPARSE_STRIPE_BYTES", 1000)
    assert_same_model(clone(model).fit(X, sample_weight=weights), dense, X)
    monkeypatch.setattr(iterative, "count_affordable_passes", lambda *_: 200.0)
    iterated = clone(model).fit(X, sample_weight=weights)
    assert iterated._moments["scatter"].ndim == 1
    assert_same_model(iterated, dense, X, 1e-4)
    assert_close(iterated.explained_variance_, dense.explained_variance_)


def test_iteration_finds_repeated_eigenvalues():
    codes = np.r_[np.arange(3000), np.repeat(np.arange(12), 50)]
    X = scipy.sparse.csr_array((np.ones(3600), codes, np.arange(3601)))
    assert_close(PCA(10).fit(X).explained_variance_, np.full(10, 51 / 3599))


def test_sparse_batches(to_device):
    X, y = make_sparse(300, 20)
    actual = LDA().partial_fit(to_device(X[:100]), y[:100]).partial_fit(to_device(X[100:]), y[100:])
    assert_same_model(actual, LDA().fit(X.toarray(), y), to_device(X))


def test_nan_error_names_the_column(to_device):
    X, y = make_sparse(300, 20)
    lda = LDA().fit(to_device(X), y)
    X.data[7] = np.nan
    for call in (PCA().fit, lda.predict):
        with pytest.raises(ValueError, match=f"NaN .* column {X.indices[7]}"):
            call(to_device(X))


@pytest.mark.parametrize("model", [PCA(3), LDA()], ids=repr)
@pytest.mark.parametrize("shape", [(250_000, 400), (500, 200_000)])
def test_sparse_input_is_never_densified_whole(model, shape):
    X, y = make_sparse(*shape, 0.002)
    tracemalloc.start()
    clone(model).fit_transform(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * shape[0] * shape[1] / 8
