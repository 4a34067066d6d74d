"""Time gpudr and its peers alternately, check that their results agree, and print a table."""

import gc
import math
import re
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import cross_val_score

_SECONDS_PER_CASE = 2.0
_MAX_ROUNDS = 200
_SAMPLED_SIZE_COUNT = 3
_COLUMNS = ("Case", "gpudr", "Fastest peer", "Its time", "Ratio", "Difference", "Peak MB", "Missed")


class Timed(NamedTuple):
    """A result with its duration. A peer returns one if it estimates its time from samples."""

    result: Any
    seconds: float


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]  # the ratio is taken to the fastest
    error: Callable[[Any, Any], float]  # between our result and a peer's
    tolerance: float = 1e-6
    floor: float | None = None  # the minimum ratio, which overrides the suite's
    max_seconds: float = math.inf
    max_bytes: float = math.inf


@dataclass(frozen=True)
class Suite:
    name: str
    cases: Callable[..., Iterable[Case]]
    mean: float | None = None  # the target for the geometric mean of the ratios
    floor: float | None = None  # the target for each ratio
    selective: bool = False  # `cases` takes a predicate on names, and skips the others' data
    seconds: float = _SECONDS_PER_CASE  # a case's rounds repeat until they have taken this long


def time_call(function: Callable[[], Any]) -> Timed:
    start = time.perf_counter()
    result = function()
    return result if isinstance(result, Timed) else Timed(result, time.perf_counter() - start)


def estimate_peer(estimator: Any, X: Any, y: Any, direction: str, subsets: Iterable[Any]) -> Timed:
    """Cross-validate a few of `subsets`, and interpolate the time of every candidate.

    The result is scikit-learn's score of the last subset.
    """
    n_features = X.shape[1]
    subsets = [subset for subset in subsets if len(subset) < n_features]
    seconds = {}
    for index in np.linspace(0, len(subsets) - 1, _SAMPLED_SIZE_COUNT).astype(int):
        start = time.perf_counter()
        score = cross_val_score(estimator, X[:, list(subsets[index])], y).mean()
        seconds[len(subsets[index])] = time.perf_counter() - start
    sizes = np.array([len(subset) for subset in subsets])
    candidate_counts = sizes + 1 if direction == "backward" else n_features - sizes + 1
    times = np.interp(sizes, *zip(*sorted(seconds.items()), strict=True))
    return Timed(score, float(candidate_counts @ times))


def measure_peak_bytes(function: Callable[[], Any]) -> int:
    """Return the peak host memory that `function` allocates."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure_best_times(
    functions: dict[str, Callable[[], Any]], seconds: float = _SECONDS_PER_CASE
) -> dict[str, Timed]:
    """Return each function's best time over rounds in which they alternate."""
    best: dict[str, Timed] = {}
    start = time.perf_counter()
    for round_index in range(_MAX_ROUNDS):
        for name, function in functions.items():
            if name in best and best[name].seconds > _SECONDS_PER_CASE:
                continue
            cpu_start = time.process_time()
            attempt = time_call(function)
            if name not in best or attempt.seconds < best[name].seconds:
                best[name] = attempt
            if attempt.seconds > 0.02 and time.process_time() - cpu_start > 1.1 * attempt.seconds:
                time.sleep(0.12)  # idle BLAS threads spin, and would slow the next call
        if round_index >= 2 and time.perf_counter() - start > seconds:
            break
    return best


def run_case(
    case: Case, floor: float | None, seconds: float = _SECONDS_PER_CASE
) -> tuple[float | None, bool]:
    """Print the row of `case`. Return its ratio, if it has a peer, and whether it met targets."""
    gc.collect()
    case.ours()  # compiles, and warms the caches
    peak_bytes = measure_peak_bytes(case.ours)
    times = measure_best_times({"gpudr": case.ours, **case.peers}, seconds)
    ours = times.pop("gpudr")
    misses = []
    if ours.seconds > case.max_seconds:
        misses.append(f"over {case.max_seconds:g} s")
    if peak_bytes > case.max_bytes:
        misses.append(f"over {case.max_bytes / 1e6:,.0f} MB")
    ratio, columns = None, ["", "", "", ""]
    if times:
        name = min(times, key=lambda name: times[name].seconds)
        ratio = times[name].seconds / ours.seconds
        error = case.error(ours.result, times[name].result)
        if ratio < (floor := case.floor or floor or 0.0):
            misses.append(f"under {floor:.3g}×")
        if not error <= case.tolerance:
            misses.append("results differ")
        columns = [name, format_duration(times[name].seconds), f"{ratio:,.2f}×", f"{error:.0e}"]
    megabytes = f"{peak_bytes / 1e6:,.0f}"
    _print_row(case.name, format_duration(ours.seconds), *columns, megabytes, ", ".join(misses))
    return ratio, not misses


def run_suite(suite: Suite, only: str = "") -> bool:
    """Print the cases whose names match the pattern `only`. Return whether all met targets."""
    print(f"\n### {suite.name}\n")
    _print_row(*_COLUMNS)
    _print_row(*["---"] * len(_COLUMNS))
    is_selected = re.compile(only).search
    with warnings.catch_warnings(action="ignore"):
        cases = suite.cases(is_selected) if suite.selective else suite.cases()
        rows = [
            run_case(case, suite.floor, suite.seconds) for case in cases if is_selected(case.name)
        ]
    met_targets = all(met for _, met in rows)
    if ratios := [ratio for ratio, _ in rows if ratio is not None]:
        mean = geometric_mean(ratios)
        target = f" (target {suite.mean:g}×)" if suite.mean else ""
        print(f"\nGeometric mean {mean:,.2f}×{target}, minimum {min(ratios):,.2f}×.", flush=True)
        met_targets &= mean >= (suite.mean or 0.0)
    return met_targets


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def _print_row(*columns: str) -> None:
    print("| " + " | ".join(columns) + " |", flush=True)
