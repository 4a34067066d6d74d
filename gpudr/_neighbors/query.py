"""The inputs and the result of a search, and the summation order of every implementation.

A feature's term is its float64 difference times its scale, then squared or made absolute. A
feature group's term is the sum of its features' terms, in order. The reduced distance (the distance
before any square root) of a candidate is:

- If it adds a group: the sum of the base's groups in order, plus the added group.
- If it removes a group: group i belongs to accumulator `i % ACCUMULATOR_COUNT`, so that SIMD
  instructions can add them. The result is the leave-one-out sum within the removed group's
  accumulator, plus the leave-one-out sum of the accumulators' totals. A leave-one-out sum is the
  prefix sum plus the suffix sum, the latter added from the end.

No term is subtracted and no multiply-add is fused, so all implementations agree bit for bit. Of two
training samples at equal distance, the one with the lower index is the nearer.
"""

from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from gpudr._typing import Array, HostArray, Subset

ACCUMULATOR_COUNT = 8
TIE_RADIUS = 1 + 2**-10


class NeighborIndex(NamedTuple):
    """The samples and the metric of a batch of folds."""

    X: Array  # float64
    train: Array  # (n_folds, n_train): row indices into X, padded with any valid index
    test: Array  # (n_folds, n_test), padded likewise
    train_counts: HostArray  # (n_folds,): the lengths of `train` without padding
    scales: HostArray  # (n_folds, n_features): multiplies each difference
    means: HostArray  # (n_features,); this and `deviations` only condition the filters
    deviations: HostArray
    manhattan: bool
    n_neighbors: int
    return_distance: bool
    n_threads: int = 1
    # The last so many of `n_neighbors` only reveal ties. Each may be any farther sample if it is
    # beyond TIE_RADIUS times the reduced distance of the last of the others.
    n_tie_neighbors: int = 0
    cache: dict[Any, Any] | None = None  # what the CPU search may keep for later queries


class NeighborQuery(NamedTuple):
    """Candidate subsets: `base` with each of `groups` added, or removed."""

    base: tuple[Subset, ...]
    groups: tuple[Subset, ...]
    adding: bool
    # (n_neighbors, n_folds, n_test): distinct training samples, whose distances bound the search
    initial_neighbors: Array | None = None

    @property
    def all_groups(self) -> tuple[Subset, ...]:
        return self.base + self.groups if self.adding else self.base

    @property
    def features(self) -> HostArray:
        """The column indices of `all_groups`, concatenated."""
        return np.fromiter(chain.from_iterable(self.all_groups), np.int64)

    @property
    def group_offsets(self) -> HostArray:
        """The start of each group in `features`, and the end of the last."""
        return np.fromiter(accumulate(map(len, self.all_groups), initial=0), np.int64)

    @property
    def candidate_groups(self) -> HostArray:
        """The index in `all_groups` of the group that each candidate adds or removes."""
        if self.adding:
            return np.arange(len(self.base), len(self.all_groups))
        indices = {group: index for index, group in enumerate(self.base)}
        return np.array([indices[group] for group in self.groups])

    @property
    def has_wide_groups(self) -> bool:
        """Whether some group has several features."""
        return max(map(len, self.all_groups)) > 1


class NeighborResult(NamedTuple):
    """Both arrays are (n_neighbors, n_folds, n_candidates, n_test)."""

    indices: Array  # into each fold's `train`; in any order if `distances` is None
    distances: Array | None  # ascending
