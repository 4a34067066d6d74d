"""Array functions that several estimators share."""

import math

import numpy as np
from scipy.linalg import lapack, qr

from gpudr._backend import tuning
from gpudr._backend.device import Device, to_host
from gpudr._backend.eigen import Eigendecomposition, limit_lapack_threads
from gpudr._backend.factorization import run_factorization
from gpudr._typing import Array

EPS = float(np.finfo(np.float64).eps)


def normalize_signs(axes: Array) -> Array:
    """Flip each row so that its first entry of largest magnitude is positive."""
    device = Device.of(axes)
    xp = device.xp
    if 0 in axes.shape:
        return axes
    magnitudes = xp.abs(axes)
    # Entries that differ only by rounding are tied, so that all backends pick the same one.
    tie_ratio = 1 - float(xp.finfo(axes.dtype).eps) ** 0.6
    is_largest = magnitudes >= tie_ratio * xp.max(magnitudes, axis=1, keepdims=True)
    if device.is_host:  # a third of the time for small arrays
        return axes * np.sign(axes[np.arange(len(axes)), is_largest.argmax(axis=1), None])
    row_starts = xp.arange(0, math.prod(axes.shape), axes.shape[1], device=device.native)
    pivots = row_starts + xp.argmax(xp.astype(is_largest, xp.int8), axis=1)
    return axes * xp.sign(xp.take(xp.reshape(axes, (-1,)), pivots))[:, None]


def argmax_first_axis(scores: Array) -> Array:
    """Compute `argmax(scores, axis=0)`, faster than NumPy does when that axis is short."""
    device = Device.of(scores)
    xp, length = device.xp, scores.shape[0]
    dtype = xp.int8 if length <= 127 else xp.int32
    priorities = xp.arange(length, 0, -1, dtype=dtype, device=device.native)
    is_max = xp.astype(scores == xp.max(scores, axis=0), dtype)
    is_max *= xp.reshape(priorities, (length,) + (1,) * (scores.ndim - 1))
    return length - xp.max(is_max, axis=0)


def log_softmax(scores: Array) -> Array:
    """Compute the log of the softmax along the first axis."""
    xp = Device.of(scores).xp
    shifted = scores - xp.max(scores, axis=0)
    shifted -= xp.log(xp.sum(xp.exp(shifted), axis=0))
    return shifted


def softmax(scores: Array) -> Array:
    """Compute the softmax along the first axis."""
    xp = Device.of(scores).xp
    probabilities = xp.exp(scores - xp.max(scores, axis=0))
    probabilities /= xp.sum(probabilities, axis=0)
    return probabilities


def compute_qr(matrix: Array) -> tuple[Array, Array]:
    """Return the reduced QR factorization, computed on the faster device."""
    q, r = run_factorization(lambda local: Device.of(local).xp.linalg.qr(local), matrix)
    return q, r


def compute_triangular_factor(matrix: Array) -> Array:
    """Return R of the reduced QR factorization. On the host, Q is not formed."""
    if not isinstance(matrix, np.ndarray):
        return compute_qr(matrix)[1]
    size = min(matrix.shape)
    with limit_lapack_threads(size):
        packed = lapack.dgeqrt(min(size, tuning.QR_PANEL_WIDTH), matrix)[0]
    return np.triu(packed[:size])


def compute_pivoted_factor(matrix: Array) -> Array:
    """Return the pivoted Cholesky factor of `matrix.T @ matrix`, in the original column order.

    It reveals only that product. Without pivoting, a zero column leaves a row of `matrix` in R.
    """
    host_matrix = to_host(matrix)
    norms = np.linalg.norm(host_matrix, axis=0)
    with limit_lapack_threads(min(matrix.shape)):
        factor, order = qr(host_matrix / np.where(norms > 0, norms, 1.0), mode="r", pivoting=True)
    return Device.of(matrix).to_device(factor[:, np.argsort(order)] * norms)


def orthonormalize(vectors: Array) -> Array:
    """Return columns with the span of `vectors`, orthonormal to at least half the digits."""
    device = Device.of(vectors)
    eigen = Eigendecomposition(vectors.T @ vectors)
    if eigen.values[-1] > float(device.xp.finfo(vectors.dtype).eps) ** 0.5 * eigen.values[0]:
        norms = device.to_device(np.sqrt(eigen.values))
        return vectors @ (eigen.compute_vectors(vectors.shape[1]) / norms)  # faster than QR
    return compute_qr(vectors)[0]


def orthonormalize_against(basis: Array, vectors: Array) -> Array:
    """Return orthonormal columns for the part of `vectors` outside the orthonormal `basis`."""
    xp = Device.of(vectors).xp
    vectors = orthonormalize(vectors)
    for _ in range(3):
        overlap = basis.T @ vectors
        vectors = orthonormalize(vectors - basis @ overlap)
        if float(xp.sum(overlap**2)) < 0.5:  # a larger cancellation leaves rounding errors
            break
    return vectors
