"""The GPU kernels against the reference: emulated on the CPU, and on a GPU if there is one."""

import importlib
from unittest import mock

import numpy as np
import pytest

from backends import get_backend_name
from emulated_cuda import import_emulated_search
from gpudr._backend.device import Device
from gpudr._neighbors import NeighborQuery, reference
from neighbor_cases import (
    DISTRIBUTIONS,
    assert_same_neighbors,
    make_index,
    make_random_search,
    move_to_backend,
)


def assert_emulation_matches_reference(index, query):
    actual = import_emulated_search().find_neighbors(index, query)
    assert_same_neighbors(actual, reference.find_neighbors(index, query))


@pytest.mark.parametrize(("seed", "distribution"), list(enumerate([*DISTRIBUTIONS] * 4)))
def test_emulated_kernels_match_reference(seed, distribution):
    search = make_random_search(
        seed, distribution, max_train=90, max_test=5, n_features=2 + seed % 9
    )
    assert_emulation_matches_reference(*search)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "shape",
    [
        {"min_train": 650, "max_train": 700, "max_test": 3, "n_features": 3},
        {"max_train": 12, "max_test": 3, "n_features": 70},
        {"max_train": 12, "min_test": 33, "max_test": 40, "n_features": 3},
    ],
    ids=["training_tiles", "feature_tiles", "test_tiles"],
)
def test_emulated_kernels_match_reference_across_tiles(seed, shape):
    assert_emulation_matches_reference(*make_random_search(seed, "decimals", **shape))


def test_mask_size_is_bounded_by_the_block_size(monkeypatch):
    pair_filter, mask_sizes = import_emulated_search()._PairFilter, []
    compute_mask = pair_filter.compute_mask

    def record_mask_size(*args):
        mask = compute_mask(*args)
        mask_sizes.append(mask.nbytes)
        return mask

    monkeypatch.setattr(pair_filter, "compute_mask", record_mask_size)
    monkeypatch.setattr(Device, "get_block_bytes", lambda self: 64)
    search = make_random_search(0, "normal", 600, 700, min_test=3, max_test=4, n_features=3)
    assert_emulation_matches_reference(*search)
    assert 0 < max(mask_sizes) <= 64


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_kernels_on_a_gpu_match_reference_on_the_host(xp, distribution):
    if get_backend_name(xp) != "cupy":
        pytest.skip("it needs a GPU")
    search = importlib.import_module("gpudr._neighbors.cuda.search")
    for seed in range(20):
        index, query = make_random_search(
            seed, distribution, max_train=3000, n_features=70 if seed < 3 else 0
        )
        actual = search.find_neighbors(*move_to_backend(xp, index, query))
        assert_same_neighbors(actual, reference.find_neighbors(index, query))


@pytest.mark.parametrize("adding", [False, True])
def test_launches_do_not_grow_with_folds_or_candidates(monkeypatch, adding):
    search = import_emulated_search()

    def count_launches(n_folds, n_features):
        kernel = mock.Mock()
        monkeypatch.setattr(search, "build_filter_kernel", lambda *_: kernel)
        monkeypatch.setattr(search, "build_exact_kernels", lambda *_: (kernel, kernel))
        X = np.random.default_rng(0).normal(size=(1000, n_features))
        rows = np.tile(np.arange(1000), (n_folds, 1))
        groups = tuple((column,) for column in range(n_features))
        query = NeighborQuery(groups[: 1 if adding else None], groups[1:], adding)
        search.find_neighbors(make_index(X, rows[:, 100:], rows[:, :100]), query)
        return kernel.call_count

    assert count_launches(1, 5) == count_launches(10, 50) == 6
