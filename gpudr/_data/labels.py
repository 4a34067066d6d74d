"""Validation and encoding of class labels and sample weights."""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpudr._backend.device import HOST, Device, to_host
from gpudr._data import tuning
from gpudr._data.chunks import is_dask_array
from gpudr._data.finite import check_finite
from gpudr._typing import Array, HostArray


class Labels(NamedTuple):
    classes: HostArray  # sorted
    codes: Array  # each sample's int32 index in `classes`, on the host or the compute device

    def check_length(self, n_samples: int) -> None:
        if self.codes.shape[0] != n_samples:
            raise ValueError(f"X has {n_samples} rows, but y has {self.codes.shape[0]}.")


def check_label_types_match(first: HostArray, second: HostArray) -> None:
    if len(first) and len(second) and (first.dtype.kind in "biuf") != (second.dtype.kind in "biuf"):
        raise ValueError(f"The labels mix text and numbers: {first[0]!r} and {second[0]!r}.")


def check_labels(y: Any) -> HostArray:
    """Return `y` as a vector on the host. An object array of numbers gets a numeric dtype."""
    check_not_masked(y, "y")
    values = np.asarray(to_host(y))
    if values.dtype.kind == "U" and isinstance(y, list | tuple):
        objects = np.asarray(y, dtype=object)  # NumPy has converted any NaN or number to text
        values = values if all(isinstance(label, str) for label in objects.flat) else objects
    values = _check_label_shape(values)
    if values.dtype == object and all(isinstance(value, Real | np.bool_) for value in values):
        return np.array(values.tolist())
    _check_not_missing(values)
    return values


def _check_label_shape(values: Array) -> Array:
    if values.ndim == 2 and values.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected.",
            DataConversionWarning,
            stacklevel=3,
        )
        return values[:, 0]
    if values.ndim != 1:
        shape = tuple(values.shape)
        raise ValueError(f"y should be a 1d array of labels, but it has shape {shape}.")
    return values


def _check_not_missing(values: HostArray) -> None:
    """Reject the missing values of datetime, timedelta and `StringDType` arrays."""
    if values.dtype.kind in "mM":
        is_missing = np.isnat(values)
    elif hasattr(values.dtype, "na_object"):
        is_missing = np.isnan(values.astype(np.dtypes.StringDType(na_object=np.nan)))
    else:
        return
    if is_missing.any():
        row = int(np.argmax(is_missing))
        raise ValueError(f"Input y contains the missing value {values[row]} in row {row}.")


def encode_labels(y: Any, device: Device = HOST) -> Labels:
    """Encode `y`. The codes stay on `device` if `y` is there, and are on the host otherwise."""
    if _is_real_array_on(device, y):
        with device.activate():
            return _encode_on_device(_check_label_shape(y), device)
    values = check_labels(y)
    if values.dtype == object:
        classes, codes = _encode_text(values)
    elif values.dtype.kind in "biuf" and len(values):
        classes, codes = _encode_numbers(values)
    elif values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    else:
        classes, codes = _encode_by_search(values)
    return Labels(classes, codes.astype(np.int32, copy=False))


def _is_real_array_on(device: Device, values: Any) -> bool:
    if device.is_host or is_dask_array(values) or Device.of(values) != device:
        return False
    return device.xp.isdtype(values.dtype, ("bool", "integral", "real floating"))


def _encode_on_device(values: Array, device: Device) -> Labels:
    """Download only the distinct labels."""
    xp = device.xp
    is_boolean = values.dtype == xp.bool
    values = xp.astype(values, xp.uint8) if is_boolean else values
    classes = np.sort(to_host(xp.unique_values(values)))
    if not np.isfinite(classes).all():
        check_finite(values, "y")
    _check_discrete(classes)
    codes = xp.astype(xp.searchsorted(device.to_device(classes), values), xp.int32)
    return Labels(classes.astype(bool) if is_boolean else classes, codes)


def _encode_text(values: HostArray) -> tuple[HostArray, HostArray]:
    labels = values.tolist()
    distinct = set(labels)
    if non_text := [label for label in distinct if not isinstance(label, str)]:
        example = next((label for label in non_text if not isinstance(label, Real)), non_text[0])
        raise ValueError(
            f"Unknown label type: y holds {example!r}. Labels must be all text or all "
            "whole numbers, with none missing."
        )
    code_by_label = {label: code for code, label in enumerate(sorted(distinct))}
    codes = np.fromiter(map(code_by_label.__getitem__, labels), np.int32, len(labels))
    return np.array(list(code_by_label), dtype=object), codes


def _encode_by_search(values: HostArray) -> tuple[HostArray, HostArray]:
    """Guess the classes from a sample: `np.unique` takes ten times as long as a binary search."""
    classes = np.unique(values[:: len(values) // tuning.LABEL_SAMPLE_SIZE + 1])
    codes = np.searchsorted(classes, values)
    if (is_unseen := classes.take(codes, mode="clip") != values).any():
        classes = np.union1d(classes, values[is_unseen])
        codes = np.searchsorted(classes, values)
    return classes, codes


def _encode_numbers(values: HostArray) -> tuple[HostArray, HostArray]:
    if values.dtype.kind == "f":
        check_finite(values, "y")
        _check_discrete(values)
    if int(values.min()) < 0 or int(values.max()) > tuning.MAX_LOOKUP_LABEL:
        return np.unique(values, return_inverse=True)
    integers = values.astype(np.intp, copy=False)
    is_present = np.bincount(integers) > 0
    code_by_label = np.cumsum(is_present, dtype=np.int32) - np.int32(1)
    return np.flatnonzero(is_present).astype(values.dtype), code_by_label.take(integers)


def _check_discrete(values: HostArray) -> None:
    if (is_fractional := values != np.floor(values)).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {values[is_fractional][0]}, "
            "but class labels must be text or whole numbers."
        )


def check_sample_weight(sample_weight: Any, n_samples: int, device: Device = HOST) -> Array | None:
    """Return float64 weights, on `device` if `sample_weight` is there and otherwise on the host."""
    if sample_weight is None:
        return None
    check_not_masked(sample_weight, "sample_weight")
    if _is_real_array_on(device, sample_weight) and sample_weight.ndim:
        weights = device.to_float64(sample_weight)
    else:
        device, weights = HOST, np.asarray(to_host(sample_weight), dtype=np.float64)
        weights = weights if weights.ndim else np.full(n_samples, weights)
    if (shape := tuple(weights.shape)) != (n_samples,):
        raise ValueError(f"sample_weight has shape {shape}, but X has {n_samples} rows.")
    with device.activate():
        if not device.xp.all((weights >= 0) & (weights < np.inf)):
            check_finite(weights, "sample_weight")
            raise ValueError(
                f"sample_weight holds the negative value {float(device.xp.min(weights))}."
            )
    return weights


def check_not_masked(values: Any, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        location = ""
        if values.ndim == 2:
            location = f" in column {np.argmax(np.ma.getmaskarray(values).any(axis=0))}"
        raise ValueError(f"Input {name} has masked entries{location}. Fill or drop them first.")
