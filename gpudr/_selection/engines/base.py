"""The base class of the fast engines, which turns their predictions into scores."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar

import numpy as np

from gpudr._backend.device import Device, to_host
from gpudr._backend.placement import Workload
from gpudr._backend.threads import get_thread_count, limit_blas_threads, map_threads
from gpudr._data.iteration import iter_slices
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.engines import tuning
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec
from gpudr._selection.parameters import ParameterPredicate, accept_any, get_changed_parameters
from gpudr._selection.scoring.metrics import Metric
from gpudr._selection.scoring.predictions import LazyPredictions, Predictions
from gpudr._selection.scoring.replay import call_scorer
from gpudr._selection.task import SelectionTask
from gpudr._typing import Array, HostArray


class FastEngine:
    """An `Engine` that computes the predictions of many candidates without calling `fit`.

    A subclass sets the class attributes, computes what all steps share in `__init__`, and
    implements `predict`. `FallbackEngine` refits whatever it declines, at one of four levels:

    - the search: `check_spec` or `__init__` raises `UnsupportedError`;
    - a fold: `can_fit` returns False;
    - a candidate, before any work: `can_score` returns False for it;
    - a candidate on a fold: `Predictions.is_valid` is False for it.
    """

    name: ClassVar[str]
    estimators: ClassVar[tuple[type, ...]]
    # The non-default values that are covered. Any other parameter must have its default value.
    parameters: ClassVar[Mapping[str, ParameterPredicate]]
    is_host_only: ClassVar[bool] = False  # if True, GPU input is downloaded
    batches_folds: ClassVar[bool] = True  # if False, every FoldBatch has one fold
    max_host_batch_elements: ClassVar[int] = 0  # see `FoldData.build_batches`
    applies_scaler: ClassVar[bool] = True  # if False, `Fold.dataset` has been through any scaler
    is_lazy: ClassVar[bool] = False  # whether `predict` yields LazyPredictions
    # Shown once to the user if `can_score` or `is_valid` declines many candidates.
    refit_reason = "the engine cannot reproduce the estimator's fit on these columns"

    @classmethod
    def check_spec(cls, spec: EstimatorSpec) -> None:
        """Raise `UnsupportedError` if the model has a parameter value that is not covered."""
        covered = {"n_jobs": accept_any, "verbose": accept_any, **cls.parameters}
        for name, value in get_changed_parameters(spec.model).items():
            if name not in covered or not covered[name](value):
                raise UnsupportedError(f"the {cls.name} engine does not cover {name}={value!r}")

    @classmethod
    def estimate_workload(cls, task: SelectionTask, spec: EstimatorSpec, n_steps: int) -> Workload:
        """Estimate the work of `n_steps` steps, for the choice between the host and a GPU.

        The default is that of a linear model that predicts every test row for every candidate.
        """
        n_features = task.X.shape[1]
        n_test_samples = sum(split.n_test for split in task.splits)
        n_outputs = n_steps * n_test_samples * n_features * tuning.TYPICAL_OUTPUT_COUNT
        return Workload(
            multiply_adds=n_outputs * min(n_features, 2 * n_steps) / 2,
            element_visits=n_outputs * tuning.PASSES_PER_OUTPUT,
            gpu_operations=(n_steps + len(task.splits)) * tuning.GPU_OPERATIONS_PER_STEP,
        )

    def __init__(self, data: FoldData) -> None:
        _raise_malloc_thresholds()
        self.data, self.spec, self.model = data, data.spec, data.spec.model
        self.device, self.xp = data.device, data.device.xp
        self.n_threads = get_thread_count() if self.device.is_host else 1
        folds = [fold for fold in data.folds if self.can_fit(fold) and fold.has_test_weight]
        self.fold_batches = data.build_batches(
            folds, self.batches_folds, self.max_host_batch_elements
        )
        # Lazy predictions are computed in blocks that fit in the cache.
        self._has_small_products = (
            self.is_lazy
            and self.n_threads > 1
            and data.n_features <= tuning.MAX_SERIAL_BLAS_FEATURES
        )
        self.failures: list[str] = []  # only refits fail

    def predict(
        self, batch: FoldBatch, candidates: CandidateBatch
    ) -> Iterator[Predictions | LazyPredictions]:
        """Yield the test predictions of consecutive blocks of `candidates`, on all of `batch`.

        `candidates` is one group of `group_candidates`. Calls for different batches may run
        concurrently.
        """
        raise NotImplementedError

    def can_fit(self, fold: Fold) -> bool:
        """Return whether the engine handles `fold`. This is called by `FastEngine.__init__`."""
        weights = self.spec.fit_weights
        if self.data.labels is None:
            return weights is None or bool(weights[fold.train].any())
        return len(fold.classes) > 1 and (
            weights is None or bool(np.bincount(fold.train_codes, weights[fold.train]).all())
        )

    def get_refit_reason(self) -> str:
        """Return the cause and the remedy to report if many scores are refitted."""
        for fold in self.data.folds:
            if not (FastEngine.can_fit(self, fold) and fold.has_test_weight):
                return (
                    f"fold {fold.index} has one training class, or a class or test set of weight 0"
                )
        return self.refit_reason

    def can_score(self, candidates: CandidateBatch) -> HostArray:
        """Return a boolean mask of the candidates to pass to `predict`."""
        return np.ones(len(candidates.moves), bool)

    def group_candidates(self, candidates: CandidateBatch) -> list[list[int]]:
        """Return the candidate indices for each call of `predict`: by default, by move width."""
        groups: dict[int, list[int]] = {}
        for index, move in enumerate(candidates.moves):
            groups.setdefault(len(move), []).append(index)
        return list(groups.values())

    def estimate_work(self, batch: FoldBatch) -> int:
        """Return the elements per candidate in the largest operations. It decides on threads."""
        n_classes = len(batch.classes)
        return len(batch.folds) * batch.n_test_samples * (n_classes if n_classes > 2 else 1)

    def get_metric(self, batch: FoldBatch) -> Metric | None:
        """Return the array metric that scores `batch`, or None if the scorer must be called."""
        metric, targets = self.data.task.scoring.metric, batch.targets
        if metric is None or (metric.needs in ("values", "squares")) != targets.is_regression:
            return None
        return metric if metric.is_defined(targets) else None

    def iter_candidate_blocks(
        self, batch: FoldBatch, n_candidates: int, elements_per_candidate: int
    ) -> Iterator[slice]:
        """Split the candidates into the blocks that each give one `LazyPredictions`.

        `elements_per_candidate` is what a candidate adds to the largest array, per fold and row.
        """
        n_rows, budget = batch.n_test_samples, self._get_block_elements()
        if (metric := self.get_metric(batch)) and metric.is_additive:
            n_rows = min(n_rows, tuning.MIN_BLOCK_ROWS)
        else:  # the outputs of all rows are held at once
            budget = max(budget, len(batch.folds) * n_rows * self.data.n_features // 4)
        size = budget // (len(batch.folds) * n_rows * elements_per_candidate)
        return iter_slices(n_candidates, max(size, 1))

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, n_folds) test scores, with NaN for each one to refit."""
        scores = np.full((len(candidates.moves), len(self.data.folds)), np.nan)
        batches = self.fold_batches
        with self.device.activate(), np.errstate(all="ignore"):
            if not batches or not len(accepted := np.flatnonzero(self.can_score(candidates))):
                return scores
            if len(accepted) < len(scores):
                candidates = candidates.take_candidates(accepted)
            groups = self.group_candidates(candidates)
            n_fold_threads, n_row_threads = self._divide_threads(len(accepted))
            score_batch = partial(
                self._score_batch, list(map(candidates.take_candidates, groups)), n_row_threads
            )
            with limit_blas_threads() if self._has_small_products else nullcontext():
                by_batch = list(map_threads(score_batch, batches, n_fold_threads))
            fold_indices = [fold.index for batch in batches for fold in batch.folds]
            index = np.ix_(accepted[np.concatenate(groups)], np.array(fold_indices))
            scores[index] = to_host(_concatenate_arrays(by_batch, axis=0)).T
        return scores

    def _get_block_elements(self) -> int:
        return self.device.get_block_bytes() // tuning.BLOCK_BYTES_PER_ELEMENT

    def _divide_threads(self, n_candidates: int) -> tuple[int, int]:
        """Return the number of threads over fold batches, and over the rows of each."""
        n_elements = n_candidates * self.estimate_work(self.fold_batches[0])
        if n_elements < tuning.MIN_THREADED_ELEMENTS:
            return 1, 1
        metric = self.get_metric(self.fold_batches[0])
        has_row_blocks = n_elements >= tuning.MIN_ROW_THREAD_ELEMENTS * self.n_threads
        if self.is_lazy and has_row_blocks and metric and metric.is_additive:
            return 1, self.n_threads
        return self.n_threads, 1

    def _score_batch(self, groups: list[CandidateBatch], n_threads: int, batch: FoldBatch) -> Array:
        scores = []
        with np.errstate(all="ignore"):  # the error state is per thread
            for group in groups:
                for predictions in self.predict(batch, group):
                    block = self._score_predictions(batch, predictions, n_threads)
                    if (is_valid := predictions.is_valid) is not None:
                        device = Device.of(block)
                        block = device.xp.where(device.to_device(is_valid), block, math.nan)
                    scores.append(block)
        return _concatenate_arrays(scores, axis=1)

    def _score_predictions(
        self, batch: FoldBatch, predictions: Predictions | LazyPredictions, n_threads: int
    ) -> Array:
        metric, precision = self.get_metric(batch), self.data.precision
        if isinstance(predictions, LazyPredictions):
            size = self._get_block_elements() // max(predictions.elements_per_row, 1)
            row_blocks = list(iter_slices(batch.n_test_samples, max(size, tuning.MIN_BLOCK_ROWS)))
            if len(row_blocks) > 1 and metric and metric.is_additive:
                summarize = partial(self._summarize_rows, batch, metric, predictions)
                summary = sum(map_threads(summarize, row_blocks, n_threads))
                return metric.score_summary(summary, batch.targets)
            outputs = _concatenate_arrays(
                list(map(predictions.compute_outputs, row_blocks)), axis=3
            )
            predictions = Predictions(outputs, predictions.kind, None, precision)
        elif precision != predictions.precision:
            predictions = replace(predictions, precision=precision)
        device = Device.of(predictions.outputs)
        targets = batch.targets.to_device(device)
        if metric:
            return metric.score_summary(metric.summarize(predictions, targets), targets)
        scorer = self.data.task.scoring.scorer
        return device.to_device(call_scorer(scorer, self.model, predictions, targets))

    def _summarize_rows(
        self, batch: FoldBatch, metric: Metric, predictions: LazyPredictions, rows: slice
    ) -> Array:
        with np.errstate(all="ignore"):
            outputs = predictions.compute_outputs(rows)
            block = Predictions(outputs, predictions.kind, None, self.data.precision)
            return metric.summarize(block, batch.targets.take_rows(rows))


@cache
def _raise_malloc_thresholds() -> None:
    """Free one large block, which raises glibc's dynamic mmap and trim thresholds to its size.

    Otherwise each step's temporaries are returned to the kernel and page-faulted in again.
    """
    np.empty(tuning.MALLOC_THRESHOLD_BYTES, np.uint8)


def _concatenate_arrays(arrays: list[Array], axis: int) -> Array:
    """Concatenate on the device of the first array."""
    if len(arrays) == 1:
        return arrays[0]
    device = Device.of(arrays[0])
    return device.xp.concat([device.to_device(array) for array in arrays], axis=axis)
