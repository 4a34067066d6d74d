"""Cross-validation splits as strata: sets of rows that every split treats alike."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpudr._backend.device import to_host
from gpudr._data.iteration import iter_slices
from gpudr._selection.distributed.tuning import STRATA_BLOCK_ROWS
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._typing import Array, HostArray

TRAIN, TEST = 1, 2  # bit flags; a split does not use a row with neither


class Strata(NamedTuple):
    """Each row's stratum, and each stratum's role in each split."""

    indices: Array  # on the host, or a Dask array with the row chunks of X
    roles: HostArray  # (n_splits, n_strata)

    @property
    def is_test(self) -> HostArray:
        return (self.roles & TEST) > 0

    def list_splits(self, indices: HostArray) -> list[tuple[HostArray, HostArray]]:
        """Return the train and test indices of rows whose strata are `indices`."""
        return [
            (np.flatnonzero(roles[indices] & TRAIN), np.flatnonzero(roles[indices] & TEST))
            for roles in self.roles
        ]


def build_fold_roles(n_folds: int) -> HostArray:
    """Return the roles of strata that are each the test set of one split."""
    return np.where(np.eye(n_folds, dtype=bool), TEST, TRAIN)


def check_strata_count(n_strata: int, max_strata: int) -> None:
    if n_strata > max_strata:
        raise UnsupportedError("cv has too many different splits to summarize each of them")


def convert_splits(splits: Iterable[tuple[Any, Any]], n_samples: int) -> Iterator[Strata]:
    """Yield the strata of each split of row indices or masks."""
    for train, test in splits:
        flags = np.zeros(n_samples, np.uint8)
        for part, role in ((to_host(train), TRAIN), (to_host(test), TEST)):
            flags[part] |= role
            n_rows = np.count_nonzero(part) if part.dtype == bool else len(part)
            if np.count_nonzero(flags & role) != n_rows:
                raise UnsupportedError("cv repeats rows within a split")
        del train, test, part  # frees them before the next split is drawn
        yield Strata(flags, np.arange((TRAIN | TEST) + 1)[None, :])


def intersect_strata(parts: Iterable[Strata], n_samples: int, max_strata: int) -> Strata:
    """Return the nonempty strata of the splits of all `parts`, which are on the host."""
    indices, roles = np.zeros(n_samples, np.uint8), np.empty((0, 1), np.int8)
    blocks = list(iter_slices(n_samples, STRATA_BLOCK_ROWS))
    for part in parts:
        is_nonempty = np.zeros((roles.shape[1], part.roles.shape[1]), bool)
        for rows in blocks:
            is_nonempty[indices[rows], part.indices[rows]] = True
        previous, added = np.nonzero(is_nonempty)
        check_strata_count(len(added), max_strata)
        lookup = np.cumsum(is_nonempty).reshape(is_nonempty.shape) - 1
        indices = indices.astype(np.min_scalar_type(len(added)), copy=False)
        for rows in blocks:
            indices[rows] = lookup[indices[rows], part.indices[rows]]
        roles = np.vstack([roles[:, previous], part.roles[:, added]])
    return Strata(indices, roles)
