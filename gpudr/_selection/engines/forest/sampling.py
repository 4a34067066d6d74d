"""The sample weights of each tree: class weights, `sample_weight` and the bootstrap."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from gpudr._selection.engines.forest.tuning import MAX_WEIGHT_RATIO
from gpudr._typing import HostArray


class WeightSampler:
    """Draws the weights with which scikit-learn would fit each tree on one fold."""

    def __init__(
        self, model: Any, weights: HostArray, classes: HostArray, codes: HostArray
    ) -> None:
        """`codes` index the labels in `classes`. Raise ValueError if `class_weight` is invalid."""
        class_weight = getattr(model, "class_weight", None)
        self._is_bootstrap = bool(getattr(model, "bootstrap", False))
        self._is_rebalanced = self._is_bootstrap and class_weight == "balanced_subsample"
        self._codes = codes
        if class_weight and not self._is_rebalanced:
            # A forest balances the weighted classes, and a single tree the unweighted ones.
            class_weights = compute_class_weight(
                class_weight if isinstance(class_weight, dict) else "balanced",
                classes=classes,
                y=classes[codes],
                sample_weight=weights if hasattr(model, "n_estimators") else None,
            )
            weights = weights * class_weights[codes]
        total = weights.sum()
        if not (0 < total < np.inf and weights.min() >= 0):
            raise ValueError("The weights must be non-negative, with a finite and positive sum.")
        if self._is_bootstrap:
            self._weights = weights / total
            self._n_draws = _resolve_draw_count(model.max_samples, len(weights), total)
        elif total > MAX_WEIGHT_RATIO * weights[weights > 0].min():
            raise ValueError(f"The weights span a ratio of over {MAX_WEIGHT_RATIO:g}.")
        else:
            self._weights = _round_weights(weights)

    def draw_weights(self, rng: np.random.Generator, n_trees: int) -> HostArray:
        """Return (n_trees, n_train) weights in the form that `grow_trees` requires."""
        if not self._is_bootstrap:
            return np.tile(self._weights, (n_trees, 1))
        counts = rng.multinomial(self._n_draws, self._weights, n_trees).astype(np.float64)
        if self._is_rebalanced:
            for tree_counts in counts:
                class_counts = np.maximum(np.bincount(self._codes, tree_counts), 1)
                tree_counts[:] = _round_weights(tree_counts / class_counts[self._codes])
        return counts


def _resolve_draw_count(max_samples: Any, n_train: int, total_weight: float) -> int:
    if max_samples is None:
        return n_train
    if isinstance(max_samples, Integral):
        return int(max_samples)
    return max(int(max_samples * total_weight), 1)


def _round_weights(weights: HostArray) -> HostArray:
    """Scale the least positive weight into [1, 2), and round so that every sum is exact."""
    scaled = np.ldexp(weights, 1 - np.frexp(weights[weights > 0].min())[1])
    rounder = np.ldexp(1.0, np.frexp(scaled.sum())[1] + 1)
    return (scaled + rounder) - rounder
