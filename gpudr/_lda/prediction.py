"""A fitted discriminant applied to samples: projections, scores, probabilities and classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpudr._backend.device import HOST, Device, to_host
from gpudr._backend.linalg import argmax_first_axis, log_softmax, softmax
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.affine import Affine, compute_finite_checksum, estimate_affine_workload
from gpudr._data.chunks import is_dask_array, map_elementwise
from gpudr._data.dataset import Dataset
from gpudr._data.execution import BlockFunction, map_blocks
from gpudr._data.labels import check_label_types_match, check_sample_weight, encode_labels
from gpudr._lda import tuning
from gpudr._typing import Array, HostArray


class Predictor:
    """Each method returns a row for each sample of the dataset, on its input device."""

    def __init__(self, model: dict[str, Any], dataset: Dataset) -> None:
        self._model, self._output_precision = model, dataset.precision
        self._n_classes = len(model["priors"])
        dataset = dataset.with_workload(estimate_affine_workload(dataset, model["coef"].shape[0]))
        # Where classes lie far apart, linear scores lose the differences between close ones.
        magnitude = model["score_magnitude"]
        is_precise = magnitude <= tuning.MAX_LINEAR_SCORE[dataset.precision]
        self._dataset = dataset if is_precise else dataset.as_float64()
        self._has_linear_scores = magnitude <= tuning.MAX_LINEAR_SCORE["float64"]

    def project_samples(self, n_components: int, is_centered: bool) -> Array:
        scalings = self._model["scalings"][:, :n_components]
        with Device.of(scalings).activate():
            bias = 0.0 if is_centered else self._model["center"] @ scalings
        projection = self._build_affine(scalings, bias)
        return self._map_reals(projection.apply_with_checksum, n_components)

    def compute_decisions(self) -> Array:
        if self._n_classes == 2:
            return self._map_reals(self._apply_to_log_odds(lambda log_odds: log_odds), 2)
        return self._map_reals(self._build_linear_scores().apply_with_checksum, self._n_classes)

    def compute_probabilities(self) -> Array:
        if self._n_classes == 2:
            return self._map_reals(self._apply_to_log_odds(_compute_binary_probabilities), 4)
        return self._map_reals(*self._apply_to_scores(lambda scores: softmax(scores).T))

    def compute_log_probabilities(self) -> Array:
        if self._n_classes == 2:
            return self._map_reals(self._apply_to_log_odds(_compute_binary_log_probabilities), 4)
        return self._map_reals(*self._apply_to_scores(lambda scores: log_softmax(scores).T))

    def predict_labels(self, labels: HostArray) -> Array:
        """Return the entry of `labels` for the most probable class. Text stays on the host."""
        if labels.dtype.kind not in "biuf":
            codes = self.predict_labels(np.arange(len(labels)))
            return map_elementwise(lambda chunk: labels.take(to_host(chunk)), codes)
        dataset, decode_labels = self._dataset, _build_decoder(labels, self._dataset.compute_device)
        if self._n_classes == 2:
            function = self._apply_to_log_odds(lambda log_odds: decode_labels(log_odds > 0))
            return map_blocks(dataset, function, 2)
        if dataset.compute_device.is_gpu and self._has_linear_scores:
            scores = self._build_linear_scores().apply_with_checksum
            function = _compose_functions(
                scores, lambda a: decode_labels(Device.of(a).xp.argmax(a, axis=1))
            )
            return map_blocks(dataset, function, self._n_classes + 4)
        return map_blocks(
            dataset, *self._apply_to_scores(lambda a: decode_labels(argmax_first_axis(a)))
        )

    def compute_accuracy(self, classes: HostArray, y: Any, sample_weight: Any) -> float:
        dataset = self._dataset
        is_local = dataset.compute_device == dataset.input_device and not is_dask_array(dataset.X)
        device = dataset.compute_device if is_local else HOST
        labels = encode_labels(y, device)
        check_label_types_match(classes, labels.classes)
        code_by_label = {label: code for code, label in enumerate(labels.classes.tolist())}
        codes = np.array([code_by_label.get(label, -1) for label in classes.tolist()], np.int32)
        predicted = self.predict_labels(codes)
        predicted = predicted if is_local else to_host(predicted)
        labels.check_length(predicted.shape[0])
        weights = check_sample_weight(sample_weight, predicted.shape[0], device)
        with device.activate():
            xp, is_correct = device.xp, predicted == device.to_device(labels.codes)
            if weights is None:
                return int(xp.count_nonzero(is_correct)) / predicted.shape[0]
            weights = device.to_device(weights)
            if (total_weight := float(xp.sum(weights))) == 0:
                raise ValueError("sample_weight is zero for every sample.")
            return float(xp.sum(xp.where(is_correct, weights, 0.0))) / total_weight

    def _build_affine(self, matrix: Array, bias: Array = 0.0) -> Affine:
        center, is_offset = self._model["center"], self._model["offset_columns"]
        with Device.of(matrix).activate():
            return Affine.for_dataset(self._dataset, center, is_offset, matrix, bias)

    def _build_linear_scores(self) -> Affine:
        return self._build_affine(self._model["coef"].T, self._model["bias"])

    def _apply_to_log_odds(self, function: Callable[[Array], Array]) -> BlockFunction:
        """Apply `function` to the log-odds of the second of two classes."""
        log_odds = self._build_linear_scores().apply_with_checksum
        return _compose_functions(log_odds, lambda column: function(column[:, 0]))

    def _apply_to_scores(self, function: Callable[[Array], Array]) -> tuple[BlockFunction, int]:
        """Apply `function` to scores with a row for each class. Also return the block width."""
        if not self._has_linear_scores:
            width = self._n_classes * (self._model["scalings"].shape[1] + 3)
            return _compose_functions(self._build_distance_scores(), function), width
        affine = self._build_linear_scores()

        def compute_scores(block: Array) -> tuple[Array, Array]:
            products = affine.multiply(block, by_column=True)
            return products.T + affine.bias[:, None], compute_finite_checksum(products)

        return _compose_functions(compute_scores, function), 3 * self._n_classes

    def _build_distance_scores(self) -> BlockFunction:
        """Score by differences, which keep close classes apart however far the others are."""
        model, device = self._model, self._dataset.compute_device
        means, offsets = transfer_arrays(device, model["projected_means"], model["class_offsets"])
        factor = model["score_factor"] / 2

        def compute_scores(projected: Array) -> Array:
            differences = projected.T[:, None, :] - means.T[:, :, None]
            differences *= differences
            return offsets[:, None] - factor * Device.of(projected).xp.sum(differences, axis=0)

        return _compose_functions(
            self._build_affine(model["scalings"]).apply_with_checksum, compute_scores
        )

    def _map_reals(self, function: BlockFunction, width: int) -> Array:
        if (precision := self._output_precision) != self._dataset.precision:
            function = _compose_functions(
                function, lambda a: Device.of(a).to_precision(a, precision)
            )
        return map_blocks(self._dataset, function, width)


def _compose_functions(first: BlockFunction, second: Callable[[Array], Array]) -> BlockFunction:
    def apply_functions(block: Array) -> tuple[Array, Array]:
        result, checksum = first(block)
        return second(result), checksum

    return apply_functions


def _build_decoder(labels: HostArray, device: Device) -> Callable[[Array], Array]:
    """Return the function from class indices, or booleans for two classes, to `labels`."""
    dtype = labels.dtype if device.is_host else getattr(device.xp, labels.dtype.name, None)
    if dtype is not None and labels.tolist() == list(range(len(labels))):
        return lambda codes: Device.of(codes).xp.astype(codes, dtype, copy=False)
    # A sample with NaN gets the index past the end, before `map_blocks` rejects it.
    table = device.to_device(np.append(labels, labels[:1]))

    def decode_labels(codes: Array) -> Array:
        xp = Device.of(codes).xp
        return xp.take(table, xp.astype(codes, xp.int64, copy=False))

    return decode_labels


def _compute_binary_probabilities(log_odds: Array) -> Array:
    xp = Device.of(log_odds).xp
    odds = xp.exp(log_odds)
    return xp.stack([1 / (1 + odds), 1 / (1 + 1 / odds)], axis=1)


def _compute_binary_log_probabilities(log_odds: Array) -> Array:
    xp = Device.of(log_odds).xp
    normalizer = xp.log(1 + xp.exp(-xp.abs(log_odds)))
    columns = [xp.where(signed < 0, signed, 0.0) - normalizer for signed in (-log_odds, log_odds)]
    return xp.stack(columns, axis=1)
