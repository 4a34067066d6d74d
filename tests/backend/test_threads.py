"""BLAS's thread count is restored, whichever threads limit it and in whatever order."""

from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpudr import PCA
from gpudr._backend.threads import get_thread_count, limit_blas_threads


def get_blas_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_blas_threads():
    """Set the count from a thread that then exits, so that no thread controls it."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_overlapping_limits_restore_the_count(exit_order):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        pools, limits = (first, second), (limit_blas_threads(), limit_blas_threads())
        for pool, limit in zip(pools, limits, strict=True):
            pool.submit(limit.__enter__).result()
            assert pool.submit(get_blas_counts).result() == {1}
        for index in exit_order:
            assert pools[index].submit(get_thread_count).result() == 1
            pools[index].submit(limits[index].__exit__, None, None, None).result()
        assert get_blas_counts() == {2}
        with threadpool_limits(1, "blas"):  # the workers are alive, and must not keep control
            assert get_blas_counts() == {1}


def test_limit_inside_another_threads_limit_changes_nothing():
    limit = limit_blas_threads()
    with ThreadPoolExecutor(1) as pool:
        with threadpool_limits(3, "blas"):
            pool.submit(limit.__enter__).result()
        pool.submit(limit.__exit__, None, None, None).result()
        assert get_blas_counts() == {2}


def test_dask_fit_restores_the_count():
    X = da.from_array(np.random.default_rng(0).random((8_000, 40)), (500, 40))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: PCA(2).fit(X), range(6)))
        assert get_blas_counts() == {2}
