"""The task for a Dask array or frame: on a summary table if possible, else on gathered rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpudr._backend.device import HOST, is_sparse, to_host
from gpudr._data.chunks import is_dask_array
from gpudr._data.frames import is_dask_frame
from gpudr._data.labels import Labels
from gpudr._selection.distributed import tuning
from gpudr._selection.distributed.engine import ChunkedEngine, DeferredFoldData
from gpudr._selection.distributed.rows import ChunkedRows, ChunkLengthError, align_rows
from gpudr._selection.distributed.splitters import build_strata
from gpudr._selection.distributed.strata import Strata
from gpudr._selection.distributed.summary import summarize_rows
from gpudr._selection.engines import choose_engine
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.folds import FoldData
from gpudr._selection.engines.linear import DiscriminantEngine, LinearEngine
from gpudr._selection.engines.naive_bayes import NaiveBayesEngine
from gpudr._selection.engines.preprocessing import flatten_pipeline
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.spec import EstimatorSpec, build_estimator_spec
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray

# (X, y, groups, params, cv) -> the selector's task for data in memory
type TaskFactory = Callable[[Any, Any, Any, dict[str, Any], Any], SelectionTask]

_MOMENT_ENGINES = (LinearEngine, DiscriminantEngine, NaiveBayesEngine)


@dataclass(frozen=True)
class DaskInput:
    """The arguments of a selector's `fit`, of which at least `table` is a Dask collection."""

    table: Any
    y: Any
    groups: Any
    params: dict[str, Any]
    cv: Any
    create_task: TaskFactory
    create_splitter: Callable[[Labels | None], Any]  # gives None to train and test on all rows

    def gather(self, reason: str, get_cv: Callable[[], Any], name: str = "X") -> SelectionTask:
        """Return the task on all rows in this process. Raise MemoryError if they do not fit."""
        import dask

        n_bytes = _estimate_bytes(self.table)
        HOST.check_memory(
            tuning.GATHER_MEMORY_FACTOR * n_bytes,
            f"{name} has {n_bytes / 1e9:,.1f} GB and must be gathered, because {reason}. That",
            "Select on a sample of the rows. LinearRegression, Ridge, RidgeClassifier, LDA and "
            "GaussianNB, alone or after a StandardScaler, usually need no gathering.",
        )
        inputs = (self.table, self.y, self.groups, *self.params.values())
        table, y, groups, *values = dask.compute(*inputs, traverse=False)
        params = dict(zip(self.params, values, strict=True))
        return self.create_task(table, y, groups, params, get_cv())


@dataclass(frozen=True)
class _DaskSource:
    """The `ChunkSource` of a task on a summary table."""

    inputs: DaskInput
    rows: ChunkedRows
    strata: Strata

    def build_engine(
        self, task: SelectionTask, engine_type: type[FastEngine], spec: EstimatorSpec
    ) -> FastEngine:
        task = replace(task, chunks=None)  # workers may receive the engine, but not the graph of X
        assert task.dataset is not None
        assert task.scoring.metric is not None
        arguments = (task, spec, task.dataset, HOST)
        if task.scoring.metric.needs == "squares":
            return engine_type(FoldData(*arguments))
        return ChunkedEngine(engine_type(DeferredFoldData(*arguments)), self.rows, self.strata)

    def gather_columns(self, columns: list[int], reason: str) -> SelectionTask:
        strata, (n_samples, n_features) = self.strata, self.rows.X.shape
        name = f"The part of X to refit on, {len(columns)} of its {n_features} columns,"
        HOST.check_memory(
            tuning.SPLIT_BYTES_PER_ROW * n_samples * len(strata.roles),
            f"Refits are needed, because {reason}. Listing the splits of {n_samples:,} rows",
            "Drop the columns that cause this, or select on a sample of the rows.",
        )
        inputs = replace(self.inputs, table=self.rows.X[:, columns], groups=None)
        return inputs.gather(reason, lambda: strata.list_splits(to_host(strata.indices)), name)


def create_dask_task(
    inputs: DaskInput, estimator: Any, engine: str, verbose: bool
) -> SelectionTask:
    """Summarize `inputs`, or gather them if a summary cannot give the scores."""
    try:
        try:
            return _summarize_inputs(inputs, estimator, engine, verbose, assumes_same_chunks=True)
        except ChunkLengthError:
            return _summarize_inputs(inputs, estimator, engine, verbose, assumes_same_chunks=False)
    except UnsupportedError as error:
        reason = str(error)
    return inputs.gather(reason, lambda: inputs.cv)


def _summarize_inputs(
    inputs: DaskInput, estimator: Any, engine: str, verbose: bool, assumes_same_chunks: bool
) -> SelectionTask:
    model = flatten_pipeline(estimator, {})[-1].estimator
    if not any(type(model) in engine_type.estimators for engine_type in _MOMENT_ENGINES):
        raise UnsupportedError(f"{type(model).__name__} needs all rows at once")
    params = {name: value for name, value in inputs.params.items() if value is not None}
    if inputs.y is None or set(params) - {"sample_weight"}:
        raise UnsupportedError("fit has no y, or has parameters other than sample_weight")
    if engine == "refit":
        raise UnsupportedError("engine='refit'")
    _check_supported(_create_trial_task(inputs, np.arange(2)))  # before any chunk of y is read
    rows = align_rows(
        inputs.table, inputs.y, params.get("sample_weight"), estimator, assumes_same_chunks
    )
    targets = np.zeros((1, *rows.targets.shape[1:])) if rows.classes is None else rows.classes
    trial_task = _create_trial_task(inputs, targets)
    if not (choice := choose_engine(trial_task, engine)).fast:
        raise UnsupportedError(choice.reason)

    n_columns = rows.X.shape[1] + (math.prod(rows.targets.shape[1:]) if rows.classes is None else 0)
    rows_per_stratum = 2 * n_columns * (1 if rows.classes is None else len(rows.classes))
    max_rows = min(tuning.MAX_SUMMARY_BYTES // (8 * n_columns), rows.n_samples)
    if rows_per_stratum > max_rows:
        raise UnsupportedError("X has too many columns for its moments to be smaller than its rows")
    splitter = inputs.create_splitter(trial_task.labels)
    with _restore_random_state_on_retry(splitter):
        strata = build_strata(rows, splitter, inputs.groups, max_rows // rows_per_stratum)
        summary = summarize_rows(rows, strata, verbose)
    params = dict.fromkeys(params, summary.sample_weight)
    task = inputs.create_task(
        summary.X, summary.y, None, params, strata.list_splits(summary.strata)
    )
    assert task.dataset is not None
    return replace(
        task,
        dataset=replace(task.dataset, precision=rows.precision, backend=None),
        row_counts=summary.row_counts,
        chunks=_DaskSource(inputs, rows, strata),
    )


@contextmanager
def _restore_random_state_on_retry(splitter: Any) -> Iterator[None]:
    """Undo the draws of an abandoned attempt, so that the next one gets scikit-learn's splits."""
    rng = check_random_state(getattr(splitter, "random_state", 0))
    state = rng.get_state(legacy=False)
    try:
        yield
    except (UnsupportedError, ChunkLengthError):
        rng.set_state(state)
        raise


def _create_trial_task(inputs: DaskInput, targets: HostArray) -> SelectionTask:
    """Return a task on a few rows of zeros, which reveals the engine, metric and routing."""
    y, has_weights = targets.repeat(2, axis=0), inputs.params.get("sample_weight") is not None
    params = {"sample_weight": np.ones(len(y))} if has_weights else {}
    cv = [(np.arange(len(y)), np.arange(len(y)))]
    return inputs.create_task(np.zeros((len(y), inputs.table.shape[1])), y, None, params, cv)


def _check_supported(task: SelectionTask) -> None:
    """Raise `UnsupportedError` unless moments determine the fit, and the metric adds up."""
    spec, metric = build_estimator_spec(task, separates_scaler=True), task.scoring.metric
    if spec.preprocessing:
        raise UnsupportedError("the pipeline has steps other than one StandardScaler")
    if metric is None or not metric.is_additive:
        raise UnsupportedError("the score is not a sum over rows, as accuracy, F1 and R² are")
    if getattr(spec.model, "shrinkage", None) == "auto":
        raise UnsupportedError("shrinkage='auto' needs fourth moments")
    if getattr(spec.model, "solver", None) in ("sag", "saga"):
        raise UnsupportedError(f"solver={spec.model.solver!r} depends on the individual rows")
    if spec.centers and not getattr(spec.model, "fit_intercept", True):
        raise UnsupportedError("the model has no intercept, but follows a StandardScaler")
    if (spec.fit_weights is None) != (spec.score_weights is None):
        raise UnsupportedError("sample_weight goes to only one of the fit and the score")
    is_naive_bayes = type(spec.model) in NaiveBayesEngine.estimators
    if spec.fit_weights is not None and (is_naive_bayes or task.scoring.criterion):
        raise UnsupportedError("with sample_weight, this model or score also needs unweighted rows")


def _estimate_bytes(table: Any) -> float:
    """Return the size of `table`, extrapolated from its first chunk if that is unknown."""
    if is_dask_frame(table):
        return table.partitions[0].memory_usage(deep=True).sum().compute() * table.npartitions
    assert is_dask_array(table)
    if is_sparse(table._meta):
        return 2 * table.blocks[0].compute().data.nbytes * table.numblocks[0]
    if math.isnan(table.nbytes):
        return table.blocks[0].compute().nbytes * table.numblocks[0]
    return table.nbytes
