"""Which added candidates the CPU searches separately. The result is the same either way.

A joint search can prune only by the features that all candidates share.
"""

import numpy as np

from gpudr._neighbors import tuning
from gpudr._neighbors.cpu.duplicates import estimate_duplicate_counts
from gpudr._neighbors.cpu.sweep import MAX_FEATURES
from gpudr._neighbors.query import NeighborIndex, NeighborQuery
from gpudr._typing import HostArray


def find_separate_candidates(index: NeighborIndex, query: NeighborQuery) -> HostArray:
    """Return a mask of the candidates that are faster to search one at a time."""
    if not query.adding:
        return np.zeros(len(query.groups), bool)
    n_train, n_shared = index.train.shape[1], sum(map(len, query.base))
    is_separate = estimate_duplicate_counts(index, query) > tuning.MAX_JOINT_DUPLICATES
    # With few enough dimensions, a candidate's own tree prunes well.
    if n_train >= max(1024 * 4**n_shared, tuning.MIN_SEPARATE_SAMPLES):
        max_scanned = min(tuning.MAX_JOINT_SCANNED_SAMPLES, n_train / 3)
        return is_separate | (_estimate_scanned_samples(index, query) > max_scanned)
    return is_separate


def find_sweep_candidates(index: NeighborIndex, query: NeighborQuery) -> HostArray:
    """Return a mask of the candidates with few features, one of which has few ties."""
    n_shared = sum(map(len, query.base))
    is_eligible = np.array([n_shared + len(group) <= MAX_FEATURES for group in query.groups])
    if (
        not (query.adding and is_eligible.any())
        or index.train.shape[1] < tuning.SWEEP_MIN_SAMPLES
        or index.n_neighbors > tuning.MAX_SORTED_NEIGHBORS
    ):
        return np.zeros(len(query.groups), bool)
    base, *groups = _estimate_spacings(index, query)
    return is_eligible & (base.any() | np.array([group.any() for group in groups]))


def _estimate_spacings(index: NeighborIndex, query: NeighborQuery) -> list[HostArray]:
    """Return the median spacing of each feature of the base, then of each added group."""
    [train], features = index.train, query.features
    rows = train[:: len(train) // tuning.SPACING_SAMPLE_SIZE]
    sample = np.sort(index.X[rows][:, features], axis=0)
    spacings = np.median(np.diff(sample, axis=0), axis=0) * index.scales[0, features]
    return np.split(spacings, query.group_offsets[len(query.base) : -1])


def _estimate_scanned_samples(index: NeighborIndex, query: NeighborQuery) -> HostArray:
    """Return the number of samples within each candidate's k-th distance on the base alone."""
    [train], (base, *groups) = index.train, _estimate_spacings(index, query)
    if not base.any():  # no feature, or only features with few distinct values
        return np.full(len(groups), len(train))
    sizes = np.array([len(group) for group in groups])
    ratios = np.array([group.max(initial=0.0) for group in groups]) / base.max()
    fraction = 16 * index.n_neighbors / len(train)
    return len(train) * (fraction * ratios**sizes) ** (1 / (sizes + 1))
