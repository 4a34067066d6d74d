"""The compiled pass of a backward naive Bayes step. Importing this module imports numba."""

import numpy as np

from gpudr._backend.jit import jit_in_place_kernel, jit_kernel
from gpudr._selection.engines.tuning import NAIVE_BAYES_TILE_ROWS
from gpudr._typing import HostArray


@jit_kernel
def predict_without_each_feature(
    columns: HostArray,
    start: int,
    features: HostArray,
    means: HostArray,
    weights: HostArray,
    biases: HostArray,
    special: int,
    special_weights: HostArray,
    out: HostArray,
) -> None:
    """Set `out[j, i]` to the class of row `start + i` under the model without `features[j]`.

    `means`, `weights` and `biases` are (n_classes, len(features)). The model without position
    `special` has another smoothing, and so `special_weights`. Each sum is a prefix plus a suffix,
    because subtracting one term from the total would cancel where a class variance is tiny.
    """
    n_classes, n_features = means.shape
    size = NAIVE_BAYES_TILE_ROWS
    squares, partial_scores = np.zeros((n_features, size)), np.empty((n_features, size))
    best_scores, best_classes = np.empty((n_features, size)), np.zeros((n_features, size), np.int64)
    total, special_sum = np.empty(size), np.empty(size)
    for offset in range(0, out.shape[1], size):
        n_rows = min(size, out.shape[1] - offset)
        for j in range(n_features):
            _fill_vector(best_scores[j], -np.inf)
        for k in range(n_classes):
            _fill_vector(total, 0.0)
            _fill_vector(special_sum, 0.0)
            for j in range(n_features):
                values = columns[features[j], start + offset :][:n_rows]
                _square_residuals(
                    values, means[k, j], special_weights[k, j], squares[j], special_sum
                )
                _add_prefix(squares[j], weights[k, j], biases[k, j], partial_scores[j], total)
            _fill_vector(total, 0.0)
            for j in range(n_features - 1, -1, -1):
                _add_suffix(squares[j], weights[k, j], partial_scores[j], total)
                if j == special:
                    _update_best(special_sum, biases[k, j], k, best_scores[j], best_classes[j])
                else:
                    _update_best(partial_scores[j], 0.0, k, best_scores[j], best_classes[j])
        for j in range(n_features):
            _copy_vector(best_classes[j, :n_rows], out[j, offset:])


# LLVM vectorizes these loops only if it optimizes each as a separate function, before inlining.
@jit_in_place_kernel
def _fill_vector(vector: HostArray, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value


@jit_in_place_kernel
def _copy_vector(source: HostArray, target: HostArray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@jit_in_place_kernel
def _square_residuals(
    values: HostArray, mean: float, weight: float, squares: HostArray, total: HostArray
) -> None:
    for i in range(len(values)):
        square = (values[i] - mean) * (values[i] - mean)
        squares[i] = square
        total[i] += weight * square


@jit_in_place_kernel
def _add_prefix(
    squares: HostArray, weight: float, bias: float, scores: HostArray, total: HostArray
) -> None:
    for i in range(len(squares)):
        scores[i] = total[i] + bias
        total[i] += weight * squares[i]


@jit_in_place_kernel
def _add_suffix(squares: HostArray, weight: float, scores: HostArray, total: HostArray) -> None:
    for i in range(len(squares)):
        scores[i] += total[i]
        total[i] += weight * squares[i]


@jit_in_place_kernel
def _update_best(
    scores: HostArray, bias: float, k: int, best_scores: HostArray, best_classes: HostArray
) -> None:
    for i in range(len(scores)):
        score, best = scores[i] + bias, best_scores[i]
        previous = best_classes[i]
        best_scores[i] = score if score > best else best
        best_classes[i] = k if score > best else previous
