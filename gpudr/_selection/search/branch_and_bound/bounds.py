"""Lower bounds for the descendants of a node, and the choice of the group to branch on."""

from gpudr._backend.jit import jit_inline
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.records import NodeStack, Problem, Workspace
from gpudr._typing import HostArray

_MIN_COEFFICIENT = 1e-30  # the powers of a smaller one could underflow


@jit_inline
def compute_losses(stack: NodeStack, depth: int, workspace: Workspace) -> None:
    """Bound the rise in rss from excluding free groups, and rank them for branching.

    Excluding the columns D raises rss by b' inv(A) b, with the coefficients b and the inverse A
    restricted to D. That is at least `group_losses` of any group in D. It is also at least
    2 u'b - u'Au for any u. With u a rescaling of `directions`, Gershgorin's bound on the positive
    terms of u'Au separates this into `group_shares`, which add up over D.
    """
    n, inverse, coefficients = (
        stack.n_columns[depth],
        stack.inverse[depth],
        stack.coefficients[depth],
    )
    directions, row_sums, groups = (
        workspace.directions,
        workspace.row_sums,
        stack.column_groups[depth],
    )
    for i in range(n):
        is_zero = abs(coefficients[i]) < _MIN_COEFFICIENT
        directions[i] = 0.0 if is_zero else coefficients[i] / inverse[i, i]
        row_sums[i] = 0.0
        group = groups[i]
        workspace.group_losses[group] = workspace.group_shares[group] = 0.0
        workspace.group_priorities[group] = 0.0
    for i in range(n):
        row, direction = inverse[i], directions[i]
        for j in range(n):
            term = row[j] * direction * directions[j]
            row_sums[j] += term if term > 0 else 0.0
    for i in range(n):
        group, priority = groups[i], 0.0
        if directions[i] != 0:
            priority = directions[i] * coefficients[i]
            if priority > workspace.group_losses[group]:
                workspace.group_losses[group] = priority
            workspace.group_shares[group] += priority * priority / row_sums[i]
        elif stack.gram[depth, i, i] > tuning.DEPENDENCE_TOLERANCE:
            priority = stack.cross[depth, i] * stack.cross[depth, i] / stack.gram[depth, i, i]
        workspace.group_priorities[group] += priority


@jit_inline
def _sum_smallest(values: HostArray, n: int, count: int) -> tuple[float, float]:
    """Return the sum of the `count` smallest of `values[:n]`, and the largest of those."""
    limit = 0.0
    for i in range(n):
        n_smaller = 0
        for j in range(n):
            n_smaller += values[j] < values[i]
        value = values[i] if n_smaller < count else 0.0
        limit = value if value > limit else limit
    total = (count - n) * limit
    for i in range(n):
        total += values[i] if values[i] < limit else limit
    return total, limit


@jit_inline
def sum_least_widths(
    problem: Problem, stack: NodeStack, depth: int, n_missing: int, workspace: Workspace
) -> int:
    """Return the fewest columns that `n_missing` free groups have."""
    n, groups, count = stack.n_columns[depth], stack.column_groups[depth], 0
    if n == stack.n_groups[depth]:
        return n_missing
    last_columns = workspace.group_losses
    for i in range(n):
        last_columns[groups[i]] = i
    for i in range(n):
        if last_columns[groups[i]] == i:
            workspace.values[count] = problem.widths[groups[i]]
            count += 1
    return int(_sum_smallest(workspace.values, count, n_missing)[0])


@jit_inline
def choose_branch(
    stack: NodeStack, depth: int, n_missing: int, slack: float, workspace: Workspace
) -> tuple[int, bool]:
    """Return the most important free group, and whether a better subset can lack it.

    The group is -1 if every descendant's rss exceeds `full_rss` by `slack` or more.
    """
    count, n_required, best_priority, selected = 0, 0, -1.0, 0
    for i in range(stack.n_columns[depth]):
        group = stack.column_groups[depth, i]
        priority = workspace.group_priorities[group]
        if priority >= 0:
            workspace.group_priorities[group] = -1.0  # skips the group's other columns
            workspace.values[count] = workspace.group_shares[group]
            count += 1
            n_required += workspace.group_losses[group] >= slack
            if priority > best_priority:
                best_priority, selected = priority, group
    loss, largest_share = _sum_smallest(workspace.values, count, count - n_missing)
    if loss >= slack or n_required > n_missing:
        return -1, False
    loss += workspace.group_shares[selected] - largest_share
    return selected, loss < slack and workspace.group_losses[selected] < slack
