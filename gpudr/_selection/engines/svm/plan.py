"""The kernel functions of a block of candidates, from the moments of a fold's features."""

from typing import NamedTuple

import numpy as np
from sklearn.svm import SVC, SVR

from gpudr._selection.engines.indices import CandidateIndices
from gpudr._selection.engines.svm import tuning
from gpudr._selection.engines.svm.records import KernelTable
from gpudr._typing import HostArray


class KernelPlan(NamedTuple):
    """What all dual problems of a fold share."""

    candidates: KernelTable
    base: KernelTable | None  # the base subset as one candidate, if it is worth solving first
    is_resolved: HostArray  # whether the distances of each candidate survive rounding


def build_kernel_plan(
    model: SVC | SVR,
    means: HostArray,
    variances: HostArray,
    magnitudes: HostArray,
    indices: CandidateIndices,
) -> KernelPlan:
    """`means` and `variances` are unweighted, of the training rows that the estimator receives.

    `magnitudes` are the mean squares of the kernel's features, over the training or the test rows,
    whichever is larger: an outlier among the test rows causes rounding errors too.
    """
    degree = {"rbf": 0, "linear": 1, "poly": int(model.degree)}[model.kernel]
    coef0 = float(model.coef0) if model.kernel == "poly" else 0.0
    mean_squares = variances + means**2

    def build_table(subsets: HostArray, moved: HostArray) -> KernelTable:
        subsets, moved = np.ascontiguousarray(subsets), np.ascontiguousarray(moved)
        gammas = _compute_gammas(model, means[subsets], variances[subsets])
        if indices.adding:
            ratios = np.zeros(len(moved))
        elif degree == 0:
            ratios = gammas * magnitudes[moved].sum(axis=1)
        else:
            ratios = magnitudes[moved].sum(axis=1) / mean_squares[subsets].sum(axis=1)
        can_share, sign = ratios <= tuning.MAX_SUBTRACTED_RATIO, 1.0 if indices.adding else -1.0
        return KernelTable(subsets, moved, can_share, gammas, sign, degree, coef0)

    moved = indices.moved if indices.adding else indices.base[indices.moved]
    table, base = build_table(indices.features, moved), None
    # Also for one candidate, so that its score is the same in any batch, as a checkpoint expects.
    if indices.width and len(indices.base):
        base = build_table(indices.base[None, :], moved[:1, :0])
    is_resolved = (degree > 0) | (
        (table.gammas * variances[table.subsets].sum(axis=1) <= tuning.MAX_RBF_VARIANCE)
        & (table.gammas * mean_squares[table.subsets].sum(axis=1) <= tuning.MAX_RBF_MEAN_SQUARE)
    )
    is_resolved &= table.gammas <= tuning.MAX_FLOAT32_MAGNITUDE
    is_resolved &= magnitudes[table.subsets].sum(axis=1) <= tuning.MAX_FLOAT32_MAGNITUDE
    return KernelPlan(table, base, is_resolved)


def _compute_gammas(model: SVC | SVR, means: HostArray, variances: HostArray) -> HostArray:
    """Return the estimator's gamma for each row of the (n_subsets, size) moments."""
    n_subsets, size = means.shape
    if model.kernel == "linear":
        return np.ones(n_subsets)
    if model.gamma != "scale":
        return np.full(n_subsets, 1 / size if model.gamma == "auto" else float(model.gamma))
    totals = variances.mean(axis=1) + means.var(axis=1)
    return np.where(totals != 0, 1 / (size * totals), 1.0)
