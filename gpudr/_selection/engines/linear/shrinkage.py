"""LDA solutions with a shrunk covariance, whose target or intensity depends on the candidate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpudr._backend.device import Device
from gpudr._backend.gram import compute_gram
from gpudr._data.dataset import Dataset
from gpudr._lda.shrinkage import compute_ledoit_wolf_shrinkage
from gpudr._moments.compute import compute_moments, iter_centered_blocks
from gpudr._selection.engines.folds import replace_zero_scale
from gpudr._selection.engines.indices import CandidateIndices, reduce_features, take_features
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.batched import (
    compute_row_products,
    multiply_by_fold,
    multiply_small,
    solve_semidefinite,
)
from gpudr._selection.engines.linear.roots import compute_scatter_root, factorize_gram
from gpudr._selection.engines.linear.solution import Solution, insert_removed_features
from gpudr._selection.engines.linear.system import LinearSystem
from gpudr._selection.engines.linear.updates import iter_candidate_blocks
from gpudr._typing import Array


def solve_fixed_shrinkage(
    system: LinearSystem, shrinkage: float, candidates: CandidateIndices
) -> Iterator[Solution]:
    """Solve for the covariance `(1 - shrinkage) * S + shrinkage * mean(diag(S)) * I`.

    The ridge differs between candidates, but the eigenvectors of the base do not depend on it.
    """
    device, xp = system.device, system.device.xp
    weight = math.sqrt(1 - shrinkage)
    root = weight * take_features(system.root, candidates.base)
    products = take_features(system.products, candidates.base).mT[:, None, ...]
    axes, singular_values, basis = root[:, :, :0], root[:, :0, 0], root
    if len(candidates.base):
        axes, singular_values, basis = xp.linalg.svd(root, full_matrices=False)
    coordinates = multiply_by_fold(products, axes)
    base_trace = xp.sum(singular_values**2, axis=1, keepdims=True)

    for block in iter_candidate_blocks(system, candidates):
        trace = reduce_features(system.diagonal, block)
        ridge = xp.where(trace > 0, shrinkage * trace / block.subset_size, 1.0)[..., None, None]
        inverse_values = 1 / (singular_values[:, None, None, :] ** 2 + ridge)
        # The base's inverse is `axes @ diag(excess) @ axes.T + I / ridge`.
        excess = inverse_values - 1 / ridge
        rotated, identity = coordinates * excess, device.eye(block.width)
        if block.width and block.adding:
            added = weight * take_features(system.root, block.moved)
            cross = multiply_by_fold(added, basis.mT) * singular_values[:, None, None, :]
            loadings = cross * inverse_values
            schur = compute_row_products(added) + identity * ridge - loadings @ cross.mT
            unexplained = take_features(system.products, block.moved) - loadings @ coordinates.mT
            own = solve_semidefinite(schur, unexplained)[0].mT
            rotated -= multiply_small(own, loadings)
        elif block.width:
            rows = take_features(axes, block.moved)
            amounts = take_features(system.products, block.base[block.moved]) / ridge
            inverse_block = (rows * excess) @ rows.mT + identity / ridge
            multipliers = solve_semidefinite(inverse_block, amounts + rows @ rotated.mT)[0]
            rotated -= multiply_small(multipliers.mT, rows * excess)
        coefficients = multiply_by_fold(rotated, axes.mT) + products / ridge
        if block.width and block.adding:
            coefficients = xp.concat([coefficients, own], axis=3)
        elif block.width:
            coefficients *= device.to_float64(block.is_kept[:, None, :])
        ridge = ridge[:, :, 0, 0]
        is_accurate = (trace > 0) & (base_trace < tuning.MAX_SHRUNK_CONDITION * ridge)
        yield Solution(
            block, coefficients, xp.where(is_accurate, block.subset_size / ridge, math.inf)
        )


class ShrinkageRoots(NamedTuple):
    """What Ledoit and Wolf's estimate needs, with Z the standardized rows of a class.

    The shapes are those of one class. Stacked, they start with (n_folds, n_features, n_classes).
    """

    correlation_root: Array  # (n_features, rank): of the mean of `outer(z, z)`
    fourth_moment_root: Array  # (n_features, rank): of the mean of `outer(z**2, z**2)`
    deviations: Array  # (n_features,): 0 for a constant feature


def compute_shrinkage_roots(dataset: Dataset, device: Device) -> ShrinkageRoots:
    """Return the roots of `dataset`, which holds one class, on `device`."""
    source, is_wide = dataset.compute_device, dataset.n_samples <= dataset.n_features
    moments = compute_moments(dataset, diagonal=is_wide).to_device(device)
    deviations, xp = moments.deviations, device.xp
    factors = device.to_float64(deviations > 0) / replace_zero_scale(deviations)
    root = compute_scatter_root(lambda: dataset, moments) * factors[:, None]

    def iter_squares() -> Iterator[Array]:
        source_factors = source.to_device(factors)
        for block in iter_centered_blocks(dataset, moments, dataset.n_samples if is_wide else 1):
            squares = (block.values * source_factors) ** 2
            yield squares if block.sqrt_weights is None else squares * block.sqrt_weights[:, None]

    if is_wide:
        fourth_root = device.to_device(next(iter_squares())).T
    else:
        gram = device.to_device(sum(map(compute_gram, iter_squares())))
        fourth_root, _ = factorize_gram(gram, xp.sqrt(xp.linalg.diagonal(gram)))
    norm = math.sqrt(moments.total_weight)
    return ShrinkageRoots(root / norm, fourth_root / norm, deviations)


def solve_ledoit_wolf(
    system: LinearSystem,
    class_roots: ShrinkageRoots,
    class_weights: Array,
    candidates: CandidateIndices,
) -> Iterator[Solution]:
    """Solve for the pooled covariance in which each class has its own Ledoit-Wolf shrinkage.

    `class_roots.deviations` must hold each class's scales in the units of `system`, without zeros.
    `class_weights` is (n_folds, n_classes).
    """
    device, xp, size = system.device, system.device.xp, candidates.subset_size
    n_classes, counts = class_weights.shape[1], class_weights[:, None, :]
    shares = counts / xp.sum(counts, axis=2, keepdims=True)
    for block in iter_candidate_blocks(system, candidates, size * n_classes):
        roots = xp.permute_dims(
            take_features(class_roots.correlation_root, block.features), (0, 1, 3, 2, 4)
        )
        correlations = compute_row_products(roots)
        fourth = reduce_features(class_roots.fourth_moment_root, block)
        trace = xp.sum(xp.linalg.diagonal(correlations), axis=3)
        flat = xp.reshape(correlations, (*trace.shape, size * size))
        shrinkage = compute_ledoit_wolf_shrinkage(
            xp, xp.vecdot(flat, flat), trace, xp.vecdot(fourth, fourth), counts, size
        )
        scales = take_features(class_roots.deviations, block.features).mT
        targets = (shares * shrinkage * trace / size)[:, :, None, :] @ scales**2
        scales = scales * xp.sqrt(shares * (1 - shrinkage))[..., None]
        correlations *= scales[..., None]
        correlations *= scales[..., None, :]
        covariance = xp.sum(correlations, axis=2) + device.eye(size) * targets
        values, inverse = solve_semidefinite(
            covariance, take_features(system.products, block.features)
        )
        inverse_diagonal = xp.abs(xp.linalg.diagonal(inverse))
        inflation = xp.sum(inverse_diagonal * xp.linalg.diagonal(covariance), axis=2)
        inverse_trace = xp.sum(inverse_diagonal, axis=2)
        is_regular = (inflation < tuning.MAX_VARIANCE_INFLATION) & (inverse_trace < 1e200)
        yield Solution(
            block,
            insert_removed_features(block, values.mT),
            xp.where(is_regular, inverse_trace, math.inf),
        )
