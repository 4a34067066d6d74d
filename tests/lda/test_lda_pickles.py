"""A fitted model and its pickle hold no training samples."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from gpudr import LDA, PCA
from gpudr._lda import tuning
from support import assert_close
from tables import assert_same_model, make_labeled, subtract_class_means

FORMAT_1_WIDE = Path(__file__).parents[1] / "stored" / "format-1" / "lda-wide.pickle"


def iter_arrays(value):
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_arrays(item)


def assert_holds_none_of(state, samples):
    n_features = samples.shape[1]
    for array in iter_arrays(state):
        for rows in (array, array.T):
            if rows.shape[-1] == n_features:
                assert not np.isclose(rows.reshape(-1, 1, n_features), samples).all(axis=2).any()


@pytest.mark.parametrize(
    "model", [LDA(), LDA(shrinkage="auto"), LDA(priors=np.full(40, 1 / 40)), PCA(2)], ids=repr
)
@pytest.mark.parametrize("shape", [(160, 200), (4000, 5)])
def test_a_model_holds_no_samples_or_residuals(model, shape):
    X, y = make_labeled(*shape)[0], np.arange(shape[0]) % 40
    fitted = clone(model).fit(X, y, y > 0)
    for state in (vars(fitted), fitted.__getstate__()):
        assert_holds_none_of(state, np.r_[X, subtract_class_means(X, y)])


def test_a_pickle_between_batches_holds_no_samples():
    X, y = make_labeled(600, 5, 40)
    lda = LDA().partial_fit(X[:500], y[:500], classes=range(41)).partial_fit(X[500:], y[500:])
    assert_holds_none_of(lda.__getstate__(), X)


@pytest.mark.parametrize("n_samples", [8, 200])
@pytest.mark.parametrize("n_batches", [1, 2])
def test_pca_batches_with_constant_columns_leave_no_residuals(n_samples, n_batches):
    X = np.c_[np.zeros((n_samples, 3)), make_labeled(200, 10)[0][:n_samples]]
    X[:, 4] = X[:, 3]
    pca = PCA()
    for batch in np.split(X, n_batches):
        pca.partial_fit(batch)
    state = pca.__getstate__()
    assert "root" in state["_moments"]
    assert_holds_none_of(state, np.r_[X, X - X.mean(axis=0)])


def test_a_wide_pickle_is_about_the_size_of_the_coefficients():
    X, y = make_labeled(40, 500, 4)
    lda = LDA().fit(X, y)
    stored = pickle.dumps(lda)
    assert len(stored) < 6 * lda.coef_.nbytes
    assert_same_model(pickle.loads(stored), lda, X)
    for name in ("covariance_", "within_scatter_"):
        with pytest.raises(AttributeError, match="store_covariance=True"):
            getattr(lda, name)


@pytest.mark.parametrize("is_small", [True, False])
def test_a_format_1_wide_model_is_pickled_again_without_its_samples(monkeypatch, is_small):
    if not is_small:
        monkeypatch.setattr(tuning, "MAX_MIGRATED_SCATTER_FEATURES", 5)
    y = np.arange(5) % 3
    X = np.arange(1, 31).reshape(5, 6) ** 3 % 101 + np.outer(y, [40.0, 0, 25, 0, 9, 0])
    expected = LDA(shrinkage=0, store_covariance=True).fit(X, y)
    opened = pickle.loads(FORMAT_1_WIDE.read_bytes())
    assert_close(opened.covariance_, expected.covariance_)
    assert_holds_none_of(opened.__getstate__(), X[y < 2])  # class 2 has one sample: its mean
    reopened = pickle.loads(pickle.dumps(opened))
    assert_same_model(reopened, expected, X, 1e-6)
    assert hasattr(reopened, "covariance_") == is_small
    assert_same_model(opened.partial_fit(X + 1, y), LDA().fit(np.r_[X, X + 1], np.r_[y, y]), X)
