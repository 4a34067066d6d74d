"""Data and assertions that several test files use."""

import numpy as np

from gpudr._backend.device import to_host


def make_sign_matrix(n_samples, n_features):
    """Column j is bit j of the row number, as +1 or -1: centered, orthogonal columns."""
    return 1.0 - 2 * (np.arange(n_samples)[:, None] >> np.arange(n_features) & 1)


def assert_close(actual, expected, rtol=1e-9, atol=1e-12):
    np.testing.assert_allclose(to_host(actual), to_host(expected), rtol=rtol, atol=atol)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(to_host(actual), to_host(expected))
