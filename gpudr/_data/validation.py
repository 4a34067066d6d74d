"""The input boundary: validation of `X` and of parameters."""

import math
from collections.abc import Collection
from datetime import date, timedelta
from functools import partial
from numbers import Real
from typing import Any

import array_api_compat as compat
import numpy as np

from gpudr._backend import blocks
from gpudr._backend.device import BACKENDS, Device, is_sparse
from gpudr._data.chunks import is_dask_array
from gpudr._data.dataset import Dataset
from gpudr._data.frames import (
    extract_columns,
    get_column_labels,
    is_dask_frame,
    is_frame,
    is_lazy_frame,
    try_convert_to_reals,
)
from gpudr._data.labels import check_not_masked
from gpudr._typing import Array, HostArray

_INTEGER = int | np.integer
_REAL = (int, float, Real)  # the abstract class is slow to test
_CHOICE = str | bool | np.bool_ | None
_UNSUPPORTED_TYPES = (
    ((str, bytes), "Text is not supported"),
    ((complex, np.complexfloating), "Complex data not supported"),
    ((np.datetime64, np.timedelta64, date, timedelta), "Dates and durations are not supported"),
)


def check_dataset(X: Any, backend: str | None) -> Dataset:
    """Validate `X` as a numeric table. It is copied only if it is not an array of real numbers.

    NaN and infinity are not checked here: they show in the result of the first pass over `X`.
    """
    check_choice("backend", backend, BACKENDS)
    if _is_real_matrix(X):
        return Dataset(X, "float32" if _is_float32(X) else "float64", backend)
    table = check_table(X)
    labels = get_column_labels(table)
    if is_dask_frame(table):
        convert = partial(_convert_frame, labels=labels)
        table = table.map_partitions(convert, meta=convert(table._meta), enforce_metadata=False)
    elif labels is not None:
        table = _convert_frame(table, labels)
    elif is_sparse(table):
        table = blocks.to_canonical_csr(table)
    elif compat.is_torch_array(table):
        table = table.detach()
    if not _has_real_dtype(table):
        table = _convert_array(table)
    return Dataset(table, "float32" if _is_float32(table) else "float64", backend, labels)


def check_table(X: Any) -> Any:
    """Return `X` as a non-empty, two-dimensional frame, sparse matrix or array."""
    if _is_real_matrix(X):
        return X
    if isinstance(X, list | tuple) and np.ma.MaskedArray in map(type, X):
        X = np.ma.asarray(X)
    check_not_masked(X, "X")
    is_table = type(X) is np.ndarray or is_frame(X) or is_sparse(X) or is_dask_array(X)
    if not is_table and Device.of(X).is_host:
        if is_lazy_frame(X):
            raise ValueError(f"X is a lazy frame ({type(X).__name__}). Collect it first.")
        array = np.asarray(X)
        # One string in a list would convert its numbers to strings too.
        X = np.asarray(X, dtype=object) if array.dtype.kind == "U" and array is not X else array
    shape = (math.nan, len(X.columns)) if is_dask_frame(X) else tuple(X.shape)
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array, got a {len(shape)}D array of shape {shape}. Reshape your data "
            "with X.reshape(-1, 1) for a single feature or X.reshape(1, -1) for a single sample."
        )
    if not is_count(shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    for size, noun in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {noun}(s) (shape={shape}) while a minimum of 1 is required."
            )
    return X


def _is_real_matrix(X: Any) -> bool:
    """Recognize the usual valid input quickly: the full checks are a fifth of a small call."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _has_real_dtype(array: Array) -> bool:
    if isinstance(array.dtype, np.dtype):
        return array.dtype.kind in "biuf"
    return Device.of(array).xp.isdtype(array.dtype, ("bool", "integral", "real floating"))


def _is_float32(array: Array) -> bool:
    if isinstance(array.dtype, np.dtype):
        return array.dtype.type is np.float32
    return array.dtype == Device.of(array).xp.float32


def _convert_array(array: Array) -> HostArray:
    if not isinstance(array, np.ndarray):
        kind = "Complex data" if "complex" in str(array.dtype) else f"Data of dtype {array.dtype}"
        raise ValueError(f"{kind} not supported: X must hold real numbers.")
    return _stack_columns(list(array.T), range(array.shape[1]))


def _convert_frame(frame: Any, labels: Any) -> HostArray:
    if (array := try_convert_to_reals(frame)) is not None:
        return array
    return _stack_columns(extract_columns(frame), labels)


def _stack_columns(columns: list[HostArray], labels: Collection[Any]) -> HostArray:
    is_float32 = all(column.dtype == np.float32 for column in columns)
    shape = (len(columns[0]), len(columns))
    array = np.empty(shape, np.float32 if is_float32 else np.float64, order="F")
    for index, (column, label) in enumerate(zip(columns, labels, strict=True)):
        array[:, index] = _convert_column(column, label)
    return array


def _convert_column(column: HostArray, label: Any) -> HostArray:
    """Return `column` as real numbers, with NaN for missing values. Text is never parsed."""
    if column.dtype.kind in "biuf":
        return column
    values = column.tolist() if column.dtype == object else list(column[:1])
    types = set(map(type, values))
    for unsupported, cause in _UNSUPPORTED_TYPES:
        if any(issubclass(value_type, unsupported) for value_type in types):
            value = next(value for value in values if isinstance(value, unsupported))
            raise ValueError(
                f"{cause}: column {label!r} of X holds {value!r}. Encode it as real numbers."
            )
    missing = {value_type for value_type in types if value_type.__name__ in ("NoneType", "NAType")}
    try:
        return np.array([math.nan if type(value) in missing else float(value) for value in values])
    except TypeError as error:
        raise TypeError(f"X holds a non-numeric value in column {label!r}: {error}") from None


def is_count(value: Any) -> bool:
    return isinstance(value, _INTEGER) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    return isinstance(value, _REAL) and not isinstance(value, bool) and math.isfinite(value)


def check_parameter(name: str, value: Any, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise ValueError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (isinstance(value, _CHOICE) and value in choices):
        check_parameter(name, value, False, "one of " + ", ".join(map(repr, choices)))
