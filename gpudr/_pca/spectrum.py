"""Eigenpairs of a Gram matrix, refined where squaring the data has cost their accuracy."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.eigen import Eigendecomposition, solve_partial_eigenproblem
from gpudr._backend.factorization import compute_svd
from gpudr._backend.linalg import EPS
from gpudr._data.chunks import is_dask_array
from gpudr._data.dataset import Dataset
from gpudr._moments.record import Moments
from gpudr._pca import tuning
from gpudr._pca.config import PCAConfig
from gpudr._pca.leading import iterate_on_matrix
from gpudr._typing import Array, HostArray


class Spectrum(NamedTuple):
    values: HostArray  # descending; of the discarded ones, only the sum is meaningful
    vectors: Array  # the kept eigenvectors, as columns
    is_refined: bool
    root: Array | None = None  # `root.T @ root` is the matrix, if a second pass rotated the data


def decompose_gram(
    gram: Array,
    max_rank: int,
    config: PCAConfig,
    moments: Moments,
    dataset: Dataset | None,
    recompute_gram: Callable[[Dataset, Array | None], Array],
) -> Spectrum:
    """Return the eigenpairs of `gram` that `config` keeps, each within `VARIANCE_RTOL`.

    `gram` was multiplied in the precision of `dataset`, or in float64 if that is None.
    `recompute_gram(dataset, rotation)` multiplies it again in float64, from the rotated data.
    """
    xp = Device.of(gram).xp
    precision = "float64" if dataset is None else dataset.precision
    eigen, eigenpairs = None, iterate_on_matrix(gram, max_rank, config, precision)
    count_components = partial(config.count_components, moments)
    if eigenpairs is None:
        eigen = solve_partial_eigenproblem(gram, config.guess_count(gram.shape[0]))
        values = truncate_to_rank(np.maximum(eigen.values, 0.0), max_rank)
        eigenpairs = values, eigen.compute_vectors(count_components(values))
    values, vectors = eigenpairs
    n_kept = vectors.shape[1]

    eps, trace, n_nonzero = float(np.finfo(precision).eps), values.sum(), min(n_kept, max_rank)
    reported = values[:n_nonzero]
    if n_kept < max_rank:  # noise_variance_
        reported = np.concatenate([reported, [values[n_kept:].sum() / (len(values) - n_kept)]])
    tolerances = tuning.VARIANCE_RTOL[precision] * reported
    if (tuning.REPEATED_ROUNDING * eps * trace <= tolerances).all():
        return Spectrum(values, vectors, is_refined=False)

    # A product's error is relative to the columns in an eigenvector, and `eigh`'s to the norm.
    magnitudes = to_host(xp.linalg.diagonal(gram) @ vectors**2)[:n_nonzero]
    if n_kept < max_rank:
        remainder = max(trace - magnitudes.sum(), 0.0) / (len(values) - n_kept)
        magnitudes = np.append(magnitudes, remainder)
    is_gram_accurate = bool((tuning.PRODUCT_ROUNDING * eps * magnitudes <= tolerances).all())
    tolerates_repeats = (tuning.REPEATED_ROUNDING * eps * magnitudes <= tolerances)[:n_nonzero]
    if is_gram_accurate and not tolerates_repeats.all():
        is_gram_accurate = dataset is not None and not _has_repeated_values(dataset)
    if is_gram_accurate and (tuning.SOLVER_ROUNDING * EPS * values[0] <= tolerances).all():
        return Spectrum(values, vectors, is_refined=False)

    rotation = None
    if not is_gram_accurate and dataset is not None:
        # float64 suffices for float32 data. float64 data is rotated to the approximate axes, so
        # that each small variance has a column of its own, whose products keep its precision.
        if precision == "float64":
            rotation = (eigen or Eigendecomposition(gram)).compute_vectors(len(values))
        gram = recompute_gram(dataset.as_float64(), rotation)
    values, vectors = _solve_graded_eigenproblem(gram)
    n_kept, root = count_components(truncate_to_rank(values, max_rank)), None
    if rotation is not None:
        vectors = rotation @ vectors
        root = (vectors * Device.of(vectors).to_device(np.sqrt(values))).T
    return Spectrum(values, vectors[:, :n_kept], is_refined=True, root=root)


def _has_repeated_values(dataset: Dataset) -> bool:
    """Whether a feature has few values, or a frequent one. Assumed for sparse and Dask input."""
    if dataset.is_sparse or is_dask_array(dataset.X):
        return True
    stride = max(dataset.n_samples // tuning.REPEAT_SAMPLE_SIZE, 1)
    sample = np.sort(to_host(dataset.read_rows(slice(0, dataset.n_samples, stride))), axis=0)
    has_few_values = np.mean(sample[1:] == sample[:-1], axis=0) > tuning.MAX_DUPLICATE_FRACTION
    quarter = len(sample) // 4 + 1
    return bool(has_few_values.any() or (sample[quarter:] == sample[:-quarter]).any())


def truncate_to_rank(values: HostArray, max_rank: int) -> HostArray:
    values[max_rank:] = 0.0
    return values


def _solve_graded_eigenproblem(gram: Array) -> tuple[HostArray, Array]:
    """Use the SVD of a square root, which resolves the small eigenvalues."""
    vectors, singular_values, _ = compute_svd(compute_square_root(gram))
    return square_singular_values(singular_values, gram.shape[0]), vectors


def compute_square_root(gram: Array) -> Array:
    """Return a square R with `R @ R.T` equal to `gram`. Each row is accurate at its own scale."""
    device = Device.of(gram)
    xp, size = device.xp, gram.shape[0]
    norms = xp.sqrt(xp.abs(xp.linalg.diagonal(gram)))
    divisors = xp.where(norms > 0, norms, 1.0)
    eigen = Eigendecomposition(gram / divisors / divisors[:, None])
    solver_rounding = tuning.SOLVER_ROUNDING * max(np.sqrt(size), eigen.values[0])
    cutoff = EPS * max(tuning.NULL_ROUNDING, solver_rounding)
    sqrt_values = device.to_device(np.sqrt(np.where(eigen.values > cutoff, eigen.values, 0.0)))
    return norms[:, None] * eigen.compute_vectors(size) * sqrt_values


def square_singular_values(singular_values: HostArray, size: int) -> HostArray:
    """Return the squares, and zero for those within the rounding of an SVD of `size` columns."""
    rounding = tuning.SOLVER_ROUNDING * np.sqrt(size) * EPS * singular_values[0]
    return np.where(singular_values > rounding, singular_values**2, 0.0)
