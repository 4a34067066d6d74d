"""Iteration on an explicit Gram matrix agrees with the SVD, or leaves it to a decomposition."""

from functools import cache

import numpy as np
import pytest

from backends import as_array
from gpudr import PCA
from gpudr._pca import leading, spectrum
from support import assert_close
from tables import assert_same_axes, compute_svd_axes, make_with_singular_values

RTOL = {"float32": 1e-5, "float64": 1e-8}
DECAYING = 50 / np.arange(1, 400)
SPECTRA = {
    "decaying": DECAYING,
    "repeated": np.repeat([3.0, 1.0], [4, 390]),
    "more repeats than a block": np.r_[np.full(11, 60.0), DECAYING[:-11]],
    "flat": np.linspace(2, 1, 399),
    "low rank": [3, 2, 1],
}


@cache
def make_table(name, dtype="float64", shape=(420, 400)):
    """Return X, and its variances and axes from the SVD."""
    X = make_with_singular_values(*shape, SPECTRA[name]).astype(dtype)
    return X, *compute_svd_axes(X)


@pytest.fixture
def iterations(monkeypatch):
    """Let a small matrix be iterated on, and record the result of each attempt."""
    results = []

    def record_result(*arguments):
        results.append(leading.iterate_on_matrix(*arguments))
        return results[-1]

    monkeypatch.setattr(leading, "_is_affordable", lambda *_: True)
    monkeypatch.setattr(leading, "count_affordable_matrix_steps", lambda *_: 20.0)
    monkeypatch.setattr(spectrum, "iterate_on_matrix", record_result)
    return results


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("is_wide_block", [False, True])
def test_any_spectrum_matches_svd(xp, monkeypatch, iterations, dtype, name, is_wide_block):
    if is_wide_block:
        monkeypatch.setattr(leading, "_iterate_in_narrow_blocks", leading._iterate_in_wide_blocks)
    X, variances, _ = make_table(name, dtype)
    pca = PCA(12).fit(as_array(xp, X))
    assert iterations[0] is not None or name != "decaying"
    assert_close(pca.explained_variance_, variances[:12], RTOL[dtype])
    assert_close(pca.noise_variance_, variances[12:].mean(), RTOL[dtype])
    assert_close(pca.components_ @ pca.components_.T, np.eye(12), atol=RTOL[dtype])


@pytest.mark.parametrize("shape", [(420, 400), (400, 420)])
@pytest.mark.parametrize("fraction", [0.5, 0.9, 0.98, 0.9995])
def test_a_fraction_keeps_as_many_components_as_the_svd(iterations, shape, fraction):
    X, variances, axes = make_table("decaying", shape=shape)
    pca = PCA(fraction).fit(X)
    count = np.searchsorted(np.cumsum(variances) / variances.sum(), fraction) + 1
    assert (iterations[0] is None) == (count > 100)
    assert_close(pca.explained_variance_, variances[:count], 1e-10)
    assert_same_axes(pca.components_.T, axes[:count].T, 1e-7)


def test_constant_data_has_no_variance(iterations):
    assert not PCA(0.9).fit(np.ones((420, 400))).explained_variance_.any()
    assert iterations == [None]
