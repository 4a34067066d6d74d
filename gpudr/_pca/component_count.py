"""The number of components for a fractional or "mle" `n_components`."""

import numpy as np
from scipy.special import gammaln

from gpudr._backend.linalg import EPS
from gpudr._pca import tuning
from gpudr._typing import HostArray


def count_for_fraction(variances: HostArray, total: float, fraction: float, precision: str) -> int:
    """Return the fewest components that explain more than `fraction` of `total`.

    The count is `len(variances) + 1` if all of them do not.
    """
    if total == 0:
        return 1
    # `fraction` may be a cumulative ratio from an earlier fit, which was rounded differently.
    rounding = tuning.RATIO_ROUNDING["float32" if isinstance(fraction, np.float32) else precision]
    threshold = float(fraction) + min(rounding, (1 - float(fraction)) / 8)
    return int(np.searchsorted(np.cumsum(variances) / total, threshold, side="right")) + 1


def estimate_mle_count(variances: HostArray, n_samples: float) -> int:
    """Return the rank with the highest evidence, by Minka's Laplace approximation."""
    n_features = len(variances)
    max_rank = min(n_features - 1, int(np.count_nonzero(variances)))
    if max_rank < 1:
        return 1
    values = variances / variances[0]
    ranks = np.arange(1, max_rank + 1)
    n_discarded = n_features - ranks
    noise_variances = np.maximum(np.cumsum(values[::-1])[::-1][ranks] / n_discarded, EPS**2)

    def sum_log_differences(larger: HostArray, smaller: HostArray) -> float:
        return float(np.log(np.maximum(larger - smaller, EPS * larger)).sum())

    # The log-determinant of the Hessian has a term for each pair of eigenvalues.
    inverses = 1 / values[:max_rank]
    kept_terms = np.cumsum(
        [
            sum_log_differences(values[i], values[i + 1 :])
            + sum_log_differences(inverses[i], inverses[:i])
            for i in range(max_rank)
        ]
    )
    noise_terms = n_discarded * [
        sum_log_differences(1 / noise_variances[r - 1], inverses[:r]) for r in ranks
    ]
    n_angles = n_features * ranks - ranks * (ranks + 1) / 2
    half_dimensions = (n_discarded + 1) / 2
    log_prior = np.cumsum(gammaln(half_dimensions) - half_dimensions * np.log(np.pi) - np.log(2))
    log_determinant = np.cumsum(np.log(values[:max_rank])) + n_discarded * np.log(noise_variances)
    log_evidence = (
        log_prior
        - n_samples / 2 * log_determinant
        + (n_angles + ranks) / 2 * np.log(2 * np.pi / n_samples)
        - (kept_terms + noise_terms) / 2
    )
    return int(ranks[np.argmax(log_evidence)])
