"""Depth-first branch and bound for the best subset of one size.

A node includes some groups and leaves others free. Its descendants keep `n_missing` of the free
groups, so their residual sum of squares (rss) is at least that with all of them, plus a bound on
the loss from excluding the rest.
"""

import math

from gpudr._backend.jit import jit_inline, jit_kernel
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.bounds import (
    choose_branch,
    compute_losses,
    sum_least_widths,
)
from gpudr._selection.search.branch_and_bound.records import NodeStack, Problem, Workspace
from gpudr._selection.search.branch_and_bound.updates import branch_on_group, factorize_node
from gpudr._typing import HostArray


@jit_inline
def _find_best_pair(stack: NodeStack, depth: int, penalties: HostArray) -> tuple[float, int, int]:
    """Return the least objective of two more columns, and their indices."""
    n, gram, cross = stack.n_columns[depth], stack.gram[depth], stack.cross[depth]
    best, best_first, best_second = math.inf, 0, 0
    for i in range(n):
        is_independent = gram[i, i] > tuning.DEPENDENCE_TOLERANCE
        reciprocal = 1 / gram[i, i] if is_independent else 0.0
        rss = stack.rss[depth] - cross[i] * cross[i] * reciprocal
        rank = stack.rank[depth] + is_independent
        for j in range(i):
            factor = gram[i, j] * reciprocal
            pivot, residual = gram[j, j] - factor * gram[i, j], cross[j] - factor * cross[i]
            if pivot > tuning.DEPENDENCE_TOLERANCE:
                objective = _compute_objective(
                    rss - residual * residual / pivot, penalties[rank + 1]
                )
            else:
                objective = _compute_objective(rss, penalties[rank])
            if objective < best:
                best, best_first, best_second = objective, i, j
    return best, best_first, best_second


@jit_inline
def _compute_objective(rss: float, penalty: float) -> float:
    return (rss if rss > tuning.EXACT_FIT_TOLERANCE else tuning.EXACT_FIT_TOLERANCE) * penalty


@jit_kernel
def search_subsets(
    problem: Problem,
    stack: NodeStack,
    workspace: Workspace,
    depth: int,
    best_objective: float,
    best_groups: HostArray,
) -> tuple[int, float]:
    """Continue the search at `depth` for a fixed amount of work. Return the depth and objective.

    The search is complete at depth -1. A subset below `best_objective` goes to `best_groups`.
    """
    size, n_elements = len(best_groups), 0
    while depth >= 0 and n_elements < tuning.ELEMENTS_PER_CALL:
        n, n_groups, groups = (
            stack.n_columns[depth],
            stack.n_groups[depth],
            stack.column_groups[depth],
        )
        n_missing, rank = size - depth, stack.rank[depth]
        if n_groups < n_missing:
            depth -= 1
            continue
        n_elements += n * n + 1
        threshold = best_objective * (1 - tuning.MIN_IMPROVEMENT)

        if n_missing == 0 or (n_missing == 2 and n == n_groups):
            objective = _compute_objective(stack.rss[depth], problem.penalties[rank])
            if n_missing:
                objective, first, second = _find_best_pair(stack, depth, problem.penalties)
                stack.included[depth], stack.included[depth + 1] = groups[first], groups[second]
            if objective < threshold:
                best_objective = objective
                for i in range(size):
                    best_groups[i] = stack.included[i]
            depth -= 1
            continue

        free_rank = n
        # Go without bounds if the full regression is exact, or costs more than the descendants.
        has_few_descendants = n_missing <= 3 and n == n_groups and not stack.is_factorized[depth]
        if rank + n > problem.max_rank or has_few_descendants:
            free_rank, stack.full_rss[depth] = 0, 0.0
            for i in range(n):
                stack.coefficients[depth, i] = 0.0
        elif not stack.is_factorized[depth]:
            free_rank = factorize_node(stack, depth, workspace)
            n_elements += n * n * n
        added_rank = sum_least_widths(problem, stack, depth, n_missing, workspace) + free_rank - n
        max_rss = threshold / problem.penalties[rank + added_rank if added_rank > 0 else rank]
        slack = max_rss - stack.full_rss[depth]
        if slack <= tuning.MIN_SLACK or max_rss <= tuning.EXACT_FIT_TOLERANCE:
            depth -= 1
            continue

        compute_losses(stack, depth, workspace)
        group, can_exclude = choose_branch(stack, depth, n_missing, slack, workspace)
        if group < 0:
            depth -= 1
        else:
            branch_on_group(stack, depth, group, can_exclude)
            depth += 1
    return depth, best_objective
