"""The splits of Dask rows against scikit-learn's, and the memory that they take."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn import model_selection as cv
from sklearn.naive_bayes import GaussianNB

from gpudr._selection.distributed import splitters, strata
from gpudr._selection.distributed.rows import align_rows

ROW_CHUNKS = (250, 3, 0, 147, 203)
N_SAMPLES = sum(ROW_CHUNKS)
RNG = np.random.default_rng(0)
Y = np.append(["c", "a"], RNG.choice(list("abcd"), N_SAMPLES - 2, p=[0.5, 0.3, 0.15, 0.05]))
GROUPS = RNG.integers(0, 40, N_SAMPLES) ** 2


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def align_labels(y):
    return align_rows(da.zeros((len(y), 2), chunks=(y.chunks[0], 2)), y, None, GaussianNB(), False)


def assert_same_splits(splitter, groups=None, lazy_groups=None):
    rows = align_labels(da.from_array(Y, chunks=(ROW_CHUNKS,)))
    result = splitters.build_strata(
        rows, splitter, groups if lazy_groups is None else lazy_groups, 1_000
    )
    assert result.indices.chunks == (ROW_CHUNKS,)
    expected = splitter.split(Y, Y, groups)
    for pair, expected_pair in zip(
        result.list_splits(result.indices.compute()), expected, strict=True
    ):
        assert [part.tolist() for part in pair] == [sorted(part) for part in expected_pair]


@pytest.mark.parametrize(
    "splitter",
    [
        cv.KFold(7),
        cv.KFold(4, shuffle=True, random_state=0),
        cv.StratifiedKFold(4),
        cv.StratifiedKFold(4, shuffle=True, random_state=1),
        cv.RepeatedKFold(n_splits=7, n_repeats=3, random_state=2),
        cv.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=3),
        cv.ShuffleSplit(3, test_size=0.25, train_size=200, random_state=4),
        cv.StratifiedShuffleSplit(2, random_state=5),
        cv.TimeSeriesSplit(4),
        cv.TimeSeriesSplit(3, max_train_size=170, test_size=150, gap=7),
        cv.PredefinedSplit(GROUPS % 7 - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_splits_equal_scikit_learns(splitter, monkeypatch):
    monkeypatch.setattr(strata, "STRATA_BLOCK_ROWS", 100)
    assert_same_splits(splitter)


@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (cv.GroupKFold(4), GROUPS),
        (cv.GroupKFold(3, shuffle=True, random_state=0), GROUPS.astype(str).astype(object)),
        (cv.GroupShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=1), GROUPS / 4),
        (cv.LeaveOneGroupOut(), GROUPS % 7),
        (cv.LeavePGroupsOut(2), GROUPS % 7),
        (cv.StratifiedGroupKFold(3), GROUPS),
    ],
)
def test_group_splits_equal_scikit_learns(splitter, groups, monkeypatch):
    monkeypatch.setattr(splitters, "STRATA_BLOCK_ROWS", 100)
    assert_same_splits(splitter, groups)
    assert_same_splits(splitter, groups, da.from_array(groups, chunks=170))


@pytest.mark.parametrize(
    ("splitter", "groups", "message"),
    [
        (cv.TimeSeriesSplit(4, test_size=200), None, "Too many splits=4"),
        (cv.KFold(700, shuffle=True), None, "n_splits=700 greater than the number of samples"),
        (cv.GroupKFold(5), GROUPS % 3, "greater than the number of groups: 2"),
        (cv.GroupKFold(5), GROUPS[1:], "inconsistent numbers of samples"),
        (cv.GroupKFold(5), np.where(GROUPS, GROUPS, np.nan), "groups contains NaN"),
        (cv.LeaveOneGroupOut(), None, "should not be None"),
    ],
)
def test_scikit_learns_errors_are_raised(splitter, groups, message):
    with pytest.raises(ValueError, match=message):
        splitters.build_strata(align_labels(da.from_array(Y, chunks=200)), splitter, groups, 100)


@pytest.mark.parametrize(
    ("splitter", "bytes_per_row"),
    [
        (cv.TimeSeriesSplit(), 1),
        (cv.GroupKFold(), 1),
        (cv.StratifiedKFold(shuffle=True), 4.5),
        (cv.KFold(shuffle=True), 7.5),
        (cv.ShuffleSplit(1), 7.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_peak_memory_is_below_one_index_array(splitter, bytes_per_row):
    positions = da.arange(2_000_000, chunks=40_000)
    rows = align_labels(positions % 3)
    groups = positions % 50 if isinstance(splitter, cv.GroupKFold) else None
    tracemalloc.start()
    splitters.build_strata(rows, splitter, groups, 100)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < bytes_per_row * len(positions)
