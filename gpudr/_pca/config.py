"""The input and the output of the PCA solvers."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gpudr._backend.device import to_host
from gpudr._backend.placement import Workload
from gpudr._data.dataset import Dataset
from gpudr._data.validation import is_count
from gpudr._moments.compute import estimate_moments_workload
from gpudr._moments.record import Moments
from gpudr._pca import tuning
from gpudr._pca.component_count import count_for_fraction, estimate_mle_count
from gpudr._typing import Array, HostArray


class PrincipalAxes(NamedTuple):
    moments: Moments
    scale: Array  # the divisor of each feature
    components: Array  # (n_components, n_features)
    variances: HostArray  # along the components
    discarded: float  # the total variance along all other directions


class PCAConfig(NamedTuple):
    """Validated parameters of `PCA`."""

    n_components: Any
    standardize: bool
    may_iterate: bool
    random_state: Any
    precision: str = "float64"  # of the fitted attributes

    def draw_uniform(self, *shape: int) -> HostArray:
        seed = check_random_state(self.random_state).randint(2**31)
        return np.random.default_rng(seed).random(shape) - 0.5

    def check_shape(self, n_samples: float, n_features: int) -> None:
        if is_count(self.n_components) and self.n_components > min(n_features, n_samples):
            raise ValueError(
                f"n_components={self.n_components} must be between 0 and "
                f"min(n_samples, n_features)={min(n_features, n_samples)}."
            )
        if self.n_components == "mle" and n_samples < n_features:
            raise ValueError(
                "n_components='mle' is only supported if n_samples >= n_features, "
                f"but n_samples={n_samples} and n_features={n_features}."
            )

    def guess_count(self, max_count: int) -> int:
        """Estimate the number of components before the variances are known."""
        if self.n_components is None:
            return max_count
        return (
            int(self.n_components)
            if is_count(self.n_components)
            else tuning.INITIAL_COMPONENT_COUNT
        )

    def count_components(self, moments: Moments, variances: HostArray) -> int:
        """Resolve `n_components`, given all `variances`."""
        max_count = min(moments.n_samples, moments.n_features)
        if self.n_components is None:
            return max_count
        if self.n_components == "mle":
            return estimate_mle_count(variances, moments.total_weight)
        if is_count(self.n_components):
            return int(self.n_components)
        count = count_for_fraction(variances, variances.sum(), self.n_components, self.precision)
        return min(count, max_count)

    def compute_scale_and_rank(self, moments: Moments) -> tuple[Array, int]:
        """Validate `moments`, and return each feature's divisor and an upper bound on the rank."""
        if moments.total_weight <= tuning.MIN_TOTAL_WEIGHT:
            raise ValueError(
                "PCA needs more than 1 sample, and sample_weight counts as frequencies, so they "
                f"may not all be zero or sum to 1 or less. They sum to {moments.total_weight:g}."
            )
        self.check_shape(moments.n_samples, moments.n_features)
        xp, diagonal = moments.device.xp, moments.scatter_diagonal
        if self.standardize:
            scale = xp.where(moments.deviations > 0, moments.deviations, 1.0)
        else:
            scale = xp.ones_like(diagonal)
        return scale, min(int(np.count_nonzero(to_host(diagonal))), moments.n_samples - 1)


def compute_unit_factors(moments: Moments, scale: Array) -> tuple[Array, float]:
    """Return feature factors that make the largest scatter 1, and the variance that 1 stands for.

    They keep float32 products in range.
    """
    largest = float(moments.device.xp.max(moments.scatter_diagonal / scale**2)) or 1.0
    return 1 / (scale * math.sqrt(largest)), largest / (moments.total_weight - 1)


def estimate_fit_workload(dataset: Dataset, config: PCAConfig) -> Workload:
    """Estimate the work of `PCA.fit`, by the cheaper of the direct and the iterative solver."""
    workload = estimate_moments_workload(dataset)
    if not (config.may_iterate and is_count(config.n_components)):
        return workload
    n_passes = tuning.MIN_AFFORDABLE_PASSES[dataset.precision]
    pass_cost = workload.element_visits * (2 * int(config.n_components) + 30) * dataset.itemsize / 8
    return workload._replace(multiply_adds=min(workload.multiply_adds, n_passes * pass_cost))
