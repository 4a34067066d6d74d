"""`partial_fit` resolves the variances that a scatter matrix loses to rounding."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from backends import as_array
from gpudr import PCA, IncrementalPCA
from support import assert_close
from tables import (
    assert_same_axes,
    compute_exact_variances,
    compute_svd_axes,
    make_correlated,
    make_with_singular_values,
)

STEEP = make_with_singular_values(3000, 6, np.geomspace(100, 1e-6, 6)) + 3
STEEP = STEEP[np.argsort(STEEP[:, 0])]  # so that the batches have different means
VARIANCES, AXES = compute_svd_axes(STEEP)


def add_batches(pca, X, size, convert=np.asarray):
    for start in range(0, len(X), size):
        pca.partial_fit(convert(X[start : start + size]))
    return pca


def has_root(pca):
    return "root" in pca.__getstate__()["_moments"]


@pytest.mark.parametrize("size", [100, 700, 3000])
@pytest.mark.parametrize("n_components", [None, 4, 5, 1 - 1e-8])
def test_a_steep_spectrum_matches_svd(xp, size, n_components):
    pca = add_batches(PCA(n_components), STEEP, size, lambda batch: as_array(xp, batch))
    count = pca.n_components_
    assert count == {None: 6, 1 - 1e-8: 3}.get(n_components, n_components)
    assert_close(pca.explained_variance_, VARIANCES[:count], 1e-6, 0)
    assert_close(pca.noise_variance_, VARIANCES[count:].mean() if count < 6 else 0, 1e-6, 0)
    assert_same_axes(pca.components_.T, AXES[:count].T, 1e-6)


@pytest.mark.parametrize("convert", [scipy.sparse.csr_array, lambda X: da.from_array(X, 400)])
def test_sparse_and_dask_batches(convert):
    pca = add_batches(IncrementalPCA(), STEEP, 1000, convert)
    assert_close(pca.explained_variance_, VARIANCES, 1e-6, 0)


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("standardize", [False, True])
def test_weighted_batches_continue_a_pickled_model(start, standardize):
    X, weights = STEEP * np.arange(1, 7), np.arange(3000) % 3
    pca = getattr(PCA(standardize=standardize), start)(X[:2000], sample_weight=weights[:2000])
    for rows in np.split(np.arange(2000, 3000), [1, 10, 900]):
        pca = pickle.loads(pickle.dumps(pca)).partial_fit(X[rows], sample_weight=weights[rows])
    repeated = X.repeat(weights, axis=0)
    expected = compute_svd_axes(repeated / (repeated.std(axis=0) if standardize else 1))[0]
    assert_close(pca.explained_variance_, expected, 1e-6, 0)


def test_a_late_outlier_does_not_erase_earlier_variances():
    X = np.vstack([make_correlated(40, 4), np.full((1, 4), 1e8)])
    pca = add_batches(PCA(), X, 40)
    assert_close(pca.explained_variance_, compute_exact_variances(X), 1e-6, 0)


def test_collinear_columns_have_no_variance_after_many_updates():
    X = make_correlated(900, 3)
    X = np.c_[X, X[:, 0], np.full(900, 7.0)] - np.r_[X.mean(axis=0), 0, 0]
    pca = PCA(whiten=True)
    for batch in np.split(X, 300):
        pca = pickle.loads(pickle.dumps(pca.partial_fit(batch)))  # merges the buffer
    assert pca.explained_variance_[3:].tolist() == [0, 0]
    assert_close(np.var(pca.transform(X), axis=0, ddof=1), [1, 1, 1, 0, 0])


def test_a_root_is_kept_only_while_it_is_needed():
    X = make_correlated(50, 6) * np.geomspace(1, 1e-9, 6)
    pca = PCA().partial_fit(X[:4])
    assert has_root(pca)
    assert not has_root(pca.partial_fit(X[4:]))
    collinear = make_correlated(50, 6).repeat(2, axis=1)
    needs_root = [has_root(PCA(count).partial_fit(collinear)) for count in (5, 0.9, 6, None)]
    assert needs_root == [False, False, True, True]


@pytest.mark.parametrize("rank", [2, 30])
def test_a_fraction_resolves_the_noise_variance_of_many_features(rank):
    singular_values = np.r_[np.linspace(2, 1, rank), np.full(99 - rank, 1e-6)]
    X = make_with_singular_values(300, 100, singular_values)
    pca, variances = add_batches(PCA(0.85), X, 150), compute_svd_axes(X)[0]
    assert has_root(pca) == (rank == 2)
    assert_close(pca.noise_variance_, variances[pca.n_components_ :].mean(), 1e-6, 0)
