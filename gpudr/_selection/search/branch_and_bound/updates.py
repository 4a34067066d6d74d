"""Linear algebra on the nodes of the search: including or excluding a group costs O(n_columns²)."""

from gpudr._backend.jit import jit_inline
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.records import NodeStack, Workspace
from gpudr._typing import HostArray

_EPSILON = 2.0**-52


@jit_inline
def _swap_indices(matrix: HostArray, vector: HostArray, n: int, first: int, second: int) -> None:
    for i in range(n):
        matrix[first, i], matrix[second, i] = matrix[second, i], matrix[first, i]
    for i in range(n):
        matrix[i, first], matrix[i, second] = matrix[i, second], matrix[i, first]
    vector[first], vector[second] = vector[second], vector[first]


@jit_inline
def _eliminate_index(matrix: HostArray, vector: HostArray, last: int) -> float:
    """Replace the block before `last` by its Schur complement, and return the change in rss.

    On a Gram matrix this includes a column, and on its inverse this excludes one.
    """
    pivot_row, reciprocal = matrix[last], 1 / matrix[last, last]
    for i in range(last):
        row, factor = matrix[i], pivot_row[i] * reciprocal
        vector[i] -= factor * vector[last]
        for j in range(last):
            row[j] -= factor * pivot_row[j]
    return vector[last] * vector[last] * reciprocal


@jit_inline
def branch_on_group(stack: NodeStack, depth: int, group: int, can_exclude: bool) -> None:
    """Push the child that includes `group`, and turn the node into the child that excludes it."""
    n, groups, child = stack.n_columns[depth], stack.column_groups[depth], depth + 1
    n_kept = n
    for i in range(n - 1, -1, -1):
        if groups[i] == group:
            n_kept -= 1
            groups[i], groups[n_kept] = groups[n_kept], groups[i]
            _swap_indices(stack.gram[depth], stack.cross[depth], n, i, n_kept)
            _swap_indices(stack.inverse[depth], stack.coefficients[depth], n, i, n_kept)
    for i in range(n):
        stack.column_groups[child, i] = groups[i]
        stack.cross[child, i] = stack.cross[depth, i]
        stack.coefficients[child, i] = stack.coefficients[depth, i]
        for j in range(n):
            stack.gram[child, i, j] = stack.gram[depth, i, j]
            stack.inverse[child, i, j] = stack.inverse[depth, i, j]
    stack.included[depth] = group
    stack.n_columns[child] = stack.n_columns[depth] = n_kept
    stack.n_groups[child] = stack.n_groups[depth] - 1
    stack.n_groups[depth] = stack.n_groups[child] if can_exclude else -1
    stack.rank[child], stack.rss[child] = stack.rank[depth], stack.rss[depth]
    stack.is_factorized[child] = stack.is_factorized[depth]
    stack.full_rss[child] = stack.full_rss[depth]
    for last in range(n - 1, n_kept - 1, -1):
        if stack.gram[child, last, last] > tuning.DEPENDENCE_TOLERANCE:
            stack.rss[child] -= _eliminate_index(stack.gram[child], stack.cross[child], last)
            stack.rank[child] += 1
        if can_exclude and stack.is_factorized[depth]:
            stack.full_rss[depth] += _eliminate_index(
                stack.inverse[depth], stack.coefficients[depth], last
            )


@jit_inline
def factorize_node(stack: NodeStack, depth: int, workspace: Workspace) -> int:
    """Compute the node's full regression by pivoted sweeps, and return the free columns' rank.

    A column that others can replace gets the coefficient 0, as excluding it costs nothing.
    """
    n, inverse, coefficients = (
        stack.n_columns[depth],
        stack.inverse[depth],
        stack.coefficients[depth],
    )
    is_swept, pivot_row = workspace.directions, workspace.row_sums
    for i in range(n):
        is_swept[i], coefficients[i] = 0.0, stack.cross[depth, i]
        for j in range(n):
            inverse[i, j] = stack.gram[depth, i, j]
    rss, rank = stack.rss[depth], 0
    while True:
        index, pivot = -1, tuning.DEPENDENCE_TOLERANCE
        for i in range(n):
            if not is_swept[i] and inverse[i, i] > pivot:
                index, pivot = i, inverse[i, i]
        if index < 0:
            break
        is_swept[index], rank, cross = 1.0, rank + 1, coefficients[index]
        rss -= cross * cross / pivot
        for j in range(n):
            pivot_row[j] = inverse[index, j]
        for i in range(n):
            factor = pivot_row[i] / pivot
            coefficients[i] -= factor * cross
            for j in range(n):
                inverse[i, j] -= factor * pivot_row[j]
        for i in range(n):
            inverse[i, index] = inverse[index, i] = pivot_row[i] / pivot
        inverse[index, index], coefficients[index] = -1 / pivot, cross / pivot

    inflation = norm = 0.0
    for i in range(n):
        if is_swept[i]:
            inflation = -inverse[i, i] if -inverse[i, i] > inflation else inflation
            norm += abs(coefficients[i])
    for i in range(n):
        if not is_swept[i] or inflation > tuning.MAX_BOUND_INFLATION:
            coefficients[i] = 0.0
        for j in range(n):
            if not is_swept[j] and abs(inverse[i, j]) > tuning.REPLACEMENT_TOLERANCE:
                coefficients[i] = 0.0
            inverse[i, j] = -inverse[i, j]
    is_accurate = inflation <= tuning.MAX_DOWNDATE_INFLATION
    stack.is_factorized[depth] = is_accurate and rank == n
    stack.full_rss[depth] = rss if is_accurate else rss - 4 * _EPSILON * norm * norm
    return rank
