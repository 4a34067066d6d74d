"""The user's estimator, decomposed into what the fast engines understand."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from gpudr._data.labels import check_sample_weight
from gpudr._selection.engines.preprocessing import PipelineStep, flatten_pipeline, is_per_column
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.parameters import get_changed_parameters
from gpudr._selection.scoring.replay import RESOURCE_ERRORS
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray


class EstimatorSpec(NamedTuple):
    """`preprocessing`, then optionally a StandardScaler that the engine applies, then `model`."""

    model: Any
    centers: bool  # that scaler's with_mean and with_std; False if there is none
    scales: bool
    fit_weights: HostArray | None
    score_weights: HostArray | None
    preprocessing: tuple[PipelineStep, ...] = ()


def build_estimator_spec(task: SelectionTask, separates_scaler: bool) -> EstimatorSpec:
    """Decompose `task.estimator`, or raise `UnsupportedError`.

    If `separates_scaler`, a StandardScaler directly before the model is not in `preprocessing`.
    """
    *steps, final = flatten_pipeline(task.estimator, task.metadata.fit)
    all_params = (*(step.fit_params for step in steps), final.fit_params, task.metadata.score)
    if others := {name for params in all_params for name in params} - {"sample_weight"}:
        raise UnsupportedError(f"fit was given the parameters {', '.join(sorted(others))}")
    for step in steps:
        if not is_per_column(step):
            raise UnsupportedError(
                f"the pipeline step {type(step.estimator).__name__} may mix, add or drop columns; "
                "move it before or after the selector"
            )
    weights = final.fit_params.get("sample_weight")
    if weights is not None and not has_fit_parameter(final.estimator, "sample_weight"):
        raise UnsupportedError(f"{type(final.estimator).__name__} takes no sample_weight")
    scaler = None
    if (
        separates_scaler
        and steps
        and type(steps[-1].estimator) is StandardScaler
        and steps[-1].fit_params.get("sample_weight") is weights
    ):
        scaler = steps.pop().estimator
        scaler._validate_params()
    return EstimatorSpec(
        final.estimator,
        bool(scaler and scaler.with_mean),
        bool(scaler and scaler.with_std),
        _combine_weights(task, weights),
        _combine_weights(task, task.metadata.score.get("sample_weight")),
        tuple(steps),
    )


def _combine_weights(task: SelectionTask, sample_weight: Any) -> HostArray | None:
    weights = check_sample_weight(sample_weight, task.X.shape[0])
    if task.row_counts is None:
        return weights
    return task.row_counts if weights is None else task.row_counts * weights


def validate_model(model: Any, task: SelectionTask) -> None:
    """Raise scikit-learn's error for an invalid parameter value.

    Combinations of parameters are checked only inside `fit`, so a copy is fitted to a synthetic
    table. If that fails, raise `UnsupportedError`: the refits then report the error.
    """
    if not get_changed_parameters(model):
        return
    if hasattr(model, "_parameter_constraints"):
        model._validate_params()
    overrides = {"max_iter": 1, "n_estimators": 1, "n_jobs": 1, "random_state": 0, "verbose": 0}
    names = model.get_params(deep=False).keys() & overrides.keys()
    trial_model = clone(model).set_params(**{name: overrides[name] for name in names})
    # A parameter such as n_components may be valid only for a table of the real size.
    if _find_fit_error(trial_model, task, 10, 2) and (
        error := _find_fit_error(trial_model, task, *task.X.shape)
    ):
        raise UnsupportedError(f"{type(model).__name__}.fit raises {error!r}")


def _find_fit_error(
    model: Any, task: SelectionTask, n_samples: int, n_features: int
) -> Exception | None:
    assert task.y is not None
    rng = np.random.default_rng(0)
    if task.labels is None:
        y = rng.normal(size=(n_samples, *task.y.shape[1:]))
    else:
        y = np.resize(task.labels.classes, max(n_samples, 5 * len(task.labels.classes)))
    try:
        with warnings.catch_warnings(action="ignore"):
            model.fit(rng.normal(size=(len(y), n_features)), y)
    except RESOURCE_ERRORS:
        raise
    except Exception as error:
        return error
    return None
