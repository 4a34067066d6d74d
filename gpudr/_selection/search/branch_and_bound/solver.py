"""Run the kernel for many sizes, on threads that stop at an interrupt."""

import math
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from threading import Event
from typing import NamedTuple

import numpy as np

from gpudr._backend.threads import get_thread_count
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.records import (
    Problem,
    allocate_workspace,
    create_node_stack,
)


class Optimum(NamedTuple):
    """The best subset of one size. If `groups` is None, `objective` is only a lower bound."""

    objective: float
    groups: tuple[int, ...] | None
    is_complete: bool = True


def compute_stack_bytes(n_columns: int, size: int) -> int:
    return 16 * (size + 1) * n_columns**2


def iter_optima(
    problem: Problem, sizes: Sequence[int], max_calls: int | None = None
) -> Generator[Optimum]:
    """Yield the best subset of each of `sizes` that `max_calls` calls of the kernel find.

    Closing the generator stops the search.
    """
    return _map_sizes(problem, sizes, partial(_solve_size, problem, max_calls=max_calls))


def iter_competitive_optima(problem: Problem, sizes: Sequence[int]) -> Generator[Optimum]:
    """Like `iter_optima`, but a size out of reach that cannot be the best gets only a bound."""

    def attempt_sizes(sizes: Sequence[int], max_calls: int) -> dict[int, Optimum]:
        return dict(zip(sizes, list(iter_optima(problem, sizes, max_calls)), strict=True))

    attempts = attempt_sizes(sizes, tuning.BRIEF_CALLS_PER_SIZE)
    if unfinished := [size for size in sizes if not attempts[size].is_complete]:
        middle = unfinished.pop(len(unfinished) // 2)
        attempts |= attempt_sizes([middle], tuning.TRIAL_CALLS)
        if attempts[middle].is_complete and unfinished:
            attempts |= attempt_sizes(unfinished, tuning.MAX_CALLS_PER_SIZE)
    # The margin keeps every size that ties with the best one.
    best = min(attempt.objective for attempt in attempts.values())
    upper_bound = best * (1 + 1000 * tuning.MIN_IMPROVEMENT)

    def solve_below_bound(size: int, stop: Event) -> Optimum:
        attempt = attempts[size]
        return attempt if attempt.is_complete else _solve_size(problem, size, stop, upper_bound)

    yield from _map_sizes(problem, sizes, solve_below_bound)


def _map_sizes(
    problem: Problem, sizes: Sequence[int], solve: Callable[[int, Event], Optimum]
) -> Generator[Optimum]:
    stack_bytes = compute_stack_bytes(len(problem.cross), max(sizes))
    n_threads = min(get_thread_count(), tuning.MAX_STACK_BYTES // (stack_bytes + 1))
    stop = Event()
    pool = ThreadPoolExecutor(max(n_threads, 1))
    try:
        yield from pool.map(lambda size: solve(size, stop), sizes)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _solve_size(
    problem: Problem,
    size: int,
    stop: Event,
    upper_bound: float = math.inf,
    max_calls: int | None = None,
) -> Optimum:
    from gpudr._selection.search.branch_and_bound.kernel import search_subsets  # imports numba

    stack, workspace = create_node_stack(problem, size), allocate_workspace(problem)
    depth, objective, groups = 0, upper_bound, np.zeros(size, np.int64)
    for _ in islice(count(), max_calls):
        depth, objective = search_subsets(problem, stack, workspace, depth, objective, groups)
        if depth < 0 or stop.is_set():
            break
    return Optimum(
        objective, tuple(groups.tolist()) if objective < upper_bound else None, depth < 0
    )
