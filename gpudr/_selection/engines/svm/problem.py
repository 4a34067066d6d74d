"""Solves one two-class or regression problem for all candidates of a step."""

import numpy as np

from gpudr._backend.threads import map_threads
from gpudr._data.iteration import iter_slices
from gpudr._selection.engines.svm import tuning
from gpudr._selection.engines.svm.plan import KernelPlan
from gpudr._selection.engines.svm.records import DualProblem, KernelTable, allocate_workspace
from gpudr._typing import HostArray


def predict_candidates(problem: DualProblem, plan: KernelPlan, n_threads: int) -> HostArray:
    """Return the (n_candidates, n_test) decision values, with NaN for the candidates to refit."""
    # These import numba.
    from gpudr._selection.engines.svm.kernel_rows import fill_shared_matrix
    from gpudr._selection.engines.svm.smo import solve_candidates

    n_train, n_total = len(problem.targets), problem.features.shape[1]
    decisions = np.empty((len(plan.is_resolved), n_total - n_train))
    shared, start = np.empty((0, n_total), np.float32), np.zeros(n_train)

    def solve_rows(table: KernelTable, rows: HostArray) -> HostArray:
        """Fill `decisions[rows]`, and return the coefficients of the last."""
        workspace = allocate_workspace(problem)
        for block in iter_slices(len(rows), max(tuning.CALL_KERNEL_ELEMENTS // n_train**2, 1)):
            solve_candidates(problem, table, rows[block], shared, start, workspace, decisions)
        return workspace.dual.coefficients

    if plan.base is not None:
        columns = plan.base.subsets[0]
        is_small = 4 * n_train * n_total <= tuning.SHARED_MATRIX_BYTES
        if is_small and len(columns) >= tuning.MIN_SHARED_FEATURES:
            shared = np.empty((n_train, n_total), np.float32)
            fill_shared_matrix(problem.features, columns, plan.base.degree, shared)
    if plan.base is not None and n_train >= tuning.MIN_WARM_START_SAMPLES:
        coefficients = solve_rows(plan.base, np.arange(1))
        if np.isfinite(decisions[0]).all():
            start = coefficients
    decisions[~plan.is_resolved] = np.nan
    rows = np.flatnonzero(plan.is_resolved)
    shares = [rows[thread::n_threads].copy() for thread in range(min(n_threads, len(rows)))]
    list(map_threads(lambda share: solve_rows(plan.candidates, share), shares, n_threads))
    return decisions
