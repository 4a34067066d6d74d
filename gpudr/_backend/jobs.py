"""A joblib worker pool that is reused for many rounds of tasks on the same data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel


@contextmanager
def start_workers(data: Any, n_jobs: int | None) -> Iterator[tuple[Parallel, Any]]:
    """Yield the pool, and the handle that its tasks should receive instead of `data`."""
    backend = get_active_backend()[0]
    return_as = "generator" if backend.supports_return_generator else "list"
    with Parallel(n_jobs, return_as=return_as) as parallel:
        # joblib's Dask backend would send the data again with each round.
        if hasattr(backend, "client") and backend.effective_n_jobs(parallel.n_jobs) > 1:
            [data] = backend.client.scatter([data], broadcast=True, hash=False)
        yield parallel, data
