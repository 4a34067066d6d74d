"""LDA's explicit shrinkage, and its default regularization for fewer samples than features."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import covariance
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit

from backends import as_array
from gpudr import LDA
from gpudr._backend.device import Device
from gpudr._lda import tuning
from support import assert_close
from tables import assert_same_model, make_labeled, subtract_class_means


@pytest.mark.parametrize("shape", [(200, 6), (20, 50), (300, 110)])
@pytest.mark.parametrize("shrinkage", [0.01, 0.4, 1, "auto"])
def test_shrinkage_matches_the_eigen_solver(xp, shape, shrinkage):
    X, y = make_labeled(*shape)
    X *= np.geomspace(0.1, 10, shape[1])
    lda = LDA(shrinkage=shrinkage, store_covariance=True).fit(as_array(xp, X), as_array(xp, y))
    reference = LinearDiscriminantAnalysis("eigen", shrinkage).fit(X, y)
    assert_close(lda.covariance_, reference.covariance_)
    assert_close(lda.predict_proba(as_array(xp, X)), reference.predict_proba(X), 1e-7)
    residuals = subtract_class_means(X, y)
    assert_close(lda.within_scatter_, residuals.T @ residuals, atol=1e-9)


@pytest.mark.parametrize("n_samples", [30, 60, 300])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("block_rows", [2, 6, 30, 1000])
def test_auto_matches_scikit_learn_on_images(monkeypatch, n_samples, container, block_rows):
    """Border pixels are constant in some classes, which decides the accuracy on digits."""
    monkeypatch.setattr(tuning, "CLASS_SCATTER_BYTES", 1500 * block_rows)
    monkeypatch.setattr(Device, "get_block_bytes", lambda self: 512 * block_rows)
    X, y = load_digits(return_X_y=True)
    X, X_train, y_train = X / 8, X[:n_samples] / 8, y[:n_samples]
    lda = LDA(shrinkage="auto").fit(container(X_train), y_train)
    reference = LinearDiscriminantAnalysis("lsqr", "auto").fit(X_train, y_train)
    assert_close(lda.predict_proba(X), reference.predict_proba(X), 0, 1e-8)


@pytest.mark.parametrize("shape", [(90, 6), (20, 50)])
def test_auto_gives_one_result_for_padded_and_streamed_classes(xp, monkeypatch, shape):
    X, y = make_labeled(*shape, n_classes=4)
    X[y == 1, 0], weights = 0.1, np.arange(len(y)) % 3 / 2 + (y == 2)
    padded = LDA(shrinkage="auto").fit(X, y, weights)
    monkeypatch.setattr(Device, "get_block_bytes", lambda self: 8 * shape[1])
    streamed = LDA(shrinkage="auto").fit(*(as_array(xp, a) for a in (X, y, weights)))
    assert_same_model(streamed, padded, X)


def test_auto_uses_the_default_if_no_class_is_shrunk():
    X, y = make_labeled(6, 30)[0], np.arange(6) // 2
    assert_same_model(LDA(shrinkage="auto").fit(X, y), LDA().fit(X, y), X)


@pytest.mark.parametrize("shape", [(200, 6), (20, 50)])
def test_covariance_estimator_matches_scikit_learn(xp, shape):
    X, y = make_labeled(*shape)
    lda = LDA(covariance_estimator=covariance.OAS()).fit(as_array(xp, X), y)
    reference = LinearDiscriminantAnalysis("lsqr", covariance_estimator=covariance.OAS()).fit(X, y)
    assert_close(lda.covariance_, reference.covariance_)
    assert_close(lda.predict_proba(X), reference.predict_proba(X), 1e-7)
    with pytest.raises(ValueError, match="sample_weight cannot be used"):
        lda.fit(X, y, np.ones(len(y)))
    with pytest.raises(ValueError, match="if shrinkage is None"):
        lda.set_params(shrinkage=0.1).fit(X, y)


@pytest.mark.parametrize("shape", [(15, 13), (20, 50)])
def test_the_default_is_oas_on_the_standardized_residuals(xp, shape):
    X, y = make_labeled(*shape)
    residuals = subtract_class_means(X, y)
    scale = residuals.std(axis=0)
    expected = covariance.oas(residuals / scale, assume_centered=True)[0] * np.outer(scale, scale)
    assert_close(LDA(store_covariance=True).fit(as_array(xp, X), y).covariance_, expected)


@pytest.mark.parametrize("n_copies", [1, 10])
def test_the_default_does_not_regularize_with_enough_samples(xp, n_copies):
    X, y = make_labeled(16, 13)
    X = as_array(xp, np.c_[np.tile(X, n_copies), np.ones((16, 9))])
    assert_same_model(LDA().fit(X, y), LDA(shrinkage=0).fit(X, y), X, 1e-6)


def load_digit_components():
    X, y = load_digits(return_X_y=True)
    return PCA(40).fit_transform(X), y


@pytest.mark.parametrize(
    ("load", "n_samples", "min_accuracy"),
    [(lambda: load_wine(return_X_y=True), 15, 0.92), (load_digit_components, 49, 0.77)],
)
def test_the_default_is_accurate_with_few_samples(load, n_samples, min_accuracy):
    X, y = load()
    splits = StratifiedShuffleSplit(10, train_size=n_samples, random_state=0).split(X, y)
    scores = [LDA().fit(X[train], y[train]).score(X[test], y[test]) for train, test in splits]
    assert np.mean(scores) >= min_accuracy


@pytest.mark.parametrize(
    ("signal", "proportions", "factor_scale"),
    [(0, (0.5, 0.5), 0), (0.6, (0.8, 0.2), 0), (0.6, (0.3, 0.3, 0.4), 0.5), (3, (0.5, 0.5), 0)],
)
def test_the_default_is_calibrated_on_wide_data(signal, proportions, factor_scale):
    rng = np.random.default_rng(0)
    y = rng.choice(len(proportions), 400, p=proportions)
    X = rng.standard_normal((400, 5000))
    X += factor_scale * rng.standard_normal((400, 10)) @ rng.standard_normal((10, 5000))
    X[:, :50] += signal * rng.standard_normal((len(proportions), 50))[y]
    lda, reference = (
        model.fit(X[:100], y[:100]) for model in (LDA(), LinearDiscriminantAnalysis())
    )
    assert 1 < np.abs(lda.transform(X)).max() < 100
    loss, reference_loss = (log_loss(y[100:], m.predict_proba(X[100:])) for m in (lda, reference))
    assert loss <= reference_loss + (0 if signal else 0.005)  # on noise, both give the priors


@pytest.mark.parametrize("shape", [(15, 13), (20, 50)])
def test_weights_and_repeats_do_not_hide_a_shortage_of_samples(shape):
    X, y = make_labeled(200, shape[1])
    X_few, y_few = X[: shape[0]], y[: shape[0]]
    expected = LDA().fit(X_few, y_few)
    for weight in (1 / len(y_few), 1000):
        assert_same_model(LDA().fit(X_few, y_few, weight), expected, X)
    assert_same_model(LDA().fit(X, y, np.arange(200) < shape[0]), expected, X)
    if shape[0] < shape[1]:
        assert_same_model(LDA().fit(np.tile(X_few, (9, 1)), np.tile(y_few, 9)), expected, X)


def test_normalized_weights_do_not_cause_regularization():
    X, y = make_labeled(90, 4)
    X = np.c_[X, X[:, 0] + y]
    assert LDA().fit(X, y, np.full(90, 1 / 90)).score(X, y) == 1


@pytest.mark.parametrize("shape", [(90, 6), (20, 50)])
@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_auto_rejects_non_finite_values(shape, weight, value, message):
    X, y = make_labeled(*shape)
    X[np.argmax(y == 0), 2] = value
    with pytest.raises(ValueError, match=message):
        LDA(shrinkage="auto").fit(X, y, np.where(y == 0, weight, 1))


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_auto_rejects_values_that_cannot_be_squared(scale):
    X, y = make_labeled(90, 6)
    X[:, 2] *= scale
    with pytest.raises(ValueError, match="outside the range"):
        LDA(shrinkage="auto").fit(X, y)


def test_automatic_shrinkage_of_a_column_major_table_read_in_parts(monkeypatch):
    monkeypatch.setattr(Device, "get_block_bytes", lambda _: 2**15)
    monkeypatch.setattr(tuning, "TRANSPOSED_PART_BYTES", 8 * 6 * 1000)
    X, y = make_labeled(5000, 6)
    order = np.argsort(y[:2500]).tolist() + list(range(2500, 5000))  # some parts lack a class
    X, y = np.asfortranarray(X[order]), y[order]
    expected = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(X, y)
    assert_close(LDA(shrinkage="auto").fit(X, y).covariance_, expected.covariance_)
