"""Row-wise operations on blocks equal their plain NumPy expressions."""

import numpy as np
import pytest

from gpudr._backend import blocks
from support import assert_close, assert_equal


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 40, 30), (832, 40, 30), (2001, 40, 30), (70, 5, 0)])
def test_multiply_rows_in_batches(monkeypatch, order, shape):
    monkeypatch.setattr(blocks, "has_small_matrix_kernels", lambda: True)
    rng = np.random.default_rng(0)
    block, matrix = np.asarray(rng.random(shape[:2]), order=order), rng.random(shape[1:])
    assert_close(blocks.multiply_rows(block, matrix), block @ matrix)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_samples", [5, 512, 1001])
@pytest.mark.parametrize("out_rows", [None, 3, 1001])
def test_subtract_and_add_a_row(order, n_samples, out_rows):
    rng = np.random.default_rng(0)
    block, row = np.asarray(rng.random((n_samples, 7)), order=order), rng.random((1, 7))
    out = out_rows and np.empty((out_rows, 7), order=order)
    difference = blocks.subtract_rows(block, row, out=out)
    assert_equal(difference, block - row)
    blocks.add_to_rows(difference, row[0])
    assert_equal(difference, block - row + row)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_groups", [3, 40])
def test_subtract_the_row_of_each_group(order, n_groups):
    rng = np.random.default_rng(0)
    block, table = np.asarray(rng.random((600, 7)), order=order), rng.random((n_groups, 7))
    out = None
    for n_samples in (600, 600, 550):
        codes = rng.integers(n_groups, size=n_samples)
        out = blocks.subtract_rows(block[:n_samples], table, codes, out)
        assert_equal(out, block[:n_samples] - table[codes])
