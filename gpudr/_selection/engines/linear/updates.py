"""Solutions for all candidates of a step, as updates of one factorization of their base.

The base is factorized again at every step, so that errors do not accumulate along a search.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.linalg import EPS
from gpudr._data.iteration import iter_slices
from gpudr._selection.engines.folds import replace_zero_scale
from gpudr._selection.engines.indices import CandidateIndices, reduce_features, take_features
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.batched import (
    compute_row_products,
    multiply_by_fold,
    multiply_small,
    solve_semidefinite,
)
from gpudr._selection.engines.linear.solution import RankOneSteps, Solution, insert_removed_features
from gpudr._selection.engines.linear.system import (
    Factorization,
    LinearSystem,
    NullSpace,
    factorize_base,
    factorize_svd,
)
from gpudr._typing import Array


def solve_candidates(system: LinearSystem, candidates: CandidateIndices) -> Iterator[Solution]:
    """Yield the solutions of consecutive blocks of `candidates`.

    A candidate gets its own SVD if an update cannot give the estimator's solution.
    """
    base = factorize_base(system, candidates.base)
    if candidates.width == 0:
        yield Solution(candidates, base.solution[:, None, ...], base.inverse_trace[:, None])
        return
    update = _add_features if candidates.adding else _remove_features
    for block in iter_candidate_blocks(system, candidates):
        solution = update(system, base, block)
        yield solution if system.skips_checks else _solve_remaining(system, solution)


def iter_candidate_blocks(
    system: LinearSystem, candidates: CandidateIndices, n_vectors: int = 0
) -> Iterator[CandidateIndices]:
    """Split `candidates` so that an update, or `n_vectors` rows of the root each, fit a block."""
    device, (n_folds, _, rank) = system.device, system.root.shape
    length = len(candidates.base) + candidates.width + rank
    n_vectors = max(n_vectors, system.products.shape[2] + candidates.width)
    n_elements = max(tuning.HOST_SOLUTION_ELEMENTS, device.get_block_bytes() // 16)
    block_size = max(n_elements // (n_folds * n_vectors * length), 1)
    if block_size >= len(candidates):
        return iter([candidates])
    return map(candidates.take_candidates, iter_slices(len(candidates), block_size))


def _solve_remaining(system: LinearSystem, solution: Solution) -> Solution:
    """Replace the solutions that an update failed to give on any fold by those of their SVDs."""
    device, xp, candidates = system.device, system.device.xp, solution.candidates
    remaining = np.flatnonzero(~to_host(xp.isfinite(solution.inverse_trace)).all(axis=0))
    if not len(remaining):
        return solution
    coefficients, inverse_traces = [solution.coefficients], [solution.inverse_trace]
    unsolved = candidates.take_candidates(remaining)
    for block in iter_candidate_blocks(system, unsolved, candidates.subset_size):
        factorization = factorize_svd(system, block.features)
        coefficients.append(insert_removed_features(block, factorization.solution))
        inverse_traces.append(factorization.inverse_trace)
    order = np.arange(len(candidates))
    order[remaining] = len(candidates) + np.arange(len(remaining))
    return Solution(
        candidates,
        device.take(xp.concat(coefficients, axis=1), order, axis=1),
        device.take(xp.concat(inverse_traces, axis=1), order, axis=1),
    )


def _remove_features(
    system: LinearSystem, base: Factorization, candidates: CandidateIndices
) -> Solution:
    """Take the step of least loss that brings the removed coefficients to zero."""
    device, xp = system.device, system.device.xp
    amounts = take_features(base.solution.mT, candidates.moved)
    rows = take_features(base.inverse_root, candidates.moved)
    removed = amounts
    if is_rank_one := candidates.width == 1 and device.is_host:
        amounts = xp.ones_like(amounts[..., :1])  # all outputs step in the same direction
    if base.null_space is None:
        # Singular values interlace, so the estimator drops nothing from a subset of the base.
        step = multiply_by_fold(_solve_minimum_norm(rows, amounts), base.inverse_root.mT)
        inverse_trace = xp.broadcast_to(base.inverse_trace[:, None], rows.shape[:2])
    else:
        step, inverse_trace = _step_with_null_space(
            system, base, base.null_space, candidates, rows, amounts
        )
    if is_rank_one:
        step[:, np.arange(len(candidates)), 0, candidates.moved[:, 0]] = 1.0  # for an exact 0
        coefficients = base.solution[:, None, ...] - removed.mT * step
        steps = RankOneSteps(base.solution, step[:, :, 0, :])
        return Solution(candidates, coefficients, inverse_trace, steps)
    is_kept = device.to_float64(candidates.is_kept[:, None, :])
    return Solution(candidates, (base.solution[:, None, ...] - step) * is_kept, inverse_trace)


def _step_with_null_space(
    system: LinearSystem,
    base: Factorization,
    null_space: NullSpace,
    candidates: CandidateIndices,
    rows: Array,
    amounts: Array,
) -> tuple[Array, Array]:
    """Return the steps of `_remove_features`, and the traces of the pseudo-inverses.

    A combination of the removed features is free if the null space can cancel it at no loss.
    """
    device, xp = system.device, system.device.xp
    null_rows = take_features(null_space.basis, candidates.moved)
    if candidates.width == 1:
        lengths = xp.linalg.vector_norm(null_rows, axis=3)
    else:
        axes, lengths, _ = xp.linalg.svd(null_rows, full_matrices=False)
        rows, amounts, null_rows = axes.mT @ rows, axes.mT @ amounts, axes.mT @ null_rows
    noise = 16 * (null_space.singular_value + EPS * xp.sqrt(base.norm)) * xp.sqrt(base.inverse_norm)
    is_free = lengths > xp.minimum(noise, 1e-4)[:, None, None]
    is_costly = device.to_float64(~is_free)[..., None]
    free_weights = xp.where(is_free, 1 / lengths**2, 0.0)[..., None]

    costly = _solve_minimum_norm(rows * is_costly, amounts * is_costly)
    free = ((amounts - rows @ costly.mT) * free_weights).mT @ null_rows
    step = multiply_by_fold(costly, base.inverse_root.mT)
    step += multiply_by_fold(free, null_space.basis.mT)

    removed = xp.sum(take_features(system.diagonal, candidates.base[candidates.moved]), axis=2)
    remainder = xp.max(xp.where(is_free, 0.0, lengths), axis=2) * xp.sqrt(removed)
    dropped = null_space.singular_value[:, None] + remainder
    growth = xp.sum(rows * rows * free_weights, axis=(2, 3))
    largest_kept = reduce_features(system.diagonal, candidates, "max")
    least_norm = xp.maximum(base.norm[:, None] * (1 - 64 * EPS) - removed, largest_kept)
    inverse_norm = base.inverse_norm[:, None] + growth
    is_valid = system.keeps_all_directions(inverse_norm, base.norm[:, None])
    is_valid &= _is_negligible(system, dropped, least_norm, inverse_norm)
    if system.targets is None:  # the steps assume that `products` is in the range of the matrix
        error = null_space.product_norm[:, None] * xp.sqrt(inverse_norm)
        is_valid &= error < tuning.MAX_UPDATE_ERROR[system.precision]
    return step, xp.where(is_valid, base.inverse_trace[:, None] + growth, math.inf)


def _add_features(
    system: LinearSystem, base: Factorization, candidates: CandidateIndices
) -> Solution:
    """Regress on the part of the added features that the base does not explain."""
    device, xp, width = system.device, system.device.xp, candidates.width
    residual = take_features(system.root, candidates.moved)
    if (basis := base.basis) is None:
        basis = base.inverse_root.mT @ take_features(system.root, candidates.base)
    projection = multiply_by_fold(residual, basis.mT)
    if len(candidates.base):
        residual -= multiply_by_fold(projection, basis)
    loadings = multiply_by_fold(projection, base.inverse_root.mT)  # on the base features
    schur = compute_row_products(residual)
    if system.ridge is not None:
        schur += compute_row_products(
            loadings * take_features(system.ridge, candidates.base)[:, None, None, :]
        )
    if system.targets is None:
        explained = multiply_by_fold(loadings, take_features(system.products, candidates.base))
        products = take_features(system.products, candidates.moved) - explained
    else:
        products = multiply_by_fold(residual, system.targets)

    diagonal = take_features(system.diagonal, candidates.moved)
    base_diagonal = take_features(system.diagonal, candidates.base)[..., None]
    magnitudes = diagonal + multiply_by_fold(loadings * loadings, base_diagonal)[..., 0]
    schur += device.eye(width) * take_features(system.diagonal_shift, candidates.moved)[..., None]
    own, inverse = solve_semidefinite(schur, products)
    inverse_diagonal = xp.linalg.diagonal(inverse)
    inflation = xp.sum(xp.abs(inverse_diagonal) * magnitudes, axis=2)
    growth = xp.sum(inverse_diagonal * device.to_float64(diagonal > 0), axis=2)
    growth += xp.sum(inverse * compute_row_products(loadings), axis=(2, 3))

    inverse_norm = base.inverse_norm[:, None] + growth
    is_valid = inflation < (
        tuning.MAX_ADDED_VARIANCE_INFLATION if width == 1 else tuning.MAX_VARIANCE_INFLATION
    )
    is_valid &= system.keeps_all_directions(
        inverse_norm, base.norm[:, None] + xp.sum(diagonal, axis=2)
    )
    if base.null_space is not None:
        dropped = base.null_space.singular_value[:, None]
        is_valid &= _is_negligible(system, dropped, base.norm[:, None], inverse_norm)
    shared = base.solution[:, None, ...] - multiply_small(own.mT, loadings)
    return Solution(
        candidates,
        xp.concat([shared, own.mT], axis=3),
        xp.where(is_valid, base.inverse_trace[:, None] + growth, math.inf),
    )


def _is_negligible(
    system: LinearSystem, singular_value: Array, least_norm: Array, inverse_norm: Array
) -> Array:
    """Return whether the estimator drops `singular_value`, and an update may take it for 0."""
    xp, cutoff = system.device.xp, system.cutoff
    is_dropped = singular_value <= cutoff.lower * (xp.sqrt(least_norm) if cutoff.is_relative else 1)
    error = singular_value * xp.sqrt(inverse_norm)
    return is_dropped & (error < tuning.MAX_UPDATE_ERROR[system.precision])


def _solve_minimum_norm(rows: Array, amounts: Array) -> Array:
    """Return the transpose of the z of minimum norm with `rows @ z = amounts`."""
    xp = Device.of(rows).xp
    squares = xp.sum(rows * rows, axis=3, keepdims=True)
    if rows.shape[2] == 1:
        return (amounts / replace_zero_scale(squares)).mT * rows
    norms = replace_zero_scale(xp.sqrt(squares))
    return (xp.linalg.pinv(rows / norms, rtol=4 * EPS) @ (amounts / norms)).mT
