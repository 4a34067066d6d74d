"""An engine that is fitted to the summary table, and scored on the chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudr._backend.device import HOST, to_host
from gpudr._data.chunks import reduce_chunks
from gpudr._data.iteration import iter_slices
from gpudr._data.labels import check_sample_weight
from gpudr._selection.candidates import CandidateBatch
from gpudr._selection.distributed.rows import ChunkedRows
from gpudr._selection.distributed.strata import Strata
from gpudr._selection.engines import tuning
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.folds import Fold, FoldBatch, FoldData, Part
from gpudr._selection.scoring.metrics import Metric
from gpudr._selection.scoring.predictions import LazyPredictions, Predictions
from gpudr._selection.scoring.targets import FoldTargets
from gpudr._typing import Array, HostArray


@dataclass(frozen=True)
class _DeferredColumns:
    """A placeholder for a fold's test columns. Its row index is a block of X, not a slice."""

    center: HostArray  # (1, n_features)
    scale: HostArray

    def __getitem__(self, key: Any) -> HostArray:
        # One allocation: Dask's workers return freed memory at once, so each new array faults in.
        columns = np.subtract(key[-1].T, self.center.T, order="C")
        columns /= self.scale.T
        return columns[None, ...]


class DeferredFoldData(FoldData):
    """Makes an engine's `LazyPredictions.compute_outputs` a function of any rows of X."""

    def build_batches(
        self, folds: Sequence[Fold], can_combine: bool, max_host_elements: int = 0
    ) -> list[FoldBatch]:
        return super().build_batches(folds, can_combine=False)

    def cache_columns(
        self, batch: FoldBatch, part: Part, center: Array, scale: Array
    ) -> Callable[[], Array]:
        return partial(_DeferredColumns, center, scale)


class _FoldJob(NamedTuple):
    """What a worker needs to score one step on one fold."""

    is_test: HostArray  # for each stratum
    classes: HostArray | None
    trained_codes: HostArray
    metric: Metric
    predictions: list[LazyPredictions]


class ChunkedEngine(FastEngine):
    """Scores an `engine` that is built on `DeferredFoldData`, in one pass for each step."""

    def __init__(self, engine: FastEngine, rows: ChunkedRows, strata: Strata) -> None:
        self._engine, self._rows, self._strata = engine, rows, strata
        self.name, self.failures = engine.name, engine.failures  # type: ignore[misc]

    def get_refit_reason(self) -> str:
        """Return the reason of the engine."""
        return self._engine.get_refit_reason()

    def score(self, candidates: CandidateBatch) -> HostArray:
        """Return the (n_candidates, n_folds) test scores, with NaN for each one to refit."""
        engine, rows = self._engine, self._rows
        scores = np.full((len(candidates.moves), len(engine.data.folds)), np.nan)
        batches = [batch for batch in engine.fold_batches if engine.get_metric(batch)]
        if not batches or not len(accepted := np.flatnonzero(engine.can_score(candidates))):
            return scores
        candidates = candidates.take_candidates(accepted)
        groups = engine.group_candidates(candidates)
        with np.errstate(all="ignore"):
            jobs = [self._build_job(batch, candidates, groups) for batch in batches]
            score_chunk = partial(_score_chunk, jobs, rows.precision)
            aligned = (rows.targets, self._strata.indices, rows.weights)
            totals = reduce_chunks(score_chunk, _add_totals, rows.X, aligned)
            assert totals is not None
            for batch, job, (total_weight, *sums) in zip(batches, jobs, totals, strict=True):
                blocks = [job.metric.score_summary(s / total_weight, batch.targets) for s in sums]
                is_valid = np.concatenate([block.is_valid for block in job.predictions], axis=1)
                fold_scores = np.where(is_valid, np.concatenate(blocks, axis=1), np.nan)
                scores[accepted[np.concatenate(groups)], batch.folds[0].index] = fold_scores[0]
        return scores

    def _build_job(
        self, batch: FoldBatch, candidates: CandidateBatch, groups: list[list[int]]
    ) -> _FoldJob:
        engine, predictions = self._engine, []
        for group in groups:
            for block in engine.predict(batch, candidates.take_candidates(group)):
                assert isinstance(block, LazyPredictions)
                predictions.append(block)
        metric, is_test = engine.get_metric(batch), self._strata.is_test[batch.folds[0].index]
        assert metric is not None
        return _FoldJob(is_test, self._rows.classes, batch.classes, metric, predictions)


def _score_chunk(
    jobs: list[_FoldJob],
    precision: str,
    X: Array,
    targets: HostArray,
    strata: HostArray,
    sample_weight: Array | None,
) -> list[list[Any]]:
    """Return for each job the weight of its test rows, then the weighted sum of each summary."""
    X, weights = to_host(X), check_sample_weight(sample_weight, len(X))
    encoded = targets if jobs[0].classes is not None else targets.reshape(len(X), -1).T
    results = []
    for job in jobs:
        is_test = job.is_test[strata]
        test = np.flatnonzero(is_test if weights is None else is_test & (weights > 0))
        row_elements = max(block.elements_per_row for block in job.predictions)
        block_size = HOST.get_block_bytes() // (tuning.BLOCK_BYTES_PER_ELEMENT * row_elements)
        totals: list[Any] = [0.0] * (1 + len(job.predictions))
        for rows in iter_slices(len(test), max(block_size, tuning.MIN_BLOCK_ROWS)):
            indices = test[rows]
            block_targets = FoldTargets(
                HOST,
                targets,
                encoded,
                weights,
                [indices],
                [len(indices)],
                job.classes,
                job.trained_codes,
            )
            values: Any = X[indices]
            block_weight = len(indices) if weights is None else weights[indices].sum()
            totals[0] += block_weight
            for index, block in enumerate(job.predictions, start=1):
                with np.errstate(all="ignore"):
                    outputs = Predictions(
                        block.compute_outputs(values), block.kind, None, precision
                    )
                    totals[index] += block_weight * job.metric.summarize(outputs, block_targets)
        results.append(totals)
    return results


def _add_totals(first: list[list[Any]], second: list[list[Any]]) -> list[list[Any]]:
    return [list(map(np.add, *pair)) for pair in zip(first, second, strict=True)]
