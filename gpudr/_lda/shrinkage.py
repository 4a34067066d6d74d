"""Shrinkage coefficients, and the calibration of scores from fewer samples than features."""

import math
from typing import Any

import numpy as np

from gpudr._lda import tuning
from gpudr._typing import Array, HostArray


def compute_ledoit_wolf_shrinkage(
    xp: Any,
    squared_norm: Array,
    trace: Array,
    mean_fourth_power: Array,
    n_samples: Any,
    n_features: Any,
) -> Array:
    """Return Ledoit and Wolf's coefficient. The arguments broadcast.

    `squared_norm` (Frobenius) and `trace` are those of the sample covariance, and
    `mean_fourth_power` is the mean of the fourth powers of the centered samples' norms.
    """
    distance = squared_norm - trace**2 / n_features
    error = (mean_fourth_power - squared_norm) / n_samples
    is_positive = distance > tuning.MIN_SHRINKAGE * squared_norm
    shrinkage = xp.clip(error / xp.where(is_positive, distance, 1.0), max=1.0)
    return xp.where(is_positive & (shrinkage > tuning.MIN_SHRINKAGE), shrinkage, 0.0)


def compute_oas_shrinkage(eigenvalues: HostArray, n_samples: int, n_features: int) -> float:
    """Return the oracle approximating shrinkage of a correlation matrix with `eigenvalues`."""
    squared_norm = float(np.sum(eigenvalues**2))
    numerator = squared_norm + n_features**2
    denominator = (n_samples + 1) * (squared_norm - n_features)
    return numerator / denominator if denominator > numerator else 1.0


def compute_calibration(
    eigenvalues: HostArray,
    shrinkage: float,
    n_features: int,
    class_proportions: HostArray,
    priors: HostArray,
    between_variance: float,
) -> tuple[float, HostArray]:
    """Return the factor and the class offsets that make scores log-likelihoods of new samples.

    With few samples, most of the distance between class means is their sampling error. It
    inflates all scores, and biases them against small classes. Both effects follow from two
    leave-one-out traces of A @ C, for the shrunk precision A and the true covariance C.

    `eigenvalues` are the nonzero ones of the within-class correlation matrix before `shrinkage`.
    `between_variance` is that of the whitened class means, summed over the axes.
    """
    rank, n_classes = len(eigenvalues), int(np.count_nonzero(class_proportions))
    if rank == 0 or between_variance == 0:  # the sampling error cannot be estimated
        return 1 / math.sqrt(n_features), np.zeros_like(priors)
    n_samples = rank + n_classes
    variances = (1 - shrinkage) * eigenvalues + shrinkage
    ratios, residual_fraction = eigenvalues / variances, float(np.mean(shrinkage / variances))
    # The mean of an inverse sample variance exceeds the true inverse by rank / (rank - 2).
    inflation = rank / max(rank - 2, 1)
    ratios *= inflation * n_samples
    trace = float(np.mean(ratios)) / residual_fraction
    trace_of_square = float(np.var(ratios)) / max(rank - 1, 1) / residual_fraction**4
    score_variance = max(trace_of_square / trace, trace / n_features, 1.0)

    mean_errors = trace / np.maximum(class_proportions * n_samples, 1.0)
    noise_fraction = float(priors * (1 - priors) @ mean_errors) / between_variance
    standard_error = min(math.sqrt(2 * score_variance / trace / (n_classes - 1)), 1.0)
    # The second term admits that `noise_fraction` is itself unreliable at a low rank.
    min_signal = tuning.MIN_SIGNAL_STANDARD_ERRORS * standard_error + (2 / rank) ** 2
    signal_fraction = min(max(1 - noise_fraction, min_signal), 1.0)
    # At a low rank the inflation is heavy-tailed, and would overcorrect the typical fit.
    offsets = (mean_errors - priors @ mean_errors) / (2 * max(noise_fraction, inflation))
    return signal_fraction / score_variance, offsets
