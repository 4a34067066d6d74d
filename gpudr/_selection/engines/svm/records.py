"""The arguments of the compiled functions. This module does not import numba."""

from typing import NamedTuple

import numpy as np

from gpudr._selection.engines.svm import tuning
from gpudr._typing import HostArray


class DualProblem(NamedTuple):
    """The data of a two-class or regression problem. `Dual` defines the targets and bounds."""

    features: HostArray  # as in `Kernel`; centered for the RBF kernel
    targets: HostArray
    lower: HostArray
    upper: HostArray
    epsilon: float
    tol: float
    max_rounding: float  # the error that the kernel's rounding may cause in a decision value
    max_intercept_range: float  # the widest range of optimal intercepts that is not refitted
    needs_signs_only: bool  # if so, a wider range is refitted only if it changes a decision's sign


class KernelTable(NamedTuple):
    """The `Kernel` of each candidate. Arrays have one row per candidate."""

    subsets: HostArray
    moved: HostArray  # the features by which the subset differs from the base
    can_share: HostArray  # whether the kernel may be computed from the base's matrix
    gammas: HostArray
    sign: float
    degree: int
    coef0: float


class Kernel(NamedTuple):
    """One candidate's kernel function, between the training samples and all samples.

    Its argument is `shared`, plus `sign` times a sum over the features `columns`: of squared
    differences if `degree` is 0 (RBF), and otherwise of products.
    """

    features: HostArray  # (n_features, n_train + n_test), float32
    shared: HostArray  # (n_train, n_train + n_test), float32; with no rows, it counts as 0
    columns: HostArray
    sign: float
    degree: int
    gamma: float
    coef0: float


class Dual(NamedTuple):
    """Minimize `b'Kb / 2 - t'b + epsilon * |b|` with `sum(b) = 0` and `lower <= b <= upper`.

    This is libsvm's dual of both SVC and SVR, in the signed `coefficients` b.
    """

    coefficients: HostArray
    residuals: HostArray  # t - Kb
    lower: HostArray
    upper: HostArray
    diagonal: HostArray  # of K, float32
    # A residual plus its offset is the objective's decrease per unit of increase in the
    # coefficient, or its increase per unit of decrease. Offsets are infinite at the bounds.
    increase_offsets: HostArray  # float32
    decrease_offsets: HostArray  # float32
    epsilon: float


class RowCache(NamedTuple):
    """Rows of the training samples' kernel matrix, evicted in the order of insertion."""

    rows: HostArray  # (n_slots, n_train), float32
    slots: HostArray  # of each sample, or -1
    samples: HostArray  # in each slot, or -1
    next_slot: HostArray  # one element


class Workspace(NamedTuple):
    """The solver's buffers, which one thread reuses for all its candidates."""

    dual: Dual
    cache: RowCache
    # The same for the samples `active` that shrinking keeps, at the largest supported size.
    active: HostArray
    active_dual: Dual
    active_cache: RowCache
    test_row: HostArray  # float32


def allocate_workspace(problem: DualProblem) -> Workspace:
    """Allocate one thread's buffers for `problem`."""
    lower, upper, epsilon, n_train = (
        problem.lower,
        problem.upper,
        problem.epsilon,
        len(problem.lower),
    )
    n_active = min(n_train // 2, tuning.MAX_ACTIVE_SAMPLES)
    n_slots = min(max(tuning.ROW_CACHE_BYTES // (4 * n_train), 2), n_train)
    return Workspace(
        _allocate_dual(lower, upper, epsilon),
        RowCache(
            np.empty((n_slots, n_train), np.float32),
            np.empty(n_train, np.int64),
            np.empty(n_slots, np.int64),
            np.zeros(1, np.int64),
        ),
        np.empty(n_active, np.int64),
        _allocate_dual(np.empty(n_active), np.empty(n_active), epsilon),
        RowCache(
            np.empty((n_active, n_active), np.float32),
            np.arange(n_active),
            np.arange(n_active),
            np.zeros(1, np.int64),
        ),
        np.empty(problem.features.shape[1] - n_train, np.float32),
    )


def _allocate_dual(lower: HostArray, upper: HostArray, epsilon: float) -> Dual:
    coefficients, residuals = np.zeros((2, len(lower)))
    diagonal, increases, decreases = np.empty((3, len(lower)), np.float32)
    return Dual(coefficients, residuals, lower, upper, diagonal, increases, decreases, epsilon)
