"""The choice of a compute device, and factorizations on the faster device."""

import numpy as np
import pytest

from backends import as_array, is_on_backend
from gpudr._backend.factorization import check_converged, compute_svd, run_factorization
from gpudr._backend.placement import Workload
from gpudr._data.validation import check_dataset
from support import assert_close

SMALL = Workload(multiply_adds=1e4, element_visits=1e3, gpu_operations=100)
LARGE = Workload(multiply_adds=1e13, element_visits=1e10, gpu_operations=100)


@pytest.mark.parametrize(
    ("is_input_on_gpu", "backend", "workload", "expected_gpu"),
    [
        (True, None, SMALL, False),
        (True, None, LARGE, True),
        (True, "auto", SMALL, False),
        (True, "cupy", SMALL, True),
        (True, "numpy", LARGE, False),
        (False, None, LARGE, False),
        (False, "auto", SMALL, False),
        (False, "auto", LARGE, True),
        (False, "auto", LARGE._replace(transfer_bytes=1e14), False),
        (False, "cupy", SMALL, True),
    ],
)
@pytest.mark.usefixtures("unforced_counting_gpu")
def test_compute_device_follows_workload(strict, is_input_on_gpu, backend, workload, expected_gpu):
    X = as_array(strict, np.eye(3)) if is_input_on_gpu else np.eye(3)
    dataset = check_dataset(X, backend).with_workload(workload)
    assert dataset.compute_device.is_gpu == expected_gpu
    assert dataset.input_device.is_gpu == is_input_on_gpu


def test_small_factorization_costs_one_download_and_one_upload(strict, counting_gpu):
    matrices = np.random.default_rng(0).standard_normal((2, 5, 8, 8))
    left, right = (as_array(strict, batch) for batch in matrices)
    results = []
    counts = counting_gpu.count(
        lambda: results.extend(run_factorization(lambda a, b: np.linalg.qr(a @ b), left, right))
    )
    assert (counts["downloads"], counts["uploads"]) == (1, 1)
    assert all(is_on_backend(strict, result) for result in results)
    assert_close(results[0] @ results[1], matrices[0] @ matrices[1])


@pytest.mark.parametrize("shape", [(5, 3), (4, 3, 6), (300, 270)])
def test_svd_reconstructs_matrix(xp, shape):
    matrix = np.random.default_rng(0).standard_normal(shape)
    left, singular_values, right = compute_svd(as_array(xp, matrix))
    assert_close((left * as_array(xp, singular_values[..., None, :])) @ right, matrix, atol=1e-10)


def test_nan_from_factorization_raises(xp):
    with pytest.raises(np.linalg.LinAlgError, match="eigendecomposition did not converge"):
        check_converged(as_array(xp, [1.0, np.nan]), "eigendecomposition")
