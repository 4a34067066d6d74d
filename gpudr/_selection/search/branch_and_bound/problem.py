"""Reduce a Gram matrix and a search space to the kernel's problem."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gpudr._selection.search.base import SearchSpace, merge_groups
from gpudr._selection.search.branch_and_bound import tuning
from gpudr._selection.search.branch_and_bound.records import Problem
from gpudr._typing import HostArray, Subset


class ReducedProblem(NamedTuple):
    """The regression on the free groups, after the fixed ones are projected out."""

    problem: Problem
    groups: tuple[Subset, ...]  # those that the kernel indexes
    null_groups: tuple[Subset, ...]  # constant, or spanned by the fixed groups
    dependent_groups: frozenset[Subset]  # those that take part in any linear dependence


def reduce_problem(
    gram: HostArray, space: SearchSpace, penalties: HostArray, max_rank: int
) -> ReducedProblem:
    """`gram` has a unit or zero diagonal, and the target last. `penalties` is indexed by rank."""
    fixed = list(merge_groups(space.fixed))
    variances, axes = _compute_principal_axes(gram, fixed)
    projection = gram[:, fixed] @ (axes / np.sqrt(variances))
    gram, fixed_rank = gram - projection @ projection.T, len(variances)

    # Rotating a group removes the dependences within it, such as that of one-hot columns.
    bases = {group: _compute_principal_axes(gram, list(group))[1] for group in space.free}
    groups = tuple(group for group, basis in bases.items() if basis.size)
    null_groups = tuple(group for group, basis in bases.items() if not basis.size)
    columns = [column for group in groups for column in group] + [len(gram) - 1]
    rotation = block_diag(*(bases[group] for group in groups), 1.0)
    gram = rotation.T @ gram[np.ix_(columns, columns)] @ rotation
    widths = np.array([bases[group].shape[1] for group in groups], np.int64)
    problem = Problem(
        gram=gram[:-1, :-1].copy(),
        cross=gram[-1, :-1].copy(),
        rss=float(gram[-1, -1]),
        column_groups=np.repeat(np.arange(len(groups), dtype=np.int64), widths),
        widths=widths,
        penalties=penalties[fixed_rank:].copy(),
        max_rank=max_rank - fixed_rank,
    )
    variances, axes = np.linalg.eigh(problem.gram)
    null_space = axes[:, variances <= tuning.DEPENDENCE_TOLERANCE]
    is_dependent = np.linalg.norm(null_space, axis=1) > tuning.REPLACEMENT_TOLERANCE
    dependent_groups = {groups[index] for index in problem.column_groups[is_dependent]}
    return ReducedProblem(
        problem, groups, null_groups, frozenset({*dependent_groups, *null_groups})
    )


def _compute_principal_axes(gram: HostArray, columns: list[int]) -> tuple[HostArray, HostArray]:
    """Return the non-zero eigenvalues of the block of `columns`, and their eigenvectors."""
    variances, axes = np.linalg.eigh(gram[np.ix_(columns, columns)])
    is_kept = variances > tuning.DEPENDENCE_TOLERANCE
    return variances[is_kept], axes[:, is_kept]
