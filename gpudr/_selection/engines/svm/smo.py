"""Compiled sequential minimal optimization, with libsvm's pair selection and stopping rule.

Each selection is a maximum over integers that pack a value with its index, which vectorizes.
"""

import numpy as np

from gpudr._backend.jit import jit_in_place_kernel, jit_inline
from gpudr._selection.engines.svm import tuning
from gpudr._selection.engines.svm.kernel_rows import fill_row, load_row
from gpudr._selection.engines.svm.records import (
    Dual,
    DualProblem,
    Kernel,
    KernelTable,
    RowCache,
    Workspace,
)
from gpudr._typing import HostArray

_INDEX_MASK = tuning.MAX_SAMPLES - 1
_MIN_KEY, _MAGNITUDE_MASK = -(2**63), 2**63 - 1
_MIN_CURVATURE = np.float32(1e-12)  # libsvm's, for identical samples
_BOUND_TOLERANCE = 1e-12  # relative; a coefficient this close to a bound is set to it
_FLOAT32_EPS = 2.0**-24


@jit_in_place_kernel
def solve_candidates(
    problem: DualProblem,
    table: KernelTable,
    rows: HostArray,
    shared: HostArray,
    start: HostArray,
    workspace: Workspace,
    out: HostArray,
) -> None:
    """Solve the `rows` of `table` from the coefficients `start`, and write their test decisions.

    Some are NaN if the solver does not converge, or if a limit in `problem` is exceeded.
    """
    for row in rows:
        is_shared = len(shared) > 0 and table.can_share[row]
        kernel = Kernel(
            problem.features,
            shared[: len(shared) if is_shared else 0],
            table.moved[row] if is_shared else table.subsets[row],
            table.sign if is_shared else 1.0,
            table.degree,
            table.gammas[row],
            table.coef0,
        )
        _initialize_dual(kernel, workspace, problem.targets, start)
        intercept, intercept_range = _optimize_dual(kernel, workspace, problem)
        decisions = out[row]
        _fill_decisions(kernel, workspace, intercept, decisions)
        if intercept_range > problem.max_intercept_range:
            for t in range(len(decisions)):
                if not problem.needs_signs_only or abs(decisions[t]) <= intercept_range / 2:
                    decisions[t] = np.nan


@jit_inline
def _initialize_dual(
    kernel: Kernel, workspace: Workspace, targets: HostArray, start: HostArray
) -> None:
    dual, cache, n_train = workspace.dual, workspace.cache, len(targets)
    for t in range(len(cache.samples)):
        cache.samples[t] = -1
    for t in range(n_train):
        cache.slots[t], dual.residuals[t] = -1, targets[t]
        _set_coefficient(dual, t, start[t])
        dual.diagonal[t] = 1
        if kernel.degree > 0:
            fill_row(kernel, t, t, dual.diagonal[t : t + 1])
    for t in range(n_train):
        if start[t] != 0:
            _add_row(dual.residuals, -start[t], cache.rows[load_row(kernel, cache, t, t)])


@jit_inline
def _optimize_dual(
    kernel: Kernel, workspace: Workspace, problem: DualProblem
) -> tuple[float, float]:
    """Alternate between all samples and the active ones.

    Return the intercept, or NaN, and the width of the range of optimal intercepts.
    """
    dual, cache, n_train = workspace.dual, workspace.cache, len(workspace.dual.lower)
    tol, n_iterations, work = problem.tol, 1, 0
    for _ in range(tuning.MAX_ROUNDS):
        highest, lowest = _find_extremes(dual)
        if not _estimate_rounding(dual) <= problem.max_rounding:
            break
        # The pair selection rounds the violation, so it can stop slightly above tol.
        if highest - lowest < tol or n_iterations == 0:
            return _compute_intercept(dual, highest, lowest), lowest - highest
        margin = tuning.ACTIVE_MARGIN * (highest - lowest)
        n_active = _find_active(dual, highest + margin, lowest - margin, workspace.active)
        is_shrunk = (
            n_active <= len(workspace.active)
            and work >= tuning.SHRINKING_WORK_FACTOR * n_active * n_active
        )
        size, round_tol, max_iterations = n_train, tol, n_train // tuning.SHRINKING_CHECKS + 1
        if is_shrunk:
            size, max_iterations = n_active, tuning.ROUND_SWEEPS * n_active
            round_tol = max(tol, tuning.ROUND_GAP_FRACTION * (highest - lowest))
            _gather_active(kernel, workspace, size)
        # One call site, as each takes a second to compile.
        n_iterations = _run_smo(
            kernel,
            workspace.active_cache if is_shrunk else cache,
            workspace.active_dual if is_shrunk else dual,
            size,
            round_tol,
            max_iterations,
        )
        work += n_iterations * size
        if is_shrunk:
            _scatter_active(kernel, workspace, size)
    return np.nan, 0.0


@jit_inline
def _run_smo(
    kernel: Kernel, cache: RowCache, dual: Dual, size: int, tol: float, max_iterations: int
) -> int:
    """Optimize pairs of the first `size` coefficients until none violates by `tol`. Count them."""
    residuals, diagonal = dual.residuals, dual.diagonal
    increase_offsets, decrease_offsets = dual.increase_offsets, dual.decrease_offsets
    best = np.int64(_MIN_KEY)
    for t in range(size):
        best = max(best, _pack_key(residuals[t] + increase_offsets[t], t))
    for iteration in range(max_iterations):
        i = best & _INDEX_MASK
        highest, row_i = (
            residuals[i] + increase_offsets[i],
            cache.rows[load_row(kernel, cache, i, i)],
        )
        best, max_gap, diagonal_i = np.int64(0), np.int64(0), diagonal[i]
        for t in range(size):
            gap = np.float32(highest - residuals[t] - decrease_offsets[t])
            gap = np.float32(gap if gap > 0 else np.float32(0))
            curvature = (diagonal_i - row_i[t]) + (diagonal[t] - row_i[t])
            gain = gap * gap / (curvature if curvature > _MIN_CURVATURE else _MIN_CURVATURE)
            best = max(best, (np.int64(np.float32(gain).view(np.int32)) << 32) | t)
            max_gap = max(max_gap, np.int64(gap.view(np.int32)))
        if np.int32(max_gap).view(np.float32) < tol:
            return iteration
        j = best & _INDEX_MASK
        row_j = cache.rows[load_row(kernel, cache, j, i)]
        curvature = (row_i[i] - row_i[j]) + (row_j[j] - row_i[j])
        step = (highest - residuals[j] - decrease_offsets[j]) / max(curvature, _MIN_CURVATURE)
        # The objective has a kink at 0, where a step ends too.
        first, second = dual.coefficients[i], dual.coefficients[j]
        step = min(step, (dual.upper[i] if first >= 0 else 0.0) - first)
        step = min(step, second - (dual.lower[j] if second <= 0 else 0.0))
        _set_coefficient(dual, i, first + step)
        _set_coefficient(dual, j, second - step)
        best = np.int64(_MIN_KEY)
        for t in range(size):
            residual = residuals[t] - step * (np.float64(row_i[t]) - row_j[t])
            residuals[t] = residual
            best = max(best, _pack_key(residual + increase_offsets[t], t))
    return max_iterations


@jit_inline
def _gather_active(kernel: Kernel, workspace: Workspace, size: int) -> None:
    """Copy the problem of the samples `active[:size]` into `active_dual` and `active_cache`."""
    dual, compact, active = workspace.dual, workspace.active_dual, workspace.active
    for k in range(size):
        t = active[k]
        compact.lower[k], compact.upper[k] = dual.lower[t], dual.upper[t]
        compact.residuals[k], compact.diagonal[k] = dual.residuals[t], dual.diagonal[t]
        _set_coefficient(compact, k, dual.coefficients[t])
        row, compact_row = (
            workspace.cache.rows[load_row(kernel, workspace.cache, t, t)],
            workspace.active_cache.rows[k],
        )
        for m in range(size):
            compact_row[m] = row[np.uint64(active[m])]


@jit_inline
def _scatter_active(kernel: Kernel, workspace: Workspace, size: int) -> None:
    """Apply the changes in `active_dual` to the whole problem."""
    dual, compact, active = workspace.dual, workspace.active_dual, workspace.active
    for k in range(size):
        t = active[k]
        change = compact.coefficients[k] - dual.coefficients[t]
        if change != 0:
            _add_row(
                dual.residuals,
                -change,
                workspace.cache.rows[load_row(kernel, workspace.cache, t, t)],
            )
            _set_coefficient(dual, t, compact.coefficients[k])


@jit_inline
def _pack_key(value: float, index: int) -> np.int64:
    """Return an integer that increases with `value`, with `index` in its low bits."""
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & _MAGNITUDE_MASK)) & ~_INDEX_MASK) | index


@jit_inline
def _set_coefficient(dual: Dual, t: int, value: float) -> None:
    lower, upper, epsilon = dual.lower[t], dual.upper[t], dual.epsilon
    bound = upper if value > 0 else lower
    if abs(bound - value) <= _BOUND_TOLERANCE * abs(bound):
        value = bound
    elif abs(value) <= _BOUND_TOLERANCE * abs(dual.coefficients[t]):
        value = 0.0
    dual.coefficients[t] = value
    dual.increase_offsets[t] = -np.inf if value >= upper else -epsilon if value >= 0 else epsilon
    dual.decrease_offsets[t] = np.inf if value <= lower else epsilon if value <= 0 else -epsilon


@jit_inline
def _add_row(out: HostArray, factor: float, row: HostArray) -> None:
    for t in range(len(out)):
        out[t] += factor * row[t]


@jit_inline
def _find_extremes(dual: Dual) -> tuple[float, float]:
    """Return the bounds on the intercept. Their difference is the largest violation."""
    highest, lowest = -np.inf, np.inf
    for t in range(len(dual.residuals)):
        highest = max(highest, dual.residuals[t] + dual.increase_offsets[t])
        lowest = min(lowest, dual.residuals[t] + dual.decrease_offsets[t])
    return highest, lowest


@jit_inline
def _find_active(dual: Dual, highest: float, lowest: float, out: HostArray) -> int:
    """Count the samples that can violate these bounds, and list as many as fit in `out`."""
    count = 0
    for t in range(len(dual.residuals)):
        residual = dual.residuals[t]
        if (
            residual + dual.increase_offsets[t] >= lowest
            or residual + dual.decrease_offsets[t] <= highest
        ):
            if count == len(out):
                return count + 1
            out[count] = t
            count += 1
    return count


@jit_inline
def _estimate_rounding(dual: Dual) -> float:
    """Return the size of the error in a support vector's decision value, from rounding K."""
    weighted_squares, root_sum, count = 0.0, 0.0, 0
    for t in range(len(dual.coefficients)):
        coefficient, diagonal = dual.coefficients[t], abs(dual.diagonal[t])
        if coefficient != 0:
            weighted_squares += coefficient * coefficient * diagonal
            root_sum += np.sqrt(diagonal)
            count += 1
    return _FLOAT32_EPS * np.sqrt(weighted_squares) * root_sum / max(count, 1)


@jit_inline
def _compute_intercept(dual: Dual, highest: float, lowest: float) -> float:
    """Return the mean over the free support vectors, or else the middle of the optimal range."""
    total, count = 0.0, 0
    for t in range(len(dual.residuals)):
        if dual.increase_offsets[t] == dual.decrease_offsets[t] and dual.coefficients[t] != 0:
            total += dual.residuals[t] + dual.increase_offsets[t]
            count += 1
    return total / count if count else (highest + lowest) / 2


@jit_inline
def _fill_decisions(kernel: Kernel, workspace: Workspace, intercept: float, out: HostArray) -> None:
    coefficients = workspace.dual.coefficients
    for t in range(len(out)):
        out[t] = intercept
    for t in range(len(coefficients)):
        if coefficients[t] != 0:
            fill_row(kernel, t, len(coefficients), workspace.test_row)
            _add_row(out, coefficients[t], workspace.test_row)
