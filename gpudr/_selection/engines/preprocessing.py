"""Leading pipeline steps that transform each column on its own.

Such a step gives the same column whichever others are selected, so one fit on all columns of a
fold's training rows serves every candidate. For a step that adds up rows, this holds to the last
bit only among subsets with one memory order.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.metadata_routing import process_routing

from gpudr._backend.device import HOST, is_sparse, to_host
from gpudr._backend.threads import get_thread_count, map_threads
from gpudr._data.dataset import Dataset
from gpudr._data.frames import find_categorical_columns, is_frame
from gpudr._data.validation import check_dataset
from gpudr._selection.engines import tuning
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.engines.quantiles import SortingQuantileTransformer
from gpudr._selection.memory_order import MemoryOrder
from gpudr._selection.scoring.replay import RESOURCE_ERRORS
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray

_PER_COLUMN_TYPES = (
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SimpleImputer,
    StandardScaler,
)


class PipelineStep(NamedTuple):
    """An estimator, and the keyword arguments of its `fit` with values for all rows."""

    estimator: Any
    fit_params: dict[str, Any]


def flatten_pipeline(estimator: Any, fit_params: dict[str, Any]) -> list[PipelineStep]:
    """Return the steps of a pipeline, including nested ones. Any other estimator is one step."""
    if type(estimator) is not Pipeline:
        return [PipelineStep(estimator, fit_params)]
    return [
        step
        for name, inner in estimator.steps
        if inner not in (None, "passthrough")
        for step in flatten_pipeline(inner, _get_step_params(estimator, name, fit_params))
    ] or [PipelineStep(estimator, fit_params)]


def _get_step_params(pipeline: Pipeline, name: str, params: dict[str, Any]) -> dict[str, Any]:
    if params and get_config()["enable_metadata_routing"]:
        routed = process_routing(pipeline, "fit", **params)[name]
        return {key: value for method in routed.values() for key, value in method.items()}
    # A key that names no step is kept, so that it rules out the fast engines.
    return {
        key.removeprefix(f"{name}__"): value
        for key, value in params.items()
        if key.startswith(f"{name}__") or key.partition("__")[0] not in pipeline.named_steps
    }


def is_per_column(step: PipelineStep) -> bool:
    """Return whether each output column of `step` depends on only its own input column."""
    return (
        type(step.estimator) in _PER_COLUMN_TYPES
        and not getattr(step.estimator, "add_indicator", False)
        and set(step.fit_params) <= {"sample_weight"}
    )


def sums_rows(step: PipelineStep) -> bool:
    """Return whether the rounding of a per-column `step` depends on the memory order."""
    estimator = step.estimator
    if type(estimator) is SimpleImputer:
        return estimator.strategy == "mean"
    return type(estimator) is StandardScaler or getattr(estimator, "standardize", False)


def sums_weighted_rows(step: PipelineStep) -> bool:
    """Return whether `step` uses a matrix product, whose rounding depends on the other columns."""
    return sums_rows(step) and bool(step.fit_params)


def get_shared_order(task: SelectionTask) -> MemoryOrder:
    """Return the memory order in which `preprocess_folds` fits the steps."""
    return task.get_memory_order(tuple(range(task.X.shape[1])))


def read_numeric_dataset(task: SelectionTask) -> Dataset:
    """Return X as dense numbers that may include NaN, or raise `UnsupportedError`."""
    if is_sparse(task.X):
        raise UnsupportedError("X is sparse; a dense array allows a fast engine")
    dataset = task.dataset
    if dataset is None and not (is_frame(task.X) and find_categorical_columns(task.X)):
        with suppress(ValueError, TypeError):
            dataset = check_dataset(task.X, task.backend)
    if dataset is None:
        raise UnsupportedError("X has non-numeric columns; encode them before the selector")
    if dataset.precision == "float32" and upcasts_frame(task):
        return check_dataset(dataset.X.astype(np.float64), task.backend)
    return dataset


def upcasts_frame(task: SelectionTask) -> bool:
    """Return whether the first step converts X to float64, as it sees only pandas' dtypes."""
    if not is_frame(task.X) or is_pandas_like_dataframe(task.X):
        return False
    first = flatten_pipeline(task.estimator, {})[0]
    strategy = getattr(first.estimator, "strategy", None)
    return is_per_column(first) and strategy not in ("most_frequent", "constant")


def preprocess_folds(steps: Sequence[PipelineStep], task: SelectionTask) -> list[HostArray]:
    """Return for each fold all rows of X, transformed by `steps` as fitted on its training rows."""
    X = to_host(read_numeric_dataset(task).X)
    if 16 * X.size * len(task.splits) > HOST.get_free_bytes():
        raise UnsupportedError(
            f"preprocessed copies of X for {len(task.splits):,} folds do not fit in memory; "
            "use fewer folds, or only a StandardScaler"
        )
    config = get_config() | {"transform_output": "default", "array_api_dispatch": False}
    transform = partial(_transform_fold, steps, X, get_shared_order(task), config)
    is_threaded = X.size >= tuning.MIN_THREADED_PREPROCESSING and not any(
        _draws_from_global_rng(step.estimator, len(X)) for step in steps
    )
    n_threads = get_thread_count() if is_threaded else 1
    with warnings.catch_warnings():  # concurrent fits restore the filters in any order
        return list(map_threads(transform, [split.train for split in task.splits], n_threads))


def _draws_from_global_rng(transformer: Any, n_samples: int) -> bool:
    """Threads would draw in any order, so `np.random.seed` would not fix the result."""
    subsample = getattr(transformer, "subsample", None)
    return (
        isinstance(subsample, Real) and subsample < n_samples and transformer.random_state is None
    )


def _transform_fold(
    steps: Sequence[PipelineStep],
    X: HostArray,
    order: MemoryOrder,
    config: dict[str, Any],
    train: HostArray,
) -> HostArray:
    """Make the calls that a pipeline makes, so that each step gets the same memory order."""
    others = np.delete(np.arange(len(X)), train)
    train_rows, other_rows = np.asarray(X[train], order=order), X[others]
    for estimator, fit_params in steps:
        name = type(estimator).__name__
        transformer = clone(estimator).set_params(copy=True).set_output(transform="default")
        if type(transformer) is QuantileTransformer:
            transformer = SortingQuantileTransformer(**transformer.get_params())
        params = {key: np.asarray(value)[train] for key, value in fit_params.items()}
        try:
            with config_context(**config):
                train_rows = transformer.fit_transform(train_rows, **params)
                other_rows = transformer.transform(other_rows) if len(others) else other_rows
        except RESOURCE_ERRORS:
            raise
        except Exception as error:  # it may still succeed on some subsets
            raise UnsupportedError(f"{name} fails on all columns together ({error})") from error
        if train_rows.shape[1] != X.shape[1]:
            raise UnsupportedError(
                f"{name} drops a column with no value in a fold; set keep_empty_features=True"
            )
    transformed = np.empty(X.shape, train_rows.dtype)
    transformed[train], transformed[others] = train_rows, other_rows
    return transformed
