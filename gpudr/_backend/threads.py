"""Thread pools, with BLAS limited to one thread while they run."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import joblib
import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS before the libraries are listed
from threadpoolctl import ThreadpoolController

from gpudr._backend import tuning


class _ThreadState(threading.local):
    limit_depth = 0  # how many `limit_blas_threads` blocks this thread is in


_thread_state = _ThreadState()
_limit_lock = threading.Lock()
_active_limits: set[ExitStack] = set()
_count_cores = cache(joblib.cpu_count)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def has_small_matrix_kernels() -> bool:
    """Whether BLAS is an OpenBLAS whose small products skip packing, as on AVX-512."""
    libraries = _get_blas_controller().lib_controllers
    architectures = {getattr(library, "architecture", None) for library in libraries}
    return bool(architectures) and architectures <= tuning.SMALL_KERNEL_ARCHITECTURES


def _get_blas_thread_counts() -> list[int]:
    return [library.num_threads for library in _get_blas_controller().lib_controllers]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the block.

    threadpoolctl lets only the thread that set OpenBLAS's count change it again. So a thread
    restores the count if, and only if, it lowered the count itself.
    """
    limit = ExitStack()
    with _limit_lock:
        if max(counts := _get_blas_thread_counts(), default=1) > 1:
            limit.enter_context(_get_blas_controller().limit(limits=1))
            _active_limits.add(limit)
            if _get_blas_thread_counts() == counts:  # another thread controls the count
                limit.close()
    _thread_state.limit_depth += 1
    try:
        yield
    finally:
        _thread_state.limit_depth -= 1
        with _limit_lock:
            limit.close()
            _active_limits.discard(limit)


def _restore_limits_after_fork() -> None:
    """A forked child lacks the threads that would release the lock and restore the count."""
    global _limit_lock
    _limit_lock = threading.Lock()
    while _active_limits:
        _active_limits.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_limits_after_fork)


def get_thread_count() -> int:
    """Return BLAS's thread count, so that its limits apply to our pools and they never nest."""
    return 1 if _thread_state.limit_depth else min([_count_cores(), *_get_blas_thread_counts()])


def map_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], n_threads: int
) -> Iterator[R]:
    """Yield `function(item)` in the order of `items`. `function` must release the GIL.

    The calling thread is one of the `n_threads`: waking it would take as long as a short task.
    """
    if (n_threads := min(n_threads, len(items))) <= 1:
        yield from map(function, items)
        return

    def call_with_limit(item: T) -> R:
        with limit_blas_threads():  # OpenMP builds of BLAS have a count for each thread
            return function(item)

    with limit_blas_threads(), ThreadPoolExecutor(n_threads - 1) as pool:
        try:
            futures = {i: pool.submit(call_with_limit, item) for i, item in enumerate(items)}
            next_index = 0
            for index in range(len(items)):
                next_index = max(next_index, index)
                while next_index < len(items) and not futures[index].done():
                    if futures[next_index].cancel():  # no worker has started it
                        futures[next_index] = _run_in_caller(function, items[next_index])
                    next_index += 1
                yield futures.pop(index).result()
        finally:
            pool.shutdown(cancel_futures=True)


def _run_in_caller[T, R](function: Callable[[T], R], item: T) -> Future[R]:
    """Return a completed future, so that errors are raised in the order of the items too."""
    future = Future[R]()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future
