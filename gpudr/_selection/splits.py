"""Cross-validation splits, drawn once so that every candidate is scored on the same rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from gpudr._backend.device import to_host
from gpudr._data.labels import Labels
from gpudr._selection.tuning import STRATIFICATION_BLOCK_ROWS
from gpudr._typing import DType, HostArray


class Split:
    """The row indices of one split, which unpacks as `train, test`."""

    def __init__(self, train: HostArray, test: HostArray) -> None:
        self.train, self.test = train, test
        self.n_train, self.n_test = len(train), len(test)

    def __iter__(self) -> Iterator[HostArray]:
        return iter((self.train, self.test))


class _FoldSplit(Split):
    """One fold of a partition. Its indices are computed on first use, which may be never."""

    def __init__(self, test_fold: HostArray, fold: int, n_test: int) -> None:
        self._test_fold, self._fold = test_fold, fold
        self.n_train, self.n_test = len(test_fold) - n_test, n_test

    @cached_property
    def train(self) -> HostArray:  # type: ignore[override]
        return self._find_rows(np.not_equal)

    @cached_property
    def test(self) -> HostArray:  # type: ignore[override]
        return self._find_rows(np.equal)

    def _find_rows(self, compare: Callable[[HostArray, int], HostArray]) -> HostArray:
        indices = np.flatnonzero(compare(self._test_fold, self._fold))
        return indices.astype(_get_index_dtype(len(self._test_fold)), copy=False)


class Splits(NamedTuple):
    """All splits, and each row's test fold if they are known to be a partition in row order."""

    splits: list[Split]
    test_fold: HostArray | None = None


def create_in_sample_split(n_samples: int) -> Splits:
    """Return the one split that trains and tests on all rows."""
    indices = np.arange(n_samples, dtype=_get_index_dtype(n_samples))
    return Splits([Split(indices, indices)])


def draw_splits(
    splitter: Any, X: Any, y: Any, labels: Labels | None, params: dict[str, Any]
) -> Splits:
    """Return the splits of `splitter.split(X, y, **params)`. `labels` is the encoded `y`."""
    n_samples = X.shape[0]
    # Whatever scikit-learn would warn about or refuse goes through its own `split`.
    if type(splitter) in (KFold, StratifiedKFold) and not (splitter.shuffle or params):
        n_splits = int(splitter.n_splits)
        if type(splitter) is KFold and n_splits <= n_samples:
            return _partition_rows(n_samples, n_splits)
        if type(splitter) is StratifiedKFold and labels is not None:
            block_counts = _count_classes_by_block(labels)
            if n_splits <= block_counts.sum(axis=0).min():
                return _partition_classes(labels.codes, block_counts, n_splits)

    indices = np.arange(n_samples, dtype=_get_index_dtype(n_samples))
    try:
        splits = [
            Split(indices[to_host(train)], indices[to_host(test)])
            for train, test in splitter.split(X, y, **params)
        ]
    except IndexError as error:
        raise ValueError(
            f"cv must yield row indices below n_samples={n_samples}: {error}"
        ) from None
    if not splits:
        raise ValueError("cv yielded no splits. One fit exhausts a generator: pass a list.")
    if not all(split.n_train and split.n_test for split in splits):
        raise ValueError("cv yielded a split with no training rows or no test rows.")
    return Splits(splits)


def _partition_rows(n_samples: int, n_splits: int) -> Splits:
    """Return the folds of `KFold(n_splits)`: contiguous, with the larger ones first."""
    counts = _count_round_robin(np.array([n_samples]), n_splits)[0]
    return _create_partition(_list_folds(n_splits).repeat(counts), counts)


def _split_blocks(codes: HostArray, n_classes: int) -> list[HostArray]:
    size = max(STRATIFICATION_BLOCK_ROWS, 16 * n_classes)
    return [codes[start : start + size] for start in range(0, len(codes), size)]


def _count_classes_by_block(labels: Labels) -> HostArray:
    n_classes = len(labels.classes)
    blocks = _split_blocks(labels.codes, n_classes)
    return np.array([np.bincount(block, minlength=n_classes) for block in blocks])


def _partition_classes(codes: HostArray, block_counts: HostArray, n_splits: int) -> Splits:
    """Return the folds of `StratifiedKFold(n_splits)`, without its sorts and passes per class."""
    n_classes = block_counts.shape[1]
    blocks = _split_blocks(codes, n_classes)
    first_blocks = np.unique(np.argmax(block_counts > 0, axis=0))
    leading_codes = np.concatenate([blocks[index] for index in first_blocks])
    first_rows = np.full(n_classes, len(codes))
    np.minimum.at(first_rows, leading_codes, np.arange(len(leading_codes)))
    counts = allocate_folds(block_counts, np.argsort(first_rows), n_splits)
    test_fold = np.concatenate(list(map(assign_folds, blocks, counts)))
    return _create_partition(test_fold, counts.sum(axis=(0, 1)))


def allocate_folds(block_counts: HostArray, appearance: HostArray, n_splits: int) -> HostArray:
    """Split the (n_blocks, n_classes) row counts along a new last axis, as `StratifiedKFold` does.

    It assigns rows to folds round-robin, class by class in order of first `appearance`, to get each
    fold's count of a class. The fold then takes that many consecutive rows of the class.
    """
    seen = np.cumsum(block_counts, axis=0)
    totals = _count_round_robin(np.cumsum(seen[-1, appearance]), n_splits)
    # limits[c, f] rows of class c are in folds before f.
    limits = np.zeros((block_counts.shape[1], n_splits + 1), np.intp)
    limits[appearance, 1:] = np.diff(totals, axis=0, prepend=0).cumsum(axis=1)
    return np.diff(np.clip(limits, (seen - block_counts)[..., None], seen[..., None]), axis=2)


def assign_folds(codes: HostArray, counts: HostArray) -> HostArray:
    """Return the test fold of each row of a block, given its `counts` from `allocate_folds`."""
    n_classes, folds = counts.shape[0], _list_folds(counts.shape[1])
    if (fold_counts := counts.sum(axis=0)).max() == len(codes):  # most blocks have one fold
        return np.full(len(codes), fold_counts.argmax(), folds.dtype)
    # NumPy sorts integers of up to 16 bits by radix.
    order = np.argsort(codes.astype(np.min_scalar_type(n_classes)), kind="stable")
    test_fold = np.empty(len(codes), folds.dtype)
    test_fold[order] = np.tile(folds, n_classes).repeat(counts.ravel())
    return test_fold


def _count_round_robin(totals: HostArray, n_splits: int) -> HostArray:
    """Return how many of each total each fold gets round-robin: (len(totals), n_splits)."""
    return (totals[:, None] + np.arange(n_splits - 1, -1, -1)) // n_splits


def _list_folds(n_splits: int) -> HostArray:
    return np.arange(n_splits, dtype=np.int8 if n_splits <= 127 else np.int32)


def _create_partition(test_fold: HostArray, counts: HostArray) -> Splits:
    splits: list[Split] = [_FoldSplit(test_fold, *item) for item in enumerate(counts.tolist())]
    return Splits(splits, test_fold)


def _get_index_dtype(n_samples: int) -> DType:
    return np.int32 if n_samples < 2**31 else np.int64
