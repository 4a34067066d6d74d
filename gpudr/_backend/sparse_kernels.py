"""Products of a canonical CSR matrix with its own transpose. Importing this imports numba.

Their references are SciPy's products, in `gram`.
"""

import numpy as np

from gpudr._backend.jit import jit_kernel
from gpudr._typing import HostArray


@jit_kernel
def add_upper_gram(
    data: HostArray, indices: HostArray, indptr: HostArray, stripe_rows: int, out: HostArray
) -> None:
    """Add the upper triangle of `X.T @ X` to `out`, in stripes of rows that stay in the cache."""
    cursors = indptr[:-1].copy()
    for stripe_stop in range(stripe_rows, len(out) + stripe_rows, stripe_rows):
        for row in range(len(cursors)):
            # Unsigned indices need no wraparound check.
            first, stop = np.uint64(cursors[row]), np.uint64(indptr[row + 1])
            while first < stop and indices[first] < stripe_stop:
                value, target = data[first], np.uint64(indices[first])
                for second in range(first, stop):
                    out[target, np.uint32(indices[second])] += value * data[second]
                first += np.uint64(1)
            cursors[row] = first


@jit_kernel
def add_gram_product(
    data: HostArray, indices: HostArray, indptr: HostArray, vectors: HostArray, out: HostArray
) -> None:
    """Add `X.T @ (X @ vectors)` to `out`, one row of X at a time."""
    n_vectors = np.uint64(vectors.shape[1])
    projection = np.empty(vectors.shape[1])
    for row in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        for j in range(n_vectors):
            projection[j] = 0.0
        for entry in range(start, stop):
            value, column = data[entry], np.uint64(indices[entry])
            for j in range(n_vectors):
                projection[j] += value * vectors[column, j]
        for entry in range(start, stop):
            value, column = data[entry], np.uint64(indices[entry])
            for j in range(n_vectors):
                out[column, j] += value * projection[j]
