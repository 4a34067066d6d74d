"""Gaussian naive Bayes, with the exact variance smoothing of each candidate's columns."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from sklearn.naive_bayes import GaussianNB

from gpudr._backend import blocks
from gpudr._backend.device import HOST
from gpudr._backend.linalg import EPS
from gpudr._backend.threads import map_threads
from gpudr._backend.transfer import transfer_arrays
from gpudr._data.dataset import Dataset
from gpudr._data.iteration import compute_block_size, iter_slices
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines import tuning
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData, replace_zero_scale
from gpudr._selection.engines.indices import CandidateIndices
from gpudr._selection.parameters import ParameterPredicate, accept_any
from gpudr._selection.scoring.predictions import LazyPredictions
from gpudr._typing import Array, HostArray


class _Statistics(NamedTuple):
    """Of groups of rows, on the host. The first axis runs over the groups."""

    weights: HostArray  # with a last axis of length 1
    means: HostArray
    variances: HostArray

    def merge_groups(self) -> "_Statistics":
        """Return the statistics of all groups together, without the first axis."""
        weights = self.weights.sum(axis=0)
        shares = self.weights / np.where(weights > 0, weights, 1.0)
        origin = np.take_along_axis(self.means, shares.argmax(axis=0, keepdims=True), axis=0)[0]
        centered_means = self.means - origin
        offset = (shares * centered_means).sum(axis=0)
        variances = (shares * (self.variances + (centered_means - offset) ** 2)).sum(axis=0)
        means = origin + offset
        return _Statistics(weights, means, np.where(variances > (EPS * means) ** 2, variances, 0.0))


class _FoldModel(NamedTuple):
    """The model of all columns, in the units that it receives, with the training mean removed."""

    center: HostArray  # (n_features,)
    scale: HostArray
    means: HostArray  # (n_classes, n_features)
    variances: HostArray
    smoothing: HostArray  # (n_features,): a subset adds its largest to every variance
    log_priors: HostArray
    is_accurate: HostArray  # (n_features,): whether scikit-learn's class means are


class NaiveBayesEngine(FastEngine):
    """Computes all candidates' log-likelihoods as products with the squared class residuals."""

    name = "naive_bayes"
    estimators = (GaussianNB,)
    parameters: ClassVar[dict[str, ParameterPredicate]] = {
        "priors": lambda value: np.ndim(value) == 1,
        "var_smoothing": accept_any,
    }
    is_lazy = True
    max_host_batch_elements = tuning.MAX_HOST_BATCH_ELEMENTS
    refit_reason = (
        "some columns are constant, or too far from 0 for GaussianNB to sum in their dtype; "
        "add a StandardScaler to restore the naive_bayes engine"
    )

    def __init__(self, data: FoldData) -> None:
        super().__init__(data)
        weighted = self._compute_training_statistics(is_weighted=True)
        unweighted = weighted  # scikit-learn's smoothing ignores the weights
        if self.spec.fit_weights is not None:
            unweighted = self._compute_training_statistics(is_weighted=False)
        self._models: list[_FoldModel] = []  # with a leading axis for the folds of each batch
        self._get_columns: list[Callable[[], Array]] = []
        for batch in self.fold_batches:
            models = [
                self._build_model(fold, weighted[fold.index], unweighted[fold.index])
                for fold in batch.folds
            ]
            model = _FoldModel(*map(np.stack, zip(*models, strict=True)))
            center, scale = transfer_arrays(self.device, model.center, model.scale)
            self._models.append(model)
            self._get_columns.append(data.cache_columns(batch, "test", center, scale))

    def can_fit(self, fold: Fold) -> bool:
        priors = self.model.priors
        return super().can_fit(fold) and (priors is None or len(priors) == len(fold.classes))

    def predict(self, batch: FoldBatch, candidates: CandidateBatch) -> Iterator[LazyPredictions]:
        indices, n_classes = CandidateIndices.from_batch(candidates), len(batch.classes)
        model, columns = self._models[batch.index], self._get_columns[batch.index]()
        if self._can_use_kernel(batch, indices):
            yield self._predict_with_kernel(model, columns, indices)
            return
        for block in self.iter_candidate_blocks(batch, len(indices), n_classes):
            yield self._predict_block(model, columns, indices.take_candidates(block))

    def _can_use_kernel(self, batch: FoldBatch, candidates: CandidateIndices) -> bool:
        metric, data = self.get_metric(batch), self.data
        return (
            self.device.is_host
            and data.n_samples * data.n_features >= tuning.MIN_NAIVE_BAYES_KERNEL_ELEMENTS
            and (len(batch.folds), candidates.adding, candidates.width) == (1, False, 1)
            and (metric is not None and metric.needs == "labels")
            and len(batch.classes) * len(candidates.base) ** 2 <= data.n_samples * data.n_features
        )

    def _predict_with_kernel(
        self, model: _FoldModel, columns: HostArray, candidates: CandidateIndices
    ) -> LazyPredictions:
        """Predict with a cost per row that is linear in the number of features, not quadratic."""
        from gpudr._selection.engines.naive_bayes_kernel import predict_without_each_feature

        base, removed = candidates.base, candidates.moved[:, 0]
        _, candidate_biases, is_valid = _compute_coefficients(model, candidates.features)
        means, variances = model.means[0].take(base, 1), model.variances[0].take(base, 1)
        biases = np.zeros_like(means)
        biases[:, removed] = candidate_biases[0, :, :, 0]
        smoothing = model.smoothing[0, base]
        second, largest = np.argsort(smoothing)[-2:]
        weights, special_weights = (-0.5 / (variances + smoothing[j]) for j in (largest, second))
        special_weights[:, largest] = 0.0
        coefficients = (base, means, weights, biases, largest, special_weights)

        def predict_classes(rows: slice) -> HostArray:
            classes = np.zeros((len(base), rows.stop - rows.start), np.int32)
            predict_without_each_feature(columns[0], rows.start, *coefficients, classes)
            return classes[None, None, removed].astype(self.data.codes.dtype)

        return LazyPredictions(predict_classes, (len(base) + 1) // 2, "classes", is_valid)

    def _predict_block(
        self, model: _FoldModel, columns: Array, candidates: CandidateIndices
    ) -> LazyPredictions:
        features = candidates.features
        weights, biases, is_valid = _compute_coefficients(model, features)
        if has_own_column := candidates.adding and candidates.width == 1:
            used = np.concatenate([candidates.base, candidates.moved[:, 0]])
        else:
            is_used = np.bincount(features.ravel()) > 0
            used, positions = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[features]
            dense = np.zeros((*weights.shape[:3], len(used)))
            positions += len(used) * np.arange(len(candidates))[:, None]
            dense.reshape(*weights.shape[:2], -1)[:, :, positions] = weights
            weights = dense
        arrays = transfer_arrays(
            self.device,
            used,
            model.means.take(used, axis=2)[..., None],
            weights,
            biases,
        )
        return LazyPredictions(
            partial(self._compute_log_likelihoods, columns, has_own_column, *arrays),
            math.prod(weights.shape[:2]) * max(len(used), len(candidates)),
            "log_likelihoods",
            is_valid,
        )

    def _compute_log_likelihoods(
        self,
        columns: Array,
        has_own_column: bool,
        used: Array,
        means: Array,
        weights: Array,
        bias: Array,
        rows: slice,
    ) -> Array:
        """If `has_own_column`, `used` is the base followed by the column of each candidate."""
        values = columns[..., rows]
        # NumPy's `take` would first copy the whole view.
        values = values[:, used] if self.device.is_host else self.xp.take(values, used, axis=1)
        squares = values[:, None, ...] - means
        squares *= squares
        if has_own_column:
            n_base = weights.shape[3] - 1
            outputs = squares[:, :, n_base:, :] * weights[..., n_base:]
            if n_base:
                outputs += weights[..., :n_base] @ squares[:, :, :n_base, :]
        else:
            outputs = weights @ squares
        outputs += bias
        return outputs

    def _compute_training_statistics(self, is_weighted: bool) -> list[_Statistics]:
        """Return the class statistics of each fold's training rows."""
        data, folds = self.data, self.data.folds
        can_merge = len(folds) <= tuning.MAX_CACHED_TEST_MOMENTS
        can_merge = can_merge and data.shares_dataset and data.is_partition

        def compute_statistics(fold: Fold) -> _Statistics:
            assert data.labels is not None
            dataset = (
                fold.dataset if is_weighted else replace(fold.dataset, weights=data.task.row_counts)
            )
            indices = fold.test if can_merge else fold.train
            with self.device.activate():
                return _compute_gaussian_statistics(
                    dataset, indices, data.codes[indices], len(data.labels.classes)
                )

        is_large = data.n_samples * data.n_features >= tuning.MIN_THREADED_ELEMENTS
        parts = list(map_threads(compute_statistics, folds, self.n_threads if is_large else 1))
        if not can_merge:
            return parts
        tests = _Statistics(*map(np.stack, zip(*parts, strict=True)))
        return [
            _Statistics(*(np.delete(array, fold.index, axis=0) for array in tests)).merge_groups()
            for fold in folds
        ]

    def _build_model(
        self, fold: Fold, weighted: _Statistics, unweighted: _Statistics
    ) -> _FoldModel:
        weights, means, variances = (array[fold.classes] for array in weighted)
        _, center, total_variances = weighted.merge_groups()
        scale = np.ones_like(center)
        if self.spec.scales:
            scale = replace_zero_scale(np.sqrt(total_variances))
        priors = weights[:, 0] / weights.sum() if self.model.priors is None else self.model.priors
        # scikit-learn adds up a class row by row in the dtype of X.
        sums = unweighted.weights[fold.classes] * np.abs(means - center * self.spec.centers)
        sum_errors = sums * np.finfo(self.data.precision).eps
        is_accurate = (variances == 0) | (sum_errors < tuning.MAX_SUM_ERROR * np.sqrt(variances))
        return _FoldModel(
            center,
            scale,
            (means - center) / scale,
            variances / scale**2,
            float(self.model.var_smoothing) * unweighted.merge_groups().variances / scale**2,
            np.log(np.asarray(priors, np.float64)),
            is_accurate.all(axis=0),
        )


def _compute_coefficients(
    model: _FoldModel, features: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    """Return the weights of the squared residuals, the biases, and `is_valid`.

    `features` is (n_candidates, subset_size). The first two results have the leading axes
    (n_folds, n_classes, n_candidates).
    """
    smoothing = model.smoothing[:, features].max(axis=2)[:, None, :, None]
    variances = model.variances.take(features, axis=2) + smoothing
    log_normalizers = np.log(2 * math.pi * variances).sum(axis=3, keepdims=True) / 2
    is_valid = np.isfinite(log_normalizers).all(axis=(1, 3))
    is_valid &= model.is_accurate[:, features].all(axis=2)
    return -0.5 / variances, model.log_priors[:, :, None, None] - log_normalizers, is_valid


def _compute_gaussian_statistics(
    dataset: Dataset, indices: HostArray, codes: HostArray, n_classes: int
) -> _Statistics:
    """Compute in two passes the statistics of the rows `indices`, whose classes are `codes`."""
    device = dataset.compute_device
    weights = None if dataset.weights is None else HOST.to_device(dataset.weights)[indices]
    totals = np.bincount(codes, weights, n_classes).astype(np.float64)
    shares = (1 / np.where(totals > 0, totals, 1.0))[codes] * (1.0 if weights is None else weights)
    codes, shares = device.to_device(codes.astype(np.int32)), device.to_device(shares)
    row_blocks = list(iter_slices(len(indices), compute_block_size(dataset, n_classes)))

    def average_classes(values: Array, rows: slice) -> Array:
        return blocks.sum_by_group(values, shares[rows], codes[rows], n_classes)

    means: Array = sum(
        average_classes(dataset.read_rows(indices[rows]), rows) for rows in row_blocks
    )
    offsets, squares = device.zeros(*means.shape), device.zeros(*means.shape)
    for rows in row_blocks:
        residuals = blocks.subtract_rows(dataset.read_rows(indices[rows]), means, codes[rows])
        offsets += average_classes(residuals, rows)
        residuals *= residuals
        squares += average_classes(residuals, rows)
    means, variances = transfer_arrays(HOST, means + offsets, squares - offsets**2)
    return _Statistics(
        totals[:, None], means, np.where(variances > (EPS * means) ** 2, variances, 0)
    )
