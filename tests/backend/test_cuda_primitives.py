"""The CuPy-only primitives against NumPy: emulated on the NumPy backend, and on a real GPU."""

import importlib
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from backends import as_array, get_backend_name
from emulated_cupy import PACKAGE, import_emulated
from gpudr._backend import tuning
from gpudr._backend.device import Device, to_host
from gpudr._backend.gram import compute_gram
from support import assert_close, assert_equal

RTOL = {"float32": 1e-5, "float64": 1e-13}
each_dtype = pytest.mark.parametrize("dtype", RTOL)


@pytest.fixture
def import_primitive(xp):
    match get_backend_name(xp):
        case "numpy":
            return import_emulated
        case "cupy":
            return lambda name: importlib.import_module(f"{PACKAGE}.{name}")
    pytest.skip("these primitives are for CuPy only")


def draw_normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@each_dtype
@pytest.mark.parametrize(
    "shape", [(3, 5), (1, 70), (2_001, 1), (3_333, 16), (777, 33), (2_503, 300)]
)
def test_batched_gram_matches_numpy(xp, monkeypatch, dtype, shape):
    [block] = draw_normal(dtype, shape)
    monkeypatch.setattr(Device, "is_gpu", True)
    gram = compute_gram(as_array(xp, block.T).T)
    expected = block.T.astype(float) @ block
    assert gram.dtype == xp.float64 or len(block) == 1
    assert_close(gram, expected, 0, RTOL[dtype] * expected.max())


@each_dtype
@pytest.mark.parametrize("n_groups", [None, 1, 4, 90])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_centering_kernel_matches_numpy(xp, import_primitive, dtype, n_groups, is_weighted):
    block, shifts, weights = draw_normal(dtype, (70, 3), (n_groups or 1, 3), 70)
    codes = np.random.default_rng(1).integers(n_groups or 1, size=70, dtype=np.int32)
    sqrt_weights = abs(weights) if is_weighted else np.ones(70, dtype)
    residuals, sums, sum_codes = import_primitive("centering").center_in_segments(
        as_array(xp, block),
        as_array(xp, shifts),
        None if n_groups is None else as_array(xp, codes),
        as_array(xp, sqrt_weights) if is_weighted else None,
    )
    expected = (block - shifts[codes]) * sqrt_weights[:, None]
    assert_equal(residuals, expected)
    groups = np.arange(len(shifts))[:, None]
    expected_sums = (groups == codes) * sqrt_weights.astype(float) @ expected
    assert_close((groups == to_host(sum_codes)) @ to_host(sums), expected_sums, 0, 10 * RTOL[dtype])


@each_dtype
@pytest.mark.parametrize("has_shift", [False, True])
@pytest.mark.parametrize("last_value", [1.0, np.nan, np.inf])
def test_affine_kernel_matches_numpy(xp, import_primitive, dtype, has_shift, last_value):
    block, shift, matrix, bias = draw_normal(dtype, (450, 3), (1, 3), (3, 5), 5)
    block[-1, -1] = last_value
    with np.errstate(invalid="ignore"):
        output, checksum = import_primitive("affine").apply_affine(
            as_array(xp, block),
            as_array(xp, shift) if has_shift else None,
            as_array(xp, matrix),
            as_array(xp, bias),
        )
    assert_close(output, (block - has_shift * shift) @ matrix + bias, 0, RTOL[dtype])
    assert np.isfinite(float(checksum)) == np.isfinite(last_value)


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "F"), ("int8", "C")])
@pytest.mark.parametrize("shape", [(1_000, 7), (5_001,)])
def test_chunked_upload_keeps_values(import_primitive, monkeypatch, request, dtype, order, shape):
    upload = import_primitive("upload")
    monkeypatch.setattr(tuning, "STAGING_BYTES", 1_024)
    upload._get_staging_buffers.cache_clear()
    request.addfinalizer(upload._get_staging_buffers.cache_clear)
    array = np.asarray(np.random.default_rng(0).integers(100, size=shape), dtype, order=order)[::-1]
    first, second = upload.upload_in_chunks(array), upload.upload_in_chunks(array + 1)
    assert_equal(first, array)
    assert_equal(second, array + 1)


@pytest.mark.parametrize(("limit", "expected"), [(0, 1_030), (400, 300), (5_000, 1_030), (50, 0)])
def test_free_bytes_respect_the_pool_limit(monkeypatch, limit, expected):
    """CuPy sets the limit of its pool from CUPY_GPU_MEMORY_LIMIT."""
    pool = SimpleNamespace(free_bytes=lambda: 30, used_bytes=lambda: 100, get_limit=lambda: limit)
    namespace = SimpleNamespace(get_default_memory_pool=lambda: pool)
    monkeypatch.setattr(Device, "is_cupy", True)
    monkeypatch.setattr(Device, "activate", lambda self: nullcontext())
    assert Device(namespace, SimpleNamespace(mem_info=(1_000, 2_000))).get_free_bytes() == expected
