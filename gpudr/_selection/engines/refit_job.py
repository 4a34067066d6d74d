"""One refit, and the data that a worker needs for it."""

import copy
import math
from contextlib import suppress
from itertools import takewhile
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe
from sklearn import config_context, get_config
from sklearn.base import clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import ElasticNet, Lasso
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.utils import get_tags

from gpudr._backend.device import HOST, Device, is_sparse, to_host
from gpudr._backend.threads import get_thread_count
from gpudr._base import Estimator
from gpudr._data.estimator_input import is_composite
from gpudr._data.frames import find_categorical_columns, get_column_labels, is_frame
from gpudr._data.tables import take_columns, take_rows
from gpudr._selection.engines import tuning
from gpudr._selection.engines.linear.direct_fit import DirectFit
from gpudr._selection.engines.precision import ColumnDtypes
from gpudr._selection.engines.preprocessing import (
    flatten_pipeline,
    get_shared_order,
    is_per_column,
    preprocess_folds,
    read_numeric_dataset,
    sums_rows,
    sums_weighted_rows,
)
from gpudr._selection.engines.protocol import UnsupportedError
from gpudr._selection.memory_order import MemoryOrder
from gpudr._selection.scoring.metrics import Metric
from gpudr._selection.scoring.predictions import Predictions
from gpudr._selection.scoring.replay import RESOURCE_ERRORS
from gpudr._selection.scoring.targets import FoldTargets
from gpudr._selection.task import SelectionTask
from gpudr._typing import HostArray, Subset

_BOOSTING_LIBRARIES = ("lightgbm", "xgboost")
# Their estimators and functions give the same result for a frame of numbers as for its array.
_KNOWN_LIBRARIES = ("gpudr", "numpy", "sklearn", *_BOOSTING_LIBRARIES)

# An estimator that sets one of these has chosen how it runs.
_EXECUTION_PARAMETERS = (
    *("device", "device_type"),
    *("n_jobs", "nthread", "nthreads", "num_thread", "num_threads"),
)
_TREE_MODULES = ("sklearn.tree", "sklearn.ensemble._forest", "sklearn.ensemble._gb")


class FitResult(NamedTuple):
    score: float
    failure: str | None = None


class _FitInputs(NamedTuple):
    estimator: Any
    fit_params: dict[str, Any]
    tables: list[Any]  # of each fold


class RefitJob:
    """The arguments that all refits share, with the work that they would repeat already done."""

    def __init__(self, task: SelectionTask, max_threads: int, n_workers: int) -> None:
        self.y, self.splits, self.labels = task.y, task.splits, task.labels
        self.scorer, self.score_params = task.scoring.scorer, task.metadata.score
        self.is_plain, self.get_memory_order = _is_plain(task), task.get_memory_order
        table, estimator = _get_table(task, self.is_plain), clone(task.estimator)
        self.original = _FitInputs(estimator, task.metadata.fit, [table] * len(task.splits))
        self.shared = self.original  # with the leading per-column steps already applied
        self.shared_order: MemoryOrder | None = None  # set if `shared` is exact only for it
        self.dtypes: ColumnDtypes | None = None  # set if the tables are a frame's values
        self.metric: Metric | None = None
        self.direct_fit: DirectFit | None = None
        self.n_threads = 1
        # One successful fit validates the parameters, unless it may hide a nested fit's failure.
        self.is_single_model = self.has_valid_parameters = False
        if self.is_plain and isinstance(table, np.ndarray):
            self.dtypes = ColumnDtypes(task.X) if is_frame(task.X) else None
            if not (self.dtypes and self.dtypes.has_mixed_precision):
                self._share_preprocessing(task)
            self.is_single_model = not is_composite(self.shared.estimator)
            self.metric = _get_predict_metric(task)
            model, fit_params, _ = self.shared
            can_skip_checks = task.allows_direct_fit and task.dataset and self.metric
            if can_skip_checks and not fit_params and DirectFit.covers_model(model):
                self.direct_fit = DirectFit(model)
            if table.size <= tuning.MAX_THREADED_REFIT_ELEMENTS:
                self._enable_threads(max_threads, table.size)
        if n_workers > 1:
            self._limit_boosting_threads(max(get_thread_count() // n_workers, 1))

    def _share_preprocessing(self, task: SelectionTask) -> None:
        steps = flatten_pipeline(self.original.estimator, self.original.fit_params)
        shared = list(
            takewhile(lambda step: is_per_column(step) and not sums_weighted_rows(step), steps[:-1])
        )
        remaining = steps[len(shared) :]
        if not shared or (len(remaining) > 1 and self.original.fit_params):
            return
        with suppress(UnsupportedError):
            estimator, fit_params = remaining[0]
            if len(remaining) > 1:
                estimator = make_pipeline(*(step.estimator for step in remaining))
            self.shared = _FitInputs(estimator, fit_params, preprocess_folds(shared, task))
            self.shared_order = get_shared_order(task) if any(map(sums_rows, shared)) else None

    def _enable_threads(self, max_threads: int, n_elements: int) -> None:
        """Run several single-threaded fits at once, if they release the GIL and are repeatable."""
        if max_threads == 1 or _has_execution_parameters(model := self.shared.estimator):
            return
        if type(model).__module__.startswith(_BOOSTING_LIBRARIES):
            self._limit_boosting_threads(1)
            self.n_threads = max_threads
        elif _can_use_threads(model):
            min_size = tuning.MIN_THREADED_REFIT_ELEMENTS
            if type(model) in (ElasticNet, Lasso):
                min_size *= tuning.COORDINATE_DESCENT_SIZE_FACTOR
            self.n_threads = max_threads if n_elements >= min_size else 1

    def _limit_boosting_threads(self, n_threads: int) -> None:
        """By default, each concurrent fit would start a thread for every core."""
        model = flatten_pipeline(self.original.estimator, {})[-1].estimator
        is_boosting = type(model).__module__.startswith(_BOOSTING_LIBRARIES)
        if is_boosting and not _has_execution_parameters(model):
            model.set_params(n_jobs=n_threads)


def _can_use_threads(model: Any) -> bool:
    """Return whether `model` is fitted without the GIL, and with no shared random generator."""
    if type(model) in (NuSVC, NuSVR, SVC, SVR):  # libsvm's generator is global
        return getattr(model, "probability", False) in (False, "deprecated")
    if type(model) in (ElasticNet, Lasso):
        return bool(model.selection == "cyclic")
    is_tree = type(model).__module__.startswith(_TREE_MODULES)
    return is_tree and isinstance(model.random_state, Integral)


def _has_execution_parameters(model: Any) -> bool:
    parameters = model.get_params(deep=False)
    return any(parameters.get(name) not in (None, "cpu") for name in _EXECUTION_PARAMETERS)


def fit_and_score(job: RefitJob, subset: Subset, fold: int) -> FitResult:
    """Fit on the columns `subset` of one fold. Only a resource error propagates."""
    order = job.get_memory_order(subset) if job.dtypes or job.shared_order else None
    inputs = job.shared if job.shared_order in (None, order) else job.original
    X, (train, test) = take_columns(inputs.tables[fold], subset), job.splits[fold]
    if job.dtypes and inputs is job.original:
        X = X.astype(job.dtypes.get_common_dtype(subset), copy=False)

    def take_ordered_rows(indices: HostArray) -> Any:
        """The rounding of both a fit and a prediction depends on the memory order."""
        return np.asarray(X[indices], order=order) if job.dtypes else take_rows(X, indices)

    try:
        X_train = take_ordered_rows(train)
        targets, params = _take_arguments(job.y, inputs.fit_params, train, X.shape[0])
        if job.direct_fit and inputs is job.shared:
            predicted = job.direct_fit.fit_predict(X_train, targets[0], take_ordered_rows(test))
            score = math.nan if predicted is None else _score_predictions(job, predicted, test)
            if math.isfinite(score):
                return FitResult(score)
        # The deep copy of an unfitted estimator is a clone, and much faster to make.
        model = copy.deepcopy(inputs.estimator) if job.is_plain else clone(inputs.estimator)
        with config_context(skip_parameter_validation=job.has_valid_parameters or None):
            model.fit(X_train, *targets, **params)
        job.has_valid_parameters = job.is_single_model
        score = math.nan
        if job.metric:
            score = _score_predictions(job, model.predict(take_ordered_rows(test)), test)
        if not math.isfinite(score):  # the scorer also reports why a score is undefined
            targets, params = _take_arguments(job.y, job.score_params, test, X.shape[0])
            score = float(job.scorer(model, take_ordered_rows(test), *targets, **params))
    except RESOURCE_ERRORS:
        raise
    except Exception as error:
        # Native libraries, and scikit-learn's nested searches, wrap a failed allocation.
        if any(text in str(error) for text in ("bad_alloc", "MemoryError", "out of memory")):
            raise
        return FitResult(math.nan, f"On fold {fold}: {type(error).__name__}: {error}")
    return FitResult(score, f"On fold {fold}, the score was NaN." if math.isnan(score) else None)


def _take_arguments(
    y: Any, params: dict[str, Any], indices: HostArray, n_samples: int
) -> tuple[list[Any], dict[str, Any]]:
    """Return y, if any, and each parameter that has a value per row, restricted to `indices`."""

    def take_if_per_row(value: Any) -> Any:
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
        return take_rows(value, indices) if shape[:1] == (n_samples,) else value

    targets = [] if y is None else [take_rows(y, indices)]
    return targets, {name: take_if_per_row(value) for name, value in params.items()}


def _score_predictions(job: RefitJob, predicted: HostArray, test: HostArray) -> float:
    """Apply the array metric, because the scorer's input checks can take as long as a small fit.

    Return NaN where only the scorer applies.
    """
    assert job.y is not None
    assert job.metric is not None
    if job.labels is None:
        encoded, classes = job.y.reshape(len(job.y), -1).T, None
        if predicted.dtype == np.float32:  # scikit-learn's metrics then compute in float32
            values = encoded[:, test]
            if (np.abs(values.mean(axis=1)) > tuning.MAX_FLOAT32_OFFSET * values.std(axis=1)).any():
                return math.nan
        outputs = np.asarray(predicted, np.float64).reshape(len(test), len(encoded)).T
        if not np.isfinite(outputs).all():  # a median would ignore them
            return math.nan
        predictions = Predictions(outputs[None, :, None, :], "values")
    else:
        encoded, classes = job.labels.codes, job.labels.classes
        votes = predicted.reshape(len(test)) == classes[:, None]
        if not votes.any(axis=0).all():  # such as an outlier label
            return math.nan
        predictions = Predictions(votes.view(np.int8)[None, :, None, :], "votes")
    weights, codes = job.score_params.get("sample_weight"), np.arange(predictions.outputs.shape[1])
    targets = FoldTargets(HOST, job.y, encoded, weights, [test], [len(test)], classes, codes)
    if not (job.metric.is_defined(targets) and (weights is None or weights[test].any())):
        return math.nan
    with np.errstate(all="ignore"):
        return job.metric.score_summary(job.metric.summarize(predictions, targets), targets).item()


def _get_predict_metric(task: SelectionTask) -> Metric | None:
    """Return the array metric if it applies to the output of the estimator's `predict`."""
    metric, weights = task.scoring.metric, task.metadata.score.get("sample_weight")
    if metric is None or not isinstance(weights, np.ndarray | None):
        return None
    if task.labels is not None:
        return metric if metric.needs == "labels" else None
    is_numeric = is_regressor(task.estimator) and isinstance(task.y, np.ndarray)
    return metric if is_numeric and metric.needs in ("values", "squares") else None


def _is_plain(task: SelectionTask) -> bool:
    """Return whether no user code sees X or the estimator, and no parameter names a column."""
    keys = {key.rpartition("__")[2] for key in (*task.metadata.fit, *task.metadata.score)}
    if not task.scoring.uses_only_predictions or keys - {"sample_weight"}:
        return False
    return _is_plain_value(task.estimator, set(map(str, get_column_labels(task.X) or ())))


def _is_plain_value(value: Any, column_names: set[str]) -> bool:
    """Return whether `value` and all that it contains are library objects or plain data."""
    if isinstance(value, str):
        # LightGBM and XGBoost also take lists of names as text: "name:a,b" or '[["a", "b"]]'.
        is_list = value.startswith(("name:", "[", "{"))
        return not any(name in value for name in column_names) if is_list else True
    if isinstance(value, Number | np.generic | np.random.RandomState | None):
        return True
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return True
    if isinstance(value, dict):
        items = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | range | np.ndarray):
        items = list(value.flat if isinstance(value, np.ndarray) else value)
    else:
        library = str(getattr(value, "__module__", "")).partition(".")[0]
        if library not in _KNOWN_LIBRARIES or isinstance(value, ColumnTransformer):
            return False
        is_estimator = hasattr(value, "get_params") and not isinstance(value, type)
        parameters = value.get_params(deep=False).values() if is_estimator else ()
        return all(_is_plain_value(parameter, column_names) for parameter in parameters)
    return not any(isinstance(item, str) and item in column_names for item in items) and all(
        _is_plain_value(item, column_names) for item in items
    )


def _get_table(task: SelectionTask, is_plain: bool) -> Any:
    """Return X in the form that the estimator receives."""
    X = task.X
    if is_sparse(X) and Device.of(X).is_host:
        return X.tocsr()
    if not (Device.of(X).is_host or _accepts_device_arrays(task)):
        X = to_host(X)
    elif isinstance(X, np.ndarray) and X.dtype == object and task.dataset is not None:
        X = task.dataset.X
    elif is_plain and is_frame(X) and not find_categorical_columns(X):
        with suppress(UnsupportedError):  # estimators validate an array much faster than a frame
            array = read_numeric_dataset(task).X
            dtypes = ColumnDtypes(X)
            # Each estimator decides whether a polars or Arrow frame stays in float32.
            has_known_dtype = is_pandas_like_dataframe(X) or np.float32 not in dtypes.dtypes
            X = array if has_known_dtype and not _has_rounded_integers(array, dtypes) else X
    return X.tocsr() if is_sparse(X) else X


def _has_rounded_integers(array: HostArray, dtypes: ColumnDtypes) -> bool:
    """Return whether float64 may have merged distinct values of an integer column, such as IDs."""
    integers = array[:, [dtype.kind in "iu" for dtype in dtypes.dtypes]]
    return array.dtype.kind == "f" and bool((np.abs(integers) >= 2**53).any())


def _accepts_device_arrays(task: SelectionTask) -> bool:
    if get_config()["array_api_dispatch"]:
        return get_tags(task.estimator).array_api_support
    # Scorers reject device arrays, but the `score` method of gpudr's estimators does not.
    return isinstance(task.estimator, Estimator) and task.scoring.is_own
