"""The rounding error of the means that scikit-learn's estimators compute."""

import numpy as np

from gpudr._backend.device import Device
from gpudr._typing import Array


def estimate_mean_errors(
    means: Array, deviations: Array, n_samples: Array | float, precision: str
) -> Array:
    """Estimate the absolute error of each mean, if its rows are added one by one in `precision`.

    The errors of the additions are independent while the standard deviation exceeds the spacing
    of floats at the running sum. Beyond that they have one sign, and do not average out.
    """
    xp, eps = Device.of(means).xp, float(np.finfo(precision).eps)
    magnitudes = xp.abs(means)
    independent = eps * (deviations + magnitudes * (1 + n_samples**0.5 / 5))
    spacing = eps * 2.0 ** xp.floor(xp.log2(xp.maximum(n_samples * magnitudes, 1e-200)))
    return independent + spacing / 4 * xp.exp(-((4 * deviations / spacing) ** 2))
