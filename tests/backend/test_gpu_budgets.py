"""Operation and transfer budgets of the data layer and of PCA, on a simulated GPU."""

import numpy as np
import pytest
import scipy.sparse

from backends import as_array, import_namespace
from gpudr import PCA
from gpudr._backend import blocks, tuning
from gpudr._data.validation import check_dataset
from gpudr._moments.compute import compute_moments
from support import assert_close, assert_equal

MAX_SMALL_TRANSFER = 2_000  # elements: a few matrices of 4 features, and a sample of rows


def make_samples(xp, n_samples, n_classes=3, dtype="float32"):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, 4)) * [4, 3, 2, 1] + 100
    y, weights = np.arange(n_samples) % n_classes, rng.integers(1, 4, n_samples)
    return as_array(xp, X, dtype), as_array(xp, y), as_array(xp, weights)


def compute_labeled_moments(X, y, sample_weight, backend=None):
    return compute_moments(check_dataset(X, backend).with_labels_and_weights(y, sample_weight))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_moments_operations_do_not_grow_with_samples_or_classes(strict, counting_gpu, is_weighted):
    counts = []
    for n_samples, n_classes in ((3_001, 40), (150_001, 40), (3_001, 100)):
        X, y, weights = make_samples(strict, n_samples, n_classes)
        counts.append(
            counting_gpu.count(compute_labeled_moments, X, y, weights if is_weighted else None)
        )
        assert max(counting_gpu.downloads) <= n_classes + 1
        assert max(counting_gpu.uploads) <= 2 * MAX_SMALL_TRANSFER
    assert counts[0] == counts[1] == counts[2]
    assert counts[0]["downloads"] <= 5


def test_weighted_pca_operations_do_not_grow_with_samples(strict, counting_gpu):
    counts = []
    for n_samples in (3_001, 300_001):
        counts.append(counting_gpu.count(PCA(2).fit, *make_samples(strict, n_samples)))
        assert max(counting_gpu.downloads + counting_gpu.uploads) <= MAX_SMALL_TRANSFER
    assert counts[0] == counts[1]


def test_operations_grow_with_blocks_and_downloads_do_not(strict, counting_gpu, monkeypatch):
    monkeypatch.setattr(tuning, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(tuning, "GPU_BLOCK_BYTES", 24 * 1_001)
    counts = [
        counting_gpu.count(
            compute_labeled_moments, *make_samples(strict, n_blocks * 1_001)[:2], None
        )
        for n_blocks in (1, 2, 3)
    ]
    assert counts[2] - counts[1] == counts[1] - counts[0]
    assert list(counts[1] - counts[0]) == ["operations"]


@pytest.mark.usefixtures("counting_gpu")
def test_long_float32_block_keeps_rounding_bounded(strict):
    block = as_array(strict, np.full((1_000_003, 1), 0.1), "float32")
    product = blocks.multiply_transposed(block, block)
    assert product.dtype == strict.float64
    assert_close(product, [[1_000_003 * float(np.float32(0.1)) ** 2]], 1e-5)


@pytest.mark.usefixtures("counting_gpu")
@pytest.mark.parametrize("backend", [None, "numpy"])
def test_device_labels_and_weights_give_the_host_moments(strict, backend):
    arrays = [make_samples(xp, 5_003, 7, "float64") for xp in (strict, import_namespace("numpy"))]
    on_device, on_host = (
        compute_labeled_moments(X, y, weights * (y % 6), backend) for X, y, weights in arrays
    )
    assert_equal(on_device.weights, on_host.weights)
    assert_close(on_device.means[1:6, :], on_host.means[1:6])
    assert_close(on_device.scatter, on_host.scatter)


def test_auto_backend_does_not_upload_a_small_array(unforced_counting_gpu):
    X = np.random.default_rng(0).standard_normal((2_000, 10))
    assert not unforced_counting_gpu.count(PCA(2, backend="auto").fit_transform, X).total()


@pytest.mark.usefixtures("counting_gpu")
def test_sparse_host_matrix_is_streamed_as_dense_blocks():
    X = scipy.sparse.random_array((500, 20), density=0.05, format="csr", rng=0)
    assert_close(PCA(3, backend="cupy").fit_transform(X), PCA(3).fit_transform(X), atol=1e-9)
