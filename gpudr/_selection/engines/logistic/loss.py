"""The penalized log loss of many linear classifiers, and its derivatives.

Class 0 is the reference class with logit 0, so n_outputs = n_classes - 1. Coefficients are
(n_folds, n_candidates, n_outputs, n_coefficients), in the order: intercept, base features, added
features.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpudr._backend.device import Device
from gpudr._data.iteration import iter_slices
from gpudr._selection.engines.logistic import tuning
from gpudr._typing import Array, DType


class Design(NamedTuple):
    """The standardized features of a block of candidates."""

    base: Array  # (n_folds, 1 + n_base_features, n_samples); the first is the intercept's
    added: Array | None = None  # (n_folds, n_candidates, width, n_samples)

    def slice_samples(self, block: slice) -> "Design":
        return Design(self.base[..., block], None if self.added is None else self.added[..., block])

    def compute_logits(self, coefficients: Array) -> Array:
        """Return (n_folds, n_candidates, n_outputs, n_samples)."""
        xp, (n_folds, n_base, n_samples) = Device.of(self.base).xp, self.base.shape
        shared = xp.reshape(coefficients[..., :n_base], (n_folds, -1, n_base))
        logits = xp.reshape(shared @ self.base, (*coefficients.shape[:3], n_samples))
        if self.added is not None:
            own = coefficients[..., n_base:]
            # A matrix product with an inner dimension of 1 is slower than broadcasting.
            logits += own * self.added if own.shape[3] == 1 else own @ self.added
        return logits

    def correlate_residuals(self, residuals: Array) -> Array:
        """Apply the transpose of `compute_logits`."""
        xp, (n_folds, n_base, n_samples) = Device.of(self.base).xp, self.base.shape
        shared = xp.reshape(residuals, (n_folds, -1, n_samples)) @ self.base.mT
        shared = xp.reshape(shared, (*residuals.shape[:3], n_base))
        if self.added is None:
            return shared
        return xp.concat([shared, residuals @ self.added.mT], axis=3)


class LogLoss(NamedTuple):
    """The weighted mean log loss on the training rows, plus the L2 penalty."""

    design: Design
    weights: Array  # (n_folds, 1, 1, n_samples), with sum 1 in each fold
    weighted_one_hot: Array  # (n_folds, 1, n_outputs, n_samples)
    penalties: Array  # (n_folds, 1 or n_candidates, 1, n_coefficients), or 0

    def to_dtype(self, dtype: DType) -> "LogLoss":
        """Return the loss with its per-sample arrays in `dtype`."""
        device = Device.of(self.weights)
        design = Design(*(device.to_device(x, dtype) for x in self.design if x is not None))
        weights, one_hot = (device.to_device(x, dtype) for x in self[1:3])
        return LogLoss(design, weights, one_hot, self.penalties)

    def compute_value(self, coefficients: Array) -> Array:
        """Return the loss as (n_folds, n_candidates)."""
        xp, logits = Device.of(coefficients).xp, self.design.compute_logits(coefficients)
        shift = xp.maximum(xp.max(logits, axis=2, keepdims=True), 0.0)
        totals = xp.sum(xp.exp(logits - shift), axis=2, keepdims=True) + xp.exp(-shift)
        return (
            xp.sum((xp.log(totals) + shift) * self.weights, axis=(2, 3))
            - xp.sum(logits * self.weighted_one_hot, axis=(2, 3))
            + xp.sum(self.penalties * center_classes(coefficients) * coefficients, axis=(2, 3)) / 2
        )

    def compute_gradient(self, coefficients: Array) -> Array:
        """Return the gradient in float64, in the shape of `coefficients`."""
        device = Device.of(coefficients)
        gradient = self.penalties * center_classes(coefficients)
        rounded = device.to_device(coefficients, self.weights.dtype)
        n_folds, n_candidates, n_outputs, _ = coefficients.shape
        for block in _iter_sample_blocks(self.weights, n_folds * n_candidates * n_outputs):
            design = self.design.slice_samples(block)
            logits = design.compute_logits(rounded)
            residuals = compute_probabilities(logits, self.weights[..., block])
            residuals -= self.weighted_one_hot[..., block]
            gradient += design.correlate_residuals(residuals)
        return gradient

    def compute_curvature(self, probabilities: Array, left: Array, right: Array) -> Array:
        """Return the unpenalized second derivatives by the coefficients of two sets of features.

        `probabilities` is (n_folds, 1, n_outputs, n_samples). `left` and `right` are (n_folds,
        n_sets, a or b, n_samples). The result is (n_folds, n_sets, n_outputs, a, n_outputs, b).
        """
        device, n_outputs = Device.of(left), probabilities.shape[2]
        xp, (n_folds, n_sets, a, _), b = device.xp, left.shape, right.shape[2]
        roots = xp.sqrt(self.weights)
        factors = xp.sqrt(probabilities * (1 - probabilities)) if n_outputs == 1 else probabilities
        factors = (roots * factors)[:, :, :, None, :]

        def weigh_features(features: Array, block: slice) -> Array:
            weighted = features[:, :, None, :, block] * factors[..., block]
            return xp.reshape(weighted, (n_folds, n_sets, -1, weighted.shape[4]))

        outer = device.zeros(n_folds, n_sets, n_outputs * a, n_outputs * b)
        diagonal = device.zeros(n_folds, n_sets, n_outputs * a, b)
        # Blocks are no shorter than the result is wide, or adding them up would dominate.
        n_values, min_length = n_folds * n_sets * n_outputs * max(a, b), 2 * n_outputs * b
        for block in _iter_sample_blocks(self.weights, n_values, min_length):
            weighted = weigh_features(left, block)
            outer += weighted @ (weighted if right is left else weigh_features(right, block)).mT
            if n_outputs > 1:
                diagonal += weighted @ (right[..., block] * roots[..., block]).mT
        outer = xp.reshape(outer, (n_folds, n_sets, n_outputs, a, n_outputs, b))
        if n_outputs == 1:
            return outer
        diagonal = xp.reshape(diagonal, (n_folds, n_sets, n_outputs, a, 1, b))
        return diagonal * device.eye(n_outputs)[:, None, :, None] - outer

    def compute_hessian(self, probabilities: Array, features: Array, penalties: Array) -> Array:
        """Return the Hessian by the coefficients of `features`, as (n_folds, n_sets, m, m)."""
        device, n_outputs = Device.of(features), probabilities.shape[2]
        xp, n_features = device.xp, features.shape[2]
        hessian = self.compute_curvature(probabilities, features, features)
        coupling = center_classes(device.eye(n_outputs))[:, None, :, None]
        diagonal = (penalties + tuning.HESSIAN_JITTER) * device.eye(n_features)
        hessian += coupling * diagonal[:, :, None, :, None, :]
        size = n_outputs * n_features
        return xp.reshape(hessian, (*features.shape[:2], size, size))


def compute_probabilities(logits: Array, factors: Array = 1.0) -> Array:
    """Return the probabilities of classes 1 and above, times `factors`. Overwrites `logits`."""
    device = Device.of(logits)
    xp = device.xp
    if logits.shape[2] == 1:
        logits *= -1.0
        inverse = xp.exp(logits)
        inverse += 1.0
        return factors / inverse
    reference_odds = 1.0
    if not (device.is_host and xp.max(logits) <= tuning.MAX_UNSHIFTED_LOGIT):
        shift = xp.maximum(xp.max(logits, axis=2, keepdims=True), 0.0)
        logits -= shift
        reference_odds = xp.exp(-shift)
    odds = xp.exp(logits)
    odds *= factors / (xp.sum(odds, axis=2, keepdims=True) + reference_odds)
    return odds


def center_classes(coefficients: Array) -> Array:
    """Return scikit-learn's coefficients of classes 1 and above, which are the penalized ones.

    With three or more classes, those of all classes sum to zero. Outputs are on axis -2.
    """
    xp, n_outputs = Device.of(coefficients).xp, coefficients.shape[-2]
    if n_outputs == 1:
        return coefficients
    return coefficients - xp.sum(coefficients, axis=-2, keepdims=True) / (n_outputs + 1)


def expand_classes(coefficients: Array) -> Array:
    """Return the coefficients of scikit-learn's `decision_function`."""
    if coefficients.shape[2] == 1:
        return coefficients
    xp, centered = Device.of(coefficients).xp, center_classes(coefficients)
    return xp.concat([-xp.sum(centered, axis=2, keepdims=True), centered], axis=2)


def _iter_sample_blocks(weights: Array, n_values: int, min_length: int = 0) -> Iterator[slice]:
    """Yield row blocks for which a few temporaries of `n_values` per row fit in a device block."""
    device = Device.of(weights)
    n_bytes = n_values * device.xp.finfo(weights.dtype).bits // 8
    length = device.get_block_bytes() // (1 if device.is_gpu else 8) // n_bytes
    return iter_slices(weights.shape[3], max(length, min_length, tuning.MIN_BLOCK_SAMPLES))
