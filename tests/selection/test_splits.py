"""The folds of an integer `cv` against scikit-learn's splitters."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, StratifiedKFold

from gpudr._data.labels import encode_labels
from gpudr._selection.splits import draw_splits
from support import assert_equal


def assert_same_folds(splitter, y):
    X = np.empty((len(y), 1))
    splits, test_fold = draw_splits(splitter, X, y, encode_labels(y), {})
    for fold, (split, (train, test)) in enumerate(zip(splits, splitter.split(X, y), strict=True)):
        assert_equal(split.train, train)
        assert_equal(split.test, test)
        assert_equal(np.flatnonzero(test_fold == fold), test)
        assert (split.n_train, split.n_test) == (len(train), len(test))


@pytest.mark.parametrize("splitter_type", [KFold, StratifiedKFold])
@pytest.mark.parametrize(("n_classes", "n_splits"), [(2, 2), (3, 5), (9, 7), (300, 3), (2, 130)])
def test_the_folds_are_those_of_scikit_learn(splitter_type, n_classes, n_splits, monkeypatch):
    monkeypatch.setattr("gpudr._selection.splits.STRATIFICATION_BLOCK_ROWS", 1)
    rng = np.random.default_rng(n_classes)
    y = rng.permutation(n_classes).repeat(rng.integers(n_splits, n_splits + 60, n_classes))
    assert_same_folds(splitter_type(n_splits), y)
    assert_same_folds(splitter_type(n_splits), rng.permutation(y))


def test_a_class_smaller_than_n_splits_gets_the_warning_of_scikit_learn():
    y = np.repeat([0, 1], [20, 2])
    with pytest.warns(UserWarning, match="least populated class"):
        draw_splits(StratifiedKFold(3), np.empty((22, 1)), y, encode_labels(y), {})
