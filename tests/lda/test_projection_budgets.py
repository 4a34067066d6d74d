"""Operations and transfers of LDA's and PCA's methods on a simulated GPU."""

import numpy as np
import pytest

from backends import as_array, is_on_backend
from gpudr import LDA, PCA
from tables import assert_same_model, make_labeled

LDA_METHODS = ("transform", "decision_function", "predict", "predict_proba", "predict_log_proba")


def count_calls(counter, model, methods, X, y):
    """Return each call's counts, and assert that no transfer has an entry for each sample."""
    X, y, weights = (as_array(counter.xp, a) for a in (X, y, 1.0 + np.arange(len(y)) % 2))
    calls = {"fit": (X, y, weights), **dict.fromkeys(methods, (X,))}
    calls["score"] = (X, y, weights) if isinstance(model, LDA) else (X,)
    counts = {}
    for name, arguments in calls.items():
        counts[name] = counter.count(getattr(model, name), *arguments)
        assert max(counter.downloads + counter.uploads) < y.shape[0] / 2, name
    return counts


def make_data(n_samples, n_classes, dtype="float32", distance=0.0):
    X, y = make_labeled(n_samples, 6, n_classes)
    return (X + distance * (y == 0)[:, None]).astype(dtype), y


@pytest.mark.parametrize(
    ("shrinkage", "dtype", "distance"),
    [(None, "float32", 0), ("auto", "float32", 0), (0.1, "float64", 1e8)],
)
def test_lda_operations_do_not_grow_with_samples_or_classes(
    counting_gpu, shrinkage, dtype, distance
):
    small, large = (
        count_calls(
            counting_gpu, LDA(shrinkage=shrinkage), LDA_METHODS, *make_data(*size, dtype, distance)
        )
        for size in ((5_003, 4), (70_001, 20))
    )
    for name, counts in large.items():
        assert counts["operations"] <= small[name]["operations"] + 5, name
        assert counts["downloads"] == small[name]["downloads"], name
    for name in LDA_METHODS:
        assert large[name]["downloads"] == 1
        assert large[name]["operations"] <= 50


def test_binary_predict_is_little_more_than_a_product(counting_gpu):
    counts = count_calls(counting_gpu, LDA(), ["predict"], *make_data(5_003, 2))["predict"]
    assert (counts["uploads"], counts["downloads"]) == (1, 1)
    assert counts["operations"] <= 20


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_operations_do_not_grow_with_samples(counting_gpu, whiten):
    methods = ("fit_transform", "transform", "inverse_transform", "score_samples")
    small, large = (
        count_calls(counting_gpu, PCA(whiten=whiten), methods, *make_data(n_samples, 3))
        for n_samples in (5_003, 70_001)
    )
    assert small == large


@pytest.mark.parametrize("model", [PCA(3), LDA()], ids=repr)
def test_a_small_problem_runs_on_the_host(unforced_counting_gpu, model):
    counter, xp = unforced_counting_gpu, unforced_counting_gpu.xp
    X, y = make_labeled(300, 6)
    X_device, y_device = as_array(xp, X), as_array(xp, y)
    assert counter.count(model.fit, X_device, y_device)["operations"] <= 30
    assert "__matmul__" not in counter.operations
    for name in ("transform", "predict", "predict_proba", "score_samples"):
        if hasattr(model, name):
            assert counter.count(getattr(model, name), X_device)["operations"] <= 10
            assert "__matmul__" not in counter.operations
            assert is_on_backend(xp, getattr(model, name)(X_device))
    assert is_on_backend(xp, model.explained_variance_ratio_)
    assert_same_model(model, type(model)(model.n_components).fit(X, y), X_device)
    assert model.score(X_device, y_device) == pytest.approx(model.score(X, y))


def test_large_factorizations_on_the_device_match_the_host(counting_gpu):
    X, y = make_labeled(900, 260, 70)
    lda = LDA().fit(as_array(counting_gpu.xp, X), y)
    assert "cholesky" in counting_gpu.operations
    assert "svd" not in counting_gpu.operations
    assert_same_model(lda, LDA().fit(X, y), X, 1e-7)
