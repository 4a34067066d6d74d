"""`compute_moments` and `Moments.merge`, compared with sums in extended precision."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends import as_array
from gpudr._backend import gram
from gpudr._data.validation import check_dataset
from gpudr._moments.compute import compute_moments
from gpudr._moments.record import Moments
from support import assert_close
from tables import make_correlated, make_labeled


def make_dataset(X, y=None, weights=None):
    return check_dataset(X, None).with_labels_and_weights(y, weights)


def compute_reference_moments(X, y, weights):
    """Return the class weights, class means and within-class scatter, in extended precision."""
    X, weights = X.astype(np.longdouble), weights.astype(np.longdouble)
    indicator = (np.unique(y)[:, None] == y) * weights
    codes = np.unique(y, return_inverse=True)[1]
    means = indicator @ X / indicator.sum(axis=1, keepdims=True)
    centered = X - means[codes]
    centered -= (indicator @ centered / indicator.sum(axis=1, keepdims=True))[codes]
    parts = indicator.sum(axis=1), means, centered.T * weights @ centered
    return [part.astype(float) for part in parts]


def assert_matches_reference(moments, X, y, weights, rtol=1e-11):
    totals, means, scatter = compute_reference_moments(X, y, weights)
    assert_close(moments.weights, totals)
    assert_close(moments.means, means, rtol, rtol)
    assert_close(moments.scatter, scatter, 0, rtol * scatter.max())


@given(
    seed=st.integers(0, 10_000),
    cuts=st.sets(st.integers(1, 79), max_size=5),
    n_classes=st.sampled_from([1, 3, 25]),
    offset=st.sampled_from([0, 1e9]),
)
def test_partitions_merge_in_any_order(xp, seed, cuts, n_classes, offset):
    X, y = make_labeled(80, 4, n_classes, seed)
    X += offset * (1 + y[:, None])
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.1, 3, 80)
    partitions = np.split(rng.permutation(80), sorted(cuts))
    parts = [
        compute_moments(
            make_dataset(as_array(xp, X[rows]), as_array(xp, y[rows]), as_array(xp, weights[rows]))
        )
        for rows in partitions
    ]
    assert_matches_reference(reduce(Moments.merge, parts), X, y, weights)
    assert_matches_reference(
        reduce(lambda later, first: first.merge(later), parts[::-1]), X, y, weights
    )


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_blocks_and_threads(xp, dtype, rtol, order):
    X, y = make_labeled(200_000, 3)
    X = np.asarray(X + 100, dtype, order)
    assert_matches_reference(
        compute_moments(make_dataset(as_array(xp, X), y)), X, y, np.ones(len(X)), rtol
    )


def test_unrepresentative_shift_sample_triggers_a_second_pass():
    X = make_correlated(6400, 3).astype("float32")
    X[::100] += 1e5  # every row of the sample
    weights, y = np.where(np.arange(6400) % 100, 1, 1e-12), np.zeros(6400)
    assert_matches_reference(compute_moments(make_dataset(X, None, weights)), X, y, weights, 1e-5)


def test_diagonal_scatter(xp):
    X, y = make_labeled(50, 6)
    diagonal = compute_moments(make_dataset(as_array(xp, X), y), diagonal=True).scatter
    assert_close(diagonal, np.diag(compute_reference_moments(X, y, np.ones(50))[2]))


def test_rotated_scatter_over_several_partitions(xp):
    X, y = make_labeled(200_000, 3)
    X, rotation = X[np.argsort(X[:, 0])], make_correlated(3, 3)
    rotated = compute_moments(
        make_dataset(as_array(xp, X), y), rotation=as_array(xp, rotation)
    ).scatter
    assert_close(
        rotated, rotation.T @ compute_reference_moments(X, y, np.ones(len(X)))[2] @ rotation
    )


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(20_001, 70), (9_000, 17), (800, 64), (800, 512), (900, 1)])
@pytest.mark.parametrize("has_small_kernels", [False, True])
def test_accumulation_with_and_without_small_kernels(
    monkeypatch, dtype, rtol, order, shape, has_small_kernels
):
    monkeypatch.setattr(gram, "has_small_matrix_kernels", lambda: has_small_kernels)
    X = np.asarray(make_correlated(*shape), dtype, order)
    scatter = compute_moments(make_dataset(X)).scatter
    expected = np.cov(X.T, dtype=float) * (len(X) - 1)
    assert_close(scatter, expected, 0, rtol * expected.max())
