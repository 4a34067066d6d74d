"""`partial_fit` on any batches equals one `fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from backends import as_array, is_on_backend
from gpudr import LDA, PCA
from gpudr._backend.eigen import Eigendecomposition
from support import assert_close, assert_equal, make_sign_matrix
from tables import assert_same_model, make_labeled

MODELS = (PCA(3), PCA(0.9, standardize=True, whiten=True), LDA(), LDA(shrinkage=0.2))
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def fit_in_batches(model, X, y, size, convert=np.asarray):
    model = clone(model)
    for start in range(0, len(X), size):
        model.partial_fit(convert(X[start : start + size]), y[start : start + size])
    return model


@each_model
@given(seed=st.integers(0, 10_000), boundaries=st.sets(st.integers(1, 59), max_size=5))
def test_any_batches_in_any_order_equal_fit(xp, model, seed, boundaries):
    X, y = make_labeled(60, 5, seed=seed)
    rng = np.random.default_rng(seed)
    weights, order = rng.integers(3, size=60), np.argsort(y) if seed % 2 else rng.permutation(60)
    fitted = clone(model)
    for batch in np.split(order, sorted(boundaries)):
        fitted.partial_fit(as_array(xp, X[batch] + 1e4), y[batch], sample_weight=weights[batch])
    assert_same_model(fitted, clone(model).fit(X + 1e4, y, weights), as_array(xp, X + 1e4), 1e-7)
    assert is_on_backend(xp, fitted.explained_variance_ratio_)


@each_model
@pytest.mark.parametrize("size", [1, 7, 400, 600])
def test_batches_of_any_size_with_a_large_offset_equal_fit(model, size):
    X, y = make_labeled(2500, 5)
    X += 1.7e9
    assert_same_model(fit_in_batches(model, X, y, size), clone(model).fit(X, y), X)


def test_early_batches_do_not_fix_the_axis(xp):
    pca = PCA(1).partial_fit(as_array(xp, make_sign_matrix(4, 1) * (3, 0)))
    for _ in range(10):
        pca.partial_fit(as_array(xp, make_sign_matrix(4, 1) * (0, 2)))
    assert_close(pca.components_, [[0, 1]])
    assert_close(pca.explained_variance_, [160 / 43])
    assert pca.n_samples_ == 44


@each_model
def test_too_few_samples_raise_on_use_until_more_arrive(xp, model):
    X, y = make_labeled(40, 5)
    fitted = clone(model).partial_fit(as_array(xp, X[:1]), y[:1])
    with pytest.raises(NotFittedError, match=r"more than 1 sample|at least 2 classes"):
        fitted.transform(as_array(xp, X))
    assert not hasattr(fitted, "explained_variance_ratio_")
    assert_same_model(fitted.partial_fit(as_array(xp, X[1:]), y[1:]), clone(model).fit(X, y), X)


@each_model
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X, y: (X * [1, 1, np.nan, 1, 1], y), "NaN .* column 2"),
        (lambda X, y: (X * [1, 1e200, 1, 1, 1], y), "column 1 .*outside the range"),
        (lambda X, y: (X[:, :4], y), "4 features"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
    ],
)
def test_an_invalid_batch_leaves_the_model_unchanged(model, corrupt, message):
    X, y = make_labeled(60, 5)
    fitted = fit_in_batches(model, X[:30], y[:30], 10)
    with pytest.raises(ValueError, match=message):
        fitted.partial_fit(*corrupt(X[30:], y[30:]))
    assert_same_model(fitted.partial_fit(X[30:], y[30:]), clone(model).fit(X, y), X)


@each_model
def test_an_invalid_first_batch_leaves_the_model_unfitted(model):
    fitted = clone(model)
    with pytest.raises(ValueError, match="NaN"):
        fitted.partial_fit(np.full((4, 5), np.nan), [0, 1, 0, 1])
    assert vars(fitted) == vars(model)


@each_model
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_partial_fit_continues_after_unpickling(xp, model, start):
    X, y = make_labeled(60, 5)
    partial = getattr(clone(model), start)(as_array(xp, X[:30]), y[:30])
    stored = pickle.dumps(partial.partial_fit(as_array(xp, X[30:40]), y[30:40]))
    assert b"gpudr._" not in stored
    restored = pickle.loads(stored).partial_fit(as_array(xp, X[40:]), y[40:])
    assert_same_model(restored, clone(model).fit(X, y), as_array(xp, X))


@each_model
def test_a_reused_buffer_does_not_change_earlier_batches(model):
    X, y = make_labeled(60, 5)
    fitted, batch, labels = clone(model), np.empty((10, 5)), np.empty(10, int)
    for start in range(0, 60, 10):
        batch[:], labels[:] = X[start : start + 10], y[start : start + 10]
        fitted.partial_fit(batch, labels)
    assert_same_model(fitted, clone(model).fit(X, y), X)


@each_model
def test_fit_discards_earlier_batches(model):
    X, y = make_labeled(60, 5)
    fitted = fit_in_batches(model, X[:, :4] * 5, y, 20)
    assert_same_model(fitted.fit(X, y), clone(model).fit(X, y), X)
    assert_same_model(fitted.partial_fit(X, y), clone(model).fit(X, y, np.full(60, 2)), X)


@each_model
def test_many_batches_are_solved_once(monkeypatch, model):
    solved, solve = [], Eigendecomposition.__init__
    monkeypatch.setattr(
        Eigendecomposition, "__init__", lambda *args: solved.append(1) or solve(*args)
    )
    X, y = make_labeled(100, 5)
    fitted = fit_in_batches(model, X, y, 5)
    assert not solved
    fitted.transform(X), fitted.transform(X)
    assert len(solved) == 1


@each_model
def test_float32_batches_and_column_names_are_kept(model):
    X, y = make_labeled(60, 5)
    frame = pd.DataFrame(X.astype("float32"), columns=list("abcde"))
    fitted = fit_in_batches(model, frame, y, 20, lambda batch: batch)
    assert fitted.explained_variance_ratio_.dtype == np.float32
    assert fitted.feature_names_in_.tolist() == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        fitted.partial_fit(frame[list("bacde")], y)


@pytest.mark.parametrize("model", [PCA(4), LDA(), LDA(shrinkage=0.1)], ids=repr)
def test_batches_of_wide_data_equal_fit(xp, model):
    X, y = make_labeled(12, 20)
    fitted = fit_in_batches(model, X, y, 5, lambda batch: as_array(xp, batch))
    assert_same_model(fitted, clone(model).fit(X, y), X)


def test_partial_fit_after_a_wide_fit_needs_the_scatter_matrix():
    X, y = make_labeled(12, 20)
    lda = LDA(store_covariance=True).fit(X[:8], y[:8]).partial_fit(X[8:], y[8:])
    assert_same_model(lda, LDA().fit(X, y), X)
    with pytest.raises(ValueError, match="store_covariance=True"):
        LDA().fit(X, y).partial_fit(X, y)
    with pytest.raises(ValueError, match="Use partial_fit from the first batch"):
        PCA(4).fit(X).partial_fit(X)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (PCA(3), {"n_components": 2}),
        (PCA(3), {"standardize": True, "whiten": True}),
        (LDA(), {"n_components": 1}),
        (LDA(), {"shrinkage": 0.9, "priors": [0.8, 0.1, 0.1]}),
    ],
)
@pytest.mark.parametrize("is_pickled", [False, True])
def test_set_params_is_independent_of_earlier_reads(model, parameters, is_pickled):
    X, y = make_labeled(60, 5)
    read, unread = (fit_in_batches(model, X, y, 20) for _ in range(2))
    read.transform(X)
    read.set_params(**parameters), unread.set_params(**parameters)
    unread = pickle.loads(pickle.dumps(unread)) if is_pickled else unread
    assert_same_model(unread, read, X)
    assert_same_model(unread, clone(model).fit(X, y).set_params(**parameters), X)
    assert_same_model(unread.partial_fit(X, y), clone(read).fit(X, y, np.full(60, 2)), X)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (PCA(3), "n_components", -1),
        (LDA(), "shrinkage", -3),
        (LDA(), "priors", [2, -0.5, -0.5]),
        (LDA(), "priors", "uniform"),
    ],
)
def test_an_invalid_parameter_is_never_used(model, name, value):
    X, y = make_labeled(60, 5)
    fitted = fit_in_batches(model, X, y, 20).set_params(**{name: value})
    assert_same_model(fitted, clone(model).fit(X, y), X)
    for estimator in (fitted, clone(fitted)):
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            estimator.partial_fit(X, y)


def test_priors_are_copied_and_must_match_the_classes():
    X, y = make_labeled(60, 5)
    priors = np.array([0.2, 0.3, 0.5])
    lda = LDA(priors=priors).partial_fit(X, y)
    priors[:] = [1, 0, 0]
    assert_close(lda.priors_, [0.2, 0.3, 0.5])
    with pytest.raises(ValueError, match="4 non-negative numbers"):
        LDA(priors=priors).partial_fit(X, y, classes=range(4))
    with pytest.raises(NotFittedError, match="2 non-negative numbers"):
        LDA(priors=priors).partial_fit(X, y % 2).predict(X)


def test_a_class_of_weight_zero_is_dropped_as_in_fit():
    X, y = make_labeled(60, 5)
    lda = LDA().partial_fit(X, y, sample_weight=np.zeros(60))
    lda.partial_fit(X, y, sample_weight=y != 1).partial_fit(X, y, sample_weight=np.zeros(60))
    assert lda.classes_.tolist() == [0, 2]
    assert_same_model(lda, LDA().fit(X, y, y != 1), X)
    assert_same_model(lda.partial_fit(X[y == 1], y[y == 1]), LDA().fit(X, y), X)


def test_classes_may_be_declared():
    X, y = make_labeled(60, 5)
    names = np.array(["b", "c", "d"])[y]
    lda = LDA().partial_fit(X, names, classes=["d", "a", "b", "c"])
    assert lda.classes_.tolist() == ["a", "b", "c", "d"]
    assert_close(lda.predict_proba(X), np.c_[np.zeros(60), LDA().fit(X, y).predict_proba(X)])
    before = lda.predict_proba(X)
    with pytest.raises(ValueError, match=r"\['e'\], which is not in classes"):
        lda.partial_fit(X[:2], ["a", "e"])
    with pytest.raises(ValueError, match="not the same as before"):
        lda.partial_fit(X, names, classes=["b", "c", "d"])
    assert_equal(lda.predict_proba(X), before)


def test_results_are_updated_by_each_batch():
    X, y = make_labeled(90, 5)
    lda = LDA().fit(X[:30], y[:30])
    for stop in (60, 90):
        lda.partial_fit(X[stop - 30 : stop], y[stop - 30 : stop], classes=[0, 1, 2])
        expected = LDA().fit(X[:stop], y[:stop])
        for name in ("coef_", "between_scatter_", "within_scatter_"):
            assert_close(getattr(lda, name), getattr(expected, name))


def test_text_labels_cannot_follow_numbers():
    X, y = make_labeled(30, 5)
    with pytest.raises(ValueError, match="mix text and numbers"):
        LDA().partial_fit(X, y).partial_fit(X, y.astype(str))


def test_automatic_shrinkage_is_refused():
    with pytest.raises(ValueError, match="all samples at once"):
        LDA(shrinkage="auto").partial_fit(*make_labeled(30, 5))


def test_batches_build_on_the_precise_pass_of_a_float32_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3)) @ rng.normal(size=(3, 10)) + 1e-3 * rng.normal(size=(5000, 10))
    X = X.astype(np.float32)
    exact = np.linalg.eigvalsh(np.cov(X.T.astype(float)))[::-1][:5]
    assert_close(PCA(5).fit(X[:4000]).partial_fit(X[4000:]).explained_variance_, exact, 1e-3, 0)


def test_a_class_without_samples_has_the_overall_mean():
    X, y = np.random.default_rng(0).normal(size=(40, 3)) + 5, np.arange(40) % 2
    lda = LDA().partial_fit(X, y, classes=[0, 1, 2])
    assert_close(lda.means_[2], X.mean(axis=0))
    assert not lda.coef_[2].any()
