"""The outputs of the candidates' linear models on the test rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudr._backend.device import Device
from gpudr._backend.linalg import argmax_first_axis
from gpudr._data.iteration import iter_slices
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.folds import FoldBatch
from gpudr._selection.engines.indices import CandidateIndices, take_features
from gpudr._selection.engines.linear import tuning
from gpudr._selection.engines.linear.solution import Solution
from gpudr._selection.scoring.predictions import LazyPredictions, PredictionKind
from gpudr._typing import Array, HostArray


class LinearModelEngine(FastEngine):
    """The base class of engines whose outputs are affine functions of the features."""

    max_host_batch_elements = tuning.MAX_HOST_BATCH_ELEMENTS
    is_lazy = True

    def iter_predictions(
        self,
        batch: FoldBatch,
        solution: Solution,
        intercepts: Array,
        columns: Array,
        is_valid: Array,
    ) -> Iterator[LazyPredictions]:
        """Yield what the metric needs of the outputs of `solution` on the test `columns`.

        A classifier has an output for each class, or may have only the log-odds of two classes.
        `intercepts` is (n_folds, n_candidates, n_outputs).
        """
        metric, n_classes = self.get_metric(batch), len(batch.classes)
        needs_labels = metric is not None and metric.needs == "labels"
        if intercepts.shape[2] == n_classes and (needs_labels or n_classes == 2):
            solution = solution.subtract_first_output()
            intercepts = intercepts[..., 1:] - intercepts[..., :1]
        if needs_labels and solution.steps and self._can_use_kernel(batch):
            yield _predict_with_kernel(solution, intercepts, columns, is_valid)
            return
        kind: PredictionKind = "scores" if self.data.labels else "values"
        if needs_labels and n_classes > 2:
            kind = "classes"
        coefficients = solution.coefficients
        for block in self.iter_candidate_blocks(batch, *coefficients.shape[1:3]):
            linear_map = build_linear_map(
                solution.candidates.take_candidates(block),
                coefficients[:, block, ...],
                intercepts[:, block, :],
                columns,
            )
            compute = (
                linear_map.predict_classes if kind == "classes" else linear_map.compute_outputs
            )
            yield LazyPredictions(compute, linear_map.elements_per_row, kind, is_valid[:, block])

    def _can_use_kernel(self, batch: FoldBatch) -> bool:
        data, row_counts = self.data, self.data.task.row_counts
        n_samples = data.n_samples if row_counts is None else row_counts.sum()
        n_outputs = n_samples * data.n_features * (len(batch.classes) - 1)
        return (
            self.device.is_host and len(batch.folds) == 1 and n_outputs >= tuning.MIN_KERNEL_OUTPUTS
        )


def _predict_with_kernel(
    solution: Solution, intercepts: HostArray, columns: HostArray, is_valid: HostArray
) -> LazyPredictions:
    """Predict with one product per candidate, however many classes there are."""
    assert solution.steps is not None
    (base,), (directions,) = solution.steps
    amounts = np.ascontiguousarray(base.T[solution.candidates.moved[:, 0]])
    arguments = (np.vstack([directions, base]), amounts, np.array(intercepts[0], order="C"))
    linear_map = build_linear_map(solution.candidates, solution.coefficients, intercepts, columns)
    predict_classes = partial(_predict_after_removal, linear_map, *arguments)
    # A metric may hold a byte for each candidate and class, which is an eighth of an element.
    return LazyPredictions(predict_classes, (amounts.size + 7) // 8, "classes", is_valid)


def _predict_after_removal(
    linear_map: "LinearMap",
    weights: HostArray,
    amounts: HostArray,
    intercepts: HostArray,
    rows: slice,
) -> HostArray:
    from gpudr._selection.engines.linear.removal_kernel import predict_after_removal

    values = linear_map.columns[:, :, rows][0]
    n_rows, dtype = values.shape[1], np.int8 if amounts.shape[1] < 127 else np.int32
    classes = np.zeros((len(amounts), n_rows), dtype)
    for tile in iter_slices(n_rows, tuning.KERNEL_TILE_ROWS):
        products = weights @ values[linear_map.shared, tile]
        scratch = np.empty(products.shape[1])
        predict_after_removal(products, amounts, intercepts, scratch, tile.start, classes)
        # Subtracting a removed feature's huge term would leave no digits of the other terms.
        is_huge = np.abs(products[len(amounts) :]) > tuning.MAX_KERNEL_SCORE
        if is_huge.any():
            outliers = tile.start + np.flatnonzero(is_huge.any(axis=0))
            outlier_map = linear_map._replace(columns=values[None, :, outliers])
            classes[:, outliers] = outlier_map.predict_classes(slice(None))[0, 0]
    return classes[None, None]


class LinearMap(NamedTuple):
    """Each candidate's weights for some `columns`, on the device of those."""

    columns: Array  # (n_folds, n_features, n_samples)
    # (n_folds, n_outputs, n_candidates, n_weights): for a constant 1, `shared`, and any `added`
    weights: Array
    shared: HostArray  # features
    added: HostArray | None  # (n_candidates,): a feature that only this candidate reads

    @property
    def elements_per_row(self) -> int:
        n_folds, n_outputs, n_candidates, n_weights = self.weights.shape
        return n_folds * max(n_outputs * n_candidates, n_weights)

    def compute_outputs(self, rows: slice) -> Array:
        """Return (n_folds, n_outputs, n_candidates, n_rows)."""
        xp, columns, weights = Device.of(self.columns).xp, self.columns[:, :, rows], self.weights
        inputs = take_features(columns, np.concatenate([[0], self.shared]))
        inputs[:, 0, :] = 1.0  # the product then adds the intercepts, which saves a pass
        n_folds, n_inputs, n_rows = inputs.shape
        flat = xp.reshape(weights[..., :n_inputs], (n_folds, -1, n_inputs)) @ inputs
        outputs = xp.reshape(flat, (*weights.shape[:3], n_rows))
        if self.added is not None:
            outputs += weights[..., n_inputs:] * take_features(columns, self.added[None, :])
        return outputs

    def predict_classes(self, rows: slice) -> Array:
        """Return class indices. The outputs must be the scores of classes 1, 2, ... less 0's."""
        xp = Device.of(self.columns).xp
        scores = xp.permute_dims(self.compute_outputs(rows), (1, 0, 2, 3))
        best = argmax_first_axis(scores) + 1
        best *= xp.astype(xp.any(scores > 0, axis=0), best.dtype)
        return best[:, None, ...]


def build_linear_map(
    candidates: CandidateIndices, coefficients: Array, intercepts: Array, columns: Array
) -> LinearMap:
    """Arrange `intercepts` and `coefficients`, laid out as in `Solution`, for matrix products."""
    device, shared, added = Device.of(coefficients), candidates.base, None
    xp, n_base = device.xp, len(shared)
    parts = [intercepts[..., None], coefficients]
    if candidates.adding and candidates.width == 1:
        added = candidates.moved[:, 0]
    elif candidates.adding and candidates.width > 1:
        # One product over all features that occur beats a pass over the outputs for each.
        occurring = np.flatnonzero(np.bincount(candidates.moved.ravel()))
        one_hot = device.to_float64(candidates.moved[:, :, None] == occurring)
        parts[1:] = [coefficients[..., :n_base], coefficients[..., n_base:] @ one_hot]
        shared = np.concatenate([shared, occurring])
    weights = xp.permute_dims(xp.concat(parts, axis=3), (0, 2, 1, 3))
    weights = xp.reshape(xp.reshape(weights, (-1,)), weights.shape)  # makes it contiguous
    return LinearMap(columns, Device.of(columns).to_device(weights), shared, added)
