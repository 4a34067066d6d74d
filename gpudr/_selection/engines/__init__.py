"""Engines score all candidates of a search step. This module chooses and starts one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier

from gpudr._backend.device import HOST, is_sparse
from gpudr._data.validation import check_dataset
from gpudr._selection.engines.base import FastEngine
from gpudr._selection.engines.fallback import CriterionEngine, FallbackEngine
from gpudr._selection.engines.folds import FoldData
from gpudr._selection.engines.forest.engine import ForestEngine
from gpudr._selection.engines.gathering import GatheringRefitEngine
from gpudr._selection.engines.linear import DiscriminantEngine, LinearEngine
from gpudr._selection.engines.logistic.engine import LogisticEngine
from gpudr._selection.engines.naive_bayes import NaiveBayesEngine
from gpudr._selection.engines.neighbors import NeighborsEngine
from gpudr._selection.engines.preprocessing import (
    flatten_pipeline,
    preprocess_folds,
    read_numeric_dataset,
    sums_rows,
    sums_weighted_rows,
)
from gpudr._selection.engines.protocol import Engine, UnsupportedError
from gpudr._selection.engines.refit import RefitEngine, RefitNotice
from gpudr._selection.engines.spec import EstimatorSpec, build_estimator_spec, validate_model
from gpudr._selection.engines.svm.engine import SVMEngine
from gpudr._selection.engines.tuning import REFIT_WARNING_FRACTION
from gpudr._selection.engines.variants import VariantScorer
from gpudr._selection.scoring.criteria import Criterion
from gpudr._selection.scoring.scorers import check_test_size
from gpudr._selection.task import SelectionTask

_FAST_ENGINES: tuple[type[FastEngine], ...] = (
    NeighborsEngine,
    DiscriminantEngine,
    LinearEngine,
    NaiveBayesEngine,
    LogisticEngine,
    ForestEngine,
    SVMEngine,
)
# The last bit of a value decides their ties.
_TIE_SENSITIVE_ENGINES = (NeighborsEngine, ForestEngine)
ENGINE_NAMES = (*(engine.name for engine in _FAST_ENGINES), "refit")


class EngineChoice(NamedTuple):
    """The engine that the estimator's type and parameters allow. The data may still rule it out."""

    requested: str
    fast: tuple[type[FastEngine], EstimatorSpec] | None
    reason: str = ""  # why there is no fast engine

    @property
    def name(self) -> str:
        return self.fast[0].name if self.fast else "refit"

    def get_progress_label(self) -> str:
        """Return the label of the progress bar."""
        return f"{self.name} engine" + (f" ({self.reason})" if self.reason else "")

    @contextmanager
    def start_engine(
        self, task: SelectionTask, progress: Callable[[int], object], n_steps: int | None = None
    ) -> Iterator[Engine]:
        """Construct the engine, and release its workers on exit.

        `progress` is called with a number of scored candidates. `n_steps` is about how many
        batches of n_features candidates will be scored; by default, n_features / 2.
        """
        criterion = build_criterion(task)
        reason, fast_engine = self.reason, None
        try:
            if self.fast:
                fast_engine = _build_fast_engine(*self.fast, n_steps, task)
        except UnsupportedError as error:
            reason = str(error)
            _check_request(self.requested, "refit", reason)
        notice = RefitNotice(fast_engine.get_refit_reason if fast_engine else lambda: reason)
        with ExitStack() as resources:
            start_refit = partial(_build_refit_engine, task, progress, notice, resources)
            fallback = None
            if self.fast and fast_engine:
                engine_type, spec = self.fast
                scorer = VariantScorer(
                    fast_engine,
                    partial(_build_fast_engine, engine_type, spec, n_steps),
                    task,
                    engine_type in _TIE_SENSITIVE_ENGINES
                    and any(map(sums_rows, spec.preprocessing)),
                )
                fallback = FallbackEngine(fast_engine.name, scorer.score, start_refit, progress)
            engine: Engine = fallback or start_refit()
            yield CriterionEngine(engine, criterion) if criterion else engine
        if self.fast and (not fallback or fallback.refit_fraction >= REFIT_WARNING_FRACTION):
            notice.warn_once()


def choose_engine(task: SelectionTask, requested: str) -> EngineChoice:
    """Resolve the `engine` parameter. Raise ValueError if it names one that cannot be used."""
    check_test_size(task.scoring, min(split.n_test for split in task.splits))
    if requested == "refit":
        return EngineChoice(requested, None)
    try:
        choice = EngineChoice(requested, _find_fast_engine(task))
    except UnsupportedError as error:
        choice = EngineChoice(requested, None, str(error))
    _check_request(requested, choice.name, choice.reason)
    return choice


def build_criterion(task: SelectionTask) -> Criterion | None:
    """Return the task's information criterion, or None if its scoring is not one."""
    if (name := task.scoring.criterion) is None:
        return None
    try:
        spec = build_estimator_spec(task, separates_scaler=False)
        dataset = task.dataset
        if spec.preprocessing or dataset is None:
            dataset = check_dataset(preprocess_folds(spec.preprocessing, task)[0], None)
    except UnsupportedError as error:
        raise ValueError(f"scoring={name!r} cannot count the parameters: {error}.") from None
    assert task.y is not None
    dataset = replace(dataset, weights=spec.score_weights)
    return Criterion(name, spec.model, dataset, task.y, has_counts=task.row_counts is not None)


def _check_request(requested: str, available: str, reason: str) -> None:
    if requested not in ("auto", available):
        reason = reason or f"this estimator's engine is {available!r}"
        raise ValueError(f"engine={requested!r} cannot be used: {reason}.")


def _find_fast_engine(task: SelectionTask) -> tuple[type[FastEngine], EstimatorSpec]:
    model = flatten_pipeline(task.estimator, {})[-1].estimator
    engine = next((engine for engine in _FAST_ENGINES if type(model) in engine.estimators), None)
    if engine is None:
        raise UnsupportedError(f"{type(model).__name__} has no fast engine")
    spec = build_estimator_spec(task, engine.applies_scaler)
    if task.y is None or task.y.ndim > (1 if is_classifier(model) else 2) or is_sparse(task.y):
        raise UnsupportedError("y has several labels for each row")
    validate_model(model, task)
    engine.check_spec(spec)
    # Trees round their input to float32, which absorbs the difference.
    if engine is NeighborsEngine and any(map(sums_weighted_rows, spec.preprocessing)):
        raise UnsupportedError("a weighted StandardScaler rounds differently for each subset")
    read_numeric_dataset(task)
    if task.dataset is None and not spec.preprocessing:
        raise UnsupportedError("X has NaN or infinity; add a SimpleImputer to the pipeline")
    if not task.scoring.uses_only_predictions:
        raise UnsupportedError("the scorer receives the fitted estimator; use make_scorer")
    return engine, spec


def _build_fast_engine(
    engine_type: type[FastEngine], spec: EstimatorSpec, n_steps: int | None, task: SelectionTask
) -> FastEngine:
    if task.chunks is not None:
        with np.errstate(all="ignore"):
            return task.chunks.build_engine(task, engine_type, spec)
    dataset, device = read_numeric_dataset(task), HOST
    if not engine_type.is_host_only and (dataset.backend or not dataset.input_device.is_host):
        workload = engine_type.estimate_workload(task, spec, n_steps or task.X.shape[1] // 2 or 1)
        device = dataset.with_workload(workload).compute_device
    with device.activate(), np.errstate(all="ignore"):
        return engine_type(FoldData(task, spec, dataset, device))


def _build_refit_engine(
    task: SelectionTask,
    progress: Callable[[int], object],
    notice: RefitNotice,
    resources: ExitStack,
) -> RefitEngine:
    engine_type = RefitEngine if task.chunks is None else GatheringRefitEngine
    return engine_type(task, progress, notice, resources)
