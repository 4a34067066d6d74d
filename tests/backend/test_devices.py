"""PCA and LDA on device arrays: output devices, uploads and downloads."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

from backends import as_array, get_backend_name, is_on_backend
from gpudr import LDA, PCA
from gpudr._backend import tuning
from support import assert_close, assert_equal
from tables import assert_same_model, make_labeled, make_with_singular_values

MODELS = (PCA(3), PCA(0.9, standardize=True, whiten=True), LDA(), LDA(shrinkage=0.1))
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)
ROW_METHODS = ("transform", "predict", "predict_proba", "score_samples")
SHAPES = ((600, 8), (20, 60))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "HOST_BLOCK_BYTES", 2**12)


@pytest.fixture
def uploads(counting_gpu, monkeypatch):
    """The sizes of the uploads to a simulated GPU with small blocks."""
    monkeypatch.setattr(tuning, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(tuning, "GPU_BLOCK_BYTES", 2**13)
    return counting_gpu.uploads


@each_model
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("small_blocks")
def test_downloads_do_not_grow_with_blocks(strict, operation_counter, model, dtype):
    X, y = make_labeled(100, 8)
    counts = []
    for n_repeats in (1, 20):
        features = as_array(strict, np.tile(X, (n_repeats, 1)), dtype)
        labels, weights = (as_array(strict, np.tile(a, n_repeats)) for a in (y, np.ones(100)))
        fitted = clone(model)
        calls = [partial(fitted.fit, y=labels, sample_weight=weights)]
        calls += [getattr(fitted, name) for name in ROW_METHODS if hasattr(fitted, name)]
        counts.append([operation_counter.count(call, features)["downloads"] for call in calls])
    assert counts[0] == counts[1]
    assert counts[0][0] <= 20
    assert max(counts[0][1:]) <= 2


@each_model
def test_downloads_of_a_wide_fit_do_not_grow_with_features(strict, operation_counter, model):
    X, y = make_labeled(20, 8)
    narrow, wide = (
        operation_counter.count(clone(model).fit, as_array(strict, np.tile(X, n_repeats)), y)
        for n_repeats in (4, 600)
    )
    assert narrow["downloads"] == wide["downloads"] <= 24


@pytest.mark.parametrize(("model", "max_downloads"), [(PCA(3), 2), (LDA(), 1)], ids=repr)
def test_partial_fit_downloads_once_for_each_check(strict, counting_gpu, model, max_downloads):
    """Both check that the batch is finite, and PCA that its scatter resolves the variances."""
    X, y = make_labeled(100, 8)
    fitted = clone(model).partial_fit(as_array(strict, X), y)
    counts = counting_gpu.count(fitted.partial_fit, as_array(strict, X), y)
    assert counts["downloads"] <= max_downloads


@each_model
@pytest.mark.parametrize("shape", [(3000, 8), (20, 6000)])
def test_host_array_is_streamed_in_blocks(uploads, model, shape):
    X, y = make_labeled(shape[0], 8)
    X = X if shape[1] == 8 else np.random.default_rng(0).standard_normal(shape) + X[:, :1]
    actual = clone(model).set_params(backend="cupy").fit(X, y)
    assert sum(uploads) >= X.size
    assert max(uploads) <= X.size / 2 or shape[0] < shape[1]
    assert type(actual.explained_variance_ratio_) is type(actual.transform(X)) is np.ndarray
    assert_close(actual.transform(X), clone(model).fit_transform(X, y), 1e-6, 1e-6)


def test_streamed_batches_labels_and_second_passes(uploads):
    X, y = make_labeled(600, 8)
    lda = LDA(backend="cupy").partial_fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert_same_model(lda, LDA().fit(X, y), X)
    assert_equal(lda.predict(X), LDA().fit(X, y).predict(X))
    ill_conditioned = make_with_singular_values(600, 8, np.geomspace(1, 1e-8, 8))
    expected = PCA().fit(ill_conditioned).explained_variance_
    assert_close(PCA(backend="cupy").fit(ill_conditioned).explained_variance_, expected, 1e-6, 0)
    assert uploads


@each_model
@pytest.mark.parametrize("shape", SHAPES)
def test_outputs_are_on_the_input_device(xp, model, shape):
    X, y = make_labeled(*shape)
    on_host = clone(model).fit(X, y)
    for backend in (None, "numpy"):
        on_device = clone(model).set_params(backend=backend).fit(as_array(xp, X), as_array(xp, y))
        assert is_on_backend(xp, on_device.explained_variance_ratio_)
        assert is_on_backend(xp, on_device.transform(as_array(xp, X)))
        assert type(on_device.transform(X)) is np.ndarray
        assert_close(on_device.transform(X), on_host.transform(as_array(xp, X)), 1e-6, 1e-6)
    assert is_on_backend(xp, on_host.transform(as_array(xp, X)))


def test_text_labels_stay_on_the_host(xp):
    X, y = make_labeled(60, 4)
    lda = LDA().fit(as_array(xp, X), y.astype(str))
    assert type(lda.predict(as_array(xp, X))) is type(lda.classes_) is np.ndarray


def test_tensor_that_requires_grad(xp):
    if get_backend_name(xp) != "torch":
        pytest.skip("only PyTorch tracks gradients")
    X, y = make_labeled(60, 4)
    assert_same_model(
        LDA().fit(as_array(xp, X).requires_grad_(), y),
        LDA().fit(X, y),
        as_array(xp, X).requires_grad_(),
    )
