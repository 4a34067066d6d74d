"""The arguments of the search kernel. Each field has one type, so it is compiled once."""

from typing import NamedTuple

import numpy as np

from gpudr._typing import HostArray


class Problem(NamedTuple):
    """Minimize `rss * penalties[rank]` over subsets of the groups of columns."""

    gram: HostArray  # (n_columns, n_columns)
    cross: HostArray  # (n_columns,): the products of the columns with the target
    rss: float  # of the empty subset
    column_groups: HostArray  # (n_columns,)
    widths: HostArray  # (n_groups,)
    penalties: HostArray  # (n_columns + 1,), non-decreasing
    max_rank: int  # this many columns fit any target


class NodeStack(NamedTuple):
    """The open nodes. That at depth `i` includes the groups `included[:i]`, and has free columns.

    The first axis is the depth. Only the leading `n_columns[i]` columns are meaningful.
    """

    included: HostArray
    n_columns: HostArray
    n_groups: HostArray
    column_groups: HostArray
    # The regression on the included groups: its rank and residuals.
    rank: HostArray
    rss: HostArray
    gram: HostArray
    cross: HostArray
    # The regression on the included and all free groups. Its rss bounds that of every descendant.
    is_factorized: HostArray
    full_rss: HostArray
    inverse: HostArray
    coefficients: HostArray


class Workspace(NamedTuple):
    """Scratch vectors: for each free column, for each group, and for each free group."""

    directions: HostArray
    row_sums: HostArray
    group_losses: HostArray
    group_shares: HostArray
    group_priorities: HostArray
    values: HostArray


def create_node_stack(problem: Problem, size: int) -> NodeStack:
    """Return a stack that holds the root of the search for `size` groups."""
    depth, n_columns = size + 1, len(problem.cross)
    stack = NodeStack(
        included=np.zeros(depth, np.int64),
        n_columns=np.full(depth, n_columns, np.int64),
        n_groups=np.full(depth, len(problem.widths), np.int64),
        column_groups=np.tile(problem.column_groups, (depth, 1)),
        rank=np.zeros(depth, np.int64),
        rss=np.full(depth, problem.rss),
        gram=np.zeros((depth, n_columns, n_columns)),
        cross=np.tile(problem.cross, (depth, 1)),
        is_factorized=np.zeros(depth, bool),
        full_rss=np.zeros(depth),
        inverse=np.zeros((depth, n_columns, n_columns)),
        coefficients=np.zeros((depth, n_columns)),
    )
    stack.gram[0] = problem.gram
    return stack


def allocate_workspace(problem: Problem) -> Workspace:
    return Workspace(*np.zeros((len(Workspace._fields), len(problem.cross))))
