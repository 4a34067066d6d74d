"""The rounding of scikit-learn's brute-force distances, which can change its neighbors."""

from functools import partial

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.linalg import EPS
from gpudr._neighbors import NeighborIndex, tuning
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines.neighbor_ties import uses_brute_force
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._typing import Array, HostArray


def estimate_brute_force_errors(
    spec: EstimatorSpec, index: NeighborIndex, candidates: CandidateBatch
) -> HostArray | None:
    """Return each candidate's error in scikit-learn's squared distances, or None if negligible.

    Its brute-force search computes |a|² - 2 a·b + |b|², which cancels. Its trees do not.
    """
    n_train, n_neighbors = int(index.train_counts.min()), index.n_neighbors
    is_brute = partial(uses_brute_force, spec.model.algorithm, n_neighbors, n_train)
    max_size = len(candidates.columns) + max(map(len, candidates.moves)) * candidates.adding
    if index.manhattan or not is_brute(max_size):
        return None
    scales = index.scales.max(axis=0)
    variances = (index.deviations * scales) ** 2
    errors = EPS * (variances + (index.means * scales * (not spec.centers)) ** 2)
    # Neighbors are closest when all variance lies along one direction.
    tolerances = tuning.BRUTE_FORCE_TOLERANCE * variances * (n_neighbors / n_train) ** 2
    if (errors <= tolerances).all():
        return None
    subsets = [list(candidates.get_subset(i)) for i in range(len(candidates.moves))]
    totals = np.array(
        [
            (errors[subset].sum(), tolerances[subset].sum())
            if is_brute(len(subset))
            else (0.0, 0.0)
            for subset in subsets
        ]
    )
    return None if (totals[:, 0] <= totals[:, 1]).all() else totals[:, 0]


def check_rounding(errors: HostArray, distances: Array) -> Array:
    """Return the (n_folds, n_candidates) mask where `errors` rarely change a neighbor."""
    device = Device.of(distances)
    xp, squares = device.xp, distances[-1, ...] ** 2
    ratios = xp.clip(device.to_device(errors[:, None]) / squares, max=1.0)
    return xp.mean(xp.where(squares > 0, ratios, 0.0), axis=2) <= tuning.BRUTE_FORCE_TOLERANCE
