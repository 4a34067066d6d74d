"""The compiled pass of a backward step of a linear classifier. Importing this imports numba."""

from gpudr._backend.jit import jit_in_place_kernel
from gpudr._typing import HostArray


@jit_in_place_kernel
def predict_after_removal(
    products: HostArray,
    amounts: HostArray,
    intercepts: HostArray,
    best_scores: HostArray,
    start: int,
    out: HostArray,
) -> None:
    """Set `out[j, start + i]`, which must be 0, to the class of row `i` under candidate `j`.

    `products` has a row for each candidate's direction, then one for each output of the base.
    Class 0 scores 0. `amounts` and `intercepts` are (n_candidates, n_classes - 1), and
    `best_scores` is scratch space for one value per row.
    """
    n_candidates, n_outputs = amounts.shape
    for j in range(n_candidates):
        for i in range(len(best_scores)):
            best_scores[i] = 0.0
        for k in range(n_outputs):
            _update_best(
                products[n_candidates + k],
                products[j],
                amounts[j, k],
                intercepts[j, k],
                k + 1,
                best_scores,
                out[j, start:],
            )


# LLVM vectorizes this loop only if it optimizes it as a separate function.
@jit_in_place_kernel
def _update_best(
    base_scores: HostArray,
    projections: HostArray,
    amount: float,
    intercept: float,
    code: int,
    best_scores: HostArray,
    best_classes: HostArray,
) -> None:
    for i in range(len(base_scores)):
        score, best = base_scores[i] - amount * projections[i] + intercept, best_scores[i]
        previous = best_classes[i]
        best_scores[i] = score if score > best else best
        best_classes[i] = code if score > best else previous
