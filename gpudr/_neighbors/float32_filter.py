"""The parameters of a float32 lower bound that rejects most pairs of samples, and no neighbor.

A pair needs an exact distance only if its bound is within some candidate's current k-th distance,
plus a margin for rounding.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.threads import map_threads
from gpudr._neighbors.query import NeighborIndex, NeighborQuery, NeighborResult
from gpudr._neighbors.tuning import DOMINANT_VARIANCE_RATIO, MIN_THREADED_PAIRS
from gpudr._typing import Array, HostArray

type SearchFunction = Callable[[NeighborIndex, NeighborQuery], NeighborResult]

_UNIT_ROUNDOFF = 2.0**-24
_YOUNG_EPSILON = 2.0**-10  # Young's inequality: (r + e)² <= (1 + ε) r² + (1 + 1 / ε) e²
_UNDERFLOW_MARGIN = 1e-36


class Float32Filter(NamedTuple):
    """The filter's values are `(x - means) * scales`: the shared features, then each candidate's.

    For a pair of samples, `sum_factor * float32 sum <= threshold_factor * exact sum + margin`. The
    margin is `norm_factor * norm + min_margin`, with the test sample's reduced norm.
    """

    features: HostArray  # indices into `NeighborQuery.features`
    group_offsets: HostArray  # the start of each candidate's features, and the end of the last
    max_group_size: int
    means: HostArray
    scales: HostArray  # (n_folds, len(features))
    sum_factor: float
    threshold_factor: float
    norm_factor: float
    min_margin: float


def build_float32_filter(index: NeighborIndex, query: NeighborQuery) -> Float32Filter:
    offsets, candidates = query.group_offsets.tolist(), query.candidate_groups.tolist()
    groups = list(map(range, offsets, offsets[1:]))
    shared = sorted(set(range(len(groups))) - set(candidates))
    varying = [groups[i] for i in candidates]
    if len(varying) == 1:  # all features of a single candidate are shared, which is tighter
        shared, varying = shared + candidates * query.adding, [range(0)]
    shared_features = list(chain.from_iterable(groups[i] for i in shared))
    features = np.array([*shared_features, *chain.from_iterable(varying)], dtype=np.int64)
    columns = query.features[features]
    deviations, scales = index.deviations[columns], index.scales[:, columns]
    # No value is more than √n_samples deviations from the mean, so no sum can overflow.
    normalizer = 2.0 ** -np.frexp(np.max(deviations * scales, initial=0.0) or 1.0)[1]
    input_error = 4 * _UNIT_ROUNDOFF
    return Float32Filter(
        features=features,
        group_offsets=np.cumsum([len(shared_features), *map(len, varying)]),
        max_group_size=max(map(len, varying)),
        means=index.means[columns],
        scales=np.ascontiguousarray(scales * normalizer * (deviations > 0)),
        sum_factor=1 - 4 * (len(features) + 4) * _UNIT_ROUNDOFF,
        threshold_factor=float(normalizer ** (2 - index.manhattan) * (1 + 2 * _YOUNG_EPSILON)),
        norm_factor=input_error if index.manhattan else input_error**2 / _YOUNG_EPSILON,
        min_margin=_UNDERFLOW_MARGIN,
    )


def find_dominant_candidates(index: NeighborIndex, query: NeighborQuery) -> HostArray:
    """Return a mask of the candidates whose group would swamp the others' float32 sums."""
    variances = ((index.deviations * index.scales.max(axis=0)) ** 2).tolist()
    totals = np.array([sum(variances[column] for column in group) for group in query.groups])
    if query.adding:
        return totals > DOMINANT_VARIANCE_RATIO * np.median(totals)
    return totals > sum(variances[column] for group in query.base for column in group) / 2


def search_in_parts(
    search: SearchFunction, index: NeighborIndex, query: NeighborQuery, is_separate: HostArray
) -> NeighborResult:
    """Search once for each candidate in the mask `is_separate`, and once for all the others."""
    if not is_separate.any():
        return search(index, query)
    parts = [*np.flatnonzero(is_separate)[:, None], np.flatnonzero(~is_separate)]
    queries = [
        query._replace(groups=tuple(query.groups[i] for i in part)) for part in parts if len(part)
    ]
    is_large = index.train.shape[1] * index.test.shape[1] >= MIN_THREADED_PAIRS
    results = list(map_threads(partial(search, index), queries, index.n_threads if is_large else 1))
    # Concatenating slices in candidate order copies the neighbors once; `take` would copy again.
    xp, slices, start = Device.of(index.X).xp, [], 0
    for part_index, candidate in enumerate(np.flatnonzero(is_separate).tolist()):
        if (stop := candidate - part_index) > start:
            slices.append((-1, slice(start, stop)))
        slices.append((part_index, slice(None)))
        start = stop
    if start < len(parts[-1]):
        slices.append((-1, slice(start, None)))

    def merge_parts(arrays: list[Array]) -> Array:
        # The result keeps the kernels' memory order, with the candidates last.
        return xp.concat([arrays[i].mT[..., block] for i, block in slices], axis=3).mT

    return NeighborResult(
        merge_parts([result.indices for result in results]),
        merge_parts([result.distances for result in results]) if index.return_distance else None,
    )
