"""A batch of candidates as index arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np

from gpudr._backend.device import Device
from gpudr._selection.candidates import CandidateBatch
from gpudr._typing import Array, HostArray


@dataclass(frozen=True)
class CandidateIndices:
    """Candidates whose moves have one width. All arrays are on the host."""

    base: HostArray  # (n_base,) features, ascending
    moved: HostArray  # (n_candidates, width): features to add, or indices into `base` to remove
    adding: bool

    @staticmethod
    def from_batch(candidates: CandidateBatch) -> "CandidateIndices":
        """Convert a batch whose moves have one width."""
        base, moves = np.array(candidates.columns, np.int64), candidates.moves
        moved = np.fromiter(chain.from_iterable(moves), np.int64).reshape(len(moves), len(moves[0]))
        moved = moved if candidates.adding else np.searchsorted(base, moved)
        return CandidateIndices(base, moved, candidates.adding)

    def __len__(self) -> int:
        return len(self.moved)

    def take_candidates(self, indices: slice | HostArray) -> "CandidateIndices":
        """Return the candidates at `indices`."""
        return replace(self, moved=self.moved[indices])

    @property
    def width(self) -> int:
        """The number of features that each candidate adds or removes."""
        return self.moved.shape[1]

    @property
    def subset_size(self) -> int:
        """The number of features of each candidate."""
        return len(self.base) + (self.width if self.adding else -self.width)

    @cached_property
    def is_kept(self) -> HostArray:
        """(n_candidates, n_base): whether a candidate that removes features keeps each one."""
        is_kept = np.ones((len(self), len(self.base)), bool)
        is_kept[np.arange(len(self))[:, None], self.moved] = False
        return is_kept

    @cached_property
    def features(self) -> HostArray:
        """(n_candidates, subset_size): the features from the base, then the added ones."""
        base = np.broadcast_to(self.base, (len(self), len(self.base)))
        if self.adding:
            return np.concatenate([base, self.moved], axis=1)
        return base[self.is_kept].reshape(len(self), self.subset_size)


def take_features(array: Array, indices: HostArray) -> Array:
    """Return `array[:, indices, ...]` for an array of shape (n_folds, n_features, ...)."""
    if isinstance(array, np.ndarray):  # NumPy's `take` would first copy all of a view
        return array.take(indices, axis=1) if array.flags.c_contiguous else array[:, indices]
    device = Device.of(array)
    taken = device.take(array, indices.ravel(), axis=1)
    return device.xp.reshape(taken, (array.shape[0], *indices.shape, *array.shape[2:]))


def reduce_features(
    array: Array, candidates: CandidateIndices, reduction: Literal["sum", "max"] = "sum"
) -> Array:
    """Reduce (n_folds, n_features, ...) over the features of each candidate."""
    xp = Device.of(array).xp
    reduce, combine = (xp.sum, xp.add) if reduction == "sum" else (xp.max, xp.maximum)
    if not (candidates.adding and candidates.width == 1 and len(candidates.base)):
        return reduce(take_features(array, candidates.features), axis=2)
    base = reduce(take_features(array, candidates.base), axis=1, keepdims=True)
    return combine(base, take_features(array, candidates.moved[:, 0]))
