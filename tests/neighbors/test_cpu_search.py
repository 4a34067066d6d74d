"""The reference against brute force, and the CPU kernels against the reference."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudr._neighbors import NeighborQuery, reference
from gpudr._neighbors.cpu import search
from gpudr._neighbors.cpu.sweep import search_strips
from gpudr._neighbors.query import TIE_RADIUS
from gpudr._neighbors.tuning import MAX_SORTED_NEIGHBORS
from neighbor_cases import (
    DISTRIBUTIONS,
    assert_same_neighbors,
    find_integer_neighbors,
    make_index,
    make_random_search,
    move_to_backend,
)
from support import assert_equal

SEEDS = st.integers(0, 2**32 - 1)


def assert_kernel_matches_reference(index, query):
    actual = search.find_neighbors(index, query)
    assert_same_neighbors(actual, reference.find_neighbors(index, query))


@given(SEEDS)
def test_reference_matches_brute_force_on_ties(xp, seed):
    index, query = make_random_search(seed, "integers", max_train=60)
    index = index._replace(scales=np.ones_like(index.scales))
    actual = reference.find_neighbors(*move_to_backend(xp, index, query))
    base = {column for group in query.base for column in group}
    for fold, n_train in enumerate(index.train_counts):
        for candidate, group in enumerate(query.groups):
            X = index.X[:, sorted(base ^ set(group))]
            train, test = X[index.train[fold, :n_train]], X[index.test[fold]]
            expected = find_integer_neighbors(train, test, index.n_neighbors, 2 - index.manhattan)
            assert_equal(actual.indices[:, fold, candidate, :], expected.T)


@settings(max_examples=300)
@given(SEEDS, st.sampled_from(list(DISTRIBUTIONS)))
def test_kernel_matches_reference(seed, distribution):
    assert_kernel_matches_reference(*make_random_search(seed, distribution))


@pytest.mark.parametrize(("seed", "distribution"), list(enumerate([*DISTRIBUTIONS] * 4)))
def test_kernel_matches_reference_across_tile_groups_and_threads(seed, distribution):
    index, query = make_random_search(seed, distribution, 4200, 5000, max_test=150)
    expected = reference.find_neighbors(index, query)
    for n_threads in (1, 3):
        actual = search.find_neighbors(index._replace(n_threads=n_threads), query)
        assert_same_neighbors(actual, expected)


@pytest.mark.parametrize(("seed", "distribution"), list(enumerate([*DISTRIBUTIONS] * 3)))
def test_kernel_matches_reference_across_supergroups(seed, distribution):
    assert_kernel_matches_reference(
        *make_random_search(seed, distribution, 66_000, 70_000, max_test=20, n_features=3)
    )


@pytest.mark.parametrize(("seed", "distribution"), list(enumerate([*DISTRIBUTIONS] * 3)))
def test_kernel_matches_reference_with_many_neighbors(seed, distribution):
    index, query = make_random_search(seed, distribution, min_train=100, max_test=20)
    index = index._replace(n_neighbors=MAX_SORTED_NEIGHBORS + 1, manhattan=False)
    assert_kernel_matches_reference(index, query)


@pytest.mark.parametrize("base", [(), ((5,),), ((5, 6, 7, 8, 9, 10, 11),)], ids=str)
@pytest.mark.parametrize("distribution", ["normal", "decimals", "mixed_scales"])
def test_kernel_matches_reference_on_overlapping_groups(distribution, base):
    index, _ = make_random_search(0, distribution, min_train=100, n_features=12)
    for size in (2, 4):
        groups = (*combinations(range(5), size), ())
        assert_kernel_matches_reference(index, NeighborQuery(base, groups, adding=True))


@pytest.mark.parametrize(("seed", "distribution"), list(enumerate(DISTRIBUTIONS)))
def test_cached_layout_serves_later_steps(seed, distribution):
    index, _ = make_random_search(seed, distribution, 2100, 2200, max_test=12, n_features=9)
    index, base = index._replace(cache={}), tuple((column,) for column in range(9))
    for size in (9, 8, 7, 8, 6, 3):
        assert_kernel_matches_reference(index, NeighborQuery(base[:size], base[:size], False))
        assert_kernel_matches_reference(index, NeighborQuery(base[:size], base[:1], False))
    for size in (4, 5, 6):
        assert_kernel_matches_reference(index, NeighborQuery(base[:size], base[size:], True))


@settings(max_examples=100)
@given(SEEDS, st.sampled_from(list(DISTRIBUTIONS)))
def test_tie_neighbors_are_exact_within_the_tie_radius(seed, distribution):
    index, query = make_random_search(seed, distribution, min_train=40)
    n_neighbors = index.n_neighbors
    index = index._replace(n_neighbors=n_neighbors + 3, n_tie_neighbors=3)
    actual, expected = search.find_neighbors(index, query), reference.find_neighbors(index, query)
    radius = expected.distances[n_neighbors - 1] * TIE_RADIUS**0.49
    is_within = expected.distances <= radius
    assert_equal(actual.distances <= radius, is_within)
    assert_equal(actual.distances[is_within], expected.distances[is_within])
    assert_equal(actual.indices[is_within], expected.indices[is_within])
    assert ((actual.indices >= 0) & (actual.indices < index.train.shape[1])).all()


@pytest.mark.parametrize("base_column", [0, 1, 2], ids=["binary", "narrow", "normal"])
def test_kernel_matches_reference_when_candidates_are_split(base_column):
    X = np.random.default_rng(base_column).normal(size=(20_100, 5)) * [1, 1e-3, 1, 1e3, 1]
    X[:, 0] = X[:, 0] > 0.5
    rows = np.arange(len(X))[None, :]
    groups = tuple((column,) for column in range(5) if column != base_column)
    query = NeighborQuery(((base_column,),), groups, adding=True)
    assert_kernel_matches_reference(make_index(X, rows[:, 100:], rows[:, :100]), query)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("base", "group"),
    [
        ((), (2,)),
        (((1,),), (0,)),
        (((0,), (2,)), (1,)),
        (((0,),), (1, 2)),
        (((0, 1),), ()),
    ],
)
def test_sweep_matches_reference(base, group, distribution):
    query = NeighborQuery(base, (group,), adding=True)
    for seed in range(4):
        index, _ = make_random_search(seed, distribution, 3, 450, n_features=3)
        index = index._replace(train=index.train[:1], test=index.test[:1])
        index = index._replace(train_counts=index.train_counts[:1], scales=index.scales[:1])
        assert_same_neighbors(search_strips(index, query), reference.find_neighbors(index, query))


def test_search_falls_back_from_the_sweep_on_ties():
    X = np.random.default_rng(0).normal(size=(20_100, 1))
    X[np.arange(len(X)) % 5 < 2] = 0
    rows = np.arange(len(X))[None, :]
    index, query = make_index(X, rows[:, 500:], rows[:, :500]), NeighborQuery((), ((0,),), True)
    assert search_strips(index, query) is None
    assert_kernel_matches_reference(index, query)
