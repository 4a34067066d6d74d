"""The base class of estimators that are a function of moments, and so can be fitted in batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpudr._backend.device import HOST, Device, choose_compute_device
from gpudr._backend.placement import Workload, choose_factorization_device
from gpudr._backend.transfer import transfer_arrays
from gpudr._base import Estimator
from gpudr._data.chunks import with_known_chunk_sizes
from gpudr._data.dataset import Dataset
from gpudr._data.frames import is_frame
from gpudr._data.validation import check_dataset
from gpudr._moments import tuning
from gpudr._moments.buffer import BatchBuffer
from gpudr._moments.compute import compute_moments, estimate_moments_workload
from gpudr._moments.record import Moments
from gpudr._typing import Array


class SolvedAttribute:
    """A fitted attribute that `fit` assigns, and that is solved on first use after `partial_fit`.

    As with `functools.cached_property`, a value in the instance's dictionary takes precedence.
    """

    def __set_name__(self, owner: type["MomentEstimator"], name: str) -> None:
        self._name = name
        owner._solved_names = (*owner._solved_names, name)

    def __get__(self, estimator: "MomentEstimator | None", owner: type | None = None) -> Any:
        if estimator is None:
            return self
        estimator._solve_batches()
        return vars(estimator)[self._name]


class MomentEstimator(ClassNamePrefixFeaturesOutMixin, Estimator):
    """`partial_fit` merges moments and records the parameters with which they will be solved."""

    backend: str | None
    verbose: int
    _moments: dict[str, Any]
    _precision: str
    _solver_parameters: dict[str, Any]
    _stored_attributes: ClassVar = {
        "_moments": "_moments",
        "_precision": "_precision",
        "_solver_parameters": "_solver_parameters",
        "_model": "_model",
    }
    _solved_names: ClassVar[tuple[str, ...]] = ()
    # These two are not pickled.
    _buffer = BatchBuffer()
    _output_device = HOST

    def _solve_moments(self, moments: Moments) -> dict[str, Any]:
        """Return each `SolvedAttribute` by name, for the `_solver_parameters`."""
        raise NotImplementedError

    def _solve_batches(self) -> None:
        self._check_fitted()
        moments = self._get_merged_moments()
        device = choose_factorization_device(
            choose_compute_device(self.backend, moments.device), (moments.n_features,) * 2
        )
        try:
            with self._output_device.activate(), device.activate():
                attributes = self._solve_moments(moments.to_device(device))
        except ValueError as error:  # NotFittedError is also an AttributeError, for `hasattr`
            raise NotFittedError(
                f"Cannot solve {type(self).__name__} from the {moments.n_samples} samples seen so "
                f"far: {error}"
            ) from error
        self.__dict__.update(attributes | vars(self))

    def _check_training_data(
        self, X: Any, y: Any, sample_weight: Any, estimate_workload: Callable[[Dataset], Workload]
    ) -> Dataset:
        dataset = check_dataset(X, self.backend)
        if dataset.n_features > tuning.MAX_UNCOUNTED_FEATURES:
            dataset = replace(dataset, X=with_known_chunk_sizes(dataset.X))
        if dataset.has_device_choice:
            dataset = dataset.with_workload(estimate_workload(dataset))
        dataset = dataset.with_labels_and_weights(y, sample_weight)
        return replace(dataset, verbose=True) if self.verbose else dataset

    def _check_batch(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        table = self._check_columns(X) if self.__sklearn_is_fitted__() else X
        return self._check_training_data(table, y, sample_weight, estimate_moments_workload)

    def _check_input(self, X: Any) -> Dataset:
        return check_dataset(self._check_columns(X), self.backend)

    def _set_fitted_state(
        self,
        X: Any,
        dataset: Dataset,
        moments: Moments,
        parameters: dict[str, Any],
        attributes: dict[str, Any],
    ) -> None:
        """Replace any earlier fit. `moments` must come from `recenter_moments`."""
        self._reset_fitted_state(X if is_frame(X) else dataset.X)
        self._output_device, self._precision = dataset.input_device, dataset.precision
        self._solver_parameters = parameters
        self._set_moments(moments)
        self.__dict__.update(attributes)

    def _set_moments(self, moments: Moments) -> None:
        if not moments.device.is_host:
            moments = moments.to_device(self._output_device)
        self._moments = moments.to_dict()
        self._delete_attributes("_buffer", *self._solved_names)

    def _delete_attributes(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _get_merged_moments(self) -> Moments:
        moments = Moments.from_dict(self._moments)
        if not self._buffer.batches:
            return moments
        buffered = self._buffer.to_dataset(moments.classes)
        return self._extend_moments(moments, buffered, self._solver_parameters)

    def _get_full_moments(self) -> Moments:
        """Return the moments of all samples so far, or raise if the scatter is only a diagonal."""
        if self._moments["scatter"].ndim == 1:
            raise ValueError(
                "partial_fit cannot follow this fit, which did not form the scatter matrix of "
                f"n_features={self.n_features_in_}. Use partial_fit from the first batch."
            )
        return self._get_merged_moments()

    def _buffer_batch(self, dataset: Dataset, parameters: dict[str, Any]) -> bool:
        """Buffer a small batch and defer its moments. Return False if it must be processed now."""
        if not self.__sklearn_is_fitted__() or self._moments["scatter"].ndim == 1:
            return False
        if (buffer := self._buffer.append_batch(dataset, self._moments["classes"])) is None:
            return False
        self._buffer, self._solver_parameters = buffer, parameters
        self._precision = max(self._precision, dataset.precision)
        self._delete_attributes(*self._solved_names)
        if buffer.is_full:
            self._set_moments(self._get_merged_moments())
        return True

    def _merge_batch(self, dataset: Dataset, parameters: dict[str, Any]) -> Moments:
        """Return the moments with one more batch, and leave the estimator unchanged."""
        previous = self._get_full_moments() if self.__sklearn_is_fitted__() else None
        return self._extend_moments(previous, dataset, parameters)

    def _extend_moments(
        self, previous: Moments | None, dataset: Dataset, parameters: dict[str, Any]
    ) -> Moments:
        """Add `dataset` to `previous`, precisely enough to solve them with `parameters`."""
        with dataset.activate():
            moments = compute_moments(dataset.as_float64())  # there can be no second pass
        return recenter_moments(moments if previous is None else previous.merge(moments))

    def _commit_batch(
        self, X: Any, dataset: Dataset, moments: Moments, parameters: dict[str, Any]
    ) -> None:
        if not self.__sklearn_is_fitted__():
            self._set_fitted_state(X, dataset, moments, parameters, {})
            return
        self._precision = max(self._precision, dataset.precision)
        self._solver_parameters = parameters
        self._set_moments(moments)

    def _migrate_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if "_moments" in state:
            state["_moments"] = recenter_moments(Moments.from_dict(state["_moments"])).to_dict()
        return state

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_output_device", None)
        if state.pop("_buffer", None):
            state["_moments"] = self._get_merged_moments().to_device(HOST).to_dict()
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def recenter_moments(moments: Moments) -> Moments:
    """Move each shift to the rounded class mean, or to zero for a class of weight zero.

    A shift from `compute_moments` may be a training sample, which a model must not keep.
    """
    device = moments.device
    with device.activate():
        shifts = moments.means
        moved = shifts - moments.shifts
        offsets = (moments.shifts - (shifts - moved)) + (moments.offsets - moved)  # exact
        if not moments.weights.all():
            has_weight = device.to_device(moments.weights > 0)[:, None]
            shifts, offsets = (device.xp.where(has_weight, a, 0.0) for a in (shifts, offsets))
    n_samples, classes, weights = moments.n_samples, moments.classes, moments.weights
    return Moments(n_samples, classes, weights, shifts, offsets, moments.scatter, moments.root)


def export_arrays(arrays: dict[str, Array], device: Device, precision: str) -> dict[str, Array]:
    """Return `arrays` on `device` in the dtype `precision`, with few transfers."""
    if device.is_host and set(map(type, arrays.values())) == {np.ndarray}:
        return {name: array.astype(precision, copy=False) for name, array in arrays.items()}
    rounded = [Device.of(array).to_precision(array, precision) for array in arrays.values()]
    return dict(zip(arrays, transfer_arrays(device, *rounded), strict=True))
