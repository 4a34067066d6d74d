"""The splits of scikit-learn's splitters, with as little as possible held for each row."""

import copy
import heapq
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    LeavePGroupsOut,
    LeavePOut,
    PredefinedSplit,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.utils import check_random_state

from gpudr._backend.device import to_host
from gpudr._data.chunks import is_dask_array, reduce_chunks, to_dask_array, with_known_chunk_sizes
from gpudr._data.iteration import iter_slices
from gpudr._selection.distributed.rows import ChunkedRows
from gpudr._selection.distributed.strata import (
    TEST,
    TRAIN,
    Strata,
    build_fold_roles,
    check_strata_count,
    convert_splits,
    intersect_strata,
)
from gpudr._selection.distributed.tuning import STRATA_BLOCK_ROWS
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.splits import allocate_folds, assign_folds
from gpudr._typing import Array, HostArray

_FOLD_SPLITTERS = (KFold, RepeatedKFold)
_STRATIFIED_SPLITTERS = (StratifiedKFold, RepeatedStratifiedKFold)
_GROUP_SPLITTERS = (GroupKFold, GroupShuffleSplit, LeaveOneGroupOut, LeavePGroupsOut)


def build_strata(rows: ChunkedRows, splitter: Any, groups: Any, max_strata: int) -> Strata:
    """Return the splits of `splitter`, or one of all rows if it is None.

    Raise `UnsupportedError` if they need more than `max_strata`.
    """
    if splitter is None:
        return _split_ranges(rows, np.array([[0, rows.n_samples] * 2]), max_strata)
    if not type(splitter).__module__.startswith("sklearn."):
        raise UnsupportedError(f"the splitter {type(splitter).__name__} may read the values of X")
    if type(splitter) in (LeaveOneOut, LeavePOut):
        check_strata_count(rows.n_samples, max_strata)
    # These return None for whatever scikit-learn would warn about or refuse.
    strata = None
    if groups is not None:
        if type(splitter) in _GROUP_SPLITTERS:
            strata = _split_groups(rows, splitter, groups, max_strata)
    elif type(splitter) in (*_FOLD_SPLITTERS, *_STRATIFIED_SPLITTERS):
        strata = _split_folds(rows, splitter, max_strata)
    elif type(splitter) is TimeSeriesSplit:
        strata = _split_time_series(rows, splitter, max_strata)
    elif type(splitter) is PredefinedSplit:
        strata = _split_groups(rows, splitter, splitter.test_fold, max_strata)
    return strata or _call_splitter(rows, splitter, groups, max_strata)


def _call_splitter(rows: ChunkedRows, splitter: Any, groups: Any, max_strata: int) -> Strata:
    """Hold the index arrays of one split at a time, and the y and groups that they depend on."""
    y, n_samples = None, rows.n_samples
    if type(splitter) is ShuffleSplit:
        splitter = copy.copy(splitter)
        splitter.random_state = _CompactRandomState(splitter.random_state)
    elif "Stratified" in type(splitter).__name__:
        y = to_host(rows.targets) if rows.classes is None else rows.classes[to_host(rows.targets)]
    params = {} if groups is None else {"groups": to_host(to_dask_array(groups))}
    splits = splitter.split(np.empty((n_samples, 0)), y, **params)
    indices, roles = intersect_strata(convert_splits(splits, n_samples), n_samples, max_strata)
    return Strata(_distribute_array(indices, rows), roles)


class _CompactRandomState(np.random.RandomState):
    """Draws the permutations of `random_state` in the narrowest dtype."""

    def __init__(self, random_state: Any) -> None:
        super().__init__()
        self._source = check_random_state(random_state)

    def permutation(self, size: int) -> HostArray:  # type: ignore[override]
        indices = np.arange(size, dtype=np.min_scalar_type(size))
        self._source.shuffle(indices)
        return indices


def _distribute_array(values: HostArray, rows: ChunkedRows) -> Array:
    """Send `values` once, and not with each pass. The scheduler can restore a lost chunk."""
    import dask.array as da

    return da.from_array(values, chunks=rows.X.chunks[:1], name=False).persist()


def _split_time_series(rows: ChunkedRows, splitter: Any, max_strata: int) -> Strata | None:
    n_samples, n_splits, test_size = rows.n_samples, splitter.n_splits, splitter.test_size
    test_size = n_samples // (n_splits + 1) if test_size is None else test_size
    test_starts = n_samples - test_size * np.arange(n_splits, 0, -1)
    train_stops = test_starts - splitter.gap
    if test_size < 1 or train_stops[0] < 1 or splitter.gap < 0:
        return None
    train_starts = np.maximum(train_stops - (splitter.max_train_size or n_samples), 0)
    ranges = np.column_stack([train_starts, train_stops, test_starts, test_starts + test_size])
    return _split_ranges(rows, ranges, max_strata)


def _split_ranges(rows: ChunkedRows, ranges: HostArray, max_strata: int) -> Strata:
    """Return splits of consecutive rows. `ranges` has the start and stop of train, then of test."""
    import dask.array as da

    starts = np.setdiff1d(np.append(ranges, 0), [rows.n_samples])
    check_strata_count(len(starts), max_strata)
    is_inside = (ranges[:, ::2, None] <= starts) & (starts < ranges[:, 1::2, None])
    positions = da.arange(rows.n_samples, chunks=rows.X.chunks[:1])
    find_range = partial(np.searchsorted, starts[1:], side="right")
    indices = positions.map_blocks(find_range, meta=np.empty(0, np.intp))
    return Strata(indices, TRAIN * is_inside[:, 0] + TEST * is_inside[:, 1])


def _split_folds(rows: ChunkedRows, splitter: Any, max_strata: int) -> Strata | None:
    """Assign the rows of each class to folds. Without stratification, all rows are one class."""
    import dask.array as da

    codes, counts, appearance = rows.targets, rows.class_counts, rows.class_order
    if not (is_stratified := type(splitter) in _STRATIFIED_SPLITTERS):
        codes = da.zeros(rows.n_samples, dtype=np.int8, chunks=rows.X.chunks[:1])
        counts, appearance = np.array(rows.X.chunks[0])[:, None], np.zeros(1, np.intp)
    n_repeats = getattr(splitter, "n_repeats", 1)
    n_folds = splitter.get_n_splits() // n_repeats
    if (is_stratified and rows.classes is None) or n_folds > counts.sum(axis=0).min():
        return None
    check_strata_count(n_folds, max_strata)
    fold_counts, roles = allocate_folds(counts, appearance, n_folds), build_fold_roles(n_folds)
    if not getattr(splitter, "shuffle", True):
        indices = da.blockwise(
            _assign_chunk,
            "i",
            *(codes, "i"),
            *(da.from_array(fold_counts, chunks=(1, -1, -1)), "ijk"),
            align_arrays=False,
            adjust_chunks={"i": codes.chunks[0]},
            concatenate=True,
            meta=_assign_chunk(np.zeros(0, np.int8), 0 * fold_counts),
        )
        return Strata(indices, roles)

    draw_folds = _shuffle_each_class if is_stratified else _shuffle_rows
    rng, totals = check_random_state(splitter.random_state), fold_counts.sum(axis=0)[appearance]
    repeats = (Strata(draw_folds(totals, rng), roles) for _ in range(n_repeats))
    by_class, roles = intersect_strata(repeats, rows.n_samples, max_strata)
    # Rows are now ordered by class, then chunk. Each chunk takes its own, ordered by class code.
    pieces = np.split(by_class, np.cumsum(counts[:, appearance].T)[:-1])
    order = np.arange(counts.size).reshape(counts.T.shape)[np.argsort(appearance)].T
    by_chunk = _distribute_array(np.concatenate([pieces[index] for index in order.flat]), rows)
    return Strata(da.map_blocks(_restore_row_order, by_chunk, codes, meta=by_class[:0]), roles)


def _assign_chunk(codes: HostArray, counts: HostArray) -> HostArray:
    return assign_folds(codes, counts[0])


def _restore_row_order(by_class: HostArray, codes: HostArray) -> HostArray:
    values = np.empty_like(by_class)
    values[np.argsort(codes, stable=True)] = by_class
    return values


def _list_folds(fold_counts: HostArray) -> HostArray:
    return np.arange(len(fold_counts), dtype=np.min_scalar_type(len(fold_counts))).repeat(
        fold_counts
    )


def _shuffle_rows(fold_counts: HostArray, rng: np.random.RandomState) -> HostArray:
    """Return each row's fold, as `KFold` draws it. `fold_counts` is (1, n_folds)."""
    ordered = _list_folds(fold_counts[0])
    folds = np.empty_like(ordered)
    folds[_CompactRandomState(rng).permutation(len(folds))] = ordered
    return folds


def _shuffle_each_class(fold_counts: HostArray, rng: np.random.RandomState) -> HostArray:
    """Return the folds of one class's rows after another's, as `StratifiedKFold` draws them."""
    by_class = list(map(_list_folds, fold_counts))
    for folds in by_class:
        rng.shuffle(folds)
    return np.concatenate(by_class)


def _split_groups(rows: ChunkedRows, splitter: Any, groups: Any, max_strata: int) -> Strata | None:
    """Split the distinct groups, then look up each row's group where `groups` is stored."""
    groups = to_dask_array(groups)
    groups = with_known_chunk_sizes(groups) if is_dask_array(groups) else to_host(groups)
    if groups.shape != (rows.n_samples,):
        return None
    blocks = list(iter_slices(len(groups), STRATA_BLOCK_ROWS))
    if is_dask_array(groups):
        counted = reduce_chunks(_count_groups, _merge_counts, groups[:, None], ())
    else:
        counted = reduce(_merge_counts, (_count_groups(groups[block]) for block in blocks))
    assert counted is not None
    labels, sizes = counted
    if type(splitter) is GroupKFold and splitter.n_splits > len(labels):
        return None
    parts = _iter_group_strata(splitter, labels, sizes)
    by_group, roles = intersect_strata(parts, len(labels), max_strata)
    look_up = partial(_look_up_groups, labels, by_group)
    if is_dask_array(groups):
        indices = groups.map_blocks(look_up, meta=by_group[:0]).rechunk(rows.X.chunks[:1])
    else:
        indices = _distribute_array(np.concatenate([look_up(groups[b]) for b in blocks]), rows)
    return Strata(indices, roles)


def _count_groups(groups: Array) -> tuple[HostArray, HostArray]:
    return np.unique(to_host(groups), return_counts=True)


def _merge_counts(*parts: tuple[HostArray, HostArray]) -> tuple[HostArray, HostArray]:
    all_labels, counts = map(np.concatenate, zip(*parts, strict=True))
    labels, codes = np.unique(all_labels, return_inverse=True)
    return labels, np.bincount(codes, counts)


def _look_up_groups(labels: HostArray, values: HostArray, groups: Array) -> HostArray:
    return values[np.searchsorted(labels, to_host(groups))]


def _iter_group_strata(splitter: Any, labels: HostArray, sizes: HostArray) -> Iterator[Strata]:
    """Yield splits of the distinct `labels`. Only `GroupKFold` depends on their `sizes`."""
    if type(splitter) is PredefinedSplit:
        splits = PredefinedSplit(labels).split()
    else:
        splits = splitter.split(labels, groups=labels)
    if type(splitter) is not GroupKFold or splitter.shuffle:
        yield from convert_splits(splits, len(labels))
        return
    next(splits)  # raises scikit-learn's errors
    # In descending size, each group joins the fold that has the fewest rows so far.
    loads = [(0, fold) for fold in range(splitter.n_splits)]
    folds = np.empty(len(labels), np.intp)
    for group in np.argsort(sizes, stable=True)[::-1]:
        load, folds[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    yield Strata(folds, build_fold_roles(splitter.n_splits))
