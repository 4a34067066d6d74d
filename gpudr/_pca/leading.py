"""The kept eigenpairs of an explicit Gram matrix, where iteration beats a decomposition."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.linalg import EPS
from gpudr._backend.threads import limit_blas_threads
from gpudr._data.validation import is_count
from gpudr._pca import tuning
from gpudr._pca.component_count import count_for_fraction
from gpudr._pca.config import PCAConfig
from gpudr._pca.costs import count_affordable_matrix_steps
from gpudr._pca.lanczos import KrylovBasis, compute_block_width, find_leading_eigenpairs
from gpudr._typing import Array, HostArray

type _Eigenpairs = tuple[HostArray, Array]
type _ToleranceFunction = Callable[[HostArray], HostArray]


def iterate_on_matrix(
    gram: Array, max_rank: int, config: PCAConfig, precision: str
) -> _Eigenpairs | None:
    """Return None if a decomposition is faster. One eigenvalue stands for all discarded ones."""
    device, size, n_components = Device.of(gram), gram.shape[0], config.n_components
    if not config.may_iterate or n_components in (None, "mle", 0) or n_components >= max_rank:
        return None

    def get_tolerances(values: HostArray) -> HostArray:
        rounding = tuning.NULL_ROUNDING * EPS * values[0]
        return np.maximum(tuning.MATRIX_RESIDUAL_RTOL[precision] * values, rounding)

    if device.is_gpu:
        eigenpairs = _iterate_in_wide_blocks(gram, config, get_tolerances)
    elif _is_affordable(config.guess_count(size), size):
        with limit_blas_threads() if size <= tuning.MAX_CACHED_MATRIX_SIZE else nullcontext():
            eigenpairs = _iterate_in_narrow_blocks(gram, config, get_tolerances)
    else:
        return None
    if eigenpairs is None:
        return None
    ratios, vectors = eigenpairs
    if (remainder := 1 - ratios.sum()) < tuning.MIN_DISCARDED_RATIO:
        return None
    values = np.zeros(size)
    values[: len(ratios)], values[len(ratios)] = np.maximum(ratios, 0.0), remainder
    return values * float(device.xp.linalg.trace(gram)), vectors


def _draw_start_block(gram: Array, width: int) -> Array:
    return Device.of(gram).to_device(np.random.default_rng(0).random((gram.shape[0], width)) - 0.5)


def _iterate_in_wide_blocks(
    gram: Array, config: PCAConfig, get_tolerances: _ToleranceFunction
) -> _Eigenpairs | None:
    """Take the fewest steps, whose latency is most of a GPU's time. The eigenvalues sum to 1."""
    if not is_count(config.n_components):
        return None
    device, n_pairs = Device.of(gram), int(config.n_components)
    max_steps = count_affordable_matrix_steps(device, gram.shape[0], n_pairs)
    if max_steps < tuning.MIN_AFFORDABLE_MATRIX_STEPS:
        return None
    trace = float(device.xp.linalg.trace(gram))
    start = _draw_start_block(gram, compute_block_width(n_pairs))
    return find_leading_eigenpairs(
        lambda block: gram @ block / trace, start, n_pairs, get_tolerances, max_steps
    )


def _iterate_in_narrow_blocks(
    gram: Array, config: PCAConfig, get_tolerances: _ToleranceFunction
) -> _Eigenpairs | None:
    """Multiply the fewest vectors, and test convergence at intervals. The eigenvalues sum to 1."""
    device, size = Device.of(gram), gram.shape[0]
    width, n_pairs = _choose_narrow_width(size), config.guess_count(size)
    capacity = int(tuning.MAX_KRYLOV_FRACTION * size) // width * width
    trace = float(device.xp.linalg.trace(gram))
    basis = KrylovBasis(_draw_start_block(gram, width), capacity)
    next_test = _estimate_dimension(0, width)
    while True:
        basis.append_block((basis.block.T @ gram).T / trace)  # BLAS is faster this way round
        if basis.n_vectors >= min(next_test, capacity):
            eigen = basis.solve_projection(n_pairs)
            if not is_count(config.n_components):
                n_pairs = _estimate_fraction_count(eigen.values, size, config)
            values = eigen.values[:n_pairs]
            coefficients = eigen.compute_vectors(len(values))
            norms = basis.compute_residual_norms(coefficients)
            if 2 * n_pairs <= basis.n_vectors and (norms <= get_tolerances(values)).all():
                if _may_hide_repeats(values, width):
                    return None
                return values, basis.combine_vectors(coefficients)
            n_located = np.count_nonzero(norms <= tuning.LOCATED_RESIDUAL_RTOL * values)
            is_flat = n_located < min(n_pairs, tuning.MIN_LOCATED_FRACTION * basis.n_vectors)
            if is_flat or basis.n_vectors == capacity or not _is_affordable(n_pairs, size):
                return None
            next_test = int(tuning.KRYLOV_TEST_GROWTH * basis.n_vectors)
            next_test = max(next_test, _estimate_dimension(n_pairs, width))
        basis.compute_next_block()


def _choose_narrow_width(size: int) -> int:
    return 8 * math.ceil(size / tuning.MAX_CACHED_MATRIX_SIZE)


def _is_affordable(n_pairs: int, size: int) -> bool:
    dimension = _estimate_dimension(n_pairs, _choose_narrow_width(size))
    return size >= max(
        tuning.MIN_ITERATED_MATRIX_SIZE, dimension / tuning.AFFORDABLE_KRYLOV_FRACTION
    )


def _may_hide_repeats(values: HostArray, width: int) -> bool:
    """A Krylov space holds at most `width` eigenvectors of one eigenvalue, however many it has."""
    first, last = values[:-width], values[width - 1 : -1]
    return bool((last >= (1 - tuning.REPEATED_EIGENVALUE_RTOL) * first).any())


def _estimate_dimension(n_pairs: int, width: int) -> int:
    """Return the size of the Krylov space in which `n_pairs` of a decaying spectrum converge."""
    return tuning.KRYLOV_VECTORS_PER_PAIR * n_pairs + tuning.KRYLOV_STARTUP_BLOCKS * width


def _estimate_fraction_count(ritz_values: HostArray, size: int, config: PCAConfig) -> int:
    """Return the count. Beyond the first, accurate half of `ritz_values` it is a lower bound."""
    leading = ritz_values[: len(ritz_values) // 2]
    values = np.pad(np.maximum(leading, 0.0), (0, size - len(leading)), "edge")
    return count_for_fraction(values, 1.0, config.n_components, config.precision)
